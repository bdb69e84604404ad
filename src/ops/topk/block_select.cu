// A block selects from one row: from its keys, or down through the levels of a pyramid.
//
// On each level the block holds up to 32,768 keys in registers, in "slots": a warp has a contiguous run, 32
// neighbours an item. Slots follow the order of the columns, and padding comes last, so it loses every tie.
//
//   1. load    the whole top level, or the groups that were chosen on the level above
//   2. bound   a range that holds the k-th key; below the top, the level above gives one
//   3. narrow  two barriers a round, until the range is one value or holds exactly what is wanted
//   4. choose  the last filter; barrier: the chosen slots, in order, are in shared memory
#include "cuda/launch.cuh"
#include "format/block.h"
#include "ops/topk/selecting.cuh"

constexpr int BINS = 1 << SELECT_BIN_BITS, LANE_BINS = BINS / WARP_LANES;

// Which columns of a level the slots hold.
struct view {
    const uint32_t *groups; // NULL on the top level, where a slot is a column
    int shift;
    int slots;

    __device__ int64_t column(int slot) const {
        return groups ? (int64_t)groups[slot >> shift] << shift | (slot & ((1 << shift) - 1)) : slot;
    }

    // The slots that hold keys. Only the last group can be cut short by the row's end.
    __device__ int filled(int64_t length) const {
        return slots - (int)larger(column(slots - 1) + 1 - length, 0);
    }
};

// One warp finds the bin in which the count reaches `wanted`, and clears the bins for the next round.
DEVICE void find_bin(uint32_t *bins, int wanted, bin_found *result) {
    uint32_t counts[LANE_BINS];
    load_words(counts, bins + LANE_BINS * lane_index(), LANE_BINS, 16);
    for_items<LANE_BINS / 4>(LANE_BINS / 4,
                             [&](int i) { ((uint4 *)(bins + LANE_BINS * lane_index()))[i] = uint4{}; });
    int total = 0;
    for_items<LANE_BINS>(LANE_BINS, [&](int i) { total += counts[i]; });
    const int through = warp_running_sum(total);
    bin_found found = {LANE_BINS * lane_index(), through - total, (int)counts[0]};
    for_items<LANE_BINS - 1>(LANE_BINS, [&](int i) {
        if (found.before + found.count < wanted)
            found = {found.index + 1, found.before + found.count, (int)counts[i + 1]};
    });
    if (through - total < wanted && wanted <= through)
        *result = found;
}

