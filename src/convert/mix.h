// A mix is what a user calls a file's type: a rule that gives each tensor its own, as llama-quantize does.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "io/gguf.h"
#include "io/model_limits.h"

// Which matrices get more bits than the rest. Each but the first includes the output.
enum mix_upgrades {
    MIX_UNIFORM,
    MIX_OUTPUT,
    MIX_EARLY,       // attn_v and ffn_down in the first layers
    MIX_HALF,        // attn_v and ffn_down in half of the layers
    MIX_BRANCH_ENDS, // every attn_v, attn_output and ffn_down
};

struct mix {
    const char *name;
    uint32_t file_type; // GGUF's number for it
    tamis_type matrices;
    enum mix_upgrades upgrades;
};

// tamis can write the first of them. The others have types that it only reads, and serve synthetic models.
extern const struct mix mixes[];
extern const int mix_count;

// What a mix must know of the whole model. It starts zeroed, and notes every tensor.
struct mix_model {
    int64_t layers;
    bool has_output; // else the embedding table is also the output
    int64_t experts;
    bool has_values[MODEL_MAX_LAYERS]; // only such layers count in the rules for attn_v
    // In the M mixes every attn_qkv is one type finer, as in the GLM-4 files of 2024. Else it counts as
    // attn_v.
    bool older_qkv_rule;
};

void mix_model_note(struct mix_model *model, const struct gguf_tensor *tensor);

// One that tamis can write, by name, in any letter case. The error lists the names.
tamis_status mix_find(struct error *error, const char *name, const struct mix **mix);

// A type whose blocks fit the tensor's rows.
tamis_type mix_choose(const struct mix *mix, const struct mix_model *model, const struct gguf_tensor *tensor);
