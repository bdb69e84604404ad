#include "job.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <mpi.h>

#include "numbers.h"
#include "report.h"

// All who wait for a stuck rank time out together. So that one speaks, rank 1 gives rank 0 this long to have
// the launcher end the job, and the rest give both as long again.
enum { TURN_SECONDS = 3 };

// Signal handlers read this, on any thread.
static struct {
    int rank, ranks;
    unsigned timeout_seconds;
    struct short_text timeout_line;
    char cause[LINE_BYTES];
    char unfinished[PATH_MAX];
    atomic_bool has_unfinished;
    bool parsing;
} job;

int job_rank(void) {
    return job.rank;
}

int job_ranks(void) {
    return job.ranks;
}

const char *job_cause(void) {
    return job.cause;
}

void job_remove_if_ended(const char *path) {
    (void)snprintf(job.unfinished, sizeof job.unfinished, "%s", path);
    job.has_unfinished = true;
}

static void remove_unfinished(void) {
    if (job.has_unfinished)
        (void)unlink(job.unfinished);
}

static void end_by_signal(int number) {
    remove_unfinished();
    (void)raise(number);
}

// MPI_Abort is not safe in a handler, but launchers end a job when a rank leaves without MPI_Finalize.
static void end_by_timeout(int number) {
    (void)number;
    remove_unfinished();
    (void)!write(STDERR_FILENO, job.timeout_line.text, strlen(job.timeout_line.text));
    _exit(EXIT_FAILURE);
}

static void handle_signals(void) {
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (signal(endings[i], SIG_IGN) != SIG_IGN) // as it is under nohup
            sigaction(endings[i], &(struct sigaction){.sa_handler = end_by_signal, .sa_flags = SA_RESETHAND},
                      NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = end_by_timeout}, NULL);
    // A closed pipe or a limit on file sizes then fails the write, and the ranks can tidy up.
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
}

static void set_timeout(int64_t seconds) {
    job.timeout_seconds = (unsigned)seconds;
    job.timeout_line =
        format_text("tamis: timed out after %u s: a rank has died, is stuck or needs a longer --timeout\n",
                    job.timeout_seconds);
}

static unsigned seconds_until_turn(void) {
    return TURN_SECONDS * (unsigned)smaller(job.rank, 2);
}

void job_start_waiting(void) {
    alarm(job.timeout_seconds + seconds_until_turn());
}

void job_stop_waiting(void) {
    alarm(0);
}

static void broadcast_from(int rank, void *data, int bytes) {
    job_start_waiting();
    MPI_Bcast(data, bytes, MPI_BYTE, rank, MPI_COMM_WORLD);
    job_stop_waiting();
}

void job_broadcast(void *data, int bytes) {
    broadcast_from(0, data, bytes);
}

bool job_agree(bool done) {
    // Their minima are the first rank that failed, and the first that did not.
    int firsts[2] = {done ? job.ranks : job.rank, done ? job.rank : job.ranks};
    job_start_waiting();
    MPI_Allreduce(MPI_IN_PLACE, firsts, 2, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    job_stop_waiting();
    if (firsts[0] == job.ranks)
        return true;
    if (firsts[0] == job.rank && firsts[1] < job.ranks) {
        char host[MPI_MAX_PROCESSOR_NAME];
        int length;
        MPI_Get_processor_name(host, &length);
        const size_t used = strlen(job.cause);
        (void)snprintf(job.cause + used, sizeof job.cause - used, " (rank %d, on %s)", job.rank, host);
    }
    broadcast_from(firsts[0], job.cause, sizeof job.cause);
    return false;
}

int job_finish(bool done) {
    if (!done && job.rank == 0)
        note("tamis: %s", job.cause);
    job_start_waiting();
    MPI_Finalize();
    job_stop_waiting();
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}

void job_abandon(const char *cause, bool timed_out) {
    remove_unfinished();
    if (timed_out)
        sleep(seconds_until_turn());
    note("tamis: %s", cause);
    job_start_waiting();
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    _exit(EXIT_FAILURE);
}

// If rank 0 exits while it parses, the others leave quietly, and the job has its status.
static void dismiss_the_others(void) {
    if (!job.parsing)
        return;
    job_broadcast(&(bool){false}, sizeof(bool));
    (void)job_finish(true);
}

void job_start(int64_t (*parse)(char **arguments, void *settings), char **arguments, void *settings) {
    handle_signals();
    set_timeout(DEFAULT_TIMEOUT_SECONDS);
    int provided;
    job_start_waiting();
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    job_stop_waiting();
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);

    if (job.rank == 0) {
        job.parsing = atexit(dismiss_the_others) == 0;
        set_timeout(parse(arguments, settings));
        job.parsing = false;
    }
    bool going_on = true;
    job_broadcast(&going_on, sizeof going_on);
    if (!going_on)
        exit(job_finish(true));
    if (job.rank != 0)
        set_timeout(parse(arguments, settings));
    hold_failures(job.cause);
}
