// A Hugging Face folder as a source: which tensors its config implies, and what GGUF calls them.
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "convert/config.h"
#include "convert/model_card.h"
#include "convert/source.h"
#include "convert/vocabulary.h"
#include "format/mxfp4.h"

enum { NAME_BYTES = 192 };

struct listing {
    struct error *error;
    const struct config *config;
    struct source *source;
    bool *used; // for each of the folder's tensors
};

// One of the file's tensors: a weight, or its bias.
struct wanted {
    const struct tensor_spec *spec;
    const struct place *place;
    int layer;
    bool bias;
    int64_t matrices, rows, columns; // 0 for a side that it lacks
};

static const char *their_name(const struct listing *listing, const struct wanted *wanted, int expert,
                              const char *ending, char name[NAME_BYTES]) {
    const struct place *place = wanted->place;
    char prefix[TENSOR_NAME_BYTES] = "", number[sizeof "-2147483648"] = "";
    const struct config *config = listing->config;
    const bool in_layer = wanted->layer != NO_LAYER && !(place->storage & WHOLE_NAME);
    if (in_layer && wanted->layer == config->shape.layers && config->family->traits & DRAFT_MODULE)
        (void)snprintf(prefix, sizeof prefix, "mtp.layers.0.");
    else if (in_layer)
        (void)snprintf(prefix, sizeof prefix, "%s.%d.", config->family->dialect->layer_prefix, wanted->layer);
    const int before = (int)strcspn(place->name, "#");
    if (place->name[before])
        (void)snprintf(number, sizeof number, "%d", expert);
    const char *suffix = place->storage & BARE ? (wanted->bias ? "_bias" : "")
                         : wanted->bias        ? ".bias"
                                               : ".weight";
    (void)snprintf(name, NAME_BYTES, "%s%.*s%s%s%s%s", prefix, before, place->name, number,
                   place->name + before + (*number != 0), suffix, ending);
    return name;
}

// A multimodal checkpoint has "language_model" before a name, or after its "model".
static const struct safetensor *find_named(const struct listing *listing, const char *name) {
    const struct safetensors *weights = &listing->source->weights;
    char outside[2 * NAME_BYTES], inside[2 * NAME_BYTES];
    (void)snprintf(outside, sizeof outside, "language_model.%s", name);
    (void)snprintf(inside, sizeof inside, "model.language_model%s", name + strcspn(name, "."));
    const struct safetensor *found = safetensors_find(weights, name);
    if (!found)
        found = safetensors_find(weights, outside);
    if (!found && strncmp(name, "model.", strlen("model.")) == 0)
        found = safetensors_find(weights, inside);
    if (found)
        listing->used[found - weights->tensors] = true;
    return found;
}

static const struct safetensor *find(const struct listing *listing, const struct wanted *wanted, int expert,
                                     const char *ending) {
    char name[NAME_BYTES];
    return wanted->place ? find_named(listing, their_name(listing, wanted, expert, ending, name)) : NULL;
}

// Sides of 0 are left out, and so are the tensor's own sides of 1.
static bool has_shape(const struct safetensor *tensor, const int64_t sides[4]) {
    int at = 0;
    for (int i = 0; i <= 4; i++) {
        while (at < tensor->dimension_count && tensor->shape[at] == 1)
            at++;
        if (i < 4 && sides[i] > 1 && (at == tensor->dimension_count || tensor->shape[at++] != sides[i]))
            return false;
    }
    return at == tensor->dimension_count;
}

static tamis_status take(const struct listing *listing, const struct wanted *wanted, int expert,
                         const char *ending, const int64_t sides[4], const struct safetensor **found) {
    char name[NAME_BYTES], implied[NAME_BYTES] = "";
    *found = find(listing, wanted, expert, ending);
    if (!*found)
        return FAIL(listing->error, TAMIS_BAD_FILE,
                    "tensor %s is missing, though config.json implies it; download the model again",
                    their_name(listing, wanted, expert, ending, name));
    if (((*found)->type == SAFETENSOR_U8) != (*ending != 0))
        return FAIL(listing->error, TAMIS_UNSUPPORTED,
                    "tensor %s has the unsupported type %s; use the model's F32, F16 or BF16 release",
                    (*found)->name, *ending ? tamis_type_name((*found)->type) : "U8");
    if (has_shape(*found, sides))
        return TAMIS_OK;
    for (int i = 0, used = 0; i < 4; i++)
        if (sides[i])
            used += snprintf(implied + used, sizeof implied - (size_t)used, "%s%" PRId64, used ? ", " : "",
                             sides[i]);
    return FAIL(listing->error, TAMIS_BAD_FILE,
                "tensor %s lacks the shape [%s] that config.json implies; check that both are of one model",
                (*found)->name, implied);
}

