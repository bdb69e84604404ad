#include "convert/config.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/sizes.h"
#include "io/json.h"
#include "io/mapping.h"

#define CONFIG_NAME "config.json"

static const struct family families[] = {
    {"llama", "LlamaForCausalLM", "llama", true, 0},
    {"mistral", "MistralForCausalLM", "llama", true, 4096},
};

// As a getter's default. Other defaults are those of transformers' LlamaConfig.
enum { REQUIRED = 0 };

static tamis_status get_size(struct error *error, const cJSON *object, const char *name, int64_t fallback,
                             int64_t *value) {
    const cJSON *item = json_member(object, name);
    *value = fallback;
    if (item ? json_integer(item, 1, INT32_MAX, value) : fallback != REQUIRED)
        return TAMIS_OK;
    return FAIL(error, TAMIS_BAD_FILE, "%s is %s; correct the file, or download it again", name,
                item ? "not a whole number from 1 to 2^31 - 1" : "missing");
}

static tamis_status get_real(struct error *error, const cJSON *object, const char *name, double fallback,
                             double *value) {
    const cJSON *item = json_member(object, name);
    *value = item ? cJSON_GetNumberValue(item) : fallback;
    if (*value >= FLT_MIN && *value <= FLT_MAX)
        return TAMIS_OK;
    return FAIL(error, TAMIS_BAD_FILE, "%s is %s; correct the file, or download it again", name,
                item ? "not a positive number that a float can hold" : "missing");
}

static tamis_status get_flag(struct error *error, const cJSON *object, const char *name, bool *value) {
    const cJSON *item = json_member(object, name);
    *value = cJSON_IsTrue(item);
    if (!item || cJSON_IsBool(item))
        return TAMIS_OK;
    return FAIL(error, TAMIS_BAD_FILE, "%s is not true or false; correct the file, or download it again",
                name);
}

static const char *text_of(const cJSON *item, const char *fallback) {
    if (!item)
        return fallback;
    return cJSON_IsString(item) ? item->valuestring : "(not a string)";
}

static tamis_status unsupported(struct error *error, const char *setting, const char *value) {
    return FAIL(error, TAMIS_UNSUPPORTED,
                "%s%s%.100s is not supported; use a Llama or Mistral model without it", setting,
                *value ? " " : "", value);
}

static tamis_status read_family(struct error *error, const cJSON *json, struct config *config) {
    const char *model_type = text_of(json_member(json, "model_type"), NULL);
    const char *class_name = text_of(cJSON_GetArrayItem(json_member(json, "architectures"), 0), NULL);
    if (!model_type && !class_name)
        return FAIL(error, TAMIS_BAD_FILE, "model_type is missing; give the folder of a transformers model");
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        config->family = &families[i];
        if ((!model_type || strcasecmp(model_type, families[i].model_type) == 0) &&
            (!class_name || strcasecmp(class_name, families[i].class_name) == 0))
            return TAMIS_OK;
    }
    return FAIL(error, TAMIS_UNSUPPORTED,
                "the architecture %.100s (model_type %.100s) is not supported; use a Llama or Mistral model",
                class_name ? class_name : model_type, model_type ? model_type : "absent");
}

static tamis_status read_shape(struct error *error, const cJSON *json, struct config *config) {
    TRY(get_size(error, json, "vocab_size", REQUIRED, &config->vocabulary));
    TRY(get_size(error, json, "max_position_embeddings", 2048, &config->context));
    TRY(get_size(error, json, "hidden_size", REQUIRED, &config->width));
    TRY(get_size(error, json, "intermediate_size", REQUIRED, &config->hidden_width));
    TRY(get_size(error, json, "num_hidden_layers", REQUIRED, &config->layers));
    TRY(get_size(error, json, "num_attention_heads", REQUIRED, &config->heads));
    TRY(get_size(error, json, "num_key_value_heads", config->heads, &config->key_heads));
    TRY(get_size(error, json, "head_dim", config->width / config->heads, &config->head_size));
    if (config->heads % config->key_heads)
        return FAIL(error, TAMIS_BAD_FILE,
                    "num_attention_heads is no multiple of num_key_value_heads; correct the file");
    if (config->head_size % 2)
        return FAIL(error, TAMIS_BAD_FILE, "head_dim is odd, so it has no rotary pairs; correct the file");
    TRY(get_real(error, json, "rms_norm_eps", 1e-6, &config->norm_epsilon));
    TRY(get_flag(error, json, "tie_word_embeddings", &config->tied_embeddings));
    TRY(get_flag(error, json, "attention_bias", &config->attention_bias));
    return get_flag(error, json, "mlp_bias", &config->feed_forward_bias);
}

