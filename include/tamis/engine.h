/* Generating many answers at once: submit requests, step the engine, and receive their tokens.
 *
 *     tamis_engine_submit(engine, &request, &id);
 *     while (tamis_engine_requests(engine) > 0 && tamis_engine_step(engine) == TAMIS_OK)
 *         for (const tamis_event *event; (event = tamis_engine_receive(engine));)
 *             fwrite(event->text, 1, event->text_bytes, stdout);
 *
 * With the same file, settings, seed, release and kind of device, a request gets the same tokens and
 * log-probabilities alone or in any batch, however its prompt is cut, from a cold or a warm cache, and with
 * or without drafts. */
#ifndef TAMIS_ENGINE_H
#define TAMIS_ENGINE_H

#include <stddef.h>
#include <stdint.h>

#include "grammar.h"
#include "model.h"
#include "sample.h"
#include "vocabulary.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Requests, and the attention cache that they share. It belongs to the context that made it: it uses that
 * context's threads and memory, and leaves its errors there. So one thread uses it at a time. */
typedef struct tamis_engine tamis_engine;

enum {
    /* On a GPU with memory of its own, allocate the whole cache at once: the size that is set, or else the
     * memory that is free. Without it, and on other devices, the cache grows as it is used. */
    TAMIS_ENGINE_RESERVE_CACHE = 1,
    /* Run every prompt in full, and keep nothing of a request that has ended. */
    TAMIS_ENGINE_NO_PREFIX_CACHE = 2
};

enum {
    TAMIS_MAX_SEQUENCES = 1024,
    TAMIS_PAGE_TOKENS = 128, /* a request holds the cache in whole pages */
    TAMIS_MAX_DRAFTS = 7     /* of one request in a pass */
};

/* Where drafts come from: guesses at a request's next tokens, which one pass checks together. They never
 * change an answer, and each pass takes only as many as should make it faster. */
typedef int32_t tamis_speculation;
enum {
    TAMIS_SPECULATE_AUTO = 0, /* n-grams, and the draft model or else the file's own prediction layer */
    TAMIS_SPECULATE_OFF = 1,
    TAMIS_SPECULATE_NGRAM = 2, /* the request's own text, and the model's earlier first choices in it */
    TAMIS_SPECULATE_MODEL = 3, /* only the draft model */
    TAMIS_SPECULATE_MTP = 4    /* only the file's multi-token prediction layer */
};

/* Zeros ask for the defaults. */
typedef struct tamis_engine_options {
    uint32_t struct_size;
    uint32_t flags; /* TAMIS_ENGINE_ bits */
    /* The model's, which must outlive the engine. With NULL, events have no text, no token ends an answer,
     * and requests can have no stop strings. */
    const tamis_vocabulary *vocabulary;
    /* The most requests that run at once; 0 for 256 on a GPU and 16 on the CPU. Others wait. */
    int32_t max_sequences;
    int32_t batch;          /* the most prompt tokens in a pass, up to 65,536; 0 for what suits the device */
    int64_t context_length; /* the most tokens in a prompt and its answer, up to 2^24; 0 for the model's */
    /* The most memory for the cache. With 0, running requests may fill the device, and prefixes that none of
     * them holds are kept up to a quarter of the memory that is available. */
    int64_t cache_bytes;
    /* While other requests are decoding, prompts longer than this add at most so many tokens to a pass, which
     * bounds how long they delay the next token; 0 for the whole batch. Shorter prompts may fill the batch.
     */
    int32_t batch_while_decoding;
    tamis_decoder decoder;
    int64_t cache_tokens; /* in place of cache_bytes; it is rounded up to whole pages */
    tamis_speculation speculate;
    int32_t max_drafts; /* of one request in a pass; 0 for TAMIS_MAX_DRAFTS */
    /* A smaller model with the same vocabulary, on the same device, or NULL. It must outlive the engine. On a
     * GPU load it first, so that the model fits in what is left. */
    const tamis_model *draft_model;
} tamis_engine_options;

#define TAMIS_ENGINE_OPTIONS                                                                                 \
    {                                                                                                        \
        sizeof(tamis_engine_options), 0, NULL, 0, 0, 0, 0, 0, TAMIS_DECODER_AUTO, 0, TAMIS_SPECULATE_AUTO,   \
            0, NULL                                                                                          \
    }

