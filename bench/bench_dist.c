// tamis_group_sort of u32 keys over ranks that share one device.
//
//     bench_dist [cpu|cuda] [counts] [ranks=8,...] [log2=28] [KEYS...]
//
// KEYS are uniform, constant, few-valued, sorted, reversed and skewed, unless some are named. On a GPU each
// time stands beside one CUB sort of the whole array: build the target cub_sorts first. `counts` sorts once,
// at 2 to 1,024 ranks unless told, and gives only the rounds and bytes, which are the same on any device.
#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/workers.h"
#include "support/arguments.h"
#include "support/measure.h"

enum { WARM_UP_SORTS = 2, TIMED_SORTS = 7, PHASES = 4, MAX_LOG2 = 30, CUB_RADIX_U32_KEYS = 3 };

static const char usage[] = "bench_dist [cpu|cuda] [counts] [ranks=8,...] [log2=28] "
                            "[uniform|constant|few-valued|sorted|reversed|skewed...]";

static const double TARGET_RATIO = 1.25;

enum kind { UNIFORM, CONSTANT, FEW_VALUED, SORTED, REVERSED, SKEWED, KINDS };
static const char *const kind_names[KINDS] = {"uniform", "constant", "few-valued",
                                              "sorted",  "reversed", "skewed"};

typedef int (*cub_sort_function)(int method, void *workspace, size_t *workspace_bytes, const void *keys,
                                 void *sorted, const int *columns, int *indices, int rows, int length,
                                 void *stream);

struct bench {
    tamis_context *context;
    bool only_counts;
    int log2;
    int64_t count;
    uint32_t *host, *input, *keys; // the last two are on the device
    cub_sort_function cub_sort;    // or NULL
    void *cub_workspace;
    size_t cub_workspace_bytes;
};

// The parts are slices of the bench's keys.
struct spread {
    int ranks;
    tamis_group *group;
    tamis_part *parts;
    tamis_dist_report *reports;
};

