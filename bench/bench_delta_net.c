// A DeltaNet step, for decoding rows and for a prompt, against the limit of memory.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"
#include "ops/delta_net/delta_net_cpu.h"
#include "ops/delta_net/delta_net_gpu.h"
#include "support/arguments.h"
#include "support/measure.h"

static const char usage[] =
    "bench_delta_net [cpu|portable|avx2|vnni|cuda] [heads=N] [sequences=N,...] [prompt=N,...]";

enum {
    KEY_HEADS = 16, // as in every Qwen3.5
    HEAD_SIZE = 128,
    ROTATED_BYTES = 400 << 20, // calls take turns over layers, so that no state is in a cache
    MAX_LAYERS = 128,
    POOL_FLOATS = 100003,
    CHECKED_ROWS = 40,
};

struct bench {
    tamis_context *context;
    struct delta_net_shape shape;
    float *pool; // [POOL_FLOATS], which the input, the states and the weights repeat
    double read_limit;
    struct delta_net step;
    int layers;
    void *scratch;
};

static float *pool_floats(const struct bench *bench, tamis_context *context, int64_t count) {
    return device_repeating(context, bench->pool, POOL_FLOATS * sizeof(float), (size_t)count * sizeof(float));
}

static struct delta_net step_create(const struct bench *bench, tamis_context *context, int sequences,
                                    int rows, int layers) {
    const struct delta_net_shape shape = bench->shape;
    const int64_t state_floats = delta_net_state_floats(shape), all_rows = (int64_t)sequences * rows;
    const size_t list_bytes = (size_t)sequences * sizeof(struct segment);
    struct segment *list = host_memory_or_exit(list_bytes);
    for (int i = 0; i < sequences; i++)
        list[i] = (struct segment){.slot = i, .first_row = i * rows, .rows = rows, .position = 64};
    const float rate = -0.1F;
    const struct delta_net step = {
        shape,
        pool_floats(bench, context, all_rows * delta_net_input_floats(shape)),
        pool_floats(bench, context, all_rows * shape.heads * HEAD_SIZE),
        {.list = device_repeating(context, list, list_bytes, list_bytes),
         .count = sequences,
         .rows = (int32_t)all_rows,
         .decoding_rows = rows == 1 ? sequences : 0},
        device_repeating(context, &(float){0}, sizeof(float),
                         sizeof(float) * (size_t)(state_floats * sequences * layers)),
        state_floats,
        pool_floats(bench, context, (int64_t)delta_net_channels(shape) * DELTA_NET_TAPS),
        device_repeating(context, &rate, sizeof rate, sizeof rate * (size_t)shape.heads),
        pool_floats(bench, context, shape.heads),
        pool_floats(bench, context, HEAD_SIZE),
        .norm_epsilon = 1e-6F};
    free(list);
    return step;
}

static void step_destroy(tamis_context *context, const struct delta_net *step) {
    const void *parts[] = {step->input,       step->output,     step->segments.list, step->states,
                           step->convolution, step->decay_rate, step->alpha_bias,    step->norm};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        tamis_free(context, (void *)parts[i]);
}

static void run_layer(void *user, int index, void *stream) {
    const struct bench *bench = user;
    struct delta_net step = bench->step;
    step.states += step.state_stride * step.segments.count * (index % bench->layers);
    if (ON_GPU(bench->context))
        must(bench->context, delta_net_gpu(bench->context, stream, &step, bench->scratch));
    else
        delta_net_cpu(&bench->context->cpu, &step);
}

