// Merges the parts that latent_step.cuh leaves for a row with several splits. They are too large for one
// block, so the whole card shares them out.
#pragma once

#include "ops/attention/latent_step.cuh"

// By a warp: some elements of one head. Groups of lanes take the splits in turn, and every lane also has
// the softmax of every 32nd. BATCH of a lane's splits are loaded at a time, which changes no bit.
template <int BATCH, typename Await>
DEVICE void merge_latent_parts(const struct latent_plan &plan, int row, int splits, int head,
                               int first_element, Await await_parts) {
    constexpr int LANES = LATENT_MERGED_ELEMENTS / 4, GROUPS = WARP_LANES / LANES,
                  ITEMS = LATENT_MAX_SPLITS / GROUPS;
    constexpr int SOFTMAXES = (LATENT_MAX_SPLITS + WARP_LANES - 1) / WARP_LANES;
    const int lane = lane_index_anew(), group = lane / LANES, place = lane % LANES * 4;
    const latent_part *parts = latent_parts(plan, row, head);
    const float *own = parts[group].sums + first_element + place;
    const int size = plan.step.latent.size, element = first_element + (place + group) / 2 + group % 2 * 8;
    float *output =
        plan.step.output + (int64_t)((plan.first_row + row) * plan.step.heads + head) * size + element;
    settle(own), settle(output);
    await_parts();
    uint4 values[BATCH] = {};
    const auto load = [&](int i) {
        if (i >= BATCH)
            values[i % BATCH] = {};
        load_word_if(i * GROUPS + group < splits, own + i * GROUPS * sizeof(latent_part) / sizeof(float),
                     values[i % BATCH]);
    };
    float2 softmaxes[SOFTMAXES];
    for_items<SOFTMAXES>(SOFTMAXES, [&](int i) {
        softmaxes[i] = i * WARP_LANES + lane < splits
                           ? __ldcg((const float2 *)&parts[i * WARP_LANES + lane].reference)
                           : float2{-FLT_MAX, 0};
    });
    const int items = (splits + GROUPS - 1) / GROUPS;
    for_items<BATCH, 3>(items, load);
    float top = -FLT_MAX, total = 0, shares[SOFTMAXES], sums[4] = {};
    for_items<SOFTMAXES>(SOFTMAXES, [&](int i) { top = fmaxf(top, softmaxes[i].x); });
    top = lanes_max(top);
    for_items<SOFTMAXES>(SOFTMAXES, [&](int i) {
        shares[i] = power_of_two(softmaxes[i].x - top);
        total = fmaf(shares[i], softmaxes[i].y, total);
    });
    for_items<ITEMS, 3>(items, [&](int i) {
        if (i > 0 && i % BATCH == 0)
            for_items<BATCH>(BATCH, [&](int j) { load(i + j); });
        const uint4 four = values[i % BATCH];
        const uint32_t terms[] = {four.x, four.y, four.z, four.w};
        const float share = __shfl_sync(ALL_LANES, shares[i * GROUPS / WARP_LANES], i * GROUPS + group);
        for_items<4>(4, [&](int j) { sums[j] = fmaf(share, __uint_as_float(terms[j]), sums[j]); });
    });
    total = lanes_sum(total);
    for (int distance = LANES; distance < WARP_LANES; distance *= 2)
        for_items<4>(4, [&](int j) { sums[j] += __shfl_xor_sync(ALL_LANES, sums[j], distance); });
    const float sum = group == 0 ? sums[0] : group == 1 ? sums[1] : group == 2 ? sums[2] : sums[3];
    store_float_if(group < 4 && element < size, output,
                   __fdividef(sum, total_with_sink(plan.step, head, {top, total})));
}

// Of the plan's row of the lane's number, or 0.
DEVICE int own_latent_splits(const struct latent_plan &plan, const struct segment *segments) {
    const struct segment &segment = segments[plan.first_row + min(lane_index_anew(), plan.items.rows - 1)];
    return lane_index_anew() < plan.items.rows && segment.rows ? splits_of(plan.items, segment.position) : 0;
}

// `await_parts` returns once every item has ended, and is called once. The pieces go to the blocks first, and
// then to their warps.
template <int THREADS, int BATCH, typename Await>
DEVICE void latent_merge_step(const struct latent_plan &plan, int own_splits, Await await_parts) {
    bool awaited = false;
    const auto await_once = [&] {
        if (!awaited)
            await_parts();
        awaited = true;
    };
    const unsigned pieces = (plan.step.latent.size + LATENT_MERGED_ELEMENTS - 1) / LATENT_MERGED_ELEMENTS,
                   heads = plan.step.heads;
#pragma unroll 1
    for (unsigned index = warp_uniform(warp_index_anew()) * gridDim.x + blockIdx.x;
         index < plan.items.rows * heads * pieces; index += THREADS / WARP_LANES * gridDim.x) {
        const int head = index / pieces, row = head / heads, splits = __shfl_sync(ALL_LANES, own_splits, row);
        if (splits > 1)
            merge_latent_parts<BATCH>(plan, row, splits, head - row * heads,
                                      (index - head * pieces) * LATENT_MERGED_ELEMENTS, await_once);
    }
    await_once();
}

// After the block's items and a barrier, in a kernel whose blocks all run together. Each counts itself on
// arriving and again on leaving, which brings the counter back to 0.
DEVICE void latent_merge_in_place(const struct latent_plan &plan, const struct segment *segments) {
    if (thread_index_anew() == STEP_THREADS - 1)
        asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(plan.arrivals) : "memory");
    __syncwarp();
    latent_merge_step<STEP_THREADS, 18>(plan, own_latent_splits(plan, segments), [&] {
        const bool polls = thread_index_anew() == STEP_THREADS - 1 - WARP_LANES;
        for (unsigned seen = 0; polls && seen < gridDim.x;)
            asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(plan.arrivals) : "memory");
        __syncwarp();
        sync_first(STEP_THREADS);
        if (polls)
            atomicInc(plan.arrivals, 2 * gridDim.x - 1);
    });
}
