// What drafts gain on real weights. Each file is a chat's one question, and is answered greedily and then at
// a temperature, without drafts and with them, by turns. With `trace`, drafts are chosen as for a dense model
// on a GPU, and it prints the passes for bench_drafts to replay. A draft model is then their only source.
//
//     bench_drafted_texts [cpu|cuda] [trace] [tokens=256] [rounds=3] MODEL.gguf [DRAFT.gguf] FILE...
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/seats.h"
#include "io/mapping.h"
#include "support/arguments.h"
#include "support/measure.h"

enum { MOST_TOKENS = 2048, MOST_ROUNDS = 15, CONTEXT = 2 * MOST_TOKENS };

// Of a draft model's pass on a GPU, over the model's: on an H100, that of llama-1b over llama-8b's.
static const float traced_model_cost = 0.3F;

static const char usage[] =
    "bench_drafted_texts [cpu|cuda] [trace] [tokens=N] [rounds=N] MODEL.gguf [DRAFT.gguf] FILE...";

struct bench {
    tamis_context *context;
    tamis_vocabulary *vocabulary;
    tamis_engine *plain, *drafting;
    int64_t tokens, rounds;
    bool traces;
};

struct answer {
    int32_t tokens[MOST_TOKENS];
    char trace[2 * MOST_TOKENS + 1];
    tamis_event last;
};

// A pass may leave out the draft model's last guesses. They have their cost, so a trace counts them as
// drafts.
static struct {
    tamis_status (*draw)(struct executor *self, const struct sample_job *job);
    int64_t count;
} guesses;

static tamis_status count_guess(struct executor *self, const struct sample_job *job) {
    guesses.count++;
    return guesses.draw(self, job);
}

static void generate(tamis_engine *engine, const tamis_request *request, struct answer *answer) {
    memset(answer, 0, sizeof *answer);
    must(engine->context, tamis_engine_submit(engine, request, NULL));
    for (char *trace = answer->trace; tamis_engine_requests(engine) > 0;) {
        const tamis_event before = answer->last;
        guesses.count = 0;
        must(engine->context, tamis_engine_step(engine));
        for (const tamis_event *event; (event = tamis_engine_receive(engine)); answer->last = *event)
            if (event->token >= 0)
                answer->tokens[event->generated_tokens - 1] = event->token;
        if (before.generated_tokens == 0 || answer->last.generated_tokens == before.generated_tokens)
            continue;
        *trace++ = (char)('0' + larger(answer->last.drafted_tokens - before.drafted_tokens, guesses.count));
        *trace++ = (char)('0' + answer->last.generated_tokens - before.generated_tokens - 1);
    }
}

// Returns whether drafts left the text alone.
static bool compare(const struct bench *bench, const char *name, const tamis_request *request) {
    static struct answer plain, drafted;
    double plain_rates[MOST_ROUNDS], gains[MOST_ROUNDS];
    bool same = true;
    if (bench->traces) {
        generate(bench->drafting, request, &drafted);
        printf("%s@%g:%d:%s\n", name, (double)request->sampling->temperature, (int)drafted.last.prompt_tokens,
               drafted.trace);
        return !drafted.last.error;
    }
    for (int round = 0; round < bench->rounds; round++) {
        generate(bench->plain, request, &plain);
        generate(bench->drafting, request, &drafted);
        same &= memcmp(plain.tokens, drafted.tokens, sizeof plain.tokens) == 0 && !plain.last.error;
        plain_rates[round] = (double)(plain.last.generated_tokens - 1) / plain.last.answer_seconds;
        gains[round] = plain.last.answer_seconds / drafted.last.answer_seconds;
    }
    const tamis_event *last = &drafted.last;
    printf("%-14s %11g %7d %7d %8d %9d %15.1f %12.2f", name, (double)request->sampling->temperature,
           (int)last->generated_tokens, (int)strlen(drafted.trace) / 2 + 1, (int)last->drafted_tokens,
           (int)last->accepted_tokens, median(plain_rates, (int)bench->rounds),
           median(gains, (int)bench->rounds));
    puts(same ? "" : "   WRONG: the text differs");
    return same;
}

