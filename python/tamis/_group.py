"""One sort or top-k of an array whose parts lie on several devices."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

from . import _native
from ._frameworks import Framework, framework_of
from ._order import ValuesAndIndices

_DESCENDING, _BALANCED, _INDICES, _SECOND_KEYS, _SECOND_DESCENDING = (
    1 << bit for bit in range(16, 21)
)  # TAMIS_DIST_


class SortedParts(NamedTuple):
    """Each is a list with an array for each part, on that part's device, or None if it was not asked for."""

    keys: list[Any]
    values: list[Any] | None
    second_keys: list[Any] | None


def _read_parts(name: str, arrays: Iterable[Any], keys: list[Any]) -> list[Any]:
    parts = list(arrays)
    if len(parts) != len(keys):
        raise ValueError(f"{name} must have {len(keys)} parts, as keys has, not {len(parts)}")
    for part, like in zip(parts, keys, strict=True):
        framework = framework_of(like)
        framework.check(part, name)
        if part.ndim != 1 or part.shape != like.shape:
            raise ValueError(f"each part of {name} must have one dimension, and the length of its keys")
        if framework.is_differentiated(part):
            raise ValueError(f"a sort over parts has no derivatives; detach {name}")
    return parts


def read_sort(
    keys: list[Any],
    values: Iterable[Any] | None,
    second_keys: Iterable[Any] | None,
    descending: bool,
    second_descending: bool,
    return_indices: bool,
    balanced: bool,
) -> tuple[list[list[Any]], int]:
    """The checked parts of the keys, values and second keys, and the library's flags."""
    if return_indices and values is not None:
        raise ValueError("give values or return_indices, not both")
    given = {"keys": keys, "values": values, "second_keys": second_keys}
    columns = [
        [None] * len(keys) if arrays is None else _read_parts(name, arrays, keys)
        for name, arrays in given.items()
    ]
    flags = _DESCENDING * bool(descending) | _BALANCED * bool(balanced) | _INDICES * bool(return_indices)
    if second_keys is not None:
        flags |= _SECOND_KEYS | _SECOND_DESCENDING * bool(second_descending)
    return columns, flags


def balanced_share(total: int, ranks: int, rank: int) -> int:
    return total // ranks + (rank < total % ranks)


def read_topk(parts: list[Any]) -> tuple[tuple[Framework, Any], ...]:
    """Each checked part, with its framework."""
    ranks = tuple((framework_of(part), part) for part in parts)
    for framework, part in ranks:
        if part.ndim == 0 or tuple(part.shape[:-1]) != tuple(parts[0].shape[:-1]):
            raise ValueError("the parts must have a last dimension, and differ only in that")
        if framework.is_differentiated(part):
            raise ValueError("a top-k over parts has no derivatives; detach keys")
    return ranks


def check_k(k: int, columns: int) -> None:
    if not 0 <= k <= columns:
        raise ValueError(f"k must be from 0 to the parts' joined size, {columns}, not {k}")


def sort_parts(
    keys: Iterable[Any],
    values: Iterable[Any] | None = None,
    descending: bool = False,
    *,
    return_indices: bool = False,
    second_keys: Iterable[Any] | None = None,
    second_descending: bool = False,
    balanced: bool = False,
) -> SortedParts:
    """Sorts one-dimensional arrays, each on any device, as if they were joined. It is done when it returns.

    The parts keep their lengths, or with `balanced` get equal shares. `values` move with their keys. With
    `return_indices` the values are each key's index in the joined input instead.
    """
    keys = list(keys)
    columns, flags = read_sort(
        keys, values, second_keys, descending, second_descending, return_indices, balanced
    )
    total = sum(map(len, keys))
    lengths = [
        balanced_share(total, len(keys), rank) if balanced else len(part) for rank, part in enumerate(keys)
    ]
    ranks = zip(map(framework_of, keys), lengths, *columns, strict=True)
    results = zip(*_native.sort_parts(tuple(ranks), flags), strict=True)
    sorted_keys, sorted_values, sorted_seconds = (
        [] if arrays[0] is None else [array[:length] for array, length in zip(arrays, lengths, strict=True)]
        for arrays in results
    )
    return SortedParts(sorted_keys, sorted_values or None, sorted_seconds or None)


def topk_parts(
    keys: Iterable[Any], k: int, largest: bool = True, sorted: bool = True, *, last_ties: bool = False
) -> list[ValuesAndIndices]:
    """`topk` of arrays, each on any device, as if they were joined along their last dimension.

    Each part gets the whole result, on its own device. It is done when it returns.
    """
    parts, k = list(keys), operator.index(k)
    ranks = read_topk(parts)
    if parts:
        check_k(k, sum(part.shape[-1] for part in parts))
    return [ValuesAndIndices(*pair) for pair in _native.topk_parts(ranks, k, largest, sorted, last_ties)]
