// The end of a sort of short rows. It has sorted only keys and their places, and now fetches what was there.
#pragma once

#include "ops/keys.cuh"
#include "ops/sort/sort.h"

// A thread's part of a sorted tile: entries index, index + step, ... below count.
template <typename Place> struct permutation {
    const Place *places; // in shared memory: where in the tile each entry came from
    int64_t row, start;  // the column at which the row's window starts
    int64_t first;       // of the tile, within that
    int index, step, count;
};

// The barrier between reading and writing lets the two arrays be one.
template <typename Element, int ITEMS, typename Place, typename Barrier>
DEVICE void permute(const permutation<Place> &order, const rows &from, const rows &to, Barrier barrier) {
    const Element *source = (const Element *)row_start(&from, order.row) + order.start + order.first;
    Element *target = (Element *)row_start(&to, order.row) + order.start + order.first;
    Element held[ITEMS];
    UNROLL
    for (int i = 0, at = order.index; i < ITEMS; i++, at += order.step)
        if (at < order.count)
            held[i] = source[order.places[at]];
    barrier();
    UNROLL
    for (int i = 0, at = order.index; i < ITEMS; i++, at += order.step)
        if (at < order.count)
            target[at] = held[i];
}

template <typename Bits, int ITEMS, typename Place, typename Barrier>
DEVICE void write_keys(const sort_job &job, const permutation<Place> &order, Barrier barrier) {
    if (job.sorted_keys.bytes)
        with_stored_type<Bits>(job.order.bytes, [&](auto zero) {
            permute<decltype(zero), ITEMS>(order, job.keys, job.sorted_keys, barrier);
        });
}

template <int ITEMS, typename Place, typename Barrier>
DEVICE void write_values(const sort_job &job, const permutation<Place> &order, Barrier barrier) {
    if (job.values.bytes == 4)
        permute<uint32_t, ITEMS>(order, job.values, job.sorted_values, barrier);
    else if (job.values.bytes == 8)
        permute<uint64_t, ITEMS>(order, job.values, job.sorted_values, barrier);
    else if (job.values.bytes == 2)
        permute<uint16_t, ITEMS>(order, job.values, job.sorted_values, barrier);
    else if (job.sorted_values.bytes)
        with_index_type(job.sorted_values.bytes, [&](auto zero) {
            auto *target =
                (decltype(zero) *)row_start(&job.sorted_values, order.row) + order.start + order.first;
            for (int at = order.index; at < order.count; at += order.step)
                target[at] = order.first + order.places[at];
        });
}
