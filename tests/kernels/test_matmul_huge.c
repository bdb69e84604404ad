// Products whose indices or offsets do not fit in 32 bits. The weights exist only on the device.
#include <stdlib.h>

#include "support/huge.h"
#include "support/products.h"

enum { COLUMNS = 4096, TOKENS = 3 };

// The third row is then beyond 4 GiB.
static const int64_t stride = ((int64_t)1 << 31) + 16;

static struct operands sample_of(tamis_context *context, tamis_type type, int64_t rows, int64_t tokens) {
    const struct operands sample = operands_create(context, type, rows, COLUMNS, tokens, LAYOUT_EXACT);
    operands_refill(&sample, DATA_EXACT);
    return sample;
}

// The weights' rows must repeat those of the sample. One token is tried, and then all.
static void check_against_sample(const struct operands *sample, tamis_array weights) {
    tamis_context *context = sample->output.context;
    const unsigned rounding = allowed_rounding(&sample->weights, &sample->input, DATA_EXACT);
    struct expected *products = reference_products(&sample->weights, &sample->input, rounding);
    for (int64_t tokens = 1; tokens <= TOKENS; tokens += TOKENS - 1) {
        struct operands huge = {.weights.array = weights, .input = sample->input};
        huge.input.array.rows = tokens;
        huge.output = mirror_create(context, TAMIS_F32, tokens, weights.rows, LAYOUT_PADDED);
        FOR_EACH_ROUTE(route, context, tokens == 1 ? ONLY_PLANNED : UNSPLIT_ROUTES) {
            multiply(route, &huge);
            check_output(route, &huge, products, rounding);
        }
        mirror_destroy(&huge.output);
    }
    free(products);
}

static void over_two_billion_weights(void **state) {
    tamis_context *context = *state;
    const int64_t rows = 524289, bytes = rows * tamis_row_bytes(TAMIS_Q4_0, COLUMNS);
    require_memory(context, bytes);
    struct operands sample = sample_of(context, TAMIS_Q4_0, DISTINCT_ROWS, TOKENS);
    uint8_t *data = device_repeated(context, sample.weights.host, (int64_t)sample.weights.bytes, bytes);
    check_against_sample(&sample, (tamis_array)TAMIS_ARRAY(data, TAMIS_Q4_0, rows, COLUMNS));
    operands_destroy(&sample);
    tamis_free(context, data);
}

static void a_row_beyond_four_gibibytes(void **state) {
    static const tamis_type types[] = {TAMIS_Q4_K, TAMIS_Q8_0, TAMIS_F16};
    tamis_context *context = *state;
    const int64_t bytes = 2 * stride + tamis_row_bytes(TAMIS_F16, COLUMNS);
    require_memory(context, bytes);
    uint8_t *data;
    assert_ok(context, tamis_allocate(context, (size_t)bytes, (void **)&data));
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        struct operands sample = sample_of(context, types[i], 3, TOKENS);
        for (int64_t row = 0; row < 3; row++)
            assert_ok(context, tamis_copy(context, data + row * stride, mirror_row(&sample.weights, row),
                                          sample.weights.row_bytes));
        tamis_array weights = TAMIS_ARRAY(data, types[i], 3, COLUMNS);
        weights.row_stride = stride;
        check_against_sample(&sample, weights);
        operands_destroy(&sample);
    }
    tamis_free(context, data);
}

// Copies the host's rows to or from rows on the device that are a stride apart.
static void copy_rows(const struct mirror *mirror, uint8_t *device, bool upload) {
    for (int64_t row = 0; row < mirror->array.rows; row++) {
        void *host = mirror_row(mirror, row), *far = device + row * stride;
        assert_ok(mirror->context,
                  tamis_copy(mirror->context, upload ? far : host, upload ? host : far, mirror->row_bytes));
    }
}

// Each token's output lies just after its input.
static void check_distant_tokens(tamis_context *context, tamis_type type, uint8_t *data) {
    struct operands sample = sample_of(context, type, 19, TOKENS), huge = sample;
    huge.input.array.data = data;
    huge.output.array.data = data + sample.input.row_bytes;
    huge.input.array.row_stride = huge.output.array.row_stride = stride;
    copy_rows(&sample.input, data, true);
    const unsigned rounding = allowed_rounding(&sample.weights, &sample.input, DATA_EXACT);
    struct expected *products = reference_products(&sample.weights, &sample.input, rounding);
    FOR_EACH_ROUTE(route, context, ALL_ROUTES) {
        const size_t bytes = workspace_on(route, &huge);
        const tamis_exec exec = TAMIS_EXEC(NULL, device_filled(context, bytes, POISON), bytes);
        mirror_poison(&sample.output);
        copy_rows(&sample.output, huge.output.array.data, true);
        assert_ok(context, call_matmul(route, &huge, &exec));
        copy_rows(&sample.output, huge.output.array.data, false);
        check_output(route, &sample, products, rounding);
        tamis_free(context, exec.workspace);
    }
    free(products);
    operands_destroy(&sample);
}

static void a_token_beyond_four_gibibytes(void **state) {
    const int64_t bytes = (TOKENS - 1) * stride + 2 * tamis_row_bytes(TAMIS_F32, COLUMNS);
    require_memory(*state, bytes);
    uint8_t *data;
    assert_ok(*state, tamis_allocate(*state, (size_t)bytes, (void **)&data));
    check_distant_tokens(*state, TAMIS_Q4_K, data);
    check_distant_tokens(*state, TAMIS_F32, data);
    tamis_free(*state, data);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(over_two_billion_weights),
        RECORDED_TEST(a_row_beyond_four_gibibytes),
        RECORDED_TEST(a_token_beyond_four_gibibytes),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
