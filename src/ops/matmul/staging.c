#include "ops/matmul/staging.h"

#include "cuda/device.h"
#include "ops/arguments.h"
#include "ops/cast/cast.h"

enum {
    // Each chunk reads all the weights. With these, even a vocabulary of 128,000 rows has enough tokens in
    // one for arithmetic to be the limit.
    MAX_GPU_BYTES = 256 << 20,
    MAX_CPU_BYTES = 32 << 20,
    FORCED_CHUNK_TOKENS = 5,
};

tamis_status staging_read_bias(tamis_context *context, const tamis_array *theirs, int64_t experts,
                               struct staging *staging) {
    if (!theirs)
        return TAMIS_OK;
    TRY(array_read(context, "bias", theirs, &staging->bias));
    return floats_expect(context, "bias", &staging->bias, experts, staging->output.columns);
}

tamis_status staging_check_data(tamis_context *context, const struct staging *staging) {
    TRY(array_check_data(context, "input", &staging->input));
    TRY(array_check_data(context, "output", &staging->output));
    return array_check_data(context, "bias", &staging->bias);
}

static int64_t staged_floats_of_token(const struct staging *staging, const tamis_array *array) {
    return array->type == TAMIS_F32 ? 0 : array->rows / staging->tokens * array->columns;
}

void staging_plan(const tamis_context *context, size_t limit, struct carver *carver,
                  struct staging *staging) {
    const int64_t inputs = staged_floats_of_token(staging, &staging->input);
    const int64_t sums = staged_floats_of_token(staging, &staging->output);
    const size_t most_bytes = ON_GPU(context) ? MAX_GPU_BYTES : MAX_CPU_BYTES;
    const int64_t room = (int64_t)((limit < most_bytes ? limit : most_bytes) / sizeof(float));
    const int64_t most = inputs + sums == 0               ? staging->tokens
                         : context->forced.small_launches ? FORCED_CHUNK_TOKENS
                                                          : larger(room / (inputs + sums), 1);
    // Chunks of equal size, so that the last is not left with a kernel for few tokens.
    const int64_t chunks = (staging->tokens - 1) / most + 1;
    staging->chunk_tokens = (staging->tokens - 1) / chunks + 1;
    staging->inputs = carve(carver, staging->chunk_tokens * inputs, sizeof(float));
    staging->sums = carve(carver, staging->chunk_tokens * sums, sizeof(float));
}

// The rows of the chunk that starts at a token.
static tamis_array chunk_of(const struct staging *staging, tamis_array array, int64_t first) {
    const int64_t rows_of_token = array.rows / staging->tokens;
    array.rows = smaller(staging->chunk_tokens, staging->tokens - first) * rows_of_token;
    if (array.data)
        array.data = array_row(&array, first * rows_of_token);
    return array;
}

// Where a chunk lies as F32.
static tamis_array as_floats(tamis_array chunk, float *buffer) {
    if (chunk.type != TAMIS_F32) {
        chunk.type = TAMIS_F32;
        chunk.data = buffer;
        chunk.row_stride = chunk.columns * (int64_t)sizeof(float);
    }
    return chunk;
}

void staging_bind(const struct staging *staging, int64_t first, struct linear *step) {
    const tamis_array input = as_floats(chunk_of(staging, staging->input, first), staging->inputs);
    const tamis_array output = as_floats(chunk_of(staging, staging->output, first), staging->sums);
    step->tokens = smaller(staging->chunk_tokens, staging->tokens - first);
    step->input = input.data;
    step->input_stride = input.row_stride / (int64_t)sizeof(float);
    step->output = output.data;
    step->output_stride = output.row_stride / (int64_t)sizeof(float);
}

void staging_bypass(const struct staging *staging, struct linear *step) {
    step->tokens = staging->tokens;
    step->input = staging->input.data;
    step->input_type = (uint8_t)staging->input.type;
    step->input_stride = staging->input.row_stride / float_bytes(staging->input.type);
    step->output = staging->output.data;
    step->output_type = (uint8_t)staging->output.type;
    step->output_stride = staging->output.row_stride / float_bytes(staging->output.type);
    // A query's bias may have no data, and must get the plan that the call will.
    static const float unknown;
    step->matrices[0].bias = staging->bias.data || !staging->bias.rows ? staging->bias.data : &unknown;
    step->bias_type = (uint8_t)staging->bias.type;
}

tamis_status staging_widen(tamis_context *context, void *stream, const struct staging *staging,
                           int64_t first) {
    if (staging->input.type == TAMIS_F32)
        return TAMIS_OK;
    const tamis_array input = chunk_of(staging, staging->input, first);
    return cast_run(context, stream,
                    &(struct cast_job){.from = input, .to = as_floats(input, staging->inputs)});
}

tamis_status staging_finish(tamis_context *context, void *stream, const struct staging *staging,
                            int64_t first) {
    if (staging->output.type == TAMIS_F32 && !staging->bias.data)
        return TAMIS_OK;
    const tamis_array output = chunk_of(staging, staging->output, first);
    return cast_run(context, stream,
                    &(struct cast_job){as_floats(output, staging->sums), output, staging->bias,
                                       chunk_of(staging, staging->ids, first)});
}
