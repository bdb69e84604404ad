#include "support/samples.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/mirror.h"

const tamis_type key_types[KEY_TYPES] = {TAMIS_U8,  TAMIS_I8,  TAMIS_U16, TAMIS_I16, TAMIS_F16, TAMIS_BF16,
                                         TAMIS_U32, TAMIS_I32, TAMIS_F32, TAMIS_U64, TAMIS_I64, TAMIS_F64};

const char *data_kind_name(enum data_kind kind) {
    static const char *const names[] = {"random bits", "normal",     "sorted", "reversed",
                                        "constant",    "few-valued", "narrow", "outliers",
                                        "NaN-laden",   "extremes",   "given"};
    return names[kind];
}

int type_bytes(tamis_type type) {
    return (int)tamis_row_bytes(type, 1);
}

int64_t random_below(int64_t limit, uint64_t *state) {
    return (int64_t)(random_bits(state) % (uint64_t)limit);
}

int64_t random_size(int64_t limit, uint64_t *state) {
    return (int64_t)pow((double)limit + 1, random_uniform(state));
}

uint64_t bits_at(const void *elements, int bytes, int64_t index) {
    switch (bytes) {
    case 1:
        return ((const uint8_t *)elements)[index];
    case 2:
        return ((const uint16_t *)elements)[index];
    case 4:
        return ((const uint32_t *)elements)[index];
    default:
        return ((const uint64_t *)elements)[index];
    }
}

void set_bits_at(void *elements, int bytes, int64_t index, uint64_t bits) {
    if (bytes == 1)
        ((uint8_t *)elements)[index] = (uint8_t)bits;
    else if (bytes == 2)
        ((uint16_t *)elements)[index] = (uint16_t)bits;
    else if (bytes == 4)
        ((uint32_t *)elements)[index] = (uint32_t)bits;
    else
        ((uint64_t *)elements)[index] = bits;
}

struct encoding {
    int bits;
    int fraction_bits; // 0 for an integer
    bool is_signed;
    uint64_t sign, fraction, infinity; // masks
    int bias;
};

static struct encoding encoding_of(tamis_type type) {
    struct encoding encoding = {.bits = 8 * type_bytes(type)};
    encoding.fraction_bits = type == TAMIS_F16    ? 10
                             : type == TAMIS_BF16 ? 7
                             : type == TAMIS_F32  ? 23
                             : type == TAMIS_F64  ? 52
                                                  : 0;
    encoding.is_signed = type != TAMIS_U8 && type != TAMIS_U16 && type != TAMIS_U32 && type != TAMIS_U64;
    encoding.sign = (uint64_t)1 << (encoding.bits - 1);
    encoding.fraction = ((uint64_t)1 << encoding.fraction_bits) - 1;
    encoding.infinity = encoding.sign - 1 - encoding.fraction;
    encoding.bias = encoding.fraction_bits ? (int)(encoding.infinity >> encoding.fraction_bits) / 2 : 0;
    return encoding;
}

// A key near the value, which is within (-8, 8). Integers spread that interval over their range.
static uint64_t encode(const struct encoding *encoding, double value) {
    if (!encoding->fraction_bits)
        return (uint64_t)(int64_t)(value / 8 * (double)encoding->sign) +
               (encoding->is_signed ? 0 : encoding->sign);
    int exponent;
    const uint64_t significand = (uint64_t)ldexp(frexp(fabs(value), &exponent), encoding->fraction_bits + 1);
    const uint64_t sign = value < 0 ? encoding->sign : 0;
    const int biased = exponent - 1 + encoding->bias;
    if (value == 0 || biased < 1)
        return sign;
    return sign | (uint64_t)biased << encoding->fraction_bits | (significand & encoding->fraction);
}

static uint64_t extreme_key(const struct encoding *encoding, uint64_t *state) {
    const uint64_t magnitudes[] = {0, 1, encoding->sign - 1, encoding->infinity, encoding->infinity - 1};
    const uint64_t sign = random_bits(state) & encoding->sign;
    return sign | magnitudes[random_below(COUNT_OF(magnitudes), state)];
}

// For integers, these are the ends of the range and its middle.
static uint64_t special_key(const struct encoding *encoding, uint64_t *state) {
    const uint64_t bits = random_bits(state), sign = bits & encoding->sign,
                   fraction = bits & encoding->fraction;
    const uint64_t magnitudes[] = {
        encoding->infinity | fraction, encoding->infinity + 1, encoding->infinity, 0, fraction, bits};
    return sign | magnitudes[random_below(COUNT_OF(magnitudes), state)];
}

enum { FEW_VALUES = 5 };

