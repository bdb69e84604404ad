// One head of a decoding row and of the drafts that follow it, in turn, by one block.
#pragma once

#include "ops/delta_net/delta_net_step.cuh"

// A thread reads only the part of a state that it wrote itself. It is not inlined, so that it costs a pass
// without drafts no registers.
static __device__ __noinline__ void delta_net_decode_run(const struct delta_net &step, int row, int head,
                                                         delta_net_shared &shared, uint16_t *output_halves) {
#pragma unroll 1
    do {
        struct segment segment = step.segments.list[row];
        segment.slot = delta_net_slot(&step, &segment);
        const int earlier_slot = delta_net_slot(&step, &step.segments.list[segment.draft ? row - 1 : row]);
        delta_net_decode(step, segment, earlier_slot, head, shared, output_halves,
                         [] { sync_first(STEP_THREADS); });
    } while (segment_has_draft(&step.segments, row++));
}

// For any decoding segment, one that only pads the pass too. The rest is as for delta_net_decode.
template <typename Await>
DEVICE void delta_net_item(const struct delta_net &step, const struct segment &segment, int head,
                           delta_net_shared &shared, uint16_t *output_halves, Await await_input) {
    if (!segment.rows || segment.draft)
        return await_input();
    if (!segment_has_draft(&step.segments, segment.first_row))
        return delta_net_decode(step, segment, segment.slot, head, shared, output_halves, await_input);
    await_input();
    delta_net_decode_run(step, segment.first_row, head, shared, output_halves);
}
