"""Sorts and top-k with ragged rows, second keys, values or translated indices."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ._frameworks import Framework, Shape, framework_of
from ._named import INDEX, INT32, LIKE, Output, expect_shape, run

_SMALLEST, _UNSORTED, _LAST_TIES, _SECOND_DESCENDING = 1, 2, 4, 8
_SORT_DESCENDING, _SORT_SECOND_DESCENDING = 0x100, 0x200
_TRANSLATIONS = ("input_indices", "index_offsets", "page_table", "page_table_rows", "page_size")

Function = Callable[..., list[Any]]


class Rows(NamedTuple):
    """The arrays of a call, with `dim` moved last."""

    framework: Framework
    inputs: dict[str, Any]
    batch: Shape
    max_length: int
    dim: int

    def restored(self, results: dict[str, Any]) -> list[Any]:
        if self.dim == -1:
            return list(results.values())
        return [self.framework.module.moveaxis(array, -1, self.dim) for array in results.values()]


def _rows(keys: Any, dim: int, alike: dict[str, Any], lists: dict[str, Any], max_length: int | None) -> Rows:
    """`alike` have the shape of the keys, and `lists` an element for each row."""
    framework = framework_of(keys)
    if not keys.ndim:
        raise ValueError("with these options, the input must have at least one dimension")
    if not -keys.ndim <= operator.index(dim) < keys.ndim:
        raise IndexError(f"dim must be from {-keys.ndim} to {keys.ndim - 1}, not {dim}")
    dim = dim % keys.ndim - keys.ndim
    inputs = {"keys": keys, **{name: array for name, array in alike.items() if array is not None}}
    for name, array in inputs.items():
        expect_shape(framework, name, array, tuple(keys.shape))
        inputs[name] = array if dim == -1 else framework.module.moveaxis(array, dim, -1)

    batch, starts, lengths = tuple(inputs["keys"].shape[:-1]), lists["starts"], lists["lengths"]
    if starts is not None and not batch:
        framework.check(starts, "starts")
        batch = tuple(starts.shape)
    for name, array in lists.items():
        expect_shape(framework, name, array, batch)
    if max_length is not None and max_length < 1:
        raise ValueError(f"max_length must be at least 1, not {max_length}")
    if max_length is None and batch and keys.ndim == 1 and not framework.has_no_data(keys):
        max_length = keys.shape[0] if lengths is None or 0 in batch else _longest(framework, lengths)
    return Rows(framework, inputs | lists, batch, max_length or 0, dim)


def _longest(framework: Framework, lengths: Any) -> int:
    if framework.name == "PyTorch":  # which has no maximum of unsigned integers
        lengths = lengths.double()
    return min(max(int(lengths.max()), 1), 1 << 62)


def sort(
    keys: Any,
    *,
    dim: int,
    descending: bool,
    wants_keys: bool,
    wants_indices: bool,
    values: Any = None,
    starts: Any = None,
    lengths: Any = None,
    max_length: int | None = None,
    second_keys: Any = None,
    second_descending: bool = False,
    out_int32: bool = False,
) -> list[Any]:
    """Those that are wanted of the keys, the indices and the values, in that order."""
    alike = {"values": values, "second_keys": second_keys}
    rows = _rows(keys, dim, alike, {"starts": starts, "lengths": lengths}, max_length)
    shape = tuple(rows.inputs["keys"].shape)
    outputs = {"sorted_keys": Output(keys, LIKE, shape)} if wants_keys else {}
    if wants_indices:
        outputs["indices"] = Output(keys, INT32 if out_int32 else INDEX, shape)
    if values is not None:
        outputs["sorted_values"] = Output(values, LIKE, shape)
    flags = _SORT_DESCENDING * bool(descending) | _SORT_SECOND_DESCENDING * bool(second_descending)
    return rows.restored(run(rows.framework, "sort", rows.inputs, outputs, flags, rows.max_length))


def topk(
    keys: Any,
    *,
    k: int,
    dim: int,
    largest: bool,
    sorted: bool,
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
) -> list[Any]:
    """The values and the indices."""
    lists = {
        "starts": starts,
        "lengths": lengths,
        "index_offsets": index_offsets,
        "page_table_rows": page_table_rows,
    }
    rows = _rows(keys, dim, {"second_keys": second_keys, "input_indices": input_indices}, lists, max_length)
    if k < 0 or (starts is None and lengths is None and k > keys.shape[dim]):
        raise ValueError(f"k must be from 0 to the dimension's size, {keys.shape[dim]}, not {k}")
    if page_size < 1:
        raise ValueError(f"page_size must be at least 1, not {page_size}")
    if page_table_rows is None:
        expect_shape(rows.framework, "page_table", page_table, rows.batch, and_columns=True)
    shape = (*rows.batch, k)
    indices = Output(keys, INT32 if out_int32 else INDEX, shape)
    if input_indices is not None and not out_int32:
        indices = Output(input_indices, LIKE, shape)
    flags = (
        _SMALLEST * (not largest)
        | _UNSORTED * (not sorted)
        | _LAST_TIES * bool(last_ties)
        | _SECOND_DESCENDING * bool(second_descending)
    )
    inputs, outputs = (
        rows.inputs | {"page_table": page_table},
        {"sorted_keys": Output(keys, LIKE, shape), "indices": indices},
    )
    size = 0 if page_size == 1 else page_size
    return rows.restored(run(rows.framework, "topk", inputs, outputs, flags, rows.max_length, size))


# For tensors with derivatives: the function tells where each element came from, and PyTorch fetches it.


def _positions(tensor: Any) -> Any:
    import torch

    return torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)


def sort_with_derivatives(function: Function, keys: Any, **options: Any) -> list[Any]:
    keys_alone = options | {"values": None}
    indices = (
        function(keys.detach(), **keys_alone | {"wants_keys": False}) if options["wants_indices"] else []
    )
    carrying = options | {"wants_keys": True, "wants_indices": False, "values": _positions(keys)}
    sources = function(keys.detach(), **carrying)[1]
    values = [] if options.get("values") is None else [options["values"].flatten()[sources]]
    return [keys.flatten()[sources], *indices, *values]


def topk_with_derivatives(function: Function, keys: Any, **options: Any) -> list[Any]:
    values, indices = function(keys.detach(), **options)
    if not keys.numel():
        return [values, indices]
    carrying = {name: value for name, value in options.items() if name not in _TRANSLATIONS}
    sources = function(keys.detach(), **carrying | {"input_indices": _positions(keys), "out_int32": False})[1]
    return [keys.flatten()[sources].where(sources >= 0, values), indices]
