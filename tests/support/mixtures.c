#include "support/mixtures.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"
#include "format/types.h"
#include "ops/experts/experts_cpu.h"
#include "ops/experts/experts_gpu.h"

static const float weight_scale = 2.5F;

// Of the RMS of a token's weighted products: about ten times the typical error of rounding the hidden values.
// A bound on the worst case would be as large as the products themselves.
static const double eight_bit_error = 0.08, half_error = 5e-3, float_error = 2e-5;

static float *floats_of(const struct mirror *mirror, int64_t row) {
    return mirror_row(mirror, row);
}

static void create_routing(tamis_context *context, struct mixture *mixture) {
    mixture->logits = mirror_create(context, TAMIS_F32, mixture->tokens, mixture->experts, LAYOUT_EXACT);
    mixture->choice_bias = mirror_create(context, TAMIS_F32, 1, mixture->experts, LAYOUT_EXACT);
    uint64_t seed = 11;
    for (int id = 0; id < mixture->experts; id++) {
        floats_of(&mixture->choice_bias, 0)[id] = (float)random_normal(&seed) / 8;
        const bool is_favourite = mixture->features & CROWDED && id >= mixture->experts - mixture->chosen;
        for (int64_t token = 0; token < mixture->tokens; token++)
            floats_of(&mixture->logits, token)[id] = (float)random_normal(&seed) + (is_favourite ? 12.F : 0);
    }
    mirror_upload(&mixture->logits);
    mirror_upload(&mixture->choice_bias);
}

// With IN_PLACE, the output holds it.
static void upload_input(const struct mixture *mixture) {
    const struct mirror *input = &mixture->first.input;
    mirror_upload(input);
    if (!(mixture->features & IN_PLACE))
        return;
    for (int64_t token = 0; token < mixture->tokens; token++)
        memcpy(mirror_row(&mixture->down.residual, token), mirror_row(input, token), input->row_bytes);
    mirror_upload(&mixture->down.residual);
}

struct mixture mixture_create(tamis_context *context, const struct mixture_case *test) {
    const int64_t choices = test->tokens * test->chosen;
    const struct linear_case gate_and_up = {LINEAR_GATE,
                                            test->features,
                                            test->width,
                                            test->tokens,
                                            {{test->gate, test->hidden}, {test->up, test->hidden}}};
    const struct linear_case down = {test->features & STORES ? LINEAR_STORE : LINEAR_ADD,
                                     test->features & ~(NORM | FUSED | GELU | CLAMPED),
                                     test->hidden,
                                     choices,
                                     {{test->down, test->width}}};
    struct mixture mixture = {.features = test->features,
                              .experts = test->experts,
                              .chosen = test->chosen,
                              .tokens = test->tokens,
                              .first = stacked_fixture_create(context, &gate_and_up, test->experts, 1),
                              .down = stacked_fixture_create(context, &down, test->experts, test->tokens),
                              .hidden =
                                  mirror_create(context, TAMIS_F32, choices, test->hidden, LAYOUT_EXACT)};
    struct linear *first = &mixture.first.step, *second = &mixture.down.step;
    first->factor = 0;
    second->input = first->output = mixture.hidden.array.data;
    second->input_stride = first->output_stride = test->hidden;
    second->tokens = test->tokens;
    if (test->features & IN_PLACE) {
        first->input = second->output;
        first->input_stride = second->output_stride;
    }
    upload_input(&mixture);
    create_routing(context, &mixture);
    return mixture;
}

struct mixture product_create(tamis_context *context, const struct product_case *test) {
    const int features = test->step.features;
    const int64_t tokens = test->step.tokens;
    struct linear_case step = test->step;
    step.tokens *= features & EACH_CHOICE ? test->chosen : 1;
    const struct mixture mixture = {
        .is_product = true,
        .features = features,
        .experts = test->experts,
        .chosen = test->chosen,
        .tokens = tokens,
        .first = stacked_fixture_create(context, &step, test->experts, tokens * test->chosen),
        .ids = mirror_create(context, TAMIS_I32, tokens, test->chosen,
                             features & PADDED ? LAYOUT_PADDED : LAYOUT_EXACT)};
    const int32_t strays[] = {-1, test->experts, INT32_MIN, INT32_MAX};
    uint64_t seed = 12;
    for (int64_t token = 0; token < tokens; token++)
        for (int i = 0; i < test->chosen; i++) {
            const uint64_t bits = random_bits(&seed);
            ((int32_t *)mirror_row(&mixture.ids, token))[i] =
                features & STRAY_IDS && bits % 3 == 0 ? strays[bits / 3 % COUNT_OF(strays)]
                : features & CROWDED                  ? test->experts - 1
                                                      : (int32_t)(bits / 3 % (uint64_t)test->experts);
        }
    mirror_upload(&mixture.ids);
    return mixture;
}

