// Stream kernels in 512 bits for the formats of the usual mixes, with the bits of k_groups_avx2.h. A core
// that has much of the memory's bandwidth to itself cannot keep up with it in 256.
//
// Each quarter of a register belongs to one stream, so all four are unpacked at once and share the loads of
// the activations. A pair of registers has a group's results, with a run in each lane of a quarter.
#pragma once

#include "ops/matmul/cpu/k_groups_avx2.h"

// Added to the usual distance of prefetching. On Zen 5 it reads a tenth faster, and more gains nothing.
enum { FURTHER_AHEAD = 1024 };

struct four_blocks {
    const uint8_t *const *rows;
    int64_t offset;
};

PORTABLE __m512i in_each_quarter(const void *sixteen_bytes) {
    return _mm512_broadcast_i32x4(load_128(sixteen_bytes));
}

PORTABLE __m512i repeat_four(int32_t a, int32_t b, int32_t c, int32_t d) {
    return _mm512_set4_epi32(d, c, b, a);
}

// Sixteen bytes of each block.
PORTABLE __m512i load_quarters(struct four_blocks blocks, int64_t at) {
    at += blocks.offset;
    __m512i all = _mm512_castsi128_si512(load_128(blocks.rows[0] + at));
    all = _mm512_inserti32x4(all, load_128(blocks.rows[1] + at), 1);
    all = _mm512_inserti32x4(all, load_128(blocks.rows[2] + at), 2);
    return _mm512_inserti32x4(all, load_128(blocks.rows[3] + at), 3);
}

// The same twice, for 32 bytes.
PORTABLE void load_pieces(struct four_blocks blocks, int64_t at, __m512i pieces[2]) {
    at += blocks.offset;
    const __m512i low = _mm512_inserti64x4(_mm512_castsi256_si512(load_256(blocks.rows[0] + at)),
                                           load_256(blocks.rows[1] + at), 1);
    const __m512i high = _mm512_inserti64x4(_mm512_castsi256_si512(load_256(blocks.rows[2] + at)),
                                            load_256(blocks.rows[3] + at), 1);
    pieces[0] = _mm512_shuffle_i32x4(low, high, _MM_SHUFFLE(2, 0, 2, 0));
    pieces[1] = _mm512_shuffle_i32x4(low, high, _MM_SHUFFLE(3, 1, 3, 1));
}

// So many bits of each byte, from bit `from` on, at bit `to`.
PORTABLE __m512i move_bits(__m512i bytes, int count, int from, int to) {
    const __m512i moved = from > to   ? _mm512_srli_epi16(bytes, from - to)
                          : from < to ? _mm512_slli_epi16(bytes, to - from)
                                      : bytes;
    return moved & _mm512_set1_epi8((char)(((1 << count) - 1) << to));
}

// As sum_dots, within each quarter.
PORTABLE __m512i sum_quarter_dots(const __m512i dots[HALF_RUNS], __m512i factors, bool two_fit) {
    const __m512 a = (__m512)_mm512_packs_epi32(dots[0], dots[1]),
                 b = (__m512)_mm512_packs_epi32(dots[2], dots[3]);
    const __m512i even = (__m512i)_mm512_shuffle_ps(a, b, 0x88), odd = (__m512i)_mm512_shuffle_ps(a, b, 0xdd);
    if (two_fit)
        return _mm512_madd_epi16(_mm512_add_epi16(even, odd), factors);
    return _mm512_add_epi32(_mm512_madd_epi16(even, factors), _mm512_madd_epi16(odd, factors));
}

// As k_header_bytes.
PORTABLE __m512i k_quarter_bytes(__m512i headers) {
    const __m512i low =
        _mm512_srlv_epi32(_mm512_shuffle_epi32(headers, _MM_PERM_DCDB), repeat_four(0, 0, 0, 4));
    const __m512i high = _mm512_srli_epi32(_mm512_shuffle_epi32(headers, _MM_PERM_CCBB), 2);
    return (low & _mm512_set1_epi64(0x0f0f0f0f3f3f3f3f)) | (high & _mm512_set1_epi64(0x3030303000000000));
}

