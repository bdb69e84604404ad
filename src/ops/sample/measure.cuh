// What a filter or a draw adds up over a row's tokens: their number, or their weights.
#pragma once

#include "ops/sample/slice.cuh"

struct measure {
    weighing weights;
    bool by_weight;

    __device__ uint32_t weight(float logit) const {
        return weight_of(power_of(weights, logit));
    }

    __device__ uint32_t of(float logit) const {
        return by_weight ? weight(logit) : 1;
    }

    // The thread's part of the kept tokens' weight.
    __device__ uint64_t weigh(const slice &mine, cut kept) const {
        uint64_t sum = 0;
        mine.sweep_kept(kept, [&](const quad &four, uint32_t id, auto keeps) {
            for_items<QUAD>(QUAD, [&](int i) {
                const uint32_t own = weight(four.logits[i]);
                sum += keeps(four.logits[i], id + i) ? own : 0;
            });
        });
        return sum;
    }
};
