#include "executor/persistent/persistent_plan.h"

#include <limits.h>
#include <string.h>

#include "executor/steps.h"
#include "ops/matmul/gemm/gemm_plan.h"

enum {
    // Of each loader's units. Measured on an H100: fewer leave memory idle, and more make every other load
    // wait in their queue.
    UNITS_IN_FLIGHT = 2,
    EXPERT_UNITS_IN_FLIGHT = 4, // these cannot be fetched ahead, so it is they that steps wait for
    // Measured on an H200: with more, sorting the rows by expert makes the graph decoder quicker.
    MAX_ROWS_WITH_EXPERTS = 5,
    ENOUGH_RING_BYTES = 18 << 10, // or two and a half units
    RING_ALIGNMENT = 128,         // what the copy engine writes to
};

static const char MISALIGNED[] = "the model's rows or matrices do not start on 16-byte words";

// Each further panel of a product's input costs about 2 µs, and a short ring costs little. So the scratch
// holds the widest input whole, if the rings then keep enough for their loads. On a small card they keep half
// of the shared memory, or two thirds for a lone row.
static int scratch_limit(const struct gpu_limits *gpu, const struct step_list *list, int rows) {
    const int room = gpu->shared_bytes - PERSISTENT_HEADER_BYTES;
    int64_t columns = 0, ring = ENOUGH_RING_BYTES, least = room / (rows == 1 ? 3 : 2);
    for (const struct step *step = list->steps; step < list->steps + list->count; step++) {
        if (step->kind == STEP_ATTENTION) // which takes so much anyway
            least = larger(least, ATTENTION_SHARED_BYTES(step->attention.head_size));
        if (step->kind != STEP_LINEAR && step->kind != STEP_EXPERTS)
            continue;
        const struct linear *product = step->kind == STEP_LINEAR ? &step->linear : &step->experts.down;
        columns = larger(columns, product->columns);
        ring = larger(ring, (int64_t)TILE_ROWS * gemm_slot_bytes(product->matrices[0].type) * 5 / 2);
    }
    return (int)smaller(rows * skinny_whole_scratch(columns),
                        larger(room - PERSISTENT_LOADERS * ring, least));
}

static bool is_router(const struct step *step, struct router *router) {
    return step->kind == STEP_LINEAR && step->role == ROLE_ROUTER && router_of(&step->linear, router);
}

// What the steps are laid out for.
struct job {
    const struct gpu_limits *gpu;
    const struct forced_variants *forced;
    const struct step_list *list;
    int rows, scratch_limit;
};

static struct step step_at(const struct job *job, int index) {
    return step_in_decoding_pass(job->list, index, job->rows);
}

static struct skinny_blocks blocks_of(const struct job *job) {
    return (struct skinny_blocks){job->gpu->multiprocessors, PERSISTENT_WARPS, job->scratch_limit};
}

static bool lay_out_linear(const struct job *job, const struct linear *step, struct skinny_plan *product) {
    return skinny_lay_out(step, decoding_split_tiles(job->gpu, job->forced, step), blocks_of(job), product);
}

// It comes after the router and the product that it multiplies.
static bool is_routers_gate(const struct job *job, int index) {
    const struct step *step = &job->list->steps[index];
    return step->kind == STEP_ROWWISE && step->rowwise.kind == ROWWISE_SIGMOID_GATE &&
           is_router(step - 2, &(struct router){0});
}

static bool lay_out_experts(const struct job *job, int index, struct skinny_plan products[2]) {
    const struct step step = step_at(job, index), next = step_at(job, index + 1);
    struct skinny_plan dense;
    if (!skinny_lay_out_experts(&step.experts, blocks_of(job), products))
        return false;
    const bool follows_product =
        job->list->steps[index - 1].kind == STEP_LINEAR || is_routers_gate(job, index - 1);
    if (follows_product && next.role == ROLE_DOWN && lay_out_linear(job, &next.linear, &dense))
        (void)skinny_add_dense_part(&products[1], &dense, blocks_of(job));
    return true;
}

