#include "support/mirror.h"

#include <stdlib.h>
#include <string.h>

// More than the widest load or store of any kernel.
enum { GUARD_BYTES = 256 };

void *zeroed(size_t count, size_t element_bytes) {
    void *memory = calloc(count ? count : 1, element_bytes);
    if (!memory)
        abort();
    return memory;
}

void *device_copy_of(tamis_context *context, const void *host, size_t bytes) {
    void *device = NULL;
    assert_ok(context, tamis_allocate(context, bytes, &device));
    assert_ok(context, tamis_copy(context, device, host, bytes));
    return device;
}

uint8_t *device_repeated(tamis_context *context, const void *pattern, int64_t pattern_bytes, int64_t bytes) {
    void *memory = NULL;
    assert_ok(context, tamis_allocate(context, (size_t)bytes, &memory));
    uint8_t *data = memory;
    assert_ok(context, tamis_copy(context, data, pattern, (size_t)smaller(pattern_bytes, bytes)));
    for (int64_t filled = pattern_bytes; filled < bytes; filled *= 2)
        assert_ok(context, tamis_copy(context, data + filled, data, (size_t)smaller(filled, bytes - filled)));
    return data;
}

void *device_filled(tamis_context *context, size_t bytes, int byte) {
    uint8_t pattern[1 << 16];
    return device_repeated(context, memset(pattern, byte, sizeof pattern), sizeof pattern, (int64_t)bytes);
}

void assert_device_poison(tamis_context *context, const void *device, size_t bytes) {
    uint8_t *host = zeroed(bytes, 1);
    assert_ok(context, tamis_copy(context, host, device, bytes));
    for (size_t at = 0; at < bytes; at++)
        if (host[at] != POISON)
            fail_msg("byte %zu of %zu that should be untouched was written", at, bytes);
    free(host);
}

// As tamis/array.h states it.
static size_t least_alignment(const tamis_context *context, tamis_type type) {
    int64_t block_weights = 1;
    while (tamis_row_bytes(type, block_weights) < 0)
        block_weights *= 2;
    int64_t alignment = block_weights > 1 && !context_on_gpu(context) ? 2 : 16;
    while (tamis_row_bytes(type, block_weights) % alignment)
        alignment /= 2;
    return (size_t)alignment;
}

struct mirror mirror_create(tamis_context *context, tamis_type type, int64_t rows, int64_t columns,
                            enum layout layout) {
    assert_true(tamis_row_bytes(type, columns) >= 0);
    const size_t row_bytes = (size_t)tamis_row_bytes(type, columns);
    const size_t gap = layout == LAYOUT_PADDED ? least_alignment(context, type) : 0;
    const size_t guard = layout == LAYOUT_PADDED ? GUARD_BYTES : 0;
    struct mirror mirror = {.context = context,
                            .array = TAMIS_ARRAY(NULL, type, rows, columns),
                            .bytes = 2 * guard + gap + (size_t)rows * (row_bytes + 3 * gap),
                            .before = guard + gap,
                            .row_bytes = row_bytes};
    mirror.host = memset(zeroed(mirror.bytes, 1), POISON, mirror.bytes);
    mirror.device = device_copy_of(context, mirror.host, mirror.bytes);
    mirror.array.data = mirror.device ? mirror.device + mirror.before : NULL;
    mirror.array.row_stride = (int64_t)(row_bytes + 3 * gap);
    return mirror;
}

void mirror_destroy(struct mirror *mirror) {
    tamis_free(mirror->context, mirror->device);
    free(mirror->host);
}

void *mirror_row(const struct mirror *mirror, int64_t row) {
    return mirror->host + mirror->before + row * mirror->array.row_stride;
}

void mirror_upload(const struct mirror *mirror) {
    assert_ok(mirror->context, tamis_copy(mirror->context, mirror->device, mirror->host, mirror->bytes));
}

static void assert_poison(const struct mirror *mirror, const uint8_t *start, const uint8_t *end) {
    for (const uint8_t *byte = start; byte < end; byte++)
        if (*byte != POISON)
            fail_msg("byte %td from the first row, which is in no row, was written",
                     byte - (mirror->host + mirror->before));
}

void mirror_download(const struct mirror *mirror) {
    assert_ok(mirror->context, tamis_copy(mirror->context, mirror->host, mirror->device, mirror->bytes));
    const uint8_t *gap = mirror->host;
    for (int64_t row = 0; row < mirror->array.rows; row++) {
        const uint8_t *start = mirror_row(mirror, row);
        assert_poison(mirror, gap, start);
        gap = start + mirror->row_bytes;
    }
    assert_poison(mirror, gap, mirror->host + mirror->bytes);
}

void mirror_poison(const struct mirror *mirror) {
    memset(mirror->host, POISON, mirror->bytes);
    mirror_upload(mirror);
}

void assert_mirrors_equal(const struct mirror *first, const struct mirror *second) {
    assert_int_equal(first->bytes, second->bytes);
    assert_true(memcmp(first->host, second->host, first->bytes) == 0);
}
