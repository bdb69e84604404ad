// The attention step against itself: a row has the same bits in any chunks and any company.
#include <stdlib.h>
#include <string.h>

#include "support/attending.h"

enum row_kind { DECODING, PROMPT, EITHER };

// How some positions of sequence 0 are run.
struct schedule {
    enum row_kind kind;
    int longest_chunk; // each is of a random length up to this; 0 for all at once
    int others;        // sequences beside it, of which a random few join each pass
    uint64_t seed;
};

struct trial {
    struct head_shape shape;
    unsigned features;
    int first, end;
};

static int output_width(struct trial trial) {
    return trial.shape.heads *
           (trial.shape.head_size - (trial.features & LATENT ? trial.shape.rotary_size : 0));
}

enum { OTHERS_CAPACITY = 128, DEEP_CAPACITY = 1300 };

static void shuffle(struct chunk *chunks, int count, uint64_t *random) {
    for (int i = 1; i < count; i++) {
        const uint64_t other = random_bits(random) % ((uint64_t)i + 1);
        const struct chunk moved = chunks[i];
        chunks[i] = chunks[other];
        chunks[other] = moved;
    }
}

// Returns the subject's first row. Sequence 1 is deep. The others only move on, as their caches end there.
static int plan_company(struct attending *fixture, struct chunk subject, bool decodes, int others,
                        int *depths, uint64_t *random) {
    struct chunk chunks[MAX_SEQUENCES], prompts[MAX_SEQUENCES];
    int count = 0, prompt_count = 0;
    *(decodes ? &chunks[count++] : &prompts[prompt_count++]) = subject;
    const bool with_prompts = random_bits(random) % 2;
    for (int other = 1; other <= others; other++) {
        const bool is_prompt = with_prompts && random_bits(random) % (uint64_t)others < 2;
        const struct chunk chunk = {other, depths[other],
                                    is_prompt ? 1 + (int)(random_bits(random) % 20) : 1};
        if (random_bits(random) % 4 == 0 ||
            chunk.position + chunk.rows > (other == 1 ? DEEP_CAPACITY : OTHERS_CAPACITY))
            continue;
        *(is_prompt ? &prompts[prompt_count++] : &chunks[count++]) = chunk;
        depths[other] += chunk.rows;
    }
    shuffle(chunks, count, random);
    shuffle(prompts, prompt_count, random);
    memcpy(chunks + count, prompts, (size_t)prompt_count * sizeof *prompts);
    attending_plan(fixture, chunks, count + prompt_count, count);
    int row = 0;
    for (const struct chunk *chunk = chunks; chunk->sequence != 0; chunk++)
        row += chunk->rows;
    return row;
}

// The outputs at the trial's positions, for the caller to free.
static float *run_schedule(tamis_context *context, struct trial trial, struct schedule schedule) {
    uint64_t random = schedule.seed;
    int capacities[MAX_SEQUENCES] = {trial.end + (int)(schedule.seed % 3) * 200}, depths[MAX_SEQUENCES];
    for (int other = 1; other <= schedule.others; other++) {
        capacities[other] = other == 1 ? DEEP_CAPACITY : OTHERS_CAPACITY;
        depths[other] = other == 1 ? DEEP_CAPACITY - 200 : (int)(random_bits(&random) % 60);
    }
    struct attending fixture =
        attending_create(context, trial.shape, capacities, 1 + schedule.others, schedule.seed);
    attending_add_features(&fixture, trial.features);
    const size_t width = (size_t)output_width(trial);
    float *outputs = zeroed((size_t)(trial.end - trial.first) * width, sizeof *outputs);
    for (struct chunk chunk = {0, trial.first, 0}; chunk.position < trial.end; chunk.position += chunk.rows) {
        const bool decodes =
            schedule.kind == DECODING || (schedule.kind == EITHER && random_bits(&random) % 2);
        const int rows = schedule.longest_chunk
                             ? 1 + (int)(random_bits(&random) % (uint64_t)schedule.longest_chunk)
                             : trial.end;
        chunk.rows = decodes ? 1 : (int)smaller(rows, trial.end - chunk.position);
        const int row = plan_company(&fixture, chunk, decodes, schedule.others, depths, &random);
        attending_run(&fixture);
        memcpy(outputs + (size_t)(chunk.position - trial.first) * width, output_row(&fixture, row),
               (size_t)chunk.rows * width * sizeof *outputs);
    }
    attending_destroy(&fixture);
    return outputs;
}

// Frees the second.
static void compare_outputs(struct trial trial, const float *expected, float *outputs, const char *how,
                            size_t index) {
    const int width = output_width(trial);
    for (int at = 0; at < (trial.end - trial.first) * width; at++)
        if (float_to_bits(outputs[at]) != float_to_bits(expected[at]) || isnan(outputs[at])) {
            record_failure("%d/%d heads of %d, %s %zu: element %d at position %d is %a, not %a",
                           trial.shape.heads, trial.shape.kv_heads, trial.shape.head_size, how, index,
                           at % width, trial.first + at / width, outputs[at], expected[at]);
            break;
        }
    free(outputs);
}

// Against the first schedule. Every other one runs on five threads or, on a GPU, in the other kind of block.
static void check_schedules(tamis_context *context, struct trial trial, const struct schedule *schedules,
                            size_t count) {
    tamis_context *other = backend_context(5, 0);
    other->forced.large_attention_blocks = true;
    other->forced.small_launches = context_on_gpu(other);
    context->forced.large_attention_blocks = false;
    float *expected = run_schedule(context, trial, schedules[0]);
    for (size_t i = 1; i < count; i++)
        compare_outputs(trial, expected, run_schedule(i % 2 ? other : context, trial, schedules[i]),
                        "schedule", i);
    free(expected);
    tamis_context_destroy(other);
}

