// Writing and reading a cache of any type on the GPU. See cached_heads.h for the layout.
#pragma once

#include "cuda/tensor_cores.cuh"
#include "ops/attention/cached_heads.h"

static_assert(CACHE_BLOCK == WARP_LANES, "a warp holds a block, an element in each lane");

DEVICE float hadamard(float value) {
    UNROLL
    for (int distance = 1; distance < CACHE_BLOCK; distance *= 2) {
        const float other = __shfl_xor_sync(ALL_LANES, value, distance);
        value = lane_index() & distance ? other - value : value + other;
    }
    return value * HADAMARD_SCALE;
}

// Returns the element as the cache holds it. Unless the head is f16, the whole warp calls this with one
// block.
DEVICE __half store_element(cached_heads head, int element, float value, bool writes) {
    if (head.type == CACHE_F16) {
        if (writes)
            head.rows[element] = f16_from_float(value);
        return __float2half_rn(value);
    }
    float extreme = value;
    UNROLL
    for (int distance = 1; distance < CACHE_BLOCK; distance *= 2)
        extreme = cache_more_extreme(extreme, __shfl_xor_sync(ALL_LANES, extreme, distance));
    const f16_element scale = cache_block_scale(head.type, extreme);
    const int integer = cache_integer(head.type, value, f16_to_float(scale));
    uint32_t nibbles = (uint32_t)(integer + 8 & 15) << cache_nibble_shift(element % 8);
    UNROLL
    for (int distance = 1; distance < 8; distance *= 2)
        nibbles |= __shfl_xor_sync(ALL_LANES, nibbles, distance);
    if (writes && head.type == CACHE_Q8_0)
        ((int8_t *)head.rows)[element] = (int8_t)integer;
    if (writes && head.type == CACHE_Q4_0 && element % 8 == 0)
        ((uint32_t *)head.rows)[element / 8] = nibbles;
    if (writes && element % CACHE_BLOCK == 0)
        head.scales[element / CACHE_BLOCK] = scale;
    return __float2half_rn(f16_to_float(scale) * (float)integer);
}

// Calls action(type) with a constant.
template <typename Action> DEVICE void with_cache_type(enum cache_type type, Action action) {
    type == CACHE_Q8_0 ? action(CACHE_Q8_0) : type == CACHE_Q4_0 ? action(CACHE_Q4_0) : action(CACHE_F16);
}

// Asks L2 for so many heads.
DEVICE void prefetch_heads(cached_heads heads, int count, int size) {
    prefetch_to_l2(heads.rows, count * cache_row_halves(heads.type, size) * (int)sizeof(f16_element));
    prefetch_to_l2(heads.scales, count * cache_row_scales(heads.type, size) * (int)sizeof(f16_element));
}

// Eight elements as they are stored, from so many elements after the first head's start. Quantized ones are
// in x and y, and their scale is in z.
DEVICE uint4 load_stored(cached_heads heads, int at) {
    if (heads.type == CACHE_F16)
        return __ldcg((const uint4 *)(heads.rows + at));
    const uint32_t scale = __ldcg(heads.scales + (unsigned)at / CACHE_BLOCK);
    if (heads.type == CACHE_Q4_0)
        return {__ldcg((const uint32_t *)heads.rows + (unsigned)at / 8), 0, scale, 0};
    const uint2 bytes = __ldcg((const uint2 *)heads.rows + (unsigned)at / 8);
    return {bytes.x, bytes.y, scale, 0};
}

// Turns those into halves; zeros stay zeros. An integer n is first set into the mantissa of the half 1024 +
// n.
DEVICE uint4 expand_stored(enum cache_type type, uint4 stored) {
    constexpr uint32_t BASES = 0x64006400;
    if (type == CACHE_F16)
        return stored;
    const __half2 scale = halves_of(stored.z * 0x10001),
                  zero = __float2half2_rn(type == CACHE_Q8_0 ? 1024 + 128 : 1024 + 8);
    const auto pair = [&](int i) {
        const uint32_t raised = type == CACHE_Q8_0 ? __byte_perm((i < 2 ? stored.x : stored.y) ^ 0x80808080,
                                                                 BASES, i % 2 ? 0x5352 : 0x5150)
                                                   : (stored.x >> 4 * i & 0x000f000f) | BASES;
        return bits_of(__hmul2(__hsub2(halves_of(raised), zero), scale));
    };
    return {pair(0), pair(1), pair(2), pair(3)};
}
