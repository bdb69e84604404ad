// One head of one segment of DeltaNet on the CPU. head_rows_cpu.h has the kernel, which is compiled for each
// instruction set. AVX2 and AVX-512 give the same bits.
#pragma once

#include "ops/delta_net/delta_net.h"

// One head of one row, ready for the recurrence.
struct recurrent_row {
    _Alignas(64) float parts[DELTA_NET_PARTS][DELTA_NET_MAX_HEAD_SIZE]; // the output replaces the value
    float decay, beta;
    float query_key; // their dot product
};

typedef void head_function(const struct delta_net *step, const struct segment *segment, int head);

head_function delta_net_head_avx2, delta_net_head_vnni;
