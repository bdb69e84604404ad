// Streamed layers give the resident run's bits. The CPU never chooses to stream, but it can run the same
// steps, which checks the slots' layout without a GPU.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/sequence.h"
#include "model/residency.h"
#include "models/support/oracle.h"
#include "models/support/traces.h"

enum { ALL_LAYERS = 1000, AS_MANY_AS_FIT = -1 };

static tamis_status load(tamis_context *context, const char *path, int resident, tamis_sequence_options size,
                         tamis_model **model) {
    tamis_model_options options = TAMIS_MODEL_OPTIONS;
    options.sequence = &size;
    if (resident != AS_MANY_AS_FIT) {
        options.flags = TAMIS_MODEL_SET_RESIDENT_LAYERS;
        options.resident_layers = resident;
    }
    return tamis_model_load(context, path, &options, model);
}

static struct run open_streamed(tamis_context *context, const char *path, int resident, int64_t capacity,
                                int32_t batch) {
    struct run run = {context, .info = TAMIS_MODEL_INFO};
    const tamis_sequence_options size = {sizeof size, .batch = batch, .capacity = capacity};
    assert_ok(context, load(context, path, resident, size, &run.model));
    if (!context_on_gpu(context) && resident != AS_MANY_AS_FIT)
        run.model->resident_layers = (int)smaller(resident, run.model->shape.layers);
    assert_ok(context, tamis_model_describe(context, run.model, &run.info));
    if (resident != AS_MANY_AS_FIT)
        assert_int_equal(run.info.resident_layers, smaller(resident, run.info.layers));
    return run_in_batches(&run, capacity, batch);
}

// The caller frees the logprobs.
static float *score_afresh(const struct run *run, const int32_t *tokens, int64_t count) {
    const tamis_append_options options = {sizeof options, .logprobs = calloc((size_t)count, sizeof(float))};
    assert_ok(run->context, tamis_sequence_truncate(run->sequence, 0));
    assert_ok(run->context, tamis_sequence_append(run->sequence, tokens, count, &options));
    return options.logprobs;
}

static void assert_same_prompt(const struct run *resident, const struct run *streamed, int64_t count,
                               uint64_t seed) {
    int32_t *tokens = random_tokens(resident, count, seed);
    float *expected = score_afresh(resident, tokens, count), *actual = score_afresh(streamed, tokens, count);
    assert_memory_equal(expected, actual, (size_t)count * sizeof *actual);
    assert_same_logits(resident, streamed);
    free(actual);
    free(expected);
    free(tokens);
}

static void assert_same_generation(const struct run *resident, const struct run *streamed, int64_t count) {
    const struct generated expected = run_generate(resident, INT64_MAX, count);
    const struct generated actual = run_generate(streamed, INT64_MAX, count);
    assert_ok(streamed->context, actual.status);
    assert_int_equal(actual.count, count);
    assert_memory_equal(expected.tokens, actual.tokens, (size_t)count * sizeof *actual.tokens);
    assert_same_logits(resident, streamed);
    free(actual.tokens);
    free(expected.tokens);
}

struct trial {
    const char *model;
    int layers, resident;
    int32_t tokens, batch;
    int repeats; // on a GPU; the CPU has no races to repeat for
    bool small_pieces;
};

static void check_trial(tamis_context *context, struct trial trial) {
    enum { GENERATED = 2 };
    context->forced.small_launches = trial.small_pieces;
    const struct model_file file = synthetic_file(trial.model, trial.layers);
    const int64_t capacity = trial.tokens + GENERATED + 1;
    struct run resident = open_streamed(context, file.path, ALL_LAYERS, capacity, trial.batch);
    struct run streamed = open_streamed(context, file.path, trial.resident, capacity, trial.batch);
    close(file.descriptor);
    for (int repeat = 0; repeat < (context_on_gpu(context) ? trial.repeats : 1); repeat++) {
        assert_same_prompt(&resident, &streamed, trial.tokens, (uint64_t)repeat);
        assert_same_generation(&resident, &streamed, GENERATED);
    }
    run_close(&streamed);
    run_close(&resident);
    context->forced.small_launches = false;
}

