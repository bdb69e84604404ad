// The distributed sort's results, rounds and traffic, against a stable sort of the whole array.
#include "support/dist_cases.h"

// Uniform, constant, few-valued, sorted, reversed and heavily skewed.
static const enum data_kind distributions[] = {DATA_RANDOM_BITS, DATA_CONSTANT, DATA_FEW_VALUED,
                                               DATA_SORTED,      DATA_REVERSED, DATA_OUTLIERS};

// With the usual samples, so many rounds are plenty for any array here.
enum { FEW_ROUNDS = 4 };

static const struct sample *row_of(tamis_type type, int64_t count, enum data_kind kind, bool descending) {
    return sample_of((struct recipe){type, 1, count, kind, descending, 0});
}

static const struct sample *random_row(int64_t count, uint64_t *state) {
    struct recipe recipe = random_recipe(1 << random_below(4, state), 1, count, state);
    recipe.length_bytes = 0;
    return sample_of(recipe);
}

static void test_every_distribution_on_1_to_64_ranks(void **state) {
    static const int sizes[] = {1, 2, 3, 5, 8, 13, 32, 64};
    uint64_t seed = 1;
    for (size_t size = 0; size < COUNT_OF(sizes); size++) {
        struct ranks *world = ranks_create(*state, sizes[size], NULL);
        for (size_t i = 0; i < COUNT_OF(distributions); i++) {
            struct dist_case_request request =
                random_dist_case(row_of(TAMIS_U32, 100003, distributions[i], false), &seed);
            request.sharing = (size + i) % 3 ? SHARE_EVENLY : SHARE_UNEVENLY;
            assert_in_range(check_dist_case(world, request), 0, FEW_ROUNDS);
        }
        ranks_destroy(world);
    }
}

// Indices show the order of keys that are equal with other bits, as NaNs and zeros are.
static void test_every_type_in_both_directions(void **state) {
    static const enum data_kind kinds[] = {DATA_RANDOM_BITS, DATA_NAN_LADEN, DATA_EXTREMES};
    struct ranks *world = ranks_create(*state, 3, NULL);
    uint64_t seed = 2;
    for (int type = 0; type < KEY_TYPES; type++)
        for (int descending = 0; descending < 2; descending++)
            for (size_t i = 0; i < COUNT_OF(kinds); i++) {
                struct dist_case_request request =
                    random_dist_case(row_of(key_types[type], 20011, kinds[i], descending), &seed);
                request.sharing = descending ? SHARE_EVENLY : SHARE_UNEVENLY;
                request.value_bytes = 4 * (int)((i + (size_t)type) % 3);
                request.indices = request.value_bytes && kinds[i] == DATA_NAN_LADEN;
                (void)check_dist_case(world, request);
            }
    ranks_destroy(world);
}

static void test_every_payload_and_sharing(void **state) {
    const struct sample *sample = row_of(TAMIS_F16, 9001, DATA_NORMAL, true);
    struct ranks *world = ranks_create(*state, 4, NULL);
    for (enum sharing sharing = 0; sharing < SHARINGS; sharing++)
        for (int payload = 0; payload < 5; payload++)
            for (int balanced = 0; balanced < 2; balanced++)
                (void)check_dist_case(
                    world, (struct dist_case_request){sample, sharing, .value_bytes = 4 * ((payload + 1) / 2),
                                                      .indices = payload && payload % 2 == 0,
                                                      .balanced = balanced, .layout = LAYOUT_PADDED});
    ranks_destroy(world);
}

static void test_fewer_keys_than_ranks(void **state) {
    struct ranks *world = ranks_create(*state, 5, NULL);
    uint64_t seed = 3;
    for (int64_t count = 0; count <= 6; count++)
        for (int i = 0; i < 6; i++)
            (void)check_dist_case(world, random_dist_case(random_row(count, &seed), &seed));
    ranks_destroy(world);
}

static void test_equal_keys_keep_their_ranks_and_order(void **state) {
    struct ranks *world = ranks_create(*state, 4, NULL);
    for (int descending = 0; descending < 2; descending++) {
        struct dist_case dist_case = dist_case_create(
            world, (struct dist_case_request){row_of(TAMIS_F32, 1004, DATA_CONSTANT, descending),
                                              .firsts = (int64_t[]){0, 0, 1, 1001, 1004}, .value_bytes = 4,
                                              .indices = true});
        dist_case_sort(&dist_case);
        dist_case_check_sorted(&dist_case);
        assert_int_equal(dist_case.shares[2].part.count, 1000);
        assert_int_equal(dist_case.shares[2].report.keys_sent, 0);
        assert_memory_equal(mirror_row(&dist_case.shares[3].values, 0), ((uint32_t[]){1001, 1002, 1003}), 12);
        dist_case_destroy(&dist_case);
    }
    ranks_destroy(world);
}

