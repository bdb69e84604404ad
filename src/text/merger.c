// Symbols form a linked list in which a join keeps the left one. A heap entry is a rank above the place of a
// left symbol, so the least entry is the join to make. Entries are never removed early: one counts only if
// its symbol still has a join of that rank.
#include "text/merger.h"

#include <stdlib.h>

// Four children share a cache line, and halve the depth.
enum { HEAP_WIDTH = 4 };

static const uint32_t no_symbol = UINT32_MAX;

void merger_free(struct merger *merger) {
    free(merger->symbols);
    free(merger->heap);
    *merger = (struct merger){0};
}

tamis_status merger_reset(struct error *error, struct merger *merger, size_t capacity) {
    merger->count = 0;
    if (capacity <= merger->capacity)
        return TAMIS_OK;
    merger_free(merger);
    merger->symbols = malloc(capacity * sizeof *merger->symbols);
    // An entry for each pair at first, and each join takes one and adds at most two.
    merger->heap = malloc(2 * capacity * sizeof *merger->heap);
    if (!merger->symbols || !merger->heap)
        return FAIL_NO_MEMORY(error);
    merger->capacity = capacity;
    return TAMIS_OK;
}

// Fills a hole with the entry, or with a larger ancestor whose place the entry then takes.
static void sift_up(uint64_t *heap, size_t hole, uint64_t entry) {
    while (hole > 0 && heap[(hole - 1) / HEAP_WIDTH] > entry) {
        heap[hole] = heap[(hole - 1) / HEAP_WIDTH];
        hole = (hole - 1) / HEAP_WIDTH;
    }
    heap[hole] = entry;
}

static uint64_t take_least(struct merger *merger) {
    uint64_t *heap = merger->heap;
    const uint64_t least = heap[0];
    const size_t count = --merger->waiting;
    size_t hole = 0;
    for (size_t first = 1; first < count; first = hole * HEAP_WIDTH + 1) {
        size_t best = first;
        for (size_t child = first + 1; child < first + HEAP_WIDTH && child < count; child++)
            best = heap[child] < heap[best] ? child : best;
        heap[hole] = heap[best];
        hole = best;
    }
    sift_up(heap, hole, heap[count]);
    return least;
}

static void consider(struct merger *merger, uint32_t place, join_rule *rule, const void *user) {
    struct symbol *left = &merger->symbols[place];
    left->with_next = left->next == no_symbol ? NO_JOIN : rule(user, left, &merger->symbols[left->next]);
    if (left->with_next.token != NO_TOKEN)
        sift_up(merger->heap, merger->waiting++, (uint64_t)left->with_next.rank << 32 | place);
}

static void join_with_next(struct symbol *symbols, uint32_t place) {
    struct symbol *left = &symbols[place];
    struct symbol *right = &symbols[left->next];
    left->token = left->with_next.token;
    left->end = right->end;
    left->next = right->next;
    right->with_next = NO_JOIN;
    if (left->next != no_symbol)
        symbols[left->next].previous = place;
}

void merger_run(struct merger *merger, join_rule *rule, const void *user) {
    if (merger->count < 2)
        return;
    struct symbol *symbols = merger->symbols;
    for (uint32_t place = 0; place < merger->count; place++) {
        symbols[place].previous = place > 0 ? place - 1 : no_symbol;
        symbols[place].next = place + 1 < merger->count ? place + 1 : no_symbol;
        consider(merger, place, rule, user);
    }
    while (merger->waiting > 0) {
        const uint64_t entry = take_least(merger);
        const uint32_t place = (uint32_t)entry;
        if (symbols[place].with_next.token == NO_TOKEN || symbols[place].with_next.rank != entry >> 32)
            continue;
        join_with_next(symbols, place);
        consider(merger, place, rule, user);
        if (symbols[place].previous != no_symbol)
            consider(merger, symbols[place].previous, rule, user);
    }
    merger->count = 0;
    for (uint32_t place = 0; place != no_symbol; place = symbols[place].next)
        symbols[merger->count++] = symbols[place];
}
