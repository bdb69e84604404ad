// Before a radix sort's passes, one read counts every digit of every key. The last block of a row to finish
// turns the counts into the column at which each digit's keys will start.
//
// Random digits fall on the same banks of shared memory, which takes longer than the read. So for long rows
// each lane has a copy of the counts in a bank of its own.
#include "cuda/launch.cuh"
#include "ops/keys.cuh"
#include "ops/sort/ranking.cuh"

constexpr int TILES_AHEAD = 2; // that a block prefetches

template <typename Bits>
static __global__ void __launch_bounds__(COUNT_MAX_THREADS)
    count_digits_kernel(const __grid_constant__ sort_job job, radix_tables tables, int digits, int copies) {
    extern __shared__ __align__(16) uint8_t shared_bytes[];
    uint64_t *warp_totals = (uint64_t *)shared_bytes;
    uint32_t *counts = (uint32_t *)(warp_totals + WARP_LANES); // [digits][DIGITS][copies]
    for (int i = threadIdx.x; i < digits * DIGITS * copies / 4; i += blockDim.x)
        ((uint4 *)counts)[i] = uint4{};
    __syncthreads();
    await_previous_kernel();

    const int tile = blockDim.x * COUNT_ITEMS, mine = first_item(COUNT_ITEMS),
              stride = copies * sizeof *counts;
    const int64_t row = blockIdx.y, length = row_length(&job.bounds, row, job.columns);
    const int64_t step = (int64_t)gridDim.x * tile;
    const uint8_t *row_keys = window_start(&job.keys, &job.bounds, row);
    for (int64_t first = (int64_t)blockIdx.x * tile; first < length; first += step) {
        if (const int64_t ahead = first + TILES_AHEAD * step; threadIdx.x == 0 && ahead + tile <= length)
            prefetch_to_l2(row_keys + ahead * job.order.bytes, tile * job.order.bytes);
        const int left = (int)smaller(length - first, tile) - mine;
        Bits keys[COUNT_ITEMS];
        load_keys<COUNT_ITEMS>(keys, COUNT_ITEMS, job.order, row_keys, first + mine, WARP_LANES, left);
        map_keys<COUNT_ITEMS>(keys, COUNT_ITEMS, job.order);
        const auto count = [&](int present) __attribute__((always_inline)) {
            for_items<sizeof(Bits), 1>(digits, [&](int digit) {
                uint8_t *own = (uint8_t *)(counts + digit * DIGITS * copies + (lane_index() & (copies - 1)));
                for_items<COUNT_ITEMS>(COUNT_ITEMS, [&](int i) {
                    if (i * WARP_LANES < present)
                        atomicAdd((uint32_t *)(own + digit_of(keys[i], digit) * stride), 1);
                });
            });
        };
        if (first + tile <= length)
            count(COUNT_ITEMS * WARP_LANES);
        else
            count(left);
    }
    __syncthreads();

    uint64_t *bins = tables.bins + row * digits * DIGITS;
    for (int i = threadIdx.x; i < digits * DIGITS; i += blockDim.x) {
        uint32_t sum = 0;
#pragma unroll 4
        for (int copy = 0; copy < copies; copy++)
            sum += counts[i * copies + ((i + copy) & (copies - 1))];
        if (sum)
            atomicAdd((unsigned long long *)&bins[i], sum);
    }
    if (!arrive_last(&tables.arrivals[row], gridDim.x, blockDim.x))
        return;
    // Every digit's counts add up to the length, so one sum can run over several digits.
    for (int first = 0; first < digits * DIGITS; first += blockDim.x) {
        const bool has_bin = first + threadIdx.x < digits * DIGITS;
        const uint64_t start =
            block_sum_before<uint64_t>(has_bin ? __ldcg(&bins[first + threadIdx.x]) : 0, warp_totals);
        if (has_bin)
            bins[first + threadIdx.x] =
                window_first(&job.bounds, row) + start - threadIdx.x / DIGITS * length;
        __syncthreads();
    }
}

int count_digits_launch(const struct launch *launch, void *stream, const struct sort_job *job,
                        const struct radix_tables *tables, int digits, int copies) {
    return launch_kernel(job->order.bytes == 8 ? count_digits_kernel<uint64_t>
                                               : count_digits_kernel<uint32_t>,
                         launch, stream, *job, *tables, digits, copies);
}
