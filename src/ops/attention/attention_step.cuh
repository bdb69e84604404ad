// Attention for decoding rows, an item of attention_items.cuh at a time. A fixed number of chains take its
// split's tiles in turn, each with a running softmax. The block merges the chains, and the last block of a
// row's heads to finish merges the splits, both in order. So the sums depend on the row's position alone,
// however many warps run the chains. A sink joins the total once, after the last merge.
//
//   1. prepare_token   barrier: the item's queries, and the new key and value, are rotated in shared memory,
//                      and the cache has the new ones
//   2. chain_of_tiles  barrier: every chain's part is in shared memory
//   3. finish_heads
//
// A short row's time is all latency, and most of that is instructions that run once. So whatever
// does not depend on its input is asked for before the wait for that, and afterwards the input is the only
// trip to memory.
#pragma once

#include "cuda/crossed.cuh"
#include "ops/attention/chain_of_tiles.cuh"
#include "ops/attention/input_slice.cuh"

template <int SIZE> struct attention_shared {
    static constexpr int HEADS = ATTENTION_HEADS(SIZE);
    // The parts of long heads take the place of the token, after one more barrier.
    static constexpr bool OVERLAID = ATTENTION_TEAM(SIZE) > 1;

    float sinks[HEADS]; // for a softmax in powers of two
    union {
        struct {
            new_token<SIZE> token;
            typename chain_of_tiles<SIZE, false>::exchanges exchanges;
        };
        struct {
            uint8_t before_parts[OVERLAID ? 1 : sizeof(new_token<SIZE>)];
            softmax_part<SIZE> parts[ATTENTION_CHAINS(SIZE)][HEADS];
        };
    };
};

// Warps take the slices of the item's vectors in turn: its queries, the keys and then the values. The first
// warps have the tiles of a short row, and the last two signal and poll for the persistent decoder, so the
// turns start with those between.
template <int SIZE, int THREADS, bool QUANTIZED, typename Await>
DEVICE void prepare_token(const struct attention_plan &plan, const attention_item &mine,
                          attention_shared<SIZE> &shared, Await await_input) {
    using slice = input_slice<SIZE>;
    constexpr int WARPS = THREADS / WARP_LANES, SLICES = SIZE / slice::ELEMENTS, AT_ONCE = WARPS / SLICES;
    const struct attention &step = plan.step;
    const unsigned task = (2U * WARPS - 3 - warp_uniform(warp_index_anew())) % WARPS;
    const int first_vector = task / SLICES, keys = step.shares_cache ? 0 : 1 + mine.earlier_rows;
    f16_element *const page = attention_page(&step, mine.first_page, mine.position);
    const int heads = mine.heads, vectors = heads + 2 * keys;
    const auto kind_of = [&](int vector) {
        return vector < heads ? QUERY_INPUT : vector < heads + keys ? KEY_INPUT : VALUE_INPUT;
    };
    const auto rows_back = [&](int vector) {
        return vector < heads ? 0 : vector - heads - kind_of(vector) * keys;
    };
    const auto input_of = [&](int vector) {
        const int start = vector < heads
                              ? attention_query_input(&step, mine.first_head + vector) * step.head_size
                              : plan.cache_inputs[kind_of(vector)] + mine.kv_head * step.head_size;
        return step.qkv + (int64_t)(mine.row - rows_back(vector)) * plan.input_floats + start;
    };
    if (first_vector >= vectors)
        return await_input();
    slice input = {};
    float following[slice::ITEMS] = {}; // each vector is loaded during the turn before
#pragma unroll 1
    for (int vector = first_vector; vector < vectors; vector += AT_ONCE) {
        const enum input_kind kind = kind_of(vector);
        const int back = rows_back(vector);
        const float *head = input_of(vector);
        settle(head);
        cached_heads appended = {};
        float scale = 0;
        if (kind == QUERY_INPUT) {
            scale = plan.score_scale * attention_query_growth(&step, mine.position);
            if (step.sinks && task % SLICES + lane_index_anew() == 0)
                shared.sinks[vector] = step.sinks[mine.first_head + vector] * (float)M_LOG2E;
        } else {
            appended = plane_rows(page + attention_plane(&plan, kind, mine.kv_head),
                                  !QUANTIZED          ? CACHE_F16
                                  : kind == KEY_INPUT ? step.key_type
                                                      : step.value_type,
                                  attention_cached_size(step.head_size), mine.position - back);
        }
        // All queries turn alike, and without norms so does the row's own key.
        if (vector == first_vector || vector > heads ||
            (vector == heads && (step.query_norm || step.key_norm)))
            input.prepare(step, kind, task % SLICES * slice::ELEMENTS, mine.position - back);
        float loaded[slice::ITEMS], values[slice::ITEMS];
        if (vector == first_vector) {
            await_input();
            input.load(step.head_size, head, loaded);
        } else {
            for_items<slice::ITEMS>(slice::ITEMS, [&](int i) { loaded[i] = following[i]; });
        }
        input.turn(step, head, loaded, values, [&] {
            if (vector + AT_ONCE < vectors)
                input.load(step.head_size, input_of(vector + AT_ONCE), following);
        });
        if (QUANTIZED && kind != VALUE_INPUT)
            input.spread(step, values);
        if (kind == QUERY_INPUT)
            for_items<slice::ITEMS>(slice::ITEMS, [&, own = shared.token.queries[vector] +
                                                            query_place<QUANTIZED>(input.first)](int i) {
                const __half rounded = __float2half_rn(values[i] * scale);
                own[query_place<QUANTIZED>(i * WARP_LANES)] = rounded;
                own[query_place<QUANTIZED>(i * WARP_LANES) + 2] =
                    __float2half_rn(values[i] * scale - __half2float(rounded));
            });
        else
            input.append(step,
                         {mine.appends || back ? appended.rows : NULL, appended.scales,
                          QUANTIZED ? appended.type : CACHE_F16},
                         values, [&](int element, __half stored) {
                             if (!back)
                                 shared.token.cached[kind][element] = stored;
                         });
    }
}

