// Each tuned format's unpacking, with a row in each lane. Include a lanes_*.h first.
//
// name_run(packed, run, out) unpacks run 0 to 7 of a group of 256 columns, in the terms of format/block.h. It
// follows name_unpack word for word, since a lane holds the same words as that reads from one row.
#pragma once

#include <stddef.h>

#include "format/formats.h"
#include "ops/matmul/cpu/kernels_cpu.h"

enum { RUN_STEPS = ACTIVATION_RUN / 4, MAX_GROUP_BYTES = GROUP_RUNS * sizeof(struct q8_0_block) };

// A group of one vector's rows.
struct packed_group {
    word_lanes words[MAX_GROUP_BYTES / 4];
    float_lanes units[2]; // a long block's f16 fields, converted once for its eight runs
};

struct unpacked_run {
    word_lanes integers[RUN_STEPS];
    float_lanes scales[2], offsets[2]; // of each slice
    // Q2_K and Q3_K leave those as small integers, whose sums over the run are exact, and apply their units
    // to the sums. That lets their streams, which arithmetic limits, stay in integers for longer.
    bool has_units;
    float_lanes scale_unit, offset_unit;
};

// The two bytes at an even offset, in the low half of the result.
PORTABLE word_lanes half_at(const struct packed_group *packed, size_t offset) {
    return packed->words[offset / 4] >> 8 * (offset % 4);
}

PORTABLE word_lanes word_at(const struct packed_group *packed, size_t offset) {
    return offset % 4 ? half_at(packed, offset) | packed->words[offset / 4 + 1] << (32 - 8 * (offset % 4))
                      : packed->words[offset / 4];
}

// So many bits, from bit `first` of the byte at any offset, which must end within its word.
PORTABLE word_lanes bits_at(const struct packed_group *packed, size_t offset, int first, int bits) {
    return packed->words[offset / 4] >> (8 * (offset % 4) + first) & ((1U << bits) - 1);
}

PORTABLE float_lanes scaled(float_lanes unit, word_lanes stored, int zero) {
    return unit * to_floats((int_lanes)stored - zero);
}

// Of the run's own block, in a format of 32 weights.
#define SHORT_FIELD(name, run, member)                                                                       \
    ((size_t)(run) * sizeof(struct name##_block) + offsetof(struct name##_block, member))
#define LONG_FIELD(name, member) offsetof(struct name##_block, member)

// Sixteen bytes: all the low nibbles, then all the high ones.
PORTABLE void split_nibbles_at(const struct packed_group *packed, size_t offset, struct unpacked_run *out) {
    UNROLL
    for (size_t i = 0; i < RUN_STEPS / 2; i++) {
        const word_lanes word = word_at(packed, offset + 4 * i);
        out->integers[i] = word & 0x0f0f0f0f;
        out->integers[RUN_STEPS / 2 + i] = word >> 4 & 0x0f0f0f0f;
    }
}

// Bit i of the word becomes bit 4 of integer i.
PORTABLE void add_fifth_bits_at(const struct packed_group *packed, size_t offset, struct unpacked_run *out) {
    UNROLL
    for (size_t i = 0; i < RUN_STEPS; i++) {
        const size_t byte = offset + i / 2;
        const byte_lanes selectors = (byte_lanes)repeat_word(0x08040201U << 4 * (i % 2));
        const byte_lanes chosen =
            (byte_lanes)repeat_bytes(packed->words[byte / 4], (int)(byte % 4)) & selectors;
        out->integers[i] |= (word_lanes)(chosen == selectors) & 0x10101010;
    }
}

static const int8_t iq4_levels[] = IQ4_LEVELS, e2m1_integers[] = E2M1_INTEGERS;

PORTABLE void look_up_levels(const int8_t levels[16], struct unpacked_run *out) {
    UNROLL
    for (int i = 0; i < RUN_STEPS; i++)
        out->integers[i] = look_up(levels, out->integers[i]);
}

// Of each of 32 bytes, so many bits from bit `first` on join its integer, at bit `place`.
PORTABLE void add_bits_at(const struct packed_group *packed, size_t offset, int first, int bits, int place,
                          struct unpacked_run *out) {
    UNROLL
    for (size_t i = 0; i < RUN_STEPS; i++) {
        const word_lanes word = word_at(packed, offset + 4 * i);
        const word_lanes moved = first > place ? word >> (first - place) : word << (place - first);
        out->integers[i] |= moved & (((1U << bits) - 1) << place) * 0x01010101;
    }
}

PORTABLE void q4_0_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    split_nibbles_at(packed, SHORT_FIELD(q4_0, run, nibbles), out);
    out->scales[0] = halves_to_floats(half_at(packed, SHORT_FIELD(q4_0, run, scale)));
}

PORTABLE void q4_1_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    split_nibbles_at(packed, SHORT_FIELD(q4_1, run, nibbles), out);
    out->scales[0] = halves_to_floats(half_at(packed, SHORT_FIELD(q4_1, run, scale)));
    out->offsets[0] = halves_to_floats(half_at(packed, SHORT_FIELD(q4_1, run, offset)));
}

