#!/usr/bin/env python3
"""Quantize one GGUF file with tamis and with your own llama-quantize, and print the ratios of error and time.

Error is the sum of squared differences from the source. Time is the processor time of the whole command, in
user and system mode. It needs NumPy and the gguf package.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M", "Q6_K", "Q8_0"]


def processor_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr[-1000:]}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def squared_errors(*tensors: gguf.ReaderTensor) -> list[float]:
    """Of each tensor after the first, from the first."""
    exact, *others = (gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors)
    return [float(np.square(exact - other).sum(dtype=np.float64)) for other in others]


def tensors_of(path: str) -> dict[str, gguf.ReaderTensor]:
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def compare(
    options: argparse.Namespace, source: dict[str, gguf.ReaderTensor], name: str, folder: str
) -> None:
    our_path, their_path, threads = f"{folder}/tamis.gguf", f"{folder}/llama.gguf", str(options.threads)
    tamis = [options.tamis, "quantize", options.model, our_path, name, "-t", threads]
    llama_cpp = [options.llama_quantize, "--allow-requantize", options.model, their_path, name, threads]
    rounds = [(processor_seconds(tamis), processor_seconds(llama_cpp)) for _ in range(options.rounds)]
    our_time, their_time = np.min(rounds, axis=0)
    ours, theirs = tensors_of(our_path), tensors_of(their_path)
    differing = sum(ours[key].tensor_type != theirs[key].tensor_type for key in source)
    errors = np.array([squared_errors(source[key], ours[key], theirs[key]) for key in source])
    lossy = errors[errors[:, 1] > 0]
    error = "llama.cpp's is 0"
    if len(lossy):
        worst = max(lossy[:, 0] / lossy[:, 1])
        error = f"{errors[:, 0].sum() / errors[:, 1].sum():.3f} (worst tensor {worst:.3f})"
    print(
        f"{name}: error {error}, time {our_time / their_time:.2f} ({our_time:.2f} s to {their_time:.2f} s), "
        f"{differing} tensors of another type",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_quantize", help="the path of llama-quantize")
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="the least time counts")
    parser.add_argument("--tamis", default=str(Path(__file__).resolve().parents[1] / "build" / "tamis"))
    options = parser.parse_args()
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be positive")

    source = tensors_of(options.model)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.types:
            compare(options, source, name, folder)


if __name__ == "__main__":
    main()
