// The arithmetic that decides a token, shared by both back ends so that they agree bit for bit. It uses only
// operations that IEEE 754 rounds one way, and a token's weight is an integer, so no order of summing
// matters. Changing any of it changes the text that a seed gives.
//
//   1. adjust each logit; find the largest. If that is +inf, those at +inf become 0 and all others -inf
//   2. top-k keeps the k smallest rank keys
//   3. top-p keeps the smallest rank keys of those until their weights at filter_scale reach top_p_target
//   4. min-p keeps logits from min_p_floor up
//   5. the token is the first, by id, at which the running sum of kept weights at draw_scale exceeds
//   draw_target
//
// A row of probabilities is held as it is, with -inf for 0, so that it ranks exactly. Only distances from the
// largest become logarithms.
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "format/floats.h"
#include "tamis/sample.h"

#define LOG2_E 0x1.715476p0F
#define LN_2 0x1.62e43p-1F
#define UNIT_WEIGHT 0x1p31F    // the best token's
#define LOWEST_POWER (-125.0F) // at and below which a probability is 0
#define ROUNDER 0x1.8p23F      // adding it leaves the nearest integer in a float's low bits

// 2^f = 1 + f * (this polynomial, highest power first) for f from -0.5 to 0.5, to 1e-7.
#define EXP2_COEFFICIENTS 0x1.5bba14p-10F, 0x1.3cea88p-7F, 0x1.c6b752p-5F, 0x1.ebf9bcp-3F, 0x1.62e42ap-1F

// Settings that are in range, as the steps above use them.
struct row_rules {
    int32_t top_k; // 0 if off; 1 for every form of greedy
    float top_p;   // 1 if off
    float min_p;
    bool joint;                     // top-p is taken of all tokens, and top-k is on
    float filter_scale, draw_scale; // powers of two for a unit of logit
};

PORTABLE bool is_finite(float value) {
    return fabsf(value) <= FLT_MAX;
}

PORTABLE bool settings_are_valid(const tamis_sampling *settings) {
    return settings->struct_size == sizeof *settings && settings->flags <= TAMIS_SAMPLING_TEMPERATURE_LAST &&
           settings->reserved == 0 && settings->temperature >= 0 && is_finite(settings->temperature) &&
           settings->top_k >= 0 && settings->top_p >= 0 && settings->top_p <= 1 && settings->min_p >= 0 &&
           settings->min_p <= 1 && settings->repetition_penalty > 0 &&
           is_finite(settings->repetition_penalty) && is_finite(settings->frequency_penalty) &&
           is_finite(settings->presence_penalty);
}

PORTABLE bool settings_penalise(const tamis_sampling *settings) {
    return settings->repetition_penalty != 1 || settings->frequency_penalty != 0 ||
           settings->presence_penalty != 0;
}

PORTABLE struct row_rules rules_of(const tamis_sampling *settings, int32_t vocabulary, bool joint) {
    const bool greedy = settings->temperature == 0 || settings->top_k == 1 || settings->top_p == 0;
    const float scale = greedy ? LOG2_E : fminf(LOG2_E / settings->temperature, FLT_MAX);
    struct row_rules rules = {greedy                         ? 1
                              : settings->top_k < vocabulary ? settings->top_k
                                                             : 0,
                              greedy ? 1 : settings->top_p,
                              settings->min_p,
                              false,
                              settings->flags & TAMIS_SAMPLING_TEMPERATURE_LAST ? LOG2_E : scale,
                              scale};
    rules.joint = joint && rules.top_k && rules.top_p < 1;
    return rules;
}

// For an allowed token, after its bias is added, that is in the history: so many times after the prompt.
PORTABLE float penalised(const tamis_sampling *settings, float logit, uint32_t times) {
    const float scaled =
        logit > 0 ? logit / settings->repetition_penalty : logit * settings->repetition_penalty;
    return times ? scaled - fmaf((float)times, settings->frequency_penalty, settings->presence_penalty)
                 : scaled;
}

// Smaller is better. For any logit but NaN; -0 equals +0.
PORTABLE uint64_t rank_key(float logit, uint32_t id) {
    const uint32_t bits = float_to_bits(logit + 0.0F);
    return (uint64_t)(bits >> 31 ? bits : bits ^ 0x7fffffff) << 32 | id;
}

PORTABLE float logit_of_key(uint64_t key) {
    const uint32_t bits = (uint32_t)(key >> 32);
    return float_from_bits(bits >> 31 ? bits : bits ^ 0x7fffffff);
}

// UNIT_WEIGHT * 2^power, for a power from LOWEST_POWER to 0.
PORTABLE float unrounded_weight(float power) {
    const float coefficients[] = {EXP2_COEFFICIENTS, 1};
    const float rounded = power + ROUNDER, fraction = power - (rounded - ROUNDER);
    float value = coefficients[0] * UNIT_WEIGHT;
    UNROLL
    for (int i = 1; i < 6; i++)
        value = fmaf(value, fraction, coefficients[i] * UNIT_WEIGHT);
    return float_from_bits(float_to_bits(value) + (float_to_bits(rounded) << 23));
}

