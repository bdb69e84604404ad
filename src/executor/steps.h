// The one forward pass: a flat list of fused steps over an executor's buffers, which every executor runs.
#pragma once

#include "executor/buffers.h"
#include "ops/attention/attention.h"
#include "ops/dequantize/dequantize.h"
#include "ops/experts/expert_staging.h"
#include "ops/matmul/linear.h"
#include "ops/norm/norm.h"
#include "ops/rowwise/rowwise.h"
#include "ops/sample/sample.h"
#include "ops/score/score.h"

// A streamed layer's steps lie between a fetch, which fills a slot, and a release, which gives it up.
struct transfer {
    const struct layer *layer;
    uint8_t *memory;
    int slot;
};

enum step_kind {
    STEP_EMBED,
    STEP_LINEAR,
    STEP_ATTENTION,
    STEP_DELTA_NET,
    STEP_HEAD_PRODUCT, // with a matrix for each head
    STEP_ROWWISE,
    STEP_EXPERTS,
    STEP_BRANCH_NORM,
    STEP_FETCH,
    STEP_RELEASE
};

// What a step does for the model, by which a profile groups it. A release counts with its fetch.
enum step_role {
    ROLE_EMBED,
    ROLE_FETCH,
    ROLE_QKV,
    ROLE_ATTENTION,
    ROLE_DELTA_NET,
    ROLE_ATTENTION_OUTPUT,
    ROLE_GATE_AND_UP,
    ROLE_ROUTER,
    ROLE_EXPERTS,
    ROLE_DOWN,
    ROLE_LAYER_INPUT,
    ROLE_BRANCH_NORM,
    ROLE_HEAD
};

struct step {
    enum step_kind kind;
    enum step_role role;
    union {
        struct embed embed;
        struct linear linear;
        struct attention attention;
        struct {
            struct experts experts;
            struct expert_staging staging;
        };
        struct delta_net delta_net;
        struct expert_product head_product;
        struct rowwise rowwise;
        struct branch_norm branch_norm;
        struct transfer transfer;
    };
};

// The embedding, the layers and the head, as they are for one decoding row. It never changes.
struct step_list {
    struct step *steps; // from malloc
    int count;
    int64_t slot_bytes; // 0 if no layer is streamed
    bool has_host_experts;
    struct executor_size size;
    const float *residual;
};

// All that a pass's steps need to know on the host. The rest is in the buffers.
struct pass_counts {
    int32_t segments, rows, decoding_rows, head_rows;
};

// With buffers that were only measured, the list has no addresses, and serves to measure scratch.
tamis_status steps_make(struct error *error, const tamis_model *model, const struct buffers *buffers,
                        struct step_list *list);

struct step step_in_pass(const struct step_list *list, int index, struct pass_counts counts);

// In a pass of only decoding rows, which all reach the head. That then reads the residual in place.
struct step step_in_decoding_pass(const struct step_list *list, int index, int rows);

// The step with as many rows as any pass gives it, all of them prompt rows, for sizing scratch.
struct step step_at_largest(const struct step_list *list, int index);

// The first that is no embedding.
static inline int first_layer_step(const struct step_list *list) {
    return list->steps[1].kind == STEP_EMBED ? 2 : 1;
}

// The head's product. Only a cap on the logits may follow it.
static inline int head_step(const struct step_list *list) {
    return list->count - (list->steps[list->count - 1].kind == STEP_LINEAR ? 1 : 2);
}

// The last step in which a row depends on other rows.
static inline int last_mixer_step(const struct step_list *list) {
    int index = head_step(list);
    while (index > 0 && list->steps[index].kind != STEP_ATTENTION &&
           list->steps[index].kind != STEP_DELTA_NET)
        index--;
    return index;
}
