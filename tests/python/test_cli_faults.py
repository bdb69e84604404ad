"""A full disk or a kill, in mid-write, leaves the old file or none, and the next run works."""

import contextlib
import math
import os
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest
from cli_support import assert_error, files_under, npy_bytes, output_of
from hub_support import ENTRY, PROMPT, REPOSITORY, serve

# 4 GiB of floats: far more than can be done before the signal comes.
SHAPE = (1 << 18, 4096)


def npy_header(shape):
    return npy_bytes(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}", b"")


def gguf_header(shape):
    name = b"matrix.weight"
    header = struct.pack("<4sIQQQ", b"GGUF", 3, 1, 0, len(name)) + name
    header += struct.pack("<IQQIQ", 2, *reversed(shape), 0, 0)
    return header + bytes(-len(header) % 32)


def write_zeros(path, header, shape):
    path.write_bytes(header(shape))
    os.truncate(path, path.stat().st_size + 4 * math.prod(shape))


def is_writing(process, folder):
    """Whether it has put data in a file there, which may have no name yet."""
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if link.readlink().parent == folder.resolve() and link.stat().st_size > 4096:
                return True
    return False


COMMANDS = pytest.mark.parametrize(
    ("header", "line"),
    [(gguf_header, "quantize in out/old Q8_0"), (npy_header, "sort in -o out/old")],
    ids=["quantize", "sort"],
)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/old").write_bytes(b"old")
    return tmp_path / "out/old"


@COMMANDS
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_keeps_the_old_file(tamis, tmp_path, old, header, line, number):
    arguments = [*line.split(), "--device", "cpu", "-t", "1"]
    write_zeros(tmp_path / "in", header, SHAPE)
    with subprocess.Popen([tamis.path, *arguments], cwd=tmp_path) as process:
        while process.poll() is None and not is_writing(process, old.parent):
            time.sleep(0.001)
        process.send_signal(number)
    write_zeros(tmp_path / "in", header, (2, 32))
    assert process.returncode == -number
    assert old.read_bytes() == b"old"
    # Where a file system has no unnamed files, the temporary one has a name.
    assert all(name == "old" or name.endswith(".part") for name in files_under(old.parent))
    output_of(tamis(*arguments, cwd=tmp_path))
    assert old.read_bytes().startswith(header(SHAPE)[:4])


@COMMANDS
def test_a_disk_that_fills_at_any_point(tamis, tmp_path, old, header, line):
    arguments = [*line.split(), "--device", "cpu"]
    write_zeros(tmp_path / "in", header, (64, 256))
    output_of(tamis(*arguments, cwd=tmp_path))
    whole = old.read_bytes()
    old.write_bytes(b"old")
    for size in (0, 40, len(whole) // 2, len(whole) - 1):
        result = tamis(*arguments, cwd=tmp_path, limit=f"fsize={size}")
        assert result.returncode == 1
        assert result.stderr.splitlines()[-1].startswith(b"tamis: out/old: cannot write")
        assert files_under(old.parent) == ["old"]
        assert old.read_bytes() == b"old"
    output_of(tamis(*arguments, cwd=tmp_path, limit=f"fsize={len(whole)}"))
    assert old.read_bytes() == whole


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.99999])
@pytest.mark.parametrize("name", ["model.safetensors", "tiny-F16.gguf"])
def test_a_disk_that_fills_during_a_download(tamis, tmp_path, alphabet, name, share):
    with serve(tamis, tmp_path) as hub:
        if name.endswith(".gguf"):
            hub.files = {name: alphabet.read_bytes()}
        room = int(share * len(hub.files[name]))
        result = tamis("run", "-hf", REPOSITORY, *PROMPT, env=hub.environment, limit=f"fsize={room}")
        assert_error(result, "cannot write", after_progress=True)
        assert not {"source", "gguf/F16"} & {
            str(Path(path).parent) for path in files_under(hub.cache / ENTRY)
        }
        assert output_of(hub.run()) == b"uvwxyz"
        kept = "gguf/F16/model.gguf" if name.endswith(".gguf") else f"source/{name}"
        assert (hub.cache / ENTRY / kept).read_bytes() == hub.files[name]


def test_messages_for_a_closed_stderr_stay_out_of_the_result(tamis, tmp_path):
    write_zeros(tmp_path / "in", npy_header, (2, 32))
    arguments = ["sort", "in", "--device", "cpu", "-o"]
    assert tamis(*arguments, "expected", cwd=tmp_path).stderr
    subprocess.run(["sh", "-c", '"$@" 2>&-', "sh", tamis.path, *arguments, "in"], cwd=tmp_path, check=True)
    assert (tmp_path / "in").read_bytes() == (tmp_path / "expected").read_bytes()
