// Sampling against a sort-based reference: the kept set, the probabilities, the token and the logs.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "support/draws.h"
#include "support/rankings.h"

#define LOG_NEVER_DRAWN (-22.19) // of 2^-32
#define LOG_UNDERFLOW (-86.6)    // of 2^-125, below which a probability may be 0
#define LOG_OVERFLOW (-2e38)     // below which a log-probability may be -inf

struct checked_row {
    const tamis_context *context;
    const struct batch *batch;
    int64_t row;
    const struct ranking *ranking;
    const struct outcome *outcome;
    int32_t kept; // as the distribution shows it, and at least the reference's fewest
    struct mass mass;
};

#define WRONG(at, ...) wrong_row((at)->context, (at)->batch, (at)->outcome, (at)->row, __VA_ARGS__)

static bool status_is_right(const struct checked_row *at) {
    const int64_t status = at->outcome->statuses[at->row];
    return status == at->ranking->status ||
           WRONG(at, "the status is %" PRId64 ", not %d", status, at->ranking->status);
}

// A row that fails keeps nothing.
static bool distribution_is_right(struct checked_row *at) {
    const struct ranking *ranking = at->ranking;
    const int32_t vocabulary = at->batch->recipe.vocabulary;
    const float *probabilities = at->outcome->probabilities + at->row * vocabulary;
    int32_t shown = 0;
    for (int32_t id = 0; id < vocabulary; id++)
        shown += probabilities[id] != 0;
    if (shown > ranking->most ||
        (shown < ranking->fewest && log_weight(ranking, shown, ranking->temperature) > LOG_UNDERFLOW))
        return WRONG(at, "%d tokens are kept, not %d to %d", shown, ranking->fewest, ranking->most);
    at->kept = (int32_t)larger(shown, ranking->fewest);
    at->mass = kept_mass(ranking, at->kept);
    for (int32_t rank = 0; rank < shown; rank++) {
        const struct ranked_token token = ranking->tokens[rank];
        const double logarithm = log_weight(ranking, rank, ranking->temperature);
        const double wanted = exp(logarithm) / at->mass.sum, got = probabilities[token.id];
        const double allowed = wanted * (weight_error(logarithm) + at->mass.error / at->mass.sum) + 0x1p-149;
        if (got == 0 || !(fabs(got - wanted) <= allowed))
            return WRONG(at, "token %d, at %.9g and rank %d of %d kept, has probability %.9g, not %.9g",
                         token.id, token.logit, rank, shown, got, wanted);
    }
    return true;
}

static bool logprob_is_right(const struct checked_row *at, const char *name, int32_t rank, double got) {
    const struct ranking *ranking = at->ranking;
    const bool filtered = at->outcome->request.filtered;
    const struct mass mass = filtered ? at->mass : ranking->raw;
    double wanted = -INFINITY;
    if (rank < (filtered ? ranking->most : ranking->possible))
        wanted = log_weight(ranking, rank, filtered ? ranking->temperature : 1) - log(mass.sum);
    // The distribution cannot show whether a token that underflows is kept.
    const bool dropped = filtered && rank >= at->kept;
    const bool right = got == -INFINITY
                           ? dropped || wanted < LOG_OVERFLOW
                           : isfinite(wanted) && (!dropped || wanted < LOG_UNDERFLOW) &&
                                 fabs(got - wanted) <= 2 * weight_error(wanted) + mass.error / mass.sum;
    return right || WRONG(at, "%s, of rank %d with %d kept, is %.9g, not %.9g", name, rank, at->kept, got,
                          dropped ? -INFINITY : wanted);
}

static bool token_is_right(const struct checked_row *at) {
    const struct ranking *ranking = at->ranking;
    const int64_t token = at->outcome->tokens[at->row];
    int32_t rank = 0;
    while (rank < at->kept && ranking->tokens[rank].id != token)
        rank++;
    if (ranking->status
            ? token != 0
            : rank == at->kept || log_weight(ranking, rank, ranking->temperature) < LOG_NEVER_DRAWN)
        return WRONG(at, "token %" PRId64 " is drawn, which has no weight among the %d kept", token,
                     at->kept);
    return !at->outcome->logprobs ||
           logprob_is_right(at, "the logprob", rank, at->outcome->logprobs[at->row]);
}

