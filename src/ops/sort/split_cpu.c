// The range from the least key to the greatest is cut into equal bins, and the keys in each are counted. Runs
// of bins then make buckets of about equal size, however uneven the keys are. So a bucket has either a small
// share of the keys or a single bin of their range, which bounds how often a key is moved.
#include "ops/sort/split_cpu.h"

#include <string.h>

// Keys are binned by vector code so many at a time.
enum { CHUNK_KEYS = 256 };

// Smaller buckets would cost more in overhead than they save in sorting.
enum { LEAST_BUCKET_KEYS = 1024 };

// A short part has a bin for about so many keys, or going over the bins would take longer than moving the
// keys.
enum { BIN_KEYS = 8 };
_Static_assert(LEAF_KEYS / BIN_KEYS > MAX_BUCKETS,
               "only a narrow range has as few bins as there are buckets");

struct split {
    const struct row_sort *row;
    struct part part;
    struct share *shares;
    int share_count;
    struct word_format bin_format;
    int bin_count;
    uint8_t bucket_of_bin[BINS];
    struct buckets *buckets;
};

// The chunk that begins so far into a part, and the bins of its keys.
static struct part bin_chunk(const struct split *split, struct part part, int64_t done, uint32_t *bins) {
    const struct row_sort *row = split->row;
    const struct part chunk = {part.first + done, smaller(CHUNK_KEYS, part.count - done), part.copy};
    row->kernels->encode(&row->order, part_keys(row, chunk, chunk.copy), chunk.count, split->bin_format,
                         bins);
    return chunk;
}

static void count_share(void *job, int64_t share, int thread) {
    (void)thread;
    const struct split *split = job;
    const struct part part = part_share(split->part, (int)share, split->share_count);
    int64_t *counts = split->shares[share].counts;
    memset(counts, 0, (size_t)split->bin_count * sizeof *counts);
    for (int64_t done = 0; done < part.count; done += CHUNK_KEYS) {
        uint32_t bins[CHUNK_KEYS];
        const struct part chunk = bin_chunk(split, part, done, bins);
        for (int64_t i = 0; i < chunk.count; i++)
            counts[bins[i]]++;
    }
}

// Within a bucket, each share's keys come after those of the shares before it.
static void close_bucket(struct split *split, int first_bin, int end_bin) {
    struct buckets *buckets = split->buckets;
    int64_t place = buckets->starts[buckets->count];
    for (int share = 0; share < split->share_count; share++) {
        split->shares[share].places[buckets->count] = place;
        for (int bin = first_bin; bin < end_bin; bin++)
            place += split->shares[share].counts[bin];
    }
    memset(split->bucket_of_bin + first_bin, buckets->count, (size_t)(end_bin - first_bin));
    buckets->starts[++buckets->count] = place;
}

// Any two neighbouring buckets hold more than `size` keys, which keeps them within MAX_BUCKETS. If there are
// no more bins than that, each is a bucket, and its keys are all equal.
static void plan_buckets(struct split *split) {
    const int64_t size = split->bin_count <= MAX_BUCKETS
                             ? 0
                             : larger(divide_up(split->part.count, MAX_BUCKETS / 2), LEAST_BUCKET_KEYS);
    split->buckets->count = 0;
    split->buckets->copy = is_in_output(split->row, split->part) ? COPY_SPARE : COPY_OUTPUT;
    split->buckets->starts[0] = split->part.first;
    int first_bin = 0;
    int64_t held = 0;
    for (int bin = 0; bin < split->bin_count; bin++) {
        int64_t count = 0;
        for (int share = 0; share < split->share_count; share++)
            count += split->shares[share].counts[bin];
        if (held + count > size && held && count) {
            close_bucket(split, first_bin, bin);
            first_bin = bin;
            held = 0;
        }
        held += count;
    }
    close_bucket(split, first_bin, split->bin_count);
}

PORTABLE void scatter_widths(int value_bytes, int key_bytes, const struct split *split, struct part chunk,
                             const uint32_t *bins, int64_t *places) {
    const struct row_sort *row = split->row;
    const uint8_t *keys = part_keys(row, chunk, chunk.copy), *values = part_values(row, chunk, chunk.copy);
    uint8_t *to_keys = row->keys[split->buckets->copy], *to_values = row->values[split->buckets->copy];
    for (int64_t i = 0; i < chunk.count; i++) {
        const int64_t place = places[split->bucket_of_bin[bins[i]]]++;
        element_store(to_keys, key_bytes, place, element_load(keys, key_bytes, i));
        if (value_bytes)
            element_store(to_values, value_bytes, place,
                          element_or_column(values, value_bytes, chunk.first, i));
    }
}

PORTABLE void scatter(int key_bytes, const struct split *split, struct part chunk, const uint32_t *bins,
                      int64_t *places) {
    if (split->row->value_bytes == 4)
        scatter_widths(4, key_bytes, split, chunk, bins, places);
    else if (split->row->value_bytes == 8)
        scatter_widths(8, key_bytes, split, chunk, bins, places);
    else if (split->row->value_bytes == 2)
        scatter_widths(2, key_bytes, split, chunk, bins, places);
    else
        scatter_widths(0, key_bytes, split, chunk, bins, places);
}

static void move_share(void *job, int64_t share, int thread) {
    (void)thread;
    const struct split *split = job;
    const struct part part = part_share(split->part, (int)share, split->share_count);
    for (int64_t done = 0; done < part.count; done += CHUNK_KEYS) {
        uint32_t bins[CHUNK_KEYS];
        const struct part chunk = bin_chunk(split, part, done, bins);
        FOR_WIDTH(scatter, split->row->order.bytes, split, chunk, bins, split->shares[share].places);
    }
}

void split_together(const struct row_sort *row, struct part part, struct key_survey survey,
                    struct share *shares, int share_count, struct buckets *buckets) {
    const uint64_t range = survey.high - survey.low;
    const int bin_bits = (int)smaller(bit_width((uint64_t)part.count / BIN_KEYS), BIN_BITS);
    const int shift = (int)larger(bit_width(range) - bin_bits, 0);
    struct split split = {.row = row,
                          .part = part,
                          .shares = shares,
                          .share_count = share_count,
                          .bin_format = {survey.low, shift, 0},
                          .bin_count = (int)(range >> shift) + 1,
                          .buckets = buckets};
    parallel_for(row->cpu, share_count, share_count, count_share, &split);
    plan_buckets(&split);
    parallel_for(row->cpu, share_count, share_count, move_share, &split);
}

void split_alone(const struct row_sort *row, struct part part, struct key_survey survey,
                 struct buckets *buckets) {
    struct share share;
    split_together(row, part, survey, &share, 1, buckets);
}
