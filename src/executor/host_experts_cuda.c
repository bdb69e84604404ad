#include "executor/host_experts.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "cuda/device.h"
#include "ops/experts/experts_cpu.h"

// All that the CPU reads and writes, but for the weights. Layers take turns with the rows.
struct host_rows {
    float *input, *logits, *hidden, *output;
    void *scratch;
};

struct host_experts {
    tamis_context *context;
    void *stream;
    const struct step_list *list;
    void *pinned;
    struct host_rows rows;
    struct experts steps[]; // by index in the list, with host copies of their vectors
};

static bool is_on_host(const struct step *step) {
    return step->kind == STEP_EXPERTS && step->staging.stack_count;
}

static struct experts with_rows(struct experts step, int64_t rows) {
    step.gate_and_up.tokens = step.down.tokens = rows;
    return step;
}

static struct host_rows carve_rows(struct carver *carver, const struct step_list *list) {
    const int64_t rows = most_decoding_rows(list->size);
    int64_t width = 0, experts = 0, hidden = 0, scratch = 0;
    for (const struct step *step = list->steps; step < list->steps + list->count; step++) {
        if (!is_on_host(step))
            continue;
        const struct experts largest = with_rows(step->experts, rows);
        width = larger(width, largest.gate_and_up.columns);
        experts = larger(experts, largest.routing.experts);
        hidden = larger(hidden, largest.routing.chosen * largest.down.columns);
        scratch = larger(scratch, (int64_t)experts_cpu_scratch_bytes(&largest));
    }
    struct host_rows made;
    made.input = carve(carver, rows * width, sizeof(float));
    made.logits = carve(carver, rows * experts, sizeof(float));
    made.hidden = carve(carver, rows * hidden, sizeof(float));
    made.output = carve(carver, rows * width, sizeof(float));
    made.scratch = carve(carver, scratch, 1);
    return made;
}

static tamis_status copy_rows(const struct host_experts *host, float *destination, const float *source,
                              int64_t floats) {
    const int64_t bytes = floats * (int64_t)sizeof(float);
    return gpu_queue_copy(host->context, host->stream,
                          &(struct rows_copy){destination, source, bytes, 1, bytes, bytes});
}

static tamis_status fetch_vector(struct host_experts *host, struct carver *carver, const float **vector,
                                 int64_t count) {
    if (!*vector)
        return TAMIS_OK;
    const float *source = *vector;
    float *copy = carve(carver, count, sizeof *copy);
    *vector = copy;
    return copy ? copy_rows(host, copy, source, count) : TAMIS_OK;
}

// The GPU keeps its own, for prompts.
static tamis_status fetch_vectors(struct host_experts *host, struct carver *carver, struct experts *step) {
    const int experts = step->routing.experts;
    TRY(fetch_vector(host, carver, &step->routing.choice_bias, experts));
    TRY(fetch_vector(host, carver, &step->gate_and_up.norm, step->gate_and_up.columns));
    struct matrix *matrices[] = {step->gate_and_up.matrices, step->gate_and_up.matrices + 1,
                                 step->down.matrices};
    // NOLINTNEXTLINE(bugprone-sizeof-expression): it is an array of pointers
    for (size_t i = 0; i < COUNT_OF(matrices); i++) {
        TRY(fetch_vector(host, carver, &matrices[i]->scale, experts));
        TRY(fetch_vector(host, carver, &matrices[i]->bias,
                         (experts - 1) * matrices[i]->expert_rows + matrices[i]->rows));
    }
    return TAMIS_OK;
}

// With a carver that only measures, nothing is copied.
static tamis_status lay_out(struct host_experts *host, struct carver *carver) {
    host->rows = carve_rows(carver, host->list);
    for (int i = 0; i < host->list->count; i++) {
        if (!is_on_host(&host->list->steps[i]))
            continue;
        struct experts *step = &host->steps[i];
        *step = host->list->steps[i].experts;
        const bool in_place = step->down.output == step->gate_and_up.input;
        step->routing.logits = host->rows.logits;
        step->gate_and_up.input = host->rows.input;
        step->down.input = step->gate_and_up.output = host->rows.hidden;
        step->down.output = in_place ? host->rows.input : host->rows.output;
        TRY(fetch_vectors(host, carver, step));
    }
    return TAMIS_OK;
}

tamis_status host_experts_create(tamis_context *context, void *stream, const struct step_list *list,
                                 struct host_experts **host) {
    *host = NULL;
    if (!list->has_host_experts)
        return TAMIS_OK;
    struct host_experts *made = *host = calloc(1, sizeof *made + (size_t)list->count * sizeof *made->steps);
    if (!made)
        return FAIL_NO_MEMORY(&context->error);
    made->context = context, made->stream = stream, made->list = list;
    struct carver measured = {0};
    TRY(lay_out(made, &measured));
    const tamis_status status =
        gpu_check(context, cudaMallocHost(&made->pinned, measured.used), "pinning memory");
    TRY(status == TAMIS_OUT_OF_MEMORY ? FAIL_NO_MEMORY(&context->error) : status);
    TRY(lay_out(made, &(struct carver){.base = made->pinned}));
    return gpu_finish(context, stream);
}

tamis_status host_experts_run(struct host_experts *host, int index, int rows) {
    const struct experts *device = &host->list->steps[index].experts,
                         step = with_rows(host->steps[index], rows);
    const int64_t floats = rows * step.gate_and_up.columns;
    TRY(copy_rows(host, host->rows.input, device->gate_and_up.input, floats));
    TRY(copy_rows(host, host->rows.logits, device->routing.logits, (int64_t)rows * step.routing.experts));
    if (step.down.finish == LINEAR_ADD && step.down.output != host->rows.input)
        TRY(copy_rows(host, step.down.output, device->down.output, floats));
    TRY(gpu_finish(host->context, host->stream));
    experts_cpu(&host->context->cpu, &step, host->rows.scratch);
    return copy_rows(host, device->down.output, step.down.output, floats);
}

void host_experts_destroy(struct host_experts *host) {
    if (host)
        (void)cudaFreeHost(host->pinned);
    free(host);
}
