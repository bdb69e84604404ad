#include "models/support/scratch.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/harness.h"

struct path {
    struct path *next;
    char text[];
};

static char folder[PATH_MAX];
static struct path *paths;

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void) {
    enum { OPEN_FOLDERS = 8 };
    if (*folder)
        (void)nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    *folder = '\0';
    while (paths) {
        struct path *next = paths->next;
        free(paths);
        paths = next;
    }
}

const char *scratch_folder(void) {
    static bool registered;
    if (!*folder) {
        const char *parent = getenv("TMPDIR");
        (void)snprintf(folder, sizeof folder, "%s/tamis-test-XXXXXX", parent && *parent ? parent : "/tmp");
        assert_non_null(mkdtemp(folder));
    }
    if (!registered)
        registered = atexit(remove_folder) == 0;
    return folder;
}

int scratch_setup(void **state) {
    (void)state;
    remove_folder();
    return *scratch_folder() ? 0 : -1;
}

int scratch_teardown(void **state) {
    (void)state;
    remove_folder();
    return 0;
}

const char *scratch_path(const char *name) {
    const size_t bytes = strlen(scratch_folder()) + strlen(name) + 2;
    struct path *path = malloc(sizeof *path + bytes);
    if (!path)
        abort();
    (void)snprintf(path->text, bytes, "%s/%s", folder, name);
    path->next = paths;
    paths = path;
    return path->text;
}

int scratch_create(const char *name) {
    const char *path = scratch_path(name);
    (void)unlink(path); // a mapping of the old file stays whole
    const int descriptor = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    assert_true(descriptor >= 0);
    return descriptor;
}

const char *scratch_write(const char *name, const void *data, size_t bytes) {
    const int descriptor = scratch_create(name);
    assert_int_equal(write(descriptor, data, bytes), bytes);
    assert_int_equal(close(descriptor), 0);
    return scratch_path(name);
}

const char *scratch_write_text(const char *name, const char *text) {
    return scratch_write(name, text, strlen(text));
}

uint8_t *scratch_read(const char *name, size_t *bytes) {
    const int descriptor = open(scratch_path(name), O_RDONLY | O_CLOEXEC);
    struct stat about;
    assert_int_equal(fstat(descriptor, &about), 0);
    *bytes = (size_t)about.st_size;
    uint8_t *data = calloc(*bytes + 1, 1);
    assert_non_null(data);
    assert_int_equal(read(descriptor, data, *bytes), *bytes);
    assert_int_equal(close(descriptor), 0);
    return data;
}

int scratch_count(void) {
    DIR *listing = opendir(scratch_folder());
    if (!listing)
        return -1;
    int count = -2; // . and ..
    while (readdir(listing))
        count++;
    (void)closedir(listing);
    return count;
}
