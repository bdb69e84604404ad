// The processes of an MPI job: how they agree, how one speaks for all, and how none waits for ever.
// Failures are held, and job_finish prints one.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { DEFAULT_TIMEOUT_SECONDS = 600 };

// `parse` reads the arguments and returns the timeout, or exits. Rank 0 goes first, so that help and wrong
// usage are printed once.
void job_start(int64_t (*parse)(char **arguments, void *settings), char **arguments, void *settings);

// Returns the exit status.
int job_finish(bool done);

int job_rank(void);
int job_ranks(void);

// Whether all ranks are done. If not, job_cause() on each is that of the first that failed.
bool job_agree(bool done);
const char *job_cause(void);

// From rank 0.
void job_broadcast(void *data, int bytes);

// These go around any other wait for peers. If it outlasts the timeout, the job is ended.
void job_start_waiting(void);
void job_stop_waiting(void);

// Has the file removed if the job is ended or gets a signal.
void job_remove_if_ended(const char *path);

// Ends the job from one rank, when the ranks can no longer agree.
_Noreturn void job_abandon(const char *cause, bool timed_out);
