// The keys and tensors of a random model of each architecture, written without the library's tables.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "models/support/model_files.h"
#include "support/harness.h"

const char *const dense_architectures[] = {"qwen2",  "qwen3",    "chatglm", "glm4",    "granite",
                                           "gemma3", "mistral3", "phi3",    "smollm3", NULL};
const char *const routed_architectures[] = {"llama", "qwen3moe", "gpt-oss", "glm4moe", "granitemoe", NULL};
const char *const recent_architectures[] = {"qwen35",   "qwen35moe", "gemma4", "gemma4-moe",
                                            "gemma4-e", "deepseek2", NULL};

enum { NAME_BYTES = 64, MAX_LAYERS = 16, LAYER_INPUT_WIDTH = 32 };

// What is being built.
struct plan {
    struct builder *builder;
    const char *architecture;
    struct model_sizes shape;
    struct model_experts experts;
    int layer, layers;
    int sharing_layers; // not 0 only in gemma4-e
    char name[NAME_BYTES];
};

// The names are between spaces.
static bool is_one_of(const struct plan *plan, const char *names) {
    char word[NAME_BYTES];
    (void)snprintf(word, sizeof word, " %s ", plan->architecture);
    return strstr(names, word);
}

static const char *named(struct plan *plan, const char *role, const char *suffix) {
    (void)snprintf(plan->name, sizeof plan->name, "blk.%d.%s%s%s", plan->layer, role, *suffix ? "." : "",
                   suffix);
    return plan->name;
}

// The element of the residual that one expert's logit comes from.
static int routing_element(const struct plan *plan, int index) {
    return index * (plan->shape.width / plan->experts.count) + 1;
}

// Zeros are zero weights in every format.
static void clear_routing_rows(const struct plan *plan, uint8_t *rows, int64_t row_bytes, int matrices) {
    for (int64_t matrix = 0; matrix < matrices; matrix++)
        for (int i = 0; i < plan->experts.count; i++)
            memset(rows + (matrix * plan->shape.width + routing_element(plan, i)) * row_bytes, 0,
                   (size_t)row_bytes);
}

static void add_norm(struct plan *plan, const char *role, int size, float mean, float deviation) {
    builder_vector(plan->builder, named(plan, role, "weight"), size, mean, deviation);
}

static void add_matrix(struct plan *plan, const char *role, int columns, int rows, int matrices) {
    const tamis_type type = tamis_row_bytes(plan->shape.type, columns) < 0 ? TAMIS_F16 : plan->shape.type;
    const char *name = named(plan, role, "weight");
    void *weights = matrices == 1 ? builder_matrix(plan->builder, name, type, columns, rows)
                                  : builder_stack(plan->builder, name, type, columns, rows, matrices, 0,
                                                  1 / sqrtf((float)columns));
    const bool ends_branch = strstr(role, "down") || strstr(role, "_out");
    if (ends_branch)
        clear_routing_rows(plan, weights, tamis_row_bytes(type, columns), matrices);
    if (!is_one_of(plan, " gpt-oss "))
        return;
    void *bias =
        builder_stack(plan->builder, named(plan, role, "bias"), TAMIS_F32, rows, matrices, 1, 0,
                      strstr(role, "gate") || strstr(role, "up") ? 4 : 0.5F); // past the activation's limits
    if (ends_branch)
        clear_routing_rows(plan, bias, sizeof(float), matrices);
}

static bool is_hybrid(const struct plan *plan) {
    return is_one_of(plan, " qwen35 qwen35moe ");
}

static bool is_sharing(const struct plan *plan) {
    return plan->layer >= plan->layers - plan->sharing_layers;
}

// Gemma 4's odd layers have no window, and one longer head of keys. Its sharing layers are wider.
static struct model_sizes layer_sizes(const struct plan *plan) {
    struct model_sizes shape = plan->shape;
    if (is_one_of(plan, " gemma4 ") && plan->layer % 2)
        shape.kv_heads = 1, shape.head_size *= 2;
    shape.hidden <<= is_sharing(plan);
    return shape;
}

static int delta_head_size(const struct plan *plan) {
    return (int)smaller(plan->shape.head_size, 128);
}

