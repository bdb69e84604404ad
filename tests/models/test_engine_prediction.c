// Drafts from a file's own block for multi-token prediction, against a reference that shares no code with
// them.
//
// The models' heads are the identity, so the f64 pass's logits are its final hidden states. It runs the block
// as a model whose other layers add nothing, and whose embedding of token i is the block's input for row i.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/seats.h"
#include "models/support/oracle.h"
#include "models/support/reference.h"
#include "models/support/traces.h"
#include "support/weights.h"

enum { WIDTH = 64, LAYERS = 3, PROMPT = 21, ANSWER = 14, GUESSES = 3 };
static const struct model_sizes sizes = {TAMIS_F32, WIDTH, 64, 4, 2, 32, WIDTH};

struct subject {
    const char *architecture;
    float embeddings[WIDTH][WIDTH], projection[WIDTH][2 * WIDTH];
    float norms[2][WIDTH], head_norm[WIDTH];
    struct model_file file;
    double tolerance;
};

static const char *named(const char *format, int layer) {
    static char name[64];
    (void)snprintf(name, sizeof name, format, layer);
    return name;
}

static void set_floats(struct builder *builder, const char *name, const void *values, int columns, int rows) {
    void *data = rows == 1 ? builder_vector(builder, name, columns, 0, 0)
                           : builder_matrix(builder, name, TAMIS_F32, columns, rows);
    memcpy(data, values, (size_t)columns * rows * sizeof(float));
}

static struct builder *start_model(const struct subject *subject, const void *embeddings) {
    struct builder *builder = builder_with_layers(subject->architecture, sizes, LAYERS + 1);
    set_floats(builder, "token_embd.weight", embeddings, WIDTH, WIDTH);
    float *head = builder_matrix(builder, "output.weight", TAMIS_F32, WIDTH, WIDTH);
    for (int i = 0; i < WIDTH * WIDTH; i++)
        head[i] = i % (WIDTH + 1) == 0;
    return builder;
}

static void fill(float *values, int count, double mean, double deviation, uint64_t *seed) {
    for (int i = 0; i < count; i++)
        values[i] = (float)(mean + deviation * random_normal(seed));
}

static struct subject *make_subject(const char *architecture, tamis_type projection_type, bool is_whole) {
    struct subject *subject = malloc(sizeof *subject);
    subject->architecture = architecture;
    // Keys and values are stored as halves, and the CPU rounds the input of block weights to 8 bits.
    subject->tolerance = projection_type == TAMIS_F32 ? 0.02 : 0.05;
    uint64_t seed = 1;
    for (int i = 0; i < WIDTH; i++)
        fill(subject->embeddings[i], WIDTH, 0, 1, &seed);
    fill(subject->norms[0], WIDTH, 1, 0.3, &seed);
    fill(subject->norms[1], WIDTH, 1, 0.3, &seed);
    fill(subject->head_norm, WIDTH, 1, 0.3, &seed);
    struct builder *builder = start_model(subject, subject->embeddings);
    char key[64];
    (void)snprintf(key, sizeof key, "%s.nextn_predict_layers", architecture);
    builder_integer(builder, key, 1);
    const uint8_t *projection = builder_matrix(builder, named("blk.%d.nextn.eh_proj.weight", LAYERS),
                                               projection_type, 2 * WIDTH, WIDTH);
    for (int row = 0; row < WIDTH; row++)
        for (int i = 0; i < 2 * WIDTH; i++)
            subject->projection[row][i] = decode_weight(
                projection_type, projection + row * tamis_row_bytes(projection_type, 2 * WIDTH), i);
    set_floats(builder, named("blk.%d.nextn.enorm.weight", LAYERS), subject->norms[0], WIDTH, 1);
    if (is_whole)
        set_floats(builder, named("blk.%d.nextn.hnorm.weight", LAYERS), subject->norms[1], WIDTH, 1);
    set_floats(builder, named("blk.%d.nextn.shared_head_norm.weight", LAYERS), subject->head_norm, WIDTH, 1);
    subject->file = builder_save(builder);
    return subject;
}

static void join(const struct subject *subject, int32_t token, const float *hidden, float *input) {
    const float *halves[] = {subject->embeddings[token], hidden};
    double joined[2 * WIDTH];
    for (int half = 0; half < 2; half++) {
        double squares = 0;
        for (int i = 0; i < WIDTH; i++)
            squares += (double)halves[half][i] * halves[half][i];
        for (int i = 0; i < WIDTH; i++)
            joined[half * WIDTH + i] = halves[half][i] / sqrt(squares / WIDTH) * subject->norms[half][i];
    }
    for (int row = 0; row < WIDTH; row++) {
        double sum = 0;
        for (int i = 0; i < 2 * WIDTH; i++)
            sum += subject->projection[row][i] * joined[i];
        input[row] = (float)sum;
    }
}

