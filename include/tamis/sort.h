/* Sorting along rows.
 *
 * Keys are of any float or integer type. Every sort is stable, descending ones too. -0 equals +0. Every NaN,
 * of either sign, is larger than +inf and equal to every other NaN. Keys come out with their bits unchanged,
 * and every device gives the same result every time.
 *
 * An output has the shape of the keys. It may be the very array that it is the sorted form of, with the same
 * data and stride, and otherwise overlaps no other array. Arrays may be empty.
 *
 * No other thread or stream may write an input until the work has ended: see array.h. */
#ifndef TAMIS_SORT_H
#define TAMIS_SORT_H

#include <stddef.h>
#include <stdint.h>

#include "array.h"
#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

/* They share no bit with the TAMIS_TOPK_ or TAMIS_DIST_ flags, so a mix-up is refused. */
enum {
    TAMIS_SORT_DESCENDING = 0x100,
    TAMIS_SORT_SECOND_DESCENDING = 0x200 /* for the second keys, whose direction is their own */
};

/* Every array is on the device, and may be NULL. A list is 1 x rows of I32, U32, I64 or U64. */
typedef struct tamis_sort_options {
    uint32_t struct_size;
    uint32_t flags; /* TAMIS_SORT_ bits */
    /* A list, for ragged rows: only so many of each row's keys are sorted, from its start. A length below 0
     * counts as 0, and one that passes the end of the keys as all that are left. Around them, keys and values
     * are copied as they are, and indices are -1. */
    const tamis_array *lengths;
    /* A list: the column at which each row starts, in every array, and from which its indices count. One
     * below 0 counts as 0. If the keys are a single row, any number of rows may start in it, as in CSR. Those
     * that are not empty must then follow one another without overlap, which only the CPU can check. */
    const tamis_array *starts;
    /* With starts: a longer row is cut to this length. The work is planned for it, so rows that share one row
     * of keys need it. 0 for the keys' columns. */
    int64_t max_length;
    /* Of the keys' shape and any key type: equal keys go by these, and then by column. */
    const tamis_array *second_keys;
    const tamis_array *sorted_second_keys; /* an output: each moves with its key */
} tamis_sort_options;

#define TAMIS_SORT_OPTIONS                                                                                   \
    { sizeof(tamis_sort_options), 0, NULL, NULL, 0, NULL, NULL }

/* Writes each row's keys in order to sorted_keys, which has their type. */
TAMIS_API tamis_status tamis_sort(tamis_context *context, const tamis_exec *exec, const tamis_array *keys,
                                  const tamis_array *sorted_keys, const tamis_sort_options *options);

/* indices[r][i] is the column of the key that comes i-th in row r. They are I32, U32, I64 or U64, wide enough
 * for the last column; -1 is all ones. sorted_keys may be NULL. */
TAMIS_API tamis_status tamis_argsort(tamis_context *context, const tamis_exec *exec, const tamis_array *keys,
                                     const tamis_array *indices, const tamis_array *sorted_keys,
                                     const tamis_sort_options *options);

/* Sorts the keys, and moves each value with its key. Values have the keys' shape, and any type of 2, 4 or
 * 8 bytes. Each output has the type of its input. */
TAMIS_API tamis_status tamis_sort_pairs(tamis_context *context, const tamis_exec *exec,
                                        const tamis_array *keys, const tamis_array *values,
                                        const tamis_array *sorted_keys, const tamis_array *sorted_values,
                                        const tamis_sort_options *options);

/* The workspace for a call with arrays of these shapes and types, and these options. Their data may be NULL.
 * It is at most one copy of the keys and values, or for an argsort two of the keys and one of the indices,
 * plus a tenth of that and 1 MiB. With second keys, count three copies of the widest array and two of the
 * indices. Where rows share one row of keys, the CPU may take so much for max_length keys in each thread.
 * Within that bound, a smaller call may need more than a larger one. */
TAMIS_API tamis_status tamis_sort_workspace(tamis_context *context, const tamis_array *keys,
                                            const tamis_array *sorted_keys, const tamis_sort_options *options,
                                            size_t *bytes);

/* The same for tamis_argsort. */
TAMIS_API tamis_status tamis_argsort_workspace(tamis_context *context, const tamis_array *keys,
                                               const tamis_array *indices, const tamis_array *sorted_keys,
                                               const tamis_sort_options *options, size_t *bytes);

/* The same for tamis_sort_pairs. */
TAMIS_API tamis_status tamis_sort_pairs_workspace(tamis_context *context, const tamis_array *keys,
                                                  const tamis_array *values, const tamis_array *sorted_keys,
                                                  const tamis_array *sorted_values,
                                                  const tamis_sort_options *options, size_t *bytes);

#ifdef __cplusplus
}
#endif

#endif
