/* Language models, and the sequences of tokens that run on them. */
#ifndef TAMIS_MODEL_H
#define TAMIS_MODEL_H

#include <stddef.h>
#include <stdint.h>

#include "context.h"
#include "sample.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Weights on a device. Read-only once loaded, so threads with their own contexts may share it. */
typedef struct tamis_model tamis_model;

/* How a GPU runs a single token. Both ways give the same bits. */
typedef int32_t tamis_decoder;
enum {
    TAMIS_DECODER_AUTO = 0,      /* the persistent one if it can be had */
    TAMIS_DECODER_STEPS = 1,     /* step by step: on a GPU a kernel for each, in a CUDA graph */
    TAMIS_DECODER_PERSISTENT = 2 /* one kernel for all layers, from sm_80 on */
};

/* Zeros ask for the defaults. */
typedef struct tamis_sequence_options {
    uint32_t struct_size;
    /* The most tokens that go through the model together, up to 65,536; 0 for what suits the device. It is
     * cut to the capacity. Memory grows with it, and the last bits of logits depend on it. */
    int32_t batch;
    int64_t capacity; /* the most tokens that it holds, up to 2^24; 0 for the model's, but at most 4096 */
    tamis_decoder decoder; /* TAMIS_UNSUPPORTED says why, if the one named cannot run the model */
    uint32_t reserved;     /* 0 */
} tamis_sequence_options;

#define TAMIS_SEQUENCE_OPTIONS                                                                               \
    { sizeof(tamis_sequence_options), 0, 0, TAMIS_DECODER_AUTO, 0 }

enum {
    TAMIS_MODEL_SET_RESIDENT_LAYERS = 1,   /* obey resident_layers, in place of keeping as many as fit */
    TAMIS_MODEL_SET_HOST_EXPERT_LAYERS = 2 /* obey host_expert_layers, in place of moving experts as needed */
};

/* How the attention cache stores keys or values. The last two take 53% and 28% of the memory, and change the
 * results a little. */
typedef int32_t tamis_cache_type;
enum { TAMIS_CACHE_F16 = 0, TAMIS_CACHE_Q8_0 = 1, TAMIS_CACHE_Q4_0 = 2 };

/* How RoPE is stretched over a longer context than the model was trained for. */
typedef int32_t tamis_rope_scaling;
enum { TAMIS_ROPE_FROM_FILE = 0, TAMIS_ROPE_NONE = 1, TAMIS_ROPE_LINEAR = 2, TAMIS_ROPE_YARN = 3 };

/* A GPU keeps the embeddings, the output matrix and some of the layers. The others stay in the mapped file
 * and cross the bus in every pass, which gives the same results more slowly. Before any layer is left out, a
 * mixture's experts move to pinned host memory. The context's threads compute those for decoding, which
 * rounds as the CPU does. */
typedef struct tamis_model_options {
    uint32_t struct_size;
    uint32_t flags;                   /* TAMIS_MODEL_ bits */
    tamis_progress_callback progress; /* counts bytes of weights */
    void *progress_user;
    const tamis_sequence_options *sequence; /* the one to leave room for; NULL for a default one */
    int64_t resident_layers;                /* more than the model has means all; the CPU ignores it */
    /* An engine to leave room for in place of a sequence, or NULL. Its cache gets the size that is set, or
     * else room for one request of context_length tokens, or of at most 8192 if that is 0 too. */
    const struct tamis_engine_options *engine;
    int64_t host_expert_layers; /* the experts of the first so many stay on the host; the CPU ignores it */
    /* For every sequence and engine of the model. A layer stays F16 if its head size is no multiple of 32, or
     * if its biases are too large for the type. A latent takes the keys' type. */
    tamis_cache_type cache_key_type;
    tamis_cache_type cache_value_type;
    /* Each of these three replaces the file's, unless it is 0. A factor alone scales as the file says, or
     * else linearly. With one, the model's context becomes at least the original context times the factor. */
    tamis_rope_scaling rope_scaling;
    float rope_factor;             /* from 1 to 65,536 */
    int64_t rope_original_context; /* up to 2^24 */
} tamis_model_options;

#define TAMIS_MODEL_OPTIONS                                                                                  \
    {                                                                                                        \
        sizeof(tamis_model_options), 0, NULL, NULL, NULL, 0, NULL, 0, TAMIS_CACHE_F16, TAMIS_CACHE_F16,      \
            TAMIS_ROPE_FROM_FILE, 0, 0                                                                       \
    }

