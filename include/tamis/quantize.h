/* Turning floats into weights in GGUF layout. */
#ifndef TAMIS_QUANTIZE_H
#define TAMIS_QUANTIZE_H

#include <stdint.h>

#include "array.h"
#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tamis_quantize_options {
    uint32_t struct_size;
} tamis_quantize_options;

#define TAMIS_QUANTIZE_OPTIONS                                                                               \
    { sizeof(tamis_quantize_options) }

/* Writes an F32 array to weights of the same shape that do not overlap it, of the type F32, F16, BF16, Q8_0,
 * Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K or MXFP4. It needs no workspace. Any other weight type, or a
 * context on a GPU, gives TAMIS_UNSUPPORTED.
 *
 * A block's bytes depend only on its own floats, not on the threads or the instruction set. They may differ
 * between releases.
 *
 * A float that is not finite, or is too large for the type, gives TAMIS_INVALID_ARGUMENT and leaves the
 * weights partly written. Every type takes magnitudes up to 65,504. */
TAMIS_API tamis_status tamis_quantize(tamis_context *context, const tamis_exec *exec,
                                      const tamis_array *input, const tamis_array *weights,
                                      const tamis_quantize_options *options);

#ifdef __cplusplus
}
#endif

#endif
