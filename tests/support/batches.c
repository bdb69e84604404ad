#include "support/batches.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "format/floats.h"
#include "support/mirror.h"
#include "support/samples.h"

#define ONE_OF(choices, state) (choices)[random_below(COUNT_OF(choices), state)]

const tamis_type logit_types[3] = {TAMIS_F32, TAMIS_F16, TAMIS_BF16};

const char *logits_kind_name(enum logits_kind kind) {
    static const char *const names[] = {"peaked",      "flat",      "constant", "few-valued",
                                        "near ties",   "rising",    "falling",  "spread",
                                        "mostly -inf", "some +inf", "given"};
    return names[kind];
}

int64_t mask_words(const struct batch *batch) {
    return divide_up(batch->recipe.vocabulary, 32);
}

tamis_sampling sampling_with(float temperature, int32_t top_k, float top_p, float min_p) {
    tamis_sampling settings = TAMIS_SAMPLING;
    settings.temperature = temperature;
    settings.top_k = top_k;
    settings.top_p = top_p;
    settings.min_p = min_p;
    return settings;
}

static bool one_in(int64_t count, uint64_t *state) {
    return random_below(count, state) == 0;
}

// Close to a standard normal, and several times as quick.
static float bell(uint64_t bits) {
    const uint64_t sum = (bits & 0xfffff) + (bits >> 20 & 0xfffff) + (bits >> 40 & 0xfffff);
    return (float)sum * 0x1p-19F - 3;
}

static float make_logit(enum logits_kind kind, const struct batch_recipe *recipe, int32_t id, float level,
                        uint64_t *state) {
    static const float few[] = {-2, -0.0F, 0, 0.5F, 3};
    const uint64_t bits = random_bits(state);
    const float along = (float)id / (float)recipe->vocabulary;
    switch (kind) {
    case LOGITS_PEAKED:
        return level + 2 * bell(bits) +
               (one_in(recipe->vocabulary / 20 + 3, state) ? 12 + 2 * bell(random_bits(state)) : 0);
    case LOGITS_FLAT:
        return level + bell(bits) / 2;
    case LOGITS_CONSTANT:
        return level;
    case LOGITS_FEW_VALUED:
        return ONE_OF(few, state);
    case LOGITS_NEAR_TIES:
        return bits >> 58 ? 2 + (float)(bits % 300) * 0x1p-22F : -9;
    case LOGITS_RISING:
        return level + 30 * along;
    case LOGITS_FALLING:
        return level - 8 * along;
    case LOGITS_SPREAD:
        return ldexpf(bell(bits) / 4, (int)random_below(recipe->type == TAMIS_F16 ? 17 : 129, state));
    case LOGITS_MOSTLY_MINUS_INFINITY:
        return bits >> 60 ? -INFINITY : bell(bits);
    default:
        return one_in(recipe->vocabulary / (level > 0 ? 600 : 4) + 2, state) ? INFINITY : bell(bits);
    }
}

static void round_to(tamis_type type, float *logits, int32_t count) {
    for (int32_t id = 0; type == TAMIS_F16 && id < count; id++)
        logits[id] = f16_to_float(f16_from_float(logits[id]));
    for (int32_t id = 0; type == TAMIS_BF16 && id < count; id++)
        logits[id] = bf16_to_float((uint16_t)(float_to_bits(logits[id]) >> 16));
}

static void add_penalties(tamis_sampling *settings, uint64_t *state) {
    // Their multiples are exact, so that the reference ranks tokens as any order of operations would.
    static const float repetitions[] = {1, 1.1F, 1.5F, 0.7F}, subtracted[] = {0, 0.125F, 1.5F, -0.25F};
    settings->repetition_penalty = ONE_OF(repetitions, state);
    settings->frequency_penalty = ONE_OF(subtracted, state);
    settings->presence_penalty = ONE_OF(subtracted, state);
}

