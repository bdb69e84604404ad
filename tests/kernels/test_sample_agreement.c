// Every back end gives the portable path's bits, and a row gives the same in any batch and at any place.
#include <math.h>

#include "support/draws.h"

// Beside a CPU it runs on one thread, so that the portable path too has something to differ from.
static struct outcome portable_outcome(const struct batch *batch, struct draw_request request,
                                       bool one_thread) {
    tamis_context *context = cpu_context();
    context->cpu.instructions = INSTRUCTIONS_PORTABLE;
    if (one_thread)
        context->cpu.threads = 1;
    const struct outcome outcome = outcome_of(context, batch, request);
    tamis_context_destroy(context);
    return outcome;
}

// The first so many rows. An empty `wanted` is filled, and then serves the other variants.
static void check_rows(tamis_context *context, const struct batch *batch, int32_t rows,
                       struct draw_request request, struct outcome *wanted) {
    if (!wanted->statuses)
        *wanted = portable_outcome(batch, request, !context_on_gpu(context));
    const struct batch slice = batch_slice(batch, 0, (int32_t)smaller(rows, batch->recipe.rows));
    struct outcome got = outcome_of(context, &slice, request);
    check_same_outcome(context, &slice, &got, wanted, 0);
    outcome_destroy(&got);
}

// Tokens alone, tokens with log-probabilities, and the distribution.
struct answers {
    struct outcome tokens, logprobs, distribution;
};

static void check_every_output(tamis_context *context, struct batch_recipe recipe, int32_t rows,
                               struct answers *wanted) {
    const struct batch *batch = batch_of(recipe);
    struct draw_request request = varied_request(recipe.seed);
    check_rows(context, batch, rows, (struct draw_request){0}, &wanted->tokens);
    check_rows(context, batch, rows, request, &wanted->logprobs);
    request.distribution = true;
    request.filtered = !request.filtered;
    const struct batch first = batch_slice(batch, 0, (int32_t)smaller(recipe.rows, 20));
    check_rows(context, &first, rows, request, &wanted->distribution);
}

static void small_agreement(tamis_context *context) {
    static const struct batch_recipe recipes[] = {{TAMIS_F32, 10, 9001, .seed = 2},
                                                  {TAMIS_BF16, 10, 777, WITH_MASK | WITH_FAULTS, 12, 30, 3}};
    static struct answers wanted[COUNT_OF(recipes)];
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        check_every_output(context, recipes[i], recipes[i].rows, &wanted[i]);
}

// 100,000 rows in all where the GPU's planner chooses.
static void varied_rows(tamis_context *context) {
    static const struct batch_recipe recipes[] = {
        {TAMIS_F32, 66000, 37, .seed = 1}, // more than a grid's second dimension holds
        {TAMIS_F16, 10000, 7, WITH_MASK, 2, 4, 2},   {TAMIS_BF16, 10000, 130, WITH_FAULTS, 0, 16, 3},
        {TAMIS_F32, 8000, 300, WITH_MASK, 8, 16, 4}, {TAMIS_F16, 3000, 1024, .seed = 5},
        {TAMIS_F32, 2500, 1537, .seed = 6},          {TAMIS_F32, 500, 8200, 0, 20, 64, 7},
    };
    static struct outcome wanted[COUNT_OF(recipes)];
    for (size_t i = 0; i < COUNT_OF(recipes); i++) {
        struct batch_recipe recipe = recipes[i];
        recipe.rows /= context_on_gpu(context) ? 1 : 4;
        check_rows(context, batch_of(recipe), variant_is_forced(context) ? 150 : recipe.rows,
                   (struct draw_request){.wide_ids = i % 2}, &wanted[i]);
    }
}

static void real_vocabularies(tamis_context *context) {
    static const struct batch_recipe recipes[] = {
        {TAMIS_F32, 120, 32000, .seed = 0},  {TAMIS_F16, 40, 32000, WITH_MASK, 50, 500, 1},
        {TAMIS_BF16, 40, 32000, .seed = 2},  {TAMIS_F32, 60, 128256, .seed = 3},
        {TAMIS_BF16, 20, 128256, .seed = 4}, {TAMIS_F32, 10, 128256, WITH_MASK, 50, 500, 5},
    };
    static struct answers wanted[COUNT_OF(recipes)];
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        check_every_output(context, recipes[i], recipes[i].rows / (variant_is_forced(context) ? 2 : 1),
                           &wanted[i]);
}

