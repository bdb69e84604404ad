"""tamis's operations for code that PyTorch compiles, exports, traces or transforms with torch.func.

Each takes the arguments of its namesake in `tamis`, and in eager mode is that function.
"""

from typing import Any

import torch
from torch import Tensor

from . import _order, _sampling, _torch_ops, _torch_options, _torch_weights, _weights
from ._linear import QuantizedLinear
from ._order import KeysAndValues, ValuesAndIndices
from ._sampling import TokensAndLogprobs, TokensAndStatuses, VerifiedDrafts
from ._torch_ops import is_eager
from ._transformers import load_gguf

__all__ = [
    "QuantizedLinear",
    "argsort",
    "dequantize",
    "load_gguf",
    "matmul",
    "matmul_experts",
    "quantize",
    "sample",
    "sample_distribution",
    "sort",
    "sort_pairs",
    "topk",
    "verify_drafts",
]


def sort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    stable: bool = True,
    *,
    return_indices: bool = True,
    **options: Any,
) -> Any:
    if is_eager(input):
        if return_indices:
            return _order.sort(input, dim, descending, **options)
        return _order.sort(input, dim, descending, return_indices=False, **options)
    if options:
        results = _torch_options.sort(
            input, dim=dim, descending=descending, wants_keys=True, wants_indices=return_indices, **options
        )
        return ValuesAndIndices(*results) if return_indices else results[0]
    values, indices = _torch_ops.sort(input.transpose(dim, -1), descending)
    result = ValuesAndIndices(values.transpose(dim, -1), indices.transpose(dim, -1))
    return result if return_indices else result.values


def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True, **options: Any
) -> Tensor:
    if is_eager(input):
        return _order.argsort(input, dim, descending, **options)
    if options:
        return _torch_options.sort(
            input, dim=dim, descending=descending, wants_keys=False, wants_indices=True, **options
        )[0]
    return _torch_ops.argsort(input.detach().transpose(dim, -1), descending).transpose(dim, -1)


def sort_pairs(
    keys: Tensor, values: Tensor, dim: int = -1, descending: bool = False, **options: Any
) -> KeysAndValues:
    if is_eager(keys):
        return _order.sort_pairs(keys, values, dim, descending, **options)
    return KeysAndValues(
        *_torch_options.sort(
            keys,
            dim=dim,
            descending=descending,
            wants_keys=True,
            wants_indices=False,
            values=values,
            **options,
        )
    )


def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, **options: Any
) -> ValuesAndIndices:
    if is_eager(input):
        return _order.topk(input, k, dim, largest, sorted, **options)
    if options:
        return ValuesAndIndices(
            *_torch_options.topk(input, k=k, dim=dim, largest=largest, sorted=sorted, **options)
        )
    values, indices = _torch_ops.topk(input.transpose(dim, -1), k, largest, sorted)
    return ValuesAndIndices(values.transpose(dim, -1), indices.transpose(dim, -1))


def _as_sampled(results: list[Tensor], options: dict[str, Any], with_statuses: bool) -> Any:
    with_top, with_scores = (
        _sampling.top_count(options.get("logprobs")) is not None,
        options.get("scored_tokens") is not None,
    )
    if not with_top and not with_scores:
        return TokensAndStatuses(*results) if with_statuses else results[0]
    present = (True, with_top, with_top, with_top, with_scores, with_statuses)
    remaining = iter(results)
    return TokensAndLogprobs(*[next(remaining) if is_present else None for is_present in present])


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
    **options: Any,
) -> Any:
    if is_eager(logits):
        return _sampling.sample(
            logits, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, seed=seed, step=step,
            mask=mask, history=history, repetition_penalty=repetition_penalty,
            frequency_penalty=frequency_penalty, presence_penalty=presence_penalty,
            return_statuses=return_statuses, **options,
        )  # fmt: skip
    if seed is None:
        seed = torch.randint(1 << 62, (), device=logits.device)
    if any(value is not None and value is not False for value in options.values()):
        results = _torch_options.call(
            "sample", logits, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, seed=seed,
            step=step, mask=mask, history=history, repetition_penalty=repetition_penalty,
            frequency_penalty=frequency_penalty, presence_penalty=presence_penalty,
            return_statuses=return_statuses, **options,
        )  # fmt: skip
        return _as_sampled(results, options, return_statuses)
    values = (
        temperature,
        top_k,
        top_p,
        min_p,
        repetition_penalty,
        frequency_penalty,
        presence_penalty,
        _torch_ops.as_signed(seed),
        _torch_ops.as_signed(step),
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


def sample_distribution(logits: Tensor, **options: Any) -> Any:
    if is_eager(logits):
        return _sampling.sample_distribution(logits, **options)
    return _torch_options.call("sample_distribution", logits, **options)[0]


def verify_drafts(
    target_probabilities: Tensor,
    drafts: Tensor,
    draft_probabilities: Tensor | None = None,
    *,
    seed: int | Tensor | None = None,
    step: int | Tensor = 0,
) -> VerifiedDrafts:
    if is_eager(target_probabilities):
        return _sampling.verify_drafts(
            target_probabilities, drafts, draft_probabilities, seed=seed, step=step
        )
    if seed is None:
        seed = torch.randint(1 << 62, (), device=drafts.device)
    return VerifiedDrafts(
        *_torch_options.call(
            "verify_drafts",
            target_probabilities,
            drafts=drafts,
            draft_probabilities=draft_probabilities,
            seed=seed,
            step=step,
        )
    )


def quantize(input: Tensor, type: str | int) -> Tensor:
    return (
        _weights.quantize(input, type)
        if is_eager(input)
        else _torch_ops.quantize(input.detach(), _weights.type_name(type))
    )


def dequantize(
    weight: Tensor,
    type: str | int | None = None,
    *,
    rows: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    function = _weights.dequantize if is_eager(weight) else _torch_weights.dequantize
    return function(weight, type, rows=rows, dtype=dtype)


def matmul(
    input: Tensor, weight: Tensor, type: str | int | None = None, *, bias: Tensor | None = None
) -> Tensor:
    function = _weights.matmul if is_eager(input) else _torch_weights.matmul
    return function(input, weight, type, bias=bias)


def matmul_experts(
    input: Tensor, weight: Tensor, ids: Tensor, type: str | int | None = None, *, bias: Tensor | None = None
) -> Tensor:
    function = _weights.matmul_experts if is_eager(input) else _torch_weights.matmul_experts
    return function(input, weight, ids, type, bias=bias)
