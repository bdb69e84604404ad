#include "server/dispatcher.h"

#include <poll.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

// About 100,000 tokens. A client that is so far behind will never catch up.
enum { MAX_MAILBOX_BYTES = 16 << 20 };

// One engine request, and the `user` of its events.
struct ticket {
    struct job *job;
    int64_t id; // 0 unless the engine has it; only the engine's thread uses it
    atomic_bool is_cancelled;
};

struct job {
    atomic_int references; // of the connection, the engine's thread and the waker
    int bell;              // an eventfd, which the connection polls
    atomic_bool is_waking, has_cancellations;
    TAILQ_ENTRY(job) link;      // in the inbox, and then among the active jobs
    TAILQ_ENTRY(job) wake_link; // while is_waking

    // The engine's thread borrows these two until it sets is_admitted.
    const tamis_request *requests;
    struct refusal *refusal;
    atomic_bool is_admitted;

    pthread_mutex_t lock; // of the mailbox
    struct output mailbox;
    struct output mail; // what the connection has taken from it
    size_t read_bytes;

    int unfinished; // only the engine's thread uses it
    int count;
    struct ticket tickets[];
};

// An event in a mailbox. Its top tokens, their log-probabilities, its text and its error follow.
struct letter {
    size_t bytes;
    int index;
    tamis_event event;
};

TAILQ_HEAD(jobs, job);

struct dispatcher {
    tamis_context *context;
    tamis_engine *engine;
    int most_requests;
    atomic_int requests;
    pthread_t engine_thread, waker;
    struct jobs active, with_news; // the engine's thread's own

    pthread_mutex_t lock; // of the rest; nobody holds it for more than a few stores
    pthread_cond_t has_jobs, has_wakeups;
    struct jobs inbox, wakeups;
    bool stops_engine, stops_waker;
    struct dispatcher_totals totals;
};

static void release(struct job *job) {
    if (--job->references > 0)
        return;
    close(job->bell);
    pthread_mutex_destroy(&job->lock);
    output_free(&job->mailbox);
    output_free(&job->mail);
    free(job);
}

static void *run_waker(void *argument) {
    struct dispatcher *dispatcher = argument;
    for (bool stops = false; !stops;) {
        struct jobs jobs = TAILQ_HEAD_INITIALIZER(jobs);
        pthread_mutex_lock(&dispatcher->lock);
        while (TAILQ_EMPTY(&dispatcher->wakeups) && !dispatcher->stops_waker)
            pthread_cond_wait(&dispatcher->has_wakeups, &dispatcher->lock);
        TAILQ_CONCAT(&jobs, &dispatcher->wakeups, wake_link);
        stops = dispatcher->stops_waker;
        pthread_mutex_unlock(&dispatcher->lock);
        for (struct job *job = TAILQ_FIRST(&jobs), *next; job; job = next) {
            next = TAILQ_NEXT(job, wake_link);
            job->is_waking = false; // first, so that news after the ring brings another
            (void)eventfd_write(job->bell, 1);
            release(job);
        }
    }
    return NULL;
}

static void announce(struct dispatcher *dispatcher, struct job *job) {
    if (atomic_exchange(&job->is_waking, true))
        return;
    job->references++;
    TAILQ_INSERT_TAIL(&dispatcher->with_news, job, wake_link);
}

static void retire(struct dispatcher *dispatcher, struct ticket *ticket) {
    ticket->id = 0;
    ticket->job->unfinished--;
    dispatcher->requests--;
}

// All of a job's requests run, or none does.
static void admit(struct dispatcher *dispatcher, struct job *job) {
    tamis_status status = TAMIS_OK;
    for (int i = 0; i < job->count; i++) {
        tamis_request request = job->requests[i];
        request.user = &job->tickets[i];
        if (status == TAMIS_OK)
            status = tamis_engine_submit(dispatcher->engine, &request, &job->tickets[i].id);
    }
    if (!accepted(job->refusal, dispatcher->context, status))
        for (int i = 0; i < job->count; i++) {
            tamis_engine_cancel(dispatcher->engine, job->tickets[i].id);
            retire(dispatcher, &job->tickets[i]);
        }
    job->is_admitted = true;
    announce(dispatcher, job);
}

