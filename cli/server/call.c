#include "server/call.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "numbers.h"
#include "server/routes.h"

enum {
    // Calls whose bodies and answers are above the first size share the budget.
    SMALL_BODY_BYTES = 256 << 10,
    BUDGET_BYTES = 512 << 20,
    STREAM_BLOCK_BYTES = 16 << 10,
    LONGEST_WAIT_SECONDS = 60,
};

// The page may load only its own files, and no other page may frame it.
#define PAGE_POLICY                                                                                          \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "           \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

struct call {
    struct server *server;
    struct MHD_Connection *connection;
    const struct route *route; // or NULL
    const char *origin;        // if there is one, and it is allowed
    bool is_preflight, speaks_anthropic;
    double start;
    struct output body;
    size_t uploaded_bytes;
    long long budgeted_bytes;
    struct exchange exchange; // it has the refusal and the output of any call
    struct job *job;
    int status; // once there is a response
    size_t sent_bytes;
    bool is_written; // the stream's output is all there
};

static const char *header(const struct call *call, const char *name) {
    return MHD_lookup_connection_value(call->connection, MHD_HEADER_KIND, name);
}

static struct peer *peer_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static const char *methods_of(const struct route *route) {
    return route->protocol ? "POST, OPTIONS" : "GET, HEAD, OPTIONS";
}

static bool refuse_size(struct call *call) {
    return refuse(&call->exchange.refusal, HTTP_TOO_LARGE,
                  "the request's body is larger than the server's --max-body of %s",
                  format_bytes((double)call->server->settings.max_body).text);
}

// Finds the route, and checks access. The first refusal stands, so a stranger learns nothing past the 403.
static void check_headers(struct call *call, const char *path, const char *method) {
    const struct server *server = call->server;
    struct refusal *refusal = &call->exchange.refusal;
    const struct route *route = call->route = route_find(&server->settings, path);
    call->speaks_anthropic = route && route->protocol ? route->protocol->put_error == put_anthropic_error
                                                      : header(call, "anthropic-version") != NULL;
    if (!access_check_host(server->access, header(call, "Host"), refusal) ||
        !access_check_origin(server->access, header(call, "Origin"), header(call, "Host"), refusal))
        return;
    call->origin = header(call, "Origin");
    call->is_preflight = strcmp(method, "OPTIONS") == 0;
    if (call->is_preflight) // a browser sends no key with it
        return;
    if (!route || !route->needs_no_key)
        call->exchange.api_key = access_check_key(server->access, header(call, "Authorization"),
                                                  header(call, "x-api-key"), refusal);
    const int stage = server->stage;
    if (!route)
        refuse(refusal, HTTP_NOT_FOUND, "there is no endpoint %.200s", path);
    else if (!has_name(methods_of(route), method, strlen(method)))
        refuse(refusal, HTTP_BAD_METHOD, "%.200s takes %s", path, route->protocol ? "POST" : "GET");
    else if (stage != SERVER_READY && !route->page_file)
        refuse(refusal, HTTP_UNAVAILABLE,
               stage == SERVER_LOADING ? "the model is loading" : "the server is stopping");
}

// A body counts until the call ends, since its prompt and its tools are kept. A call that is refused gives
// its share back at once, so that it takes no others with it.
static void charge_budget(struct call *call) {
    struct refusal *refusal = &call->exchange.refusal;
    const size_t held = call->uploaded_bytes + call->exchange.answer_bytes;
    const long long more =
        (refusal->status || held <= SMALL_BODY_BYTES ? 0 : (long long)held) - call->budgeted_bytes;
    call->budgeted_bytes += more;
    if (more != 0 && atomic_fetch_add(&call->server->held_bytes, more) + more > BUDGET_BYTES && more > 0) {
        refuse(refusal, HTTP_TOO_MANY,
               "the server holds too many large requests and answers; try again soon");
        call->server->held_bytes -= call->budgeted_bytes;
        call->budgeted_bytes = 0;
    }
}

// A refused body is still read, since a client that cannot finish sending may never see the response.
static void take_upload(struct call *call, const char *bytes, size_t length) {
    struct refusal *refusal = &call->exchange.refusal;
    if ((call->uploaded_bytes += length) > call->server->settings.max_body)
        refuse_size(call);
    charge_budget(call);
    if (refusal->status)
        output_free(&call->body);
    else
        output_add(&call->body, bytes, length);
    if (call->body.failed)
        refuse_for_memory(refusal);
}

static void add_header(struct MHD_Response *response, const char *name, const char *value) {
    if (value)
        (void)MHD_add_response_header(response, name, value);
}

