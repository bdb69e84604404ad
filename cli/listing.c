#include "listing.h"

#include <stdlib.h>
#include <string.h>

#include "input.h"

// For all pages together. Hugging Face lists 1,000 files on a page, in about 300 kB and 10,000 values, and
// cJSON takes over 100 bytes for each value.
enum { MAX_PAGES = 100, MAX_MIB = 16, MAX_VALUES = 1 << 19 };

struct pages {
    struct text current;
    size_t count, bytes, values;
};

struct limit {
    int count;
    const char *things; // NULL if no limit is passed
};

static struct limit passed_limit(const struct pages *pages) {
    if (pages->count > MAX_PAGES)
        return (struct limit){MAX_PAGES, "pages"};
    if (pages->bytes > (size_t)MAX_MIB << 20)
        return (struct limit){MAX_MIB, "MiB"};
    return (struct limit){MAX_VALUES, pages->values > MAX_VALUES ? "values" : NULL};
}

static bool append(void *user, const struct http_reply *reply, const char *data, size_t bytes) {
    (void)reply;
    struct pages *pages = user;
    struct text *page = &pages->current;
    pages->bytes += bytes;
    // Every value but the first follows one of these.
    for (size_t at = 0; at < bytes; at++)
        pages->values += data[at] == ',' || data[at] == '[' || data[at] == '{';
    char *grown = passed_limit(pages).things ? NULL : realloc(page->bytes, page->length + bytes + 1);
    if (!grown)
        return false;
    memcpy(grown + page->length, data, bytes);
    *page = (struct text){grown, page->length + bytes};
    return true;
}

// A fault must not be taken for a mirror without listings, or a GGUF file would be overlooked.
static bool is_fault(const struct http_reply *reply) {
    return reply->result != CURLE_OK || reply->status == HTTP_TOO_MANY || http_is_gated(reply) ||
           http_is_missing(reply) ||
           (reply->status >= HTTP_SERVER_ERROR && reply->status != HTTP_NOT_IMPLEMENTED);
}

// Returns the array of files in the answer, or NULL.
static cJSON *fetch_page(const struct http *http, const char *url, struct pages *pages,
                         struct http_reply *reply) {
    pages->current = (struct text){0};
    pages->count++;
    http_get(http, &(struct http_request){.url = url, .receive = append, .user = pages}, reply);
    cJSON *answer =
        is_fault(reply) ? NULL : cJSON_ParseWithLength(pages->current.bytes, pages->current.length);
    free(pages->current.bytes);
    if (cJSON_IsArray(answer))
        return answer;
    cJSON *files = cJSON_IsArray(cJSON_GetObjectItemCaseSensitive(answer, "siblings"))
                       ? cJSON_DetachItemFromObjectCaseSensitive(answer, "siblings")
                       : NULL;
    cJSON_Delete(answer);
    return files;
}

static bool explain(const struct http *http, const struct pages *pages, const struct http_reply *reply) {
    const struct limit limit = passed_limit(pages);
    if (limit.things)
        return FAIL(
            "the list of files of %s is past the limit of %d %s; download the model and pass it with -m",
            http->repository, limit.count, limit.things);
    return http_explain(http, reply, "the list of files");
}

static bool fetch_pages(const struct http *http, const struct path *url, struct listing *listing) {
    struct pages pages = {0};
    struct http_reply reply;
    listing->files = fetch_page(http, url->text, &pages, &reply);
    if (!listing->files)
        return !is_fault(&reply) || explain(http, &pages, &reply);
    while (reply.next_page.text[0]) {
        const struct path next = reply.next_page;
        cJSON *more = fetch_page(http, next.text, &pages, &reply);
        if (!more)
            return explain(http, &pages, &reply);
        while (more->child)
            cJSON_AddItemToArray(listing->files, cJSON_DetachItemViaPointer(more, more->child));
        cJSON_Delete(more);
    }
    return true;
}

bool listing_fetch(const struct http *http, struct listing *listing) {
    // The tree always gives sizes and hashes, but some mirrors serve only the model's description.
    static const char *const queries[] = {"/tree/main?recursive=true", "?blobs=true"};
    *listing = (struct listing){0};
    for (size_t i = 0; !listing->files && i < COUNT_OF(queries); i++) {
        struct path url;
        if (!path_format(&url, "%s/api/models/%s%s", http->endpoint.text, http->repository, queries[i]) ||
            !fetch_pages(http, &url, listing))
            return false;
    }
    return true;
}

void listing_free(struct listing *listing) {
    cJSON_Delete(listing->files);
    listing->files = NULL;
}

static const char *member_text(const cJSON *element, const char *name, const char *otherwise) {
    const char *text = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(element, name));
    return text ? text : otherwise;
}

struct listed_file listing_file(const cJSON *element) {
    const char *path = member_text(element, "path", member_text(element, "rfilename", ""));
    if (strchr("./", path[0]) || strstr(path, "/.") || strstr(path, "//") ||
        strcmp(member_text(element, "type", "file"), "file") != 0)
        return (struct listed_file){NULL, "", UNKNOWN_SIZE};
    const cJSON *size = cJSON_GetObjectItemCaseSensitive(element, "size");
    const bool sized = cJSON_IsNumber(size) && size->valuedouble >= 0 && size->valuedouble < 0x1p53;
    return (struct listed_file){path, member_text(element, "oid", member_text(element, "blobId", "")),
                                sized ? (int64_t)size->valuedouble : UNKNOWN_SIZE};
}

struct listed_file listing_find(const struct listing *listing, const char *path) {
    const cJSON *element;
    cJSON_ArrayForEach(element, listing->files) {
        const struct listed_file file = listing_file(element);
        if (file.path && strcmp(file.path, path) == 0)
            return file;
    }
    return listing_file(NULL);
}
