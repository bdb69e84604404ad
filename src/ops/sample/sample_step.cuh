// Sampling, from logits to token, with one read of a row. A cluster of blocks holds the row in shared memory,
// and goes through the steps of rules.h together.
//
//   1. load and survey  exchange: the largest logit, and one that a small top-k's cut cannot be below
//   2. filter           a short list, which one block finishes; or a search for each of top-k and top-p
//   3. weigh            exchange: each block's kept weight, and so the block that holds the token
//   4. draw             that block finds it, while the others leave
#pragma once

#include "ops/sample/draw.cuh"

struct survey {
    int status;
    float largest;
    float top_k_floor; // at least k tokens are no lower; NaN if none is known
};

// Each block names a logit that its part of k tokens reach, from the bests of 32 groups of its threads.
template <bool NATIVE>
DEVICE survey survey_row(cluster<NATIVE> &blocks, uint32_t own_best, int top_k, int part) {
    uint32_t *group_bests = blocks.shared.class_sums[0];
    const unsigned group_lanes = blockDim.x / WARP_LANES;
    own_best = lanes_min(own_best, group_lanes);
    if ((threadIdx.x & (group_lanes - 1)) == 0)
        group_bests[threadIdx.x >> (__ffs(group_lanes) - 1)] = own_best;
    __syncthreads();
    if (warp_index() == 0) {
        const uint32_t best = group_bests[lane_index()];
        int better = 0;
        if (top_k > 1)
            for_items<WARP_LANES>(WARP_LANES, [&](int group) { better += group_bests[group] < best; });
        const uint64_t both = (uint64_t)~warp_min(best) << 32 | warp_max(better < part ? best : 0U);
        if (lane_index() == 0)
            blocks.own_value() = both;
    }
    blocks.exchange(OUTBOX_VALUES);
    const uint64_t both = blocks.lane_value();
    const uint32_t best = ~warp_max((uint32_t)(both >> 32));
    const float largest = logit_of_key((uint64_t)best << 32),
                floor = logit_of_key((uint64_t)warp_max((uint32_t)both) << 32);
    return {best == 0              ? TAMIS_ROW_NAN
            : largest == -INFINITY ? TAMIS_ROW_NOTHING_ALLOWED
                                   : TAMIS_ROW_OK,
            largest,
            top_k == 1           ? largest
            : part <= WARP_LANES ? fmaxf(floor, -FLT_MAX)
                                 : NAN};
}

// Top-k, top-p and min-p each keep a run of the best tokens, so together they are one cut. This finds the
// first two.
template <bool NATIVE>
DEVICE found_cut search_row(cluster_list<NATIVE> &list, const row_rules &rules, weighing weights) {
    found_cut found = unsearched(last_key_from(-FLT_MAX));
    // One call of the search serves both filters, which keeps the kernel small.
#pragma unroll 1
    for (int by_weight = !rules.top_k; by_weight < 1 + (rules.top_p < 1); by_weight++) {
        const uint64_t earlier = found.key;
        found = find_cut(
            list, rules.joint ? last_key_from(-FLT_MAX) : earlier, {weights, by_weight != 0},
            [&](uint64_t total) { return by_weight ? top_p_target(rules.top_p, total) : rules.top_k; });
        if (rules.joint && earlier < found.key)
            found = unsearched(earlier);
    }
    return found;
}

