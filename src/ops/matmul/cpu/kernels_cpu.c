// The kernels of a linear step in portable C.
#include "ops/matmul/cpu/lanes_cpu.h"

#include "format/types.h"
#include "ops/matmul/cpu/block_strip_cpu.h"
#include "ops/matmul/linear.h"

// Adding 1.5 * 2^23 leaves the nearest integer, ties to even, in the low bits. Unlike a cast, it is defined
// for a NaN.
static int8_t nearest_byte(float value) {
    return (int8_t)float_to_bits(value + 0x1.8p23F);
}

// Returns the sum of the integers.
static int round_piece(const float *restrict values, float multiplier, int8_t *restrict integers) {
    int sum = 0;
    for (int i = 0; i < PIECE_WEIGHTS; i++) {
        integers[i] = nearest_byte(values[i] * multiplier);
        sum += integers[i];
    }
    return sum;
}

static void round_group(const float *values, struct rounded_run *runs, int64_t stride) {
    for (int i = 0; i < GROUP_RUNS; i++, values += ACTIVATION_RUN) {
        struct rounded_run *run = runs + i * stride;
        uint32_t largest = 0;
        for (int at = 0; at < ACTIVATION_RUN; at++)
            largest = magnitude_bits(values[at]) > largest ? magnitude_bits(values[at]) : largest;
        for (int64_t piece = 0; piece < 2; piece++)
            run->negated_sums[piece] =
                -round_piece(values + piece * PIECE_WEIGHTS, activation_multiplier(largest),
                             run->integers + piece * PIECE_WEIGHTS);
        run->negated_sums[2] = run->negated_sums[0] + run->negated_sums[1];
        run->scale = activation_scale(largest);
    }
}

static void gate(enum activation activation, struct strip_sums *firsts, const struct strip_sums *seconds) {
    for (int row = 0; row < STRIP_ROWS; row++) {
        const struct gate_terms terms = gate_terms(activation, firsts->at[row], seconds->at[row]);
        firsts->at[row] = terms.gate / (1 + expf(-terms.slope)) * terms.value;
    }
}

// Converting f16 costs more than multiplying, so a panel of a few rows is converted once for all tokens. As
// in float_strip_avx2.h, a product has a partial sum for each column of a step.
enum { PANEL_ROWS = 4, STEP_VECTORS = STEP_FLOATS / LANES };

struct partial_sums {
    float_lanes at[PANEL_ROWS][STEP_VECTORS];
};

static void add_panel(const float (*weights)[GROUP_WEIGHTS], int columns, const float *inputs, int64_t stride,
                      struct partial_sums *partial) {
    struct partial_sums sums = *partial;
    for (int at = 0; at < columns; at += STEP_FLOATS, inputs += stride) {
        UNROLL
        for (int64_t i = 0; i < PANEL_ROWS * STEP_VECTORS; i++) {
            float_lanes weight, input;
            memcpy(&weight, &weights[i % PANEL_ROWS][at + i / PANEL_ROWS * LANES], sizeof weight);
            memcpy(&input, inputs + i / PANEL_ROWS * LANES, sizeof input);
            sums.at[i % PANEL_ROWS][i / PANEL_ROWS] += weight * input;
        }
    }
    *partial = sums;
}

static void multiply_rows(const struct strip *strip, int first_row, const float *inputs, int tokens,
                          const struct type_info *type, struct strip_sums *sums) {
    struct partial_sums partial[BATCH_TOKENS];
    memset(partial, 0, (size_t)tokens * sizeof *partial);
    for (int64_t column = 0; column < strip->columns; column += GROUP_WEIGHTS) {
        const int columns = (int)smaller(GROUP_WEIGHTS, strip->columns - column);
        _Alignas(float_lanes) float weights[PANEL_ROWS][GROUP_WEIGHTS];
        for (int row = 0; row < PANEL_ROWS; row++) {
            type->to_floats(strip_row(strip, first_row + row) + column * type->block_bytes, weights[row],
                            columns);
            for (int at = columns; at % STEP_FLOATS; at++)
                weights[row][at] = 0;
        }
        for (int64_t token = 0; token < tokens; token++) {
            const int64_t first = token / TILE_TOKENS * TILE_TOKENS,
                          tile_tokens = smaller(TILE_TOKENS, tokens - first);
            const float *tile = inputs + first * round_up(strip->columns, STEP_FLOATS);
            add_panel(weights, columns, tile + column * tile_tokens + (token - first) * STEP_FLOATS,
                      tile_tokens * STEP_FLOATS, &partial[token]);
        }
    }
    for (int token = 0; token < tokens; token++)
        for (int row = 0; row < PANEL_ROWS; row++) {
            const float_lanes four = partial[token].at[row][0] + partial[token].at[row][1];
            sums[token].at[first_row + row] = (four[0] + four[1]) + (four[2] + four[3]);
        }
}

#define DEFINE_FLOAT_STRIP(name, NAME)                                                                       \
    static void name##_strip(const struct strip *strip, const void *inputs, int tokens,                      \
                             struct strip_sums *sums) {                                                      \
        for (int row = 0; row < STRIP_ROWS; row += PANEL_ROWS)                                               \
            multiply_rows(strip, row, inputs, tokens, type_find(TAMIS_##NAME), sums);                        \
    }
FLOAT_FORMATS(DEFINE_FLOAT_STRIP)

static strip_function *const strips[] = {FLOAT_FORMATS(STRIP_ENTRY) BLOCK_FORMATS(STRIP_ENTRY)};

const struct linear_kernels linear_kernels_portable = {round_group, gate, strips, NULL, NULL};