static void add_delta_net(struct plan *plan) {
    const struct model_sizes shape = plan->shape;
    const int size = delta_head_size(plan), channels = (2 * shape.kv_heads + shape.heads) * size;
    add_matrix(plan, "attn_qkv", shape.width, channels, 1);
    add_matrix(plan, "attn_gate", shape.width, shape.heads * size, 1);
    add_matrix(plan, "ssm_beta", shape.width, shape.heads, 1);
    add_matrix(plan, "ssm_alpha", shape.width, shape.heads, 1);
    builder_stack(plan->builder, named(plan, "ssm_conv1d", "weight"), TAMIS_F32, 4, channels, 1, 0, 0.5F);
    builder_vector(plan->builder, named(plan, "ssm_a", ""), shape.heads, -0.3F, 0.05F);
    builder_vector(plan->builder, named(plan, "ssm_dt", "bias"), shape.heads, -1.5F, 1);
    add_norm(plan, "ssm_norm", size, 1, 0.3F);
    add_matrix(plan, "ssm_out", shape.heads * size, shape.width, 1);
}

// No two are equal, so that none can stand for another. A head of 256 gives GLM-4.7-Flash's latent.
struct latent_sizes {
    int latent, rotary, plain_key, value, query_rank;
};

static struct latent_sizes latent_sizes(const struct plan *plan) {
    const int size = plan->shape.head_size;
    return (struct latent_sizes){2 * size, size / 4, size / 2, size, 3 * size};
}

static void add_latent_attention(struct plan *plan) {
    const struct model_sizes shape = plan->shape;
    const struct latent_sizes sizes = latent_sizes(plan);
    add_matrix(plan, "attn_q_a", shape.width, sizes.query_rank, 1);
    add_norm(plan, "attn_q_a_norm", sizes.query_rank, 2, 0.4F);
    add_matrix(plan, "attn_q_b", sizes.query_rank, shape.heads * (sizes.plain_key + sizes.rotary), 1);
    add_matrix(plan, "attn_kv_a_mqa", shape.width, sizes.latent + sizes.rotary, 1);
    add_norm(plan, "attn_kv_a_norm", sizes.latent, 0.5F, 0.15F);
    add_matrix(plan, "attn_k_b", sizes.plain_key, sizes.latent, shape.heads);
    add_matrix(plan, "attn_v_b", sizes.latent, sizes.value, shape.heads);
    add_matrix(plan, "attn_output", shape.heads * sizes.value, shape.width, 1);
}

// Gemma 4's layers without a window take their keys for values, but not in gemma4-e.
static void add_attention(struct plan *plan) {
    const struct model_sizes shape = layer_sizes(plan);
    const int q_width = shape.heads * shape.head_size, kv_width = shape.kv_heads * shape.head_size;
    if (is_one_of(plan, " phi3 ")) {
        add_matrix(plan, "attn_qkv", shape.width, q_width + 2 * kv_width, 1);
    } else {
        add_matrix(plan, "attn_q", shape.width, q_width << is_hybrid(plan), 1);
        add_matrix(plan, "attn_k", shape.width, kv_width, 1);
        if (!is_one_of(plan, " gemma4 ") || plan->layer % 2 == 0 || plan->sharing_layers)
            add_matrix(plan, "attn_v", shape.width, kv_width, 1);
    }
    add_matrix(plan, "attn_output", q_width, shape.width, 1);
}

static bool is_recurrent(const struct plan *plan) {
    return is_hybrid(plan) && plan->layer % 2 == 0;
}

static void add_mixer(struct plan *plan) {
    add_norm(plan, "attn_norm", plan->shape.width, 1, 0.2F);
    if (is_recurrent(plan))
        add_delta_net(plan);
    else if (is_one_of(plan, " deepseek2 "))
        add_latent_attention(plan);
    else
        add_attention(plan);
}

static void add_gated(struct plan *plan, const char *kind, int hidden, int matrices) {
    static const char *const parts[] = {"gate", "up", "down"};
    for (int i = 0; i < 3; i++) {
        char role[NAME_BYTES / 2];
        (void)snprintf(role, sizeof role, "ffn_%s%s", parts[i], kind);
        add_matrix(plan, role, i < 2 ? plan->shape.width : hidden, i < 2 ? hidden : plan->shape.width,
                   matrices);
    }
}

// Its biases only put an expert first or last, and so leave no near ties.
static void add_router(struct plan *plan, float *norm) {
    const int count = plan->experts.count, width = plan->shape.width;
    float *router =
        builder_stack(plan->builder, named(plan, "ffn_gate_inp", "weight"), TAMIS_F32, width, count, 1, 0, 0);
    for (int expert = 0; expert < count; expert++) {
        router[expert * width + routing_element(plan, (expert + plan->layer) % count)] = 1.5F;
        norm[routing_element(plan, expert)] = is_one_of(plan, " gemma4 ") ? sqrtf((float)width) : 1;
    }
    if (is_one_of(plan, " gpt-oss ") && plan->experts.chosen < count)
        builder_vector(plan->builder, named(plan, "ffn_gate_inp", "bias"), count, 0.5F, 0)[1] = -100;
    if (is_one_of(plan, " glm4moe deepseek2 ")) {
        float *bias = builder_vector(plan->builder, named(plan, "exp_probs_b", "bias"), count, 0, 0);
        bias[0] = -2, bias[count - 1] = 2;
    }
}

