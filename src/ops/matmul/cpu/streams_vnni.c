// The stream kernels with VNNI.
#include "ops/matmul/cpu/k_streams_vnni.h"
#include "ops/matmul/cpu/streams_avx2.h"

#define WIDEST_STREAM_ENTRY(name, NAME)                                                                      \
    [TAMIS_##NAME] = TAMIS_##NAME == TAMIS_Q4_K   ? q4_k_wide_stream                                         \
                     : TAMIS_##NAME == TAMIS_Q5_K ? q5_k_wide_stream                                         \
                     : TAMIS_##NAME == TAMIS_Q6_K ? q6_k_wide_stream                                         \
                                                  : name##_stream,

stream_function *const streams_vnni[] = {FLOAT_FORMATS(STREAM_ENTRY) BLOCK_FORMATS(WIDEST_STREAM_ENTRY)};
