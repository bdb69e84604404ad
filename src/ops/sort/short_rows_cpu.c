#include "ops/sort/short_rows_cpu.h"

#include <stdalign.h>
#include <string.h>

#include "ops/sort/unstable_cpu.h"

// All the copies of so many keys stay in the first-level cache.
enum { CHUNK_KEYS = 1024 };

// A stable sort numbers each word with its column. In longer rows that would leave too few bits for a key of
// more than two bytes.
enum { COLUMN_BITS = 5, NUMBERED_COLUMNS = 1 << COLUMN_BITS };

static int column_bits_of(const struct row_sort *row) {
    return row->order.bytes <= 2 ? 16 : COLUMN_BITS;
}

static int64_t most_numbered(const struct row_sort *row) {
    return smaller(row->kernels->words->most_columns, 1 << column_bits_of(row));
}

int short_rows_together(const struct row_sort *row, int64_t columns) {
    const int64_t numbered = most_numbered(row);
    const struct word_sorts *whole = unstable_sorts(row);
    const int64_t most = whole ? whole->most_columns : numbered;
    return columns <= most ? CHUNK_KEYS / (int)columns : 0;
}

static bool sort_whole_keys(const struct row_sort *row, int count, int columns) {
    alignas(64) uint64_t words[CHUNK_KEYS], sorted[CHUNK_KEYS + OVERRUN_BYTES / sizeof(uint64_t)];
    if (row->kernels->encode_whole(&row->order, row->keys[COPY_INPUT], count, words))
        return false;
    unstable_sorts(row)->sort_rows(words, count, columns, sorted);
    row->kernels->decode(&row->order, sorted, count, row->keys[COPY_OUTPUT]);
    return true;
}

static bool begin_alike(uint32_t word, uint32_t other) {
    return (word ^ other) < NUMBERED_COLUMNS;
}

PORTABLE uint64_t key_of(int bytes, const uint8_t *keys, uint32_t word) {
    return element_load(keys, bytes, word % NUMBERED_COLUMNS);
}

static void insert_word(const struct key_order *order, const uint8_t *keys, uint32_t *words, int place) {
    const uint32_t word = words[place];
    const uint64_t mapped = map_key64(order, order->infinity, key_of(order->bytes, keys, word));
    for (; place > 0 &&
           map_key64(order, order->infinity, key_of(order->bytes, keys, words[place - 1])) > mapped;
         place--)
        words[place] = words[place - 1];
    words[place] = word;
}

// Puts in order the keys that their words' leading bits do not tell apart. Most of those are simply equal.
PORTABLE void settle_close_keys(int bytes, const struct row_sort *row, uint32_t *words, int count,
                                int columns) {
    for (int first = 0; first < count; first += columns) {
        const uint8_t *keys = row->keys[COPY_INPUT] + first * bytes;
        uint32_t *own = words + first;
        uint64_t previous = key_of(bytes, keys, own[0]), differences = 0;
        for (int i = 1; i < columns; i++) {
            const uint64_t key = key_of(bytes, keys, own[i]);
            differences |= (key ^ previous) & -(uint64_t)begin_alike(own[i], own[i - 1]);
            previous = key;
        }
        for (int i = 1; differences && i < columns; i++)
            if (begin_alike(own[i], own[i - 1]))
                insert_word(&row->order, keys, own, i);
    }
}

// With no input, an element is its column.
PORTABLE void gather(int bytes, const uint8_t *from, uint8_t *to, const uint32_t *words,
                     const uint32_t *column_of, int count, uint32_t column_mask) {
    uint64_t copy[CHUNK_KEYS];
    if (from == to)
        from = memcpy(copy, from, (size_t)count * (size_t)bytes);
    if (!from)
        for (int i = 0; i < count; i++)
            element_store(to, bytes, i, words[i] & column_mask);
    else
        for (uint32_t i = 0; i < (uint32_t)count; i++)
            element_store(to, bytes, i,
                          element_load(from, bytes, i - column_of[i] + (words[i] & column_mask)));
}

// For integers whose words hold all their bits.
PORTABLE void unnumber(int bytes, const uint32_t *words, int count, int column_bits, uint64_t low,
                       uint64_t flip, uint8_t *keys) {
    for (int i = 0; i < count; i++)
        element_store(keys, bytes, i, ((words[i] >> column_bits) + low) ^ flip);
}

// The first row is tried alone, since it settles most chunks.
static bool rows_in_order(const uint32_t *words, const uint32_t *column_of, int count, int columns) {
    int falls = 0;
    for (int i = 1; i < columns; i++)
        falls |= words[i] < words[i - 1];
    if (falls)
        return false;
    for (int i = columns; i < count; i++)
        falls |= (words[i] < words[i - 1]) & (column_of[i] != 0);
    return !falls;
}

static void sort_numbered_keys(const struct row_sort *row, int count, int columns, bool wants_keys) {
    alignas(64) uint32_t column_of[CHUNK_KEYS] = {0}, words[CHUNK_KEYS],
                         sorted[CHUNK_KEYS + OVERRUN_BYTES / sizeof(uint32_t)];
    for (int i = 0; i < columns; i++)
        column_of[i] = (uint32_t)i;
    for (int known = columns; known < count; known *= 2)
        memcpy(column_of + known, column_of, (size_t)smaller(known, count - known) * sizeof *column_of);

    const struct key_survey survey = row->order.bytes > 2
                                         ? part_survey(row, (struct part){0, count, COPY_INPUT})
                                         : (struct key_survey){0, UINT16_MAX, false};
    const int column_bits = column_bits_of(row);
    const uint32_t column_mask = (1U << column_bits) - 1;
    const int shift = (int)larger(bit_width(survey.high - survey.low) + column_bits - 32, 0);
    row->kernels->encode(&row->order, row->keys[COPY_INPUT], count,
                         (struct word_format){survey.low, shift, 0}, words);
    for (int i = 0; i < count; i++)
        words[i] = words[i] << column_bits | column_of[i];
    if (rows_in_order(words, column_of, count, columns))
        memcpy(sorted, words, (size_t)count * sizeof *words);
    else
        row->kernels->words->sort_rows(words, count, columns, sorted);

    int undecided = 0;
    for (int i = 1; i < (shift ? count : 0); i++)
        undecided |= begin_alike(sorted[i], sorted[i - 1]) & (column_of[i] != 0);
    if (undecided)
        FOR_WIDTH(settle_close_keys, row->order.bytes, row, sorted, count, columns);
    if (wants_keys && !shift && !row->order.infinity)
        FOR_WIDTH(unnumber, row->order.bytes, sorted, count, column_bits, survey.low, row->order.flip,
                  row->keys[COPY_OUTPUT]);
    else if (wants_keys)
        FOR_WIDTH(gather, row->order.bytes, row->keys[COPY_INPUT], row->keys[COPY_OUTPUT], sorted, column_of,
                  count, column_mask);
    FOR_WIDTH(gather, row->value_bytes, row->values[COPY_INPUT], row->values[COPY_OUTPUT], sorted, column_of,
              count, column_mask);
}

bool sort_short_rows(const struct row_sort *row, int rows, int columns, bool wants_keys) {
    const int64_t numbered = most_numbered(row);
    if (unstable_sorts(row) && sort_whole_keys(row, rows * columns, columns))
        return true;
    if (columns > numbered)
        return false;
    sort_numbered_keys(row, rows * columns, columns, wants_keys);
    return true;
}
