#include "model/tensors.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct tensor_spec outer_tensors[] = {
    {"token_embd", TENSOR_EMBEDDINGS, VOCABULARY, WIDTH},
    {"output_norm", TENSOR_OUTPUT_NORM, WIDTH, NO_EXTENT},
    {"per_layer_token_embd", TENSOR_INPUTS_EMBEDDINGS, VOCABULARY, ALL_INPUTS_WIDTH},
    {"per_layer_model_proj", TENSOR_INPUTS_PROJECTION, ALL_INPUTS_WIDTH, WIDTH},
    {"per_layer_proj_norm", TENSOR_INPUTS_NORM, INPUT_WIDTH, NO_EXTENT},
    {"output", TENSOR_OUTPUT, VOCABULARY, WIDTH},
    {NULL},
};

static const struct tensor_spec draft_tensors[] = {
    {"nextn.eh_proj", TENSOR_DRAFT_PROJECTION, WIDTH, TWO_WIDTHS},
    {"nextn.enorm", TENSOR_DRAFT_EMBEDDING_NORM, WIDTH, NO_EXTENT},
    {"nextn.hnorm", TENSOR_DRAFT_HIDDEN_NORM, WIDTH, NO_EXTENT},
    {"nextn.shared_head_norm", TENSOR_DRAFT_OUTPUT_NORM, WIDTH, NO_EXTENT},
    {"nextn.embed_tokens", TENSOR_DRAFT_EMBEDDINGS, VOCABULARY, WIDTH},
    {"nextn.shared_head_head", TENSOR_DRAFT_OUTPUT, VOCABULARY, WIDTH},
    {NULL},
};

const struct tensor_spec *tensor_of_role(const struct architecture *architecture, enum tensor_role role) {
    const struct tensor_spec *spec = role <= TENSOR_OUTPUT             ? outer_tensors
                                     : role >= TENSOR_DRAFT_PROJECTION ? draft_tensors
                                                                       : architecture->tensors;
    while (spec->name && spec->role != role)
        spec++;
    return spec->name ? spec : NULL;
}

static bool is_among(enum tensor_role role, enum tensor_role first, enum tensor_role last) {
    return role >= first && role <= last;
}

static bool attention_takes(const struct attention_spec *spec, enum tensor_role role) {
    if (is_among(role, TENSOR_QUERY_DOWN, TENSOR_QUERY_UP))
        return spec->low_rank_queries;
    if (role == TENSOR_QUERY)
        return !spec->low_rank_queries;
    if (role == TENSOR_KEY || role == TENSOR_KEY_NORM || role == TENSOR_VALUE)
        return !spec->shares_cache && !(role == TENSOR_VALUE && spec->values_are_keys);
    return true;
}

bool layer_takes(const struct layer_spec *spec, enum tensor_role role) {
    if (is_among(role, TENSOR_QKV, TENSOR_LATENT_TO_HEADS))
        return !spec->state_floats && attention_takes(&spec->attention, role);
    if (is_among(role, TENSOR_DELTA_QKV, TENSOR_DELTA_OUTPUT))
        return spec->state_floats;
    if (is_among(role, TENSOR_GATE_AND_UP, TENSOR_DOWN))
        return spec->dense;
    if (is_among(role, TENSOR_ROUTER, TENSOR_POST_EXPERTS_NORM))
        return spec->routed;
    if (is_among(role, TENSOR_SHARED_GATE, TENSOR_SHARED_SWITCH))
        return !spec->dense && spec->hidden_width;
    return spec->has_input || !is_among(role, TENSOR_INPUT_GATE, TENSOR_POST_INPUT_NORM);
}

const char *suffix_of_role(enum tensor_role role) {
    if (role == TENSOR_CHOICE_BIAS || role == TENSOR_DELTA_ALPHA_BIAS)
        return "bias";
    if (role == TENSOR_ROUTER_NORM || role == TENSOR_EXPERT_SCALES)
        return "scale";
    return role == TENSOR_DELTA_DECAY ? "" : "weight";
}

