// The input of a linear step: weighted by the norm, rounded to int8, and handed to the lanes that own it.
#pragma once

#include "cuda/primitives.cuh"
#include "format/activations.h"
#include "format/block.h"
#include "ops/matmul/matvec/linear_plan.h"
#include "ops/matmul/typed_floats.cuh"

constexpr int SPAN_RUNS = SPAN_COLUMNS / ACTIVATION_RUN;

struct alignas(16) rounded_span {
    uint32_t integers[SPAN_COLUMNS / 4];
    float scales[SPAN_RUNS];
};
static_assert(sizeof(rounded_span) == ROUNDED_SPAN_BYTES);

// What a lane keeps in registers while the rows pass by.
struct span_input {
    rounded_span rounded;
    int sums[SPAN_COLUMNS / MIN_SLICE_WEIGHTS]; // of the integers, to take out a format's zero
    float run_totals[SPAN_RUNS];                // of the rounded values, to multiply a format's offset
};

// An aligned four, past L1. There is no branch, which would hold back other loads.
DEVICE void load_four_if(float (&four)[4], const float *source, bool wanted) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4]; }"
                 : "+f"(four[0]), "+f"(four[1]), "+f"(four[2]), "+f"(four[3])
                 : "l"(source), "r"((unsigned)wanted));
}

// The same for 16-bit elements, whose bits it leaves in the first two floats.
DEVICE void load_four_if(float (&four)[4], const uint16_t *source, bool wanted) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p ld.global.cg.v2.f32 {%0, %1}, [%2]; }"
                 : "+f"(four[0]), "+f"(four[1])
                 : "l"(source), "r"((unsigned)wanted));
}

// A lane's part of COUNT chunks, `stride` columns apart: four neighbouring columns in each half of a chunk,
// so that a warp's loads leave no gaps. Columns past the row's end are zeros.
template <int COUNT> struct chunks {
    float fours[2 * COUNT][4];

    template <typename Action>
    __device__ __forceinline__ void for_fours(int first, int stride, Action action) {
        for_items<2 * COUNT>(
            2 * COUNT, [&](int i) { action(fours[i], first + i / 2 * stride + i % 2 * CHUNK_COLUMNS / 2); });
    }

    // Only after `widen` do they hold floats.
    __device__ __forceinline__ void load(const void *row, tamis_type type, int first, int stride, int columns,
                                         bool aligned) {
        const auto load_aligned = [&](const auto *elements) {
            for_fours(first, stride, [&](float(&four)[4], int at) {
                four[0] = four[1] = four[2] = four[3] = 0;
                load_four_if(four, elements + at, at < columns);
            });
        };
        if (aligned)
            return type == TAMIS_F32 ? load_aligned((const float *)row) : load_aligned((const uint16_t *)row);
        for_fours(first, stride, [&](float(&four)[4], int at) {
            for_items<4>(4, [&](int i) { four[i] = at + i < columns ? load_typed(row, type, at + i) : 0; });
        });
    }

    __device__ __forceinline__ void widen(tamis_type type, bool aligned) {
        if (aligned && type != TAMIS_F32)
            for_fours(0, 0, [&](float(&four)[4], int) {
                const float2 low = widen_pair(type, __float_as_uint(four[0])),
                             high = widen_pair(type, __float_as_uint(four[1]));
                four[0] = low.x, four[1] = low.y, four[2] = high.x, four[3] = high.y;
            });
    }
};

// Adding 1.5 * 2^23 leaves the nearest integer in the low bits, at four times the rate of a conversion.
DEVICE uint32_t round_four(const float *values, float multiplier) {
    uint32_t bits[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        bits[i] = __float_as_uint(fmaf(values[i], multiplier, 0x1.8p23F));
    return __byte_perm(__byte_perm(bits[0], bits[1], 0x40), __byte_perm(bits[2], bits[3], 0x40), 0x5410);
}

// Multiplies by the norm's weights, and leaves each chunk's sum of squares from before that.
template <int COUNT>
DEVICE void weigh_chunks(chunks<COUNT> &input, const chunks<COUNT> &weights, unsigned first, unsigned stride,
                         unsigned padded, float *squares) {
    float sums[COUNT] = {};
    for_items<8 * COUNT>(8 * COUNT, [&](int i) {
        float &value = input.fours[i / 4][i % 4];
        sums[i / 8] = fmaf(value, value, sums[i / 8]);
        value *= weights.fours[i / 4][i % 4];
    });
    for_items<COUNT>(COUNT, [&](int c) { sums[c] = lanes_sum(sums[c]); });
    for_items<COUNT>(COUNT, [&](int c) {
        if (lane_index() == 0 && first + c * stride < padded)
            squares[(first + c * stride) / CHUNK_COLUMNS] = sums[c];
    });
}

// Eight neighbouring lanes hold a run of each half. The even ones get the largest magnitude in the first, and
// the odd ones that in the second.
DEVICE uint32_t largest_in_run(const float (&low)[4], const float (&high)[4]) {
    static_assert(ACTIVATION_RUN == 8 * 4);
    uint32_t in_low = 0, in_high = 0;
    for_items<4>(4, [&](int i) {
        in_low = max(in_low, magnitude_bits(low[i])), in_high = max(in_high, magnitude_bits(high[i]));
    });
    const bool odd = threadIdx.x % 2;
    uint32_t largest = max(odd ? in_high : in_low, __shfl_xor_sync(ALL_LANES, odd ? in_low : in_high, 1));
    for_items<2>(2, [&](int i) { largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, 2 << i)); });
    return largest;
}

