// What the benchmarks share: a context, a way to time, and the limit that times are held against.
#pragma once

#include <stddef.h>

#include "base/context.h"
#include "base/sizes.h"
#include "tamis/tamis.h"

// Takes "cpu" or "cuda" off the front of the arguments, if it is there, and prints the device.
tamis_context *bench_context(int *argc, char ***argv);

// Ends the program with the context's message unless the status is TAMIS_OK.
void must(tamis_context *context, tamis_status status);

// Ends the program if the memory cannot be had.
void *host_memory_or_exit(size_t bytes);

double seconds_now(void);

// Sorts the values.
double median(double *values, int count);

// Does call number `index`; on a GPU it only queues it on the stream.
typedef void (*timed_call)(void *user, int index, void *stream);

// Seconds a call: the median over several rounds of `calls` calls back to back, after a warm-up. On a GPU a
// round is one replay of a CUDA graph.
double time_calls(tamis_context *context, timed_call call, void *user, int calls);

// The bytes a second at which the device reads memory that is in no cache. It prints that too.
double measure_read_limit(tamis_context *context);
