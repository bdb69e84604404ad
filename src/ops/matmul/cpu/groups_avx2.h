// Each tuned format's product with one group of a lone token's activations, in AVX2, with or without VNNI.
//
// name_group(blocks, count, group) returns eight lanes: the product of each run, but for the activations'
// scale. It rounds exactly as add_token in block_strip_cpu.h does. The two halves of a register work on runs
// r and r + 4, so integer sums end up one to a lane with no shuffle across halves, and the scales of eight
// runs then cost one multiplication. `count` is the number of blocks that the row has left: the last one
// stands in for those that are missing, whose activations are zero.
#pragma once

#include <stddef.h>

// First, so that the formats' loops are unrolled too.
#include "ops/matmul/cpu/dots_avx2.h"

#include "format/formats.h"
#include "ops/matmul/cpu/kernels_cpu.h"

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

// Unsigned bytes times a piece and the piece beside it.
PORTABLE __m256i piece_dots(__m256i integers, const struct rounded_group *group, int piece) {
    return add_dots(_mm256_setzero_si256(), integers, load_256(group->integers[piece]));
}

// For integers of up to five bits.
PORTABLE __m256i run_dots(__m256i first, __m256i second, const struct rounded_group *group, int run) {
    return add_dots(piece_dots(first, group, 2 * run), second, load_256(group->integers[2 * run + 1]));
}

// For each run, the negated sums of its two pieces' activations times their 16-bit factors.
PORTABLE __m256i weigh_piece_sums(__m256i factors, const struct rounded_group *group) {
    return _mm256_madd_epi16(factors, load_256(group->negated_piece_sums));
}

// The dots of a whole run, as if its integers were less by `zero`, which is 0 or a power of two.
PORTABLE __m256 centre_run(__m256i dots, int zero, const struct rounded_group *group) {
    if (zero)
        dots = _mm256_add_epi32(dots, _mm256_slli_epi32(load_256(group->negated_sums), __builtin_ctz(zero)));
    return _mm256_cvtepi32_ps(dots);
}

// The same for the first or the second piece of every run.
PORTABLE __m256 centre_piece(__m256i dots, int zero, int second, const struct rounded_group *group) {
    return _mm256_cvtepi32_ps(
        _mm256_add_epi32(dots, weigh_piece_sums(_mm256_set1_epi32(zero << 16 * second), group)));
}

PORTABLE __m256 add_offsets(__m256 products, __m256 offsets, const struct rounded_group *group) {
    return _mm256_fnmadd_ps(offsets, f32_load(group->negated_floats), products);
}

// Bit j of a half's first or second 16 bits becomes bit 4 of its byte j.
PORTABLE __m256i spread_fifth_bits(__m256i bits, int second) {
    const int64_t each_byte = 0x0101010101010101, low = 2 * each_byte * second, high = low + each_byte;
    const __m256i copies = _mm256_shuffle_epi8(bits, _mm256_setr_epi64x(low, high, low, high));
    const __m256i selectors = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    return keep_bits(_mm256_cmpeq_epi8(_mm256_and_si256(copies, selectors), selectors), 0x10);
}

// The integers of Q4_0, Q4_1, Q5_0 or Q5_1 times the activations. Fifth bits lie just before the nibbles.
PORTABLE __m256 short_block_dots(struct field nibbles, int has_fifth_bits, int zero,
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
        dots[run] = run_dots(integers[0], integers[1], group, run);
    }
    return centre_run(sum_dots(dots, _mm256_set1_epi16(1), !has_fifth_bits), zero, group);
}

#define DEFINE_CENTRED_GROUP(name, zero, has_fifth_bits)                                                     \
    PORTABLE __m256 name##_group(const struct name##_block *blocks, int count,                               \
                                 const struct rounded_group *group) {                                        \
        const __m256 dots = short_block_dots(FIELD(blocks, count, nibbles), has_fifth_bits, zero, group);    \
        return _mm256_mul_ps(dots, field_floats(FIELD(blocks, count, scale), 0, 1));                         \
    }
DEFINE_CENTRED_GROUP(q4_0, Q4_0_ZERO, 0)
DEFINE_CENTRED_GROUP(q5_0, Q5_0_ZERO, 1)

#define DEFINE_OFFSET_GROUP(name, has_fifth_bits)                                                            \
    PORTABLE __m256 name##_group(const struct name##_block *blocks, int count,                               \
                                 const struct rounded_group *group) {                                        \
        const __m256 dots = short_block_dots(FIELD(blocks, count, nibbles), has_fifth_bits, 0, group);       \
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
    return centre_piece(sum_dots(dots, _mm256_set1_epi16(1), true), Q4_2_ZERO, second, group);
}

PORTABLE __m256 q4_2_group(const struct q4_2_block *blocks, int count, const struct rounded_group *group) {
    const struct field scales = FIELD(blocks, count, scale);
    return _mm256_fmadd_ps(q4_2_pieces(blocks, count, group, 1), field_floats(scales, 1, 2),
                           _mm256_mul_ps(q4_2_pieces(blocks, count, group, 0), field_floats(scales, 0, 2)));
}

PORTABLE __m256i lift_signed(__m256i bytes) {
    return _mm256_xor_si256(bytes, _mm256_set1_epi8((char)SIGNED_LIFT));
}

PORTABLE __m256i signed_piece_dots(__m256i integers, const struct rounded_group *group, int piece) {
    const __m256i activations = _mm256_sign_epi8(load_256(group->integers[piece]), integers);
    return _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_abs_epi8(integers), activations),
                             _mm256_set1_epi16(1));
}

