#include "support/linears.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda/device.h"
#include "ops/matmul/linear_cpu.h"
#include "ops/matmul/linear_gpu.h"

// Large enough beside the mean square that leaving it out would show.
static const float epsilon = 0.01F;

// Of a value: what the norm's factor, the gate's exponential and the last additions may add.
static const double finishing_error = 1e-5;

static struct mirror random_floats(tamis_context *context, int64_t rows, int64_t columns, enum layout layout,
                                   uint64_t seed) {
    const struct mirror floats = mirror_create(context, TAMIS_F32, rows, columns, layout);
    fill_input(&floats, DATA_NORMAL, &seed);
    return floats;
}

static enum sum_order order_of(const struct linear_case *test) {
    return test->features & PROMPT_ORDER     ? SUMS_PROMPT
           : test->features & DECODING_ORDER ? SUMS_DECODING
                                             : SUMS_FASTEST;
}

static enum data_kind kind_of(const struct linear *step) {
    return step->tokens > 1 || step->order != SUMS_FASTEST || step->matrices[0].expert_rows ? DATA_EXACT
                                                                                            : DATA_ON_GRID;
}

// A GPU rounds the input times the norm's weights, and divides by the RMS last. So it is that product which
// rounding must leave alone.
static void undo_norm_weights(const struct linear_fixture *fixture, int64_t token) {
    const float *norm = mirror_row(&fixture->norm, 0);
    float *input = mirror_row(&fixture->input, token), *values = mirror_row(&fixture->values, token);
    const int64_t columns = fixture->step.columns;
    double mean_square = 0;
    for (int64_t i = 0; i < columns; i++) {
        input[i] = values[i] / 8 / norm[i];
        mean_square += (double)input[i] * input[i] / (double)columns;
    }
    for (int64_t i = 0; i < columns; i++)
        values[i] = (float)(values[i] / 8 / sqrt(mean_square + epsilon));
}

static void create_input(tamis_context *context, const struct linear_case *test, enum layout layout,
                         struct linear_fixture *fixture) {
    fixture->input = mirror_create(context, TAMIS_F32, test->tokens, test->columns, layout);
    fixture->values = mirror_create(context, TAMIS_F32, test->tokens, test->columns, layout);
    fill_input(&fixture->input, kind_of(&fixture->step), &(uint64_t){1});
    fill_input(&fixture->values, kind_of(&fixture->step), &(uint64_t){1});
    fixture->step.input = fixture->input.array.data;
    fixture->step.input_stride = fixture->input.array.row_stride / (int64_t)sizeof(float);

    fixture->norm = random_floats(context, 1, test->columns, LAYOUT_EXACT, 2);
    if (!(test->features & NORM))
        return;
    float *norm = mirror_row(&fixture->norm, 0);
    for (int64_t i = 0; i < test->columns; i++)
        norm[i] += copysignf(0.5F, norm[i]);
    for (int64_t token = 0; token < test->tokens; token++)
        undo_norm_weights(fixture, token);
    mirror_upload(&fixture->norm);
    mirror_upload(&fixture->input);
    fixture->step.norm = fixture->norm.array.data;
    fixture->step.norm_epsilon = epsilon;
}

// Keeps eight bits of each float weight, and drops those that would be subnormal in f16.
static void fit_floats_to_halves(const struct mirror *weights) {
    const tamis_array *array = &weights->array;
    if (array->type != TAMIS_F32 && array->type != TAMIS_BF16)
        return;
    const int64_t step = array->type == TAMIS_F32 ? 2 : 1;
    for (int64_t row = 0; row < array->rows; row++)
        for (int64_t column = 0; column < array->columns; column++) {
            uint16_t *low = (uint16_t *)mirror_row(weights, row) + column * step, *high = low + step - 1;
            const uint16_t kept = (*high >> 7 & 0xff) < 127 - 14 ? 0 : *high;
            *low = 0, *high = kept;
        }
    mirror_upload(weights);
}

