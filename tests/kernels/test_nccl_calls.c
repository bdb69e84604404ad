// What can be checked of the NCCL transport without a GPU: its arguments, and the worker that makes its
// calls.
#include <semaphore.h>

#include "base/clock.h"
#include "dist/nccl_worker.h"
#include "support/harness.h"
#include "tamis/transport.h"

static void bad_arguments_leave_an_empty_table(void **state) {
    (void)state;
    tamis_context *context = cpu_context();
    tamis_transport transport = TAMIS_TRANSPORT;
    int communicator = 0;
    assert_int_equal(tamis_transport_nccl(NULL, &communicator, &transport), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_transport_nccl(context, &communicator, NULL), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_transport_nccl(context, &communicator, &(tamis_transport){0}),
                     TAMIS_INVALID_ARGUMENT);
    assert_contains(tamis_context_error(context), "TAMIS_TRANSPORT");
    assert_int_equal(tamis_transport_nccl(context, NULL, &transport), TAMIS_INVALID_ARGUMENT);
    assert_contains(tamis_context_error(context), "communicator is NULL");
    transport.ranks = 7;
    assert_int_equal(tamis_transport_nccl(context, &communicator, &transport), TAMIS_UNSUPPORTED);
    assert_contains(tamis_context_error(context), TAMIS_CUDA ? "on the CPU" : "without CUDA");
    assert_int_equal(transport.ranks, 0);
    tamis_transport_destroy(&transport);
    tamis_context_destroy(context);
}

struct errand {
    struct worker worker;
    sem_t unstuck, released;
    atomic_int steps; // a decimal digit for each job that has run
};

static void stick(void *argument) {
    struct errand *errand = argument;
    sem_wait(&errand->unstuck);
    errand->steps = errand->steps * 10 + 1;
}

static void follow(void *argument) {
    struct errand *errand = argument;
    errand->steps = errand->steps * 10 + 2;
}

static void release(void *argument) {
    struct errand *errand = argument;
    errand->steps = errand->steps * 10 + 3;
    sem_post(&errand->released);
}

static void start(struct errand *errand) {
    assert_int_equal(sem_init(&errand->unstuck, 0, 0) | sem_init(&errand->released, 0, 0), 0);
    assert_true(worker_start(&errand->worker, errand));
}

static void an_idle_worker_ends_at_once(void **state) {
    (void)state;
    struct errand errand = {0};
    start(&errand);
    worker_give(&errand.worker, follow);
    assert_true(worker_wait(&errand.worker, clock_seconds() + 60));
    assert_int_equal(errand.steps, 2);
    worker_end(&errand.worker, release);
    assert_int_equal(errand.steps, 23);
}

static void a_stuck_worker_is_left_to_finish_in_order(void **state) {
    (void)state;
    static struct errand errand;
    start(&errand);
    worker_give(&errand.worker, stick);
    assert_false(worker_wait(&errand.worker, clock_seconds() + 0.01));
    worker_give(&errand.worker, follow);
    worker_end(&errand.worker, release);
    assert_int_equal(errand.steps, 0);
    sem_post(&errand.unstuck);
    sem_wait(&errand.released);
    assert_int_equal(errand.steps, 123);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_arguments_leave_an_empty_table),
        cmocka_unit_test(an_idle_worker_ends_at_once),
        cmocka_unit_test(a_stuck_worker_is_left_to_finish_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
