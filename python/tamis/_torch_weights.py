"""The functions of weights, for tensors that PyTorch is differentiating, compiling or transforming.

Casts, biases and chosen rows are PyTorch's own operations around the custom ops. They give the same values
as the library's, bring their derivatives, and can be fused with their neighbours.
"""

import torch
from torch import Tensor

from . import _torch_ops, _weights


def dequantize(
    weight: Tensor, type: str | int | None, *, rows: Tensor | None = None, dtype: torch.dtype | None = None
) -> Tensor:
    if dtype is not None:
        if dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise TypeError(f"dtype must be PyTorch's float32, float16 or bfloat16, not {dtype!r}")
        return dequantize(weight, type, rows=rows).to(dtype)
    if rows is None:
        return _torch_ops.dequantize(weight, _weights.op_type(type))
    _weights.check_rows(rows, weight)
    rows = rows.long()
    exists = (rows >= 0) & (rows < weight.shape[0])
    chosen = torch.nn.functional.embedding(rows * exists, weight)
    return torch.where(exists[..., None], dequantize(chosen, type), 0)


def matmul(input: Tensor, weight: Tensor, type: str | int | None, *, bias: Tensor | None = None) -> Tensor:
    _weights.check_floats(input, "input")
    output = _torch_ops.matmul(input.float(), weight, _weights.op_type(type))
    if bias is not None:
        _weights.check_bias(bias, weight)
        output = output + bias
    return output.to(input.dtype)


def matmul_experts(
    input: Tensor, weight: Tensor, ids: Tensor, type: str | int | None, *, bias: Tensor | None = None
) -> Tensor:
    if bias is None:
        return _torch_ops.matmul_experts(input, weight, ids, _weights.op_type(type))
    _weights.check_floats(input, "input")
    output = matmul_experts(input.float(), weight, ids, type)
    _weights.check_bias(bias, weight)
    return (output + dequantize(bias, None, rows=ids)).to(input.dtype)
