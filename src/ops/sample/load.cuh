// Filling a block's slice from the input, with the row's mask, biases and penalties.
#pragma once

#include "cuda/formats.cuh"
#include "ops/sample/slice.cuh"

// Before the logits arrive, each token's place holds a note: the number of its last bias entry, from 1, above
// the times that it is in the history. So those are sorted out by integer atomics, with no memory of their
// own. With a prompt, the times are those after it, plus 1 for a token that is anywhere in the history.
constexpr int TIMES_BITS = 20;
static_assert(TAMIS_MAX_HISTORY < 1 << TIMES_BITS && TAMIS_MAX_BIASES < 1 << (32 - TIMES_BITS));

DEVICE bool has_prompt(const row_inputs &inputs) {
    return inputs.prompt_end > 0 && inputs.prompt_end > inputs.history_first;
}

DEVICE void write_notes(const sample_job &job, const row_inputs &inputs, const slice &mine) {
    uint32_t *notes = (uint32_t *)mine.logits;
    for (int line = 0; line < mine.lines(); line++)
        mine.quad_at(line) = {{0, 0, 0, 0}};
    __syncthreads();
    for (int i = threadIdx.x; i < inputs.biases; i += SAMPLE_THREADS)
        if (const uint64_t at = token_at(&job.bias_tokens, inputs.list_row, i) - mine.first; at < mine.size)
            atomicMax(&notes[at], (uint32_t)(i + 1) << TIMES_BITS);
    __syncthreads();
    if (has_prompt(inputs)) {
        for (int i = inputs.history_first + threadIdx.x; i < inputs.history_end; i += SAMPLE_THREADS)
            if (const uint64_t at = token_at(&job.history, inputs.list_row, i) - mine.first; at < mine.size)
                atomicOr(&notes[at], 1);
        __syncthreads();
    }
    const int first_counted = has_prompt(inputs) ? inputs.prompt_end : inputs.history_first;
    for (int i = first_counted + threadIdx.x; i < inputs.history_end; i += SAMPLE_THREADS)
        if (const uint64_t at = token_at(&job.history, inputs.list_row, i) - mine.first; at < mine.size)
            atomicAdd(&notes[at], 1);
    __syncthreads();
}

DEVICE float apply_note(const sample_job &job, const row_inputs &inputs, float logit, uint32_t note) {
    if (note >> TIMES_BITS)
        logit += ((const float *)row_start(&job.bias_values, inputs.list_row))[(note >> TIMES_BITS) - 1];
    const uint32_t times = note % (1 << TIMES_BITS);
    return times ? penalised(&inputs.settings, logit, times - has_prompt(inputs)) : logit;
}

// Unlike fmaxf, it gives NaN if either is.
DEVICE float larger_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || isnan(a) ? a : b;
#endif
}

// The best of a thread's logits, or NaN if one is.
struct best_logit {
    float largest = -INFINITY;

    __device__ void see(const quad &four) {
        largest = larger_or_nan(largest, larger_or_nan(larger_or_nan(four.logits[0], four.logits[1]),
                                                       larger_or_nan(four.logits[2], four.logits[3])));
    }

    // The high word of its rank key, or 0, which is better than any.
    __device__ uint32_t word() const {
        return isnan(largest) ? 0 : word_of(largest);
    }
};

// A slice's part of the input.
struct slice_input {
    const uint8_t *logits;
    int tokens;      // may be negative
    int whole_lines; // the thread's first so many quads are whole and aligned
};

DEVICE slice_input input_of(const sample_job &job, int64_t row, const slice &mine) {
    const uint8_t *logits = row_start(&job.logits, row) + (int64_t)mine.first * job.logits.bytes;
    const int tokens = min(mine.size, job.vocabulary - mine.first);
    const bool aligned = !((uintptr_t)logits & (QUAD * job.logits.bytes - 1));
    return {logits, tokens,
            aligned ? min(max(tokens - QUAD - mine.place(-1), 0) / LINE_TOKENS, mine.lines()) : 0};
}

