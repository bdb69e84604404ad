#include "server/routes.h"

#include <string.h>

#include "server/page.h"
#include "server/protocols.h"

static void put_health(struct server *server, struct output *output) {
    (void)server;
    put(output, "{'status':'ok'}");
}

static void list_models(struct server *server, struct output *output) {
    put_models(output, server->service);
}

static void describe_model(struct server *server, struct output *output) {
    put_model(output, server->service);
}

static void list_metrics(struct server *server, struct output *output) {
    const struct dispatcher_totals totals = dispatcher_totals(server->dispatcher);
    put_metrics(output, &server->metrics, &totals);
}

static const struct route routes[] = {
    {"/chat/completions", .protocol = &chat_protocol},
    {"/completions", .protocol = &completions_protocol},
    {"/responses", .protocol = &responses_protocol},
    {"/responses/input_tokens", .protocol = &input_tokens_protocol},
    {"/messages", .protocol = &messages_protocol},
    {"/messages/count_tokens", .protocol = &count_tokens_protocol},
    {"/tokenize", .protocol = &tokenize_protocol},
    {"/detokenize", .protocol = &detokenize_protocol},
    {"/models", .put = list_models},
    {"/models/", .put = describe_model},
    {"/health", .put = put_health, .needs_no_key = true},
    {"/metrics", .put = list_metrics, .content_type = "text/plain; version=0.0.4; charset=utf-8"},
    {"/", .page_file = page_index_html, .content_type = "text/html; charset=utf-8", .needs_no_key = true},
    {"", .page_file = "", .is_bare_prefix = true, .needs_no_key = true},
    {"/page.css", .page_file = page_page_css, .content_type = "text/css; charset=utf-8",
     .needs_no_key = true},
    {"/page.js", .page_file = page_page_js, .content_type = "text/javascript; charset=utf-8",
     .needs_no_key = true},
};

static bool skip(const char **path, const char *start) {
    const bool has_it = strncmp(*path, start, strlen(start)) == 0;
    *path += has_it ? strlen(start) : 0;
    return has_it;
}

const struct route *route_find(const struct server_settings *settings, const char *path) {
    if (!skip(&path, settings->prefix))
        return NULL;
    const bool has_version = skip(&path, "/v1");
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        const char *rest = path;
        const bool takes_name = route->put && route->path[strlen(route->path) - 1] == '/';
        const bool takes_slash = !takes_name && !route->page_file;
        if (skip(&rest, route->path) && (!*rest || takes_name || (takes_slash && strcmp(rest, "/") == 0)) &&
            (!route->page_file || (settings->has_page && !has_version)))
            return route;
    }
    return NULL;
}
