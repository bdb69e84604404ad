// Finding where a count or a mass of the best tokens is reached, in linear time whatever the logits.
// Histograms narrow a pool of logits down to one level, and one more read finds the last token of that level
// to keep.
//
// Two things keep the pool small. If the groups' maxima alone reach the goal, nothing below where they do so
// matters. Otherwise a probe of each group suggests a window of levels: what lies above it is only summed. If
// the goal is not reached within it, the whole row is pooled, so the probes never change a result.
#include <string.h>

#include "ops/sample/row_cpu.h"

enum {
    MIN_BIN_BITS = 4, // a small pool gets fewer bins, which are quicker to clear
    MIN_PROBES = 128, // with fewer groups in play, a window would leave out little
};

// Both ends are included.
struct levels {
    uint32_t best, worst;
};

struct goal {
    uint64_t amount; // at least 1
    bool by_mass;    // otherwise each token counts as 1
    struct weighing weighing;
    uint64_t spare_mass; // what is expected to be left beyond the goal
};

// The goal is reached with so many tokens of this level; with 0 it is never reached.
struct crossing {
    uint32_t level;
    uint64_t ties;
};

static uint64_t first_marks(int64_t count) {
    return count < GROUP_TOKENS ? ((uint64_t)1 << count) - 1 : ALL_MARKS;
}

static uint64_t marks_within(const struct logit_row *row, const float *group, struct levels levels) {
    return row->loops->marks(group, levels.worst) & ~row->loops->marks(group, levels.best - 1);
}

uint64_t kept_marks(const struct logit_row *row, int32_t group, uint64_t cut) {
    if (row->maxima[group] < logit_of_key(cut))
        return 0;
    const uint32_t level = (uint32_t)(cut >> 32);
    // The places in this group at which a token of the cut's own level is kept.
    const uint64_t early = first_marks(larger((int64_t)(uint32_t)cut + 1 - group * GROUP_TOKENS, 0));
    const float *logits = group_of(row, group);
    return (early ? row->loops->marks(logits, level) & early : 0) |
           (~early ? row->loops->marks(logits, level - 1) : 0);
}

uint64_t weigh_kept(const struct logit_row *row, uint64_t cut, float scale) {
    const struct weighing weighing = weighing_of(row, scale);
    uint64_t total = 0;
    const bool keeps_all = cut == cut_at(-FLT_MAX); // -inf weighs nothing, so it need not be told apart
    for (int32_t group = 0; group < row->groups; group++) {
        const uint64_t marks =
            keeps_all && row->maxima[group] > -INFINITY ? ALL_MARKS : kept_marks(row, group, cut);
        uint32_t weights[GROUP_TOKENS];
        row->masses[group] = marks ? row->loops->weights(group_of(row, group), marks, weighing, weights) : 0;
        total += row->masses[group];
    }
    return total;
}

// Returns the pool's new size. The group may lie in the pool, at or after its end.
static int32_t add_to_pool(float *pool, int32_t size, const float *group, uint64_t marks) {
    if (marks == ALL_MARKS) {
        memmove(pool + size, group, GROUP_TOKENS * sizeof *group);
        return size + GROUP_TOKENS;
    }
    for (; marks; marks &= marks - 1)
        pool[size++] = group[__builtin_ctzll(marks)];
    return size;
}

// Pools those of the logits that are within the levels. They may be the pool itself.
static int32_t pool_from(const struct logit_row *row, const float *logits, int32_t count,
                         struct levels levels) {
    int32_t size = 0;
    for (int32_t start = 0; start < count; start += GROUP_TOKENS)
        size = add_to_pool(row->pool, size, logits + start,
                           marks_within(row, logits + start, levels) & first_marks(count - start));
    return size;
}

static uint64_t amount_of(const struct logit_row *row, const struct goal *goal, const float *group,
                          uint64_t marks) {
    uint32_t weights[GROUP_TOKENS];
    return goal->by_mass && marks ? row->loops->weights(group, marks, goal->weighing, weights)
                                  : (uint64_t)__builtin_popcountll(marks);
}

