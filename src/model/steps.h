// The one forward pass: a flat list of fused steps over a sequence's buffers, which every executor runs.
#pragma once

#include "base/sizes.h"
#include "model/model.h"
#include "ops/attention/attention.h"
#include "ops/dequantize/dequantize.h"
#include "ops/matmul/linear.h"
#include "ops/sample/sample.h"

// All on the device, so that one token's pass feeds the next without the host.
struct buffers {
    int32_t *tokens;   // [capacity]
    int32_t *position; // of the last token that was run
    double *turns;     // the model's
    float *residual;   // [width]
    float *qkv;        // [heads + 2 * kv_heads][head_size]
    float *attended;   // [heads][head_size]
    float *hidden;     // [feed_forward_width]
    float *logits;     // [vocabulary]
    struct feed_settings *feed;
    int32_t *bias_tokens; // [TAMIS_MAX_BIASES]
    float *bias_values;   // [TAMIS_MAX_BIASES]
    f16_element *cache;   // [layers][keys, values][kv_heads][capacity][cached size]
};

struct buffers buffers_carve(struct carver *carver, const tamis_model *model, int capacity);

enum step_kind { STEP_EMBED, STEP_LINEAR, STEP_ATTENTION, STEP_SAMPLE };

struct step {
    enum step_kind kind;
    union {
        struct embed embed;
        struct linear linear;
        struct attention attention;
        struct sample_job sample; // its executor provides the reports
    };
};

// The runs of the list that are ever wanted.
enum pass {
    PASS_LAYERS, // a token of a prompt: fills the cache
    PASS_HEAD,   // the logits of the token that was last run
    PASS_SAMPLE, // the next token, from those
    PASS_DECODE, // all three
};

struct step_list {
    struct step *steps; // from malloc
    int count;
};

struct step_range {
    int first, end;
};

tamis_status steps_make(struct error *error, const tamis_model *model, const struct buffers *buffers,
                        int capacity, struct step_list *list);

struct step_range steps_of_pass(const struct step_list *list, enum pass pass);

static inline const struct sample_job *sample_job_of(const struct step_list *list) {
    return &list->steps[steps_of_pass(list, PASS_SAMPLE).first].sample;
}
