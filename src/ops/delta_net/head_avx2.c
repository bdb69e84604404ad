#include "ops/delta_net/head_kernels_avx2.h"

void delta_net_head_avx2(const struct delta_net *step, const struct segment *segment, int head) {
    run_head(step, segment, head);
}
