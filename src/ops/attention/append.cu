// Rotates prompt rows, a block each, and stores their queries, keys and values as halves. A thread keeps
// to one element of every head that it takes, and so to one rotation.
#include "cuda/launch.cuh"
#include "ops/attention/attention_plan.h"
#include "ops/attention/rotation.cuh"

static __global__ void __launch_bounds__(APPEND_THREADS)
    append_kernel(const __grid_constant__ struct flash_plan plan) {
    constexpr int ITEMS = 4; // loaded before any is stored
    const struct attention &step = plan.step;
    const int token = step.segments.decoding_rows + blockIdx.x;
    const struct segment segment = step.segments.list[segment_of_row(&step.segments, token)];
    const int position = segment.position + token - segment.first_row;
    f16_element *first_key = attention_key(&step, segment.first_page, 0, position);
    await_previous_kernel();
    const int element = threadIdx.x % plan.padded_size, cached_size = attention_cached_size(step.head_size);
    if (element - lane_index() >= cached_size)
        return;
    const int rotated_heads = step.heads + step.kv_heads, all_heads = rotated_heads + step.kv_heads;
    const float *qkv = step.qkv + (int64_t)token * all_heads * step.head_size;
    const rotation turn = rotation_of(step, element, position), still = {element, element, 1, 0};
    const float growth = attention_query_growth(&step, position);
    const int together = APPEND_THREADS / plan.padded_size;
    for (int first = threadIdx.x / plan.padded_size; first < all_heads; first += ITEMS * together) {
        float values[ITEMS];
        const auto load = [&](bool normed) {
            for_items<ITEMS>(ITEMS, [&](int i) {
                const int head = min(first + i * together, all_heads - 1);
                const float *norm = !normed || head >= rotated_heads ? NULL
                                    : head < step.heads              ? step.query_norm
                                                                     : step.key_norm;
                values[i] =
                    rotated(step, qkv + head * step.head_size, norm, head < rotated_heads ? turn : still);
            });
        };
        step.query_norm ? load(true) : load(false); // without a norm, no branch lies between the loads
        for_items<ITEMS>(ITEMS, [&](int i) {
            const int head = first + i * together;
            // A page has the values' heads after the keys', as the row has.
            f16_element *target = head < step.heads
                                      ? plan.queries + ((int64_t)token * step.heads + head) * cached_size
                                      : first_key + (head - step.heads) * PAGE_POSITIONS * cached_size;
            if (head < all_heads && element < cached_size)
                target[element] = f16_from_float(head < step.heads ? values[i] * growth : values[i]);
        });
    }
}

int append_launch(const struct flash_plan *plan, void *stream) {
    return launch_kernel(append_kernel, &plan->append_launch, stream, *plan);
}
