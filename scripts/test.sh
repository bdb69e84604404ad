#!/bin/sh
# Builds, then runs the C tests and the Python tests. Both list what they skipped.
# usage: test.sh FOLDER [CMAKE OPTION...]
set -eu
cd "$(dirname "$0")/.."

scripts/install-packages.sh build test package
# By itself, so that the rest is installed even where MPI cannot be.
scripts/install-packages.sh mpi
python=$(scripts/python.sh)
# The large references download while the compiler works.
scripts/python.sh references >/dev/null &
if ! "$python" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null; then
    echo "SKIPPED: the Python package, since $python has no headers"
    set -- "$@" -DTAMIS_PYTHON=OFF
fi
has_gpu=true
nvidia-smi >/dev/null 2>&1 || has_gpu=false
# Kernels that nothing will run need only compile and link, and optimising them takes several times as long.
if ! $has_gpu && ! grep -qsx TAMIS_CUDA_QUICK:BOOL=OFF "$1/CMakeCache.txt"; then
    set -- "$@" -DTAMIS_CUDA_QUICK=ON
fi
status=0
scripts/build.sh "$@" -DTAMIS_TESTS=ON -DPython_EXECUTABLE="$(command -v "$python")" --no-warn-unused-cli || status=1
wait
[ $status = 0 ] || exit $status

# Python's tests keep one core busy, so the C tests take the other. Some of those fill a GPU, and there they go first.
log=$1/ctest.log
c_tests() {
    # Huge pages and a heap that is kept spare the references most of their page faults.
    GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=1073741824 \
        ctest --test-dir "$@" --output-on-failure --no-tests=error ${CTEST_FLAGS:-}
}
if $has_gpu; then
    c_tests "$1" --parallel 2 || status=1
else
    c_tests "$1" >"$log" 2>&1 &
fi
if "$python" -c 'import pytest' 2>/dev/null; then
    TAMIS_BUILD=$1 "$python" -m pytest ${TAMIS_PYTHON_TESTS:-} || status=1
else
    echo "SKIPPED: all Python tests, since $python has no pytest"
fi
if ! $has_gpu; then
    wait $! || status=1
    cat "$log"
fi
# CTest lists programs that were skipped, but not cases within one that passed.
grep -h '^skipped' "$1/Testing/Temporary/LastTest.log" | sort | uniq -c
exit $status
