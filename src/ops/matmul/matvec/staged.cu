// The matvec for a small matrix, from sm_90 on. Its time is mostly latency, so a block has the copy engine
// fetch all of its rows at once. It takes half of a multiprocessor, and in the other half the next product
// asks L2 for its own weights. The arithmetic is that of linear_step.cuh.
#include "cuda/launch.cuh"
#include "cuda/mbarrier.cuh"
#include "ops/matmul/matvec/linear_blocks.cuh"
#include "ops/matmul/matvec/linear_output.cuh"

#if __CUDA_ARCH__ >= 900

template <typename Format>
DEVICE void multiply_staged_rows(const struct linear_plan &plan, int rows, uint8_t *shared,
                                 mbarrier *landed) {
    constexpr int SEGMENT_BYTES = SEGMENT_COLUMNS / Format::WEIGHTS * sizeof(typename Format::block);
    constexpr int ALIGNMENT = (SEGMENT_BYTES | 16) & -(SEGMENT_BYTES | 16);
    const unsigned octet = threadIdx.x / OCTET_LANES, lane = threadIdx.x % OCTET_LANES;
    const int own_row = octet / plan.segments, segment = octet - own_row * plan.segments;
    const int span = segment * OCTET_LANES + lane, columns = (int)plan.step.columns - span * SPAN_COLUMNS;
    const span_input input = take_span((const rounded_span *)(shared + plan.rounded_offset) + span);
    float *sums = (float *)(shared + plan.sums_offset) + segment;
    const unsigned row_words = plan.matrices[0].row_bytes / 16;
#pragma unroll 1
    for (int first = 0; first < rows; first += plan.rows_per_pass, landed++) {
        const int row = first + own_row;
        const bool real = own_row < plan.rows_per_pass && row < rows;
        const uint8_t *blocks =
            shared + STAGED_SIGNAL_BYTES + (real ? row : first) * row_words * 16 + segment * SEGMENT_BYTES;
        landed->await(0);
        const float product =
            lanes_sum(span_product<Format>(__builtin_assume_aligned(blocks, ALIGNMENT), lane, columns, input),
                      OCTET_LANES);
        if (real && lane == 0)
            sums[row * plan.segments] = product;
    }
}

#endif

// Each warp's first lane fetches the rows of one pass.
static __global__ void __launch_bounds__(STAGED_THREADS, 2)
    staged_kernel(const __grid_constant__ struct linear_plan plan) {
#if __CUDA_ARCH__ >= 900
    extern __shared__ __align__(16) uint8_t shared[];
    static_assert(STAGED_MAX_PASSES * sizeof(mbarrier) <= STAGED_SIGNAL_BYTES);
    mbarrier *landed = (mbarrier *)shared;
    const share mine = share_of(plan, blockIdx.x);
    const int row_bytes = plan.matrices[0].row_bytes, first = warp_index() * plan.rows_per_pass;
    const int bytes = lane_index() ? 0 : min(plan.rows_per_pass, mine.items() - first) * row_bytes;
    const uint8_t *source = row_at(plan, place_of(plan, mine, 0)) + first * row_bytes;
    if (bytes > 0) {
        landed[warp_index()].open(1);
        if (first < plan.prefetched_rows)
            prefetch_to_l2(source, bytes);
    }
    // As await_previous_kernel, but the next kernel starts later, or its weights would delay the input.
    asm volatile("griddepcontrol.wait;" ::: "memory");
    float *squares = (float *)(shared + plan.squares_offset);
    prepare_input(plan, STAGED_THREADS, plan.step.input, (rounded_span *)(shared + plan.rounded_offset),
                  squares, [&] {
                      if (bytes > 0)
                          landed[warp_index()].arrive_with_copy(
                              shared + STAGED_SIGNAL_BYTES + first * row_bytes, source, bytes);
                  });
    __syncthreads();
    let_next_kernel_start();

    with_block_format(plan.step.matrices[0].type, [&](auto format) {
        multiply_staged_rows<decltype(format)>(plan, mine.items(), shared, landed);
    });
    const row_extras extras = extras_of(plan, mine, threadIdx.x, plan.step.output);
    const float scale = inverse_rms(plan, squares);
    __syncthreads();

    finish_rows(plan, mine, threadIdx.x, STAGED_THREADS, (float *)(shared + plan.sums_offset), scale, extras,
                plan.step.output);
#endif
}

int staged_launch(const struct linear_plan *plan, void *stream) {
    return launch_kernel(staged_kernel, &plan->launch, stream, *plan);
}
