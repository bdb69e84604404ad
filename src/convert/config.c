#include "convert/config.h"

#include <string.h>

#include "base/sizes.h"
#include "convert/settings.h"
#include "io/mapping.h"

#define CONFIG_NAME "config.json"

// A multimodal checkpoint keeps its text model's settings apart.
static tamis_status read_family(struct error *error, const json_object *json, struct config *config) {
    const json_object *text = json_member(json, "text_config");
    config->multimodal = json_object_is_type(text, json_type_object);
    const char *model_type = setting_text(json_member(config->multimodal ? text : json, "model_type"), NULL);
    const char *class_name = setting_text(json_item(json_member(json, "architectures"), 0), NULL);
    if (!model_type && !class_name)
        return FAIL(error, TAMIS_BAD_FILE, "model_type is missing; give the folder of a transformers model");
    return family_find(error, model_type, class_name, &config->family);
}

// As in transformers, a member that is null is not absent.
static tamis_status add_defaults(struct error *error, const struct family *family, json_object *json) {
    json_object *defaults;
    TRY(json_parse(error, family->defaults, (int64_t)strlen(family->defaults), JSON_CONFIG_LIMITS,
                   &defaults));
    tamis_status status = TAMIS_OK;
    for (struct json_members each = json_members(defaults); status == TAMIS_OK && json_next(&each);) {
        if (json_object_object_get_ex(json, each.name, NULL))
            continue;
        if (json_object_object_add_ex(json, each.name, json_object_get(each.value),
                                      JSON_C_OBJECT_ADD_KEY_IS_NEW) != 0) {
            json_object_put(each.value);
            status = FAIL_NO_MEMORY(error);
        }
    }
    json_object_put(defaults);
    return status;
}

static tamis_status read_heads(struct error *error, const json_object *json, struct config *config) {
    const struct dialect *names = config->family->dialect;
    struct shape *shape = &config->shape;
    TRY(setting_size(error, json, "num_attention_heads", SETTING_REQUIRED, MODEL_MAX_HEADS, &shape->heads));
    TRY(setting_size(error, json, names->key_heads, shape->heads, MODEL_MAX_HEADS, &shape->kv_heads));
    const char *head_size =
        shape->architecture->mixer == MIXER_LATENT ? "qk_rope_head_dim" : names->head_size;
    const int share = shape->width / shape->heads;
    TRY(setting_size(error, json, head_size,
                     share && share <= ATTENTION_MAX_HEAD_SIZE ? share : SETTING_REQUIRED,
                     ATTENTION_MAX_HEAD_SIZE, &shape->head_size));
    if (shape->heads % shape->kv_heads)
        return FAIL(error, TAMIS_BAD_FILE, "num_attention_heads is no multiple of %s; correct the file",
                    names->key_heads);
    if (shape->head_size % 2)
        return FAIL(error, TAMIS_BAD_FILE, "%s is odd, so it has no rotary pairs; correct the file",
                    head_size);
    return TAMIS_OK;
}

static tamis_status read_sizes(struct error *error, const json_object *json, struct config *config) {
    const struct dialect *names = config->family->dialect;
    struct shape *shape = &config->shape;
    int context;
    TRY(setting_size(error, json, names->vocabulary, SETTING_REQUIRED, INT32_MAX, &config->vocabulary));
    TRY(setting_size(error, json, names->context, 2048, INT32_MAX, &context));
    shape->context_length = context;
    TRY(setting_size(error, json, "hidden_size", SETTING_REQUIRED, MODEL_MAX_WIDTH, &shape->width));
    const bool has_dense = !(config->family->traits & HAS_EXPERTS) || shape->architecture->scored_router ||
                           shape->architecture->dense_beside_experts;
    TRY(setting_size(error, json, names->hidden_width, has_dense ? SETTING_REQUIRED : 0, MODEL_MAX_WIDTH,
                     &shape->feed_forward_width));
    TRY(setting_size(error, json, names->layers, SETTING_REQUIRED, MODEL_MAX_LAYERS, &shape->layers));
    TRY(setting_count(error, json, "num_nextn_predict_layers", MODEL_MAX_LAYERS, &config->draft_layers));
    TRY(setting_float(error, json, names->norm_epsilon, 1e-6, &shape->norm_epsilon));
    return read_heads(error, json, config);
}