static bool has_dense_part(const struct skinny_plan *product) {
    return product->dense_part.first_chunk != INT_MAX;
}

// Returns how many products the step has, or -1 if they do not fit.
static int lay_out_products(const struct job *job, int index, struct skinny_plan products[2]) {
    const struct step step = step_at(job, index);
    if (step.kind == STEP_EXPERTS)
        return lay_out_experts(job, index, products) ? 2 : -1;
    if (step.kind == STEP_HEAD_PRODUCT)
        return skinny_lay_out_heads(&step.head_product, blocks_of(job), products) ? 1 : -1;
    if (step.kind == STEP_LINEAR && !is_router(&step, &(struct router){0}))
        return lay_out_linear(job, &step.linear, products) ? 1 : -1;
    return 0;
}

// Whether an earlier step does its work.
static bool is_absorbed(const struct job *job, int index) {
    struct skinny_plan products[2];
    return is_routers_gate(job, index) ||
           (job->list->steps[index - 1].kind == STEP_EXPERTS && lay_out_experts(job, index - 1, products) &&
            has_dense_part(&products[1]));
}

struct tma_shape persistent_map_shape(const struct skinny_plan *linear, int matrix) {
    const struct skinny_matrix *rows = &linear->matrices[matrix];
    const int stride = rows->row_stride << linear->interleave;
    const int64_t before_last =
        linear->form == SKINNY_DENSE ? 0 : (int64_t)(linear->experts.routing.experts - 1) * rows->expert_rows;
    return (struct tma_shape){rows->data, divide_up(before_last + rows->rows, 1 << linear->interleave),
                              stride,     stride,
                              TILE_ROWS,  rows->slot_bytes};
}

static bool can_map(const struct skinny_plan *linear) {
    bool can = true;
    for (const struct skinny_matrix *matrix = linear->matrices;
         matrix < linear->matrices + LINEAR_MAX_MATRICES; matrix++)
        can &= !matrix->slot_bytes ||
               (on_words(matrix->data, 0) &&
                (linear->form == SKINNY_DENSE || matrix->expert_rows % (1 << linear->interleave) == 0));
    return can;
}

// Every block reads all of a step's input, so it pays to have the step before round it.
static bool takes_halves(const struct skinny_plan *linear) {
    return !linear->norm && linear->columns % 8 == 0 &&
           (linear->input_stride == linear->columns || linear->form == SKINNY_WIDE_EXPERTS);
}

static void hand_on_halves(struct persistent_step *step, struct skinny_plan *next, uint16_t *halves) {
    if (step->kind == PERSISTENT_ATTENTION && step->attention.step.output == next->input)
        skinny_take_halves(next, step->attention.output_halves = halves, PERSISTENT_WARPS);
    if (step->kind == PERSISTENT_DELTA_NET && step->delta_net.output == next->input)
        skinny_take_halves(next, step->delta_net_halves = halves, PERSISTENT_WARPS);
    // A step with no norm might read the halves that it writes.
    if (step->kind == PERSISTENT_LINEAR && step->linear.output == next->input &&
        step->linear.finish != LINEAR_ADD && (step->linear.norm || step->linear.heads.tiles))
        skinny_take_halves(next, step->linear.output_halves = halves, PERSISTENT_WARPS);
}

static struct attention_plan lay_out_attention(const struct gpu_limits *gpu,
                                               const struct persistent_plan *plan,
                                               const struct attention *step) {
    return attention_plan(gpu, step, &(struct carver){.base = plan->attention_scratch});
}

// Their place among the plan's kinds of items, or the number of those if they are new.
static int item_kind(const struct persistent_plan *plan, const struct attention_items *items) {
    int kind = 0;
    while (kind < plan->item_kinds && memcmp(&plan->items[kind], items, sizeof *items) != 0)
        kind++;
    return kind;
}

static bool has_latent(const struct step *step) {
    return step->kind == STEP_ATTENTION && step->attention.latent.size;
}

