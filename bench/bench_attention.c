// The attention step of a prompt, or of many sequences that decode, rotation and the cache's update included.
// Only the operations on the causal half of the scores count, and each cached byte once. Every call reads the
// same input, which in a model has just been written. Decoding calls take turns among several layers' caches,
// so that none finds its own in the processor's. A lone key head of 576 is a latent of 512 with its rotary
// part. `bits` chooses a cache of f16, q8_0 or q4_0. For a prompt on a GPU, `alone` is the TFLOP/s without
// rotation and the update, as other libraries time attention. `warps` forces the kernels of cards
// without warpgroups.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda/device.h"
#include "ops/attention/attention_cpu.h"
#include "ops/attention/attention_gpu.h"
#include "ops/attention/attention_plan.h"
#include "support/arguments.h"
#include "support/measure.h"

static const char usage[] =
    "bench_attention [cpu|cuda] [shape=HEADS/KV_HEADS/HEAD_SIZE,...] [tokens=N,...] [depth=N,...]\n"
    "                [sequences=N,...] [window=N] [bits=16|8|4,...] [mixed] [warps]";

enum {
    POOL_FLOATS = 100003, // a prime, so that heads and tokens differ
    SAMPLE_PAGES = 3,
    CHECKED_HEADS = 5,
    MAX_CALLS = 32,
    LATENT_ROTARY_SIZE = ATTENTION_MAX_KEY_SIZE - ATTENTION_MAX_HEAD_SIZE,
    MAX_DEFAULT_CPU_POSITIONS = 4096, // of all sequences
    UNCACHED_BYTES = 256 << 20,
};

// With one token, each sequence has a decoding row.
static const struct attention_case {
    int heads, kv_heads, head_size, tokens;
    int depth; // the tokens already in the cache
    int sequences;
    bool mixed; // the depths are spread evenly from 0 to twice that
    int window;
    enum cache_type type;
} default_cases[] = {
    {32, 8, 128, 512, 0, .sequences = 1},    {32, 8, 128, 2048, 0, .sequences = 1},
    {32, 8, 128, 4096, 0, .sequences = 1},   {32, 32, 128, 512, 0, .sequences = 1},
    {32, 32, 128, 4096, 0, .sequences = 1},  {32, 8, 64, 512, 0, .sequences = 1},
    {32, 8, 64, 4096, 0, .sequences = 1},    {32, 8, 128, 32, 8192, .sequences = 1},
    {32, 8, 128, 512, 8192, .sequences = 1}, {32, 8, 128, 1, 4095, .sequences = 1},
    {32, 8, 64, 1, 255, .sequences = 16},    {32, 8, 128, 1, 255, .sequences = 256},
    {32, 8, 128, 1, 4095, .sequences = 32},  {32, 8, 128, 1, 4095, 32, .mixed = true},
    {16, 4, 256, 1, 65535, .sequences = 1},  {16, 2, 256, 1, 65535, .sequences = 1},
    {16, 2, 512, 1, 65535, .sequences = 1},  {20, 1, 576, 1, 65535, .sequences = 1},
    {16, 4, 256, 4096, 0, .sequences = 1},   {16, 2, 512, 4096, 0, .sequences = 1},
    {20, 1, 576, 4096, 0, .sequences = 1},
};

struct job {
    tamis_context *context;
    const float *pool;    // [POOL_FLOATS], which the input repeats
    f16_element *samples; // SAMPLE_PAGES of one layer, which the pages repeat
    struct attention step;
    double rope_frequencies[ATTENTION_MAX_HEAD_SIZE / 2];
    struct segment *segments; // on the host
    int layers;
    int64_t layer_halves; // of a page
    void *pages, *scratch;
};

static void attend(void *user, int index, void *stream) {
    const struct job *job = user;
    struct attention step = job->step;
    step.page_offset = index % job->layers * job->layer_halves;
    if (ON_GPU(job->context))
        must(job->context, attention_gpu(job->context, stream, &step, job->scratch));
    else
        attention_cpu(&job->context->cpu, &step);
}

