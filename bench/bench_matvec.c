// tamis_matmul for one token, activation rounding included, against the memory limit.
//
//     bench_matvec [cpu|cuda] [TYPE...]
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "format/types.h"
#include "support/measure.h"

enum {
    ROTATED_BYTES = 400 << 20, // calls take turns over copies of the weights, so that none is in a cache
    POOL_BLOCKS = 100003,      // a prime, so that rows do not repeat
    CHECKED_ROWS = 97,
};

static const struct {
    int rows, columns;
} shapes[] = {{4096, 4096}, {14336, 4096}, {4096, 14336}, {4096, 11008}, {128256, 4096}};

// Microseconds for 14336 x 4096 on an H100. A compute_75 build aims at llama.cpp's.
static const struct {
    tamis_type type;
    double ours, llama_cpp;
} targets[] = {
    {TAMIS_Q4_0, 15, 17.0}, {TAMIS_Q4_K, 15, 19.6}, {TAMIS_Q5_K, 17.5, 21.6}, {TAMIS_Q6_K, 21, 31.1}};

struct product {
    tamis_context *context;
    tamis_array weights, input, output;
    size_t matrix_bytes;
    int copies;
    void *workspace;
    size_t workspace_bytes;
};

// Random bytes, drawn again until they give weights of a plausible size.
static uint8_t *random_blocks(const struct type_info *type) {
    uint8_t *pool = host_memory_or_exit((size_t)POOL_BLOCKS * (size_t)type->block_bytes);
    for (size_t made = 0; made < POOL_BLOCKS;) {
        uint8_t *block = pool + made * (size_t)type->block_bytes;
        for (int i = 0; i < type->block_bytes; i++)
            block[i] = (uint8_t)(lrand48() >> 8);
        float weights[256], squares = 0;
        type->to_floats(block, weights, type->block_weights);
        for (int i = 0; i < type->block_weights; i++)
            squares += weights[i] * weights[i] / (float)type->block_weights;
        made += squares > 1e-2 && squares < 1e2;
    }
    return pool;
}

static void multiply(void *user, int index, void *stream) {
    const struct product *product = user;
    tamis_array weights = product->weights;
    weights.data = (uint8_t *)weights.data + (size_t)(index % product->copies) * product->matrix_bytes;
    const tamis_exec exec = TAMIS_EXEC(stream, product->workspace, product->workspace_bytes);
    must(product->context,
         tamis_matmul(product->context, &exec, &weights, &product->input, &product->output, NULL));
}

static void upload_weights(struct product *product, const struct type_info *type, const uint8_t *pool) {
    tamis_context *context = product->context;
    must(context,
         tamis_allocate(context, product->matrix_bytes * (size_t)product->copies, &product->weights.data));
    uint8_t *first = product->weights.data;
    const int64_t bytes = (int64_t)product->matrix_bytes;
    int64_t filled = smaller((int64_t)POOL_BLOCKS * type->block_bytes, bytes);
    must(context, tamis_copy(context, first, pool, (size_t)filled));
    for (; filled < bytes; filled *= 2)
        must(context, tamis_copy(context, first + filled, first, (size_t)smaller(filled, bytes - filled)));
    for (int copy = 1; copy < product->copies; copy++)
        must(context, tamis_copy(context, first + copy * bytes, first, (size_t)bytes));
}

// The relative L2 error of some rows of what was timed.
static double error_of(const struct product *product, const struct type_info *type, const uint8_t *pool,
                       const float *input) {
    const int64_t rows = product->weights.rows, row_blocks = product->weights.columns / type->block_weights;
    double errors = 0, squares = 0;
    for (int i = 0; i < CHECKED_ROWS; i++) {
        const int64_t row = (rows - 1) * i / (CHECKED_ROWS - 1);
        double expected = 0;
        for (int64_t block = 0; block < row_blocks; block++) {
            float weights[256];
            type->to_floats(pool + (row * row_blocks + block) % POOL_BLOCKS * type->block_bytes, weights,
                            type->block_weights);
            for (int w = 0; w < type->block_weights; w++)
                expected += (double)weights[w] * input[block * type->block_weights + w];
        }
        float got;
        must(product->context,
             tamis_copy(product->context, &got, (float *)product->output.data + row, sizeof got));
        errors += (got - expected) * (got - expected);
        squares += expected * expected;
    }
    return sqrt(errors / squares);
}

static bool run_case(tamis_context *context, const struct type_info *type, const uint8_t *pool, int rows,
                     int columns, double limit) {
    struct product product = {context, TAMIS_ARRAY(NULL, type->type, rows, columns),
                              TAMIS_ARRAY(NULL, TAMIS_F32, 1, columns), TAMIS_ARRAY(NULL, TAMIS_F32, 1, rows),
                              .matrix_bytes = (size_t)(rows * tamis_row_bytes(type->type, columns))};
    product.copies = (int)divide_up(ROTATED_BYTES, (int64_t)product.matrix_bytes);
    upload_weights(&product, type, pool);
    float *input = host_memory_or_exit(sizeof(float) * (size_t)columns);
    for (int i = 0; i < columns; i++)
        input[i] = (float)(drand48() - drand48());
    must(context, tamis_allocate(context, sizeof(float) * (size_t)columns, &product.input.data));
    must(context, tamis_copy(context, product.input.data, input, sizeof(float) * (size_t)columns));
    must(context, tamis_allocate(context, sizeof(float) * (size_t)rows, &product.output.data));
    must(context, tamis_matmul_workspace(context, &product.weights, &product.input, &product.output, NULL,
                                         &product.workspace_bytes));
    must(context, tamis_allocate(context, product.workspace_bytes, &product.workspace));

    const double seconds =
        time_calls(context, multiply, &product, product.copies * (context_on_gpu(context) ? 4 : 1));
    const double error = error_of(&product, type, pool, input), rate = (double)product.matrix_bytes / seconds;
    const bool right = error < 0.01;
    printf("%-5s %6d x %-6d %9.2f %7.0f %6.0f%% %9.1e%s", type->name, rows, columns, seconds * 1e6,
           rate * 1e-9, 100 * rate / limit, error, right ? "" : " WRONG");
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        if (context_on_gpu(context) && targets[i].type == type->type && rows == 14336)
            printf("   %.1f", context->gpu.architecture >= 90 ? targets[i].ours : targets[i].llama_cpp);
    printf("\n");

    free(input);
    void *const buffers[] = {product.weights.data, product.input.data, product.output.data,
                             product.workspace};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        tamis_free(context, buffers[i]);
    return right;
}

int main(int argc, char **argv) {
    tamis_context *context = bench_context(&argc, &argv);
    const double limit = measure_read_limit(context);
    printf("type    rows x columns       us    GB/s   limit     error   H100 target\n");
    bool right = true;
    for (const struct type_info *type = weight_types; type < weight_types + weight_type_count; type++) {
        bool wanted = argc == 1;
        for (int i = 1; i < argc; i++)
            wanted |= strcasecmp(argv[i], type->name) == 0;
        if (!wanted)
            continue;
        uint8_t *pool = random_blocks(type);
        for (size_t i = 0; i < COUNT_OF(shapes); i++)
            right &= run_case(context, type, pool, shapes[i].rows, shapes[i].columns, limit);
        free(pool);
    }
    tamis_context_destroy(context);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
