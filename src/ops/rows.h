// Rows of plain elements, as sorting and selecting see them on both back ends: only their width matters.
#pragma once

#include <stdbool.h>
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

// A count or a place for each row, of I32, U32, I64 or U64.
struct row_numbers {
    struct rows rows; // an element for each row; or absent
    bool is_signed;
};

// From 0 to the limit, whatever is stated.
PORTABLE int64_t row_number(const struct row_numbers *numbers, int64_t row, int64_t limit) {
    const int bytes = numbers->rows.bytes;
    const uint8_t *stated = row_start(&numbers->rows, row);
    const uint64_t number = bytes == 4 ? *(const uint32_t *)stated : *(const uint64_t *)stated;
    if (numbers->is_signed && number >> (8 * bytes - 1))
        return 0;
    return number < (uint64_t)limit ? (int64_t)number : limit;
}

// Which part of each row of an array counts: its window. A job's `columns` are the most that a window has.
// Zeros stand for whole rows.
struct row_bounds {
    struct row_numbers starts, lengths;
    int64_t width; // the arrays' own columns, if there are starts
    bool shared;   // all the windows lie in one row, so the arrays have a stride of 0
    bool moved;    // each window has been moved to column 0, and its start only limits its length
};

PORTABLE int64_t window_first(const struct row_bounds *bounds, int64_t row) {
    return bounds->starts.rows.bytes && !bounds->moved ? row_number(&bounds->starts, row, bounds->width) : 0;
}

PORTABLE uint8_t *window_start(const struct rows *rows, const struct row_bounds *bounds, int64_t row) {
    return row_start(rows, row) + window_first(bounds, row) * rows->bytes;
}

// From 0 to the columns, whatever is stated.
PORTABLE int64_t row_length(const struct row_bounds *bounds, int64_t row, int64_t columns) {
    if (bounds->starts.rows.bytes)
        columns = smaller(columns, bounds->width - row_number(&bounds->starts, row, bounds->width));
    return bounds->lengths.rows.bytes ? row_number(&bounds->lengths, row, columns) : columns;
}

static inline bool is_ragged(const struct row_bounds *bounds) {
    return bounds->starts.rows.bytes || bounds->lengths.rows.bytes;
}

static inline void rows_skip(struct rows *rows, int64_t count) {
    if (rows->data)
        rows->data += count * rows->stride;
}

static inline struct rows rows_carve(struct carver *carver, int64_t count, int64_t columns, int bytes) {
    struct rows rows = {(uint8_t *)carve(carver, count * columns, (size_t)bytes), columns * bytes, bytes};
    return rows;
}

static inline void bounds_skip(struct row_bounds *bounds, int64_t count) {
    rows_skip(&bounds->starts.rows, count);
    rows_skip(&bounds->lengths.rows, count);
}

// An array that holds so many windows where the job's own arrays do.
static inline struct rows windows_carve(struct carver *carver, const struct row_bounds *bounds, int64_t count,
                                        int64_t columns, int bytes) {
    const bool in_situ = bounds->starts.rows.bytes && !bounds->moved, shared = in_situ && bounds->shared;
    struct rows rows = rows_carve(carver, shared ? 1 : count, in_situ ? bounds->width : columns, bytes);
    rows.stride = shared ? 0 : rows.stride;
    return rows;
}
