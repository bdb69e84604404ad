// Finding where top-k or top-p cuts a row, exactly and without sorting it: the first rank key at which the
// measure of the tokens so far reaches a target.
//
//   1. the cluster guesses a narrow bracket of logits (bracket.cuh)
//   2. one sweep measures what is above and below it, and each thread marks its tokens within it
//   3. a round divides the bracket into classes, measures the marked tokens into them, and keeps the class
//      that holds the cut, until the logit at the cut is known; one round is enough as a rule
//   4. the tokens with that logit are kept in the order of their ids (ties.cuh)
#pragma once

#include "ops/sample/bracket.cuh"
#include "ops/sample/ties.cuh"

// The first class is for what is above the bracket, and the last for the whole row. The inner ones divide the
// part of the bracket where the cut is likeliest, and their two neighbours take the rest.
constexpr int ABOVE = 0, WHOLE = SAMPLE_CLASSES - 1, INNER_CLASSES = SAMPLE_CLASSES - 4;

// A thread's tokens within a bracket. Where many have the same logit, those are only counted.
struct near_tokens {
    marks others;
    float common; // the same in the whole warp; NaN if there is none
    uint32_t ties;
};

// A sum of up to 2^16 amounts. Carries would take predicates, which are so scarce here that the compiler
// would no longer overlap the work of several tokens.
struct carryless_sum {
    uint32_t wrapped = 0, high_halves = 0;

    __device__ void add(uint32_t amount) {
        wrapped += amount;
        high_halves += amount >> 16;
    }

    __device__ uint64_t value() const {
        return ((uint64_t)high_halves << 16) + (wrapped - (high_halves << 16));
    }
};
static_assert(TAMIS_MAX_VOCABULARY / SAMPLE_THREADS <= 1 << 16);

struct sides {
    uint64_t above, total;
    marks within;
};

DEVICE sides measure_sides(const slice &mine, cut kept, measure by, bracket range) {
    carryless_sum above, total;
    // Comparisons would be slower than the bits of a difference. Rounding may mark a few quads more.
    const float high = range.high + 0.0F;
    const uint32_t width = float_to_bits(high - range.low);
    const auto add = [&](const quad &four, uint32_t id, auto amount_of) {
        uint32_t nearest = UINT32_MAX;
        for_items<QUAD>(QUAD, [&](int i) {
            const uint32_t amount = amount_of(four.logits[i], id + i),
                           depth = float_to_bits(high - four.logits[i]);
            total.add(amount);
            above.add(amount & (uint32_t)((int32_t)depth >> 31));
            nearest = min(nearest, depth);
        });
        return nearest <= width;
    };
    const auto weigh = [&](const quad &four, uint32_t id, auto keeps) {
        return add(four, id, [&](float logit, uint32_t token) {
            const uint32_t weight = by.weight(logit);
            return keeps(logit, token) ? weight : 0;
        });
    };
    const auto count = [&](const quad &four, uint32_t id) { // never of what another filter has left
        return add(four, id, [](float logit, uint32_t) -> uint32_t { return logit > -INFINITY; });
    };
    const marks within = by.by_weight ? mine.mark_kept(kept, weigh) : mine.mark_quads(count);
    return {above.value(), total.value(), within};
}

// In a warp with many tokens in the bracket, one of their logits is taken for a common one.
DEVICE near_tokens count_common(const slice &mine, marks within, cut kept, bracket range) {
    near_tokens near = {within, NAN, 0};
    if (warp_sum((uint32_t)__popc(within.bits)) < WARP_LANES)
        return near;
    range.low = fmaxf(range.low, kept.floor);
    float seen = -INFINITY;
    mine.sweep_marked({within.bits & -within.bits}, [&](const quad &four, uint32_t) {
        for_items<QUAD>(QUAD, [&](int i) { seen = range.holds(four.logits[i]) ? four.logits[i] : seen; });
    });
    const uint32_t seeing = __ballot_sync(ALL_LANES, seen > -INFINITY);
    if (!seeing)
        return near;
    near.common = __shfl_sync(ALL_LANES, seen, __ffs(seeing) - 1);
    near.others = mine.mark_quads([&](const quad &four, uint32_t) {
        near.ties += four.count(near.common);
        return four.any([&](float logit) { return range.holds(logit) & (logit != near.common); });
    });
    if (!kept.keeps(near.common,
                    mine.first + mine.place(mine.lines()))) { // an earlier cut drops some of them
        near.ties = 0;
        mine.sweep_quads([&](const quad &four, uint32_t id) {
            for_items<QUAD>(QUAD, [&](int i) {
                near.ties += (four.logits[i] == near.common) & (id + i <= (uint32_t)kept.key);
            });
        });
    }
    return near;
}

