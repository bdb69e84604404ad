#include "ops/sample/greedy.h"

#include "base/sizes.h"
#include "cuda/device.h"

void greedy_cpu(const struct greedy *step) {
    uint64_t best = 0;
    for (int32_t id = 0; id < step->count; id++) {
        const uint64_t key = greedy_key(step->logits[id], id);
        best = key > best ? key : best;
    }
    greedy_publish(step, *step->position, best);
}

#if TAMIS_CUDA
tamis_status greedy_gpu(tamis_context *context, void *stream, const struct greedy *step,
                        struct greedy_scratch *scratch) {
    const int64_t blocks = smaller(divide_up(step->count, GREEDY_THREADS), context->gpu.multiprocessors);
    const struct launch launch = launch_of(&context->gpu, blocks, GREEDY_THREADS, 0);
    return gpu_check(context, greedy_launch(&launch, stream, step, scratch), "starting to sample");
}
#endif
