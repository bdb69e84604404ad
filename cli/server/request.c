#include "server/request.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "numbers.h"
#include "tokens.h"

#define NO_SAMPLER "tamis has no such sampler"
#define USE_FORMAT "use response_format or structured_outputs"

// The extensions of llama-server and vLLM that would change an answer.
static const struct unsupported extensions[] = {
    {"mirostat", NO_SAMPLER, 0},
    {"typical_p", NO_SAMPLER, 1},
    {"typ_p", NO_SAMPLER, 1},
    {"tfs_z", NO_SAMPLER, 1},
    {"adaptive_target", NO_SAMPLER, -1},
    {"min_keep", "a filter keeps one token at least", 1},
    {"logits_processors", NO_SAMPLER, 0},
    {"length_penalty", NO_SAMPLER, 1},
    {"dry_multiplier", NO_SAMPLER, 0},
    {"xtc_probability", NO_SAMPLER, 0},
    {"dynatemp_range", NO_SAMPLER, 0},
    {"top_n_sigma", NO_SAMPLER, -1},
    {"use_beam_search", NO_SAMPLER, 0},
    {"grammar", USE_FORMAT, 0},
    {"guided_grammar", USE_FORMAT, 0},
    {"guided_json", USE_FORMAT, 0},
    {"guided_regex", USE_FORMAT, 0},
    {"guided_choice", USE_FORMAT, 0},
    {"min_tokens", "use ignore_eos", 0},
    {"stop_token_ids", "use stop", 0},
    {"bad_words", "use logit_bias", 0},
    {"allowed_token_ids", "use logit_bias or structured_outputs", 0},
    {"n_indent", "use stop", 0},
    {"t_max_predict_ms", "use max_tokens, or close the connection", -1},
    {"n_probs", "use logprobs", 0},
    {"post_sampling_probs", "log-probabilities are taken before the filters", 0},
    {"return_token_ids", "use logprobs, or /tokenize", 0},
    {"return_tokens_as_token_ids", "use /tokenize", 0},
    {"prompt_embeds", "send text or token ids", 0},
    {"prompt_logprobs", "only an answer's tokens have log-probabilities", 0},
    {"truncate_prompt_tokens", "a prompt is never cut", 0},
    {"lora", "merge the adapter into the model", 0},
    {NULL, NULL, 0},
};

// A server's -n is a limit too.
static void read_length(struct exchange *exchange, const char *const *names) {
    while (names[1] && !json_member(exchange->body, *names))
        names++;
    const int64_t asked = integer_field(&exchange->refusal, exchange->body, *names, -1, INT64_MAX, -1);
    const int64_t most = exchange->service->max_tokens;
    const int64_t length = asked < 0 ? most : most < 0 ? asked : smaller(asked, most);
    exchange->request.max_tokens = larger(length, 0);
    exchange->request.flags |= length == 0 ? TAMIS_REQUEST_PROMPT_ONLY : 0;
}

// The exchange starts with a random seed, which -1 keeps even if the server has a --seed.
static void read_seed(struct exchange *exchange) {
    const struct sampling *defaults = exchange->service->sampling;
    const json_object *seed = json_member(exchange->body, "seed");
    if (!seed && !defaults->seed_was_picked)
        exchange->sampling.seed = defaults->settings.seed;
    if (json_object_is_type(seed, json_type_int) && json_object_get_uint64(seed) > INT64_MAX) {
        exchange->sampling.seed = json_object_get_uint64(seed);
        return;
    }
    const int64_t value = integer_field(&exchange->refusal, exchange->body, "seed", INT64_MIN, INT64_MAX, -1);
    if (value != -1)
        exchange->sampling.seed = (uint64_t)value;
}

// llama-server takes a list, or the text of its flag.
static void read_samplers(struct exchange *exchange) {
    const json_object *samplers = json_member(exchange->body, "samplers");
    if (!samplers)
        return;
    struct output names = {0};
    output_print(&names, "%s", json_text(samplers) ? json_text(samplers) : "");
    bool is_list = json_text(samplers) || json_object_is_type(samplers, json_type_array);
    for (int64_t i = 0; i < json_length(samplers) && (is_list = json_text(json_item(samplers, i))); i++)
        output_print(&names, "%s;", json_text(json_item(samplers, i)));
    exchange->sampling.flags = 0;
    if (names.failed)
        refuse_for_memory(&exchange->refusal);
    else if (!is_list || !sampling_keep_only(names.bytes, &exchange->sampling, &(uint32_t){0}))
        refuse_field(&exchange->refusal, "samplers", "'samplers' takes " SAMPLER_ORDERS);
    output_free(&names);
}

