// Latent attention for decoding rows, by a block's first STEP_THREADS. All heads share one key, which is
// their value too, so an item of attention_items.cuh has up to 24 heads, and reads its split once. Its
// queries stay in registers. Tiles of 32 positions pass through two buffers, and for each:
//
//   1. score   a warp has a sixth of the queries' elements, and multiplies half of the keys. It also takes
//              its values into registers.
//   2. weigh   barrier: the buffer is free for the tile after the next. A warp adds the sixths for two heads,
//              and keeps their running softmax.
//   3. add     barrier: the weights are there. A warp has 48 elements of every
//              head's sums.
//
// A short row has one split, whose items write the output. Other items leave a part for each head, which
// latent_merge.cuh merges.
#pragma once

#include <float.h>

#include "ops/attention/head_tile.cuh"
#include "ops/attention/latent_token.cuh"

constexpr int KEY_STEPS = ATTENTION_MAX_KEY_SIZE / 16;
constexpr int SCORE_STEPS = KEY_STEPS / SCORE_SLICES, VALUE_STEPS = KEY_STEPS / LATENT_WARPS;
static_assert(LATENT_HEADS == 2 * LATENT_WARPS && LATENT_KEYS == WARP_LANES && KEY_STEPS % LATENT_WARPS == 0);

// NaNs are left out, as by fmaxf.
DEVICE float warp_max(float value) {
    const auto flip_negative = [](uint32_t bits) { return bits ^ ((int)bits >> 31 & 0x7fffffff); };
    const uint32_t ordered = flip_negative(__float_as_uint(fmaxf(value, -INFINITY))) ^ 0x80000000;
    return __uint_as_float(flip_negative(warp_max(ordered) ^ 0x80000000));
}

// The row counts from the plan's first.
DEVICE latent_part *latent_parts(const struct latent_plan &plan, int row, int head) {
    return plan.parts + (row * plan.step.heads + head) * plan.items.max_splits;
}

// Where a thread reads and writes. A short row's time is all in instructions, so with few heads these are
// found before the wait for its input.
struct latent_places {
    // The thread's row of the fragments of a tile's keys, or of the first half of its values.
    struct fragment_row {
        unsigned key, column; // the latter in bytes
        unsigned in_tile;

        DEVICE fragment_row at(unsigned row, unsigned element) {
            const unsigned key = latent_tile::key_of_row(row);
            return {key, element * HALF_BYTES, latent_tile::offset_of(key) + element * HALF_BYTES};
        }
    } keys, values;
    unsigned queries, weights; // the bytes to its rows of their fragments
    unsigned scores, sixths;   // the first that it writes, and the first that it weighs
    unsigned weighed_key;
    unsigned first_head;        // of its sums, among the item's
    float *output;              // for those, or their part
    unsigned head_stride, left; // from there to the next head's, and to the end of the latent

    __device__ __forceinline__ latent_places(const struct latent_plan &plan, const attention_item &item,
                                             unsigned warp, unsigned lane) {
        const unsigned slice = warp % SCORE_SLICES, first_row = warp / SCORE_SLICES * FRAGMENT_ROWS;
        const unsigned size = plan.step.latent.size, first = warp * VALUE_STEPS * 16,
                       group = lane / ROW_LANES;
        keys = fragment_row::at(first_row + lane % FRAGMENT_ROWS,
                                slice * SCORE_STEPS * 16 + lane / FRAGMENT_ROWS * 8);
        values = fragment_row::at(lane / 16 * 8 + lane % 8, first + lane / 8 % 2 * 8);
        queries =
            lane % 8 * (unsigned)sizeof(latent_row) + (slice * SCORE_STEPS * 16 + lane / 8 * 8) * HALF_BYTES;
        weights = lane % 8 * (unsigned)sizeof(latent_shared::weights[0]) + lane / 8 * 8 * HALF_BYTES;
        scores = lane % ROW_LANES * PAIR_SCORES + slice * LATENT_KEYS + first_row + group;
        sixths = warp * PAIR_SCORES + lane;
        weighed_key = latent_tile::key_of_row(lane);
        first_head = lane % ROW_LANES * 2;
        const int head = item.first_head + first_head;
        if (item.splits > 1) {
            output = latent_parts(plan, item.row, head)[item.split].sums + first + 2 * group;
            head_stride = plan.items.max_splits * sizeof(latent_part) / sizeof(float),
            left = size - min(first, size);
        } else {
            output = plan.step.output +
                     (int64_t)((plan.first_row + item.row) * plan.step.heads + head) * size + first + group;
            head_stride = size, left = size - min(first + group, size);
        }
    }

    __device__ __forceinline__ void settle_all() {
        [](auto &...all) { (settle(all), ...); }(keys.key, keys.column, keys.in_tile, values.key,
                                                 values.column, values.in_tile, queries, weights, scores,
                                                 sixths, weighed_key, first_head, output, head_stride, left);
    }
};

