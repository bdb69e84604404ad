// Rows of keys of every type and kind, and their right order, found without the library's mapping of keys.
#pragma once

#include <stdbool.h>

#include "support/harness.h"

enum { KEY_TYPES = 12 };
extern const tamis_type key_types[KEY_TYPES];

enum data_kind {
    DATA_RANDOM_BITS,
    DATA_NORMAL,
    DATA_SORTED,
    DATA_REVERSED,
    DATA_CONSTANT,
    DATA_FEW_VALUED,
    DATA_NARROW,    // the leading bits are all alike
    DATA_OUTLIERS,  // constant but for one key in 500
    DATA_NAN_LADEN, // NaNs of both signs with payloads, both zeros, infinities and subnormals
    DATA_EXTREMES,  // the ends of the type's range, which a kernel might use as padding
    DATA_GIVEN,     // the kinds above are generated
};

// All that a sample depends on.
struct recipe {
    tamis_type type;
    int64_t rows, columns;
    enum data_kind kind;
    bool descending;
    int length_bytes; // 4 or 8 for ragged rows, else 0
};

struct sample {
    struct recipe recipe;
    uint8_t *keys;           // [rows][columns]
    int64_t *stated_lengths; // [rows]; some are negative or too long
    int32_t *order;          // [rows][columns]: the stable argsort, and -1 behind a row's length
};

// The reference is most of a test's time, so a sample is made once and kept until the program ends.
const struct sample *sample_of(struct recipe recipe);

// With kind DATA_GIVEN. `lengths` is NULL for whole rows. It is kept likewise.
const struct sample *sample_from(struct recipe recipe, const void *keys, const int64_t *lengths);

// The stable order of `count` keys from `first` on, counted through all rows. Equal keys go by the second
// sample's, if there is one. The caller frees it.
int32_t *order_of_run(const struct sample *sample, const struct sample *second, int64_t first, int64_t count);

// Of two keys, counted through all rows.
bool keys_tie(const struct sample *sample, int64_t a, int64_t b);

// A random type with keys of so many bytes, kind and direction. One in four is ragged.
struct recipe random_recipe(int key_bytes, int64_t rows, int64_t columns, uint64_t *state);

// The bits of the type's last number in the recipe's direction, with which a top-k pads.
uint64_t last_number(const struct recipe *recipe);

const char *data_kind_name(enum data_kind kind);
int type_bytes(tamis_type type);
int64_t random_below(int64_t limit, uint64_t *state);

// From 1 to the limit, and as often short as long.
int64_t random_size(int64_t limit, uint64_t *state);

uint64_t bits_at(const void *elements, int bytes, int64_t index);
void set_bits_at(void *elements, int bytes, int64_t index, uint64_t bits);
