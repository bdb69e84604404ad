// Tokens go in batches, whose activations are prepared once. Then a thread takes 32 rows, and computes the
// whole of their products with every token of the batch. kernels_cpu.h says why the batch does not show in
// them.
#include "ops/matmul/linear_cpu.h"

#include <math.h>
#include <string.h>

#include "cpu/host.h"
#include "cpu/workers.h"
#include "format/types.h"
#include "ops/matmul/cpu/batch_cpu.h"

// In weights times tokens. Less is done before another thread wakes.
enum { MIN_PARALLEL_WORK = 1 << 16 };

enum { PAGE_BYTES = 4096 };

// For a group of one token, in either form, and in whole cache lines.
enum { ROUNDED_GROUP_BYTES = 512 };
_Static_assert(sizeof(struct rounded_group) <= ROUNDED_GROUP_BYTES &&
                   GROUP_RUNS * sizeof(struct rounded_run) <= ROUNDED_GROUP_BYTES,
               "a rounded group has too little room");

static int64_t column_groups(const struct linear *step) {
    return step->columns / GROUP_WEIGHTS + (step->columns % GROUP_WEIGHTS != 0);
}

static bool has_matrix(const struct linear *step, bool quantized) {
    for (int i = 0; i < step->matrix_count; i++)
        if (type_has_blocks(step->matrices[i].type) == quantized)
            return true;
    return false;
}

struct prepared prepared_carve(struct carver *carver, const struct linear *step, int64_t tokens) {
    struct prepared room = {0};
    if (has_matrix(step, true))
        room.rounded = carve(carver, column_groups(step), (size_t)tokens * ROUNDED_GROUP_BYTES);
    if (has_matrix(step, false))
        room.floats = carve(carver, column_groups(step), (size_t)tokens * GROUP_WEIGHTS * sizeof(float));
    return room;
}

struct prepared prepared_after(struct prepared room, const struct linear *step, int64_t tokens) {
    if (room.rounded)
        room.rounded += tokens * column_groups(step) * ROUNDED_GROUP_BYTES;
    if (room.floats)
        room.floats += tokens * column_groups(step) * GROUP_WEIGHTS;
    return room;
}

struct batch batch_create(const struct cpu_settings *cpu, const struct linear *step, int tokens,
                          struct prepared room) {
    const struct linear_kernels *kernels = USES_VNNI(cpu)   ? &linear_kernels_vnni
                                           : USES_AVX2(cpu) ? &linear_kernels_avx2
                                           : USES_NEON(cpu) ? &linear_kernels_neon
                                                            : &linear_kernels_portable;
    return (struct batch){.step = step,
                          .kernels = kernels,
                          .tokens = tokens,
                          .streams = tokens == 1 && step->columns && kernels->streams,
                          .inputs = room};
}

static float sum_of_squares(const float *values, int64_t count) {
    enum { LANES = 16 }; // separate sums let the compiler vectorise a loop that it may not reorder
    float sums[LANES] = {0}, total = 0;
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += values[at + lane] * values[at + lane];
    for (; at < count; at++)
        total += values[at] * values[at];
    for (int lane = 0; lane < LANES; lane++)
        total += sums[lane];
    return total;
}

// A group of what the matrices multiply, after any norm and padded with zeros. It is in `room`, or else still
// in the input.
static const float *input_group(const struct linear *step, const float *input, float inverse_rms,
                                int64_t group, float room[restrict GROUP_WEIGHTS]) {
    const int64_t first = group * GROUP_WEIGHTS, count = smaller(GROUP_WEIGHTS, step->columns - first);
    const float *values = input + first, *norm = step->norm;
    if (!norm && count == GROUP_WEIGHTS)
        return values;
    for (int64_t i = 0; i < count; i++)
        room[i] = norm ? values[i] * inverse_rms * norm[first + i] : values[i];
    memset(room + count, 0, (size_t)(GROUP_WEIGHTS - count) * sizeof *room);
    return room;
}

static void place_floats(const struct batch *batch, int64_t token, int64_t group, const float *values) {
    const int64_t first = token / TILE_TOKENS * TILE_TOKENS,
                  tile_tokens = smaller(TILE_TOKENS, batch->tokens - first);
    const int64_t columns = batch->step->columns;
    float *tile =
        batch->inputs.floats + first * round_up(columns, STEP_FLOATS) + (token - first) * STEP_FLOATS;
    for (int64_t at = 0, column = group * GROUP_WEIGHTS; at < smaller(GROUP_WEIGHTS, columns - column);
         at += STEP_FLOATS)
        memcpy(tile + (column + at) * tile_tokens, values + at, STEP_FLOATS * sizeof *values);
}

