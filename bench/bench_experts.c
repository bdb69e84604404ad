// tamis_matmul_experts with random choices, its grouping and the rounding of its input included.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "format/types.h"
#include "support/arguments.h"
#include "support/measure.h"

static const char usage[] = "bench_experts [cpu|portable|avx2|vnni|cuda] [TYPE...] "
                            "[shape=EXPERTSxCHOSENxROWSxCOLUMNS,...] [tokens=N,...]";

enum {
    ROTATED_BYTES = 400 << 20, // calls take turns over choices and copies, so that no weight is in a cache
    MAX_CALLS = 128,
    POOL_INPUTS = 100003,
    CHECKED_OUTPUTS = 97,
};

struct shape {
    int64_t experts, chosen, rows, columns;
};

struct product {
    tamis_context *context;
    const struct type_info *type;
    struct shape shape;
    const uint8_t *blocks; // [POOL_BLOCKS]
    const float *inputs;   // [POOL_INPUTS]
    int32_t *choices;      // [MAX_CALLS][tokens][chosen], on the host
    tamis_array weights, ids, input, output;
    size_t stack_bytes;
    int copies;
    tamis_exec exec;
};

// Microseconds of PyTorch's grouped bf16 product on an H100, or 0.
static double pytorch_time(struct shape shape, int64_t tokens) {
    if (shape.experts != 128 || shape.chosen != 8 || shape.rows != 1536 || shape.columns != 2048)
        return 0;
    return tokens == 32 ? 275 : tokens == 512 ? 305 : tokens == 4096 ? 459 : 0;
}

static void multiply(void *user, int index, void *stream) {
    struct product *product = user;
    tamis_array weights = product->weights, ids = product->ids;
    weights.data = (uint8_t *)weights.data + (size_t)(index % product->copies) * product->stack_bytes;
    ids.data = (int32_t *)ids.data + index % MAX_CALLS * ids.rows * ids.columns;
    product->exec.stream = stream;
    must(product->context,
         tamis_matmul_experts(product->context, &product->exec, &weights, product->shape.experts, &ids,
                              &product->input, &product->output, NULL));
}

// A token's are distinct. Returns how many experts an average call reads.
static double choose_experts(struct product *product, int64_t tokens) {
    const struct shape shape = product->shape;
    int64_t read = 0;
    for (int32_t call = 0, *id = product->choices; call < MAX_CALLS; call++) {
        int64_t last_token[TAMIS_MAX_EXPERTS] = {0};
        for (int64_t token = 1; token <= tokens; token++)
            for (int i = 0; i < shape.chosen; i++, id++) {
                do
                    *id = (int32_t)(lrand48() % shape.experts);
                while (last_token[*id] == token);
                read += !last_token[*id];
                last_token[*id] = token;
            }
    }
    return (double)read / MAX_CALLS;
}

// The relative L2 error of some of the first call's outputs.
static double error_of(struct product *product) {
    const struct shape shape = product->shape;
    multiply(product, 0, NULL);
    double errors = 0, squares = 0;
    for (int i = 0; i < CHECKED_OUTPUTS; i++) {
        const int64_t row = (shape.rows - 1) * i / (CHECKED_OUTPUTS - 1), choices = product->output.rows;
        const int64_t choice = choices - 1 - choices * (i * 31 % CHECKED_OUTPUTS) / CHECKED_OUTPUTS;
        const int64_t first_weight = (product->choices[choice] * shape.rows + row) * shape.columns;
        double expected = 0;
        for (int64_t column = 0; column < shape.columns; column++)
            expected += (double)pool_weight(product->type, product->blocks, first_weight + column) *
                        product->inputs[(choice / shape.chosen * shape.columns + column) % POOL_INPUTS];
        float got;
        must(product->context,
             tamis_copy(product->context, &got, (float *)product->output.data + choice * shape.rows + row,
                        sizeof got));
        errors += (got - expected) * (got - expected);
        squares += expected * expected;
    }
    return sqrt(errors / squares);
}

