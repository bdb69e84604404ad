// The list of a source's tensors, and a GGUF file as a source.
#include "convert/source.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "convert/model_card.h"

tamis_status source_add(struct error *error, struct source *source, struct source_tensor tensor) {
    const int64_t count = source->tensor_count;
    if ((count & (count - 1)) == 0) { // the list is full at each power of two
        struct source_tensor *grown = realloc(source->tensors, (size_t)(2 * count + 1) * sizeof *grown);
        if (!grown)
            return FAIL_NO_MEMORY(error);
        source->tensors = grown;
    }
    tensor.view.name = strdup(tensor.view.name);
    if (!tensor.view.name)
        return FAIL_NO_MEMORY(error);
    source->tensors[source->tensor_count++] = tensor;
    return TAMIS_OK;
}

void source_close(struct source *source) {
    for (int64_t i = 0; i < source->tensor_count; i++)
        free((char *)source->tensors[i].view.name);
    free(source->tensors);
    free(source->computed);
    safetensors_close(&source->weights);
    tamis_gguf_close(source->file);
}

// Mixtral's first files have a tensor for each expert, such as blk.0.ffn_up.7.weight. They are stacked.
static bool is_one_expert(const char *name) {
    return fnmatch("blk.+([0-9]).ffn_@(gate|up|down).+([0-9]).weight", name, FNM_EXTMATCH) == 0;
}

// `stem` counts the bytes of the name before the expert's number and its dot.
static const struct gguf_tensor *find_expert(const tamis_gguf *file, const char *first, int stem,
                                             int expert) {
    char name[GGUF_MAX_NAME_BYTES + sizeof ".2147483647.weight"];
    (void)snprintf(name, sizeof name, "%.*s.%d.weight", stem, first, expert);
    return gguf_find_tensor(file, name);
}

static tamis_status stack_experts(struct error *error, struct source *source, const struct gguf_tensor *first,
                                  int64_t *stacked) {
    const int stem = (int)(strlen(first->name) - strlen(".0.weight"));
    char name[GGUF_MAX_NAME_BYTES + sizeof "_exps.weight"];
    (void)snprintf(name, sizeof name, "%.*s_exps.weight", stem, first->name);
    int count = 0;
    while (find_expert(source->file, first->name, stem, count))
        count++;
    for (int expert = 0; expert < count; expert++) {
        const struct gguf_tensor *matrix = find_expert(source->file, first->name, stem, expert);
        TRY(gguf_check_type(error, matrix));
        if (matrix->dimension_count != 2 || matrix->rows != first->rows ||
            matrix->dimensions[0] != first->dimensions[0])
            return FAIL(
                error, TAMIS_BAD_FILE,
                "the tensor %s has another shape than its layer's first expert; download the file again",
                matrix->name);
        struct source_tensor part = source_plain(*matrix, matrix->name);
        part.view.name = name;
        part.view.dimension_count = 3;
        part.view.dimensions[2] = count;
        part.view.rows *= count;
        part.continues = expert > 0;
        TRY(source_add(error, source, part));
    }
    *stacked += count;
    return TAMIS_OK;
}

static tamis_status list_tensors(struct error *error, struct source *source) {
    const int64_t count = tamis_gguf_tensor_count(source->file);
    if (count == 0)
        return FAIL(error, TAMIS_BAD_FILE, "the file holds no tensor; give a model, not only a vocabulary");
    int64_t experts = 0, stacked = 0;
    for (int64_t i = 0; i < count; i++) {
        struct gguf_tensor view = gguf_tensors(source->file)[i];
        TRY(gguf_check_type(error, &view));
        view.dimension_count += view.dimension_count == 0; // a scalar becomes a vector of one
        experts += is_one_expert(view.name);
        if (!is_one_expert(view.name))
            TRY(source_add(error, source, source_plain(view, view.name)));
        else if (strstr(view.name, ".0.weight"))
            TRY(stack_experts(error, source, &view, &stacked));
    }
    if (stacked != experts)
        return FAIL(error, TAMIS_BAD_FILE,
                    "a layer's experts are not numbered from 0 without gaps; download the file again");
    return TAMIS_OK;
}

static void copy_metadata(const tamis_gguf *file, struct gguf_writer *writer) {
    int64_t count;
    const struct gguf_entry *entries = gguf_entries(file, &count);
    for (int64_t i = 0; i < count; i++) {
        const struct gguf_string key = entries[i].key;
        if (!gguf_string_equals(key, GGUF_ALIGNMENT_KEY) && !gguf_string_equals(key, GGUF_FILE_TYPE_KEY) &&
            !gguf_string_equals(key, GGUF_QUANTIZATION_VERSION_KEY) && !gguf_is_split_key(key))
            gguf_add_entry(writer, &entries[i]);
    }
}

tamis_status source_open_gguf(struct error *error, const char *path, const char *name,
                              struct gguf_writer *writer, struct source *source) {
    TRY(gguf_open(error, path, &source->file));
    const tamis_status status = list_tensors(error, source);
    if (status != TAMIS_OK) {
        error_prefix(error, path);
        return status;
    }
    copy_metadata(source->file, writer);
    if (!gguf_has_key(source->file, "general.name"))
        model_card_add_name(name, path, writer);
    return TAMIS_OK;
}
