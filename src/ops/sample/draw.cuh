// What a row's cluster writes once it knows which tokens are kept.
#pragma once

#include "ops/sample/cut.cuh"
#include "ops/sample/short_list.cuh"

// The kept tokens, and the total of their weights.
struct distribution {
    cut kept;
    measure by;
    uint64_t total;

    __device__ float logprob(float logit, uint32_t id) const {
        return kept.keeps(logit, id) ? logprob_of(by.weights, logit, total) : -INFINITY;
    }

    __device__ float probability(float logit, uint32_t id) const {
        return kept.keeps(logit, id) ? probability_of(by.weights, logit, total) : 0;
    }
};

// The lane whose running sum is the first to exceed *target, which becomes what is left within that lane's
// part.
DEVICE int lane_holding(uint64_t part, uint64_t *target) {
    const uint64_t through = warp_running_sum(part);
    const int lane = __popc(__ballot_sync(ALL_LANES, through <= *target));
    *target -= __shfl_sync(ALL_LANES, through - part, lane);
    return lane;
}

// The whole block searches the one warp's run that holds the target.
DEVICE void draw(const sample_job &job, int64_t row, const slice &mine, const distribution &drawn,
                 const distribution &reported, uint64_t warp_weight, uint64_t target, uint64_t *warp_totals) {
    const int run = mine.warp_tokens, run_start = lane_holding(warp_weight, &target) * run;
    const int each = (run + blockDim.x - 1) / blockDim.x, begin = run_start + threadIdx.x * each;
    const int end = min(begin + each, min(run_start + run, mine.size));
    const auto weight_at = [&](int at) {
        return drawn.kept.keeps(mine.logits[at], mine.first + at) ? drawn.by.weight(mine.logits[at]) : 0;
    };
    uint64_t sum = 0;
#pragma unroll 4
    for (int at = begin; at < end; at++)
        sum += weight_at(at);
    target -= block_sum_before(sum, warp_totals);
    if (target >= sum)
        return;
    int at = begin;
    for (uint64_t through = weight_at(at); through <= target; through += weight_at(at))
        at++;
    write_outcome(&job, row, TAMIS_ROW_OK, mine.first + at,
                  reported.logprob(mine.logits[at], mine.first + at));
}

template <typename Probability>
DEVICE void write_probabilities(const sample_job &job, int64_t row, const slice &mine,
                                Probability probability) {
    for (int at = threadIdx.x; at < min(mine.size, job.vocabulary - mine.first); at += blockDim.x)
        ((float *)row_start(&job.probabilities, row))[mine.first + at] =
            probability(mine.logits[at], mine.first + at);
}

template <bool NATIVE>
DEVICE void write_top(const sample_job &job, int64_t row, cluster_list<NATIVE> &list,
                      const distribution &reported) {
    const measure by_count = {reported.by.weights, false};
    list.make_kept(
        find_cut(list, last_key_from(-FLT_MAX), by_count, [&](uint64_t) { return job.top_count; }).key,
        CLUSTER_LIST);
    list.copy(by_count);
    const uint64_t *keys = list.shared.outbox.list.keys;
    for (int i = threadIdx.x; i < job.top_count && list.blocks.rank == 0; i += blockDim.x) {
        if (i < list.count)
            write_top_entry(&job, row, rank_in_list(keys, list.count, keys[i]), (uint32_t)keys[i],
                            reported.logprob(logit_of_key(keys[i]), (uint32_t)keys[i]));
        else
            write_top_entry(&job, row, i, 0, -INFINITY);
    }
}

// Each block scores the tokens of its slice, and the first one also the padding.
template <typename Logprob>
DEVICE void write_scores(const sample_job &job, int64_t row, const slice &mine, Logprob logprob) {
    for (int i = threadIdx.x; i < job.scored_count; i += blockDim.x) {
        const uint64_t token = token_at(&job.scored_tokens, row, i), at = token - mine.first;
        if (token >= job.vocabulary) {
            if (mine.first == 0)
                write_scored(&job, row, i, -INFINITY);
        } else if (at < mine.size) {
            write_scored(&job, row, i, logprob(mine.logits[at], (uint32_t)token));
        }
    }
}

template <bool EXTRAS>
DEVICE void write_failure(const sample_job &job, int64_t row, const slice &mine, int status) {
    for (int i = threadIdx.x; EXTRAS && i < job.scored_count && mine.first == 0; i += blockDim.x)
        write_scored(&job, row, i, -INFINITY);
    if (job.probabilities.bytes)
        write_probabilities(job, row, mine, [](float, uint32_t) { return 0.0F; });
    for (int i = threadIdx.x; i < job.top_count && mine.first == 0; i += blockDim.x)
        write_top_entry(&job, row, i, 0, -INFINITY);
    if (mine.first == 0 && threadIdx.x == 0)
        write_outcome(&job, row, status, 0, -INFINITY);
}
