// The persistent decoder's plans, on cards that are not here. Nothing is read through their addresses.
#include <stdlib.h>

#include "executor/persistent/persistent_plan.h"
#include "executor/steps.h"
#include "models/support/runs.h"
#include "support/cards.h"
#include "support/harness.h"
#include "support/skinny_plans.h"

enum { LAYERS = 3, CAPACITY = 4096 };

struct sizes {
    int width, hidden, heads, kv_heads, head_size, vocabulary;
    tamis_type type, other_type; // the latter for values, down and the head
    bool branch_norms;
};

static const struct sizes llama_8b = {4096, 14336, 32, 8, 128, 128256, TAMIS_Q4_K, TAMIS_Q6_K, false};
static const struct gpu_limits h100 = {132, 227 << 10, .architecture = 90};

// Its parts point at one another, so it stays where it is made.
struct subject {
    struct architecture architecture;
    struct layer layers[LAYERS];
    tamis_model model;
    struct carver memory;
    struct buffers buffers;
    struct step_list list;
    void *attention_scratch;
};

static struct matrix matrix_of(struct carver *memory, tamis_type type, int rows, int columns) {
    const int64_t row_bytes = tamis_row_bytes(type, columns);
    assert_true(row_bytes > 0);
    return (struct matrix){carve(memory, rows, (size_t)row_bytes), rows, row_bytes, .type = type};
}

static struct linear linear_of(struct carver *memory, tamis_type type, int rows, int columns,
                               enum linear_finish finish) {
    struct linear step = {.matrix_count = 1, .finish = finish, .columns = columns, .tokens = 1};
    step.matrices[0] = matrix_of(memory, type, rows, columns);
    step.norm = finish == LINEAR_ADD ? NULL : carve(memory, columns, sizeof(float));
    return step;
}

static void add_matrix(struct carver *memory, struct linear *step, tamis_type type, int rows) {
    step->matrices[step->matrix_count++] = matrix_of(memory, type, rows, (int)step->columns);
}

static struct layer layer_of(struct carver *memory, const struct sizes *sizes) {
    const int queries = sizes->heads * sizes->head_size, keys = sizes->kv_heads * sizes->head_size;
    struct layer layer = {0};
    layer.qkv = linear_of(memory, sizes->type, queries, sizes->width, LINEAR_STORE);
    add_matrix(memory, &layer.qkv, sizes->type, keys);
    add_matrix(memory, &layer.qkv, sizes->other_type, keys);
    layer.attention_output = linear_of(memory, sizes->type, sizes->width, queries, LINEAR_ADD);
    layer.gate_and_up = linear_of(memory, sizes->type, sizes->hidden, sizes->width, LINEAR_GATE);
    add_matrix(memory, &layer.gate_and_up, sizes->type, sizes->hidden);
    layer.down = linear_of(memory, sizes->other_type, sizes->width, sizes->hidden, LINEAR_ADD);
    if (sizes->branch_norms) {
        layer.post_attention_norm = carve(memory, sizes->width, sizeof(float));
        layer.post_feed_forward_norm = carve(memory, sizes->width, sizeof(float));
    }
    return layer;
}

static void make_subject(const struct sizes *sizes, struct subject *subject) {
    static _Alignas(CARVE_ALIGNMENT) uint8_t origin[CARVE_ALIGNMENT];
    *subject =
        (struct subject){.architecture = {.branch_norms = sizes->branch_norms}, .memory = {.base = origin}};
    struct carver *memory = &subject->memory;
    for (int i = 0; i < LAYERS; i++)
        subject->layers[i] = layer_of(memory, sizes);
    subject->model =
        (tamis_model){.shape = {&subject->architecture, LAYERS, sizes->width, sizes->hidden, sizes->heads,
                                sizes->kv_heads, sizes->head_size, .rotary_size = sizes->head_size},
                      .weights = {.embeddings = {.rows = sizes->vocabulary, .columns = sizes->width},
                                  .layers = subject->layers,
                                  .head = linear_of(memory, sizes->other_type, sizes->vocabulary,
                                                    sizes->width, LINEAR_STORE)},
                      .resident_layers = LAYERS};
    subject->buffers = buffers_carve(
        memory, &subject->model,
        (struct executor_size){8, CAPACITY, 8, 8, TAMIS_DECODER_AUTO, .context_length = CAPACITY});
    subject->attention_scratch = carve(memory, 1 << 24, 1);
    struct error error = {0};
    assert_int_equal(steps_make(&error, &subject->model, &subject->buffers, &subject->list), TAMIS_OK);
}

