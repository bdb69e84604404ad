// tamis_quantize, read back by the tests' own decoder.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/harness.h"
#include "support/weights.h"

// A row is longer than one piece of work.
enum { ROWS = 12, COLUMNS = 1280, WEIGHTS = ROWS * COLUMNS, GUARD = 0xa5 };

static const struct format {
    tamis_type type;
    float limit;  // the least magnitude that is refused
    double error; // on normal weights, in L2: below what a grid that just spans each slice gives
} formats[] = {
    {TAMIS_F16, 65520, 0.0003},
    {TAMIS_BF16, 0x1.ffp127F, 0.002},
    {TAMIS_Q8_0, 65520.0F * 127, 0.0056},
    {TAMIS_Q4_0, 65520.0F * 8, 0.0845},
    {TAMIS_Q4_1, 65520, 0.076},
    {TAMIS_Q5_0, 65520.0F * 16, 0.042},
    {TAMIS_Q5_1, 65520, 0.037},
    {TAMIS_Q4_K, 65520.0F * 63, 0.073},
    {TAMIS_Q5_K, 65520.0F * 63, 0.036},
    {TAMIS_Q6_K, 65520.0F * 127 * 32, 0.018},
    {0},
};

static float floats[WEIGHTS];
static _Alignas(float) uint8_t blocks[WEIGHTS * sizeof(float)];

static tamis_context *on_cpu(void **state) {
    if (context_on_gpu(*state))
        skip();
    return *state;
}

static void fill_normal(double mean, double deviation) {
    uint64_t seed = 1;
    for (int i = 0; i < WEIGHTS; i++)
        floats[i] = (float)(mean + deviation * random_normal(&seed));
}

static tamis_status quantize(tamis_context *context, tamis_type type) {
    const tamis_array input = TAMIS_ARRAY(floats, TAMIS_F32, ROWS, COLUMNS);
    const tamis_array weights = TAMIS_ARRAY(blocks, type, ROWS, COLUMNS);
    return tamis_quantize(context, NULL, &input, &weights, NULL);
}

// In L2, relative to the floats, less an allowance for each weight.
static void assert_error_within(tamis_context *context, tamis_type type, double bound, double allowance) {
    assert_ok(context, quantize(context, type));
    double misses = 0, squares = 0;
    for (int i = 0; i < WEIGHTS; i++) {
        misses += pow((double)decode_weight(type, blocks, i) - floats[i], 2);
        squares += pow(floats[i], 2);
    }
    if (!(sqrt(misses) <= bound * sqrt(squares) + allowance * sqrt(WEIGHTS)))
        fail_msg("%s: error %g is above %g, from %g on", tamis_type_name(type), sqrt(misses / squares), bound,
                 floats[0]);
}

static void normal_weights_of_any_size_come_back_close(void **state) {
    tamis_context *context = on_cpu(state);
    for (int exponent = -150; exponent <= 12; exponent += exponent < -30 ? 20 : 3) {
        fill_normal(0, ldexp(1, exponent));
        // f16 has nothing finer than 2^-24, so a tiny block can vanish.
        for (const struct format *format = formats; format->limit > 0; format++)
            assert_error_within(context, format->type, format->error, exponent > -8 ? 0 : 0x1p-18);
    }
}

static void zeros_and_constants_come_back(void **state) {
    tamis_context *context = on_cpu(state);
    const double constants[] = {0, 1, -1, 0.37, -0.37, 65504, -65504};
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        fill_normal(constants[i], 0);
        for (const struct format *format = formats; format->limit > 0; format++)
            assert_error_within(context, format->type, 0.004, 0);
    }
}

static void weights_of_one_sign_come_back_close(void **state) {
    tamis_context *context = on_cpu(state);
    for (int sign = -1; sign <= 1; sign += 2) {
        fill_normal(sign, 0.1);
        for (const struct format *format = formats; format->limit > 0; format++)
            assert_error_within(context, format->type, format->error, 0);
    }
}

static void a_lone_weight_is_not_clipped(void **state) {
    tamis_context *context = on_cpu(state);
    fill_normal(0, 0.001);
    for (int i = 0; i < WEIGHTS; i += 257)
        floats[i] = i % 2 ? 100 : -100;
    for (const struct format *format = formats; format->limit > 0; format++)
        assert_error_within(context, format->type, 0.004, 0);
}

// Its scales are powers of two, so it has no limit, and holds few constants closely.
static void mxfp4_is_close_at_any_size_and_keeps_its_own_values(void **state) {
    tamis_context *context = on_cpu(state);
    for (int exponent = -120; exponent <= 125; exponent += 35) {
        fill_normal(0, ldexp(1, exponent));
        assert_error_within(context, TAMIS_MXFP4, 0.114, 0);
    }
    uint64_t seed = 4;
    for (int i = 0; i < WEIGHTS / 32 * 17; i++) // every exponent that cannot overflow, and few large codes
        blocks[i] = (uint8_t)(i % 17 ? random_bits(&seed) & (0x88 | 0x11 * (i / 17 % 8)) : i / 17 % 253U);
    for (int i = 0; i < WEIGHTS; i++)
        floats[i] = decode_weight(TAMIS_MXFP4, blocks, i);
    assert_error_within(context, TAMIS_MXFP4, 0, 0);
}

static void the_limit_is_sharp(void **state) {
    tamis_context *context = on_cpu(state);
    for (const struct format *format = formats; format->limit > 0; format++) {
        uint64_t seed = 2;
        const float largest = nextafterf(format->limit, 0);
        for (int i = 0; i < WEIGHTS; i++)
            floats[i] = largest * (i < COLUMNS ? -1 : (float)(2 * random_uniform(&seed) - 1));
        assert_error_within(context, format->type, 1.5 * format->error, 0);
        floats[WEIGHTS - 1] = -format->limit;
        assert_int_equal(quantize(context, format->type), TAMIS_INVALID_ARGUMENT);
        assert_contains(tamis_context_error(context), tamis_type_name(format->type));
    }
}

