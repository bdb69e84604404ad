// A strip of the commonest formats times one token, which would not repay transposing the weights. Four rows
// are read from end to end, and only their integer sums and their scales are gathered into lanes. From there
// the arithmetic is that of block_strip_cpu.h, which must be included first, and so are the bits.
#pragma once

// A run of one row. `block` is the one that holds it, and `run` its place there.
typedef void row_function(const void *block, int run, uint8x16_t pieces[2]);

PORTABLE void split_row_nibbles(const uint8_t *nibbles, uint8x16_t pieces[2]) {
    const uint8x16_t bytes = vld1q_u8(nibbles);
    pieces[0] = bytes & 15, pieces[1] = bytes >> 4;
}

// Of each of 32 bytes, the low nibble or the high one.
PORTABLE void take_row_nibbles(const uint8_t *nibbles, bool high, uint8x16_t pieces[2]) {
    UNROLL
    for (int64_t i = 0; i < 2; i++)
        pieces[i] =
            high ? vld1q_u8(nibbles + i * PIECE_WEIGHTS) >> 4 : vld1q_u8(nibbles + i * PIECE_WEIGHTS) & 15;
}

// Of each of 32 bytes, so many bits from bit `first` on go above a nibble.
PORTABLE void add_row_bits(const uint8_t *bytes, int first, int bits, uint8x16_t pieces[2]) {
    UNROLL
    for (int64_t i = 0; i < 2; i++) {
        const uint8x16_t all = vld1q_u8(bytes + i * PIECE_WEIGHTS),
                         moved = first > 4 ? all >> (first - 4) : all << (4 - first);
        pieces[i] = vbslq_u8(vdupq_n_u8((uint8_t)(((1 << bits) - 1) << 4)), moved, pieces[i]);
    }
}

PORTABLE void q4_0_row(const void *block, int run, uint8x16_t pieces[2]) {
    (void)run;
    split_row_nibbles(((const struct q4_0_block *)block)->nibbles, pieces);
}

PORTABLE void q5_0_row(const void *block, int run, uint8x16_t pieces[2]) {
    (void)run;
    const struct q5_0_block *own = block;
    split_row_nibbles(own->nibbles, pieces);
    const uint8x16_t bits = (uint8x16_t)repeat_from(own->fifth_bits),
                     selectors = (uint8x16_t)vdupq_n_u64(0x8040201008040201);
    UNROLL
    for (uint8_t i = 0; i < 2; i++) {
        const uint8x16_t bytes = vqtbl1q_u8(bits, vcombine_u8(vdup_n_u8(2 * i), vdup_n_u8(2 * i + 1)));
        pieces[i] = vbslq_u8(vdupq_n_u8(16), vtstq_u8(bytes, selectors), pieces[i]);
    }
}

PORTABLE void q8_0_row(const void *block, int run, uint8x16_t pieces[2]) {
    (void)run;
    const int8_t *integers = ((const struct q8_0_block *)block)->integers;
    pieces[0] = (uint8x16_t)vld1q_s8(integers), pieces[1] = (uint8x16_t)vld1q_s8(integers + PIECE_WEIGHTS);
}

PORTABLE const uint8_t *bytes_at(const void *block, size_t offset) {
    return (const uint8_t *)block + offset;
}

PORTABLE void q4_k_row(const void *block, int run, uint8x16_t pieces[2]) {
    take_row_nibbles(bytes_at(block, LONG_FIELD(q4_k, nibbles) + (size_t)run / 2 * 32), run % 2, pieces);
}

PORTABLE void q5_k_row(const void *block, int run, uint8x16_t pieces[2]) {
    take_row_nibbles(bytes_at(block, LONG_FIELD(q5_k, nibbles) + (size_t)run / 2 * 32), run % 2, pieces);
    add_row_bits(bytes_at(block, LONG_FIELD(q5_k, fifth_bits)), run, 1, pieces);
}

PORTABLE void q6_k_row(const void *block, int run, uint8x16_t pieces[2]) {
    const size_t half = (size_t)run / 4;
    take_row_nibbles(bytes_at(block, LONG_FIELD(q6_k, nibbles) + half * 64 + (size_t)run % 2 * 32),
                     run % 4 / 2, pieces);
    add_row_bits(bytes_at(block, LONG_FIELD(q6_k, top_bits) + half * 32), 2 * (run % 4), 2, pieces);
}

// Where a block keeps its scales: any chunk of 16 bytes, and any f16 apart from that. Both start on words.
struct scale_bytes {
    int chunk, half; // or -1
};

// Fills in only those words of `packed` that hold scales. What name_run makes of the rest is dropped.
PORTABLE void gather_scales(const uint8_t *const blocks[LANES], struct scale_bytes where,
                            struct packed_group *packed) {
    if (where.chunk >= 0) {
        uint8x16_t chunks[LANES];
        UNROLL
        for (int row = 0; row < LANES; row++)
            chunks[row] = vld1q_u8(blocks[row] + where.chunk);
        transpose_words((const uint8_t *)chunks, sizeof *chunks, &packed->words[where.chunk / 4]);
    }
    if (where.half >= 0) {
        uint16x4_t halves = vld1_dup_u16((const uint16_t *)(blocks[0] + where.half));
        UNROLL
        for (int row = 1; row < LANES; row++)
            halves[row] = *(const uint16_t *)(blocks[row] + where.half);
        packed->words[where.half / 4] = (word_lanes)vmovl_u16(halves);
    }
}

