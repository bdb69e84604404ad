// Condition variables that wait by clock_seconds, so that setting the date moves no deadline.
#pragma once

#include <math.h>
#include <pthread.h>
#include <stdbool.h>

#include "base/clock.h"

static inline bool condition_create(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    if (pthread_condattr_init(&attributes) != 0)
        return false;
    const bool made = pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC) == 0 &&
                      pthread_cond_init(condition, &attributes) == 0;
    pthread_condattr_destroy(&attributes);
    return made;
}

// It may return early, as any such wait may. The deadline may be INFINITY.
static inline void condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline) {
    const double day = 86400, until = fmin(deadline, clock_seconds() + day);
    const struct timespec time = {(time_t)until, (long)((until - floor(until)) * 1e9)};
    (void)pthread_cond_timedwait(condition, lock, &time);
}
