// Verifying drafts: against a reference in double precision, and by the distribution of what it emits.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "format/floats.h"
#include "support/refusals.h"

// On the host, packed. The type holds each probability exactly.
struct chains {
    tamis_type type;
    int32_t rows, length, vocabulary;
    float *target, *draft; // the latter may be NULL
    int32_t *drafts;
    tamis_sampling *settings;
    int32_t *tokens, *accepted, *statuses; // results
};

static struct chains chains_create(tamis_type type, int32_t rows, int32_t length, int32_t vocabulary,
                                   bool by_chance) {
    const size_t count = (size_t)rows, places = count * (size_t)(length + 1);
    const struct chains chains = {type,
                                  rows,
                                  length,
                                  vocabulary,
                                  zeroed(places * (size_t)vocabulary, sizeof(float)),
                                  by_chance ? zeroed(places * (size_t)vocabulary, sizeof(float)) : NULL,
                                  zeroed(places, sizeof(int32_t)),
                                  zeroed(count, sizeof(tamis_sampling)),
                                  zeroed(places, sizeof(int32_t)),
                                  zeroed(count, sizeof(int32_t)),
                                  zeroed(count, sizeof(int32_t))};
    for (int32_t row = 0; row < rows; row++) {
        chains.settings[row] = (tamis_sampling)TAMIS_SAMPLING;
        chains.settings[row].seed = 0x123456789 * (uint64_t)row;
        chains.settings[row].step = UINT32_MAX - 1ULL;
    }
    return chains;
}

static void chains_destroy(struct chains *chains) {
    void *arrays[] = {chains->target, chains->draft,    chains->drafts,  chains->settings,
                      chains->tokens, chains->accepted, chains->statuses};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
}

static float *target_of(const struct chains *chains, int64_t row, int32_t place) {
    return chains->target + (row * (chains->length + 1) + place) * chains->vocabulary;
}

static float *draft_of(const struct chains *chains, int64_t row, int32_t place) {
    return chains->draft + (row * chains->length + place) * chains->vocabulary;
}

static struct mirror upload_floats(tamis_context *context, const struct chains *chains, const float *floats,
                                   int64_t rows) {
    const struct mirror mirror =
        mirror_create(context, chains->type, rows, chains->vocabulary, LAYOUT_PADDED);
    for (int64_t row = 0; row < rows; row++)
        for (int32_t id = 0; id < chains->vocabulary; id++, floats++)
            set_bits_at(mirror_row(&mirror, row), type_bytes(chains->type), id,
                        chains->type == TAMIS_F16
                            ? f16_from_float(*floats)
                            : float_to_bits(*floats) >> (chains->type == TAMIS_BF16 ? 16 : 0));
    mirror_upload(&mirror);
    return mirror;
}

static void download(struct mirror *mirror, int32_t *results) {
    mirror_download(mirror);
    for (int64_t row = 0; row < mirror->array.rows; row++)
        for (int64_t i = 0; i < mirror->array.columns; i++) {
            const uint64_t bits = bits_at(mirror_row(mirror, row), type_bytes(mirror->array.type), i);
            assert_true(bits <= UINT32_MAX || bits == UINT64_MAX);
            *results++ = (int32_t)bits;
        }
    mirror_destroy(mirror);
}

static void verify(tamis_context *context, const struct chains *chains) {
    const int64_t rows = chains->rows, length = chains->length;
    struct mirror target = upload_floats(context, chains, chains->target, rows * (length + 1));
    struct mirror draft = upload_floats(context, chains, chains->draft, chains->draft ? rows * length : 0);
    struct mirror drafts =
        mirror_create(context, length % 2 ? TAMIS_I64 : TAMIS_I32, rows, length, LAYOUT_EXACT);
    for (int64_t i = 0; i < rows * length; i++)
        set_bits_at(mirror_row(&drafts, i / length), type_bytes(drafts.array.type), i % length,
                    (uint64_t)chains->drafts[i]);
    mirror_upload(&drafts);
    struct mirror tokens =
        mirror_create(context, rows % 2 ? TAMIS_I64 : TAMIS_I32, rows, length + 1, LAYOUT_PADDED);
    for (int64_t row = 0; row < rows; row++)
        memset(mirror_row(&tokens, row), 0x55, tokens.row_bytes);
    mirror_upload(&tokens);
    struct mirror accepted = mirror_create(context, TAMIS_I32, 1, rows, LAYOUT_PADDED),
                  statuses = mirror_create(context, TAMIS_U32, 1, rows, LAYOUT_EXACT);
    void *settings = device_copy_of(context, chains->settings, (size_t)rows * sizeof *chains->settings);
    const tamis_verify_options options = {sizeof options, 0, chains->draft ? &draft.array : NULL,
                                          &accepted.array, &statuses.array};
    assert_ok(context, tamis_verify_drafts(context, NULL, &target.array, &drafts.array, settings,
                                           &tokens.array, &options));
    download(&tokens, chains->tokens);
    download(&accepted, chains->accepted);
    download(&statuses, chains->statuses);
    tamis_free(context, settings);
    mirror_destroy(&target);
    mirror_destroy(&draft);
    mirror_destroy(&drafts);
}