// Of a slice of each row, before the format's zero is taken off.
PORTABLE int_lanes row_dots(uint8x16_t pieces[LANES][2], const struct rounded_run *input, int first,
                            int count) {
    int32x4_t dots[LANES];
    UNROLL
    for (int row = 0; row < LANES; row++) {
        dots[row] = vdupq_n_s32(0);
        UNROLL
        for (int64_t i = first; i < first + count; i++)
            dots[row] = vdotq_s32(dots[row], (int8x16_t)pieces[row][i],
                                  vld1q_s8(input->integers + i * PIECE_WEIGHTS));
    }
    return (int_lanes)vpaddq_s32(vpaddq_s32(dots[0], dots[1]), vpaddq_s32(dots[2], dots[3]));
}

// Every field is a constant.
struct lone_format {
    struct description format;
    struct scale_bytes scale_bytes;
    row_function *unpack_row;
    run_function *unpack_run;
};

// Adds one block of each row, which is the group's from `first_run` on.
PORTABLE void add_blocks(const uint8_t *const blocks[LANES], const struct rounded_run *inputs, int first_run,
                         struct lone_format lone, float_lanes sums[2]) {
    const struct description format = lone.format;
    const int slices = ACTIVATION_RUN / format.slice_weights;
    struct packed_group packed = {0};
    gather_scales(blocks, lone.scale_bytes, &packed);
    UNROLL
    for (int run = 0; run < format.block_weights / ACTIVATION_RUN; run++) {
        const struct rounded_run *input = &inputs[first_run + run];
        struct unpacked_run scales = {0};
        lone.unpack_run(&packed, run, &scales);
        uint8x16_t pieces[LANES][2];
        UNROLL
        for (int row = 0; row < LANES; row++)
            lone.unpack_row(blocks[row], run, pieces[row]);
        float_lanes product = {0};
        UNROLL
        for (int slice = 0; slice < slices; slice++) {
            const int_lanes negated_sum =
                (int_lanes)repeat_from(&input->negated_sums[slices == 1 ? 2 : slice]);
            const int_lanes dots = row_dots(pieces, input, slice, 2 / slices) + negated_sum * format.zero;
            product = add_product(slice > 0, to_floats(dots), scales.scales[slice], product);
            if (format.has_offset)
                product = multiply_add(-scales.offsets[slice], to_floats(negated_sum), product);
        }
        float_lanes *sum = &sums[(first_run + run) / HALF_RUNS];
        *sum = (float_lanes)vfmaq_n_f32((float32x4_t)*sum, (float32x4_t)product, input->scale);
    }
}

PORTABLE void multiply_lone_token(const struct strip *strip, const struct rounded_run *inputs,
                                  struct lone_format lone, struct strip_sums *sums) {
    const struct description format = lone.format;
    const int block_runs = format.block_weights / ACTIVATION_RUN,
              group_bytes = bytes_of(format, GROUP_WEIGHTS);
    const int64_t runs = strip->columns / ACTIVATION_RUN;
    for (int first_row = 0; first_row < STRIP_ROWS; first_row += LANES) {
        const uint8_t *ahead = strip->ahead + first_row * strip->row_stride;
        const uint8_t *rows[LANES];
        UNROLL
        for (int row = 0; row < LANES; row++)
            rows[row] = strip_row(strip, first_row + row);
        float_lanes partial[2] = {0};
        for (int64_t first = 0; first < runs; first += GROUP_RUNS, ahead += (int64_t)LANES * group_bytes) {
            UNROLL_FULLY
            for (int at = 0; at < LANES * group_bytes; at += LINE_BYTES)
                __builtin_prefetch(ahead + at);
            UNROLL
            for (int run = 0; run < GROUP_RUNS; run += block_runs) {
                if (first + run == runs)
                    break;
                const uint8_t *blocks[LANES];
                UNROLL
                for (int row = 0; row < LANES; row++)
                    blocks[row] = rows[row] + bytes_of(format, run * ACTIVATION_RUN);
                add_blocks(blocks, inputs + first, run, lone, partial);
            }
            UNROLL
            for (int row = 0; row < LANES; row++)
                rows[row] += group_bytes;
        }
        vst1q_f32(&sums->at[first_row], (float32x4_t)(partial[0] + partial[1]));
    }
}

// X(name, NAME, chunk, half)
// clang-format off
#define LONE_TOKEN_FORMATS(X) \
    X(q4_0, Q4_0, -1, 0) \
    X(q5_0, Q5_0, -1, 0) \
    X(q8_0, Q8_0, -1, 0) \
    X(q4_k, Q4_K, 0, -1) \
    X(q5_k, Q5_K, 0, -1) \
    X(q6_k, Q6_K, LONG_FIELD(q6_k, scales), LONG_FIELD(q6_k, scale_unit))
// clang-format on

#define DEFINE_LONE_STRIP(name, NAME, chunk, half)                                                           \
    static void name##_lone_strip(const struct strip *strip, const void *inputs, int tokens,                 \
                                  struct strip_sums *sums) {                                                 \
        (void)tokens;                                                                                        \
        multiply_lone_token(                                                                                 \
            strip, inputs,                                                                                   \
            (struct lone_format){DESCRIPTION(name, NAME), {chunk, half}, name##_row, name##_run}, sums);     \
    }
LONE_TOKEN_FORMATS(DEFINE_LONE_STRIP)
#define LONE_STRIP_ENTRY(name, NAME, chunk, half) [TAMIS_##NAME] = name##_lone_strip,
