#include <inttypes.h>
#include <stdio.h>

#include "commands/commands.h"
#include "model.h"
#include "runner.h"

#define ROW "  %-20s "

// Weight types keep their GGUF numbers, which are small.
enum { TYPE_NUMBERS = 256 };

struct census {
    int64_t tensors[TYPE_NUMBERS];
    int64_t bytes[TYPE_NUMBERS];
};

struct model_report {
    struct path file;
    tamis_model *model;
    tamis_model_info info;
    struct census census;
    const char *chat_format; // NULL if it has none that is known
};

static bool count_tensors(tamis_context *context, const char *path, struct census *census) {
    tamis_gguf *file = NULL;
    bool counted = succeeded(context, tamis_gguf_open(context, path, &file));
    for (int64_t i = 0; counted && i < tamis_gguf_tensor_count(file); i++) {
        tamis_array tensor = TAMIS_ARRAY(NULL, 0, 0, 0);
        counted =
            succeeded(context, tamis_gguf_tensor(context, file, tamis_gguf_tensor_name(file, i), &tensor));
        if (counted && tensor.type < TYPE_NUMBERS) {
            census->tensors[tensor.type]++;
            census->bytes[tensor.type] += tensor.rows * tamis_row_bytes(tensor.type, tensor.columns);
        }
    }
    tamis_gguf_close(file);
    return counted;
}

// A model is worth describing even if its vocabulary does not load.
static const char *find_chat_format(tamis_context *context, const char *path) {
    tamis_vocabulary *vocabulary;
    const char *name = NULL;
    if (tamis_vocabulary_load(context, path, &vocabulary) == TAMIS_OK)
        (void)tamis_chat_format(context, vocabulary, NULL, &name);
    tamis_vocabulary_destroy(vocabulary);
    return name;
}

static void print_shapes(const struct model_report *report) {
    const tamis_model_info *info = &report->info;
    printf("model\n");
    printf(ROW "%s\n", "file", report->file.text);
    if (info->name[0])
        printf(ROW "%s\n", "name", escape(info->name).text);
    printf(ROW "%s\n", "architecture", escape(info->architecture).text);
    printf(ROW "%" PRId64 "\n", "parameters", info->parameters);
    printf(ROW "%d\n", "layers", info->layers);
    printf(ROW "%d\n", "width", info->width);
    printf(ROW "%d\n", "feed-forward width", info->feed_forward_width);
    if (info->experts)
        printf(ROW "%d, of which a token takes %d\n", "experts", info->experts, info->chosen_experts);
    printf(ROW "%d\n", "heads", info->heads);
    printf(ROW "%d\n", "key-value heads", info->kv_heads);
    printf(ROW "%d\n", "head size", info->head_size);
    printf(ROW "%d\n", "vocabulary", info->vocabulary_size);
    printf(ROW "%" PRId64 "\n", "context", info->context_length);
    printf(ROW "%s\n", "chat format", report->chat_format ? report->chat_format : "none");
}

static void print_memory(const struct model_report *report) {
    printf("tensors\n");
    for (tamis_type type = 0; type < TYPE_NUMBERS; type++)
        if (report->census.tensors[type])
            printf(ROW "%s in %" PRId64 "\n", tamis_type_name(type),
                   format_bytes((double)report->census.bytes[type]).text, report->census.tensors[type]);

    const tamis_model_info *info = &report->info;
    const double weights = (double)info->weight_bytes, cache = (double)info->cache_bytes_per_token;
    printf("memory\n");
    printf(ROW "%s\n", "weights", format_bytes(weights).text);
    if (info->experts)
        printf(ROW "%s\n", "read for a token", format_bytes((double)info->weight_bytes_per_token).text);
    printf(ROW "%s a token\n", "cache", format_bytes(cache).text);
    const double window = (double)info->window_bytes_per_token * (double)info->window,
                 state = (double)info->state_bytes;
    if (info->window)
        printf(ROW "%s for the last %" PRId64 " tokens\n", "window", format_bytes(window).text, info->window);
    if (info->state_bytes)
        printf(ROW "%s a sequence\n", "recurrent state", format_bytes(state).text);
    printf(ROW "%s\n", "both, full context",
           format_bytes(weights + cache * (double)info->context_length + window + state).text);
}

// A context looks for cuBLAS only when a product of many tokens wants it.
static bool print_blas(tamis_context *gpu) {
    enum { SIZE = 4096, TOKENS = 1024 };
    const tamis_array weights = TAMIS_ARRAY(NULL, TAMIS_F16, SIZE, SIZE);
    const tamis_array activations = TAMIS_ARRAY(NULL, TAMIS_F32, TOKENS, SIZE);
    tamis_device_info info = TAMIS_DEVICE_INFO;
    size_t bytes;
    if (!succeeded(gpu, tamis_matmul_workspace(gpu, &weights, &activations, &activations, NULL, &bytes)) ||
        !succeeded(gpu, tamis_context_describe(gpu, &info)))
        return false;
    if (info.why_no_blas)
        printf(ROW "no cuBLAS, so large products are slower: %s\n", "tamis_matmul", info.why_no_blas);
    else
        printf(ROW "%s\n", "tamis_matmul", info.blas ? info.blas : "cuBLAS is not used");
    return true;
}

