"""Puts a GGUF file's weights into a model of transformers."""

import math
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from . import _weights
from ._gguf import GGUFTensor, read_gguf
from ._linear import QuantizedEmbedding, QuantizedExperts, QuantizedLinear

Model = TypeVar("Model", bound=torch.nn.Module)

# The file's name for each module: outside the layers, and then within one.
_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.o_proj": "attn_output",
    "post_self_attn_layernorm": "post_attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.gate": "ffn_gate_inp",
    "block_sparse_moe.router": "ffn_gate_inp",
    "post_mlp_layernorm": "post_ffw_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_EXPERTS = ("mlp.experts", "block_sparse_moe.experts")
_FLOAT_TYPES = ("F32", "F16", "BF16")


class _Family(NamedTuple):
    architecture: str  # of its files
    # The file pairs a head's adjacent rows for RoPE, where transformers pairs row i with i + n/2.
    is_permuted: bool = False
    # The file's norms have 1 added, and post_attention_layernorm comes before the residual sum.
    is_gemma: bool = False


_FAMILIES = {
    "llama": _Family("llama", is_permuted=True),
    "mistral": _Family("llama", is_permuted=True),
    "mixtral": _Family("llama", is_permuted=True),
    "granite": _Family("granite", is_permuted=True),
    "granitemoe": _Family("granitemoe", is_permuted=True),
    "smollm3": _Family("smollm3", is_permuted=True),
    "qwen2": _Family("qwen2"),
    "qwen3": _Family("qwen3"),
    "qwen3_moe": _Family("qwen3moe"),
    "phi3": _Family("phi3"),
    "glm": _Family("chatglm"),
    "glm4": _Family("glm4"),
    "gemma2": _Family("gemma2", is_gemma=True),
    "gemma3_text": _Family("gemma3", is_gemma=True),
}


