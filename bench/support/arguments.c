#include "arguments.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool take_word(struct arguments *arguments, const char *word) {
    bool found = false;
    for (int i = 0; i < arguments->count; i++)
        if (arguments->words[i] && strcasecmp(arguments->words[i], word) == 0) {
            arguments->words[i] = NULL;
            found = true;
        }
    return found;
}

const char *take_any_word(struct arguments *arguments) {
    for (int i = 0; i < arguments->count; i++) {
        const char *word = arguments->words[i];
        if (word && !strchr(word, '=')) {
            arguments->words[i] = NULL;
            return word;
        }
    }
    return NULL;
}

// `text` is at the character before the first number.
static bool parse_numbers(char *text, int64_t least, struct numbers *numbers) {
    for (numbers->count = 0; *text; numbers->count++) {
        if (numbers->count == MAX_NUMBERS || !isdigit((unsigned char)text[1]))
            return false;
        const int64_t value = strtoll(text + 1, &text, 10);
        if (value < least || value > INT32_MAX)
            return false;
        numbers->values[numbers->count] = value;
    }
    return true;
}

bool take_numbers(struct arguments *arguments, const char *name, int group, int64_t least,
                  struct numbers *numbers) {
    const size_t length = strlen(name);
    for (int i = 0; i < arguments->count; i++) {
        char *word = arguments->words[i];
        if (!word || strncmp(word, name, length) != 0 || word[length] != '=')
            continue;
        if (!parse_numbers(word + length, least, numbers) || numbers->count % group) {
            (void)fprintf(stderr, "%s: give up to %d whole numbers from %d on, in groups of %d\n", word,
                          MAX_NUMBERS, (int)least, group);
            exit(EXIT_FAILURE);
        }
        arguments->words[i] = NULL;
        return true;
    }
    return false;
}

void refuse_the_rest(const struct arguments *arguments, const char *usage) {
    for (int i = 0; i < arguments->count; i++)
        if (arguments->words[i]) {
            (void)fprintf(stderr, "unknown argument %s; usage: %s\n", arguments->words[i], usage);
            exit(EXIT_FAILURE);
        }
}