static void attend_alone(void *user, int index, void *stream) {
    (void)index;
    const struct job *job = user;
    const struct append_plan append =
        append_plan(&job->context->gpu, &job->step, &(struct carver){.base = job->scratch});
    if (ON_GPU(job->context))
        must(job->context, attention_gpu_appended(job->context, stream, &append));
}

// A head of a token's input, rotated unless it holds values.
static void new_head(const struct job *job, const struct segment *segment, int position, int index,
                     double *head) {
    const struct attention *step = &job->step;
    const int64_t row = segment->first_row + position - segment->position;
    const int latent = step->latent.size;
    // A latent's three inputs each start where `qkv` does.
    const bool is_query = index < step->heads;
    const int64_t start = latent && !is_query ? row * step->head_size
                                              : row * attention_input_floats(step) +
                                                    (int64_t)index * attention_value_size(step);
    const int64_t rotary =
        latent && is_query ? (row * step->heads + index) * LATENT_ROTARY_SIZE : start + latent;
    for (int i = 0; i < step->head_size; i += 2) {
        const int64_t at = i < latent ? start + i : rotary + i - latent;
        const double x = job->pool[at % POOL_FLOATS], y = job->pool[(at + 1) % POOL_FLOATS];
        const bool rotates = index < step->heads + step->kv_heads && i >= latent;
        const double angle = rotates ? 2 * M_PI * job->rope_frequencies[(i - latent) / 2] * position : 0;
        head[i] = x * cos(angle) - y * sin(angle);
        head[i + 1] = x * sin(angle) + y * cos(angle);
    }
}

static double stored_element(struct cached_heads head, int i) {
    if (head.type == CACHE_F16)
        return f16_to_float(head.rows[i]);
    const int integer = head.type == CACHE_Q8_0 ? ((const int8_t *)head.rows)[i]
                                                : (head.rows[i / 8 * 2 + i % 2] >> i % 8 / 2 * 4 & 15) - 8;
    return (double)f16_to_float(head.scales[i / CACHE_BLOCK]) * integer;
}

// Undoes the transform of a quantized key.
static void gather_key(double *key, int size) {
    for (int distance = 1; distance < CACHE_BLOCK; distance *= 2)
        for (int i = 0; i < size; i++)
            if (i & distance) {
                const double sum = key[i - distance] + key[i], difference = key[i - distance] - key[i];
                key[i - distance] = sum * M_SQRT1_2, key[i] = difference * M_SQRT1_2;
            }
}

// In the first layer. New ones are not quantized here, which adds to the error.
static void cached_head(const struct job *job, const struct segment *segment, int position, int kv_head,
                        bool value, double *head) {
    const struct attention *step = &job->step;
    if (position >= segment->position) {
        new_head(job, segment, position,
                 step->heads + (step->latent.size ? 0 : value * step->kv_heads + kv_head), head);
        return;
    }
    const int64_t page = segment->first_page + position / PAGE_POSITIONS;
    const struct cached_heads stored =
        attention_cached(step, job->samples + page * job->layers % SAMPLE_PAGES * job->layer_halves,
                         value ? CACHED_VALUES : CACHED_KEYS, kv_head, position);
    for (int i = 0; i < step->head_size; i++)
        head[i] = stored_element(stored, i);
    if (!value && attention_spreads_keys(step))
        gather_key(head, step->head_size);
}

