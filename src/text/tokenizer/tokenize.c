// Finds the literal tokens in a text, leftmost and then longest first, and has the vocabulary's kind of
// tokenizer encode what lies between them.
#include <stdlib.h>

#include "base/versioned.h"
#include "text/tokenizer/encoder.h"
#include "text/tokenizer/spelling.h"
#include "text/tokenizer/stripping.h"

typedef tamis_status stretch_encoder(struct text_encoder *encoder, const char *text, size_t length);

static const struct literal *match(const struct text_encoder *encoder, const char *text, size_t length,
                                   unsigned kinds) {
    return literals_match_some(&encoder->vocabulary->literals, text, length,
                               (struct literal_filter){kinds, encoder->reserved, false});
}

static tamis_status encode_around_literals(struct text_encoder *encoder, const char *text, size_t length,
                                           unsigned kinds, stretch_encoder *encode) {
    size_t start = 0;
    for (size_t at = 0; at < length;) {
        const struct literal *literal = match(encoder, text + at, length - at, kinds);
        if (!literal) {
            at++;
            continue;
        }
        TRY(encode(encoder, text + start,
                   at - start -
                       stripped_before(encoder->vocabulary, literal->token, text + start, at - start)));
        emit(encoder, literal->token);
        at += literal->spelling.length;
        at += stripped_after(encoder->vocabulary, literal->token, text + at, length - at);
        start = at;
    }
    return encode(encoder, text + start, length - start);
}

static tamis_status encode_normalized(struct text_encoder *encoder, const char *text, size_t length) {
    if (length == 0)
        return TAMIS_OK;
    char *normal = malloc(length * MAX_SPELLING_GROWTH);
    if (!normal)
        return FAIL_NO_MEMORY(encoder->error);
    tamis_status status = encoder->vocabulary->kind->normalize(encoder, text, length, normal, &length);
    if (status == TAMIS_OK)
        status = encode_around_literals(encoder, normal, length, LITERAL_NORMALIZED, encoder_encode);
    free(normal);
    return status;
}

static tamis_status encode_kinds(struct text_encoder *encoder, const char *text, size_t length,
                                 unsigned kinds) {
    return encode_around_literals(encoder, text, length, kinds,
                                  encoder->vocabulary->literals.any_normalized ? encode_normalized
                                                                               : encoder_encode);
}

tamis_status encoder_encode_plain(struct text_encoder *encoder, const char *text, size_t length) {
    return encode_kinds(encoder, text, length, LITERAL_RAW);
}

// A text that spells its own opening does not get a second one.
static void open_text(struct text_encoder *encoder, const char *text, size_t length, unsigned kinds) {
    const tamis_vocabulary *vocabulary = encoder->vocabulary;
    const int32_t *opening = vocabulary->opening_count ? vocabulary->opening : &vocabulary->bos;
    const int64_t count = vocabulary->opening_count ? vocabulary->opening_count : vocabulary->add_bos;
    const struct literal *first = length ? match(encoder, text, length, kinds) : NULL;
    for (int64_t i = 0; i < count && !(first && first->token == opening[i]); i++)
        emit(encoder, opening[i]);
    encoder->added = encoder->count;
}

static tamis_status encode_text(struct text_encoder *encoder, const char *text, size_t length,
                                uint32_t flags) {
    const tamis_vocabulary *vocabulary = encoder->vocabulary;
    const unsigned kinds = LITERAL_RAW | (flags & TAMIS_TOKENIZE_SPECIAL ? LITERAL_CONTROL : 0);
    if (!(flags & TAMIS_TOKENIZE_BARE))
        open_text(encoder, text, length, kinds | LITERAL_NORMALIZED);
    TRY(encode_kinds(encoder, text, length, kinds));
    if (vocabulary->add_eos && !(flags & (TAMIS_TOKENIZE_BARE | TAMIS_TOKENIZE_PROMPT)))
        emit(encoder, vocabulary->eos);
    return TAMIS_OK;
}

static tamis_status read_flags(struct error *error, const tamis_tokenize_options *options, uint32_t *flags) {
    tamis_tokenize_options ours;
    TRY(versioned_read(error, "tamis_tokenize_options", options, &ours, sizeof ours));
    TRY(versioned_check_flags(error, "tamis_tokenize_options", ours.flags,
                              TAMIS_TOKENIZE_BARE | TAMIS_TOKENIZE_SPECIAL | TAMIS_TOKENIZE_PROMPT |
                                  TAMIS_TOKENIZE_STOP_AT_CAPACITY));
    *flags = ours.flags;
    return TAMIS_OK;
}

tamis_status tamis_tokenize(tamis_context *context, const tamis_vocabulary *vocabulary, const char *text,
                            size_t text_bytes, int32_t *tokens, int64_t capacity, int64_t *count,
                            const tamis_tokenize_options *options) {
    struct text_encoder encoder;
    TRY(encoder_open(context, "tamis_tokenize", vocabulary, tokens, capacity, count, &encoder));
    if (!text && text_bytes > 0)
        return FAIL(encoder.error, TAMIS_INVALID_ARGUMENT, "tamis_tokenize: text is NULL");
    TRY(encoder_check_length(encoder.error, text_bytes));
    uint32_t flags;
    TRY(read_flags(encoder.error, options, &flags));
    encoder.stops_at_capacity = flags & TAMIS_TOKENIZE_STOP_AT_CAPACITY;
    return encoder_close(&encoder, encode_text(&encoder, text ? text : "", text_bytes, flags), count);
}
