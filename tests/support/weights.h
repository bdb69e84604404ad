// The weight formats a second time, one weight at a time. Only the list of types and the codebooks' entries
// come from src/format.
#pragma once

#include <stdint.h>

#include "format/types.h"

#define FOR_EACH_TYPE(type)                                                                                  \
    for (const struct type_info *(type) = weight_types; (type) < weight_types + weight_type_count; (type)++)

// For tests that are not about a format, so that they take no longer as formats are added: a type for each
// length and alignment of block, length of slice, and kind of integer and of kernel.
bool stands_for_a_kind(tamis_type type);

#define FOR_EACH_KIND_OF_TYPE(info) FOR_EACH_TYPE(info) if (stands_for_a_kind((info)->type))

double half_value(uint16_t bits);

// A random f16 of either sign, with a magnitude from 2^exponent to twice that; subnormal for -15.
uint16_t random_half(uint64_t *state, int exponent);

float decode_weight(tamis_type type, const void *row, int64_t column);

// What a block adds to the product of its scale and the integer; 0 in most formats.
float decode_offset(tamis_type type, const void *row, int64_t column);

// Every pattern of integers and slice scales can occur. The weights are about 0.05 in size, around zero.
void random_weights(tamis_type type, void *row, int64_t columns, uint64_t *state);

// Clears low bits of random weights' scales, until f16 holds every scale, offset and weight of a block
// format.
void shorten_scales(tamis_type type, void *row, int64_t columns);

// Every weight is exactly 1.
void unit_weights(tamis_type type, void *row, int64_t columns);
