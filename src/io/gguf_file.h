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
    int64_t entry_count;
    struct gguf_entry *entries;
    struct gguf_name *entry_index;
    int64_t tensor_count;
    struct gguf_tensor *tensors; // each name is from malloc
    struct gguf_name *tensor_index;
};

// For qsort and bsearch.
int gguf_compare_names(const void *a, const void *b);

// Fills a zeroed file from its mapping. After a failure the file is fit only to be closed.
tamis_status gguf_parse(struct error *error, tamis_gguf *file);
