// A kernel that exists only to be asked about: which of the build's architectures the driver picked, and how
// it can be launched.
#include "cuda/probe.h"

// No attribute tells sm_90a from sm_90, so the kernel's bound does.
constexpr int WARPGROUPS_MARK = 512;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int BOUND = WARPGROUPS_MARK;
#else
constexpr int BOUND = 2 * WARPGROUPS_MARK;
#endif

static __global__ void __launch_bounds__(BOUND) probe_kernel() {}

int probe_architecture(int *architecture, int *card_architecture, bool *warpgroups) {
    cudaFuncAttributes attributes = {};
    const cudaError_t code = cudaFuncGetAttributes(&attributes, probe_kernel);
    *architecture = attributes.ptxVersion;
    *card_architecture = attributes.binaryVersion;
    *warpgroups = attributes.maxThreadsPerBlock == WARPGROUPS_MARK;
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
