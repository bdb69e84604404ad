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

enum { MAX_ITEMS = 1024, NAME_BYTES = 64 };

// A key or a tensor.
struct item {
    char name[NAME_BYTES];
    enum { REMOVED, FLAG, INTEGER, INTEGERS, REAL, TEXT, TENSOR } kind;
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

struct builder *builder_empty(void) {
    struct builder *builder = calloc(1, sizeof *builder);
    assert_non_null(builder);
    return builder;
}

uint64_t builder_random(struct builder *builder) {
    return synthetic_random(&builder->random);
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

void builder_integers(struct builder *builder, const char *key, const int32_t *values, int count) {
    int32_t *copy = calloc((size_t)count, sizeof *copy);
    assert_non_null(copy);
    memcpy(copy, values, (size_t)count * sizeof *copy);
    put(builder, key, (struct item){.kind = INTEGERS, .number = count, .data = copy});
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

void builder_rename(struct builder *builder, const char *name, const char *new_name) {
    struct item *item = builder->items;
    while (strcmp(item->name, name) != 0)
        assert_true(++item < builder->items + builder->count);
    (void)snprintf(item->name, sizeof item->name, "%s", new_name);
}

void builder_remove(struct builder *builder, const char *name) {
    const int count = builder->count;
    put(builder, name, (struct item){.kind = REMOVED});
    assert_int_equal(builder->count, count);
}

void *builder_stack(struct builder *builder, const char *name, tamis_type type, int columns, int rows,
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

float *builder_vector(struct builder *builder, const char *name, int size, float mean, float deviation) {
    return builder_stack(builder, name, TAMIS_F32, size, 1, 1, mean, deviation);
}

// Large queries make attention pick out a few positions, so that a mistake at any of them shows.
void *builder_matrix(struct builder *builder, const char *name, tamis_type type, int columns, int rows) {
    const float gain = strncmp(name, "blk.", 4) != 0 ? 3 : strstr(name, "attn_q.") ? 2 : 1;
    return builder_stack(builder, name, type, columns, rows, 1, 0, gain / sqrtf((float)columns));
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
        builder_stack(builder, name, up.type, (int)up.dimensions[0] << bias, (int)up.dimensions[1] << !bias,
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
    else if (item->kind == INTEGERS)
        gguf_add_int32s(writer, item->name, item->data, (int64_t)item->number);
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
