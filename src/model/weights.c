#include "model/weights.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "io/gguf.h"
#include "model/tensors.h"
#include "tamis/sample.h"

// Takes tensors by name. After a failure it takes nothing more.
struct binder {
    struct error *error;
    const tamis_gguf *file;
    const struct shape *shape;
    struct extents extents;
    uint8_t *const *addresses;
    bool *taken;
    int layer;
    struct weights *weights;
    tamis_status status;
    char name[TENSOR_NAME_BYTES];
};

static const struct gguf_tensor *find(struct binder *binder, const char *name, const char *suffix) {
    return gguf_find_tensor(binder->file, tensor_full_name(binder->layer, name, suffix, binder->name));
}

static const struct tensor_spec *spec_of(const struct binder *binder, enum tensor_role role) {
    return tensor_of_role(binder->shape->architecture, role);
}

// NULL if the architecture or the file has none.
static const struct gguf_tensor *find_weight(struct binder *binder, enum tensor_role role) {
    const struct tensor_spec *spec = spec_of(binder, role);
    return spec ? find(binder, spec->name, "weight") : NULL;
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

// The tensor's address on the device, or NULL after a failure.
static const uint8_t *take(struct binder *binder, const struct gguf_tensor *tensor, int64_t matrices,
                           int64_t rows, int64_t columns) {
    if (binder->status == TAMIS_OK)
        binder->status = check_tensor(binder, tensor, matrices, rows, columns);
    if (binder->status != TAMIS_OK)
        return NULL;
    const ptrdiff_t index = tensor - gguf_tensors(binder->file);
    binder->taken[index] = true;
    return binder->addresses ? binder->addresses[index] : tensor->data;
}

static const float *take_vectors(struct binder *binder, const char *name, const char *suffix, int64_t count,
                                 int64_t length) {
    const struct gguf_tensor *tensor = find(binder, name, suffix);
    const uint8_t *data = take(binder, tensor, 1, count, length);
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

// NULL if the architecture has none.
static const float *take_vector(struct binder *binder, enum tensor_role role) {
    const struct tensor_spec *spec = spec_of(binder, role);
    return spec ? take_vectors(binder, spec->name, "weight", 1, binder->extents.length[spec->rows]) : NULL;
}

static struct linear start_step(const struct binder *binder, const float *norm, enum linear_finish finish) {
    return (struct linear){.finish = finish,
                           .activation = binder->shape->architecture->activation,
                           .factor = finish == LINEAR_ADD ? binder->shape->branch_scale : 0,
                           .tokens = 1,
                           .norm = norm,
                           .norm_epsilon = binder->shape->norm_epsilon,
                           .weights_settled = true};
}

// NULL if the file has none.
static const float *take_sibling(struct binder *binder, const char *name, const char *suffix, int64_t count,
                                 int64_t length) {
    return find(binder, name, suffix) ? take_vectors(binder, name, suffix, count, length) : NULL;
}

static void add_matrix(struct binder *binder, struct linear *step, enum tensor_role role) {
    const struct tensor_spec *spec = spec_of(binder, role);
    const int64_t rows = binder->extents.length[spec->rows];
    const enum extent stack = stack_of_role(role);
    const int64_t stacked = stack ? binder->extents.length[stack] : 1;
    step->columns = binder->extents.length[spec->columns];
    const struct gguf_tensor *tensor = find(binder, spec->name, "weight");
    struct matrix *matrix = &step->matrices[step->matrix_count++];
    *matrix = (struct matrix){.data = take(binder, tensor, stacked, rows, step->columns),
                              .rows = rows,
                              .expert_rows = stack ? rows : 0};
    if (!matrix->data)
        return;
    if (binder->layer != NO_LAYER)
        list_tensor(binder, tensor);
    matrix->type = tensor->type;
    matrix->row_stride = tamis_row_bytes(tensor->type, step->columns);
    matrix->bias = take_sibling(binder, spec->name, "bias", stacked, rows);
    if (role != TENSOR_EMBEDDINGS) // whose rows would be looked up without it
        matrix->scale = take_sibling(binder, spec->name, "scale", 1, stacked);
    // It serves to round the input to four bits, which tamis does not do.
    (void)take_sibling(binder, spec->name, "input_scale", 1, stacked);
    if (stack == EXPERTS)
        binder->weights->unread_bytes += (stacked - binder->shape->experts.chosen) * rows *
                                         (matrix->row_stride + (matrix->bias ? (int64_t)sizeof(float) : 0));
}

static void split_in_halves(struct linear *step) {
    struct matrix *first = &step->matrices[0], *second = &step->matrices[step->matrix_count++];
    first->rows /= 2;
    *second = *first;
    if (first->data)
        second->data += first->rows * first->row_stride;
    if (first->bias)
        second->bias += first->rows;
}

static void bind_attention(struct binder *binder, struct layer *layer) {
    layer->qkv = start_step(binder, take_vector(binder, TENSOR_ATTENTION_NORM), LINEAR_STORE);
    if (find_weight(binder, TENSOR_QKV)) {
        add_matrix(binder, &layer->qkv, TENSOR_QKV);
    } else {
        add_matrix(binder, &layer->qkv, TENSOR_QUERY);
        add_matrix(binder, &layer->qkv, TENSOR_KEY);
        add_matrix(binder, &layer->qkv, TENSOR_VALUE);
    }
    layer->attention_output = start_step(binder, NULL, LINEAR_ADD);
    add_matrix(binder, &layer->attention_output, TENSOR_ATTENTION_OUTPUT);
    if (!binder->shape->architecture->optional_head_norms || find_weight(binder, TENSOR_QUERY_NORM)) {
        layer->query_norm = take_vector(binder, TENSOR_QUERY_NORM);
        layer->key_norm = take_vector(binder, TENSOR_KEY_NORM);
    }
    layer->sinks = take_vector(binder, TENSOR_SINKS);
}

// The roles of the fused matrix, the gate, the up and the down matrix follow one another.
static void bind_gated(struct binder *binder, enum tensor_role gate, bool fused, const float *norm,
                       struct linear *gate_and_up, struct linear *down) {
    *gate_and_up = start_step(binder, norm, LINEAR_GATE);
    if (fused) {
        add_matrix(binder, gate_and_up, gate - 1);
        split_in_halves(gate_and_up);
    } else {
        add_matrix(binder, gate_and_up, gate);
        add_matrix(binder, gate_and_up, gate + 1);
    }
    *down = start_step(binder, NULL, LINEAR_ADD);
    add_matrix(binder, down, gate + 2);
}

static void bind_experts(struct binder *binder, const float *norm, struct layer *layer) {
    const struct experts_shape *shape = &binder->shape->experts;
    const struct tensor_spec *bias = spec_of(binder, TENSOR_CHOICE_BIAS);
    layer->router = start_step(binder, norm, LINEAR_STORE);
    add_matrix(binder, &layer->router, TENSOR_ROUTER);
    layer->experts.routing = (struct routing){
        .choice_bias = bias ? take_sibling(binder, bias->name, "bias", 1, shape->count) : NULL,
        .experts = shape->count,
        .chosen = shape->chosen,
        .rule = shape->rule,
        .normalize = shape->normalize,
        .scale = shape->scale};
    if (binder->status == TAMIS_OK && find(binder, "ffn_gate.0", "weight"))
        binder->status =
            FAIL(binder->error, TAMIS_UNSUPPORTED,
                 "a tensor for each expert, such as %s, is not supported; stack them by converting "
                 "the file with tamis quantize",
                 binder->name);
    bind_gated(binder, TENSOR_EXPERTS_GATE, find_weight(binder, TENSOR_EXPERTS_GATE_AND_UP), norm,
               &layer->experts.gate_and_up, &layer->experts.down);
}

static void bind_layer(struct binder *binder, struct layer *layer) {
    const struct layer_spec spec = layer_spec_of(binder->shape, binder->layer);
    binder->extents = extents_of(binder->shape, binder->layer, binder->extents.length[VOCABULARY]);
    *layer = (struct layer){0};
    bind_attention(binder, layer);
    const float *norm = take_vector(binder, TENSOR_FEED_FORWARD_NORM);
    if (spec.hidden_width)
        bind_gated(binder, spec.routed ? TENSOR_SHARED_GATE : TENSOR_GATE,
                   !spec.routed && spec_of(binder, TENSOR_GATE_AND_UP), norm, &layer->gate_and_up,
                   &layer->down);
    if (spec.routed)
        bind_experts(binder, norm, layer);
    layer->post_attention_norm = take_vector(binder, TENSOR_POST_ATTENTION_NORM);
    layer->post_feed_forward_norm = take_vector(binder, TENSOR_POST_FEED_FORWARD_NORM);
}

static void bind_vocabulary(struct binder *binder, struct weights *weights) {
    const int width = binder->shape->width;
    const struct gguf_tensor *table = find_weight(binder, TENSOR_EMBEDDINGS);
    const int64_t size = table ? larger(table->rows, 1) : 1;
    binder->extents = extents_of(binder->shape, NO_LAYER, size);
    if (binder->status == TAMIS_OK && size > TAMIS_MAX_VOCABULARY)
        binder->status =
            FAIL(binder->error, TAMIS_UNSUPPORTED,
                 "a vocabulary of %" PRId64 " tokens is not supported; use a model with at most %d", size,
                 TAMIS_MAX_VOCABULARY);
    const uint8_t *data = take(binder, table, 1, size, width);
    if (!data)
        return;
    weights->embeddings = (tamis_array)TAMIS_ARRAY(data, table->type, size, width);
    weights->embeddings.row_stride = tamis_row_bytes(table->type, width);
    weights->head = start_step(binder, take_vector(binder, TENSOR_OUTPUT_NORM), LINEAR_STORE);
    add_matrix(binder, &weights->head,
               find_weight(binder, TENSOR_OUTPUT) ? TENSOR_OUTPUT : TENSOR_EMBEDDINGS);
    weights->head.factor = binder->shape->logit_divisor ? 1 / binder->shape->logit_divisor : 0;
}

// The file may have a tensor of that name that divides each frequency.
static tamis_status fill_rope_table(struct binder *binder, const struct rope *rope, const char *divisors_name,
                                    double *frequencies) {
    const int pairs = binder->shape->rotary_size / 2;
    const struct gguf_tensor *divisors = divisors_name ? find(binder, divisors_name, "weight") : NULL;
    if (divisors)
        (void)take_vectors(binder, divisors_name, "weight", 1, pairs);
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
        find(binder, ROPE_SHORT_FACTORS, "weight") && find(binder, ROPE_LONG_FACTORS, "weight");
    TRY(fill_rope_table(binder, &shape->rope, two_sets ? ROPE_SHORT_FACTORS : ROPE_FACTORS,
                        tables[ROPE_USUAL]));
    TRY(fill_rope_table(binder, &shape->rope, two_sets ? ROPE_LONG_FACTORS : ROPE_FACTORS,
                        tables[ROPE_OF_LONG_CONTEXT]));
    if (shape->window_rope_base == 0)
        return TAMIS_OK;
    return fill_rope_table(binder, &(struct rope){.base = shape->window_rope_base}, NULL,
                           tables[ROPE_OF_WINDOWS]);
}

static tamis_status bind_all(struct binder *binder, struct weights *weights) {
    weights->unread_bytes = 0;
    bind_vocabulary(binder, weights);
    TRY(bind_rotation(binder, weights->rope_frequencies));
    for (binder->layer = 0; binder->layer < binder->shape->layers; binder->layer++) {
        bind_layer(binder, &weights->layers[binder->layer]);
        TRY(binder->status);
    }
    for (int64_t i = 0; i < tamis_gguf_tensor_count(binder->file); i++) {
        const struct gguf_tensor *tensor = &gguf_tensors(binder->file)[i];
        if (tensor_is_for_drafts(binder->shape, tensor->name))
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
