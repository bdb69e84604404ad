// Histogram sort with sampling, after Harsh, Kale and Solomonik, refined until every splitter is exact.
//
// Each splitter has a bracket: the nearest probes so far below and above its target. A round samples the keys
// that are still within brackets, and sums over all ranks how many keys come before each sample. That leaves
// about two gaps between samples in each bracket, and once few enough keys are left, all of them are sampled.
//
// Luck could make that slow, so each bracket's midpoint is a probe too. Places have 128 or 192 bits, which
// bounds the rounds.
#include "dist/splitters.h"

#include <string.h>

#include "format/philox.h"

enum {
    SAMPLES_PER_RANK = 32,
    SMALL_SAMPLES = 2, // for tests, so that midpoints do most of the work
};

struct edge {
    struct probe probe;
    int64_t total, own; // the keys before it: of all ranks, and of this one
};

struct search {
    struct ranks *ranks;
    const struct sorted_part *part;
    void *staging;
    const struct splitters *splitters;
    int count; // of ranks
};

static int64_t samples_for(int ranks) {
    return larger(SPLITTERS_MIN_SAMPLES, (int64_t)SAMPLES_PER_RANK * ranks);
}

// Each rank may round its samples up, and each bracket adds a midpoint.
static int64_t most_probes(int ranks) {
    return samples_for(ranks) + 2 * (int64_t)ranks;
}

size_t splitters_staging_bytes(int ranks, int words) {
    return (size_t)(most_probes(ranks) * (words + 1)) * sizeof(uint64_t);
}

size_t splitters_carve(void *memory, int ranks, int words, struct splitters *splitters) {
    struct carver carver = {.base = memory};
    splitters->words = words;
    splitters->targets = carve(&carver, ranks + 1, sizeof(int64_t));
    splitters->cuts = carve(&carver, ranks + 1, sizeof(int64_t));
    splitters->lows = carve(&carver, ranks + 1, sizeof(struct edge));
    splitters->highs = carve(&carver, ranks + 1, sizeof(struct edge));
    splitters->probes = carve(&carver, most_probes(ranks) * splitters->words, sizeof(uint64_t));
    splitters->positions = carve(&carver, most_probes(ranks), sizeof(int64_t));
    splitters->totals = carve(&carver, most_probes(ranks), sizeof(uint64_t));
    return carver.used;
}

// Whether splitter i is still to be found, and is the first with its bracket. Brackets are the same or apart.
static bool opens_bracket(const struct splitters *splitters, int i) {
    const int64_t low = splitters->lows[i].total;
    return low != splitters->targets[i] && splitters->targets[i - 1] <= low;
}

static int64_t keys_in_brackets(const struct search *search) {
    int64_t keys = 0;
    for (int i = 1; i < search->count; i++)
        if (opens_bracket(search->splitters, i))
            keys += search->splitters->highs[i].total - search->splitters->lows[i].total;
    return keys;
}

// Every step-th of this rank's keys in brackets. Ranks start at different ones, or alike parts would give
// alike samples.
static int64_t choose_samples(const struct search *search, int64_t step) {
    const struct splitters *splitters = search->splitters;
    const uint64_t bits =
        random_draw((uint64_t)search->ranks->transport.rank, (uint64_t)search->ranks->report.rounds);
    int64_t skip = (int64_t)(bits % (uint64_t)step), count = 0;
    for (int i = 1; i < search->count; i++) {
        if (!opens_bracket(splitters, i))
            continue;
        int64_t position = splitters->lows[i].own + skip;
        for (; position < splitters->highs[i].own; position += step)
            splitters->positions[count++] = position;
        skip = position - splitters->highs[i].own;
    }
    return count;
}

// Each rank writes its samples into its own part of a list of zeros, so the sum is the whole list.
static tamis_status gather_samples(const struct search *search, int64_t own, int64_t *count) {
    const struct splitters *splitters = search->splitters;
    const int rank = search->ranks->transport.rank;
    memset(splitters->totals, 0, (size_t)search->count * sizeof *splitters->totals);
    splitters->totals[rank] = (uint64_t)own;
    TRY(ranks_sum(search->ranks, splitters->totals, search->count));
    int64_t first = 0;
    *count = 0;
    for (int other = 0; other < search->count; other++) {
        first = other == rank ? *count : first;
        *count += (int64_t)splitters->totals[other];
    }
    if (*count < 0 || *count > most_probes(search->count) - search->count || first < 0 ||
        first + own > *count)
        return FAIL(&search->ranks->context->error, TAMIS_TRANSPORT_ERROR, "the transport's sums are wrong");
    memset(splitters->probes, 0, (size_t)(*count * splitters->words) * sizeof *splitters->probes);
    const struct lookup lookup = {*search->part, splitters->probes + first * splitters->words,
                                  splitters->positions, own, false};
    TRY(local_look_up(search->ranks, &lookup, search->staging));
    return *count ? ranks_sum(search->ranks, splitters->probes, *count * splitters->words) : TAMIS_OK;
}

