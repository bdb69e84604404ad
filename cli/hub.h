// -hf owner/repo[:TYPE]: a Hugging Face repository, downloaded and converted once into the cache.
#pragma once

#include "cache.h"

struct hub_request {
    char repository[200]; // Hugging Face allows 96 characters for each half
    const char *type;
};

// Exits on wrong usage.
struct hub_request hub_parse(const char *command, const char *text);

// Finds the converted model. It uses the network only if the cache holds neither that nor its source.
bool hub_model(tamis_context *context, const struct hub_request *request, struct path *model);
