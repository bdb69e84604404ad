#!/usr/bin/env python3
"""Time argsort and top-k on a GPU beside PyTorch and the toolkit's CUB, and check every result of ours.

Build the package and CUB's sorts first: cmake -B build -DTAMIS_PYTHON=ON && cmake --build build --target
tamis_python cub_sorts
"""

import argparse
import ctypes
import math
import statistics
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from binding import BUILD

import tamis
from tamis import _frameworks, _native

Call = Callable[[int], object]  # given a stream
ROTATED_BYTES = 120e6  # calls take turns over inputs, so that none is in L2
MAX_INPUTS = 256

# Rows and columns, and the microseconds of the best of CUB, llama.cpp and PyTorch of August 2026 on an H100.
ARGSORTS = [
    (1, 1024, 10.6), (1, 32000, 36.6), (1, 128256, 50.6), (1, 151552, 51.5),
    (32, 128256, 397), (256, 128256, 2116), (4096, 128, 31.3), (4096, 1024, 162), (1024, 8192, 557),
    (1, 1 << 20, 71.2), (1, 1 << 24, 597), (1, 1 << 28, 8450),
]  # fmt: skip
# Type, rows, columns and k; then the best of RAFT, CUB and FlashInfer on normal and on narrow data.
TOPKS = [
    ("float32", 1, 128256, 50, 12.5, 15.4), ("float32", 1, 128256, 1024, 14.8, 16.3),
    ("float32", 32, 128256, 50, 28.3, 33.1), ("float32", 256, 128256, 50, 96.6, 140),
    ("float32", 1, 1 << 20, 256, 19.5, 23.6), ("float32", 1, 1 << 24, 2048, 64.9, 111),
    ("float32", 1, 1 << 28, 1024, 729, 1449), ("float32", 100, 1 << 20, 256, 360, 658),
    ("float32", 10000, 1024, 32, 51.6, 69.0), ("float32", 1000, 16384, 256, 53.5, 101),
    ("float32", 64, 131072, 2048, 42.9, 64.9), ("float64", 100, 1 << 20, 256, 765, 802),
]  # fmt: skip
# Beyond that table: a large k, half-width keys, and lengths that are not round.
MORE_TOPKS = [
    ("float32", 1, 1 << 24, 100000, 0, 0), ("float32", 32, 1 << 20, 10000, 0, 0),
    ("float32", 100, 10**6, 10000, 0, 0), ("bfloat16", 256, 128256, 50, 0, 0),
    ("float32", 7, 3000017, 777, 0, 0),
]  # fmt: skip
MORE_ARGSORTS = [(1, 3000017, math.inf), (1, 10**8, math.inf)]
UNKIND = ["sorted", "reversed", "constant", "few", "nans", "indexer"]
# Sparse attention keeps 2,048 of each row: the rows, and the longest.
SPARSE = [(1, 131072), (8, 131072), (64, 131072), (256, 100003), (2048, 20011)]
# Tokens, experts and k.
ROUTERS = [
    (1, 32, 4), (1, 128, 8), (64, 32, 4), (64, 256, 8),
    (4096, 32, 4), (4096, 60, 4), (4096, 384, 8), (32768, 512, 8),
]  # fmt: skip

# The peers' figures are for 32-bit indices, which the C API offers and the package's functions do not.
NARROW_INDICES = _frameworks.Torch(torch)
NARROW_INDICES.types = (None, torch.int32, *NARROW_INDICES.types[2:])


def make_keys(kind: str, type_name: str, rows: int, columns: int, device: str = "cuda") -> torch.Tensor:
    """Several inputs, along a first dimension."""
    dtype = getattr(torch, type_name)
    count = min(int(ROTATED_BYTES / (rows * columns * dtype.itemsize)) + 1, MAX_INPUTS)
    keys = torch.empty(count, rows, columns, dtype=dtype, device=device)
    if kind == "narrow":
        return keys.uniform_(1, 1.000015 if type_name == "float64" else 1.00003)
    keys.normal_()
    if kind in ("sorted", "reversed"):
        return keys.sort(descending=kind == "reversed").values
    if kind == "nans":
        return keys.masked_fill_(keys.abs() < 0.1, torch.nan)
    if kind == "bf16":  # computed in that type, so with many ties
        return keys.bfloat16().to(dtype)
    if kind == "indexer":  # as in sparse attention: alike in stretches, long-tailed, and high at the end
        stretches = keys[..., ::48].repeat_interleave(48, -1)[..., :columns]
        recency = torch.arange(-columns, 0, device=device).div(700).exp()
        return (keys + stretches).relu_().square_().add_(12 * recency.to(dtype))
    if kind == "constant":
        return keys.fill_(1)
    return keys.round_() if kind == "few" else keys


