#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "chat_template.h"
#include "commands/commands.h"
#include "generation.h"
#include "json_output.h"
#include "server/environment.h"
#include "server/server.h"

enum {
    DEFAULT_PORT = 8080,
    DEFAULT_TIMEOUT = 60,
    DEFAULT_PING_INTERVAL = 15, // well within the minute after which proxies drop a silent stream
    DEFAULT_MAX_BODY = 16 << 20,
    DEFAULT_QUEUE = 1024,
    // The prompt tokens in a pass while others decode. A GPU's tensor cores are nearly as busy as with a
    // whole batch.
    GPU_BATCH_WHILE_DECODING = 512,
    CPU_BATCH_WHILE_DECODING = 64,
};

struct settings {
    struct generation_settings generation;
    struct server_settings server;
    struct access_choice access;
    struct template_choice chat_template;
    const char *host, *alias;
    int64_t port, sequences, queue, batch_while_decoding;
    uint64_t cache_bytes;
    bool no_prefix_cache, no_prefill;
    enum thinking thinking;
    int64_t reasoning_budget;
    const char *reasoning_effort, *budget_message, *template_variables;
};

// The flags that are read once all are parsed.
struct serve_choice {
    struct generation_choice generation;
    const char *max_body, *cache_size, *reasoning;
    bool no_page;
};

static enum thinking read_reasoning(const char *text, int64_t budget) {
    if (!has_name("on, off, auto", text, strlen(text)))
        usage_error("serve", "--reasoning takes on, off or auto, not \"%s\"", text);
    return budget == 0 || strcmp(text, "off") == 0 ? THINKING_OFF
           : strcmp(text, "on") == 0               ? THINKING_ON
                                                   : THINKING_UNSET;
}

static void read_choice(struct serve_choice *choice, struct settings *settings) {
    generation_read("serve", &choice->generation);
    struct server_settings *server = &settings->server;
    if (choice->max_body &&
        (!parse_size(choice->max_body, &server->max_body) || server->max_body > LARGEST_BODY))
        usage_error("serve", "--max-body takes a size with its unit, up to %dMiB, not \"%s\"",
                    LARGEST_BODY >> 20, choice->max_body);
    if (choice->cache_size && !parse_size(choice->cache_size, &settings->cache_bytes))
        usage_error("serve", "--cache-size takes a size with its unit, such as 8GiB, not \"%s\"",
                    choice->cache_size);
    if (*server->prefix && (*server->prefix != '/' || server->prefix[strlen(server->prefix) - 1] == '/'))
        usage_error("serve", "--api-prefix starts with / and does not end with one, as /llm does");
    server->has_page = !choice->no_page;
    settings->thinking = read_reasoning(choice->reasoning, settings->reasoning_budget);
    if (settings->reasoning_effort && strcmp(settings->reasoning_effort, "default") == 0)
        settings->reasoning_effort = NULL;
}

