#include "models/support/model_files.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "convert/synthetic.h"
#include "convert/synthetic_blocks.h"
#include "io/gguf_writer.h"
#include "support/harness.h"

enum { MAX_ITEMS = 128, NAME_BYTES = 64 };

// A key or a tensor.
struct item {
    char name[NAME_BYTES];
    enum { REMOVED, FLAG, INTEGER, REAL, TEXT, TENSOR } kind;
    double number;
    const char *text;
    tamis_type type;
    int64_t dimensions[3];
    void *data;
    int64_t bytes;
};

struct builder {
    struct item items[MAX_ITEMS];
    int count;
    uint64_t random;
};

static struct model_file new_file(void) {
    struct model_file file = {.descriptor = memfd_create("model", 0)};
    assert_true(file.descriptor >= 0);
    (void)snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.descriptor);
    return file;
}

struct model_file synthetic_file(const char *name, int layers) {
    const struct model_file file = new_file();
    struct error error;
    const struct synthetic_request request = {.name = name, .layers = layers};
    if (synthetic_write(&error, &request, file.descriptor) != TAMIS_OK)
        fail_msg("%s", error.text);
    return file;
}

static struct item *put(struct builder *builder, const char *name, struct item item) {
    int index = 0;
    while (index < builder->count && strcmp(builder->items[index].name, name) != 0)
        index++;
    assert_true(index < MAX_ITEMS);
    builder->count += index == builder->count;
    free(builder->items[index].data);
    (void)snprintf(item.name, sizeof item.name, "%s", name);
    builder->items[index] = item;
    return &builder->items[index];
}

void builder_integer(struct builder *builder, const char *key, uint32_t value) {
    put(builder, key, (struct item){.kind = INTEGER, .number = value});
}

void builder_flag(struct builder *builder, const char *key, bool value) {
    put(builder, key, (struct item){.kind = FLAG, .number = value});
}

void builder_real(struct builder *builder, const char *key, float value) {
    put(builder, key, (struct item){.kind = REAL, .number = value});
}

void builder_text(struct builder *builder, const char *key, const char *value) {
    put(builder, key, (struct item){.kind = TEXT, .text = value});
}

void builder_remove(struct builder *builder, const char *name) {
    const int count = builder->count;
    put(builder, name, (struct item){.kind = REMOVED});
    assert_int_equal(builder->count, count);
}

static void *put_stack(struct builder *builder, const char *name, tamis_type type, int columns, int rows,
                       int matrices, float mean, float deviation) {
    struct item *item = put(
        builder, name, (struct item){.kind = TENSOR, .type = type, .dimensions = {columns, rows, matrices}});
    const struct gguf_type layout = gguf_describe_type(type);
    const int64_t blocks = (int64_t)columns / layout.block_weights * rows * matrices;
    item->bytes = blocks * layout.block_bytes;
    item->data = calloc((size_t)item->bytes, 1);
    assert_non_null(item->data);
    if (type_find(type))
        synthetic_fill(&builder->random, type_find(type), mean, deviation, item->data, blocks);
    return item->data;
}

static void *put_tensor(struct builder *builder, const char *name, tamis_type type, int columns, int rows,
                        float mean, float deviation) {
    return put_stack(builder, name, type, columns, rows, 1, mean, deviation);
}

float *builder_vector(struct builder *builder, const char *name, int size, float mean, float deviation) {
    return put_tensor(builder, name, TAMIS_F32, size, 1, mean, deviation);
}

// Large queries make attention pick out a few positions, so that a mistake at any of them shows.
void *builder_matrix(struct builder *builder, const char *name, tamis_type type, int columns, int rows) {
    const float gain = strncmp(name, "blk.", 4) != 0 ? 3 : strstr(name, "attn_q.") ? 2 : 1;
    return put_tensor(builder, name, type, columns, rows, 0, gain / sqrtf((float)columns));
}

const char *const dense_architectures[] = {"qwen2",  "qwen3",    "chatglm", "glm4",    "granite",
                                           "gemma3", "mistral3", "phi3",    "smollm3", NULL};