// SplitMix64's output at an index.
static uint64_t mixed(uint64_t index) {
    uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static uint32_t key_at(enum kind kind, int log2, int64_t index) {
    const uint64_t bits = mixed((uint64_t)index);
    switch (kind) {
    case CONSTANT:
        return 0x5eed1e55;
    case FEW_VALUED:
        return (uint32_t)mixed(bits % 5);
    case SORTED:
        return (uint32_t)(index << (32 - log2));
    case REVERSED:
        return ~(uint32_t)(index << (32 - log2));
    case SKEWED: // half are 0, and the rest are of every magnitude alike
        return (uint32_t)(bits >> 32 >> bits % 64);
    default:
        return (uint32_t)bits;
    }
}

enum { PIECE_KEYS = 1 << 16 };

// A walk over the host's keys. The checksum does not depend on their order.
struct walk {
    const struct bench *bench;
    const enum kind *writes; // or NULL to read them
    _Atomic uint64_t checksum, descents;
};

static void walk_piece(void *job, int64_t piece, int thread) {
    (void)thread;
    struct walk *walk = job;
    const struct bench *bench = walk->bench;
    uint64_t checksum = 0, descents = 0;
    for (int64_t i = piece * PIECE_KEYS; i < smaller((piece + 1) * PIECE_KEYS, bench->count); i++) {
        if (walk->writes)
            bench->host[i] = key_at(*walk->writes, bench->log2, i);
        else
            descents += i > 0 && bench->host[i] < bench->host[i - 1];
        checksum += mixed(bench->host[i]);
    }
    walk->checksum += checksum;
    walk->descents += descents;
}

static void walk_keys(struct walk *walk) {
    const struct cpu_settings *cpu = &walk->bench->context->cpu;
    parallel_for(cpu, cpu->threads, divide_up(walk->bench->count, PIECE_KEYS), walk_piece, walk);
}

// Returns the checksum.
static uint64_t load_input(const struct bench *bench, enum kind kind) {
    struct walk walk = {bench, .writes = &kind};
    walk_keys(&walk);
    must(bench->context, tamis_copy(bench->context, bench->input, bench->host, 4 * (size_t)bench->count));
    return walk.checksum;
}

static bool is_sorted_input(const struct bench *bench, uint64_t input_checksum) {
    must(bench->context, tamis_copy(bench->context, bench->host, bench->keys, 4 * (size_t)bench->count));
    struct walk walk = {bench, .writes = NULL};
    walk_keys(&walk);
    return walk.descents == 0 && walk.checksum == input_checksum;
}

static void sort_with_cub(void *user, int index, void *stream) {
    (void)index;
    struct bench *bench = user;
    const int code = bench->cub_sort(CUB_RADIX_U32_KEYS, bench->cub_workspace, &bench->cub_workspace_bytes,
                                     bench->input, bench->keys, NULL, NULL, 1, (int)bench->count, stream);
    if (code) {
        (void)fprintf(stderr, "CUB's sort failed with CUDA error %d\n", code);
        exit(EXIT_FAILURE);
    }
}

static void open_cub(struct bench *bench) {
    void *library = dlopen("$ORIGIN/libcub_sorts.so", RTLD_NOW);
    void *symbol = library ? dlsym(library, "cub_sort") : NULL;
    if (!symbol) {
        printf("CUB is not timed; build the target cub_sorts (%s)\n", dlerror());
        return;
    }
    memcpy(&bench->cub_sort, &symbol, sizeof symbol);
    sort_with_cub(bench, 0, NULL); // without a workspace, it only sizes one
    must(bench->context, tamis_allocate(bench->context, bench->cub_workspace_bytes, &bench->cub_workspace));
    sort_with_cub(bench, 0, NULL); // loads its kernels before any capture
}

static struct spread spread_create(const struct bench *bench, int ranks) {
    struct spread spread = {ranks, NULL, host_memory_or_exit((size_t)ranks * sizeof *spread.parts),
                            host_memory_or_exit((size_t)ranks * sizeof *spread.reports)};
    int32_t *devices = host_memory_or_exit((size_t)ranks * sizeof *devices);
    for (int rank = 0; rank < ranks; rank++) {
        const int64_t first = bench->count * rank / ranks, end = bench->count * (rank + 1) / ranks;
        devices[rank] = context_on_gpu(bench->context) ? bench->context->device : TAMIS_GROUP_CPU;
        spread.reports[rank] = (tamis_dist_report)TAMIS_DIST_REPORT;
        spread.parts[rank] = (tamis_part)TAMIS_PART(bench->keys + first, TAMIS_U32, end - first);
        spread.parts[rank].report = &spread.reports[rank];
    }
    must(bench->context, tamis_group_create(bench->context, devices, ranks, NULL, &spread.group));
    free(devices);
    return spread;
}

static void spread_destroy(const struct spread *spread) {
    tamis_group_destroy(spread->group);
    free(spread->parts);
    free(spread->reports);
}

static double sort_once(const struct bench *bench, const struct spread *spread) {
    must(bench->context, tamis_copy(bench->context, bench->keys, bench->input, 4 * (size_t)bench->count));
    const double start = seconds_now();
    must(bench->context, tamis_group_sort(spread->group, spread->parts, NULL));
    return seconds_now() - start;
}

// Ranks take turns on the device, so a phase lasts until the last of them has ended it.
static double phase_end(const struct spread *spread, int phase) {
    double latest = 0;
    for (int rank = 0; rank < spread->ranks; rank++) {
        const tamis_dist_report *report = &spread->reports[rank];
        const double seconds[PHASES] = {report->sort_seconds, report->split_seconds, report->exchange_seconds,
                                        report->merge_seconds};
        double end = 0;
        for (int i = 0; i <= phase; i++)
            end += seconds[i];
        latest = fmax(latest, end);
    }
    return latest;
}

static void print_times(struct bench *bench, const struct spread *spread) {
    const double cub = bench->cub_sort ? time_calls(bench->context, sort_with_cub, bench, 1) : 0;
    double wall[TIMED_SORTS], phases[PHASES][TIMED_SORTS];
    for (int i = 0; i < WARM_UP_SORTS; i++)
        (void)sort_once(bench, spread);
    for (int i = 0; i < TIMED_SORTS; i++) {
        wall[i] = sort_once(bench, spread);
        for (int phase = 0; phase < PHASES; phase++)
            phases[phase][i] = phase_end(spread, phase) - phase_end(spread, phase - 1);
    }
    const double seconds = median(wall, TIMED_SORTS);
    printf(" %8.2f", seconds * 1e3);
    for (int phase = 0; phase < PHASES; phase++)
        printf(" %8.2f", median(phases[phase], TIMED_SORTS) * 1e3);
    if (bench->cub_sort)
        printf(" %8.2f %6.2f%c", cub * 1e3, seconds / cub, seconds / cub > TARGET_RATIO ? '!' : ' ');
}

static void print_counts(const struct bench *bench, const struct spread *spread) {
    int64_t keys_sent = 0, other_bytes = 0;
    for (int rank = 0; rank < spread->ranks; rank++) {
        keys_sent += spread->reports[rank].keys_sent;
        other_bytes += spread->reports[rank].other_bytes;
    }
    const tamis_part *last = &spread->parts[spread->ranks - 1];
    tamis_context *context = tamis_group_context(spread->group, spread->ranks - 1);
    size_t workspace;
    must(context, tamis_dist_sort_workspace(context, spread->ranks, last, NULL, &workspace));
    printf(" %6d %11" PRId64 " %8.1f%% %11.1f %10.3f%% %9.3f", spread->reports[0].rounds,
           spread->reports[0].collectives, 100 * (double)keys_sent / (double)bench->count,
           (double)other_bytes / spread->ranks / 1024, 100 * (double)other_bytes / (4 * (double)bench->count),
           (double)workspace / (4 * (double)last->count));
}

static void print_heading(const struct bench *bench) {
    printf("2^%d u32 keys. Other bytes are all but the keys'; workspace is over a rank's part.\n",
           bench->log2);
    if (bench->cub_sort)
        printf("The target is %.2f times CUB's time; ! marks a miss.\n", TARGET_RATIO);
    printf("%5s %-10s", "ranks", "keys");
    if (!bench->only_counts)
        printf(" %8s %8s %8s %8s %8s", "all, ms", "sort", "split", "exchange", "merge");
    if (bench->cub_sort)
        printf(" %8s %6s ", "CUB", "ratio");
    printf(" %6s %11s %9s %11s %11s %9s\n", "rounds", "collectives", "keys sent", "other, KiB", "other/keys",
           "workspace");
}

static bool run_kind(struct bench *bench, const struct spread *spread, enum kind kind) {
    const uint64_t checksum = load_input(bench, kind);
    printf("%5d %-10s", spread->ranks, kind_names[kind]);
    if (bench->only_counts)
        (void)sort_once(bench, spread);
    else
        print_times(bench, spread);
    print_counts(bench, spread);
    const bool right = is_sorted_input(bench, checksum);
    printf(right ? "\n" : " WRONG\n");
    (void)fflush(stdout);
    return right;
}

// Returns a bit for each kind of keys.
static unsigned read_arguments(struct arguments arguments, struct bench *bench, struct numbers *ranks) {
    bench->only_counts = take_word(&arguments, "counts");
    *ranks = bench->only_counts ? (struct numbers){{2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}, 10}
                                : (struct numbers){{8}, 1};
    struct numbers log2 = {{context_on_gpu(bench->context) ? 28 : 24}, 1};
    (void)take_numbers(&arguments, "ranks", 1, 1, ranks);
    (void)take_numbers(&arguments, "log2", 1, 0, &log2);
    unsigned kinds = 0;
    for (int kind = 0; kind < KINDS; kind++)
        kinds |= (unsigned)take_word(&arguments, kind_names[kind]) << kind;
    refuse_the_rest(&arguments, usage);
    if (log2.count != 1 || log2.values[0] > MAX_LOG2) {
        (void)fprintf(stderr, "log2 must be one number, at most %d\n", MAX_LOG2);
        exit(EXIT_FAILURE);
    }
    bench->log2 = (int)log2.values[0];
    bench->count = (int64_t)1 << bench->log2;
    return kinds ? kinds : ~0U;
}

int main(int argc, char **argv) {
    struct bench bench = {.context = bench_context(&argc, &argv)};
    struct numbers ranks;
    const unsigned kinds = read_arguments((struct arguments){argv + 1, argc - 1}, &bench, &ranks);
    const size_t bytes = 4 * (size_t)bench.count;
    bench.host = host_memory_or_exit(bytes);
    must(bench.context, tamis_allocate(bench.context, bytes, (void **)&bench.input));
    must(bench.context, tamis_allocate(bench.context, bytes, (void **)&bench.keys));
    if (context_on_gpu(bench.context) && !bench.only_counts)
        open_cub(&bench);
    print_heading(&bench);
    bool right = true;
    for (int i = 0; i < ranks.count; i++) {
        const struct spread spread = spread_create(&bench, (int)ranks.values[i]);
        for (enum kind kind = 0; kind < KINDS; kind++)
            right &= !(kinds >> kind & 1) || run_kind(&bench, &spread, kind);
        spread_destroy(&spread);
    }
    free(bench.host);
    tamis_context_destroy(bench.context);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