static bool has_shared_expert(const struct plan *plan) {
    return is_one_of(plan, " glm4moe granitemoe qwen35moe deepseek2 ");
}

// Its router has a norm of its own, which is returned.
static float *add_dense_beside_experts(struct plan *plan) {
    const int width = plan->shape.width;
    add_gated(plan, "", plan->shape.hidden, 1);
    add_norm(plan, "pre_ffw_norm_2", width, 1, 0.2F);
    add_norm(plan, "post_ffw_norm_1", width, 0.7F, 0.2F);
    add_norm(plan, "post_ffw_norm_2", width, 1.3F, 0.2F);
    builder_vector(plan->builder, named(plan, "ffn_down_exps", "scale"), plan->experts.count, 1, 0.3F);
    return builder_vector(plan->builder, named(plan, "ffn_gate_inp", "scale"), width, 1, 0.2F);
}

static void add_feed_forward(struct plan *plan) {
    const char *role =
        is_one_of(plan, " gpt-oss glm4moe qwen35 qwen35moe ") ? "post_attention_norm" : "ffn_norm";
    float *norm = builder_vector(plan->builder, named(plan, role, "weight"), plan->shape.width, 1, 0.2F);
    if (!plan->experts.count || (is_one_of(plan, " glm4moe deepseek2 ") && plan->layer == 0)) {
        add_gated(plan, "", layer_sizes(plan).hidden, 1);
        return;
    }
    add_router(plan, is_one_of(plan, " gemma4 ") ? add_dense_beside_experts(plan) : norm);
    add_gated(plan, "_exps", plan->experts.hidden, plan->experts.count);
    if (has_shared_expert(plan))
        add_gated(plan, "_shexp", plan->shape.hidden, 1);
    if (is_hybrid(plan))
        add_norm(plan, "ffn_gate_inp_shexp", plan->shape.width, 0, 2 / sqrtf((float)plan->shape.width));
}

static void add_extras(struct plan *plan) {
    const struct model_sizes shape = layer_sizes(plan);
    static const char *const biased[] = {"attn_q", "attn_k", "attn_v"};
    for (int i = 0; i < 3 && is_one_of(plan, " qwen2 chatglm glm4 glm4moe "); i++)
        builder_vector(plan->builder, named(plan, biased[i], "bias"),
                       (i ? shape.kv_heads : shape.heads) * shape.head_size, 0, 0.5F);
    if (is_one_of(plan, " chatglm glm4 phi3 ")) {
        builder_remove(plan->builder, named(plan, "ffn_gate", "weight"));
        add_matrix(plan, "ffn_up", shape.width, 2 * shape.hidden, 1);
    }
    if (is_one_of(plan, " qwen3 qwen3moe glm4moe gemma3 gemma4 qwen35 qwen35moe ") && !is_recurrent(plan)) {
        // Nothing else scales Gemma 4's scores.
        const float scale = is_one_of(plan, " gemma4 ") ? 1 / sqrtf((float)shape.head_size) : 1;
        add_norm(plan, "attn_q_norm", shape.head_size, 1.5F, 0.3F);
        add_norm(plan, "attn_k_norm", shape.head_size, scale, 0.3F * scale);
    }
    if (is_one_of(plan, " glm4 gemma3 gemma4 ")) {
        add_norm(plan, "post_attention_norm", shape.width, 0.5F, 0.2F);
        add_norm(plan, "post_ffw_norm", shape.width, 0.5F, 0.2F);
    }
    if (is_one_of(plan, " gpt-oss "))
        add_norm(plan, "attn_sinks", shape.heads, 2, 1);
    if (is_one_of(plan, " gemma4 "))
        add_norm(plan, "layer_output_scale", 1, 0.7F, 0.1F);
    if (plan->sharing_layers) {
        add_matrix(plan, "inp_gate", shape.width, LAYER_INPUT_WIDTH, 1);
        add_matrix(plan, "proj", LAYER_INPUT_WIDTH, shape.width, 1);
        add_norm(plan, "post_norm", shape.width, 0.5F, 0.2F);
    }
}

static const char *key_name(struct plan *plan, const char *key) {
    (void)snprintf(plan->name, sizeof plan->name, "%s.%s", plan->architecture, key);
    return plan->name;
}

