// The GGUF files that a repository offers: the type that each name tells of, and which files make up a model.
#pragma once

#include "download.h"

// In capitals, and safe as the name of a file.
struct type_name {
    char text[48];
};

// False, with no report, unless the text is letters, digits, _ and -. FP16 and FP32 become F16 and F32.
bool type_name_parse(const char *text, size_t length, struct type_name *type);

// The types that tamis runs, from the best default, by index from 0, and then NULL.
const char *preferred_type(size_t index);

struct offer {
    const char *path; // of the file or its first shard; NULL if there is none
    int stem_length;  // of the path without -00001-of-0000N and .gguf
    int shards;       // 0 for a file that is not split
    struct type_name type;
};

// If several files have the type, a whole one comes before shards, and then the shortest name.
struct offer offer_find(const struct listing *listing, const struct type_name *type);

// Names each type once, between commas, and returns how many there are.
int offer_types(const struct listing *listing, struct path *names);

// The files get names of our own, so none from the repository reaches a path.
bool offer_download(struct download *download, const struct offer *offer);

// Finds the file to open in a downloaded folder. False, with no report, unless all its shards are there.
bool offer_cached(const struct path *folder, struct path *model);