template <typename Bits> struct block_selection {
    static constexpr int ITEMS = SELECT_KEY_BYTES / sizeof(Bits);

    block_select_shared &shared;
    key_range<Bits> range;
    int items;
    Bits keys[ITEMS];

    template <typename Action> __device__ void for_keys(Action action) {
        for_items<ITEMS, SELECT_GRAIN>(items, action);
    }

    __device__ void load(const view &slots, const key_order &order, const uint8_t *row, int64_t length) {
        items = (slots.slots + SELECT_GRAIN * blockDim.x - 1) / (SELECT_GRAIN * blockDim.x) * SELECT_GRAIN;
        const int first = warp_index() * WARP_LANES * items + lane_index();
        if (!slots.groups) {
            load_keys<SELECT_GRAIN>(keys, items, order, row, first, WARP_LANES, slots.slots - first);
        } else {
            const int left = slots.filled(length) - first;
            const Bits padding = (Bits)last_key(&order);
            with_stored_type<Bits>(order.bytes, [&](auto zero) {
                const unsigned group_bytes = sizeof zero << slots.shift;
                for_keys([&](int i) {
                    const unsigned slot = first + i * WARP_LANES;
                    keys[i] = padding;
                    if (i * WARP_LANES < left)
                        keys[i] = *(
                            const decltype(zero) *)(row + (slot * (unsigned)sizeof zero & (group_bytes - 1)) +
                                                    (uint64_t)slots.groups[slot >> slots.shift] *
                                                        group_bytes);
                });
            });
        }
        map_keys<SELECT_GRAIN>(keys, items, order);
    }

    // If the threads form k lane sets, the worst of the lane sets' best keys has k keys at or before it. Few
    // others are, so most keys never touch a bin, and the bins divide only the part of the order that
    // matters.
    __device__ void bound(int k, int slots) {
        Bits best = keys[0];
        for_keys([&](int i) { best = min(best, keys[i]); });
        // Only warps in which every lane has a key form sets, since padding would spoil the bound.
        const int filled_warps = (slots + WARP_LANES * (items - 1)) / (WARP_LANES * items);
        const int set_lanes = filled_warps * WARP_LANES / k;
        const Bits lowest = warp_min(best);
        Bits highest = best;
        if (set_lanes)
            highest = warp_index() < filled_warps ? lanes_min(best, 1 << (31 - __clz(set_lanes))) : 0;
        else
            for_keys([&](int i) { highest = max(highest, keys[i]); });
        highest = warp_max(highest);
        if (lane_index() == 0)
            shared.warp_lowest[warp_index()] = lowest, shared.warp_bound[warp_index()] = highest;
        __syncthreads();
        const int warp = min(lane_index(), (int)blockDim.x / WARP_LANES - 1);
        range = {warp_min((Bits)shared.warp_lowest[warp]), warp_max((Bits)shared.warp_bound[warp])};
    }

    // Returns how many keys of the final range are wanted, or 0 if that is all of them.
    __device__ int narrow(int wanted) {
        while (range.low < range.high) {
            const int shift = range.bin_shift(SELECT_BIN_BITS);
            // Without a branch: a key outside the range lands in the spare bin, or at or behind the range's
            // last one, where it can only prevent an early stop.
            for_keys([&](int i) {
                atomicAdd(&shared.bins[(int)min((keys[i] - range.low) >> shift, (Bits)BINS)], 1);
            });
            __syncthreads();
            if (warp_index() == 0)
                find_bin(shared.bins, wanted, &shared.found);
            __syncthreads();
            const bin_found found = shared.found;
            range = range.bin(found.index, shift);
            wanted -= found.before;
            if (found.count == wanted)
                return 0;
        }
        return wanted;
    }

    // Lane i gets a bit for each of item i's 32 slots.
    template <typename Test> __device__ uint32_t slots_where(Test test) {
        uint32_t mine = 0;
        for_keys([&](int i) {
            const uint32_t passing = __ballot_sync(ALL_LANES, test(keys[i]));
            mine = lane_index() == i ? passing : mine;
        });
        return mine;
    }

    __device__ void choose(int ties_wanted, uint16_t *chosen) {
        uint32_t taken = slots_where([&](Bits key) { return key <= range.high; });
        const uint32_t ties = ties_wanted ? slots_where([&](Bits key) { return key == range.high; }) : 0;
        taken &= ~ties;
        const uint32_t before =
            block_sum_before<uint32_t>(__popc(ties) << 16 | __popc(taken), shared.warp_totals);
        const int ties_before = before >> 16;
        int place = (before & 0xffff) + min(ties_before, ties_wanted);
        uint32_t spare = ties;
        for (int left = ties_wanted - ties_before; left > 0 && spare; left--)
            spare &= spare - 1;
        const int first = (warp_index() * items + lane_index()) * WARP_LANES;
        for (taken |= ties ^ spare; taken; taken &= taken - 1)
            chosen[place++] = (uint16_t)(first + __ffs(taken) - 1);
        __syncthreads();
    }

    // The same, but with the last of the ties. Padding may tie too, so it is left out.
    __device__ void choose_last(int ties_wanted, int filled, uint16_t *chosen) {
        const int first = (warp_index() * items + lane_index()) * WARP_LANES;
        const uint32_t real = filled - first >= WARP_LANES ? ALL_LANES : (1U << max(filled - first, 0)) - 1;
        uint32_t taken = slots_where([&](Bits key) { return key < range.high; });
        uint32_t ties = slots_where([&](Bits key) { return key == range.high; }) & real;
        const uint32_t before =
            block_sum_before<uint32_t>(__popc(ties) << 16 | __popc(taken), shared.warp_totals);
        const uint32_t total =
            warp_sum(lane_index() < blockDim.x / WARP_LANES ? shared.warp_totals[lane_index()] : 0U);
        const int ties_before = before >> 16, skipped = (int)(total >> 16) - ties_wanted;
        int place = (before & 0xffff) + max(ties_before - skipped, 0);
        for (int left = skipped - ties_before; left > 0 && ties; left--)
            ties &= ties - 1;
        for (taken |= ties; taken; taken &= taken - 1)
            chosen[place++] = (uint16_t)(first + __ffs(taken) - 1);
        __syncthreads();
    }
};