// For an item of up to eight heads for each of COLUMNS. The columns past its heads hold garbage, which no
// other column sees.
template <int COLUMNS> struct latent_sums {
    const struct latent_plan &plan;
    const attention_item &item;
    latent_shared &shared;
    unsigned warp = warp_uniform(warp_index_anew()), lane = lane_index_anew();
    latent_places places = {plan, item, warp, lane};

    // Of the warp's two heads, and the lane's keys.
    float references[2] = {-FLT_MAX, -FLT_MAX}, totals[2] = {};
    float sums[VALUE_STEPS][COLUMNS][4] = {};
    uint4 queries[SCORE_STEPS / 2][COLUMNS];
    uint4 values[2][VALUE_STEPS];

    __device__ __forceinline__ void take_queries(const latent_row *staged) {
        const uint32_t own = shared_address(staged) + places.queries;
        for_items<COLUMNS * SCORE_STEPS / 2>(COLUMNS * SCORE_STEPS, [&](int i) {
            const int column = i % COLUMNS, steps = i / COLUMNS;
            queries[steps][column] =
                load_fragments<false>(own + 8 * column * sizeof(latent_row) + steps * 32 * HALF_BYTES);
        });
    }

    // The tile starts `earlier` positions before the row. Its own key stands in for all that are not earlier
    // or lie before its window: there is garbage, and even a weight of 0 would make a NaN of some.
    __device__ __forceinline__ void score(latent_tile &tile, int earlier) {
        const auto address_of = [&, reach = plan.items.reach](latent_places::fragment_row row,
                                                              unsigned further) {
            const bool seen = earlier - 1 - further - row.key < reach - 1U;
            return seen ? shared_address(&tile) + latent_tile::offset_of(further) + row.in_tile
                        : shared_address(&shared.stored_key) + row.column;
        };
        const uint32_t keys = address_of(places.keys, 0);
        float scores[COLUMNS][4] = {};
        for_items<SCORE_STEPS>(SCORE_STEPS, [&](int i) {
            const uint4 key = load_fragments<false>(keys + i * 16 * HALF_BYTES);
            for_items<COLUMNS>(COLUMNS, [&](int column) {
                const uint4 query = queries[i / 2][column];
                multiply_fragments(scores[column], key, i % 2 ? query.z : query.x, i % 2 ? query.w : query.y);
            });
        });
        for_items<2>(2, [&](int half) {
            const uint32_t own = address_of(places.values, latent_tile::key_of_row(half * FRAGMENT_ROWS));
            for_items<VALUE_STEPS>(VALUE_STEPS, [&](int i) {
                values[half][i] = load_fragments<true>(own + i * 16 * HALF_BYTES);
            });
        });
        for_items<2 * COLUMNS>(2 * COLUMNS, [&](int i) {
            const float *pair = &scores[i / 2][i % 2 * 2];
            (shared.scores + places.scores)[i / 2 * ROW_LANES * PAIR_SCORES + i % 2 * 8] = {pair[0], pair[1]};
        });
    }

    // A lane has one key. Weights are relative to a score that is at most SLACK below the largest, so most
    // tiles need no maximum.
    __device__ __forceinline__ void weigh(int earlier) {
        constexpr float SLACK = 8;
        float scores[2] = {}, decays[2] = {1, 1};
        for_items<SCORE_SLICES>(SCORE_SLICES, [&](int slice) {
            const float2 part = (shared.scores + places.sixths)[slice * LATENT_KEYS];
            scores[0] = slice ? scores[0] + part.x : part.x, scores[1] = slice ? scores[1] + part.y : part.y;
        });
        const bool seen = earlier - places.weighed_key < (unsigned)plan.items.reach;
        for_items<2>(2, [&](int i) { scores[i] = seen ? scores[i] * plan.score_scale : -INFINITY; });
        if (__builtin_expect(__any_sync(ALL_LANES, (scores[0] > references[0] + SLACK) |
                                                       (scores[1] > references[1] + SLACK)),
                             false))
            for_items<2>(2, [&](int i) {
                const float top = warp_max(scores[i]), old = references[i];
                references[i] = top > old + SLACK ? top : old;
                decays[i] = power_of_two(old - references[i]);
            });
        for_items<2>(2, [&](int i) {
            const float weight = power_of_two(scores[i] - references[i]);
            totals[i] = fmaf(totals[i], decays[i], weight);
            shared.weights[2 * warp + i][lane] = __float2half_rn(weight);
        });
        shared.decays[warp] = {decays[0], decays[1]};
    }

    // The sums have an element in each row, and a head in each column.
    __device__ __forceinline__ void add() {
        for_items<COLUMNS>(COLUMNS, [&](int column) {
            const uint4 weights =
                load_fragments<false>(shared_address(&shared.weights[8 * column]) + places.weights);
            const float2 decays = shared.decays[column * ROW_LANES + places.first_head / 2];
            for_items<4 * VALUE_STEPS>(
                4 * VALUE_STEPS, [&](int i) { sums[i / 4][column][i % 4] *= i % 2 ? decays.y : decays.x; });
            for_items<2 * VALUE_STEPS>(2 * VALUE_STEPS, [&](int i) {
                const int half = i / VALUE_STEPS, step = i % VALUE_STEPS;
                multiply_fragments(sums[step][column], values[half][step], half ? weights.z : weights.x,
                                   half ? weights.w : weights.y);
            });
        });
    }

    // A barrier must follow.
    __device__ __forceinline__ void end_softmaxes() const {
        const float both[] = {lanes_sum(totals[0]), lanes_sum(totals[1])};
        const int head = 2 * warp + lane;
        if (lane >= 2 || head >= item.heads)
            return;
        const float2 softmax = {lane ? references[1] : references[0], lane ? both[1] : both[0]};
        shared.factors[head] =
            item.splits > 1 ? 1 : __fdividef(1, total_with_sink(plan.step, item.first_head + head, softmax));
        if (item.splits > 1)
            __stcg((float2 *)&latent_parts(plan, item.row, item.first_head + head)[item.split].reference,
                   softmax);
    }

    __device__ __forceinline__ void store() const {
        // Many heads leave no registers to keep them in.
        const latent_places places =
            COLUMNS == 1 ? this->places : latent_places(plan, item, warp_index_anew(), lane_index_anew());
        const auto for_heads = [&, heads = item.heads](auto store_sums) {
            for_items<2 * COLUMNS>(2 * COLUMNS, [&](int i) {
                const int further = i / 2 * 8 + i % 2;
                store_sums(i / 2, i % 2, places.output + further * places.head_stride,
                           (int)places.first_head + further < heads ? places.left : 0);
            });
        };
        if (item.splits > 1)
            return for_heads([&](int column, int odd, float *part, unsigned left) {
                for_items<VALUE_STEPS>(VALUE_STEPS, [&](int i) {
                    store_floats_if(16 * i < left, part + 16 * i, sums[i][column][odd],
                                    sums[i][column][2 + odd]);
                });
            });
        for_heads([&](int column, int odd, float *output, unsigned left) {
            const float factor = (shared.factors + places.first_head)[8 * column + odd];
            for_items<2 * VALUE_STEPS>(2 * VALUE_STEPS, [&](int i) {
                store_float_if(8 * i < left, output + 8 * i, sums[i / 2][column][i % 2 * 2 + odd] * factor);
            });
        });
    }

    // Once the queries are taken, the first tile is finished and the second is started.
    template <bool QUANTIZED> __device__ __forceinline__ void run(latent_loader<QUANTIZED> &loader) {
        const int turns = item.end_tile - item.first_tile;
        int earlier = item.position - item.first_tile * LATENT_KEYS;
        const bool weighs = 2 * warp < item.heads;
#pragma unroll 1
        for (int turn = 0; turn < turns; turn++, earlier -= LATENT_KEYS) {
            score(loader.take(turn), earlier);
            sync_first(STEP_THREADS);
            if (QUANTIZED && turn + 1 < turns)
                loader.finish(turn + 1);
            loader.start(turn + 2);
            if (weighs) {
                weigh(earlier);
                if (turn + 1 == turns)
                    end_softmaxes();
            }
            if (!QUANTIZED)
                loader.finish(turn + 1);
            sync_first(STEP_THREADS);
            add();
        }
        store();
        loader.close();
    }
};