// Drops the requests that were cancelled, and the jobs that have none left.
static void sweep(struct dispatcher *dispatcher) {
    for (struct job *job = TAILQ_FIRST(&dispatcher->active), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (job->has_cancellations && atomic_exchange(&job->has_cancellations, false))
            for (struct ticket *ticket = job->tickets; ticket < job->tickets + job->count; ticket++)
                if (ticket->id && ticket->is_cancelled) {
                    tamis_engine_cancel(dispatcher->engine, ticket->id);
                    retire(dispatcher, ticket);
                }
        if (job->unfinished == 0) {
            TAILQ_REMOVE(&dispatcher->active, job, link);
            release(job);
        }
    }
}

static void deliver(struct dispatcher *dispatcher, const tamis_event *event) {
    struct ticket *ticket = event->user;
    struct job *job = ticket->job;
    if (event->finish)
        retire(dispatcher, ticket);
    const size_t top_bytes = (size_t)event->top_count * sizeof(float);
    const size_t error_bytes = event->error ? strlen(event->error) + 1 : 0;
    const size_t bytes = sizeof(struct letter) + 2 * top_bytes + event->text_bytes + error_bytes;
    const size_t padding = -bytes % alignof(struct letter);
    const struct letter letter = {bytes + padding, (int)(ticket - job->tickets), *event};
    pthread_mutex_lock(&job->lock);
    job->mailbox.failed |= job->mailbox.length > MAX_MAILBOX_BYTES;
    output_add(&job->mailbox, &letter, sizeof letter);
    output_add(&job->mailbox, event->top_tokens, top_bytes);
    output_add(&job->mailbox, event->top_logprobs, top_bytes);
    output_add(&job->mailbox, event->text, event->text_bytes);
    output_add(&job->mailbox, event->error, error_bytes);
    output_add(&job->mailbox, (char[alignof(struct letter)]){0}, padding);
    if (job->mailbox.failed)
        job_cancel(job, letter.index);
    pthread_mutex_unlock(&job->lock);
    announce(dispatcher, job);
}

// Hands the jobs with news to the waker, and shows the totals to others.
static void publish(struct dispatcher *dispatcher, struct dispatcher_totals *totals) {
    (void)tamis_engine_describe(dispatcher->engine, &totals->engine);
    const bool has_news = !TAILQ_EMPTY(&dispatcher->with_news);
    pthread_mutex_lock(&dispatcher->lock);
    dispatcher->totals = *totals;
    TAILQ_CONCAT(&dispatcher->wakeups, &dispatcher->with_news, wake_link);
    pthread_mutex_unlock(&dispatcher->lock);
    if (has_news)
        pthread_cond_signal(&dispatcher->has_wakeups);
}

// Waits only while the engine has nothing to do. False if it is to stop.
static bool take_inbox(struct dispatcher *dispatcher, struct jobs *jobs) {
    const bool is_idle = TAILQ_EMPTY(&dispatcher->active);
    pthread_mutex_lock(&dispatcher->lock);
    while (is_idle && TAILQ_EMPTY(&dispatcher->inbox) && !dispatcher->stops_engine)
        pthread_cond_wait(&dispatcher->has_jobs, &dispatcher->lock);
    TAILQ_CONCAT(jobs, &dispatcher->inbox, link);
    pthread_mutex_unlock(&dispatcher->lock);
    return !is_idle || !TAILQ_EMPTY(jobs);
}

static void step(struct dispatcher *dispatcher, struct dispatcher_totals *totals) {
    const double start = now();
    const tamis_status status = tamis_engine_step(dispatcher->engine);
    totals->dispatch_seconds -= now() - start;
    if (status != TAMIS_OK && status != TAMIS_OUT_OF_MEMORY)
        totals->has_failed = true;
    for (const tamis_event *event; (event = tamis_engine_receive(dispatcher->engine));)
        deliver(dispatcher, event);
}

