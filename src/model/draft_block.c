#include "model/draft_block.h"

#include <stdlib.h>
#include <string.h>

#include "model/binder.h"

static const char projection_name[] = "nextn.eh_proj";

bool draft_block_exists(const tamis_model *model) {
    char name[TENSOR_NAME_BYTES];
    return model->shape.draft_layers > 0 && !model->shape.layer_input_width &&
           gguf_find_tensor(model->file,
                            tensor_full_name(model->shape.layers, projection_name, "weight", name));
}

// It attends to the whole context, and has experts if the model does.
static struct shape shape_of_block(struct shape shape) {
    shape.layers = 1;
    shape.draft_layers = shape.attention_period = shape.sharing_layers = shape.experts.dense_layers = 0;
    shape.key_type = shape.value_type = CACHE_F16;
    memset(shape.windowed_layers, 0, sizeof shape.windowed_layers);
    return shape;
}

static struct matrix take_matrix(struct binder *binder, const char *name, int64_t rows, int64_t columns) {
    const struct gguf_tensor *tensor = binder_find(binder, name, "weight");
    const uint8_t *data = binder_take(binder, tensor, 1, rows, columns);
    const tamis_type type = data ? tensor->type : TAMIS_F32;
    return (struct matrix){data, rows, tamis_row_bytes(type, columns), .type = type};
}

// Each half of the projection's columns is a step, so that each has its own norm.
static tamis_status bind_join(struct binder *binder, struct linear join[2]) {
    const int64_t width = binder->shape->width;
    struct matrix half = take_matrix(binder, projection_name, width, 2 * width);
    TRY(binder->status);
    const int64_t half_bytes = tamis_row_bytes(half.type, width);
    if (2 * half_bytes != half.row_stride)
        return FAIL(binder->error, TAMIS_UNSUPPORTED,
                    "%s has a block of weights across its two halves; convert the file with tamis quantize",
                    binder->name);
    for (int i = 0; i < 2; i++, half.data += half_bytes)
        join[i] = (struct linear){
            .matrices = {half},
            .matrix_count = 1,
            .columns = width,
            .finish = i ? LINEAR_ADD : LINEAR_STORE,
            .tokens = 1,
            .norm = binder_take_floats(binder, i ? "nextn.hnorm" : "nextn.enorm", "weight", 1, width),
            .norm_epsilon = binder->shape->norm_epsilon};
    return binder->status;
}

// The block shares the model's embeddings, final norm and head unless it has its own.
static void bind_ends(struct binder *binder, struct weights *weights) {
    const int64_t width = binder->shape->width, vocabulary = weights->embeddings.rows;
    if (binder_find(binder, "nextn.embed_tokens", "weight")) {
        const struct matrix table = take_matrix(binder, "nextn.embed_tokens", vocabulary, width);
        weights->embeddings = (tamis_array)TAMIS_ARRAY(table.data, table.type, vocabulary, width);
        weights->embeddings.row_stride = table.row_stride;
    }
    if (binder_find(binder, "nextn.shared_head_norm", "weight"))
        weights->head.norm = binder_take_floats(binder, "nextn.shared_head_norm", "weight", 1, width);
    if (binder_find(binder, "nextn.shared_head_head", "weight"))
        weights->head.matrices[0] = take_matrix(binder, "nextn.shared_head_head", vocabulary, width);
}

static int64_t matrix_bytes(struct matrix matrix) {
    return matrix.rows * matrix.row_stride;
}

tamis_status draft_block_bind(struct error *error, const tamis_model *model, struct draft_block *block) {
    tamis_model *own = &block->model;
    *own = (tamis_model){model->context,       shape_of_block(model->shape), model->weights,
                         .resident_layers = 1, .file = model->file,          .name = model->name};
    struct weights *weights = &own->weights;
    weights->layers = &block->layer;
    weights->unread_bytes = 0;
    struct binder binder = {.error = error,
                            .file = model->file,
                            .shape = &own->shape,
                            .extents = extents_of(&own->shape, 0, weights->embeddings.rows),
                            .taken = calloc((size_t)tamis_gguf_tensor_count(model->file), sizeof(bool)),
                            .first_block = model->shape.layers,
                            .weights = weights};
    if (!binder.taken)
        return FAIL_NO_MEMORY(error);
    bind_layer(&binder, &block->layer);
    bind_ends(&binder, weights);
    const tamis_status status = bind_join(&binder, weights->join);
    free(binder.taken);
    own->weight_bytes = block->layer.bytes + matrix_bytes(weights->join[0].matrices[0]) +
                        matrix_bytes(weights->head.matrices[0]);
    own->weight_bytes_per_token = own->weight_bytes - weights->unread_bytes;
    return status;
}
