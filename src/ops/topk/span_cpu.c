// A radix select. It narrows a window round the k-th key, a histogram at a time, until few enough keys are
// inside to keep and bisect. A last pass reports what the resulting cut takes. Each window is also shrunk to
// the keys that were seen, so leading bits that are all alike cost one quick pass.
#include "ops/topk/span_cpu.h"

#include <string.h>

#include "ops/rows.h"

struct search {
    const struct selector *selector;
    const struct span *span;
    int slices;
    struct window window;
    int shift;      // a bin holds 2^shift of the window
    int64_t wanted; // of the keys in the window
};

static const void *span_at(const struct span *span, int64_t place) {
    return span->keys + place * span->order->bytes;
}

static void *kept_end(const struct search *search, struct tally *tally) {
    return (uint8_t *)tally->kept + tally->kept_count * search->span->order->bytes;
}

static struct window window_union(struct window a, struct window b) {
    return (struct window){a.low < b.low ? a.low : b.low, a.high > b.high ? a.high : b.high};
}

static void bin_kept(const struct search *search, struct tally *tally) {
    if (!tally->binned) {
        memset(tally->bins, 0, sizeof tally->bins);
        tally->extent = (struct window){UINT64_MAX, 0};
        tally->binned = true;
    }
    if (tally->kept_count)
        tally->extent = window_union(
            tally->extent, search->selector->scans->histogram(tally->kept, tally->kept_count, search->window,
                                                              search->shift, tally->bins));
    tally->kept_count = 0;
}

// Keeps the keys in the window, and moves them to the bins whenever they are too many.
static void survey_slice(const void *task, int slice, int64_t start, int64_t end) {
    const struct search *search = task;
    struct tally *tally = &search->selector->tallies[slice];
    tally->kept_count = 0;
    tally->binned = false;
    for (int64_t at = start; at < end; at += CHUNK_KEYS) {
        tally->kept_count += search->selector->scans->filter(search->span->order, span_at(search->span, at),
                                                             (int)smaller(end - at, CHUNK_KEYS),
                                                             search->window, kept_end(search, tally));
        if (tally->kept_count > (tally->binned ? 0 : FEW_KEYS))
            bin_kept(search, tally);
    }
}

// Moves all the window's keys to the first tally, if they are few.
static bool join_kept(const struct search *search) {
    struct tally *tallies = search->selector->tallies;
    int count = 0;
    for (int slice = 0; slice < search->slices; slice++)
        if (tallies[slice].binned || (count += tallies[slice].kept_count) > FEW_KEYS)
            return false;
    for (int slice = 1; slice < search->slices; slice++) {
        memcpy(kept_end(search, tallies), tallies[slice].kept,
               (size_t)tallies[slice].kept_count * (size_t)search->span->order->bytes);
        tallies->kept_count += tallies[slice].kept_count;
    }
    return true;
}

static void join_bins(const struct search *search) {
    struct tally *tallies = search->selector->tallies;
    bin_kept(search, tallies);
    for (int slice = 1; slice < search->slices; slice++) {
        bin_kept(search, &tallies[slice]);
        tallies->extent = window_union(tallies->extent, tallies[slice].extent);
        for (size_t bin = 0; bin < COUNT_OF(tallies->bins); bin++)
            tallies->bins[bin] += tallies[slice].bins[bin];
    }
}

// Narrows the window to the bin of the last wanted key, and returns how many keys that holds.
static int64_t narrow(struct search *search, const struct tally *tally) {
    uint64_t bin = (tally->extent.low - search->window.low) >> search->shift;
    for (; tally->bins[bin] < search->wanted; bin++)
        search->wanted -= tally->bins[bin];
    const uint64_t low = search->window.low + (bin << search->shift);
    const uint64_t reach = ((uint64_t)1 << search->shift) - 1;
    search->window.low = low > tally->extent.low ? low : tally->extent.low;
    search->window.high = tally->extent.high - low > reach ? low + reach : tally->extent.high;
    return tally->bins[bin];
}

static struct cut find_cut(struct search *search) {
    struct tally *first = search->selector->tallies;
    while (search->window.low < search->window.high) {
        const int bits = 64 - __builtin_clzll(search->window.high - search->window.low);
        search->shift = (int)larger(bits - BIN_BITS, 0);
        for_each_slice(search->selector->cpu, search->slices, search->span->count, survey_slice, search);
        if (join_kept(search))
            return search->selector->scans->bisect(first->kept, first->kept_count, (int)search->wanted);
        join_bins(search);
        const int64_t inside = narrow(search, first);
        if (inside == search->wanted)
            return (struct cut){search->window.high, ALL_TIES};
    }
    return (struct cut){search->window.low, search->wanted};
}