/* The context is any on the model's device. It and the model must outlive the engine.
 *
 * On a GPU, this call captures CUDA graphs; see tamis_sequence_create. */
TAMIS_API tamis_status tamis_engine_create(tamis_context *context, const tamis_model *model,
                                           const tamis_engine_options *options, tamis_engine **engine);

/* Cancels its requests, and gives its memory back to its context. NULL is ignored. */
TAMIS_API void tamis_engine_destroy(tamis_engine *engine);

enum {
    TAMIS_REQUEST_IGNORE_EOS = 1,           /* go on after a token that ends the text */
    TAMIS_REQUEST_LOGPROBS = 2,             /* report each token's log-probability; top_logprobs implies it */
    TAMIS_REQUEST_PENALISE_ANSWER_ONLY = 4, /* the prompt's tokens are never part of the history */
    TAMIS_REQUEST_PROMPT_ONLY = 8           /* read the prompt into the cache, and give no answer */
};

enum {
    TAMIS_MAX_STOPS = 4096,
    TAMIS_MAX_STOP_BYTES = 1 << 20 /* of all of a request's stop strings */
};

/* All in host memory. The engine copies what it needs. */
typedef struct tamis_request {
    uint32_t struct_size;
    uint32_t flags; /* TAMIS_REQUEST_ bits */
    const int32_t *prompt;
    int64_t prompt_tokens; /* at least 1 */
    int64_t max_tokens;    /* of the answer; 0 to go on to the end of the context or of the memory */
    /* NULL for greedy. A token is drawn with its position added to the step, as in tamis_sequence_generate.
     */
    const tamis_sampling *sampling;
    int32_t penalised_tokens;   /* how many of the last tokens are the history; 0 for all */
    int32_t top_logprobs;       /* the likeliest tokens to report each time, up to TAMIS_MAX_TOP_LOGPROBS */
    const int32_t *bias_tokens; /* of a token's several entries the last counts */
    /* -INFINITY bans a token. The vocabulary's suppressed tokens are banned unless they have a bias. */
    const float *bias_values;
    int64_t biases; /* at most TAMIS_MAX_BIASES */
    /* The answer ends before the first of these that its text completes. None is empty. */
    const char *const *stops;
    const size_t *stop_bytes; /* NULL if they are NUL-terminated */
    int64_t stop_count;
    const tamis_grammar *grammar; /* that the answer follows, or NULL; it may be destroyed once submitted */
    /* Any bytes, such as an API key. Requests share a cached prefix only if their keys are equal. */
    const void *cache_key;
    size_t cache_key_bytes;
    void *user; /* comes back in its events */
} tamis_request;

#define TAMIS_REQUEST                                                                                        \
    { sizeof(tamis_request), 0, NULL, 0, 0, NULL, 0, 0, NULL, NULL, 0, NULL, NULL, 0, NULL, NULL, 0, NULL }

/* Queues a request behind the others, and runs nothing. Its id, which is above 0 and is never used again,
 * goes to *id unless that is NULL. A prompt that leaves no room for a token gives TAMIS_TOO_SMALL. A request
 * that is refused leaves the others alone. */
TAMIS_API tamis_status tamis_engine_submit(tamis_engine *engine, const tamis_request *request, int64_t *id);

/* Runs one pass: the next token of each request that is decoding, or more with drafts, and the next part of
 * the prompts. It discards the last step's events, received or not, and may make none. A GPU can go on with
 * the next pass after it returns. With no requests it does nothing.
 *
 * A request that fails says so in an event, and the others go on. If the step itself fails, as when the
 * device does, every request ends with such an event. */
TAMIS_API tamis_status tamis_engine_step(tamis_engine *engine);

/* Ends a request at once: no event is received for it afterwards. One that has ended already is ignored, and
 * so is a NULL engine. */
TAMIS_API void tamis_engine_cancel(tamis_engine *engine, int64_t id);

/* Pauses a request if `paused` is not 0, and else resumes it; this is for a reader that has fallen behind.
 * One more pass's tokens may still come. If others need its place or its cache, it gives them up, and later
 * resumes with the same answer. One that has ended is ignored, and so is a NULL engine. */
TAMIS_API void tamis_engine_pause(tamis_engine *engine, int64_t id, int paused);