const char *const routed_architectures[] = {"llama", "qwen3moe", "gpt-oss", "glm4moe", "granitemoe", NULL};

// What is being built.
struct plan {
    struct builder *builder;
    const char *architecture;
    struct model_sizes shape;
    struct model_experts experts;
    int layer, layers;
    char name[NAME_BYTES];
};

// The names are between spaces.
static bool is_one_of(const struct plan *plan, const char *names) {
    char word[NAME_BYTES];
    (void)snprintf(word, sizeof word, " %s ", plan->architecture);
    return strstr(names, word);
}

static const char *named(struct plan *plan, const char *role, const char *suffix) {
    (void)snprintf(plan->name, sizeof plan->name, "blk.%d.%s.%s", plan->layer, role, suffix);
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
    const tamis_type type = plan->shape.type;
    const char *name = named(plan, role, "weight");
    void *weights = matrices == 1 ? builder_matrix(plan->builder, name, type, columns, rows)
                                  : put_stack(plan->builder, name, type, columns, rows, matrices, 0,
                                              1 / sqrtf((float)columns));
    const bool ends_branch = strstr(role, "down") || strstr(role, "output");
    if (ends_branch)
        clear_routing_rows(plan, weights, tamis_row_bytes(type, columns), matrices);
    if (!is_one_of(plan, " gpt-oss "))
        return;
    void *bias =
        put_tensor(plan->builder, named(plan, role, "bias"), TAMIS_F32, rows, matrices, 0,
                   strstr(role, "gate") || strstr(role, "up") ? 4 : 0.5F); // past the activation's limits
    if (ends_branch)
        clear_routing_rows(plan, bias, sizeof(float), matrices);
}

static void add_attention(struct plan *plan) {
    const struct model_sizes shape = plan->shape;
    const int q_width = shape.heads * shape.head_size, kv_width = shape.kv_heads * shape.head_size;
    add_norm(plan, "attn_norm", shape.width, 1, 0.2F);
    if (is_one_of(plan, " phi3 ")) {
        add_matrix(plan, "attn_qkv", shape.width, q_width + 2 * kv_width, 1);
    } else {
        add_matrix(plan, "attn_q", shape.width, q_width, 1);
        add_matrix(plan, "attn_k", shape.width, kv_width, 1);
        add_matrix(plan, "attn_v", shape.width, kv_width, 1);
    }
    add_matrix(plan, "attn_output", q_width, shape.width, 1);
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
        put_tensor(plan->builder, named(plan, "ffn_gate_inp", "weight"), TAMIS_F32, width, count, 0, 0);
    for (int expert = 0; expert < count; expert++) {
        router[expert * width + routing_element(plan, (expert + plan->layer) % count)] = 1.5F;
        norm[routing_element(plan, expert)] = 1;
    }
    if (is_one_of(plan, " gpt-oss ") && plan->experts.chosen < count)
        builder_vector(plan->builder, named(plan, "ffn_gate_inp", "bias"), count, 0.5F, 0)[1] = -100;
    if (is_one_of(plan, " glm4moe ")) {
        float *bias = builder_vector(plan->builder, named(plan, "exp_probs_b", "bias"), count, 0, 0);
        bias[0] = -2, bias[count - 1] = 2;
    }
}

static void add_feed_forward(struct plan *plan) {
    const char *role = is_one_of(plan, " gpt-oss glm4moe ") ? "post_attention_norm" : "ffn_norm";
    float *norm = builder_vector(plan->builder, named(plan, role, "weight"), plan->shape.width, 1, 0.2F);
    if (!plan->experts.count || (is_one_of(plan, " glm4moe ") && plan->layer == 0)) {
        add_gated(plan, "", plan->shape.hidden, 1);
        return;
    }
    add_router(plan, norm);
    add_gated(plan, "_exps", plan->experts.hidden, plan->experts.count);
    if (is_one_of(plan, " glm4moe granitemoe "))
        add_gated(plan, "_shexp", plan->shape.hidden, 1);
}

