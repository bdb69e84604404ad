// A safetensors file is the length of a JSON header, that header, and then the tensors' bytes.
#include "io/safetensors.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "io/json.h"
#include "io/mapping.h"

#define SINGLE_NAME "model.safetensors"
#define INDEX_NAME SINGLE_NAME ".index.json"

struct shard {
    char name[NAME_MAX + 1];
    struct mapping mapping;
};

// Far past any file, and low enough that sums of two cannot overflow.
static const int64_t max_integer = INT64_C(1) << 53;

static const struct json_limits limits = {.values = SAFETENSORS_MAX_VALUES};

static tamis_status read_type(struct error *error, const char *dtype, struct safetensor *tensor) {
    static const tamis_type types[] = {TAMIS_F32, TAMIS_F16, TAMIS_BF16};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        tensor->type = types[i];
        if (strcmp(dtype, tamis_type_name(types[i])) == 0)
            return TAMIS_OK;
    }
    tensor->type = SAFETENSOR_U8;
    if (strcmp(dtype, "U8") == 0)
        return TAMIS_OK;
    return FAIL(error, TAMIS_UNSUPPORTED,
                "tensor %.100s has the unsupported type %.20s; use the model's F32, F16 or BF16 release",
                tensor->name, dtype);
}

static bool read_shape(const json_object *shape, struct safetensor *tensor) {
    if (!json_object_is_type(shape, json_type_array))
        return false;
    tensor->bytes = tensor->type == SAFETENSOR_U8 ? 1 : tamis_row_bytes(tensor->type, 1);
    for (int64_t i = 0; i < json_length(shape); i++) {
        int64_t length;
        if (tensor->dimension_count == SAFETENSORS_MAX_DIMENSIONS ||
            !json_integer(json_item(shape, i), 0, max_integer, &length) ||
            !checked_multiply(tensor->bytes, length, &tensor->bytes))
            return false;
        tensor->shape[tensor->dimension_count++] = length;
    }
    return true;
}

// Raises *needed to the tensor's end, and leaves its data NULL if the file is shorter than that.
static tamis_status read_tensor(struct error *error, const char *name, const json_object *entry,
                                const struct mapping *mapping, int64_t start, struct safetensor *tensor,
                                int64_t *needed) {
    *tensor = (struct safetensor){.name = strdup(name)};
    if (!tensor->name)
        return FAIL_NO_MEMORY(error);
    const char *dtype = json_text(json_member(entry, "dtype"));
    if (dtype)
        TRY(read_type(error, dtype, tensor));
    const json_object *offsets = json_member(entry, "data_offsets");
    int64_t begin;
    int64_t end;
    if (!dtype || !read_shape(json_member(entry, "shape"), tensor) || json_length(offsets) != 2 ||
        !json_integer(json_item(offsets, 0), 0, max_integer, &begin) ||
        !json_integer(json_item(offsets, 1), 0, max_integer, &end) || end - begin != tensor->bytes)
        return FAIL(error, TAMIS_BAD_FILE,
                    "the file is corrupt: tensor %.100s has a bad type, shape or offset; download it again",
                    tensor->name);
    tensor->mapping = *mapping;
    *needed = larger(*needed, start + end);
    if (*needed <= mapping->size)
        tensor->data = mapping->data + start + begin;
    return TAMIS_OK;
}

// An empty tensor comes before the one that starts where it does.
static int compare_places(const void *a, const void *b) {
    const struct safetensor *first = a, *second = b;
    if (first->data != second->data)
        return first->data < second->data ? -1 : 1;
    return (first->bytes > second->bytes) - (first->bytes < second->bytes);
}

