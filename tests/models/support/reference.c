// Each stage runs on all tokens at once and rounds nothing: there is no cache and there are no integers.
#include "models/support/reference.h"

#include "models/support/reference_pass.h"

static bool is_gemma(const struct pass *pass) {
    return is_a(pass, "gemma3") || is_a(pass, "gemma4");
}

static struct vectors embed(const struct pass *pass, const char *role, const int32_t *tokens, double scale) {
    const struct gguf_tensor *table = find(pass, NO_LAYER, role, "weight");
    const struct vectors result = new_vectors(pass, table->dimensions[0]);
    for (int64_t token = 0; token < pass->tokens; token++) {
        float *row = read_row(table, tokens[token]);
        for (int64_t i = 0; i < result.size; i++)
            result.data[token * result.size + i] = row[i] * scale;
        free(row);
    }
    return result;
}

// Adds a branch's result, which it frees, to the residual stream.
static void add_branch(const struct pass *pass, int layer, const char *norm, struct vectors branch,
                       struct vectors stream) {
    const bool normed = is_a(pass, "glm4") || is_gemma(pass);
    const struct vectors change = normed ? normalize_if_present(pass, layer, norm, branch) : branch;
    const double scale = setting(pass, "residual_scale", 1);
    for (int64_t i = 0; i < pass->tokens * stream.size; i++)
        stream.data[i] += scale * change.data[i];
    free(change.data);
}

static void add_mixer(const struct pass *pass, int layer, struct vectors stream, struct kept_heads *kept) {
    const struct vectors input = normalize(pass, layer, "attn_norm", stream);
    add_branch(pass, layer, "post_attention_norm", reference_mixer(pass, layer, input, kept), stream);
    free(input.data);
}

static double activate(const struct pass *pass, double gate, double up) {
    if (is_gemma(pass))
        return up * gate / 2 * (1 + tanh(sqrt(2 / M_PI) * (gate + 0.044715 * pow(gate, 3))));
    if (is_a(pass, "gpt-oss"))
        return (fmax(fmin(up, 7), -7) + 1) * fmin(gate, 7) / (1 + exp(-1.702 * fmin(gate, 7)));
    return up * gate / (1 + exp(-gate));
}

// A gated network: the dense one, the shared expert or one of a stack. If gate and up are one, its rows are
// the gate's and then the up's.
static struct vectors run_network(const struct pass *pass, int layer, const char *const roles[3],
                                  int64_t expert, struct vectors input) {
    const int64_t hidden = find(pass, layer, roles[2], "weight")->dimensions[0],
                  fused = strcmp(roles[0], roles[1]) == 0;
    const int64_t first = expert * hidden * (1 + fused);
    const struct vectors gate = project_rows(pass, layer, roles[0], first, hidden, input);
    const struct vectors up = project_rows(pass, layer, roles[1], first + fused * hidden, hidden, input);
    for (int64_t i = 0; i < pass->tokens * hidden; i++)
        up.data[i] = activate(pass, gate.data[i], up.data[i]);
    const struct vectors result = project_rows(pass, layer, roles[2], expert * input.size, input.size, up);
    free(up.data);
    free(gate.data);
    return result;
}

// Replaces a token's logits with the weights of its experts, which are 0 for those not chosen.
static void route(const struct pass *pass, const float *bias, double *logits, int64_t experts) {
    const bool by_sigmoid = is_a(pass, "glm4moe") || is_a(pass, "deepseek2");
    const double chosen = setting(pass, "expert_used_count", NAN);
    double *scores = zeros(experts, sizeof *scores), total = 0;
    for (int64_t i = 0; i < experts; i++)
        scores[i] = by_sigmoid ? sigmoid(logits[i]) : exp(logits[i]);
    for (int64_t i = 0; i < experts; i++) {
        int better = 0;
        for (int64_t j = 0; j < experts; j++)
            better += scores[j] + (bias ? bias[j] : 0) > scores[i] + (bias ? bias[i] : 0);
        logits[i] = better < chosen ? scores[i] : 0;
        total += logits[i];
    }
    struct error error;
    bool normalizes = !by_sigmoid;
    const char *key = is_a(pass, "glm4moe") ? "glm4moe.expert_weights_norm" : "deepseek2.expert_weights_norm";
    assert_int_equal(gguf_get_bool(&error, pass->file, key, GGUF_OPTIONAL, &normalizes), TAMIS_OK);
    for (int64_t i = 0; i < experts; i++)
        logits[i] *= setting(pass, "expert_weights_scale", 1) / (normalizes ? total : 1);
    free(scores);
}

