// The caller's thread is rank 0. The others start at the first sort and wait at a gate between sorts, since
// a new thread is slow to start, and slower still to make its first CUDA call.
#include "tamis/group.h"

#include <math.h>
#include <stdalign.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "base/versioned.h"
#include "cpu/host.h"
#include "cuda/device.h"
#include "device/memory.h"
#include "dist/dist_sort.h"
#include "dist/group_gpu.h"
#include "dist/ranks.h"
#include "dist/threads.h"
#include "dist/threads_barrier.h"

enum { MOST_PINNING_RANKS = 64 }; // what they would pin in all grows with the square of their number

struct member {
    tamis_group *group;
    tamis_context *context;
    const tamis_transport *transport;
    tamis_exec exec;
    void *pinned; // or NULL
    pthread_t thread;
    tamis_part *part; // these two are of the sort that is under way
    tamis_status status;
};

struct tamis_group {
    tamis_context *context;
    struct threads *threads;
    struct barrier gate; // broken to end the threads
    int ranks, running;  // the ranks below `running` have threads
    const tamis_dist_options *options;
    struct member members[];
};

static tamis_status blame(tamis_group *group, int rank, tamis_status status) {
    if (status == TAMIS_OK)
        return TAMIS_OK;
    return FAIL(&group->context->error, status, "rank %d: %s", rank,
                tamis_context_error(group->members[rank].context));
}

static tamis_status open_member(tamis_group *group, int rank, int32_t device,
                                const tamis_group_options *options) {
    struct member *member = &group->members[rank];
    *member = (struct member){.group = group, .exec = TAMIS_EXEC(NULL, NULL, 0)};
    const bool on_cpu = device == TAMIS_GROUP_CPU;
    const tamis_context_options wanted = {sizeof wanted, on_cpu ? TAMIS_BACKEND_CPU : TAMIS_BACKEND_CUDA,
                                          on_cpu ? 0 : device, options->threads, options->memory_limit};
    TRY(tamis_context_create(&wanted, &member->context));
    member->transport = threads_attach(group->threads, rank, member->context);
    if (!ON_GPU(member->context))
        return TAMIS_OK;
    if (group->ranks <= MOST_PINNING_RANKS)
        TRY(group_pin(member->context, dist_sort_pinned_bytes(group->ranks), &member->pinned));
    return group_stream_create(member->context, &member->exec.stream);
}

// The first rank on a device, or NULL.
static tamis_context *context_on(const tamis_group *group, const int32_t *devices, int device) {
    for (int rank = 0; rank < group->ranks; rank++)
        if (devices[rank] == device)
            return group->members[rank].context;
    return NULL;
}

static void connect_devices(const tamis_group *group, const int32_t *devices) {
    int count = 0;
    for (int rank = 0; rank < group->ranks; rank++)
        count = (int)larger(count, devices[rank] + 1);
    for (int device = 0; device < count; device++) {
        tamis_context *context = context_on(group, devices, device);
        for (int peer = 0; context && peer < count; peer++)
            if (ON_GPU(context) && peer != device && context_on(group, devices, peer))
                group_reach_peer(context, peer);
    }
}

static int share_of_cores(const int32_t *devices, int ranks) {
    int on_cpu = 0;
    for (int rank = 0; rank < ranks; rank++)
        on_cpu += devices[rank] == TAMIS_GROUP_CPU;
    return (int)larger(1, host_default_threads() / larger(1, on_cpu));
}

static tamis_status open_members(tamis_group *group, const int32_t *devices, tamis_group_options options) {
    group->threads = threads_create(group->ranks);
    if (!group->threads)
        return FAIL_NO_MEMORY(&group->context->error);
    if (options.threads == 0)
        options.threads = share_of_cores(devices, group->ranks);
    for (int rank = 0; rank < group->ranks; rank++)
        TRY(blame(group, rank, open_member(group, rank, devices[rank], &options)));
    connect_devices(group, devices);
    return TAMIS_OK;
}

tamis_status tamis_group_create(tamis_context *context, const int32_t *devices, int32_t ranks,
                                const tamis_group_options *options, tamis_group **group) {
    if (group)
        *group = NULL;
    TRY(context_check(context));
    if (!devices || !group)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "tamis_group_create: devices or group is NULL");
    TRY(ranks_check_count(context, ranks));
    tamis_group_options wanted;
    TRY(versioned_read(&context->error, "group options", options, &wanted, sizeof wanted));
    tamis_group *made = calloc(1, sizeof *made + (size_t)ranks * sizeof *made->members);
    if (!made || !barrier_create(&made->gate, ranks)) {
        free(made);
        return FAIL_NO_MEMORY(&context->error);
    }
    made->context = context;
    made->ranks = ranks;
    made->running = 1;
    const tamis_status status = open_members(made, devices, wanted);
    if (status == TAMIS_OK)
        *group = made;
    else
        tamis_group_destroy(made);
    return status;
}