static tamis_sampling random_settings(int32_t vocabulary, uint64_t *state) {
    static const float temperatures[] = {1, 1, 0.7F, 0.7F, 0.8F, 0.8F, 0.3F, 1.5F, 0.01F, 100, 1e-30F, 1e30F};
    static const float shares[] = {1e-4F, 0.1F, 0.5F, 0.8F, 0.9F, 0.95F, 0.99F, 0.9999F};
    static const float floors[] = {1e-12F, 1e-4F, 0.01F, 0.05F, 0.3F, 0.9F, 1};
    const int32_t any = 1 + (int32_t)random_size(vocabulary, state);
    const int32_t counts[] = {2,   40,  40,  256,        257,    1000, vocabulary / 2, vocabulary - 1,
                              any, any, any, vocabulary, 1 << 30};
    tamis_sampling settings = TAMIS_SAMPLING;
    settings.temperature = one_in(30, state) ? 0 : ONE_OF(temperatures, state);
    settings.top_k = one_in(30, state) ? 1 : one_in(2, state) ? ONE_OF(counts, state) : 0;
    settings.top_p = one_in(30, state) ? 0 : one_in(2, state) ? ONE_OF(shares, state) : 1;
    settings.min_p = one_in(3, state) ? ONE_OF(floors, state) : 0;
    settings.flags = one_in(4, state) ? TAMIS_SAMPLING_TEMPERATURE_LAST : 0;
    settings.seed = random_bits(state);
    settings.step = random_bits(state);
    if (!one_in(4, state))
        add_penalties(&settings, state);
    return settings;
}

// Everything, a half, most or a handful. Bits past the vocabulary are set too.
static void fill_mask(const struct batch *row, uint64_t *state) {
    const int64_t kind = random_below(4, state);
    for (int64_t word = 0; word < mask_words(row); word++) {
        const uint64_t bits = random_bits(state);
        row->mask[word] = (uint32_t)(kind == 0 ? ~0U : kind == 1 ? bits : kind == 2 ? bits | bits >> 32 : 0);
    }
    for (int i = 0; i < 5; i++) {
        const int64_t id = random_below(row->recipe.vocabulary, state);
        row->mask[id / 32] |= 1U << id % 32;
    }
    // What a masked token holds must not matter.
    const int64_t id = random_below(row->recipe.vocabulary, state);
    if (!(row->mask[id / 32] >> id % 32 & 1))
        row->logits[id] = one_in(2, state) ? NAN : INFINITY;
}

// With repeats, the best token, the last, and padding. One kind of that is 1 if it is cut to 32 bits.
static void fill_ids(const struct batch *row, int64_t *ids, int32_t count, uint64_t *state) {
    const int32_t vocabulary = row->recipe.vocabulary;
    int64_t best = 0;
    for (int32_t id = 0; count && id < vocabulary; id++)
        best = row->logits[id] > row->logits[best] ? id : best;
    const int64_t special[] = {best, vocabulary - 1, 0, -1, vocabulary, INT32_MIN, (1LL << 32) + 1};
    for (int32_t i = 0; i < count; i++)
        ids[i] = one_in(4, state)        ? ONE_OF(special, state)
                 : i && one_in(4, state) ? ids[random_below(i, state)]
                                         : random_below(vocabulary, state);
}

static void spoil_settings(tamis_sampling *settings, int64_t way) {
    tamis_sampling spoilt[17];
    for (size_t i = 0; i < COUNT_OF(spoilt); i++)
        spoilt[i] = *settings;
    spoilt[0].struct_size = 0;
    spoilt[1].flags = 2;
    spoilt[2].reserved = 1;
    spoilt[3].temperature = -1;
    spoilt[4].temperature = NAN;
    spoilt[5].temperature = INFINITY;
    spoilt[6].top_k = -1;
    spoilt[7].top_p = -0.1F;
    spoilt[8].top_p = 1.1F;
    spoilt[9].top_p = NAN;
    spoilt[10].min_p = -0.1F;
    spoilt[11].min_p = 1.1F;
    spoilt[12].min_p = NAN;
    spoilt[13].repetition_penalty = 0;
    spoilt[14].repetition_penalty = INFINITY;
    spoilt[15].frequency_penalty = NAN;
    spoilt[16].presence_penalty = -INFINITY;
    *settings = spoilt[way % (int64_t)COUNT_OF(spoilt)];
}

