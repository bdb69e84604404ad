// Chooses a token's experts, and weighs them.
#include <float.h>
#include <math.h>

#include "ops/experts/experts_cpu.h"

static float largest_of(const float *values, int count) {
    float largest = -INFINITY;
    for (int i = 0; i < count; i++)
        largest = values[i] > largest ? values[i] : largest;
    return largest;
}

// The scores of so many logits, as if there were no others.
static void score(enum router_rule rule, const float *logits, int count, float *scores) {
    if (rule == ROUTER_SIGMOID) {
        for (int i = 0; i < count; i++)
            scores[i] = 1 / (1 + expf(-logits[i]));
        return;
    }
    const float largest = largest_of(logits, count);
    float sum = 0;
    for (int i = 0; i < count; i++) {
        scores[i] = expf(logits[i] - largest);
        sum += scores[i];
    }
    for (int i = 0; i < count; i++)
        scores[i] /= sum;
}

static bool outranks(float a, float b) {
    return a > b || (isnan(b) && !isnan(a));
}

// Keeps the best ones in order, so that most experts cost one comparison. Then sorts them by id.
static void choose(const float *ranks, int experts, int chosen, int32_t *ids) {
    int32_t best[MAX_CHOSEN_EXPERTS + 1] = {0};
    for (int id = 0; id < experts; id++) {
        int at = (int)smaller(id, chosen);
        for (; at > 0 && outranks(ranks[id], ranks[best[at - 1]]); at--)
            best[at] = best[at - 1];
        best[at] = id;
    }
    for (int i = 0; i < chosen; i++) {
        int lower = 0;
        for (int j = 0; j < chosen; j++)
            lower += best[j] < best[i];
        ids[lower] = best[i];
    }
}

void route_token(const struct routing *routing, int64_t token, int32_t *ids, float *weights) {
    const int experts = routing->experts, chosen = routing->chosen;
    const float *logits = routing->logits + token * experts, *bias = routing->choice_bias;
    float scores[MAX_EXPERTS] = {0}, ranks[MAX_EXPERTS];
    const bool chosen_suffice = routing->rule == ROUTER_SIGMOID || routing->normalize;
    if (bias || !chosen_suffice)
        score(routing->rule, logits, experts, scores);
    for (int id = 0; bias && id < experts; id++)
        ranks[id] = scores[id] + bias[id];
    choose(bias ? ranks : logits, experts, chosen, ids);

    for (int i = 0; i < chosen; i++)
        weights[i] = chosen_suffice ? logits[ids[i]] : scores[ids[i]];
    if (chosen_suffice)
        score(routing->rule, weights, chosen, weights);
    float sum = 0;
    for (int i = 0; i < chosen; i++)
        sum += weights[i];
    const float divisor = routing->normalize ? fmaxf(sum, FLT_MIN) : 1; // every sigmoid may have underflowed
    for (int i = 0; i < chosen; i++)
        weights[i] = weights[i] / divisor * routing->scale;
}
