// A distributed sort that one rank cannot make is refused by all, and one that breaks off hangs none.
#include <math.h>

#include "support/dist_cases.h"

enum { RANKS = 3 };

static struct dist_case_request pairs_of(int64_t count) {
    return (struct dist_case_request){
        sample_of((struct recipe){TAMIS_U32, 1, count, DATA_RANDOM_BITS, false, 0}), .value_bytes = 8,
        .layout = LAYOUT_PADDED};
}

// Each with its status, a part of its message, and what one rank does wrong.
#define MISTAKES(X)                                                                                          \
    X(TAMIS_INVALID_ARGUMENT, "keys: data is NULL", share->part.keys = NULL)                                 \
    X(TAMIS_INVALID_ARGUMENT, "values: data is NULL", share->part.values = NULL)                             \
    X(TAMIS_INVALID_ARGUMENT, "must be aligned", share->part.keys = (uint8_t *)share->part.keys + 1)         \
    X(TAMIS_INVALID_ARGUMENT, "over the keys", share->part.keys = share->part.values)                        \
    X(TAMIS_INVALID_ARGUMENT, "negative or above its capacity", share->part.count = -1)                      \
    X(TAMIS_INVALID_ARGUMENT, "negative or above its capacity", share->part.capacity = 1)                    \
    X(TAMIS_INVALID_ARGUMENT, "does not fit in 64 bits", share->part.capacity = INT64_MAX)                   \
    X(TAMIS_INVALID_ARGUMENT, "value_bytes must be", share->part.value_bytes = 3)                            \
    X(TAMIS_INVALID_ARGUMENT, "value_bytes is 0", share->part.value_bytes = 0)                               \
    X(TAMIS_INVALID_ARGUMENT, "reserved is not 0", share->part.reserved = 1)                                 \
    X(TAMIS_INVALID_ARGUMENT, "start from TAMIS_PART", share->part.struct_size = 0)                          \
    X(TAMIS_INVALID_ARGUMENT, "report: struct_size", share->report.struct_size = 0)                          \
    X(TAMIS_INVALID_ARGUMENT, "timeout_seconds", share->options.timeout_seconds = NAN)                       \
    X(TAMIS_UNSUPPORTED, "lacks the flags", share->options.flags = 1 << 30)                                  \
    X(TAMIS_INVALID_ARGUMENT, "SECOND_KEYS is not set", share->part.second_keys = share->part.values)        \
    X(TAMIS_INVALID_ARGUMENT, "second_keys: data is NULL", share->options.flags = TAMIS_DIST_SECOND_KEYS)    \
    X(TAMIS_UNSUPPORTED, "not supported", share->part.key_type = 12345)                                      \
    X(TAMIS_TOO_SMALL, "the workspace has", share->exec.workspace_bytes--)                                   \
    X(TAMIS_TOO_SMALL, "the workspace has 0 bytes", share->exec.workspace = NULL)                            \
    X(TAMIS_INVALID_ARGUMENT, "differ in the type of keys", share->part.key_type = TAMIS_I32)                \
    X(TAMIS_INVALID_ARGUMENT, "differ in the bytes of a value", share->part.value_bytes = 4)                 \
    X(TAMIS_INVALID_ARGUMENT, "differ in the flags", share->options.flags = TAMIS_DIST_DESCENDING)           \
    X(TAMIS_INVALID_ARGUMENT, "differ in the flags", share->options.flags = TAMIS_DIST_INDICES)

static void check_refused(struct dist_case *dist_case, tamis_status status, const char *reason) {
    const struct member *members = dist_case->world->members;
    if (ranks_refused(dist_case->world, status, reason))
        for (int rank = 1; rank < dist_case->world->ranks; rank++)
            assert_string_equal(tamis_context_error(members[rank].context),
                                tamis_context_error(members[0].context));
    dist_case_check_intact(dist_case);
}

// It puts the spoilt share back as it was.
static void check_mistake(struct dist_case *dist_case, struct share *share, const struct share *good,
                          tamis_status status, const char *reason) {
    const int64_t count = share->part.count;
    dist_case_sort(dist_case);
    assert_int_equal(share->part.count, count);
    *share = *good;
    check_refused(dist_case, status, reason);
}

