// tamis_matmul, the rounding of its input included, against the limits of memory and arithmetic.
//
// Without tokens=, it times one token, and more where there are targets. beside-cublas also times a bare call
// of cuBLAS on the same shape, with weights, input and output in the activations' type, or in F16 if that is
// F32.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda/blas.h"
#include "cuda/device.h"
#include "format/types.h"
#include "ops/cast/cast.h"
#include "support/arguments.h"
#include "support/measure.h"

static const char usage[] =
    "bench_matmul [cpu|portable|avx2|vnni|cuda] [TYPE...] [shape=ROWSxCOLUMNS,...] [tokens=N,...] "
    "[variant=any|matvec|fused|blas|warpgroups|compact]... [activations=f16|bf16] [workspace=MIB] "
    "[no-cublas] "
    "[beside-cublas]";

enum {
    ROTATED_BYTES = 400 << 20, // calls take turns over copies of the weights, so that none is in a cache
    MAX_COPIES = 128,
    POOL_INPUTS = 100003, // a prime, so that neighbouring tokens differ
    CHECKED_OUTPUTS = 97,
    TARGET_ROWS = 14336,
    TARGET_COLUMNS = 4096,
    MAX_DEFAULT_CPU_TOKENS = 128,
    CUBLAS_WORKSPACE_BYTES = 32 << 20, // as NVIDIA advises for Hopper
};

// Microseconds on an H100. A compute_75 build aims at llama.cpp's.
static const struct target {
    tamis_type type;
    int tokens;
    double ours, llama_cpp;
} targets[] = {
    {TAMIS_Q4_0, 1, 15, 17.0},
    {TAMIS_Q4_K, 1, 15, 19.6},
    {TAMIS_Q5_K, 1, 17.5, 21.6},
    {TAMIS_Q6_K, 1, 21, 31.1},
    {TAMIS_Q4_K, 4, 20, 37.5},
    {TAMIS_Q4_K, 8, 20, 69.8},
    {TAMIS_Q4_K, 16, 22, 39.9},
    {TAMIS_Q4_K, 32, 30, 50.2},
    {TAMIS_Q4_K, 128, 75, 114},
    {TAMIS_Q4_K, 512, 98, 364},
    {TAMIS_Q4_K, 4096, 700, 2605},
    // 1.8 TB/s, with no figure of llama.cpp's.
    {TAMIS_Q2_K, 1, 10.7, 0},
    {TAMIS_Q3_K, 1, 14, 0},
    {TAMIS_IQ4_NL, 1, 18.3, 0},
    {TAMIS_IQ4_XS, 1, 17.3, 0},
};

static const char *const variant_names[] = {
    [LINEAR_ANY] = "any",   [LINEAR_MATVEC] = "matvec",         [LINEAR_FUSED] = "fused",
    [LINEAR_BLAS] = "blas", [LINEAR_WARPGROUPS] = "warpgroups", [LINEAR_COMPACT] = "compact"};

struct bench {
    tamis_context *context;
    struct numbers shapes, tokens;
    unsigned types, variants; // a bit for each
    tamis_matmul_options options;
    double read_limit;
    tamis_type activations; // of the input and the output
    void *inputs;           // [POOL_INPUTS] of those
    bool beside_cublas, wrong;
};

struct product {
    const struct bench *bench;
    const struct type_info *type;
    const uint8_t *blocks; // [POOL_BLOCKS]
    tamis_array weights, input, output;
    size_t matrix_bytes;
    int copies;
    void *workspace;
    size_t workspace_bytes;
};

static void multiply(void *user, int index, void *stream) {
    const struct product *product = user;
    tamis_context *context = product->bench->context;
    tamis_array weights = product->weights;
    weights.data = (uint8_t *)weights.data + (size_t)(index % product->copies) * product->matrix_bytes;
    const tamis_exec exec = TAMIS_EXEC(stream, product->workspace, product->workspace_bytes);
    must(context,
         tamis_matmul(context, &exec, &weights, &product->input, &product->output, &product->bench->options));
}

