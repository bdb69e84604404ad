// All the ranks of an MPI job against one of them, on the same uniform u32 keys, with a thread each.
// usage: mpirun -n 2 bench_mpi [keys=N] [rounds=N]
#include <inttypes.h>
#include <stdbool.h>
#include <unistd.h>

#include "support/arguments.h"
#include "support/measure.h"
#include "tamis/mpi.h"

enum { TOTAL, SORT, SPLIT, EXCHANGE, MERGE, TIMES, MOST_ROUNDS = 99 };

struct contender {
    MPI_Comm communicator;
    tamis_transport transport;
    int64_t first;
    tamis_part part;
    tamis_exec exec;
    double seconds[TIMES][MOST_ROUNDS];
};

static uint64_t mix(uint64_t bits) {
    bits = (bits + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

static void require(bool holds, const char *failure) {
    if (holds)
        return;
    (void)fprintf(stderr, "%s\n", failure);
    exit(EXIT_FAILURE);
}

static void set_up(tamis_context *context, MPI_Comm communicator, int64_t total,
                   struct contender *contender) {
    *contender = (struct contender){communicator, TAMIS_TRANSPORT, .exec = TAMIS_EXEC(NULL, NULL, 0)};
    require(tamis_transport_mpi(communicator, &contender->transport) == TAMIS_OK, "cannot set up MPI");
    const int rank = contender->transport.rank, ranks = contender->transport.ranks;
    require(total >= ranks, "there must be a key for each rank");
    contender->first = total * rank / ranks;
    tamis_part *part = &contender->part;
    tamis_exec *exec = &contender->exec;
    *part = (tamis_part)TAMIS_PART(NULL, TAMIS_U32, total * (rank + 1) / ranks - contender->first);
    must(context, tamis_dist_sort_workspace(context, ranks, part, NULL, &exec->workspace_bytes));
    must(context, tamis_allocate(context, (size_t)part->count * sizeof(uint32_t), &part->keys));
    must(context, tamis_allocate(context, exec->workspace_bytes, &exec->workspace));
}

static void tear_down(tamis_context *context, struct contender *contender) {
    tamis_free(context, contender->part.keys);
    tamis_free(context, contender->exec.workspace);
    tamis_transport_destroy(&contender->transport);
}

// Of all ranks' keys, in any order.
static uint64_t checksum(const struct contender *contender) {
    const uint32_t *keys = contender->part.keys;
    uint64_t sum = 0;
    for (int64_t i = 0; i < contender->part.count; i++)
        sum += mix(keys[i]);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UINT64_T, MPI_SUM, contender->communicator);
    return sum;
}

static bool is_sorted(const struct contender *contender) {
    const uint32_t *keys = contender->part.keys;
    uint32_t before = 0;
    MPI_Exscan(&keys[contender->part.count - 1], &before, 1, MPI_UINT32_T, MPI_MAX, contender->communicator);
    bool sorted = contender->transport.rank == 0 || before <= keys[0];
    for (int64_t i = 1; i < contender->part.count; i++)
        sorted &= keys[i - 1] <= keys[i];
    return sorted;
}

static void run_round(tamis_context *context, struct contender *contender, int round) {
    uint32_t *keys = contender->part.keys;
    for (int64_t i = 0; i < contender->part.count; i++)
        keys[i] = (uint32_t)mix((uint64_t)(contender->first + i));
    const uint64_t before = checksum(contender);
    tamis_dist_report report = TAMIS_DIST_REPORT;
    tamis_part part = contender->part;
    part.report = &report;

    MPI_Barrier(contender->communicator);
    const double start = seconds_now();
    must(context, tamis_dist_sort(context, &contender->exec, &contender->transport, &part, NULL));
    double seconds[TIMES] = {seconds_now() - start, report.sort_seconds, report.split_seconds,
                             report.exchange_seconds, report.merge_seconds};
    MPI_Allreduce(MPI_IN_PLACE, seconds, TIMES, MPI_DOUBLE, MPI_MAX, contender->communicator);
    for (int i = 0; i < TIMES; i++)
        contender->seconds[i][round] = seconds[i];
    require(is_sorted(contender) && checksum(contender) == before, "the result is wrong");
}

// MPI's own barrier spins, which would slow a rank that works on the same core's other thread.
static void sleep_until_all_are_here(void) {
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done;)
        usleep(1000);
}

// Returns the total.
static double print_medians(struct contender *contender, int rounds) {
    printf("%5d", contender->transport.ranks);
    for (int i = 0; i < TIMES; i++)
        printf(" %9.1f", 1e3 * median(contender->seconds[i], rounds));
    printf("\n");
    return median(contender->seconds[TOTAL], rounds);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    struct arguments arguments = {argv + 1, argc - 1};
    struct numbers keys = {{1 << 26}, 1}, repeats = {{7}, 1};
    take_numbers(&arguments, "keys", 1, 1, &keys);
    take_numbers(&arguments, "rounds", 1, 1, &repeats);
    refuse_the_rest(&arguments, "mpirun -n RANKS bench_mpi [keys=N] [rounds=N]");
    const int rounds = (int)smaller(repeats.values[0], MOST_ROUNDS);

    tamis_context_options options = TAMIS_CONTEXT_OPTIONS;
    options.backend = TAMIS_BACKEND_CPU;
    options.threads = 1;
    tamis_context *context;
    const tamis_status status = tamis_context_create(&options, &context);
    must(context, status);

    struct contender all, one = {0};
    set_up(context, MPI_COMM_WORLD, keys.values[0], &all);
    const bool leads = all.transport.rank == 0;
    if (leads)
        set_up(context, MPI_COMM_SELF, keys.values[0], &one);
    // They take turns, so that a busy machine slows both. The first turn touches the memory, and is
    // overwritten.
    for (int turn = 0; turn <= rounds; turn++) {
        if (leads)
            run_round(context, &one, turn % rounds);
        sleep_until_all_are_here();
        run_round(context, &all, turn % rounds);
    }
    if (leads) {
        printf("%" PRId64 " u32 keys; ms on the slowest rank, median of %d\n", keys.values[0], rounds);
        printf("%5s %9s %9s %9s %9s %9s\n", "ranks", "total", "sort", "split", "exchange", "merge");
        const double alone = print_medians(&one, rounds), together = print_medians(&all, rounds);
        printf("%.2f times as fast\n", alone / together);
    }
    tear_down(context, &one);
    tear_down(context, &all);
    tamis_context_destroy(context);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
