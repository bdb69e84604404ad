// The inner kernels of a linear step on the CPU. A strip kernel multiplies 32 rows by any number of tokens.
// On x86 a lone token, which waits on memory alone, has a stream kernel, which reads each row from end to
// end. NEON has such kernels for the commonest formats, in the form of strips.
//
// Both round the same values in the same order, which follows from the columns alone:
// - With block weights, a run of 32 columns has exact integer sums, one for each slice. Slice by slice, they
//   are scaled and offset into one float. That is multiplied by the activations' scale, and added to one of
//   two partial sums: one for the first four runs of every group, and one for the last four.
// - With float weights, there is a partial sum for each column of a step of eight. NEON has four.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "format/activations.h"
#include "ops/matmul/linear.h"

enum {
    STRIP_ROWS = 32,
    BATCH_TOKENS = 128, // enough to make unpacking a small share of the time
    GROUP_RUNS = 8,     // of activations: the columns of the longest block
    GROUP_WEIGHTS = GROUP_RUNS * ACTIVATION_RUN,
    PIECE_WEIGHTS = ACTIVATION_RUN / 2, // the shortest slice of any format
    HALF_RUNS = GROUP_RUNS / 2,
    OVERREAD_BYTES = 16,
    STREAMS = 4,     // that a core reads side by side: on Zen 2, four give 20 GB/s and one 15
    LINE_BYTES = 64, // of the cache
};

struct strip {
    const uint8_t *first;
    // The strip to prefetch, at an even pace and in the order of its bytes. Memory delivers a few long
    // streams much faster than the 32 short ones of the rows.
    const uint8_t *ahead;
    int64_t row_stride;
    int64_t columns;   // at least one
    int rows;          // STRIP_ROWS, or fewer at the end of a matrix
    bool may_overread; // OVERREAD_BYTES after each row belong to the matrix
};

// Past the end of the matrix, its last row stands in.
PORTABLE const uint8_t *strip_row(const struct strip *strip, int row) {
    return strip->first + (row < strip->rows ? row : strip->rows - 1) * strip->row_stride;
}

// What a strip of a block format multiplies: [runs][tokens] of these. The last group of a row is padded with
// zeros.
struct rounded_run {
    int8_t integers[ACTIVATION_RUN];
    float scale;
    int32_t negated_sums[3]; // of the integers: the first piece's, the second's, and all
};

// What a stream of a block format multiplies: the same, for a group, with a run in each lane.
struct rounded_group {
    // Piece p lies beside piece p + 8, so that each half of a register works on its own four runs.
    _Alignas(32) int8_t integers[GROUP_RUNS][2][PIECE_WEIGHTS];
    float scales[HALF_RUNS][2][STREAMS]; // of runs r and r + 4, repeated for each stream
    int32_t negated_sums[GROUP_RUNS];
    int16_t negated_piece_sums[GROUP_RUNS][2];
    float negated_floats[GROUP_RUNS]; // the runs' sums again
};

// What a float format multiplies: tiles of TILE_TOKENS tokens, or fewer in the last, each [steps][its
// tokens][STEP_FLOATS]. The last step is padded with zeros.
enum { STEP_FLOATS = 8, TILE_TOKENS = 6 };

struct strip_sums {
    _Alignas(64) float at[STRIP_ROWS]; // no register of them crosses a cache line
};

// Sets each token's sums to its products with the rows.
typedef void strip_function(const struct strip *strip, const void *inputs, int tokens,
                            struct strip_sums *sums);

// One token's products with the rows.
typedef void stream_function(const uint8_t *const rows[STREAMS], const void *input, int64_t columns,
                             float products[STREAMS]);

struct linear_kernels {
    // Rounds GROUP_WEIGHTS activations, to runs that are `stride` apart. Every instruction set gives the same
    // result for finite ones.
    void (*round)(const float *values, struct rounded_run *runs, int64_t stride);
    // Leaves in `firsts` what the activation makes of both.
    void (*gate)(enum activation activation, struct strip_sums *firsts, const struct strip_sums *seconds);
    strip_function *const *strips;      // by type
    stream_function *const *streams;    // the same, or NULL
    strip_function *const *lone_strips; // for one token, where a type has one; or NULL
};

extern const struct linear_kernels linear_kernels_portable;
extern const struct linear_kernels linear_kernels_avx2;
extern const struct linear_kernels linear_kernels_vnni; // the same bits as AVX2
extern const struct linear_kernels linear_kernels_neon;

extern stream_function *const streams_avx2[], *const streams_vnni[];

// VNNI uses these too.
void round_group_avx2(const float *values, struct rounded_run *runs, int64_t stride);
void gate_avx2(enum activation activation, struct strip_sums *firsts, const struct strip_sums *seconds);

// For tables of the name_strip and name_stream functions.
#define STRIP_ENTRY(name, NAME) [TAMIS_##NAME] = name##_strip,
#define STREAM_ENTRY(name, NAME) [TAMIS_##NAME] = name##_stream,
