"""Time tamis's CPU sort, argsort and top-k beside NumPy's, on one row of normal f32 keys.

The two take turns, so that both meet the same load, and each figure is a median. tamis reuses its outputs and
workspace, as its callers do. So does NumPy's sort, which copies the keys and sorts the copy in place; its
argsort and argpartition can only allocate theirs. tamis's top-k is sorted, and argpartition's is not.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from binding import CPU, Tamis, array
from numpy.typing import NDArray

SIZES = (128_256, 1 << 24)
K = 50
# Each side's turn is several calls on short rows, so that waking the threads is not most of what is timed.
KEYS_A_TURN = 1 << 21


def prepare(tamis: Tamis, name: str, *rows: NDArray[Any] | None) -> Callable[[], None]:
    """A call of tamis_NAME on these arrays, with default options and a workspace of its own."""
    arrays = [None if row is None else array(row.ctypes.data, row.dtype.name, 1, row.size) for row in rows]
    workspace = np.empty(tamis.workspace_bytes(name, arrays), np.uint8)
    call = tamis.prepare(name, arrays)
    return lambda: call(workspace.ctypes.data, workspace.size, 0)


@dataclass
class Case:
    name: str
    target: float
    ours: Callable[[], object]
    theirs: Callable[[], object]
    result: NDArray[Any]
    expected: NDArray[Any]


def cases_for(tamis: Tamis, keys: NDArray[np.float32]) -> list[Case]:
    ordered, copy = np.empty_like(keys), np.empty_like(keys)
    indices, top = np.empty(keys.size, np.int64), np.empty(K, np.int64)
    ascending = np.argsort(keys, kind="stable")
    candidates = np.flatnonzero(keys >= keys[ascending[-K]])
    largest = candidates[np.argsort(-keys[candidates], kind="stable")[:K]]

    def numpy_sort() -> None:
        np.copyto(copy, keys)
        copy.sort()

    sort = prepare(tamis, "sort", keys, ordered)
    argsort = prepare(tamis, "argsort", keys, indices, None)
    topk = prepare(tamis, "topk", keys, top, None)
    return [
        Case("sort", 1, sort, numpy_sort, ordered, keys[ascending]),
        Case("argsort", 2, argsort, lambda: np.argsort(keys), indices, ascending),
        Case(f"top-{K}", 2, topk, lambda: np.argpartition(keys, -K), top, largest),
    ]


def time_in_turns(case: Case, turns: int, calls: int) -> tuple[float, float]:
    """The median seconds of a call of ours and of theirs, after a turn to warm up."""
    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(turns + 1):
        for function, times in ((case.ours, ours), (case.theirs, theirs)):
            for _ in range(calls):
                start = time.perf_counter()
                function()
                times.append(time.perf_counter() - start)
    return statistics.median(ours[calls:]), statistics.median(theirs[calls:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=0, help="tamis's; 0, the default, for one a core")
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.turns < 1:
        parser.error("--turns must be at least 1")
    tamis = Tamis(CPU, arguments.threads)
    print(f"NumPy {np.__version__}; tamis's threads: {arguments.threads or 'one a core'}")
    print(f"{'':8}{'keys':>12}{'tamis ms':>11}{'NumPy ms':>11}{'ratio':>8}{'target':>8}")
    for size in SIZES:
        keys = np.random.default_rng(size).standard_normal(size, np.float32)
        for case in cases_for(tamis, keys):
            ours, theirs = time_in_turns(case, arguments.turns, max(KEYS_A_TURN // size, 1))
            if case.result.tobytes() != case.expected.tobytes():
                sys.exit(f"{case.name} of {size:,} keys differs from NumPy's stable sort")
            ratio = theirs / ours
            print(
                f"{case.name:8}{size:12,}{ours * 1e3:11.3f}{theirs * 1e3:11.3f}{ratio:7.2f}x{case.target:7g}x"
                f"  {'met' if ratio >= case.target else 'MISSED'}",
                flush=True,
            )


if __name__ == "__main__":
    main()
