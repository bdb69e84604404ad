// Prepares tokens for the tensor cores, a block each.
#include <cuda_bf16.h>

#include "cuda/launch.cuh"
#include "ops/matmul/gemm/decoding_order.cuh"

constexpr int TILE_WORDS = TILE_COLUMNS / 8;

struct eight_floats {
    alignas(16) float values[8];
};

DEVICE eight_floats load_eight(const round_job &job, const float *row, int64_t column) {
    eight_floats loaded = {{0, 0, 0, 0, 0, 0, 0, 0}};
    if (job.aligned && column < job.columns) {
        loaded = *(const eight_floats *)(row + column);
    } else {
        UNROLL
        for (int i = 0; i < 8; i++)
            if (column + i < job.columns)
                loaded.values[i] = row[column + i];
    }
    return loaded;
}

DEVICE eight_floats apply_norm(const round_job &job, eight_floats input, int64_t column) {
    if (job.norm) {
        const eight_floats norm = load_eight(job, job.norm, column);
        UNROLL
        for (int i = 0; i < 8; i++)
            input.values[i] *= norm.values[i];
    }
    return input;
}

// The first of the eight columns that a word of the rounded token holds.
DEVICE int64_t column_of(const round_job &job, int word) {
    const int within = word % TILE_WORDS;
    return job.order > ORDER_CROSSED ? 8 * (int64_t)(word - within) +
                                           within % TILE_SPANS * TILE_SPAN_COLUMNS + within / TILE_SPANS * 8
                                     : 8 * (int64_t)word;
}

struct measures {
    float largest, inverse_rms;
};

DEVICE measures measure_token(const round_job &job, const float *input, int words) {
    __shared__ uint32_t warp_largest[ROUND_THREADS / WARP_LANES];
    __shared__ float warp_squares[ROUND_THREADS / WARP_LANES];
    uint32_t largest = 0;
    float squares = 0;
#pragma unroll 2
    for (int word = threadIdx.x; word < words; word += blockDim.x) {
        const int64_t column = 8 * (int64_t)word;
        const eight_floats raw = load_eight(job, input, column), normed = apply_norm(job, raw, column);
        UNROLL
        for (int i = 0; i < 8; i++) {
            squares = fmaf(raw.values[i], raw.values[i], squares);
            largest = max(largest, magnitude_bits(normed.values[i]));
        }
    }
    largest = warp_max(largest), squares = lanes_sum(squares);
    if (lane_index() == 0)
        warp_largest[warp_index()] = largest, warp_squares[warp_index()] = squares;
    __syncthreads();
    const bool has_warp = lane_index() < blockDim.x / WARP_LANES;
    largest = warp_max(has_warp ? warp_largest[lane_index()] : 0U);
    squares = lanes_sum(has_warp ? warp_squares[lane_index()] : 0);
    return {float_from_bits(largest),
            job.norm ? 1 / sqrtf(squares / (float)job.columns + job.norm_epsilon) : 1};
}

DEVICE uint32_t round_pair(tamis_type type, float first, float second) {
    if (type == TAMIS_F16)
        return bits_of(__floats2half2_rn(first, second));
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return reinterpret_cast<const uint32_t &>(pair);
}

// Among each four lanes, lane i's word j changes places with lane j's word i.
DEVICE uint4 transpose_words(uint4 words) {
    const auto exchange = [](uint32_t &low, uint32_t &high, int distance) {
        const bool upper = lane_index() & distance;
        const uint32_t got = __shfl_xor_sync(ALL_LANES, upper ? low : high, distance);
        low = upper ? got : low, high = upper ? high : got;
    };
    exchange(words.x, words.y, 1), exchange(words.z, words.w, 1);
    exchange(words.x, words.z, 2), exchange(words.y, words.w, 2);
    return words;
}

// In words of eight elements.
DEVICE int64_t word_at(const round_job &job, unsigned token, int word) {
    const unsigned in_tile = token % job.token_tile;
    const bool by_pairs = job.order == ORDER_BY_PAIRS;
    const int run = by_pairs ? SLAB_WORDS : TILE_SPANS, in_run = word & (run - 1);
    return (token - in_tile) * job.column_tiles * TILE_WORDS + (word - in_run) * job.token_tile +
           in_tile * run + (by_pairs ? in_run ^ in_tile % 8 : in_run);
}

