#include "tokens.h"

#include <limits.h>
#include <stdlib.h>

#include "numbers.h"
#include "report.h"

tamis_status tokenize_quietly(tamis_context *context, const tamis_vocabulary *vocabulary,
                              const struct text *text, uint32_t flags, int64_t most, struct tokens *tokens) {
    tamis_tokenize_options options = TAMIS_TOKENIZE_OPTIONS;
    // A token a byte is nearly always enough. If not, the first call gives the count for a second.
    *tokens = (struct tokens){.count = smaller((int64_t)text->length + 8, most)};
    tamis_status status;
    do {
        free(tokens->ids);
        if (!(tokens->ids = malloc((tokens->count + 1) * sizeof *tokens->ids)))
            return TAMIS_OUT_OF_MEMORY;
        options.flags = flags | (tokens->count == most ? TAMIS_TOKENIZE_STOP_AT_CAPACITY : 0);
        status = tamis_tokenize(context, vocabulary, text->bytes, text->length, tokens->ids, tokens->count,
                                &tokens->count, &options);
    } while (status == TAMIS_TOO_SMALL && tokens->count <= most);
    return status;
}

bool tokenize(tamis_context *context, const tamis_vocabulary *vocabulary, const struct text *text,
              uint32_t flags, struct tokens *tokens) {
    const tamis_status status = tokenize_quietly(context, vocabulary, text, flags, INT64_MAX, tokens);
    return tokens->ids ? succeeded(context, status)
                       : FAIL("there is too little memory for the text's tokens");
}

bool warn_of_lost_bytes(tamis_context *context, const tamis_vocabulary *vocabulary, const struct text *text) {
    bool present[UCHAR_MAX + 1] = {false};
    for (size_t at = 0; at < text->length; at++)
        present[(unsigned char)text->bytes[at]] = true;
    struct short_text lost = {""};
    for (int byte = 0; byte <= UCHAR_MAX; byte++) {
        if (!present[byte])
            continue;
        struct tokens tokens;
        const bool done = tokenize(context, vocabulary, &(struct text){&(char){(char)byte}, 1},
                                   TAMIS_TOKENIZE_BARE, &tokens);
        free(tokens.ids);
        if (!done)
            return false;
        const struct short_text earlier = lost;
        if (tokens.count == 0)
            lost = format_text("%s 0x%02x", earlier.text, byte);
    }
    if (*lost.text)
        note("warning: the model has no token for these bytes of the text, so they are left out:%s",
             lost.text);
    return true;
}
