// Each block format's product with one group of activations, in AVX2.
//
// name_group(blocks, count, group) returns eight lanes, the product of each run. The two halves of a register
// work on runs r and r + 4, so integer sums end up one to a lane with no shuffle across halves, and the
// scales of eight runs then cost one multiplication. `count` is the number of blocks that the row has left:
// the last one stands in for those that are missing, whose activations are zero.
#pragma once

#include <stddef.h>

#include "cpu/avx2.h"
#include "format/formats.h"
#include "ops/matmul/products_cpu.h"

enum { HALF_RUNS = GROUP_RUNS / 2 };

// One field of each of a group's short blocks.
struct field {
    const uint8_t *first;
    size_t stride;
    int count;
};

#define FIELD(blocks, count, member)                                                                         \
    ((struct field){(const uint8_t *)&(blocks)->member, sizeof *(blocks), count})

PORTABLE const uint8_t *field_of(struct field field, int block) {
    return field.first + field.stride * (size_t)(block < field.count ? block : field.count - 1);
}

// Sixteen bytes from the blocks of a run and of the run beside it.
PORTABLE __m256i field_bytes(struct field field, int run) {
    return load_halves(field_of(field, run), field_of(field, run + HALF_RUNS));
}

// The blend's mask must be a literal. The load starts so far before the field that it falls in its own lane.
#define BLEND_FIELD(bits, first, stride, lane)                                                               \
    _mm_blend_epi16(bits, load_128((first) + (lane) * ((stride) - sizeof(f16_element))), 1 << (lane))

// Eight f16 that are at least 16 bytes apart, from inside eight such strides. It is cheaper than inserting
// each.
PORTABLE __m128i gather_f16(const uint8_t *first, size_t stride) {
    __m128i bits = load_128(first);
    bits = BLEND_FIELD(bits, first, stride, 1);
    bits = BLEND_FIELD(bits, first, stride, 2);
    bits = BLEND_FIELD(bits, first, stride, 3);
    bits = BLEND_FIELD(bits, first, stride, 4);
    bits = BLEND_FIELD(bits, first, stride, 5);
    bits = BLEND_FIELD(bits, first, stride, 6);
    return BLEND_FIELD(bits, first, stride, 7);
}

// The f16 of eight blocks, `step` apart.
PORTABLE __m256 field_floats(struct field field, int first, int step) {
    if (field.count == GROUP_RUNS * step)
        return _mm256_cvtph_ps(gather_f16(field_of(field, first), field.stride * step));
    int16_t bits[GROUP_RUNS];
    UNROLL
    for (int run = 0; run < GROUP_RUNS; run++)
        memcpy(&bits[run], field_of(field, first + run * step), sizeof *bits);
    return _mm256_cvtph_ps(
        _mm_setr_epi16(bits[0], bits[1], bits[2], bits[3], bits[4], bits[5], bits[6], bits[7]));
}

PORTABLE __m256i keep_bits(__m256i bytes, int mask) {
    return _mm256_and_si256(bytes, _mm256_set1_epi8((char)mask));
}

PORTABLE __m256i nibbles_of(__m256i bytes, int high) {
    return keep_bits(high ? _mm256_srli_epi16(bytes, 4) : bytes, 0x0f);
}

// Unsigned bytes times a piece and the piece beside it, as 16-bit sums of two products.
PORTABLE __m256i piece_dots(__m256i integers, const struct rounded_group *group, int piece) {
    return _mm256_maddubs_epi16(integers, load_256(group->integers[piece]));
}

// For integers of up to five bits.
PORTABLE __m256i run_dots(const __m256i integers[2], const struct rounded_group *group, int run) {
    return _mm256_add_epi16(piece_dots(integers[0], group, 2 * run),
                            piece_dots(integers[1], group, 2 * run + 1));
}

PORTABLE __m256 scale_dots(__m256i dots, const struct rounded_group *group) {
    return _mm256_mul_ps(_mm256_cvtepi32_ps(dots), f32_load(group->scales));
}

