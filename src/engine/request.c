#include "engine/request.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/versioned.h"
#include "text/grammar/matcher.h"
#include "text/tokenizer/vocabulary.h"

static tamis_status check_reals(struct error *error, const tamis_sampling *sampling) {
    const struct {
        const char *name, *range;
        float value, minimum, maximum;
    } reals[] = {
        {"temperature", "finite and at least 0", sampling->temperature, 0, FLT_MAX},
        {"top_p", "from 0 to 1", sampling->top_p, 0, 1},
        {"min_p", "from 0 to 1", sampling->min_p, 0, 1},
        {"repetition_penalty", "finite and above 0", sampling->repetition_penalty, FLT_TRUE_MIN, FLT_MAX},
        {"frequency_penalty", "finite", sampling->frequency_penalty, -FLT_MAX, FLT_MAX},
        {"presence_penalty", "finite", sampling->presence_penalty, -FLT_MAX, FLT_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(reals); i++)
        if (!(reals[i].value >= reals[i].minimum && reals[i].value <= reals[i].maximum))
            return FAIL(error, TAMIS_INVALID_ARGUMENT, "%s must be %s, not %g", reals[i].name, reals[i].range,
                        (double)reals[i].value);
    return TAMIS_OK;
}

static tamis_status read_sampling(struct error *error, const tamis_sampling *theirs, tamis_sampling *ours) {
    if (!theirs) {
        *ours = (tamis_sampling)TAMIS_SAMPLING;
        ours->temperature = 0;
        return TAMIS_OK;
    }
    if (theirs->struct_size != sizeof *theirs)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "sampling: struct_size is %u; start from TAMIS_SAMPLING",
                    theirs->struct_size);
    *ours = *theirs;
    TRY(versioned_check_reserved(error, "sampling", ours->reserved));
    TRY(versioned_check_flags(error, "sampling", ours->flags, TAMIS_SAMPLING_TEMPERATURE_LAST));
    if (ours->top_k < 0)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "top_k must be at least 0, not %d", ours->top_k);
    return check_reals(error, ours);
}

static tamis_status check_biases(struct error *error, const tamis_generate_options *options,
                                 int32_t vocabulary_size) {
    if (options->biases < 0 || options->biases > TAMIS_MAX_BIASES)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "biases must be from 0 to %d, not %" PRId64,
                    TAMIS_MAX_BIASES, options->biases);
    if (options->biases && (!options->bias_tokens || !options->bias_values))
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "there are biases, but bias_tokens or bias_values is NULL");
    for (int64_t i = 0; i < options->biases; i++) {
        const int32_t token = options->bias_tokens[i];
        if (token < 0 || token >= vocabulary_size)
            return FAIL(error, TAMIS_INVALID_ARGUMENT,
                        "a bias is for token %d, but the model's ids are 0 to %d", token,
                        vocabulary_size - 1);
        if (isnan(options->bias_values[i]))
            return FAIL(error, TAMIS_INVALID_ARGUMENT, "the bias of token %d must be a number, not NaN",
                        token);
    }
    return TAMIS_OK;
}

tamis_status draw_settings_read(struct error *error, const tamis_generate_options *options,
                                int32_t vocabulary_size, struct draw_settings *settings) {
    TRY(read_sampling(error, options->sampling, &settings->sampling));
    TRY(check_biases(error, options, vocabulary_size));
    if (options->penalised_tokens < 0 || options->penalised_tokens > TAMIS_MAX_HISTORY)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "penalised_tokens must be from 0 to %d, not %d",
                    TAMIS_MAX_HISTORY, options->penalised_tokens);
    settings->penalised_tokens = options->penalised_tokens ? options->penalised_tokens : TAMIS_MAX_HISTORY;
    settings->biases = (int32_t)options->biases;
    settings->bias_tokens = options->bias_tokens;
    settings->bias_values = options->bias_values;
    return TAMIS_OK;
}

tamis_status tokens_check(struct error *error, const int32_t *tokens, int64_t count,
                          int32_t vocabulary_size) {
    for (int64_t i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= vocabulary_size)
            return FAIL(error, TAMIS_INVALID_ARGUMENT,
                        "token %" PRId64 " is %d, but the model's ids are 0 to %d", i, tokens[i],
                        vocabulary_size - 1);
    return TAMIS_OK;
}

static tamis_status check_prompt(struct error *error, const struct request_rules *rules,
                                 const tamis_request *known) {
    if (known->prompt_tokens < 1 || !known->prompt)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "the prompt is empty; give it at least one token");
    if (known->prompt_tokens > rules->context_length - !(known->flags & TAMIS_REQUEST_PROMPT_ONLY))
        return FAIL(error, TAMIS_TOO_SMALL,
                    "the prompt has %" PRId64
                    " tokens, which leaves no room in a context of %d%s; shorten it",
                    known->prompt_tokens, rules->context_length,
                    rules->context_is_cut ? ", all that the cache's memory holds" : "");
    return tokens_check(error, known->prompt, known->prompt_tokens, rules->vocabulary_size);
}

