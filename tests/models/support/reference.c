// Each stage runs on all tokens at once and rounds nothing: there is no cache and there are no integers.
#include "models/support/reference.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/types.h"
#include "io/gguf.h"
#include "support/harness.h"

enum { NAME_BYTES = 128, NO_LAYER = -1 };

struct pass {
    tamis_gguf *file;
    struct gguf_string architecture;
    int64_t tokens;
    int64_t heads;
    int64_t kv_heads;
    int64_t head_size;
    int64_t rotary_size;
    double epsilon;
};

// A vector for each token.
struct vectors {
    double *data;
    int64_t size;
};

static void *zeros(int64_t count, size_t element_bytes) {
    void *memory = calloc((size_t)count, element_bytes);
    assert_non_null(memory);
    return memory;
}

static struct vectors new_vectors(const struct pass *pass, int64_t size) {
    return (struct vectors){zeros(pass->tokens * size, sizeof(double)), size};
}

static double setting(const struct pass *pass, const char *name, double fallback) {
    char key[NAME_BYTES];
    (void)snprintf(key, sizeof key, "%.*s.%s", (int)pass->architecture.length, pass->architecture.data, name);
    struct error error;
    assert_int_equal(gguf_get_real(&error, pass->file, key, GGUF_OPTIONAL, &fallback), TAMIS_OK);
    return fallback;
}

static bool is_a(const struct pass *pass, const char *architecture) {
    return gguf_string_equals(pass->architecture, architecture);
}

static const struct gguf_tensor *find(const struct pass *pass, int layer, const char *role,
                                      const char *suffix) {
    char name[NAME_BYTES];
    if (layer == NO_LAYER)
        (void)snprintf(name, sizeof name, "%s.%s", role, suffix);
    else
        (void)snprintf(name, sizeof name, "blk.%d.%s.%s", layer, role, suffix);
    return gguf_find_tensor(pass->file, name);
}

// NULL for an absent tensor.
static float *read_row(const struct gguf_tensor *tensor, int64_t row) {
    if (!tensor)
        return NULL;
    float *values = zeros(tensor->dimensions[0], sizeof *values);
    type_find(tensor->type)
        ->to_floats(tensor->data + tensor->bytes / tensor->rows * row, values, tensor->dimensions[0]);
    return values;
}

static struct vectors embed(const struct pass *pass, const int32_t *tokens) {
    const struct gguf_tensor *table = find(pass, NO_LAYER, "token_embd", "weight");
    const struct vectors result = new_vectors(pass, table->dimensions[0]);
    const double scale =
        is_a(pass, "gemma3") ? sqrt((double)result.size) : setting(pass, "embedding_scale", 1);
    for (int64_t token = 0; token < pass->tokens; token++) {
        float *row = read_row(table, tokens[token]);
        for (int64_t i = 0; i < result.size; i++)
            result.data[token * result.size + i] = row[i] * scale;
        free(row);
    }
    return result;
}

// Each run as long as the weights has a norm of its own: a whole vector, or a head.
static struct vectors normalize(const struct pass *pass, int layer, const char *role, struct vectors input) {
    const struct gguf_tensor *tensor = find(pass, layer, role, "weight");
    assert_non_null(tensor);
    const int64_t size = tensor->dimensions[0];
    float *weights = read_row(tensor, 0);
    const struct vectors result = new_vectors(pass, input.size);
    for (int64_t start = 0; start < pass->tokens * input.size; start += size) {
        double squares = 0;
        for (int64_t i = 0; i < size; i++)
            squares += input.data[start + i] * input.data[start + i];
        const double root = sqrt(squares / (double)size + pass->epsilon);
        for (int64_t i = 0; i < size; i++)
            result.data[start + i] = input.data[start + i] / root * weights[i];
    }
    free(weights);
    return result;
}

// Takes over the input.
static struct vectors normalize_if_present(const struct pass *pass, int layer, const char *role,
                                           struct vectors input) {
    if (!find(pass, layer, role, "weight"))
        return input;
    const struct vectors result = normalize(pass, layer, role, input);
    free(input.data);
    return result;
}

