// What a pass with drafts costs, over a plain one. The weights are random, so the drafts are scripted, and
// the text must still be the plain one. A TRACE is a line that bench_drafted_texts recorded on real weights:
// its passes are then timed on this model, beside as many plain ones as they gave tokens. A shape with a
// layer for multi-token prediction also has its passes timed with that layer's guesses. A second shape is a
// draft model, which then runs a pass for each of the drafts.
//
//     bench_drafts [cpu|cuda] [SHAPE:MIX [DRAFT_SHAPE:MIX]] [depth=128,4096] [tokens=128] [rounds=3]
//                  [NAME:PROMPT_TOKENS:TRACE...]
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/seats.h"
#include "support/arguments.h"
#include "support/measure.h"

enum { MOST_TOKENS = 2048, MOST_ROUNDS = 15 };

struct script {
    int32_t prompt_tokens, count;
    int32_t tokens[MOST_TOKENS]; // of the plain answer
    // For a pass that starts with so many tokens of the answer known.
    int8_t drafts[MOST_TOKENS], accepted[MOST_TOKENS];
    float temperature; // at which a trace was recorded
    tamis_engine *engine;
};

static int32_t scripted_guess(const struct script *script, int32_t known, int32_t index) {
    return script->tokens[known + index] ^ (index == script->accepted[known]);
}

// The draft model runs as it would, but the script replaces what it draws.
static struct {
    tamis_status (*await_draw)(struct executor *self);
    const struct script *script;
    int32_t known, guesses; // of the next pass
} prompter;

static tamis_status replace_guess(struct executor *self) {
    const tamis_status status = prompter.await_draw(self);
    const struct exchange *exchange = &self->buffers.exchange;
    exchange->outcomes[exchange->draws[0].precedes_draft].token =
        scripted_guess(prompter.script, prompter.known, prompter.guesses++);
    return status;
}

// It stands in for the n-grams, and only sets how many guesses the draft model makes.
static void cue_model(struct lookup *lookup, const struct request *request, int32_t most,
                      struct guesses *guesses) {
    (void)lookup, (void)most, (void)guesses;
    const struct script *script = prompter.script = request->event.user;
    prompter.known = request->length - request->prompt_length;
    prompter.guesses = 0;
    const int8_t drafts = script->drafts[prompter.known];
    struct speculation *speculation = &script->engine->speculation;
    script->engine->plan.drafts.most = (int32_t)larger(drafts, 1);
    speculation->model_cost = speculation->usual_model_cost = drafts ? 0 : TAMIS_MAX_DRAFTS;
    speculation->mean_gain = 1;
    // Whatever the last guesses were worth, these must run.
    struct drafter *drafter = &speculation->drafters[request->slot];
    memset(drafter->confidences, 0, sizeof drafter->confidences);
}

// A GPU waits for every pass's tokens, as it does while drafts pay.
static void recite(struct lookup *lookup, const struct request *request, int32_t most,
                   struct guesses *guesses) {
    const struct script *script = request->event.user;
    const int32_t known = request->length - request->prompt_length;
    script->engine->speculation.mean_gain = 1;
    for (int32_t i = 0; i < smaller(most, script->drafts[known]); i++) {
        lookup->choice = (struct tally){0};
        guesses_add(guesses, scripted_guess(script, known, i), &lookup->choice, 1);
    }
}

struct bench {
    tamis_engine *plain, *drafting;
    const int32_t *prompt;
    // Greedy decoding of random weights soon repeats itself, and would use the same few experts throughout.
    float temperature;
    int rounds;
};

struct result {
    double seconds; // from the first token to the last
    int64_t drafted, accepted;
};

