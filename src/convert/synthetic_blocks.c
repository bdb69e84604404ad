// A block is random bytes whose scale is then set to suit the spread of random integers.
#include "convert/synthetic_blocks.h"

#include <stddef.h>
#include <string.h>

#include "base/sizes.h"
#include "format/formats.h"

struct recipe {
    tamis_type type;
    int scale_at; // the byte at which the f16 scale lies; an f16 offset, if there is one, follows it
    float spread; // the deviation of the weights at a scale of 1
    float offset; // in scales: what centres the weights; 0 if the format has no offset
};

// Uniform integers of 2, 3, 4, 5, 6 and 8 bits deviate by 1.1, 2.3, 4.6, 9.2, 18.5 and 74, and IQ4's levels
// by 67. The RMS of a random unsigned scale is 8.8 for 4 bits and 36 for 6.
static const struct recipe recipes[] = {
    {TAMIS_Q4_0, 0, 4.6F, 0},
    {TAMIS_Q4_1, 0, 4.6F, -7.5F},
    {TAMIS_Q4_2, 0, 4.6F, 0},
    {TAMIS_Q5_0, 0, 9.2F, 0},
    {TAMIS_Q5_1, 0, 9.2F, -15.5F},
    {TAMIS_Q8_0, 0, 74, 0},
    {TAMIS_Q2_K, offsetof(struct q2_k_block, scale_unit), 8.8F * 1.1F, 1.5F},
    {TAMIS_Q3_K, offsetof(struct q3_k_block, scale_unit), 18.5F * 2.3F, 0},
    {TAMIS_Q4_K, 0, 36 * 4.6F, 7.5F},
    {TAMIS_Q5_K, 0, 36 * 9.2F, 15.5F},
    {TAMIS_Q6_K, offsetof(struct q6_k_block, scale_unit), 74 * 18.5F, 0},
    {TAMIS_IQ4_NL, 0, 67, 0},
    {TAMIS_IQ4_XS, 0, 18.5F * 67, 0},
    {TAMIS_MXFP4, 0, 2.9F, 0},
};

#define COUNT_FORMAT(name, NAME) 0,
_Static_assert(COUNT_OF(recipes) == sizeof((char[]){BLOCK_FORMATS(COUNT_FORMAT)}),
               "every block format needs a recipe");

// The sum of four uniform numbers is normal enough, and needs no libm, so a seed gives one file everywhere.
static float random_normal(uint64_t *state) {
    const uint64_t bits = synthetic_random(state);
    const int sum = (int)((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
    return (float)(sum - 2 * 0xffff) * (1.7320508F / 0x10000);
}

static void fill_floats(uint64_t *state, tamis_type type, float mean, float deviation, void *elements,
                        int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const float value = mean + deviation * random_normal(state);
        if (type == TAMIS_F32)
            ((f32_element *)elements)[i] = value;
        else if (type == TAMIS_F16)
            ((f16_element *)elements)[i] = f16_from_float(value);
        else
            ((bf16_element *)elements)[i] = (bf16_element)(float_to_bits(value) >> 16);
    }
}

static void fill_bytes(uint64_t *state, uint8_t *bytes, int64_t count) {
    for (int64_t at = 0; at < count; at += 8) {
        const uint64_t bits = synthetic_random(state);
        memcpy(bytes + at, &bits, (size_t)smaller(8, count - at));
    }
}

// Makes each slice's minimum differ from its scale in the two low bits only, which centres the slice.
static void centre_slices(struct k_header *header) {
    uint8_t *packed = header->packed;
    for (int i = 0; i < 4; i++) {
        packed[4 + i] = (packed[i] & 0xfc) | (packed[4 + i] & 0x03);
        packed[8 + i] = (packed[8 + i] & 0x3f) | (packed[8 + i] & 0x0c) << 4;
    }
}

// The same for Q2_K, where they differ in the lowest bit.
static void centre_short_slices(uint8_t scales[16]) {
    for (int i = 0; i < 16; i++)
        scales[i] = (scales[i] & 0x1f) | (scales[i] & 0x0e) << 4;
}

static void finish_block(uint64_t bits, const struct recipe *recipe, float deviation, void *block) {
    const float scale = deviation / recipe->spread * (0.75F + (float)(bits >> 48) * 0x1p-17F);
    if (recipe->type == TAMIS_MXFP4) { // the power of two below or above, so that the mean square is right
        const float excess = float_from_bits((float_to_bits(scale) & 0x7fffff) | float_to_bits(1));
        const bool above = (float)(bits & 0xffff) * 0x1p-16F < (excess * excess - 1) / 3;
        ((struct mxfp4_block *)block)->exponent = (uint8_t)((float_to_bits(scale) >> 23) + above);
        return;
    }
    f16_element *scales = (f16_element *)block + recipe->scale_at / sizeof *scales;
    if (recipe->offset == 0) { // the integers' mean is below 0, which scales of either sign cancel
        scales[0] = f16_from_float(bits & 1 ? -scale : scale);
        return;
    }
    scales[0] = f16_from_float(scale);
    scales[1] = f16_from_float(scale * recipe->offset);
    if (recipe->type == TAMIS_Q4_K || recipe->type == TAMIS_Q5_K)
        centre_slices(block);
    if (recipe->type == TAMIS_Q2_K)
        centre_short_slices((uint8_t *)block + offsetof(struct q2_k_block, scales));
}

void synthetic_fill(uint64_t *state, const struct type_info *type, float mean, float deviation, void *blocks,
                    int64_t count) {
    if (!info_has_blocks(type)) {
        fill_floats(state, type->type, mean, deviation, blocks, count);
        return;
    }
    const struct recipe *recipe = recipes;
    while (recipe->type != type->type)
        recipe++;
    fill_bytes(state, blocks, count * type->block_bytes);
    for (int64_t i = 0; i < count; i++)
        finish_block(synthetic_random(state), recipe, deviation, (uint8_t *)blocks + i * type->block_bytes);
}
