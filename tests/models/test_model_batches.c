// Prompts in batches: their edges, the logits and logprobs of every position, and the memory that they take.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "models/support/agreement.h"
#include "models/support/reference.h"
#include "models/support/runs.h"

static const struct model_sizes narrow = {TAMIS_F16, 64, 96, 4, 2, 64, 101};

// Its logits outgrow the other activations, so the head takes a batch in several parts.
static const struct model_sizes wordy = {TAMIS_F16, 64, 96, 2, 1, 16, 5003};

static const float UNTOUCHED = 12345;

// Random tokens, and the reference's logits after each.
struct text {
    struct run run;
    int32_t *tokens;
    float *expected;
    int64_t count, vocabulary;
    struct bounds bounds;
};

static struct text text_of(tamis_context *context, const char *architecture, struct model_sizes shape,
                           int64_t count) {
    const struct model_file file = builder_save(builder_of(architecture, shape));
    struct text text = {run_open(context, file.path, count), .count = count,
                        .vocabulary = shape.vocabulary_size, .bounds = model_bounds(context, shape.type)};
    text.tokens = random_tokens(&text.run, count, 1);
    text.expected = reference_logits(file.path, text.tokens, count);
    close(file.descriptor);
    return text;
}

static struct text text_open(tamis_context *context, struct model_sizes shape, int64_t count) {
    return text_of(context, "llama", shape, count);
}

static void text_close(struct text *text) {
    free(text->expected);
    free(text->tokens);
    run_close(&text->run);
}

static void check_batch_sizes(tamis_context *context, const char *architecture, struct model_sizes shape) {
    enum { COUNT = 301 };
    struct text text = text_of(context, architecture, shape, COUNT);
    float *by_token = run_each(&text.run, text.tokens, COUNT);
    const int32_t batches[] = {1, 2, 17, 130, 300, COUNT};
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        const struct run run = run_in_batches(&text.run, COUNT, batches[i]);
        assert_int_equal(tamis_sequence_batch(run.sequence), batches[i]);
        float *actual = run_all(&run, text.tokens, COUNT);
        char subject[64];
        (void)snprintf(subject, sizeof subject, "%s in batches of %d", tamis_type_name(shape.type),
                       batches[i]);
        assert_agree(subject, text.expected, actual, COUNT, text.vocabulary, text.bounds);
        assert_agree("the same against single tokens", by_token, actual, COUNT, text.vocabulary,
                     bounds_between_runs(text.bounds));
        if (batches[i] == 1)
            assert_memory_equal(actual, by_token, COUNT * (size_t)text.vocabulary * sizeof *actual);
        free(actual);
        tamis_sequence_destroy(run.sequence);
    }
    free(by_token);
    text_close(&text);
}

static void test_batch_sizes(void **state) {
    check_batch_sizes(*state, "llama", narrow);
    check_batch_sizes(*state, "llama", (struct model_sizes){TAMIS_Q4_K, 256, 256, 2, 1, 128, 101});
}

static void test_batch_sizes_with_experts(void **state) {
    check_batch_sizes(*state, "granitemoe", narrow);
    check_batch_sizes(*state, "gpt-oss", (struct model_sizes){TAMIS_MXFP4, 96, 160, 2, 1, 64, 101});
}

static void test_batch_sizes_of_recent_architectures(void **state) {
    for (const char *const *name = recent_architectures; *name; name++)
        check_batch_sizes(*state, *name, (struct model_sizes){TAMIS_F16, 64, 96, 4, 2, 32, 101});
}

// Every append starts a batch, at any depth, and single tokens come between.
static void test_appends_of_many_sizes(void **state) {
    const int64_t sizes[] = {1, 2, 1, 63, 64, 65, 1, 129, 3};
    struct text text = text_open(*state, narrow, 329);
    const struct run run = run_in_batches(&text.run, text.count, 64);
    float *actual = calloc((size_t)(text.count * text.vocabulary), sizeof *actual);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const int64_t done = tamis_sequence_length(run.sequence);
        const tamis_append_options options = {sizeof options, .logits = actual + done * text.vocabulary};
        assert_ok(*state, tamis_sequence_append(run.sequence, text.tokens + done, sizes[i], &options));
    }
    assert_agree("appends of many sizes", text.expected, actual, text.count, text.vocabulary, text.bounds);
    free(actual);
    tamis_sequence_destroy(run.sequence);
    text_close(&text);
}

