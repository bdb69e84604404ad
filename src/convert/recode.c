#include "convert/recode.h"

#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "cpu/workers.h"
#include "format/floats.h"
#include "format/mxfp4.h"
#include "format/types.h"

static int64_t source_offset(const struct side *side, int64_t index) {
    const struct reordering *order = &side->order;
    if (!order->run || index < order->start)
        return index * side->stride;
    const int64_t within = (index - order->start) % (order->outer * order->inner * order->run),
                  run = within / order->run;
    return (index - within + (run % order->outer * order->inner + run / order->outer) * order->run +
            within % order->run) *
           side->stride;
}

// Hugging Face packs weights 2j and 2j + 1 in a byte.
static void repack_mxfp4(const struct source_tensor *tensor, int64_t first, int64_t count,
                         struct mxfp4_block *blocks) {
    enum { HALF = MXFP4_WEIGHTS / 2 };
    for (int64_t block = 0; block < count / MXFP4_WEIGHTS; block++) {
        const uint8_t *codes = tensor->view.data + first / 2 + block * HALF;
        blocks[block].exponent = tensor->exponents[first / MXFP4_WEIGHTS + block];
        for (int j = 0; j < HALF; j++) {
            const int shift = j % 2 * 4;
            blocks[block].nibbles[j] =
                (uint8_t)((codes[j / 2] >> shift & 15) | (codes[(j + HALF) / 2] >> shift & 15) << 4);
        }
    }
}

// Copies weights out in the destination's order, and so also aligns them.
static void gather(const struct source_tensor *tensor, int64_t first, int64_t count, uint8_t *bytes) {
    const struct layout *layout = &tensor->layout;
    const struct side *columns = &layout->columns;
    const tamis_type type = tensor->view.type;
    for (int64_t done = 0, run; done < count; done += run) {
        const int64_t column = (first + done) % columns->length;
        const int64_t row = layout->first + source_offset(&layout->rows, (first + done) / columns->length);
        uint8_t *to = bytes + tamis_row_bytes(type, done);
        run = smaller(count - done, columns->length - column);
        if (tensor->exponents) {
            repack_mxfp4(tensor, row + column, run, (struct mxfp4_block *)to);
        } else if (columns->stride == 1 && !columns->order.run) {
            memcpy(to, tensor->view.data + tamis_row_bytes(type, row + column),
                   (size_t)tamis_row_bytes(type, run));
        } else {
            const int64_t size = tamis_row_bytes(type, 1);
            for (int64_t i = 0; i < run; i++)
                memcpy(to + i * size, tensor->view.data + (row + source_offset(columns, column + i)) * size,
                       (size_t)size);
        }
    }
}

// Returns the bits of the largest magnitude, and encodes nothing unless it is below the limit.
static uint32_t recode_piece(const struct source_tensor *tensor, const struct encoder *encoder, int64_t first,
                             int64_t count, uint8_t *encoded) {
    _Alignas(float) uint8_t bytes[ENCODE_PIECE_WEIGHTS * sizeof(float)];
    float floats[ENCODE_PIECE_WEIGHTS];
    gather(tensor, first, count, bytes);
    type_find(tensor->view.type)->to_floats(bytes, floats, count);
    for (int64_t i = 0; tensor->change && i < count; i++)
        floats[i] = tensor->change == CHANGE_ADD_ONE ? floats[i] + 1 : -expf(floats[i]);
    if (tensor->view.type != encoder->type || tensor->change)
        return encode_piece(encoder, floats, encoded, count);
    memcpy(encoded, bytes,
           (size_t)tamis_row_bytes(encoder->type, count)); // quantizing again could only lose more
    return largest_magnitude_bits(floats, count);
}

struct recoding {
    const struct source_tensor *tensor;
    const struct encoder *encoder;
    int64_t first, count;
    uint8_t *encoded;
    _Atomic uint32_t largest;
};

static void recode_task(void *job, int64_t piece, int thread) {
    (void)thread;
    struct recoding *run = job;
    const int64_t at = piece * ENCODE_PIECE_WEIGHTS;
    keep_largest(&run->largest, recode_piece(run->tensor, run->encoder, run->first + at,
                                             smaller(ENCODE_PIECE_WEIGHTS, run->count - at),
                                             run->encoded + tamis_row_bytes(run->encoder->type, at)));
}

tamis_status recode(struct error *error, const struct source_tensor *tensor, const struct encoder *encoder,
                    int64_t first, int64_t count, const struct cpu_settings *cpu, uint8_t *encoded) {
    struct recoding run = {.tensor = tensor, .encoder = encoder, .first = first, .count = count};
    run.encoded = encoded;
    parallel_for(cpu, cpu->threads, divide_up(count, ENCODE_PIECE_WEIGHTS), recode_task, &run);
    const float largest = float_from_bits(run.largest);
    const char *name = tensor->origin ? tensor->origin : tensor->view.name;
    if (!isfinite(largest))
        return FAIL(error, TAMIS_BAD_FILE, "tensor %.100s holds %s; download the model again, or use another",
                    name, isnan(largest) ? "a NaN" : "an infinity");
    if (largest >= encoder->limit && tensor->view.type != encoder->type)
        return FAIL(error, TAMIS_UNSUPPORTED,
                    "tensor %.100s holds a weight of magnitude %g, too large for %s; convert to F32 instead",
                    name, largest, tamis_type_name(encoder->type));
    return TAMIS_OK;
}
