// Block weights times up to 128 tokens on the tensor cores, with no dequantized copy in memory.
//
// A warp owns 16 rows and walks along them a tile at a time, with the next tile in flight in registers. It
// turns its weights into halves just as the tensor cores want them, and uses each for every token. The block
// shares the input, which passes through a ring of four stages, a quarter of a tile each.
//
// At a quarter's barrier its stage has landed, and all warps are done with the stage before, which is
// refilled.
#include "cuda/launch.cuh"
#include "ops/matmul/weight_tile.cuh"

constexpr int STAGES = 4, STAGE_WORDS = SPAN_WORDS / STAGES, FRAGMENT_TOKENS = 8;

template <int TOKENS> struct input_ring {
    static constexpr int STAGE_SIZE = STAGE_WORDS * TOKENS * TILE_SPANS; // in 16-byte words
    uint4 *stages;
    const uint4 *next;
    int remaining; // quarters

    __device__ __forceinline__ void refill(int stage) {
        constexpr int COPIERS = FUSED_MIN_WARPS * WARP_LANES;
        if (remaining-- > 0 && threadIdx.x < COPIERS) {
            UNROLL
            for (int i = 0; i < STAGE_SIZE; i += COPIERS)
                copy_word(stages + stage * STAGE_SIZE + threadIdx.x + i, next + threadIdx.x + i);
        }
        next += STAGE_SIZE;
        end_copy_group();
    }

    // The lane's eight columns of token lane / 4 of a fragment.
    __device__ __forceinline__ uint4 eight(int word, int fragment) const {
        return stages[(word * TOKENS + fragment * FRAGMENT_TOKENS) * TILE_SPANS + lane_index()];
    }
};

template <int TOKENS> using token_sums = float[TOKENS / FRAGMENT_TOKENS][4];

template <typename Format, int TOKENS>
DEVICE void multiply_tile(const unpacked_span<Format> &upper, const unpacked_span<Format> &lower,
                          input_ring<TOKENS> &input, token_sums<TOKENS> &sums) {
    UNROLL
    for (int word = 0; word < SPAN_WORDS; word++) {
        if (word % STAGE_WORDS == 0) {
            await_copies<STAGES - 2>();
            input.refill((word / STAGE_WORDS + STAGES - 1) % STAGES);
        }
        const uint4 u = upper.eight(word), l = lower.eight(word);
        UNROLL
        for (int fragment = 0; fragment < TOKENS / FRAGMENT_TOKENS; fragment++) {
            const uint4 x = input.eight(word, fragment);
            multiply_fragments(sums[fragment], {u.x, l.x, u.y, l.y}, x.x, x.y);
            multiply_fragments(sums[fragment], {u.z, l.z, u.w, l.w}, x.z, x.w);
        }
    }
}

template <typename Format, int TOKENS>
DEVICE void multiply_rows(const fused_job &job, const tiled_matrix &matrix, int64_t first_row, int first_tile,
                          int end_tile, input_ring<TOKENS> &input, uint8_t *slots, token_sums<TOKENS> &sums) {
    // The kernel that rounds the input has waited for whatever wrote the weights.
    weight_tile<Format> weights(matrix, first_row);
    weights.fetch(first_tile);
    weights.prefetch(first_tile + 1, min(first_tile + 1 + job.prefetched_tiles, end_tile));
    await_previous_kernel();
    for (int stage = 0; stage < STAGES - 1; stage++)
        input.refill(stage);
#pragma unroll 1
    for (int tile = first_tile; tile < end_tile; tile++) {
        const uint8_t *blocks[LANE_ROWS];
        weights.store(tile, slots, blocks);
        if (tile + 1 < end_tile)
            weights.fetch(tile + 1);
        const int far = tile + 1 + job.prefetched_tiles;
        if (far < end_tile && job.prefetched_tiles)
            weights.prefetch(far, far + 1);
        const int columns = span_columns(job.weights, tile);
        multiply_tile<Format, TOKENS>({blocks[0], (unsigned)lane_span(), columns},
                                      {blocks[1], (unsigned)lane_span(), columns}, input, sums);
    }
}

template <int TOKENS>
DEVICE void write_products(const fused_job &job, const tiled_matrix &matrix, int64_t first_row,
                           int first_token, int split, const token_sums<TOKENS> &sums) {
    float *products = job.products + (int64_t)split * job.tokens * job.products_stride + matrix.first_output;
    UNROLL
    for (int i = 0; i < TOKENS / FRAGMENT_TOKENS * 2; i++) {
        const int token = first_token + i / 2 * FRAGMENT_TOKENS + 2 * lane_span() + i % 2;
        const float scale = job.scales && token < job.tokens ? __ldcg(job.scales + token) : 1;
        UNROLL
        for (int half = 0; half < LANE_ROWS; half++) {
            const int64_t row = first_row + lane_row(half);
            if (token < job.tokens && row < matrix.rows)
                products[token * job.products_stride + row] = sums[i / 2][2 * half + i % 2] * scale;
        }
    }
}

// Blocks that share weights are neighbours, so L2 serves all but the first.
template <int TOKENS>
static __global__ void __launch_bounds__(FUSED_MAX_WARPS *WARP_LANES, 1)
    fused_kernel(const __grid_constant__ fused_job job) {
    extern __shared__ uint4 shared_words[];
    const unsigned token_tile = blockIdx.x % job.token_tiles, rest = blockIdx.x / job.token_tiles;
    const unsigned split = rest % job.splits, group = rest / job.splits;
    const tiled_matrix &matrix = matrix_of_group(job.weights, group);
    const int64_t first_row =
        ((group - matrix.first_group) * (blockDim.x / WARP_LANES) + warp_index()) * TILE_ROWS;
    const int first_tile = split * job.split_tiles;
    const int end_tile = min(first_tile + job.split_tiles, job.weights.column_tiles);

    constexpr int TILE_SIZE = STAGES * input_ring<TOKENS>::STAGE_SIZE;
    input_ring<TOKENS> input = {shared_words,
                                (const uint4 *)job.rounded +
                                    ((int64_t)token_tile * job.weights.column_tiles + first_tile) * TILE_SIZE,
                                (end_tile - first_tile) * STAGES};
    uint8_t *slots = (uint8_t *)(shared_words + TILE_SIZE) + warp_index() * job.weights.warp_bytes;
    token_sums<TOKENS> sums = {};
    with_block_format(matrix.type, [&](auto format) {
        multiply_rows<decltype(format), TOKENS>(job, matrix, first_row, first_tile, end_tile, input, slots,
                                                sums);
    });
    write_products<TOKENS>(job, matrix, first_row, token_tile * TOKENS, split, sums);
}

int fused_launch(const struct launch *launch, void *stream, const struct fused_job *job) {
    void (*const kernels[])(fused_job) = {fused_kernel<8>, fused_kernel<16>, fused_kernel<32>,
                                          fused_kernel<64>, fused_kernel<128>};
    return launch_kernel(kernels[__builtin_ctz(job->token_tile / MIN_TOKEN_TILE)], launch, stream, *job);
}
