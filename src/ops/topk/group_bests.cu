// Builds a level of a pyramid from the one below: the best mapped key of each group. For level 0 this is the
// one read of the input. A group is the neighbouring loads of 1 to 32 lanes.
#include "cuda/launch.cuh"
#include "ops/topk/selecting.cuh"

template <typename Stored, bool PLAIN>
static __global__ void __launch_bounds__(BESTS_THREADS)
    group_bests_kernel(const __grid_constant__ struct pyramid pyramid, int level) {
    using Bits = std::conditional_t<sizeof(Stored) == 8, uint64_t, uint32_t>;
    constexpr int WIDTH = BESTS_WIDTH(sizeof(Stored)), STEP = BESTS_THREADS * WIDTH;
    struct alignas(WIDTH * sizeof(Stored)) piece {
        Stored keys[WIDTH];
    };
    const row_bounds bounds = bounds_of<PLAIN>(pyramid.job);
    const key_order order = order_of_level(pyramid, level);
    const int64_t row = blockIdx.y, block_first = (int64_t)blockIdx.x * BESTS_LOADS * STEP;
    await_previous_kernel();
    const Stored *source =
        (const Stored *)row_of_level(pyramid, bounds, level, row) + block_first + threadIdx.x * WIDTH;
    const int64_t length = level_length(row_length(&bounds, row, pyramid.job.columns), pyramid.shift, level);
    if (block_first >= length)
        return;
    const int block_count = (int)smaller(length - block_first, BESTS_LOADS * STEP),
              left = block_count - threadIdx.x * WIDTH;

    piece pieces[BESTS_LOADS];
    const bool aligned = (uintptr_t)source % sizeof(piece) == 0;
    for_items<BESTS_LOADS>(BESTS_LOADS, [&](int p) {
        if (aligned && p * STEP + WIDTH <= left)
            pieces[p] = *(const piece *)(source + p * STEP);
        else
            for_items<WIDTH>(WIDTH, [&](int i) {
                pieces[p].keys[i] = p * STEP + i < left ? source[p * STEP + i] : (Stored)last_key(&order);
            });
    });

    const int group_lanes = (1 << pyramid.shift) / WIDTH;
    Stored *target = (Stored *)row_start(&pyramid.levels[level + 1], row) + (block_first >> pyramid.shift);
    with_mapping<Bits>(order, [&](auto map) {
        for_items<BESTS_LOADS>(BESTS_LOADS, [&](int p) {
            Bits best = map(pieces[p].keys[0]);
            for_items<WIDTH>(WIDTH, [&](int i) { best = min(best, map(pieces[p].keys[i])); });
            best = lanes_min(best, group_lanes);
            if ((threadIdx.x & (group_lanes - 1)) == 0 && p * STEP < left)
                target[(p * STEP + threadIdx.x * WIDTH) >> pyramid.shift] = (Stored)best;
        });
    });
}

template <bool PLAIN> static auto kernel_for(int bytes) {
    return bytes == 8   ? group_bests_kernel<uint64_t, PLAIN>
           : bytes == 4 ? group_bests_kernel<uint32_t, PLAIN>
           : bytes == 2 ? group_bests_kernel<uint16_t, PLAIN>
                        : group_bests_kernel<uint8_t, PLAIN>;
}

int group_bests_launch(const struct launch *launch, void *stream, const struct pyramid *pyramid, int level) {
    const int bytes = pyramid->job.order.bytes;
    return launch_kernel(is_plain(pyramid->job) ? kernel_for<true>(bytes) : kernel_for<false>(bytes), launch,
                         stream, *pyramid, level);
}
