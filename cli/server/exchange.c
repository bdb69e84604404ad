#include "server/exchange.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "numbers.h"

enum {
    LEAST_COUNTED_TOKENS = 1 << 16, // of a prompt, however small the context
    MOST_TOKENIZED = 1 << 20,       // by the endpoints that only count, unless a prompt may have more
    // A token in a list of log-probabilities: its names and number, and each byte as text and as a number.
    SCORE_BYTES = 48,
    SCORE_BYTES_PER_BYTE = 5,
};

static void make_choices(struct exchange *exchange) {
    const int count = exchange->prompt_count * exchange->choices_per_prompt;
    if (count > MAX_CHOICES) {
        refuse_field(&exchange->refusal, "n", "a request may have up to %d answers, not %d", MAX_CHOICES,
                     count);
        return;
    }
    if (!(exchange->choices = calloc((size_t)count, sizeof *exchange->choices))) {
        refuse_for_memory(&exchange->refusal);
        return;
    }
    exchange->choice_count = count;
    for (int i = 0; i < count; i++) {
        exchange->choices[i].index = i;
        if (exchange->turn)
            accepted(&exchange->refusal, exchange->context,
                     tamis_reply_create(exchange->context, exchange->turn, &exchange->choices[i].reply));
    }
}

// Clients that shorten a conversation by themselves look for the code, or for the first words.
static void check_length(struct exchange *exchange, int64_t count, const char *remark) {
    const int64_t context = exchange->service->context_length;
    const int64_t most = context - !(exchange->request.flags & TAMIS_REQUEST_PROMPT_ONLY);
    if (count <= most || exchange->refusal.status)
        return;
    refuse(&exchange->refusal, HTTP_BAD_REQUEST,
           "prompt is too long: %" PRId64 " tokens > %" PRId64
           " maximum%s. This model's maximum context length is %" PRId64 " tokens, with the answer",
           count, most, remark, context);
    exchange->refusal.code = "context_length_exceeded";
}

// A client that shortens a prompt gets its exact length, unless it is far too long.
int64_t exchange_most_counted(const struct exchange *exchange) {
    return larger(2 * exchange->service->context_length,
                  exchange->protocol->put_whole ? LEAST_COUNTED_TOKENS : MOST_TOKENIZED);
}

void exchange_refuse_uncounted(struct exchange *exchange) {
    const int64_t most = exchange_most_counted(exchange);
    if (exchange->protocol->put_whole)
        check_length(exchange, most + 1, ", where counting stopped");
    else
        refuse(&exchange->refusal, HTTP_BAD_REQUEST,
               "the text has more than the %" PRId64 " tokens that the server counts; send it in parts",
               most);
}

bool exchange_grow_answer(struct exchange *exchange, size_t bytes) {
    exchange->answer_bytes += bytes;
    return exchange->answer_bytes <= MAX_ANSWER_BYTES ||
           refuse(&exchange->refusal, HTTP_BAD_REQUEST,
                  "the response would be larger than the server's limit of %d MiB; ask for less%s",
                  MAX_ANSWER_BYTES >> 20,
                  exchange->request.flags & TAMIS_REQUEST_LOGPROBS && !exchange->streams &&
                          !exchange->protocol->repeats_scores
                      ? ", or for a stream"
                      : "");
}

void exchange_read(struct exchange *exchange, const char *body, size_t bytes) {
    uint64_t random[3];
    if (getrandom(random, sizeof random, 0) != sizeof random) {
        refuse(&exchange->refusal, HTTP_SERVER_ERROR, "the system gives no random numbers");
        return;
    }
    (void)snprintf(exchange->id, sizeof exchange->id, "%s%016" PRIx64 "%016" PRIx64,
                   exchange->protocol->id_prefix, random[0], random[1]);
    exchange->created = time(NULL);
    exchange->request = (tamis_request)TAMIS_REQUEST;
    exchange->sampling = exchange->service->sampling->settings;
    exchange->sampling.seed = random[2];
    exchange->choices_per_prompt = 1;
    if (!(exchange->body = parse_body(&exchange->refusal, body, bytes)))
        return;
    exchange->protocol->read(exchange);
    json_object_put(exchange->body);
    exchange->body = NULL;
    if (exchange->is_answered)
        return;
    for (int i = 0; i < exchange->prompt_count; i++)
        check_length(exchange, exchange->prompts[i].count, "");
    if (exchange->bias_tokens.failed || exchange->bias_values.failed || exchange->stops.failed ||
        exchange->stop_bytes.failed || exchange->cache_key.failed)
        refuse_for_memory(&exchange->refusal);
    if (!exchange->refusal.status)
        make_choices(exchange);
}

