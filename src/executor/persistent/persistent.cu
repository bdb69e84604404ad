// The persistent decoder: one kernel runs every layer and the head for up to eight rows, with a block on each
// multiprocessor.
//
// Memory need never rest, since weights depend on nothing. Loading warps stream the block's units of one
// matrix after another into rings of shared memory, as far ahead as there is room, and never wait for a step.
// The other warps run the steps, faster than memory feeds them, and so catch up after each wait for an input.
// Loaders and those warps both take units in turn, so a warp reads from one loader's ring.
//
// Only experts break that rule. Their loaders wait for the router's logits and find the routes, while the
// other warps go on with any dense part beside the experts.
//
// A step starts when every block has ended the one before, or at once if it is independent of that one. The
// launch is cooperative, so a block never waits for one that has no room to run.
//
// Steps that only some models have are not inlined, or they would make the others spill.
#include "cuda/launch.cuh"
#include "cuda/ring.cuh"
#include "cuda/warpgroup.cuh"
#include "executor/persistent/persistent_plan.h"
#include "ops/attention/attention_step.cuh"
#include "ops/attention/latent_merge.cuh"
#include "ops/delta_net/delta_net_drafts.cuh"
#include "ops/experts/router_step.cuh"
#include "ops/matmul/skinny/skinny_copy.cuh"
#include "ops/matmul/skinny/skinny_step.cuh"
#include "ops/norm/norm_step.cuh"
#include "ops/rowwise/rowwise_step.cuh"

#if __CUDA_ARCH__ >= 800

static_assert(PERSISTENT_WARPS % PERSISTENT_LOADERS == 0);

// On sm_90a the loaders give up registers, without which attention spills some.
[[maybe_unused]] constexpr int STEP_REGISTERS = 152, LOADER_REGISTERS = 56;

// The last warps have the least to do in attention, so they see to the block's chores.
// A signal takes half a microsecond, so another warp polls.
constexpr int SIGNALLING_WARP = PERSISTENT_WARPS - 1, FETCHING_WARP = PERSISTENT_WARPS - 2;
constexpr int POLLING_THREAD = FETCHING_WARP * WARP_LANES;

struct warp_progress {
    int step;
    int unit;       // its first of the next linear step
    unsigned entry; // where that lies in its ring
    int item;       // of attention, among the block's
};

// What the block keeps throughout.
struct persistent_header {
    ring_state<staged_unit> rings[PERSISTENT_LOADERS];
    persistent_step steps[2]; // the current one, and the next on its way
    persistent_step loaders_steps[PERSISTENT_LOADERS][2];
    struct persistent_plan plan;
    mbarrier logits_due;              // the block has come so far that mail can only be this layer's
    mbarrier ids_found, routes_found; // the first comes sooner, and only for a lone row
    warp_progress progress[PERSISTENT_WARPS];
    // Attention's items are the same in every layer of a kind.
    struct segment segments[PERSISTENT_MAX_ROWS];
    int split_ends[PERSISTENT_ITEM_KINDS][PERSISTENT_MAX_ROWS];
    int own_items[PERSISTENT_ITEM_KINDS];
    attention_item first_items[PERSISTENT_ITEM_KINDS], later_item;
    bool has_splits[PERSISTENT_ITEM_KINDS];
};
static_assert(sizeof(persistent_header) <= PERSISTENT_GATES_OFFSET);
static_assert(sizeof(struct persistent_plan) / sizeof(int) <= STEP_THREADS, "a thread copies a word");

extern __shared__ __align__(128) uint8_t shared[];

DEVICE persistent_header &header() {
    return *(persistent_header *)shared;
}

DEVICE warp_progress &progress() {
    return header().progress[warp_index_anew()];
}

// By a whole warp. If a call lay under a branch that might split the warp, the function would get no uniform
// registers, and a fifth more instructions.
DEVICE const persistent_step &current_step() {
    return header().steps[warp_uniform(progress().step) % 2U];
}

template <typename Scratch> DEVICE Scratch &scratch() {
    return *(Scratch *)(shared + PERSISTENT_HEADER_BYTES);
}

