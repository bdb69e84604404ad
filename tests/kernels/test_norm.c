// The norm of a branch against f64.
#include <math.h>

#include "cuda/device.h"
#include "ops/norm/norm.h"
#include "support/mirror.h"

static struct mirror random_rows(tamis_context *context, int rows, int width, uint64_t seed) {
    const struct mirror mirror = mirror_create(context, TAMIS_F32, rows, width, LAYOUT_EXACT);
    float *values = mirror_row(&mirror, 0);
    for (int i = 0; i < rows * width; i++)
        values[i] = (float)random_normal(&seed);
    mirror_upload(&mirror);
    return mirror;
}

static void check_norm(tamis_context *context, int tokens, int width) {
    struct mirror branch = random_rows(context, tokens, width, 1),
                  weights = random_rows(context, 1, width, 2);
    struct mirror before = random_rows(context, tokens, width, 3),
                  after = random_rows(context, tokens, width, 3);
    const struct branch_norm step = {
        branch.array.data, weights.array.data, after.array.data, tokens, width, 0.25F};
    if (ON_GPU(context))
        assert_ok(context, branch_norm_gpu(context, NULL, &step));
    else
        branch_norm_cpu(&context->cpu, &step);
    mirror_download(&after);

    const float *scales = mirror_row(&weights, 0);
    for (int token = 0; token < tokens; token++) {
        const float *added = mirror_row(&branch, token), *residual = mirror_row(&before, token),
                    *actual = mirror_row(&after, token);
        double squares = 0;
        for (int i = 0; i < width; i++)
            squares += (double)added[i] * added[i];
        for (int i = 0; i < width; i++) {
            const double normed = added[i] / sqrt(squares / width + step.epsilon) * scales[i];
            if (!(fabs(actual[i] - (residual[i] + normed)) <= 1e-6 * (fabsf(residual[i]) + fabs(normed))))
                fail_msg("width %d, token %d, element %d: %.9g, not %.9g", width, token, i, actual[i],
                         residual[i] + normed);
        }
    }
    mirror_destroy(&branch);
    mirror_destroy(&weights);
    mirror_destroy(&before);
    mirror_destroy(&after);
}

// A GPU takes up to 4,800 elements in a round.
static void small_norms_of_one_to_four_rounds(void **state) {
    static const int widths[] = {1, 33, 481, 4800, 4801, 6144, 16384};
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        check_norm(*state, 1 + (int)i % 3, widths[i]);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(small_norms_of_one_to_four_rounds)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
