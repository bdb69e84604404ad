// First every row's key and value join the cache, and its queries, rotated and scaled, wait in the output.
// Then a thread takes a block of queries that share keys and values, and walks the cache in tiles with an
// online softmax: a running maximum, and sums that are rescaled when it grows. Tiles lie at absolute
// positions and a query never meets a position that it does not see, so its arithmetic is the same in any
// block. A sink is where its softmax starts. Decoding rows are only small blocks.
#include "ops/attention/attention_cpu.h"

#include <math.h>
#include <string.h>

#include "cpu/host.h"
#include "cpu/workers.h"
#include "ops/attention/tile_cpu.h"

enum {
    MIN_PARALLEL_WORK =
        1 << 16,        // queries times positions times head size; less is done before a thread wakes
    BLOCK_QUERIES = 48, // enough to make transposing the keys a small share of the time
    BLOCK_FLOATS = BLOCK_QUERIES * 128, // longer heads make smaller blocks, to spare the stack and the cache
    THREAD_BLOCKS = 4,                  // so that threads finish together though sequences differ in length
};
_Static_assert(PAGE_POSITIONS % TILE_POSITIONS == 0, "a tile lies within a page");

struct rotation {
    float cosines[ATTENTION_MAX_HEAD_SIZE / 2];
    float sines[ATTENTION_MAX_HEAD_SIZE / 2];
    int64_t pairs;
    int64_t stride, distance; // from one pair to the next, and between its two elements
};

static void find_rotation(const struct attention *step, int64_t position, struct rotation *rotation) {
    rotation->pairs = step->rotary_size / 2;
    rotation->stride = step->rotary_halves ? 1 : 2;
    rotation->distance = step->rotary_halves ? rotation->pairs : 1;
    for (int64_t pair = 0; pair < rotation->pairs; pair++) {
        const double turns = (double)position * step->rope_frequencies[pair];
        const double angle = 2 * M_PI * (turns - floor(turns));
        rotation->cosines[pair] = (float)cos(angle) * attention_rope_magnitude(step);
        rotation->sines[pair] = (float)sin(angle) * attention_rope_magnitude(step);
    }
}

static void rotate(const struct rotation *rotation, float *head) {
    for (int64_t pair = 0; pair < rotation->pairs; pair++) {
        float *at = head + pair * rotation->stride;
        const float first = at[0], second = at[rotation->distance];
        at[0] = first * rotation->cosines[pair] - second * rotation->sines[pair];
        at[rotation->distance] = first * rotation->sines[pair] + second * rotation->cosines[pair];
    }
}