void mixture_destroy(struct mixture *mixture) {
    linear_fixture_destroy(&mixture->first);
    if (mixture->is_product) {
        mirror_destroy(&mixture->ids);
        return;
    }
    linear_fixture_destroy(&mixture->down);
    mirror_destroy(&mixture->logits);
    mirror_destroy(&mixture->choice_bias);
    mirror_destroy(&mixture->hidden);
}

const struct mirror *mixture_output(const struct mixture *mixture) {
    return mixture->is_product ? &mixture->first.output : &mixture->down.output;
}

static int64_t rows_a_token(const struct mixture *mixture) {
    return mixture->is_product ? mixture->chosen : 1;
}

const char *describe_mixture(const struct route *route, const struct mixture *mixture, int64_t count) {
    static const char *const names[] = {"fused",    "sigmoid", "unnormalized", "choice bias", "stores",
                                        "in place", "crowded", "each choice",  "stray ids"};
    static char text[600];
    struct linear step = mixture->first.step;
    step.tokens = count;
    size_t length = (size_t)snprintf(
        text, sizeof text, "%s, %d of %d experts, %s, down %s%s", mixture->is_product ? "product" : "step",
        mixture->chosen, mixture->experts, describe_linear(route, &step),
        mixture->is_product ? "none" : tamis_type_name(mixture->down.step.matrices[0].type),
        mixture->features & PADDED ? ", padded" : "");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (mixture->features & FUSED << i)
            length += (size_t)snprintf(text + length, sizeof text - length, ", %s", names[i]);
    return text;
}

static struct experts step_of(const struct mixture *mixture, int64_t first, int64_t count) {
    const int features = mixture->features;
    struct experts step = {
        .routing = {.logits = (const float *)mixture->logits.array.data + first * mixture->experts,
                    .choice_bias = features & CHOICE_BIAS ? mixture->choice_bias.array.data : NULL,
                    .experts = mixture->experts,
                    .chosen = mixture->chosen,
                    .rule = features & SIGMOID ? ROUTER_SIGMOID : ROUTER_SOFTMAX,
                    .normalize = !(features & UNNORMALIZED),
                    .scale = features & CHOICE_BIAS ? weight_scale : 1},
        .gate_and_up = linear_tokens(&mixture->first.step, first, count),
        .down = linear_tokens(&mixture->down.step, first, count)};
    step.down.input = step.gate_and_up.output = mixture->hidden.array.data;
    return step;
}

static struct expert_product product_of(const struct mixture *mixture, int64_t first, int64_t count) {
    const int64_t ids_stride = mixture->ids.array.row_stride / (int64_t)sizeof(int32_t);
    struct expert_product product = {.step = mixture->first.step,
                                     .ids = (const int32_t *)mixture->ids.array.data + first * ids_stride,
                                     .ids_stride = ids_stride,
                                     .experts = mixture->experts,
                                     .chosen = mixture->chosen,
                                     .input_for_each_choice = mixture->features & EACH_CHOICE};
    struct linear *step = &product.step;
    step->tokens = count;
    step->input += first * (product.input_for_each_choice ? mixture->chosen : 1) * step->input_stride;
    step->output += first * mixture->chosen * step->output_stride;
    return product;
}

// One of the two is NULL.
static void run_either(tamis_context *context, const struct route *route, const struct experts *step,
                       const struct expert_product *product) {
    enum { GUARD_BYTES = 4096 };
    tamis_context *entered = route_enter(context, route);
    size_t bytes = step ? experts_cpu_scratch_bytes(step) : expert_product_cpu_scratch_bytes(product);
    if (ON_GPU(context))
        bytes = step ? experts_gpu_scratch_bytes(entered, step)
                     : expert_product_gpu_scratch_bytes(entered, product);
    uint8_t *scratch = device_filled(context, bytes + GUARD_BYTES, POISON);
    tamis_status status = TAMIS_OK;
    if (ON_GPU(context))
        status = step ? experts_gpu(entered, NULL, step, scratch)
                      : expert_product_gpu(entered, NULL, product, scratch);
    else if (step)
        experts_cpu(&context->cpu, step, scratch);
    else
        expert_product_cpu(&context->cpu, product, scratch);
    route_leave(entered);
    if (status != TAMIS_OK)
        record_failure("the next call failed: %s", tamis_context_error(entered));
    assert_device_poison(context, scratch + bytes, GUARD_BYTES);
    tamis_free(context, scratch);
}

