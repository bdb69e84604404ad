// With a query in each lane, both products are sums of outer products, and the softmax never crosses lanes. A
// tile of keys or values is read and converted once for the whole block.
#include "ops/attention/block_cpu.h"

#include <math.h>
#include <string.h>

// Few, so that a tile as floats shares a core's L1 cache with the block; and whole register tiles.
enum { BLOCK_POSITIONS = 24 };

struct block {
    struct lanes queries[ATTENTION_MAX_HEAD_SIZE];
    struct lanes sums[ATTENTION_MAX_HEAD_SIZE];
    struct lanes maximums, totals;
    int64_t positions[BLOCK_QUERIES]; // ascending
    float *heads[BLOCK_QUERIES];
};

// Past the last query, it stands in.
static void start_block(const struct attention *step, int64_t kv_head, int64_t first_query,
                        struct block *block) {
    const int64_t group = step->heads / step->kv_heads;
    for (int lane = 0; lane < BLOCK_QUERIES; lane++) {
        const int64_t query = smaller(first_query + lane, step->tokens * group - 1);
        block->positions[lane] = token_position(step, query / group);
        block->heads[lane] = head_output(step, query / group, kv_head * group + query % group);
        block->maximums.at[lane] = -INFINITY;
        block->totals.at[lane] = 0;
        for (int i = 0; i < step->head_size; i++)
            block->queries[i].at[lane] = block->heads[lane][i];
    }
    memset(block->sums, 0, (size_t)step->head_size * sizeof *block->sums);
}

static void hide_the_future(const struct block *block, int64_t first, int64_t count, struct lanes *scores) {
    for (int64_t position = larger(first, block->positions[0] + 1); position < first + count; position++)
        for (int lane = 0; lane < BLOCK_QUERIES && block->positions[lane] < position; lane++)
            scores[position - first].at[lane] = -INFINITY;
}

static void add_tile(const struct tile_kernels *kernels, const struct attention *step, int64_t kv_head,
                     int64_t first, int64_t count, struct block *block) {
    const int64_t size = attention_cached_size(step->head_size), offset = cache_offset(step, kv_head, first);
    float tile[BLOCK_POSITIONS * ATTENTION_MAX_HEAD_SIZE];
    struct lanes scores[BLOCK_POSITIONS] = {0};
    kernels->widen(step->keys + offset, count * size, tile);
    kernels->add_outer(block->queries, step->head_size, (struct factors){tile, size, 1}, scores, count);
    hide_the_future(block, first, count, scores);
    kernels->weigh(scores, count, &block->maximums, &block->totals, block->sums, step->head_size);
    kernels->widen(step->values + offset, count * size, tile);
    kernels->add_outer(scores, count, (struct factors){tile, 1, size}, block->sums, step->head_size);
}

void attend_block(const struct tile_kernels *kernels, const struct attention *step, int64_t kv_head,
                  int64_t first_query) {
    struct block block;
    start_block(step, kv_head, first_query, &block);
    const int64_t positions = block.positions[BLOCK_QUERIES - 1] + 1;
    for (int64_t first = 0; first < positions; first += BLOCK_POSITIONS)
        add_tile(kernels, step, kv_head, first, smaller(BLOCK_POSITIONS, positions - first), &block);
    for (int lane = 0; lane < BLOCK_QUERIES; lane++)
        for (int i = 0; i < step->head_size; i++)
            block.heads[lane][i] = block.sums[i].at[lane] / block.totals.at[lane];
}
