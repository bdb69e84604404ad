#include "executor/passes.h"

#include "cuda/copy.h"
#include "cuda/device.h"
#include "cuda/stamp.h"
#include "executor/snapshots.h"
#include "ops/attention/attention_gpu.h"
#include "ops/delta_net/delta_net_gpu.h"
#include "ops/experts/experts_gpu.h"
#include "ops/matmul/gemm/gemm_jobs.h"

// With whole tiles of tokens, so that any fewer fit too.
static int64_t linear_scratch_bytes(const tamis_context *context, struct linear step, enum sum_order order,
                                    int64_t tokens) {
    step.order = order;
    step.tokens = round_up(tokens, order == SUMS_PROMPT ? WARPGROUP_MAX_TOKENS : MIN_TOKEN_TILE);
    return (int64_t)linear_gpu_scratch_bytes(context, &step, SIZE_MAX);
}

static struct experts experts_rows(const struct experts *step, enum sum_order order, int64_t first,
                                   int64_t count) {
    struct experts part = experts_tokens(step, first, count);
    part.gate_and_up.order = part.down.order = order;
    return part;
}

static int64_t experts_scratch_bytes(const tamis_context *context, const struct experts *step,
                                     enum sum_order order, int64_t tokens) {
    const struct experts part = experts_rows(step, order, 0, tokens);
    return (int64_t)experts_gpu_scratch_bytes(context, &part);
}

static struct expert_product head_product_rows(const struct expert_product *product, enum sum_order order,
                                               int64_t first, int64_t count) {
    struct expert_product part = expert_product_tokens(product, first, count);
    part.step.order = order;
    return part;
}

static int64_t head_product_scratch_bytes(const tamis_context *context, const struct expert_product *product,
                                          enum sum_order order, int64_t tokens) {
    const struct expert_product part = head_product_rows(product, order, 0, tokens);
    return (int64_t)expert_product_gpu_scratch_bytes(context, &part);
}

// A router has too few rows to fill a card unless its columns are split, as the decoding order does.
static enum sum_order prompt_order(const struct step *step) {
    return step->role == ROLE_ROUTER ? SUMS_DECODING : SUMS_PROMPT;
}

struct pass_scratch pass_scratch_carve(struct carver *carver, const tamis_context *context,
                                       const struct step_list *list) {
    int64_t linear = 0, attention = 0, sample = 0;
    for (int i = 0; i < list->count; i++) {
        const struct step step = step_at_largest(list, i);
        if (step.kind == STEP_LINEAR) {
            const bool head = step.role == ROLE_HEAD;
            const int64_t decoding = head ? step.linear.tokens : most_decoding_rows(list->size);
            linear = larger(linear, linear_scratch_bytes(context, step.linear, SUMS_DECODING, decoding));
            if (!head)
                linear = larger(linear, linear_scratch_bytes(context, step.linear, prompt_order(&step),
                                                             step.linear.tokens));
        } else if (step.kind == STEP_EXPERTS) {
            linear = larger(linear, experts_scratch_bytes(context, &step.experts, SUMS_DECODING,
                                                          most_decoding_rows(list->size)));
            linear =
                larger(linear, experts_scratch_bytes(context, &step.experts, SUMS_PROMPT, list->size.rows));
        } else if (step.kind == STEP_DELTA_NET) {
            linear = larger(linear, (int64_t)delta_net_gpu_scratch_bytes(&context->gpu, &step.delta_net));
        } else if (step.kind == STEP_HEAD_PRODUCT) {
            linear = larger(linear, head_product_scratch_bytes(context, &step.head_product, SUMS_DECODING,
                                                               most_decoding_rows(list->size)));
            linear = larger(linear, head_product_scratch_bytes(context, &step.head_product, SUMS_PROMPT,
                                                               list->size.rows));
        } else if (step.kind == STEP_ATTENTION) {
            attention =
                larger(attention, (int64_t)attention_gpu_scratch_bytes(&context->gpu, &step.attention));
        }
    }
    struct sample_job draws = {.vocabulary = (int32_t)list->steps[0].embed.table.rows};
    for (draws.rows = 1; draws.rows <= most_decoding_rows(list->size); draws.rows++)
        sample = larger(sample, (int64_t)sample_gpu_scratch_bytes(context, &draws));

    struct pass_scratch scratch = {0};
    scratch.linear = (struct linear_scratch){carve(carver, linear, 1), (size_t)linear};
    scratch.attention = carve(carver, attention, 1);
    scratch.sample = carve(carver, sample, 1);
    scratch.draws = carve(carver, most_decoding_rows(list->size), sizeof *scratch.draws);
    scratch.stamps = carve(carver, list->count + 1, sizeof *scratch.stamps);
    scratch.persistent = persistent_carve(carver, context, list, scratch.attention);
    return scratch;
}