static void fill_bins(const struct logit_row *row, int32_t size, const struct goal *goal, uint32_t best,
                      int shift) {
    uint64_t *const bins = row->bins;
    uint32_t amounts[GROUP_TOKENS], places[GROUP_TOKENS];
    for (int i = 0; i < GROUP_TOKENS; i++)
        amounts[i] = 1;
    for (int32_t start = 0; start < size; start += GROUP_TOKENS) {
        const float *group = row->pool + start;
        const int count = (int)smaller(size - start, GROUP_TOKENS);
        if (goal->by_mass)
            (void)row->loops->weights(group, first_marks(count), goal->weighing, amounts);
        for (int i = 0; i < count; i++)
            places[i] = (level_of(group[i]) - best) >> shift;
        for (int i = 0; i < count; i++)
            bins[places[i]] += amounts[i];
    }
}

// Narrows the levels to the bin in which the goal is reached, if any, and takes the bins before off the goal.
static bool narrow(const struct logit_row *row, int32_t size, struct goal *goal, struct levels *levels) {
    const uint32_t span = levels->worst - levels->best;
    const int64_t bin_bits = smaller(larger(31 - __builtin_clz((uint32_t)size), MIN_BIN_BITS), BIN_BITS);
    const int shift = (int)larger(32 - __builtin_clz(span) - bin_bits, 0);
    const uint32_t bins = (span >> shift) + 1;
    memset(row->bins, 0, bins * sizeof *row->bins);
    fill_bins(row, size, goal, levels->best, shift);
    for (uint32_t bin = 0; bin < bins; bin++) {
        if (row->bins[bin] >= goal->amount) {
            levels->best += bin << shift;
            levels->worst = (uint32_t)smaller(levels->best + ((int64_t)1 << shift) - 1, levels->worst);
            return true;
        }
        goal->amount -= row->bins[bin];
    }
    return false;
}

// Equal logits would all wait on one bin, in every histogram.
static bool is_one_level(const float *pool, int32_t size, struct levels levels) {
    return levels.best == levels.worst ||
           memcmp(pool, (const void *)(pool + 1), (size_t)(size - 1) * sizeof *pool) == 0;
}

// The pool lies within the levels, and is used up.
static struct crossing cross_pool(const struct logit_row *row, int32_t size, struct goal goal,
                                  struct levels levels) {
    if (size == 0)
        return (struct crossing){0};
    while (!is_one_level(row->pool, size, levels)) {
        if (!narrow(row, size, &goal, &levels))
            return (struct crossing){0};
        size = pool_from(row, row->pool, size, levels);
    }
    const float logit = row->pool[0];
    const uint32_t each = goal.by_mass ? weight_of(power_of(goal.weighing, logit)) : 1;
    const bool reached = (uint64_t)size * each >= goal.amount;
    return (struct crossing){level_of(logit), reached ? (uint64_t)divide_up((int64_t)goal.amount, each) : 0};
}

static uint64_t cut_of(const struct logit_row *row, struct crossing crossing) {
    const float logit = logit_of_level(crossing.level);
    for (int32_t group = 0;; group++) {
        if (row->maxima[group] < logit)
            continue;
        uint64_t marks =
            marks_within(row, group_of(row, group), (struct levels){crossing.level, crossing.level});
        for (; marks; marks &= marks - 1)
            if (--crossing.ties == 0)
                return rank_key(logit, (uint32_t)(group * GROUP_TOKENS + __builtin_ctzll(marks)));
    }
}