tamis_request exchange_request(const struct exchange *exchange, int index, tamis_sampling *sampling) {
    const struct prompt *prompt = &exchange->prompts[index / exchange->choices_per_prompt];
    *sampling = exchange->sampling;
    sampling->seed += (uint64_t)(index % exchange->choices_per_prompt);
    tamis_request request = exchange->request;
    request.prompt = prompt->tokens;
    request.prompt_tokens = prompt->count;
    request.sampling = sampling;
    request.bias_tokens = (const int32_t *)exchange->bias_tokens.bytes;
    request.bias_values = (const float *)exchange->bias_values.bytes;
    request.biases = (int64_t)(exchange->bias_tokens.length / sizeof(int32_t));
    request.stops = (const char *const *)exchange->stops.bytes;
    request.stop_bytes = (const size_t *)exchange->stop_bytes.bytes;
    request.stop_count = (int64_t)(exchange->stop_bytes.length / sizeof(size_t));
    request.grammar = exchange->turn ? tamis_turn_grammar(exchange->turn) : exchange->grammar;
    request.cache_key = exchange->cache_key.bytes;
    request.cache_key_bytes = exchange->cache_key.length;
    return request;
}

const char *token_piece(const struct service *service, int32_t token, size_t *bytes) {
    const char *text = tamis_token_text(service->vocabulary, token, bytes);
    if (text && *bytes == 0)
        text = tamis_token_name(service->vocabulary, token, bytes);
    *bytes = text ? *bytes : 0; // a model may have more rows than its vocabulary
    return text ? text : "";
}

void spell_prompt(const struct service *service, const struct prompt *prompt, struct output *text) {
    for (int64_t i = 0; i < prompt->count && text->length <= MAX_ANSWER_BYTES; i++) {
        size_t bytes;
        const char *piece = token_piece(service, prompt->tokens[i], &bytes);
        output_add(text, piece, bytes);
    }
}

static int64_t count_characters(const char *text, size_t bytes) {
    int64_t count = 0;
    for (size_t at = 0; at < bytes; at++)
        count += (text[at] & 0xc0) != 0x80;
    return count;
}

// The token that ends a text is no part of it.
static void keep_score(struct exchange *exchange, struct choice *choice, const tamis_event *event) {
    const tamis_vocabulary *vocabulary = exchange->service->vocabulary;
    if (!(exchange->request.flags & TAMIS_REQUEST_LOGPROBS) || event->token < 0 ||
        (event->finish == TAMIS_FINISH_END && tamis_token_ends_text(vocabulary, event->token)))
        return;
    struct scored_token score = {choice->characters,
                                 choice->spelled_bytes,
                                 .count = 1 + event->top_count,
                                 {event->token},
                                 {event->logprob}};
    for (int i = 0; i < event->top_count; i++) {
        score.tokens[1 + i] = event->top_tokens[i];
        score.logprobs[1 + i] = event->top_logprobs[i];
    }
    size_t bytes;
    for (int i = 0; i < score.count; i++) {
        (void)token_piece(exchange->service, score.tokens[i], &bytes);
        score.json_bytes += SCORE_BYTES + SCORE_BYTES_PER_BYTE * bytes;
    }
    (void)exchange_grow_answer(exchange,
                               score.json_bytes = (size_t)larger((int64_t)score.json_bytes, sizeof score));
    output_add(&choice->scores, &score, sizeof score);
    const char *text = tamis_token_text(vocabulary, event->token, &bytes);
    choice->characters += text ? count_characters(text, bytes) : 0;
    choice->spelled_bytes += bytes;
}

// A token is listed once some of its text is in the answer, so those of a stop string never are.
static void show_scores(struct choice *choice, size_t held_bytes) {
    const size_t count = choice->scores.length / sizeof(struct scored_token);
    while (choice->shown_scores < count &&
           (held_bytes == 0 ||
            score_at(choice, choice->shown_scores)->start + held_bytes < choice->spelled_bytes))
        choice->shown_scores++;
}

static void forget_sent_scores(struct exchange *exchange, struct choice *choice) {
    if (choice->sent_scores == 0 || exchange->protocol->repeats_scores)
        return;
    for (size_t i = 0; i < choice->sent_scores; i++)
        exchange->answer_bytes -= score_at(choice, i)->json_bytes;
    choice->scores.length -= choice->sent_scores * sizeof(struct scored_token);
    memmove(choice->scores.bytes, score_at(choice, choice->sent_scores), choice->scores.length);
    choice->shown_scores -= choice->sent_scores;
    choice->sent_scores = 0;
}

