// The reference's attention of each kind, and its DeltaNet.
#include "models/support/reference_pass.h"

// 0 if the layer sees the whole context.
static int64_t window_of(const struct pass *pass, int layer) {
    const double usual = is_a(pass, "gpt-oss")                          ? 2
                         : is_a(pass, "gemma3") || is_a(pass, "gemma4") ? 6
                                                                        : INT32_MAX;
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
    if ((is_a(pass, "gemma3") || is_a(pass, "gemma4")) && window_of(pass, layer))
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

// It turns the first `rotary_size` values of each head, or with latent attention the last.
static void rotate(const struct pass *pass, int layer, struct vectors heads) {
    if (is_a(pass, "smollm3") && layer % 4 == 3)
        return;
    static const char *const pairing_halves[] = {"qwen2",  "qwen3", "qwen3moe", "gpt-oss", "glm4moe",
                                                 "gemma3", "phi3",  "gemma4",   "qwen35",  "qwen35moe"};
    bool halves = false;
    for (size_t i = 0; i < COUNT_OF(pairing_halves); i++)
        halves |= is_a(pass, pairing_halves[i]);
    const int64_t first_rotary = is_a(pass, "deepseek2") ? pass->head_size - pass->rotary_size : 0;
    const int64_t other = halves ? pass->rotary_size / 2 : 1;
    for (int64_t i = 0; i < pass->rotary_size; i += 2) {
        const struct turn turn = turn_of(pass, layer, i / 2);
        for (int64_t token = 0; token < pass->tokens; token++) {
            const double cosine = turn.length * cos((double)token * turn.angle);
            const double sine = turn.length * sin((double)token * turn.angle);
            for (int64_t start = first_rotary; start < heads.size; start += pass->head_size) {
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
    const int64_t kv_heads = keys.size / pass->head_size, value_size = values.size / kv_heads;
    const struct vectors result = new_vectors(pass, pass->heads * value_size);
    const double usual_scale = is_a(pass, "gemma4") ? 1 : 1 / sqrt((double)pass->head_size);
    const int64_t window = window_of(pass, layer);
    float *sinks = read_row(find(pass, layer, "attn_sinks", "weight"), 0);
    double *scores = zeros(pass->tokens + 1, sizeof *scores);
    for (int64_t token = 0; token < pass->tokens; token++) {
        const double stretches =
            floor((double)token / setting(pass, "rope.scaling.original_context_length", 1));
        const double scale = setting(pass, "attention.scale", usual_scale) *
                             (1 + setting(pass, "attention.temperature_scale", 0) * log1p(stretches));
        for (int64_t head = 0; head < pass->heads; head++) {
            const int64_t own = token * queries.size + head * pass->head_size;
            const int64_t shared = head / (pass->heads / kv_heads);
            for (int64_t past = 0; past <= token; past++) {
                double sum = 0;
                for (int64_t i = 0; i < pass->head_size; i++)
                    sum += queries.data[own + i] * keys.data[past * keys.size + shared * pass->head_size + i];
                scores[past] = window && token - past >= window ? -INFINITY : sum * scale;
            }
            scores[token + 1] = sinks ? sinks[head] : -INFINITY;
            softmax(scores, token + 2);
            for (int64_t past = 0; past <= token; past++)
                for (int64_t i = 0; i < value_size; i++)
                    result.data[token * result.size + head * value_size + i] +=
                        scores[past] * values.data[past * values.size + shared * value_size + i];
        }
    }
    free(scores);
    free(sinks);
    return result;
}

// Takes over the input.
static struct vectors project_last(const struct pass *pass, int layer, const char *role,
                                   struct vectors input) {
    const struct vectors result = project(pass, layer, role, input);
    free(input.data);
    return result;
}

// The queries (0), keys (1) or values (2), from a matrix of their own or from the fused one.
static struct vectors project_part(const struct pass *pass, int layer, int part, struct vectors input) {
    static const char *const roles[] = {"attn_q", "attn_k", "attn_v"};
    const struct gguf_tensor *fused = find(pass, layer, "attn_qkv", "weight");
    if (!fused)
        return project(pass, layer, find(pass, layer, roles[part], "weight") ? roles[part] : "attn_k", input);
    const int64_t queries = pass->heads * pass->head_size, keys = (fused->rows - queries) / 2;
    return project_rows(pass, layer, "attn_qkv", part ? queries + (part - 1) * keys : 0,
                        part ? keys : queries, input);
}

static struct vectors run_attention(const struct pass *pass, int layer, struct vectors input,
                                    struct kept_heads *kept) {
    const int kind = window_of(pass, layer) != 0;
    struct vectors *keys = &kept->keys[kind], *values = &kept->values[kind];
    if (layer < pass->layers - setting(pass, "attention.shared_kv_layers", 0)) {
        free(keys->data);
        free(values->data);
        *keys = normalize_if_present(pass, layer, "attn_k_norm", project_part(pass, layer, 1, input));
        rotate(pass, layer, *keys);
        *values = project_part(pass, layer, 2, input);
        if (is_a(pass, "gemma4"))
            divide_by_rms(pass, *values, pass->head_size);
    }
    const struct vectors heads = project_part(pass, layer, 0, input);
    const int64_t size = pass->head_size, stride = heads.size / pass->heads; // twice that if a gate follows
    const struct vectors queries =
        normalize_if_present(pass, layer, "attn_q_norm", slice(pass, heads, stride, 0, size));
    rotate(pass, layer, queries);
    const struct vectors attended = attend(pass, layer, queries, *keys, *values);
    for (int64_t i = 0; stride > size && i < pass->tokens * attended.size; i++)
        attended.data[i] *= sigmoid(heads.data[i / size * stride + size + i % size]);
    free(queries.data);
    free(heads.data);
    return project_last(pass, layer, "attn_output", attended);
}

// Every head's keys from the latents, by the transpose of its matrix, and then the one rotary part.
static struct vectors expand_keys(const struct pass *pass, int layer, struct vectors latents,
                                  struct vectors rotary) {
    const struct vectors keys = new_vectors(pass, pass->heads * pass->head_size);
    const int64_t plain = pass->head_size - rotary.size;
    for (int64_t row = 0; row < pass->heads * latents.size; row++) {
        float *weights = read_row(find(pass, layer, "attn_k_b", "weight"), row);
        for (int64_t token = 0; token < pass->tokens; token++) {
            double *key = keys.data + token * keys.size + row / latents.size * pass->head_size;
            for (int64_t i = 0; i < plain; i++)
                key[i] += weights[i] * latents.data[token * latents.size + row % latents.size];
            memcpy(key + plain, rotary.data + token * rotary.size, (size_t)rotary.size * sizeof *key);
        }
        free(weights);
    }
    return keys;
}

// As its makers wrote it, with each head's keys and values. The runner never forms those.
static struct vectors run_latent_attention(struct pass pass, int layer, struct vectors input) {
    pass.head_size = (int64_t)setting(&pass, "attention.key_length_mla", NAN);
    pass.epsilon = 1e-6;
    const struct vectors low_rank =
        normalize_if_present(&pass, layer, "attn_q_a_norm", project(&pass, layer, "attn_q_a", input));
    const struct vectors queries = project_last(&pass, layer, "attn_q_b", low_rank);
    const int64_t size = (int64_t)setting(&pass, "attention.kv_lora_rank", NAN);
    const struct vectors latents = normalize_if_present(
        &pass, layer, "attn_kv_a_norm", project_rows(&pass, layer, "attn_kv_a_mqa", 0, size, input));
    const struct vectors rotary = project_rows(&pass, layer, "attn_kv_a_mqa", size, pass.rotary_size, input);
    const struct vectors keys = expand_keys(&pass, layer, latents, rotary);
    const struct vectors values = project_last(&pass, layer, "attn_v_b", latents);
    rotate(&pass, layer, queries);
    rotate(&pass, layer, keys);
    const struct vectors attended = attend(&pass, layer, queries, keys, values);
    free(values.data);
    free(keys.data);
    free(rotary.data);
    free(queries.data);
    return project_last(&pass, layer, "attn_output", attended);
}

// Each channel over the last four tokens, and then SiLU.
static struct vectors convolve(const struct pass *pass, int layer, struct vectors input) {
    const struct vectors channels = project(pass, layer, "attn_qkv", input),
                         result = new_vectors(pass, channels.size);
    const float *taps = floats_of(find(pass, layer, "ssm_conv1d", "weight"));
    for (int64_t i = 0; i < pass->tokens * result.size; i++) {
        double sum = 0;
        for (int64_t age = 0; age < 4 && age <= i / result.size; age++)
            sum += taps[i % result.size * 4 + 3 - age] * channels.data[i - age * result.size];
        result.data[i] = sum * sigmoid(sum);
    }
    free(channels.data);
    return result;
}

static double length_of(const double *vector, int64_t size) {
    double squares = 1e-6;
    for (int64_t i = 0; i < size; i++)
        squares += vector[i] * vector[i];
    return sqrt(squares);
}

struct delta_token {
    const double *query, *key, *value;
    double decay, beta;
};

// The state is [value][key].
static void apply_delta_rule(struct delta_token token, int64_t size, double *state, double *output) {
    const double query_length = length_of(token.query, size), key_length = length_of(token.key, size);
    for (int64_t j = 0; j < size; j++, state += size) {
        double remembered = 0;
        for (int64_t i = 0; i < size; i++)
            remembered += token.decay * state[i] * token.key[i] / key_length;
        for (int64_t i = 0; i < size; i++) {
            state[i] = token.decay * state[i] +
                       token.beta * (token.value[j] - remembered) * token.key[i] / key_length;
            output[j] += state[i] * token.query[i] / query_length / sqrt((double)size);
        }
    }
}

static struct vectors run_delta_net(const struct pass *pass, int layer, struct vectors input) {
    const int64_t size = (int64_t)setting(pass, "ssm.state_size", NAN),
                  key_heads = (int64_t)setting(pass, "ssm.group_count", NAN);
    const struct vectors channels = convolve(pass, layer, input),
                         gates = project(pass, layer, "attn_gate", input);
    const struct vectors alphas = project(pass, layer, "ssm_alpha", input),
                         betas = project(pass, layer, "ssm_beta", input);
    const float *rates = floats_of(find(pass, layer, "ssm_a", "")),
                *biases = floats_of(find(pass, layer, "ssm_dt", "bias"));
    struct vectors result = new_vectors(pass, gates.size);
    for (int64_t head = 0; head < alphas.size; head++) {
        double *state = zeros(size * size, sizeof *state);
        for (int64_t token = 0; token < pass->tokens; token++) {
            const double *row = channels.data + token * channels.size, *query = row + head % key_heads * size;
            const int64_t at = token * alphas.size + head;
            apply_delta_rule(
                (struct delta_token){query, query + key_heads * size, row + (2 * key_heads + head) * size,
                                     exp(rates[head] * log1p(exp(alphas.data[at] + biases[head]))),
                                     sigmoid(betas.data[at])},
                size, state, result.data + at * size);
        }
        free(state);
    }
    result = normalize_if_present(pass, layer, "ssm_norm", result);
    for (int64_t i = 0; i < pass->tokens * result.size; i++)
        result.data[i] *= gates.data[i] * sigmoid(gates.data[i]);
    free(betas.data);
    free(alphas.data);
    free(gates.data);
    free(channels.data);
    return project_last(pass, layer, "ssm_out", result);
}

struct vectors reference_mixer(const struct pass *pass, int layer, struct vectors input,
                               struct kept_heads *kept) {
    if (find(pass, layer, "ssm_out", "weight"))
        return run_delta_net(pass, layer, input);
    if (is_a(pass, "deepseek2"))
        return run_latent_attention(*pass, layer, input);
    struct pass own = *pass;
    if (is_a(pass, "gemma4") && window_of(pass, layer))
        own.head_size = own.rotary_size = (int64_t)setting(pass, "attention.key_length_swa", NAN);
    return run_attention(&own, layer, input, kept);
}
