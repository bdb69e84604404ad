#include "convert/config.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "io/json.h"
#include "io/mapping.h"
#include "io/model_limits.h"
#include "ops/attention/attention.h"

#define CONFIG_NAME "config.json"

// As a getter's default.
enum { REQUIRED = 0 };

static tamis_status get_size(struct error *error, const json_object *object, const char *name,
                             int64_t fallback, int64_t *value) {
    const json_object *item = json_member(object, name);
    *value = fallback;
    if (item ? json_integer(item, 1, INT32_MAX, value) : fallback != REQUIRED)
        return TAMIS_OK;
    return FAIL(error, TAMIS_BAD_FILE, "%s is %s; correct the file, or download it again", name,
                item ? "not a whole number from 1 to 2^31 - 1" : "missing");
}

static tamis_status get_real(struct error *error, const json_object *object, const char *name,
                             double fallback, double *value) {
    const json_object *item = json_member(object, name);
    *value = item ? json_number(item) : fallback;
    if (*value >= FLT_MIN && *value <= FLT_MAX)
        return TAMIS_OK;
    return FAIL(error, TAMIS_BAD_FILE, "%s is %s; correct the file, or download it again", name,
                item ? "not a positive number that a float can hold" : "missing");
}

static tamis_status get_flag(struct error *error, const json_object *object, const char *name, bool fallback,
                             bool *value) {
    const json_object *item = json_member(object, name);
    *value = item ? json_is_true(item) : fallback;
    if (!item || json_object_is_type(item, json_type_boolean))
        return TAMIS_OK;
    return FAIL(error, TAMIS_BAD_FILE, "%s is not true or false; correct the file, or download it again",
                name);
}

static const char *text_of(const json_object *item, const char *fallback) {
    if (!item)
        return fallback;
    return json_text(item) ? json_text(item) : "(not a string)";
}

static tamis_status unsupported(struct error *error, const char *setting, const char *value) {
    return FAIL(error, TAMIS_UNSUPPORTED, "%s%s%.100s is not supported; use a model without it", setting,
                *value ? " " : "", value);
}

static tamis_status refuse_experts(struct error *error, const json_object *json) {
    static const char *const counts[] = {"num_local_experts", "num_experts", "n_routed_experts"};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (json_number(json_member(json, counts[i])) > 0)
            return FAIL(error, TAMIS_UNSUPPORTED,
                        "a mixture of experts (%s) is not supported; use a dense model", counts[i]);
    return TAMIS_OK;
}

static tamis_status read_family(struct error *error, const json_object *json, struct config *config) {
    const char *model_type = text_of(json_member(json, "model_type"), NULL);
    const char *class_name = text_of(json_item(json_member(json, "architectures"), 0), NULL);
    if (!model_type && !class_name)
        return FAIL(error, TAMIS_BAD_FILE, "model_type is missing; give the folder of a transformers model");
    return family_find(error, model_type, class_name, &config->family);
}

static tamis_status check_limit(struct error *error, const char *name, int64_t value, int limit) {
    if (value <= limit)
        return TAMIS_OK;
    return FAIL(error, TAMIS_UNSUPPORTED, "%s is %" PRId64 ", past the limit of %d; use another model", name,
                value, limit);
}

static tamis_status check_limits(struct error *error, const struct config *config) {
    const struct dialect *names = config->family->dialect;
    TRY(check_limit(error, names->layers, config->layers, MODEL_MAX_LAYERS));
    TRY(check_limit(error, "hidden_size", config->width, MODEL_MAX_WIDTH));
    TRY(check_limit(error, names->hidden_width, config->hidden_width, MODEL_MAX_WIDTH));
    TRY(check_limit(error, "num_attention_heads", config->heads, MODEL_MAX_HEADS));
    return check_limit(error, names->head_size, config->head_size, ATTENTION_MAX_HEAD_SIZE);
}

static tamis_status read_shape(struct error *error, const json_object *json, struct config *config) {
    const struct family *family = config->family;
    const struct dialect *names = family->dialect;
    TRY(get_size(error, json, names->vocabulary, REQUIRED, &config->vocabulary));
    TRY(get_size(error, json, names->context, 2048, &config->context));
    TRY(get_size(error, json, "hidden_size", REQUIRED, &config->width));
    TRY(get_size(error, json, names->hidden_width, REQUIRED, &config->hidden_width));
    TRY(get_size(error, json, names->layers, REQUIRED, &config->layers));
    TRY(get_size(error, json, "num_attention_heads", REQUIRED, &config->heads));
    TRY(get_size(error, json, names->key_heads, config->heads, &config->key_heads));
    TRY(get_size(error, json, names->head_size,
                 family->head_size ? family->head_size : config->width / config->heads, &config->head_size));
    if (config->heads % config->key_heads)
        return FAIL(error, TAMIS_BAD_FILE, "num_attention_heads is no multiple of %s; correct the file",
                    names->key_heads);
    if (config->head_size % 2)
        return FAIL(error, TAMIS_BAD_FILE, "%s is odd, so it has no rotary pairs; correct the file",
                    names->head_size);
    TRY(check_limits(error, config));
    TRY(get_real(error, json, names->norm_epsilon, family->norm_epsilon, &config->norm_epsilon));
    return get_flag(error, json, "tie_word_embeddings", false, &config->tied_embeddings);
}

