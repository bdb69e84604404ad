#include "llama_flags.h"

#define NO_SAMPLER "tamis lacks that sampler"
#define ROPE_FROM_FILE "that setting of RoPE comes from the model's file"
#define RUNS_NO_TOOLS "tools are run by the client"
#define ONLY_CHAT "it belongs to tamis chat"

const struct llama_flag llama_flags[] = {
    // Other names for our options.
    {"--predict", ONE_VALUE, .synonym = "--n-predict", .refusal = "it belongs to tamis run and chat"},
    {"-hfr", ONE_VALUE, .synonym = "--hf-repo"},
    {"-hfrd, --spec-draft-hf", ONE_VALUE, .synonym = "--hf-repo-draft"},
    {"--spec-draft-model", ONE_VALUE, .synonym = "--model-draft"},
    {"--draft, --draft-n, --spec-draft-n-max", ONE_VALUE, .synonym = "--draft-max"},
    {"-dev", ONE_VALUE, .synonym = "--device"},
    {"-ub, --ubatch-size", ONE_VALUE, .synonym = "--batch-size", .caps = true},
    {"-j, --json-schema", ONE_VALUE, .synonym = "--json-schema", .refusal = "this command takes no schema"},
    {"-jf, --json-schema-file", ONE_VALUE, .synonym = "--json-schema-file",
     .refusal = "this command takes no schema"},

    // Threads, memory and placement.
    {"-tb, --threads-batch, -C, --cpu-mask, -Cr, --cpu-range, --cpu-strict, --prio, --poll, -Cb, "
     "--cpu-mask-batch, -Crb, --cpu-range-batch, --cpu-strict-batch, --prio-batch, --poll-batch, --numa",
     .value = ONE_VALUE},
    {"--mlock, --mmap, --no-mmap, -dio, --direct-io, --repack, -nr, --no-repack, --no-host, -kvo, "
     "--kv-offload, -nkvo, --no-kv-offload, --op-offload, --no-op-offload, --swa-full, "
     "-kvu, "
     "--kv-unified, -cb, --cont-batching, --check-tensors, --warmup, --no-warmup, -bs, --backend-sampling",
     .value = NO_VALUE},
    {"-lm, --load-mode, -mmp, -ot, --override-tensor, -sm, --split-mode, -ts, "
     "--tensor-split, -fitt, --fit-target, -fitc, --fit-ctx, -np, --parallel, "
     "-dt, --defrag-thold, -cram, --cache-ram, --cache-reuse, --ctx-checkpoints, "
     "--swa-checkpoints",
     .value = ONE_VALUE},
    {"-fa, --flash-attn, -fit, --fit", .value = OPTIONAL_SWITCH},
    {"-mg, --main-gpu", ONE_VALUE, .refusal = "use --device cuda:N", .neutral = "0"},
    {"--rpc", ONE_VALUE, .refusal = "a model runs on one host"},

    // Drafts and saved prompts only save time, and the engine tunes its drafts by itself.
    {"-md, --model-draft, -hfd, --hf-repo-draft, --draft-max, --draft-min, "
     "--draft-n-min, --draft-p-min, -cd, --ctx-size-draft, -devd, --device-draft, -ngld, --gpu-layers-draft, "
     "--n-gpu-layers-draft, -ctkd, --cache-type-k-draft, -ctvd, --cache-type-v-draft, --prompt-cache",
     .value = ONE_VALUE},
    {"--prompt-cache-all, --prompt-cache-ro", .value = NO_VALUE},

    // Logs and the terminal.
    {"-v, --verbose, --log-verbose, --verbose-prompt, --log-disable, --log-prefix, --no-log-prefix, "
     "--log-timestamps, --no-log-timestamps, --perf, --no-perf, --show-timings, --no-show-timings, "
     "--no-display-prompt, --simple-io, -mli, --multiline-input, --ids, --stdin, --no-parse-special",
     .value = NO_VALUE},
    {"-lv, --verbosity, --log-verbosity, --log-file, -ptc, --print-token-count", .value = ONE_VALUE},
    {"-co, --color, --log-colors", .value = OPTIONAL_SWITCH},
    {"--display-prompt, -sp, --special, --log-enable, --log-new, --log-append", .value = NO_VALUE},

    // Conversations. A full context ends the text, and stderr says so.
    {"--jinja, --no-jinja, -st, --single-turn, --context-shift, --no-context-shift", .value = NO_VALUE},
    {"-no-cnv, --no-conversation", .refusal = "use tamis run", .harmless_in = "run, perplexity, tokenize"},
    {"--keep, --reasoning-format", .value = ONE_VALUE},
    {"-cnv, --conversation, -i, --interactive, -if, --interactive-first, -ins, --instruct",
     .refusal = "use tamis chat", .harmless_in = "chat"},
    {"-sys, --system-prompt, -sysf, --system-prompt-file, --chat-template, --chat-template-file", ONE_VALUE,
     .refusal = ONLY_CHAT},
    {"--in-prefix, --in-suffix", ONE_VALUE, .refusal = "tamis chat uses the model's chat template"},
    {"-cml, --chatml", .refusal = "use tamis chat --chat-template chatml"},
    {"--in-prefix-bos", .refusal = "tamis chat uses the model's chat template"},
    {"--chat-template-kwargs", ONE_VALUE, .refusal = "only tamis serve takes it; tamis chat has --think"},
    {"-rea, --reasoning", ONE_VALUE, .synonym = "--think", .refusal = ONLY_CHAT},
    {"--reasoning-budget", ONE_VALUE, .refusal = "only tamis serve takes it; tamis chat has --think off",
     .neutral = "-1"},
    {"--reasoning-budget-message", .value = ONE_VALUE},

    // Samplers that are off unless one flag turns them on, and the flags that only tune them.
    {"--mirostat, --dry-multiplier, --xtc-probability, --dynatemp-range", ONE_VALUE, .refusal = NO_SAMPLER,
     .neutral = "0"},
    {"--typical, --typical-p, --tfs", ONE_VALUE, .refusal = NO_SAMPLER, .neutral = "1"},
    {"--top-nsigma, --top-n-sigma, --adaptive-target", ONE_VALUE, .refusal = NO_SAMPLER, .neutral = "-1"},
    {"--mirostat-lr, --mirostat-ent, --dry-base, --dry-allowed-length, --dry-penalty-last-n, "
     "--dry-sequence-breaker, --xtc-threshold, --dynatemp-exp, --adaptive-decay",
     .value = ONE_VALUE},
    {"--penalize-nl", .value = NO_VALUE},
    {"--no-penalize-nl", .refusal = "penalties apply to every token"},
    {"--sampler-seq, --sampling-seq", ONE_VALUE, .refusal = "use --samplers"},
    {"--grammar, --grammar-file", ONE_VALUE, .refusal = "tamis reads no GBNF"},

    // What would make it another model.
    {"--yarn-ext-factor, --yarn-attn-factor, --yarn-beta-slow, --yarn-beta-fast", ONE_VALUE,
     .refusal = ROPE_FROM_FILE},
    {"--rope-freq-scale", ONE_VALUE, .refusal = "give its inverse to --rope-scale"},
    {"--rope-freq-base", ONE_VALUE, .refusal = ROPE_FROM_FILE, .neutral = "0"},
    {"-gan, --grp-attn-n", ONE_VALUE, .refusal = "tamis has no self-extend", .neutral = "1"},
    {"-gaw, --grp-attn-w", .value = ONE_VALUE},
    {"--override-kv", ONE_VALUE, .refusal = "edit the model's file"},
    {"--lora, --lora-scaled, --control-vector, --control-vector-scaled", ONE_VALUE,
     .refusal = "merge it into the model"},
    {"--image, --audio", ONE_VALUE, .refusal = "tamis reads only text"},
    {"-mm, --mmproj, -mmu, --mmproj-url", .value = ONE_VALUE},
    {"--no-mmproj, --no-mmproj-auto, --no-mmproj-offload", .value = NO_VALUE},

    // Where the model comes from.
    {"-mu, --model-url, -dr, --docker-repo", ONE_VALUE, .refusal = "use -hf, or download the file"},
    {"-hft, --hf-token", ONE_VALUE, .refusal = "set HF_TOKEN, which other users cannot see"},

    // llama-server's own. Metrics, batching, the prompt cache and the page are on without a flag.
    {"--metrics, --slots, --no-slots, --props, --cache-prompt, --ui, --webui, -nocb, --no-cont-batching, "
     "-no-kvu, --no-kv-unified, --cache-idle-slots, --no-cache-idle-slots, --prefill-assistant, "
     "--no-skip-chat-parsing, --mmproj-auto, --mmproj-offload, --cors-credentials, --no-cors-credentials, "
     "--no-ui-mcp-proxy, --no-webui-mcp-proxy, -no-ag, --no-agent, --spm-infill, --spec-default, "
     "--reuse-port",
     .value = NO_VALUE},
    {"--threads-http, -sps, --slot-prompt-similarity, --slot-save-path, -ctxcp, -cms, "
     "--checkpoint-min-step, --tags, --cors-methods, --cors-headers, --ui-config, --webui-config, "
     "--ui-config-file, --webui-config-file, --sleep-idle-seconds, --media-path, --image-min-tokens, "
     "--image-max-tokens, --pooling, --embd-normalize",
     .value = ONE_VALUE},
    {"-lcs, --lookup-cache-static, -lcd, --lookup-cache-dynamic, --spec-type, "
     "--spec-draft-n-min, --spec-draft-p-min, --spec-draft-p-split, "
     "--draft-p-split, --spec-draft-ngl, --spec-draft-device, -td, --threads-draft, -tbd, "
     "--threads-batch-draft, --spec-ngram-mod-n-min, --spec-ngram-mod-n-max, --spec-ngram-mod-n-match",
     .value = ONE_VALUE},
    {"--spec-draft-type-k, --spec-draft-type-v, --spec-draft-threads, --spec-draft-threads-batch, "
     "--spec-draft-cpu-mask, -Cd, --cpu-mask-draft, --spec-draft-cpu-range, -Crd, --cpu-range-draft, "
     "--spec-draft-cpu-strict, --cpu-strict-draft, --spec-draft-prio, --prio-draft, --spec-draft-poll, "
     "--poll-draft, --spec-draft-cpu-mask-batch, -Cbd, --cpu-mask-batch-draft, "
     "--spec-draft-cpu-strict-batch, --cpu-strict-batch-draft, --spec-draft-prio-batch, --prio-batch-draft, "
     "--spec-draft-poll-batch, --poll-batch-draft, --spec-draft-override-tensor, -otd, "
     "--override-tensor-draft, --spec-draft-n-cpu-moe, --spec-draft-ncmoe, -ncmoed, --n-cpu-moe-draft",
     .value = ONE_VALUE},
    {"--spec-ngram-simple-size-n, --spec-ngram-simple-size-m, --spec-ngram-simple-min-hits, "
     "--spec-ngram-map-k-size-n, --spec-ngram-map-k-size-m, --spec-ngram-map-k-min-hits, "
     "--spec-ngram-map-k4v-size-n, --spec-ngram-map-k4v-size-m, --spec-ngram-map-k4v-min-hits, "
     "--spec-ngram-size-n, --spec-ngram-size-m, --spec-ngram-min-hits, -cpent, --checkpoint-every-n-tokens",
     .value = ONE_VALUE},
    {"--spec-draft-cpu-moe, -cmoed, --cpu-moe-draft, -ndio, --no-direct-io, --models-autoload, "
     "--no-models-autoload",
     .value = NO_VALUE},
    {"--kv-unified-per-slot", ONE_VALUE, .synonym = "--ctx-size"},
    {"--ssl-key-file, --ssl-cert-file", ONE_VALUE, .refusal = "put a proxy such as nginx in front, for TLS"},
    {"--path", ONE_VALUE, .refusal = "the server has one built-in page, and serves no files"},
    {"--embedding, --embeddings, --rerank, --reranking", .refusal = "tamis only generates text"},
    {"--models-dir, --models-preset, --models-max", ONE_VALUE, .refusal = "start a server for each model"},
    {"--tools, --mcp-servers-config, --mcp-servers-json", ONE_VALUE, .refusal = RUNS_NO_TOOLS},
    {"-ag, --agent, --ui-mcp-proxy, --webui-mcp-proxy", .refusal = RUNS_NO_TOOLS},
    {"--skip-chat-parsing", .refusal = "use /v1/completions for the model's text as it is"},
    {"--reasoning-preserve, --no-reasoning-preserve",
     .refusal = "set the template's own variable, with --chat-template-kwargs"},
    {"--log-prompts-dir", ONE_VALUE, .refusal = "prompts are never logged"},
    {0},
};
