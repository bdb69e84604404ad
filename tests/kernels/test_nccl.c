// Real NCCL between processes that share one GPU, which it allows when each claims a host of its own. They
// talk through loopback sockets. The parent never touches CUDA, which would not survive a fork.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "dist/nccl_library.h"
#include "support/harness.h"
#include "tamis/dist.h"

enum { MOST_RANKS = 3, ALARM_SECONDS = 45, PATIENT_SECONDS = 20, LIMIT_SECONDS = 2, SLACK_SECONDS = 12 };
enum { KEY_RANGE = 1000, WORKSPACE_BYTES = 16 << 20, K = 50 };

struct unique_id {
    char bytes[128];
};

// In memory that the processes share.
struct meeting {
    pthread_barrier_t barrier;
    struct unique_id id;
};

struct rank {
    int rank, ranks;
    struct meeting *meeting;
    void *nccl, *communicator;
    tamis_context *context;
    tamis_transport transport;
    tamis_exec exec;
};

// A child may not fail through cmocka, which would go on to the next test in it.
static void require(const struct rank *self, bool holds, const char *what, int line) {
    if (holds)
        return;
    (void)fprintf(stderr, "rank %d of %d, line %d: %s is false; the last error was: %s\n", self->rank,
                  self->ranks, line, what, tamis_context_error(self->context));
    _exit(EXIT_FAILURE);
}

#define REQUIRE(self, condition) require(self, condition, #condition, __LINE__)

static void meet(const struct rank *self) {
    (void)pthread_barrier_wait(&self->meeting->barrier);
}

static void set_environment(int rank, bool blocking) {
    char host[32];
    (void)snprintf(host, sizeof host, "tamis-test-%d", rank);
    setenv("NCCL_HOSTID", host, 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    setenv("NCCL_COMM_BLOCKING", blocking ? "1" : "0", 1);
}

// NCCL is loaded privately, as PyTorch loads it.
static void open_communicator(struct rank *self) {
    int (*get_id)(struct unique_id *), (*start)(void **, int, struct unique_id, int), (*poll)(void *, int *);
    REQUIRE(self, (self->nccl = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL)) != NULL);
    *(void **)&get_id = dlsym(self->nccl, "ncclGetUniqueId");
    *(void **)&start = dlsym(self->nccl, "ncclCommInitRank");
    *(void **)&poll = dlsym(self->nccl, "ncclCommGetAsyncError");
    if (self->rank == 0)
        REQUIRE(self, get_id(&self->meeting->id) == NCCL_SUCCESS);
    meet(self);
    int result = start(&self->communicator, self->ranks, self->meeting->id, self->rank);
    REQUIRE(self, result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS);
    do {
        usleep(1000);
        REQUIRE(self, poll(self->communicator, &result) == NCCL_SUCCESS);
    } while (result == NCCL_IN_PROGRESS);
    REQUIRE(self, result == NCCL_SUCCESS);
}

static void *on_device(const struct rank *self, const void *host, size_t bytes) {
    void *memory = NULL;
    REQUIRE(self, tamis_allocate(self->context, bytes, &memory) == TAMIS_OK);
    REQUIRE(self, !host || tamis_copy(self->context, memory, host, bytes) == TAMIS_OK);
    return memory;
}

static void open_rank(struct rank *self) {
    const tamis_context_options options = {.struct_size = sizeof options, .backend = TAMIS_BACKEND_CUDA};
    REQUIRE(self, tamis_context_create(&options, &self->context) == TAMIS_OK);
    open_communicator(self);
    self->transport = (tamis_transport)TAMIS_TRANSPORT;
    REQUIRE(self, tamis_transport_nccl(self->context, self->communicator, &self->transport) == TAMIS_OK);
    REQUIRE(self, self->transport.rank == self->rank && self->transport.ranks == self->ranks);
    self->exec = (tamis_exec)TAMIS_EXEC(NULL, on_device(self, NULL, WORKSPACE_BYTES), WORKSPACE_BYTES);
}

static bool device_holds(const struct rank *self, const void *device, const uint32_t *expected,
                         int64_t count) {
    const size_t bytes = (size_t)count * sizeof *expected;
    void *host = malloc(bytes + 1);
    const bool same = host && tamis_copy(self->context, host, device, bytes) == TAMIS_OK &&
                      memcmp(host, expected, bytes) == 0;
    free(host);
    return same;
}

// Every rank makes the whole array, which has many equal keys, and its stable order.
struct whole {
    int64_t first, count; // this rank's part
    uint32_t *keys, *indices, *sorted_keys, *sorted_indices;
    tamis_part part; // with the indices as its values
};

