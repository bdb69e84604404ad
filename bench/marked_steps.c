// Runs small linear and attention steps on one thread, each between two calls of `mark`, and prints their
// names. arm_instructions.py counts the instructions between the marks. The counts hardly depend on the data.
#include <stdio.h>
#include <stdlib.h>

#include "format/formats.h"
#include "ops/attention/attention_cpu.h"
#include "ops/matmul/linear_cpu.h"
#include "support/measure.h"

enum { ROWS = 128, COLUMNS = 1024, PROMPT_TOKENS = 32, HEADS = 4, HEAD_SIZE = 128, PAGES = 2 };

// An emulator's log names the function of each block of code.
static __attribute__((noinline)) void mark(void) {
    __asm__ volatile("");
}

// Whichever two of these bytes make an f16, it is a small normal number.
static void *small_numbers(size_t bytes) {
    uint8_t *memory = host_memory_or_exit(bytes);
    for (size_t at = 0; at < bytes; at++)
        memory[at] = (uint8_t)(0x28 + at % 7);
    return memory;
}

static void run_product(const struct cpu_settings *cpu, struct linear step, tamis_type type, int tokens) {
    step.matrices[0].type = type;
    step.matrices[0].row_stride = tamis_row_bytes(type, COLUMNS);
    step.tokens = tokens;
    void *scratch = host_memory_or_exit(linear_cpu_scratch_bytes(&step));
    mark();
    linear_cpu(cpu, &step, scratch);
    mark();
    printf("%s, %d x %d, %s\n", tamis_type_name(type), ROWS, COLUMNS, tokens > 1 ? "prompt" : "one token");
    free(scratch);
}

// The rows end the pages.
static void run_attention(const struct cpu_settings *cpu, struct attention step, enum cache_type type,
                          int rows) {
    static const char *const names[] = {[CACHE_F16] = "f16", [CACHE_Q8_0] = "q8_0", [CACHE_Q4_0] = "q4_0"};
    step.key_type = step.value_type = type;
    f16_element *pages[PAGES];
    for (int i = 0; i < PAGES; i++)
        pages[i] = small_numbers((size_t)attention_page_halves(&step) * sizeof **pages);
    const struct segment segment = {.rows = rows, .position = PAGES * PAGE_POSITIONS - rows};
    step.segments = (struct segments){
        .list = &segment, .pages = pages, .count = 1, .rows = rows, .decoding_rows = rows == 1};
    mark();
    attention_cpu(cpu, &step);
    mark();
    printf("attention, %s cache, %s\n", names[type], rows > 1 ? "prompt" : "one token");
    for (int i = 0; i < PAGES; i++)
        free(pages[i]);
}

int main(int argc, char **argv) {
    tamis_context *context = bench_context(&argc, &argv);
    struct cpu_settings cpu = context->cpu;
    cpu.threads = 1;
    float *input = random_floats(PROMPT_TOKENS * COLUMNS);
    float *output = host_memory_or_exit(PROMPT_TOKENS * HEADS * HEAD_SIZE * sizeof(float));
    uint8_t *weights = small_numbers(ROWS * COLUMNS * sizeof(float));
    const struct linear product = {.matrices = {{.data = weights, .rows = ROWS}},
                                   .matrix_count = 1,
                                   .columns = COLUMNS,
                                   .input = input,
                                   .input_stride = COLUMNS,
                                   .output = output,
                                   .output_stride = ROWS};
    const struct attention attention = {
        .qkv = input, .output = output, .heads = HEADS, .kv_heads = 1, .head_size = HEAD_SIZE};
#define TYPE(name, NAME) TAMIS_##NAME,
    static const tamis_type types[] = {BLOCK_FORMATS(TYPE) FLOAT_FORMATS(TYPE)};
    for (int tokens = 1; tokens <= PROMPT_TOKENS; tokens *= PROMPT_TOKENS) {
        for (size_t i = 0; i < COUNT_OF(types); i++)
            run_product(&cpu, product, types[i], tokens);
        for (enum cache_type type = CACHE_F16; type <= CACHE_Q4_0; type++)
            run_attention(&cpu, attention, type, tokens);
    }
    free(weights);
    free(output);
    free(input);
    tamis_context_destroy(context);
    return 0;
}
