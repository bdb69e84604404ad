// Gated DeltaNet against f64, and the same bits for a sequence in any company.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/workers.h"
#include "cuda/device.h"
#include "ops/delta_net/delta_net_cpu.h"
#include "ops/delta_net/delta_net_gpu.h"
#include "support/mirror.h"

enum { MAX_SEQUENCES = 6, SLOTS = MAX_SEQUENCES + 1, MAX_SIZE = DELTA_NET_MAX_HEAD_SIZE };

// Of the size of a head's state. A GPU's prompts round it to f16.
static const double float_error = 5e-5, half_error = 8e-3;
static const float epsilon = 1e-4F; // large enough that leaving it out would show

enum input_kind {
    INPUT_NORMAL,
    INPUT_REPEATED, // one token again and again, so that all its keys are equal
    INPUT_EXTREME,  // decays and betas at both ends of their ranges, and rows of zeros
    INPUT_NAN,
};

struct sequence {
    int prompt, answer; // rows of each kind
    enum input_kind kind;
};

struct delta_case {
    struct delta_net_shape shape;
    struct sequence sequences[MAX_SEQUENCES]; // one of no rows ends the list
};

// How sequences are cut into passes.
struct schedule {
    int most_rows;   // of a prompt in a pass
    bool one_by_one; // each has its passes to itself, all in one slot
};

struct fixture {
    tamis_context *context;
    const struct delta_case *test;
    int count, width, input_width;
    struct mirror convolution, rates, biases, norm;
    float *inputs[MAX_SEQUENCES];
};

static int rows_of(const struct sequence *sequence) {
    return sequence->prompt + sequence->answer;
}

static float *floats_of(const struct mirror *mirror) {
    return mirror_row(mirror, 0);
}

static struct mirror random_floats(tamis_context *context, int count, double mean, double spread,
                                   uint64_t *seed) {
    const struct mirror floats = mirror_create(context, TAMIS_F32, 1, count, LAYOUT_EXACT);
    for (int i = 0; i < count; i++)
        floats_of(&floats)[i] = (float)(mean + spread * random_normal(seed));
    mirror_upload(&floats);
    return floats;
}

static float *random_input(const struct fixture *fixture, const struct sequence *sequence, uint64_t *seed) {
    const int width = fixture->input_width, first_scalar = width - 2 * fixture->test->shape.heads;
    float *input = zeroed((size_t)rows_of(sequence) * (size_t)width, sizeof *input), *value = input;
    for (int row = 0; row < rows_of(sequence); row++)
        for (int i = 0; i < width; i++, value++) {
            *value = sequence->kind == INPUT_REPEATED && row ? input[i] : (float)random_normal(seed);
            if (sequence->kind == INPUT_EXTREME && i >= first_scalar)
                *value *= row % 7 == 3 ? 1e4F : 10;
            else if (sequence->kind == INPUT_EXTREME && row % 11 < 5)
                *value = 0;
            else if (sequence->kind == INPUT_NAN && row == 1)
                *value = NAN;
        }
    return input;
}

static struct fixture fixture_create(tamis_context *context, const struct delta_case *test) {
    const struct delta_net_shape shape = test->shape;
    const int channels = (2 * shape.key_heads + shape.heads) * shape.head_size;
    uint64_t seed = 1;
    struct fixture fixture = {context, test, .width = shape.heads * shape.head_size};
    fixture.input_width = channels + fixture.width + 2 * shape.heads;
    fixture.convolution = random_floats(context, 4 * channels, 0, 0.5, &seed);
    fixture.biases = random_floats(context, shape.heads, 0, 1, &seed);
    fixture.norm = random_floats(context, shape.head_size, 1, 0.3, &seed);
    fixture.rates = random_floats(context, shape.heads, 0, 0, &seed);
    for (int head = 0; head < shape.heads; head++)
        floats_of(&fixture.rates)[head] = (float[]){-0.05F, -1e-4F, -4}[head % 3];
    mirror_upload(&fixture.rates);
    for (; fixture.count < MAX_SEQUENCES && rows_of(&test->sequences[fixture.count]); fixture.count++)
        fixture.inputs[fixture.count] = random_input(&fixture, &test->sequences[fixture.count], &seed);
    return fixture;
}