static void *run_engine(void *argument) {
    struct dispatcher *dispatcher = argument;
    struct dispatcher_totals totals = {.engine = TAMIS_ENGINE_INFO};
    for (struct jobs arrivals = TAILQ_HEAD_INITIALIZER(arrivals); take_inbox(dispatcher, &arrivals);) {
        const double start = now();
        for (struct job *job = TAILQ_FIRST(&arrivals); job; job = TAILQ_NEXT(job, link))
            admit(dispatcher, job);
        if (!TAILQ_EMPTY(&arrivals)) // a connection watches its client only once it is admitted
            publish(dispatcher, &totals);
        TAILQ_CONCAT(&dispatcher->active, &arrivals, link);
        sweep(dispatcher);
        step(dispatcher, &totals);
        totals.dispatch_seconds += now() - start;
        publish(dispatcher, &totals);
    }
    return NULL;
}

static void stop_thread(struct dispatcher *dispatcher, pthread_t thread, bool *stops, pthread_cond_t *waits) {
    pthread_mutex_lock(&dispatcher->lock);
    *stops = true;
    pthread_mutex_unlock(&dispatcher->lock);
    pthread_cond_signal(waits);
    pthread_join(thread, NULL);
}

struct dispatcher *dispatcher_start(tamis_context *context, tamis_engine *engine, int most_requests) {
    struct dispatcher *dispatcher = malloc(sizeof *dispatcher);
    if (!dispatcher) {
        note_failure("there is too little memory for the server");
        return NULL;
    }
    *dispatcher = (struct dispatcher){.context = context,
                                      .engine = engine,
                                      .most_requests = most_requests,
                                      .lock = PTHREAD_MUTEX_INITIALIZER,
                                      .has_jobs = PTHREAD_COND_INITIALIZER,
                                      .has_wakeups = PTHREAD_COND_INITIALIZER,
                                      .totals.engine = TAMIS_ENGINE_INFO};
    TAILQ_INIT(&dispatcher->active);
    TAILQ_INIT(&dispatcher->with_news);
    TAILQ_INIT(&dispatcher->inbox);
    TAILQ_INIT(&dispatcher->wakeups);
    (void)tamis_engine_describe(engine, &dispatcher->totals.engine);
    int error = pthread_create(&dispatcher->waker, NULL, run_waker, dispatcher);
    if (!error && (error = pthread_create(&dispatcher->engine_thread, NULL, run_engine, dispatcher)))
        stop_thread(dispatcher, dispatcher->waker, &dispatcher->stops_waker, &dispatcher->has_wakeups);
    if (!error)
        return dispatcher;
    note_failure("cannot start a thread: %s", strerror(error));
    free(dispatcher);
    return NULL;
}

void dispatcher_stop(struct dispatcher *dispatcher) {
    if (!dispatcher)
        return;
    stop_thread(dispatcher, dispatcher->engine_thread, &dispatcher->stops_engine, &dispatcher->has_jobs);
    stop_thread(dispatcher, dispatcher->waker, &dispatcher->stops_waker, &dispatcher->has_wakeups);
    free(dispatcher);
}

struct dispatcher_totals dispatcher_totals(struct dispatcher *dispatcher) {
    pthread_mutex_lock(&dispatcher->lock);
    const struct dispatcher_totals totals = dispatcher->totals;
    pthread_mutex_unlock(&dispatcher->lock);
    return totals;
}

static bool refuse_as_full(const struct dispatcher *dispatcher, struct refusal *refusal) {
    return refuse(refusal, HTTP_TOO_MANY,
                  "the server's queue is full: it holds up to %d answers, running or waiting; try again soon",
                  dispatcher->most_requests);
}

