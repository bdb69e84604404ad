#include "model/draft_block.h"

#include <stdlib.h>
#include <string.h>

#include "model/binder.h"

static bool file_has_block(const tamis_model *model) {
    char name[TENSOR_NAME_BYTES];
    const struct tensor_spec *spec = tensor_of_role(model->shape.architecture, TENSOR_DRAFT_PROJECTION);
    return model->shape.draft_layers > 0 && !model->shape.layer_input_width &&
           gguf_find_tensor(model->file, tensor_full_name(model->shape.layers, spec->name, "weight", name));
}

// It attends to the whole context, and has experts if the model does.
static struct shape shape_of_block(struct shape shape) {
    shape.layers = 1;
    shape.draft_layers = shape.attention_period = shape.sharing_layers = shape.experts.dense_layers = 0;
    shape.key_type = shape.value_type = CACHE_F16;
    memset(shape.windowed_layers, 0, sizeof shape.windowed_layers);
    return shape;
}

static struct matrix take_matrix(struct binder *binder, enum tensor_role role, int64_t rows,
                                 int64_t columns) {
    const struct gguf_tensor *tensor = binder_find_role(binder, role);
    const uint8_t *data = binder_take(binder, tensor, 1, rows, columns);
    const tamis_type type = data ? tensor->type : TAMIS_F32;
    return (struct matrix){data, rows, tamis_row_bytes(type, columns), .type = type};
}

// Each half of the projection's columns is a step, so that each has its own norm.
static tamis_status bind_join(struct binder *binder, struct linear join[2]) {
    const int64_t width = binder->shape->width;
    struct matrix half = take_matrix(binder, TENSOR_DRAFT_PROJECTION, width, 2 * width);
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
            .norm = binder_take_vector(binder, i ? TENSOR_DRAFT_HIDDEN_NORM : TENSOR_DRAFT_EMBEDDING_NORM),
            .norm_epsilon = binder->shape->norm_epsilon,
            .weights_settled = true};
    return binder->status;
}

// The block shares the model's embeddings, final norm and head unless it has its own.
static void bind_ends(struct binder *binder, struct weights *weights) {
    const int64_t width = binder->shape->width, vocabulary = weights->embeddings.rows;
    if (binder_find_role(binder, TENSOR_DRAFT_EMBEDDINGS)) {
        const struct matrix table = take_matrix(binder, TENSOR_DRAFT_EMBEDDINGS, vocabulary, width);
        weights->embeddings = (tamis_array)TAMIS_ARRAY(table.data, table.type, vocabulary, width);
        weights->embeddings.row_stride = table.row_stride;
    }
    if (binder_find_role(binder, TENSOR_DRAFT_OUTPUT_NORM))
        weights->head.norm = binder_take_vector(binder, TENSOR_DRAFT_OUTPUT_NORM);
    if (binder_find_role(binder, TENSOR_DRAFT_OUTPUT))
        weights->head.matrices[0] = take_matrix(binder, TENSOR_DRAFT_OUTPUT, vocabulary, width);
}

static int64_t matrix_bytes(struct matrix matrix) {
    return matrix.rows * matrix.row_stride;
}

static tamis_status bind_block(struct error *error, const tamis_model *model, uint8_t *const *addresses,
                               struct draft_block *block) {
    tamis_model *own = &block->model;
    *own = (tamis_model){model->context,       shape_of_block(model->shape),           model->weights,
                         .resident_layers = 1, .file = addresses ? NULL : model->file, .name = model->name};
    struct weights *weights = &own->weights;
    weights->layers = &block->layer;
    weights->unread_bytes = 0;
    struct binder binder = {.error = error,
                            .file = model->file,
                            .shape = &own->shape,
                            .extents = extents_of(&own->shape, 0, weights->embeddings.rows),
                            .addresses = addresses,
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

static void drop_block(tamis_model *model, tamis_status status) {
    free(model->draft_block);
    model->draft_block = NULL;
    model->draft_block_status = status;
}

tamis_status draft_block_bind(tamis_model *model, uint8_t *const *addresses) {
    struct error *error = &model->draft_block_error;
    if (!file_has_block(model)) {
        drop_block(
            model,
            FAIL(error, TAMIS_UNSUPPORTED,
                 "%.60s has no layer for multi-token prediction (mtp); speculate with auto, ngram or model",
                 model_name(model)));
        return TAMIS_OK;
    }
    if (!model->draft_block && !(model->draft_block = malloc(sizeof *model->draft_block)))
        return FAIL_NO_MEMORY(&model->context->error);
    const tamis_status status = bind_block(error, model, addresses, model->draft_block);
    if (status != TAMIS_OK)
        drop_block(model, status);
    return status == TAMIS_OUT_OF_MEMORY ? FAIL_NO_MEMORY(&model->context->error) : TAMIS_OK;
}

void draft_block_leave_out(tamis_model *model) {
    if (model->draft_block)
        drop_block(model, FAIL(&model->draft_block_error, TAMIS_UNSUPPORTED,
                               "%.60s was loaded without its layer for multi-token prediction (mtp); load it "
                               "with this engine's options",
                               model_name(model)));
}

bool model_reads_tensor(const tamis_model *model, const char *name) {
    return !tensor_is_skipped(&model->shape, name) ||
           (model->draft_block && tensor_layer(name) == model->shape.layers);
}
