// A strip of any block format times any number of tokens. It defines name_strip for each format, in the
// instruction set of the lanes_*.h that is included first.
//
// Each row has a lane to itself, so no sum crosses lanes. The rows' bytes are transposed while still packed,
// a group of 256 columns at a time. Then a run of 32 columns is unpacked into registers, and stays there
// while every token meets it: four columns a step, with the token's activations repeated in every lane.
// A generic format is unpacked row by row instead, and then transposed.
#pragma once

#include "base/sizes.h"
#include "ops/matmul/cpu/runs_cpu.h"
#include "ops/matmul/cpu/unpacked_cpu.h"

enum {
    CHUNK_BYTES = 16, // of each row, transposed together
    TILE_ROWS = TILE_VECTORS * LANES,
};

PORTABLE int bytes_of(struct description format, int columns) {
    return columns / format.block_weights * format.block_bytes;
}

// How many steps fit in sums of 16 bits, of which each takes two products a step. Activations reach 127, so
// the weights in a sum may total 256.
PORTABLE int steps_per_sum(struct description format) {
    const int steps = format.slice_weights / 4, fitting = 128 / integer_limit(format);
    return (int)smaller(steps, fitting * (SUMS_IN_32_BITS ? RUN_STEPS : 1));
}

// As many bytes of the next strip as a tile has in a group, from each of STREAMS places. Half of their cache
// lines are asked for while the tile is transposed, and half while it is multiplied.
struct prefetcher {
    const uint8_t *first;
    int64_t stride;
    int lines;
};

PORTABLE struct prefetcher prefetcher_for(const struct strip *strip, int first_row, int64_t group,
                                          int group_bytes, int bytes) {
    return (struct prefetcher){strip->ahead +
                                   (group * STRIP_ROWS * group_bytes + first_row * bytes) / STREAMS,
                               STRIP_ROWS / STREAMS * strip->row_stride,
                               STREAMS * (int)divide_up(TILE_ROWS * group_bytes / STREAMS, LINE_BYTES)};
}

PORTABLE void prefetch_part(struct prefetcher prefetcher, int part, int parts) {
    UNROLL
    for (int64_t line = prefetcher.lines * part / parts; line < prefetcher.lines * (part + 1) / parts; line++)
        __builtin_prefetch(prefetcher.first + line % STREAMS * prefetcher.stride +
                           line / STREAMS * LINE_BYTES);
}

PORTABLE void transpose_chunks(const uint8_t *first, int64_t stride, int bytes, struct prefetcher prefetcher,
                               struct packed_group packed[TILE_VECTORS]) {
    const int chunks = (int)divide_up(bytes, CHUNK_BYTES);
    UNROLL_FULLY
    for (int64_t v = 0; v < TILE_VECTORS; v++, first += LANES * stride) {
        UNROLL_FULLY
        for (int at = 0; at < bytes; at += CHUNK_BYTES) {
            prefetch_part(prefetcher, (int)v * chunks + at / CHUNK_BYTES, 2 * TILE_VECTORS * chunks);
            transpose_words(first + at, stride, &packed[v].words[at / 4]);
        }
    }
}

static __attribute__((noinline)) void transpose_short_group(const uint8_t *first, int64_t stride, int bytes,
                                                            struct packed_group *packed) {
    for (int64_t v = 0; v < TILE_VECTORS; v++, first += LANES * stride)
        for (int at = 0; at < bytes; at += CHUNK_BYTES)
            transpose_words(first + at, stride, &packed[v].words[at / 4]);
}

// For the edges of a matrix, and a last run that is half empty. Zeros follow the bytes.
static void transpose_copies(const struct strip *strip, int first_row, int64_t offset, int bytes,
                             struct packed_group *packed) {
    uint8_t copies[TILE_ROWS][MAX_GROUP_BYTES + 2 * CHUNK_BYTES];
    for (int row = 0; row < TILE_ROWS; row++) {
        memcpy(copies[row], strip_row(strip, first_row + row) + offset, (size_t)bytes);
        memset(copies[row] + bytes, 0, 2 * CHUNK_BYTES);
    }
    transpose_short_group((const uint8_t *)copies, sizeof *copies,
                          (int)smaller(bytes + CHUNK_BYTES, MAX_GROUP_BYTES), packed);
}

