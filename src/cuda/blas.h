// cuBLAS, opened when it is first wanted, so that the library loads and works without it.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/context.h"
#include "tamis/array.h"

// Leaves context->blas open or absent. The context's device must be current.
void blas_open(tamis_context *context);
void blas_close(tamis_context *context);

// products[t][r] = the sum over c of input[t][c] * weights[r][c], with sums in f32. Strides count elements,
// and every size fits 31 bits.
struct blas_product {
    tamis_type type;          // of the weights and the input: F32, F16 or BF16
    tamis_type products_type; // F32, or the same
    const void *weights, *input;
    void *products;
    int64_t rows, columns, tokens;
    int64_t weights_stride, input_stride, products_stride;
    void *workspace;
    size_t workspace_bytes;
};

// Queues the product on a stream of the context's device, which must be current, with cuBLAS open.
tamis_status blas_multiply(tamis_context *context, void *stream, const struct blas_product *product);
