#include "tamis/defaults.h"

#include <stdint.h>
#include <string.h>

static void fill(void *theirs, size_t size, const void *ours, size_t our_size) {
    const uint32_t stated = (uint32_t)size;
    if (!theirs || size < sizeof stated)
        return;
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &stated, sizeof stated);
}

// NOLINTBEGIN(bugprone-macro-parentheses): a type and an initializer take none
#define DEFINE_INIT(type, name, initializer)                                                                 \
    void type##_init(type *name, size_t size) {                                                              \
        static const type ours = initializer;                                                                \
        fill(name, size, &ours, sizeof ours);                                                                \
    }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_INIT(tamis_append_options, options, TAMIS_APPEND_OPTIONS)
DEFINE_INIT(tamis_array, array, TAMIS_ARRAY(NULL, 0, 0, 0))
DEFINE_INIT(tamis_chat_options, options, TAMIS_CHAT_OPTIONS)
DEFINE_INIT(tamis_context_options, options, TAMIS_CONTEXT_OPTIONS)
DEFINE_INIT(tamis_convert_options, options, TAMIS_CONVERT_OPTIONS)
DEFINE_INIT(tamis_decoder_info, info, TAMIS_DECODER_INFO)
DEFINE_INIT(tamis_dequantize_options, options, TAMIS_DEQUANTIZE_OPTIONS)
DEFINE_INIT(tamis_device_info, info, TAMIS_DEVICE_INFO)
DEFINE_INIT(tamis_dist_options, options, TAMIS_DIST_OPTIONS)
DEFINE_INIT(tamis_dist_report, report, TAMIS_DIST_REPORT)
DEFINE_INIT(tamis_engine_info, info, TAMIS_ENGINE_INFO)
DEFINE_INIT(tamis_engine_options, options, TAMIS_ENGINE_OPTIONS)
DEFINE_INIT(tamis_exec, exec, TAMIS_EXEC(NULL, NULL, 0))
DEFINE_INIT(tamis_generate_options, options, TAMIS_GENERATE_OPTIONS)
DEFINE_INIT(tamis_gguf_entry, entry, TAMIS_GGUF_ENTRY)
DEFINE_INIT(tamis_grammar_options, options, TAMIS_GRAMMAR_OPTIONS)
DEFINE_INIT(tamis_group_options, options, TAMIS_GROUP_OPTIONS)
DEFINE_INIT(tamis_matmul_experts_options, options, TAMIS_MATMUL_EXPERTS_OPTIONS)
DEFINE_INIT(tamis_matmul_options, options, TAMIS_MATMUL_OPTIONS)
DEFINE_INIT(tamis_message, message, TAMIS_MESSAGE(0, NULL, 0))
DEFINE_INIT(tamis_model_info, info, TAMIS_MODEL_INFO)
DEFINE_INIT(tamis_model_options, options, TAMIS_MODEL_OPTIONS)
DEFINE_INIT(tamis_part, part, TAMIS_PART(NULL, 0, 0))
DEFINE_INIT(tamis_quantize_options, options, TAMIS_QUANTIZE_OPTIONS)
DEFINE_INIT(tamis_request, request, TAMIS_REQUEST)
DEFINE_INIT(tamis_sample_options, options, TAMIS_SAMPLE_OPTIONS)
DEFINE_INIT(tamis_sampling, sampling, TAMIS_SAMPLING)
DEFINE_INIT(tamis_sampling_defaults, defaults, TAMIS_SAMPLING_DEFAULTS)
DEFINE_INIT(tamis_sequence_options, options, TAMIS_SEQUENCE_OPTIONS)
DEFINE_INIT(tamis_sort_options, options, TAMIS_SORT_OPTIONS)
DEFINE_INIT(tamis_tokenize_options, options, TAMIS_TOKENIZE_OPTIONS)
DEFINE_INIT(tamis_topk_options, options, TAMIS_TOPK_OPTIONS)
DEFINE_INIT(tamis_transport, transport, TAMIS_TRANSPORT)
DEFINE_INIT(tamis_verify_options, options, TAMIS_VERIFY_OPTIONS)
