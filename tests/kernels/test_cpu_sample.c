// The CPU sampler guesses where a cut lies from a probe of each group. These rows make it guess wrong.
#include "ops/sample/row_cpu.h"
#include "support/harness.h"

enum { GROUPS = 256, VOCABULARY = GROUPS * GROUP_TOKENS };
#define LOGIT_STEP 0x1p-14 // between neighbours in the order

// The probes are the best tokens or the worst, and the others rank by id.
static int rank_of(int token, bool probes_first) {
    const int group = token / GROUP_TOKENS, past_probe = token % GROUP_TOKENS - probe_place(group);
    if (past_probe == 0)
        return probes_first ? group : VOCABULARY - GROUPS + group;
    return token - group - (past_probe > 0) + (probes_first ? GROUPS : 0);
}

static void check_kept(tamis_context *context, const tamis_sampling *settings, bool probes_first, int kept) {
    static float logits[VOCABULARY], probabilities[VOCABULARY];
    for (int token = 0; token < VOCABULARY; token++)
        logits[token] = (float)(-LOGIT_STEP * rank_of(token, probes_first));
    const tamis_array input = TAMIS_ARRAY(logits, TAMIS_F32, 1, VOCABULARY);
    const tamis_array output = TAMIS_ARRAY(probabilities, TAMIS_F32, 1, VOCABULARY);
    size_t bytes;
    void *workspace;
    assert_int_equal(tamis_sample_workspace(context, &input, NULL, &bytes), TAMIS_OK);
    assert_int_equal(tamis_allocate(context, bytes, &workspace), TAMIS_OK);
    const tamis_exec exec = TAMIS_EXEC(NULL, workspace, bytes);
    assert_int_equal(tamis_sample_distribution(context, &exec, &input, settings, &output, NULL, NULL),
                     TAMIS_OK);
    tamis_free(context, workspace);
    for (int token = 0; token < VOCABULARY; token++)
        assert_true(rank_of(token, probes_first) < kept ? probabilities[token] > 0
                                                        : probabilities[token] == 0);
}

static void misleading_probes_change_nothing(void **state) {
    (void)state;
    tamis_sampling top_k = TAMIS_SAMPLING, top_p = TAMIS_SAMPLING;
    top_k.top_k = VOCABULARY / 2;
    top_p.top_p = 0.5F;
    // The weights are a geometric series. This is 6224.04 rounded up, which their errors cannot change.
    const int half_of_mass = (int)ceil(-log((1 + exp(-LOGIT_STEP * VOCABULARY)) / 2) / LOGIT_STEP);
    tamis_context *context = cpu_context();
    for (int probes_first = 0; probes_first < 2; probes_first++) {
        check_kept(context, &top_k, probes_first, top_k.top_k);
        check_kept(context, &top_p, probes_first, half_of_mass);
    }
    tamis_context_destroy(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(misleading_probes_change_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
