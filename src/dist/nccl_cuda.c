// NCCL connects to a peer at the first operation that needs it, and on a blocking communicator that call
// waits for as long as the peer stays away. Nor may another thread abort the communicator meanwhile, since
// that frees it. So a worker makes every call, and the caller can leave it behind, to abort whenever it gets
// out.
//
// A call that was left behind may yet start its kernel. So operations that connect use only the link's own
// stream and memory: sums always do, and a byte goes to every peer before the first exchange.
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "cuda/device.h"
#include "dist/nccl_gpu.h"
#include "dist/nccl_library.h"
#include "dist/nccl_worker.h"
#include "dist/ranks.h"

enum { STAGING_BYTES = 256 << 10, SUM_PIECE = STAGING_BYTES / sizeof(uint64_t) };
_Static_assert((int)STAGING_BYTES >= (int)TAMIS_MAX_RANKS, "a greeting takes a byte for each rank");

// Past a deadline: how long the worker has to notice it, and how long to stop the kernels that are waiting.
static const double NOTICE_SECONDS = 0.25, ABORT_SECONDS = 10;

struct run {
    const char *send;
    char *receive;
    size_t send_bytes, receive_bytes;
};

// It may outlive the context and every argument, so it points to none of them.
struct link {
    struct nccl_library library;
    void *communicator;
    int rank, ranks, device;
    cudaStream_t own_stream;
    void *on_host, *on_device; // STAGING_BYTES each
    struct worker worker;

    bool greeted, aborted; // these three are the caller's
    struct error why;

    // The worker's, while it has a job.
    struct {
        cudaStream_t stream;
        double seconds, deadline;
        size_t count; // of a sum
        tamis_status status;
        struct error why;
    } job;
    struct run runs[];
};

static tamis_status timed_out(struct error *why, double seconds) {
    return FAIL(
        why, TAMIS_TRANSPORT_ERROR,
        "NCCL timed out after %g s; check that every rank is alive and makes the call, or allow longer",
        seconds);
}

static tamis_status check_cuda(struct error *why, cudaError_t code) {
    if (code == cudaSuccess)
        return TAMIS_OK;
    return FAIL(why, TAMIS_TRANSPORT_ERROR, "CUDA failed in a collective: %s", cudaGetErrorString(code));
}

static tamis_status check_nccl(struct link *link, int result) {
    if (result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS)
        return TAMIS_OK;
    return FAIL(&link->job.why, TAMIS_TRANSPORT_ERROR, "NCCL failed: %s (%s)",
                link->library.result_text(result), link->library.last_error(link->communicator));
}

enum stage { QUEUED, FINISHED };

// A communicator that does not block may still be queuing an operation after the call has returned.
static tamis_status wait_until(struct link *link, enum stage stage) {
    for (const double start = clock_seconds();; pause_polling(start)) {
        // The stream is asked first: a kernel that ends because of an error has set it by then.
        const cudaError_t code = stage == FINISHED ? cudaStreamQuery(link->job.stream) : cudaSuccess;
        int result = NCCL_SUCCESS;
        TRY(check_nccl(link, link->library.get_async_error(link->communicator, &result)));
        TRY(check_nccl(link, result));
        if (result == NCCL_SUCCESS && code != cudaErrorNotReady)
            return check_cuda(&link->job.why, code);
        if (clock_seconds() >= link->job.deadline)
            return timed_out(&link->job.why, link->job.seconds);
    }
}

static tamis_status queue_copy(struct link *link, void *destination, const void *source, size_t bytes) {
    return check_cuda(&link->job.why,
                      cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, link->job.stream));
}

static tamis_status begin(struct link *link) {
    TRY(check_cuda(&link->job.why, cudaSetDevice(link->device)));
    return wait_until(link, QUEUED); // for what the caller has started on the communicator
}

static tamis_status sum_staged(struct link *link) {
    const size_t bytes = link->job.count * sizeof(uint64_t);
    TRY(begin(link));
    TRY(queue_copy(link, link->on_device, link->on_host, bytes));
    TRY(check_nccl(link, link->library.all_reduce(link->on_device, link->on_device, link->job.count, NCCL_U64,
                                                  NCCL_SUM, link->communicator, link->job.stream)));
    TRY(wait_until(link, QUEUED));
    TRY(queue_copy(link, link->on_host, link->on_device, bytes));
    return wait_until(link, FINISHED);
}

