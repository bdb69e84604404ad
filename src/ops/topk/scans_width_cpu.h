// The scans of scans_cpu.h for keys of KEY_BITS, as plain loops that the compiler vectorises. Count holds
// FEW_KEYS and is otherwise as wide as a key. scans_widths_cpu.h includes this once for each width.

PORTABLE Key SIZED(lower)(Key a, Key b) {
    return a < b ? a : b;
}

PORTABLE void SIZED(map)(struct key_order order, const Key *keys, int count, Key *mapped) {
    if (order.infinity)
        for (int i = 0; i < count; i++)
            mapped[i] = SIZED(map_key)(&order, true, keys[i]);
    else
        for (int i = 0; i < count; i++)
            mapped[i] = SIZED(map_key)(&order, false, keys[i]);
}

// Maps up to a block of keys, and returns marks for as many.
PORTABLE uint64_t SIZED(map_block)(struct key_order order, const Key *keys, int left, Key *restrict block) {
    if (left >= BLOCK_KEYS) {
        SIZED(map)(order, keys, BLOCK_KEYS, block);
        return UINT64_MAX;
    }
    SIZED(map)(order, keys, left, block);
    return all_marks(left);
}

PORTABLE uint64_t SIZED(mark)(const Key *block, Key low, Key high) {
    uint8_t flags[BLOCK_KEYS];
    for (int i = 0; i < BLOCK_KEYS; i++)
        flags[i] = (Key)(block[i] - low) <= (Key)(high - low) ? UINT8_MAX : 0;
    return pack_marks(flags);
}

// Floats are compared in a form that costs half as much as their mapping. It keeps apart the zeros and the
// NaNs, and so can be undone for the winner: their bits in the order of their signed magnitudes, turned until
// -inf comes first, which brings the negative NaNs round to the end.
PORTABLE Key SIZED(minimum)(struct key_order order, const Key *keys, int64_t count) {
    const Key flip = (Key)order.flip, sign = (Key)1 << (KEY_BITS - 1), turn = ~(sign | (Key)order.infinity);
    Key lowest = (Key)-1;
    if (!order.infinity) {
        for (int64_t i = 0; i < count; i++)
            lowest = SIZED(lower)(lowest, keys[i] ^ flip);
        return lowest;
    }
    for (int64_t i = 0; i < count; i++) {
        const Key negative = (Key)((JOIN(SIZED(int), _t))keys[i] >> (KEY_BITS - 1));
        lowest = SIZED(lower)(lowest, (Key)((Key)(keys[i] ^ (negative | sign)) - turn) ^ flip);
    }
    const Key ordered = (Key)(lowest ^ flip) + turn;
    return SIZED(map_key)(&order, true, ordered & sign ? ordered ^ sign : ~ordered);
}

// For a chunk of short groups, by halving it again and again.
PORTABLE void SIZED(chunk_minima)(struct key_order order, const Key *keys, int count, int group,
                                  Key *minima) {
    Key first[CHUNK_KEYS], second[CHUNK_KEYS / 2];
    SIZED(map)(order, keys, count, first);
    for (Key *from = first; group > 1; group /= 2) {
        Key *to = group == 2 ? minima : from == first ? second : first;
        count /= 2;
        for (int64_t i = 0; i < count; i++)
            to[i] = SIZED(lower)(from[2 * i], from[2 * i + 1]);
        from = to;
    }
}

static void SIZED(minima)(const struct key_order *their_order, const void *their_keys, int64_t count,
                          int64_t group, void *their_minima) {
    const struct key_order order = *their_order;
    const Key *keys = their_keys;
    Key *minima = their_minima;
    int64_t at = 0;
    while (group * (int64_t)sizeof(Key) < LONG_GROUP_BYTES && count - at >= group) {
        const int groups = (int)(smaller(count - at, CHUNK_KEYS) / group);
        SIZED(chunk_minima)(order, keys + at, groups * (int)group, (int)group, minima);
        minima += groups;
        at += groups * group;
    }
    for (; at < count; at += group)
        *minima++ = SIZED(minimum)(order, keys + at, smaller(group, count - at));
}

static int SIZED(filter)(const struct key_order *their_order, const void *keys, int count,
                         struct window window, void *their_kept) {
    const struct key_order order = *their_order;
    Key *kept = their_kept;
    if (window.high - window.low == (Key)-1) {
        SIZED(map)(order, keys, count, kept);
        return count;
    }
    Key block[BLOCK_KEYS] = {0};
    int found = 0;
    for (int at = 0; at < count; at += BLOCK_KEYS) {
        uint64_t marks = SIZED(map_block)(order, (const Key *)keys + at, count - at, block);
        marks &= SIZED(mark)(block, (Key)window.low, (Key)window.high);
        if (marks == UINT64_MAX) {
            memcpy(kept + found, block, sizeof block);
            found += BLOCK_KEYS;
            continue;
        }
        for (; marks; marks &= marks - 1)
            kept[found++] = block[__builtin_ctzll(marks)];
    }
    return found;
}

// The window shrunk to the keys in it. The distances of the others wrap round, and so lose.
PORTABLE struct window SIZED(extent)(const Key *mapped, int count, struct window window) {
    Key above_low = (Key)-1, below_high = (Key)-1;
    for (int i = 0; i < count; i++) {
        above_low = SIZED(lower)(above_low, mapped[i] - (Key)window.low);
        below_high = SIZED(lower)(below_high, (Key)window.high - mapped[i]);
    }
    return (struct window){window.low + above_low, window.high - below_high};
}

