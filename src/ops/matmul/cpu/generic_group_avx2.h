// The same as groups_avx2.h for any format, from its own unpacking.
#pragma once

#include "ops/matmul/cpu/groups_avx2.h"
#include "ops/matmul/cpu/unpacked_cpu.h"

// A piece and the piece beside it.
PORTABLE __m256i unpacked_piece(const struct unpacked_group *weights, int piece) {
    const uint32_t *run = &weights->integers[piece / 2 * ACTIVATION_RUN / 4];
    const __m256i low = load_256(run), high = load_256(run + GROUP_WEIGHTS / 8);
    return piece % 2 ? _mm256_permute2x128_si256(low, high, 0x31)
                     : _mm256_permute2x128_si256(low, high, 0x20);
}

// The first or the second slice of each run, of scales or of offsets.
PORTABLE __m256 slice_floats(const float *floats, int slices, int second) {
    if (slices == 1)
        return _mm256_castsi256_ps(load_halves(floats, floats + HALF_RUNS));
    return _mm256_castsi256_ps(
        alternate_lanes(load_halves(floats, floats + 8), load_halves(floats + 4, floats + 12), second));
}

// Of that slice of each run, with the integers as they are, or lifted if they are signed. Those of up to five
// bits can be summed in 16 bits.
PORTABLE __m256i slice_dots(const struct unpacked_group *weights, struct description format, int second,
                            const struct rounded_group *group) {
    const int pieces = format.slice_weights / PIECE_WEIGHTS, limit = integer_limit(format);
    __m256i dots[HALF_RUNS];
    UNROLL
    for (int run = 0; run < HALF_RUNS; run++) {
        dots[run] = _mm256_setzero_si256();
        UNROLL
        for (int piece = 2 * run + second; piece < 2 * run + second + pieces; piece++) {
            const __m256i integers = unpacked_piece(weights, piece);
            if (HAS_VNNI || limit <= 32)
                dots[run] = add_dots(dots[run], is_signed(format) ? lift_signed(integers) : integers,
                                     load_256(group->integers[piece]));
            else
                dots[run] = _mm256_add_epi32(
                    dots[run], is_signed(format) ? signed_piece_dots(integers, group, piece)
                                                 : _mm256_madd_epi16(piece_dots(integers, group, piece),
                                                                     _mm256_set1_epi16(1)));
        }
    }
    return limit <= 32 ? sum_dots(dots, _mm256_set1_epi16(1), limit * pieces <= 32) : sum_halves_32(dots);
}

PORTABLE __m256 unpacked_products(const struct unpacked_group *weights, struct description format,
                                  const struct rounded_group *group) {
    const int slices = ACTIVATION_RUN / format.slice_weights,
              zero = is_signed(format) ? SIGNED_LIFT : format.zero;
    __m256 products = _mm256_setzero_ps();
    UNROLL
    for (int slice = 0; slice < slices; slice++) {
        const __m256i dots = slice_dots(weights, format, slice, group);
        const __m256 centred =
            slices == 1 ? centre_run(dots, zero, group) : centre_piece(dots, zero, slice, group);
        const __m256 scales = slice_floats(weights->scales, slices, slice);
        products = slice ? _mm256_fmadd_ps(centred, scales, products) : _mm256_mul_ps(centred, scales);
        if (format.has_offset) {
            const __m256 negated_sums = slices == 1 ? f32_load(group->negated_floats)
                                                    : centre_piece(_mm256_setzero_si256(), 1, slice, group);
            products =
                _mm256_fnmadd_ps(slice_floats(weights->offsets, slices, slice), negated_sums, products);
        }
    }
    return products;
}

#define DEFINE_GENERIC_GROUP(name, NAME)                                                                     \
    PORTABLE __m256 name##_group(const struct name##_block *blocks, int count,                               \
                                 const struct rounded_group *group) {                                        \
        struct unpacked_group weights;                                                                       \
        name##_unpack_group(blocks, count, &weights);                                                        \
        return unpacked_products(&weights, DESCRIPTION(name, NAME), group);                                  \
    }
GENERIC_FORMATS(DEFINE_GENERIC_GROUP)