// The block's logits for the last of so many rows, which are also its hidden state.
static void run_block(const struct subject *subject, const void *inputs, int rows, float *logits) {
    struct builder *builder = start_model(subject, inputs);
    const bool is_latent = strcmp(subject->architecture, "deepseek2") == 0;
    for (int layer = 0; layer < LAYERS; layer++) {
        builder_vector(builder, named("blk.%d.attn_norm.weight", layer), WIDTH, 0, 0);
        builder_vector(
            builder, named(is_latent ? "blk.%d.ffn_norm.weight" : "blk.%d.post_attention_norm.weight", layer),
            WIDTH, 0, 0);
        if (strcmp(subject->architecture, "glm4moe") == 0)
            builder_vector(builder, named("blk.%d.attn_v.bias", layer), sizes.kv_heads * sizes.head_size, 0,
                           0);
    }
    set_floats(builder, "output_norm.weight", subject->head_norm, WIDTH, 1);
    const struct model_file file = builder_save(builder);
    int32_t ids[WIDTH];
    for (int i = 0; i < rows; i++)
        ids[i] = i;
    float *all = reference_logits(file.path, ids, rows);
    memcpy(logits, all + (int64_t)(rows - 1) * WIDTH, WIDTH * sizeof *all);
    free(all);
    close(file.descriptor);
}

static void assert_is_best(struct draw_outcome outcome, const float *logits, double tolerance) {
    double total = 0;
    for (int i = 0; i < WIDTH; i++) {
        total += exp((double)logits[i]);
        assert_true(logits[i] <= logits[outcome.token] + tolerance);
    }
    assert_true(fabs(logits[outcome.token] - log(total) - outcome.logprob) < tolerance);
}

static void check_guesses(const struct subject *subject, tamis_engine *engine) {
    const struct request *request = engine->running[0];
    float inputs[WIDTH][WIDTH] = {0}, logits[WIDTH];
    float *hidden = reference_logits(subject->file.path, request->tokens, request->length);
    int rows = 0;
    for (; rows + 1 < request->length; rows++)
        join(subject, request->tokens[rows + 1], hidden + (int64_t)rows * WIDTH, inputs[rows]);
    free(hidden);
    bool is_ready;
    assert_ok(engine->context, draft_model_follow(engine->speculation.model, request, &is_ready));
    assert_true(is_ready);
    for (int guess = 0; guess < GUESSES; guess++, rows++) {
        const struct draw_outcome *outcome;
        assert_ok(engine->context, draft_model_draw(engine->speculation.model, &request, 1, &outcome));
        run_block(subject, inputs, rows, logits);
        assert_is_best(*outcome, logits, subject->tolerance);
        join(subject, outcome->token, logits, inputs[rows]);
    }
}

// The prompt takes three passes, and an oracle's drafts make each later one give more tokens. The next turn
// finds its prefix cached, and the block must still have that as its context.
static void check_turns(const struct subject *subject, const struct run *model, tamis_decoder decoder,
                        int32_t right_guesses) {
    int32_t *text = random_tokens(model, WIDTH, 1);
    tamis_request request = {.prompt = text, PROMPT, ANSWER};
    tamis_engine *engine = engine_open(model, (tamis_engine_options){0}, false);
    struct answer *expected = answer_of(engine, request), *answer = malloc(sizeof *answer);
    tamis_engine_destroy(engine);
    engine = engine_open(
        model, (tamis_engine_options){.batch = 8, .decoder = decoder, .speculate = TAMIS_SPECULATE_MTP},
        false);
    engine_consult_oracle(engine);
    answer_submit(engine, request, answer);
    answer->foretold = expected;
    answer->right_guesses = right_guesses;
    engine->executor->runs_ahead = false; // or the block would have guessed already when a step returns
    int checks = 0;
    for (answers_step(engine); !answer->last.finish; answers_step(engine))
        if (answer->count == 1 || answer->count == 2 + right_guesses || answer->count == 7)
            check_guesses(subject, engine), checks++;
    assert_int_equal(checks, 3);
    assert_same_answer(expected, answer);
    assert_true(answer->last.accepted_tokens >= 4 * right_guesses);

    memcpy(text + PROMPT, answer->tokens, ANSWER * sizeof *text);
    request.prompt_tokens += ANSWER + 2;
    answer_submit(engine, request, answer);
    while (answer->count == 0)
        answers_step(engine);
    const struct seat *seat = seat_for(engine->speculation.model, engine->running[0]);
    assert_true(seat->start == 1 && seat->agreed == request.prompt_tokens);
    free(answer);
    free(expected);
    free(text);
    tamis_engine_destroy(engine);
}

static void test_guesses_are_those_of_the_reference(void **state) {
    static const char *const architectures[] = {"qwen35", "qwen35moe", "glm4moe", "deepseek2"};
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        struct subject *subject = make_subject(architectures[i], i % 2 ? TAMIS_Q8_0 : TAMIS_F32, true);
        struct run model = run_open(*state, subject->file.path, 1);
        for (int32_t right_guesses = 1; right_guesses <= 2; right_guesses++) {
            check_turns(subject, &model, TAMIS_DECODER_AUTO, right_guesses);
            if (context_on_gpu(*state))
                check_turns(subject, &model, TAMIS_DECODER_STEPS, right_guesses);
        }
        run_close(&model);
        close(subject->file.descriptor);
        free(subject);
    }
}