static tamis_status read_biases(struct error *error, const json_object *json, struct config *config) {
    const struct family *family = config->family;
    config->biases = family->fixed_biases;
    for (size_t i = 0; i < COUNT_OF(family->bias_flags) && family->bias_flags[i].name; i++) {
        const struct bias_flag *flag = &family->bias_flags[i];
        bool on;
        TRY(get_flag(error, json, flag->name, flag->on_by_default, &on));
        config->biases |= on ? flag->biases : 0;
    }
    return TAMIS_OK;
}

static tamis_status check_settings(struct error *error, const json_object *json,
                                   const struct dialect *dialect) {
    if (json_member(json, "quantization_config"))
        return FAIL(error, TAMIS_UNSUPPORTED,
                    "quantization_config is not supported; use the model's F32, F16 or BF16 release");
    const char *activation = text_of(json_member(json, "hidden_act"), "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return unsupported(error, "hidden_act", activation);
    for (size_t i = 0; i < COUNT_OF(dialect->required_flags) && dialect->required_flags[i].name; i++) {
        const struct required_flag *flag = &dialect->required_flags[i];
        bool value;
        TRY(get_flag(error, json, flag->name, flag->by_default, &value));
        if (value != flag->value)
            return unsupported(error, flag->name, value ? "true" : "false");
    }
    const json_object *kinds = json_member(json, "layer_types");
    for (int64_t layer = 0; layer < json_length(kinds); layer++) {
        const char *kind = text_of(json_item(kinds, layer), "null");
        if (strcmp(kind, "full_attention") != 0)
            return unsupported(error, "layer_types with", kind);
    }
    return TAMIS_OK;
}

// Qwen's window serves the layers from max_window_layers on, unless layer_types says which do.
static bool window_is_off(const json_object *json, const struct config *config) {
    const json_object *wanted = json_member(json, "use_sliding_window");
    if (!(config->family->traits & SWITCHED_WINDOW))
        return !config->family->window && json_is_false(wanted);
    int64_t first_layer = 28;
    (void)json_integer(json_member(json, "max_window_layers"), INT32_MIN, INT32_MAX, &first_layer);
    return !json_is_true(wanted) || json_member(json, "layer_types") || first_layer >= config->layers;
}

static tamis_status check_window(struct error *error, const json_object *json, const struct config *config) {
    if (window_is_off(json, config))
        return TAMIS_OK;
    // Here null differs from absent: it turns the family's window off.
    int64_t window = config->family->window;
    if (!window || json_object_object_get_ex(json, "sliding_window", NULL))
        TRY(get_size(error, json, "sliding_window", config->context, &window));
    if (window < config->context)
        return FAIL(error, TAMIS_UNSUPPORTED,
                    "a sliding_window shorter than the context is not supported; set %s to %" PRId64
                    ", within which it changes nothing",
                    config->family->dialect->context, window);
    return TAMIS_OK;
}

static tamis_status read_llama3_scaling(struct error *error, const json_object *section,
                                        struct config *config) {
    struct rotary_config *rotary = &config->rotary;
    TRY(get_real(error, section, "low_freq_factor", REQUIRED, &rotary->low_frequency_factor));
    TRY(get_real(error, section, "high_freq_factor", REQUIRED, &rotary->high_frequency_factor));
    return get_real(error, section, "original_max_position_embeddings", (double)config->context,
                    &rotary->original_context);
}

static tamis_status read_scaling(struct error *error, const json_object *section, struct config *config) {
    const char *type =
        text_of(json_member(section, "rope_type"), text_of(json_member(section, "type"), "default"));
    if (strcmp(type, "default") == 0)
        return TAMIS_OK;
    if (strcmp(type, "linear") == 0) {
        config->rotary.scaling = ROTARY_LINEAR;
    } else if (strcmp(type, "llama3") == 0) {
        config->rotary.scaling = ROTARY_LLAMA3;
        TRY(read_llama3_scaling(error, section, config));
    } else {
        return unsupported(error, "rope_type", type);
    }
    return get_real(error, section, "factor", REQUIRED, &config->rotary.factor);
}

static tamis_status read_rotary_size(struct error *error, const json_object *json, const json_object *section,
                                     struct config *config) {
    double share;
    TRY(get_real(error, json, "partial_rotary_factor", config->family->rotary_share, &share));
    TRY(get_real(error, section, "partial_rotary_factor", share, &share));
    if (share != 1 && config->family->rotary_share == 1)
        return unsupported(error, "partial_rotary_factor", "");
    config->rotary.size = (int64_t)(fmin(share, 1) * (double)config->head_size);
    if (share > 1 || config->rotary.size == 0 || config->rotary.size % 2)
        return FAIL(error, TAMIS_BAD_FILE,
                    "a partial_rotary_factor of %g leaves no whole rotary pairs in a head; correct the file",
                    share);
    return TAMIS_OK;
}

static tamis_status read_rotary_base(struct error *error, const json_object *json, const json_object *section,
                                     struct config *config) {
    const char *ratio_name = config->family->dialect->rotary_ratio;
    double ratio = 1;
    if (ratio_name)
        TRY(get_real(error, json, ratio_name, 1, &ratio));
    TRY(get_real(error, json, "rope_theta", fmin(10000 * ratio, FLT_MAX), &config->rotary.base));
    return get_real(error, section, "rope_theta", config->rotary.base, &config->rotary.base);
}

// Whether Python takes the value for true, which is how transformers tells that a section is there.
static bool is_set(const json_object *value) {
    return json_members(value).next || json_length(value) > 0 || json_object_get_boolean(value);
}

// transformers 4 has rope_theta beside rope_scaling, and 5 has both within rope_parameters.
static tamis_status read_rotary(struct error *error, const json_object *json, struct config *config) {
    const char *name = is_set(json_member(json, "rope_scaling")) ? "rope_scaling" : "rope_parameters";
    const json_object *section = is_set(json_member(json, name)) ? json_member(json, name) : NULL;
    if (section && !json_object_is_type(section, json_type_object))
        return FAIL(error, TAMIS_BAD_FILE, "%s is not an object; correct the file", name);
    for (struct json_members item = json_members(section); json_next(&item);)
        if (json_object_is_type(item.value, json_type_object))
            return unsupported(error, name, "for each kind of layer");
    if (json_member(section, "mrope_section"))
        return unsupported(error, "mrope_section", "");
    TRY(read_rotary_size(error, json, section, config));
    TRY(read_rotary_base(error, json, section, config));
    return read_scaling(error, section, config);
}

static tamis_status read_all(struct error *error, const json_object *json, struct config *config) {
    TRY(refuse_experts(error, json));
    TRY(read_family(error, json, config));
    TRY(read_shape(error, json, config));
    TRY(read_biases(error, json, config));
    TRY(check_settings(error, json, config->family->dialect));
    TRY(check_window(error, json, config));
    return read_rotary(error, json, config);
}

tamis_status config_read(struct error *error, const char *folder, struct config *config) {
    *config = (struct config){0};
    char path[PATH_MAX];
    TRY(path_join(error, folder, CONFIG_NAME, path));
    if (!folder_has(folder, CONFIG_NAME))
        return FAIL(error, TAMIS_IO_ERROR,
                    "%s: this directory has no " CONFIG_NAME
                    "; give a Hugging Face model's folder or a .gguf file",
                    folder);
    json_object *json;
    TRY(json_load(error, folder, CONFIG_NAME, JSON_CONFIG_LIMITS, &json));
    const tamis_status status = read_all(error, json, config);
    json_object_put(json);
    if (status != TAMIS_OK)
        error_prefix(error, path);
    return status;
}

static const char *key_of(const struct config *config, const char *name, char key[KEY_BYTES]) {
    (void)snprintf(key, KEY_BYTES, "%s.%s", config->family->architecture->name, name);
    return key;
}

void config_write(const struct config *config, struct gguf_writer *writer) {
    const struct {
        const char *name;
        int64_t value;
    } sizes[] = {
        {"vocab_size", config->vocabulary},
        {"context_length", config->context},
        {"embedding_length", config->width},
        {"feed_forward_length", config->hidden_width},
        {"block_count", config->layers},
        {"attention.head_count", config->heads},
        {"attention.head_count_kv", config->key_heads},
        {"attention.key_length", config->head_size},
        {"attention.value_length", config->head_size},
        {"rope.dimension_count", config->rotary.size},
    };
    char key[KEY_BYTES];
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        gguf_add_uint32(writer, key_of(config, sizes[i].name, key), (uint32_t)sizes[i].value);
    gguf_add_float(writer, key_of(config, "attention.layer_norm_rms_epsilon", key),
                   (float)config->norm_epsilon);
    gguf_add_float(writer, key_of(config, "rope.freq_base", key), (float)config->rotary.base);
    if (config->rotary.scaling == ROTARY_LINEAR) {
        gguf_add_string(writer, key_of(config, "rope.scaling.type", key), "linear");
        gguf_add_float(writer, key_of(config, "rope.scaling.factor", key), (float)config->rotary.factor);
    }
}

// A pair that turns often within the original context keeps its speed, one that turns seldom is slowed by the
// whole factor, and those between are blended.
float config_rotary_factor(const struct config *config, int64_t pair) {
    const struct rotary_config *rotary = &config->rotary;
    const double frequency = pow(rotary->base, -2.0 * (double)pair / (double)rotary->size);
    const double turns = rotary->original_context * frequency / (2 * M_PI);
    if (turns <= rotary->low_frequency_factor)
        return (float)rotary->factor;
    if (turns >= rotary->high_frequency_factor)
        return 1;
    const double kept = (turns - rotary->low_frequency_factor) /
                        (rotary->high_frequency_factor - rotary->low_frequency_factor);
    return (float)(1 / ((1 - kept) / rotary->factor + kept));
}
