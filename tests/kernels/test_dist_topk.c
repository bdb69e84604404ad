// The distributed top-k gives every rank the answer of one device that holds all the columns.
#include <stdlib.h>

#include "support/orderings.h"
#include "support/ranks.h"

// Each rank has the outputs of a whole top-k, and as its keys some columns of the one input.
struct selection {
    struct ranks *world;
    struct inputs inputs;
    struct call *calls;
};

static const tamis_array *values_of(const struct arguments *arguments) {
    return arguments->keys_out.struct_size ? &arguments->keys_out : NULL;
}

static tamis_status select_on_rank(struct member *member, void *user) {
    const struct arguments *arguments = &((struct selection *)user)->calls[member->rank].arguments;
    return tamis_dist_topk(member->context, &arguments->exec, &member->transport, &arguments->keys,
                           &arguments->payload_out, values_of(arguments),
                           &(tamis_dist_options){sizeof(tamis_dist_options), arguments->flags, 0});
}

static void narrow_call(const struct member *member, struct call *call, int64_t first, int64_t end) {
    struct arguments *arguments = &call->arguments;
    tamis_array *keys = &arguments->keys;
    keys->data = end > first && keys->rows ? (uint8_t *)keys->data + first * type_bytes(keys->type) : NULL;
    keys->columns = end - first;
    size_t bytes = 0;
    assert_ok(member->context,
              tamis_dist_topk_workspace(
                  member->context, member->world->ranks, keys, &arguments->payload_out, values_of(arguments),
                  &(tamis_dist_options){sizeof(tamis_dist_options), arguments->flags, 0}, &bytes));
    mirror_destroy(&call->workspace);
    call->workspace = garbage_create(arguments->context, bytes, call->inputs->layout);
    arguments->exec = (tamis_exec)TAMIS_EXEC(NULL, call->workspace.array.data, bytes);
}

static struct selection *selection_create(struct ranks *world, const struct sample *sample,
                                          struct request request, enum sharing sharing, uint64_t *state) {
    struct selection *selection = zeroed(1, sizeof *selection);
    *selection = (struct selection){
        world, inputs_create(world->context, sample, random_below(2, state) ? LAYOUT_PADDED : LAYOUT_EXACT),
        zeroed((size_t)world->ranks, sizeof *selection->calls)};
    int64_t *firsts = share_out(sample->recipe.columns, world->ranks, sharing, state);
    request.operation = CALL_TOPK;
    for (int rank = 0; rank < world->ranks; rank++) {
        selection->calls[rank] = call_create(&selection->inputs, request);
        narrow_call(&world->members[rank], &selection->calls[rank], firsts[rank], firsts[rank + 1]);
    }
    free(firsts);
    return selection;
}

static void selection_destroy(struct selection *selection) {
    for (int rank = 0; rank < selection->world->ranks; rank++)
        call_destroy(&selection->calls[rank]);
    inputs_destroy(&selection->inputs);
    free(selection->calls);
    free(selection);
}

static void select_and_check(struct selection *selection) {
    struct ranks *world = selection->world;
    ranks_run(world, select_on_rank, selection);
    bool right = ranks_succeeded(
        world, describe_call(world->context, &selection->inputs.sample->recipe, &selection->calls->request));
    for (int rank = 0; right && rank < world->ranks; rank++) {
        right = call_is_right(&selection->calls[rank]);
        if (!right)
            record_failure("    that was rank %d of %d", rank, world->ranks);
    }
}

static void check_topk(struct ranks *world, struct recipe recipe, struct request request,
                       enum sharing sharing, uint64_t *state) {
    recipe.length_bytes = 0;
    struct selection *selection = selection_create(world, sample_of(recipe), request, sharing, state);
    select_and_check(selection);
    selection_destroy(selection);
}

static void check_random(struct ranks *world, struct recipe recipe, int64_t k, uint64_t *state) {
    struct request request = random_request(CALL_TOPK, k, state);
    request.input_indices = false;
    check_topk(world, recipe, request, (enum sharing)random_below(SHARINGS, state), state);
}

