#include "models/support/answers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"
#include "models/support/lagging.h"

tamis_engine *engine_open(const struct run *model, tamis_engine_options options, bool as_gpu) {
    options.struct_size = sizeof options;
    options.speculate = options.speculate ? options.speculate : TAMIS_SPECULATE_OFF;
    tamis_engine *engine;
    assert_ok(model->context, tamis_engine_create(model->context, model->model, &options, &engine));
    if (as_gpu && !context_on_gpu(model->context))
        engine_imitate_gpu(engine);
    return engine;
}

tamis_engine_info engine_info(const tamis_engine *engine) {
    tamis_engine_info info = TAMIS_ENGINE_INFO;
    assert_ok(engine->context, tamis_engine_describe(engine, &info));
    return info;
}

void answer_submit(tamis_engine *engine, tamis_request request, struct answer *answer) {
    memset(answer, 0, sizeof *answer);
    request.struct_size = sizeof request;
    request.user = answer;
    assert_ok(engine->context, tamis_engine_submit(engine, &request, &answer->id));
}

static void add_token(struct answer *answer, const tamis_event *event) {
    assert_in_range(answer->count, 0, ANSWER_TOKENS - 1);
    assert_in_range(event->top_count, 0, ANSWER_TOP);
    assert_true(event->logprob <= 0);
    for (int i = 0; i < event->top_count; i++) {
        answer->top_tokens[answer->count][i] = event->top_tokens[i];
        answer->top_logprobs[answer->count][i] = event->top_logprobs[i];
    }
    answer->logprobs[answer->count] = event->logprob;
    answer->tokens[answer->count++] = event->token;
}

void answers_receive(tamis_engine *engine) {
    for (const tamis_event *event; (event = tamis_engine_receive(engine));) {
        struct answer *answer = event->user;
        assert_int_equal(event->struct_size, sizeof *event);
        assert_int_equal(event->request, answer->id);
        assert_false(answer->last.finish || answer->cancelled);
        assert_true(event->token >= 0 || event->finish);
        if (event->token >= 0)
            add_token(answer, event);
        assert_int_equal(event->generated_tokens, answer->count);
        assert_in_range(event->accepted_tokens, 0, smaller(event->drafted_tokens, answer->count));
        assert_in_range(event->cached_tokens, 0, event->prompt_tokens - 1);
        assert_true(event->queue_seconds >= 0 && event->prompt_seconds >= 0 && event->answer_seconds >= 0);
        assert_int_equal(event->stop >= 0, event->finish == TAMIS_FINISH_STOP);
        assert_int_equal(event->error != NULL, event->finish == TAMIS_FINISH_ERROR);
        assert_int_equal(event->status != TAMIS_OK, event->finish == TAMIS_FINISH_ERROR);
        assert_true(strlen(answer->text) + event->text_bytes < sizeof answer->text);
        strncat(answer->text, event->text, event->text_bytes);
        if (event->error)
            (void)snprintf(answer->error, sizeof answer->error, "%s", event->error);
        answer->last = *event;
    }
}

void answers_step(tamis_engine *engine) {
    assert_ok(engine->context, tamis_engine_step(engine));
    answers_receive(engine);
}

void answers_finish(tamis_engine *engine) {
    enum { MAX_STEPS = 100000 };
    for (int step = 0; tamis_engine_requests(engine) > 0; step++) {
        assert_true(step < MAX_STEPS);
        answers_step(engine);
    }
    assert_int_equal(engine_info(engine).cache_held, 0);
}

struct answer *answer_of(tamis_engine *engine, tamis_request request) {
    struct answer *answer = malloc(sizeof *answer);
    assert_non_null(answer);
    answer_submit(engine, request, answer);
    answers_finish(engine);
    return answer;
}

void assert_same_answer(const struct answer *expected, const struct answer *actual) {
    assert_string_equal(actual->error, expected->error);
    for (int64_t i = 0; i < actual->count && i < expected->count; i++)
        if (actual->tokens[i] != expected->tokens[i] || actual->logprobs[i] != expected->logprobs[i])
            fail_msg("token %d after a prompt of %d, with %d cached, is %d at %a, not %d at %a", (int)i,
                     (int)actual->last.prompt_tokens, (int)actual->last.cached_tokens, actual->tokens[i],
                     actual->logprobs[i], expected->tokens[i], expected->logprobs[i]);
    assert_in_range(actual->count, actual->cancelled ? 0 : expected->count, expected->count);
    const size_t count = (size_t)actual->count;
    assert_memory_equal(actual->top_tokens, expected->top_tokens, count * sizeof *actual->top_tokens);
    assert_memory_equal(actual->top_logprobs, expected->top_logprobs, count * sizeof *actual->top_logprobs);
    if (actual->cancelled)
        return;
    assert_string_equal(actual->text, expected->text);
    assert_int_equal(actual->last.finish, expected->last.finish);
}
