// What OpenAI's protocols have in common.
#include "server/protocols.h"

#include <math.h>

// What OpenAI gives a token that is all but impossible. JSON has no infinity.
#define LEAST_LOGPROB (-9999.0F)

void put_completion_start(struct exchange *exchange, const char *object) {
    put(&exchange->output, exchange->streams ? "data: " : "");
    put(&exchange->output, "{'id':%s,'object':%s,'created':%l,'model':%s,'choices':[", exchange->id, object,
        exchange->created, exchange->service->name);
}

static void put_usage(struct exchange *exchange) {
    const struct usage usage = exchange_usage(exchange);
    put(&exchange->output,
        ",'usage':{'prompt_tokens':%l,'completion_tokens':%l,'total_tokens':%l,"
        "'prompt_tokens_details':{'cached_tokens':%l},'completion_tokens_details':{'reasoning_tokens':%l}}",
        usage.prompt, usage.generated, usage.prompt + usage.generated, usage.cached, usage.reasoning);
}

// As llama-server names them. The first token comes from the prompt's pass, so the answer's rate leaves it
// out.
static void put_timings(struct exchange *exchange, const tamis_event *totals) {
    const int64_t read = totals->prompt_tokens - totals->cached_tokens, generated = totals->generated_tokens;
    put(&exchange->output,
        ",'timings':{'cache_n':%l,'prompt_n':%l,'prompt_ms':%f,'prompt_per_second':%f,"
        "'predicted_n':%l,'predicted_ms':%f,'predicted_per_second':%f,'draft_n':%l,'draft_n_accepted':%l}",
        totals->cached_tokens, read, 1e3 * totals->prompt_seconds, (double)read / totals->prompt_seconds,
        generated, 1e3 * totals->answer_seconds,
        generated > 1 ? (double)(generated - 1) / totals->answer_seconds : 0.0, totals->drafted_tokens,
        totals->accepted_tokens);
}

void put_completion_end(struct exchange *exchange) {
    put(&exchange->output, "]");
    put_usage(exchange);
    put_timings(exchange, &exchange->choices[0].totals);
    put(&exchange->output, "}");
}

void put_chunk_end(struct exchange *exchange, const struct choice *choice) {
    put(&exchange->output, exchange->streams_usage ? "],'usage':null" : "]");
    if (choice->finish)
        put_timings(exchange, &choice->totals);
    put(&exchange->output, "}\n\n");
}

void put_last_chunks(struct exchange *exchange, const char *object) {
    if (exchange->streams_usage) {
        put_completion_start(exchange, object);
        put_completion_end(exchange);
        put(&exchange->output, "\n\n");
    }
    put(&exchange->output, "data: [DONE]\n\n");
}

void break_completion_stream(struct exchange *exchange) {
    put(&exchange->output, "data: ");
    put_openai_error(&exchange->output, &exchange->refusal);
    put(&exchange->output, "\n\n");
}

// It leaves the object open.
static void put_token(struct exchange *exchange, const struct scored_token *score, int index) {
    size_t length;
    const char *piece = token_piece(exchange->service, score->tokens[index], &length);
    put(&exchange->output, "%,{'token':%S,'logprob':%f,'bytes':", piece, length,
        (double)fmaxf(score->logprobs[index], LEAST_LOGPROB));
    put_bytes(&exchange->output, piece, length);
}

void put_token_logprobs(struct exchange *exchange, const struct choice *choice, size_t first, size_t end) {
    put(&exchange->output, "[");
    for (size_t i = first; i < end; i++) {
        const struct scored_token *score = score_at(choice, i);
        put_token(exchange, score, 0);
        put(&exchange->output, ",'top_logprobs':[");
        for (int rank = 1; rank < score->count; rank++) {
            put_token(exchange, score, rank);
            put(&exchange->output, "}");
        }
        put(&exchange->output, "]}");
    }
    put(&exchange->output, "]");
}

bool is_allowed_tool(const json_object *allowed, const json_object *name) {
    for (int64_t i = 0; i < json_length(allowed); i++) {
        const json_object *tool = json_item(allowed, i), *function = json_member(tool, "function");
        if (json_object_equal(json_member(function ? function : tool, "name"), (json_object *)name))
            return true;
    }
    return false;
}

const json_object *read_allowed_tools(struct refusal *refusal, const json_object *subset) {
    enum { MAX_ALLOWED_TOOLS = 1024 }; // each is compared with every tool
    const json_object *allowed = required_field(refusal, subset, "tools", json_type_array);
    if (json_length(allowed) <= MAX_ALLOWED_TOOLS)
        return allowed;
    refuse_field(refusal, "tool_choice", "'tool_choice' may allow up to %d tools", MAX_ALLOWED_TOOLS);
    return NULL;
}