static uint64_t generate_key(const struct encoding *encoding, enum data_kind kind, double place,
                             const uint64_t few[FEW_VALUES], uint64_t *state) {
    switch (kind) {
    case DATA_NORMAL:
        return encode(encoding, fmin(fmax(random_normal(state), -7), 7));
    case DATA_SORTED:
        return encode(encoding, 14 * place - 7);
    case DATA_REVERSED:
        return encode(encoding, 7 - 14 * place);
    case DATA_CONSTANT:
        return few[0];
    case DATA_FEW_VALUED:
        return few[random_below(FEW_VALUES, state)];
    case DATA_NARROW:
        return few[1] ^ random_bits(state) >> (64 - encoding->bits * 3 / 8);
    case DATA_OUTLIERS:
        return random_below(500, state) ? few[1] : random_bits(state);
    case DATA_NAN_LADEN:
        return special_key(encoding, state);
    case DATA_EXTREMES:
        return extreme_key(encoding, state);
    default:
        return random_bits(state);
    }
}

static void generate_row(const struct recipe *recipe, void *keys, uint64_t *state) {
    const struct encoding encoding = encoding_of(recipe->type);
    uint64_t few[FEW_VALUES] = {extreme_key(&encoding, state)};
    for (int i = 1; i < FEW_VALUES; i++)
        few[i] = encode(&encoding, 14 * random_uniform(state) - 7);
    for (int64_t column = 0; column < recipe->columns; column++)
        set_bits_at(
            keys, encoding.bits / 8, column,
            generate_key(&encoding, recipe->kind, (double)column / (double)recipe->columns, few, state));
}

// Even rows get a length within the row. The others take turns among the edges, some of which look harmless
// if only the low half of an I64 is read.
static int64_t generate_length(const struct recipe *recipe, int64_t row, uint64_t *state) {
    const int64_t columns = recipe->columns;
    const bool wide = recipe->length_bytes == 8;
    const int64_t edges[] = {0,           columns + 1,
                             -1,          1,
                             columns,     wide ? ((int64_t)1 << 32) + 1 : INT32_MAX,
                             columns - 1, wide ? INT64_MIN + 2 : INT32_MIN};
    if (row % 2)
        return edges[(row / 2 + columns + recipe->type) % (int64_t)COUNT_OF(edges)];
    return row % 4 ? random_size(columns, state) : random_below(columns + 1, state);
}

// A key as a number. A double cannot hold every integer, nor rank a NaN, so `rest` breaks its ties.
struct entry {
    double value;
    uint32_t rest;
    int32_t column;
};

static struct entry decode(const struct encoding *encoding, uint64_t bits) {
    const bool negative = encoding->is_signed && bits & encoding->sign;
    if (!encoding->fraction_bits) {
        const uint64_t extended = negative ? bits | -encoding->sign : bits;
        return (struct entry){(double)(extended >> 32) - (negative ? 0x1p32 : 0), (uint32_t)extended, 0};
    }
    const uint64_t fraction = bits & encoding->fraction;
    const int exponent = (int)((bits & encoding->infinity) >> encoding->fraction_bits);
    double magnitude = INFINITY;
    if ((bits & encoding->infinity) != encoding->infinity)
        magnitude = ldexp((double)(exponent ? fraction + encoding->fraction + 1 : fraction),
                          (exponent ? exponent : 1) - encoding->bias - encoding->fraction_bits);
    else if (fraction)
        return (struct entry){INFINITY, 1, 0};
    return (struct entry){negative ? -magnitude : magnitude, 0, 0};
}

uint64_t last_number(const struct recipe *recipe) {
    const struct encoding encoding = encoding_of(recipe->type);
    if (encoding.fraction_bits)
        return recipe->descending ? encoding.sign | encoding.infinity : encoding.infinity;
    if (encoding.is_signed)
        return recipe->descending ? encoding.sign : encoding.sign - 1;
    return recipe->descending ? 0 : UINT64_MAX;
}

static bool is_less(const struct entry *a, const struct entry *b) {
    return a->value < b->value || (a->value == b->value && a->rest < b->rest);
}

// Stable: the right half goes first only where it must. `spare` holds half of the entries.
static void merge_sort(struct entry *entries, int64_t count, bool descending, struct entry *spare) {
    if (count < 2)
        return;
    const int64_t half = count / 2;
    merge_sort(entries, half, descending, spare);
    merge_sort(entries + half, count - half, descending, spare);
    memcpy(spare, entries, (size_t)half * sizeof *spare);
    const struct entry *left = spare, *right = entries + half, *end = entries + count;
    while (left < spare + half)
        *entries++ =
            right < end && (descending ? is_less(left, right) : is_less(right, left)) ? *right++ : *left++;
}

