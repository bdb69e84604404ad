// A model on a device and a sequence or an engine over it, as the commands make them: -b, -ngl, --n-cpu-moe,
// -ctk, -ctv, --vram, --decoder and the flags for RoPE and for drafts.
#pragma once

#include "device.h"
#include "drafts.h"

enum { MAX_BATCH = 65536, AUTOMATIC_LAYERS = -1 };

struct runner_choice {
    struct device_choice device;
    int64_t batch;
    const char *gpu_layers;
    const char *host_expert_layers;
    bool all_host_experts;
    const char *key_type, *value_type;
    const char *rope_scaling;
    float rope_factor;
    int64_t rope_original_context;
    const char *vram;
    const char *decoder;
    struct drafts_choice drafts; // only a command that generates has these options
};

extern const struct real_range rope_factors;

// clang-format off
#define CACHE_TYPE_OPTIONS(choice) \
    {"-ctk, --cache-type-k", "f16|q8_0|q4_0", "how the cache stores keys (default: f16)", .text = &(choice)->key_type}, \
    {"-ctv, --cache-type-v", "f16|q8_0|q4_0", "how the cache stores values (default: f16)", .text = &(choice)->value_type}
#define RUNNER_OPTIONS(choice) \
    {"-b, --batch-size", "N", "the most tokens in a pass (default: what suits the device)", \
     .integer = &(choice)->batch, .minimum = 1, .maximum = MAX_BATCH}, \
    {"-ngl, --n-gpu-layers, --gpu-layers", "N|all|auto", \
     "layers to keep on the GPU; the rest stream to it (default: as many as fit)", .text = &(choice)->gpu_layers}, \
    {"-ncmoe, --n-cpu-moe", "N", "keep the experts of the first N layers in host memory (default: as needed)", \
     .text = &(choice)->host_expert_layers}, \
    {"-cmoe, --cpu-moe", NULL, "keep all experts in host memory", .flag = &(choice)->all_host_experts}, \
    CACHE_TYPE_OPTIONS(choice), \
    {"--rope-scaling", "none|linear|yarn", "how RoPE is stretched over a longer context (default: the file's)", \
     .text = &(choice)->rope_scaling}, \
    {"--rope-scale", "X", "by what factor it is stretched (default: the file's)", \
     .real = &(choice)->rope_factor, .range = &rope_factors}, \
    {"--yarn-orig-ctx", "N", "the context that the model was trained for (default: 0, the file's)", \
     .integer = &(choice)->rope_original_context, .maximum = 1 << 24}, \
    {"--vram", "SIZE", "the most GPU memory to allocate, such as 8GiB (default: what is free)", .text = &(choice)->vram}, \
    {"--decoder", "auto|graph|persistent", "how a GPU runs one token (default: persistent where it can be had)", \
     .text = &(choice)->decoder}, \
    DEVICE_OPTIONS(&(choice)->device)
// clang-format on

struct runner_settings {
    tamis_context_options device;
    int64_t batch;              // 0 for what suits the device
    int64_t gpu_layers;         // or AUTOMATIC_LAYERS
    int64_t host_expert_layers; // the same
    tamis_cache_type key_type, value_type;
    tamis_rope_scaling rope_scaling;
    float rope_factor;
    int64_t rope_original_context;
    tamis_decoder decoder;
    struct drafts_settings drafts;
    const char *length_flags; // those that set a sequence's capacity, for advice when memory runs out
};

struct runner {
    const struct runner_settings *settings;
    tamis_context *context;
    bool on_gpu;
    tamis_model *model, *draft_model; // the latter may be NULL
    tamis_model_info info;
    tamis_sequence *sequence; // at most one of these two
    tamis_engine *engine;
    bool announced;
};

// These two exit on wrong usage. The text may be NULL.
tamis_cache_type read_cache_type(const char *command, const char *flag, const char *text);
struct runner_settings runner_read(const char *command, const struct runner_choice *choice,
                                   const char *length_flags);

// Makes the context. The caller closes the runner, even after a failure.
bool runner_open(const struct runner_settings *settings, struct runner *runner);

// tamis_model_load or tamis_model_synthesize.
typedef tamis_status model_maker(tamis_context *context, const char *name, const tamis_model_options *options,
                                 tamis_model **model);

// Options with -b, --decoder and --speculate filled in. A batch above the longest prompt would only waste
// memory.
tamis_sequence_options runner_sequence_options(const struct runner *runner, int64_t capacity,
                                               int64_t longest_prompt);
tamis_engine_options runner_engine_options(const struct runner *runner, int64_t longest_prompt);

// Makes the model with a progress bar, leaving room for a sequence or an engine. The other is NULL. An
// engine's draft model is loaded first.
bool runner_load(struct runner *runner, model_maker *make, const char *name,
                 const tamis_sequence_options *sequence, const tamis_engine_options *engine);

// Each makes one in place of any earlier sequence or engine. The first time, stderr says what runs where.
bool runner_start_sequence(struct runner *runner, const tamis_sequence_options *options);
bool runner_start_engine(struct runner *runner, const tamis_engine_options *options);

void runner_close(struct runner *runner);

// As --decoder names it, or "cpu".
const char *decoder_name(bool on_gpu, tamis_decoder decoder);