static void upload_weights(struct product *product) {
    tamis_context *context = product->bench->context;
    const size_t bytes = product->matrix_bytes;
    product->copies = (int)smaller(divide_up(ROTATED_BYTES, (int64_t)bytes), MAX_COPIES);
    void *first = device_repeating(context, product->blocks,
                                   (size_t)POOL_BLOCKS * (size_t)product->type->block_bytes, bytes);
    product->weights.data = device_repeating(context, first, bytes, bytes * (size_t)product->copies);
    tamis_free(context, first);
}

static double expected_output(const struct product *product, int64_t token, int64_t row) {
    const int64_t columns = product->weights.columns;
    double sum = 0;
    for (int64_t column = 0; column < columns; column++)
        sum +=
            (double)pool_weight(product->type, product->blocks, row * columns + column) *
            float_load(product->bench->inputs, product->input.type, (token * columns + column) % POOL_INPUTS);
    return sum;
}

// The relative L2 error of some of what was timed, from the first row and token to the last.
static double error_of(const struct product *product) {
    tamis_context *context = product->bench->context;
    const int64_t rows = product->weights.rows, tokens = product->input.rows;
    double errors = 0, squares = 0;
    for (int i = 0; i < CHECKED_OUTPUTS; i++) {
        const int64_t row = (rows - 1) * i / (CHECKED_OUTPUTS - 1);
        const int64_t token = tokens - 1 - tokens * (i * 31 % CHECKED_OUTPUTS) / CHECKED_OUTPUTS;
        const double expected = expected_output(product, token, row);
        const tamis_type type = product->output.type;
        union {
            float f32;
            uint16_t half;
        } element;
        must(context, tamis_copy(context, &element,
                                 (uint8_t *)product->output.data + tamis_row_bytes(type, token * rows + row),
                                 (size_t)tamis_row_bytes(type, 1)));
        const float got = float_load(&element, type, 0);
        errors += (got - expected) * (got - expected);
        squares += expected * expected;
    }
    return sqrt(errors / squares);
}

// NULL if there is none.
static const struct target *target_of(const tamis_array *weights, int64_t tokens) {
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        if (targets[i].type == weights->type && targets[i].tokens == tokens && weights->rows == TARGET_ROWS &&
            weights->columns == TARGET_COLUMNS)
            return &targets[i];
    return NULL;
}

struct cublas_call {
    tamis_context *context;
    struct blas_product product;
    int copies;
};

static void call_cublas(void *user, int index, void *stream) {
    const struct cublas_call *call = user;
    struct blas_product product = call->product;
    product.weights =
        (const uint16_t *)product.weights + index % call->copies * product.rows * product.columns;
    if (ON_GPU(call->context))
        must(call->context, blas_multiply(call->context, stream, &product));
}

static void *random_inputs(tamis_type type) {
    float *floats = random_floats(POOL_INPUTS);
    void *inputs = random_floats(POOL_INPUTS); // for its room
    for (int i = 0; i < POOL_INPUTS; i++)
        float_store(inputs, type, i, floats[i]);
    free(floats);
    return inputs;
}

// Seconds for the product's shape. It overwrites the output.
static double time_cublas(const struct product *ours) {
    tamis_context *context = ours->bench->context;
    const tamis_type type = ours->input.type == TAMIS_F32 ? TAMIS_F16 : ours->input.type;
    const int64_t rows = ours->weights.rows, columns = ours->weights.columns, tokens = ours->input.rows;
    const int copies = (int)smaller(divide_up(ROTATED_BYTES, 2 * rows * columns), MAX_COPIES);
    void *pool = random_inputs(type), *workspace;
    void *weights =
        device_repeating(context, pool, 2 * (size_t)POOL_INPUTS, 2 * (size_t)(copies * rows * columns));
    void *input = device_repeating(context, pool, 2 * (size_t)POOL_INPUTS, 2 * (size_t)(tokens * columns));
    must(context, tamis_allocate(context, CUBLAS_WORKSPACE_BYTES, &workspace));
    struct cublas_call call = {context,
                               {type, type, weights, input, ours->output.data, rows, columns, tokens, columns,
                                columns, rows, workspace, CUBLAS_WORKSPACE_BYTES},
                               copies};
    const double seconds = time_calls_briefly(context, call_cublas, &call, 4 * copies);
    tamis_free(context, workspace);
    tamis_free(context, input);
    tamis_free(context, weights);
    free(pool);
    return seconds;
}

