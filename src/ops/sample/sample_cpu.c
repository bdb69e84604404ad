// Sampling on the CPU: the steps of rules.h and the outputs, with one thread for a row.
#include <string.h>

#include "cpu/host.h"
#include "cpu/workers.h"
#include "ops/sample/row_cpu.h"

enum {
    THREAD_TOKENS = 1 << 16, // fewer are sampled in less time than it takes to wake a thread
    ROW_COST = 512,          // what a row costs apart from its tokens, as a number of tokens
};

// Some of a row's tokens, with their weights at a scale.
struct distribution {
    uint64_t cut;
    float scale;
    uint64_t total;
};

// Leaves the groups' masses in the row.
static struct distribution distribution_of(const struct logit_row *row, uint64_t cut, float scale) {
    return (struct distribution){cut, scale, weigh_kept(row, cut, scale)};
}

static uint64_t filter(const struct logit_row *row, const struct row_rules *rules) {
    uint64_t cut = rules->top_k ? cut_by_count(row, rules->top_k) : cut_at(-FLT_MAX);
    if (rules->top_p < 1) {
        const uint64_t share =
            cut_by_share(row, rules->joint ? cut_at(-FLT_MAX) : cut, rules->filter_scale, rules->top_p);
        cut = share < cut ? share : cut;
    }
    const uint64_t floor = cut_at(row->of_probabilities ? min_p_probability(rules, row->largest)
                                                        : min_p_floor(rules, row->largest));
    return floor < cut ? floor : cut;
}

// The row's masses must be this distribution's.
static int32_t draw(const struct logit_row *row, const struct distribution *kept, uint64_t random_bits) {
    uint64_t target = draw_target(random_bits, kept->total);
    int32_t group = 0, place = 0;
    while (row->masses[group] <= target)
        target -= row->masses[group++];
    uint32_t weights[GROUP_TOKENS];
    (void)row->loops->weights(group_of(row, group), kept_marks(row, group, kept->cut),
                              weighing_of(row, kept->scale), weights);
    while (weights[place] <= target)
        target -= weights[place++];
    return group * GROUP_TOKENS + place;
}

static void write_probabilities(const struct logit_row *row, const struct distribution *kept, float *output) {
    const struct weighing weighing = weighing_of(row, kept->scale);
    for (int32_t group = 0; group < row->groups; group++) {
        const int32_t start = group * GROUP_TOKENS;
        const bool whole = start + GROUP_TOKENS <= row->vocabulary;
        float part[GROUP_TOKENS];
        row->loops->probabilities(group_of(row, group), kept_marks(row, group, kept->cut), weighing,
                                  kept->total, whole ? output + start : part);
        if (!whole)
            memcpy(output + start, part, (size_t)(row->vocabulary - start) * sizeof *part);
    }
}

static float logprob_in(const struct logit_row *row, const struct distribution *distribution,
                        uint32_t token) {
    const float logit = row->logits[token];
    return rank_key(logit, token) <= distribution->cut
               ? logprob_of(weighing_of(row, distribution->scale), logit, distribution->total)
               : -INFINITY;
}

// The rank keys of the first `count` tokens above -inf, in order. Returns how many there are.
static int find_best_keys(const struct logit_row *row, int32_t count, uint64_t *keys) {
    const uint64_t cut = cut_by_count(row, count);
    int found = 0;
    for (int32_t group = 0; group < row->groups; group++)
        for (uint64_t marks = kept_marks(row, group, cut); marks; marks &= marks - 1) {
            const uint32_t token = (uint32_t)(group * GROUP_TOKENS + __builtin_ctzll(marks));
            const uint64_t key = rank_key(row->logits[token], token);
            int place = found++;
            for (; place > 0 && keys[place - 1] > key; place--)
                keys[place] = keys[place - 1];
            keys[place] = key;
        }
    return found;
}

static void clear_top_entries(const struct sample_job *job, int64_t index, int first) {
    for (int place = first; place < job->top_count; place++)
        write_top_entry(job, index, place, 0, -INFINITY);
}

static void write_top_entries(const struct logit_row *row, const struct distribution *reported,
                              const struct sample_job *job, int64_t index) {
    uint64_t keys[TAMIS_MAX_TOP_LOGPROBS];
    const int found = find_best_keys(row, job->top_count, keys);
    for (int place = 0; place < found; place++)
        write_top_entry(job, index, place, (uint32_t)keys[place],
                        logprob_in(row, reported, (uint32_t)keys[place]));
    clear_top_entries(job, index, found);
}

