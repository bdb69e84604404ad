#include "model/rope.h"

#include <math.h>

// The pair, not a whole one, that turns so often within the original context.
static double pair_turning(const struct rope *rope, double turns, int pairs) {
    return pairs * log(rope->original_context / (turns * 2 * M_PI)) / log(rope->base);
}

// From 0 for a pair that keeps its speed, to 1 for one that is slowed by the whole factor.
static double yarn_ramp(const struct rope *rope, int pair, int pairs) {
    const double fast = pair_turning(rope, rope->beta_fast, pairs);
    const double slow = pair_turning(rope, rope->beta_slow, pairs);
    const double first = fmax(rope->exact_ramp ? fast : floor(fast), 0);
    const double last = fmin(rope->exact_ramp ? slow : ceil(slow), 2 * pairs - 1);
    return fmin(fmax((pair - first) / (last == first ? 1e-3 : last - first), 0), 1);
}

double rope_frequency(const struct rope *rope, int pair, int pairs) {
    const double radians = pow(rope->base, -(double)pair / pairs);
    if (rope->scaling != ROPE_YARN)
        return radians / (2 * M_PI * (rope->scaling == ROPE_LINEAR ? rope->factor : 1));
    const double slowed = yarn_ramp(rope, pair, pairs);
    return radians * (1 - slowed + slowed / rope->factor) / (2 * M_PI);
}

double yarn_magnitude(double factor, double weight) {
    return factor > 1 ? 1 + 0.1 * weight * log(factor) : 1;
}

double rope_magnitude(const struct rope *rope) {
    return (rope->magnitude ? rope->magnitude : 1) *
           (rope->scaling == ROPE_YARN ? yarn_magnitude(rope->factor, 1) : 1);
}
