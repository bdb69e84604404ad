// One pass of a merge of up to eight runs at once. A first kernel cuts the output into tiles, and finds which
// keys of each run a tile holds. In the second a block owns a tile:
//
//   1. load    barrier: its pieces of the runs follow one another in shared memory, mapped
//   2. merge   up to three rounds merge neighbouring pieces, by the merge path of Odeh and others. A thread
//              merges its share into registers; barrier; it stores them; barrier
//   3. write   neighbouring threads write neighbouring keys
//
// Values, and floats, which cannot be mapped back, are fetched at the end from where each key came.
#include "cuda/launch.cuh"
#include "ops/keys.cuh"
#include "ops/merge/merge_plan.h"

constexpr int WAYS = MERGE_PASS_WAYS;

// On a multiprocessor, for 4-byte keys alone. One of sm_75 has threads for no more than four.
#if __CUDA_ARCH__ == 750
constexpr int MOST_BLOCKS = 4;
#else
constexpr int MOST_BLOCKS = 5;
#endif

DEVICE const run_group &group_of(const merge_pass &pass, int64_t tile) {
    int index = 0;
    for (int step = MERGE_PASS_GROUPS / 2; step > 0; step /= 2)
        if (index + step < pass.group_count && pass.groups[index + step].first_tile <= tile)
            index += step;
    return pass.groups[index];
}

// Eight lanes find a tile's end, one in each run. While more than ways x (stride - 1) keys are still to be
// taken, the run with the least key a stride ahead can give that stride, since no more than those come before
// it.
template <typename Bits>
static __global__ void __launch_bounds__(MERGE_CUT_THREADS)
    merge_cut_kernel(const __grid_constant__ merge_pass pass) {
    const int64_t tile =
        smaller(((int64_t)blockIdx.x * blockDim.x + threadIdx.x) / WAYS, pass.tile_count - 1);
    const int way = threadIdx.x % WAYS, first_lane = lane_index() - way;
    const run_group &group = group_of(pass, tile);
    const int64_t end = group.starts[way + 1];
    int64_t cut = group.starts[way];
    int64_t left = smaller((tile - group.first_tile + 1) * MERGE_PASS_TILE(sizeof(Bits)),
                           group.starts[WAYS] - group.starts[0]);
    await_previous_kernel();
    for (int64_t stride = (int64_t)1 << (63 - __clzll(warp_max((uint64_t)left))); stride > 0; stride /= 2) {
        const int64_t unsure = group.ways * (stride - 1);
        Bits ahead = ~Bits();
        for (bool moved = true; __any_sync(ALL_LANES, left > unsure);) {
            const bool able = cut + stride <= end && left > unsure;
            if (moved)
                ahead = able ? map_key(pass.order, pass.order.infinity != 0,
                                       (Bits)element_load(pass.keys, pass.order.bytes, cut + stride - 1))
                             : ~Bits();
            const Bits least = lanes_min(ahead, WAYS);
            const unsigned holders = __ballot_sync(ALL_LANES, able && ahead == least) >> first_lane;
            moved = able && (holders & -holders) == 1U << way;
            cut += moved ? stride : 0;
            left -= left > unsure ? stride : 0;
        }
    }
    pass.cuts[tile * WAYS + way] = cut;
}

