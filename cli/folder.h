// -m FOLDER: a Hugging Face folder, converted once into the cache.
#pragma once

#include "cache.h"

// Finds the folder's F16 conversion, and makes it if there is none or the folder has changed.
bool folder_model(tamis_context *context, const char *folder, struct path *model);