// Rounded to the nearest, ties to even, so a token below 2^-32 of the best is never drawn.
PORTABLE uint32_t weight_of(float power) {
#ifdef __CUDA_ARCH__
    return __float2uint_rn(unrounded_weight(power));
#else
    const float weight = unrounded_weight(power);
    return (uint32_t)(weight < 0x1p23F ? weight + 0x1p23F - 0x1p23F : weight);
#endif
}

// For a positive, finite value, to 2e-7.
PORTABLE float shared_log2(float value) {
    const bool tiny = value < FLT_MIN;
    const uint32_t bits = float_to_bits(tiny ? value * 0x1p24F : value);
    const int exponent = (int)((bits + (0x3f800000 - 0x3f3504f3)) >> 23) - 127; // leaves sqrt(1/2) to sqrt(2)
    const float mantissa = float_from_bits(bits - ((uint32_t)exponent << 23));
    const float ratio = (mantissa - 1) / (mantissa + 1), square = ratio * ratio;
    const float series =
        fmaf(fmaf(fmaf(fmaf(1.0F / 9, square, 1.0F / 7), square, 1.0F / 5), square, 1.0F / 3), square, 1);
    return fmaf(2 * LOG2_E * ratio, series, (float)(exponent - (tiny ? 24 : 0)));
}

// What a row holds for a probability.
PORTABLE float held_probability(float probability) {
    return probability == 0 ? -INFINITY : probability > 0 && is_finite(probability) ? probability : NAN;
}

// What turns a row's logit, or probability, into a weight.
struct weighing {
    float largest, scale;
    bool of_probabilities;
};

// The natural log of a token's probability relative to the best's, at temperature 1.
PORTABLE float log_ratio(struct weighing weighing, float logit) {
    if (!weighing.of_probabilities)
        return logit - weighing.largest;
    const float ratio = logit / weighing.largest;
    const float lost = fmaf(-ratio, weighing.largest, logit) / logit; // a low temperature would magnify it
    return ratio > 0 ? fmaf(shared_log2(ratio), LN_2, lost) : -INFINITY;
}

// log2 of the same, at the weighing's scale.
PORTABLE float power_of(struct weighing weighing, float logit) {
    return fmaxf(log_ratio(weighing, logit) * weighing.scale, LOWEST_POWER);
}

// A float such as 0.8 lies a little off what its user meant, so both thresholds give way by that much: of
// five equal tokens, a top-p of 0.8 keeps four.
PORTABLE uint64_t top_p_target(float top_p, uint64_t total) {
    return (uint64_t)ceil((double)total * ((double)top_p * (1 - 0x1p-23)));
}

// At least -FLT_MAX, which is the floor if min-p is off.
PORTABLE float min_p_floor(const struct row_rules *rules, float largest) {
    if (rules->min_p == 0)
        return -FLT_MAX;
    return fmaxf(largest + shared_log2(rules->min_p) * (1 + 0x1p-20F) / rules->filter_scale, -FLT_MAX);
}

// The same for a row of probabilities. At temperature 1 it is the plain product.
PORTABLE float min_p_probability(const struct row_rules *rules, float largest) {
    if (rules->min_p == 0 || rules->filter_scale == LOG2_E)
        return largest * rules->min_p;
    const float power = shared_log2(rules->min_p) * (1 + 0x1p-20F) * (LOG2_E / rules->filter_scale);
    return power > LOWEST_POWER ? largest * (unrounded_weight(power) / UNIT_WEIGHT) : 0;
}

// From 0 to total - 1: the high half of the 128-bit product.
PORTABLE uint64_t draw_target(uint64_t random_bits, uint64_t total) {
#ifdef __CUDA_ARCH__
    return __umul64hi(random_bits, total);
#else
    return (uint64_t)(__extension__(unsigned __int128) random_bits * total >> 64);
#endif
}

// Of a kept token, among kept tokens whose weights at that scale sum to `total`.
PORTABLE float probability_of(struct weighing weighing, float logit, uint64_t total) {
    const float power = power_of(weighing, logit);
    return power > LOWEST_POWER ? unrounded_weight(power) / (float)total : 0;
}

PORTABLE float logprob_of(struct weighing weighing, float logit, uint64_t total) {
    return (log_ratio(weighing, logit) * weighing.scale - shared_log2((float)total / UNIT_WEIGHT)) * LN_2;
}

PORTABLE float logit_at(tamis_type type, const void *elements, int32_t token) {
    return type == TAMIS_F32   ? ((const f32_element *)elements)[token]
           : type == TAMIS_F16 ? f16_to_float(((const f16_element *)elements)[token])
                               : bf16_to_float(((const bf16_element *)elements)[token]);
}
