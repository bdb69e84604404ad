// F16 and BF16 inputs and outputs, and biases. A call with them must give what the call in F32 gives, plus
// the bias, rounded once. Other tests check that call.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/capture.h"
#include "support/products.h"
#include "support/weights.h"

enum { NO_BIAS = -1, CHOSEN = 3 };

static const tamis_type float_types[] = {TAMIS_F32, TAMIS_F16, TAMIS_BF16};

struct shape {
    int64_t rows, columns, tokens;
    int64_t experts; // 0 for tamis_matmul
    bool input_for_each_choice;
    uint64_t workspace_limit;
    bool in_graph;
    bool packed;              // and so aligned; otherwise the arrays are padded
    tamis_type float_weights; // where the columns are no whole blocks of Q8_0
};

struct call {
    struct shape shape;
    struct mirror weights, ids, input, output, bias;
    bool has_bias;
};

// To the nearest, ties to even, without the library's code.
static float rounded(tamis_type type, float value) {
    if (type == TAMIS_F32 || !isfinite(value))
        return value;
    int exponent;
    (void)frexpf(value, &exponent);
    const double unit = type == TAMIS_F16 ? ldexp(1, (int)larger(exponent, -13) - 11)
                                          : ldexp(1, (int)larger(exponent, -125) - 8);
    const double nearest = nearbyint(value / unit) * unit;
    return fabs(nearest) >= (type == TAMIS_F16 ? 0x1p16 : 0x1p128) ? copysignf(INFINITY, value)
                                                                   : (float)nearest;
}

static float element(const struct mirror *array, int64_t row, int64_t column) {
    return decode_weight(array->array.type, mirror_row(array, row), column);
}

static void assert_element(const struct mirror *array, int64_t row, int64_t column, float exact) {
    const float value = element(array, row, column), expected = rounded(array->array.type, exact);
    if (isnan(expected) ? !isnan(value) : value != expected)
        fail_msg("%s, row %d, column %d: %a, not %a", tamis_type_name(array->array.type), (int)row,
                 (int)column, value, expected);
}

static struct mirror random_array(tamis_context *context, tamis_type type, int64_t rows, int64_t columns,
                                  enum layout layout) {
    const struct mirror array = mirror_create(context, type, rows, columns, layout);
    uint64_t seed = (uint64_t)(rows * 31 + columns);
    for (int64_t row = 0; row < rows; row++)
        random_weights(type, mirror_row(&array, row), columns, &seed);
    mirror_upload(&array);
    return array;
}

// Some name no expert.
static struct mirror random_ids(tamis_context *context, const struct shape *shape) {
    const struct mirror ids = mirror_create(context, TAMIS_I32, shape->tokens, CHOSEN, LAYOUT_PADDED);
    uint64_t seed = 5;
    for (int64_t at = 0; at < shape->tokens * CHOSEN; at++)
        ((int32_t *)mirror_row(&ids, at / CHOSEN))[at % CHOSEN] =
            (int32_t)(random_bits(&seed) % (uint64_t)(shape->experts + 2)) - 1;
    mirror_upload(&ids);
    return ids;
}

static struct call call_create(tamis_context *context, struct shape shape, tamis_type input,
                               tamis_type output, tamis_type bias) {
    const int64_t matrices = larger(shape.experts, 1), outputs = shape.tokens * (shape.experts ? CHOSEN : 1);
    const enum layout layout = shape.packed ? LAYOUT_EXACT : LAYOUT_PADDED;
    return (struct call){
        shape,
        random_array(context, shape.columns % 32 ? shape.float_weights : TAMIS_Q8_0, matrices * shape.rows,
                     shape.columns, layout),
        random_ids(context, &shape),
        random_array(context, input, shape.input_for_each_choice ? outputs : shape.tokens, shape.columns,
                     layout),
        mirror_create(context, output, outputs, shape.rows, layout),
        random_array(context, bias == NO_BIAS ? TAMIS_F32 : bias, matrices, shape.rows, layout),
        bias != NO_BIAS};
}

static void call_destroy(struct call *call) {
    mirror_destroy(&call->weights);
    mirror_destroy(&call->ids);
    mirror_destroy(&call->input);
    mirror_destroy(&call->output);
    mirror_destroy(&call->bias);
}

