// Prompts on whole synthetic models, with all, none or some of their layers resident, and the memory that
// takes. One token stands for decoding. llama-65b:q4_0 needs 37 GB of host memory, and runs only if named.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include "convert/synthetic.h"
#include "io/gguf.h"
#include "model/shape.h"
#include "support/arguments.h"
#include "support/measure.h"

static const char usage[] = "bench_prompt [cpu|portable|avx2|vnni|cuda] [SHAPE:MIX...] [resident] [streamed] "
                            "[half] [8GiB] [tokens=N,...] [batch=N,...]";

enum { REPEATS = 5, MAX_MODELS = 16 };

// Slow passes are repeated less often, down to once after the warm-up.
static const double case_seconds = 0.5;

enum placement { RESIDENT, STREAMED, HALF, CAPPED, PLACEMENTS };

static const struct {
    const char *name;
    struct numbers tokens;
} placements[] = {
    [RESIDENT] = {"resident", {{512, 4096}, 2}},
    [STREAMED] = {"streamed", {{512, 4096}, 2}},
    [HALF] = {"half", {{1}, 1}},
    [CAPPED] = {"8GiB", {{512}, 1}},
};

static const char largest_model[] = "llama-65b:q4_0";

// Tokens a second on an H100.
static const struct {
    const char *model;
    enum placement placement;
    int tokens, ours, llama_cpp;
} targets[] = {
    {"llama-8b:q4_k_m", RESIDENT, 512, 38000, 9285},   {"llama-8b:q4_k_m", RESIDENT, 4096, 40000, 9606},
    {"llama-8b:q4_k_m", RESIDENT, 32000, 24000, 8107}, {"llama-8b:q4_k_m", STREAMED, 512, 2500, 775},
    {"llama-8b:q4_k_m", STREAMED, 4096, 12000, 3179},  {"llama-7b:q4_0", RESIDENT, 512, 22000, 11139},
    {"llama-13b:q4_0", RESIDENT, 512, 12000, 5973},    {"glm4-9b:q4_k_m", RESIDENT, 512, 17000, 8812},
};

struct bench {
    tamis_context *context;
    unsigned placements; // a bit for each; 0 for the model's usual ones
    struct numbers tokens, batches;
};

struct loaded {
    tamis_context *context;
    const char *name;
    enum placement placement;
    tamis_model *model;
    tamis_model_info info;
};

// Resident bytes in writable mappings. Pinned, locked and anonymous memory is there, and the model's file is
// not.
static double unreclaimable_host_bytes(void) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    if (!maps)
        return NAN;
    double bytes = 0;
    bool writable = false;
    for (char line[4096]; fgets(line, sizeof line, maps);) {
        char access[5];
        if (sscanf(line, "%*[0-9a-f]-%*[0-9a-f] %4s", access) == 1)
            writable = access[1] == 'w';
        else if (writable && strncmp(line, "Rss:", 4) == 0)
            bytes += 1024 * strtod(line + 4, NULL);
    }
    (void)fclose(maps);
    return bytes;
}

static double seconds_a_pass(const struct loaded *loaded, tamis_sequence *sequence, int64_t count) {
    tamis_context *context = loaded->context;
    const int32_t vocabulary = loaded->info.vocabulary_size;
    int32_t *tokens = host_memory_or_exit(sizeof *tokens * (size_t)count);
    float *logits = host_memory_or_exit(sizeof *logits * (size_t)vocabulary);
    for (int64_t i = 0; i < count; i++)
        tokens[i] = (int32_t)(lrand48() % vocabulary);
    double seconds[1 + REPEATS], spent = 0;
    int passes = 0;
    for (; passes <= REPEATS && spent < case_seconds; passes++) {
        must(context, tamis_sequence_truncate(sequence, 0));
        const double start = seconds_now();
        must(context, tamis_sequence_append(sequence, tokens, count, NULL));
        must(context, tamis_sequence_logits(sequence, logits, vocabulary));
        seconds[passes] = seconds_now() - start;
        spent += passes ? seconds[passes] : 0;
    }
    for (int32_t i = 0; i < vocabulary; i++)
        if (!isfinite(logits[i])) {
            (void)fprintf(stderr, "%s: logit %" PRId32 " is %g\n", loaded->name, i, logits[i]);
            exit(EXIT_FAILURE);
        }
    free(logits);
    free(tokens);
    return median(seconds + 1, passes - 1);
}

