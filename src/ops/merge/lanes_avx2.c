// Merges eight keys a step. Equal keys have the same bits here, so it does not matter which goes first.
#include "cpu/avx2.h"
#include "ops/merge/lanes_cpu.h"

// Of two elements that `others` has swapped, the one whose bit is set in the mask gets the larger key.
#define ORDER_PAIRS(keys, others, mask)                                                                      \
    _mm256_blend_epi32(_mm256_min_epi32(keys, others), _mm256_max_epi32(keys, others), mask)

// Sorts keys that rise and then fall.
PORTABLE __m256i sort_bitonic(__m256i keys) {
    keys = ORDER_PAIRS(keys, _mm256_permute2x128_si256(keys, keys, 1), 0xf0);
    keys = ORDER_PAIRS(keys, _mm256_shuffle_epi32(keys, 0x4e), 0xcc);
    return ORDER_PAIRS(keys, _mm256_shuffle_epi32(keys, 0xb1), 0xaa);
}

// With the right run's next eight keys reversed, the smaller of each two are the first eight of all sixteen.
PORTABLE __m256i next_keys(const uint32_t *keys, struct cursor *at, __m256i flip) {
    const __m256i left = _mm256_xor_si256(load_256(keys + at->left), flip);
    const __m256i halves = load_halves(keys + at->right + 4, keys + at->right);
    const __m256i right = _mm256_xor_si256(_mm256_shuffle_epi32(halves, 0x1b), flip);
    const int64_t from_right = __builtin_popcountll(
        (unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi32(left, right))));
    prefetch_ahead(keys + at->left, 1);
    prefetch_ahead(keys + at->right, 1);
    at->left += MERGE_STEP - from_right;
    at->right += from_right;
    return _mm256_xor_si256(sort_bitonic(_mm256_min_epi32(left, right)), flip);
}

void merge_lanes_avx2(const struct merge_lanes *lanes) {
    struct merge_lanes own = *lanes;                                   // which no store can change
    const __m256i flip = _mm256_set1_epi32((int)own.flip ^ INT32_MIN); // AVX2 compares only signed integers
    for (int64_t i = 0; i < own.length; i += MERGE_STEP) {
        UNROLL
        for (int lane = 0; lane < MERGE_LANES; lane++)
            _mm256_storeu_si256((__m256i_u *)((uint32_t *)own.merged_keys + lane * own.length + i),
                                next_keys(own.keys, &own.starts[lane], flip));
    }
}
