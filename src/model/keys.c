#include "model/keys.h"

#include <stdio.h>

const char *keys_name(struct keys *keys, const char *name) {
    (void)snprintf(keys->key, sizeof keys->key, "%s.%s", keys->prefix, name);
    return keys->key;
}

bool keys_have(struct keys *keys, const char *name) {
    return gguf_has_key(keys->file, keys_name(keys, name));
}

int keys_size(struct keys *keys, const char *name, int minimum, int maximum, int otherwise) {
    int64_t value = otherwise;
    if (keys->status == TAMIS_OK)
        keys->status = gguf_get_layer_integer(keys->error, keys->file, keys_name(keys, name),
                                              otherwise == KEY_REQUIRED ? GGUF_REQUIRED : GGUF_OPTIONAL,
                                              keys->blocks, minimum, maximum, &value);
    return (int)value;
}

double keys_real(struct keys *keys, const char *name, double otherwise) {
    double value = otherwise;
    if (keys->status == TAMIS_OK)
        keys->status = gguf_get_real(keys->error, keys->file, keys_name(keys, name),
                                     otherwise == KEY_REQUIRED ? GGUF_REQUIRED : GGUF_OPTIONAL, &value);
    if (keys->status == TAMIS_OK && value < 0)
        keys->status =
            FAIL(keys->error, TAMIS_BAD_FILE, "%s is negative; download the file again", keys->key);
    return value;
}

bool keys_flag(struct keys *keys, const char *name, bool otherwise) {
    bool value = otherwise;
    if (keys->status == TAMIS_OK)
        keys->status = gguf_get_bool(keys->error, keys->file, keys_name(keys, name), GGUF_OPTIONAL, &value);
    return value;
}

void keys_refuse(struct keys *keys, bool present, const char *feature) {
    if (present && keys->status == TAMIS_OK)
        keys->status =
            FAIL(keys->error, TAMIS_UNSUPPORTED, "%s is not supported; use a model without it", feature);
}
