#include "measure.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cpu/host.h"
#include "cuda/device.h"
#include "gpu.h"

enum { WARM_UP_ROUNDS = 2, TIMED_ROUNDS = 9 };

void must(tamis_context *context, tamis_status status) {
    if (status == TAMIS_OK)
        return;
    (void)fprintf(stderr, "%s\n", tamis_context_error(context));
    exit(EXIT_FAILURE);
}

void *host_memory_or_exit(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory) {
        perror("malloc");
        exit(EXIT_FAILURE);
    }
    return memory;
}

void *device_repeating(tamis_context *context, const void *pattern, size_t pattern_bytes, size_t bytes) {
    uint8_t *memory;
    must(context, tamis_allocate(context, bytes, (void **)&memory));
    const int64_t end = (int64_t)bytes;
    int64_t filled = smaller((int64_t)pattern_bytes, end);
    must(context, tamis_copy(context, memory, pattern, (size_t)filled));
    for (; filled < end; filled *= 2)
        must(context, tamis_copy(context, memory + filled, memory, (size_t)smaller(filled, end - filled)));
    return memory;
}

float *random_floats(size_t count) {
    float *floats = host_memory_or_exit(sizeof(float) * count);
    for (size_t i = 0; i < count; i++)
        floats[i] = (float)((drand48() - 0.5) * sqrt(12));
    return floats;
}

// False if the word names none.
static bool find_instruction_set(const char *word, enum instruction_set *set) {
    static const char *const words[] = {
        [INSTRUCTIONS_PORTABLE] = "portable",
#ifdef __aarch64__
        [INSTRUCTIONS_NEON] = "neon",
#else
        [INSTRUCTIONS_AVX2] = "avx2",
        [INSTRUCTIONS_VNNI] = "vnni",
#endif
    };
    for (*set = 0; *set < COUNT_OF(words); ++*set)
        if (strcmp(word, words[*set]) == 0)
            return true;
    return false;
}

tamis_context *bench_context(int *argc, char ***argv) {
    tamis_context_options options = TAMIS_CONTEXT_OPTIONS;
    const char *first = *argc > 1 ? (*argv)[1] : "";
    enum instruction_set set;
    const bool forced = find_instruction_set(first, &set);
    if (forced && set > host_instruction_set()) {
        (void)fprintf(stderr, "this processor has no %s; give cpu for the best that it has\n",
                      instruction_set_name(set));
        exit(EXIT_FAILURE);
    }
    if (forced || strcmp(first, "cpu") == 0 || strcmp(first, "cuda") == 0) {
        options.backend = strcmp(first, "cuda") == 0 ? TAMIS_BACKEND_CUDA : TAMIS_BACKEND_CPU;
        --*argc;
        ++*argv;
    }
    tamis_context *context;
    const tamis_status status = tamis_context_create(&options, &context);
    must(context, status);
    if (forced)
        context->cpu.instructions = set;
    tamis_device_info info = TAMIS_DEVICE_INFO;
    must(context, tamis_context_describe(context, &info));
    printf("%s, %s kernels\n", info.name, info.kernels);
    return context;
}

uint8_t *random_blocks(const struct type_info *type) {
    uint8_t *pool = host_memory_or_exit((size_t)POOL_BLOCKS * (size_t)type->block_bytes);
    for (size_t made = 0; made < POOL_BLOCKS;) {
        uint8_t *block = pool + made * (size_t)type->block_bytes;
        for (int i = 0; i < type->block_bytes; i++)
            block[i] = (uint8_t)(lrand48() >> 8);
        float weights[256], squares = 0;
        type->to_floats(block, weights, type->block_weights);
        for (int i = 0; i < type->block_weights; i++)
            squares += weights[i] * weights[i] / (float)type->block_weights;
        made += squares > 1e-2 && squares < 1e2;
    }
    return pool;
}

float pool_weight(const struct type_info *type, const uint8_t *pool, int64_t index) {
    float weights[256];
    type->to_floats(pool + index / type->block_weights % POOL_BLOCKS * type->block_bytes, weights,
                    type->block_weights);
    return weights[index % type->block_weights];
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return values[count / 2];
}

static void time_host_rounds(timed_call call, void *user, int calls, double *seconds, int rounds) {
    for (int round = 0; round < rounds; round++) {
        const double start = seconds_now();
        for (int i = 0; i < calls; i++)
            call(user, i, NULL);
        seconds[round] = seconds_now() - start;
    }
}

static void time_rounds(tamis_context *context, timed_call call, void *user, int calls, double *seconds,
                        int rounds) {
    if (ON_GPU(context))
        time_graph_rounds(context, call, user, calls, seconds, rounds);
    else
        time_host_rounds(call, user, calls, seconds, rounds);
}

double time_calls(tamis_context *context, timed_call call, void *user, int calls) {
    double seconds[WARM_UP_ROUNDS + TIMED_ROUNDS];
    time_rounds(context, call, user, calls, seconds, COUNT_OF(seconds));
    return median(seconds + WARM_UP_ROUNDS, TIMED_ROUNDS) / calls;
}

double time_calls_briefly(tamis_context *context, timed_call call, void *user, int most_calls) {
    const double round_seconds = context_on_gpu(context) ? 0.004 : 0.1;
    double one_call;
    time_rounds(context, call, user, 1, &one_call, 1);
    return time_calls(context, call, user, (int)fmin(ceil(round_seconds / one_call), most_calls));
}

double known_arithmetic_limit(const tamis_context *context) {
    return strstr(context->name, "H100") ? 759e12 : 0;
}

double measure_read_limit(tamis_context *context) {
    double limit;
    must(context, tamis_measure_bandwidth(context, &limit));
    printf("memory limit: %.0f GB/s\n\n", limit * 1e-9);
    return limit;
}