static tamis_status queue_runs(struct link *link) {
    const struct nccl_library *library = &link->library;
    for (int peer = 0; peer < link->ranks; peer++) {
        const struct run *run = &link->runs[peer];
        if (peer != link->rank && run->send_bytes)
            TRY(check_nccl(link, library->send(run->send, run->send_bytes, NCCL_U8, peer, link->communicator,
                                               link->job.stream)));
        if (peer != link->rank && run->receive_bytes)
            TRY(check_nccl(link, library->receive(run->receive, run->receive_bytes, NCCL_U8, peer,
                                                  link->communicator, link->job.stream)));
    }
    return TAMIS_OK;
}

static tamis_status exchange_runs(struct link *link) {
    const struct run *own = &link->runs[link->rank];
    TRY(begin(link));
    if (own->send_bytes)
        TRY(queue_copy(link, own->receive, own->send, own->send_bytes));
    TRY(check_nccl(link, link->library.group_start()));
    const tamis_status status = queue_runs(link);
    const int ended = link->library.group_end();
    TRY(status);
    TRY(check_nccl(link, ended));
    TRY(wait_until(link, QUEUED));
    return wait_until(link, FINISHED);
}

static void sum_job(void *argument) {
    struct link *link = argument;
    link->job.status = sum_staged(link);
}

static void exchange_job(void *argument) {
    struct link *link = argument;
    link->job.status = exchange_runs(link);
}

static void abort_job(void *argument) {
    const struct link *link = argument;
    (void)cudaSetDevice(link->device);
    (void)link->library.abort(link->communicator);
}

// The rest runs on the caller's thread.

static tamis_status break_off(struct link *link, double patience) {
    if (!link->aborted) {
        link->aborted = true;
        worker_give(&link->worker, abort_job);
        (void)worker_wait(&link->worker, clock_seconds() + patience);
    }
    return TAMIS_TRANSPORT_ERROR;
}

static void abort_link(void *user) {
    struct link *link = user;
    if (!link->aborted)
        error_set(&link->why, "the NCCL communicator has been aborted; make a new one");
    (void)break_off(link, ABORT_SECONDS);
}

static tamis_status perform(struct link *link, worker_job *job, cudaStream_t stream) {
    const double seconds = link->job.seconds, deadline = link->job.deadline;
    link->job.stream = stream;
    worker_give(&link->worker, job);
    if (!worker_wait(&link->worker, deadline + NOTICE_SECONDS)) {
        (void)timed_out(&link->why, seconds);
        return break_off(link, stream == link->own_stream ? 0 : ABORT_SECONDS);
    }
    if (link->job.status == TAMIS_OK)
        return TAMIS_OK;
    link->why = link->job.why;
    return break_off(link, ABORT_SECONDS);
}

static tamis_status start_clock(struct link *link, const tamis_collective *call) {
    if (link->aborted)
        return TAMIS_TRANSPORT_ERROR;
    link->job.seconds = call->seconds;
    link->job.deadline = clock_seconds() + call->seconds;
    return TAMIS_OK;
}

static tamis_status sum(void *user, const tamis_collective *call, uint64_t *values, int64_t count) {
    struct link *link = user;
    TRY(start_clock(link, call));
    for (int64_t first = 0; first < count; first += SUM_PIECE) {
        const size_t length = link->job.count = (size_t)smaller(SUM_PIECE, count - first);
        memcpy(link->on_host, values + first, length * sizeof *values);
        TRY(perform(link, sum_job, link->own_stream));
        memcpy(values + first, link->on_host, length * sizeof *values);
    }
    return TAMIS_OK;
}

static tamis_status greet(struct link *link) {
    char *bytes = link->on_device;
    for (int peer = 0; peer < link->ranks; peer++)
        link->runs[peer] =
            peer == link->rank ? (struct run){0} : (struct run){bytes + link->rank, bytes + peer, 1, 1};
    link->greeted = true;
    return perform(link, exchange_job, link->own_stream);
}

