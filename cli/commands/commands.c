#include "commands/commands.h"

#include <string.h>

const struct command commands[] = {
    {"run", command_run, "continue a prompt"},
    {"chat", command_chat, "answer a message, or hold a conversation"},
    {"serve", command_serve, "serve a model over HTTP, to OpenAI and Anthropic clients"},
    {"perplexity", command_perplexity, "measure how well a model predicts a text"},
    {"bench", command_bench, "time prompts and generation"},
    {"quantize", command_quantize, "convert a Hugging Face folder or a GGUF file to a GGUF file"},
    {"tokenize", command_tokenize, "turn standard input into token ids"},
    {"info", command_info, "describe the devices, and a model"},
    {"pull", command_pull, "download or update a model in the cache"},
    {"list", command_list, "list the models in the cache"},
    {"rm", command_rm, "remove models from the cache"},
    {"sort", command_sort, "sort a .npy array along its last axis"},
    {"argsort", command_argsort, "write the indices that sort a .npy array"},
    {"topk", command_topk, "find the largest or smallest elements in each row of a .npy array"},
    {"sample", command_sample, "draw a token from each row of logits in a .npy array"},
    {"completion", command_completion, "print the completion script for bash, zsh or fish"},
    {NULL, NULL, NULL},
};

const struct command *command_find(const char *name) {
    for (const struct command *command = commands; command->name; command++)
        if (strcmp(name, command->name) == 0)
            return command;
    return NULL;
}
