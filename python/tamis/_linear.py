"""Layers over weights in GGUF layout."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _torch_ops, _torch_weights, _weights

_BYTE_TYPES = (torch.uint8, torch.int8)
_FLOAT_TYPES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}


def _copy(array: Any, device: Any) -> Tensor:
    """Never a view, since load_state_dict writes in place and a file's mapping is read-only."""
    if isinstance(array, Tensor):
        return array.detach().to(device, copy=True, memory_format=torch.contiguous_format)
    return torch.tensor(array, device=device).contiguous()


class _Quantized(torch.nn.Module):  # type: ignore[misc]
    """Holds a frozen matrix in its GGUF type, which no cast changes."""

    def __init__(self, weight: tuple[Any, str | int], device: Any) -> None:
        super().__init__()
        if not isinstance(weight, tuple) or len(weight) != 2:
            raise TypeError("weight must be a tensor from tamis.read_gguf, or a pair like (array, 'Q4_K')")
        number, block_length, block_bytes = _weights.weight_type(weight[1])
        self.weight_type = _weights.type_name(weight[1])
        data = _copy(weight[0], device)
        if data.dtype not in _BYTE_TYPES and _FLOAT_TYPES.get(data.dtype) != self.weight_type:
            raise TypeError(f"an array of {data.dtype} does not hold {self.weight_type} weights")
        if data.ndim != 2 or data.shape[1] * data.element_size() % block_bytes:
            raise ValueError(
                f"weight must be a matrix whose rows are whole {self.weight_type} blocks of {block_bytes} "
                f"bytes, not one of shape {tuple(data.shape)}"
            )
        # Signed, since models such as T5 cast their activations to weight.dtype unless that is int8.
        self.register_buffer("weight", data.view(torch.int8))
        self.register_buffer("type_number", torch.tensor(number, device=data.device))
        self.matrix_shape: tuple[int, int] = (len(data), self.weight.shape[1] // block_bytes * block_length)

    def _apply(self, convert: Callable[[Tensor], Tensor], *others: Any, **options: Any) -> Any:
        """Every move and cast comes here. Module.type() would also cast the integer buffers."""

        def keeping_integers(tensor: Tensor) -> Tensor:
            if tensor is self.weight or tensor is self.type_number:
                probe = convert(tensor.new_empty(0))
                if probe.dtype != tensor.dtype:
                    return tensor.to(probe.device)
            return convert(tensor)

        super()._apply(keeping_integers, *others, **options)
        with torch.inference_mode():  # which may write any tensor
            self.type_number.fill_(_weights.type_number(self.weight_type))  # to_empty() drops it
        return self

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        if not keep_vars:  # checkpoints hold unsigned bytes, as the rest of tamis does
            state[f"{prefix}weight"] = state[f"{prefix}weight"].view(torch.uint8)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        # Shapes cannot tell: a row of Q4_0 has as many bytes as one of Q4_K or IQ4_NL.
        theirs = state.get(f"{prefix}type_number")
        if (
            theirs is not None
            and not theirs.is_meta
            and int(theirs) != _weights.type_number(self.weight_type)
        ):
            errors = others[-1]
            errors.append(f"{prefix}weight is {self.weight_type}, but the checkpoint's has another type")
            return
        weight = state.get(f"{prefix}weight")
        if (
            isinstance(weight, Tensor) and weight.dtype != torch.int8
        ):  # floats, if a whole checkpoint was cast
            state[f"{prefix}weight"] = weight.to(torch.uint8).view(torch.int8)
        super()._load_from_state_dict(state, prefix, *others)


class QuantizedLinear(_Quantized):
    """Like torch.nn.Linear with frozen weights, which stay in their GGUF type.

    weight is a tensor from `tamis.read_gguf`, or any pair of a NumPy or PyTorch array and a type.
    bias is such a pair too, or an array of floats. Both are copied, to `device` if it is given.
    """

    def __init__(self, weight: tuple[Any, str | int], bias: Any = None, *, device: Any = None) -> None:
        super().__init__(weight, device)
        self.out_features, self.in_features = self.matrix_shape
        self.register_parameter("bias", None if bias is None else self._read_bias(bias))

    def _read_bias(self, bias: Any) -> torch.nn.Parameter:
        values = _copy(_weights.dequantize(*bias) if isinstance(bias, tuple) else bias, self.weight.device)
        if not values.is_floating_point():
            raise TypeError(f"bias must hold floats, not {values.dtype}")
        if values.shape not in ((self.out_features,), (1, self.out_features)):
            raise ValueError(f"bias must have the shape ({self.out_features},), not {tuple(values.shape)}")
        return torch.nn.Parameter(values.flatten(), requires_grad=False)

    def forward(self, input: Tensor) -> Tensor:
        """The product and the bias are summed in float32. The result has autocast's type, or the input's."""
        is_double = input.dtype == torch.float64
        if input.dtype not in _FLOAT_TYPES and not is_double:
            raise TypeError(f"input must be float64, float32, float16 or bfloat16, not {input.dtype}")
        matmul = _weights.matmul if _torch_ops.is_eager(input) else _torch_weights.matmul
        device = "cuda" if input.is_cuda else "cpu"
        autocasts = torch.is_autocast_enabled(device) and not is_double
        dtype = torch.get_autocast_dtype(device) if autocasts else input.dtype
        if dtype == input.dtype and not is_double and (self.bias is None or self.bias.dtype in _FLOAT_TYPES):
            return matmul(input, self.weight, self.weight_type, bias=self.bias)
        output = matmul(input.float(), self.weight, self.weight_type)
        return (output if self.bias is None else output + self.bias).to(dtype)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"type={self.weight_type}, bias={self.bias is not None}"
        )


