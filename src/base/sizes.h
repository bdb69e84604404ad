// Size arithmetic, and the carving of one block of memory into parts.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/portable.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

PORTABLE int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

PORTABLE int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

PORTABLE int64_t divide_up(int64_t count, int64_t unit) {
    return (count + unit - 1) / unit;
}

PORTABLE int64_t round_up(int64_t count, int64_t unit) {
    return divide_up(count, unit) * unit;
}

// These two return false if the result does not fit.
static inline bool checked_multiply(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

static inline bool checked_add(int64_t a, int64_t b, int64_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

// Whether both are multiples of 16, the widest load of a GPU.
static inline bool on_words(const void *pointer, int64_t bytes) {
    return ((uintptr_t)pointer | (uintptr_t)bytes) % 16 == 0;
}

// What cudaMalloc gives, and enough for any vector load.
enum { CARVE_ALIGNMENT = 256 };

// One routine both sizes and lays out memory: run it with a NULL base to learn `used`, then with the memory.
struct carver {
    uint8_t *base; // aligned to CARVE_ALIGNMENT
    size_t used;   // sticks at SIZE_MAX, which no allocation can give, if it overflows
};

static inline void *carve(struct carver *carver, int64_t count, size_t element_bytes) {
    void *part = carver->base ? carver->base + carver->used : NULL;
    size_t end;
    if (__builtin_mul_overflow(count, element_bytes, &end) ||
        __builtin_add_overflow(end, carver->used, &end) ||
        __builtin_add_overflow(end, CARVE_ALIGNMENT - 1, &end))
        carver->used = SIZE_MAX;
    else
        carver->used = end / CARVE_ALIGNMENT * CARVE_ALIGNMENT;
    return part;
}