// With TRACED, each key carries its origin: its run, above its first place in the tile. That breaks ties.
// Behind each piece is a gap of keys that none comes after, so a merge need not look for a piece's end.
template <typename Bits, bool TRACED> struct merge_tile {
    static constexpr int ITEMS = MERGE_PASS_ITEMS(sizeof(Bits)), SIZE = MERGE_PASS_TILE(sizeof(Bits));
    static constexpr int BATCH = (ITEMS + 1) / 2, GAP = WARP_LANES, PLACE_BITS = 13;
    static_assert(ITEMS < GAP && SIZE < 1 << PLACE_BITS && WAYS << PLACE_BITS <= 1 << 16);
    static_assert(WAYS * GAP == MERGE_PASS_THREADS);

    int64_t shifts[WAYS]; // from a place in a piece to its key in the runs
    int bounds[WAYS + 1]; // of the pieces, without the gaps
    int first_way, rounds;
    Bits keys[SIZE + WAYS * GAP];
    uint16_t origins[TRACED ? SIZE + WAYS * GAP : 1];

    __device__ void store(int at, Bits key, unsigned origin) {
        keys[at] = key;
        if (TRACED)
            origins[at] = (uint16_t)origin;
    }

    // For the first warp. A tile with keys of few runs needs fewer rounds.
    __device__ void find_pieces(const merge_pass &pass, const run_group &group) {
        const int way = threadIdx.x % WAYS;
        const int64_t *end = &pass.cuts[(int64_t)blockIdx.x * WAYS + way];
        const int64_t start = blockIdx.x == group.first_tile ? group.starts[way] : end[-WAYS];
        const int count = threadIdx.x < WAYS ? (int)(*end - start) : 0, through = warp_running_sum(count);
        const unsigned filled = __ballot_sync(ALL_LANES, count > 0);
        if (threadIdx.x < WAYS)
            shifts[way] = start - (through - count), bounds[way + 1] = through;
        if (threadIdx.x == 0) {
            bounds[0] = 0;
            rounds = 32 - __clz((31 - __clz(filled)) ^ (__ffs(filled) - 1));
            first_way = (__ffs(filled) - 1) >> rounds << rounds;
        }
    }

    // When each `width` of the pieces are one.
    __device__ void fill_gaps(int width) {
        if (const int way = warp_index() * width; way < WAYS)
            store(bounds[way + width] + way * GAP + lane_index(), ~Bits(), UINT16_MAX);
    }

    // A warp takes an equal run of places, which mostly lie in one or two pieces.
    template <typename Stored> __device__ void load(const merge_pass &pass) {
        const int first = warp_index() * WARP_LANES * ITEMS;
#pragma unroll 1
        for (int way = 0; way < WAYS; way++) {
            const int end = min(bounds[way + 1], first + WARP_LANES * ITEMS);
#pragma unroll 1
            for (int at = max(bounds[way], first) + lane_index(); at < end; at += BATCH * WARP_LANES) {
                const Stored *source = (const Stored *)pass.keys + shifts[way] + at;
                Bits loaded[BATCH];
                for_batch<WARP_LANES>(end - at, [&](int i, int step) { loaded[i] = source[step]; });
                for_batch<WARP_LANES>(end - at, [&](int i, int step) {
                    store(at + way * GAP + step,
                          map_key(pass.order, TRACED && pass.order.infinity, loaded[i]),
                          (way << PLACE_BITS) + at + step);
                });
            }
        }
    }

    template <int STRIDE, typename Action> static __device__ void for_batch(int left, Action action) {
        for_items<BATCH>(BATCH, [&](int i) {
            if (i * STRIDE < left)
                action(i, i * STRIDE);
        });
    }

    // How many of the first `outputs` merged keys come from the left piece, which wins ties.
    static __device__ int taken_from_left(int outputs, const Bits *left, int left_count, const Bits *right,
                                          int right_count) {
        int low = max(outputs - right_count, 0), high = min(outputs, left_count);
        while (low < high) {
            const int middle = (low + high) >> 1;
            if (left[middle] <= right[outputs - 1 - middle])
                low = middle + 1;
            else
                high = middle;
        }
        return low;
    }

    // By now each `width` of the pieces have become one.
    __device__ void merge_pairs(int width) {
        int way = 0, first = threadIdx.x * ITEMS;
#pragma unroll 1
        for (; way + 2 * width < WAYS; way += 2 * width) {
            const int taken = (unsigned)(bounds[way + 2 * width] - bounds[way] + ITEMS - 1) / ITEMS * ITEMS;
            if (first < taken)
                break;
            first -= taken;
        }
        const int left_count = bounds[way + width] - bounds[way],
                  right_count = bounds[way + 2 * width] - bounds[way + width];
        const int left = bounds[way] + way * GAP, right = left + left_count + width * GAP;
        const bool has_keys = first < left_count + right_count;
        Bits merged[ITEMS];
        uint16_t traced[ITEMS];
        if (has_keys) {
            // Of the two pieces' next keys, one is new and the other has waited.
            const int from_left = taken_from_left(first, keys + left, left_count, keys + right, right_count);
            int next = left + from_left, waiting = right + first - from_left;
            Bits waiting_key = keys[waiting];
            uint16_t waiting_origin = TRACED ? origins[waiting] : 0;
            for_items<ITEMS>(ITEMS, [&](int i) {
                const Bits key = keys[next];
                const uint16_t origin = TRACED ? origins[next] : 0;
                const bool waits =
                    waiting_key < key || (TRACED && waiting_key == key && waiting_origin < origin);
                const int taken = waits ? waiting : next;
                merged[i] = min(key, waiting_key), waiting_key = max(key, waiting_key);
                traced[i] = waits ? waiting_origin : origin, waiting_origin = waits ? origin : waiting_origin;
                waiting = waits ? next : waiting, next = taken + 1;
            });
        }
        __syncthreads();
        if (has_keys) // any beyond the pair's end are those of a gap
            for_items<ITEMS>(ITEMS, [&](int i) { store(left + first + i, merged[i], traced[i]); });
        fill_gaps(2 * width);
        __syncthreads();
    }

    // element(at) is what goes with the key at that index of the arrays.
    template <typename Element, typename Source>
    __device__ void write(Element *target, Source element) const {
#pragma unroll 1
        for (int at = threadIdx.x; at < bounds[WAYS]; at += BATCH * MERGE_PASS_THREADS) {
            const int left = bounds[WAYS] - at, first = first_way * GAP + at;
            Element held[BATCH];
            for_batch<MERGE_PASS_THREADS>(left, [&](int i, int step) { held[i] = element(first + step); });
            for_batch<MERGE_PASS_THREADS>(left, [&](int i, int step) { (target + at)[step] = held[i]; });
        }
    }

    template <typename Element> __device__ void fetch(Element *target, const void *runs) const {
        write(target, [&](int at) {
            return (
                (const Element *)runs)[shifts[origins[at] >> PLACE_BITS] + origins[at] % (1 << PLACE_BITS)];
        });
    }
};

