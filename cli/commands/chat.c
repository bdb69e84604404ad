#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "chat/terminal.h"
#include "chat_template.h"
#include "commands/commands.h"
#include "interrupt.h"
#include "schema.h"

struct settings {
    struct generation_settings generation;
    const char *system;
    const char *system_file;
    struct prompt_choice prompt;
    struct template_choice template;
    struct schema_choice schema;
    const char *think, *effort;
};

struct chat {
    const struct settings *settings;
    struct generator generator;
    struct text schema;
    struct conversation conversation;
    tamis_chat_template *template;
};

static void read_settings(char **arguments, struct settings *settings) {
    struct generation_choice choice = generation_choose(&settings->generation);
    const struct option options[] = {
        MODEL_OPTIONS(&settings->generation.model),
        {"-sys, --system-prompt", "TEXT", "the system message (default: the model's, if it has one)",
         .text = &settings->system, .escapes = true},
        {"-sysf, --system-prompt-file", "FILE", "read that from a UTF-8 file",
         .text = &settings->system_file},
        PROMPT_OPTIONS(&settings->prompt, "one message to answer"),
        CHAT_TEMPLATE_OPTIONS(&settings->template),
        {"--think", "on|off", "whether the model reasons before it answers (default: as its template says)",
         .text = &settings->think},
        {"--reasoning-effort", "LEVEL",
         "such as low or high, for a model like gpt-oss whose template takes it", .text = &settings->effort},
        SCHEMA_OPTIONS(&settings->schema),
        ENDING_OPTIONS(&settings->generation),
        GENERATION_OPTIONS(&choice),
        {"-cnv, --conversation", NULL, "makes tamis run this command, as in llama.cpp",
         .flag = &(bool){false}},
    };
    const struct syntax syntax = {"chat", "MODEL [-sys TEXT] [-p TEXT] [OPTIONS]",
                                  "Answers one message, from -p or a pipe, in the model's chat format. On a "
                                  "terminal it holds a conversation,\n"
                                  "where /help lists the commands. Reasoning goes to standard error.",
                                  options, COUNT_OF(options)};
    parse_options(&syntax, arguments);
    generation_read(syntax.command, &choice);
    prompt_check(syntax.command, &settings->prompt);
    if (settings->system && settings->system_file)
        usage_error(syntax.command, "give -sys or -sysf, not both");
    schema_check(syntax.command, &settings->schema, settings->prompt.file);
    if (settings->think && strcasecmp(settings->think, "on") != 0 && strcasecmp(settings->think, "off") != 0)
        usage_error(syntax.command, "--think takes on or off, not '%s'", escape(settings->think).text);
}

static bool open_conversation(struct chat *chat) {
    const struct settings *settings = chat->settings;
    const bool thinks = settings->think && strcasecmp(settings->think, "on") == 0;
    const struct texts *stops = &settings->generation.stops;
    for (int i = 0; i < stops->count; i++)
        if (!check_encoding("a stop string",
                            &(struct text){(char *)stops->values[i], strlen(stops->values[i])}))
            return false;
    const struct conversation_settings wanted = {settings->think ? &thinks : NULL, settings->effort,
                                                 &chat->schema, stops};
    return schema_read(&settings->schema, &chat->schema) && conversation_open(&wanted, &chat->conversation);
}

// Takes the text, even if reading it failed.
static bool add_message(struct chat *chat, const char *role, struct text text, bool was_read) {
    const bool added = was_read && check_encoding(format_text("the %s message", role).text, &text) &&
                       conversation_add(&chat->conversation, role, text.bytes, text.length);
    free(text.bytes);
    return added;
}

static bool add_system_message(struct chat *chat) {
    const struct settings *settings = chat->settings;
    if (!settings->system && !settings->system_file)
        return true;
    struct text text;
    const bool was_read = settings->system ? copy_text(settings->system, &text)
                                           : read_text(settings->system_file, MAX_PROMPT_BYTES, &text);
    return add_message(chat, "system", text, was_read);
}

static bool add_question(struct chat *chat) {
    const struct prompt_choice *prompt = &chat->settings->prompt;
    struct text text;
    const bool was_read = read_prompt(prompt, MAX_PROMPT_BYTES, &text) &&
                          (text.length > 0 || prompt->text ||
                           FAIL("%s is empty; pipe a message in, or give it with -p",
                                input_name(prompt->file ? prompt->file : "-")));
    return add_message(chat, "user", text, was_read);
}

// The schema is compiled alone too, so that a fault in it shows before any message, and at its own line.
static bool open_model(struct chat *chat) {
    struct generator *generator = &chat->generator;
    return generator_open("chat", &chat->settings->generation, generator) &&
           template_choice_open("chat", &chat->settings->template, generator->runner.context,
                                generator->vocabulary, &chat->template) &&
           schema_compile(generator->runner.context, generator->vocabulary, &chat->schema,
                          &generator->grammar);
}

static bool answer_once(struct chat *chat) {
    tamis_turn *turn = NULL;
    tamis_reply *reply = NULL;
    int64_t count;
    const bool answered =
        add_question(chat) && open_model(chat) &&
        conversation_prepare(&chat->conversation, 0, chat->generator.runner.context, chat->template, &turn) &&
        tamis_turn_tokens(turn, &count) && generator_load_for_prompt(&chat->generator, count) &&
        generator_answer(&chat->generator, turn, &reply);
    tamis_reply_destroy(reply);
    tamis_turn_destroy(turn);
    return answered;
}

static bool converse(struct chat *chat) {
    return open_model(chat) && generator_load_for_dialogue(&chat->generator) &&
           terminal_chat(&chat->generator, chat->template, &chat->conversation);
}

bool command_chat(char **arguments) {
    struct settings settings = {0};
    read_settings(arguments, &settings);
    struct chat chat = {.settings = &settings};
    const bool has_question = settings.prompt.text || settings.prompt.file || !isatty(STDIN_FILENO);
    const bool done = template_choice_read("chat", &settings.template) && open_conversation(&chat) &&
                      add_system_message(&chat) && (has_question ? answer_once(&chat) : converse(&chat));
    interrupt_resume();
    tamis_chat_template_destroy(chat.template);
    generator_close(&chat.generator);
    conversation_close(&chat.conversation);
    template_choice_free(&settings.template);
    free(chat.schema.bytes);
    return done;
}
