"""The Rust crates: their declarations are the headers', and their tests and example pass."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from conftest import BUILD, ROOT


def cargo(*arguments, **variables):
    if not shutil.which("cargo"):
        pytest.skip("cargo is absent: scripts/install-packages.sh rust")
    folders = {"CARGO_TARGET_DIR": BUILD / "rust", "TAMIS_LIB_DIR": BUILD, "LD_LIBRARY_PATH": BUILD}
    environment = (
        os.environ | folders | {"CARGO_PROFILE_DEV_DEBUG": "0", "CARGO_INCREMENTAL": "0"} | variables
    )
    command = ["cargo", "--frozen", "--quiet", *arguments]
    return subprocess.run(
        command, cwd=ROOT / "rust", env=environment, capture_output=True, text=True, check=False
    )


def test_the_declarations_are_those_of_the_headers():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts/rust_bindings.py"], text=True)
    saved = (ROOT / "rust/tamis-sys/src/bindings.rs").read_text()
    assert saved == generated, "run scripts/interface.py --record"


def test_the_safe_crate(library, device):
    result = cargo("test", "--test", "operations", TAMIS_TEST_DEVICE=device)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "running 0 tests" not in result.stdout


def test_the_example(library, alphabet):
    result = cargo("run", "--example", "similar_tokens", alphabet, "97")
    assert result.returncode == 0, result.stderr
    lines = dict(line.split(": ") for line in result.stdout.splitlines()[1:])
    assert json.loads(lines["largest products"])[0] == int(lines["drawn"]) == 97
    result = cargo("run", "--example", "similar_tokens", ROOT / "LICENSE", "0")
    assert (result.returncode, "GGUF" in result.stderr) == (1, True)
