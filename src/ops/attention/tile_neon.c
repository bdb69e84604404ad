// Attention's kernels in NEON. Keys and values are first converted to a strip of floats, 16 wide: keys with a
// position in each lane, and values with an element of the head. Both products are then sums of outer
// products in a tile of registers, so no sum crosses lanes.
#include "cpu/neon.h"
#include "ops/attention/attention.h"
#include "ops/attention/tile_cpu.h"

enum { TILE_QUERIES = 4, STRIP_VECTORS = 4, STRIP_LANES = STRIP_VECTORS * FLOAT_LANES, HALF_LANES = 8 };
_Static_assert((int)STRIP_LANES <= HEAD_ALIGNMENT, "a row of sums has room for its last strip");

struct strip_row {
    float32x4_t at[STRIP_VECTORS];
};

// sums[q][i] += factors[q][k] * strip[k][i], for each k below `depth` in turn.
struct product {
    const float *factors;
    const struct strip_row *strip;
    float *sums;
    int64_t factor_stride, sum_stride, depth;
    bool is_first; // the sums start from zero
};

// As many of the upcoming bytes as the caller is about to read, into L2.
PORTABLE void prefetch_bytes(struct upcoming *upcoming, int64_t bytes) {
    const char *next = upcoming->next;
    for (const char *end = next + smaller(bytes, upcoming->end - next); next < end; next += CACHE_LINE_BYTES)
        __builtin_prefetch(next, 0, 2);
    upcoming->next = next;
}

PORTABLE void add_outer_product(struct strip_row *tile, int queries, const float32x4_t *factors, int lane,
                                const struct strip_row *row) {
    UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++) {
        UNROLL
        for (int q = 0; q < queries; q++)
            tile[q].at[v] = vfmaq_n_f32(tile[q].at[v], row->at[v], factors[q][lane]);
    }
}

// `queries` is a constant.
PORTABLE void multiply_tile(const struct product *product, int queries) {
    struct strip_row tile[TILE_QUERIES];
    UNROLL
    for (int64_t i = 0; i < queries * STRIP_VECTORS; i++) {
        const float *sums = product->sums + i / STRIP_VECTORS * product->sum_stride;
        tile[i / STRIP_VECTORS].at[i % STRIP_VECTORS] =
            product->is_first ? vdupq_n_f32(0) : vld1q_f32(sums + i % STRIP_VECTORS * FLOAT_LANES);
    }
    float32x4_t factors[TILE_QUERIES];
    int64_t k = 0;
    for (; k + FLOAT_LANES <= product->depth; k += FLOAT_LANES) {
        UNROLL
        for (int q = 0; q < queries; q++)
            factors[q] = vld1q_f32(product->factors + q * product->factor_stride + k);
        UNROLL
        for (int lane = 0; lane < FLOAT_LANES; lane++)
            add_outer_product(tile, queries, factors, lane, &product->strip[k + lane]);
    }
    for (; k < product->depth; k++) {
        UNROLL
        for (int q = 0; q < queries; q++)
            factors[q] = vld1q_dup_f32(product->factors + q * product->factor_stride + k);
        add_outer_product(tile, queries, factors, 0, &product->strip[k]);
    }
    UNROLL
    for (int64_t i = 0; i < queries * STRIP_VECTORS; i++)
        vst1q_f32(product->sums + i / STRIP_VECTORS * product->sum_stride + i % STRIP_VECTORS * FLOAT_LANES,
                  tile[i / STRIP_VECTORS].at[i % STRIP_VECTORS]);
}

static void multiply(struct product product, int queries) {
    for (; queries >= TILE_QUERIES; queries -= TILE_QUERIES) {
        multiply_tile(&product, TILE_QUERIES);
        product.factors += TILE_QUERIES * product.factor_stride;
        product.sums += TILE_QUERIES * product.sum_stride;
    }
    UNROLL
    for (int count = 1; count < TILE_QUERIES; count++)
        if (count == queries)
            multiply_tile(&product, count);
}

// Eight elements of four keys become vector `v` of eight rows.
PORTABLE void transpose_keys(const f16_element *const keys[FLOAT_LANES], int64_t at, int v,
                             struct strip_row *strip) {
    const uint16x8x2_t first = vzipq_u16(vld1q_u16(keys[0] + at), vld1q_u16(keys[1] + at)),
                       second = vzipq_u16(vld1q_u16(keys[2] + at), vld1q_u16(keys[3] + at));
    UNROLL
    for (int half = 0; half < 2; half++) {
        const uint32x4x2_t fours = vzipq_u32((uint32x4_t)first.val[half], (uint32x4_t)second.val[half]);
        UNROLL
        for (int i = 0; i < 4; i++)
            strip[4 * half + i].at[v] = widen_halves((uint16x8_t)fours.val[i / 2], i % 2);
    }
}

