// Attention for prompt rows with heads longer than 256, or with latents. One warp has too few registers for
// such a head, so a block's warps share it out. A block takes 32 queries that share keys, and for each tile
// of 32 keys:
//
//   1. score   a warp has a quarter of the queries' elements in registers, and multiplies half of the keys
//   2. weigh   a thread adds the quarters of four scores, and eight threads keep a query's running softmax
//   3. add     a warp has 64 elements of every query's sums
//
// A barrier precedes each stage. Tiles pass through a ring in shared memory, and a latent is read once, as
// both key and value. Tiles lie at fixed positions, and a masked key changes no bit of the sums.
#include <float.h>

#include "cuda/launch.cuh"
#include "ops/attention/head_tile.cuh"

constexpr int WIDE_WARPS = WIDE_THREADS / WARP_LANES, QUARTERS = 4, FRAGMENTS = WIDE_QUERIES / FRAGMENT_ROWS;
constexpr int WARP_ELEMENTS = ATTENTION_MAX_HEAD_SIZE / WIDE_WARPS, QUERY_LANES = WIDE_THREADS / WIDE_QUERIES;
static_assert(WIDE_WARPS == QUARTERS * WIDE_KEYS / FRAGMENT_ROWS && QUERY_LANES * 4 == WIDE_KEYS);

// The rows are padded, to spread them over the banks.
struct wide_shared {
    alignas(16) float quarters[QUARTERS][WIDE_QUERIES][WIDE_KEYS + 8];
    alignas(16) __half weights[WIDE_QUERIES][WIDE_KEYS + 8];
    float decays[WIDE_QUERIES];
    float2 softmaxes[WIDE_QUERIES]; // the largest score, in powers of two, and the total
};
static_assert(sizeof(wide_shared) <= WIDE_SHARED_BYTES);

// Some of a segment's queries for one key head, numbered by row and then by head, over some tiles.
struct wide_item {
    struct segment segment;
    int kv_head;
    unsigned first_query, last_query;
    int first_tile, end_tile;
};

DEVICE wide_item make_item(const struct wide_plan &plan, struct segment segment, int kv_head,
                           unsigned first_query) {
    const unsigned last_query = min(first_query + WIDE_QUERIES, (unsigned)(segment.rows * plan.group)) - 1;
    return {segment,
            kv_head,
            first_query,
            last_query,
            attention_window_start(plan.reach, segment.position + first_query / plan.group) / WIDE_KEYS,
            (int)(segment.position + last_query / plan.group) / WIDE_KEYS + 1};
}

