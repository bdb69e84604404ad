// Tensors of one type and distribution share a pool of random blocks. They take it in order, so a small file
// repeats nothing; once it runs out they go back to a random place, so a large file costs only copying.
#include "convert/synthetic.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sizes.h"
#include "convert/synthetic_blocks.h"
#include "convert/synthetic_plan.h"
#include "cpu/workers.h"
#include "io/gguf_writer.h"

enum {
    MAX_POOL_BYTES = 1 << 24,
    SHARE_BYTES = 1 << 18, // what a thread copies at a time
    NAME_BYTES = 64,
    TOKEN_BYTES = 16,
};

// The vocabulary is SentencePiece's: these three, a token for each byte, then made-up words.
enum { TOKEN_UNKNOWN, TOKEN_BOS, TOKEN_EOS, FIRST_BYTE_TOKEN, FIRST_WORD_TOKEN = FIRST_BYTE_TOKEN + 256 };
enum { KIND_NORMAL = 1, KIND_UNKNOWN = 2, KIND_CONTROL = 3, KIND_BYTE = 6 };

// Returns the token's kind.
static int32_t spell_token(int id, char *text, struct gguf_string *token) {
    static const char *const specials[] = {"<unk>", "<s>", "</s>"};
    const int length = id < FIRST_BYTE_TOKEN ? snprintf(text, TOKEN_BYTES, "%s", specials[id])
                       : id < FIRST_WORD_TOKEN
                           ? snprintf(text, TOKEN_BYTES, "<0x%02X>", id - FIRST_BYTE_TOKEN)
                           : snprintf(text, TOKEN_BYTES, "\xe2\x96\x81w%d", id);
    *token = (struct gguf_string){text, (size_t)length};
    if (id < FIRST_BYTE_TOKEN)
        return id == TOKEN_UNKNOWN ? KIND_UNKNOWN : KIND_CONTROL;
    return id < FIRST_WORD_TOKEN ? KIND_BYTE : KIND_NORMAL;
}

static tamis_status add_vocabulary(struct error *error, struct gguf_writer *writer, int size) {
    char *texts = calloc((size_t)size, TOKEN_BYTES);
    struct gguf_string *tokens = calloc((size_t)size, sizeof *tokens);
    float *scores = calloc((size_t)size, sizeof *scores);
    int32_t *kinds = calloc((size_t)size, sizeof *kinds);
    const bool allocated = texts && tokens && scores && kinds;
    if (allocated) {
        for (int id = 0; id < size; id++) {
            kinds[id] = spell_token(id, texts + id * TOKEN_BYTES, &tokens[id]);
            scores[id] = -(float)id;
        }
        gguf_add_string(writer, "tokenizer.ggml.model", "llama");
        gguf_add_strings(writer, "tokenizer.ggml.tokens", tokens, size);
        gguf_add_floats(writer, "tokenizer.ggml.scores", scores, size);
        gguf_add_int32s(writer, "tokenizer.ggml.token_type", kinds, size);
        gguf_add_uint32(writer, "tokenizer.ggml.bos_token_id", TOKEN_BOS);
        gguf_add_uint32(writer, "tokenizer.ggml.eos_token_id", TOKEN_EOS);
    }
    free(kinds);
    free(scores);
    free(tokens);
    free(texts);
    return allocated ? TAMIS_OK : FAIL_NO_MEMORY(error);
}

static void add_settings(struct gguf_writer *writer, const struct synthetic_plan *plan) {
    char name[NAME_BYTES];
    (void)snprintf(name, sizeof name, "synthetic %s", plan->shape.name);
    gguf_add_string(writer, "general.architecture", plan->shape.shape.architecture->name);
    gguf_add_string(writer, "general.name", name);
    gguf_add_uint32(writer, GGUF_FILE_TYPE_KEY, plan->mix->file_type);
    gguf_add_uint32(writer, GGUF_QUANTIZATION_VERSION_KEY, GGUF_QUANTIZATION_VERSION);
    shape_write(&plan->shape.shape, plan->shape.vocabulary_size, writer);
}