static void add_headers(const struct call *call, struct MHD_Response *response, const char *content_type) {
    add_header(response, "Content-Type", content_type);
    add_header(response, "Cache-Control", "no-store");
    add_header(response, "X-Content-Type-Options", "nosniff");
    add_header(response, "Access-Control-Allow-Origin", call->origin);
    if (call->is_preflight && call->origin) {
        add_header(response, "Access-Control-Allow-Methods", "GET, POST");
        add_header(response, "Access-Control-Allow-Headers", header(call, "Access-Control-Request-Headers"));
        add_header(response, "Access-Control-Max-Age", "3600");
    }
    if (call->route && call->route->page_file)
        add_header(response, "Content-Security-Policy", PAGE_POLICY);
    if (call->route && (call->is_preflight || call->status == HTTP_BAD_METHOD))
        add_header(response, "Allow", methods_of(call->route));
    if (call->status == HTTP_UNAUTHORIZED)
        add_header(response, "WWW-Authenticate", "Bearer");
    if (call->status == HTTP_TOO_MANY || call->status == HTTP_UNAVAILABLE)
        add_header(response, "Retry-After", "1");
    if (call->server->stage == SERVER_DRAINING)
        add_header(response, "Connection", "close");
}

static enum MHD_Result respond(struct call *call, int status, struct MHD_Response *response,
                               const char *content_type) {
    if (!response)
        return MHD_NO;
    call->status = status;
    call->server->metrics.responses[status]++;
    add_headers(call, response, content_type);
    const enum MHD_Result result = MHD_queue_response(call->connection, (unsigned)status, response);
    MHD_destroy_response(response);
    return result;
}

// Responds with the exchange's output, or with its refusal if there is one.
static enum MHD_Result respond_at_once(struct call *call) {
    struct output *output = &call->exchange.output;
    struct refusal *refusal = &call->exchange.refusal;
    if (output->failed)
        refuse_for_memory(refusal);
    if (refusal->status) {
        output_free(output);
        (call->speaks_anthropic ? put_anthropic_error : put_openai_error)(output, refusal);
    }
    const char *type =
        refusal->status || !call->route->content_type ? "application/json" : call->route->content_type;
    return respond(call, refusal->status ? refusal->status : HTTP_OK,
                   output->failed ? NULL
                                  : MHD_create_response_from_buffer(output->length, output->bytes,
                                                                    MHD_RESPMEM_PERSISTENT),
                   type);
}

// Sets the connection's idle timeout. It is 0, for none, while the client waits for the engine.
static void set_timeout(const struct call *call, int64_t seconds) {
    (void)MHD_set_connection_option(call->connection, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)seconds);
}

// Waits up to so many seconds for the engine's next events, and gives them to the exchange.
static enum job_news relay(struct call *call, double seconds) {
    struct exchange *exchange = &call->exchange;
    const int socket =
        MHD_get_connection_info(call->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    const enum job_news news =
        job_wait(call->job, socket, (int)ceil(1e3 * fmin(seconds, LONGEST_WAIT_SECONDS)));
    if (news == JOB_LOST_EVENTS)
        refuse(&exchange->refusal, HTTP_UNAVAILABLE,
               "the server has no room for more of the answer than the client has read");
    int index;
    for (const tamis_event *event; news == JOB_HAS_EVENTS && (event = job_next(call->job, &index));) {
        const struct choice *choice = &exchange->choices[index];
        if (choice->finish)
            continue;
        exchange_take(exchange, index, event);
        if (choice->finish) {
            job_cancel(call->job, index);
            metrics_count_answer(&call->server->metrics, &choice->totals);
        }
    }
    charge_budget(call);
    if (news == JOB_LOST_CLIENT || exchange_is_over(exchange)) {
        job_close(call->job);
        call->job = NULL;
    }
    return news;
}

// False if the client has left. A stream can be silent while tokens come, as they do for a long call.
static bool refill_stream(struct call *call) {
    struct output *output = &call->exchange.output;
    output->length = call->sent_bytes = 0;
    set_timeout(call, 0);
    const int64_t interval = call->server->settings.ping_interval;
    const double ping_time = interval > 0 ? now() + (double)interval : INFINITY;
    while (output->length == 0 && !output->failed && call->job) {
        const double seconds = ping_time - now();
        if (seconds <= 0)
            put(output, ": ping\n\n");
        else if (relay(call, seconds) == JOB_LOST_CLIENT)
            return false;
    }
    call->is_written = !call->job;
    if (call->is_written)
        exchange_finish(&call->exchange, true);
    set_timeout(call, call->server->settings.timeout);
    return !output->failed;
}

static ssize_t read_stream(void *argument, uint64_t position, char *block, size_t room) {
    (void)position;
    struct call *call = argument;
    const struct output *output = &call->exchange.output;
    if (call->sent_bytes == output->length && call->is_written)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (call->sent_bytes == output->length && !refill_stream(call))
        return MHD_CONTENT_READER_END_WITH_ERROR;
    const size_t bytes = (size_t)smaller((int64_t)room, (int64_t)(output->length - call->sent_bytes));
    memcpy(block, output->bytes + call->sent_bytes, bytes);
    call->sent_bytes += bytes;
    return (ssize_t)bytes;
}

// Parsing can take many times a body's size, and a schema much memory, so a semaphore limits how many run
// at once. Large bodies have their own, and so hold up no small one.
static void parse_request(struct call *call) {
    struct server *server = call->server;
    sem_t *places = call->body.length > SMALL_BODY_BYTES ? &server->large_readers : &server->small_readers;
    while (sem_wait(places) != 0) // a signal came
        ;
    exchange_read(&call->exchange, call->body.bytes, call->body.length);
    output_free(&call->body);
    sem_post(places);
    charge_budget(call);
}

static void submit(struct call *call) {
    struct exchange *exchange = &call->exchange;
    tamis_request requests[MAX_CHOICES];
    tamis_sampling samplings[MAX_CHOICES];
    for (int i = 0; i < exchange->choice_count; i++)
        requests[i] = exchange_request(exchange, i, &samplings[i]);
    call->job = job_submit(call->server->dispatcher, requests, exchange->choice_count, &exchange->refusal);
}

static enum MHD_Result answer_post(struct call *call) {
    struct exchange *exchange = &call->exchange;
    exchange->service = call->server->service;
    exchange->protocol = call->route->protocol;
    if (!(exchange->context = server_borrow_context(call->server)))
        refuse_for_memory(&exchange->refusal);
    else if (!exchange->protocol->put_whole ||
             dispatcher_has_room(call->server->dispatcher, &exchange->refusal))
        parse_request(call);
    if (!exchange->refusal.status && !exchange->is_answered)
        submit(call);
    if (call->job && call->exchange.streams) {
        struct MHD_Response *response =
            MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream, call, NULL);
        if (response)
            add_header(response, "X-Accel-Buffering", "no"); // for nginx
        return respond(call, HTTP_OK, response, "text/event-stream");
    }
    while (call->job)
        if (relay(call, INFINITY) == JOB_LOST_CLIENT)
            return MHD_NO;
    if (!call->exchange.is_answered)
        exchange_finish(&call->exchange, false);
    return respond_at_once(call);
}

