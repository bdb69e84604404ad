// Contexts: their options, their memory and its limit, and what a failed one does.
#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"
#include "device/memory.h"
#include "support/harness.h"

static tamis_device_info describe(tamis_context *context) {
    tamis_device_info info = TAMIS_DEVICE_INFO;
    assert_ok(context, tamis_context_describe(context, &info));
    return info;
}

static void a_context_describes_its_device(void **state) {
    const tamis_device_info info = describe(*state);
    assert_int_equal(info.backend, context_on_gpu(*state) ? TAMIS_BACKEND_CUDA : TAMIS_BACKEND_CPU);
    assert_true(info.threads >= 1 && info.name[0] && info.kernels[0]);
    assert_null(info.why_not_gpu);
    assert_in_range(info.memory_free, 1, info.memory_total);
    tamis_context *other = backend_context(3, 0);
    assert_int_equal(describe(other).threads, 3);
    tamis_context_destroy(other);
}

static void the_default_is_the_gpu_or_says_why_not(void **state) {
    tamis_context *context;
    assert_ok(context, tamis_context_create(NULL, &context));
    const tamis_device_info info = describe(context);
    if (context_on_gpu(*state))
        assert_int_equal(info.backend, TAMIS_BACKEND_CUDA);
    if (tamis_cuda_device_count() == 0)
        assert_int_equal(info.backend, TAMIS_BACKEND_CPU);
    assert_int_equal(info.why_not_gpu != NULL, info.backend == TAMIS_BACKEND_CPU);
    assert_string_equal(tamis_context_error(context), "");
    tamis_context_destroy(context);
}

// The failed context keeps its reason, whatever is then asked of it.
static void assert_creation_fails(const tamis_context_options *options, tamis_status status,
                                  const char *words) {
    tamis_context *context = NULL;
    assert_int_equal(tamis_context_create(options, &context), status);
    assert_non_null(context);
    void *memory;
    tamis_device_info info = TAMIS_DEVICE_INFO;
    assert_int_equal(tamis_allocate(context, 1, &memory), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_copy(context, NULL, NULL, 0), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_context_describe(context, &info), TAMIS_INVALID_ARGUMENT);
    assert_contains(tamis_context_error(context), words);
    assert_null(strchr(tamis_context_error(context), '\n'));
    tamis_context_destroy(context);
}