static void open_cublas(tamis_context *context) {
    if (ON_GPU(context) && context->blas.state == BLAS_UNTRIED)
        blas_open(context);
    if (context->blas.state != BLAS_OPEN) {
        (void)fprintf(stderr, "beside-cublas needs a GPU and cuBLAS\n");
        exit(EXIT_FAILURE);
    }
}

static void report(struct bench *bench, const struct product *product, double seconds) {
    const tamis_array *weights = &product->weights;
    const int64_t tokens = product->input.rows;
    const double bytes = (double)product->matrix_bytes / seconds;
    const double operations = 2.0 * (double)(weights->rows * weights->columns) * (double)tokens / seconds;
    const double arithmetic_limit = known_arithmetic_limit(bench->context);
    const double share =
        fmax(bytes / bench->read_limit, arithmetic_limit ? operations / arithmetic_limit : 0);
    const double error = error_of(product);
    const bool right = error < 0.01;
    printf("%-7s %6" PRId64 " x %-6" PRId64 " %6" PRId64 " %-7s %9.2f %6.0f %8.2f %5.0f%% %8.1f %8.1e%s",
           product->type->name, weights->rows, weights->columns, tokens,
           variant_names[bench->context->forced.linear], seconds * 1e6, bytes * 1e-9, operations * 1e-12,
           100 * share, (double)product->workspace_bytes * 1e-6, error, right ? "" : " WRONG");
    if (bench->beside_cublas)
        printf(" %9.2f", time_cublas(product) * 1e6);
    const struct target *target = target_of(weights, tokens);
    if (target && context_on_gpu(bench->context))
        printf(target->llama_cpp > 0 ? "   %g (%g)" : "   %g", target->ours, target->llama_cpp);
    printf("\n");
    (void)fflush(stdout);
    bench->wrong |= !right;
}

static void *repeated_inputs(const struct bench *bench, int64_t count) {
    return device_repeating(bench->context, bench->inputs,
                            (size_t)tamis_row_bytes(bench->activations, POOL_INPUTS),
                            (size_t)tamis_row_bytes(bench->activations, count));
}

static void run_variant(struct bench *bench, struct product *product) {
    tamis_context *context = bench->context;
    // What an earlier variant left must not pass for a result.
    product->output.data = repeated_inputs(bench, product->output.rows * product->output.columns);
    must(context, tamis_matmul_workspace(context, &product->weights, &product->input, &product->output,
                                         &bench->options, &product->workspace_bytes));
    must(context, tamis_allocate(context, product->workspace_bytes, &product->workspace));
    const int calls = product->copies * (context_on_gpu(context) ? 4 : 1);
    report(bench, product, time_calls_briefly(context, multiply, product, calls));
    tamis_free(context, product->workspace);
    tamis_free(context, product->output.data);
}

static void run_tokens(struct bench *bench, struct product *product, int64_t tokens) {
    const int64_t columns = product->weights.columns;
    void *input = repeated_inputs(bench, tokens * columns);
    product->input = (tamis_array)TAMIS_ARRAY(input, bench->activations, tokens, columns);
    product->output = (tamis_array)TAMIS_ARRAY(NULL, bench->activations, tokens, product->weights.rows);
    for (unsigned variant = 0; variant < COUNT_OF(variant_names); variant++)
        if (bench->variants >> variant & 1) {
            bench->context->forced.linear = variant;
            run_variant(bench, product);
        }
    tamis_free(bench->context, input);
}