// Layers differ in size, and chatglm's have biases and two matrices in one tensor.
static void test_any_number_of_resident_layers(void **state) {
    for (int resident = 0; resident < 5; resident++)
        check_trial(*state, (struct trial){"tiny:q4_k_m", 5, resident, 21, 10, 20, false});
    check_trial(*state, (struct trial){"tiny-glm:q4_k_m", 3, 0, 150, 140, 20, false});
    check_trial(*state, (struct trial){"small:f16", 3, 1, 9, 0, 20, false});
}

// On a GPU, a break of the first only costs speed, and of the second is a race that seldom shows.
static void test_slots_take_turns_and_are_never_read_early(void **state) {
    const struct model_file file = synthetic_file("tiny:q4_k_m", 5);
    struct run run = open_streamed(*state, file.path, 1, 16, 4);
    const struct step_list *list = &run.sequence->engine->executor->list;
    int fetches = 0;
    bool in_slot = false;
    for (const struct step *step = list->steps; step < list->steps + list->count; step++) {
        if (step->kind == STEP_FETCH)
            assert_int_equal(step->transfer.slot, fetches++ % SLOTS);
        in_slot = step->kind == STEP_FETCH || (in_slot && step->kind != STEP_RELEASE);
        if (step->kind == STEP_LINEAR)
            assert_int_equal(step->linear.weights_settled, !in_slot);
    }
    assert_int_equal(fetches, 4);
    run_close(&run);
    close(file.descriptor);
}

static void check_built(tamis_context *context, struct builder *builder) {
    const struct model_file file = builder_save(builder);
    struct run resident = open_streamed(context, file.path, ALL_LAYERS, 16, 4);
    struct run streamed = open_streamed(context, file.path, 0, 16, 4);
    assert_same_prompt(&resident, &streamed, 9, 1);
    assert_same_generation(&resident, &streamed, 2);
    run_close(&streamed);
    run_close(&resident);
    close(file.descriptor);
}

// Tensors of these sizes are followed by padding.
static void test_small_odd_tensors(void **state) {
    check_built(*state, builder_new((struct model_sizes){TAMIS_F16, 50, 37, 5, 5, 10, 67}));
}

static void test_small_models_of_each_architecture(void **state) {
    static const char *const architectures[] = {"qwen2",     "qwen3",      "glm4",     "gpt-oss",  "glm4moe",
                                                "qwen35moe", "gemma4-moe", "gemma4-e", "deepseek2"};
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        check_built(*state,
                    builder_of(architectures[i], (struct model_sizes){TAMIS_Q8_0, 64, 96, 4, 2, 32, 67}));
}

// A kernel that did not wait for its layer, or a buffer that was filled again too soon, would show here.
static void test_the_bus_behind_the_kernels(void **state) {
    need_gpu(*state);
    check_trial(*state, (struct trial){"tiny:q4_k_m", 5, 0, 4, 0, 15, true});
    check_trial(*state, (struct trial){"llama-1b:q4_k_m", 3, 0, 4, 0, 10, false});
}

// Attention over so many tokens outlasts a layer's copy, so a slot that was filled too soon would show here.
static void test_the_kernels_behind_the_bus(void **state) {
    need_gpu(*state);
    check_trial(*state, (struct trial){"tiny:q4_k_m", 7, 0, 24000, 12000, 10, false});
    check_trial(*state, (struct trial){"tiny:q4_k_m", 7, 2, 24000, 12000, 10, false});
}

