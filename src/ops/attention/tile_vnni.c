// Attention's products in AVX-512. They use no VNNI instruction, but are chosen along with those that do.
#include "ops/attention/tile_products_avx2.h"

const struct tile_kernels tile_kernels_vnni = {score,  weigh_avx2,  accumulate,
                                               expand, spread_avx2, store_avx2};
