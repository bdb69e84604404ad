#include "convert/vocabulary.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "convert/vocabulary_source.h"
#include "io/mapping.h"
#include "text/tokenizer/literals.h"

#define GENERATION_CONFIG "generation_config.json"

// One value for each token, and up to three for each merge.
enum { MAX_TOKENIZER_VALUES = 1 << 22 };

// Parsing can take a gigabyte, so the limits on the JSON are also those on the vocabulary in it.
static const struct json_limits tokenizer_limits = {MAX_TOKENIZER_VALUES,
                                                    {"content", "added token", MAX_LITERAL_BYTES}};
_Static_assert((int)JSON_MAX_OBJECT_NAMES == (int)MAX_TOKENS, "a token is a name in one object");
_Static_assert((int)JSON_MAX_NAME_BYTES == (int)MAX_SPELLING_BYTES, "a token is a name");
_Static_assert((int)MAX_TOKENIZER_VALUES <= (int)MAX_MERGES, "no tokenizer.json has too many merges");

static tamis_status load_optional(struct error *error, const char *folder, const char *name,
                                  json_object **object) {
    return folder_has(folder, name) ? json_load(error, folder, name, JSON_CONFIG_LIMITS, object) : TAMIS_OK;
}

// Whether a file is empty, or holds only what an editor puts in an empty file.
static bool is_blank(const char *folder, const char *name) {
    struct error ignored;
    char path[PATH_MAX], text[256];
    const int descriptor = path_join(&ignored, folder, name, path) == TAMIS_OK
                               ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
                               : -1;
    if (descriptor < 0)
        return false;
    const ssize_t length = read(descriptor, text, sizeof text);
    (void)close(descriptor);
    if (length < 0 || length == sizeof text)
        return false;
    text[length] = '\0';
    return strspn(text, "\xef\xbb\xbf \t\r\n") == (size_t)length;
}

static tamis_status load_source(struct error *error, const char *folder, struct vocabulary_source *source) {
    if (!folder_has(folder, "tokenizer.json"))
        return FAIL(error, TAMIS_IO_ERROR,
                    "%s has no tokenizer.json; download it, or write it with transformers' save_pretrained",
                    folder);
    // The large file comes last, so that a fault in another costs little.
    TRY(load_optional(error, folder, "tokenizer_config.json", &source->tokenizer_config));
    if (!json_member(source->tokenizer_config, "added_tokens_decoder")) { // which replaced these two
        TRY(load_optional(error, folder, "added_tokens.json", &source->added_tokens));
        TRY(load_optional(error, folder, "special_tokens_map.json", &source->special_tokens_map));
    }
    TRY(load_optional(error, folder, "config.json", &source->model_config));
    if (!is_blank(folder, GENERATION_CONFIG)) // which transformers takes for absent
        TRY(load_optional(error, folder, GENERATION_CONFIG, &source->generation_config));
    TRY(json_load(error, folder, "tokenizer.json", tokenizer_limits, &source->tokenizer));
    source->model = json_member(source->tokenizer, "model");
    return TAMIS_OK;
}

static void free_source(struct vocabulary_source *source) {
    token_index_free(&source->index);
    for (int32_t id = 0; source->made_spellings && id < source->size; id++)
        free(source->made_spellings[id]);
    free(source->made_spellings);
    free(source->options);
    free(source->types);
    free(source->spellings);
    json_object_put(source->special_tokens_map);
    json_object_put(source->added_tokens);
    json_object_put(source->generation_config);
    json_object_put(source->model_config);
    json_object_put(source->tokenizer_config);
    json_object_put(source->tokenizer);
}

static tamis_status convert_tokenizer(struct error *error, struct vocabulary_source *source,
                                      struct gguf_writer *writer) {
    TRY(convert_pipeline(error, source, writer));
    TRY(convert_tokens(error, source, writer));
    TRY(convert_merges(error, source, writer));
    return convert_roles(error, source, writer);
}

static tamis_status blame(struct error *error, const char *folder, const char *name, tamis_status status) {
    char path[PATH_MAX];
    if (status != TAMIS_OK && path_join(error, folder, name, path) == TAMIS_OK)
        error_prefix(error, path);
    return status;
}

static tamis_status convert_folder(struct error *error, const char *folder, struct vocabulary_source *source,
                                   struct gguf_writer *writer) {
    TRY(load_source(error, folder, source));
    TRY(blame(error, folder, "tokenizer.json", convert_tokenizer(error, source, writer)));
    TRY(blame(error, folder, GENERATION_CONFIG, convert_sampling(error, source, writer)));
    return convert_chat_template(error, folder, source, writer);
}

tamis_status convert_vocabulary(struct error *error, const char *folder, int64_t vocabulary_size,
                                struct gguf_writer *writer) {
    if (vocabulary_size < 1 || vocabulary_size > MAX_TOKENS)
        return FAIL(error, TAMIS_UNSUPPORTED,
                    "%s: a vocabulary of %" PRId64
                    " tokens is outside 1 to %d; check vocab_size in config.json",
                    folder, vocabulary_size, MAX_TOKENS);
    struct vocabulary_source source = {.size = (int32_t)vocabulary_size};
    const tamis_status status = convert_folder(error, folder, &source, writer);
    free_source(&source);
    return status != TAMIS_OK ? status : writer->status;
}
