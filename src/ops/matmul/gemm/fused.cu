// Weights times up to 128 tokens on the tensor cores, with no dequantized copy in memory.
//
// A warp owns 16 rows and walks along them a tile at a time, with the next tile in flight in registers. It
// turns its weights into halves just as the tensor cores want them, and uses each for every token. The block
// shares the input, which passes through a ring of stages, a quarter of a tile each.
//
// At a quarter's barrier its stage has landed, and all warps are done with the one before.
#include "cuda/launch.cuh"
#include "ops/matmul/gemm/float_rows.cuh"
#include "ops/matmul/gemm/fused_share.cuh"

constexpr int QUARTERS = 4, STAGE_WORDS = SPAN_WORDS / QUARTERS;

template <int TOKENS> struct input_ring {
    static constexpr int STAGES = FUSED_STAGES(TOKENS);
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

// eight(half, word) gives the lane's weights for a word of the quarter.
template <int TOKENS, typename Eight>
DEVICE void multiply_quarter(int quarter, Eight eight, input_ring<TOKENS> &input, token_sums<TOKENS> &sums) {
    constexpr int STAGES = FUSED_STAGES(TOKENS);
    await_copies<STAGES - 2>();
    input.refill((quarter + STAGES - 1) % STAGES);
    UNROLL
    for (int word = 0; word < STAGE_WORDS; word++) {
        const uint4 upper = eight(0, word), lower = eight(1, word);
        UNROLL
        for (int fragment = 0; fragment < TOKENS / FRAGMENT_TOKENS; fragment++)
            multiply_eights(sums[fragment], upper, lower,
                            input.eight(quarter % STAGES * STAGE_WORDS + word, fragment));
    }
}

// The first weights may be on their way already: the kernel that rounds the input has waited for whatever
// wrote them.
template <int TOKENS, bool DECODING, typename Multiply>
DEVICE void for_tiles(const fused_job &job, const fused_share &mine, input_ring<TOKENS> &input,
                      token_sums<TOKENS> &sums, Multiply multiply) {
    await_previous_kernel();
    for (int stage = 0; stage < FUSED_STAGES(TOKENS) - 1; stage++)
        input.refill(stage);
    split_totals<TOKENS> split;
#pragma unroll 1
    for (int tile = mine.first_tile; tile < mine.end_tile; tile++) {
        if (DECODING && job.exponents)
            split.start_chain(job, mine, tile);
        multiply(tile);
        if (DECODING && (job.exponents || tile + 1 == mine.end_tile))
            split.end_chain(sums);
    }
    if (DECODING)
        split.move_to(sums);
}

template <typename Format, int TOKENS, bool DECODING>
DEVICE void multiply_block_rows(const fused_job &job, const fused_share &mine, input_ring<TOKENS> &input,
                                uint8_t *slots, token_sums<TOKENS> &sums) {
    const weight_tile<Format> weights(mine.rows);
    typename weight_tile<Format>::in_flight words = {};
    weights.fetch(mine.first_tile, words);
    for_tiles<TOKENS, DECODING>(job, mine, input, sums, [&](int tile) {
        const span_pair<Format> spans =
            weights.unpack_fetched(tile, words, slots, span_columns(job.weights, tile));
        if (tile + 1 < mine.end_tile)
            weights.fetch(tile + 1, words);
        for_items<QUARTERS>(QUARTERS, [&](int quarter) {
            multiply_quarter<TOKENS>(
                quarter,
                [&](int half, int word) {
                    return (half ? spans.lower : spans.upper).eight(quarter * STAGE_WORDS + word);
                },
                input, sums);
        });
    });
}

// Floats go straight from memory to registers, a quarter ahead.
template <typename Format, int TOKENS, bool DECODING>
DEVICE void multiply_float_rows(const fused_job &job, const fused_share &mine, input_ring<TOKENS> &input,
                                token_sums<TOKENS> &sums) {
    constexpr int QUARTER_COLUMNS = TILE_COLUMNS / QUARTERS;
    const tiled_matrix &upper = *mine.rows.matrices[0], &lower = *mine.rows.matrices[1];
    const float_rows<Format> rows = {
        {upper.data + smaller(mine.rows.lane_row(0), upper.rows - 1) * upper.row_stride,
         lower.data + smaller(mine.rows.lane_row(1), lower.rows - 1) * lower.row_stride},
        min(job.weights.columns, mine.end_tile * TILE_COLUMNS),
        upper.aligned && lower.aligned};
    float_eight<Format> loaded[LANE_ROWS][STAGE_WORDS];
    rows.load(mine.first_tile * TILE_COLUMNS, loaded);
    for_tiles<TOKENS, DECODING>(job, mine, input, sums, [&](int tile) {
        rows.prefetch(tile + 1);
#pragma unroll 1
        for (int quarter = 0; quarter < QUARTERS; quarter++) {
            uint4 halves[LANE_ROWS][STAGE_WORDS];
            for_items<LANE_ROWS * STAGE_WORDS>(LANE_ROWS * STAGE_WORDS, [&](int i) {
                halves[i % LANE_ROWS][i / LANE_ROWS] = loaded[i % LANE_ROWS][i / LANE_ROWS].halves();
            });
            rows.load(tile * TILE_COLUMNS + (quarter + 1) * QUARTER_COLUMNS, loaded);
            multiply_quarter<TOKENS>(
                quarter, [&](int half, int word) { return halves[half][word]; }, input, sums);
        }
    });
}

template <int TOKENS, bool DECODING = (TOKENS <= FUSED_MAX_DECODING_TOKENS)>
static __global__ void __launch_bounds__(FUSED_MAX_WARPS *WARP_LANES, 1)
    fused_kernel(const __grid_constant__ fused_job job) {
    extern __shared__ uint4 shared_words[];
    if (is_spare_block(job))
        return await_previous_kernel();
    const fused_share mine = share_of(job, warp_index());
    const tiled_matrix &matrix = *mine.rows.matrices[0];
    constexpr int STAGE_SIZE = input_ring<TOKENS>::STAGE_SIZE, TILE_SIZE = QUARTERS * STAGE_SIZE;
    input_ring<TOKENS> input = {shared_words,
                                (const uint4 *)(matrix.slot_bytes ? job.rounded : job.rounded_for_floats) +
                                    ((int64_t)mine.token_tile * job.weights.column_tiles + mine.first_tile) *
                                        TILE_SIZE,
                                (mine.end_tile - mine.first_tile) * QUARTERS};
    uint8_t *slots = (uint8_t *)(shared_words + FUSED_STAGES(TOKENS) * STAGE_SIZE) +
                     warp_index() * (job.weights.warp_bytes / LANE_ROWS);
    token_sums<TOKENS> sums = {};
    if (matrix.slot_bytes)
        with_tile_format(matrix.type, [&](auto format) {
            multiply_block_rows<decltype(format), TOKENS, DECODING>(job, mine, input, slots, sums);
        });
    else
        with_float_format(matrix.type, [&](auto format) {
            multiply_float_rows<decltype(format), TOKENS, DECODING>(job, mine, input, sums);
        });
    write_products<TOKENS>(job, mine, sums, (float *)shared_words);
}

// A kernel for SUMS_DECODING takes the other orders too, as one chain.
int fused_launch(const struct launch *launch, void *stream, const struct fused_job *job) {
    void (*const kernels[])(fused_job) = {fused_kernel<16>, fused_kernel<32>, fused_kernel<64>,
                                          fused_kernel<128>};
    return launch_kernel(kernels[__builtin_ctz(job->token_tile / MIN_TOKEN_TILE)], launch, stream, *job);
}
