#include "convert/synthetic_plan.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/name_list.h"
#include "base/sizes.h"
#include "io/model_limits.h"
#include "model/tensors.h"

static struct gguf_tensor view_of(const struct synthetic_plan *plan, const struct synthetic_tensor *tensor) {
    const bool released_as_mxfp4 =
        plan->shape.shape.architecture == &gpt_oss_architecture && tensor->dimension_count == 3;
    return (struct gguf_tensor){
        .name = tensor->name,
        .type = released_as_mxfp4 ? TAMIS_MXFP4 : TAMIS_F32,
        .dimension_count = tensor->dimension_count,
        .dimensions = {tensor->dimensions[0], tensor->dimensions[1], tensor->dimensions[2], 1},
        .rows = tensor->dimensions[1] * tensor->dimensions[2]};
}

static void choose_types(struct synthetic_plan *plan) {
    struct mix_model model = {.older_qkv_rule = plan->shape.shape.architecture == &chatglm_architecture};
    for (int i = 0; i < plan->tensor_count; i++) {
        const struct gguf_tensor view = view_of(plan, &plan->tensors[i]);
        mix_model_note(&model, &view);
    }
    for (int i = 0; i < plan->tensor_count; i++) {
        const struct gguf_tensor view = view_of(plan, &plan->tensors[i]);
        plan->tensors[i].type = mix_choose(plan->mix, &model, &view);
    }
}

// The deviation of a matrix's products with inputs of deviation 1.
//
// Random attention gives all tokens nearly the same vector. If that outgrew the embedding, every token would
// choose the same experts, which is quicker than in a real model.
static float gain_of(const struct synthetic_plan *plan, const struct tensor_spec *spec) {
    const struct shape *shape = &plan->shape.shape;
    const bool routed = shape->experts.count;
    if (spec->role == TENSOR_EMBEDDINGS && routed && !plan->shape.tied)
        return sqrtf((float)shape->width);
    if (spec->role <= TENSOR_OUTPUT)
        return 3; // logits are peaked enough for a sampler to have something to cut
    return routed && spec->rows == WIDTH ? 1 / sqrtf(2 * (float)shape->layers) : 1;
}

static void add_tensor(struct synthetic_plan *plan, int layer, const struct tensor_spec *spec,
                       const char *suffix, struct synthetic_tensor tensor) {
    const struct extents extents = extents_of(&plan->shape.shape, layer, plan->shape.vocabulary_size);
    const enum extent sides[] = {strcmp(suffix, "weight") ? NO_EXTENT : spec->columns, spec->rows,
                                 stack_of_role(spec->role)};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        tensor.dimensions[i] = 1;
        if (sides[i] != NO_EXTENT)
            tensor.dimensions[tensor.dimension_count++] = extents.length[sides[i]];
    }
    if (sides[0] != NO_EXTENT)
        tensor.deviation /= sqrtf((float)tensor.dimensions[0]);
    (void)tensor_full_name(layer, spec->name, suffix, tensor.name);
    plan->tensors[plan->tensor_count++] = tensor;
}

// Most are near 1.
static struct synthetic_tensor vector_of(const struct synthetic_plan *plan, int layer,
                                         const struct tensor_spec *spec) {
    const struct shape *shape = &plan->shape.shape;
    float mean = 1;
    switch (spec->role) {
    case TENSOR_CHOICE_BIAS: // a larger one would decide the choice
        return (struct synthetic_tensor){.deviation = 0.005F};
    case TENSOR_SHARED_SWITCH:
        return (struct synthetic_tensor){.deviation = 1 / sqrtf((float)shape->width)};
    case TENSOR_DELTA_ALPHA_BIAS: // memories of a few tokens to hundreds
        return (struct synthetic_tensor){.mean = -3, .deviation = 1.5F};
    case TENSOR_OUTPUT_SCALE:
        return (struct synthetic_tensor){.mean = 1, .deviation = 0.02F};
    case TENSOR_OUTPUT_NORM: // with mixed signs, or a large tied embedding would only predict itself
        if (plan->shape.tied &&
            (shape->embedding_scale || shape->architecture->activation == ACTIVATION_GELU))
            return (struct synthetic_tensor){.deviation = 1};
        break;
    case TENSOR_DELTA_DECAY:
        mean = -1;
        break;
    case TENSOR_ROUTER_NORM:
        mean = sqrtf((float)shape->width);
        break;
    case TENSOR_KEY_NORM: // where nothing else scales the scores
        if (shape->architecture->mixer == MIXER_TWO_KINDS)
            mean = 1 / sqrtf((float)layer_spec_of(shape, layer).attention.head_size);
        break;
    case TENSOR_POST_ATTENTION_NORM:
    case TENSOR_POST_FEED_FORWARD_NORM:
        mean = gain_of(plan, spec);
        break;
    default:
        break;
    }
    return (struct synthetic_tensor){.mean = mean, .deviation = 0.1F * fabsf(mean)};
}

// A router's bias is small, or it would decide the choice.
static void add(struct synthetic_plan *plan, int layer, const struct tensor_spec *spec, bool bias) {
    const float bias_deviation = plan->shape.shape.experts.count ? 0.02F * gain_of(plan, spec) : 0.1F;
    if (bias)
        add_tensor(plan, layer, spec, "bias", (struct synthetic_tensor){.deviation = bias_deviation});
    else
        add_tensor(plan, layer, spec, suffix_of_role(spec->role),
                   spec->columns == NO_EXTENT ? vector_of(plan, layer, spec)
                                              : (struct synthetic_tensor){.deviation = gain_of(plan, spec)});
}