unsigned bias_of_role(enum tensor_role role) {
    if (is_among(role, TENSOR_QKV, TENSOR_VALUE) || role == TENSOR_QUERY_DOWN || role == TENSOR_LATENT)
        return QKV_BIAS;
    if (is_among(role, TENSOR_GATE_AND_UP, TENSOR_EXPERTS_DOWN) && role != TENSOR_CHOICE_BIAS)
        return FEED_FORWARD_BIAS;
    return role == TENSOR_ATTENTION_OUTPUT ? OUTPUT_BIAS : 0;
}

struct extents extents_of(const struct shape *shape, int layer, int64_t vocabulary_size) {
    const struct layer_spec spec = layer_spec_of(shape, (int)larger(layer, 0));
    const int64_t queries = (int64_t)spec.attention.heads * spec.attention.head_size;
    const int64_t keys = (int64_t)spec.attention.kv_heads * spec.attention.head_size;
    return (struct extents){{
        [ONE] = 1,
        [VOCABULARY] = vocabulary_size,
        [WIDTH] = shape->width,
        [TWO_WIDTHS] = 2 * (int64_t)shape->width,
        [HIDDEN_WIDTH] = spec.hidden_width,
        [TWO_HIDDEN_WIDTHS] = 2 * (int64_t)spec.hidden_width,
        [EXPERTS] = shape->experts.count,
        [EXPERT_WIDTH] = shape->experts.hidden_width,
        [TWO_EXPERT_WIDTHS] = 2 * (int64_t)shape->experts.hidden_width,
        [HEADS] = spec.attention.heads,
        [HEAD_SIZE] = spec.attention.head_size,
        [QUERY_WIDTH] = queries,
        [KEY_WIDTH] = keys,
        [QKV_WIDTH] = queries + 2 * keys,
        [TWO_QUERY_WIDTHS] = 2 * queries,
        [QUERY_RANK] = shape->latent.query_rank,
        [LATENT_QUERY_WIDTH] = (int64_t)shape->heads * shape->latent.key_size,
        [LATENT_SIZE] = shape->latent.size,
        [PLAIN_KEY_SIZE] = shape->latent.key_size - shape->rotary_size,
        [VALUE_SIZE] = shape->latent.value_size,
        [VALUE_WIDTH] = (int64_t)shape->heads * shape->latent.value_size,
        [DELTA_CHANNELS] = delta_net_channels(shape->delta),
        [DELTA_WIDTH] = (int64_t)shape->delta.heads * shape->delta.head_size,
        [DELTA_HEADS] = shape->delta.heads,
        [DELTA_HEAD_SIZE] = shape->delta.head_size,
        [DELTA_TAPS] = DELTA_NET_TAPS,
        [INPUT_WIDTH] = shape->layer_input_width,
        [ALL_INPUTS_WIDTH] = (int64_t)shape->layers * shape->layer_input_width,
    }};
}

long tensor_layer(const char *name) {
    const char prefix[] = "blk.";
    return strncmp(name, prefix, strlen(prefix)) ? NO_LAYER : strtol(name + strlen(prefix), NULL, 10);
}

bool tensor_is_skipped(const struct shape *shape, const char *name) {
    const long block = tensor_layer(name);
    if (fnmatch("@(mtp|v|a|mm).*", name, FNM_EXTMATCH) == 0) // as in Ollama's files
        return true;
    return block >= shape->layers && block < shape->layers + shape->draft_layers;
}

const char *tensor_full_name(int layer, const char *name, const char *suffix, char full[TENSOR_NAME_BYTES]) {
    const char *dot = *suffix ? "." : "";
    if (layer == NO_LAYER)
        (void)snprintf(full, TENSOR_NAME_BYTES, "%s%s%s", name, dot, suffix);
    else
        (void)snprintf(full, TENSOR_NAME_BYTES, "blk.%d.%s%s%s", layer, name, dot, suffix);
    return full;
}