PORTABLE void transpose_group(const struct strip *strip, int first_row, int64_t group, int columns,
                              struct description format, struct prefetcher prefetcher,
                              struct packed_group *packed) {
    const int group_bytes = bytes_of(format, GROUP_WEIGHTS), bytes = bytes_of(format, columns);
    const int64_t offset = group * group_bytes;
    const bool overreads = (group + 1) * GROUP_WEIGHTS >= strip->columns && bytes % CHUNK_BYTES;
    if (first_row + TILE_ROWS > strip->rows || (overreads && !strip->may_overread) ||
        columns % ACTIVATION_RUN) {
        transpose_copies(strip, first_row, offset, bytes, packed);
        return;
    }
    const uint8_t *first = strip_row(strip, first_row) + offset;
    if (columns == GROUP_WEIGHTS) {
        transpose_chunks(first, strip->row_stride, group_bytes, prefetcher, packed);
        return;
    }
    for (int part = 0; part < (int)smaller(GROUP_RUNS, 2 * columns / ACTIVATION_RUN); part++)
        prefetch_part(prefetcher, part, 2 * GROUP_RUNS);
    transpose_short_group(first, strip->row_stride, bytes, packed);
}

// A run of a tile's rows, ready for the tokens.
struct tile {
    struct step_weights steps[TILE_VECTORS][RUN_STEPS];
    float_lanes scales[TILE_VECTORS][2], offsets[TILE_VECTORS][2];
    float_lanes scale_units[TILE_VECTORS], offset_units[TILE_VECTORS];
    bool has_units; // a constant
};

PORTABLE void place_run(const struct unpacked_run *run, int v, struct description format, struct tile *tile) {
    UNROLL
    for (int step = 0; step < RUN_STEPS; step++)
        tile->steps[v][step] = prepare_weights(run->integers[step], is_signed(format));
    UNROLL
    for (int slice = 0; slice < ACTIVATION_RUN / format.slice_weights; slice++) {
        tile->scales[v][slice] = run->scales[slice];
        tile->offsets[v][slice] = -run->offsets[slice]; // as the activations' sums are negated
    }
    tile->scale_units[v] = run->scale_unit;
    tile->offset_units[v] = run->offset_unit;
    tile->has_units = run->has_units;
}

// Adds the products of so many steps to each vector's dots.
PORTABLE void add_steps(const struct tile *tile, const struct rounded_run *input, int first, int count,
                        struct description format, int_lanes dots[TILE_VECTORS]) {
    int_lanes sums[TILE_VECTORS];
    UNROLL
    for (int v = 0; v < TILE_VECTORS; v++)
        sums[v] = SUMS_IN_32_BITS ? dots[v] : (int_lanes){0};
    UNROLL
    for (int64_t step = first; step < first + count; step++) {
        const struct step_input activations = prepare_input(input->integers, step);
        UNROLL
        for (int v = 0; v < TILE_VECTORS; v++)
            sums[v] = add_step(sums[v], tile->steps[v][step], activations, is_signed(format));
    }
    UNROLL
    for (int v = 0; v < TILE_VECTORS; v++)
        dots[v] = SUMS_IN_32_BITS ? sums[v] : dots[v] + widen_dots(sums[v]);
}

PORTABLE float_lanes add_product(bool has_sum, float_lanes a, float_lanes b, float_lanes sum) {
    return has_sum ? multiply_add(a, b, sum) : a * b;
}