PORTABLE __m256 subtract_zero(__m256 dots, int zero, const struct rounded_group *group) {
    return _mm256_fnmadd_ps(_mm256_set1_ps((float)zero), f32_load(group->sums), dots);
}

PORTABLE __m256 add_offsets(__m256 products, __m256 offsets, const struct rounded_group *group) {
    return _mm256_fmadd_ps(offsets, f32_load(group->sums), products);
}

// Bit j of a half's first or second 16 bits becomes bit 4 of its byte j.
PORTABLE __m256i spread_fifth_bits(__m256i bits, int second) {
    const int64_t each_byte = 0x0101010101010101, low = 2 * each_byte * second, high = low + each_byte;
    const __m256i copies = _mm256_shuffle_epi8(bits, _mm256_setr_epi64x(low, high, low, high));
    const __m256i selectors = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    return keep_bits(_mm256_cmpeq_epi8(_mm256_and_si256(copies, selectors), selectors), 0x10);
}

// The integers of Q4_0, Q4_1, Q5_0 or Q5_1 times the activations. Fifth bits lie just before the nibbles.
PORTABLE __m256 short_block_dots(struct field nibbles, int has_fifth_bits,
                                 const struct rounded_group *group) {
    struct field fifth_bits = nibbles;
    fifth_bits.first -= has_fifth_bits * sizeof(uint32_t);
    __m256i dots[HALF_RUNS];
    UNROLL
    for (int run = 0; run < HALF_RUNS; run++) {
        __m256i integers[2];
        UNROLL
        for (int piece = 0; piece < 2; piece++) {
            integers[piece] = nibbles_of(field_bytes(nibbles, run), piece);
            if (has_fifth_bits)
                integers[piece] =
                    _mm256_or_si256(integers[piece], spread_fifth_bits(field_bytes(fifth_bits, run), piece));
        }
        dots[run] = run_dots(integers, group, run);
    }
    return scale_dots(sum_halves_16(dots, _mm256_set1_epi16(1), !has_fifth_bits), group);
}

#define DEFINE_CENTRED_GROUP(name, zero, has_fifth_bits)                                                     \
    PORTABLE __m256 name##_group(const struct name##_block *blocks, int count,                               \
                                 const struct rounded_group *group) {                                        \
        const __m256 dots = short_block_dots(FIELD(blocks, count, nibbles), has_fifth_bits, group);          \
        return _mm256_mul_ps(subtract_zero(dots, zero, group),                                               \
                             field_floats(FIELD(blocks, count, scale), 0, 1));                               \
    }
DEFINE_CENTRED_GROUP(q4_0, Q4_0_ZERO, 0)
DEFINE_CENTRED_GROUP(q5_0, Q5_0_ZERO, 1)

#define DEFINE_OFFSET_GROUP(name, has_fifth_bits)                                                            \
    PORTABLE __m256 name##_group(const struct name##_block *blocks, int count,                               \
                                 const struct rounded_group *group) {                                        \
        const __m256 dots = short_block_dots(FIELD(blocks, count, nibbles), has_fifth_bits, group);          \
        return add_offsets(_mm256_mul_ps(dots, field_floats(FIELD(blocks, count, scale), 0, 1)),             \
                           field_floats(FIELD(blocks, count, offset), 0, 1), group);                         \
    }
DEFINE_OFFSET_GROUP(q4_1, 0)
DEFINE_OFFSET_GROUP(q5_1, 1)

// A block is one piece. This takes the first or the second of every run.
PORTABLE __m256 q4_2_pieces(const struct q4_2_block *blocks, int count, const struct rounded_group *group,
                            int second) {
    const struct field nibbles = FIELD(blocks, count, nibbles);
    __m256i dots[HALF_RUNS];
    UNROLL
    for (int run = 0; run < HALF_RUNS; run++) {
        const int piece = 2 * run + second;
        const __m256i bytes = _mm256_set_m128i(_mm_loadu_si64(field_of(nibbles, piece + GROUP_RUNS)),
                                               _mm_loadu_si64(field_of(nibbles, piece)));
        dots[run] = piece_dots(keep_bits(_mm256_unpacklo_epi8(bytes, _mm256_srli_epi16(bytes, 4)), 0x0f),
                               group, piece);
    }
    const __m256i zeros =
        _mm256_madd_epi16(load_256(group->piece_sums), _mm256_set1_epi32(Q4_2_ZERO << 16 * second));
    return _mm256_mul_ps(
        scale_dots(_mm256_sub_epi32(sum_halves_16(dots, _mm256_set1_epi16(1), true), zeros), group),
        field_floats(FIELD(blocks, count, scale), second, 2));
}

