// The pool of pages. A page is held by requests; or idle, if only the index of prefixes knows it; or free.
//
// Whoever holds a page holds all before it, and releases the last first. So a page becomes idle before its
// parent does, and evicting the oldest idle page never leaves an orphan.
//
// An annex (see model/cache_layout.h) is held and evicted as one, and is freed with its page at the latest.
// Whoever holds it holds that page.
#pragma once

#include "engine/plan.h"
#include "engine/prefix.h"

TAILQ_HEAD(page_list, page);

struct cache {
    tamis_context *context;
    struct cache_layout layout;
    struct slab *slabs;
    struct prefix_index index;
    struct page_list free, idle; // the idle are in the order in which they were released
    int64_t pages, free_pages, idle_pages;
    int64_t most_pages, most_idle_pages;
    int64_t margin_bytes; // that growing leaves available, once there is a page
    bool cannot_grow;     // an allocation failed, and none is tried until this is cleared
};

// It measures the memory that is left, so make the executor first. Destroy it even after a failure.
tamis_status cache_create(tamis_context *context, const tamis_model *model, const struct engine_plan *plan,
                          struct cache *cache);
void cache_destroy(struct cache *cache);

// A page to write, with one reference: a free one, a new one, or else the oldest idle one. Its memory is
// unchanged. Returns NULL if there is none.
struct page *cache_acquire(struct cache *cache);

// How often that should succeed.
int64_t cache_available(const struct cache *cache);

// For a page of the index, or an annex.
void cache_hold(struct cache *cache, struct page *page);

void cache_release(struct cache *cache, struct page *page);

// Gives a page that the caller holds an annex to write, with one reference. Returns whether there was room.
bool cache_attach_annex(struct cache *cache, struct page *page);

// With its last reference, the page's annex becomes idle if it is to be kept, and otherwise free.
void cache_release_annex(struct cache *cache, struct page *page, bool keep);

// Frees the page's idle annex, if it has one.
void cache_detach_annex(struct cache *cache, struct page *page);

void cache_move_annex(struct page *from, struct page *to);

// Frees every idle page.
void cache_forget(struct cache *cache);

// Whether the cache is larger than it may be with no requests. If so, and the device is at rest, cache_shrink
// gives memory back.
bool cache_is_oversized(const struct cache *cache);
void cache_shrink(struct cache *cache);
