// The fewest decoding rows take two skinny kernels, which route the tokens themselves. More are sorted by
// expert, and go through the kernel for tiles of eight tokens, or those for many.
#include "ops/experts/experts_gpu.h"

#include "cuda/device.h"
#include "ops/experts/experts_plan.h"
#include "ops/matmul/gemm/gemm_gpu.h"

enum {
    ROUTER_FEW_TOKENS = 64,         // up to which a block takes only two, so that there are blocks enough
    MAX_SELF_ROUTED_TOKENS = 2,     // measured on an H200: from three on, sorting them first is quicker
    MAX_TOKENS_ROUTED_IN_SORT = 64, // the block that sorts routes so many before a kernel could start
    COPYING_BLOCKS = 2,             // on each multiprocessor
};

static tamis_status started(tamis_context *context, int code) {
    return gpu_check(context, code, "starting the experts' products");
}

tamis_status router_gpu(tamis_context *context, void *stream, const struct router *router) {
    const int tokens = router->tokens <= ROUTER_FEW_TOKENS ? 2 : ROUTER_MAX_BLOCK_TOKENS;
    struct launch launch = launch_of(&context->gpu, divide_up(router->experts, ROUTER_BLOCK_EXPERTS),
                                     (int)smaller(router->chunks, ROUTER_MAX_WARPS) * WARP_THREADS,
                                     router_scratch_bytes(router, ROUTER_BLOCK_EXPERTS, tokens));
    launch.blocks_y = (unsigned)divide_up(router->tokens, tokens);
    return started(context, router_launch(&launch, stream, router, tokens));
}

static tamis_status group(tamis_context *context, void *stream, struct group_job job) {
    if (job.routes && job.tokens > MAX_TOKENS_ROUTED_IN_SORT) {
        const struct launch route =
            launch_of(&context->gpu, divide_up(job.tokens, ROUTE_THREADS / WARP_THREADS), ROUTE_THREADS, 0);
        TRY(started(context, route_launch(&route, stream, &job)));
        job.routes = false;
    }
    const struct launch sort = launch_of(&context->gpu, 1, GROUP_THREADS, 0);
    return started(context, group_launch(&sort, stream, &job));
}

// The first product comes straight after the kernel that writes the groups.
static tamis_status multiply(tamis_context *context, void *stream, const struct experts_plan *plan,
                             bool first, const struct linear *step, int copies, int experts) {
    if (!plan->skinny)
        return gemm_groups_gpu(context, stream, step, first ? &plan->gate_and_up : &plan->down, &plan->groups,
                               copies, experts);
    struct skinny_groups_plan skinny;
    (void)skinny_plan_groups(&context->gpu, &context->forced, step, &plan->groups, copies, &skinny);
    skinny.step.weights_settled = !first;
    return started(context, skinny_groups_launch(&skinny, stream));
}

static tamis_status run_grouped(tamis_context *context, void *stream, const struct experts *step,
                                void *scratch) {
    const struct experts_plan plan = experts_plan(context, step, true, scratch);
    const int chosen = step->routing.chosen, experts = step->routing.experts;
    const int64_t tokens = step->down.tokens;
    TRY(group(context, stream,
              (struct group_job){step->routing, (int)tokens, true, plan.ids, 0, plan.weights, step->segments,
                                 plan.groups}));
    struct linear gate_and_up = step->gate_and_up;
    gate_and_up.output_stride = step->down.columns;
    TRY(multiply(context, stream, &plan, true, &gate_and_up, chosen, experts));
    const struct linear down = experts_down_by_pairs(step, plan.products);
    TRY(multiply(context, stream, &plan, false, &down, 1, experts));
    struct launch launch = launch_of(&context->gpu, tokens, COMBINE_THREADS, 0);
    launch.blocks_y = (unsigned)divide_up(down.output_stride, (int64_t)COMBINE_THREADS * COMBINE_ITEMS);
    return started(context, combine_launch(&launch, stream,
                                           &(struct combine_job){step->down, plan.ids, plan.weights,
                                                                 plan.products, chosen}));
}

size_t experts_gpu_scratch_bytes(const tamis_context *context, const struct experts *step) {
    const struct experts chunk =
        experts_tokens(step, 0, experts_chunk_tokens(context, &step->gate_and_up, step->routing.chosen));
    return chunk.down.tokens ? experts_plan(context, &chunk, false, NULL).scratch_bytes : 0;
}

tamis_status experts_gpu(tamis_context *context, void *stream, const struct experts *step, void *scratch) {
    struct skinny_plan skinny[2];
    if (step->down.order == SUMS_DECODING && step->down.tokens &&
        step->down.tokens <= MAX_SELF_ROUTED_TOKENS && context->forced.linear == LINEAR_ANY &&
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
                               const struct expert_staging *staging) {
    const struct fetch_job job = {*staging, step->routing, (int)step->down.tokens};
    const struct launch list = launch_of(&context->gpu, 1, GROUP_THREADS, 0);
    TRY(started(context, list_experts_launch(&list, stream, &job)));
    const struct launch copy = launch_of(
        &context->gpu, (int64_t)COPYING_BLOCKS * context->gpu.multiprocessors, COPY_EXPERTS_THREADS, 0);
    return started(context, copy_experts_launch(&copy, stream, &job));
}

static struct expert_product product_tokens(const tamis_context *context,
                                            const struct expert_product *product, int64_t first) {
    return expert_product_tokens(product, first,
                                 experts_chunk_tokens(context, &product->step, product->chosen));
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
    return expert_product_plan(context, &chunk, false, NULL).scratch_bytes;
}

static tamis_status run_product(tamis_context *context, void *stream, const struct expert_product *product,
                                void *scratch) {
    struct linear step = product->step;
    const int64_t pairs = step.tokens * product->chosen;
    struct clear_job clear = {NULL, step.output,
                              step.finish == LINEAR_GATE ? step.matrices[0].rows : linear_rows(&step),
                              step.output_stride, pairs};
    if (has_weights(product)) {
        const struct experts_plan plan = expert_product_plan(context, product, true, scratch);
        TRY(group(context, stream,
                  (struct group_job){{.experts = product->experts, .chosen = product->chosen},
                                     (int)step.tokens,
                                     .ids = (int32_t *)product->ids,
                                     .ids_gap = product->ids_stride - product->chosen,
                                     .groups = plan.groups}));
        if (product->input_for_each_choice)
            step.tokens = pairs;
        TRY(multiply(context, stream, &plan, true, &step, (int)(pairs / step.tokens), product->experts));
        clear.places = plan.groups.places;
    }
    const struct launch launch = launch_of(&context->gpu, divide_up(pairs, CLEAR_THREADS), CLEAR_THREADS, 0);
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
