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
    float *products;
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
    const bool as_is = !is_block(matrix) && plan->variant == LINEAR_BLAS;
    const bool for_floats = !is_block(matrix) && !as_is;
    const struct round_job job = {.input = step->input,
                                  .input_stride = step->input_stride,
                                  .norm = step->norm,
                                  .norm_epsilon = step->norm_epsilon,
                                  .columns = step->columns,
                                  .column_tiles = plan->column_tiles,
                                  .type = as_is ? matrix->type : TAMIS_F16,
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
    const int64_t tile_threads = plan->exponents ? WARP_THREADS : TILE_COLUMNS / 8;
    const struct launch launch = launch_of(
        &chunk->context->gpu, step->tokens, (int)smaller(plan->column_tiles * tile_threads, ROUND_THREADS),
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
            .bias = matrix->bias ? matrix->bias + (from - start) : NULL,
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

static bool is_biased(const struct linear *step) {
    bool biased = false;
    for (int m = 0; m < step->matrix_count; m++)
        biased |= step->matrices[m].bias || step->matrices[m].scale;
    return biased;
}

// Experts have one split, and their scales and biases go by the tile.
static bool scaled_by_fused(const struct row_chunk *chunk) {
    return chunk->plan->variant != LINEAR_BLAS && (chunk->plan->direct || chunk->groups.tiles);
}

static tamis_status finish(const struct row_chunk *chunk) {
    const struct gpu_limits *gpu = &chunk->context->gpu;
    const struct linear *step = &chunk->step;
    const int64_t tokens = step->tokens * chunk->copies;
    const bool biased = is_biased(step) && !scaled_by_fused(chunk);
    const struct finish_job job = {.step = *step,
                                   .products = chunk->products,
                                   .products_stride = chunk->products_stride,
                                   .scales = scaled_by_fused(chunk) ? NULL : chunk->plan->scales,
                                   .outputs = step->finish == LINEAR_GATE ? step->matrices[0].rows
                                                                          : chunk->plan->rows,
                                   .splits = chunk->plan->splits,
                                   .biased = biased,
                                   .only_scales = chunk->plan->direct && !biased && linear_factor(step) == 1};
    struct launch launch = launch_of(gpu, tokens, FINISH_THREADS, 0);
    launch.blocks_y =
        (unsigned)smaller(divide_up((int64_t)gpu->multiprocessors * FINISH_BLOCKS_PER_MULTIPROCESSOR, tokens),
                          divide_up(job.outputs, (int64_t)FINISH_THREADS * FINISH_ITEMS));
    return started(chunk, finish_launch(&launch, chunk->stream, &job));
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
                            .tokens = (int)chunk->step.tokens,
                            .token_tile = plan->token_tile,
                            .token_tiles = chunk->groups.tiles
                                               ? chunk->groups.tile_count
                                               : (int)divide_up(chunk->step.tokens, plan->token_tile),
                            .splits = plan->splits,
                            .split_tiles = (int)divide_up(plan->column_tiles, plan->splits),
                            .warps = plan->warps,
                            .stages = plan->stages,
                            .slots = plan->slots,
                            .stagger = plan->token_tile == WARPGROUP_MAX_TOKENS ? STAGGER_NANOSECONDS : 0,
                            .signals_offset = plan->shared_bytes - WARPGROUP_SIGNAL_BYTES};
    job.weights.groups = fused_groups(&chunk->step, plan);
    job.by_tma = plan->variant == LINEAR_WARPGROUPS && map_weights(chunk->context, &job);
    const struct launch launch =
        launch_of(&chunk->context->gpu, job.weights.groups * job.token_tiles * job.splits,
                  plan->warps * WARP_THREADS + (plan->variant == LINEAR_FUSED ? 0 : COPYING_THREADS),
                  plan->shared_bytes);
    int (*const launchers[2][2])(const struct launch *, void *, const struct fused_job *) = {
        {fused_launch, fused_decoding_launch}, {warpgroups_launch, warpgroups_decoding_launch}};
    TRY(started(chunk, launchers[plan->variant == LINEAR_WARPGROUPS][chunk->step.order == SUMS_DECODING](
                           &launch, chunk->stream, &job)));
    return plan->direct ? TAMIS_OK : finish(chunk);
}

// For floats, whose products start at `first_output`.
static tamis_status call_blas(const struct row_chunk *chunk, const struct matrix *matrix, int64_t columns,
                              int64_t first_output) {
    const struct blas_product product = {.type = matrix->type,
                                         .weights = matrix->data,
                                         .input = chunk->plan->rounded,
                                         .products = chunk->products + first_output,
                                         .rows = matrix->rows,
                                         .columns = columns,
                                         .tokens = chunk->step.tokens,
                                         .weights_stride =
                                             matrix->row_stride / tamis_row_bytes(matrix->type, 1),
                                         .input_stride = chunk->plan->column_tiles * TILE_COLUMNS,
                                         .products_stride = chunk->products_stride,
                                         .workspace = chunk->plan->blas_workspace,
                                         .workspace_bytes = chunk->plan->blas_bytes};
    return blas_multiply(chunk->context, chunk->stream, &product);
}

static tamis_status multiply_slices(const struct row_chunk *chunk, int64_t first, int64_t end) {
    const struct gemm_plan *plan = chunk->plan;
    const int64_t columns = plan->column_tiles * TILE_COLUMNS;
    for (; first < end; first += plan->slice_rows) {
        const struct matrix slice = {.data = plan->halves,
                                     .rows = smaller(plan->slice_rows, end - first),
                                     .row_stride = tamis_row_bytes(TAMIS_F16, columns),
                                     .type = TAMIS_F16};
        if (!chunk->halves_kept || slice.rows < plan->rows) {
            const struct expand_job job = {tile_rows(chunk, first, first + slice.rows, TILE_ROWS),
                                           plan->halves};
            const struct launch launch = launch_of(
                &chunk->context->gpu, divide_up(job.weights.groups * plan->column_tiles, EXPAND_WARPS),
                EXPAND_WARPS * WARP_THREADS, EXPAND_WARPS * plan->warp_bytes);
            TRY(started(chunk, expand_launch(&launch, chunk->stream, &job)));
        }
        TRY(call_blas(chunk, &slice, columns, first));
    }
    return TAMIS_OK;
}

// Neighbouring block matrices are dequantized together, since cuBLAS is quicker on one tall matrix.
static tamis_status multiply_with_blas(const struct row_chunk *chunk) {
    const struct linear *step = &chunk->step;
    int64_t first = 0, end = 0;
    for (int m = 0; m < step->matrix_count; m++) {
        const struct matrix *matrix = &step->matrices[m];
        if (m == 0 || (matrix->type != matrix[-1].type && !(is_block(matrix) && is_block(matrix - 1))))
            TRY(round_input(chunk, matrix));
        end += matrix->rows;
        if (is_block(matrix) && m + 1 < step->matrix_count && is_block(matrix + 1))
            continue;
        TRY(is_block(matrix) ? multiply_slices(chunk, first, end)
                             : call_blas(chunk, matrix, step->columns, first));
        first = end;
    }
    return finish(chunk);
}

static tamis_status multiply(struct row_chunk chunk) {
    const struct gemm_plan *plan = chunk.plan;
    chunk.products = plan->direct ? chunk.step.output : plan->products;
    chunk.products_stride = plan->direct ? chunk.step.output_stride : plan->rows;
    return plan->variant == LINEAR_BLAS ? multiply_with_blas(&chunk) : multiply_fused(&chunk);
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