// From Philox4x32-10 as its paper gives it, with the counter that docs/sampling.md states.
static double uniform_at(const tamis_sampling *settings, int32_t place, uint32_t stream) {
    const uint64_t step = settings->step + (uint64_t)place;
    uint32_t words[4] = {(uint32_t)step, (uint32_t)(step >> 32), stream, 0};
    for (uint32_t round = 0; round < 10; round++) {
        const uint64_t low = 0xd2511f53ULL * words[0], high = 0xcd9e8d57ULL * words[2];
        const uint32_t next[4] = {
            (uint32_t)(high >> 32) ^ words[1] ^ ((uint32_t)settings->seed + round * 0x9e3779b9),
            (uint32_t)high,
            (uint32_t)(low >> 32) ^ words[3] ^ ((uint32_t)(settings->seed >> 32) + round * 0xbb67ae85),
            (uint32_t)low};
        memcpy(words, next, sizeof words);
    }
    return words[1] * 0x1p-32 + words[0] * 0x1p-64;
}

static double draft_probability(const struct chains *chains, int64_t row, int32_t place, int32_t token) {
    const int32_t draft = place < chains->length ? chains->drafts[row * chains->length + place] : -1;
    if (draft < 0 || draft >= chains->vocabulary)
        return 0;
    return chains->draft ? draft_of(chains, row, place)[token] : token == draft;
}

static void check_row(const struct chains *chains, int64_t row) {
    const int32_t *tokens = chains->tokens + row * (chains->length + 1);
    int32_t place = 0;
    for (; place < chains->length; place++) {
        const int32_t draft = chains->drafts[row * chains->length + place];
        if (draft < 0 || draft >= chains->vocabulary ||
            uniform_at(&chains->settings[row], place, 1) * draft_probability(chains, row, place, draft) >=
                target_of(chains, row, place)[draft])
            break;
        assert_int_equal(tokens[place], draft);
    }
    assert_int_equal(chains->statuses[row], TAMIS_ROW_OK);
    assert_int_equal(chains->accepted[row], place);
    assert_in_range(tokens[place], 0, chains->vocabulary - 1);
    double before = 0, own = 0, total = 0;
    for (int subtracts = 1; subtracts >= 0 && total == 0; subtracts--)
        for (int32_t token = 0; token < chains->vocabulary; token++) {
            const double weight = fmax(target_of(chains, row, place)[token] -
                                           subtracts * draft_probability(chains, row, place, token),
                                       0);
            total += weight;
            before += token < tokens[place] ? weight : 0;
            own += token == tokens[place] ? weight : 0;
        }
    const double point = uniform_at(&chains->settings[row], place, 2) * total,
                 rounding = 1e-6 * total + chains->vocabulary * 0x1p-31;
    assert_true(own > 0 && before - rounding <= point && point <= before + own + rounding);
    while (++place <= chains->length)
        assert_int_equal(tokens[place], -1);
}

static void normalise(const struct chains *chains, float *row) {
    double sum = 0;
    for (int32_t id = 0; id < chains->vocabulary; id++)
        sum += row[id];
    for (int32_t id = 0; id < chains->vocabulary; id++) {
        const float share = (float)(row[id] / sum);
        row[id] =
            chains->type == TAMIS_F16
                ? f16_to_float(f16_from_float(share))
                : float_from_bits(float_to_bits(share) & (chains->type == TAMIS_BF16 ? 0xffff0000 : ~0U));
    }
}