// More requests than the block has seats, with shared prefixes, and answers that pass the end of a page.
static void check_answers(const struct run *model, bool as_gpu) {
    enum { REQUESTS = 6, START = 120 };
    tamis_engine *plain = engine_open(model, (tamis_engine_options){0}, as_gpu);
    tamis_engine *engine =
        engine_open(model, (tamis_engine_options){.batch = 50, .speculate = TAMIS_SPECULATE_MTP}, as_gpu);
    engine_make_drafts_free(engine);
    int32_t *text = random_tokens(model, START + REQUESTS, 1);
    struct answer *answers = calloc(REQUESTS, sizeof *answers), *expected[REQUESTS];
    for (int i = 0; i < REQUESTS; i++) {
        const tamis_request request = {
            .prompt = text, START + i, 20 + 10 * i, hot_sampling.sampling, .top_logprobs = 1};
        expected[i] = answer_of(plain, request);
        answer_submit(engine, request, &answers[i]);
        for (int step = 0; step < 3; step++)
            answers_step(engine);
    }
    answers_finish(engine);
    for (int i = 0; i < REQUESTS; i++) {
        assert_same_answer(expected[i], &answers[i]);
        free(expected[i]);
    }
    assert_true(answers[REQUESTS - 1].last.drafted_tokens > 0 && engine_info(engine).accepted_tokens > 0);
    free(answers);
    free(text);
    tamis_engine_destroy(engine);
    tamis_engine_destroy(plain);
}

static void test_answers_do_not_change(void **state) {
    struct subject *subject = make_subject("glm4moe", TAMIS_F32, true);
    struct run model = run_file(*state, subject->file, 1);
    for (int as_gpu = context_on_gpu(*state); as_gpu < 2; as_gpu++)
        check_answers(&model, as_gpu);
    run_close(&model);
    free(subject);
}

// Returns the status of an engine that asks for the block. One with the default options has it only if so.
static tamis_status ask_for_block(tamis_context *context, const tamis_model *model) {
    tamis_engine_options options = {sizeof options, .max_sequences = 1};
    tamis_engine *engine;
    assert_ok(context, tamis_engine_create(context, model, &options, &engine));
    const bool predicts = engine->plan.drafts.predicts;
    engine_make_drafts_free(engine);
    struct answer *answer = answer_of(engine, (tamis_request){.prompt = (const int32_t[]){1, 2}, 2, ANSWER});
    assert_true(answer->count == ANSWER && (!predicts || answer->last.drafted_tokens > 0));
    free(answer);
    tamis_engine_destroy(engine);
    options.speculate = TAMIS_SPECULATE_MTP;
    const tamis_status status = tamis_engine_create(context, model, &options, &engine);
    assert_int_equal(status == TAMIS_OK, predicts);
    tamis_engine_destroy(engine);
    return status;
}

static void test_a_faulty_block_is_refused_only_if_it_is_asked_for(void **state) {
    struct subject *subject = make_subject("qwen35", TAMIS_F32, false);
    struct run model = run_file(*state, subject->file, 1);
    assert_int_equal(ask_for_block(*state, model.model), TAMIS_BAD_FILE);
    assert_contains(tamis_context_error(*state), "blk.3.nextn.hnorm.weight is missing");
    run_close(&model);
    free(subject);
}

static void test_a_gpu_keeps_the_block_unless_the_engine_has_no_use_for_it(void **state) {
    struct subject *subject = make_subject("qwen35", TAMIS_F32, true);
    for (int resident = 0; resident <= LAYERS; resident += LAYERS)
        for (tamis_speculation asked = TAMIS_SPECULATE_AUTO; asked <= TAMIS_SPECULATE_OFF; asked++) {
            const tamis_engine_options engine = {sizeof engine, .speculate = asked};
            const tamis_model_options options = {sizeof options, TAMIS_MODEL_SET_RESIDENT_LAYERS,
                                                 .resident_layers = resident, .engine = &engine};
            tamis_model *model;
            assert_ok(*state, tamis_model_load(*state, subject->file.path, &options, &model));
            const bool left_out = context_on_gpu(*state) && asked == TAMIS_SPECULATE_OFF;
            assert_int_equal(ask_for_block(*state, model), left_out ? TAMIS_UNSUPPORTED : TAMIS_OK);
            if (left_out)
                assert_contains(tamis_context_error(*state), "was loaded without");
            tamis_model_destroy(model);
        }
    close(subject->file.descriptor);
    free(subject);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_guesses_are_those_of_the_reference),
        cmocka_unit_test(test_answers_do_not_change),
        cmocka_unit_test(test_a_faulty_block_is_refused_only_if_it_is_asked_for),
        cmocka_unit_test(test_a_gpu_keeps_the_block_unless_the_engine_has_no_use_for_it),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
