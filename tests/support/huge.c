#include "support/huge.h"

#include <inttypes.h>

void require_memory(tamis_context *context, int64_t bytes) {
    tamis_device_info info = TAMIS_DEVICE_INFO;
    assert_ok(context, tamis_context_describe(context, &info));
    if (info.memory_free < (uint64_t)bytes + (1 << 29)) {
        print_message("skipped: it needs %" PRId64 " MiB of free memory\n", bytes >> 20);
        skip();
    }
}

uint8_t *device_repeated(tamis_context *context, const void *pattern, int64_t pattern_bytes, int64_t bytes) {
    void *memory = NULL;
    assert_ok(context, tamis_allocate(context, (size_t)bytes, &memory));
    uint8_t *data = memory;
    assert_ok(context, tamis_copy(context, data, pattern, (size_t)smaller(pattern_bytes, bytes)));
    for (int64_t filled = pattern_bytes; filled < bytes; filled *= 2)
        assert_ok(context, tamis_copy(context, data + filled, data, (size_t)smaller(filled, bytes - filled)));
    return data;
}
