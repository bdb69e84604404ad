// Checks what an attention step wrote, against a reference in f64.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/attending_layout.h"
#include "support/weights.h"

// Of the weighted mean of the values' magnitudes. One position in 4,100 weighs eight times as much.
static const double softmax_error = 3e-5;

// Half an ulp, and half the step between subnormals.
static const double f16_error = 0x1p-11, subnormal_error = 0x1p-25;

// Of a token's outputs together. Bounds for single ones are worst cases, which on tensor cores can hide a
// wrong position. Leaving out one in 4,100 is four times this.
static const double typical_error_limit = 4 * 0x1p-11;

// A row of the pass.
struct token {
    int row, sequence, position;
};

static bool check_element(const struct attending *fixture, const char *what, struct token token, int head,
                          int i, double value, struct expected expected) {
    if (!is_within(value, expected))
        record_failure("%s: row %d, at position %d: %s[%d][%d] is %.9g, not %.9g within %.3g",
                       describe_pass(fixture), token.row, token.position, what, head, i, value,
                       expected.value, expected.tolerance);
    return is_within(value, expected);
}

enum head_kind { KEY_HEAD, VALUE_HEAD, QUERY_HEAD };

// One head of a row's input; 0 in the padding.
static void gather(const struct attending *fixture, struct token token, enum head_kind kind, int head,
                   double *values) {
    const struct attention *step = &fixture->step;
    const int latent = step->latent.size;
    const float *first, *rest = NULL;
    if (latent && kind != QUERY_HEAD) {
        first = mirror_row(&fixture->latent_keys, token.row);
        rest = first + latent;
    } else if (kind == QUERY_HEAD) {
        first = input_head(fixture, token.row, step->gated ? 2 * head : head);
        rest = latent ? mirror_row(&fixture->rotary_queries, (int64_t)token.row * step->heads + head) : NULL;
    } else {
        first = input_head(fixture, token.row,
                           query_inputs(fixture) + head +
                               (kind == VALUE_HEAD && !step->values_are_keys ? step->kv_heads : 0));
    }
    for (int i = 0; i < cached_size(fixture); i++)
        values[i] = i >= step->head_size ? 0 : rest && i >= latent ? rest[i - latent] : first[i];
}

static void normalize(const struct attending *fixture, const float *weights, double *values) {
    double squares = 0;
    for (int i = 0; i < value_size(fixture); i++)
        squares += values[i] * values[i];
    const double rms = sqrt(squares / value_size(fixture) + fixture->step.norm_epsilon);
    for (int i = 0; i < value_size(fixture); i++)
        values[i] = values[i] / rms * (weights ? weights[i] : 1);
}

static void rotate(const struct attending *fixture, int position, double *values) {
    const struct attention *step = &fixture->step;
    const double magnitude = step->rope_magnitude != 0 ? step->rope_magnitude : 1;
    for (int pair = 0; pair < step->rotary_size / 2; pair++) {
        const int first = step->rotary_halves ? pair : 2 * pair;
        const int second = step->rotary_halves ? pair + step->rotary_size / 2 : first + 1;
        const double x = values[first] * magnitude, y = values[second] * magnitude;
        const double angle = 2 * M_PI * fixture->rope_frequencies[pair] * position;
        values[first] = x * cos(angle) - y * sin(angle);
        values[second] = x * sin(angle) + y * cos(angle);
    }
}

static void multiply_by_hadamard_matrix(double values[32]) {
    double products[32] = {0};
    for (unsigned row = 0; row < 32; row++)
        for (unsigned column = 0; column < 32; column++)
            products[row] += (__builtin_parity(row & column) ? -values[column] : values[column]) / sqrt(32);
    memcpy(values, products, sizeof products);
}

