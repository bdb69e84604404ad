// A team of blocks selects from one row, in about one read. Each block owns a contiguous part.
//
//   1. sample  every block takes the same 1,024 keys, and from them a bound that a few times k keys pass
//   2. sift    the one read: keys that pass become the block's candidates, in order
//   3. narrow  rounds of a radix select among the candidates, with one barrier of the team each.
//              A cooperative launch ends them with a list of the last few keys
//   4. write   the last round's counts tell each block which keys it writes, and where
//
// The sample decides only the speed. If too few keys pass, the rounds go on among those behind the bound. A
// block whose candidates overflow reads its part again in their place, until its counts show that they would
// fit.
#include "cuda/launch.cuh"
#include "ops/topk/sift.cuh"
#include "ops/topk/team.cuh"

// One key from each 1,024th of the row, at a place that no period of the data follows.
DEVICE int64_t sampled_column(uint32_t index, int64_t length) {
    uint32_t jitter = (index + 1) * 0x9e3779b9;
    jitter = (jitter ^ jitter >> 16) * 0x85ebca6b;
    jitter = (jitter ^ jitter >> 13) * 0xc2b2ae35;
    return __umul64hi(((uint64_t)index << 32 | jitter) << (32 - TEAM_SAMPLE_BITS), length);
}

// A bound with `rank` of the threads' keys at or before it, or a few more. It is found a bit at a time.
template <typename Bits> DEVICE Bits bound_of_sample(Bits key, int rank, Bits last) {
    Bits bound = last;
    for (Bits bit = last ^ last >> 1; bit; bit >>= 1) {
        const int count = __syncthreads_count(key <= (bound ^ bit));
        if (count < rank)
            continue;
        bound ^= bit;
        if (count <= rank + rank / 8)
            break;
    }
    return bound;
}

// A range's bins, counted back from its end. Nothing is known of how far the keys reach below a sample's
// bound, so the first round's bins widen with the distance from it, as the gaps between floats do.
template <typename Bits> struct binning {
    static constexpr int MANTISSA = sizeof(Bits) == 8 ? 4 : 5;

    key_range<Bits> range;
    bool widening;

    __device__ int even_shift() const {
        return widening ? 0 : range.bin_shift(TEAM_BIN_BITS);
    }

    // A key outside the range gets the spare bin.
    __device__ int bin_of(Bits key) const {
        const Bits distance = range.high - key;
        const int extra = key_range<Bits>{0, distance}.bin_shift(widening ? MANTISSA + 1 : 8 * sizeof(Bits));
        const int bin = TEAM_BINS - 1 - (extra << MANTISSA) - (int)(distance >> (even_shift() + extra));
        return distance <= range.high - range.low ? bin : TEAM_BINS;
    }

    __device__ key_range<Bits> range_of(int bin) const {
        const int back = TEAM_BINS - 1 - bin, extra = widening ? max((back >> MANTISSA) - 1, 0) : 0;
        const int shift = even_shift() + extra;
        const Bits high = range.high - ((Bits)(back - (extra << MANTISSA)) << shift);
        return {high - min(high - range.low, ((Bits)1 << shift) - 1), high};
    }
};

// Calls action(key, is_real) with mapped keys, and some padding. A batch is loaded while the one before it is
// used.
template <typename Bits, typename Action>
DEVICE void for_keys(const source &from, const key_order &order, Action action) {
    constexpr int ITEMS = 32 / sizeof(Bits), BATCH = ITEMS * TEAM_THREADS, AHEAD = 4;
    Bits keys[ITEMS], next[ITEMS];
    for (int start = -BATCH; start < from.count; start += BATCH) {
        const int left = from.count - start - threadIdx.x;
        for_items<ITEMS>(ITEMS, [&](int i) { keys[i] = next[i]; });
        if (left > BATCH)
            load_keys<ITEMS>(next, ITEMS, order, from.keys, start + BATCH + threadIdx.x, TEAM_THREADS,
                             left - BATCH);
        if (!from.places && threadIdx.x == 0 && left > (AHEAD + 1) * BATCH)
            prefetch_to_l2(from.keys + (int64_t)(start + AHEAD * BATCH) * order.bytes, BATCH * order.bytes);
        if (start < 0)
            continue;
        with_mapping<Bits>(order, [&](auto map) {
            for_items<ITEMS, ITEMS / 2>((from.count - start + TEAM_THREADS - 1) / TEAM_THREADS,
                                        [&](int i) { action(map(keys[i]), i * TEAM_THREADS < left); });
        });
    }
}