// One request for all of it, and one for the settings, which can be made before the previous kernel ends.
DEVICE void prefetch_row(const sample_job &job, int64_t row, const slice_input &input) {
    if (threadIdx.x == 0)
        prefetch_to_l2(input.logits, input.tokens * job.logits.bytes);
    if (threadIdx.x == WARP_LANES)
        prefetch_to_l2(row_settings(&job, row), sizeof(tamis_sampling));
}

// Starts to copy each whole quad, as it is stored, to its place in a slice in shared memory. All are in
// flight at once, and need no registers.
template <int BYTES> DEVICE void stage_quads(const slice_input &input, const slice &mine) {
#if __CUDA_ARCH__ >= 900
    const uint8_t *source = input.logits + mine.place(0) * BYTES;
    uint32_t place = (uint32_t)__cvta_generic_to_shared(&mine.quad_at(0));
#pragma unroll 1
    for (int line = 0; line < input.whole_lines;
         line++, source += LINE_TOKENS * BYTES, place += LINE_TOKENS * sizeof(float))
        if (BYTES == 4)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(place), "l"(source) : "memory");
        else
            asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(place), "l"(source) : "memory");
#endif
}

DEVICE void stage_input(const sample_job &job, const slice_input &input, const slice &mine) {
    if (job.logits.bytes == 4)
        stage_quads<4>(input, mine);
    else
        stage_quads<2>(input, mine);
}

