// The scans for any processor.
#include "ops/topk/scans_cpu.h"

#include <string.h>

enum { VECTOR_BYTES = 16 };

// The product moves the low bit of each of eight little-endian bytes into the top byte.
PORTABLE uint64_t pack_marks(const uint8_t flags[BLOCK_KEYS]) {
    uint64_t marks = 0;
    for (int at = 0; at < BLOCK_KEYS; at += 8) {
        uint64_t eight;
        memcpy(&eight, flags + at, sizeof eight);
        marks |= (eight & 0x0101010101010101) * 0x0102040810204080 >> 56 << at;
    }
    return marks;
}

#define KEY_SCANS key_scans_portable
#include "ops/topk/scans_widths_cpu.h"
