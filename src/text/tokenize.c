// Finds the literal tokens in a text, leftmost and then longest first, and has the vocabulary's kind of
// tokenizer encode what lies between them.
#include <inttypes.h>
#include <stdlib.h>

#include "base/context.h"
#include "base/versioned.h"
#include "text/spelling.h"
#include "text/vocabulary.h"

// So that an offset into the spelled text fits in 32 bits.
enum { MAX_TEXT_BYTES = 1 << 30 };

static tamis_status encode_between(struct encoder *encoder, const char *text, size_t start, size_t end) {
    return start < end ? encoder->vocabulary->kind->encode(encoder, text + start, end - start) : TAMIS_OK;
}

static tamis_status encode_text(struct encoder *encoder, const char *text, size_t length, uint32_t flags) {
    const tamis_vocabulary *vocabulary = encoder->vocabulary;
    const bool framed = !(flags & TAMIS_TOKENIZE_BARE);
    if (framed && vocabulary->add_bos)
        emit(encoder, vocabulary->bos);
    size_t start = 0;
    for (size_t at = 0; at < length;) {
        const struct literal *literal =
            literals_match(&vocabulary->literals, text + at, length - at, flags & TAMIS_TOKENIZE_SPECIAL);
        if (!literal) {
            at++;
            continue;
        }
        TRY(encode_between(encoder, text, start, at));
        emit(encoder, literal->token);
        at += literal->spelling.length;
        start = at;
    }
    TRY(encode_between(encoder, text, start, length));
    if (framed && vocabulary->add_eos)
        emit(encoder, vocabulary->eos);
    return TAMIS_OK;
}

static tamis_status read_flags(struct error *error, const tamis_tokenize_options *options, uint32_t *flags) {
    tamis_tokenize_options ours;
    TRY(versioned_read(error, "tamis_tokenize_options", options, &ours, sizeof ours));
    if (ours.flags & ~(uint32_t)(TAMIS_TOKENIZE_BARE | TAMIS_TOKENIZE_SPECIAL))
        return FAIL(error, TAMIS_UNSUPPORTED,
                    "tamis_tokenize_options: a flag is set that tamis %s lacks; upgrade the library",
                    tamis_version());
    *flags = ours.flags;
    return TAMIS_OK;
}

tamis_status tamis_tokenize(tamis_context *context, const tamis_vocabulary *vocabulary, const char *text,
                            size_t text_bytes, int32_t *tokens, int64_t capacity, int64_t *count,
                            const tamis_tokenize_options *options) {
    if (count)
        *count = 0;
    TRY(context_check(context));
    struct error *error = &context->error;
    if (!vocabulary || !count || (!text && text_bytes > 0) || (!tokens && capacity > 0))
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "tamis_tokenize: vocabulary, text, tokens or count is NULL");
    if (capacity < 0)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "tamis_tokenize: capacity is negative");
    if (text_bytes > MAX_TEXT_BYTES)
        return FAIL(error, TAMIS_UNSUPPORTED, "a text of %zu bytes is over the limit of 1 GiB; split it",
                    text_bytes);
    uint32_t flags;
    TRY(read_flags(error, options, &flags));

    struct encoder encoder = {.error = error, .vocabulary = vocabulary, .capacity = capacity};
    encoder.tokens = tokens;
    encoder.spelling = malloc((text_bytes + 1) * MAX_SPELLING_GROWTH);
    if (!encoder.spelling)
        return FAIL_NO_MEMORY(error);
    const tamis_status status = encode_text(&encoder, text, text_bytes, flags);
    merger_free(&encoder.merger);
    free(encoder.spelling);
    TRY(status);
    *count = encoder.count;
    if (encoder.count > capacity)
        return FAIL(error, TAMIS_TOO_SMALL,
                    "the text has %" PRId64 " tokens, but there is room for %" PRId64
                    "; pass a larger buffer",
                    encoder.count, capacity);
    return TAMIS_OK;
}
