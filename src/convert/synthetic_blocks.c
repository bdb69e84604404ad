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
// by 67. The RMS of a random unsigned scale is 8.8 for 4 bits and 36 for 6, and that of an odd multiple 9.2
// for 3 bits and 18.5 for 4. The other factors are the RMS of a codebook.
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
    {TAMIS_MXFP4, 0, 2.93F, 0},
    {TAMIS_NVFP4, 0, 2.93F, 0},
    {TAMIS_IQ1_S, 0, 9.2F * 0.78F, 0},
    {TAMIS_IQ1_M, 0, 9.2F * 0.78F, 0},
    {TAMIS_IQ2_XXS, 0, 18.5F * 23.1F / 8, 0},
    {TAMIS_IQ2_XS, 0, 18.5F * 24.2F / 8, 0},
    {TAMIS_IQ2_S, 0, 18.5F * 24.4F / 8, 0},
    {TAMIS_IQ3_XXS, 0, 18.5F * 30.8F / 4, 0},
    {TAMIS_IQ3_S, 0, 18.5F * 7.6F, 0},
    {TAMIS_TQ1_0, offsetof(struct tq1_0_block, scale), 0.82F, 0},
    {TAMIS_TQ2_0, offsetof(struct tq2_0_block, scale), 1.22F, 0},
};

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

// Chooses between two scales, so that on average the square is that of `wanted`.
static bool takes_higher(uint64_t bits, float lower, float higher, float wanted) {
    const float chance = (float)(bits & 0xffff) * 0x1p-16F;
    return lower * lower + chance * (higher * higher - lower * lower) < wanted * wanted;
}

// An E4M3 has the bits of an f16 that is 256 times smaller.
static float e4m3_value(int byte) {
    return f16_to_float((f16_element)(byte << 7)) * 256;
}

// For the formats whose scale is no plain f16. False for the others.
static bool set_unusual_scale(uint64_t bits, tamis_type type, float scale, void *block) {
    if (type == TAMIS_MXFP4) {
        const uint32_t exponent = float_to_bits(scale) >> 23;
        const float lower = float_from_bits(exponent << 23);
        ((struct mxfp4_block *)block)->exponent =
            (uint8_t)(exponent + takes_higher(bits, lower, 2 * lower, scale));
    } else if (type == TAMIS_NVFP4) {
        const int lower = (int)smaller(f16_from_float(scale / 256) >> 7, 0x7d);
        for (int slice = 0; slice < 4; slice++)
            ((struct nvfp4_block *)block)->scales[slice] =
                (uint8_t)(lower +
                          takes_higher(bits >> 10 * slice, e4m3_value(lower), e4m3_value(lower + 1), scale));
    } else if (type == TAMIS_IQ1_M) {
        uint16_t *scales = ((struct iq1_m_block *)block)->scales;
        for (int i = 0; i < 4; i++)
            scales[i] = (uint16_t)((scales[i] & 0x0fff) | f16_from_float(scale) >> 4 * i << 12);
    } else {
        return false;
    }
    return true;
}

static void finish_block(uint64_t bits, const struct recipe *recipe, float deviation, void *block) {
    const float scale = deviation / recipe->spread * (0.75F + (float)(bits >> 48) * 0x1p-17F);
    if (set_unusual_scale(bits, recipe->type, scale, block))
        return;
    f16_element *scales = (f16_element *)block + recipe->scale_at / sizeof *scales;
    if (recipe->offset == 0) { // the integers' mean is not 0, which scales of either sign cancel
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

// For a format that has no recipe: random blocks until one has about that deviation, or else zeros.
static void draw_block(uint64_t *state, const struct type_info *type, float deviation, uint8_t *block) {
    enum { MAX_DRAWS = 1 << 14, MAX_BLOCK_WEIGHTS = 256 };
    for (int draw = 0; draw < MAX_DRAWS; draw++) {
        float weights[MAX_BLOCK_WEIGHTS], squares = 0;
        fill_bytes(state, block, type->block_bytes);
        type->to_floats(block, weights, type->block_weights);
        for (int i = 0; i < type->block_weights; i++)
            squares += weights[i] * weights[i];
        const float ratio = squares / ((float)type->block_weights * deviation * deviation);
        if (ratio > 0.5F && ratio < 2)
            return;
    }
    memset(block, 0, (size_t)type->block_bytes);
}

void synthetic_fill(uint64_t *state, const struct type_info *type, float mean, float deviation, void *blocks,
                    int64_t count) {
    if (!info_has_blocks(type)) {
        fill_floats(state, type->type, mean, deviation, blocks, count);
        return;
    }
    const struct recipe *recipe = recipes;
    while (recipe < recipes + COUNT_OF(recipes) && recipe->type != type->type)
        recipe++;
    if (recipe == recipes + COUNT_OF(recipes)) {
        for (int64_t i = 0; i < count; i++)
            draw_block(state, type, deviation, (uint8_t *)blocks + i * type->block_bytes);
        return;
    }
    fill_bytes(state, blocks, count * type->block_bytes);
    for (int64_t i = 0; i < count; i++)
        finish_block(synthetic_random(state), recipe, deviation, (uint8_t *)blocks + i * type->block_bytes);
}