template <int SIZE, int BUFFERS> struct wide_block {
    static constexpr bool LATENT = SIZE > ATTENTION_MAX_HEAD_SIZE;
    static constexpr int STEPS = SIZE / QUARTERS / 16, TILE_LOADS = LATENT ? 1 : 2;
    using tile = head_tile<SIZE, WIDE_KEYS>;

    const struct wide_plan &plan;
    const wide_item &item;
    wide_shared &shared;
    uint4 *ring;
    int loads = 0; // that have been started

    uint4 queries[FRAGMENTS][STEPS];
    float sums[FRAGMENTS][WARP_ELEMENTS / 8][4] = {};
    float largest = -FLT_MAX, total = 0; // the latter of the thread's own keys

    __device__ __forceinline__ int position_of(unsigned query) const {
        return item.segment.position + (int)(query / plan.group);
    }

    __device__ __forceinline__ int row_of(unsigned query) const {
        return item.segment.first_row + (int)(query / plan.group);
    }

    __device__ __forceinline__ int head_of(unsigned query) const {
        return item.kv_head * plan.group + (int)(query % plan.group);
    }

    // Within the block, of the lane's rows of the fragments.
    DEVICE int query_of(int row) {
        return row * 8 + lane_index() / ROW_LANES;
    }

    __device__ __forceinline__ tile buffer(int load) const {
        return {ring + load % BUFFERS * (WIDE_KEYS * SIZE / 8)};
    }

    // Outside what the queries see lies garbage, and even a weight of 0 would make a NaN of some.
    __device__ __forceinline__ void start_load() {
        const struct attention &step = plan.step;
        const int first = (item.first_tile + loads / TILE_LOADS) * WIDE_KEYS;
        if (first < item.end_tile * WIDE_KEYS) {
            const cached_heads heads =
                attention_cached(&step, attention_page(&step, item.segment.first_page, first),
                                 loads % TILE_LOADS ? CACHED_VALUES : CACHED_KEYS, item.kv_head, first);
            buffer(loads).template fetch_any<WIDE_THREADS>(heads, attention_cached_size(step.head_size),
                                                           position_of(item.first_query) + 1 - plan.reach -
                                                               first,
                                                           position_of(item.last_query) + 1 - first);
        } else {
            end_copy_group();
        }
        loads++;
    }

    // After its barrier, every warp has done with the tile before, whose buffer the next load takes.
    __device__ __forceinline__ tile next_tile() {
        await_copies<BUFFERS - 2>();
        start_load();
        return buffer(loads - BUFFERS);
    }

    __device__ __forceinline__ void load_queries() {
        const int size = attention_cached_size(plan.step.head_size);
        const int first = warp_index() % QUARTERS * STEPS * 16 + lane_index() % ROW_LANES * 2;
        UNROLL
        for (int f = 0; f < FRAGMENTS; f++) {
            const auto query = [&](int row) {
                const unsigned at = min(item.first_query + query_of(row), item.last_query);
                return plan.queries +
                       (appended_queries(&plan.step, item.kv_head, item.segment.first_row, plan.group) + at) *
                           size;
            };
            const f16_element *upper = query(2 * f), *lower = query(2 * f + 1);
            const auto pair = [&](const f16_element *head, int at) {
                return at < size ? __ldcg((const uint32_t *)(head + at)) : 0;
            };
            UNROLL
            for (int i = 0; i < STEPS; i++) {
                const int at = first + 16 * i;
                queries[f][i] = {pair(upper, at), pair(lower, at), pair(upper, at + 8), pair(lower, at + 8)};
            }
        }
    }

    __device__ __forceinline__ void score(tile keys) const {
        const int quarter = warp_index() % QUARTERS, first_key = warp_index() / QUARTERS * FRAGMENT_ROWS;
        float scores[FRAGMENTS][2][4] = {};
        UNROLL
        for (int i = 0; i < STEPS; i++) {
            const uint4 key = keys.template fragments<false>(first_key, (quarter * STEPS + i) * 16);
            for_items<FRAGMENTS>(FRAGMENTS, [&](int f) {
                multiply_fragments(scores[f][0], queries[f][i], key.x, key.z);
                multiply_fragments(scores[f][1], queries[f][i], key.y, key.w);
            });
        }
        UNROLL
        for (int i = 0; i < 4 * FRAGMENTS; i++) {
            const int row = i / 2, key = first_key + i % 2 * 8 + lane_index() % ROW_LANES * 2;
            const float *pair = &scores[row / 2][i % 2][row % 2 * 2];
            *(float2 *)&shared.quarters[quarter][query_of(row)][key] = {pair[0], pair[1]};
        }
    }

    // The tile starts `earlier` positions before the thread's query.
    __device__ __forceinline__ void weigh(int earlier) {
        const int query = threadIdx.x / QUERY_LANES, first_key = threadIdx.x % QUERY_LANES * 4;
        float scores[4] = {}, top = largest;
        for_items<QUARTERS>(QUARTERS, [&](int quarter) {
            const float4 part = *(const float4 *)&shared.quarters[quarter][query][first_key];
            scores[0] += part.x, scores[1] += part.y, scores[2] += part.z, scores[3] += part.w;
        });
        for_items<4>(4, [&](int i) {
            scores[i] = (unsigned)(earlier - first_key - i) < (unsigned)plan.reach ? scores[i] : -INFINITY;
            top = fmaxf(top, scores[i]);
        });
        top = lanes_max(top, QUERY_LANES);
        const float decay = power_of_two((largest - top) * plan.score_scale);
        largest = top, total *= decay;
        for_items<4>(4,
                     [&](int i) { total += scores[i] = power_of_two((scores[i] - top) * plan.score_scale); });
        *(uint2 *)&shared.weights[query][first_key] = {bits_of(__floats2half2_rn(scores[0], scores[1])),
                                                       bits_of(__floats2half2_rn(scores[2], scores[3]))};
        if (first_key == 0)
            shared.decays[query] = decay;
    }

    // Calls action(sum, element) for the lane's sums of a row.
    template <typename Action> __device__ __forceinline__ void for_row(int row, Action action) {
        UNROLL
        for (int i = 0; i < WARP_ELEMENTS / 4; i++)
            action(sums[row / 2][i / 2][row % 2 * 2 + i % 2],
                   warp_index() * WARP_ELEMENTS + i / 2 * 8 + lane_index() % ROW_LANES * 2 + i % 2);
    }

    __device__ __forceinline__ void add(tile values) {
        for_items<2 * FRAGMENTS>(2 * FRAGMENTS, [&](int row) {
            const float decay = shared.decays[query_of(row)];
            for_row(row, [&](float &sum, int) { sum *= decay; });
        });
        UNROLL
        for (int first = 0; first < WIDE_KEYS; first += 16) {
            uint4 weights[FRAGMENTS];
            for_items<FRAGMENTS>(FRAGMENTS, [&](int f) {
                weights[f] = load_fragments<false>(
                    shared_address(&shared.weights[f * FRAGMENT_ROWS + lane_index() % FRAGMENT_ROWS]
                                                  [first + lane_index() / FRAGMENT_ROWS * 8]));
            });
            UNROLL
            for (int element = 0; element < WARP_ELEMENTS; element += 16) {
                const uint4 value =
                    values.template fragments<true>(first, warp_index() * WARP_ELEMENTS + element);
                for_items<FRAGMENTS>(FRAGMENTS, [&](int f) {
                    multiply_fragments(sums[f][element / 8], weights[f], value.x, value.y);
                    multiply_fragments(sums[f][element / 8 + 1], weights[f], value.z, value.w);
                });
            }
        }
    }

    __device__ __forceinline__ void finish() {
        total = lanes_sum(total, QUERY_LANES);
        if (threadIdx.x % QUERY_LANES == 0)
            shared.softmaxes[threadIdx.x / QUERY_LANES] = {largest * plan.score_scale, total};
        __syncthreads();
        for_items<2 * FRAGMENTS>(2 * FRAGMENTS, [&](int row) {
            const unsigned query = item.first_query + query_of(row);
            if (query > item.last_query)
                return;
            const float2 softmax = shared.softmaxes[query_of(row)];
            for_row(row, [&](float sum, int element) {
                deliver_element(plan.step, row_of(query), head_of(query), element, sum, softmax);
            });
        });
    }

    __device__ __forceinline__ void run() {
        for (int i = 0; i < BUFFERS - 1; i++)
            start_load();
        load_queries();
        const int position = position_of(item.first_query + threadIdx.x / QUERY_LANES);
#pragma unroll 1
        for (int index = item.first_tile; index < item.end_tile; index++) {
            const tile keys = next_tile();
            score(keys);
            __syncthreads();
            weigh(position - index * WIDE_KEYS);
            if (LATENT)
                __syncthreads();
            add(LATENT ? keys : next_tile());
        }
        finish();
    }
};