static void find_order(const struct sample *sample) {
    const struct recipe *recipe = &sample->recipe;
    const struct encoding encoding = encoding_of(recipe->type);
    struct entry *entries = zeroed((size_t)(recipe->columns + recipe->columns / 2), sizeof *entries);
    for (int64_t row = 0; row < recipe->rows; row++) {
        const int64_t first = row * recipe->columns;
        const int64_t length = larger(smaller(sample->stated_lengths[row], recipe->columns), 0);
        for (int32_t column = 0; column < length; column++) {
            entries[column] = decode(&encoding, bits_at(sample->keys, encoding.bits / 8, first + column));
            entries[column].column = column;
        }
        merge_sort(entries, length, recipe->descending, entries + recipe->columns);
        for (int64_t i = 0; i < recipe->columns; i++)
            sample->order[first + i] = i < length ? entries[i].column : -1;
    }
    free(entries);
}

static struct entry entry_at(const struct sample *sample, int64_t index) {
    const struct encoding encoding = encoding_of(sample->recipe.type);
    return decode(&encoding, bits_at(sample->keys, encoding.bits / 8, index));
}

bool keys_tie(const struct sample *sample, int64_t a, int64_t b) {
    const struct entry first = entry_at(sample, a), second = entry_at(sample, b);
    return !is_less(&first, &second) && !is_less(&second, &first);
}

// Each run of equal keys is sorted again by the second keys.
int32_t *order_of_run(const struct sample *sample, const struct sample *second, int64_t first,
                      int64_t count) {
    struct entry *entries = zeroed((size_t)(2 * count), sizeof *entries);
    int32_t *order = zeroed((size_t)count, sizeof *order);
    for (int32_t i = 0; i < count; i++)
        entries[i] = entry_at(sample, first + i), entries[i].column = i;
    merge_sort(entries, count, sample->recipe.descending, entries + count);
    for (int64_t start = 0, end = 0; second && start < count; start = end) {
        for (const struct entry key = entries[start];
             end < count && !is_less(&key, &entries[end]) && !is_less(&entries[end], &key); end++) {
            const int32_t column = entries[end].column;
            entries[end] = entry_at(second, first + column), entries[end].column = column;
        }
        merge_sort(entries + start, end - start, second->recipe.descending, entries + count);
    }
    for (int64_t i = 0; i < count; i++)
        order[i] = entries[i].column;
    free(entries);
    return order;
}

static struct kept {
    struct sample sample;
    struct kept *next;
} * all_kept;

static const struct sample *keep_blank(struct recipe recipe) {
    const size_t count = (size_t)(recipe.rows * recipe.columns);
    struct kept *kept = zeroed(1, sizeof *kept);
    *kept = (struct kept){{recipe, zeroed(count, (size_t)type_bytes(recipe.type)),
                           zeroed((size_t)recipe.rows, sizeof(int64_t)), zeroed(count, sizeof(int32_t))},
                          all_kept};
    all_kept = kept;
    return &kept->sample;
}

static bool same_recipe(const struct recipe *a, const struct recipe *b) {
    return a->type == b->type && a->rows == b->rows && a->columns == b->columns && a->kind == b->kind &&
           a->descending == b->descending && a->length_bytes == b->length_bytes;
}

const struct sample *sample_of(struct recipe recipe) {
    for (const struct kept *kept = all_kept; kept; kept = kept->next)
        if (same_recipe(&kept->sample.recipe, &recipe))
            return &kept->sample;
    const struct sample *sample = keep_blank(recipe);
    uint64_t state =
        (uint64_t)((recipe.columns * 2048 + recipe.type) * 32 + recipe.kind * 2 + recipe.descending);
    for (int64_t row = 0; row < recipe.rows; row++) {
        generate_row(&recipe, sample->keys + row * tamis_row_bytes(recipe.type, recipe.columns), &state);
        sample->stated_lengths[row] =
            recipe.length_bytes ? generate_length(&recipe, row, &state) : recipe.columns;
    }
    find_order(sample);
    return sample;
}

const struct sample *sample_from(struct recipe recipe, const void *keys, const int64_t *lengths) {
    recipe.kind = DATA_GIVEN;
    recipe.length_bytes = lengths ? 4 : 0;
    const struct sample *sample = keep_blank(recipe);
    memcpy(sample->keys, keys, (size_t)(recipe.rows * tamis_row_bytes(recipe.type, recipe.columns)));
    for (int64_t row = 0; row < recipe.rows; row++)
        sample->stated_lengths[row] = lengths ? lengths[row] : recipe.columns;
    find_order(sample);
    return sample;
}

struct recipe random_recipe(int key_bytes, int64_t rows, int64_t columns, uint64_t *state) {
    struct recipe recipe = {.rows = rows, .columns = columns};
    do
        recipe.type = key_types[random_below(KEY_TYPES, state)];
    while (type_bytes(recipe.type) != key_bytes);
    // Random bits most often, since they leave no pass and no lane idle.
    recipe.kind = random_below(4, state) ? (enum data_kind)random_below(DATA_GIVEN, state) : DATA_RANDOM_BITS;
    recipe.descending = random_below(2, state);
    recipe.length_bytes = random_below(4, state) ? 0 : 4 << random_below(2, state);
    return recipe;
}