// Without an exec it makes the query.
static tamis_status call_run(const struct call *call, const tamis_exec *exec, size_t *bytes) {
    tamis_context *context = call->output.context;
    const tamis_array *weights = &call->weights.array, *ids = &call->ids.array, *input = &call->input.array;
    const tamis_array *output = &call->output.array, *bias = call->has_bias ? &call->bias.array : NULL;
    const int64_t experts = call->shape.experts;
    const tamis_matmul_options plain = {sizeof plain, 0, call->shape.workspace_limit, bias};
    const tamis_matmul_experts_options routed = {sizeof routed, 0, 0, bias};
    if (!experts)
        return exec ? tamis_matmul(context, exec, weights, input, output, &plain)
                    : tamis_matmul_workspace(context, weights, input, output, &plain, bytes);
    return exec ? tamis_matmul_experts(context, exec, weights, experts, ids, input, output, &routed)
                : tamis_matmul_experts_workspace(context, weights, experts, ids, input, output, &routed,
                                                 bytes);
}

static void run_in_graph(const struct call *call, tamis_exec exec) {
#if TAMIS_CUDA
    struct capture capture = capture_begin();
    exec.stream = capture.stream;
    capture_end(&capture, call->output.context, call_run(call, &exec, NULL));
    capture_replay(&capture);
    capture_replay(&capture); // a bias must not be added twice
    capture_destroy(&capture);
#else
    (void)call, (void)exec;
#endif
}

// The workspace is poison, misaligned, and of exactly the size that the query gives, which it returns.
static size_t call_finish(const struct call *call) {
    enum { GUARD_BYTES = 256 };
    tamis_context *context = call->output.context;
    size_t bytes = 0;
    assert_ok(context, call_run(call, NULL, &bytes));
    uint8_t *workspace = device_filled(context, 1 + bytes + GUARD_BYTES, POISON);
    const tamis_exec exec = TAMIS_EXEC(NULL, workspace + 1, bytes);
    if (call->shape.in_graph)
        run_in_graph(call, exec);
    else
        assert_ok(context, call_run(call, &exec, NULL));
    mirror_download(&call->output);
    assert_device_poison(context, workspace + 1 + bytes, GUARD_BYTES);
    tamis_free(context, workspace);
    return bytes;
}

// The same product from an F32 input to an F32 output, with no bias.
static struct mirror product_in_f32(const struct call *call) {
    tamis_context *context = call->output.context;
    const tamis_array *input = &call->input.array, *output = &call->output.array;
    struct call plain = *call;
    plain.has_bias = false;
    plain.input = mirror_create(context, TAMIS_F32, input->rows, input->columns, LAYOUT_EXACT);
    plain.output = mirror_create(context, TAMIS_F32, output->rows, output->columns, LAYOUT_EXACT);
    for (int64_t row = 0; row < input->rows; row++)
        for (int64_t column = 0; column < input->columns; column++)
            ((float *)mirror_row(&plain.input, row))[column] = element(&call->input, row, column);
    mirror_upload(&plain.input);
    call_finish(&plain);
    mirror_destroy(&plain.input);
    return plain.output;
}

static float bias_of(const struct call *call, int64_t row, int64_t column) {
    const int32_t id =
        call->shape.experts ? ((int32_t *)mirror_row(&call->ids, row / CHOSEN))[row % CHOSEN] : 0;
    return call->has_bias && id >= 0 && id < call->bias.array.rows ? element(&call->bias, id, column) : 0;
}

// For a value that is 0 or normal in every type, and has at most 8 significant bits.
static void set_exact(const struct mirror *array, int64_t row, int64_t column, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t half = value != 0 ? (bits >> 16 & 0x8000) | ((bits >> 13 & 0x3ffff) - (112 << 10)) : 0;
    if (array->array.type == TAMIS_F32)
        ((float *)mirror_row(array, row))[column] = value;
    else
        ((uint16_t *)mirror_row(array, row))[column] =
            (uint16_t)(array->array.type == TAMIS_F16 ? half : bits >> 16);
}

// Small integers times powers of two give sums that are exact in any order, so a GPU may choose any kernels.
static void make_exact(const struct call *call) {
    const struct mirror *weights = &call->weights, *input = &call->input;
    uint64_t seed = 9;
    for (int64_t row = 0; row < weights->array.rows; row++) {
        uint8_t *bytes = mirror_row(weights, row);
        for (int64_t i = 0; weights->array.type != TAMIS_Q8_0 && i < weights->array.columns; i++)
            set_exact(weights, row, i, (float)(random_bits(&seed) % 255) / 1024);
        for (size_t at = 0; weights->array.type == TAMIS_Q8_0 && at < weights->row_bytes; at += 34)
            memcpy(bytes + at, &(uint16_t){0x1400}, sizeof(uint16_t)); // a scale of 2^-10
    }
    // A run of 32 has 127 as its largest, so that rounding it to 8 bits changes nothing.
    for (int64_t row = 0; row < input->array.rows; row++)
        for (int64_t i = 0; i < input->array.columns; i++)
            set_exact(input, row, i, i % 32 ? (float)(random_bits(&seed) % 63) - 31 : 127);
    mirror_upload(weights);
    mirror_upload(input);
}