class QuantizedEmbedding(_Quantized):
    """Like torch.nn.Embedding with a frozen table, whose rows it multiplies by a scale, as Gemma's does."""

    def __init__(
        self, weight: tuple[Any, str | int], scale: float, *, device: Any, dtype: torch.dtype
    ) -> None:
        super().__init__(weight, device)
        self.num_embeddings, self.embedding_dim = self.matrix_shape
        # It follows the model's casts, and so gives the result its type.
        self.register_buffer("scale", torch.tensor(scale, device=self.weight.device, dtype=dtype))

    def forward(self, input: Tensor) -> Tensor:
        blocks = torch.nn.functional.embedding(input, self.weight)
        dequantize = _weights.dequantize if _torch_ops.is_eager(blocks) else _torch_ops.dequantize
        return dequantize(blocks, self.weight_type).to(self.scale.dtype) * self.scale

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, type={self.weight_type}"


class QuantizedExperts(torch.nn.Module):  # type: ignore[misc]
    """A mixture's experts, from stacks of gate, up and down matrices, called as transformers' are.

    Each stack has a bias for each expert, or None. `gating` joins the products of gate and up.
    """

    def __init__(
        self,
        stacks: Sequence[tuple[Any, str]],
        biases: Sequence[Tensor | None],
        experts: int,
        gating: Callable[[Tensor, Tensor], Tensor],
        *,
        device: Any,
    ) -> None:
        super().__init__()
        self.gate, self.up, self.down = (_Quantized(stack, device) for stack in stacks)
        for stack, bias in zip((self.gate, self.up, self.down), biases, strict=True):
            stack.register_buffer("bias", bias)
        self.num_experts, self.gating = experts, gating

    def _multiply(self, input: Tensor, stack: _Quantized, ids: Tensor) -> Tensor:
        product = _weights.matmul_experts if _torch_ops.is_eager(input) else _torch_weights.matmul_experts
        weight = stack.weight.unflatten(0, (self.num_experts, -1))
        return product(input, weight, ids, stack.weight_type, bias=stack.bias)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        gate, up = (self._multiply(hidden_states, stack, top_k_index) for stack in (self.gate, self.up))
        outputs = self._multiply(self.gating(gate, up), self.down, top_k_index)
        return (outputs * top_k_weights.unsqueeze(-1)).sum(-2).to(hidden_states.dtype)
