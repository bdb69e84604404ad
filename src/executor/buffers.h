// An executor's sizes, and the memory that follows from them.
#pragma once

#include "base/sizes.h"
#include "model/cache_layout.h"
#include "model/model.h"
#include "model/residency.h"
#include "ops/sample/sample.h"
#include "ops/segments.h"

struct executor_size {
    int32_t slots;          // sequences at once
    int32_t capacity;       // positions in a slot
    int32_t rows;           // the most in a pass
    int32_t head_rows;      // the most that reach the head at once; at least most_decoding_rows
    tamis_decoder decoder;  // as the caller asked: a GPU's scratch depends on it
    int32_t context_length; // as configured, which decides LongRoPE's factors
    int32_t draft_rows;     // the most in a pass that has drafts, or 0
};

// And the most segments.
static inline int32_t most_decoding_rows(struct executor_size size) {
    return (int32_t)larger(size.slots, size.draft_rows);
}

// Within a pass. Each lies at the end of a page.
static inline int32_t most_snapshots(struct executor_size size) {
    return size.rows / PAGE_POSITIONS + size.slots;
}

static inline struct executor_size size_with_drafts(struct executor_size size, int32_t draft_rows) {
    size.draft_rows = draft_rows;
    size.rows = (int32_t)larger(size.rows, draft_rows);
    size.head_rows = (int32_t)larger(size.head_rows, draft_rows);
    return size;
}

// Host memory that the device reads and writes in place, so that a steady step makes no copy call. One set is
// enough, since a draw's outcomes are read before the next draw is queued.
struct exchange {
    struct draw *draws;            // [head_rows]
    struct draw_outcome *outcomes; // [head_rows]
    int32_t *top_tokens;           // [head_rows][top count], with room for TAMIS_MAX_TOP_LOGPROBS
    float *top_logprobs;           // the same
};

// On the device, so that one pass feeds the next without the host.
struct buffers {
    struct executor_size size;
    struct cache_layout cache;
    int32_t vocabulary;
    int32_t *tokens;                  // [slots][capacity]
    struct constants *constants;      // the model's
    float *residual;                  // [rows][width]
    float *branch;                    // the same, if the architecture has branch norms
    float *layer_inputs;              // [rows][layers][layer_input_width]
    float *embedded, *earlier_hidden; // [rows][width]: the inputs of a draft block
    float *waiting_hidden;            // [slots][rows][width]: for its rows that have yet to run
    // Attention and the feed-forward steps take turns with one region.
    float *qkv;                   // [rows][the mixer's input]
    float *attended;              // [rows][its output]
    float *latents;               // [rows][latent, rotary key, query rank]
    float *plain_heads;           // [rows][heads]: the queries, and later the values
    float *hidden;                // [rows][hidden width]
    float *router_logits;         // [rows][experts]
    float *expert_hidden;         // [rows][chosen][an expert's hidden width]
    float *experts_branch;        // [rows][width], if the dense part runs beside them
    float *projected_inputs;      // as layer_inputs, before the first layer
    float *head_input;            // [head_rows][width]
    float *logits;                // [head_rows][vocabulary]
    float *logprobs;              // [rows]: for scoring
    int32_t *bias_tokens;         // [slots][TAMIS_MAX_BIASES]
    float *bias_values;           // the same
    uint32_t *masks;              // [decoding rows + 1][mask_words]
    uint8_t *layer_slots[SLOTS];  // each for a streamed layer's matrices
    uint8_t *expert_staging;      // for experts on the host
    float *states;                // of the recurrent layers: each slot's, then each draft's
    struct segment *cut_segments; // [decoding rows + most_snapshots]: see snapshots.h
    // The pass, in one stretch of memory and in this order.
    int32_t *head_rows;       // [head_rows]
    struct segment *segments; // [decoding rows]
    f16_element **pages;      // [slots * slot_pages][1 + cache_window_columns]
    struct exchange exchange; // carved apart
};

struct buffers buffers_carve(struct carver *carver, const tamis_model *model, struct executor_size size);
struct exchange exchange_carve(struct carver *carver, struct executor_size size);

// The job that makes the exchange's first `rows` draws, from as many rows of the logits. It has no masks and
// reports no log-probabilities unless it is asked to.
struct draw_wants {
    bool masks, logprobs;
    int32_t top_count;
};
struct sample_job buffers_draw_job(const struct buffers *buffers, int32_t rows, struct draw_wants wants);

// The recurrent state after the draft in this row of the last pass.
static inline void *buffers_draft_state(const struct buffers *buffers, int32_t row) {
    return (uint8_t *)buffers->states + (buffers->size.slots + row - 1) * buffers->cache.state_bytes;
}

static inline int32_t slot_pages(struct executor_size size) {
    return (int32_t)divide_up(size.capacity, PAGE_POSITIONS);
}

static inline int32_t mask_words(int32_t vocabulary) {
    return (int32_t)divide_up(vocabulary, 32);
}