static double logprob_from(const float *logits, int64_t size, int32_t token) {
    double total = 0;
    for (int64_t i = 0; i < size; i++)
        total += exp((double)logits[i] - logits[token]);
    return -log(total);
}

static void assert_near(double expected, double actual, double tolerance, int64_t position) {
    if (!(fabs(expected - actual) <= tolerance))
        fail_msg("the logprob at %d is %.7g, not %.7g", (int)position, actual, expected);
}

// With one more element than is asked for, which must stay untouched.
static float *marked_floats(int64_t count) {
    float *floats = calloc((size_t)count + 1, sizeof *floats);
    for (int64_t i = 0; i <= count; i++)
        floats[i] = UNTOUCHED;
    return floats;
}

enum wanted { WANT_LOGITS = 1, WANT_LOGPROBS = 2, WANT_BOTH = 3 };

// Against the reference, and far more nearly against any logits that came with them.
static void check_logprobs(const struct text *text, const tamis_append_options *outputs, int64_t first) {
    const int64_t size = text->vocabulary;
    for (int64_t at = first; at < text->count; at++) {
        const float actual = outputs->logprobs[at - first];
        const int32_t token = text->tokens[at];
        if (at == 0)
            assert_near(0, actual, 0, at);
        else
            assert_near(logprob_from(text->expected + (at - 1) * size, size, token), actual, 0.1, at);
        if (outputs->logits && at > first)
            assert_near(logprob_from(outputs->logits + (at - 1 - first) * size, size, token), actual, 2e-5,
                        at);
    }
}

// Appends the rest of the text.
static void check_outputs(const struct text *text, const struct run *run, int64_t first_output,
                          enum wanted wanted) {
    const int64_t length = tamis_sequence_length(run->sequence), first = length + first_output;
    const int64_t count = text->count - first, size = text->vocabulary;
    float *logits = marked_floats(count * size), *logprobs = marked_floats(count);
    const tamis_append_options options = {sizeof options, 0, first_output,
                                          wanted & WANT_LOGITS ? logits : NULL,
                                          wanted & WANT_LOGPROBS ? logprobs : NULL};
    assert_ok(run->context,
              tamis_sequence_append(run->sequence, text->tokens + length, text->count - length, &options));
    assert_true(logits[count * size] == UNTOUCHED && logprobs[count] == UNTOUCHED);
    float *last = run_logits(run);
    assert_agree("the last token", text->expected + (text->count - 1) * size, last, 1, size, text->bounds);
    if (options.logits && count) {
        assert_agree("the outputs", text->expected + first * size, logits, count, size, text->bounds);
        assert_memory_equal(logits + (count - 1) * size, last, (size_t)size * sizeof *last);
    }
    if (options.logprobs)
        check_logprobs(text, &options, first);
    free(last);
    free(logprobs);
    free(logits);
}

static void test_outputs_from_any_position(void **state) {
    enum { COUNT = 45, BATCH = 22 };
    struct text text = text_open(*state, wordy, COUNT);
    const struct run run = run_in_batches(&text.run, COUNT, BATCH);
    const int64_t firsts[] = {0, 1, 7, BATCH - 1, BATCH, BATCH + 1, COUNT - 1, COUNT};
    for (size_t i = 0; i < COUNT_OF(firsts); i++) {
        for (enum wanted wanted = WANT_LOGITS; wanted <= WANT_BOTH; wanted++) {
            assert_ok(*state, tamis_sequence_truncate(run.sequence, 0));
            check_outputs(&text, &run, firsts[i], wanted);
        }
    }
    tamis_sequence_destroy(run.sequence);
    text_close(&text);
}

