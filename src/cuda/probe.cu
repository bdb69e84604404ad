// A kernel that exists only to be asked which of the build's architectures the driver picked.
#include "cuda/probe.h"

static __global__ void probe_kernel() {}

int probe_architecture(int *architecture, int *card_architecture) {
    cudaFuncAttributes attributes = {};
    const cudaError_t code = cudaFuncGetAttributes(&attributes, probe_kernel);
    *architecture = attributes.ptxVersion;
    *card_architecture = attributes.binaryVersion;
    return code;
}
