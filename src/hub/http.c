#include "hub/http.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/sizes.h"
#include "hub/environment.h"

enum { CONNECT_SECONDS = 15, STALL_SECONDS = 60, MAX_STALL_SECONDS = 86400 };
enum { MAX_REDIRECTS = 10, MAX_IGNORED_BYTES = 1 << 20, HEADER_BYTES = 2 * PATH_MAX };

// Hugging Face's rate limits count requests over five minutes, so one request waits that long and a little
// more.
enum { RETRIES = 5, MAX_RETRIES = 1000, MAX_WAIT_SECONDS = 330, QUIET_WAIT_SECONDS = 4 };
static const double first_wait_seconds = 0.25, longest_backoff_seconds = 8;

struct exchange {
    const struct session *session;
    const struct http_request *request;
    struct http_reply *reply;
    size_t ignored_bytes; // of the page that comes with a redirect or a refusal
};

// The scheme, host and port of an HTTP or HTTPS address. Any other gives an empty text.
static struct path origin_of(const char *address) {
    struct path origin = {""};
    char *scheme = NULL, *host = NULL, *port = NULL;
    CURLU *url = curl_url();
    if (url && curl_url_set(url, CURLUPART_URL, address, 0) == CURLUE_OK &&
        curl_url_get(url, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
        curl_url_get(url, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
        curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
        (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0))
        (void)snprintf(origin.text, sizeof origin.text, "%s %s %s", scheme, port, host);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(url);
    return origin;
}

// The value on a line that is the named header, or NULL.
static const char *value_of(const char *line, const char *name) {
    const size_t length = strlen(name);
    if (strncasecmp(line, name, length) != 0 || line[length] != ':')
        return NULL;
    return line + length + 1 + strspn(line + length + 1, " \t");
}

// The number that follows a mark in a text.
static int64_t number_after(const char *text, char mark) {
    const char *at = strchr(text, mark);
    return at && at[1] >= '0' && at[1] <= '9' ? strtoll(at + 1, NULL, 10) : UNKNOWN_SIZE;
}

// From `<address>; rel="next"`, which may be one of several links.
static void read_next_page(const char *links, struct path *next) {
    const char *relation = strstr(links, "rel=\"next\"");
    const char *start = relation ? memrchr(links, '<', (size_t)(relation - links)) : NULL;
    if (start)
        (void)snprintf(next->text, sizeof next->text, "%.*s", (int)strcspn(start + 1, ">"), start + 1);
}

// A number of seconds, or a date.
static int64_t read_retry_after(const char *value) {
    if (!value[strspn(value, "0123456789 ")])
        return strtoll(value, NULL, 10);
    const time_t date = curl_getdate(value, NULL);
    return date < 0 ? 0 : larger(date - time(NULL), 0);
}

static int64_t parameter_of(const char *policy, size_t length, char name) {
    for (const char *at = policy; (at = memchr(at, ';', length - (size_t)(at - policy)));) {
        at += 1 + strspn(at + 1, " ");
        if (at[0] == name && at[1 + strspn(at + 1, " ")] == '=')
            return strtoll(strchr(at, '=') + 1, NULL, 10);
    }
    return -1;
}

// From policies between commas, such as `"api";r=0;t=55`: r requests remain for the next t seconds.
static int64_t read_limit_reset(const char *policies) {
    int64_t seconds = 0;
    for (size_t length; *policies; policies += length + (policies[length] == ',')) {
        length = strcspn(policies, ",");
        if (parameter_of(policies, length, 'r') == 0)
            seconds = larger(seconds, parameter_of(policies, length, 't'));
    }
    return seconds;
}

static struct digest read_linked_tag(const char *value) {
    char text[TAG_BYTES];
    value += value[0] == '"';
    (void)snprintf(text, sizeof text, "%.*s", (int)strcspn(value, "\""), value);
    const struct digest digest = digest_parse(text);
    return digest_is_git(&digest) ? (struct digest){""} : digest;
}

static void read_header(const char *line, struct http_reply *reply) {
    const char *value;
    if (strncmp(line, "HTTP/", strlen("HTTP/")) == 0) {
        const long status = number_after(line, ' ');
        *reply = (struct http_reply){
            .status = status, .first = status == HTTP_OK ? 0 : UNKNOWN_SIZE, .size = UNKNOWN_SIZE};
    } else if ((value = value_of(line, "Content-Length")) && reply->status == HTTP_OK) {
        reply->size = strtoll(value, NULL, 10);
    } else if ((value = value_of(line, "Content-Range")) && reply->status == HTTP_PARTIAL) {
        reply->first = number_after(value, ' ');
        reply->size = number_after(value, '/');
    } else if ((value = value_of(line, "ETag")) && value[0] == '"' && strlen(value) < sizeof reply->tag) {
        (void)snprintf(reply->tag, sizeof reply->tag, "%s", value);
    } else if ((value = value_of(line, "X-Linked-Etag"))) {
        reply->linked = read_linked_tag(value);
    } else if ((value = value_of(line, "X-Error-Code"))) {
        (void)snprintf(reply->error_code, sizeof reply->error_code, "%s", value);
    } else if ((value = value_of(line, "X-Error-Message"))) {
        (void)snprintf(reply->error_message, sizeof reply->error_message, "%s", value);
    } else if ((value = value_of(line, "Retry-After"))) {
        reply->retry_after = read_retry_after(value);
    } else if ((value = value_of(line, "RateLimit")) && reply->status == HTTP_TOO_MANY) {
        reply->limit_reset = larger(reply->limit_reset, read_limit_reset(value));
    } else if ((value = value_of(line, "Link"))) {
        read_next_page(value, &reply->next_page);
    }
}

static size_t on_header(const char *data, size_t size, size_t count, void *user) {
    char line[HEADER_BYTES];
    (void)snprintf(line, sizeof line, "%.*s", (int)(size * count), data);
    line[strcspn(line, "\r\n")] = '\0';
    read_header(line, user);
    return size * count;
}

static size_t on_data(const char *data, size_t size, size_t count, void *user) {
    struct exchange *exchange = user;
    const struct http_reply *reply = exchange->reply;
    const size_t bytes = size * count;
    if (reply->status == HTTP_OK || reply->status == HTTP_PARTIAL)
        return exchange->request->receive(exchange->request->user, reply, data, bytes) ? bytes : 0;
    exchange->ignored_bytes += bytes;
    return exchange->ignored_bytes <= MAX_IGNORED_BYTES ? bytes : 0;
}

static int on_progress(void *user, curl_off_t total, curl_off_t done, curl_off_t upload_total,
                       curl_off_t upload_done) {
    (void)total, (void)done, (void)upload_total, (void)upload_done;
    const struct exchange *exchange = user;
    if (exchange->request->tick)
        exchange->request->tick(exchange->request->user);
    return session_check(exchange->session) != TAMIS_OK;
}

// The file of trusted certificates, or NULL for libcurl's own choice. A wheel's libcurl was built on another
// distribution, and may name a file that this one lacks.
static const char *certificates(void) {
    static const char *const usual[] = {"/etc/ssl/certs/ca-certificates.crt",
                                        "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                                        "/etc/ssl/cert.pem"};
    if (environment("CURL_CA_BUNDLE"))
        return environment("CURL_CA_BUNDLE");
    const char *built_in = curl_version_info(CURLVERSION_NOW)->cainfo;
    if (!built_in || access(built_in, R_OK) == 0)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (access(usual[i], R_OK) == 0)
            return usual[i];
    return NULL;
}

static void configure(CURL *curl, struct exchange *exchange) {
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tamis");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L); // the program may have other threads
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, exchange->request->stall_seconds);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, exchange->reply->detail);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange->reply);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, exchange);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    const char *trusted = certificates();
    if (trusted)
        curl_easy_setopt(curl, CURLOPT_CAINFO, trusted);
}

