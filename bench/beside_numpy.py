"""Time tamis's CPU sort, argsort and top-k beside NumPy's, on one row of normal f32 keys.

The two take turns, so that both meet the same load, and each figure is a median. Both allocate their results
at each call. tamis's top-k is sorted, and argpartition's is not.

With --survey it times the sort and the argsort of every type, many lengths of row and several kinds of keys,
and prints NumPy's best time over tamis's. NumPy takes its default sort, which is not stable.

With --threads 1, times are the thread's CPU time.
"""

import argparse
import itertools
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import binding  # noqa: F401 (it finds the package)
import numpy as np
from numpy.typing import NDArray

import tamis

SIZES = (128_256, 1 << 24)
K = 50
# Each side's turn is several calls on short rows, so that waking the threads is not most of what is timed.
KEYS_A_TURN = 1 << 21

TYPES = ("uint8", "int16", "float16", "int32", "float32", "int64", "float64")
LENGTHS = (2, 4, 8, 12, 16, 24, 32, 50, 100, 300, 1000, 5000, 30_000, 1_000_000)
KINDS = ("random", "few-valued", "sorted", "reversed")
SURVEYED_KEYS = 1 << 17  # at least; shorter rows come in batches


@dataclass
class Case:
    name: str
    target: float
    ours: Callable[[], NDArray[Any]]
    theirs: Callable[[], object]
    expected: NDArray[Any]


def cases_for(keys: NDArray[np.float32]) -> list[Case]:
    ascending = np.argsort(keys, kind="stable")
    candidates = np.flatnonzero(keys >= keys[ascending[-K]])
    largest = candidates[np.argsort(-keys[candidates], kind="stable")[:K]]
    return [
        Case(
            "sort", 1, lambda: tamis.sort(keys, return_indices=False), lambda: np.sort(keys), keys[ascending]
        ),
        Case("argsort", 2, lambda: tamis.argsort(keys), lambda: np.argsort(keys), ascending),
        Case(f"top-{K}", 2, lambda: tamis.topk(keys, K).indices, lambda: np.argpartition(keys, -K), largest),
    ]


def clock() -> Callable[[], float]:
    """On one CPU there is one thread, whose own time leaves out what other programs take."""
    return time.thread_time if len(os.sched_getaffinity(0)) == 1 else time.perf_counter


def time_in_turns(case: Case, turns: int, calls: int) -> tuple[float, float]:
    """The median seconds of a call of ours and of theirs, after a turn to warm up."""
    ours: list[float] = []
    theirs: list[float] = []
    now = clock()
    for _ in range(turns + 1):
        for function, times in ((case.ours, ours), (case.theirs, theirs)):
            for _ in range(calls):
                start = now()
                function()
                times.append(now() - start)
    return statistics.median(ours[calls:]), statistics.median(theirs[calls:])


def keys_of(kind: str, dtype: np.dtype[Any], columns: int) -> NDArray[Any]:
    generator = np.random.default_rng(columns)
    shape = (max(SURVEYED_KEYS // columns, 1), columns)
    keys: NDArray[Any]
    if dtype.kind == "f":
        keys = generator.standard_normal(shape).astype(dtype)
    else:
        keys = generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    if kind == "few-valued":  # and far apart, so that counting does not find them
        return keys.ravel()[generator.integers(0, 8, shape)]
    if kind != "random":
        keys.sort()
    return keys[:, ::-1].copy() if kind == "reversed" else keys


def surveyed_ratio(operation: str, keys: NDArray[Any], turns: int) -> float:
    def ours() -> NDArray[Any]:
        return tamis.sort(keys, return_indices=False) if operation == "sort" else tamis.argsort(keys)

    def theirs(kind: Any = None) -> NDArray[Any]:
        return np.sort(keys, kind=kind) if operation == "sort" else np.argsort(keys, kind=kind)

    if not np.array_equal(ours(), theirs("stable" if operation == "argsort" else None)):
        sys.exit(f"{operation} of {keys.shape} {keys.dtype} differs from NumPy's")
    timers = [timeit.Timer(function, timer=clock()) for function in (ours, theirs)]
    times = [[timer.timeit(1) for timer in timers] for _ in range(turns)]
    return min(time for _, time in times) / min(time for time, _ in times)


def survey(names: list[str], lengths: list[int], turns: int) -> None:
    """Where names has none of the operations, types or kinds, all of those are taken."""
    choices = [
        [name for name in group if name in names] or group for group in (("sort", "argsort"), KINDS, TYPES)
    ]
    print(f"{'NumPy over tamis, in rows of':28}" + "".join(f"{columns:8}" for columns in lengths))
    ratios: list[float] = []
    for operation, kind, name in itertools.product(*choices):
        row = [
            surveyed_ratio(operation, keys_of(kind, np.dtype(name), columns), turns) for columns in lengths
        ]
        cells = "".join(f"{ratio:7.2f}{'*' if ratio < 1 else ' '}" for ratio in row)
        print(f"{operation:8}{kind:11}{name:10}{cells}", flush=True)
        ratios += row
    behind, median = sum(ratio < 1 for ratio in ratios), statistics.median(ratios)
    print(f"* behind: {behind} of {len(ratios)}, at worst {min(ratios):.2f}; median {median:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=0, help="CPUs to use; 0, the default, for all")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument(
        "--survey", nargs="*", choices=("sort", "argsort", *KINDS, *TYPES), help="all, or only those named"
    )
    parser.add_argument("--lengths", nargs="+", type=int, default=LENGTHS, help="of the survey's rows")
    arguments = parser.parse_args()
    if min(arguments.turns, *arguments.lengths) < 1:
        parser.error("--turns and --lengths must be at least 1")
    if arguments.threads > 0:  # tamis starts a thread for each core that it may use
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    print(f"NumPy {np.__version__}; CPUs: {len(os.sched_getaffinity(0))}")
    if arguments.survey is not None:
        survey(arguments.survey, arguments.lengths, arguments.turns)
        return
    print(f"{'':8}{'keys':>12}{'tamis ms':>11}{'NumPy ms':>11}{'ratio':>8}{'target':>8}")
    for size in SIZES:
        keys = np.random.default_rng(size).standard_normal(size, np.float32)
        for case in cases_for(keys):
            ours, theirs = time_in_turns(case, arguments.turns, max(KEYS_A_TURN // size, 1))
            if case.ours().tobytes() != case.expected.tobytes():
                sys.exit(f"{case.name} of {size:,} keys differs from NumPy's stable sort")
            ratio = theirs / ours
            print(
                f"{case.name:8}{size:12,}{ours * 1e3:11.3f}{theirs * 1e3:11.3f}{ratio:7.2f}x{case.target:7g}x"
                f"  {'met' if ratio >= case.target else 'MISSED'}",
                flush=True,
            )


if __name__ == "__main__":
    main()
