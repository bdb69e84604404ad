#include "format/types.h"

#include "base/sizes.h"
#include "format/formats.h"

#define DEFINE_FLOAT_CONVERSION(name, NAME)                                                                  \
    static void name##_to_floats(const void *elements, float *floats, int64_t weights) {                     \
        for (int64_t i = 0; i < weights; i++)                                                                \
            floats[i] = name##_to_float(((const name##_element *)elements)[i]);                              \
    }
FLOAT_FORMATS(DEFINE_FLOAT_CONVERSION)

#define DEFINE_BLOCK_CONVERSION(name, NAME)                                                                  \
    static void name##_to_floats(const void *blocks, float *floats, int64_t weights) {                       \
        enum { PART = PART_WEIGHTS(NAME##_WEIGHTS) };                                                        \
        for (int64_t at = 0; at < weights; at += PART) {                                                     \
            struct unpacked part;                                                                            \
            name##_unpack((const struct name##_block *)blocks + at / NAME##_WEIGHTS,                         \
                          (int)(at % NAME##_WEIGHTS / PART), &part);                                         \
            for (int i = 0; i < PART; i++)                                                                   \
                floats[at + i] = weight_at(part.integers, part.scales, part.offsets, i, NAME##_SLICE,        \
                                           NAME##_ZERO, NAME##_HAS_OFFSET);                                  \
        }                                                                                                    \
    }
BLOCK_FORMATS(DEFINE_BLOCK_CONVERSION)

#define FLOAT_ROW(name, NAME) {TAMIS_##NAME, #NAME, 1, sizeof(name##_element), name##_to_floats},
#define BLOCK_ROW(name, NAME)                                                                                \
    {TAMIS_##NAME, #NAME, NAME##_WEIGHTS, sizeof(struct name##_block), name##_to_floats},

const struct type_info weight_types[] = {FLOAT_FORMATS(FLOAT_ROW) BLOCK_FORMATS(BLOCK_ROW)};
const int weight_type_count = COUNT_OF(weight_types);

const struct type_info *type_find(tamis_type type) {
    for (int i = 0; i < weight_type_count; i++)
        if (weight_types[i].type == type)
            return &weight_types[i];
    return NULL;
}

#define PLAIN_ROW(NAME, bytes)                                                                               \
    { TAMIS_##NAME, #NAME, 1, bytes, NULL }

const struct type_info *type_find_any(tamis_type type) {
    static const struct type_info plain_types[] = {
        PLAIN_ROW(I8, 1), PLAIN_ROW(I16, 2), PLAIN_ROW(I32, 4), PLAIN_ROW(I64, 8), PLAIN_ROW(F64, 8),
        PLAIN_ROW(U8, 1), PLAIN_ROW(U16, 2), PLAIN_ROW(U32, 4), PLAIN_ROW(U64, 8),
    };
    for (size_t i = 0; i < COUNT_OF(plain_types); i++)
        if (plain_types[i].type == type)
            return &plain_types[i];
    return type_find(type);
}

const char *tamis_type_name(tamis_type type) {
    const struct type_info *info = type_find_any(type);
    return info ? info->name : NULL;
}

int64_t tamis_row_bytes(tamis_type type, int64_t columns) {
    const struct type_info *info = type_find_any(type);
    int64_t bytes;
    if (!info || columns < 0 || columns % info->block_weights ||
        !checked_multiply(columns / info->block_weights, info->block_bytes, &bytes))
        return -1;
    return bytes;
}