// The first run without drafts writes the script's tokens, and every other run is checked against those.
static struct result run(const struct bench *bench, tamis_engine *engine, struct script *script,
                         bool records) {
    tamis_sampling sampling = TAMIS_SAMPLING;
    sampling.temperature = bench->temperature ? bench->temperature : script->temperature;
    if (script->temperature) // as in bench_drafted_texts
        sampling.top_k = 40, sampling.top_p = 0.95F, sampling.min_p = 0.05F;
    const tamis_request request = {
        sizeof request, .prompt = bench->prompt, script->prompt_tokens, script->count,
        &sampling,      .user = script};
    script->engine = engine;
    must(engine->context, tamis_engine_submit(engine, &request, NULL));
    struct result result = {0};
    while (tamis_engine_requests(engine) > 0) {
        must(engine->context, tamis_engine_step(engine));
        for (const tamis_event *event; (event = tamis_engine_receive(engine));) {
            int32_t *token = &script->tokens[event->generated_tokens - 1];
            if (event->token < 0 || (!records && event->token != *token)) {
                printf("WRONG: token %d is not the plain one\n", (int)event->generated_tokens);
                exit(1);
            }
            *token = event->token;
            result = (struct result){event->answer_seconds, event->drafted_tokens, event->accepted_tokens};
        }
    }
    return result;
}

// Returns the time with drafts over the time without, as the median of rounds.
static double compare(const struct bench *bench, struct script *script, struct result *with_drafts) {
    double ratios[MOST_ROUNDS];
    for (int round = 0; round < bench->rounds; round++) {
        const struct result plain = run(bench, bench->plain, script, round == 0);
        *with_drafts = run(bench, bench->drafting, script, false);
        ratios[round] = with_drafts->seconds / plain.seconds;
    }
    return median(ratios, bench->rounds);
}

// Every draft is rejected, so both runs have the same passes at the same positions.
static void time_passes(const struct bench *bench, struct script *script) {
    static const int8_t counts[] = {0, 1, 3, TAMIS_MAX_DRAFTS};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        memset(script->drafts, counts[i], sizeof script->drafts);
        struct result result = {0};
        const double ratio = compare(bench, script, &result), passes = script->count - 1;
        printf("%6d %7d %12.2f %10.3f %13.3f%s\n", script->prompt_tokens, counts[i],
               (double)result.drafted / passes, 1e3 * result.seconds / passes, ratio,
               counts[i] == TAMIS_MAX_DRAFTS && !bench->drafting->speculation.model
                   ? "   target on an H100: at most 1.15"
                   : "");
    }
}

// The layer guesses wrongly, so this is what its guesses and their rows cost. Without any, it is only fed.
static void time_prediction(struct bench bench, tamis_engine *predicting, struct script *script) {
    bench.drafting = predicting;
    predicting->speculation.look_up = NULL;
    for (int32_t drafts = 0; drafts <= 3; drafts++) {
        predicting->plan.drafts.most = (int32_t)larger(drafts, 1);
        predicting->speculation.model_cost = predicting->speculation.usual_model_cost =
            drafts ? 0 : TAMIS_MAX_DRAFTS;
        struct result result = {0};
        const double ratio = compare(&bench, script, &result);
        printf("%6d %7d %12.2f %10.3f %13.3f   with the prediction layer\n", script->prompt_tokens, drafts,
               (double)result.drafted / (script->count - 1), 1e3 * result.seconds / (script->count - 1),
               ratio);
    }
}

// A trace has two digits for each pass: its drafts, and how many were accepted.
static void replay(const struct bench *bench, struct script *script, const char *text, int64_t most_prompt) {
    const char *colon = strchr(text, ':');
    char *trace = NULL;
    const int64_t prompt_tokens = colon ? strtoll(colon + 1, &trace, 10) : 0;
    if (prompt_tokens < 1 || prompt_tokens > most_prompt || *trace++ != ':' ||
        trace[strspn(trace, "01234567")] || strlen(trace) % 2) {
        (void)fprintf(stderr, "this is no trace of bench_drafted_texts: %.40s\n", text);
        exit(2);
    }
    const char *at = memchr(text, '@', (size_t)(colon - text));
    *script =
        (struct script){(int32_t)prompt_tokens, .count = 1, .temperature = at ? strtof(at + 1, NULL) : 0};
    for (; *trace && script->count + TAMIS_MAX_DRAFTS < MOST_TOKENS; trace += 2)
        for (int taken = 0; taken <= trace[1] - '0'; taken++, script->count++) {
            script->drafts[script->count] = (int8_t)(trace[0] - '0' - taken);
            script->accepted[script->count] = (int8_t)(trace[1] - '0' - taken);
        }
    struct result result = {0};
    const double ratio = compare(bench, script, &result);
    printf("%-24.*s %4d tokens, %d of %d drafts accepted: %.2f times as fast\n", (int)(colon - text), text,
           script->count, (int)result.accepted, (int)result.drafted, 1 / ratio);
}