static void run_shape(struct bench *bench, const struct type_info *type, const uint8_t *blocks, int64_t rows,
                      int64_t columns) {
    if (columns % type->block_weights) {
        printf("%-7s skipped: %" PRId64 " columns are not whole blocks\n", type->name, columns);
        return;
    }
    struct product product = {bench, type, blocks, TAMIS_ARRAY(NULL, type->type, rows, columns),
                              .matrix_bytes = (size_t)(rows * tamis_row_bytes(type->type, columns))};
    upload_weights(&product);
    for (int i = 0; i < bench->tokens.count; i++)
        run_tokens(bench, &product, bench->tokens.values[i]);
    const int most = context_on_gpu(bench->context) ? INT32_MAX : MAX_DEFAULT_CPU_TOKENS;
    for (int64_t tokens = 1; bench->tokens.count == 0 && tokens <= most; tokens *= 2)
        if (tokens == 1 || target_of(&product.weights, tokens))
            run_tokens(bench, &product, tokens);
    tamis_free(bench->context, product.weights.data);
}

static void read_arguments(struct arguments arguments, struct bench *bench) {
    take_numbers(&arguments, "shape", 2, 1, &bench->shapes);
    take_numbers(&arguments, "tokens", 1, 1, &bench->tokens);
    struct numbers workspace = {0};
    take_numbers(&arguments, "workspace", 1, 1, &workspace);
    bench->options.workspace_limit = (uint64_t)workspace.values[0] << 20;
    bench->activations = take_word(&arguments, "activations=f16")    ? TAMIS_F16
                         : take_word(&arguments, "activations=bf16") ? TAMIS_BF16
                                                                     : TAMIS_F32;
    if (take_word(&arguments, "no-cublas"))
        bench->context->blas.state = BLAS_ABSENT;
    bench->beside_cublas = take_word(&arguments, "beside-cublas");
    for (int i = 0; i < weight_type_count; i++)
        bench->types |= (unsigned)take_word(&arguments, weight_types[i].name) << i;
    for (unsigned i = 0; i < COUNT_OF(variant_names); i++) {
        char word[32];
        (void)snprintf(word, sizeof word, "variant=%s", variant_names[i]);
        bench->variants |= (unsigned)take_word(&arguments, word) << i;
    }
    refuse_the_rest(&arguments, usage);
    bench->types = bench->types ? bench->types : ~0U;
    bench->variants = bench->variants ? bench->variants : 1 << LINEAR_ANY;
}

int main(int argc, char **argv) {
    struct bench bench = {
        .context = bench_context(&argc, &argv),
        // The last three are not round: the heads of GPT-2 and Phi-3, and one that no tile divides.
        .shapes = {{4096, 4096, 14336, 4096, 4096, 14336, 4096, 11008, 128256, 4096, 1536, 2048, 50257, 768,
                    32064, 3072, 5003, 4352},
                   18},
        .options = TAMIS_MATMUL_OPTIONS,
    };
    read_arguments((struct arguments){argv + 1, argc - 1}, &bench);
    if (bench.beside_cublas)
        open_cublas(bench.context);
    bench.inputs = random_inputs(bench.activations);
    bench.read_limit = measure_read_limit(bench.context);
    printf("type      rows x columns tokens variant        us   GB/s  TFLOP/s  limit  work MB    error%s   "
           "H100 target (llama.cpp)\n",
           bench.beside_cublas ? " cuBLAS us" : "");
    for (int t = 0; t < weight_type_count; t++) {
        if (!(bench.types >> t & 1))
            continue;
        uint8_t *blocks = random_blocks(&weight_types[t]);
        for (int i = 0; i < bench.shapes.count; i += 2)
            run_shape(&bench, &weight_types[t], blocks, bench.shapes.values[i], bench.shapes.values[i + 1]);
        free(blocks);
    }
    free(bench.inputs);
    tamis_context_destroy(bench.context);
    return bench.wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
