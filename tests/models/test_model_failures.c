// Bad arguments, corrupt weights and too little memory: each gives an error, and loses nothing.
#include <math.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "models/support/model_files.h"
#include "models/support/runs.h"

static const struct model_sizes shape = {TAMIS_Q8_0, 64, 96, 4, 2, 16, 101};

enum { PROMPT = 3 };
static const int32_t prompt[PROMPT] = {1, 30, 77};

#define assert_invalid(call) assert_int_equal(call, TAMIS_INVALID_ARGUMENT)

static struct run open_built(tamis_context *context, struct builder *builder, int64_t capacity) {
    return run_file(context, builder_save(builder), capacity);
}

// The sequence must hold just the prompt, and go on as a new one would.
static void assert_unharmed(const struct run *run) {
    const struct run fresh = run_beside(run, run->context, tamis_sequence_capacity(run->sequence));
    run_append(&fresh, prompt, PROMPT);
    assert_same_logits(run, &fresh);
    run_append(&fresh, prompt, 1);
    run_append(run, prompt, 1);
    assert_same_logits(run, &fresh);
    tamis_sequence_destroy(fresh.sequence);
}

static void test_a_refused_append_adds_nothing(void **state) {
    struct run run = open_built(*state, builder_new(shape), 2 * PROMPT - 1);
    run_append(&run, prompt, PROMPT);
    const int32_t bad_ids[] = {-1, shape.vocabulary_size, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < COUNT_OF(bad_ids); i++) {
        assert_invalid(tamis_sequence_append(run.sequence, (const int32_t[]){5, bad_ids[i]}, 2, NULL));
        assert_contains(tamis_context_error(*state), "token");
    }
    assert_int_equal(tamis_sequence_append(run.sequence, prompt, PROMPT, NULL), TAMIS_TOO_SMALL);
    assert_int_equal(tamis_sequence_append(run.sequence, prompt, INT64_MAX, NULL), TAMIS_TOO_SMALL);
    assert_invalid(tamis_sequence_append(run.sequence, prompt, -1, NULL));
    assert_invalid(tamis_sequence_append(run.sequence, NULL, 1, NULL));
    assert_invalid(tamis_sequence_append(run.sequence, prompt, 1, &(tamis_append_options){0}));
    assert_ok(*state, tamis_sequence_append(run.sequence, NULL, 0, NULL));
    assert_unharmed(&run);
    run_close(&run);
}

static void test_invalid_calls_on_a_sequence(void **state) {
    struct run run = open_built(*state, builder_new(shape), 8);
    float logits[101];
    assert_invalid(tamis_sequence_logits(run.sequence, logits, COUNT_OF(logits)));
    assert_contains(tamis_context_error(*state), "empty");
    assert_invalid(tamis_sequence_generate(run.sequence, 1, NULL, NULL, NULL));
    assert_contains(tamis_context_error(*state), "empty");

    run_append(&run, prompt, PROMPT);
    assert_int_equal(tamis_sequence_logits(run.sequence, logits, COUNT_OF(logits) - 1), TAMIS_TOO_SMALL);
    assert_invalid(tamis_sequence_logits(run.sequence, NULL, COUNT_OF(logits)));
    assert_invalid(tamis_sequence_truncate(run.sequence, -1));
    assert_invalid(tamis_sequence_truncate(run.sequence, PROMPT + 1));
    assert_invalid(tamis_sequence_generate(run.sequence, -1, NULL, NULL, NULL));
    assert_invalid(tamis_sequence_generate(run.sequence, 1, NULL, NULL, &(tamis_generate_options){0}));
    assert_unharmed(&run);
    run_close(&run);
}

static void test_invalid_capacities(void **state) {
    struct run run = open_built(*state, builder_new(shape), 1);
    const int64_t capacities[] = {-1, (1 << 24) + 1, INT64_MAX};
    for (size_t i = 0; i < COUNT_OF(capacities); i++) {
        tamis_sequence_options options = TAMIS_SEQUENCE_OPTIONS;
        options.capacity = capacities[i];
        tamis_sequence *sequence = run.sequence;
        assert_invalid(tamis_sequence_create(*state, run.model, &options, &sequence));
        assert_null(sequence);
    }
    run_close(&run);
}

