#include "cpu/outer.h"

void add_outer_portable(const struct lanes *vectors, int64_t depth, struct factors factors,
                        struct lanes *sums, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float sum[OUTER_LANES] = {0};
        for (int64_t k = 0; k < depth; k++) {
            const float factor = factors.first[i * factors.sum_stride + k * factors.depth_stride];
#pragma omp simd
            for (int lane = 0; lane < OUTER_LANES; lane++)
                sum[lane] += vectors[k].at[lane] * factor;
        }
        for (int lane = 0; lane < OUTER_LANES; lane++)
            sums[i].at[lane] += sum[lane];
    }
}