// Zeros if there is none.
static struct vectors run_shared_expert(const struct pass *pass, int layer, struct vectors input) {
    static const char *const roles[] = {"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"};
    if (!find(pass, layer, roles[0], "weight"))
        return new_vectors(pass, input.size);
    const struct vectors result = run_network(pass, layer, roles, 0, input);
    if (!find(pass, layer, "ffn_gate_inp_shexp", "weight"))
        return result;
    const struct vectors gates = project(pass, layer, "ffn_gate_inp_shexp", input);
    for (int64_t i = 0; i < pass->tokens * result.size; i++)
        result.data[i] *= sigmoid(gates.data[i / result.size]);
    free(gates.data);
    return result;
}

// Every expert sees every token.
static struct vectors run_experts(const struct pass *pass, int layer, struct vectors input,
                                  struct vectors router_input) {
    static const char *const apart[] = {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"};
    static const char *const fused[] = {"ffn_gate_up_exps", "ffn_gate_up_exps", "ffn_down_exps"};
    const struct vectors sum = run_shared_expert(pass, layer, input);
    const struct vectors weights = project(pass, layer, "ffn_gate_inp", router_input);
    float *bias = read_row(find(pass, layer, "exp_probs_b", "bias"), 0);
    for (int64_t token = 0; token < pass->tokens; token++)
        route(pass, bias, weights.data + token * weights.size, weights.size);
    for (int64_t expert = 0; expert < weights.size; expert++) {
        const struct vectors part =
            run_network(pass, layer, find(pass, layer, fused[0], "weight") ? fused : apart, expert, input);
        for (int64_t i = 0; i < pass->tokens * sum.size; i++)
            sum.data[i] += weights.data[i / sum.size * weights.size + expert] * part.data[i];
        free(part.data);
    }
    free(bias);
    free(weights.data);
    return sum;
}

// Gemma 4's, which it adds to the dense network's result.
static struct vectors add_experts_beside(const struct pass *pass, int layer, struct vectors stream,
                                         struct vectors dense) {
    const struct vectors input = normalize(pass, layer, "pre_ffw_norm_2", stream);
    const struct vectors router_input =
        normalize_by(pass, find(pass, layer, "ffn_gate_inp", "scale"), stream);
    for (int64_t i = 0; i < pass->tokens * stream.size; i++)
        router_input.data[i] /= sqrt((double)stream.size);
    const struct vectors routed =
        normalize_if_present(pass, layer, "post_ffw_norm_2", run_experts(pass, layer, input, router_input));
    const struct vectors sum = normalize_if_present(pass, layer, "post_ffw_norm_1", dense);
    for (int64_t i = 0; i < pass->tokens * sum.size; i++)
        sum.data[i] += routed.data[i];
    free(routed.data);
    free(router_input.data);
    free(input.data);
    return sum;
}

static void add_feed_forward(const struct pass *pass, int layer, struct vectors stream) {
    const struct vectors input = normalize(
        pass, layer, find(pass, layer, "ffn_norm", "weight") ? "ffn_norm" : "post_attention_norm", stream);
    const char *const dense[] = {find(pass, layer, "ffn_gate", "weight") ? "ffn_gate" : "ffn_up", "ffn_up",
                                 "ffn_down"};
    const bool routed = find(pass, layer, "ffn_gate_inp", "weight");
    struct vectors branch = routed && !is_gemma(pass) ? run_experts(pass, layer, input, input)
                                                      : run_network(pass, layer, dense, 0, input);
    if (routed && is_gemma(pass))
        branch = add_experts_beside(pass, layer, stream, branch);
    add_branch(pass, layer, "post_ffw_norm", branch, stream);
    free(input.data);
}

// Gemma 4's embeddings for every layer. They have no data if the model has none.
static struct vectors embed_for_layers(const struct pass *pass, const int32_t *tokens,
                                       struct vectors stream) {
    const double width = setting(pass, "embedding_length_per_layer_input", 0);
    if (width == 0)
        return (struct vectors){0};
    const struct vectors own = embed(pass, "per_layer_token_embd", tokens, sqrt(width));
    struct vectors projected = project(pass, NO_LAYER, "per_layer_model_proj", stream);
    for (int64_t i = 0; i < pass->tokens * own.size; i++)
        projected.data[i] /= sqrt((double)stream.size);
    projected = normalize_if_present(pass, NO_LAYER, "per_layer_proj_norm", projected);
    for (int64_t i = 0; i < pass->tokens * own.size; i++)
        own.data[i] = (own.data[i] + projected.data[i]) / M_SQRT2;
    free(projected.data);
    return own;
}

static void add_layer_input(const struct pass *pass, int layer, struct vectors stream,
                            struct vectors inputs) {
    const struct vectors gate = project(pass, layer, "inp_gate", stream);
    const struct vectors own = slice(pass, inputs, inputs.size, layer * gate.size, gate.size);
    for (int64_t i = 0; i < pass->tokens * gate.size; i++)
        own.data[i] = activate(pass, gate.data[i], own.data[i]);
    add_branch(pass, layer, "post_norm", project(pass, layer, "proj", own), stream);
    free(own.data);
    free(gate.data);
}

static struct vectors run_layers(const struct pass *pass, const int32_t *tokens) {
    const double scale =
        is_gemma(pass) ? sqrt(setting(pass, "embedding_length", NAN)) : setting(pass, "embedding_scale", 1);
    const struct vectors stream = embed(pass, "token_embd", tokens, scale);
    const struct vectors inputs = embed_for_layers(pass, tokens, stream);
    struct kept_heads kept = {0};
    for (int layer = 0; layer < pass->layers; layer++) {
        add_mixer(pass, layer, stream, &kept);
        add_feed_forward(pass, layer, stream);
        if (inputs.data)
            add_layer_input(pass, layer, stream, inputs);
        const struct gguf_tensor *output_scale = find(pass, layer, "layer_output_scale", "weight");
        for (int64_t i = 0; output_scale && i < pass->tokens * stream.size; i++)
            stream.data[i] *= *floats_of(output_scale);
    }
    for (int kind = 0; kind < 2; kind++) {
        free(kept.keys[kind].data);
        free(kept.values[kind].data);
    }
    free(inputs.data);
    return stream;
}

static struct pass open_pass(const char *path, int64_t tokens) {
    struct pass pass = {.tokens = tokens};
    struct error error;
    if (gguf_open(&error, path, &pass.file) != TAMIS_OK ||
        gguf_get_string(&error, pass.file, "general.architecture", GGUF_REQUIRED, &pass.architecture) !=
            TAMIS_OK)
        fail_msg("%s", error.text);
    const double heads = setting(&pass, "attention.head_count", 1);
    pass.heads = (int64_t)heads;
    pass.layers = (int)(setting(&pass, "block_count", 0) - setting(&pass, "nextn_predict_layers", 0));
    pass.head_size =
        (int64_t)setting(&pass, "attention.key_length", setting(&pass, "embedding_length", 0) / heads);
    pass.rotary_size = (int64_t)setting(&pass, "rope.dimension_count", (double)pass.head_size);
    pass.epsilon = setting(&pass, "attention.layer_norm_rms_epsilon", NAN);
    return pass;
}

float *reference_logits(const char *path, const int32_t *tokens, int64_t count) {
    const struct pass pass = open_pass(path, count);
    const struct vectors stream = run_layers(&pass, tokens);
    const struct vectors last = normalize(&pass, NO_LAYER, "output_norm", stream);
    const bool tied = !find(&pass, NO_LAYER, "output", "weight");
    const struct vectors exact = project(&pass, NO_LAYER, tied ? "token_embd" : "output", last);
    float *logits = zeros(count * exact.size, sizeof *logits);
    const double divisor = setting(&pass, "logit_scale", 1),
                 cap = setting(&pass, "final_logit_softcapping", 0);
    for (int64_t i = 0; i < count * exact.size; i++)
        logits[i] = (float)(cap != 0 ? cap * tanh(exact.data[i] / cap) : exact.data[i] / divisor);
    free(exact.data);
    free(last.data);
    free(stream.data);
    tamis_gguf_close(pass.file);
    return logits;
}

static double log_sum_exp(const float *logits, int64_t count) {
    double largest = -INFINITY;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, logits[i]);
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += exp(logits[i] - largest);
    return largest + log(total);
}

double reference_divergence(const float *expected, const float *actual, int64_t vocabulary_size) {
    const double expected_total = log_sum_exp(expected, vocabulary_size);
    const double actual_total = log_sum_exp(actual, vocabulary_size);
    double divergence = 0;
    for (int64_t i = 0; i < vocabulary_size; i++) {
        const double log_probability = expected[i] - expected_total;
        divergence += exp(log_probability) * (log_probability - (actual[i] - actual_total));
    }
    return divergence;
}
