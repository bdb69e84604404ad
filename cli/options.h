// One parser for every command. A table of options both reads the arguments and prints --help.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_LIST = 32, MAX_TEXTS = 4095 };

struct list {
    int count;
    int64_t values[MAX_LIST];
};

// Every value of an option that may be repeated.
struct texts {
    int count;
    const char *values[MAX_TEXTS];
};

struct real_range {
    float minimum, maximum;
    const char *words; // such as "a number from 0 to 1"
};

// Exactly one of the destinations is set. It keeps its value if the option is absent, and all but texts take
// the last if the option is repeated.
struct option {
    const char *names; // such as "-p, --prompt"; NULL for an operand, which goes by its position
    const char *value; // such as "TEXT"; NULL for a flag
    const char *help;
    bool *flag;
    const char **text;
    int64_t *integer;
    struct list *list;
    float *real;
    struct texts *texts;
    bool escapes;        // whether -e applies to its text
    const char *refusal; // in place of a destination: why a flag that users expect is not taken
    int64_t minimum;     // of an integer, or each in a list
    int64_t maximum;
    const struct real_range *range; // of a real
};

// parse_options acts on these. A command that lists them marks some of its options with `escapes`.
// clang-format off
#define ESCAPE_OPTIONS \
    {"-e, --escape", NULL, "read \\n, \\t, \\xNN and the like in such arguments as those characters", .flag = &(bool){false}}, \
    {"--no-escape", NULL, "read backslashes as they are typed (the default)", .flag = &(bool){false}}
// clang-format on

struct syntax {
    const char *command;
    const char *synopsis; // what follows the command's name
    const char *description;
    const struct option *options;
    size_t option_count;
};

// Fills in the destinations. It exits after --help, and on wrong usage. A command that has --model also takes
// the flags of llama_flags.h. With -e it rewrites arguments in place.
void parse_options(const struct syntax *syntax, char **arguments);

// From here on --help passes the command's syntax to this function, and prints no help.
void replace_help(void (*print)(const struct syntax *syntax));

// Whether any of the flags, such as "-cnv, --conversation", is among the arguments, other than as the value
// of an option or a flag that is known.
bool has_flag(const struct syntax *syntax, char **arguments, const char *names);

bool has_operand(const struct syntax *syntax, char **arguments);

// Whether a list such as "-p, --prompt" has the name, which need not end with a NUL. A NULL list is empty.
bool has_name(const char *names, const char *name, size_t length);

// Reads a decimal integer that ends at the terminator or with the text. Returns its end, or NULL.
const char *parse_integer(const char *text, char terminator, int64_t minimum, int64_t maximum,
                          int64_t *value);

// Reads a positive size with its unit, in any letter case. As for dd, G and GiB are 2^30 and GB is 10^9.
bool parse_size(const char *text, uint64_t *bytes);

// Reads a whole text as a number, which NaN is not.
bool parse_real(const char *text, float minimum, float maximum, float *value);
