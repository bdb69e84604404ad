#!/usr/bin/env python3
"""Counts the instructions that products and attention execute on 64-bit Arm, under qemu. It takes no times.

It compares the NEON kernels with the portable ones, which GCC also vectorises.
"""

import argparse
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TARGET = 1 / 5


def build() -> Path:
    folder = ROOT / "build-aarch64/counted"
    subprocess.run([ROOT / "scripts/build-aarch64.sh", folder, "-DTAMIS_MODELS=OFF"], check=True)
    subprocess.run(["cmake", "--build", folder, "--target", "marked_steps"], check=True, stdout=2)
    return folder / "bench/marked_steps"


def marked_counts(log: Iterable[bytes]) -> list[int]:
    """The log lists a block's instructions when it is translated, and names it whenever it runs."""
    lengths: dict[bytes, int] = {}
    marks = []
    listed = total = 0
    for line in log:
        if line.startswith(b"Trace"):
            if listed:
                lengths[line], listed = listed, 0
            total += lengths[line]
            if line.endswith(b" mark\n"):
                marks.append(total)
        elif line.startswith(b"0x"):
            listed += 1
    return [end - start for start, end in zip(marks[::2], marks[1::2], strict=True)]


def count(program: Path, instruction_set: str) -> dict[str, int]:
    command = [
        "qemu-aarch64",
        "-cpu",
        "neoverse-n1",
        "-d",
        "in_asm,exec,nochain",
        str(program),
        instruction_set,
    ]
    # A second thread, even an idle one, would mix its lines into the log.
    environment = os.environ | {
        "QEMU_LD_PREFIX": "/usr/aarch64-linux-gnu",
        "LD_BIND_NOW": "1",
        "OMP_NUM_THREADS": "1",
    }
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as qemu:
        assert qemu.stdout
        assert qemu.stderr
        counts = marked_counts(qemu.stderr)
        names = qemu.stdout.read().decode().splitlines()[1:]
    if qemu.returncode or not counts:
        raise SystemExit(f"{' '.join(command)} failed")
    return dict(zip(names, counts, strict=True))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    program = build()
    neon, portable = count(program, "neon"), count(program, "portable")
    print(f"{'instructions':36}{'NEON':>12}{'portable':>12}{'share':>7}")
    for name, own in neon.items():
        print(f"{name:36}{own:12,}{portable[name]:12,}{own / portable[name]:7.2f}")
    met = sum(own <= TARGET * portable[name] for name, own in neon.items())
    print(f"{met} of {len(neon)} meet the target, a share of {TARGET}")


if __name__ == "__main__":
    main()