static void test_invalid_batches(void **state) {
    struct run run = open_built(*state, builder_new(shape), 1);
    const int32_t batches[] = {-1, 65537};
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        tamis_sequence_options options = TAMIS_SEQUENCE_OPTIONS;
        options.batch = batches[i];
        tamis_sequence *sequence;
        assert_invalid(tamis_sequence_create(*state, run.model, &options, &sequence));
        assert_contains(tamis_context_error(*state), "batch is from 0 to 65536");
    }
    run_close(&run);
}

static void assert_options_refused(tamis_context *context, tamis_model_options options, const char *cause) {
    options.struct_size = sizeof options;
    tamis_model *model;
    assert_invalid(tamis_model_synthesize(context, "tiny:f16", &options, &model));
    assert_contains(tamis_context_error(context), cause);
}

static void test_invalid_model_options(void **state) {
    tamis_sequence_options sequence = TAMIS_SEQUENCE_OPTIONS;
    sequence.capacity = -1;
    assert_options_refused(*state, (tamis_model_options){.sequence = &sequence}, "capacity");
    assert_options_refused(
        *state, (tamis_model_options){.flags = TAMIS_MODEL_SET_RESIDENT_LAYERS, .resident_layers = -1},
        "resident_layers");
    const tamis_model_options newer = {sizeof newer, .flags = 0x40000001};
    tamis_model *model;
    assert_int_equal(tamis_model_synthesize(*state, "tiny:f16", &newer, &model), TAMIS_UNSUPPORTED);
    assert_contains(tamis_context_error(*state), "lacks the flags 0x40000000");
}

static void test_invalid_append_options(void **state) {
    struct run run = open_built(*state, builder_new(shape), 8);
    run_append(&run, prompt, PROMPT);
    tamis_append_options options = TAMIS_APPEND_OPTIONS;
    const int64_t firsts[] = {-1, PROMPT + 1, INT64_MAX};
    for (size_t i = 0; i < COUNT_OF(firsts); i++) {
        options.first_output = firsts[i];
        assert_invalid(tamis_sequence_append(run.sequence, prompt, PROMPT, &options));
        assert_contains(tamis_context_error(*state), "first_output");
    }
    options.first_output = 0;
    options.reserved = 1;
    assert_invalid(tamis_sequence_append(run.sequence, prompt, PROMPT, &options));
    assert_contains(tamis_context_error(*state), "append options: reserved");
    assert_unharmed(&run);
    run_close(&run);
}

static void test_null_arguments(void **state) {
    struct run run = open_built(*state, builder_new(shape), 1);
    tamis_model *model;
    tamis_sequence *sequence;
    float logit;
    assert_invalid(tamis_model_load(NULL, "model.gguf", NULL, &model));
    assert_invalid(tamis_model_load(*state, NULL, NULL, &model));
    assert_invalid(tamis_model_load(*state, "model.gguf", NULL, NULL));
    assert_invalid(tamis_model_load(*state, "model.gguf", &(tamis_model_options){0}, &model));
    assert_invalid(tamis_model_synthesize(NULL, "tiny:f16", NULL, &model));
    assert_invalid(tamis_model_synthesize(*state, NULL, NULL, &model));
    assert_invalid(tamis_model_synthesize(*state, "tiny:f16", NULL, NULL));
    assert_invalid(tamis_model_describe(*state, NULL, &run.info));
    assert_invalid(tamis_model_describe(*state, run.model, NULL));
    assert_invalid(tamis_sequence_create(NULL, run.model, NULL, &sequence));
    assert_invalid(tamis_sequence_create(*state, NULL, NULL, &sequence));
    assert_invalid(tamis_sequence_create(*state, run.model, NULL, NULL));
    assert_invalid(tamis_sequence_append(NULL, prompt, 1, NULL));
    assert_invalid(tamis_sequence_logits(NULL, &logit, 1));
    assert_invalid(tamis_sequence_truncate(NULL, 0));
    assert_invalid(tamis_sequence_generate(NULL, 1, NULL, NULL, NULL));
    tamis_sequence_destroy(NULL);
    tamis_model_destroy(NULL);
    run_close(&run);
}