static void fixture_destroy(struct fixture *fixture) {
    mirror_destroy(&fixture->convolution);
    mirror_destroy(&fixture->rates);
    mirror_destroy(&fixture->biases);
    mirror_destroy(&fixture->norm);
    for (int i = 0; i < fixture->count; i++)
        free(fixture->inputs[i]);
}

static double silu(double x) {
    return x / (1 + exp(-x));
}

// `length` is what the result is scaled to, or 0.
static void reference_part(const struct fixture *fixture, const float *input, int row, int first_channel,
                           double length, double *part) {
    const int size = fixture->test->shape.head_size;
    double squares = 0;
    for (int i = 0, channel = first_channel; i < size; i++, channel++) {
        double sum = 0;
        for (int back = 0; back < 4 && back <= row; back++)
            sum += (double)floats_of(&fixture->convolution)[4 * channel + 3 - back] *
                   input[(row - back) * fixture->input_width + channel];
        part[i] = silu(sum);
        squares += part[i] * part[i];
    }
    for (int i = 0; i < size && length > 0; i++)
        part[i] *= length / sqrt(squares + 1e-6);
}

// An output, and what an error of 1 in its head's state, relative to that state's size, would make of it.
struct expected_output {
    double value, sensitivity;
};

struct reference_job {
    const struct fixture *fixture;
    int sequence;
    struct expected_output *outputs;
};

// Returns the mean square of the new state, which is [value's element][key's element].
static double reference_update(double (*state)[MAX_SIZE], int size, double decay, double beta,
                               const double *q, const double *k, const double *v, double *answers) {
    double squares = 0;
    for (int j = 0; j < size; j++) {
        double recalled = 0;
        for (int i = 0; i < size; i++)
            recalled += (state[j][i] *= decay) * k[i];
        answers[j] = 0;
        for (int i = 0; i < size; i++) {
            state[j][i] += k[i] * beta * (v[j] - recalled);
            answers[j] += state[j][i] * q[i];
            squares += state[j][i] * state[j][i];
        }
    }
    return squares / size / size;
}

static void reference_head(void *argument, int64_t task, int thread) {
    (void)thread;
    const struct reference_job *job = argument;
    const struct fixture *fixture = job->fixture;
    const struct delta_net_shape shape = fixture->test->shape;
    const int head = (int)task, size = shape.head_size, keys = shape.key_heads * size;
    const float *input = fixture->inputs[job->sequence];
    double(*state)[MAX_SIZE] = zeroed(MAX_SIZE, sizeof *state);
    for (int row = 0; row < rows_of(&fixture->test->sequences[job->sequence]); row++) {
        double q[MAX_SIZE], k[MAX_SIZE], v[MAX_SIZE], answers[MAX_SIZE], mean_square = 0;
        reference_part(fixture, input, row, head % shape.key_heads * size, 1 / sqrt(size), q);
        reference_part(fixture, input, row, keys + head % shape.key_heads * size, 1, k);
        reference_part(fixture, input, row, 2 * keys + head * size, 0, v);
        const float *gates = &input[row * fixture->input_width + 2 * keys + fixture->width];
        const double beta = 1 / (1 + exp(-(double)gates[fixture->width + head]));
        const double alpha =
            (double)gates[fixture->width + shape.heads + head] + floats_of(&fixture->biases)[head];
        const double decay =
            exp(floats_of(&fixture->rates)[head] * (alpha > 50 ? alpha : log(1 + exp(alpha))));
        const double state_square = reference_update(state, size, decay, beta, q, k, v, answers);
        for (int j = 0; j < size; j++)
            mean_square += answers[j] * answers[j] / size;
        const double rms = sqrt(mean_square + epsilon),
                     noise = sqrt(state_square / size + mean_square) / rms + 1e-3;
        for (int j = 0; j < size; j++) {
            const double factor = floats_of(&fixture->norm)[j] * silu(gates[head * size + j]);
            job->outputs[row * fixture->width + head * size + j] = (struct expected_output){
                answers[j] / rms * factor, noise * (1 + fabs(answers[j]) / rms) * fabs(factor)};
        }
    }
    free(state);
}

