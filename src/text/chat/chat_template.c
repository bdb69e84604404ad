// Chooses and compiles a chat template. What it needs to know of one, it learns by rendering short
// conversations: which tokens are its markers, how it takes tool calls, and which format it writes.
#include <stdlib.h>
#include <strings.h>

#include "base/context.h"
#include "base/versioned.h"
#include "text/calls/calls.h"
#include "text/chat/chat.h"
#include "text/chat/formats.h"

#define OWN_FORMAT "jinja"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

#define INSTRUCTION "Be brief."
#define FIRST_QUESTION "Which city?"
#define SAMPLE_TURNS                                                                                         \
    "{\"role\": \"user\", \"content\": \"" FIRST_QUESTION                                                    \
    "\"}, {\"role\": \"assistant\", \"content\": \"Oslo\"}, "                                                \
    "{\"role\": \"user\", \"content\": \"Why?\"}]}"

static const char sample_with_system[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \"" INSTRUCTION "\"}, " SAMPLE_TURNS;
static const char sample_with_developer[] =
    "{\"messages\": [{\"role\": \"developer\", \"content\": \"" INSTRUCTION "\"}, " SAMPLE_TURNS;
static const char sample_without_system[] = "{\"messages\": [" SAMPLE_TURNS;

#define LATER_INSTRUCTION "Be kind."
static const char sample_with_later_system[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \"" INSTRUCTION "\"}, {\"role\": \"user\", "
    "\"content\": \"Hi\"}, {\"role\": \"assistant\", \"content\": \"Yes?\"}, {\"role\": \"system\", "
    "\"content\": \"" LATER_INSTRUCTION "\"}, " SAMPLE_TURNS;

#define SAMPLE_ARGUMENT "Tromso"
static const char sample_with_call[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \"Is it cold?\"}, {\"role\": \"assistant\", "
    "\"tool_calls\": "
    "[{\"id\": \"call12345\", \"type\": \"function\", \"function\": {\"name\": \"weather\", \"arguments\": "
    "{\"city\": \"" SAMPLE_ARGUMENT
    "\"}}}]}, {\"role\": \"tool\", \"tool_call_id\": \"call12345\", \"name\": "
    "\"weather\", \"content\": \"Yes.\"}], \"tools\": [{\"type\": \"function\", \"function\": {\"name\": "
    "\"weather\", "
    "\"description\": \"Tells it.\", \"parameters\": {\"type\": \"object\", \"properties\": {\"city\": "
    "{\"type\": "
    "\"string\", \"description\": \"Where.\"}}, \"required\": [\"city\"]}}}]}";

// For all the samples together, of which a real template needs a hundredth.
static const struct machine_limits sample_limits = {
    .steps = 5000000, .memory = 32 << 20, .string_bytes = 4 << 20};

struct study {
    struct machine machine;
    tamis_chat_template *chat_template;
};

// The text is NULL if the template refuses the sample.
static tamis_status render_sample(struct study *study, const struct chat_dialect *dialect, const char *sample,
                                  const struct string **text) {
    struct value request;
    *text = NULL;
    tamis_status status = chat_read_request(&study->machine, sample, strlen(sample), &request);
    if (status == TAMIS_OK)
        status = chat_render_once(&study->machine, study->chat_template, dialect, request, text);
    return status == TAMIS_OUT_OF_MEMORY ? status : TAMIS_OK;
}

static const char *find_text(const struct string *text, const char *part) {
    return text ? memmem(text->bytes, text->length, part, strlen(part)) : NULL;
}

// A word or white space that a fine-tune added to its vocabulary is no marker, even if the template has it.
static bool could_mark(struct gguf_string spelling) {
    const struct string text = {.bytes = spelling.data, .length = spelling.length};
    for (size_t at = 0; at < text.length;) {
        const int32_t character = string_next(&text, &at);
        if (!character_is_word(character) && !character_is_space(character))
            return true;
    }
    return false;
}

// All added tokens that the text spells, even within one another.
static void reserve_markers(tamis_chat_template *chat_template, const struct string *text) {
    const struct literals *literals = &chat_template->vocabulary->literals;
    const struct literal_filter unreserved = {LITERAL_RAW | LITERAL_NORMALIZED, chat_template->reserved,
                                              false};
    for (size_t at = 0; text && at < text->length; at++) {
        for (size_t room = string_origin(text, at) == ORIGIN_TEMPLATE ? text->length - at : 0; room > 0;) {
            const struct literal *literal = literals_match_some(literals, text->bytes + at, room, unreserved);
            if (!literal || !could_mark(literal->spelling)) // then neither could a shorter one
                break;
            chat_template->reserved[literal->token] = true;
            room = literal->spelling.length - 1;
        }
    }
}

static tamis_status learn_call_format(struct study *study, struct chat_dialect *dialect,
                                      struct gguf_string text) {
    return call_format_recognise(study->machine.error, dialect->template->source, text, "weather",
                                 SAMPLE_ARGUMENT, &dialect->calls);
}

// Takes the first shape, starting with transformers' own, in which a call shows in the text. A template that
// prints the arguments as Python's repr wanted a string, and so did one that prints the content as None.
static tamis_status learn_calls(struct study *study, struct chat_dialect *dialect) {
    struct chat_dialect trial = *dialect;
    for (int strings = 0; strings < 2; strings++) {
        trial.string_arguments = strings;
        for (trial.empty_content = CONTENT_ABSENT; trial.empty_content <= CONTENT_EMPTY;
             trial.empty_content++) {
            const struct string *text;
            TRY(render_sample(study, &trial, sample_with_call, &text));
            reserve_markers(study->chat_template, text);
            const bool shows_none =
                trial.empty_content == CONTENT_NONE && (find_text(text, "None") || find_text(text, "null"));
            if (find_text(text, SAMPLE_ARGUMENT) && !find_text(text, "{'city': ") && !shows_none) {
                *dialect = trial;
                return learn_call_format(study, dialect, (struct gguf_string){text->bytes, text->length});
            }
        }
    }
    TRY(learn_call_format(study, dialect, (struct gguf_string){"", 0}));
    dialect->drops_calls = dialect->calls && strstr(dialect->calls->call, "%o");
    return TAMIS_OK;
}

// The samples show the markers that a template builds from pieces.
static tamis_status learn_dialect(struct study *study, struct chat_dialect *dialect) {
    if (!dialect->template)
        return TAMIS_OK;
    const struct list *texts = &dialect->template->texts;
    for (int64_t i = 0; i < texts->count; i++) {
        reserve_markers(study->chat_template, texts->items[i].string);
        dialect->knows_developer |= string_is(texts->items[i].string, "developer");
    }
    const struct string *text;
    if (dialect->knows_developer) {
        TRY(render_sample(study, dialect, sample_with_developer, &text));
        dialect->knows_developer = find_text(text, INSTRUCTION) != NULL;
        reserve_markers(study->chat_template, text);
    }
    TRY(render_sample(study, dialect, sample_with_system, &text));
    if (!text)
        TRY(render_sample(study, dialect, sample_without_system, &text));
    reserve_markers(study->chat_template, text);
    TRY(render_sample(study, dialect, sample_with_later_system, &text));
    dialect->takes_one_system = !find_text(text, INSTRUCTION) || !find_text(text, LATER_INSTRUCTION);
    dialect->drops_later_system = text && dialect->takes_one_system;
    return learn_calls(study, dialect);
}

// From the first question on, since what comes before it varies within a format. Empty if it is refused.
static tamis_status render_turns(struct study *study, struct template *template, const char *sample,
                                 struct gguf_string *turns) {
    const struct string *text;
    TRY(render_sample(study, &(struct chat_dialect){.template = template}, sample, &text));
    const char *start = find_text(text, FIRST_QUESTION);
    *turns = (struct gguf_string){start, start ? text->length - (size_t)(start - text->bytes) : 0};
    return TAMIS_OK;
}

// The built-in format whose turns a template writes, or NULL.
static tamis_status recognise(struct study *study, struct template *template,
                              const struct chat_format **found) {
    const char *sample = sample_with_system;
    struct gguf_string theirs, ours;
    *found = NULL;
    TRY(render_turns(study, template, sample, &theirs));
    if (theirs.length == 0)
        TRY(render_turns(study, template, sample = sample_without_system, &theirs));
    for (const struct chat_format *format = chat_formats; format->name && theirs.length && !*found;
         format++) {
        struct template *built_in;
        TRY(template_compile(study->machine.error, format->turns, &built_in));
        const tamis_status status = render_turns(study, built_in, sample, &ours);
        template_free(built_in);
        TRY(status);
        if (ours.length == theirs.length && memcmp(ours.data, theirs.data, ours.length) == 0)
            *found = format;
    }
    return TAMIS_OK;
}

static void take_format(tamis_chat_template *chat_template, const struct chat_format *format) {
    chat_template->format = format->name;
    chat_template->spells_spaces =
        format->spells_spaces && !chat_format_missing_token(format, chat_template->vocabulary);
}

static tamis_status compile_format(struct study *study, const struct chat_format *format,
                                   struct chat_dialect *dialect) {
    tamis_chat_template *chat_template = study->chat_template;
    char *source = chat_format_source(format);
    if (!source)
        return FAIL_NO_MEMORY(study->machine.error);
    const tamis_status status = template_compile(study->machine.error, source, &dialect->template);
    free(source);
    take_format(chat_template, format);
    chat_template->omits_bos =
        dialect == &chat_template->plain && format->optional_bos && !chat_template->vocabulary->add_bos;
    return status;
}

static bool has_only_bytes(const tamis_vocabulary *vocabulary) {
    for (int32_t token = 0; token < vocabulary->size; token++)
        if (vocabulary->types[token] == TOKEN_NORMAL && vocabulary->texts[token].length > 1)
            return false;
    return true;
}

// A format's markers may be plain text if the model's own template has them so, or if all its text is bytes.
static tamis_status check_tokens(struct error *error, const struct chat_format *format,
                                 const tamis_vocabulary *vocabulary) {
    const char *missing = chat_format_missing_token(format, vocabulary);
    if (!missing || (format->works_as_text && has_only_bytes(vocabulary)) ||
        (vocabulary->chat_template && strstr(vocabulary->chat_template, missing)))
        return TAMIS_OK;
    return FAIL(
        error, TAMIS_UNSUPPORTED,
        "the chat format %s needs the token %s, which this model's vocabulary lacks; use the format that "
        "the model was trained with",
        format->name, missing);
}

static const char *without_mark(const char *source) {
    return source + (strncmp(source, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) ? 0 : strlen(BYTE_ORDER_MARK));
}

// If the model's template writes this format it is kept, for its default system message and the like.
static tamis_status choose_named(struct study *study, const struct chat_format *format) {
    tamis_chat_template *chat_template = study->chat_template;
    const char *own = chat_template->vocabulary->chat_template;
    TRY(check_tokens(study->machine.error, format, chat_template->vocabulary));
    struct template **template = &chat_template->plain.template;
    const struct chat_format *written = NULL;
    if (own && template_compile(study->machine.error, without_mark(own), template) == TAMIS_OUT_OF_MEMORY)
        return TAMIS_OUT_OF_MEMORY;
    if (*template)
        TRY(recognise(study, *template, &written));
    if (written == format)
        return compile_format(study, format, &chat_template->with_tools);
    template_free(*template);
    *template = NULL;
    return compile_format(study, format, &chat_template->plain);
}

static tamis_status choose_source(struct study *study, const char *source) {
    tamis_chat_template *chat_template = study->chat_template;
    const struct chat_format *format = chat_format_named(source = without_mark(source));
    if (format)
        return choose_named(study, format);
    TRY(template_compile(study->machine.error, source, &chat_template->plain.template));
    TRY(recognise(study, chat_template->plain.template, &format));
    chat_template->format = format ? format->name : OWN_FORMAT;
    return TAMIS_OK;
}

static tamis_status choose_own(struct study *study) {
    tamis_chat_template *chat_template = study->chat_template;
    const tamis_vocabulary *vocabulary = chat_template->vocabulary;
    const char *source = vocabulary->chat_template;
    const struct chat_format *format = source ? chat_format_named(source) : NULL;
    if (!source || !strchr(source, '{')) { // it is no Jinja, and can only point to a format
        format = source && !format ? chat_format_spelled(source) : format;
        return format ? compile_format(study, format, &chat_template->plain)
                      : chat_format_unknown(study->machine.error, source);
    }
    TRY(choose_source(study, source));
    if ((format = chat_format_named(chat_template->format)))
        take_format(chat_template, format);
    if (vocabulary->tool_template &&
        template_compile(&chat_template->tools_error, without_mark(vocabulary->tool_template),
                         &chat_template->with_tools.template) == TAMIS_OUT_OF_MEMORY)
        return FAIL_NO_MEMORY(study->machine.error);
    return TAMIS_OK;
}

static tamis_status choose(struct study *study, const tamis_chat_options *theirs) {
    struct error *error = study->machine.error;
    tamis_chat_options options;
    TRY(versioned_read(error, "tamis_chat_options", theirs, &options, sizeof options));
    TRY(versioned_check_reserved(error, "tamis_chat_options", options.reserved));
    if (options.format && options.jinja)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "tamis_chat_options: give a format or jinja, not both");
    if (options.jinja)
        return choose_source(study, options.jinja);
    if (!options.format || strcasecmp(options.format, OWN_FORMAT) == 0)
        return choose_own(study);
    const struct chat_format *format = chat_format_named(options.format);
    return format ? choose_named(study, format) : chat_format_unknown(error, options.format);
}

static tamis_status build(struct study *study, const tamis_chat_options *options) {
    tamis_chat_template *chat_template = study->chat_template;
    const tamis_vocabulary *vocabulary = chat_template->vocabulary;
    TRY(choose(study, options));
    chat_template->reserved = calloc((size_t)vocabulary->size, sizeof *chat_template->reserved);
    if (!chat_template->reserved)
        return FAIL_NO_MEMORY(study->machine.error);
    for (size_t i = 0; i < vocabulary->literals.count; i++) {
        const struct literal *literal = &vocabulary->literals.sorted[i];
        chat_template->reserved[literal->token] = literal->control || is_reasoning_tag(literal->spelling) ||
                                                  literal->token == vocabulary->bos ||
                                                  vocabulary->ends_text[literal->token];
    }
    TRY(learn_dialect(study, &chat_template->plain));
    return learn_dialect(study, &chat_template->with_tools);
}

tamis_status tamis_chat_template_create(tamis_context *context, const tamis_vocabulary *vocabulary,
                                        const tamis_chat_options *options,
                                        tamis_chat_template **chat_template) {
    if (chat_template)
        *chat_template = NULL;
    TRY(context_check(context));
    if (!vocabulary || !chat_template)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "tamis_chat_template_create: vocabulary or chat_template is NULL");
    tamis_chat_template *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY(&context->error);
    made->vocabulary = vocabulary;
    struct error cause; // so that a sample that was refused leaves none
    struct study study = {{.error = &cause, .limits = sample_limits}, made};
    const tamis_status status = build(&study, options);
    machine_free(&study.machine);
    if (status != TAMIS_OK) {
        context->error = cause;
        tamis_chat_template_destroy(made);
        return status;
    }
    *chat_template = made;
    return TAMIS_OK;
}

void tamis_chat_template_destroy(tamis_chat_template *chat_template) {
    if (!chat_template)
        return;
    template_free(chat_template->plain.template);
    template_free(chat_template->with_tools.template);
    free(chat_template->reserved);
    free(chat_template);
}
