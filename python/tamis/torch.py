"""tamis's operations for code that PyTorch compiles, exports, traces or transforms with torch.func.

Each takes the arguments of its namesake in `tamis`, and in eager mode is that function.
"""

import operator
from typing import Any

import torch
from torch import Tensor

from . import _order, _sampling, _torch_ops, _weights
from ._linear import QuantizedLinear
from ._order import ValuesAndIndices
from ._sampling import TokensAndStatuses
from ._torch_ops import is_eager

__all__ = [
    "QuantizedLinear",
    "argsort",
    "dequantize",
    "matmul",
    "matmul_experts",
    "quantize",
    "sample",
    "sort",
    "topk",
]


def sort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    stable: bool = True,
    *,
    return_indices: bool = True,
) -> Any:
    if is_eager(input):
        if return_indices:
            return _order.sort(input, dim, descending)
        return _order.sort(input, dim, descending, return_indices=False)
    values, indices = _torch_ops.sort(input.transpose(dim, -1), descending)
    result = ValuesAndIndices(values.transpose(dim, -1), indices.transpose(dim, -1))
    return result if return_indices else result.values


def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    if is_eager(input):
        return _order.argsort(input, dim, descending)
    return _torch_ops.argsort(input.detach().transpose(dim, -1), descending).transpose(dim, -1)


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    if is_eager(input):
        return _order.topk(input, k, dim, largest, sorted)
    values, indices = _torch_ops.topk(input.transpose(dim, -1), k, largest, sorted)
    return ValuesAndIndices(values.transpose(dim, -1), indices.transpose(dim, -1))


def _as_signed(counter: int | Tensor) -> int | Tensor:
    """A seed or a step has 64 unsigned bits, and an op's integers are signed."""
    if isinstance(counter, Tensor):
        return counter
    if not isinstance(counter, (int, torch.SymInt)):
        counter = operator.index(counter)  # NumPy's integers would overflow below
    if counter < 0 or counter >= 1 << 64:
        raise ValueError("seed and step must be from 0 to 2**64 - 1")
    return counter - (1 << 64) if counter >= 1 << 63 else counter


def sample(
    logits: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    seed: int | Tensor | None = None,
    step: int | Tensor = 0,
    mask: Tensor | None = None,
    history: Tensor | None = None,
    repetition_penalty: float | Tensor = 1.0,
    frequency_penalty: float | Tensor = 0.0,
    presence_penalty: float | Tensor = 0.0,
    return_statuses: bool = False,
) -> Any:
    if is_eager(logits):
        return _sampling.sample(
            logits, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, seed=seed, step=step,
            mask=mask, history=history, repetition_penalty=repetition_penalty,
            frequency_penalty=frequency_penalty, presence_penalty=presence_penalty,
            return_statuses=return_statuses,
        )  # fmt: skip
    if seed is None:
        seed = torch.randint(1 << 62, (), device=logits.device)
    values = (
        temperature,
        top_k,
        top_p,
        min_p,
        repetition_penalty,
        frequency_penalty,
        presence_penalty,
        _as_signed(seed),
        _as_signed(step),
    )
    arrays = [value.detach() if isinstance(value, Tensor) else None for value in values]
    plain = [0 if isinstance(value, Tensor) else value for value in values]
    is_float = [field.dtype == "float32" for field in _sampling.FIELDS]
    floats = [float(plain[i]) if is_float[i] else 0.0 for i in range(len(plain))]
    integers = [0 if is_float[i] else plain[i] for i in range(len(plain))]
    tokens, statuses = _torch_ops.sample(
        logits.detach(), floats, integers, arrays, mask, history, return_statuses
    )
    return TokensAndStatuses(tokens, statuses) if return_statuses else tokens


def quantize(input: Tensor, type: str) -> Tensor:
    return _weights.quantize(input, type) if is_eager(input) else _torch_ops.quantize(input.detach(), type)


def dequantize(weight: Tensor, type: str | None = None) -> Tensor:
    if is_eager(weight):
        return _weights.dequantize(weight, type)
    return _torch_ops.dequantize(weight, type)


def matmul(input: Tensor, weight: Tensor, type: str | None = None) -> Tensor:
    return _weights.matmul(input, weight, type) if is_eager(input) else _torch_ops.matmul(input, weight, type)


def matmul_experts(input: Tensor, weight: Tensor, ids: Tensor, type: str | None = None) -> Tensor:
    product = _weights.matmul_experts if is_eager(input) else _torch_ops.matmul_experts
    return product(input, weight, ids, type)
