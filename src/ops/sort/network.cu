// Short rows: a bitonic network in registers. From 1 to 32 lanes share a row, with 8 entries each. An entry
// is a mapped key and its column, so no two are equal, and the network is stable.
#include "cuda/launch.cuh"
#include "ops/sort/permute.cuh"
#include "ops/sort/sort_plan.h"

template <typename Bits> struct entry {
    Bits key;
    uint32_t column;
};

DEVICE bool precedes(entry<uint32_t> a, entry<uint32_t> b) {
    return ((uint64_t)a.key << 32 | a.column) < ((uint64_t)b.key << 32 | b.column);
}

DEVICE bool precedes(entry<uint64_t> a, entry<uint64_t> b) {
    return a.key < b.key || (a.key == b.key && a.column < b.column);
}

// Orders each entry i with entry i ^ partner.
template <typename Entry> DEVICE void order_within_lane(Entry (&entries)[NETWORK_ITEMS], int partner) {
    UNROLL
    for (int i = 0; i < NETWORK_ITEMS; i++) {
        if ((i ^ partner) < i)
            continue;
        const Entry low = entries[i], high = entries[i ^ partner];
        const bool swap = precedes(high, low);
        entries[i] = swap ? high : low;
        entries[i ^ partner] = swap ? low : high;
    }
}

// The same with entry i ^ ITEM_PARTNER of lane ^ lane_partner.
template <int ITEM_PARTNER, typename Entry>
DEVICE void order_across_lanes(Entry (&entries)[NETWORK_ITEMS], int lane_partner) {
    const bool keeps_high = (lane_index() ^ lane_partner) < lane_index();
    Entry theirs[NETWORK_ITEMS];
    UNROLL
    for (int i = 0; i < NETWORK_ITEMS; i++)
        theirs[i] = {__shfl_xor_sync(ALL_LANES, entries[i ^ ITEM_PARTNER].key, lane_partner),
                     __shfl_xor_sync(ALL_LANES, entries[i ^ ITEM_PARTNER].column, lane_partner)};
    UNROLL
    for (int i = 0; i < NETWORK_ITEMS; i++)
        if (precedes(theirs[i], entries[i]) != keeps_high)
            entries[i] = theirs[i];
}

// Two sorted runs are merged by ordering one against the mirror of the other, and then at halving distances.
template <typename Entry> DEVICE void sort_entries(Entry (&entries)[NETWORK_ITEMS], int row_lanes) {
    const auto halve_from = [&](int first) {
        UNROLL
        for (int distance = NETWORK_ITEMS / 2; distance > 0; distance /= 2)
            if (distance <= first)
                order_within_lane(entries, distance);
    };
    UNROLL
    for (int run = 1; run < NETWORK_ITEMS; run *= 2) {
        order_within_lane(entries, 2 * run - 1);
        halve_from(run / 2);
    }
    for (int run_lanes = 1; run_lanes < row_lanes; run_lanes *= 2) {
        order_across_lanes<NETWORK_ITEMS - 1>(entries, 2 * run_lanes - 1);
        for (int distance = run_lanes / 2; distance > 0; distance /= 2)
            order_across_lanes<0>(entries, distance);
        halve_from(NETWORK_ITEMS / 2);
    }
}

template <typename Bits>
static __global__ void __launch_bounds__(NETWORK_THREADS)
    network_kernel(const __grid_constant__ sort_job job, int row_lanes) {
    __shared__ uint8_t places[NETWORK_THREADS * NETWORK_ITEMS];
    await_previous_kernel();
    const int lane = threadIdx.x & (row_lanes - 1);
    const int64_t row = ((int64_t)blockIdx.x * NETWORK_THREADS + threadIdx.x) >> (__ffs(row_lanes) - 1);
    const int count = row < job.rows ? (int)row_length(&job.bounds, row, job.columns) : 0;
    const int64_t start = count ? window_first(&job.bounds, row) : 0;

    Bits keys[NETWORK_ITEMS];
    load_keys<NETWORK_ITEMS>(keys, NETWORK_ITEMS, job.order, row_start(&job.keys, row), start + lane,
                             row_lanes, count - lane);
    map_keys<NETWORK_ITEMS>(keys, NETWORK_ITEMS, job.order);
    entry<Bits> entries[NETWORK_ITEMS];
    UNROLL
    for (int i = 0; i < NETWORK_ITEMS; i++)
        entries[i] = {keys[i], (uint32_t)(lane + i * row_lanes)};
    sort_entries(entries, row_lanes);

    // A lane now holds neighbours. Through shared memory, neighbouring lanes get to write them.
    UNROLL
    for (int i = 0; i < NETWORK_ITEMS; i++)
        places[threadIdx.x * NETWORK_ITEMS + i] = (uint8_t)entries[i].column;
    __syncwarp();
    const permutation<uint8_t> order = {
        places + (threadIdx.x - lane) * NETWORK_ITEMS, row, start, 0, lane, row_lanes, count};
    write_keys<Bits, NETWORK_ITEMS>(job, order, [] { __syncwarp(); });
    write_values<NETWORK_ITEMS>(job, order, [] { __syncwarp(); });
}

int network_launch(const struct launch *launch, void *stream, const struct sort_job *job, int row_lanes) {
    return launch_kernel(job->order.bytes == 8 ? network_kernel<uint64_t> : network_kernel<uint32_t>, launch,
                         stream, *job, row_lanes);
}
