// What the library takes from the system. Each request is refused in turn: the call fails cleanly, the same
// call then works, the results are the usual ones, and nothing is left.
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/engine.h"
#include "io/gguf_writer.h"
#include "models/support/answers.h"
#include "models/support/digest.h"
#include "models/support/faults.h"
#include "models/support/folders.h"
#include "models/support/ledger.h"
#include "models/support/recipes.h"
#include "models/support/runs.h"
#include "models/support/scratch.h"
#include "support/ranks.h"

// Some calls, from the making of their objects to their end.
struct scenario {
    void (*run)(struct scenario *scenario);
    tamis_context *context;
    const char *path;
    tamis_model_options loading;
    tamis_decoder decoder;
    const tamis_model *model;
    struct selection *selection;
    uint64_t digest; // of all results
    bool refused;
};

// Whether the call met the refusal.
static bool check_call(struct scenario *scenario, const char *call, tamis_status status) {
    const char *function = ledger_take_refusal(), *message = tamis_context_error(scenario->context);
    if (status != (function ? TAMIS_OUT_OF_MEMORY : TAMIS_OK) || (function && !*message))
        fail_msg("with %s refused, %s gave \"%s\": %s", function ? function : "nothing", call,
                 tamis_status_name(status), message);
    scenario->refused |= function != NULL;
    return function != NULL;
}

