#include "runner.h"

#include <inttypes.h>
#include <strings.h>

#include "numbers.h"
#include "progress.h"

// Up to these lengths, a prompt is one batch. The library's own choice is never smaller, and is cut only to
// the capacity, which also holds the tokens that are generated.
enum { SHORT_CPU_PROMPT = 256, SHORT_GPU_PROMPT = 2048 };

static int64_t read_gpu_layers(const char *command, const char *text) {
    if (!text || strcasecmp(text, "auto") == 0)
        return AUTOMATIC_LAYERS;
    int64_t layers = INT64_MAX;
    if (strcasecmp(text, "all") != 0 && !parse_integer(text, '\0', AUTOMATIC_LAYERS, INT64_MAX, &layers))
        usage_error(command, "-ngl takes a number of layers, all or auto, not \"%s\"", text);
    return layers;
}

static int64_t read_host_expert_layers(const char *command, const struct runner_choice *choice) {
    int64_t layers = AUTOMATIC_LAYERS;
    const char *text = choice->host_expert_layers;
    if (text && !parse_integer(text, '\0', 0, INT64_MAX, &layers))
        usage_error(command, "--n-cpu-moe takes a number of layers, not \"%s\"", text);
    return choice->all_host_experts ? INT64_MAX : layers;
}

// Ours come first, in their order. llama.cpp's others get the nearest that is no coarser, or f16.
static const struct {
    const char *name;
    tamis_cache_type type;
} cache_types[] = {{"f16", TAMIS_CACHE_F16},   {"q8_0", TAMIS_CACHE_Q8_0}, {"q4_0", TAMIS_CACHE_Q4_0},
                   {"f32", TAMIS_CACHE_F16},   {"bf16", TAMIS_CACHE_F16},  {"q5_1", TAMIS_CACHE_Q8_0},
                   {"q5_0", TAMIS_CACHE_Q8_0}, {"q4_1", TAMIS_CACHE_Q8_0}, {"iq4_nl", TAMIS_CACHE_Q8_0}};

tamis_cache_type read_cache_type(const char *command, const char *flag, const char *text) {
    if (!text)
        return TAMIS_CACHE_F16;
    for (size_t i = 0; i < COUNT_OF(cache_types); i++) {
        if (strcasecmp(text, cache_types[i].name) != 0)
            continue;
        if (i > TAMIS_CACHE_Q4_0)
            note("%s: the cache has no %s, so it uses %s", flag, cache_types[i].name,
                 cache_types[cache_types[i].type].name);
        return cache_types[i].type;
    }
    usage_error(command, "%s takes f16, q8_0 or q4_0, not \"%s\"", flag, text);
}

const struct real_range rope_factors = {1, 65536, "a number from 1 to 65536"};

static tamis_rope_scaling read_rope_scaling(const char *command, const char *text) {
    static const char *const names[] = {
        [TAMIS_ROPE_NONE] = "none", [TAMIS_ROPE_LINEAR] = "linear", [TAMIS_ROPE_YARN] = "yarn"};
    if (!text)
        return TAMIS_ROPE_FROM_FILE;
    for (tamis_rope_scaling i = TAMIS_ROPE_NONE; i <= TAMIS_ROPE_YARN; i++)
        if (strcasecmp(text, names[i]) == 0)
            return i;
    usage_error(command, "--rope-scaling takes none, linear or yarn, not \"%s\"", text);
}

static const char *const decoder_names[] = {[TAMIS_DECODER_AUTO] = "auto",
                                            [TAMIS_DECODER_STEPS] = "graph",
                                            [TAMIS_DECODER_PERSISTENT] = "persistent"};

const char *decoder_name(bool on_gpu, tamis_decoder decoder) {
    return on_gpu ? decoder_names[decoder] : "cpu";
}

static tamis_decoder read_decoder(const char *command, const char *text) {
    if (!text)
        return TAMIS_DECODER_AUTO;
    for (size_t i = 0; i < COUNT_OF(decoder_names); i++)
        if (strcasecmp(text, decoder_names[i]) == 0)
            return (tamis_decoder)i;
    usage_error(command, "--decoder takes auto, graph or persistent, not \"%s\"", text);
}

