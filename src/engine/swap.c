#include "engine/swap.h"

#include <stdlib.h>

#include "cpu/host.h"
#include "engine/annex.h"

enum { SWAP_SHARE = 4 }; // of the host's available memory

// A request gives up its last page first, so its copies form a stack with the earliest on top.
struct swapped_page {
    struct swapped_page *next;
    int32_t end;   // of the positions that it holds
    int32_t pages; // more than one with the window's annex, or with the state at `end`
    uint8_t contents[];
};

int64_t swap_capacity(const tamis_engine *engine) {
    if (!engine->two_kinds_of_rows || engine->context->gpu.integrated)
        return 0;
    uint64_t total, available;
    host_memory(&total, &available);
    return (int64_t)(available / SWAP_SHARE) / engine->cache.layout.page_bytes;
}

// Between the device and the copy.
static tamis_status transfer(tamis_engine *engine, const struct request *request, struct swapped_page *copy,
                             bool restores) {
    struct executor *executor = engine->executor;
    const struct cache_layout *layout = &engine->cache.layout;
    f16_element **addresses = page_addresses(engine, request, (copy->end - 1) / PAGE_POSITIONS);
    const int parts = layout->window ? copy->pages : (int)smaller(copy->pages, 2);
    for (int i = 0; i < parts; i++) {
        const bool is_state = i > 0 && !layout->window;
        void *device = is_state ? (void *)annex_state(engine, request) : addresses[i];
        void *host = copy->contents + i * layout->page_bytes;
        const size_t bytes = (size_t)(is_state ? layout->state_bytes : layout->page_bytes);
        TRY(restores ? executor->write(executor, device, host, bytes)
                     : executor->read(executor, host, device, bytes));
    }
    return TAMIS_OK;
}

void swap_out(tamis_engine *engine, struct request *request) {
    const struct cache_layout *layout = &engine->cache.layout;
    const int32_t index = request->page_count - 1;
    const bool has_more =
        layout->window ? annex_is_held(request, index) : request->state_position == request->evaluated;
    const int32_t pages = 1 + (has_more ? layout->annex_pages : 0);
    if (engine->swap_room < pages || request->queued == request->limit ||
        request->evaluated <= larger((int64_t)index * PAGE_POSITIONS, request->prompt_length))
        return;
    struct swapped_page *copy = malloc(sizeof *copy + (size_t)(pages * layout->page_bytes));
    if (!copy)
        return;
    *copy = (struct swapped_page){request->swapped, request->evaluated, pages};
    if (transfer(engine, request, copy, false) != TAMIS_OK) { // which fails the pass too
        free(copy);
        return;
    }
    request->swapped = copy;
    engine->swap_room -= pages;
}

bool swap_has_next(const struct request *request) {
    return request->swapped &&
           (request->swapped->end - 1) / PAGE_POSITIONS == request->evaluated / PAGE_POSITIONS;
}

static void pop(tamis_engine *engine, struct request *request) {
    struct swapped_page *copy = request->swapped;
    request->swapped = copy->next;
    engine->swap_room += copy->pages;
    free(copy);
}

tamis_status swap_in(tamis_engine *engine, struct request *request) {
    struct swapped_page *copy = request->swapped;
    const int32_t index = request->evaluated / PAGE_POSITIONS;
    TRY(transfer(engine, request, copy, true));
    request->evaluated = copy->end;
    if (copy->pages > 1) {
        TRY(annex_advance(engine, request));
    } else if (engine->cache.layout.window) { // the window had passed this page
        annex_hold(engine, request, index + 1, index + 1);
        annex_discard(engine, request, index, index + 1);
    }
    pop(engine, request);
    return TAMIS_OK;
}

void swap_discard(tamis_engine *engine, struct request *request) {
    while (request->swapped)
        pop(engine, request);
}
