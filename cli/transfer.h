// One file from a repository, which goes on from where an earlier attempt stopped if that is safe.
#pragma once

#include "listing.h"

enum outcome {
    DOWNLOAD_DONE,
    DOWNLOAD_ABSENT, // the server has no such file, which is the caller's to report
    DOWNLOAD_FAILED  // reported, unless the command was interrupted; part of the file may remain
};

// Writes FOLDER/NAME, and beside it .NAME, which records what the bytes are a part of.
enum outcome transfer_file(const struct http *http, const struct listed_file *file, const struct path *folder,
                           const char *name);
