"""Builds of the last commit, without CUDA, by FetchContent and by pip.

Each compiles the library again, so pytest takes this file only by name, as `make test-packaging` gives it.
"""

import os
import re
import sys
import zipfile

import pytest
from conftest import ROOT
from install_support import ALPHABET_AFTER_ABC, needed, run
from server_support import Server

COMMIT = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
URL = ROOT.as_uri()
CMAKE_FLAGS = "-DTAMIS_CUDA=OFF " + os.environ.get("CMAKE_FLAGS", "")


def fetch_and_build(folder, *options):
    """It is the build that is under test, so a build type with no flags spares the optimiser's time."""
    options = [
        f"-DTAMIS_URL={URL}",
        f"-DTAMIS_COMMIT={COMMIT}",
        "-DTAMIS_CUDA=OFF",
        "-DTAMIS_WERROR=ON",
        "-DCMAKE_BUILD_TYPE=None",
        *options,
    ]
    cache = {"CCACHE_BASEDIR": folder}
    run("cmake", "-G", "Ninja", "-S", ROOT / "tests/consumers/fetched", "-B", folder, *options, env=cache)
    run("cmake", "--build", folder, env=cache)
    for name in ("with_tamis", "with_static"):
        assert run(folder / name) == "1 2 3\n"

    built = folder / "_deps/tamis-build"
    assert not any((built / name).exists() for name in ("tamis", "cli", "tests", "examples", "python"))
    run("cmake", "--install", folder, "--prefix", folder / "prefix")
    assert not (folder / "prefix").exists()
    return built


def test_fetchcontent_runs_a_model(alphabet, tmp_path):
    fetch_and_build(tmp_path)
    for name in ("generate_with_tamis", "generate_with_static"):
        assert run(tmp_path / name, alphabet, "abc") == ALPHABET_AFTER_ABC


def test_fetchcontent_of_the_kernels_needs_no_other_library(tmp_path):
    absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("PkgConfig", "MPI", "Python")]
    built = fetch_and_build(tmp_path, "-DTAMIS_MODELS=OFF", *absent)
    others = re.compile(
        r"json-c|pcre2|utf8proc|curl|libedit|libcrypto|cmocka|libmpi|/openmpi/", re.IGNORECASE
    )
    for binary in (built / "libtamis.so", tmp_path / "with_static"):
        assert not others.search(" ".join(needed(binary)))
    headers = run("ninja", "-C", tmp_path, "-t", "deps")
    assert "/stdint.h" in headers
    assert not others.search(headers)


GENERATE = """
import sys, tamis
assert tamis.__file__.startswith(sys.prefix)
print("".join(tamis.Model(sys.argv[1]).generate("abc", temperature=0)))
"""


def building_in(folder):
    """With the same compiler, and the build folder inside the source, ccache can reuse an earlier build."""
    return {"CCACHE_BASEDIR": folder, "CC": os.environ.get("CC", "cc"), "TMPDIR": folder}


@pytest.fixture
def pip(tmp_path):
    """Runs pip for a new environment, in tmp_path/venv."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    environment = building_in(tmp_path) | {"SKBUILD_BUILD_DIR": "build", "CMAKE_ARGS": CMAKE_FLAGS}
    command = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"]
    return lambda *words: run(*command, *words, env=environment, cwd=tmp_path)


def assert_runs_a_model(folder, alphabet):
    """From Python and with the command, from a file and from the Hugging Face folder that holds it."""
    programs, options = folder / "venv/bin", {"cwd": folder, "env": {"TAMIS_CACHE": folder / "cache"}}
    for model in (alphabet, alphabet.parent):
        assert run(programs / "python", "-c", GENERATE, model, **options) == ALPHABET_AFTER_ABC
        assert (
            run(programs / "tamis", "run", model, "-p", "abc", "--temp", 0, **options) + "\n"
            == ALPHABET_AFTER_ABC
        )
    with Server(programs / "tamis", alphabet) as server:
        assert server.complete("abc", temperature=0)["choices"][0]["text"] + "\n" == ALPHABET_AFTER_ABC


# Those of manylinux's libraries that tamis and its dependencies use.
ON_EVERY_SYSTEM = re.compile(r"lib(c|m|dl|rt|pthread|resolv|z|gcc_s|stdc\+\+)\.so\.\d")


def test_the_wheel_runs_a_model_with_its_own_libraries(pip, alphabet, tmp_path):
    run("git", "clone", "--quiet", URL, tmp_path / "source")
    environment = building_in(tmp_path) | {"CMAKE_FLAGS": CMAKE_FLAGS, "PYTHON": sys.executable}
    run("make", "wheel", cwd=tmp_path / "source", env=environment)
    (wheel,) = (tmp_path / "source").rename(tmp_path / "gone").glob("build-wheel/tamis-*-manylinux_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "tamis/py.typed" in archive.namelist()
        assert all(
            name.startswith(("tamis/", "tamis-", "tamis.libs/", "_tamis")) for name in archive.namelist()
        )
        assert any("/licenses/libmicrohttpd" in name for name in archive.namelist())
    pip("install", "--no-compile", wheel)
    assert_runs_a_model(tmp_path, alphabet)

    (package,) = tmp_path.glob("venv/lib/*/site-packages/tamis")
    for binary in (package / "bin/tamis", package / "_native.abi3.so", package / "_hub.abi3.so"):
        found = re.findall(r"(\S+) => (\S+)", run("ldd", binary))
        outside = [name for name, path in found if not path.startswith(str(package.parent))]
        assert outside
        assert [name for name in outside if not ON_EVERY_SYSTEM.fullmatch(name)] == []


def test_pip_installs_from_a_git_url(pip, alphabet, tmp_path):
    pip("install", "--no-compile", f"git+{URL}@{COMMIT}")
    assert_runs_a_model(tmp_path, alphabet)
