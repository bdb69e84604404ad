// What runs a model's steps on a device. It owns the activations, the scratch and each slot's tokens; the
// engine owns the pages. Work happens in the order in which it is asked for, and a GPU may return before it
// is done. Nothing here allocates once the executor is made, and host memory that a call takes is read before
// it returns.
#pragma once

#include "executor/steps.h"

// So many passes may be queued at once: while one runs, the next is ready. A further one waits for the first.
enum { QUEUE_DEPTH = 2 };

// The recurrent state of a prompt segment before one of its rows, other than its first. See snapshots.h.
struct snapshot {
    int32_t segment, row; // both count from the pass's first
};

// In host memory. Each row's token is the one at its position in buffers.tokens.
struct pass {
    struct segments segments;
    int32_t page_count;       // the entries of segments.pages
    const int32_t *head_rows; // ascending: the rows whose logits go to buffers.logits, in this order
    int32_t head_count;       // from 0 to size.head_rows
    int32_t snapshot_count;
    const struct snapshot *snapshots; // ascending
    void *const *snapshot_pieces;     // [snapshots][annex_pages]: the pages that take them
    // Nobody will read the last hidden state of any other row than those, so a device may stop at its last
    // keys and values.
    bool only_head_rows;
};

static inline struct pass_counts pass_counts(const struct pass *pass) {
    const struct segments *segments = &pass->segments;
    return (struct pass_counts){segments->count, segments->rows, segments->decoding_rows, pass->head_count};
}

// Whether it has only decoding rows, which all reach the head.
static inline bool pass_only_decodes(const struct pass *pass) {
    return pass->segments.decoding_rows == pass->segments.rows && pass->head_count == pass->segments.rows;
}

struct executor {
    bool runs_ahead; // queueing the next pass before this one's tokens are known keeps the device busy
    struct buffers buffers;
    struct step_list list;

    // To the device. A small one does not wait for the work before it.
    tamis_status (*write)(struct executor *self, void *destination, const void *source, size_t bytes);
    // Within the device, as of a page.
    tamis_status (*copy)(struct executor *self, void *destination, const void *source, size_t bytes);
    // To the host. It returns once the copy, and so all before it, is done.
    tamis_status (*read)(struct executor *self, void *destination, const void *source, size_t bytes);

    // Runs the layers, which append to the pages, and then the head. With `seconds` it waits for the end, and
    // adds to seconds[i] the time from the end of step i - 1 to that of step i; such a pass has only decoding
    // rows, which all reach the head.
    tamis_status (*forward)(struct executor *self, const struct pass *pass, double *seconds);
    // Replaces the logits with those of other rows of the last pass.
    tamis_status (*head)(struct executor *self, const int32_t *head_rows, int32_t head_count);

    // Each takes its arrays as they are, so they must be where the device can reach them: in the buffers, or
    // in buffers.exchange.
    tamis_status (*clear)(struct executor *self, void *destination, size_t bytes);
    tamis_status (*add_norm)(struct executor *self, const struct branch_norm *job);
    tamis_status (*score)(struct executor *self, const struct score *job);
    tamis_status (*draw)(struct executor *self, const struct sample_job *job);
    // Waits for the last draw, and not for what was queued after it.
    tamis_status (*await_draw)(struct executor *self);

    tamis_status (*finish)(struct executor *self);
    void (*destroy)(struct executor *self);
};

// *executor is set even on failure, unless it is NULL, and must be destroyed.
tamis_status cpu_executor_create(tamis_context *context, const tamis_model *model, struct executor_size size,
                                 struct executor **executor);
tamis_status gpu_executor_create(tamis_context *context, const tamis_model *model, struct executor_size size,
                                 struct executor **executor);

// Why the persistent decoder cannot run the list, as a constant phrase, or NULL if it can. The list may be
// one without addresses.
const char *gpu_executor_obstacle(const tamis_context *context, const struct step_list *list);

// The device memory that gpu_executor_create allocates beyond the buffers.
size_t gpu_executor_scratch_bytes(const tamis_context *context, const struct step_list *list);
