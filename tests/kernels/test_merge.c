// The merge of sorted runs, which must equal a stable sort of the runs laid end to end.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"
#include "ops/merge/merge_plan.h"
#include "support/huge.h"
#include "support/samples.h"

enum { MOST_RUNS = 65536, TILE = MERGE_PASS_TILE(4), WIDE_TILE = MERGE_PASS_TILE(8) };

struct shape {
    int runs;
    int64_t starts[MOST_RUNS + 1];
};

// The keys are dealt to the runs in sorted order.
enum dealing { DEAL_RANDOMLY, DEAL_IN_ORDER, DEAL_IN_REVERSE, DEAL_IN_STRETCHES, DEALINGS };

struct trial {
    tamis_type type;
    enum data_kind kind;
    bool descending;
    int value_bytes;
    enum dealing dealing;
    enum layout layout;
    int threads;
};

static struct trial random_trial(tamis_type type, uint64_t *state) {
    struct trial trial = {.type = type};
    trial.kind = (enum data_kind)random_below(DATA_GIVEN, state);
    trial.descending = random_below(2, state);
    trial.value_bytes = 4 * (int)random_below(3, state);
    trial.dealing = random_below(2, state) ? DEAL_RANDOMLY : (enum dealing)random_below(DEALINGS, state);
    trial.layout = random_below(2, state) ? LAYOUT_EXACT : LAYOUT_PADDED;
    trial.threads = 1;
    return trial;
}

// The run that each key goes to, from the first key in order to the last.
static int *deal(const struct shape *shape, enum dealing dealing, uint64_t *state) {
    const int64_t count = shape->starts[shape->runs];
    int *owners = zeroed((size_t)count, sizeof *owners);
    for (int run = 0; run < shape->runs; run++)
        for (int64_t i = shape->starts[run]; i < shape->starts[run + 1]; i++)
            owners[dealing == DEAL_IN_REVERSE ? count - 1 - i : i] = run;
    const int64_t stretch = dealing == DEAL_RANDOMLY       ? 1
                            : dealing == DEAL_IN_STRETCHES ? 5 + count / 100
                                                           : count + 1;
    for (int64_t i = count / stretch - 1; i > 0; i--) {
        const int64_t other = random_below(i + 1, state);
        for (int64_t at = 0; at < stretch; at++) {
            const int owner = owners[i * stretch + at];
            owners[i * stretch + at] = owners[other * stretch + at];
            owners[other * stretch + at] = owner;
        }
    }
    return owners;
}

// Its keys are the runs, and its order is what the merge must give.
static const struct sample *make_runs(const struct trial *trial, const struct shape *shape, uint64_t *state) {
    const int64_t count = shape->starts[shape->runs];
    const int bytes = type_bytes(trial->type);
    const struct sample *pool =
        sample_of((struct recipe){trial->type, 1, count, trial->kind, trial->descending, 0});
    int *owners = deal(shape, trial->dealing, state);
    int64_t *dealt = zeroed((size_t)shape->runs, sizeof *dealt);
    void *keys = zeroed((size_t)count, (size_t)bytes);
    for (int64_t i = 0; i < count; i++)
        set_bits_at(keys, bytes, shape->starts[owners[i]] + dealt[owners[i]]++,
                    bits_at(pool->keys, bytes, pool->order[i]));
    const struct sample *runs = sample_from(pool->recipe, keys, NULL);
    free(keys);
    free(dealt);
    free(owners);
    return runs;
}

static size_t scratch_bytes(const tamis_context *context, int64_t keys, int runs) {
    return ON_GPU(context) ? merge_gpu_scratch_bytes(keys, runs)
                           : merge_cpu_scratch_bytes(&context->cpu, keys, runs);
}

// With garbage for scratch. In the padded layout, guard bytes follow it.
static void run_merge(tamis_context *context, const struct merge_job *job, enum layout layout, int threads) {
    const size_t bytes = scratch_bytes(context, job->starts[job->runs], job->runs);
    const size_t guard = layout == LAYOUT_PADDED ? 256 : 0;
    uint8_t *scratch = device_filled(context, bytes + guard, POISON);
    if (ON_GPU(context)) {
        void *previous;
        assert_ok(context, gpu_enter(context, &previous));
        assert_ok(context, merge_gpu(context, NULL, job, scratch));
        assert_ok(context, gpu_finish(context, NULL));
        gpu_leave(context, previous);
    } else {
        merge_cpu(&(struct cpu_settings){threads, context->cpu.instructions, context->cpu.workers}, job,
                  scratch);
    }
    assert_device_poison(context, scratch + bytes, guard);
    tamis_free(context, scratch);
}

// Every byte varies.
static uint64_t value_at(int64_t place, int bytes) {
    return (uint64_t)(place + 1) * 0x9e3779b97f4a7c15 >> (64 - 8 * bytes);
}

