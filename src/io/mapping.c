#include "io/mapping.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sizes.h"

static bool text_starts_with(const struct mapping *mapping, const char *prefix) {
    enum { MAX_LEADING_SPACE = 256 };
    int64_t at = 0;
    while (at < mapping->size && at < MAX_LEADING_SPACE && isspace(mapping->data[at]))
        at++;
    const size_t length = strlen(prefix);
    return mapping->size - at >= (int64_t)length &&
           strncasecmp((const char *)mapping->data + at, prefix, length) == 0;
}

static tamis_status refuse_stand_ins(struct error *error, const struct mapping *mapping) {
    if (text_starts_with(mapping, "version https://git-lfs"))
        return FAIL(error, TAMIS_BAD_FILE,
                    "this is a Git LFS pointer, not the file itself; run `git lfs pull` to fetch it");
    if (text_starts_with(mapping, "<!doctype html") || text_starts_with(mapping, "<html"))
        return FAIL(error, TAMIS_BAD_FILE,
                    "this is an HTML page, not the file itself; download it by its direct link "
                    "(on Hugging Face, /resolve/ and not /blob/)");
    return TAMIS_OK;
}

tamis_status mapping_open_descriptor(struct error *error, int descriptor, struct mapping *mapping) {
    *mapping = (struct mapping){0};
    struct stat about;
    if (fstat(descriptor, &about) != 0)
        return FAIL(error, TAMIS_IO_ERROR, "cannot read it: %s", strerror(errno));
    if (S_ISDIR(about.st_mode))
        return FAIL(error, TAMIS_BAD_FILE, "this is a directory; give the path of a file");
    if (!S_ISREG(about.st_mode))
        return FAIL(error, TAMIS_BAD_FILE, "this is a pipe or a device; save the data to a file first");
    if (about.st_size == 0)
        return FAIL(error, TAMIS_BAD_FILE, "the file is empty; download or save it again");

    const void *data = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED && errno == ENOMEM)
        return FAIL(error, TAMIS_OUT_OF_MEMORY,
                    "too little memory to map its %" PRId64
                    " bytes; raise `ulimit -v`, or use a smaller file",
                    (int64_t)about.st_size);
    if (data == MAP_FAILED)
        return FAIL(error, TAMIS_IO_ERROR, "cannot map it: %s; copy it to a local disk", strerror(errno));
    *mapping = (struct mapping){data, about.st_size};
    const tamis_status status = refuse_stand_ins(error, mapping);
    if (status != TAMIS_OK)
        mapping_close(mapping);
    return status;
}

tamis_status mapping_open(struct error *error, const char *path, struct mapping *mapping) {
    *mapping = (struct mapping){0};
    // Without O_NONBLOCK, a named pipe would wait for a writer before it could be refused.
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0 && errno == ENOENT)
        return FAIL(error, TAMIS_IO_ERROR, "no such file; check the path");
    if (descriptor < 0)
        return FAIL(error, TAMIS_IO_ERROR, "cannot open it: %s; check the path and its permissions",
                    strerror(errno));
    const tamis_status status = mapping_open_descriptor(error, descriptor, mapping);
    (void)close(descriptor);
    return status;
}

void mapping_close(struct mapping *mapping) {
    if (mapping->data)
        (void)munmap((void *)mapping->data, (size_t)mapping->size);
    *mapping = (struct mapping){0};
}

void mapping_release_pages(const struct mapping *mapping, const uint8_t *data, int64_t bytes) {
    // Reading one page maps its neighbours too, up to a huge page of them, even if they were released before.
    enum { MARGIN = 2 << 20 };
    const int64_t offset = data - mapping->data;
    const int64_t start = larger(offset / MARGIN - 1, 0) * MARGIN;
    const int64_t end = smaller(offset + bytes + MARGIN, mapping->size);
    (void)madvise((void *)(mapping->data + start), (size_t)(end - start), MADV_DONTNEED);
}

tamis_status mapping_truncated(struct error *error, const struct mapping *mapping, int64_t needed) {
    return FAIL(error, TAMIS_BAD_FILE,
                "the file is truncated: it has %" PRId64 " bytes and needs at least %" PRId64
                "; download it again",
                mapping->size, needed);
}

tamis_status path_join(struct error *error, const char *folder, const char *name, char path[PATH_MAX]) {
    const size_t length = strlen(folder);
    const char *slash = length && folder[length - 1] != '/' ? "/" : "";
    if (snprintf(path, PATH_MAX, "%s%s%s", folder, slash, name) >= PATH_MAX)
        return FAIL(error, TAMIS_IO_ERROR, "the path of %.100s is too long; move it to a shorter one", name);
    return TAMIS_OK;
}

bool folder_has(const char *folder, const char *name) {
    struct error ignored;
    char path[PATH_MAX];
    struct stat about;
    return path_join(&ignored, folder, name, path) == TAMIS_OK && lstat(path, &about) == 0;
}