// Pads it with zeros to its cached size. With weights, it is normalised.
static void load_head(const struct attention *step, const float *source, const float *weights,
                      float head[ATTENTION_MAX_HEAD_SIZE]) {
    enum { LANES = 8 }; // separate sums let the compiler vectorise a loop that it may not reorder
    memcpy(head, source, (size_t)step->head_size * sizeof *head);
    for (int i = step->head_size; i < attention_cached_size(step->head_size); i++)
        head[i] = 0;
    if (!weights)
        return;
    float sums[LANES] = {0}, squares = 0;
    for (int at = 0; at < step->head_size; at += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += head[at + lane] * head[at + lane];
    for (int lane = 0; lane < LANES; lane++)
        squares += sums[lane];
    const float inverse_rms = 1 / sqrtf(squares / (float)step->head_size + step->norm_epsilon);
    for (int i = 0; i < step->head_size; i++)
        head[i] *= inverse_rms * weights[i];
}

static void store_head(const struct attention *step, const float *head, f16_element *cached) {
    for (int i = 0; i < attention_cached_size(step->head_size); i++)
        cached[i] = f16_from_float(head[i]);
}

static float *head_output(const struct attention *step, int64_t row, int64_t head) {
    return step->output + (row * step->heads + head) * step->head_size;
}

// The queries of a key head are numbered by row, then by head. A task has `task_queries` of them.
struct attention_job {
    const struct attention *step;
    const struct tile_kernels *kernels;
    int group; // heads to a key head
    int task_queries;
    int64_t head_tasks; // of each key head
};

static void prepare_row(void *job, int64_t row, int thread) {
    (void)thread;
    const struct attention *step = ((const struct attention_job *)job)->step;
    const struct segment *segment = &step->segments.list[segment_of_row(&step->segments, (int)row)];
    const int position = segment->position + (int)row - segment->first_row;
    const int64_t size = step->head_size;
    const float *queries = step->qkv + row * (step->heads + 2 * step->kv_heads) * size;
    const float *keys = queries + step->heads * size, *values = keys + step->kv_heads * size;
    struct rotation rotation;
    find_rotation(step, position, &rotation);
    float head[ATTENTION_MAX_HEAD_SIZE];
    for (int i = 0; i < step->kv_heads; i++) {
        f16_element *cached = attention_key(step, segment->first_page, i, position);
        load_head(step, keys + i * size, step->key_norm, head);
        rotate(&rotation, head);
        store_head(step, head, cached);
        load_head(step, values + i * size, NULL, head);
        store_head(step, head, cached + attention_value_offset(step->kv_heads, step->head_size));
    }
    const float scale =
        (step->scale != 0 ? step->scale : 1 / sqrtf((float)size)) * attention_query_growth(step, position);
    for (int i = 0; i < step->heads; i++) {
        load_head(step, queries + i * size, step->query_norm, head);
        rotate(&rotation, head);
        float *query = head_output(step, row, i);
        for (int64_t j = 0; j < size; j++)
            query[j] = head[j] * scale;
    }
}

// Queries of one segment and one key head.
struct block {
    _Alignas(HEAD_ALIGNMENT * sizeof(float)) float queries[BLOCK_FLOATS];
    float sums[BLOCK_FLOATS];
    float scores[BLOCK_QUERIES][TILE_POSITIONS];
    struct softmax softmax[BLOCK_QUERIES];
    int starts[BLOCK_QUERIES], ends[BLOCK_QUERIES]; // of the positions that each sees; both ascend
    int count, size, stride;
    int first_page, kv_head;
};

static struct query_rows rows_of(struct block *block, int first, int end) {
    const int at = first * block->stride;
    return (struct query_rows){block->queries + at, block->sums + at, block->scores + first,
                               end - first,         block->size,      block->stride};
}

// The first query from `from` on whose bound is above the position, or the block's count.
static int first_above(const struct block *block, const int *bounds, int position, int from) {
    while (from < block->count && bounds[from] <= position)
        from++;
    return from;
}

// A tile, and the queries from `first` to below `end`, which see some of it.
struct tile {
    int start, first, end;
    const f16_element *values;
};

// A query's start or end, within the tile.
static int within(struct tile tile, int position) {
    return (int)smaller(larger(position - tile.start, 0), TILE_POSITIONS);
}

static void score_tile(const struct attention_job *job, struct block *block, struct tile tile) {
    const struct attention *step = job->step;
    const int last_end = block->ends[block->count - 1];
    const int skipped = within(tile, block->starts[tile.first]) / PANEL_POSITIONS * PANEL_POSITIONS;
    for (int at = tile.start + skipped; at < smaller(tile.start + TILE_POSITIONS, block->ends[tile.end - 1]);
         at += PANEL_POSITIONS) {
        const f16_element *keys = attention_key(step, block->first_page, block->kv_head, at);
        const int next = last_end - at > PANEL_POSITIONS ? at + PANEL_POSITIONS : at;
        const struct key_panel panel = {keys, (int)smaller(PANEL_POSITIONS, last_end - at),
                                        keys + attention_value_offset(step->kv_heads, step->head_size),
                                        attention_key(step, block->first_page, block->kv_head, next)};
        const struct query_rows rows =
            rows_of(block, first_above(block, block->ends, at, tile.first), tile.end);
        job->kernels->score(&rows, &panel, at - tile.start);
    }
}

// Each row adds those of the tile's positions from `from` to below `to` that it sees.
static void accumulate_by_row(const struct attention_job *job, struct block *block, struct tile tile,
                              int from, int to) {
    for (int q = tile.first, next; q < tile.end; q = next) {
        next = first_above(block, block->ends, block->ends[q], q);
        const int first = (int)larger(from, within(tile, block->starts[q]));
        const int end = (int)smaller(to, within(tile, block->ends[q]));
        const struct query_rows row = rows_of(block, q, next);
        if (first < end)
            job->kernels->accumulate(&row, tile.values, first, end);
    }
}

static void add_tile(const struct attention_job *job, struct block *block, int start) {
    const struct attention *step = job->step;
    const int first = first_above(block, block->ends, start, 0);
    const struct tile tile = {start, first,
                              first_above(block, block->starts, start + TILE_POSITIONS - 1, first),
                              attention_key(step, block->first_page, block->kv_head, start) +
                                  attention_value_offset(step->kv_heads, step->head_size)};
    score_tile(job, block, tile);
    for (int q = tile.first; q < tile.end; q++) {
        for (int p = 0; p < block->starts[q] - start; p++)
            block->scores[q][p] = -INFINITY;
        job->kernels->weigh(block->scores[q], within(tile, block->ends[q]), &block->softmax[q],
                            block->sums + (int64_t)q * block->stride, block->size);
    }

    // The positions that all of them see are added for all at once.
    const int common = within(tile, block->starts[tile.end - 1]);
    const int common_end = (int)larger(common, within(tile, block->ends[tile.first]));
    const struct query_rows all = rows_of(block, tile.first, tile.end);
    if (common > 0)
        accumulate_by_row(job, block, tile, 0, common);
    if (common < common_end)
        job->kernels->accumulate(&all, tile.values, common, common_end);
    if (common_end < TILE_POSITIONS)
        accumulate_by_row(job, block, tile, common_end, TILE_POSITIONS);
}

static int head_stride(const struct attention *step) {
    return (int)round_up(step->head_size, HEAD_ALIGNMENT);
}

// Takes the queries from the step's output, and puts their results in their place.
static void attend_block(const struct attention_job *job, const struct segment *segment, int kv_head,
                         int64_t first_query, int count) {
    const struct attention *step = job->step;
    struct block block;
    block.count = count;
    block.size = attention_cached_size(step->head_size);
    block.stride = head_stride(step);
    block.first_page = segment->first_page;
    block.kv_head = kv_head;
    memset(block.queries, 0, (size_t)count * (size_t)block.stride * sizeof(float));
    memset(block.sums, 0, (size_t)count * (size_t)block.stride * sizeof(float));
    float *heads[BLOCK_QUERIES];
    int last_end = 0;
    for (int64_t q = 0; q < count; q++) {
        const int64_t row = (first_query + q) / job->group;
        const int64_t head = (int64_t)kv_head * job->group + (first_query + q) % job->group;
        heads[q] = head_output(step, row, head);
        memcpy(block.queries + q * block.stride, heads[q], (size_t)step->head_size * sizeof(float));
        block.ends[q] = last_end = segment->position + (int)row - segment->first_row + 1;
        block.starts[q] = attention_window_start(step->window, last_end - 1);
        block.softmax[q] =
            step->sinks ? (struct softmax){step->sinks[head], 1} : (struct softmax){-INFINITY, 0};
    }
    const int first_start = attention_window_start(
        step->window, segment->position + (int)(first_query / job->group) - segment->first_row);
    for (int64_t start = first_start - first_start % TILE_POSITIONS; start < last_end;
         start += TILE_POSITIONS)
        add_tile(job, &block, (int)start);
    for (int64_t q = 0; q < count; q++)
        for (int i = 0; i < step->head_size; i++)
            heads[q][i] = block.sums[q * block.stride + i] / block.softmax[q].total;
}

// A prompt's later rows see more positions. They go first, so that threads finish together.
static void attend_task(void *argument, int64_t task, int thread) {
    (void)thread;
    const struct attention_job *job = argument;
    const struct segments *segments = &job->step->segments;
    int64_t query = (job->head_tasks - 1 - task % job->head_tasks) * job->task_queries;
    const int64_t end = smaller(query + job->task_queries, (int64_t)segments->rows * job->group);
    for (int index = segment_of_row(segments, (int)(query / job->group)); query < end; index++) {
        const struct segment *segment = &segments->list[index];
        const int64_t block_end = smaller(end, (int64_t)(segment->first_row + segment->rows) * job->group);
        attend_block(job, segment, (int)(task / job->head_tasks), query, (int)(block_end - query));
        query = block_end;
    }
}

// Whole rows, which read their keys and values once, unless that would leave threads without work.
static int queries_per_task(const struct attention *step, int group, int threads) {
    const int64_t most = smaller(BLOCK_QUERIES, BLOCK_FLOATS / head_stride(step));
    const int64_t share = divide_up((int64_t)step->segments.rows * step->heads, threads);
    if (share < group || most < group)
        return (int)smaller(share, most);
    return (int)larger(smaller(threads > 1 ? share / THREAD_BLOCKS : share, most) / group, 1) * group;
}

void attention_cpu(const struct cpu_settings *cpu, const struct attention *step) {
    const struct segments *segments = &step->segments;
    double positions = 0;
    for (int i = 0; i < segments->count; i++)
        positions +=
            (double)segments->list[i].rows *
            (double)smaller(segments->list[i].position + segments->list[i].rows, attention_reach(step));
    const int threads = positions * step->heads * step->head_size >= MIN_PARALLEL_WORK ? cpu->threads : 1;
    struct attention_job job = {step,
                                USES_VNNI(cpu)   ? &tile_kernels_vnni
                                : USES_AVX2(cpu) ? &tile_kernels_avx2
                                                 : &tile_kernels_portable,
                                .group = step->heads / step->kv_heads};
    job.task_queries = (int)larger(queries_per_task(step, job.group, threads), 1);
    job.head_tasks = divide_up((int64_t)segments->rows * job.group, job.task_queries);
    parallel_for(cpu, threads, segments->rows, prepare_row, &job);
    parallel_for(cpu, threads, step->kv_heads * job.head_tasks, attend_task, &job);
}