struct run {
    const struct fixture *fixture;
    struct mirror states; // a row for each slot, of which the first is never used
    int done[MAX_SEQUENCES];
    float *outputs[MAX_SEQUENCES];
};

// A pass starts with a decoding row that only pads it.
struct pass {
    struct segment segments[MAX_SEQUENCES + 1];
    int sequences[MAX_SEQUENCES + 1];
    struct segments table;
};

static void add_segment(struct pass *pass, int sequence, struct segment segment, bool decodes) {
    segment.first_row = pass->table.rows;
    pass->sequences[pass->table.count] = sequence;
    pass->segments[pass->table.count++] = segment;
    pass->table.rows += decodes ? 1 : segment.rows;
    pass->table.decoding_rows += decodes;
}

static struct pass next_pass(const struct run *run, struct schedule schedule) {
    const struct fixture *fixture = run->fixture;
    struct pass pass = {0};
    int first = 0, end = fixture->count;
    if (schedule.one_by_one) {
        while (first < end && run->done[first] == rows_of(&fixture->test->sequences[first]))
            first++;
        end = (int)smaller(end, first + 1);
    } else {
        add_segment(&pass, 0, (struct segment){0}, true);
    }
    for (int decodes = 1; decodes >= 0; decodes--)
        for (int i = first; i < end; i++) {
            const struct sequence *sequence = &fixture->test->sequences[i];
            const int done = run->done[i],
                      rows = decodes ? 1 : (int)smaller(schedule.most_rows, sequence->prompt - done);
            if (done < rows_of(sequence) && decodes == (done >= sequence->prompt))
                add_segment(&pass, i,
                            (struct segment){schedule.one_by_one ? 1 : MAX_SEQUENCES - i, .rows = rows,
                                             .position = done},
                            decodes);
        }
    return pass;
}

static void run_step(tamis_context *context, const struct delta_net *step) {
    if (ON_GPU(context)) {
        void *scratch = device_filled(context, delta_net_gpu_scratch_bytes(&context->gpu, step), POISON);
        assert_ok(context, delta_net_gpu(context, NULL, step, scratch));
        assert_ok(context, tamis_copy(context, &(float){0}, step->output, sizeof(float))); // waits for it
        tamis_free(context, scratch);
    } else {
        delta_net_cpu(&context->cpu, step);
    }
}

static void run_pass(struct run *run, struct pass *pass) {
    const struct fixture *fixture = run->fixture;
    tamis_context *context = fixture->context;
    struct mirror input =
        mirror_create(context, TAMIS_F32, pass->table.rows, fixture->input_width, LAYOUT_EXACT);
    struct mirror output = mirror_create(context, TAMIS_F32, pass->table.rows, fixture->width, LAYOUT_EXACT);
    for (int i = 0; i < pass->table.count; i++)
        memcpy(mirror_row(&input, pass->segments[i].first_row),
               fixture->inputs[pass->sequences[i]] +
                   (int64_t)pass->segments[i].position * fixture->input_width,
               (size_t)pass->segments[i].rows * input.row_bytes);
    mirror_upload(&input);
    void *list = device_copy_of(context, pass->segments, (size_t)pass->table.count * sizeof *pass->segments);
    pass->table.list = list;
    run_step(context, &(struct delta_net){fixture->test->shape, input.array.data, output.array.data,
                                          pass->table, run->states.array.data, run->states.array.columns,
                                          fixture->convolution.array.data, fixture->rates.array.data,
                                          fixture->biases.array.data, fixture->norm.array.data,
                                          .norm_epsilon = epsilon});
    mirror_download(&output);
    for (int i = 0; i < pass->table.count; i++) {
        const struct segment *segment = &pass->segments[i];
        if (!segment->rows)
            assert_device_poison(context, output.device, output.row_bytes);
        memcpy(run->outputs[pass->sequences[i]] + (int64_t)segment->position * fixture->width,
               mirror_row(&output, segment->first_row), (size_t)segment->rows * output.row_bytes);
        run->done[pass->sequences[i]] += segment->rows;
    }
    tamis_free(context, list);
    mirror_destroy(&input);
    mirror_destroy(&output);
}

