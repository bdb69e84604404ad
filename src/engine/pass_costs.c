#include "engine/pass_costs.h"

#include <math.h>

// The CPU has a faster kernel for a lone row. A GPU reads the weights once for up to 8 rows, and pads more to
// 16 or 32.
static float dense_row_cost(enum pass_bound bound, int32_t row) {
    if (bound == BOUND_BY_CPU)
        return row == 2 ? 0.35F : 0.12F;
    return row == 2    ? 0.15F
           : row <= 4  ? 0.05F
           : row <= 8  ? 0.03F
           : row == 9  ? 0.5F
           : row == 17 ? 0.25F
                       : 0.01F;
}

// A row also reads those of its experts that no earlier row has chosen, unless all cross the bus anyway. A
// GPU spends most of a mixture's pass waiting between steps, so there bytes count for less.
static float usual_row_cost(enum pass_bound bound, struct expert_load experts, int32_t row) {
    if (bound == BOUND_BY_BUS)
        return 0.01F;
    const float share = bound == BOUND_BY_GPU ? experts.share / 3 : experts.share;
    return (1 - share) * dense_row_cost(bound, row) + share * powf(1 - experts.chosen, (float)(row - 1));
}

struct pass_costs pass_costs_usual(enum pass_bound bound, struct expert_load experts) {
    struct pass_costs costs = {0};
    for (int32_t row = 1; row <= MAX_DRAFT_ROWS; row++)
        costs.added[row] = costs.usual[row] = row == 1 ? 1 : usual_row_cost(bound, experts, row);
    return costs;
}

float pass_cost(const struct pass_costs *costs, int32_t rows) {
    float cost = 0;
    for (int32_t row = 1; row <= rows; row++)
        cost += costs->added[row];
    return cost;
}

float cost_correction(float estimate, double measured) {
    const float most = estimate / 4;
    return fmaxf(-most, fminf(most, (float)measured - estimate)) / 4;
}

// The rows that only the larger pass has share the correction.
static void compare(struct pass_costs *costs, int32_t fewer, int32_t more, double ratio) {
    const float change = cost_correction(pass_cost(costs, more), pass_cost(costs, fewer) * ratio);
    for (int32_t row = fewer + 1; row <= more; row++)
        costs->added[row] = fmaxf(costs->added[row] + change / (float)(more - fewer), 0);
}

void pass_costs_learn(struct pass_costs *costs, int32_t sequences, int32_t rows, double seconds) {
    if (costs->is_fixed)
        return;
    rows = rows <= MAX_DRAFT_ROWS && seconds > 0 ? rows : 0;
    if (rows && costs->rows && sequences == costs->sequences) {
        if (rows > costs->rows)
            compare(costs, costs->rows, rows, seconds / costs->seconds);
        else if (rows < costs->rows)
            compare(costs, rows, costs->rows, costs->seconds / seconds);
        for (int32_t row = 2; row <= MAX_DRAFT_ROWS; row++)
            costs->added[row] = cost_relaxed(costs->added[row], costs->usual[row]);
    }
    costs->sequences = sequences;
    costs->rows = rows;
    costs->seconds = seconds;
}
