// A guess at where a filter cuts a row. The cluster counts its tokens into bins of equal width in logits, and
// gives each the measure of its bin's middle. Counts, unlike sums of weights, take no longer when many tokens
// tie, since the hardware merges a warp's increments. A wrong guess costs only time.
#pragma once

#include "ops/sample/cluster.cuh"
#include "ops/sample/measure.cuh"

// For a power of two of weight, so that the bins cover all weights but 0; or for a logit, when counting.
constexpr int BINS_A_UNIT = SAMPLE_BINS / WARP_LANES;

// Tokens past the bins, which are most of a real model's, go to a place for each lane, and are ignored.
constexpr int TAIL_BIN = SAMPLE_BINS - WARP_LANES;

struct binning {
    measure by;
    float bins_a_logit = by.by_weight ? fminf(by.weights.scale * BINS_A_UNIT, FLT_MAX) : BINS_A_UNIT;

    __device__ int bin_of(float logit) const {
        const float largest = by.weights.largest;
        const float depth =
            by.weights.of_probabilities ? fabsf(__logf(largest) - __logf(logit)) : largest - logit;
        return __float_as_int(
                   fminf(fmaf(depth, bins_a_logit, ROUNDER), ROUNDER + (TAIL_BIN + lane_index()))) -
               __float_as_int(ROUNDER);
    }

    __device__ float logit_at(float bin) const {
        const float largest = by.weights.largest, depth = fmaxf(bin * __fdividef(1, bins_a_logit), 0);
        return fmaxf(by.weights.of_probabilities ? largest * __expf(-depth) : largest - depth, -FLT_MAX);
    }

    // Of a token in a bin, where the best token has 1.
    __device__ float measure_of(int bin) const {
        const float power = by.by_weight ? (float)bin * (-1.0F / BINS_A_UNIT) : 0;
        return power_of_two(bin < TAIL_BIN ? power : -INFINITY);
    }

    // From one bin to the next.
    __device__ float fall() const {
        return measure_of(1);
    }

    // Between two places among the bins. The tail stands for all that is left.
    __device__ bracket between(float first, float last) const {
        return {logit_at(fminf(first, TAIL_BIN) - 0.5F), last > TAIL_BIN ? -FLT_MAX : logit_at(last - 0.5F)};
    }
};

constexpr int THREAD_BINS = SAMPLE_BINS / SAMPLE_THREADS;

DEVICE void clear_bins(sample_shared &shared) {
    for_items<THREAD_BINS / 4>(THREAD_BINS, [&](int i) {
        ((uint4 *)shared.outbox.bins)[i * SAMPLE_THREADS + threadIdx.x] = uint4{};
    });
}

template <bool NATIVE>
DEVICE void fill_bins(cluster<NATIVE> &blocks, const slice &mine, cut kept, const binning &bins) {
    sample_outbox &outbox = blocks.shared.outbox;
    if (blocks.exchanges > 1) { // straight after the survey they are still clear
        __syncthreads();        // the list that they replace is no longer read
        clear_bins(blocks.shared);
        __syncthreads();
    }
    mine.sweep_kept(kept, [&](const quad &four, uint32_t id, auto keeps) {
        for_items<QUAD>(QUAD, [&](int i) {
            atomicAdd(&outbox.bins[bins.bin_of(keeps(four.logits[i], id + i) ? four.logits[i] : -INFINITY)],
                      1);
        });
    });
    __syncthreads();
    constexpr int UNIT_THREADS = BINS_A_UNIT / THREAD_BINS;
    const int first = THREAD_BINS * threadIdx.x;
    const float fall = bins.fall();
    float sum = 0;
    for_items<THREAD_BINS / 4>(THREAD_BINS, [&](int i) {
        const uint4 counts = *(const uint4 *)&outbox.bins[first + THREAD_BINS - 4 - 4 * i];
        sum = fmaf(fmaf(sum, fall, (float)counts.w), fall, (float)counts.z);
        sum = fmaf(fmaf(sum, fall, (float)counts.y), fall, (float)counts.x);
    });
    sum = lanes_sum(sum * bins.measure_of(first), UNIT_THREADS);
    if (threadIdx.x % UNIT_THREADS == 0)
        outbox.units[threadIdx.x / UNIT_THREADS] = sum;
    blocks.exchange(sizeof(sample_outbox));
}

// How far off the measure at a cut may be, as a share of the total. A bin's middle is off by at most half a
// bin, and those errors cancel the more, the less the best tokens hold.
DEVICE float doubt_of(float top_p, float total) {
    return LN_2 / BINS_A_UNIT * top_p * (1 - top_p) * fminf(0.05F + 3 * rsqrtf(total), 1) + 0x1p-21F;
}

// Gives the first warp top-p's cut, or that of the best `count`, once the bins are filled. Every block adds
// the same floats in the same order, and so finds the same.
template <bool NATIVE> DEVICE guess guess_cut(const cluster<NATIVE> &blocks, const binning &bins, int count) {
    static_assert(BINS_A_UNIT == 2 * WARP_LANES);
    sample_outbox &outbox = blocks.shared.outbox;
    const float own_unit = blocks.gather(outbox.units[lane_index()], outbox.gathered).sum();
    const float units = warp_running_sum(own_unit), total = __shfl_sync(ALL_LANES, units, WARP_LANES - 1);
    const auto unit_of = [&](float target) {
        return min(__popc(__ballot_sync(ALL_LANES, units < target)), WARP_LANES - 1);
    };
    const float top_p = blocks.shared.rules.top_p,
                target = bins.by.by_weight ? total * top_p : (float)count - 0.5F;
    const int unit = unit_of(target), bin = unit * BINS_A_UNIT + 2 * lane_index();
    // A bin's count is far below 2^32, so a pair adds as one number.
    const auto pairs = blocks.gather(*(const uint64_t *)&outbox.bins[bin], outbox.gathered);
    if (warp_index() != 0)
        return {0, 0, 0, 0};

    const uint64_t counts = pairs.sum();
    const float first = bins.measure_of(bin) * (float)(uint32_t)counts,
                second = bins.measure_of(bin) * bins.fall() * (float)(uint32_t)(counts >> 32);
    const float before =
        __shfl_sync(ALL_LANES, units - own_unit, unit) + warp_running_sum(first + second) - (first + second);
    const auto place_of = [&](float measure) {
        constexpr float STEPS = 1024; // in a bin
        const float passed = __saturatef(__fdividef(measure - before, first)) +
                             __saturatef(__fdividef(measure - before - first, second));
        return fmaf((float)warp_sum((uint32_t)(passed * STEPS)), 1 / STEPS, (float)(unit * BINS_A_UNIT));
    };
    // Another unit is taken whole.
    const float doubt = bins.by.by_weight ? total * doubt_of(top_p, total) : 0;
    const int first_unit = unit_of(target - doubt), last_unit = unit_of(target + doubt);
    const float from = floorf(place_of(target - doubt)), to = floorf(place_of(target + doubt)) + 1;
    // Tokens that are scattered at random stray from an even spread by about half the root of their number.
    const float stray = rsqrtf(fmaf((float)warp_sum((uint32_t)counts), 1.0F / WARP_LANES, 1));
    return {first_unit < unit ? (float)(first_unit * BINS_A_UNIT) : from,
            last_unit > unit ? (float)((last_unit + 1) * BINS_A_UNIT) : to, place_of(target),
            stray * fmaf(2, stray, 0.9F)};
}
