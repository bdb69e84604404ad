// -hf owner/repo[:TYPE]: a Hugging Face repository's GGUF file, or else its safetensors converted, in the
// cache.
#pragma once

#include "hub_gguf.h"

struct hub_request {
    char repository[200];  // Hugging Face allows 96 characters for each half
    struct type_name type; // empty for the default
};

// Exits on wrong usage.
struct hub_request hub_parse(const char *command, const char *text);

// Finds the file to open. It uses the network only if the cache does not hold that.
bool hub_model(tamis_context *context, const struct hub_request *request, struct path *model);
