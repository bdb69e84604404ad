// Before a radix sort's passes, one read counts every digit of every key. The last block of a row to finish
// turns the counts into the column at which each digit's keys will start.
#include "cuda/launch.cuh"
#include "ops/keys.cuh"
#include "ops/sort/ranking.cuh"

template <typename Bits>
static __global__ void __launch_bounds__(COUNT_THREADS)
    count_digits_kernel(const __grid_constant__ sort_job job, radix_tables tables, int digits) {
    __shared__ uint32_t counts[sizeof(Bits) * DIGITS];
    __shared__ uint64_t warp_totals[COUNT_THREADS / WARP_LANES];
    for (int i = threadIdx.x; i < digits * DIGITS; i += COUNT_THREADS)
        counts[i] = 0;
    __syncthreads();
    await_previous_kernel();

    constexpr int TILE = COUNT_THREADS * COUNT_ITEMS;
    const int64_t row = blockIdx.y, length = row_length(&job.bounds, row, job.columns);
    const uint8_t *row_keys = window_start(&job.keys, &job.bounds, row);
    for (int64_t first = (int64_t)blockIdx.x * TILE + threadIdx.x; first < length;
         first += (int64_t)gridDim.x * TILE) {
        const int left = (int)smaller(length - first, TILE);
        Bits keys[COUNT_ITEMS];
        load_keys<COUNT_ITEMS>(keys, COUNT_ITEMS, job.order, row_keys, first, COUNT_THREADS, left);
        map_keys<COUNT_ITEMS>(keys, COUNT_ITEMS, job.order);
        for_items<sizeof(Bits), 1>(digits, [&](int digit) {
            for_items<COUNT_ITEMS>(COUNT_ITEMS, [&](int i) {
                if (i * COUNT_THREADS < left)
                    atomicAdd(&counts[digit * DIGITS + digit_of(keys[i], digit)], 1);
            });
        });
    }
    __syncthreads();

    uint64_t *bins = tables.bins + row * digits * DIGITS;
    for (int i = threadIdx.x; i < digits * DIGITS; i += COUNT_THREADS)
        if (counts[i])
            atomicAdd((unsigned long long *)&bins[i], counts[i]);
    if (!arrive_last(&tables.arrivals[row], gridDim.x, blockDim.x))
        return;
    // Every digit's counts add up to the length, so one sum can run over several digits.
    for (int first = 0; first < digits * DIGITS; first += COUNT_THREADS) {
        const bool mine = first + threadIdx.x < digits * DIGITS;
        const uint64_t start =
            block_sum_before<uint64_t>(mine ? __ldcg(&bins[first + threadIdx.x]) : 0, warp_totals);
        if (mine)
            bins[first + threadIdx.x] =
                window_first(&job.bounds, row) + start - threadIdx.x / DIGITS * length;
        __syncthreads();
    }
}

int count_digits_launch(const struct launch *launch, void *stream, const struct sort_job *job,
                        const struct radix_tables *tables, int digits) {
    return launch_kernel(job->order.bytes == 8 ? count_digits_kernel<uint64_t>
                                               : count_digits_kernel<uint32_t>,
                         launch, stream, *job, *tables, digits);
}