// The first of the names that is there, or else the last.
static const char *name_among(const json_object *json, const char *const *names) {
    while (names[1] && !json_member(json, *names))
        names++;
    return *names;
}

#define NAME_AMONG(json, ...) name_among(json, (const char *const[]){__VA_ARGS__, NULL})

static tamis_status read_experts(struct error *error, const json_object *json, struct config *config) {
    struct experts_shape *experts = &config->shape.experts;
    const char *count = NAME_AMONG(json, "num_experts", "n_routed_experts", "num_local_experts");
    if (!(config->family->traits & HAS_EXPERTS))
        return json_number(json_member(json, count)) > 0
                   ? FAIL(error, TAMIS_UNSUPPORTED,
                          "a mixture of experts (%s) is not supported with model_type %s; use another model",
                          count, config->family->model_type)
                   : TAMIS_OK;
    if (config->shape.architecture->dense_beside_experts &&
        !json_is_true(json_member(json, "enable_moe_block")))
        return TAMIS_OK;
    TRY(setting_size(error, json, count, SETTING_REQUIRED, MAX_EXPERTS, &experts->count));
    TRY(setting_size(error, json,
                     NAME_AMONG(json, "top_k_experts", "experts_per_token", "num_experts_per_tok"),
                     SETTING_REQUIRED, (int)smaller(experts->count, MAX_CHOSEN_EXPERTS), &experts->chosen));
    TRY(setting_size(error, json, NAME_AMONG(json, "moe_intermediate_size", "intermediate_size"),
                     SETTING_REQUIRED, MODEL_MAX_WIDTH, &experts->hidden_width));
    if (!tensor_of_role(config->shape.architecture, TENSOR_SHARED_DOWN))
        return TAMIS_OK;
    return setting_count(error, json,
                         NAME_AMONG(json, "shared_intermediate_size", "shared_expert_intermediate_size"),
                         MODEL_MAX_WIDTH, &experts->shared_width);
}

static tamis_status read_biases(struct error *error, const json_object *json, struct config *config) {
    const struct family *family = config->family;
    config->biases = family->fixed_biases;
    for (size_t i = 0; i < COUNT_OF(family->bias_flags) && family->bias_flags[i].name; i++) {
        bool on;
        TRY(setting_flag(error, json, family->bias_flags[i].name, false, &on));
        config->biases |= on ? family->bias_flags[i].biases : 0;
    }
    return TAMIS_OK;
}

static tamis_status check_quantization(struct error *error, const json_object *json,
                                       const struct family *family) {
    const json_object *settings = json_member(json, "quantization_config");
    if (!settings || (family->traits & MXFP4_EXPERTS &&
                      strcmp(setting_text(json_member(settings, "quant_method"), ""), "mxfp4") == 0))
        return TAMIS_OK;
    return FAIL(error, TAMIS_UNSUPPORTED,
                "quantization_config is not supported; use the model's F32, F16 or BF16 release");
}

static tamis_status check_settings(struct error *error, const json_object *json,
                                   const struct family *family) {
    const bool gelu = family->architecture->activation == ACTIVATION_GELU;
    const char *name = gelu ? "hidden_activation" : "hidden_act",
               *usual = gelu ? "gelu_pytorch_tanh" : "silu";
    const char *activation = setting_text(json_member(json, name), usual);
    if (strcmp(activation, usual) != 0 && (gelu || strcmp(activation, "swish") != 0))
        return setting_refuse(error, name, activation);
    const struct dialect *dialect = family->dialect;
    for (size_t i = 0; i < COUNT_OF(dialect->required_flags) && dialect->required_flags[i].name; i++) {
        const struct required_flag *flag = &dialect->required_flags[i];
        bool value;
        TRY(setting_flag(error, json, flag->name, flag->by_default, &value));
        if (value != flag->value)
            return setting_refuse(error, flag->name, value ? "true" : "false");
    }
    return TAMIS_OK;
}