// Every state starts as poison, and has more after it.
static struct run run_create(const struct fixture *fixture, struct schedule schedule) {
    const int64_t floats = delta_net_state_floats(fixture->test->shape), gap = 4;
    struct run run = {
        fixture, .states = mirror_create(fixture->context, TAMIS_F32, SLOTS, floats + gap, LAYOUT_EXACT)};
    for (int i = 0; i < fixture->count; i++)
        run.outputs[i] =
            zeroed((size_t)rows_of(&fixture->test->sequences[i]) * (size_t)fixture->width, sizeof(float));
    for (struct pass pass; pass = next_pass(&run, schedule), pass.table.count > !schedule.one_by_one;)
        run_pass(&run, &pass);
    const float *states = run.states.array.data;
    assert_device_poison(fixture->context, states, run.states.row_bytes);
    for (int slot = 1; slot < SLOTS; slot++)
        assert_device_poison(fixture->context, states + slot * (floats + gap) + floats, gap * sizeof(float));
    return run;
}

static void run_destroy(struct run *run) {
    mirror_destroy(&run->states);
    for (int i = 0; i < run->fixture->count; i++)
        free(run->outputs[i]);
}

static void compare(const struct run *run, struct schedule schedule, int sequence,
                    const struct expected_output *expected, double error) {
    const struct fixture *fixture = run->fixture;
    const struct delta_net_shape shape = fixture->test->shape;
    const struct sequence *rows = &fixture->test->sequences[sequence];
    for (int at = 0; at < rows_of(rows) * fixture->width; at++)
        if (!(fabs(run->outputs[sequence][at] - expected[at].value) <= error * expected[at].sensitivity))
            return record_failure(
                "%d and %d heads of %d; a prompt of %d and %d more, of kind %d, by %d%s: row %d, "
                "head %d, element %d is %.9g, not %.9g within %.3g",
                shape.key_heads, shape.heads, shape.head_size, rows->prompt, rows->answer, rows->kind,
                schedule.most_rows, schedule.one_by_one ? ", alone" : "", at / fixture->width,
                at % fixture->width / shape.head_size, at % shape.head_size, run->outputs[sequence][at],
                expected[at].value, error * expected[at].sensitivity);
}

// Cuts between chunks keep the bits on any device. The others do on the CPU, and must be right on a GPU.
static void check_case(tamis_context *context, const struct delta_case *test) {
    static const struct schedule schedules[] = {
        {INT32_MAX, true},       {INT32_MAX, false}, {3 * DELTA_NET_CHUNK, false},
        {DELTA_NET_CHUNK, true}, {2, false},         {21, false}};
    struct fixture fixture = fixture_create(context, test);
    struct run runs[COUNT_OF(schedules)];
    for (size_t i = 0; i < COUNT_OF(schedules); i++)
        runs[i] = run_create(&fixture, schedules[i]);
    const bool on_gpu = context_on_gpu(context);
    for (int sequence = 0; sequence < fixture.count; sequence++) {
        const struct sequence *rows = &test->sequences[sequence];
        const size_t count = (size_t)rows_of(rows) * (size_t)fixture.width;
        if (rows->kind == INPUT_NAN) {
            assert_true(isnan(runs[0].outputs[sequence][count - 1]));
            continue;
        }
        struct reference_job job = {&fixture, sequence, zeroed(count, sizeof *job.outputs)};
        struct expected_output *first = zeroed(count, sizeof *first);
        parallel_for(reference_cpu(), reference_cpu()->threads, test->shape.heads, reference_head, &job);
        for (size_t at = 0; at < count; at++)
            first[at].value = runs[0].outputs[sequence][at];
        for (size_t i = 0; i < COUNT_OF(schedules); i++) {
            const int most = schedules[i].most_rows;
            const bool same_bits = i > 0 && (!on_gpu || most >= rows->prompt || most % DELTA_NET_CHUNK == 0);
            compare(&runs[i], schedules[i], sequence, same_bits ? first : job.outputs,
                    on_gpu && rows->prompt ? half_error : float_error);
        }
        free(first);
        free(job.outputs);
    }
    for (size_t i = 0; i < COUNT_OF(schedules); i++)
        run_destroy(&runs[i]);
    fixture_destroy(&fixture);
}