DEVICE bool has_few_heads(const attention_item &item) {
    return item.heads <= FEW_HEADS;
}

// FEW is has_few_heads. `await_input` returns once the row's queries and key may be read. A barrier must come
// before the block's next item.
template <bool QUANTIZED, bool FEW, typename Await>
DEVICE void attend_latent_item(const struct latent_plan &plan, const attention_item &item,
                               latent_shared &shared, Await await_input) {
    constexpr int HEADS = FEW ? FEW_HEADS : LATENT_HEADS, STARTED = FEW && !QUANTIZED ? 2 : 1;
    if (__builtin_expect(item.earlier_rows, false))
        append_earlier_latents<QUANTIZED>(plan.step, plan.first_row + item.row, item, shared, await_input);
    latent_loader<QUANTIZED> loader = {plan, item, shared};
    latent_token<QUANTIZED> token = {plan.step, shared};
    loader.open(STARTED);
    const auto gather = [&] {
        token.template gather<HEADS>(plan.first_row + item.row, item.position, item.first_page, item.appends,
                                     item.first_head, item.heads, shared.queries<FEW>(), [&] {
                                         if (!item.earlier_rows)
                                             await_input();
                                     });
        sync_first(STEP_THREADS);
    };
    if (!FEW)
        gather();
    latent_sums<HEADS / FEW_HEADS> sums = {plan, item, shared};
    if (FEW)
        sums.places.settle_all(), gather();
    sums.take_queries(shared.queries<FEW>());
    token.append();
    if (QUANTIZED)
        loader.finish(0);
    else
        await_own_copies<STARTED - 1>();
    sync_first(STEP_THREADS);
    if (STARTED == 1)
        loader.start(1);
    sums.run(loader);
}