// `first` is the part's first column in the row's window.
template <typename Bits>
DEVICE void write_part(const select_job &job, const source &from, int64_t first, team_shared &shared) {
    constexpr int ITEMS = TEAM_WRITE_ITEMS;
    const team_progress &progress = shared.progress;
    const key_range<Bits> range = {(Bits)progress.low, (Bits)progress.high};
    const auto clamped = [](int64_t count, int64_t most) { return smaller(larger(count, 0), most); };
    const int64_t skipped = (job.last_ties ? progress.within - progress.wanted : 0) - progress.earlier_within;
    tie_share ties = {(int)clamped(skipped, progress.own_within)};
    ties.room = (int)clamped(skipped + progress.wanted, progress.own_within) - ties.skip;
    const int64_t row = blockIdx.y, start = window_first(&job.bounds, row);
    int64_t place = progress.earlier_below + clamped(-skipped, progress.wanted);

    for (int step = 0, unwritten = progress.own_below + ties.room; unwritten > 0;
         step += ITEMS * TEAM_THREADS) {
        const int mine = threadIdx.x * ITEMS, left = from.count - step - mine;
        uint32_t below = 0, within = 0;
        if (left > 0) {
            Bits keys[ITEMS];
            load_keys<ITEMS>(keys, ITEMS, job.order, from.keys, step + mine, 1, left);
            map_keys<ITEMS>(keys, ITEMS, job.order);
            for_items<ITEMS>(ITEMS, [&](int i) {
                below |= (keys[i] < range.low) << i, within |= range.holds(keys[i]) << i;
            });
            within &= (1U << min(left, ITEMS)) - 1;
        }
        const uint32_t before = block_sum_before(packed_counts(below, within), shared.warp_totals[0]);
        const uint32_t total = warp_sum(lane_index() < TEAM_WARPS ? shared.warp_totals[0][lane_index()] : 0);
        ties.list(below, within, before, [&](int at, int i) { shared.chosen[at] = (uint16_t)(mine + i); });
        __syncthreads();

        const int count = ties.chosen_among(total), passed = (int)(total >> 16);
#pragma unroll 1
        for (int i = threadIdx.x; i < count; i += TEAM_THREADS) {
            const int at = step + shared.chosen[i];
            const uint64_t key = element_load(from.keys, job.order.bytes, at);
            write_index(job, row, place + i, start, first + (from.places ? from.places[at] : at));
            if (job.values.bytes)
                element_store(row_start(&job.values, row), job.values.bytes, place + i, key);
        }
        place += count, unwritten -= count;
        ties = {max(ties.skip - passed, 0), ties.room - (count - (int)(total & 0xffff))};
    }
}

DEVICE uint32_t *candidates_of(const team_select &select, team_shared &shared) {
    const int64_t bytes = select.capacity * (int64_t)(select.job.order.bytes + sizeof(uint32_t));
    return (uint32_t *)(select.spills
                            ? select.candidates + (blockIdx.y * gridDim.x + blockIdx.x) * bytes
                            : (uint8_t *)&shared + team_shared_bytes(select.job.order.bytes, select.stages));
}

