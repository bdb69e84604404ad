// A choice is one expert of one token. Choices are sorted by expert, and cut into the batches of a linear
// step. A wave is a run of those batches that threads share as one job, and whose activations stay in the
// cache from one product to the next. A lone token's experts are one wave.
#include "ops/experts/experts_cpu.h"

#include <string.h>

#include "cpu/workers.h"
#include "ops/matmul/cpu/batch_cpu.h"

enum {
    WAVE_CHOICES = 4 * BATCH_TOKENS,
    WAVE_BATCHES = 2 * MAX_CHOSEN_EXPERTS,
    CHUNK_TOKENS = 2048, // of a product, which bounds its scratch
};

// Choice c of token t is numbered t * chosen + c.
struct choices {
    const int32_t *ids;
    int64_t ids_stride;
    int experts, chosen;
    int32_t *sorted; // by expert and then by number, without those whose id is out of range
    int32_t *ends;   // [experts]: of each one's choices in `sorted`
};

static bool is_expert(const struct choices *choices, int32_t id) {
    return id >= 0 && id < choices->experts;
}

static void carve_choices(struct carver *carver, int64_t tokens, struct choices *choices) {
    choices->sorted = carve(carver, tokens * choices->chosen, sizeof(int32_t));
    choices->ends = carve(carver, choices->experts, sizeof(int32_t));
}

static void sort_choices(const struct choices *choices, int64_t tokens) {
    int32_t *ends = choices->ends;
    memset(ends, 0, (size_t)choices->experts * sizeof *ends);
    for (int64_t token = 0; token < tokens; token++)
        for (int i = 0; i < choices->chosen; i++) {
            const int32_t id = choices->ids[token * choices->ids_stride + i];
            if (is_expert(choices, id))
                ends[id]++;
        }
    for (int32_t id = 0, start = 0; id < choices->experts; id++) {
        const int32_t count = ends[id];
        ends[id] = start;
        start += count;
    }
    for (int64_t token = 0; token < tokens; token++)
        for (int i = 0; i < choices->chosen; i++) {
            const int32_t id = choices->ids[token * choices->ids_stride + i];
            if (is_expert(choices, id))
                choices->sorted[ends[id]++] = (int32_t)(token * choices->chosen + i);
        }
}

// The sorted choices from `first` to `end`. Its rows are those choices, counted from 0.
struct wave {
    int32_t first, end;
    int expert; // that of its last batch
    int batch_count;
    struct {
        int expert, first_row, tokens;
    } batches[WAVE_BATCHES];
    uint8_t batch_of[WAVE_CHOICES]; // each row's
};

// Moves on from a wave, or from one of zeros. Returns false after the last.
static bool next_wave(const struct choices *choices, struct wave *wave) {
    wave->first = wave->end;
    for (wave->batch_count = 0; wave->batch_count < WAVE_BATCHES; wave->batch_count++) {
        if (wave->end == choices->ends[choices->experts - 1])
            break;
        while (choices->ends[wave->expert] == wave->end)
            wave->expert++;
        const int left = choices->ends[wave->expert] - wave->end, first_row = wave->end - wave->first;
        const int tokens = (int)divide_up(left, divide_up(left, BATCH_TOKENS)); // in even parts
        if (first_row + tokens > WAVE_CHOICES)
            break;
        wave->batches[wave->batch_count].expert = wave->expert;
        wave->batches[wave->batch_count].first_row = first_row;
        wave->batches[wave->batch_count].tokens = tokens;
        memset(wave->batch_of + first_row, wave->batch_count, (size_t)tokens);
        wave->end += tokens;
    }
    return wave->batch_count > 0;
}

// A linear step, run wave by wave.
struct waved_step {
    const struct cpu_settings *cpu;
    struct linear step;
    const struct choices *choices;
    // The input and the output each have a row for every choice, or else only for those of a wave.
    bool input_for_all, output_for_all;
    bool shares_input; // it has a row for each token instead, which share_token prepares
    struct prepared tokens, rows;
    const struct wave *wave;
    struct batch *batches[WAVE_BATCHES];
};

static void carve_waved_step(struct carver *carver, int64_t tokens, struct waved_step *waved) {
    if (waved->shares_input)
        waved->tokens = prepared_carve(carver, &waved->step, tokens);
    waved->rows =
        prepared_carve(carver, &waved->step, smaller(tokens * waved->choices->chosen, WAVE_CHOICES));
}

static int threads_for(const struct cpu_settings *cpu, int64_t rows, int64_t columns) {
    return rows * columns >= MIN_PARALLEL_INPUT ? cpu->threads : 1;
}