// Calls visit(logit) for the thread's kept tokens in the bracket, apart from the common ones.
template <typename Visit>
DEVICE void for_others(const slice &mine, const near_tokens &near, cut kept, bracket range, Visit visit) {
    mine.sweep_marked(near.others, [&](const quad &four, uint32_t id) {
        mine.for_chosen(
            four, id, [&](float logit, uint32_t) { return range.holds(logit); },
            [&](float logit, uint32_t token) {
                if (kept.keeps(logit, token) & (logit != near.common))
                    visit(logit);
            });
    });
}

DEVICE uint64_t sum_of(const class_sum &sums) {
    return (uint64_t)sums.high << 32 | sums.low;
}

DEVICE void add_measure(class_sum *sums, uint64_t amount) {
    const uint32_t earlier = atomicAdd(&sums->low, (uint32_t)amount);
    atomicAdd(&sums->high, (uint32_t)(amount >> 32) + (earlier > ~(uint32_t)amount));
}

DEVICE void fill_classes(class_sum *classes, const slice &mine, const near_tokens &near, cut kept, measure by,
                         const verdict &left) {
    const bracket range = {left.high, left.low};
    const auto add = [&](float logit, uint32_t tokens) {
        const uint32_t word = word_of(logit);
        const int inner = (int)fminf((float)(word - left.first_word) * left.classes_a_word, INNER_CLASSES);
        class_sum *sums = &classes[word < left.first_word ? 1 : 2 + inner];
        atomicMax(&sums->not_first, ~word);
        atomicMax(&sums->last, word);
        add_measure(sums, (uint64_t)tokens * by.of(logit));
    };
    for_others(mine, near, kept, range, [&](float logit) { add(logit, 1); });
    if (range.holds(near.common))
        if (const uint32_t ties = warp_sum(near.ties); ties && lane_index() == 0)
            add(near.common, ties);
}

// Shows the classes to the cluster, each with the measure of those before it added.
template <bool NATIVE> DEVICE void show_classes(cluster<NATIVE> &blocks, class_sum *classes) {
    __syncthreads();
    if (warp_index() == 0) {
        const uint64_t through = warp_running_sum(sum_of(classes[lane_index()]));
        if (lane_index() != WHOLE)
            *(uint64_t *)&classes[lane_index()] = through;
    }
    blocks.exchange(OUTBOX_LIST);
}

DEVICE verdict next_round(search_state state, bracket range, bracket likeliest) {
    const uint32_t first = word_of(likeliest.high);
    return {state, range.high, range.low,
            0,     first,      __fdividef(INNER_CLASSES, (float)(word_of(likeliest.low) - first) + 1)};
}

DEVICE verdict last_round(search_state state, float logit, uint32_t ties) {
    return {state, logit, logit, ties, 0, 0};
}

// The first warp of each block steers the search while the others wait. All blocks find the same logits.
template <bool NATIVE> struct steering {
    const cluster<NATIVE> &blocks;
    measure by;

    // Block b's measure above the bracket, in lane b.
    __device__ uint64_t &own_kept() const {
        return blocks.shared.outbox.search.kept[lane_index()];
    }

    // Each miss widens the bracket, and the last to the whole row.
    __device__ verdict guess_after(guess likely, int misses) const {
        constexpr int MOST_MISSES = 3;
        const binning bins = {by};
        const float spare = misses ? 1 << (3 * misses - 2) : 0.01F;
        const bracket range = bins.between(likely.first - spare, likely.last + spare);
        return next_round(
            SEARCH_GUESSED, misses == MOST_MISSES ? bracket{by.weights.largest, -FLT_MAX} : range,
            bins.between(likely.middle - likely.reach, fminf(likely.middle + likely.reach, TAIL_BIN)));
    }

    // `through` is the cluster's measure down to the end of the lane's class.
    __device__ verdict judge(const class_sum *classes, uint64_t through, bool guessed, int round,
                             int count) const {
        const int lane = lane_index();
        uint64_t target = blocks.shared.target;
        if (guessed) {
            const uint64_t total = __shfl_sync(ALL_LANES, through, WHOLE);
            target = by.by_weight ? top_p_target(blocks.shared.rules.top_p, total) : count;
            if (total < target)
                return last_round(SEARCH_FELL_SHORT, 0, 0);
        }
        const int found = __popc(__ballot_sync(ALL_LANES, lane != WHOLE && through < target));
        if (found == ABOVE || found == WHOLE)
            return guess_after(blocks.shared.guess, round + 1);

        class_sum chosen = {0, 0, 0, 0};
        uint64_t before = 0;
        if (lane < blocks.size) {
            chosen = blocks.of_block(lane, classes[found]);
            before = blocks.of_block(lane, *(const uint64_t *)&classes[found - 1]);
        }
        const uint64_t excess = __shfl_sync(ALL_LANES, through, found) - target;
        target -= __shfl_sync(ALL_LANES, through, found - 1);
        blocks.shared.target = target;
        own_kept() += before;
        return judge_class(chosen, sum_of(chosen) - before, target, excess);
    }

    // Lane b has block b's part of the class that holds the cut. The class's last or first token may be the
    // cut, which spares most classes of a few tokens a round.
    __device__ verdict judge_class(class_sum chosen, uint64_t part, uint64_t target, uint64_t excess) const {
        const uint32_t not_first = warp_max(chosen.not_first);
        const bracket range = {logit_of_word(~not_first), logit_of_word(warp_max(chosen.last))};
        const uint32_t each = by.of(range.high);
        if (excess < by.of(range.low)) {
            own_kept() += part;
            return last_round(SEARCH_FOUND, range.low, ALL_TIES);
        }
        uint32_t ties, wanted;
        if (target <= each) // the first tie is wanted, so 2 stands for any more
            ties = chosen.not_first != not_first ? 0 : part < 2ULL * each ? 1 : 2, wanted = 1;
        else if (range.high == range.low)
            ties = (uint32_t)(part / each), wanted = (uint32_t)((target - 1) / each) + 1;
        else
            return next_round(SEARCH_NARROWED, range, range);
        const uint32_t taken = ties_taken(ties, wanted);
        own_kept() += (uint64_t)taken * each;
        return last_round(SEARCH_FOUND, range.high, own_ties(blocks.rank, ties, taken));
    }
};

