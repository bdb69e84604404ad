#include "text/calls/formats.h"

#include <string.h>

#include "base/sizes.h"

const struct reasoning_format reasoning_formats[] = {
    {"<|channel|>analysis",
     "<|channel|>analysis<|message|>",
     "<|end|>",
     "",
     {"<|channel|>final%h<|message|>", "<|channel|>commentary<|message|>"},
     "<|end|>",
     "<|start|>assistant"},
    {"<|channel>thought", "<|channel>thought", "<channel|>", "", {NULL}, NULL, NULL},
    {"[THINK]", "[THINK]", "[/THINK]", "", {NULL}, NULL, NULL},
    {"<seed:think>", "<seed:think>", "</seed:think>", "", {NULL}, NULL, NULL},
    {"<mm:think>", "<mm:think>", "</mm:think>", "", {NULL}, NULL, NULL},
    {"<|START_RESPONSE|>",
     "<|START_THINKING|>",
     "<|END_THINKING|>",
     "",
     {"<|START_RESPONSE|>"},
     "<|END_RESPONSE|>",
     NULL},
    {"<|START_THINKING|>",
     "<|START_THINKING|>",
     "<|END_THINKING|>",
     "",
     {"<|START_TEXT|>"},
     "<|END_TEXT|>",
     NULL},
    {"<response></response>", "<think>", "</think>", "", {"<response>"}, "</response>", NULL},
    {"think>", "<think>", "</think>", "\n\n", {NULL}, NULL, NULL},
    {NULL},
};

#define FUNCTION_TAGS "<function=%n>%a\n</function>"
#define PARAMETER_TAGS "\n<parameter=%k>\n%v\n</parameter>"
#define DEEPSEEK(call)                                                                                       \
    "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>" call "<｜tool▁call▁end｜>", "%s",                      \
        "%s<｜tool▁calls▁end｜>"
#define DSML(list)                                                                                           \
    "<｜DSML｜" list ">\n", "<｜DSML｜invoke name=\"%n\">%a\n</｜DSML｜invoke>", "\n",                       \
        "\n</｜DSML｜" list ">",                                                                             \
        .parameter = "\n<｜DSML｜parameter name=\"%k\" string=\"%b\">%v</｜DSML｜parameter>"

const struct call_format call_formats[] = {
    {"Hermes", "", "<tool_call>\n%o\n</tool_call>", "%s", "", .clue = "<function-name>"},
    {"Granite 3", "<|tool_call|>%s[%s", "%o", "%s,%s", "%s]", .clue = "<|tool_call|>"},
    {NULL, "<tool_call>%s[%s", "%o", "%s,%s", "%s]", .clue = NULL}, // as Granite 3.1 writes it
    {"Nemotron", "<TOOLCALL>%s[%s", "%o", "%s,%s", "%s]%s</TOOLCALL>", .clue = NULL},

    {"Mistral Nemo", "[TOOL_CALLS]%s[%s", "%o", "%s,%s", "%s]", .clue = NULL},
    {"Mistral Small 3.2", "", "[TOOL_CALLS]%n[CALL_ID]%i[ARGS]%j", "", "", .clue = NULL},
    {NULL, "", "[TOOL_CALLS]%n[ARGS]%j", "", "", .clue = NULL},
    {"Mistral", "", "[TOOL_CALLS]%n[ARGS]%j", "", "", .clue = NULL},
    {NULL, "", "[TOOL_CALLS]%n%j", "", "", .clue = NULL},

    {"DeepSeek R1", DEEPSEEK("function<｜tool▁sep｜>%n\n```json\n%j\n```"), .clue = NULL},
    {"DeepSeek V3.1", DEEPSEEK("%n<｜tool▁sep｜>%j"), .clue = NULL},
    {"DeepSeek V3.2", DSML("function_calls")},
    {"DeepSeek V4", DSML("tool_calls")},
    {"Kimi K2", "<|tool_calls_section_begin|>",
     "<|tool_call_begin|>functions.%n:%d<|tool_call_argument_begin|>%j<|tool_call_end|>", "",
     "<|tool_calls_section_end|>", .clue = NULL},

    {"Qwen3-Coder", "", "<tool_call>\n" FUNCTION_TAGS "\n</tool_call>", "%s", "",
     .parameter = PARAMETER_TAGS},
    // The model often leaves out the first tag.
    {NULL, "", FUNCTION_TAGS "\n</tool_call>", "%s", "", .parameter = PARAMETER_TAGS},
    {"GLM", "", "<tool_call>%n%a%s</tool_call>", "%s", "",
     .parameter = "%s<arg_key>%k</arg_key>%s<arg_value>%v</arg_value>"},
    {"Seed", "", "<seed:tool_call>\n" FUNCTION_TAGS "\n</seed:tool_call>", "%s", "",
     .parameter = "\n<parameter=%k>%v</parameter>"},
    {"MiniMax M2", "<minimax:tool_call>\n", "<invoke name=\"%n\">%a\n</invoke>", "\n",
     "\n</minimax:tool_call>", .parameter = "\n<parameter name=\"%k\">%v</parameter>"},
    {"Gemma 4", "", "<|tool_call>call:%n%j<tool_call|>", "", "", .parameter = "%k:%v", .quote = "<|\"|>"},

    // The model names the tool after the channel, and its template before it.
    {"harmony", "", "<|channel|>commentary to=functions.%n <|constrain|>json<|message|>%j<|call|>", "", "",
     .clue = "<|channel|>commentary", .leads = true, .is_alone = true},
    {NULL, "", "<|channel|>%i to=functions.%n%h<|message|>%j<|call|>", "", "", .leads = true,
     .is_alone = true},
    {NULL, "", "to=functions.%n%h<|message|>%j<|call|>", "", "", .leads = true, .is_alone = true},

    {"Llama 3", "", "%p", "", "", .follows = "<|end_header_id|>\n\n", .leads = true, .is_alone = true},
    {NULL, "<|python_tag|>%s", "%p", "", "", .is_alone = true},
    {NULL},
};

static bool any_spells(const char *const *patterns, size_t count, const char *spelling, size_t bytes) {
    for (size_t i = 0; i < count; i++)
        if (patterns[i] && memmem(patterns[i], strlen(patterns[i]), spelling, bytes))
            return true;
    return false;
}

bool formats_spell(const struct reasoning_format *reasoning, const struct call_format *calls,
                   const char *spelling, size_t bytes) {
    for (; calls; calls = next_variant(calls)) {
        const char *const patterns[] = {calls->begin, calls->call, calls->end, calls->parameter,
                                        calls->quote};
        if (any_spells(patterns, COUNT_OF(patterns), spelling, bytes))
            return true;
    }
    if (!reasoning)
        return false;
    const char *const patterns[] = {reasoning->open,
                                    reasoning->close,
                                    reasoning->answer_opens[0],
                                    reasoning->answer_opens[1],
                                    reasoning->answer_close,
                                    reasoning->next_message};
    return any_spells(patterns, COUNT_OF(patterns), spelling, bytes);
}
