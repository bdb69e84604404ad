// Loading a vocabulary, and what can be asked of one token.
#include "text/tokenizer/vocabulary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/context.h"
#include "base/sizes.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/spelling.h"
#include "text/tokenizer/stripping.h"

tamis_status vocabulary_check_count(struct error *error, const tamis_vocabulary *vocabulary, const char *key,
                                    int64_t count) {
    if (count != vocabulary->size)
        return FAIL(error, TAMIS_BAD_FILE,
                    "%s has %" PRId64 " values for %d tokens; download or convert the model again", key,
                    count, vocabulary->size);
    return TAMIS_OK;
}

tamis_status vocabulary_read_id(struct error *error, const tamis_gguf *file,
                                const tamis_vocabulary *vocabulary, const char *key, int32_t *token) {
    int64_t id = *token;
    TRY(gguf_get_integer(error, file, key, GGUF_OPTIONAL, INT64_MIN, INT64_MAX, &id));
    if (id == UINT32_MAX) // how some writers store -1
        id = NO_TOKEN;
    if (id < NO_TOKEN || id >= vocabulary->size)
        return FAIL(error, TAMIS_BAD_FILE,
                    "%s is %" PRId64 ", but there are %d tokens; download or convert the model again", key,
                    id, vocabulary->size);
    *token = (int32_t)id;
    return TAMIS_OK;
}

static tamis_status read_kind(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary) {
    const char *key = "tokenizer.ggml.model";
    if (!gguf_has_key(file, key))
        return FAIL(error, TAMIS_UNSUPPORTED, "holds no vocabulary (%s is absent); use a model that has one",
                    key);
    struct gguf_string name;
    TRY(gguf_get_string(error, file, key, GGUF_REQUIRED, &name));
    if (gguf_string_equals(name, sentencepiece_kind.name))
        vocabulary->kind = &sentencepiece_kind;
    else if (gguf_string_equals(name, byte_level_kind.name))
        vocabulary->kind = &byte_level_kind;
    else if (gguf_string_equals(name, gemma4_kind.name))
        vocabulary->kind = &gemma4_kind;
    else
        return FAIL(error, TAMIS_UNSUPPORTED,
                    "unknown tokenizer '%.*s'; use a model with llama (SentencePiece), gpt2 (byte-level BPE) "
                    "or gemma4",
                    GGUF_PRINT(name));
    return TAMIS_OK;
}

// Copies the spellings out of the file, and leaves as much room after each for its text.
static tamis_status read_spellings(struct error *error, const tamis_gguf *file,
                                   tamis_vocabulary *vocabulary) {
    const char *key = "tokenizer.ggml.tokens";
    int64_t count;
    TRY(gguf_get_strings(error, file, key, GGUF_REQUIRED, &vocabulary->spellings, &count));
    if (count < 1 || count > MAX_TOKENS)
        return FAIL(error, TAMIS_BAD_FILE,
                    "%s has %" PRId64 " tokens, not 1 to %d; download or convert the model again", key, count,
                    MAX_TOKENS);
    vocabulary->size = (int32_t)count;
    // First, since it refuses a spelling that is too long. It holds ids, so the spellings may then move.
    TRY(token_index_build(error, vocabulary->spellings, vocabulary->size, &vocabulary->index));
    size_t bytes = 0; // no more than the file has
    for (int64_t token = 0; token < count; token++)
        bytes += vocabulary->spellings[token].length;
    vocabulary->strings = malloc(2 * bytes + 1);
    if (!vocabulary->strings)
        return FAIL_NO_MEMORY(error);
    char *copy = vocabulary->strings;
    for (int64_t token = 0; token < count; token++) {
        struct gguf_string *spelling = &vocabulary->spellings[token];
        spelling->data = memcpy(copy, spelling->data, spelling->length);
        copy += 2 * spelling->length;
    }
    return TAMIS_OK;
}