static struct batch shared_token(const struct waved_step *waved, int64_t token) {
    struct batch batch =
        batch_create(waved->cpu, &waved->step, 1, prepared_after(waved->tokens, &waved->step, token));
    batch.streams = false;
    return batch;
}

static void share_token(void *job, int64_t token, int thread) {
    (void)thread;
    const struct waved_step *waved = job;
    const struct batch batch = shared_token(waved, token);
    batch_prepare(&batch, 0, waved->step.input + token * waved->step.input_stride);
}

static void prepare_row(void *job, int64_t row, int thread) {
    (void)thread;
    const struct waved_step *waved = job;
    const struct wave *wave = waved->wave;
    const struct batch *batch = waved->batches[wave->batch_of[row]];
    const int token = (int)row - wave->batches[wave->batch_of[row]].first_row;
    const int64_t choice = waved->choices->sorted[wave->first + row];
    if (waved->shares_input) {
        const struct batch source = shared_token(waved, choice / waved->choices->chosen);
        batch_copy(batch, token, &source);
    } else {
        batch_prepare(batch, token,
                      waved->step.input + (waved->input_for_all ? choice : row) * waved->step.input_stride);
    }
}

static void multiply_wave(struct waved_step *waved, const struct wave *wave) {
    const struct linear *step = &waved->step;
    const bool one_input = waved->shares_input && step->tokens == 1;
    struct batch by_kernel[2][WAVE_BATCHES]; // strips, then streams
    int counts[2] = {0};
    for (int i = 0; i < wave->batch_count; i++) {
        const int first_row = wave->batches[i].first_row;
        struct batch batch = batch_create(waved->cpu, step, wave->batches[i].tokens,
                                          prepared_after(waved->rows, step, first_row));
        batch.expert = wave->batches[i].expert;
        batch.output = step->output + (waved->output_for_all ? 0 : first_row * step->output_stride);
        batch.output_rows = waved->output_for_all ? waved->choices->sorted + wave->first + first_row : NULL;
        waved->batches[i] = &by_kernel[batch.streams][counts[batch.streams]++];
        *waved->batches[i] = batch;
    }
    int rows = wave->end - wave->first;
    if (one_input && rows == wave->batch_count) { // every batch reads the first one's
        for (int i = 1; i < rows; i++)
            waved->batches[i]->inputs = waved->batches[0]->inputs;
        rows = 1;
    }
    waved->wave = wave;
    if (step->columns) // an empty input may have no address
        parallel_for(waved->cpu, threads_for(waved->cpu, rows, step->columns), rows, prepare_row, waved);
    for (int streams = 0; streams < 2; streams++)
        batches_multiply(waved->cpu, by_kernel[streams], counts[streams]);
}

struct mixture {
    const struct experts *step;
    struct choices choices;
    struct waved_step gate_and_up, down;
    struct wave wave;
    int32_t *ids, *places; // of each choice; the second is where it is in `sorted`
    float *weights;
    float *sums; // [tokens][width]
};

static void carve_mixture(struct carver *carver, const struct experts *step, struct mixture *mixture) {
    const int64_t tokens = step->gate_and_up.tokens, width = step->down.matrices[0].rows;
    const int chosen = step->routing.chosen;
    *mixture = (struct mixture){
        .step = step,
        .choices = {.ids_stride = chosen, .experts = step->routing.experts, .chosen = chosen},
        .gate_and_up = {.step = step->gate_and_up, .choices = &mixture->choices, .shares_input = true},
        .down = {.step = step->down, .choices = &mixture->choices}};
    mixture->choices.ids = mixture->ids = carve(carver, tokens * chosen, sizeof(int32_t));
    mixture->places = carve(carver, tokens * chosen, sizeof(int32_t));
    mixture->weights = carve(carver, tokens * chosen, sizeof(float));
    mixture->sums = carve(carver, tokens * width, sizeof(float));
    carve_choices(carver, tokens, &mixture->choices);
    carve_waved_step(carver, tokens, &mixture->gate_and_up);
    carve_waved_step(carver, tokens, &mixture->down);

    struct linear *down = &mixture->down.step;
    mixture->gate_and_up.step.output_stride = down->input_stride = down->columns;
    down->input = step->gate_and_up.output;
    down->finish = LINEAR_STORE;
    down->factor = 1;
    down->output = carve(carver, smaller(tokens * chosen, WAVE_CHOICES) * width, sizeof(float));
    down->output_stride = width;
}

static void begin_token(void *job, int64_t token, int thread) {
    struct mixture *mixture = job;
    const int64_t first = token * mixture->choices.chosen;
    route_token(&mixture->step->routing, token, mixture->ids + first, mixture->weights + first);
    share_token(&mixture->gate_and_up, token, thread);
}