static void test_ties_across_ranks_go_by_column(void **state) {
    struct ranks *world = ranks_create(*state, 3, NULL);
    const struct sample *sample =
        sample_from((struct recipe){.type = TAMIS_F32, .rows = 1, .columns = 6, .descending = true},
                    (float[]){3, 2, 3, 2, 1, 1}, NULL);
    struct selection *selection = selection_create(
        world, sample, (struct request){.payload = TAMIS_I32, .k = 3}, SHARE_EVENLY, &(uint64_t){1});
    select_and_check(selection);
    assert_memory_equal(mirror_row(&selection->calls[2].payload_out, 0), ((int32_t[]){0, 2, 1}), 12);
    selection_destroy(selection);
    ranks_destroy(world);
}

// k is below a rank's columns, above them, and above the total.
static void test_every_option_with_ties(void **state) {
    static const int64_t ks[] = {7, 150, 400};
    struct ranks *world = ranks_create(*state, 3, NULL);
    uint64_t seed = 2;
    for (int options = 0; options < 16; options++)
        for (size_t i = 0; i < COUNT_OF(ks); i++)
            check_topk(world, (struct recipe){TAMIS_BF16, 3, 301, DATA_FEW_VALUED, options & 1, 0},
                       (struct request){.payload = index_types[(options / 2 + (int)i) % 4],
                                        .k = ks[i],
                                        .unsorted = options & 2,
                                        .without_keys = options & 4,
                                        .last_ties = options & 8},
                       SHARE_EVENLY, &seed);
    ranks_destroy(world);
}

static void test_every_type(void **state) {
    struct ranks *world = ranks_create(*state, 4, NULL);
    uint64_t seed = 3;
    for (int type = 0; type < KEY_TYPES; type++)
        for (int descending = 0; descending < 2; descending++)
            check_random(world, (struct recipe){key_types[type], 2, 1009, DATA_NAN_LADEN, descending, 0},
                         random_size(1200, &seed), &seed);
    ranks_destroy(world);
}

static void test_random_shapes_on_1_to_32_ranks(void **state) {
    static const int sizes[] = {1, 2, 7, 32};
    uint64_t seed = 4;
    for (size_t size = 0; size < COUNT_OF(sizes); size++) {
        struct ranks *world = ranks_create(*state, sizes[size], NULL);
        for (int i = 0; i < (sizes[size] < 32 ? 12 : 3); i++) {
            const int64_t rows = random_size(9, &seed), columns = random_size(30000, &seed);
            const struct recipe recipe = random_recipe(1 << i % 4, rows, columns, &seed);
            check_random(world, recipe, random_size(3000, &seed), &seed);
        }
        ranks_destroy(world);
    }
}

static void test_a_split_vocabulary(void **state) {
    struct ranks *world = ranks_create(*state, 8, NULL);
    check_topk(world, (struct recipe){TAMIS_F16, 4, 128256, DATA_NORMAL, true, 0},
               (struct request){.payload = TAMIS_I32, .k = 50}, SHARE_EVENLY, &(uint64_t){5});
    ranks_destroy(world);
}

static void test_no_rows_columns_or_k(void **state) {
    struct ranks *world = ranks_create(*state, 3, NULL);
    uint64_t seed = 6;
    for (int shape = 0; shape < 8; shape++)
        check_random(world, (struct recipe){TAMIS_F32, shape & 1 ? 2 : 0, shape & 2, DATA_NORMAL, true, 0},
                     shape & 4, &seed);
    ranks_destroy(world);
}

static struct selection *plain_selection(struct ranks *world) {
    return selection_create(world, sample_of((struct recipe){TAMIS_F32, 2, 300, DATA_NAN_LADEN, true, 0}),
                            (struct request){.payload = TAMIS_I32, .k = 5}, SHARE_EVENLY, &(uint64_t){7});
}

// It puts the spoilt arguments back as they were.
static void check_refused(struct selection *selection, struct arguments *spoilt, const struct arguments *good,
                          tamis_status status, const char *reason) {
    ranks_run(selection->world, select_on_rank, selection);
    *spoilt = *good;
    (void)ranks_refused(selection->world, status, reason);
    for (int rank = 0; rank < selection->world->ranks; rank++)
        assert_true(call_is_untouched(&selection->calls[rank]));
}