static tamis_status describe_runs(struct link *link, const tamis_exchange *runs) {
    if (runs->send_bytes[link->rank] != runs->receive_bytes[link->rank])
        return FAIL(&link->why, TAMIS_TRANSPORT_ERROR, "rank %d sends itself a run of the wrong length",
                    link->rank);
    for (int peer = 0; peer < link->ranks; peer++) {
        const size_t sent = (size_t)runs->send_bytes[peer], received = (size_t)runs->receive_bytes[peer];
        link->runs[peer] = (struct run){sent ? (const char *)runs->send + runs->send_offsets[peer] : NULL,
                                        received ? (char *)runs->receive + runs->receive_offsets[peer] : NULL,
                                        sent, received};
    }
    return TAMIS_OK;
}

static tamis_status exchange(void *user, const tamis_collective *call, const tamis_exchange *runs) {
    struct link *link = user;
    TRY(start_clock(link, call));
    if (!link->greeted)
        TRY(greet(link));
    TRY(describe_runs(link, runs));
    if (call->stream == cudaStreamPerThread) // which names another stream on the worker
        TRY(check_cuda(&link->why, cudaStreamSynchronize(call->stream)));
    return perform(link, exchange_job, call->stream);
}

static const char *last_error(void *user) {
    return ((const struct link *)user)->why.text;
}

// Only on a thread whose current device may change, or is the link's.
static void release(void *argument) {
    struct link *link = argument;
    (void)cudaSetDevice(link->device);
    if (link->own_stream)
        (void)cudaStreamDestroy(link->own_stream);
    (void)cudaFree(link->on_device);
    if (link->on_host)
        (void)cudaFreeHost(link->on_host);
    free(link);
}

static void destroy(void *user) {
    worker_end(&((struct link *)user)->worker, release);
}

static tamis_status ask_communicator(tamis_context *context, struct link *link) {
    const struct nccl_library *library = &link->library;
    int result = library->count(link->communicator, &link->ranks);
    if (result == NCCL_SUCCESS)
        result = library->user_rank(link->communicator, &link->rank);
    if (result == NCCL_SUCCESS)
        result = library->device(link->communicator, &link->device);
    if (result != NCCL_SUCCESS)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "NCCL refused the communicator: %s; pass one that is ready",
                    library->result_text(result));
    if (link->device != context->device)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "the communicator is on device %d and the context on device %d; use the same",
                    link->device, context->device);
    return ranks_check_count(context, link->ranks);
}

static tamis_status equip(tamis_context *context, struct link *link) {
    TRY(gpu_check(context, cudaStreamCreateWithFlags(&link->own_stream, cudaStreamNonBlocking),
                  "creating a stream"));
    TRY(gpu_check(context, cudaMalloc(&link->on_device, STAGING_BYTES), "allocating"));
    TRY(gpu_check(context, cudaMallocHost(&link->on_host, STAGING_BYTES), "allocating pinned memory"));
    if (!worker_start(&link->worker, link))
        return FAIL(&context->error, TAMIS_OUT_OF_MEMORY,
                    "the system refused a thread; check ulimit -u and -v");
    return TAMIS_OK;
}

tamis_status nccl_open(tamis_context *context, void *communicator, tamis_transport *transport) {
    struct link asked = {.communicator = communicator};
    TRY(nccl_library_find(&context->error, &asked.library));
    TRY(ask_communicator(context, &asked));
    struct link *link = malloc(sizeof *link + (size_t)asked.ranks * sizeof *link->runs);
    if (!link)
        return FAIL_NO_MEMORY(&context->error);
    *link = asked;
    const tamis_status status = equip(context, link);
    if (status != TAMIS_OK) {
        release(link);
        return status;
    }
    *transport = (tamis_transport){.struct_size = sizeof *transport,
                                   .backend = TAMIS_BACKEND_CUDA,
                                   .rank = link->rank,
                                   .ranks = link->ranks,
                                   .user = link,
                                   .sum = sum,
                                   .exchange = exchange,
                                   .abort = abort_link,
                                   .error = last_error,
                                   .destroy = destroy};
    return TAMIS_OK;
}
