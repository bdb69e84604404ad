// What the benchmarks share: a context, a way to time, and the limit that times are held against.
#pragma once

#include <stddef.h>

#include "base/context.h"
#include "base/sizes.h"
#include "format/types.h"
#include "tamis/tamis.h"

// Takes "cpu" or "cuda" off the front of the arguments, if it is there, and prints the device. In place of
// "cpu", "portable", "avx2", "vnni" or "neon" also sets the instruction set, and ends the program if the host
// lacks it.
tamis_context *bench_context(int *argc, char ***argv);

// Ends the program with the context's message unless the status is TAMIS_OK.
void must(tamis_context *context, tamis_status status);

// Ends the program if the memory cannot be had.
void *host_memory_or_exit(size_t bytes);

// Device memory that repeats the pattern, which the caller frees with tamis_free.
void *device_repeating(tamis_context *context, const void *pattern, size_t pattern_bytes, size_t bytes);

// Around zero, with a standard deviation of 1. The caller frees them.
float *random_floats(size_t count);

enum { POOL_BLOCKS = 2003 }; // a prime, so that neighbouring rows differ

// So many blocks of random bytes, drawn again until they give weights of a plausible size. The caller frees
// them.
uint8_t *random_blocks(const struct type_info *type);

// A weight of a matrix that repeats those blocks.
float pool_weight(const struct type_info *type, const uint8_t *pool, int64_t index);

double seconds_now(void);

// Sorts the values.
double median(double *values, int count);

// Does call number `index`; on a GPU it only queues it on the stream.
typedef void (*timed_call)(void *user, int index, void *stream);

// Seconds a call: the median over several rounds of `calls` calls back to back, after a warm-up. On a GPU a
// round is one replay of a CUDA graph.
double time_calls(tamis_context *context, timed_call call, void *user, int calls);

// The same, with fewer calls in a round if they are slow, so that a GPU is done in about 0.1 s.
double time_calls_briefly(tamis_context *context, timed_call call, void *user, int most_calls);

// The f16 operations a second of cuBLAS on an H100; 0 on any other device, where that is not known.
double known_arithmetic_limit(const tamis_context *context);

// The bytes a second at which the device reads memory that is in no cache. It prints that too.
double measure_read_limit(tamis_context *context);
