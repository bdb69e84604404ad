// From the caller's logits to a row that is ready to filter: the bias, the penalties, the mask and the
// maxima.
#include "ops/sample/row_cpu.h"

// Each entry starts from the caller's logit, so a token's last one counts.
static void add_biases(const struct logit_row *row, const struct sample_job *job, int64_t index,
                       const struct row_inputs *inputs) {
    for (int32_t i = 0; i < inputs->biases; i++) {
        const uint64_t token = token_at(&job->bias_tokens, inputs->list_row, i);
        if (token < (uint64_t)row->vocabulary)
            row->adjusted[token] = logit_at(job->type, row_start(&job->logits, index), (int32_t)token) +
                                   ((const float *)row_start(&job->bias_values, inputs->list_row))[i];
    }
}

// Only the counts of the history's tokens are touched, so a short one costs little.
static void apply_penalties(const struct logit_row *row, const struct sample_job *job,
                            const struct row_inputs *inputs) {
    enum { CLEAR, COUNT, APPLY };
    for (int pass = CLEAR; pass <= APPLY; pass++)
        for (int32_t i = inputs->history_first; i < inputs->history_end; i++) {
            const uint64_t token = token_at(&job->history, inputs->list_row, i);
            if (token >= (uint64_t)row->vocabulary)
                continue;
            if (pass == APPLY && row->times[token])
                row->adjusted[token] =
                    penalised(&inputs->settings, row->adjusted[token], row->times[token] - 1);
            row->times[token] =
                pass == COUNT ? (row->times[token] ? row->times[token] : 1) + (i >= inputs->prompt_end) : 0;
        }
}

static void apply_mask(const struct logit_row *row, const uint32_t *words) {
    for (int32_t group = 0; group < row->groups; group++) {
        const uint64_t second = group * GROUP_TOKENS + 32 < row->vocabulary ? words[2 * group + 1] : 0;
        row->loops->mask(row->adjusted + group * GROUP_TOKENS, second << 32 | words[2 * group]);
    }
}

static void adjust(struct logit_row *row, const struct sample_job *job, int64_t index,
                   const struct row_inputs *inputs) {
    row->loops->widen(job->type, row_start(&job->logits, index), row->vocabulary, row->adjusted);
    for (int32_t token = 0; job->of_probabilities && token < row->vocabulary; token++)
        row->adjusted[token] = held_probability(row->adjusted[token]);
    add_biases(row, job, index, inputs);
    apply_penalties(row, job, inputs);
    if (inputs->mask)
        apply_mask(row, inputs->mask);
    row->logits = row->adjusted;
}

static void find_largest(struct logit_row *row) {
    const int32_t last = row->groups - 1, start = last * GROUP_TOKENS;
    for (int i = 0; i < GROUP_TOKENS; i++)
        row->last_group[i] = start + i < row->vocabulary ? row->logits[start + i] : -INFINITY;
    const float body = row->loops->maxima(row->logits, last, row->maxima);
    const float end = row->loops->maxima(row->last_group, 1, row->maxima + last);
    row->largest = isnan(body) || body > end ? body : end;
}

static void keep_only_infinities(struct logit_row *row) {
    for (int32_t token = 0; token < row->vocabulary; token++)
        row->adjusted[token] = row->logits[token] == INFINITY ? 0 : -INFINITY;
    row->logits = row->adjusted;
    find_largest(row);
}

int32_t row_load(struct logit_row *row, const struct sample_job *job, int64_t index,
                 const struct row_inputs *inputs) {
    if (!settings_are_valid(&inputs->settings))
        return TAMIS_ROW_BAD_SETTINGS;
    row->of_probabilities = job->of_probabilities;
    if (job->type != TAMIS_F32 || job->of_probabilities || inputs->mask || inputs->biases ||
        inputs->history_first < inputs->history_end)
        adjust(row, job, index, inputs);
    else
        row->logits = (const float *)row_start(&job->logits, index);
    find_largest(row);
    if (row->largest == INFINITY)
        keep_only_infinities(row);
    return isnan(row->largest)         ? TAMIS_ROW_NAN
           : row->largest == -INFINITY ? TAMIS_ROW_NOTHING_ALLOWED
                                       : TAMIS_ROW_OK;
}