// The last queries see the most keys, so their blocks go first.
template <int SIZE, int BUFFERS>
static __global__ void __launch_bounds__(WIDE_THREADS, 1)
    wide_kernel(const __grid_constant__ struct wide_plan plan) {
    extern __shared__ __align__(128) uint4 shared_words[];
    wide_shared &shared = *(wide_shared *)shared_words;
    const struct segments &segments = plan.step.segments;
    const int run = (gridDim.x - 1 - blockIdx.x) / plan.step.kv_heads;
    const int segment = segment_of_run<WIDE_QUERIES>(segments, run, plan.group);
    const int first_query = (run - first_run<WIDE_QUERIES>(segments, segment, plan.group)) * WIDE_QUERIES;
    await_previous_kernel();
    if (first_query >= segments.list[segment].rows * plan.group)
        return;
    const wide_item item =
        make_item(plan, segments.list[segment], blockIdx.x % plan.step.kv_heads, first_query);
    wide_block<SIZE, BUFFERS>{plan, item, shared, shared_words + WIDE_SHARED_BYTES / sizeof(uint4)}.run();
}

int wide_launch(const struct wide_plan *plan, void *stream) {
    void (*const kernels[2][2])(struct wide_plan) = {
        {wide_kernel<ATTENTION_MAX_HEAD_SIZE, 2>, wide_kernel<ATTENTION_MAX_HEAD_SIZE, WIDE_MOST_BUFFERS>},
        {wide_kernel<ATTENTION_MAX_KEY_SIZE, 2>, wide_kernel<ATTENTION_MAX_KEY_SIZE, WIDE_MOST_BUFFERS>}};
    return launch_kernel(kernels[plan->step.latent.size > 0][plan->buffers > 2], &plan->launch, stream,
                         *plan);
}
