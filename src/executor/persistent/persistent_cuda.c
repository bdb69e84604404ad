#include "executor/persistent/persistent.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"

struct persistent_decoder persistent_carve(struct carver *memory, const tamis_context *context,
                                           const struct step_list *list, void *attention_scratch) {
    struct persistent_decoder decoder = {0};
    const int64_t most = list->size.decoder == TAMIS_DECODER_STEPS
                             ? 0
                             : smaller(most_decoding_rows(list->size), PERSISTENT_MAX_ROWS);
    for (; decoder.rows < most; decoder.rows++) {
        struct persistent_plan *plan = &decoder.plans[decoder.rows];
        if (persistent_plan(&context->gpu, &context->forced, list, decoder.rows + 1, attention_scratch, plan))
            break;
        plan->steps = carve(memory, plan->step_count, sizeof *plan->steps);
        plan->halves = carve(memory, plan->half_count, sizeof *plan->halves);
        plan->hidden = carve(memory, decoder.rows ? 0 : plan->half_count, sizeof *plan->hidden);
        plan->mail = carve(memory, plan->mail_count, sizeof *plan->mail);
        plan->arrivals = carve(memory, 1, sizeof *plan->arrivals);
        plan->maps =
            decoder.rows ? decoder.plans[0].maps : carve(memory, plan->map_count, sizeof *plan->maps);
    }
    return decoder;
}

static tamis_status upload(tamis_context *context, void *stream, const void *destination, const void *source,
                           size_t bytes) {
    const struct rows_copy copy = {(void *)destination, source,        (int64_t)bytes, 1,
                                   (int64_t)bytes,      (int64_t)bytes};
    return gpu_queue_copy(context, stream, &copy);
}

static tamis_status upload_maps(tamis_context *context, void *stream, const struct persistent_step *step) {
    struct tma_descriptor maps[LINEAR_MAX_MATRICES] = {0};
    for (int m = 0; m < step->linear.matrix_count; m++) {
        const struct tma_shape shape = persistent_map_shape(&step->linear, m);
        if (shape.box_bytes && !tma_describe(context, &shape, &maps[m]))
            return FAIL(
                &context->error, TAMIS_UNSUPPORTED,
                "the driver cannot describe the weights to the persistent decoder; use the graph decoder");
    }
    return upload(context, stream, step->maps, maps, (size_t)step->linear.matrix_count * sizeof *maps);
}

static tamis_status upload_plan(tamis_context *context, void *stream, const struct step_list *list,
                                const struct persistent_plan *plan, struct persistent_step *steps) {
    persistent_describe(&context->gpu, &context->forced, list, plan, steps);
    for (int i = 0; i < plan->step_count && plan->rows == 1; i++)
        if (steps[i].maps)
            TRY(upload_maps(context, stream, &steps[i]));
    return upload(context, stream, plan->steps, steps, (size_t)plan->step_count * sizeof *steps);
}

tamis_status persistent_upload(tamis_context *context, void *stream, const struct step_list *list,
                               const struct persistent_decoder *decoder) {
    struct persistent_step *steps = malloc(2 * (size_t)list->count * sizeof *steps); // some become two
    if (!steps)
        return FAIL_NO_MEMORY(&context->error);
    tamis_status status = TAMIS_OK;
    for (int i = 0; i < decoder->rows && status == TAMIS_OK; i++)
        status = upload_plan(context, stream, list, &decoder->plans[i], steps);
    free(steps);
    return status;
}

tamis_status persistent_gpu(tamis_context *context, void *stream, const struct persistent_decoder *decoder,
                            int rows, uint64_t *stamps) {
    struct persistent_plan stamped = decoder->plans[rows - 1];
    stamped.stamps = stamps;
    return gpu_check(context, persistent_launch(&stamped, stream), "starting the persistent decoder");
}