static tamis_status read_types(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary) {
    const char *key = "tokenizer.ggml.token_type";
    int64_t count = vocabulary->size;
    TRY(gguf_get_int32s(error, file, key, GGUF_OPTIONAL, &vocabulary->types, &count));
    TRY(vocabulary_check_count(error, vocabulary, key, count));
    if (!vocabulary->types)
        vocabulary->types = calloc((size_t)vocabulary->size, sizeof *vocabulary->types);
    if (!vocabulary->types)
        return FAIL_NO_MEMORY(error);
    for (int32_t token = 0; token < vocabulary->size; token++) {
        int32_t *type = &vocabulary->types[token];
        if (*type == 0) // not stated
            *type = TOKEN_NORMAL;
        if (*type < TOKEN_NORMAL || *type > TOKEN_BYTE)
            return FAIL(error, TAMIS_BAD_FILE,
                        "%s gives token %d the unknown type %d; download or convert the model again", key,
                        token, *type);
    }
    return TAMIS_OK;
}

static void end_at_control(tamis_vocabulary *vocabulary, const char *spelling) {
    const int32_t token = token_index_find_name(&vocabulary->index, spelling);
    if (token != NO_TOKEN && vocabulary->types[token] == TOKEN_CONTROL)
        vocabulary->ends_text[token] = true;
}

static void end_at(tamis_vocabulary *vocabulary, const char *spelling, bool ends) {
    const int32_t token = token_index_find_name(&vocabulary->index, spelling);
    if (token != NO_TOKEN)
        vocabulary->ends_text[token] = ends;
}

static tamis_status mark_known_ends(struct error *error, tamis_vocabulary *vocabulary) {
    vocabulary->ends_text = calloc((uint32_t)vocabulary->size, sizeof *vocabulary->ends_text);
    if (!vocabulary->ends_text)
        return FAIL_NO_MEMORY(error);
    for (int32_t token = 0; token < vocabulary->size; token++) {
        const enum known_end end = end_by_spelling(vocabulary->spellings[token], vocabulary->types[token]);
        vocabulary->ends_text[token] = end != NOT_AN_END;
        if (end == END_OF_TURN)
            vocabulary->types[token] = TOKEN_CONTROL;
    }
    end_at_control(vocabulary, "</s>"); // in some vocabularies it is only an HTML tag
    // GLM-4 ends an answer by opening the next turn.
    if (token_index_find_name(&vocabulary->index, "[gMASK]") != NO_TOKEN) {
        end_at_control(vocabulary, "<|user|>");
        end_at_control(vocabulary, "<|observation|>");
    }
    // Gemma 4 ends its calls by opening their results.
    if (token_index_find_name(&vocabulary->index, "<tool_call|>") != NO_TOKEN) {
        end_at(vocabulary, "<turn|>", true);
        end_at(vocabulary, "<|tool_response>", true);
    }
    // In harmony, <|end|> only closes one of an answer's messages.
    if (token_index_find_name(&vocabulary->index, "<|channel|>") != NO_TOKEN) {
        end_at(vocabulary, "<|end|>", false);
        end_at(vocabulary, "<|call|>", true);
        end_at(vocabulary, "<|return|>", true);
    }
    return TAMIS_OK;
}

static tamis_status read_end(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary,
                             const char *key, int32_t *token) {
    TRY(vocabulary_read_id(error, file, vocabulary, key, token));
    if (*token != NO_TOKEN)
        vocabulary->ends_text[*token] = true;
    return TAMIS_OK;
}

// The kind's default holds only if there is a token to add; the file's word must be possible to keep.
static tamis_status read_addition(struct error *error, const tamis_gguf *file, const char *key, int32_t token,
                                  bool *add) {
    *add = *add && token != NO_TOKEN;
    TRY(gguf_get_bool(error, file, key, GGUF_OPTIONAL, add));
    if (*add && token == NO_TOKEN)
        return FAIL(error, TAMIS_BAD_FILE,
                    "%s is true, but no such token is named; download or convert the model again", key);
    return TAMIS_OK;
}

tamis_status vocabulary_read_ids(struct error *error, const tamis_gguf *file,
                                 const tamis_vocabulary *vocabulary, const char *key, int64_t most,
                                 int32_t **ids, int64_t *count) {
    *ids = NULL;
    *count = 0;
    TRY(gguf_get_int32s(error, file, key, GGUF_OPTIONAL, ids, count));
    bool valid = *count <= most;
    for (int64_t i = 0; i < *count; i++)
        valid &= (*ids)[i] >= 0 && (*ids)[i] < vocabulary->size;
    if (!valid)
        return FAIL(error, TAMIS_BAD_FILE,
                    "%s is not a list of at most %" PRId64 " of the model's tokens; convert the model again",
                    key, most);
    return TAMIS_OK;
}

