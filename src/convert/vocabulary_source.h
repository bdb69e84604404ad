// What the stages of convert_vocabulary share. Each reads the source, adds to it and writes its own entries.
// Their errors name no path.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "io/gguf_writer.h"
#include "io/json.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/token_index.h"

enum token_option {
    TOKEN_IS_NORMALIZED = 1 << 0, // it is looked for in the normalized text
    TOKEN_LSTRIPS = 1 << 1,
    TOKEN_RSTRIPS = 1 << 2,
};

struct vocabulary_source {
    json_object *tokenizer;
    // Each is NULL if its file is absent.
    json_object *tokenizer_config, *model_config, *generation_config, *added_tokens, *special_tokens_map;
    const json_object *model; // the tokenizer's

    bool byte_level;   // else SentencePiece
    bool lists_merges; // else it scores tokens
    bool normalizes;
    bool normalizer_prepends; // a space

    // For each id.
    int32_t size;
    struct gguf_string *spellings; // they point into the JSON, or at `made_spellings`
    char **made_spellings;         // from malloc, or NULL
    int32_t *types;
    uint8_t *options; // of an added token
    struct token_index index;
};

// In this order.
tamis_status convert_pipeline(struct error *error, struct vocabulary_source *source,
                              struct gguf_writer *writer);
tamis_status convert_tokens(struct error *error, struct vocabulary_source *source,
                            struct gguf_writer *writer);
tamis_status convert_merges(struct error *error, const struct vocabulary_source *source,
                            struct gguf_writer *writer);
tamis_status convert_roles(struct error *error, const struct vocabulary_source *source,
                           struct gguf_writer *writer);

tamis_status convert_sampling(struct error *error, const struct vocabulary_source *source,
                              struct gguf_writer *writer);

// Unlike theirs, its errors name the path.
tamis_status convert_chat_template(struct error *error, const char *folder,
                                   const struct vocabulary_source *source, struct gguf_writer *writer);

// Parts of convert_tokens.
tamis_status read_token_id(struct error *error, const char *spelling, const json_object *item, int64_t *id);
tamis_status check_token(struct error *error, const struct vocabulary_source *source, int64_t id,
                         struct gguf_string spelling);
tamis_status read_added_tokens(struct error *error, struct vocabulary_source *source);

#define FAIL_CORRUPT(error, format, ...)                                                                     \
    FAIL(error, TAMIS_BAD_FILE, format "; correct the file, or download it again", __VA_ARGS__)

#define FAIL_UNREPRESENTABLE(error, format, ...)                                                             \
    FAIL(error, TAMIS_UNSUPPORTED, format " is not supported; use a model with another tokenizer",           \
         __VA_ARGS__)

// The empty string for a member that is absent or of another kind.
static inline const char *text_member(const json_object *object, const char *name) {
    const char *text = json_text(json_member(object, name));
    return text ? text : "";
}

// With any NUL that it holds, and NUL-terminated. It is empty for anything but a string.
static inline struct gguf_string string_of(const json_object *value) {
    return (struct gguf_string){json_text(value) ? json_text(value) : "",
                                (size_t)json_object_get_string_len(value)};
}

// A configuration gives a token as its spelling, or as an object with that content.
static inline const char *spelling_of(const json_object *token) {
    return json_text(token) ? json_text(token) : text_member(token, "content");
}

static inline bool member_is(const json_object *object, const char *name, const char *text) {
    return strcmp(text_member(object, name), text) == 0;
}

static inline bool flag_member(const json_object *object, const char *name, bool if_absent) {
    const json_object *member = json_member(object, name);
    return member ? json_is_true(member) : if_absent;
}

// A stage of a tokenizer is absent, one step, or a Sequence whose steps are under the name `list`.
struct steps {
    const json_object *current; // NULL past the last
    const json_object *list;
    int64_t index;
};

static inline struct steps first_step(const json_object *stage, const char *list) {
    const json_object *steps = json_member(stage, list);
    return (struct steps){json_object_is_type(steps, json_type_array) ? json_item(steps, 0) : stage, steps,
                          0};
}

static inline void next_step(struct steps *steps) {
    steps->current = json_item(steps->list, ++steps->index);
}

// The current step if it is of this type, and then the next is current. Else NULL.
static inline const json_object *take_step(struct steps *steps, const char *type) {
    const json_object *step = steps->current;
    if (!step || !member_is(step, "type", type))
        return NULL;
    next_step(steps);
    return step;
}