static void multiply_floats(const struct mirror *floats, float factor, float addend) {
    float *values = mirror_row(floats, 0);
    for (int64_t i = 0; i < floats->array.columns; i++)
        values[i] = values[i] * factor + addend;
    mirror_upload(floats);
}

// A plain matrix has no experts.
static void create_matrix(tamis_context *context, const struct linear_case *test, enum layout layout,
                          int experts, uint64_t *seed, struct linear_fixture *fixture) {
    const int i = fixture->step.matrix_count++, stack = fixture->is_fused ? 0 : i;
    const int64_t rows = test->matrices[i].rows, expert_rows = fixture->is_fused ? 2 * rows : rows;
    if (stack == i) {
        const int64_t all_rows = expert_rows * larger(experts, 1);
        fixture->weights[i] = mirror_create(context, test->matrices[i].type, all_rows, test->columns, layout);
        fill_weights(&fixture->weights[i], kind_of(&fixture->step), seed);
        if (order_of(test) != SUMS_FASTEST || experts)
            fit_floats_to_halves(&fixture->weights[i]);
        fixture->biases[i] = random_floats(context, 1, all_rows, layout, *seed);
        if (test->features & CLAMPED)
            multiply_floats(&fixture->biases[i], 5, 0);
    }
    fixture->scales[i] = random_floats(context, 1, larger(experts, 1), layout, *seed + 1 + (uint64_t)i);
    multiply_floats(&fixture->scales[i], 0.3F, 1.7F);
    const tamis_array *weights = &fixture->weights[stack].array;
    const int64_t first = (i - stack) * rows;
    fixture->step.matrices[i] = (struct matrix){
        .data = (const uint8_t *)weights->data + first * weights->row_stride,
        .rows = rows,
        .row_stride = weights->row_stride,
        .bias = test->features & BIAS ? (const float *)fixture->biases[stack].array.data + first : NULL,
        .type = weights->type,
        .scale = test->features & SCALED ? fixture->scales[i].array.data : NULL,
        .expert_rows = experts ? expert_rows : 0};
}

struct linear_fixture stacked_fixture_create(tamis_context *context, const struct linear_case *test,
                                             int experts, int64_t output_rows) {
    const enum layout layout = test->features & PADDED ? LAYOUT_PADDED : LAYOUT_EXACT;
    struct linear_fixture fixture = {
        .step = {.matrices = {{.expert_rows = experts ? test->matrices[0].rows : 0}},
                 .finish = test->finish,
                 .activation = test->features & GELU      ? ACTIVATION_GELU
                               : test->features & CLAMPED ? ACTIVATION_CLAMPED_SILU
                                                          : ACTIVATION_SILU,
                 .factor = test->features & SCALED ? 0.22F : 0,
                 .order = order_of(test),
                 .columns = test->columns,
                 .tokens = test->tokens},
        .is_fused = test->features & FUSED};
    create_input(context, test, layout, &fixture);
    uint64_t seed = 3;
    int64_t outputs = 0;
    for (int i = 0; i < LINEAR_MAX_MATRICES && test->matrices[i].rows; i++) {
        create_matrix(context, test, layout, experts, &seed, &fixture);
        outputs = test->matrices[i].rows + (test->finish == LINEAR_GATE ? 0 : outputs);
    }
    fixture.residual = random_floats(context, output_rows, outputs, layout, 4);
    fixture.output = mirror_create(context, TAMIS_F32, output_rows, outputs, layout);
    fixture.step.output = fixture.output.array.data;
    fixture.step.output_stride = fixture.output.array.row_stride / (int64_t)sizeof(float);
    return fixture;
}

struct linear_fixture linear_fixture_create(tamis_context *context, const struct linear_case *test) {
    return stacked_fixture_create(context, test, 0, test->tokens);
}