static void add_weighted(float weight, const float *restrict products, int64_t count, bool is_first,
                         float *restrict sums) {
    for (int64_t i = 0; i < count; i++)
        sums[i] = is_first ? weight * products[i] : sums[i] + weight * products[i];
}

// A token's choices are in the order of their ids, as waves are.
static void add_wave(void *job, int64_t token, int thread) {
    (void)thread;
    const struct mixture *mixture = job;
    const struct linear *down = &mixture->step->down;
    const int64_t width = down->matrices[0].rows, chosen = mixture->choices.chosen;
    float *sums = mixture->sums + token * width;
    for (int64_t i = 0; i < chosen; i++) {
        const int32_t place = mixture->places[token * chosen + i];
        if (place < mixture->wave.first || place >= mixture->wave.end)
            continue;
        add_weighted(mixture->weights[token * chosen + i],
                     mixture->down.step.output + (place - mixture->wave.first) * width, width, i == 0, sums);
        if (i == chosen - 1)
            linear_finish_cpu(down, sums, width, down->output + token * down->output_stride);
    }
}

size_t experts_cpu_scratch_bytes(const struct experts *step) {
    struct carver carver = {0};
    struct mixture mixture;
    carve_mixture(&carver, step, &mixture);
    return carver.used;
}

void experts_cpu(const struct cpu_settings *cpu, const struct experts *step, void *scratch) {
    struct mixture mixture;
    carve_mixture(&(struct carver){.base = scratch}, step, &mixture);
    mixture.gate_and_up.cpu = mixture.down.cpu = cpu;
    const int64_t tokens = step->gate_and_up.tokens;
    const int threads = threads_for(cpu, tokens, step->gate_and_up.columns);
    parallel_for(cpu, threads, tokens, begin_token, &mixture);
    sort_choices(&mixture.choices, tokens);
    for (int32_t place = 0; place < tokens * step->routing.chosen; place++)
        mixture.places[mixture.choices.sorted[place]] = place;
    while (next_wave(&mixture.choices, &mixture.wave)) {
        multiply_wave(&mixture.gate_and_up, &mixture.wave);
        multiply_wave(&mixture.down, &mixture.wave);
        parallel_for(cpu, threads, tokens, add_wave, &mixture);
    }
}

static void carve_product(struct carver *carver, const struct expert_product *product,
                          struct choices *choices, struct waved_step *waved) {
    const int64_t tokens = smaller(product->step.tokens, CHUNK_TOKENS);
    *choices = (struct choices){
        .ids_stride = product->ids_stride, .experts = product->experts, .chosen = product->chosen};
    *waved = (struct waved_step){.step = product->step,
                                 .choices = choices,
                                 .input_for_all = true,
                                 .output_for_all = true,
                                 .shares_input = !product->input_for_each_choice};
    carve_choices(carver, tokens, choices);
    carve_waved_step(carver, tokens, waved);
}

static void clear_unrouted(const struct choices *choices, const struct linear *step) {
    const int64_t outputs = step->finish == LINEAR_GATE ? step->matrices[0].rows : linear_rows(step);
    for (int64_t token = 0; token < step->tokens; token++)
        for (int i = 0; i < choices->chosen; i++)
            if (!is_expert(choices, choices->ids[token * choices->ids_stride + i]))
                memset(step->output + (token * choices->chosen + i) * step->output_stride, 0,
                       (size_t)outputs * sizeof(float));
}

size_t expert_product_cpu_scratch_bytes(const struct expert_product *product) {
    struct carver carver = {0};
    struct choices choices;
    struct waved_step waved;
    carve_product(&carver, product, &choices, &waved);
    return carver.used;
}

void expert_product_cpu(const struct cpu_settings *cpu, const struct expert_product *product, void *scratch) {
    struct choices choices;
    struct waved_step waved;
    carve_product(&(struct carver){.base = scratch}, product, &choices, &waved);
    waved.cpu = cpu;
    const struct linear *whole = &product->step;
    struct linear *step = &waved.step;
    for (int64_t first = 0; first < whole->tokens; first += CHUNK_TOKENS) {
        step->tokens = smaller(CHUNK_TOKENS, whole->tokens - first);
        step->output = whole->output + first * product->chosen * whole->output_stride;
        choices.ids = product->ids + first * product->ids_stride;
        if (whole->columns) // an empty input may have no address
            step->input =
                whole->input + first * (waved.shares_input ? 1 : product->chosen) * whole->input_stride;
        if (whole->columns && waved.shares_input)
            parallel_for(cpu, threads_for(cpu, step->tokens, step->columns), step->tokens, share_token,
                         &waved);
        clear_unrouted(&choices, step);
        sort_choices(&choices, step->tokens);
        for (struct wave wave = {0}; next_wave(&choices, &wave);)
            multiply_wave(&waved, &wave);
    }
}
