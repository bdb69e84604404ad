#include "format/keys.h"

#include "format/types.h"

static uint64_t infinity_of(tamis_type type) {
    switch (type) {
    case TAMIS_F16:
        return 0x7c00;
    case TAMIS_BF16:
        return 0x7f80;
    case TAMIS_F32:
        return 0x7f800000;
    case TAMIS_F64:
        return 0x7ff0000000000000;
    default:
        return 0;
    }
}

struct key_order key_order_of(tamis_type type, bool descending) {
    struct key_order order = mapped_order(type_find_any(type)->block_bytes);
    order.infinity = infinity_of(type);
    const bool is_signed = type == TAMIS_I8 || type == TAMIS_I16 || type == TAMIS_I32 || type == TAMIS_I64;
    order.flip = (descending ? 2 * order.sign - 1 : 0) ^ (is_signed ? order.sign : 0);
    return order;
}
