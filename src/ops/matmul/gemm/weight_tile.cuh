// A warp's tile of block weights, 16 rows by 512 columns, on its way from memory to halves in registers.
//
// Lane l owns span l % 4 of row l / 4 of each half. The four lanes of a row load the 16-byte words under
// it, whatever they mean, and pass them through shared memory, where a span can be picked out at any
// alignment.
#pragma once

#include "ops/matmul/gemm/unpacked_span.cuh"

constexpr int LANE_ROWS = 2, HALF_TILE_ROWS = TILE_ROWS / LANE_ROWS, SPAN_WORDS = TILE_SPAN_COLUMNS / 8;

DEVICE int lane_span() {
    return threadIdx.x % TILE_SPANS;
}

// Where the upper and the lower half of a tile lie. The two matrices are of one format.
struct tile_rows {
    const tiled_matrix *matrices[LANE_ROWS];
    int64_t first[LANE_ROWS];

    __device__ __forceinline__ int64_t lane_row(int half) const {
        return first[half] + lane_index() / TILE_SPANS;
    }
};

DEVICE const tiled_matrix *matrix_of_group(const tiled_matrices &weights, int64_t group) {
    const tiled_matrix *matrix = weights.matrices;
    for (int m = 1; m < weights.count && group >= matrix[1].first_group; m++)
        matrix++;
    return matrix;
}

// Tile number `index` of a group that is so many high. The upper halves of them all come before the lower.
DEVICE tile_rows rows_of_group(const tiled_matrices &weights, int64_t group, int tiles, int index) {
    const tiled_matrix *matrix = matrix_of_group(weights, group);
    const int64_t first = (group - matrix->first_group) * tiles * TILE_ROWS + index * HALF_TILE_ROWS;
    return {{matrix, matrix}, {first, first + tiles * HALF_TILE_ROWS}};
}

template <typename Format> struct span_pair { unpacked_span<Format> upper, lower; };

// Of a row's tile: its bytes, and the shared memory that it takes.
template <typename Format>
constexpr int TILE_BYTES_OF = TILE_COLUMNS / Format::WEIGHTS * sizeof(typename Format::block);
template <typename Format>
constexpr int SLOT_BYTES_OF = TILE_SLOT_BYTES(TILE_BYTES_OF<Format>, sizeof(typename Format::block));

// Copies WORDS words from shared memory at any even address, and reads up to eight bytes on each side. Rows
// lie whole 16-byte words apart, so loads of four bytes would meet in a quarter of the banks.
template <int WORDS> DEVICE void load_by_pairs(void *target, const void *source) {
    const uint32_t skew = shared_address(source) % 8;
    uint32_t loaded[WORDS + 2], shifted[WORDS + 1];
    for_items<WORDS / 2 + 1>(WORDS / 2 + 1, [&](int i) {
        const uint2 pair = ((const uint2 *)((const uint8_t *)source - skew))[i];
        loaded[2 * i] = pair.x, loaded[2 * i + 1] = pair.y;
    });
    for_items<WORDS + 1>(WORDS + 1, [&](int i) { shifted[i] = skew & 4 ? loaded[i + 1] : loaded[i]; });
    for_items<WORDS>(WORDS, [&](int i) {
        ((uint32_t *)target)[i] = __funnelshift_r(shifted[i], shifted[i + 1], 8 * skew);
    });
}

// Through a block in registers, whose first part is the span's.
DEVICE unpacked_span<q6_k_format> unpack_q6_k_by_pairs(const uint8_t *blocks, unsigned span, int columns) {
    const q6_k_block &source = ((const q6_k_block *)blocks)[span / 2];
    alignas(16) q6_k_block own;
    load_by_pairs<16>(own.nibbles[0], source.nibbles[span % 2]);
    load_by_pairs<8>(own.top_bits[0], source.top_bits[span % 2]);
    load_by_pairs<2>(own.scales[0], source.scales[span % 2]);
    own.scale_unit = source.scale_unit;
    return {&own, 0, columns};
}