static tamis_status check_stops(struct error *error, const tamis_request *known) {
    if (known->stop_count < 0 || known->stop_count > TAMIS_MAX_STOPS)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "there may be up to %d stop strings, not %" PRId64,
                    TAMIS_MAX_STOPS, known->stop_count);
    size_t room = TAMIS_MAX_STOP_BYTES;
    for (int64_t i = 0; i < known->stop_count; i++) {
        const char *stop = known->stops ? known->stops[i] : NULL;
        const size_t bytes = !stop ? 0 : known->stop_bytes ? known->stop_bytes[i] : strnlen(stop, room + 1);
        if (bytes == 0)
            return FAIL(error, TAMIS_INVALID_ARGUMENT, "stop string %" PRId64 " is empty", i);
        if (bytes > room)
            return FAIL(error, TAMIS_INVALID_ARGUMENT, "the stop strings have more than %d bytes in all",
                        TAMIS_MAX_STOP_BYTES);
        room -= bytes;
    }
    return TAMIS_OK;
}

static tamis_status check_request(struct error *error, const struct request_rules *rules,
                                  const tamis_request *known) {
    TRY(versioned_check_flags(error, "request", known->flags,
                              TAMIS_REQUEST_IGNORE_EOS | TAMIS_REQUEST_LOGPROBS |
                                  TAMIS_REQUEST_PENALISE_ANSWER_ONLY | TAMIS_REQUEST_PROMPT_ONLY));
    TRY(check_prompt(error, rules, known));
    TRY(check_stops(error, known));
    if (known->max_tokens < 0)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "max_tokens, %" PRId64 ", is negative", known->max_tokens);
    if (known->top_logprobs < 0 || known->top_logprobs > TAMIS_MAX_TOP_LOGPROBS)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "top_logprobs must be from 0 to %d, not %d",
                    TAMIS_MAX_TOP_LOGPROBS, known->top_logprobs);
    if (known->cache_key_bytes && !known->cache_key)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "cache_key_bytes is not 0, but cache_key is NULL");
    if ((known->stop_count || known->grammar) && !rules->vocabulary)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "stop strings and grammars need an engine with a vocabulary");
    if (known->grammar && grammar_vocabulary(known->grammar)->size != rules->vocabulary->size)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "the grammar was compiled for another vocabulary");
    return TAMIS_OK;
}

static void *carve_copy(struct carver *carver, const void *source, int64_t count, size_t element_bytes) {
    void *copy = carve(carver, count, element_bytes);
    return copy && count ? memcpy(copy, source, (size_t)count * element_bytes) : copy;
}

// The request and its copies of the caller's arrays are one allocation.
static void carve_arrays(struct carver *carver, const struct request_rules *rules, const tamis_request *known,
                         struct request *request) {
    (void)carve(carver, 1, sizeof *request);
    request->tokens = carve_copy(carver, known->prompt, known->prompt_tokens, sizeof(int32_t));
    request->settings.bias_tokens = carve_copy(carver, known->bias_tokens, known->biases, sizeof(int32_t));
    request->settings.bias_values = carve_copy(carver, known->bias_values, known->biases, sizeof(float));
    const struct holdback_setup setup = {known->stops, known->stop_bytes, (int32_t)known->stop_count,
                                         rules->longest_token * (size_t)rules->step_tokens};
    request->text = holdback_carve(carver, &setup);
}

static void set_limit(struct request *request, const struct request_rules *rules,
                      const tamis_request *known) {
    const int64_t room = rules->context_length - request->prompt_length;
    const bool only_prompt = known->flags & TAMIS_REQUEST_PROMPT_ONLY;
    const bool fits = only_prompt || (known->max_tokens && known->max_tokens <= room);
    request->limit = request->prompt_length + (int32_t)(only_prompt ? 1 : fits ? known->max_tokens : room);
    request->finish_at_limit = fits                    ? TAMIS_FINISH_LENGTH
                               : rules->context_is_cut ? TAMIS_FINISH_MEMORY
                                                       : TAMIS_FINISH_CONTEXT;
}

