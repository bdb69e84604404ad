// The logprob of a given token against f64.
#include <math.h>

#include "cuda/device.h"
#include "ops/score/score.h"
#include "support/mirror.h"

enum { ROWS = 3 };

static double logprob_from(const float *logits, int vocabulary, int32_t token) {
    double total = 0;
    for (int i = 0; i < vocabulary; i++)
        total += exp((double)logits[i] - logits[token]);
    return -log(total);
}

// In all rows but the first, one logit is so far above the others that a wrong maximum overflows.
static void check_scores(tamis_context *context, int vocabulary) {
    struct mirror logits = mirror_create(context, TAMIS_F32, ROWS, vocabulary, LAYOUT_EXACT);
    struct mirror logprobs = mirror_create(context, TAMIS_F32, 1, ROWS, LAYOUT_EXACT);
    const int32_t tokens[ROWS] = {vocabulary - 1, 0, vocabulary / 2};
    uint64_t seed = (uint64_t)vocabulary;
    for (int row = 0; row < ROWS; row++) {
        float *values = mirror_row(&logits, row);
        for (int i = 0; i < vocabulary; i++)
            values[i] = (float)(2 * random_normal(&seed));
        if (row > 0)
            values[(vocabulary - 1) / row] = 200;
    }
    mirror_upload(&logits);
    int32_t *device_tokens = device_copy_of(context, tokens, sizeof tokens);
    const struct score step = {logits.array.data, device_tokens, logprobs.array.data, ROWS, vocabulary};
    if (ON_GPU(context))
        assert_ok(context, score_gpu(context, NULL, &step));
    else
        score_cpu(&context->cpu, &step);
    mirror_download(&logprobs);

    const float *actual = mirror_row(&logprobs, 0);
    for (int row = 0; row < ROWS; row++) {
        const double expected = logprob_from(mirror_row(&logits, row), vocabulary, tokens[row]);
        if (!(fabs(actual[row] - expected) <= 1e-6 * (1 - expected)))
            fail_msg("vocabulary %d, row %d: %.9g, not %.9g", vocabulary, row, actual[row], expected);
    }
    tamis_free(context, device_tokens);
    mirror_destroy(&logits);
    mirror_destroy(&logprobs);
}

static void small_and_real_vocabularies(void **state) {
    static const int vocabularies[] = {1, 33, SCORE_THREADS, SCORE_THREADS + 1, 32000, 151552};
    for (size_t i = 0; i < COUNT_OF(vocabularies); i++)
        check_scores(*state, vocabularies[i]);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(small_and_real_vocabularies)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