// Of lifted bytes, as 32-bit sums.
PORTABLE __m256i signed_run_dots(__m256i first, __m256i second, const struct rounded_group *group, int run) {
    if (HAS_VNNI)
        return run_dots(first, second, group, run);
    return _mm256_add_epi32(signed_piece_dots(first, group, 2 * run),
                            signed_piece_dots(second, group, 2 * run + 1));
}

PORTABLE __m256 sum_signed_dots(const __m256i dots[HALF_RUNS], const struct rounded_group *group) {
    return centre_run(sum_halves_32(dots), SIGNED_LIFT, group);
}

PORTABLE __m256 q8_0_group(const struct q8_0_block *blocks, int count, const struct rounded_group *group) {
    __m256i dots[HALF_RUNS];
    UNROLL
    for (int run = 0; run < HALF_RUNS; run++)
        dots[run] = signed_run_dots(
            lift_signed(field_bytes(FIELD(blocks, count, integers), run)),
            lift_signed(field_bytes(FIELD(blocks, count, integers[PIECE_WEIGHTS]), run)), group, run);
    return _mm256_mul_ps(sum_signed_dots(dots, group), field_floats(FIELD(blocks, count, scale), 0, 1));
}

// The levels of IQ4_NL or IQ4_XS times the activations.
PORTABLE __m256 level_dots(struct field nibbles, const struct rounded_group *group) {
    static const int8_t table[] = IQ4_LEVELS;
    const __m256i levels = lift_signed(_mm256_broadcastsi128_si256(load_128(table)));
    __m256i dots[HALF_RUNS];
    UNROLL
    for (int run = 0; run < HALF_RUNS; run++) {
        const __m256i bytes = field_bytes(nibbles, run);
        dots[run] = signed_run_dots(_mm256_shuffle_epi8(levels, nibbles_of(bytes, 0)),
                                    _mm256_shuffle_epi8(levels, nibbles_of(bytes, 1)), group, run);
    }
    return sum_signed_dots(dots, group);
}

PORTABLE __m256 iq4_nl_group(const struct iq4_nl_block *blocks, int count,
                             const struct rounded_group *group) {
    return _mm256_mul_ps(level_dots(FIELD(blocks, count, nibbles), group),
                         field_floats(FIELD(blocks, count, scale), 0, 1));
}

// As mxfp4_scale, for eight blocks.
PORTABLE __m256 mxfp4_scales(struct field exponents) {
    uint64_t bytes = 0;
    UNROLL
    for (int run = 0; run < GROUP_RUNS; run++)
        bytes |= (uint64_t)*field_of(exponents, run) << 8 * run;
    __m128i eight = _mm_cvtsi64_si128((int64_t)bytes);
    if (exponents.count == GROUP_RUNS) { // the exponent of block i is byte i of the i-th 16 bytes
        eight = _mm_setzero_si128();
        UNROLL
        for (int64_t run = 0; run < GROUP_RUNS; run++)
            eight = _mm_or_si128(eight, _mm_and_si128(load_128(exponents.first + 16 * run),
                                                      _mm_set_epi64x(0, (int64_t)(0xffULL << 8 * run))));
    }
    const __m256i wide = _mm256_cvtepu8_epi32(eight), one = _mm256_set1_epi32(1);
    const __m256i subnormal = _mm256_slli_epi32(_mm256_add_epi32(_mm256_min_epi32(wide, one), one), 21);
    return _mm256_castsi256_ps(
        _mm256_max_epi32(subnormal, _mm256_slli_epi32(_mm256_sub_epi32(wide, one), 23)));
}

PORTABLE __m256 mxfp4_group(const struct mxfp4_block *blocks, int count, const struct rounded_group *group) {
    static const int8_t table[] = E2M1_INTEGERS;
    const __m256i levels = _mm256_broadcastsi128_si256(load_128(table));
    __m256i dots[HALF_RUNS];
    UNROLL
    for (int run = 0; run < HALF_RUNS; run++) {
        const __m256i bytes = field_bytes(FIELD(blocks, count, nibbles), run);
        dots[run] = run_dots(_mm256_shuffle_epi8(levels, nibbles_of(bytes, 0)),
                             _mm256_shuffle_epi8(levels, nibbles_of(bytes, 1)), group, run);
    }
    return _mm256_mul_ps(centre_run(sum_dots(dots, _mm256_set1_epi16(1), false), MXFP4_ZERO, group),
                         mxfp4_scales(FIELD(blocks, count, exponent)));
}

// Lane i is bits [i * width, (i + 1) * width) of the four bytes.
PORTABLE __m256i spread_fields(const void *bytes, int width) {
    const __m256i shifts =
        _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(width));
    return _mm256_and_si256(_mm256_srlv_epi32(_mm256_broadcastd_epi32(_mm_loadu_si32(bytes)), shifts),
                            _mm256_set1_epi32((1 << width) - 1));
}

PORTABLE __m256 iq4_xs_group(const struct iq4_xs_block *block, int count, const struct rounded_group *group) {
    (void)count;
    const uint8_t *bytes = (const uint8_t *)block;
    const __m256i tops = spread_fields(bytes + offsetof(struct iq4_xs_block, scale_tops), 2);
    const __m256i stored =
        _mm256_or_si256(spread_fields(block->scale_nibbles, 4), _mm256_slli_epi32(tops, 4));
    const __m256 scales = _mm256_cvtepi32_ps(_mm256_sub_epi32(stored, _mm256_set1_epi32(32)));
    const struct field nibbles = {bytes + offsetof(struct iq4_xs_block, nibbles), ACTIVATION_RUN / 2,
                                  GROUP_RUNS};
    return _mm256_mul_ps(level_dots(nibbles, group), _mm256_mul_ps(scales, f16_broadcast(block->scale_unit)));
}