void linear_fixture_destroy(struct linear_fixture *fixture) {
    for (int i = 0; i < fixture->step.matrix_count; i++) {
        mirror_destroy(&fixture->scales[i]);
        if (fixture->is_fused && i > 0)
            continue;
        mirror_destroy(&fixture->weights[i]);
        mirror_destroy(&fixture->biases[i]);
    }
    mirror_destroy(&fixture->input);
    mirror_destroy(&fixture->norm);
    mirror_destroy(&fixture->output);
    mirror_destroy(&fixture->values);
    mirror_destroy(&fixture->residual);
}

const char *describe_linear(const struct route *route, const struct linear *step) {
    static char text[300];
    int length = snprintf(text, sizeof text,
                          "%s (limit %zu): %" PRId64 " tokens of %" PRId64
                          ", order %d, finish %d, activation %d%s%s%s",
                          route->name, route->scratch_limit, step->tokens, step->columns, step->order,
                          step->finish, step->activation, step->norm ? ", norm" : "",
                          step->matrices[0].bias ? ", bias" : "", step->matrices[0].scale ? ", scaled" : "");
    for (int i = 0; i < step->matrix_count; i++)
        length += snprintf(text + length, sizeof text - (size_t)length, ", %" PRId64 " of %s",
                           step->matrices[i].rows, tamis_type_name(step->matrices[i].type));
    return text;
}

static void run_on_gpu(tamis_context *context, const struct route *route, const struct linear *step,
                       size_t guard) {
    const size_t limit = route->scratch_limit ? route->scratch_limit : SIZE_MAX;
    tamis_context *entered = route_enter(context, route);
    tamis_status status = linear_gpu_prepare(entered, step);
    const size_t bytes = linear_gpu_scratch_bytes(entered, step, limit);
    uint8_t *scratch = device_filled(context, bytes + guard, POISON);
    if (status == TAMIS_OK)
        status = linear_gpu(entered, NULL, step, step, (struct linear_scratch){scratch, bytes});
    route_leave(entered);
    assert_ok(entered, status);
    assert_true(bytes <= limit);
    assert_device_poison(context, scratch + bytes, guard);
    tamis_free(context, scratch);
}

void linear_fixture_run(const struct route *route, const struct linear_fixture *fixture) {
    const struct mirror *output = &fixture->output;
    tamis_context *context = output->context;
    if (fixture->step.finish == LINEAR_ADD)
        assert_ok(context, tamis_copy(context, output->device, fixture->residual.device, output->bytes));
    else
        mirror_poison(output);
    note_call(describe_linear(route, &fixture->step));
    if (ON_GPU(context)) {
        run_on_gpu(context, route, &fixture->step, output->before);
    } else {
        void *scratch = device_filled(context, linear_cpu_scratch_bytes(&fixture->step), POISON);
        linear_cpu(&context->cpu, &fixture->step, scratch);
        tamis_free(context, scratch);
    }
    mirror_download(output);
    note_call(NULL);
}

static struct expected plus(struct expected sum, double term) {
    return (struct expected){sum.value + term,
                             sum.tolerance + finishing_error * (fabs(sum.value) + fabs(term))};
}

static struct expected times(struct expected product, double factor) {
    return (struct expected){product.value * factor, product.tolerance * fabs(factor)};
}

struct linear_reference linear_reference_create(const struct linear_fixture *fixture) {
    const struct linear *step = &fixture->step;
    const bool halves = step->order != SUMS_FASTEST ||
                        (step->matrices[0].expert_rows && context_on_gpu(fixture->values.context));
    struct linear_reference reference = {0};
    for (int i = 0; i < (fixture->is_fused ? 1 : step->matrix_count); i++)
        reference.products[i] =
            reference_products(&fixture->weights[i], &fixture->values,
                               allowed_rounding(&fixture->weights[i], &fixture->values, kind_of(step)) |
                                   (halves ? TRUNCATES_SUMS : 0));
    return reference;
}

void linear_reference_destroy(struct linear_reference *reference) {
    for (int i = 0; i < LINEAR_MAX_MATRICES; i++)
        free(reference->products[i]);
}

