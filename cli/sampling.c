#include "sampling.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

_Static_assert((int)MAX_TEXTS <= (int)TAMIS_MAX_BIASES, "every --logit-bias must have a place");

const struct real_range any_real = {-FLT_MAX, FLT_MAX, "a finite number"};
const struct real_range from_zero = {0, FLT_MAX, "a finite number from 0 up"};
const struct real_range above_zero = {FLT_TRUE_MIN, FLT_MAX, "a finite number above 0"};
const struct real_range zero_to_one = {0, 1, "a number from 0 to 1"};

enum { DEFAULT_TOP_K = 40, DEFAULT_REPEAT_LAST_N = 64 };

// The settings that are floats, which have the same names in tamis_sampling and tamis_sampling_defaults.
static const struct real_setting {
    const char *flag;
    uint32_t bit;
    float fallback, off;
    size_t ours, models;
} real_settings[] = {
#define PLACES(field) offsetof(tamis_sampling, field), offsetof(tamis_sampling_defaults, field)
    {"--temp", TAMIS_STATES_TEMPERATURE, 0.8F, 1, PLACES(temperature)},
    {"--top-p", TAMIS_STATES_TOP_P, 0.95F, 1, PLACES(top_p)},
    {"--min-p", TAMIS_STATES_MIN_P, 0.05F, 0, PLACES(min_p)},
    {"--repeat-penalty", TAMIS_STATES_REPETITION_PENALTY, 1, 1, PLACES(repetition_penalty)},
    {"--frequency-penalty", TAMIS_STATES_FREQUENCY_PENALTY, 0, 0, PLACES(frequency_penalty)},
    {"--presence-penalty", TAMIS_STATES_PRESENCE_PENALTY, 0, 0, PLACES(presence_penalty)},
#undef PLACES
};

static float *float_at(void *settings, size_t offset) {
    return (float *)((char *)settings + offset);
}

struct sampling_choice sampling_defaults(void) {
    struct sampling_choice choice = {
        .settings = TAMIS_SAMPLING, .top_k = NOT_GIVEN, .repeat_last_n = NOT_GIVEN};
    for (size_t i = 0; i < COUNT_OF(real_settings); i++)
        *float_at(&choice.settings, real_settings[i].ours) = NAN;
    return choice;
}

// 32 bits, which are easy to copy.
static uint64_t pick_seed(const char *command) {
    uint32_t seed;
    if (getrandom(&seed, sizeof seed, 0) != sizeof seed)
        usage_error(command, "no seed can be picked (%s), so give one with --seed", strerror(errno));
    return seed;
}

static uint64_t parse_seed(const char *command, const char *text) {
    char *end;
    errno = 0;
    const uint64_t seed = strtoull(text, &end, 10);
    if (end == text || *end || errno || strchr(text, '-'))
        usage_error(command, "-s, --seed takes a whole number from 0 to %" PRIu64 ", or -1, not \"%s\"",
                    UINT64_MAX, text);
    return seed;
}

static void add_bias(const char *command, const char *text, struct sampling *sampling) {
    const char *sign = text + strcspn(text, "+-");
    int64_t token;
    float value;
    if (!parse_integer(text, *sign, 0, INT32_MAX, &token) || !parse_real(sign, -INFINITY, INFINITY, &value))
        usage_error(
            command,
            "-l, --logit-bias takes a token's id, + or - and a number, such as 15+2 or 15-inf, not \"%s\"",
            text);
    int place = 0;
    while (place < sampling->biases && sampling->bias_tokens[place] != token)
        place++;
    if (place == sampling->biases) {
        sampling->bias_tokens[sampling->biases++] = (int32_t)token;
        sampling->bias_values[place] = 0;
    }
    const float sum = sampling->bias_values[place] + value;
    sampling->bias_values[place] = isnan(sum) ? -INFINITY : sum; // a ban outweighs even +inf
}

bool sampling_keep_only(const char *text, tamis_sampling *settings, uint32_t *off) {
    enum { FIRST_TEMPERATURE = 2, LAST_TEMPERATURE = 6 };
    // Each has its place in our order. Those at 0 are always off, so they may be anywhere.
    static const struct {
        const char *names;
        int place;
        uint32_t bits;
    } samplers[] = {
        {"dry, xtc, typ_p, typical_p, typical, tfs_z, top_n_sigma", 0, 0},
        {"penalties", 1,
         TAMIS_STATES_REPETITION_PENALTY | TAMIS_STATES_FREQUENCY_PENALTY | TAMIS_STATES_PRESENCE_PENALTY},
        {"temperature, temp", FIRST_TEMPERATURE, TAMIS_STATES_TEMPERATURE},
        {"top_k, top-k", 3, TAMIS_STATES_TOP_K},
        {"top_p, top-p", 4, TAMIS_STATES_TOP_P},
        {"min_p, min-p", 5, TAMIS_STATES_MIN_P},
        {"temperature, temp", LAST_TEMPERATURE, TAMIS_STATES_TEMPERATURE},
    };
    uint32_t named = 0;
    int reached = 0;
    for (const char *name = text; *(name += strspn(name, "; ")); name += strcspn(name, "; ")) {
        size_t i = 0;
        while (i < COUNT_OF(samplers) && !(has_name(samplers[i].names, name, strcspn(name, "; ")) &&
                                           (samplers[i].place == 0 || samplers[i].place > reached)))
            i++;
        if (i == COUNT_OF(samplers) || (named & samplers[i].bits))
            return false;
        named |= samplers[i].bits;
        reached = samplers[i].place ? samplers[i].place : reached;
    }
    if (reached == LAST_TEMPERATURE)
        settings->flags |= TAMIS_SAMPLING_TEMPERATURE_LAST;
    *off = ~(named | TAMIS_STATES_REPEAT_LAST_N);
    if (*off & TAMIS_STATES_TOP_K)
        settings->top_k = 0;
    for (size_t i = 0; i < COUNT_OF(real_settings); i++)
        if (*off & real_settings[i].bit)
            *float_at(settings, real_settings[i].ours) = real_settings[i].off;
    return true;
}

