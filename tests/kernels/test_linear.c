// The fused linear step against f64: norm, bias, several matrices, residual and gate.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "cuda/device.h"
#include "ops/matmul/linear_cpu.h"
#include "ops/matmul/linear_gpu.h"
#include "support/products.h"
#include "support/weights.h"

// Large enough beside the mean square that leaving it out would show.
static const float epsilon = 0.01F;

// Of a value: what the norm's factor, the gate's exponential and the last additions may add.
static const double finishing_error = 1e-5;

enum { NORM = 1, BIAS = 2, PADDED = 4, ALL_FEATURES = 7 };

struct linear_case {
    enum linear_finish finish;
    int features;
    int64_t columns, tokens;
    struct {
        tamis_type type;
        int64_t rows; // 0 ends the list
    } matrices[LINEAR_MAX_MATRICES];
};

struct fixture {
    struct linear step;
    struct mirror weights[LINEAR_MAX_MATRICES], biases[LINEAR_MAX_MATRICES];
    struct mirror input, norm, output;
    struct mirror values;   // what the matrices should multiply
    struct mirror residual; // what the output held
};

static struct mirror random_floats(tamis_context *context, int64_t rows, int64_t columns, enum layout layout,
                                   uint64_t seed) {
    const struct mirror floats = mirror_create(context, TAMIS_F32, rows, columns, layout);
    fill_input(&floats, INPUT_NORMAL, &seed);
    return floats;
}

// Chooses an input that the norm takes to a multiple of the values, which stay on their 8-bit grid.
static void undo_norm(const struct fixture *fixture, int64_t token) {
    const float *norm = mirror_row(&fixture->norm, 0);
    float *input = mirror_row(&fixture->input, token), *values = mirror_row(&fixture->values, token);
    const int64_t columns = fixture->step.columns;
    double squares = 0;
    for (int64_t i = 0; i < columns; i++) {
        input[i] = values[i] / norm[i];
        squares += (double)input[i] * input[i];
    }
    for (int64_t i = 0; i < columns; i++)
        values[i] = (float)((double)input[i] * norm[i] / sqrt(squares / (double)columns + epsilon));
}

static void create_input(tamis_context *context, const struct linear_case *test, enum layout layout,
                         struct fixture *fixture) {
    fixture->input = mirror_create(context, TAMIS_F32, test->tokens, test->columns, layout);
    fixture->values = mirror_create(context, TAMIS_F32, test->tokens, test->columns, layout);
    fill_input(&fixture->input, INPUT_ON_GRID, &(uint64_t){1});
    fill_input(&fixture->values, INPUT_ON_GRID, &(uint64_t){1});
    fixture->step.input = fixture->input.array.data;
    fixture->step.input_stride = fixture->input.array.row_stride / (int64_t)sizeof(float);

    fixture->norm = random_floats(context, 1, test->columns, LAYOUT_EXACT, 2);
    if (!(test->features & NORM))
        return;
    float *norm = mirror_row(&fixture->norm, 0);
    for (int64_t i = 0; i < test->columns; i++)
        norm[i] += copysignf(0.5F, norm[i]);
    for (int64_t token = 0; token < test->tokens; token++)
        undo_norm(fixture, token);
    mirror_upload(&fixture->norm);
    mirror_upload(&fixture->input);
    fixture->step.norm = fixture->norm.array.data;
    fixture->step.norm_epsilon = epsilon;
}

static struct fixture fixture_create(tamis_context *context, const struct linear_case *test) {
    const enum layout layout = test->features & PADDED ? LAYOUT_PADDED : LAYOUT_EXACT;
    struct fixture fixture = {
        .step = {.finish = test->finish, .columns = test->columns, .tokens = test->tokens}};
    create_input(context, test, layout, &fixture);
    uint64_t seed = 3;
    int64_t outputs = 0;
    for (int i = 0; i < LINEAR_MAX_MATRICES && test->matrices[i].rows; i++) {
        const int64_t rows = test->matrices[i].rows;
        fixture.weights[i] = mirror_create(context, test->matrices[i].type, rows, test->columns, layout);
        fill_weights(&fixture.weights[i], &seed);
        fixture.biases[i] = random_floats(context, 1, rows, layout, seed);
        fixture.step.matrices[fixture.step.matrix_count++] =
            (struct matrix){.data = fixture.weights[i].array.data,
                            .rows = rows,
                            .row_stride = fixture.weights[i].array.row_stride,
                            .bias = test->features & BIAS ? fixture.biases[i].array.data : NULL,
                            .type = test->matrices[i].type};
        outputs = test->finish == LINEAR_GATE ? rows : outputs + rows;
    }
    fixture.residual = random_floats(context, test->tokens, outputs, layout, 4);
    fixture.output = random_floats(context, test->tokens, outputs, layout, 4);
    if (test->finish != LINEAR_ADD)
        mirror_poison(&fixture.output);
    fixture.step.output = fixture.output.array.data;
    fixture.step.output_stride = fixture.output.array.row_stride / (int64_t)sizeof(float);
    return fixture;
}