static enum MHD_Result answer(struct call *call) {
    const struct route *route = call->route;
    if (call->exchange.refusal.status)
        return respond_at_once(call);
    if (call->is_preflight)
        return respond(call, HTTP_NO_CONTENT,
                       MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT), NULL);
    if (route->is_bare_prefix) {
        struct MHD_Response *response = MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT);
        if (response)
            add_header(response, "Location", format_text("%s/", call->server->settings.prefix).text);
        return respond(call, HTTP_REDIRECT, response, NULL);
    }
    if (route->protocol)
        return answer_post(call);
    if (route->put)
        route->put(call->server, &call->exchange.output);
    else
        output_print(&call->exchange.output, "%s", route->page_file);
    return respond_at_once(call);
}

static enum MHD_Result begin(struct server *server, struct MHD_Connection *connection, const char *path,
                             const char *method, void **state) {
    struct call *call = *state = malloc(sizeof *call);
    if (!call)
        return MHD_NO;
    *call = (struct call){.server = server, .connection = connection, .start = now()};
    server->calls++; // before the stage is read, so that a drain either sees the call or refuses it
    peer_await(&server->peers, peer_of(connection));
    check_headers(call, path, method);
    const char *length = header(call, "Content-Length");
    if (length && strtoull(length, NULL, 10) > server->settings.max_body) {
        refuse_size(call);
        return respond_at_once(call);
    }
    return MHD_YES;
}

// libmicrohttpd calls this after the headers, for each piece of the body, and once more at the body's end.
enum MHD_Result call_handle(void *server, struct MHD_Connection *connection, const char *path,
                            const char *method, const char *version, const char *upload, size_t *upload_bytes,
                            void **state) {
    (void)version;
    struct call *call = *state;
    if (!call)
        return begin(server, connection, path, method, state);
    if (*upload_bytes > 0) {
        take_upload(call, upload, *upload_bytes);
        *upload_bytes = 0;
        return MHD_YES;
    }
    peer_serve(&call->server->peers, peer_of(connection));
    set_timeout(call, 0);
    const enum MHD_Result result = answer(call);
    set_timeout(call, call->server->settings.timeout);
    return result;
}

// It has only the server's own words and numbers: no text, path or key of a client's.
static void log_call(const struct call *call, bool is_whole) {
    const struct refusal *refusal = &call->exchange.refusal;
    if (refusal->status == HTTP_SERVER_ERROR)
        note("a request failed: %s", refusal->message);
    if (!call->server->settings.logs_requests)
        return;
    const struct usage usage = exchange_usage(&call->exchange);
    const struct short_text tokens =
        format_text(", %" PRId64 " prompt tokens (%" PRId64 " cached), %" PRId64 " generated", usage.prompt,
                    usage.cached, usage.generated);
    note("%s: %s in %.3f s%s", call->route ? call->route->path : "an unknown path",
         is_whole ? format_text("%d", refusal->status ? refusal->status : call->status).text : "dropped",
         now() - call->start, call->exchange.has_begun ? tokens.text : "");
}

void call_end(void *argument, struct MHD_Connection *connection, void **state,
              enum MHD_RequestTerminationCode cause) {
    struct server *server = argument;
    struct call *call = *state;
    if (!call)
        return;
    job_close(call->job);
    log_call(call, cause == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    exchange_free(&call->exchange);
    server_return_context(server, call->exchange.context);
    server->held_bytes -= call->budgeted_bytes;
    output_free(&call->body);
    free(call);
    *state = NULL;
    peer_await(&server->peers, peer_of(connection));
    server->calls--;
}
