// Brings a panel of a skinny step's input to shared memory, as [chunk][token][SKINNY_CHUNK_WORDS] of halves.
// A *piece* is one chunk of one token.
#pragma once

#include "ops/matmul/gemm/decoding_order.cuh"
#include "ops/matmul/skinny/skinny_units.cuh"

// Where a piece lies in the input.
struct piece_source {
    int row; // its first element, or -1 if the token did not choose that expert
    int chunk;

    __device__ __forceinline__ piece_source(const struct skinny_plan &plan, int token, int of_step)
        : row(token * plan.input_stride), chunk(of_step) {
        if (plan.heads.count)
            row += own_head(plan.heads) * plan.heads.input_stride;
        if (plan.form != SKINNY_WIDE_EXPERTS)
            return;
        const chunk_origin origin(plan, of_step);
        const int choice = routes_of(plan).choice_of[token][origin.used];
        row = choice < 0 ? -1 : row + choice * plan.columns;
        chunk = origin.chunk;
    }
};

DEVICE void store_piece(const struct skinny_plan &plan, int first_chunk, bool with_squares, int token,
                        int chunk, const rounded_chunk &rounded, uint8_t *scratch) {
    uint2 *fours = (uint2 *)scratch + (chunk * plan.tokens + token) * 2 * SKINNY_CHUNK_WORDS + lane_index();
    for_items<TILE_SPANS>(TILE_SPANS,
                          [&](int span) { fours[span * 2 * SKINNY_SPAN_WORDS] = rounded.fours[span]; });
    if (lane_index() > 0)
        return;
    ((float *)(scratch + plan.scales_offset))[chunk * plan.tokens + token] = power_of_two(-rounded.exponent);
    if (with_squares)
        ((float *)(scratch + plan.squares_offset))[token * plan.chunks + first_chunk + chunk] =
            rounded.squares;
}

// A warp has all of a task's pieces in flight at once.
DEVICE void round_panel(const struct skinny_plan &plan, const skinny_patch &patch, int warps,
                        uint8_t *scratch) {
    const bool shares =
        plan.norm; // its pieces are then one chunk of several tokens, and else chunks of one token
    const int along = shares ? plan.tokens : patch.chunks, across = shares ? patch.chunks : plan.tokens;
#pragma unroll 1
    for (int task = warp_index_anew();; task += warps) {
        const int run = small_quotient(task, across), first = run * plan.task_pieces,
                  fixed = task - run * across;
        const int count = min(along - first, plan.task_pieces);
        if (count <= 0)
            return;
        input_chunk pieces[SKINNY_TASK_CHUNKS] = {}, norm = {};
        if (plan.norm)
            norm.load(plan.norm, patch.first_chunk + fixed, plan.columns, true);
        unsigned real = 0;
        for_items<SKINNY_TASK_CHUNKS, 1>(count, [&](int i) {
            const piece_source source(plan, shares ? first + i : fixed,
                                      patch.first_chunk + (shares ? fixed : first + i));
            real |= (source.row >= 0) << i;
            pieces[i].load(plan.input + source.row, source.chunk, source.row < 0 ? 0 : plan.columns, true);
        });
        for_items<SKINNY_TASK_CHUNKS, 1>(count, [&](int i) {
            if (real >> i & 1)
                store_piece(plan, patch.first_chunk, plan.norm && patch.first_tile == 0,
                            shares ? first + i : fixed, shares ? fixed : first + i,
                            round_chunk(pieces[i], norm, plan.norm), scratch);
        });
    }
}

// Whether a piece's halves are surely those that rounding it would give: its exponent must be 0.
DEVICE bool needs_no_scale(const uint4 (&words)[2]) {
    uint32_t largest = 0; // of each half's magnitudes
    for_items<2>(2, [&](int i) {
        for (const uint32_t pair : {words[i].x, words[i].y, words[i].z, words[i].w})
            largest = __vmaxu2(largest, pair & 0x7fff7fff);
    });
    const uint32_t bits = warp_max(max(largest >> 16, largest & 0xffff));
    return bits > (15 + LOWEST_CHUNK_EXPONENT) << 10 && bits < (15 + HIGHEST_EXPONENT + 1) << 10;
}

// The same from the halves that the step before has left, in half the bytes and a fifth of the instructions.
// The rare piece that needs a scale is rounded again.
DEVICE void copy_panel(const struct skinny_plan &plan, const skinny_patch &patch, int warps,
                       uint8_t *scratch) {
    constexpr int TOGETHER = 5;
    const int tokens = plan.tokens, pieces = patch.chunks * tokens, lane = lane_index();
#pragma unroll 1
    for (int first = warp_index_anew(); first < pieces; first += TOGETHER * warps) {
        uint4 words[TOGETHER][2] = {};
        const int count = small_quotient(pieces - first + warps - 1, warps);
        unsigned real = 0, scaled = 0;
        for_items<TOGETHER, 1>(count, [&](int i) {
            const int piece = first + i * warps, chunk = small_quotient(piece, tokens);
            const piece_source source(plan, piece - chunk * tokens, patch.first_chunk + chunk);
            const int column = source.chunk * TILE_COLUMNS + 8 * lane;
            real |= (source.row >= 0) << i;
            for_items<2>(2, [&](int j) {
                if (source.row >= 0 && column + j * 8 * WARP_LANES < plan.columns)
                    words[i][j] =
                        __ldcg((const uint4 *)(plan.input_halves + (source.row + column)) + j * WARP_LANES);
            });
        });
        for_items<TOGETHER, 1>(count, [&](int i) {
            if (!(real >> i & 1))
                return;
            const int piece = first + i * warps;
            uint4 *place = (uint4 *)scratch + piece * SKINNY_CHUNK_WORDS + lane + lane / SPAN_WORDS;
            place[0] = words[i][0], place[2 * SKINNY_SPAN_WORDS] = words[i][1];
            if (lane == 0)
                ((float *)(scratch + plan.scales_offset))[piece] = 1;
            scaled |= !needs_no_scale(words[i]) << i;
        });
#pragma unroll 1
        for (; scaled; scaled &= scaled - 1) {
            const int piece = first + (__ffs(scaled) - 1) * warps, chunk = small_quotient(piece, tokens);
            const int token = piece - chunk * tokens;
            input_chunk input;
            const piece_source source(plan, token, patch.first_chunk + chunk);
            input.load(plan.input + source.row, source.chunk, plan.columns, true);
            __syncwarp();
            store_piece(plan, patch.first_chunk, false, token, chunk, round_chunk(input, input, false),
                        scratch);
        }
    }
}
