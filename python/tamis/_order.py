"""Sorting and selection. The extension works along the last dimension; any other is swapped there."""

import operator
from typing import Any, Literal, NamedTuple, TypeVar, overload

from . import _native, _order_options
from ._frameworks import framework_of

Array = TypeVar("Array")


class ValuesAndIndices(NamedTuple):
    """Both are arrays of the input's kind."""

    values: Any
    indices: Any


class KeysAndValues(NamedTuple):
    """Both are arrays of the keys' kind."""

    keys: Any
    values: Any


_pair = tuple.__new__  # quicker than the named tuple's own constructor


def is_last(array: Any, dim: int) -> bool:
    count: int = max(array.ndim, 1)
    if not -count <= operator.index(dim) < count:
        raise IndexError(f"dim must be from {-count} to {count - 1}, not {dim}")
    return dim % count == count - 1


def _sort_one(input: Any, dim: int, descending: bool, values: bool) -> Any:
    """Either the values or the indices."""
    framework = framework_of(input)
    if dim == -1 or is_last(input, dim):
        return _native.sort(framework, input, descending, values, not values)
    return _sort_one(input.swapaxes(dim, -1), -1, descending, values).swapaxes(dim, -1)


def _sort_with_options(keys: Any, **options: Any) -> list[Any]:
    framework = framework_of(keys)
    if options["wants_keys"] and any(map(framework.is_differentiated, (keys, options.get("values")))):
        return _order_options.sort_with_derivatives(_order_options.sort, keys, **options)
    return _order_options.sort(keys, **options)


@overload
def sort(
    input: Any,
    dim: int = ...,
    descending: bool = ...,
    stable: bool = ...,
    *,
    return_indices: Literal[True] = ...,
    starts: Any = ...,
    lengths: Any = ...,
    max_length: int | None = ...,
    second_keys: Any = ...,
    second_descending: bool = ...,
    out_int32: bool = ...,
) -> ValuesAndIndices: ...
@overload
def sort(
    input: Array,
    dim: int = ...,
    descending: bool = ...,
    stable: bool = ...,
    *,
    return_indices: Literal[False],
    starts: Any = ...,
    lengths: Any = ...,
    max_length: int | None = ...,
    second_keys: Any = ...,
    second_descending: bool = ...,
    out_int32: bool = ...,
) -> Array: ...
def sort(
    input: Any,
    dim: int = -1,
    descending: bool = False,
    stable: bool = True,
    *,
    return_indices: bool = True,
    starts: Any = None,
    lengths: Any = None,
    max_length: int | None = None,
    second_keys: Any = None,
    second_descending: bool = False,
    out_int32: bool = False,
) -> Any:
    """The elements in order along `dim`, and where each came from. The elements alone are quicker.

    The sort is stable whatever `stable` says. NaN is the largest value, and -0 equals +0. Equal
    elements go by `second_keys`, if there are any.

    `starts` and `lengths` have an element for each row, and give the window of it that is sorted. The rest is
    copied, with indices of -1, and indices count from the start. A one-dimensional input may have any number
    of windows, in order and without overlap; `max_length` then saves reading the lengths back from a GPU.
    """
    if out_int32 or not (starts is lengths is max_length is second_keys is None):
        results = _sort_with_options(
            input, dim=dim, descending=descending, wants_keys=True, wants_indices=return_indices,
            starts=starts, lengths=lengths, max_length=max_length, second_keys=second_keys,
            second_descending=second_descending, out_int32=out_int32,
        )  # fmt: skip
        return ValuesAndIndices(*results) if return_indices else results[0]
    framework = framework_of(input)
    if framework.is_differentiated(input):
        indices = argsort(input, dim, descending)
        values = input.gather(dim, indices)
        return ValuesAndIndices(values, indices) if return_indices else values
    if not return_indices:
        return _sort_one(input, dim, descending, True)
    if dim == -1 or is_last(input, dim):
        return _pair(ValuesAndIndices, _native.sort(framework, input, descending, True, True))
    values, indices = _native.sort(framework, input.swapaxes(dim, -1), descending, True, True)
    return ValuesAndIndices(values.swapaxes(dim, -1), indices.swapaxes(dim, -1))