// Steps 3 and 4, and any other outputs. If `from_search`, the search has already weighed what each block
// keeps.
template <bool EXTRAS, bool NATIVE>
DEVICE void finish_row(const sample_job &job, int64_t row, cluster_list<NATIVE> &list, distribution drawn,
                       bool from_search, uint64_t own_before, uint64_t random_bits) {
    cluster<NATIVE> &blocks = list.blocks;
    const slice &mine = list.mine;
    uint64_t own_weight = from_search ? own_before + list.add_up_own(drawn.by, drawn.kept.key)
                                      : drawn.by.weigh(mine, drawn.kept);
    const uint64_t block_weight = blocks.sum_blocks(own_weight);
    drawn.total = warp_sum(block_weight);
    distribution reported = drawn;
    if (!job.filtered_logprobs && (job.logprobs.bytes || job.top_count || (EXTRAS && job.scored_count))) {
        reported = {last_key_from(-FLT_MAX),
                    {{drawn.by.weights.largest, LOG2_E, drawn.by.weights.of_probabilities}, true},
                    0};
        reported.total = warp_sum(blocks.sum_blocks(reported.by.weigh(mine, reported.kept)));
    }
    if (job.top_count)
        write_top(job, row, list, reported);
    blocks.stop_reading();

    if (EXTRAS)
        write_scores(job, row, mine, [&](float logit, uint32_t id) { return reported.logprob(logit, id); });
    uint64_t target = draw_target(random_bits, drawn.total);
    if (job.probabilities.bytes) {
        write_probabilities(job, row, mine,
                            [&](float logit, uint32_t id) { return drawn.probability(logit, id); });
        if (blocks.rank == 0 && threadIdx.x == 0)
            write_outcome(&job, row, TAMIS_ROW_OK, 0, 0);
    } else if (lane_holding(block_weight, &target) == blocks.rank) {
        if (from_search)
            own_weight = drawn.by.weigh(mine, drawn.kept);
        __syncthreads(); // the last reduction's values have been read
        const uint64_t warp_weight =
            blocks.reduce_warps(own_weight, [](uint64_t part) { return warp_sum(part); });
        draw(job, row, mine, drawn, reported, warp_weight, target, blocks.shared.draw_totals);
    }
}

// The caller then calls blocks.leave().
template <bool EXTRAS, bool NATIVE>
DEVICE void sample_step(const sample_job &job, int64_t row, cluster<NATIVE> &blocks, const slice &mine,
                        bool busy) {
    sample_shared &shared = blocks.shared;
    const row_inputs inputs = row_inputs_of(&job, row, EXTRAS);
    const bool of_probabilities = EXTRAS && job.of_probabilities;
    const bool valid = settings_are_valid(&inputs.settings);
    const row_rules rules = rules_of(&inputs.settings, job.vocabulary, EXTRAS && job.joint);
    const int top_k = valid ? rules.top_k : 0, part = (top_k + blocks.size - 1U) / blocks.size;
    survey seen =
        survey_row(blocks, load_slice(job, row, inputs, of_probabilities, mine).word(), top_k, part);
    if (!valid || seen.status != TAMIS_ROW_OK) {
        blocks.stop_reading();
        return write_failure<EXTRAS>(job, row, mine, valid ? seen.status : TAMIS_ROW_BAD_SETTINGS);
    }
    if (seen.largest == INFINITY) {
        share_among_infinite(mine);
        seen.largest = seen.top_k_floor = 0;
    }

    cluster_list<NATIVE> list = {blocks, shared, mine};
    const bool is_short = top_k && !rules.joint && !of_probabilities && !isnan(seen.top_k_floor) &&
                          list.make_kept(last_key_from(seen.top_k_floor), SHORT_LIST);
    const bool needs_row = job.probabilities.bytes || job.top_count ||
                           (job.logprobs.bytes && !job.filtered_logprobs) || (EXTRAS && job.scored_count);
    const weighing filtering = {seen.largest, rules.filter_scale, of_probabilities};
    if (is_short && (needs_row || blocks.rank == 0))
        list.copy({filtering, true});
    if (is_short && !needs_row) {
        blocks.stop_reading();
        if (blocks.rank == 0)
            draw_short_list(job, row, shared, rules, seen.largest,
                            cut_short_list(shared, list.count, rules, seen.largest),
                            row_random_bits(&job, &inputs.settings));
        return;
    }
    const found_cut found = is_short
                                ? unsearched(cut_short_list(shared, list.count, rules, seen.largest).last)
                                : search_row(list, rules, filtering);
    const uint64_t min_p_key = last_key_from(of_probabilities ? min_p_probability(&rules, seen.largest)
                                                              : min_p_floor(&rules, seen.largest));
    // On a busy card it pays that only the block which draws sweeps its slice again.
    const bool from_search = busy && found.whole_bin_listed && rules.top_p < 1 && found.key < min_p_key &&
                             rules.draw_scale == rules.filter_scale;
    finish_row<EXTRAS>(
        job, row, list,
        {min(found.key, min_p_key), {{seen.largest, rules.draw_scale, of_probabilities}, true}, 0},
        from_search, found.own_before, row_random_bits(&job, &inputs.settings));
}
