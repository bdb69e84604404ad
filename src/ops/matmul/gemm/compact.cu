// A small public product in one launch, where the three of a fused kernel would take longer than the work.
//
// A block takes a few tiles of rows and up to 32 tokens, whose whole input it keeps in shared memory. A warp
// has one of those tiles, and every so-manyth tile of its columns.
//
//   1. round_token       barrier: the input is in shared memory, as halves
//   2. multiply_columns  barrier: each warp's sums have replaced its weights there
//   3. write_outputs     adds them in order
#include "cuda/launch.cuh"
#include "ops/matmul/gemm/compact.h"
#include "ops/matmul/gemm/float_rows.cuh"
#include "ops/matmul/gemm/fused_share.cuh"
#include "ops/matmul/typed_floats.cuh"

constexpr int TILE_WORDS = TILE_COLUMNS / 8, SPAN_STRIDE = COMPACT_TILE_WORDS / TILE_SPANS;

// The block's input is [column_tiles][tokens][COMPACT_TILE_WORDS].
struct token_words {
    uint4 *first;
    int tile_stride;

    __device__ __forceinline__ uint4 &operator[](unsigned word) const {
        return first[word / TILE_WORDS * tile_stride + word % TILE_WORDS / SPAN_WORDS * SPAN_STRIDE +
                     word % SPAN_WORDS];
    }
};

// By a warp. Returns the largest of the lane's halves.
template <typename Format>
DEVICE float round_as_is(const compact_job &job, const void *input, token_words rounded) {
    constexpr int BATCH = 8, BYTES = float_eight<Format>::BYTES; // loads in flight
    const int words = job.weights.column_tiles * TILE_WORDS, columns = job.weights.columns;
    uint32_t largest = 0; // two magnitudes
#pragma unroll 1
    for (int first = lane_index(); first < words; first += BATCH * WARP_LANES) {
        float_eight<Format> eights[BATCH];
        for_items<BATCH>(BATCH, [&](int i) {
            const int column = 8 * (first + i * WARP_LANES);
            eights[i].load((const uint8_t *)input + column * BYTES, column < columns);
        });
        for_items<BATCH>(BATCH, [&](int i) {
            const uint4 halves = eights[i].halves();
            const uint32_t pairs[] = {halves.x, halves.y, halves.z, halves.w};
            for_items<4>(4, [&](int p) { largest = __vmaxu2(largest, pairs[p] & 0x7fff7fff); });
            if (const int word = first + i * WARP_LANES; word < words)
                rounded[word] = halves;
        });
    }
    return __low2float(halves_of(max(largest >> 16, largest & 0xffff)));
}

// The slow way, for any alignment and any magnitude. Returns what the token's products must be multiplied by.
static __device__ __noinline__ float round_scaled(const compact_job &job, const void *input,
                                                  token_words rounded) {
    const int columns = job.weights.columns;
    uint32_t largest = 0;
#pragma unroll 8
    for (int column = lane_index(); column < columns; column += WARP_LANES)
        largest = max(largest, magnitude_bits(load_typed(input, job.input_type, column)));
    const int exponent = exponent_for(float_from_bits(warp_max(largest)), LOWEST_CHUNK_EXPONENT);
#pragma unroll 1
    for (int word = lane_index(); word < job.weights.column_tiles * TILE_WORDS; word += WARP_LANES) {
        float values[8];
        for_items<8>(8, [&](int i) {
            values[i] = 8 * word < columns ? load_typed(input, job.input_type, 8 * word + i) : 0;
            values[i] *= power_of_two(exponent);
        });
        rounded[word] = crossed_eight(values);
    }
    return power_of_two(-exponent);
}

DEVICE float round_token(const compact_job &job, int64_t token, token_words rounded) {
    const void *input = floats_after(job.input, job.input_type, token * job.input_stride);
    float own = 0;
    if (job.aligned)
        with_float_format(job.input_type,
                          [&](auto format) { own = round_as_is<decltype(format)>(job, input, rounded); });
    const float largest = float_from_bits(warp_max(magnitude_bits(own)));
    return largest >= power_of_two(LOWEST_CHUNK_EXPONENT) && largest < INFINITY
               ? 1
               : round_scaled(job, input, rounded);
}