tamis_status request_create(struct error *error, const struct request_rules *rules,
                            const tamis_request *theirs, struct request **request) {
    tamis_request known;
    TRY(versioned_read(error, "request", theirs, &known, sizeof known));
    TRY(check_request(error, rules, &known));
    const int32_t length = (int32_t)known.prompt_tokens;
    struct request filled = {.prompt_length = length,
                             .length = length,
                             .queued = length,
                             .slot = -1,
                             .flags = known.flags | (known.top_logprobs ? TAMIS_REQUEST_LOGPROBS : 0),
                             .top_count = known.top_logprobs,
                             .submitted_at = clock_seconds(),
                             .event = {sizeof filled.event, .user = known.user, .prompt_tokens = length}};
    const tamis_generate_options options = {sizeof options,    known.penalised_tokens, known.sampling,
                                            known.bias_tokens, known.bias_values,      known.biases};
    TRY(draw_settings_read(error, &options, rules->vocabulary_size, &filled.settings));
    set_limit(&filled, rules, &known);

    struct carver measured = {0};
    carve_arrays(&measured, rules, &known, &filled);
    struct request *made = malloc(measured.used);
    if (!made)
        return FAIL_NO_MEMORY(error);
    *made = filled;
    carve_arrays(&(struct carver){.base = (uint8_t *)made}, rules, &known, made);
    made->key = cache_key_create(known.cache_key, known.cache_key_bytes);
    if (!made->key) {
        free(made);
        return FAIL_NO_MEMORY(error);
    }
    made->grammar = known.grammar ? grammar_hold(known.grammar) : NULL;
    *request = made;
    return TAMIS_OK;
}

void request_destroy(struct request *request) {
    tamis_matcher_destroy(request->matcher);
    tamis_grammar_destroy(request->grammar);
    cache_key_release(request->key);
    free(request->parked_tokens);
    free(request);
}

// Keeps only the totals.
static void start_event(struct request *request) {
    tamis_event *event = &request->event;
    event->token = event->stop = -1;
    event->logprob = 0;
    event->top_count = 0;
    event->text = "";
    event->text_bytes = 0;
    holdback_keep(&request->text);
}

static void release_text(struct request *request, tamis_finish finish) {
    struct holdback *text = &request->text;
    // An answer that is cut short may be within a character, whose start would mean nothing.
    if (finish && finish != TAMIS_FINISH_STOP)
        holdback_flush(text, finish != TAMIS_FINISH_END);
    request->event.finish = finish;
    request->event.stop = text->stopped_by;
    request->event.text = text->text;
    request->event.text_bytes = text->released;
}

void request_finish(struct request *request, tamis_finish finish) {
    start_event(request);
    (void)holdback_add(&request->text, NULL, 0);
    release_text(request, finish);
}

void request_fail(struct request *request, tamis_status status) {
    request_finish(request, TAMIS_FINISH_ERROR);
    request->event.status = status;
    request->event.error = request->error.text;
}

static tamis_status explain_failure(struct request *request, int32_t row_status) {
    struct error *error = &request->error;
    const struct draw_settings *settings = &request->settings;
    if (row_status == TAMIS_ROW_NAN && (settings->biases || settings_penalise(&settings->sampling)))
        return FAIL(
            error, TAMIS_BAD_FILE,
            "the logits after token %d hold a NaN; use smaller biases and penalties, and if it stays, "
            "download or convert the model again",
            request->length);
    if (row_status == TAMIS_ROW_NAN)
        return FAIL(error, TAMIS_BAD_FILE,
                    "the logits after token %d hold a NaN, so the weights are likely corrupt; download or "
                    "convert the model again",
                    request->length);
    // The settings were checked, which leaves one cause.
    return FAIL(error, TAMIS_INVALID_ARGUMENT,
                "every token %sis banned after token %d; ban fewer, or use smaller biases and penalties",
                request->matcher ? "that the grammar allows " : "", request->length);
}

static tamis_finish add_text(struct request *request, const tamis_vocabulary *vocabulary, int32_t token) {
    const bool ends =
        !(request->flags & TAMIS_REQUEST_IGNORE_EOS) && tamis_token_ends_text(vocabulary, token);
    size_t bytes = 0;
    const char *piece = ends ? NULL : tamis_token_text(vocabulary, token, &bytes); // NULL for a padding row
    if (holdback_add(&request->text, piece, piece ? bytes : 0))
        return TAMIS_FINISH_STOP;
    return ends || tamis_matcher_must_end(request->matcher) ? TAMIS_FINISH_END : TAMIS_FINISH_NONE;
}

void request_accept(struct request *request, const struct request_rules *rules, struct draw_outcome outcome) {
    if (request->flags & TAMIS_REQUEST_PROMPT_ONLY && outcome.status != TAMIS_ROW_NAN) {
        request_finish(request, TAMIS_FINISH_LENGTH);
        return;
    }
    const tamis_status status = outcome.status ? explain_failure(request, outcome.status)
                                : request->matcher
                                    ? matcher_accept(&request->error, request->matcher, outcome.token)
                                    : TAMIS_OK;
    if (status != TAMIS_OK) {
        request_fail(request, status);
        return;
    }
    start_event(request);
    request->tokens[request->length++] = request->event.token = outcome.token;
    request->event.generated_tokens++;
    if (request->flags & TAMIS_REQUEST_LOGPROBS)
        request->event.logprob = outcome.logprob;
    const tamis_finish finish = rules->vocabulary ? add_text(request, rules->vocabulary, outcome.token) : 0;
    release_text(request, !finish && request->length == request->limit ? request->finish_at_limit : finish);
}
