// The scans as the compiler vectorises them for AVX2.
#include "cpu/avx2.h"
#include "ops/topk/scans_cpu.h"

enum { VECTOR_BYTES = 32 };

PORTABLE uint64_t pack_marks(const uint8_t flags[BLOCK_KEYS]) {
    const uint32_t low = (uint32_t)_mm256_movemask_epi8(load_256(flags));
    const uint32_t high = (uint32_t)_mm256_movemask_epi8(load_256(flags + VECTOR_BYTES));
    return (uint64_t)high << 32 | low;
}

#define KEY_SCANS key_scans_avx2
#include "ops/topk/scans_widths_cpu.h"