// gpt-oss keeps MXFP4's codes and exponents apart, with a row for each output whatever its floats would have.
static tamis_status take_mxfp4(const struct listing *listing, const struct wanted *wanted, int64_t their_rows,
                               const struct safetensor **codes, struct source_tensor *part) {
    const int64_t blocks = wanted->columns / MXFP4_WEIGHTS;
    const struct safetensor *exponents;
    if (wanted->columns % MXFP4_WEIGHTS)
        return FAIL(listing->error, TAMIS_BAD_FILE,
                    "rows of %" PRId64 " weights cannot be MXFP4; check config.json", wanted->columns);
    TRY(take(listing, wanted, 0, "_blocks",
             (int64_t[]){wanted->matrices, their_rows, blocks, MXFP4_WEIGHTS / 2}, codes));
    TRY(take(listing, wanted, 0, "_scales", (int64_t[]){wanted->matrices, their_rows, blocks, 0},
             &exponents));
    part->exponents = exponents->data;
    part->exponents_mapping = exponents->mapping;
    return TAMIS_OK;
}

static void point_at(struct source_tensor *part, const struct safetensor *tensor, tamis_type type,
                     const struct wanted *wanted) {
    part->origin = tensor->name;
    part->view.type = type;
    part->view.data = tensor->data;
    part->view.mapping = tensor->mapping;
    part->view.bytes = tamis_row_bytes(type, wanted->rows * larger(wanted->columns, 1));
}

// Says where one matrix of a stack lies, or the only one.
static tamis_status locate(const struct listing *listing, const struct wanted *wanted, int expert,
                           struct source_tensor *part) {
    const unsigned storage = wanted->place->storage;
    const int64_t their_rows = wanted->rows * (storage & (FUSED | ALTERNATING) ? 2 : 1);
    const int64_t matrices = storage & EACH_EXPERT ? 0 : wanted->matrices,
                  columns = larger(wanted->columns, 1);
    const bool mxfp4 = listing->config->family->traits & MXFP4_EXPERTS && find(listing, wanted, 0, "_blocks");
    const bool transposed = storage & TRANSPOSED && !mxfp4;
    const struct safetensor *found;
    if (mxfp4) {
        TRY(take_mxfp4(listing, wanted, their_rows, &found, part));
    } else {
        TRY(take(listing, wanted, expert, "",
                 (int64_t[]){matrices, transposed ? wanted->columns : their_rows,
                             transposed ? their_rows : wanted->columns, 0},
                 &found));
    }
    const enum tensor_role role = wanted->spec->role;
    const bool second =
        storage & (FUSED | ALTERNATING) && (role == TENSOR_EXPERTS_UP || role == TENSOR_SHARED_UP);
    const int64_t row_stride = transposed ? 1 : columns, first_row = !second           ? 0
                                                                     : storage & FUSED ? wanted->rows
                                                                                       : 1;
    point_at(part, found, mxfp4 ? TAMIS_MXFP4 : found->type, wanted);
    part->layout =
        (struct layout){.first = (matrices ? expert : 0) * their_rows * columns + first_row * row_stride,
                        .rows = {wanted->rows, row_stride * (storage & ALTERNATING ? 2 : 1)},
                        .columns = {columns, transposed ? their_rows : 1}};
    return TAMIS_OK;
}

// GGUF has the keys' matrices transposed, so that they take queries to the latent.
static tamis_status locate_head(const struct listing *listing, const struct wanted *wanted, int head,
                                struct source_tensor *part) {
    const struct shape *shape = &listing->config->shape;
    const int64_t size = shape->latent.size, keys = shape->latent.key_size - shape->rotary_size,
                  rows = keys + shape->latent.value_size;
    const struct safetensor *found;
    TRY(take(listing, wanted, head, "", (int64_t[]){shape->heads * rows, size, 0, 0}, &found));
    const bool for_keys = wanted->spec->role == TENSOR_HEADS_TO_LATENT;
    point_at(part, found, found->type, wanted);
    part->layout = (struct layout){.first = (head * rows + (for_keys ? 0 : keys)) * size,
                                   .rows = {wanted->rows, .stride = for_keys ? 1 : size},
                                   .columns = {wanted->columns, .stride = for_keys ? size : 1}};
    return TAMIS_OK;
}

