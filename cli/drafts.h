// The flags for speculative decoding: --speculate, -md, -hfd and --draft-max.
#pragma once

#include "model.h"

// It starts as zeros.
struct drafts_choice {
    const char *speculate;
    struct model_choice model;
    const char *most;
};

// clang-format off
#define DRAFT_OPTIONS(choice, usual) \
    {"--speculate", "auto|off|ngram|model|mtp", "the source of drafts, which never change the text (default: " usual ")", \
     .text = &(choice)->speculate}, \
    {"-md, --model-draft", "FILE|FOLDER", "a smaller model with the same vocabulary, to draft with", \
     .text = &(choice)->model.path}, \
    {"-hfd, --hf-repo-draft", "OWNER/REPO[:TYPE]", "the same from a repository", .text = &(choice)->model.repository}, \
    {"--draft-max", "N", "the most drafts of an answer in a pass (default, and at most: 7)", .text = &(choice)->most}
// clang-format on

struct drafts_settings {
    tamis_speculation speculate;
    int32_t most;
    struct model_choice model; // with no path and no repository if none is used
};

// Exits on wrong usage.
struct drafts_settings drafts_read(const char *command, const struct drafts_choice *choice);

// Leaves *model NULL if the settings have none.
bool drafts_load_model(tamis_context *context, const struct drafts_settings *settings, tamis_model **model);
