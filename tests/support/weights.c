#include "support/weights.h"

#include <math.h>
#include <string.h>

#include "support/codebook_weights.h"
#include "support/harness.h"

enum { HALF_ONE = 0x3c00, HALF_SIGN = 0x8000 };

bool stands_for_a_kind(tamis_type type) {
    static const tamis_type kinds[] = {TAMIS_F32,   TAMIS_F16,   TAMIS_BF16,  TAMIS_Q4_0, TAMIS_Q4_2,
                                       TAMIS_Q5_1,  TAMIS_Q8_0,  TAMIS_Q2_K,  TAMIS_Q4_K, TAMIS_Q6_K,
                                       TAMIS_MXFP4, TAMIS_NVFP4, TAMIS_IQ2_XS};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i] == type)
            return true;
    return false;
}

double half_value(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = fraction * 0x1p-24;
    if (exponent == 31)
        magnitude = fraction ? NAN : INFINITY;
    else if (exponent)
        magnitude = (1024 + fraction) * 0x1p-25 * (1 << exponent);
    return bits & HALF_SIGN ? -magnitude : magnitude;
}

uint16_t random_half(uint64_t *state, int exponent) {
    return (uint16_t)((random_bits(state) & (HALF_SIGN | 1023)) | (uint64_t)(exponent + 15) << 10);
}

static float half_at(const uint8_t *bytes) {
    return (float)half_value((uint16_t)(bytes[0] | bytes[1] << 8));
}

static void put_half(uint8_t *bytes, int bits) {
    bytes[0] = (uint8_t)bits;
    bytes[1] = (uint8_t)(bits >> 8);
}

// Of `count` bytes, the low nibbles come first and then the high ones.
static int nibble(const uint8_t *bytes, int count, int i) {
    return i < count ? bytes[i] % 16 : bytes[i - count] / 16;
}

static int five_bits(const uint8_t *bytes, int i) {
    return 16 * (bytes[i / 8] >> i % 8 & 1) + nibble(bytes + 4, 16, i);
}

static float k_weight(const uint8_t *block, int i, int integer) {
    const uint8_t *packed = block + 4;
    const int slice = i / 32;
    const int scale = slice < 4 ? packed[slice] % 64 : packed[slice + 4] % 16 + packed[slice - 4] / 64 * 16;
    const int minimum = slice < 4 ? packed[slice + 4] % 64 : packed[slice + 4] / 16 + packed[slice] / 64 * 16;
    return half_at(block) * (float)scale * (float)integer - half_at(block + 2) * (float)minimum;
}

static int k_nibble(const uint8_t *nibbles, int i) {
    return nibble(nibbles + (i - i % 64) / 2, 32, i % 64);
}

// Each 32 bytes hold 128 weights, a bit pair of every byte at a time.
static int two_bits(const uint8_t *bytes, int i) {
    return bytes[i / 128 * 32 + i % 32] >> (i % 128 / 32 * 2) & 3;
}

static float q2_k_weight(const uint8_t *block, int i, int integer) {
    const int scale = block[i / 16] % 16, minimum = block[i / 16] / 16;
    return half_at(block + 80) * (float)scale * (float)integer - half_at(block + 82) * (float)minimum;
}

static float q3_k_weight(const uint8_t *block, int i) {
    const int slice = i / 16;
    const int scale = nibble(block + 96, 8, slice) + 16 * (block[104 + slice % 4] >> slice / 4 * 2 & 3) - 32;
    const int integer = two_bits(block + 32, i) - (block[i % 32] >> i / 32 & 1 ? 0 : 4);
    return half_at(block + 108) * (float)scale * (float)integer;
}

static float level(const uint8_t *nibbles, int i) {
    static const float levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    return levels[nibble(nibbles + (i - i % 32) / 2, 16, i % 32)];
}

static float iq4_xs_weight(const uint8_t *block, int i) {
    const int slice = i / 32;
    const int low = nibble(block + 4 + slice / 2, 1, slice % 2),
              high = block[2 + slice / 4] >> slice % 4 * 2 & 3;
    return half_at(block) * (float)(16 * high + low - 32) * level(block + 8, i);
}

static float q6_k_weight(const uint8_t *block, int i) {
    const int low = nibble(i < 128 ? block : block + 64, 64, i % 128);
    const int high = two_bits(block + 128, i);
    return half_at(block + 208) * (float)(int8_t)block[192 + i / 16] * (float)(16 * high + low - 32);
}

