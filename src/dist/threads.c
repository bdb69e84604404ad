// A sum goes through memory that the transport owns, so a rank can leave it at any time. In an exchange ranks
// copy straight from one another's buffers, so once all have entered it, none leaves before all have done.
#include "dist/threads.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "cuda/device.h"
#include "dist/threads_barrier.h"

enum {
    SUM_PIECE = 1 << 16, // values to a round of the barrier; with 1,024 ranks a round takes milliseconds
    EXCHANGE = -1,       // in place of a sum's count
};

struct seat {
    struct threads *threads;
    tamis_context *context;
    tamis_transport transport;
    const tamis_exchange *runs; // during an exchange
};

struct threads {
    struct barrier barrier; // whose lock guards the next four
    int64_t collective;     // what the first rank to arrive has called: a sum's count, or EXCHANGE
    int culprit;
    struct error why;
    // Rounds take turns, since a quick rank starts the next while a slow one still reads the last.
    uint64_t totals[2][SUM_PIECE];
    struct seat seats[];
};

// Call it with the lock, which it gives up. Only the first reason is kept.
static tamis_status break_locked(const struct seat *seat, const struct error *why) {
    struct threads *threads = seat->threads;
    if (threads->culprit < 0) {
        threads->culprit = seat->transport.rank;
        error_set(&threads->why, "rank %d %s", seat->transport.rank, why->text);
    }
    barrier_break(&threads->barrier);
    barrier_unlock(&threads->barrier);
    return TAMIS_TRANSPORT_ERROR;
}

static tamis_status break_off(const struct seat *seat, const struct error *why) {
    barrier_lock(&seat->threads->barrier);
    return break_locked(seat, why);
}

// On success it holds the lock.
static tamis_status enter(const struct seat *seat, int64_t collective) {
    struct threads *threads = seat->threads;
    barrier_lock(&threads->barrier);
    if (threads->barrier.arrived == 0)
        threads->collective = collective;
    if (threads->barrier.broken || threads->collective != collective)
        return break_locked(seat, &(struct error){"is not in the same collective as the others"});
    return TAMIS_OK;
}

static tamis_status meet(const struct seat *seat, const tamis_collective *call, double deadline) {
    struct barrier *barrier = &seat->threads->barrier;
    const enum passage passage = barrier_arrive(barrier, deadline);
    if (passage != TIMED_OUT)
        return passage == PASSED ? TAMIS_OK : TAMIS_TRANSPORT_ERROR;
    struct error why;
    error_set(&why,
              "timed out after %g s, with %d of %d ranks there; have all make the call, or allow longer",
              call->seconds, barrier->arrived, barrier->threads);
    return break_locked(seat, &why);
}

static void add(uint64_t *restrict totals, const uint64_t *restrict values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        totals[i] += values[i];
}

static tamis_status sum(void *user, const tamis_collective *call, uint64_t *values, int64_t count) {
    const struct seat *seat = user;
    struct threads *threads = seat->threads;
    const double deadline = clock_seconds() + call->seconds;
    for (int64_t first = 0; first < count; first += SUM_PIECE) {
        const int64_t length = smaller(SUM_PIECE, count - first);
        TRY(enter(seat, count));
        uint64_t *totals = threads->totals[threads->barrier.round % 2];
        if (threads->barrier.arrived == 0)
            memcpy(totals, values + first, (size_t)length * sizeof *values);
        else
            add(totals, values + first, length);
        TRY(meet(seat, call, deadline));
        memcpy(values + first, totals, (size_t)length * sizeof *values);
    }
    return TAMIS_OK;
}

// On behalf of `seat`, which is one of the two.
static tamis_status move_run(const struct seat *seat, void *stream, const struct seat *from,
                             const struct seat *to) {
    const int sender = from->transport.rank, receiver = to->transport.rank;
    const int64_t bytes = from->runs->send_bytes[receiver], expected = to->runs->receive_bytes[sender];
    if (bytes != expected || bytes < 0)
        return FAIL(&seat->context->error, TAMIS_TRANSPORT_ERROR,
                    "rank %d sends %" PRId64 " bytes to rank %d, which expects %" PRId64, sender, bytes,
                    receiver, expected);
    if (bytes == 0)
        return TAMIS_OK;
    const struct rows_copy copy = {
        .destination = (char *)to->runs->receive + to->runs->receive_offsets[sender],
        .source = (const char *)from->runs->send + from->runs->send_offsets[receiver],
        .bytes = bytes,
        .rows = 1};
    if (ON_GPU(seat->context))
        return gpu_queue_copy(seat->context, stream, &copy);
    memcpy(copy.destination, copy.source, (size_t)bytes);
    return TAMIS_OK;
}

