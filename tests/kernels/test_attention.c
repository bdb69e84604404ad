// The attention step against f64: its output, and what it leaves in the cache.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"
#include "ops/attention/attention_gpu.h"
#include "support/attending.h"

static struct attending one_sequence(tamis_context *context, struct head_shape shape, int capacity) {
    return attending_create(context, shape, &capacity, 1, (uint64_t)capacity);
}

// A lone token is a decoding row.
static void plan_tokens(struct attending *fixture, int position, int tokens) {
    attending_plan(fixture, &(struct chunk){0, position, tokens}, 1, tokens == 1);
}

static void run_and_check(struct attending *fixture) {
    attending_run(fixture);
    attending_check(fixture);
}

// One token at each. Positions descend, since each run spoils the cache after its own. They share one
// scratch, and the first fills the cache.
static void check_positions(tamis_context *context, struct head_shape shape, const int *positions,
                            size_t count) {
    struct attending fixture = one_sequence(context, shape, positions[0] + 1);
    for (size_t i = 0; i < count; i++) {
        plan_tokens(&fixture, positions[i], 1);
        run_and_check(&fixture);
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
    int capacity = depth;
    for (const int *batch = batches; *batch; batch++)
        capacity += *batch;
    struct attending fixture = one_sequence(context, shape, capacity);
    for (; *batches; depth += *batches++) {
        plan_tokens(&fixture, depth, *batches);
        run_and_check(&fixture);
    }
    attending_destroy(&fixture);
}

// Counts down through a GPU's kernels for prompts: by warps in large blocks and in small, and then the card's
// own with few blocks and as usual.
enum { USUAL_KERNEL, FEW_BLOCKS, SMALL_BLOCKS, LARGE_BLOCKS };

static int force_kernel(tamis_context *context, int kernel) {
    context->forced.large_attention_blocks = kernel == LARGE_BLOCKS;
    context->forced.attention_by_warps = kernel >= SMALL_BLOCKS;
    context->forced.small_launches = kernel == FEW_BLOCKS;
    return kernel;
}

#define FOR_EACH_KERNEL(context)                                                                             \
    for (int kernel = context_on_gpu(context) ? LARGE_BLOCKS : USUAL_KERNEL;                                 \
         force_kernel(context, kernel) >= 0; kernel--)

static void check_batches(tamis_context *context, struct head_shape shape, int first, const int *counts) {
    FOR_EACH_KERNEL (context)
        check_batches_once(context, shape, first, counts);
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
    struct attending fixture = one_sequence(context, shape, depth + 23);
    attending_add_features(&fixture, features);
    for (size_t i = 0; i < COUNT_OF(batches); depth += batches[i++]) {
        plan_tokens(&fixture, depth, batches[i]);
        run_and_check(&fixture);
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
    struct attending fixture = one_sequence(context, (struct head_shape){1, 1, SIZE, 0}, depth + tokens);
    plan_tokens(&fixture, depth, tokens);
    for (int i = 0; i < SIZE; i++) {
        for (int position = 0; position < depth; position++) {
            cached_head(&fixture, KEYS, 0, 0, position)[i] = f16_from_float(32);
            cached_head(&fixture, VALUES, 0, 0, position)[i] = f16_from_float(old_value);
        }
        for (int row = 0; row < 3 * tokens; row++)
            input_head(&fixture, row / 3, row % 3)[i] = row % 3 < 2 ? 32 : new_value;
    }
    attending_run(&fixture);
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
    struct attending fixture = one_sequence(context, (struct head_shape){1, 1, SIZE, 0}, depth + tokens);
    plan_tokens(&fixture, depth, tokens);
    const float *query = input_head(&fixture, 0, 0);
    for (int token = 1; token < tokens; token++)
        memcpy(input_head(&fixture, token, 0), query, SIZE * sizeof *query);
    for (int i = 0; i < SIZE; i++)
        cached_head(&fixture, KEYS, 0, 0, winner)[i] = f16_from_float(query[i] < 0 ? -64 : 64);
    run_and_check(&fixture);
    attending_destroy(&fixture);
}

static void one_key_takes_all_the_weight(void **state) {
    static const int winners[] = {0, 301, 598};
    for (size_t i = 0; i < COUNT_OF(winners); i++) {
        check_one_winner(*state, 599, 1, winners[i]);
        check_one_winner(*state, 599, 9, winners[i]);
    }
}

static void check_pass(tamis_context *context, struct head_shape shape, unsigned features,
                       const struct chunk *chunks, int count, int decoding_rows) {
    int capacities[MAX_SEQUENCES];
    for (int i = 0; i < count; i++)
        capacities[chunks[i].sequence] = chunks[i].position + chunks[i].rows;
    struct attending fixture = attending_create(context, shape, capacities, count, (uint64_t)count);
    attending_add_features(&fixture, features);
    attending_plan(&fixture, chunks, count, decoding_rows);
    run_and_check(&fixture);
    attending_destroy(&fixture);
}

// Four decoding rows; then prompts that start a sequence, cross a page, end with one, and have one row.
static void small_mixed_segments(void **state) {
    static const struct chunk chunks[] = {{2, 400, 1}, {7, 0, 1},    {0, 127, 1}, {5, 128, 1},
                                          {1, 0, 19},  {6, 120, 13}, {3, 253, 3}, {4, 200, 1}};
    static const struct head_shape shapes[] = {
        {4, 2, 64, 64}, {5, 1, 128, 64}, {2, 2, 33, 32}, {2, 1, 256, 256}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check_pass(*state, shapes[i], (unsigned)i, chunks, COUNT_OF(chunks), 4);
    check_pass(*state, shapes[0], 0, (struct chunk[]){{1, 130, 1}, {0, 5, 1}}, 2, 0);
}

// A few are long, so that a GPU splits their keys and not the others'.
static void many_sequences_of_mixed_lengths(void **state) {
    static const struct {
        struct head_shape shape;
        int decoding_rows, prompts;
    } cases[] = {{{8, 2, 128, 128}, 8, 0}, {{9, 3, 64, 64}, 33, 0},   {{4, 1, 64, 64}, 150, 0},
                 {{16, 1, 80, 20}, 3, 5},  {{2, 2, 128, 128}, 0, 40}, {{71, 1, 16, 16}, 2, 2}};
    uint64_t random = 5;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct chunk chunks[MAX_SEQUENCES];
        const int count = cases[i].decoding_rows + cases[i].prompts;
        for (int j = 0; j < count; j++)
            chunks[j] =
                (struct chunk){count - 1 - j, (int)(random_bits(&random) % (j % 30 == 1 ? 3000 : 260)),
                               j < cases[i].decoding_rows ? 1 : 1 + (int)(random_bits(&random) % 20)};
        check_pass(*state, cases[i].shape, 0, chunks, count, cases[i].decoding_rows);
    }
}

static void sequences_that_share_a_prefix(void **state) {
    struct attending fixture =
        attending_create(*state, (struct head_shape){4, 2, 64, 64}, (int[]){400, 400, 400}, 3, 1);
    attending_share(&fixture, 1, 0, 2);
    attending_share(&fixture, 2, 0, 1);
    attending_plan(&fixture, (struct chunk[]){{0, 300, 1}, {1, 256, 1}, {2, 128, 20}}, 3, 2);
    run_and_check(&fixture);
    attending_destroy(&fixture);
}

// Every run finds NaN after its positions. Here it is what a real request has left, and the neighbour's too.
static void pages_that_held_nan(void **state) {
    const struct head_shape shape = {4, 2, 64, 64};
    struct attending fixture = attending_create(*state, shape, (int[]){256, 600}, 2, 1);
    attending_plan(&fixture, (struct chunk[]){{1, 599, 1}, {0, 0, 200}}, 2, 1);
    for (int row = 0; row < 201; row++)
        for (int i = 0; i < (shape.heads + 2 * shape.kv_heads) * shape.head_size; i++)
            input_head(&fixture, row, 0)[i] = i % 2 ? NAN : INFINITY;
    attending_run(&fixture);
    assert_true(isnan(output_row(&fixture, 0)[0]) && isnan(output_row(&fixture, 200)[0]));
    attending_plan(&fixture, (struct chunk[]){{1, 598, 1}, {0, 0, 130}}, 2, 1);
    run_and_check(&fixture);
    attending_plan(&fixture, (struct chunk[]){{0, 130, 1}, {1, 0, 3}}, 2, 1);
    run_and_check(&fixture);
    attending_destroy(&fixture);
}

// Single tokens and batches in turn, on a GPU with each kernel. Positions ascend, since each run spoils
// the cache before its window.
static void check_turns(tamis_context *context, struct head_shape shape, unsigned features, int depth) {
    static const int batches[] = {1, 1, 70, 1, 3, 1};
    FOR_EACH_KERNEL (context) {
        struct attending fixture = one_sequence(context, shape, depth + 77);
        attending_add_features(&fixture, features);
        for (int i = 0, position = depth; i < (int)COUNT_OF(batches); position += batches[i++]) {
            plan_tokens(&fixture, position, batches[i]);
            run_and_check(&fixture);
        }
        attending_destroy(&fixture);
    }
}

static void small_windows_sinks_and_scales(void **state) {
    check_turns(*state, (struct head_shape){6, 1, 64, 64}, WINDOW(20) | SINKS | ROTARY_HALVES, 130);
    check_turns(*state, (struct head_shape){2, 1, 100, 64}, WINDOW(70) | SINKS | SCALES, 30);
    check_turns(*state, (struct head_shape){1, 1, 256, 0}, WINDOW(5) | SCALES | HEAD_NORMS, 0);
}

// Each is entered from a depth at which it is not yet full, and from one far beyond it.
static void windows_around_a_tile_a_page_and_a_split(void **state) {
    static const int windows[] = {1, 2, 15, 16, 17, 32, 63, 64, 65, 127, 128, 129, 384, 385, 577, 1024};
    static const struct head_shape shapes[] = {
        {2, 1, 64, 64}, {1, 1, 128, 128}, {5, 1, 24, 8}, {1, 1, 256, 64}};
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        const struct head_shape shape = shapes[i % COUNT_OF(shapes)];
        check_turns(*state, shape, WINDOW(windows[i]), windows[i] - 1);
        check_turns(*state, shape, WINDOW(windows[i]) | SINKS, windows[i] + 254);
    }
}

static void the_layers_of_gpt_oss_and_qwen3_30b(void **state) {
    static const struct chunk chunks[] = {{0, 900, 1}, {1, 127, 1}, {2, 128, 1}, {3, 250, 9}};
    check_pass(*state, (struct head_shape){64, 8, 64, 64}, WINDOW(128) | SINKS | SCALES | ROTARY_HALVES,
               chunks, 4, 3);
    check_pass(*state, (struct head_shape){64, 8, 64, 64}, SINKS | SCALES | ROTARY_HALVES, chunks, 4, 3);
    check_pass(*state, (struct head_shape){32, 4, 128, 128}, HEAD_NORMS | ROTARY_HALVES, chunks, 4, 3);
}

// Every score is 0 and every value 1, and the sink weighs as much as all the positions, so the output is 1/2.
static void check_sink_counts_once(tamis_context *context, int position, int window, int tokens) {
    enum { SIZE = 64 };
    struct attending fixture = one_sequence(context, (struct head_shape){1, 1, SIZE, 0}, position + 1);
    attending_add_features(&fixture, WINDOW(window));
    attending_set_sinks(&fixture, logf((float)(window ? window : position + 1)));
    plan_tokens(&fixture, position + 1 - tokens, tokens);
    for (int i = 0; i < SIZE; i++) {
        for (int earlier = 0; earlier < position; earlier++)
            cached_head(&fixture, VALUES, 0, 0, earlier)[i] = f16_from_float(1);
        for (int row = 0; row < tokens; row++)
            input_head(&fixture, row, 0)[i] = 0, input_head(&fixture, row, 2)[i] = 1;
    }
    attending_run(&fixture);
    for (int i = 0; i < SIZE; i++)
        assert_true(is_within(output_row(&fixture, tokens - 1)[i], (struct expected){0.5, 1e-5}));
    attending_destroy(&fixture);
}

// A GPU splits the keys of the deep rows, and most chains of the shallow ones are empty.
static void a_sink_is_in_the_denominator_once(void **state) {
    static const int cases[][2] = {{1, 0}, {16, 0}, {384, 0}, {4100, 0}, {4100, 3}, {4100, 400}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (int tokens = 1; tokens <= 2; tokens++)
            check_sink_counts_once(*state, cases[i][0], cases[i][1], tokens);
}

static void sinks_far_from_every_score(void **state) {
    struct attending fixture = one_sequence(*state, (struct head_shape){2, 1, 64, 64}, 500);
    for (int tokens = 1; tokens <= 2; tokens++) {
        plan_tokens(&fixture, 500 - tokens, tokens);
        attending_set_sinks(&fixture, -INFINITY);
        run_and_check(&fixture);
        attending_set_sinks(&fixture, 1000);
        attending_run(&fixture);
        for (int i = 0; i < 2 * 64; i++)
            assert_true(output_row(&fixture, 0)[i] == 0);
    }
    attending_destroy(&fixture);
}

static void small_gates_value_norms_and_shared_caches(void **state) {
    check_turns(*state, (struct head_shape){5, 1, 256, 64}, GATED | HEAD_NORMS | ROTARY_HALVES, 0);
    check_turns(*state, (struct head_shape){4, 2, 33, 16}, GATED | VALUE_NORM, 400);
    check_turns(*state, (struct head_shape){4, 2, 128, 128}, VALUE_NORM | VALUES_ARE_KEYS | HEAD_NORMS, 14);
    check_turns(*state, (struct head_shape){4, 2, 64, 64}, SHARED_CACHE | HEAD_NORMS, 382);
    check_turns(*state, (struct head_shape){2, 1, 256, 256}, SHARED_CACHE | WINDOW(40), 15);
}

static void small_wide_heads_and_latents(void **state) {
    check_turns(*state, (struct head_shape){2, 1, 512, 512},
                VALUE_NORM | VALUES_ARE_KEYS | HEAD_NORMS | ROTARY_HALVES, 100);
    check_turns(*state, (struct head_shape){2, 2, 260, 20}, GATED | SINKS | SCALES | WINDOW(150), 200);
    check_turns(*state, (struct head_shape){1, 1, 512, 0}, SHARED_CACHE, 0);
    check_turns(*state, (struct head_shape){2, 1, 576, 64}, LATENT | HEAD_NORMS | SCALES, 100);
    check_turns(*state, (struct head_shape){35, 1, 28, 8}, LATENT | HEAD_NORMS, 0);
}

// A GPU takes 32 decoding rows at a time, and splits the deep ones.
static void the_layers_of_gemma_4_and_glm_4_7(void **state) {
    struct chunk chunks[37];
    for (int i = 0; i < 37; i++)
        chunks[i] = (struct chunk){i, i % 16 == 1 ? 700 + 30 * i : i, i < 35 ? 1 : 5};
    check_pass(*state, (struct head_shape){16, 2, 512, 512},
               VALUE_NORM | VALUES_ARE_KEYS | HEAD_NORMS | ROTARY_HALVES, chunks, 37, 35);
    check_pass(*state, (struct head_shape){20, 1, 576, 64}, LATENT | HEAD_NORMS, chunks, 37, 35);
    check_pass(*state, (struct head_shape){2, 1, 40, 8}, LATENT, (struct chunk[]){{0, 20000, 1}}, 1, 1);
}

// A GPU takes 64 or 128 of them at a time. Each launch has a row that is split, and so reuses the scratch.
static void many_decoding_rows_with_long_heads(void **state) {
    struct chunk chunks[140];
    for (int i = 0; i < 140; i++)
        chunks[i] = (struct chunk){i, i % 64 == 1 ? 400 + i : i % 20, i < 139 ? 1 : 5};
    check_pass(*state, (struct head_shape){2, 1, 512, 128}, VALUES_ARE_KEYS, chunks, 140, 139);
    check_pass(*state, (struct head_shape){3, 1, 136, 64}, GATED, chunks, 140, 139);
}

static void the_scratch_for_long_heads_is_bounded(void **state) {
    (void)state;
#if TAMIS_CUDA
    for (int size = 256; size <= 512; size *= 2) {
        const struct attention step = {
            .segments = {.count = 256, .rows = 256}, .heads = 16, .kv_heads = 2, .head_size = size};
        assert_in_range(attention_gpu_scratch_bytes(&(struct gpu_limits){.multiprocessors = 132}, &step), 1,
                        160 << 20);
    }
#else
    print_message("skipped: this build has no GPU code\n");
    skip();
#endif
}

// A GPU merges the splits of the first two in groups. The others have so many heads that their splits are
// long, and outlast the pages that a warp looks up at once.
static void deep_decoding_rows(void **state) {
    static const struct {
        struct head_shape shape;
        unsigned features;
        int position;
    } cases[] = {{{8, 1, 512, 128}, GATED | SINKS, 1600},
                 {{11, 1, 256, 64}, Q8_KEYS | Q8_VALUES, 6200},
                 {{268, 1, 8, 8}, 0, 6500},
                 {{132, 1, 128, 128}, Q4_KEYS | Q4_VALUES, 2500},
                 {{1000, 1, 40, 8}, LATENT, 3400},
                 {{300, 1, 64, 32}, LATENT | Q4_KEYS | WINDOW(1500), 2000}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_pass(*state, cases[i].shape, cases[i].features, &(struct chunk){0, cases[i].position, 1}, 1, 1);
}

static void small_quantized_caches(void **state) {
    check_turns(*state, (struct head_shape){5, 1, 32, 32}, Q8_KEYS | Q8_VALUES, 0);
    check_turns(*state, (struct head_shape){4, 2, 64, 32}, Q4_KEYS | Q4_VALUES | SINKS | WINDOW(50), 100);
    check_turns(*state, (struct head_shape){2, 2, 96, 96}, Q4_VALUES | VALUE_NORM, 60);
    check_turns(*state, (struct head_shape){2, 1, 128, 128}, Q8_KEYS | HEAD_NORMS | ROTARY_HALVES, 400);
    check_turns(*state, (struct head_shape){2, 1, 256, 64}, Q8_KEYS | Q4_VALUES | GATED, 30);
    check_turns(*state, (struct head_shape){2, 1, 64, 64}, Q4_KEYS | Q8_VALUES | SHARED_CACHE, 30);
    check_turns(*state, (struct head_shape){1, 1, 512, 128}, Q4_KEYS | Q8_VALUES | VALUES_ARE_KEYS, 60);
    check_turns(*state, (struct head_shape){1, 1, 576, 64}, Q8_KEYS | LATENT | HEAD_NORMS, 60);
}

// A key that is not a number must not be rounded into one, and a block of zeros has no scale to divide by.
static void a_quantized_cache_keeps_nan_and_zeros(void **state) {
    enum { SIZE = 64 };
    for (int variant = 0; variant < 4; variant++) {
        const int tokens = 1 + variant % 2;
        struct attending fixture = one_sequence(*state, (struct head_shape){1, 1, SIZE, 0}, 9);
        attending_add_features(&fixture, variant / 2 ? Q4_KEYS | Q4_VALUES : Q8_KEYS | Q8_VALUES);
        plan_tokens(&fixture, 9 - tokens, tokens);
        memset(input_head(&fixture, tokens - 1, 1), 0, 2 * SIZE * sizeof(float));
        run_and_check(&fixture);
        input_head(&fixture, tokens - 1, 2)[5] = NAN;
        attending_run(&fixture);
        assert_true(isnan(output_row(&fixture, tokens - 1)[5]));
        attending_destroy(&fixture);
    }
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
        RECORDED_TEST(small_mixed_segments),
        RECORDED_TEST(many_sequences_of_mixed_lengths),
        RECORDED_TEST(sequences_that_share_a_prefix),
        RECORDED_TEST(pages_that_held_nan),
        RECORDED_TEST(small_windows_sinks_and_scales),
        RECORDED_TEST(windows_around_a_tile_a_page_and_a_split),
        RECORDED_TEST(the_layers_of_gpt_oss_and_qwen3_30b),
        RECORDED_TEST(a_sink_is_in_the_denominator_once),
        RECORDED_TEST(sinks_far_from_every_score),
        RECORDED_TEST(small_gates_value_norms_and_shared_caches),
        RECORDED_TEST(small_wide_heads_and_latents),
        RECORDED_TEST(the_layers_of_gemma_4_and_glm_4_7),
        RECORDED_TEST(many_decoding_rows_with_long_heads),
        RECORDED_TEST(the_scratch_for_long_heads_is_bounded),
        RECORDED_TEST(deep_decoding_rows),
        RECORDED_TEST(small_quantized_caches),
        RECORDED_TEST(a_quantized_cache_keeps_nan_and_zeros),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
