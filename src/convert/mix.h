// A mix is what a user calls a file's type: a rule that gives each tensor its own.
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "convert/encode.h"
#include "io/gguf.h"

struct mix {
    const char *name;
    uint32_t file_type; // GGUF's number for it
    tamis_type matrices;
};

// By name, in any letter case. The error lists the names.
tamis_status mix_find(struct error *error, const char *name, const struct mix **mix);

const struct encoder *mix_choose(const struct mix *mix, const struct gguf_tensor *tensor);
