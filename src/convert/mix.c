#include "convert/mix.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/name_list.h"
#include "base/sizes.h"
#include "tamis/convert.h"

const struct mix mixes[] = {
    {"F32", 0, TAMIS_F32, MIX_UNIFORM},
    {"F16", 1, TAMIS_F16, MIX_UNIFORM},
    {"BF16", 32, TAMIS_BF16, MIX_UNIFORM},
    {"Q8_0", 7, TAMIS_Q8_0, MIX_UNIFORM},
    {"Q4_0", 2, TAMIS_Q4_0, MIX_OUTPUT},
    {"Q4_1", 3, TAMIS_Q4_1, MIX_OUTPUT},
    {"Q5_0", 8, TAMIS_Q5_0, MIX_OUTPUT},
    {"Q5_1", 9, TAMIS_Q5_1, MIX_OUTPUT},
    {"Q4_K_S", 14, TAMIS_Q4_K, MIX_EARLY},
    {"Q4_K_M", 15, TAMIS_Q4_K, MIX_HALF},
    {"Q5_K_S", 16, TAMIS_Q5_K, MIX_OUTPUT},
    {"Q5_K_M", 17, TAMIS_Q5_K, MIX_HALF},
    {"Q6_K", 18, TAMIS_Q6_K, MIX_UNIFORM},
    {"MXFP4", 38, TAMIS_MXFP4, MIX_OUTPUT},
    // These have no encoder.
    {"Q4_2", 5, TAMIS_Q4_2, MIX_OUTPUT},
    {"Q2_K", 10, TAMIS_Q2_K, MIX_BRANCH_ENDS},
    {"Q3_K_S", 11, TAMIS_Q3_K, MIX_OUTPUT},
    {"Q3_K_M", 12, TAMIS_Q3_K, MIX_BRANCH_ENDS},
    {"IQ4_NL", 25, TAMIS_IQ4_NL, MIX_EARLY},
    {"IQ4_XS", 30, TAMIS_IQ4_XS, MIX_EARLY},
    {"IQ1_S", 24, TAMIS_IQ1_S, MIX_OUTPUT},
    {"IQ1_M", 31, TAMIS_IQ1_M, MIX_OUTPUT},
    {"IQ2_XXS", 19, TAMIS_IQ2_XXS, MIX_OUTPUT},
    {"IQ2_XS", 20, TAMIS_IQ2_XS, MIX_OUTPUT},
    {"IQ2_S", 28, TAMIS_IQ2_S, MIX_OUTPUT},
    {"IQ3_XXS", 23, TAMIS_IQ3_XXS, MIX_OUTPUT},
    {"IQ3_S", 26, TAMIS_IQ3_S, MIX_OUTPUT},
    {"TQ1_0", 36, TAMIS_TQ1_0, MIX_OUTPUT},
    {"TQ2_0", 37, TAMIS_TQ2_0, MIX_OUTPUT},
    {"NVFP4", 39, TAMIS_NVFP4, MIX_OUTPUT},
};
const int mix_count = COUNT_OF(mixes);

enum { WRITABLE_MIXES = 14 }; // the first rows of `mixes`, whose types have encoders

static const struct {
    const char *name, *meaning;
} aliases[] = {{"Q4_K", "Q4_K_M"}, {"Q5_K", "Q5_K_M"}, {"MXFP4_MOE", "MXFP4"}};

// Tensors of several rows that stay F32: not operands of a product, or too sensitive for their size.
static const char *const kept_tensors[] = {"*.bias", "*_norm.weight", "*.ffn_gate_inp.weight",
                                           "position_embd.weight", "*.ssm_conv1d.weight"};

enum {
    EARLY_VALUE_LAYERS = 4,
    // In the 70B models eight heads share each value, so more bits for attn_v cost little.
    LAYERS_OF_70B = 80,
    EXPERTS_OF_MIXTRAL = 8, // likewise, its attention is small beside so few experts
};

const char *tamis_convert_type_name(int32_t index) {
    if (index < 0 || (size_t)index >= WRITABLE_MIXES + COUNT_OF(aliases))
        return NULL;
    return index < WRITABLE_MIXES ? mixes[index].name : aliases[index - WRITABLE_MIXES].name;
}

tamis_status mix_find(struct error *error, const char *name, const struct mix **mix) {
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcasecmp(name, aliases[i].name) == 0)
            name = aliases[i].meaning;
    for (*mix = mixes; *mix < mixes + WRITABLE_MIXES; ++*mix)
        if (strcasecmp(name, (*mix)->name) == 0)
            return TAMIS_OK;
    struct name_list names = {0};
    for (int32_t i = 0; tamis_convert_type_name(i); i++)
        name_list_add(&names, tamis_convert_type_name(i));
    return FAIL(error, TAMIS_UNSUPPORTED, "cannot convert to the type \"%.100s\"; use one of %s", name,
                names.text);
}

static bool is_named(const struct gguf_tensor *tensor, const char *pattern) {
    return fnmatch(pattern, tensor->name, FNM_EXTMATCH) == 0;
}

// -1 for a tensor outside the layers.
static int64_t layer_of(const struct gguf_tensor *tensor) {
    return is_named(tensor, "blk.[0-9]*")
               ? smaller(strtoll(tensor->name + strlen("blk."), NULL, 10), INT32_MAX)
               : -1;
}

static bool is_stack_of_experts(const struct gguf_tensor *tensor) {
    return is_named(tensor, "blk.*_exps.weight");
}