// Rows first to first + count of a matrix or a stack of them, with their scale and biases.
static struct vectors project_rows(const struct pass *pass, int layer, const char *role, int64_t first,
                                   int64_t count, struct vectors input) {
    const struct gguf_tensor *matrix = find(pass, layer, role, "weight");
    assert_int_equal(matrix->dimensions[0], input.size);
    assert_true(first + count <= matrix->rows);
    const struct gguf_tensor *biases = find(pass, layer, role, "bias"),
                             *scales = find(pass, layer, role, "scale");
    const float *bias = biases ? (const float *)biases->data : NULL;
    const double scale = scales ? ((const float *)scales->data)[first / matrix->dimensions[1]] : 1;
    const struct vectors result = new_vectors(pass, count);
    for (int64_t row = 0; row < count; row++) {
        float *weights = read_row(matrix, first + row);
        for (int64_t token = 0; token < pass->tokens; token++) {
            double sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t i = 0; i < input.size; i++)
                sum += weights[i] * input.data[token * input.size + i];
            result.data[token * count + row] = sum * scale + (bias ? bias[first + row] : 0);
        }
        free(weights);
    }
    return result;
}

static struct vectors project(const struct pass *pass, int layer, const char *role, struct vectors input) {
    return project_rows(pass, layer, role, 0, find(pass, layer, role, "weight")->rows, input);
}

// 0 if the layer sees the whole context.
static int64_t window_of(const struct pass *pass, int layer) {
    const double usual = is_a(pass, "gpt-oss") ? 2 : is_a(pass, "gemma3") ? 6 : INT32_MAX;
    const int period = (int)setting(pass, "attention.sliding_window_pattern", usual);
    return layer % period == period - 1 ? 0 : (int64_t)setting(pass, "attention.sliding_window", 0);
}

// A pair's rotation for each position, in radians, and what multiplies its cosine and sine.
struct turn {
    double angle, length;
};

static struct turn yarn_turn(const struct pass *pass, int64_t pair, double base, double factor) {
    const double size = (double)pass->rotary_size,
                 context = setting(pass, "rope.scaling.original_context_length", NAN);
    double low = size * log(context / (64 * M_PI)) / (2 * log(base)),
           high = size * log(context / (2 * M_PI)) / (2 * log(base));
    if (!is_a(pass, "gpt-oss"))
        low = floor(low), high = ceil(high);
    low = fmax(low, 0);
    const double ramp = fmax(0, fmin(1, ((double)pair - low) / (high - low)));
    const double plain = pow(base, -2 * (double)pair / size);
    return (struct turn){plain / factor * ramp + plain * (1 - ramp),
                         (1 + log(factor) / 10) /
                             (1 + setting(pass, "rope.scaling.yarn_log_multiplier", 0) * log(factor) / 10)};
}

static struct turn turn_of(const struct pass *pass, int layer, int64_t pair) {
    const double exponent = -2 * (double)pair / (double)pass->rotary_size;
    if (is_a(pass, "gemma3") && window_of(pass, layer))
        return (struct turn){pow(setting(pass, "rope.freq_base_swa", 10000), exponent), 1};
    const double base = setting(pass, "rope.freq_base", 10000);
    const double factor = setting(pass, "rope.scaling.factor",
                                  setting(pass, "rope.scale_linear", setting(pass, "rope.scale", 1)));
    const double original = setting(pass, "rope.scaling.original_context_length", 0);
    const struct gguf_tensor *divisors = find(pass, NO_LAYER,
                                              !is_a(pass, "phi3")               ? "rope_freqs"
                                              : (double)pass->tokens > original ? "rope_factors_long"
                                                                                : "rope_factors_short",
                                              "weight");
    if (original != 0 && !divisors)
        return yarn_turn(pass, pair, base, factor);
    return (struct turn){pow(base, exponent) / factor /
                             (divisors ? ((const float *)divisors->data)[pair] : 1),
                         setting(pass, "rope.scaling.attn_factor", 1)};
}