// The last key stands in for any past the end.
static void score_strip(const struct query_rows *rows, const struct key_panel *panel, int position,
                        float *scores) {
    const f16_element *keys[STRIP_LANES];
    for (int i = 0; i < STRIP_LANES; i++)
        keys[i] = panel->keys + smaller(position + i, panel->positions - 1) * rows->size;
    struct strip_row strip[PANEL_ELEMENTS];
    for (int start = 0; start < rows->size; start += PANEL_ELEMENTS) {
        const int64_t count = smaller(PANEL_ELEMENTS, rows->size - start);
        prefetch_bytes(rows->upcoming, count * STRIP_LANES * (int64_t)sizeof **keys);
        for (int64_t at = 0; at < count; at += HALF_LANES) {
            UNROLL
            for (int v = 0; v < STRIP_VECTORS; v++)
                transpose_keys(&keys[v * FLOAT_LANES], start + at, v, &strip[at]);
        }
        multiply((struct product){rows->queries + start, strip, scores, rows->stride, TILE_POSITIONS, count,
                                  start == 0},
                 rows->count);
    }
}

static void score(const struct query_rows *rows, const struct key_panel *panel, int first) {
    for (int position = 0; position < panel->positions; position += STRIP_LANES)
        score_strip(rows, panel, position, &rows->scores[0][first + position]);
}

static void weigh(float scores[TILE_POSITIONS], int count, struct softmax *softmax, float *sums, int size) {
    for (int p = count; p % FLOAT_LANES; p++)
        scores[p] = -INFINITY;
    const float32x4_t previous = vdupq_n_f32(softmax->maximum);
    float32x4_t maximums = previous, totals = vdupq_n_f32(0);
    for (int p = 0; p < count; p += FLOAT_LANES)
        maximums = vmaxq_f32(maximums, vld1q_f32(scores + p));
    const float maximum = vmaxvq_f32(maximums);
    for (int p = 0; p < count; p += FLOAT_LANES) {
        const float32x4_t weights = exponential(vld1q_f32(scores + p) - maximum);
        vst1q_f32(scores + p, weights);
        totals += weights;
    }
    if (maximum != softmax->maximum) {
        const float32x4_t shrink = exponential(previous - maximum);
        *softmax = (struct softmax){maximum, softmax->total * shrink[0]};
        for (int i = 0; i < size; i += FLOAT_LANES)
            vst1q_f32(sums + i, vld1q_f32(sums + i) * shrink);
    }
    softmax->total += vaddvq_f32(totals);
}

// If only half of the strip is left of a value, that half also fills the padding.
static void accumulate(const struct query_rows *rows, const f16_element *values, int first, int end) {
    const int64_t depth = end - first, size = rows->size;
    struct strip_row strip[TILE_POSITIONS];
    for (int at = 0; at < rows->value_size; at += STRIP_LANES) {
        const int64_t second = at + HALF_LANES < rows->value_size ? HALF_LANES : 0;
        prefetch_bytes(rows->upcoming, depth * STRIP_LANES * (int64_t)sizeof *values);
        for (int64_t p = 0; p < depth; p++) {
            const uint16x8_t low = vld1q_u16(values + p * size + at),
                             high = vld1q_u16(values + p * size + at + second);
            strip[p] = (struct strip_row){{widen_halves(low, false), widen_halves(low, true),
                                           widen_halves(high, false), widen_halves(high, true)}};
        }
        multiply((struct product){&rows->scores[0][first], strip, rows->sums + at, TILE_POSITIONS,
                                  rows->stride, depth, false},
                 rows->count);
    }
}

// Eight integers of a quantized cache, from element `at` on. See cache_nibble_shift.
PORTABLE int16x8_t cached_integers(const f16_element *codes, enum cache_type type, int64_t at) {
    if (type == CACHE_Q8_0)
        return vmovl_s8(vld1_s8((const int8_t *)codes + at));
    uint32_t nibbles;
    memcpy(&nibbles, codes + at / 4, sizeof nibbles);
    return vshlq_s16((int16x8_t)vdupq_n_u32(nibbles ^ 0x88888888), (int16x8_t){12, 12, 8, 8, 4, 4, 0, 0}) >>
           12;
}

// A product in f16 is rounded once, as the other kernels' is from f32.
PORTABLE void expand_blocks(struct cached_heads heads, enum cache_type type, int64_t blocks,
                            f16_element *halves) {
    for (int64_t block = 0; block < blocks; block++) {
        const float16x8_t scale = vreinterpretq_f16_u16(vld1q_dup_u16(heads.scales + block));
        UNROLL
        for (int64_t i = 0; i < CACHE_BLOCK; i += HALF_LANES) {
            const int64_t at = block * CACHE_BLOCK + i;
            const float16x8_t integers = vcvtq_f16_s16(cached_integers(heads.rows, type, at));
            vst1q_u16(halves + at, vreinterpretq_u16_f16(vmulq_f16(integers, scale)));
        }
    }
}

static void expand(struct cached_heads heads, int count, int size, f16_element *halves,
                   struct upcoming *upcoming) {
    (void)upcoming;
    if (heads.type == CACHE_Q8_0)
        expand_blocks(heads, CACHE_Q8_0, count * size / CACHE_BLOCK, halves);
    else
        expand_blocks(heads, CACHE_Q4_0, count * size / CACHE_BLOCK, halves);
}

const struct tile_kernels tile_kernels_neon = {score,  weigh,           accumulate,
                                               expand, spread_portable, store_portable};
