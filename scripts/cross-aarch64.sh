#!/bin/sh
# Cross-compiles the library for 64-bit Arm, without CUDA, and tests its kernels and a tiny model under qemu.
# Emulated arithmetic is slow, so only short cases run.
set -euf
cd "$(dirname "$0")/.."

folder=build-aarch64
scripts/build-aarch64.sh $folder -DCMAKE_C_FLAGS_RELEASE=-O0 -DCMAKE_C_COMPILER_LAUNCHER= -DTAMIS_WERROR=ON
cmake --build $folder --target tamis test_linear test_cpu_linear test_attention test_attention_company >&2

frozen=tests/consumers/frozen-0.1
libraries=$PWD/$folder/root/usr/lib/aarch64-linux-gnu
aarch64-linux-gnu-gcc -std=c11 -I$frozen $frozen/client.c -o $folder/client -L$folder -ltamis -lm \
    -Wl,-rpath,"$PWD/$folder:$libraries"

# A pattern that names no case fails.
run() {
    program=$1
    shift
    qemu-aarch64 $folder/tests/"$program" "$@" >$folder/test.log 2>&1 && grep 'PASSED  ] [1-9]' $folder/test.log && return
    cat $folder/test.log
    return 1
}

# On a processor with the dot-product instructions. A test that finds no NEON path exits as skipped, which fails here.
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu QEMU_CPU=neoverse-n1
run test_linear simd 'small*'
run test_linear simd activations_scales_and_factors
run test_cpu_linear 'small*'
run test_cpu_linear 'extreme*'
for cases in small_batches 'small_mixed*' 'small_windows*' 'small_wide*' '*quantized_cache*' '*held_nan' 'sinks_far*'; do
    run test_attention simd "$cases"
done
run test_attention_company simd 'a_few_rows*'
# The second processor lacks them, so the portable kernels must be chosen.
for QEMU_CPU in neoverse-n1 cortex-a72; do
    qemu-aarch64 $folder/client $frozen/alphabet.gguf $folder/converted.gguf
done

# The command is only compiled, with this machine's headers. They come last, since libcurl's folder also holds its C
# library's.
last=$(pkg-config --cflags-only-I libcurl libcrypto json-c libutf8proc | sed -E 's/(^| )-I/ -idirafter /g')
aarch64-linux-gnu-gcc -fsyntax-only -std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -Iinclude -Isrc -Icli $last \
    $(find cli src/hub -name "*.c" -not -path "*/mpisort/*")