// Half of their sum, rounded down.
static void store_midpoint(uint64_t *middle, int words, struct probe low, struct probe high) {
    uint64_t from[3], to[3];
    probe_store(from, words, 0, low);
    probe_store(to, words, 0, high);
    uint64_t carry = 0;
    for (int i = words - 1; i >= 0; i--) {
        __extension__ const unsigned __int128 sum = (unsigned __int128)from[i] + to[i] + carry;
        middle[i] = (uint64_t)sum;
        carry = (uint64_t)(sum >> 64);
    }
    for (int i = 0; i < words; i++) {
        const uint64_t word = middle[i];
        middle[i] = carry << 63 | word >> 1;
        carry = word & 1;
    }
}

// The first splitter whose target is at least so many keys. The last one's is all of them.
static int first_splitter_from(const struct search *search, int64_t keys) {
    int low = 0, high = search->count;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (search->splitters->targets[middle] < keys)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void raise_edge(struct edge *low, const struct edge *edge) {
    if (probe_before(low->probe, edge->probe))
        *low = *edge;
}

static void lower_edge(struct edge *high, const struct edge *edge) {
    if (probe_before(edge->probe, high->probe))
        *high = *edge;
}

// A probe goes to the splitters on either side of it, and from those on to their neighbours.
static void narrow_brackets(const struct search *search, int64_t probes) {
    const struct splitters *splitters = search->splitters;
    for (int64_t p = 0; p < probes; p++) {
        const struct edge edge = {probe_load(splitters->probes, splitters->words, p),
                                  (int64_t)splitters->totals[p], splitters->positions[p]};
        const int above = first_splitter_from(search, edge.total);
        raise_edge(&splitters->lows[above], &edge);
        if (above > 0)
            lower_edge(&splitters->highs[above - 1], &edge);
    }
    for (int i = 1; i <= search->count; i++) {
        raise_edge(&splitters->lows[i], &splitters->lows[i - 1]);
        lower_edge(&splitters->highs[search->count - i], &splitters->highs[search->count - i + 1]);
    }
}

static tamis_status run_round(const struct search *search, int64_t keys) {
    const struct splitters *splitters = search->splitters;
    const int64_t samples =
        search->ranks->context->forced.small_launches ? SMALL_SAMPLES : samples_for(search->count);
    int64_t count;
    TRY(gather_samples(search, choose_samples(search, divide_up(keys, samples)), &count));
    for (int i = 1; i < search->count; i++)
        if (opens_bracket(splitters, i))
            store_midpoint(splitters->probes + count++ * splitters->words, splitters->words,
                           splitters->lows[i].probe, splitters->highs[i].probe);
    const struct lookup lookup = {*search->part, splitters->probes, splitters->positions, count, true};
    TRY(local_look_up(search->ranks, &lookup, search->staging));
    memcpy(splitters->totals, splitters->positions, (size_t)count * sizeof *splitters->totals);
    TRY(ranks_sum(search->ranks, splitters->totals, count));
    narrow_brackets(search, count);
    return TAMIS_OK;
}

tamis_status splitters_find(struct ranks *ranks, const struct sorted_part *part, void *staging,
                            const struct splitters *splitters) {
    const struct search search = {ranks, part, staging, splitters, ranks->transport.ranks};
    const int64_t total = ranks_total(ranks);
    // With no second keys, a probe in a list has no such word, and is read with 0 there.
    const uint64_t last_second = part->second_order.bytes ? 2 * part->second_order.sign - 1 : 0;
    const struct edge start = {{0, 0, 0}, 0, 0},
                      end = {{2 * part->order.sign - 1, last_second, UINT64_MAX}, total, part->count};
    for (int i = 0; i <= search.count; i++) {
        splitters->lows[i] = splitters->targets[i] == total ? end : start;
        splitters->highs[i] = end;
    }
    for (int64_t keys; (keys = keys_in_brackets(&search)) > 0; ranks->report.rounds++) {
        if (ranks->report.rounds == 64 * splitters->words)
            return FAIL(
                &ranks->context->error, TAMIS_TRANSPORT_ERROR,
                "no splitter was found: the keys were changed meanwhile, or the transport's sums are wrong");
        TRY(run_round(&search, keys));
    }
    for (int i = 0; i <= search.count; i++)
        splitters->cuts[i] = splitters->lows[i].own;
    return TAMIS_OK;
}