static void set_integer(struct plan *plan, const char *key, int value) {
    builder_integer(plan->builder, key_name(plan, key), (uint32_t)value);
}

static void set_real(struct plan *plan, const char *key, float value) {
    builder_real(plan->builder, key_name(plan, key), value);
}

static void set_sizes(struct plan *plan) {
    const struct model_sizes shape = plan->shape;
    builder_text(plan->builder, "general.architecture", plan->architecture);
    set_integer(plan, "context_length", BUILDER_CONTEXT_LENGTH);
    set_integer(plan, "embedding_length", shape.width);
    set_integer(plan, "feed_forward_length", shape.hidden);
    set_integer(plan, "block_count", plan->layers);
    set_integer(plan, "attention.head_count", shape.heads);
    set_integer(plan, "attention.head_count_kv", shape.kv_heads);
    set_integer(plan, "attention.key_length", shape.head_size);
    set_integer(plan, "attention.value_length", shape.head_size);
    set_integer(plan, "rope.dimension_count",
                shape.head_size / (is_one_of(plan, " chatglm glm4 glm4moe qwen35 qwen35moe ") ? 2 : 1));
    set_real(plan, "attention.layer_norm_rms_epsilon", 1e-5F);
    set_real(plan, "rope.freq_base", 10000);
    if (!plan->experts.count)
        return;
    set_integer(plan, "expert_count", plan->experts.count);
    set_integer(plan, "expert_used_count", plan->experts.chosen);
    set_integer(plan, "expert_feed_forward_length", plan->experts.hidden);
    if (has_shared_expert(plan))
        set_integer(plan, "expert_shared_feed_forward_length", shape.hidden);
}

static void set_hybrid(struct plan *plan) {
    set_integer(plan, "full_attention_interval", 2);
    set_integer(plan, "ssm.group_count", plan->shape.kv_heads);
    set_integer(plan, "ssm.time_step_rank", plan->shape.heads);
    set_integer(plan, "ssm.state_size", delta_head_size(plan));
}

static void set_gemma4(struct plan *plan) {
    int32_t kv_heads[MAX_LAYERS], hidden[MAX_LAYERS];
    assert_true(plan->layers <= MAX_LAYERS);
    for (plan->layer = 0; plan->layer < plan->layers; plan->layer++)
        kv_heads[plan->layer] = layer_sizes(plan).kv_heads, hidden[plan->layer] = layer_sizes(plan).hidden;
    builder_integers(plan->builder, key_name(plan, "attention.head_count_kv"), kv_heads, plan->layers);
    builder_integers(plan->builder, key_name(plan, "feed_forward_length"), hidden, plan->layers);
    const int size = plan->shape.head_size;
    set_integer(plan, "attention.key_length_swa", size);
    set_integer(plan, "attention.key_length", 2 * size);
    set_integer(plan, "attention.value_length", 2 * size);
    set_integer(plan, "rope.dimension_count", 2 * size);
    set_integer(plan, "attention.shared_kv_layers", plan->sharing_layers);
    set_integer(plan, "embedding_length_per_layer_input", plan->sharing_layers ? LAYER_INPUT_WIDTH : 0);
    set_real(plan, "final_logit_softcapping", 8);
    float *divisors = builder_vector(plan->builder, "rope_freqs.weight", size, 1e30F, 0);
    for (int pair = 0; pair < size / 4; pair++)
        divisors[pair] = 1;
}

static void set_latent(struct plan *plan) {
    const struct latent_sizes sizes = latent_sizes(plan);
    set_integer(plan, "attention.q_lora_rank", sizes.query_rank);
    set_integer(plan, "attention.kv_lora_rank", sizes.latent);
    set_integer(plan, "attention.key_length_mla", sizes.plain_key + sizes.rotary);
    set_integer(plan, "attention.value_length_mla", sizes.value);
    set_integer(plan, "rope.dimension_count", sizes.rotary);
}