// The relative L2 error of one head of one row.
static double head_error(const struct job *job, int row, int head) {
    const struct attention *step = &job->step;
    const struct segment *segment = &job->segments[row / job->segments->rows];
    const int last = segment->position + row - segment->first_row, size = step->head_size;
    double query[ATTENTION_MAX_KEY_SIZE] = {0}, key[ATTENTION_MAX_KEY_SIZE] = {0};
    double value[ATTENTION_MAX_KEY_SIZE] = {0}, sums[ATTENTION_MAX_KEY_SIZE] = {0}, total = 0;
    new_head(job, segment, last, head, query);
    // The cache repeats, so one period of it stands for all.
    enum { PERIOD = SAMPLE_PAGES * PAGE_POSITIONS };
    const int first = attention_window_start(step->window, last);
    for (int position = first; position <= last; position++) {
        if (position == first + PERIOD)
            position = (int)larger(position, segment->position);
        const int repeats =
            position < segment->position ? (segment->position - 1 - position) / PERIOD + 1 : 1;
        cached_head(job, segment, position, head * step->kv_heads / step->heads, false, key);
        cached_head(job, segment, position, head * step->kv_heads / step->heads, true, value);
        double score = 0;
        for (int i = 0; i < size; i++)
            score += query[i] * key[i];
        const double weight = repeats * exp(score / sqrt(size));
        total += weight;
        for (int i = 0; i < size; i++)
            sums[i] += weight * value[i];
    }
    float got[ATTENTION_MAX_KEY_SIZE];
    const int width = attention_value_size(step);
    must(job->context,
         tamis_copy(job->context, got, step->output + ((int64_t)row * step->heads + head) * width,
                    sizeof(float) * (size_t)width));
    double errors = 0, squares = 0;
    for (int i = 0; i < width; i++) {
        errors += (got[i] * total - sums[i]) * (got[i] * total - sums[i]);
        squares += sums[i] * sums[i];
    }
    return sqrt(errors / squares);
}

static void *device_copy(tamis_context *context, const void *host, size_t bytes) {
    return device_repeating(context, host, bytes, bytes);
}

// Random integers have random scales, which leave the elements about as large as an f16 cache's.
static void make_samples(struct job *job) {
    const enum cache_type type = job->step.key_type;
    const int size = job->step.head_size;
    const int64_t count = SAMPLE_PAGES * job->layer_halves;
    job->samples = host_memory_or_exit((size_t)count * sizeof *job->samples);
    for (int64_t i = 0; i < count; i++) {
        const float value = job->pool[POOL_FLOATS - 1 - i % POOL_FLOATS];
        const bool is_scale =
            i % cache_plane_halves(type, size) >= PAGE_POSITIONS * cache_row_halves(type, size);
        job->samples[i] = type == CACHE_F16 ? f16_from_float(value)
                          : is_scale        ? f16_from_float(value / (type == CACHE_Q8_0 ? 74 : 4.6F))
                                            : (f16_element)(int64_t)(value * 0x1p22F);
    }
}

// The pages lie one after another.
static void upload_segments(struct job *job, struct attention_case test) {
    job->segments = host_memory_or_exit((size_t)test.sequences * sizeof *job->segments);
    int pages = 0;
    for (int i = 0; i < test.sequences; i++) {
        const int rank = i % 2 ? test.sequences - 1 - i / 2 : i / 2; // short and long ones alternate
        const int depth =
            test.mixed ? (int)((int64_t)test.depth * (2 * rank + 1) / test.sequences) : test.depth;
        job->segments[i] = (struct segment){i, i * test.tokens, test.tokens, depth, .first_page = pages};
        pages += (int)divide_up(depth + test.tokens, PAGE_POSITIONS);
    }
    job->layer_halves = attention_page_halves(&job->step);
    const int64_t layer_bytes = pages * job->layer_halves * (int64_t)sizeof(f16_element);
    job->layers =
        test.tokens == 1 ? (int)smaller(divide_up(UNCACHED_BYTES, larger(layer_bytes, 1)), MAX_CALLS) : 1;
    make_samples(job);
    job->pages = device_repeating(job->context, job->samples,
                                  (size_t)(SAMPLE_PAGES * job->layer_halves) * sizeof *job->samples,
                                  (size_t)(job->layers * layer_bytes));
    f16_element **table = host_memory_or_exit((size_t)pages * sizeof *table);
    for (int64_t page = 0; page < pages; page++)
        table[page] = (f16_element *)job->pages + page * job->layers * job->layer_halves;
    job->step.segments = (struct segments){
        device_copy(job->context, job->segments, (size_t)test.sequences * sizeof *job->segments),
        device_copy(job->context, table, (size_t)pages * sizeof *table), test.sequences,
        test.sequences * test.tokens, test.tokens == 1 ? test.sequences : 0};
    free(table);
}

