// The encoders for any processor.
#include <stdint.h>

#include "base/portable.h"
#include "format/floats.h"

enum { LANES = 4 };
typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));

#include "ops/quantize/lanes_cpu.h"

PORTABLE lanes least(lanes a, lanes b) {
    return choose(a < b, a, b);
}

PORTABLE lanes greatest(lanes a, lanes b) {
    return choose(a > b, a, b);
}

PORTABLE void store_halves(f16_element *halves, lanes values) {
    for (int lane = 0; lane < LANES; lane++)
        halves[lane] = f16_from_float(values[lane]);
}

#define ENCODERS encoders_portable
#include "ops/quantize/encoders_cpu.h"
