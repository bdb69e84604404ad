#include "text/tokenizer/merges.h"

#include <inttypes.h>
#include <stdlib.h>

#include "text/tokenizer/spelling.h"

struct merge {
    uint64_t pair; // 0 in an empty slot
    struct join join;
};

static uint64_t pair_of(int32_t left, int32_t right) {
    return ((uint64_t)left << 32 | (uint32_t)right) + 1;
}

// The slot that holds the pair, or else the empty one where it belongs.
static struct merge *find_merge(const tamis_vocabulary *vocabulary, uint64_t pair) {
    size_t slot = hash_slot(pair, vocabulary->index.key, vocabulary->merge_mask);
    while (vocabulary->merges[slot].pair != 0 && vocabulary->merges[slot].pair != pair)
        slot = (slot + 1) & vocabulary->merge_mask;
    return &vocabulary->merges[slot];
}

static bool add_merge(tamis_vocabulary *vocabulary, struct gguf_string merge, uint32_t rank) {
    struct merge_parts parts;
    struct merge_tokens tokens;
    if (!split_merge(merge, &parts))
        return false;
    // GLM-4 was converted in 2024 with merges of up to seven parts, which no pair of tokens matches.
    if (memchr(parts.right.data, ' ', parts.right.length))
        return true;
    if (!token_index_find_merge(&vocabulary->index, parts, &tokens))
        return false;
    const uint64_t pair = pair_of(tokens.left, tokens.right);
    if (is_text_token(vocabulary, tokens.joined))
        *find_merge(vocabulary, pair) = (struct merge){pair, {tokens.joined, rank}};
    return true;
}

static tamis_status index_merges(struct error *error, tamis_vocabulary *vocabulary,
                                 const struct gguf_string *merges, int64_t count) {
    const size_t slots = hash_slot_count(count);
    vocabulary->merges = calloc(slots, sizeof(struct merge));
    vocabulary->merge_mask = slots - 1;
    if (!vocabulary->merges)
        return FAIL_NO_MEMORY(error);
    for (int64_t rank = 0; rank < count; rank++)
        if (!add_merge(vocabulary, merges[rank], (uint32_t)rank))
            return FAIL(error, TAMIS_BAD_FILE,
                        "merge %" PRId64 ", '%.*s', is not two tokens that join into a third; download or "
                        "convert the model again",
                        rank, GGUF_PRINT(merges[rank]));
    return TAMIS_OK;
}

tamis_status merges_load(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary) {
    struct gguf_string *merges;
    int64_t count;
    TRY(gguf_get_strings(error, file, "tokenizer.ggml.merges", GGUF_REQUIRED, &merges, &count));
    const tamis_status status = index_merges(error, vocabulary, merges, count);
    free(merges);
    return status;
}

struct join join_by_merges(const void *user, const struct symbol *left, const struct symbol *right) {
    const struct text_encoder *encoder = user;
    if (left->token == NO_TOKEN || right->token == NO_TOKEN)
        return NO_JOIN;
    const struct merge *merge = find_merge(encoder->vocabulary, pair_of(left->token, right->token));
    return merge->pair != 0 && may_make(encoder, merge->join.token) ? merge->join : NO_JOIN;
}