static void place_for_streams(const struct batch *batch, int64_t index,
                              const struct rounded_run runs[GROUP_RUNS]) {
    struct rounded_group *group = (struct rounded_group *)batch->inputs.rounded + index;
    for (int run = 0; run < GROUP_RUNS; run++) {
        for (int64_t piece = 0; piece < 2; piece++)
            memcpy(group->integers[2 * (run % HALF_RUNS) + piece][run / HALF_RUNS],
                   runs[run].integers + piece * PIECE_WEIGHTS, PIECE_WEIGHTS);
        for (int stream = 0; stream < STREAMS; stream++)
            group->scales[run % HALF_RUNS][run / HALF_RUNS][stream] = runs[run].scale;
        for (int piece = 0; piece < 2; piece++)
            group->negated_piece_sums[run][piece] = (int16_t)runs[run].negated_sums[piece];
        group->negated_sums[run] = runs[run].negated_sums[2];
        group->negated_floats[run] = (float)runs[run].negated_sums[2];
    }
}

// The token's first run of that group. Its others are `batch->tokens` apart.
static struct rounded_run *runs_of(const struct batch *batch, int token, int64_t group) {
    return (struct rounded_run *)batch->inputs.rounded + group * GROUP_RUNS * batch->tokens + token;
}

void batch_prepare(const struct batch *batch, int token, const float *input) {
    const struct linear *step = batch->step;
    const float inverse_rms =
        step->norm
            ? 1 / sqrtf(sum_of_squares(input, step->columns) / (float)step->columns + step->norm_epsilon)
            : 1;
    for (int64_t group = 0; group < column_groups(step); group++) {
        float room[GROUP_WEIGHTS];
        const float *values = input_group(step, input, inverse_rms, group, room);
        if (batch->inputs.rounded && batch->streams) {
            struct rounded_run runs[GROUP_RUNS];
            batch->kernels->round(values, runs, 1);
            place_for_streams(batch, group, runs);
        } else if (batch->inputs.rounded) {
            batch->kernels->round(values, runs_of(batch, token, group), batch->tokens);
        }
        if (batch->inputs.floats)
            place_floats(batch, token, group, values);
    }
}

void batch_copy(const struct batch *batch, int token, const struct batch *source) {
    for (int64_t group = 0; group < column_groups(batch->step); group++) {
        if (batch->inputs.rounded && batch->streams)
            place_for_streams(batch, group, runs_of(source, 0, group));
        else if (batch->inputs.rounded)
            for (int64_t run = 0; run < GROUP_RUNS; run++)
                runs_of(batch, token, group)[run * batch->tokens] = runs_of(source, 0, group)[run];
        if (batch->inputs.floats)
            place_floats(batch, token, group, source->inputs.floats + group * GROUP_WEIGHTS);
    }
}

static const void *inputs_for(const struct batch *batch, const struct matrix *matrix) {
    const struct prepared inputs = batch->inputs;
    return inputs.rounded && (!inputs.floats || type_has_blocks(matrix->type)) ? (const void *)inputs.rounded
                                                                               : inputs.floats;
}

static const uint8_t *row_at(const struct batch *batch, const struct matrix *matrix, int64_t row) {
    return matrix->data + (batch->expert * matrix->expert_rows + row) * matrix->row_stride;
}

static void scale_and_bias(const struct batch *batch, const struct matrix *matrix, int64_t first_row,
                           int64_t rows, float *restrict sums) {
    for (int64_t row = 0; matrix->scale && row < rows; row++)
        sums[row] *= matrix->scale[batch->expert];
    for (int64_t row = 0; matrix->bias && row < rows; row++)
        sums[row] += matrix->bias[batch->expert * matrix->expert_rows + first_row + row];
}

// `first` counts through all the step's matrices.
static void write_outputs(const struct batch *batch, int token, int64_t first, int64_t rows,
                          const float *sums) {
    const struct linear *step = batch->step;
    const int64_t row = batch->output_rows ? batch->output_rows[token] : token;
    linear_finish_cpu(step, sums, rows, batch->output + row * step->output_stride + first);
}

// Every batch has the same number of tasks, and they are numbered through the batches in turn.
struct job {
    const struct batch *batches;
    int64_t batch_tasks;
};

// Some rows of a matrix, and where their outputs start in a token's.
struct place {
    const struct batch *batch;
    const struct matrix *matrix;
    int64_t first_row, output;
    int rows;
};

static int64_t matrix_strips(const struct matrix *matrix) {
    return divide_up(matrix->rows, STRIP_ROWS);
}

// Strips are numbered through the matrices in turn.
static struct place find_strip(const struct job *job, int64_t task) {
    struct place place = {.batch = &job->batches[task / job->batch_tasks]};
    place.matrix = place.batch->step->matrices;
    int64_t strip = task % job->batch_tasks;
    for (; strip >= matrix_strips(place.matrix); place.matrix++) {
        strip -= matrix_strips(place.matrix);
        place.output += place.matrix->rows;
    }
    place.first_row = strip * STRIP_ROWS;
    place.output += place.first_row;
    place.rows = (int)smaller(STRIP_ROWS, place.matrix->rows - place.first_row);
    return place;
}

