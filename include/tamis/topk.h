/* The largest or smallest keys of each row.
 *
 * No other thread or stream may write an input until the work has ended: see array.h. */
#ifndef TAMIS_TOPK_H
#define TAMIS_TOPK_H

#include <stddef.h>
#include <stdint.h>

#include "array.h"
#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TAMIS_TOPK_SMALLEST = 1,
    TAMIS_TOPK_UNSORTED = 2, /* the same entries, but in the order of their columns, which is quicker */
    /* Of keys that tie for the last places, take those in the last columns, not the first. It changes which
     * entries are taken, and not their order. */
    TAMIS_TOPK_LAST_TIES = 4,
    TAMIS_TOPK_SECOND_DESCENDING = 8 /* the larger of two second keys comes first */
};

/* Every array is on the device, and may be NULL. A list is 1 x rows of I32, U32, I64 or U64. */
typedef struct tamis_topk_options {
    uint32_t struct_size;
    uint32_t flags; /* TAMIS_TOPK_ bits */
    /* A list, for ragged rows: only so many of each row's keys count, from its start. A length below 0 counts
     * as 0, and one that passes the end of the keys as all that are left. */
    const tamis_array *lengths;
    /* Of the keys' shape and the indices' type: what to report for each key in place of its column. Ties
     * still go by column. */
    const tamis_array *input_indices;
    /* A list: the column at which each row starts, and from which its indices count. One below 0 counts as 0.
     * If the keys are a single row, any number of rows may start in it, as in CSR, and they may overlap. */
    const tamis_array *starts;
    /* With starts: a longer row is cut to this length. The work is planned for it, so rows that share one row
     * of keys need it. 0 for the keys' columns. */
    int64_t max_length;
    /* Of the keys' shape and any key type: equal keys go by these, the smallest first, and then by column. A
     * key and a second key have at most 8 bytes together. */
    const tamis_array *second_keys;
    /* The rest change each index but -1, in this order. A list: it is added to its row's indices. */
    const tamis_array *index_offsets;
    /* Any number of rows of pages, of I32, U32, I64 or U64. Index i becomes
     * table[i / page_size] * page_size + i % page_size, or -1 if that page is -1 or outside the table. */
    const tamis_array *page_table;
    const tamis_array *page_table_rows; /* a list: each row's row of the table; NULL if it has one for each */
    int64_t page_size;                  /* 0 for 1 */
} tamis_topk_options;

#define TAMIS_TOPK_OPTIONS                                                                                   \
    { sizeof(tamis_topk_options), 0, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, 0 }

/* The first k entries of each row's descending argsort (see sort.h), exactly: equal keys go by column, and
 * a NaN is the largest key. Every device gives the same result every time.
 *
 * indices is rows x k, of I32, U32, I64 or U64, and so gives k. values, which may be NULL, is rows x k of the
 * keys' type, and gets the keys with their bits unchanged. A row of fewer than k keys ends in indices of -1
 * (all ones), and in values that no number comes after: -inf for the largest and +inf for the smallest, or
 * an integer type's minimum and maximum. The outputs overlap no other array. */
TAMIS_API tamis_status tamis_topk(tamis_context *context, const tamis_exec *exec, const tamis_array *keys,
                                  const tamis_array *indices, const tamis_array *values,
                                  const tamis_topk_options *options);

/* The workspace for a call with arrays of these shapes and types, and these options. Their data may be NULL.
 * If k is at most 1% of the longest row, it is at most a quarter of the bytes of so many such rows, plus
 * 1 MiB. With second keys, a key counts as 8 bytes, and one copy of the keys is added. A smaller call may
 * need more than a larger one. */
TAMIS_API tamis_status tamis_topk_workspace(tamis_context *context, const tamis_array *keys,
                                            const tamis_array *indices, const tamis_array *values,
                                            const tamis_topk_options *options, size_t *bytes);

#ifdef __cplusplus
}
#endif

#endif