/* Loads a GGUF file onto the context's device. The CPU reads the weights in place from the mapped file, so
 * loading there is quick and takes no memory. Whatever would change the result and is not supported is
 * refused by name. A GPU that cannot hold the options' sequence however many layers it streams gives
 * TAMIS_OUT_OF_MEMORY. The context must outlive the model. It also fails with TAMIS_IO_ERROR,
 * TAMIS_BAD_FILE and TAMIS_CANCELLED.
 *
 * If a file that is read in place or streamed is overwritten, whatever runs the model gives TAMIS_BAD_FILE
 * from then on. Renaming, deleting or replacing it by a rename does no harm. */
TAMIS_API tamis_status tamis_model_load(tamis_context *context, const char *path,
                                        const tamis_model_options *options, tamis_model **model);

/* Makes a model of random weights that costs as much to run as a real one, for timing. The name is a shape
 * and a mix of types, such as "llama-8b:q4_k_m"; the error for an unknown one lists them all. It is
 * otherwise as tamis_model_load, from a file that it keeps in host memory. */
TAMIS_API tamis_status tamis_model_synthesize(tamis_context *context, const char *name,
                                              const tamis_model_options *options, tamis_model **model);

/* Destroy the model's sequences first. It gives the memory back to the context that loaded the model, so no
 * other thread may be using that context. NULL is ignored. */
TAMIS_API void tamis_model_destroy(tamis_model *model);

/* Strings live as long as the model. */
typedef struct tamis_model_info {
    uint32_t struct_size;
    int32_t vocabulary_size;
    const char *architecture; /* such as "llama" */
    const char *name;         /* as the file gives it, which may be any bytes; "" if it has none */
    int32_t layers;
    int32_t width;
    int32_t feed_forward_width;
    int32_t heads;
    int32_t kv_heads;
    int32_t head_size;
    int64_t context_length; /* the tokens that it was trained for */
    int64_t parameters;
    int64_t weight_bytes;
    int64_t weight_bytes_per_token; /* read to decode one token: all but the embedding table */
    int64_t cache_bytes_per_token;  /* what a sequence needs for each token of its capacity */
    int64_t resident_layers;        /* on the device; the others are streamed to it. On the CPU, all */
    int64_t streamed_bytes;         /* that cross the bus in each pass */
    int32_t experts;                /* in a layer of a mixture; 0 in a dense model */
    int32_t chosen_experts;         /* that each token takes */
    int64_t host_expert_layers;     /* resident layers whose experts are on the host */
    /* Layers with a sliding window need window_bytes_per_token more, for only about a sequence's last
     * `window` tokens. Recurrent layers need state_bytes for each sequence. All are 0 without such layers. */
    int64_t window;
    int64_t window_bytes_per_token;
    int64_t state_bytes;
    int64_t unquantized_cache_layers; /* that stay F16 though a quantized cache was asked for */
} tamis_model_info;

#define TAMIS_MODEL_INFO                                                                                     \
    { sizeof(tamis_model_info), 0, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }

/* Fills info, which starts as TAMIS_MODEL_INFO. The context is any, and only takes the error. */
TAMIS_API tamis_status tamis_model_describe(tamis_context *context, const tamis_model *model,
                                            tamis_model_info *info);

/* A list of tokens and their attention cache. It belongs to the context that made it: it uses that
 * context's threads and memory, and leaves its errors there. Its calls are done when they return. */
typedef struct tamis_sequence tamis_sequence;

/* Makes an empty sequence, with all the memory that it will ever need. The context is any on the model's
 * device. It and the model must outlive the sequence.
 *
 * On a GPU this captures CUDA graphs, as a sequence's first profile does. Meanwhile no other thread may call
 * cudaDeviceSynchronize or cublasDestroy: CUDA forbids it, and its driver can crash. Calls of tamis are
 * safe. */
TAMIS_API tamis_status tamis_sequence_create(tamis_context *context, const tamis_model *model,
                                             const tamis_sequence_options *options,
                                             tamis_sequence **sequence);

/* Gives its memory back to its context. NULL is ignored. */
TAMIS_API void tamis_sequence_destroy(tamis_sequence *sequence);

/* The tokens that it holds; 0 for NULL. */
TAMIS_API int64_t tamis_sequence_length(const tamis_sequence *sequence);

/* The most tokens that it can hold; 0 for NULL. */
TAMIS_API int64_t tamis_sequence_capacity(const tamis_sequence *sequence);

/* The most tokens that go through the model together; 0 for NULL. */
TAMIS_API int64_t tamis_sequence_batch(const tamis_sequence *sequence);

typedef struct tamis_decoder_info {
    uint32_t struct_size;
    tamis_decoder decoder;          /* never TAMIS_DECODER_AUTO */
    const char *why_not_persistent; /* a constant phrase; NULL for the persistent decoder */
} tamis_decoder_info;

#define TAMIS_DECODER_INFO                                                                                   \
    { sizeof(tamis_decoder_info), 0, NULL }