static CURLcode get_once(const struct http *http, const char *url, bool with_token,
                         struct exchange *exchange) {
    const struct http_request *request = exchange->request;
    const struct path origin = origin_of(url);
    if (!origin.text[0])
        return CURLE_UNSUPPORTED_PROTOCOL;
    configure(http->curl, exchange);
    if (curl_easy_setopt(http->curl, CURLOPT_URL, url) != CURLE_OK)
        return CURLE_OUT_OF_MEMORY;
    with_token = with_token && strcasecmp(origin.text, origin_of(http->endpoint.text).text) == 0;
    if (with_token) {
        curl_easy_setopt(http->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(http->curl, CURLOPT_XOAUTH2_BEARER, http->token.text);
    }
    struct curl_slist *headers = NULL;
    if (request->first > 0) {
        char text[2 * TAG_BYTES];
        (void)snprintf(text, sizeof text, "%" PRId64 "-", request->first);
        curl_easy_setopt(http->curl, CURLOPT_RANGE, text);
        (void)snprintf(text, sizeof text, "If-Range: %s", request->tag);
        if (request->tag[0] && !(headers = curl_slist_append(NULL, text)))
            return CURLE_OUT_OF_MEMORY;
    }
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, headers);
    const CURLcode result = curl_easy_perform(http->curl);
    curl_slist_free_all(headers);
    exchange->reply->had_token = with_token;
    return result;
}