static void rotate(const struct pass *pass, int layer, struct vectors heads) {
    if (is_a(pass, "smollm3") && layer % 4 == 3)
        return;
    static const char *const pairing_halves[] = {"qwen2",   "qwen3",  "qwen3moe", "gpt-oss",
                                                 "glm4moe", "gemma3", "phi3"};
    bool halves = false;
    for (size_t i = 0; i < COUNT_OF(pairing_halves); i++)
        halves |= is_a(pass, pairing_halves[i]);
    const int64_t other = halves ? pass->rotary_size / 2 : 1;
    for (int64_t i = 0; i < pass->rotary_size; i += 2) {
        const struct turn turn = turn_of(pass, layer, i / 2);
        for (int64_t token = 0; token < pass->tokens; token++) {
            const double cosine = turn.length * cos((double)token * turn.angle);
            const double sine = turn.length * sin((double)token * turn.angle);
            for (int64_t start = 0; start < heads.size; start += pass->head_size) {
                double *pair = &heads.data[token * heads.size + start + (halves ? i / 2 : i)];
                const double first = pair[0];
                pair[0] = first * cosine - pair[other] * sine;
                pair[other] = first * sine + pair[other] * cosine;
            }
        }
    }
}

// Leaves exp(value - largest) / total.
static void softmax(double *values, int64_t count) {
    double largest = -INFINITY;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, values[i]);
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        values[i] = exp(values[i] - largest);
        total += values[i];
    }
    for (int64_t i = 0; i < count; i++)
        values[i] /= total;
}

static struct vectors attend(const struct pass *pass, int layer, struct vectors queries, struct vectors keys,
                             struct vectors values) {
    const struct vectors result = new_vectors(pass, queries.size);
    const int64_t window = window_of(pass, layer);
    float *sinks = read_row(find(pass, layer, "attn_sinks", "weight"), 0);
    double *scores = zeros(pass->tokens + 1, sizeof *scores);
    for (int64_t token = 0; token < pass->tokens; token++) {
        const double stretches =
            floor((double)token / setting(pass, "rope.scaling.original_context_length", 1));
        const double scale = setting(pass, "attention.scale", 1 / sqrt((double)pass->head_size)) *
                             (1 + setting(pass, "attention.temperature_scale", 0) * log1p(stretches));
        for (int64_t head = 0; head < pass->heads; head++) {
            const int64_t own = token * queries.size + head * pass->head_size;
            const int64_t shared = head / (pass->heads / pass->kv_heads) * pass->head_size;
            for (int64_t past = 0; past <= token; past++) {
                double sum = 0;
                for (int64_t i = 0; i < pass->head_size; i++)
                    sum += queries.data[own + i] * keys.data[past * keys.size + shared + i];
                scores[past] = window && token - past >= window ? -INFINITY : sum * scale;
            }
            scores[token + 1] = sinks ? sinks[head] : -INFINITY;
            softmax(scores, token + 2);
            for (int64_t past = 0; past <= token; past++)
                for (int64_t i = 0; i < pass->head_size; i++)
                    result.data[own + i] += scores[past] * values.data[past * values.size + shared + i];
        }
    }
    free(scores);
    free(sinks);
    return result;
}

// Adds a branch's result, which it frees, to the residual stream.
static void add_branch(const struct pass *pass, int layer, const char *norm, struct vectors branch,
                       struct vectors stream) {
    const bool normed = is_a(pass, "glm4") || is_a(pass, "gemma3");
    const struct vectors change = normed ? normalize_if_present(pass, layer, norm, branch) : branch;
    const double scale = setting(pass, "residual_scale", 1);
    for (int64_t i = 0; i < pass->tokens * stream.size; i++)
        stream.data[i] += scale * change.data[i];
    free(change.data);
}

static void add_attention(const struct pass *pass, int layer, struct vectors stream) {
    const struct vectors input = normalize(pass, layer, "attn_norm", stream);
    const bool fused = find(pass, layer, "attn_qkv", "weight");
    const char *const roles[] = {"attn_q", "attn_k", "attn_v"};
    struct vectors parts[3];
    int64_t first = 0;
    for (int i = 0; i < 3; i++) {
        const int64_t rows = (i == 0 ? pass->heads : pass->kv_heads) * pass->head_size;
        parts[i] = project_rows(pass, layer, fused ? "attn_qkv" : roles[i], fused ? first : 0, rows, input);
        first += rows;
    }
    parts[0] = normalize_if_present(pass, layer, "attn_q_norm", parts[0]);
    parts[1] = normalize_if_present(pass, layer, "attn_k_norm", parts[1]);
    rotate(pass, layer, parts[0]);
    rotate(pass, layer, parts[1]);
    const struct vectors attended = attend(pass, layer, parts[0], parts[1], parts[2]);
    add_branch(pass, layer, "post_attention_norm", project(pass, layer, "attn_output", attended), stream);
    free(attended.data);
    for (int i = 0; i < 3; i++)
        free(parts[i].data);
    free(input.data);
}

