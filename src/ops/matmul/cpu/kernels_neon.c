// The kernels of a linear step in NEON.
#include "ops/matmul/cpu/lanes_neon.h"

#include "ops/matmul/cpu/block_strip_cpu.h"
#include "ops/matmul/cpu/lone_token_neon.h"

static void round_run(const float *values, struct rounded_run *run) {
    float32x4_t floats[RUN_STEPS];
    uint32x4_t magnitudes = vdupq_n_u32(0);
    UNROLL
    for (int64_t i = 0; i < RUN_STEPS; i++) {
        floats[i] = vld1q_f32(values + i * LANES);
        magnitudes = vmaxq_u32(magnitudes, (uint32x4_t)floats[i] & INT32_MAX);
    }
    const uint32_t largest = vmaxvq_u32(magnitudes);
    UNROLL
    for (int64_t piece = 0; piece < 2; piece++) {
        int16x8_t words[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            words[i] = (int16x8_t)vcvtnq_s32_f32(floats[4 * piece + i] * activation_multiplier(largest));
        const int8x16_t bytes =
            vuzp1q_s8((int8x16_t)vuzp1q_s16(words[0], words[1]), (int8x16_t)vuzp1q_s16(words[2], words[3]));
        vst1q_s8(run->integers + piece * PIECE_WEIGHTS, bytes);
        run->negated_sums[piece] = -vaddlvq_s8(bytes);
    }
    run->negated_sums[2] = run->negated_sums[0] + run->negated_sums[1];
    run->scale = activation_scale(largest);
}

static void round_group(const float *values, struct rounded_run *runs, int64_t stride) {
    for (int64_t i = 0; i < GROUP_RUNS; i++)
        round_run(values + i * ACTIVATION_RUN, runs + i * stride);
}

static void gate(enum activation activation, struct strip_sums *firsts, const struct strip_sums *seconds) {
    float gates[STRIP_ROWS], slopes[STRIP_ROWS], values[STRIP_ROWS];
    for (int row = 0; row < STRIP_ROWS; row++) {
        const struct gate_terms terms = gate_terms(activation, firsts->at[row], seconds->at[row]);
        gates[row] = terms.gate, slopes[row] = terms.slope, values[row] = terms.value;
    }
    for (int row = 0; row < STRIP_ROWS; row += LANES)
        vst1q_f32(firsts->at + row,
                  vld1q_f32(gates + row) * logistic(vld1q_f32(slopes + row)) * vld1q_f32(values + row));
}

// With float weights, a tile of registers has the partial sums of LANES rows with a tile of tokens. It takes
// the first half of a step, and then the second.
struct float_tile {
    float32x4_t sums[TILE_TOKENS][LANES];
};

PORTABLE int64_t element_bytes(tamis_type type) {
    return type == TAMIS_F32 ? sizeof(float) : sizeof(f16_element);
}

PORTABLE float32x4_t load_weights(tamis_type type, const uint8_t *row, int64_t column) {
    const void *first = row + column * element_bytes(type);
    return type == TAMIS_F32   ? vld1q_f32(first)
           : type == TAMIS_F16 ? vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(first)))
                               : (float32x4_t)vshll_n_u16(vld1_u16(first), 16);
}

PORTABLE void add_float_step(const uint8_t *const rows[LANES], int64_t column, const float *inputs,
                             int tokens, tamis_type type, struct float_tile *tile) {
    UNROLL
    for (int at = 0; at < STEP_FLOATS; at += LANES) {
        float32x4_t weights[LANES];
        UNROLL
        for (int row = 0; row < LANES; row++)
            weights[row] = load_weights(type, rows[row], column + at);
        UNROLL
        for (int64_t t = 0; t < tokens; t++) {
            const float32x4_t input = vld1q_f32(inputs + t * STEP_FLOATS + at);
            UNROLL
            for (int row = 0; row < LANES; row++)
                tile->sums[t][row] = vfmaq_f32(tile->sums[t][row], weights[row], input);
        }
    }
}

// `tokens` and `type` are constants.
PORTABLE void multiply_float_tile(const struct strip *strip, int first_row, const float *inputs, int tokens,
                                  tamis_type type, struct strip_sums *sums) {
    const int64_t left = strip->columns % STEP_FLOATS, whole = strip->columns - left;
    const uint8_t *rows[LANES], *last_steps[LANES];
    float copies[LANES][STEP_FLOATS] = {0};
    UNROLL
    for (int row = 0; row < LANES; row++) {
        rows[row] = strip_row(strip, first_row + row);
        last_steps[row] = (const uint8_t *)copies[row];
        if (left)
            memcpy(copies[row], rows[row] + whole * element_bytes(type),
                   (size_t)(left * element_bytes(type)));
    }
    struct float_tile tile = {0};
    for (int64_t column = 0; column < whole; column += STEP_FLOATS)
        add_float_step(rows, column, inputs + column * tokens, tokens, type, &tile);
    if (left)
        add_float_step(last_steps, 0, inputs + whole * tokens, tokens, type, &tile);
    UNROLL
    for (int t = 0; t < tokens; t++)
        vst1q_f32(&sums[t].at[first_row], vpaddq_f32(vpaddq_f32(tile.sums[t][0], tile.sums[t][1]),
                                                     vpaddq_f32(tile.sums[t][2], tile.sums[t][3])));
}

PORTABLE void multiply_floats(const struct strip *strip, const float *inputs, int tokens, tamis_type type,
                              struct strip_sums *sums) {
    for (int first = 0; first < tokens; first += TILE_TOKENS) {
        const float *tile = inputs + first * round_up(strip->columns, STEP_FLOATS);
        for (int row = 0; row < STRIP_ROWS; row += LANES) {
            UNROLL
            for (int count = 1; count <= TILE_TOKENS; count++)
                if (count == smaller(TILE_TOKENS, tokens - first))
                    multiply_float_tile(strip, row, tile, count, type, sums + first);
        }
    }
}

#define DEFINE_FLOAT_STRIP(name, NAME)                                                                       \
    static void name##_strip(const struct strip *strip, const void *inputs, int tokens,                      \
                             struct strip_sums *sums) {                                                      \
        multiply_floats(strip, inputs, tokens, TAMIS_##NAME, sums);                                          \
    }
FLOAT_FORMATS(DEFINE_FLOAT_STRIP)

static strip_function *const strips[] = {FLOAT_FORMATS(STRIP_ENTRY) BLOCK_FORMATS(STRIP_ENTRY)};
static strip_function *const lone_strips[COUNT_OF(strips)] = {LONE_TOKEN_FORMATS(LONE_STRIP_ENTRY)};

const struct linear_kernels linear_kernels_neon = {round_group, gate, strips, NULL, lone_strips};
