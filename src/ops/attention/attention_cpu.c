// First every row's key and value join the cache, and its queries, rotated, wait in the output.
// Then a thread takes a block of queries that share keys and values, and walks the cache in tiles with an
// online softmax: a running maximum, and sums that are rescaled when it grows. Tiles lie at absolute
// positions and a query never meets a position that it does not see, so its arithmetic is the same in any
// block. A sink is where its softmax starts. Decoding rows are only small blocks.
#include "ops/attention/attention_cpu.h"

#include <math.h>
#include <string.h>

#include "cpu/host.h"
#include "cpu/workers.h"
#include "ops/attention/append_cpu.h"
#include "ops/attention/tile_cpu.h"

enum {
    MIN_PARALLEL_WORK =
        1 << 16,        // queries times positions times head size; less is done before a thread wakes
    BLOCK_QUERIES = 48, // enough to make transposing the keys a small share of the time
    BLOCK_FLOATS = BLOCK_QUERIES * 256, // longer heads make smaller blocks, to spare the stack and the cache
    LINE_HALVES = 32,
    THREAD_BLOCKS = 4, // so that threads finish together though sequences differ in length
};
_Static_assert(PAGE_POSITIONS % TILE_POSITIONS == 0, "a tile lies within a page");

// The queries of a key head are numbered by row, then by head. A task has `task_queries` of them.
struct attention_job {
    const struct attention *step;
    const struct tile_kernels *kernels;
    int group; // heads to a key head
    int task_queries;
    int64_t head_tasks; // of each key head
};

static void prepare_row(void *argument, int64_t row, int thread) {
    (void)thread;
    const struct attention_job *job = argument;
    attention_append_row(job->step, job->kernels, row);
}

// Queries of one segment and one key head.
struct block {
    _Alignas(HEAD_ALIGNMENT * sizeof(float)) float queries[BLOCK_FLOATS];
    float sums[BLOCK_FLOATS];
    float scores[BLOCK_QUERIES][TILE_POSITIONS];
    struct softmax softmax[BLOCK_QUERIES];
    int starts[BLOCK_QUERIES], ends[BLOCK_QUERIES]; // of the positions that each sees; both ascend
    f16_element expanded[PANEL_POSITIONS * ATTENTION_MAX_KEY_SIZE]; // a panel of a quantized cache
    int count, size, stride, value_size;
    int first_page, kv_head;
    struct upcoming upcoming;
};

static struct query_rows rows_of(struct block *block, int first, int end) {
    const int at = first * block->stride;
    return (struct query_rows){block->queries + at, block->sums + at, block->scores + first,
                               end - first,         block->size,      block->stride,
                               block->value_size,   &block->upcoming};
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
    f16_element *page;
};

// A query's start or end, within the tile.
static int within(struct tile tile, int position) {
    return (int)smaller(larger(position - tile.start, 0), TILE_POSITIONS);
}

// Up to a panel of a quantized cache, or any part of a page of an f16 one.
static const f16_element *as_halves(const struct attention_job *job, struct block *block, struct tile tile,
                                    enum cached_part part, int position, int count) {
    const struct cached_heads heads = attention_cached(job->step, tile.page, part, block->kv_head, position);
    if (heads.type == CACHE_F16)
        return heads.rows;
    job->kernels->expand(heads, count, block->size, block->expanded, &block->upcoming);
    return block->expanded;
}

static void score_tile(const struct attention_job *job, struct block *block, struct tile tile) {
    const int last_end = block->ends[block->count - 1];
    const int skipped = within(tile, block->starts[tile.first]) / PANEL_POSITIONS * PANEL_POSITIONS;
    for (int at = tile.start + skipped; at < smaller(tile.start + TILE_POSITIONS, block->ends[tile.end - 1]);
         at += PANEL_POSITIONS) {
        const int count = (int)smaller(PANEL_POSITIONS, last_end - at);
        const struct key_panel panel = {as_halves(job, block, tile, CACHED_KEYS, at, count), count};
        const struct query_rows rows =
            rows_of(block, first_above(block, block->ends, at, tile.first), tile.end);
        job->kernels->score(&rows, &panel, at - tile.start);
    }
}

// The tile's positions from `first` to below `end`, and the first one's value.
struct span {
    int first, end;
    const f16_element *values;
};

// For the queries from `first` to below `end`, and those of the span's positions from `from` to below `to`.
static void accumulate(const struct attention_job *job, struct block *block, int first, int end,
                       struct span span, int from, int to) {
    const struct query_rows rows = rows_of(block, first, end);
    from = (int)larger(from, span.first), to = (int)smaller(to, span.end);
    if (from < to)
        job->kernels->accumulate(&rows, span.values + (int64_t)(from - span.first) * block->size, from, to);
}

// Each row adds those of the positions that it sees.
static void accumulate_by_row(const struct attention_job *job, struct block *block, struct tile tile,
                              struct span span, int from, int to) {
    for (int q = tile.first, next; q < tile.end; q = next) {
        next = first_above(block, block->ends, block->ends[q], q);
        accumulate(job, block, q, next, span, (int)larger(from, within(tile, block->starts[q])),
                   (int)smaller(to, within(tile, block->ends[q])));
    }
}