static void small_decoding_rows(void **state) {
    check_case(*state, &(struct delta_case){{1, 2, 128}, {{.answer = 5}, {.answer = 2}}});
}

static void small_prompts(void **state) {
    check_case(*state, &(struct delta_case){{1, 2, 128}, {{.prompt = 19, .answer = 1}, {.prompt = 1}}});
}

static void heads_of_any_size_and_number(void **state) {
    static const struct delta_net_shape shapes[] = {
        {2, 6, 16}, {3, 3, 7}, {1, 5, 32}, {2, 4, 70}, {1, 1, 96}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check_case(*state, &(struct delta_case){shapes[i],
                                                {{.prompt = 16, .answer = 3},
                                                 {.prompt = 2, .answer = 6},
                                                 {.prompt = 97, .answer = 2},
                                                 {.prompt = 15},
                                                 {.prompt = 33, .answer = 1},
                                                 {.answer = 9}}});
}

static void hard_inputs(void **state) {
    check_case(*state, &(struct delta_case){{1, 3, 64},
                                            {{100, 5, INPUT_REPEATED},
                                             {20, 2, INPUT_NAN},
                                             {70, 12, INPUT_EXTREME},
                                             {0, 3, INPUT_NAN},
                                             {0, 40, INPUT_EXTREME}}});
}

static void errors_do_not_grow_along_a_sequence(void **state) {
    check_case(*state, &(struct delta_case){{1, 2, 32}, {{.prompt = 3000, .answer = 20}}});
}

static void steps_the_size_of_real_models(void **state) {
    check_case(*state, &(struct delta_case){{16, 48, 128},
                                            {{.prompt = 67, .answer = 2}, {.prompt = 3, .answer = 4}}});
}

// AVX-512 must also give the bits of AVX2.
static void cpu_prompts_equal_decoding_on_any_threads(void **state) {
    if (context_on_gpu(*state))
        skip();
    const struct delta_case tests[] = {{{2, 6, 128}, {{.prompt = 20}}}, {{2, 6, 128}, {{.answer = 20}}}};
    struct fixture fixtures[2];
    struct run runs[2];
    for (int i = 0; i < 2; i++) {
        fixtures[i] = fixture_create(backend_context(i ? 5 : 1, 0), &tests[i]);
        if (i && fixtures[i].context->cpu.instructions == INSTRUCTIONS_VNNI)
            fixtures[i].context->cpu.instructions = INSTRUCTIONS_AVX2;
        runs[i] = run_create(&fixtures[i], (struct schedule){INT32_MAX, true});
    }
    assert_memory_equal(runs[0].outputs[0], runs[1].outputs[0], 20 * sizeof(float) * (size_t)fixtures->width);
    for (int i = 0; i < 2; i++) {
        run_destroy(&runs[i]);
        fixture_destroy(&fixtures[i]);
        tamis_context_destroy(fixtures[i].context);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(small_decoding_rows),
        RECORDED_TEST(small_prompts),
        RECORDED_TEST(heads_of_any_size_and_number),
        RECORDED_TEST(hard_inputs),
        RECORDED_TEST(errors_do_not_grow_along_a_sequence),
        RECORDED_TEST(steps_the_size_of_real_models),
        RECORDED_TEST(cpu_prompts_equal_decoding_on_any_threads),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