// The linear step whose weights may be fetched while this one ends, unless they have yet to be streamed in
// or routed to.
static const struct linear *next_linear(const struct step_list *list, int index) {
    while (++index < list->count && list->steps[index].kind != STEP_EXPERTS)
        if (list->steps[index].kind == STEP_LINEAR)
            return list->steps[index].linear.weights_settled ? &list->steps[index].linear : NULL;
    return NULL;
}

// The rows that a product takes: those that decode, which come first, and a run of the prompt rows.
struct product_rows {
    int decoding, first_prompt, prompt;
};

static struct product_rows only_decoding(int rows) {
    return (struct product_rows){.decoding = rows};
}

// Each kind of row has its own order of sums, and so its own product.
static tamis_status queue_linear(struct passes *passes, int index, const struct linear *step,
                                 struct product_rows rows) {
    struct linear decoding = linear_tokens(step, 0, rows.decoding);
    struct linear prompt = linear_tokens(step, rows.first_prompt, rows.prompt);
    decoding.order = SUMS_DECODING, prompt.order = prompt_order(&passes->list->steps[index]);
    struct router router;
    if (decoding.tokens && passes->list->steps[index].role == ROLE_ROUTER && router_of(&decoding, &router))
        TRY(router_gpu(passes->context, passes->stream, &router));
    else if (decoding.tokens)
        TRY(linear_gpu(passes->context, passes->stream, &decoding,
                       prompt.tokens ? NULL : next_linear(passes->list, index), passes->scratch.linear));
    return prompt.tokens ? linear_gpu(passes->context, passes->stream, &prompt, NULL, passes->scratch.linear)
                         : TAMIS_OK;
}

static tamis_status queue_experts(struct passes *passes, int index, const struct step *step,
                                  struct product_rows rows) {
    struct experts experts = step->experts;
    if (rows.decoding == experts.down.tokens)
        experts.segments = passes->buffers->segments;
    const struct experts decoding = experts_rows(&experts, SUMS_DECODING, 0, rows.decoding);
    struct experts prompt = experts_rows(&experts, SUMS_PROMPT, rows.first_prompt, rows.prompt);
    if (!step->staging.stack_count)
        TRY(experts_gpu(passes->context, passes->stream, &decoding, passes->scratch.linear.memory));
    else if (rows.decoding)
        TRY(host_experts_run(passes->host, index, rows.decoding));
    if (step->staging.stack_count && prompt.down.tokens) {
        TRY(experts_gpu_fetch(passes->context, passes->stream, &prompt, &step->staging));
        prompt = expert_staging_step(&step->staging, &prompt);
    }
    return experts_gpu(passes->context, passes->stream, &prompt, passes->scratch.linear.memory);
}

static tamis_status queue_head_product(struct passes *passes, const struct expert_product *product,
                                       struct product_rows rows) {
    const struct expert_product decoding = head_product_rows(product, SUMS_DECODING, 0, rows.decoding);
    const struct expert_product prompt =
        head_product_rows(product, SUMS_PROMPT, rows.first_prompt, rows.prompt);
    TRY(expert_product_gpu(passes->context, passes->stream, &decoding, passes->scratch.linear.memory));
    return expert_product_gpu(passes->context, passes->stream, &prompt, passes->scratch.linear.memory);
}

static tamis_status queue_step(struct passes *passes, int index, const struct step *step,
                               struct product_rows rows) {
    tamis_context *context = passes->context;
    switch (step->kind) {
    case STEP_EMBED:
        return embed_gpu(context, passes->stream, &step->embed);
    case STEP_LINEAR:
        return queue_linear(passes, index, &step->linear, rows);
    case STEP_ATTENTION:
        return attention_gpu(context, passes->stream, &step->attention, passes->scratch.attention);
    case STEP_DELTA_NET:
        return delta_net_gpu(context, passes->stream, &step->delta_net, passes->scratch.linear.memory);
    case STEP_HEAD_PRODUCT:
        return queue_head_product(passes, &step->head_product, rows);
    case STEP_ROWWISE:
        return rowwise_gpu(context, passes->stream, &step->rowwise);
    case STEP_EXPERTS:
        return queue_experts(passes, index, step, rows);
    case STEP_BRANCH_NORM:
        return branch_norm_gpu(context, passes->stream, &step->branch_norm);
    case STEP_FETCH:
        return streamer_fetch(passes->streamer, &step->transfer);
    case STEP_RELEASE:
        break;
    }
    return streamer_release(passes->streamer, &step->transfer);
}

