#!/bin/sh
# Writes a manylinux wheel that holds the library, the command and the shared libraries that they need.
# It runs wherever glibc is as new as its name says, so build it on the oldest distribution that it should serve.
# usage: wheel.sh FOLDER, with CMake options in $CMAKE_FLAGS
set -eu
mkdir -p "$1"
folder=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."

scripts/install-packages.sh build test
python=$(scripts/python.sh)
PATH=$(dirname "$python"):$PATH # for patchelf
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

CMAKE_ARGS="-DTAMIS_CUDA_ARCHITECTURES=release ${CMAKE_FLAGS:-}" SKBUILD_BUILD_DIR=$folder \
    "$python" -m pip wheel --no-deps --wheel-dir "$work/plain" . >&2
"$python" -m auditwheel repair --zip-compression-level 0 --wheel-dir "$work/repaired" "$work"/plain/*.whl >&2
"$python" -m wheel unpack --dest "$work/unpacked" "$work"/repaired/*.whl >&2

# The bundled libraries' licences go with them. auditwheel has put a hash in each one's name.
licences=$(echo "$work"/unpacked/*/*.dist-info)/licenses
patterns=$(ls "$work"/unpacked/*/tamis.libs | sed -E 's|(.*)-[0-9a-f]{8}\.|*/\1.|')
set -f
if owners=$(dpkg-query --search $patterns); then
    for package in $(echo "$owners" | cut -d: -f1 | sort -u); do
        cp "/usr/share/doc/$package/copyright" "$licences/$package"
    done
    cp -RL /usr/share/common-licenses "$licences" # to which those refer
else
    echo "Not every bundled library is from a Debian package. Add their licences before you publish the wheel." >&2
fi
set +f
"$python" -m wheel pack --dest-dir "$folder" "$work"/unpacked/* >&2
