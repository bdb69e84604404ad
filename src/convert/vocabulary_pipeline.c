// Recognises, from their structure, the steps that a tokenizer.json takes before it merges. Each recogniser
// takes the steps that GGUF can express; any that is left over is refused.
#include "convert/vocabulary_source.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/spelling.h"

static tamis_status check_model(struct error *error, const json_object *model) {
    if (!json_object_is_type(model, json_type_object))
        return FAIL_CORRUPT(error, "'%s' is missing", "model");
    // Early files name no type.
    if (json_member(model, "type") ? !member_is(model, "type", "BPE") : !json_member(model, "merges"))
        return FAIL_UNREPRESENTABLE(error, "the model type '%.60s', which is not BPE,",
                                    text_member(model, "type"));
    if (json_number(json_member(model, "dropout")) > 0)
        return FAIL_UNREPRESENTABLE(error, "BPE with %s", "dropout");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix", NULL};
    for (const char *const *affix = affixes; *affix; affix++)
        if (!member_is(model, *affix, ""))
            return FAIL_UNREPRESENTABLE(error, "BPE with %s", *affix);
    return TAMIS_OK;
}

static tamis_status check_all_taken(struct error *error, struct steps normalizers, struct steps splits) {
    if (normalizers.current)
        return FAIL_UNREPRESENTABLE(error, "the normalizer '%.60s'",
                                    text_member(normalizers.current, "type"));
    if (splits.current)
        return FAIL_UNREPRESENTABLE(error, "the pre-tokenizer step '%.60s'",
                                    text_member(splits.current, "type"));
    return TAMIS_OK;
}

// The known patterns match every character, so keeping only the matches is the same as isolating them.
static bool keeps_matches(const json_object *split) {
    return member_is(split, "behavior", flag_member(split, "invert", false) ? "Removed" : "Isolated");
}

static tamis_status convert_byte_level(struct error *error, const json_object *model,
                                       struct steps normalizers, struct steps splits,
                                       struct gguf_writer *writer) {
    const bool nfc = take_step(&normalizers, "NFC") != NULL;
    const json_object *digits = take_step(&splits, "Digits");
    const json_object *split = take_step(&splits, "Split");
    const json_object *bytes = take_step(&splits, "ByteLevel");
    TRY(check_all_taken(error, normalizers, splits));
    if (digits && !flag_member(digits, "individual_digits", false))
        return FAIL_UNREPRESENTABLE(error, "Digits without %s", "individual_digits");
    if (split && !keeps_matches(split))
        return FAIL_UNREPRESENTABLE(error, "Split with this behavior, '%.60s',",
                                    text_member(split, "behavior"));
    if (flag_member(bytes, "add_prefix_space", true))
        return FAIL_UNREPRESENTABLE(error, "ByteLevel with %s", "add_prefix_space");
    if (flag_member(bytes, "use_regex", true) == (split != NULL))
        return FAIL_UNREPRESENTABLE(error, "ByteLevel with %s",
                                    split ? "both use_regex and a Split" : "neither use_regex nor a Split");
    const struct pre_tokenizer *pre_tokenizer;
    TRY(pre_tokenizer_like(error, split ? text_member(json_member(split, "pattern"), "Regex") : NULL,
                           digits != NULL, flag_member(model, "ignore_merges", false), &pre_tokenizer));
    // A GGUF file says whether to normalize only by the pre-tokenizer's name.
    if (nfc != pre_tokenizer->needs_nfc)
        return FAIL_UNREPRESENTABLE(error, "the pre-tokenizer %s %s the normalizer 'NFC'",
                                    pre_tokenizer->names[0], nfc ? "with" : "without");
    gguf_add_string(writer, "tokenizer.ggml.model", "gpt2");
    gguf_add_string(writer, "tokenizer.ggml.pre", pre_tokenizer->names[0]);
    if (flag_member(model, "ignore_merges", false) != pre_tokenizer->whole_words)
        gguf_add_bool(writer, WHOLE_WORDS_KEY, !pre_tokenizer->whole_words);
    return TAMIS_OK;
}

