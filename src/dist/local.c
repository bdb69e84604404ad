#include "dist/local.h"

#include <string.h>

#include "cuda/device.h"

enum {
    LOOKUP_THREADS = 64, // few, so that searches spread over the card
    NUMBER_THREADS = 256,
    NUMBER_BLOCKS_PER_MULTIPROCESSOR = 8,
};

tamis_status local_copy(struct ranks *ranks, void *destination, const void *source, int64_t bytes) {
    if (bytes == 0)
        return TAMIS_OK;
    if (ON_GPU(ranks->context))
        return gpu_queue_copy(ranks->context, ranks->call.stream,
                              &(struct rows_copy){destination, source, bytes, 1, bytes, bytes});
    memcpy(destination, source, (size_t)bytes);
    return TAMIS_OK;
}

tamis_status local_copy_rows(struct ranks *ranks, const struct rows *destination, const struct rows *source,
                             int64_t rows, int64_t columns) {
    const int64_t bytes = columns * source->bytes;
    if (ON_GPU(ranks->context) && bytes)
        return gpu_queue_copy(ranks->context, ranks->call.stream,
                              &(struct rows_copy){destination->data, source->data, bytes, rows,
                                                  destination->stride, source->stride});
    for (int64_t row = 0; row < rows && bytes; row++)
        memcpy(row_start(destination, row), row_start(source, row), (size_t)bytes);
    return TAMIS_OK;
}

tamis_status local_finish(struct ranks *ranks) {
    return ON_GPU(ranks->context) ? gpu_finish(ranks->context, ranks->call.stream) : TAMIS_OK;
}

static tamis_status queue_lookup(struct ranks *ranks, const struct lookup *lookup) {
    tamis_context *context = ranks->context;
    const struct launch launch =
        launch_of(&context->gpu, divide_up(lookup->count, LOOKUP_THREADS), LOOKUP_THREADS, 0);
    return ON_GPU(context)
               ? gpu_check(context, lookup_launch(&launch, ranks->call.stream, lookup), "looking up probes")
               : TAMIS_OK;
}

static tamis_status queue_staged_lookup(struct ranks *ranks, const struct lookup *lookup, void *staging) {
    const int64_t words = lookup->count * probe_words(&lookup->part.second_order);
    struct lookup staged = *lookup;
    staged.probes = staging;
    staged.positions = (int64_t *)(staged.probes + words);
    const int64_t probe_bytes = words * (int64_t)sizeof(uint64_t);
    const int64_t position_bytes = lookup->count * (int64_t)sizeof(int64_t);
    TRY(lookup->to_positions ? local_copy(ranks, staged.probes, lookup->probes, probe_bytes)
                             : local_copy(ranks, staged.positions, lookup->positions, position_bytes));
    TRY(queue_lookup(ranks, &staged));
    return lookup->to_positions ? local_copy(ranks, lookup->positions, staged.positions, position_bytes)
                                : local_copy(ranks, lookup->probes, staged.probes, probe_bytes);
}

tamis_status local_look_up(struct ranks *ranks, const struct lookup *lookup, void *staging) {
    if (ON_GPU(ranks->context) && lookup->count) {
        TRY(staging ? queue_staged_lookup(ranks, lookup, staging) : queue_lookup(ranks, lookup));
        return local_finish(ranks);
    }
    for (int64_t i = 0; i < lookup->count; i++)
        look_up(lookup, i);
    return TAMIS_OK;
}

tamis_status local_number(struct ranks *ranks, const struct numbering *job) {
    tamis_context *context = ranks->context;
    if (ON_GPU(context) && job->count) {
        const int64_t blocks =
            smaller(divide_up(job->count, NUMBER_THREADS),
                    (int64_t)context->gpu.multiprocessors * NUMBER_BLOCKS_PER_MULTIPROCESSOR);
        const struct launch launch = launch_of(&context->gpu, blocks, NUMBER_THREADS, 0);
        return gpu_check(context, number_launch(&launch, ranks->call.stream, job), "numbering keys");
    }
    const struct numbering own = *job; // which no index can overwrite, so the loop is vectorised
    for (int64_t i = 0; i < own.count; i++)
        number(&own, i);
    return TAMIS_OK;
}
