// The draw itself: its statistics, its random bits, the tokens that seeds give, and the shared arithmetic.
#include <math.h>
#include <stdlib.h>

#include "format/philox.h"
#include "ops/sample/rules.h"
#include "support/draws.h"
#include "support/rankings.h"

enum { DRAWS = 20000, BINS = 24 };

// In standard deviations, by Wilson and Hilferty's cube root.
static double chi_square_deviation(const double *counts, const double *expected) {
    double statistic = 0, freedom = -1;
    for (int bin = 0; bin < BINS; bin++) {
        if (expected[bin] == 0 && counts[bin] == 0)
            continue;
        statistic += pow(counts[bin] - expected[bin], 2) / expected[bin];
        freedom++;
    }
    assert_true(freedom >= 3);
    const double variance = 2 / (9 * freedom);
    return (cbrt(statistic / freedom) - 1 + variance) / sqrt(variance);
}

// Rows differ only in their seeds and steps. Neighbouring ids share a bin.
static void check_frequencies(tamis_context *context, struct batch *batch) {
    const int32_t vocabulary = batch->recipe.vocabulary;
    const struct batch first = batch_slice(batch, 0, 1);
    const struct ranking ranking = ranking_of(&first);
    assert_int_equal(ranking.fewest, ranking.most);
    double counts[BINS] = {0}, expected[BINS] = {0};
    for (int32_t rank = 0; rank < ranking.fewest; rank++)
        expected[ranking.tokens[rank].id * BINS / vocabulary] +=
            DRAWS * exp(log_weight(&ranking, rank, ranking.temperature)) / ranking.of_fewest.sum;
    struct outcome outcome = outcome_of(context, batch, (struct draw_request){0});
    for (int row = 0; row < DRAWS; row++) {
        assert_in_range(outcome.tokens[row], 0, vocabulary - 1);
        counts[outcome.tokens[row] * BINS / vocabulary]++;
    }
    const double deviation = chi_square_deviation(counts, expected);
    if (!(fabs(deviation) < 4))
        wrong_row(context, batch, &outcome, 0, "chi-square is %g deviations from its mean", deviation);
    outcome_destroy(&outcome);
    free(ranking.tokens);
    batch_destroy(batch);
}

static struct batch many_draws(int32_t vocabulary, tamis_sampling settings, uint64_t seed) {
    float *logits = zeroed((size_t)vocabulary, sizeof *logits);
    settings.seed = seed;
    for (int32_t id = 0; id < vocabulary; id++)
        logits[id] = (float)(3 * random_uniform(&seed) - 1);
    const struct batch batch = batch_repeating(DRAWS, vocabulary, logits, settings);
    free(logits);
    return batch;
}

static void every_filter_draws_in_proportion(tamis_context *context) {
    tamis_sampling filters[] = {
        sampling_with(1, 0, 1, 0),           sampling_with(0.7F, 0, 1, 0),     sampling_with(3, 0, 1, 0),
        sampling_with(1, 7, 1, 0),           sampling_with(1, 0, 0.8F, 0),     sampling_with(1, 0, 1, 0.2F),
        sampling_with(0.8F, 15, 0.9F, 0.1F), sampling_with(2, 15, 0.8F, 0.1F),
    };
    filters[COUNT_OF(filters) - 1].flags = TAMIS_SAMPLING_TEMPERATURE_LAST;
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        struct batch batch = many_draws(BINS, filters[i], i);
        check_frequencies(context, &batch);
    }
    struct batch longer = many_draws(600, sampling_with(0.8F, 400, 0.9F, 0), 9);
    check_frequencies(context, &longer);
}