DEVICE void await_staged() {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Calls use(four, line, in_place) with each of the thread's quads of the input, which is -inf past the
// vocabulary. A quad that was staged may come more than once.
template <typename Format, bool STAGED, typename Use>
DEVICE void read_input(const slice_input &input, const slice &mine, Use use) {
    using Element = typename Format::element;
    struct alignas(QUAD * sizeof(Element)) stored_quad {
        Element logits[QUAD];
    };
    using Words = std::conditional_t<sizeof(Element) == 4, uint4, uint2>;
    constexpr int LINES = 4; // in flight; the slice is already on its way to L2
    const Element *source = (const Element *)input.logits;
#pragma unroll 1
    for (int first = 0; first < input.whole_lines; first += LINES) {
        const auto line_of = [&](int i) { return min(first + i, input.whole_lines - 1); };
        stored_quad stored[LINES];
        for_items<LINES>(LINES, [&](int i) {
            *(Words *)&stored[i] = STAGED ? *(const Words *)&mine.quad_at(line_of(i))
                                          : __ldcs((const Words *)(source + mine.place(line_of(i))));
        });
        for_items<LINES>(LINES, [&](int line) {
            quad four;
            for_items<QUAD>(QUAD, [&](int i) { four.logits[i] = Format::to_float(stored[line].logits[i]); });
            if (STAGED || first + line < input.whole_lines)
                use(four, line_of(line), STAGED && sizeof(Element) == 4);
        });
    }
    // Quads that are not aligned, or that cross the end of the row.
    constexpr int ODD_LINES = STAGED ? LINES : 1;
    int first = input.whole_lines;
#pragma unroll 1
    for (; first < mine.lines() && mine.place(first) < input.tokens; first += ODD_LINES) {
        quad fours[ODD_LINES];
        for_items<ODD_LINES * QUAD>(ODD_LINES * QUAD, [&](int i) {
            const int at = mine.place(first + i / QUAD) + i % QUAD;
            fours[i / QUAD].logits[i % QUAD] = at < input.tokens ? Format::to_float(source[at]) : -INFINITY;
        });
        for_items<ODD_LINES>(ODD_LINES, [&](int line) {
            if (first + line < mine.lines())
                use(fours[line], first + line, false);
        });
    }
#pragma unroll 1
    for (; first < mine.lines(); first++)
        mine.quad_at(first) = {{-INFINITY, -INFINITY, -INFINITY, -INFINITY}};
}

// Whether any row may have a mask, biases or penalties, or holds probabilities.
DEVICE bool may_adjust(const sample_job &job) {
    return job.biases || job.history_length || job.mask.bytes || job.of_probabilities;
}

// Few of a model's rows are adjusted, so they too are staged before that is known.
DEVICE bool stages_early(const sample_job &job) {
    return job.draws || !may_adjust(job);
}

DEVICE bool has_notes(const sample_job &job, const row_inputs &inputs) {
    return (job.biases || job.history_length) && (inputs.biases || inputs.history_first < inputs.history_end);
}

DEVICE best_logit load_adjusted(const sample_job &job, const row_inputs &inputs, bool of_probabilities,
                                const slice_input &input, const slice &mine) {
    best_logit best;
    const bool noted = has_notes(job, inputs);
    await_staged();
    if (noted)
        write_notes(job, inputs, mine);
    const auto load = [&](auto adjust) {
        with_float_format(job.type, [&](auto format) {
            read_input<decltype(format), false>(input, mine, [&](quad four, int line, bool) {
                adjust(&four, mine.place(line));
                mine.quad_at(line) = four;
                best.see(four);
            });
        });
    };
    load([&](quad *four, int at) {
        const int id = mine.first + at;
        uint32_t allowed = id < job.vocabulary ? ~0U >> max(id + 32 - job.vocabulary, 0) : 0;
        if (inputs.mask && allowed)
            allowed &= inputs.mask[id / 32] >> id % 32;
        if (of_probabilities)
            for_items<QUAD>(QUAD, [&](int i) { four->logits[i] = held_probability(four->logits[i]); });
        const uint4 notes = noted ? *(const uint4 *)(mine.logits + at) : uint4{};
        if (notes.x | notes.y | notes.z | notes.w) {
            uint32_t *place = (uint32_t *)mine.logits + at;
#pragma unroll 1
            for (int i = 0; i < QUAD; i++) {
                const float logit = i == 0   ? four->logits[0]
                                    : i == 1 ? four->logits[1]
                                    : i == 2 ? four->logits[2]
                                             : four->logits[3];
                place[i] = __float_as_uint(apply_note(job, inputs, logit, place[i]));
            }
            for_items<QUAD>(QUAD, [&](int i) { four->logits[i] = __uint_as_float(place[i]); });
        }
        for_items<QUAD>(QUAD,
                        [&](int i) { four->logits[i] = allowed >> i & 1 ? four->logits[i] : -INFINITY; });
    });
    return best;
}

// Fills the slice. A thread writes only what it sweeps. If STAGES, the caller has called stage_input for a
// job that stages early.
template <bool STAGES, bool EXTRAS>
DEVICE best_logit load_slice(const sample_job &job, int64_t row, const slice_input &input,
                             const slice &mine) {
    if (may_adjust(job)) {
        const row_inputs inputs = row_inputs_of(&job, row, EXTRAS);
        const bool of_probabilities = EXTRAS && job.of_probabilities;
        if (has_notes(job, inputs) || inputs.mask || of_probabilities)
            return load_adjusted(job, inputs, of_probabilities, input, mine);
        if (STAGES && !stages_early(job))
            stage_input(job, input, mine);
    }
    best_logit best;
    await_staged();
    with_float_format(job.type, [&](auto format) {
        read_input<decltype(format), STAGES>(input, mine, [&](const quad &four, int line, bool in_place) {
            if (!in_place)
                mine.quad_at(line) = four;
            best.see(four);
        });
    });
    return best;
}

DEVICE void share_among_infinite(const slice &mine) {
    mine.sweep_quads([&](const quad &four, uint32_t id) {
        for_items<QUAD>(QUAD, [&](int i) {
            mine.logits[id - mine.first + i] = four.logits[i] == INFINITY ? 0 : -INFINITY;
        });
    });
}
