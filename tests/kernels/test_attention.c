// The attention step against f64: its output, and what it leaves in the cache.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"
#include "ops/attention/attention_cpu.h"
#include "ops/attention/attention_gpu.h"
#include "support/products.h"
#include "support/weights.h"

// Of the weighted mean of the values' magnitudes. One position in 4,100 weighs eight times as much.
static const double softmax_error = 3e-5;

struct shape {
    int heads, kv_heads, head_size, rotary_size;
};

// A cache has a row for each position of each head.
struct fixture {
    tamis_context *context;
    struct attention step;
    struct mirror qkv, output, keys, values;
    double turns[ATTENTION_MAX_HEAD_SIZE / 2];
    void *device_turns, *device_position, *scratch;
    int32_t position;
};

static uint16_t *cached(const struct fixture *fixture, const struct mirror *cache, int64_t head,
                        int64_t position) {
    return mirror_row(cache, head * fixture->step.capacity + position);
}

static struct mirror random_cache(tamis_context *context, struct shape shape, int64_t capacity,
                                  uint64_t seed) {
    const int cached_size = (shape.head_size + 7) & ~7;
    const struct mirror cache =
        mirror_create(context, TAMIS_F16, shape.kv_heads * capacity, cached_size, LAYOUT_EXACT);
    for (int64_t row = 0; row < cache.array.rows; row++) {
        uint16_t *head = mirror_row(&cache, row);
        for (int i = 0; i < cached_size; i++)
            head[i] = i < shape.head_size ? random_half(&seed, -(i % 3)) : 0;
    }
    return cache;
}

static struct fixture fixture_create(tamis_context *context, struct shape shape, int capacity) {
    const int64_t size = shape.head_size;
    struct fixture fixture = {
        .context = context,
        .qkv = mirror_create(context, TAMIS_F32, shape.heads + 2 * shape.kv_heads, size, LAYOUT_EXACT),
        .output = mirror_create(context, TAMIS_F32, shape.heads, size, LAYOUT_EXACT),
        .keys = random_cache(context, shape, capacity, 1),
        .values = random_cache(context, shape, capacity, 2),
        .device_position = device_filled(context, sizeof(int32_t), POISON),
    };
    fill_input(&fixture.qkv, DATA_NORMAL, &(uint64_t){3});
    for (int pair = 0; pair < shape.rotary_size / 2; pair++)
        fixture.turns[pair] = pow(10000, -2.0 * pair / shape.rotary_size) / (2 * M_PI);
    fixture.device_turns =
        device_copy_of(context, fixture.turns, (size_t)shape.rotary_size / 2 * sizeof(double));
    fixture.step = (struct attention){.qkv = fixture.qkv.array.data,
                                      .output = fixture.output.array.data,
                                      .keys = fixture.keys.array.data,
                                      .values = fixture.values.array.data,
                                      .position = fixture.device_position,

                                      .turns = fixture.device_turns,
                                      .tokens = 1,
                                      .heads = shape.heads,
                                      .kv_heads = shape.kv_heads,
                                      .head_size = shape.head_size,
                                      .rotary_size = shape.rotary_size,
                                      .capacity = capacity};
    if (ON_GPU(context))
        fixture.scratch =
            device_filled(context, attention_gpu_scratch_bytes(&context->gpu, &fixture.step), 0);
    return fixture;
}

static void fixture_destroy(struct fixture *fixture) {
    mirror_destroy(&fixture->qkv);
    mirror_destroy(&fixture->output);
    mirror_destroy(&fixture->keys);
    mirror_destroy(&fixture->values);
    tamis_free(fixture->context, fixture->device_turns);
    tamis_free(fixture->context, fixture->device_position);
    tamis_free(fixture->context, fixture->scratch);
}

// Poisons a cache from the position on, and uploads it.
static void prepare_cache(const struct fixture *fixture, const struct mirror *cache) {
    for (int head = 0; head < fixture->step.kv_heads; head++)
        memset(cached(fixture, cache, head, fixture->position), POISON,
               (size_t)(fixture->step.capacity - fixture->position) * cache->row_bytes);
    mirror_upload(cache);
}

// Fails if anything but the position has changed.
static void download_cache(const struct fixture *fixture, const struct mirror *cache) {
    uint8_t *before = memcpy(zeroed(cache->bytes, 1), cache->host, cache->bytes);
    mirror_download(cache);
    for (int head = 0; head < fixture->step.kv_heads; head++) {
        const uint8_t *appended = (const uint8_t *)cached(fixture, cache, head, fixture->position);
        memcpy(before + (appended - cache->host), appended, cache->row_bytes);
    }
    assert_true(memcmp(before, cache->host, cache->bytes) == 0);
    free(before);
}