static const struct trial prompt_trials[] = {{{4, 2, 64, 64}, 0, 0, 290},
                                             {{3, 1, 128, 128}, HEAD_NORMS | ROTARY_HALVES, 1000, 1160},
                                             {{1, 1, 40, 16}, 0, 0, 200},
                                             {{2, 1, 256, 256}, 0, 90, 170},
                                             {{8, 1, 64, 64}, WINDOW(128) | SINKS | SCALES, 100, 290},
                                             {{1, 1, 128, 128}, WINDOW(21) | SINKS, 0, 170},
                                             {{3, 1, 64, 64}, WINDOW(70) | Q4_KEYS | Q8_VALUES, 100, 170},
                                             {{3, 1, 40, 8}, LATENT, 100, 170},
                                             {{1, 1, 264, 64}, GATED, 20, 70}};

static void prompt_rows_have_the_same_bits_in_any_chunks_and_company(void **state) {
    static const struct schedule schedules[] = {
        {PROMPT, 0, 0, 0}, {PROMPT, 0, 3, 1}, {PROMPT, 150, 0, 2}, {PROMPT, 40, 5, 3}, {PROMPT, 4, 0, 4}};
    for (size_t i = 0; i < COUNT_OF(prompt_trials); i++)
        check_schedules(*state, prompt_trials[i], schedules, COUNT_OF(schedules));
}

static void decoding_rows_have_the_same_bits_in_any_company(void **state) {
    static const struct trial trials[] = {{{8, 2, 128, 128}, 0, 0, 3},
                                          {{8, 2, 128, 128}, 0, 4094, 4098},
                                          {{9, 3, 64, 64}, HEAD_NORMS, 126, 130},
                                          {{4, 1, 64, 64}, ROTARY_HALVES, 1022, 1026},
                                          {{1, 1, 256, 64}, 0, 510, 514},
                                          {{16, 1, 24, 24}, 0, 700, 703},
                                          {{8, 1, 64, 64}, WINDOW(128) | SINKS | SCALES, 1021, 1025},
                                          {{4, 1, 128, 128}, WINDOW(600) | SINKS, 1000, 1003},
                                          {{4, 1, 64, 64}, Q8_KEYS | Q4_VALUES, 510, 513},
                                          {{4, 1, 256, 256}, Q8_KEYS | Q8_VALUES, 382, 385},
                                          {{9, 1, 264, 64}, HEAD_NORMS, 1250, 1252},
                                          {{20, 1, 40, 8}, LATENT, 158, 162},
                                          {{5, 1, 40, 8}, LATENT, 510, 513}};
    static const struct schedule schedules[] = {{DECODING, 0, 0, 0},
                                                {DECODING, 0, 0, 1},
                                                {DECODING, 0, 2, 2},
                                                {DECODING, 0, 9, 3},
                                                {DECODING, 0, 100, 4}};
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        check_schedules(*state, trials[i], schedules, COUNT_OF(schedules));
}

static void on_the_cpu_decoding_rows_equal_prompt_rows(void **state) {
    if (context_on_gpu(*state)) {
        print_message("skipped: a GPU has other arithmetic for prompts\n");
        skip();
    }
    static const struct schedule schedules[] = {{PROMPT, 0, 0, 0}, {DECODING, 0, 0, 1}, {EITHER, 30, 3, 2}};
    for (size_t i = 0; i < COUNT_OF(prompt_trials); i++)
        check_schedules(*state, prompt_trials[i], schedules, COUNT_OF(schedules));
}

// Short enough for an emulator.
static void a_few_rows_have_the_same_bits_in_any_company(void **state) {
    static const struct trial trials[] = {{{3, 1, 40, 16}, 0, 57, 71},
                                          {{5, 1, 32, 32}, WINDOW(21) | Q4_KEYS | Q8_VALUES, 57, 71}};
    static const struct schedule schedules[] = {{PROMPT, 0, 0, 0}, {PROMPT, 1, 0, 1}, {PROMPT, 5, 0, 2}};
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        check_schedules(*state, trials[i], schedules, COUNT_OF(schedules));
}

static void avx_512_gives_the_bits_of_avx2(void **state) {
    const tamis_context *context = *state;
    if (context_on_gpu(context) || context->cpu.instructions != INSTRUCTIONS_VNNI) {
        print_message("skipped: this back end is not AVX-512\n");
        skip();
    }
    tamis_context *narrow = backend_context(0, 0);
    narrow->cpu.instructions = INSTRUCTIONS_AVX2;
    for (size_t i = 0; i < COUNT_OF(prompt_trials); i++) {
        float *expected = run_schedule(*state, prompt_trials[i], (struct schedule){PROMPT, 0, 0, 0});
        compare_outputs(prompt_trials[i], expected,
                        run_schedule(narrow, prompt_trials[i], (struct schedule){EITHER, 9, 0, 1}),
                        "AVX2, trial", i);
        free(expected);
    }
    tamis_context_destroy(narrow);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(prompt_rows_have_the_same_bits_in_any_chunks_and_company),
        RECORDED_TEST(decoding_rows_have_the_same_bits_in_any_company),
        RECORDED_TEST(on_the_cpu_decoding_rows_equal_prompt_rows),
        RECORDED_TEST(a_few_rows_have_the_same_bits_in_any_company),
        RECORDED_TEST(avx_512_gives_the_bits_of_avx2),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