struct runner_settings runner_read(const char *command, const struct runner_choice *choice,
                                   const char *length_flags) {
    struct runner_settings settings = {.device = device_options(command, &choice->device),
                                       .batch = choice->batch,
                                       .gpu_layers = read_gpu_layers(command, choice->gpu_layers),
                                       .host_expert_layers = read_host_expert_layers(command, choice),
                                       .key_type = read_cache_type(command, "-ctk", choice->key_type),
                                       .value_type = read_cache_type(command, "-ctv", choice->value_type),
                                       .rope_scaling = read_rope_scaling(command, choice->rope_scaling),
                                       .rope_factor = choice->rope_factor,
                                       .rope_original_context = choice->rope_original_context,
                                       .decoder = read_decoder(command, choice->decoder),
                                       .drafts = drafts_read(command, &choice->drafts),
                                       .length_flags = length_flags};
    if (choice->vram && !parse_size(choice->vram, &settings.device.memory_limit))
        usage_error(command, "--vram takes a size with its unit, such as 8GiB, 1.5GB or 512M, not \"%s\"",
                    choice->vram);
    return settings;
}

static bool describe(const struct runner *runner, tamis_device_info *device) {
    *device = (tamis_device_info)TAMIS_DEVICE_INFO;
    return succeeded(runner->context, tamis_context_describe(runner->context, device));
}

bool runner_open(const struct runner_settings *settings, struct runner *runner) {
    *runner = (struct runner){.settings = settings, .info = TAMIS_MODEL_INFO};
    tamis_context_options options = settings->device;
    tamis_device_info device;
    if (!device_open(&options, &runner->context) || !describe(runner, &device))
        return false;
    runner->on_gpu = device.backend == TAMIS_BACKEND_CUDA;
    if (runner->on_gpu || !options.memory_limit)
        return true;
    // Only now is it known that the device is the CPU, which --vram must not limit.
    tamis_context_destroy(runner->context);
    options.memory_limit = 0;
    return device_open(&options, &runner->context);
}

static int32_t choose_batch(const struct runner *runner, int64_t longest_prompt) {
    if (runner->settings->batch)
        return (int32_t)smaller(runner->settings->batch, longest_prompt);
    return longest_prompt <= (runner->on_gpu ? SHORT_GPU_PROMPT : SHORT_CPU_PROMPT) ? (int32_t)longest_prompt
                                                                                    : 0;
}

tamis_sequence_options runner_sequence_options(const struct runner *runner, int64_t capacity,
                                               int64_t longest_prompt) {
    tamis_sequence_options options = TAMIS_SEQUENCE_OPTIONS;
    options.capacity = capacity;
    options.batch = choose_batch(runner, longest_prompt);
    options.decoder = runner->settings->decoder;
    return options;
}

tamis_engine_options runner_engine_options(const struct runner *runner, int64_t longest_prompt) {
    tamis_engine_options options = TAMIS_ENGINE_OPTIONS;
    options.batch = choose_batch(runner, longest_prompt);
    options.decoder = runner->settings->decoder;
    options.speculate = runner->settings->drafts.speculate;
    options.max_drafts = runner->settings->drafts.most;
    return options;
}

// As succeeded, naming the flags that save memory if it ran out.
static bool fitted(const struct runner *runner, tamis_status status) {
    if (status != TAMIS_OUT_OF_MEMORY)
        return succeeded(runner->context, status);
    const struct runner_settings *settings = runner->settings;
    return FAIL("%s (a smaller %s%s or -b needs less)", tamis_context_error(runner->context),
                settings->length_flags, settings->gpu_layers > 0 ? ", -ngl" : "");
}