static struct window SIZED(histogram)(const void *their_mapped, int count, struct window window, int shift,
                                      int64_t *bins) {
    const Key *mapped = their_mapped;
    const struct window extent = SIZED(extent)(mapped, count, window);
    const uint64_t first_bin = (extent.low - window.low) >> shift;
    if (first_bin == (extent.high - window.low) >> shift) // or each addition would wait for the last
        bins[first_bin] += count;
    else
        for (int i = 0; i < count; i++)
            bins[(mapped[i] - window.low) >> shift]++;
    return extent;
}

// Fills the last vector with keys that no pivot reaches, and returns the new count.
PORTABLE int SIZED(pad)(Key *mapped, int count) {
    memset(mapped + count, UINT8_MAX, VECTOR_BYTES);
    return (int)round_up(count, VECTOR_BYTES / sizeof(Key));
}

PORTABLE int SIZED(count_up_to)(const Key *mapped, int count, Key pivot) {
    Count found = 0;
    for (int i = 0; i < count; i++)
        found += mapped[i] <= pivot;
    return (int)found;
}

// The k-th key stays in the window; `below` keys are below it, and `through` are not above it.
static struct cut SIZED(bisect)(void *mapped, int count, int k) {
    struct window window = {0, (Key)-1};
    for (int below = 0, through = count;;) {
        if (count > BLOCK_KEYS && (through - below) * SPARSE_RATIO <= count) {
            const struct key_order order = mapped_order(sizeof(Key));
            through = count = SIZED(filter)(&order, mapped, count, window, mapped);
            k -= below;
            below = 0;
        }
        window = SIZED(extent)(mapped, count, window);
        if (k - below == 1)
            return (struct cut){window.low, 1};
        const int padded = SIZED(pad)(mapped, count);
        for (int step = 0; step < STEPS_A_ROUND; step++) {
            if (window.low == window.high)
                return (struct cut){window.low, k - below};
            const uint64_t pivot = window.low + (window.high - window.low) / 2;
            const int found = SIZED(count_up_to)(mapped, padded, (Key)pivot);
            if (found == k)
                return (struct cut){pivot, ALL_TIES};
            const uint64_t rises = -(uint64_t)(found < k); // a branch would be mispredicted half the time
            window.low += rises & (pivot + 1 - window.low);
            window.high -= ~rises & (window.high - pivot);
            below += (int)rises & (found - below);
            through -= (int)~rises & (through - found);
        }
    }
}

static struct cut_counts SIZED(count)(const struct key_order *order, const void *keys, int64_t count,
                                      uint64_t key) {
    struct cut_counts counts = {0, 0};
    for (int64_t at = 0; at < count; at += CHUNK_KEYS) {
        Key mapped[CHUNK_KEYS];
        const int chunk = (int)smaller(count - at, CHUNK_KEYS);
        SIZED(map)(*order, (const Key *)keys + at, chunk, mapped);
        const int below = key ? SIZED(count_up_to)(mapped, chunk, (Key)(key - 1)) : 0;
        counts.below += below;
        counts.equal += SIZED(count_up_to)(mapped, chunk, (Key)key) - below;
    }
    return counts;
}

static int SIZED(choose)(const struct key_order *their_order, const void *keys, int count, struct cut *cut,
                         uint16_t *places) {
    const struct key_order order = *their_order;
    const Key key = (Key)cut->key;
    int64_t ties = cut->ties;
    Key block[BLOCK_KEYS] = {0};
    int found = 0;
    for (int at = 0; at < count; at += BLOCK_KEYS) {
        uint64_t marks = SIZED(map_block)(order, (const Key *)keys + at, count - at, block);
        marks &= SIZED(mark)(block, 0, key);
        if (ties != ALL_TIES && marks) {
            uint64_t refused = marks & SIZED(mark)(block, key, key);
            for (; ties && refused; ties--)
                refused &= refused - 1;
            marks ^= refused;
        }
        for (; marks; marks &= marks - 1)
            places[found++] = (uint16_t)(at + __builtin_ctzll(marks));
    }
    cut->ties = ties;
    return found;
}

// Counts the keys below each, in so many lanes.
PORTABLE void SIZED(rank)(const Key *mapped, int count, int lanes, Key *restrict ranks) {
    for (int other = 0; other < count; other++)
#pragma omp simd
        for (int i = 0; i < lanes; i++)
            ranks[i] += mapped[other] < mapped[i];
}

static void SIZED(choose_tiny)(const struct key_order *order, const void *keys, int count, int k,
                               uint16_t *places) {
    Key mapped[TINY_KEYS] = {0}, ranks[TINY_KEYS] = {0};
    SIZED(map)(*order, keys, count, mapped);
    if (count <= TINY_KEYS / 4)
        SIZED(rank)(mapped, count, TINY_KEYS / 4, ranks);
    else if (count <= TINY_KEYS / 2)
        SIZED(rank)(mapped, count, TINY_KEYS / 2, ranks);
    else
        SIZED(rank)(mapped, count, TINY_KEYS, ranks);
    // Equal keys have the same rank, and take the free ranks from there on in turn.
    uint64_t taken = 0;
    for (int i = 0, found = 0; i < count; i++) {
        const uint64_t rank = (taken + ((uint64_t)1 << ranks[i])) & ~taken;
        taken |= rank;
        places[found] = (uint16_t)i;
        found += rank < (uint64_t)1 << k;
    }
}

static const struct key_scans SIZED(scans) = {SIZED(minima), SIZED(filter), SIZED(histogram),  SIZED(bisect),
                                              SIZED(count),  SIZED(choose), SIZED(choose_tiny)};

#undef KEY_BITS
#undef Count
