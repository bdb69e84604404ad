#!/bin/sh
# Installs the Debian or Ubuntu packages that this machine lacks, and says which. It never installs CUDA.
# usage: install-packages.sh build|test|server|shells|rust|bench|lint|fuzz|mpi|package|aarch64|ccache...
set -eu

missing=
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

for purpose; do
    case $purpose in
    build)
        need build-essential sh -c 'command -v "${CC:-cc}" && command -v c++ && command -v make'
        need cmake command -v cmake
        need ninja-build command -v ninja
        need pkg-config command -v pkg-config
        need libjson-c-dev pkg-config --exists json-c
        need libpcre2-dev pkg-config --exists libpcre2-8
        need libutf8proc-dev pkg-config --exists libutf8proc
        need libcurl4-openssl-dev pkg-config --exists libcurl
        need libssl-dev pkg-config --exists libcrypto
        need libmicrohttpd-dev pkg-config --exists libmicrohttpd
        need libedit-dev pkg-config --exists libedit
        need ca-certificates grep -Rq "BEGIN CERTIFICATE" /etc/ssl/certs
        ;;
    test)
        need libcmocka-dev pkg-config --exists cmocka
        [ -n "${PYTHON:-}" ] || need python3-venv python3 -c 'import ensurepip'
        [ -n "${PYTHON:-}" ] || need python3-dev python3-config --includes
        ;;
    server)
        need chromium command -v chromium
        need fonts-dejavu-core test -d /usr/share/fonts/truetype
        need nginx-light env PATH="$PATH:/usr/sbin" nginx -v
        ;;
    shells)
        need zsh command -v zsh
        need fish command -v fish
        ;;
    rust)
        need cargo cargo --version
        ;;
    bench)
        need time env time --format=%M true
        ;;
    lint)
        need clang-format command -v clang-format
        need clang-tidy command -v clang-tidy
        need git command -v git
        ;;
    fuzz)
        need clang command -v clang
        need libclang-rt-dev sh -c 'ls "$(clang -print-runtime-dir)"/libclang_rt.fuzzer*'
        ;;
    mpi)
        need openmpi-bin command -v mpirun
        need libopenmpi-dev sh -c 'echo "#include <mpi.h>" | mpicc -E -x c -'
        ;;
    package)
        need dpkg-dev command -v dpkg-shlibdeps
        need file command -v file
        ;;
    aarch64)
        need gcc-aarch64-linux-gnu command -v aarch64-linux-gnu-gcc
        need qemu-user command -v qemu-aarch64
        need libc6-dev-arm64-cross sh -c 'echo "#include <stdio.h>" | aarch64-linux-gnu-gcc -E -x c -'
        ;;
    ccache)
        need ccache command -v ccache
        ;;
    *)
        echo "usage: $0 build|test|server|shells|rust|bench|lint|fuzz|mpi|package|aarch64|ccache..." >&2
        exit 2
        ;;
    esac
done
[ -n "$missing" ] || exit 0

as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
echo "Installing missing packages with ${as_root:+sudo }apt-get:$missing" >&2
# A stale list may still serve, and what follows may not need the package, so neither failure ends the build.
$as_root apt-get update -qq -o Acquire::Retries=0 >&2 || true
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >&2 ||
    echo "Could not install them. Going on; if that fails, install these or their equivalents:$missing" >&2