#define STREAM(exchange, function, ...)                                                                      \
    ((exchange)->streams && (exchange)->protocol->function ? (exchange)->protocol->function(__VA_ARGS__)     \
                                                           : (void)0)

// A call has been closed already.
static void close_last_part(struct exchange *exchange, struct choice *choice) {
    if (part_count(choice) > 0 && last_part(choice)->kind != TAMIS_DELTA_CALL)
        STREAM(exchange, close_part, exchange, choice);
}

static bool open_part(struct exchange *exchange, struct choice *choice, const tamis_delta *delta) {
    close_last_part(exchange, choice);
    const size_t scores = part_count(choice) > 0 ? last_part(choice)->end_score : 0;
    const struct part part = {.kind = delta->kind, .first_score = scores, .end_score = scores};
    output_add(&choice->parts, &part, sizeof part);
    if (choice->parts.failed)
        return refuse_for_memory(&exchange->refusal);
    if (delta->kind == TAMIS_DELTA_CALL) {
        output_print(&last_part(choice)->name, "%s", delta->name);
        output_print(&last_part(choice)->id, "%s", delta->id);
        choice->calls++;
    }
    STREAM(exchange, open_part, exchange, choice);
    return true;
}

static void take_delta(struct exchange *exchange, struct choice *choice, const tamis_delta *delta) {
    choice->reasoning_tokens = delta->reasoning_tokens;
    if (exchange->refusal.status || !exchange_grow_answer(exchange, delta->text_bytes))
        return;
    show_scores(choice, delta->held_bytes);
    if (delta->kind == TAMIS_DELTA_END) {
        choice->finish = delta->finish;
        output_add(&choice->stop, delta->text, delta->text_bytes);
        exchange->ended_choices++;
        close_last_part(exchange, choice);
        STREAM(exchange, close_choice, exchange, choice);
        return;
    }
    const bool is_call = delta->kind == TAMIS_DELTA_CALL;
    const bool continues = !is_call && part_count(choice) > 0 && last_part(choice)->kind == delta->kind;
    if (!continues && !open_part(exchange, choice, delta))
        return;
    output_add(&last_part(choice)->text, delta->text, delta->text_bytes);
    last_part(choice)->end_score = choice->shown_scores;
    STREAM(exchange, grow_part, exchange, choice, delta);
    if (is_call)
        STREAM(exchange, close_part, exchange, choice);
}

// Outside a chat.
static void take_text(struct exchange *exchange, struct choice *choice, const char *bytes, size_t length,
                      size_t held_bytes) {
    struct output text = {0};
    output_add_utf8(&text, bytes, length);
    exchange->output.failed |= text.failed;
    if (text.length > 0)
        take_delta(exchange, choice,
                   &(tamis_delta){.kind = TAMIS_DELTA_TEXT,
                                  .text = text.bytes,
                                  .text_bytes = text.length,
                                  .held_bytes = held_bytes});
    output_free(&text);
}

static void echo_prompt(struct exchange *exchange, struct choice *choice) {
    const struct prompt *prompt = &exchange->prompts[choice->index / exchange->choices_per_prompt];
    const json_object *text = json_item(exchange->echoed_texts, choice->index / exchange->choices_per_prompt);
    struct output spelled = {0};
    if (text)
        output_add(&spelled, json_text(text), (size_t)json_object_get_string_len(text));
    else
        spell_prompt(exchange->service, prompt, &spelled);
    exchange->output.failed |= spelled.failed;
    take_text(exchange, choice, spelled.bytes, spelled.length, 0);
    output_free(&spelled);
}

static void take_plain_event(struct exchange *exchange, struct choice *choice, const tamis_event *event) {
    const bool has_stopped = event->finish == TAMIS_FINISH_STOP;
    const size_t stop_bytes =
        has_stopped && exchange->keeps_stop ? ((const size_t *)exchange->stop_bytes.bytes)[event->stop] : 0;
    choice->released_bytes += event->text_bytes + stop_bytes;
    const size_t held_bytes =
        (event->finish && !has_stopped) || choice->released_bytes > choice->spelled_bytes
            ? 0
            : choice->spelled_bytes - choice->released_bytes;
    take_text(exchange, choice, event->text, event->text_bytes, held_bytes);
    if (stop_bytes > 0)
        take_text(exchange, choice, ((const char *const *)exchange->stops.bytes)[event->stop], stop_bytes,
                  held_bytes);
    if (event->finish)
        take_delta(
            exchange, choice,
            &(tamis_delta){.kind = TAMIS_DELTA_END, .finish = event->finish, .held_bytes = held_bytes});
}

