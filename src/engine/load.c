// Loading a model onto a device.
#include "model/model.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/versioned.h"
#include "convert/synthetic.h"
#include "cpu/host.h"
#include "cuda/device.h"
#include "device/memory.h"
#include "engine/placement.h"
#include "engine/plan.h"
#include "io/gguf.h"
#include "model/draft_block.h"
#include "ops/attention/attention_plan.h"

static void count_weights(tamis_model *model) {
    for (int64_t i = 0; i < tamis_gguf_tensor_count(model->file); i++) {
        const struct gguf_tensor *tensor = &gguf_tensors(model->file)[i];
        model->parameters += tensor->rows * tensor->dimensions[0];
        model->weight_bytes += tensor->bytes;
    }
    const tamis_array *table = &model->weights.embeddings;
    const bool tied = table->data == model->weights.head.matrices[0].data;
    model->weight_bytes_per_token =
        model->weight_bytes - model->weights.unread_bytes - (tied ? 0 : table->rows * table->row_stride);
}

static tamis_status check_attention_fits(const tamis_model *model) {
    const struct gpu_limits *gpu = &model->context->gpu;
    for (int layer = 0; layer < model->shape.layers; layer++) {
        const struct attention_spec spec = layer_spec_of(&model->shape, layer).attention;
        if (!attention_fits(
                gpu, &(struct attention){.head_size = spec.head_size, .latent.size = spec.latent_size}))
            return FAIL(&model->context->error, TAMIS_UNSUPPORTED,
                        "latent attention, and heads longer than 256, need a GPU with 99 KB of shared memory "
                        "a block, and this one has %d; use the CPU",
                        gpu->shared_bytes >> 10);
    }
    return TAMIS_OK;
}

static struct rope_choice rope_choice_of(const tamis_model_options *options) {
    const tamis_rope_scaling asked = options->rope_scaling;
    return (struct rope_choice){asked != TAMIS_ROPE_FROM_FILE,
                                asked == TAMIS_ROPE_YARN     ? ROPE_YARN
                                : asked == TAMIS_ROPE_LINEAR ? ROPE_LINEAR
                                                             : ROPE_PLAIN,
                                options->rope_factor, (int)options->rope_original_context};
}

// The whole file is checked before any of it goes to a GPU.
static tamis_status load(tamis_model *model, const tamis_model_options *options) {
    struct error *error = &model->context->error;
    TRY(shape_read(error, model->file, rope_choice_of(options), &model->shape));
    struct gguf_string name = {"", 0};
    TRY(gguf_get_string(error, model->file, "general.name", GGUF_OPTIONAL, &name));
    model->name = strndup(name.data, name.length);
    model->weights.layers = calloc((size_t)model->shape.layers, sizeof *model->weights.layers);
    if (!model->name || !model->weights.layers)
        return FAIL_NO_MEMORY(error);
    TRY(weights_bind(error, model->file, &model->shape, NULL, &model->weights));
    count_weights(model);
    TRY(draft_block_bind(model, NULL));
    TRY(drafts_digest_vocabulary(model));
    model->unquantized_cache_layers =
        cache_choose_types(&model->shape, &model->weights, (enum cache_type)options->cache_key_type,
                           (enum cache_type)options->cache_value_type);
    model->resident_layers = model->shape.layers;
    if (ON_GPU(model->context)) {
        TRY(check_attention_fits(model));
        TRY(model_place(model, options));
    }
    return model_report(model, options, model->weight_bytes);
}

// Takes over the file.
static tamis_status model_from_file(tamis_context *context, tamis_gguf *file, const char *source,
                                    const tamis_model_options *options, tamis_model **model) {
    tamis_model *made = calloc(1, sizeof *made);
    if (!made) {
        tamis_gguf_close(file);
        return FAIL_NO_MEMORY(&context->error);
    }
    made->context = context;
    made->file = file;
    tamis_status status = load(made, options);
    if (status != TAMIS_OK)
        error_prefix(&context->error, source);
    status = gguf_check_unchanged(&context->error, made->file, status);
    if (status != TAMIS_OK) {
        tamis_model_destroy(made);
        return status;
    }
    *model = made;
    return TAMIS_OK;
}

_Static_assert((int)TAMIS_CACHE_Q8_0 == (int)CACHE_Q8_0 && (int)TAMIS_CACHE_Q4_0 == (int)CACHE_Q4_0,
               "the public types are attention's");

static tamis_status check_cache_type(struct error *error, const char *field, tamis_cache_type type) {
    if (type < TAMIS_CACHE_F16 || type > TAMIS_CACHE_Q4_0)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "model options: %s is %d; use a TAMIS_CACHE_ value", field,
                    type);
    return TAMIS_OK;
}

static tamis_status check_rope(struct error *error, const tamis_model_options *options) {
    enum { MAX_FACTOR = 1 << 16, MAX_CONTEXT = 1 << 24 };
    if (options->rope_scaling < TAMIS_ROPE_FROM_FILE || options->rope_scaling > TAMIS_ROPE_YARN)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "model options: rope_scaling is %d; use a TAMIS_ROPE_ value", options->rope_scaling);
    if (options->rope_factor != 0 && !(options->rope_factor >= 1 && options->rope_factor <= MAX_FACTOR))
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "rope_factor is from 1 to %d, not %g", MAX_FACTOR,
                    (double)options->rope_factor);
    if (options->rope_original_context < 0 || options->rope_original_context > MAX_CONTEXT)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "rope_original_context is from 0 to %d tokens, not %" PRId64, MAX_CONTEXT,
                    options->rope_original_context);
    return TAMIS_OK;
}

