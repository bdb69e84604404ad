#include "folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "conversion.h"

// FNV-1a. The keys need only avoid accidental collisions.
static uint64_t hash_text(const char *text) {
    uint64_t hash = 0xcbf29ce484222325;
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    return hash;
}

// A number that changes with any file that a conversion could read, or with the converter. Unlike the
// modification time, the change time cannot be carried over by a copy.
static bool stamp_folder(const char *folder, uint64_t *stamp) {
    DIR *listing = opendir(folder);
    if (!listing)
        return FAIL("cannot read the folder %s: %s", folder, strerror(errno));
    *stamp = hash_text(tamis_version());
    for (const struct dirent *file; (file = readdir(listing));) {
        struct stat status;
        if (fnmatch("*.@(json|safetensors|model|jinja)", file->d_name, FNM_EXTMATCH | FNM_CASEFOLD) != 0 ||
            fstatat(dirfd(listing), file->d_name, &status, 0) != 0)
            continue;
        char facts[NAME_MAX + 64];
        (void)snprintf(facts, sizeof facts, "%s %jd %jd.%ld", file->d_name, (intmax_t)status.st_size,
                       (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
        *stamp += hash_text(facts); // a sum, as files come in any order
    }
    closedir(listing);
    return true;
}

bool folder_model(tamis_context *context, const char *folder, struct path *model) {
    struct path real, name, entry;
    if (!realpath(folder, real.text))
        return FAIL("cannot read the folder %s: %s", folder, strerror(errno));
    uint64_t stamp;
    if (!stamp_folder(folder, &stamp) ||
        !path_format(&name, "%.64s-%016" PRIx64, basename(real.text), hash_text(real.text)) ||
        !cache_entry("folders", name.text, &entry) ||
        !path_format(model, "%s/%016" PRIx64 ".gguf", entry.text, stamp))
        return false;
    if (path_exists(model))
        return true;

    const int lock = cache_lock(&entry);
    if (lock < 0)
        return false;
    bool ready = path_exists(model); // another process may have made it meanwhile
    if (!ready) {
        cache_clear(&entry);
        ready = convert(context, folder, model->text, "F16") == TAMIS_OK;
    }
    cache_unlock(&entry, lock);
    return ready;
}
