// Gives up early on a text that cannot fit. Pieces are usually words, so the count so far is enough. But one
// piece can be megabytes long, and merging it is slow, so there a lower bound on its tokens comes first.
#include <stdlib.h>

#include "base/sizes.h"
#include "text/tokenizer/encoder.h"

enum {
    LONG_PIECE_BYTES = 1 << 16, // merging these takes far longer than making the table below
    START_BYTES = 4,
    SLOT_BITS = 20
};

// Of the last four bytes.
static uint32_t slot_of(uint32_t bytes) {
    return bytes * 0x9e3779b1U >> (32 - SLOT_BITS);
}

// For each way in which a token starts, the length of the longest that does. A collision only raises one.
static void measure_tokens(const tamis_vocabulary *vocabulary, bool as_spelled, uint32_t *longest) {
    for (int32_t token = 0; token < vocabulary->size; token++) {
        struct gguf_string form = as_spelled ? vocabulary->spellings[token] : vocabulary->texts[token];
        char merged[MAX_LITERAL_BYTES];
        if (!as_spelled && vocabulary->types[token] == TOKEN_USER_DEFINED) // a merge can make one too
            form = (struct gguf_string){merged, vocabulary->kind->read_spelling(form, merged)};
        if (form.length < START_BYTES)
            continue;
        uint32_t start = 0;
        for (int at = 0; at < START_BYTES; at++)
            start = start << 8 | (uint8_t)form.data[at];
        longest[slot_of(start)] = (uint32_t)larger(longest[slot_of(start)], (int64_t)form.length);
    }
}

// The fewest jumps that cross the piece, if one from any byte may be as long as the longest token that starts
// as the piece does there. A byte that has no token is dropped before merging, and so here.
static int64_t fewest_tokens(const tamis_vocabulary *vocabulary, const uint32_t *longest, const char *piece,
                             size_t length, int64_t enough) {
    int64_t jumps = 0, landing = 0, farthest = 0, start = -START_BYTES;
    uint32_t window = 0;
    for (size_t at = 0; at < length && jumps < enough; at++) {
        if (vocabulary->byte_tokens[(uint8_t)piece[at]] == NO_TOKEN)
            continue;
        window = window << 8 | (uint8_t)piece[at];
        if (++start < 0)
            continue;
        farthest = larger(farthest, start + larger(longest[slot_of(window)], START_BYTES - 1));
        if (start == landing) {
            jumps++;
            landing = farthest;
        }
    }
    return jumps;
}

static bool has_every_byte(const tamis_vocabulary *vocabulary) {
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        if (vocabulary->byte_tokens[byte] == NO_TOKEN)
            return false;
    return true;
}

tamis_status encoder_check_capacity(struct text_encoder *encoder, const char *piece, size_t length,
                                    bool is_spelled) {
    const tamis_vocabulary *vocabulary = encoder->vocabulary;
    const int64_t room = encoder->capacity - encoder->count;
    if (!encoder->stops_at_capacity || (int64_t)length <= room)
        return TAMIS_OK;
    if (room < 0)
        return TAMIS_TOO_SMALL;
    // Without byte fallback, SentencePiece drops or replaces whole characters, which the bound does not know.
    if (length < LONG_PIECE_BYTES || (is_spelled && !has_every_byte(vocabulary)))
        return TAMIS_OK;
    uint32_t *longest = calloc((size_t)1 << SLOT_BITS, sizeof *longest);
    if (!longest)
        return FAIL_NO_MEMORY(encoder->error);
    measure_tokens(vocabulary, is_spelled, longest);
    const int64_t fewest = fewest_tokens(vocabulary, longest, piece, length, room + 1);
    free(longest);
    if (fewest <= room)
        return TAMIS_OK;
    encoder->count += fewest;
    return TAMIS_TOO_SMALL;
}