static void upload(struct job *job, struct attention_case test) {
    tamis_context *context = job->context;
    struct attention *step = &job->step;
    upload_segments(job, test);
    const size_t head_bytes = sizeof(float) * (size_t)step->segments.rows * (size_t)step->head_size;
    for (int pair = 0; pair < step->rotary_size / 2; pair++)
        job->rope_frequencies[pair] = pow(10000, -2.0 * pair / step->rotary_size) / (2 * M_PI);
    step->qkv = device_repeating(context, job->pool, sizeof(float) * POOL_FLOATS,
                                 head_bytes * (size_t)(step->heads + 2 * step->kv_heads));
    step->latent.keys = step->latent.rotary_queries = step->qkv;
    step->output =
        device_repeating(context, job->pool, sizeof(float) * POOL_FLOATS, head_bytes * (size_t)step->heads);
    step->rope_frequencies = device_copy(context, job->rope_frequencies, sizeof job->rope_frequencies);
    if (ON_GPU(context))
        job->scratch = device_repeating(context, &(uint64_t){0}, sizeof(uint64_t),
                                        attention_gpu_scratch_bytes(&context->gpu, step));
}

static bool run_case(tamis_context *context, const float *pool, double read_limit,
                     struct attention_case test) {
    const int window = test.window;
    printf("%3d/%-3d x %-3d %4d %9d %7d %7d%c", test.heads, test.kv_heads, test.head_size, 16 >> test.type,
           test.sequences, test.tokens, test.depth, test.mixed ? '~' : ' ');
    const bool is_latent = test.kv_heads == 1 && test.head_size == ATTENTION_MAX_KEY_SIZE;
    if (test.heads % test.kv_heads || test.head_size % (test.type == CACHE_F16 ? 8 : CACHE_BLOCK) ||
        (test.head_size > ATTENTION_MAX_HEAD_SIZE && !is_latent) || test.sequences > MAX_DECODING_ROWS) {
        printf("heads must be a multiple of kv heads, their size a multiple of 8 (32 if quantized) up to %d, "
               "and sequences at "
               "most %d\n",
               ATTENTION_MAX_HEAD_SIZE, MAX_DECODING_ROWS);
        return false;
    }
    struct job job = {context, pool,
                      .step = {.heads = test.heads,
                               .kv_heads = test.kv_heads,
                               .head_size = test.head_size,
                               .rotary_size = is_latent ? LATENT_ROTARY_SIZE : test.head_size,
                               .window = window,
                               .key_type = test.type,
                               .value_type = test.type}};
    if (is_latent)
        job.step.latent = (struct latent){.size = ATTENTION_MAX_HEAD_SIZE,
                                          .key_stride = test.head_size,
                                          .query_stride = LATENT_ROTARY_SIZE};
    if (context_on_gpu(context) && !attention_fits(&context->gpu, &job.step)) {
        printf("skipped: this GPU has too little shared memory\n");
        return true;
    }
    upload(&job, test);
    const double seconds = time_calls_briefly(context, attend, &job, MAX_CALLS);
    const double alone = test.tokens > 1 && context_on_gpu(context)
                             ? time_calls_briefly(context, attend_alone, &job, MAX_CALLS)
                             : 0;
    attend(&job, 0, NULL);
    double scores = 0, positions = 0, error = 0;
    for (int i = 0; i < test.sequences; i++) {
        const int depth = job.segments[i].position;
        for (int position = depth; position < depth + test.tokens; position++)
            scores += (double)(position + 1 - attention_window_start(window, position)) * test.heads;
        positions += depth + test.tokens - attention_window_start(window, depth);
    }
    const double rate = 2 * scores * (test.head_size + attention_value_size(&job.step)) / seconds;
    const double read_rate =
        positions * (double)job.layer_halves / PAGE_POSITIONS * sizeof(f16_element) / seconds;
    for (int i = 0; i < CHECKED_HEADS; i++)
        error += head_error(&job, (job.step.segments.rows - 1) * i / (CHECKED_HEADS - 1),
                            (test.heads - 1) * i / (CHECKED_HEADS - 1)) /
                 CHECKED_HEADS;
    const bool right = error < (const double[]){0.003, 0.02, 0.2}[test.type];
    printf("%10.1f %8.2f %7.1f %8.1e", seconds * 1e6, rate * 1e-12, read_rate * 1e-9, error);
    const double limit = test.tokens == 1 ? read_limit : known_arithmetic_limit(context);
    if (limit)
        printf(" %5.0f%%", 100 * (test.tokens == 1 ? read_rate : rate) / limit);
    if (alone)
        printf(" %*.2f", limit ? 8 : 15, rate * seconds / alone * 1e-12);
    printf("%s\n", right ? "" : " WRONG");
    (void)fflush(stdout);

    const void *const buffers[] = {job.step.qkv,
                                   job.step.output,
                                   job.pages,
                                   job.step.segments.list,
                                   job.step.segments.pages,
                                   job.step.rope_frequencies,
                                   job.scratch};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        tamis_free(context, (void *)buffers[i]);
    free(job.segments);
    free(job.samples);
    return right;
}

