// One row of logits on the CPU, in groups whose maxima let most steps pass over most of it. Every filter ends
// in a cut: the largest rank key that is kept.
#pragma once

#include "ops/sample/groups_cpu.h"
#include "ops/sample/sample.h"

enum { BIN_BITS = 11 }; // three histograms tell any two levels apart, and one fits in the first cache

// A thread's scratch, and the row that it holds. Arrays of logits have room for whole groups.
struct logit_row {
    const struct group_loops *loops;
    int32_t vocabulary, groups;
    const float *logits; // the caller's if those need no change, and else `adjusted`
    float largest;
    bool of_probabilities;
    float last_group[GROUP_TOKENS]; // filled up with -inf
    float *adjusted;
    uint32_t *times;  // that a token is in the history after the prompt, plus 1
    float *maxima;    // for each group
    float *probes;    // the logit at each group's probe_place
    uint64_t *masses; // for each group
    float *pool;      // the logits among which a cut is still sought
    uint64_t *bins;
};

static inline const float *group_of(const struct logit_row *row, int32_t group) {
    return group == row->groups - 1 ? row->last_group : row->logits + group * GROUP_TOKENS;
}

static inline struct weighing weighing_of(const struct logit_row *row, float scale) {
    return (struct weighing){row->largest, scale, row->of_probabilities};
}

// The step is odd, so that the probes take every place of a group in turn.
static inline int probe_place(int32_t group) {
    return group * 37 % GROUP_TOKENS;
}

// Step 1 of rules.h. Returns the row's status.
int32_t row_load(struct logit_row *row, const struct sample_job *job, int64_t index,
                 const struct row_inputs *inputs);

// Keeps the logits from `floor` up.
static inline uint64_t cut_at(float floor) {
    return rank_key(floor, UINT32_MAX);
}

uint64_t kept_marks(const struct logit_row *row, int32_t group, uint64_t cut);

// Fills in the groups' masses with the weights of what the cut keeps, and returns their sum.
uint64_t weigh_kept(const struct logit_row *row, uint64_t cut, float scale);

// Keeps the first `count`, at least 1, of the tokens above -inf, or all if they are fewer.
uint64_t cut_by_count(const struct logit_row *row, int32_t count);

// Of the tokens that `cut` keeps, keeps the fewest whose share of the weight reaches top_p, which is above 0.
uint64_t cut_by_share(const struct logit_row *row, uint64_t cut, float scale, float top_p);