static void run(struct fixture *fixture, int32_t position) {
    tamis_context *context = fixture->context;
    fixture->position = position;
    assert_ok(context, tamis_copy(context, fixture->device_position, &position, sizeof position));
    prepare_cache(fixture, &fixture->keys);
    prepare_cache(fixture, &fixture->values);
    mirror_upload(&fixture->qkv);
    mirror_poison(&fixture->output);
    if (ON_GPU(context))
        assert_ok(context, attention_gpu(context, NULL, &fixture->step, fixture->scratch));
    else
        attention_cpu(&context->cpu, &fixture->step);
    mirror_download(&fixture->output);
    download_cache(fixture, &fixture->keys);
    download_cache(fixture, &fixture->values);
}

static void check_element(const struct fixture *fixture, const char *what, int head, int i, double value,
                          struct expected expected) {
    const struct attention *step = &fixture->step;
    if (!is_within(value, expected))
        fail_msg("%d/%d heads of %d, position %" PRId32 " of %d: %s[%d][%d] is %.9g, not %.9g within %.3g",
                 step->heads, step->kv_heads, step->head_size, fixture->position, step->capacity, what, head,
                 i, value, expected.value, expected.tolerance);
}

// Element i of a row of qkv, after the rotation of its first `rotary_size`; 0 in the padding.
static double rotated(const struct fixture *fixture, int row, int i, int rotary_size) {
    const float *head = mirror_row(&fixture->qkv, row);
    if (i >= rotary_size)
        return i < fixture->step.head_size ? head[i] : 0;
    const double angle = 2 * M_PI * fixture->turns[i / 2] * fixture->position;
    return head[i] * cos(angle) + (i % 2 ? head[i - 1] : -head[i + 1]) * sin(angle);
}

static void check_appended(const struct fixture *fixture, const char *what, const struct mirror *cache,
                           int first_row, int rotary_size) {
    for (int head = 0; head < fixture->step.kv_heads; head++)
        for (int i = 0; i < cache->array.columns; i++) {
            const double value = rotated(fixture, first_row + head, i, rotary_size);
            const double tolerance = 0x1p-11 * fabs(value) + (i < rotary_size ? 1e-5 : 0x1p-25);
            check_element(fixture, what, head, i,
                          half_value(cached(fixture, cache, head, fixture->position)[i]),
                          (struct expected){value, tolerance});
        }
}

// The head's softmax over the cache as it is now, which the caller frees.
static double *reference_weights(const struct fixture *fixture, int head, int kv_head) {
    const int size = fixture->step.head_size;
    double query[ATTENTION_MAX_HEAD_SIZE], total = 0;
    for (int i = 0; i < size; i++)
        query[i] = rotated(fixture, head, i, fixture->step.rotary_size);
    double *weights = zeroed((size_t)fixture->position + 1, sizeof *weights);
    for (int position = 0; position <= fixture->position; position++) {
        const uint16_t *key = cached(fixture, &fixture->keys, kv_head, position);
        double score = 0;
        for (int i = 0; i < size; i++)
            score += query[i] * half_value(key[i]);
        weights[position] = exp(score / sqrt(size));
        total += weights[position];
    }
    for (int position = 0; position <= fixture->position; position++)
        weights[position] /= total;
    return weights;
}

static void check_head(const struct fixture *fixture, int head) {
    const int kv_head = head * fixture->step.kv_heads / fixture->step.heads;
    double *weights = reference_weights(fixture, head, kv_head);
    struct expected means[ATTENTION_MAX_HEAD_SIZE] = {0};
    for (int position = 0; position <= fixture->position; position++) {
        const uint16_t *value = cached(fixture, &fixture->values, kv_head, position);
        for (int i = 0; i < fixture->step.head_size; i++) {
            const double term = weights[position] * half_value(value[i]);
            means[i].value += term;
            means[i].tolerance += softmax_error * fabs(term);
        }
    }
    free(weights);
    const float *output = mirror_row(&fixture->output, head);
    for (int i = 0; i < fixture->step.head_size; i++)
        check_element(fixture, "output", head, i, output[i], means[i]);
}

// Positions descend, since each run spoils the cache after its own. They share one scratch, and the first
// fills the cache.
static void check_positions(tamis_context *context, struct shape shape, const int *positions, size_t count) {
    struct fixture fixture = fixture_create(context, shape, positions[0] + 1);
    for (size_t i = 0; i < count; i++) {
        run(&fixture, positions[i]);
        check_appended(&fixture, "key", &fixture.keys, shape.heads, shape.rotary_size);
        check_appended(&fixture, "value", &fixture.values, shape.heads + shape.kv_heads, 0);
        for (int head = 0; head < shape.heads; head++)
            check_head(&fixture, head);
    }
    fixture_destroy(&fixture);
}