static tamis_status queue_stretch(void *device, const struct delta_net *step) {
    const struct passes *passes = device;
    return delta_net_gpu(passes->context, passes->stream, step, passes->scratch.linear.memory);
}

static tamis_status queue_copy(void *device, void *destination, const void *source, size_t bytes) {
    const struct passes *passes = device;
    return gpu_check(passes->context,
                     cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToDevice, passes->stream),
                     "taking a snapshot");
}

// Its prompt rows run from the first that reaches the head to the last.
static struct product_rows rows_for_head(const struct pass *pass) {
    struct product_rows rows = only_decoding(pass->segments.decoding_rows);
    for (const int32_t *row = pass->head_rows; row < pass->head_rows + pass->head_count; row++)
        if (*row >= rows.decoding) {
            rows.first_prompt = rows.prompt ? rows.first_prompt : *row;
            rows.prompt = *row + 1 - rows.first_prompt;
        }
    return rows;
}

tamis_status passes_queue_layers(struct passes *passes, const struct pass *pass) {
    const int decoding = pass->segments.decoding_rows, last_mixer = last_mixer_step(passes->list);
    const struct product_rows all = {decoding, decoding, pass->segments.rows - decoding};
    const struct product_rows read = pass->only_head_rows ? rows_for_head(pass) : all;
    for (int i = 0; i < head_step(passes->list); i++) {
        const struct step step = step_in_pass(passes->list, i, pass_counts(pass));
        if (pass->snapshot_count && step.kind == STEP_DELTA_NET)
            TRY(snapshots_run_step(passes->buffers, pass, &step.delta_net,
                                   (struct stretch_runner){passes, queue_stretch, queue_copy}));
        else
            TRY(queue_step(passes, i, &step, i > last_mixer ? read : all));
    }
    return TAMIS_OK;
}

// The head treats every row as a decoding row.
tamis_status passes_queue_head(struct passes *passes, int rows) {
    const struct buffers *buffers = passes->buffers;
    const int index = head_step(passes->list);
    const struct launch launch = launch_of(&passes->context->gpu, rows, COPY_THREADS, 0);
    TRY(gpu_check(passes->context,
                  gather_launch(&launch, passes->stream, buffers->head_input, buffers->residual,
                                buffers->head_rows, (int)passes->list->steps[index].linear.columns),
                  "gathering rows"));
    for (int i = index; i < passes->list->count; i++) {
        const struct step part = step_in_pass(passes->list, i, (struct pass_counts){.head_rows = rows});
        TRY(queue_step(passes, i, &part, only_decoding(rows)));
    }
    return TAMIS_OK;
}

// The end of step `index`, or for -1 the start of the pass.
static tamis_status queue_stamp(struct passes *passes, bool timed, int index) {
    if (!timed)
        return TAMIS_OK;
    const struct launch launch = launch_of(&passes->context->gpu, 1, 1, 0);
    return gpu_check(passes->context,
                     stamp_launch(&launch, passes->stream, &passes->scratch.stamps[index + 1]),
                     "timing a step");
}

static tamis_status queue_decoding_steps(struct passes *passes, int rows, bool timed) {
    const struct persistent_decoder *persistent = &passes->scratch.persistent;
    const int apart = rows <= persistent->rows ? first_layer_step(passes->list) : passes->list->count;
    TRY(queue_stamp(passes, timed, -1));
    for (int i = 0; i < apart; i++) {
        const struct step step = step_in_decoding_pass(passes->list, i, rows);
        TRY(queue_step(passes, i, &step, only_decoding(rows)));
        TRY(queue_stamp(passes, timed, i));
    }
    if (rows > persistent->rows)
        return TAMIS_OK;
    return persistent_gpu(passes->context, passes->stream, persistent, rows,
                          timed ? &passes->scratch.stamps[apart + 1] : NULL);
}

