// Each chunk of tokens is rounded, multiplied by the fused kernel or by cuBLAS, and finished.
#include "ops/matmul/gemm/gemm_gpu.h"

#include "cuda/blas.h"
#include "cuda/device.h"
#include "format/types.h"

enum {
    FINISH_BLOCKS_PER_MULTIPROCESSOR = 8,
    STAGGER_NANOSECONDS = 600, // about as long as unpacking takes
};

struct row_chunk {
    tamis_context *context;
    void *stream;
    const struct gemm_plan *plan;
    struct linear step; // with this chunk's tokens
    void *products;
    tamis_type products_type;
    int64_t products_stride;
    bool halves_kept; // the last chunk left all the weights there
    // For experts: see gemm_groups_gpu. Dense weights have no groups, and one of each of the others.
    struct token_groups groups;
    int copies, experts;
};

static tamis_status started(const struct row_chunk *chunk, int code) {
    return gpu_check(chunk->context, code, "starting a matrix product");
}

static bool is_block(const struct matrix *matrix) {
    return type_has_blocks(matrix->type);
}

// Into the form that the matrix is multiplied with.
static tamis_status round_input(const struct row_chunk *chunk, const struct matrix *matrix) {
    const struct linear *step = &chunk->step;
    const struct gemm_plan *plan = chunk->plan;
    const bool as_is = plan->variant == LINEAR_BLAS;
    const bool for_floats = !is_block(matrix) && !as_is;
    const struct round_job job = {.input = step->input,
                                  .input_stride = step->input_stride,
                                  .norm = step->norm,
                                  .norm_epsilon = step->norm_epsilon,
                                  .columns = step->columns,
                                  .column_tiles = plan->column_tiles,
                                  .input_type = step->input_type,
                                  .type = as_is ? blas_type(&chunk->context->gpu, step, matrix) : TAMIS_F16,
                                  .order = as_is                                ? ORDER_AS_IS
                                           : for_floats                         ? ORDER_CROSSED
                                           : plan->variant == LINEAR_WARPGROUPS ? ORDER_BY_PAIRS
                                                                                : ORDER_BY_EIGHTS,
                                  .aligned = linear_input_is_aligned(step),
                                  .token_tile = plan->token_tile,
                                  .places = chunk->groups.places,
                                  .copies = chunk->copies,
                                  .rounded = for_floats ? plan->rounded_for_floats : plan->rounded,
                                  .scales = plan->scales,
                                  .exponents = plan->exponents};
    const struct launch launch = launch_of(
        &chunk->context->gpu, step->tokens, (int)smaller(plan->column_tiles * WARP_THREADS, ROUND_THREADS),
        plan->exponents ? (int)plan->column_tiles * (int)sizeof(float) : 0);
    return started(chunk, round_launch(&launch, chunk->stream, &job));
}

// The rows from `first` to `end`, as they are numbered through all of the step's matrices.
static struct tiled_matrices tile_rows(const struct row_chunk *chunk, int64_t first, int64_t end,
                                       int group_rows) {
    const struct linear *step = &chunk->step;
    struct tiled_matrices tiled = {.column_tiles = (int)chunk->plan->column_tiles,
                                   .columns = (int)step->columns,
                                   .warp_bytes = chunk->plan->warp_bytes};
    int64_t start = 0;
    for (int m = 0; m < step->matrix_count; start += step->matrices[m++].rows) {
        const struct matrix *matrix = &step->matrices[m];
        const int64_t from = larger(first, start), rows = smaller(end, start + matrix->rows) - from;
        if (rows <= 0)
            continue;
        const uint8_t *data = matrix->data + (from - start) * matrix->row_stride;
        const int64_t row_bytes = tamis_row_bytes(matrix->type, step->columns);
        const int64_t stack_rows = (chunk->experts - 1) * matrix->expert_rows + rows;
        const int64_t extent = (stack_rows - 1) * matrix->row_stride + row_bytes;
        tiled.matrices[tiled.count++] = (struct tiled_matrix){
            .data = data,
            .end = data + extent,
            .bias = matrix->bias ? floats_after(matrix->bias, step->bias_type, from - start) : NULL,
            .scale = matrix->scale,
            .rows = stack_rows,
            .own_rows = rows,
            .expert_rows = matrix->expert_rows,
            .row_stride = matrix->row_stride,
            .row_bytes = (int)row_bytes,
            .tile_bytes = (int)tamis_row_bytes(matrix->type, TILE_COLUMNS),
            .slot_bytes = gemm_slot_bytes(matrix->type),
            .first_group = tiled.groups,
            .first_output = from - first,
            .type = matrix->type,
            .aligned =
                is_block(matrix) ? on_words(data, extent) : gemm_float_rows_aligned(matrix, step->columns)};
        tiled.groups += divide_up(rows, group_rows);
    }
    return tiled;
}

