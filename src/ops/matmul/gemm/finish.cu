// From raw products to a step's output: a token for each block along x, and its outputs spread along y.
#include "cuda/launch.cuh"
#include "ops/matmul/gemm/decoding_order.cuh"

DEVICE float scale_and_bias(const struct linear &step, int64_t row, float product, float scale) {
    UNROLL
    for (int m = 0; m < LINEAR_MAX_MATRICES; m++) {
        const struct matrix &matrix = step.matrices[m];
        if (row < matrix.rows)
            return fmaf(product, matrix.scale ? scale * *matrix.scale : scale,
                        matrix.bias ? matrix.bias[row] : 0);
        row -= matrix.rows;
    }
    return 0;
}

// A thread's items lie FINISH_THREADS apart from `first`. Those past `end` repeat the last.
DEVICE void load_products(const finish_job &job, const float *products, int64_t first, int64_t end,
                          float scale, float (&values)[FINISH_ITEMS]) {
    const auto row = [&](int i) { return smaller(first + i * FINISH_THREADS, end - 1); };
    for_items<FINISH_ITEMS>(FINISH_ITEMS, [&](int i) { values[i] = __ldcs(products + row(i)); });
#pragma unroll 4
    for (int split = 1; split < job.splits; split++) {
        products += job.step.tokens * job.products_stride;
        for_items<FINISH_ITEMS>(FINISH_ITEMS, [&](int i) { values[i] += __ldcs(products + row(i)); });
    }
    for_items<FINISH_ITEMS>(FINISH_ITEMS, [&](int i) {
        values[i] =
            job.biased ? scale_and_bias(job.step, row(i), values[i], scale) : fmaf(values[i], scale, 0);
    });
}

static __global__ void __launch_bounds__(FINISH_THREADS)
    finish_kernel(const __grid_constant__ finish_job job) {
    await_previous_kernel();
    const float scale = job.scales ? job.scales[blockIdx.x] : 1, factor = linear_factor(&job.step);
    if (job.only_scales && scale == 1)
        return;
    const float *products = job.products + blockIdx.x * job.products_stride;
    float *output = job.step.output + blockIdx.x * job.step.output_stride;
    constexpr int BLOCK_ITEMS = FINISH_THREADS * FINISH_ITEMS;
    for (int64_t first = blockIdx.y * BLOCK_ITEMS + threadIdx.x; first < job.outputs;
         first += gridDim.y * BLOCK_ITEMS) {
        const auto is_real = [&](int i) { return first + i * FINISH_THREADS < job.outputs; };
        float values[FINISH_ITEMS], others[FINISH_ITEMS];
        if (job.step.finish == LINEAR_GATE)
            load_products(job, products, job.outputs + first, 2 * job.outputs, scale, others);
        else
            for_items<FINISH_ITEMS>(FINISH_ITEMS, [&](int i) {
                others[i] =
                    job.step.finish == LINEAR_ADD && is_real(i) ? output[first + i * FINISH_THREADS] : 0;
            });
        load_products(job, products, first, job.outputs, scale, values);
        for_items<FINISH_ITEMS>(FINISH_ITEMS, [&](int i) {
            const float value = job.step.finish == LINEAR_GATE
                                    ? apply_gate(job.step.activation, values[i], others[i]) * factor
                                    : values[i] * factor;
            if (is_real(i))
                output[first + i * FINISH_THREADS] =
                    job.step.finish == LINEAR_ADD ? add_residual(value, others[i]) : value;
        });
    }
}

int finish_launch(const struct launch *launch, void *stream, const struct finish_job *job) {
    return launch_kernel(finish_kernel, launch, stream, *job);
}