def microseconds(calls: list[Call]) -> float:
    """A call's time: the median replay of a graph of all of them."""
    calls = calls * max(4 // len(calls), 1)
    calls[0](torch.cuda.current_stream().cuda_stream)
    graph = torch.cuda.CUDAGraph()
    graph_stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(graph_stream):
        graph.capture_begin()
        for call in calls:
            call(graph_stream.cuda_stream)
        graph.capture_end()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(6)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return 1000 * statistics.median(float(a.elapsed_time(b)) for a, b in pairwise(marks)) / len(calls)


def time_cub(method: int, inputs: torch.Tensor) -> float:
    sort = ctypes.CDLL(str(BUILD / "bench" / "libcub_sorts.so")).cub_sort
    rows, length = inputs[0].shape
    columns = torch.arange(length, dtype=torch.int32, device="cuda").repeat(rows)
    arrays = [torch.empty_like(inputs[0]), columns, torch.empty_like(columns)]
    size = ctypes.c_size_t()

    def call(workspace: int, keys: torch.Tensor, stream: int) -> None:
        pointers = [ctypes.c_void_p(each.data_ptr()) for each in (keys, *arrays)]
        if code := sort(
            method,
            ctypes.c_void_p(workspace),
            ctypes.byref(size),
            *pointers,
            rows,
            length,
            ctypes.c_void_p(stream),
        ):
            raise RuntimeError(f"CUB failed with CUDA error {code}")

    call(0, inputs[0], 0)
    workspace = torch.empty(size.value, dtype=torch.uint8, device="cuda")
    return microseconds([partial(call, workspace.data_ptr(), keys) for keys in inputs])


def time_each(function: Callable[[torch.Tensor], object], inputs: torch.Tensor) -> float:
    def call(keys: torch.Tensor, _stream: int) -> None:
        function(keys)

    return microseconds([partial(call, keys) for keys in inputs])


def time_torch(function: Callable[[torch.Tensor], object], inputs: torch.Tensor) -> float:
    return time_each(function, inputs[:32])


def expect_equal(ours: torch.Tensor, expected: torch.Tensor, what: str) -> None:
    if not torch.equal(ours, expected):
        raise SystemExit(f"wrong result: {what}")


def narrow_argsort(keys: torch.Tensor) -> torch.Tensor:
    return _native.sort(NARROW_INDICES, keys, False, False, True)


def time_argsort(argsort: Callable[[torch.Tensor], torch.Tensor], inputs: torch.Tensor) -> float:
    keys = inputs[-1]
    expect_equal(argsort(keys).long(), keys.argsort(stable=True), f"argsort of {tuple(keys.shape)}")
    return time_each(argsort, inputs)


def expected_topk(keys: torch.Tensor, k: int, in_order: bool) -> torch.Tensor:
    indices = keys.argsort(descending=True, stable=True)[:, :k]
    return indices if in_order else indices.sort().values


def time_topk(inputs: torch.Tensor, k: int, in_order: bool = False) -> float:
    def topk(keys: torch.Tensor) -> torch.Tensor:
        return _native.topk(NARROW_INDICES, keys, k, True, in_order)[1]

    keys = inputs[-1]
    expect_equal(topk(keys).long(), expected_topk(keys, k, in_order), f"top {k} of {tuple(keys.shape)}")
    return time_each(topk, inputs)


def summarise(name: str, ratios: list[float], mean_over: int) -> None:
    mean = statistics.geometric_mean(ratios[:mean_over])
    print(f"{name}: geometric mean of {mean_over} {mean:.2f} (target 1.5)", end=", ")
    print(f"least {min(ratios):.2f} (target 0.9)\n")


def bench_argsort() -> None:
    print("argsort of f32, us     tamis   to i64      CUB  PyTorch  recorded  ratio to the best")
    ratios = []
    for rows, columns, recorded in [*ARGSORTS, *MORE_ARGSORTS]:
        inputs = make_keys("normal", "float32", rows, columns)
        ours, wide = time_argsort(narrow_argsort, inputs), time_argsort(tamis.argsort, inputs)
        cub = min(
            time_cub(method, inputs)
            for method in ([1] if rows > 1 else [0, 2] if columns <= 1 << 20 else [0])
        )
        pytorch = time_torch(torch.argsort, inputs)
        ratios.append(min(cub, pytorch, recorded) / ours)
        times = "".join(f"{time:9.1f}" for time in (ours, wide, cub, pytorch, recorded))
        print(f"{rows:5} x {columns:<10}{times}{ratios[-1]:7.2f}")
    print("target for one row of 2^20 keys or more: 1.3 x CUB")
    summarise("argsort", ratios, 9)

    for method, type_name, words in ((3, "uint32", 1), (4, "uint64", 2)):
        inputs = torch.randint(256, (1, 1, 4 * words << 28), dtype=torch.uint8, device="cuda").view(
            getattr(torch, type_name)
        )
        output = tamis.sort(inputs[0], return_indices=False)
        ours = time_each(partial(tamis.sort, return_indices=False), inputs)
        signed = torch.int64 if words == 2 else torch.int32
        top = torch.iinfo(signed).min
        expect_equal(
            output.view(signed) ^ top, (inputs[0].view(signed) ^ top).sort().values, f"sort of {type_name}"
        )
        print(f"sort of 2^28 {type_name}: tamis {ours:.0f} us, CUB {time_cub(method, inputs):.0f}")
    print()


def bench_topk(read_limit: float) -> None:
    print(f"{'top-k, us':34}normal  ratio   narrow  ratio   sorted  PyTorch  x one read  unkind")
    ratios: list[float] = []
    for type_name, rows, columns, k, peer_normal, peer_narrow in [*TOPKS, *MORE_TOPKS]:
        inputs = make_keys("normal", type_name, rows, columns)
        normal, in_order = time_topk(inputs, k), time_topk(inputs, k, True)
        pytorch = time_torch(partial(torch.topk, k=k, sorted=False), inputs)
        reads = normal * 1e-6 * read_limit / inputs[0].nbytes
        others = {
            kind: time_topk(make_keys(kind, type_name, rows, columns), k) for kind in ["narrow", *UNKIND]
        }
        compared = ((peer_normal, normal), (peer_narrow, others["narrow"]))
        gains = [min(peer, pytorch) / ours for peer, ours in compared if peer]
        ratios += gains
        shown = [f"{gain:.2f}" for gain in gains] or ["", ""]
        worst = max(others, key=others.__getitem__)
        print(
            f"{type_name:8} {rows:5} x {columns:<9} {k:6} "
            f"{normal:7.1f}{shown[0]:>7}{others['narrow']:9.1f}{shown[1]:>7}"
            f"{in_order:9.1f}{pytorch:9.1f}{reads:12.2f}{others[worst] / normal:8.2f} {worst}"
        )
    print("targets: 1.5 x one read above 100 MB, or 2 for a large k; unkind data 3 x normal")
    summarise("top-k", ratios, len(ratios))


def bench_sparse_attention(k: int = 2048, page_size: int = 64) -> None:
    """PyTorch has no ragged rows, and is given them already masked."""
    print(f"top {k} of ragged rows, us    tamis  with pages  PyTorch  ratio")
    for rows, longest in SPARSE:
        inputs = make_keys("indexer", "float32", rows, longest)
        lengths = torch.randint(longest // 8, longest, (rows,), dtype=torch.int32, device="cuda")
        lengths[0] = longest
        inputs.masked_fill_(torch.arange(longest, device="cuda") >= lengths[:, None], -torch.inf)
        pages = torch.randint(1 << 20, (rows, longest // page_size + 1), dtype=torch.int32, device="cuda")
        topk = partial(tamis.topk, k=k, sorted=False, lengths=lengths, out_int32=True)
        paged = partial(topk, page_table=pages, page_size=page_size)
        expected = expected_topk(inputs[-1], k, False)
        expect_equal(topk(inputs[-1])[1].long(), expected, f"top {k} of {rows} ragged rows")
        slots = pages.gather(1, expected // page_size) * page_size + expected % page_size
        expect_equal(paged(inputs[-1])[1].long(), slots, f"the pages of {rows} ragged rows")
        ours, with_pages = time_each(topk, inputs), time_each(paged, inputs)
        pytorch = time_torch(partial(torch.topk, k=k, sorted=False), inputs)
        print(f"{rows:5} x {longest:<18}{ours:9.1f}{with_pages:12.1f}{pytorch:9.1f}{pytorch / ours:7.2f}")
    print("target: 2\n")


def bench_routing() -> None:
    print("routing, us             tamis  PyTorch  ratio   sorted  PyTorch  ratio")
    for rows, columns, k in ROUTERS:
        inputs = make_keys("bf16", "float32", rows, columns)
        print(f"{rows:5} x {columns:<4} {k:<7}", end="")
        for in_order in (False, True):
            ours = time_topk(inputs, k, in_order)
            pytorch = time_torch(partial(torch.topk, k=k, sorted=in_order), inputs)
            print(f"{ours:9.2f}{pytorch:9.2f}{pytorch / ours:7.2f}", end="")
        print()
    print("target: 2\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=["argsort", "topk", "sparse", "routing"], action="append")
    parser.add_argument("--read-limit", type=float, default=3.15, help="TB/s, as bench_matmul prints it")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    benchmarks: dict[str, Callable[[], None]] = {
        "argsort": bench_argsort,
        "topk": partial(bench_topk, options.read_limit * 1e12),
        "sparse": bench_sparse_attention,
        "routing": bench_routing,
    }
    for name in options.only or benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    main()
