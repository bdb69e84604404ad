// The steps around a selection: joining two keys into one before it, and translating what it chose after it.
#pragma once

#include "format/keys.h"
#include "ops/each.h"

// `joined` has the windows of the keys, and sorts as an unsigned integer.
struct joining {
    int64_t rows, columns;
    struct row_bounds bounds;
    struct key_order order, second_order;
    struct rows keys, second_keys, joined;
};

PORTABLE uint64_t mapped_key_at(const struct key_order *order, const struct rows *keys, int64_t row,
                                int64_t column) {
    return map_key64(order, order->infinity != 0, element_load(row_start(keys, row), order->bytes, column));
}

PORTABLE void join_keys(const struct joining *job, int64_t row, int64_t column) {
    column += window_first(&job->bounds, row);
    element_store(row_start(&job->joined, row), job->joined.bytes, column,
                  mapped_key_at(&job->order, &job->keys, row, column) << 8 * job->second_order.bytes |
                      mapped_key_at(&job->second_order, &job->second_keys, row, column));
}

struct page_table {
    struct rows pages; // or absent
    bool is_signed;
    int64_t rows, columns, page_size;
    struct row_numbers row_of; // or absent
};

// Of rows x k entries, in place.
struct translation {
    int64_t rows, columns;
    struct row_bounds bounds; // whole rows
    struct rows indices;
    // After a selection among joined keys, the indices are columns of these windows, and values are
    // unwritten.
    struct row_bounds windows;
    struct rows keys, input_indices, values;
    uint64_t padding;

    struct row_numbers offsets;
    struct page_table table;
};

PORTABLE uint64_t widened(uint64_t bits, int bytes, bool is_signed) {
    return is_signed && bytes == 4 ? (uint64_t)(int32_t)bits : bits;
}

PORTABLE uint64_t stated_number(const struct row_numbers *numbers, int64_t row) {
    const int bytes = numbers->rows.bytes;
    return widened(element_load(row_start(&numbers->rows, row), bytes, 0), bytes, numbers->is_signed);
}

PORTABLE bool is_no_index(uint64_t index, int bytes) {
    return index == (bytes == 4 ? UINT32_MAX : UINT64_MAX);
}

PORTABLE uint64_t paged_index(const struct page_table *table, int64_t row, uint64_t index) {
    const uint64_t size = (uint64_t)table->page_size, place = index / size;
    const uint64_t table_row = table->row_of.rows.bytes ? stated_number(&table->row_of, row) : (uint64_t)row;
    if (table_row >= (uint64_t)table->rows || place >= (uint64_t)table->columns)
        return UINT64_MAX;
    const int bytes = table->pages.bytes;
    const uint64_t page = element_load(row_start(&table->pages, (int64_t)table_row), bytes, (int64_t)place);
    if (table->is_signed ? page >> (8 * bytes - 1) : is_no_index(page, bytes))
        return UINT64_MAX;
    return page * size + (index - place * size);
}

PORTABLE void translate_entry(const struct translation *job, int64_t row, int64_t place) {
    const int bytes = job->indices.bytes;
    uint64_t index = element_load(row_start(&job->indices, row), bytes, place);
    if (job->values.bytes)
        element_store(row_start(&job->values, row), job->values.bytes, place,
                      is_no_index(index, bytes) ? job->padding
                                                : element_load(window_start(&job->keys, &job->windows, row),
                                                               job->values.bytes, (int64_t)index));
    if (job->input_indices.bytes && !is_no_index(index, bytes))
        index = element_load(window_start(&job->input_indices, &job->windows, row), bytes, (int64_t)index);
    if (!is_no_index(index, bytes)) {
        index += job->offsets.rows.bytes ? stated_number(&job->offsets, row) : 0;
        index = job->table.pages.bytes ? paged_index(&job->table, row, index) : index;
    }
    element_store(row_start(&job->indices, row), bytes, place, index);
}

DECLARE_EACH(join_keys, struct joining);
DECLARE_EACH(translate_entry, struct translation);
