#!/bin/sh
# Checks the layout of all C, CUDA and Python, and lints C and Python. With --fix it only lays them out.
set -eu
cd "$(dirname "$0")/.."

files() {
    git ls-files --cached --others --exclude-standard --deduplicate -- "$@" | while read -r file; do
        [ ! -e "$file" ] || echo "$file"
    done
}

scripts/install-packages.sh build test lint
python=$(scripts/python.sh)
sources=$(files '*.c' '*.h' '*.cu' '*.cuh')
: "${sources:?no sources were found; lint needs a git checkout}"

if [ "${1:-}" = --fix ]; then
    clang-format -i $sources
    "$python" -m ruff check --select I --fix
    exec "$python" -m ruff format
fi

status=0
clang-format --dry-run --Werror $sources || status=1
"$python" -m ruff check || status=1
"$python" -m ruff format --check || status=1
python_sources=$(files '*.py' ':!tests')
[ -z "$python_sources" ] || "$python" -m mypy $python_sources || status=1

scripts/build.sh --configure-only build-lint -DTAMIS_TESTS=ON -DTAMIS_PYTHON=ON \
    -DPython_EXECUTABLE="$(command -v "$python")"
# The programs in tests/consumers are built only by their tests. codebooks.c is only tables, and takes a minute.
c_sources=$(files '*.c' ':!tests/consumers' ':!src/format/codebooks.c' ':!*_neon.c')
if ! grep -q '_cuda\.c"' build-lint/compile_commands.json; then
    echo "SKIPPED: clang-tidy on what uses CUDA, since this build has none"
    c_sources=$(echo "$c_sources" | grep -Ev '_cuda\.c$|^examples/sample_graph\.c$')
fi
if ! grep -q '/bench_mpi\.c"' build-lint/compile_commands.json; then
    echo "SKIPPED: clang-tidy on what uses MPI, since this build has none"
    c_sources=$(echo "$c_sources" | grep -Ev '^(cli/mpisort/|tests/mpi/|bench/bench_mpi\.c$|examples/sort_mpi\.c$)')
fi
# Without carets the compiler does not count the warnings that are hidden in system headers.
# With __SCE__, Clang's immintrin.h declares only the instruction sets that a file is compiled for.
flags=$(printf ' --extra-arg=%s' -fno-caret-diagnostics -D__SCE__ ${LINT_FLAGS:-})
# Huge pages take a tenth off its time.
echo "$c_sources" | GLIBC_TUNABLES=glibc.malloc.hugetlb=1 xargs -P "$(nproc)" -n 4 clang-tidy --quiet -p build-lint $flags || status=1
if command -v aarch64-linux-gnu-gcc >/dev/null; then # for its C library's headers
    clang-tidy --quiet $flags $(files '*_neon.c') -- --target=aarch64-linux-gnu -march=armv8.2-a+dotprod+fp16 \
        -std=c11 -D_GNU_SOURCE -Iinclude -Isrc || status=1
else
    echo "SKIPPED: clang-tidy on the NEON kernels, since there is no cross compiler"
fi
exit $status
