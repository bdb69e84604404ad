// Files of one Hugging Face repository, over HTTP.
#pragma once

#include "cache.h"

struct download {
    const char *repository; // owner/repo, and like each file's name safe in a URL and a path as it stands
    struct path folder;     // where the files go
};

enum outcome {
    DOWNLOAD_DONE,
    DOWNLOAD_ABSENT, // the server has no such file, which is the caller's to report
    DOWNLOAD_FAILED  // reported, unless the command was interrupted; part of the file may remain
};

// Fetches a file from $HF_ENDPOINT with $HF_TOKEN, and shows its progress.
enum outcome download_file(const struct download *download, const char *name);
