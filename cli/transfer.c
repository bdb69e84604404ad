#include "transfer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "interrupt.h"
#include "numbers.h"
#include "progress.h"

enum { MAX_ATTEMPTS = 4 };

// Saved as it is. A record of another length is ignored, which costs only a fresh start.
struct record {
    int64_t size;
    char version[TAG_BYTES];
    char tag[TAG_BYTES];
};

enum fault { NO_FAULT, CANNOT_WRITE, WRONG_SIZE, WRONG_PART };

struct transfer {
    const struct listed_file *file;
    struct path url, data_path, record_path;
    struct record record;
    struct progress progress;
    FILE *stream;  // opened once a reply is accepted, so that a refusal leaves the earlier bytes alone
    int64_t first; // the first byte asked for
    int64_t end;   // of what is written
    enum fault fault;
    int write_error; // an errno
};

static bool make_url(const struct http *http, const char *path, struct path *url) {
    bool made = path_format(url, "%s/%s/resolve/main", http->endpoint.text, http->repository);
    while (made && *path) {
        const size_t length = strcspn(path, "/");
        const struct path start = *url;
        char *part = curl_easy_escape(http->curl, path, (int)length);
        made = part ? path_format(url, "%s/%s", start.text, part) : FAIL("there is too little memory");
        curl_free(part);
        path += length + (path[length] == '/');
    }
    return made;
}

// Where to go on from: 0 unless the record tells which content the bytes on disk belong to. The last byte of
// a whole file is asked for again, so that the server confirms that file as it does any other.
static int64_t resume_point(struct transfer *transfer) {
    struct record *record = &transfer->record;
    FILE *stream = fopen(transfer->record_path.text, "rb");
    if (!stream)
        return 0;
    const bool whole = fread(record, sizeof *record, 1, stream) == 1 && fgetc(stream) == EOF;
    (void)fclose(stream);
    record->version[TAG_BYTES - 1] = record->tag[TAG_BYTES - 1] = '\0';
    struct stat status;
    if (!whole || record->size <= 0 || strcmp(record->version, transfer->file->version) != 0 ||
        !(record->version[0] || record->tag[0]) || stat(transfer->data_path.text, &status) != 0)
        return 0;
    return smaller(status.st_size, record->size - 1);
}

static bool stop(struct transfer *transfer, enum fault fault) {
    transfer->fault = fault;
    transfer->write_error = errno;
    return false;
}

static bool save_record(const struct transfer *transfer) {
    FILE *stream = fopen(transfer->record_path.text, "wb");
    if (!stream)
        return false;
    const bool written = fwrite(&transfer->record, sizeof transfer->record, 1, stream) == 1;
    return fclose(stream) == 0 && written;
}

// The old bytes are gone for good before the record describes new ones.
static bool start_afresh(struct transfer *transfer, const struct http_reply *reply) {
    struct record *record = &transfer->record;
    *record = (struct record){.size = reply->size == UNKNOWN_SIZE ? transfer->file->size : reply->size};
    (void)snprintf(record->version, sizeof record->version, "%s", transfer->file->version);
    memcpy(record->tag, reply->tag, sizeof record->tag);
    transfer->first = transfer->end = 0;
    transfer->stream = fopen(transfer->data_path.text, "wb");
    return (transfer->stream && fsync(fileno(transfer->stream)) == 0 && save_record(transfer)) ||
           stop(transfer, CANNOT_WRITE);
}

static bool accept_reply(struct transfer *transfer, const struct http_reply *reply) {
    const int64_t listed = transfer->file->size;
    if (listed != UNKNOWN_SIZE && reply->size != UNKNOWN_SIZE && reply->size != listed)
        return stop(transfer, WRONG_SIZE);
    if (reply->first == 0)
        return start_afresh(transfer, reply);
    // Not every server heeds If-Range.
    if (reply->first != transfer->first || reply->size != transfer->record.size ||
        strcmp(reply->tag, transfer->record.tag) != 0)
        return stop(transfer, WRONG_PART);
    if (transfer->first < reply->size - 1)
        note("downloading the rest of %s, after %s", transfer->file->path,
             format_bytes((double)transfer->first).text);
    transfer->stream = fopen(transfer->data_path.text, "r+b");
    return (transfer->stream && fseeko(transfer->stream, transfer->first, SEEK_SET) == 0) ||
           stop(transfer, CANNOT_WRITE);
}

