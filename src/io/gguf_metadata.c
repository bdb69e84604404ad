// Typed reading of metadata. Opening checked every length, so nothing here looks at the end of the file.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "io/gguf.h"

bool gguf_has_key(const tamis_gguf *file, const char *key) {
    return gguf_find_entry(file, key) != NULL;
}

bool gguf_string_equals(struct gguf_string string, const char *text) {
    return string.length == strlen(text) && (!string.length || memcmp(string.data, text, string.length) == 0);
}

static tamis_status absent(struct error *error, const char *key, enum gguf_need need) {
    if (need == GGUF_OPTIONAL)
        return TAMIS_OK;
    return FAIL(error, TAMIS_BAD_FILE, "the key %s is missing; download or convert the model again", key);
}

static tamis_status wrong_kind(struct error *error, const char *key, const char *wanted) {
    return FAIL(error, TAMIS_BAD_FILE, "the key %s is not %s; download or convert the model again", key,
                wanted);
}

static uint64_t load_unsigned(const uint8_t *at, int bytes) {
    uint64_t value = 0;
    memcpy(&value, at, (size_t)bytes);
    return value;
}

// False for another kind. An unsigned value that int64_t cannot hold counts as another kind.
static bool load_integer(enum gguf_kind kind, const uint8_t *at, int64_t *value) {
    const int bytes = gguf_kind_bytes(kind);
    if (kind == GGUF_UINT8 || kind == GGUF_UINT16 || kind == GGUF_UINT32 || kind == GGUF_UINT64) {
        *value = (int64_t)load_unsigned(at, bytes);
        return *value >= 0;
    }
    if (kind == GGUF_INT8 || kind == GGUF_INT16 || kind == GGUF_INT32 || kind == GGUF_INT64) {
        const int unused_bits = 64 - 8 * bytes;
        *value = (int64_t)(load_unsigned(at, bytes) << unused_bits) >> unused_bits;
        return true;
    }
    return false;
}

static bool load_real(enum gguf_kind kind, const uint8_t *at, double *value) {
    int64_t integer;
    float single;
    if (kind == GGUF_FLOAT64) {
        memcpy(value, at, sizeof *value);
    } else if (kind == GGUF_FLOAT32) {
        memcpy(&single, at, sizeof single);
        *value = single;
    } else if (load_integer(kind, at, &integer)) {
        *value = (double)integer;
    } else {
        return false;
    }
    return true;
}

static struct gguf_string load_string(const uint8_t *at) {
    return (struct gguf_string){(const char *)at + sizeof(uint64_t), load_unsigned(at, sizeof(uint64_t))};
}

static tamis_status read_integer(struct error *error, const char *key, enum gguf_kind kind, const uint8_t *at,
                                 int64_t minimum, int64_t maximum, int64_t *value) {
    int64_t found;
    if (!load_integer(kind, at, &found))
        return wrong_kind(error, key, "an integer below 2^63");
    if (found < minimum || found > maximum)
        return FAIL(error, TAMIS_BAD_FILE,
                    "the key %s is %" PRId64 ", outside %" PRId64 " to %" PRId64
                    "; download or convert the model again",
                    key, found, minimum, maximum);
    *value = found;
    return TAMIS_OK;
}

tamis_status gguf_get_integer(struct error *error, const tamis_gguf *file, const char *key,
                              enum gguf_need need, int64_t minimum, int64_t maximum, int64_t *value) {
    const struct gguf_entry *entry = gguf_find_entry(file, key);
    return entry ? read_integer(error, key, entry->kind, entry->value, minimum, maximum, value)
                 : absent(error, key, need);
}

tamis_status gguf_get_real(struct error *error, const tamis_gguf *file, const char *key, enum gguf_need need,
                           double *value) {
    const struct gguf_entry *entry = gguf_find_entry(file, key);
    if (!entry)
        return absent(error, key, need);
    double found;
    if (!load_real(entry->kind, entry->value, &found) || !isfinite(found))
        return wrong_kind(error, key, "a finite number");
    *value = found;
    return TAMIS_OK;
}

tamis_status gguf_get_bool(struct error *error, const tamis_gguf *file, const char *key, enum gguf_need need,
                           bool *value) {
    const struct gguf_entry *entry = gguf_find_entry(file, key);
    if (!entry)
        return absent(error, key, need);
    if (entry->kind != GGUF_BOOL || *entry->value > 1)
        return wrong_kind(error, key, "true or false");
    *value = *entry->value != 0;
    return TAMIS_OK;
}

tamis_status gguf_get_string(struct error *error, const tamis_gguf *file, const char *key,
                             enum gguf_need need, struct gguf_string *value) {
    const struct gguf_entry *entry = gguf_find_entry(file, key);
    if (!entry)
        return absent(error, key, need);
    if (entry->kind != GGUF_STRING)
        return wrong_kind(error, key, "a string");
    *value = load_string(entry->value);
    return TAMIS_OK;
}

struct array {
    enum gguf_kind kind;
    int64_t count;
    const uint8_t *elements;
};