// Experts have one split, and their scales and biases go by the tile.
static bool scaled_by_fused(const struct row_chunk *chunk) {
    return chunk->plan->variant != LINEAR_BLAS && (chunk->plan->direct || chunk->groups.tiles);
}

static tamis_status finish(const struct row_chunk *chunk) {
    const struct gpu_limits *gpu = &chunk->context->gpu;
    const struct linear *step = &chunk->step;
    const int64_t tokens = step->tokens * chunk->copies;
    const bool biased = linear_is_biased(step) && !scaled_by_fused(chunk);
    const struct finish_job job = {
        .step = *step,
        .products = chunk->products,
        .products_stride = chunk->products_stride,
        .scales = scaled_by_fused(chunk) || chunk->plan->input_as_is ? NULL : chunk->plan->scales,
        .outputs = step->finish == LINEAR_GATE ? step->matrices[0].rows : chunk->plan->rows,
        .splits = chunk->plan->splits,
        .biased = biased,
        .only_scales = chunk->plan->direct && !biased && linear_factor(step) == 1};
    if (job.only_scales && !job.scales)
        return TAMIS_OK;
    struct launch launch = launch_of(gpu, tokens, FINISH_THREADS, 0);
    launch.blocks_y =
        (unsigned)smaller(divide_up((int64_t)gpu->multiprocessors * FINISH_BLOCKS_PER_MULTIPROCESSOR, tokens),
                          divide_up(job.outputs, (int64_t)FINISH_THREADS * FINISH_ITEMS));
    return started(chunk, finish_launch(&launch, chunk->stream, &job));
}

static bool products_are_fours(const struct row_chunk *chunk) {
    bool fours = (uintptr_t)chunk->products % (uintptr_t)(4 * float_bytes(chunk->products_type)) == 0 &&
                 chunk->products_stride % 4 == 0;
    for (int m = 0; m < chunk->step.matrix_count; m++)
        fours &= chunk->step.matrices[m].rows % 4 == 0;
    return fours;
}

static bool map_weights(const tamis_context *context, struct fused_job *job) {
    for (int m = 0; m < job->weights.count; m++) {
        const struct tiled_matrix *matrix = &job->weights.matrices[m];
        const struct tma_shape shape = {matrix->data,      matrix->rows, matrix->row_stride,
                                        matrix->row_bytes, TMA_ROWS,     matrix->slot_bytes};
        if (!tma_describe(context, &shape, &job->maps[m]))
            return false;
    }
    return true;
}

static tamis_status start_warpgroups(const struct row_chunk *chunk, int64_t blocks, struct fused_job *job) {
    const struct gemm_plan *plan = chunk->plan;
    const struct gpu_limits *gpu = &chunk->context->gpu;
    job->stages = plan->stages;
    job->slots = plan->slots;
    job->signals_offset = plan->shared_bytes - WARPGROUP_SIGNAL_BYTES;
    job->merged_tiles = plan->merged_tiles;
    job->merged_offset = job->signals_offset - merged_bytes(plan);
    job->stagger = plan->token_tile == WARPGROUP_MAX_TOKENS ? STAGGER_NANOSECONDS : 0;
    job->by_tma = map_weights(chunk->context, job);
    const int64_t tail = chunk->groups.tiles ? 0 : tail_blocks(gpu, &chunk->context->forced, plan, blocks);
    struct launch launch =
        launch_of(gpu, blocks - tail, plan->warps * WARP_THREADS + COPYING_THREADS, plan->shared_bytes);
    TRY(started(chunk, (job->exponents ? warpgroups_decoding_launch
                                       : warpgroups_launch)(&launch, chunk->stream, job)));
    if (!tail)
        return TAMIS_OK;
    job->first_block = 2 * (int)(blocks - tail);
    job->token_tile /= 2, job->token_tiles *= 2, job->stagger = 0;
    launch.blocks_x = 2 * (unsigned)tail;
    return started(chunk, warpgroups_launch(&launch, chunk->stream, job));
}

