// One round of a radix select by many blocks. Each row goes through its stages as fast as its data allows,
// and the last of its blocks to finish a round decides on the next.
//
//   WIDE_START, WIDE_NARROW  count the range's keys into bins, and keep one bin
//   WIDE_TALLY               once that is one value, or exactly what is wanted: count each chunk's share
//   WIDE_WRITE               the last filter, each chunk to its own place
//
// A warp owns a chunk of the row throughout. Each round it copies the keys that may still be chosen, in
// order, to the chunk's buffer. If they fit, later rounds read only the buffer; if not, they read the input
// again.
#include "cuda/launch.cuh"
#include "ops/topk/selecting.cuh"

constexpr int WIDE_BINS = 1 << WIDE_BIN_BITS, THREAD_BINS = WIDE_BINS / WIDE_THREADS;

template <typename Bits> struct chunk_sweep {
    static constexpr int ITEMS = 64 / sizeof(Bits);

    const select_job &job;
    wide_chunk *chunk;
    Bits *buffer_keys;
    uint32_t *buffer_places;
    int64_t row, first; // a column of the array, not of the row's window
    int columns;
    int candidates; // or -1

    // Calls visit(key, is_real, at) for every 32 keys in order, where place(at) is a key's place in the
    // chunk.
    template <typename Visit> __device__ void for_keys(Visit visit) const {
        const int count = candidates < 0 ? columns : candidates;
        for (int start = 0; start < count; start += ITEMS * WARP_LANES) {
            const int at = start + lane_index(), items = (count - start + WARP_LANES - 1) / WARP_LANES;
            Bits keys[ITEMS];
            if (candidates < 0) {
                load_keys<ITEMS>(keys, ITEMS, job.order, row_start(&job.keys, row), first + at, WARP_LANES,
                                 count - at);
                map_keys<ITEMS>(keys, ITEMS, job.order);
            } else {
                for_items<ITEMS>(ITEMS, [&](int i) {
                    keys[i] = at + i * WARP_LANES < count ? buffer_keys[at + i * WARP_LANES] : 0;
                });
            }
            for_items<ITEMS, 4>(
                items, [&](int i) { visit(keys[i], i * WARP_LANES < count - at, at + i * WARP_LANES); });
        }
    }

    __device__ uint32_t place(int at) const {
        return candidates < 0 ? at : buffer_places[at];
    }

    // Visits the keys up to `high`, and buffers them while they fit. A key never moves to a later place in
    // the buffer, so that works in place.
    template <typename Visit> __device__ void filter(Bits high, int capacity, Visit visit) const {
        int kept = 0;
        for_keys([&](Bits key, bool is_real, int at) {
            const bool keep = is_real && key <= high;
            if (keep)
                visit(key);
            if (kept > capacity)
                return;
            const unsigned keeping = __ballot_sync(ALL_LANES, keep);
            const int target = kept + __popc(keeping & earlier_lanes());
            const uint32_t origin = keep ? place(at) : 0;
            kept += __popc(keeping);
            __syncwarp();
            if (keep && kept <= capacity)
                buffer_keys[target] = key, buffer_places[target] = origin;
        });
        if (lane_index() == 0)
            chunk->candidates = kept <= capacity ? kept : -1;
    }
};

template <typename Bits>
DEVICE void count_bins(const chunk_sweep<Bits> &sweep, int capacity, key_range<Bits> range, wide_row *state) {
    __shared__ uint32_t bins[WIDE_BINS];
    for (int i = threadIdx.x; i < WIDE_BINS; i += WIDE_THREADS)
        bins[i] = 0;
    __syncthreads();
    const int shift = range.bin_shift(WIDE_BIN_BITS);
    key_range<Bits> seen = {~Bits(), 0};
    sweep.filter(range.high, capacity, [&](Bits key) {
        if (key < range.low)
            return;
        atomicAdd(&bins[(int)((key - range.low) >> shift)], 1);
        seen = {min(seen.low, key), max(seen.high, key)};
    });
    seen = {warp_min(seen.low), warp_max(seen.high)};
    if (lane_index() == 0 && seen.low <= seen.high) {
        atomicMax((unsigned long long *)&state->seen_low_inverted, ~(uint64_t)seen.low);
        atomicMax((unsigned long long *)&state->seen_high, (uint64_t)seen.high);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < WIDE_BINS; i += WIDE_THREADS)
        if (bins[i])
            atomicAdd((unsigned long long *)&state->bins[i], bins[i]);
}

// The keys that were seen may span less than their bin, as when leading bits are all alike.
template <typename Bits>
DEVICE void keep_bin(key_range<Bits> range, int64_t wanted, wide_row *state, int64_t *warp_totals) {
    int64_t counts[THREAD_BINS], total = 0;
    for_items<THREAD_BINS>(THREAD_BINS, [&](int i) {
        total += counts[i] = __ldcg(&state->bins[THREAD_BINS * threadIdx.x + i]);
        state->bins[THREAD_BINS * threadIdx.x + i] = 0;
    });
    wanted -= block_sum_before(total, warp_totals);
    for_items<THREAD_BINS>(THREAD_BINS, [&](int i) {
        if (wanted > 0 && wanted <= counts[i]) {
            const key_range<Bits> bin =
                range.bin(THREAD_BINS * threadIdx.x + i, range.bin_shift(WIDE_BIN_BITS));
            state->low = max(bin.low, (Bits)~__ldcg(&state->seen_low_inverted));
            state->high = min(bin.high, (Bits)__ldcg(&state->seen_high));
            state->seen_low_inverted = state->seen_high = 0;
            state->wanted = wanted;
            state->skipped = counts[i] - wanted;
            state->stage = wanted == counts[i] || state->low == state->high ? WIDE_TALLY : WIDE_NARROW;
        }
        wanted -= counts[i];
    });
}

