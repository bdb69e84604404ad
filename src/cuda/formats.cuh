// Each weight format as a type, for templates, and the switches that pick one at run time.
#pragma once

#include "cuda/primitives.cuh"
#include "format/formats.h"

#define DEFINE_FLOAT_FORMAT(name, NAME)                                                                      \
    struct name##_format {                                                                                   \
        using element = name##_element;                                                                      \
        DEVICE float to_float(element value) {                                                               \
            return name##_to_float(value);                                                                   \
        }                                                                                                    \
    };
FLOAT_FORMATS(DEFINE_FLOAT_FORMAT)

#define DEFINE_BLOCK_FORMAT(name, NAME)                                                                      \
    struct name##_format {                                                                                   \
        static constexpr int WEIGHTS = NAME##_WEIGHTS, PART = PART_WEIGHTS(WEIGHTS), SLICE = NAME##_SLICE;   \
        static constexpr int ZERO = NAME##_ZERO, HAS_OFFSET = NAME##_HAS_OFFSET;                             \
        using block = name##_block;                                                                          \
        DEVICE void unpack(const block *source, int part, unpacked *out) {                                   \
            name##_unpack(source, part, out);                                                                \
        }                                                                                                    \
    };
BLOCK_FORMATS(DEFINE_BLOCK_FORMAT)

#define FORMAT_CASE(name, NAME)                                                                              \
    case TAMIS_##NAME:                                                                                       \
        return action(name##_format());

// These call action(format) if the type is of their kind, and otherwise do nothing.
template <typename Action> DEVICE void with_float_format(tamis_type type, Action action) {
    switch (type) { FLOAT_FORMATS(FORMAT_CASE) }
}

template <typename Action> DEVICE void with_block_format(tamis_type type, Action action) {
    switch (type) { BLOCK_FORMATS(FORMAT_CASE) }
}
