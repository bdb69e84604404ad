#!/bin/sh
# make run: continues $TAMIS_RUN_PROMPT with $TAMIS_RUN_MODEL, which is a file, a folder or owner/repo[:TYPE].
set -eu
tamis=${TAMIS_BUILD:-build}/tamis
model=${TAMIS_RUN_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
prompt=${TAMIS_RUN_PROMPT:-Here is how to make a good cup of tea:}

# Not every shell expands the ~ of MODEL=~/file.
case $model in "~/"*) model=$HOME/${model#"~/"} ;; esac

# Whatever exists or looks like a path is one, so that a mistyped file is reported as missing.
source=-m
case $model in
/* | .* | */*/* | */ | *.[gG][gG][uU][fF]) ;;
*/*) [ -e "${model%%/*}" ] || source=-hf ;;
esac

# Tokenizing nothing fetches the default model, which tells a failed download from a failed run.
if [ -z "${TAMIS_RUN_MODEL:-}" ] && ! "$tamis" tokenize -hf "$model" </dev/null >/dev/null; then
    cat >&2 <<END

The model could not be fetched. With no network, pass a GGUF file or a Hugging Face folder that you have:
    make run MODEL=path/to/model.gguf PROMPT="Once upon a time"
Timing a model of random weights instead:

END
    exec "$tamis" bench --synthetic llama-1b:q4_k_m -p 32 -n 32 -r 2
fi
exec "$tamis" run "$source" "$model" -p "$prompt" -n 128
