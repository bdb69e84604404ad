// The kernels of words_cpu.h that the compiler vectorises, once for each file that includes this.
#pragma once

#include "ops/rows.h"
#include "ops/sort/words_cpu.h"

// Without it, the compiler falls back on scalar code when words are written over their keys.
#define INDEPENDENT_STEPS _Pragma("omp simd linear(position)")

#define DEFINE_WORD_LOOPS(width, Bits)                                                                       \
    PORTABLE struct key_survey survey_##width(struct key_order order, int bytes, bool is_float,              \
                                              const void *keys, int64_t count) {                             \
        const Bits sign = (Bits)order.sign;                                                                  \
        Bits low = ~(Bits)0, high = 0, irreversible = 0;                                                     \
        for (int64_t i = 0; i < count; i++) {                                                                \
            const Bits key = (Bits)element_load(keys, bytes, i);                                             \
            const Bits mapped = map_key##width(&order, is_float, key);                                       \
            low = mapped < low ? mapped : low;                                                               \
            high = mapped > high ? mapped : high;                                                            \
            if (is_float)                                                                                    \
                irreversible |= (Bits)(key == sign) | (Bits)((key & (sign - 1)) > (Bits)order.infinity);     \
        }                                                                                                    \
        return (struct key_survey){low, high, irreversible != 0};                                            \
    }                                                                                                        \
    PORTABLE void encode_##width(struct key_order order, int bytes, bool is_float, const void *keys,         \
                                 int64_t count, struct word_format format, uint32_t *words) {                \
        const uint32_t position_mask = (1u << format.position_bits) - 1;                                     \
        uint32_t position = 0;                                                                               \
        INDEPENDENT_STEPS                                                                                    \
        for (int64_t i = 0; i < count; i++) {                                                                \
            const Bits mapped = map_key##width(&order, is_float, (Bits)element_load(keys, bytes, i));        \
            words[i] = (uint32_t)((mapped - (Bits)format.low) >> format.shift) << format.position_bits |     \
                       (position++ & position_mask);                                                         \
        }                                                                                                    \
    }
DEFINE_WORD_LOOPS(32, uint32_t)
DEFINE_WORD_LOOPS(64, uint64_t)

// Calls a loop with the width and the kind of the keys as constants.
#define FOR_KIND(loop, order, bytes, ...)                                                                    \
    ((order)->infinity ? loop(*(order), bytes, true, __VA_ARGS__) : loop(*(order), bytes, false, __VA_ARGS__))
#define FOR_KEY_TYPE(loop, order, ...)                                                                       \
    ((order)->bytes == 4   ? FOR_KIND(loop##_32, order, 4, __VA_ARGS__)                                      \
     : (order)->bytes == 8 ? FOR_KIND(loop##_64, order, 8, __VA_ARGS__)                                      \
     : (order)->bytes == 2 ? FOR_KIND(loop##_32, order, 2, __VA_ARGS__)                                      \
                           : loop##_32(*(order), 1, false, __VA_ARGS__))

static struct key_survey survey_keys(const struct key_order *order, const void *keys, int64_t count) {
    return FOR_KEY_TYPE(survey, order, keys, count);
}

static void encode_keys(const struct key_order *order, const void *keys, int64_t count,
                        struct word_format format, uint32_t *words) {
    FOR_KEY_TYPE(encode, order, keys, count, format, words);
}

static void decode_words(const struct key_order *order, uint32_t *words, int64_t count) {
    const uint32_t sign = (uint32_t)order->sign, flip = (uint32_t)order->flip;
    const bool is_float = order->infinity != 0;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t word = words[i] ^ flip;
        words[i] = !is_float ? word : word & sign ? word - sign : sign | (sign - word);
    }
}
