// A place in the order of a distributed array, and how it is looked up in a rank's sorted keys, on both back
// ends.
#pragma once

#include "cuda/launch.h"
#include "format/keys.h"
#include "ops/rows.h"

// A mapped key, any mapped second key, and an index into the locally sorted parts as they follow one another.
// So no two keys are at the same place, and equal ones go by rank and then position. A probe need not be any
// key's place.
struct probe {
    uint64_t key, second, index;
};

PORTABLE bool probe_before(struct probe a, struct probe b) {
    return a.key != b.key ? a.key < b.key : a.second != b.second ? a.second < b.second : a.index < b.index;
}

struct sorted_part {
    struct key_order order, second_order; // the latter is zeros if there are no second keys
    const void *keys, *second_keys;
    int64_t count;
    uint64_t first_index;
};

enum { MOST_PROBE_WORDS = 3 };

// In a list, a probe is so many words, the most significant first.
PORTABLE int probe_words(const struct key_order *second_order) {
    return second_order->bytes ? 3 : 2;
}

PORTABLE struct probe probe_load(const uint64_t *list, int words, int64_t i) {
    list += i * words;
    const struct probe probe = {list[0], words == 3 ? list[1] : 0, list[words - 1]};
    return probe;
}

PORTABLE void probe_store(uint64_t *list, int words, int64_t i, struct probe probe) {
    list += i * words;
    list[0] = probe.key;
    list[1] = probe.second;
    list[words - 1] = probe.index;
}

PORTABLE uint64_t mapped_at(const struct key_order *order, const void *keys, int64_t position) {
    return map_key64(order, order->infinity != 0, element_load(keys, order->bytes, position));
}

PORTABLE struct probe probe_at(const struct sorted_part *part, int64_t position) {
    const struct probe probe = {
        mapped_at(&part->order, part->keys, position),
        part->second_order.bytes ? mapped_at(&part->second_order, part->second_keys, position) : 0,
        part->first_index + (uint64_t)position};
    return probe;
}

PORTABLE int64_t keys_before(const struct sorted_part *part, struct probe probe) {
    int64_t low = 0, high = part->count;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (probe_before(probe_at(part, middle), probe))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// Either way between probes and positions.
struct lookup {
    struct sorted_part part;
    uint64_t *probes;
    int64_t *positions;
    int64_t count;
    bool to_positions;
};

PORTABLE void look_up(const struct lookup *lookup, int64_t i) {
    const int words = probe_words(&lookup->part.second_order);
    if (lookup->to_positions)
        lookup->positions[i] = keys_before(&lookup->part, probe_load(lookup->probes, words, i));
    else
        probe_store(lookup->probes, words, i, probe_at(&lookup->part, lookup->positions[i]));
}

// Each index becomes `first` plus its own position, or plus what it held.
struct numbering {
    void *indices;
    int bytes;
    bool adds;
    int64_t count;
    uint64_t first;
};

PORTABLE void number(const struct numbering *job, int64_t i) {
    element_store(job->indices, job->bytes, i,
                  job->first + (job->adds ? element_load(job->indices, job->bytes, i) : (uint64_t)i));
}

C_LINKAGE int lookup_launch(const struct launch *launch, void *stream, const struct lookup *lookup);
C_LINKAGE int number_launch(const struct launch *launch, void *stream, const struct numbering *job);
