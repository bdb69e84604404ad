// The attention step against f64: its output, and what it leaves in the cache.
#include <string.h>

#include "support/attending.h"

// One token at each. Positions descend, since each run spoils the cache after its own. They share one
// scratch, and the first fills the cache.
static void check_positions(tamis_context *context, struct head_shape shape, const int *positions,
                            size_t count) {
    struct attending fixture = attending_create(context, shape, positions[0] + 1, 1);
    for (size_t i = 0; i < count; i++) {
        attending_run(&fixture, positions[i]);
        attending_check(&fixture);
    }
    attending_destroy(&fixture);
}

static void small_caches_of_every_shape(void **state) {
    static const struct head_shape shapes[] = {
        {8, 4, 8, 8},     {9, 3, 64, 64},   {2, 2, 80, 20},   {3, 1, 100, 100},
        {8, 2, 128, 128}, {16, 1, 128, 64}, {4, 1, 256, 256}, {1, 1, 256, 0},
        {14, 2, 48, 48},  {5, 1, 2, 2},     {2, 1, 33, 32},
    };
    static const int positions[] = {300, 129, 33, 32, 31, 2, 1, 0};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        check_positions(*state, shapes[i], positions, COUNT_OF(positions));
        check_positions(*state, shapes[i], (int[]){0}, 1);
    }
}

static void positions_around_every_tile_size(void **state) {
    static const struct head_shape shapes[] = {
        {4, 1, 128, 128}, {6, 2, 64, 64}, {2, 2, 100, 50}, {16, 1, 8, 8}, {1, 1, 256, 256}};
    static const int positions[] = {4100, 1025, 1024, 1023, 513, 512, 511, 257,
                                    256,  255,  128,  127,  64,  63,  7,   0};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check_positions(*state, shapes[i], positions, COUNT_OF(positions));
}

static void the_heads_of_real_models(void **state) {
    check_positions(*state, (struct head_shape){32, 8, 128, 128}, (int[]){700, 100}, 2);
    check_positions(*state, (struct head_shape){32, 32, 80, 80}, (int[]){200, 5}, 2);
}

// Batches that follow one another from a depth, share one scratch, and fill the cache. The list ends with a
// 0.
static void check_batches_once(tamis_context *context, struct head_shape shape, int depth,
                               const int *batches) {
    int capacity = depth, most = 0;
    for (const int *batch = batches; *batch; batch++) {
        capacity += *batch;
        most = (int)larger(most, *batch);
    }
    struct attending fixture = attending_create(context, shape, capacity, most);
    for (; *batches; depth += *batches++) {
        attending_resize(&fixture, *batches);
        attending_run(&fixture, depth);
        attending_check(&fixture);
    }
    attending_destroy(&fixture);
}

// On a GPU, with both sizes of block.
static void check_batches(tamis_context *context, struct head_shape shape, int first, const int *counts) {
    for (int large = context_on_gpu(context) && shape.head_size <= 128; large >= 0; large--) {
        context->forced.large_attention_blocks = large;
        check_batches_once(context, shape, first, counts);
    }
}

// One for each size of kernel, each with a second tile of keys.
static void small_batches(void **state) {
    check_batches(*state, (struct head_shape){3, 1, 33, 32}, 62, (int[]){5, 0});
    check_batches(*state, (struct head_shape){4, 2, 128, 128}, 0, (int[]){66, 0});
    check_batches(*state, (struct head_shape){1, 1, 256, 64}, 31, (int[]){2, 0});
}