static void test_a_mistake_on_one_rank_is_refused_by_all(void **state) {
    struct ranks *world = ranks_create(*state, 3, NULL);
    struct selection *selection = plain_selection(world);
    struct arguments *own = &selection->calls[1].arguments;
    const struct arguments good = *own;
#define CHECK(status, reason, ...) ((__VA_ARGS__), check_refused(selection, own, &good, status, reason))
    CHECK(TAMIS_TOO_SMALL, "rank 1: the workspace has", own->exec.workspace_bytes--);
    CHECK(TAMIS_INVALID_ARGUMENT, "rank 1: keys: data is NULL", own->keys.data = NULL);
    CHECK(TAMIS_INVALID_ARGUMENT, "rank 1: values must be 2 x 5", own->keys_out.columns--);
    CHECK(TAMIS_INVALID_ARGUMENT, "over the keys", own->keys_out.data = own->keys.data);
    CHECK(TAMIS_INVALID_ARGUMENT, "over the keys", own->payload_out.data = own->keys.data);
    CHECK(TAMIS_UNSUPPORTED, "rank 1: indices must be", own->payload_out.type = TAMIS_F32);
    CHECK(TAMIS_UNSUPPORTED, "lacks the flags", own->flags = TAMIS_TOPK_SECOND_DESCENDING);
    CHECK(TAMIS_INVALID_ARGUMENT, "differ in the flags", own->flags = TAMIS_TOPK_UNSORTED);
    CHECK(TAMIS_INVALID_ARGUMENT, "differ in the type of keys",
          own->keys.type = own->keys_out.type = TAMIS_I32);
    CHECK(TAMIS_INVALID_ARGUMENT, "differ in the type of indices", own->payload_out.type = TAMIS_U32);
    CHECK(TAMIS_INVALID_ARGUMENT, "differ in k", own->keys_out.columns = --own->payload_out.columns);
    CHECK(TAMIS_INVALID_ARGUMENT, "differ in the rows",
          own->keys.rows = own->keys_out.rows = own->payload_out.rows = 1);
    select_and_check(selection);
    selection_destroy(selection);
    ranks_destroy(world);
}

// Returns how many collectives the first rank called.
static int64_t select_with_fault(tamis_context *context, struct fault fault) {
    struct ranks *world = ranks_create(context, 3, NULL);
    struct selection *selection = plain_selection(world);
    world->fault = fault;
    if (fault.kind == FAULT_NONE) {
        select_and_check(selection);
    } else {
        ranks_run(world, select_on_rank, selection);
        check_broke_off(world);
    }
    const int64_t collectives = world->members[0].traffic.collectives;
    selection_destroy(selection);
    ranks_destroy(world);
    return collectives;
}

static void test_a_rank_fails_or_stalls_in_each_collective(void **state) {
    const int64_t collectives = select_with_fault(*state, (struct fault){FAULT_NONE});
    assert_true(collectives >= 2);
    for (enum fault_kind kind = FAULT_FAILS; kind <= FAULT_STALLS; kind++)
        for (int at = 0; at < collectives; at++)
            (void)select_with_fault(*state, (struct fault){kind, at % 3, at});
}

static void test_small_selections(void **state) {
    struct ranks *world = ranks_create(*state, 3, NULL);
    uint64_t seed = 8;
    check_topk(world, (struct recipe){TAMIS_F16, 2, 200, DATA_NAN_LADEN, true, 0},
               (struct request){.payload = TAMIS_I64, .k = 9}, SHARE_EVENLY, &seed);
    check_topk(world, (struct recipe){TAMIS_U8, 2, 5, DATA_RANDOM_BITS, false, 0},
               (struct request){.payload = TAMIS_I32, .k = 9}, SHARE_ALL_TO_ONE, &seed);
    ranks_destroy(world);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(test_small_selections),
        RECORDED_TEST(test_ties_across_ranks_go_by_column),
        RECORDED_TEST(test_every_option_with_ties),
        RECORDED_TEST(test_every_type),
        RECORDED_TEST(test_random_shapes_on_1_to_32_ranks),
        RECORDED_TEST(test_a_split_vocabulary),
        RECORDED_TEST(test_no_rows_columns_or_k),
        RECORDED_TEST(test_a_mistake_on_one_rank_is_refused_by_all),
        RECORDED_TEST(test_a_rank_fails_or_stalls_in_each_collective),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