void mixture_run(const struct route *route, const struct mixture *mixture, int64_t first, int64_t count) {
    const struct mirror *output = mixture_output(mixture);
    tamis_context *context = output->context;
    note_call(describe_mixture(route, mixture, count));
    if (mixture->is_product || (mixture->features & (STORES | IN_PLACE)) == STORES)
        mirror_poison(output);
    else
        assert_ok(context, tamis_copy(context, output->device, mixture->down.residual.device, output->bytes));
    if (mixture->is_product) {
        const struct expert_product product = product_of(mixture, first, count);
        run_either(context, route, NULL, &product);
    } else {
        const struct experts step = step_of(mixture, first, count);
        run_either(context, route, &step, NULL);
    }
    mirror_download(output);
    note_call(NULL);
}

struct weighted_id {
    int id;
    double weight;
};

static void reference_routing(const struct mixture *mixture, int64_t token, struct weighted_id *choices) {
    const float *logits = floats_of(&mixture->logits, token);
    double scores[MAX_EXPERTS] = {0}, ranks[MAX_EXPERTS] = {0}, all = 0, chosen = 0;
    for (int id = 0; id < mixture->experts; id++)
        all += exp((double)logits[id]);
    for (int id = 0; id < mixture->experts; id++) {
        scores[id] =
            mixture->features & SIGMOID ? 1 / (1 + exp(-(double)logits[id])) : exp((double)logits[id]) / all;
        ranks[id] = isnan(logits[id])                 ? -1e300
                    : mixture->features & CHOICE_BIAS ? scores[id] + floats_of(&mixture->choice_bias, 0)[id]
                                                      : logits[id];
    }
    for (int i = 0; i < mixture->chosen; i++) {
        int best = 0;
        for (int id = 1; id < mixture->experts; id++)
            best = ranks[id] > ranks[best] ? id : best;
        choices[i] = (struct weighted_id){best, scores[best]};
        chosen += scores[best];
        ranks[best] = -INFINITY;
    }
    for (int i = 0; i < mixture->chosen; i++)
        choices[i].weight *= (mixture->features & CHOICE_BIAS ? weight_scale : 1) /
                             (mixture->features & UNNORMALIZED ? 1 : chosen);
}

static double allowed_error(const struct mixture *mixture) {
    if (context_on_gpu(mixture->hidden.context))
        return half_error;
    return type_has_blocks(mixture->down.step.matrices[0].type) ? eight_bit_error : float_error;
}

static void expect_token(const struct mixture *mixture, const struct linear_reference *down, int64_t token,
                         const struct weighted_id *choices, struct expected *expected) {
    const int64_t width = mixture->down.output.array.columns;
    const int64_t distinct = smaller(DISTINCT_ROWS, width * mixture->experts);
    double mean_square = 0;
    for (int64_t i = 0; i < mixture->chosen; i++) {
        const int64_t row = token * mixture->chosen + i;
        const double weight = choices[i].weight,
                     scale =
                         mixture->features & SCALED ? floats_of(mixture->down.scales, 0)[choices[i].id] : 1;
        for (int64_t at = 0; at < distinct; at++)
            mean_square +=
                pow(weight * scale * down->products[0][row * DISTINCT_ROWS + at].value, 2) / (double)distinct;
        for (int64_t at = 0; at < width; at++) {
            const struct expected product = expected_result(&mixture->down, down, row, choices[i].id, at);
            expected[at].value += weight * product.value;
            expected[at].tolerance += weight * product.tolerance;
        }
    }
    for (int64_t at = 0; at < width; at++) {
        expected[at].tolerance += allowed_error(mixture) * sqrt(mean_square);
        expected[at] = expected_finish(&mixture->down, expected[at], token, at);
    }
}

static void expect_step(const struct mixture *mixture, const struct linear_reference *first,
                        struct expected *expected) {
    const int64_t rows = mixture->tokens * mixture->chosen;
    struct weighted_id *choices = zeroed((size_t)rows, sizeof *choices);
    for (int64_t token = 0; token < mixture->tokens; token++)
        reference_routing(mixture, token, choices + token * mixture->chosen);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t at = 0; at < mixture->hidden.array.columns; at++)
            floats_of(&mixture->down.values, row)[at] =
                (float)expected_result(&mixture->first, first, row / mixture->chosen, choices[row].id, at)
                    .value;
    struct linear_reference down = linear_reference_create(&mixture->down);
    for (int64_t token = 0; token < mixture->tokens; token++)
        expect_token(mixture, &down, token, choices + token * mixture->chosen,
                     expected + token * mixture->down.output.array.columns);
    linear_reference_destroy(&down);
    free(choices);
}

