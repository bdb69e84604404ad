#include "support/codebook_weights.h"

#include <math.h>

#include "format/codebook_entries.h"

#define AS_IT_IS(entry) entry,
static const uint16_t iq1[] = {IQ1_ENTRIES(AS_IT_IS)};
static const uint16_t iq2_xxs[] = {IQ2_XXS_ENTRIES(AS_IT_IS)};
static const uint16_t iq2_xs[] = {IQ2_XS_ENTRIES(AS_IT_IS)};
static const uint16_t iq2_s[] = {IQ2_S_ENTRIES(AS_IT_IS)};
static const uint16_t iq3_xxs[] = {IQ3_XXS_ENTRIES(AS_IT_IS)};
static const uint16_t iq3_s[] = {IQ3_S_ENTRIES(AS_IT_IS)};

// Up to nine bits, from bit `first` of the block on.
static int bits(const uint8_t *block, int first, int count) {
    const int next = first % 8 + count > 8 ? block[first / 8 + 1] : 0;
    return (block[first / 8] + 256 * next) >> first % 8 & ((1 << count) - 1);
}

static float iq1_weight(int index, int scale, int lowered, int i) {
    return (float)(2 * scale + 1) *
           ((float)((iq1[index] >> i % 8 * 2 & 3) - 1) + (lowered ? -0.125F : 0.125F));
}

static float iq2_weight(int entry, int scale, int i) {
    static const float levels[] = {8, 25, 43};
    return (0.5F + (float)scale) * 0.25F * levels[entry >> i % 8 * 2 & 3];
}

static float iq3_xxs_weight(int entry, int scale, int i) {
    static const float levels[] = {4, 12, 20, 28, 36, 44, 52, 62};
    return (0.5F + (float)scale) * 0.5F * levels[entry >> i % 4 * 4 & 7];
}

static float sign_of(int bit) {
    return bit ? -1 : 1;
}

static float sign_among(int seven, int i) {
    return sign_of(i % 8 < 7 ? seven >> i % 8 & 1 : __builtin_parity((unsigned)seven));
}

float codebook_weight(tamis_type type, const uint8_t *block, int i) {
    const int eight = i / 8, sixteen = i / 16, run = i / 32;
    int at; // a bit of the block
    switch (type) {
    case TAMIS_IQ1_S:
        at = 34 * 8 + 16 * run;
        return iq1_weight(block[2 + eight] + 256 * bits(block, at + eight % 4 * 3, 3),
                          bits(block, at + 12, 3), bits(block, at + 15, 1), i);
    case TAMIS_IQ1_M:
        at = 32 * 8 + 4 * eight;
        return iq1_weight(block[eight] + 256 * bits(block, at, 3),
                          bits(block, 48 * 8 + sixteen / 4 * 16 + sixteen % 4 * 3, 3), bits(block, at + 3, 1),
                          i);
    case TAMIS_IQ2_XXS:
        at = 6 * 8 + 64 * run;
        return iq2_weight(iq2_xxs[block[2 + 8 * run + eight % 4]], bits(block, at + 28, 4), i) *
               sign_among(bits(block, at + eight % 4 * 7, 7), i);
    case TAMIS_IQ2_XS:
        at = 2 * 8 + 16 * eight;
        return iq2_weight(iq2_xs[bits(block, at, 9)], bits(block, 66 * 8 + 4 * sixteen, 4), i) *
               sign_among(bits(block, at + 9, 7), i);
    case TAMIS_IQ2_S:
        return iq2_weight(iq2_s[block[2 + eight] + 256 * bits(block, 66 * 8 + 2 * eight, 2)],
                          bits(block, 74 * 8 + 4 * sixteen, 4), i) *
               sign_of(bits(block, 34 * 8 + i, 1));
    case TAMIS_IQ3_XXS:
        at = 66 * 8 + 32 * run;
        return iq3_xxs_weight(iq3_xxs[block[2 + i / 4]], bits(block, at + 28, 4), i) *
               sign_among(bits(block, at + eight % 4 * 7, 7), i);
    case TAMIS_IQ3_S: {
        const int code = iq3_s[block[2 + i / 4] + 256 * bits(block, 66 * 8 + i / 4, 1)] >> i % 4 * 4 & 7;
        return (float)((1 + 2 * bits(block, 106 * 8 + 4 * run, 4)) * (1 + 2 * code)) *
               sign_of(bits(block, 74 * 8 + i, 1));
    }
    default:
        return NAN;
    }
}
