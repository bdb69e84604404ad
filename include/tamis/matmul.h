/* Products with weights in GGUF layout, and their conversion to floats.
 *
 * No other thread or stream may write an input until the work has ended: see array.h. */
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
    uint32_t reserved; /* 0 */
    /* On a GPU, the most workspace that the query may ask for; 0 for no limit, which is at most 1 GiB. Any
     * limit works, but a small one is slower. Only for rows too long for one launch does a 16-bit input or
     * output take room for one token as F32, whatever the limit. The CPU needs little, and ignores it. */
    uint64_t workspace_limit;
    const tamis_array *bias; /* 1 x rows of F32, F16 or BF16, on the device; or NULL */
} tamis_matmul_options;

#define TAMIS_MATMUL_OPTIONS                                                                                 \
    { sizeof(tamis_matmul_options), 0, 0, NULL }

/* output[t][r] = the sum over c of input[t][c] * weights[r][c], plus any bias[r], as in a linear layer.
 *
 * weights is rows x columns of any weight type, input is tokens x columns, and output is tokens x rows and
 * overlaps nothing else. Each of those two is F32, F16 or BF16. Any of the three sizes may be 0. The bias is
 * added in f32, and the result is then rounded once, to the nearest of the output's type.
 *
 * Sums are kept in f32 or exact integers. Before they are multiplied, operands may be rounded:
 * - with block weights, the input to 8 bits, in runs of 32 that share an f32 scale;
 * - or, on a GPU with several tokens, the input to f16 (to bf16 for BF16 weights; not at all for F32 ones),
 *   after scaling each token into range. Block weights are then computed in f16 from their scale and
 *   offset, rounded to f16, so one beyond 65,504 gives outputs that are not finite. With a BF16 input
 *   they may then be rounded to bf16, and the input left as it is.
 *
 * A NaN or an infinity in a token's input makes none of that token's outputs finite. The same call gives the
 * same bits every time; the last bits may differ between devices and releases and, on a GPU, between
 * workspace limits, strides and numbers of tokens. On the CPU a token's outputs do not depend on the other
 * tokens. */
TAMIS_API tamis_status tamis_matmul(tamis_context *context, const tamis_exec *exec,
                                    const tamis_array *weights, const tamis_array *input,
                                    const tamis_array *output, const tamis_matmul_options *options);

/* The workspace that tamis_matmul needs for arrays of these shapes and types. Their data may be NULL.
 * Call it before capturing a graph, even if an earlier answer was 0: it also sets up what the product needs,
 * such as cuBLAS. Without that the product still works: see tamis_device_info.
 *
 * On a GPU, fewer tokens may need more workspace. To use one workspace for any number of tokens, give its
 * size as the workspace_limit of every call. */
TAMIS_API tamis_status tamis_matmul_workspace(tamis_context *context, const tamis_array *weights,
                                              const tamis_array *input, const tamis_array *output,
                                              const tamis_matmul_options *options, size_t *bytes);

#define TAMIS_MAX_EXPERTS 1024
#define TAMIS_MAX_CHOSEN_EXPERTS 32

typedef struct tamis_matmul_experts_options {
    uint32_t struct_size;
    uint32_t reserved; /* 0 */
    /* The rows of weights from each expert's first to the next one's, where other rows lie between them, as
     * in a stack of gate and up matrices. The last expert need have only its own. 0 if there are no such
     * rows. */
    int64_t expert_rows;
    const tamis_array *bias; /* experts x rows of F32, F16 or BF16, on the device; or NULL */
} tamis_matmul_experts_options;

#define TAMIS_MATMUL_EXPERTS_OPTIONS                                                                         \
    { sizeof(tamis_matmul_experts_options), 0, 0, NULL }

/* Multiplies each token by the matrices of the k experts that it has chosen, as in a mixture of experts.
 *
 * - weights is (experts * rows) x columns of any weight type: each expert's matrix in turn, as in a GGUF
 *   file.
 * - ids is tokens x k of I32 or U32, on the device. A token may repeat an id.
 * - input is tokens x columns, or (tokens * k) x columns with a row for each choice.
 * - output is (tokens * k) x rows, and overlaps nothing else. Row t * k + j is the product with expert
 *   ids[t][j], plus any bias of that expert's, or zeros if there is no such expert.
 * - input and output are each F32, F16 or BF16.
 *
 * There are 1 to TAMIS_MAX_EXPERTS experts, and k is at most TAMIS_MAX_CHOSEN_EXPERTS. Any other size may be
 * 0. On the CPU a row has the bits that tamis_matmul gives. A GPU rounds the input and weights of every type
 * to f16, and otherwise keeps tamis_matmul's rules. */
TAMIS_API tamis_status tamis_matmul_experts(tamis_context *context, const tamis_exec *exec,
                                            const tamis_array *weights, int64_t experts,
                                            const tamis_array *ids, const tamis_array *input,
                                            const tamis_array *output,
                                            const tamis_matmul_experts_options *options);

/* The workspace that tamis_matmul_experts needs for arrays of these shapes and types. Their data may be NULL.
 * It does not depend on the ids, and is bounded however many tokens there are. */
TAMIS_API tamis_status tamis_matmul_experts_workspace(tamis_context *context, const tamis_array *weights,
                                                      int64_t experts, const tamis_array *ids,
                                                      const tamis_array *input, const tamis_array *output,
                                                      const tamis_matmul_experts_options *options,
                                                      size_t *bytes);

typedef struct tamis_dequantize_options {
    uint32_t struct_size;
    uint32_t reserved; /* 0 */
    /* 1 x n of I32, U32, I64 or U64, on the device: the rows to write, as for embeddings. The output then has
     * n rows. An id may repeat, and one that names no row, such as -1, gives zeros. NULL for every row. */
    const tamis_array *rows;
} tamis_dequantize_options;

#define TAMIS_DEQUANTIZE_OPTIONS                                                                             \
    { sizeof(tamis_dequantize_options), 0, NULL }

/* Writes weights of any weight type to an array of the same shape that does not overlap them. That is F32, or
 * else F16 or BF16, to which the F32 values are rounded. Every device gives the same bits, NaNs aside. It
 * needs no workspace. */
TAMIS_API tamis_status tamis_dequantize(tamis_context *context, const tamis_exec *exec,
                                        const tamis_array *weights, const tamis_array *output,
                                        const tamis_dequantize_options *options);

#ifdef __cplusplus
}
#endif

#endif