// A block is half a run.
PORTABLE void q4_2_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    UNROLL
    for (size_t i = 0; i < RUN_STEPS; i++) { // spread four nibbles over four bytes
        const word_lanes four =
            bits_at(packed, SHORT_FIELD(q4_2, 2 * run + (int)i / 4, nibbles) + 2 * (i % 4), 0, 16);
        const word_lanes pairs = (four | four << 8) & 0x00ff00ff;
        out->integers[i] = (pairs | pairs << 4) & 0x0f0f0f0f;
    }
    UNROLL
    for (int slice = 0; slice < 2; slice++)
        out->scales[slice] = halves_to_floats(half_at(packed, SHORT_FIELD(q4_2, 2 * run + slice, scale)));
}

PORTABLE void q5_0_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    split_nibbles_at(packed, SHORT_FIELD(q5_0, run, nibbles), out);
    add_fifth_bits_at(packed, SHORT_FIELD(q5_0, run, fifth_bits), out);
    out->scales[0] = halves_to_floats(half_at(packed, SHORT_FIELD(q5_0, run, scale)));
}

PORTABLE void q5_1_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    split_nibbles_at(packed, SHORT_FIELD(q5_1, run, nibbles), out);
    add_fifth_bits_at(packed, SHORT_FIELD(q5_1, run, fifth_bits), out);
    out->scales[0] = halves_to_floats(half_at(packed, SHORT_FIELD(q5_1, run, scale)));
    out->offsets[0] = halves_to_floats(half_at(packed, SHORT_FIELD(q5_1, run, offset)));
}

PORTABLE void q8_0_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    add_bits_at(packed, SHORT_FIELD(q8_0, run, integers), 0, 8, 0, out);
    out->scales[0] = halves_to_floats(half_at(packed, SHORT_FIELD(q8_0, run, scale)));
}

PORTABLE void iq4_nl_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    split_nibbles_at(packed, SHORT_FIELD(iq4_nl, run, nibbles), out);
    look_up_levels(iq4_levels, out);
    out->scales[0] = halves_to_floats(half_at(packed, SHORT_FIELD(iq4_nl, run, scale)));
}

PORTABLE void mxfp4_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    split_nibbles_at(packed, SHORT_FIELD(mxfp4, run, nibbles), out);
    look_up_levels(e2m1_integers, out);
    const int_lanes exponent = (int_lanes)bits_at(packed, SHORT_FIELD(mxfp4, run, exponent), 0, 8);
    const int_lanes is_subnormal = exponent < 2;
    out->scales[0] = (float_lanes)((((exponent + 1) << 21) & is_subnormal) |
                                   ((int_lanes)((word_lanes)(exponent - 1) << 23) & ~is_subnormal));
}

// A long block's first run converts its units, of which there are one or two.
PORTABLE void convert_units(struct packed_group *packed, int run, size_t offset, size_t count) {
    if (run != 0)
        return;
    UNROLL
    for (size_t i = 0; i < count; i++)
        packed->units[i] = halves_to_floats(half_at(packed, offset + i * sizeof(f16_element)));
}

PORTABLE void iq4_xs_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    convert_units(packed, run, LONG_FIELD(iq4_xs, scale_unit), 1);
    split_nibbles_at(packed, LONG_FIELD(iq4_xs, nibbles) + (size_t)run * 16, out);
    look_up_levels(iq4_levels, out);
    const word_lanes low = bits_at(packed, LONG_FIELD(iq4_xs, scale_nibbles), 4 * run, 4);
    const word_lanes top = bits_at(packed, LONG_FIELD(iq4_xs, scale_tops), 2 * run, 2);
    out->scales[0] = scaled(packed->units[0], low | top << 4, 32);
}

