// What a row's cluster writes once it knows which tokens are kept.
#pragma once

#include "ops/sample/cluster_list.cuh"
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

DEVICE void draw(const sample_job &job, int64_t row, sample_shared &shared, const slice &mine,
                 const distribution &drawn, const distribution &reported, uint64_t warp_weight,
                 uint64_t target) {
    const int at = place_holding(shared, mine, warp_weight, target, [&](int place) {
        const uint32_t weight = drawn.by.weight(mine.logits[place]);
        return drawn.kept.keeps(mine.logits[place], mine.first + place) ? weight : 0;
    });
    if (at >= 0)
        write_outcome(&job, row, TAMIS_ROW_OK, mine.first + at,
                      reported.logprob(mine.logits[at], mine.first + at));
}

// By the first block that has the largest logit.
DEVICE void draw_greedily(const sample_job &job, int64_t row, sample_shared &shared, const slice &mine,
                          bool has_largest, weighing weights) {
    uint32_t first = UINT32_MAX;
    if (has_largest) {
        int line = 0;
        while (mine.quad_at(line).largest() != weights.largest)
            line++;
        const quad four = mine.quad_at(line);
        const auto is_best = [&](int i) { return four.logits[i] == weights.largest; };
        first = mine.first + mine.place(line) + (is_best(0) ? 0 : is_best(1) ? 1 : is_best(2) ? 2 : 3);
    }
    if (first = warp_min(first); lane_index() == 0)
        atomicMax(&shared.found, ~first);
    __syncthreads();
    first = ~shared.found;
    if (threadIdx.x == 0)
        write_outcome(&job, row, TAMIS_ROW_OK, (int32_t)first,
                      logprob_of(weights, weights.largest, weight_of(power_of(weights, weights.largest))));
}

template <typename Probability>
DEVICE void write_probabilities(const sample_job &job, int64_t row, const slice &mine,
                                Probability probability) {
    for (int at = threadIdx.x; at < min(mine.size, job.vocabulary - mine.first); at += SAMPLE_THREADS)
        ((float *)row_start(&job.probabilities, row))[mine.first + at] =
            probability(mine.logits[at], mine.first + at);
}

template <bool NATIVE>
DEVICE void write_top(const sample_job &job, int64_t row, cluster_list<NATIVE> &list,
                      const distribution &reported) {
    const measure by_count = {reported.by.weights, false};
    const slice &mine = list.mine;
    const cut best = find_cut(list.blocks, mine, last_key_from(-FLT_MAX), by_count, job.top_count).key;
    list.blocks.exchange(0); // the classes, which the list replaces, are no longer read
    list.make(best);
    list.copy(by_count);
    const uint64_t *keys = list.shared.outbox.list.keys;
    // Only a token's own block can tell whether it is kept.
    if (const int i = threadIdx.x; i < list.count && (uint32_t)keys[i] - mine.first < mine.size)
        write_top_entry(&job, row, rank_in_list(keys, list.count, keys[i]), (uint32_t)keys[i],
                        reported.logprob(logit_of_key(keys[i]), (uint32_t)keys[i]));
    else if (i >= list.count && i < job.top_count && mine.first == 0)
        write_top_entry(&job, row, i, 0, -INFINITY);
}

// Each block scores the tokens of its slice, and the first one also the padding.
template <typename Logprob>
DEVICE void write_scores(const sample_job &job, int64_t row, const slice &mine, Logprob logprob) {
    for (int i = threadIdx.x; i < job.scored_count; i += SAMPLE_THREADS) {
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
    for (int i = threadIdx.x; EXTRAS && i < job.scored_count && mine.first == 0; i += SAMPLE_THREADS)
        write_scored(&job, row, i, -INFINITY);
    if (job.probabilities.bytes)
        write_probabilities(job, row, mine, [](float, uint32_t) { return 0.0F; });
    for (int i = threadIdx.x; i < job.top_count && mine.first == 0; i += SAMPLE_THREADS)
        write_top_entry(&job, row, i, 0, -INFINITY);
    if (mine.first == 0 && threadIdx.x == 0)
        write_outcome(&job, row, status, 0, -INFINITY);
}
