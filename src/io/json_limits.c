#include "io/json_limits.h"

#include <stdbool.h>
#include <string.h>

#include <cJSON.h>

// A string as the text spells it, with its quotes.
struct quoted {
    const char *start, *end;
};

// The counts so far. An empty array or object counts as holding one value.
struct census {
    int values, names, depth;
    int open_names[JSON_MAX_DEPTH + 1]; // of the object that is open at each depth
    struct quoted last_string;
    bool at_short_member; // between that name and its value
};

// A string that is never closed ends with the text.
static struct quoted quoted_at(const char *start, const char *end) {
    const int64_t bytes = end - start;
    int64_t at = 1;
    while (at < bytes && start[at] != '"')
        at += start[at] == '\\' ? 2 : 1;
    return (struct quoted){start, at < bytes ? start + at + 1 : end};
}

static size_t spelled_bytes(struct quoted string) {
    return string.end - string.start > 2 ? (size_t)(string.end - string.start - 2) : 0;
}

static bool spells(struct quoted string, const char *name) {
    return name && spelled_bytes(string) == strlen(name) && memcmp(string.start + 1, name, strlen(name)) == 0;
}

// Escapes only shrink a string, by six times at most, so few have to be decoded.
static bool is_longer(struct quoted string, size_t limit) {
    const size_t spelled = spelled_bytes(string);
    if (spelled <= limit || spelled > limit * strlen("\\u0041"))
        return spelled > limit;
    cJSON *decoded = cJSON_ParseWithLength(string.start, (size_t)(string.end - string.start));
    const bool longer = decoded && strlen(decoded->valuestring) > limit;
    cJSON_Delete(decoded);
    return longer;
}

static tamis_status check_length(struct error *error, struct quoted string, int limit, const char *noun) {
    enum { SHOWN_BYTES = 40 };
    if (is_longer(string, (size_t)limit))
        return FAIL(error, TAMIS_BAD_FILE,
                    "the %s '%.*s' is past the limit of %d bytes; check that it is the right file", noun,
                    limit < SHOWN_BYTES ? limit : SHOWN_BYTES, string.start + 1, limit);
    return TAMIS_OK;
}

static tamis_status count_one(struct error *error, int *count, int limit, const char *things) {
    if (++*count > limit)
        return FAIL(error, TAMIS_BAD_FILE,
                    "its JSON is past the limit of %d %s; check that it is the right file", limit, things);
    return TAMIS_OK;
}

static tamis_status count_mark(struct error *error, char mark, const struct json_limits *limits,
                               struct census *census) {
    switch (mark) {
    case '[':
    case '{':
        TRY(count_one(error, &census->depth, JSON_MAX_DEPTH, "levels"));
        census->open_names[census->depth] = 0;
        // fallthrough
    case ',':
        census->at_short_member = false;
        return count_one(error, &census->values, limits->values, "values");
    case ']':
    case '}':
        census->depth -= census->depth > 0;
        return TAMIS_OK;
    case ':':
        census->at_short_member = spells(census->last_string, limits->short_member.name);
        TRY(check_length(error, census->last_string, JSON_MAX_NAME_BYTES, "name"));
        census->last_string.start = census->last_string.end; // a run of colons must not decode it again
        TRY(count_one(error, &census->open_names[census->depth], JSON_MAX_OBJECT_NAMES,
                      "names in an object"));
        return count_one(error, &census->names, JSON_MAX_NAMES, "names");
    default:
        return TAMIS_OK;
    }
}

tamis_status json_check_limits(struct error *error, const char *text, int64_t bytes,
                               struct json_limits limits) {
    const int max_bytes = limits.values * JSON_BYTES_PER_VALUE;
    if (bytes > max_bytes)
        return FAIL(error, TAMIS_BAD_FILE,
                    "its JSON is past the limit of %d MiB; check that it is the right file", max_bytes >> 20);
    struct census census = {.values = 1, .last_string = {text, text}};
    for (const char *at = text, *end = text + bytes; at < end;) {
        if (*at != '"') {
            TRY(count_mark(error, *at++, &limits, &census));
            continue;
        }
        census.last_string = quoted_at(at, end);
        at = census.last_string.end;
        if (census.at_short_member)
            TRY(check_length(error, census.last_string, limits.short_member.bytes, limits.short_member.noun));
        census.at_short_member = false;
    }
    // A short text is left to cJSON, which tells the line.
    if (census.depth > 0 && census.values > JSON_MAX_CONFIG_VALUES)
        return FAIL(error, TAMIS_BAD_FILE,
                    "not a valid JSON object: it is cut short, or lacks a closing bracket or quote; correct "
                    "it, or download it again");
    return TAMIS_OK;
}
