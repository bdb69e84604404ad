#include "support/rankings.h"

#include <math.h>
#include <stdlib.h>

#include "support/mirror.h"

static bool within(double value, double low, double high) {
    return isfinite(value) && value >= low && value <= high;
}

static bool in_range(const tamis_sampling *settings) {
    return settings->struct_size == sizeof *settings && !(settings->flags & ~1U) && !settings->reserved &&
           within(settings->temperature, 0, INFINITY) && settings->top_k >= 0 &&
           within(settings->top_p, 0, 1) && within(settings->min_p, 0, 1) &&
           within(settings->repetition_penalty, 0x1p-149, INFINITY) &&
           isfinite(settings->frequency_penalty) && isfinite(settings->presence_penalty);
}

// In floats, since their rounding decides which tokens tie.
static void adjust(const struct batch *row, struct ranked_token *tokens) {
    const int32_t vocabulary = row->recipe.vocabulary;
    const tamis_sampling *settings = row->settings;
    for (int32_t id = 0; id < vocabulary; id++)
        tokens[id] = (struct ranked_token){row->logits[id], id};
    for (int32_t i = 0; i < row->recipe.biases; i++) {
        const int64_t id = row->bias_tokens[i];
        if (id >= 0 && id < vocabulary)
            tokens[id].logit = row->logits[id] + row->bias_values[i];
    }
    for (int32_t id = 0; row->recipe.extras & WITH_PROBABILITIES && id < vocabulary; id++)
        if (!within(row->logits[id], 0x1p-149, INFINITY))
            tokens[id].logit = row->logits[id] == 0 ? -INFINITY : NAN;
    int32_t *times = zeroed((size_t)vocabulary, sizeof *times);
    bool *in_prompt = zeroed((size_t)vocabulary, sizeof *in_prompt);
    for (int32_t i = 0; i < row->recipe.history_length; i++)
        if (row->history[i] >= 0 && row->history[i] < vocabulary) {
            const bool is_prompt = row->prompt_lengths && i < *row->prompt_lengths;
            in_prompt[row->history[i]] |= is_prompt;
            times[row->history[i]] += !is_prompt;
        }
    for (int32_t id = 0; id < vocabulary; id++) {
        float *logit = &tokens[id].logit;
        if (times[id] || (in_prompt[id] && !(row->recipe.extras & WITH_PROMPTS_SPARED)))
            *logit =
                *logit > 0 ? *logit / settings->repetition_penalty : *logit * settings->repetition_penalty;
        if (times[id])
            *logit -= (float)(times[id] * (double)settings->frequency_penalty + settings->presence_penalty);
        if (row->mask && !(row->mask[id / 32] >> id % 32 & 1))
            *logit = -INFINITY;
    }
    free(times);
    free(in_prompt);
}

static int better_first(const void *first, const void *second) {
    const struct ranked_token *a = first, *b = second;
    return a->logit > b->logit ? -1 : a->logit < b->logit ? 1 : a->id - b->id;
}

double log_weight(const struct ranking *ranking, int32_t rank, double temperature) {
    const double logit = ranking->tokens[rank].logit, best = ranking->tokens[0].logit;
    if (ranking->of_probabilities)
        return logit > 0 ? log(logit / best) / temperature : -INFINITY;
    return logit == best ? 0 : (logit - best) / temperature;
}

double weight_error(double logarithm) {
    return 3e-7 * (2 - logarithm);
}

// A weight is also rounded to a multiple of 2^-31.
static void add_token(struct mass *mass, const struct ranking *ranking, int32_t rank, double temperature) {
    const double logarithm = log_weight(ranking, rank, temperature);
    if (logarithm < -100)
        return;
    const double weight = exp(logarithm);
    mass->sum += weight;
    mass->error += weight * weight_error(logarithm) + fmin(weight, 0x1p-32);
}

static struct mass mass_of(const struct ranking *ranking, int32_t count, double temperature) {
    struct mass mass = {0};
    for (int32_t rank = 0; rank < count; rank++)
        add_token(&mass, ranking, rank, temperature);
    return mass;
}