// As it is cached, or meets the cached keys.
static void prepare(const struct attending *fixture, struct token token, enum head_kind kind, int head,
                    double *values) {
    const struct attention *step = &fixture->step;
    gather(fixture, token, kind, head, values);
    if (kind == VALUE_HEAD) {
        if (step->value_norm)
            normalize(fixture, NULL, values);
        return;
    }
    if (kind == KEY_HEAD ? step->key_norm : step->query_norm)
        normalize(fixture, kind == KEY_HEAD ? fixture->key_norm : fixture->query_norm, values);
    rotate(fixture, token.position, values + step->latent.size);
    for (int at = 0; at < step->head_size && step->key_type != CACHE_F16 && !step->latent.size; at += 32)
        multiply_by_hadamard_matrix(values + at);
}

// Half a step, but Q4_0 lacks the last step on one side.
static double quantization_error(int bits, const double block[32], double value) {
    double largest = 0;
    for (int i = 0; i < 32; i++)
        largest = fmax(largest, fabs(block[i]));
    const double step = largest / (bits == 8 ? 127 : 8);
    return 1.01 * (bits == 4 && fabs(value) > 7.4 * step ? step : step / 2);
}

// Each half is within half an ulp.
static bool check_appended(const struct attending *fixture, struct token token, int plane) {
    const struct attention *step = &fixture->step;
    const enum cache_part part = plane % 2;
    const int bits = bits_of(fixture, part), head = plane / 2;
    double expected[ATTENTION_MAX_KEY_SIZE] = {0};
    float held[ATTENTION_MAX_KEY_SIZE] = {0};
    prepare(fixture, token, part == KEYS ? KEY_HEAD : VALUE_HEAD, head, expected);
    read_cached_head(fixture, part, token.sequence, head, token.position, held);
    for (int i = 0; i < cached_size(fixture); i++) {
        const bool rotated = i >= step->latent.size && i < step->latent.size + step->rotary_size;
        const bool computed = part == KEYS ? rotated || step->key_norm : step->value_norm;
        const double tolerance =
            f16_error * fabs(expected[i]) + (computed ? 1e-5 : subnormal_error) +
            (bits < 16 ? quantization_error(bits, expected + (i - i % 32), expected[i]) : 0);
        if (!check_element(fixture, part == KEYS ? "key" : "value", token, head, i, held[i],
                           (struct expected){expected[i], tolerance}))
            return false;
    }
    return true;
}

// A sequence's caches as they are now: [kv_heads][positions][head_size].
struct decoded_caches {
    float *keys, *values;
    int64_t positions;
};

static float *decode_cache(const struct attending *fixture, enum cache_part part, int sequence,
                           int positions) {
    const int64_t size = fixture->step.head_size;
    const int rows = fixture->step.kv_heads * positions;
    float *floats = zeroed((size_t)(rows * size), sizeof *floats);
    for (int row = 0; row < rows; row++) {
        float head[ATTENTION_MAX_KEY_SIZE];
        read_cached_head(fixture, part, sequence, row / positions, row % positions, head);
        memcpy(floats + row * size, head, (size_t)size * sizeof *head);
    }
    return floats;
}

// Fills in weights relative to the largest, and turns the sink into one too. Returns the most that a score's
// terms sum to in magnitude.
static double reference_weights(const double *query, const float *keys, int64_t size, int64_t count,
                                double *weights, double *sink) {
    double largest = -INFINITY, most_magnitude = 0;
    for (int64_t position = 0; position < count; position++) {
        double score = 0, magnitude = 0;
#pragma omp simd reduction(+ : score, magnitude)
        for (int64_t i = 0; i < size; i++) {
            score += query[i] * keys[position * size + i];
            magnitude += fabs(query[i] * keys[position * size + i]);
        }
        weights[position] = score;
        largest = fmax(largest, score);
        most_magnitude = fmax(most_magnitude, magnitude);
    }
    for (int64_t position = 0; position < count; position++)
        weights[position] = exp(weights[position] - largest);
    *sink = exp(*sink - largest);
    return most_magnitude;
}