static tamis_status read_layer_types(struct error *error, const json_object *kinds, struct config *config) {
    const bool has_windows = config->family->traits & (HAS_WINDOW | SWITCHED_WINDOW);
    for (int64_t layer = 0; layer < json_length(kinds); layer++) {
        const char *kind = setting_text(json_item(kinds, layer), "null");
        const bool windowed = has_windows && strcmp(kind, "sliding_attention") == 0;
        const bool recurrent =
            config->shape.architecture->mixer == MIXER_HYBRID && strcmp(kind, "linear_attention") == 0;
        if (!windowed && !recurrent && strcmp(kind, "full_attention") != 0)
            return setting_refuse(error, "layer_types with", kind);
        if (windowed && layer < config->shape.layers)
            shape_add_windowed(&config->shape, (int)layer);
    }
    if (json_length(kinds) < config->shape.layers)
        return FAIL(error, TAMIS_BAD_FILE, "layer_types does not list every layer; correct the file");
    return TAMIS_OK;
}

// Older configs have no layer_types.
static tamis_status choose_windowed_layers(struct error *error, const json_object *json,
                                           struct config *config) {
    struct shape *shape = &config->shape;
    if (json_member(json, "layer_types"))
        return read_layer_types(error, json_member(json, "layer_types"), config);
    int first = 0, period;
    if (config->family->traits & WINDOW_FROM_A_LAYER)
        TRY(setting_count(error, json, "max_window_layers", INT32_MAX, &first));
    TRY(setting_size(error, json, "sliding_window_pattern", shape->architecture->window_period, INT32_MAX,
                     &period));
    for (int layer = first; layer < shape->layers; layer++)
        if (!period || (layer + 1) % period)
            shape_add_windowed(shape, layer);
    return TAMIS_OK;
}

// A window that changes nothing is left out, unless the architecture expects one.
static tamis_status read_window(struct error *error, const json_object *json, struct config *config) {
    struct shape *shape = &config->shape;
    const unsigned traits = config->family->traits;
    const json_object *wanted = json_member(json, "use_sliding_window");
    TRY(choose_windowed_layers(error, json, config));
    bool any = false;
    for (int layer = 0; layer < shape->layers; layer++)
        any |= shape_is_windowed(shape, layer);
    const bool off =
        traits & SWITCHED_WINDOW ? !json_is_true(wanted) : !(traits & HAS_WINDOW) && json_is_false(wanted);
    if (off || (!any && !shape->architecture->window_period))
        return TAMIS_OK;
    TRY(setting_size(error, json, "sliding_window", 0, INT32_MAX, &shape->window));
    if (shape->window >= shape->context_length && !shape->architecture->window_period)
        shape->window = 0;
    if (shape->window && !(traits & (HAS_WINDOW | SWITCHED_WINDOW)))
        return FAIL(error, TAMIS_UNSUPPORTED,
                    "a sliding_window is not supported with model_type %s, for which transformers ignores "
                    "it; remove it, or correct model_type",
                    config->family->model_type);
    return TAMIS_OK;
}

static tamis_status read_all(struct error *error, json_object *outer, struct config *config) {
    TRY(read_family(error, outer, config));
    const struct family *family = config->family;
    json_object *json = config->multimodal ? json_member(outer, "text_config") : outer;
    config->shape.architecture = family->architecture;
    TRY(check_quantization(error, outer, family));
    TRY(add_defaults(error, family, json));
    TRY(read_sizes(error, json, config));
    TRY(read_experts(error, json, config));
    TRY(read_biases(error, json, config));
    TRY(setting_flag(error, json, "tie_word_embeddings", false, &config->tied_embeddings));
    config->tied_embeddings |=
        config->multimodal && !json_is_false(json_member(outer, "tie_word_embeddings"));
    TRY(check_settings(error, json, family));
    TRY(read_window(error, json, config));
    if (family->read)
        TRY(family->read(error, json, config));
    return config_read_rope(error, json, config);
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