static void add_extras(struct plan *plan) {
    const struct model_sizes shape = plan->shape;
    static const char *const biased[] = {"attn_q", "attn_k", "attn_v"};
    for (int i = 0; i < 3 && is_one_of(plan, " qwen2 chatglm glm4 glm4moe "); i++)
        builder_vector(plan->builder, named(plan, biased[i], "bias"),
                       (i ? shape.kv_heads : shape.heads) * shape.head_size, 0, 0.5F);
    if (is_one_of(plan, " chatglm glm4 phi3 ")) {
        builder_remove(plan->builder, named(plan, "ffn_gate", "weight"));
        add_matrix(plan, "ffn_up", shape.width, 2 * shape.hidden, 1);
    }
    if (is_one_of(plan, " qwen3 qwen3moe glm4moe gemma3 ")) {
        add_norm(plan, "attn_q_norm", shape.head_size, 1.5F, 0.3F);
        add_norm(plan, "attn_k_norm", shape.head_size, 1, 0.3F);
    }
    if (is_one_of(plan, " glm4 gemma3 ")) {
        add_norm(plan, "post_attention_norm", shape.width, 0.5F, 0.2F);
        add_norm(plan, "post_ffw_norm", shape.width, 0.5F, 0.2F);
    }
    if (is_one_of(plan, " gpt-oss "))
        add_norm(plan, "attn_sinks", shape.heads, 2, 1);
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
                shape.head_size / (is_one_of(plan, " chatglm glm4 glm4moe ") ? 2 : 1));
    set_real(plan, "attention.layer_norm_rms_epsilon", 1e-5F);
    set_real(plan, "rope.freq_base", 10000);
    if (!plan->experts.count)
        return;
    set_integer(plan, "expert_count", plan->experts.count);
    set_integer(plan, "expert_used_count", plan->experts.chosen);
    set_integer(plan, "expert_feed_forward_length", plan->experts.hidden);
    if (is_one_of(plan, " glm4moe granitemoe "))
        set_integer(plan, "expert_shared_feed_forward_length", shape.hidden);
}

static void set_constants(struct plan *plan) {
    if (is_one_of(plan, " gpt-oss mistral3 ")) {
        builder_text(plan->builder, key_name(plan, "rope.scaling.type"), "yarn");
        set_real(plan, "rope.scaling.factor", 4);
        set_integer(plan, "rope.scaling.original_context_length", is_one_of(plan, " gpt-oss ") ? 256 : 10);
    }
    if (is_one_of(plan, " gpt-oss gemma3 phi3 "))
        set_integer(plan, "attention.sliding_window", BUILDER_WINDOW);
    if (is_one_of(plan, " gemma3 ")) {
        set_integer(plan, "attention.sliding_window_pattern", 2);
        set_real(plan, "rope.freq_base_swa", 100);
        set_real(plan, "rope.scaling.factor", 8);
    }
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
    if (is_one_of(plan, " glm4moe ")) {
        set_integer(plan, "leading_dense_block_count", 1);
        builder_flag(plan->builder, key_name(plan, "expert_weights_norm"), true);
        set_real(plan, "expert_weights_scale", 1.5F);
    }
}

// With experts, each token gives the routing elements a shuffle of evenly spaced values.
static void add_embeddings(struct plan *plan) {
    const struct model_sizes shape = plan->shape;
    const int count = plan->experts.count;
    void *table = builder_matrix(plan->builder, "token_embd.weight", count ? TAMIS_F32 : shape.type,
                                 shape.width, shape.vocabulary_size);
    for (int token = 0; count && token < shape.vocabulary_size; token++) {
        float *row = (float *)table + token * shape.width;
        for (int i = 0; i < count; i++) {
            const int other = (int)(synthetic_random(&plan->builder->random) % (uint64_t)(i + 1));
            row[routing_element(plan, i)] = row[routing_element(plan, other)];
            row[routing_element(plan, other)] = 2 * (float)i / (float)count - 1;
        }
    }
}

