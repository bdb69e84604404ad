// The server's paths, and what answers each.
#pragma once

#include "server/server.h"

struct route {
    const char *path; // one that ends in / takes any name after that
    // A POST has a protocol. A GET has a function that writes its body, or else a file of the page.
    const struct protocol *protocol;
    void (*put)(struct server *server, struct output *output);
    const char *page_file;
    const char *content_type; // NULL for JSON
    bool needs_no_key;
    bool is_bare_prefix; // it redirects to the page, whose links need the last slash
};

// With or without the /v1 of OpenAI's and Anthropic's paths, as llama-server takes them; or NULL.
const struct route *route_find(const struct server_settings *settings, const char *path);