// Of a step that is no product. The last blocks have the smallest shares of those, and so come to it first.
DEVICE unsigned first_item() {
    return gridDim.x - 1 - blockIdx.x;
}

DEVICE void set_up_block(const struct persistent_plan &plan) {
    persistent_header &mine = header();
#if __CUDA_ARCH__ >= 900
    for (int map = threadIdx.x; map < plan.map_count; map += blockDim.x)
        acquire_descriptor(plan.maps[map]);
#endif
    if (threadIdx.x < PERSISTENT_WARPS)
        mine.progress[threadIdx.x] = {0, (int)threadIdx.x, threadIdx.x / PERSISTENT_LOADERS, 0};
    if (threadIdx.x < sizeof plan / sizeof(int))
        ((int *)&mine.plan)[threadIdx.x] = ((const int *)&plan)[threadIdx.x];
    if (threadIdx.x == 0)
        mine.logits_due.open(1), mine.ids_found.open(1),
            mine.routes_found.open(PERSISTENT_LOADERS * WARP_LANES);
    if (warp_index_anew() >= PERSISTENT_WARPS)
        mine.rings[warp_index_anew() - PERSISTENT_WARPS].open(plan.map_count ? 1 : 1 + WARP_LANES);
    if (warp_index_anew() != FETCHING_WARP)
        return;
    if (lane_index() < plan.rows)
        mine.segments[lane_index()] = plan.segments[lane_index()];
#pragma unroll 1
    for (int kind = 0; kind < plan.item_kinds; kind++) {
        count_splits(plan.items[kind], mine.segments, mine.split_ends[kind]);
        mine.has_splits[kind] =
            __any_sync(ALL_LANES, lane_index() < plan.rows &&
                                      splits_of(plan.items[kind], mine.segments[lane_index()].position) > 1);
        __syncwarp();
        const int own = (item_count(plan.items[kind], mine.split_ends[kind]) + blockIdx.x) / gridDim.x;
        if (lane_index() == 0 && (mine.own_items[kind] = own))
            mine.first_items[kind] =
                item_at(plan.items[kind], mine.segments, mine.split_ends[kind], first_item());
    }
}

// By one warp.
DEVICE void fetch_step(const struct persistent_plan &plan, int index, persistent_step &place) {
    constexpr int WORDS = sizeof(persistent_step) / sizeof(uint4);
    UNROLL
    for (int first = 0; first < WORDS; first += WARP_LANES)
        if (const int word = first + lane_index(); word < WORDS && index < plan.step_count)
            copy_word((uint4 *)&place + word, (const uint4 *)&plan.steps[index] + word);
    end_copy_group();
}

DEVICE void sync_loaders() {
    // Attention's teams of warps take the barriers from 2 on.
    asm volatile("bar.sync 15, %0;" ::"n"(PERSISTENT_LOADERS * WARP_LANES) : "memory");
}

// By all loaders.
DEVICE void route(const persistent_step &step, int loader) {
    persistent_header &mine = header();
    sync_loaders(); // none still reads the last layer's routes
    if (loader < step.linear.tokens)
        mine.logits_due.await(step.routes_parity);
    find_routes(
        step.linear, loader, PERSISTENT_LOADERS, [] { sync_loaders(); }, [&] { mine.ids_found.arrive(); });
    mine.routes_found.arrive();
    if (step.linear.tokens > 1)
        mine.routes_found.await(step.routes_parity);
}

DEVICE staged_unit placed(staged_unit staged, unsigned offset) {
    return {offset + staged.offset, staged.chunk, staged.type, staged.columns};
}