// Redirects are followed here, since libcurl before 7.83 passes a token on to another port or scheme.
static void follow(struct http *http, const struct http_request *request, bool with_token,
                   struct http_reply *reply) {
    char *location = NULL;
    struct digest linked = {""};
    for (int redirects = 0;; redirects++) {
        *reply = (struct http_reply){0};
        struct exchange exchange = {http->session, request, reply, 0};
        reply->result = redirects > MAX_REDIRECTS
                            ? CURLE_TOO_MANY_REDIRECTS
                            : get_once(http, location ? location : request->url, with_token, &exchange);
        http->reached |= reply->status != 0;
        if (!linked.text[0])
            linked = reply->linked;
        reply->linked = linked;
        free(location);
        const char *next = NULL;
        if (reply->result == CURLE_OK)
            curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &next);
        if (!next)
            break;
        location = strdup(next);
        if (!location) {
            reply->result = CURLE_OUT_OF_MEMORY;
            break;
        }
    }
    curl_easy_reset(http->curl); // it keeps its connections, and forgets our buffers
}

void http_get(struct http *http, const struct http_request *request, struct http_reply *reply) {
    follow(http, request, http->token.text[0] && !http->token_refused, reply);
    if (reply->status != HTTP_UNAUTHORIZED || !reply->had_token)
        return;
    const struct http_reply refusal = *reply;
    follow(http, request, false, reply);
    if (reply->status == HTTP_UNAUTHORIZED || reply->status == HTTP_FORBIDDEN ||
        http_refuses_repository(reply)) {
        *reply = refusal;
    } else if (reply->status == HTTP_OK || reply->status == HTTP_PARTIAL) {
        http->token_refused = true;
        session_note(http->session, "downloading without the token in %s, which was not accepted (HTTP 401)",
                     http->token.origin.text);
    }
}

static bool is_unreachable(const struct http_reply *reply) {
    return reply->result == CURLE_COULDNT_RESOLVE_HOST || reply->result == CURLE_COULDNT_RESOLVE_PROXY ||
           reply->result == CURLE_COULDNT_CONNECT ||
           (reply->result == CURLE_OPERATION_TIMEDOUT && reply->status == 0);
}

