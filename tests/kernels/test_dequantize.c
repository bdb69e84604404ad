// tamis_dequantize and embedding, bit for bit against an independent decoder, and the conversions to and from
// f16.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"
#include "format/floats.h"
#include "ops/dequantize/dequantize.h"
#include "support/products.h"
#include "support/weights.h"

static bool same_float(float a, float b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

// Uploads the weights, and returns the downloaded output.
static struct mirror dequantize(const struct mirror *weights, enum layout layout) {
    tamis_context *context = weights->context;
    const struct mirror output =
        mirror_create(context, TAMIS_F32, weights->array.rows, weights->array.columns, layout);
    mirror_upload(weights);
    assert_ok(context, tamis_dequantize(context, NULL, &weights->array, &output.array, NULL));
    mirror_download(&output);
    return output;
}

// It destroys the weights.
static void check_decoding(struct mirror weights, enum layout layout) {
    struct mirror output = dequantize(&weights, layout);
    const tamis_array *array = &weights.array;
    for (int64_t row = 0; row < array->rows; row++) {
        const float *values = mirror_row(&output, row);
        const void *blocks = mirror_row(&weights, row);
        for (int64_t column = 0; column < array->columns; column++) {
            const float expected = decode_weight(array->type, blocks, column);
            if (!same_float(values[column], expected))
                fail_msg("%s %" PRId64 " x %" PRId64 ", row %" PRId64 ", column %" PRId64 ": %a, not %a",
                         tamis_type_name(array->type), array->rows, array->columns, row, column,
                         values[column], expected);
        }
    }
    mirror_destroy(&output);
    mirror_destroy(&weights);
}

static void check_random(tamis_context *context, tamis_type type, int64_t rows, int64_t columns,
                         enum layout layout) {
    const struct mirror weights = mirror_create(context, type, rows, columns, layout);
    fill_weights(&weights, DATA_NORMAL, &(uint64_t){(uint64_t)(rows + columns)});
    check_decoding(weights, layout);
}

static void small_shapes_of_every_format(void **state) {
    static const struct {
        int64_t rows, blocks;
    } shapes[] = {{0, 2}, {2, 0}, {1, 1}, {3, 3}, {131, 5}, {2, 67}};
    FOR_EACH_TYPE(type) {
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            const int64_t columns = shapes[i].blocks * type->block_weights;
            check_random(*state, type->type, shapes[i].rows, columns, LAYOUT_EXACT);
            check_random(*state, type->type, shapes[i].rows, columns, LAYOUT_PADDED);
        }
    }
}

static void many_rows_and_long_rows(void **state) {
    FOR_EACH_TYPE(type) {
        check_random(*state, type->type, 2, (1 << 17) + type->block_weights, LAYOUT_PADDED);
    }
    check_random(*state, TAMIS_Q4_2, 70000, 16, LAYOUT_EXACT);
    check_random(*state, TAMIS_BF16, 70000, 3, LAYOUT_PADDED);
}

// Scales of every kind occur: huge, subnormal, infinite and NaN.
static void arbitrary_bytes(void **state) {
    uint64_t seed = 1;
    FOR_EACH_TYPE(type) {
        const struct mirror weights = mirror_create(*state, type->type, 1024, 256, LAYOUT_EXACT);
        for (size_t at = 0; at < weights.bytes; at++)
            weights.host[at] = (uint8_t)random_bits(&seed);
        check_decoding(weights, LAYOUT_EXACT);
    }
}

