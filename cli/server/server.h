// The HTTP server, on libmicrohttpd. Each connection has a thread, which parses, tokenizes and formats for
// its client, and waits for the engine's.
#pragma once

#include <semaphore.h>

#include "server/access.h"
#include "server/exchange.h"
#include "server/metrics.h"
#include "server/sockets.h"

struct server_settings {
    const char *prefix;    // of every path, or ""
    int64_t timeout;       // in seconds
    int64_t ping_interval; // the same; there are no pings unless it is above 0
    uint64_t max_body;
    bool has_page, logs_requests;
};

enum server_stage { SERVER_LOADING, SERVER_READY, SERVER_DRAINING };

struct server {
    struct server_settings settings;
    const struct access *access;
    const struct service *service; // these two are set before the stage is SERVER_READY
    struct dispatcher *dispatcher;
    atomic_int stage;

    struct MHD_Daemon *daemon;
    int listener;
    bool is_quiet; // the daemon has given the listener back
    struct peers peers;
    atomic_int calls;                   // HTTP requests that have not ended
    atomic_llong held_bytes;            // by those whose bodies or answers are large
    sem_t small_readers, large_readers; // limit how many bodies are parsed at once
    struct metrics metrics;

    pthread_mutex_t contexts_lock;
    struct output contexts; // pointers to those that no request is using
};

// Takes the listening socket, and answers 503 until server_run. The server starts zeroed but for its first
// two members. The caller stops it, even after a failure.
bool server_start(struct server *server, int listener);

// Serves until a signal comes or the engine fails, and then until the requests that have begun have ended.
bool server_run(struct server *server, const struct service *service, struct dispatcher *dispatcher,
                const char *url);

// Closes every connection.
void server_stop(struct server *server);

// A context on the CPU for one request, or NULL. Making one takes longer than a short request does.
tamis_context *server_borrow_context(struct server *server);
void server_return_context(struct server *server, tamis_context *context);
