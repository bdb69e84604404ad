// Some templates silently leave out parts of a conversation: Granite 3's and SmolLM3's the model's own calls,
// and gpt-oss's every system message but the first. This moves those parts to where the template shows them.
#include "text/calls/formats.h"
#include "text/chat/chat.h"
#include "text/chat/members.h"
#include "text/template/print.h"

static bool is_instruction(struct machine *machine, struct value message) {
    const struct string *role = member(machine, message, "role").string;
    return string_is(role, "system") || string_is(role, "developer");
}

static bool has_text(struct machine *machine, struct value message) {
    return member(machine, message, "content").kind == VALUE_STRING;
}

// Joins the system messages that start a conversation into the first, and returns how many they were.
static int64_t join_instructions(struct machine *machine, const struct list *messages) {
    struct strbuf joined = {0};
    int64_t count = 0;
    for (; count < messages->count && is_instruction(machine, messages->items[count]) &&
           has_text(machine, messages->items[count]);
         count++) {
        strbuf_add_text(machine, &joined, count ? "\n\n" : "", ORIGIN_TEMPLATE);
        strbuf_add_string(machine, &joined, member(machine, messages->items[count], "content").string);
    }
    if (count > 1)
        put(machine, messages->items[0], "content", STRING(strbuf_string(machine, &joined)));
    return count;
}

// A pattern of formats.h whose only placeholders are %s, for which this writes nothing, and %o.
static void write_pattern(struct machine *machine, struct strbuf *text, const char *pattern,
                          struct value call) {
    for (;; pattern += 2) {
        const size_t bytes = strcspn(pattern, "%");
        strbuf_add(machine, text, pattern, bytes, ORIGIN_TEMPLATE);
        pattern += bytes;
        if (!*pattern)
            return;
        if (pattern[1] == 'o')
            strbuf_add_string(machine, text, value_to_json(machine, call, (struct json_style){0}));
    }
}

static struct value name_and_arguments(struct machine *machine, struct value call) {
    const struct value wrapped = member(machine, call, "function"), object = DICT(dict_new(machine));
    const struct value function = is_given(wrapped) ? wrapped : call;
    const struct value name = member(machine, function, "name"),
                       arguments = member(machine, function, "arguments");
    if (name.kind != VALUE_STRING)
        RAISE(machine, "each of 'tool_calls' needs a 'name'");
    put(machine, object, "name", name);
    put(machine, object, "arguments", is_given(arguments) ? arguments : DICT(dict_new(machine)));
    return object;
}

// As the model wrote them, after its text.
static struct value with_calls_as_text(struct machine *machine, const struct call_format *format,
                                       struct value message) {
    const struct value calls = member(machine, message, "tool_calls"),
                       content = member(machine, message, "content");
    if (!is_given(calls) || (is_given(content) && content.kind != VALUE_STRING))
        return message;
    struct strbuf text = {0};
    if (is_given(content))
        strbuf_add_string(machine, &text, content.string);
    write_pattern(machine, &text, format->begin, NONE);
    const bool is_list = *format->begin; // of JSON; other calls start on lines of their own
    for (int64_t i = 0; i < calls.list->count; i++) {
        strbuf_add_text(machine, &text, is_list ? (i ? ", " : "") : (text.length ? "\n" : ""),
                        ORIGIN_TEMPLATE);
        write_pattern(machine, &text, format->call, name_and_arguments(machine, calls.list->items[i]));
    }
    write_pattern(machine, &text, format->end, NONE);
    put(machine, message, "content", STRING(strbuf_string(machine, &text)));
    put(machine, message, "tool_calls", NONE);
    return copy_of(machine, message, false);
}

struct list *chat_complete_history(struct machine *machine, const struct chat_dialect *dialect,
                                   const struct list *messages) {
    const int64_t joined = dialect->takes_one_system ? join_instructions(machine, messages) : 0;
    struct list *complete = list_new(machine, FLAVOR_LIST);
    for (int64_t i = 0; i < messages->count; i++) {
        const struct value message = messages->items[i];
        if (i > 0 && i < joined)
            continue;
        if (i > 0 && dialect->drops_later_system && is_instruction(machine, message))
            put(machine, message, "role", value_of_text(machine, "user"));
        list_append(machine, complete,
                    dialect->drops_calls ? with_calls_as_text(machine, dialect->calls, message) : message);
    }
    return complete;
}