// Tells the writer all that precedes the tensors' data.
static tamis_status declare(struct error *error, struct gguf_writer *writer,
                            const struct synthetic_plan *plan) {
    add_settings(writer, plan);
    TRY(add_vocabulary(error, writer, plan->shape.vocabulary_size));
    for (int i = 0; i < plan->tensor_count; i++) {
        const struct synthetic_tensor *tensor = &plan->tensors[i];
        gguf_declare_tensor(writer, tensor->name, tensor->type, tensor->dimension_count, tensor->dimensions);
    }
    return writer->status;
}

struct pool {
    const struct synthetic_tensor *first_user;
    uint8_t *blocks;
    int64_t bytes;
    int64_t taken; // bytes
};

struct job {
    struct error *error;
    const struct synthetic_request *request;
    const struct synthetic_plan *plan;
    struct pool *pools; // room for one a tensor
    int pool_count;
    uint64_t random;
    int64_t bytes_done;
    int64_t bytes_total;
};

static bool share_a_pool(const struct synthetic_tensor *a, const struct synthetic_tensor *b) {
    return a->type == b->type && a->mean == b->mean && a->deviation == b->deviation;
}

// NULL if memory runs out.
static struct pool *pool_for(struct job *job, const struct synthetic_tensor *tensor) {
    for (int i = 0; i < job->pool_count; i++)
        if (share_a_pool(job->pools[i].first_user, tensor))
            return &job->pools[i];
    int64_t wanted = 0;
    for (int i = 0; i < job->plan->tensor_count; i++)
        if (share_a_pool(&job->plan->tensors[i], tensor))
            wanted += synthetic_tensor_bytes(&job->plan->tensors[i]);
    const struct type_info *type = type_find(tensor->type);
    const int64_t count = larger(1, smaller(wanted, MAX_POOL_BYTES) / type->block_bytes);
    uint8_t *blocks = malloc((size_t)(count * type->block_bytes));
    if (!blocks)
        return NULL;
    synthetic_fill(&job->random, type, tensor->mean, tensor->deviation, blocks, count);
    job->pools[job->pool_count] = (struct pool){tensor, blocks, count * type->block_bytes, 0};
    return &job->pools[job->pool_count++];
}

// Asking for the pages together only saves a fault for each, so a refusal does no harm.
static void copy_to_fresh_pages(uint8_t *destination, const uint8_t *source, int64_t bytes) {
#ifdef MADV_POPULATE_WRITE
    const size_t into_page = (uintptr_t)destination % (size_t)sysconf(_SC_PAGESIZE);
    (void)madvise(destination - into_page, (size_t)bytes + into_page, MADV_POPULATE_WRITE);
#endif
    memcpy(destination, source, (size_t)bytes);
}

struct copy {
    uint8_t *destination;
    const uint8_t *source;
    int64_t bytes;
};

static void copy_share(void *job, int64_t share, int thread) {
    (void)thread;
    const struct copy *copy = job;
    const int64_t at = share * SHARE_BYTES;
    copy_to_fresh_pages(copy->destination + at, copy->source + at, smaller(SHARE_BYTES, copy->bytes - at));
}