// Top-p's cut among the tokens that `kept` keeps, or that of the best `count`. If they all fall short, the
// cut is kept's. Other blocks may read the classes until the next exchange.
template <bool NATIVE>
DEVICE found_cut find_cut(cluster<NATIVE> &blocks, const slice &mine, cut kept, measure by,
                          const int32_t &count) {
    sample_shared &shared = blocks.shared;
    auto &search = shared.outbox.search;
    fill_bins(blocks, mine, kept, {by});
    const steering<NATIVE> leader = {blocks, by};
    const guess likely = guess_cut(blocks, {by}, count);
    if (warp_index() == 0) {
        shared.guess = likely;
        shared.verdict = leader.guess_after(likely, 0);
        __syncwarp(); // what was gathered here has been read
        leader.own_kept() = 0;
    }

    verdict left;
    near_tokens near;
    uint64_t above;
    float highest; // of the guess that held
#pragma unroll 1
    for (int round = 0;; round++) {
        class_sum *classes = search.classes[round % 2];
        if (warp_index() == 0)
            classes[lane_index()] = {0, 0, 0, 0};
        __syncthreads();
        left = shared.verdict;
        if (left.state >= SEARCH_FOUND)
            break;
        if (left.state == SEARCH_GUESSED) {
            const bracket range = {left.high, left.low};
            const sides measured = measure_sides(mine, kept, by, range);
            above = measured.above, highest = range.high;
            const uint64_t warp_above = warp_sum(above), warp_total = warp_sum(measured.total);
            if (lane_index() < 2)
                add_measure(&classes[lane_index() ? WHOLE : ABOVE], lane_index() ? warp_total : warp_above);
            near = count_common(mine, measured.within, kept, range);
        }
        fill_classes(classes, mine, near, kept, by, left);
        show_classes(blocks, classes);
        // The bins are no longer read.
        const auto through = blocks.gather(*(const uint64_t *)&classes[lane_index()], shared.outbox.bins);
        if (warp_index() == 0)
            shared.verdict = leader.judge(classes, through.sum(), left.state == SEARCH_GUESSED, round, count);
    }
    if (left.state == SEARCH_FELL_SHORT)
        return unsearched(kept.key);

    sample_sum own = {above, 0}; // above the cut's logit, and at it
    const auto add = [&](float logit, uint32_t tokens) {
        if (logit == left.low)
            own.count += tokens;
        else
            own.measure += (uint64_t)tokens * by.of(logit);
    };
    for_others(mine, near, kept, {highest, left.low}, [&](float logit) { add(logit, 1); });
    if (near.common >= left.low)
        add(near.common, near.ties);
    const sample_sum of_warp = sums_of_warps(own, search.warp_sums);
    return {key_after_ties(shared, mine, left.low, left.ties, of_warp.count),
            left.low,
            {search.kept[lane_index()],
             of_warp.measure + (uint64_t)ties_taken(of_warp.count, left.ties) * by.of(left.low)}};
}
