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
template <typename Action> DEVICE void with_quantized_type(enum cache_type type, Action action) {
    type == CACHE_Q8_0 ? action(CACHE_Q8_0) : action(CACHE_Q4_0);
}

// Asks L2 for so many rows of a plane, from `top` on.
DEVICE void prefetch_rows(const f16_element *plane, enum cache_type type, int size, int top, int count) {
#if __CUDA_ARCH__ >= 900
    const auto prefetch = [&](const f16_element *rows, int halves) {
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(rows + top * halves),
                     "r"(count * halves * (int)sizeof *rows));
    };
    prefetch(plane, cache_row_halves(type, size));
    if (type != CACHE_F16)
        prefetch(plane + PAGE_POSITIONS * cache_row_halves(type, size), cache_row_scales(type, size));
#endif
}

// The compiler would branch around these loads, and a branch costs more than all of a tile's.
DEVICE void load_word_if(bool wanted, const void *address, uint4 &word) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(word.x), "+r"(word.y), "+r"(word.z), "+r"(word.w)
                 : "l"(address), "r"((unsigned)wanted)
                 : "memory");
}

// Or else 0.
DEVICE float load_float_if(bool wanted, const float *address) {
    float value = 0;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.f32 %0, [%1]; }"
                 : "+f"(value)
                 : "l"(address), "r"((unsigned)wanted)
                 : "memory");
    return value;
}

DEVICE void store_float_if(bool wanted, float *address, float value) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.cg.f32 [%0], %1; }" ::"l"(address),
                 "f"(value), "r"((unsigned)wanted)
                 : "memory");
}

DEVICE void store_floats_if(bool wanted, float *address, float first, float second) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %3, 0; @p st.global.cg.v2.f32 [%0], {%1, %2}; }" ::"l"(address),
        "f"(first), "f"(second), "r"((unsigned)wanted)
        : "memory");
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

// A run is 16 integers. Those of Q4_0 fill only x and y.
DEVICE void load_run(enum cache_type type, const f16_element *integers, uint4 &run) {
    if (type == CACHE_Q8_0) {
        run = __ldcg((const uint4 *)integers);
        return;
    }
    const uint2 nibbles = __ldcg((const uint2 *)integers);
    run.x = nibbles.x, run.y = nibbles.y;
}

// Eight integers, of which Q4_0's are all in `first`, as halves. Each is first set into the mantissa of a
// half in which it counts whole units: 1024, or for a byte's high nibble 64.
DEVICE uint4 expand_integers(enum cache_type type, uint32_t first, uint32_t second, __half2 scale) {
    const auto pair = [&](int i) {
        const bool high = type == CACHE_Q4_0 && i % 2;
        const uint32_t bases = high ? 0x54005400 : 0x64006400;
        uint32_t raised;
        if (type == CACHE_Q8_0)
            raised = __byte_perm((i < 2 ? first : second) ^ 0x80808080, bases, i % 2 ? 0x5352 : 0x5150);
        else // the compiler would take two instructions for a & b | c
            asm("lop3.b32 %0, %1, %2, %3, 0xea;"
                : "=r"(raised)
                : "r"(first >> i / 2 * 8), "r"(high ? 0x00f000f0 : 0x000f000f), "r"(bases));
        const __half2 zero = halves_of(bases + (type == CACHE_Q8_0 || high ? 0x00800080 : 0x00080008));
        return bits_of(__hmul2(__hsub2(halves_of(raised), zero), scale));
    };
    return {pair(0), pair(1), pair(2), pair(3)};
}

DEVICE void expand_run(enum cache_type type, uint4 run, __half2 scale, uint4 &first, uint4 &second) {
    first = expand_integers(type, run.x, run.y, scale);
    second = expand_integers(type, type == CACHE_Q8_0 ? run.z : run.y, run.w, scale);
}

// Of what load_stored gives. Zeros stay zeros.
DEVICE uint4 expand_stored(enum cache_type type, uint4 stored) {
    return type == CACHE_F16 ? stored
                             : expand_integers(type, stored.x, stored.y, halves_of(stored.z * 0x10001));
}
