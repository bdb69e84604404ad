// A linear step for up to eight decoding rows: norm, up to three matrices of any formats, bias, gate or
// residual. The tokens are the tensor cores' narrow operand, so eight cost little more than one, and the
// arithmetic is that of gemm/decoding_order.cuh.
//
// A block on each multiprocessor owns whole rows. For each patch of them (see skinny_units.cuh):
//
//   1. fill_panel     barrier: the panel's input is in shared memory, as halves
//   2. multiply_units barrier: so is each unit's part of the sums
//   3. fold_patch     adds the parts in order, and after a band's last panel writes its outputs
//
// A Source brings a warp's units of block weights to shared memory. take() waits for the next and gives
// its staged_unit, and release() says that its slots have been read.
#pragma once

#include "ops/matmul/gemm/float_rows.cuh"
#include "ops/matmul/skinny/skinny_input.cuh"
#include "ops/matmul/skinny/skinny_output.cuh"

// A lane's view of a chunk of the rounded input. Lanes of absent tokens load nothing, which spares shared
// memory's bandwidth; their sums are never stored.
struct lane_input {
    uint32_t address;
    bool present;

    __device__ __forceinline__ void load(uint4 &eight, int word) const {
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.shared.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                     : "+r"(eight.x), "+r"(eight.y), "+r"(eight.z), "+r"(eight.w)
                     : "r"(address + 16 * word), "r"((unsigned)present));
    }
};

// upper(word) and lower(word) give the lane's weights.
template <typename Upper, typename Lower>
DEVICE void multiply_words(Upper upper, Lower lower, lane_input input, float (&sums)[4]) {
    input.address += lane_span() * SKINNY_SPAN_WORDS * 16;
    uint4 eights[2] = {};
    input.load(eights[0], 0);
    UNROLL
    for (int word = 0; word < SPAN_WORDS; word++) {
        if (word + 1 < SPAN_WORDS)
            input.load(eights[(word + 1) % 2], word + 1);
        multiply_eights(sums, upper(word), lower(word), eights[word % 2]);
    }
}

// `columns` counts from the unit's first to the row's end. The sums start at zero.
template <typename Format, typename Source>
DEVICE void multiply_blocks(Source &source, tamis_type type, const uint8_t *slots, int columns,
                            lane_input input, float (&sums)[4]) {
    columns -= lane_span() * TILE_SPAN_COLUMNS;
    const auto span = [&](int half) {
        return unpack_span<Format>(type, slots, half * HALF_TILE_ROWS, columns, [](auto) { return 0; });
    };
    if constexpr (std::is_same_v<Format, shared_format>) {
        // The persistent kernel has no registers for two such spans. So each takes a turn in the upper rows,
        // which the tensor cores have time for.
#pragma unroll 1
        for (int half = 0; half < LANE_ROWS; half++) {
            const unpacked_span<Format> only = span(half);
            if (half)
                source.release();
            float own[4] = {};
            multiply_words([&](int word) { return only.eight(word); }, [](int) { return uint4{}; }, input,
                           own);
            sums[0] = sums[2], sums[1] = sums[3], sums[2] = own[0], sums[3] = own[1];
        }
    } else {
        const unpacked_span<Format> upper = span(0), lower = span(1);
        source.release();
        multiply_words([&](int word) { return upper.eight(word); },
                       [&](int word) { return lower.eight(word); }, input, sums);
    }
}

template <typename Format>
DEVICE float_rows<Format> float_rows_of(const struct skinny_plan &plan, const skinny_unit &unit) {
    const int row = lane_index() / TILE_SPANS;
    return {{unit.row_start(plan, row), unit.row_start(plan, row + HALF_TILE_ROWS)},
            plan.matrices[unit.tile.matrix].columns,
            plan.matrices[unit.tile.matrix].aligned};
}

// Floats go straight from memory to registers, 256 bytes of each row at a time.
template <typename Format>
DEVICE void multiply_floats(const struct skinny_plan &plan, const skinny_unit &unit, lane_input input,
                            float (&sums)[4]) {
    constexpr int BATCH = 16 / float_eight<Format>::BYTES;
    const float_rows<Format> rows = float_rows_of<Format>(plan, unit);
    input.address += lane_span() * 16;
    uint4 eight = {};
#pragma unroll 1
    for (int first = 0; first < SPAN_WORDS;
         first += BATCH, input.address += BATCH / 4 * SKINNY_SPAN_WORDS * 16) {
        float_eight<Format> loaded[LANE_ROWS][BATCH];
        rows.load(unit.chunk * TILE_COLUMNS + first * 8 * TILE_SPANS, loaded);
        for_items<BATCH>(BATCH, [&](int i) {
            input.load(eight, i * TILE_SPANS + i / 4);
            multiply_eights(sums, loaded[0][i].halves(), loaded[1][i].halves(), eight);
        });
    }
}

