// Generated from include/tamis/ by scripts/interface.py --record. Do not edit it.
pub const TAMIS_VERSION_MAJOR: u32 = 0;
pub const TAMIS_VERSION_MINOR: u32 = 1;
pub const TAMIS_VERSION_PATCH: u32 = 0;
pub const TAMIS_MAX_EXPERTS: u32 = 1024;
pub const TAMIS_MAX_CHOSEN_EXPERTS: u32 = 32;
pub type tamis_status = i32;
pub const TAMIS_OK: tamis_status = 0;
pub const TAMIS_INVALID_ARGUMENT: tamis_status = 1;
pub const TAMIS_UNSUPPORTED: tamis_status = 2;
pub const TAMIS_OUT_OF_MEMORY: tamis_status = 3;
pub const TAMIS_TOO_SMALL: tamis_status = 4;
pub const TAMIS_NO_DEVICE: tamis_status = 5;
pub const TAMIS_DEVICE_ERROR: tamis_status = 6;
pub const TAMIS_IO_ERROR: tamis_status = 7;
pub const TAMIS_BAD_FILE: tamis_status = 8;
pub const TAMIS_CANCELLED: tamis_status = 9;
pub const TAMIS_TRANSPORT_ERROR: tamis_status = 10;
pub type tamis_type = i32;
pub const TAMIS_F32: tamis_type = 0;
pub const TAMIS_F16: tamis_type = 1;
pub const TAMIS_Q4_0: tamis_type = 2;
pub const TAMIS_Q4_1: tamis_type = 3;
pub const TAMIS_Q4_2: tamis_type = 4;
pub const TAMIS_Q5_0: tamis_type = 6;
pub const TAMIS_Q5_1: tamis_type = 7;
pub const TAMIS_Q8_0: tamis_type = 8;
pub const TAMIS_Q2_K: tamis_type = 10;
pub const TAMIS_Q3_K: tamis_type = 11;
pub const TAMIS_Q4_K: tamis_type = 12;
pub const TAMIS_Q5_K: tamis_type = 13;
pub const TAMIS_Q6_K: tamis_type = 14;
pub const TAMIS_IQ2_XXS: tamis_type = 16;
pub const TAMIS_IQ2_XS: tamis_type = 17;
pub const TAMIS_IQ3_XXS: tamis_type = 18;
pub const TAMIS_IQ1_S: tamis_type = 19;
pub const TAMIS_IQ4_NL: tamis_type = 20;
pub const TAMIS_IQ3_S: tamis_type = 21;
pub const TAMIS_IQ2_S: tamis_type = 22;
pub const TAMIS_IQ4_XS: tamis_type = 23;
pub const TAMIS_IQ1_M: tamis_type = 29;
pub const TAMIS_BF16: tamis_type = 30;
pub const TAMIS_TQ1_0: tamis_type = 34;
pub const TAMIS_TQ2_0: tamis_type = 35;
pub const TAMIS_MXFP4: tamis_type = 39;
pub const TAMIS_NVFP4: tamis_type = 40;
pub const TAMIS_I8: tamis_type = 24;
pub const TAMIS_I16: tamis_type = 25;
pub const TAMIS_I32: tamis_type = 26;
pub const TAMIS_I64: tamis_type = 27;
pub const TAMIS_F64: tamis_type = 28;
pub const TAMIS_U8: tamis_type = 1024;
pub const TAMIS_U16: tamis_type = 1025;
pub const TAMIS_U32: tamis_type = 1026;
pub const TAMIS_U64: tamis_type = 1027;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_array {
    pub struct_size: u32,
    pub type_: tamis_type,
    pub data: *mut c_void,
    pub rows: i64,
    pub columns: i64,
    pub row_stride: i64,
}
const _: () = assert!(size_of::<tamis_array>() == 40);
default_from!(tamis_array, tamis_array_init);
opaque!(tamis_context);
pub type tamis_backend = i32;
pub const TAMIS_BACKEND_AUTO: tamis_backend = 0;
pub const TAMIS_BACKEND_CPU: tamis_backend = 1;
pub const TAMIS_BACKEND_CUDA: tamis_backend = 2;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_context_options {
    pub struct_size: u32,
    pub backend: tamis_backend,
    pub device: i32,
    pub threads: i32,
    pub memory_limit: u64,
}
const _: () = assert!(size_of::<tamis_context_options>() == 24);
default_from!(tamis_context_options, tamis_context_options_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_device_info {
    pub struct_size: u32,
    pub backend: tamis_backend,
    pub device: i32,
    pub threads: i32,
    pub name: *const c_char,
    pub kernels: *const c_char,
    pub why_not_gpu: *const c_char,
    pub memory_total: u64,
    pub memory_free: u64,
    pub memory_allocated: u64,
    pub blas: *const c_char,
    pub why_no_blas: *const c_char,
}
const _: () = assert!(size_of::<tamis_device_info>() == 80);
default_from!(tamis_device_info, tamis_device_info_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_exec {
    pub struct_size: u32,
    pub reserved: u32,
    pub stream: *mut c_void,
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
}
const _: () = assert!(size_of::<tamis_exec>() == 32);
default_from!(tamis_exec, tamis_exec_init);
pub type tamis_progress_callback = Option<unsafe extern "C" fn(*mut c_void, i64, i64) -> c_int>;
opaque!(tamis_vocabulary);
pub const TAMIS_TOKENIZE_BARE: u32 = 1;
pub const TAMIS_TOKENIZE_SPECIAL: u32 = 2;
pub const TAMIS_TOKENIZE_PROMPT: u32 = 4;
pub const TAMIS_TOKENIZE_STOP_AT_CAPACITY: u32 = 8;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_tokenize_options {
    pub struct_size: u32,
    pub flags: u32,
}
const _: () = assert!(size_of::<tamis_tokenize_options>() == 8);
default_from!(tamis_tokenize_options, tamis_tokenize_options_init);
pub const TAMIS_STATES_TEMPERATURE: u32 = 1;
pub const TAMIS_STATES_TOP_K: u32 = 2;
pub const TAMIS_STATES_TOP_P: u32 = 4;
pub const TAMIS_STATES_MIN_P: u32 = 8;
pub const TAMIS_STATES_REPETITION_PENALTY: u32 = 16;
pub const TAMIS_STATES_FREQUENCY_PENALTY: u32 = 32;
pub const TAMIS_STATES_PRESENCE_PENALTY: u32 = 64;
pub const TAMIS_STATES_REPEAT_LAST_N: u32 = 128;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_sampling_defaults {
    pub struct_size: u32,
    pub stated: u32,
    pub temperature: f32,
    pub top_k: i32,
    pub top_p: f32,
    pub min_p: f32,
    pub repetition_penalty: f32,
    pub frequency_penalty: f32,
    pub presence_penalty: f32,
    pub repeat_last_n: i32,
    pub suppressed_tokens: *const i32,
    pub suppressed_count: i64,
    pub ignored: *const c_char,
}
const _: () = assert!(size_of::<tamis_sampling_defaults>() == 64);
default_from!(tamis_sampling_defaults, tamis_sampling_defaults_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_chat_options {
    pub struct_size: u32,
    pub reserved: u32,
    pub format: *const c_char,
    pub jinja: *const c_char,
}
const _: () = assert!(size_of::<tamis_chat_options>() == 24);
default_from!(tamis_chat_options, tamis_chat_options_init);
opaque!(tamis_chat_template);
opaque!(tamis_chat_prompt);
pub type tamis_role = i32;
pub const TAMIS_ROLE_SYSTEM: tamis_role = 1;
pub const TAMIS_ROLE_USER: tamis_role = 2;
pub const TAMIS_ROLE_ASSISTANT: tamis_role = 3;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_message {
    pub struct_size: u32,
    pub role: tamis_role,
    pub text: *const c_char,
    pub text_bytes: usize,
}
const _: () = assert!(size_of::<tamis_message>() == 24);
default_from!(tamis_message, tamis_message_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_convert_options {
    pub struct_size: u32,
    pub reserved: u32,
    pub progress: tamis_progress_callback,
    pub progress_user: *mut c_void,
    pub name: *const c_char,
    pub requantized: *mut i64,
}
const _: () = assert!(size_of::<tamis_convert_options>() == 40);
default_from!(tamis_convert_options, tamis_convert_options_init);
pub const TAMIS_MAX_RANKS: u32 = 65536;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_collective {
    pub struct_size: u32,
    pub reserved: u32,
    pub stream: *mut c_void,
    pub seconds: f64,
}
const _: () = assert!(size_of::<tamis_collective>() == 24);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_exchange {
    pub struct_size: u32,
    pub reserved: u32,
    pub send: *const c_void,
    pub receive: *mut c_void,
    pub send_offsets: *const i64,
    pub send_bytes: *const i64,
    pub receive_offsets: *const i64,
    pub receive_bytes: *const i64,
}
const _: () = assert!(size_of::<tamis_exchange>() == 56);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_transport {
    pub struct_size: u32,
    pub backend: tamis_backend,
    pub rank: i32,
    pub ranks: i32,
    pub user: *mut c_void,
    pub sum: Option<unsafe extern "C" fn(*mut c_void, *const tamis_collective, *mut u64, i64) -> tamis_status>,
    pub exchange: Option<unsafe extern "C" fn(*mut c_void, *const tamis_collective, *const tamis_exchange) -> tamis_status>,
    pub abort: Option<unsafe extern "C" fn(*mut c_void)>,
    pub error: Option<unsafe extern "C" fn(*mut c_void) -> *const c_char>,
    pub destroy: Option<unsafe extern "C" fn(*mut c_void)>,
}
const _: () = assert!(size_of::<tamis_transport>() == 64);
default_from!(tamis_transport, tamis_transport_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_dist_report {
    pub struct_size: u32,
    pub rounds: i32,
    pub keys_sent: i64,
    pub data_bytes: i64,
    pub other_bytes: i64,
    pub collectives: i64,
    pub sort_seconds: f64,
    pub split_seconds: f64,
    pub exchange_seconds: f64,
    pub merge_seconds: f64,
}
const _: () = assert!(size_of::<tamis_dist_report>() == 72);
default_from!(tamis_dist_report, tamis_dist_report_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_part {
    pub struct_size: u32,
    pub key_type: tamis_type,
    pub keys: *mut c_void,
    pub count: i64,
    pub capacity: i64,
    pub values: *mut c_void,
    pub value_bytes: i32,
    pub reserved: u32,
    pub report: *mut tamis_dist_report,
    pub second_keys: *mut c_void,
    pub second_key_type: tamis_type,
    pub reserved2: u32,
}
const _: () = assert!(size_of::<tamis_part>() == 72);
default_from!(tamis_part, tamis_part_init);
pub const TAMIS_DIST_DESCENDING: u32 = 0x10000;
pub const TAMIS_DIST_BALANCED: u32 = 0x20000;
pub const TAMIS_DIST_INDICES: u32 = 0x40000;
pub const TAMIS_DIST_SECOND_KEYS: u32 = 0x80000;
pub const TAMIS_DIST_SECOND_DESCENDING: u32 = 0x100000;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_dist_options {
    pub struct_size: u32,
    pub flags: u32,
    pub timeout_seconds: f64,
}
const _: () = assert!(size_of::<tamis_dist_options>() == 16);
default_from!(tamis_dist_options, tamis_dist_options_init);
opaque!(tamis_grammar);
opaque!(tamis_matcher);
pub const TAMIS_GRAMMAR_LENIENT: u32 = 1;
pub const TAMIS_GRAMMAR_COMPACT: u32 = 2;
pub const TAMIS_GRAMMAR_OPEN: u32 = 4;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_grammar_options {
    pub struct_size: u32,
    pub flags: u32,
}
const _: () = assert!(size_of::<tamis_grammar_options>() == 8);
default_from!(tamis_grammar_options, tamis_grammar_options_init);
pub const TAMIS_MAX_REWIND: u32 = 63;
pub const TAMIS_MAX_VOCABULARY: u32 = 1 << 22;
pub const TAMIS_MAX_BIASES: u32 = 4095;
pub const TAMIS_MAX_HISTORY: u32 = (1 << 20) - 1;
pub const TAMIS_MAX_TOP_LOGPROBS: u32 = 256;
pub const TAMIS_SAMPLING_TEMPERATURE_LAST: u32 = 1;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_sampling {
    pub struct_size: u32,
    pub flags: u32,
    pub temperature: f32,
    pub top_k: i32,
    pub top_p: f32,
    pub min_p: f32,
    pub repetition_penalty: f32,
    pub frequency_penalty: f32,
    pub presence_penalty: f32,
    pub reserved: u32,
    pub seed: u64,
    pub step: u64,
}
const _: () = assert!(size_of::<tamis_sampling>() == 56);
default_from!(tamis_sampling, tamis_sampling_init);
pub const TAMIS_ROW_OK: u32 = 0;
pub const TAMIS_ROW_NAN: u32 = 1;
pub const TAMIS_ROW_NOTHING_ALLOWED: u32 = 2;
pub const TAMIS_ROW_BAD_SETTINGS: u32 = 3;
pub const TAMIS_SAMPLE_FILTERED_LOGPROBS: u32 = 0x10000;
pub const TAMIS_SAMPLE_PROBABILITIES: u32 = 0x20000;
pub const TAMIS_SAMPLE_JOINT: u32 = 0x40000;
pub const TAMIS_SAMPLE_SPARE_PROMPT: u32 = 0x80000;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_sample_options {
    pub struct_size: u32,
    pub flags: u32,
    pub mask: *const tamis_array,
    pub bias_tokens: *const tamis_array,
    pub bias_values: *const tamis_array,
    pub history: *const tamis_array,
    pub logprobs: *const tamis_array,
    pub top_tokens: *const tamis_array,
    pub top_logprobs: *const tamis_array,
    pub prompt_lengths: *const tamis_array,
    pub scored_tokens: *const tamis_array,
    pub scored_logprobs: *const tamis_array,
}
const _: () = assert!(size_of::<tamis_sample_options>() == 88);
default_from!(tamis_sample_options, tamis_sample_options_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_verify_options {
    pub struct_size: u32,
    pub flags: u32,
    pub draft_probabilities: *const tamis_array,
    pub accepted: *const tamis_array,
    pub statuses: *const tamis_array,
}
const _: () = assert!(size_of::<tamis_verify_options>() == 32);
default_from!(tamis_verify_options, tamis_verify_options_init);
opaque!(tamis_model);
pub type tamis_decoder = i32;
pub const TAMIS_DECODER_AUTO: tamis_decoder = 0;
pub const TAMIS_DECODER_STEPS: tamis_decoder = 1;
pub const TAMIS_DECODER_PERSISTENT: tamis_decoder = 2;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_sequence_options {
    pub struct_size: u32,
    pub batch: i32,
    pub capacity: i64,
    pub decoder: tamis_decoder,
    pub reserved: u32,
}
const _: () = assert!(size_of::<tamis_sequence_options>() == 24);
default_from!(tamis_sequence_options, tamis_sequence_options_init);
pub const TAMIS_MODEL_SET_RESIDENT_LAYERS: u32 = 1;
pub const TAMIS_MODEL_SET_HOST_EXPERT_LAYERS: u32 = 2;
pub type tamis_cache_type = i32;
pub const TAMIS_CACHE_F16: tamis_cache_type = 0;
pub const TAMIS_CACHE_Q8_0: tamis_cache_type = 1;
pub const TAMIS_CACHE_Q4_0: tamis_cache_type = 2;
pub type tamis_rope_scaling = i32;
pub const TAMIS_ROPE_FROM_FILE: tamis_rope_scaling = 0;
pub const TAMIS_ROPE_NONE: tamis_rope_scaling = 1;
pub const TAMIS_ROPE_LINEAR: tamis_rope_scaling = 2;
pub const TAMIS_ROPE_YARN: tamis_rope_scaling = 3;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_model_options {
    pub struct_size: u32,
    pub flags: u32,
    pub progress: tamis_progress_callback,
    pub progress_user: *mut c_void,
    pub sequence: *const tamis_sequence_options,
    pub resident_layers: i64,
    pub engine: *const tamis_engine_options,
    pub host_expert_layers: i64,
    pub cache_key_type: tamis_cache_type,
    pub cache_value_type: tamis_cache_type,
    pub rope_scaling: tamis_rope_scaling,
    pub rope_factor: f32,
    pub rope_original_context: i64,
}
const _: () = assert!(size_of::<tamis_model_options>() == 80);
default_from!(tamis_model_options, tamis_model_options_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_model_info {
    pub struct_size: u32,
    pub vocabulary_size: i32,
    pub architecture: *const c_char,
    pub name: *const c_char,
    pub layers: i32,
    pub width: i32,
    pub feed_forward_width: i32,
    pub heads: i32,
    pub kv_heads: i32,
    pub head_size: i32,
    pub context_length: i64,
    pub parameters: i64,
    pub weight_bytes: i64,
    pub weight_bytes_per_token: i64,
    pub cache_bytes_per_token: i64,
    pub resident_layers: i64,
    pub streamed_bytes: i64,
    pub experts: i32,
    pub chosen_experts: i32,
    pub host_expert_layers: i64,
    pub window: i64,
    pub window_bytes_per_token: i64,
    pub state_bytes: i64,
    pub unquantized_cache_layers: i64,
}
const _: () = assert!(size_of::<tamis_model_info>() == 152);
default_from!(tamis_model_info, tamis_model_info_init);
opaque!(tamis_sequence);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_decoder_info {
    pub struct_size: u32,
    pub decoder: tamis_decoder,
    pub why_not_persistent: *const c_char,
}
const _: () = assert!(size_of::<tamis_decoder_info>() == 16);
default_from!(tamis_decoder_info, tamis_decoder_info_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_append_options {
    pub struct_size: u32,
    pub reserved: u32,
    pub first_output: i64,
    pub logits: *mut f32,
    pub logprobs: *mut f32,
}
const _: () = assert!(size_of::<tamis_append_options>() == 32);
default_from!(tamis_append_options, tamis_append_options_init);
pub type tamis_token_callback = Option<unsafe extern "C" fn(*mut c_void, i32) -> c_int>;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_generate_options {
    pub struct_size: u32,
    pub penalised_tokens: i32,
    pub sampling: *const tamis_sampling,
    pub bias_tokens: *const i32,
    pub bias_values: *const f32,
    pub biases: i64,
}
const _: () = assert!(size_of::<tamis_generate_options>() == 40);
default_from!(tamis_generate_options, tamis_generate_options_init);
opaque!(tamis_engine);
pub const TAMIS_ENGINE_RESERVE_CACHE: u32 = 1;
pub const TAMIS_ENGINE_NO_PREFIX_CACHE: u32 = 2;
pub const TAMIS_MAX_SEQUENCES: u32 = 1024;
pub const TAMIS_PAGE_TOKENS: u32 = 128;
pub const TAMIS_MAX_DRAFTS: u32 = 7;
pub type tamis_speculation = i32;
pub const TAMIS_SPECULATE_AUTO: tamis_speculation = 0;
pub const TAMIS_SPECULATE_OFF: tamis_speculation = 1;
pub const TAMIS_SPECULATE_NGRAM: tamis_speculation = 2;
pub const TAMIS_SPECULATE_MODEL: tamis_speculation = 3;
pub const TAMIS_SPECULATE_MTP: tamis_speculation = 4;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_engine_options {
    pub struct_size: u32,
    pub flags: u32,
    pub vocabulary: *const tamis_vocabulary,
    pub max_sequences: i32,
    pub batch: i32,
    pub context_length: i64,
    pub cache_bytes: i64,
    pub batch_while_decoding: i32,
    pub decoder: tamis_decoder,
    pub cache_tokens: i64,
    pub speculate: tamis_speculation,
    pub max_drafts: i32,
    pub draft_model: *const tamis_model,
}
const _: () = assert!(size_of::<tamis_engine_options>() == 72);
default_from!(tamis_engine_options, tamis_engine_options_init);
pub const TAMIS_REQUEST_IGNORE_EOS: u32 = 1;
pub const TAMIS_REQUEST_LOGPROBS: u32 = 2;
pub const TAMIS_REQUEST_PENALISE_ANSWER_ONLY: u32 = 4;
pub const TAMIS_REQUEST_PROMPT_ONLY: u32 = 8;
pub const TAMIS_MAX_STOPS: u32 = 4096;
pub const TAMIS_MAX_STOP_BYTES: u32 = 1 << 20;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_request {
    pub struct_size: u32,
    pub flags: u32,
    pub prompt: *const i32,
    pub prompt_tokens: i64,
    pub max_tokens: i64,
    pub sampling: *const tamis_sampling,
    pub penalised_tokens: i32,
    pub top_logprobs: i32,
    pub bias_tokens: *const i32,
    pub bias_values: *const f32,
    pub biases: i64,
    pub stops: *const *const c_char,
    pub stop_bytes: *const usize,
    pub stop_count: i64,
    pub grammar: *const tamis_grammar,
    pub cache_key: *const c_void,
    pub cache_key_bytes: usize,
    pub user: *mut c_void,
}
const _: () = assert!(size_of::<tamis_request>() == 128);
default_from!(tamis_request, tamis_request_init);
pub type tamis_finish = i32;
pub const TAMIS_FINISH_NONE: tamis_finish = 0;
pub const TAMIS_FINISH_END: tamis_finish = 1;
pub const TAMIS_FINISH_STOP: tamis_finish = 2;
pub const TAMIS_FINISH_LENGTH: tamis_finish = 3;
pub const TAMIS_FINISH_CONTEXT: tamis_finish = 4;
pub const TAMIS_FINISH_MEMORY: tamis_finish = 5;
pub const TAMIS_FINISH_ERROR: tamis_finish = 6;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_event {
    pub struct_size: u32,
    pub finish: tamis_finish,
    pub request: i64,
    pub user: *mut c_void,
    pub token: i32,
    pub logprob: f32,
    pub top_tokens: *const i32,
    pub top_logprobs: *const f32,
    pub top_count: i32,
    pub stop: i32,
    pub text: *const c_char,
    pub text_bytes: usize,
    pub prompt_tokens: i64,
    pub cached_tokens: i64,
    pub generated_tokens: i64,
    pub queue_seconds: f64,
    pub prompt_seconds: f64,
    pub answer_seconds: f64,
    pub error: *const c_char,
    pub status: tamis_status,
    pub reserved: u32,
    pub drafted_tokens: i64,
    pub accepted_tokens: i64,
}
const _: () = assert!(size_of::<tamis_event>() == 152);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_engine_info {
    pub struct_size: u32,
    pub decoder: tamis_decoder,
    pub max_sequences: i32,
    pub batch: i32,
    pub context_length: i64,
    pub cache_capacity: i64,
    pub cache_held: i64,
    pub cache_idle: i64,
    pub running: i64,
    pub waiting: i64,
    pub submitted: i64,
    pub finished: i64,
    pub failed: i64,
    pub cancelled: i64,
    pub prompt_tokens: i64,
    pub cached_tokens: i64,
    pub generated_tokens: i64,
    pub preemptions: i64,
    pub passes: i64,
    pub step_seconds: f64,
    pub host_seconds: f64,
    pub drafted_tokens: i64,
    pub accepted_tokens: i64,
}
const _: () = assert!(size_of::<tamis_engine_info>() == 168);
default_from!(tamis_engine_info, tamis_engine_info_init);
opaque!(tamis_gguf);
pub const TAMIS_HEADER_SKIP_WEIGHTS: u32 = 1;
pub const TAMIS_HEADER_SKIP_VOCABULARY: u32 = 2;
pub const TAMIS_GGUF_MAX_DIMENSIONS: u32 = 4;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_gguf_entry {
    pub struct_size: u32,
    pub kind: u32,
    pub key: *const c_char,
    pub key_bytes: usize,
    pub value: *const c_void,
    pub value_bytes: usize,
}
const _: () = assert!(size_of::<tamis_gguf_entry>() == 40);
default_from!(tamis_gguf_entry, tamis_gguf_entry_init);
opaque!(tamis_group);
pub const TAMIS_GROUP_CPU: i32 = -1;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_group_options {
    pub struct_size: u32,
    pub threads: i32,
    pub memory_limit: u64,
}
const _: () = assert!(size_of::<tamis_group_options>() == 16);
default_from!(tamis_group_options, tamis_group_options_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_matmul_options {
    pub struct_size: u32,
    pub reserved: u32,
    pub workspace_limit: u64,
    pub bias: *const tamis_array,
}
const _: () = assert!(size_of::<tamis_matmul_options>() == 24);
default_from!(tamis_matmul_options, tamis_matmul_options_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_matmul_experts_options {
    pub struct_size: u32,
    pub reserved: u32,
    pub expert_rows: i64,
    pub bias: *const tamis_array,
}
const _: () = assert!(size_of::<tamis_matmul_experts_options>() == 24);
default_from!(tamis_matmul_experts_options, tamis_matmul_experts_options_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_dequantize_options {
    pub struct_size: u32,
    pub reserved: u32,
    pub rows: *const tamis_array,
}
const _: () = assert!(size_of::<tamis_dequantize_options>() == 16);
default_from!(tamis_dequantize_options, tamis_dequantize_options_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_quantize_options {
    pub struct_size: u32,
}
const _: () = assert!(size_of::<tamis_quantize_options>() == 4);
default_from!(tamis_quantize_options, tamis_quantize_options_init);
pub const TAMIS_SORT_DESCENDING: u32 = 0x100;
pub const TAMIS_SORT_SECOND_DESCENDING: u32 = 0x200;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_sort_options {
    pub struct_size: u32,
    pub flags: u32,
    pub lengths: *const tamis_array,
    pub starts: *const tamis_array,
    pub max_length: i64,
    pub second_keys: *const tamis_array,
    pub sorted_second_keys: *const tamis_array,
}
const _: () = assert!(size_of::<tamis_sort_options>() == 48);
default_from!(tamis_sort_options, tamis_sort_options_init);
pub const TAMIS_TOPK_SMALLEST: u32 = 1;
pub const TAMIS_TOPK_UNSORTED: u32 = 2;
pub const TAMIS_TOPK_LAST_TIES: u32 = 4;
pub const TAMIS_TOPK_SECOND_DESCENDING: u32 = 8;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_topk_options {
    pub struct_size: u32,
    pub flags: u32,
    pub lengths: *const tamis_array,
    pub input_indices: *const tamis_array,
    pub starts: *const tamis_array,
    pub max_length: i64,
    pub second_keys: *const tamis_array,
    pub index_offsets: *const tamis_array,
    pub page_table: *const tamis_array,
    pub page_table_rows: *const tamis_array,
    pub page_size: i64,
}
const _: () = assert!(size_of::<tamis_topk_options>() == 80);
default_from!(tamis_topk_options, tamis_topk_options_init);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_step_profile {
    pub struct_size: u32,
    pub steps: i32,
    pub name: *const c_char,
    pub passes: i64,
    pub seconds: f64,
    pub bytes: i64,
    pub streamed_bytes: i64,
}
const _: () = assert!(size_of::<tamis_step_profile>() == 48);
pub type tamis_profile_callback = Option<unsafe extern "C" fn(*mut c_void, *const tamis_step_profile)>;
opaque!(tamis_turn);
opaque!(tamis_reply);
pub type tamis_delta_kind = i32;
pub const TAMIS_DELTA_TEXT: tamis_delta_kind = 1;
pub const TAMIS_DELTA_REASONING: tamis_delta_kind = 2;
pub const TAMIS_DELTA_CALL: tamis_delta_kind = 3;
pub const TAMIS_DELTA_END: tamis_delta_kind = 4;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tamis_delta {
    pub struct_size: u32,
    pub kind: tamis_delta_kind,
    pub text: *const c_char,
    pub text_bytes: usize,
    pub name: *const c_char,
    pub id: *const c_char,
    pub calls: i32,
    pub finish: tamis_finish,
    pub reasoning_tokens: i64,
    pub held_bytes: usize,
}
const _: () = assert!(size_of::<tamis_delta>() == 64);

extern "C" {
    pub fn tamis_status_name(status: tamis_status) -> *const c_char;
    pub fn tamis_version() -> *const c_char;
    pub fn tamis_type_name(type_: tamis_type) -> *const c_char;
    pub fn tamis_row_bytes(type_: tamis_type, columns: i64) -> i64;
    pub fn tamis_context_create(options: *const tamis_context_options, context: *mut *mut tamis_context) -> tamis_status;
    pub fn tamis_context_destroy(context: *mut tamis_context);
    pub fn tamis_context_error(context: *const tamis_context) -> *const c_char;
    pub fn tamis_context_describe(context: *mut tamis_context, info: *mut tamis_device_info) -> tamis_status;
    pub fn tamis_cuda_device_count() -> i32;
    pub fn tamis_allocate(context: *mut tamis_context, bytes: usize, memory: *mut *mut c_void) -> tamis_status;
    pub fn tamis_free(context: *mut tamis_context, memory: *mut c_void);
    pub fn tamis_copy(context: *mut tamis_context, destination: *mut c_void, source: *const c_void, bytes: usize) -> tamis_status;
    pub fn tamis_measure_bandwidth(context: *mut tamis_context, bytes_per_second: *mut f64) -> tamis_status;
    pub fn tamis_vocabulary_load(context: *mut tamis_context, path: *const c_char, vocabulary: *mut *mut tamis_vocabulary) -> tamis_status;
    pub fn tamis_vocabulary_destroy(vocabulary: *mut tamis_vocabulary);
    pub fn tamis_vocabulary_size(vocabulary: *const tamis_vocabulary) -> i32;
    pub fn tamis_vocabulary_bos(vocabulary: *const tamis_vocabulary) -> i32;
    pub fn tamis_tokenize(context: *mut tamis_context, vocabulary: *const tamis_vocabulary, text: *const c_char, text_bytes: usize, tokens: *mut i32, capacity: i64, count: *mut i64, options: *const tamis_tokenize_options) -> tamis_status;
    pub fn tamis_token_text(vocabulary: *const tamis_vocabulary, token: i32, bytes: *mut usize) -> *const c_char;
    pub fn tamis_token_name(vocabulary: *const tamis_vocabulary, token: i32, bytes: *mut usize) -> *const c_char;
    pub fn tamis_token_ends_text(vocabulary: *const tamis_vocabulary, token: i32) -> c_int;
    pub fn tamis_vocabulary_sampling(context: *mut tamis_context, vocabulary: *const tamis_vocabulary, defaults: *mut tamis_sampling_defaults) -> tamis_status;
    pub fn tamis_chat_template_create(context: *mut tamis_context, vocabulary: *const tamis_vocabulary, options: *const tamis_chat_options, chat_template: *mut *mut tamis_chat_template) -> tamis_status;
    pub fn tamis_chat_template_destroy(chat_template: *mut tamis_chat_template);
    pub fn tamis_chat_render(context: *mut tamis_context, chat_template: *const tamis_chat_template, request: *const c_char, request_bytes: usize, prompt: *mut *mut tamis_chat_prompt) -> tamis_status;
    pub fn tamis_chat_prompt_tokens(prompt: *const tamis_chat_prompt, count: *mut i64) -> *const i32;
    pub fn tamis_chat_prompt_text(prompt: *const tamis_chat_prompt, bytes: *mut usize) -> *const c_char;
    pub fn tamis_chat_prompt_destroy(prompt: *mut tamis_chat_prompt);
    pub fn tamis_chat_format(context: *mut tamis_context, vocabulary: *const tamis_vocabulary, options: *const tamis_chat_options, name: *mut *const c_char) -> tamis_status;
    pub fn tamis_chat_tokenize(context: *mut tamis_context, vocabulary: *const tamis_vocabulary, messages: *const tamis_message, message_count: i64, tokens: *mut i32, capacity: i64, count: *mut i64, options: *const tamis_chat_options) -> tamis_status;
    pub fn tamis_convert(context: *mut tamis_context, source: *const c_char, destination: *const c_char, type_: *const c_char, options: *const tamis_convert_options) -> tamis_status;
    pub fn tamis_convert_type_name(index: i32) -> *const c_char;
    pub fn tamis_transport_nccl(context: *mut tamis_context, communicator: *mut c_void, transport: *mut tamis_transport) -> tamis_status;
    pub fn tamis_transport_destroy(transport: *mut tamis_transport);
    pub fn tamis_dist_sort(context: *mut tamis_context, exec: *const tamis_exec, transport: *const tamis_transport, part: *mut tamis_part, options: *const tamis_dist_options) -> tamis_status;
    pub fn tamis_dist_sort_workspace(context: *mut tamis_context, ranks: i32, part: *const tamis_part, options: *const tamis_dist_options, bytes: *mut usize) -> tamis_status;
    pub fn tamis_dist_topk(context: *mut tamis_context, exec: *const tamis_exec, transport: *const tamis_transport, keys: *const tamis_array, indices: *const tamis_array, values: *const tamis_array, options: *const tamis_dist_options) -> tamis_status;
    pub fn tamis_dist_topk_workspace(context: *mut tamis_context, ranks: i32, keys: *const tamis_array, indices: *const tamis_array, values: *const tamis_array, options: *const tamis_dist_options, bytes: *mut usize) -> tamis_status;
    pub fn tamis_grammar_from_schema(context: *mut tamis_context, vocabulary: *const tamis_vocabulary, schema: *const c_char, schema_bytes: usize, options: *const tamis_grammar_options, grammar: *mut *mut tamis_grammar) -> tamis_status;
    pub fn tamis_grammar_from_regex(context: *mut tamis_context, vocabulary: *const tamis_vocabulary, regex: *const c_char, regex_bytes: usize, options: *const tamis_grammar_options, grammar: *mut *mut tamis_grammar) -> tamis_status;
    pub fn tamis_grammar_from_choices(context: *mut tamis_context, vocabulary: *const tamis_vocabulary, choices: *const *const c_char, choice_bytes: *const usize, count: i64, options: *const tamis_grammar_options, grammar: *mut *mut tamis_grammar) -> tamis_status;
    pub fn tamis_grammar_destroy(grammar: *mut tamis_grammar);
    pub fn tamis_matcher_create(context: *mut tamis_context, grammar: *const tamis_grammar, matcher: *mut *mut tamis_matcher) -> tamis_status;
    pub fn tamis_matcher_destroy(matcher: *mut tamis_matcher);
    pub fn tamis_matcher_fill_mask(context: *mut tamis_context, matcher: *mut tamis_matcher, mask: *mut u32, words: i64) -> tamis_status;
    pub fn tamis_matcher_accept(context: *mut tamis_context, matcher: *mut tamis_matcher, token: i32) -> tamis_status;
    pub fn tamis_matcher_rewind(context: *mut tamis_context, matcher: *mut tamis_matcher, tokens: i32) -> tamis_status;
    pub fn tamis_matcher_may_end(matcher: *const tamis_matcher) -> c_int;
    pub fn tamis_matcher_must_end(matcher: *const tamis_matcher) -> c_int;
    pub fn tamis_sample(context: *mut tamis_context, exec: *const tamis_exec, logits: *const tamis_array, settings: *const tamis_sampling, tokens: *const tamis_array, statuses: *const tamis_array, options: *const tamis_sample_options) -> tamis_status;
    pub fn tamis_sample_distribution(context: *mut tamis_context, exec: *const tamis_exec, logits: *const tamis_array, settings: *const tamis_sampling, probabilities: *const tamis_array, statuses: *const tamis_array, options: *const tamis_sample_options) -> tamis_status;
    pub fn tamis_sample_workspace(context: *mut tamis_context, logits: *const tamis_array, options: *const tamis_sample_options, bytes: *mut usize) -> tamis_status;
    pub fn tamis_verify_drafts(context: *mut tamis_context, exec: *const tamis_exec, target_probabilities: *const tamis_array, drafts: *const tamis_array, settings: *const tamis_sampling, tokens: *const tamis_array, options: *const tamis_verify_options) -> tamis_status;
    pub fn tamis_model_load(context: *mut tamis_context, path: *const c_char, options: *const tamis_model_options, model: *mut *mut tamis_model) -> tamis_status;
    pub fn tamis_model_synthesize(context: *mut tamis_context, name: *const c_char, options: *const tamis_model_options, model: *mut *mut tamis_model) -> tamis_status;
    pub fn tamis_model_destroy(model: *mut tamis_model);
    pub fn tamis_model_describe(context: *mut tamis_context, model: *const tamis_model, info: *mut tamis_model_info) -> tamis_status;
    pub fn tamis_sequence_create(context: *mut tamis_context, model: *const tamis_model, options: *const tamis_sequence_options, sequence: *mut *mut tamis_sequence) -> tamis_status;
    pub fn tamis_sequence_destroy(sequence: *mut tamis_sequence);
    pub fn tamis_sequence_length(sequence: *const tamis_sequence) -> i64;
    pub fn tamis_sequence_capacity(sequence: *const tamis_sequence) -> i64;
    pub fn tamis_sequence_batch(sequence: *const tamis_sequence) -> i64;
    pub fn tamis_sequence_decoder(sequence: *const tamis_sequence, info: *mut tamis_decoder_info) -> tamis_status;
    pub fn tamis_model_decoder(context: *mut tamis_context, model: *const tamis_model, options: *const tamis_sequence_options, info: *mut tamis_decoder_info) -> tamis_status;
    pub fn tamis_sequence_append(sequence: *mut tamis_sequence, tokens: *const i32, count: i64, options: *const tamis_append_options) -> tamis_status;
    pub fn tamis_sequence_logits(sequence: *mut tamis_sequence, logits: *mut f32, capacity: i64) -> tamis_status;
    pub fn tamis_sequence_truncate(sequence: *mut tamis_sequence, length: i64) -> tamis_status;
    pub fn tamis_sequence_assign(sequence: *mut tamis_sequence, tokens: *const i32, count: i64, kept: *mut i64) -> tamis_status;
    pub fn tamis_sequence_generate(sequence: *mut tamis_sequence, max_tokens: i64, callback: tamis_token_callback, user: *mut c_void, options: *const tamis_generate_options) -> tamis_status;
    pub fn tamis_engine_create(context: *mut tamis_context, model: *const tamis_model, options: *const tamis_engine_options, engine: *mut *mut tamis_engine) -> tamis_status;
    pub fn tamis_engine_destroy(engine: *mut tamis_engine);
    pub fn tamis_engine_submit(engine: *mut tamis_engine, request: *const tamis_request, id: *mut i64) -> tamis_status;
    pub fn tamis_engine_step(engine: *mut tamis_engine) -> tamis_status;
    pub fn tamis_engine_cancel(engine: *mut tamis_engine, id: i64);
    pub fn tamis_engine_pause(engine: *mut tamis_engine, id: i64, paused: c_int);
    pub fn tamis_engine_requests(engine: *const tamis_engine) -> i64;
    pub fn tamis_engine_receive(engine: *mut tamis_engine) -> *const tamis_event;
    pub fn tamis_engine_describe(engine: *const tamis_engine, info: *mut tamis_engine_info) -> tamis_status;
    pub fn tamis_gguf_open(context: *mut tamis_context, path: *const c_char, file: *mut *mut tamis_gguf) -> tamis_status;
    pub fn tamis_gguf_check_header(context: *mut tamis_context, path: *const c_char, flags: u32) -> tamis_status;
    pub fn tamis_gguf_close(file: *mut tamis_gguf);
    pub fn tamis_gguf_tensor_count(file: *const tamis_gguf) -> i64;
    pub fn tamis_gguf_tensor_name(file: *const tamis_gguf, index: i64) -> *const c_char;
    pub fn tamis_gguf_tensor(context: *mut tamis_context, file: *const tamis_gguf, name: *const c_char, tensor: *mut tamis_array) -> tamis_status;
    pub fn tamis_gguf_tensor_dimensions(file: *const tamis_gguf, index: i64, dimensions: *mut i64) -> i32;
    pub fn tamis_gguf_metadata_count(file: *const tamis_gguf) -> i64;
    pub fn tamis_gguf_metadata(context: *mut tamis_context, file: *const tamis_gguf, index: i64, entry: *mut tamis_gguf_entry) -> tamis_status;
    pub fn tamis_group_create(context: *mut tamis_context, devices: *const i32, ranks: i32, options: *const tamis_group_options, group: *mut *mut tamis_group) -> tamis_status;
    pub fn tamis_group_destroy(group: *mut tamis_group);
    pub fn tamis_group_sort(group: *mut tamis_group, parts: *mut tamis_part, options: *const tamis_dist_options) -> tamis_status;
    pub fn tamis_group_context(group: *mut tamis_group, rank: i32) -> *mut tamis_context;
    pub fn tamis_group_transport(group: *mut tamis_group, rank: i32) -> *const tamis_transport;
    pub fn tamis_matmul(context: *mut tamis_context, exec: *const tamis_exec, weights: *const tamis_array, input: *const tamis_array, output: *const tamis_array, options: *const tamis_matmul_options) -> tamis_status;
    pub fn tamis_matmul_workspace(context: *mut tamis_context, weights: *const tamis_array, input: *const tamis_array, output: *const tamis_array, options: *const tamis_matmul_options, bytes: *mut usize) -> tamis_status;
    pub fn tamis_matmul_experts(context: *mut tamis_context, exec: *const tamis_exec, weights: *const tamis_array, experts: i64, ids: *const tamis_array, input: *const tamis_array, output: *const tamis_array, options: *const tamis_matmul_experts_options) -> tamis_status;
    pub fn tamis_matmul_experts_workspace(context: *mut tamis_context, weights: *const tamis_array, experts: i64, ids: *const tamis_array, input: *const tamis_array, output: *const tamis_array, options: *const tamis_matmul_experts_options, bytes: *mut usize) -> tamis_status;
    pub fn tamis_dequantize(context: *mut tamis_context, exec: *const tamis_exec, weights: *const tamis_array, output: *const tamis_array, options: *const tamis_dequantize_options) -> tamis_status;
    pub fn tamis_quantize(context: *mut tamis_context, exec: *const tamis_exec, input: *const tamis_array, weights: *const tamis_array, options: *const tamis_quantize_options) -> tamis_status;
    pub fn tamis_sort(context: *mut tamis_context, exec: *const tamis_exec, keys: *const tamis_array, sorted_keys: *const tamis_array, options: *const tamis_sort_options) -> tamis_status;
    pub fn tamis_argsort(context: *mut tamis_context, exec: *const tamis_exec, keys: *const tamis_array, indices: *const tamis_array, sorted_keys: *const tamis_array, options: *const tamis_sort_options) -> tamis_status;
    pub fn tamis_sort_pairs(context: *mut tamis_context, exec: *const tamis_exec, keys: *const tamis_array, values: *const tamis_array, sorted_keys: *const tamis_array, sorted_values: *const tamis_array, options: *const tamis_sort_options) -> tamis_status;
    pub fn tamis_sort_workspace(context: *mut tamis_context, keys: *const tamis_array, sorted_keys: *const tamis_array, options: *const tamis_sort_options, bytes: *mut usize) -> tamis_status;
    pub fn tamis_argsort_workspace(context: *mut tamis_context, keys: *const tamis_array, indices: *const tamis_array, sorted_keys: *const tamis_array, options: *const tamis_sort_options, bytes: *mut usize) -> tamis_status;
    pub fn tamis_sort_pairs_workspace(context: *mut tamis_context, keys: *const tamis_array, values: *const tamis_array, sorted_keys: *const tamis_array, sorted_values: *const tamis_array, options: *const tamis_sort_options, bytes: *mut usize) -> tamis_status;
    pub fn tamis_topk(context: *mut tamis_context, exec: *const tamis_exec, keys: *const tamis_array, indices: *const tamis_array, values: *const tamis_array, options: *const tamis_topk_options) -> tamis_status;
    pub fn tamis_topk_workspace(context: *mut tamis_context, keys: *const tamis_array, indices: *const tamis_array, values: *const tamis_array, options: *const tamis_topk_options, bytes: *mut usize) -> tamis_status;
    pub fn tamis_append_options_init(options: *mut tamis_append_options, size: usize);
    pub fn tamis_array_init(array: *mut tamis_array, size: usize);
    pub fn tamis_chat_options_init(options: *mut tamis_chat_options, size: usize);
    pub fn tamis_context_options_init(options: *mut tamis_context_options, size: usize);
    pub fn tamis_convert_options_init(options: *mut tamis_convert_options, size: usize);
    pub fn tamis_decoder_info_init(info: *mut tamis_decoder_info, size: usize);
    pub fn tamis_dequantize_options_init(options: *mut tamis_dequantize_options, size: usize);
    pub fn tamis_device_info_init(info: *mut tamis_device_info, size: usize);
    pub fn tamis_dist_options_init(options: *mut tamis_dist_options, size: usize);
    pub fn tamis_dist_report_init(report: *mut tamis_dist_report, size: usize);
    pub fn tamis_engine_info_init(info: *mut tamis_engine_info, size: usize);
    pub fn tamis_engine_options_init(options: *mut tamis_engine_options, size: usize);
    pub fn tamis_exec_init(exec: *mut tamis_exec, size: usize);
    pub fn tamis_generate_options_init(options: *mut tamis_generate_options, size: usize);
    pub fn tamis_gguf_entry_init(entry: *mut tamis_gguf_entry, size: usize);
    pub fn tamis_grammar_options_init(options: *mut tamis_grammar_options, size: usize);
    pub fn tamis_group_options_init(options: *mut tamis_group_options, size: usize);
    pub fn tamis_matmul_experts_options_init(options: *mut tamis_matmul_experts_options, size: usize);
    pub fn tamis_matmul_options_init(options: *mut tamis_matmul_options, size: usize);
    pub fn tamis_message_init(message: *mut tamis_message, size: usize);
    pub fn tamis_model_info_init(info: *mut tamis_model_info, size: usize);
    pub fn tamis_model_options_init(options: *mut tamis_model_options, size: usize);
    pub fn tamis_part_init(part: *mut tamis_part, size: usize);
    pub fn tamis_quantize_options_init(options: *mut tamis_quantize_options, size: usize);
    pub fn tamis_request_init(request: *mut tamis_request, size: usize);
    pub fn tamis_sample_options_init(options: *mut tamis_sample_options, size: usize);
    pub fn tamis_sampling_init(sampling: *mut tamis_sampling, size: usize);
    pub fn tamis_sampling_defaults_init(defaults: *mut tamis_sampling_defaults, size: usize);
    pub fn tamis_sequence_options_init(options: *mut tamis_sequence_options, size: usize);
    pub fn tamis_sort_options_init(options: *mut tamis_sort_options, size: usize);
    pub fn tamis_tokenize_options_init(options: *mut tamis_tokenize_options, size: usize);
    pub fn tamis_topk_options_init(options: *mut tamis_topk_options, size: usize);
    pub fn tamis_transport_init(transport: *mut tamis_transport, size: usize);
    pub fn tamis_verify_options_init(options: *mut tamis_verify_options, size: usize);
    pub fn tamis_sequence_profile(sequence: *mut tamis_sequence, max_tokens: i64, callback: tamis_profile_callback, user: *mut c_void, options: *const tamis_generate_options) -> tamis_status;
    pub fn tamis_turn_create(context: *mut tamis_context, chat_template: *const tamis_chat_template, request: *const c_char, request_bytes: usize, turn: *mut *mut tamis_turn) -> tamis_status;
    pub fn tamis_turn_destroy(turn: *mut tamis_turn);
    pub fn tamis_turn_tokens(turn: *const tamis_turn, count: *mut i64) -> *const i32;
    pub fn tamis_turn_grammar(turn: *const tamis_turn) -> *const tamis_grammar;
    pub fn tamis_reply_create(context: *mut tamis_context, turn: *const tamis_turn, reply: *mut *mut tamis_reply) -> tamis_status;
    pub fn tamis_reply_destroy(reply: *mut tamis_reply);
    pub fn tamis_reply_read(context: *mut tamis_context, reply: *mut tamis_reply, event: *const tamis_event) -> tamis_status;
    pub fn tamis_reply_next(reply: *mut tamis_reply) -> *const tamis_delta;
    pub fn tamis_reply_message(context: *mut tamis_context, reply: *mut tamis_reply, json: *mut *const c_char) -> tamis_status;
}