// Of four neighbouring elements.
struct merged {
    float values[4], reference, total;

    // Adds so many parts, up to BATCH, that lie STRIDE apart. They are all loaded first.
    template <int BATCH, int STRIDE, int SIZE>
    __device__ __forceinline__ void add(const softmax_part<SIZE> *parts, int count, int element) {
        constexpr int GRAIN = BATCH % 4 ? BATCH : 4;
        float4 loaded[BATCH] = {};
        float2 softmaxes[BATCH] = {};
        for_items<BATCH, GRAIN>(count, [&](int i) {
            softmaxes[i].x = -FLT_MAX;
            if (i == 0 || i < count)
                loaded[i] = *(const float4 *)&parts[i * STRIDE].values[element],
                softmaxes[i] = *(const float2 *)&parts[i * STRIDE].reference;
        });
        if (BATCH > GRAIN)
            __syncwarp(__activemask()); // or the compiler would wait for some before it asks for the rest
        for_items<BATCH, GRAIN>(count, [&](int i) {
            if (i % GRAIN == 0) {
                const float old = reference;
                for_items<GRAIN>(GRAIN, [&](int j) { reference = fmaxf(reference, softmaxes[i + j].x); });
                const float decay = power_of_two(old - reference);
                total *= decay;
                for_items<4>(4, [&](int j) { values[j] *= decay; });
            }
            const float share = power_of_two(softmaxes[i].x - reference),
                        terms[] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
            total = fmaf(share, softmaxes[i].y, total);
            for_items<4>(4, [&](int j) { values[j] = fmaf(share, terms[j], values[j]); });
        });
    }
};

// True in the last of so many blocks to arrive, as arrive_last is, with one fence in place of two.
template <int THREADS> DEVICE bool ends_last(unsigned *counter, unsigned blocks) {
    sync_first(THREADS);
    unsigned earlier = blocks;
    if (thread_index_anew() == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(earlier)
                     : "l"(counter), "r"(blocks - 1)
                     : "memory");
    return warp_uniform(any_of_first(THREADS, earlier == blocks - 1));
}

// A thread takes four neighbouring elements. add(all, head, element, its parts) gives them, and they go to
// the part at `place`, or if that is -1 to the output.
template <int SIZE, int THREADS, typename Add>
DEVICE void merge_heads(const struct attention_plan &plan, const attention_item &mine,
                        const attention_shared<SIZE> &shared, int place, Add add) {
    const struct attention &step = plan.step;
#pragma unroll 1
    for (unsigned at = 4 * thread_index_anew(); at < mine.heads * SIZE; at += 4 * THREADS) {
        const int head = at / SIZE, element = at % SIZE, size = step.head_size;
        const int in_pass = mine.row * step.heads + mine.first_head + head;
        if (element >= size)
            continue;
        float gates[4] = {};
        if (step.gated && place < 0) {
            const float *own = step.qkv + (int64_t)mine.row * plan.input_floats +
                               ((2 * (mine.first_head + head) + 1) * size + element);
            for_items<4>(4, [&](int i) { gates[i] = load_float_if(element + i < size, own + i); });
        }
        softmax_part<SIZE> *parts = (softmax_part<SIZE> *)plan.parts + in_pass * plan.head_parts;
        merged all = {{}, -FLT_MAX, 0};
        add(all, head, element, parts);
        float(&values)[4] = all.values;
        if (place >= 0) {
            __stcg((float4 *)&parts[place].values[element], {values[0], values[1], values[2], values[3]});
            if (element == 0)
                __stcg((float2 *)&parts[place].reference, {all.reference, all.total});
            continue;
        }
        if (step.sinks)
            all.total = fmaf(power_of_two(shared.sinks[head] - all.reference), WEIGHT_GAIN, all.total);
        for_items<4>(4, [&, inverse = __fdividef(1, all.total)](int i) { values[i] *= inverse; });
        if (step.gated)
            for_items<4>(4, [&](int i) {
                values[i] = __fdividef(values[i], 1 + power_of_two(gates[i] * -(float)M_LOG2E));
            });
        const int first = in_pass * size + element;
        if (__builtin_expect(plan.outputs_words, true)) {
            __stcg((float4 *)(step.output + first), {values[0], values[1], values[2], values[3]});
            if (plan.output_halves)
                __stcg((uint2 *)(plan.output_halves + first), crossed_four(values));
            continue;
        }
        for_items<4, 1>(size - element, [&](int i) {
            step.output[first + i] = values[i];
            if (plan.output_halves)
                store_crossed(plan.output_halves, first + i, values[i]);
        });
    }
}

