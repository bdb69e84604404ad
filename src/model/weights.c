#include "model/weights.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "model/binder.h"
#include "tamis/sample.h"

// Its data is NULL after a failure.
static tamis_array take_table(struct binder *binder, enum tensor_role role, int64_t width) {
    const struct gguf_tensor *tensor = binder_find_role(binder, role);
    const int64_t rows = binder->extents.length[VOCABULARY];
    const uint8_t *data = binder_take(binder, tensor, 1, rows, width);
    tamis_array table = TAMIS_ARRAY(data, data ? tensor->type : TAMIS_F32, rows, width);
    table.row_stride = tamis_row_bytes(table.type, width);
    return table;
}

static void bind_vocabulary(struct binder *binder, struct weights *weights) {
    const struct shape *shape = binder->shape;
    const struct gguf_tensor *table = binder_find_role(binder, TENSOR_EMBEDDINGS);
    const int64_t size = table ? larger(table->rows, 1) : 1;
    binder->extents = extents_of(shape, NO_LAYER, size);
    if (binder->status == TAMIS_OK && size > TAMIS_MAX_VOCABULARY)
        binder->status =
            FAIL(binder->error, TAMIS_UNSUPPORTED,
                 "a vocabulary of %" PRId64 " tokens is not supported; use a model with at most %d", size,
                 TAMIS_MAX_VOCABULARY);
    weights->embeddings = take_table(binder, TENSOR_EMBEDDINGS, shape->width);
    const float *norm = binder_take_vector(binder, TENSOR_OUTPUT_NORM);
    weights->head = binder_step(binder, norm, LINEAR_STORE,
                                binder_find_role(binder, TENSOR_OUTPUT) ? TENSOR_OUTPUT : TENSOR_EMBEDDINGS);
    weights->head.factor = shape->logit_divisor ? 1 / shape->logit_divisor : 0;
}

static void bind_layer_inputs(struct binder *binder, struct layer_inputs *inputs) {
    inputs->embeddings =
        take_table(binder, TENSOR_INPUTS_EMBEDDINGS, binder->extents.length[ALL_INPUTS_WIDTH]);
    binder->weights->unread_bytes += inputs->embeddings.rows * inputs->embeddings.row_stride;
    inputs->projection = binder_step(binder, NULL, LINEAR_STORE, TENSOR_INPUTS_PROJECTION);
    inputs->projection.factor = 1 / sqrtf((float)binder->shape->width);
    inputs->norm = binder_take_vector(binder, TENSOR_INPUTS_NORM);
}

// The file may have a tensor of that name that divides each frequency.
static tamis_status fill_rope_table(struct binder *binder, const struct rope *rope, int pairs,
                                    const char *divisors_name, double *frequencies) {
    const struct gguf_tensor *divisors = divisors_name ? binder_find(binder, divisors_name, "weight") : NULL;
    if (divisors)
        (void)binder_take_floats(binder, divisors_name, "weight", 1, pairs);
    TRY(binder->status);
    for (int pair = 0; pair < pairs; pair++) {
        const double divisor = divisors ? ((const float *)divisors->data)[pair] : 1;
        frequencies[pair] = rope_frequency(rope, pair, pairs) / divisor;
        if (!isfinite(frequencies[pair]))
            return FAIL(binder->error, TAMIS_BAD_FILE,
                        "rope.freq_base or its factors give no finite angle; download the file again");
    }
    return TAMIS_OK;
}

static tamis_status bind_rotation(struct binder *binder, double tables[ROPE_TABLES][ROPE_TABLE_PAIRS]) {
    const struct shape *shape = binder->shape;
    const bool two_sets =
        binder_find(binder, ROPE_SHORT_FACTORS, "weight") && binder_find(binder, ROPE_LONG_FACTORS, "weight");
    TRY(fill_rope_table(binder, &shape->rope, shape->rotary_size / 2,
                        two_sets ? ROPE_SHORT_FACTORS : ROPE_FACTORS, tables[ROPE_USUAL]));
    TRY(fill_rope_table(binder, &shape->rope, shape->rotary_size / 2,
                        two_sets ? ROPE_LONG_FACTORS : ROPE_FACTORS, tables[ROPE_OF_LONG_CONTEXT]));
    if (shape->window_rope_base == 0)
        return TAMIS_OK;
    return fill_rope_table(binder, &(struct rope){.base = shape->window_rope_base},
                           (shape->window_heads.size ? shape->window_heads.size : shape->rotary_size) / 2,
                           NULL, tables[ROPE_OF_WINDOWS]);
}

static tamis_status bind_all(struct binder *binder, struct weights *weights) {
    weights->unread_bytes = 0;
    bind_vocabulary(binder, weights);
    if (binder->shape->layer_input_width)
        bind_layer_inputs(binder, &weights->layer_inputs);
    TRY(bind_rotation(binder, weights->constants.rope_frequencies));
    for (int head = 0; head < LATENT_MAX_HEADS; head++)
        weights->constants.head_ids[head] = head;
    for (binder->layer = 0; binder->layer < binder->shape->layers; binder->layer++) {
        bind_layer(binder, &weights->layers[binder->layer]);
        TRY(binder->status);
    }
    for (int64_t i = 0; i < tamis_gguf_tensor_count(binder->file); i++) {
        const struct gguf_tensor *tensor = &gguf_tensors(binder->file)[i];
        if (tensor_is_skipped(binder->shape, tensor->name))
            weights->unread_bytes += tensor->bytes;
        else if (!binder->taken[i])
            return FAIL(
                binder->error, TAMIS_UNSUPPORTED,
                "the tensor %s has no place in the %s architecture as tamis runs it; use another model",
                tensor->name, binder->shape->architecture->name);
    }
    return TAMIS_OK;
}

tamis_status weights_bind(struct error *error, const tamis_gguf *file, const struct shape *shape,
                          uint8_t *const *addresses, struct weights *weights) {
    const int64_t count = tamis_gguf_tensor_count(file);
    if (count == 0)
        return FAIL(error, TAMIS_BAD_FILE,
                    "it holds no tensors, only a vocabulary or metadata; use the whole model");
    struct binder binder = {.error = error,
                            .file = file,
                            .shape = shape,
                            .addresses = addresses,
                            .taken = calloc((size_t)count, sizeof(bool)),
                            .layer = NO_LAYER,
                            .weights = weights};
    if (!binder.taken)
        return FAIL_NO_MEMORY(error);
    const tamis_status status = bind_all(&binder, weights);
    free(binder.taken);
    return status;
}
