// A block's slice of a row: the logits after mask, bias and penalties, as f32, padded with -inf. Each warp
// has a contiguous run of its lines, and a lane four neighbours of each.
#pragma once

#include "cuda/primitives.cuh"
#include "ops/sample/sample_plan.h"

constexpr int QUAD = LINE_TOKENS / WARP_LANES;

struct alignas(16) quad {
    float logits[QUAD];

    template <typename Test> __device__ bool any(Test test) const {
        return test(logits[0]) | test(logits[1]) | test(logits[2]) | test(logits[3]);
    }

    __device__ uint32_t count(float logit) const {
        return (logits[0] == logit) + (logits[1] == logit) + (logits[2] == logit) + (logits[3] == logit);
    }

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

// The high word of a rank key.
DEVICE uint32_t word_of(float logit) {
    return (uint32_t)(rank_key(logit, 0) >> 32);
}

DEVICE float logit_of_word(uint32_t word) {
    return logit_of_key((uint64_t)word << 32);
}

// The logits from `high` down to `low`, both included.
struct bracket {
    float high, low;

    __device__ bool holds(float logit) const {
        return (logit <= high) & (logit >= low);
    }
};

// The quads that a thread will come back to: a bit for each, or in a long slice for each run of them.
struct marks {
    uint32_t bits;
};

struct slice {
    float *logits;
    int first; // the id of its first token
    int size;
    int mark_shift;

    __device__ int warp_tokens() const {
        return (unsigned)size / SAMPLE_WARPS;
    }

    __device__ int lines() const { // of a warp
        return (unsigned)size / (SAMPLE_WARPS * LINE_TOKENS);
    }

    // Of the thread's quad in one of its warp's lines.
    __device__ int place(int line) const {
        return warp_index() * warp_tokens() + QUAD * lane_index() + line * LINE_TOKENS;
    }

    __device__ quad &quad_at(int line) const {
        return *(quad *)(logits + place(line));
    }

    // Calls visit(four, id of the first) for each of the thread's quads, and marks those for which it returns
    // true. A block has too few warps to hide the latency of one quad's work.
    template <typename Visit> __device__ marks mark_quads(Visit visit) const {
        marks marked = {0};
        int line = 0;
#pragma unroll 1
        do {
            quad fours[SWEPT_LINES];
            for_items<SWEPT_LINES>(SWEPT_LINES, [&](int i) { fours[i] = quad_at(line + i); });
            for_items<SWEPT_LINES>(SWEPT_LINES, [&](int i) {
                const uint32_t is_marked = visit(fours[i], (uint32_t)(first + place(line + i)));
                marked.bits |= is_marked << ((line + i) >> mark_shift);
            });
        } while ((line += SWEPT_LINES) < lines());
        return marked;
    }

    template <typename Visit> __device__ void sweep_quads(Visit visit) const {
        mark_quads([&](const quad &four, uint32_t id) { return visit(four, id), false; });
    }

    // The same as sweep_quads, for the marked ones.
    template <typename Visit> __device__ void sweep_marked(marks marked, Visit visit) const {
        for (uint32_t bits = marked.bits; bits; bits &= bits - 1) {
            int line = (__ffs(bits) - 1) << mark_shift;
#pragma unroll 1
            do
                visit(quad(quad_at(line)), (uint32_t)(first + place(line)));
            while (++line & ((1 << mark_shift) - 1) && line < lines());
        }
    }

    // Calls visit(logit, id) for those of a quad's tokens that chooses(logit, id). Lanes visit theirs
    // together.
    template <typename Chooses, typename Visit>
    __device__ void for_chosen(const quad &four, uint32_t id, Chooses chooses, Visit visit) const {
        uint32_t chosen = 0;
        for_items<QUAD>(QUAD, [&](int i) { chosen |= chooses(four.logits[i], id + i) ? 1U << i : 0; });
        for (; chosen; chosen &= chosen - 1) {
            const uint32_t token = id + __ffs(chosen) - 1;
            visit(logits[token - first], token);
        }
    }

    // As mark_quads, with visit(four, id of the first, keeps), but for some quads of which a cut keeps
    // nothing. keeps(logit, id) is the cheapest test that is right, apart from keeping -inf, which weighs
    // nothing.
    template <typename Visit> __device__ marks mark_kept(cut kept, Visit visit) const {
        const auto mark_with = [&](auto keeps) {
            return mark_quads([&](const quad &four, uint32_t id) {
                return four.largest() >= kept.floor && visit(four, id, keeps);
            });
        };
        if (kept.key == last_key_from(-FLT_MAX))
            return mark_quads([&](const quad &four, uint32_t id) {
                return visit(four, id, [](float, uint32_t) { return true; });
            });
        if (kept.key == last_key_from(kept.floor))
            return mark_with([&](float logit, uint32_t) { return logit >= kept.floor; });
        return mark_with([&](float logit, uint32_t id) { return kept.keeps(logit, id); });
    }

    template <typename Visit> __device__ void sweep_kept(cut kept, Visit visit) const {
        mark_kept(kept,
                  [&](const quad &four, uint32_t id, auto keeps) { return visit(four, id, keeps), false; });
    }
};
