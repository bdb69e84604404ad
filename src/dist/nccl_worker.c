#include "dist/nccl_worker.h"

#include <sched.h>

#include "base/clock.h"

// Most collectives take less than one sleep would. After this long, a sleep adds little to the wait.
static const double YIELD_SECONDS = 2e-3;

void pause_polling(double since) {
    if (clock_seconds() - since < YIELD_SECONDS)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}

// NULL when it is time to end.
static worker_job *take_job(struct worker *worker) {
    pthread_mutex_lock(&worker->lock);
    while (!worker->next && !worker->release)
        pthread_cond_wait(&worker->changed, &worker->lock);
    worker_job *job = worker->next;
    worker->next = NULL;
    pthread_mutex_unlock(&worker->lock);
    return job;
}

static void *work(void *argument) {
    struct worker *worker = argument;
    for (worker_job *job; (job = take_job(worker)); worker->unfinished--)
        job(worker->argument);
    pthread_cond_destroy(&worker->changed);
    worker->release(worker->argument);
    return NULL;
}

bool worker_start(struct worker *worker, void *argument) {
    *worker = (struct worker){
        .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .argument = argument};
    return pthread_create(&worker->thread, NULL, work, worker) == 0;
}

// The slot for the next job is free as soon as the thread has woken, which waits on nothing.
void worker_give(struct worker *worker, worker_job *job) {
    pthread_mutex_lock(&worker->lock);
    while (worker->next) {
        pthread_mutex_unlock(&worker->lock);
        sched_yield();
        pthread_mutex_lock(&worker->lock);
    }
    worker->next = job;
    worker->unfinished++;
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_signal(&worker->changed);
}

bool worker_wait(const struct worker *worker, double deadline) {
    for (const double start = clock_seconds(); worker->unfinished; pause_polling(start))
        if (clock_seconds() >= deadline)
            return false;
    return true;
}

void worker_end(struct worker *worker, worker_job *release) {
    const pthread_t thread = worker->thread;
    const bool busy = worker->unfinished;
    pthread_mutex_lock(&worker->lock);
    worker->release = release;
    pthread_cond_signal(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    if (busy)
        pthread_detach(thread);
    else
        pthread_join(thread, NULL);
}
