#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "llama_flags.h"
#include "report.h"

// A long name may have underscores for its hyphens, as in --top_k.
static bool is_name(const char *known, const char *name, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (name[i] != known[i] && !(name[i] == '_' && known[i] == '-' && i > 1 && name[1] == '-'))
            return false;
    return true;
}

bool has_name(const char *names, const char *name, size_t length) {
    while (names && *names) {
        const size_t candidate = strcspn(names, ",");
        if (candidate == length && is_name(names, name, length))
            return true;
        names += candidate;
        names += strspn(names, ", ");
    }
    return false;
}

static const struct option *find_option(const struct syntax *syntax, const char *name, size_t length) {
    for (size_t i = 0; i < syntax->option_count; i++)
        if (has_name(syntax->options[i].names, name, length))
            return &syntax->options[i];
    return NULL;
}

static bool takes_llama_flags(const struct syntax *syntax) {
    return find_option(syntax, "--model", strlen("--model"));
}

static void print_option(const char *form, const char *help) {
    enum { FORM_WIDTH = 34 };
    if (strlen(form) > FORM_WIDTH) {
        printf("  %s\n", form);
        form = "";
    }
    printf("  %-*s %s\n", FORM_WIDTH, form, help);
}

static void print_help(const struct syntax *syntax) {
    printf("usage: %s %s\n\n%s\n\n", command_words(syntax->command).text, syntax->synopsis,
           syntax->description);
    for (size_t i = 0; i < syntax->option_count; i++) {
        const struct option *option = &syntax->options[i];
        if (option->refusal)
            continue;
        char form[64];
        (void)snprintf(form, sizeof form, "%s%s%s", option->names ? option->names : "",
                       option->names ? " " : "", option->value ? option->value : "");
        print_option(form, option->help);
    }
    print_option("-h, --help", "print this help");
    if (takes_llama_flags(syntax))
        printf("\nMost other flags of llama.cpp are accepted, and standard error names those that change "
               "nothing.\n");
}

static void (*help_printer)(const struct syntax *syntax) = print_help;

void replace_help(void (*print)(const struct syntax *syntax)) {
    help_printer = print;
}

const char *parse_integer(const char *text, char terminator, int64_t minimum, int64_t maximum,
                          int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    const bool whole = end != text && errno == 0 && (*end == terminator || *end == '\0');
    return whole && *value >= minimum && *value <= maximum ? end : NULL;
}

// The bytes in a unit, or 0 if it is none.
static double unit_bytes(const char *unit) {
    static const char prefixes[] = "kmgt";
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (!prefix)
        return strcasecmp(unit, "b") == 0;
    const double power = (double)(prefix - prefixes + 1);
    if (!unit[1] || strcasecmp(unit + 1, "ib") == 0)
        return pow(1024, power);
    return strcasecmp(unit + 1, "b") == 0 ? pow(1000, power) : 0;
}

bool parse_size(const char *text, uint64_t *bytes) {
    char *unit;
    const double number = strtod(text, &unit);
    const double size = number * unit_bytes(unit + strspn(unit, " "));
    if (!(size >= 1 && size < 0x1p63))
        return false;
    *bytes = (uint64_t)size;
    return true;
}

bool parse_real(const char *text, float minimum, float maximum, float *value) {
    char *end;
    *value = strtof(text, &end);
    return end != text && *end == '\0' && *value >= minimum && *value <= maximum;
}

static bool parse_list(const struct option *option, const char *text) {
    struct list *list = option->list;
    for (list->count = 0; list->count < MAX_LIST; text++) {
        text = parse_integer(text, ',', option->minimum, option->maximum, &list->values[list->count++]);
        if (!text || !*text)
            return text != NULL;
    }
    return false;
}

static void store(const char *command, const struct option *option, const char *value) {
    if (option->text)
        *option->text = value;
    else if (option->texts && option->texts->count == MAX_TEXTS)
        usage_error(command, "%s may be given up to %d times", option->names, MAX_TEXTS);
    else if (option->texts)
        option->texts->values[option->texts->count++] = value;
    else if (option->real && !parse_real(value, option->range->minimum, option->range->maximum, option->real))
        usage_error(command, "%s takes %s, not \"%s\"", option->names, option->range->words, value);
    else if (option->integer &&
             !parse_integer(value, '\0', option->minimum, option->maximum, option->integer))
        usage_error(command, "%s takes a whole number from %" PRId64 " to %" PRId64 ", not \"%s\"",
                    option->names, option->minimum, option->maximum, value);
    else if (option->list && !parse_list(option, value))
        usage_error(command,
                    "%s takes up to %d whole numbers from %" PRId64 " to %" PRId64
                    " between commas, not \"%s\"",
                    option->names, MAX_LIST, option->minimum, option->maximum, value);
}

