# Completion of tamis for bash. With no suggestion, bash completes a file's name.
_tamis() {
    mapfile -t COMPREPLY < <("${1/#\~\//$HOME/}" completion --suggest -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
    COMPREPLY=("${COMPREPLY[@]%%$'\t'*}")
}
complete -o default -F _tamis tamis
