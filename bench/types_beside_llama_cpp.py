#!/usr/bin/env python3
"""Time one token's product with a matrix of each weight type, in tamis and in your own llama.cpp's libraries.

Both sides round the input, and take turns over 400 MiB of copies of a random matrix, so that none is in a
cache. On a GPU both replay a graph of many products. On the CPU both use every processor that this process
may run on, so choose them with taskset; llama.cpp gets its repacked layout where that is quicker.
A type whose product llama.cpp lacks, or gets wrong, says so in its row and is left out of the mean.
"""

import argparse
import ctypes
import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

TYPES = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0", "TQ2_0"]
TYPES += ["MXFP4", "NVFP4"]
TARGETS = {"cpu": 0.9, "cuda": 1.3}  # for the geometric mean over those
ROTATED_BYTES, MAX_COPIES, POOL_BLOCKS = 400 << 20, 128, 2003  # as in bench_matmul
WARM_UP_RUNS, TIMED_RUNS = 3, 7

Pointer, Size, Int, I64 = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int64
Floats = NDArray[np.float32]
LOG_LEVEL_ERROR = 4


class PeerError(Exception):
    """llama.cpp has no time to compare with. The message goes in the type's row."""


def log_errors_only(level: int, text: bytes, _: int | None) -> None:
    if level == LOG_LEVEL_ERROR:
        sys.stderr.write(text.decode(errors="replace"))


class Pool(ctypes.Structure):
    _fields_ = (("bytes", Size), ("memory", Pointer), ("no_alloc", ctypes.c_bool))


