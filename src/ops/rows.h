// Rows of plain elements, as sorting and selecting see them on both back ends: only their width matters.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/portable.h"
#include "base/sizes.h"

struct rows {
    uint8_t *data;  // NULL while a workspace is only being measured
    int64_t stride; // bytes
    int bytes;      // of an element: 1, 2, 4 or 8; 0 if there is no such array
};

PORTABLE uint8_t *row_start(const struct rows *rows, int64_t row) {
    return rows->data + row * rows->stride;
}

PORTABLE uint64_t element_load(const void *row, int bytes, int64_t column) {
    return bytes == 4   ? ((const uint32_t *)row)[column]
           : bytes == 8 ? ((const uint64_t *)row)[column]
           : bytes == 2 ? ((const uint16_t *)row)[column]
                        : ((const uint8_t *)row)[column];
}

PORTABLE void element_store(void *row, int bytes, int64_t column, uint64_t bits) {
    if (bytes == 4)
        ((uint32_t *)row)[column] = (uint32_t)bits;
    else if (bytes == 8)
        ((uint64_t *)row)[column] = bits;
    else if (bytes == 2)
        ((uint16_t *)row)[column] = (uint16_t)bits;
    else
        ((uint8_t *)row)[column] = (uint8_t)bits;
}

// `lengths` has a signed element for each row, or is absent if rows are whole.
PORTABLE int64_t row_length(const struct rows *lengths, int64_t row, int64_t columns) {
    if (!lengths->bytes)
        return columns;
    const uint8_t *length = row_start(lengths, row);
    return larger(smaller(lengths->bytes == 4 ? *(const int32_t *)length : *(const int64_t *)length, columns),
                  0);
}

static inline void rows_skip(struct rows *rows, int64_t count) {
    if (rows->data)
        rows->data += count * rows->stride;
}

static inline struct rows rows_carve(struct carver *carver, int64_t count, int64_t columns, int bytes) {
    struct rows rows = {(uint8_t *)carve(carver, count * columns, (size_t)bytes), columns * bytes, bytes};
    return rows;
}
