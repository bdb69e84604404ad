#include "text/tokenizer/encoder.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/context.h"
#include "text/tokenizer/spelling.h"

// So that an offset into the spelled text fits in 32 bits.
enum { MAX_TEXT_BYTES = 1 << 30 };

tamis_status encoder_open(tamis_context *context, const char *function, const tamis_vocabulary *vocabulary,
                          int32_t *tokens, int64_t capacity, int64_t *count, struct text_encoder *encoder) {
    if (count)
        *count = 0;
    TRY(context_check(context));
    struct error *error = &context->error;
    if (!vocabulary || !count || (!tokens && capacity > 0))
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "%s: vocabulary, tokens or count is NULL", function);
    if (capacity < 0)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "%s: capacity is negative", function);
    *encoder = (struct text_encoder){.error = error, .vocabulary = vocabulary, .capacity = capacity};
    encoder->tokens = tokens;
    return TAMIS_OK;
}

tamis_status encoder_check_length(struct error *error, size_t length) {
    if (length > MAX_TEXT_BYTES)
        return FAIL(error, TAMIS_UNSUPPORTED, "a text of %zu bytes is over the limit of 1 GiB; split it",
                    length);
    return TAMIS_OK;
}

tamis_status encoder_encode(struct text_encoder *encoder, const char *text, size_t length) {
    if (length == 0)
        return TAMIS_OK;
    const size_t bytes = (length + 1) * MAX_SPELLING_GROWTH;
    if (bytes > encoder->spelling_bytes) {
        free(encoder->spelling);
        encoder->spelling = malloc(bytes);
        if (!encoder->spelling)
            return FAIL_NO_MEMORY(encoder->error);
        encoder->spelling_bytes = bytes;
    }
    return encoder->vocabulary->kind->encode(encoder, text, length);
}

tamis_status encoder_close(struct text_encoder *encoder, tamis_status status, int64_t *count) {
    merger_free(&encoder->merger);
    free(encoder->spelling);
    if (status != TAMIS_TOO_SMALL)
        TRY(status);
    *count = encoder->count;
    if (encoder->count > encoder->capacity)
        return FAIL(encoder->error, TAMIS_TOO_SMALL,
                    "the text has %s%" PRId64 " tokens, but there is room for %" PRId64
                    "; pass a larger buffer",
                    status == TAMIS_TOO_SMALL ? "at least " : "", encoder->count, encoder->capacity);
    return TAMIS_OK;
}
