// The kernels of words_cpu.h that the compiler vectorises, once for each file that includes this.
#pragma once

#include <string.h>

#include "ops/rows.h"
#include "ops/sort/words_cpu.h"

// Without these, the compiler falls back on scalar code when words are written over their keys.
#define INDEPENDENT_STEPS _Pragma("omp simd linear(position)")
#define INDEPENDENT_WORDS _Pragma("omp simd")

// Keys that are not in order mostly show it among the first few. Vector code checks the rest, so many at a
// time.
enum { FIRST_KEYS = 8, CHECKED_KEYS = 256 };

#if defined(__AVX512BW__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX2__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif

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
    }                                                                                                        \
    PORTABLE bool in_order_##width(struct key_order order, int bytes, bool is_float, const void *keys,       \
                                   int64_t count) {                                                          \
        Bits falls = 0, previous = 0;                                                                        \
        for (int64_t i = 0; i < smaller(FIRST_KEYS, count); i++) {                                           \
            const Bits mapped = map_key##width(&order, is_float, (Bits)element_load(keys, bytes, i));        \
            if (mapped < previous)                                                                           \
                return false;                                                                                \
            previous = mapped;                                                                               \
        }                                                                                                    \
        for (int64_t first = FIRST_KEYS; first < count && !falls; first += CHECKED_KEYS) {                   \
            const int64_t end = smaller(first + CHECKED_KEYS, count);                                        \
            for (int64_t i = first; i < end; i++)                                                            \
                falls |= map_key##width(&order, is_float, (Bits)element_load(keys, bytes, i)) <              \
                         map_key##width(&order, is_float, (Bits)element_load(keys, bytes, i - 1));           \
        }                                                                                                    \
        return !falls;                                                                                       \
    }                                                                                                        \
    /* Signed, since AVX2 compares no others. Within a vector, only the lanes behind an equal key follow it. \
     */                                                                                                      \
    PORTABLE void rank_##width(struct key_order order, int bytes, bool is_float, const void *keys,           \
                               int count, uint8_t *ranks) {                                                  \
        typedef int##width##_t vector __attribute__((vector_size(VECTOR_BYTES)));                            \
        enum { LANES = VECTOR_BYTES / sizeof(Bits) };                                                        \
        int##width##_t mapped[RANKED_KEYS];                                                                  \
        memset(mapped + ((count - 1) & -LANES), 0, VECTOR_BYTES);                                            \
        for (int i = 0; i < count; i++)                                                                      \
            mapped[i] =                                                                                      \
                (int##width##_t)(map_key##width(&order, is_float, (Bits)element_load(keys, bytes, i)) ^      \
                                 (Bits)1 << (8 * sizeof(Bits) - 1));                                         \
        for (int first = 0; first < count; first += LANES) {                                                 \
            vector own, places, before = {0};                                                                \
            memcpy(&own, mapped + first, sizeof own);                                                        \
            for (int lane = 0; lane < LANES; lane++)                                                         \
                places[lane] = first + lane;                                                                 \
            int i = 0;                                                                                       \
            for (; i < first; i++)                                                                           \
                before += mapped[i] > own;                                                                   \
            before += first;                                                                                 \
            for (; i < smaller(first + LANES, count); i++)                                                   \
                before -= (own > mapped[i]) | ((own == mapped[i]) & (places > i));                           \
            for (; i < count; i++)                                                                           \
                before -= own > mapped[i];                                                                   \
            for (int lane = 0; lane < LANES; lane++)                                                         \
                ranks[first + lane] = (uint8_t)before[lane];                                                 \
        }                                                                                                    \
    }
DEFINE_WORD_LOOPS(32, uint32_t)
DEFINE_WORD_LOOPS(64, uint64_t)

