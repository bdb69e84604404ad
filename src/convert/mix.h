// A mix is what a user calls a file's type: a rule that gives each tensor its own, as llama-quantize does.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "io/gguf.h"

// Which matrices get more bits than the rest. Each but the first includes the output.
enum mix_upgrades {
    MIX_UNIFORM,
    MIX_OUTPUT,
    MIX_EARLY, // attn_v and ffn_down in the first layers
    MIX_HALF,  // attn_v and ffn_down in half of the layers
};

struct mix {
    const char *name;
    uint32_t file_type; // GGUF's number for it
    tamis_type matrices;
    enum mix_upgrades upgrades;
};

// What a mix must know of the whole model. It starts zeroed, and notes every tensor.
struct mix_model {
    int64_t layers;
    bool has_output; // else the embedding table is also the output
};

void mix_model_note(struct mix_model *model, const struct gguf_tensor *tensor);

// By name, in any letter case. The error lists the names.
tamis_status mix_find(struct error *error, const char *name, const struct mix **mix);

// A type that has an encoder, and whose blocks fit the tensor's rows.
tamis_type mix_choose(const struct mix *mix, const struct mix_model *model, const struct gguf_tensor *tensor);
