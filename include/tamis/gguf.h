/* The tensors and the metadata of a GGUF file, mapped into host memory. */
#ifndef TAMIS_GGUF_H
#define TAMIS_GGUF_H

#include <stddef.h>
#include <stdint.h>

#include "array.h"
#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Read-only once open, so threads may share it. The caller reads its tensors straight from the mapping,
 * so the file must not be overwritten while it is open. */
typedef struct tamis_gguf tamis_gguf;

/* Maps a little-endian GGUF file of version 2 or 3, and checks that every tensor lies within it. Any shard
 * of a split model, NAME-00001-of-0000N.gguf and so on, opens all of them as one file. It fails with
 * TAMIS_IO_ERROR or TAMIS_BAD_FILE. The context only takes the error, and need not outlive the file. */
TAMIS_API tamis_status tamis_gguf_open(tamis_context *context, const char *path, tamis_gguf **file);

enum {
    TAMIS_HEADER_SKIP_WEIGHTS = 1,   /* pass any architecture and any type of tensor */
    TAMIS_HEADER_SKIP_VOCABULARY = 2 /* pass any tokenizer */
};

/* Reads only the header of one file or shard, whose tensors may be absent, as during a download. It gives
 * TAMIS_UNSUPPORTED if the header names a version, an architecture, a feature, a type or a tokenizer that
 * this release cannot run. A header that is corrupt or not all there gives TAMIS_BAD_FILE, and a file that
 * cannot be read TAMIS_IO_ERROR. Loading checks more. The error does not name the path. */
TAMIS_API tamis_status tamis_gguf_check_header(tamis_context *context, const char *path, uint32_t flags);

/* Ends the life of every name and array taken from the file. NULL is ignored. */
TAMIS_API void tamis_gguf_close(tamis_gguf *file);

/* The tensors in all shards; 0 for NULL. */
TAMIS_API int64_t tamis_gguf_tensor_count(const tamis_gguf *file);

/* The name of the tensor at an index, in the file's order, or NULL if there is none. */
TAMIS_API const char *tamis_gguf_tensor_name(const tamis_gguf *file, int64_t index);

/* Fills an array, whose struct_size the caller has set, with a view of the named tensor in host memory.
 * Its first GGUF dimension is the columns and the product of the others is the rows. A tensor whose type
 * this release does not know gives TAMIS_UNSUPPORTED. A name that the file lacks gives
 * TAMIS_INVALID_ARGUMENT, and a file that has been overwritten TAMIS_BAD_FILE. The data is read-only, and a
 * GPU needs a copy of it. */
TAMIS_API tamis_status tamis_gguf_tensor(tamis_context *context, const tamis_gguf *file, const char *name,
                                         tamis_array *tensor);

enum { TAMIS_GGUF_MAX_DIMENSIONS = 4 };

/* Writes the dimensions of the tensor at an index, of any type, as the file lists them: the columns first.
 * There must be room for TAMIS_GGUF_MAX_DIMENSIONS. Returns how many there are, or -1 if there is no such
 * tensor or dimensions is NULL. */
TAMIS_API int32_t tamis_gguf_tensor_dimensions(const tamis_gguf *file, int64_t index, int64_t *dimensions);

/* The keys of the metadata, which are the first shard's; 0 for NULL. */
TAMIS_API int64_t tamis_gguf_metadata_count(const tamis_gguf *file);

/* A key and its value. Both lie in the file's mapping, at any alignment, and no NUL follows them. */
typedef struct tamis_gguf_entry {
    uint32_t struct_size;
    uint32_t kind; /* GGUF's number for the value's type, such as 4 for UINT32, 8 for STRING or 9 for ARRAY */
    const char *key;
    size_t key_bytes;
    /* As GGUF encodes it, with every length checked. A string starts with its uint64_t length, and an array
     * with its elements' uint32_t kind and their uint64_t count. */
    const void *value;
    size_t value_bytes;
} tamis_gguf_entry;

#define TAMIS_GGUF_ENTRY                                                                                     \
    { sizeof(tamis_gguf_entry), 0, NULL, 0, NULL, 0 }

/* Fills an entry, which starts as TAMIS_GGUF_ENTRY, with the one at an index, in the file's order. A file
 * that has been overwritten gives TAMIS_BAD_FILE. */
TAMIS_API tamis_status tamis_gguf_metadata(tamis_context *context, const tamis_gguf *file, int64_t index,
                                           tamis_gguf_entry *entry);

#ifdef __cplusplus
}
#endif

#endif