static void extras(tamis_context *context) {
    static const struct batch_recipe recipes[] = {
        {TAMIS_F32, 400, 3001, WITH_PROBABILITIES | WITH_SCORES, .seed = 1},
        {TAMIS_BF16, 40, 32000, WITH_PROBABILITIES | WITH_JOINT | WITH_MASK, .seed = 2},
        {TAMIS_F32, 300, 9001, WITH_JOINT, .seed = 3},
        {TAMIS_F16, 100, 500, WITH_PROMPTS | WITH_SCORES | WITH_FAULTS, 4, 200, 4},
    };
    static struct answers wanted[COUNT_OF(recipes)];
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        check_every_output(context, recipes[i], recipes[i].rows, &wanted[i]);
}

// Each kind of logits with each way to cut it, on both sides of the most candidates that a block ranks.
static void every_cut_of_every_kind(tamis_context *context) {
    const tamis_sampling cuts[] = {
        sampling_with(0.7F, 0, 0.8F, 0), sampling_with(0.8F, 40, 0.95F, 0.05F), sampling_with(1, 250, 1, 0),
        sampling_with(1, 257, 0.9F, 0),  sampling_with(1.5F, 5000, 0.99F, 0),   sampling_with(1, 0, 1, 0.05F),
        sampling_with(1, 0, 0.9999F, 0),
    };
    static struct batch batch;
    static struct outcome wanted;
    if (!batch.logits) {
        batch =
            batch_create((struct batch_recipe){TAMIS_F32, COUNT_OF(cuts) * LOGITS_GIVEN, 32000, .seed = 0});
        for (int row = 0; row < batch.recipe.rows; row++) {
            batch.settings[row] = cuts[row / LOGITS_GIVEN];
            batch.settings[row].seed = (uint64_t)row;
        }
    }
    check_rows(context, &batch, batch.recipe.rows, (struct draw_request){.logprobs = true, .filtered = true},
               &wanted);
}

// At temperature 1 the GPU's bins are this wide.
#define BIN_LOGITS (0.693147F / 64)

enum awkward {
    BIN_EDGES,
    OTHER_BIN_EDGES,
    TWO_CLOSE_VALUES,
    FINITE_MASK,
    BEST_FIRST,
    ROUNDED,
    AWKWARD_KINDS
};

static float awkward_logit(enum awkward kind, int id) {
    const int scattered = id * 7919 % 1009;
    switch (kind) {
    case BIN_EDGES: // the guess gives the better half too much weight and the other too little
        return id == 5 ? 0 : -BIN_LOGITS * (scattered % 2 ? 0.49F : 64.51F);
    case OTHER_BIN_EDGES:
        return id == 5 ? 0 : -BIN_LOGITS * (scattered % 2 ? 0.51F : 64.49F);
    case TWO_CLOSE_VALUES:
        return scattered % 2 ? 3 : 3.0001F;
    case FINITE_MASK:
        return id % 997 == 1 ? (float)scattered / 500 : -1e9F;
    case BEST_FIRST:
        return (float)scattered / 500 - logf((float)id + 1);
    default:
        return (float)(scattered * scattered >> 15) / 16;
    }
}