static struct builder *build(const char *architecture, struct model_sizes shape, struct model_experts experts,
                             int layers) {
    struct plan plan = {calloc(1, sizeof(struct builder)), architecture, shape, .experts = experts,
                        .layers = layers};
    assert_non_null(plan.builder);
    assert_true(2 * experts.count <= shape.width);
    set_sizes(&plan);
    set_constants(&plan);
    add_embeddings(&plan);
    for (plan.layer = 0; plan.layer < layers; plan.layer++) {
        add_attention(&plan);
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
    const bool routed = strstr(architecture, "moe") || strcmp(architecture, "gpt-oss") == 0;
    return build(architecture, shape, (struct model_experts){routed ? 8 : 0, 3, shape.hidden}, layers);
}

struct builder *builder_of(const char *architecture, struct model_sizes shape) {
    return builder_with_layers(architecture, shape, BUILDER_LAYERS);
}

struct builder *builder_new(struct model_sizes shape) {
    return builder_of("llama", shape);
}

void builder_scale_matrices(struct builder *builder) {
    for (const struct item *item = builder->items, *end = item + builder->count; item < end; item++) {
        if (item->kind != TENSOR || item->dimensions[1] == 1 || !strstr(item->name, ".weight") ||
            strstr(item->name, "embd"))
            continue;
        char name[2 * NAME_BYTES];
        (void)snprintf(name, sizeof name, "%.*s.scale", (int)(strstr(item->name, ".weight") - item->name),
                       item->name);
        builder_vector(builder, name, (int)item->dimensions[2], 0.75F, 0.1F);
    }
}

void builder_fuse_experts(struct builder *builder) {
    for (const struct item *item = builder->items, *end = item + builder->count; item < end; item++) {
        const char *role = item->kind == TENSOR ? strstr(item->name, "_up_exps.") : NULL;
        if (!role)
            continue;
        const struct item up = *item;
        const bool bias = strstr(role, "bias");
        char name[2 * NAME_BYTES];
        (void)snprintf(name, sizeof name, "%.*s_gate_up%s", (int)(role - item->name), up.name,
                       role + strlen("_up"));
        put_stack(builder, name, up.type, (int)up.dimensions[0] << bias, (int)up.dimensions[1] << !bias,
                  (int)up.dimensions[2], 0, 1 / sqrtf((float)up.dimensions[0]));
        (void)snprintf(name, sizeof name, "%.*s_gate%s", (int)(role - item->name), up.name,
                       role + strlen("_up"));
        builder_remove(builder, name);
        builder_remove(builder, up.name);
    }
}

static void declare(struct gguf_writer *writer, const struct item *item) {
    if (item->kind == FLAG)
        gguf_add_bool(writer, item->name, item->number != 0);
    else if (item->kind == INTEGER)
        gguf_add_uint32(writer, item->name, (uint32_t)item->number);
    else if (item->kind == REAL)
        gguf_add_float(writer, item->name, (float)item->number);
    else if (item->kind == TEXT)
        gguf_add_string(writer, item->name, item->text);
    else if (item->kind == TENSOR)
        gguf_declare_tensor(writer, item->name, item->type,
                            item->dimensions[2] > 1   ? 3
                            : item->dimensions[1] > 1 ? 2
                                                      : 1,
                            item->dimensions);
}

struct model_file builder_save(struct builder *builder) {
    const struct model_file file = new_file();
    struct error error;
    struct gguf_writer writer;
    gguf_writer_start(&writer, &error, file.descriptor);
    for (int i = 0; i < builder->count; i++)
        declare(&writer, &builder->items[i]);
    for (int i = 0; i < builder->count; i++) {
        (void)gguf_write_data(&writer, builder->items[i].data, builder->items[i].bytes);
        free(builder->items[i].data);
    }
    free(builder);
    if (gguf_writer_finish(&writer) != TAMIS_OK)
        fail_msg("%s", error.text);
    return file;
}