void tamis_group_destroy(tamis_group *group) {
    if (!group)
        return;
    barrier_lock(&group->gate);
    barrier_break(&group->gate);
    barrier_unlock(&group->gate);
    for (int rank = 1; rank < group->running; rank++)
        pthread_join(group->members[rank].thread, NULL);
    for (int rank = 0; rank < group->ranks; rank++) {
        const struct member *member = &group->members[rank];
        if (member->context && ON_GPU(member->context)) {
            group_stream_destroy(member->context, member->exec.stream);
            group_unpin(member->context, member->pinned);
        }
        tamis_context_destroy(member->context);
    }
    threads_destroy(group->threads);
    barrier_destroy(&group->gate);
    free(group);
}

// False if the group is ending.
static bool take_part(struct member *member) {
    tamis_group *group = member->group;
    barrier_lock(&group->gate);
    if (barrier_arrive(&group->gate, INFINITY) != PASSED)
        return false;
    member->status = dist_sort(member->context, &member->exec, member->transport, member->part,
                               group->options, member->pinned);
    // A rank that cannot enter its device has told nobody. After an error that all agreed on, this is
    // harmless.
    if (member->status != TAMIS_OK)
        member->transport->abort(member->transport->user);
    barrier_join(&group->gate);
    return true;
}

static void *serve(void *member) {
    while (take_part(member))
        continue;
    return NULL;
}

// Those that did start stay at the gate, and the next call tries the rest again.
static tamis_status start_threads(tamis_group *group) {
    for (; group->running < group->ranks; group->running++) {
        struct member *member = &group->members[group->running];
        if (pthread_create(&member->thread, NULL, serve, member) != 0)
            return FAIL(&group->context->error, TAMIS_OUT_OF_MEMORY,
                        "the system refused a thread for rank %d; use fewer ranks, or check ulimit -u and -v",
                        group->running);
    }
    return TAMIS_OK;
}

static tamis_status assign_part(struct member *member, tamis_part *part, uint32_t stride) {
    const tamis_group *group = member->group;
    if (part->struct_size != stride || stride % alignof(tamis_part))
        return FAIL(&member->context->error, TAMIS_INVALID_ARGUMENT,
                    "the part's struct_size is %u; start each from TAMIS_PART", part->struct_size);
    member->part = part;
    size_t bytes;
    TRY(tamis_dist_sort_workspace(member->context, group->ranks, part, group->options, &bytes));
    tamis_exec *exec = &member->exec;
    if (bytes <= exec->workspace_bytes)
        return TAMIS_OK;
    tamis_free(member->context, exec->workspace);
    exec->workspace_bytes = 0;
    TRY(memory_allocate(member->context, bytes, "the sort's workspace", "spread the keys over more devices",
                        &exec->workspace));
    exec->workspace_bytes = bytes;
    return TAMIS_OK;
}

tamis_status tamis_group_sort(tamis_group *group, tamis_part *parts, const tamis_dist_options *options) {
    if (!group)
        return TAMIS_INVALID_ARGUMENT;
    if (!parts)
        return FAIL(&group->context->error, TAMIS_INVALID_ARGUMENT, "tamis_group_sort: parts is NULL");
    group->options = options;
    const uint32_t stride = parts->struct_size; // which rank 0 checks before any other part is read
    for (int rank = 0; rank < group->ranks; rank++) {
        tamis_part *part = (tamis_part *)((char *)parts + (size_t)rank * stride);
        TRY(blame(group, rank, assign_part(&group->members[rank], part, stride)));
    }
    TRY(start_threads(group));

    threads_mend(group->threads);
    (void)take_part(&group->members[0]);
    const int culprit = threads_culprit(group->threads);
    threads_mend(group->threads);
    if (culprit < 0)
        return TAMIS_OK;
    // The first rank to fail knows the cause. An error that all agreed on already names its rank.
    const struct member *first = &group->members[culprit];
    if (first->status == TAMIS_TRANSPORT_ERROR || first->status == TAMIS_DEVICE_ERROR)
        return blame(group, culprit, first->status);
    return FAIL(&group->context->error, first->status, "%s", first->context->error.text);
}

static bool has_rank(const tamis_group *group, int32_t rank) {
    return group && rank >= 0 && rank < group->ranks;
}

tamis_context *tamis_group_context(tamis_group *group, int32_t rank) {
    return has_rank(group, rank) ? group->members[rank].context : NULL;
}

const tamis_transport *tamis_group_transport(tamis_group *group, int32_t rank) {
    return has_rank(group, rank) ? group->members[rank].transport : NULL;
}
