// Runs steps one after another on the context's threads. Every call is done when it returns.
#include "executor/executor.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "device/memory.h"
#include "executor/snapshots.h"
#include "ops/attention/attention_cpu.h"
#include "ops/delta_net/delta_net_cpu.h"
#include "ops/experts/experts_cpu.h"
#include "ops/matmul/linear_cpu.h"

struct cpu_executor {
    struct executor base;
    tamis_context *context;
    void *memory, *scratch;
};

static struct cpu_executor *cpu_executor(struct executor *self) {
    return (struct cpu_executor *)self;
}

static void run_step(struct cpu_executor *executor, int index, struct pass_counts counts) {
    const struct cpu_settings *cpu = &executor->context->cpu;
    const struct step step = step_in_pass(&executor->base.list, index, counts);
    switch (step.kind) {
    case STEP_EMBED:
        embed_cpu(&step.embed);
        break;
    case STEP_LINEAR:
        linear_cpu(cpu, &step.linear, executor->scratch);
        break;
    case STEP_ATTENTION:
        attention_cpu(cpu, &step.attention);
        break;
    case STEP_DELTA_NET:
        delta_net_cpu(cpu, &step.delta_net);
        break;
    case STEP_HEAD_PRODUCT:
        expert_product_cpu(cpu, &step.head_product, executor->scratch);
        break;
    case STEP_ROWWISE:
        rowwise_cpu(cpu, &step.rowwise);
        break;
    case STEP_EXPERTS:
        experts_cpu(cpu, &step.experts, executor->scratch);
        break;
    case STEP_BRANCH_NORM:
        branch_norm_cpu(cpu, &step.branch_norm);
        break;
    case STEP_FETCH:
        layer_gather(step.transfer.layer, 0, step.transfer.layer->bytes, step.transfer.memory, cpu);
        break;
    case STEP_RELEASE:
        break;
    }
}

// For a step after the last mixer. Only products are worth cutting down, to the span of the head's rows.
static void run_for_head_rows(struct cpu_executor *executor, int index, const struct pass *pass) {
    if (pass->head_count == 0)
        return;
    const struct cpu_settings *cpu = &executor->context->cpu;
    const struct step step = step_in_pass(&executor->base.list, index, pass_counts(pass));
    const int32_t first = pass->head_rows[0], count = pass->head_rows[pass->head_count - 1] + 1 - first;
    if (step.kind == STEP_LINEAR) {
        const struct linear part = linear_tokens(&step.linear, first, count);
        linear_cpu(cpu, &part, executor->scratch);
    } else if (step.kind == STEP_EXPERTS) {
        const struct experts part = experts_tokens(&step.experts, first, count);
        experts_cpu(cpu, &part, executor->scratch);
    } else {
        run_step(executor, index, pass_counts(pass));
    }
}

static tamis_status head(struct executor *self, const int32_t *head_rows, int32_t head_count) {
    const int64_t width = self->list.steps[head_step(&self->list)].linear.columns;
    for (int64_t i = 0; i < head_count; i++)
        memcpy(self->buffers.head_input + i * width, self->buffers.residual + head_rows[i] * width,
               (size_t)width * sizeof(float));
    for (int i = head_step(&self->list); head_count && i < self->list.count; i++)
        run_step(cpu_executor(self), i, (struct pass_counts){.head_rows = head_count});
    return TAMIS_OK;
}

static tamis_status copy_bytes(void *device, void *destination, const void *source, size_t bytes) {
    (void)device;
    memcpy(destination, source, bytes);
    return TAMIS_OK;
}

static tamis_status copy(struct executor *self, void *destination, const void *source, size_t bytes) {
    return copy_bytes(self, destination, source, bytes);
}

static tamis_status run_stretch(void *device, const struct delta_net *step) {
    delta_net_cpu(&cpu_executor(device)->context->cpu, step);
    return TAMIS_OK;
}