// The draft is near the target, so chains are accepted to any depth. Some end early.
static void check_random(tamis_context *context, tamis_type type, int32_t rows, int32_t length,
                         int32_t vocabulary, bool by_chance) {
    struct chains chains = chains_create(type, rows, length, vocabulary, by_chance);
    uint64_t state = (uint64_t)vocabulary;
    for (int32_t row = 0; row < rows; row++)
        for (int32_t place = 0; place <= length; place++) {
            float *target = target_of(&chains, row, place);
            const int32_t likely = (int32_t)random_below(vocabulary, &state);
            for (int32_t id = 0; id < vocabulary; id++)
                target[id] = id == likely ? (float)vocabulary : id % 3 ? (float)random_uniform(&state) : 0;
            normalise(&chains, target);
            if (place == length)
                break;
            for (int32_t id = 0; by_chance && id < vocabulary; id++)
                draft_of(&chains, row, place)[id] =
                    target[id] * (float)(id == likely ? 2 : 0.1 + random_uniform(&state));
            if (by_chance)
                normalise(&chains, draft_of(&chains, row, place));
            const int32_t others[] = {-1, vocabulary, 0, vocabulary - 1};
            chains.drafts[row * length + place] =
                random_below(5, &state) ? likely : others[random_below(4, &state)];
        }
    verify(context, &chains);
    for (int32_t row = 0; row < rows; row++)
        check_row(&chains, row);
    if (context_on_gpu(context)) {
        const size_t count = (size_t)rows * (size_t)(length + 1);
        int32_t *on_gpu = memcpy(zeroed(count, sizeof *on_gpu), chains.tokens, count * sizeof *on_gpu);
        tamis_context *cpu = cpu_context();
        verify(cpu, &chains);
        assert_memory_equal(on_gpu, chains.tokens, count * sizeof *on_gpu);
        tamis_context_destroy(cpu);
        free(on_gpu);
    }
    chains_destroy(&chains);
}

static void test_small_chains(void **state) {
    check_random(*state, TAMIS_F32, 9, 3, 1501, true);
    check_random(*state, TAMIS_BF16, 8, 2, 33, false);
}

static void test_shapes_and_types(void **state) {
    static const int32_t vocabularies[] = {1, 2, 31, 64, 1024, 1025, 32000, 50257};
    for (int i = 0; i < (int)COUNT_OF(vocabularies); i++)
        for (int by_chance = 0; by_chance < 2; by_chance++)
            check_random(*state, logit_types[(i + by_chance) % 3],
                         (vocabularies[i] > 2000 ? 8 : 200) + by_chance, (i + 2 * by_chance + 1) % 6,
                         vocabularies[i], by_chance);
    check_random(*state, TAMIS_F32, 3, 1100, 5, true);
    check_random(*state, TAMIS_F32, 2, 1, 262147, true);
}

enum { FEW = 4, TRIALS = 30000 };

// The drafts come from tamis_sample, with the very seeds and steps that verify them.
static void draw_drafts(tamis_context *context, const struct chains *chains, int32_t place,
                        const float *probabilities) {
    struct batch batch = batch_repeating(TRIALS, FEW, probabilities, sampling_with(1, 0, 1, 0));
    batch.recipe.extras = WITH_PROBABILITIES;
    for (int32_t row = 0; row < TRIALS; row++) {
        batch.settings[row].seed = chains->settings[row].seed;
        batch.settings[row].step = chains->settings[row].step + (uint64_t)place;
    }
    struct outcome outcome = outcome_of(context, &batch, (struct draw_request){0});
    for (int32_t row = 0; row < TRIALS; row++)
        chains->drafts[row * chains->length + place] = (int32_t)outcome.tokens[row];
    outcome_destroy(&outcome);
    batch_destroy(&batch);
}

static void test_tokens_follow_the_target(void **state) {
    static const float targets[3][FEW] = {
        {0.5F, 0.125F, 0.375F, 0}, {0.0625F, 0.25F, 0.25F, 0.4375F}, {0.25F, 0.5F, 0, 0.25F}};
    static const float drafts[2][FEW] = {{0.25F, 0.5F, 0.125F, 0.125F}, {0.5F, 0, 0.25F, 0.25F}};
    for (int by_chance = 0; by_chance < 2; by_chance++) {
        struct chains chains = chains_create(TAMIS_F32, TRIALS, 2, FEW, by_chance);
        for (int32_t row = 0; row < TRIALS; row++) {
            memcpy(target_of(&chains, row, 0), targets, sizeof targets);
            if (by_chance)
                memcpy(draft_of(&chains, row, 0), drafts, sizeof drafts);
        }
        for (int32_t place = 0; place < 2; place++)
            draw_drafts(*state, &chains, place, drafts[place]);
        verify(*state, &chains);
        for (int32_t place = 0; place < 3; place++) {
            double counts[FEW] = {0}, total = 0;
            for (int32_t row = 0; row < TRIALS; row++)
                if (chains.accepted[row] >= place)
                    counts[chains.tokens[row * 3 + place]]++, total++;
            assert_true(total > 1000);
            for (int token = 0; token < FEW; token++) {
                const double p = targets[place][token];
                assert_true(fabs(counts[token] - total * p) <= 4.5 * sqrt(total * p * (1 - p)));
            }
        }
        chains_destroy(&chains);
    }
}