// The CPU leaves out the long ones.
static bool run_default_cases(tamis_context *context, const float *pool, double read_limit) {
    bool right = true;
    for (const struct attention_case *test = default_cases; test < default_cases + COUNT_OF(default_cases);
         test++)
        if (context_on_gpu(context) ||
            (test->tokens <= 512 &&
             test->sequences * (test->tokens + test->depth) <= MAX_DEFAULT_CPU_POSITIONS))
            right &= run_case(context, pool, read_limit, *test);
    return right;
}

int main(int argc, char **argv) {
    tamis_context *context = bench_context(&argc, &argv);
    struct arguments arguments = {argv + 1, argc - 1};
    struct numbers shapes = {{32, 8, 128}, 3}, tokens = {{512}, 1}, depths = {{0}, 1}, sequences = {{1}, 1};
    if (take_numbers(&arguments, "sequences", 1, 1, &sequences))
        tokens.values[0] = 1;
    take_numbers(&arguments, "shape", 3, 1, &shapes);
    take_numbers(&arguments, "tokens", 1, 1, &tokens);
    take_numbers(&arguments, "depth", 1, 0, &depths);
    struct numbers window = {{0}, 1}, bits = {{16}, 1};
    take_numbers(&arguments, "window", 1, 0, &window);
    take_numbers(&arguments, "bits", 1, 4, &bits);
    const bool mixed = take_word(&arguments, "mixed");
    context->forced.attention_by_warps = take_word(&arguments, "warps");
    refuse_the_rest(&arguments, usage);

    float *pool = random_floats(POOL_FLOATS);
    const double read_limit = measure_read_limit(context);

    printf("heads    size bits sequences  tokens   depth         us  TFLOP/s    GB/s    error  limit    "
           "alone\n");
    bool right = argc > 1 || run_default_cases(context, pool, read_limit);
    for (const int64_t *shape = shapes.values; argc > 1 && shape < shapes.values + shapes.count; shape += 3)
        for (int d = 0; d < depths.count * bits.count; d++)
            for (int i = 0; i < sequences.count * tokens.count; i++) {
                const int64_t width = bits.values[d % bits.count];
                right &= run_case(context, pool, read_limit,
                                  (struct attention_case){(int)shape[0], (int)shape[1], (int)shape[2],
                                                          (int)tokens.values[i % tokens.count],
                                                          (int)depths.values[d / bits.count],
                                                          (int)sequences.values[i / tokens.count], mixed,
                                                          (int)window.values[0],
                                                          width > 8   ? CACHE_F16
                                                          : width > 4 ? CACHE_Q8_0
                                                                      : CACHE_Q4_0});
            }
    free(pool);
    tamis_context_destroy(context);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