static tamis_status check_settings(struct error *error, const cJSON *json, const struct config *config) {
    if (json_member(json, "quantization_config"))
        return FAIL(error, TAMIS_UNSUPPORTED,
                    "quantization_config is not supported; use the model's F32, F16 or BF16 release");
    const char *activation = text_of(json_member(json, "hidden_act"), "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return unsupported(error, "hidden_act", activation);
    if (cJSON_IsTrue(json_member(json, "rope_interleaved")))
        return unsupported(error, "rope_interleaved", "true");
    if (cJSON_IsFalse(json_member(json, "is_causal")))
        return unsupported(error, "is_causal", "false");

    // Here null differs from absent: it turns the family's window off.
    int64_t window = config->family->default_window;
    if (!window || cJSON_GetObjectItemCaseSensitive(json, "sliding_window"))
        TRY(get_size(error, json, "sliding_window", config->context, &window));
    if (window < config->context)
        return FAIL(error, TAMIS_UNSUPPORTED,
                    "a sliding_window shorter than the context is not supported; set max_position_embeddings "
                    "to %" PRId64 ", within which it changes nothing",
                    window);
    return TAMIS_OK;
}

static tamis_status read_llama3_scaling(struct error *error, const cJSON *section, struct config *config) {
    struct rotary_config *rotary = &config->rotary;
    TRY(get_real(error, section, "low_freq_factor", REQUIRED, &rotary->low_frequency_factor));
    TRY(get_real(error, section, "high_freq_factor", REQUIRED, &rotary->high_frequency_factor));
    return get_real(error, section, "original_max_position_embeddings", (double)config->context,
                    &rotary->original_context);
}

static tamis_status read_scaling(struct error *error, const cJSON *section, struct config *config) {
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

// transformers 4 has rope_theta beside rope_scaling, and 5 has both within rope_parameters.
static tamis_status read_rotary(struct error *error, const cJSON *json, struct config *config) {
    const cJSON *section = json_member(json, "rope_scaling");
    if (!section)
        section = json_member(json, "rope_parameters");
    if (section && !cJSON_IsObject(section))
        return FAIL(error, TAMIS_BAD_FILE, "%s is not an object; correct the file", section->string);
    for (const cJSON *item = section ? section->child : NULL; item; item = item->next)
        if (cJSON_IsObject(item))
            return unsupported(error, section->string, "for each kind of layer");

    double share;
    TRY(get_real(error, json, "partial_rotary_factor", 1, &share));
    TRY(get_real(error, section, "partial_rotary_factor", share, &share));
    if (share != 1)
        return unsupported(error, "partial_rotary_factor", "");
    TRY(get_real(error, json, "rope_theta", 10000, &config->rotary.base));
    TRY(get_real(error, section, "rope_theta", config->rotary.base, &config->rotary.base));
    return read_scaling(error, section, config);
}

static tamis_status read_all(struct error *error, const cJSON *json, struct config *config) {
    TRY(read_family(error, json, config));
    TRY(read_shape(error, json, config));
    TRY(check_settings(error, json, config));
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
    cJSON *json;
    TRY(json_load(error, folder, CONFIG_NAME, &json));
    const tamis_status status = read_all(error, json, config);
    cJSON_Delete(json);
    if (status != TAMIS_OK)
        error_prefix(error, path);
    return status;
}

enum { KEY_BYTES = 96 };

static const char *key_of(const struct config *config, const char *name, char key[KEY_BYTES]) {
    (void)snprintf(key, KEY_BYTES, "%s.%s", config->family->architecture, name);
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
        {"rope.dimension_count", config->head_size},
    };
    char key[KEY_BYTES];
    gguf_add_string(writer, "general.architecture", config->family->architecture);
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
    const double frequency = pow(rotary->base, -2.0 * (double)pair / (double)config->head_size);
    const double turns = rotary->original_context * frequency / (2 * M_PI);
    if (turns <= rotary->low_frequency_factor)
        return (float)rotary->factor;
    if (turns >= rotary->high_frequency_factor)
        return 1;
    const double kept = (turns - rotary->low_frequency_factor) /
                        (rotary->high_frequency_factor - rotary->low_frequency_factor);
    return (float)(1 / ((1 - kept) / rotary->factor + kept));
}