// A shuffle within each quarter, whose first lane has the indices in `pattern`, and each next one `step`
// more. An index of 0x80 gives zero.
PORTABLE __m512i pick_bytes(__m512i bytes, uint32_t pattern, uint32_t step) {
    return _mm512_shuffle_epi8(bytes,
                               repeat_four((int32_t)pattern, (int32_t)(pattern + step),
                                           (int32_t)(pattern + 2 * step), (int32_t)(pattern + 3 * step)));
}

PORTABLE void k_quarters(struct four_blocks blocks, bool has_fifth_bits, const struct rounded_group *group,
                         __m512 products[2]) {
    const __m512i headers = load_quarters(blocks, 0), bytes = k_quarter_bytes(headers);
    const __m512 units = _mm512_cvtph_ps(_mm512_castsi512_si256(_mm512_permutexvar_epi32(
        _mm512_castsi256_si512(_mm256_setr_epi32(0, 0, 4, 4, 8, 8, 12, 12)), headers)));
    __m512i fifth_bits[2] = {0};
    if (has_fifth_bits)
        load_pieces(blocks, sizeof(struct k_header), fifth_bits);
    const int64_t first =
        has_fifth_bits ? offsetof(struct q5_k_block, nibbles) : offsetof(struct q4_k_block, nibbles);
    UNROLL
    for (int64_t half = 0; half < 2; half++) {
        __m512i dots[HALF_RUNS] = {0}, nibbles[2];
        UNROLL
        for (int run = 0; run < HALF_RUNS; run++) {
            if (run % 2 == 0)
                load_pieces(blocks, first + (2 * half + run / 2) * ACTIVATION_RUN, nibbles);
            UNROLL
            for (int second = 0; second < 2; second++) {
                __m512i integers = move_bits(nibbles[second], 4, run % 2 * 4, 0);
                if (has_fifth_bits)
                    integers |= move_bits(fifth_bits[second], 1, (int)half * HALF_RUNS + run, 4);
                dots[run] = _mm512_dpbusd_epi32(dots[run], integers,
                                                in_each_quarter(group->integers[2 * run + second][half]));
            }
        }
        const uint32_t run = (uint32_t)half * HALF_RUNS;
        const __m512i scales = pick_bytes(bytes, 0x80008000 + run * 0x10001, 0x10001);
        const __m512 minimums = _mm512_cvtepi32_ps(pick_bytes(bytes, 0x80808008 + run, 1)) *
                                (__m512)in_each_quarter(&group->negated_floats[run]);
        products[half] = _mm512_fmadd_ps(minimums, _mm512_movehdup_ps(units),
                                         _mm512_cvtepi32_ps(sum_quarter_dots(dots, scales, !has_fifth_bits)) *
                                             _mm512_moveldup_ps(units));
    }
}

PORTABLE void q4_k_quarters(struct four_blocks blocks, const struct rounded_group *group,
                            __m512 products[2]) {
    k_quarters(blocks, false, group, products);
}

PORTABLE void q5_k_quarters(struct four_blocks blocks, const struct rounded_group *group,
                            __m512 products[2]) {
    k_quarters(blocks, true, group, products);
}

