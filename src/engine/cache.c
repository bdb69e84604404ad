#include "engine/cache.h"

#include <stdlib.h>

#include "device/memory.h"

enum {
    // The cache grows by a share of its size, so that allocations are few and little is left unused.
    GROWTH_SHARE = 4,
    MIN_SLAB_BYTES = 16 << 20,
    MAX_SLAB_BYTES = 1 << 30,
    // The longest context. A tiny model's pages would otherwise be millions, each with a record on the host.
    MAX_DEFAULT_PAGES = 1 << 17,
    IDLE_SHARE = 4,  // of the available memory, for prefixes that no request holds
    HOST_SHARE = 16, // of it is left for the rest of the program
    // For what CUDA takes later: graphs, and kernels that load at first use.
    GPU_MARGIN_BYTES = 128 << 20,
    RESERVED_GPU_MARGIN_BYTES = 768 << 20,
};

// One allocation on the device.
struct slab {
    struct slab *next;
    void *memory;
    int64_t count, free;
    struct page pages[];
};

static void make_free(struct cache *cache, struct page *page) {
    TAILQ_INSERT_HEAD(&cache->free, page, link);
    cache->free_pages++;
    page->slab->free++;
}

static void take_free(struct cache *cache, struct page *page) {
    TAILQ_REMOVE(&cache->free, page, link);
    cache->free_pages--;
    page->slab->free--;
}

static int64_t pages_in(const struct cache *cache, const struct page *page) {
    return page->owner ? cache->layout.annex_pages : 1;
}

static void take_idle(struct cache *cache, struct page *page) {
    TAILQ_REMOVE(&cache->idle, page, link);
    cache->idle_pages -= pages_in(cache, page);
}

// For one that is neither held nor idle.
static void free_annex(struct cache *cache, struct page *page) {
    for (struct page *piece = page->annex, *next; piece; piece = next) {
        next = piece->next;
        piece->next = piece->owner = NULL;
        make_free(cache, piece);
    }
    page->annex = NULL;
}

void cache_detach_annex(struct cache *cache, struct page *page) {
    if (page->annex)
        take_idle(cache, page->annex);
    free_annex(cache, page);
}

static void evict_oldest(struct cache *cache) {
    struct page *page = TAILQ_FIRST(&cache->idle);
    if (page->owner) {
        cache_detach_annex(cache, page->owner);
        return;
    }
    cache_detach_annex(cache, page);
    take_idle(cache, page);
    prefix_remove(&cache->index, page);
    make_free(cache, page);
}

static void make_idle(struct cache *cache, struct page *page) {
    TAILQ_INSERT_TAIL(&cache->idle, page, link);
    cache->idle_pages += pages_in(cache, page);
    while (cache->idle_pages > cache->most_idle_pages)
        evict_oldest(cache);
}

static tamis_status add_slab(struct cache *cache, int64_t count) {
    void *memory;
    TRY(memory_allocate(cache->context, (size_t)(count * cache->layout.page_bytes), "the attention cache",
                        "use a shorter context", &memory));
    struct page **index = realloc(cache->index.pages, (size_t)(cache->pages + count) * sizeof(struct page *));
    cache->index.pages = index ? index : cache->index.pages;
    struct slab *slab = index ? calloc(1, sizeof *slab + (size_t)count * sizeof *slab->pages) : NULL;
    if (!slab) {
        tamis_free(cache->context, memory);
        return FAIL_NO_MEMORY(&cache->context->error);
    }
    *slab = (struct slab){cache->slabs, memory, count, 0};
    cache->slabs = slab;
    cache->pages += count;
    for (int64_t i = count - 1; i >= 0; i--) {
        slab->pages[i].memory = (f16_element *)((uint8_t *)memory + i * cache->layout.page_bytes);
        slab->pages[i].slab = slab;
        make_free(cache, &slab->pages[i]);
    }
    return TAMIS_OK;
}

// Linux grants more than it has, and a full GPU could not load a kernel, so neither is left to refuse.
static int64_t pages_to_spare(struct cache *cache) {
    uint64_t total, available;
    if (memory_measure(cache->context, &total, &available) != TAMIS_OK || total == 0)
        return INT64_MAX;
    return larger(((int64_t)available - cache->margin_bytes) / cache->layout.page_bytes, cache->pages == 0);
}

static void grow(struct cache *cache) {
    const int64_t bytes = larger(cache->pages * cache->layout.page_bytes / GROWTH_SHARE, MIN_SLAB_BYTES);
    int64_t count = smaller(divide_up(smaller(bytes, MAX_SLAB_BYTES), cache->layout.page_bytes),
                            cache->most_pages - cache->pages);
    count = smaller(count, pages_to_spare(cache));
    while (count > 0 && add_slab(cache, count) != TAMIS_OK)
        count /= 2;
    cache->cannot_grow = count <= 0;
}

