// The merges: as a list for byte-level BPE and Gemma 4, and as a score for each token for SentencePiece.
#include <stdlib.h>

#include "convert/vocabulary_source.h"
#include "text/tokenizer/spelling.h"

// Below the score of every merge.
static const float unmerged_score = -1e9F;

// A merge is "left right" or ["left", "right"].
static bool read_parts(const json_object *item, struct merge_parts *parts) {
    if (json_text(item))
        return split_merge(string_of(item), parts);
    *parts = (struct merge_parts){string_of(json_item(item, 0)), string_of(json_item(item, 1))};
    return json_length(item) == 2;
}

static tamis_status read_merges(struct error *error, const struct vocabulary_source *source,
                                const json_object *list, struct merge_tokens *merges, int count) {
    for (int rank = 0; rank < count; rank++) {
        struct merge_parts parts;
        if (!read_parts(json_item(list, rank), &parts) ||
            !token_index_find_merge(&source->index, parts, &merges[rank]))
            return FAIL_CORRUPT(error, "merge %d is not two tokens that join into a third", rank);
    }
    return TAMIS_OK;
}

static tamis_status add_list(struct error *error, const struct vocabulary_source *source,
                             const struct merge_tokens *merges, int count, struct gguf_writer *writer) {
    size_t bytes = 0;
    for (int rank = 0; rank < count; rank++) {
        const struct gguf_string joined = source->spellings[merges[rank].joined];
        if (memchr(joined.data, ' ', joined.length))
            return FAIL_UNREPRESENTABLE(error, "merge %d, which holds a space,", rank);
        bytes += joined.length + 1;
    }
    struct gguf_string *list = malloc((size_t)count * sizeof *list + bytes + 1);
    if (!list)
        return FAIL_NO_MEMORY(error);
    char *text = (char *)(list + count);
    for (int rank = 0; rank < count; rank++) {
        const struct gguf_string left = source->spellings[merges[rank].left];
        const struct gguf_string right = source->spellings[merges[rank].right];
        memcpy(text, left.data, left.length);
        text[left.length] = ' ';
        memcpy(text + left.length + 1, right.data, right.length);
        list[rank] = (struct gguf_string){text, left.length + 1 + right.length};
        text += list[rank].length;
    }
    gguf_add_strings(writer, "tokenizer.ggml.merges", list, count);
    free(list);
    return TAMIS_OK;
}

static bool is_two_tokens(const struct token_index *index, struct gguf_string spelling) {
    for (size_t cut = 1; cut < spelling.length; cut++)
        if (token_index_find(index, spelling.data, cut) != NO_TOKEN &&
            token_index_find(index, spelling.data + cut, spelling.length - cut) != NO_TOKEN)
            return true;
    return false;
}

// A token's score is minus the rank of the first merge that makes it.
static tamis_status score_tokens(struct error *error, const struct vocabulary_source *source,
                                 const struct merge_tokens *merges, int count, float *scores) {
    for (int32_t id = 0; id < source->size; id++)
        scores[id] = unmerged_score;
    for (int rank = count - 1; rank >= 0; rank--)
        scores[merges[rank].joined] = (float)-rank;
    // SentencePiece joins any two tokens that spell a third, however low its score.
    for (int32_t id = 0; id < source->size; id++)
        if (source->types[id] == TOKEN_NORMAL && scores[id] == unmerged_score &&
            is_two_tokens(&source->index, source->spellings[id]))
            return FAIL_UNREPRESENTABLE(error, "the token '%.*s', which no merge makes,",
                                        GGUF_PRINT(source->spellings[id]));
    return TAMIS_OK;
}

static tamis_status add_scores(struct error *error, const struct vocabulary_source *source,
                               const struct merge_tokens *merges, int count, struct gguf_writer *writer) {
    float *scores = malloc((size_t)source->size * sizeof *scores);
    if (!scores)
        return FAIL_NO_MEMORY(error);
    const tamis_status status = score_tokens(error, source, merges, count, scores);
    if (status == TAMIS_OK)
        gguf_add_floats(writer, "tokenizer.ggml.scores", scores, source->size);
    free(scores);
    return status;
}

tamis_status convert_merges(struct error *error, const struct vocabulary_source *source,
                            struct gguf_writer *writer) {
    const json_object *list = json_member(source->model, "merges");
    const int count = (int)json_length(list);
    if (!json_object_is_type(list, json_type_array))
        return FAIL_CORRUPT(error, "'%s' is not a list", "merges");
    struct merge_tokens *merges = calloc((size_t)count + 1, sizeof *merges);
    if (!merges)
        return FAIL_NO_MEMORY(error);
    tamis_status status = read_merges(error, source, list, merges, count);
    if (status == TAMIS_OK)
        status = (source->lists_merges ? add_list : add_scores)(error, source, merges, count, writer);
    free(merges);
    return status;
}