PORTABLE void q6_k_quarters(struct four_blocks blocks, const struct rounded_group *group,
                            __m512 products[2]) {
    const __m512i scales = load_quarters(blocks, offsetof(struct q6_k_block, scales));
    const __m512i last_words =
        _mm512_castsi256_si512(_mm256_setr_epi16(7, 7, 7, 7, 15, 15, 15, 15, 23, 23, 23, 23, 31, 31, 31, 31));
    const __m512 units = _mm512_cvtph_ps(_mm512_castsi512_si256(_mm512_permutexvar_epi16(
        last_words, load_quarters(blocks, sizeof(struct q6_k_block) - PIECE_WEIGHTS))));
    UNROLL
    for (int64_t half = 0; half < 2; half++) {
        __m512i nibbles[2][2], top_bits[2];
        load_pieces(blocks, half * 64, nibbles[0]);
        load_pieces(blocks, half * 64 + 32, nibbles[1]);
        load_pieces(blocks, (int64_t)offsetof(struct q6_k_block, top_bits) + half * 32, top_bits);
        const __m512i negated_sums = in_each_quarter(group->negated_piece_sums[half * HALF_RUNS]);
        UNROLL
        for (int second = 0; second < 2; second++) {
            __m512i dots[HALF_RUNS];
            UNROLL
            for (int run = 0; run < HALF_RUNS; run++)
                dots[run] = _mm512_dpbusd_epi32(_mm512_setzero_si512(),
                                                move_bits(nibbles[run % 2][second], 4, run / 2 * 4, 0) |
                                                    move_bits(top_bits[second], 2, 2 * run, 4),
                                                in_each_quarter(group->integers[2 * run + second][half]));
            const __m512 piece = _mm512_cvtepi32_ps(
                _mm512_dpwssd_epi32(sum_quarter_dots(dots, _mm512_set1_epi16(1), false), negated_sums,
                                    _mm512_set1_epi32(Q6_K_ZERO << 16 * second)));
            const __m512i high_bytes =
                pick_bytes(scales, 0x808080 + ((uint32_t)(half * 8 + second) << 24), 2 << 24);
            const __m512 scale = _mm512_cvtepi32_ps(_mm512_srai_epi32(high_bytes, 24)) * units;
            products[half] =
                second ? _mm512_fmadd_ps(piece, scale, products[half]) : _mm512_mul_ps(piece, scale);
        }
    }
}

// The first two lanes of a quarter have its stream's partial sums, to which this adds their four runs in
// turn.
PORTABLE __m512 add_quarter_runs(__m512 sums, const __m512 products[2], const struct rounded_group *group) {
    const __m512 pairs[2] = {_mm512_unpacklo_ps(products[0], products[1]),
                             _mm512_unpackhi_ps(products[0], products[1])};
    UNROLL
    for (int run = 0; run < HALF_RUNS; run++) {
        double both_scales;
        memcpy(&both_scales, (const float *)group->scales[run] + STREAMS - 1, sizeof both_scales);
        sums = _mm512_fmadd_ps(run % 2 ? _mm512_permute_ps(pairs[run / 2], 0xee) : pairs[run / 2],
                               (__m512)_mm512_set1_pd(both_scales), sums);
    }
    return sums;
}

#define DEFINE_WIDE_STREAM(name)                                                                             \
    static void name##_wide_stream(const uint8_t *const rows[STREAMS], const void *input, int64_t columns,   \
                                   float products[STREAMS]) {                                                \
        const struct rounded_group *group = input, *const end = group + columns / GROUP_WEIGHTS;             \
        __m512 sums = _mm512_setzero_ps(), runs[2];                                                          \
        for (int64_t offset = 0; group < end; group++, offset += sizeof(struct name##_block)) {              \
            UNROLL                                                                                           \
            for (int stream = 0; stream < STREAMS; stream++)                                                 \
                prefetch_ahead(rows[stream] + offset + FURTHER_AHEAD, sizeof(struct name##_block));          \
            name##_quarters((struct four_blocks){rows, offset}, group, runs);                                \
            sums = add_quarter_runs(sums, runs, group);                                                      \
        }                                                                                                    \
        _mm_storeu_ps(products, _mm512_castps512_ps128(_mm512_permutexvar_ps(                                \
                                    repeat_four(0, 4, 8, 12), sums + _mm512_movehdup_ps(sums))));            \
    }
DEFINE_WIDE_STREAM(q4_k)
DEFINE_WIDE_STREAM(q5_k)
DEFINE_WIDE_STREAM(q6_k)