// The three penalties share one history. Clients expect that of the presence and frequency penalties to be
// the whole answer, and that of the repetition penalty to be the last tokens, with the prompt's.
static void read_penalties(struct exchange *exchange) {
    struct refusal *refusal = &exchange->refusal;
    const json_object *body = exchange->body;
    const struct sampling *defaults = exchange->service->sampling;
    tamis_sampling *sampling = &exchange->sampling;
    const char *repetition = json_member(body, "repeat_penalty") ? "repeat_penalty" : "repetition_penalty";
    sampling->repetition_penalty =
        real_field(refusal, body, repetition, &above_zero, sampling->repetition_penalty);
    sampling->presence_penalty =
        real_field(refusal, body, "presence_penalty", &any_real, sampling->presence_penalty);
    sampling->frequency_penalty =
        real_field(refusal, body, "frequency_penalty", &any_real, sampling->frequency_penalty);
    const bool answer_only = sampling->presence_penalty != 0 || sampling->frequency_penalty != 0;
    const bool whole_answer = answer_only && !(defaults->given & TAMIS_STATES_REPEAT_LAST_N);
    const int64_t recent = integer_field(refusal, body, "repeat_last_n", -1, TAMIS_MAX_HISTORY,
                                         whole_answer ? -1 : defaults->repeat_last_n);
    if (recent == 0) {
        sampling->repetition_penalty = 1;
        sampling->presence_penalty = sampling->frequency_penalty = 0;
    }
    exchange->request.penalised_tokens = (int32_t)larger(recent, 0);
    exchange->request.flags |= answer_only ? TAMIS_REQUEST_PENALISE_ANSWER_ONLY : 0;
}

// OpenAI's -100 is a bias like any other. llama-server's false is a ban.
static void add_bias(struct exchange *exchange, bool has_token, int64_t token, const json_object *value) {
    const double number = json_is_false(value) ? -INFINITY : json_number(value);
    if (!has_token || !(number <= FLT_MAX)) {
        refuse_field(&exchange->refusal, "logit_bias",
                     "'logit_bias' must map token ids, from 0 to %d, to numbers",
                     exchange->service->model.vocabulary_size - 1);
        return;
    }
    output_add(&exchange->bias_tokens, &(int32_t){(int32_t)token}, sizeof(int32_t));
    output_add(&exchange->bias_values, &(float){number < -FLT_MAX ? -INFINITY : (float)number},
               sizeof(float));
}

// A request's come after the server's, and so take their place.
static void read_biases(struct exchange *exchange) {
    const struct sampling *defaults = exchange->service->sampling;
    output_add(&exchange->bias_tokens, defaults->bias_tokens, (size_t)defaults->biases * sizeof(int32_t));
    output_add(&exchange->bias_values, defaults->bias_values, (size_t)defaults->biases * sizeof(float));
    const json_object *biases = json_member(exchange->body, "logit_bias");
    const int64_t last = exchange->service->model.vocabulary_size - 1;
    int64_t token = 0;
    if (!json_object_is_type(biases, json_type_array))
        biases = field(&exchange->refusal, exchange->body, "logit_bias", json_type_object);
    for (struct json_members each = json_members(biases); json_next(&each);) {
        const bool has_token = parse_integer(each.name, '\0', 0, last, &token);
        add_bias(exchange, has_token, token, each.value);
    }
    for (int64_t i = 0; i < json_length(biases); i++) {
        const bool has_token = json_integer(json_item(json_item(biases, i), 0), 0, last, &token);
        add_bias(exchange, has_token, token, json_item(json_item(biases, i), 1));
    }
    if (exchange->bias_tokens.length > TAMIS_MAX_BIASES * sizeof(int32_t))
        refuse_field(&exchange->refusal, "logit_bias", "'logit_bias' may have up to %d entries",
                     TAMIS_MAX_BIASES - defaults->biases);
}

