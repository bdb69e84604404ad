/* Element types, and the two-dimensional arrays that operations take. */
#ifndef TAMIS_ARRAY_H
#define TAMIS_ARRAY_H

#include <stdint.h>

#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Types keep their GGUF numbers and their GGUF layout in memory. Those that GGUF lacks start at 1024. */
typedef int32_t tamis_type;
enum {
    TAMIS_F32 = 0,
    TAMIS_F16 = 1,
    TAMIS_Q4_0 = 2,
    TAMIS_Q4_1 = 3,
    TAMIS_Q4_2 = 4,
    TAMIS_Q5_0 = 6,
    TAMIS_Q5_1 = 7,
    TAMIS_Q8_0 = 8,
    TAMIS_Q2_K = 10,
    TAMIS_Q3_K = 11,
    TAMIS_Q4_K = 12,
    TAMIS_Q5_K = 13,
    TAMIS_Q6_K = 14,
    TAMIS_IQ2_XXS = 16,
    TAMIS_IQ2_XS = 17,
    TAMIS_IQ3_XXS = 18,
    TAMIS_IQ1_S = 19,
    TAMIS_IQ4_NL = 20,
    TAMIS_IQ3_S = 21,
    TAMIS_IQ2_S = 22,
    TAMIS_IQ4_XS = 23,
    TAMIS_IQ1_M = 29,
    TAMIS_BF16 = 30,
    TAMIS_TQ1_0 = 34,
    TAMIS_TQ2_0 = 35,
    TAMIS_MXFP4 = 39,
    TAMIS_NVFP4 = 40,
    /* Those above are weight types. These are only for keys, values and indices. */
    TAMIS_I8 = 24,
    TAMIS_I16 = 25,
    TAMIS_I32 = 26,
    TAMIS_I64 = 27,
    TAMIS_F64 = 28,
    TAMIS_U8 = 1024,
    TAMIS_U16 = 1025,
    TAMIS_U32 = 1026,
    TAMIS_U64 = 1027
};

/* A view of rows in the memory of the context's device. It owns nothing.
 *
 * columns is a whole number of the type's blocks. data and row_stride are multiples of the type's
 * alignment: that of a float or integer type is its size; that of a block type is the largest power of two
 * that divides the size of a block, up to 2 on the CPU and 16 on a GPU. Any run of rows in a tensor that
 * starts on a multiple of 16 qualifies.
 *
 * Until a call's work has ended, no other thread or stream may write its inputs, or use its outputs or its
 * workspace. Kernels read an input more than once, so one that changes can make them crash or never end. */
typedef struct tamis_array {
    uint32_t struct_size;
    tamis_type type;
    void *data; /* may be NULL if the array is empty; an input is never written */
    int64_t rows;
    int64_t columns;    /* elements in a row: weights, not blocks */
    int64_t row_stride; /* bytes from a row to the next, at least a row's; 0 if rows are packed */
} tamis_array;

#define TAMIS_ARRAY(data, type, rows, columns)                                                               \
    { sizeof(tamis_array), (type), (void *)(data), (int64_t)(rows), (int64_t)(columns), 0 }

/* The name of a type, such as "Q4_K", valid for ever, or NULL if this release does not know it. */
TAMIS_API const char *tamis_type_name(tamis_type type);

/* The bytes in a packed row, or -1 if the type is unknown, or columns is negative, too large or no whole
 * number of its blocks. */
TAMIS_API int64_t tamis_row_bytes(tamis_type type, int64_t columns);

#ifdef __cplusplus
}
#endif

#endif