static tamis_status try_capture(struct passes *passes, int rows, bool timed, cudaGraphExec_t *captured,
                                bool *disturbed) {
    tamis_context *context = passes->context;
    const char *doing = "capturing the model's graph";
    TRY(gpu_check(context, cudaStreamBeginCapture(passes->stream, cudaStreamCaptureModeThreadLocal), doing));
    const tamis_status status = queue_decoding_steps(passes, rows, timed);
    cudaGraph_t graph = NULL;
    cudaError_t code = cudaStreamEndCapture(passes->stream, &graph);
    *disturbed = code == cudaErrorStreamCaptureInvalidated;
    if (status == TAMIS_OK && code == cudaSuccess)
        code = cudaGraphInstantiate(captured, graph, 0);
    if (status == TAMIS_OK && code == cudaSuccess)
        code = cudaGraphUpload(*captured, passes->stream);
    if (graph)
        (void)cudaGraphDestroy(graph);
    if (status == TAMIS_OK)
        return gpu_check(context, code, doing);
    (void)cudaGetLastError(); // the step's message names the cause
    return status;
}

// The lock does not hold back the caller's own waits for the whole device, and one spoils a capture.
static tamis_status capture(struct passes *passes, int rows, bool timed, cudaGraphExec_t *captured) {
    enum { ATTEMPTS = 16 };
    const struct error earlier = passes->context->error;
    for (int attempt = 1;; attempt++) {
        bool disturbed = false;
        gpu_lock_captures();
        const tamis_status status = try_capture(passes, rows, timed, captured, &disturbed);
        gpu_unlock_captures();
        if (!disturbed || attempt == ATTEMPTS)
            return status;
        passes->context->error = earlier;
    }
}

// A product costs about the same for any rows within a tile of tokens, and a padding row has no attention.
static int rows_of_graph(const struct passes *passes, int graph) {
    enum { EXACT = PERSISTENT_MAX_ROWS };
    const int rows = graph < EXACT       ? graph + 1
                     : graph < EXACT + 2 ? 16 << (graph - EXACT)
                                         : 64 * (graph - EXACT - 1);
    return (int)smaller(rows, most_decoding_rows(passes->list->size));
}

static int graph_for(const struct passes *passes, int rows) {
    int graph = 0;
    while (rows_of_graph(passes, graph) < rows)
        graph++;
    return graph;
}

// The host has work within a pass if it sends layers or computes experts.
static bool has_graphs(const struct passes *passes) {
    return !passes->streamer && !passes->host;
}

int passes_padded_rows(const struct passes *passes, int rows) {
    return !has_graphs(passes) ? rows : rows_of_graph(passes, graph_for(passes, rows));
}

static void destroy_graph(cudaGraphExec_t *graph) {
    if (*graph)
        (void)cudaGraphExecDestroy(*graph);
    *graph = NULL;
}

tamis_status passes_queue_decoding(struct passes *passes, int padded_rows, bool timed) {
    if (!has_graphs(passes))
        return queue_decoding_steps(passes, padded_rows, timed);
    if (timed && (!passes->timed_graph || passes->timed_rows != padded_rows)) {
        destroy_graph(&passes->timed_graph);
        passes->timed_rows = padded_rows;
        TRY(capture(passes, padded_rows, true, &passes->timed_graph));
    }
    cudaGraphExec_t graph = timed ? passes->timed_graph : passes->graphs[graph_for(passes, padded_rows)];
    return gpu_check(passes->context, cudaGraphLaunch(graph, passes->stream), "running the model");
}

tamis_status passes_open(struct passes *passes) {
    const struct step_list *list = passes->list;
    TRY(host_experts_create(passes->context, passes->stream, list, &passes->host));
    if (list->slot_bytes)
        TRY(streamer_create(passes->context, passes->stream, list->slot_bytes, &passes->streamer));
    if (!has_graphs(passes))
        return TAMIS_OK;
    TRY(persistent_upload(passes->context, passes->stream, list, &passes->scratch.persistent));
    for (int graph = 0; graph <= graph_for(passes, most_decoding_rows(list->size)); graph++)
        TRY(capture(passes, rows_of_graph(passes, graph), false, &passes->graphs[graph]));
    return TAMIS_OK;
}

void passes_close(struct passes *passes) {
    streamer_destroy(passes->streamer);
    host_experts_destroy(passes->host);
    for (int graph = 0; graph < MAX_GRAPHS; graph++)
        destroy_graph(&passes->graphs[graph]);
    destroy_graph(&passes->timed_graph);
}
