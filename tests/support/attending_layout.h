// Where the fixture of attending.h keeps its heads, for its own files.
#pragma once

#include "support/attending.h"

static inline int cached_size(const struct attending *fixture) {
    return (fixture->step.head_size + 7) & ~7;
}

// Of a head of the input and of the output.
static inline int value_size(const struct attending *fixture) {
    return fixture->step.latent.size ? fixture->step.latent.size : fixture->step.head_size;
}

static inline int query_inputs(const struct attending *fixture) {
    return fixture->step.heads * (fixture->step.gated ? 2 : 1);
}

static inline int input_heads(const struct attending *fixture) {
    const struct attention *step = &fixture->step;
    const int kinds = step->shares_cache || step->latent.size ? 0 : step->values_are_keys ? 1 : 2;
    return query_inputs(fixture) + kinds * step->kv_heads;
}

// A latent's only plane is its keys'.
static inline int planes(const struct attending *fixture) {
    return fixture->step.latent.size ? 1 : 2 * fixture->step.kv_heads;
}

static inline int bits_of(const struct attending *fixture, enum cache_part part) {
    const enum cache_type type =
        part == KEYS || fixture->step.latent.size ? fixture->step.key_type : fixture->step.value_type;
    return type == CACHE_F16 ? 16 : type == CACHE_Q8_0 ? 8 : 4;
}

static inline int64_t row_halves(const struct attending *fixture, enum cache_part part) {
    return cached_size(fixture) * bits_of(fixture, part) / 16;
}

static inline int64_t row_scales(const struct attending *fixture, enum cache_part part) {
    return bits_of(fixture, part) == 16 ? 0 : cached_size(fixture) / 32;
}

static inline int64_t plane_halves(const struct attending *fixture, enum cache_part part) {
    return PAGE_POSITIONS * (row_halves(fixture, part) + row_scales(fixture, part));
}

static inline int page_count(const struct attending *fixture, int sequence) {
    return fixture->first_pages[sequence + 1] - fixture->first_pages[sequence];
}

static inline int first_seen(const struct attending *fixture, int position) {
    return fixture->step.window ? (int)larger(position + 1 - fixture->step.window, 0) : 0;
}

void read_cached_head(const struct attending *fixture, enum cache_part part, int sequence, int head,
                      int position, float *values);

// Valid until the next call.
const char *describe_pass(const struct attending *fixture);
