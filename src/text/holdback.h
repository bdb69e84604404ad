// An answer's text as it is generated. It ends before a stop string, and what may be the start of one, or of
// a UTF-8 character, is held back until more is known. Where it stops does not depend on how tokens divide
// it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/sizes.h"

struct stop_string {
    char *text;
    int32_t *borders; // [bytes]: the longest proper prefix of text[0..i] that also ends it
    int32_t bytes;
    int32_t matched; // of its first bytes, by the end of the answer
};

struct holdback {
    struct stop_string *stops;
    int32_t stop_count;
    int32_t stopped_by; // the index of a stop string, or -1
    // The first `released` bytes are the caller's, until the next holdback_add. The rest are held.
    char *text;
    size_t released, bytes;
    size_t kept; // just before the text; see holdback_keep
};

struct holdback_setup {
    const char *const *stops; // none is empty
    const size_t *stop_bytes; // NULL if they are NUL-terminated
    int32_t stop_count;
    size_t longest_piece; // that will be added at once, or in all before a holdback_forget
};

// It copies the stop strings, unless the carver is only measuring.
struct holdback holdback_carve(struct carver *carver, const struct holdback_setup *setup);

// Forgets what was released, adds a piece, and releases all that it can. Returns whether a stop string has
// ended the text, in which case nothing is held.
bool holdback_add(struct holdback *holdback, const char *piece, size_t bytes);

// Leaves what was released in place, so that it outlasts further calls of holdback_add, until
// holdback_forget.
void holdback_keep(struct holdback *holdback);
void holdback_forget(struct holdback *holdback);

// Also releases what is held, and no stop string matches across this point. If `whole_characters`, a last
// character that lacks its end is dropped.
void holdback_flush(struct holdback *holdback, bool whole_characters);
