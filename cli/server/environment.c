#include "server/environment.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/output.h"

#define PREFIX "LLAMA_ARG_"

static const struct variable {
    const char *name; // after the prefix
    const char *flag;
    bool turns_off; // the flag takes no value, and stands for one such as 0 or false
} variables[] = {
    {"MODEL", "--model", false},
    {"HF_REPO", "--hf-repo", false},
    {"HF_FILE", "--hf-file", false},
    {"MODEL_DRAFT", "--model-draft", false},
    {"ALIAS", "--alias", false},
    {"HOST", "--host", false},
    {"PORT", "--port", false},
    {"API_PREFIX", "--api-prefix", false},
    {"API_KEY_FILE", "--api-key-file", false},
    {"CORS_ORIGINS", "--cors-origins", false},
    {"SSL_KEY_FILE", "--ssl-key-file", false}, // which is refused, rather than serve in the clear
    {"TIMEOUT", "--timeout", false},
    {"CTX_SIZE", "--ctx-size", false},
    {"N_PREDICT", "--n-predict", false},
    {"N_PARALLEL", "--parallel", false},
    {"N_GPU_LAYERS", "--n-gpu-layers", false},
    {"N_CPU_MOE", "--n-cpu-moe", false},
    {"CACHE_TYPE_K", "--cache-type-k", false},
    {"CACHE_TYPE_V", "--cache-type-v", false},
    {"ROPE_SCALING_TYPE", "--rope-scaling", false},
    {"ROPE_SCALE", "--rope-scale", false},
    {"YARN_ORIG_CTX", "--yarn-orig-ctx", false},
    {"THREADS", "--threads", false},
    {"BATCH", "--batch-size", false},
    {"CHAT_TEMPLATE", "--chat-template", false},
    {"CHAT_TEMPLATE_FILE", "--chat-template-file", false},
    {"CHAT_TEMPLATE_KWARGS", "--chat-template-kwargs", false},
    {"REASONING", "--reasoning", false},
    {"REASONING_EFFORT", "--reasoning-effort", false},
    {"THINK_BUDGET", "--reasoning-budget", false},
    {"THINK_BUDGET_MESSAGE", "--reasoning-budget-message", false},
    {"SSE_PING_INTERVAL", "--sse-ping-interval", false},
    {"TEMPERATURE", "--temp", false},
    {"TOP_K", "--top-k", false},
    {"TOP_P", "--top-p", false},
    {"MIN_P", "--min-p", false},
    {"REPEAT_PENALTY", "--repeat-penalty", false},
    {"PRESENCE_PENALTY", "--presence-penalty", false},
    {"FREQUENCY_PENALTY", "--frequency-penalty", false},
    {"UI", "--no-webui", true},
    {"CACHE_PROMPT", "--no-cache-prompt", true},
    {"PREFILL_ASSISTANT", "--no-prefill-assistant", true},
};

static const struct variable *find_variable(const char *name, size_t length) {
    for (const struct variable *variable = variables; variable < variables + COUNT_OF(variables); variable++)
        if (has_name(variable->name, name, length))
            return variable;
    return NULL;
}

static void add(struct output *list, const char *argument) {
    output_add(list, &argument, sizeof argument);
}

char **with_llama_variables(const struct syntax *syntax, char **arguments) {
    const bool names_model =
        has_operand(syntax, arguments) || has_flag(syntax, arguments, "-m, --model, -hf, -hfr, --hf-repo");
    struct output list = {0}, ignored = {0};
    for (char **entry = environ; *entry; entry++) {
        char *equals = strchr(*entry, '=');
        if (strncmp(*entry, PREFIX, strlen(PREFIX)) != 0 || !equals)
            continue;
        const char *name = *entry + strlen(PREFIX), *value = equals + 1;
        const size_t length = (size_t)(equals - name);
        const struct variable *variable = find_variable(name, length);
        if (!variable || (names_model && has_name("MODEL, HF_REPO, HF_FILE", name, length))) {
            output_print(&ignored, "%s" PREFIX "%.*s", ignored.length > 0 ? ", " : "", (int)length, name);
        } else if (!variable->turns_off) {
            add(&list, variable->flag);
            add(&list, value);
        } else if (has_name("0, false, off, disabled", value, strlen(value))) {
            add(&list, variable->flag);
        }
    }
    if (ignored.length > 0)
        note("ignored in the environment: %s", ignored.bytes);
    output_free(&ignored);
    do
        add(&list, *arguments);
    while (*arguments++);
    if (list.failed)
        output_free(&list);
    return (char **)list.bytes;
}
