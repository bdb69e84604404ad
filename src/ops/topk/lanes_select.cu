// A few keys of short rows, as in routing to experts. From 1 to 32 lanes share a row, and each holds up to 16
// neighbouring keys in registers. A round finds the row's next value with one reduction, so k rounds reach
// the k-th key, or pass it if there are ties.
#include "cuda/launch.cuh"
#include "ops/topk/selecting.cuh"

template <int ITEMS> struct lanes_row {
    int lanes;
    uint32_t keys[ITEMS];

    template <typename Action> __device__ void for_keys(Action action) const {
        for_items<ITEMS>(ITEMS, action);
    }

    __device__ void load(const key_order &order, const uint8_t *row, int first, int left) {
        if (order.bytes == 4 && (uintptr_t)row % 16 == 0 && left >= ITEMS)
            for_items<ITEMS / 4>(ITEMS / 4, [&](int i) {
                const uint4 four = ((const uint4 *)row)[first / 4 + i];
                keys[4 * i] = four.x, keys[4 * i + 1] = four.y, keys[4 * i + 2] = four.z,
                         keys[4 * i + 3] = four.w;
            });
        else
            load_keys<ITEMS>(keys, ITEMS, order, row, first, 1, left);
        map_keys<ITEMS>(keys, ITEMS, order);
    }

    // The least of the keys from `floor` on, after a flip. Less the floor, lower ones wrap around to the top.
    __device__ uint32_t least_from(uint32_t floor, uint32_t flip = 0) const {
        uint32_t nearest[2] = {UINT32_MAX, UINT32_MAX};
        for_keys([&](int i) { nearest[i % 2] = min(nearest[i % 2], (keys[i] ^ flip) - floor); });
        const uint32_t own = min(nearest[0], nearest[1]);
        return floor + (lanes == WARP_LANES ? warp_min(own) : lanes_min(own, lanes));
    }

    template <typename Test> __device__ uint32_t keys_where(Test test) const {
        uint32_t bits = 0;
        for_keys([&](int i) { bits |= test(keys[i]) << i; });
        return bits;
    }

    // The sum over this lane and those before it in the row.
    __device__ uint32_t running_sum(uint32_t value) const {
        for (int distance = 1; distance < lanes; distance *= 2) {
            const uint32_t earlier = __shfl_up_sync(ALL_LANES, value, distance);
            value += (threadIdx.x & (lanes - 1)) >= distance ? earlier : 0;
        }
        return value;
    }
};

template <int ITEMS>
static __global__ void __launch_bounds__(LANES_THREADS)
    lanes_select_kernel(const __grid_constant__ select_job job, int lanes) {
    __shared__ uint32_t all_keys[LANES_THREADS * (LANES_MAX_K + 1)];
    __shared__ uint16_t all_columns[LANES_THREADS * (LANES_MAX_K + 1)];
    const int lane = threadIdx.x & (lanes - 1), shift = __ffs(lanes) - 1, first = lane * ITEMS;
    const int64_t row = ((int64_t)blockIdx.x * LANES_THREADS + threadIdx.x) >> shift;
    uint32_t *keys = all_keys + (threadIdx.x >> shift) * ((int)job.k | 1);
    uint16_t *columns = all_columns + (threadIdx.x >> shift) * ((int)job.k | 1);
    await_previous_kernel();
    const int length = row < job.rows ? (int)row_length(&job.bounds, row, job.columns) : 0;
    const int64_t start = length ? window_first(&job.bounds, row) : 0;
    const uint8_t *source = row_start(&job.keys, row) + start * job.order.bytes;
    const int k = min((int)job.k, length);
    lanes_row<ITEMS> own = {lanes};
    own.load(job.order, source, first, length - first);
    if (row < job.rows && length < job.k)
        write_padding(job, row, length + lane, lanes);

    uint32_t last = own.least_from(0);
    for (int round = 1; round < (int)job.k; round++)
        last = max(last, own.least_from(last + 1));

    // Steps back over the values that ties have made needless.
    const uint32_t real = (1U << min(max(length - first, 0), ITEMS)) - 1;
    uint32_t below, within, through, total;
    for (;;) {
        below = own.keys_where([&](uint32_t key) { return key < last; });
        within = own.keys_where([&](uint32_t key) { return key == last; }) & real;
        through = own.running_sum(packed_counts(below, within));
        total = __shfl_sync(ALL_LANES, through, lanes - 1, lanes);
        const bool beyond = (int)(total & 0xffff) >= max(k, 1);
        if (!__any_sync(ALL_LANES, beyond))
            break;
        const uint32_t previous = ~own.least_from(~last + 1, UINT32_MAX);
        last = beyond ? previous : last;
    }
    const int room = k - (int)(total & 0xffff);
    const tie_share ties = {job.last_ties ? (int)(total >> 16) - room : 0, room};
    ties.list(below, within, through - packed_counts(below, within),
              [&](int place, int i) { columns[place] = (uint16_t)(first + i); });
    __syncwarp();

    if (job.sorts)
#pragma unroll 1
        for (int i = lane; i < k; i += lanes)
            keys[i] = map_key(job.order, job.order.infinity != 0,
                              (uint32_t)element_load(source, job.order.bytes, columns[i]));
    __syncwarp();
#pragma unroll 1
    for (int i = lane; i < k; i += lanes)
        write_chosen(job, row, job.sorts ? sorted_place(keys, k, i) : i, start, columns[i]);
}

int lanes_select_launch(const struct launch *launch, void *stream, const struct select_job *job,
                        int row_lanes) {
    const int64_t items = divide_up(job->columns, row_lanes);
    return launch_kernel(items <= 4   ? lanes_select_kernel<4>
                         : items <= 8 ? lanes_select_kernel<8>
                                      : lanes_select_kernel<LANES_ITEMS>,
                         launch, stream, *job, row_lanes);
}
