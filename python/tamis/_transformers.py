"""Puts a GGUF file's weights into a model of transformers."""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from ._gguf import GGUFTensor
from ._linear import QuantizedEmbedding, QuantizedExperts, QuantizedLinear
from ._transformers_files import EXPERTS, Reader, stored_buffers

Model = TypeVar("Model", bound=torch.nn.Module)

_FLOAT_TYPES = ("F32", "F16", "BF16")


class _DealtLinear(QuantizedLinear):
    """Its columns are heads in the file's order. Blocks span heads, so it is the input that is reordered."""

    key_heads: int
    head_size: int

    def forward(self, input: Tensor) -> Tensor:
        heads = input.unflatten(-1, (self.key_heads, -1, self.head_size))
        return super().forward(heads.transpose(-3, -2).flatten(-3))


class _Gating(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, activation: Any) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        return self.activation(gate) * up


class _ClampedGating(torch.nn.Module):  # type: ignore[misc]
    """gpt-oss's."""

    def __init__(self, alpha: float, limit: float) -> None:
        super().__init__()
        self.alpha, self.limit = alpha, limit

    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        gate = gate.clamp(max=self.limit)
        return (up.clamp(-self.limit, self.limit) + 1) * (gate * torch.sigmoid(gate * self.alpha))


class _Loader:
    """Checks each module against the file, and lists the steps that will then change the model."""

    def __init__(self, model: Any, reader: Reader, device: Any) -> None:
        self.model, self.reader, self.device = model, reader, device
        self.steps: list[Callable[[], object]] = []
        self.tied: dict[str, Tensor] = {}  # the embeddings, once they are loaded

    def device_of(self, tensor: Tensor) -> torch.device:
        return torch.device(
            self.device if self.device is not None else "cpu" if tensor.is_meta else tensor.device
        )

    def share(self, name: str, tensor: Tensor) -> Tensor:
        """A head that the file does not have is the embeddings themselves."""
        earlier = self.tied.setdefault(name, tensor) if name == "token_embd.weight" else tensor
        return earlier if earlier.device == tensor.device else tensor

    def set_floats(self, module: Any, own: str, name: str, tensors: list[GGUFTensor]) -> None:
        old = getattr(module, own)
        values = self.reader.floats(name, tensors, old.shape).to(self.device_of(old), old.dtype)
        if isinstance(old, torch.nn.Parameter):
            values = self.share(name, torch.nn.Parameter(values, old.requires_grad))
        setattr(module, own, values)

    def set_quantized(self, path: str, name: str, tensor: GGUFTensor) -> None:
        old = self.model.get_submodule(path)
        weight, device = (self.reader.in_order(name, tensor.data), tensor.type), self.device_of(old.weight)
        if isinstance(old, torch.nn.Embedding):
            scale = getattr(old, "scalar_embed_scale", 1.0)
            new: Any = QuantizedEmbedding(weight, scale, device=device, dtype=old.weight.dtype)
        elif name.endswith("ssm_out.weight"):
            new, config = _DealtLinear(weight, old.bias, device=device), self.reader.config
            new.key_heads, new.head_size = config.linear_num_key_heads, config.linear_value_head_dim
        else:
            new = QuantizedLinear(weight, old.bias, device=device)
        new.weight = self.share(name, new.weight)
        self.model.set_submodule(path, new)

    def set_experts(self, path: str, stacks: list[GGUFTensor], biases: list[GGUFTensor]) -> None:
        old = self.model.get_submodule(path)
        experts, device = len(old.down_proj), self.device_of(old.down_proj)
        matrices = [(data.reshape(-1, data.shape[-1]), type) for data, type in stacks]
        floats = [
            self.reader.floats("", [bias], (experts, -1)).to(device, old.down_proj.dtype) for bias in biases
        ]
        gating = _ClampedGating(old.alpha, old.limit) if self.reader.is_gpt_oss else _Gating(old.act_fn)
        self.model.set_submodule(
            path, QuantizedExperts(matrices, floats or [None] * len(stacks), experts, gating, device=device)
        )

    def plan_experts(self, path: str, module: Any) -> None:
        experts, width, hidden = module.down_proj.shape
        if self.reader.is_gpt_oss:  # whose matrices transformers keeps transposed
            width, hidden = hidden, width
        stacks = self.reader.find_experts(path, experts, width, hidden)
        biases = (
            self.reader.find_expert_biases(path, experts, width, hidden) if self.reader.is_gpt_oss else []
        )
        self.steps.append(partial(self.set_experts, path, stacks, biases))

    def plan(self, path: str, module: Any) -> None:
        if isinstance(module, (QuantizedLinear, QuantizedEmbedding, QuantizedExperts)):
            raise ValueError("the model has quantized weights already; load into a new one")
        if path.endswith(EXPERTS):
            self.plan_experts(path, module)
            return
        # The bias comes first, since a quantized layer takes it from the one that it replaces.
        for own, parameter in sorted(module.named_parameters(recurse=False)) + stored_buffers(module):
            name = self.reader.name_of(path, own)
            tensors = self.reader.find_parts(name, tuple(parameter.shape))
            is_layer = own == "weight" and isinstance(module, (torch.nn.Linear, torch.nn.Embedding))
            if is_layer and len(tensors) == 1 and tensors[0].type not in _FLOAT_TYPES:
                self.steps.append(partial(self.set_quantized, path, name, tensors[0]))
            else:
                self.steps.append(partial(self.set_floats, module, own, name, tensors))

    def place_buffers(self, module: Any) -> None:
        """No file holds RoPE's frequencies, which a model on the meta device has yet to compute."""
        buffers = dict(module.named_buffers(recurse=False))
        for own, buffer in buffers.items():
            device = self.device_of(buffer)
            setattr(
                module,
                own,
                torch.full_like(buffer, math.nan, device=device) if buffer.is_meta else buffer.to(device),
            )
        if not any(buffer.is_meta for buffer in buffers.values()):
            return
        # transformers would also draw new values for the module's parameters.
        parameters = dict(module.named_parameters(recurse=False))
        for own, parameter in parameters.items():
            setattr(module, own, torch.nn.Parameter(parameter.to("meta")))
        self.model._init_weights(module)
        for own, parameter in parameters.items():
            setattr(module, own, parameter)
        if any(buffer.isnan().any() for buffer in module.buffers(recurse=False)):
            raise RuntimeError(
                f"transformers cannot fill {type(module).__name__}; make the model on a real device"
            )


def load_gguf(model: Model, path: str | os.PathLike[str], *, device: Any = None) -> Model:
    """Gives a model of transformers the weights of a GGUF file, in place, and returns it.

    Quantized matrices stay in their types. The rest keep the model's. Each goes to `device`, or by default to
    where the model has it, which for the meta device is the CPU. A file that does not fit changes nothing.
    """
    reader = Reader(model.config, path)
    loader = _Loader(model, reader, device)
    for name, module in model.named_modules():
        loader.plan(name, module)
    if unread := sorted(reader.unread - {"output.weight"}):  # a base model has no head
        raise reader.mismatch(f"the model has no place for {unread[0]}")
    while loader.steps:  # each step holds a module, whose old weights can go once it is done
        loader.steps.pop(0)()
    for module in model.modules():
        loader.place_buffers(module)
    model.config.tie_word_embeddings = "output.weight" not in reader.file
    return model
