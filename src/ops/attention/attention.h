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
#include "ops/segments.h"

enum { ATTENTION_MAX_HEAD_SIZE = 256 };

// A cached head is padded with zeros to a whole number of 16-byte loads.
PORTABLE int attention_cached_size(int head_size) {
    return (head_size + 7) / 8 * 8;
}

struct attention {
    const float *qkv; // [rows][heads + 2 * kv_heads][head_size]: queries, keys, values, not rotated
    float *output;    // [rows][heads][head_size]
    struct segments segments;
    // Where, in halves, this layer's part of a page starts: [keys, values][kv_heads][PAGE_POSITIONS][cached
    // size]. From a segment's first position on, its pages may hold anything.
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
    // [head_size], or both NULL: before it rotates, each head is divided by its RMS and multiplied by this.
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
};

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

// The halves from a key to its value. A layer takes twice as many of a page.
PORTABLE int64_t attention_value_offset(int kv_heads, int head_size) {
    return (int64_t)kv_heads * PAGE_POSITIONS * attention_cached_size(head_size);
}

// The halves from the start of its page to a position's key.
PORTABLE int64_t attention_key_offset(const struct attention *step, int kv_head, int position) {
    return step->page_offset + ((int64_t)kv_head * PAGE_POSITIONS + (unsigned)position % PAGE_POSITIONS) *
                                   attention_cached_size(step->head_size);
}

// The next positions' keys follow, up to the end of the page.
PORTABLE f16_element *attention_key(const struct attention *step, int first_page, int kv_head, int position) {
    const int row = (int)((unsigned)position / PAGE_POSITIONS) * (1 + step->annex_pages);
    return step->segments.pages[first_page + step->page_column + row] +
           attention_key_offset(step, kv_head, position);
}