static void fixture_destroy(struct fixture *fixture) {
    for (int i = 0; i < fixture->step.matrix_count; i++) {
        mirror_destroy(&fixture->weights[i]);
        mirror_destroy(&fixture->biases[i]);
    }
    mirror_destroy(&fixture->input);
    mirror_destroy(&fixture->norm);
    mirror_destroy(&fixture->output);
    mirror_destroy(&fixture->values);
    mirror_destroy(&fixture->residual);
}

static void run(tamis_context *context, const struct fixture *fixture) {
    if (ON_GPU(context)) {
        assert_ok(context, linear_gpu(context, NULL, &fixture->step));
    } else {
        void *scratch = device_filled(context, linear_cpu_scratch_bytes(&fixture->step), POISON);
        linear_cpu(&context->cpu, &fixture->step, scratch);
        tamis_free(context, scratch);
    }
    mirror_download(&fixture->output);
}

static struct expected plus(struct expected sum, double term) {
    return (struct expected){sum.value + term,
                             sum.tolerance + finishing_error * (fabs(sum.value) + fabs(term))};
}

static struct expected biased_product(const struct fixture *fixture, struct expected *const *products,
                                      int matrix, int64_t token, int64_t row) {
    const float *bias = mirror_row(&fixture->biases[matrix], 0);
    return plus(products[matrix][token * DISTINCT_ROWS + row % DISTINCT_ROWS],
                fixture->step.matrices[matrix].bias ? bias[row] : 0);
}

static struct expected expected_output(const struct fixture *fixture, struct expected *const *products,
                                       int64_t token, int64_t index) {
    int matrix = 0;
    int64_t row = index;
    while (matrix + 1 < LINEAR_MAX_MATRICES && row >= fixture->step.matrices[matrix].rows)
        row -= fixture->step.matrices[matrix++].rows;
    const struct expected first = biased_product(fixture, products, matrix, token, row);
    if (fixture->step.finish == LINEAR_STORE)
        return first;
    if (fixture->step.finish == LINEAR_ADD)
        return plus(first, ((const float *)mirror_row(&fixture->residual, token))[index]);
    const struct expected second = biased_product(fixture, products, 1, token, row);
    const double silu = first.value / (1 + exp(-first.value)), steepest_slope = 1.1;
    return (struct expected){silu * second.value,
                             steepest_slope * first.tolerance * (fabs(second.value) + second.tolerance) +
                                 fabs(silu) * second.tolerance};
}

static void check_case(tamis_context *context, const struct linear_case *test) {
    struct fixture fixture = fixture_create(context, test);
    run(context, &fixture);
    struct expected *products[LINEAR_MAX_MATRICES]; // an unused matrix has no rows
    for (int i = 0; i < LINEAR_MAX_MATRICES; i++)
        products[i] = reference_products(&fixture.weights[i], &fixture.values, false);
    for (int64_t token = 0; token < test->tokens; token++) {
        const float *output = mirror_row(&fixture.output, token);
        for (int64_t index = 0; index < fixture.output.array.columns; index++) {
            const struct expected expected = expected_output(&fixture, products, token, index);
            if (!is_within(output[index], expected))
                fail_msg("%d matrices from %s, %" PRId64 " columns, finish %d, features %d, token %" PRId64
                         ", output %" PRId64 ": %.9g, not %.9g within %.3g",
                         fixture.step.matrix_count, tamis_type_name(test->matrices[0].type), test->columns,
                         test->finish, test->features, token, index, output[index], expected.value,
                         expected.tolerance);
        }
    }
    for (int i = 0; i < LINEAR_MAX_MATRICES; i++)
        free(products[i]);
    fixture_destroy(&fixture);
}

static void small_steps_of_every_format(void **state) {
    FOR_EACH_TYPE(type) {
        const int64_t columns = 512 + type->block_weights;
        const tamis_type one = type->type;
        check_case(*state,
                   &(struct linear_case){LINEAR_STORE, NORM, columns, 1, {{one, 19}, {one, 3}, {one, 5}}});
        check_case(*state, &(struct linear_case){LINEAR_ADD, BIAS | PADDED, columns, 2, {{one, 37}}});
        check_case(*state, &(struct linear_case){LINEAR_GATE, NORM, columns, 1, {{one, 21}, {one, 21}}});
    }
}