static bool ask(const struct bench *bench, const char *path) {
    tamis_context *context = bench->context;
    struct mapping file;
    must(context, mapping_open(&context->error, path, &file));
    const tamis_message question = TAMIS_MESSAGE(TAMIS_ROLE_USER, (const char *)file.data, file.size);
    int32_t prompt[MOST_TOKENS];
    tamis_sampling sampling = TAMIS_SAMPLING;
    tamis_request request = {sizeof request, .prompt = prompt, .max_tokens = bench->tokens, &sampling};
    must(context, tamis_chat_tokenize(context, bench->vocabulary, &question, 1, prompt, MOST_TOKENS,
                                      &request.prompt_tokens, NULL));
    mapping_close(&file);
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    sampling.temperature = 0;
    const bool same = compare(bench, name, &request);
    sampling.temperature = 0.8F, sampling.top_k = 40, sampling.top_p = 0.95F, sampling.min_p = 0.05F;
    return compare(bench, name, &request) && same;
}

static void prepare_to_trace(struct speculation *speculation) {
    speculation->costs = pass_costs_usual(BOUND_BY_GPU, (struct expert_load){0});
    speculation->costs.is_fixed = true;
    if (!speculation->model)
        return;
    speculation->model_cost = speculation->usual_model_cost = traced_model_cost;
    struct executor *executor = speculation->model->engine->executor;
    guesses.draw = executor->draw;
    executor->draw = count_guess;
}

int main(int argc, char **argv) {
    struct bench bench = {.context = bench_context(&argc, &argv)};
    tamis_context *context = bench.context;
    struct arguments arguments = {argv + 1, argc - 1};
    bench.traces = take_word(&arguments, "trace");
    struct numbers tokens = {{256}, 1}, rounds = {{3}, 1};
    take_numbers(&arguments, "tokens", 1, 2, &tokens);
    take_numbers(&arguments, "rounds", 1, 1, &rounds);
    bench.tokens = smaller(tokens.values[0], MOST_TOKENS),
    bench.rounds = smaller(rounds.values[0], MOST_ROUNDS);
    const char *path = take_any_word(&arguments), *next = take_any_word(&arguments);
    if (!next) {
        (void)fprintf(stderr, "usage: %s\n", usage);
        return 2;
    }
    tamis_model *model, *draft_model = NULL;
    if (strstr(next, ".gguf")) {
        must(context, tamis_model_load(context, next, NULL, &draft_model));
        next = take_any_word(&arguments);
    }
    must(context, tamis_model_load(context, path, NULL, &model));
    must(context, tamis_vocabulary_load(context, path, &bench.vocabulary));
    tamis_engine_options options = {sizeof options, .vocabulary = bench.vocabulary, .max_sequences = 1,
                                    .context_length = CONTEXT, .speculate = TAMIS_SPECULATE_OFF};
    must(context, tamis_engine_create(context, model, &options, &bench.plain));
    options.speculate = bench.traces && draft_model ? TAMIS_SPECULATE_MODEL : TAMIS_SPECULATE_AUTO;
    options.draft_model = draft_model;
    must(context, tamis_engine_create(context, model, &options, &bench.drafting));
    if (bench.traces) {
        prepare_to_trace(&bench.drafting->speculation);
    } else {
        printf("%-14s %11s %7s %7s %8s %9s %15s %12s\n", "text", "temperature", "tokens", "passes", "drafted",
               "accepted", "plain tokens/s", "with drafts");
    }
    bool same = true;
    for (; next; next = take_any_word(&arguments))
        same &= ask(&bench, next);
    refuse_the_rest(&arguments, usage);
    tamis_engine_destroy(bench.drafting);
    tamis_engine_destroy(bench.plain);
    tamis_vocabulary_destroy(bench.vocabulary);
    tamis_model_destroy(model);
    tamis_model_destroy(draft_model);
    tamis_context_destroy(context);
    return !same;
}