// A model that the device cannot hold is still worth describing.
static void print_decoder(tamis_context *context, bool on_gpu, const tamis_model *model) {
    tamis_decoder_info info = TAMIS_DECODER_INFO;
    if (tamis_model_decoder(context, model, NULL, &info) != TAMIS_OK)
        printf(ROW "none: %s\n", "decoder", tamis_context_error(context));
    else if (info.why_not_persistent)
        printf(ROW "%s, not persistent: %s\n", "decoder", decoder_name(on_gpu, info.decoder),
               info.why_not_persistent);
    else
        printf(ROW "%s\n", "decoder", decoder_name(on_gpu, info.decoder));
}

// The model may be NULL.
static bool print_device(tamis_context *context, const tamis_model *model) {
    tamis_device_info info = TAMIS_DEVICE_INFO;
    if (!succeeded(context, tamis_context_describe(context, &info)))
        return false;
    printf("%s\n", device_label(&info).text);
    printf(ROW "%s\n", "name", info.name);
    printf(ROW "%s\n", "kernels", info.kernels);
    if (info.backend == TAMIS_BACKEND_CPU)
        printf(ROW "%d\n", "threads", info.threads);
    printf(ROW "%s free of %s\n", "memory", format_bytes((double)info.memory_free).text,
           format_bytes((double)info.memory_total).text);
    if (model)
        print_decoder(context, info.backend == TAMIS_BACKEND_CUDA, model);
    return info.backend == TAMIS_BACKEND_CPU || print_blas(context);
}

// The first is tried even if none is counted, to learn why.
static bool print_gpus(const tamis_model *model) {
    const int32_t count = tamis_cuda_device_count();
    tamis_context_options options = TAMIS_CONTEXT_OPTIONS;
    options.backend = TAMIS_BACKEND_CUDA;
    bool printed = true;
    do {
        tamis_context *context = NULL;
        if (tamis_context_create(&options, &context) == TAMIS_OK)
            printed = print_device(context, model);
        else
            printf("cuda:%d\n" ROW "%s\n", options.device, "not usable", tamis_context_error(context));
        tamis_context_destroy(context);
    } while (printed && ++options.device < count);
    return printed;
}

// On the CPU loading only maps the file, so it is instant whatever the model's size.
static bool examine(tamis_context *cpu, const struct model_choice *choice, const tamis_model_options *options,
                    struct model_report *report) {
    return model_locate(cpu, choice, &report->file) &&
           succeeded(cpu, tamis_model_load(cpu, report->file.text, options, &report->model)) &&
           succeeded(cpu, tamis_model_describe(cpu, report->model, &report->info)) &&
           count_tensors(cpu, report->file.text, &report->census);
}

bool command_info(char **arguments) {
    struct model_choice model = {.names_file = true};
    struct runner_choice cache = {0};
    struct device_choice device = {0};
    const struct option options[] = {MODEL_OPTIONS(&model), CACHE_TYPE_OPTIONS(&cache),
                                     DEVICE_OPTIONS(&device)};
    const struct syntax syntax = {"info", "[MODEL] [OPTIONS]",
                                  "Describes every device, or the one named, and its kernels; and a model's "
                                  "shapes, types and memory need.",
                                  options, COUNT_OF(options)};
    parse_options(&syntax, arguments);
    const bool has_model = model_check(syntax.command, &model, false) != NULL;
    const tamis_context_options wanted = device_options(syntax.command, &device);
    tamis_model_options loading = TAMIS_MODEL_OPTIONS;
    loading.cache_key_type = read_cache_type(syntax.command, "-ctk", cache.key_type);
    loading.cache_value_type = read_cache_type(syntax.command, "-ctv", cache.value_type);

    tamis_context *cpu = NULL, *named = NULL;
    struct model_report report = {.info = TAMIS_MODEL_INFO};
    const bool done = device_open_cpu(&wanted, &cpu) && (!device.name || device_open(&wanted, &named)) &&
                      (!has_model || examine(cpu, &model, &loading, &report)) &&
                      (named ? print_device(named, report.model)
                             : print_device(cpu, report.model) && print_gpus(report.model));
    if (done && has_model) {
        report.chat_format = find_chat_format(cpu, report.file.text);
        print_shapes(&report);
        print_memory(&report);
    }
    tamis_model_destroy(report.model);
    tamis_context_destroy(named);
    tamis_context_destroy(cpu);
    return done;
}
