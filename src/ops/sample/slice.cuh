// A block's slice of a row: the logits after mask, bias and penalties, as f32, padded with -inf. Each warp
// has a contiguous run of its lines, and a lane four neighbours of each.
#pragma once

#include "cuda/formats.cuh"
#include "ops/keys.cuh"
#include "ops/sample/sample_plan.h"

constexpr int QUAD = LINE_TOKENS / WARP_LANES;

struct alignas(16) quad {
    float logits[QUAD];

    __device__ float largest() const {
        return fmaxf(fmaxf(logits[0], logits[1]), fmaxf(logits[2], logits[3]));
    }
};

// The tokens whose rank keys are at most `key`.
struct cut {
    uint64_t key;
    float floor;

    __device__ cut(uint64_t last) : key(last), floor(logit_of_key(last)) {}

    __device__ bool keeps(float logit, uint32_t id) const {
        return (logit > floor) | ((logit == floor) & (id <= (uint32_t)key)); // no branches
    }
};

// The key of the last token that a logit of at least `floor` can have.
DEVICE uint64_t last_key_from(float floor) {
    return rank_key(floor, UINT32_MAX);
}

struct slice {
    float *logits;
    int first; // the id of its first token
    int size;
    int warp_tokens;

    __device__ int lane_begin() const {
        return warp_index() * warp_tokens + QUAD * lane_index();
    }

    __device__ int warp_end() const {
        return min((warp_index() + 1) * warp_tokens, size);
    }

    // Calls visit(four, id of the first) for each of the thread's quads.
    template <typename Visit> __device__ void sweep_quads(Visit visit) const {
        const int end = warp_end();
#pragma unroll 2
        for (int at = lane_begin(); at < end; at += LINE_TOKENS)
            visit(quad(*(const quad *)(logits + at)), (uint32_t)(first + at));
    }

    // Calls visit(logit, id) for each of the thread's tokens from `floor` up, and for some of their
    // neighbours.
    template <typename Visit> __device__ void sweep(float floor, Visit visit) const {
        sweep_quads([&](const quad &four, uint32_t id) {
            if (four.largest() >= floor)
                for_items<QUAD>(QUAD, [&](int i) { visit(four.logits[i], id + i); });
        });
    }

    // Calls visit(four, id of the first, keeps) for the thread's quads, but for some of which a cut keeps
    // nothing. keeps(logit, id) is the cheapest test that is right, apart from keeping -inf, which weighs
    // nothing.
    template <typename Visit> __device__ void sweep_kept(cut kept, Visit visit) const {
        const auto sweep_with = [&](auto keeps) {
            sweep_quads([&](const quad &four, uint32_t id) {
                if (four.largest() >= kept.floor)
                    visit(four, id, keeps);
            });
        };
        if (kept.key == last_key_from(-FLT_MAX))
            sweep_quads([&](const quad &four, uint32_t id) {
                visit(four, id, [](float, uint32_t) { return true; });
            });
        else if (kept.key == last_key_from(kept.floor))
            sweep_with([&](float logit, uint32_t) { return logit >= kept.floor; });
        else
            sweep_with([&](float logit, uint32_t id) { return kept.keeps(logit, id); });
    }
};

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
    for (int at = QUAD * threadIdx.x; at < mine.size; at += QUAD * blockDim.x)
        *(uint4 *)(notes + at) = uint4{};
    __syncthreads();
    for (int i = threadIdx.x; i < inputs.biases; i += blockDim.x)
        if (const uint64_t at = token_at(&job.bias_tokens, inputs.list_row, i) - mine.first; at < mine.size)
            atomicMax(&notes[at], (uint32_t)(i + 1) << TIMES_BITS);
    __syncthreads();
    if (has_prompt(inputs)) {
        for (int i = inputs.history_first + threadIdx.x; i < inputs.history_end; i += blockDim.x)
            if (const uint64_t at = token_at(&job.history, inputs.list_row, i) - mine.first; at < mine.size)
                atomicOr(&notes[at], 1);
        __syncthreads();
    }
    const int first_counted = has_prompt(inputs) ? inputs.prompt_end : inputs.history_first;
    for (int i = first_counted + threadIdx.x; i < inputs.history_end; i += blockDim.x)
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

// The best of a thread's logits, and whether one is NaN.
struct best_logit {
    float largest = -INFINITY;
    bool has_nan = false;

