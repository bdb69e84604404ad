#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tamis/tamis.h>

#include "commands/commands.h"
#include "report.h"

static void print_help(void) {
    printf("usage: tamis COMMAND [OPTIONS]\n\nRuns quantized language models, and sorts arrays, on a GPU or "
           "the CPU.\n\n");
    for (const struct command *command = commands; command->name; command++)
        printf("  %-10s %s\n", command->name, command->summary);
    printf("\nEvery command takes --help, and tamis --version prints the version. To start:\n"
           "  tamis chat -hf HuggingFaceTB/SmolLM2-135M-Instruct\n");
}

static bool dispatch(char **arguments) {
    const char *name = arguments[0];
    if (!name)
        usage_error(NULL, "name a command, such as run");
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_help();
        return true;
    }
    if (strcmp(name, "--version") == 0) {
        printf("tamis %s\n", tamis_version());
        return true;
    }
    const struct command *command = command_find(name);
    if (!command)
        usage_error(NULL, "there is no command \"%s\"", name);
    return command->perform(arguments + 1);
}

int main(int argc, char **argv) {
    reserve_standard_streams();
    // A closed pipe or a limit on file sizes then fails the write, and the command can tidy up.
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    return dispatch(argv + (argc > 0)) && finish_output() ? EXIT_SUCCESS : EXIT_FAILURE;
}