PORTABLE __m256 q4_2_group(const struct q4_2_block *blocks, int count, const struct rounded_group *group) {
    return _mm256_add_ps(q4_2_pieces(blocks, count, group, 0), q4_2_pieces(blocks, count, group, 1));
}

// The instruction multiplies unsigned bytes by signed ones, so the weights' signs move to the activations.
PORTABLE __m256i signed_piece_dots(__m256i integers, const struct rounded_group *group, int piece) {
    const __m256i activations = _mm256_sign_epi8(load_256(group->integers[piece]), integers);
    return _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_abs_epi8(integers), activations),
                             _mm256_set1_epi16(1));
}

PORTABLE __m256 q8_0_group(const struct q8_0_block *blocks, int count, const struct rounded_group *group) {
    __m256i dots[HALF_RUNS];
    UNROLL
    for (int run = 0; run < HALF_RUNS; run++) {
        const __m256i first = field_bytes(FIELD(blocks, count, integers), run);
        const __m256i second = field_bytes(FIELD(blocks, count, integers[PIECE_WEIGHTS]), run);
        dots[run] = _mm256_add_epi32(signed_piece_dots(first, group, 2 * run),
                                     signed_piece_dots(second, group, 2 * run + 1));
    }
    return _mm256_mul_ps(scale_dots(sum_halves_32(dots), group),
                         field_floats(FIELD(blocks, count, scale), 0, 1));
}

// In both halves: eight bytes of scales, then eight of minimums.
PORTABLE __m256i k_header_bytes(const struct k_header *header) {
    const __m256i words = _mm256_broadcastsi128_si256(load_128(header));
    const __m256i low = _mm256_srlv_epi32(_mm256_shuffle_epi32(words, _MM_SHUFFLE(3, 2, 3, 1)),
                                          _mm256_setr_epi32(0, 0, 0, 4, 0, 0, 0, 4));
    const __m256i high = _mm256_srli_epi32(_mm256_shuffle_epi32(words, _MM_SHUFFLE(2, 2, 1, 1)), 2);
    return _mm256_or_si256(_mm256_and_si256(low, _mm256_set1_epi64x(0x0f0f0f0f3f3f3f3f)),
                           _mm256_and_si256(high, _mm256_set1_epi64x(0x3030303000000000)));
}

// Each run's scale in both halves of its lane. In a shuffle, an index of 0x80 gives zero.
PORTABLE __m256i k_scales(__m256i bytes) {
    const __m256i runs =
        _mm256_setr_epi32(0x00000, 0x10001, 0x20002, 0x30003, 0x40004, 0x50005, 0x60006, 0x70007);
    return _mm256_shuffle_epi8(bytes, _mm256_or_si256(runs, _mm256_set1_epi16(INT16_MIN)));
}

PORTABLE __m256 k_minimums(__m256i bytes) {
    const __m256i runs = _mm256_setr_epi32(8, 9, 10, 11, 12, 13, 14, 15);
    return _mm256_cvtepi32_ps(
        _mm256_shuffle_epi8(bytes, _mm256_or_si256(runs, _mm256_set1_epi32((int)0x80808000))));
}

// Bit `run` of each byte in the low half, and bit 4 + run in the high half, as bit 4.
PORTABLE __m256i k_fifth_bits(const uint8_t *bytes, int run) {
    const __m256i bits =
        _mm256_srlv_epi64(_mm256_broadcastsi128_si256(load_128(bytes)), _mm256_setr_epi64x(0, 0, 4, 4));
    return keep_bits(_mm256_slli_epi16(bits, 4 - run), 0x10);
}