PORTABLE void q2_k_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    convert_units(packed, run, LONG_FIELD(q2_k, scale_unit), 2);
    add_bits_at(packed, LONG_FIELD(q2_k, low_bits) + (size_t)run / 4 * 32, 2 * (run % 4), 2, 0, out);
    UNROLL
    for (size_t slice = 0; slice < 2; slice++) {
        const size_t at = LONG_FIELD(q2_k, scales) + 2 * (size_t)run + slice;
        out->scales[slice] = to_floats((int_lanes)bits_at(packed, at, 0, 4));
        out->offsets[slice] = -to_floats((int_lanes)bits_at(packed, at, 4, 4));
    }
    out->has_units = true;
    out->scale_unit = packed->units[0];
    out->offset_unit = packed->units[1];
}

PORTABLE void q3_k_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    convert_units(packed, run, LONG_FIELD(q3_k, scale_unit), 1);
    add_bits_at(packed, LONG_FIELD(q3_k, low_bits) + (size_t)run / 4 * 32, 2 * (run % 4), 2, 0, out);
    add_bits_at(packed, LONG_FIELD(q3_k, third_bits), run, 1, 2, out);
    UNROLL
    for (int slice = 0, index = 2 * run; slice < 2; slice++, index++) {
        const word_lanes low = bits_at(packed, LONG_FIELD(q3_k, scales) + index % 8, 4 * (index / 8), 4);
        const word_lanes top = bits_at(packed, LONG_FIELD(q3_k, scales) + 8 + index % 4, 2 * (index / 4), 2);
        out->scales[slice] = to_floats((int_lanes)(low | top << 4) - 32);
    }
    out->has_units = true;
    out->scale_unit = packed->units[0];
}

// The run's scale or its minimum, as struct k_header packs them.
PORTABLE word_lanes k_header_field(const struct packed_group *packed, int run, int minimum) {
    const size_t first = offsetof(struct k_header, packed) + run % 4;
    if (run < 4)
        return bits_at(packed, first + 4 * (size_t)minimum, 0, 6);
    return bits_at(packed, first + 8, 4 * minimum, 4) | bits_at(packed, first + 4 * (size_t)minimum, 6, 2)
                                                            << 4;
}

PORTABLE void k_run(struct packed_group *packed, size_t nibbles, int run, struct unpacked_run *out) {
    convert_units(packed, run, offsetof(struct k_header, scale_unit), 2);
    add_bits_at(packed, nibbles + (size_t)run / 2 * 32, 4 * (run % 2), 4, 0, out);
    out->scales[0] = scaled(packed->units[0], k_header_field(packed, run, 0), 0);
    out->offsets[0] = scaled(-packed->units[1], k_header_field(packed, run, 1), 0);
}

PORTABLE void q4_k_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    k_run(packed, LONG_FIELD(q4_k, nibbles), run, out);
}

PORTABLE void q5_k_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    k_run(packed, LONG_FIELD(q5_k, nibbles), run, out);
    add_bits_at(packed, LONG_FIELD(q5_k, fifth_bits), run, 1, 4, out);
}

PORTABLE void q6_k_run(struct packed_group *packed, int run, struct unpacked_run *out) {
    const size_t half = (size_t)run / 4;
    convert_units(packed, run, LONG_FIELD(q6_k, scale_unit), 1);
    add_bits_at(packed, LONG_FIELD(q6_k, nibbles) + half * 64 + (size_t)run % 2 * 32, 4 * (run % 4 / 2), 4, 0,
                out);
    add_bits_at(packed, LONG_FIELD(q6_k, top_bits) + half * 32, 2 * (run % 4), 2, 4, out);
    UNROLL
    for (size_t slice = 0; slice < 2; slice++) {
        const size_t at = LONG_FIELD(q6_k, scales) + 2 * (size_t)run + slice;
        out->scales[slice] =
            packed->units[0] * to_floats((int_lanes)(packed->words[at / 4] << (24 - 8 * (at % 4))) >> 24);
    }
}