static const uint8_t *place_row(const struct place *place, int64_t row) {
    return row_at(place->batch, place->matrix, place->first_row + row);
}

static int64_t row_bytes(const struct batch *batch, const struct place *place) {
    const struct type_info *type = type_find(place->matrix->type);
    return batch->step->columns / type->block_weights * type->block_bytes;
}

// A prefetch that misses the TLB holds up the core. Together, the misses overlap.
static void prefetch_pages(const uint8_t *first, int64_t bytes) {
    for (int64_t at = 0; at < bytes + PAGE_BYTES; at += PAGE_BYTES)
        __builtin_prefetch(first + smaller(at, bytes - 1), 0, 2);
}

static strip_function *strip_for(const struct batch *batch, tamis_type type) {
    const struct linear_kernels *kernels = batch->kernels;
    const bool is_lone = batch->tokens == 1 && kernels->lone_strips && kernels->lone_strips[type];
    return (is_lone ? kernels->lone_strips : kernels->strips)[type];
}

// The biased products with every token. `next` is the strip that follows on this thread, or NULL.
static void multiply_rows(const struct place *place, bool expected, const struct place *next,
                          struct strip_sums *sums) {
    const struct batch *batch = place->batch;
    const struct matrix *matrix = place->matrix;
    if (batch->step->columns) {
        const int64_t bytes = row_bytes(batch, place),
                      rows_after = matrix->rows - place->first_row - place->rows;
        const bool is_dense = matrix->row_stride == bytes;
        struct strip strip = {place_row(place, 0), place_row(place, 0),
                              matrix->row_stride,  batch->step->columns,
                              place->rows,         is_dense && rows_after * bytes >= OVERREAD_BYTES};
        if (is_dense && !expected)
            prefetch_pages(strip.first, place->rows * bytes);
        if (is_dense && next) {
            strip.ahead = place_row(next, 0);
            prefetch_pages(strip.ahead, place->rows * bytes);
        }
        for (int row = 0; !(is_dense && expected) && row < place->rows; row++)
            for (int64_t at = 0; at < bytes; at += LINE_BYTES)
                __builtin_prefetch(place_row(place, row) + at);
        strip_for(batch, matrix->type)(&strip, inputs_for(batch, matrix), batch->tokens, sums);
    } else { // empty rows may have no address
        memset(sums, 0, (size_t)batch->tokens * sizeof *sums);
    }
    for (int token = 0; token < batch->tokens; token++)
        scale_and_bias(batch, matrix, place->first_row, place->rows, sums[token].at);
}

// A gate's second matrix goes with its first.
static void compute_strip(void *job, int64_t strip, int64_t next_strip, bool expected) {
    const struct place place = find_strip(job, strip), following = find_strip(job, larger(next_strip, 0));
    const struct batch *batch = place.batch;
    const struct linear *step = batch->step;
    const struct place *next = next_strip < 0 ? NULL : &following;
    struct strip_sums sums[BATCH_TOKENS], seconds[BATCH_TOKENS];
    if (step->finish == LINEAR_GATE) {
        struct place second = place;
        second.matrix++;
        multiply_rows(&place, expected, &second, sums);
        multiply_rows(&second, true, next, seconds);
    } else {
        multiply_rows(&place, expected, next, sums);
    }
    for (int token = 0; token < batch->tokens; token++) {
        if (step->finish == LINEAR_GATE)
            batch->kernels->gate(step->activation, &sums[token], &seconds[token]);
        write_outputs(batch, token, place.output, place.rows, sums[token].at);
    }
}

// For streams a matrix is cut into STREAMS bands of rows, and a chunk is a few rows at the same place in
// every band. A thread that takes consecutive chunks thus reads STREAMS long sequences.
enum { CHUNK_ROWS = STRIP_ROWS / STREAMS };

// An odd number, so that the streams do not compete for the same sets of the cache.
static int64_t band_rows(const struct matrix *matrix) {
    return matrix->rows ? divide_up(matrix->rows, STREAMS) | 1 : 0;
}

static int64_t matrix_chunks(const struct matrix *matrix) {
    return divide_up(band_rows(matrix), CHUNK_ROWS);
}

// In each band, its first row and how many it has. The last bands may have none.
struct chunk {
    int64_t firsts[STREAMS], counts[STREAMS];
};