// Finds the crossing only if it lies in the window.
static struct crossing cross_row(const struct logit_row *row, struct goal goal, struct levels window) {
    const float floor = logit_of_level(window.worst), ceiling = logit_of_level(window.best);
    uint64_t above = 0;
    int32_t size = 0;
    for (int32_t group = 0; group < row->groups; group++) {
        if (row->maxima[group] < floor)
            continue;
        const float *logits = group_of(row, group);
        const uint64_t better = row->maxima[group] > ceiling ? row->loops->marks(logits, window.best - 1) : 0;
        above += amount_of(row, &goal, logits, better);
        size = add_to_pool(row->pool, size, logits, row->loops->marks(logits, window.worst) & ~better);
    }
    if (above >= goal.amount)
        return (struct crossing){0};
    goal.amount -= above;
    return cross_pool(row, size, goal, window);
}

// How many of the probes are likely to be kept. A mass is judged by what it leaves, since the probes may well
// miss the few tokens that weigh the most.
static int64_t probes_kept(const struct logit_row *row, struct goal goal, struct levels levels) {
    if (!goal.by_mass)
        return (int64_t)goal.amount / GROUP_TOKENS;
    const int32_t size = pool_from(row, row->probes, row->groups, levels);
    uint64_t mass = 0;
    for (int32_t start = 0; start < size; start += GROUP_TOKENS)
        mass += amount_of(row, &goal, row->pool + start, first_marks(size - start));
    if (mass <= goal.spare_mass / GROUP_TOKENS)
        return 0;
    goal.amount = mass - goal.spare_mass / GROUP_TOKENS;
    const struct crossing crossing = cross_pool(row, size, goal, levels);
    levels.worst = crossing.level - 1;
    return pool_from(row, row->probes, row->groups, levels) + (int64_t)crossing.ties;
}

// The level of the probe at this place in their order, from 1, if there is one.
static uint32_t probe_level(const struct logit_row *row, struct levels levels, int64_t place,
                            uint32_t otherwise) {
    if (place < 1)
        return otherwise;
    const int32_t size = pool_from(row, row->probes, row->groups, levels);
    const struct crossing crossing = cross_pool(row, size, (struct goal){.amount = (uint64_t)place}, levels);
    return crossing.ties ? crossing.level : otherwise;
}

static struct levels likely_window(const struct logit_row *row, struct goal goal, struct levels levels) {
    for (int32_t group = 0; group < row->groups; group++)
        row->probes[group] = group_of(row, group)[probe_place(group)];
    const int64_t kept = probes_kept(row, goal, levels);
    // Three standard deviations of a count of probes.
    const int64_t margin = (int64_t)(1.5F * sqrtf((float)row->groups));
    return (struct levels){probe_level(row, levels, kept - margin, levels.best),
                           probe_level(row, levels, kept + margin, levels.worst)};
}

// Returns `cut` if the tokens down to its level do not reach the goal.
static uint64_t tighten(const struct logit_row *row, uint64_t cut, struct goal goal) {
    struct levels levels = {level_of(row->largest), (uint32_t)(cut >> 32)};
    const int32_t groups_in_play = pool_from(row, row->maxima, row->groups, levels);
    const struct crossing bound = cross_pool(row, groups_in_play, goal, levels);
    struct crossing crossing = {0};
    if (bound.ties)
        levels.worst = bound.level;
    else if (groups_in_play >= MIN_PROBES)
        crossing = cross_row(row, goal, likely_window(row, goal, levels));
    if (!crossing.ties)
        crossing = cross_row(row, goal, levels);
    return crossing.ties ? cut_of(row, crossing) : cut;
}

uint64_t cut_by_count(const struct logit_row *row, int32_t count) {
    return count == 1 ? cut_of(row, (struct crossing){level_of(row->largest), 1})
                      : tighten(row, cut_at(-FLT_MAX), (struct goal){.amount = (uint64_t)count});
}

uint64_t cut_by_share(const struct logit_row *row, uint64_t cut, float scale, float top_p) {
    const uint64_t total = weigh_kept(row, cut, scale), mass = top_p_target(top_p, total);
    return tighten(row, cut, (struct goal){mass, true, weighing_of(row, scale), total - mass});
}