static void add_outer_tensors(struct synthetic_plan *plan) {
    const struct architecture *architecture = plan->shape.shape.architecture;
    add(plan, NO_LAYER, tensor_of_role(architecture, TENSOR_EMBEDDINGS), false);
    add(plan, NO_LAYER, tensor_of_role(architecture, TENSOR_OUTPUT_NORM), false);
    for (enum tensor_role role = TENSOR_INPUTS_EMBEDDINGS;
         plan->shape.shape.layer_input_width && role <= TENSOR_INPUTS_NORM; role++)
        add(plan, NO_LAYER, tensor_of_role(architecture, role), false);
    if (!plan->shape.tied)
        add(plan, NO_LAYER, tensor_of_role(architecture, TENSOR_OUTPUT), false);
}

// llama.cpp loads no Gemma 4 without them.
static void add_rope_factors(struct synthetic_plan *plan) {
    struct synthetic_tensor *tensor = &plan->tensors[plan->tensor_count++];
    *tensor = (struct synthetic_tensor){
        .dimension_count = 1, .dimensions = {plan->shape.shape.rotary_size / 2, 1, 1}, .mean = 1};
    (void)tensor_full_name(NO_LAYER, ROPE_FACTORS, "weight", tensor->name);
}

// A layer's tensors come in this order, which decides the random weights that each gets.
enum group { NORMS, BIASES, BRANCH_ENDS, BRANCH_STARTS, GROUPS };

static enum group group_of(const struct tensor_spec *spec) {
    return spec->columns == NO_EXTENT ? NORMS : spec->rows == WIDTH ? BRANCH_ENDS : BRANCH_STARTS;
}

static bool is_left_out(const struct synthetic_shape *shape, enum tensor_role role) {
    if (role == TENSOR_QUERY || role == TENSOR_KEY || role == TENSOR_VALUE)
        return shape->fused;
    return role == TENSOR_QKV ? !shape->fused : role == TENSOR_EXPERTS_GATE_AND_UP;
}

static void add_layer(struct synthetic_plan *plan, int layer) {
    const struct shape *shape = &plan->shape.shape;
    const struct layer_spec layer_spec = layer_spec_of(shape, layer);
    for (enum group group = NORMS; group < GROUPS; group++)
        for (const struct tensor_spec *spec = shape->architecture->tensors; spec->name; spec++)
            if (layer_takes(&layer_spec, spec->role) && !is_left_out(&plan->shape, spec->role) &&
                (group == BIASES ? bias_of_role(spec->role) & plan->shape.biases : group_of(spec) == group))
                add(plan, layer, spec, group == BIASES);
}

static bool find_name(const char *name, struct synthetic_plan *plan) {
    const char *colon = strchr(name, ':');
    if (!colon)
        return false;
    const size_t length = (size_t)(colon - name);
    for (const struct synthetic_shape *shape = synthetic_shapes; shape->name; shape++)
        if (strlen(shape->name) == length && strncasecmp(shape->name, name, length) == 0)
            plan->shape = *shape;
    for (int i = 0; i < mix_count; i++)
        if (strcasecmp(mixes[i].name, colon + 1) == 0)
            plan->mix = &mixes[i];
    return plan->shape.name && plan->mix;
}

static void explain_names(struct error *error, const char *name) {
    struct name_list shape_list = {0}, mix_list = {0};
    for (const struct synthetic_shape *shape = synthetic_shapes; shape->name; shape++)
        if (strncmp(shape->name, "tiny-", strlen("tiny-")) != 0) // those are for tests, and would not fit
            name_list_add(&shape_list, shape->name);
    for (int i = 0; i < mix_count; i++)
        name_list_add(&mix_list, mixes[i].name);
    for (char *letter = mix_list.text; *letter; letter++)
        *letter = (char)tolower(*letter);
    error_set(error,
              "unknown synthetic model \"%.64s\"; give SHAPE:MIX, with a shape among %s and a mix among %s",
              name, shape_list.text, mix_list.text);
}

tamis_status synthetic_plan_make(struct error *error, const char *name, int layers,
                                 struct synthetic_plan *plan) {
    *plan = (struct synthetic_plan){0};
    if (!find_name(name, plan)) {
        explain_names(error, name);
        return TAMIS_INVALID_ARGUMENT;
    }
    if (layers < 0 || layers > MODEL_MAX_LAYERS)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "a synthetic model has 1 to %d layers, not %d",
                    MODEL_MAX_LAYERS, layers);
    struct shape *shape = &plan->shape.shape;
    if (layers) {
        shape->layers = layers;
        shape->sharing_layers = 0; // there may be none left to share with
    }
    shape_window_in_periods(shape, shape->architecture->window_period);
    plan->tensors = calloc(((size_t)shape->layers + 2) * 2 * TENSOR_ROLES, sizeof *plan->tensors);
    if (!plan->tensors)
        return FAIL_NO_MEMORY(error);
    add_outer_tensors(plan);
    for (int layer = 0; layer < shape->layers + shape->draft_layers; layer++)
        add_layer(plan, layer);
    for (enum tensor_role role = TENSOR_DRAFT_PROJECTION;
         shape->draft_layers && role <= TENSOR_DRAFT_OUTPUT_NORM; role++)
        add(plan, shape->layers, tensor_of_role(shape->architecture, role), false);
    if (shape->architecture->mixer == MIXER_TWO_KINDS)
        add_rope_factors(plan);
    choose_types(plan);
    return TAMIS_OK;
}
