// Each weight format as a type, for templates, and the switches that pick one at run time.
#pragma once

#include <type_traits>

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

// The commonest formats have their own loops on the tensor cores. The others share one, and only their
// unpacking is chosen by type: a loop for each would take most of the time of a build.
#define COMMON_FORMATS(X)                                                                                    \
    X(q4_k, Q4_K) X(q5_k, Q5_K) X(q6_k, Q6_K) X(q8_0, Q8_0) X(q4_0, Q4_0) X(mxfp4, MXFP4)

struct shared_format {};

#define IS_THIS_FORMAT(name, NAME) std::is_same_v<Format, name##_format> ||
template <typename Format> constexpr bool IS_COMMON = COMMON_FORMATS(IS_THIS_FORMAT) false;

// Calls action(format) for a block type, with shared_format unless it is a common one.
template <typename Action> DEVICE void with_tile_format(tamis_type type, Action action) {
    switch (type) { COMMON_FORMATS(FORMAT_CASE) }
    action(shared_format());
}

#define UNCOMMON_CASE(name, NAME)                                                                            \
    case TAMIS_##NAME:                                                                                       \
        if constexpr (!IS_COMMON<name##_format>)                                                             \
            return action(name##_format());                                                                  \
        break;

// For a type that shared_format stands for.
template <typename Action> DEVICE void with_uncommon_format(tamis_type type, Action action) {
    switch (type) { BLOCK_FORMATS(UNCOMMON_CASE) }
    __builtin_unreachable();
}
