// Defines the table KEY_SCANS. The includer gives VECTOR_BYTES, and pack_marks, which turns a block of bytes,
// each 0 or 255, into bits.
#pragma once

#include <string.h>

#include "base/sizes.h"
#include "ops/topk/scans_cpu.h"

// In their own width, so that a vector holds more of them.
DEFINE_KEY_MAPPING(map_key8, uint8_t)
DEFINE_KEY_MAPPING(map_key16, uint16_t)

enum {
    // A shorter group spends more on reducing its last vector than on reading.
    LONG_GROUP_BYTES = 64,
    // Bisection wastes steps on the gaps between keys, so after so many it shrinks its window to the keys.
    STEPS_A_ROUND = 6,
    // It drops the keys outside its window once no more than one in so many is inside.
    SPARSE_RATIO = 8,
};

PORTABLE uint64_t all_marks(int count) {
    return UINT64_MAX >> (BLOCK_KEYS - count);
}

#define JOIN_NOW(name, bits) name##bits
#define JOIN(name, bits) JOIN_NOW(name, bits)
#define SIZED(name) JOIN(name, KEY_BITS)
#define Key JOIN(SIZED(uint), _t)

#define KEY_BITS 8
#define Count uint16_t
#include "ops/topk/scans_width_cpu.h"
#define KEY_BITS 16
#define Count uint16_t
#include "ops/topk/scans_width_cpu.h"
#define KEY_BITS 32
#define Count uint32_t
#include "ops/topk/scans_width_cpu.h"
#define KEY_BITS 64
#define Count uint64_t
#include "ops/topk/scans_width_cpu.h"

const struct key_scans *const KEY_SCANS[4] = {&scans8, &scans16, &scans32, &scans64};
