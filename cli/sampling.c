#include "sampling.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "report.h"

_Static_assert((int)MAX_TEXTS <= (int)TAMIS_MAX_BIASES, "every --logit-bias must have a place");

const struct real_range any_real = {-FLT_MAX, FLT_MAX, "a finite number"};
const struct real_range from_zero = {0, FLT_MAX, "a finite number from 0 up"};
const struct real_range above_zero = {FLT_TRUE_MIN, FLT_MAX, "a finite number above 0"};
const struct real_range zero_to_one = {0, 1, "a number from 0 to 1"};

struct sampling_choice sampling_defaults(void) {
    struct sampling_choice choice = {.settings = TAMIS_SAMPLING, .top_k = 40};
    choice.settings.temperature = 0.8F;
    choice.settings.top_p = 0.95F;
    choice.settings.min_p = 0.05F;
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

void sampling_read(const char *command, const struct sampling_choice *choice, struct sampling *sampling) {
    sampling->settings = choice->settings;
    sampling->settings.top_k = (int32_t)choice->top_k;
    sampling->settings.flags = choice->temperature_last ? TAMIS_SAMPLING_TEMPERATURE_LAST : 0;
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

void sampling_announce(const struct sampling *sampling) {
    if (sampling->seed_was_picked)
        note("seed: %" PRIu64, sampling->settings.seed);
}