static struct whole whole_create(const struct rank *self, const int64_t *counts, bool descending) {
    struct whole whole = {.count = counts[self->rank]};
    int64_t total = 0;
    for (int rank = 0; rank < MOST_RANKS && rank < self->ranks; rank++) {
        whole.first += rank < self->rank ? counts[rank] : 0;
        total += counts[rank];
    }
    REQUIRE(self, (whole.keys = calloc(4 * (size_t)total + 1, sizeof *whole.keys)) != NULL);
    whole.indices = whole.keys + total;
    whole.sorted_keys = whole.indices + total;
    whole.sorted_indices = whole.sorted_keys + total;
    uint64_t seed = (uint64_t)total;
    int64_t places[KEY_RANGE + 1] = {0};
    for (int64_t i = 0; i < total; i++) {
        const uint32_t order = (uint32_t)(random_bits(&seed) % KEY_RANGE);
        whole.keys[i] = descending ? KEY_RANGE - 1 - order : order;
        whole.indices[i] = (uint32_t)i;
        places[order + 1]++;
    }
    for (int order = 0; order < KEY_RANGE; order++)
        places[order + 1] += places[order];
    for (int64_t i = 0; i < total; i++) {
        const int64_t place = places[descending ? KEY_RANGE - 1 - whole.keys[i] : whole.keys[i]]++;
        whole.sorted_keys[place] = whole.keys[i];
        whole.sorted_indices[place] = (uint32_t)i;
    }
    const size_t bytes = (size_t)whole.count * sizeof *whole.keys;
    whole.part =
        (tamis_part)TAMIS_PART(on_device(self, whole.keys + whole.first, bytes), TAMIS_U32, whole.count);
    whole.part.values = on_device(self, whole.indices + whole.first, bytes);
    whole.part.value_bytes = sizeof *whole.indices;
    return whole;
}

static tamis_status sort(const struct rank *self, struct whole *whole, double seconds) {
    const tamis_dist_options options = {sizeof options, 0, seconds};
    return tamis_dist_sort(self->context, &self->exec, &self->transport, &whole->part, &options);
}

static void check_sort(const struct rank *self, const int64_t *counts) {
    struct whole whole = whole_create(self, counts, false);
    REQUIRE(self, sort(self, &whole, PATIENT_SECONDS) == TAMIS_OK);
    REQUIRE(self, device_holds(self, whole.part.keys, whole.sorted_keys + whole.first, whole.count));
    REQUIRE(self, device_holds(self, whole.part.values, whole.sorted_indices + whole.first, whole.count));
    free(whole.keys);
}

static void check_topk(const struct rank *self) {
    const struct whole whole = whole_create(self, (int64_t[MOST_RANKS]){9000, K / 2, 20000}, true);
    const tamis_array keys = TAMIS_ARRAY(whole.part.keys, TAMIS_U32, 1, whole.count);
    const tamis_array indices = TAMIS_ARRAY(on_device(self, NULL, K * sizeof(uint32_t)), TAMIS_U32, 1, K);
    const tamis_array values = TAMIS_ARRAY(on_device(self, NULL, K * sizeof(uint32_t)), TAMIS_U32, 1, K);
    const tamis_dist_options options = {sizeof options, 0, PATIENT_SECONDS};
    REQUIRE(self, tamis_dist_topk(self->context, &self->exec, &self->transport, &keys, &indices, &values,
                                  &options) == TAMIS_OK);
    REQUIRE(self, device_holds(self, indices.data, whole.sorted_indices, K));
    REQUIRE(self, device_holds(self, values.data, whole.sorted_keys, K));
    free(whole.keys);
}

// It takes more than one piece, and wraps.
static void check_long_sum(const struct rank *self) {
    enum { COUNT = 70001 };
    static uint64_t values[COUNT];
    for (uint64_t i = 0; i < COUNT; i++)
        values[i] = ~i;
    const tamis_collective call = {sizeof call, 0, NULL, PATIENT_SECONDS};
    REQUIRE(self, self->transport.sum(self->transport.user, &call, values, COUNT) == TAMIS_OK);
    for (uint64_t i = 0; i < COUNT; i++)
        REQUIRE(self, values[i] == ~i * (uint64_t)self->ranks);
}

static void check_agreed_error(const struct rank *self) {
    struct whole whole = whole_create(self, (int64_t[MOST_RANKS]){100000, 200, 300}, false);
    struct rank cramped = *self;
    if (self->rank == self->ranks - 1)
        cramped.exec.workspace_bytes = 0;
    REQUIRE(self, sort(&cramped, &whole, PATIENT_SECONDS) == TAMIS_TOO_SMALL);
    REQUIRE(self, device_holds(self, whole.part.keys, whole.keys + whole.first, whole.count));
    free(whole.keys);
}

static void check_calls(struct rank *self) {
    check_long_sum(self);
    check_sort(self, (int64_t[MOST_RANKS]){100001, 7, 250000});
    check_topk(self);
    check_agreed_error(self);
    check_sort(self, (int64_t[MOST_RANKS]){3000, 0, 1});
}