// What the steps need of shared memory.
struct needs {
    int64_t scratch, unit;
};

// These two add a step to the plan, and return what prevents it, or NULL. This one takes all but products.
static const char *add_step(const struct gpu_limits *gpu, const struct step *step,
                            struct persistent_plan *plan, struct needs *needs) {
    struct router router;
    if (is_router(step, &router)) {
        const int own = (int)divide_up(router.experts, gpu->multiprocessors);
        needs->scratch = larger(needs->scratch, PERSISTENT_MIN_SCRATCH_BYTES +
                                                    router_scratch_bytes(&router, own, plan->rows));
        plan->mail_count = larger(plan->mail_count, (int64_t)plan->rows * router.experts);
        return own * plan->rows > STEP_THREADS ? "the GPU has too few multiprocessors for so many experts"
                                               : NULL;
    }
    switch (step->kind) {
    case STEP_ATTENTION: {
        const struct attention_items items =
            has_latent(step) ? latent_plan(gpu, &step->attention, 0, &(struct carver){0}).items
                             : lay_out_attention(gpu, plan, &step->attention).items;
        const int kind = item_kind(plan, &items);
        if (kind == PERSISTENT_ITEM_KINDS)
            return "the model has more than two kinds of attention";
        plan->item_kinds += kind == plan->item_kinds;
        plan->items[kind] = items;
        needs->scratch = larger(needs->scratch, has_latent(step) ? LATENT_SHARED_BYTES
                                                                 : ATTENTION_SHARED_BYTES(items.padded_size));
        return NULL;
    }
    case STEP_DELTA_NET:
        needs->scratch = larger(needs->scratch, DELTA_NET_SHARED_BYTES);
        return NULL;
    case STEP_EXPERTS:
        return step->staging.stack_count            ? "some experts are on the host"
               : plan->rows > MAX_ROWS_WITH_EXPERTS ? "there are too many rows for its experts"
                                                    : NULL;
    case STEP_LINEAR:
    case STEP_HEAD_PRODUCT:
    case STEP_BRANCH_NORM:
    case STEP_ROWWISE:
        return NULL;
    default:
        return "the model has a kind of step that it cannot run";
    }
}

static const char *add_products(const struct job *job, int index, struct persistent_plan *plan,
                                struct needs *needs) {
    struct skinny_plan products[2];
    const int count = lay_out_products(job, index, products);
    if (count < 0)
        return job->list->steps[index].kind == STEP_HEAD_PRODUCT
                   ? "the model has heads whose matrices it cannot share out"
                   : MISALIGNED;
    for (const struct skinny_plan *linear = products; linear < products + count; linear++) {
        if (!can_map(linear))
            return MISALIGNED;
        needs->scratch = larger(needs->scratch, linear->scratch_bytes);
        needs->unit = larger(needs->unit, linear->slot_bytes);
        plan->routes_bytes = linear->form == SKINNY_DENSE ? plan->routes_bytes : SKINNY_ROUTES_BYTES;
        if (takes_halves(linear))
            plan->half_count = larger(plan->half_count, (int64_t)plan->rows * linear->input_stride);
        plan->map_count += job->gpu->architecture >= 90 ? linear->matrix_count : 0;
    }
    plan->step_count += (int)larger(count, 1);
    return NULL;
}

