// The synthetic files: their types, their weights' statistics, their sizes and their seeds.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "convert/synthetic.h"
#include "convert/synthetic_blocks.h"
#include "convert/synthetic_plan.h"
#include "format/types.h"
#include "io/gguf.h"
#include "support/harness.h"

// Also checks the predicted size.
static tamis_gguf *synthesize(struct synthetic_request request) {
    const int descriptor = memfd_create("model", 0);
    struct error error;
    int64_t bytes = 0;
    tamis_gguf *file = NULL;
    if (synthetic_size(&error, &request, &bytes) != TAMIS_OK ||
        synthetic_write(&error, &request, descriptor) != TAMIS_OK ||
        gguf_open_descriptor(&error, descriptor, request.name, &file) != TAMIS_OK)
        fail_msg("%s", error.text);
    assert_int_equal(lseek(descriptor, 0, SEEK_END), bytes);
    close(descriptor);
    return file;
}

static void assert_statistics(const tamis_gguf *file, const char *name, double mean, double deviation) {
    const struct gguf_tensor *tensor = gguf_find_tensor(file, name);
    const int64_t count = tensor->rows * tensor->dimensions[0];
    float *weights = calloc((size_t)count, sizeof *weights);
    assert_non_null(weights);
    type_find(tensor->type)->to_floats(tensor->data, weights, count);
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        const double score = (weights[i] - mean) / deviation;
        sum += score;
        squares += score * score;
    }
    free(weights);
    const double bias = sum / (double)count;
    const double spread = sqrt(squares / (double)count);
    const double noise = 4 / sqrt((double)count);
    if (!(fabs(bias) < 0.01 + noise && fabs(spread - 1) < 0.06 + noise))
        fail_msg("%s as %s: mean %g and RMS %g, in deviations", name, tamis_type_name(tensor->type), bias,
                 spread);
}

static void test_weights_are_centred_and_scaled_in_every_format(void **state) {
    (void)state;
    uint64_t types_seen = 0;
    for (int i = 0; i < mix_count; i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "tiny:%s", mixes[i].name);
        tamis_gguf *file = synthesize((struct synthetic_request){.name = name, .layers = 1});
        assert_statistics(file, "blk.0.ffn_up.weight", 0, 1 / sqrt(256));
        assert_statistics(file, "blk.0.ffn_down.weight", 0, 1 / sqrt(768));
        assert_statistics(file, "output.weight", 0, 3 / sqrt(256));
        assert_statistics(file, "blk.0.ffn_norm.weight", 1, 0.1);
        types_seen |= UINT64_C(1) << gguf_find_tensor(file, "blk.0.ffn_up.weight")->type;
        tamis_gguf_close(file);
    }
    assert_int_equal(__builtin_popcountll(types_seen), weight_type_count);
}

// Twelve layers of these matrices are more than a pool holds.
static void test_a_pool_is_reused_at_whole_blocks(void **state) {
    (void)state;
    tamis_gguf *file = synthesize((struct synthetic_request){.name = "small:q8_0", .layers = 12});
    assert_statistics(file, "blk.11.ffn_up.weight", 0, 1 / sqrt(576));
    tamis_gguf_close(file);
}