// A decoding row of one slot, and `count` - 1 prompt rows of another from position `first`.
static void check_embedding(const struct mirror *table, int32_t first, int32_t count) {
    enum { DECODING_POSITION = 4 };
    tamis_context *context = table->context;
    const int32_t capacity = first + count + DECODING_POSITION;
    int32_t *tokens = zeroed(2 * (size_t)capacity, sizeof *tokens);
    for (int32_t i = 0; i < 2 * capacity; i++)
        tokens[i] = (int32_t)((i * 7 + 3) % table->array.rows);
    const int64_t width = table->array.columns;
    struct mirror output = mirror_create(context, TAMIS_F32, 1, count * width, LAYOUT_PADDED);
    const struct segment list[] = {{1, 0, 1, .position = DECODING_POSITION},
                                   {0, 1, count - 1, .position = first}};
    void *device_list = device_copy_of(context, list, sizeof list);
    void *device_tokens = device_copy_of(context, tokens, sizeof *tokens * 2 * (size_t)capacity);
    const struct embed step = {table->array,      {device_list, NULL, count > 1 ? 2 : 1, count, 1},
                               device_tokens,     capacity,
                               output.array.data, 0};
    if (ON_GPU(context))
        assert_ok(context, embed_gpu(context, NULL, &step));
    else
        embed_cpu(&step);
    mirror_download(&output);
    const float *values = mirror_row(&output, 0);
    for (int64_t at = 0; at < count * width; at++) {
        const int32_t token = tokens[at < width ? capacity + DECODING_POSITION : first + at / width - 1];
        const float expected = decode_weight(table->array.type, mirror_row(table, token), at % width);
        if (!same_float(values[at], expected))
            fail_msg("%s, token %" PRId64 " of %" PRId32 ", column %" PRId64 ": %a, not %a",
                     tamis_type_name(table->array.type), at / width, count, at % width, values[at], expected);
    }
    tamis_free(context, device_list);
    tamis_free(context, device_tokens);
    mirror_destroy(&output);
    free(tokens);
}

static struct mirror random_table(tamis_context *context, tamis_type type, int64_t width) {
    const struct mirror table = mirror_create(context, type, 23, width, LAYOUT_EXACT);
    fill_weights(&table, DATA_NORMAL, &(uint64_t){1});
    return table;
}

static void small_embeddings_of_every_format(void **state) {
    FOR_EACH_TYPE(type) {
        struct mirror table = random_table(*state, type->type, DEQUANTIZE_TILE_COLUMNS + type->block_weights);
        check_embedding(&table, 0, 1);
        check_embedding(&table, 9, 5);
        mirror_destroy(&table);
    }
}

static void embeddings_from_one_token_to_the_largest_batch(void **state) {
    struct mirror table = random_table(*state, TAMIS_Q4_0, 32);
    check_embedding(&table, 0, 1);
    check_embedding(&table, 0, 513);
    check_embedding(&table, 2, 65536);
    mirror_destroy(&table);
}

static void check_chosen_rows(const struct mirror *table, tamis_type id_type) {
    static const int64_t chosen[] = {22, 0, -1, 7, 7, 23, INT32_MIN, INT64_C(1) << 32};
    enum { COUNT = COUNT_OF(chosen) };
    tamis_context *context = table->context;
    const size_t id_bytes = (size_t)tamis_row_bytes(id_type, 1);
    struct mirror ids = mirror_create(context, id_type, 1, COUNT, LAYOUT_EXACT);
    struct mirror output = mirror_create(context, TAMIS_F32, COUNT, table->array.columns, LAYOUT_PADDED);
    for (size_t i = 0; i < COUNT; i++)
        memcpy((uint8_t *)mirror_row(&ids, 0) + i * id_bytes, &chosen[i], id_bytes);
    mirror_upload(&ids);
    tamis_dequantize_options options = TAMIS_DEQUANTIZE_OPTIONS;
    options.rows = &ids.array;
    assert_ok(context, tamis_dequantize(context, NULL, &table->array, &output.array, &options));
    mirror_download(&output);
    for (int64_t row = 0; row < COUNT; row++) {
        const int64_t id = id_bytes == 4 ? (int32_t)chosen[row] : chosen[row];
        const float *values = mirror_row(&output, row);
        for (int64_t column = 0; column < table->array.columns; column++)
            assert_true(same_float(values[column],
                                   id < 0 || id >= table->array.rows
                                       ? 0
                                       : decode_weight(table->array.type, mirror_row(table, id), column)));
    }
    output.array.rows--;
    assert_int_equal(tamis_dequantize(context, NULL, &table->array, &output.array, &options),
                     TAMIS_INVALID_ARGUMENT);
    assert_contains(tamis_context_error(context), "rows");
    output.array.rows++;
    mirror_destroy(&output);
    mirror_destroy(&ids);
}

static void small_choices_of_rows(void **state) {
    static const tamis_type id_types[] = {TAMIS_I32, TAMIS_U32, TAMIS_I64, TAMIS_U64};
    size_t turn = 0;
    FOR_EACH_TYPE(type) {
        struct mirror table = random_table(*state, type->type, DEQUANTIZE_TILE_COLUMNS + type->block_weights);
        check_chosen_rows(&table, id_types[turn++ % COUNT_OF(id_types)]);
        mirror_destroy(&table);
    }
}