// These two take a unit from each of the first lanes. One of floats has an empty entry, since its warp reads
// it from memory.
DEVICE void load_boxes(const persistent_step &step, const skinny_unit &unit, int count,
                       ring_writer<staged_unit> &writer) {
#if __CUDA_ARCH__ >= 900
    const skinny_matrix &matrix = step.linear.matrices[unit.tile.matrix];
    const int interleave = step.linear.interleave, phase = unit.tile.index & ((1 << interleave) - 1);
    const unsigned start = phase * matrix.row_stride + unit.chunk * matrix.chunk_bytes;
    const int row = (unit.stack_row >> interleave) + (unit.tile.index >> interleave) * TILE_ROWS,
              bytes = TILE_ROWS * matrix.slot_bytes;
    const tma_descriptor &map = step.maps[unit.tile.matrix];
    const staged_unit staged = unit.staged(step.linear, start % 16);
#pragma unroll 1
    for (int lane = 0; lane < count; lane++)
        writer.write(__shfl_sync(ALL_LANES, bytes, lane),
                     [&](mbarrier &filled, staged_unit &note, unsigned offset) {
                         if (lane_index() != lane)
                             return;
                         note = placed(staged, offset);
                         if (bytes)
                             filled.arrive_with_last_box(shared + offset, map, start / 16 * 4, row, bytes);
                         else
                             filled.arrive();
                     });
#endif
}

// Without a copy engine. The copies end no group, or the wait for the loader's next step would be for them
// too.
DEVICE void load_words(const persistent_step &step, const skinny_unit &unit, int count,
                       ring_writer<staged_unit> &writer) {
    const unit_copy own = copy_of(step.linear, unit);
#pragma unroll 1
    for (int lane = 0; lane < count; lane++) {
        const unit_copy copy = own.of_lane(lane);
        writer.write(TILE_ROWS * copy.slot_bytes, [&](mbarrier &filled, staged_unit &note, unsigned offset) {
            copy.copy_words(shared + offset);
            filled.arrive_after_words();
            if (lane_index() == lane)
                note = placed(own.staged, offset), filled.arrive();
        });
    }
}

// Up to 32 of the loader's units, from `first` on: a lane finds each.
DEVICE void load_units(const persistent_step &step, const skinny_share &share, int first, int count,
                       ring_writer<staged_unit> &writer) {
    const skinny_unit unit =
        unit_at(step.linear, share, first + min(lane_index(), count - 1) * PERSISTENT_LOADERS, [&] {
            if (step.linear.tokens == 1)
                header().ids_found.await(step.routes_parity);
        });
    if (__builtin_expect(__CUDA_ARCH__ >= 900 && step.maps, true))
        load_boxes(step, unit, count, writer);
    else
        load_words(step, unit, count, writer);
}

// The first step is a linear one.
DEVICE void stream_weights(const struct persistent_plan &plan, int loader) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    lower_registers<LOADER_REGISTERS>();
#endif
    persistent_step(&steps)[2] = header().loaders_steps[loader];
    ring_writer<staged_unit> writer = {
        header().rings[loader],
        (unsigned)(PERSISTENT_HEADER_BYTES + plan.scratch_bytes + loader * plan.ring_bytes),
        (unsigned)plan.ring_bytes};
    fetch_step(plan, 0, steps[0]);
    int unit = loader;
#pragma unroll 1
    for (int index = 0, turn = 0; index < plan.step_count; turn ^= 1) {
        await_own_copies<0>();
        __syncwarp();
        const persistent_step &step = steps[turn];
        index = step.next_linear;
        fetch_step(plan, index, steps[turn ^ 1]);
#if __CUDA_ARCH__ >= 900
        if (const tma_descriptor *next = step.maps + step.linear.matrix_count + loader;
            step.maps && loader < LINEAR_MAX_MATRICES && next < plan.maps + plan.map_count && is_elected())
            prefetch_descriptor(*next);
#endif
        if (step.linear.form == SKINNY_TALL_EXPERTS)
            route(step, loader);
        writer.in_flight = step.in_flight;
        const skinny_share share(step.linear);
        const int units = share.units();
#pragma unroll 1
        while (unit < units) {
            const int count = min((units - unit - 1) / PERSISTENT_LOADERS + 1, WARP_LANES);
            load_units(step, share, unit, count, writer);
            unit += count * PERSISTENT_LOADERS;
        }
        unit -= units;
    }
    end_copy_group(); // a thread must outlive its copies
    await_own_copies<0>();
}

