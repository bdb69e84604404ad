// Sorts a part on one thread.
//
// A leaf, a part that fits the cache, becomes one word for each key: the key's leading bits above its
// position. No two are equal, so any sort of them is stable. Keys that the leading bits do not tell apart are
// then parts of their own.
#include "ops/sort/part_cpu.h"

#include <string.h>

#include "ops/sort/distinct_cpu.h"
#include "ops/sort/split_cpu.h"
#include "ops/sort/unstable_cpu.h"

// Up to here, scalar code compares every pair of keys sooner than vectors can be filled.
enum { FEW_KEYS = 8 };

struct sharing {
    void (*step)(const struct row_sort *, struct part);
    const struct row_sort *row;
    struct part part;
    int shares;
};

static void run_share(void *job, int64_t share, int thread) {
    (void)thread;
    const struct sharing *all = job;
    all->step(all->row, part_share(all->part, (int)share, all->shares));
}

void part_in_shares(void (*step)(const struct row_sort *, struct part), const struct row_sort *row,
                    struct part part, int threads) {
    if (threads == 1)
        step(row, part);
    else
        parallel_for(row->cpu, threads, threads, run_share, &(struct sharing){step, row, part, threads});
}

PORTABLE void store_columns(int bytes, void *to, struct part part) {
    for (int64_t i = 0; i < part.count; i++)
        element_store(to, bytes, i, (uint64_t)(part.first + i));
}

void part_keep_order(const struct row_sort *row, struct part part) {
    const uint8_t *keys = part_keys(row, part, part.copy), *values = part_values(row, part, part.copy);
    uint8_t *to_keys = part_keys(row, part, COPY_OUTPUT), *to_values = part_values(row, part, COPY_OUTPUT);
    if (keys != to_keys)
        memcpy(to_keys, keys, (size_t)(part.count * row->order.bytes));
    if (!values)
        FOR_WIDTH(store_columns, row->value_bytes, to_values, part);
    else if (values != to_values)
        memcpy(to_values, values, (size_t)(part.count * row->value_bytes));
}

PORTABLE void reverse(int bytes, uint8_t *elements, int64_t first, int64_t end) {
    for (int64_t i = 0; i < (end - first) / 2; i++) {
        const uint64_t early = element_load(elements, bytes, first + i);
        element_store(elements, bytes, first + i, element_load(elements, bytes, end - 1 - i));
        element_store(elements, bytes, end - 1 - i, early);
    }
}

static void reverse_output(const struct row_sort *row, struct part part, int64_t first, int64_t end) {
    FOR_WIDTH(reverse, row->order.bytes, part_keys(row, part, COPY_OUTPUT), first, end);
    FOR_WIDTH(reverse, row->value_bytes, part_values(row, part, COPY_OUTPUT), first, end);
}

PORTABLE void reverse_ties(int bytes, const struct row_sort *row, struct part part) {
    const struct key_order order = row->order;
    const uint8_t *keys = part_keys(row, part, COPY_OUTPUT);
    for (int64_t first = 0, end = 1; first < part.count; first = end++) {
        const uint64_t mapped = map_key64(&order, order.infinity, element_load(keys, bytes, first));
        while (end < part.count &&
               map_key64(&order, order.infinity, element_load(keys, bytes, end)) == mapped)
            end++;
        if (end - first > 1)
            reverse_output(row, part, first, end);
    }
}

// Returns false, having done nothing, unless the keys are in the opposite order. A leaf with values is sorted
// sooner than its ties can be turned round.
static bool sort_by_reversing(const struct row_sort *row, struct part part) {
    struct key_order opposite = row->order;
    opposite.flip ^= 2 * opposite.sign - 1;
    if ((row->value_bytes && part.count <= LEAF_KEYS) ||
        !row->kernels->in_order(&opposite, part_keys(row, part, part.copy), part.count))
        return false;
    part_keep_order(row, part);
    if (row->value_bytes || (row->order.infinity && part_survey(row, part).irreversible))
        FOR_WIDTH(reverse_ties, row->order.bytes, row, part);
    reverse_output(row, part, 0, part.count);
    return true;
}

PORTABLE void sort_few(int bytes, const struct row_sort *row, struct part part) {
    const uint8_t *from_keys = part_keys(row, part, part.copy),
                  *from_values = part_values(row, part, part.copy);
    uint8_t *to_keys = part_keys(row, part, COPY_OUTPUT), *to_values = part_values(row, part, COPY_OUTPUT);
    uint64_t keys[FEW_KEYS], mapped[FEW_KEYS], values[FEW_KEYS];
    int ranks[FEW_KEYS];
    for (int i = 0; i < part.count; i++) {
        keys[i] = element_load(from_keys, bytes, i);
        values[i] = element_or_column(from_values, row->value_bytes, part.first, i);
        mapped[i] = map_key64(&row->order, row->order.infinity != 0, keys[i]);
        int rank = i;
        for (int earlier = 0; earlier < i; earlier++) {
            const bool goes_before = mapped[i] < mapped[earlier];
            rank -= goes_before;
            ranks[earlier] += goes_before;
        }
        ranks[i] = rank;
    }
    for (int i = 0; i < part.count; i++) {
        element_store(to_keys, bytes, ranks[i], keys[i]);
        if (to_values)
            element_store(to_values, row->value_bytes, ranks[i], values[i]);
    }
}

