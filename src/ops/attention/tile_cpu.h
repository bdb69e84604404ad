// The inner kernels of attention on the CPU: some queries that share keys and values, against a tile of
// cached positions. Each result is one chain of multiplications and additions, in the order of the head's
// elements or of the positions, so it does not depend on which queries go together.
#pragma once

#include <stdint.h>

#include "ops/attention/cached_heads.h"

enum {
    TILE_POSITIONS = 64,  // enough to make a softmax's maximum and rescaling cheap
    PANEL_POSITIONS = 32, // keys that are transposed together; as floats they stay in a core's L1 cache
    PANEL_ELEMENTS = 256, // of each of those keys, at a time
    HEAD_ALIGNMENT = 16,  // floats in the widest register
};

// Part of the cache that is read soon. The kernels ask for it a line at a time as they work, so that memory
// never rests.
struct upcoming {
    const char *next, *end;
};

// Each query's three rows. The first two are `stride` floats long, and padded with zeros.
struct query_rows {
    const float *queries;
    float *sums;
    float (*scores)[TILE_POSITIONS];
    int count;
    int size;       // a head's cached size
    int stride;     // that, rounded up to HEAD_ALIGNMENT
    int value_size; // the elements of a value that count: a multiple of 8
    struct upcoming *upcoming;
};

struct key_panel {
    const f16_element *keys;
    int positions; // from 1 to PANEL_POSITIONS
};

struct softmax {
    float maximum, total;
};

struct tile_kernels {
    // scores[q][first + p] = queries[q] . keys[p]. The rest of the panel's scores become anything.
    void (*score)(const struct query_rows *rows, const struct key_panel *panel, int first);
    // For one query: raises the maximum to cover `count` scores, and shrinks the total and `size` sums to
    // match. Then scores[p] = exp(scores[p] - maximum), which are added to the total.
    void (*weigh)(float scores[TILE_POSITIONS], int count, struct softmax *softmax, float *sums, int size);
    // sums[q] += scores[q][p] * values[p - first], for each p from `first` to below `end` in turn.
    void (*accumulate)(const struct query_rows *rows, const f16_element *values, int first, int end);
    // Turns so many quantized heads into halves.
    void (*expand)(struct cached_heads heads, int count, int size, f16_element *halves,
                   struct upcoming *upcoming);
    // The Hadamard transform of each block of a head: see cached_heads.h.
    void (*spread)(float *head, int size);
    // Writes a head of its cached size.
    void (*store)(const float *head, int size, struct cached_heads cached);
};

extern const struct tile_kernels tile_kernels_portable;
extern const struct tile_kernels tile_kernels_avx2;
extern const struct tile_kernels tile_kernels_vnni; // the same bits as AVX2, in 512-bit registers
extern const struct tile_kernels tile_kernels_neon;

// Which NEON uses too.
void spread_portable(float *head, int size);
void store_portable(const float *head, int size, struct cached_heads cached);

// Which VNNI uses too.
void spread_avx2(float *head, int size);
void store_avx2(const float *head, int size, struct cached_heads cached);
void weigh_avx2(float scores[TILE_POSITIONS], int count, struct softmax *softmax, float *sums, int size);
