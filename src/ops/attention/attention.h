// An attention step for the rows of a pass: rotate their queries and keys, append their keys and values to
// the cache, and let each attend to itself and to those before it in its sequence.
//
// A row's result depends on its sequence and its position, and on a GPU also on whether it is a decoding row.
// It never depends on the other segments, on where its own begins, or on where the pages lie.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/sizes.h"
#include "ops/attention/cached_heads.h"

enum {
    ATTENTION_MAX_HEAD_SIZE = 512, // and of a latent
    ATTENTION_MAX_KEY_SIZE = 576,  // of a latent with its rotary part
};

// A cached head is padded with zeros to a whole number of 16-byte loads.
PORTABLE int attention_cached_size(int head_size) {
    return (head_size + 7) / 8 * 8;
}

// Latent attention caches one vector for a position: a latent, and then `rotary_size` elements that rotate.
// That is every head's key, and the latent alone is its value. So kv_heads is 1, and head_size their sum.
// `qkv` and `output` are [rows][heads][size], key_norm applies to the latent, and there is no other norm.
struct latent {
    int size;                    // 0 without latent attention; at least rotary_size
    int key_stride;              // from row to row
    const float *keys;           // not normalised, nor rotated
    const float *rotary_queries; // [rows][heads][query_stride]: each query's rotary part, not rotated
    int query_stride;
};

struct attention {
    const float *qkv; // [rows][heads + 2 * kv_heads][head_size]: queries, keys, values, not rotated
    float *output;    // [rows][heads][head_size]
    struct segments segments;
    // Where, in halves, this layer's part of a page starts. From a segment's first position on, its pages may
    // hold anything.
    int64_t page_offset;
    // The table lists so many further pages after each, for the same positions, and this layer lies in the
    // one at `page_column`, counting from 0.
    int annex_pages, page_column;
    // [rotary_size / 2], this layer's own: each pair's rotation for a position, in whole turns.
    const double *rope_frequencies;
    int heads; // a multiple of kv_heads: neighbouring heads share keys and values
    int kv_heads;
    int head_size;
    int rotary_size;    // the first so many elements of a head rotate; 0 in a layer without RoPE
    bool rotary_halves; // element i pairs with i + rotary_size / 2, and otherwise with its neighbour
    // [head_size], or NULL: before it rotates, each head is divided by its RMS and multiplied by this.
    const float *query_norm, *key_norm;
    float norm_epsilon;

    // Each of these does nothing at 0 or NULL.
    int window;           // a row sees only so many positions, its own included; earlier pages are never read
    const float *sinks;   // [heads]: a logit, not scaled, that joins only the softmax's denominator
    float scale;          // of the scores, in place of 1 / sqrt(head_size)
    float rope_magnitude; // multiplies every cosine and sine, as YaRN and LongRoPE do
    // Queries are multiplied by 1 + query_growth * ln(1 + floor(position / query_growth_positions)).
    float query_growth;
    int query_growth_positions;
    bool gated;           // in `qkv` a gate follows each query, and its sigmoid multiplies the head's output
    bool value_norm;      // each value is divided by its RMS
    bool values_are_keys; // `qkv` has no values: they are its keys, before their norm and rotation
    bool shares_cache;    // `qkv` has only queries, and an earlier step has appended the rows to this cache
    // A quantized one needs a head_size that is a multiple of CACHE_BLOCK. A row attends to itself as it is
    // stored.
    enum cache_type key_type, value_type;
    struct latent latent;
};

// In a row of `qkv`, counted in heads.
PORTABLE int attention_query_input(const struct attention *step, int head) {
    return head << step->gated;
}

PORTABLE int attention_cache_input(const struct attention *step, enum cached_part part, int kv_head) {
    return attention_query_input(step, step->heads) +
           (part == CACHED_VALUES && !step->values_are_keys ? step->kv_heads : 0) + kv_head;
}

// Of a head in `qkv`, and in the output.
PORTABLE int attention_value_size(const struct attention *step) {
    return step->latent.size ? step->latent.size : step->head_size;
}

// The length of a row of `qkv`.
PORTABLE int64_t attention_input_floats(const struct attention *step) {
    const int heads = step->shares_cache || step->latent.size
                          ? attention_query_input(step, step->heads)
                          : attention_cache_input(step, CACHED_VALUES, step->kv_heads);
    return (int64_t)heads * attention_value_size(step);
}

PORTABLE bool attention_is_quantized(const struct attention *step) {
    return step->key_type != CACHE_F16 || (step->value_type != CACHE_F16 && !step->latent.size);
}

// Keys that are values too would need the transform undone.
PORTABLE bool attention_spreads_keys(const struct attention *step) {
    return step->key_type != CACHE_F16 && !step->latent.size;
}

// The most positions that a row sees.
PORTABLE int attention_reach(const struct attention *step) {
    return step->window ? step->window : 1 << 30;
}

// The first position that a row sees.
PORTABLE int attention_window_start(int window, int position) {
    return window && position >= window ? position - window + 1 : 0;
}

PORTABLE float attention_query_growth(const struct attention *step, int position) {
    if (!step->query_growth_positions)
        return 1;
    const int periods = position / step->query_growth_positions;
    return 1 + step->query_growth * logf((float)(1 + periods));
}

PORTABLE float attention_rope_magnitude(const struct attention *step) {
    return step->rope_magnitude != 0 ? step->rope_magnitude : 1;
}

// What the layer takes of a page.
PORTABLE int64_t attention_page_halves(const struct attention *step) {
    const int size = attention_cached_size(step->head_size);
    return (int64_t)step->kv_heads * (cache_plane_halves(step->key_type, size) +
                                      (step->latent.size ? 0 : cache_plane_halves(step->value_type, size)));
}

// The layer's part of the page that holds a position.
PORTABLE f16_element *attention_page(const struct attention *step, int first_page, int position) {
    const int row = (int)((unsigned)position / PAGE_POSITIONS) * (1 + step->annex_pages);
    return step->segments.pages[first_page + step->page_column + row] + step->page_offset;
}

PORTABLE struct cached_heads attention_cached(const struct attention *step, f16_element *page,
                                              enum cached_part part, int kv_head, int position) {
    const int size = attention_cached_size(step->head_size);
    const bool apart = part == CACHED_VALUES && !step->latent.size;
    const enum cache_type type = apart ? step->value_type : step->key_type;
    f16_element *plane = page +
                         (int64_t)(apart ? step->kv_heads : 0) * cache_plane_halves(step->key_type, size) +
                         (int64_t)kv_head * cache_plane_halves(type, size);
    return plane_rows(plane, type, size, position);
}

// These two are short ways for keys and values that are both f16. The next positions' keys follow, up to the
// end of the page.
PORTABLE f16_element *attention_key(const struct attention *step, int first_page, int kv_head, int position) {
    return attention_page(step, first_page, position) +
           ((int64_t)kv_head * PAGE_POSITIONS + (unsigned)position % PAGE_POSITIONS) *
               attention_cached_size(step->head_size);
}

// The halves from a key to its value.
PORTABLE int64_t attention_value_offset(int kv_heads, int head_size) {
    return (int64_t)kv_heads * PAGE_POSITIONS * attention_cached_size(head_size);
}