// The lane's span in a half of a tile, whose rows have the slots from `first` on. skew_of(format) is where
// the lane's row starts in its slot; it gets the type's own format, never shared_format.
template <typename Format, typename Skew>
DEVICE unpacked_span<Format> unpack_span(tamis_type type, const uint8_t *slots, int first, int columns,
                                         Skew skew_of) {
    const auto unpack = [&](auto format, unsigned lane) {
        using Own = decltype(format);
        const uint8_t *blocks = slots + (first + lane / TILE_SPANS) * SLOT_BYTES_OF<Own> + skew_of(format);
        return unpacked_span<Own>(blocks, lane % TILE_SPANS, columns);
    };
    if constexpr (std::is_same_v<Format, shared_format>) {
        // Read anew, or every format's offsets would stay in registers around the caller's loops.
        const unsigned lane = thread_index_anew() % WARP_LANES;
        unpacked_span<Format> span;
        with_uncommon_format(type, [&](auto format) { span.take(unpack(format, lane)); });
        return span;
    } else {
        return unpack(Format(), lane_index());
    }
}

// Adds the products of eight columns from each of four lanes, in an upper and a lower row.
DEVICE void multiply_eights(float (&sums)[4], uint4 upper, uint4 lower, uint4 input) {
    multiply_fragments(sums, {upper.x, lower.x, upper.y, lower.y}, input.x, input.y);
    multiply_fragments(sums, {upper.z, lower.z, upper.w, lower.w}, input.z, input.w);
}

