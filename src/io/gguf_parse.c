// Walks a GGUF header once, and refuses anything that a later lookup could trip over.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "format/types.h"
#include "io/gguf_file.h"

#define CORRUPT(error, format, ...)                                                                          \
    FAIL(error, TAMIS_BAD_FILE, "the file is corrupt: " format "; download it again", __VA_ARGS__)

struct cursor {
    struct error *error;
    const struct mapping *mapping;
    int64_t at;
    int64_t limit; // where the header must end
};

static const uint8_t *here(const struct cursor *cursor) {
    return cursor->mapping->data + cursor->at;
}

// Checks that `count` items of `item_bytes` each lie ahead.
static tamis_status expect(const struct cursor *cursor, uint64_t count, int item_bytes) {
    if (count > (uint64_t)(larger(cursor->limit - cursor->at, 0) / item_bytes))
        return CORRUPT(cursor->error,
                       "a length before byte %" PRId64 " takes the header past the limit of %d MiB",
                       cursor->at, GGUF_MAX_HEADER_BYTES >> 20);
    const int64_t end = cursor->at + (int64_t)count * item_bytes;
    return end <= cursor->mapping->size ? TAMIS_OK : mapping_truncated(cursor->error, cursor->mapping, end);
}

static tamis_status skip(struct cursor *cursor, uint64_t count, int item_bytes) {
    TRY(expect(cursor, count, item_bytes));
    cursor->at += (int64_t)count * item_bytes;
    return TAMIS_OK;
}

static tamis_status read_bytes(struct cursor *cursor, void *value, int bytes) {
    const uint8_t *source = here(cursor);
    TRY(skip(cursor, 1, bytes));
    memcpy(value, source, (size_t)bytes);
    return TAMIS_OK;
}

static tamis_status read_string(struct cursor *cursor, struct gguf_string *string) {
    uint64_t length;
    TRY(read_bytes(cursor, &length, sizeof length));
    *string = (struct gguf_string){(const char *)here(cursor), length};
    return skip(cursor, length, 1);
}

static tamis_status read_kind(struct cursor *cursor, enum gguf_kind *kind) {
    uint32_t number;
    TRY(read_bytes(cursor, &number, sizeof number));
    if (number >= GGUF_KIND_COUNT)
        return CORRUPT(cursor->error, "a value before byte %" PRId64 " is of the unknown kind %" PRIu32,
                       cursor->at, number);
    *kind = (enum gguf_kind)number;
    return TAMIS_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): the depth is bounded
static tamis_status skip_values(struct cursor *cursor, enum gguf_kind kind, uint64_t count, int depth) {
    if (gguf_kind_bytes(kind))
        return skip(cursor, count, gguf_kind_bytes(kind));
    if (kind == GGUF_ARRAY && depth == GGUF_MAX_ARRAY_DEPTH)
        return CORRUPT(cursor->error, "arrays nest deeper than the limit of %d", GGUF_MAX_ARRAY_DEPTH);
    TRY(expect(cursor, count, sizeof(uint64_t))); // each has a length at least
    for (uint64_t i = 0; i < count; i++) {
        enum gguf_kind element_kind = GGUF_UINT8; // a string is an array of bytes with no kind before it
        uint64_t length;
        if (kind == GGUF_ARRAY)
            TRY(read_kind(cursor, &element_kind));
        TRY(read_bytes(cursor, &length, sizeof length));
        if (kind == GGUF_ARRAY && length > GGUF_MAX_ARRAY_LENGTH)
            return CORRUPT(cursor->error, "an array states %" PRIu64 " elements, past the limit of %d",
                           length, GGUF_MAX_ARRAY_LENGTH);
        TRY(skip_values(cursor, element_kind, length, depth + 1));
    }
    return TAMIS_OK;
}

static bool has_bytes(const struct mapping *mapping, int64_t at, const char *text) {
    const size_t length = strlen(text);
    return mapping->size >= at + (int64_t)length && memcmp(mapping->data + at, text, length) == 0;
}

