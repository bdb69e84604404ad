// Turning floats into the types that a conversion can write. A new type is one function and one row.
#pragma once

#include <stdint.h>

#include "tamis/array.h"

struct encoder {
    tamis_type type;
    tamis_type fallback; // for rows that are no whole number of this type's blocks
    float limit;         // the least magnitude that overflows
    // Encodes a run of whole blocks, whose weights are all below the limit.
    void (*from_floats)(const float *floats, void *blocks, int64_t weights);
};

// The encoder of a type that has one, or of its first fallback that can hold rows of this length.
const struct encoder *encoder_for(tamis_type type, int64_t columns);
