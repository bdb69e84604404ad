// What comes before and after the products of many tokens with their experts.
#include "cuda/launch.cuh"
#include "ops/experts/router_step.cuh"
#include "ops/experts/routing.cuh"

static __global__ void __launch_bounds__(ROUTER_MAX_WARPS *WARP_LANES)
    router_kernel(const __grid_constant__ struct router router, int block_tokens) {
    extern __shared__ float scratch[];
    const int expert = blockIdx.x * ROUTER_BLOCK_EXPERTS, token = blockIdx.y * block_tokens;
    const router_share mine = {expert, min(router.experts - expert, ROUTER_BLOCK_EXPERTS), 1, token,
                               min(router.tokens - token, block_tokens)};
    router_step<ROUTER_BLOCK_EXPERTS>(
        router, mine, blockDim.x / WARP_LANES, scratch, [] { await_previous_kernel(); },
        [&](int t, int e, float logit) { router.logits[t * router.experts + e] = logit; });
}

DEVICE void route_tokens(const group_job &job) {
    __shared__ choice sorted[GROUP_THREADS / WARP_LANES][MAX_CHOSEN_EXPERTS];
    const int warps = blockDim.x / WARP_LANES;
    for (int token = blockIdx.x * warps + warp_index(); token < job.tokens; token += gridDim.x * warps) {
        route_token(job.routing, token, sorted[warp_index()]);
        if (const int pair = token * job.routing.chosen + lane_index(); lane_index() < job.routing.chosen) {
            job.ids[pair] = is_padding(job.segments, token) ? -1 : sorted[warp_index()][lane_index()].id;
            job.weights[pair] = sorted[warp_index()][lane_index()].weight;
        }
        __syncwarp();
    }
}

static __global__ void __launch_bounds__(ROUTE_THREADS) route_kernel(const __grid_constant__ group_job job) {
    await_previous_kernel();
    route_tokens(job);
}

// Calls action(pair, expert) for the thread's pairs, with -1 for an id that is out of range. The kernel runs
// each instruction only a few times, and so waits for each to be fetched: short code matters most.
template <typename Action> DEVICE void for_pairs(const group_job &job, Action action) {
    const int chosen = job.routing.chosen, pairs = job.tokens * chosen;
    const auto id_of = [&](int pair) {
        return pair < pairs ? __ldcg(job.ids + pair + small_quotient(pair, chosen) * job.ids_gap) : 0;
    };
    int next = id_of(threadIdx.x), after = id_of(threadIdx.x + GROUP_THREADS);
#pragma unroll 1
    for (int pair = threadIdx.x; pair < pairs; pair += GROUP_THREADS) {
        const int id = next;
        next = after, after = id_of(pair + 2 * GROUP_THREADS);
        action(pair, (unsigned)id < (unsigned)job.routing.experts ? id : -1);
    }
}

// A counting sort in one block. The order within an expert's tiles varies from run to run, which does no
// harm: a token's products do not depend on its place.
static __global__ void __launch_bounds__(GROUP_THREADS) group_kernel(const __grid_constant__ group_job job) {
    __shared__ int counts[MAX_EXPERTS], warp_totals[GROUP_THREADS / WARP_LANES];
    const token_groups &groups = job.groups;
    const int expert = threadIdx.x;
    counts[expert] = 0;
    await_previous_kernel();
    if (job.routes)
        route_tokens(job);
    __syncthreads();
    for_pairs(job, [&](int, int id) {
        if (id >= 0)
            atomicAdd(&counts[id], 1);
    });
    __syncthreads();

    const int count = counts[expert], tiles = (count + groups.token_tile - 1) / groups.token_tile;
    const int first_tile = block_sum_before(tiles, warp_totals);
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++)
        groups.tiles[first_tile + tile] = {expert, min(count - tile * groups.token_tile, groups.token_tile)};
    counts[expert] = first_tile * groups.token_tile; // now its next free place
    if (expert == GROUP_THREADS - 1)
        *groups.tiles_used = first_tile + tiles;
    __syncthreads();

    for_pairs(job, [&](int pair, int id) {
        const int place = groups.places[pair] = id < 0 ? -1 : atomicAdd(&counts[id], 1);
        if (place >= 0)
            groups.pairs[place] = pair;
    });
}

// A token for each block along x, and its outputs along y. skinny/skinny_output.cuh has the same arithmetic.
static __global__ void __launch_bounds__(COMBINE_THREADS)
    combine_kernel(const __grid_constant__ combine_job job) {
    await_previous_kernel();
    if (job.ids[blockIdx.x * job.chosen] < 0) // padding
        return;
    const struct matrix &matrix = job.down.matrices[0];
    const int64_t first = blockIdx.y * COMBINE_THREADS * COMBINE_ITEMS + threadIdx.x;
    const auto row = [&](int i) { return smaller(first + i * COMBINE_THREADS, matrix.rows - 1); };
    float *output = job.down.output + blockIdx.x * job.down.output_stride;
    float totals[COMBINE_ITEMS] = {}, biases[COMBINE_ITEMS] = {};
#pragma unroll 4
    for (int pair = blockIdx.x * job.chosen; pair < (blockIdx.x + 1) * job.chosen; pair++) {
        const choice made = {job.ids[pair], job.weights[pair]};
        const float weight = matrix.scale ? made.weight * matrix.scale[made.id] : made.weight;
        for_items<COMBINE_ITEMS>(COMBINE_ITEMS, [&](int i) {
            totals[i] = fmaf(weight, __ldcs(job.products + pair * matrix.rows + row(i)), totals[i]);
            if (matrix.bias)
                biases[i] = fmaf(made.weight, matrix.bias[made.id * matrix.expert_rows + row(i)], biases[i]);
        });
    }
    for_items<COMBINE_ITEMS>(COMBINE_ITEMS, [&](int i) {
        const float value = (totals[i] + biases[i]) * linear_factor(&job.down);
        if (first + i * COMBINE_THREADS < matrix.rows)
            output[row(i)] = job.down.finish == LINEAR_ADD ? add_residual(value, output[row(i)]) : value;
    });
}

// A lane looks at one pair, and its warp clears those that need it.
static __global__ void clear_pairs_kernel(const __grid_constant__ clear_job job) {
    await_previous_kernel();
    const int64_t own = (int64_t)blockIdx.x * blockDim.x + threadIdx.x, first = own - lane_index();
    const bool stray = own < job.pairs && (!job.places || job.places[own] < 0);
    for (unsigned lanes = __ballot_sync(ALL_LANES, stray); lanes; lanes &= lanes - 1)
        for (int64_t i = lane_index(); i < job.outputs; i += WARP_LANES)
            job.output[(first + __ffs(lanes) - 1) * job.output_stride + i] = 0;
}

int router_launch(const struct launch *launch, void *stream, const struct router *router, int block_tokens) {
    return launch_kernel(router_kernel, launch, stream, *router, block_tokens);
}

int route_launch(const struct launch *launch, void *stream, const struct group_job *job) {
    return launch_kernel(route_kernel, launch, stream, *job);
}

int group_launch(const struct launch *launch, void *stream, const struct group_job *job) {
    return launch_kernel(group_kernel, launch, stream, *job);
}

int combine_launch(const struct launch *launch, void *stream, const struct combine_job *job) {
    return launch_kernel(combine_kernel, launch, stream, *job);
}

int clear_pairs_launch(const struct launch *launch, void *stream, const struct clear_job *job) {
    return launch_kernel(clear_pairs_kernel, launch, stream, *job);
}
