// RoPE's settings. transformers 4 has rope_theta beside rope_scaling, and 5 has both within rope_parameters.
#include <float.h>
#include <math.h>
#include <string.h>

#include "convert/config.h"
#include "convert/settings.h"

// The settings of one kind of layer.
struct section {
    struct error *error;
    const json_object *config, *own; // the latter may be NULL
};

static tamis_status read_original_context(struct section section, struct shape *shape) {
    const char *name = "original_max_position_embeddings";
    return setting_size(section.error, json_member(section.config, name) ? section.config : section.own, name,
                        (int)shape->context_length, INT32_MAX, &shape->rope.original_context);
}

// A pair that turns often within the original context keeps its speed, one that turns seldom is slowed by the
// whole factor, and those between are blended.
static tamis_status read_llama3(struct section section, struct config *config) {
    const struct shape *shape = &config->shape;
    double factor, low, high, context;
    TRY(setting_real(section.error, section.own, "factor", SETTING_REQUIRED, &factor));
    TRY(setting_real(section.error, section.own, "low_freq_factor", SETTING_REQUIRED, &low));
    TRY(setting_real(section.error, section.own, "high_freq_factor", SETTING_REQUIRED, &high));
    TRY(setting_real(section.error, section.own, "original_max_position_embeddings",
                     (double)shape->context_length, &context));
    config->divisors[0].tensor = ROPE_FACTORS;
    for (int pair = 0; pair < shape->rotary_size / 2; pair++) {
        const double turns = context * rope_frequency(&shape->rope, pair, shape->rotary_size / 2);
        const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
        config->divisors[0].values[pair] = (float)(1 / ((1 - kept) / factor + kept));
    }
    return TAMIS_OK;
}

static tamis_status read_yarn(struct section section, struct shape *shape) {
    struct error *error = section.error;
    struct rope *rope = &shape->rope;
    rope->scaling = ROPE_YARN;
    TRY(read_original_context(section, shape));
    TRY(setting_real(error, section.own, "factor", (double)shape->context_length / rope->original_context,
                     &rope->factor));
    TRY(setting_real(error, section.own, "beta_fast", YARN_BETA_FAST, &rope->beta_fast));
    TRY(setting_real(error, section.own, "beta_slow", YARN_BETA_SLOW, &rope->beta_slow));
    bool truncate;
    TRY(setting_flag(error, section.own, "truncate", true, &truncate));
    if (truncate == shape->architecture->exact_yarn_ramp)
        return setting_refuse(error, "YaRN with truncate", truncate ? "true" : "false");
    const double usual = yarn_magnitude(rope->factor, 1);
    const double weight = json_number(json_member(section.own, "mscale"));
    const double all_dimensions = json_number(json_member(section.own, "mscale_all_dim"));
    double magnitude = weight > 0 && all_dimensions > 0 ? yarn_magnitude(rope->factor, weight) /
                                                              yarn_magnitude(rope->factor, all_dimensions)
                                                        : usual;
    TRY(setting_real(error, section.own, "attention_factor", magnitude, &magnitude));
    shape->latent.yarn_weight = shape->latent.size && all_dimensions > 0 ? all_dimensions : 0;
    const double implied = shape->latent.yarn_weight ? 1 : usual;
    rope->magnitude = magnitude == implied ? 0 : magnitude / implied;
    return TAMIS_OK;
}

static tamis_status read_divisors(struct section section, const char *name, int pairs, float *values) {
    const json_object *list = json_member(section.own, name);
    bool valid = json_length(list) == pairs;
    for (int pair = 0; valid && pair < pairs; pair++) {
        const double value = json_number(json_item(list, pair));
        valid = value >= FLT_MIN && value <= FLT_MAX;
        values[pair] = valid ? (float)value : 0;
    }
    if (!valid)
        return FAIL(section.error, TAMIS_BAD_FILE,
                    "%s is not a list of %d positive numbers; correct the file", name, pairs);
    return TAMIS_OK;
}

static tamis_status read_longrope(struct section section, struct config *config) {
    struct shape *shape = &config->shape;
    TRY(read_original_context(section, shape));
    config->divisors[0].tensor = ROPE_LONG_FACTORS;
    config->divisors[1].tensor = ROPE_SHORT_FACTORS;
    TRY(read_divisors(section, "long_factor", shape->rotary_size / 2, config->divisors[0].values));
    TRY(read_divisors(section, "short_factor", shape->rotary_size / 2, config->divisors[1].values));
    const double original = shape->rope.original_context;
    double factor;
    TRY(setting_real(section.error, section.own, "factor", (double)shape->context_length / original,
                     &factor));
    return setting_real(section.error, section.own, "attention_factor",
                        factor > 1 && original > 1 ? sqrt(1 + log(factor) / log(original)) : 1,
                        &shape->rope.magnitude);
}