// They share the model, and each has its own slots.
static void test_two_sequences_and_a_failure_between(void **state) {
    enum { CAPACITY = 16, VOCABULARY = 1024 };
    const struct model_file file = synthetic_file("tiny:q4_0", 3);
    struct run resident = open_streamed(*state, file.path, ALL_LAYERS, CAPACITY, 0);
    struct run first = open_streamed(*state, file.path, 0, CAPACITY, 0);
    const struct run second = run_in_batches(&first, CAPACITY, 0);
    assert_same_prompt(&resident, &second, 7, 1);
    assert_same_prompt(&resident, &first, 5, 2);
    assert_same_generation(&resident, &first, 1);

    int32_t tokens[VOCABULARY];
    float bans[VOCABULARY];
    for (int32_t i = 0; i < VOCABULARY; i++)
        tokens[i] = i, bans[i] = -INFINITY;
    const tamis_generate_options options = {sizeof options, 0, NULL, tokens, bans, VOCABULARY};
    assert_int_equal(tamis_sequence_generate(first.sequence, 2, NULL, NULL, &options),
                     TAMIS_INVALID_ARGUMENT);
    assert_same_generation(&resident, &first, 3);
    assert_same_prompt(&resident, &second, 9, 3);
    tamis_sequence_destroy(second.sequence);
    run_close(&first);
    run_close(&resident);
    close(file.descriptor);
}

// Of tiny:q4_0: 256 columns by 256 + 128 + 128 + 256 + 2 * 768 rows, and 768 by 256, at 18 bytes for 32.
enum { TINY_LAYER_BYTES = (256 * 2304 + 768 * 256) / 32 * 18 };

static void test_a_synthetic_model_says_what_it_streams(void **state) {
    tamis_model_options options = TAMIS_MODEL_OPTIONS;
    options.flags = TAMIS_MODEL_SET_RESIDENT_LAYERS;
    options.resident_layers = 1;
    struct run run = {*state, .info = TAMIS_MODEL_INFO};
    assert_ok(*state, tamis_model_synthesize(*state, "tiny:q4_0", &options, &run.model));
    assert_ok(*state, tamis_model_describe(*state, run.model, &run.info));
    const int streamed = context_on_gpu(*state) ? 3 : 0;
    assert_int_equal(run.info.resident_layers, 4 - streamed);
    assert_int_equal(run.info.streamed_bytes, streamed * TINY_LAYER_BYTES);
    run = run_in_batches(&run, 5000, 0);
    assert_int_equal(tamis_sequence_batch(run.sequence), streamed ? 4096 : 256);
    struct run resident = run_file(*state, synthetic_file("tiny:q4_0", 0), 5000);
    assert_same_prompt(&resident, &run, 1, 1);
    run_close(&resident);
    run_close(&run);
}

static uint64_t bytes_held_with(tamis_context *context, const char *path, int resident, int64_t capacity) {
    const uint64_t before = memory_held(context);
    struct run run = open_streamed(context, path, resident, capacity, 0);
    const uint64_t held = memory_held(context) - before;
    run_close(&run);
    return held;
}

// Returns how many layers stay resident. The answer is that of `plain`, and some of it is drafted.
static int answer_beside_a_draft_model(tamis_context *context, const char *path, const char *draft_path,
                                       tamis_engine *plain, uint64_t *held) {
    struct run draft = run_open(context, draft_path, 1), run = {context, .info = TAMIS_MODEL_INFO};
    const tamis_engine_options engine_options = {sizeof engine_options, TAMIS_ENGINE_RESERVE_CACHE,
                                                 .max_sequences = 2,    .context_length = 200,
                                                 .cache_tokens = 400,   .draft_model = draft.model};
    const tamis_model_options options = {sizeof options, .engine = &engine_options};
    assert_ok(context, tamis_model_load(context, path, &options, &run.model));
    assert_ok(context, tamis_model_describe(context, run.model, &run.info));
    tamis_engine *engine;
    assert_ok(context, tamis_engine_create(context, run.model, &engine_options, &engine));
    engine_make_drafts_free(engine);
    const tamis_request request = {.prompt = (const int32_t[]){5, 6, 7}, 3, 20, hot_sampling.sampling};
    struct answer *expected = answer_of(plain, request), *answer = answer_of(engine, request);
    assert_same_answer(expected, answer);
    assert_true(answer->last.drafted_tokens > 0);
    *held = memory_held(context);
    free(answer);
    free(expected);
    tamis_engine_destroy(engine);
    run_close(&run);
    run_close(&draft);
    return (int)run.info.resident_layers;
}