void exchange_take(struct exchange *exchange, int index, const tamis_event *event) {
    struct choice *choice = &exchange->choices[index];
    if (choice->finish || exchange->refusal.status)
        return;
    if (event->finish == TAMIS_FINISH_ERROR) {
        refuse_status(&exchange->refusal, event->status, event->error);
        return;
    }
    const bool is_first = !choice->totals.struct_size;
    choice->totals = *event;
    if (!exchange->has_begun) // only now, since an opening tells how much of the prompt was cached
        STREAM(exchange, open_stream, exchange);
    exchange->has_begun = true;
    keep_score(exchange, choice, event);
    if (choice->reply) {
        accepted(&exchange->refusal, exchange->context,
                 tamis_reply_read(exchange->context, choice->reply, event));
        for (const tamis_delta *delta;
             !exchange->refusal.status && (delta = tamis_reply_next(choice->reply));)
            take_delta(exchange, choice, delta);
    } else {
        if (is_first && exchange->echoed_texts)
            echo_prompt(exchange, choice);
        take_plain_event(exchange, choice, event);
    }
    forget_sent_scores(exchange, choice);
    if (choice->scores.failed || exchange->output.failed)
        refuse_for_memory(&exchange->refusal);
}

bool exchange_is_over(const struct exchange *exchange) {
    return exchange->refusal.status || exchange->ended_choices == exchange->choice_count;
}

void exchange_finish(struct exchange *exchange, bool in_stream) {
    const struct protocol *protocol = exchange->protocol;
    void (*put_rest)(struct exchange *) = in_stream ? protocol->close_stream : protocol->put_whole;
    if (!exchange->refusal.status && put_rest)
        put_rest(exchange);
    if (exchange->output.failed)
        refuse_for_memory(&exchange->refusal);
    if (!exchange->refusal.status)
        return;
    if (!in_stream || exchange->output.failed)
        output_free(&exchange->output);
    if (in_stream)
        protocol->break_stream(exchange);
    else
        protocol->put_error(&exchange->output, &exchange->refusal);
}

struct usage exchange_usage(const struct exchange *exchange) {
    struct usage usage = {0};
    for (int i = 0; i < exchange->choice_count; i++) {
        const struct choice *choice = &exchange->choices[i];
        if (i % exchange->choices_per_prompt == 0) {
            usage.prompt += exchange->prompts[i / exchange->choices_per_prompt].count;
            usage.cached += choice->totals.cached_tokens;
        }
        usage.generated += choice->totals.generated_tokens;
        usage.reasoning += choice->reasoning_tokens;
    }
    return usage;
}

const char *finish_reason(const struct choice *choice) {
    return !choice->finish        ? NULL
           : is_cut_short(choice) ? "length"
           : choice->calls > 0    ? "tool_calls"
                                  : "stop";
}

static void free_choice(struct choice *choice) {
    for (int i = 0; i < part_count(choice); i++) {
        output_free(&part_at(choice, i)->text);
        output_free(&part_at(choice, i)->name);
        output_free(&part_at(choice, i)->id);
    }
    output_free(&choice->parts);
    output_free(&choice->scores);
    output_free(&choice->stop);
    tamis_reply_destroy(choice->reply);
}

void exchange_free(struct exchange *exchange) {
    for (int i = 0; i < exchange->choice_count; i++)
        free_choice(&exchange->choices[i]);
    free(exchange->choices);
    for (int i = 0; !exchange->turn && i < exchange->prompt_count; i++)
        free((int32_t *)exchange->prompts[i].tokens);
    tamis_turn_destroy(exchange->turn);
    tamis_grammar_destroy(exchange->grammar);
    json_object_put(exchange->echoed_texts);
    json_object_put(exchange->stop_texts);
    json_object_put(exchange->namespaced);
    output_free(&exchange->output);
    output_free(&exchange->echo);
    output_free(&exchange->bias_tokens);
    output_free(&exchange->bias_values);
    output_free(&exchange->stops);
    output_free(&exchange->stop_bytes);
    output_free(&exchange->cache_key);
}