static bool top_is_right(const struct checked_row *at) {
    const int32_t count = at->outcome->request.top_count;
    for (int32_t rank = 0; rank < count; rank++) {
        const float logprob = at->outcome->top_logprobs[at->row * count + rank];
        if (!logprob_is_right(at, "a top logprob", rank, logprob))
            return false;
        const int64_t got = at->outcome->top_tokens[at->row * count + rank];
        const int32_t wanted = logprob == -INFINITY ? -1 : at->ranking->tokens[rank].id;
        if (got != wanted)
            return WRONG(at, "top token %d is %" PRId64 ", not %d", rank, got, wanted);
    }
    return true;
}

static bool scores_are_right(const struct checked_row *at) {
    const int32_t vocabulary = at->ranking->status ? 0 : at->batch->recipe.vocabulary;
    for (int64_t i = at->row * SCORED_TOKENS; at->batch->scored_tokens && i < (at->row + 1) * SCORED_TOKENS;
         i++) {
        int32_t rank = 0;
        while (rank < vocabulary && at->ranking->tokens[rank].id != at->batch->scored_tokens[i])
            rank++;
        if (!logprob_is_right(at, "a scored logprob", rank, at->outcome->scored_logprobs[i]))
            return false;
    }
    return true;
}

// Makes two calls: the distribution, with the other kind of top log-probabilities, and the tokens.
static void check_batch(tamis_context *context, const struct batch *batch, const struct ranking *rankings,
                        struct draw_request request) {
    struct outcome drawn = outcome_of(context, batch, request);
    request.distribution = true;
    request.filtered = !request.filtered;
    struct outcome distribution = outcome_of(context, batch, request);
    for (int64_t row = 0; row < batch->recipe.rows; row++) {
        struct checked_row at = {context, batch, row, &rankings[row], .outcome = &distribution};
        if (!status_is_right(&at) || !distribution_is_right(&at) || !top_is_right(&at) ||
            !scores_are_right(&at))
            continue;
        at.outcome = &drawn;
        (void)(status_is_right(&at) && token_is_right(&at) && top_is_right(&at) && scores_are_right(&at));
    }
    outcome_destroy(&drawn);
    outcome_destroy(&distribution);
}

// Sorting is most of the time, so it is done once for a batch that lasts as long as the program.
static const struct ranking *rankings_of(const struct batch *batch) {
    static struct {
        const struct batch *batch;
        struct ranking *rankings;
    } kept[256];
    size_t i = 0;
    while (kept[i].batch && kept[i].batch != batch)
        assert_true(++i < COUNT_OF(kept));
    if (!kept[i].batch) {
        kept[i].batch = batch;
        kept[i].rankings = zeroed((size_t)batch->recipe.rows, sizeof(struct ranking));
        for (int64_t row = 0; row < batch->recipe.rows; row++) {
            const struct batch slice = batch_slice(batch, row, 1);
            kept[i].rankings[row] = ranking_of(&slice);
        }
    }
    return kept[i].rankings;
}

static void check_recipe(tamis_context *context, struct batch_recipe recipe, struct draw_request request) {
    const struct batch *batch = batch_of(recipe);
    check_batch(context, batch, rankings_of(batch), request);
}

static void small_batches(tamis_context *context) {
    static const struct batch_recipe recipes[] = {
        {TAMIS_F32, 10, 1501, 0, 0, 0, 1},
        {TAMIS_F16, 10, 33, WITH_MASK | WITH_FAULTS, 6, 9, 2},
        {TAMIS_BF16, 3, 4099, WITH_MASK, 40, 70, 3},
        {TAMIS_F32, 2, 20011, 0, 0, 300, 10},
    };
    for (int i = 0; i < (int)COUNT_OF(recipes); i++)
        check_recipe(context, recipes[i], varied_request(i));
    check_recipe(context, recipes[0], (struct draw_request){0});
}

