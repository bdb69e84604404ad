// The caller posts a job in one atomic word, and works on it. Workers that happen to be running claim tasks
// from the same word. The job ends when its tasks are done, not when every worker has seen it, so a worker
// that is asleep or has lost its core delays nobody unless it holds a task.
//
// A thread reads the job's description only after a claim has succeeded, and the job cannot end before that
// thread reports. A claim depends on nothing but the word, so it is valid even if the word has come to hold
// the same value for a later job.
#include "cpu/workers.h"

#include <fenv.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "cpu/affinity.h"

enum {
    CACHE_LINE_BYTES = 64,
    STACK_BYTES = 2 << 20, // kernels keep about 200 KB there, and other libraries their thread-local data
    PAUSES = 16,           // between two looks at the clock
};

// A worker keeps its core through the gap between two steps of a model. Through the gap between two tokens it
// stays awake, but gives way to any thread that wants the core, which may be the very one that it waits for.
static const double keep_core_seconds = 5e-6, stay_awake_seconds = 300e-6;

// The caller never yields, since that could cost it a time slice at every step. A last task that takes longer
// than this has probably lost its core, and can have the caller's.
static const double finish_seconds = 100e-6;

// The posted word. Seats are the thread numbers that no worker has taken yet: 1 to `seats`.
struct offer {
    uint64_t tasks : 42; // unclaimed; they are the job's last
    uint64_t seats : 11;
    uint64_t threads : 11;
};

struct workers {
    _Alignas(CACHE_LINE_BYTES) _Atomic struct offer offer;
    atomic_bool stopping;

    _Alignas(CACHE_LINE_BYTES) task_function *run;
    void *job;
    int64_t count;
    fenv_t arithmetic; // the caller's rounding and flushing, so that no result depends on who computes it

    _Alignas(CACHE_LINE_BYTES) _Atomic int64_t unfinished;
    atomic_uint caller_asleep; // a futex

    _Alignas(CACHE_LINE_BYTES) atomic_uint alarms; // the futex that workers sleep on
    atomic_int sleepers;

    _Alignas(CACHE_LINE_BYTES) atomic_bool busy;
    unsigned forks; // process_forks, when the threads were started
    int started;
    bool refused;
    pthread_t threads[MAX_THREADS - 1];
};

// How many forks lie between the process that loaded the library and this one.
static unsigned process_forks;

static void count_fork(void) {
    process_forks++;
}

static __attribute__((constructor)) void watch_forks(void) {
    (void)pthread_atfork(NULL, NULL, count_fork);
}

static void futex_wait(atomic_uint *word, unsigned expected) {
    (void)syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, NULL, NULL, 0);
}

static void futex_wake(atomic_uint *word, int threads) {
    (void)syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, threads, NULL, NULL, 0);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

// Half of an even share of what is left: long stretches keep a thread's reads sequential, and the short ones
// at the end let the threads finish together.
static int64_t stretch_of(struct offer offer) {
    return divide_up((int64_t)offer.tasks, 2 * (int64_t)offer.threads);
}

// Runs tasks until none is left to claim. A worker comes with a `thread` of -1, and takes a seat with its
// first claim. Returns whether this thread finished the job.
static bool take_part(struct workers *workers, int thread) {
    int64_t done = 0;
    struct offer offer = workers->offer;
    while (offer.tasks && (thread >= 0 || offer.seats)) {
        const int64_t stretch = stretch_of(offer);
        struct offer rest = offer;
        rest.tasks -= (uint64_t)stretch;
        rest.seats -= thread < 0;
        if (!atomic_compare_exchange_weak(&workers->offer, &offer, rest))
            continue;
        if (thread < 0) {
            thread = (int)offer.seats;
            (void)fesetenv(&workers->arithmetic);
        }
        const int64_t first = workers->count - (int64_t)offer.tasks;
        for (int64_t task = first; task < first + stretch; task++)
            workers->run(workers->job, task, thread);
        done += stretch;
        offer = workers->offer;
    }
    return done && atomic_fetch_sub(&workers->unfinished, done) == done;
}

static bool is_wanted(struct workers *workers) {
    const struct offer offer = workers->offer;
    return (offer.tasks && offer.seats) || workers->stopping;
}

static bool is_finished(struct workers *workers) {
    return workers->unfinished == 0;
}

// Returns whether the condition came to hold within `seconds`.
static bool spin_until(bool (*holds)(struct workers *), struct workers *workers, double seconds,
                       double yield_after) {
    for (const double start = clock_seconds();;) {
        for (int i = 0; i < PAUSES; i++) {
            if (holds(workers))
                return true;
            relax();
        }
        const double waited = clock_seconds() - start;
        if (waited > seconds)
            return false;
        if (waited > yield_after)
            (void)sched_yield();
    }
}

