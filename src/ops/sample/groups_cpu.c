// The sampler's loops in plain C: rules.h, applied to one logit at a time.
#include "ops/sample/groups_cpu.h"

static void widen(tamis_type type, const void *elements, int32_t count, float *logits) {
    for (int32_t token = 0; token < count; token++)
        logits[token] = logit_at(type, elements, token);
}

static void mask(float *group, uint64_t marks) {
    for (int i = 0; i < GROUP_TOKENS; i++)
        group[i] = marks >> i & 1 ? group[i] : -INFINITY;
}

static float find_maxima(const float *groups, int32_t count, float *maxima) {
    float largest = -INFINITY;
    bool has_nan = false;
    for (int32_t group = 0; group < count; group++, groups += GROUP_TOKENS) {
        float maximum = -INFINITY;
        for (int i = 0; i < GROUP_TOKENS; i++) {
            maximum = groups[i] > maximum ? groups[i] : maximum;
            has_nan |= isnan(groups[i]);
        }
        maxima[group] = maximum;
        largest = maximum > largest ? maximum : largest;
    }
    return has_nan ? NAN : largest;
}

static uint64_t find_marks(const float *group, uint32_t level) {
    uint64_t marks = 0;
    for (int i = 0; i < GROUP_TOKENS; i++)
        marks |= (uint64_t)(level_of(group[i]) <= level) << i;
    return marks;
}

static uint64_t find_weights(const float *group, uint64_t marks, struct weighing weighing,
                             uint32_t *weights) {
    uint64_t sum = 0;
    for (int i = 0; i < GROUP_TOKENS; i++) {
        weights[i] = marks >> i & 1 ? weight_of(power_of(weighing, group[i])) : 0;
        sum += weights[i];
    }
    return sum;
}

static void find_probabilities(const float *group, uint64_t marks, struct weighing weighing, uint64_t total,
                               float *probabilities) {
    for (int i = 0; i < GROUP_TOKENS; i++)
        probabilities[i] = marks >> i & 1 ? probability_of(weighing, group[i], total) : 0;
}

const struct group_loops group_loops_portable = {widen,      mask,         find_maxima,
                                                 find_marks, find_weights, find_probabilities};