class Ggml:
    def __init__(self, folder: Path, device: str) -> None:
        self.library = ctypes.CDLL(str(folder / "libggml.so"), ctypes.RTLD_GLOBAL)
        self.log = ctypes.CFUNCTYPE(None, Int, ctypes.c_char_p, Pointer)(log_errors_only)
        self.call("log_set", self.log, None)
        self.call("backend_load_all_from_path", bytes(folder))
        self.device = self.call("backend_dev_by_type", int(device == "cuda"))
        if not self.device:
            sys.exit(f"the llama.cpp in {folder} has no {device} device")
        self.backend = self.call("backend_dev_init", self.device, None)
        self.on_cpu = device == "cpu"
        self.layouts = [self.call("backend_dev_buffer_type", self.device)]
        if self.on_cpu:
            set_threads = ctypes.CFUNCTYPE(None, Pointer, Int)(self.address("set_n_threads"))
            set_threads(self.backend, len(os.sched_getaffinity(0)))
            others = ctypes.CFUNCTYPE(ctypes.POINTER(Pointer), Pointer)(self.address("dev_get_extra_bufts"))
            listed = others(self.device)
            while layout := listed[len(self.layouts) - 1]:
                self.layouts.append(Pointer(layout))

    def call(self, name: str, *arguments: Any, gives: Any = Pointer) -> Any:
        function = getattr(self.library, f"ggml_{name}")
        function.restype = gives
        result = function(*arguments)
        return Pointer(result) if gives is Pointer else result

    def address(self, name: str) -> Any:
        registry = self.call("backend_dev_backend_reg", self.device)
        return self.call("backend_reg_get_proc_address", registry, f"ggml_backend_{name}".encode()).value

    def number_of(self, name: str) -> int:
        for number in range(64):
            if self.call("type_name", number, gives=ctypes.c_char_p).decode().upper() == name:
                return number
        raise PeerError("lacks the type")

    def random_matrix(self, name: str, rows: int, columns: int) -> tuple[NDArray[np.uint8], Floats]:
        """Random bytes that give weights of a plausible size, and the weights of the first row."""
        number = self.number_of(name)
        weights, size = self.call("blck_size", number, gives=I64), self.call("type_size", number, gives=Size)
        blocks = np.random.default_rng(number).integers(0, 256, (64 * POOL_BLOCKS, size), np.uint8)
        if name == "NVFP4":  # its scales are unsigned, and llama.cpp's devices disagree on a set top bit
            blocks[:, :4] &= 0x7F
        floats = np.empty((len(blocks), weights), np.float32)
        decode = getattr(self.library, f"dequantize_row_{name.lower().replace('_k', '_K')}")
        decode(Pointer(blocks.ctypes.data), Pointer(floats.ctypes.data), I64(floats.size))
        largest = np.abs(floats).max(axis=1)
        pool = np.flatnonzero((largest > 0.1) & (largest < 30))[:POOL_BLOCKS]
        chosen = np.resize(pool, rows * columns // weights)
        return blocks[chosen], floats[chosen[: columns // weights]].ravel()

    def time_in_layout(
        self, layout: ctypes.c_void_p, name: str, rows: int, columns: int, matrix: Any
    ) -> float:
        """Seconds, or infinity if that layout cannot hold the type or its product cannot run."""
        blocks, first_row = matrix
        copies = min(math.ceil(ROTATED_BYTES / blocks.nbytes), MAX_COPIES)
        calls = copies * (1 if self.on_cpu else 4)
        held, work = (self.call("init", Pool(16 << 20, None, True)) for _ in range(2))
        shape = (self.number_of(name), I64(columns), I64(rows))
        matrices = [self.call("new_tensor_2d", held, *shape) for _ in range(copies)]
        token = self.call("new_tensor_1d", work, 0, I64(columns))
        products = [self.call("mul_mat", work, matrices[i % copies], token) for i in range(calls)]
        buffers = [
            self.call("backend_alloc_ctx_tensors_from_buft", held, layout),
            self.call("backend_alloc_ctx_tensors", work, self.backend),
        ]
        try:
            if not all(buffers):
                sys.exit("llama.cpp is out of memory")
            if not self.call("backend_dev_supports_op", self.device, products[0], gives=ctypes.c_bool):
                return math.inf
            self.call("backend_buffer_set_usage", buffers[0], 1)  # weights
            values = np.random.default_rng(0).standard_normal(columns, np.float32)
            for tensor, array in [(token, values), *((each, blocks) for each in matrices)]:
                self.call(
                    "backend_tensor_set", tensor, Pointer(array.ctypes.data), Size(0), Size(array.nbytes)
                )
            seconds = self.time_products(work, products)
            first = ctypes.c_float()
            self.call("backend_tensor_get", products[-1], ctypes.byref(first), Size(0), Size(4))
            # Inputs rounded to 8 bits cost under 0.01 of the row's norm, and a wrong product about 1.
            if not abs(first.value - first_row @ values) < 0.1 * np.linalg.norm(first_row):
                raise PeerError(f"is wrong: it gives {first.value:.4g} for {first_row @ values:.4g}")
            return seconds
        finally:
            for buffer, context in zip(buffers, (held, work), strict=True):
                self.call("backend_buffer_free", buffer)
                self.call("free", context)

    def time_products(self, work: ctypes.c_void_p, products: list[ctypes.c_void_p]) -> float:
        graph = self.call("new_graph", work)
        for product in products:
            self.call("build_forward_expand", graph, product)
        seconds = []
        for _ in range(WARM_UP_RUNS + TIMED_RUNS):
            start = time.perf_counter()
            if self.call("backend_graph_compute", self.backend, graph, gives=Int):
                raise PeerError("failed")
            seconds.append((time.perf_counter() - start) / len(products))
        return statistics.median(seconds[WARM_UP_RUNS:])

    def time(self, name: str, rows: int, columns: int) -> float:
        matrix = self.random_matrix(name, rows, columns)
        seconds = min(self.time_in_layout(layout, name, rows, columns, matrix) for layout in self.layouts)
        if math.isinf(seconds):
            raise PeerError("cannot run it")
        return seconds


def time_tamis(options: argparse.Namespace) -> dict[str, float]:
    """Seconds, by type. The program fails if a product is wrong."""
    shape = f"shape={options.rows}x{options.columns}"
    command = [options.bench_matmul, options.device, shape, "tokens=1", *options.types]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode:
        sys.exit(f"{options.bench_matmul} failed:\n{run.stdout}{run.stderr}")
    table = [line.split() for line in run.stdout.splitlines()]
    return {row[0]: float(row[6]) * 1e-6 for row in table if row and row[0] in options.types}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", type=Path, help="the folder of llama.cpp's libggml.so")
    parser.add_argument("--device", choices=TARGETS, default="cpu")
    parser.add_argument("--types", nargs="+", type=str.upper, default=TYPES)
    parser.add_argument("--rows", type=int, default=14336)
    parser.add_argument("--columns", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=1, help="turns of each side, of which its best counts")
    parser.add_argument(
        "--bench-matmul", default=Path(__file__).resolve().parents[1] / "build/bench/bench_matmul"
    )
    options = parser.parse_args()
    ggml = Ggml(options.libraries.resolve(), options.device)
    ours, theirs = (dict.fromkeys(options.types, math.inf) for _ in range(2))
    faults: dict[str, PeerError] = {}
    for _ in range(options.rounds):
        for name, seconds in time_tamis(options).items():
            ours[name] = min(ours[name], seconds)
            try:
                theirs[name] = min(theirs[name], ggml.time(name, options.rows, options.columns))
            except PeerError as fault:
                faults[name] = fault
    print(f"one token times {options.rows} x {options.columns}\ntype      tamis us  llama.cpp us  ratio")
    ratios = {name: theirs[name] / ours[name] for name in ours if name not in faults}
    for name in options.types:
        peer = (
            f"{theirs[name] * 1e6:13.1f} {ratios[name]:6.2f}"
            if name in ratios
            else f" llama.cpp {faults[name]}"
        )
        print(f"{name:8} {ours[name] * 1e6:9.1f} {peer}")
    if ratios:
        mean = statistics.geometric_mean(ratios.values())
        print(f"geometric mean of {len(ratios)}: {mean:.2f} (target {TARGETS[options.device]})")


if __name__ == "__main__":
    main()
