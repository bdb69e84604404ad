// Tells from the start of a GGUF file whether tamis can run it, so that a download can stop early.
#include "base/context.h"
#include "base/versioned.h"
#include "io/gguf_file.h"
#include "model/shape.h"
#include "text/tokenizer/vocabulary.h"

static tamis_status check_vocabulary(struct error *error, const tamis_gguf *file) {
    tamis_vocabulary *vocabulary = NULL;
    const tamis_status status = vocabulary_read(error, file, &vocabulary);
    tamis_vocabulary_destroy(vocabulary);
    return status;
}

static tamis_status check_header(struct error *error, tamis_gguf *file, uint32_t flags) {
    // A later shard has only tensors.
    if (!(flags & TAMIS_HEADER_SKIP_WEIGHTS) && gguf_has_key(file, "general.architecture"))
        TRY(shape_read(error, file, (struct rope_choice){0}, &(struct shape){0}));
    // The index is built once the table is read. What fails after that is the check that the data is there.
    const tamis_status status = gguf_parse_tensors(error, file, GGUF_DEFAULT_ALIGNMENT);
    if (!file->tensor_index)
        return status;
    for (int64_t i = 0; !(flags & TAMIS_HEADER_SKIP_WEIGHTS) && i < file->tensor_count; i++)
        TRY(gguf_check_type(error, &file->tensors[i]));
    if (!(flags & TAMIS_HEADER_SKIP_VOCABULARY) && gguf_has_key(file, "tokenizer.ggml.model"))
        TRY(check_vocabulary(error, file));
    return TAMIS_OK;
}

tamis_status tamis_gguf_check_header(tamis_context *context, const char *path, uint32_t flags) {
    TRY(context_check(context));
    struct error *error = &context->error;
    if (!path)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "tamis_gguf_check_header: path is NULL");
    TRY(versioned_check_flags(error, "tamis_gguf_check_header", flags,
                              TAMIS_HEADER_SKIP_WEIGHTS | TAMIS_HEADER_SKIP_VOCABULARY));
    tamis_gguf *file = NULL;
    tamis_status status = gguf_open_metadata(error, path, &file);
    if (status == TAMIS_OK)
        status = check_header(error, file, flags);
    tamis_gguf_close(file);
    return status;
}
