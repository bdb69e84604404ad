// What the kernels that select share.
//
// The radix selects narrow a range of mapped keys that holds the k-th. A round counts the range's keys into
// bins, and keeps the bin in which the count reaches what is still wanted. Bins divide the range, not fixed
// bits of the key, so leading bits that are all alike cost at most one round.
#pragma once

#include "ops/keys.cuh"
#include "ops/topk/select_plan.h"

template <typename Bits> struct key_range {
    Bits low, high;

    __device__ bool holds(Bits key) const {
        return key - low <= high - low;
    }

    // log2 of a bin's width, for 2^bin_bits bins.
    __device__ int bin_shift(int bin_bits) const {
        const int bits = sizeof(Bits) == 8 ? 64 - __clzll(high - low) : 32 - __clz((int)(high - low));
        return max(bits - bin_bits, 0);
    }

    __device__ key_range bin(int index, int shift) const {
        const Bits start = low + ((Bits)index << shift);
        return {start, start + min(high - start, ((Bits)1 << shift) - 1)};
    }
};

// The kernels of a pyramid are also compiled for plain jobs alone, since the other options make them spill.
static inline bool is_plain(const select_job &job) {
    return !job.bounds.starts.rows.bytes && !job.last_ties;
}

template <bool PLAIN> DEVICE row_bounds bounds_of(const select_job &job) {
    row_bounds bounds = job.bounds;
    if (PLAIN)
        bounds.starts.rows.bytes = 0;
    return bounds;
}

// Which keys of the final range are chosen, in the order of their columns: so many after the first `skip`.
struct tie_share {
    int skip, room;

    // Counts are packed: the keys within the range in the high half, and those below it in the low.
    __device__ int chosen_among(uint32_t counts) const {
        return (counts & 0xffff) + min(max((int)(counts >> 16) - skip, 0), room);
    }

    // A thread has neighbouring keys, with a bit for each, behind so many others. Calls take(place, i).
    template <typename Action>
    __device__ void list(uint32_t below, uint32_t within, uint32_t before, Action take) const {
        int place = chosen_among(before), tie = (int)(before >> 16) - skip;
        for (uint32_t left = below | within; left; left &= left - 1) {
            const int i = __ffs(left) - 1;
            if (below >> i & 1 || (unsigned)tie++ < (unsigned)room)
                take(place++, i);
        }
    }
};

DEVICE uint32_t packed_counts(uint32_t below, uint32_t within) {
    return __popc(within) << 16 | __popc(below);
}

// Where key i of a few goes in a stable sort: behind those that come before it.
template <typename Bits> DEVICE int sorted_place(const Bits *keys, int count, int i) {
    const Bits key = keys[i];
    int place = 0;
#pragma unroll 8
    for (int other = 0; other < count; other++)
        place += other < i ? keys[other] <= key : keys[other] < key;
    return place;
}

// The column counts from `start`, the first of the row's window.
DEVICE void write_index(const select_job &job, int64_t row, int64_t place, int64_t start, int64_t column) {
    const uint64_t index = job.input_indices.bytes ? element_load(row_start(&job.input_indices, row),
                                                                  job.indices.bytes, start + column)
                                                   : column;
    element_store(row_start(&job.indices, row), job.indices.bytes, place, index);
}

DEVICE void write_chosen(const select_job &job, int64_t row, int64_t place, int64_t start, int64_t column) {
    write_index(job, row, place, start, column);
    if (job.values.bytes)
        element_store(row_start(&job.values, row), job.values.bytes, place,
                      element_load(row_start(&job.keys, row), job.values.bytes, start + column));
}

// For a row of fewer than k keys.
DEVICE void write_padding(const select_job &job, int64_t row, int64_t first, int64_t step) {
    for (int64_t place = first; place < job.k; place += step) {
        element_store(row_start(&job.indices, row), job.indices.bytes, place, UINT64_MAX);
        if (job.values.bytes)
            element_store(row_start(&job.values, row), job.values.bytes, place, padding_key(&job.order));
    }
}

DEVICE key_order order_of_level(const pyramid &pyramid, int level) {
    return level ? mapped_order(pyramid.job.order.bytes) : pyramid.job.order;
}

// The levels above the keys start at their first column.
DEVICE const uint8_t *row_of_level(const pyramid &pyramid, const row_bounds &bounds, int level, int64_t row) {
    return row_start(&pyramid.levels[level], row) +
           (level ? 0 : window_first(&bounds, row) * pyramid.job.order.bytes);
}
