// The inside of an open GGUF file, for the parts of the reader.
#pragma once

#include "io/gguf.h"
#include "io/mapping.h"

// A row of an index that is sorted by name.
struct gguf_name {
    struct gguf_string name;
    int64_t index;
};

struct tamis_gguf {
    struct mapping mapping;
    struct mapping *later_mappings; // of a split model's other shards
    int later_count;
    int64_t alignment;
    int64_t entry_count;
    struct gguf_entry *entries;
    struct gguf_name *entry_index;
    int64_t tensor_count;
    struct gguf_tensor *tensors; // each name is from malloc
    struct gguf_name *tensor_index;
};

// For qsort and bsearch.
int gguf_compare_names(const void *a, const void *b);

// Builds the index of tensors anew. `twice` becomes a name that repeats, or NULL.
tamis_status gguf_index_tensors(struct error *error, tamis_gguf *file, const struct gguf_name **twice);

// Opens just this file, even if it is a shard. `alignment` is the first shard's, or the default. Errors do
// not name the path.
tamis_status gguf_open_alone(struct error *error, const char *path, int64_t alignment, tamis_gguf **file);

// Fills a file of which only the mapping and the inherited alignment are set. After a failure the file is fit
// only to be closed.
tamis_status gguf_parse(struct error *error, tamis_gguf *file);