static tamis_status refuse_other_format(struct error *error, const struct mapping *mapping) {
    static const char *const ggml_magics[] = {"lmgg", "fmgg", "tjgg"};
    for (size_t i = 0; i < COUNT_OF(ggml_magics); i++)
        if (has_bytes(mapping, 0, ggml_magics[i]))
            return FAIL(error, TAMIS_UNSUPPORTED,
                        "this is an old GGML file, which GGUF replaced; download a GGUF of the model");
    if (has_bytes(mapping, sizeof(uint64_t), "{\""))
        return FAIL(error, TAMIS_BAD_FILE,
                    "this is a safetensors file, not a GGUF; give the folder that holds it and config.json");
    if (has_bytes(mapping, 0, "PK\3\4"))
        return FAIL(
            error, TAMIS_BAD_FILE,
            "this is a zip archive or a PyTorch checkpoint, not a GGUF; download a GGUF of the model");
    return FAIL(error, TAMIS_BAD_FILE, "this is not a GGUF file; give a .gguf file or a Hugging Face folder");
}

static tamis_status read_version(struct cursor *cursor) {
    const int magic_bytes = sizeof GGUF_MAGIC - 1;
    if (memcmp(here(cursor), GGUF_MAGIC, (size_t)smaller(magic_bytes, cursor->mapping->size)) != 0)
        return refuse_other_format(cursor->error, cursor->mapping);
    TRY(skip(cursor, 1, magic_bytes));
    uint32_t version;
    TRY(read_bytes(cursor, &version, sizeof version));
    if (version == 2 || version == 3)
        return TAMIS_OK;
    if (version && version % (1U << 24) == 0)
        return FAIL(cursor->error, TAMIS_UNSUPPORTED,
                    "this GGUF is big-endian; download a little-endian one");
    return FAIL(cursor->error, TAMIS_UNSUPPORTED,
                "this is GGUF version %" PRIu32 ", and only 2 and 3 are read; %s", version,
                version == 1 ? "download a newer file" : "download it again, or upgrade tamis");
}

static tamis_status read_count(struct cursor *cursor, const char *what, int limit, int64_t *count) {
    uint64_t stated;
    TRY(read_bytes(cursor, &stated, sizeof stated));
    if (stated > (uint64_t)limit)
        return CORRUPT(cursor->error, "it states %" PRIu64 " %s, past the limit of %d", stated, what, limit);
    *count = (int64_t)stated;
    return TAMIS_OK;
}

// Returns a name that repeats, or NULL.
static const struct gguf_name *sort_index(struct gguf_name *index, int64_t count) {
    qsort(index, (size_t)count, sizeof *index, gguf_compare_names);
    for (int64_t i = 1; i < count; i++)
        if (gguf_compare_names(&index[i - 1], &index[i]) == 0)
            return &index[i];
    return NULL;
}

static tamis_status refuse_repeat(struct error *error, const char *what, const struct gguf_name *twice) {
    return twice ? CORRUPT(error, "the %s %.*s appears twice", what, GGUF_PRINT(twice->name)) : TAMIS_OK;
}

static tamis_status read_entries(struct cursor *cursor, tamis_gguf *file) {
    file->entries = calloc((size_t)file->entry_count + 1, sizeof *file->entries);
    file->entry_index = calloc((size_t)file->entry_count + 1, sizeof *file->entry_index);
    if (!file->entries || !file->entry_index)
        return FAIL_NO_MEMORY(cursor->error);
    for (int64_t i = 0; i < file->entry_count; i++) {
        struct gguf_entry *entry = &file->entries[i];
        TRY(read_string(cursor, &entry->key));
        TRY(read_kind(cursor, &entry->kind));
        entry->value = here(cursor);
        TRY(skip_values(cursor, entry->kind, 1, 0));
        entry->value_bytes = here(cursor) - entry->value;
        file->entry_index[i] = (struct gguf_name){entry->key, i};
    }
    return refuse_repeat(cursor->error, "key", sort_index(file->entry_index, file->entry_count));
}

// Far beyond any disk, and low enough that no sum of an offset and a size overflows.
static const int64_t max_data_bytes = INT64_C(1) << 56;