static tamis_status choose_limits(struct cache *cache, const tamis_model *model,
                                  const struct engine_plan *plan) {
    tamis_context *context = cache->context;
    uint64_t total, available;
    TRY(memory_measure(context, &total, &available));
    const bool own_memory = context_on_gpu(context) && !context->gpu.integrated;
    const int64_t spare = total ? (int64_t)available : INT64_MAX / 2;
    // Mapped weights count as available, but decoding would crawl if they were pushed out.
    const int64_t mapped = context_on_gpu(context) ? 0 : smaller(model->weight_bytes, spare / 2);
    cache->margin_bytes = !own_memory      ? mapped + spare / HOST_SHARE
                          : plan->reserves ? RESERVED_GPU_MARGIN_BYTES
                                           : GPU_MARGIN_BYTES;
    if (plan->most_pages)
        return TAMIS_OK;
    // A GPU refuses what it lacks, so the cache may later use memory that is taken now.
    const int64_t room = own_memory && !plan->reserves ? (int64_t)total : spare - cache->margin_bytes;
    int64_t most = smaller(room / cache->layout.page_bytes, MAX_DEFAULT_PAGES);
    if (context->memory_limit)
        most = smaller(most, (int64_t)((context->memory_limit - context->memory_allocated) /
                                       (uint64_t)cache->layout.page_bytes));
    const int64_t least = plan->reserves ? plan->assured_pages : cache_pages_for(&cache->layout, 1);
    cache->most_pages = larger(most, least);
    cache->most_idle_pages =
        plan->reserves ? cache->most_pages : spare / IDLE_SHARE / cache->layout.page_bytes;
    return TAMIS_OK;
}

tamis_status cache_create(tamis_context *context, const tamis_model *model, const struct engine_plan *plan,
                          struct cache *cache) {
    *cache = (struct cache){.context = context,
                            .layout = cache_layout_of(&model->shape, NULL),
                            .most_pages = plan->most_pages,
                            .most_idle_pages = plan->most_pages};
    TAILQ_INIT(&cache->free);
    TAILQ_INIT(&cache->idle);
    TRY(choose_limits(cache, model, plan));
    return plan->reserves ? add_slab(cache, cache->most_pages) : TAMIS_OK;
}

static void remove_slab(struct cache *cache, struct slab **link) {
    struct slab *slab = *link;
    for (int64_t i = 0; i < slab->count; i++)
        take_free(cache, &slab->pages[i]);
    cache->pages -= slab->count;
    *link = slab->next;
    tamis_free(cache->context, slab->memory);
    free(slab);
}

void cache_destroy(struct cache *cache) {
    for (int64_t i = 0; i < cache->index.count; i++)
        cache_key_release(cache->index.pages[i]->key);
    free(cache->index.pages);
    for (struct slab *slab = cache->slabs, *next; slab; slab = next) {
        next = slab->next;
        tamis_free(cache->context, slab->memory);
        free(slab);
    }
}

struct page *cache_acquire(struct cache *cache) {
    if (!cache->free_pages && cache->pages < cache->most_pages && !cache->cannot_grow)
        grow(cache);
    if (!cache->free_pages && cache->idle_pages)
        evict_oldest(cache);
    struct page *page = TAILQ_FIRST(&cache->free);
    if (page) {
        take_free(cache, page);
        page->references = 1;
    }
    return page;
}

int64_t cache_available(const struct cache *cache) {
    return cache->free_pages + cache->idle_pages +
           (cache->cannot_grow ? 0 : cache->most_pages - cache->pages);
}

void cache_hold(struct cache *cache, struct page *page) {
    if (page->references++ == 0)
        take_idle(cache, page);
}

void cache_release(struct cache *cache, struct page *page) {
    if (--page->references > 0)
        return;
    if (page->count > 0) {
        make_idle(cache, page);
        return;
    }
    cache_detach_annex(cache, page);
    make_free(cache, page);
}

bool cache_attach_annex(struct cache *cache, struct page *page) {
    if (cache_available(cache) < cache->layout.annex_pages)
        return false;
    int pieces = 0;
    do {
        struct page *piece = cache_acquire(cache);
        if (!piece) {
            free_annex(cache, page);
            return false;
        }
        piece->next = page->annex;
        page->annex = piece;
    } while (++pieces < cache->layout.annex_pages);
    page->annex->owner = page;
    return true;
}

void cache_release_annex(struct cache *cache, struct page *page, bool keep) {
    if (--page->annex->references > 0)
        return;
    if (keep)
        make_idle(cache, page->annex);
    else
        free_annex(cache, page);
}

void cache_move_annex(struct page *from, struct page *to) {
    to->annex = from->annex;
    to->annex->owner = to;
    from->annex = NULL;
}

void cache_forget(struct cache *cache) {
    while (cache->idle_pages)
        evict_oldest(cache);
}

// One slab may stay, or a small limit would make every request allocate.
bool cache_is_oversized(const struct cache *cache) {
    return cache->pages > cache->most_idle_pages && cache->slabs->next;
}

void cache_shrink(struct cache *cache) {
    while (cache_is_oversized(cache)) {
        struct slab **link = &cache->slabs;
        while (*link && (*link)->free < (*link)->count)
            link = &(*link)->next;
        if (*link)
            remove_slab(cache, link);
        else
            evict_oldest(cache);
    }
}