static void small_extras(tamis_context *context) {
    static const struct batch_recipe recipes[] = {
        {TAMIS_F32, 10, 1501, WITH_PROBABILITIES | WITH_SCORES | WITH_JOINT, 0, 0, 1},
        {TAMIS_BF16, 10, 300, WITH_PROMPTS | WITH_SCORES | WITH_FAULTS, 6, 40, 2},
    };
    for (int i = 0; i < (int)COUNT_OF(recipes); i++)
        check_recipe(context, recipes[i], varied_request(i));
}

static void extras(tamis_context *context) {
    static const struct batch_recipe recipes[] = {
        {TAMIS_F32, 100, 700, WITH_JOINT, .seed = 1},
        {TAMIS_F16, 20, 32000, WITH_JOINT | WITH_MASK, 5, 20, 2},
        {TAMIS_F32, 100, 40, WITH_PROMPTS | WITH_SCORES, 3, 60, 3},
        {TAMIS_BF16, 10, 32000, WITH_PROMPTS | WITH_SCORES | WITH_MASK, 50, 900, 4},
        {TAMIS_F16, 50, 40, WITH_PROMPTS | WITH_PROMPTS_SPARED, 3, 60, 9},
        {TAMIS_F32, 200, 1001, WITH_PROBABILITIES, .seed = 5},
        {TAMIS_F16, 60, 35, WITH_PROBABILITIES | WITH_MASK | WITH_FAULTS | WITH_SCORES, .seed = 6},
        {TAMIS_BF16, 60, 2049, WITH_PROBABILITIES | WITH_FAULTS | WITH_JOINT, .seed = 7},
        {TAMIS_F32, 20, 50257, WITH_PROBABILITIES | WITH_SCORES | WITH_JOINT, .seed = 8},
    };
    for (int i = 0; i < (int)COUNT_OF(recipes); i++)
        check_recipe(context, recipes[i], varied_request(i));
    check_recipe(context, recipes[2], (struct draw_request){0}); // scores are all that needs the whole row
}

static void short_rows(tamis_context *context) {
    static const int32_t vocabularies[] = {1, 2, 3, 31, 32, 33, 1000};
    for (int i = 0; i < 3 * (int)COUNT_OF(vocabularies); i++) {
        const int32_t vocabulary = vocabularies[i / 3];
        const struct batch_recipe recipe = {logit_types[i % 3], vocabulary < 31 ? 30 : 100, vocabulary,
                                            .seed = i};
        check_recipe(context, recipe, varied_request(i + i / 3));
    }
}

static void real_vocabularies(tamis_context *context) {
    static const struct batch_recipe recipes[] = {
        {TAMIS_F32, 20, 32000, .seed = 1},   {TAMIS_F16, 10, 32000, .seed = 2},
        {TAMIS_F32, 10, 50257, .seed = 3},   {TAMIS_BF16, 10, 50257, .seed = 4},
        {TAMIS_F32, 10, 128256, .seed = 5},  {TAMIS_F16, 2, 128256, .seed = 10},
        {TAMIS_BF16, 1, 128256, .seed = 11},
    };
    for (int i = 0; i < (int)COUNT_OF(recipes); i++)
        check_recipe(context, recipes[i], varied_request(i));
}

// Top-p keeps hundreds of thousands, and cuts among equal logits.
static void the_largest_vocabulary(tamis_context *context) {
    static struct batch batch;
    if (!batch.logits) {
        batch = batch_create((struct batch_recipe){TAMIS_F16, 1, TAMIS_MAX_VOCABULARY, .seed = LOGITS_FLAT});
        batch.settings[0] = sampling_with(0.7F, 3000000, 0.3F, 0);
    }
    check_batch(context, &batch, rankings_of(&batch), varied_request(0));
}

static void masks_biases_and_histories(tamis_context *context) {
    static const int32_t vocabularies[] = {3, 33, 64, 1000, 5003};
    for (int i = 1; i < 16; i++) {
        const struct batch_recipe recipe = {
            logit_types[i % 3], 30, vocabularies[i % 5], i & 1 ? WITH_MASK : 0, i & 2 ? 3 * i : 0,
            i & 12 ? i * i : 0, i};
        check_recipe(context, recipe, varied_request(i + i / 4));
    }
    check_recipe(context, (struct batch_recipe){TAMIS_F32, 10, 50257, WITH_MASK, 300, 2000, 1},
                 varied_request(1));
}

