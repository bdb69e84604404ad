// The distributed sort's workspace keeps to the bound that tamis/dist.h states, on any host and card.
#include <inttypes.h>

#include "base/context.h"
#include "support/cards.h"
#include "support/samples.h"
#include "tamis/dist.h"

static void check_bound(tamis_context *context, int ranks, const tamis_part *part) {
    tamis_dist_options options = TAMIS_DIST_OPTIONS;
    options.flags = TAMIS_DIST_BALANCED | (part->value_bytes ? TAMIS_DIST_INDICES : 0);
    size_t bytes = 0;
    assert_ok(context, tamis_dist_sort_workspace(context, ranks, part, &options, &bytes));
    const int64_t room =
        larger(part->count, part->capacity) * (type_bytes(part->key_type) + part->value_bytes);
    const double bound = 1.25 * ((double)room + (1 << 20) + 1024.0 * ranks);
    if ((double)bytes > bound)
        record_failure("%d ranks, %d threads, %d multiprocessors, %" PRId64 " %s keys with room for %" PRId64
                       " and %d bytes of value: %zu bytes, above %.0f",
                       ranks, context->cpu.threads, context->gpu.multiprocessors, part->count,
                       tamis_type_name(part->key_type), part->capacity, part->value_bytes, bytes, bound);
}

static void check_every_size(tamis_context *context) {
    static const int sizes[] = {1, 2, 8, 129, 1024, TAMIS_MAX_RANKS};
    for (int64_t count = 0; count < (int64_t)1 << 37; count += count / 4 + 1)
        for (int shape = 0; shape < 3 * KEY_TYPES; shape++)
            for (size_t i = 0; i < COUNT_OF(sizes); i++) {
                tamis_part part = TAMIS_PART(NULL, key_types[shape / 3], count);
                part.value_bytes = 4 * (shape % 3);
                check_bound(context, sizes[i], &part);
                part.capacity = count;
                part.count = count / 3;
                check_bound(context, sizes[i], &part);
            }
}

// A query touches no device, so a copy of the context can stand for another host or card.
static void test_the_bound(void **state) {
    static const int threads[] = {1, 2, 3, 16, 64, 192, 1024};
    tamis_context other = *(tamis_context *)*state;
    check_every_size(&other);
    for (size_t i = 0; !context_on_gpu(&other) && i < COUNT_OF(threads); i++) {
        other.cpu.threads = threads[i];
        check_every_size(&other);
    }
    for (size_t i = 0; context_on_gpu(&other) && i < COUNT_OF(cards); i++) {
        other.gpu = cards[i];
        check_every_size(&other);
    }
}

static void test_spare_capacity_is_free_unless_balanced(void **state) {
    tamis_part part = TAMIS_PART(NULL, TAMIS_U32, 1000);
    size_t tight, roomy;
    assert_ok(*state, tamis_dist_sort_workspace(*state, 8, &part, NULL, &tight));
    part.capacity = 1 << 28;
    assert_ok(*state, tamis_dist_sort_workspace(*state, 8, &part, NULL, &roomy));
    assert_int_equal(roomy, tight);
}

static void test_bad_queries(void **state) {
    const tamis_part part = TAMIS_PART(NULL, TAMIS_U32, 10);
    size_t bytes;
    assert_int_equal(tamis_dist_sort_workspace(NULL, 2, &part, NULL, &bytes), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_dist_sort_workspace(*state, 2, NULL, NULL, &bytes), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_dist_sort_workspace(*state, 2, &part, NULL, NULL), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_dist_sort_workspace(*state, 0, &part, NULL, &bytes), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_dist_sort_workspace(*state, TAMIS_MAX_RANKS + 1, &part, NULL, &bytes),
                     TAMIS_INVALID_ARGUMENT);
    assert_contains(tamis_context_error(*state), "from 1 to 65536 ranks");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {RECORDED_TEST(test_the_bound),
                                       cmocka_unit_test(test_spare_capacity_is_free_unless_balanced),
                                       cmocka_unit_test(test_bad_queries)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