bool http_is_passing(const struct http *http, const struct http_reply *reply) {
    static const CURLcode breaks[] = {CURLE_PARTIAL_FILE, CURLE_OPERATION_TIMEDOUT, CURLE_GOT_NOTHING,
                                      CURLE_SEND_ERROR,   CURLE_RECV_ERROR,         CURLE_SSL_CONNECT_ERROR,
                                      CURLE_HTTP2,        CURLE_HTTP2_STREAM};
    const long status = reply->status;
    if (status >= HTTP_BAD_REQUEST)
        return status == HTTP_TIMEOUT || status == HTTP_TOO_MANY ||
               (status >= HTTP_SERVER_ERROR && status != HTTP_NOT_IMPLEMENTED);
    if (is_unreachable(reply)) // a machine with no network should not wait to learn that
        return http->reached;
    for (size_t i = 0; i < COUNT_OF(breaks); i++)
        if (reply->result == breaks[i])
            return true;
    return false;
}

static int64_t stated_wait(const struct http_reply *reply) {
    return larger(reply->retry_after, reply->limit_reset);
}

bool http_retry(const struct http *http, const struct http_reply *reply, const char *subject,
                struct backoff *backoff) {
    const double stated = (double)stated_wait(reply);
    if (backoff->failures >= http->retries || (backoff->waited += stated) > MAX_WAIT_SECONDS)
        return false;
    // The server rounds its time, so the pause of our own comes on top.
    const double seconds =
        stated + fmin(ldexp(first_wait_seconds, backoff->failures++), longest_backoff_seconds);
    if (seconds > QUIET_WAIT_SECONDS && reply->status >= HTTP_BAD_REQUEST)
        session_note(http->session, "downloading %s again in %.0f seconds, after HTTP %ld", subject, seconds,
                     reply->status);
    else if (seconds > QUIET_WAIT_SECONDS)
        session_note(http->session, "downloading %s again in %.0f seconds, after a break", subject, seconds);
    return session_pause(http->session, seconds) == TAMIS_OK;
}

static bool has_code(const struct http_reply *reply, const char *code) {
    return strcmp(reply->error_code, code) == 0;
}

bool http_refuses_repository(const struct http_reply *reply) {
    return has_code(reply, "GatedRepo") || has_code(reply, "RepoNotFound") ||
           has_code(reply, "RevisionNotFound");
}

static struct error token_advice(const struct http *http) {
    struct error advice;
    if (environment_flag(NO_TOKEN_VARIABLE))
        error_set(&advice, "unset " NO_TOKEN_VARIABLE ", so that a token (HF_TOKEN) is sent");
    else if (http->token_refused)
        error_set(&advice, "set HF_TOKEN to a valid token, as the one in %s is not", http->token.origin.text);
    else if (http->token.text[0])
        error_set(&advice, "check that the token in %s may read it, or set HF_TOKEN to one that may",
                  http->token.origin.text);
    else
        error_set(&advice, "set HF_TOKEN to a token that may read it");
    return advice;
}