static void set_constants(struct plan *plan) {
    if (is_hybrid(plan))
        set_hybrid(plan);
    if (is_one_of(plan, " gemma4 "))
        set_gemma4(plan);
    if (is_one_of(plan, " deepseek2 "))
        set_latent(plan);
    if (is_one_of(plan, " gpt-oss mistral3 ")) {
        builder_text(plan->builder, key_name(plan, "rope.scaling.type"), "yarn");
        set_real(plan, "rope.scaling.factor", 4);
        set_integer(plan, "rope.scaling.original_context_length", is_one_of(plan, " gpt-oss ") ? 256 : 10);
    }
    if (is_one_of(plan, " gpt-oss gemma3 gemma4 phi3 "))
        set_integer(plan, "attention.sliding_window", BUILDER_WINDOW);
    if (is_one_of(plan, " gemma3 gemma4 ")) {
        set_integer(plan, "attention.sliding_window_pattern", 2);
        set_real(plan, "rope.freq_base_swa", 100);
    }
    if (is_one_of(plan, " gemma3 "))
        set_real(plan, "rope.scaling.factor", 8);
    if (is_one_of(plan, " mistral3 ")) {
        set_real(plan, "attention.temperature_scale", 0.2F);
        set_real(plan, "rope.scaling.yarn_log_multiplier", 0.7F);
    }
    if (is_one_of(plan, " granite granitemoe ")) {
        set_real(plan, "embedding_scale", 2.5F);
        set_real(plan, "attention.scale", 0.7F / sqrtf((float)plan->shape.head_size));
        set_real(plan, "residual_scale", 0.6F);
        set_real(plan, "logit_scale", 1.25F);
    }
    if (is_one_of(plan, " glm4moe deepseek2 ")) {
        set_integer(plan, "leading_dense_block_count", 1);
        builder_flag(plan->builder, key_name(plan, "expert_weights_norm"), true);
        set_real(plan, "expert_weights_scale", 1.5F);
    }
}

// With experts, each token gives the routing elements a shuffle of evenly spaced values.
static void add_embeddings(struct plan *plan) {
    const struct model_sizes shape = plan->shape;
    const int count = plan->experts.count;
    const float scale = is_one_of(plan, " gemma4 ") ? sqrtf((float)shape.width) : 1; // which it will be given
    void *table = builder_matrix(plan->builder, "token_embd.weight", count ? TAMIS_F32 : shape.type,
                                 shape.width, shape.vocabulary_size);
    for (int token = 0; count && token < shape.vocabulary_size; token++) {
        float *row = (float *)table + token * shape.width;
        for (int i = 0; i < count; i++) {
            const int other = (int)(builder_random(plan->builder) % (uint64_t)(i + 1));
            row[routing_element(plan, i)] = row[routing_element(plan, other)];
            row[routing_element(plan, other)] = (2 * (float)i / (float)count - 1) / scale;
        }
    }
}

static void add_layer_inputs(struct plan *plan) {
    const int width = plan->layers * LAYER_INPUT_WIDTH;
    builder_stack(plan->builder, "per_layer_token_embd.weight", TAMIS_F16, width, plan->shape.vocabulary_size,
                  1, 0, 1 / sqrtf(LAYER_INPUT_WIDTH));
    builder_matrix(plan->builder, "per_layer_model_proj.weight", plan->shape.type, plan->shape.width, width);
    builder_vector(plan->builder, "per_layer_proj_norm.weight", LAYER_INPUT_WIDTH, 1, 0.3F);
}

static struct builder *build(const char *architecture, struct model_sizes shape, struct model_experts experts,
                             int layers) {
    struct plan plan = {builder_empty(), strstr(architecture, "gemma4") ? "gemma4" : architecture, shape,
                        .experts = experts, .layers = layers};
    if (strcmp(architecture, "gemma4-e") == 0)
        plan.layers += plan.sharing_layers = 2;
    assert_true(2 * experts.count <= shape.width);
    set_sizes(&plan);
    set_constants(&plan);
    add_embeddings(&plan);
    if (plan.sharing_layers)
        add_layer_inputs(&plan);
    for (plan.layer = 0; plan.layer < plan.layers; plan.layer++) {
        add_mixer(&plan);
        add_feed_forward(&plan);
        add_extras(&plan);
    }
    builder_vector(plan.builder, "output_norm.weight", shape.width, 1, 0.2F);
    builder_matrix(plan.builder, "output.weight", shape.type, shape.width, shape.vocabulary_size);
    return plan.builder;
}

struct builder *builder_with_experts(const char *architecture, struct model_sizes shape,
                                     struct model_experts experts) {
    return build(architecture, shape, experts, BUILDER_LAYERS);
}

struct builder *builder_with_layers(const char *architecture, struct model_sizes shape, int layers) {
    const bool routed = strstr(architecture, "moe") || strstr("gpt-oss deepseek2", architecture);
    return build(architecture, shape, (struct model_experts){routed ? 8 : 0, 3, shape.hidden}, layers);
}

struct builder *builder_of(const char *architecture, struct model_sizes shape) {
    return builder_with_layers(architecture, shape, BUILDER_LAYERS);
}

struct builder *builder_new(struct model_sizes shape) {
    return builder_of("llama", shape);
}