static void test_a_sequence_must_be_on_its_models_device(void **state) {
    if (!context_on_gpu(*state)) {
        print_message("skipped: this needs a GPU\n");
        skip();
    }
    struct run run = open_built(*state, builder_new(shape), 1);
    tamis_context *cpu = cpu_context();
    tamis_sequence *sequence;
    assert_invalid(tamis_sequence_create(cpu, run.model, NULL, &sequence));
    assert_contains(tamis_context_error(cpu), "device");
    tamis_context_destroy(cpu);
    run_close(&run);
}

// One NaN must survive rounding to int8, the f16 cache, the softmax and the search for the best token.
static void test_small_models_with_one_nan_weight(void **state) {
    static const struct {
        const char *name;
        int columns;
        int rows;
    } tensors[] = {
        {"blk.0.attn_norm.weight", 64, 1}, {"blk.0.attn_q.weight", 64, 64},   {"blk.1.attn_k.weight", 64, 32},
        {"blk.1.attn_v.weight", 64, 32},   {"blk.1.ffn_gate.weight", 64, 96}, {"output.weight", 64, 101},
    };
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        struct builder *builder = builder_new(shape);
        float *weights =
            builder_matrix(builder, tensors[i].name, TAMIS_F32, tensors[i].columns, tensors[i].rows);
        weights[tensors[i].columns * tensors[i].rows / 3] = i % 2 ? NAN : -NAN;
        struct run run = open_built(*state, builder, 8);
        run_append(&run, prompt, PROMPT);
        const struct generated generated = run_generate(&run, 4, 0);
        if (generated.status != TAMIS_BAD_FILE)
            fail_msg("a NaN in %s gave \"%s\"", tensors[i].name, tamis_status_name(generated.status));
        assert_contains(tamis_context_error(*state), "NaN");
        assert_int_equal(generated.count, 0);
        assert_int_equal(tamis_sequence_length(run.sequence), PROMPT);
        free(generated.tokens);
        run_close(&run);
    }
}

// The cache past a sequence's end may hold anything.
static void test_truncating_forgets_a_nan(void **state) {
    struct builder *builder = builder_new(shape);
    float *table =
        builder_matrix(builder, "token_embd.weight", TAMIS_F32, shape.width, shape.vocabulary_size);
    table[0] = NAN;
    struct run run = open_built(*state, builder, 16);
    run_append(&run, prompt, PROMPT);
    run_append(&run, (const int32_t[]){0, 5, 6, 7}, 4);
    assert_int_equal(tamis_sequence_generate(run.sequence, 4, NULL, NULL, NULL), TAMIS_BAD_FILE);
    assert_ok(*state, tamis_sequence_truncate(run.sequence, PROMPT));
    assert_unharmed(&run);
    run_close(&run);
}

// Loads the model and makes a sequence, and leaves neither.
static tamis_status try_to_open(tamis_context *context, const char *path) {
    tamis_model *model;
    const tamis_sequence_options size = {sizeof size, .batch = 1};
    TRY(tamis_model_load(context, path,
                         &(tamis_model_options){sizeof(tamis_model_options), .sequence = &size}, &model));
    tamis_sequence *sequence;
    const tamis_status status = tamis_sequence_create(context, model, &size, &sequence);
    assert_int_equal(sequence != NULL, status == TAMIS_OK);
    tamis_sequence_destroy(sequence);
    tamis_model_destroy(model);
    return status;
}