static tamis_status multiply_fused(const struct row_chunk *chunk) {
    const struct gemm_plan *plan = chunk->plan;
    bool rounded[2] = {false, false}; // for floats, and for blocks
    for (const struct matrix *matrix = chunk->step.matrices;
         matrix < chunk->step.matrices + chunk->step.matrix_count; matrix++) {
        if (!rounded[is_block(matrix)])
            TRY(round_input(chunk, matrix));
        rounded[is_block(matrix)] = true;
    }
    struct fused_job job = {.weights = tile_rows(chunk, 0, plan->rows, plan->warps * TILE_ROWS),
                            .rounded = plan->rounded,
                            .rounded_for_floats = plan->rounded_for_floats,
                            .scales = scaled_by_fused(chunk) ? plan->scales : NULL,
                            .exponents = plan->exponents,
                            .finish = plan->direct ? chunk->step.finish : LINEAR_STORE,
                            .activation = chunk->step.activation,
                            .factor = plan->direct ? linear_factor(&chunk->step) : 1,
                            .groups = chunk->groups,
                            .products = chunk->products,
                            .products_stride = chunk->products_stride,
                            .products_type = chunk->products_type,
                            .bias_type = chunk->step.bias_type,
                            .by_fours = products_are_fours(chunk),
                            .tokens = (int)chunk->step.tokens,
                            .token_tile = plan->token_tile,
                            .token_tiles = chunk->groups.tiles
                                               ? chunk->groups.tile_count
                                               : (int)divide_up(chunk->step.tokens, plan->token_tile),
                            .splits = plan->splits,
                            .split_tiles = (int)divide_up(plan->column_tiles, plan->splits),
                            .warps = plan->warps};
    job.weights.groups = fused_groups(&chunk->step, plan);
    const int64_t blocks = job.weights.groups * job.token_tiles * job.splits;
    const struct launch launch =
        launch_of(&chunk->context->gpu, blocks, plan->warps * WARP_THREADS, plan->shared_bytes);
    TRY(plan->variant == LINEAR_WARPGROUPS ? start_warpgroups(chunk, blocks, &job)
                                           : started(chunk, fused_launch(&launch, chunk->stream, &job)));
    return plan->direct ? TAMIS_OK : finish(chunk);
}

static tamis_status multiply_compact(const struct row_chunk *chunk) {
    const struct gemm_plan *plan = chunk->plan;
    const struct linear *step = &chunk->step;
    const struct compact_job job = {.weights = tile_rows(chunk, 0, plan->rows, plan->warps * TILE_ROWS),
                                    .input = step->input,
                                    .output = step->output,
                                    .input_stride = step->input_stride,
                                    .output_stride = step->output_stride,
                                    .input_type = step->input_type,
                                    .output_type = step->output_type,
                                    .bias_type = step->bias_type,
                                    .aligned = linear_input_is_aligned(step),
                                    .tokens = (int)step->tokens,
                                    .token_tile = plan->token_tile,
                                    .row_tiles = plan->warps,
                                    .splits = plan->splits};
    struct launch launch =
        launch_of(&chunk->context->gpu, job.weights.groups, COMPACT_WARPS * WARP_THREADS, plan->shared_bytes);
    launch.blocks_y = (unsigned)divide_up(step->tokens, plan->token_tile);
    return started(chunk, compact_launch(&launch, chunk->stream, &job));
}

