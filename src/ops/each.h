// A small step for each element of ragged rows, written once for both back ends. A job for it has `rows`,
// `columns` and `bounds`, and its step is a PORTABLE function of (job, row, column).
#pragma once

#include "cuda/launch.h"
#include "ops/rows.h"

#define DECLARE_EACH(step, Job)                                                                              \
    C_LINKAGE int step##_launch(const struct launch *launch, void *stream, const Job *job,                   \
                                int64_t row_threads)

#ifdef __CUDACC__
#include "cuda/launch.cuh"

template <typename Job, void (*STEP)(const Job *, int64_t, int64_t)>
static __global__ void each_element_kernel(const __grid_constant__ Job job, int64_t row_threads) {
    await_previous_kernel();
    for (int64_t thread = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; thread < job.rows * row_threads;
         thread += (int64_t)gridDim.x * blockDim.x) {
        const int64_t row = thread / row_threads, length = row_length(&job.bounds, row, job.columns);
        for (int64_t column = thread - row * row_threads; column < length; column += row_threads)
            STEP(&job, row, column);
    }
}

// In a .cu file, this defines the launcher.
#define DEFINE_EACH(step, Job)                                                                               \
    DECLARE_EACH(step, Job) {                                                                                \
        return launch_kernel(each_element_kernel<Job, step>, launch, stream, *job, row_threads);             \
    }
#else
#include "cpu/workers.h"
#include "cuda/device.h"

enum {
    EACH_THREADS = 256,
    EACH_BLOCKS_PER_MULTIPROCESSOR = 8,
    EACH_MOST_ITEMS = 64,     // a thread's in one row, since it waits for each in turn
    EACH_TASK_KEYS = 1 << 15, // fewer do not repay waking a CPU thread
};

static inline int64_t each_row_threads(const struct gpu_limits *gpu, int64_t rows, int64_t columns) {
    const int64_t filling =
        (int64_t)gpu->multiprocessors * EACH_BLOCKS_PER_MULTIPROCESSOR * EACH_THREADS / rows;
    return smaller(round_up(larger(filling, divide_up(columns, EACH_MOST_ITEMS)), WARP_THREADS), columns);
}

static inline struct launch each_launch(const struct gpu_limits *gpu, int64_t threads) {
    const int64_t most = (int64_t)gpu->multiprocessors * EACH_BLOCKS_PER_MULTIPROCESSOR;
    return launch_of(gpu, smaller(divide_up(threads, EACH_THREADS), most), EACH_THREADS, 0);
}

// A task on the CPU is several short rows, or a piece of a long one.
struct each_tasks {
    const void *job;
    int64_t rows, pieces; // of a task; of a row
};

// In a .c file, this defines step_each(context, stream, job). A GPU must be current.
#define DEFINE_EACH(step, Job)                                                                               \
    static void step##_task(void *argument, int64_t task, int thread) {                                      \
        (void)thread;                                                                                        \
        const struct each_tasks *tasks = argument;                                                           \
        const Job job = *(const Job *)tasks->job; /* a copy, which no store can change */                    \
        const int64_t first = task / tasks->pieces * tasks->rows;                                            \
        for (int64_t row = first; row < smaller(first + tasks->rows, job.rows); row++) {                     \
            const int64_t length = row_length(&job.bounds, row, job.columns);                                \
            const int64_t piece = divide_up(length, tasks->pieces), start = task % tasks->pieces * piece;    \
            for (int64_t column = start; column < smaller(start + piece, length); column++)                  \
                step(&job, row, column);                                                                     \
        }                                                                                                    \
    }                                                                                                        \
    static tamis_status step##_each(tamis_context *context, void *stream, const Job *job) {                  \
        if (job->rows == 0 || job->columns == 0)                                                             \
            return TAMIS_OK;                                                                                 \
        if (ON_GPU(context)) {                                                                               \
            const int64_t row_threads = each_row_threads(&context->gpu, job->rows, job->columns);            \
            const struct launch launch = each_launch(&context->gpu, job->rows * row_threads);                \
            return gpu_check(context, step##_launch(&launch, stream, job, row_threads), "starting " #step);  \
        }                                                                                                    \
        struct each_tasks tasks = {job, divide_up(EACH_TASK_KEYS, job->columns),                             \
                                   smaller(divide_up(job->columns, EACH_TASK_KEYS), context->cpu.threads)};  \
        const int64_t count = divide_up(job->rows, tasks.rows) * tasks.pieces;                               \
        parallel_for(&context->cpu, (int)smaller(count, context->cpu.threads), count, step##_task, &tasks);  \
        return TAMIS_OK;                                                                                     \
    }
#endif