static void test_layers_leave_room_for_a_draft_model_and_its_engine(void **state) {
    need_gpu(*state);
    enum { LAYERS = 8 };
    const struct model_file file = synthetic_file("tiny:q4_0", LAYERS),
                            small = synthetic_file("tiny:q4_0", 1);
    struct run resident = run_open(*state, file.path, 1);
    tamis_engine *plain = engine_open(&resident, (tamis_engine_options){.context_length = 200}, true);
    tamis_context *limited = backend_context(0, 0);
    uint64_t need, held;
    assert_int_equal(answer_beside_a_draft_model(limited, file.path, small.path, plain, &need), LAYERS);
    limited->memory_limit = need;
    assert_int_equal(answer_beside_a_draft_model(limited, file.path, small.path, plain, &held), LAYERS);
    limited->memory_limit = need - 1;
    assert_in_range(answer_beside_a_draft_model(limited, file.path, small.path, plain, &held), 1, LAYERS - 1);
    tamis_context_destroy(limited);
    tamis_engine_destroy(plain);
    run_close(&resident);
    close(small.descriptor);
    close(file.descriptor);
}

// Limits of just what a number of layers takes, and of one byte less.
static void test_as_many_layers_as_fit_are_kept(void **state) {
    need_gpu(*state);
    enum { LAYERS = 8, CAPACITY = 200 };
    const struct model_file file = synthetic_file("tiny:q4_0", LAYERS);
    struct run resident = open_streamed(*state, file.path, ALL_LAYERS, CAPACITY, 0);
    // Streaming frees the persistent decoder's memory, which is then more than the byte that was short.
    const int nearly = LAYERS - SLOTS - !has_persistent_decoder(*state);
    const struct {
        int layers, short_by, expected;
    } cases[] = {{LAYERS, 0, LAYERS}, {LAYERS, 1, nearly}, {3, 0, 3}, {3, 1, 2}, {0, 0, 0}};
    tamis_context *limited = backend_context(0, 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        limited->memory_limit = 0;
        const uint64_t need = bytes_held_with(limited, file.path, cases[i].layers, CAPACITY);
        limited->memory_limit = need - (uint64_t)cases[i].short_by;
        struct run run = open_streamed(limited, file.path, AS_MANY_AS_FIT, CAPACITY, 0);
        assert_int_equal(run.info.resident_layers, cases[i].expected);
        assert_same_prompt(&resident, &run, CAPACITY, i);
        run_close(&run);
    }
    limited->memory_limit--;
    const tamis_sequence_options size = {sizeof size, .capacity = CAPACITY};
    tamis_model *model;
    assert_int_equal(load(limited, file.path, AS_MANY_AS_FIT, size, &model), TAMIS_OUT_OF_MEMORY);
    assert_contains(tamis_context_error(limited), "even with layers streamed");
    limited->memory_limit = TINY_LAYER_BYTES * LAYERS;
    assert_int_equal(load(limited, file.path, LAYERS, size, &model), TAMIS_OUT_OF_MEMORY);
    assert_contains(tamis_context_error(limited), "keep fewer layers");
    assert_int_equal(memory_held(limited), 0);
    tamis_context_destroy(limited);
    run_close(&resident);
    close(file.descriptor);
}

static int layers_that_fit(struct layer *layers, int count, struct fixed_needs fixed, int64_t bytes) {
    tamis_model model = {.shape.layers = count, .weights.layers = layers};
    struct error error;
    if (residency_fit(&error, &model, fixed, (struct room){bytes, .source = "is left"}) == TAMIS_OK)
        return model.resident_layers;
    assert_contains(error.text, "is left; use a shorter context");
    return -1;
}