// transformers keeps the value heads of a key head together, and GGUF deals them out in turn.
static void deal_value_heads(struct delta_net_shape shape, enum tensor_role role, struct layout *layout) {
    struct reordering order = {0, shape.key_heads, shape.heads / shape.key_heads, shape.head_size};
    if (role == TENSOR_DELTA_QKV || role == TENSOR_DELTA_CONVOLUTION)
        order.start = 2 * (int64_t)shape.key_heads * shape.head_size;
    else if (role != TENSOR_DELTA_GATE && role != TENSOR_DELTA_OUTPUT)
        order.run = 1;
    (role == TENSOR_DELTA_OUTPUT ? &layout->columns : &layout->rows)->order = order;
}

// What GGUF's architecture wants changed.
static void adapt(const struct listing *listing, const struct wanted *wanted, struct source_tensor *part) {
    const struct config *config = listing->config;
    const enum tensor_role role = wanted->spec->role;
    if (config->family->traits & INTERLEAVED_ROTARY && (role == TENSOR_QUERY || role == TENSOR_KEY))
        part->layout.rows.order = (struct reordering){0, 2, config->shape.head_size / 2, 1};
    if (role >= TENSOR_DELTA_QKV && role <= TENSOR_DELTA_OUTPUT && role != TENSOR_DELTA_NORM)
        deal_value_heads(config->shape.delta, role, &part->layout);
    if (role == TENSOR_DELTA_DECAY)
        part->change = CHANGE_NEGATED_EXP;
    if (config->family->traits & NORMS_FROM_ZERO && role != TENSOR_DELTA_NORM &&
        strstr(wanted->spec->name, "norm"))
        part->change = CHANGE_ADD_ONE;
}

static tamis_status add_tensor(const struct listing *listing, struct wanted wanted) {
    if (!wanted.place)
        return TAMIS_OK;
    const struct config *config = listing->config;
    const struct extents extents = extents_of(&config->shape, wanted.layer, config->vocabulary);
    wanted.matrices = extents.length[stack_of_role(wanted.spec->role)];
    wanted.rows = extents.length[wanted.spec->rows];
    wanted.columns = wanted.bias ? 0 : extents.length[wanted.spec->columns];
    char name[TENSOR_NAME_BYTES];
    struct gguf_tensor view = {
        .name = tensor_full_name(wanted.layer, wanted.spec->name,
                                 wanted.bias ? "bias" : suffix_of_role(wanted.spec->role), name),
        .dimensions = {1, 1, 1, 1}};
    const int64_t sides[] = {wanted.columns, wanted.rows, wanted.matrices};
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        if (sides[i])
            view.dimensions[view.dimension_count++] = sides[i];
    view.rows = view.dimensions[1] * view.dimensions[2];
    for (int expert = 0; expert < larger(wanted.matrices, 1); expert++) {
        struct source_tensor part = {view, .continues = expert > 0};
        TRY((wanted.place->storage & BY_HEADS ? locate_head : locate)(listing, &wanted, expert, &part));
        adapt(listing, &wanted, &part);
        TRY(source_add(listing->error, listing->source, part));
    }
    return TAMIS_OK;
}

static const struct place *next_place(const struct place *place, enum tensor_role role) {
    while (place && place->role != role && place->role != TENSOR_ROLES)
        place++;
    return place && place->role == role ? place : NULL;
}

// At the place that holds it, or else at the first. That is NULL if the layout does without it.
static struct wanted wanted_weight(const struct listing *listing, const struct tensor_spec *spec, int layer) {
    const struct family *family = listing->config->family;
    const struct place *own = next_place(family->places, spec->role);
    const struct place *first = own ? own : next_place(family->dialect->places, spec->role);
    struct wanted wanted = {spec, .place = first, .layer = layer};
    while (wanted.place && wanted.place->name && !find(listing, &wanted, 0, ""))
        wanted.place = next_place(wanted.place + 1, spec->role);
    if (!wanted.place || !wanted.place->name)
        wanted.place = first && first->name ? first : NULL;
    return wanted;
}