// The warp's units of a patch, from `index` on. The parts are [unit][token][row], where a lane's upper and
// lower rows are neighbours.
template <typename Source>
DEVICE void multiply_units(const struct skinny_plan &plan, const skinny_share &share,
                           const skinny_patch &patch, int warps, int &index, Source &source,
                           uint8_t *scratch) {
    const int tokens = plan.tokens, group = lane_index() / TILE_SPANS, token = 2 * lane_span();
    const uint32_t first_input = shared_address(scratch) + group * SKINNY_CHUNK_WORDS * 16;
    const float *scales = (const float *)(scratch + plan.scales_offset) + token;
    float2 *parts = (float2 *)(scratch + plan.parts_offset) + token * HALF_TILE_ROWS + group;
#pragma unroll 1
    for (const int units = patch.units(); index < units; index += warps) {
        const staged_unit staged = source.take();
        const lane_input input = {first_input + staged.chunk * tokens * SKINNY_CHUNK_WORDS * 16,
                                  group < tokens};
        const float2 scale = {token < tokens ? scales[staged.chunk * tokens] : 0,
                              token + 1 < tokens ? scales[staged.chunk * tokens + 1] : 0};
        float sums[4] = {};
        const auto blocks = [&](auto format) {
            multiply_blocks<decltype(format)>(source, staged.type, source.memory + staged.offset,
                                              staged.columns, input, sums);
        };
        if (__builtin_expect(staged.type == TAMIS_Q4_K,
                             true)) { // most units of most models, which a jump table would slow
            blocks(q4_k_format());
        } else if (staged.type != TAMIS_F32 && staged.type != TAMIS_F16 && staged.type != TAMIS_BF16) {
            with_tile_format(staged.type, blocks);
        } else {
            source.release();
            with_float_format(staged.type, [&](auto format) {
                multiply_floats<decltype(format)>(plan, unit_at(plan, share, patch.first_unit(share) + index),
                                                  input, sums);
            });
        }
        float2 *own = parts + index * tokens * HALF_TILE_ROWS;
        if (token < tokens)
            own[0] = {sums[0] * scale.x, sums[2] * scale.x};
        if (token + 1 < tokens)
            own[HALF_TILE_ROWS] = {sums[1] * scale.y, sums[3] * scale.y};
    }
    index -= patch.units();
}

// No source brings floats, so a warp asks L2 for its first unit of them while it waits for the input.
DEVICE void prefetch_floats(const struct skinny_plan &plan, const skinny_share &share, int number) {
    const skinny_unit unit = unit_at(plan, share, number);
    with_float_format(plan.matrices[unit.tile.matrix].type,
                      [&](auto format) { float_rows_of<decltype(format)>(plan, unit).prefetch(unit.chunk); });
}

// For the block's first `warps`. `index` is the warp's first unit, and ends as its first of a step that would
// follow. `await_input` returns once the input may be read and the output written. HALVES is as for
// fill_panel. Experts must have their routes.
template <bool HALVES, typename Source, typename Await>
DEVICE void skinny_step(const struct skinny_plan &plan, int warps, int &index, Source &source,
                        uint8_t *scratch, Await await_input) {
    const skinny_share share(plan);
    if (share.tiles == 0)
        return await_input();
    if (__builtin_expect(plan.has_floats & index < share.units(), false))
        prefetch_floats(plan, share, index);
    skinny_output first_output = {};
#pragma unroll 1
    for (skinny_patch patch(plan, share, 0, 0);; patch = patch.next(plan, share)) {
        const bool first = (patch.first_tile | patch.first_chunk) == 0;
        // That warp has the fewest units.
        const bool finds_scales =
            plan.norm != nullptr & patch.first_tile == 0 & patch.ends_rows(share) & index == warps - 1;
        if (patch.first_chunk == 0)
            first_output = output_at(plan, share, patch, first_output_number(warps));
        if (first | patch.chunks < share.chunks)
            fill_panel<HALVES>(plan, share, patch, warps, scratch, [&] {
                if (first)
                    await_input();
            });
        sync_first(warps * WARP_LANES);
        if (__builtin_expect(finds_scales, false))
            find_token_scales(plan, scratch);
        multiply_units(plan, share, patch, warps, index, source, scratch);
        sync_first(warps * WARP_LANES);
        fold_patch(plan, share, patch, warps, first_output, scratch);
        if (patch.is_last(share))
            return;
    }
}
