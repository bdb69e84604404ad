#!/bin/sh
# Configures and builds. It configures every time, so that an nvcc installed since is found.
# usage: build.sh [--configure-only] FOLDER [CMAKE OPTION...], with more options in $CMAKE_FLAGS
set -eu
cd -P "$(dirname "$0")/.."

compile=true
if [ "$1" = --configure-only ]; then
    compile=false
    shift
fi
folder=$1
shift

scripts/install-packages.sh build
# CMake refuses a cache that was made before the tree was moved or copied.
if ! grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$PWD" "$folder/CMakeCache.txt"; then
    rm -rf "$folder/CMakeCache.txt" "$folder/CMakeFiles"
fi
# Unoptimised kernels last only as long as they are asked for.
CMAKE_GENERATOR=Ninja cmake -S . -B "$folder" --log-level=NOTICE -DTAMIS_CUDA_QUICK=OFF "$@" ${CMAKE_FLAGS:-} >&2
if $compile; then
    cmake --build "$folder" >&2
fi