// Every block has read it by the time that the experts' second step starts. The last has the least to do.
DEVICE void clear_mail(const persistent_step &step) {
    const struct skinny_plan &plan = step.linear;
    if (blockIdx.x == gridDim.x - 1 && step.kind == PERSISTENT_LINEAR && plan.form == SKINNY_WIDE_EXPERTS &&
        plan.experts.mailed)
#pragma unroll 1
        for (int i = lane_index(); i < plan.tokens * plan.experts.routing.experts; i += WARP_LANES)
            __stcg(header().plan.mail + i, 0.0F);
}

// The outputs are then written, and the next step has come.
DEVICE void await_block() {
    await_own_copies<0>();
    sync_first(STEP_THREADS);
}

// By one warp, in place of await_block, after which the step may be overwritten.
DEVICE void signal_end() {
    const struct persistent_plan &plan = header().plan;
    const persistent_step &step = current_step();
    const bool last = progress().step + 1 == plan.step_count, signals = !step.unawaited & !last;
    const unsigned most = step.arrivals + gridDim.x - 1;
    unsigned *arrivals = plan.arrivals;
    uint64_t *stamp = plan.stamps ? plan.stamps + step.stamp : nullptr;
    clear_mail(step);
    await_block();
    if (lane_index() > 0)
        return;
    if (signals)
        asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
    if (last)
        atomicInc(arrivals, most);
    if (stamp)
        stamp_time(stamp);
}

DEVICE void await_earlier_steps(const persistent_step &step) {
    if (thread_index_anew() == POLLING_THREAD) {
        const unsigned *arrivals = header().plan.arrivals;
        for (unsigned seen = 0, all = step.arrivals * !step.independent; seen < all;)
            asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(arrivals) : "memory");
    }
    sync_first(STEP_THREADS);
}

DEVICE void await_earlier_steps() {
    await_earlier_steps(current_step());
}

struct ring_source {
    const uint8_t *memory;
    ring_state<staged_unit> &ring;
    unsigned entry;

    __device__ __forceinline__ staged_unit take() const {
        return ring.take(entry);
    }

    __device__ __forceinline__ void release() {
        ring.release(entry);
        entry += PERSISTENT_WARPS / PERSISTENT_LOADERS;
    }
};

DEVICE void let_loaders_route() {
    if (thread_index_anew() == 0)
        header().logits_due.arrive();
}

DEVICE void await_routes(const persistent_step &step) {
    if (!step.linear.experts.mailed) {
        await_earlier_steps();
        let_loaders_route();
    }
    header().routes_found.await(step.routes_parity);
}

// Block b takes experts b, b + blocks, and so on.
DEVICE void mail_logits() {
    const struct router &router = current_step().router;
    const int count = small_quotient(router.experts - blockIdx.x + gridDim.x - 1, gridDim.x);
    router_step<1>(
        router, {(int)blockIdx.x, count, (int)gridDim.x, 0, router.tokens}, PERSISTENT_WARPS,
        (float *)(shared + PERSISTENT_HEADER_BYTES + PERSISTENT_MIN_SCRATCH_BYTES),
        [] { await_earlier_steps(); },
        [&](int token, int expert, float logit) {
            mail_logit(router.logits + token * router.experts + expert, logit);
        });
    let_loaders_route();
}

// The gate's weights are asked for first, and used last.
static __device__ __noinline__ void run_router() {
    const persistent_step &step = current_step();
    if (blockIdx.x >= step.gate_blocks)
        return mail_logits();
#pragma unroll 1
    for (int row = 0; row < step.gate.tokens; row++) {
        const float gate = find_sigmoid_gate(step.gate, row, scratch<rowwise_shared>(),
                                             [&] { row == 0 ? mail_logits() : sync_first(STEP_THREADS); });
        if (thread_index_anew() == 0)
            ((float *)(shared + PERSISTENT_GATES_OFFSET))[row] = gate;
    }
}

