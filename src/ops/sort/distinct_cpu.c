#include "ops/sort/distinct_cpu.h"

#include <string.h>

#include "ops/sort/unstable_cpu.h"

// A shorter part would not repay the table.
enum { LEAST_KEYS = 2048 };

// The table stays so empty that most keys are in their first slot.
enum { MOST_DISTINCT = 128, SLOT_BITS = 11, SLOTS = 1 << SLOT_BITS };

// The whole part is tried only if a quarter of its first keys are repeats.
enum { FIRST_KEYS = 96 };

// Up to so many are counted sooner by comparing vectors with each.
enum { MOST_TALLIED = 3 * TALLIED_VALUES };

// Where a load may not pass a store whose address is unknown, as in many virtual machines, each key would
// wait for the one before it. So loops load for this many keys, and then store for them.
enum { BATCH_KEYS = 8 };

// Distinct keys are numbered from 1 as they are met.
struct table {
    int count;
    uint8_t slots[SLOTS];
    uint64_t keys[MOST_DISTINCT + 1];
    int64_t tallies[MOST_DISTINCT + 1];
};

// Returns 0 if the key is new and the table is full.
PORTABLE int number_of(struct table *table, uint64_t key) {
    uint64_t slot = key * 0x9e3779b97f4a7c15 >> (64 - SLOT_BITS);
    int number = table->slots[slot];
    while (__builtin_expect(!number || table->keys[number] != key, 0)) {
        if (number) {
            slot = (slot + 1) % SLOTS;
        } else if (table->count < MOST_DISTINCT) {
            table->slots[slot] = (uint8_t)++table->count;
            table->keys[table->count] = key;
        } else {
            return 0;
        }
        number = table->slots[slot];
    }
    return number;
}

PORTABLE bool count_batch(int bytes, struct table *table, const uint8_t *keys, int64_t first, int count,
                          uint8_t *numbers) {
    int own[BATCH_KEYS];
    for (int i = 0; i < count; i++) {
        own[i] = number_of(table, element_load(keys, bytes, first + i));
        if (!own[i])
            return false;
    }
    for (int i = 0; i < count; i++) {
        table->tallies[own[i]]++;
        if (numbers)
            numbers[first + i] = (uint8_t)own[i];
    }
    return true;
}

// Counts so many keys, and stores their numbers unless `numbers` is NULL. Returns false if the table is full.
PORTABLE bool count_width(int bytes, struct table *table, const uint8_t *keys, int64_t count,
                          uint8_t *numbers) {
    int64_t i = 0;
    for (; i + BATCH_KEYS <= count; i += BATCH_KEYS)
        if (!count_batch(bytes, table, keys, i, BATCH_KEYS, numbers))
            return false;
    for (; i < count; i++)
        if (!count_batch(bytes, table, keys, i, 1, numbers))
            return false;
    return true;
}

static bool count_keys(int bytes, struct table *table, const uint8_t *keys, int64_t count, uint8_t *numbers) {
    return bytes == 4   ? count_width(4, table, keys, count, numbers)
           : bytes == 8 ? count_width(8, table, keys, count, numbers)
                        : count_width(2, table, keys, count, numbers);
}

// With vectors, if the table has few keys and all of these are among them.
static bool tally_keys(const struct word_sorts *sorts, struct table *table, const uint8_t *keys, int count) {
    if (!sorts || !sorts->tally || table->count > MOST_TALLIED)
        return false;
    int64_t tallies[MOST_TALLIED] = {0}, found = 0;
    for (int first = 0; first < table->count; first += TALLIED_VALUES)
        sorts->tally(keys, count, table->keys + 1 + first, tallies + first);
    for (int i = 0; i < table->count; i++)
        found += tallies[i];
    for (int i = 0; found == count && i < table->count; i++)
        table->tallies[1 + i] += tallies[i];
    return found == count;
}

