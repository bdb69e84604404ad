// Prepares tokens for the tensor cores, a block each.
#include "cuda/launch.cuh"
#include "ops/matmul/gemm/decoding_order.cuh"
#include "ops/matmul/gemm/gemm_jobs.h"
#include "ops/matmul/typed_floats.cuh"

constexpr int TILE_WORDS = TILE_COLUMNS / 8, LOWEST_TOKEN_EXPONENT = -4;

struct eight_floats {
    alignas(16) float values[8];
};

// An aligned eight of 16-bit elements is left as its bits, in the first four floats. Nothing waits for it, so
// that the next load can start.
template <bool ALIGNED>
DEVICE eight_floats load_eight(const round_job &job, const void *row, tamis_type type, int64_t column,
                               bool wanted) {
    eight_floats loaded = {};
    const float4 *source = (const float4 *)floats_after(row, type, column);
    if (ALIGNED)
        for_items<2>(2, [&](int i) {
            const float4 four =
                wanted && column < job.columns && (i == 0 || type == TAMIS_F32) ? source[i] : float4{};
            loaded.values[4 * i] = four.x, loaded.values[4 * i + 1] = four.y,
                              loaded.values[4 * i + 2] = four.z, loaded.values[4 * i + 3] = four.w;
        });
    else
        for_items<8>(8, [&](int i) {
            loaded.values[i] = wanted && column + i < job.columns ? load_typed(row, type, column + i) : 0;
        });
    return loaded;
}

DEVICE eight_floats widen_eight(tamis_type type, const eight_floats &bits) {
    eight_floats widened;
    for_items<4>(4, [&](int i) {
        const float2 pair = widen_pair(type, __float_as_uint(bits.values[i]));
        widened.values[2 * i] = pair.x, widened.values[2 * i + 1] = pair.y;
    });
    return widened;
}

// The first of the eight columns that a word of the rounded token holds.
DEVICE int64_t column_of(const round_job &job, int word) {
    const int within = word % TILE_WORDS;
    return job.order > ORDER_CROSSED ? 8 * (int64_t)(word - within) +
                                           within % TILE_SPANS * TILE_SPAN_COLUMNS + within / TILE_SPANS * 8
                                     : 8 * (int64_t)word;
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

DEVICE void store_eight(const round_job &job, int word, const eight_floats &eight) {
    if (job.type == TAMIS_F32) {
        ((eight_floats *)job.rounded)[word_at(job, blockIdx.x, word)] = eight;
        return;
    }
    const auto pair = [&](int i) { return round_pair(job.type, eight.values[i], eight.values[i + 1]); };
    const uint4 pairs =
        job.order == ORDER_AS_IS ? uint4{pair(0), pair(2), pair(4), pair(6)} : crossed_eight(eight.values);
    const uint4 ordered = job.order == ORDER_BY_PAIRS ? transpose_words(pairs) : pairs;
    for_places(job, [&](unsigned place) { ((uint4 *)job.rounded)[word_at(job, place, word)] = ordered; });
}

struct measures {
    uint32_t largest; // magnitude, after the norm's weights
    float squares;    // before them
};

// Rounds the block's token times 2^exponent, and measures the thread's part of it.
template <bool ALIGNED> DEVICE measures round_token(const round_job &job, int exponent) {
    constexpr int BATCH = ALIGNED ? 2 : 1;
    const void *input = floats_after(job.input, job.input_type, blockIdx.x * job.input_stride);
    const int words = (int)job.column_tiles * TILE_WORDS;
    measures measured = {0, 0};
#pragma unroll 1
    for (int first = threadIdx.x; first < words; first += BATCH * blockDim.x) {
        eight_floats eights[BATCH], norms[BATCH];
        for_items<BATCH>(BATCH, [&](int b) {
            const int64_t column = column_of(job, first + b * blockDim.x);
            eights[b] = load_eight<ALIGNED>(job, input, job.input_type, column, true);
            norms[b] = load_eight<ALIGNED>(job, job.norm, TAMIS_F32, column, job.norm);
        });
        for_items<BATCH>(BATCH, [&](int b) {
            eight_floats eight =
                ALIGNED && job.input_type != TAMIS_F32 ? widen_eight(job.input_type, eights[b]) : eights[b];
            for_items<8>(8, [&](int i) {
                float &value = eight.values[i];
                measured.squares = fmaf(value, value, measured.squares);
                value *= job.norm ? norms[b].values[i] : 1;
                measured.largest = max(measured.largest, magnitude_bits(value));
                value *= power_of_two(exponent);
            });
            if (const int word = first + b * blockDim.x; word < words)
                store_eight(job, word, eight);
        });
    }
    return measured;
}

DEVICE measures measures_of_block(measures own) {
    __shared__ measures of_warps[ROUND_THREADS / WARP_LANES];
    own = {warp_max(own.largest), lanes_sum(own.squares)};
    if (lane_index() == 0)
        of_warps[warp_index()] = own;
    __syncthreads();
    own = lane_index() < blockDim.x / WARP_LANES ? of_warps[lane_index()] : measures{0, 0};
    return {warp_max(own.largest), lanes_sum(own.squares)};
}

// Most tokens need no scaling, so a token is rounded as it is while it is measured, and again only if it must
// be.
static __global__ void __launch_bounds__(ROUND_THREADS, 2)
    round_kernel(const __grid_constant__ round_job job) {
    await_previous_kernel();
#pragma unroll 1
    for (int exponent = 0;;) {
        const measures own =
            job.aligned ? round_token<true>(job, exponent) : round_token<false>(job, exponent);
        if (exponent)
            return;
        const measures all = measures_of_block(own);
        exponent = exponent_for(float_from_bits(all.largest), LOWEST_TOKEN_EXPONENT);
        if (threadIdx.x == 0) {
            const float inverse_rms =
                job.norm ? inverse_rms_of(&all.squares, 1, job.columns, job.norm_epsilon) : 1;
            for_places(job,
                       [&](unsigned place) { job.scales[place] = inverse_rms * power_of_two(-exponent); });
        }
        if (!exponent)
            return;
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
        input.load((const float *)job.input + blockIdx.x * job.input_stride, chunk, columns, job.aligned);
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
