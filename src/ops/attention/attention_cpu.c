// The caller's thread appends the key and value. Then each head, on one thread, walks the cache in tiles
// with an online softmax: a running maximum, and sums that are rescaled when it grows.
#include "ops/attention/attention_cpu.h"

#include <math.h>
#include <string.h>

#include "cpu/host.h"
#include "ops/attention/tile_cpu.h"

// Heads times positions times head size; less is done before another thread wakes.
enum { MIN_PARALLEL_WORK = 1 << 14 };

static void score(const float *query, const f16_element *keys, int64_t count, int64_t size, float *scores) {
    for (int64_t position = 0; position < count; position++) {
        float sum = 0;
        for (int64_t i = 0; i < size; i++)
            sum += query[i] * f16_to_float(keys[position * size + i]);
        scores[position] = sum;
    }
}

static float exponentiate(float *scores, int64_t count, float maximum) {
    float total = 0;
    for (int64_t position = 0; position < count; position++) {
        scores[position] = expf(scores[position] - maximum);
        total += scores[position];
    }
    return total;
}

static void accumulate(const float *weights, const f16_element *values, int64_t count, int64_t size,
                       float *sums) {
    for (int64_t position = 0; position < count; position++)
        for (int64_t i = 0; i < size; i++)
            sums[i] += weights[position] * f16_to_float(values[position * size + i]);
}

static const struct tile_kernels tile_kernels_portable = {score, exponentiate, accumulate};

struct rotation {
    float cosines[ATTENTION_MAX_HEAD_SIZE / 2];
    float sines[ATTENTION_MAX_HEAD_SIZE / 2];
    int64_t pairs;
};

static void find_rotation(const struct attention *step, struct rotation *rotation) {
    rotation->pairs = step->rotary_size / 2;
    for (int64_t pair = 0; pair < rotation->pairs; pair++) {
        const double turns = *step->position * step->turns[pair];
        const double angle = 2 * M_PI * (turns - floor(turns));
        rotation->cosines[pair] = (float)cos(angle);
        rotation->sines[pair] = (float)sin(angle);
    }
}

static void rotate(const struct rotation *rotation, float *head) {
    for (int64_t pair = 0; pair < rotation->pairs; pair++) {
        const float first = head[2 * pair], second = head[2 * pair + 1];
        head[2 * pair] = first * rotation->cosines[pair] - second * rotation->sines[pair];
        head[2 * pair + 1] = first * rotation->sines[pair] + second * rotation->cosines[pair];
    }
}

// Copies one of the heads in qkv, padded with zeros.
static void read_head(const struct attention *step, int64_t index, float head[ATTENTION_MAX_HEAD_SIZE]) {
    memset(head, 0, ATTENTION_MAX_HEAD_SIZE * sizeof *head);
    memcpy(head, step->qkv + index * step->head_size, (size_t)step->head_size * sizeof *head);
}

static int64_t cache_offset(const struct attention *step, int64_t kv_head, int64_t position) {
    return (kv_head * step->capacity + position) * attention_cached_size(step->head_size);
}

static void append(const struct attention *step, const struct rotation *rotation, int64_t kv_head) {
    float key[ATTENTION_MAX_HEAD_SIZE], value[ATTENTION_MAX_HEAD_SIZE];
    read_head(step, step->heads + kv_head, key);
    read_head(step, step->heads + step->kv_heads + kv_head, value);
    rotate(rotation, key);
    const int64_t offset = cache_offset(step, kv_head, *step->position);
    for (int i = 0; i < attention_cached_size(step->head_size); i++) {
        step->keys[offset + i] = f16_from_float(key[i]);
        step->values[offset + i] = f16_from_float(value[i]);
    }
}

static float largest_score(const float *scores, int64_t count, float maximum) {
#pragma omp simd reduction(max : maximum)
    for (int64_t i = 0; i < count; i++)
        maximum = scores[i] > maximum ? scores[i] : maximum;
    return maximum;
}

static void attend(const struct tile_kernels *kernels, const struct attention *step,
                   const struct rotation *rotation, int64_t head) {
    const int64_t size = attention_cached_size(step->head_size), positions = (int64_t)*step->position + 1;
    float query[ATTENTION_MAX_HEAD_SIZE];
    read_head(step, head, query);
    rotate(rotation, query);
    const float scale = 1 / sqrtf((float)step->head_size);
    for (int64_t i = 0; i < size; i++)
        query[i] *= scale;

    float sums[ATTENTION_MAX_HEAD_SIZE] = {0}, scores[TILE_POSITIONS], maximum = -INFINITY, total = 0;
    for (int64_t first = 0; first < positions; first += TILE_POSITIONS) {
        const int64_t count = smaller(TILE_POSITIONS, positions - first);
        const int64_t offset = cache_offset(step, head / (step->heads / step->kv_heads), first);
        kernels->score(query, step->keys + offset, count, size, scores);
        const float previous = maximum;
        maximum = largest_score(scores, count, previous);
        const float shrink = expf(previous - maximum);
        total = total * shrink + kernels->exponentiate(scores, count, maximum);
        for (int64_t i = 0; i < size; i++)
            sums[i] *= shrink;
        kernels->accumulate(scores, step->values + offset, count, size, sums);
    }
    for (int i = 0; i < step->head_size; i++)
        step->output[head * step->head_size + i] = sums[i] / total;
}

static void attend_token(const struct cpu_settings *cpu, const struct attention *step) {
    const struct tile_kernels *kernels = USES_AVX2(cpu) ? &tile_kernels_avx2 : &tile_kernels_portable;
    struct rotation rotation;
    find_rotation(step, &rotation);
    for (int kv_head = 0; kv_head < step->kv_heads; kv_head++)
        append(step, &rotation, kv_head);
    const double work = (double)step->heads * step->head_size * (*step->position + 1.0);
    // A static schedule leaves heads that share keys and values to one core, whose cache then holds them.
#pragma omp parallel for schedule(static) num_threads(cpu->threads) if (work >= MIN_PARALLEL_WORK)
    for (int head = 0; head < step->heads; head++)
        attend(kernels, step, &rotation, head);
}

void attention_cpu(const struct cpu_settings *cpu, const struct attention *step) {
    for (int64_t token = 0; token < step->tokens; token++) {
        const int32_t position = (int32_t)(*step->position - (step->tokens - 1 - token));
        struct attention one = *step;
        one.qkv += token * (step->heads + 2 * step->kv_heads) * step->head_size;
        one.output += token * step->heads * step->head_size;
        one.position = &position;
        attend_token(cpu, &one);
    }
}