// Writes the numbers in the order of their keys. Returns false if two are equal in it, as -0 and +0 are.
static bool order_keys(const struct key_order *order, const struct table *table, uint8_t *numbers) {
    uint64_t mapped[MOST_DISTINCT];
    for (int known = 0; known < table->count; known++) {
        const uint64_t own = map_key64(order, order->infinity, table->keys[known + 1]);
        int place = known;
        for (; place > 0 && mapped[place - 1] > own; place--)
            mapped[place] = mapped[place - 1], numbers[place] = numbers[place - 1];
        if (place > 0 && mapped[place - 1] == own)
            return false;
        mapped[place] = own, numbers[place] = (uint8_t)(known + 1);
    }
    return true;
}

PORTABLE void scatter_batch(int bytes, const uint8_t *from, uint8_t *to, struct part part, int64_t first,
                            int count, const uint8_t *numbers, int64_t *places) {
    int64_t own[BATCH_KEYS];
    for (int i = 0; i < count; i++)
        own[i] = numbers[first + i];
    for (int i = 0; i < count; i++)
        own[i] = places[own[i]]++;
    for (int i = 0; i < count; i++)
        element_store(to, bytes, own[i], element_or_column(from, bytes, part.first, first + i));
}

PORTABLE void scatter(int bytes, const uint8_t *from, uint8_t *to, struct part part, const uint8_t *numbers,
                      int64_t *places) {
    int64_t i = 0;
    for (; i + BATCH_KEYS <= part.count; i += BATCH_KEYS)
        scatter_batch(bytes, from, to, part, i, BATCH_KEYS, numbers, places);
    for (; i < part.count; i++)
        scatter_batch(bytes, from, to, part, i, 1, numbers, places);
}

static void move_values(const struct row_sort *row, struct part part, const struct table *table,
                        const uint8_t *in_order, const uint8_t *numbers) {
    int64_t places[MOST_DISTINCT + 1] = {0}, place = 0;
    for (int i = 0; i < table->count; i++) {
        places[in_order[i]] = place;
        place += table->tallies[in_order[i]];
    }
    const uint8_t *values = part_values(row, part, part.copy);
    uint8_t *sorted = part_values(row, part, COPY_OUTPUT);
    if (values && values == sorted)
        values = memcpy(part_values(row, part, COPY_SPARE), values, (size_t)(part.count * row->value_bytes));
    FOR_WIDTH(scatter, row->value_bytes, values, sorted, part, numbers, places);
}

PORTABLE void repeat(int bytes, uint8_t *to, uint64_t key, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        element_store(to, bytes, i, key);
}

bool sort_by_distinct_keys(const struct row_sort *row, struct part part) {
    const int bytes = row->order.bytes;
    if (part.count < LEAST_KEYS || bytes == 1)
        return false;
    const uint8_t *keys = part_keys(row, part, part.copy);
    uint8_t *numbers =
        row->value_bytes ? part_keys(row, part, part.copy == COPY_SPARE ? COPY_OUTPUT : COPY_SPARE) : NULL;
    struct table table = {0};
    if (!count_keys(bytes, &table, keys, FIRST_KEYS, numbers) || table.count > FIRST_KEYS * 3 / 4)
        return false;
    for (int64_t done = FIRST_KEYS; done < part.count; done += TALLIED_KEYS) {
        const int count = (int)smaller(TALLIED_KEYS, part.count - done);
        if (!tally_keys(unstable_sorts(row), &table, keys + done * bytes, count) &&
            !count_keys(bytes, &table, keys + done * bytes, count, numbers ? numbers + done : NULL))
            return false;
    }
    uint8_t in_order[MOST_DISTINCT];
    if (!order_keys(&row->order, &table, in_order))
        return false;
    if (numbers)
        move_values(row, part, &table, in_order, numbers);
    uint8_t *sorted = part_keys(row, part, COPY_OUTPUT);
    for (int i = 0; i < table.count; sorted += table.tallies[in_order[i++]] * bytes)
        FOR_WIDTH(repeat, bytes, sorted, table.keys[in_order[i]], table.tallies[in_order[i]]);
    return true;
}
