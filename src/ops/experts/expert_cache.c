#include "ops/experts/expert_cache.h"

static struct cached_stack stack_of(const struct matrix *matrix) {
    return (struct cached_stack){matrix->data, .bytes = matrix->expert_rows * matrix->row_stride};
}

// Each expert's up rows then follow its gate rows.
static bool is_fused(const struct experts *step) {
    return step->gate_and_up.matrices[0].expert_rows > step->gate_and_up.matrices[0].rows;
}

static struct expert_cache list_stacks(const struct experts *step) {
    return (struct expert_cache){{stack_of(&step->down.matrices[0]), stack_of(&step->gate_and_up.matrices[0]),
                                  stack_of(&step->gate_and_up.matrices[1])},
                                 .stack_count = is_fused(step) ? 2 : 3};
}

bool expert_cache_suits(const struct experts *step) {
    const struct expert_cache cache = list_stacks(step);
    bool suits = true;
    for (int i = 0; i < cache.stack_count; i++)
        suits &= cache.stacks[i].bytes % 16 == 0;
    return suits;
}

struct expert_cache expert_cache_carve(struct carver *own, struct carver *staging, const struct experts *step,
                                       int slots) {
    const int experts = step->routing.experts;
    struct expert_cache cache = list_stacks(step);
    for (struct cached_stack *stack = cache.stacks; stack < cache.stacks + cache.stack_count; stack++) {
        stack->cached = carve(own, slots, (size_t)stack->bytes);
        stack->staged = carve(staging, experts, (size_t)stack->bytes);
    }
    cache.slots = slots;
    cache.clock = carve(own, 1, sizeof *cache.clock);
    cache.last_used = carve(own, slots, sizeof *cache.last_used);
    cache.owners = carve(own, slots, sizeof *cache.owners);
    cache.slot_of = carve(own, experts, sizeof *cache.slot_of);
    cache.move_count = carve(own, 1, sizeof *cache.move_count);
    cache.moves = carve(own, experts, sizeof *cache.moves);
    return cache;
}

struct fetch_job expert_cache_job(const struct expert_cache *cache, const struct experts *step) {
    const int64_t most = smaller(step->down.tokens * step->routing.chosen, step->routing.experts);
    return (struct fetch_job){*cache, step->routing, step->segments, (int)step->down.tokens,
                              most > cache->slots};
}

struct experts expert_cache_step(const struct expert_cache *cache, const struct experts *step) {
    const bool stages = expert_cache_job(cache, step).stages;
    struct experts moved = *step;
    struct matrix *gate = moved.gate_and_up.matrices, *matrices[] = {moved.down.matrices, gate, gate + 1};
    for (int i = 0; i < cache->stack_count; i++)
        matrices[i]->data = stages ? cache->stacks[i].staged : cache->stacks[i].cached;
    if (is_fused(step))
        gate[1].data = gate->data + gate->rows * gate->row_stride;
    if (!stages)
        moved.slots = (struct expert_slots){cache->slot_of, cache->slots};
    return moved;
}
