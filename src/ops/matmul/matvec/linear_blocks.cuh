// Rows of block formats against the rounded input.
//
// Blocks of 18 or 210 bytes suit neither wide nor coalesced loads. So an octet loads the 16-byte words under
// its segment of a row, whatever they mean, and passes them through its slot of shared memory, where each
// lane can pick out its span at any alignment. The next segment is in flight, in registers, meanwhile.
#pragma once

#include "base/sizes.h"
#include "cuda/formats.cuh"
#include "ops/matmul/matvec/linear_input.cuh"
#include "ops/matmul/matvec/linear_share.cuh"

// The product of span `index` of a run of blocks with its input. Only `columns` of the span are real: the
// rest is unpacked too, which is cheaper than a branch, and dropped.
template <typename Format>
DEVICE float span_product(const void *blocks, unsigned index, int columns, const span_input &input) {
    constexpr int PARTS = SPAN_COLUMNS / Format::PART, SLICE_WORDS = Format::SLICE / 4;

    const auto *first = (const typename Format::block *)blocks + index * SPAN_COLUMNS / Format::WEIGHTS;
    float product = 0;
    UNROLL
    for (int p = 0; p < PARTS; p++) {
        const bool is_real = p * Format::PART < columns;
        unpacked part;
        Format::unpack(first + p, index % (Format::WEIGHTS / Format::PART), &part);
        float extended = product;
        UNROLL
        for (int slice = 0; slice < Format::PART / Format::SLICE; slice++) {
            const int column = p * Format::PART + slice * Format::SLICE, run = column / ACTIVATION_RUN;
            int dot = 0;
            UNROLL
            for (int at = column; at < column + Format::SLICE; at += MIN_SLICE_WEIGHTS)
                dot -= Format::ZERO * input.sums[at / MIN_SLICE_WEIGHTS];
            UNROLL
            for (int word = 0; word < SLICE_WORDS; word++)
                dot = __dp4a((int)part.integers[slice * SLICE_WORDS + word],
                             (int)input.rounded.integers[column / 4 + word], dot);
            extended = fmaf(part.scales[slice] * (float)dot, input.rounded.scales[run], extended);
            if (Format::HAS_OFFSET) {
                const float total =
                    Format::SLICE == ACTIVATION_RUN
                        ? input.run_totals[run]
                        : input.rounded.scales[run] * (float)input.sums[column / MIN_SLICE_WEIGHTS];
                extended = fmaf(part.offsets[slice], total, extended);
            }
        }
        if (is_real)
            product = extended;
    }
    return product;
}

// The words that each lane carries of a segment that may start anywhere in a word.
constexpr __host__ __device__ int lane_words(size_t segment_bytes) {
    return (int)(segment_bytes + 15 + 16 * OCTET_LANES - 1) / (16 * OCTET_LANES);
}

#define SEGMENT_OF_FORMAT(name, NAME) name##_block name[SEGMENT_COLUMNS / NAME##_WEIGHTS];
union any_segment {
    BLOCK_FORMATS(SEGMENT_OF_FORMAT)
};
constexpr int MAX_LANE_WORDS = lane_words(sizeof(any_segment));

// An octet's walk through the block's items, one segment of every rows_per_pass-th, and what it has in
// flight.
struct octet_stream {
    int lane, segment;
    int item;
    const uint8_t *source;
    int bytes;      // 0 past the last item, and for a float format
    int word_count; // 0 also if whole words would reach outside the matrix
    uint4 words[MAX_LANE_WORDS];
};

DEVICE octet_stream open_stream(const struct linear_plan &plan, const share &mine) {
    const unsigned octet = threadIdx.x / OCTET_LANES;
    const int row = octet / plan.segments;
    octet_stream stream;
    stream.lane = threadIdx.x % OCTET_LANES;
    stream.segment = octet - row * plan.segments;
    stream.item = row < plan.rows_per_pass ? row : mine.items(); // some octets may be left over
    return stream;
}