// For floats, whose products start at `first_output`.
static tamis_status call_blas(const struct row_chunk *chunk, const struct matrix *matrix,
                              int64_t first_output) {
    const bool as_is = chunk->plan->input_as_is;
    const struct blas_product product = {
        .type = matrix->type,
        .products_type = chunk->products_type,
        .weights = matrix->data,
        .input = as_is ? chunk->step.input : chunk->plan->rounded,
        .products = floats_after(chunk->products, chunk->products_type, first_output),
        .rows = matrix->rows,
        .columns = chunk->step.columns,
        .tokens = chunk->step.tokens,
        .weights_stride = matrix->row_stride / tamis_row_bytes(matrix->type, 1),
        .input_stride = as_is ? chunk->step.input_stride : chunk->plan->column_tiles * TILE_COLUMNS,
        .products_stride = chunk->products_stride,
        .workspace = chunk->plan->blas_workspace,
        .workspace_bytes = chunk->plan->blas_bytes};
    return blas_multiply(chunk->context, chunk->stream, &product);
}

static tamis_status expand(const struct row_chunk *chunk, const struct matrix *slice, int64_t first) {
    const struct expand_job job = {tile_rows(chunk, first, first + slice->rows, TILE_ROWS / 2), slice->type,
                                   chunk->plan->halves};
    const struct launch launch = launch_of(
        &chunk->context->gpu, divide_up(job.weights.groups * job.weights.column_tiles, EXPAND_WARPS),
        EXPAND_WARPS * WARP_THREADS, EXPAND_WARPS * EXPAND_WARP_BYTES);
    return started(chunk, expand_launch(&launch, chunk->stream, &job));
}

static tamis_status multiply_slices(const struct row_chunk *chunk, tamis_type type, int64_t first,
                                    int64_t end) {
    const struct gemm_plan *plan = chunk->plan;
    for (; first < end; first += plan->slice_rows) {
        const struct matrix slice = {.data = plan->halves,
                                     .rows = smaller(plan->slice_rows, end - first),
                                     .row_stride = tamis_row_bytes(type, plan->column_tiles * TILE_COLUMNS),
                                     .type = type};
        if (!chunk->halves_kept || slice.rows < plan->rows)
            TRY(expand(chunk, &slice, first));
        TRY(call_blas(chunk, &slice, first));
    }
    return TAMIS_OK;
}

// Neighbouring block matrices are dequantized together, since cuBLAS is quicker on one tall matrix.
static tamis_status multiply_with_blas(const struct row_chunk *chunk) {
    const struct linear *step = &chunk->step;
    int64_t first = 0, end = 0;
    for (int m = 0; m < step->matrix_count; m++) {
        const struct matrix *matrix = &step->matrices[m];
        const tamis_type type = blas_type(&chunk->context->gpu, step, matrix);
        if (!chunk->plan->input_as_is &&
            (m == 0 || type != blas_type(&chunk->context->gpu, step, matrix - 1)))
            TRY(round_input(chunk, matrix));
        end += matrix->rows;
        if (is_block(matrix) && m + 1 < step->matrix_count && is_block(matrix + 1))
            continue;
        TRY(is_block(matrix) ? multiply_slices(chunk, type, first, end) : call_blas(chunk, matrix, first));
        first = end;
    }
    return finish(chunk);
}

static tamis_status multiply(struct row_chunk chunk) {
    const struct gemm_plan *plan = chunk.plan;
    chunk.products = plan->direct ? chunk.step.output : plan->products;
    chunk.products_type = plan->direct ? chunk.step.output_type : TAMIS_F32;
    chunk.products_stride = plan->direct ? chunk.step.output_stride : plan->rows;
    return plan->variant == LINEAR_BLAS      ? multiply_with_blas(&chunk)
           : plan->variant == LINEAR_COMPACT ? multiply_compact(&chunk)
                                             : multiply_fused(&chunk);
}

tamis_status gemm_gpu(tamis_context *context, void *stream, const struct linear *step,
                      const struct gemm_plan *plan) {
    for (int64_t done = 0; done < step->tokens; done += plan->chunk_tokens)
        TRY(multiply((struct row_chunk){context, stream, plan, linear_tokens(step, done, plan->chunk_tokens),
                                        .halves_kept = done > 0, .copies = 1, .experts = 1}));
    return TAMIS_OK;
}

tamis_status gemm_groups_gpu(tamis_context *context, void *stream, const struct linear *step,
                             const struct gemm_plan *plan, const struct token_groups *groups, int copies,
                             int experts) {
    return multiply((struct row_chunk){context, stream, plan, *step, .groups = *groups, .copies = copies,
                                       .experts = experts});
}