// The first place that is wrong, or -1.
static int64_t find_wrong(const struct sample *runs, const void *keys, const void *values, int value_bytes) {
    const int bytes = type_bytes(runs->recipe.type);
    for (int64_t i = 0; i < runs->recipe.columns; i++)
        if (bits_at(keys, bytes, i) != bits_at(runs->keys, bytes, runs->order[i]) ||
            (value_bytes && bits_at(values, value_bytes, i) != value_at(runs->order[i], value_bytes)))
            return i;
    return -1;
}

static void check_merge(tamis_context *context, struct trial trial, const struct shape *shape,
                        uint64_t *state) {
    enum { KEYS, VALUES, MERGED_KEYS, MERGED_VALUES, ARRAYS };
    const struct sample *runs = make_runs(&trial, shape, state);
    const int64_t count = runs->recipe.columns, values = trial.value_bytes ? count : 0;
    const tamis_type value_type = trial.value_bytes == 8 ? TAMIS_U64 : TAMIS_U32;
    struct mirror arrays[ARRAYS];
    void *data[ARRAYS];
    for (int i = 0; i < ARRAYS; i++) {
        const bool is_keys = i == KEYS || i == MERGED_KEYS;
        arrays[i] = mirror_create(context, is_keys ? trial.type : value_type, 1, is_keys ? count : values,
                                  is_keys || values ? trial.layout : LAYOUT_EXACT);
        data[i] = arrays[i].array.data;
    }
    memcpy(mirror_row(&arrays[KEYS], 0), runs->keys, arrays[KEYS].row_bytes);
    for (int64_t i = 0; i < values; i++)
        set_bits_at(mirror_row(&arrays[VALUES], 0), trial.value_bytes, i, value_at(i, trial.value_bytes));
    mirror_upload(&arrays[KEYS]);
    mirror_upload(&arrays[VALUES]);

    const struct merge_job job = {key_order_of(trial.type, trial.descending),
                                  trial.value_bytes,
                                  shape->runs,
                                  shape->starts,
                                  data[KEYS],
                                  data[VALUES],
                                  data[MERGED_KEYS],
                                  data[MERGED_VALUES]};
    run_merge(context, &job, trial.layout, trial.threads);
    for (int i = 0; i < ARRAYS; i++)
        mirror_download(&arrays[i]);
    const int64_t wrong = find_wrong(runs, mirror_row(&arrays[MERGED_KEYS], 0),
                                     mirror_row(&arrays[MERGED_VALUES], 0), trial.value_bytes);
    for (int i = 0; i < ARRAYS; i++)
        mirror_destroy(&arrays[i]);
    if (wrong >= 0)
        record_failure("%" PRId64 " %s keys (%s, %s) in %d runs, the first of %" PRId64
                       ", dealing %d, values of %d bytes, %d threads: wrong from place %" PRId64,
                       count, tamis_type_name(trial.type), data_kind_name(trial.kind),
                       trial.descending ? "descending" : "ascending", shape->runs, shape->starts[1],
                       trial.dealing, trial.value_bytes, trial.threads, wrong);
}

// These two give a shape that is valid until the next call.
static const struct shape *two_runs(int64_t first, int64_t second) {
    static struct shape shape = {.runs = 2};
    shape.starts[1] = first;
    shape.starts[2] = first + second;
    return &shape;
}

// A run is empty with the given chance, and otherwise has from half of `longest` keys to all of them.
static const struct shape *random_runs(int runs, int64_t longest, double empty, uint64_t *state) {
    static struct shape shape;
    shape.runs = runs;
    for (int run = 0; run < runs; run++)
        shape.starts[run + 1] =
            shape.starts[run] +
            (random_uniform(state) < empty ? 0 : longest - random_below(longest / 2 + 1, state));
    return &shape;
}

// Few and short enough for a race checker.
static void small_merges(void **context) {
    static const tamis_type types[] = {TAMIS_I8, TAMIS_F16, TAMIS_F32, TAMIS_U64};
    uint64_t state = 1;
    for (int i = 0; i < (int)COUNT_OF(types); i++) {
        const struct trial trial = {types[i],      DATA_NAN_LADEN, i % 2, i % 3 * 4,
                                    DEAL_RANDOMLY, LAYOUT_EXACT,   1};
        check_merge(*context, trial, two_runs(TILE - 1, 70), &state);
        check_merge(*context, trial, random_runs(5, 100, 0.2, &state), &state);
    }
}

static void every_type_and_kind(void **context) {
    uint64_t state = 2;
    for (int type = 0; type < KEY_TYPES; type++)
        for (int kind = 0; kind < 2 * DATA_GIVEN; kind++) {
            struct trial trial = random_trial(key_types[type], &state);
            trial.kind = (enum data_kind)(kind / 2);
            trial.descending = kind % 2;
            trial.value_bytes = (type + kind) % 3 * 4;
            trial.dealing = DEAL_RANDOMLY;
            check_merge(*context, trial, random_runs(2 + kind / 2 % 2, 2500, 0, &state), &state);
        }
}

