#include "models/support/oracle.h"

#include "engine/engine.h"

void engine_make_drafts_free(tamis_engine *engine) {
    struct speculation *speculation = &engine->speculation;
    speculation->costs = (struct pass_costs){.added[1] = 1, .is_fixed = true};
    speculation->model_cost = speculation->usual_model_cost = 0;
}

// A long stretch without guesses lets a GPU run ahead again.
static void foretell(struct lookup *lookup, const struct request *request, int32_t most,
                     struct guesses *guesses) {
    const struct answer *answer = request->event.user, *foretold = answer->foretold;
    int32_t right = answer->right_guesses;
    if (right == VARIED_GUESSES) {
        uint64_t seed = (uint64_t)request->length;
        const bool rests = (request->length + 7 * answer->id) % 97 > 60;
        most = rests ? 0 : (int32_t)smaller(most, (int64_t)(random_bits(&seed) % 12));
        right = (int32_t)(random_bits(&seed) % 9);
    }
    for (int32_t i = 0; foretold && i < most; i++) {
        const int64_t at = request->length - request->prompt_length + i;
        const int32_t token = at < foretold->count ? foretold->tokens[at] : 0;
        lookup->choice = (struct tally){0};
        guesses_add(guesses, i != right ? token : token > 0 ? token - 1 : 1, &lookup->choice, 0.9F);
    }
}

void engine_consult_oracle(tamis_engine *engine) {
    engine_make_drafts_free(engine);
    engine->speculation.look_up = foretell;
}