static tamis_status write_tensor(struct job *job, const struct synthetic_tensor *tensor, uint8_t *data) {
    const struct synthetic_request *request = job->request;
    struct pool *pool = pool_for(job, tensor);
    if (!pool)
        return FAIL_NO_MEMORY(job->error);
    const int block_bytes = type_find(tensor->type)->block_bytes;
    const uint64_t restarts = (uint64_t)(pool->bytes / block_bytes) / 2 + 1; // the first half
    for (int64_t left = synthetic_tensor_bytes(tensor); left > 0;) {
        if (pool->taken == pool->bytes)
            pool->taken = (int64_t)(synthetic_random(&job->random) % restarts) * block_bytes;
        const int64_t piece = smaller(left, pool->bytes - pool->taken);
        parallel_for(request->cpu, request->cpu ? request->cpu->threads : 1, divide_up(piece, SHARE_BYTES),
                     copy_share, &(struct copy){data, pool->blocks + pool->taken, piece});
        data += piece;
        pool->taken += piece;
        left -= piece;
        job->bytes_done += piece;
        if (request->progress && request->progress(request->progress_user, job->bytes_done, job->bytes_total))
            return FAIL(job->error, TAMIS_CANCELLED, "making the synthetic model was cancelled");
    }
    return TAMIS_OK;
}

static int64_t padded_bytes(const struct synthetic_tensor *tensor) {
    return round_up(synthetic_tensor_bytes(tensor), GGUF_DEFAULT_ALIGNMENT);
}

// The tensors' data ends the file.
static tamis_status write_tensors(struct job *job, uint8_t *file_end) {
    const struct synthetic_plan *plan = job->plan;
    job->pools = calloc((size_t)plan->tensor_count, sizeof *job->pools);
    if (!job->pools)
        return FAIL_NO_MEMORY(job->error);
    uint8_t *data = file_end;
    for (int i = 0; i < plan->tensor_count; i++) {
        job->bytes_total += synthetic_tensor_bytes(&plan->tensors[i]);
        data -= padded_bytes(&plan->tensors[i]);
    }
    tamis_status status = TAMIS_OK;
    for (int i = 0; i < plan->tensor_count && status == TAMIS_OK; i++) {
        status = write_tensor(job, &plan->tensors[i], data);
        data += padded_bytes(&plan->tensors[i]);
    }
    for (int i = 0; i < job->pool_count; i++)
        free(job->pools[i].blocks);
    free(job->pools);
    return status;
}

// Most of the time goes to getting fresh pages. Threads can do that together through a mapping, whereas
// writes to one file take turns.
static tamis_status write_through_mapping(struct job *job, int descriptor, int64_t file_bytes) {
    uint8_t *file = MAP_FAILED;
    if (ftruncate(descriptor, file_bytes) == 0)
        file = mmap(NULL, (size_t)file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (file == MAP_FAILED)
        return FAIL(job->error, errno == ENOMEM ? TAMIS_OUT_OF_MEMORY : TAMIS_IO_ERROR,
                    "cannot make a file in memory: %s; check ulimit, or use a smaller shape",
                    strerror(errno));
    const tamis_status status = write_tensors(job, file + file_bytes);
    (void)munmap(file, (size_t)file_bytes);
    return status;
}

tamis_status synthetic_write(struct error *error, const struct synthetic_request *request, int descriptor) {
    struct synthetic_plan plan;
    TRY(synthetic_plan_make(error, request->name, request->layers, &plan));
    struct gguf_writer writer;
    gguf_writer_start(&writer, error, descriptor);
    struct job job = {error, request, &plan, .random = request->seed};
    tamis_status status = declare(error, &writer, &plan);
    if (status == TAMIS_OK)
        status = gguf_write_data(&writer, "", 0); // just the header
    if (status == TAMIS_OK)
        status = write_through_mapping(&job, descriptor, gguf_writer_file_bytes(&writer));
    gguf_writer_abandon(&writer);
    free(plan.tensors);
    return status;
}

tamis_status synthetic_size(struct error *error, const struct synthetic_request *request, int64_t *bytes) {
    struct synthetic_plan plan;
    TRY(synthetic_plan_make(error, request->name, request->layers, &plan));
    struct gguf_writer writer;
    gguf_writer_start(&writer, error, -1);
    const tamis_status status = declare(error, &writer, &plan);
    *bytes = gguf_writer_file_bytes(&writer);
    gguf_writer_abandon(&writer);
    free(plan.tensors);
    return status;
}