static void write_failure(const struct sample_job *job, int64_t index, int32_t status) {
    if (job->probabilities.bytes)
        memset(row_start(&job->probabilities, index), 0, (size_t)job->vocabulary * sizeof(float));
    clear_top_entries(job, index, 0);
    for (int32_t i = 0; i < job->scored_count; i++)
        write_scored(job, index, i, -INFINITY);
    write_outcome(job, index, status, 0, -INFINITY);
}

static void sample_row(struct logit_row *row, const struct sample_job *job, int64_t index) {
    const struct row_inputs inputs = row_inputs_of(job, index, true);
    const int32_t status = row_load(row, job, index, &inputs);
    if (status != TAMIS_ROW_OK) {
        write_failure(job, index, status);
        return;
    }
    const struct row_rules rules = rules_of(&inputs.settings, job->vocabulary, job->joint);
    const uint64_t cut = filter(row, &rules);
    const bool greedy = rules.top_k == 1;
    const struct distribution kept = greedy
                                         ? (struct distribution){cut, rules.draw_scale, (uint64_t)UNIT_WEIGHT}
                                         : distribution_of(row, cut, rules.draw_scale);
    const int32_t token =
        greedy ? (int32_t)(uint32_t)cut : draw(row, &kept, row_random_bits(job, &inputs.settings));
    if (job->probabilities.bytes)
        write_probabilities(row, &kept, (float *)row_start(&job->probabilities, index));

    const bool unfiltered =
        !job->filtered_logprobs && (job->logprobs.bytes || job->top_count || job->scored_count);
    const struct distribution reported = unfiltered ? distribution_of(row, cut_at(-FLT_MAX), LOG2_E) : kept;
    if (job->top_count)
        write_top_entries(row, &reported, job, index);
    for (int32_t i = 0; i < job->scored_count; i++) {
        const uint64_t scored = token_at(&job->scored_tokens, index, i);
        write_scored(job, index, i,
                     scored < (uint64_t)job->vocabulary ? logprob_in(row, &reported, (uint32_t)scored)
                                                        : -INFINITY);
    }
    write_outcome(job, index, TAMIS_ROW_OK, token, logprob_in(row, &reported, (uint32_t)token));
}

static int threads_for(const struct cpu_settings *cpu, const struct sample_job *job) {
    const int64_t thread_rows = divide_up(THREAD_TOKENS, job->vocabulary + ROW_COST);
    return (int)larger(smaller(job->rows / thread_rows, cpu->threads), 1);
}

static struct logit_row carve_row(int32_t vocabulary, struct carver *scratch) {
    struct logit_row row = {.vocabulary = vocabulary, .groups = (int32_t)divide_up(vocabulary, GROUP_TOKENS)};
    row.adjusted = carve(scratch, round_up(vocabulary, GROUP_TOKENS), sizeof *row.adjusted);
    row.times = carve(scratch, vocabulary, sizeof *row.times);
    row.maxima = carve(scratch, round_up(row.groups, GROUP_TOKENS), sizeof *row.maxima);
    row.probes = carve(scratch, round_up(row.groups, GROUP_TOKENS), sizeof *row.probes);
    row.masses = carve(scratch, row.groups, sizeof *row.masses);
    row.pool = carve(scratch, round_up(vocabulary, GROUP_TOKENS), sizeof *row.pool);
    row.bins = carve(scratch, 1 << BIN_BITS, sizeof *row.bins);
    return row;
}

static size_t thread_bytes(const struct sample_job *job) {
    struct carver measured = {0};
    (void)carve_row(job->vocabulary, &measured);
    return measured.used;
}

static struct logit_row row_of_thread(const struct cpu_settings *cpu, const struct sample_job *job,
                                      void *scratch, int thread) {
    struct logit_row row =
        carve_row(job->vocabulary, &(struct carver){scratch, (size_t)thread * thread_bytes(job)});
    row.loops = USES_AVX2(cpu) ? &group_loops_avx2 : &group_loops_portable;
    return row;
}

size_t sample_cpu_scratch_bytes(const struct cpu_settings *cpu, const struct sample_job *job) {
    return (size_t)threads_for(cpu, job) * thread_bytes(job);
}

struct sampling {
    const struct cpu_settings *cpu;
    const struct sample_job *job;
    void *scratch;
};

static void sample_task(void *argument, int64_t index, int thread) {
    const struct sampling *all = argument;
    struct logit_row row = row_of_thread(all->cpu, all->job, all->scratch, thread);
    sample_row(&row, all->job, index);
}

void sample_cpu(const struct cpu_settings *cpu, const struct sample_job *job, void *scratch) {
    parallel_for(cpu, threads_for(cpu, job), job->rows, sample_task, &(struct sampling){cpu, job, scratch});
}
