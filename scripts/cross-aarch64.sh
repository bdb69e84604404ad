#!/bin/sh
# Cross-compiles the library and the command for 64-bit Arm, without CUDA. Nothing that it builds is run.
# The headers of json-c, PCRE2, utf8proc, libedit, OpenSSL and libcurl suit any processor, so this machine's serve.
set -eu
cd "$(dirname "$0")/.."

scripts/install-packages.sh build aarch64
tools=aarch64-linux-gnu
folder=build-aarch64
scripts/build.sh --configure-only $folder -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=$tools-gcc -DPKG_CONFIG_EXECUTABLE="$(command -v pkg-config)" -DCMAKE_C_FLAGS_RELEASE=-O0 \
    -DCMAKE_SKIP_RPATH=ON -DTAMIS_CUDA=OFF -DTAMIS_COMMAND=OFF -DTAMIS_TESTS=OFF -DTAMIS_INSTALL=OFF -DTAMIS_WERROR=ON
cmake --build $folder --target tamis_static >&2

# Linking shows a call to code that only x86-64 has. The Arm builds of those libraries are absent, and excused.
absent=$($tools-nm --undefined-only $folder/libtamis.a | grep -Eo '\b(json_object|json_tokener|json_pointer|json_c|lh|pcre2|utf8proc)_\w+' |
    sed 's/^/-Wl,--ignore-unresolved-symbol=/')
$tools-gcc -shared -Wl,-z,defs $absent -o $folder/linked.so \
    -Wl,--whole-archive $folder/libtamis.a -Wl,--no-whole-archive -ldl -lm

# This machine's folders come last, since libcurl's also holds its C library's headers.
last=$(pkg-config --cflags-only-I libcurl libcrypto json-c libutf8proc | sed -E 's/(^| )-I/ -idirafter /g')
$tools-gcc -fsyntax-only -std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -Iinclude -Isrc -Icli $last \
    $(find cli src/hub -name "*.c" -not -path "*/mpisort/*")