bool dispatcher_has_room(const struct dispatcher *dispatcher, struct refusal *refusal) {
    return dispatcher->requests < dispatcher->most_requests || refuse_as_full(dispatcher, refusal);
}

static bool reserve_places(struct dispatcher *dispatcher, int count, struct refusal *refusal) {
    if (count > dispatcher->most_requests)
        return refuse(refusal, HTTP_BAD_REQUEST,
                      "the request asks for %d answers, but the server holds only %d", count,
                      dispatcher->most_requests);
    for (int held = dispatcher->requests; held + count <= dispatcher->most_requests;)
        if (atomic_compare_exchange_weak(&dispatcher->requests, &held, held + count))
            return true;
    return refuse_as_full(dispatcher, refusal);
}

static struct job *job_create(const tamis_request *requests, int count, struct refusal *refusal) {
    struct job *job = calloc(1, sizeof *job + (size_t)count * sizeof *job->tickets);
    if (!job || (job->bell = eventfd(0, EFD_CLOEXEC)) < 0) {
        free(job);
        return NULL;
    }
    job->references = 2;
    job->requests = requests;
    job->refusal = refusal;
    job->count = job->unfinished = count;
    pthread_mutex_init(&job->lock, NULL);
    for (int i = 0; i < count; i++)
        job->tickets[i].job = job;
    return job;
}

struct job *job_submit(struct dispatcher *dispatcher, const tamis_request *requests, int count,
                       struct refusal *refusal) {
    if (!reserve_places(dispatcher, count, refusal))
        return NULL;
    struct job *job = job_create(requests, count, refusal);
    if (!job) {
        dispatcher->requests -= count;
        refuse_for_memory(refusal);
        return NULL;
    }
    pthread_mutex_lock(&dispatcher->lock);
    TAILQ_INSERT_TAIL(&dispatcher->inbox, job, link);
    pthread_mutex_unlock(&dispatcher->lock);
    pthread_cond_signal(&dispatcher->has_jobs);
    while (!job->is_admitted)
        (void)eventfd_read(job->bell, &(eventfd_t){0});
    if (refusal->status) {
        release(job);
        return NULL;
    }
    (void)eventfd_write(job->bell, 1); // the ring that was just read may have stood for events too
    return job;
}

enum job_news job_wait(struct job *job, int socket, int milliseconds) {
    struct pollfd watched[] = {{socket, POLLRDHUP, 0}, {job->bell, POLLIN, 0}};
    if (poll(watched, COUNT_OF(watched), milliseconds) == 0)
        return JOB_IS_SILENT;
    if (watched[0].revents)
        return JOB_LOST_CLIENT;
    if (watched[1].revents)
        (void)eventfd_read(job->bell, &(eventfd_t){0});
    struct output empty = job->mail;
    empty.length = job->read_bytes = 0;
    pthread_mutex_lock(&job->lock);
    job->mail = job->mailbox;
    job->mailbox = empty;
    pthread_mutex_unlock(&job->lock);
    return job->mail.failed ? JOB_LOST_EVENTS : JOB_HAS_EVENTS;
}

const tamis_event *job_next(struct job *job, int *index) {
    if (job->read_bytes == job->mail.length)
        return NULL;
    struct letter *letter = (struct letter *)(job->mail.bytes + job->read_bytes);
    job->read_bytes += letter->bytes;
    tamis_event *event = &letter->event;
    event->top_tokens = (const int32_t *)(letter + 1);
    event->top_logprobs = (const float *)(event->top_tokens + event->top_count);
    event->text = (const char *)(event->top_logprobs + event->top_count);
    event->error = event->error ? event->text + event->text_bytes : NULL;
    *index = letter->index;
    return event;
}

void job_cancel(struct job *job, int index) {
    job->tickets[index].is_cancelled = true;
    job->has_cancellations = true;
}

void job_close(struct job *job) {
    if (!job)
        return;
    for (int i = 0; i < job->count; i++)
        job_cancel(job, i);
    release(job);
}
