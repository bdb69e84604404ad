// Products whose indices or offsets do not fit in 32 bits. The weights exist only on the device.
#include <inttypes.h>
#include <stdlib.h>

#include "support/huge.h"
#include "support/products.h"

enum { COLUMNS = 4096 };

// The weights' rows must repeat those of the sample.
static void check_against_sample(const struct operands *sample, tamis_array weights) {
    fill_input(&sample->input, INPUT_ON_GRID, &(uint64_t){1});
    struct operands huge = {.weights.array = weights, .input = sample->input};
    huge.output = mirror_create(sample->output.context, TAMIS_F32, 1, weights.rows, LAYOUT_PADDED);
    multiply(&huge);
    struct expected *products = reference_products(&sample->weights, &sample->input, false);
    const float *output = mirror_row(&huge.output, 0);
    for (int64_t row = 0; row < weights.rows; row++)
        if (!is_within(output[row], products[row % DISTINCT_ROWS]))
            fail_msg("row %" PRId64 ": %.9g, not %.9g", row, output[row],
                     products[row % DISTINCT_ROWS].value);
    free(products);
    mirror_destroy(&huge.output);
}

static void over_two_billion_weights(void **state) {
    tamis_context *context = *state;
    const int64_t rows = 524289, bytes = rows * tamis_row_bytes(TAMIS_Q4_0, COLUMNS);
    require_memory(context, bytes);
    struct operands sample = operands_create(context, TAMIS_Q4_0, DISTINCT_ROWS, COLUMNS, 1, LAYOUT_EXACT);
    uint8_t *data = device_repeated(context, sample.weights.host, (int64_t)sample.weights.bytes, bytes);
    check_against_sample(&sample, (tamis_array)TAMIS_ARRAY(data, TAMIS_Q4_0, rows, COLUMNS));
    operands_destroy(&sample);
    tamis_free(context, data);
}

static void a_row_beyond_four_gibibytes(void **state) {
    static const tamis_type types[] = {TAMIS_Q4_K, TAMIS_Q8_0, TAMIS_F16};
    tamis_context *context = *state;
    const int64_t stride = ((int64_t)1 << 31) + 16;
    const int64_t bytes = 2 * stride + tamis_row_bytes(TAMIS_F16, COLUMNS);
    require_memory(context, bytes);
    uint8_t *data;
    assert_ok(context, tamis_allocate(context, (size_t)bytes, (void **)&data));
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        struct operands sample = operands_create(context, types[i], 3, COLUMNS, 1, LAYOUT_EXACT);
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

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(over_two_billion_weights),
        cmocka_unit_test(a_row_beyond_four_gibibytes),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
