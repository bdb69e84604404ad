// A linear step: an optional norm, a product with up to three matrices, and what follows it, as one
// operation. The public matmul is its plainest case.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/sizes.h"
#include "tamis/array.h"

enum { LINEAR_MAX_MATRICES = 3 };

struct matrix {
    const uint8_t *data;
    int64_t rows;
    int64_t row_stride; // bytes
    const float *bias;  // [rows], added to the product; or NULL
    tamis_type type;
    const float *scale; // of the product, before the bias; or NULL
    // In a stack of experts, the rows from each one's first to the next one's, in `data` and in `bias`. Each
    // also has its own scale.
    int64_t expert_rows;
};

enum linear_finish {
    LINEAR_STORE, // the matrices' products follow one another in the output
    LINEAR_ADD,   // the same, added to what the output holds
    LINEAR_GATE,  // two matrices of equal rows, the gate and the value, meet in the activation
};

enum activation {
    ACTIVATION_SILU,         // silu(gate) * value
    ACTIVATION_GELU,         // gelu(gate) * value, in its tanh form
    ACTIVATION_CLAMPED_SILU, // gpt-oss's: see gate_terms
};

// A GPU's sums depend on the order in which it adds. With the last two of these, that order follows from the
// matrices alone, so a token gets the same bits among any others. Both round weights and input to f16, and
// may read the whole 16-byte words that a matrix touches. The CPU has one order.
enum sum_order {
    SUMS_FASTEST,  // whichever kernel suits the number of tokens
    SUMS_PROMPT,   // one chain of tensor-core products along the whole row
    SUMS_DECODING, // short chains, which many warps can share: see gemm/decoding_order.cuh
};

struct linear {
    struct matrix matrices[LINEAR_MAX_MATRICES];
    int matrix_count;
    enum linear_finish finish;
    enum activation activation;
    float factor; // multiplies each result before it is stored or added; 0 stands for 1
    enum sum_order order;
    int64_t columns;
    int64_t tokens;
    const float *input;   // [tokens][columns]; it does not overlap the output
    int64_t input_stride; // floats
    float *output;
    int64_t output_stride; // floats
    const float *norm;     // [columns]: the input is first divided by its RMS and multiplied by this; or NULL
    float norm_epsilon;
    bool weights_settled; // no queued work writes them, so a GPU may read them before that work has ended
    // Each is F32, which is 0, unless linear_gpu_takes_types allows F16 or BF16. The pointers and strides
    // above are then of that type.
    uint8_t input_type, output_type, bias_type;
};

PORTABLE int float_bytes(tamis_type type) {
    return type == TAMIS_F32 ? 4 : 2;
}

PORTABLE float *floats_after(const void *first, tamis_type type, int64_t count) {
    return (float *)((const uint8_t *)first + count * float_bytes(type));
}

// Of all its matrices.
static inline int64_t linear_rows(const struct linear *step) {
    int64_t rows = 0;
    for (int m = 0; m < step->matrix_count; m++)
        rows += step->matrices[m].rows;
    return rows;
}

// The same step for at most `count` of its tokens, from `first` on.
static inline struct linear linear_tokens(const struct linear *step, int64_t first, int64_t count) {
    struct linear part = *step;
    part.tokens = smaller(count, step->tokens - first);
    if (first) { // empty rows may have no address
        part.input = floats_after(step->input, step->input_type, first * step->input_stride);
        part.output = floats_after(step->output, step->output_type, first * step->output_stride);
    }
    return part;
}

// Whether the input and the norm can be read in pairs of 16-byte words.
static inline bool linear_input_is_aligned(const struct linear *step) {
    return on_words(step->input, step->input_stride * float_bytes(step->input_type)) &&
           on_words(step->norm, 0) && step->columns % 8 == 0;
}

PORTABLE float linear_factor(const struct linear *step) {
    return step->factor ? step->factor : 1;
}

// Every activation is gate * sigmoid(slope) * value.
struct gate_terms {
    float gate, slope, value;
};

// It keeps a NaN.
PORTABLE struct gate_terms gate_terms(enum activation activation, float gate, float value) {
    struct gate_terms terms = {gate, gate, value};
    if (activation == ACTIVATION_GELU) {
        terms.slope = 1.5957691F * gate * (1 + 0.044715F * gate * gate);
    } else if (activation == ACTIVATION_CLAMPED_SILU) {
        const float limit = 7;
        terms.gate = gate > limit ? limit : gate;
        terms.slope = 1.702F * terms.gate;
        terms.value = 1 + (value > limit ? limit : value < -limit ? -limit : value);
    }
    return terms;
}