static bool read_settings(char **arguments, struct settings *settings) {
    struct generation_settings *generation = &settings->generation;
    struct serve_choice choice = {generation_choose(generation), .reasoning = "auto"};
    // clang-format off
    const struct option options[] = {
        MODEL_OPTIONS(&generation->model),
        {"--host", "ADDRESS", "where to listen; any but loopback needs an API key (default: 127.0.0.1)", .text = &settings->host},
        {"--port", "N", "0 takes a free one (default: 8080)", .integer = &settings->port, .maximum = UINT16_MAX},
        ACCESS_OPTIONS(&settings->access),
        {"-a, --alias", "NAME", "the model's name in answers (default: its file's or its repository's)", .text = &settings->alias},
        {"--api-prefix", "PATH", "serve every endpoint under this path", .text = &settings->server.prefix},
        {"--no-webui, --no-ui", NULL, "serve no chat page at /", .flag = &choice.no_page},
        {"-v, --verbose", NULL, "log each request's endpoint, status, time and counts", .flag = &settings->server.logs_requests},
        {"-c, --ctx-size", "N", "the most tokens in a prompt and its answer (default: the model's)",
         .integer = &generation->capacity, .maximum = MAX_TOKENS},
        {"-n, --n-predict", "N", "the most tokens in any answer (default: -1, no limit)",
         .integer = &generation->max_tokens, .minimum = UNSET, .maximum = INT32_MAX},
        {"-np, --parallel", "N", "the most answers that run at once (default: 256 on a GPU, 16 on the CPU)",
         .integer = &settings->sequences, .minimum = -1, .maximum = TAMIS_MAX_SEQUENCES},
        {"--max-queue", "N", "the most answers that wait; more get 429 (default: 1024)", .integer = &settings->queue, .maximum = 4096},
        {"--max-body", "SIZE", "the largest request; a larger one gets 413 (default: 16MiB)", .text = &choice.max_body},
        {"-to, --timeout", "SECONDS", "for a client to send a request, or to read on (default: 60)",
         .integer = &settings->server.timeout, .minimum = 1, .maximum = INT32_MAX},
        {"--sse-ping-interval", "SECONDS", "of silence, after which a stream gets a comment; -1 for never (default: 15)",
         .integer = &settings->server.ping_interval, .minimum = -1, .maximum = INT32_MAX},
        {"--cache-size", "SIZE", "memory for the attention cache (default: a GPU's free memory; on the CPU it grows)",
         .text = &choice.cache_size},
        {"--no-cache-prompt", NULL, "keep no prompt for later requests", .flag = &settings->no_prefix_cache},
        {"--batch-while-decoding", "N", "the most of a long prompt in a pass that others wait for (default: 512, CPU 64)",
         .integer = &settings->batch_while_decoding, .minimum = 1, .maximum = MAX_BATCH},
        CHAT_TEMPLATE_OPTIONS(&settings->chat_template),
        {"--chat-template-kwargs", "JSON", "variables for the template, under a request's own", .text = &settings->template_variables},
        {"-rea, --reasoning", "on|off|auto", "whether the model thinks, unless a request says (default: auto)", .text = &choice.reasoning},
        {"--reasoning-effort", "LEVEL", "such as low or high, unless a request says", .text = &settings->reasoning_effort},
        {"--reasoning-budget", "N", "the most tokens of thinking, unless a request says; 0 turns it off (default: -1, no limit)",
         .integer = &settings->reasoning_budget, .minimum = -1, .maximum = INT32_MAX},
        {"--reasoning-budget-message", "TEXT", "the last words of thinking that the budget ends", .text = &settings->budget_message},
        {"--no-prefill-assistant", NULL, "start a new answer after a last assistant's message, rather than continue it",
         .flag = &settings->no_prefill},
        {"--ignore-eos", NULL, "go on after the end of a text, unless a request says", .flag = &generation->ignore_eos},
        SAMPLING_OPTIONS(&choice.generation.sampling),
        PENALTY_OPTIONS(&choice.generation.sampling),
        DRAFT_OPTIONS(&choice.generation.runner.drafts, "auto"),
        RUNNER_OPTIONS(&choice.generation.runner),
    };
    // clang-format on
    const struct syntax syntax = {
        "serve", "MODEL [--host ADDRESS] [--port N] [OPTIONS]",
        "Serves a model over HTTP, in the protocols of OpenAI and Anthropic, with a chat page at /.\n"
        "The flags for sampling are the defaults of requests.",
        options, COUNT_OF(options)};
    char **all = with_llama_variables(&syntax, arguments);
    if (!all)
        return FAIL("there is too little memory for the server");
    parse_options(&syntax, all);
    free(all);
    read_choice(&choice, settings);
    return true;
}

// What the command holds. It starts zeroed.
struct serving {
    struct settings settings;
    struct access access;
    struct generator generator;
    tamis_chat_template *chat_template;
    char why_no_template[LINE_BYTES];
    json_object *template_variables;
    struct short_text name;
    struct service service;
    struct dispatcher *dispatcher;
    struct server server;
};

static bool read_template_variables(const char *text, json_object **texts) {
    if (!text)
        return true;
    struct refusal refusal = {0};
    json_object *variables = parse_body(&refusal, text, strlen(text));
    if (refusal.status == HTTP_BAD_REQUEST)
        usage_error("serve",
                    "--chat-template-kwargs takes a JSON object, such as '{\"enable_thinking\": false}'");
    bool is_whole = variables && (*texts = json_object_new_object());
    for (struct json_members each = json_members(variables); is_whole && json_next(&each);) {
        const char *value = json_object_to_json_string(each.value);
        is_whole = value && json_add_text(*texts, each.name, value);
    }
    json_object_put(variables);
    return is_whole || FAIL("there is too little memory for the server");
}

// A model with no template of its own still continues texts.
static bool open_template(struct serving *serving) {
    const struct template_choice *choice = &serving->settings.chat_template;
    const bool is_chosen = choice->name || choice->file;
    hold_failures(is_chosen ? NULL : serving->why_no_template);
    const bool is_open = template_choice_open("serve", choice, serving->generator.runner.context,
                                              serving->generator.vocabulary, &serving->chat_template);
    hold_failures(NULL);
    if (!is_open && !is_chosen)
        note("warning: the chat endpoints will refuse requests: %s", serving->why_no_template);
    return is_open || !is_chosen;
}