// The format wants every byte after the header in exactly one tensor.
static tamis_status check_coverage(struct error *error, struct safetensor *tensors, int64_t count,
                                   const uint8_t *at, const uint8_t *end) {
    qsort(tensors, (size_t)count, sizeof *tensors, compare_places);
    for (int64_t i = 0; i < count; i++) {
        if (tensors[i].data != at)
            return FAIL(error, TAMIS_BAD_FILE, "the file is corrupt: tensor %.100s %s; download it again",
                        tensors[i].name, tensors[i].data < at ? "overlaps another" : "follows a gap");
        at += tensors[i].bytes;
    }
    if (at != end)
        return FAIL(error, TAMIS_BAD_FILE,
                    "the file is corrupt: its last %td bytes are in no tensor; download it again", end - at);
    return TAMIS_OK;
}

static tamis_status read_tensors(struct error *error, const json_object *header,
                                 const struct mapping *mapping, int64_t start, struct safetensors *weights) {
    const int64_t count = weights->tensor_count + json_object_object_length(header);
    if (count > SAFETENSORS_MAX_TENSORS)
        return FAIL(error, TAMIS_UNSUPPORTED, "the model is past the limit of %d tensors; use a smaller one",
                    SAFETENSORS_MAX_TENSORS);
    struct safetensor *grown = realloc(weights->tensors, ((size_t)count + 1) * sizeof *grown);
    if (!grown)
        return FAIL_NO_MEMORY(error);
    weights->tensors = grown;
    const int64_t first = weights->tensor_count;
    int64_t needed = 0;
    for (struct json_members entry = json_members(header); json_next(&entry);)
        if (strcmp(entry.name, "__metadata__") != 0)
            TRY(read_tensor(error, entry.name, entry.value, mapping, start, &grown[weights->tensor_count++],
                            &needed));
    if (needed > mapping->size)
        return mapping_truncated(error, mapping, needed);
    return check_coverage(error, grown + first, weights->tensor_count - first, mapping->data + start,
                          mapping->data + mapping->size);
}

static tamis_status read_file(struct error *error, const struct mapping *mapping,
                              struct safetensors *weights) {
    uint64_t header_bytes;
    const int64_t prefix = sizeof header_bytes;
    if (mapping->size <= prefix)
        return mapping_truncated(error, mapping, prefix + 1);
    memcpy(&header_bytes, mapping->data, sizeof header_bytes);
    if (header_bytes > UINT32_MAX || mapping->data[prefix] != '{')
        return FAIL(error, TAMIS_BAD_FILE, "this is not a safetensors file; download it again");
    const int64_t start = prefix + (int64_t)header_bytes;
    if (start > mapping->size)
        return mapping_truncated(error, mapping, start);
    weights->header_bytes += (int64_t)header_bytes;
    if (weights->header_bytes > SAFETENSORS_MAX_HEADER_BYTES)
        return FAIL(error, TAMIS_BAD_FILE,
                    "the model's headers are past the limit of %d MiB; download it again",
                    SAFETENSORS_MAX_HEADER_BYTES >> 20);
    json_object *header;
    TRY(json_parse(error, (const char *)mapping->data + prefix, (int64_t)header_bytes, limits, &header));
    const tamis_status status = read_tensors(error, header, mapping, start, weights);
    json_object_put(header);
    return status;
}

// Does nothing for a shard that is already open.
static tamis_status open_shard(struct error *error, const char *folder, const char *name,
                               struct safetensors *weights) {
    for (int i = weights->shard_count - 1; i >= 0; i--)
        if (strcmp(weights->shards[i].name, name) == 0)
            return TAMIS_OK;
    if (weights->shard_count == SAFETENSORS_MAX_SHARDS)
        return FAIL(error, TAMIS_UNSUPPORTED,
                    "%s: the model is past the limit of %d shards; save it in fewer", folder,
                    SAFETENSORS_MAX_SHARDS);
    char path[PATH_MAX];
    TRY(path_join(error, folder, name, path));
    struct shard *shard = &weights->shards[weights->shard_count++];
    memcpy(shard->name, name, strlen(name) + 1);
    tamis_status status = mapping_open(error, path, &shard->mapping);
    if (status == TAMIS_OK)
        status = read_file(error, &shard->mapping, weights);
    if (status != TAMIS_OK)
        error_prefix(error, path);
    return status;
}