template <typename Bits>
static __global__ void __launch_bounds__(TEAM_THREADS, 1)
    team_select_kernel(const __grid_constant__ team_select select) {
    extern __shared__ __align__(128) uint8_t shared_bytes[];
    team_shared &shared = *(team_shared *)shared_bytes;
    const select_job &job = select.job;
    const key_order &order = job.order;
    team blocks = {select, shared};
    for_items<TEAM_BINS / TEAM_THREADS>(1, [&](int i) { shared.bins[i * TEAM_THREADS + threadIdx.x] = 0; });
    await_previous_kernel();

    const int64_t row = blockIdx.y, length = row_length(&job.bounds, row, job.columns);
    const uint8_t *window = window_start(&job.keys, &job.bounds, row);
    const bool takes_all = length <= job.k;
    Bits sampled[TEAM_SAMPLE / TEAM_THREADS] = {};
    if (!takes_all)
        with_stored_type<Bits>(order.bytes, [&](auto zero) {
            for_items<2>(2, [&](int i) {
                sampled[i] =
                    ((const decltype(zero) *)window)[sampled_column(i * TEAM_THREADS + threadIdx.x, length)];
            });
        });
    // Any length of a part will do, if it is the same in all blocks and leaves no key out.
    const int64_t part_keys = (int64_t)(__fdividef((float)length, (float)gridDim.x) * 1.00001F + 32) & -32;
    const int64_t first = smaller(blockIdx.x * part_keys, length);
    const source part = {window + first * order.bytes, nullptr, (int)smaller(length - first, part_keys)};
    part_ring ring = {shared, part, order.bytes, select.stages};
    ring.open();
    if (!takes_all)
        ring.start();
    blocks.open();

    const Bits last = (Bits)(2 * order.sign - 1);
    const float expected = __fdividef((float)TEAM_SAMPLE * (float)job.k, (float)length);
    map_keys<2>(sampled, 2, order);
    const Bits bound =
        takes_all ? last
                  : bound_of_sample(min(sampled[0], sampled[1]),
                                    (int)(select.no_margin ? expected : safe_rank(expected)) + 1, last);
    if (threadIdx.x == 0)
        shared.progress = {0, bound, smaller(job.k, length), length, 0, first, 0, part.count};
    __syncthreads();

    source from = part;
    if (takes_all) {
        write_padding(job, row, length + blockIdx.x * TEAM_THREADS + threadIdx.x, gridDim.x * TEAM_THREADS);
        blocks.skip_rounds();
    } else {
        const team_progress &progress = shared.progress;
        for (bool sifts = true;;) {
            const binning<Bits> bins = {{(Bits)progress.low, (Bits)progress.high},
                                        blocks.round == 0 && bound < last};
            if (sifts) {
                if (blocks.round > 0)
                    ring.start();
                uint32_t *places = candidates_of(select, shared);
                with_stored_type<Bits>(order.bytes, [&](auto zero) {
                    const int count = sifting<decltype(zero)>::sift(
                        ring, sieve_up_to(&order, bins.range.high), places, select.capacity);
                    if (count <= select.capacity)
                        from = {(const uint8_t *)(places + select.capacity), places, count};
                });
            }
            if (blocks.can_list()) {
                if (progress.own_within > 0)
                    for_keys<Bits>(from, order, [&](Bits key, bool is_real) {
                        if (is_real && bins.range.holds(key))
                            blocks.add_to_list(key - bins.range.low);
                    });
                blocks.settle_list<Bits>();
                break;
            }
            for_keys<Bits>(from, order, [&](Bits key, bool is_real) {
                const int bin = bins.bin_of(key);
                atomicAdd(&shared.bins[is_real ? bin : TEAM_BINS], 1);
            });
            blocks.keep_bin([&](int bin) { return bins.range_of(bin); }, last);
            if (progress.missed)
                from = part;
            else if (progress.within == progress.wanted || progress.low == progress.high)
                break;
            sifts = !progress.missed && !from.places &&
                    progress.own_below + progress.own_within <= select.capacity;
        }
    }
    blocks.leave();
    write_part<Bits>(job, from, first, shared);
    blocks.await_leaving();
}

int team_select_launch(const struct launch *launch, void *stream, const struct team_select *select) {
    return launch_kernel(select->job.order.bytes == 8 ? team_select_kernel<uint64_t>
                                                      : team_select_kernel<uint32_t>,
                         launch, stream, *select);
}