static void a_value_that_is_not_finite_is_named(void **state) {
    tamis_context *context = on_cpu(state);
    for (const struct format *format = formats; format->limit > 0; format++) {
        fill_normal(0, 1);
        floats[WEIGHTS - 1] = -INFINITY;
        assert_int_equal(quantize(context, format->type), TAMIS_INVALID_ARGUMENT);
        assert_contains(tamis_context_error(context), "an infinity");
        floats[COLUMNS] = NAN;
        assert_int_equal(quantize(context, format->type), TAMIS_INVALID_ARGUMENT);
        assert_contains(tamis_context_error(context), "a NaN");
    }
}

// Short rows, spaced apart, on three threads, against whole rows on one thread of the portable code.
static void a_block_depends_only_on_its_floats(void **state) {
    (void)on_cpu(state);
    tamis_context *threaded = backend_context(3, 0), *plain = cpu_context();
    plain->cpu.threads = 1;
    plain->cpu.instructions = INSTRUCTIONS_PORTABLE;
    uint64_t seed = 3;
    for (int i = 0; i < WEIGHTS; i++)
        floats[i] = i / 32 % 7 == 3 ? copysignf(0, (float)random_normal(&seed))
                                    : (float)ldexp(random_normal(&seed) + i / 64 % 3, 10 - i / 256);
    static _Alignas(float) uint8_t spaced[sizeof blocks];
    for (const struct format *format = formats; format->limit > 0; format++) {
        assert_ok(plain, quantize(plain, format->type));
        const int columns = COLUMNS - type_find(format->type)->block_weights;
        const int64_t stride = tamis_row_bytes(format->type, COLUMNS),
                      used = tamis_row_bytes(format->type, columns);
        tamis_array input = TAMIS_ARRAY(floats, TAMIS_F32, ROWS, columns);
        tamis_array weights = TAMIS_ARRAY(memset(spaced, GUARD, sizeof spaced), format->type, ROWS, columns);
        input.row_stride = COLUMNS * sizeof(float);
        weights.row_stride = stride;
        assert_ok(threaded, tamis_quantize(threaded, NULL, &input, &weights, NULL));
        for (int row = 0; row < ROWS; row++)
            memset(blocks + row * stride + used, GUARD, (size_t)(stride - used));
        assert_memory_equal(spaced, blocks, (size_t)(ROWS * stride));
    }
    tamis_context_destroy(threaded);
    tamis_context_destroy(plain);
}

static void wrong_calls_are_refused(void **state) {
    tamis_context *context = *state;
    if (context_on_gpu(context)) {
        assert_int_equal(quantize(context, TAMIS_Q4_K), TAMIS_UNSUPPORTED);
        assert_contains(tamis_context_error(context), "CPU context");
        return;
    }
    assert_int_equal(quantize(context, TAMIS_Q2_K), TAMIS_UNSUPPORTED);
    assert_contains(tamis_context_error(context), "Q2_K can be read but not written");
    assert_int_equal(quantize(NULL, TAMIS_Q4_K), TAMIS_INVALID_ARGUMENT);
    const tamis_array halves = TAMIS_ARRAY(floats, TAMIS_F16, 1, 256),
                      row = TAMIS_ARRAY(blocks, TAMIS_Q4_K, 1, 256);
    assert_int_equal(tamis_quantize(context, NULL, &halves, &row, NULL), TAMIS_UNSUPPORTED);
    const tamis_array pairs[][2] = {
        {TAMIS_ARRAY(floats, TAMIS_F32, 2, 256), TAMIS_ARRAY(blocks, TAMIS_Q4_K, 1, 256)},
        {TAMIS_ARRAY(floats, TAMIS_F32, 1, 288), TAMIS_ARRAY(blocks, TAMIS_Q4_K, 1, 288)},
        {TAMIS_ARRAY(NULL, TAMIS_F32, 1, 256), TAMIS_ARRAY(blocks, TAMIS_Q4_K, 1, 256)},
        {TAMIS_ARRAY(floats, TAMIS_F32, 1, 256), TAMIS_ARRAY(NULL, TAMIS_Q4_K, 1, 256)},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        assert_int_equal(tamis_quantize(context, NULL, &pairs[i][0], &pairs[i][1], NULL),
                         TAMIS_INVALID_ARGUMENT);
    const tamis_array empty[] = {TAMIS_ARRAY(NULL, TAMIS_F32, 3, 0), TAMIS_ARRAY(NULL, TAMIS_Q4_K, 3, 0)};
    const tamis_quantize_options options = TAMIS_QUANTIZE_OPTIONS;
    assert_ok(context, tamis_quantize(context, NULL, &empty[0], &empty[1], &options));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(normal_weights_of_any_size_come_back_close),
        cmocka_unit_test(zeros_and_constants_come_back),
        cmocka_unit_test(weights_of_one_sign_come_back_close),
        cmocka_unit_test(a_lone_weight_is_not_clipped),
        cmocka_unit_test(mxfp4_is_close_at_any_size_and_keeps_its_own_values),
        cmocka_unit_test(the_limit_is_sharp),
        cmocka_unit_test(a_value_that_is_not_finite_is_named),
        cmocka_unit_test(a_block_depends_only_on_its_floats),
        cmocka_unit_test(wrong_calls_are_refused),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
