// The files of a repository that a conversion reads: its configuration, tokenizer and safetensors.
#pragma once

#include "download.h"

// The length of the name at the start of a text: characters that mean nothing special in a URL or a path.
size_t plain_name_length(const char *text);

// Whether the listing has weights that could be converted.
bool source_is_listed(const struct listing *listing);

bool source_download(tamis_context *context, struct download *download);