// Returns whether the result is right.
static bool run_tokens(struct product *product, int64_t tokens, double read_limit) {
    tamis_context *context = product->context;
    const struct shape shape = product->shape;
    const size_t choices = (size_t)(tokens * shape.chosen), id_bytes = MAX_CALLS * choices * sizeof(int32_t);
    const size_t pool_bytes = POOL_INPUTS * sizeof(float);
    product->choices = host_memory_or_exit(id_bytes);
    const double bytes =
        choose_experts(product, tokens) * (double)product->stack_bytes / (double)shape.experts;
    void *ids = device_repeating(context, product->choices, id_bytes, id_bytes);
    void *input = device_repeating(context, product->inputs, pool_bytes,
                                   sizeof(float) * (size_t)(tokens * shape.columns));
    void *output =
        device_repeating(context, product->inputs, pool_bytes, sizeof(float) * choices * (size_t)shape.rows);
    product->ids = (tamis_array)TAMIS_ARRAY(ids, TAMIS_I32, tokens, shape.chosen);
    product->input = (tamis_array)TAMIS_ARRAY(input, TAMIS_F32, tokens, shape.columns);
    product->output = (tamis_array)TAMIS_ARRAY(output, TAMIS_F32, tokens * shape.chosen, shape.rows);
    must(context, tamis_matmul_experts_workspace(context, &product->weights, shape.experts, &product->ids,
                                                 &product->input, &product->output, NULL,
                                                 &product->exec.workspace_bytes));
    must(context, tamis_allocate(context, product->exec.workspace_bytes, &product->exec.workspace));

    const int calls = (int)fmin(ceil(ROTATED_BYTES / bytes), MAX_CALLS);
    const double seconds = time_calls_briefly(context, multiply, product, calls), error = error_of(product);
    const bool right = error < 0.01;
    printf("%-7s %2" PRId64 " of %-4" PRId64 " %5" PRId64 " x %-7" PRId64 " %6" PRId64
           " %10.1f %6.0f %5.0f%% %8.2f %8.1e%s",
           product->type->name, shape.chosen, shape.experts, shape.rows, shape.columns, tokens, seconds * 1e6,
           bytes / seconds * 1e-9, 100 * bytes / seconds / read_limit,
           2e-12 * (double)choices * (double)(shape.rows * shape.columns) / seconds, error,
           right ? "" : " WRONG");
    if (context_on_gpu(context) && pytorch_time(shape, tokens) > 0)
        printf("   %g", pytorch_time(shape, tokens));
    printf("\n");
    (void)fflush(stdout);
    tamis_free(context, product->exec.workspace);
    tamis_free(context, output);
    tamis_free(context, input);
    tamis_free(context, ids);
    free(product->choices);
    return right;
}

static bool run_shape(struct product product, const struct numbers *tokens, double read_limit) {
    const struct shape shape = product.shape;
    if (shape.columns % product.type->block_weights || shape.chosen > shape.experts ||
        shape.experts > TAMIS_MAX_EXPERTS) {
        printf("%-7s skipped: a shape with part of a block, or too many experts or choices\n",
               product.type->name);
        return true;
    }
    product.stack_bytes =
        (size_t)(shape.experts * shape.rows * tamis_row_bytes(product.type->type, shape.columns));
    product.copies = (int)smaller(divide_up(ROTATED_BYTES, (int64_t)product.stack_bytes), MAX_CALLS);
    void *first =
        device_repeating(product.context, product.blocks,
                         (size_t)POOL_BLOCKS * (size_t)product.type->block_bytes, product.stack_bytes);
    void *all = device_repeating(product.context, first, product.stack_bytes,
                                 product.stack_bytes * (size_t)product.copies);
    tamis_free(product.context, first);
    product.weights =
        (tamis_array)TAMIS_ARRAY(all, product.type->type, shape.experts * shape.rows, shape.columns);
    bool right = true;
    for (int i = 0; i < tokens->count; i++)
        right &= run_tokens(&product, tokens->values[i], read_limit);
    tamis_free(product.context, all);
    return right;
}

int main(int argc, char **argv) {
    tamis_context *context = bench_context(&argc, &argv);
    const bool on_gpu = context_on_gpu(context);
    // Qwen3-30B-A3B's gate and up, or Granite 3.1 1B's, and then its down.
    struct numbers shapes = on_gpu ? (struct numbers){{128, 8, 1536, 2048, 128, 8, 2048, 768}, 8}
                                   : (struct numbers){{32, 8, 1024, 1024, 32, 8, 1024, 512}, 8};
    struct numbers tokens = {{1, 8, 32, 512, 4096}, on_gpu ? 5 : 4};
    struct arguments arguments = {argv + 1, argc - 1};
    take_numbers(&arguments, "shape", 4, 1, &shapes);
    take_numbers(&arguments, "tokens", 1, 1, &tokens);
    uint64_t types = 0;
    for (int i = 0; i < weight_type_count; i++)
        types |= (uint64_t)take_word(&arguments, weight_types[i].name) << i;
    refuse_the_rest(&arguments, usage);

    const double read_limit = measure_read_limit(context);
    float *inputs = random_floats(POOL_INPUTS);
    printf("type      experts   rows x columns tokens         us   GB/s  limit  TFLOP/s    error%s\n",
           on_gpu ? "   PyTorch's bf16 on an H100" : "");
    bool right = true;
    for (int t = 0; t < weight_type_count; t++) {
        const struct type_info *type = &weight_types[t];
        if (types ? !(types >> t & 1)
                  : type->type != TAMIS_Q4_K && type->type != (on_gpu ? TAMIS_BF16 : TAMIS_Q6_K))
            continue;
        uint8_t *blocks = random_blocks(type);
        for (const int64_t *at = shapes.values; at < shapes.values + shapes.count; at += 4)
            right &= run_shape((struct product){context,
                                                type,
                                                {at[0], at[1], at[2], at[3]},
                                                blocks,
                                                inputs,
                                                .exec = TAMIS_EXEC(NULL, NULL, 0)},
                               &tokens, read_limit);
        free(blocks);
    }
    free(inputs);
    tamis_context_destroy(context);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
