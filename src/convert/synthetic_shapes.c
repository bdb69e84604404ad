// The shapes of real models, and small ones for tests. Those of the latter whose widths are no multiples of
// 256 get the types that such rows fall back to.
#include "convert/synthetic_plan.h"

// clang-format off
#define SIZES(family, layer_count, model_width, hidden, head_count, kv_head_count, head, rotary) \
    .architecture = &family##_architecture, .layers = (layer_count), .width = (model_width), \
    .feed_forward_width = (hidden), .heads = (head_count), .kv_heads = (kv_head_count), .head_size = (head), \
    .rotary_size = (rotary), .context_length = 32768, .norm_epsilon = 1e-5F

#define GPT_OSS .rope = {1.5e5, ROPE_YARN, 32, .original_context = 4096}, .window = 128

#define GLM_EXPERTS(count, chosen, hidden) .experts = {count, chosen, hidden, hidden, 1, ROUTER_SIGMOID, true, 1}

#define GRANITE(head, divisor) \
    .embedding_scale = 12, .score_scale = 1.0F / (head), .branch_scale = 0.22F, .logit_divisor = (divisor)

#define QWEN35(family, layers, width, hidden, heads, kv_heads, key_heads, value_heads) \
    SIZES(family, layers, width, hidden, heads, kv_heads, 256, 64), .rope = {1e7}, .attention_period = 4, \
    .delta = {key_heads, value_heads, 128}

#define GEMMA4(layers, width, hidden, heads, full_kv_heads, window_kv_heads, window_length) \
    SIZES(gemma4, layers, width, hidden, heads, full_kv_heads, 512, 512), .rope = {1e6}, .logit_cap = 30, \
    .window = (window_length), .window_heads = {window_kv_heads, 256}

enum { ALL_BIASES = QKV_BIAS | OUTPUT_BIAS | FEED_FORWARD_BIAS };