static void small_caches_of_every_shape(void **state) {
    static const struct shape shapes[] = {
        {8, 4, 8, 8},     {9, 3, 64, 64},   {2, 2, 80, 20},   {3, 1, 100, 100},
        {8, 2, 128, 128}, {16, 1, 128, 64}, {4, 1, 256, 256}, {1, 1, 256, 0},
        {14, 2, 48, 48},  {5, 1, 2, 2},     {2, 1, 33, 32},
    };
    static const int positions[] = {300, 129, 33, 32, 31, 2, 1, 0};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        check_positions(*state, shapes[i], positions, COUNT_OF(positions));
        check_positions(*state, shapes[i], (int[]){0}, 1);
    }
}

static void positions_around_every_tile_size(void **state) {
    static const struct shape shapes[] = {
        {4, 1, 128, 128}, {6, 2, 64, 64}, {2, 2, 100, 50}, {16, 1, 8, 8}, {1, 1, 256, 256}};
    static const int positions[] = {4100, 1025, 1024, 1023, 513, 512, 511, 257,
                                    256,  255,  128,  127,  64,  63,  7,   0};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check_positions(*state, shapes[i], positions, COUNT_OF(positions));
}

static void the_heads_of_real_models(void **state) {
    check_positions(*state, (struct shape){32, 8, 128, 128}, (int[]){700, 100}, 2);
    check_positions(*state, (struct shape){32, 32, 80, 80}, (int[]){200, 5}, 2);
}

// An f32 angle would be wrong in its third digit here.
static void a_distant_position(void **state) {
    check_positions(*state, (struct shape){2, 1, 8, 8}, (int[]){131071}, 1);
}

// One head of 128 whose query and keys are all 32, so that every score is equal, and beyond f16.
static void check_equal_scores(tamis_context *context, int count, uint16_t old_value, float new_value,
                               struct expected mean) {
    enum { SIZE = 128, HALF_32 = 0x5000 };
    struct fixture fixture = fixture_create(context, (struct shape){1, 1, SIZE, 0}, count);
    for (int i = 0; i < SIZE; i++) {
        for (int position = 0; position < count; position++) {
            cached(&fixture, &fixture.keys, 0, position)[i] = HALF_32;
            cached(&fixture, &fixture.values, 0, position)[i] = old_value;
        }
        for (int row = 0; row < 3; row++)
            ((float *)mirror_row(&fixture.qkv, row))[i] = row < 2 ? 32 : new_value;
    }
    run(&fixture, count - 1);
    for (int i = 0; i < SIZE; i++)
        check_element(&fixture, "output", 0, i, ((const float *)mirror_row(&fixture.output, 0))[i], mean);
    fixture_destroy(&fixture);
}

static void scores_and_sums_beyond_f16(void **state) {
    enum { HALF_1 = 0x3c00, HALF_100 = 0x5640 };
    check_equal_scores(*state, 2, HALF_1, 3, (struct expected){2, 0.01});
    check_equal_scores(*state, 4096, HALF_100, 100, (struct expected){100, 0.01});
}

// Scores that differ by hundreds: most exponentials underflow, and the running maximum leaps.
static void one_key_takes_all_the_weight(void **state) {
    enum { SIZE = 64, COUNT = 600, HALF_64 = 0x5400 };
    static const int winners[] = {0, 301, COUNT - 2};
    for (size_t at = 0; at < COUNT_OF(winners); at++) {
        struct fixture fixture = fixture_create(*state, (struct shape){1, 1, SIZE, 0}, COUNT);
        const float *query = mirror_row(&fixture.qkv, 0);
        for (int i = 0; i < SIZE; i++)
            cached(&fixture, &fixture.keys, 0, winners[at])[i] = query[i] < 0 ? 0x8000 | HALF_64 : HALF_64;
        run(&fixture, COUNT - 1);
        check_head(&fixture, 0);
        fixture_destroy(&fixture);
    }
}

static void the_same_bits_every_time_and_on_any_threads(void **state) {
    const struct shape shape = {12, 4, 64, 64};
    tamis_context *other = backend_context(5, 0);
    struct fixture first = fixture_create(*state, shape, 1000), second = fixture_create(other, shape, 1000);
    run(&first, 900);
    for (int repeat = 0; repeat < 3; repeat++) {
        run(&second, 900);
        assert_mirrors_equal(&first.output, &second.output);
    }
    fixture_destroy(&first);
    fixture_destroy(&second);
    tamis_context_destroy(other);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_caches_of_every_shape),
        cmocka_unit_test(positions_around_every_tile_size),
        cmocka_unit_test(the_heads_of_real_models),
        cmocka_unit_test(a_distant_position),
        cmocka_unit_test(scores_and_sums_beyond_f16),
        cmocka_unit_test(one_key_takes_all_the_weight),
        cmocka_unit_test(the_same_bits_every_time_and_on_any_threads),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
