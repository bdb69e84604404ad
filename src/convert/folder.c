// A Hugging Face folder as a source: which tensors its config implies, and what GGUF calls them.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "convert/config.h"
#include "convert/model_card.h"
#include "convert/source.h"
#include "convert/vocabulary.h"

enum { NAME_BYTES = 128 };

struct listing {
    struct error *error;
    const struct config *config;
    struct extents extents;
    struct source *source;
    bool *used; // for each of the folder's tensors
};

// A weight, and perhaps a bias for each of its rows.
struct module {
    const struct tensor_spec *spec;
    int layer;
    const char *theirs; // its name in the folder
};

static struct extents config_extents(const struct config *config) {
    const struct shape shape = {.architecture = config->family->architecture,
                                .width = (int)config->width,
                                .feed_forward_width = (int)config->hidden_width,
                                .heads = (int)config->heads,
                                .kv_heads = (int)config->key_heads,
                                .head_size = (int)config->head_size};
    return extents_of(&shape, 0, config->vocabulary);
}

static struct module outer_module(const struct listing *listing, enum tensor_role role) {
    const struct family *family = listing->config->family;
    return (struct module){tensor_of_role(family->architecture, role), NO_LAYER,
                           family->dialect->tensors[role]};
}

static const struct safetensor *find(const struct listing *listing, const char *module, const char *suffix) {
    char name[2 * NAME_BYTES];
    (void)snprintf(name, sizeof name, "%s.%s", module, suffix);
    const struct safetensor *found = safetensors_find(&listing->source->weights, name);
    if (found)
        listing->used[found - listing->source->weights.tensors] = true;
    return found;
}

static tamis_status check_shape(struct error *error, const struct safetensor *tensor, int64_t rows,
                                int64_t columns) {
    if (tensor->dimension_count == (columns ? 2 : 1) && tensor->shape[0] == rows &&
        tensor->shape[1] == columns)
        return TAMIS_OK;
    char implied[NAME_BYTES];
    (void)snprintf(implied, sizeof implied, columns ? "%" PRId64 ", %" PRId64 : "%" PRId64, rows, columns);
    return FAIL(error, TAMIS_BAD_FILE,
                "tensor %s lacks the shape [%s] that config.json implies; check that both are of one model",
                tensor->name, implied);
}

static tamis_status add_tensor(const struct listing *listing, const struct module *module, const char *suffix,
                               enum extent column_extent) {
    const struct config *config = listing->config;
    const struct safetensor *found = find(listing, module->theirs, suffix);
    if (!found)
        return FAIL(listing->error, TAMIS_BAD_FILE,
                    "tensor %s.%s is missing, though config.json implies it; download the model again",
                    module->theirs, suffix);
    const int64_t rows = listing->extents.length[module->spec->rows];
    const int64_t columns = listing->extents.length[column_extent];
    TRY(check_shape(listing->error, found, rows, columns));

    char name[TENSOR_NAME_BYTES];
    const struct gguf_tensor view = {.name =
                                         tensor_full_name(module->layer, module->spec->name, suffix, name),
                                     .type = found->type,
                                     .dimension_count = columns ? 2 : 1,
                                     .dimensions = {columns ? columns : rows, columns ? rows : 1, 1, 1},
                                     .rows = columns ? rows : 1,
                                     .data = found->data,
                                     .bytes = found->bytes,
                                     .mapping = found->mapping};
    const bool rotary = module->spec->role == TENSOR_QUERY || module->spec->role == TENSOR_KEY;
    const bool interleave = rotary && config->family->traits & INTERLEAVED_ROTARY;
    return source_add(listing->error, listing->source,
                      (struct source_tensor){view, found->name, interleave ? config->head_size : 0});
}

static tamis_status add_module(const struct listing *listing, const struct module *module) {
    TRY(add_tensor(listing, module, "weight", module->spec->columns));
    if (bias_of_role(module->spec->role) & listing->config->biases)
        return add_tensor(listing, module, "bias", NO_EXTENT);
    return TAMIS_OK;
}

static tamis_status add_layer(const struct listing *listing, int layer) {
    const struct family *family = listing->config->family;
    const struct dialect *dialect = family->dialect;
    for (const struct tensor_spec *spec = family->architecture->tensors; spec->name; spec++) {
        if (!dialect->tensors[spec->role])
            continue;
        char theirs[NAME_BYTES];
        (void)snprintf(theirs, sizeof theirs, "%s.%d.%s", dialect->layer_prefix, layer,
                       dialect->tensors[spec->role]);
        TRY(add_module(listing, &(struct module){spec, layer, theirs}));
    }
    return TAMIS_OK;
}

