#!/bin/sh
# Runs the GPU tests' small cases under compute-sanitizer's memcheck and racecheck.
# usage: test-gpu-memory.sh FOLDER, of a build with tests
set -eu
cd "$(dirname "$0")/.."

build=$1
status=0
check() {
    TAMIS_REQUIRE_GPU=1 compute-sanitizer --tool "$1" --error-exitcode 1 \
        "$build/tests/$(basename "$2" .c)" cuda "$3" || status=1
}

for source in $(grep -lE '(cmocka_unit_test|RECORDED_TEST|VARIANTS)\(.*small' $(grep -l RUN_ON_BACKENDS tests/*/test_*.c)); do
    check memcheck "$source" '*small*'
    case $source in tests/kernels/*) check racecheck "$source" '*small*' ;; esac
done
# Racecheck is slow for each launch. These cases add the kernels that only models use.
check racecheck test_model_sequence 'test_small_generation*'
check racecheck test_model_batches '*small*'
exit $status