static double activate(const struct pass *pass, double gate, double up) {
    if (is_a(pass, "gemma3"))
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
    const bool sigmoid = is_a(pass, "glm4moe");
    const double chosen = setting(pass, "expert_used_count", NAN);
    double *scores = zeros(experts, sizeof *scores), total = 0;
    for (int64_t i = 0; i < experts; i++)
        scores[i] = sigmoid ? 1 / (1 + exp(-logits[i])) : exp(logits[i]);
    for (int64_t i = 0; i < experts; i++) {
        int better = 0;
        for (int64_t j = 0; j < experts; j++)
            better += scores[j] + (bias ? bias[j] : 0) > scores[i] + (bias ? bias[i] : 0);
        logits[i] = better < chosen ? scores[i] : 0;
        total += logits[i];
    }
    struct error error;
    bool normalizes = !sigmoid;
    assert_int_equal(
        gguf_get_bool(&error, pass->file, "glm4moe.expert_weights_norm", GGUF_OPTIONAL, &normalizes),
        TAMIS_OK);
    for (int64_t i = 0; i < experts; i++)
        logits[i] *= setting(pass, "expert_weights_scale", 1) / (normalizes ? total : 1);
    free(scores);
}

// Every expert sees every token.
static struct vectors run_experts(const struct pass *pass, int layer, struct vectors input) {
    static const char *const shared[] = {"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"};
    static const char *const apart[] = {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"};
    static const char *const fused[] = {"ffn_gate_up_exps", "ffn_gate_up_exps", "ffn_down_exps"};
    const struct vectors sum = find(pass, layer, shared[0], "weight")
                                   ? run_network(pass, layer, shared, 0, input)
                                   : new_vectors(pass, input.size);
    const struct vectors weights = project(pass, layer, "ffn_gate_inp", input);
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

static void add_feed_forward(const struct pass *pass, int layer, struct vectors stream) {
    const struct vectors input = normalize(
        pass, layer, find(pass, layer, "ffn_norm", "weight") ? "ffn_norm" : "post_attention_norm", stream);
    const char *const dense[] = {find(pass, layer, "ffn_gate", "weight") ? "ffn_gate" : "ffn_up", "ffn_up",
                                 "ffn_down"};
    const bool routed = find(pass, layer, "ffn_gate_inp", "weight");
    add_branch(pass, layer, "post_ffw_norm",
               routed ? run_experts(pass, layer, input) : run_network(pass, layer, dense, 0, input), stream);
    free(input.data);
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
    pass.kv_heads = (int64_t)setting(&pass, "attention.head_count_kv", heads);
    pass.head_size =
        (int64_t)setting(&pass, "attention.key_length", setting(&pass, "embedding_length", 0) / heads);
    pass.rotary_size = (int64_t)setting(&pass, "rope.dimension_count", (double)pass.head_size);
    pass.epsilon = setting(&pass, "attention.layer_norm_rms_epsilon", NAN);
    return pass;
}

float *reference_logits(const char *path, const int32_t *tokens, int64_t count) {
    const struct pass pass = open_pass(path, count);
    const struct vectors stream = embed(&pass, tokens);
    const int layers = (int)(setting(&pass, "block_count", 0) - setting(&pass, "nextn_predict_layers", 0));
    for (int layer = 0; layer < layers; layer++) {
        add_attention(&pass, layer, stream);
        add_feed_forward(&pass, layer, stream);
    }
    const struct vectors last = normalize(&pass, NO_LAYER, "output_norm", stream);
    const bool tied = !find(&pass, NO_LAYER, "output", "weight");
    const struct vectors exact = project(&pass, NO_LAYER, tied ? "token_embd" : "output", last);
    float *logits = zeros(count * exact.size, sizeof *logits);
    const double divisor = setting(&pass, "logit_scale", 1);
    for (int64_t i = 0; i < count * exact.size; i++)
        logits[i] = (float)(exact.data[i] / divisor);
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
