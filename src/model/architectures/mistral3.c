// Ministral 3 and Devstral 2: Llama, with queries that grow past the original context.
#include "model/tensors.h"

static const struct tensor_spec tensors[] = {
    ATTENTION_TENSORS,
    FEED_FORWARD_TENSORS,
    {NULL},
};

// Of two names, the second is Ollama's.
static void read_keys(struct keys *keys, struct shape *shape) {
    shape->query_growth =
        (float)keys_real(keys, "attention.temperature_scale", keys_real(keys, "rope.scaling_beta", 0));
    const double all_dimensions = keys_real(keys, "rope.scaling.yarn_log_multiplier",
                                            keys_real(keys, "rope.scaling.mscale_all_dim", 0));
    if (shape->rope.scaling == ROPE_YARN && all_dimensions != 0)
        shape->rope.magnitude =
            yarn_magnitude(shape->rope.factor, keys_real(keys, "rope.scaling.mscale", 1)) /
            yarn_magnitude(shape->rope.factor, all_dimensions) / yarn_magnitude(shape->rope.factor, 1);
}

const struct architecture mistral3_architecture = {.name = "mistral3", .tensors = tensors, .read = read_keys};
