// A thread for calls that may never return, so that whoever asked for one can give up on it.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef void worker_job(void *argument);

struct worker {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    void *argument;      // of every job
    worker_job *next;    // waiting to start
    worker_job *release; // set to end the thread
    atomic_int unfinished;
};

bool worker_start(struct worker *worker, void *argument);

// One job may be given while another is unfinished, and runs after it.
void worker_give(struct worker *worker, worker_job *job);

// Whether every job finished before the deadline, which is by clock_seconds.
bool worker_wait(const struct worker *worker, double deadline);

// The thread's last act is `release`, which may free the worker. This waits for it only if no job is
// unfinished.
void worker_end(struct worker *worker, worker_job *release);

// The pause in a loop that has been polling since then.
void pause_polling(double since);