static bool receive(void *user, const struct http_reply *reply, const char *data, size_t bytes) {
    struct transfer *transfer = user;
    if (!transfer->stream && !accept_reply(transfer, reply))
        return false;
    if (transfer->record.size != UNKNOWN_SIZE && (int64_t)bytes > transfer->record.size - transfer->end)
        return stop(transfer, WRONG_SIZE);
    if (fwrite(data, 1, bytes, transfer->stream) != bytes || fflush(transfer->stream) != 0)
        return stop(transfer, CANNOT_WRITE);
    transfer->end += (int64_t)bytes;
    return true;
}

static void show_progress(void *user) {
    struct transfer *transfer = user;
    progress_update(&transfer->progress, transfer->end, transfer->record.size);
}

// Returns whether the file is now whole.
static bool attempt(const struct http *http, struct transfer *transfer, struct http_reply *reply) {
    transfer->fault = NO_FAULT;
    transfer->end = transfer->first;
    transfer->progress = progress_begin("downloading", basename(transfer->file->path));
    const struct http_request request = {transfer->url.text, transfer->first, transfer->record.tag, receive,
                                         show_progress,      transfer};
    http_get(http, &request, reply);
    progress_end(&transfer->progress);
    if (!transfer->stream && reply->result == CURLE_OK && reply->status == HTTP_OK)
        accept_reply(transfer, reply); // an empty file
    if (!transfer->stream)
        return false;
    if (fsync(fileno(transfer->stream)) != 0)
        stop(transfer, CANNOT_WRITE);
    if (fclose(transfer->stream) != 0)
        stop(transfer, CANNOT_WRITE);
    transfer->stream = NULL;
    return transfer->fault == NO_FAULT && reply->result == CURLE_OK &&
           (transfer->record.size == UNKNOWN_SIZE || transfer->end == transfer->record.size);
}

// Another attempt is worth while if the earlier bytes were of no use, or if this one added to them.
static bool prepare_retry(struct transfer *transfer, const struct http_reply *reply) {
    const int64_t earlier = transfer->first;
    if (transfer->fault == WRONG_PART || reply->status == HTTP_BAD_RANGE) {
        transfer->first = 0;
        return earlier > 0;
    }
    if (transfer->fault != NO_FAULT || transfer->end == earlier)
        return false;
    transfer->first = resume_point(transfer);
    return transfer->first > earlier;
}

static bool explain(const struct http *http, const struct transfer *transfer,
                    const struct http_reply *reply) {
    const char *path = transfer->file->path;
    if (transfer->fault == CANNOT_WRITE)
        return FAIL("cannot write %s: %s; make room, or set TAMIS_CACHE to another folder",
                    transfer->data_path.text, strerror(transfer->write_error));
    if (transfer->fault == WRONG_SIZE)
        return FAIL("%s of %s does not have its stated size: it has just changed, or a proxy answered "
                    "instead; try again",
                    path, http->repository);
    if (transfer->fault == WRONG_PART ||
        (reply->result == CURLE_OK && (reply->status == HTTP_OK || reply->status == HTTP_PARTIAL)))
        return FAIL("the server sent only a part of %s of %s; try again", path, http->repository);
    return http_explain(http, reply, path);
}

enum outcome transfer_file(const struct http *http, const struct listed_file *file, const struct path *folder,
                           const char *name) {
    struct transfer transfer = {.file = file};
    if (!make_url(http, file->path, &transfer.url) ||
        !path_format(&transfer.data_path, "%s/%s", folder->text, name) ||
        !path_format(&transfer.record_path, "%s/.%s", folder->text, name))
        return DOWNLOAD_FAILED;
    transfer.first = resume_point(&transfer);
    struct http_reply reply;
    for (int attempts = 1; !attempt(http, &transfer, &reply); attempts++) {
        if (reply.status == HTTP_NOT_FOUND && !http_is_missing(&reply))
            return DOWNLOAD_ABSENT;
        if (attempts == MAX_ATTEMPTS || interrupted() || !prepare_retry(&transfer, &reply)) {
            explain(http, &transfer, &reply);
            return DOWNLOAD_FAILED;
        }
    }
    note("downloaded %s (%s)", file->path, format_bytes((double)transfer.end).text);
    return DOWNLOAD_DONE;
}
