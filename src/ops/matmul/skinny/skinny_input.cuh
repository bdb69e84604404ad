// Brings a panel of a skinny step's input to shared memory, as [chunk][token][SKINNY_CHUNK_WORDS] of halves.
// A *piece* is one chunk of one token.
#pragma once

#include "ops/matmul/gemm/decoding_order.cuh"
#include "ops/matmul/skinny/skinny_units.cuh"

// A warp's neighbouring pieces, which it has in flight at once. Lane i knows where the i-th lies.
struct panel_task {
    int first, count; // in the panel
    int chunk;        // of the first, in the step
    int start;        // in the input
    int columns;      // from there to the row's end; none if the token did not choose that expert
    int square;       // its place among the sums of squares

    __device__ __forceinline__ panel_task(const struct skinny_plan &plan, const skinny_share &share,
                                          const skinny_patch &patch, int number) {
        const skinny_tasks &tasks = plan.tasks;
        const int run = quotient(number, tasks.run_tasks.inverse),
                  in_run = (number - run * tasks.run_tasks.value) * tasks.pieces;
        first = run * tasks.run_pieces + in_run, chunk = patch.first_chunk + run;
        count = min(min(tasks.pieces, tasks.run_pieces - in_run), patch.chunks * plan.tokens - first);
        const int piece = first + lane_index(), in_panel = quotient(piece, plan.tokens_inverse),
                  token = piece - in_panel * plan.tokens;
        const chunk_origin origin(plan, patch.first_chunk + in_panel);
        const bool real = lane_index() < count;
        const int choice = real & plan.form == SKINNY_WIDE_EXPERTS & plan.tokens > 1
                               ? routes_of(plan).choice_of[token][origin.used]
                               : origin.used;
        const int skipped = origin.chunk * TILE_COLUMNS;
        start = token * plan.input_stride + share.input_start + choice * plan.columns + skipped;
        columns = (plan.matrices[origin.dense].columns - skipped) * (real & choice >= 0);
        square = token * plan.chunks + origin.chunk;
    }

    __device__ __forceinline__ int start_of(int piece) const {
        return __shfl_sync(ALL_LANES, start, piece);
    }

    __device__ __forceinline__ int columns_of(int piece) const {
        return __shfl_sync(ALL_LANES, columns, piece);
    }

    // Loads up to PIECES of the input, as WORDS of 16 bytes for each lane, with zeros past their ends. Only
    // the loads themselves follow `await_input`, with no branch between them, at which one might wait for
    // another.
    template <int PIECES, int WORDS, typename Element, typename Await>
    __device__ __forceinline__ void load(const Element *input, uint4 (&words)[PIECES][WORDS],
                                         Await await_input) const {
        constexpr int OWN = sizeof(uint4) / sizeof(Element);
        const uint4 *sources[PIECES];
        int left[PIECES];
        for_items<PIECES>(PIECES, [&](int i) {
            sources[i] = (const uint4 *)(input + start_of(i)) + lane_index();
            left[i] = columns_of(i) - OWN * lane_index();
            for_items<WORDS>(WORDS, [&](int j) { words[i][j] = {}; });
        });
        await_input();
        for_items<PIECES * WORDS>(PIECES * WORDS, [&](int n) {
            const int i = n / WORDS, j = n % WORDS;
            uint4 &word = words[i][j];
            asm volatile(
                "{ .reg .pred p; setp.gt.s32 p, %5, %6; @p ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                : "+r"(word.x), "+r"(word.y), "+r"(word.z), "+r"(word.w)
                : "l"(sources[i] + j * WARP_LANES), "r"(left[i]), "r"(j * OWN * WARP_LANES));
        });
    }
};

DEVICE float *piece_scales(const struct skinny_plan &plan, uint8_t *scratch) {
    return (float *)(scratch + plan.scales_offset);
}

DEVICE float *piece_squares(const struct skinny_plan &plan, uint8_t *scratch) {
    return (float *)(scratch + plan.squares_offset);
}