// A name that cannot lead out of the folder. Links in it are followed: the Hugging Face cache is made of
// them.
static bool is_plain_name(const char *name) {
    return name && *name && *name != '.' && !strchr(name, '/') && strlen(name) <= NAME_MAX;
}

static tamis_status open_listed_shards(struct error *error, const char *folder, const json_object *map,
                                       struct safetensors *weights) {
    if (!json_members(map).next)
        return FAIL(error, TAMIS_BAD_FILE, "%s: " INDEX_NAME " has no weight_map; download it again", folder);
    for (struct json_members item = json_members(map); json_next(&item);) {
        if (!is_plain_name(json_text(item.value)))
            return FAIL(error, TAMIS_BAD_FILE,
                        "%s: " INDEX_NAME " does not put %.100s in a file of this folder; download it again",
                        folder, item.name);
        TRY(open_shard(error, folder, json_text(item.value), weights));
    }
    return TAMIS_OK;
}

// A single file comes before an index, as it does in transformers.
static tamis_status open_shards(struct error *error, const char *folder, struct safetensors *weights) {
    if (folder_has(folder, SINGLE_NAME))
        return open_shard(error, folder, SINGLE_NAME, weights);
    if (folder_has(folder, INDEX_NAME)) {
        json_object *index;
        TRY(json_load(error, folder, INDEX_NAME, limits, &index));
        const tamis_status status =
            open_listed_shards(error, folder, json_member(index, "weight_map"), weights);
        json_object_put(index);
        return status;
    }
    if (folder_has(folder, "pytorch_model.bin") || folder_has(folder, "pytorch_model.bin.index.json"))
        return FAIL(error, TAMIS_UNSUPPORTED,
                    "%s: the weights are only in PyTorch's .bin format; load the model in transformers and "
                    "call save_pretrained to get safetensors",
                    folder);
    return FAIL(error, TAMIS_IO_ERROR,
                "%s: there is no " SINGLE_NAME " or " INDEX_NAME "; download the model's weights", folder);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct safetensor *)a)->name, ((const struct safetensor *)b)->name);
}

tamis_status safetensors_open(struct error *error, const char *folder, struct safetensors *weights) {
    *weights = (struct safetensors){.shards = calloc(SAFETENSORS_MAX_SHARDS, sizeof *weights->shards)};
    if (!weights->shards)
        return FAIL_NO_MEMORY(error);
    TRY(open_shards(error, folder, weights));
    if (weights->tensor_count == 0)
        return FAIL(error, TAMIS_BAD_FILE, "%s: the weights hold no tensor; download them again", folder);
    qsort(weights->tensors, (size_t)weights->tensor_count, sizeof *weights->tensors, compare_names);
    for (int64_t i = 1; i < weights->tensor_count; i++)
        if (compare_names(&weights->tensors[i - 1], &weights->tensors[i]) == 0)
            return FAIL(error, TAMIS_BAD_FILE, "%s: tensor %.100s appears twice; download the weights again",
                        folder, weights->tensors[i].name);
    return TAMIS_OK;
}

void safetensors_close(struct safetensors *weights) {
    for (int64_t i = 0; i < weights->tensor_count; i++)
        free(weights->tensors[i].name);
    for (int i = 0; i < weights->shard_count; i++)
        mapping_close(&weights->shards[i].mapping);
    free(weights->tensors);
    free(weights->shards);
    *weights = (struct safetensors){0};
}

const struct safetensor *safetensors_find(const struct safetensors *weights, const char *name) {
    const struct safetensor wanted = {.name = (char *)name};
    return bsearch(&wanted, weights->tensors, (size_t)weights->tensor_count, sizeof wanted, compare_names);
}