static void test_rows_that_fail_and_an_empty_residual(void **state) {
    static const struct {
        float target[2][3], draft[3];
        int32_t status, accepted, tokens[2];
    } rows[] = {
        {{{1, 0, 0}, {0, 0, 1}}, {1, 0, 0}, TAMIS_ROW_OK, 1, {0, 2}},
        {{{0, 0.5F, 0}, {0, 0, 1}}, {0.5F, 0.5F, 0}, TAMIS_ROW_OK, 0, {1, -1}},
        {{{NAN, 1, 0}, {0, 0, 1}}, {1, 0, 0}, TAMIS_ROW_NAN, 0, {-1, -1}},
        {{{1, 0, 0}, {0, 0, 1}}, {-1, 0, 0}, TAMIS_ROW_NAN, 0, {-1, -1}},
        {{{1, 0, 0}, {0, 7, 1}}, {1, 0, 0}, TAMIS_ROW_NAN, 0, {-1, -1}},
        {{{1, 0, 0}, {0, 0, 0}}, {1, 0, 0}, TAMIS_ROW_NOTHING_ALLOWED, 0, {-1, -1}},
        {{{0, 0, 1}, {NAN, 0, 0}}, {1, 0, 0}, TAMIS_ROW_OK, 0, {2, -1}},
    };
    struct chains chains = chains_create(TAMIS_F32, COUNT_OF(rows), 1, 3, true);
    for (int32_t row = 0; row < chains.rows; row++) {
        memcpy(target_of(&chains, row, 0), rows[row].target, sizeof rows->target);
        memcpy(draft_of(&chains, row, 0), rows[row].draft, sizeof rows->draft);
    }
    verify(*state, &chains);
    for (int32_t row = 0; row < chains.rows; row++) {
        assert_int_equal(chains.statuses[row], rows[row].status);
        assert_int_equal(chains.accepted[row], rows[row].accepted);
        assert_memory_equal(chains.tokens + 2 * row, rows[row].tokens, sizeof rows->tokens);
    }
    chains_destroy(&chains);
}

static void test_bad_arguments_are_refused(void **state) {
    tamis_context *context = *state;
    void *data = device_filled(context, 1024, 0);
    struct call_arguments {
        tamis_array target, draft, drafts, tokens, accepted;
        const tamis_sampling *settings;
        uint32_t flags;
    } valid = {TAMIS_ARRAY(data, TAMIS_F32, 6, 5),
               TAMIS_ARRAY(data, TAMIS_F32, 4, 5),
               TAMIS_ARRAY(data, TAMIS_I32, 2, 2),
               TAMIS_ARRAY(data, TAMIS_I32, 2, 3),
               TAMIS_ARRAY(data, TAMIS_I32, 1, 2),
               data,
               0};
#define VERIFY_REFUSES(change, status, words)                                                                \
    do {                                                                                                     \
        struct call_arguments given = valid;                                                                 \
        given.change;                                                                                        \
        const tamis_verify_options options = {sizeof options, given.flags, &given.draft, &given.accepted,    \
                                              NULL};                                                         \
        assert_status(context, #change,                                                                      \
                      tamis_verify_drafts(context, NULL, &given.target, &given.drafts, given.settings,       \
                                          &given.tokens, &options),                                          \
                      status, words);                                                                        \
    } while (0)
    VERIFY_REFUSES(target.rows = 4, TAMIS_INVALID_ARGUMENT, "target_probabilities must be 6 x 5");
    VERIFY_REFUSES(target.type = TAMIS_F64, TAMIS_UNSUPPORTED, "F32, F16 or BF16");
    VERIFY_REFUSES(target.columns = 0, TAMIS_INVALID_ARGUMENT, "a vocabulary");
    VERIFY_REFUSES(draft.type = TAMIS_F16, TAMIS_UNSUPPORTED, "draft_probabilities must be F32");
    VERIFY_REFUSES(draft.rows = 6, TAMIS_INVALID_ARGUMENT, "draft_probabilities must be 4 x 5");
    VERIFY_REFUSES(drafts.type = TAMIS_F32, TAMIS_UNSUPPORTED, "drafts must be I32");
    VERIFY_REFUSES(drafts.columns = 1 << 21, TAMIS_UNSUPPORTED, "at most");
    VERIFY_REFUSES(tokens.columns = 2, TAMIS_INVALID_ARGUMENT, "tokens must be 2 x 3");
    VERIFY_REFUSES(accepted.type = TAMIS_I64, TAMIS_UNSUPPORTED, "accepted must be I32");
    VERIFY_REFUSES(settings = NULL, TAMIS_INVALID_ARGUMENT, "settings is NULL");
    VERIFY_REFUSES(flags = 1, TAMIS_UNSUPPORTED, "lacks the flags");
    tamis_free(context, data);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_small_chains),
        cmocka_unit_test(test_shapes_and_types),
        cmocka_unit_test(test_tokens_follow_the_target),
        cmocka_unit_test(test_rows_that_fail_and_an_empty_residual),
        cmocka_unit_test(test_bad_arguments_are_refused),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