static void work_and_close(struct rank *self) {
    check_calls(self);
    meet(self);
    int (*destroy)(void *);
    *(void **)&destroy = dlsym(self->nccl, "ncclCommDestroy");
    tamis_transport_destroy(&self->transport);
    const int result = destroy(self->communicator);
    REQUIRE(self, result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the table's type
static tamis_status die_in_sum(void *user, const tamis_collective *call, uint64_t *values, int64_t count) {
    (void)user, (void)call, (void)values, (void)count;
    return raise(SIGKILL);
}

static tamis_status die_in_exchange(void *user, const tamis_collective *call, const tamis_exchange *runs) {
    (void)user, (void)call, (void)runs;
    return raise(SIGKILL);
}

// The last rank dies. A survivor that waited for it without end would meet its alarm.
static void check_survival(struct rank *self, bool in_sum) {
    struct whole whole = whole_create(self, (int64_t[MOST_RANKS]){5000, 6000, 7000}, false);
    if (self->rank == self->ranks - 1) {
        self->transport.sum = in_sum ? die_in_sum : self->transport.sum;
        self->transport.exchange = die_in_exchange;
    }
    meet(self);
    const double start = clock_seconds();
    REQUIRE(self, sort(self, &whole, LIMIT_SECONDS) == TAMIS_TRANSPORT_ERROR);
    const double seconds = clock_seconds() - start;
    (void)fprintf(stderr, "rank %d, after %.2f s: %s\n", self->rank, seconds,
                  tamis_context_error(self->context));
    REQUIRE(self, seconds < LIMIT_SECONDS + SLACK_SECONDS);
    REQUIRE(self, sort(self, &whole, ALARM_SECONDS) == TAMIS_TRANSPORT_ERROR);
    free(whole.keys);
}

static void work_and_die(struct rank *self) {
    check_calls(self);
    check_survival(self, false);
}

static void die_before_any_exchange(struct rank *self) {
    check_long_sum(self); // so that connecting for sums is not held to the short limit
    check_survival(self, false);
}

static void die_before_any_collective(struct rank *self) {
    check_survival(self, true);
}

struct job {
    int ranks;
    bool blocking, last_dies;
    void (*body)(struct rank *self);
};

static void be_rank(const struct job *job, int rank, struct meeting *meeting) {
    const int caught_by_cmocka[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
    for (size_t i = 0; i < COUNT_OF(caught_by_cmocka); i++)
        (void)signal(caught_by_cmocka[i], SIG_DFL);
    alarm(ALARM_SECONDS);
    set_environment(rank, job->blocking);
    struct rank self = {.rank = rank, .ranks = job->ranks, .meeting = meeting};
    open_rank(&self);
    job->body(&self);
    tamis_transport_destroy(&self.transport);
    tamis_context_destroy(self.context);
    exit(EXIT_SUCCESS);
}

// After one rank fails, the others might wait for it until their alarms.
static bool await_ranks(const struct job *job, pid_t *children) {
    bool good = true;
    int status;
    for (pid_t child; (child = wait(&status)) > 0;) {
        int rank = 0;
        while (rank < job->ranks - 1 && children[rank] != child)
            rank++;
        children[rank] = 0;
        const bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        if (!good || (job->last_dies && rank == job->ranks - 1 ? killed : status == 0))
            continue;
        good = false;
        print_error("rank %d ended wrongly: %s\n", rank,
                    WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
        for (int other = 0; other < job->ranks; other++)
            if (children[other] > 0)
                kill(children[other], SIGKILL);
    }
    return good;
}

static void run_job(void **state) {
    const struct job *job = *state;
    struct meeting *meeting =
        mmap(NULL, sizeof *meeting, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(meeting != MAP_FAILED);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    assert_int_equal(pthread_barrier_init(&meeting->barrier, &shared, (unsigned)job->ranks), 0);
    pid_t children[MOST_RANKS] = {0};
    (void)fflush(NULL);
    for (int rank = 0; rank < job->ranks; rank++) {
        children[rank] = fork();
        assert_true(children[rank] >= 0);
        if (children[rank] == 0)
            be_rank(job, rank, meeting);
    }
    assert_true(await_ranks(job, children));
    munmap(meeting, sizeof *meeting);
}

// The program's exit status if it cannot run, or 0.
static int look_for_gpu_and_nccl(char *program) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(ALARM_SECONDS);
        choose_backend(2, (char *[]){program, "cuda"});
        if (dlopen("libnccl.so.2", RTLD_LAZY))
            exit(EXIT_SUCCESS);
        printf("skipped: %s\n", dlerror());
        exit(EXIT_SKIPPED);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status)
                                                                                 : EXIT_FAILURE;
}

#define JOB(name, ...) ((struct CMUnitTest){name, run_job, NULL, NULL, &(struct job){__VA_ARGS__}})

// argv[1] may be a pattern of test names.
int main(int argc, char **argv) {
    const int status = look_for_gpu_and_nccl(argv[0]);
    if (status)
        return status;
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        JOB("one_rank_works", 1, .blocking = true, .body = work_and_close),
        JOB("two_ranks_work_without_blocking", 2, .body = work_and_close),
        JOB("three_ranks_work_and_one_dies", 3, .blocking = true, .last_dies = true, .body = work_and_die),
        JOB("a_rank_dies_before_any_exchange", 3, .blocking = true, .last_dies = true,
            .body = die_before_any_exchange),
        JOB("a_rank_dies_before_any_collective", 2, .blocking = true, .last_dies = true,
            .body = die_before_any_collective),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