/* The requests that are running, waiting or paused; 0 for NULL. */
TAMIS_API int64_t tamis_engine_requests(const tamis_engine *engine);

typedef int32_t tamis_finish;
enum {
    TAMIS_FINISH_NONE = 0,    /* more will follow */
    TAMIS_FINISH_END = 1,     /* a token ended the text, or the grammar allows nothing more */
    TAMIS_FINISH_STOP = 2,    /* a stop string */
    TAMIS_FINISH_LENGTH = 3,  /* max_tokens, or TAMIS_REQUEST_PROMPT_ONLY */
    TAMIS_FINISH_CONTEXT = 4, /* the context is full */
    TAMIS_FINISH_MEMORY = 5,  /* the cache cannot grow, though no other request is using it */
    TAMIS_FINISH_ERROR = 6
};

/* A token of an answer, the answer's end, or both. A step may make several for one request, in order. The
 * engine owns it, and later releases may add fields. */
typedef struct tamis_event {
    uint32_t struct_size;
    tamis_finish finish; /* a request's last event, and no other, has one */
    int64_t request;     /* its id */
    void *user;
    int32_t token; /* or -1 if there is none; a token that ends the text is reported and counted too */
    /* If they were asked for: natural logarithms, after the mask, the biases and the penalties, at
     * temperature 1 and with no filter. */
    float logprob;
    const int32_t *top_tokens; /* the likeliest first; fewer than asked for if no more are possible */
    const float *top_logprobs;
    int32_t top_count;
    int32_t stop; /* with TAMIS_FINISH_STOP, the index of the string; otherwise -1 */
    /* What the answer's text grows by; never NULL, and not NUL-terminated. The start of a character or of a
     * stop string is held back until more is known. A stop string is left out. A model can still write bytes
     * that are not UTF-8. */
    const char *text;
    size_t text_bytes;
    /* The request's totals so far. */
    int64_t prompt_tokens;
    int64_t cached_tokens; /* of those, the ones that were found in the cache and not run */
    int64_t generated_tokens;
    double queue_seconds;  /* from its submission to its first pass */
    double prompt_seconds; /* from then to its first token */
    double answer_seconds; /* and from that token to this event */
    const char *error;     /* with TAMIS_FINISH_ERROR, one line that names the cause; otherwise NULL */
    tamis_status status;   /* and its status; otherwise TAMIS_OK */
    uint32_t reserved;
    int64_t drafted_tokens;  /* the request's drafts that have run so far */
    int64_t accepted_tokens; /* of those, the ones that became its tokens */
} tamis_event;

/* The last step's next event, or NULL if there are no more. It and all that it points to are valid until the
 * engine's next step. Requests may be submitted and cancelled between events. */
TAMIS_API const tamis_event *tamis_engine_receive(tamis_engine *engine);

typedef struct tamis_engine_info {
    uint32_t struct_size;
    tamis_decoder decoder; /* for a lone request; never TAMIS_DECODER_AUTO */
    /* These never change. */
    int32_t max_sequences;
    int32_t batch;
    int64_t context_length; /* the longest request: the option's, or less if the cache can never hold that */
    int64_t cache_capacity; /* in tokens, as are the next two; what it may grow to */
    /* Now. */
    int64_t cache_held; /* by running requests */
    int64_t cache_idle; /* by prefixes that no request holds */
    int64_t running, waiting;
    /* Totals since the engine was made. */
    int64_t submitted, finished, failed, cancelled; /* requests; one that has ended is in one of the three */
    int64_t prompt_tokens;                          /* of requests whose prompts have been read */
    int64_t cached_tokens;                          /* of those, the ones that were not run */
    int64_t generated_tokens;
    int64_t preemptions; /* times that a request gave up its cache, to resume later with the same answer */
    int64_t passes;
    double step_seconds; /* spent in tamis_engine_step */
    double host_seconds; /* of those, outside the calls that run the model or wait for it */
    int64_t drafted_tokens, accepted_tokens;
} tamis_engine_info;

#define TAMIS_ENGINE_INFO                                                                                    \
    { sizeof(tamis_engine_info), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }

/* Fills info, which starts as TAMIS_ENGINE_INFO. It is cheap enough for every step. */
TAMIS_API tamis_status tamis_engine_describe(const tamis_engine *engine, tamis_engine_info *info);

#ifdef __cplusplus
}
#endif

#endif
