// What the host's processor and memory offer.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/context.h"

// Constant false off x86-64, so that the compiler drops the branch and its references to *_avx2.c and
// *_vnni.c.
#ifdef __x86_64__
#define USES_AVX2(cpu) ((cpu)->instructions >= INSTRUCTIONS_AVX2)
#define USES_VNNI(cpu) ((cpu)->instructions >= INSTRUCTIONS_VNNI)
#else
#define USES_AVX2(cpu) ((void)(cpu), false)
#define USES_VNNI(cpu) ((void)(cpu), false)
#endif

// An instruction set is a level of the host's architecture. Arm has one above portable C: NEON with the
// dot-product and f16 instructions.
#define INSTRUCTIONS_NEON ((enum instruction_set)(INSTRUCTIONS_PORTABLE + 1))
#ifdef __aarch64__
#define USES_NEON(cpu) ((cpu)->instructions >= INSTRUCTIONS_NEON)
#else
#define USES_NEON(cpu) ((void)(cpu), false)
#endif

enum instruction_set host_instruction_set(void);
const char *instruction_set_name(enum instruction_set instructions);

// One for each physical core, since decoding waits on memory and siblings only compete; or OMP_NUM_THREADS,
// up to one for each of the `cpus`. Never more than the `quota`, which is in CPUs, or than OMP_THREAD_LIMIT.
int default_threads(int cpus, int cores, int64_t quota);

// The same for the calling thread's affinity mask and the process's cgroups.
int host_default_threads(void);

void host_name(char *name, size_t capacity);

// In bytes, within the limits of the process's cgroups. It reads several files, so keep it out of loops.
void host_memory(uint64_t *total, uint64_t *available);