static const struct linear_case mixed_cases[] = {
    {LINEAR_STORE, 0, 512, 1, {{TAMIS_Q4_K, 67}, {TAMIS_Q5_K, 16}, {TAMIS_Q6_K, 17}}},
    {LINEAR_STORE, 0, 576, 3, {{TAMIS_Q5_0, 33}, {TAMIS_F16, 1}, {TAMIS_Q8_0, 9}}},
    {LINEAR_ADD, 0, 96, 2, {{TAMIS_F32, 5}, {TAMIS_Q4_2, 18}, {TAMIS_BF16, 7}}},
    {LINEAR_ADD, 0, 256, 1, {{TAMIS_Q4_1, 32}, {TAMIS_Q6_K, 3}}},
    {LINEAR_GATE, 0, 768, 2, {{TAMIS_Q4_K, 35}, {TAMIS_Q6_K, 35}}},
    {LINEAR_GATE, 0, 160, 1, {{TAMIS_F16, 3}, {TAMIS_Q5_1, 3}}},
    {LINEAR_GATE, 0, 64, 18, {{TAMIS_Q4_0, 17}, {TAMIS_F32, 17}}},
};

static void small_steps_of_mixed_formats(void **state) {
    for (size_t i = 0; i < COUNT_OF(mixed_cases); i++)
        for (struct linear_case test = mixed_cases[i]; test.features <= ALL_FEATURES; test.features++)
            check_case(*state, &test);
}

static const struct linear_case model_cases[] = {
    {LINEAR_STORE, NORM, 4096, 1, {{TAMIS_Q4_K, 4096}, {TAMIS_Q4_K, 1024}, {TAMIS_Q6_K, 1024}}},
    {LINEAR_STORE, NORM | BIAS, 576, 19, {{TAMIS_Q5_0, 576}, {TAMIS_Q5_0, 192}, {TAMIS_Q8_0, 192}}},
    {LINEAR_GATE, NORM, 2048, 1, {{TAMIS_Q4_K, 8192}, {TAMIS_Q4_K, 8192}}},
    {LINEAR_GATE, NORM | BIAS | PADDED, 1024, 2, {{TAMIS_Q5_K, 2501}, {TAMIS_Q8_0, 2501}}},
    {LINEAR_GATE, NORM, 64, 5, {{TAMIS_F32, 172}, {TAMIS_F32, 172}}},
    {LINEAR_ADD, 0, 14336, 1, {{TAMIS_Q6_K, 1031}}},
    {LINEAR_ADD, 0, 172, 5, {{TAMIS_F16, 64}}},
    {LINEAR_ADD, BIAS, 1 << 18, 1, {{TAMIS_Q4_0, 3}, {TAMIS_F16, 2}}},
    {LINEAR_GATE, NORM | BIAS, 16384, 1, {{TAMIS_Q4_K, 2}, {TAMIS_Q8_0, 2}}},
};

// A GPU cuts such rows into panels, which it cannot do under a norm or a gate.
static void a_norm_over_very_long_rows(void **state) {
    tamis_context *context = *state;
    const struct linear_case wide = {
        LINEAR_GATE, NORM | BIAS, 1 << 18, 1, {{TAMIS_Q4_K, 2}, {TAMIS_Q4_K, 2}}};
    if (ON_GPU(context)) {
        struct fixture fixture = fixture_create(context, &wide);
        assert_int_equal(linear_gpu(context, NULL, &fixture.step), TAMIS_UNSUPPORTED);
        assert_contains(tamis_context_error(context), "262144 wide");
        fixture_destroy(&fixture);
    } else {
        check_case(context, &wide);
    }
}

static void steps_the_size_of_real_models(void **state) {
    for (size_t i = 0; i < COUNT_OF(model_cases); i++)
        check_case(*state, &model_cases[i]);
}

static void the_same_bits_on_any_threads(void **state) {
    tamis_context *other = backend_context(5, 0);
    for (size_t i = 1; i < 4; i++) {
        struct fixture first = fixture_create(*state, &model_cases[i]);
        struct fixture second = fixture_create(other, &model_cases[i]);
        run(*state, &first);
        run(other, &second);
        assert_mirrors_equal(&first.output, &second.output);
        fixture_destroy(&first);
        fixture_destroy(&second);
    }
    tamis_context_destroy(other);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_steps_of_every_format),   cmocka_unit_test(small_steps_of_mixed_formats),
        cmocka_unit_test(steps_the_size_of_real_models), cmocka_unit_test(a_norm_over_very_long_rows),
        cmocka_unit_test(the_same_bits_on_any_threads),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