const char *persistent_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                            const struct step_list *list, int rows, void *attention_scratch,
                            struct persistent_plan *plan) {
    if (gpu->architecture < 80)
        return "it needs sm_80 or later, and kernels built for that";
    if (list->slot_bytes)
        return "some layers are streamed";
    *plan = (struct persistent_plan){
        .rows = rows, .segments = list->steps[0].embed.segments.list, .attention_scratch = attention_scratch};
    struct needs needs = {.scratch = PERSISTENT_MIN_SCRATCH_BYTES};
    const struct job job = {gpu, forced, list, rows, scratch_limit(gpu, list, rows)};
    for (int i = first_layer_step(list); i < list->count; i++) {
        if (is_absorbed(&job, i))
            continue;
        const struct step step = step_at(&job, i);
        const char *obstacle = add_step(gpu, &step, plan, &needs);
        obstacle = obstacle ? obstacle : add_products(&job, i, plan, &needs);
        if (obstacle)
            return obstacle;
    }
    plan->scratch_bytes = (int)round_up(needs.scratch + plan->routes_bytes, RING_ALIGNMENT);
    const int rings_offset = PERSISTENT_HEADER_BYTES + plan->scratch_bytes;
    plan->ring_bytes =
        (gpu->shared_bytes - rings_offset) / PERSISTENT_LOADERS / RING_ALIGNMENT * RING_ALIGNMENT;
    if (plan->ring_bytes < needs.unit)
        return "a block of this GPU has too little shared memory";
    plan->launch = launch_of(gpu, gpu->multiprocessors, PERSISTENT_THREADS,
                             rings_offset + PERSISTENT_LOADERS * plan->ring_bytes);
    plan->launch.cooperative = true;
    return NULL;
}

// Returns how many steps it becomes.
static int describe_step(const struct job *job, int index, const struct persistent_plan *plan,
                         struct persistent_step *steps) {
    const struct gpu_limits *gpu = job->gpu;
    const struct step own = step_at(job, index), *step = &own;
    struct router router;
    if (is_router(step, &router)) {
        router.logits = plan->mail;
        steps[0] = (struct persistent_step){PERSISTENT_ROUTER, .router = router};
    } else if (has_latent(step)) {
        steps[0] = (struct persistent_step){
            PERSISTENT_LATENT, .latent = latent_plan(gpu, &step->attention, 0,
                                                     &(struct carver){.base = plan->attention_scratch})};
        steps[0].item_kind = item_kind(plan, &steps[0].latent.items);
    } else if (step->kind == STEP_DELTA_NET) {
        steps[0] = (struct persistent_step){PERSISTENT_DELTA_NET, .delta_net = step->delta_net};
    } else if (step->kind == STEP_ROWWISE) {
        steps[0] = (struct persistent_step){PERSISTENT_ROWWISE, .rowwise = step->rowwise};
    } else if (step->kind == STEP_ATTENTION) {
        steps[0] = (struct persistent_step){PERSISTENT_ATTENTION,
                                            .attention = lay_out_attention(gpu, plan, &step->attention)};
        steps[0].item_kind = item_kind(plan, &steps[0].attention.items);
    } else if (step->kind == STEP_BRANCH_NORM) {
        steps[0] = (struct persistent_step){PERSISTENT_BRANCH_NORM, .branch_norm = step->branch_norm};
    }
    struct skinny_plan products[2];
    const int count = lay_out_products(job, index, products);
    for (int i = 0; i < count; i++) {
        products[i].experts.routes_offset =
            PERSISTENT_HEADER_BYTES + plan->scratch_bytes - SKINNY_ROUTES_BYTES;
        steps[i] = (struct persistent_step){PERSISTENT_LINEAR,
                                            .in_flight = step->kind == STEP_EXPERTS ? EXPERT_UNITS_IN_FLIGHT
                                                                                    : UNITS_IN_FLIGHT,
                                            .linear = products[i]};
    }
    return (int)larger(count, 1);
}

static bool is_dense(const struct persistent_step *step) {
    return step->kind == PERSISTENT_LINEAR && step->linear.form == SKINNY_DENSE;
}

// Whether the step needs nothing of the one before, and writes nothing that another block's part of that one
// uses.
static bool is_independent(const struct persistent_step *before, const struct persistent_step *step,
                           enum step_role role) {
    const struct skinny_plan *own = &step->linear, *other = &before->linear;
    if (!is_dense(step))
        return step->kind == PERSISTENT_LINEAR && own->form == SKINNY_TALL_EXPERTS && own->experts.mailed;
    if (before->kind == PERSISTENT_ROUTER)
        return role == ROLE_GATE_AND_UP;
    // A dense part's input came before the experts' wait. If both add, each row must have the same block.
    if (before->kind == PERSISTENT_LINEAR && other->form == SKINNY_WIDE_EXPERTS)
        return role == ROLE_DOWN && (own->finish != LINEAR_ADD || own->interleave == other->interleave);
    return is_dense(before) && own->finish != LINEAR_ADD && other->finish != LINEAR_ADD &&
           own->input == other->input;
}

