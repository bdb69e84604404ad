// Calls of the sorts and top-k on a sample, amid guard bytes and with a hostile workspace, and their checks.
#pragma once

#include "support/forced.h"
#include "support/mirror.h"
#include "support/samples.h"

enum operation { CALL_SORT, CALL_ARGSORT, CALL_PAIRS, CALL_TOPK };

// The sample gives the rest: the keys, their lengths and the direction.
struct request {
    enum operation operation;
    tamis_type payload; // of the indices, or of the values of pairs
    bool without_keys;  // argsort and top-k: there is no output of keys
    bool keys_in_place, values_in_place;
    int64_t k; // this and the rest are for top-k
    bool unsorted, input_indices, last_ties;
};

extern const tamis_type index_types[4];

// All but the operation and k is random.
struct request random_request(enum operation operation, int64_t k, uint64_t *state);

// A sample on the device, for any number of calls.
struct inputs {
    const struct sample *sample;
    enum layout layout;
    struct mirror keys, lengths;
};

struct inputs inputs_create(tamis_context *context, const struct sample *sample, enum layout layout);

// With a random layout.
struct inputs random_inputs(tamis_context *context, struct recipe recipe, uint64_t *state);

// Replaces the data with that of a sample of the same shape, types and direction.
void inputs_load(struct inputs *inputs, const struct sample *sample);

// Fails if they were written.
void inputs_destroy(struct inputs *inputs);

// What the library is given. An array with a struct_size of 0 and no data is passed as NULL.
struct arguments {
    tamis_context *context;
    enum operation operation;
    tamis_exec exec;
    tamis_array keys, lengths;
    tamis_array payload;               // the values of pairs, or top-k's input indices
    tamis_array keys_out, payload_out; // the latter is the indices, or the sorted values
    uint32_t flags;
};

tamis_status arguments_query(const struct arguments *arguments, size_t *bytes);
tamis_status arguments_run(const struct arguments *arguments);

// Packed arrays without data, which is enough for a query.
struct arguments arguments_for(tamis_context *context, const struct recipe *recipe,
                               const struct request *request);

// One line, which is valid until the next.
const char *describe_call(const tamis_context *context, const struct recipe *recipe,
                          const struct request *request);

struct call {
    const struct inputs *inputs;
    struct request request;
    struct arguments arguments;
    struct mirror payload, keys_out, payload_out, workspace;
};

// The workspace is garbage, misaligned, and of exactly the size that the query gives.
struct call call_create(const struct inputs *inputs, struct request request);
void call_destroy(struct call *call);

// Puts the outputs as they must be before a call: filler, or the input if the call is in place.
void call_reset(const struct call *call);

// Whether the outputs are still as call_reset left them.
bool call_is_untouched(const struct call *call);

// Downloads the outputs. If they are wrong, it prints the call and the first difference.
bool call_is_right(const struct call *call);

// Makes a call, and counts it if its answer is wrong. The case must come from DEFINE_CASE.
void check_call(const struct inputs *inputs, struct request request);

// For a sample from sample_from: checks a call with I32 indices, and the reference against the known answer.
void check_known(tamis_context *context, const struct sample *sample, struct request request,
                 const int32_t *first_row);

// A body is a function of a context. These make a case of it for each variant, such as `body_merge`.
#define SORT_VARIANTS(X, body)                                                                               \
    X(body, planned, SORT_ANY, SELECT_ANY, false)                                                            \
    X(body, network, SORT_NETWORK, SELECT_ANY, false)                                                        \
    X(body, network_split, SORT_NETWORK, SELECT_ANY, true)                                                   \
    X(body, block, SORT_BLOCK, SELECT_ANY, false)                                                            \
    X(body, block_split, SORT_BLOCK, SELECT_ANY, true)                                                       \
    LONG_SORT_VARIANTS(X, body)
#define LONG_SORT_VARIANTS(X, body)                                                                          \
    X(body, merge, SORT_MERGE, SELECT_ANY, false)                                                            \
    X(body, merge_split, SORT_MERGE, SELECT_ANY, true)                                                       \
    X(body, radix, SORT_RADIX, SELECT_ANY, false)                                                            \
    X(body, radix_split, SORT_RADIX, SELECT_ANY, true)
#define SELECT_VARIANTS(X, body)                                                                             \
    X(body, planned, SORT_ANY, SELECT_ANY, false)                                                            \
    X(body, block, SORT_ANY, SELECT_BLOCK, false)                                                            \
    X(body, block_split, SORT_ANY, SELECT_BLOCK, true)                                                       \
    LONG_SELECT_VARIANTS(X, body)
#define LONG_SELECT_VARIANTS(X, body)                                                                        \
    X(body, pyramid, SORT_ANY, SELECT_PYRAMID, false)                                                        \
    X(body, pyramid_split, SORT_ANY, SELECT_PYRAMID, true)                                                   \
    X(body, radix, SORT_ANY, SELECT_RADIX, false)                                                            \
    X(body, radix_split, SORT_ANY, SELECT_RADIX, true)
#define NO_VARIANT(X, body) X(body, planned, SORT_ANY, SELECT_ANY, false)

#define DEFINE_CASE(body, name, sorter, selector, split)                                                     \
    static void body##_##name(void **state) {                                                                \
        run_forced(                                                                                          \
            *state,                                                                                          \
            (struct forced_variants){.sort = (sorter), .select = (selector), .small_launches = (split)},     \
            body);                                                                                           \
    }
#define LIST_CASE(body, name, sort, select, small_launches)                                                  \
    cmocka_unit_test_teardown(body##_##name, end_forced),
