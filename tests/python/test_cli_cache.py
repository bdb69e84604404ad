"""-m FOLDER, and where the cache lies."""

import os

import pytest
from cli_support import alphabet_files, assert_error, files_under, output_of, write_folder


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "my model", alphabet_files())


@pytest.fixture
def run(tamis, tmp_path):
    cache = {"TAMIS_CACHE": tmp_path / "cache"}
    return lambda model: tamis("run", model, "-p", "m", "-n", 3, "--device", "cpu", env=cache, cwd=tmp_path)


def test_a_folder_is_converted_once_under_any_name(run, folder, tmp_path):
    assert b"converted to F16" in run(folder).stderr
    (tmp_path / "link").symlink_to(folder)
    (folder / "notes.txt").write_text("no part of the model")
    for name in ("my model", "./my model/", "link"):
        result = run(name)
        assert output_of(result) == b"nop"
        assert b"converted" not in result.stderr
    assert len(files_under(tmp_path / "cache")) == 1


def test_a_changed_folder_is_converted_again(run, folder, tmp_path):
    assert output_of(run(folder)) == b"nop"
    weights = folder / "model.safetensors"
    before = weights.stat()
    weights.write_bytes(alphabet_files(follow=lambda token: max(token - 1, 0))[weights.name])
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert output_of(run(folder)) == b"lkj"
    assert len(files_under(tmp_path / "cache")) == 1


@pytest.mark.parametrize(
    ("variables", "root"),
    [
        (("own", "xdg", "home"), "own"),
        (("", "xdg", "home"), "xdg/tamis"),
        ((None, None, "home"), "home/.cache/tamis"),
    ],
)
def test_where_the_cache_lies(tamis, folder, tmp_path, variables, root):
    values = [value and tmp_path / value for value in variables]
    environment = dict(zip(("TAMIS_CACHE", "XDG_CACHE_HOME", "HOME"), values, strict=True)) | {
        "HF_HOME": None
    }
    output_of(tamis("tokenize", folder, env=environment))
    assert len(list((tmp_path / root / "folders").glob("my model-*/*.gguf"))) == 1


def test_nowhere_for_the_cache(tamis, folder):
    environment = dict.fromkeys(("TAMIS_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME"))
    assert_error(tamis("tokenize", folder, env=environment), "TAMIS_CACHE")
