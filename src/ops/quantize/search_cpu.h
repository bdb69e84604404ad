// The search for the scale and offset of each slice of weights.
//
// A lane holds one slice, so no sum crosses lanes, and every vector width gives the same bits. A trial lays a
// grid over the slice, rounds each weight to it, and takes the scale and offset that fit those integers best
// by least squares. The trial with the least error wins.
//
// A large weight's error counts for more than a small one's. Plain squared error would clip the few large
// weights to serve the many small ones, which costs a model more than it saves.
#pragma once

#include <math.h>

#include "ops/quantize/lanes_cpu.h"

enum { MAX_SLICE_WEIGHTS = 32 };

// Always a constant, so that each format gets loops of its own.
struct grid {
    int slice;             // weights that share a scale
    float lowest, highest; // integers
    enum { NO_OFFSET, ANY_OFFSET, NEGATIVE_OFFSET } offset;
    int trials;
    float stride; // between trials, in steps of the grid
};

// weight = scale * integer + offset
struct fit {
    lanes scale, offset, error;
};

struct slices {
    lanes weights[MAX_SLICE_WEIGHTS], importances[MAX_SLICE_WEIGHTS];
    lanes smallest, largest;
};

// How much more the largest weight of a slice counts than a zero. Squared error rises with it.
#define PEAK_EMPHASIS 3.0F

PORTABLE lanes nearest_integer(struct grid grid, lanes steps) {
    return round_lanes(least(greatest(steps, splat(grid.lowest)), splat(grid.highest)));
}

PORTABLE void load_slices(struct grid grid, const float *restrict floats, struct slices *restrict slices) {
    float across[MAX_SLICE_WEIGHTS * LANES];
    for (int i = 0; i < grid.slice; i++)
        for (int lane = 0; lane < LANES; lane++)
            across[i * LANES + lane] = floats[lane * grid.slice + i];
    lanes smallest = load_lanes(across), largest = smallest;
    for (int i = 0; i < grid.slice; i++) {
        slices->weights[i] = load_lanes(across + i * LANES);
        smallest = least(smallest, slices->weights[i]);
        largest = greatest(largest, slices->weights[i]);
    }
    slices->smallest = smallest;
    slices->largest = largest;
    const lanes inverse_peak = reciprocal(greatest(largest, -smallest));
    for (int i = 0; i < grid.slice; i++) {
        const lanes share = slices->weights[i] * inverse_peak;
        slices->importances[i] = 1 + PEAK_EMPHASIS * share * share;
    }
}

PORTABLE struct fit measure_fit(struct grid grid, const struct slices *slices, lanes scale, lanes offset) {
    const lanes inverse = reciprocal(scale);
    lanes error = {0};
    for (int i = 0; i < grid.slice; i++) {
        const lanes above = slices->weights[i] - offset;
        const lanes miss = above - scale * nearest_integer(grid, above * inverse);
        error += slices->importances[i] * miss * miss;
    }
    return (struct fit){scale, offset, error};
}

PORTABLE void keep_better(struct fit *best, struct fit trial) {
    const lane_integers better = trial.error < best->error;
    best->scale = choose(better, trial.scale, best->scale);
    best->offset = choose(better, trial.offset, best->offset);
    best->error = choose(better, trial.error, best->error);
}

// Trials spread evenly to both sides of 0.
PORTABLE float trial_shift(struct grid grid, int trial) {
    return ((float)trial - (float)(grid.trials - 1) / 2) * grid.stride;
}

// The weight of largest magnitude goes near the lowest integer, which has no positive twin. Errors here leave
// out the slice's own sum of squares, which every trial shares.
PORTABLE struct fit fit_scale(struct grid grid, const struct slices *slices) {
    const lanes inverse_peak =
        reciprocal(choose(slices->largest > -slices->smallest, slices->largest, slices->smallest));
    struct fit best = {0};
    for (int trial = 0; trial < grid.trials; trial++) {
        const lanes inverse = (grid.lowest + trial_shift(grid, trial)) * inverse_peak;
        lanes products = {0}, squares = {0};
        for (int i = 0; i < grid.slice; i++) {
            const lanes integer = nearest_integer(grid, slices->weights[i] * inverse);
            const lanes counted = slices->importances[i] * integer;
            products += counted * slices->weights[i];
            squares += counted * integer;
        }
        const lanes scale = products * reciprocal(squares);
        keep_better(&best, (struct fit){.scale = scale, .error = -scale * products});
    }
    return best;
}

