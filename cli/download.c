#include "download.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <curl/curl.h>

#include "progress.h"

enum { CONNECT_SECONDS = 15, STALL_SECONDS = 60, MAX_REDIRECTS = 10 };

struct transfer {
    struct path url;
    struct path destination;
    CURLcode result;
    long http_status;
    curl_off_t bytes;
    int write_error; // an errno
    FILE *file;
    char detail[CURL_ERROR_SIZE];
};

static const char *endpoint(void) {
    const char *chosen = environment("HF_ENDPOINT");
    return chosen ? chosen : "https://huggingface.co";
}

static bool make_url(struct path *url, const char *repository, const char *name) {
    const char *base = endpoint();
    int length = (int)strlen(base);
    while (length > 0 && base[length - 1] == '/')
        length--;
    return path_format(url, "%.*s/%s/resolve/main/%s", length, base, repository, name);
}

// The token goes into a header, which a line break would end.
static bool check_token(void) {
    for (const char *at = environment("HF_TOKEN"); at && *at; at++)
        if (!isgraph((unsigned char)*at))
            return FAIL("HF_TOKEN holds a space, a line break or another stray character; set it again");
    return true;
}

static size_t on_data(const char *data, size_t size, size_t count, void *user) {
    struct transfer *transfer = user;
    const size_t written = fwrite(data, size, count, transfer->file);
    if (written != count)
        transfer->write_error = errno;
    return written * size;
}

static int on_progress(void *user, curl_off_t total, curl_off_t done, curl_off_t upload_total,
                       curl_off_t upload_done) {
    (void)upload_total;
    (void)upload_done;
    return progress_update(user, done, total);
}

static void configure(CURL *curl, struct transfer *transfer, struct progress *progress) {
    curl_easy_setopt(curl, CURLOPT_URL, transfer->url.text);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tamis");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->detail);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, progress);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (environment("CURL_CA_BUNDLE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, environment("CURL_CA_BUNDLE"));
    if (environment("HF_TOKEN")) {
        // Given this way, libcurl keeps it from any other host that a redirect names.
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, environment("HF_TOKEN"));
    }
}

static void perform(struct transfer *transfer, const char *name) {
    transfer->file = fopen(transfer->destination.text, "wb");
    if (!transfer->file) {
        transfer->write_error = errno;
        return;
    }
    CURL *curl = curl_easy_init();
    transfer->result = CURLE_FAILED_INIT;
    if (curl) {
        struct progress progress = progress_begin("downloading", name);
        configure(curl, transfer, &progress);
        transfer->result = curl_easy_perform(curl);
        progress_end(&progress);
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer->http_status);
        curl_easy_getinfo(curl, CURLINFO_SIZE_DOWNLOAD_T, &transfer->bytes);
        curl_easy_cleanup(curl);
    }
    if (fflush(transfer->file) != 0 || fsync(fileno(transfer->file)) != 0)
        transfer->write_error = errno;
    if (fclose(transfer->file) != 0)
        transfer->write_error = errno;
}

static bool explain_refusal(const char *repository, const char *name, long status) {
    if (status == 401 || status == 403)
        return FAIL("access to %s was refused (HTTP %ld): check the name; if the model is gated or private, "
                    "accept its terms and set HF_TOKEN to a token that may read it",
                    repository, status);
    if (status == 429)
        return FAIL("the server limits downloads (HTTP 429): try again in a few minutes, or set HF_TOKEN");
    return FAIL("the server answered HTTP %ld for %s of %s; try again later", status, name, repository);
}

static bool check_transfer(const struct transfer *transfer, const char *repository, const char *name) {
    const CURLcode result = transfer->result;
    const char *detail = transfer->detail[0] ? transfer->detail : curl_easy_strerror(result);
    if (result == CURLE_ABORTED_BY_CALLBACK)
        return false;
    if (transfer->write_error)
        return FAIL("cannot write %s: %s; make room, or set TAMIS_CACHE to another folder",
                    transfer->destination.text, strerror(transfer->write_error));
    if (result == CURLE_HTTP_RETURNED_ERROR || (result == CURLE_OK && transfer->http_status != 200))
        return explain_refusal(repository, name, transfer->http_status);
    if (result == CURLE_COULDNT_RESOLVE_HOST || result == CURLE_COULDNT_RESOLVE_PROXY ||
        result == CURLE_COULDNT_CONNECT || (result == CURLE_OPERATION_TIMEDOUT && transfer->bytes == 0))
        return FAIL("cannot download %s, as there is no network (%s); connect, or pass a local model with -m",
                    repository, detail);
    return result == CURLE_OK ||
           FAIL("the download of %s from %s failed (%s); try again", name, repository, detail);
}

enum outcome download_file(const struct download *download, const char *name) {
    struct transfer transfer = {0};
    if (!check_token() || !make_url(&transfer.url, download->repository, name) ||
        !path_format(&transfer.destination, "%s/%s", download->folder.text, name))
        return DOWNLOAD_FAILED;
    perform(&transfer, name);
    if (transfer.http_status == 404) {
        unlink(transfer.destination.text);
        return DOWNLOAD_ABSENT;
    }
    if (!check_transfer(&transfer, download->repository, name))
        return DOWNLOAD_FAILED;
    note("downloaded %s (%s)", name, format_bytes((double)transfer.bytes).text);
    return DOWNLOAD_DONE;
}