static void the_most_biases_and_history(tamis_context *context) {
    for (int i = 0; i < 2; i++)
        check_recipe(
            context,
            (struct batch_recipe){TAMIS_F32, 2, i ? 32000 : 5, 0, TAMIS_MAX_BIASES, TAMIS_MAX_HISTORY, 20},
            varied_request(i));
}

// Enough rows for every way to spoil settings.
static void failed_rows_beside_good_ones(tamis_context *context) {
    check_recipe(context, (struct batch_recipe){TAMIS_F32, 156, 100, WITH_FAULTS, .seed = 1},
                 varied_request(0));
    check_recipe(context, (struct batch_recipe){TAMIS_F16, 40, 1001, WITH_FAULTS | WITH_MASK, 9, 20, 2},
                 varied_request(1));
    check_recipe(context, (struct batch_recipe){TAMIS_BF16, 10, 32000, WITH_FAULTS, .seed = 3},
                 varied_request(2));
}

static void extreme_draws(tamis_context *context) {
    for (int i = 0; i < 2; i++) {
        context->forced.draw = i ? DRAW_ONES : DRAW_ZEROS;
        check_recipe(context, (struct batch_recipe){TAMIS_F32, 60, 1000, WITH_MASK, .seed = 4},
                     varied_request(i));
        check_recipe(context, (struct batch_recipe){TAMIS_F16, 10, 32000, WITH_MASK, .seed = 5},
                     varied_request(i));
    }
}

// Many draws must give exactly the tokens that `wanted` has bits for.
static void check_known(tamis_context *context, int32_t vocabulary, const float *logits,
                        tamis_sampling settings, uint64_t wanted) {
    struct batch batch = batch_repeating(48, vocabulary, logits, settings);
    struct outcome outcome = outcome_of(context, &batch, (struct draw_request){0});
    uint64_t drawn = 0;
    for (int row = 0; row < batch.recipe.rows; row++)
        drawn |=
            1ULL << (outcome.statuses[row] || (uint64_t)outcome.tokens[row] > 62 ? 63 : outcome.tokens[row]);
    if (drawn != wanted)
        wrong_row(context, &batch, &outcome, 0, "the set drawn is 0x%" PRIx64 ", not 0x%" PRIx64, drawn,
                  wanted);
    outcome_destroy(&outcome);
    batch_destroy(&batch);
}

// Inputs on which other libraries failed, and boundaries at which the reference allows either side.
static void known_sets(tamis_context *context) {
    static const float zeros[5] = {0};
    check_known(context, 2, (float[]){0, 1}, sampling_with(1, 0, 1e-4F, 0), 0x2);
    check_known(context, 3, (float[]){-INFINITY, 0, -INFINITY}, sampling_with(1, 1 << 30, 1, 0), 0x2);
    check_known(context, 3, (float[]){1, 1, 0}, sampling_with(1, 1, 1, 0), 0x1);
    check_known(context, 3, (float[]){1, 1, 0}, sampling_with(0, 0, 1, 0), 0x1);
    check_known(context, 3, (float[]){1, 1, 0}, sampling_with(1, 0, 0, 0), 0x1);
    check_known(context, 4, zeros, sampling_with(1, 2, 1, 0), 0x3);
    check_known(context, 4, zeros, sampling_with(1, 0, 0.5F, 0), 0x3);
    check_known(context, 5, zeros, sampling_with(1, 0, 0.8F, 0), 0xf);
    check_known(context, 5, zeros, sampling_with(1, 4, 0.5F, 0), 0x3);
    check_known(context, 3, (float[]){1, 0.999F, 1}, sampling_with(1, 0, 1, 1), 0x5);
    check_known(context, 3, (float[]){logf(0.5F), 0, logf(0.49F)}, sampling_with(1, 0, 1, 0.5F), 0x3);
    check_known(context, 3, (float[]){INFINITY, 3e38F, INFINITY}, sampling_with(1, 0, 1, 0), 0x5);
    check_known(context, 2, (float[]){-0.0F, 0}, sampling_with(0, 0, 1, 0), 0x1);
}