// Reports the keys at `places` after `start`, from the given slot on.
static void report_places(struct report report, int64_t slot, int64_t start, const uint16_t *places,
                          int count) {
    const int64_t within_group = ((int64_t)1 << report.group_shift) - 1;
    for (int i = 0; i < count; i++, slot++) {
        int64_t column = start + places[i];
        if (report.groups)
            column =
                report.groups[column >> report.group_shift] << report.group_shift | (column & within_group);
        element_store(report.indices, report.index_bytes, slot,
                      report.input_indices ? element_load(report.input_indices, report.index_bytes, column)
                                           : (uint64_t)column);
        if (report.values)
            element_store(report.values, report.key_bytes, slot,
                          element_load(report.keys, report.key_bytes, column));
    }
}

struct harvest {
    const struct selector *selector;
    const struct span *span;
    const struct report *report;
    struct cut cut;
    int64_t k;
    int64_t skipped; // ties that come before those that the cut takes
};

static void count_slice(const void *task, int slice, int64_t start, int64_t end) {
    const struct harvest *harvest = task;
    harvest->selector->tallies[slice].counts = harvest->selector->scans->count(
        harvest->span->order, span_at(harvest->span, start), end - start, harvest->cut.key);
}

// Drops the first *skipped ties among the places, and uses them up. Returns how many places are left.
static int skip_ties(const struct harvest *harvest, int64_t start, uint16_t *places, int count,
                     int64_t *skipped) {
    const struct key_order *order = harvest->span->order;
    int kept = 0;
    for (int i = 0; i < count; i++) {
        const uint64_t key = element_load(harvest->span->keys, order->bytes, start + places[i]);
        const bool drops = *skipped > 0 && map_key64(order, order->infinity != 0, key) == harvest->cut.key;
        *skipped -= drops;
        places[kept] = places[i];
        kept += !drops;
    }
    return kept;
}

static void report_slice(const void *task, int slice, int64_t start, int64_t end) {
    const struct harvest *harvest = task;
    struct cut cut = harvest->cut;
    int64_t slot = 0, skipped = harvest->skipped;
    for (int earlier = 0; earlier < slice; earlier++) {
        const struct cut_counts counts = harvest->selector->tallies[earlier].counts;
        const int64_t ties = smaller(counts.equal, cut.ties);
        slot += counts.below + ties - smaller(ties, skipped);
        skipped -= smaller(ties, skipped);
        cut.ties -= cut.ties == ALL_TIES ? 0 : ties;
    }
    for (int64_t at = start; at < end && slot < harvest->k; at += CHUNK_KEYS) {
        uint16_t places[CHUNK_KEYS];
        int count = harvest->selector->scans->choose(harvest->span->order, span_at(harvest->span, at),
                                                     (int)smaller(end - at, CHUNK_KEYS), &cut, places);
        if (skipped)
            count = skip_ties(harvest, at, places, count, &skipped);
        report_places(*harvest->report, slot, at, places, count);
        slot += count;
    }
}

uint64_t select_from_span(const struct selector *selector, const struct span *span, int64_t k, uint64_t bound,
                          const struct report *report) {
    if (span->count <= TINY_KEYS && (!selector->last_ties || k == span->count)) {
        uint16_t places[TINY_KEYS];
        selector->scans->choose_tiny(span->order, span->keys, (int)span->count, (int)k, places);
        report_places(*report, 0, 0, places, (int)k);
        return bound;
    }
    const int slices = selector_slices(selector, span->count);
    struct harvest harvest = {selector, span, report, {bound, ALL_TIES}, .k = k};
    if (k < span->count)
        harvest.cut = find_cut(&(struct search){selector, span, slices, {0, bound}, .wanted = k});
    const bool skips = selector->last_ties && harvest.cut.ties != ALL_TIES;
    if (slices > 1 || skips)
        for_each_slice(selector->cpu, slices, span->count, count_slice, &harvest);
    if (skips) {
        for (int slice = 0; slice < slices; slice++)
            harvest.skipped += selector->tallies[slice].counts.equal;
        harvest.skipped -= harvest.cut.ties;
        harvest.cut.ties = ALL_TIES;
    }
    for_each_slice(selector->cpu, slices, span->count, report_slice, &harvest);
    return harvest.cut.key;
}