static tamis_status read_shape(struct cursor *cursor, struct gguf_tensor *tensor) {
    uint32_t count;
    TRY(read_bytes(cursor, &count, sizeof count));
    if (count > GGUF_MAX_DIMENSIONS)
        return CORRUPT(cursor->error, "tensor %.100s has %" PRIu32 " dimensions, past the limit of %d",
                       tensor->name, count, GGUF_MAX_DIMENSIONS);
    tensor->dimension_count = (int)count;
    tensor->rows = 1;
    int64_t volume = 1; // leaves out zeros, so that no product of some of the dimensions overflows
    for (int i = 0; i < GGUF_MAX_DIMENSIONS; i++) {
        int64_t length = 1;
        if (i < tensor->dimension_count)
            TRY(read_bytes(cursor, &length, sizeof length));
        if (length < 0 || !checked_multiply(volume, larger(length, 1), &volume) ||
            volume > max_data_bytes / (int64_t)sizeof(double))
            return CORRUPT(cursor->error, "tensor %.100s is impossibly large", tensor->name);
        tensor->dimensions[i] = length;
        tensor->rows *= i ? length : 1;
    }
    return TAMIS_OK;
}

static tamis_status read_tensor(struct cursor *cursor, struct gguf_tensor *tensor, int64_t *offset) {
    struct gguf_string name;
    TRY(read_string(cursor, &name));
    if (name.length > GGUF_MAX_NAME_BYTES || memchr(name.data, 0, name.length))
        return CORRUPT(cursor->error, "a tensor's name holds a NUL or is past the limit of %d bytes",
                       GGUF_MAX_NAME_BYTES);
    tensor->name = strndup(name.data, name.length);
    if (!tensor->name)
        return FAIL_NO_MEMORY(cursor->error);
    TRY(read_shape(cursor, tensor));
    TRY(read_bytes(cursor, &tensor->type, sizeof tensor->type));
    TRY(read_bytes(cursor, offset, sizeof *offset));

    const struct gguf_type type = gguf_describe_type(tensor->type);
    if (!type.name)
        return TAMIS_OK;
    if (tensor->dimensions[0] % type.block_weights)
        return CORRUPT(cursor->error, "tensor %.100s has rows of %" PRId64 ", no whole number of %s blocks",
                       tensor->name, tensor->dimensions[0], type.name);
    tensor->bytes = tensor->dimensions[0] / type.block_weights * type.block_bytes * tensor->rows;
    return TAMIS_OK;
}

// Whether the file ends just where the default alignment's padding would.
static bool ends_by_default(const struct cursor *cursor, const tamis_gguf *file, const int64_t *offsets) {
    int64_t end = 0;
    for (int64_t i = 0; i < file->tensor_count; i++)
        end = larger(end, smaller(offsets[i], max_data_bytes) + file->tensors[i].bytes);
    return file->mapping.size ==
           round_up(cursor->at, GGUF_DEFAULT_ALIGNMENT) + round_up(end, GGUF_DEFAULT_ALIGNMENT);
}

// The gguf package pads every shard to the alignment that only the first states. A shard that was padded to
// the default, as the format says, is told from those by its size.
static tamis_status read_alignment(const struct cursor *cursor, tamis_gguf *file, const int64_t *offsets) {
    if (ends_by_default(cursor, file, offsets))
        file->alignment = GGUF_DEFAULT_ALIGNMENT;
    TRY(gguf_get_integer(cursor->error, file, GGUF_ALIGNMENT_KEY, GGUF_OPTIONAL, 1, UINT32_MAX,
                         &file->alignment));
    if (file->alignment % 8)
        return CORRUPT(cursor->error, "%s is %" PRId64 ", no multiple of 8", GGUF_ALIGNMENT_KEY,
                       file->alignment);
    return TAMIS_OK;
}

