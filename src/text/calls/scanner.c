#include "text/calls/scanner.h"

#include "base/sizes.h"
#include "io/json_limits.h"

enum { MAX_HEADER_STEPS = 64 };

const struct literal *control_token_at(const tamis_vocabulary *vocabulary, const char *pattern,
                                       size_t bytes) {
    const struct literal *literal =
        vocabulary ? literals_match(&vocabulary->literals, pattern, bytes, true) : NULL;
    return literal && literal->control ? literal : NULL;
}

void scan_step(struct scanner *scanner) {
    if ((uint8_t)*scanner->at == TOKEN_START)
        scanner->at = memchr(scanner->at, TOKEN_END, (size_t)(scanner->end - scanner->at));
    scanner->at = scanner->at ? scanner->at + 1 : scanner->end; // a template's text may have any bytes
}

void scan_spaces(struct scanner *scanner) {
    while (is_white_space(scan_peek(scanner)))
        scanner->at++;
}

// Text that only spells a control token is no marker.
bool scan_literal(struct scanner *scanner, const char *pattern, size_t bytes) {
    for (size_t matched = 0, length; matched < bytes; matched += length) {
        const char *wanted = pattern + matched, *start = scanner->at;
        length = 1;
        if (is_white_space(*wanted)) {
            scan_spaces(scanner);
        } else if (scan_peek(scanner) == TOKEN_START && scanner->vocabulary) {
            scan_step(scanner);
            length = (size_t)(scanner->at - start) - 2;
            if (length > bytes - matched || memcmp(start + 1, wanted, length) != 0)
                return false;
        } else if (scan_peek(scanner) == (uint8_t)*wanted &&
                   !control_token_at(scanner->vocabulary, wanted, bytes - matched)) {
            scanner->at++;
        } else {
            return false;
        }
    }
    return true;
}

void scan_header(struct scanner *scanner, const char *pattern) {
    for (int step = 0; step < MAX_HEADER_STEPS; step++) {
        const char *start = scanner->at;
        const bool found = scan_literal(scanner, pattern, strcspn(pattern, "%"));
        scanner->at = start;
        if (found || scan_peek(scanner) < ' ')
            return;
        scan_step(scanner);
    }
}

bool scan_marker(struct scanner *scanner, const char *pattern) {
    const char *start = scanner->at;
    while (pattern) {
        const size_t bytes = strcspn(pattern, "%");
        if (!scan_literal(scanner, pattern, bytes))
            break;
        if (!pattern[bytes])
            return true;
        pattern += bytes + 2;
        if (pattern[-1] == 'h')
            scan_header(scanner, pattern);
        else
            scan_spaces(scanner);
    }
    scanner->at = start;
    return false;
}

// After the first of two markers, up to the second.
static bool scan_marked_string(struct scanner *scanner, const char *quote, struct buffer *json) {
    for (const char *start = scanner->at; scan_peek(scanner) >= 0; scan_step(scanner)) {
        const char *end = scanner->at;
        if (scan_marker(scanner, quote)) {
            buffer_add_quoted(json, start, (size_t)(end - start));
            return true;
        }
    }
    return false;
}

// Between single or double quotes.
static bool scan_string(struct scanner *scanner, struct buffer *json) {
    const int quote = (uint8_t)*scanner->at++;
    buffer_add_text(json, "\"");
    for (int byte; (byte = scan_peek(scanner)) != quote;) {
        if (byte < 0)
            return false;
        const char *start = scanner->at;
        scan_step(scanner);
        if (byte != '\\') {
            buffer_add_escaped(json, start, (size_t)(scanner->at - start));
            continue;
        }
        if ((byte = scan_peek(scanner)) < ' ' || byte > '~')
            return false;
        scanner->at++;
        if (byte == 'x')
            buffer_add_text(json, "\\u00");
        else
            buffer_add(json, start + (byte == '\''), 2 - (byte == '\''));
    }
    scanner->at++;
    buffer_add_text(json, "\"");
    return true;
}

static bool scan_bare_name(struct scanner *scanner, struct buffer *json) {
    const char *start = scanner->at;
    for (int byte; (byte = scan_peek(scanner)) != ':'; scanner->at++)
        if (byte < ' ' || byte == TOKEN_START || strchr("{}[],", byte))
            return false;
    buffer_add_quoted(json, start, (size_t)(scanner->at - start));
    return true;
}

static bool is_digit(int byte) {
    return byte >= '0' && byte <= '9';
}

// Not Infinity, NaN or "1.", which json-c would take and write back.
static bool scan_number(struct scanner *scanner, struct buffer *json) {
    const char *start = scanner->at;
    bool needs_digit = true;
    scanner->at += scan_peek(scanner) == '-';
    const char *digits = scanner->at;
    for (int byte; (byte = scan_peek(scanner)) > 0 && strchr("0123456789.eE+-", byte); scanner->at++) {
        const bool is_sign = byte == '+' || byte == '-';
        if (is_sign ? scanner->at == digits || (scanner->at[-1] | ' ') != 'e'
                    : needs_digit && !is_digit(byte))
            return false;
        needs_digit = !is_digit(byte);
    }
    buffer_add(json, start, (size_t)(scanner->at - start));
    return !needs_digit && !(*digits == '0' && scanner->at - digits > 1 && is_digit(digits[1]));
}

static bool scan_word(struct scanner *scanner, struct buffer *json) {
    static const char *const words[][2] = {{"true", "True"}, {"false", "False"}, {"null", "None"}};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (scan_marker(scanner, words[i][0]) || scan_marker(scanner, words[i][1])) {
            buffer_add_text(json, words[i][0]);
            return true;
        }
    }
    return scan_number(scanner, json);
}

bool scan_value(struct scanner *scanner, const char *quote, struct buffer *json) {
    char open[JSON_MAX_DEPTH]; // the brackets
    int depth = 0;
    bool expects_name = false;
    do {
        scan_spaces(scanner);
        const int byte = scan_peek(scanner);
        if (byte <= 0)
            return false;
        if (strchr("{}[],:", byte)) {
            const bool opens = byte == '{' || byte == '[';
            if (depth == (opens ? JSON_MAX_DEPTH : 0))
                return false;
            if (opens)
                open[depth++] = (char)byte;
            expects_name = (byte == '{' || byte == ',') && open[depth - 1] == '{';
            depth -= byte == '}' || byte == ']';
            buffer_add(json, scanner->at++, 1);
            continue;
        }
        if (!(scan_marker(scanner, quote)   ? scan_marked_string(scanner, quote, json)
              : byte == '"' || byte == '\'' ? scan_string(scanner, json)
              : expects_name                ? scan_bare_name(scanner, json)
                                            : scan_word(scanner, json)))
            return false;
        expects_name = false;
        buffer_add_text(json, " "); // so that "1 2" stays malformed
    } while (depth > 0);
    return true;
}
