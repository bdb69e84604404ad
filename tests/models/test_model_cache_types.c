// Whole models with a quantized cache, against the same with an f16 one.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "models/support/agreement.h"
#include "models/support/runs.h"

enum { TOKENS = 140, HEAD_SIZE = 64, F16_LAYER_BYTES = 2 * HEAD_SIZE * 2 };
static const struct model_sizes shape = {TAMIS_F16, 128, 64, 2, 1, HEAD_SIZE, 101};

// By the coarser type. A step of Q4_0 is sixteen of Q8_0.
static const struct bounds bounds[] = {[TAMIS_CACHE_Q8_0] = {1e-3, 0.15}, [TAMIS_CACHE_Q4_0] = {6e-2, 0.9}};

static struct run load(tamis_context *context, const char *path, tamis_cache_type keys,
                       tamis_cache_type values) {
    const tamis_model_options options = {sizeof options, .cache_key_type = keys, .cache_value_type = values};
    struct run run = {context, .info = TAMIS_MODEL_INFO};
    assert_ok(context, tamis_model_load(context, path, &options, &run.model));
    assert_ok(context, tamis_model_describe(context, run.model, &run.info));
    return run;
}

static float *logits_of(const struct run *model, int32_t batch) {
    const struct run run = run_in_batches(model, TOKENS, batch);
    int32_t *tokens = random_tokens(model, TOKENS, 1);
    float *logits = run_all(&run, tokens, TOKENS);
    free(tokens);
    tamis_sequence_destroy(run.sequence);
    return logits;
}

// As decoding rows and as a prompt. Returns the quantized model's sizes.
static tamis_model_info check_near_f16(tamis_context *context, struct builder *builder, tamis_cache_type keys,
                                       tamis_cache_type values) {
    const struct model_file file = builder_save(builder);
    struct run exact = load(context, file.path, TAMIS_CACHE_F16, TAMIS_CACHE_F16),
               quantized = load(context, file.path, keys, values);
    close(file.descriptor);
    assert_int_equal(exact.info.unquantized_cache_layers, 0);
    // A latent's error reaches both the scores and the values.
    struct bounds allowed = bounds[keys > values ? keys : values];
    if (strcmp(exact.info.architecture, "deepseek2") == 0)
        allowed = (struct bounds){4 * allowed.divergence, 2 * allowed.error};
    for (int32_t batch = 1; batch <= 50; batch += 49) {
        float *expected = logits_of(&exact, batch), *actual = logits_of(&quantized, batch);
        assert_agree(quantized.info.architecture, expected, actual, TOKENS, shape.vocabulary_size, allowed);
        free(expected);
        free(actual);
    }
    const tamis_model_info info = quantized.info;
    run_close(&exact);
    run_close(&quantized);
    return info;
}

static void test_each_type_takes_its_size_and_stays_near_f16(void **state) {
    static const int head_bytes[] = {
        [TAMIS_CACHE_F16] = 128, [TAMIS_CACHE_Q8_0] = 68, [TAMIS_CACHE_Q4_0] = 36};
    for (int types = 1; types < 9; types++) {
        const tamis_model_info info =
            check_near_f16(*state, builder_of(types % 2 ? "qwen2" : "gemma3", shape), types / 3, types % 3);
        assert_int_equal(info.cache_bytes_per_token + info.window_bytes_per_token,
                         BUILDER_LAYERS * (head_bytes[types / 3] + head_bytes[types % 3]));
        assert_int_equal(info.unquantized_cache_layers, 0);
    }
}

static void test_a_layer_whose_keys_have_a_bias_of_300_stays_f16(void **state) {
    for (tamis_cache_type type = TAMIS_CACHE_Q8_0; type <= TAMIS_CACHE_Q4_0; type++) {
        struct builder *builder = builder_of("qwen2", shape);
        builder_vector(builder, "blk.0.attn_k.bias", HEAD_SIZE, 0, 0.5F)[HEAD_SIZE - 1] = -300;
        const tamis_model_info info = check_near_f16(*state, builder, type, type);
        assert_int_equal(info.unquantized_cache_layers, 1);
        assert_in_range(info.cache_bytes_per_token, F16_LAYER_BYTES + 1, 2 * F16_LAYER_BYTES - 1);
    }
}

static void test_heads_that_are_not_whole_blocks_stay_f16(void **state) {
    struct model_sizes odd = shape;
    odd.head_size = 80;
    const tamis_model_info info = check_near_f16(*state, builder_new(odd), TAMIS_CACHE_Q8_0, TAMIS_CACHE_F16);
    assert_int_equal(info.unquantized_cache_layers, BUILDER_LAYERS);
    assert_int_equal(info.cache_bytes_per_token, BUILDER_LAYERS * 2 * 80 * 2);
}

// The builder's latent for a head of 128 has 256 elements, and 32 that rotate.
static void test_a_latent_layer_stores_only_its_latent_as_the_keys_type(void **state) {
    struct model_sizes latent = shape;
    latent.head_size = 128;
    const tamis_model_info plain = check_near_f16(*state, builder_of("deepseek2", latent), TAMIS_CACHE_F16,
                                                  TAMIS_CACHE_Q4_0),
                           quantized = check_near_f16(*state, builder_of("deepseek2", latent),
                                                      TAMIS_CACHE_Q8_0, TAMIS_CACHE_F16);
    assert_int_equal(plain.cache_bytes_per_token, BUILDER_LAYERS * 288 * 2);
    assert_int_equal(quantized.cache_bytes_per_token, BUILDER_LAYERS * 288 / 32 * 34);
}

static void test_an_unknown_type_is_refused(void **state) {
    const tamis_model_options options = {sizeof options, .cache_value_type = TAMIS_Q8_0};
    tamis_model *model;
    assert_int_equal(tamis_model_synthesize(*state, "tiny:q8_0", &options, &model), TAMIS_INVALID_ARGUMENT);
    assert_contains(tamis_context_error(*state), "cache_value_type");
}

static void test_recent_architectures_stay_near_f16(void **state) {
    struct model_sizes sizes = shape;
    sizes.head_size = 128; // which gives a latent whose rotary part is a whole block
    for (const char *const *name = recent_architectures; *name; name++) {
        const tamis_model_info info =
            check_near_f16(*state, builder_of(*name, sizes), TAMIS_CACHE_Q8_0, TAMIS_CACHE_Q8_0);
        assert_int_equal(info.unquantized_cache_layers, 0);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_type_takes_its_size_and_stays_near_f16),
        cmocka_unit_test(test_a_layer_whose_keys_have_a_bias_of_300_stays_f16),
        cmocka_unit_test(test_heads_that_are_not_whole_blocks_stay_f16),
        cmocka_unit_test(test_a_latent_layer_stores_only_its_latent_as_the_keys_type),
        cmocka_unit_test(test_an_unknown_type_is_refused),
        cmocka_unit_test(test_recent_architectures_stay_near_f16),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
