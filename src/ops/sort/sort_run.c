// Runs a job on either back end. Those sort by one key, so two keys take two stable sorts: an argsort of the
// second keys, and then a sort of the keys in that order, which carries it along.
#include "ops/sort/move.h"
#include "ops/sort/sort_cpu.h"
#include "ops/sort/sort_gpu.h"

DEFINE_EACH(move_element, struct moving)

static size_t one_key_scratch_bytes(const tamis_context *context, const struct sort_job *job) {
    return ON_GPU(context) ? sort_gpu_scratch_bytes(context, job)
                           : sort_cpu_scratch_bytes(&context->cpu, job);
}

static tamis_status sort_by_one_key(tamis_context *context, void *stream, const struct sort_job *job,
                                    void *scratch) {
    if (ON_GPU(context))
        return sort_gpu(context, stream, job, scratch);
    sort_cpu(&context->cpu, job, scratch);
    return TAMIS_OK;
}

struct two_sorts {
    struct sort_job by_second, by_first;
    struct rows order;
    struct rows staging; // as wide as any array; first it holds the keys between the two sorts
    void *scratch;
};

static struct rows narrowed(struct rows rows, int bytes) {
    return (struct rows){rows.data, rows.stride / rows.bytes * bytes, bytes};
}

static struct two_sorts plan_two_sorts(const tamis_context *context, const struct sort_job *job,
                                       struct carver *scratch) {
    const int widest = (int)larger(job->keys.bytes, larger(job->second_keys.bytes, job->values.bytes));
    struct two_sorts plan = {0};
    plan.order =
        windows_carve(scratch, &job->bounds, job->rows, job->columns, job->columns > UINT32_MAX ? 8 : 4);
    plan.staging = windows_carve(scratch, &job->bounds, job->rows, job->columns, widest);
    plan.by_second = (struct sort_job){job->rows,          job->columns,     job->second_order,
                                       job->bounds,        job->second_keys, .sorted_values = plan.order,
                                       .leaves_rest = true};
    const struct rows keys = narrowed(plan.staging, job->keys.bytes);
    plan.by_first = (struct sort_job){job->rows,
                                      job->columns,
                                      job->order,
                                      job->bounds,
                                      keys,
                                      plan.order,
                                      job->sorted_keys.bytes ? job->sorted_keys : keys,
                                      plan.order,
                                      .leaves_rest = true};
    const size_t second_bytes = one_key_scratch_bytes(context, &plan.by_second),
                 first_bytes = one_key_scratch_bytes(context, &plan.by_first);
    plan.scratch = carve(scratch, 1, second_bytes > first_bytes ? second_bytes : first_bytes);
    return plan;
}

static tamis_status move(tamis_context *context, void *stream, const struct sort_job *job, struct rows from,
                         struct rows to, struct rows order) {
    return move_element_each(context, stream,
                             &(struct moving){job->rows, job->columns, job->bounds, from, to, order});
}

static tamis_status permute(tamis_context *context, void *stream, const struct sort_job *job,
                            const struct two_sorts *plan, struct rows from, struct rows to) {
    if (!to.bytes)
        return TAMIS_OK;
    if (from.data != to.data)
        return move(context, stream, job, from, to, plan->order);
    const struct rows staging = narrowed(plan->staging, to.bytes);
    TRY(move(context, stream, job, from, staging, plan->order));
    return move(context, stream, job, staging, to, (struct rows){0});
}

static tamis_status sort_by_two_keys(tamis_context *context, void *stream, const struct sort_job *job,
                                     void *scratch) {
    const struct two_sorts plan = plan_two_sorts(context, job, &(struct carver){scratch, 0});
    TRY(sort_by_one_key(context, stream, &plan.by_second, plan.scratch));
    TRY(move(context, stream, job, job->keys, plan.by_first.keys, plan.order));
    TRY(sort_by_one_key(context, stream, &plan.by_first, plan.scratch));
    TRY(permute(context, stream, job, &plan, job->second_keys, job->sorted_second_keys));
    if (job->sorted_values.bytes && !job->values.bytes)
        return move(context, stream, job, plan.order, job->sorted_values, (struct rows){0});
    return permute(context, stream, job, &plan, job->values, job->sorted_values);
}

// What lies outside the windows is hard to tell where they share a row, so all of it is copied beforehand.
static tamis_status copy_whole(tamis_context *context, void *stream, const struct sort_job *job,
                               struct rows from, struct rows to) {
    if (!to.bytes || from.data == to.data)
        return TAMIS_OK;
    const struct moving whole = {job->bounds.shared ? 1 : job->rows, job->bounds.width, .from = from,
                                 .to = to};
    return move_element_each(context, stream, &whole);
}

size_t sort_scratch_bytes(const tamis_context *context, const struct sort_job *job) {
    if (!job->second_keys.bytes)
        return one_key_scratch_bytes(context, job);
    struct carver measured = {0};
    (void)plan_two_sorts(context, job, &measured);
    return measured.used;
}

tamis_status sort_run(tamis_context *context, void *stream, const struct sort_job *job, void *scratch) {
    struct sort_job windows = *job;
    if (!job->leaves_rest &&
        (job->bounds.starts.rows.bytes || (job->second_keys.bytes && is_ragged(&job->bounds)))) {
        TRY(copy_whole(context, stream, job, job->keys, job->sorted_keys));
        TRY(copy_whole(context, stream, job, job->values, job->sorted_values));
        TRY(copy_whole(context, stream, job, job->second_keys, job->sorted_second_keys));
        windows.leaves_rest = true;
    }
    if (job->rows == 0)
        return TAMIS_OK;
    return (job->second_keys.bytes ? sort_by_two_keys : sort_by_one_key)(context, stream, &windows, scratch);
}
