# Completion of tamis for fish.
function __tamis_suggest
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l current (commandline --current-token --cut-at-cursor)
    set -l found (command $words[1] completion --suggest -- $words[2..] "$current" 2>/dev/null)
    set -q found[1]; and printf '%s\n' $found
end
complete --command tamis --condition '__tamis_suggest >/dev/null' --no-files --arguments '(__tamis_suggest)'
