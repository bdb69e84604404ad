// Attention steps on random sequences in shuffled pages, and their f64 reference. A sequence's cache and its
// input at each position follow from its number alone, so they are the same in any fixture of that shape.
#pragma once

#include "ops/attention/attention.h"
#include "support/products.h"

struct head_shape {
    int heads, kv_heads, head_size, rotary_size;
};

// Beyond plain attention with a rotation of adjacent pairs. SCALES are all three: of the scores, of RoPE's
// cosines and sines, and of the queries by position.
enum head_features {
    ROTARY_HALVES = 1,
    HEAD_NORMS = 1 << 1,
    SINKS = 1 << 2,
    SCALES = 1 << 3,
    GATED = 1 << 4,
    VALUE_NORM = 1 << 5,
    VALUES_ARE_KEYS = 1 << 6,
    SHARED_CACHE = 1 << 7,
    LATENT = 1 << 8, // all of the head but its rotary part
    Q8_KEYS = 1 << 9,
    Q4_KEYS = 1 << 10,
    Q8_VALUES = 1 << 11,
    Q4_VALUES = 1 << 12,
};
enum { WINDOW_SHIFT = 16 };
#define WINDOW(positions) ((unsigned)(positions) << WINDOW_SHIFT) // another feature

enum cache_part { KEYS, VALUES };

enum { MAX_SEQUENCES = 160, MAX_SINKS = 64 };

// Consecutive rows of a sequence.
struct chunk {
    int sequence, position, rows;
};

// The pool has a row for each page, which also has room for other layers. The input and the output have one
// for each head of each row of the pass.
struct attending {
    tamis_context *context;
    struct attention step;
    struct mirror pool, qkv, output;
    struct mirror latent_keys, rotary_queries;
    int capacities[MAX_SEQUENCES], sequences;
    uint64_t seed;
    unsigned features;
    int first_pages[MAX_SEQUENCES + 1]; // each sequence's, in `places`
    int *places;                        // the pool's row for each page
    struct chunk chunks[MAX_SEQUENCES];
    double rope_frequencies[ATTENTION_MAX_HEAD_SIZE / 2];
    float query_norm[ATTENTION_MAX_HEAD_SIZE], key_norm[ATTENTION_MAX_HEAD_SIZE];
    float sinks[MAX_SINKS];
    void *device_sinks, *device_query_norm, *device_key_norm, *device_frequencies;
    void *scratch; // serves every run, unless one asks for more
    size_t scratch_bytes;
};

// Each sequence holds as many random positions as its capacity. The seed shuffles the pages.
struct attending attending_create(tamis_context *context, struct head_shape shape, const int *capacities,
                                  int sequences, uint64_t seed);
void attending_destroy(struct attending *fixture);

// Called at most once, and first. The norms' weights are random, and their epsilon is large enough to matter.
void attending_add_features(struct attending *fixture, unsigned features);

// Gives every head this sink.
void attending_set_sinks(struct attending *fixture, float sink);

// The sequence's first pages become those of another, as when they share a prefix.
void attending_share(struct attending *fixture, int sequence, int owner, int pages);

// Makes the next pass and its input. The first `decoding_rows` chunks have one row each.
void attending_plan(struct attending *fixture, const struct chunk *chunks, int count, int decoding_rows);

// On the host. The heads of a row's input are the queries, then the keys, then the values.
uint16_t *cached_head(const struct attending *fixture, enum cache_part part, int sequence, int head,
                      int position);
float *input_head(const struct attending *fixture, int row, int head);
const float *output_row(const struct attending *fixture, int row);

// Fills each chunk's sequence with NaN from its position on and before its window, runs the pass, and
// downloads everything. Fails if the pool has changed anywhere but at the pass's positions.
void attending_run(struct attending *fixture);

// Records a failure for the first wrong element that each chunk has appended, and for the first in its
// output.
void attending_check(const struct attending *fixture);
