// Sampling, from logits to token, with one read of a row. A cluster of blocks holds the row in shared memory,
// and goes through the steps of rules.h together.
//
//   1. load and survey  exchange: the largest logit, and the bests of groups, which bound a small top-k's cut
//   2. filter           a short list, which one block finishes; or a search for each of top-k and top-p
//   3. weigh            exchange: each block's kept weight, unless top-p's search has left that
//   4. draw             the block that holds the token finds it, while the others leave
#pragma once

#include "ops/sample/draw.cuh"
#include "ops/sample/load.cuh"
#include "ops/sample/survey.cuh"

// While the logits arrive, one warp works out the rules, and another the random bits.
template <bool EXTRAS>
DEVICE void apply_settings(const sample_job &job, const tamis_sampling &settings, sample_shared &shared) {
    if (warp_index() == 0) {
        shared.valid = settings_are_valid(&settings);
        shared.rules = rules_of(&settings, job.vocabulary, EXTRAS && job.joint);
    } else if (warp_index() == 1) {
        shared.random_bits = row_random_bits(&job, &settings);
    }
}

// Top-k, top-p and min-p each keep a run of the best tokens, so together they are one cut. This finds the
// first two.
template <bool NATIVE>
DEVICE found_cut search_row(cluster<NATIVE> &blocks, const slice &mine, const row_rules &rules,
                            weighing weights) {
    found_cut found = unsearched(last_key_from(-FLT_MAX));
    // One call of the search serves both filters, which keeps the kernel small.
#pragma unroll 1
    for (int by_weight = !rules.top_k; by_weight < 1 + (rules.top_p < 1); by_weight++) {
        const uint64_t earlier = found.key;
        found = find_cut(blocks, mine, rules.joint ? last_key_from(-FLT_MAX) : earlier,
                         {weights, by_weight != 0}, rules.top_k);
        found.key = min(found.key, earlier);
    }
    return found;
}

template <bool NATIVE>
DEVICE shares weigh_row(cluster<NATIVE> &blocks, const slice &mine, const distribution &of) {
    const uint64_t of_warp = blocks.add_up({of.by.weigh(mine, of.kept), 0}).measure;
    return {blocks.lane_sum().measure, of_warp};
}

// Step 4, and any other outputs.
template <bool EXTRAS, bool NATIVE>
DEVICE void finish_row(const sample_job &job, int64_t row, cluster_list<NATIVE> &list, distribution drawn,
                       shares weights) {
    cluster<NATIVE> &blocks = list.blocks;
    const slice &mine = list.mine;
    drawn.total = warp_sum(weights.of_block);
    distribution reported = drawn;
    if (!job.filtered_logprobs && (job.logprobs.bytes || job.top_count || (EXTRAS && job.scored_count))) {
        reported = {last_key_from(-FLT_MAX),
                    {{drawn.by.weights.largest, LOG2_E, drawn.by.weights.of_probabilities}, true},
                    0};
        reported.total = warp_sum(weigh_row(blocks, mine, reported).of_block);
    }
    if (job.top_count)
        write_top(job, row, list, reported);
    blocks.stop_reading();

    if (EXTRAS)
        write_scores(job, row, mine, [&](float logit, uint32_t id) { return reported.logprob(logit, id); });
    uint64_t target = draw_target(blocks.shared.random_bits, drawn.total);
    if (job.probabilities.bytes) {
        write_probabilities(job, row, mine,
                            [&](float logit, uint32_t id) { return drawn.probability(logit, id); });
        if (blocks.rank == 0 && threadIdx.x == 0)
            write_outcome(&job, row, TAMIS_ROW_OK, 0, 0);
    } else if (lane_holds(blocks.rank, weights.of_block, &target)) {
        draw(job, row, blocks.shared, mine, drawn, reported, weights.of_warp, target);
    }
}

// The caller then calls blocks.leave().
template <bool EXTRAS, bool NATIVE>
DEVICE void sample_step(const sample_job &job, int64_t row, cluster<NATIVE> &blocks, const slice &mine,
                        const slice_input &input) {
    sample_shared &shared = blocks.shared;
    const tamis_sampling settings = *row_settings(&job, row); // or it would queue behind the logits
    if (NATIVE && stages_early(job))
        stage_input(job, input, mine);
    clear_bins(shared);
    clear_survey(shared);
    apply_settings<EXTRAS>(job, settings, shared);
    const best_logit own_best = load_slice<NATIVE, EXTRAS>(job, row, input, mine);
    survey seen = survey_row(blocks, own_best.word());
    if (!shared.valid || seen.status != TAMIS_ROW_OK) {
        blocks.stop_reading();
        return write_failure<EXTRAS>(job, row, mine, shared.valid ? seen.status : TAMIS_ROW_BAD_SETTINGS);
    }
    const bool has_largest = own_best.largest == seen.largest, has_infinite = seen.largest == INFINITY;
    if (has_infinite) {
        share_among_infinite(mine);
        seen.largest = 0;
    }

    const row_rules &rules = shared.rules;
    const int top_k = rules.top_k;
    const bool of_probabilities = EXTRAS && job.of_probabilities;
    const bool needs_row = job.probabilities.bytes || job.top_count ||
                           (job.logprobs.bytes && !job.filtered_logprobs) || (EXTRAS && job.scored_count);
    const weighing drawing = {seen.largest, rules.draw_scale, of_probabilities};
    if (top_k == 1 && !needs_row) {
        blocks.stop_reading();
        if (blocks.rank == seen.best_block)
            draw_greedily(job, row, shared, mine, has_largest, drawing);
        return;
    }

    cluster_list<NATIVE> list = {blocks, shared, mine};
    const bool is_short = top_k && top_k <= most_listed(blocks) && !rules.joint && !of_probabilities &&
                          !has_infinite && list.make(cut_below_top_k(blocks, mine, seen.largest, top_k));
    const weighing filtering = {seen.largest, rules.filter_scale, of_probabilities};
    if (is_short && (needs_row || blocks.rank == 0))
        list.copy({filtering, true});
    if (is_short && !needs_row) {
        blocks.stop_reading();
        if (blocks.rank == 0)
            draw_short_list(job, row, shared, rules, seen.largest,
                            cut_short_list(shared, list.count, rules, seen.largest));
        return;
    }
    const found_cut found = is_short
                                ? unsearched(cut_short_list(shared, list.count, rules, seen.largest).last)
                                : search_row(blocks, mine, rules, filtering);
    const float min_p =
        of_probabilities ? min_p_probability(&rules, seen.largest) : min_p_floor(&rules, seen.largest);
    const distribution drawn = {min(found.key, last_key_from(min_p)), {drawing, true}, 0};
    const bool weighed =
        rules.top_p < 1 && !rules.joint && found.logit >= min_p && rules.draw_scale == rules.filter_scale;
    finish_row<EXTRAS>(job, row, list, drawn, weighed ? found.kept : weigh_row(blocks, mine, drawn));
}
