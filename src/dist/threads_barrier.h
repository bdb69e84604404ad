// A barrier with a deadline, which any thread can break. It stays broken until it is mended.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct barrier {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int threads;
    bool spins;  // there is a processor for each thread
    int arrived; // in this round
    // Written under the lock, and read without it by threads that spin.
    atomic_uint round;
    atomic_bool broken;
};

// False if the system lacks the resources, and then there is nothing to destroy.
bool barrier_create(struct barrier *barrier, int threads);
void barrier_destroy(struct barrier *barrier);

void barrier_lock(struct barrier *barrier);
void barrier_unlock(struct barrier *barrier);

enum passage { PASSED, BROKEN, TIMED_OUT };

// Call it with the lock, which it gives up. Either every thread passes a round or none does. The deadline is
// by clock_seconds, and may be INFINITY; the first thread to reach its own breaks the barrier, and is the
// only one to get TIMED_OUT. That one still holds the lock, so that it can say why before the others wake.
enum passage barrier_arrive(struct barrier *barrier, double deadline);

// Waits for every thread, broken or not, so it is only for a round that all are sure to reach.
void barrier_join(struct barrier *barrier);

// Call it with the lock.
void barrier_break(struct barrier *barrier);

// No thread may be at the barrier.
void barrier_mend(struct barrier *barrier);
