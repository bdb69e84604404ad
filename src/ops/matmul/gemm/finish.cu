// From raw products to a step's output: a token for each block along x, and its outputs spread along y.
#include "cuda/launch.cuh"
#include "ops/matmul/gemm/decoding_order.cuh"
#include "ops/matmul/gemm/gemm_jobs.h"
#include "ops/matmul/typed_floats.cuh"

DEVICE float scale_and_bias(const struct linear &step, int64_t row, float product, float scale) {
    UNROLL
    for (int m = 0; m < LINEAR_MAX_MATRICES; m++) {
        const struct matrix &matrix = step.matrices[m];
        if (row < matrix.rows)
            return fmaf(product, matrix.scale ? scale * *matrix.scale : scale,
                        matrix.bias ? load_typed(matrix.bias, step.bias_type, row) : 0);
        row -= matrix.rows;
    }
    return 0;
}

// A thread's items lie FINISH_THREADS apart from `first`. Those past `end` repeat the last.
template <bool PLAIN>
DEVICE void load_products(const finish_job &job, const float *products, int64_t first, int64_t end,
                          float scale, float (&values)[FINISH_ITEMS]) {
    const auto row = [&](int i) { return smaller(first + i * FINISH_THREADS, end - 1); };
    constexpr int SPLITS = 4, LOADS = SPLITS * FINISH_ITEMS; // in flight; adding minus zero changes nothing
    const int64_t split_stride = job.step.tokens * job.products_stride;
    for_items<FINISH_ITEMS>(FINISH_ITEMS, [&](int i) { values[i] = -0.0F; });
#pragma unroll 1
    for (int left = job.splits; left > 0; left -= SPLITS, products += SPLITS * split_stride) {
        float parts[LOADS];
        for_items<LOADS>(LOADS, [&](int i) {
            const int split = i / FINISH_ITEMS;
            parts[i] = split < left ? __ldcs(products + split * split_stride + row(i % FINISH_ITEMS)) : -0.0F;
        });
        for_items<LOADS>(LOADS, [&](int i) { values[i % FINISH_ITEMS] += parts[i]; });
    }
    for_items<FINISH_ITEMS>(FINISH_ITEMS, [&](int i) {
        values[i] = !PLAIN && job.biased ? scale_and_bias(job.step, row(i), values[i], scale)
                                         : fmaf(values[i], scale, 0);
    });
}

// A kernel this short waits for each instruction to be fetched. So the usual job, which adds up splits into
// F32 with no bias, has a PLAIN one.
template <bool PLAIN>
static __global__ void __launch_bounds__(FINISH_THREADS)
    finish_kernel(const __grid_constant__ finish_job job) {
    await_previous_kernel();
    const tamis_type type = PLAIN ? TAMIS_F32 : (tamis_type)job.step.output_type;
    const float scale = job.scales ? job.scales[blockIdx.x] : 1, factor = linear_factor(&job.step);
    if (!PLAIN && job.only_scales && scale == 1)
        return;
    const float *products = job.products + blockIdx.x * job.products_stride;
    float *output = floats_after(job.step.output, type, blockIdx.x * job.step.output_stride);
    constexpr int BLOCK_ITEMS = FINISH_THREADS * FINISH_ITEMS;
    for (int64_t first = blockIdx.y * BLOCK_ITEMS + threadIdx.x; first < job.outputs;
         first += gridDim.y * BLOCK_ITEMS) {
        const auto is_real = [&](int i) { return first + i * FINISH_THREADS < job.outputs; };
        float values[FINISH_ITEMS], others[FINISH_ITEMS];
        if (job.step.finish == LINEAR_GATE)
            load_products<PLAIN>(job, products, job.outputs + first, 2 * job.outputs, scale, others);
        else
            for_items<FINISH_ITEMS>(FINISH_ITEMS, [&](int i) {
                others[i] =
                    job.step.finish == LINEAR_ADD && is_real(i) ? output[first + i * FINISH_THREADS] : 0;
            });
        load_products<PLAIN>(job, products, first, job.outputs, scale, values);
        for_items<FINISH_ITEMS>(FINISH_ITEMS, [&](int i) {
            const float value = job.step.finish == LINEAR_GATE
                                    ? apply_gate(job.step.activation, values[i], others[i]) * factor
                                    : values[i] * factor;
            if (is_real(i))
                store_typed(output, type, first + i * FINISH_THREADS,
                            job.step.finish == LINEAR_ADD ? add_residual(value, others[i]) : value);
        });
    }
}

int finish_launch(const struct launch *launch, void *stream, const struct finish_job *job) {
    const bool plain = !job->biased && !job->only_scales && job->step.output_type == TAMIS_F32;
    return launch_kernel(plain ? finish_kernel<true> : finish_kernel<false>, launch, stream, *job);
}