// The first new token's logprob needs the logits before it, which are kept only after an append.
static void test_small_outputs_after_appending_truncating_and_generating(void **state) {
    enum { COUNT = 20, START = 6 };
    struct text text = text_open(*state, wordy, COUNT);
    const struct run run = run_in_batches(&text.run, COUNT, 9);
    run_append(&run, text.tokens, START);
    check_outputs(&text, &run, 0, WANT_BOTH);
    assert_ok(*state, tamis_sequence_truncate(run.sequence, START));
    check_outputs(&text, &run, 0, WANT_BOTH);
    assert_ok(*state, tamis_sequence_truncate(run.sequence, 1));
    check_outputs(&text, &run, 0, WANT_LOGPROBS);

    assert_ok(*state, tamis_sequence_truncate(run.sequence, START));
    const tamis_generate_options forced = {sizeof forced, 0, NULL, &text.tokens[START], &(float){1000}, 1};
    assert_ok(*state, tamis_sequence_generate(run.sequence, 1, NULL, NULL, &forced));
    check_outputs(&text, &run, 0, WANT_BOTH);

    assert_ok(*state, tamis_sequence_truncate(run.sequence, START));
    run_append(&run, text.tokens + START, COUNT - 1 - START);
    check_outputs(&text, &run, 0, WANT_BOTH);
    tamis_sequence_destroy(run.sequence);
    text_close(&text);
}

static void score_three_tokens(tamis_context *context, struct builder *builder,
                               tamis_append_options options) {
    struct run single = run_file(context, builder_save(builder), 1);
    const struct run run = run_in_batches(&single, 3, 0);
    options.struct_size = sizeof options;
    assert_ok(context, tamis_sequence_append(run.sequence, (const int32_t[]){1, 2, 3}, 3, &options));
    tamis_sequence_destroy(run.sequence);
    run_close(&single);
}

static void test_logprobs_of_huge_logits_and_of_a_nan(void **state) {
    enum { SIZE = 101 };
    float logits[3][SIZE], logprobs[3];
    struct builder *builder = builder_new(narrow);
    float *bias = builder_vector(builder, "output.bias", SIZE, 5000, 0);
    bias[7] = -INFINITY;
    score_three_tokens(*state, builder, (tamis_append_options){.logits = logits[0], .logprobs = logprobs});
    for (int32_t i = 1; i < 3; i++)
        assert_near(logprob_from(logits[i - 1], SIZE, i + 1), logprobs[i], 2e-5, i);

    builder = builder_new(narrow);
    builder_vector(builder, "output.bias", SIZE, 0, 0)[SIZE - 1] = NAN;
    score_three_tokens(*state, builder, (tamis_append_options){.logprobs = logprobs});
    assert_true(isnan(logprobs[1]) && isnan(logprobs[2]));
}

// The cache past a batch's end may hold anything.
static void test_a_batch_ignores_a_truncated_nan(void **state) {
    enum { CAPACITY = 150, COUNT = 37 };
    struct builder *builder = builder_new(narrow);
    float *table =
        builder_matrix(builder, "token_embd.weight", TAMIS_F32, narrow.width, narrow.vocabulary_size);
    table[0] = NAN;
    struct run single = run_file(*state, builder_save(builder), 1);
    const struct run used = run_in_batches(&single, CAPACITY, 0),
                     fresh = run_in_batches(&single, CAPACITY, 0);
    int32_t tokens[CAPACITY] = {0};
    run_append(&used, tokens, CAPACITY);
    assert_ok(*state, tamis_sequence_truncate(used.sequence, 0));
    for (int32_t i = 0; i < COUNT; i++)
        tokens[i] = i + 1;
    run_append(&used, tokens, COUNT);
    run_append(&fresh, tokens, COUNT);
    assert_same_logits(&used, &fresh);
    tamis_sequence_destroy(fresh.sequence);
    tamis_sequence_destroy(used.sequence);
    run_close(&single);
}