static void read_settings(const char *command, const struct sampling_choice *choice,
                          struct sampling *sampling) {
    tamis_sampling *settings = &sampling->settings;
    *settings = choice->settings;
    settings->flags = choice->temperature_last ? TAMIS_SAMPLING_TEMPERATURE_LAST : 0;
    settings->top_k = choice->top_k != NOT_GIVEN ? (int32_t)choice->top_k : DEFAULT_TOP_K;
    uint32_t off = 0;
    if (choice->samplers && !sampling_keep_only(choice->samplers, settings, &off))
        usage_error(command, "--samplers takes " SAMPLER_ORDERS ", not \"%s\"", choice->samplers);
    sampling->given = off | (choice->top_k != NOT_GIVEN ? TAMIS_STATES_TOP_K : 0) |
                      (choice->repeat_last_n != NOT_GIVEN ? TAMIS_STATES_REPEAT_LAST_N : 0);
    sampling->repeat_last_n =
        choice->repeat_last_n != NOT_GIVEN ? (int32_t)choice->repeat_last_n : DEFAULT_REPEAT_LAST_N;
    for (size_t i = 0; i < COUNT_OF(real_settings); i++) {
        const struct real_setting *setting = &real_settings[i];
        float *value = float_at(settings, setting->ours);
        if (isnan(*value))
            *value = setting->fallback;
        else
            sampling->given |= setting->bit;
    }
}

void sampling_read(const char *command, const struct sampling_choice *choice, struct sampling *sampling) {
    read_settings(command, choice, sampling);
    sampling->adopted = sampling->ignored = (struct short_text){""};
    sampling->seed_was_picked = !choice->seed || strcmp(choice->seed, "-1") == 0;
    sampling->settings.seed =
        sampling->seed_was_picked ? pick_seed(command) : parse_seed(command, choice->seed);
    sampling->biases = 0;
    for (int i = 0; i < choice->biases.count; i++)
        add_bias(command, choice->biases.values[i], sampling);
}

void sampling_check_tokens(const char *command, const struct sampling *sampling, int64_t vocabulary_size) {
    for (int i = 0; i < sampling->biases; i++)
        if (sampling->bias_tokens[i] >= vocabulary_size)
            usage_error(command, "-l, --logit-bias takes a token from 0 to %" PRId64 ", not %d",
                        vocabulary_size - 1, sampling->bias_tokens[i]);
}

static void list_adopted(struct sampling *sampling, const char *name, double value) {
    const struct short_text earlier = sampling->adopted;
    sampling->adopted = format_text("%s %s %.7g", earlier.text, name, value);
}

bool sampling_adopt(tamis_context *context, const tamis_vocabulary *vocabulary, struct sampling *sampling) {
    tamis_sampling_defaults model = TAMIS_SAMPLING_DEFAULTS;
    if (!succeeded(context, tamis_vocabulary_sampling(context, vocabulary, &model)))
        return false;
    const uint32_t adopted = model.stated & ~sampling->given;
    for (size_t i = 0; i < COUNT_OF(real_settings); i++) {
        const struct real_setting *setting = &real_settings[i];
        if (adopted & setting->bit) {
            const float value = *float_at(&model, setting->models);
            *float_at(&sampling->settings, setting->ours) = value;
            list_adopted(sampling, setting->flag, value);
        }
    }
    if (adopted & TAMIS_STATES_TOP_K) {
        sampling->settings.top_k = model.top_k;
        list_adopted(sampling, "--top-k", model.top_k);
    }
    if (adopted & TAMIS_STATES_REPEAT_LAST_N) {
        sampling->repeat_last_n = model.repeat_last_n;
        list_adopted(sampling, "--repeat-last-n", model.repeat_last_n);
    }
    sampling->ignored = format_text("%s", model.ignored);
    if (model.suppressed_count > 0)
        list_adopted(sampling, *sampling->adopted.text ? "and suppressed tokens:" : "suppressed tokens:",
                     (double)model.suppressed_count);
    return true;
}

void sampling_announce(const struct sampling *sampling) {
    if (*sampling->adopted.text)
        note("the model's sampling defaults:%s", sampling->adopted.text);
    if (*sampling->ignored.text)
        note("warning: these sampling settings of the model cannot be followed: %s", sampling->ignored.text);
    if (sampling->seed_was_picked)
        note("seed: %" PRIu64, sampling->settings.seed);
}