// `product` follows the router.
static void add_gate(struct persistent_step *product, const struct rowwise *gate) {
    product[-1].gate = *gate, product[-1].gate_blocks = product->linear.blocks;
    product->linear.factors_offset = PERSISTENT_GATES_OFFSET;
}

// The two steps before it write its input as one row.
static void join_inputs(const struct persistent_plan *plan, struct persistent_step *wide) {
    struct skinny_plan *experts = &wide[-1].linear, *dense = &wide[-2].linear;
    wide->linear.input = experts->output = plan->hidden;
    if (!plan->hidden) // it is only measured
        return;
    dense->output = plan->hidden + experts->output_stride;
    dense->output_halves = plan->halves + experts->output_stride;
}

static void remove_waits(const struct gpu_limits *gpu, const struct persistent_plan *plan,
                         struct persistent_step pair[2], enum step_role role) {
    pair[1].independent = is_independent(&pair[0], &pair[1], role);
    if (pair[1].independent && role == ROLE_QKV)
        skinny_run_side_by_side(&pair[0].linear, &pair[1].linear,
                                (struct skinny_blocks){gpu->multiprocessors, PERSISTENT_WARPS,
                                                       plan->scratch_bytes - plan->routes_bytes});
    pair[0].unawaited = pair[1].independent;
}

void persistent_describe(const struct gpu_limits *gpu, const struct forced_variants *forced,
                         const struct step_list *list, const struct persistent_plan *plan,
                         struct persistent_step *steps) {
    const struct job job = {gpu, forced, list, plan->rows, scratch_limit(gpu, list, plan->rows)};
    unsigned parity = 0, arrivals = 0;
    bool mailed = false; // the last router's logits
    for (int i = first_layer_step(list), at = 0; i < list->count; i++) {
        const struct step step = step_at(&job, i);
        if (is_routers_gate(&job, i))
            add_gate(&steps[at - 1], &step.rowwise);
        if (is_absorbed(&job, i))
            continue;
        for (const int end = at + describe_step(&job, i, plan, &steps[at]); at < end; at++) {
            if (steps[at].kind == PERSISTENT_LINEAR && has_dense_part(&steps[at].linear))
                join_inputs(plan, &steps[at]);
            mailed = step.role == ROLE_ROUTER ? steps[at].kind == PERSISTENT_ROUTER : mailed;
            if (step.kind == STEP_EXPERTS && mailed)
                steps[at].linear.experts.mailed = true, steps[at].linear.experts.routing.logits = plan->mail;
            if (at > 0) {
                remove_waits(gpu, plan, &steps[at - 1], step.role);
                arrivals += steps[at].independent ? 0 : gpu->multiprocessors;
            }
            steps[at].stamp = i - first_layer_step(list), steps[at].routes_parity = parity;
            steps[at].arrivals = arrivals;
        }
        parity ^= step.kind == STEP_EXPERTS;
    }
    for (int i = plan->step_count - 1, next_linear = plan->step_count, maps = plan->map_count; i >= 0; i--) {
        steps[i].next_linear = next_linear;
        if (next_linear == i + 1 && next_linear < plan->step_count && takes_halves(&steps[i + 1].linear))
            hand_on_halves(&steps[i], &steps[i + 1].linear, plan->halves);
        if (steps[i].kind != PERSISTENT_LINEAR)
            continue;
        maps -= steps[i].linear.matrix_count;
        steps[i].maps = plan->maps && plan->map_count ? plan->maps + maps : NULL;
        next_linear = i;
    }
}
