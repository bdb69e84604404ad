// A warp copies a unit of block weights to its own slots, on any card.
#pragma once

#include "ops/matmul/gemm/weight_tile.cuh"
#include "ops/matmul/skinny/skinny_units.cuh"

struct alignas(16) unit_copy {
    const uint8_t *first_word; // of its first row
    int row_stride;            // within the tile
    int rows;                  // that are real; it may be more than all
    int bytes, slot_bytes;     // of a row, from its first word
    staged_unit staged;

    // The four lanes of a row copy the whole 16-byte words under its chunk. The copies carry no hint for L2,
    // since ptxas 13.0 can turn one into an illegal instruction.
    __device__ __forceinline__ void copy_words(uint8_t *slots) const {
        constexpr int STRIDE = 16 * TILE_SPANS, ROUND = 5;
        const int row = lane_index() / TILE_SPANS, skipped = 16 * lane_span();
        const uint8_t *source = first_word + (row * row_stride + skipped);
        uint8_t *slot = slots + row * slot_bytes + skipped;
        const int lengths[] = {row < rows ? bytes - skipped : 0,
                               row + HALF_TILE_ROWS < rows ? bytes - skipped : 0};
#pragma unroll 1
        for (int first = 0; first < slot_bytes; first += ROUND * STRIDE)
            for_items<LANE_ROWS * ROUND>(LANE_ROWS * ROUND, [&](int i) {
                if (const int half = i / ROUND, at = i % ROUND * STRIDE; at < lengths[half] - first)
                    copy_word((uint4 *)(slot + half * HALF_TILE_ROWS * slot_bytes + first + at),
                              source + (half * HALF_TILE_ROWS * row_stride + first) + at);
            });
    }

    __device__ __forceinline__ void start(uint8_t *slots) const {
        copy_words(slots);
        end_copy_group();
    }

    // That of another lane, without `staged`.
    __device__ __forceinline__ unit_copy of_lane(int lane) const {
        const auto its = [&](auto value) { return __shfl_sync(ALL_LANES, value, lane); };
        return {(const uint8_t *)its((uintptr_t)first_word),
                its(row_stride),
                its(rows),
                its(bytes),
                its(slot_bytes),
                {}};
    }
};

DEVICE unit_copy copy_of(const struct skinny_plan &plan, const skinny_unit &unit) {
    const skinny_matrix &matrix = plan.matrices[unit.tile.matrix];
    const int offset = unit.chunk * matrix.chunk_bytes, row = unit.tile.row(plan, 0);
    const uint8_t *start = matrix.data + (int64_t)(unit.stack_row + row) * matrix.row_stride + offset;
    const int skew = (uintptr_t)start % 16;
    return {start - skew,
            matrix.row_stride << plan.interleave,
            (matrix.rows - row + (1 << plan.interleave) - 1) >> plan.interleave,
            skew + min(matrix.chunk_bytes, matrix.row_bytes - offset),
            matrix.slot_bytes,
            unit.staged(plan, skew)};
}