bool runner_load(struct runner *runner, model_maker *make, const char *name,
                 const tamis_sequence_options *sequence, const tamis_engine_options *engine) {
    tamis_engine_options with_draft = engine ? *engine : (tamis_engine_options)TAMIS_ENGINE_OPTIONS;
    if (engine && !drafts_load_model(runner->context, &runner->settings->drafts, &runner->draft_model))
        return false;
    with_draft.draft_model = runner->draft_model;
    struct progress progress = progress_begin("loading", "weights");
    tamis_model_options options = TAMIS_MODEL_OPTIONS;
    options.progress = progress_update;
    options.progress_user = &progress;
    options.sequence = sequence;
    options.engine = engine ? &with_draft : NULL;
    options.cache_key_type = runner->settings->key_type;
    options.cache_value_type = runner->settings->value_type;
    options.rope_scaling = runner->settings->rope_scaling;
    options.rope_factor = runner->settings->rope_factor;
    options.rope_original_context = runner->settings->rope_original_context;
    if (runner->settings->gpu_layers != AUTOMATIC_LAYERS) {
        options.flags = TAMIS_MODEL_SET_RESIDENT_LAYERS;
        options.resident_layers = runner->settings->gpu_layers;
    }
    if (runner->settings->host_expert_layers != AUTOMATIC_LAYERS) {
        options.flags |= TAMIS_MODEL_SET_HOST_EXPERT_LAYERS;
        options.host_expert_layers = runner->settings->host_expert_layers;
    }
    const tamis_status status = make(runner->context, name, &options, &runner->model);
    progress_end(&progress);
    return fitted(runner, status) &&
           succeeded(runner->context, tamis_model_describe(runner->context, runner->model, &runner->info));
}

static void announce_layers(const tamis_model_info *info) {
    const struct short_text streamed =
        format_text(", and %s streamed to it in each pass", format_bytes((double)info->streamed_bytes).text);
    note("layers: %" PRId64 " of %d on the GPU%s", info->resident_layers, info->layers,
         info->streamed_bytes ? streamed.text : "");
    if (info->host_expert_layers)
        note("experts: in host memory for %" PRId64 " layers, which the CPU computes for decoding",
             info->host_expert_layers);
}

static void announce_ignored(const struct runner_settings *settings) {
    if (settings->gpu_layers != AUTOMATIC_LAYERS)
        note("-ngl is ignored on the CPU");
    if (settings->host_expert_layers != AUTOMATIC_LAYERS)
        note("--n-cpu-moe is ignored on the CPU");
    if (settings->device.memory_limit)
        note("--vram is ignored on the CPU");
    if (settings->decoder == TAMIS_DECODER_STEPS)
        note("--decoder graph is ignored on the CPU");
}

static void announce_cache(const struct runner *runner) {
    const struct runner_settings *settings = runner->settings;
    if (settings->key_type == TAMIS_CACHE_F16 && settings->value_type == TAMIS_CACHE_F16)
        return;
    const int64_t others = runner->info.unquantized_cache_layers;
    const struct short_text exception = format_text(", but f16 in %" PRId64 " of the layers", others);
    note("cache: %s keys and %s values%s", cache_types[settings->key_type].name,
         cache_types[settings->value_type].name, others ? exception.text : "");
}

static bool announce(struct runner *runner) {
    if (runner->announced)
        return true;
    runner->announced = true;
    if (!device_announce(runner->context))
        return false;
    if (runner->on_gpu)
        announce_layers(&runner->info);
    else
        announce_ignored(runner->settings);
    announce_cache(runner);
    return true;
}

static void stop(struct runner *runner) {
    tamis_sequence_destroy(runner->sequence);
    tamis_engine_destroy(runner->engine);
    runner->sequence = NULL;
    runner->engine = NULL;
}

bool runner_start_sequence(struct runner *runner, const tamis_sequence_options *options) {
    stop(runner);
    return fitted(runner,
                  tamis_sequence_create(runner->context, runner->model, options, &runner->sequence)) &&
           announce(runner);
}

bool runner_start_engine(struct runner *runner, const tamis_engine_options *options) {
    stop(runner);
    tamis_engine_options with_draft = *options;
    with_draft.draft_model = runner->draft_model;
    return fitted(runner,
                  tamis_engine_create(runner->context, runner->model, &with_draft, &runner->engine)) &&
           announce(runner);
}

void runner_close(struct runner *runner) {
    stop(runner);
    tamis_model_destroy(runner->model);
    tamis_model_destroy(runner->draft_model);
    tamis_context_destroy(runner->context);
}
