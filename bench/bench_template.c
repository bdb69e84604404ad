// The time to turn a request of 1,000 turns into a prompt, in CPU time, with each Jinja file
// that is named. The target is for rendering: from the JSON to the text.
// The request with tools has a call in every round, and a template that refuses it shows nan.
// usage: bench_template VOCABULARY.gguf TEMPLATE.jinja...
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "support/measure.h"
#include "text/chat/chat.h"

enum { TURNS = 1000, ROUNDS = 9, TARGET_MILLISECONDS = 20 };

#define SENTENCES                                                                                            \
    "The harbour froze early that year, so the ferries stopped and the post came over the ice. Nobody "      \
    "minded "                                                                                                \
    "much until the flour ran low, and then the whole town had an opinion.\\n"

static double milliseconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

#define ID_DIGITS "00000"
#define TEXT_MESSAGE(role) "{\"role\": \"" role "\", \"content\": \"" SENTENCES "\"}"

// A round of tool use. A plain conversation has only the first and the last.
static const char *const messages[] = {
    TEXT_MESSAGE("user"),
    "{\"role\": \"assistant\", \"content\": null, \"tool_calls\": [{\"id\": \"call" ID_DIGITS "\", \"type\": "
    "\"function\", \"function\": {\"name\": \"ferry\", \"arguments\": \"{\\\"port\\\": \\\"Bergen\\\"}\"}}]}",
    "{\"role\": \"tool\", \"tool_call_id\": \"call" ID_DIGITS
    "\", \"name\": \"ferry\", \"content\": \"" SENTENCES "\"}",
    TEXT_MESSAGE("assistant")};

static const char tools[] = "\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"ferry\", "
                            "\"description\": \"The next.\", "
                            "\"parameters\": {\"type\": \"object\", \"required\": [], \"properties\": "
                            "{\"port\": {\"type\": \"string\", "
                            "\"description\": \"Where from.\"}}}}}], ";

// With a question first and last. The caller frees it.
static char *make_request(bool with_tools) {
    char *json = host_memory_or_exit((TURNS + 4) * 2 * sizeof SENTENCES);
    char *end = stpcpy(stpcpy(json, "{"), with_tools ? tools : "");
    end = stpcpy(end, "\"chat_template_kwargs\": {\"datetime\": \"\", \"functions\": \"\"}, \"messages\": [");
    for (int i = 0; i <= TURNS; i++) {
        const char *message = end;
        end = stpcpy(stpcpy(end, messages[with_tools ? i % 4 : i % 2 * 3]), i < TURNS ? ", " : "]}");
        char *digits = strstr(message, ID_DIGITS); // each call has an id of its own
        for (int place = (int)strlen(ID_DIGITS), round = i / 4; digits && place-- > 0; round /= 10)
            digits[place] = (char)('0' + round % 10);
    }
    return json;
}

// The caller frees it.
static char *read_file(const char *path) {
    char *text = NULL;
    size_t capacity = 0;
    FILE *file = fopen(path, "rb");
    if (!file || getdelim(&text, &capacity, '\0', file) < 0 || fclose(file) != 0) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    return text;
}

// From the JSON to the text, or NaN if the template refuses the request.
static double time_rendering(tamis_context *context, const tamis_chat_template *template, const char *json) {
    const size_t bytes = strlen(json);
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        const double start = milliseconds();
        struct machine machine = {.error = &context->error, .limits = chat_limits((int64_t)bytes)};
        struct value request;
        const struct string *text;
        must(context, chat_read_request(&machine, json, bytes, &request));
        const tamis_status status = chat_render_request(&machine, template, request, CHAT_AS_GIVEN, &text);
        machine_free(&machine);
        if (status == TAMIS_INVALID_ARGUMENT)
            return NAN;
        must(context, status);
        times[round] = milliseconds() - start;
    }
    return median(times, ROUNDS);
}

static void measure(tamis_context *context, const tamis_vocabulary *vocabulary, const char *name,
                    const char *source) {
    char *plain = make_request(false), *with_tools = make_request(true);
    tamis_chat_options options = TAMIS_CHAT_OPTIONS;
    options.jinja = source;
    tamis_chat_template *template = NULL;
    double compiling[ROUNDS], whole[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        tamis_chat_template_destroy(template);
        const double start = milliseconds();
        must(context, tamis_chat_template_create(context, vocabulary, &options, &template));
        compiling[round] = milliseconds() - start;
        tamis_chat_prompt *prompt;
        must(context, tamis_chat_render(context, template, plain, strlen(plain), &prompt));
        tamis_chat_prompt_destroy(prompt);
        whole[round] = milliseconds() - start - compiling[round];
    }
    const double times[] = {time_rendering(context, template, plain),
                            time_rendering(context, template, with_tools)};
    printf("%-56s %8.2f %8.2f %11.2f %11.2f%s\n", name, median(compiling, ROUNDS), times[0], times[1],
           median(whole, ROUNDS),
           fmax(times[0], times[1]) < TARGET_MILLISECONDS ? "" : "  misses the target");
    tamis_chat_template_destroy(template);
    free(plain);
    free(with_tools);
}

int main(int argc, char **argv) {
    if (argc < 3) {
        (void)fprintf(stderr, "usage: bench_template VOCABULARY.gguf TEMPLATE.jinja...\n");
        return 2;
    }
    tamis_context_options options = TAMIS_CONTEXT_OPTIONS;
    options.threads = 1;
    tamis_context *context = NULL;
    const tamis_status status = tamis_context_create(&options, &context);
    must(context, status);
    tamis_vocabulary *vocabulary;
    must(context, tamis_vocabulary_load(context, argv[1], &vocabulary));
    printf("%d turns; the target is %d ms to render\n%-56s %8s %8s %11s %11s\n", TURNS, TARGET_MILLISECONDS,
           "template (times in ms)", "compile", "render", "with tools", "to tokens");
    for (int i = 2; i < argc; i++) {
        char *source = read_file(argv[i]);
        measure(context, vocabulary, basename(argv[i]), source);
        free(source);
    }
    tamis_vocabulary_destroy(vocabulary);
    tamis_context_destroy(context);
    return 0;
}