static void lengths_at_the_edges(void **context) {
    static const int64_t lengths[] = {0, 1, 8, 15, 40, WIDE_TILE, TILE - 1, TILE, TILE + 1, 2 * TILE};
    uint64_t state = 3;
    for (size_t first = 0; first < COUNT_OF(lengths); first++)
        for (size_t second = 0; second < COUNT_OF(lengths); second++)
            check_merge(*context, random_trial(key_types[random_below(KEY_TYPES, &state)], &state),
                        two_runs(lengths[first], lengths[second]), &state);
}

// A launch on a GPU takes 32 groups of 8 runs.
static void any_number_of_runs(void **context) {
    static const int counts[] = {1, 2, 3, 4, 5, 8, 9, 16, 17, 64, 65, 255, 256, 257, 513, 1100, MOST_RUNS};
    uint64_t state = 4;
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        for (int round = 0; round < DEALINGS + 2; round++) {
            struct trial trial = random_trial(key_types[random_below(KEY_TYPES, &state)], &state);
            if (round < DEALINGS)
                trial.dealing = (enum dealing)round;
            const double empty = round < DEALINGS ? 0 : round == DEALINGS ? 0.3 : 0.95;
            check_merge(*context, trial, random_runs(counts[i], 1 + 12000 / counts[i], empty, &state),
                        &state);
        }
}

// Long enough for every thread to have a share, and for one thread to cut its share.
static void long_runs_on_any_threads(void **context) {
    static const tamis_type types[] = {TAMIS_U32, TAMIS_F32, TAMIS_I32, TAMIS_F64, TAMIS_BF16};
    static const int threads[] = {1, 2, 3, 7};
    uint64_t state = 5;
    for (int i = 0; i < (int)(COUNT_OF(types) * COUNT_OF(threads)); i++) {
        struct trial trial = random_trial(types[i / 4], &state);
        trial.kind = i % 3 ? DATA_RANDOM_BITS : DATA_NAN_LADEN;
        trial.value_bytes = i < 8 ? 0 : trial.value_bytes;
        trial.dealing = i % 5 == 3 ? DEAL_IN_REVERSE : DEAL_RANDOMLY;
        trial.threads = threads[i % 4];
        const int runs = 2 + i % 9;
        check_merge(*context, trial, random_runs(runs, 300000 / runs, 0, &state), &state);
    }
}

// The first run is 2^32 zeros and then odd bytes, and the second is the even bytes between them.
static void places_beyond_four_billion(void **state) {
    enum { REPEATS = 50, TAIL = 100 * REPEATS };
    tamis_context *context = *state;
    const int64_t zeros = (int64_t)1 << 32, starts[] = {0, zeros + TAIL, zeros + 2 * TAIL};
    if (!context_on_gpu(context)) {
        print_message("skipped: it takes too long on a CPU\n");
        skip();
    }
    require_memory(context, 2 * starts[2]);
    uint8_t *keys = device_filled(context, (size_t)starts[2], 0),
            *merged = device_filled(context, (size_t)starts[2], POISON);
    uint8_t tails[2 * TAIL], got[3 * TAIL];
    for (int i = 0; i < 2 * TAIL; i++)
        tails[i] = (uint8_t)(i % TAIL / REPEATS * 2 + 1 + i / TAIL);
    assert_ok(context, tamis_copy(context, keys + zeros, tails, sizeof tails));
    run_merge(context,
              &(struct merge_job){key_order_of(TAMIS_U8, false), 0, 2, starts, keys, NULL, merged, NULL},
              LAYOUT_PADDED, 2);
    assert_ok(context, tamis_copy(context, got, merged + zeros - TAIL, sizeof got));
    tamis_free(context, keys);
    tamis_free(context, merged);
    for (int i = 0; i < 3 * TAIL; i++)
        assert_int_equal(got[i], i < TAIL ? 0 : (i - TAIL) / REPEATS + 1);
}

static void scratch_is_within_its_bound(void **context) {
    for (int runs = 1; runs <= MOST_RUNS; runs *= 4)
        for (int64_t keys = 0; keys < (int64_t)1 << 40; keys = 7 * keys + 1) {
            const size_t bytes = scratch_bytes(*context, keys, runs);
            assert_true(bytes <= (size_t)(keys / 16 + 65536 + 256 * runs));
            assert_true(bytes >= scratch_bytes(*context, keys / 2, runs));
            assert_true(bytes >= scratch_bytes(*context, keys, (runs + 1) / 2));
        }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(small_merges),
        RECORDED_TEST(every_type_and_kind),
        RECORDED_TEST(lengths_at_the_edges),
        RECORDED_TEST(any_number_of_runs),
        RECORDED_TEST(long_runs_on_any_threads),
        cmocka_unit_test(places_beyond_four_billion),
        cmocka_unit_test(scratch_is_within_its_bound),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
