// Only zeros and NaNs can be equal and still differ. They are set aside in the order of the input, and at the
// end written over the two runs that their words have made.
#include "ops/sort/unstable_cpu.h"

#include <stdatomic.h>
#include <string.h>

// Vector code passes over so many keys at a time if none is to be set aside.
enum { SCANNED_KEYS = 64 };

// Counting beats a vector quicksort from about so many keys to each value in their range.
enum { COUNTED_TIES = 4 };

// Counters for so many values fit on the stack.
enum { STACK_COUNTERS = 4096 };

struct encoding {
    const struct row_sort *row;
    struct part part;
    int shares;
    atomic_bool has_odd_keys;
};

static void encode_share(void *job, int64_t share, int thread) {
    (void)thread;
    struct encoding *all = job;
    const struct row_sort *row = all->row;
    const struct part part = part_share(all->part, (int)share, all->shares);
    if (row->kernels->encode_whole(&row->order, part_keys(row, part, part.copy), part.count,
                                   part_keys(row, part, COPY_OUTPUT)))
        all->has_odd_keys = true;
}

// Returns whether there is a NaN or a -0.
static bool encode(const struct row_sort *row, struct part part, int threads) {
    struct encoding all = {row, part, threads, false};
    parallel_for(row->cpu, threads, threads, encode_share, &all);
    return all.has_odd_keys;
}

static void decode(const struct row_sort *row, struct part part) {
    uint8_t *words = part_keys(row, part, COPY_OUTPUT);
    row->kernels->decode(&row->order, words, part.count, words);
}

PORTABLE int is_zero_or_nan(int bytes, uint64_t key, uint64_t infinity) {
    return bytes == 8 ? (key & INT64_MAX) - 1 >= infinity
                      : ((uint32_t)key & (bytes == 4 ? INT32_MAX : INT16_MAX)) - 1 >= (uint32_t)infinity;
}

// Into the spare copy. Returns how many there are.
PORTABLE int64_t set_aside(int bytes, const struct row_sort *row, struct part part) {
    const uint8_t *keys = part_keys(row, part, part.copy);
    const uint64_t infinity = row->order.infinity;
    uint8_t *aside = part_keys(row, part, COPY_SPARE);
    int64_t count = 0;
    for (int64_t first = 0; first < part.count; first += SCANNED_KEYS) {
        const int64_t end = smaller(first + SCANNED_KEYS, part.count);
        int any = 0;
        for (int64_t i = first; i < end; i++)
            any |= is_zero_or_nan(bytes, element_load(keys, bytes, i), infinity);
        for (int64_t i = first; any && i < end; i++) {
            const uint64_t key = element_load(keys, bytes, i);
            element_store(aside, bytes, count, key);
            count += is_zero_or_nan(bytes, key, infinity);
        }
    }
    return count;
}