// The API key ends at its NUL, so no salt can make two keys equal. An id is a salt that nobody else has.
static void read_cache_key(struct exchange *exchange) {
    enum { MAX_SALT_BYTES = 1024 };
    const json_object *salt = field(&exchange->refusal, exchange->body, "cache_salt", json_type_string);
    const size_t salt_bytes = (size_t)json_object_get_string_len(salt);
    if (salt_bytes > MAX_SALT_BYTES)
        refuse_field(&exchange->refusal, "cache_salt", "'cache_salt' may have up to %d bytes",
                     MAX_SALT_BYTES);
    output_print(&exchange->cache_key, "%s%c", exchange->api_key, '\0');
    if (boolean_field(&exchange->refusal, exchange->body, "cache_prompt", true))
        output_add(&exchange->cache_key, json_text(salt), salt_bytes);
    else
        output_print(&exchange->cache_key, "%s", exchange->id);
}

void read_settings(struct exchange *exchange, const char *const *length_names) {
    struct refusal *refusal = &exchange->refusal;
    const json_object *body = exchange->body;
    tamis_sampling *sampling = &exchange->sampling;
    refuse_unsupported(refusal, body, extensions);
    exchange->streams = boolean_field(refusal, body, "stream", false);
    sampling->temperature = real_field(refusal, body, "temperature", &from_zero, sampling->temperature);
    sampling->top_k =
        (int32_t)larger(integer_field(refusal, body, "top_k", -1, INT32_MAX, sampling->top_k), 0);
    sampling->top_p = real_field(refusal, body, "top_p", &zero_to_one, sampling->top_p);
    sampling->min_p = real_field(refusal, body, "min_p", &zero_to_one, sampling->min_p);
    if (boolean_field(refusal, body, "ignore_eos", exchange->service->ignore_eos))
        exchange->request.flags |= TAMIS_REQUEST_IGNORE_EOS;
    read_length(exchange, length_names);
    read_seed(exchange);
    read_penalties(exchange);
    read_samplers(exchange);
    read_biases(exchange);
    read_cache_key(exchange);
}

void read_choices(struct exchange *exchange) {
    struct refusal *refusal = &exchange->refusal;
    exchange->choices_per_prompt = (int)integer_field(
        refusal, exchange->body, json_member(exchange->body, "n_cmpl") ? "n_cmpl" : "n", 1, MAX_CHOICES, 1);
    const json_object *options = field(refusal, exchange->body, "stream_options", json_type_object);
    exchange->streams_usage = boolean_field(refusal, options, "include_usage", false);
}

void ask_for_logprobs(struct exchange *exchange, int64_t top_count) {
    exchange->request.flags |= TAMIS_REQUEST_LOGPROBS;
    exchange->request.top_logprobs = (int32_t)top_count;
}

enum thinking read_thinking(struct exchange *exchange) {
    const json_object *thinking = json_member(exchange->body, "thinking");
    exchange->hides_reasoning = is_one_of(json_member(thinking, "display"), "omitted");
    if (json_is_true(thinking) || has_type(thinking, "enabled, adaptive, between_tools"))
        return THINKING_ON;
    if (json_is_false(thinking) || has_type(thinking, "disabled"))
        return THINKING_OFF;
    if (thinking)
        refuse_type(&exchange->refusal, "thinking", "a setting", thinking);
    return THINKING_UNSET;
}

void put_members(struct output *output, const json_object *object, const char *const *names) {
    for (; *names; names++)
        if (json_member(object, *names))
            put(output, ",%s:%j", *names, json_member(object, *names));
}

void put_assistant_message(struct output *messages, struct output *reasoning, struct output *text,
                           struct output *calls) {
    put(messages, "%,{'role':'assistant','content':%o", text);
    if (reasoning->length > 0 || reasoning->failed)
        put(messages, ",'reasoning_content':%o", reasoning);
    if (calls->length > 0 || calls->failed)
        put(messages, ",'tool_calls':[%r]", calls);
    put(messages, "}");
    output_free(reasoning);
    output_free(text);
    output_free(calls);
}

// Of two members with one name the last counts, so a request's own come last. One that says how much to think
// also overrides the server's switches.
static void put_variables(struct exchange *exchange, bool chooses_thinking, struct output *json) {
    put(json, "'chat_template_kwargs':{");
    for (struct json_members each = json_members(exchange->service->template_variables); json_next(&each);)
        if (!chooses_thinking ||
            !has_name("enable_thinking, thinking, reasoning_effort", each.name, strlen(each.name))) {
            put(json, "%,%s:", each.name);
            output_print(json, "%s", json_text(each.value));
        }
    const json_object *own =
        field(&exchange->refusal, exchange->body, "chat_template_kwargs", json_type_object);
    for (struct json_members each = json_members(own); json_next(&each);)
        put(json, "%,%s:%j", each.name, each.value);
    put(json, "}");
}