PORTABLE void add_token(const struct tile *tile, const struct rounded_run *input, struct description format,
                        float *sums) {
    const int slices = ACTIVATION_RUN / format.slice_weights, steps = RUN_STEPS / slices;
    float_lanes products[TILE_VECTORS] = {0}, offsets[TILE_VECTORS] = {0};
    UNROLL
    for (int slice = 0; slice < slices; slice++) {
        const int_lanes negated_sum = (int_lanes)repeat_from(&input->negated_sums[slices == 1 ? 2 : slice]);
        int_lanes dots[TILE_VECTORS];
        UNROLL
        for (int v = 0; v < TILE_VECTORS; v++)
            dots[v] = negated_sum * (is_signed(format) ? SIGNED_LIFT : format.zero);
        UNROLL
        for (int step = 0; step < steps; step += steps_per_sum(format))
            add_steps(tile, input, slice * steps + step, steps_per_sum(format), format, dots);
        UNROLL
        for (int v = 0; v < TILE_VECTORS; v++) {
            products[v] = add_product(slice > 0, to_floats(dots[v]), tile->scales[v][slice], products[v]);
            if (format.has_offset && tile->has_units)
                offsets[v] =
                    add_product(slice > 0, tile->offsets[v][slice], to_floats(negated_sum), offsets[v]);
            else if (format.has_offset)
                products[v] = multiply_add(tile->offsets[v][slice], to_floats(negated_sum), products[v]);
        }
    }
    UNROLL
    for (int64_t v = 0; v < TILE_VECTORS; v++) {
        if (tile->has_units)
            products[v] *= tile->scale_units[v];
        if (tile->has_units && format.has_offset)
            products[v] = multiply_add(offsets[v], tile->offset_units[v], products[v]);
        float_lanes sum;
        memcpy(&sum, sums + v * LANES, sizeof sum);
        sum = multiply_add(products[v], (float_lanes)repeat_from(&input->scale), sum);
        memcpy(sums + v * LANES, &sum, sizeof sum);
    }
}

PORTABLE void add_tokens(const struct tile *tile, const struct rounded_run *inputs, int tokens,
                         struct description format, int first_row, struct strip_sums *sums) {
    int token = 0;
    do
        add_token(tile, &inputs[token], format, &sums[token].at[first_row]);
    while (++token < tokens);
}

PORTABLE int group_columns(const struct strip *strip, int64_t group, struct description format) {
    return format.block_weights == GROUP_WEIGHTS
               ? GROUP_WEIGHTS
               : (int)smaller(strip->columns - group * GROUP_WEIGHTS, GROUP_WEIGHTS);
}

typedef void run_function(struct packed_group *packed, int run, struct unpacked_run *out);

// `unpack` is a constant.
PORTABLE void multiply_tile(const struct strip *strip, int first_row, int64_t group,
                            const struct rounded_run *inputs, int tokens, struct description format,
                            run_function *unpack, struct strip_sums *const sums[2]) {
    const int columns = group_columns(strip, group, format);
    const struct prefetcher prefetcher =
        prefetcher_for(strip, first_row, group, bytes_of(format, GROUP_WEIGHTS), bytes_of(format, columns));
    struct packed_group packed[TILE_VECTORS];
    transpose_group(strip, first_row, group, columns, format, prefetcher, packed);
    UNROLL_FULLY
    for (int run = 0; run < GROUP_RUNS; run++) {
        if (run * ACTIVATION_RUN >= columns)
            break;
        // Or the compiler would keep the words that several runs share, and spill the tile.
        __asm__("" : "+m"(packed));
        prefetch_part(prefetcher, GROUP_RUNS + run, 2 * GROUP_RUNS);
        struct tile tile;
        UNROLL
        for (int v = 0; v < TILE_VECTORS; v++) {
            struct unpacked_run unpacked = {0};
            unpack(&packed[v], run, &unpacked);
            place_run(&unpacked, v, format, &tile);
        }
        add_tokens(&tile, inputs, tokens, format, first_row, sums[run / HALF_RUNS]);
        inputs += tokens;
    }
}

typedef void group_function(const void *blocks, int count, struct unpacked_group *out);