static tamis_status forward(struct executor *self, const struct pass *pass, double *seconds) {
    memcpy(self->buffers.segments, pass->segments.list,
           (size_t)pass->segments.count * sizeof(struct segment));
    memcpy(self->buffers.pages, pass->segments.pages, (size_t)pass->page_count * sizeof(f16_element *));
    if (pass->snapshot_count)
        (void)snapshots_cut_segments(pass, self->buffers.cut_segments);
    const int last_mixer = last_mixer_step(&self->list);
    double start = seconds ? clock_seconds() : 0;
    for (int i = 0; i <= head_step(&self->list); i++) {
        if (i == head_step(&self->list))
            TRY(head(self, pass->head_rows, pass->head_count));
        else if (pass->snapshot_count && self->list.steps[i].kind == STEP_DELTA_NET)
            TRY(snapshots_run_step(&self->buffers, pass, &self->list.steps[i].delta_net,
                                   (struct stretch_runner){self, run_stretch, copy_bytes}));
        else if (pass->only_head_rows && i > last_mixer)
            run_for_head_rows(cpu_executor(self), i, pass);
        else
            run_step(cpu_executor(self), i, pass_counts(pass));
        if (seconds) {
            const double end = clock_seconds();
            seconds[i] += end - start;
            start = end;
        }
    }
    return TAMIS_OK;
}

static tamis_status clear(struct executor *self, void *destination, size_t bytes) {
    (void)self;
    memset(destination, 0, bytes);
    return TAMIS_OK;
}

static tamis_status add_norm(struct executor *self, const struct branch_norm *job) {
    branch_norm_cpu(&cpu_executor(self)->context->cpu, job);
    return TAMIS_OK;
}

static tamis_status score(struct executor *self, const struct score *job) {
    score_cpu(&cpu_executor(self)->context->cpu, job);
    return TAMIS_OK;
}

static tamis_status draw(struct executor *self, const struct sample_job *job) {
    sample_cpu(&cpu_executor(self)->context->cpu, job, cpu_executor(self)->scratch);
    return TAMIS_OK;
}

static tamis_status wait_for_nothing(struct executor *self) {
    (void)self;
    return TAMIS_OK;
}

static void destroy(struct executor *self) {
    struct cpu_executor *executor = cpu_executor(self);
    tamis_free(executor->context, executor->scratch);
    tamis_free(executor->context, executor->memory);
    free(self->list.steps);
    free(executor);
}

static size_t scratch_bytes(const struct cpu_executor *executor) {
    const struct step_list *list = &executor->base.list;
    const struct sample_job job =
        buffers_draw_job(&executor->base.buffers, most_decoding_rows(list->size), (struct draw_wants){0});
    int64_t bytes = (int64_t)sample_cpu_scratch_bytes(&executor->context->cpu, &job);
    for (int i = 0; i < list->count; i++) {
        const struct step step = step_at_largest(list, i);
        if (step.kind == STEP_LINEAR)
            bytes = larger(bytes, (int64_t)linear_cpu_scratch_bytes(&step.linear));
        else if (step.kind == STEP_HEAD_PRODUCT)
            bytes = larger(bytes, (int64_t)expert_product_cpu_scratch_bytes(&step.head_product));
        else if (step.kind == STEP_EXPERTS)
            bytes = larger(bytes, (int64_t)experts_cpu_scratch_bytes(&step.experts));
    }
    return (size_t)bytes;
}

static struct buffers carve_all(struct carver *carver, const tamis_model *model, struct executor_size size) {
    struct buffers buffers = buffers_carve(carver, model, size);
    buffers.exchange = exchange_carve(carver, size);
    return buffers;
}

tamis_status cpu_executor_create(tamis_context *context, const tamis_model *model, struct executor_size size,
                                 struct executor **executor) {
    *executor = NULL;
    if (size.decoder == TAMIS_DECODER_PERSISTENT)
        return FAIL(&context->error, TAMIS_UNSUPPORTED,
                    "the persistent decoder needs a GPU, and this is the CPU; leave the decoder on auto");
    struct cpu_executor *made = malloc(sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY(&context->error);
    *made = (struct cpu_executor){.base = {.write = copy,
                                           .copy = copy,
                                           .read = copy,
                                           .forward = forward,
                                           .head = head,
                                           .clear = clear,
                                           .add_norm = add_norm,
                                           .score = score,
                                           .draw = draw,
                                           .await_draw = wait_for_nothing,
                                           .finish = wait_for_nothing,
                                           .destroy = destroy},
                                  .context = context};
    *executor = &made->base;
    const char *remedy = "use a smaller batch, a shorter context or fewer sequences";
    struct carver measured = {0};
    (void)carve_all(&measured, model, size);
    TRY(memory_allocate(context, measured.used, "a pass", remedy, &made->memory));
    struct buffers *buffers = &made->base.buffers;
    *buffers = carve_all(&(struct carver){.base = made->memory}, model, size);
    memcpy(buffers->constants, &model->weights.constants, sizeof model->weights.constants);
    TRY(steps_make(&context->error, model, buffers, &made->base.list));
    return memory_allocate(context, scratch_bytes(made), "a pass's scratch", remedy, &made->scratch);
}