static void test_the_batch_is_cut_to_the_capacity(void **state) {
    struct run single = run_file(*state, builder_save(builder_new(narrow)), 1);
    const struct {
        int64_t capacity;
        int32_t batch, expected;
    } cases[] = {{5, 0, 5}, {5, 65536, 5}, {5, 4, 4}, {5000, 0, context_on_gpu(*state) ? 2048 : 256}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct run run = run_in_batches(&single, cases[i].capacity, cases[i].batch);
        assert_int_equal(tamis_sequence_batch(run.sequence), cases[i].expected);
        tamis_sequence_destroy(run.sequence);
    }
    assert_int_equal(tamis_sequence_batch(NULL), 0);
    run_close(&single);
}

static int64_t sequence_bytes(const struct run *single, int64_t capacity, int32_t batch) {
    const uint64_t before = memory_held(single->context);
    const struct run run = run_in_batches(single, capacity, batch);
    const uint64_t bytes = memory_held(single->context) - before;
    tamis_sequence_destroy(run.sequence);
    return (int64_t)bytes;
}

// Beside its cache, a position has only its token and its logprob.
static void test_memory_is_linear_in_the_capacity(void **state) {
    enum { STEP = 1 << 15, BATCH = 512, OTHER_BYTES_PER_TOKEN = 8 };
    struct run single = run_file(*state, builder_save(builder_new(narrow)), 1);
    const int64_t cache = single.info.cache_bytes_per_token;
    for (int64_t capacity = STEP; capacity <= 2 * STEP; capacity *= 2) {
        const int64_t growth =
            sequence_bytes(&single, 2 * capacity, BATCH) - sequence_bytes(&single, capacity, BATCH);
        assert_in_range(growth, capacity * cache, capacity * (cache + OTHER_BYTES_PER_TOKEN));
    }
    run_close(&single);
}

static void test_a_batch_has_no_logits_for_each_token(void **state) {
    enum { BATCH = 2048 };
    struct model_sizes terse = wordy;
    terse.vocabulary_size = 2;
    struct run many = run_file(*state, builder_save(builder_new(wordy)), 1);
    struct run few = run_file(*state, builder_save(builder_new(terse)), 1);
    assert_in_range(sequence_bytes(&many, BATCH, BATCH) - sequence_bytes(&few, BATCH, BATCH), 1,
                    BATCH * sizeof(float) * (size_t)wordy.vocabulary_size / 2);
    run_close(&few);
    run_close(&many);
}

// With its limit at what it holds, the context would refuse a single byte.
static void test_passes_allocate_nothing(void **state) {
    (void)state;
    enum { COUNT = 300 };
    tamis_context *context = backend_context(0, 0);
    struct text text = text_open(context, narrow, COUNT);
    const struct run run = run_in_batches(&text.run, COUNT + 2, 140);
    context->memory_limit = memory_held(context);
    check_outputs(&text, &run, 0, WANT_BOTH);
    assert_ok(context, tamis_sequence_generate(run.sequence, 2, NULL, NULL, NULL));
    assert_int_equal(memory_held(context), context->memory_limit);
    tamis_sequence_destroy(run.sequence);
    text_close(&text);
    tamis_context_destroy(context);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_batch_sizes),
        cmocka_unit_test(test_batch_sizes_with_experts),
        cmocka_unit_test(test_batch_sizes_of_recent_architectures),
        cmocka_unit_test(test_appends_of_many_sizes),
        cmocka_unit_test(test_outputs_from_any_position),
        cmocka_unit_test(test_small_outputs_after_appending_truncating_and_generating),
        cmocka_unit_test(test_logprobs_of_huge_logits_and_of_a_nan),
        cmocka_unit_test(test_a_batch_ignores_a_truncated_nan),
        cmocka_unit_test(test_the_batch_is_cut_to_the_capacity),
        cmocka_unit_test(test_memory_is_linear_in_the_capacity),
        cmocka_unit_test(test_a_batch_has_no_logits_for_each_token),
        cmocka_unit_test(test_passes_allocate_nothing),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