// The elements may be in `to` already.
PORTABLE void scatter(int bytes, const void *from, void *to, struct part part, const uint8_t *ranks) {
    uint64_t copy[RANKED_KEYS];
    if (from == to)
        from = memcpy(copy, from, (size_t)(part.count * bytes));
    for (int64_t i = 0; i < part.count; i++)
        element_store(to, bytes, ranks[i], element_or_column(from, bytes, part.first, i));
}

static void sort_by_rank(const struct row_sort *row, struct part part) {
    uint8_t ranks[RANKED_KEYS];
    row->kernels->rank(&row->order, part_keys(row, part, part.copy), (int)part.count, ranks);
    FOR_WIDTH(scatter, row->order.bytes, part_keys(row, part, part.copy), part_keys(row, part, COPY_OUTPUT),
              part, ranks);
    FOR_WIDTH(scatter, row->value_bytes, part_values(row, part, part.copy),
              part_values(row, part, COPY_OUTPUT), part, ranks);
}

// The elements may be in `to` already.
PORTABLE void gather(int bytes, const void *from, void *to, struct part part, const uint32_t *words,
                     uint32_t position_mask) {
    uint64_t copy[LEAF_KEYS];
    if (from && from == to)
        from = memcpy(copy, from, (size_t)(part.count * bytes));
    for (int64_t i = 0; i < part.count; i++)
        element_store(to, bytes, i, element_or_column(from, bytes, part.first, words[i] & position_mask));
}

// Not inlined, so that leaves within leaves do not each hold a copy.
static __attribute__((noinline)) void gather_leaf(const struct row_sort *row, struct part part,
                                                  const uint32_t *words, uint32_t position_mask) {
    FOR_WIDTH(gather, row->order.bytes, part_keys(row, part, part.copy), part_keys(row, part, COPY_OUTPUT),
              part, words, position_mask);
    FOR_WIDTH(gather, row->value_bytes, part_values(row, part, part.copy),
              part_values(row, part, COPY_OUTPUT), part, words, position_mask);
}

static void sort_undecided_runs(const struct row_sort *row, struct part part, const uint32_t *words,
                                uint32_t position_mask) {
    for (int64_t end = 1; end < part.count; end++) {
        if ((words[end] ^ words[end - 1]) > position_mask)
            continue;
        const int64_t start = end - 1;
        while (end < part.count && (words[end] ^ words[start]) <= position_mask)
            end++;
        part_sort(row, (struct part){part.first + start, end - start, COPY_OUTPUT});
    }
}

// Not inlined, so that the words are on the stack only beneath a leaf.
static __attribute__((noinline)) void sort_leaf(const struct row_sort *row, struct part part,
                                                struct key_survey survey) {
    const int position_bits = bit_width((uint64_t)part.count - 1);
    const int shift = (int)larger(bit_width(survey.high - survey.low) + position_bits - 32, 0);
    const uint32_t position_mask = (1u << position_bits) - 1;
    uint32_t words[LEAF_KEYS];
    row->kernels->encode(&row->order, part_keys(row, part, part.copy), part.count,
                         (struct word_format){survey.low, shift, position_bits}, words);
    row->kernels->words->sort(words, part.count, row->cpu, 1);
    gather_leaf(row, part, words, position_mask);
    // Equal keys have the same leading bits, so an order that is right is also stable.
    if (shift && !part_in_order(row, (struct part){part.first, part.count, COPY_OUTPUT}))
        sort_undecided_runs(row, part, words, position_mask);
}

static void sort_by_splitting(const struct row_sort *row, struct part part, struct key_survey survey) {
    struct buckets buckets;
    split_alone(row, part, survey, &buckets);
    for (int bucket = 0; bucket < buckets.count; bucket++)
        part_sort(row, bucket_part(&buckets, bucket));
}

void part_sort(const struct row_sort *row, struct part part) {
    if (part.count <= FEW_KEYS) {
        FOR_WIDTH(sort_few, row->order.bytes, row, part);
        return;
    }
    if (part_in_order(row, part)) {
        part_keep_order(row, part);
        return;
    }
    if (part.count <= RANKED_KEYS) {
        sort_by_rank(row, part);
        return;
    }
    if (sort_by_reversing(row, part) || sort_by_distinct_keys(row, part))
        return;
    if (can_sort_unstably(row, part) && !may_count(row, part)) {
        sort_unstably(row, part, 1);
        return;
    }
    const struct key_survey survey = part_survey(row, part);
    if (sort_by_counting(row, part, survey))
        return;
    if (can_sort_unstably(row, part))
        sort_unstably(row, part, 1);
    else if (part.count <= LEAF_KEYS)
        sort_leaf(row, part, survey);
    else
        sort_by_splitting(row, part, survey);
}