// The widest of the formats that share a loop.
#define SLOT_IF_UNCOMMON(name, NAME)                                                                         \
    uint8_t name[IS_COMMON<name##_format> ? 1 : SLOT_BYTES_OF<name##_format>];
union any_shared_slot {
    BLOCK_FORMATS(SLOT_IF_UNCOMMON)
};
template <> constexpr int SLOT_BYTES_OF<shared_format> = sizeof(any_shared_slot);

// Whether every row starts on a 16-byte word.
template <typename Format> constexpr bool ON_WORDS = sizeof(typename Format::block) % 16 == 0;
template <> constexpr bool ON_WORDS<shared_format> = false;

// SPARE_REGISTERS buys Q6_K fewer loads from shared memory.
template <typename Format, bool SPARE_REGISTERS = true> struct weight_tile {
    static constexpr bool SHARED = std::is_same_v<Format, shared_format>;
    static constexpr int LANE_WORDS = (SLOT_BYTES_OF<Format> / 16 + TILE_SPANS - 1) / TILE_SPANS;

    using in_flight = uint4[LANE_ROWS][LANE_WORDS];

    const uint8_t *rows[LANE_ROWS];
    const tiled_matrix &layout; // either matrix, for its type and sizes
    int row_bytes;
    bool at_edge; // whole words might reach outside a matrix

    // Rows past a matrix's end repeat its last.
    __device__ __forceinline__ weight_tile(const tile_rows &where)
        : layout(*where.matrices[0]), row_bytes(where.matrices[0]->row_bytes), at_edge(false) {
        UNROLL
        for (int half = 0; half < LANE_ROWS; half++) {
            const tiled_matrix &matrix = *where.matrices[half];
            rows[half] = matrix.data + smaller(where.lane_row(half), matrix.rows - 1) * matrix.row_stride;
            at_edge |= !ON_WORDS<Format> && !matrix.aligned &&
                       (rows[half] - matrix.data < 16 || matrix.end - rows[half] < row_bytes + 16);
        }
    }

    __device__ __forceinline__ int tile_bytes() const {
        if constexpr (SHARED)
            return layout.tile_bytes;
        else
            return TILE_BYTES_OF<Format>;
    }

    __device__ __forceinline__ int slot_words() const {
        return SHARED ? layout.slot_bytes >> 4 : SLOT_BYTES_OF<Format> / 16;
    }

    __device__ __forceinline__ int bytes_of(int tile) const {
        return min(tile_bytes(), row_bytes - tile * tile_bytes());
    }

    __device__ __forceinline__ int skew_at(int half, int offset) const {
        return ON_WORDS<Format> ? 0 : ((uint32_t)(uintptr_t)rows[half] + offset) % 16;
    }

    __device__ __forceinline__ int skew_of(int half, int tile) const {
        return skew_at(half, tile * tile_bytes());
    }

    // Of a row, within the warp's shared memory.
    __device__ __forceinline__ uint4 *slot_of(int half, uint8_t *slots) const {
        return (uint4 *)slots + (lane_index() / TILE_SPANS + half * HALF_TILE_ROWS) * slot_words();
    }

    // Calls action(half, i, source) for the lane's i-th word of each row, unless it is at an edge.
    template <typename Action> __device__ __forceinline__ void for_words(int tile, Action action) const {
        UNROLL
        for (int half = 0; half < LANE_ROWS; half++) {
            const int start = 16 * lane_span() - skew_of(half, tile),
                      end = at_edge ? INT16_MIN : bytes_of(tile);
            const uint4 *source = (const uint4 *)(rows[half] + (tile * tile_bytes() + start));
            UNROLL
            for (int i = 0; i < LANE_WORDS; i++)
                if (16 * TILE_SPANS * i < end - start)
                    action(half, i, source + i * TILE_SPANS);
        }
    }

    __device__ __forceinline__ void copy_edge(int tile, int half, uint4 *slot) const {
        uint8_t *start = (uint8_t *)slot + skew_of(half, tile);
#pragma unroll 1
        for (int i = lane_span(); i < bytes_of(tile); i += TILE_SPANS)
            start[i] = rows[half][tile * tile_bytes() + i];
    }

    // One way to shared memory: asynchronous copies.
    __device__ __forceinline__ void start_copy(int tile, uint8_t *slots, int halves = LANE_ROWS) const {
        for_words(tile, [&](int half, int i, const uint4 *source) {
            if (half < halves)
                copy_word(slot_of(half, slots) + i * TILE_SPANS + lane_span(), source);
        });
        if (at_edge)
            for_items<LANE_ROWS, 1>(halves, [&](int half) { copy_edge(tile, half, slot_of(half, slots)); });
    }

    // The other goes through registers. The halves then take turns in one set of slots.
    __device__ __forceinline__ void fetch(int tile, in_flight &words) const {
        for_words(tile, [&](int half, int i, const uint4 *source) { words[half][i] = __ldcs(source); });
    }

    __device__ __forceinline__ span_pair<Format> unpack_fetched(int tile, const in_flight &words,
                                                                uint8_t *slots, int columns) const {
        uint4 *slot = slot_of(0, slots);
        const auto store = [&](int half) {
            if (at_edge)
                return copy_edge(tile, half, slot);
            for_items<LANE_WORDS>(LANE_WORDS, [&](int i) {
                if (const int word = i * TILE_SPANS + lane_span(); word < slot_words())
                    slot[word] = words[half][i];
            });
        };
        return unpack_halves(tile, slots, columns, [&](int half) {
            __syncwarp();
            half ? store(1) : store(0);
            __syncwarp();
            return 0;
        });
    }

    // The upper half's rows start at slot `first`, and the lower half's so many slots later.
    __device__ __forceinline__ span_pair<Format> unpack(int tile, const uint8_t *slots, int columns,
                                                        int first = 0, int apart = HALF_TILE_ROWS) const {
        return unpack_halves(tile, slots, columns, [&](int half) { return first + half * apart; });
    }

    // first_slot(half) is called once for each half, just before that is read.
    template <typename FirstSlot>
    __device__ __forceinline__ span_pair<Format> unpack_halves(int tile, const uint8_t *slots, int columns,
                                                               FirstSlot first_slot) const {
        const auto span = [&](int half) {
            const auto skew = [&](auto format) {
                const int offset = tile * TILE_BYTES_OF<decltype(format)>;
                return half ? skew_at(1, offset) : skew_at(0, offset);
            };
            const int first = first_slot(half);
            if constexpr (SPARE_REGISTERS && std::is_same_v<Format, q6_k_format>)
                return unpack_q6_k_by_pairs(
                    slots + (first + lane_index() / TILE_SPANS) * SLOT_BYTES_OF<Format> + skew(Format()),
                    lane_span(), columns);
            else
                return unpack_span<Format>(layout.type, slots, first, columns, skew);
        };
        if constexpr (SHARED) {
            span_pair<Format> pair = {}; // or its registers would be taken throughout the caller's loops
#pragma unroll 1
            for (int half = 0;; half++) { // so that each format's code is there once
                pair.lower = span(half);
                if (half)
                    break;
                pair.upper = pair.lower;
            }
            pair.upper.zero = pair.lower.zero; // in one register
            return pair;
        } else {
            return {span(0), span(1)};
        }
    }
};

// How many columns of the lane's span in a tile are real; it may be more than all, or negative.
DEVICE int span_columns(const tiled_matrices &weights, int tile) {
    return weights.columns - tile * TILE_COLUMNS - lane_span() * TILE_SPAN_COLUMNS;
}