// Rows that mislead the GPU's guess at a cut, or that have thousands of ties at it. Two thirds of the weight
// of the first two kinds is in their better half.
static void awkward_rows(tamis_context *context) {
    enum { VOCABULARY = 20011 };
    const tamis_sampling cuts[] = {
        sampling_with(1, 0, 0.664F, 0),   sampling_with(1, 0, 0.6655F, 0),    sampling_with(1, 0, 0.6667F, 0),
        sampling_with(1, 0, 0.668F, 0),   sampling_with(1, 40, 1, 0),         sampling_with(1, 100, 0.9F, 0),
        sampling_with(1, 7001, 0.99F, 0), sampling_with(1, 15001, 0.999F, 0),
    };
    static struct batch batch;
    static struct outcome tokens, distribution;
    if (!batch.logits) {
        batch = batch_create(
            (struct batch_recipe){TAMIS_F32, COUNT_OF(cuts) * AWKWARD_KINDS, VOCABULARY, .seed = 0});
        for (int row = 0; row < batch.recipe.rows; row++) {
            batch.settings[row] = cuts[row / AWKWARD_KINDS];
            batch.settings[row].seed = (uint64_t)row;
            for (int id = 0; id < VOCABULARY; id++)
                ((float *)batch.logits)[row * VOCABULARY + id] = awkward_logit(row % AWKWARD_KINDS, id);
        }
    }
    check_rows(context, &batch, batch.recipe.rows, (struct draw_request){.logprobs = true, .filtered = true},
               &tokens);
    check_rows(context, &batch, batch.recipe.rows, (struct draw_request){.distribution = true},
               &distribution);
}

static void check_any_batch(tamis_context *context, const struct batch *batch) {
    static const struct {
        int32_t first, rows;
    } slices[] = {{0, 1}, {1, 1}, {12, 1}, {154, 1}, {299, 1}, {3, 8}, {292, 8}, {101, 33}};
    const struct draw_request request = {.logprobs = true, .filtered = true};
    struct outcome whole = outcome_of(context, batch, request);
    for (size_t i = 0; i < COUNT_OF(slices); i++) {
        const struct batch slice = batch_slice(batch, slices[i].first, slices[i].rows);
        struct outcome part = outcome_of(context, &slice, request);
        check_same_outcome(context, &slice, &part, &whole, slices[i].first);
        outcome_destroy(&part);
    }
    outcome_destroy(&whole);
}

static void the_batch_does_not_matter(tamis_context *context) {
    check_any_batch(context, batch_of((struct batch_recipe){TAMIS_F32, 300, 500, WITH_MASK, 5, 20, 1}));
    check_any_batch(context, batch_of((struct batch_recipe){TAMIS_F32, 300, 12001, .seed = 2}));
    struct batch ties = batch_repeating(300, 4, (float[4]){0}, sampling_with(1, 2, 1, 0));
    check_any_batch(context, &ties);
    batch_destroy(&ties);
}

static void swapped_seeds_swap_tokens(tamis_context *context) {
    static const float zeros[1000];
    struct batch batch = batch_repeating(2, COUNT_OF(zeros), zeros, sampling_with(1, 0, 1, 0));
    struct outcome outcomes[2];
    for (int swapped = 0; swapped < 2; swapped++) {
        for (int row = 0; row < 2; row++) {
            batch.settings[row].seed = row == swapped ? 11 : 12;
            batch.settings[row].step = 0;
        }
        outcomes[swapped] = outcome_of(context, &batch, (struct draw_request){0});
    }
    assert_int_not_equal(outcomes[0].tokens[0], outcomes[0].tokens[1]);
    assert_int_equal(outcomes[0].tokens[0], outcomes[1].tokens[1]);
    assert_int_equal(outcomes[0].tokens[1], outcomes[1].tokens[0]);
    outcome_destroy(&outcomes[0]);
    outcome_destroy(&outcomes[1]);
    batch_destroy(&batch);
}

#define CASES(X)                                                                                             \
    SAMPLE_VARIANTS(X, small_agreement)                                                                      \
    SAMPLE_VARIANTS(X, swapped_seeds_swap_tokens)                                                            \
    SAMPLE_VARIANTS(X, extras)                                                                               \
    SAMPLE_VARIANTS(X, varied_rows)                                                                          \
    SAMPLE_VARIANTS(X, every_cut_of_every_kind)                                                              \
    SAMPLE_VARIANTS(X, awkward_rows)                                                                         \
    SAMPLE_VARIANTS(X, real_vocabularies)                                                                    \
    SAMPLE_VARIANTS(X, the_batch_does_not_matter)

CASES(DEFINE_SAMPLE_CASE)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {CASES(LIST_SAMPLE_CASE)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