static tamis_status add_layer(const struct listing *listing, int layer) {
    const struct config *config = listing->config;
    const struct architecture *architecture = config->shape.architecture;
    const struct layer_spec layer_spec = layer_spec_of(&config->shape, layer);
    for (const struct tensor_spec *spec = architecture->tensors; spec->name; spec++) {
        if (layer_spec.attention.shares_cache && spec->role >= TENSOR_KEY && spec->role <= TENSOR_KEY_NORM)
            (void)wanted_weight(listing, spec, layer); // a checkpoint may hold these, and never uses them
        const bool head_norm = spec->role == TENSOR_QUERY_NORM || spec->role == TENSOR_KEY_NORM;
        if (!layer_takes(&layer_spec, spec->role) ||
            (head_norm && architecture->optional_head_norms && !config->head_norms))
            continue;
        struct wanted wanted = wanted_weight(listing, spec, layer);
        TRY(add_tensor(listing, wanted));
        const bool never_biased = layer_spec.attention.latent_size && spec->role == TENSOR_QUERY;
        wanted.bias = !never_biased && bias_of_role(spec->role) & config->biases;
        if (wanted.bias)
            TRY(add_tensor(listing, wanted));
    }
    return TAMIS_OK;
}

static struct wanted outer_weight(const struct listing *listing, enum tensor_role role) {
    return wanted_weight(listing, tensor_of_role(listing->config->shape.architecture, role), NO_LAYER);
}

static bool same_tensor(const struct safetensor *a, const struct safetensor *b) {
    return a->type == b->type && a->bytes == b->bytes && memcmp(a->data, b->data, (size_t)a->bytes) == 0;
}

// A tied matrix may be saved under either name or both. Two that differ stay apart, as in transformers.
static tamis_status add_embeddings(const struct listing *listing) {
    struct wanted input = outer_weight(listing, TENSOR_EMBEDDINGS);
    const struct wanted output = outer_weight(listing, TENSOR_OUTPUT);
    const struct safetensor *first = find(listing, &input, 0, ""), *last = find(listing, &output, 0, "");
    const bool tied = listing->config->tied_embeddings && (!first || !last || same_tensor(first, last));
    if (tied && last && !first)
        input.place = output.place;
    TRY(add_tensor(listing, input));
    return tied ? TAMIS_OK : add_tensor(listing, output);
}

// Only the first block drafts. Its embeddings and its head are left out where they repeat the model's.
static tamis_status add_draft_block(const struct listing *listing) {
    const struct shape *shape = &listing->config->shape;
    TRY(add_layer(listing, shape->layers));
    for (enum tensor_role role = TENSOR_DRAFT_PROJECTION; role <= TENSOR_DRAFT_OUTPUT; role++) {
        const struct wanted wanted =
            wanted_weight(listing, tensor_of_role(shape->architecture, role), shape->layers);
        const struct wanted outer =
            outer_weight(listing, role == TENSOR_DRAFT_OUTPUT ? TENSOR_OUTPUT : TENSOR_EMBEDDINGS);
        const struct safetensor *own = find(listing, &wanted, 0, ""), *shared = find(listing, &outer, 0, "");
        if (own ? !shared || !same_tensor(own, shared) : role < TENSOR_DRAFT_OUTPUT_NORM)
            TRY(add_tensor(listing, wanted));
    }
    return TAMIS_OK;
}

static tamis_status add_rope_divisors(const struct listing *listing) {
    const struct config *config = listing->config;
    const int64_t pairs = config->shape.rotary_size / 2;
    struct rope_divisors *sets = listing->source->computed = malloc(sizeof config->divisors);
    if (!sets)
        return FAIL_NO_MEMORY(listing->error);
    memcpy(sets, config->divisors, sizeof config->divisors);
    for (size_t i = 0; i < COUNT_OF(config->divisors) && sets[i].tensor; i++) {
        char name[TENSOR_NAME_BYTES];
        const struct gguf_tensor view = {.name = tensor_full_name(NO_LAYER, sets[i].tensor, "weight", name),
                                         .type = TAMIS_F32,
                                         .dimension_count = 1,
                                         .dimensions = {pairs, 1, 1, 1},
                                         .rows = 1,
                                         .data = (uint8_t *)sets[i].values,
                                         .bytes = pairs * (int64_t)sizeof(float)};
        TRY(source_add(listing->error, listing->source, source_plain(view, NULL)));
    }
    return TAMIS_OK;
}