static void describe_refusal(const struct http *http, const struct http_reply *reply, const char *subject) {
    struct error *error = http->session->error, status;
    error_set(&status, "HTTP %ld%s%s", reply->status, reply->error_message[0] ? ": " : "",
              reply->error_message);
    const char *title = http->title.text;
    if (has_code(reply, "GatedRepo"))
        error_set(error, "%s is gated (HTTP %ld): accept its terms on its page, and %s", title, reply->status,
                  token_advice(http).text);
    else if (has_code(reply, "RepoNotFound"))
        error_set(error, "%s was not found (HTTP %ld): check the name; if it is private, %s", title,
                  reply->status, token_advice(http).text);
    else if (has_code(reply, "RevisionNotFound"))
        error_set(error, "%s has no revision %s (HTTP %ld): name one of its branches, tags or commits",
                  http->name->repository, name_revision(http->name), reply->status);
    else if (reply->status == HTTP_UNAUTHORIZED && reply->had_token)
        error_set(
            error,
            "the token was not accepted for %s (%s): replace the one in %s, or set HF_TOKEN to a valid one",
            title, status.text, http->token.origin.text);
    else if (reply->status == HTTP_UNAUTHORIZED || reply->status == HTTP_FORBIDDEN)
        error_set(
            error,
            "access to %s of %s was refused (%s): check the name and any proxy; if the model is gated or "
            "private, accept its terms and %s",
            subject, title, status.text, token_advice(http).text);
    else if (reply->status == HTTP_NOT_FOUND)
        error_set(error, "%s of %s was not found (%s): check the name", subject, title, status.text);
    else if (reply->status == HTTP_TOO_MANY && stated_wait(reply) > 0)
        error_set(error, "the server's rate limit was reached (HTTP 429): try again in %" PRId64 " seconds%s",
                  stated_wait(reply), http->token.text[0] ? "" : ", or set HF_TOKEN");
    else if (reply->status == HTTP_TOO_MANY)
        error_set(error, "the server's rate limit was reached (HTTP 429): try again in a few minutes%s",
                  http->token.text[0] ? "" : ", or set HF_TOKEN");
    else
        error_set(error, "the server answered %s for %s of %s; try again later", status.text, subject, title);
}

tamis_status http_explain(const struct http *http, const struct http_reply *reply, const char *subject) {
    struct error *error = http->session->error;
    const char *detail = reply->detail[0] ? reply->detail : curl_easy_strerror(reply->result);
    TRY(session_check(http->session));
    if (reply->result == CURLE_OK || reply->status >= HTTP_BAD_REQUEST)
        describe_refusal(http, reply, subject);
    else if (is_unreachable(reply))
        error_set(error,
                  "cannot download %s, as there is no network (%s); connect, or use a local model (-m in the "
                  "command)",
                  http->title.text, detail);
    else
        error_set(error, "the download of %s from %s failed (%s); try again", subject, http->title.text,
                  detail);
    return TAMIS_IO_ERROR;
}

static void start_curl(void) {
    (void)curl_global_init(CURL_GLOBAL_DEFAULT);
}

// As for Hugging Face's tools, 0 means the default.
static tamis_status read_timeout(struct error *error, const char *variable, long *seconds) {
    *seconds = 0;
    TRY(environment_number(error, variable, 0, MAX_STALL_SECONDS, seconds));
    if (*seconds == 0)
        *seconds = STALL_SECONDS;
    return TAMIS_OK;
}

tamis_status http_open(const struct session *session, const struct hub_name *name, struct http *http) {
    struct error *error = session->error;
    *http = (struct http){.session = session, .name = name, .title = name_for_user(name), .retries = RETRIES};
    static pthread_once_t started = PTHREAD_ONCE_INIT; // before 7.84, threads must not start libcurl at once
    pthread_once(&started, start_curl);
    const char *endpoint = environment("HF_ENDPOINT");
    if (!endpoint)
        endpoint = "https://huggingface.co";
    if (!origin_of(endpoint).text[0])
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "HF_ENDPOINT is not a web address; set it to one that starts with https:// or http://");
    int length = (int)strlen(endpoint);
    while (endpoint[length - 1] == '/')
        length--;
    TRY(path_format(error, &http->endpoint, "%.*s", length, endpoint));
    TRY(token_find(error, &http->token));
    TRY(environment_number(error, "TAMIS_DOWNLOAD_RETRIES", 0, MAX_RETRIES, &http->retries));
    TRY(read_timeout(error, "HF_HUB_ETAG_TIMEOUT", &http->listing_stall_seconds));
    TRY(read_timeout(error, "HF_HUB_DOWNLOAD_TIMEOUT", &http->file_stall_seconds));
    http->curl = curl_easy_init();
    return http->curl ? TAMIS_OK : FAIL_NO_MEMORY(error);
}

void http_close(struct http *http) {
    curl_easy_cleanup(http->curl);
    http->curl = NULL;
}
