// A block verifies one row's drafts.
//
//   1. accept  a thread tries each draft; barrier: the first that is rejected
//   2. weigh   each warp sums the residual's weights over its own run of tokens; barrier: every run's sum
//   3. draw    the whole block searches the run that holds the target; barrier: the token
#include "cuda/formats.cuh"
#include "cuda/launch.cuh"
#include "ops/sample/verify.h"

constexpr int WARPS = VERIFY_THREADS / WARP_LANES;
static_assert(WARPS == WARP_LANES, "a lane holds each warp's sum");

// The weight of the tokens begin, begin + step, ... below end.
DEVICE uint64_t weigh(const verify_job &job, const residual &from, int begin, int end, int step,
                      bool *is_bad) {
    constexpr int LOADS = 8; // of each row, in flight
    uint64_t sum = 0;
    with_float_format(job.type, [&](auto format) {
        using Format = decltype(format);
        const auto *target = (const typename Format::element *)from.target;
        const auto *draft = from.draft ? (const typename Format::element *)from.draft : target;
        for (int first = begin; first < end; first += LOADS * step) {
            float p[LOADS], q[LOADS];
            for_items<LOADS>(LOADS, [&](int i) {
                const int token = min(first + i * step, end - 1);
                p[i] = Format::to_float(target[token]), q[i] = Format::to_float(draft[token]);
            });
            for_items<LOADS>(LOADS, [&](int i) {
                const int token = first + i * step;
                sum += residual_weight(p[i], from.draft ? q[i] : 0, token >= end || token == from.excluded,
                                       is_bad);
            });
        }
    });
    return sum;
}

static __global__ void __launch_bounds__(VERIFY_THREADS, 1)
    verify_kernel(const __grid_constant__ verify_job job) {
    __shared__ uint64_t run_sums[WARPS], warp_totals[WARPS];
    __shared__ int accepted, drawn;
    await_previous_kernel();
    const int64_t row = blockIdx.x;
    if (threadIdx.x == 0)
        accepted = job.chain, drawn = -1;
    __syncthreads();
    for (int place = threadIdx.x; place < job.chain; place += VERIFY_THREADS)
        if (!accepts(&job, row, place))
            atomicMin(&accepted, place);
    __syncthreads();

    residual from = residual_at(&job, row, accepted);
    const int run = (int)round_up(divide_up(job.vocabulary, WARPS), WARP_LANES);
    uint64_t run_sum, total;
    bool is_bad = false;
#pragma unroll 1
    for (int attempt = 0;; attempt++) {
        const uint64_t own =
            warp_sum(weigh(job, from, warp_index() * run + lane_index(),
                           min((warp_index() + 1) * run, job.vocabulary), WARP_LANES, &is_bad));
        if (lane_index() == 0)
            run_sums[warp_index()] = own;
        is_bad = __syncthreads_or(is_bad);
        run_sum = run_sums[lane_index()];
        total = warp_sum(run_sum);
        if (total || is_bad || attempt == 1)
            break;
        from = target_alone(from);
        __syncthreads(); // the sums have been read
    }
    const int status = is_bad ? TAMIS_ROW_NAN : total ? TAMIS_ROW_OK : TAMIS_ROW_NOTHING_ALLOWED;

    if (status == TAMIS_ROW_OK) {
        uint64_t target = draw_target(verify_random_bits(&job, row, accepted, STREAM_DRAW), total);
        const uint64_t through = warp_running_sum(run_sum);
        const int holder = __popc(__ballot_sync(ALL_LANES, through <= target));
        target -= __shfl_sync(ALL_LANES, through - run_sum, holder);
        const int each = (run + VERIFY_THREADS - 1) / VERIFY_THREADS,
                  begin = holder * run + threadIdx.x * each;
        const uint64_t sum =
            weigh(job, from, begin, min(begin + each, min((holder + 1) * run, job.vocabulary)), 1, &is_bad);
        target -= block_sum_before(sum, warp_totals);
        if (target < sum) {
            int token = begin;
            for (uint64_t weight; (weight = weigh(job, from, token, token + 1, 1, &is_bad)) <= target;
                 token++)
                target -= weight;
            drawn = token;
        }
        __syncthreads();
    }
    for (int place = threadIdx.x; place <= job.chain; place += VERIFY_THREADS)
        write_verified(&job, row, place, accepted, drawn, status);
}

int verify_launch(const struct launch *launch, void *stream, const struct verify_job *job) {
    return launch_kernel(verify_kernel, launch, stream, *job);
}