static void test_mixes_choose_types_by_role_layer_and_row_length(void **state) {
    (void)state;
    static const struct {
        const char *model;
        const char *tensor;
        tamis_type type;
    } cases[] = {
        {"llama-8b:q4_k_m", "token_embd.weight", TAMIS_Q4_K},
        {"llama-8b:q4_k_m", "output.weight", TAMIS_Q6_K},
        {"llama-8b:q4_k_m", "blk.3.attn_v.weight", TAMIS_Q6_K},
        {"llama-8b:q4_k_m", "blk.4.attn_v.weight", TAMIS_Q4_K},
        {"llama-8b:q4_k_m", "blk.6.ffn_down.weight", TAMIS_Q6_K},
        {"llama-8b:q4_k_m", "blk.28.ffn_down.weight", TAMIS_Q6_K},
        {"llama-8b:q4_k_s", "blk.3.ffn_down.weight", TAMIS_Q5_K},
        {"llama-8b:q4_k_s", "blk.4.attn_v.weight", TAMIS_Q4_K},
        {"Llama-1B:Q4_0", "token_embd.weight", TAMIS_Q6_K},
        {"glm4-9b:q4_k_m", "blk.0.attn_qkv.weight", TAMIS_Q5_K},
        {"glm4-9b:q4_k_m", "blk.0.ffn_down.weight", TAMIS_Q8_0},
        {"glm4-9b:q4_k_m", "blk.5.ffn_down.weight", TAMIS_Q5_0},
        {"glm4-9b:q5_k_s", "blk.5.ffn_down.weight", TAMIS_Q5_1},
        {"llama-8b:q2_k", "blk.5.ffn_up.weight", TAMIS_Q2_K},
        {"llama-8b:q2_k", "blk.5.ffn_down.weight", TAMIS_Q3_K},
        {"llama-8b:q3_k_m", "blk.5.attn_output.weight", TAMIS_Q4_K},
        {"glm4-9b:iq4_xs", "blk.5.ffn_down.weight", TAMIS_IQ4_NL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        struct synthetic_plan plan;
        assert_int_equal(synthetic_plan_make(&error, cases[i].model, 0, &plan), TAMIS_OK);
        tamis_type type = -1;
        for (int j = 0; j < plan.tensor_count; j++)
            if (strcmp(plan.tensors[j].name, cases[i].tensor) == 0)
                type = plan.tensors[j].type;
        free(plan.tensors);
        if (type != cases[i].type)
            fail_msg("%s of %s has type %d", cases[i].tensor, cases[i].model, type);
    }
}

static void test_the_seed_decides_the_weights(void **state) {
    (void)state;
    tamis_gguf *files[3];
    for (int i = 0; i < 3; i++)
        files[i] =
            synthesize((struct synthetic_request){.name = "tiny-glm:q4_k_m", .layers = 1, .seed = i / 2});
    for (int64_t i = 0; i < tamis_gguf_tensor_count(files[0]); i++) {
        const struct gguf_tensor *tensor = &gguf_tensors(files[0])[i];
        assert_memory_equal(tensor->data, gguf_tensors(files[1])[i].data, tensor->bytes);
        assert_memory_not_equal(tensor->data, gguf_tensors(files[2])[i].data, tensor->bytes);
    }
    for (int i = 0; i < 3; i++)
        tamis_gguf_close(files[i]);
}

static void test_gemma_4_has_the_rope_factors_that_llama_cpp_needs(void **state) {
    (void)state;
    tamis_gguf *file = synthesize((struct synthetic_request){.name = "tiny-gemma4:q4_k_m", .layers = 1});
    const struct gguf_tensor *factors = gguf_find_tensor(file, "rope_freqs.weight");
    assert_non_null(factors);
    assert_int_equal(factors->type, TAMIS_F32);
    for (int64_t i = 0; i < factors->dimensions[0]; i++)
        assert_true(((const float *)factors->data)[i] == 1);
    tamis_gguf_close(file);
}

static void test_an_unknown_name_lists_the_known(void **state) {
    (void)state;
    const char *const names[] = {"", ":", "tiny", "tiny:", ":f16", "tin:f16", "tiny:q4", "tiny:f16:f16"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct error error;
        int64_t bytes;
        assert_int_equal(synthetic_size(&error, &(struct synthetic_request){.name = names[i]}, &bytes),
                         TAMIS_INVALID_ARGUMENT);
        assert_contains(error.text, "llama-65b, glm4-9b");
        assert_contains(error.text, "iq4_nl, iq4_xs");
    }
}

static void test_a_failed_write_is_reported(void **state) {
    (void)state;
    struct error error;
    assert_int_equal(synthetic_write(&error, &(struct synthetic_request){.name = "tiny:q4_0"}, -1),
                     TAMIS_IO_ERROR);
}

static void test_a_format_needs_no_recipe(void **state) {
    (void)state;
    enum { WEIGHTS = 512 };
    for (int i = 0; i < weight_type_count; i++) {
        struct type_info unknown = weight_types[i];
        if (!info_has_blocks(&unknown))
            continue;
        unknown.type = INT16_MAX;
        uint64_t blocks[WEIGHTS / 4], random = 1;
        float weights[WEIGHTS], squares = 0;
        synthetic_fill(&random, &unknown, 0, 0.1F, blocks, WEIGHTS / unknown.block_weights);
        unknown.to_floats(blocks, weights, WEIGHTS);
        for (int j = 0; j < WEIGHTS; j++)
            squares += weights[j] * weights[j];
        assert_true(squares / WEIGHTS > 0.005F && squares / WEIGHTS < 0.02F);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_weights_are_centred_and_scaled_in_every_format),
        cmocka_unit_test(test_a_format_needs_no_recipe),
        cmocka_unit_test(test_a_pool_is_reused_at_whole_blocks),
        cmocka_unit_test(test_mixes_choose_types_by_role_layer_and_row_length),
        cmocka_unit_test(test_the_seed_decides_the_weights),
        cmocka_unit_test(test_gemma_4_has_the_rope_factors_that_llama_cpp_needs),
        cmocka_unit_test(test_an_unknown_name_lists_the_known),
        cmocka_unit_test(test_a_failed_write_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
