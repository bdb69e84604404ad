// The time and the bytes of each kind of step in decoding.
#include "tamis/profile.h"

#include <stdlib.h>

#include "engine/sequence.h"

static const char *const role_names[] = {[ROLE_EMBED] = "embed",
                                         [ROLE_FETCH] = "fetch",
                                         [ROLE_QKV] = "Q/K/V",
                                         [ROLE_ATTENTION] = "attention",
                                         [ROLE_DELTA_NET] = "DeltaNet",
                                         [ROLE_LAYER_INPUT] = "layer input",
                                         [ROLE_ATTENTION_OUTPUT] = "attention output",
                                         [ROLE_GATE_AND_UP] = "gate and up",
                                         [ROLE_ROUTER] = "router",
                                         [ROLE_EXPERTS] = "experts",
                                         [ROLE_DOWN] = "down",
                                         [ROLE_BRANCH_NORM] = "branch norm",
                                         [ROLE_HEAD] = "head"};

static int64_t vector_bytes(const float *vector, int64_t size) {
    return vector ? size * (int64_t)sizeof *vector : 0;
}

static int64_t linear_bytes(const struct linear *step) {
    int64_t bytes = vector_bytes(step->norm, step->columns);
    for (const struct matrix *matrix = step->matrices; matrix < step->matrices + step->matrix_count; matrix++)
        bytes += matrix->rows * matrix->row_stride + vector_bytes(matrix->bias, matrix->rows);
    return bytes;
}

// Of those that one token takes.
static int64_t experts_bytes(const struct experts *step) {
    const int64_t norm = vector_bytes(step->gate_and_up.norm, step->gate_and_up.columns);
    return norm +
           step->routing.chosen * (linear_bytes(&step->gate_and_up) - norm + linear_bytes(&step->down));
}

// The passes are at consecutive positions.
static int64_t positions_read(const struct attention *step, const struct pass_times *times) {
    int64_t positions = 0;
    for (int64_t pass = 0; pass < times->passes; pass++)
        positions += smaller(times->last_position + 1 - pass, attention_reach(step));
    return positions;
}

static int64_t attention_bytes(const struct attention *step, const struct pass_times *times) {
    const int64_t norms =
        vector_bytes(step->query_norm, step->head_size) + vector_bytes(step->key_norm, step->head_size);
    const int64_t halves = attention_page_halves(step) / PAGE_POSITIONS;
    return norms * times->passes + halves * (int64_t)sizeof(f16_element) * positions_read(step, times);
}

static void add_step(tamis_step_profile *profile, const struct step *step, const struct pass_times *times) {
    profile->steps += step->kind != STEP_RELEASE;
    if (step->kind == STEP_LINEAR)
        profile->bytes += linear_bytes(&step->linear) * times->passes;
    else if (step->kind == STEP_ATTENTION)
        profile->bytes += attention_bytes(&step->attention, times);
    else if (step->kind == STEP_HEAD_PRODUCT)
        profile->bytes += step->head_product.chosen * linear_bytes(&step->head_product.step) * times->passes;
    else if (step->kind == STEP_DELTA_NET)
        profile->bytes +=
            delta_net_state_floats(step->delta_net.shape) * (int64_t)sizeof(float) * times->passes;
    else if (step->kind == STEP_EXPERTS)
        profile->bytes += experts_bytes(&step->experts) * times->passes;
    else if (step->kind == STEP_BRANCH_NORM)
        profile->bytes += vector_bytes(step->branch_norm.weights, step->branch_norm.width) * times->passes;
    else if (step->kind == STEP_FETCH)
        profile->streamed_bytes += step->transfer.layer->bytes * times->passes;
}

static tamis_step_profile profile_of(const struct step_list *list, enum step_role role,
                                     const struct pass_times *times) {
    tamis_step_profile profile = {sizeof profile, .name = role_names[role], .passes = times->passes};
    for (int i = 0; i < list->count; i++) {
        if (list->steps[i].role != role)
            continue;
        add_step(&profile, &list->steps[i], times);
        profile.seconds += times->seconds[i];
    }
    return profile;
}

tamis_status tamis_sequence_profile(tamis_sequence *sequence, int64_t max_tokens,
                                    tamis_profile_callback callback, void *user,
                                    const tamis_generate_options *options) {
    if (!sequence)
        return TAMIS_INVALID_ARGUMENT;
    tamis_engine *engine = sequence->engine;
    const struct step_list *list = &engine->executor->list;
    struct error *error = &engine->context->error;
    if (!callback)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "tamis_sequence_profile: callback is NULL");
    struct pass_times times = {.seconds = calloc((size_t)list->count, sizeof *times.seconds)};
    if (!times.seconds)
        return FAIL_NO_MEMORY(error);
    engine->times = &times;
    const tamis_status status = tamis_sequence_generate(sequence, max_tokens, NULL, NULL, options);
    engine->times = NULL;
    const bool reports = status == TAMIS_OK && times.passes;
    for (size_t role = 0; role < COUNT_OF(role_names) && reports; role++) {
        const tamis_step_profile profile = profile_of(list, (enum step_role)role, &times);
        if (profile.steps)
            callback(user, &profile);
    }
    if (reports)
        callback(user, &(tamis_step_profile){sizeof(tamis_step_profile), 1, "sample", times.passes,
                                             .seconds = times.draw_seconds});
    free(times.seconds);
    return status;
}