static void test_a_mistake_on_one_rank_is_refused_by_all(void **state) {
    struct ranks *world = ranks_create(*state, RANKS, NULL);
    for (int rank = 0; rank < RANKS; rank++) {
        struct dist_case dist_case = dist_case_create(world, pairs_of(3001));
        struct share *share = &dist_case.shares[rank];
        const struct share good = *share;
#define CHECK(status, reason, mistake)                                                                       \
    mistake;                                                                                                 \
    check_mistake(&dist_case, share, &good, status, reason);
        MISTAKES(CHECK)
        dist_case_sort(&dist_case);
        dist_case_check_sorted(&dist_case);
        dist_case_destroy(&dist_case);
    }
    ranks_destroy(world);
}

static tamis_status sort_unless_last(struct member *member, void *user) {
    if (member->rank < RANKS - 1)
        return dist_case_sort_rank(member, user);
    const tamis_array keys = TAMIS_ARRAY(NULL, TAMIS_U32, 0, 0), indices = TAMIS_ARRAY(NULL, TAMIS_I32, 0, 0);
    return tamis_dist_topk(member->context, &((struct dist_case *)user)->shares[member->rank].exec,
                           &member->transport, &keys, &indices, NULL, NULL);
}

static void test_ranks_in_other_calls_or_on_other_transports(void **state) {
    struct ranks *world = ranks_create(*state, RANKS, NULL);
    struct dist_case dist_case = dist_case_create(world, pairs_of(3001));
    ranks_run(world, sort_unless_last, &dist_case);
    check_refused(&dist_case, TAMIS_INVALID_ARGUMENT, "differ in the operation");

    world->members[1].transport.backend = context_on_gpu(*state) ? TAMIS_BACKEND_CPU : TAMIS_BACKEND_CUDA;
    dist_case_sort(&dist_case);
    check_refused(&dist_case, TAMIS_INVALID_ARGUMENT, "rank 1: the context is on");

    world->members[1].transport.backend = TAMIS_BACKEND_AUTO;
    dist_case_sort(&dist_case);
    dist_case_check_sorted(&dist_case);
    dist_case_destroy(&dist_case);
    ranks_destroy(world);
}

static void test_small_capacity_for_a_balanced_share(void **state) {
    struct ranks *world = ranks_create(*state, RANKS, NULL);
    struct dist_case_request request = pairs_of(3001);
    request.firsts = (int64_t[]){0, 10, 3001, 3001};
    request.balanced = request.indices = true;
    for (int by_group = 0; by_group < 2; by_group++) {
        request.by_group = by_group;
        struct dist_case dist_case = dist_case_create(world, request);
        dist_case.shares[0].part.capacity--;
        dist_case_sort(&dist_case);
        check_refused(&dist_case, TAMIS_TOO_SMALL,
                      "rank 0 has room for 1000 keys, but its balanced share is 1001");
        dist_case.shares[0].part.capacity++;
        dist_case_sort(&dist_case);
        dist_case_check_sorted(&dist_case);
        dist_case_destroy(&dist_case);
    }
    ranks_destroy(world);
}

// The parts belong to the test's context, so only workspaces count against the limit.
static void test_one_rank_out_of_memory(void **state) {
    tamis_group_options options = TAMIS_GROUP_OPTIONS;
    options.threads = 1;
    options.memory_limit = 2 << 20;
    struct ranks *world = ranks_create(*state, RANKS, &options);
    struct dist_case_request request = pairs_of(200000);
    request.firsts = (int64_t[]){0, 100, 199900, 200000};
    request.by_group = true;
    struct dist_case dist_case = dist_case_create(world, request);
    dist_case_sort(&dist_case);
    check_refused(&dist_case, TAMIS_OUT_OF_MEMORY, "rank 1");
    dist_case_destroy(&dist_case);
    request.firsts = NULL;
    (void)check_dist_case(world, request);
    ranks_destroy(world);
}