static bool same_tensor(const struct safetensor *a, const struct safetensor *b) {
    return a->type == b->type && a->bytes == b->bytes && memcmp(a->data, b->data, (size_t)a->bytes) == 0;
}

// A tied matrix may be saved under either name or both. Two that differ stay apart, as in transformers.
static tamis_status add_embeddings(const struct listing *listing) {
    struct module input = outer_module(listing, TENSOR_EMBEDDINGS);
    const struct module output = outer_module(listing, TENSOR_OUTPUT);
    const struct safetensor *first = find(listing, input.theirs, "weight");
    const struct safetensor *last = find(listing, output.theirs, "weight");
    const bool tied = listing->config->tied_embeddings && (!first || !last || same_tensor(first, last));
    if (tied && last && !first)
        input.theirs = output.theirs;
    TRY(add_module(listing, &input));
    return tied ? TAMIS_OK : add_module(listing, &output);
}

static tamis_status add_rotary_factors(const struct listing *listing) {
    const int64_t pairs = listing->config->rotary.size / 2;
    const int64_t bytes = pairs * (int64_t)sizeof(float);
    float *factors = listing->source->rotary_factors = malloc((size_t)bytes);
    if (!factors)
        return FAIL_NO_MEMORY(listing->error);
    for (int64_t pair = 0; pair < pairs; pair++)
        factors[pair] = config_rotary_factor(listing->config, pair);
    const struct gguf_tensor view = {.name = "rope_freqs.weight",
                                     .type = TAMIS_F32,
                                     .dimension_count = 1,
                                     .dimensions = {pairs, 1, 1, 1},
                                     .rows = 1,
                                     .data = (uint8_t *)factors,
                                     .bytes = bytes};
    return source_add(listing->error, listing->source, (struct source_tensor){view, NULL, 0});
}

// Dropping a tensor would change the model without a word. Old checkpoints hold the rotary frequencies, which
// transformers also computes afresh.
static tamis_status check_all_used(const struct listing *listing) {
    const struct safetensors *weights = &listing->source->weights;
    for (int64_t i = 0; i < weights->tensor_count; i++)
        if (!listing->used[i] && !strstr(weights->tensors[i].name, "_emb.inv_freq"))
            return FAIL(
                listing->error, TAMIS_UNSUPPORTED,
                "tensor %.100s is no part of the model that config.json describes; use a plain text model",
                weights->tensors[i].name);
    return TAMIS_OK;
}

static tamis_status list_tensors(const struct listing *listing) {
    const struct module output_norm = outer_module(listing, TENSOR_OUTPUT_NORM);
    TRY(add_embeddings(listing));
    TRY(add_module(listing, &output_norm));
    for (int layer = 0; layer < listing->config->layers; layer++)
        TRY(add_layer(listing, layer));
    if (listing->config->rotary.scaling == ROTARY_LLAMA3)
        TRY(add_rotary_factors(listing));
    return check_all_used(listing);
}

// Absent weights pass, so that a model's tokenizer can be refused without downloading them.
static tamis_status refuse_broken_weights(struct error *error, const char *folder) {
    struct safetensors weights;
    const tamis_status status = safetensors_open(error, folder, &weights);
    safetensors_close(&weights);
    return status == TAMIS_IO_ERROR ? TAMIS_OK : status;
}

tamis_status source_open_folder(struct error *error, const char *folder, const char *name,
                                struct gguf_writer *writer, struct source *source) {
    struct config config;
    TRY(config_read(error, folder, &config));
    TRY(refuse_broken_weights(error, folder)); // before the tokenizer, which takes the most memory
    gguf_add_string(writer, "general.architecture", config.family->architecture->name);
    model_card_add_name(name, folder, writer);
    TRY(model_card_add_licence(error, folder, writer));
    config_write(&config, writer);
    TRY(convert_vocabulary(error, folder, config.vocabulary, writer));
    TRY(safetensors_open(error, folder, &source->weights));
    const struct listing listing = {error, &config, config_extents(&config), source,
                                    calloc((size_t)source->weights.tensor_count, sizeof(bool))};
    const tamis_status status = listing.used ? list_tensors(&listing) : FAIL_NO_MEMORY(error);
    free(listing.used);
    if (status != TAMIS_OK)
        error_prefix(error, folder);
    return status;
}
