#!/bin/sh
# Prints the Python for tests and lint: $PYTHON as it stands, or else .venv's, after installing what it lacks.
# Offline it goes on, and prints python3 if .venv has no pytest.
# usage: python.sh [references], which adds PyTorch and transformers
set -eu
cd "$(dirname "$0")/.."

if [ -n "${PYTHON:-}" ]; then
    echo "$PYTHON"
    exit
fi

# Two targets may run at once, and only one may install.
exec 9<scripts/python.sh
flock 9

# uv unpacks PyTorch in half of pip's time.
pip_install() {
    .venv/bin/uv pip install --quiet --no-cache --python .venv/bin/python "$@" >&2
}

install_tools() {
    python3 -m venv .venv >&2 &&
        .venv/bin/python -m pip install --quiet --disable-pip-version-check --retries 1 "$(grep '^uv' "$1")" >&2 &&
        pip_install -r "$1"
}

# PyPI's torch brings gigabytes of CUDA that the tests never use, so PyTorch's CPU build is tried first.
install_references() {
    index=${TAMIS_TORCH_INDEX-https://download.pytorch.org/whl/cpu}
    if [ -z "$index" ] || ! pip_install --no-deps --index-url "$index" "$(grep '^torch' "$1")" 2>/dev/null; then
        echo "Taking torch from PyPI, which is a download of about 3 GB" >&2
    fi
    pip_install -r "$1"
}

# .venv keeps a copy of each list that it has installed.
ensure() {
    list=tests/python/requirements-$1.txt
    cmp -s "$list" ".venv/$1.txt" && return
    echo "Installing into .venv:" $(sed '/^#/d; s/[<>=].*//' "$list") >&2
    "install_$1" "$list" && cp "$list" ".venv/$1.txt"
}

if ! { ensure tools && { [ "${1:-}" != references ] || ensure references; }; }; then
    echo "Could not install them. Going on; tests that need them will be skipped." >&2
fi
if [ -x .venv/bin/pytest ]; then echo "$PWD/.venv/bin/python"; else echo python3; fi