// Points the stream at its item, and returns the matrix that it lies in.
DEVICE int seek(const struct linear_plan &plan, const share &mine, octet_stream *stream) {
    const place where = place_of(plan, mine, stream->item);
    const matrix_plan &layout = plan.matrices[where.matrix];
    const int offset = stream->segment * layout.segment_bytes;
    stream->source = row_at(plan, where) + offset;
    stream->bytes = stream->item < mine.items() ? min(layout.segment_bytes, layout.row_bytes - offset) : 0;
    return where.matrix;
}

DEVICE void fetch(const struct linear_plan &plan, int matrix, octet_stream *stream) {
    const int skew = (uintptr_t)stream->source % 16;
    const uint8_t *first = stream->source - skew;
    int count = stream->bytes ? (skew + stream->bytes + 15) >> 4 : 0;
    if (!plan.matrices[matrix].aligned &&
        (first < plan.step.matrices[matrix].data || first + 16 * count > plan.matrices[matrix].end))
        count = 0;
    stream->word_count = count;
    const uint4 *words = (const uint4 *)first + stream->lane;
    asm("" : "+l"(words)); // or the compiler keeps a 64-bit offset in registers for each load
    UNROLL
    for (int i = 0; i < MAX_LANE_WORDS; i++)
        if (count - stream->lane > i * OCTET_LANES) // read once: evict first, so that L2 keeps what is reused
            stream->words[i] = __ldcs(words + i * OCTET_LANES);
}

// Returns where in the slot the segment starts.
template <typename Format> DEVICE const uint8_t *store(const octet_stream &stream, uint8_t *slot) {
    constexpr int WORDS = lane_words(SEGMENT_COLUMNS / Format::WEIGHTS * sizeof(typename Format::block));
    UNROLL
    for (int i = 0; i < WORDS; i++)
        if (stream.word_count - stream.lane > i * OCTET_LANES)
            ((uint4 *)slot + stream.lane)[i * OCTET_LANES] = stream.words[i];
    uint8_t *start = slot + (uintptr_t)stream.source % 16;
    if (stream.word_count == 0) {
#pragma unroll 1
        for (int at = stream.lane; at < stream.bytes; at += OCTET_LANES)
            start[at] = stream.source[at];
    }
    return start;
}

// Leaves sums[item][segment] for the items of one matrix, which end at `end`, and the stream in the next.
// A slot belongs to one octet, so the warp's own barriers order its writes and reads.
template <typename Format>
DEVICE void multiply_block_rows(const struct linear_plan &plan, const share &mine, int matrix, int end,
                                octet_stream *stream, const rounded_span *spans, uint8_t *slots,
                                float *sums) {
    const int span = stream->segment * OCTET_LANES + stream->lane;
    const span_input input = take_span(&spans[span]);
    const int columns = (int)plan.step.columns - span * SPAN_COLUMNS;
    const int64_t pass_stride = plan.rows_per_pass * plan.step.matrices[matrix].row_stride;
    uint8_t *slot = slots + threadIdx.x / OCTET_LANES * plan.slot_bytes;

    while (__any_sync(ALL_LANES, stream->item < end)) {
        const int item = stream->item;
        const uint8_t *blocks = slot;
        if (item < end) {
            blocks = store<Format>(*stream, slot);
            stream->item += plan.rows_per_pass;
            stream->source += pass_stride;
            fetch(plan, stream->item < end ? matrix : seek(plan, mine, stream), stream);
        }
        __syncwarp();
        const float product =
            lanes_sum(span_product<Format>(blocks, stream->lane, columns, input), OCTET_LANES);
        if (item < end && stream->lane == 0)
            sums[item * plan.segments + stream->segment] = product;
        __syncwarp();
    }
}

// Moves the stream past a matrix that it does not carry.
DEVICE void skip_rows(const struct linear_plan &plan, const share &mine, int end, octet_stream *stream) {
    if (stream->item >= end)
        return;
    stream->item += (int)round_up(end - stream->item, plan.rows_per_pass);
    fetch(plan, seek(plan, mine, stream), stream);
}