static void known_rows_side_by_side(tamis_context *context) {
    struct batch batch = batch_repeating(3, 2, (float[]){-INFINITY, 0}, sampling_with(1, 0, 1, 0));
    batch.settings[0].temperature = 0;
    batch.logits[2] = NAN;
    struct outcome got = outcome_of(context, &batch, (struct draw_request){0});
    const struct outcome wanted = {.tokens = (int64_t[]){1, 0, 1},
                                   .statuses = (int64_t[]){0, TAMIS_ROW_NAN, 0}};
    check_same_outcome(context, &batch, &got, &wanted, 0);
    outcome_destroy(&got);
    batch_destroy(&batch);
}

// The first and the last token that is allowed, and has weight.
static void known_extreme_draws(tamis_context *context) {
    static const float logits[] = {9, -INFINITY, -30, 0, 1, -1, -30, 9};
    struct batch batch = batch_repeating(1, COUNT_OF(logits), logits, sampling_with(1, 0, 1, 0));
    batch.mask = (uint32_t[]){0xffffff7e};
    for (int i = 0; i < 2; i++) {
        context->forced.draw = i ? DRAW_ONES : DRAW_ZEROS;
        struct outcome got = outcome_of(context, &batch, (struct draw_request){0});
        const struct outcome wanted = {.tokens = &(int64_t){i ? 5 : 3}, .statuses = &(int64_t){0}};
        check_same_outcome(context, &batch, &got, &wanted, 0);
        outcome_destroy(&got);
    }
    batch.mask = NULL;
    batch_destroy(&batch);
}

// So many long rows that a GPU's thread searches several tokens, of which the first ones have no weight.
static void lowest_draws_pass_over_dropped_tokens(tamis_context *context) {
    enum { ROWS = 140, VOCABULARY = 20000 };
    static const float zeros[VOCABULARY];
    struct batch batch = batch_repeating(ROWS, VOCABULARY, zeros, sampling_with(1, 0, 1, 0));
    int64_t first_kept[ROWS];
    for (int64_t row = 0; row < ROWS; row++) {
        first_kept[row] = 141 * row;
        for (int64_t id = 0; id < first_kept[row]; id++)
            batch.logits[row * VOCABULARY + id] = -INFINITY;
    }
    context->forced.draw = DRAW_ZEROS;
    struct outcome got = outcome_of(context, &batch, (struct draw_request){0});
    const struct outcome wanted = {.tokens = first_kept, .statuses = (int64_t[ROWS]){0}};
    check_same_outcome(context, &batch, &got, &wanted, 0);
    outcome_destroy(&got);
    batch_destroy(&batch);
}

#define CASES(X)                                                                                             \
    SAMPLE_VARIANTS(X, small_batches)                                                                        \
    SAMPLE_VARIANTS(X, small_extras)                                                                         \
    SAMPLE_VARIANTS(X, extras)                                                                               \
    SAMPLE_VARIANTS(X, known_sets)                                                                           \
    SAMPLE_VARIANTS(X, known_rows_side_by_side)                                                              \
    SAMPLE_VARIANTS(X, lowest_draws_pass_over_dropped_tokens)                                                \
    SAMPLE_VARIANTS(X, known_extreme_draws)                                                                  \
    SAMPLE_VARIANTS(X, short_rows)                                                                           \
    SAMPLE_VARIANTS(X, real_vocabularies)                                                                    \
    SAMPLE_VARIANTS(X, masks_biases_and_histories)                                                           \
    SAMPLE_VARIANTS(X, failed_rows_beside_good_ones)                                                         \
    SAMPLE_VARIANTS(X, extreme_draws)                                                                        \
    SAMPLE_VARIANTS(X, the_most_biases_and_history)                                                          \
    SAMPLE_VARIANTS(X, the_largest_vocabulary)

CASES(DEFINE_SAMPLE_CASE)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {CASES(LIST_SAMPLE_CASE)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