// The relative L2 error of the first rows, against the portable kernels. Decoding rows run twice, so that the
// state counts.
static double error_of(struct bench *bench, int sequences, int rows) {
    tamis_context_options options = TAMIS_CONTEXT_OPTIONS;
    options.backend = TAMIS_BACKEND_CPU;
    tamis_context *host;
    const tamis_status created = tamis_context_create(&options, &host);
    must(host, created);
    host->cpu.instructions = INSTRUCTIONS_PORTABLE;
    const struct delta_net plain =
        step_create(bench, host, (int)smaller(sequences, CHECKED_ROWS), (int)smaller(rows, CHECKED_ROWS), 1);
    const size_t count = (size_t)plain.segments.rows * (size_t)plain.shape.heads * HEAD_SIZE;
    float *got = host_memory_or_exit(count * sizeof *got);
    for (int call = 0; call < (rows == 1 ? 2 : 1); call++) {
        delta_net_cpu(&host->cpu, &plain);
        run_layer(bench, 0, NULL);
        must(bench->context, tamis_copy(bench->context, got, bench->step.output, count * sizeof *got));
    }
    double errors = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        errors += pow(got[i] - plain.output[i], 2);
        squares += pow(plain.output[i], 2);
    }
    free(got);
    step_destroy(host, &plain);
    tamis_context_destroy(host);
    return sqrt(errors / squares);
}

// Returns whether the result is right.
static bool run_case(struct bench *bench, int sequences, int rows) {
    tamis_context *context = bench->context;
    const int64_t state_bytes = sequences * delta_net_state_floats(bench->shape) * (int64_t)sizeof(float);
    const int64_t row_floats = delta_net_input_floats(bench->shape) + (int64_t)bench->shape.heads * HEAD_SIZE;
    // A kernel reads its states early, so they must not be those of the one before it.
    bench->layers = (int)larger(2, smaller(divide_up(ROTATED_BYTES, state_bytes * rows), MAX_LAYERS));
    bench->step = step_create(bench, context, sequences, rows, bench->layers);
    must(context, tamis_allocate(
                      context, ON_GPU(context) ? delta_net_gpu_scratch_bytes(&context->gpu, &bench->step) : 0,
                      &bench->scratch));
    const double error = error_of(bench, sequences, rows);
    const double seconds = time_calls_briefly(context, run_layer, bench, bench->layers);
    const double bytes = 2 * (double)state_bytes + (double)(row_floats * sequences * rows) * sizeof(float);
    const bool right = error < 0.005;
    printf("%9d %6d %10.2f %6.0f %5.0f%% %8.1e%s\n", sequences, rows, seconds * 1e6, bytes / seconds * 1e-9,
           100 * bytes / seconds / bench->read_limit, error, right ? "" : " WRONG");
    (void)fflush(stdout);
    tamis_free(context, bench->scratch);
    step_destroy(context, &bench->step);
    return right;
}

int main(int argc, char **argv) {
    struct bench bench = {.context = bench_context(&argc, &argv), .pool = random_floats(POOL_FLOATS)};
    const bool on_gpu = context_on_gpu(bench.context);
    struct numbers heads = {{32}, 1}, sequences = {{1, 8, 32, 128}, on_gpu ? 4 : 2},
                   prompts = {{512, 4096}, on_gpu ? 2 : 1};
    struct arguments arguments = {argv + 1, argc - 1};
    take_numbers(&arguments, "heads", 1, KEY_HEADS, &heads);
    take_numbers(&arguments, "sequences", 1, 1, &sequences);
    take_numbers(&arguments, "prompt", 1, 2, &prompts);
    refuse_the_rest(&arguments, usage);
    bench.shape = (struct delta_net_shape){KEY_HEADS, (int)round_up(heads.values[0], KEY_HEADS), HEAD_SIZE};
    bench.read_limit = measure_read_limit(bench.context);
    printf("%d heads of %d. Bytes are the input and the output, and the state both ways.\n",
           bench.shape.heads, HEAD_SIZE);
    printf("sequences   rows         us   GB/s  limit    error\n");
    bool right = true;
    for (int i = 0; i < sequences.count; i++)
        right &= run_case(&bench, (int)sequences.values[i], 1);
    for (int i = 0; i < prompts.count; i++)
        right &= run_case(&bench, 1, (int)prompts.values[i]);
    free(bench.pool);
    tamis_context_destroy(bench.context);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