static bool load(struct serving *serving, tamis_engine_info *info) {
    const struct settings *settings = &serving->settings;
    struct runner *runner = &serving->generator.runner;
    tamis_engine_options options = runner_engine_options(runner, MAX_TOKENS);
    options.flags =
        TAMIS_ENGINE_RESERVE_CACHE | (settings->no_prefix_cache ? TAMIS_ENGINE_NO_PREFIX_CACHE : 0);
    options.vocabulary = serving->generator.vocabulary;
    options.max_sequences = settings->sequences > 0 ? (int32_t)settings->sequences : 0;
    options.context_length = settings->generation.capacity > 0 ? settings->generation.capacity : 0;
    options.cache_bytes = (int64_t)settings->cache_bytes;
    if (!runner_load(runner, tamis_model_load, serving->generator.file.text, NULL, &options))
        return false;
    // Where layers stream, a pass takes as long whatever it holds.
    options.batch_while_decoding = settings->batch_while_decoding ? (int32_t)settings->batch_while_decoding
                                   : runner->info.streamed_bytes  ? 0
                                   : runner->on_gpu               ? GPU_BATCH_WHILE_DECODING
                                                                  : CPU_BATCH_WHILE_DECODING;
    if (!runner_start_engine(runner, &options) ||
        !succeeded(runner->context, tamis_engine_describe(runner->engine, info)))
        return false;
    model_check_context(&runner->info, info->context_length);
    struct sampling announced = serving->generator.sampling;
    announced.seed_was_picked = false; // each request picks its own
    sampling_announce(&announced);
    note("requests: up to %" PRId64 " tokens each, %d at once, in a cache of up to %" PRId64 " tokens",
         info->context_length, info->max_sequences, info->cache_capacity);
    return true;
}

// Of a path it is the last part, since the rest is no business of a client's.
static struct short_text name_model(const struct settings *settings) {
    if (settings->alias)
        return format_text("%.*s", (int)strcspn(settings->alias, ","), settings->alias);
    const struct model_choice *model = &settings->generation.model;
    const char *name = model->repository ? model->repository : model->path, *end = name + strlen(name);
    while (end > name && end[-1] == '/')
        end--;
    const char *slash = model->repository ? NULL : memrchr(name, '/', (size_t)(end - name));
    name = slash ? slash + 1 : name;
    return format_text("%.*s", (int)(end - name), name);
}

static bool start_service(struct serving *serving) {
    const struct settings *settings = &serving->settings;
    struct generator *generator = &serving->generator;
    tamis_engine_info info = TAMIS_ENGINE_INFO;
    if (!generator_open("serve", &settings->generation, generator) || !open_template(serving) ||
        !load(serving, &info))
        return false;
    serving->name = name_model(settings);
    serving->service =
        (struct service){.name = serving->name.text,
                         .created = time(NULL),
                         .model = generator->runner.info,
                         .context_length = info.context_length,
                         .vocabulary = generator->vocabulary,
                         .chat_template = serving->chat_template,
                         .why_no_template = serving->why_no_template,
                         .sampling = &generator->sampling,
                         .max_tokens = settings->generation.max_tokens,
                         .ignore_eos = settings->generation.ignore_eos,
                         .continues_assistant = !settings->no_prefill,
                         .thinking = settings->thinking,
                         .reasoning_effort = settings->reasoning_effort,
                         .reasoning_budget = settings->reasoning_budget ? settings->reasoning_budget : -1,
                         .budget_message = settings->budget_message,
                         .template_variables = serving->template_variables};
    serving->dispatcher = dispatcher_start(generator->runner.context, generator->runner.engine,
                                           info.max_sequences + (int)settings->queue);
    return serving->dispatcher != NULL;
}

// It listens first, so that a port in use shows before a long load, and a probe gets 503 during it.
static bool serve(struct serving *serving) {
    struct settings *settings = &serving->settings;
    struct address address;
    if (!address_resolve(settings->host, (int)settings->port, &address) ||
        !access_read("serve", &settings->access, settings->host, address.is_public, &serving->access) ||
        !read_template_variables(settings->template_variables, &serving->template_variables) ||
        !template_choice_read("serve", &settings->chat_template))
        return false;
    struct short_text url;
    const int listener = address_listen(&address, &url);
    serving->server.settings = settings->server;
    serving->server.access = &serving->access;
    return listener >= 0 && server_start(&serving->server, listener) && start_service(serving) &&
           server_run(&serving->server, &serving->service, serving->dispatcher, url.text);
}

bool command_serve(char **arguments) {
    struct serving serving = {.settings = {.server = {.prefix = "",
                                                      .timeout = DEFAULT_TIMEOUT,
                                                      .ping_interval = DEFAULT_PING_INTERVAL,
                                                      .max_body = DEFAULT_MAX_BODY},
                                           .host = "127.0.0.1",
                                           .port = DEFAULT_PORT,
                                           .reasoning_budget = -1,
                                           .queue = DEFAULT_QUEUE}};
    const bool done = read_settings(arguments, &serving.settings) && serve(&serving);
    server_stop(&serving.server);
    dispatcher_stop(serving.dispatcher);
    json_object_put(serving.template_variables);
    tamis_chat_template_destroy(serving.chat_template);
    generator_close(&serving.generator);
    template_choice_free(&serving.settings.chat_template);
    access_free(&serving.access);
    return done;
}
