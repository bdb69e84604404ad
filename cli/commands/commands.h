// The commands. Each takes the NULL-terminated arguments after its name, and says why if it returns false.
#pragma once

#include <stdbool.h>

struct command {
    const char *name;
    bool (*perform)(char **arguments);
    const char *summary;
};

// In the order of --help. The last has no name.
extern const struct command commands[];

// NULL if there is none of that name.
const struct command *command_find(const char *name);

bool command_argsort(char **arguments);
bool command_bench(char **arguments);
bool command_chat(char **arguments);
bool command_completion(char **arguments);
bool command_info(char **arguments);
bool command_list(char **arguments);
bool command_perplexity(char **arguments);
bool command_pull(char **arguments);
bool command_quantize(char **arguments);
bool command_rm(char **arguments);
bool command_run(char **arguments);
bool command_sample(char **arguments);
bool command_serve(char **arguments);
bool command_sort(char **arguments);
bool command_tokenize(char **arguments);
bool command_topk(char **arguments);
