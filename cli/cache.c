#include "cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "interrupt.h"

// A file, since NFS cannot lock a folder.
#define LOCK_NAME "lock"

bool path_format(struct path *path, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(path->text, sizeof path->text, format, arguments);
    va_end(arguments);
    return (length >= 0 && length < PATH_MAX) || FAIL("%.60s... is too long a name", path->text);
}

bool path_exists(const struct path *path) {
    return access(path->text, F_OK) == 0;
}

const char *environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool first_place(const struct place *places, struct path *path) {
    for (; places->variable; places++) {
        const char *value = environment(places->variable);
        // Hugging Face's tools expand a ~ that the shell left, as in a quoted value or a Dockerfile.
        if (value && strncmp(value, "~/", 2) == 0 && environment("HOME"))
            return path_format(path, "%s%s%s", environment("HOME"), value + 1, places->below);
        if (value)
            return path_format(path, "%s%s", value, places->below);
    }
    path->text[0] = '\0';
    return true;
}

bool cache_entry(const char *section, const char *name, struct path *entry) {
    static const struct place roots[] = {{"TAMIS_CACHE", ""},
                                         {"HF_HOME", "/tamis"},
                                         {"XDG_CACHE_HOME", "/tamis"},
                                         {"HOME", "/.cache/tamis"},
                                         {NULL, NULL}};
    struct path root;
    if (!first_place(roots, &root))
        return false;
    if (!root.text[0])
        return FAIL("there is nowhere to keep models, since HOME is not set; set TAMIS_CACHE to a folder");
    return path_format(entry, "%s/%s/%s", root.text, section, name);
}

static bool make_parents(struct path file) {
    for (char *slash = strchr(file.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(file.text, 0777) != 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}

static bool cannot_write(const struct path *folder) {
    return FAIL("cannot write to %s: %s; set TAMIS_CACHE to another folder", folder->text, strerror(errno));
}

bool cache_make(const struct path *folder) {
    struct path inside;
    return path_format(&inside, "%s/", folder->text) && (make_parents(inside) || cannot_write(folder));
}

static bool wait_for(int lock, const struct path *entry) {
    if (flock(lock, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno != EWOULDBLOCK)
        return false;
    note("waiting for another process that is filling %s", entry->text);
    return flock(lock, LOCK_EX) == 0;
}

// A holder deletes its lock as it leaves, so one that was waited for may no longer be the entry's.
static bool is_current(int lock, const struct path *name) {
    struct stat held, named;
    return fstat(lock, &held) == 0 && stat(name->text, &named) == 0 && held.st_ino == named.st_ino;
}

int cache_lock(const struct path *entry) {
    struct path name;
    if (!path_format(&name, "%s/" LOCK_NAME, entry->text))
        return -1;
    for (;;) {
        const int lock = make_parents(name) ? open(name.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
        const bool locked = lock >= 0 && wait_for(lock, entry);
        if (locked && is_current(lock, &name)) {
            interrupt_defer();
            return lock;
        }
        if (!locked)
            cannot_write(entry);
        if (lock >= 0)
            close(lock);
        if (!locked)
            return -1;
    }
}

void cache_unlock(const struct path *entry, int lock) {
    struct path name;
    if (path_format(&name, "%s/" LOCK_NAME, entry->text))
        unlink(name.text);
    close(lock);
    interrupt_resume();
}

void cache_clear(const struct path *folder) {
    DIR *listing = opendir(folder->text);
    if (!listing)
        return;
    for (const struct dirent *file; (file = readdir(listing));)
        if (strcmp(file->d_name, LOCK_NAME) != 0)
            unlinkat(dirfd(listing), file->d_name, 0);
    closedir(listing);
    rmdir(folder->text);
}