// The limit is exactly what the run needs, and a ballast moves the point at which it is reached.
static void test_memory_runs_out_midway(void **state) {
    const struct model_file file = synthetic_file("tiny:q4_k_m", 1);
    const uint64_t before = memory_held(*state);
    struct run free_run = run_open(*state, file.path, 0);
    const uint64_t need = memory_held(*state) - before;
    assert_true(need >= (uint64_t)(free_run.info.cache_bytes_per_token * 4096));

    tamis_context *context = backend_context(0, need);
    enum { STEPS = 8 };
    for (uint64_t step = 0; step <= STEPS; step++) {
        const uint64_t ballast_bytes = step ? need * step / STEPS : 1;
        void *ballast;
        assert_ok(context, tamis_allocate(context, ballast_bytes, &ballast));
        assert_int_equal(try_to_open(context, file.path), TAMIS_OUT_OF_MEMORY);
        assert_contains(tamis_context_error(context), "memory limit");
        assert_int_equal(memory_held(context), ballast_bytes);
        tamis_free(context, ballast);
    }

    struct run limited = run_open(context, file.path, 0);
    run_append(&limited, prompt, PROMPT);
    run_append(&free_run, prompt, PROMPT);
    assert_ok(context, tamis_sequence_generate(limited.sequence, 8, NULL, NULL, NULL));
    assert_ok(*state, tamis_sequence_generate(free_run.sequence, 8, NULL, NULL, NULL));
    assert_same_logits(&free_run, &limited);
    run_close(&limited);
    assert_int_equal(memory_held(context), 0);
    tamis_context_destroy(context);
    run_close(&free_run);
    close(file.descriptor);
}

// The cache would take 4 TiB, so the device itself refuses.
static void test_a_cache_larger_than_the_device(void **state) {
    const struct model_sizes wide = {TAMIS_Q8_0, 32, 32, 128, 128, 256, 101};
    struct run run = open_built(*state, builder_new(wide), 8);
    run_append(&run, prompt, PROMPT);
    const uint64_t held = memory_held(*state);
    tamis_sequence_options options = TAMIS_SEQUENCE_OPTIONS;
    options.capacity = 1 << 24;
    tamis_sequence *sequence;
    assert_int_equal(tamis_sequence_create(*state, run.model, &options, &sequence), TAMIS_OUT_OF_MEMORY);
    assert_int_equal(memory_held(*state), held);
    assert_unharmed(&run);
    run_close(&run);
}

// The host has the memory free, so the message must not blame that.
static void test_a_limit_on_the_process_is_named(void **state) {
#ifdef __SANITIZE_ADDRESS__
    const bool reserves_addresses = true;
#else
    const bool reserves_addresses = context_on_gpu(*state);
#endif
    if (reserves_addresses) {
        print_message("skipped: CUDA and ASan cannot run under a limit on addresses\n");
        skip();
    }
    enum { LIMIT = 256 << 20 };
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_AS, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_AS, &(struct rlimit){LIMIT, usual.rlim_max}), 0);
    void *memory;
    const tamis_status status = tamis_allocate(*state, LIMIT, &memory);
    assert_int_equal(setrlimit(RLIMIT_AS, &usual), 0);
    assert_int_equal(status, TAMIS_OUT_OF_MEMORY);
    assert_contains(tamis_context_error(*state), "ulimit -v");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_refused_append_adds_nothing),
        cmocka_unit_test(test_invalid_calls_on_a_sequence),
        cmocka_unit_test(test_invalid_capacities),
        cmocka_unit_test(test_invalid_batches),
        cmocka_unit_test(test_invalid_model_options),
        cmocka_unit_test(test_invalid_append_options),
        cmocka_unit_test(test_null_arguments),
        cmocka_unit_test(test_a_sequence_must_be_on_its_models_device),
        cmocka_unit_test(test_small_models_with_one_nan_weight),
        cmocka_unit_test(test_truncating_forgets_a_nan),
        cmocka_unit_test(test_memory_runs_out_midway),
        cmocka_unit_test(test_a_cache_larger_than_the_device),
        cmocka_unit_test(test_a_limit_on_the_process_is_named),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
