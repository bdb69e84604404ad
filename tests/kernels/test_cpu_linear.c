// What is particular to the CPU's products: the edges of tiles, strips and batches, integer sums at their
// limits, a token's bits in any company, and the agreement of instruction sets.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/host.h"
#include "ops/matmul/linear_cpu.h"
#include "support/linears.h"
#include "support/products.h"
#include "support/weights.h"

// On each instruction set that the host has. The input is one that 8 bits hold.
static void check_unrounded(const struct operands *operands) {
    struct cpu_settings *cpu = &operands->output.context->cpu;
    struct expected *products = reference_products(&operands->weights, &operands->input, 0);
    for (enum instruction_set set = INSTRUCTIONS_PORTABLE; set <= host_instruction_set(); set++) {
        cpu->instructions = set;
        multiply(&routes[ROUTE_PLANNED], operands);
        check_output(&routes[ROUTE_PLANNED], operands, products, 0);
    }
    free(products);
}

static void around_a_tile_and_a_batch(void **state) {
    const int64_t tokens[] = {1, 5, 6, 7, 128, 129, 130};
    FOR_EACH_TYPE(type) {
        for (size_t i = 0; i < COUNT_OF(tokens); i++) {
            const int64_t rows = 30 + (int64_t)i, columns = 256 + (2 * (int64_t)i + 1) * type->block_weights;
            struct operands operands = operands_create(*state, type->type, rows, columns, tokens[i],
                                                       i % 2 ? LAYOUT_EXACT : LAYOUT_PADDED);
            fill_input(&operands.input, DATA_ON_GRID, &(uint64_t){1});
            check_unrounded(&operands);
            operands_destroy(&operands);
        }
    }
}

// A block of one repeated byte has the same integer throughout, or two in turn. These bytes give every
// format's least and greatest, except that f16 scales must stay as they were, finite and not 0.
// So does MXFP4's exponent, its odd byte.
static void repeat_in_integers(const struct type_info *type, uint8_t *block, uint8_t byte) {
    const uint16_t not_a_number = 0xffff;
    for (int at = type->block_bytes % 2; at < type->block_bytes; at += sizeof not_a_number) {
        uint8_t before[sizeof not_a_number];
        memcpy(before, block + at, sizeof before);
        memcpy(block + at, &not_a_number, sizeof not_a_number);
        if (isfinite(decode_weight(type->type, block, 0)))
            memset(block + at, byte, sizeof before);
        else
            memcpy(block + at, before, sizeof before);
    }
}

// Every pattern of signs over four columns, all rounding to 127, from pattern `first` on.
static void fill_signs(const struct mirror *input, int64_t first) {
    for (int64_t token = 0; token < input->array.rows; token++)
        for (int column = 0; column < input->array.columns; column++)
            ((float *)mirror_row(input, token))[column] = (first + token) >> column % 4 & 1 ? -127 : 127;
    mirror_upload(input);
}

static void check_extreme_integers(tamis_context *context, int64_t tokens) {
    const uint8_t bytes[] = {0x00, 0xff, 0x7f, 0x80};
    enum { COLUMNS = 256 };
    FOR_EACH_TYPE(type) {
        if (!info_has_blocks(type))
            continue;
        struct operands operands =
            operands_create(context, type->type, COUNT_OF(bytes), COLUMNS, tokens, LAYOUT_EXACT);
        for (size_t row = 0; row < COUNT_OF(bytes); row++)
            for (int block = 0; block < COLUMNS / type->block_weights; block++)
                repeat_in_integers(
                    type, (uint8_t *)mirror_row(&operands.weights, (int64_t)row) + block * type->block_bytes,
                    bytes[row]);
        mirror_upload(&operands.weights);
        for (int64_t first = 0; first < 16; first += tokens) {
            fill_signs(&operands.input, first);
            check_unrounded(&operands);
        }
        operands_destroy(&operands);
    }
}

static void extreme_integers_are_summed_exactly(void **state) {
    check_extreme_integers(*state, 1);
    check_extreme_integers(*state, 28);
}

static void assert_same_bits(tamis_context *context, const struct linear_case *test) {
    struct linear_fixture fixtures[2];
    for (int i = 0; i < 2; i++) {
        fixtures[i] = linear_fixture_create(context, test);
        fill_input(&fixtures[i].input, DATA_NORMAL, &(uint64_t){1});
        context->cpu.instructions = i ? INSTRUCTIONS_VNNI : INSTRUCTIONS_AVX2;
        linear_fixture_run(&routes[ROUTE_PLANNED], &fixtures[i]);
    }
    assert_mirrors_equal(&fixtures[0].output, &fixtures[1].output);
    linear_fixture_destroy(&fixtures[0]);
    linear_fixture_destroy(&fixtures[1]);
}

// Every remainder of a tile of tokens, and of a group of short blocks.
static void vnni_gives_the_bits_of_avx2(void **state) {
    if (host_instruction_set() < INSTRUCTIONS_VNNI) {
        print_message("skipped: this processor has no AVX-512 VNNI\n");
        skip();
    }
    FOR_EACH_TYPE(type) {
        for (int64_t tokens = 1; tokens <= (stands_for_a_kind(type->type) ? 20 : 4); tokens++) {
            const struct linear_case test = {tokens % 3 ? LINEAR_ADD : LINEAR_GATE,
                                             ALL_FEATURES,
                                             512 + tokens % 16 * type->block_weights,
                                             tokens,
                                             {{type->type, 49}, {type->type, 49}}};
            assert_same_bits(*state, &test);
        }
    }
}