// The biased products, band after band. Where a band has no more rows, the matrix's last stands in.
static void stream_rows(const struct batch *batch, const struct matrix *matrix, const struct chunk *chunk,
                        struct strip_sums *sums) {
    stream_function *const stream = batch->kernels->streams[matrix->type];
    const void *input = inputs_for(batch, matrix);
    const int64_t columns = batch->step->columns, stride = matrix->row_stride, count = chunk->counts[0];
    const uint8_t *const last = row_at(batch, matrix, matrix->rows - 1), *rows[STREAMS];
    for (int i = 0; i < STREAMS; i++)
        rows[i] = row_at(batch, matrix, smaller(chunk->firsts[i], matrix->rows - 1));
    float products[CHUNK_ROWS][STREAMS];
    for (int64_t row = 0; row < count; row++) {
        stream(rows, input, columns, products[row]);
        for (int i = 0; i < STREAMS; i++)
            rows[i] += rows[i] < last ? stride : 0;
    }
    for (int64_t row = count; row < CHUNK_ROWS; row++)
        memset(products[row], 0, sizeof *products);
    for (int64_t i = 0; i < STREAMS; i++) {
        for (int row = 0; row < CHUNK_ROWS; row++)
            sums->at[i * CHUNK_ROWS + row] = products[row][i];
        scale_and_bias(batch, matrix, chunk->firsts[i], chunk->counts[i], &sums->at[i * CHUNK_ROWS]);
    }
}

// Chunks are numbered through the matrices in turn. A gate's second matrix goes with its first.
static void compute_chunk(void *argument, int64_t task, int thread) {
    (void)thread;
    const struct job *job = argument;
    const struct batch *batch = &job->batches[task / job->batch_tasks];
    int64_t index = task % job->batch_tasks;
    const struct matrix *matrix = batch->step->matrices;
    int64_t output = 0;
    for (; index >= matrix_chunks(matrix); matrix++) {
        index -= matrix_chunks(matrix);
        output += matrix->rows;
    }
    struct chunk chunk;
    for (int64_t i = 0, band = band_rows(matrix); i < STREAMS; i++) {
        chunk.firsts[i] = smaller(i * band + index * CHUNK_ROWS, matrix->rows);
        chunk.counts[i] = smaller(CHUNK_ROWS, smaller((i + 1) * band, matrix->rows) - chunk.firsts[i]);
    }
    struct strip_sums sums, seconds;
    stream_rows(batch, matrix, &chunk, &sums);
    if (batch->step->finish == LINEAR_GATE) {
        stream_rows(batch, matrix + 1, &chunk, &seconds);
        batch->kernels->gate(batch->step->activation, &sums, &seconds);
    }
    for (int64_t i = 0; i < STREAMS; i++)
        write_outputs(batch, 0, output + chunk.firsts[i], chunk.counts[i], &sums.at[i * CHUNK_ROWS]);
}

void batches_multiply(const struct cpu_settings *cpu, const struct batch *batches, int count) {
    if (!count)
        return;
    const struct linear *step = batches->step;
    struct job job = {.batches = batches};
    for (int i = 0; i < (step->finish == LINEAR_GATE ? 1 : step->matrix_count); i++)
        job.batch_tasks +=
            batches->streams ? matrix_chunks(&step->matrices[i]) : matrix_strips(&step->matrices[i]);
    double work = 0;
    for (int i = 0; i < count; i++)
        work += (double)step->columns * batches[i].tokens * (double)job.batch_tasks * STRIP_ROWS;
    const int threads = work >= MIN_PARALLEL_WORK ? cpu->threads : 1;
    if (batches->streams)
        parallel_for(cpu, threads, count * job.batch_tasks, compute_chunk, &job);
    else
        parallel_stream(cpu, threads, count * job.batch_tasks, compute_strip, &job);
}

static void prepare_token(void *job, int64_t token, int thread) {
    (void)thread;
    const struct batch *batch = job;
    batch_prepare(batch, (int)token, batch->step->input + token * batch->step->input_stride);
}

size_t linear_cpu_scratch_bytes(const struct linear *step) {
    struct carver carver = {0};
    prepared_carve(&carver, step, smaller(step->tokens, BATCH_TOKENS));
    return carver.used;
}

void linear_cpu(const struct cpu_settings *cpu, const struct linear *step, void *scratch) {
    const struct prepared room =
        prepared_carve(&(struct carver){.base = scratch}, step, smaller(step->tokens, BATCH_TOKENS));
    for (int64_t first = 0; first < step->tokens; first += BATCH_TOKENS) {
        const struct linear part = linear_tokens(step, first, BATCH_TOKENS);
        struct batch batch = batch_create(cpu, &part, (int)part.tokens, room);
        batch.output = part.output;
        const int threads = part.tokens * part.columns >= MIN_PARALLEL_INPUT ? cpu->threads : 1;
        if (part.columns) // an empty input may have no address
            parallel_for(cpu, threads, part.tokens, prepare_token, &batch);
        batches_multiply(cpu, &batch, 1);
    }
}
