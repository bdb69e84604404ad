// The commands. Each takes the NULL-terminated arguments after its name, and says why if it returns false.
#pragma once

#include <stdbool.h>

bool command_bench(char **arguments);
bool command_info(char **arguments);
bool command_quantize(char **arguments);
bool command_run(char **arguments);
bool command_tokenize(char **arguments);
