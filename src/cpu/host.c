#include "cpu/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/sizes.h"
#include "cpu/affinity.h"
#include "cpu/cgroup.h"
#include "cpu/system_files.h"

enum instruction_set host_instruction_set(void) {
#ifdef __x86_64__
    // Every processor with both also has F16C, which older compilers cannot ask for.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        const bool has_vnni = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                              __builtin_cpu_supports("avx512vnni");
        return has_vnni ? INSTRUCTIONS_VNNI : INSTRUCTIONS_AVX2;
    }
#elif defined(__aarch64__)
    const unsigned long needed = HWCAP_ASIMDDP | HWCAP_ASIMDHP;
    if ((getauxval(AT_HWCAP) & needed) == needed)
        return INSTRUCTIONS_NEON;
#endif
    return INSTRUCTIONS_PORTABLE;
}

const char *instruction_set_name(enum instruction_set instructions) {
    static const char *const names[] = {
        [INSTRUCTIONS_PORTABLE] = "portable C",
#ifdef __aarch64__
        [INSTRUCTIONS_NEON] = "NEON dot product",
#else
        [INSTRUCTIONS_AVX2] = "AVX2",
        [INSTRUCTIONS_VNNI] = "AVX-512 VNNI",
#endif
    };
    return names[instructions];
}

// OpenMP's variables hold a number, or a list whose first is for the outermost level. 0 for anything else.
static int64_t openmp_setting(const char *name) {
    const char *text = getenv(name);
    char *end;
    const int64_t number = text ? strtoll(text, &end, 10) : 0;
    if (number <= 0)
        return 0;
    end += strspn(end, " \t\r\n");
    return *end == '\0' || *end == ',' ? number : 0;
}

int default_threads(int cpus, int cores, int64_t quota) {
    const int64_t asked = openmp_setting("OMP_NUM_THREADS"), limit = openmp_setting("OMP_THREAD_LIMIT");
    const int64_t threads = smaller(asked ? smaller(asked, cpus) : cores, quota);
    return (int)larger(limit ? smaller(threads, limit) : threads, 1);
}

int host_default_threads(void) {
    cpu_set_t cpus;
    (void)affinity_before_openmp(&cpus);
    return default_threads(CPU_COUNT(&cpus), physical_cores(&cpus), cgroup_cpus("/proc/self"));
}

void host_name(char *name, size_t capacity) {
    read_field("/proc", "cpuinfo", "model name", name, capacity);
    if (!name[0])
        (void)snprintf(name, capacity, "CPU");
}

void host_memory(uint64_t *total, uint64_t *available) {
    int64_t all = larger(read_number("/proc", "meminfo", "MemTotal"), 0) * 1024;
    int64_t left = larger(read_number("/proc", "meminfo", "MemAvailable"), 0) * 1024;
    cgroup_limit_memory("/proc/self", &all, &left);
    *total = (uint64_t)all;
    *available = (uint64_t)left;
}