// A run of the rows of one vector, which start at `rows`.
PORTABLE void transpose_run(const struct unpacked_group *rows, int64_t run, struct description format,
                            struct unpacked_run *out) {
    const int slices = ACTIVATION_RUN / format.slice_weights;
    UNROLL
    for (int step = 0; step < RUN_STEPS; step += 4)
        transpose_words((const uint8_t *)&rows->integers[run * RUN_STEPS + step], sizeof *rows,
                        &out->integers[step]);
    word_lanes words[4];
    transpose_words((const uint8_t *)&rows->scales[run * slices], sizeof *rows, words);
    memcpy(out->scales, words, sizeof out->scales);
    if (format.has_offset) {
        transpose_words((const uint8_t *)&rows->offsets[run * slices], sizeof *rows, words);
        memcpy(out->offsets, words, sizeof out->offsets);
    }
}

PORTABLE void multiply_generic_tile(const struct strip *strip, int first_row, int64_t group,
                                    const struct rounded_run *inputs, int tokens, struct description format,
                                    group_function *unpack, struct strip_sums *const sums[2]) {
    const int columns = group_columns(strip, group, format), group_bytes = bytes_of(format, GROUP_WEIGHTS);
    const struct prefetcher prefetcher =
        prefetcher_for(strip, first_row, group, group_bytes, bytes_of(format, columns));
    struct unpacked_group rows[TILE_ROWS + 1]; // the transposing of the last offsets reads on
#pragma GCC unroll 1
    for (int row = 0; row < TILE_ROWS; row++) {
        prefetch_part(prefetcher, row, TILE_ROWS);
        unpack(strip_row(strip, first_row + row) + group * group_bytes, columns / format.block_weights,
               &rows[row]);
    }
#pragma GCC unroll 1
    for (int run = 0; run * ACTIVATION_RUN < columns; run++, inputs += tokens) {
        struct tile tile;
        UNROLL
        for (int64_t v = 0; v < TILE_VECTORS; v++) {
            struct unpacked_run unpacked = {0};
            transpose_run(&rows[v * LANES], run, format, &unpacked);
            place_run(&unpacked, (int)v, format, &tile);
        }
        add_tokens(&tile, inputs, tokens, format, first_row, sums[run / HALF_RUNS]);
    }
}

// One of the two functions is NULL. Both are constants.
PORTABLE void multiply_blocks(const struct strip *strip, const struct rounded_run *inputs, int tokens,
                              struct description format, run_function *unpack_run,
                              group_function *unpack_group, struct strip_sums *sums) {
    struct strip_sums seconds[BATCH_TOKENS], *const partial[2] = {sums, seconds};
    memset(sums, 0, (size_t)tokens * sizeof *sums);
    memset(seconds, 0, (size_t)tokens * sizeof *seconds);
    for (int64_t group = 0; group * GROUP_WEIGHTS < strip->columns;
         group++, inputs += (int64_t)GROUP_RUNS * tokens)
        for (int row = 0; row < strip->rows; row += TILE_ROWS)
            if (unpack_run)
                multiply_tile(strip, row, group, inputs, tokens, format, unpack_run, partial);
            else
                multiply_generic_tile(strip, row, group, inputs, tokens, format, unpack_group, partial);
    for (int token = 0; token < tokens; token++)
        for (int row = 0; row < STRIP_ROWS; row++)
            sums[token].at[row] += seconds[token].at[row];
}

#define DEFINE_BLOCK_STRIP(name, NAME)                                                                       \
    _Static_assert(GROUP_WEIGHTS / NAME##_WEIGHTS * sizeof(struct name##_block) <= MAX_GROUP_BYTES,          \
                   "a group of " #NAME " is too long");                                                      \
    static void name##_strip(const struct strip *strip, const void *inputs, int tokens,                      \
                             struct strip_sums *sums) {                                                      \
        multiply_blocks(strip, inputs, tokens, DESCRIPTION(name, NAME), name##_run, NULL, sums);             \
    }
CPU_TUNED_FORMATS(DEFINE_BLOCK_STRIP)

#define DEFINE_GENERIC_STRIP(name, NAME)                                                                     \
    static void name##_strip(const struct strip *strip, const void *inputs, int tokens,                      \
                             struct strip_sums *sums) {                                                      \
        multiply_blocks(strip, inputs, tokens, DESCRIPTION(name, NAME), NULL, name##_unpack_group, sums);    \
    }
GENERIC_FORMATS(DEFINE_GENERIC_STRIP)