static void expect_product(const struct mixture *mixture, const struct linear_reference *reference,
                           struct expected *expected) {
    const struct linear_fixture *fixture = &mixture->first;
    const int64_t outputs = fixture->output.array.columns;
    for (int64_t row = 0; row < mixture->tokens * mixture->chosen; row++) {
        const int64_t token = row / mixture->chosen, input = mixture->features & EACH_CHOICE ? row : token;
        const int32_t id = ((const int32_t *)mirror_row(&mixture->ids, token))[row % mixture->chosen];
        for (int64_t at = 0; at < outputs && id >= 0 && id < mixture->experts; at++)
            expected[row * outputs + at] =
                expected_finish(fixture, expected_result(fixture, reference, input, id, at), row, at);
    }
}

static bool has_only_nans(const struct mixture *mixture, int64_t token) {
    for (int id = 0; !mixture->is_product && id < mixture->experts; id++)
        if (!isnan(floats_of(&mixture->logits, token)[id]))
            return false;
    return !mixture->is_product;
}

// Runs so many tokens, and says how many of their outputs are wrong, and the first of those.
static bool check_tokens(const struct route *route, const struct mixture *mixture, int64_t first,
                         int64_t count, const struct expected *expected, const char *standard) {
    mixture_run(route, mixture, first, count);
    const struct mirror *output = mixture_output(mixture);
    const int64_t outputs = output->array.columns, rows = rows_a_token(mixture);
    int64_t wrong = 0, example = 0;
    for (int64_t row = first * rows; row < (first + count) * rows; row++) {
        const float *got = floats_of(output, row);
        for (int64_t at = 0; at < outputs; at++)
            if (!is_within(got[at], expected[row * outputs + at]) && !has_only_nans(mixture, row / rows) &&
                !wrong++)
                example = row * outputs + at;
    }
    if (wrong)
        record_failure("%s: %" PRId64 " of %" PRId64 " outputs differ from %s; row %" PRId64
                       ", output %" PRId64 " is %.9g, not %.9g within %.3g",
                       describe_mixture(route, mixture, count), wrong, count * rows * outputs, standard,
                       example / outputs, example % outputs,
                       floats_of(output, example / outputs)[example % outputs], expected[example].value,
                       expected[example].tolerance);
    return !wrong;
}

static struct expected *expected_outputs(const struct mixture *mixture) {
    const tamis_array *output = &mixture_output(mixture)->array;
    return zeroed((size_t)(output->rows * output->columns), sizeof(struct expected));
}

void check_mixture(const struct mixture *mixture, unsigned set) {
    struct expected *expected = expected_outputs(mixture);
    struct linear_reference first = linear_reference_create(&mixture->first);
    (mixture->is_product ? expect_product : expect_step)(mixture, &first, expected);
    linear_reference_destroy(&first);
    FOR_EACH_ROUTE(route, mixture->first.input.context, set) {
        check_tokens(route, mixture, 0, mixture->tokens, expected, "the reference");
    }
    free(expected);
}

void check_any_company(const struct mixture *mixture, unsigned set) {
    static const int64_t counts[] = {1, 2, 3, 8, 9, 40, 300};
    const struct mirror *output = mixture_output(mixture);
    fill_input(&mixture->first.input, DATA_NORMAL, &(uint64_t){7});
    upload_input(mixture);
    const struct route *const first_route = next_route(output->context, set, NULL);
    mixture_run(first_route, mixture, 0, mixture->tokens);
    struct expected *expected = expected_outputs(mixture);
    for (int64_t row = 0; row < output->array.rows; row++)
        for (int64_t at = 0; at < output->array.columns; at++)
            expected[row * output->array.columns + at].value = floats_of(output, row)[at];
    FOR_EACH_ROUTE(route, output->context, set) {
        for (size_t i = 0; i < COUNT_OF(counts) && counts[i] < mixture->tokens; i++)
            if (!check_tokens(route, mixture, (mixture->tokens - counts[i] + 1) / 2, counts[i], expected,
                              "those among all the tokens"))
                break;
        if (route != first_route)
            check_tokens(route, mixture, 0, mixture->tokens, expected, "the first route's");
    }
    free(expected);
}
