// A kernel that exists only to be asked about: which of the build's architectures the driver picked, and how
// it can be launched.
#include "cuda/probe.h"

static __global__ void probe_kernel() {}

int probe_architecture(int *architecture, int *card_architecture) {
    cudaFuncAttributes attributes = {};
    const cudaError_t code = cudaFuncGetAttributes(&attributes, probe_kernel);
    *architecture = attributes.ptxVersion;
    *card_architecture = attributes.binaryVersion;
    return code;
}

int probe_cluster(int shared_bytes) {
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(1024);
    config.blockDim = dim3(512);
    config.dynamicSmemBytes = shared_bytes;
    int blocks = 0;
    if (cudaFuncSetAttribute(probe_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes) ||
        cudaFuncSetAttribute(probe_kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1) ||
        cudaOccupancyMaxPotentialClusterSize(&blocks, probe_kernel, &config)) {
        (void)cudaGetLastError();
        return 0;
    }
    return blocks;
}
