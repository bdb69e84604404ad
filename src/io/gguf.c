// Opening a GGUF file, and finding things in it by name.
#include "io/gguf.h"

#include <stdlib.h>
#include <string.h>

#include "base/context.h"
#include "base/name_list.h"
#include "base/versioned.h"
#include "format/types.h"
#include "io/gguf_file.h"

static tamis_status create(struct error *error, tamis_gguf **file) {
    *file = calloc(1, sizeof **file);
    return *file ? TAMIS_OK : FAIL_NO_MEMORY(error);
}

tamis_status gguf_open_metadata(struct error *error, const char *path, tamis_gguf **file) {
    TRY(create(error, file));
    TRY(mapping_open(error, path, &(*file)->mapping));
    return gguf_parse_metadata(error, *file);
}

tamis_status gguf_finish_opening(struct error *error, tamis_status status, const char *name,
                                 tamis_gguf **file) {
    if (status != TAMIS_OK) {
        error_prefix(error, name);
        tamis_gguf_close(*file);
        *file = NULL;
    }
    return status;
}

static tamis_status open_descriptor(struct error *error, int descriptor, const char *name,
                                    tamis_gguf **file) {
    TRY(create(error, file));
    TRY(mapping_open_descriptor(error, descriptor, name, &(*file)->mapping));
    TRY(gguf_parse_metadata(error, *file));
    return gguf_parse_tensors(error, *file, GGUF_DEFAULT_ALIGNMENT);
}

tamis_status gguf_open_descriptor(struct error *error, int descriptor, const char *name, tamis_gguf **file) {
    return gguf_finish_opening(error, open_descriptor(error, descriptor, name, file), name, file);
}

tamis_status gguf_check_unchanged(struct error *error, const tamis_gguf *file, tamis_status status) {
    if (!file)
        return status;
    for (int i = 0; i < file->later_count; i++)
        status = mapping_check(error, &file->later_mappings[i], status);
    return mapping_check(error, &file->mapping, status);
}

int gguf_compare_names(const void *a, const void *b) {
    const struct gguf_string first = ((const struct gguf_name *)a)->name;
    const struct gguf_string second = ((const struct gguf_name *)b)->name;
    if (first.length != second.length)
        return first.length < second.length ? -1 : 1;
    return memcmp(first.data, second.data, first.length);
}

static const struct gguf_name *find_name(const struct gguf_name *index, int64_t count, const char *name) {
    const struct gguf_name wanted = {gguf_string_of(name), 0};
    return bsearch(&wanted, index, (size_t)count, sizeof *index, gguf_compare_names);
}

const struct gguf_entry *gguf_entries(const tamis_gguf *file, int64_t *count) {
    *count = file->entry_count;
    return file->entries;
}

const struct gguf_entry *gguf_find_entry(const tamis_gguf *file, const char *key) {
    const struct gguf_name *found = find_name(file->entry_index, file->entry_count, key);
    return found ? &file->entries[found->index] : NULL;
}

const struct gguf_tensor *gguf_tensors(const tamis_gguf *file) {
    return file->tensors;
}

const struct gguf_tensor *gguf_find_tensor(const tamis_gguf *file, const char *name) {
    const struct gguf_name *found = find_name(file->tensor_index, file->tensor_count, name);
    return found ? &file->tensors[found->index] : NULL;
}

tamis_status gguf_check_type(struct error *error, const struct gguf_tensor *tensor) {
    if (type_find(tensor->type))
        return TAMIS_OK;
    struct name_list supported = {0};
    for (int i = 0; i < weight_type_count; i++)
        name_list_add(&supported, weight_types[i].name);
    const char *name = gguf_describe_type(tensor->type).name;
    if (name)
        return FAIL(error, TAMIS_UNSUPPORTED,
                    "tensor %.100s has the unsupported type %s; use a file made of %s", tensor->name, name,
                    supported.text);
    return FAIL(error, TAMIS_UNSUPPORTED, "tensor %.100s has the unknown type %d; use a file made of %s",
                tensor->name, tensor->type, supported.text);
}

tamis_status tamis_gguf_open(tamis_context *context, const char *path, tamis_gguf **file) {
    if (file)
        *file = NULL;
    TRY(context_check(context));
    if (!path || !file)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "tamis_gguf_open: path or file is NULL");
    TRY(gguf_open(&context->error, path, file));
    mapping_keep_sigbus(&(*file)->mapping);
    for (int i = 0; i < (*file)->later_count; i++)
        mapping_keep_sigbus(&(*file)->later_mappings[i]);
    return TAMIS_OK;
}

void tamis_gguf_close(tamis_gguf *file) {
    if (!file)
        return;
    for (int64_t i = 0; file->tensors && i < file->tensor_count; i++)
        free((char *)file->tensors[i].name);
    free(file->tensors);
    free(file->tensor_index);
    free(file->entries);
    free(file->entry_index);
    mapping_close(&file->mapping);
    for (int i = 0; i < file->later_count; i++)
        mapping_close(&file->later_mappings[i]);
    free(file->later_mappings);
    free(file);
}

int64_t tamis_gguf_tensor_count(const tamis_gguf *file) {
    return file ? file->tensor_count : 0;
}

const char *tamis_gguf_tensor_name(const tamis_gguf *file, int64_t index) {
    return file && index >= 0 && index < file->tensor_count ? file->tensors[index].name : NULL;
}

tamis_status tamis_gguf_tensor(tamis_context *context, const tamis_gguf *file, const char *name,
                               tamis_array *tensor) {
    TRY(context_check(context));
    struct error *error = &context->error;
    if (!file || !name)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "tamis_gguf_tensor: file or name is NULL");
    const struct gguf_tensor *found = gguf_find_tensor(file, name);
    if (!found)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "the file has no tensor %.100s; tamis_gguf_tensor_name lists those it has", name);
    TRY(mapping_check(error, &found->mapping, gguf_check_type(error, found)));
    const tamis_array view = TAMIS_ARRAY(found->data, found->type, found->rows, found->dimensions[0]);
    return versioned_write(error, "tensor", tensor, &view, sizeof view);
}

int32_t tamis_gguf_tensor_dimensions(const tamis_gguf *file, int64_t index, int64_t *dimensions) {
    _Static_assert((int)GGUF_MAX_DIMENSIONS == (int)TAMIS_GGUF_MAX_DIMENSIONS, "the caller has room for all");
    if (!tamis_gguf_tensor_name(file, index) || !dimensions)
        return -1;
    const struct gguf_tensor *tensor = &file->tensors[index];
    memcpy(dimensions, tensor->dimensions, (size_t)tensor->dimension_count * sizeof *dimensions);
    return tensor->dimension_count;
}

int64_t tamis_gguf_metadata_count(const tamis_gguf *file) {
    return file ? file->entry_count : 0;
}

tamis_status tamis_gguf_metadata(tamis_context *context, const tamis_gguf *file, int64_t index,
                                 tamis_gguf_entry *entry) {
    TRY(context_check(context));
    struct error *error = &context->error;
    if (index < 0 || index >= tamis_gguf_metadata_count(file))
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "tamis_gguf_metadata: file is NULL, or has no such entry");
    TRY(mapping_check(error, &file->mapping, TAMIS_OK));
    const struct gguf_entry *found = &file->entries[index];
    const tamis_gguf_entry ours = {sizeof ours,       found->kind,  found->key.data,
                                   found->key.length, found->value, (size_t)found->value_bytes};
    return versioned_write(error, "entry", entry, &ours, sizeof ours);
}
