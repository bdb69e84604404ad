"""One custom op, torch.ops.tamis.call, for the sorts, top-k and sampling with their many options.

It runs a function of this package with keywords. Those functions also work on tensors without data, so the op
needs no other rule for its shapes.
"""

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _order_options, _sampling
from ._torch_ops import as_signed, one_by_one

_FUNCTIONS: dict[str, Any] = {
    "sort": _order_options.sort,
    "topk": _order_options.topk,
    "sample": _sampling.sample,
    "sample_distribution": _sampling.sample_distribution,
    "verify_drafts": _sampling.verify_drafts,
}


def _run(
    function: str,
    first: Tensor,
    keywords: str,
    tensors: Sequence[Tensor],
    integers: Sequence[int],
    floats: Sequence[float],
) -> list[Tensor]:
    """Each keyword starts with a letter that tells where its value is, or what it is."""
    lists = {"t": iter(tensors), "i": iter(integers), "f": iter(floats)}
    options: dict[str, Any] = {
        word[1:]: next(lists[word[0]]) if word[0] in lists else word[0] == "y" for word in keywords.split()
    }
    for counter in ("seed", "step"):
        if isinstance(options.get(counter), int):
            options[counter] %= 1 << 64
    if "bias_tokens" in options:
        options["logit_bias"] = options.pop("bias_tokens"), options.pop("bias_values")
    results = _FUNCTIONS[function](first, **options)
    return [results] if isinstance(results, Tensor) else [result for result in results if result is not None]


_op = torch.library.custom_op("tamis::call", _run, mutates_args=())
_op.register_fake(_run)
_op.register_vmap(partial(one_by_one, _op))


def call(function: str, first: Tensor, **options: Any) -> list[Tensor]:
    """The function's results that are not None, without derivatives."""
    bias = options.pop("logit_bias", None)
    if isinstance(bias, Mapping):
        tokens, values = _sampling.bias_lists(bias, first.shape[-1])
        bias = first.new_tensor(tokens, dtype=torch.int32), first.new_tensor(values, dtype=torch.float32)
    if bias is not None:
        options["bias_tokens"], options["bias_values"] = bias
    keywords, tensors, integers, floats = [], [], [], []
    for name, value in options.items():
        if isinstance(value, Tensor):
            keywords.append("t" + name)
            tensors.append(value.detach())
        elif isinstance(value, bool):
            keywords.append(("y" if value else "n") + name)
        elif name in ("seed", "step"):
            keywords.append("i" + name)
            integers.append(as_signed(value))
        elif isinstance(value, (int, torch.SymInt)) or hasattr(value, "__index__"):
            keywords.append("i" + name)
            integers.append(value if isinstance(value, (int, torch.SymInt)) else operator.index(value))
        elif value is not None:
            keywords.append("f" + name)
            floats.append(float(value))
    results: list[Tensor] = _op(function, first.detach(), " ".join(keywords), tensors, integers, floats)
    return results


def _may_have_derivatives(*tensors: Tensor | None) -> bool:
    transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    return any(t is not None and t.is_floating_point() and (transformed or t.requires_grad) for t in tensors)


def sort(keys: Tensor, **options: Any) -> list[Tensor]:
    if options["wants_keys"] and _may_have_derivatives(keys, options.get("values")):
        return _order_options.sort_with_derivatives(partial(call, "sort"), keys, **options)
    return call("sort", keys, **options)


def topk(keys: Tensor, **options: Any) -> list[Tensor]:
    if _may_have_derivatives(keys):
        return _order_options.topk_with_derivatives(partial(call, "topk"), keys, **options)
    return call("topk", keys, **options)
