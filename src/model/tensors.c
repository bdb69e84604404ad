#include "model/tensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct tensor_spec outer_tensors[] = {
    {"token_embd", TENSOR_EMBEDDINGS, VOCABULARY, WIDTH},
    {"output_norm", TENSOR_OUTPUT_NORM, WIDTH, NO_EXTENT},
    {"output", TENSOR_OUTPUT, VOCABULARY, WIDTH},
    {NULL},
};

const struct tensor_spec *tensor_of_role(const struct architecture *architecture, enum tensor_role role) {
    const struct tensor_spec *spec = role <= TENSOR_OUTPUT ? outer_tensors : architecture->tensors;
    while (spec->name && spec->role != role)
        spec++;
    return spec->name ? spec : NULL;
}

bool layer_takes(const struct layer_spec *spec, enum tensor_role role) {
    if (role >= TENSOR_GATE_AND_UP && role <= TENSOR_DOWN)
        return !spec->routed;
    if (role >= TENSOR_ROUTER && role <= TENSOR_EXPERTS_DOWN)
        return spec->routed;
    if (role >= TENSOR_SHARED_GATE && role <= TENSOR_SHARED_DOWN)
        return spec->routed && spec->hidden_width;
    return true;
}

unsigned bias_of_role(enum tensor_role role) {
    if (role >= TENSOR_QKV && role <= TENSOR_VALUE)
        return QKV_BIAS;
    if (role >= TENSOR_GATE_AND_UP && role <= TENSOR_SHARED_DOWN && role != TENSOR_CHOICE_BIAS)
        return FEED_FORWARD_BIAS;
    return role == TENSOR_ATTENTION_OUTPUT ? OUTPUT_BIAS : 0;
}

struct extents extents_of(const struct shape *shape, int layer, int64_t vocabulary_size) {
    const struct layer_spec spec = layer_spec_of(shape, (int)larger(layer, 0));
    const int64_t queries = (int64_t)spec.attention.heads * spec.attention.head_size;
    const int64_t keys = (int64_t)spec.attention.kv_heads * spec.attention.head_size;
    return (struct extents){{
        [VOCABULARY] = vocabulary_size,
        [WIDTH] = shape->width,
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
    }};
}

bool tensor_is_for_drafts(const struct shape *shape, const char *name) {
    const char prefix[] = "blk.";
    const long block = strncmp(name, prefix, strlen(prefix)) ? -1 : strtol(name + strlen(prefix), NULL, 10);
    return block >= shape->layers && block < shape->layers + shape->draft_layers;
}

const char *tensor_full_name(int layer, const char *name, const char *suffix, char full[TENSOR_NAME_BYTES]) {
    if (layer == NO_LAYER)
        (void)snprintf(full, TENSOR_NAME_BYTES, "%s.%s", name, suffix);
    else
        (void)snprintf(full, TENSOR_NAME_BYTES, "blk.%d.%s.%s", layer, name, suffix);
    return full;
}