template <typename Bits>
DEVICE void tally(const chunk_sweep<Bits> &sweep, int capacity, key_range<Bits> range) {
    int below = 0, kept = 0;
    sweep.filter(range.high, capacity, [&](Bits key) { kept++, below += key < range.low; });
    below = warp_running_sum(below), kept = warp_running_sum(kept);
    if (lane_index() == WARP_LANES - 1)
        sweep.chunk->below = sweep.chunk->own_below = below, sweep.chunk->within = kept - below;
}

// Turns each chunk's count into the sum of those before it.
DEVICE void sum_chunks(wide_chunk *chunks, int count, int64_t wide_chunk::*field, int64_t *warp_totals) {
    const int each = (count + WIDE_THREADS - 1) / WIDE_THREADS, first = threadIdx.x * each,
              end = min(first + each, count);
    int64_t total = 0;
    for (int i = first; i < end; i++)
        total += __ldcg(&(chunks[i].*field));
    int64_t before = block_sum_before(total, warp_totals);
    for (int i = first; i < end; i++) {
        const int64_t own = __ldcg(&(chunks[i].*field));
        chunks[i].*field = before;
        before += own;
    }
    __syncthreads();
}

template <typename Bits>
DEVICE void write_chunk(const chunk_sweep<Bits> &sweep, key_range<Bits> range, int64_t wanted,
                        int64_t skipped) {
    const wide_chunk chunk = *sweep.chunk;
    // Of its own keys within the range, the chunk passes over `skip`, and then has room for so many.
    int skip = (int)smaller(larger(skipped - chunk.within, 0), sweep.columns);
    const int room = (int)smaller(larger(skipped + wanted - chunk.within, 0), sweep.columns) - skip;
    if (chunk.own_below == 0 && room == 0)
        return;
    int64_t place = chunk.below + smaller(larger(chunk.within - skipped, 0), wanted);
    const int64_t start = window_first(&sweep.job.bounds, sweep.row);
    sweep.for_keys([&](Bits key, bool is_real, int at) {
        const bool is_within = is_real && range.holds(key);
        const unsigned within = __ballot_sync(ALL_LANES, is_within);
        const bool take = is_within ? (unsigned)(__popc(within & earlier_lanes()) - skip) < (unsigned)room
                                    : is_real && key < range.low;
        const unsigned taking = __ballot_sync(ALL_LANES, take);
        if (take)
            write_chosen(sweep.job, sweep.row, place + __popc(taking & earlier_lanes()), start,
                         sweep.first - start + sweep.place(at));
        place += __popc(taking);
        skip -= __popc(within);
    });
}

template <typename Bits>
static __global__ void __launch_bounds__(WIDE_THREADS, 2)
    wide_select_kernel(const __grid_constant__ wide_select select) {
    __shared__ int64_t warp_totals[WIDE_WARPS];
    const select_job &job = select.job;
    const int64_t row = blockIdx.y;
    wide_row *state = &select.rows[row];
    await_previous_kernel();
    const int64_t length = row_length(&job.bounds, row, job.columns);
    const int stage = state->stage;
    const bool starting = stage == WIDE_START;
    if (starting)
        write_padding(job, row, length + blockIdx.x * WIDE_THREADS + threadIdx.x, gridDim.x * WIDE_THREADS);
    if (stage == WIDE_DONE || length == 0)
        return;
    const key_range<Bits> range = {(Bits)state->low,
                                   starting ? (Bits)(2 * job.order.sign - 1) : (Bits)state->high};
    const int64_t wanted = starting ? smaller(job.k, length) : state->wanted;

    const int index = blockIdx.x * WIDE_WARPS + warp_index();
    const int64_t chunk = row * select.row_chunks + index, first = (int64_t)index * select.chunk_columns;
    const chunk_sweep<Bits> sweep = {job,
                                     &select.chunks[chunk],
                                     (Bits *)select.candidate_keys + chunk * select.capacity,
                                     select.candidate_places + chunk * select.capacity,
                                     row,
                                     window_first(&job.bounds, row) + first,
                                     (int)larger(smaller(length - first, select.chunk_columns), 0),
                                     starting ? -1 : select.chunks[chunk].candidates};
    __syncwarp();
    if (stage == WIDE_WRITE)
        write_chunk(sweep, range, wanted, job.last_ties ? state->skipped : 0);
    else if (stage == WIDE_TALLY)
        tally(sweep, select.capacity, range);
    else
        count_bins(sweep, starting ? -1 : select.capacity, range, state);

    if (!arrive_last(&state->arrivals, gridDim.x, blockDim.x))
        return;
    if (stage < WIDE_TALLY) {
        keep_bin(range, wanted, state, warp_totals);
        return;
    }
    if (stage == WIDE_TALLY) {
        sum_chunks(select.chunks + row * select.row_chunks, select.row_chunks, &wide_chunk::below,
                   warp_totals);
        sum_chunks(select.chunks + row * select.row_chunks, select.row_chunks, &wide_chunk::within,
                   warp_totals);
    }
    if (threadIdx.x == 0)
        state->stage = stage + 1;
}

int wide_select_launch(const struct launch *launch, void *stream, const struct wide_select *select) {
    return launch_kernel(select->job.order.bytes == 8 ? wide_select_kernel<uint64_t>
                                                      : wide_select_kernel<uint32_t>,
                         launch, stream, *select);
}