static void add_fault(const struct batch *row, int64_t number, uint64_t *state) {
    const int32_t vocabulary = row->recipe.vocabulary;
    if (number % 3 == 0) {
        const int64_t id = one_in(2, state) ? vocabulary - 1 : random_below(vocabulary, state);
        row->logits[id] = one_in(2, state) ? NAN : -NAN;
        if (row->recipe.extras & WITH_PROBABILITIES && number % 9)
            row->logits[id] = number % 9 == 3 ? -0.25F : INFINITY;
        if (row->mask)
            row->mask[id / 32] |= 1U << id % 32;
    } else if (number % 3 == 1) {
        spoil_settings(row->settings, number / 3);
    } else if (row->mask) {
        memset(row->mask, 0, (size_t)mask_words(row) * sizeof *row->mask);
        row->mask[mask_words(row) - 1] = vocabulary % 32 ? ~0U << vocabulary % 32 : 0;
    } else {
        for (int32_t id = 0; id < vocabulary; id++)
            row->logits[id] = row->recipe.extras & WITH_PROBABILITIES ? 0 : -INFINITY;
    }
}

// Their sum is not 1. Near ties are neighbouring floats far below the best, whose logarithms would be equal.
static void make_probabilities(const struct batch *row) {
    const int32_t vocabulary = row->recipe.vocabulary;
    float best = -INFINITY;
    for (int32_t id = 0; id < vocabulary; id++)
        best = fmaxf(best, row->logits[id]);
    for (int32_t id = 0; id < vocabulary; id++)
        row->logits[id] = row->logits[id] == best           ? (best > -INFINITY ? 0.75F : 0)
                          : *row->kinds == LOGITS_NEAR_TIES ? 0x1p-13F + (float)(id * 7919 % 1009) * 0x1p-36F
                                                            : 0.75F * expf(row->logits[id] - best);
}

static void add_extras(const struct batch *row, uint64_t *state) {
    const struct batch_recipe *recipe = &row->recipe;
    tamis_sampling *settings = row->settings;
    if (recipe->extras & WITH_JOINT && !one_in(5, state)) {
        settings->top_k = 1 + (int32_t)random_size(recipe->vocabulary, state);
        settings->top_p = (float)random_uniform(state);
    }
    if (row->prompt_lengths)
        *row->prompt_lengths = random_below(recipe->history_length + 5, state) - 2;
    if (row->scored_tokens)
        fill_ids(row, row->scored_tokens, SCORED_TOKENS, state);
}

static void fill_row(const struct batch *row, enum logits_kind kind, uint64_t *state) {
    static const float levels[] = {0, 0, 7.25F, -40, 300};
    const struct batch_recipe *recipe = &row->recipe;
    const float level = ONE_OF(levels, state);
    *row->kinds = kind;
    for (int32_t id = 0; id < recipe->vocabulary; id++)
        row->logits[id] = make_logit(kind, recipe, id, level, state);
    if (recipe->extras & WITH_PROBABILITIES)
        make_probabilities(row);
    round_to(recipe->type, row->logits, recipe->vocabulary);
    *row->settings = random_settings(recipe->vocabulary, state);
    if (row->mask)
        fill_mask(row, state);
    fill_ids(row, row->history, recipe->history_length, state);
    fill_ids(row, row->bias_tokens, recipe->biases, state);
    for (int32_t i = 0; i < recipe->biases; i++)
        row->bias_values[i] = one_in(8, state)                     ? -INFINITY
                              : one_in(20 * recipe->biases, state) ? INFINITY
                                                                   : 4 * bell(random_bits(state));
    add_extras(row, state);
}

static void *rows_of(int64_t rows, int64_t columns, size_t element_bytes) {
    return columns ? zeroed((size_t)(rows * columns), element_bytes) : NULL;
}