// An operand, or a flag with its value: -name, -name VALUE or -name=VALUE.
struct argument {
    const char *name; // NULL for an operand
    int length;       // of the name
    char *value;      // NULL if there is none
    const struct option *option;
    const struct llama_flag *llama; // both are NULL for an unknown flag
};

struct cursor {
    const struct syntax *syntax;
    char **next;
    bool only_operands;
};

static bool is_named(const struct argument *argument, const char *names) {
    return argument->name && has_name(names, argument->name, argument->length);
}

static void look_up(const struct syntax *syntax, struct argument *argument) {
    argument->option = find_option(syntax, argument->name, argument->length);
    if (argument->option || !takes_llama_flags(syntax))
        return;
    for (const struct llama_flag *flag = llama_flags; flag->names && !argument->llama; flag++)
        if (is_named(argument, flag->names))
            argument->llama = flag;
    if (argument->llama && argument->llama->synonym)
        argument->option = find_option(syntax, argument->llama->synonym, strlen(argument->llama->synonym));
}

static bool needs_value(const struct argument *argument) {
    return argument->option ? !argument->option->flag
                            : argument->llama && argument->llama->value == ONE_VALUE;
}

static bool takes_as_value(const struct argument *argument, const char *word) {
    if (argument->option || argument->llama)
        return needs_value(argument) ||
               (argument->llama && argument->llama->value == OPTIONAL_SWITCH &&
                has_name("on, off, auto, true, false, enabled, disabled, 0, 1", word, strcspn(word, ",")));
    return word[0] != '-' || !(isalpha((unsigned char)word[1]) || word[1] == '-'); // unless it is a flag too
}

static bool next_argument(struct cursor *cursor, struct argument *argument) {
    if (*cursor->next && !cursor->only_operands && strcmp(*cursor->next, "--") == 0) {
        cursor->only_operands = true;
        cursor->next++;
    }
    char *word = *cursor->next;
    if (!word)
        return false;
    cursor->next++;
    if (cursor->only_operands || word[0] != '-' || !word[1]) {
        *argument = (struct argument){.value = word};
        return true;
    }
    *argument = (struct argument){.name = word, .length = (int)strcspn(word, "=")};
    look_up(cursor->syntax, argument);
    if (word[argument->length] == '=')
        argument->value = word + argument->length + 1;
    else if (*cursor->next && takes_as_value(argument, *cursor->next))
        argument->value = *cursor->next++;
    return true;
}

bool has_flag(const struct syntax *syntax, char **arguments, const char *names) {
    struct cursor cursor = {syntax, arguments, false};
    for (struct argument argument; next_argument(&cursor, &argument);)
        if (is_named(&argument, names))
            return true;
    return false;
}

bool has_operand(const struct syntax *syntax, char **arguments) {
    struct cursor cursor = {syntax, arguments, false};
    for (struct argument argument; next_argument(&cursor, &argument);)
        if (!argument.name)
            return true;
    return false;
}

// Why a known flag cannot be taken, or NULL.
static const char *refusal_of(const char *command, const struct argument *argument) {
    if (argument->option)
        return argument->option->refusal;
    const struct llama_flag *flag = argument->llama;
    float value, neutral;
    if (flag->neutral && argument->value && parse_real(argument->value, -INFINITY, INFINITY, &value) &&
        parse_real(flag->neutral, -INFINITY, INFINITY, &neutral) && value == neutral)
        return NULL;
    return has_name(flag->harmless_in, command, strlen(command)) ? NULL : flag->refusal;
}

// Text that grows, and is cut if it must be.
struct line {
    char text[PATH_MAX];
};

#define APPEND(line, ...)                                                                                    \
    (void)snprintf((line)->text + strlen((line)->text), sizeof(line)->text - strlen((line)->text),           \
                   __VA_ARGS__)

static void list_name(struct line *names, const struct argument *argument) {
    if (!*names->text || !is_named(argument, names->text))
        APPEND(names, "%s%.*s", *names->text ? ", " : "", argument->length, argument->name);
}

