#include "io/gguf_format.h"

#include "base/sizes.h"
#include "format/types.h"

int gguf_kind_bytes(enum gguf_kind kind) {
    static const uint8_t bytes[GGUF_KIND_COUNT] = {
        [GGUF_UINT8] = 1,  [GGUF_INT8] = 1,   [GGUF_BOOL] = 1,    [GGUF_UINT16] = 2,
        [GGUF_INT16] = 2,  [GGUF_UINT32] = 4, [GGUF_INT32] = 4,   [GGUF_FLOAT32] = 4,
        [GGUF_UINT64] = 8, [GGUF_INT64] = 8,  [GGUF_FLOAT64] = 8,
    };
    return bytes[kind];
}

// Those that are no weight types here, by GGUF number, so that a refusal can name them.
static const struct gguf_type other_types[] = {
    [9] = {"Q8_1", 32, 40}, [15] = {"Q8_K", 256, 292}, [24] = {"I8", 1, 1},
    [25] = {"I16", 1, 2},   [26] = {"I32", 1, 4},      [27] = {"I64", 1, 8},
    [28] = {"F64", 1, 8},   [41] = {"Q1_0", 128, 18},  [42] = {"Q2_0", 64, 18},
};

struct gguf_type gguf_describe_type(tamis_type type) {
    const struct type_info *supported = type_find(type);
    if (supported)
        return (struct gguf_type){supported->name, supported->block_weights, supported->block_bytes};
    return (uint32_t)type < COUNT_OF(other_types) ? other_types[type] : (struct gguf_type){0};
}
