#compdef tamis
# Completion of tamis for zsh. It works as _tamis in $fpath, or sourced after compinit.
_tamis() {
    local -a found=(${(f)"$(${~words[1]} completion --suggest -- "${(@)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
    found=("${(@)found%$'\t'}")
    found=("${(@)found/$'\t'/:}")
    if (($#found)); then _describe tamis found; else _files; fi
}
if [[ $funcstack[1] == _tamis ]]; then _tamis; else compdef _tamis tamis; fi
