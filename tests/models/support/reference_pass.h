// What the reference's stages work with: a file's settings and tensors, and vectors of f64.
#pragma once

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
    int64_t head_size;
    int64_t rotary_size;
    int layers;
    double epsilon;
};

// A vector for each token.
struct vectors {
    double *data;
    int64_t size;
};

static inline void *zeros(int64_t count, size_t element_bytes) {
    void *memory = calloc((size_t)count, element_bytes);
    assert_non_null(memory);
    return memory;
}

static inline struct vectors new_vectors(const struct pass *pass, int64_t size) {
    return (struct vectors){zeros(pass->tokens * size, sizeof(double)), size};
}

static inline double setting(const struct pass *pass, const char *name, double fallback) {
    char key[NAME_BYTES];
    (void)snprintf(key, sizeof key, "%.*s.%s", (int)pass->architecture.length, pass->architecture.data, name);
    struct error error;
    assert_int_equal(gguf_get_real(&error, pass->file, key, GGUF_OPTIONAL, &fallback), TAMIS_OK);
    return fallback;
}

static inline bool is_a(const struct pass *pass, const char *architecture) {
    return gguf_string_equals(pass->architecture, architecture);
}

static inline const struct gguf_tensor *find(const struct pass *pass, int layer, const char *role,
                                             const char *suffix) {
    char name[NAME_BYTES];
    if (layer == NO_LAYER)
        (void)snprintf(name, sizeof name, "%s.%s", role, suffix);
    else
        (void)snprintf(name, sizeof name, "blk.%d.%s%s%s", layer, role, *suffix ? "." : "", suffix);
    return gguf_find_tensor(pass->file, name);
}

// NULL for an absent tensor.
static inline float *read_row(const struct gguf_tensor *tensor, int64_t row) {
    if (!tensor)
        return NULL;
    float *values = zeros(tensor->dimensions[0], sizeof *values);
    type_find(tensor->type)
        ->to_floats(tensor->data + tensor->bytes / tensor->rows * row, values, tensor->dimensions[0]);
    return values;
}

// Divides each run of `size` values by its RMS.
static inline void divide_by_rms(const struct pass *pass, struct vectors vectors, int64_t size) {
    for (double *run = vectors.data; run < vectors.data + pass->tokens * vectors.size; run += size) {
        double squares = 0;
        for (int64_t i = 0; i < size; i++)
            squares += run[i] * run[i];
        const double root = sqrt(squares / (double)size + pass->epsilon);
        for (int64_t i = 0; i < size; i++)
            run[i] /= root;
    }
}

// A copy of `count` values from `first` on, of each run of `size`.
static inline struct vectors slice(const struct pass *pass, struct vectors input, int64_t size, int64_t first,
                                   int64_t count) {
    const struct vectors result = new_vectors(pass, input.size / size * count);
    for (int64_t i = 0; i < pass->tokens * result.size; i++)
        result.data[i] = input.data[i / count * size + first + i % count];
    return result;
}

static inline struct vectors copy_of(const struct pass *pass, struct vectors input) {
    return slice(pass, input, input.size, 0, input.size);
}

static inline const float *floats_of(const struct gguf_tensor *tensor) {
    assert_non_null(tensor);
    assert_int_equal(tensor->type, TAMIS_F32);
    return (const float *)tensor->data;
}

// Each run as long as the weights has a norm of its own: a whole vector, or a head.
static inline struct vectors normalize_by(const struct pass *pass, const struct gguf_tensor *tensor,
                                          struct vectors input) {
    const float *weights = floats_of(tensor);
    const struct vectors result = copy_of(pass, input);
    divide_by_rms(pass, result, tensor->dimensions[0]);
    for (int64_t i = 0; i < pass->tokens * result.size; i++)
        result.data[i] *= weights[i % tensor->dimensions[0]];
    return result;
}

static inline struct vectors normalize(const struct pass *pass, int layer, const char *role,
                                       struct vectors input) {
    return normalize_by(pass, find(pass, layer, role, "weight"), input);
}

static inline double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

// Takes over the input.
static inline struct vectors normalize_if_present(const struct pass *pass, int layer, const char *role,
                                                  struct vectors input) {
    if (!find(pass, layer, role, "weight"))
        return input;
    const struct vectors result = normalize(pass, layer, role, input);
    free(input.data);
    return result;
}

// Rows first to first + count of a matrix or a stack of them, with their scale and biases.
static inline struct vectors project_rows(const struct pass *pass, int layer, const char *role, int64_t first,
                                          int64_t count, struct vectors input) {
    const struct gguf_tensor *matrix = find(pass, layer, role, "weight");
    assert_int_equal(matrix->dimensions[0], input.size);
    assert_true(first + count <= matrix->rows);
    const struct gguf_tensor *biases = find(pass, layer, role, "bias"),
                             *scales = find(pass, layer, role, "scale");
    const float *bias = biases ? (const float *)biases->data : NULL;
    const bool is_a_norm = is_a(pass, "gemma4") && scales && strstr(scales->name, "ffn_gate_inp.");
    const double scale = scales && !is_a_norm ? floats_of(scales)[first / matrix->dimensions[1]] : 1;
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

static inline struct vectors project(const struct pass *pass, int layer, const char *role,
                                     struct vectors input) {
    return project_rows(pass, layer, role, 0, find(pass, layer, role, "weight")->rows, input);
}

// The keys and values of the last layer with a window, and of the last without. The caller frees them.
struct kept_heads {
    struct vectors keys[2], values[2];
};

// What a layer's attention or DeltaNet gives for its normed input.
struct vectors reference_mixer(const struct pass *pass, int layer, struct vectors input,
                               struct kept_heads *kept);