static void test_fitting_counts_slots_and_the_larger_batch(void **state) {
    (void)state;
    struct layer layers[6];
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        layers[i].bytes = i == 5 ? 150 : 100;
    const struct fixed_needs fixed = {.resident = 1000, .streaming = 1030};
    const struct {
        int64_t room;
        int expected;
    } cases[] = {{INT64_MAX, 6}, {1650, 6}, {1649, 3}, {1630, 3}, {1629, 2}, {1330, 0}, {1329, -1}, {0, -1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(layers_that_fit(layers, 6, fixed, cases[i].room), cases[i].expected);
    assert_int_equal(layers_that_fit(layers, 1, fixed, 1100), 1);
    assert_int_equal(layers_that_fit(layers, 1, fixed, 1099), -1);
}

static void test_streamed_layers_are_spread_evenly(void **state) {
    (void)state;
    enum { LAYERS = 80 };
    for (int resident = 0; resident <= LAYERS; resident++) {
        const tamis_model model = {.shape.layers = LAYERS, .resident_layers = resident};
        int streamed = 0;
        for (int layer = 0; layer < LAYERS; layer++) {
            streamed += residency_streams(&model, layer);
            assert_true(fabs(streamed - (layer + 1.0) * (LAYERS - resident) / LAYERS) < 1);
        }
    }
}

// Pieces and threads' shares start and end anywhere within tensors and their padding.
static void test_a_layer_is_gathered_in_any_pieces(void **state) {
    (void)state;
    enum { SLOT_BYTES = 1500160, FILE_BYTES = 1 << 21 };
    uint8_t *file = malloc(FILE_BYTES), *expected = calloc(SLOT_BYTES, 1);
    uint64_t seed = 1;
    for (int i = 0; i < FILE_BYTES; i++)
        file[i] = (uint8_t)random_bits(&seed);
    const struct layer layer = {
        .tensors = {{0, file + 900000, 700001, 0}, {1, file + 8, 10, 700160}, {2, file + 64, 799700, 700416}},
        .tensor_count = 3,
        .bytes = SLOT_BYTES};
    for (int i = 0; i < layer.tensor_count; i++)
        memcpy(expected + layer.tensors[i].offset, layer.tensors[i].data, (size_t)layer.tensors[i].bytes);
    const int64_t pieces[] = {256, 5120, 700160, 1000000, SLOT_BYTES};
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        for (int64_t first = 0; first < SLOT_BYTES; first += pieces[i]) {
            const int64_t bytes = smaller(pieces[i], SLOT_BYTES - first);
            uint8_t *piece = calloc((size_t)bytes, 1);
            layer_gather(&layer, first, bytes, piece,
                         &(struct cpu_settings){.threads = 3, .workers = reference_cpu()->workers});
            assert_memory_equal(piece, expected + first, bytes);
            free(piece);
        }
    }
    free(expected);
    free(file);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_number_of_resident_layers),
        cmocka_unit_test(test_slots_take_turns_and_are_never_read_early),
        cmocka_unit_test(test_small_odd_tensors),
        cmocka_unit_test(test_small_models_of_each_architecture),
        cmocka_unit_test(test_the_bus_behind_the_kernels),
        cmocka_unit_test(test_the_kernels_behind_the_bus),
        cmocka_unit_test(test_two_sequences_and_a_failure_between),
        cmocka_unit_test(test_a_synthetic_model_says_what_it_streams),
        cmocka_unit_test(test_as_many_layers_as_fit_are_kept),
        cmocka_unit_test(test_layers_leave_room_for_a_draft_model_and_its_engine),
        cmocka_unit_test(test_fitting_counts_slots_and_the_larger_batch),
        cmocka_unit_test(test_streamed_layers_are_spread_evenly),
        cmocka_unit_test(test_a_layer_is_gathered_in_any_pieces),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
