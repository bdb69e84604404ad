"""The operations as PyTorch custom ops, torch.ops.tamis.*, with their shapes and their rules for vmap.

They work along the last dimension, and return packed tensors.
"""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from . import _native, _sampling, _torch_derivatives, _weights
from ._frameworks import FLOAT32, framework_of


def is_eager(tensor: Tensor) -> bool:
    """Whether nothing is watching, so that the dispatcher, which costs more than the call, can be skipped."""
    return not (
        torch.compiler.is_compiling()
        or type(tensor) is not Tensor
        or tensor.is_meta
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def as_signed(counter: int | Tensor) -> int | Tensor:
    """A seed or a step has 64 unsigned bits, and an op's integers are signed."""
    if isinstance(counter, Tensor):
        return counter
    if not isinstance(counter, (int, torch.SymInt)):
        counter = operator.index(counter)  # NumPy's integers would overflow below
    if counter < 0 or counter >= 1 << 64:
        raise ValueError("seed and step must be from 0 to 2**64 - 1")
    return counter - (1 << 64) if counter >= 1 << 63 else counter


@torch.library.custom_op("tamis::sort", mutates_args=())
def sort(input: Tensor, descending: bool) -> tuple[Tensor, Tensor]:
    values, indices = _native.sort(framework_of(input), input, descending, True, True)
    return values, indices


@torch.library.custom_op("tamis::argsort", mutates_args=())
def argsort(input: Tensor, descending: bool) -> Tensor:
    return _native.sort(framework_of(input), input, descending, False, True)


@torch.library.custom_op("tamis::topk", mutates_args=())
def topk(input: Tensor, k: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    return _native.topk(framework_of(input), input, k, largest, sorted)


@torch.library.custom_op("tamis::sample", mutates_args=())
def sample(
    logits: Tensor,
    floats: Sequence[float],
    integers: Sequence[int],
    arrays: Sequence[Tensor | None],
    mask: Tensor | None,
    history: Tensor | None,
    return_statuses: bool,
) -> tuple[Tensor, Tensor]:
    """Each of the three lists has a place for every setting. The statuses are empty unless asked for."""
    settings: dict[str, Any] = {
        field.name: array if array is not None else real if field.dtype == "float32" else integer
        for field, real, integer, array in zip(_sampling.FIELDS, floats, integers, arrays, strict=True)
    }
    for counter in ("seed", "step"):
        if not isinstance(settings[counter], Tensor):
            settings[counter] = int(settings[counter]) % (1 << 64)  # an op's integers are signed
    result = _sampling.sample(logits, mask=mask, history=history, return_statuses=return_statuses, **settings)
    return tuple(result) if return_statuses else (result, logits.new_empty(0, dtype=torch.int32))


@torch.library.custom_op("tamis::quantize", mutates_args=())
def quantize(input: Tensor, type: str) -> Tensor:
    return _weights.quantize(input, type)


@torch.library.custom_op("tamis::dequantize", mutates_args=())
def dequantize(weight: Tensor, type: str | None) -> Tensor:
    return _native.dequantize(framework_of(weight), weight, _weights.type_number(type), FLOAT32)


@torch.library.custom_op("tamis::matmul", mutates_args=())
def matmul(input: Tensor, weight: Tensor, type: str | None) -> Tensor:
    return _native.matmul(framework_of(input), input, weight, _weights.type_number(type), None)


@torch.library.custom_op("tamis::matmul_experts", mutates_args=())
def matmul_experts(input: Tensor, weight: Tensor, ids: Tensor, type: str | None) -> Tensor:
    return _weights.multiply_experts(input, weight, ids, type)


def _rows_of(like: Tensor, columns: int, dtype: torch.dtype) -> Tensor:
    return like.new_empty((*like.shape[:-1], columns) if like.ndim else (), dtype=dtype)


@sort.register_fake
def _(input: Tensor, descending: bool) -> tuple[Tensor, Tensor]:
    return input.new_empty(input.shape), input.new_empty(input.shape, dtype=torch.int64)


@argsort.register_fake
def _(input: Tensor, descending: bool) -> Tensor:
    return input.new_empty(input.shape, dtype=torch.int64)


@topk.register_fake
def _(input: Tensor, k: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    return _rows_of(input, k, input.dtype), _rows_of(input, k, torch.int64)


@sample.register_fake
def _(
    logits: Tensor, floats: Any, integers: Any, arrays: Any, mask: Any, history: Any, return_statuses: bool
) -> tuple[Tensor, Tensor]:
    batch = logits.shape[:-1]
    statuses = logits.new_empty(batch if return_statuses else 0, dtype=torch.int32)
    return logits.new_empty(batch, dtype=torch.int64), statuses


@quantize.register_fake
def _(input: Tensor, type: str) -> Tensor:
    _, length, size = _weights.weight_type(type)
    return _rows_of(input, input.shape[-1] // length * size, torch.uint8)


@dequantize.register_fake
def _(weight: Tensor, type: str | None) -> Tensor:
    _, length, size = (0, 1, 1) if weight.is_floating_point() else _weights.weight_type(type)
    return _rows_of(weight, weight.shape[-1] // size * length, torch.float32)


@matmul.register_fake
def _(input: Tensor, weight: Tensor, type: str | None) -> Tensor:
    return _rows_of(input, weight.shape[0], input.dtype)


@matmul_experts.register_fake
def _(input: Tensor, weight: Tensor, ids: Tensor, type: str | None) -> Tensor:
    return input.new_empty(_weights.experts_shape(input, weight, ids))


def _batch_rows(op: Any) -> None:
    """For an op whose only tensor is its first argument, vmap's dimension is one more of its batch."""

    def rule(info: Any, dims: Any, input: Tensor, *others: Any) -> tuple[Any, int]:
        rows = input.movedim(dims[0], 0)
        if rows.ndim > 1:
            return op(rows, *others), 0
        if op in (quantize, dequantize):
            raise ValueError("the input must have at least one dimension")
        return tree_map(lambda result: result.squeeze(1), op(rows.unsqueeze(1), *others)), 0

    op.register_vmap(rule)


def one_by_one(op: Any, info: Any, dims: Any, *arguments: Any) -> tuple[Any, int]:
    def item(argument: Any, dim: Any, index: int) -> Any:
        if isinstance(argument, list) and dim is not None:
            return [item(*pair, index) for pair in zip(argument, dim, strict=True)]
        return argument if dim is None else argument.select(dim, index)

    results = [op(*item(list(arguments), dims, index)) for index in range(info.batch_size)]
    return tree_map(lambda *items: torch.stack(items), *results), 0


@matmul.register_vmap
def _(info: Any, dims: Any, input: Tensor, weight: Tensor, type: str | None) -> tuple[Any, int]:
    if dims[1] is not None or input.ndim == 1:
        return one_by_one(matmul, info, dims, input, weight, type)
    return matmul(input.movedim(dims[0], 0), weight, type), 0


@matmul_experts.register_vmap
def _(info: Any, dims: Any, input: Tensor, weight: Tensor, ids: Tensor, type: str | None) -> tuple[Any, int]:
    if dims[1] is not None:
        return one_by_one(matmul_experts, info, dims, input, weight, ids, type)
    input, ids = (
        tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
        for tensor, dim in ((input, dims[0]), (ids, dims[2]))
    )
    return matmul_experts(input, weight, ids, type), 0


# As one batch, the items' rows would derive other seeds than each item's do alone.
sample.register_vmap(partial(one_by_one, sample))
for _op in (sort, argsort, topk, quantize, dequantize):
    _batch_rows(_op)

_torch_derivatives.register()
