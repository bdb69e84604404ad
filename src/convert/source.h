// What a conversion reads: a Hugging Face folder or a GGUF file, seen as a list of tensors under GGUF names.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "io/gguf.h"
#include "io/gguf_writer.h"
#include "io/safetensors.h"

// From `start` on, each stretch of outer * inner runs is transposed: the source has [outer][inner][run], and
// the file [inner][outer][run]. Zeros keep the order.
struct reordering {
    int64_t start, outer, inner, run;
};

struct side {
    int64_t length, stride; // in weights
    struct reordering order;
};

// Where a matrix lies in a source's data. A vector has one column. Only floats may have gaps within a row.
struct layout {
    int64_t first; // weight
    struct side rows, columns;
};

enum change { CHANGE_NOTHING, CHANGE_ADD_ONE, CHANGE_NEGATED_EXP };

// A tensor of the file to write, or one matrix of such a stack.
struct source_tensor {
    // Of a supported type. Its name is from malloc and its data of any alignment. Its shape is the whole
    // tensor's, and its bytes are this part's.
    struct gguf_tensor view;
    const char *origin; // its name in the source, for messages; NULL if it was computed and not mapped
    bool continues;     // the stack of the one before it
    struct layout layout;
    enum change change; // to each weight
    // If not NULL, the data holds only MXFP4's codes, in the order of the weights, and this a byte for each
    // block.
    const uint8_t *exponents;
    struct mapping exponents_mapping;
};

// One that lies as the file wants it.
static inline struct source_tensor source_plain(struct gguf_tensor view, const char *origin) {
    return (struct source_tensor){
        view, origin,
        .layout = {0, .rows = {.length = 1}, .columns = {view.rows * view.dimensions[0], .stride = 1}}};
}

struct source {
    struct source_tensor *tensors;
    int64_t tensor_count;
    // What the tensors point into.
    tamis_gguf *file;
    struct safetensors weights;
    void *computed; // from malloc
};

// Each fills a zeroed source, which is to be closed whatever comes of it, and adds the model's metadata to
// the writer. The name is as in tamis_convert_options. Errors name the path.
tamis_status source_open_folder(struct error *error, const char *folder, const char *name,
                                struct gguf_writer *writer, struct source *source);
tamis_status source_open_gguf(struct error *error, const char *path, const char *name,
                              struct gguf_writer *writer, struct source *source);

// Appends a copy of the tensor and of its name.
tamis_status source_add(struct error *error, struct source *source, struct source_tensor tensor);

void source_close(struct source *source);