void mix_model_note(struct mix_model *model, const struct gguf_tensor *tensor) {
    model->layers = larger(model->layers, layer_of(tensor) + 1);
    model->has_output |= is_named(tensor, "output.weight");
    if (is_stack_of_experts(tensor))
        model->experts = tensor->dimensions[2];
    if (is_named(tensor, "blk.*.attn_@(v|qkv).weight") && layer_of(tensor) >= 0 &&
        layer_of(tensor) < MODEL_MAX_LAYERS)
        model->has_values[layer_of(tensor)] = true;
}

static int64_t values_before(const struct mix_model *model, int64_t layer) {
    int64_t count = 0;
    for (int64_t i = 0; i < smaller(layer, MODEL_MAX_LAYERS); i++)
        count += model->has_values[i];
    return count;
}

// The first and last eighths, and every third layer between them.
static bool in_finer_half(int64_t layer, int64_t layers) {
    return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

static tamis_type layer_type(const struct mix *mix, const struct mix_model *model,
                             const struct gguf_tensor *tensor) {
    const bool fused = is_named(tensor, "blk.*.attn_qkv.weight");
    const bool value = fused ? !model->older_qkv_rule : is_named(tensor, "blk.*.attn_v.weight");
    const bool down = is_named(tensor, "blk.*.ffn_down?(_exps|_shexp).weight");
    const int64_t layer = value ? values_before(model, layer_of(tensor)) : layer_of(tensor);
    const int64_t layers = value ? values_before(model, model->layers) : model->layers;
    if (model->experts == EXPERTS_OF_MIXTRAL && gguf_describe_type(mix->matrices).block_weights > 1) {
        if (value || is_named(tensor, "blk.*.attn_k.weight"))
            return TAMIS_Q8_0;
        if (mix->matrices == TAMIS_Q4_K && is_named(tensor, "blk.*.attn_output.weight"))
            return TAMIS_Q5_K;
    }
    if (mix->upgrades == MIX_HALF && fused && model->older_qkv_rule)
        return mix->matrices == TAMIS_Q4_K ? TAMIS_Q5_K : TAMIS_Q6_K;
    if (mix->upgrades == MIX_BRANCH_ENDS && (value || down || is_named(tensor, "blk.*.attn_output.weight")))
        return mix->matrices == TAMIS_Q2_K && !value ? TAMIS_Q3_K : TAMIS_Q4_K;
    if (mix->upgrades == MIX_HALF && (value || down) && in_finer_half(layer, layers))
        return TAMIS_Q6_K;
    if (mix->upgrades == MIX_EARLY && ((value && layer < EARLY_VALUE_LAYERS) || (down && layer < layers / 8)))
        return TAMIS_Q5_K;
    if (mix->matrices == TAMIS_Q4_K && value && layers == LAYERS_OF_70B &&
        tensor->rows < tensor->dimensions[0])
        return TAMIS_Q5_K;
    return mix->matrices;
}

static tamis_type preferred_type(const struct mix *mix, const struct mix_model *model,
                                 const struct gguf_tensor *tensor) {
    if (tensor->rows == 1)
        return TAMIS_F32;
    for (size_t i = 0; i < COUNT_OF(kept_tensors); i++)
        if (is_named(tensor, kept_tensors[i]))
            return TAMIS_F32;
    // gpt-oss was released with such experts, so more bits would gain nothing.
    if (is_stack_of_experts(tensor) && tensor->type == TAMIS_MXFP4 && mix->matrices != TAMIS_F32)
        return TAMIS_MXFP4;
    if (mix->matrices == TAMIS_MXFP4 && model->experts)
        return is_stack_of_experts(tensor) ? TAMIS_MXFP4 : TAMIS_Q8_0;
    if (mix->upgrades != MIX_UNIFORM &&
        is_named(tensor, model->has_output ? "output.weight" : "token_embd.weight"))
        return TAMIS_Q6_K;
    return layer_type(mix, model, tensor);
}

// A type with shorter blocks, and no more error.
static tamis_type fallback_of(tamis_type type) {
    switch (type) {
    case TAMIS_Q2_K:
    case TAMIS_Q3_K:
    case TAMIS_TQ1_0:
    case TAMIS_TQ2_0:
        return TAMIS_Q4_0;
    case TAMIS_IQ1_S:
    case TAMIS_IQ1_M:
    case TAMIS_IQ2_XXS:
    case TAMIS_IQ2_XS:
    case TAMIS_IQ2_S:
    case TAMIS_IQ3_XXS:
    case TAMIS_IQ3_S:
    case TAMIS_IQ4_XS:
        return TAMIS_IQ4_NL;
    case TAMIS_Q4_K:
        return TAMIS_Q5_0;
    case TAMIS_Q5_K:
        return TAMIS_Q5_1;
    case TAMIS_Q6_K:
        return TAMIS_Q8_0;
    default:
        return TAMIS_F16;
    }
}

tamis_type mix_choose(const struct mix *mix, const struct mix_model *model,
                      const struct gguf_tensor *tensor) {
    tamis_type type = preferred_type(mix, model, tensor);
    // Each half of a draft block's projection is a product of its own.
    const bool in_halves = is_named(tensor, "*.nextn.eh_proj.weight") && tensor->dimensions[0] % 2 == 0;
    while (tamis_row_bytes(type, tensor->dimensions[0] >> in_halves) < 0)
        type = fallback_of(type);
    return type;
}