static void q4_2_blocks_worked_out_from_the_layout(void **state) {
    static const uint8_t blocks[] = {
        0x00, 0x38, 0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe, // a scale of 0.5
        0x00, 0xc2, 0x0f, 0xf0, 0x88, 0x79, 0xa1, 0x00, 0xff, 0x4c, // a scale of -3
    };
    static const float expected[2][16] = {
        {-4, -3.5F, -3, -2.5F, -2, -1.5F, -1, -0.5F, 0, 0.5F, 1, 1.5F, 2, 2.5F, 3, 3.5F},
        {-21, 24, 24, -21, -0.0F, -0.0F, -3, 3, 21, -6, 24, 24, -21, -21, -12, 12},
    };
    struct mirror weights = mirror_create(*state, TAMIS_Q4_2, 1, 32, LAYOUT_EXACT);
    memcpy(weights.host, blocks, sizeof blocks);
    struct mirror output = dequantize(&weights, LAYOUT_EXACT);
    assert_memory_equal(output.host, expected, sizeof expected);
    mirror_destroy(&output);
    check_decoding(weights, LAYOUT_EXACT);
}

static void every_16_bit_float(void **state) {
    static const tamis_type types[] = {TAMIS_F16, TAMIS_BF16};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const struct mirror weights = mirror_create(*state, types[i], 1, 65536, LAYOUT_EXACT);
        uint16_t *values = mirror_row(&weights, 0);
        for (int bits = 0; bits < 65536; bits++)
            values[bits] = (uint16_t)bits;
        check_decoding(weights, LAYOUT_EXACT);
    }
}

static void assert_rounds_to(float magnitude, int bits) {
    assert_int_equal(f16_from_float(magnitude), bits);
    assert_int_equal(f16_from_float(-magnitude), 0x8000 | bits);
}

static void floats_round_to_the_nearest_even_f16(void **state) {
    (void)state;
    enum { INFINITE = 0x7c00 };
    for (int bits = 0; bits < INFINITE; bits++) {
        const float value = (float)half_value((uint16_t)bits);
        const float next = bits + 1 < INFINITE ? (float)half_value((uint16_t)(bits + 1)) : 65536;
        const float middle = (value + next) / 2;
        assert_rounds_to(value, bits);
        assert_rounds_to(nextafterf(middle, 0), bits);
        assert_rounds_to(middle, bits + bits % 2);
        assert_rounds_to(nextafterf(middle, INFINITY), bits + 1);
    }
    assert_rounds_to(0x1p-149F, 0);
    assert_rounds_to(1e30F, INFINITE);
    assert_rounds_to(INFINITY, INFINITE);
    assert_true(isnan(half_value(f16_from_float(NAN))));
}

static void a_wrong_output_is_refused(void **state) {
    struct operands arrays = operands_create(*state, TAMIS_Q8_0, 2, 32, 2, LAYOUT_EXACT);
    const tamis_array *weights = &arrays.weights.array;
    tamis_array output = arrays.input.array;
    assert_int_equal(tamis_dequantize(*state, NULL, weights, &arrays.output.array, NULL),
                     TAMIS_INVALID_ARGUMENT);
    assert_contains(tamis_context_error(*state), "2 x 32");
    assert_int_equal(tamis_dequantize(*state, NULL, weights, NULL, NULL), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_dequantize(NULL, NULL, weights, &output, NULL), TAMIS_INVALID_ARGUMENT);
    output.data = NULL;
    assert_int_equal(tamis_dequantize(*state, NULL, weights, &output, NULL), TAMIS_INVALID_ARGUMENT);
    output = arrays.input.array;
    output.type = TAMIS_I32;
    assert_int_equal(tamis_dequantize(*state, NULL, weights, &output, NULL), TAMIS_UNSUPPORTED);
    operands_destroy(&arrays);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_shapes_of_every_format),
        cmocka_unit_test(many_rows_and_long_rows),
        cmocka_unit_test(arbitrary_bytes),
        cmocka_unit_test(small_embeddings_of_every_format),
        cmocka_unit_test(embeddings_from_one_token_to_the_largest_batch),
        cmocka_unit_test(small_choices_of_rows),
        cmocka_unit_test(q4_2_blocks_worked_out_from_the_layout),
        cmocka_unit_test(every_16_bit_float),
        cmocka_unit_test(floats_round_to_the_nearest_even_f16),
        cmocka_unit_test(a_wrong_output_is_refused),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