// Anthropic, llama-server and vLLM each have their own names for it.
static void put_budget(struct exchange *exchange, struct output *json) {
    static const char *const names[] = {"reasoning_budget_tokens", "thinking_budget_tokens",
                                        "thinking_token_budget"};
    struct refusal *refusal = &exchange->refusal;
    const json_object *body = exchange->body;
    int64_t budget = integer_field(refusal, json_member(body, "thinking"), "budget_tokens", -1, INT64_MAX,
                                   exchange->service->reasoning_budget);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        budget = integer_field(refusal, body, names[i], -1, INT64_MAX, budget);
    const char *message = text_field(refusal, body, "reasoning_budget_message");
    put(json, ",'reasoning_budget':%l,'reasoning_budget_message':%s", budget,
        message ? message : exchange->service->budget_message);
}

// False, with a refusal, unless the prompt was tokenized.
static bool is_counted(struct exchange *exchange, tamis_status status) {
    if (status == TAMIS_TOO_SMALL)
        exchange_refuse_uncounted(exchange);
    return accepted(&exchange->refusal, exchange->context, status);
}

void read_turn(struct exchange *exchange, struct chat_request *request) {
    const struct service *service = exchange->service;
    const bool chooses_thinking = request->thinking != THINKING_UNSET || request->reasoning_effort;
    const enum thinking thinking = chooses_thinking ? request->thinking : service->thinking;
    const char *effort = request->reasoning_effort || thinking == THINKING_OFF ? request->reasoning_effort
                                                                               : service->reasoning_effort;
    struct output json = {0};
    put(&json, "{");
    put_variables(exchange, chooses_thinking, &json);
    if (thinking != THINKING_UNSET)
        put(&json, ",'thinking':%b", thinking == THINKING_ON);
    put_budget(exchange, &json);
    put(&json, ",'max_prompt_tokens':%l,'reasoning_effort':%s%r}", exchange_most_counted(exchange), effort,
        &request->members);
    output_free(&request->members);
    if (!service->chat_template)
        refuse(&exchange->refusal, HTTP_BAD_REQUEST, "this model cannot chat: %s", service->why_no_template);
    if (json.failed)
        refuse_for_memory(&exchange->refusal);
    if (!exchange->refusal.status &&
        is_counted(exchange, tamis_turn_create(exchange->context, service->chat_template, json.bytes,
                                               json.length, &exchange->turn))) {
        exchange->prompts[0].tokens = tamis_turn_tokens(exchange->turn, &exchange->prompts[0].count);
        exchange->prompt_count = 1;
    }
    output_free(&json);
}

void add_text_prompt(struct exchange *exchange, const json_object *text, uint32_t tokenize_flags) {
    const struct text bytes = {(char *)json_text(text), (size_t)json_object_get_string_len(text)};
    struct tokens tokens;
    const tamis_status status = tokenize_quietly(exchange->context, exchange->service->vocabulary, &bytes,
                                                 tokenize_flags, exchange_most_counted(exchange), &tokens);
    exchange->prompts[exchange->prompt_count++] =
        (struct prompt){tokens.ids, status == TAMIS_OK ? tokens.count : 0};
    if (!tokens.ids)
        refuse_for_memory(&exchange->refusal);
    is_counted(exchange, status);
}

void add_token_prompt(struct exchange *exchange, const char *name, const json_object *ids) {
    const int64_t count = json_length(ids), last = exchange->service->model.vocabulary_size - 1;
    int32_t *tokens = calloc((size_t)count + 1, sizeof *tokens);
    if (!tokens) {
        refuse_for_memory(&exchange->refusal);
        return;
    }
    exchange->prompts[exchange->prompt_count++] = (struct prompt){tokens, count};
    for (int64_t i = 0, id; i < count && !exchange->refusal.status; i++)
        if (json_integer(json_item(ids, i), 0, last, &id))
            tokens[i] = (int32_t)id;
        else
            refuse_field(&exchange->refusal, name, "'%s': item %d is not a token id, from 0 to %d", name,
                         (int)i, (int)last);
}