static struct batch batch_allocate(struct batch_recipe recipe) {
    struct batch batch = {.recipe = recipe};
    batch.logits = zeroed((size_t)recipe.rows * (size_t)recipe.vocabulary, sizeof *batch.logits);
    batch.kinds = rows_of(recipe.rows, 1, sizeof *batch.kinds);
    batch.settings = rows_of(recipe.rows, 1, sizeof *batch.settings);
    batch.mask = rows_of(recipe.rows, recipe.extras & WITH_MASK ? mask_words(&batch) : 0, sizeof *batch.mask);
    batch.bias_tokens = rows_of(recipe.rows, recipe.biases, sizeof *batch.bias_tokens);
    batch.bias_values = rows_of(recipe.rows, recipe.biases, sizeof *batch.bias_values);
    batch.history = rows_of(recipe.rows, recipe.history_length, sizeof *batch.history);
    batch.prompt_lengths = rows_of(recipe.rows, recipe.extras & WITH_PROMPTS ? 1 : 0, sizeof(int64_t));
    batch.scored_tokens =
        rows_of(recipe.rows, recipe.extras & WITH_SCORES ? SCORED_TOKENS : 0, sizeof(int64_t));
    return batch;
}

struct batch batch_create(struct batch_recipe recipe) {
    const struct batch batch = batch_allocate(recipe);
    uint64_t state = (uint64_t)recipe.seed << 32 | (uint32_t)recipe.vocabulary;
    for (int64_t index = 0; index < recipe.rows; index++) {
        const struct batch row = batch_slice(&batch, index, 1);
        fill_row(&row, (enum logits_kind)((index + recipe.seed) % LOGITS_GIVEN), &state);
        if (recipe.extras & WITH_FAULTS && index % 3 == 1)
            add_fault(&row, index / 3, &state);
    }
    return batch;
}

struct batch batch_repeating(int32_t rows, int32_t vocabulary, const float *logits, tamis_sampling settings) {
    const struct batch batch =
        batch_allocate((struct batch_recipe){.type = TAMIS_F32, .rows = rows, .vocabulary = vocabulary});
    for (int64_t row = 0; row < rows; row++) {
        memcpy(batch.logits + row * vocabulary, logits, (size_t)vocabulary * sizeof *logits);
        batch.kinds[row] = LOGITS_GIVEN;
        batch.settings[row] = settings;
        batch.settings[row].step = (uint64_t)row;
    }
    return batch;
}

void batch_destroy(struct batch *batch) {
    free(batch->logits);
    free(batch->kinds);
    free(batch->settings);
    free(batch->mask);
    free(batch->bias_tokens);
    free(batch->bias_values);
    free(batch->history);
    free(batch->prompt_lengths);
    free(batch->scored_tokens);
}

const struct batch *batch_of(struct batch_recipe recipe) {
    static struct batch kept[256];
    static size_t count;
    for (size_t i = 0; i < count; i++)
        if (memcmp(&kept[i].recipe, &recipe, sizeof recipe) == 0)
            return &kept[i];
    assert_true(count < COUNT_OF(kept));
    kept[count] = batch_create(recipe);
    return &kept[count++];
}

struct batch batch_slice(const struct batch *batch, int64_t first, int32_t rows) {
    struct batch slice = *batch;
    slice.recipe.rows = rows;
    slice.logits += first * batch->recipe.vocabulary;
    slice.kinds += first;
    slice.settings += first;
    if (slice.mask)
        slice.mask += first * mask_words(batch);
    if (slice.bias_tokens) {
        slice.bias_tokens += first * batch->recipe.biases;
        slice.bias_values += first * batch->recipe.biases;
    }
    if (slice.history)
        slice.history += first * batch->recipe.history_length;
    if (slice.prompt_lengths)
        slice.prompt_lengths += first;
    if (slice.scored_tokens)
        slice.scored_tokens += first * SCORED_TOKENS;
    return slice;
}
