#include "convert/mix.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/sizes.h"
#include "tamis/convert.h"

static const struct mix mixes[] = {
    {"F32", 0, TAMIS_F32},
    {"F16", 1, TAMIS_F16},
    {"BF16", 32, TAMIS_BF16},
    {"Q8_0", 7, TAMIS_Q8_0},
};

// Tensors of several rows that do not take their mix's type. The first match holds.
static const struct {
    const char *mix, *tensor; // patterns
    tamis_type type;
} exceptions[] = {
    // Not operands of a product, or too sensitive for their size. Only a GGUF source has these.
    {"*", "*.bias", TAMIS_F32},
    {"*", "*_norm.weight", TAMIS_F32},
    {"*", "*.ffn_gate_inp.weight", TAMIS_F32},
    {"*", "position_embd.weight", TAMIS_F32},
};

const char *tamis_convert_type_name(int32_t index) {
    return index >= 0 && (size_t)index < COUNT_OF(mixes) ? mixes[index].name : NULL;
}

tamis_status mix_find(struct error *error, const char *name, const struct mix **mix) {
    char names[256] = "";
    for (size_t i = 0; i < COUNT_OF(mixes); i++) {
        *mix = &mixes[i];
        if (strcasecmp(name, mixes[i].name) == 0)
            return TAMIS_OK;
        const size_t used = strlen(names);
        (void)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", mixes[i].name);
    }
    return FAIL(error, TAMIS_UNSUPPORTED, "cannot convert to the type \"%.100s\"; use one of %s", name,
                names);
}

static tamis_type preferred_type(const struct mix *mix, const struct gguf_tensor *tensor) {
    if (tensor->rows == 1)
        return TAMIS_F32;
    for (size_t i = 0; i < COUNT_OF(exceptions); i++)
        if (fnmatch(exceptions[i].mix, mix->name, 0) == 0 &&
            fnmatch(exceptions[i].tensor, tensor->name, 0) == 0)
            return exceptions[i].type;
    return mix->matrices;
}

const struct encoder *mix_choose(const struct mix *mix, const struct gguf_tensor *tensor) {
    return encoder_for(preferred_type(mix, tensor), tensor->dimensions[0]);
}
