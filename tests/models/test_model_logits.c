// The runner's logits, by token and in a batch, against a plain forward pass, and the GPU's against the
// CPU's.
#include <glob.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "convert/mix.h"
#include "models/support/agreement.h"
#include "models/support/model_files.h"
#include "models/support/reference.h"
#include "models/support/runs.h"
#include "support/weights.h"

static const char story[] =
    "Once upon a time, there was a little girl named Lily. She loved to play outside in the park with her "
    "dog. One day, she saw a big red ball under a tree. \"Can we take it home?\" she asked her mother. Her "
    "mother said no, because the ball belonged to a boy who was crying by the pond. Lily gave it back to "
    "him.";

static void assert_agrees_with_cpu(const char *subject, const char *path, const int32_t *tokens,
                                   int64_t count, const float *actual, struct bounds bounds) {
    struct run run = run_open(cpu_context(), path, count);
    float *expected = run_each(&run, tokens, count);
    char title[128];
    (void)snprintf(title, sizeof title, "%.100s, against the CPU", subject);
    assert_agree(title, expected, actual, count, run.info.vocabulary_size, bounds_between_runs(bounds));
    free(expected);
    run_close(&run);
    tamis_context_destroy(run.context);
}

// All the tokens go through the model together. The caller frees their logits.
static float *logits_of_batch(const struct run *run, const int32_t *tokens, int64_t count) {
    const struct run batched = run_in_batches(run, count, (int32_t)count);
    float *logits = run_all(&batched, tokens, count);
    tamis_sequence_destroy(batched.sequence);
    return logits;
}

static void check_tokens(const char *subject, const char *path, const struct run *run, const int32_t *tokens,
                         int64_t count, tamis_type type) {
    const int64_t size = run->info.vocabulary_size;
    float *expected = reference_logits(path, tokens, count);
    float *actual = run_each(run, tokens, count);
    assert_agree(subject, expected, actual, count, size, model_bounds(run->context, type));
    if (context_on_gpu(run->context))
        assert_agrees_with_cpu(subject, path, tokens, count, actual, model_bounds(run->context, type));
    float *batched = logits_of_batch(run, tokens, count);
    assert_agree("the same in a batch", expected, batched, count, size, model_bounds(run->context, type));
    free(batched);
    free(actual);
    free(expected);
}

// Runs random tokens, the first and last ids among them, and closes the file.
static void check_file(tamis_context *context, const char *subject, struct model_file file, int64_t count,
                       tamis_type type) {
    struct run run = run_open(context, file.path, count);
    int32_t *tokens = random_tokens(&run, count, 1);
    tokens[1] = 0;
    tokens[2] = run.info.vocabulary_size - 1;
    check_tokens(subject, file.path, &run, tokens, count, type);
    free(tokens);
    run_close(&run);
    close(file.descriptor);
}

// With one layer, only the mixes of one type of each kind.
static void check_mixes(tamis_context *context, const char *shape, int layers, int64_t count) {
    for (int i = 0; i < mix_count; i++) {
        if (layers == 1 && !stands_for_a_kind(mixes[i].matrices))
            continue;
        char name[64];
        (void)snprintf(name, sizeof name, "%s:%s", shape, mixes[i].name);
        check_file(context, name, synthetic_file(name, layers), count, mixes[i].matrices);
    }
}

// Two layers are enough for a mix to show each of its types.
static void test_every_mix_of_llama(void **state) {
    check_mixes(*state, "tiny", 2, 16);
}

static void test_mixes_of_chatglm(void **state) {
    check_mixes(*state, "tiny-glm", 1, 8);
}

static void test_mixes_with_short_rows_and_tied_embeddings(void **state) {
    check_mixes(*state, "small", 1, 6);
}

// Tests with "small" in their names are the ones to run under compute-sanitizer.
static void test_small_mixed_files(void **state) {
    check_file(*state, "tiny:q4_k_m", synthetic_file("tiny:q4_k_m", 0), 4, TAMIS_Q4_K);
    check_file(*state, "tiny-glm:q5_k_m", synthetic_file("tiny-glm:q5_k_m", 2), 4, TAMIS_Q5_K);
    check_file(*state, "small:q4_0", synthetic_file("small:q4_0", 1), 4, TAMIS_Q4_0);
}

static const struct model_sizes narrow = {TAMIS_F32, 64, 96, 4, 2, 16, 101};