static void adjusted_logits_draw_in_proportion(tamis_context *context) {
    tamis_sampling settings = sampling_with(1, 0, 0.95F, 0);
    settings.repetition_penalty = 1.3F;
    settings.frequency_penalty = 0.25F;
    settings.presence_penalty = 0.5F;
    struct batch batch = many_draws(BINS, settings, 10);
    batch.recipe.biases = 1;
    batch.recipe.history_length = 4;
    batch.mask = zeroed(DRAWS, sizeof *batch.mask);
    batch.bias_tokens = zeroed(DRAWS, sizeof *batch.bias_tokens);
    batch.bias_values = zeroed(DRAWS, sizeof *batch.bias_values);
    batch.history = zeroed(4 * DRAWS, sizeof *batch.history);
    for (int row = 0; row < DRAWS; row++) {
        batch.mask[row] = 0xf0ff3f;
        batch.bias_tokens[row] = 2;
        batch.bias_values[row] = 3;
        for (int i = 0; i < 4; i++)
            batch.history[4 * row + i] = i % 3 + 2;
    }
    check_frequencies(context, &batch);
}

// Users count their seeds up from 0. No half of a seed or a step may be ignored.
static void neighbouring_seeds_are_independent(tamis_context *context) {
    for (int part = 0; part < 3; part++) {
        struct batch batch = many_draws(BINS, sampling_with(1, 0, 1, 0), 11);
        for (uint64_t row = 0; row < DRAWS; row++) {
            batch.settings[row].seed = part == 0 ? row : part == 1 ? row << 32 : 0;
            batch.settings[row].step = part == 2 ? row << 32 : 0;
        }
        check_frequencies(context, &batch);
    }
}

