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