static const struct forced_variants unforced;

static void check_launch(const struct gpu_limits *gpu, const struct persistent_plan *plan) {
    assert_launchable(gpu, &plan->launch, PERSISTENT_THREADS, PERSISTENT_THREADS);
    assert_true(plan->launch.cooperative);
    assert_int_equal(plan->launch.blocks_x, gpu->multiprocessors);
    assert_true((PERSISTENT_HEADER_BYTES | plan->scratch_bytes | plan->ring_bytes) % 128 == 0);
    assert_true(PERSISTENT_HEADER_BYTES + plan->scratch_bytes + PERSISTENT_LOADERS * plan->ring_bytes <=
                plan->launch.shared_bytes);
    assert_true(plan->scratch_bytes >= ATTENTION_SHARED_BYTES(plan->items[0].padded_size));
}

static void check_linear(const struct gpu_limits *gpu, const struct persistent_plan *plan,
                         const struct linear *step, const struct skinny_plan *linear) {
    assert_skinny_layout(step, linear, gpu->multiprocessors);
    assert_true(linear->scratch_bytes <= plan->scratch_bytes);
    assert_true(linear->slot_bytes <= plan->ring_bytes);
    for (int m = 0; m < step->matrix_count; m++) {
        const struct tma_shape shape = persistent_map_shape(linear, m);
        if (shape.box_bytes == 0)
            continue;
        assert_true(on_words(shape.data, shape.row_stride | shape.box_bytes));
        const struct matrix *matrix = &step->matrices[m];
        assert_in_range(shape.rows * shape.row_stride, matrix->rows * matrix->row_stride,
                        (matrix->rows + 7) * matrix->row_stride);
        assert_in_range(shape.box_bytes, linear->matrices[m].chunk_bytes, 1024);
    }
}

static const char *obstacle_of(const struct gpu_limits *gpu, const struct subject *subject, int rows) {
    struct persistent_plan plan;
    return persistent_plan(gpu, &unforced, &subject->list, rows, NULL, &plan);
}

static void check_plan(const struct gpu_limits *gpu, struct subject *subject, int rows) {
    const struct step_list *list = &subject->list;
    struct persistent_plan plan;
    assert_null(persistent_plan(gpu, &unforced, list, rows, subject->attention_scratch, &plan));
    assert_int_equal(plan.step_count, LAYERS * (subject->architecture.branch_norms ? 7 : 5) + 1);
    plan.maps = carve(&subject->memory, plan.map_count, sizeof *plan.maps);
    check_launch(gpu, &plan);

    struct persistent_step *steps = calloc((size_t)plan.step_count, sizeof *steps);
    assert_non_null(steps);
    persistent_describe(gpu, &unforced, list, &plan, steps);
    int next_linear = 0, maps = 0;
    for (int i = 0; i < plan.step_count; i++) {
        const struct step step = step_in_decoding_pass(list, 1 + i, rows);
        if (step.kind == STEP_LINEAR) {
            assert_int_equal(steps[i].kind, PERSISTENT_LINEAR);
            assert_int_equal(i, next_linear); // the loaders follow this chain
            assert_ptr_equal(steps[i].maps, gpu->architecture >= 90 ? plan.maps + maps : NULL);
            next_linear = steps[i].next_linear, maps += step.linear.matrix_count;
            check_linear(gpu, &plan, &step.linear, &steps[i].linear);
        } else if (step.kind == STEP_ATTENTION) {
            assert_int_equal(steps[i].kind, PERSISTENT_ATTENTION);
            assert_int_equal(steps[i].attention.step.page_offset, step.attention.page_offset);
            assert_int_equal(steps[i].attention.step.segments.decoding_rows, rows);
        } else {
            assert_int_equal(steps[i].kind, PERSISTENT_BRANCH_NORM);
            assert_int_equal(steps[i].branch_norm.tokens, rows);
        }
    }
    assert_int_equal(next_linear, plan.step_count);
    assert_int_equal(gpu->architecture >= 90 ? maps : 0, plan.map_count);
    assert_ptr_equal(steps[plan.step_count - 1].linear.input, subject->buffers.residual);
    assert_ptr_equal(steps[plan.step_count - 1].linear.output, subject->buffers.logits);
    free(steps);
}

