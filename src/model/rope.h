// How fast each pair of a head turns with the position.
#pragma once

#include <stdbool.h>

enum rope_scaling {
    ROPE_PLAIN,
    ROPE_LINEAR, // every pair is slowed by the factor
    ROPE_YARN,   // only those that turn seldom within the original context
};

struct rope {
    double base;
    enum rope_scaling scaling;
    double factor;
    double magnitude; // multiplies cosines and sines, on top of what YaRN does; 0 stands for 1
    // YaRN keeps a pair that turns `beta_fast` times in the original context, and fully slows one that turns
    // `beta_slow` times. It blends those between.
    int original_context;
    double beta_fast, beta_slow;
    bool exact_ramp; // the blend is not widened to whole pairs
};

enum { YARN_BETA_FAST = 32, YARN_BETA_SLOW = 1 };

// In whole turns for a position.
double rope_frequency(const struct rope *rope, int pair, int pairs);

// YaRN's correction of the scores' temperature, with a weight that is 1 in the paper.
double yarn_magnitude(double factor, double weight);

// All that multiplies cosines and sines.
double rope_magnitude(const struct rope *rope);
