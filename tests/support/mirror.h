// Arrays that a test holds twice, on the host and on the context's device, amid bytes that read as NaN.
#pragma once

#include "support/harness.h"

// Repeated, it is a NaN in every float type.
enum { POISON = 0xff };

enum layout {
    LAYOUT_EXACT,  // packed rows in an allocation of exactly their size, so that a memory checker sees all
    LAYOUT_PADDED, // no more aligned than the API asks, with poison before, between and after the rows
};

struct mirror {
    tamis_context *context;
    tamis_array array; // on the device
    uint8_t *host, *device;
    size_t bytes;  // of each of the two
    size_t before; // bytes before the first row
    size_t row_bytes;
};

// Both copies start as poison.
struct mirror mirror_create(tamis_context *context, tamis_type type, int64_t rows, int64_t columns,
                            enum layout layout);
void mirror_destroy(struct mirror *mirror);

void *mirror_row(const struct mirror *mirror, int64_t row); // on the host
void mirror_upload(const struct mirror *mirror);

// Fails if a byte outside the rows has changed.
void mirror_download(const struct mirror *mirror);

// Overwrites both copies with poison.
void mirror_poison(const struct mirror *mirror);

// Fails unless the host copies are equal.
void assert_mirrors_equal(const struct mirror *first, const struct mirror *second);

// Host memory, never NULL.
void *zeroed(size_t count, size_t element_bytes);

// Device memory of exactly that size, which the caller frees with tamis_free.
void *device_copy_of(tamis_context *context, const void *host, size_t bytes);
void *device_filled(tamis_context *context, size_t bytes, int byte);

// Device memory that repeats the pattern, which the caller frees with tamis_free.
uint8_t *device_repeated(tamis_context *context, const void *pattern, int64_t pattern_bytes, int64_t bytes);

void assert_device_poison(tamis_context *context, const void *device, size_t bytes);
