// A block sorts a tile of a row, the lowest digit first. Mapped keys and their first places pass through
// shared memory once for each digit; whatever else travels with them is fetched at the end.
#include "cuda/launch.cuh"
#include "ops/sort/permute.cuh"
#include "ops/sort/ranking.cuh"

template <typename Bits>
static __global__ void __launch_bounds__(BLOCK_SORT_MAX_THREADS, 1)
    block_sort_kernel(const __grid_constant__ sort_pass pass, int tile) {
    constexpr int ITEMS = BLOCK_SORT_KEY_BYTES / sizeof(Bits), GRAIN = BLOCK_SORT_GRAIN;
    extern __shared__ __align__(16) uint32_t counters[];
    const int warps = blockDim.x / WARP_LANES, items = tile / blockDim.x, mine = first_item(items);
    uint32_t *warp_counters = counters + warp_index() * DIGITS, *warp_totals = counters + warps * DIGITS;
    Bits *tile_keys = (Bits *)(warp_totals + WARP_LANES);
    uint16_t *tile_places = (uint16_t *)(tile_keys + tile);

    const sort_job &job = pass.job;
    await_previous_kernel();
    const int64_t row = blockIdx.x, first = (int64_t)blockIdx.y * tile;
    const int count = (int)smaller(row_length(&job.bounds, row, job.columns) - first, tile);
    if (count <= 0)
        return;

    // Padding is no smaller than any key and starts behind them, so it ends behind them.
    Bits keys[ITEMS];
    load_keys<GRAIN>(keys, items, job.order, window_start(&job.keys, &job.bounds, row), first + mine,
                     WARP_LANES, count - mine);
    map_keys<GRAIN>(keys, items, job.order);
    uint32_t places[ITEMS];
    for_items<ITEMS>(ITEMS, [&](int i) { places[i] = mine + i * WARP_LANES; });

    for (int digit = 0;;) {
        clear_counters(warp_counters);
        for_items<ITEMS, GRAIN>(items,
                                [&](int i) { atomicAdd(&warp_counters[digit_of(keys[i], digit)], 1); });
        place_digits(counters, warps, warp_totals, [](uint32_t) {});
        for_items<ITEMS, GRAIN>(items, [&](int i) {
            const uint32_t place = take_place(warp_counters, digit_of(keys[i], digit));
            tile_keys[place] = keys[i];
            tile_places[place] = (uint16_t)places[i];
        });
        __syncthreads();
        if (++digit == job.order.bytes)
            break;
        for_items<ITEMS, GRAIN>(items, [&](int i) {
            keys[i] = tile_keys[mine + i * WARP_LANES];
            places[i] = tile_places[mine + i * WARP_LANES];
        });
    }

    const permutation<uint16_t> order = {
        tile_places, row, window_first(&job.bounds, row), first, (int)threadIdx.x, (int)blockDim.x, count};
    if (pass.keeps_mapped && job.sorted_keys.bytes)
        for (int at = threadIdx.x; at < count; at += blockDim.x)
            element_store(window_start(&job.sorted_keys, &job.bounds, row), job.order.bytes, first + at,
                          tile_keys[at]);
    else
        write_keys<Bits, ITEMS>(job, order, [] { __syncthreads(); });
    write_values<ITEMS>(job, order, [] { __syncthreads(); });
}

int block_sort_launch(const struct launch *launch, void *stream, const struct sort_pass *pass, int tile) {
    return launch_kernel(pass->job.order.bytes == 8 ? block_sort_kernel<uint64_t>
                                                    : block_sort_kernel<uint32_t>,
                         launch, stream, *pass, tile);
}
