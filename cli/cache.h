// The user's cache of downloads and conversions. docs/command-line.md gives its layout.
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "report.h"

struct path {
    char text[PATH_MAX];
};

// Fails if the result is too long for a path.
PRINTF_LIKE(2) bool path_format(struct path *path, const char *format, ...);

bool path_exists(const struct path *path);

// The variable's value, or NULL if it is unset or empty.
const char *environment(const char *name);

// A path that starts with the value of a variable.
struct place {
    const char *variable; // NULL ends a list
    const char *below;
};

// The first of the places whose variable is set, or an empty path.
bool first_place(const struct place *places, struct path *path);

// The path of one model's folder in the cache, which need not exist yet.
bool cache_entry(const char *section, const char *name, struct path *entry);

// Makes a folder of the cache, and those above it.
bool cache_make(const struct path *folder);

// Makes the entry's folder and waits until no other process is filling it. Returns a lock, or -1.
// Signals are put off until cache_unlock, so that the holder can remove what is unfinished.
int cache_lock(const struct path *entry);
void cache_unlock(const struct path *entry, int lock);

// Deletes the files in a folder of the cache, as far as it can, and then the folder if it is not locked.
void cache_clear(const struct path *folder);
