#include "ops/delta_net/delta_net_plan.h"

static struct launch grid_of(const struct gpu_limits *gpu, int64_t across, int down, int threads) {
    struct launch launch = launch_of(gpu, across, threads, 0);
    launch.blocks_y = (unsigned)down;
    return launch;
}

struct delta_net_plan delta_net_plan(const struct gpu_limits *gpu, const struct delta_net *step,
                                     struct carver *scratch) {
    const struct segments *segments = &step->segments;
    const struct delta_net_shape shape = step->shape;
    struct delta_net_plan plan = {
        .step = *step, .decoding = grid_of(gpu, segments->decoding_rows, shape.heads, STEP_THREADS)};
    const int64_t rows = segments->rows - segments->decoding_rows;
    if (!rows)
        return plan;
    const int64_t chunks = delta_net_first_chunk(segments, segments->count, segments->rows);
    plan.keys = carve(scratch, chunks * shape.key_heads, sizeof *plan.keys);
    plan.values = carve(scratch, chunks * shape.heads, sizeof *plan.values);
    plan.prepare = grid_of(gpu, chunks, shape.key_heads, CHUNK_THREADS);
    plan.scan = grid_of(gpu, shape.heads * divide_up(shape.head_size, SCAN_COLUMNS),
                        segments->count - segments->decoding_rows, CHUNK_THREADS);
    plan.finish = grid_of(gpu, divide_up(rows * shape.heads, CHUNK_THREADS / WARP_THREADS), 1, CHUNK_THREADS);
    return plan;
}