// The first tile of weights is on its way.
template <typename Format, int TOKENS>
DEVICE void multiply_columns(const compact_job &job, const tile_rows &rows, int first_tile,
                             const uint4 *input, uint8_t *slots, token_sums<TOKENS> &sums) {
    const weight_tile<Format> weights(rows);
    input += lane_index() * SPAN_STRIDE;
#pragma unroll 1
    for (int tile = first_tile; tile < job.weights.column_tiles; tile += job.splits) {
        await_own_copies<0>();
        __syncwarp();
        const span_pair<Format> spans = weights.unpack(tile, slots, span_columns(job.weights, tile));
        __syncwarp();
        if (tile + job.splits < job.weights.column_tiles)
            weights.start_copy(tile + job.splits, slots);
        end_copy_group();
        UNROLL
        for (int word = 0; word < SPAN_WORDS; word++) {
            const uint4 upper = spans.upper.eight(word), lower = spans.lower.eight(word);
            UNROLL
            for (int f = 0; f < TOKENS / FRAGMENT_TOKENS; f++)
                multiply_eights(sums[f], upper, lower,
                                input[(tile * TOKENS + f * FRAGMENT_TOKENS) * COMPACT_TILE_WORDS + word]);
        }
    }
}

// Each warp's sums are [tokens][COMPACT_SUMS_STRIDE].
DEVICE void write_outputs(const compact_job &job, int64_t first_token, int tokens, const uint8_t *slots,
                          const float *scales) {
    const tiled_matrix &matrix = job.weights.matrices[0];
    const int rows = job.row_tiles * TILE_ROWS, step = small_quotient(COMPACT_WARPS * WARP_LANES, rows);
    const int first = small_quotient(threadIdx.x, rows), place = threadIdx.x - first * rows;
    const int64_t row = (int64_t)blockIdx.x * rows + place;
    if (first >= step || row >= matrix.rows)
        return;
    const float bias = matrix.bias ? load_typed(matrix.bias, job.bias_type, row) : 0;
    slots += place / TILE_ROWS * job.splits * job.weights.warp_bytes;
#pragma unroll 2
    for (int token = first; token < tokens; token += step) {
        float total = 0;
#pragma unroll 2
        for (int split = 0; split < job.splits; split++)
            total += ((const float *)(slots + split * job.weights.warp_bytes))[token * COMPACT_SUMS_STRIDE +
                                                                               place % TILE_ROWS];
        store_typed(job.output, job.output_type, (first_token + token) * job.output_stride + row,
                    fmaf(total, scales[token], bias));
    }
}

template <int TOKENS>
static __global__ void __launch_bounds__(COMPACT_WARPS *WARP_LANES, 1)
    compact_kernel(const __grid_constant__ compact_job job) {
    extern __shared__ uint4 input[];
    float *scales = (float *)(input + job.weights.column_tiles * TOKENS * COMPACT_TILE_WORDS);
    uint8_t *slots = (uint8_t *)(scales + TOKENS), *own_slots = slots + warp_index() * job.weights.warp_bytes;
    const tiled_matrix *matrix = job.weights.matrices;
    const int row_tile = small_quotient(warp_index(), job.splits),
              split = warp_index() - row_tile * job.splits;
    const int64_t first_row = ((int64_t)blockIdx.x * job.row_tiles + row_tile) * TILE_ROWS;
    const tile_rows rows = {{matrix, matrix}, {first_row, first_row + HALF_TILE_ROWS}};
    const bool multiplies = row_tile < job.row_tiles && first_row < matrix->rows;
    const int first_token = blockIdx.y * TOKENS, tokens = min(job.tokens - first_token, TOKENS);

    await_previous_kernel();
    if (multiplies)
        with_tile_format(matrix->type, [&](auto format) {
            weight_tile<decltype(format)>(rows).start_copy(split, own_slots);
        });
    end_copy_group();
#pragma unroll 1
    for (int token = warp_index(); token < tokens; token += COMPACT_WARPS) {
        const float scale = round_token(job, first_token + token,
                                        {input + token * COMPACT_TILE_WORDS, TOKENS * COMPACT_TILE_WORDS});
        if (lane_index() == 0)
            scales[token] = scale;
    }
    __syncthreads();

    if (multiplies) {
        token_sums<TOKENS> sums = {};
        with_tile_format(matrix->type, [&](auto format) {
            multiply_columns<decltype(format), TOKENS>(job, rows, split, input, own_slots, sums);
        });
        float *first = (float *)own_slots + 2 * lane_span() * COMPACT_SUMS_STRIDE + lane_index() / TILE_SPANS;
        for_items<TOKENS / 2>(TOKENS / 2, [&](int i) {
            first[(i / 4 * FRAGMENT_TOKENS + i % 2) * COMPACT_SUMS_STRIDE + i % 4 / 2 * HALF_TILE_ROWS] =
                sums[i / 4][i % 4];
        });
    }
    __syncthreads();

    write_outputs(job, first_token, tokens, slots, scales);
}

int compact_launch(const struct launch *launch, void *stream, const struct compact_job *job) {
    void (*const kernels[])(compact_job) = {compact_kernel<8>, compact_kernel<16>, compact_kernel<32>};
    return launch_kernel(kernels[__builtin_ctz(job->token_tile / COMPACT_MIN_TOKENS)], launch, stream, *job);
}
