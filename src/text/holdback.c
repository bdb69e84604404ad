// Each stop string is matched as by Knuth, Morris and Pratt, so a byte costs no more for a long one.
#include "text/holdback.h"

#include <string.h>

enum { MAX_CHARACTER_BYTES = 4 };

static int32_t extend_match(const struct stop_string *stop, int32_t matched, char byte) {
    while (matched > 0 && stop->text[matched] != byte)
        matched = stop->borders[matched - 1];
    return matched + (stop->text[matched] == byte);
}

static size_t stop_bytes(const struct holdback_setup *setup, int32_t index) {
    return setup->stop_bytes ? setup->stop_bytes[index] : strlen(setup->stops[index]);
}

struct holdback holdback_carve(struct carver *carver, const struct holdback_setup *setup) {
    int64_t total = 0, longest = 0;
    for (int32_t i = 0; i < setup->stop_count; i++) {
        total += (int64_t)stop_bytes(setup, i);
        longest = larger(longest, (int64_t)stop_bytes(setup, i));
    }
    struct holdback holdback = {.stop_count = setup->stop_count, .stopped_by = -1};
    holdback.stops = carve(carver, setup->stop_count, sizeof *holdback.stops);
    holdback.text = carve(carver, longest + MAX_CHARACTER_BYTES + (int64_t)setup->longest_piece, 1);
    char *texts = carve(carver, total, 1);
    int32_t *borders = carve(carver, total, sizeof *borders);
    for (int32_t i = 0; i < setup->stop_count && carver->base; i++) {
        struct stop_string *stop = &holdback.stops[i];
        *stop = (struct stop_string){texts, borders, (int32_t)stop_bytes(setup, i), 0};
        memcpy(texts, setup->stops[i], (size_t)stop->bytes);
        borders[0] = 0;
        for (int32_t at = 1; at < stop->bytes; at++)
            borders[at] = extend_match(stop, borders[at - 1], texts[at]);
        texts += stop->bytes;
        borders += stop->bytes;
    }
    return holdback;
}

// 1 for a byte that can begin no longer character.
static size_t character_bytes(unsigned char first) {
    return first < 0xc2 || first > 0xf4 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
}

// The length of the text without a last character that lacks its end.
static size_t whole_length(const char *text, size_t bytes) {
    for (size_t tail = 1; tail < MAX_CHARACTER_BYTES && tail <= bytes; tail++) {
        const unsigned char byte = (unsigned char)text[bytes - tail];
        if ((byte & 0xc0) != 0x80)
            return character_bytes(byte) > tail ? bytes - tail : bytes;
    }
    return bytes;
}

// Returns how many of the text's last bytes belong to a stop string: the longest whole one if there is any,
// and else the longest start of one.
static size_t match_byte(struct holdback *holdback, char byte) {
    int32_t whole = 0, partial = 0;
    for (int32_t i = 0; i < holdback->stop_count; i++) {
        struct stop_string *stop = &holdback->stops[i];
        stop->matched = extend_match(stop, stop->matched, byte);
        partial = (int32_t)larger(partial, stop->matched);
        if (stop->matched == stop->bytes && stop->bytes > whole) {
            whole = stop->bytes;
            holdback->stopped_by = i;
        }
    }
    return (size_t)(whole ? whole : partial);
}

bool holdback_add(struct holdback *holdback, const char *piece, size_t bytes) {
    holdback->bytes -= holdback->released;
    memmove(holdback->text, holdback->text + holdback->released, holdback->bytes);
    holdback->released = 0;
    for (size_t at = 0; at < bytes; at++) {
        holdback->text[holdback->bytes++] = piece[at];
        holdback->released = holdback->bytes - match_byte(holdback, piece[at]);
        if (holdback->stopped_by >= 0) {
            holdback->bytes = holdback->released;
            return true;
        }
    }
    holdback->released = whole_length(holdback->text, holdback->released);
    return false;
}

void holdback_keep(struct holdback *holdback) {
    holdback->text += holdback->released;
    holdback->kept += holdback->released;
    holdback->bytes -= holdback->released;
    holdback->released = 0;
}

void holdback_forget(struct holdback *holdback) {
    holdback_keep(holdback);
    holdback->text = memmove(holdback->text - holdback->kept, holdback->text, holdback->bytes);
    holdback->kept = 0;
}

void holdback_flush(struct holdback *holdback, bool whole_characters) {
    if (whole_characters)
        holdback->bytes = whole_length(holdback->text, holdback->bytes);
    holdback->released = holdback->bytes;
    for (int32_t i = 0; i < holdback->stop_count; i++)
        holdback->stops[i].matched = 0;
}
