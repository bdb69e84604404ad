#include "model/cache_layout.h"

enum {
    // A page may be this share larger than the full layers need, so that one more windowed layer fits in it.
    SLACK_SHARE = 8,
    // Every page needs some layer. Where all have a window, this share of them is kept as if it had none.
    KEPT_SHARE = 16,
    // Where no layer attends, a page is only a piece of a snapshot.
    SNAPSHOT_PIECES = 4,
};

// A block's scale follows its largest element, so a large bias drowns the rest of a key or a value, and in a
// query it magnifies the keys' errors. Qwen2's first layers have biases in the hundreds.
static const float largest_biases[] = {[CACHE_F16] = INFINITY, [CACHE_Q8_0] = 32, [CACHE_Q4_0] = 8};

static bool has_bias_above(const struct linear *step, float limit) {
    for (const struct matrix *matrix = step->matrices; matrix < step->matrices + step->matrix_count; matrix++)
        for (int64_t row = 0; matrix->bias && row < matrix->rows; row++)
            if (fabsf(matrix->bias[row]) > limit)
                return true;
    return false;
}

int cache_choose_types(struct shape *shape, const struct weights *weights, enum cache_type key_type,
                       enum cache_type value_type) {
    shape->key_type = key_type;
    shape->value_type = value_type;
    const enum cache_type coarsest = key_type > value_type ? key_type : value_type;
    int count = 0;
    for (int layer = 0; layer < shape->layers && coarsest != CACHE_F16; layer++) {
        const struct layer_spec spec = layer_spec_of(shape, layer);
        if (spec.state_floats || spec.attention.shares_cache)
            continue;
        if (spec.attention.head_size % CACHE_BLOCK ||
            has_bias_above(&weights->layers[layer].qkv, largest_biases[coarsest])) {
            shape->unquantized_layers[layer / 64] |= UINT64_C(1) << layer % 64;
            count++;
        }
    }
    return count;
}

static enum cache_type type_in_layer(const struct shape *shape, int layer, enum cache_type type) {
    return shape->unquantized_layers[layer / 64] >> layer % 64 & 1 ? CACHE_F16 : type;
}

enum group { GROUP_FULL, GROUP_WINDOW, GROUP_STATE, GROUP_SHARED, GROUPS };

// What one layer takes of a page, or of the state.
struct part {
    enum group group;
    int64_t bytes;
    int window;
};

// The layers before `first_windowed` count as full ones.
static struct part part_of(const struct shape *shape, int layer, int first_windowed) {
    const struct layer_spec spec = layer_spec_of(shape, layer);
    const struct attention_spec *attention = &spec.attention;
    if (spec.state_floats)
        return (struct part){GROUP_STATE,
                             round_up(spec.state_floats * (int64_t)sizeof(float), CARVE_ALIGNMENT), 0};
    if (attention->shares_cache)
        return (struct part){.group = GROUP_SHARED};
    const bool slides =
        attention->window && attention->window < shape->context_length && layer >= first_windowed;
    const int64_t halves = attention_page_halves(
        &(struct attention){.kv_heads = attention->kv_heads,
                            .head_size = attention->head_size,
                            .key_type = type_in_layer(shape, layer, shape->key_type),
                            .value_type = type_in_layer(shape, layer, shape->value_type),
                            .latent.size = attention->latent_size});
    return (struct part){slides ? GROUP_WINDOW : GROUP_FULL, halves * (int64_t)sizeof(f16_element),
                         slides ? attention->window : 0};
}

struct census {
    int64_t bytes[GROUPS];
    int windowed_layers, window;
    int64_t largest_windowed; // in bytes
};

static struct census take_census(const struct shape *shape, int first_windowed) {
    struct census census = {0};
    for (int layer = 0; layer < shape->layers; layer++) {
        const struct part part = part_of(shape, layer, first_windowed);
        census.bytes[part.group] += part.bytes;
        if (part.group != GROUP_WINDOW)
            continue;
        census.windowed_layers++;
        census.window = (int)larger(census.window, part.window);
        census.largest_windowed = larger(census.largest_windowed, part.bytes);
    }
    return census;
}

// An annex holds a window or a snapshot, so a model with both keeps its windowed layers whole.
static int first_windowed_layer(const struct shape *shape) {
    const struct census census = take_census(shape, 0);
    if (census.bytes[GROUP_STATE])
        return shape->layers;
    return census.bytes[GROUP_FULL] ? 0 : (int)divide_up(shape->layers, KEPT_SHARE);
}

static int64_t choose_page_bytes(const struct census *census) {
    const int64_t full = census->bytes[GROUP_FULL];
    if (!census->window)
        return full ? full
                    : round_up(divide_up(census->bytes[GROUP_STATE], SNAPSHOT_PIECES), CARVE_ALIGNMENT);
    const int64_t most_layers = larger((full + full / SLACK_SHARE) / census->largest_windowed, 1);
    const int64_t pages = divide_up(census->windowed_layers, most_layers);
    return larger(full, divide_up(census->windowed_layers, pages) * census->largest_windowed);
}

struct cache_layout cache_layout_of(const struct shape *shape, struct cache_place *places) {
    const int first_windowed = first_windowed_layer(shape);
    const struct census census = take_census(shape, first_windowed);
    struct cache_layout layout = {.page_bytes = choose_page_bytes(&census),
                                  .state_bytes = census.bytes[GROUP_STATE],
                                  .window = census.window,
                                  .full_token_bytes = census.bytes[GROUP_FULL] / PAGE_POSITIONS,
                                  .window_token_bytes = census.bytes[GROUP_WINDOW] / PAGE_POSITIONS};
    struct cache_place next[GROUPS] = {[GROUP_WINDOW] = {.column = 1}};
    for (int layer = 0; layer < shape->layers; layer++) {
        const struct part part = part_of(shape, layer, first_windowed);
        struct cache_place *place = &next[part.group];
        if (part.group == GROUP_WINDOW && place->offset + part.bytes > layout.page_bytes)
            *place = (struct cache_place){.column = place->column + 1};
        place->key_type = type_in_layer(shape, layer, shape->key_type);
        place->value_type = type_in_layer(shape, layer, shape->value_type);
        if (places)
            places[layer] = part.group == GROUP_SHARED
                                ? places[layer_spec_of(shape, layer).attention.cache_layer]
                                : *place;
        place->offset += part.bytes;
    }
    layout.annex_pages = layout.window        ? next[GROUP_WINDOW].column
                         : layout.state_bytes ? (int)divide_up(layout.state_bytes, layout.page_bytes)
                                              : 0;
    return layout;
}

int64_t cache_pages_for(const struct cache_layout *layout, int64_t tokens) {
    const int64_t pages = divide_up(tokens, PAGE_POSITIONS);
    return pages + cache_window_columns(layout) * smaller(pages, cache_window_span(layout));
}

int64_t cache_tokens_in(const struct cache_layout *layout, int64_t pages) {
    const int64_t columns = cache_window_columns(layout);
    return larger(pages / (1 + columns), pages - columns * cache_window_span(layout)) * PAGE_POSITIONS;
}
