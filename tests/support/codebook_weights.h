// The IQ1, IQ2 and IQ3 formats for support/weights.h. test_dequantize.py checks the codebooks themselves.
#pragma once

#include <stdint.h>

#include "tamis/array.h"

// Weight i of a block whose f16 unit is taken as 1.
float codebook_weight(tamis_type type, const uint8_t *block, int i);
