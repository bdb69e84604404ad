/* The initializer macros as functions, for bindings that cannot use macros.
 *
 * Each fills a struct of `size` bytes, which is the struct's size as the caller declares it, and so may be
 * that of an earlier or a later release. struct_size becomes that size, and fields that this release lacks
 * become zero. What a macro takes as an argument is zero too. NULL, and a size below 4, are ignored. */
#ifndef TAMIS_DEFAULTS_H
#define TAMIS_DEFAULTS_H

#include <stddef.h>

#include "array.h"
#include "chat.h"
#include "context.h"
#include "convert.h"
#include "dist.h"
#include "engine.h"
#include "gguf.h"
#include "grammar.h"
#include "group.h"
#include "matmul.h"
#include "model.h"
#include "quantize.h"
#include "sample.h"
#include "sort.h"
#include "topk.h"
#include "transport.h"
#include "vocabulary.h"

#ifdef __cplusplus
extern "C" {
#endif

TAMIS_API void tamis_append_options_init(tamis_append_options *options, size_t size);
TAMIS_API void tamis_array_init(tamis_array *array, size_t size);
TAMIS_API void tamis_chat_options_init(tamis_chat_options *options, size_t size);
TAMIS_API void tamis_context_options_init(tamis_context_options *options, size_t size);
TAMIS_API void tamis_convert_options_init(tamis_convert_options *options, size_t size);
TAMIS_API void tamis_decoder_info_init(tamis_decoder_info *info, size_t size);
TAMIS_API void tamis_dequantize_options_init(tamis_dequantize_options *options, size_t size);
TAMIS_API void tamis_device_info_init(tamis_device_info *info, size_t size);
TAMIS_API void tamis_dist_options_init(tamis_dist_options *options, size_t size);
TAMIS_API void tamis_dist_report_init(tamis_dist_report *report, size_t size);
TAMIS_API void tamis_engine_info_init(tamis_engine_info *info, size_t size);
TAMIS_API void tamis_engine_options_init(tamis_engine_options *options, size_t size);
TAMIS_API void tamis_exec_init(tamis_exec *exec, size_t size);
TAMIS_API void tamis_generate_options_init(tamis_generate_options *options, size_t size);
TAMIS_API void tamis_gguf_entry_init(tamis_gguf_entry *entry, size_t size);
TAMIS_API void tamis_grammar_options_init(tamis_grammar_options *options, size_t size);
TAMIS_API void tamis_group_options_init(tamis_group_options *options, size_t size);
TAMIS_API void tamis_matmul_experts_options_init(tamis_matmul_experts_options *options, size_t size);
TAMIS_API void tamis_matmul_options_init(tamis_matmul_options *options, size_t size);
TAMIS_API void tamis_message_init(tamis_message *message, size_t size);
TAMIS_API void tamis_model_info_init(tamis_model_info *info, size_t size);
TAMIS_API void tamis_model_options_init(tamis_model_options *options, size_t size);
TAMIS_API void tamis_part_init(tamis_part *part, size_t size);
TAMIS_API void tamis_quantize_options_init(tamis_quantize_options *options, size_t size);
TAMIS_API void tamis_request_init(tamis_request *request, size_t size);
TAMIS_API void tamis_sample_options_init(tamis_sample_options *options, size_t size);
TAMIS_API void tamis_sampling_init(tamis_sampling *sampling, size_t size);
TAMIS_API void tamis_sampling_defaults_init(tamis_sampling_defaults *defaults, size_t size);
TAMIS_API void tamis_sequence_options_init(tamis_sequence_options *options, size_t size);
TAMIS_API void tamis_sort_options_init(tamis_sort_options *options, size_t size);
TAMIS_API void tamis_tokenize_options_init(tamis_tokenize_options *options, size_t size);
TAMIS_API void tamis_topk_options_init(tamis_topk_options *options, size_t size);
TAMIS_API void tamis_transport_init(tamis_transport *transport, size_t size);
TAMIS_API void tamis_verify_options_init(tamis_verify_options *options, size_t size);

#ifdef __cplusplus
}
#endif

#endif
