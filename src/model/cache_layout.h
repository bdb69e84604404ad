// Where each layer keeps what it remembers of a sequence. The cache is one pool of equal pages, so that any
// memory can serve any need.
//
//   full layers       share one page for every PAGE_POSITIONS positions
//   windowed layers   fill further pages, the *annex* of that one, which go back when the window has passed
//   recurrent layers  share a state in the sequence's slot; a page's annex is a snapshot of it at the page's
//   end
#pragma once

#include "model/weights.h"

struct cache_layout {
    int64_t page_bytes;  // a multiple of CARVE_ALIGNMENT
    int64_t state_bytes; // likewise; 0 without recurrent layers
    int window;          // the longest of the layers in an annex; 0 if there are none
    int annex_pages;
    int64_t full_token_bytes, window_token_bytes; // what a position takes in each kind of layer
};

struct cache_place {
    int column;     // 0 for the page itself, and from 1 on for the pages of its annex
    int64_t offset; // in bytes, into that page or into the state
    enum cache_type key_type, value_type;
};

// Sets the shape's types, and which layers cannot take them. The biases must be in host memory. Returns the
// number of those layers.
int cache_choose_types(struct shape *shape, const struct weights *weights, enum cache_type key_type,
                       enum cache_type value_type);

// With `places`, it also gives every layer's.
struct cache_layout cache_layout_of(const struct shape *shape, struct cache_place *places);

// The pages of an annex that a pass's table lists after each page.
static inline int cache_window_columns(const struct cache_layout *layout) {
    return layout->window ? layout->annex_pages : 0;
}

// The most pages' worth of positions that a window touches.
static inline int64_t cache_window_span(const struct cache_layout *layout) {
    return divide_up(layout->window - 1, PAGE_POSITIONS) + 1;
}

// The fewest pages on which one sequence of so many tokens runs.
int64_t cache_pages_for(const struct cache_layout *layout, int64_t tokens);

// The longest sequence that runs on so many pages.
int64_t cache_tokens_in(const struct cache_layout *layout, int64_t pages);