// Few templates need it, so a bad id is no reason to refuse the model.
static int32_t read_template_token(const tamis_gguf *file, const tamis_vocabulary *vocabulary,
                                   const char *key) {
    struct error ignored;
    int32_t token = NO_TOKEN;
    (void)vocabulary_read_id(&ignored, file, vocabulary, key, &token);
    return token;
}

static tamis_status read_roles(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary) {
    static const char *const other_ends[] = {
        "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id", "tokenizer.ggml.fim_pad_token_id",
        "tokenizer.ggml.fim_rep_token_id", "tokenizer.ggml.fim_sep_token_id"};
    TRY(vocabulary_read_id(error, file, vocabulary, "tokenizer.ggml.bos_token_id", &vocabulary->bos));
    TRY(read_end(error, file, vocabulary, "tokenizer.ggml.eos_token_id", &vocabulary->eos));
    for (size_t i = 0; i < COUNT_OF(other_ends); i++)
        TRY(read_end(error, file, vocabulary, other_ends[i], &(int32_t){NO_TOKEN}));
    vocabulary->unk = vocabulary->kind != &byte_level_kind
                          ? vocabulary->sentencepiece.unknown
                          : read_template_token(file, vocabulary, "tokenizer.ggml.unknown_token_id");
    vocabulary->pad = read_template_token(file, vocabulary, "tokenizer.ggml.padding_token_id");
    vocabulary->sep =
        read_template_token(file, vocabulary, "tokenizer.ggml.seperator_token_id"); // GGUF's spelling
    TRY(vocabulary_read_ids(error, file, vocabulary, OPENING_TOKENS_KEY, MAX_OPENING_TOKENS,
                            &vocabulary->opening, &vocabulary->opening_count));
    TRY(read_addition(error, file, "tokenizer.ggml.add_bos_token", vocabulary->bos, &vocabulary->add_bos));
    return read_addition(error, file, "tokenizer.ggml.add_eos_token", vocabulary->eos, &vocabulary->add_eos);
}

static tamis_status read_literals(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary) {
    TRY(literals_collect(error, vocabulary->spellings, vocabulary->types, vocabulary->size,
                         &vocabulary->literals));
    int32_t *ids;
    int64_t count;
    const tamis_status status =
        vocabulary_read_ids(error, file, vocabulary, NORMALIZED_TOKENS_KEY, vocabulary->size, &ids, &count);
    for (int64_t i = 0; status == TAMIS_OK && i < count; i++)
        literals_mark_normalized(&vocabulary->literals, vocabulary->spellings[ids[i]], ids[i]);
    free(ids);
    return status;
}

static tamis_status make_texts(struct error *error, tamis_vocabulary *vocabulary) {
    vocabulary->texts = calloc((size_t)vocabulary->size, sizeof *vocabulary->texts);
    if (!vocabulary->texts)
        return FAIL_NO_MEMORY(error);
    for (int32_t token = 0; token < vocabulary->size; token++) {
        const struct gguf_string spelling = vocabulary->spellings[token];
        char *room = (char *)spelling.data + spelling.length;
        struct gguf_string *text = &vocabulary->texts[token];
        text->data = room;
        if (vocabulary->types[token] == TOKEN_NORMAL)
            text->length = vocabulary->kind->read_spelling(spelling, room);
        else if (vocabulary->types[token] == TOKEN_USER_DEFINED)
            *text = spelling;
    }
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        const int32_t token = vocabulary->kind->byte_token(&vocabulary->index, (uint8_t)byte);
        vocabulary->byte_tokens[byte] = token;
        if (token != NO_TOKEN) {
            char *room = (char *)vocabulary->spellings[token].data + vocabulary->spellings[token].length;
            *room = (char)byte;
            vocabulary->texts[token] = (struct gguf_string){room, 1};
        }
    }
    return TAMIS_OK;
}

static tamis_status read_chat_template(struct error *error, const tamis_gguf *file, const char *key,
                                       char **source) {
    struct gguf_string template = {NULL, 0};
    TRY(gguf_get_string(error, file, key, GGUF_OPTIONAL, &template));
    if (template.length == 0)
        return TAMIS_OK;
    *source = strndup(template.data, template.length);
    return *source ? TAMIS_OK : FAIL_NO_MEMORY(error);
}