// Calls action(place) for each place of the block's token.
template <typename Action> DEVICE void for_places(const round_job &job, Action action) {
#pragma unroll 1
    for (int copy = 0; copy < job.copies; copy++)
        if (const int place = job.places ? job.places[blockIdx.x * job.copies + copy] : blockIdx.x;
            place >= 0)
            action((unsigned)place);
}

// One pass measures the token, and a second rounds it.
static __global__ void __launch_bounds__(ROUND_THREADS) round_kernel(const __grid_constant__ round_job job) {
    await_previous_kernel();
    const float *input = job.input + blockIdx.x * job.input_stride;
    const int words = (int)job.column_tiles * TILE_WORDS;
    const measures measured = measure_token(job, input, words);
    const int exponent = exponent_for(measured.largest * measured.inverse_rms, -4);
    if (threadIdx.x == 0)
        for_places(job, [&](unsigned place) { job.scales[place] = power_of_two(-exponent); });

#pragma unroll 2
    for (int word = threadIdx.x; word < words; word += blockDim.x) {
        const int64_t column = column_of(job, word);
        eight_floats eight = apply_norm(job, load_eight(job, input, column), column);
        float(&values)[8] = eight.values;
        UNROLL
        for (int i = 0; i < 8; i++)
            values[i] = values[i] * measured.inverse_rms * power_of_two(exponent);
        if (job.type == TAMIS_F32) {
            ((eight_floats *)job.rounded)[word_at(job, blockIdx.x, word)] = eight;
            continue;
        }
        const auto pair = [&](int i) { return round_pair(job.type, values[i], values[i + 1]); };
        const uint4 pairs =
            job.order == ORDER_AS_IS ? uint4{pair(0), pair(2), pair(4), pair(6)} : crossed_eight(values);
        const uint4 ordered = job.order == ORDER_BY_PAIRS ? transpose_words(pairs) : pairs;
        for_places(job, [&](unsigned place) { ((uint4 *)job.rounded)[word_at(job, place, word)] = ordered; });
    }
}

DEVICE void store_chunk(const round_job &job, unsigned token, int chunk, const rounded_chunk &rounded) {
    const uint2(&fours)[TILE_SPANS] = rounded.fours;
    const int first = chunk * TILE_WORDS, lane = lane_index();
    uint4 *words = (uint4 *)job.rounded;
    if (job.order == ORDER_BY_PAIRS) {
        words[word_at(job, token, first + 2 * lane)] = {fours[0].x, fours[1].x, fours[2].x, fours[3].x};
        words[word_at(job, token, first + 2 * lane + 1)] = {fours[0].y, fours[1].y, fours[2].y, fours[3].y};
        return;
    }
    for_items<TILE_SPANS>(TILE_SPANS, [&](int span) {
        const int word =
            job.order == ORDER_CROSSED ? span * SPAN_WORDS + lane / 2 : lane / 2 * TILE_SPANS + span;
        ((uint2 *)&words[word_at(job, token, first + word)])[lane % 2] = fours[span];
    });
}

// For SUMS_DECODING. Warps take chunks in turn.
static __global__ void __launch_bounds__(ROUND_THREADS)
    round_chunks_kernel(const __grid_constant__ round_job job) {
    extern __shared__ float squares[]; // [column_tiles]
    await_previous_kernel();
    const int columns = (int)job.columns, chunks = (int)job.column_tiles;
    for (int chunk = warp_index(); chunk < chunks; chunk += blockDim.x / WARP_LANES) {
        input_chunk input, norm;
        input.load(job.input + blockIdx.x * job.input_stride, chunk, columns, job.aligned);
        if (job.norm)
            norm.load(job.norm, chunk, columns, job.aligned);
        const rounded_chunk rounded = round_chunk(input, norm, job.norm);
        if (lane_index() == 0)
            squares[chunk] = rounded.squares;
        for_places(job, [&](unsigned place) {
            const unsigned in_tile = place % job.token_tile;
            store_chunk(job, place, chunk, rounded);
            if (lane_index() == 0)
                job.exponents[(place - in_tile) * chunks + chunk * job.token_tile + in_tile] =
                    rounded.exponent;
        });
    }
    __syncthreads();
    if (threadIdx.x > 0)
        return;
    const float scale = job.norm ? inverse_rms_of(squares, chunks, columns, job.norm_epsilon) : 1;
    for_places(job, [&](unsigned place) { job.scales[place] = scale; });
}

int round_launch(const struct launch *launch, void *stream, const struct round_job *job) {
    return launch_kernel(job->exponents ? round_chunks_kernel : round_kernel, launch, stream, *job);
}
