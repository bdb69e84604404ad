#!/bin/sh
# Configures a build for 64-bit Arm, without CUDA or the command, whose programs qemu-aarch64 can run.
# The Arm libraries are unpacked into build-aarch64/root, so apt's sources must serve arm64, as Debian's do.
# usage: build-aarch64.sh FOLDER [CMAKE OPTION...]
set -eu
cd "$(dirname "$0")/.."

scripts/install-packages.sh build aarch64
root=$PWD/build-aarch64/root
if [ ! -e "$root/usr/lib/aarch64-linux-gnu/pkgconfig/libutf8proc.pc" ]; then
    mkdir -p "$root/apt/partial"
    (
        cd "$root/apt"
        # With lists of its own, apt leaves this machine's architectures and packages as they are.
        set -- -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::Lists="$PWD" \
            -o Dir::State::Status=/dev/null -o Dir::Cache="$PWD" -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)"
        apt-get "$@" update
        packages="libcmocka-dev libjson-c-dev libpcre2-dev libutf8proc-dev"
        apt-get "$@" download $packages \
            $(apt-cache "$@" depends --important $packages | grep -Eo 'lib(cmocka|json-c|pcre2-8-|utf8proc)[0-9]+')
        for package in *.deb; do dpkg-deb --extract "$package" "$root"; done
    ) >&2
    rm -r "$root/apt"
fi
folder=$1
shift
scripts/build.sh --configure-only "$folder" --toolchain "$PWD/cmake/aarch64-toolchain.cmake" \
    -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON -DTAMIS_CUDA=OFF -DTAMIS_COMMAND=OFF -DTAMIS_INSTALL=OFF -DTAMIS_TESTS=ON "$@"