// Where the run of such keys begins in the sorted output.
static int64_t find_run(const struct row_sort *row, struct part part, uint64_t key) {
    const uint8_t *sorted = part_keys(row, part, COPY_OUTPUT);
    int64_t low = 0, high = part.count;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (map_key64(&row->order, true, element_load(sorted, row->order.bytes, middle)) <
            map_key64(&row->order, true, key))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

PORTABLE void put_back(int bytes, const struct row_sort *row, struct part part, int64_t count) {
    const uint8_t *aside = part_keys(row, part, COPY_SPARE);
    uint8_t *sorted = part_keys(row, part, COPY_OUTPUT);
    const uint64_t magnitude = row->order.sign - 1;
    int64_t zeros = find_run(row, part, 0), nans = find_run(row, part, magnitude);
    for (int64_t i = 0; i < count; i++) {
        const uint64_t key = element_load(aside, bytes, i);
        const bool is_nan = key & magnitude;
        element_store(sorted, bytes, is_nan ? nans : zeros, key);
        nans += is_nan;
        zeros += !is_nan;
    }
}

void sort_unstably(const struct row_sort *row, struct part part, int threads) {
    int64_t aside = 0;
    if (encode(row, part, threads)) {
        // The keys are read from the input if that is intact, and else brought back for a moment.
        const bool is_kept = part.copy == COPY_INPUT && !is_in_output(row, part);
        if (!is_kept) {
            part.copy = COPY_OUTPUT;
            part_in_shares(decode, row, part, threads);
        }
        aside = row->order.bytes == 4   ? set_aside(4, row, part)
                : row->order.bytes == 8 ? set_aside(8, row, part)
                                        : set_aside(2, row, part);
        if (!is_kept)
            encode(row, part, threads);
    }
    unstable_sorts(row)->sort(part_keys(row, part, COPY_OUTPUT), part.count, row->cpu, threads);
    part_in_shares(decode, row, part, threads);
    if (aside)
        FOR_WIDTH(put_back, row->order.bytes, row, part, aside);
}

// Neighbours go to different counters where there is room, since a run of equal keys would wait on one.
static void count_keys(const struct row_sort *row, struct part part, uint64_t low, uint32_t *counters,
                       int way_bits) {
    for (int64_t done = 0; done < part.count; done += LEAF_KEYS / 4) {
        const struct part chunk = {part.first + done, smaller(LEAF_KEYS / 4, part.count - done), part.copy};
        uint32_t places[LEAF_KEYS / 4];
        row->kernels->encode(&row->order, part_keys(row, chunk, chunk.copy), chunk.count,
                             (struct word_format){low, 0, way_bits}, places);
        for (int64_t i = 0; i < chunk.count; i++)
            counters[places[i]]++;
    }
}

PORTABLE void write_counted(int bytes, const struct row_sort *row, struct part part, struct key_survey survey,
                            const uint32_t *counters, int way_bits) {
    enum { AHEAD = 16 }; // keys that are written whatever the count, which spares most values a branch
    const struct key_order order = row->order;
    uint8_t *sorted = part_keys(row, part, COPY_OUTPUT);
    for (int64_t place = 0, value = 0; place < part.count; value++) {
        int64_t count = 0;
        for (int way = 0; way < 1 << way_bits; way++)
            count += counters[(value << way_bits) + way];
        const uint64_t mapped = (survey.low + (uint64_t)value) ^ order.flip;
        const uint64_t key = !order.infinity       ? mapped
                             : mapped & order.sign ? mapped - order.sign
                                                   : order.sign | (order.sign - mapped);
        int64_t i = 0;
        if (place + AHEAD <= part.count)
            for (; i < AHEAD; i++)
                element_store(sorted, bytes, place + i, key);
        for (; i < count; i++)
            element_store(sorted, bytes, place + i, key);
        place += count;
    }
}

static bool repays_counting(const struct row_sort *row, struct part part, struct key_survey survey) {
    const uint64_t range = survey.high - survey.low;
    return !row->value_bytes && !survey.irreversible && part.count <= UINT32_MAX &&
           range < (uint64_t)part.count / (can_sort_unstably(row, part) ? COUNTED_TIES : 2) &&
           range <= UINT16_MAX;
}

bool may_count(const struct row_sort *row, struct part part) {
    const struct part start = {part.first, smaller(part.count, SCANNED_KEYS), part.copy};
    return repays_counting(row, part, part_survey(row, start));
}

bool sort_by_counting(const struct row_sort *row, struct part part, struct key_survey survey) {
    const uint64_t range = survey.high - survey.low;
    if (!repays_counting(row, part, survey))
        return false;
    uint32_t on_stack[STACK_COUNTERS], *counters = on_stack;
    if (range >= STACK_COUNTERS) {
        uint8_t *spare = part_keys(row, part, COPY_SPARE);
        counters = (uint32_t *)(spare + -(uintptr_t)spare % sizeof *counters);
        if (part.copy == COPY_SPARE ||
            (range + 2) * sizeof *counters > (uint64_t)(part.count * row->order.bytes))
            return false;
    }
    const int way_bits = range < (uint64_t)smaller(STACK_COUNTERS, part.count / 8) / 4 ? 2 : 0;
    memset(counters, 0, ((range + 1) << way_bits) * sizeof *counters);
    count_keys(row, part, survey.low, counters, way_bits);
    FOR_WIDTH(write_counted, row->order.bytes, row, part, survey, counters, way_bits);
    return true;
}