// Runs the step in batches of up to so many tokens, on the output as it was at first.
static float *run_in_batches(const struct cpu_settings *cpu, const struct linear_fixture *fixture,
                             const float *before, int64_t tokens) {
    memcpy(fixture->output.device, before, fixture->output.bytes);
    for (int64_t first = 0; first < fixture->step.tokens; first += tokens) {
        const struct linear part = linear_tokens(&fixture->step, first, tokens);
        void *scratch = device_filled(fixture->output.context, linear_cpu_scratch_bytes(&part), POISON);
        linear_cpu(cpu, &part, scratch);
        tamis_free(fixture->output.context, scratch);
    }
    return memcpy(zeroed(fixture->output.bytes, 1), fixture->output.device, fixture->output.bytes);
}

static void check_any_company(tamis_context *context, const struct linear_case *test) {
    static const int64_t batches[] = {1, 2, 3, 4, 5, 7, 16};
    struct linear_fixture fixture = linear_fixture_create(context, test);
    fill_input(&fixture.input, DATA_NORMAL, &(uint64_t){1});
    linear_fixture_run(&routes[ROUTE_PLANNED], &fixture);
    assert_true(isfinite(*fixture.step.output) && *fixture.step.output != 0);
    float *before = memcpy(zeroed(fixture.output.bytes, 1), fixture.output.device, fixture.output.bytes);
    struct cpu_settings cpu = context->cpu;
    for (cpu.instructions = INSTRUCTIONS_PORTABLE; cpu.instructions <= host_instruction_set();
         cpu.instructions++) {
        cpu.threads = 1;
        float *expected = run_in_batches(&cpu, &fixture, before, test->tokens);
        for (size_t i = 0; i < COUNT_OF(batches); i++) {
            cpu.threads = 1 + (int)i % 3;
            float *outputs = run_in_batches(&cpu, &fixture, before, batches[i]);
            if (memcmp((const void *)outputs, (const void *)expected, fixture.output.bytes) != 0)
                record_failure("%s, %d columns, %s: batches of %d differ from one of %d",
                               tamis_type_name(test->matrices[0].type), (int)test->columns,
                               instruction_set_name(cpu.instructions), (int)batches[i], (int)test->tokens);
            free(outputs);
        }
        free(expected);
    }
    free(before);
    linear_fixture_destroy(&fixture);
}

// With every finish, whole and partial groups and strips, rows with and without gaps, and matrices of mixed
// types.
static void a_token_has_the_same_bits_in_any_company(void **state) {
    FOR_EACH_TYPE(type) {
        const tamis_type t = type->type;
        const int64_t block = type->block_weights;
        const struct linear_case tests[] = {
            {LINEAR_GATE, NORM | BIAS, 512 + 3 * block, 17, {{t, 70}, {t, 70}}},
            {LINEAR_ADD, PADDED, 1024 + 13 * block, 17, {{t, 37}}},
            {LINEAR_STORE, ALL_FEATURES, 768, 9, {{t, 33}, {TAMIS_F16, 5}, {TAMIS_Q6_K, 64}}},
            {LINEAR_STORE, 0, block, 129, {{t, 35}}},
        };
        for (size_t i = 0; i < COUNT_OF(tests); i++)
            check_any_company(*state, &tests[i]);
    }
}

// Short enough for an emulator. A group and a part of one, and a tile of tokens and one more.
static void small_steps_have_the_same_bits_in_any_company(void **state) {
    FOR_EACH_TYPE(type) {
        const struct linear_case test = {LINEAR_STORE,
                                         BIAS,
                                         256 + (type->block_weights < 256 ? 5 * type->block_weights : 256),
                                         7,
                                         {{type->type, 9}}};
        check_any_company(*state, &test);
    }
}

static void threads_do_not_change_the_bits(void **state) {
    tamis_context *context = *state;
    FOR_EACH_KIND_OF_TYPE(type) {
        struct operands one = operands_create(context, type->type, 200, 512, 17, LAYOUT_EXACT);
        struct operands five = operands_create(context, type->type, 200, 512, 17, LAYOUT_EXACT);
        context->cpu.threads = 1;
        multiply(&routes[ROUTE_PLANNED], &one);
        context->cpu.threads = 5;
        multiply(&routes[ROUTE_PLANNED], &five);
        assert_mirrors_equal(&one.output, &five.output);
        operands_destroy(&one);
        operands_destroy(&five);
    }
}

static void scratch_suffices_for_fewer_tokens(void **state) {
    (void)state;
    const float norm = 1; // only its presence matters
    FOR_EACH_TYPE(type) {
        struct linear step = {.matrices = {{.rows = 1, .type = type->type}, {.rows = 1, .type = TAMIS_F16}},
                              .columns = 4096,
                              .norm = &norm};
        for (step.matrix_count = 1; step.matrix_count <= 2; step.matrix_count++) {
            size_t previous = 0;
            for (step.tokens = 1; step.tokens <= 300; step.tokens++) {
                assert_true(linear_cpu_scratch_bytes(&step) >= previous);
                previous = linear_cpu_scratch_bytes(&step);
            }
        }
    }
}

static int open_cpu(void **state) {
    *state = cpu_context();
    return 0;
}

int main(int argc, char **argv) {
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(around_a_tile_and_a_batch),
        cmocka_unit_test(extreme_integers_are_summed_exactly),
        cmocka_unit_test(vnni_gives_the_bits_of_avx2),
        RECORDED_TEST(a_token_has_the_same_bits_in_any_company),
        RECORDED_TEST(small_steps_have_the_same_bits_in_any_company),
        cmocka_unit_test(threads_do_not_change_the_bits),
        cmocka_unit_test(scratch_suffices_for_fewer_tokens),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_backend);
}