// Past 512 positions a GPU splits a head among blocks.
static void test_small_model_over_520_positions(void **state) {
    const struct model_sizes shape = {TAMIS_F16, 64, 96, 4, 1, 64, 101};
    check_file(*state, "520 positions", builder_save(builder_new(shape)), 520, shape.type);
}

static void test_long_context(void **state) {
    const struct model_sizes shape = {TAMIS_F32, 32, 32, 2, 1, 16, 33};
    const int64_t count = context_on_gpu(*state) ? 4200 : 1100;
    check_file(*state, "a long context", builder_save(builder_new(shape)), count, shape.type);
}

static void test_head_layouts(void **state) {
    static const struct model_sizes shapes[] = {
        {TAMIS_F32, 50, 37, 5, 5, 10, 67},   {TAMIS_F32, 64, 96, 7, 1, 2, 67},
        {TAMIS_F16, 64, 96, 6, 2, 80, 67},   {TAMIS_F16, 64, 96, 32, 2, 128, 67},
        {TAMIS_BF16, 64, 96, 2, 1, 256, 67}, {TAMIS_Q8_0, 96, 32, 3, 3, 96, 67},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        char subject[64];
        (void)snprintf(subject, sizeof subject, "%d heads of %d on %d", shapes[i].heads, shapes[i].head_size,
                       shapes[i].kv_heads);
        check_file(*state, subject, builder_save(builder_new(shapes[i])), 70, shapes[i].type);
    }
}

static void check_architectures(tamis_context *context, struct model_sizes shape, int64_t count) {
    for (const char *const *name = dense_architectures; *name; name++)
        check_file(context, *name, builder_save(builder_of(*name, shape)), count, shape.type);
}

static void test_small_models_of_each_architecture(void **state) {
    check_architectures(*state, narrow, 12);
    check_architectures(*state, (struct model_sizes){TAMIS_Q4_K, 256, 512, 4, 2, 128, 101}, 4);
}

// A GPU's branch norm takes 4,096 elements at a time.
static void test_each_architecture_long_and_wide(void **state) {
    check_architectures(*state, (struct model_sizes){TAMIS_F16, 64, 96, 7, 1, 64, 101}, 150);
    check_architectures(*state, (struct model_sizes){TAMIS_Q8_0, 4128, 64, 2, 1, 32, 67}, 20);
}

static void check_recent(tamis_context *context, struct model_sizes shape, int64_t count) {
    for (const char *const *name = recent_architectures; *name; name++)
        check_file(context, *name, builder_save(builder_of(*name, shape)), count, shape.type);
}

static void test_small_models_of_recent_architectures(void **state) {
    check_recent(*state, narrow, 20);
    check_recent(*state, (struct model_sizes){TAMIS_Q8_0, 96, 64, 6, 2, 64, 101}, 6);
}

// As in many published files.
static void test_small_recent_model_with_floats_among_blocks(void **state) {
    const struct model_sizes shape = {TAMIS_Q8_0, 96, 64, 6, 2, 64, 101};
    struct builder *builder = builder_of("qwen35", shape);
    builder_matrix(builder, "blk.0.ssm_alpha.weight", TAMIS_F32, shape.width, shape.heads);
    builder_matrix(builder, "blk.0.ssm_beta.weight", TAMIS_BF16, shape.width, shape.heads);
    check_file(*state, "float gates", builder_save(builder), 6, shape.type);
}

// These are the real models' heads: 256, 512 in Gemma 4's full layers, and a latent of 512 + 64.
static void test_recent_architectures_with_long_heads(void **state) {
    check_recent(*state, (struct model_sizes){TAMIS_Q4_K, 256, 256, 4, 2, 256, 101}, 10);
    check_recent(*state, (struct model_sizes){TAMIS_F16, 64, 96, 3, 1, 256, 4201}, 10);
    if (context_on_gpu(*state))
        check_recent(*state, (struct model_sizes){TAMIS_F16, 64, 96, 4, 2, 256, 101}, 300);
}

static void check_narrow(tamis_context *context, const char *subject, struct builder *builder) {
    check_file(context, subject, builder_save(builder), 40, narrow.type);
}

static void check_experts(tamis_context *context, const char *architecture, struct model_sizes shape,
                          struct model_experts experts, int64_t count) {
    char subject[64];
    (void)snprintf(subject, sizeof subject, "%s %s %dx%d, %d of %d", architecture,
                   tamis_type_name(shape.type), shape.width, experts.hidden, experts.chosen, experts.count);
    check_file(context, subject, builder_save(builder_with_experts(architecture, shape, experts)), count,
               shape.type);
}

