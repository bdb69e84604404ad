#include "model/binder.h"

#include <inttypes.h>

const struct gguf_tensor *binder_find(struct binder *binder, const char *name, const char *suffix) {
    const int block = binder->layer + binder->first_block;
    return gguf_find_tensor(binder->file, tensor_full_name(block, name, suffix, binder->name));
}

static const struct tensor_spec *spec_of(const struct binder *binder, enum tensor_role role) {
    return tensor_of_role(binder->shape->architecture, role);
}

const struct gguf_tensor *binder_find_role(struct binder *binder, enum tensor_role role) {
    const struct tensor_spec *spec = spec_of(binder, role);
    return spec ? binder_find(binder, spec->name, suffix_of_role(role)) : NULL;
}

static tamis_status check_tensor(struct binder *binder, const struct gguf_tensor *tensor, int64_t matrices,
                                 int64_t rows, int64_t columns) {
    if (!tensor)
        return FAIL(binder->error, TAMIS_BAD_FILE, "the tensor %s is missing; download the whole model again",
                    binder->name);
    TRY(gguf_check_type(binder->error, tensor));
    if (tensor->dimensions[0] != columns || tensor->dimensions[1] != rows || tensor->rows != matrices * rows)
        return FAIL(binder->error, TAMIS_BAD_FILE,
                    "the tensor %s has the shape %" PRId64 " x %" PRId64 ", but the model needs %" PRId64
                    " x %" PRId64 "; download or convert the file again",
                    binder->name, tensor->rows, tensor->dimensions[0], matrices * rows, columns);
    return TAMIS_OK;
}

const uint8_t *binder_take(struct binder *binder, const struct gguf_tensor *tensor, int64_t matrices,
                           int64_t rows, int64_t columns) {
    if (binder->status == TAMIS_OK)
        binder->status = check_tensor(binder, tensor, matrices, rows, columns);
    if (binder->status != TAMIS_OK)
        return NULL;
    const ptrdiff_t index = tensor - gguf_tensors(binder->file);
    binder->taken[index] = true;
    return binder->addresses ? binder->addresses[index] : tensor->data;
}

const float *binder_take_floats(struct binder *binder, const char *name, const char *suffix, int64_t count,
                                int64_t length) {
    const struct gguf_tensor *tensor = binder_find(binder, name, suffix);
    const uint8_t *data = binder_take(binder, tensor, 1, count, length);
    if (data && tensor->type != TAMIS_F32)
        binder->status =
            FAIL(binder->error, TAMIS_UNSUPPORTED,
                 "the tensor %s is %s, but vectors must be F32; convert the file with tamis quantize",
                 binder->name, tamis_type_name(tensor->type));
    return (const float *)data;
}

static void list_tensor(struct binder *binder, const struct gguf_tensor *tensor) {
    struct layer *layer = &binder->weights->layers[binder->layer];
    layer->tensors[layer->tensor_count++] =
        (struct layer_tensor){tensor - gguf_tensors(binder->file), tensor->data, tensor->bytes, layer->bytes};
    layer->bytes += round_up(tensor->bytes, CARVE_ALIGNMENT);
}

const float *binder_take_vector(struct binder *binder, enum tensor_role role) {
    const struct tensor_spec *spec = spec_of(binder, role);
    if (!spec)
        return NULL;
    const int64_t rows = binder->extents.length[spec->rows], columns = binder->extents.length[spec->columns];
    return binder_take_floats(binder, spec->name, suffix_of_role(role), columns ? rows : 1,
                              columns ? columns : rows);
}

void binder_ignore(struct binder *binder, enum tensor_role role) {
    static const char *const suffixes[] = {"weight", "bias", "scale", "input_scale"};
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        const struct gguf_tensor *tensor = binder_find(binder, spec_of(binder, role)->name, suffixes[i]);
        if (!tensor)
            continue;
        binder->taken[tensor - gguf_tensors(binder->file)] = true;
        binder->weights->unread_bytes += tensor->bytes;
    }
}

// NULL if the file has none.
static const float *take_sibling(struct binder *binder, const char *name, const char *suffix, int64_t count,
                                 int64_t length) {
    return binder_find(binder, name, suffix) ? binder_take_floats(binder, name, suffix, count, length) : NULL;
}

void binder_add_matrix(struct binder *binder, struct linear *step, enum tensor_role role) {
    const struct tensor_spec *spec = spec_of(binder, role);
    const int64_t rows = binder->extents.length[spec->rows];
    const enum extent stack = stack_of_role(role);
    const int64_t stacked = stack ? binder->extents.length[stack] : 1;
    step->columns = binder->extents.length[spec->columns];
    const struct gguf_tensor *tensor = binder_find(binder, spec->name, "weight");
    struct matrix *matrix = &step->matrices[step->matrix_count++];
    *matrix = (struct matrix){.data = binder_take(binder, tensor, stacked, rows, step->columns),
                              .rows = rows,
                              .expert_rows = stack ? rows : 0};
    if (!matrix->data)
        return;
    if (binder->layer != NO_LAYER)
        list_tensor(binder, tensor);
    matrix->type = tensor->type;
    matrix->row_stride = tamis_row_bytes(tensor->type, step->columns);
    matrix->bias = take_sibling(binder, spec->name, "bias", stacked, rows);
    // An embedding would be looked up without it, and Gemma 4's router has a norm of that name.
    if (role != TENSOR_EMBEDDINGS && !(role == TENSOR_ROUTER && spec_of(binder, TENSOR_ROUTER_NORM)))
        matrix->scale = take_sibling(binder, spec->name, "scale", 1, stacked);
    // It serves to round the input to four bits, which tamis does not do.
    (void)take_sibling(binder, spec->name, "input_scale", 1, stacked);
    if (stack == EXPERTS)
        binder->weights->unread_bytes += (stacked - binder->shape->experts.chosen) * rows *
                                         (matrix->row_stride + (matrix->bias ? (int64_t)sizeof(float) : 0));
}

struct linear binder_step(struct binder *binder, const float *norm, enum linear_finish finish,
                          enum tensor_role role) {
    struct linear step = {.finish = finish,
                          .activation = binder->shape->architecture->activation,
                          .factor = finish == LINEAR_ADD ? binder->shape->branch_scale : 0,
                          .tokens = 1,
                          .norm = norm,
                          .norm_epsilon = binder->shape->norm_epsilon,
                          .weights_settled = true};
    binder_add_matrix(binder, &step, role);
    return step;
}
