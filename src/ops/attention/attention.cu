// Attention for decoding rows as a kernel of its own. Rows may differ much in length, so a block takes a
// ticket for each item after its first.
#include "cuda/launch.cuh"
#include "ops/attention/attention_step.cuh"

// In shared memory, since the tiles need the registers.
struct item_queue {
    attention_item items[2];
    bool has_item[2];
};
static_assert(sizeof(item_queue) <= ATTENTION_ITEMS_BYTES);

template <int SIZE, int THREADS, bool QUANTIZED = false>
static __global__ void __launch_bounds__(THREADS, THREADS == NARROW_THREADS ? NARROW_BLOCKS : 1)
    attention_kernel(const __grid_constant__ struct attention_plan plan) {
    extern __shared__ __align__(16) uint8_t shared[];
    item_queue &queue = *(item_queue *)(shared + ATTENTION_SHARED_BYTES(SIZE));
    int *ends = (int *)(&queue + 1);
    const struct segment *segments = plan.step.segments.list;
    const auto choose = [&](int turn, unsigned item) {
        if ((queue.has_item[turn] = item < item_count(plan.items, ends)))
            queue.items[turn] = item_at(plan.items, segments, ends, item);
    };
    if (warp_index() == 0) {
        count_splits(plan.items, segments, ends);
        __syncwarp();
        if (lane_index() == 0)
            choose(0, blockIdx.x);
    }
    __syncthreads();
#pragma unroll 1
    for (int turn = 0; __any_sync(ALL_LANES, queue.has_item[turn]); turn ^= 1) {
        unsigned ticket = 0;
        attend_item<SIZE, THREADS, QUANTIZED>(plan, queue.items[turn], *(attention_shared<SIZE> *)shared,
                                              [&] {
                                                  await_previous_kernel();
                                                  // A ticket is taken for each item, so the last leaves the
                                                  // counter at 0.
                                                  if (const unsigned count = item_count(plan.items, ends);
                                                      threadIdx.x == THREADS - 1 && count > gridDim.x)
                                                      ticket = atomicInc(plan.tickets, count - 1);
                                              });
        if (threadIdx.x == THREADS - 1)
            choose(turn ^ 1, gridDim.x + ticket);
        __syncthreads();
    }
    await_previous_kernel(); // if all rows only pad the pass, no item has
}

int attention_launch(const struct attention_plan *plan, void *stream) {
    void (*const whole[])(struct attention_plan) = {
        attention_kernel<64, STEP_THREADS>, attention_kernel<128, STEP_THREADS>,
        attention_kernel<256, STEP_THREADS>, attention_kernel<512, STEP_THREADS>};
    void (*const narrow[])(struct attention_plan) = {attention_kernel<64, NARROW_THREADS>,
                                                     attention_kernel<128, NARROW_THREADS>};
    void (*const quantized[])(struct attention_plan) = {NULL, attention_kernel<128, STEP_THREADS, true>,
                                                        attention_kernel<256, STEP_THREADS, true>,
                                                        attention_kernel<512, STEP_THREADS, true>};
    const auto kernels = attention_is_quantized(&plan->step)      ? quantized
                         : plan->launch.threads == NARROW_THREADS ? narrow
                                                                  : whole;
    return launch_kernel(kernels[__builtin_ctz(plan->items.padded_size / 64)], &plan->launch, stream, *plan);
}