// Minus zero decodes as zero.
static float e2m1(int code) {
    static const float values[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    return code < 8 ? values[code] : 0 - values[code - 8];
}

static float nvfp4_weight(const uint8_t *block, int i) {
    const int byte = block[i / 16], exponent = byte / 8 % 16, fraction = byte % 8;
    const float scale = byte == 0x7f ? 0
                        : exponent   ? ldexpf((float)(8 + fraction), exponent - 10)
                                     : ldexpf((float)fraction, -9);
    return scale * e2m1(nibble(block + 4 + (i - i % 16) / 2, 8, i % 16));
}

// The 32, the 16 and the 4 bytes each give one digit of all their bytes at a time.
static int ternary_digit(const uint8_t *block, int i) {
    const int first = i < 160 ? 0 : i < 240 ? 32 : 48, count = i < 160 ? 32 : i < 240 ? 16 : 4;
    int fraction = block[first + (i - 5 * first) % count];
    for (int digit = (i - 5 * first) / count; digit > 0; digit--)
        fraction = fraction * 3 % 256;
    return fraction * 3 / 256;
}

// IQ1_M's unit is the top nibbles of its last four 16-bit words.
static int iq1_m_unit(const uint8_t *block) {
    return block[49] / 16 + block[51] / 16 * 16 + block[53] / 16 * 256 + block[55] / 16 * 4096;
}

static void put_iq1_m_unit(uint8_t *block, int bits) {
    for (int i = 0; i < 4; i++)
        block[49 + 2 * i] = (uint8_t)(block[49 + 2 * i] % 16 + (bits >> 4 * i) % 16 * 16);
}

static float block_weight(tamis_type type, const uint8_t *block, int i) {
    float value = NAN;
    switch (type) {
    case TAMIS_F32:
        memcpy(&value, block, sizeof value);
        return value;
    case TAMIS_F16:
        return half_at(block);
    case TAMIS_BF16:
        memcpy(&value, (uint8_t[]){0, 0, block[0], block[1]}, sizeof value);
        return value;
    case TAMIS_Q4_0:
        return half_at(block) * (float)(nibble(block + 2, 16, i) - 8);
    case TAMIS_Q4_1:
        return half_at(block) * (float)nibble(block + 4, 16, i) + half_at(block + 2);
    case TAMIS_Q4_2:
        return half_at(block) * (float)(nibble(block + 2 + i / 2, 1, i % 2) - 8);
    case TAMIS_Q5_0:
        return half_at(block) * (float)(five_bits(block + 2, i) - 16);
    case TAMIS_Q5_1:
        return half_at(block) * (float)five_bits(block + 4, i) + half_at(block + 2);
    case TAMIS_Q8_0:
        return half_at(block) * (float)(int8_t)block[2 + i];
    case TAMIS_Q2_K:
        return q2_k_weight(block, i, two_bits(block + 16, i));
    case TAMIS_Q3_K:
        return q3_k_weight(block, i);
    case TAMIS_Q4_K:
        return k_weight(block, i, k_nibble(block + 16, i));
    case TAMIS_Q5_K:
        return k_weight(block, i, 16 * (block[16 + i % 32] >> i / 32 & 1) + k_nibble(block + 48, i));
    case TAMIS_Q6_K:
        return q6_k_weight(block, i);
    case TAMIS_IQ4_NL:
        return half_at(block) * level(block + 2, i);
    case TAMIS_IQ4_XS:
        return iq4_xs_weight(block, i);
    case TAMIS_MXFP4:
        return ldexpf(e2m1(nibble(block + 1, 16, i)), block[0] - 127);
    case TAMIS_NVFP4:
        return nvfp4_weight(block, i);
    case TAMIS_TQ1_0:
        return half_at(block + 52) * (float)(ternary_digit(block, i) - 1);
    case TAMIS_TQ2_0:
        return half_at(block + 64) * (float)(two_bits(block, i) - 1);
    case TAMIS_IQ1_M:
        return (float)half_value((uint16_t)iq1_m_unit(block)) * codebook_weight(type, block, i);
    default:
        return half_at(block) * codebook_weight(type, block, i);
    }
}

// `count` bytes from `start` hold the 16-bit `pattern`, repeated.
struct fill {
    int start, count, pattern;
};

static const struct format {
    int log_weights;
    int64_t bytes;
    int scale_at, scale_exponent; // where a block has its f16 scale, and the size of a random one
    int offset_ratio; // an offset follows, 2^this times the scale, which centres the weights; or 0 for none
    int offset_sign;
    struct fill ones[5]; // what is not zero in a block of ones
} formats[] = {
    [TAMIS_F32] = {0, 4, 0, 0, 0, 0, {{2, 2, 0x3f80}}},
    [TAMIS_F16] = {0, 2, 0, -5, 0, 0, {{0, 2, HALF_ONE}}},
    [TAMIS_BF16] = {0, 2, 0, 0, 0, 0, {{0, 2, 0x3f80}}},
    [TAMIS_Q4_0] = {5, 18, 0, -7, 0, 0, {{0, 2, HALF_ONE}, {2, 16, 0x9999}}},
    [TAMIS_Q4_1] = {5, 20, 0, -7, 3, HALF_SIGN, {{0, 2, HALF_ONE}, {4, 16, 0x1111}}},
    [TAMIS_Q4_2] = {4, 10, 0, -7, 0, 0, {{0, 2, HALF_ONE}, {2, 8, 0x9999}}},
    [TAMIS_Q5_0] = {5, 22, 0, -8, 0, 0, {{0, 2, HALF_ONE}, {2, 4, 0xffff}, {6, 16, 0x1111}}},
    [TAMIS_Q5_1] = {5, 24, 0, -8, 4, HALF_SIGN, {{0, 2, HALF_ONE}, {8, 16, 0x1111}}},
    [TAMIS_Q8_0] = {5, 34, 0, -11, 0, 0, {{0, 2, HALF_ONE}, {2, 32, 0x0101}}},
    [TAMIS_Q2_K] = {8, 84, 80, -9, 1, 0, {{0, 16, 0x0101}, {16, 64, 0x5555}, {80, 2, HALF_ONE}}},
    [TAMIS_Q3_K] =
        {8,
         110,
         108,
         -10,
         0,
         0,
         {{0, 32, 0xffff}, {32, 64, 0x5555}, {96, 8, 0x1111}, {104, 4, 0xaaaa}, {108, 2, HALF_ONE}}},
    [TAMIS_Q4_K] = {8, 144, 0, -13, 3, 0, {{0, 2, HALF_ONE}, {4, 8, 0x0101}, {12, 132, 0x1111}}},
    [TAMIS_Q5_K] =
        {8, 176, 0, -14, 4, 0, {{0, 2, HALF_ONE}, {4, 8, 0x0101}, {12, 4, 0x1111}, {48, 128, 0x1111}}},
    [TAMIS_Q6_K] = {8,
                    210,
                    208,
                    -15,
                    0,
                    0,
                    {{0, 128, 0x1111}, {128, 64, 0xaaaa}, {192, 16, 0x0101}, {208, 2, HALF_ONE}}},
    [TAMIS_IQ4_NL] = {5, 18, 0, -11, 0, 0, {{0, 2, HALF_ONE}, {2, 16, 0x8888}}},
    [TAMIS_IQ4_XS] =
        {8, 136, 0, -15, 0, 0, {{0, 2, HALF_ONE}, {2, 2, 0xaaaa}, {4, 4, 0x1111}, {8, 128, 0x8888}}},
    [TAMIS_MXFP4] = {5, 17, 0, -7, 0, 0, {{0, 1, 127}, {1, 16, 0x2222}}},
    [TAMIS_NVFP4] = {6, 36, 0, -7, 0, 0, {{0, 4, 0x3838}, {4, 32, 0x2222}}},
    [TAMIS_TQ1_0] = {8, 54, 52, -5, 0, 0, {{0, 52, 0xffff}, {52, 2, HALF_ONE}}},
    [TAMIS_TQ2_0] = {8, 66, 64, -5, 0, 0, {{0, 64, 0xaaaa}, {64, 2, HALF_ONE}}},
    // Entry 0x405 of IQ1 is zeros, which its shift makes 1/8. The other codebooks start with their least
    // level.
    [TAMIS_IQ1_S] = {8, 50, 0, -8, 0, 0, {{0, 2, 0x4800}, {2, 32, 0x0505}, {34, 16, 0x0924}}},
    [TAMIS_IQ1_M] =
        {8, 56, 0, -8, 0, 0, {{0, 32, 0x0505}, {32, 16, 0x4444}, {52, 2, 0x8000}, {54, 2, 0x4000}}},
    [TAMIS_IQ2_XXS] = {8, 66, 0, -11, 0, 0, {{0, 2, HALF_ONE}}},
    [TAMIS_IQ2_XS] = {8, 74, 0, -11, 0, 0, {{0, 2, HALF_ONE}}},
    [TAMIS_IQ2_S] = {8, 82, 0, -11, 0, 0, {{0, 2, HALF_ONE}}},
    [TAMIS_IQ3_XXS] = {8, 98, 0, -12, 0, 0, {{0, 2, HALF_ONE}}},
    [TAMIS_IQ3_S] = {8, 110, 0, -12, 0, 0, {{0, 2, HALF_ONE}}},
};

static const struct format *format_of(tamis_type type) {
    if (type >= (tamis_type)COUNT_OF(formats) || formats[type].bytes == 0)
        fail_msg("add %s to %s", tamis_type_name(type), __FILE__);
    return &formats[type];
}

static const uint8_t *block_at(tamis_type type, const void *row, int64_t column, int *i) {
    const struct format *format = format_of(type);
    *i = (int)(column & ((1 << format->log_weights) - 1));
    return (const uint8_t *)row + (column >> format->log_weights) * format->bytes;
}

float decode_weight(tamis_type type, const void *row, int64_t column) {
    int i;
    const uint8_t *block = block_at(type, row, column, &i);
    return block_weight(type, block, i);
}

float decode_offset(tamis_type type, const void *row, int64_t column) {
    int i;
    const uint8_t *block = block_at(type, row, column, &i);
    if (type == TAMIS_Q2_K)
        return q2_k_weight(block, i, 0);
    if (type == TAMIS_Q4_K || type == TAMIS_Q5_K)
        return k_weight(block, i, 0);
    return format_of(type)->offset_ratio ? half_at(block + 2) : 0;
}

static void random_block(tamis_type type, uint8_t *block, uint64_t *state) {
    const struct format *format = format_of(type);
    for (int64_t at = format->bytes % 2; at < format->bytes; at += 2)
        put_half(block + at, (uint16_t)random_bits(state));
    if (type == TAMIS_MXFP4) {
        block[0] = (uint8_t)(127 + format->scale_exponent + (int)(random_bits(state) % 3) - 1);
        return;
    }
    if (type == TAMIS_NVFP4) { // from 0 to 2^-4, with subnormals
        for (int slice = 0; slice < 4; slice++)
            block[slice] %= 24;
        return;
    }
    const int scale = random_half(state, format->scale_exponent);
    if (type == TAMIS_IQ1_M) {
        put_iq1_m_unit(block, scale);
        return;
    }
    put_half(block + format->scale_at, scale);
    if (format->offset_ratio) {
        const int offset = random_half(state, format->scale_exponent + format->offset_ratio) & ~HALF_SIGN;
        put_half(block + format->scale_at + 2, offset | ((scale & HALF_SIGN) ^ format->offset_sign));
    }
}

void random_weights(tamis_type type, void *row, int64_t columns, uint64_t *state) {
    const struct format *format = format_of(type);
    for (int64_t index = 0; index < columns >> format->log_weights; index++) {
        uint8_t *block = (uint8_t *)row + index * format->bytes;
        if (type == TAMIS_F32 || type == TAMIS_BF16) { // BF16 is the top half of F32
            const float value = (float)(random_uniform(state) - 0.5) / 8;
            memcpy(block, (const uint8_t *)&value + sizeof value - format->bytes, (size_t)format->bytes);
        } else {
            random_block(type, block, state);
        }
    }
}

// Keeps so many of its leading significant bits.
static void shorten_half(uint8_t *bytes, int kept) {
    const int bits = bytes[0] | bytes[1] << 8;
    int leading = 10;
    while (leading > 0 && (bits & ~HALF_SIGN) >> leading == 0)
        leading--;
    const int dropped = leading < kept ? 0 : leading + 1 - kept;
    put_half(bytes, bits >> dropped << dropped);
}

// f16 has 11 significant bits. Plain integers take up to 7, and a K format's take all with their slice's
// scale.
void shorten_scales(tamis_type type, void *row, int64_t columns) {
    const struct format *format = format_of(type);
    const int kept = format->log_weights == 8 ? 1 : 4;
    if (type == TAMIS_MXFP4 || type == TAMIS_NVFP4)
        return;
    for (int64_t index = 0; format->log_weights && index < columns >> format->log_weights; index++) {
        uint8_t *block = (uint8_t *)row + index * format->bytes;
        if (type == TAMIS_IQ1_M)
            put_iq1_m_unit(block, iq1_m_unit(block) & 0xfc00);
        else
            shorten_half(block + format->scale_at, kept);
        if (format->offset_ratio)
            shorten_half(block + format->scale_at + 2, kept);
        for (int slice = 0; type == TAMIS_Q6_K && slice < 16; slice++)
            block[192 + slice] &= ~1;
        for (int pair = 0; type == TAMIS_IQ4_XS && pair < 4; pair++)
            block[4 + pair] &= ~0x11;
    }
}

void unit_weights(tamis_type type, void *row, int64_t columns) {
    const struct format *format = format_of(type);
    for (int64_t index = 0; index < columns >> format->log_weights; index++) {
        uint8_t *block = memset((uint8_t *)row + index * format->bytes, 0, (size_t)format->bytes);
        for (const struct fill *fill = format->ones; fill < format->ones + COUNT_OF(format->ones); fill++)
            for (int at = 0; at < fill->count; at++)
                block[fill->start + at] = (uint8_t)(fill->pattern >> at % 2 * 8);
    }
}