// Anything but an array has elements of the kind GGUF_KIND_COUNT.
static struct array load_array(const struct gguf_entry *entry) {
    if (entry->kind != GGUF_ARRAY)
        return (struct array){GGUF_KIND_COUNT, 0, NULL};
    const uint8_t *count = entry->value + sizeof(uint32_t);
    return (struct array){(enum gguf_kind)load_unsigned(entry->value, sizeof(uint32_t)),
                          (int64_t)load_unsigned(count, sizeof(uint64_t)), count + sizeof(uint64_t)};
}

tamis_status gguf_get_layer_integer(struct error *error, const tamis_gguf *file, const char *key,
                                    enum gguf_need need, int64_t layers, int64_t minimum, int64_t maximum,
                                    int64_t *value) {
    const struct gguf_entry *entry = gguf_find_entry(file, key);
    if (!entry || entry->kind != GGUF_ARRAY)
        return gguf_get_integer(error, file, key, need, minimum, maximum, value);
    const struct array array = load_array(entry);
    if (array.count == 0 || array.count != layers)
        return wrong_kind(error, key, "an integer, or an array with one for each layer");
    const int bytes = gguf_kind_bytes(array.kind);
    for (int64_t layer = 1; layer < layers; layer++)
        if (memcmp(array.elements + layer * bytes, array.elements, (size_t)bytes) != 0)
            return FAIL(
                error, TAMIS_UNSUPPORTED,
                "%s differs between layers, which is not supported; use a model whose layers are alike", key);
    return read_integer(error, key, array.kind, array.elements, minimum, maximum, value);
}

tamis_status gguf_get_layer_integers(struct error *error, const tamis_gguf *file, const char *key,
                                     int64_t layers, int32_t minimum, int32_t maximum, int32_t *values) {
    const struct gguf_entry *entry = gguf_find_entry(file, key);
    if (!entry)
        return absent(error, key, GGUF_REQUIRED);
    const bool is_array = entry->kind == GGUF_ARRAY;
    const struct array array =
        is_array ? load_array(entry) : (struct array){entry->kind, layers, entry->value};
    if (array.count != layers)
        return wrong_kind(error, key, "an integer, or an array with one for each layer");
    const int stride = is_array ? gguf_kind_bytes(array.kind) : 0;
    for (int64_t layer = 0, value = 0; layer < layers; layer++) {
        TRY(read_integer(error, key, array.kind == GGUF_BOOL ? GGUF_UINT8 : array.kind,
                         array.elements + layer * stride, minimum, maximum, &value));
        values[layer] = (int32_t)value;
    }
    return TAMIS_OK;
}

// Never NULL for an empty array, so that NULL means no memory.
static void *allocate_elements(struct array array, size_t element_bytes) {
    return malloc(((size_t)array.count + 1) * element_bytes);
}

tamis_status gguf_get_strings(struct error *error, const tamis_gguf *file, const char *key,
                              enum gguf_need need, struct gguf_string **values, int64_t *count) {
    const struct gguf_entry *entry = gguf_find_entry(file, key);
    if (!entry)
        return absent(error, key, need);
    const struct array array = load_array(entry);
    if (array.kind != GGUF_STRING)
        return wrong_kind(error, key, "an array of strings");
    struct gguf_string *strings = allocate_elements(array, sizeof *strings);
    if (!strings)
        return FAIL_NO_MEMORY(error);
    const uint8_t *at = array.elements;
    for (int64_t i = 0; i < array.count; i++) {
        strings[i] = load_string(at);
        at += sizeof(uint64_t) + strings[i].length;
    }
    *values = strings;
    *count = array.count;
    return TAMIS_OK;
}

static tamis_status copy_words(struct error *error, struct array array, void **values, int64_t *count) {
    *values = allocate_elements(array, sizeof(uint32_t));
    if (!*values)
        return FAIL_NO_MEMORY(error);
    memcpy(*values, array.elements, (size_t)array.count * sizeof(uint32_t));
    *count = array.count;
    return TAMIS_OK;
}

tamis_status gguf_get_floats(struct error *error, const tamis_gguf *file, const char *key,
                             enum gguf_need need, float **values, int64_t *count) {
    const struct gguf_entry *entry = gguf_find_entry(file, key);
    if (!entry)
        return absent(error, key, need);
    const struct array array = load_array(entry);
    if (array.kind != GGUF_FLOAT32)
        return wrong_kind(error, key, "an array of 32-bit floats");
    void *copy;
    TRY(copy_words(error, array, &copy, count));
    *values = copy;
    return TAMIS_OK;
}

tamis_status gguf_get_int32s(struct error *error, const tamis_gguf *file, const char *key,
                             enum gguf_need need, int32_t **values, int64_t *count) {
    const struct gguf_entry *entry = gguf_find_entry(file, key);
    if (!entry)
        return absent(error, key, need);
    const struct array array = load_array(entry);
    if (array.kind != GGUF_INT32 && array.kind != GGUF_UINT32)
        return wrong_kind(error, key, "an array of 32-bit integers");
    void *copy;
    TRY(copy_words(error, array, &copy, count));
    *values = copy;
    return TAMIS_OK;
}
