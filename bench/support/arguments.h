// A benchmark's arguments: words, and lists such as tokens=4,8,16 or shape=14336x4096.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_NUMBERS = 64 };

// Each one that is taken becomes NULL.
struct arguments {
    char **words;
    int count;
};

struct numbers {
    int64_t values[MAX_NUMBERS];
    int count;
};

// Whether the word is there, in any letter case.
bool take_word(struct arguments *arguments, const char *word);

// The next word that is left and is no list, or NULL.
const char *take_any_word(struct arguments *arguments);

// Replaces the numbers with those of NAME=..., if it is there. They come in groups of so many, each is at
// least `least`, and any one character parts them. A bad list ends the program.
bool take_numbers(struct arguments *arguments, const char *name, int group, int64_t least,
                  struct numbers *numbers);

// Ends the program, with the usage, if anything has not been taken.
void refuse_the_rest(const struct arguments *arguments, const char *usage);
