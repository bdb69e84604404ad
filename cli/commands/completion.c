// Shell completion. The scripts in cli/completions/ pass the words of a line to `tamis completion --suggest`,
// which answers from the commands' own tables of options. If it suggests nothing, they complete a file's
// name.
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "commands/commands.h"
#include "options.h"
#include "report.h"

// The build turns the scripts into these strings.
extern const char completion_tamis_bash[], completion_tamis_zsh[], completion_tamis_fish[];

// The word at the cursor, and the one before it.
static const char *current, *previous;

static void suggest(const char *word, size_t length, const char *meaning) {
    if (strlen(current) <= length && strncmp(word, current, strlen(current)) == 0)
        printf("%.*s\t%s\n", (int)length, word, meaning);
}

// Of a value such as "on|off" or "cpu|cuda[:N]". Words in capitals, such as "FILE", are no choices.
static void suggest_choices(const char *value) {
    if (!value || !strchr(value, '|'))
        return;
    for (; *value; value += strcspn(value, "|"), value += *value == '|')
        if (!isupper((unsigned char)*value))
            suggest(value, strcspn(value, "|["), "");
}

static void suggest_names(const char *names, const char *meaning) {
    for (; *names; names += strcspn(names, ","), names += strspn(names, ", "))
        suggest(names, strcspn(names, ","), meaning);
}

static void suggest_arguments(const struct syntax *syntax) {
    const struct option *const end = syntax->options + syntax->option_count;
    for (const struct option *option = syntax->options; option < end; option++)
        if (option->value && has_name(option->names, previous, strlen(previous))) {
            suggest_choices(option->value);
            return;
        }
    for (const struct option *option = syntax->options; option < end; option++)
        if (!option->names)
            suggest_choices(option->value);
        else if (*current == '-' && !option->refusal)
            suggest_names(option->names, option->help);
    if (*current == '-')
        suggest_names("-h, --help", "print the help");
}

// `words` follow "tamis", and the last is at the cursor.
static bool suggest_next(const char *const *words, int count) {
    current = count > 0 ? words[count - 1] : "";
    if (count <= 1) {
        for (const struct command *command = commands; command->name; command++)
            suggest_names(command->name, command->summary);
        if (*current == '-')
            suggest_names("--help, --version", "");
        return true;
    }
    previous = words[count - 2];
    const struct command *command = command_find(words[0]);
    replace_help(suggest_arguments);
    return !command || command->perform((char *[]){"--help", NULL});
}

bool command_completion(char **arguments) {
    struct texts words = {0};
    bool suggests = false;
    const struct option options[] = {
        {NULL, "bash|zsh|fish", "the shell", .texts = &words},
        {"--suggest", NULL, "for the scripts: take a line's words after --, and complete the last",
         .flag = &suggests},
    };
    const struct syntax syntax = {
        "completion", "SHELL",
        "Prints the script that completes commands and flags in a shell. For bash, add to ~/.bashrc:\n"
        "eval \"$(tamis completion bash)\"",
        options, COUNT_OF(options)};
    parse_options(&syntax, arguments);
    if (suggests)
        return suggest_next(words.values, words.count);
    const char *shell = words.count == 1 ? words.values[0] : "";
    const char *script = strcmp(shell, "bash") == 0   ? completion_tamis_bash
                         : strcmp(shell, "zsh") == 0  ? completion_tamis_zsh
                         : strcmp(shell, "fish") == 0 ? completion_tamis_fish
                                                      : NULL;
    if (!script)
        usage_error(syntax.command, "name one shell: bash, zsh or fish");
    printf("%s", script);
    return true;
}
