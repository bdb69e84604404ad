/* Products with weights in GGUF layout, and their conversion to floats. */
#ifndef TAMIS_MATMUL_H
#define TAMIS_MATMUL_H

#include <stddef.h>
#include <stdint.h>

#include "array.h"
#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tamis_matmul_options {
    uint32_t struct_size;
} tamis_matmul_options;

#define TAMIS_MATMUL_OPTIONS                                                                                 \
    { sizeof(tamis_matmul_options) }

/* output[t][r] = the sum over c of input[t][c] * weights[r][c], as in a linear layer.
 *
 * weights is rows x columns of any weight type, input is tokens x columns of F32, and output is
 * tokens x rows of F32 and overlaps neither. Any of the three sizes may be 0.
 *
 * Sums are kept in f32 or exact integers. With block weights the input may first be rounded to 8 bits, in
 * runs of 32 that share an f32 scale; with float weights it never is. A NaN or an infinity in a token's
 * input makes none of that token's outputs finite. The same call gives the same bits every time; the last
 * bits may differ between devices, releases and numbers of tokens. */
TAMIS_API tamis_status tamis_matmul(tamis_context *context, const tamis_exec *exec,
                                    const tamis_array *weights, const tamis_array *input,
                                    const tamis_array *output, const tamis_matmul_options *options);

/* The workspace that tamis_matmul needs for arrays of these shapes and types. Their data may be NULL.
 * Call it before capturing a graph, even if an earlier answer was 0: it also sets up what the product needs.
 */
TAMIS_API tamis_status tamis_matmul_workspace(tamis_context *context, const tamis_array *weights,
                                              const tamis_array *input, const tamis_array *output,
                                              const tamis_matmul_options *options, size_t *bytes);

typedef struct tamis_dequantize_options {
    uint32_t struct_size;
} tamis_dequantize_options;

#define TAMIS_DEQUANTIZE_OPTIONS                                                                             \
    { sizeof(tamis_dequantize_options) }

/* Writes weights of any weight type to an F32 array of the same shape that does not overlap them. Every
 * device gives the same bits, NaNs aside. It needs no workspace. */
TAMIS_API tamis_status tamis_dequantize(tamis_context *context, const tamis_exec *exec,
                                        const tamis_array *weights, const tamis_array *output,
                                        const tamis_dequantize_options *options);

#ifdef __cplusplus
}
#endif

#endif
