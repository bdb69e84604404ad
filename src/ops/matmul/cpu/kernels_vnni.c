// The kernels of a linear step in AVX-512 VNNI.
#include "ops/matmul/cpu/lanes_avx2.h"

#include "ops/matmul/cpu/block_strip_cpu.h"
#include "ops/matmul/cpu/float_strip_avx2.h"

static strip_function *const strips[] = {FLOAT_FORMATS(STRIP_ENTRY) BLOCK_FORMATS(STRIP_ENTRY)};

const struct linear_kernels linear_kernels_vnni = {round_group_avx2, gate_avx2, strips, streams_vnni, NULL};
