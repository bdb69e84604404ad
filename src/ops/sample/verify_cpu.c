// Verifying drafts on the CPU, with one thread for a row. One read sums the row's weights in runs, and a
// second searches the run that holds the token.
#include "cpu/host.h"
#include "cpu/workers.h"
#include "ops/sample/groups_cpu.h"
#include "ops/sample/verify.h"

enum {
    RUNS = 256,
    THREAD_TOKENS = 1 << 15, // fewer are summed in less time than it takes to wake a thread
};

struct verifying {
    const struct verify_job *job;
    const struct group_loops *loops;
};

// The weights of up to GROUP_TOKENS tokens from `first` on, and their sum.
static uint64_t weigh_group(const struct verifying *all, struct residual residual, int32_t first,
                            int32_t count, uint32_t *weights, bool *is_bad) {
    const struct verify_job *job = all->job;
    const int64_t offset = (int64_t)first * job->target.bytes;
    float p[GROUP_TOKENS], q[GROUP_TOKENS] = {0};
    all->loops->widen(job->type, residual.target + offset, count, p);
    if (residual.draft)
        all->loops->widen(job->type, residual.draft + offset, count, q);
    uint64_t sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += weights[i] = residual_weight(p[i], q[i], first + i == residual.excluded, is_bad);
    return sum;
}

static int32_t run_tokens(const struct verify_job *job) {
    return (int32_t)round_up(divide_up(job->vocabulary, RUNS), GROUP_TOKENS);
}

static int32_t group_tokens(const struct verify_job *job, int32_t first) {
    return (int32_t)smaller(job->vocabulary - first, GROUP_TOKENS);
}

// Returns the row's status.
static int32_t draw(const struct verifying *all, struct residual residual, uint64_t random_bits,
                    int32_t *token) {
    const struct verify_job *job = all->job;
    const int32_t run = run_tokens(job);
    uint64_t sums[RUNS] = {0}, total = 0;
    uint32_t weights[GROUP_TOKENS];
    bool is_bad = false;
    for (int32_t first = 0; first < job->vocabulary; first += GROUP_TOKENS) {
        const uint64_t sum = weigh_group(all, residual, first, group_tokens(job, first), weights, &is_bad);
        sums[first / run] += sum;
        total += sum;
    }
    if (is_bad || total == 0)
        return is_bad ? TAMIS_ROW_NAN : TAMIS_ROW_NOTHING_ALLOWED;
    uint64_t target = draw_target(random_bits, total);
    int32_t first = 0;
    for (; sums[first / run] <= target; first += run)
        target -= sums[first / run];
    for (;; first += GROUP_TOKENS) {
        const int32_t count = group_tokens(job, first);
        (void)weigh_group(all, residual, first, count, weights, &is_bad);
        for (int32_t i = 0; i < count; target -= weights[i++])
            if (weights[i] > target) {
                *token = first + i;
                return TAMIS_ROW_OK;
            }
    }
}

static void verify_row(void *argument, int64_t row, int thread) {
    (void)thread;
    const struct verifying *all = argument;
    const struct verify_job *job = all->job;
    int32_t accepted = 0, token = -1;
    while (accepts(job, row, accepted))
        accepted++;
    const struct residual residual = residual_at(job, row, accepted);
    const uint64_t random_bits = verify_random_bits(job, row, accepted, STREAM_DRAW);
    int32_t status = draw(all, residual, random_bits, &token);
    if (status == TAMIS_ROW_NOTHING_ALLOWED)
        status = draw(all, target_alone(residual), random_bits, &token);
    for (int32_t place = 0; place <= job->chain; place++)
        write_verified(job, row, place, accepted, token, status);
}

void verify_cpu(const struct cpu_settings *cpu, const struct verify_job *job) {
    const int64_t threads = smaller(job->rows / divide_up(THREAD_TOKENS, job->vocabulary), cpu->threads);
    parallel_for(cpu, (int)larger(threads, 1), job->rows, verify_row,
                 &(struct verifying){job, USES_AVX2(cpu) ? &group_loops_avx2 : &group_loops_portable});
}
