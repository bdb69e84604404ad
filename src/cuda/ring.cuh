// A ring of shared memory that one warp fills with asynchronous copies while others read it, from sm_80 on.
//
// Its entries are numbered in the order in which they are written. Each has a size of its own, lies in one
// piece, and is read by one warp.
#pragma once

#include "cuda/mbarrier.cuh"

#if __CUDA_ARCH__ >= 800

constexpr unsigned RING_ENTRIES = 32; // the most that it holds at once

// A Note tells the reader about an entry.
template <typename Note> struct ring_state {
    mbarrier filled[RING_ENTRIES], drained[RING_ENTRIES];
    Note notes[RING_ENTRIES];

    // By one warp. An entry is filled after so many arrivals. A barrier for the block must follow.
    __device__ __forceinline__ void open(int arrivals) {
        static_assert(RING_ENTRIES == WARP_LANES);
        filled[lane_index()].open(arrivals);
        drained[lane_index()].open(WARP_LANES);
    }

    __device__ __forceinline__ void await_filled(unsigned entry) {
        filled[entry % RING_ENTRIES].await(entry / RING_ENTRIES % 2);
    }

    __device__ __forceinline__ bool is_drained(unsigned entry) {
        return drained[entry % RING_ENTRIES].has_ended(entry / RING_ENTRIES % 2);
    }

    __device__ __forceinline__ Note take(unsigned entry) {
        await_filled(entry);
        return notes[entry % RING_ENTRIES];
    }

    __device__ __forceinline__ void release(unsigned entry) {
        drained[entry % RING_ENTRIES].arrive();
    }
};

// A whole warp's. Each lane knows where the entry of its own number began.
template <typename Note> struct ring_writer {
    // A full ring has microseconds of work, and a warp that spins takes issue slots from those that do it.
    static constexpr unsigned FULL_NANOSECONDS = 200;

    ring_state<Note> &state;
    unsigned start, size;  // in shared memory
    unsigned in_flight;    // the most entries whose copies have not landed
    unsigned next, oldest; // entries: the one to write, and the first that may still be read
    unsigned offset;       // of the next, within the ring
    unsigned written;      // bytes so far, with those that were skipped at the ring's end
    unsigned lane_start;   // `written` when the lane's entry began

    // Waits for room and for its turn. Then the warp calls fill(barrier, note, offset), which writes the
    // note and arrives at the barrier.
    template <typename Fill> __device__ __forceinline__ void write(unsigned bytes, Fill fill) {
        if (offset + bytes > size)
            written += size - offset, offset = 0;
        const unsigned in_the_way = __ballot_sync(ALL_LANES, written + bytes - lane_start > size);
        for (; oldest != next && (next - oldest == RING_ENTRIES || in_the_way >> oldest % RING_ENTRIES & 1);
             oldest++)
            while (!state.is_drained(oldest))
                __nanosleep(FULL_NANOSECONDS);
        if (next >= in_flight)
            state.await_filled(next - in_flight);
        const unsigned place = next % RING_ENTRIES;
        fill(state.filled[place], state.notes[place], start + offset);
        if (lane_index() == place)
            lane_start = written;
        next++, offset += bytes, written += bytes;
    }
};

#endif
