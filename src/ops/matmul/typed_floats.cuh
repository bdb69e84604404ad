// Inputs, outputs and biases whose type, F32, F16 or BF16, is known only at run time.
#pragma once

#include <cuda_bf16.h>

#include "cuda/tensor_cores.cuh"
#include "ops/matmul/linear.h"

DEVICE uint32_t round_pair(tamis_type type, float first, float second) {
    if (type == TAMIS_F16)
        return bits_of(__floats2half2_rn(first, second));
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return reinterpret_cast<const uint32_t &>(pair);
}

DEVICE float2 widen_pair(tamis_type type, uint32_t pair) {
    return type == TAMIS_F16 ? __half22float2(halves_of(pair))
                             : float2{__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

// It bypasses L1, since another multiprocessor may just have written the element.
DEVICE float load_typed(const void *floats, tamis_type type, int64_t index) {
    return type == TAMIS_F32 ? __ldcg((const float *)floats + index)
                             : widen_pair(type, __ldcg((const uint16_t *)floats + index)).x;
}

DEVICE void store_typed(void *floats, tamis_type type, int64_t index, float value) {
    if (type == TAMIS_F32)
        ((float *)floats)[index] = value;
    else
        ((uint16_t *)floats)[index] = (uint16_t)round_pair(type, value, value);
}
