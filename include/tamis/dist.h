/* Sorting and top-k over an array that is spread over many ranks. The order is that of sort.h, with ties
 * broken by rank and then by position, so results equal those of one device.
 *
 * Every rank makes the same call. Unlike an operation on one device, it allocates a little host memory, waits
 * for the stream and for its peers, and is done when it returns.
 *
 * Ranks agree on a status before any data changes. If one has a bad argument or too little memory, or they
 * differ in a type or an option, all return the same error with their input intact, and the transport can be
 * used again. (A rank whose context or transport is itself unusable cannot tell the others, who then time
 * out.) Any later failure, such as the death of a peer, is TAMIS_TRANSPORT_ERROR within the time limit: the
 * transport has been aborted, and the data is unspecified. A rank that already has all that it needs may
 * still return TAMIS_OK. */
#ifndef TAMIS_DIST_H
#define TAMIS_DIST_H

#include <stddef.h>
#include <stdint.h>

#include "array.h"
#include "context.h"
#include "transport.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What a rank did in a sort. */
typedef struct tamis_dist_report {
    uint32_t struct_size;
    int32_t rounds;       /* of probes: a few, and never above 128, or 192 with second keys */
    int64_t keys_sent;    /* to other ranks */
    int64_t data_bytes;   /* of those keys and their values */
    int64_t other_bytes;  /* that it put into every other collective */
    int64_t collectives;  /* that it called */
    double sort_seconds;  /* agreeing, and sorting its own keys */
    double split_seconds; /* finding which keys go where, with the wait for the slowest rank's sort */
    double exchange_seconds;
    double merge_seconds;
} tamis_dist_report;

#define TAMIS_DIST_REPORT                                                                                    \
    { sizeof(tamis_dist_report), 0, 0, 0, 0, 0, 0, 0, 0, 0 }

/* A rank's part of the array, in the memory of its context's device. It is sorted in place. */
typedef struct tamis_part {
    uint32_t struct_size;
    tamis_type key_type;
    void *keys;                /* may be NULL if there is no room for any */
    int64_t count;             /* may be 0; a balanced sort updates it */
    int64_t capacity;          /* the room in keys and values, if it is more than count; else 0 */
    void *values;              /* each moves with its key */
    int32_t value_bytes;       /* 2, 4 or 8; 0 if there are no values */
    uint32_t reserved;         /* 0 */
    tamis_dist_report *report; /* on the host; or NULL. A failure may zero it */
    /* With TAMIS_DIST_SECOND_KEYS: equal keys go by these, which move with them and have as much room. */
    void *second_keys;
    tamis_type second_key_type;
    uint32_t reserved2; /* 0 */
} tamis_part;

#define TAMIS_PART(keys, key_type, count)                                                                    \
    { sizeof(tamis_part), (key_type), (keys), (int64_t)(count), 0, NULL, 0, 0, NULL, NULL, 0, 0 }

/* They share no bit with the TAMIS_TOPK_ flags, so a mix-up is refused. */
enum {
    TAMIS_DIST_DESCENDING = 0x10000,
    /* In place of its own count, rank r ends with total / ranks keys, and one more if r < total % ranks. */
    TAMIS_DIST_BALANCED = 0x20000,
    /* An argsort: the values are not read, and become each key's index in the whole input. They have 4 or 8
     * bytes. With 4, the total is at most 2^32. */
    TAMIS_DIST_INDICES = 0x40000,
    TAMIS_DIST_SECOND_KEYS = 0x80000,
    TAMIS_DIST_SECOND_DESCENDING = 0x100000 /* for the second keys, whose direction is their own */
};

typedef struct tamis_dist_options {
    uint32_t struct_size;
    uint32_t flags;         /* TAMIS_DIST_ bits for a sort, and TAMIS_TOPK_ bits for a top-k */
    double timeout_seconds; /* the longest wait in any one collective; 0 for 600 */
} tamis_dist_options;

#define TAMIS_DIST_OPTIONS                                                                                   \
    { sizeof(tamis_dist_options), 0, 0 }

/* Sorts in place: afterwards the parts, in rank order, are the sorted array. Each key crosses between
 * ranks at most once. The exec's workspace is as large as tamis_dist_sort_workspace says for this rank. */
TAMIS_API tamis_status tamis_dist_sort(tamis_context *context, const tamis_exec *exec,
                                       const tamis_transport *transport, tamis_part *part,
                                       const tamis_dist_options *options);

/* The workspace for this rank's part in a sort over so many ranks. It needs no other rank, and no data.
 * Whatever the keys, it is at most 1.25 times the bytes of the part, plus 1.25 MiB, plus 1.25 KiB for each
 * rank. A balanced sort counts the part's whole capacity. With second keys or 2-byte values, a rank sorts
 * what it receives in place of merging it, which adds the workspace of that sort: see sort.h. */
TAMIS_API tamis_status tamis_dist_sort_workspace(tamis_context *context, int32_t ranks,
                                                 const tamis_part *part, const tamis_dist_options *options,
                                                 size_t *bytes);

/* tamis_topk over rows whose columns are spread over the ranks, in rank order, as a split vocabulary's are.
 * Ranks have the same rows and k, and any number of columns. Each gets the whole result, with indices that
 * count columns through all ranks. values may be NULL. */
TAMIS_API tamis_status tamis_dist_topk(tamis_context *context, const tamis_exec *exec,
                                       const tamis_transport *transport, const tamis_array *keys,
                                       const tamis_array *indices, const tamis_array *values,
                                       const tamis_dist_options *options);

/* The workspace for this rank's arrays in a top-k over so many ranks. It needs no other rank, and no data. */
TAMIS_API tamis_status tamis_dist_topk_workspace(tamis_context *context, int32_t ranks,
                                                 const tamis_array *keys, const tamis_array *indices,
                                                 const tamis_array *values, const tamis_dist_options *options,
                                                 size_t *bytes);

#ifdef __cplusplus
}
#endif

#endif