// From the file kat_vectors of Random123, by the generator's authors.
static void philox_gives_its_published_answers(tamis_context *context) {
    (void)context;
    struct {
        uint32_t counter[4], key[2], wanted[4];
    } vectors[] = {
        {{0}, {0}, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
        {{~0U, ~0U, ~0U, ~0U}, {~0U, ~0U}, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
        {{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344},
         {0xa4093822, 0x299f31d0},
         {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
    };
    for (size_t i = 0; i < COUNT_OF(vectors); i++) {
        philox(vectors[i].counter, vectors[i].key[0], vectors[i].key[1]);
        assert_memory_equal(vectors[i].counter, vectors[i].wanted, sizeof vectors[i].wanted);
    }
}

// Destroys the batch, which has at most 8 rows.
static void check_tokens(tamis_context *context, struct batch batch, const int64_t *tokens) {
    struct outcome got = outcome_of(context, &batch, (struct draw_request){0});
    const struct outcome wanted = {.tokens = (int64_t *)tokens, .statuses = (int64_t[8]){0}};
    check_same_outcome(context, &batch, &got, &wanted, 0);
    outcome_destroy(&got);
    batch_destroy(&batch);
}

// Seed 0 and step 0 give the first published answer, whose first two words are 0xe169c58d6627e8d5 / 2^64, or
// 0.8805. Among 2^16 equal tokens, the draw is the top 16 of those bits.
static void draws_follow_the_documented_layout(tamis_context *context) {
    static float zeros[1 << 16];
    tamis_sampling settings = TAMIS_SAMPLING;
    check_tokens(context, batch_repeating(1, COUNT_OF(zeros), zeros, settings), &(int64_t){0xe169});

    // The running sums by id are 0.1, 0.3, 0.9 and 1. By rank, the draw would be token 0.
    check_tokens(context, batch_repeating(1, 4, (float[]){0, logf(2), logf(6), 0}, settings), &(int64_t){2});

    uint32_t counter[4] = {0x76543210, 0xfedcba98, 0, 0};
    philox(counter, 0x89abcdef, 0x01234567);
    settings.seed = 0x0123456789abcdef;
    const struct batch batch = batch_repeating(1, COUNT_OF(zeros), zeros, settings);
    batch.settings[0].step = 0xfedcba9876543210;
    check_tokens(context, batch, &(int64_t){counter[1] >> 16});
}

// These tokens may never change: users rely on a seed giving the same text in every release.
static void seeds_give_their_golden_tokens(tamis_context *context) {
    static const struct {
        float temperature;
        int32_t top_k;
        float top_p, min_p;
        uint32_t flags;
        int64_t tokens[8];
    } golden[] = {
        {1, 0, 1, 0, 0, {15004, 10467, 21070, 21458, 26856, 9391, 23798, 13064}},
        {0.7F, 0, 0.8F, 0, 0, {9116, 12750, 10412, 22036, 7760, 21049, 25984, 4600}},
        {0.8F, 40, 0.95F, 0.05F, 0, {2584, 12920, 377, 19685, 11933, 30631, 21282, 26450}},
        {1.5F, 0, 1, 0.1F, 0, {24403, 2406, 18740, 11457, 17876, 10522, 2495, 22756}},
        {2,
         5000,
         0.9F,
         0,
         TAMIS_SAMPLING_TEMPERATURE_LAST,
         {4778, 29720, 18117, 25602, 8315, 27089, 9501, 7404}},
    };
    static float logits[32000];
    for (uint32_t id = 0; id < COUNT_OF(logits); id++)
        logits[id] = (float)(id * 2654435761U >> 12) * 0x1p-16F - 8;
    for (size_t i = 0; i < COUNT_OF(golden); i++) {
        tamis_sampling settings =
            sampling_with(golden[i].temperature, golden[i].top_k, golden[i].top_p, golden[i].min_p);
        settings.flags = golden[i].flags;
        settings.seed = 42 + i;
        check_tokens(context, batch_repeating(8, COUNT_OF(logits), logits, settings), golden[i].tokens);
    }
}

static void weights_are_accurate(tamis_context *context) {
    (void)context;
    assert_int_equal(weight_of(0), 1U << 31);
    assert_int_equal(weight_of(-31), 1);
    assert_int_equal(weight_of(-32), 0);
    for (uint32_t bits = float_to_bits(0x1p-30F); bits <= float_to_bits(-LOWEST_POWER); bits += 211) {
        const float power = -float_from_bits(bits);
        const double wanted = exp2(31.0 + power), allowed = 2e-7 * wanted;
        if (!(fabs(unrounded_weight(power) - wanted) <= allowed) ||
            !(fabs(weight_of(power) - wanted) <= allowed + 0.5) || weight_of(power) > 1U << 31)
            fail_msg("the weight at %a is %.9g, or %u, not %.9g", power, unrounded_weight(power),
                     weight_of(power), wanted);
    }
}

static void logarithms_are_accurate(tamis_context *context) {
    (void)context;
    assert_true(shared_log2(1) == 0 && shared_log2(0.5F) == -1 && shared_log2(0x1p-149F) == -149);
    for (uint32_t bits = 1; bits <= float_to_bits(FLT_MAX); bits += 1009) {
        const float value = float_from_bits(bits);
        const double wanted = log2((double)value);
        if (!(fabs(shared_log2(value) - wanted) <= 3e-7 * fabs(wanted)))
            fail_msg("log2 of %a is %.9g, not %.9g", value, shared_log2(value), wanted);
    }
}

#define CASES(X)                                                                                             \
    PLANNED_SAMPLE(X, philox_gives_its_published_answers)                                                    \
    PLANNED_SAMPLE(X, weights_are_accurate)                                                                  \
    PLANNED_SAMPLE(X, logarithms_are_accurate)                                                               \
    SAMPLE_VARIANTS(X, draws_follow_the_documented_layout)                                                   \
    SAMPLE_VARIANTS(X, seeds_give_their_golden_tokens)                                                       \
    PLANNED_SAMPLE(X, every_filter_draws_in_proportion)                                                      \
    PLANNED_SAMPLE(X, adjusted_logits_draw_in_proportion)                                                    \
    PLANNED_SAMPLE(X, neighbouring_seeds_are_independent)

CASES(DEFINE_SAMPLE_CASE)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {CASES(LIST_SAMPLE_CASE)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
