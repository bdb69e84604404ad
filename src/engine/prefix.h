// The index of cached prefixes. Pages form a tree, in which a full page's children are the pages that have
// followed it. The index keeps them all sorted by parent and then by tokens, so the child that shares the
// most with a text is a neighbour of that text's place. Tokens are compared, never hashed.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "ops/segments.h"

// A request's cache key, which its first page keeps after it has ended.
struct cache_key {
    int64_t references;
    size_t bytes;
    uint8_t data[];
};

// Returns NULL without memory.
struct cache_key *cache_key_create(const void *data, size_t bytes);
void cache_key_release(struct cache_key *key); // NULL is ignored
int cache_key_compare(const struct cache_key *first, const struct cache_key *second);

struct page {
    f16_element *memory;
    struct slab *slab;
    TAILQ_ENTRY(page) link; // among the free or the idle, if no request holds it
    // The first page of its annex, or NULL. That one is held or idle for all of them, and names its owner.
    struct page *annex, *owner;
    struct page *next;  // in an annex
    int32_t references; // only a full page has more than one
    // It is in the index if it has tokens. Its holder may go on writing after them.
    int32_t count;
    const struct page *parent; // NULL for a text's first
    struct cache_key *key;     // of a first page
    int32_t tokens[PAGE_POSITIONS];
};

// A page's worth of a text, or less, and what comes before it.
struct prefix {
    const struct page *parent;
    struct cache_key *key;
    const int32_t *tokens;
    int32_t count;
};

struct prefix_index {
    struct page **pages; // with room for every page of the cache
    int64_t count;
};

// The page that starts with the most of the prefix's tokens, whose number goes to *matched; or NULL if none
// has its first.
struct page *prefix_find(const struct prefix_index *index, const struct prefix *prefix, int32_t *matched);

// No page of the index may start with all of the prefix's tokens.
void prefix_insert(struct prefix_index *index, struct page *page, const struct prefix *prefix);

// The page must have no children. One that is not in the index is ignored.
void prefix_remove(struct prefix_index *index, struct page *page);

int64_t common_tokens(const int32_t *first, const int32_t *second, int64_t count);