/* Says how the sequence runs a single token, in info, which starts as TAMIS_DECODER_INFO. */
TAMIS_API tamis_status tamis_sequence_decoder(const tamis_sequence *sequence, tamis_decoder_info *info);

/* The same for a sequence that has not been made, without taking memory on the device. The model is on the
 * context's device, or on the CPU: one there counts as tamis_model_load would put it on the context's device,
 * with room for that sequence, which may give TAMIS_OUT_OF_MEMORY. */
TAMIS_API tamis_status tamis_model_decoder(tamis_context *context, const tamis_model *model,
                                           const tamis_sequence_options *options, tamis_decoder_info *info);

/* What to report for each of the new tokens from number `first_output` on, in host memory. */
typedef struct tamis_append_options {
    uint32_t struct_size;
    uint32_t reserved;    /* 0 */
    int64_t first_output; /* from 0 to count */
    float *logits;        /* [count - first_output][vocabulary_size]: of what would follow each; or NULL */
    /* [count - first_output], or NULL: the natural logarithm of the probability that the model gave each,
     * reduced on the device. A sequence's very first token has none, and gets 0. */
    float *logprobs;
} tamis_append_options;

#define TAMIS_APPEND_OPTIONS                                                                                 \
    { sizeof(tamis_append_options), 0, 0, NULL, NULL }

/* Adds tokens, from host memory, and runs the model on them. If they do not all fit (TAMIS_TOO_SMALL) or
 * an id is out of range, none is added. tokens may be NULL if count is 0. */
TAMIS_API tamis_status tamis_sequence_append(tamis_sequence *sequence, const int32_t *tokens, int64_t count,
                                             const tamis_append_options *options);

/* Copies the logits of the token that would follow a non-empty sequence to host memory with room for
 * capacity floats, at least the model's vocabulary_size. Less room gives TAMIS_TOO_SMALL. After a
 * truncation it runs the last token again. */
TAMIS_API tamis_status tamis_sequence_logits(tamis_sequence *sequence, float *logits, int64_t capacity);

/* Keeps the first length tokens, from 0 to all of them, and their cache, and forgets the rest. Windowed
 * layers keep only their recent past, so after a cut of more than 512 tokens such a model may run all that
 * are left again. Recurrent layers go back to a snapshot, of which the last eight multiples of 512 have one.
 */
TAMIS_API tamis_status tamis_sequence_truncate(tamis_sequence *sequence, int64_t length);

/* Makes the sequence hold exactly these tokens. It keeps the cache of those that it starts with already,
 * whose number goes to *kept unless that is NULL, and runs only the rest. If they do not fit
 * (TAMIS_TOO_SMALL) or an id is out of range, nothing changes. */
TAMIS_API tamis_status tamis_sequence_assign(tamis_sequence *sequence, const int32_t *tokens, int64_t count,
                                             int64_t *kept);

/* Given each generated token, on the calling thread. A non-zero return makes that token the last.
 * It must not use the sequence. */
typedef int (*tamis_token_callback)(void *user, int32_t token);

/* All in host memory. */
typedef struct tamis_generate_options {
    uint32_t struct_size;
    /* How many of the sequence's last tokens are the history; 0 for all, up to TAMIS_MAX_HISTORY. To penalise
     * none, leave the penalties off. */
    int32_t penalised_tokens;
    /* NULL for greedy. A token is drawn with its position in the sequence added to the step, so a seed gives
     * the same text however the calls divide it. */
    const tamis_sampling *sampling;
    const int32_t *bias_tokens; /* of a token's several entries the last counts */
    const float *bias_values;   /* -INFINITY bans a token */
    int64_t biases;             /* at most TAMIS_MAX_BIASES */
} tamis_generate_options;

#define TAMIS_GENERATE_OPTIONS                                                                               \
    { sizeof(tamis_generate_options), 0, NULL, NULL, NULL, 0 }

/* Extends a non-empty sequence with a sampled token, again and again. It returns TAMIS_OK after max_tokens,
 * when the callback (which may be NULL) asks, or when the sequence is full. A GPU samples too, and goes on
 * decoding while the callback runs. Logits that hold a NaN, as corrupt weights give, end it with
 * TAMIS_BAD_FILE, as do penalties that overflow, and biases that ban every token with TAMIS_INVALID_ARGUMENT.
 *
 * A token that ends a text does not stop it: that is for the callback, with tamis_token_ends_text. */
TAMIS_API tamis_status tamis_sequence_generate(tamis_sequence *sequence, int64_t max_tokens,
                                               tamis_token_callback callback, void *user,
                                               const tamis_generate_options *options);

#ifdef __cplusplus
}
#endif

#endif