PORTABLE __m256 k_group(const struct k_header *header, const uint8_t *nibbles, int has_fifth_bits,
                        const struct rounded_group *group) {
    __m256i dots[HALF_RUNS];
    UNROLL
    for (int run = 0; run < HALF_RUNS; run++) {
        __m256i integers[2];
        UNROLL
        for (int piece = 0; piece < 2; piece++) {
            const uint8_t *bytes = &nibbles[run / 2 * 32 + piece * PIECE_WEIGHTS];
            integers[piece] = nibbles_of(load_halves(bytes, bytes + 64), run % 2);
            if (has_fifth_bits) // they lie just before the nibbles
                integers[piece] =
                    _mm256_or_si256(integers[piece], k_fifth_bits(nibbles - 32 + piece * PIECE_WEIGHTS, run));
        }
        dots[run] = run_dots(integers, group, run);
    }
    const __m256i bytes = k_header_bytes(header);
    const __m256 products = scale_dots(sum_halves_16(dots, k_scales(bytes), !has_fifth_bits), group);
    const __m256 minimums = _mm256_mul_ps(k_minimums(bytes), f32_load(group->sums));
    const __m256 units =
        _mm256_cvtph_ps(_mm_broadcastd_epi32(_mm_loadu_si32(header))); // of scales and minimums, in turn
    return _mm256_fmsub_ps(products, _mm256_moveldup_ps(units),
                           _mm256_mul_ps(minimums, _mm256_movehdup_ps(units)));
}

PORTABLE __m256 q4_k_group(const struct q4_k_block *block, int count, const struct rounded_group *group) {
    (void)count;
    return k_group(&block->header, block->nibbles, 0, group);
}

PORTABLE __m256 q5_k_group(const struct q5_k_block *block, int count, const struct rounded_group *group) {
    (void)count;
    return k_group(&block->header, (const uint8_t *)block + offsetof(struct q5_k_block, nibbles), 1, group);
}

PORTABLE __m256i q6_k_piece_dots(const struct q6_k_block *block, const struct rounded_group *group,
                                 int piece) {
    const int low_at = piece % 4 * PIECE_WEIGHTS, top_at = piece % 2 * PIECE_WEIGHTS,
              shift = piece / 2 * 2 - 4;
    const __m256i low =
        nibbles_of(load_halves(&block->nibbles[0][low_at], &block->nibbles[1][low_at]), piece / 4);
    const __m256i bits = load_halves(&block->top_bits[0][top_at], &block->top_bits[1][top_at]);
    const __m256i top = shift < 0 ? _mm256_slli_epi16(bits, -shift) : _mm256_srli_epi16(bits, shift);
    return piece_dots(_mm256_or_si256(low, keep_bits(top, 0x30)), group, piece);
}

// The two slices of a run take their scales as integers, which leaves one float scale to a lane.
PORTABLE __m256 q6_k_group(const struct q6_k_block *block, int count, const struct rounded_group *group) {
    (void)count;
    const __m256i scales = _mm256_cvtepi8_epi16(load_128(block->scales));
    __m256i dots[HALF_RUNS];
    UNROLL
    for (int run = 0; run < HALF_RUNS; run++) {
        const __m256i twice =
            run < 2 ? _mm256_unpacklo_epi16(scales, scales) : _mm256_unpackhi_epi16(scales, scales);
        const __m256i four_times =
            run % 2 ? _mm256_unpackhi_epi32(twice, twice) : _mm256_unpacklo_epi32(twice, twice);
        const __m256i slices =
            fold_16(q6_k_piece_dots(block, group, 2 * run), q6_k_piece_dots(block, group, 2 * run + 1));
        dots[run] = _mm256_madd_epi16(slices, four_times);
    }
    const __m256i zeros = _mm256_mullo_epi32(_mm256_madd_epi16(scales, load_256(group->piece_sums)),
                                             _mm256_set1_epi32(Q6_K_ZERO));
    return _mm256_mul_ps(scale_dots(_mm256_sub_epi32(sum_halves_32(dots), zeros), group),
                         f16_broadcast(block->scale_unit));
}