static void batches_of_every_head_size(void **state) {
    static const struct head_shape shapes[] = {
        {5, 1, 2, 2},     {8, 4, 8, 8},     {2, 1, 33, 32},   {14, 2, 48, 48},  {9, 3, 64, 64},
        {2, 1, 65, 0},    {2, 2, 80, 20},   {3, 1, 100, 100}, {8, 2, 128, 128}, {4, 1, 128, 64},
        {2, 1, 129, 128}, {2, 2, 192, 192}, {1, 1, 255, 30},  {4, 1, 256, 256},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check_batches(*state, shapes[i], 0, (int[]){67, 2, 1, 130, 3, 0});
}

static void batches_of_every_size_of_group(void **state) {
    for (int group = 1; group <= 16; group++) {
        const int size = group % 2 ? 128 : 64, kv_heads = group < 8 ? 2 : 1;
        check_batches(*state, (struct head_shape){kv_heads * group, kv_heads, size, size}, group - 1,
                      (int[]){45, 1, 19, 0});
    }
}

static void batches_around_every_tile_size(void **state) {
    static const struct head_shape shapes[] = {{1, 1, 64, 64}, {2, 1, 128, 128}, {1, 1, 256, 256}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (int tile = 16; tile <= 128; tile *= 2)
            for (int off = -1; off <= 1; off++)
                check_batches(*state, shapes[i], 0, (int[]){tile + off, tile, 2, 0});
}

// Single tokens and batches in turn, from an empty cache or a depth.
static void check_features(tamis_context *context, struct head_shape shape, unsigned features, int depth) {
    static const int batches[] = {1, 19, 1, 2};
    struct attending fixture = attending_create(context, shape, depth + 23, 19);
    attending_add_features(&fixture, features);
    for (size_t i = 0; i < COUNT_OF(batches); depth += batches[i++]) {
        attending_resize(&fixture, batches[i]);
        attending_run(&fixture, depth);
        attending_check(&fixture);
    }
    attending_destroy(&fixture);
}

static void small_heads_with_norms_and_rotary_halves(void **state) {
    static const struct head_shape shapes[] = {
        {8, 4, 8, 8},    {4, 2, 16, 6},    {2, 1, 33, 32},   {14, 2, 64, 64},
        {2, 1, 65, 0},   {2, 2, 80, 20},   {3, 1, 100, 100}, {16, 8, 128, 128},
        {4, 1, 128, 64}, {2, 1, 129, 128}, {1, 1, 255, 30},  {4, 1, 256, 256},
    };
    static const unsigned features[] = {ROTARY_HALVES, HEAD_NORMS, ROTARY_HALVES | HEAD_NORMS};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (size_t j = 0; j < COUNT_OF(features); j++)
            check_features(*state, shapes[i], features[j], 0);
    check_features(*state, (struct head_shape){4, 2, 128, 128}, ROTARY_HALVES | HEAD_NORMS, 1100);
}

// A deep single token splits the cache, and so relies on what batches leave of the scratch.
static void long_batches_and_deep_ones(void **state) {
    check_batches(*state, (struct head_shape){4, 1, 64, 64}, 0, (int[]){1100, 1, 0});
    check_batches(*state, (struct head_shape){8, 2, 128, 128}, 4000, (int[]){1, 37, 1, 2, 0});
    check_batches(*state, (struct head_shape){32, 8, 128, 128}, 0, (int[]){150, 0});
}

// An f32 angle would be wrong in its third digit here.
static void a_distant_position(void **state) {
    check_batches(*state, (struct head_shape){2, 1, 8, 8}, 131068, (int[]){3, 1, 0});
}

// One head of 128 whose queries and keys are all 32, so that every score is equal, and beyond f16. The values
// in the cache are `old_value`, and the tokens' own are `new_value`.
static void check_equal_scores(tamis_context *context, int depth, int tokens, float old_value,
                               float new_value) {
    enum { SIZE = 128 };
    struct attending fixture =
        attending_create(context, (struct head_shape){1, 1, SIZE, 0}, depth + tokens, tokens);
    for (int i = 0; i < SIZE; i++) {
        for (int position = 0; position < depth; position++) {
            cached_head(&fixture, &fixture.keys, 0, position)[i] = f16_from_float(32);
            cached_head(&fixture, &fixture.values, 0, position)[i] = f16_from_float(old_value);
        }
        for (int row = 0; row < 3 * tokens; row++)
            input_head(&fixture, row / 3, row % 3)[i] = row % 3 < 2 ? 32 : new_value;
    }
    attending_run(&fixture, depth);
    for (int at = 0; at < tokens * SIZE; at++) {
        const int seen = at / SIZE + 1;
        const double mean = ((double)depth * old_value + (double)seen * new_value) / (depth + seen);
        const float output = ((const float *)fixture.output.host)[at];
        if (!is_within(output, (struct expected){mean, (tokens > 1 ? 0x1p-10 : 1e-4) * mean}))
            fail_msg("token %d of %d after %d: %.9g, not %.9g", seen - 1, tokens, depth, output, mean);
    }
    attending_destroy(&fixture);
}

static void scores_and_sums_beyond_f16(void **state) {
    for (int tokens = 1; tokens <= 70; tokens += 69) {
        check_equal_scores(*state, 1, tokens, 1, 3);
        check_equal_scores(*state, 4096 - tokens, tokens, 100, 100);
    }
}

// Scores that differ by hundreds: most exponentials underflow, and the running maximum leaps.
static void check_one_winner(tamis_context *context, int depth, int tokens, int winner) {
    enum { SIZE = 64 };
    struct attending fixture =
        attending_create(context, (struct head_shape){1, 1, SIZE, 0}, depth + tokens, tokens);
    const float *query = input_head(&fixture, 0, 0);
    for (int token = 1; token < tokens; token++)
        memcpy(input_head(&fixture, token, 0), query, SIZE * sizeof *query);
    for (int i = 0; i < SIZE; i++)
        cached_head(&fixture, &fixture.keys, 0, winner)[i] = f16_from_float(query[i] < 0 ? -64 : 64);
    attending_run(&fixture, depth);
    attending_check(&fixture);
    attending_destroy(&fixture);
}

static void one_key_takes_all_the_weight(void **state) {
    static const int winners[] = {0, 301, 598};
    for (size_t i = 0; i < COUNT_OF(winners); i++) {
        check_one_winner(*state, 599, 1, winners[i]);
        check_one_winner(*state, 599, 9, winners[i]);
    }
}

static void the_same_bits_every_time_and_on_any_threads(void **state) {
    const struct head_shape shape = {12, 4, 64, 64};
    tamis_context *other = backend_context(5, 0);
    for (int tokens = 1; tokens <= 50; tokens += 49) {
        struct attending first = attending_create(*state, shape, 1000, tokens);
        struct attending second = attending_create(other, shape, 1000, tokens);
        attending_run(&first, 900);
        for (int repeat = 0; repeat < 3; repeat++) {
            attending_run(&second, 900);
            assert_mirrors_equal(&first.output, &second.output);
        }
        attending_destroy(&first);
        attending_destroy(&second);
    }
    tamis_context_destroy(other);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(small_caches_of_every_shape),
        RECORDED_TEST(positions_around_every_tile_size),
        RECORDED_TEST(the_heads_of_real_models),
        RECORDED_TEST(small_batches),
        RECORDED_TEST(batches_of_every_head_size),
        RECORDED_TEST(batches_of_every_size_of_group),
        RECORDED_TEST(batches_around_every_tile_size),
        RECORDED_TEST(small_heads_with_norms_and_rotary_halves),
        RECORDED_TEST(long_batches_and_deep_ones),
        RECORDED_TEST(a_distant_position),
        RECORDED_TEST(scores_and_sums_beyond_f16),
        RECORDED_TEST(one_key_takes_all_the_weight),
        RECORDED_TEST(the_same_bits_every_time_and_on_any_threads),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
