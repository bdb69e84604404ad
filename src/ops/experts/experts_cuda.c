// Up to eight decoding rows take two skinny kernels, which route the tokens themselves. More are sorted by
// expert, and go through the kernels for many tokens.
#include "ops/experts/experts_gpu.h"

#include "cuda/device.h"
#include "ops/experts/experts_plan.h"
#include "ops/matmul/gemm/gemm_gpu.h"
#include "ops/matmul/skinny/skinny_plan.h"

enum {
    MAX_TOKENS_ROUTED_IN_SORT =
        64,             // the block that sorts them routes so many sooner than another kernel starts
    COPYING_BLOCKS = 2, // on each multiprocessor
};

static tamis_status started(tamis_context *context, int code) {
    return gpu_check(context, code, "starting the experts' products");
}

static tamis_status group(tamis_context *context, void *stream, struct group_job job) {
    job.routed = job.choices && job.tokens > MAX_TOKENS_ROUTED_IN_SORT;
    const struct launch route =
        launch_of(&context->gpu, divide_up(job.tokens, ROUTE_THREADS / WARP_THREADS), ROUTE_THREADS, 0);
    if (job.routed)
        TRY(started(context, route_launch(&route, stream, &job)));
    const struct launch sort = launch_of(&context->gpu, 1, GROUP_THREADS, 0);
    return started(context, group_launch(&sort, stream, &job));
}

static tamis_status run_grouped(tamis_context *context, void *stream, const struct experts *step,
                                void *scratch) {
    const struct experts_plan plan = experts_plan(context, step, scratch);
    const int chosen = step->routing.chosen, slots = experts_in_stack(step);
    const int64_t tokens = step->down.tokens;
    TRY(group(context, stream,
              (struct group_job){step->routing, (int)tokens, plan.choices, .slots = step->slots.of_experts,
                                 .segments = step->segments, .groups = plan.groups}));
    struct linear gate_and_up = step->gate_and_up;
    gate_and_up.output_stride = step->down.columns;
    TRY(gemm_groups_gpu(context, stream, &gate_and_up, &plan.gate_and_up, &plan.groups, chosen, slots));
    const struct linear down = experts_down_by_pairs(step, plan.products);
    TRY(gemm_groups_gpu(context, stream, &down, &plan.down, &plan.groups, 1, slots));
    struct launch launch = launch_of(&context->gpu, tokens, COMBINE_THREADS, 0);
    launch.blocks_y = (unsigned)divide_up(down.output_stride, (int64_t)COMBINE_THREADS * COMBINE_ITEMS);
    return started(context,
                   combine_launch(&launch, stream,
                                  &(struct combine_job){step->down, plan.choices, plan.products, chosen}));
}

size_t experts_gpu_scratch_bytes(const tamis_context *context, const struct experts *step) {
    const struct experts chunk =
        experts_tokens(step, 0, experts_chunk_tokens(context, &step->gate_and_up, step->routing.chosen));
    return chunk.down.tokens ? experts_plan(context, &chunk, NULL).scratch_bytes : 0;
}

tamis_status experts_gpu(tamis_context *context, void *stream, const struct experts *step, void *scratch) {
    struct skinny_plan skinny[2];
    if (step->down.order == SUMS_DECODING && step->down.tokens && context->forced.linear == LINEAR_ANY &&
        skinny_plan_experts(&context->gpu, &context->forced, step, skinny)) {
        TRY(started(context, skinny_launch(&skinny[0], stream)));
        return started(context, skinny_launch(&skinny[1], stream));
    }
    const int64_t most = experts_chunk_tokens(context, &step->gate_and_up, step->routing.chosen);
    for (int64_t done = 0; done < step->down.tokens; done += most) {
        const struct experts chunk = experts_tokens(step, done, most);
        TRY(run_grouped(context, stream, &chunk, scratch));
    }
    return TAMIS_OK;
}

tamis_status experts_gpu_fetch(tamis_context *context, void *stream, const struct experts *step,
                               const struct expert_cache *cache) {
    const struct fetch_job job = expert_cache_job(cache, step);
    const struct launch choose = launch_of(&context->gpu, 1, GROUP_THREADS, 0);
    TRY(started(context, choose_slots_launch(&choose, stream, &job)));
    const struct launch copy = launch_of(
        &context->gpu, (int64_t)COPYING_BLOCKS * context->gpu.multiprocessors, COPY_EXPERTS_THREADS, 0);
    return started(context, copy_experts_launch(&copy, stream, &job));
}

static struct expert_product product_tokens(const tamis_context *context,
                                            const struct expert_product *product, int64_t first) {
    struct expert_product part = *product;
    part.step.tokens =
        smaller(experts_chunk_tokens(context, &product->step, product->chosen), product->step.tokens - first);
    if (first) {
        part.ids += first * product->ids_stride;
        part.step.input +=
            first * (product->input_for_each_choice ? product->chosen : 1) * product->step.input_stride;
        part.step.output += first * product->chosen * product->step.output_stride;
    }
    return part;
}

static bool is_empty(const struct expert_product *product) {
    return !product->step.tokens || !product->chosen || !linear_rows(&product->step);
}

static bool has_weights(const struct expert_product *product) {
    return product->experts && product->step.columns;
}

size_t expert_product_gpu_scratch_bytes(const tamis_context *context, const struct expert_product *product) {
    if (is_empty(product) || !has_weights(product))
        return 0;
    const struct expert_product chunk = product_tokens(context, product, 0);
    return expert_product_plan(context, &chunk, NULL).scratch_bytes;
}

static tamis_status run_product(tamis_context *context, void *stream, const struct expert_product *product,
                                void *scratch) {
    struct linear step = product->step;
    const int64_t pairs = step.tokens * product->chosen;
    struct clear_job clear = {NULL, step.output,
                              step.finish == LINEAR_GATE ? step.matrices[0].rows : linear_rows(&step),
                              step.output_stride};
    if (has_weights(product)) {
        const struct experts_plan plan = expert_product_plan(context, product, scratch);
        TRY(group(context, stream,
                  (struct group_job){{.experts = product->experts, .chosen = product->chosen},
                                     (int)step.tokens,
                                     .ids = product->ids,
                                     .ids_stride = product->ids_stride,
                                     .groups = plan.groups}));
        if (product->input_for_each_choice)
            step.tokens = pairs;
        TRY(gemm_groups_gpu(context, stream, &step, &plan.gate_and_up, &plan.groups,
                            (int)(pairs / step.tokens), product->experts));
        clear.places = plan.groups.places;
    }
    const struct launch launch = launch_of(&context->gpu, pairs, WARP_THREADS, 0);
    return started(context, clear_pairs_launch(&launch, stream, &clear));
}

tamis_status expert_product_gpu(tamis_context *context, void *stream, const struct expert_product *product,
                                void *scratch) {
    for (int64_t done = 0; done < product->step.tokens && !is_empty(product);) {
        const struct expert_product chunk = product_tokens(context, product, done);
        TRY(run_product(context, stream, &chunk, scratch));
        done += chunk.step.tokens;
    }
    return TAMIS_OK;
}