template <typename Bits, bool TRACED>
static __global__ void __launch_bounds__(MERGE_PASS_THREADS, TRACED              ? 3
                                                             : sizeof(Bits) == 8 ? 4
                                                                                 : MOST_BLOCKS)
    merge_pass_kernel(const __grid_constant__ merge_pass pass) {
    __shared__ merge_tile<Bits, TRACED> tile;
    const run_group &group = group_of(pass, blockIdx.x);
    await_previous_kernel();
    if (warp_index() == 0)
        tile.find_pieces(pass, group);
    __syncthreads();
    tile.fill_gaps(1);
    with_stored_type<Bits>(pass.order.bytes, [&](auto zero) { tile.template load<decltype(zero)>(pass); });
    __syncthreads();
#pragma unroll 1
    for (int round = 0; round < tile.rounds; round++)
        tile.merge_pairs(1 << round);

    const int64_t output = group.starts[0] + (blockIdx.x - group.first_tile) * tile.SIZE;
    with_stored_type<Bits>(pass.order.bytes, [&](auto zero) {
        auto *target = (decltype(zero) *)pass.merged_keys + output;
        if (TRACED && pass.order.infinity)
            tile.fetch(target, pass.keys);
        else
            tile.write(target, [&](int at) { return tile.keys[at] ^ pass.order.flip; });
    });
    if (TRACED && pass.value_bytes)
        with_index_type(pass.value_bytes, [&](auto zero) {
            tile.fetch((decltype(zero) *)pass.merged_values + output, pass.values);
        });
}

int merge_cut_launch(const struct launch *launch, void *stream, const struct merge_pass *pass) {
    return launch_kernel(pass->order.bytes == 8 ? merge_cut_kernel<uint64_t> : merge_cut_kernel<uint32_t>,
                         launch, stream, *pass);
}

template <bool TRACED> static auto kernel_for(int bytes) {
    return bytes == 8 ? merge_pass_kernel<uint64_t, TRACED> : merge_pass_kernel<uint32_t, TRACED>;
}

int merge_pass_launch(const struct launch *launch, void *stream, const struct merge_pass *pass) {
    const int bytes = pass->order.bytes;
    return launch_kernel(pass->value_bytes || pass->order.infinity ? kernel_for<true>(bytes)
                                                                   : kernel_for<false>(bytes),
                         launch, stream, *pass);
}