// Returns what prevents the decoder, or else checks its plan for every number of rows and returns "".
static const char *check_model(const struct gpu_limits *gpu, const struct sizes *sizes) {
    struct subject subject;
    make_subject(sizes, &subject);
    const char *obstacle = obstacle_of(gpu, &subject, 1);
    for (int rows = 1; !obstacle && rows <= PERSISTENT_MAX_ROWS; rows++)
        check_plan(gpu, &subject, rows);
    free(subject.list.steps);
    return obstacle ? obstacle : "";
}

static void usual_and_odd_models_fit_every_new_card(void **state) {
    (void)state;
    const struct sizes models[] = {
        llama_8b,
        {2048, 8192, 32, 8, 64, 128256, TAMIS_Q8_0, TAMIS_Q8_0, false},
        {5120, 13824, 40, 40, 128, 32000, TAMIS_Q4_0, TAMIS_Q6_K, false},
        {8192, 28672, 64, 8, 128, 128256, TAMIS_Q4_K, TAMIS_Q6_K, false},
        {4096, 13696, 32, 2, 128, 151552, TAMIS_Q4_K, TAMIS_Q8_0, true},
        {576, 1536, 9, 3, 64, 49152, TAMIS_F16, TAMIS_Q8_0, false}, // floats come before blocks in a step
        {96, 160, 2, 1, 48, 77, TAMIS_Q5_0, TAMIS_F32, true},       // fewer rows than blocks
        {100, 36, 2, 2, 10, 301, TAMIS_BF16, TAMIS_F16, false},     // rows off 16-byte words
    };
    for (size_t c = 0; c < COUNT_OF(cards); c++)
        for (size_t m = 0; m < COUNT_OF(models); m++) {
            const char *obstacle = check_model(&cards[c], &models[m]);
            if (cards[c].architecture < 80)
                assert_contains(obstacle, "sm_80");
            else
                assert_string_equal(obstacle, "");
        }
}

static void rows_of_any_length_fit(void **state) {
    (void)state;
    const struct gpu_limits gpus[] = {
        h100, {16, 227 << 10, .architecture = 90}, {20, 99 << 10, .architecture = 120}};
    const tamis_type types[] = {TAMIS_Q4_0, TAMIS_Q6_K, TAMIS_Q8_0, TAMIS_F16, TAMIS_F32};
    for (size_t g = 0; g < COUNT_OF(gpus); g++)
        for (size_t t = 0; t < COUNT_OF(types); t++) {
            struct sizes sizes = {2048, 256, 16, 4, 128, 32000, TAMIS_Q4_K, types[t], false};
            for (; sizes.hidden < 65536; sizes.hidden += 768)
                assert_string_equal(check_model(&gpus[g], &sizes), "");
        }
}

static void long_heads_have_a_plan(void **state) {
    (void)state;
    struct sizes sizes = llama_8b;
    for (sizes.head_size = 256; sizes.head_size <= 512; sizes.head_size *= 2)
        assert_string_equal(check_model(&h100, &sizes), "");
}

// Every tile of every head's matrix must have one block.
static void check_heads(const struct skinny_plan *linear, int rows) {
    const struct skinny_heads heads = linear->heads;
    const int count = heads.count.value;
    assert_in_range(linear->blocks, 1, h100.multiprocessors);
    assert_int_equal(linear->group_stride * count, linear->blocks);
    assert_int_equal(linear->groups_each * linear->blocks + linear->longer_shares, count * heads.tiles);
    assert_int_equal(linear->longer_shares % count, 0);
    assert_int_equal(linear->matrices[0].rows, count * heads.tiles * TILE_ROWS);
    assert_int_equal(linear->output_stride, linear->matrices[0].rows);
    assert_int_equal(linear->input_stride, count * heads.input_stride);
    assert_int_equal(linear->split_chunks, linear->chunks);
    assert_int_equal(linear->tokens, rows);
}