// Only the first pairs turn, but as fast as if all did. GGUF slows the others to nothing.
static tamis_status read_proportional(struct section section, struct config *config) {
    const int pairs = config->shape.rotary_size / 2;
    double share, factor;
    TRY(setting_real(section.error, section.own, "partial_rotary_factor", 1, &share));
    TRY(setting_real(section.error, section.own, "factor", 1, &factor));
    config->divisors[0].tensor = ROPE_FACTORS;
    for (int pair = 0; pair < pairs; pair++)
        config->divisors[0].values[pair] = pair + 1 <= share * pairs ? (float)factor : 1e30F;
    return TAMIS_OK;
}

static const char *type_of(const json_object *section) {
    return setting_text(json_member(section, "rope_type"),
                        setting_text(json_member(section, "type"), "default"));
}

static tamis_status read_scaling(struct section section, struct config *config) {
    const char *type = type_of(section.own);
    const bool phi = config->shape.architecture == &phi3_architecture;
    if (strcmp(type, "default") == 0)
        return phi ? read_original_context(section, &config->shape) : TAMIS_OK;
    if (phi && (strcmp(type, "longrope") == 0 || strcmp(type, "su") == 0 || strcmp(type, "yarn") == 0))
        return read_longrope(section, config); // the last two were its first names
    if (strcmp(type, "proportional") == 0)
        return read_proportional(section, config);
    if (strcmp(type, "yarn") == 0)
        return read_yarn(section, &config->shape);
    if (strcmp(type, "llama3") == 0)
        return read_llama3(section, config);
    if (strcmp(type, "linear") != 0)
        return setting_refuse(section.error, "rope_type", type);
    config->shape.rope.scaling = ROPE_LINEAR;
    return setting_real(section.error, section.own, "factor", SETTING_REQUIRED, &config->shape.rope.factor);
}

static tamis_status read_rotary_size(struct section section, struct config *config) {
    struct shape *shape = &config->shape;
    double share;
    TRY(setting_real(section.error, section.config, "partial_rotary_factor", 1, &share));
    TRY(setting_real(section.error, section.own, "partial_rotary_factor", share, &share));
    if (strcmp(type_of(section.own), "proportional") == 0)
        share = 1;
    if (share != 1 && !(config->family->traits & PARTIAL_ROTARY))
        return setting_refuse(section.error, "partial_rotary_factor", "");
    shape->rotary_size = (int)(fmin(share, 1) * (shape->head_size - shape->latent.size));
    if (share > 1 || shape->rotary_size == 0 || shape->rotary_size % 2)
        return FAIL(section.error, TAMIS_BAD_FILE,
                    "a partial_rotary_factor of %g leaves no whole rotary pairs in a head; correct the file",
                    share);
    return TAMIS_OK;
}

static tamis_status read_base(struct section section, struct config *config) {
    const char *ratio_name = config->family->dialect->rotary_ratio;
    double ratio = 1, *base = &config->shape.rope.base;
    if (ratio_name)
        TRY(setting_real(section.error, section.config, ratio_name, 1, &ratio));
    TRY(setting_real(section.error, section.config, "rope_theta", fmin(10000 * ratio, FLT_MAX), base));
    return setting_real(section.error, section.own, "rope_theta", *base, base);
}

static tamis_status read_window_base(struct section section, struct shape *shape) {
    if (strcmp(type_of(section.own), "default") != 0)
        return setting_refuse(section.error, "a rope_type for sliding_attention,", type_of(section.own));
    TRY(setting_real(section.error, section.config, "rope_local_base_freq", 10000, &shape->window_rope_base));
    return setting_real(section.error, section.own, "rope_theta", shape->window_rope_base,
                        &shape->window_rope_base);
}

// Whether Python takes the value for true, which is how transformers tells that a section is there.
static bool is_set(const json_object *value) {
    return json_members(value).next || json_length(value) > 0 || json_object_get_boolean(value);
}

tamis_status config_read_rope(struct error *error, const json_object *json, struct config *config) {
    const char *name = is_set(json_member(json, "rope_scaling")) ? "rope_scaling" : "rope_parameters";
    struct section section = {error, json, is_set(json_member(json, name)) ? json_member(json, name) : NULL};
    if (section.own && !json_object_is_type(section.own, json_type_object))
        return FAIL(error, TAMIS_BAD_FILE, "%s is not an object; correct the file", name);
    if (config->family->traits & WINDOW_ROPE) {
        TRY(read_window_base((struct section){error, json, json_member(section.own, "sliding_attention")},
                             &config->shape));
        if (json_member(section.own, "full_attention"))
            section.own = json_member(section.own, "full_attention");
    }
    for (struct json_members item = json_members(section.own); json_next(&item);)
        if (json_object_is_type(item.value, json_type_object))
            return setting_refuse(error, name, "for each kind of layer");
    if (json_member(section.own, "mrope_section") && config->shape.architecture->mixer != MIXER_HYBRID)
        return setting_refuse(error, "mrope_section", "");
    TRY(read_rotary_size(section, config));
    TRY(read_base(section, config));
    TRY(read_scaling(section, config));
    if (config->shape.architecture != &mistral3_architecture ||
        json_number(json_member(section.own, "llama_4_scaling_beta")) == 0)
        return TAMIS_OK;
    TRY(setting_float(error, section.own, "llama_4_scaling_beta", 0, &config->shape.query_growth));
    return read_original_context(section, &config->shape);
}