// `keys` is shared memory for k of them.
template <typename Bits>
DEVICE void write_sorted(const select_job &job, int64_t row, int64_t start, const view &slots,
                         const uint16_t *chosen, int k, Bits *keys) {
    for (int i = threadIdx.x; i < k; i += blockDim.x)
        keys[i] = map_key(
            job.order, job.order.infinity != 0,
            (Bits)element_load(row_start(&job.keys, row), job.order.bytes, start + slots.column(chosen[i])));
    __syncthreads();
    for (int i = threadIdx.x; i < k; i += blockDim.x)
        write_chosen(job, row, sorted_place(keys, k, i), start, slots.column(chosen[i]));
}

template <typename Bits, bool PLAIN>
static __global__ void __launch_bounds__(SELECT_MAX_THREADS, 1)
    block_select_kernel(const __grid_constant__ struct pyramid pyramid) {
    extern __shared__ __align__(16) uint8_t shared_bytes[];
    block_select_shared &shared = *(block_select_shared *)shared_bytes;
    uint32_t *groups = (uint32_t *)(&shared + 1);
    uint16_t *chosen = (uint16_t *)(groups + (pyramid.top ? 2 * pyramid.most_chosen : 0));
    const select_job &job = pyramid.job;
    const row_bounds bounds = bounds_of<PLAIN>(job);
    block_selection<Bits> selection = {shared};
    for (int i = threadIdx.x; i < BINS; i += blockDim.x)
        shared.bins[i] = 0;
    await_previous_kernel();

    const int64_t row = blockIdx.x, row_keys = row_length(&bounds, row, job.columns);
    write_padding(job, row, row_keys + threadIdx.x, blockDim.x);
    if (row_keys == 0)
        return;
    view slots = {nullptr, pyramid.shift, (int)level_length(row_keys, pyramid.shift, pyramid.top)};
    Bits best = 0;
    for (int level = pyramid.top, above = 0;; level--) {
        const int64_t length = level_length(row_keys, pyramid.shift, level);
        const int k = (int)smaller(job.k, length);
        selection.load(slots, order_of_level(pyramid, level), row_of_level(pyramid, bounds, level, row),
                       length);
        if (above < k) {
            selection.bound(k, slots.slots);
            best = selection.range.low;
        }
        selection.range.low = best;
        const int ties_wanted = selection.narrow(k);
        if (!PLAIN && job.last_ties && ties_wanted)
            selection.choose_last(ties_wanted, slots.filled(length), chosen);
        else
            selection.choose(ties_wanted, chosen);
        static_assert(SELECT_MOST_SORTED * sizeof(Bits) <= sizeof shared.bins);
        if (level == 0 && job.sorts)
            return write_sorted(job, row, window_first(&bounds, row), slots, chosen, k, (Bits *)shared.bins);
        if (level == 0) {
            const int64_t start = window_first(&bounds, row);
            for (int i = threadIdx.x; i < k; i += blockDim.x)
                write_chosen(job, row, i, start, slots.column(chosen[i]));
            return;
        }
        uint32_t *next = groups + level % 2 * pyramid.most_chosen;
        for (int i = threadIdx.x; i < k; i += blockDim.x)
            next[i] = (uint32_t)slots.column(chosen[i]);
        __syncthreads();
        slots = {next, pyramid.shift, k << pyramid.shift};
        above = k;
    }
}

template <bool PLAIN> static auto kernel_for(int bytes) {
    return bytes == 8 ? block_select_kernel<uint64_t, PLAIN> : block_select_kernel<uint32_t, PLAIN>;
}

int block_select_launch(const struct launch *launch, void *stream, const struct pyramid *pyramid) {
    const int bytes = pyramid->job.order.bytes;
    return launch_kernel(is_plain(pyramid->job) ? kernel_for<true>(bytes) : kernel_for<false>(bytes), launch,
                         stream, *pyramid);
}