static void test_small_models_with_experts(void **state) {
    for (const char *const *name = routed_architectures; *name; name++) {
        check_experts(*state, *name, narrow, (struct model_experts){8, 3, 96}, 20);
        check_experts(*state, *name, (struct model_sizes){TAMIS_Q8_0, 96, 64, 4, 2, 64, 101},
                      (struct model_experts){6, 2, 96}, 12);
    }
}

static void test_experts_of_many_shapes(void **state) {
    static const struct {
        const char *architecture;
        struct model_sizes shape;
        struct model_experts experts;
        int tokens;
    } cases[] = {
        {"qwen3moe", {TAMIS_Q4_K, 256, 256, 4, 2, 128, 101}, {16, 8, 768}, 20},
        {"qwen3moe", {TAMIS_Q4_0, 256, 32, 2, 1, 64, 101}, {128, 8, 32}, 40},
        {"gpt-oss", {TAMIS_MXFP4, 320, 32, 8, 1, 64, 101}, {8, 4, 320}, 40},
        {"gpt-oss", {TAMIS_MXFP4, 64, 32, 2, 1, 64, 101}, {4, 2, 2880}, 12},
        {"gpt-oss", {TAMIS_F16, 64, 32, 4, 2, 64, 101}, {4, 4, 96}, 300},
        {"glm4moe", {TAMIS_Q6_K, 256, 256, 2, 1, 128, 101}, {8, 2, 512}, 20},
        {"granitemoe", {TAMIS_BF16, 64, 96, 4, 2, 16, 101}, {32, 8, 96}, 150},
        {"llama", {TAMIS_F32, 50, 37, 5, 5, 10, 67}, {3, 1, 37}, 20},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_experts(*state, cases[i].architecture, cases[i].shape, cases[i].experts, cases[i].tokens);
}

static void test_scaled_matrices_and_fused_experts(void **state) {
    for (int fused = 0; fused < 2; fused++) {
        struct builder *biased = builder_of("gpt-oss", narrow), *shared = builder_of("glm4moe", narrow);
        if (fused) {
            builder_fuse_experts(biased);
            builder_fuse_experts(shared);
        }
        builder_scale_matrices(biased);
        builder_scale_matrices(shared);
        check_narrow(*state, "scales, with biases", biased);
        check_narrow(*state, "scales, with a shared expert", shared);
    }
}

static void test_glm_without_normalizing_and_with_a_draft_block(void **state) {
    struct builder *builder = builder_of("glm4moe", narrow);
    builder_flag(builder, "glm4moe.expert_weights_norm", false);
    builder_integer(builder, "glm4moe.block_count", BUILDER_LAYERS + 1);
    builder_integer(builder, "glm4moe.nextn_predict_layers", 1);
    builder_vector(builder, "blk.2.nextn.enorm.weight", narrow.width, 1, 0.2F);
    for (const char *const *name =
             (const char *const[]){"blk.0.attn_q_norm.weight", "blk.0.attn_k_norm.weight", NULL};
         *name; name++)
        builder_remove(builder, *name);
    check_narrow(*state, "glm4moe's options", builder);
}

static void test_yarn_and_a_window_in_an_older_family(void **state) {
    struct builder *builder = builder_of("qwen2", narrow);
    builder_text(builder, "qwen2.rope.scaling.type", "yarn");
    builder_real(builder, "qwen2.rope.scaling.factor", 4);
    builder_integer(builder, "qwen2.rope.scaling.original_context_length", 2048);
    builder_integer(builder, "qwen2.attention.sliding_window", 9);
    check_narrow(*state, "YaRN and a window", builder);
}

static void test_a_window_in_recent_families_that_have_none(void **state) {
    struct builder *hybrid = builder_of("qwen35", narrow), *latent = builder_of("deepseek2", narrow);
    builder_integer(hybrid, "qwen35.attention.sliding_window", 9);
    builder_integer(latent, "deepseek2.attention.sliding_window", 9);
    check_narrow(*state, "DeltaNet and a window", hybrid);
    check_narrow(*state, "a latent and a window", latent);
}

// Its residual grows past the largest f16.
static void test_a_huge_residual_in_gemma(void **state) {
    static const char *const names[] = {"gemma3", "gemma4"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct builder *builder = builder_of(names[i], narrow);
        builder_vector(builder, "blk.0.post_ffw_norm.weight", narrow.width, 1e5F, 3e4F);
        builder_vector(builder, "blk.1.post_attention_norm.weight", narrow.width, 1e5F, 3e4F);
        builder_vector(builder, "blk.1.post_ffw_norm.weight", narrow.width, 1e5F, 3e4F);
        check_narrow(*state, names[i], builder);
    }
}

// The sequence's capacity is the number of tokens.
static void test_longrope_goes_by_the_capacity(void **state) {
    for (int original = 39; original <= 40; original++) {
        struct builder *builder = builder_of("phi3", narrow);
        builder_integer(builder, "phi3.rope.scaling.original_context_length", original);
        builder_real(builder, "phi3.rope.scaling.attn_factor", 1.2F);
        builder_vector(builder, "rope_factors_short.weight", narrow.head_size / 2, 1.2F, 0.1F);
        builder_vector(builder, "rope_factors_long.weight", narrow.head_size / 2, 4, 0.5F);
        check_narrow(*state, "LongRoPE", builder);
    }
}

static void test_rope_frequency_divisors(void **state) {
    struct builder *builder = builder_new(narrow);
    float *divisors = builder_vector(builder, "rope_freqs.weight", narrow.head_size / 2, 0, 0);
    for (int i = 0; i < narrow.head_size / 2; i++)
        divisors[i] = 1.5F + (float)i;
    check_narrow(*state, "rope_freqs", builder);
}

static void test_linear_rope_scaling(void **state) {
    struct builder *builder = builder_new(narrow);
    builder_text(builder, "llama.rope.scaling.type", "linear");
    builder_real(builder, "llama.rope.scaling.factor", 4);
    check_narrow(*state, "linear scaling", builder);
    static const char *const older_keys[] = {"llama.rope.scale_linear", "llama.rope.scale"};
    for (size_t i = 0; i < COUNT_OF(older_keys); i++) {
        builder = builder_new(narrow);
        builder_real(builder, older_keys[i], 4);
        check_narrow(*state, older_keys[i], builder);
    }
}

static void test_partial_rotation_and_other_constants(void **state) {
    struct builder *builder = builder_new(narrow);
    builder_integer(builder, "llama.rope.dimension_count", 6);
    builder_real(builder, "llama.rope.freq_base", 50);
    builder_real(builder, "llama.attention.layer_norm_rms_epsilon", 0.25F);
    check_narrow(*state, "other constants", builder);
}

// The usual epsilon is too small to show.
static void test_epsilon_reaches_the_norms_of_heads_and_branches(void **state) {
    struct builder *heads = builder_of("qwen3", narrow), *branches = builder_of("glm4", narrow);
    builder_real(heads, "qwen3.attention.layer_norm_rms_epsilon", 0.25F);
    builder_real(branches, "glm4.attention.layer_norm_rms_epsilon", 0.25F);
    check_narrow(*state, "norms of heads", heads);
    check_narrow(*state, "norms of branches", branches);
}

static void test_optional_keys_have_defaults(void **state) {
    struct model_sizes shape = narrow;
    shape.kv_heads = shape.heads;
    struct builder *builder = builder_new(shape);
    builder_remove(builder, "llama.attention.head_count_kv");
    builder_remove(builder, "llama.attention.key_length");
    builder_remove(builder, "llama.attention.value_length");
    builder_remove(builder, "llama.rope.dimension_count");
    builder_remove(builder, "llama.rope.freq_base");
    check_narrow(*state, "default keys", builder);
}

static void test_small_model_with_biases(void **state) {
    struct builder *builder = builder_new(narrow);
    const int kv_width = narrow.kv_heads * narrow.head_size;
    builder_vector(builder, "blk.0.attn_q.bias", narrow.heads * narrow.head_size, 0, 0.5F);
    builder_vector(builder, "blk.0.attn_k.bias", kv_width, 0, 0.5F);
    builder_vector(builder, "blk.0.attn_v.bias", kv_width, 0, 0.5F);
    builder_vector(builder, "blk.0.attn_output.bias", narrow.width, 0, 0.5F);
    builder_vector(builder, "blk.0.ffn_gate.bias", narrow.hidden, 0, 0.5F);
    builder_vector(builder, "blk.0.ffn_up.bias", narrow.hidden, 0, 0.5F);
    builder_vector(builder, "blk.0.ffn_down.bias", narrow.width, 0, 0.5F);
    builder_vector(builder, "blk.1.attn_v.bias", kv_width, 0, 0.5F);
    builder_vector(builder, "blk.1.ffn_up.bias", narrow.hidden, 0, 0.5F);
    check_file(*state, "biases", builder_save(builder), 12, narrow.type);
}

// Queries and keys of 32 in 128 dimensions have products that overflow f16, and scores that overflow exp.
static void test_huge_attention_scores(void **state) {
    const struct model_sizes shape = {TAMIS_F32, 64, 96, 2, 1, 128, 101};
    struct builder *builder = builder_new(shape);
    builder_vector(builder, "blk.0.attn_q.bias", 256, 32, 0);
    builder_vector(builder, "blk.0.attn_k.bias", 128, 32, 0);
    check_file(*state, "huge scores", builder_save(builder), 8, shape.type);
}

static void test_stories260k(void **state) {
    const char *path = outside_data("stories260K.gguf");
    int64_t count;
    int32_t *tokens = text_tokens(*state, path, story, &count);
    struct run run = run_open(*state, path, count);
    check_tokens("stories260K", path, &run, tokens, count, TAMIS_F32);
    run_close(&run);
    free(tokens);
}

static void test_real_weights_against_the_cpu(void **state) {
    const char *folder = getenv("TAMIS_TEST_MODELS");
    if (!folder || !context_on_gpu(*state)) {
        print_message("skipped: this needs a GPU, and a folder of GGUF files in TAMIS_TEST_MODELS\n");
        skip();
    }
    char pattern[PATH_MAX];
    (void)snprintf(pattern, sizeof pattern, "%s/*.gguf", folder);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        fail_msg("nothing matches %s", pattern);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        int64_t count;
        int32_t *tokens = text_tokens(*state, path, story, &count);
        struct run run = run_open(*state, path, count);
        float *actual = run_each(&run, tokens, count);
        const tamis_type type = run.info.weight_bytes >= 2 * run.info.parameters ? TAMIS_F16 : TAMIS_Q4_0;
        assert_agrees_with_cpu(path, path, tokens, count, actual, model_bounds(*state, type));
        float *batched = logits_of_batch(&run, tokens, count);
        assert_agree("the same in a batch", actual, batched, count, run.info.vocabulary_size,
                     bounds_between_runs(model_bounds(*state, type)));
        free(batched);
        free(actual);
        run_close(&run);
        free(tokens);
    }
    globfree(&found);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_mix_of_llama),
        cmocka_unit_test(test_mixes_of_chatglm),
        cmocka_unit_test(test_mixes_with_short_rows_and_tied_embeddings),
        cmocka_unit_test(test_small_mixed_files),
        cmocka_unit_test(test_small_model_over_520_positions),
        cmocka_unit_test(test_long_context),
        cmocka_unit_test(test_head_layouts),
        cmocka_unit_test(test_small_models_of_each_architecture),
        cmocka_unit_test(test_each_architecture_long_and_wide),
        cmocka_unit_test(test_small_models_of_recent_architectures),
        cmocka_unit_test(test_recent_architectures_with_long_heads),
        cmocka_unit_test(test_small_recent_model_with_floats_among_blocks),
        cmocka_unit_test(test_a_window_in_recent_families_that_have_none),
        cmocka_unit_test(test_a_huge_residual_in_gemma),
        cmocka_unit_test(test_small_models_with_experts),
        cmocka_unit_test(test_experts_of_many_shapes),
        cmocka_unit_test(test_scaled_matrices_and_fused_experts),
        cmocka_unit_test(test_glm_without_normalizing_and_with_a_draft_block),
        cmocka_unit_test(test_yarn_and_a_window_in_an_older_family),
        cmocka_unit_test(test_longrope_goes_by_the_capacity),
        cmocka_unit_test(test_rope_frequency_divisors),
        cmocka_unit_test(test_linear_rope_scaling),
        cmocka_unit_test(test_partial_rotation_and_other_constants),
        cmocka_unit_test(test_epsilon_reaches_the_norms_of_heads_and_branches),
        cmocka_unit_test(test_optional_keys_have_defaults),
        cmocka_unit_test(test_small_model_with_biases),
        cmocka_unit_test(test_huge_attention_scores),
        cmocka_unit_test(test_stories260k),
        cmocka_unit_test(test_real_weights_against_the_cpu),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