static void sleep_until_wanted(struct workers *workers) {
    const unsigned alarms = workers->alarms;
    workers->sleepers++;
    if (!is_wanted(workers))
        futex_wait(&workers->alarms, alarms);
    workers->sleepers--;
}

static void *serve(void *pool) {
    struct workers *workers = pool;
    sleep_until_wanted(workers);
    while (!workers->stopping) {
        if (take_part(workers, -1) && atomic_exchange(&workers->caller_asleep, 0))
            futex_wake(&workers->caller_asleep, 1);
        if (!spin_until(is_wanted, workers, stay_awake_seconds, keep_core_seconds))
            sleep_until_wanted(workers);
    }
    return NULL;
}

static void wake(struct workers *workers, int sleepers) {
    workers->alarms++;
    futex_wake(&workers->alarms, sleepers);
}

// The program's signals belong to its own threads, but a fault must reach its handler where it happens.
static void block_signals(sigset_t *previous) {
    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGPROF};
    sigset_t blocked;
    (void)sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        (void)sigdelset(&blocked, faults[i]);
    (void)pthread_sigmask(SIG_SETMASK, &blocked, previous);
}

// Until there are `wanted`, or the system refuses one.
static void start_workers(struct workers *workers, int wanted) {
    cpu_set_t cpus;
    const bool widened = affinity_before_openmp(&cpus);
    pthread_attr_t attributes;
    (void)pthread_attr_init(&attributes);
    (void)pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t signals;
    block_signals(&signals);
    while (workers->started < wanted && !workers->refused) {
        pthread_t *thread = &workers->threads[workers->started];
        workers->refused = pthread_create(thread, &attributes, serve, workers) != 0;
        if (workers->refused)
            break;
        workers->started++;
        (void)pthread_setname_np(*thread, "tamis worker");
        if (widened)
            (void)pthread_setaffinity_np(*thread, sizeof cpus, &cpus);
    }
    (void)pthread_sigmask(SIG_SETMASK, &signals, NULL);
    (void)pthread_attr_destroy(&attributes);
}

// Only the thread that forks lives on in the child, and the pool holds no lock that another could have had.
static void forget_parents_threads(struct workers *workers) {
    if (workers->forks != process_forks)
        *workers = (struct workers){.forks = process_forks};
}

tamis_status workers_create(struct error *error, int threads, struct workers **workers) {
    void *memory;
    *workers = NULL;
    if (posix_memalign(&memory, CACHE_LINE_BYTES, sizeof **workers) != 0)
        return FAIL_NO_MEMORY(error);
    struct workers *made = *workers = memory;
    *made = (struct workers){.forks = process_forks};
    if (threads > 1)
        start_workers(made, threads - 1);
    if (made->refused)
        return FAIL(
            error, TAMIS_OUT_OF_MEMORY,
            "the system refused to start thread %d of %d; use fewer threads, or check ulimit -u and -v",
            made->started + 2, threads);
    return TAMIS_OK;
}

void workers_destroy(struct workers *workers) {
    if (!workers)
        return;
    forget_parents_threads(workers);
    workers->stopping = true;
    wake(workers, INT_MAX);
    for (int i = 0; i < workers->started; i++)
        (void)pthread_join(workers->threads[i], NULL);
    free(workers);
}

static void await_last_tasks(struct workers *workers) {
    if (spin_until(is_finished, workers, finish_seconds, finish_seconds))
        return;
    for (workers->caller_asleep = 1; !is_finished(workers); workers->caller_asleep = 1)
        futex_wait(&workers->caller_asleep, 1);
    workers->caller_asleep = 0;
}

static void share_out(struct workers *workers, int threads, int64_t count, task_function *run, void *job) {
    // A forked child starts its workers here. It goes on without any that are refused, to the same result.
    if (workers->started < threads - 1 && !workers->refused)
        start_workers(workers, threads - 1);
    workers->run = run;
    workers->job = job;
    workers->count = count;
    (void)fegetenv(&workers->arithmetic);
    atomic_store_explicit(&workers->unfinished, count, memory_order_relaxed);
    workers->offer = (struct offer){(uint64_t)count, (uint64_t)threads - 1, (uint64_t)threads};
    const int sleepers = workers->sleepers, missing = threads - 1 - (workers->started - sleepers);
    if (sleepers && missing > 0)
        wake(workers, missing);
    if (!take_part(workers, 0))
        await_last_tasks(workers);
}

void parallel_for(const struct cpu_settings *cpu, int threads, int64_t count, task_function *run, void *job) {
    if (threads > 1 && count > 1) {
        struct workers *workers = cpu->workers;
        forget_parents_threads(workers);
        if (!atomic_exchange(&workers->busy, true)) {
            share_out(workers, (int)smaller(threads, count), count, run, job);
            atomic_store_explicit(&workers->busy, false, memory_order_release);
            return;
        }
    }
    for (int64_t task = 0; task < count; task++)
        run(job, task, 0);
}