const struct synthetic_shape synthetic_shapes[] = {
    {"tiny",      1024,   .shape = {SIZES(llama,   4,  256,  768,   4,  2,  64,  64),  .rope = {1e4}}},
    {"tiny-glm",  1024,   .shape = {SIZES(chatglm, 4,  512,  672,   4,  2,  128, 64),  .rope = {5e6}},
     .fused = true, .biases = QKV_BIAS},
    {"small",     1001,   .shape = {SIZES(llama,   4,  576,  1536,  9,  3,  64,  64),  .rope = {1e5}}, .tied = true},
    {"llama-1b",  128256, .shape = {SIZES(llama,   16, 2048, 8192,  32, 8,  64,  64),  .rope = {5e5}}, .tied = true},
    {"llama-7b",  32000,  .shape = {SIZES(llama,   32, 4096, 11008, 32, 32, 128, 128), .rope = {1e4}}},
    {"llama-8b",  128256, .shape = {SIZES(llama,   32, 4096, 14336, 32, 8,  128, 128), .rope = {5e5}}},
    {"llama-13b", 32000,  .shape = {SIZES(llama,   40, 5120, 13824, 40, 40, 128, 128), .rope = {1e4}}},
    {"llama-65b", 32000,  .shape = {SIZES(llama,   80, 8192, 22016, 64, 64, 128, 128), .rope = {1e4}}},
    {"glm4-9b",   151552, .shape = {SIZES(chatglm, 40, 4096, 13696, 32, 2,  128, 64),  .rope = {5e6}},
     .fused = true, .biases = QKV_BIAS},

    {"tiny-qwen3moe", 1024,
     .shape = {SIZES(qwen3moe, 4, 256, 512, 4, 2, 128, 128), .rope = {1e6}, .experts = {16, 4, 256}}},
    {"qwen3-30b-a3b", 151936,
     .shape = {SIZES(qwen3moe, 48, 2048, 6144, 32, 4, 128, 128), .rope = {1e6}, .experts = {128, 8, 768}}},
    {"tiny-gpt-oss", 1024,
     .shape = {SIZES(gpt_oss, 4, 320, 320, 8, 2, 64, 64), GPT_OSS, .experts = {16, 4, 320}}, .biases = ALL_BIASES},
    {"gpt-oss-20b", 201088,
     .shape = {SIZES(gpt_oss, 24, 2880, 2880, 64, 8, 64, 64), GPT_OSS, .experts = {32, 4, 2880}}, .biases = ALL_BIASES},
    {"mixtral-8x7b", 32000,
     .shape = {SIZES(llama, 32, 4096, 14336, 32, 8, 128, 128), .rope = {1e6}, .experts = {8, 2, 14336}}},
    {"tiny-glm4moe", 1024,
     .shape = {SIZES(glm4moe, 4, 256, 672, 6, 2, 128, 64), .rope = {1e6}, GLM_EXPERTS(16, 4, 352)},
     .biases = QKV_BIAS},
    {"glm-4.5-air", 151552,
     .shape = {SIZES(glm4moe, 46, 4096, 10944, 96, 8, 128, 64), .rope = {1e6}, GLM_EXPERTS(128, 8, 1408)},
     .biases = QKV_BIAS},
    {"granite-8b", 49159,
     .shape = {SIZES(granite, 40, 4096, 12800, 32, 8, 128, 128), .rope = {1e7}, GRANITE(128, 16)}, .tied = true},
    {"granite-1b-a400m", 49155,
     .shape = {SIZES(granitemoe, 24, 1024, 512, 16, 8, 64, 64), .rope = {1.5e6}, GRANITE(64, 6),
               .experts = {32, 8, 512}}, .tied = true},

    {"tiny-gemma3", 1024,
     .shape = {SIZES(gemma3, 7, 256, 512, 4, 2, 256, 256), .rope = {1e6, ROPE_LINEAR, 8}, .window = 16},
     .tied = true},
    {"gemma3-12b", 262208,
     .shape = {SIZES(gemma3, 48, 3840, 15360, 16, 8, 256, 256), .rope = {1e6, ROPE_LINEAR, 8}, .window = 1024},
     .tied = true},
    {"ministral3-8b", 131072,
     .shape = {SIZES(mistral3, 34, 4096, 14336, 32, 8, 128, 128),
               .rope = {1e6, ROPE_YARN, 16, .original_context = 16384}, .query_growth = 0.1F}},
    {"phi4-14b", 100352,
     .shape = {SIZES(phi3, 40, 5120, 17920, 40, 10, 128, 128), .rope = {2.5e5}}, .fused = true},
    {"smollm3-3b", 128256,
     .shape = {SIZES(smollm3, 36, 2048, 11008, 16, 4, 128, 128), .rope = {5e6}}, .tied = true},

    {"tiny-qwen35", 1024, .shape = {QWEN35(qwen35, 4, 256, 512, 4, 2, 2, 4)}},
    {"tiny-qwen35moe", 1024, .shape = {QWEN35(qwen35moe, 4, 256, 0, 4, 2, 2, 6), .experts = {16, 4, 256, 256}}},
    {"qwen3.5-9b", 248320, .shape = {QWEN35(qwen35, 32, 4096, 12288, 16, 4, 16, 32)}},
    {"qwen3.5-9b-mtp", 248320, .shape = {QWEN35(qwen35, 32, 4096, 12288, 16, 4, 16, 32), .draft_layers = 1}},
    {"qwen3.6-27b", 248320, .shape = {QWEN35(qwen35, 64, 5120, 17408, 24, 4, 16, 48)}},
    {"qwen3.5-35b-a3b", 248320,
     .shape = {QWEN35(qwen35moe, 40, 2048, 0, 16, 2, 16, 32), .experts = {256, 8, 512, 512}}},
    {"tiny-gemma4", 1024,
     .shape = {GEMMA4(6, 256, 576, 4, 1, 2, 16), .values_are_keys = true, .experts = {16, 4, 320}}, .tied = true},
    {"gemma4-26b-a4b", 262144,
     .shape = {GEMMA4(30, 2816, 2112, 16, 2, 8, 1024), .values_are_keys = true, .experts = {128, 8, 704}},
     .tied = true},
    {"tiny-gemma4-e", 1024,
     .shape = {GEMMA4(12, 256, 256, 2, 1, 1, 16), .sharing_layers = 6, .sharing_hidden_width = 512,
               .layer_input_width = 32}, .tied = true},
    {"tiny-deepseek2", 1024,
     .shape = {SIZES(deepseek2, 4, 256, 512, 4, 1, 576, 64), .rope = {1e6}, .latent = {512, 256, 256, 256},
               GLM_EXPERTS(16, 4, 256)}},
    {"glm-4.7-flash", 154880,
     .shape = {SIZES(deepseek2, 47, 2048, 10240, 20, 1, 576, 64), .rope = {1e6}, .latent = {512, 768, 256, 256},
               GLM_EXPERTS(64, 4, 1536)}},
    {NULL},
};
// clang-format on
