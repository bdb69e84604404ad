// What a build without CUDA says of GPUs.
#include "cuda/device.h"

int gpu_count(void) {
    return 0;
}

tamis_status gpu_open(tamis_context *context) {
    return FAIL(&context->error, TAMIS_NO_DEVICE,
                "tamis was built without CUDA; install the CUDA toolkit and build again, or use the CPU");
}