DEVICE void run_linear(const persistent_step &step) {
    ring_source source = {shared, header().rings[warp_index_anew() % PERSISTENT_LOADERS], progress().entry};
    int unit = progress().unit;
    skinny_step<true>(step.linear, PERSISTENT_WARPS, unit, source, shared + PERSISTENT_HEADER_BYTES,
                      [&] { await_earlier_steps(step); });
    __syncwarp();
    if (lane_index() == 0)
        progress().unit = unit, progress().entry = source.entry;
}

DEVICE const attention_item &current_item() {
    return warp_uniform(progress().item) == 0 ? header().first_items[current_step().item_kind]
                                              : header().later_item;
}

DEVICE void await_attention_input() {
    if (warp_uniform(progress().item) == 0)
        await_earlier_steps();
}

template <int SIZE, bool QUANTIZED = false> DEVICE void run_attention_item() {
    attend_item<SIZE, STEP_THREADS, QUANTIZED>(current_step().attention, current_item(),
                                               scratch<attention_shared<SIZE>>(),
                                               [] { await_attention_input(); });
}

template <int SIZE, bool QUANTIZED> static __device__ __noinline__ void run_other_attention_item() {
    run_attention_item<SIZE, QUANTIZED>();
}

template <bool QUANTIZED, bool FEW> static __device__ __noinline__ void run_latent_item() {
    attend_latent_item<QUANTIZED, FEW>(current_step().latent, current_item(), scratch<latent_shared>(),
                                       [] { await_attention_input(); });
}

DEVICE void choose_other_attention(const persistent_step &step) {
    if (step.kind == PERSISTENT_LATENT) {
        const bool few = has_few_heads(current_item());
        if (attention_is_quantized(&step.latent.step))
            return few ? run_latent_item<true, true>() : run_latent_item<true, false>();
        return few ? run_latent_item<false, true>() : run_latent_item<false, false>();
    }
    const int size = step.attention.items.padded_size;
    if (attention_is_quantized(&step.attention.step))
        size == 128   ? run_other_attention_item<128, true>()
        : size == 256 ? run_other_attention_item<256, true>()
                      : run_other_attention_item<512, true>();
    else
        size == 256 ? run_other_attention_item<256, false>() : run_other_attention_item<512, false>();
}

static __device__ __noinline__ void find_later_item() {
    persistent_header &mine = header();
    const int kind = current_step().item_kind, item = progress().item + 1;
    __syncwarp();
    if (lane_index() == 0)
        progress().item = item;
    if (thread_index_anew() == 0)
        mine.later_item = item_at(mine.plan.items[kind], mine.segments, mine.split_ends[kind],
                                  first_item() + item * gridDim.x);
}

static __device__ __noinline__ void run_latent_merge() {
    latent_merge_in_place(current_step().latent, header().segments);
}

// The barriers are here and not in the functions, since they also show the compiler that warps are whole.
template <typename Attend> DEVICE void run_attention_items(Attend attend) {
    const auto items_left = [] {
        return header().own_items[current_step().item_kind] - warp_uniform(progress().item);
    };
    if (items_left() == 0)
        await_earlier_steps();
    else
#pragma unroll 1
        for (;; sync_first(STEP_THREADS)) {
            attend();
            if (items_left() == 1)
                break;
            sync_first(STEP_THREADS);
            find_later_item();
        }
}

DEVICE void run_attention(const persistent_step &step) {
    if (step.kind == PERSISTENT_ATTENTION && step.attention.items.padded_size <= 128 &&
        !attention_is_quantized(&step.attention.step))
        return run_attention_items([] {
            current_step().attention.items.padded_size == 128 ? run_attention_item<128>()
                                                              : run_attention_item<64>();
        });
    run_attention_items([] { choose_other_attention(current_step()); });
    if (const persistent_step &own = current_step();
        own.kind == PERSISTENT_LATENT && header().has_splits[own.item_kind]) {
        sync_first(STEP_THREADS);
        run_latent_merge();
    }
}

