#include "cpu/avx2.h"
#include "cpu/outer.h"

// Twelve sums, three factors and a vector fill the sixteen registers.
enum { VECTORS = OUTER_LANES / FLOAT_LANES, TILE_SUMS = 3 };

// `count` is a constant.
PORTABLE void add_tile(const struct lanes *vectors, int64_t depth, struct factors factors, struct lanes *sums,
                       int count) {
    __m256 tile[TILE_SUMS][VECTORS] = {0};
    for (int64_t k = 0; k < depth; k++, factors.first += factors.depth_stride) {
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            __m256 vector = f32_load(vectors[k].at + v * FLOAT_LANES);
            KEEP_IN_REGISTER(vector);
            UNROLL
            for (int i = 0; i < count; i++)
                tile[i][v] = _mm256_fmadd_ps(vector, _mm256_set1_ps(factors.first[i * factors.sum_stride]),
                                             tile[i][v]);
        }
    }
    UNROLL
    for (int i = 0; i < count; i++) {
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            float *sum = sums[i].at + v * FLOAT_LANES;
            _mm256_storeu_ps(sum, _mm256_add_ps(f32_load(sum), tile[i][v]));
        }
    }
}

void add_outer_avx2(const struct lanes *vectors, int64_t depth, struct factors factors, struct lanes *sums,
                    int64_t count) {
    for (int64_t i = 0; i < count; i += TILE_SUMS) {
        struct factors from_here = factors;
        from_here.first += i * factors.sum_stride;
        if (count - i >= TILE_SUMS)
            add_tile(vectors, depth, from_here, sums + i, TILE_SUMS);
        else if (count - i == 2)
            add_tile(vectors, depth, from_here, sums + i, 2);
        else
            add_tile(vectors, depth, from_here, sums + i, 1);
    }
}
