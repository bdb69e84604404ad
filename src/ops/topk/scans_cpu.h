// The loops over keys that selection on the CPU is made of, for each width of key and instruction set. Keys
// are compared as mapped (see keys.h), so the first of an order are the lowest.
#pragma once

#include <stdint.h>

#include "format/keys.h"

enum {
    TINY_KEYS = 32,    // up to here, comparing every pair is quicker than a search
    BLOCK_KEYS = 64,   // one word of marks
    CHUNK_KEYS = 1024, // enough to hide the cost of a call, and few enough to stay in the first cache
    FEW_KEYS = 4096,   // up to here, bisection is quicker than a histogram
};

// Mapped keys from low to high, both included.
struct window {
    uint64_t low, high;
};

// Takes every key below `key`, and the first `ties` that equal it.
struct cut {
    uint64_t key;
    int64_t ties;
};
#define ALL_TIES INT64_MAX

struct cut_counts {
    int64_t below, equal;
};

struct key_scans {
    // The lowest mapped key of each group. `group` is a power of two, and the last group may be short.
    void (*minima)(const struct key_order *order, const void *keys, int64_t count, int64_t group,
                   void *minima);
    // Writes the mapped keys that lie in the window, and returns how many. `kept` may be `keys`.
    int (*filter)(const struct key_order *order, const void *keys, int count, struct window window,
                  void *kept);
    // Adds mapped keys, which lie in the window, to bins of 2^shift from its low end. Returns their extent.
    struct window (*histogram)(const void *mapped, int count, struct window window, int shift, int64_t *bins);
    // The cut that takes k of at most FEW_KEYS mapped keys. It overwrites them, and up to a block after them.
    struct cut (*bisect)(void *mapped, int count, int k);
    struct cut_counts (*count)(const struct key_order *order, const void *keys, int64_t count, uint64_t key);
    // Writes the places of what the cut takes from at most CHUNK_KEYS keys, and returns how many. It uses up
    // the cut's ties.
    int (*choose)(const struct key_order *order, const void *keys, int count, struct cut *cut,
                  uint16_t *places);
    // Writes the places of the first k of at most TINY_KEYS keys. `places` has room for TINY_KEYS.
    void (*choose_tiny)(const struct key_order *order, const void *keys, int count, int k, uint16_t *places);
};

// For keys of 1, 2, 4 and 8 bytes.
extern const struct key_scans *const key_scans_portable[4];
extern const struct key_scans *const key_scans_avx2[4];