// Makes the call, and again if it met the refusal. After that failure, `unharmed` must hold.
#define SURVIVE_WITH(scenario, call, unharmed)                                                               \
    for ((scenario)->context->error.text[0] = '\0'; check_call(scenario, #call, call);)                      \
    assert_true(unharmed)

#define SURVIVE(scenario, call) SURVIVE_WITH(scenario, call, true)

// CUDA opens files when it likes.
static int open_files(const tamis_context *context) {
    int count = 0;
    for (int descriptor = 0; descriptor < 256 && !context_on_gpu(context); descriptor++)
        count += fcntl(descriptor, F_GETFD) != -1;
    return count;
}

static void refuse_each_request(struct scenario scenario) {
    scenario.run(&scenario); // which also lets the context open cuBLAS, for good
    const uint64_t expected = scenario.digest, held = memory_held(scenario.context);
    const struct holdings before = ledger_holdings();
    const int files = open_files(scenario.context);
    int64_t request = 0;
    do {
        scenario.digest = 0;
        scenario.refused = false;
        ledger_refuse(++request);
        scenario.run(&scenario);
        ledger_refuse(0);
        assert_int_equal(scenario.digest, expected);
        assert_holdings(before);
        assert_int_equal(memory_held(scenario.context), held);
        assert_int_equal(open_files(scenario.context), files);
    } while (scenario.refused);
    print_message("%" PRId64 " requests were refused in turn\n", request - 1);
    assert_true(request > 1);
}

static void use_a_context(struct scenario *scenario) {
    const tamis_context_options options = {sizeof options, .backend = scenario->context->backend,
                                           .threads = 3};
    struct scenario inner = {0};
    while (check_call(&inner, "tamis_context_create", tamis_context_create(&options, &inner.context)))
        tamis_context_destroy(inner.context);
    void *freed, *left;
    SURVIVE_WITH(&inner, tamis_allocate(inner.context, 1000, &freed), !freed);
    SURVIVE_WITH(&inner, tamis_allocate(inner.context, 24, &left), !left);
    assert_int_equal(memory_held(inner.context), 1024);
    tamis_free(inner.context, freed);
    tamis_context_destroy(inner.context);
    scenario->refused = inner.refused;
}

static void test_contexts(void **state) {
    refuse_each_request((struct scenario){use_a_context, .context = *state});
}

static void measure_bandwidth(struct scenario *scenario) {
    double bandwidth = 1;
    SURVIVE_WITH(scenario, tamis_measure_bandwidth(scenario->context, &bandwidth), bandwidth == 0);
    assert_true(bandwidth > 0);
}

static void test_bandwidth(void **state) {
    (void)state;
    tamis_context *context = backend_context(0, 256 << 20); // the least that it takes, and so the quickest
    refuse_each_request((struct scenario){measure_bandwidth, .context = context});
    tamis_context_destroy(context);
}

static void read_tensors(struct scenario *scenario) {
    tamis_gguf *file;
    SURVIVE_WITH(scenario, tamis_gguf_open(scenario->context, scenario->path, &file), !file);
    for (int64_t i = 0; i < tamis_gguf_tensor_count(file); i++) {
        tamis_array tensor = {.struct_size = sizeof tensor};
        SURVIVE(scenario,
                tamis_gguf_tensor(scenario->context, file, tamis_gguf_tensor_name(file, i), &tensor));
        digest_add(&scenario->digest, tensor.data, (size_t)tamis_row_bytes(tensor.type, tensor.columns));
    }
    tamis_gguf_close(file);
}

static void test_split_files(void **state) {
    tamis_context *context = *state;
    const char *const names[] = {"split-00001-of-00002.gguf", "split-00002-of-00002.gguf"};
    for (uint32_t shard = 0; shard < COUNT_OF(names); shard++) {
        struct gguf_writer writer;
        const int descriptor = scratch_create(names[shard]);
        gguf_writer_start(&writer, &context->error, descriptor);
        gguf_add_uint32(&writer, "split.no", shard);
        gguf_add_uint32(&writer, "split.count", COUNT_OF(names));
        gguf_add_uint32(&writer, "split.tensors.count", COUNT_OF(names));
        gguf_declare_tensor(&writer, names[shard], TAMIS_F32, 1, (int64_t[]){1});
        (void)gguf_write_data(&writer, &(float){1.5F + (float)shard}, sizeof(float));
        assert_ok(context, gguf_writer_finish(&writer));
        close(descriptor);
    }
    refuse_each_request((struct scenario){read_tensors, context, .path = scratch_path(names[1])});
}

static void render_request(struct scenario *scenario, const tamis_vocabulary *vocabulary) {
    static const char request[] = "{\"messages\": [{\"role\": \"user\", \"content\": [{\"type\": \"text\", "
                                  "\"text\": \"ab\"}]}], \"tools\": [{\"name\": \"f\"}]}";
    tamis_chat_options options = TAMIS_CHAT_OPTIONS;
    options.format = "chatml";
    tamis_chat_template *template;
    SURVIVE_WITH(scenario, tamis_chat_template_create(scenario->context, vocabulary, &options, &template),
                 !template);
    tamis_chat_prompt *rendered;
    SURVIVE_WITH(scenario,
                 tamis_chat_render(scenario->context, template, request, strlen(request), &rendered),
                 !rendered);
    tamis_chat_template_destroy(template);
    int64_t count;
    const int32_t *tokens = tamis_chat_prompt_tokens(rendered, &count);
    digest_add(&scenario->digest, tokens, (size_t)count * sizeof *tokens);
    tamis_chat_prompt_destroy(rendered);
}

static void tokenize_and_chat(struct scenario *scenario) {
    tamis_context *context = scenario->context;
    tamis_vocabulary *vocabulary;
    SURVIVE_WITH(scenario, tamis_vocabulary_load(context, scenario->path, &vocabulary), !vocabulary);
    // The marks are out of order, and each word outgrows the buffers of those before.
    char text[2000] = "ab 12 e\xcc\x81\xcc\xa3 <|im_end|> \xff ";
    for (size_t i = strlen(text); i < sizeof text; i++)
        text[i] = (char)(i == 200 ? ' ' : 'a' + i % 2);
    int32_t tokens[4 * sizeof text];
    int64_t count;
    SURVIVE(scenario,
            tamis_tokenize(context, vocabulary, text, sizeof text, tokens, COUNT_OF(tokens), &count, NULL));
    digest_add(&scenario->digest, tokens, (size_t)count * sizeof *tokens);
    const tamis_message messages[] = {TAMIS_MESSAGE(TAMIS_ROLE_USER, text, 20),
                                      TAMIS_MESSAGE(TAMIS_ROLE_ASSISTANT, text, 300),
                                      TAMIS_MESSAGE(TAMIS_ROLE_USER, text, sizeof text)};
    SURVIVE(scenario, tamis_chat_tokenize(context, vocabulary, messages, COUNT_OF(messages), tokens,
                                          COUNT_OF(tokens), &count, NULL));
    digest_add(&scenario->digest, tokens, (size_t)count * sizeof *tokens);
    render_request(scenario, vocabulary);
    tamis_vocabulary_destroy(vocabulary);
}

static void test_text(void **state) {
    const char *const kinds[][2] = {{"llama", NULL}, {"gpt2", "qwen2"}, {"gpt2", "smollm"}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const char *path = recipe_write((struct recipe){
            kinds[i][0], kinds[i][1], LIST(".ab", "!<|im_start|>", "!<|im_end|>"), LIST("a b"),
            .chat_template = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"});
        refuse_each_request((struct scenario){tokenize_and_chat, *state, .path = path});
    }
}

// A reply that has met a refusal is only good for destroying.
static tamis_status read_reply(struct scenario *scenario, const tamis_turn *turn) {
    static const char output[] =
        "<think>a b</think>c <tool_call>f<arg_key>a</arg_key><arg_value>[1]</arg_value></tool_call>";
    tamis_context *context = scenario->context;
    tamis_reply *reply;
    const char *message;
    tamis_status status = tamis_reply_create(context, turn, &reply);
    for (const char *byte = output; *byte && status == TAMIS_OK; byte++)
        status = tamis_reply_read(context, reply,
                                  &(tamis_event){.token = *byte, .finish = byte[1] ? 0 : TAMIS_FINISH_END});
    if (status == TAMIS_OK && (status = tamis_reply_message(context, reply, &message)) == TAMIS_OK) {
        assert_non_null(strstr(message, "tool_calls"));
        digest_add(&scenario->digest, message, strlen(message));
    }
    tamis_reply_destroy(reply);
    return status;
}

static void take_a_turn(struct scenario *scenario) {
    static const char request[] = "{\"messages\": [{\"role\": \"user\"}], \"thinking\": true, \"stop\": "
                                  "\"x\", \"tool_choice\": \"required\","
                                  " \"tools\": [{\"name\": \"f\", \"parameters\": {\"properties\": {\"a\": "
                                  "{}, \"b\": {\"enum\": [\"c\"]}}}}]}";
    const tamis_chat_options options = {
        sizeof options,
        .jinja =
            "{# <think> #}{% for m in messages if m.tool_calls %}<tool_call>weather<arg_key>city</arg_key>"
            "<arg_value>{{ m.tool_calls[0].function.arguments.city }}</arg_value></tool_call>{% endfor %}a"};
    tamis_context *context = scenario->context;
    tamis_vocabulary *vocabulary;
    tamis_chat_template *template;
    tamis_turn *turn;
    SURVIVE(scenario, tamis_vocabulary_load(context, scenario->path, &vocabulary));
    SURVIVE(scenario, tamis_chat_template_create(context, vocabulary, &options, &template));
    SURVIVE_WITH(scenario, tamis_turn_create(context, template, request, strlen(request), &turn), !turn);
    SURVIVE(scenario, read_reply(scenario, turn));
    tamis_turn_destroy(turn);
    tamis_chat_template_destroy(template);
    tamis_vocabulary_destroy(vocabulary);
}

static void follow_a_grammar(struct scenario *scenario) {
    static const char schema[] = "{\"properties\": {\"a\": {\"format\": \"uri\"}, \"b\": {\"minimum\": 2.5}},"
                                 " \"additionalProperties\": {\"enum\": [1, [2]]}}";
    tamis_context *context = scenario->context;
    tamis_vocabulary *vocabulary;
    tamis_grammar *grammar;
    tamis_matcher *matcher;
    const tamis_grammar_options lenient = {sizeof lenient, TAMIS_GRAMMAR_LENIENT}; // but not about memory
    SURVIVE(scenario, tamis_vocabulary_load(context, scenario->path, &vocabulary));
    SURVIVE_WITH(scenario,
                 tamis_grammar_from_schema(context, vocabulary, schema, strlen(schema), &lenient, &grammar),
                 !grammar);
    SURVIVE_WITH(scenario, tamis_matcher_create(context, grammar, &matcher), !matcher);
    tamis_grammar_destroy(grammar);
    uint32_t mask[8];
    for (const char *byte = "{\"a\":\"x:y\",\"b\":3}"; *byte; byte++) {
        SURVIVE(scenario, tamis_matcher_fill_mask(context, matcher, mask, COUNT_OF(mask)));
        SURVIVE(scenario, tamis_matcher_accept(context, matcher, *byte));
        digest_add(&scenario->digest, mask, sizeof mask);
    }
    tamis_matcher_destroy(matcher);
    tamis_vocabulary_destroy(vocabulary);
}

static void test_grammars(void **state) {
    const char *path = recipe_write((struct recipe){.model = "llama"}); // each byte is its token's id
    refuse_each_request((struct scenario){follow_a_grammar, *state, .path = path});
    refuse_each_request((struct scenario){take_a_turn, *state, .path = path});
}

static bool destination_is_old(int files) {
    size_t bytes;
    char *text = (char *)scratch_read("out.gguf", &bytes);
    const bool old = strcmp(text, "old") == 0 && scratch_count() == files;
    free(text);
    return old;
}

static void convert(struct scenario *scenario) {
    const char *destination = scratch_write_text("out.gguf", "old");
    const int files = scratch_count();
    SURVIVE_WITH(scenario, tamis_convert(scenario->context, scenario->path, destination, "Q8_0", NULL),
                 destination_is_old(files));
    size_t bytes;
    uint8_t *written = scratch_read("out.gguf", &bytes);
    digest_add(&scenario->digest, written, bytes);
    free(written);
}

static void test_conversion(void **state) {
    const struct model_file file = small_model();
    refuse_each_request((struct scenario){convert, *state, .path = file.path});
    close(file.descriptor);
    write_folder();
    write_config("\"rope_scaling\": {\"rope_type\": \"llama3\", \"factor\": 8, \"low_freq_factor\": 1,"
                 "\"high_freq_factor\": 4, \"original_max_position_embeddings\": 64},");
    scratch_write_text("chat_template.jinja", "{{ messages }}");
    refuse_each_request((struct scenario){convert, *state, .path = scratch_folder()});
}

static void digest_profile(void *digest, const tamis_step_profile *profile) {
    digest_add(digest, &profile->bytes, sizeof profile->bytes);
}

static void use_a_sequence(struct scenario *scenario, const tamis_model *model) {
    enum { GENERATED = 3 };
    const tamis_sequence_options options = {sizeof options, 4, 16, scenario->decoder, 0};
    tamis_decoder_info info = TAMIS_DECODER_INFO;
    SURVIVE(scenario, tamis_model_decoder(scenario->context, model, &options, &info));
    tamis_sequence *sequence;
    SURVIVE_WITH(scenario, tamis_sequence_create(scenario->context, model, &options, &sequence), !sequence);
    SURVIVE(scenario, tamis_sequence_append(sequence, prompt, 2, NULL));
    SURVIVE_WITH(scenario, tamis_sequence_assign(sequence, prompt, PROMPT, NULL),
                 tamis_sequence_length(sequence) == 2);
    SURVIVE(scenario, tamis_sequence_generate(sequence, GENERATED, digest_token, &scenario->digest, NULL));
    SURVIVE(scenario, tamis_sequence_profile(sequence, 1, digest_profile, &scenario->digest, NULL));
    assert_int_equal(tamis_sequence_length(sequence), PROMPT + GENERATED + 1);
    float logits[VOCABULARY];
    SURVIVE(scenario, tamis_sequence_logits(sequence, logits, VOCABULARY));
    digest_add(&scenario->digest, logits, sizeof logits);
    tamis_sequence_destroy(sequence);
}

static void run_a_model(struct scenario *scenario) {
    tamis_model *model;
    SURVIVE_WITH(scenario, tamis_model_load(scenario->context, scenario->path, &scenario->loading, &model),
                 !model);
    use_a_sequence(scenario, model);
    tamis_model_destroy(model);
}

static void test_models(void **state) {
    const struct model_file file = small_model();
    struct scenario scenario = {run_a_model, *state, file.path, TAMIS_MODEL_OPTIONS,
                                .decoder = TAMIS_DECODER_STEPS};
    refuse_each_request(scenario);
    if (has_persistent_decoder(*state)) {
        scenario.decoder = TAMIS_DECODER_PERSISTENT;
        refuse_each_request(scenario);
    }
    if (context_on_gpu(*state)) {
        scenario.decoder = TAMIS_DECODER_AUTO;
        scenario.loading.flags = TAMIS_MODEL_SET_RESIDENT_LAYERS; // none, so all are streamed
        refuse_each_request(scenario);
    }
    close(file.descriptor);
}

// A cache that is refused a slab asks for a smaller one, so a step may survive the refusal.
static void use_an_engine(struct scenario *scenario) {
    enum { REQUESTS = 3 };
    tamis_context *context = scenario->context;
    // One round also has drafts, from the model itself.
    const tamis_engine_options options = {
        sizeof options, .max_sequences = 2, .decoder = scenario->decoder,
        .draft_model = scenario->decoder == TAMIS_DECODER_STEPS ? scenario->model : NULL};
    tamis_engine *engine;
    SURVIVE_WITH(scenario, tamis_engine_create(context, scenario->model, &options, &engine), !engine);
    uint64_t digests[REQUESTS] = {0};
    for (int i = 0; i < REQUESTS; i++) {
        const tamis_request request = {sizeof request, 0, prompt, PROMPT - i, 3, .user = &digests[i]};
        SURVIVE_WITH(scenario, tamis_engine_submit(engine, &request, NULL),
                     tamis_engine_requests(engine) == i);
    }
    bool lost = false;
    while (tamis_engine_requests(engine) > 0) {
        const tamis_status status = tamis_engine_step(engine);
        const bool refused = ledger_take_refusal() != NULL;
        scenario->refused |= refused;
        lost |= status != TAMIS_OK;
        // A GPU captures a graph when it first needs it.
        assert_true(status == TAMIS_OK ||
                    (status == TAMIS_OUT_OF_MEMORY && refused && context_on_gpu(context)));
        for (const tamis_event *event; (event = tamis_engine_receive(engine));)
            (void)digest_token(event->user, event->token);
    }
    tamis_engine_destroy(engine);
    if (lost)
        use_an_engine(scenario);
    else
        digest_add(&scenario->digest, digests, sizeof digests);
}

static void test_engines(void **state) {
    struct run run = run_file(*state, small_model(), 1);
    for (tamis_decoder decoder = TAMIS_DECODER_AUTO; decoder <= TAMIS_DECODER_STEPS; decoder++)
        refuse_each_request((struct scenario){use_an_engine, *state, .decoder = decoder, .model = run.model});
    run_close(&run);
}

static void synthesize(struct scenario *scenario) {
    tamis_model *model;
    SURVIVE_WITH(scenario, tamis_model_synthesize(scenario->context, "tiny:q4_0", NULL, &model), !model);
    tamis_model_destroy(model);
}

// A GPU loads the file that results as it does any other.
static void test_synthetic_models(void **state) {
    (void)state;
    tamis_context *context = cpu_context();
    refuse_each_request((struct scenario){synthesize, .context = context});
    tamis_context_destroy(context);
}

enum { RANKS = 3, KEYS = 100, K = 7 };

static void sort_in_a_group(struct scenario *scenario) {
    const int32_t device = context_on_gpu(scenario->context) ? 0 : TAMIS_GROUP_CPU;
    const int32_t devices[RANKS] = {device, device, device};
    tamis_group *group;
    SURVIVE_WITH(scenario, tamis_group_create(scenario->context, devices, RANKS, NULL, &group), !group);
    tamis_part parts[RANKS];
    uint64_t keys[KEYS], seed = 1;
    for (int rank = 0; rank < RANKS; rank++) {
        struct scenario member = {.context = tamis_group_context(group, rank)};
        parts[rank] = (tamis_part)TAMIS_PART(NULL, TAMIS_U64, KEYS);
        SURVIVE(&member, tamis_allocate(member.context, sizeof keys, &parts[rank].keys));
        scenario->refused |= member.refused;
        for (int i = 0; i < KEYS; i++)
            keys[i] = random_bits(&seed);
        assert_ok(member.context, tamis_copy(member.context, parts[rank].keys, keys, sizeof keys));
    }
    SURVIVE(scenario, tamis_group_sort(group, parts, NULL));
    for (int rank = 0; rank < RANKS; rank++) {
        assert_ok(scenario->context, tamis_copy(scenario->context, keys, parts[rank].keys, sizeof keys));
        digest_add(&scenario->digest, keys, sizeof keys);
    }
    tamis_group_destroy(group);
}

static void test_groups(void **state) {
    refuse_each_request((struct scenario){sort_in_a_group, .context = *state});
}

// A distributed top-k, whose memory belongs to the ranks' contexts.
struct selection {
    struct ranks *world;
    tamis_array keys[RANKS], indices[RANKS];
    tamis_exec execs[RANKS];
};

static tamis_status select_on_rank(struct member *member, void *user) {
    const struct selection *selection = user;
    const int rank = member->rank;
    return tamis_dist_topk(member->context, &selection->execs[rank], &member->transport,
                           &selection->keys[rank], &selection->indices[rank], NULL, NULL);
}

// Whichever rank is refused, all must give the same status.
static tamis_status select_on_all(struct selection *selection) {
    const struct member *members = selection->world->members;
    ranks_run(selection->world, select_on_rank, selection);
    for (int rank = 1; rank < RANKS; rank++)
        assert_int_equal(members[rank].status, members[0].status);
    return members[0].status;
}

static void select_over_ranks(struct scenario *scenario) {
    SURVIVE(scenario, select_on_all(scenario->selection));
    for (int rank = 0; rank < RANKS; rank++) {
        int32_t indices[K];
        void *data = scenario->selection->indices[rank].data;
        assert_ok(scenario->context, tamis_copy(scenario->context, indices, data, sizeof indices));
        digest_add(&scenario->digest, indices, sizeof indices);
        // So that the next call cannot pass on this one's result.
        assert_ok(scenario->context, tamis_copy(scenario->context, data, (int32_t[K]){0}, sizeof indices));
    }
}

static void test_distributed_topk(void **state) {
    struct selection selection = {.world = ranks_create(*state, RANKS, NULL)};
    uint64_t keys[KEYS], seed = 1;
    for (int rank = 0; rank < RANKS; rank++) {
        tamis_context *context = selection.world->members[rank].context;
        for (int i = 0; i < KEYS; i++)
            keys[i] = random_bits(&seed);
        selection.keys[rank] =
            (tamis_array)TAMIS_ARRAY(device_copy_of(context, keys, sizeof keys), TAMIS_U64, 1, KEYS);
        selection.indices[rank] =
            (tamis_array)TAMIS_ARRAY(device_filled(context, K * sizeof(int32_t), 0), TAMIS_I32, 1, K);
        size_t bytes;
        assert_ok(context, tamis_dist_topk_workspace(context, RANKS, &selection.keys[rank],
                                                     &selection.indices[rank], NULL, NULL, &bytes));
        selection.execs[rank] = (tamis_exec)TAMIS_EXEC(NULL, device_filled(context, bytes, POISON), bytes);
    }
    refuse_each_request(
        (struct scenario){select_over_ranks, selection.world->members[0].context, .selection = &selection});
    ranks_destroy(selection.world);
}

static void test_a_disturbed_capture_is_made_again(void **state) {
    if (!context_on_gpu(*state)) {
        print_message("skipped: this needs a GPU\n");
        skip();
    }
#if TAMIS_CUDA
    struct run calm = run_file(*state, small_model(), PROMPT);
    run_append(&calm, prompt, PROMPT);
    const struct holdings before = ledger_holdings();
    ledger_disturb_captures(2);
    const struct run disturbed = run_beside(&calm, *state, PROMPT);
    run_append(&disturbed, prompt, PROMPT);
    assert_same_logits(&calm, &disturbed);
    tamis_sequence_destroy(disturbed.sequence);
    assert_holdings(before);
    run_close(&calm);
#endif
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        fault_test(test_contexts),         fault_test(test_bandwidth),
        fault_test(test_split_files),      fault_test(test_text),
        fault_test(test_grammars),         fault_test(test_conversion),
        fault_test(test_models),           fault_test(test_engines),
        fault_test(test_synthetic_models), fault_test(test_groups),
        fault_test(test_distributed_topk), fault_test(test_a_disturbed_capture_is_made_again),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