// The receiver copies a run, unless only the sender has a GPU to do it with. Each rank starts at itself, so
// that they do not all read from one device at once.
static tamis_status move_runs(const struct seat *seat, void *stream) {
    const int ranks = seat->transport.ranks;
    const bool on_gpu = ON_GPU(seat->context);
    for (int step = 0; step < ranks; step++) {
        const struct seat *peer = &seat->threads->seats[(seat->transport.rank + step) % ranks];
        const bool peer_on_gpu = peer->transport.backend == TAMIS_BACKEND_CUDA;
        if (on_gpu || !peer_on_gpu)
            TRY(move_run(seat, stream, peer, seat));
        if (on_gpu && !peer_on_gpu)
            TRY(move_run(seat, stream, seat, peer));
    }
    return TAMIS_OK;
}

// It waits for the stream even after a failure, since copies on it may be reading a peer's buffer.
static tamis_status finish(const struct seat *seat, void *stream, tamis_status status) {
    const tamis_status finished = ON_GPU(seat->context) ? gpu_finish(seat->context, stream) : TAMIS_OK;
    if (status == TAMIS_OK && finished == TAMIS_OK)
        return TAMIS_OK;
    struct error why;
    error_set(&why, "failed in an exchange: %s", seat->context->error.text);
    return break_off(seat, &why);
}

static tamis_status exchange(void *user, const tamis_collective *call, const tamis_exchange *runs) {
    struct seat *seat = user;
    struct barrier *barrier = &seat->threads->barrier;
    const double deadline = clock_seconds() + call->seconds;
    TRY(finish(seat, call->stream, TAMIS_OK));
    TRY(enter(seat, EXCHANGE));
    seat->runs = runs;
    TRY(meet(seat, call, deadline));
    (void)finish(seat, call->stream, move_runs(seat, call->stream)); // a failure breaks the barrier
    barrier_join(barrier);
    return barrier->broken ? TAMIS_TRANSPORT_ERROR : TAMIS_OK;
}

static void abort_all(void *user) {
    (void)break_off(user, &(struct error){"aborted; its own error says why"});
}

static const char *last_error(void *user) {
    struct threads *threads = ((const struct seat *)user)->threads;
    barrier_lock(&threads->barrier); // the reason is complete once the rank that gave it lets go
    barrier_unlock(&threads->barrier);
    return threads->why.text;
}

struct threads *threads_create(int ranks) {
    struct threads *threads = calloc(1, sizeof *threads + (size_t)ranks * sizeof *threads->seats);
    if (!threads || !barrier_create(&threads->barrier, ranks)) {
        free(threads);
        return NULL;
    }
    threads->culprit = -1;
    return threads;
}

void threads_destroy(struct threads *threads) {
    if (threads)
        barrier_destroy(&threads->barrier);
    free(threads);
}

const tamis_transport *threads_attach(struct threads *threads, int rank, tamis_context *context) {
    struct seat *seat = &threads->seats[rank];
    *seat = (struct seat){.threads = threads,
                          .context = context,
                          .transport = {.struct_size = sizeof seat->transport,
                                        .backend = context->backend,
                                        .rank = rank,
                                        .ranks = threads->barrier.threads,
                                        .user = seat,
                                        .sum = sum,
                                        .exchange = exchange,
                                        .abort = abort_all,
                                        .error = last_error}};
    return &seat->transport;
}

int threads_culprit(const struct threads *threads) {
    return threads->culprit;
}

void threads_mend(struct threads *threads) {
    barrier_mend(&threads->barrier);
    threads->culprit = -1;
    threads->why.text[0] = '\0';
}
