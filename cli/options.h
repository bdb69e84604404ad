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
    const char *refusal; // in place of a destination: why a flag that users expect is not taken
    int64_t minimum;     // of an integer, or each in a list
    int64_t maximum;
    const struct real_range *range; // of a real
};

struct syntax {
    const char *command;
    const char *synopsis; // what follows the command's name
    const char *description;
    const struct option *options;
    size_t option_count;
};

// Fills in the destinations. It exits after --help, and on wrong usage.
void parse_options(const struct syntax *syntax, char **arguments);

// Reads a decimal integer that ends at the terminator or with the text. Returns its end, or NULL.
const char *parse_integer(const char *text, char terminator, int64_t minimum, int64_t maximum,
                          int64_t *value);

// Reads a positive size with its unit, in any letter case. As for dd, G and GiB are 2^30 and GB is 10^9.
bool parse_size(const char *text, uint64_t *bytes);

// Reads a whole text as a number, which NaN is not.
bool parse_real(const char *text, float minimum, float maximum, float *value);