// Slices less their means, which keeps a line's sums from cancelling.
struct centred {
    lanes weights[MAX_SLICE_WEIGHTS];
    lanes mean, squares, inverse_importance;
};

PORTABLE void centre_slices(struct grid grid, const struct slices *slices, struct centred *centred) {
    lanes importance = {0}, sum = {0}, squares = {0};
    for (int i = 0; i < grid.slice; i++) {
        importance += slices->importances[i];
        sum += slices->importances[i] * slices->weights[i];
    }
    centred->inverse_importance = 1 / importance;
    centred->mean = sum / importance;
    for (int i = 0; i < grid.slice; i++) {
        centred->weights[i] = slices->weights[i] - centred->mean;
        squares += slices->importances[i] * centred->weights[i] * centred->weights[i];
    }
    centred->squares = squares;
}

// The best line through the integers that a scale and an offset round to. Its error is infinite if there is
// none that the format can store.
PORTABLE struct fit fit_line(struct grid grid, const struct slices *slices, const struct centred *centred,
                             lanes scale, lanes offset) {
    const lanes inverse = reciprocal(scale);
    lanes sum = {0}, products = {0}, squares = {0};
    for (int i = 0; i < grid.slice; i++) {
        const lanes integer = nearest_integer(grid, (slices->weights[i] - offset) * inverse);
        const lanes counted = slices->importances[i] * integer;
        sum += counted;
        products += counted * centred->weights[i];
        squares += counted * integer;
    }
    const lanes mean = sum * centred->inverse_importance;
    const lanes spread = squares - mean * sum; // about 1 or more, unless the integers are all equal
    struct fit line = {.scale = products * reciprocal(spread)};
    line.offset = centred->mean - line.scale * mean;
    lane_integers valid = spread > 0.5F;
    if (grid.offset == NEGATIVE_OFFSET)
        valid &= line.offset <= 0;
    line.error = choose(valid, centred->squares - line.scale * products, splat(INFINITY));
    return line;
}

// The grid first spans the slice exactly. Trials then move each of its ends in and out, and the best of
// several is refitted once.
PORTABLE struct fit fit_scale_and_offset(struct grid grid, const struct slices *slices) {
    const lanes bottom =
        grid.offset == NEGATIVE_OFFSET ? least(slices->smallest, splat(0)) : slices->smallest;
    const lanes step = (slices->largest - bottom) / grid.highest;
    struct centred centred;
    centre_slices(grid, slices, &centred);
    // With a free offset, the line through the first grid's integers is never worse than that grid.
    struct fit best = grid.offset == ANY_OFFSET ? (struct fit){step, bottom, splat(INFINITY)}
                                                : measure_fit(grid, slices, step, bottom);
    for (int low = 0; low < grid.trials; low++)
        for (int high = 0; high < grid.trials; high++) {
            const float stretch = 1 + (trial_shift(grid, high) - trial_shift(grid, low)) / grid.highest;
            keep_better(&best, fit_line(grid, slices, &centred, stretch * step,
                                        bottom + trial_shift(grid, low) * step));
        }
    if (grid.trials > 1)
        keep_better(&best, fit_line(grid, slices, &centred, best.scale, best.offset));
    return best;
}

PORTABLE struct fit fit_slices(struct grid grid, const struct slices *slices) {
    return grid.offset == NO_OFFSET ? fit_scale(grid, slices) : fit_scale_and_offset(grid, slices);
}

// Rounds one slice to the scale and offset that were stored. Its integers count up from the lowest.
PORTABLE void round_slice(struct grid grid, const float *floats, float scale, float offset,
                          uint8_t *integers) {
    const lanes inverse = reciprocal(splat(scale));
    float rounded[MAX_SLICE_WEIGHTS];
    for (int i = 0; i < grid.slice; i += LANES)
        store_lanes(rounded + i,
                    nearest_integer(grid, (load_lanes(floats + i) - offset) * inverse) - grid.lowest);
    for (int i = 0; i < grid.slice; i++)
        integers[i] = (uint8_t)(int32_t)rounded[i];
}