    __device__ void see(const quad &four) {
        largest = fmaxf(largest, four.largest());
        has_nan |=
            isnan(four.logits[0]) | isnan(four.logits[1]) | isnan(four.logits[2]) | isnan(four.logits[3]);
    }

    // The high word of its rank key, or 0, which is better than any.
    __device__ uint32_t word() const {
        return has_nan ? 0 : (uint32_t)(rank_key(largest, 0) >> 32);
    }
};

// Calls use(four, at) with each of the thread's quads of the input, which is -inf past the vocabulary.
template <typename Format, typename Use>
DEVICE void read_input(const sample_job &job, int64_t row, const slice &mine, Use use) {
    using Element = typename Format::element;
    struct alignas(QUAD * sizeof(Element)) stored_quad {
        Element logits[QUAD];
    };
    using Words = std::conditional_t<sizeof(Element) == 4, uint4, uint2>;
    constexpr int LINES = 4; // in flight; the slice is already on its way to L2
    const Element *source = (const Element *)row_start(&job.logits, row) + mine.first;
    const int end = mine.warp_end(), real = job.vocabulary - mine.first;
    const int whole = (uintptr_t)source % sizeof(stored_quad) ? 0 : min(end, real & -QUAD);
    int at = mine.lane_begin();
    for (; at < whole; at += LINES * LINE_TOKENS) {
        stored_quad stored[LINES];
        for_items<LINES>(LINES, [&](int line) {
            *(Words *)&stored[line] =
                __ldcs((const Words *)(source + min(at + line * LINE_TOKENS, whole - QUAD)));
        });
        for_items<LINES>(LINES, [&](int line) {
            quad four;
            for_items<QUAD>(QUAD, [&](int i) { four.logits[i] = Format::to_float(stored[line].logits[i]); });
            if (at + line * LINE_TOKENS < whole)
                use(four, at + line * LINE_TOKENS);
        });
    }
    for (at = mine.lane_begin() + round_up(max(whole - mine.lane_begin(), 0), LINE_TOKENS); at < end;
         at += LINE_TOKENS) {
        quad four;
        for_items<QUAD>(QUAD, [&](int i) {
            four.logits[i] = at + i < real ? Format::to_float(source[at + i]) : -INFINITY;
        });
        use(four, at);
    }
}

// Fills the slice. A thread writes only what it sweeps.
DEVICE best_logit load_slice(const sample_job &job, int64_t row, const row_inputs &inputs,
                             bool of_probabilities, const slice &mine) {
    best_logit best;
    const auto load = [&](auto adjust) {
        with_float_format(job.type, [&](auto format) {
            read_input<decltype(format)>(job, row, mine, [&](quad four, int at) {
                adjust(&four, at);
                *(quad *)(mine.logits + at) = four;
                best.see(four);
            });
        });
    };
    const bool has_notes =
        (job.biases || job.history_length) && (inputs.biases || inputs.history_first < inputs.history_end);
    if (!has_notes && !inputs.mask && !of_probabilities) {
        load([](quad *, int) {});
        return best;
    }
    if (has_notes)
        write_notes(job, inputs, mine);
    load([&](quad *four, int at) {
        const int id = mine.first + at;
        uint32_t allowed = id < job.vocabulary ? ~0U >> max(id + 32 - job.vocabulary, 0) : 0;
        if (inputs.mask && allowed)
            allowed &= inputs.mask[id / 32] >> id % 32;
        if (of_probabilities)
            for_items<QUAD>(QUAD, [&](int i) { four->logits[i] = held_probability(four->logits[i]); });
        const uint4 notes = has_notes ? *(const uint4 *)(mine.logits + at) : uint4{};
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

// One request for all of it costs one trip to memory, where the loads alone would make several.
DEVICE void prefetch_slice(const sample_job &job, int64_t row, const slice &mine) {
    if (threadIdx.x == 0)
        prefetch_to_l2(row_start(&job.logits, row) + (int64_t)mine.first * job.logits.bytes,
                       min(mine.size, job.vocabulary - mine.first) * job.logits.bytes);
}

DEVICE void share_among_infinite(const slice &mine) {
    mine.sweep(-INFINITY, [&](float logit, uint32_t id) {
        mine.logits[id - mine.first] = logit == INFINITY ? 0 : -INFINITY;
    });
}