static void test_random_calls(void **state) {
    uint64_t seed = 4;
    for (int ranks = 2; ranks <= 7; ranks += 5) {
        struct ranks *world = ranks_create(*state, ranks, NULL);
        for (int i = 0; i < 30; i++)
            (void)check_dist_case(world,
                                  random_dist_case(random_row(random_size(100000, &seed), &seed), &seed));
        ranks_destroy(world);
    }
}

// Long enough for a GPU's radix sort, and for a rank on the CPU to use all of its threads.
static void test_long_parts(void **state) {
    tamis_group_options options = TAMIS_GROUP_OPTIONS;
    options.threads = 2;
    struct ranks *world = ranks_create(*state, 3, &options);
    const struct sample *sample = row_of(TAMIS_I32, 3000017, DATA_NARROW, false);
    assert_in_range(check_dist_case(world, (struct dist_case_request){sample, .by_group = true}), 2,
                    FEW_ROUNDS);
    (void)check_dist_case(world, (struct dist_case_request){sample, SHARE_UNEVENLY, .value_bytes = 8,
                                                            .indices = true, .balanced = true,
                                                            .layout = LAYOUT_PADDED});
    ranks_destroy(world);
}

// Two samples a round leave most of the work to midpoints, whose worst keys are wide and close together.
static void test_rounds_are_bounded_with_few_samples(void **state) {
    static const enum data_kind kinds[] = {DATA_RANDOM_BITS, DATA_CONSTANT, DATA_NARROW, DATA_OUTLIERS,
                                           DATA_EXTREMES};
    struct ranks *world = ranks_create(*state, 6, NULL);
    for (int rank = 0; rank < world->ranks; rank++)
        world->members[rank].context->forced.small_launches = true;
    uint64_t seed = 5;
    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++) {
        struct dist_case_request request =
            random_dist_case(row_of(i % 2 ? TAMIS_F64 : TAMIS_U64, 5003, kinds[i / 2], i % 3 == 0), &seed);
        request.sharing = SHARE_EVENLY;
        assert_in_range(check_dist_case(world, request), FEW_ROUNDS + 1, 128);
    }
    ranks_destroy(world);
}

// Ranks agree 256 at a time, and above 128 a round's samples grow with them.
static void test_hundreds_of_ranks(void **state) {
    if (context_on_gpu(*state)) {
        print_message("skipped: so many ranks take too long on one GPU\n");
        skip();
    }
    struct ranks *world = ranks_create(*state, 300, NULL);
    const struct sample *sample = row_of(TAMIS_U32, 100003, DATA_FEW_VALUED, false);
    assert_in_range(
        check_dist_case(world, (struct dist_case_request){sample, SHARE_WITH_GAPS, .value_bytes = 4,
                                                          .indices = true, .balanced = true}),
        1, FEW_ROUNDS);
    ranks_destroy(world);
}

// With few samples, midpoints must find splitters that lie among equal keys.
static void test_second_keys_and_short_values(void **state) {
    static const enum data_kind kinds[] = {DATA_FEW_VALUED, DATA_CONSTANT, DATA_NAN_LADEN, DATA_EXTREMES};
    tamis_context *context = *state;
    uint64_t seed = 11;
    for (int ranks = 1; ranks <= 7; ranks += 2) {
        context->forced.small_launches = ranks == 5;
        struct ranks *world = ranks_create(context, ranks, NULL);
        context->forced.small_launches = false;
        for (int i = 0; i < KEY_TYPES; i++) {
            const int64_t count = i % 3 ? 3001 : i ? 30011 : 2;
            struct dist_case_request request =
                random_dist_case(row_of(key_types[i], count, kinds[(i + ranks / 2) % 4], i % 2), &seed);
            request.second = i % 4 == 1 ? NULL : random_row(count, &seed);
            if (i % 2)
                request.value_bytes = 2, request.indices = false;
            (void)check_dist_case(world, request);
        }
        ranks_destroy(world);
    }
}

static void test_small_sorts(void **state) {
    struct ranks *world = ranks_create(*state, 3, NULL);
    (void)check_dist_case(world, (struct dist_case_request){row_of(TAMIS_F32, 5003, DATA_NAN_LADEN, true),
                                                            .value_bytes = 8, .indices = true});
    (void)check_dist_case(world,
                          (struct dist_case_request){row_of(TAMIS_U8, 301, DATA_RANDOM_BITS, false),
                                                     SHARE_ALL_TO_ONE, .balanced = true, .by_group = true});
    ranks_destroy(world);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(test_small_sorts),
        RECORDED_TEST(test_every_distribution_on_1_to_64_ranks),
        RECORDED_TEST(test_every_type_in_both_directions),
        RECORDED_TEST(test_every_payload_and_sharing),
        RECORDED_TEST(test_fewer_keys_than_ranks),
        RECORDED_TEST(test_equal_keys_keep_their_ranks_and_order),
        RECORDED_TEST(test_random_calls),
        RECORDED_TEST(test_second_keys_and_short_values),
        RECORDED_TEST(test_long_parts),
        RECORDED_TEST(test_rounds_are_bounded_with_few_samples),
        RECORDED_TEST(test_hundreds_of_ranks),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
