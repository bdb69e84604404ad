"""One sort or top-k of an array whose parts lie in the processes of a torch.distributed group."""

import contextlib
import ctypes
import operator
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from . import _native
from ._frameworks import framework_of
from ._group import balanced_share, check_k, read_sort, read_topk
from ._order import ValuesAndIndices

_FAILED = -1  # in place of a rank's count of keys
_MESSAGE_BYTES = 512
_SIGNAL_INTERVAL = timedelta(seconds=0.1)  # Python handles Ctrl-C only between waits
_UNUSED_TAG = 0x74616D69

Runs = tuple[int, int, int]  # a side of a tamis_exchange: the addresses of its data, offsets and lengths


class SortedPart(NamedTuple):
    """This rank's part of each sorted array, or None if it was not asked for."""

    keys: Any
    values: Any
    second_keys: Any


class Ranks:
    """The transport of one call. The extension calls `start`, `sum`, `exchange` and `abort`.

    Collectives work on copies: one that is given up may still use its tensors after the call has ended.
    """

    def __init__(self, group: Any) -> None:
        import torch.distributed

        self.torch, self.dist, self.group = torch, torch.distributed, group
        self.rank, self.size = self.dist.get_rank(group), self.dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not in the group")
        if "cpu:gloo" not in self.dist.get_backend_config(group):
            raise ValueError('the group must use gloo; make one with new_group(backend="gloo")')
        self.timeout = 600.0
        self.checking = True  # whether the others are due to hear of an exception, in `agree`

    def agree(self, count: int, failure: Exception | None = None) -> list[int]:
        """Every rank's count. If any has a failure, the others raise, and the group stays usable."""
        self.checking = False
        try:
            counts = self._total([count if rank == self.rank else 0 for rank in range(self.size)])
            if _FAILED not in counts:
                self.checking = True
                return counts
            first = counts.index(_FAILED)
            text = f"{type(failure).__name__}: {failure}" if first == self.rank else ""
            own = text.encode(errors="replace")[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES, b"\0")
            text = bytes(self._total(list(own))).rstrip(b"\0").decode(errors="replace")
        except BaseException:
            self.abort()
            raise
        if failure is None:
            raise RuntimeError(f"rank {first} failed with {text}")
        return counts

    def start(self) -> None:
        """The last agreement before the library's own."""
        self.agree(0)
        self.checking = False

    def sum(self, address: int, count: int) -> None:
        words = self.torch.empty(count, dtype=self.torch.int64, device="cpu")
        ctypes.memmove(words.data_ptr(), address, words.nbytes)
        self._run(self.dist.all_reduce, words)
        ctypes.memmove(address, words.data_ptr(), words.nbytes)

    def exchange(self, send: Runs, receive: Runs) -> None:
        sent, send_lengths, sources = self._stage(*send)
        received, receive_lengths, targets = self._stage(*receive)
        for run, source in zip(sent.split(send_lengths), sources, strict=True):
            ctypes.memmove(run.data_ptr(), source, len(run))
        self._run(self.dist.all_to_all_single, received, sent, receive_lengths, send_lengths)
        for run, target in zip(received.split(receive_lengths), targets, strict=True):
            ctypes.memmove(target, run.data_ptr(), len(run))

    def abort(self) -> None:
        """Fails the collectives of all ranks: gloo closes a group's connections when a receive times out."""
        byte = self.torch.empty(1, dtype=self.torch.uint8, device="cpu")
        group = self.dist.group.WORLD if self.group is None else self.group
        for peer in range(self.size):
            if peer != self.rank:
                with contextlib.suppress(RuntimeError):
                    group.recv([byte], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))

    def _stage(self, data: int, offsets: int, lengths: int) -> tuple[Any, list[int], list[int]]:
        """A tensor with room for the runs, their lengths, and their addresses in the library's memory."""
        table = ctypes.c_int64 * self.size
        sizes = list(table.from_address(lengths))
        tensor = self.torch.empty(sum(sizes), dtype=self.torch.uint8, device="cpu")
        return tensor, sizes, [data + offset for offset in table.from_address(offsets)]

    def _total(self, numbers: list[int]) -> list[int]:
        words = self.torch.tensor(numbers, dtype=self.torch.int64, device="cpu")
        self._run(self.dist.all_reduce, words)
        return list(words.tolist())

    def _run(self, collective: Any, *arguments: Any) -> None:
        deadline = time.monotonic() + self.timeout
        try:
            work = collective(*arguments, group=self.group, async_op=True)
            while not work.is_completed():
                if time.monotonic() > deadline:
                    raise RuntimeError(f"the other ranks did not answer in {self.timeout:g} seconds")
                try:
                    work.wait(_SIGNAL_INTERVAL)
                except RuntimeError:  # the interval's end; a real failure is raised again below
                    continue
            work.wait()
        except RuntimeError as error:
            raise RuntimeError(f"the distributed call broke off: {error}") from error


@contextlib.contextmanager
def _call_over(group: Any, timeout: float) -> Iterator[Ranks]:
    """Sees that an exception on this rank leaves no other rank waiting."""
    ranks = Ranks(group)
    try:
        if not timeout > 0:
            raise ValueError(f"timeout must be above 0, not {timeout}")
        ranks.timeout = float(timeout)
        yield ranks
    except Exception as error:
        if ranks.checking:
            ranks.agree(_FAILED, error)
        raise
    except BaseException:
        ranks.abort()
        raise


def dist_sort(
    keys: Any,
    values: Any = None,
    descending: bool = False,
    *,
    return_indices: bool = False,
    second_keys: Any = None,
    second_descending: bool = False,
    balanced: bool = False,
    group: Any = None,
    timeout: float = 600,
) -> SortedPart:
    """`sort_parts` with a part on the CPU of each process of a gloo group, by default the whole world.

    Every rank makes the same call. `timeout` is the longest wait in one collective, in seconds.
    """
    with _call_over(group, timeout) as ranks:
        given = [None if array is None else [array] for array in (values, second_keys)]
        _, flags = read_sort(
            [keys], given[0], given[1], descending, second_descending, return_indices, balanced
        )
        total = sum(ranks.agree(len(keys)))
        length = balanced_share(total, ranks.size, ranks.rank) if balanced else len(keys)
        arrays = _native.dist_sort(ranks, (framework_of(keys), length, keys, values, second_keys), flags)
    return SortedPart(*(None if array is None else array[:length] for array in arrays))


def dist_topk(
    keys: Any,
    k: int,
    largest: bool = True,
    sorted: bool = True,
    *,
    last_ties: bool = False,
    group: Any = None,
    timeout: float = 600,
) -> ValuesAndIndices:
    """`topk_parts` with a part on the CPU of each process of a gloo group, by default the whole world.

    Every rank makes the same call, and gets the whole result. `timeout` is as in `dist_sort`.
    """
    with _call_over(group, timeout) as ranks:
        (part,), k = read_topk([keys]), operator.index(k)
        check_k(k, sum(ranks.agree(keys.shape[-1])))
        return ValuesAndIndices(*_native.dist_topk(ranks, part, k, largest, sorted, last_ties))