static struct expected biased_product(const struct linear_fixture *fixture,
                                      const struct linear_reference *reference, int matrix, int64_t input_row,
                                      int64_t expert, int64_t row) {
    const struct matrix *described = &fixture->step.matrices[matrix];
    const int stack = fixture->is_fused ? 0 : matrix;
    const float *bias = mirror_row(&fixture->biases[stack], 0),
                *scale = mirror_row(&fixture->scales[matrix], 0);
    if (!reference->products[stack])
        return (struct expected){NAN, 0};
    row += expert * described->expert_rows + (matrix - stack) * described->rows;
    return plus(times(reference->products[stack][input_row * DISTINCT_ROWS + row % DISTINCT_ROWS],
                      described->scale ? scale[expert] : 1),
                described->bias ? bias[row] : 0);
}

static double activated(enum activation activation, double x) {
    if (activation == ACTIVATION_GELU)
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    if (activation == ACTIVATION_CLAMPED_SILU)
        return fmin(x, 7) / (1 + exp(-1.702 * fmin(x, 7)));
    return x / (1 + exp(-x));
}

struct expected expected_result(const struct linear_fixture *fixture,
                                const struct linear_reference *reference, int64_t input_row, int64_t expert,
                                int64_t index) {
    const struct linear *step = &fixture->step;
    int matrix = 0;
    int64_t row = index;
    while (matrix + 1 < LINEAR_MAX_MATRICES && row >= step->matrices[matrix].rows)
        row -= step->matrices[matrix++].rows;
    const struct expected first = biased_product(fixture, reference, matrix, input_row, expert, row);
    if (step->finish != LINEAR_GATE)
        return first;
    struct expected second = biased_product(fixture, reference, 1, input_row, expert, row);
    if (step->activation == ACTIVATION_CLAMPED_SILU)
        second.value = 1 + fmax(-7, fmin(second.value, 7));
    const double gate = activated(step->activation, first.value), steepest_slope = 1.13;
    return (struct expected){gate * second.value,
                             steepest_slope * first.tolerance * (fabs(second.value) + second.tolerance) +
                                 fabs(gate) * second.tolerance};
}

struct expected expected_finish(const struct linear_fixture *fixture, struct expected result,
                                int64_t output_row, int64_t index) {
    if (fixture->step.factor)
        result = times(result, fixture->step.factor);
    if (fixture->step.finish != LINEAR_ADD)
        return result;
    return plus(result, ((const float *)mirror_row(&fixture->residual, output_row))[index]);
}

static void check_route(const struct route *route, const struct linear_fixture *fixture,
                        const struct linear_reference *reference) {
    linear_fixture_run(route, fixture);
    for (int64_t token = 0; token < fixture->step.tokens; token++) {
        const float *output = mirror_row(&fixture->output, token);
        for (int64_t index = 0; index < fixture->output.array.columns; index++) {
            const struct expected expected =
                expected_finish(fixture, expected_result(fixture, reference, token, 0, index), token, index);
            if (!is_within(output[index], expected)) {
                record_failure("%s: token %" PRId64 ", output %" PRId64 " is %.9g, not %.9g within %.3g",
                               describe_linear(route, &fixture->step), token, index, output[index],
                               expected.value, expected.tolerance);
                return;
            }
        }
    }
}

void check_linear_limits(tamis_context *context, unsigned set, const size_t *limits,
                         const struct linear_case *test) {
    struct linear_fixture fixture = linear_fixture_create(context, test);
    struct linear_reference reference = linear_reference_create(&fixture);
    FOR_EACH_ROUTE(route, context, set) {
        check_route(route, &fixture, &reference);
    }
    for (; context_on_gpu(context) && *limits; limits++)
        check_route(&(struct route){.name = "planned", .scratch_limit = *limits}, &fixture, &reference);
    linear_reference_destroy(&reference);
    linear_fixture_destroy(&fixture);
}

void check_linear(tamis_context *context, unsigned set, const struct linear_case *test) {
    check_linear_limits(context, set, (size_t[]){0}, test);
}