// Returns the workspace that it took.
static size_t check(tamis_context *context, struct shape shape, tamis_type input, tamis_type output,
                    tamis_type bias) {
    struct call call = call_create(context, shape, input, output, bias);
    if (context_on_gpu(context))
        make_exact(&call);
    struct mirror sums = product_in_f32(&call);
    const size_t bytes = call_finish(&call);
    for (int64_t row = 0; row < sums.array.rows; row++)
        for (int64_t column = 0; column < shape.rows; column++) {
            assert_true(isfinite(element(&sums, row, column)));
            assert_element(&call.output, row, column,
                           element(&sums, row, column) + bias_of(&call, row, column));
        }
    mirror_destroy(&sums);
    call_destroy(&call);
    return bytes;
}

static void small_products_of_every_three_types(void **state) {
    static const struct shape shapes[] = {
        {.rows = 37, .columns = 96, .tokens = 1},
        {.rows = 5, .columns = 13, .tokens = 7},
        {.rows = 21, .columns = 64, .tokens = 6, .experts = 4},
        {.rows = 9, .columns = 32, .tokens = 2, .experts = 5, .input_for_each_choice = true}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (size_t types = 0; types < 36; types++)
            check(*state, shapes[i], float_types[types % 3], float_types[types / 3 % 3],
                  types < 27 ? float_types[types / 9] : NO_BIAS);
}

static void rows_of_several_tiles(void **state) {
    check(*state, (struct shape){.rows = 4100, .columns = 32, .tokens = 3}, TAMIS_F16, TAMIS_BF16, TAMIS_F16);
    check(*state, (struct shape){.rows = 3, .columns = 4128, .tokens = 3}, TAMIS_BF16, TAMIS_F32, TAMIS_BF16);
}

// A GPU's kernels read and write the types themselves, each in its own way.
static void every_route_takes_every_three_types(void **state) {
    tamis_context *context = *state;
    if (!context_on_gpu(context))
        skip();
    static const struct shape shapes[] = {{132, 1088, 43, .packed = true},
                                          {37, 1088, 19, .packed = false},
                                          {40, 520, 9, .packed = true, .float_weights = TAMIS_F16},
                                          {21, 77, 9, .float_weights = TAMIS_BF16}};
    FOR_EACH_ROUTE(route, context, ALL_ROUTES & ~(1 << ROUTE_WITHOUT_BLAS)) {
        route_enter(context, route);
        for (size_t i = 0; i < COUNT_OF(shapes); i++)
            for (size_t types = 0; types < 18; types++)
                check(context, shapes[i], float_types[types % 3], float_types[types / 3 % 3],
                      types < 9 ? float_types[(types + types / 3) % 3] : NO_BIAS);
        route_leave(context);
    }
}

// The matvec cuts these into panels that add up in the output, which must then be F32.
static void rows_longer_than_one_launch_takes(void **state) {
    tamis_context *context = *state;
    if (!context_on_gpu(context))
        skip();
    check(context, (struct shape){.rows = 3, .columns = 65536 + 64, .tokens = 1}, TAMIS_BF16, TAMIS_F16,
          TAMIS_F16);
}

static void any_size_may_be_zero(void **state) {
    for (int64_t experts = 0; experts < 3; experts += 2) {
        check(*state, (struct shape){.rows = 4, .columns = 32, .experts = experts}, TAMIS_F16, TAMIS_F16,
              TAMIS_F16);
        check(*state, (struct shape){.columns = 32, .tokens = 2, .experts = experts}, TAMIS_F16, TAMIS_F16,
              TAMIS_F16);
        check(*state, (struct shape){.rows = 4, .tokens = 2, .experts = experts}, TAMIS_F16, TAMIS_F16,
              TAMIS_F16);
    }
}

static void small_chunks_of_tokens(void **state) {
    tamis_context *context = *state;
    context->forced.small_launches = true;
    check(context, (struct shape){.rows = 33, .columns = 64, .tokens = 13}, TAMIS_BF16, TAMIS_F16, TAMIS_F32);
    for (int each = 0; each < 2; each++) {
        const struct shape shape = {33, 64, 13, 4, .input_for_each_choice = each};
        check(context, shape, TAMIS_F16, TAMIS_F32, TAMIS_BF16);
        check(context, shape, TAMIS_F32, TAMIS_BF16, TAMIS_F16);
    }
    context->forced.small_launches = false;
}

static void the_workspace_is_bounded(void **state) {
    for (int64_t experts = 0; experts < 3; experts += 2) {
        struct call call =
            call_create(*state, (struct shape){64, 64, 1, .experts = experts}, TAMIS_F16, TAMIS_F16, NO_BIAS);
        struct call huge = call;
        huge.ids.array.rows = huge.input.array.rows = INT64_C(1) << 40;
        huge.output.array.rows <<= 40;
        size_t bytes = SIZE_MAX;
        assert_ok(*state, call_run(&huge, NULL, &bytes));
        assert_in_range(bytes, 1, 1 << 30);
        call_destroy(&call);
    }
}

static void a_gpu_keeps_to_its_limit_and_can_be_captured(void **state) {
    if (!context_on_gpu(*state))
        skip();
    for (uint64_t limit = 4096; limit < 1 << 22; limit *= 7) {
        const struct shape shape = {130, 256, 301, .workspace_limit = limit};
        assert_in_range(check(*state, shape, TAMIS_BF16, TAMIS_BF16, TAMIS_F32), 0, limit);
    }
    for (int64_t experts = 0; experts < 8; experts += 4) {
        check(*state, (struct shape){70, 256, 1, experts, .in_graph = true}, TAMIS_F32, TAMIS_F32, TAMIS_F16);
        check(*state, (struct shape){70, 256, 1100, experts, .in_graph = true}, TAMIS_BF16, TAMIS_BF16,
              TAMIS_BF16);
    }
}

static void a_wrong_bias_is_refused(void **state) {
    for (int64_t experts = 0; experts < 3; experts += 2) {
        struct call call = call_create(*state, (struct shape){8, 32, 2, .experts = experts}, TAMIS_F16,
                                       TAMIS_F16, TAMIS_F32);
        struct call wrong[] = {call, call, call, call};
        wrong[0].bias.array.type = TAMIS_I32;
        wrong[1].bias.array.rows++;
        wrong[2].bias.array.columns--;
        wrong[3].bias.array.data = NULL;
        for (size_t i = 0; i < COUNT_OF(wrong); i++) {
            assert_int_equal(call_run(&wrong[i], &(tamis_exec)TAMIS_EXEC(NULL, NULL, 0), NULL),
                             i ? TAMIS_INVALID_ARGUMENT : TAMIS_UNSUPPORTED);
            assert_contains(tamis_context_error(*state), "bias");
        }
        call_destroy(&call);
    }
}

// It destroys the weights.
static void check_dequantizing(struct mirror weights) {
    const int64_t rows = weights.array.rows, columns = weights.array.columns;
    for (size_t i = 1; i < COUNT_OF(float_types); i++) {
        struct mirror output = mirror_create(weights.context, float_types[i], rows, columns, LAYOUT_PADDED);
        assert_ok(weights.context,
                  tamis_dequantize(weights.context, NULL, &weights.array, &output.array, NULL));
        mirror_download(&output);
        for (int64_t at = 0; at < rows * columns; at++)
            assert_element(&output, at / columns, at % columns,
                           element(&weights, at / columns, at % columns));
        mirror_destroy(&output);
    }
    mirror_destroy(&weights);
}

static void small_tables_dequantize_to_16_bits(void **state) {
    FOR_EACH_TYPE(type) {
        check_dequantizing(random_array(*state, type->type, 2, 4096 + type->block_weights, LAYOUT_PADDED));
    }
}

// Every sign, exponent and kept mantissa, at a tie for either type and on both sides of it.
static void every_kind_of_float_rounds_to_the_nearest(void **state) {
    static const uint32_t low_bits[] = {0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xffff};
    const struct mirror floats = mirror_create(*state, TAMIS_F32, COUNT_OF(low_bits), 1 << 16, LAYOUT_EXACT);
    for (uint32_t row = 0; row < COUNT_OF(low_bits); row++)
        for (uint32_t high = 0; high < 1 << 16; high++)
            memcpy((float *)mirror_row(&floats, row) + high, &(uint32_t){high << 16 | low_bits[row]},
                   sizeof(float));
    mirror_upload(&floats);
    check_dequantizing(floats);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_products_of_every_three_types),
        cmocka_unit_test(rows_of_several_tiles),
        cmocka_unit_test(every_route_takes_every_three_types),
        cmocka_unit_test(rows_longer_than_one_launch_takes),
        cmocka_unit_test(any_size_may_be_zero),
        cmocka_unit_test(small_chunks_of_tokens),
        cmocka_unit_test(the_workspace_is_bounded),
        cmocka_unit_test(a_gpu_keeps_to_its_limit_and_can_be_captured),
        cmocka_unit_test(a_wrong_bias_is_refused),
        cmocka_unit_test(small_tables_dequantize_to_16_bits),
        cmocka_unit_test(every_kind_of_float_rounds_to_the_nearest),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
