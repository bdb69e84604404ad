// What lets one header compile both as C for the host and as CUDA.
#pragma once

#ifdef __CUDACC__
#define PORTABLE static __host__ __device__ __forceinline__
#else
#define PORTABLE static inline __attribute__((always_inline))
#endif

// Register arrays need constant indices. The host compiler vectorises such loops better when left alone.
#ifdef __CUDA_ARCH__
#define UNROLL _Pragma("unroll")
#else
#define UNROLL
#endif

// For a launcher that a .cu file defines and C calls.
#ifdef __cplusplus
#define C_LINKAGE extern "C"
#else
#define C_LINKAGE
#endif