static tamis_status read_request(tamis_context *context, const char *source,
                                 const tamis_model_options *theirs, tamis_model **model,
                                 tamis_model_options *options) {
    if (model)
        *model = NULL;
    TRY(context_check(context));
    if (!source || !model)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "the model's source, or its result, is NULL");
    TRY(versioned_read(&context->error, "model options", theirs, options, sizeof *options));
    TRY(versioned_check_flags(&context->error, "model options", options->flags,
                              TAMIS_MODEL_SET_RESIDENT_LAYERS | TAMIS_MODEL_SET_HOST_EXPERT_LAYERS));
    if (options->resident_layers < 0)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "resident_layers must be at least 0, not %" PRId64, options->resident_layers);
    if (options->host_expert_layers < 0)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "host_expert_layers must be at least 0, not %" PRId64, options->host_expert_layers);
    TRY(check_cache_type(&context->error, "cache_key_type", options->cache_key_type));
    TRY(check_cache_type(&context->error, "cache_value_type", options->cache_value_type));
    TRY(check_rope(&context->error, options));
    return plan_check(&context->error, options);
}

tamis_status tamis_model_load(tamis_context *context, const char *path, const tamis_model_options *options,
                              tamis_model **model) {
    tamis_model_options known;
    TRY(read_request(context, path, options, model, &known));
    tamis_gguf *file;
    TRY(gguf_open(&context->error, path, &file));
    return model_from_file(context, file, path, &known, model);
}

// A file in memory that outgrows the host's gets the process killed, not an error.
static tamis_status check_room_for(struct error *error, const struct synthetic_request *request) {
    int64_t bytes;
    TRY(synthetic_size(error, request, &bytes));
    uint64_t total, available;
    host_memory(&total, &available);
    if (total && (uint64_t)bytes > available)
        return FAIL(error, TAMIS_OUT_OF_MEMORY,
                    "out of memory: %s needs %.1f GiB on the host, but %.1f GiB is free; use a smaller shape",
                    request->name, (double)bytes / (1 << 30), (double)available / (1 << 30));
    return TAMIS_OK;
}

// A GPU's weights are written and then uploaded, and each stage counts for half of the caller's progress.
struct staged_progress {
    const tamis_model_options *options;
    int stage, stages;
};

static int report_stage(void *user, int64_t done, int64_t total) {
    const struct staged_progress *staged = user;
    const tamis_model_options *options = staged->options;
    return options->progress &&
           options->progress(options->progress_user, (staged->stage * total + done) / staged->stages, total);
}

// Through a GGUF file in memory, so that what is timed is loaded as any model is.
tamis_status tamis_model_synthesize(tamis_context *context, const char *name,
                                    const tamis_model_options *options, tamis_model **model) {
    tamis_model_options known;
    TRY(read_request(context, name, options, model, &known));
    struct staged_progress staged = {.options = &known, .stages = context_on_gpu(context) ? 2 : 1};
    const struct synthetic_request request = {
        .name = name, .cpu = &context->cpu, .progress = report_stage, .progress_user = &staged};
    TRY(check_room_for(&context->error, &request));
    const int descriptor = memfd_create("tamis-synthetic", MFD_CLOEXEC);
    if (descriptor < 0)
        return FAIL(&context->error, TAMIS_IO_ERROR, "cannot make a file in memory: %s", strerror(errno));
    tamis_gguf *file = NULL;
    tamis_status status = synthetic_write(&context->error, &request, descriptor);
    if (status == TAMIS_OK)
        status = gguf_open_descriptor(&context->error, descriptor, name, &file);
    close(descriptor);
    TRY(status);
    staged.stage = staged.stages - 1;
    tamis_model_options loading = known;
    loading.progress = report_stage;
    loading.progress_user = &staged;
    return model_from_file(context, file, name, &loading, model);
}

void tamis_model_destroy(tamis_model *model) {
    if (!model)
        return;
    tamis_free(model->context, model->memory);
    if (ON_GPU(model->context))
        model_unpin(model);
    tamis_gguf_close(model->file);
    free(model->draft_block);
    free(model->weights.layers);
    free(model->name);
    free(model);
}

tamis_status tamis_model_describe(tamis_context *context, const tamis_model *model, tamis_model_info *info) {
    TRY(context_check(context));
    if (!model)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "the model is NULL");
    const struct shape *shape = &model->shape;
    int host_expert_layers = 0;
    for (int i = 0; i < shape->layers; i++)
        host_expert_layers += residency_leaves_experts(model, i);
    const struct cache_layout cache = cache_layout_of(shape, NULL);
    const tamis_model_info ours = {
        .vocabulary_size = (int32_t)model->weights.embeddings.rows,
        .architecture = shape->architecture->name,
        .name = model->name,
        .layers = shape->layers,
        .width = shape->width,
        .feed_forward_width = shape->feed_forward_width,
        .heads = shape->heads,
        .kv_heads = shape->kv_heads,
        .head_size = shape->head_size,
        .context_length = shape->context_length,
        .parameters = model->parameters,
        .weight_bytes = model->weight_bytes,
        .weight_bytes_per_token = model->weight_bytes_per_token,
        .cache_bytes_per_token = cache.full_token_bytes,
        .resident_layers = model->resident_layers,
        .streamed_bytes = residency_streamed_bytes(model),
        .window = cache.window,
        .window_bytes_per_token = cache.window_token_bytes,
        .state_bytes = cache.state_bytes,
        .unquantized_cache_layers = model->unquantized_cache_layers,
        .experts = shape->experts.count,
        .chosen_experts = shape->experts.chosen,
        .host_expert_layers = host_expert_layers,
    };
    return versioned_write(&context->error, "model info", info, &ours, sizeof ours);
}