// Returns the sum of the squares of the means and of their terms, against which typical errors are measured.
static double reference_head(const struct attending *fixture, const struct decoded_caches *caches,
                             struct token token, int head, struct expected *means) {
    const struct attention *step = &fixture->step;
    const int64_t size = step->head_size, first = first_seen(fixture, token.position),
                  count = token.position + 1 - first;
    const int64_t start = (head * step->kv_heads / step->heads * caches->positions + first) * size;
    const int64_t width = value_size(fixture);
    double query[ATTENTION_MAX_KEY_SIZE] = {0};
    prepare(fixture, token, QUERY_HEAD, head, query);
    const double scale =
        step->scale == 0
            ? 1 / sqrt((double)size)
            : step->scale * (1 + step->query_growth *
                                     log1p(floor((double)token.position / step->query_growth_positions)));
    for (int i = 0; i < size; i++)
        query[i] *= scale;
    double total = step->sinks ? fixture->sinks[head] : -INFINITY;
    double *weights = zeroed((size_t)count, sizeof *weights);
    const double score_magnitude =
        reference_weights(query, caches->keys + start, size, count, weights, &total);

    // Tensor cores take queries and weights in f16. Both move a weight and the total that divides it.
    const bool in_f16 =
        context_on_gpu(fixture->context) && (token.row >= step->segments.decoding_rows || step->latent.size);
    const double relative = softmax_error + (in_f16 ? expm1(2 * f16_error * (score_magnitude + 1)) : 0);
    const double absolute = in_f16 ? subnormal_error : 0;
    double sums[ATTENTION_MAX_KEY_SIZE] = {0}, errors[ATTENTION_MAX_KEY_SIZE] = {0}, squares = 0;
    for (int64_t position = 0; position < count; position++) {
        const float *value = caches->values + start + position * size;
        const double weight = weights[position], weight_error = relative * weight + absolute;
        total += weight;
#pragma omp simd reduction(+ : squares)
        for (int64_t i = 0; i < width; i++) {
            sums[i] += weight * value[i];
            errors[i] += weight_error * fabsf(value[i]);
            squares += weight * value[i] * weight * value[i];
        }
    }
    free(weights);
    for (int i = 0; i < width; i++) {
        const double gate =
            step->gated ? 1 / (1 + exp(-(double)input_head(fixture, token.row, 2 * head + 1)[i])) : 1;
        means[i] = (struct expected){gate * sums[i] / total, gate * errors[i] / total};
        squares += sums[i] * sums[i];
    }
    return squares / total / total;
}

static bool check_row(const struct attending *fixture, const struct decoded_caches *caches,
                      struct token token) {
    const struct attention *step = &fixture->step;
    const float *output = output_row(fixture, token.row);
    double errors = 0, squares = 0;
    for (int head = 0; head < step->heads; head++) {
        struct expected means[ATTENTION_MAX_KEY_SIZE];
        squares += reference_head(fixture, caches, token, head, means);
        for (int i = 0; i < value_size(fixture); i++, output++) {
            if (!check_element(fixture, "output", token, head, i, *output, means[i]))
                return false;
            errors += (*output - means[i].value) * (*output - means[i].value);
        }
    }
    const bool typical = sqrt(errors) <= typical_error_limit * sqrt(squares);
    if (!typical)
        record_failure("%s: row %d's relative L2 error is %.3g", describe_pass(fixture), token.row,
                       sqrt(errors / squares));
    return typical;
}

static void check_chunk(const struct attending *fixture, struct chunk chunk, int first_row) {
    const int positions = chunk.position + chunk.rows;
    const struct decoded_caches caches = {decode_cache(fixture, KEYS, chunk.sequence, positions),
                                          decode_cache(fixture, VALUES, chunk.sequence, positions),
                                          positions};
    bool appended = true, attended = true;
    for (int i = 0; i < chunk.rows; i++) {
        const struct token token = {first_row + i, chunk.sequence, chunk.position + i};
        for (int plane = 0; plane < planes(fixture) && !fixture->step.shares_cache; plane++)
            appended = appended && check_appended(fixture, token, plane);
        attended = attended && check_row(fixture, &caches, token);
    }
    free(caches.keys);
    free(caches.values);
}

void attending_check(const struct attending *fixture) {
    for (int i = 0, row = 0; i < fixture->step.segments.count; row += fixture->chunks[i++].rows)
        check_chunk(fixture, fixture->chunks[i], row);
}