class _Reader:
    """Gives a file's tensors as the model has them, and refuses a file that is another model's."""

    def __init__(self, config: Any, path: str | os.PathLike[str]) -> None:
        if config.model_type not in _FAMILIES:
            raise NotImplementedError(f"load_gguf takes {', '.join(_FAMILIES)}, not {config.model_type}")
        self.family, self.config = _FAMILIES[config.model_type], config
        self.file, self.path = read_gguf(path), os.fsdecode(path)
        self.unread = {name for name in self.file if not name.startswith("rope_")}  # the config has RoPE's
        architecture = self.file.metadata.get("general.architecture")
        if architecture != self.family.architecture:
            raise self.mismatch(f"its architecture is {architecture}, and the model is {config.model_type}")
        # Shapes cannot tell, and the rows are permuted head by head.
        heads = self.file.metadata.get(f"{architecture}.attention.head_count")
        if heads != config.num_attention_heads:
            raise self.mismatch(f"it has {heads} heads, and the model {config.num_attention_heads}")

    def mismatch(self, cause: str) -> ValueError:
        return ValueError(f"{self.path} does not fit the model: {cause}")

    def name_of(self, module: str) -> str:
        """Of a module's tensors, without their last part. For experts it is the start of their names."""
        layer, own = re.findall(r"^(?:model\.)?(?:layers\.(\d+)\.)?(.*)", module)[0]
        if own == "post_attention_layernorm" and self.family.is_gemma:
            own = "post_self_attn_layernorm"
        if own == "lm_head" and "output.weight" not in self.file:
            own = "embed_tokens"
        if own not in _NAMES and own not in _EXPERTS:
            raise self.mismatch(f"it has nothing for {module}")
        return (f"blk.{layer}." if layer else "") + _NAMES.get(own, "ffn")

    def _part_of_qkv(self, name: str) -> GGUFTensor:
        """The first GLM-4's files fuse what transformers keeps apart."""
        fused = re.sub(r"attn_[qkv]\.", "attn_qkv.", name)
        if fused not in self.file:
            raise self.mismatch(f"it lacks {name}")
        self.unread.discard(fused)
        data, type = self.file[fused]
        rows = data.T if name.endswith("bias") else data
        queries, keys = self.config.num_attention_heads, self.config.num_key_value_heads
        bounds = [heads * len(rows) // (queries + 2 * keys) for heads in (0, queries, queries + keys)]
        index = "qkv".index(name.split(".")[-2][-1])
        part = rows[bounds[index] : [*bounds, None][index + 1]]
        return GGUFTensor(part.T.copy() if name.endswith("bias") else part, type)

    def _heads_of(self, name: str) -> int:
        """0 unless its rows are permuted."""
        heads = {"attn_q": self.config.num_attention_heads, "attn_k": self.config.num_key_value_heads}
        return int(heads.get(name.split(".")[-2], 0)) if self.family.is_permuted else 0

    def find(self, name: str, shape: tuple[int, ...]) -> GGUFTensor:
        """As the file has it, with nothing copied."""
        tensor = self.file[name] if name in self.file else self._part_of_qkv(name)
        self.unread.discard(name)
        if tensor.shape not in (shape, (1, *shape)):
            raise self.mismatch(f"its {name} has the shape {tensor.shape}, and the model's {shape}")
        return tensor

    def in_order(self, name: str, rows: Any) -> Any:
        """Blocks lie within rows, so quantized rows move as they are."""
        if not (heads := self._heads_of(name)):
            return rows
        return rows.reshape(heads, len(rows) // heads // 2, 2, -1).swapaxes(1, 2).reshape(rows.shape)

    def floats(self, name: str, tensor: GGUFTensor, like: Tensor, device: torch.device) -> Tensor:
        values = torch.from_numpy(self.in_order(name, _weights.dequantize(*tensor).reshape(like.shape)))
        if self.family.is_gemma and name.endswith("norm.weight"):
            values -= 1
        return values.to(device, like.dtype)


class _Loader:
    """Checks each module against the file, and lists the steps that will then change the model."""

    def __init__(self, model: Any, reader: _Reader, device: Any) -> None:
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

    def set_floats(self, module: Any, own: str, name: str, tensor: GGUFTensor) -> None:
        old = getattr(module, own)
        values = self.reader.floats(name, tensor, old, self.device_of(old))
        setattr(module, own, self.share(name, torch.nn.Parameter(values, old.requires_grad)))

    def set_quantized(self, path: str, name: str, tensor: GGUFTensor) -> None:
        old = self.model.get_submodule(path)
        weight, device = (self.reader.in_order(name, tensor.data), tensor.type), self.device_of(old.weight)
        if isinstance(old, torch.nn.Embedding):
            scale = getattr(old, "scalar_embed_scale", 1.0)
            new: Any = QuantizedEmbedding(weight, scale, device=device, dtype=old.weight.dtype)
        else:
            new = QuantizedLinear(weight, old.bias, device=device)
        new.weight = self.share(name, new.weight)
        self.model.set_submodule(path, new)

    def set_experts(self, path: str, stacks: list[GGUFTensor]) -> None:
        old = self.model.get_submodule(path)
        device = self.device_of(old.down_proj)
        self.model.set_submodule(
            path, QuantizedExperts(stacks, len(old.down_proj), old.act_fn, device=device)
        )

    def plan_experts(self, path: str, module: Any) -> None:
        name, (experts, width, hidden) = self.reader.name_of(path), module.down_proj.shape
        shapes = {
            "gate": (experts, hidden, width),
            "up": (experts, hidden, width),
            "down": (experts, width, hidden),
        }
        stacks = [self.reader.find(f"{name}_{part}_exps.weight", shape) for part, shape in shapes.items()]
        self.steps.append(partial(self.set_experts, path, stacks))

    def plan(self, path: str, module: Any) -> None:
        if isinstance(module, (QuantizedLinear, QuantizedEmbedding, QuantizedExperts)):
            raise ValueError("the model has quantized weights already; load into a new one")
        if path.endswith(_EXPERTS):
            self.plan_experts(path, module)
            return
        # The bias comes first, since a quantized layer takes it from the one that it replaces.
        for own, parameter in sorted(module.named_parameters(recurse=False)):
            name = f"{self.reader.name_of(path)}.{own}"
            tensor = self.reader.find(name, tuple(parameter.shape))
            is_layer = own == "weight" and isinstance(module, (torch.nn.Linear, torch.nn.Embedding))
            if is_layer and tensor.type not in _FLOAT_TYPES:
                self.steps.append(partial(self.set_quantized, path, name, tensor))
            else:
                self.steps.append(partial(self.set_floats, module, own, name, tensor))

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
    reader = _Reader(model.config, path)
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