struct mass kept_mass(const struct ranking *ranking, int32_t kept) {
    struct mass mass = ranking->of_fewest;
    for (int32_t rank = ranking->fewest; rank < kept; rank++)
        add_token(&mass, ranking, rank, ranking->temperature);
    return mass;
}

static int32_t count_reaching(const struct ranking *ranking, int32_t limit, double temperature, double sum) {
    struct mass mass = {0};
    int32_t count = 0;
    do
        add_token(&mass, ranking, count++, temperature);
    while (count < limit && mass.sum < sum);
    return count;
}

static int32_t count_from(const struct ranking *ranking, int32_t limit, double lowest) {
    int32_t count = 1;
    while (count < limit && ranking->tokens[count].logit >= lowest)
        count++;
    return count;
}

static void filter(struct ranking *ranking, const tamis_sampling *settings, bool joint) {
    const double temperature = settings->flags & TAMIS_SAMPLING_TEMPERATURE_LAST ? 1 : settings->temperature;
    const int32_t count = (int32_t)smaller(settings->top_k ? settings->top_k : INT32_MAX, ranking->possible);
    ranking->fewest = ranking->most = count;
    if (settings->top_p < 1) {
        const struct mass all = mass_of(ranking, joint ? ranking->possible : count, temperature);
        ranking->fewest = count_reaching(ranking, count, temperature, settings->top_p * all.sum - all.error);
        ranking->most = count_reaching(ranking, count, temperature, settings->top_p * all.sum + all.error);
    }
    if (settings->min_p > 0 && ranking->of_probabilities) {
        const double best = ranking->tokens[0].logit, below = temperature * log((double)settings->min_p);
        const double rounding = temperature == 1 ? 1e-7 : 4e-7;
        ranking->fewest = count_from(ranking, ranking->fewest, fmin(best * exp(below + rounding), best));
        ranking->most =
            count_from(ranking, ranking->most, below < -86 ? 0 : best * exp(below * (1 + 2e-6) - rounding));
    } else if (settings->min_p > 0) {
        const double best = ranking->tokens[0].logit, below = temperature * log((double)settings->min_p);
        ranking->fewest = count_from(ranking, ranking->fewest, best + below);
        ranking->most = count_from(ranking, ranking->most, (float)(best + below * (1 + 2e-6)));
    }
}

struct ranking ranking_of(const struct batch *row) {
    const int32_t vocabulary = row->recipe.vocabulary;
    const tamis_sampling *settings = row->settings;
    if (!in_range(settings))
        return (struct ranking){.status = TAMIS_ROW_BAD_SETTINGS};
    struct ranking ranking = {.tokens = zeroed((size_t)vocabulary, sizeof *ranking.tokens),
                              .of_probabilities = row->recipe.extras & WITH_PROBABILITIES};
    adjust(row, ranking.tokens);
    int32_t infinite = 0;
    for (int32_t id = 0; id < vocabulary; id++) {
        if (isnan(ranking.tokens[id].logit))
            return (struct ranking){.status = TAMIS_ROW_NAN, .tokens = ranking.tokens};
        ranking.possible += ranking.tokens[id].logit > -INFINITY;
        infinite += ranking.tokens[id].logit == INFINITY;
    }
    if (!ranking.possible)
        return (struct ranking){.status = TAMIS_ROW_NOTHING_ALLOWED, .tokens = ranking.tokens};
    qsort(ranking.tokens, (size_t)vocabulary, sizeof *ranking.tokens, better_first);
    ranking.possible = infinite ? infinite : ranking.possible;
    ranking.fewest = ranking.most = 1;
    ranking.temperature = 1;
    if (settings->temperature > 0 && settings->top_p > 0) {
        ranking.temperature = settings->temperature;
        filter(&ranking, settings, row->recipe.extras & WITH_JOINT);
    }
    ranking.raw = mass_of(&ranking, ranking.possible, 1);
    ranking.of_fewest = mass_of(&ranking, ranking.fewest, ranking.temperature);
    return ranking;
}