static bool marks_spaces(const json_object *replace) {
    return member_is(json_member(replace, "pattern"), "String", " ") &&
           member_is(replace, "content", SPACE_MARK);
}

// Older files say only whether to add a space.
static const char *prepend_scheme(const json_object *metaspace) {
    if (!flag_member(metaspace, "add_prefix_space", true) || member_is(metaspace, "prepend_scheme", "never"))
        return "never";
    return member_is(metaspace, "prepend_scheme", "first") ? "first" : "always";
}

// Prepend and Replace do exactly what SentencePiece does. Newer files of the same models have Metaspace.
static tamis_status convert_sentencepiece(struct error *error, struct vocabulary_source *source,
                                          struct steps normalizers, struct steps splits,
                                          struct gguf_writer *writer) {
    const json_object *model = source->model;
    const json_object *prepend = take_step(&normalizers, "Prepend");
    const json_object *replace = take_step(&normalizers, "Replace");
    const json_object *metaspace = take_step(&splits, "Metaspace");
    // Gemma's splits at spaces, of which none are left by then.
    if (replace && member_is(json_member(splits.current, "pattern"), "String", " ") &&
        !flag_member(splits.current, "invert", false))
        (void)take_step(&splits, "Split");
    TRY(check_all_taken(error, normalizers, splits));
    if ((!replace && !metaspace) || (replace && !marks_spaces(replace)) ||
        (prepend && !member_is(prepend, "prepend", SPACE_MARK)) ||
        (metaspace && !member_is(metaspace, "replacement", SPACE_MARK)))
        return FAIL_UNREPRESENTABLE(error, "BPE that neither is ByteLevel nor writes spaces as %s",
                                    SPACE_MARK);
    if (metaspace && flag_member(metaspace, "split", true))
        return FAIL_UNREPRESENTABLE(error, "Metaspace with %s", "split");
    if (!flag_member(model, "byte_fallback", false))
        return FAIL_UNREPRESENTABLE(error, "SentencePiece BPE without %s", "byte_fallback");
    if (flag_member(model, "ignore_merges", false))
        return FAIL_UNREPRESENTABLE(error, "SentencePiece BPE with %s", "ignore_merges");
    source->lists_merges =
        strncmp(text_member(source->model_config, "model_type"), "gemma4", strlen("gemma4")) == 0;
    gguf_add_string(writer, "tokenizer.ggml.model", source->lists_merges ? "gemma4" : "llama");
    gguf_add_string(writer, "tokenizer.ggml.pre", source->lists_merges ? "gemma4" : "default");
    gguf_add_bool(writer, "tokenizer.ggml.add_space_prefix",
                  prepend || (metaspace && strcmp(prepend_scheme(metaspace), "never") != 0));
    if (metaspace && !prepend)
        gguf_add_string(writer, PREPEND_SCHEME_KEY, prepend_scheme(metaspace));
    source->normalizer_prepends = prepend != NULL;
    return TAMIS_OK;
}

static bool has_step(struct steps steps, const char *type) {
    for (; steps.current; next_step(&steps))
        if (member_is(steps.current, "type", type))
            return true;
    return false;
}

tamis_status convert_pipeline(struct error *error, struct vocabulary_source *source,
                              struct gguf_writer *writer) {
    TRY(check_model(error, source->model));
    const struct steps normalizers = first_step(json_member(source->tokenizer, "normalizer"), "normalizers");
    const struct steps splits = first_step(json_member(source->tokenizer, "pre_tokenizer"), "pretokenizers");
    source->normalizes = normalizers.current != NULL;
    source->lists_merges = source->byte_level = has_step(splits, "ByteLevel");
    return source->byte_level ? convert_byte_level(error, source->model, normalizers, splits, writer)
                              : convert_sentencepiece(error, source, normalizers, splits, writer);
}