template <int SIZE, int THREADS>
DEVICE void finish_heads(const struct attention_plan &plan, const attention_item &mine,
                         const attention_shared<SIZE> &shared) {
    constexpr int CHAINS = ATTENTION_CHAINS(SIZE), GROUP = ATTENTION_MERGE_GROUP,
                  BATCH = SIZE > 128 ? 12 : 16;
    merge_heads<SIZE, THREADS>(plan, mine, shared, mine.splits == 1 ? -1 : mine.split,
                               [&](merged &all, int head, int element, auto) {
                                   all.add<CHAINS, ATTENTION_HEADS(SIZE)>(
                                       &shared.parts[0][head], mine.end_tile - mine.first_tile, element);
                               });
    if (mine.splits == 1)
        return;
    const int groups = SIZE > 128 ? mine.groups : 0, group = mine.split / GROUP,
              first_group = plan.items.max_splits;
#pragma unroll 1
    for (bool last = !groups;; last = true) {
        const int first = !last    ? group * GROUP
                          : groups ? first_group
                                   : 0,
                  count = !last    ? min(mine.splits - first, GROUP)
                          : groups ? groups
                                   : mine.splits;
        if (!ends_last<THREADS>(&plan.arrivals[mine.arrivals + (last ? 0 : 1 + group)], count))
            return;
        merge_heads<SIZE, THREADS>(plan, mine, shared, last ? -1 : first_group + group,
                                   [&](merged &all, int, int element, const softmax_part<SIZE> *parts) {
#pragma unroll 1
                                       for (int done = 0; done < count; done += BATCH)
                                           all.add<BATCH, 1>(parts + first + done, count - done, element);
                                   });
        if (last)
            return;
    }
}

// For a block's first THREADS. `await_input` returns once the row's queries, key and value may be read. A
// barrier must come before the block's next item.
template <int SIZE, int THREADS, bool QUANTIZED = false, typename Await>
DEVICE void attend_item(const struct attention_plan &plan, const attention_item &mine,
                        attention_shared<SIZE> &shared, Await await_input) {
    constexpr int CHAINS = ATTENTION_CHAINS(SIZE), TEAM_THREADS = ATTENTION_TEAM(SIZE) * WARP_LANES,
                  TEAMS = THREADS / TEAM_THREADS;
    constexpr bool OVERLAID = attention_shared<SIZE>::OVERLAID;
    static_assert(sizeof shared <= ATTENTION_SHARED_BYTES(SIZE) && (TEAMS == CHAINS || !OVERLAID));

    int chain = warp_uniform(thread_index_anew() / TEAM_THREADS);
    chain_of_tiles<SIZE, QUANTIZED> tiles = {plan, mine, mine.first_tile + chain};
    if (tiles.tile < mine.end_tile) {
        tiles.look_up_pages();
        if (!tiles.has_earlier_rows())
            tiles.start();
    }
    prepare_token<SIZE, THREADS, QUANTIZED>(plan, mine, shared, await_input);
    sync_first(THREADS);
    if (__builtin_expect(tiles.has_earlier_rows(), false) && tiles.tile < mine.end_tile)
        tiles.start();

#pragma unroll 1
    for (;; tiles.look_up_pages(), tiles.start()) {
        const bool has_tiles = mine.first_tile + chain < mine.end_tile;
        running_softmax<SIZE, QUANTIZED> running;
        if (has_tiles)
            tiles.run(running, shared.token, shared.exchanges);
        if (OVERLAID)
            sync_first(THREADS);
        if (has_tiles)
            running.store(shared.parts[chain], mine.heads);
        if (TEAMS == CHAINS || (chain += TEAMS) >= min(CHAINS, mine.end_tile - mine.first_tile))
            break;
        tiles.tile = mine.first_tile + chain;
    }
    sync_first(THREADS);
    finish_heads<SIZE, THREADS>(plan, mine, shared);
}