// The positions that all of the queries see are added for all at once.
static void add_values(const struct attention_job *job, struct block *block, struct tile tile) {
    const struct attention *step = job->step;
    const int common = within(tile, block->starts[tile.end - 1]);
    const int common_end = (int)larger(common, within(tile, block->ends[tile.first]));
    const int end = within(tile, block->ends[tile.end - 1]);
    const int most = attention_is_quantized(step) ? PANEL_POSITIONS : TILE_POSITIONS;
    for (struct span span = {.first = within(tile, block->starts[tile.first])}; span.first < end;
         span.first = span.end) {
        span.end = (int)smaller(span.first + most, end);
        span.values =
            as_halves(job, block, tile, CACHED_VALUES, tile.start + span.first, span.end - span.first);
        if (span.first < common)
            accumulate_by_row(job, block, tile, span, 0, common);
        accumulate(job, block, tile.first, tile.end, span, common, common_end);
        if (common_end < span.end)
            accumulate_by_row(job, block, tile, span, common_end, TILE_POSITIONS);
    }
}

// Has the kernels fetch what the block sees of the tile from `start` on. The scales are few, and are asked
// for at once.
static void expect(const struct attention *step, struct block *block, enum cached_part part, int start) {
    const int64_t count = smaller(block->ends[block->count - 1] - start, TILE_POSITIONS);
    if (count <= 0)
        return;
    const struct cached_heads heads =
        attention_cached(step, attention_page(step, block->first_page, start), part, block->kv_head, start);
    block->upcoming =
        (struct upcoming){(const char *)heads.rows,
                          (const char *)(heads.rows + count * cache_row_halves(heads.type, block->size))};
    for (int at = 0; at < count * cache_row_scales(heads.type, block->size); at += LINE_HALVES)
        __builtin_prefetch(heads.scales + at, 0, 2);
}

static void add_tile(const struct attention_job *job, struct block *block, int start) {
    const int first = first_above(block, block->ends, start, 0);
    const struct tile tile = {start, first,
                              first_above(block, block->starts, start + TILE_POSITIONS - 1, first),
                              attention_page(job->step, block->first_page, start)};
    const bool latent = job->step->latent.size;
    expect(job->step, block, CACHED_VALUES, latent ? start + TILE_POSITIONS : start);
    score_tile(job, block, tile);
    if (!latent)
        expect(job->step, block, CACHED_KEYS, start + TILE_POSITIONS);
    for (int q = tile.first; q < tile.end; q++) {
        for (int p = 0; p < block->starts[q] - start; p++)
            block->scores[q][p] = -INFINITY;
        job->kernels->weigh(block->scores[q], within(tile, block->ends[q]), &block->softmax[q],
                            block->sums + (int64_t)q * block->stride, block->value_size);
    }
    add_values(job, block, tile);
}

static void deliver(const struct attention *step, int64_t row, int64_t head, const float *sums, float total) {
    float *output = attention_output(step, row, head);
    for (int i = 0; i < attention_value_size(step); i++)
        output[i] = sums[i] / total;
    if (!step->gated)
        return;
    const float *gates = attention_input(step, row, attention_query_input(step, (int)head) + 1);
    for (int i = 0; i < step->head_size; i++)
        output[i] /= 1 + expf(-gates[i]);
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
    block.value_size = attention_cached_size(attention_value_size(step));
    block.first_page = segment->first_page;
    block.kv_head = kv_head;
    block.upcoming = (struct upcoming){0};
    memset(block.queries, 0, (size_t)count * (size_t)block.stride * sizeof(float));
    memset(block.sums, 0, (size_t)count * (size_t)block.stride * sizeof(float));
    const int64_t first_head = (int64_t)kv_head * job->group;
    int last_end = 0;
    for (int64_t q = 0; q < count; q++) {
        const int64_t row = (first_query + q) / job->group;
        const int64_t head = first_head + (first_query + q) % job->group;
        block.ends[q] = last_end = segment->position + (int)row - segment->first_row + 1;
        attention_take_query(step, row, head, last_end - 1, block.queries + q * block.stride);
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
        deliver(step, (first_query + q) / job->group, first_head + (first_query + q) % job->group,
                block.sums + q * block.stride, block.softmax[q].total);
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
        while (segment_has_draft(segments, index)) // they read the same keys, as a prompt's rows do
            index++;
        const struct segment *last = &segments->list[index];
        const int64_t block_end = smaller(end, (int64_t)(last->first_row + last->rows) * job->group);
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
                                : USES_NEON(cpu) ? &tile_kernels_neon
                                                 : &tile_kernels_portable,
                                .group = step->heads / step->kv_heads};
    job.task_queries = (int)larger(queries_per_task(step, job.group, threads), 1);
    job.head_tasks = divide_up((int64_t)segments->rows * job.group, job.task_queries);
    parallel_for(cpu, threads, segments->rows, prepare_row, &job);
    parallel_for(cpu, threads, step->kv_heads * job.head_tasks, attend_task, &job);
}
