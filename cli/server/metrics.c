#include "server/metrics.h"

static const double bounds[HISTOGRAM_BOUNDS] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                                0.25,  0.5,    1,     2.5,  10,    30,   120};

static void observe(struct histogram *histogram, double seconds) {
    int bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && seconds > bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->microseconds += (long long)(seconds * 1e6);
}

void metrics_count_answer(struct metrics *metrics, const tamis_event *totals) {
    observe(&metrics->queue, totals->queue_seconds);
    observe(&metrics->first_token, totals->queue_seconds + totals->prompt_seconds);
    if (totals->generated_tokens > 1)
        observe(&metrics->later_token, totals->answer_seconds / (double)(totals->generated_tokens - 1));
}

static void describe(struct output *output, const char *name, const char *type, const char *help) {
    output_print(output, "# HELP tamis_%s %s\n# TYPE tamis_%s %s\n", name, help, name, type);
}

static void put_histogram(struct output *output, const char *name, const char *help,
                          const struct histogram *histogram) {
    describe(output, name, "histogram", help);
    long long count = 0;
    for (int i = 0; i <= HISTOGRAM_BOUNDS; i++) {
        count += histogram->counts[i];
        output_print(output, "tamis_%s_bucket{le=\"%s\"} %lld\n", name,
                     i < HISTOGRAM_BOUNDS ? format_text("%g", bounds[i]).text : "+Inf", count);
    }
    output_print(output, "tamis_%s_sum %.6f\ntamis_%s_count %lld\n", name,
                 (double)histogram->microseconds / 1e6, name, count);
}

static void put_totals(struct output *output, const struct dispatcher_totals *totals) {
    const tamis_engine_info *engine = &totals->engine;
    const struct {
        const char *name, *type, *help;
        double value;
    } rows[] = {
        {"requests_running", "gauge", "Answers that are being generated.", (double)engine->running},
        {"requests_waiting", "gauge", "Answers that wait for a place.", (double)engine->waiting},
        {"requests_running_limit", "gauge", "The most answers that run at once.", engine->max_sequences},
        {"cache_capacity_tokens", "gauge", "What the attention cache may grow to.",
         (double)engine->cache_capacity},
        {"cache_held_tokens", "gauge", "The cache that running answers hold.", (double)engine->cache_held},
        {"cache_idle_tokens", "gauge", "The cache that keeps earlier prompts.", (double)engine->cache_idle},
        {"requests_finished_total", "counter", "Answers that the engine ended.", (double)engine->finished},
        {"requests_cancelled_total", "counter",
         "Answers whose client left, or that a chat's stop string or last call ended.",
         (double)engine->cancelled},
        {"requests_failed_total", "counter", "Answers that ended in an error.", (double)engine->failed},
        {"prompt_tokens_total", "counter", "Tokens of the prompts that were read.",
         (double)engine->prompt_tokens},
        {"cached_tokens_total", "counter", "Prompt tokens that were found in the cache.",
         (double)engine->cached_tokens},
        {"generated_tokens_total", "counter", "Tokens that were generated.",
         (double)engine->generated_tokens},
        {"drafted_tokens_total", "counter", "Drafts that ran.", (double)engine->drafted_tokens},
        {"accepted_tokens_total", "counter", "Drafts that became generated tokens.",
         (double)engine->accepted_tokens},
        {"preemptions_total", "counter", "Times that an answer gave up its cache, to resume later.",
         (double)engine->preemptions},
        {"passes_total", "counter", "Forward passes.", (double)engine->passes},
        {"step_seconds_total", "counter", "Time in the engine's steps.", engine->step_seconds},
        {"step_host_seconds_total", "counter",
         "Time in those steps that neither ran the model nor waited for it.", engine->host_seconds},
        {"dispatch_seconds_total", "counter", "Time between steps, to admit requests and hand out tokens.",
         totals->dispatch_seconds},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        describe(output, rows[i].name, rows[i].type, rows[i].help);
        output_print(output, "tamis_%s %.15g\n", rows[i].name, rows[i].value);
    }
}

void put_metrics(struct output *output, const struct metrics *metrics,
                 const struct dispatcher_totals *totals) {
    put_totals(output, totals);
    describe(output, "http_responses_total", "counter", "HTTP responses, by status.");
    for (int status = 0; status < HTTP_STATUSES; status++)
        if (metrics->responses[status] > 0)
            output_print(output, "tamis_http_responses_total{status=\"%d\"} %lld\n", status,
                         (long long)metrics->responses[status]);
    put_histogram(output, "queue_seconds", "From an answer's arrival to its first pass.", &metrics->queue);
    put_histogram(output, "first_token_seconds", "From an answer's arrival to its first token.",
                  &metrics->first_token);
    put_histogram(output, "later_token_seconds", "An answer's mean time for each later token.",
                  &metrics->later_token);
}