// Stage by stage, so that the chunks' shuffles overlap.
template <int COUNT>
DEVICE void round_chunks(const chunks<COUNT> &input, unsigned first, unsigned stride, unsigned padded,
                         rounded_span *spans) {
    static_assert(CHUNK_COLUMNS == 2 * SPAN_COLUMNS);
    const bool odd = threadIdx.x % 2;
    uint32_t largest[COUNT];
    float own[COUNT], other[COUNT];
    for_items<COUNT>(COUNT,
                     [&](int c) { largest[c] = largest_in_run(input.fours[2 * c], input.fours[2 * c + 1]); });
    for_items<COUNT>(COUNT, [&](int c) { own[c] = activation_multiplier(largest[c]); });
    for_items<COUNT>(COUNT, [&](int c) { other[c] = __shfl_xor_sync(ALL_LANES, own[c], 1); });
    for_items<COUNT>(COUNT, [&](int c) {
        if (c > 0 && first + c * stride >= padded)
            return;
        rounded_span *pair = &spans[(first + c * stride) / SPAN_COLUMNS];
        pair[0].integers[lane_index()] = round_four(input.fours[2 * c], odd ? other[c] : own[c]);
        pair[1].integers[lane_index()] = round_four(input.fours[2 * c + 1], odd ? own[c] : other[c]);
        if (threadIdx.x % 8 < 2)
            pair[odd].scales[lane_index() / 8] = activation_scale(largest[c]);
    });
}

// The chunks that registers hold beside the norm's weights and a matrix's.
constexpr int MOST_CHUNKS = 2;

template <int COUNT, typename Action>
DEVICE void prepare_chunks(const struct linear_plan &plan, const float *row, int first, int stride,
                           rounded_span *spans, float *squares, Action meanwhile) {
    const int columns = (int)plan.step.columns, padded = plan.segments * SEGMENT_COLUMNS;
    const bool has_norm = plan.step.norm;
    chunks<COUNT> input, weights = {};
    input.load(row, plan.step.input_type, first, stride, columns, plan.input_aligned);
    if (has_norm)
        weights.load(plan.step.norm, TAMIS_F32, first, stride, columns, plan.input_aligned);
    if (first < stride)
        meanwhile();
    input.widen(plan.step.input_type, plan.input_aligned);
    if (has_norm)
        weigh_chunks(input, weights, first, stride, padded, squares);
    if (plan.has_blocks)
        round_chunks(input, first, stride, padded, spans);
}

// So many threads round input * norm into `spans`, padded with zeros to whole segments, and leave the sum of
// squares of each chunk. The division by the RMS commutes with the product, so it is left to the end, and one
// barrier after this is enough. `meanwhile` runs once the first loads are under way.
template <typename Action>
DEVICE void prepare_input(const struct linear_plan &plan, int threads, const float *input,
                          rounded_span *spans, float *squares, Action meanwhile) {

    const int padded = plan.segments * SEGMENT_COLUMNS, stride = threads * 8;
    int first = warp_index() * CHUNK_COLUMNS + lane_index() * 4;
    if (first >= padded)
        return meanwhile();
    if (first + stride >= padded)
        return prepare_chunks<1>(plan, input, first, stride, spans, squares, meanwhile);
#pragma unroll 1
    for (; first < padded; first += MOST_CHUNKS * stride)
        prepare_chunks<MOST_CHUNKS>(plan, input, first, stride, spans, squares, meanwhile);
}

// What the products are multiplied by.
DEVICE float inverse_rms(const struct linear_plan &plan, const float *squares) {
    if (!plan.step.norm)
        return 1;
    float total = 0;
#pragma unroll 1
    for (int chunk = lane_index(); chunk < plan.segments * SEGMENT_CHUNKS; chunk += WARP_LANES)
        total += squares[chunk];
    return rsqrtf(lanes_sum(total) / (float)plan.step.columns + plan.step.norm_epsilon);
}

DEVICE span_input take_span(const rounded_span *span) {
    span_input input = {*span};
    UNROLL
    for (int word = 0; word < SPAN_COLUMNS / 4; word++)
        input.sums[word / 4] = __dp4a((int)input.rounded.integers[word], 0x01010101, input.sums[word / 4]);
    UNROLL
    for (int run = 0; run < SPAN_RUNS; run++)
        input.run_totals[run] =
            input.rounded.scales[run] * (float)(input.sums[2 * run] + input.sums[2 * run + 1]);
    return input;
}