static void run_case(const struct loaded *loaded, int64_t tokens, int64_t batch) {
    tamis_context *context = loaded->context;
    const tamis_sequence_options options = {sizeof options, .batch = (int32_t)batch, .capacity = tokens};
    tamis_sequence *sequence;
    must(context, tamis_sequence_create(context, loaded->model, &options, &sequence));
    const double seconds = seconds_a_pass(loaded, sequence, tokens);
    tamis_device_info device = TAMIS_DEVICE_INFO;
    must(context, tamis_context_describe(context, &device));
    printf("%-16s %-8s %3" PRId64 "/%-3" PRId32 " %6" PRId64 " %6" PRId64 " %9.4f %9.1f %7.2f", loaded->name,
           placements[loaded->placement].name, loaded->info.resident_layers, loaded->info.layers, tokens,
           tamis_sequence_batch(sequence), seconds, (double)tokens / seconds,
           unreclaimable_host_bytes() * 1e-9);
    if (context_on_gpu(context)) {
        const int64_t passes = divide_up(tokens, tamis_sequence_batch(sequence));
        printf(" %7.2f %7.2f %8.1f", (double)device.memory_allocated * 1e-9,
               (double)(device.memory_total - device.memory_free) * 1e-9,
               (double)(passes * loaded->info.streamed_bytes) / seconds * 1e-9);
        for (size_t i = 0; i < COUNT_OF(targets); i++)
            if (strcasecmp(targets[i].model, loaded->name) == 0 &&
                targets[i].placement == loaded->placement && targets[i].tokens == tokens)
                printf("   %d (%d)", targets[i].ours, targets[i].llama_cpp);
    }
    printf("\n");
    (void)fflush(stdout);
    tamis_sequence_destroy(sequence);
}

static int64_t largest_of(const struct numbers *numbers) {
    int64_t largest = 0;
    for (int i = 0; i < numbers->count; i++)
        largest = larger(largest, numbers->values[i]);
    return largest;
}

static int layers_of(tamis_context *context, const char *path) {
    tamis_gguf *file;
    struct shape shape;
    must(context, tamis_gguf_open(context, path, &file));
    must(context, shape_read(&context->error, file, (struct rope_choice){0}, &shape));
    tamis_gguf_close(file);
    return shape.layers;
}

static void run_placement(const struct bench *bench, const char *name, const char *path,
                          enum placement placement) {
    tamis_context *context = bench->context;
    const struct numbers *tokens = bench->tokens.count ? &bench->tokens : &placements[placement].tokens;
    const tamis_sequence_options sequence = {sizeof sequence, .batch = (int32_t)largest_of(&bench->batches),
                                             .capacity = largest_of(tokens)};
    tamis_model_options options = TAMIS_MODEL_OPTIONS;
    options.sequence = &sequence;
    options.flags = placement == CAPPED ? 0 : TAMIS_MODEL_SET_RESIDENT_LAYERS;
    options.resident_layers = placement == RESIDENT ? INT32_MAX
                              : placement == HALF   ? layers_of(context, path) / 2
                                                    : 0;
    context->memory_limit = placement == CAPPED ? (uint64_t)8 << 30 : 0;

    struct loaded loaded = {context, name, placement, .info = TAMIS_MODEL_INFO};
    must(context, tamis_model_load(context, path, &options, &loaded.model));
    must(context, tamis_model_describe(context, loaded.model, &loaded.info));
    for (int t = 0; t < tokens->count; t++)
        for (int b = 0; b < bench->batches.count; b++)
            run_case(&loaded, tokens->values[t], bench->batches.values[b]);
    tamis_model_destroy(loaded.model);
}

static unsigned usual_placements(const tamis_context *context, const char *name) {
    if (context_on_gpu(context) && strcasecmp(name, targets[0].model) == 0)
        return 1 << RESIDENT | 1 << STREAMED | 1 << HALF;
    return 1 << (strcasecmp(name, largest_model) == 0 ? CAPPED : RESIDENT);
}

// The file is made once, in memory, and loaded for each placement.
static void run_model(const struct bench *bench, const char *name) {
    const int file = memfd_create("model", 0);
    if (file < 0) {
        perror("memfd_create");
        exit(EXIT_FAILURE);
    }
    must(bench->context,
         synthetic_write(&bench->context->error, &(struct synthetic_request){.name = name}, file));
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    const unsigned chosen = bench->placements ? bench->placements : usual_placements(bench->context, name);
    for (enum placement placement = 0; placement < PLACEMENTS; placement++)
        if (chosen >> placement & 1)
            run_placement(bench, name, path, placement);
    close(file);
}

int main(int argc, char **argv) {
    struct bench bench = {.context = bench_context(&argc, &argv), .batches = {{0}, 1}};
    const bool on_gpu = context_on_gpu(bench.context);
    struct arguments arguments = {argv + 1, argc - 1};
    if (!take_numbers(&arguments, "tokens", 1, 1, &bench.tokens) && !on_gpu)
        bench.tokens = (struct numbers){{128}, 1};
    take_numbers(&arguments, "batch", 1, 0, &bench.batches);
    for (int i = 0; i < PLACEMENTS; i++)
        bench.placements |= (unsigned)take_word(&arguments, placements[i].name) << i;
    const char *names[MAX_MODELS];
    int count = 0;
    while (count < MAX_MODELS && (names[count] = take_any_word(&arguments)))
        count++;
    refuse_the_rest(&arguments, usage);

    printf("model            placement layers tokens  batch   seconds  tokens/s host GB%s\n",
           on_gpu ? " held GB card GB bus GB/s   H100 target (llama.cpp)" : "");
    for (int i = 0; i < count; i++)
        run_model(&bench, names[i]);
    if (count == 0 && !on_gpu)
        run_model(&bench, "llama-1b:q4_k_m");
    for (size_t i = 0; count == 0 && on_gpu && i < COUNT_OF(targets); i++)
        if (i == 0 || strcmp(targets[i].model, targets[i - 1].model) != 0)
            run_model(&bench, targets[i].model);
    tamis_context_destroy(bench.context);
    return EXIT_SUCCESS;
}