// Old checkpoints hold the rotary frequencies, which transformers also computes afresh. The other such
// tensors only draft tokens, or read images and sound.
static bool is_dispensable(const struct config *config, const char *name) {
    const char *layers = strstr(name, "layers.");
    const long layer = layers ? strtol(layers + strlen("layers."), NULL, 10) : -1;
    if (strstr(name, "_emb.inv_freq") || strncmp(name, "mtp.", strlen("mtp.")) == 0 ||
        (layer >= config->shape.layers && layer < config->shape.layers + config->draft_layers))
        return true;
    return config->multimodal &&
           fnmatch("?(model.)@(vis*|audio_*|embed_vision|embed_audio|multi_modal_projector).*", name,
                   FNM_EXTMATCH) == 0;
}

// Dropping any other tensor would change the model without a word.
static tamis_status check_all_used(const struct listing *listing) {
    const struct safetensors *weights = &listing->source->weights;
    for (int64_t i = 0; i < weights->tensor_count; i++)
        if (!listing->used[i] && !is_dispensable(listing->config, weights->tensors[i].name))
            return FAIL(
                listing->error, TAMIS_UNSUPPORTED,
                "tensor %.100s is no part of the model that config.json describes; use a plain text model",
                weights->tensors[i].name);
    return TAMIS_OK;
}

static tamis_status list_tensors(const struct listing *listing) {
    TRY(add_embeddings(listing));
    TRY(add_tensor(listing, outer_weight(listing, TENSOR_OUTPUT_NORM)));
    for (enum tensor_role role = TENSOR_INPUTS_EMBEDDINGS;
         listing->config->shape.layer_input_width && role <= TENSOR_INPUTS_NORM; role++)
        TRY(add_tensor(listing, outer_weight(listing, role)));
    for (int layer = 0; layer < listing->config->shape.layers; layer++)
        TRY(add_layer(listing, layer));
    if (listing->config->shape.draft_layers)
        TRY(add_draft_block(listing));
    TRY(add_rope_divisors(listing));
    return check_all_used(listing);
}

// The source's weights must be open.
static tamis_status list_with(tamis_status (*list)(const struct listing *), struct error *error,
                              const struct config *config, struct source *source) {
    const struct listing listing = {error, config, source,
                                    calloc((size_t)source->weights.tensor_count, sizeof(bool))};
    const tamis_status status = listing.used ? list(&listing) : FAIL_NO_MEMORY(error);
    free(listing.used);
    return status;
}

// A model runs without its draft block, and fine-tuning often drops that, so only a whole one is converted.
static tamis_status look_for_draft_block(struct error *error, struct config *config, struct source *trial) {
    if (!(config->family->traits & (DRAFT_LAYER | DRAFT_MODULE)) || config->shape.layers == MODEL_MAX_LAYERS)
        return TAMIS_OK;
    struct error ignored;
    const tamis_status status = list_with(add_draft_block, &ignored, config, trial);
    config->shape.draft_layers = status == TAMIS_OK;
    return status == TAMIS_OUT_OF_MEMORY ? FAIL_NO_MEMORY(error) : TAMIS_OK;
}

// Absent weights pass, so that a model's tokenizer can be refused without downloading them.
static tamis_status inspect_weights(struct error *error, const char *folder, struct config *config) {
    struct source trial = {0};
    tamis_status status = safetensors_open(error, folder, &trial.weights);
    if (status == TAMIS_OK)
        status = look_for_draft_block(error, config, &trial);
    source_close(&trial);
    return status == TAMIS_IO_ERROR ? TAMIS_OK : status;
}

tamis_status source_open_folder(struct error *error, const char *folder, const char *name,
                                struct gguf_writer *writer, struct source *source) {
    struct config config;
    TRY(config_read(error, folder, &config));
    TRY(inspect_weights(error, folder, &config)); // before the tokenizer, which takes the most memory
    gguf_add_string(writer, "general.architecture", config.family->architecture->name);
    model_card_add_name(name, folder, writer);
    TRY(model_card_add_licence(error, folder, writer));
    shape_write(&config.shape, config.vocabulary, writer);
    TRY(convert_vocabulary(error, folder, config.vocabulary, writer));
    TRY(safetensors_open(error, folder, &source->weights));
    const tamis_status status = list_with(list_tensors, error, &config, source);
    if (status != TAMIS_OK)
        error_prefix(error, folder);
    return status;
}