def argsort(
    input: Array,
    dim: int = -1,
    descending: bool = False,
    stable: bool = True,
    *,
    starts: Any = None,
    lengths: Any = None,
    max_length: int | None = None,
    second_keys: Any = None,
    second_descending: bool = False,
    out_int32: bool = False,
) -> Array:
    """The indices of `sort`, without its values."""
    indices: Array
    if out_int32 or not (starts is lengths is max_length is second_keys is None):
        (indices,) = _sort_with_options(
            input, dim=dim, descending=descending, wants_keys=False, wants_indices=True,
            starts=starts, lengths=lengths, max_length=max_length, second_keys=second_keys,
            second_descending=second_descending, out_int32=out_int32,
        )  # fmt: skip
    else:
        indices = _sort_one(input, dim, descending, False)
    return indices


def sort_pairs(
    keys: Any,
    values: Any,
    dim: int = -1,
    descending: bool = False,
    *,
    starts: Any = None,
    lengths: Any = None,
    max_length: int | None = None,
    second_keys: Any = None,
    second_descending: bool = False,
) -> KeysAndValues:
    """The keys in order, as by `sort`, and each one's value, which has 2, 4 or 8 bytes."""
    framework_of(keys).check(values, "values")
    return KeysAndValues(
        *_sort_with_options(
            keys, dim=dim, descending=descending, wants_keys=True, wants_indices=False, values=values,
            starts=starts, lengths=lengths, max_length=max_length, second_keys=second_keys,
            second_descending=second_descending,
        )
    )  # fmt: skip


def topk(
    input: Any,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    starts: Any = None,
    lengths: Any = None,
    max_length: int | None = None,
    second_keys: Any = None,
    second_descending: bool = False,
    last_ties: bool = False,
    input_indices: Any = None,
    index_offsets: Any = None,
    page_table: Any = None,
    page_table_rows: Any = None,
    page_size: int = 1,
    out_int32: bool = False,
) -> ValuesAndIndices:
    """The `k` largest or smallest elements along `dim`, and where each came from.

    They are exactly the first `k` of a stable sort. With `sorted=False` they come in the order of their
    indices, which is quicker. With `last_ties`, elements that tie for the last places are taken from the end.

    Windows and second keys are as in `sort`, but windows may overlap. One with fewer than `k` elements is
    padded with indices of -1. Each other index is replaced by its element of `input_indices`, then gets its
    row's `index_offsets` added, and then is looked up in its row of `page_table`.
    """
    framework = framework_of(input)
    has_arrays = not (
        starts
        is lengths
        is second_keys
        is input_indices
        is index_offsets
        is page_table
        is page_table_rows
        is None
    )
    if has_arrays or last_ties or out_int32 or max_length is not None or page_size != 1:
        options = {
            "k": operator.index(k), "dim": dim, "largest": largest, "sorted": sorted,
            "starts": starts, "lengths": lengths, "max_length": max_length, "second_keys": second_keys,
            "second_descending": second_descending, "last_ties": last_ties, "input_indices": input_indices,
            "index_offsets": index_offsets, "page_table": page_table, "page_table_rows": page_table_rows,
            "page_size": page_size, "out_int32": out_int32,
        }  # fmt: skip
        if framework.is_differentiated(input):
            return ValuesAndIndices(
                *_order_options.topk_with_derivatives(_order_options.topk, input, **options)
            )
        return ValuesAndIndices(*_order_options.topk(input, **options))
    if framework.is_differentiated(input):
        indices = topk(input.detach(), k, dim, largest, sorted).indices
        return ValuesAndIndices(input.gather(dim, indices), indices)
    if dim == -1 or is_last(input, dim):
        return _pair(ValuesAndIndices, _native.topk(framework, input, k, largest, sorted))
    values, indices = _native.topk(framework, input.swapaxes(dim, -1), k, largest, sorted)
    return ValuesAndIndices(values.swapaxes(dim, -1), indices.swapaxes(dim, -1))