// A float's bits count up from the negative NaNs, which a subtraction wraps round to the top. A long word's
// top bit is flipped, since it is signed.
#define DEFINE_WHOLE_LOOPS(width, Bits)                                                                      \
    PORTABLE bool encode_whole_##width(struct key_order order, bool is_float, const Bits keys[],             \
                                       int64_t count, Bits words[]) {                                        \
        const Bits sign = (Bits)1 << (8 * sizeof(Bits) - 1),                                                 \
                   flip = (Bits)order.flip ^ (sizeof(Bits) == 8 ? sign : 0);                                 \
        const Bits infinity = (Bits)order.infinity, nans = (Bits)(sign - 1 - infinity);                      \
        Bits odd = 0; /* in its top bit */                                                                   \
        _Pragma("omp simd reduction(| : odd)") for (int64_t i = 0; i < count; i++) {                         \
            const Bits key = keys[i], negative = (Bits)((int##width##_t)key >> (8 * sizeof(Bits) - 1));      \
            words[i] = (is_float ? (Bits)((key ^ (negative | sign)) - nans) : key) ^ flip;                   \
            odd |= (Bits)((Bits)(infinity - (key & (Bits)~sign)) | (key & (Bits) ~(Bits)(key - 1)));         \
        }                                                                                                    \
        return is_float && odd & sign;                                                                       \
    }                                                                                                        \
    PORTABLE void decode_##width(struct key_order order, bool is_float, const Bits words[], int64_t count,   \
                                 Bits keys[]) {                                                              \
        const Bits sign = (Bits)1 << (8 * sizeof(Bits) - 1),                                                 \
                   flip = (Bits)order.flip ^ (sizeof(Bits) == 8 ? sign : 0);                                 \
        const Bits nans = (Bits)(sign - 1 - order.infinity);                                                 \
        if (!is_float && !flip && words == keys)                                                             \
            return;                                                                                          \
        INDEPENDENT_WORDS                                                                                    \
        for (int64_t i = 0; i < count; i++) {                                                                \
            const Bits mapped = words[i] ^ flip, counted = (Bits)(mapped + nans);                            \
            const Bits positive = (Bits)((int##width##_t)counted >> (8 * sizeof(Bits) - 1));                 \
            keys[i] = is_float ? counted ^ (Bits)(~positive | sign) : mapped;                                \
        }                                                                                                    \
    }
DEFINE_WHOLE_LOOPS(16, uint16_t)
DEFINE_WHOLE_LOOPS(32, uint32_t)
DEFINE_WHOLE_LOOPS(64, uint64_t)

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

static bool keys_in_order(const struct key_order *order, const void *keys, int64_t count) {
    return FOR_KEY_TYPE(in_order, order, keys, count);
}

static void rank_keys(const struct key_order *order, const void *keys, int count, uint8_t *ranks) {
    FOR_KEY_TYPE(rank, order, keys, count, ranks);
}

#define FOR_WHOLE_KIND(loop, order, ...)                                                                     \
    ((order)->infinity ? loop(*(order), true, __VA_ARGS__) : loop(*(order), false, __VA_ARGS__))
#define FOR_WHOLE_TYPE(loop, order, ...)                                                                     \
    ((order)->bytes == 4   ? FOR_WHOLE_KIND(loop##_32, order, __VA_ARGS__)                                   \
     : (order)->bytes == 8 ? FOR_WHOLE_KIND(loop##_64, order, __VA_ARGS__)                                   \
                           : FOR_WHOLE_KIND(loop##_16, order, __VA_ARGS__))

static bool encode_whole_keys(const struct key_order *order, const void *keys, int64_t count, void *words) {
    return FOR_WHOLE_TYPE(encode_whole, order, keys, count, words);
}

static void decode_words(const struct key_order *order, const void *words, int64_t count, void *keys) {
    FOR_WHOLE_TYPE(decode, order, words, count, keys);
}

#define WORD_LOOPS survey_keys, encode_keys, encode_whole_keys, decode_words, keys_in_order, rank_keys