static void test_an_unusable_transport_is_refused_at_once(void **state) {
    struct ranks *world = ranks_create(*state, 1, NULL);
    struct member *member = world->members;
    struct dist_case dist_case = dist_case_create(world, pairs_of(10));
    const tamis_transport good = member->transport;
    tamis_transport bad[] = {good, good, good, good, good};
    bad[0].sum = NULL, bad[1].exchange = NULL, bad[2].rank = 1, bad[3].ranks = 0, bad[4].struct_size = 0;
    static const char *const reasons[] = {"lacks sum", "lacks sum", "rank, 1,", "ranks, not 0",
                                          "struct_size"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        member->transport = bad[i];
        dist_case_sort(&dist_case);
        check_refused(&dist_case, TAMIS_INVALID_ARGUMENT, reasons[i]);
        assert_int_equal(member->traffic.collectives, 0);
    }
    assert_int_equal(tamis_dist_sort(*state, NULL, NULL, &dist_case.shares[0].part, NULL),
                     TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_dist_sort(NULL, NULL, &good, &dist_case.shares[0].part, NULL),
                     TAMIS_INVALID_ARGUMENT);
    dist_case_destroy(&dist_case);
    ranks_destroy(world);
}

// Returns how many collectives the first rank called.
static int64_t sort_with_fault(tamis_context *context, struct fault fault) {
    enum { TIMEOUT_SECONDS = 30 };
    struct ranks *world = ranks_create(context, RANKS, NULL);
    struct dist_case dist_case = dist_case_create(world, pairs_of(20011));
    for (int rank = 0; rank < RANKS; rank++)
        dist_case.shares[rank].options.timeout_seconds = TIMEOUT_SECONDS;
    world->fault = fault;
    dist_case_sort(&dist_case);
    if (fault.kind == FAULT_NONE)
        dist_case_check_sorted(&dist_case);
    else
        check_broke_off(world);
    for (int rank = 0; rank < RANKS; rank++)
        assert_true(world->members[rank].traffic.seconds == TIMEOUT_SECONDS);
    const int64_t collectives = world->members[0].traffic.collectives;
    dist_case_destroy(&dist_case);
    ranks_destroy(world);
    return collectives;
}

static void test_a_rank_fails_or_stalls_in_each_collective(void **state) {
    const int64_t collectives = sort_with_fault(*state, (struct fault){FAULT_NONE});
    assert_true(collectives >= 10); // two rounds, so every kind of collective comes up
    for (enum fault_kind kind = FAULT_FAILS; kind <= FAULT_STALLS; kind++)
        for (int at = 0; at < collectives; at++)
            (void)sort_with_fault(*state, (struct fault){kind, (at + (int)kind) % RANKS, at});
}

static void test_a_rank_fails_while_it_tells_of_its_mistake(void **state) {
    struct ranks *world = ranks_create(*state, RANKS, NULL);
    struct dist_case dist_case = dist_case_create(world, pairs_of(3001));
    dist_case.shares[1].part.reserved = 1;
    world->fault = (struct fault){FAULT_FAILS, 1, 1};
    dist_case_sort(&dist_case);
    check_broke_off(world);
    dist_case_destroy(&dist_case);
    ranks_destroy(world);
}

static tamis_status sort_unless_first(struct member *member, void *user) {
    return member->rank ? dist_case_sort_rank(member, user) : TAMIS_OK;
}

static void test_a_rank_that_never_calls_is_waited_for_only_so_long(void **state) {
    struct ranks *world = ranks_create(*state, RANKS, NULL);
    struct dist_case dist_case = dist_case_create(world, pairs_of(3001));
    for (int rank = 0; rank < RANKS; rank++)
        dist_case.shares[rank].options.timeout_seconds = 0.05;
    ranks_run(world, sort_unless_first, &dist_case);
    for (int rank = 1; rank < RANKS; rank++)
        assert_int_equal(world->members[rank].status, TAMIS_TRANSPORT_ERROR);
    dist_case_destroy(&dist_case);
    ranks_destroy(world);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(test_a_mistake_on_one_rank_is_refused_by_all),
        RECORDED_TEST(test_ranks_in_other_calls_or_on_other_transports),
        RECORDED_TEST(test_small_capacity_for_a_balanced_share),
        RECORDED_TEST(test_one_rank_out_of_memory),
        RECORDED_TEST(test_an_unusable_transport_is_refused_at_once),
        RECORDED_TEST(test_a_rank_fails_or_stalls_in_each_collective),
        RECORDED_TEST(test_a_rank_fails_while_it_tells_of_its_mistake),
        RECORDED_TEST(test_a_rank_that_never_calls_is_waited_for_only_so_long),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