static tamis_status read_vocabulary(struct error *error, const tamis_gguf *file,
                                    tamis_vocabulary *vocabulary) {
    vocabulary->bos = vocabulary->eos = NO_TOKEN;
    TRY(read_kind(error, file, vocabulary));
    TRY(read_spellings(error, file, vocabulary));
    TRY(read_types(error, file, vocabulary));
    TRY(mark_known_ends(error, vocabulary));
    // Before the merges, which take the most memory, since it may refuse the file.
    TRY(read_literals(error, file, vocabulary));
    TRY(vocabulary->kind->load(error, file, vocabulary));
    TRY(read_roles(error, file, vocabulary));
    TRY(stripping_load(error, file, vocabulary));
    TRY(read_chat_template(error, file, "tokenizer.chat_template", &vocabulary->chat_template));
    TRY(read_chat_template(error, file, "tokenizer.chat_template.tool_use", &vocabulary->tool_template));
    TRY(sampling_defaults_read(error, file, vocabulary->size, &vocabulary->sampling));
    return make_texts(error, vocabulary);
}

tamis_status vocabulary_read(struct error *error, const tamis_gguf *file, tamis_vocabulary **vocabulary) {
    *vocabulary = calloc(1, sizeof **vocabulary);
    return *vocabulary ? read_vocabulary(error, file, *vocabulary) : FAIL_NO_MEMORY(error);
}

tamis_status tamis_vocabulary_load(tamis_context *context, const char *path, tamis_vocabulary **vocabulary) {
    if (vocabulary)
        *vocabulary = NULL;
    TRY(context_check(context));
    struct error *error = &context->error;
    if (!path || !vocabulary)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "tamis_vocabulary_load: path or vocabulary is NULL");
    tamis_gguf *file;
    TRY(gguf_open(error, path, &file));
    tamis_vocabulary *loaded = NULL;
    tamis_status status = vocabulary_read(error, file, &loaded);
    if (status != TAMIS_OK)
        error_prefix(error, path);
    status = gguf_check_unchanged(error, file, status);
    tamis_gguf_close(file);
    if (status != TAMIS_OK) {
        tamis_vocabulary_destroy(loaded);
        return status;
    }
    *vocabulary = loaded;
    return TAMIS_OK;
}

void tamis_vocabulary_destroy(tamis_vocabulary *vocabulary) {
    if (!vocabulary)
        return;
    free(vocabulary->token_trie);
    free(vocabulary->chat_template);
    free(vocabulary->tool_template);
    free(vocabulary->sampling.suppressed);
    free(vocabulary->sentencepiece.ranks);
    free(vocabulary->merges);
    free(vocabulary->strips);
    splitter_free(&vocabulary->byte_level.splitter);
    free(vocabulary->literals.sorted);
    token_index_free(&vocabulary->index);
    free(vocabulary->opening);
    free(vocabulary->ends_text);
    free(vocabulary->strings);
    free(vocabulary->texts);
    free(vocabulary->spellings);
    free(vocabulary->types);
    free(vocabulary);
}

int32_t tamis_vocabulary_size(const tamis_vocabulary *vocabulary) {
    return vocabulary ? vocabulary->size : 0;
}

int32_t tamis_vocabulary_bos(const tamis_vocabulary *vocabulary) {
    return vocabulary ? vocabulary->bos : NO_TOKEN;
}

static bool has_token(const tamis_vocabulary *vocabulary, int32_t token) {
    return vocabulary && token >= 0 && token < vocabulary->size;
}

const char *tamis_token_text(const tamis_vocabulary *vocabulary, int32_t token, size_t *bytes) {
    const struct gguf_string text =
        has_token(vocabulary, token) ? vocabulary->texts[token] : (struct gguf_string){NULL, 0};
    if (bytes)
        *bytes = text.length;
    return text.data;
}

const char *tamis_token_name(const tamis_vocabulary *vocabulary, int32_t token, size_t *bytes) {
    const struct gguf_string name =
        has_token(vocabulary, token) ? vocabulary->spellings[token] : (struct gguf_string){NULL, 0};
    if (bytes)
        *bytes = name.length;
    return name.data;
}

int tamis_token_ends_text(const tamis_vocabulary *vocabulary, int32_t token) {
    return has_token(vocabulary, token) && vocabulary->ends_text[token];
}