static void bad_options_are_refused(void **state) {
    (void)state;
    enum { SIZE = sizeof(tamis_context_options) };
    static const struct {
        tamis_context_options options;
        tamis_status status;
        const char *words;
    } cases[] = {
        {{.struct_size = 0}, TAMIS_INVALID_ARGUMENT, "struct_size"},
        {{.struct_size = SIZE - 1}, TAMIS_INVALID_ARGUMENT, "struct_size"},
        {{SIZE, .backend = 3}, TAMIS_UNSUPPORTED, "back end 3"},
        {{SIZE, .device = -1}, TAMIS_INVALID_ARGUMENT, "negative"},
        {{SIZE, .threads = -1}, TAMIS_INVALID_ARGUMENT, "threads"},
        {{SIZE, .threads = 1025}, TAMIS_INVALID_ARGUMENT, "1024"},
        {{SIZE, .backend = TAMIS_BACKEND_CUDA, .device = 1000}, TAMIS_NO_DEVICE, "; "},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_creation_fails(&cases[i].options, cases[i].status, cases[i].words);
}

static void the_routes_of_older_cards_can_be_forced(void **state) {
    if (!context_on_gpu(*state))
        skip();
    assert_int_equal(setenv("TAMIS_CUDA_ROUTES", "sm_86", true), 0);
    tamis_context *context = backend_context(1, 0);
    assert_int_equal(setenv("TAMIS_CUDA_ROUTES", "ampere", true), 0);
    const tamis_context_options options = {sizeof options, .backend = TAMIS_BACKEND_CUDA};
    assert_creation_fails(&options, TAMIS_INVALID_ARGUMENT, "TAMIS_CUDA_ROUTES must be sm_86");
    assert_int_equal(unsetenv("TAMIS_CUDA_ROUTES"), 0);
    const struct gpu_limits *gpu = &context->gpu;
    assert_true(gpu->shared_bytes <= 99 << 10 && gpu->architecture <= 86);
    assert_false(gpu->warpgroups || gpu->overlap || gpu->cluster);
    assert_contains(describe(context).kernels, "routes of sm_86");
    tamis_context_destroy(context);
}

static void null_is_no_context(void **state) {
    assert_int_equal(tamis_context_create(NULL, NULL), TAMIS_INVALID_ARGUMENT);
    assert_contains(tamis_context_error(NULL), "NULL");
    assert_int_equal(tamis_context_describe(*state, NULL), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_allocate(*state, 1, NULL), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_copy(*state, NULL, "", 1), TAMIS_INVALID_ARGUMENT);
    tamis_free(*state, NULL);
    tamis_context_destroy(NULL);
}

static void options_of_other_releases(void **state) {
    (void)state;
    struct {
        tamis_context_options known;
        uint64_t added;
    } options = {{offsetof(tamis_context_options, threads), TAMIS_BACKEND_CPU, 0, -1, 0}, 0};
    tamis_context *context;
    assert_ok(context, tamis_context_create(&options.known, &context)); // its bad threads are not read
    tamis_context_destroy(context);

    options.known.struct_size = sizeof options;
    options.known.threads = 2;
    assert_ok(context, tamis_context_create(&options.known, &context));
    tamis_context_destroy(context);
    options.added = 1;
    assert_creation_fails(&options.known, TAMIS_UNSUPPORTED, "upgrade");
}

static void device_info_of_other_releases(void **state) {
    struct {
        tamis_device_info known;
        uint64_t added;
    } info = {{.struct_size = offsetof(tamis_device_info, name), .memory_total = 7}, 7};
    assert_ok(*state, tamis_context_describe(*state, &info.known));
    assert_int_equal(info.known.threads, describe(*state).threads);
    assert_int_equal(info.known.memory_total, 7);

    info.known.struct_size = sizeof info;
    assert_ok(*state, tamis_context_describe(*state, &info.known));
    assert_int_equal(info.known.struct_size, sizeof info);
    assert_int_equal(info.known.memory_total, describe(*state).memory_total);
    assert_int_equal(info.added, 0);
}

static void small_copies_make_the_round_trip(void **state) {
    static const char text[] = "a fine sieve";
    char back[sizeof text] = "";
    void *first, *second, *empty = back;
    assert_ok(*state, tamis_allocate(*state, sizeof text, &first));
    assert_ok(*state, tamis_allocate(*state, sizeof text, &second));
    assert_ok(*state, tamis_allocate(*state, 0, &empty));
    assert_null(empty);
    assert_int_equal(((uintptr_t)first | (uintptr_t)second) % 256, 0);
    assert_ok(*state, tamis_copy(*state, first, text, sizeof text));
    assert_ok(*state, tamis_copy(*state, second, first, sizeof text));
    assert_ok(*state, tamis_copy(*state, back, second, sizeof text));
    assert_string_equal(back, text);
    tamis_free(*state, first);
    tamis_free(*state, second);
}

static void the_memory_limit_is_exact_and_recoverable(void **state) {
    tamis_context *context = backend_context(0, 1000);
    void *first, *second;
    assert_ok(context, tamis_allocate(context, 600, &first));
    assert_int_equal(tamis_allocate(context, 401, &second), TAMIS_OUT_OF_MEMORY);
    assert_null(second);
    assert_contains(tamis_context_error(context), "memory limit");
    assert_ok(context, tamis_allocate(context, 400, &second));
    assert_int_equal(describe(context).memory_allocated, 1000);
    assert_int_equal(describe(*state).memory_allocated, 0);
    tamis_free(context, first);
    assert_ok(context, tamis_allocate(context, 600, &first));
    tamis_free(context, first);
    tamis_free(context, second);
    assert_int_equal(describe(context).memory_allocated, 0);
    tamis_context_destroy(context);
}

static void more_than_the_device_has_is_refused(void **state) {
    void *memory;
    assert_int_equal(tamis_allocate(*state, 4 * describe(*state).memory_total, &memory), TAMIS_OUT_OF_MEMORY);
    assert_contains(tamis_context_error(*state), "is free");
    assert_ok(*state, tamis_allocate(*state, 1 << 20, &memory));
    tamis_free(*state, memory);
}

static void an_integrated_gpu_may_take_the_page_cache(void **state) {
    (void)state;
    const struct gpu_limits discrete = {0}, integrated = {.integrated = true};
    const uint64_t gibibyte = 1 << 30, total = 120 * gibibyte, cuda_free = 3 * gibibyte;
    assert_int_equal(memory_available_to_gpu(&discrete, total, cuda_free, 100 * gibibyte), cuda_free);
    assert_int_equal(memory_available_to_gpu(&integrated, total, cuda_free, 100 * gibibyte), 100 * gibibyte);
    assert_int_equal(memory_available_to_gpu(&integrated, total, cuda_free, 125 * gibibyte), total);
    assert_int_equal(memory_available_to_gpu(&integrated, total, cuda_free, 0), cuda_free); // with no /proc
}

// Opening a CUDA context takes hundreds of megabytes, so a thread that had none must be left with none.
static void the_callers_cuda_context_is_left_as_it_was(void **state) {
    tamis_context *context = *state;
    if (!context_on_gpu(context))
        skip();
    void *previous, *entered, *after;
    assert_int_equal(context->driver.set_current(NULL), 0);
    (void)describe(context);
    assert_int_equal(context->driver.get_current(&after), 0);
    assert_null(after);
    if (ON_GPU(context)) {
        assert_ok(context, gpu_enter(context, &previous));
        assert_int_equal(context->driver.get_current(&entered), 0);
        assert_non_null(entered);
        (void)describe(context);
        assert_int_equal(context->driver.get_current(&after), 0);
        assert_ptr_equal(after, entered);
        gpu_leave(context, previous);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_context_describes_its_device),
        cmocka_unit_test(the_default_is_the_gpu_or_says_why_not),
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(the_routes_of_older_cards_can_be_forced),
        cmocka_unit_test(null_is_no_context),
        cmocka_unit_test(options_of_other_releases),
        cmocka_unit_test(device_info_of_other_releases),
        cmocka_unit_test(small_copies_make_the_round_trip),
        cmocka_unit_test(the_memory_limit_is_exact_and_recoverable),
        cmocka_unit_test(more_than_the_device_has_is_refused),
        cmocka_unit_test(an_integrated_gpu_may_take_the_page_cache),
        cmocka_unit_test(the_callers_cuda_context_is_left_as_it_was),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