// One error names them all, so that a pasted line needs one correction.
static void refuse_flags(const struct syntax *syntax, char **arguments) {
    struct line unknown = {""}, refused = {""};
    struct cursor cursor = {syntax, arguments, false};
    for (struct argument argument; next_argument(&cursor, &argument);) {
        if (!argument.name)
            continue;
        if (!argument.option && !argument.llama)
            list_name(&unknown, &argument);
        else if (refusal_of(syntax->command, &argument))
            APPEND(&refused, "%s%.*s is not available: %s", *refused.text ? "; " : "", argument.length,
                   argument.name, refusal_of(syntax->command, &argument));
    }
    if (*unknown.text)
        usage_error(syntax->command, "there %s %s%s%s",
                    strchr(unknown.text, ',') ? "are no options" : "is no option", unknown.text,
                    *refused.text ? "; " : "", refused.text);
    if (*refused.text)
        usage_error(syntax->command, "%s", refused.text);
}

// As llama.cpp does. Any other backslash stays.
static void unescape(char *text) {
    static const char letters[] = "nrt'\"\\", characters[] = "\n\r\t'\"\\";
    char *to = text;
    for (const char *from = text; *from;) {
        const char *letter = from[0] == '\\' && from[1] ? strchr(letters, from[1]) : NULL;
        const bool hexadecimal = from[0] == '\\' && from[1] == 'x' && isxdigit((unsigned char)from[2]) &&
                                 isxdigit((unsigned char)from[3]);
        const long byte = hexadecimal ? strtol((char[]){from[2], from[3], '\0'}, NULL, 16) : 0;
        if (letter) {
            *to++ = characters[letter - letters];
            from += 2;
        } else if (byte != 0) { // a NUL would cut the text
            *to++ = (char)byte;
            from += 4;
        } else {
            *to++ = *from++;
        }
    }
    *to = '\0';
}

static void take_flag(const char *command, const struct argument *argument) {
    const struct option *option = argument->option;
    if (needs_value(argument) && !argument->value)
        usage_error(command, "%s needs a value%s%s", argument->name, option ? ": " : "",
                    option ? option->value : "");
    if (argument->value && (option ? option->flag != NULL : argument->llama->value == NO_VALUE))
        usage_error(command, "%.*s takes no value", argument->length, argument->name);
    if (option && option->flag)
        *option->flag = true;
    else if (option && !(argument->llama && argument->llama->caps))
        store(command, option, argument->value);
}

// In a pass of their own, since the option that they cap may come later. Its default is 0.
static void take_caps(const struct syntax *syntax, char **arguments) {
    struct cursor cursor = {syntax, arguments, false};
    for (struct argument argument; next_argument(&cursor, &argument);)
        if (argument.option && argument.llama && argument.llama->caps) {
            int64_t *value = argument.option->integer;
            const int64_t earlier = *value;
            store(syntax->command, argument.option, argument.value);
            if (earlier > 0 && earlier < *value)
                *value = earlier;
        }
}

// Last, since it changes the arguments. llama.cpp reads escapes by default, so a prompt from a model card may
// count on that.
static void take_escapes(const struct syntax *syntax, char **arguments) {
    if (has_flag(syntax, arguments, "--no-escape"))
        return;
    const bool wanted = has_flag(syntax, arguments, "-e, --escape");
    struct cursor cursor = {syntax, arguments, false};
    for (struct argument argument; next_argument(&cursor, &argument);) {
        if (!argument.option || !argument.option->escapes)
            continue;
        if (wanted)
            unescape(argument.value);
        else if (strstr(argument.value, "\\n"))
            note("%.*s holds \\n, which is read as typed; -e makes it a newline", argument.length,
                 argument.name);
    }
}

// Gives the argument to the first operand at or after an index, and returns the index for the next.
static size_t take_operand(const struct syntax *syntax, size_t index, const char *argument) {
    while (index < syntax->option_count && syntax->options[index].names)
        index++;
    if (index == syntax->option_count)
        usage_error(syntax->command, "\"%s\" is one argument too many (text with spaces needs quotes)",
                    argument);
    store(syntax->command, &syntax->options[index], argument);
    return syntax->options[index].texts ? index : index + 1;
}

void parse_options(const struct syntax *syntax, char **arguments) {
    if (has_flag(syntax, arguments, "-h, --help, --usage")) {
        help_printer(syntax);
        exit(finish_output() ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    refuse_flags(syntax, arguments);
    size_t next_operand = 0;
    struct line ignored = {""};
    struct cursor cursor = {syntax, arguments, false};
    for (struct argument argument; next_argument(&cursor, &argument);) {
        if (!argument.name) {
            next_operand = take_operand(syntax, next_operand, argument.value);
            continue;
        }
        take_flag(syntax->command, &argument);
        if (!argument.option)
            list_name(&ignored, &argument);
    }
    take_caps(syntax, arguments);
    take_escapes(syntax, arguments);
    if (*ignored.text)
        note("ignored, since they change nothing here: %s", ignored.text);
}