// `letters` has one for each step, a capital if it waits for the one before to end, and a space after each
// layer.
static void check_waits(struct subject *subject, int rows, const char *letters) {
    struct persistent_plan plan;
    assert_null(persistent_plan(&h100, &unforced, &subject->list, rows, NULL, &plan));
    check_launch(&h100, &plan);
    struct persistent_step *steps = calloc((size_t)plan.step_count, sizeof *steps);
    assert_non_null(steps);
    persistent_describe(&h100, &unforced, &subject->list, &plan, steps);
    for (int i = 0; i < plan.step_count; i++) {
        const bool linear = steps[i].kind == PERSISTENT_LINEAR, waits = !steps[i].independent;
        assert_int_equal(steps[i].arrivals, i ? steps[i - 1].arrivals + waits * h100.multiprocessors : 0);
        assert_int_equal(i > 0 && steps[i - 1].unawaited, !waits);
        const int letter = !linear                                ? "-ARNWDT"[steps[i].kind]
                           : steps[i].linear.heads.tiles          ? 'H'
                           : steps[i].linear.form == SKINNY_DENSE ? 'L'
                                                                  : 'E';
        if (*letters == '+')
            letters += rows == 1 ? 2 : 1;
        letters += *letters == ' ';
        assert_int_equal(*letters++, waits ? letter : letter - 'A' + 'a');
        if (letter == 'H')
            check_heads(&steps[i].linear, rows);
        assert_true(letter != 'T' || plan.scratch_bytes >= LATENT_SHARED_BYTES);
    }
    assert_string_equal(letters, "");
    assert_int_equal(steps[plan.step_count - 1].stamp,
                     subject->list.count - 1 - first_layer_step(&subject->list));
    free(steps);
}

// Linear, Attention, Router, Experts, branch Norm, row-Wise, DeltaNet, Head product and laTent.
// A lone row's experts take in the step after them, which the cases mark with a +.
static void recent_architectures_wait_only_where_they_must(void **state) {
    (void)state;
    static const struct {
        const char *architecture, *steps;
    } cases[] = {{"qwen35", "LlDLLL LALLL L"},
                 {"qwen35moe", "LlDLRleE+l LALRleE+l L"},
                 {"gemma4-moe", "LALNRleE+lW LALNRleE+lW LW"},
                 {"gemma4-e", "LW LALNLLNLWLW LALNLLNLWLW LALNLLNLWLW LALNLLNLWLW LW"},
                 {"deepseek2", "LLHTHLLL LLHTHLRleE+l L"}};
    tamis_context *context = cpu_context();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct run run =
            run_file(context,
                     builder_save(builder_of(cases[i].architecture,
                                             (struct model_sizes){TAMIS_Q8_0, 64, 96, 4, 2, 64, 101})),
                     1);
        static _Alignas(CARVE_ALIGNMENT) uint8_t origin[CARVE_ALIGNMENT];
        struct subject subject = {.memory = {.base = origin}};
        subject.buffers = buffers_carve(
            &subject.memory, run.model,
            (struct executor_size){8, CAPACITY, 8, 8, TAMIS_DECODER_AUTO, .context_length = CAPACITY});
        assert_ok(context, steps_make(&context->error, run.model, &subject.buffers, &subject.list));
        for (int rows = 1; rows <= 4; rows += 3)
            check_waits(&subject, rows, cases[i].steps);
        free(subject.list.steps);
        run_close(&run);
    }
    tamis_context_destroy(context);
}

static void each_obstacle_is_named(void **state) {
    (void)state;
    assert_contains(check_model(&(struct gpu_limits){132, 56 << 10, .architecture = 90}, &llama_8b),
                    "shared memory");
    assert_contains(check_model(&h100, &(struct sizes){64, 70, 2, 2, 32, 99, TAMIS_F16, TAMIS_F16, false}),
                    "16-byte words");
    struct subject subject;
    make_subject(&llama_8b, &subject);
    subject.list.steps[2].kind = STEP_RELEASE;
    assert_contains(obstacle_of(&h100, &subject, 1), "kind of step");
    subject.list.slot_bytes = 1 << 20;
    assert_contains(obstacle_of(&h100, &subject, 1), "streamed");
    free(subject.list.steps);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(usual_and_odd_models_fit_every_new_card),
                                       cmocka_unit_test(rows_of_any_length_fit),
                                       cmocka_unit_test(long_heads_have_a_plan),
                                       cmocka_unit_test(recent_architectures_wait_only_where_they_must),
                                       cmocka_unit_test(each_obstacle_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