// Offsets count from the end of the header, which is known only once every tensor has been read.
static tamis_status place_tensors(const struct cursor *cursor, tamis_gguf *file, const int64_t *offsets) {
    TRY(read_alignment(cursor, file, offsets));
    const int64_t alignment = file->alignment;
    const int64_t start = round_up(cursor->at, alignment);
    int64_t end = 0;
    for (int64_t i = 0; i < file->tensor_count; i++) {
        if (offsets[i] < 0 || offsets[i] > max_data_bytes || offsets[i] % alignment)
            return CORRUPT(cursor->error, "tensor %.100s has the %s offset %" PRIu64, file->tensors[i].name,
                           offsets[i] % alignment ? "misaligned" : "impossible", (uint64_t)offsets[i]);
        end = larger(end, start + offsets[i] + file->tensors[i].bytes);
    }
    if (end > file->mapping.size)
        return mapping_truncated(cursor->error, &file->mapping, end);
    // Tensors that shared their bytes would let a small file ask for any amount of memory, disk and time.
    int64_t room = end - start;
    for (int64_t i = 0; i < file->tensor_count; i++) {
        room -= file->tensors[i].bytes;
        if (room < 0)
            return CORRUPT(cursor->error, "tensors up to %.100s overlap, and claim more bytes than it holds",
                           file->tensors[i].name);
        if (type_find(file->tensors[i].type)) {
            file->tensors[i].data = file->mapping.data + start + offsets[i];
            file->tensors[i].mapping = file->mapping;
        }
    }
    return TAMIS_OK;
}

tamis_status gguf_index_tensors(struct error *error, tamis_gguf *file, const struct gguf_name **twice) {
    free(file->tensor_index);
    file->tensor_index = calloc((size_t)file->tensor_count + 1, sizeof *file->tensor_index);
    if (!file->tensor_index)
        return FAIL_NO_MEMORY(error);
    for (int64_t i = 0; i < file->tensor_count; i++)
        file->tensor_index[i] = (struct gguf_name){gguf_string_of(file->tensors[i].name), i};
    *twice = sort_index(file->tensor_index, file->tensor_count);
    return TAMIS_OK;
}

static tamis_status read_tensors(struct cursor *cursor, tamis_gguf *file, int64_t *offsets) {
    file->tensors = calloc((size_t)file->tensor_count + 1, sizeof *file->tensors);
    if (!file->tensors)
        return FAIL_NO_MEMORY(cursor->error);
    for (int64_t i = 0; i < file->tensor_count; i++)
        TRY(read_tensor(cursor, &file->tensors[i], &offsets[i]));
    const struct gguf_name *twice;
    TRY(gguf_index_tensors(cursor->error, file, &twice));
    TRY(refuse_repeat(cursor->error, "tensor", twice));
    return place_tensors(cursor, file, offsets);
}

tamis_status gguf_parse_metadata(struct error *error, tamis_gguf *file) {
    struct cursor cursor = {error, &file->mapping, 0, GGUF_MAX_HEADER_BYTES};
    TRY(read_version(&cursor));
    TRY(read_count(&cursor, "tensors", GGUF_MAX_TENSORS, &file->tensor_count));
    TRY(read_count(&cursor, "keys", GGUF_MAX_KEYS, &file->entry_count));
    TRY(read_entries(&cursor, file));
    file->tensors_at = cursor.at;
    return TAMIS_OK;
}

// Earlier versions are older than GGUF, so a file that states one is taken to mean the usual layout.
static tamis_status refuse_newer_blocks(struct error *error, const tamis_gguf *file) {
    int64_t version = 0;
    TRY(gguf_get_integer(error, file, GGUF_QUANTIZATION_VERSION_KEY, GGUF_OPTIONAL, 0, INT64_MAX, &version));
    if (version > GGUF_QUANTIZATION_VERSION)
        return FAIL(error, TAMIS_UNSUPPORTED, "%s is %" PRId64 ", and tamis reads %d; try a newer tamis",
                    GGUF_QUANTIZATION_VERSION_KEY, version, GGUF_QUANTIZATION_VERSION);
    return TAMIS_OK;
}

tamis_status gguf_parse_tensors(struct error *error, tamis_gguf *file, int64_t inherited_alignment) {
    TRY(refuse_newer_blocks(error, file));
    struct cursor cursor = {error, &file->mapping, file->tensors_at,
                            GGUF_MAX_HEADER_BYTES - file->header_bytes};
    file->alignment = inherited_alignment;
    int64_t *offsets = calloc((size_t)file->tensor_count + 1, sizeof *offsets);
    const tamis_status status = offsets ? read_tensors(&cursor, file, offsets) : FAIL_NO_MEMORY(error);
    free(offsets);
    file->header_bytes += cursor.at;
    return status;
}