static tamis_engine *open_engine(tamis_context *context, const tamis_model *model, int64_t length,
                                 tamis_speculation speculate, const tamis_model *draft_model) {
    const tamis_engine_options options = {sizeof options, .max_sequences = 1, .context_length = length,
                                          .speculate = speculate, .draft_model = draft_model};
    tamis_engine *engine;
    must(context, tamis_engine_create(context, model, &options, &engine));
    engine->speculation.costs = (struct pass_costs){.added[1] = 1, .is_fixed = true};
    engine->speculation.look_up = draft_model ? cue_model : recite;
    if (draft_model) {
        struct executor *executor = engine->speculation.model->engine->executor;
        prompter.await_draw = executor->await_draw;
        executor->await_draw = replace_guess;
    }
    return engine;
}

int main(int argc, char **argv) {
    tamis_context *context = bench_context(&argc, &argv);
    const bool on_gpu = context_on_gpu(context);
    struct arguments arguments = {argv + 1, argc - 1};
    struct numbers depths = {{128, 4096}, on_gpu ? 2 : 1}, tokens = {{on_gpu ? 128 : 32}, 1};
    struct numbers rounds = {{3}, 1};
    take_numbers(&arguments, "depth", 1, 1, &depths);
    take_numbers(&arguments, "tokens", 1, 2, &tokens);
    take_numbers(&arguments, "rounds", 1, 1, &rounds);
    const char *name = take_any_word(&arguments);
    name = name ? name : on_gpu ? "llama-8b:q4_k_m" : "llama-1b:q4_k_m";
    int64_t longest = MOST_TOKENS;
    for (int i = 0; i < depths.count; i++)
        longest = larger(longest, depths.values[i]);
    tamis_model *model, *draft_model = NULL;
    const char *trace = take_any_word(&arguments);
    if (trace && strchr(trace, ':') == strrchr(trace, ':')) { // a trace has two
        must(context, tamis_model_synthesize(context, trace, NULL, &draft_model));
        trace = take_any_word(&arguments);
    }
    must(context, tamis_model_synthesize(context, name, NULL, &model));
    int32_t *prompt = host_memory_or_exit((size_t)longest * sizeof *prompt);
    unsigned short seed[3] = {1, 2, 3};
    for (int64_t i = 0; i < longest; i++)
        prompt[i] = (int32_t)(nrand48(seed) % model->weights.embeddings.rows);
    const struct bench bench = {
        open_engine(context, model, longest + MOST_TOKENS, TAMIS_SPECULATE_OFF, NULL),
        open_engine(context, model, longest + MOST_TOKENS,
                    draft_model ? TAMIS_SPECULATE_MODEL : TAMIS_SPECULATE_NGRAM, draft_model),
        prompt, model->shape.experts.count ? 1000 : 0, (int)smaller(rounds.values[0], MOST_ROUNDS)};
    struct script *script = host_memory_or_exit(sizeof *script);
    printf("%s\n%6s %7s %12s %10s %13s\n", name, "depth", "drafts", "that ran", "ms a pass", "over a plain");
    for (int i = 0; i < depths.count; i++) {
        *script = (struct script){(int32_t)depths.values[i],
                                  .count = (int32_t)smaller(tokens.values[0], MOST_TOKENS)};
        time_passes(&bench, script);
        if (model->draft_block && !draft_model) {
            tamis_engine *predicting =
                open_engine(context, model, longest + MOST_TOKENS, TAMIS_SPECULATE_MTP, NULL);
            time_prediction(bench, predicting, script);
            tamis_engine_destroy(predicting);
        }
    }
    for (; trace; trace = take_any_word(&arguments))
        replay(&bench, script, trace, longest);
    refuse_the_rest(&arguments, "bench_drafts [cpu|cuda] [SHAPE:MIX [DRAFT_SHAPE:MIX]] [depth=N,...] "
                                "[tokens=N] [rounds=N] [TRACE...]");
    free(script);
    free(prompt);
    tamis_engine_destroy(bench.drafting);
    tamis_engine_destroy(bench.plain);
    tamis_model_destroy(model);
    tamis_model_destroy(draft_model);
    tamis_context_destroy(context);
    return 0;
}