// After the block's first, this is only a barrier, which frees the scratch.
DEVICE void await_item(unsigned item) {
    item < gridDim.x ? await_earlier_steps() : sync_first(STEP_THREADS);
}

// Calls run(item, await_input) for each of the block's.
template <typename Run> DEVICE void run_items(unsigned count, Run run) {
    if (first_item() >= count)
        await_earlier_steps();
#pragma unroll 1
    for (unsigned item = first_item(); item < count; item += gridDim.x)
        run(item, [&] { await_item(item); });
}

// An item is one head of one row. In a loop, the compiler would keep and spill what items have in common.
static __device__ __noinline__ void run_delta_net_item(int item) {
    const persistent_step &step = current_step();
    const int heads = step.delta_net.shape.heads, row = small_quotient(item, heads);
    delta_net_item(step.delta_net, header().segments[row], item - row * heads, scratch<delta_net_shared>(),
                   step.delta_net_halves, [&] { await_item(item); });
}

static __device__ __noinline__ void run_rowwise() {
    static_assert(sizeof(rowwise_shared) <= PERSISTENT_MIN_SCRATCH_BYTES);
    const rowwise &step = current_step().rowwise;
    run_items(step.tokens * rowwise_items(&step), [&](int item, auto await_input) {
        rowwise_step(step, item, scratch<rowwise_shared>(), await_input);
    });
}

static __device__ __noinline__ void run_branch_norm() {
    const branch_norm &step = current_step().branch_norm;
    run_items(step.tokens, [&](int row, auto await_input) {
        branch_norm_step(step, row, &scratch<float>(), await_input);
    });
}

// Returns the next one's index. All else that lasts from step to step is in the header, since a register that
// spills costs a trip to L2: every wait for other blocks empties L1.
DEVICE int run_step(int index) {
    if (warp_index_anew() == FETCHING_WARP)
        fetch_step(header().plan, index + 1, header().steps[(index + 1) % 2]);

    const persistent_step &step = header().steps[index % 2];
    if (__builtin_expect(step.kind == PERSISTENT_LINEAR, true)) {
        if (__builtin_expect(step.linear.form == SKINNY_TALL_EXPERTS, false))
            await_routes(step);
        run_linear(step);
    } else if (step.kind == PERSISTENT_ROUTER) {
        run_router();
    } else if (step.kind == PERSISTENT_ATTENTION || step.kind == PERSISTENT_LATENT) {
        run_attention(step);
    } else if (step.kind == PERSISTENT_BRANCH_NORM) {
        run_branch_norm();
    } else if (step.kind == PERSISTENT_DELTA_NET) {
        run_items(header().plan.rows * step.delta_net.shape.heads,
                  [](int item, auto) { run_delta_net_item(item); });
    } else {
        run_rowwise();
    }

    const int warp = warp_uniform(warp_index_anew()), next = header().progress[warp].step + 1;
    warp == SIGNALLING_WARP ? signal_end() : await_block();
    if (lane_index() == 0)
        header().progress[warp].step = next, header().progress[warp].item = 0;
    __syncwarp();
    return warp_uniform(next);
}

DEVICE void run_steps(const struct persistent_plan &plan) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    raise_registers<STEP_REGISTERS>();
#endif
    if (warp_index_anew() == FETCHING_WARP)
        fetch_step(plan, 0, header().steps[0]);
    await_block();
    for (int index = 0; index < plan.step_count;)
        index = run_step(index);
}

#endif

static __global__ void __launch_bounds__(PERSISTENT_THREADS, 1)
    persistent_kernel(const __grid_constant__ struct persistent_plan plan) {
#if __CUDA_ARCH__ >= 800
    await_previous_kernel();
    set_up_block(plan);
    __syncthreads();
    const int warp = warp_uniform(warp_index_anew());
    if (warp < PERSISTENT_WARPS)
        run_steps(plan);
    else
        stream_weights(plan, warp - PERSISTENT_WARPS);
#endif
}

int persistent_launch(const struct persistent_plan *plan, void *stream) {
    return launch_kernel(persistent_kernel, &plan->launch, stream, *plan);
}