DEVICE void store_piece(const struct skinny_plan &plan, int piece, const rounded_chunk &rounded,
                        uint8_t *scratch) {
    uint2 *fours = (uint2 *)scratch + piece * 2 * SKINNY_CHUNK_WORDS + lane_index();
    float *scale = piece_scales(plan, scratch) + piece;
    for_items<TILE_SPANS>(TILE_SPANS,
                          [&](int span) { fours[span * 2 * SKINNY_SPAN_WORDS] = rounded.fours[span]; });
    if (lane_index() == 0)
        *scale = power_of_two(-rounded.exponent);
}

template <typename Await>
DEVICE void round_pieces(const struct skinny_plan &plan, const panel_task &task, uint8_t *scratch,
                         Await await_input) {
    input_chunk norm;
    for_items<4 * TILE_SPANS>(4 * TILE_SPANS, [&](int i) { norm.fours[i / 4][i % 4] = 1; });
    if (plan.norm)
        norm.load(plan.norm, task.chunk, plan.columns, true);
    uint4 words[SKINNY_TASK_PIECES][TILE_SPANS];
    task.load(plan.input, words, await_input);
    if (task.count <= 0) // the last panel may be short
        return;
    for_items<SKINNY_TASK_PIECES, 1>(task.count, [&](int i) {
        input_chunk piece;
        memcpy(piece.fours, words[i], sizeof piece.fours);
        const rounded_chunk rounded = round_chunk(piece, norm, true);
        store_piece(plan, task.first + i, rounded, scratch);
        if (lane_index() == i & plan.norm != nullptr)
            piece_squares(plan, scratch)[task.square] = rounded.squares;
    });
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
template <typename Await>
DEVICE void copy_pieces(const struct skinny_plan &plan, const panel_task &task, uint8_t *scratch,
                        Await await_input) {
    const int lane = lane_index();
    uint4 *places = (uint4 *)scratch + task.first * SKINNY_CHUNK_WORDS + lane + lane / SPAN_WORDS;
    const unsigned needed = __ballot_sync(ALL_LANES, task.columns > 0);
    uint4 words[SKINNY_COPIED_PIECES][2];
    task.load(plan.input_halves, words, await_input);
    if (lane < task.count)
        piece_scales(plan, scratch)[task.first + lane] = 1;
    unsigned scaled = 0;
    for_items<SKINNY_COPIED_PIECES, 3>(task.count, [&](int i) {
        if (i < task.count) {
            places[i * SKINNY_CHUNK_WORDS] = words[i][0];
            places[i * SKINNY_CHUNK_WORDS + 2 * SKINNY_SPAN_WORDS] = words[i][1];
        }
        scaled |= !needs_no_scale(words[i]) << i;
    });
#pragma unroll 1
    for (scaled &= needed; __builtin_expect(scaled != 0, false); scaled &= scaled - 1) {
        const int i = __ffs(scaled) - 1;
        input_chunk input;
        input.load(plan.input + task.start_of(i), 0, task.columns_of(i), true);
        __syncwarp();
        store_piece(plan, task.first + i, round_chunk(input, input, false), scratch);
    }
}

// Each warp calls `await_input` once, when it knows what to load first. HALVES is false if no plan has
// input_halves.
template <bool HALVES, typename Await>
DEVICE void fill_panel(const struct skinny_plan &plan, const skinny_share &share, const skinny_patch &patch,
                       int warps, uint8_t *scratch, Await await_input) {
    const int tasks = plan.tasks.count;
    const bool copies = HALVES && plan.input_halves;
    int number = warp_index_anew();
    if (number >= tasks)
        return await_input();
#pragma unroll 1
    do {
        const panel_task task(plan, share, patch, number);
        const auto await_once = [&] {
            if (number < warps)
                await_input();
        };
        copies ? copy_pieces(plan, task, scratch, await_once) : round_pieces(plan, task, scratch, await_once);
    } while ((number += warps) < tasks);
}
