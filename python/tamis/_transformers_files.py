"""A GGUF file's tensors, under the names and in the order that a model of transformers has them."""

import os
import re
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import _weights
from ._gguf import GGUFTensor, read_gguf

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
    "mlp.router": "ffn_gate_inp",
    "block_sparse_moe.router": "ffn_gate_inp",
    "post_mlp_layernorm": "post_ffw_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
    "mlp.shared_expert.gate_proj": "ffn_gate_shexp",
    "mlp.shared_expert.up_proj": "ffn_up_shexp",
    "mlp.shared_expert.down_proj": "ffn_down_shexp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    "self_attn.q_a_proj": "attn_q_a",
    "self_attn.q_a_layernorm": "attn_q_a_norm",
    "self_attn.q_b_proj": "attn_q_b",
    "self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",
    "self_attn.kv_a_layernorm": "attn_kv_a_norm",
    "self_attn.kv_b_proj": "attn_kv_b",
    "router.proj": "ffn_gate_inp",
    "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
    "post_feedforward_layernorm_1": "post_ffw_norm_1",
    "post_feedforward_layernorm_2": "post_ffw_norm_2",
    "embed_tokens_per_layer": "per_layer_token_embd",
    "per_layer_model_projection": "per_layer_model_proj",
    "per_layer_projection_norm": "per_layer_proj_norm",
    "per_layer_input_gate": "inp_gate",
    "per_layer_projection": "proj",
    "post_per_layer_input_norm": "post_norm",
}
# The same for tensors that are no module's weight or bias.
_TENSOR_NAMES = {
    "mlp.gate.e_score_correction_bias": "exp_probs_b.bias",
    "self_attn.sinks": "attn_sinks.weight",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "layer_scalar": "layer_output_scale.weight",
}
EXPERTS = ".experts"


class _Family(NamedTuple):
    architecture: str  # of its files
    # The file pairs a head's adjacent rows for RoPE, where transformers pairs row i with i + n/2.
    is_permuted: bool = False
    norms_from_zero: bool = False  # the file's have 1 added
    has_post_attention_norm: bool = False  # which is its name for post_attention_layernorm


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
    "gpt_oss": _Family("gpt-oss", has_post_attention_norm=True),
    "phi3": _Family("phi3"),
    "glm": _Family("chatglm"),
    "glm4": _Family("glm4"),
    "glm4_moe": _Family("glm4moe", has_post_attention_norm=True),
    "glm4_moe_lite": _Family("deepseek2"),
    "ministral3": _Family("mistral3", is_permuted=True),
    "gemma2": _Family("gemma2", norms_from_zero=True, has_post_attention_norm=True),
    "gemma3_text": _Family("gemma3", norms_from_zero=True, has_post_attention_norm=True),
    "gemma4_text": _Family("gemma4", has_post_attention_norm=True),
    "gemma4_unified_text": _Family("gemma4", has_post_attention_norm=True),
    "qwen3_5_text": _Family("qwen35", norms_from_zero=True, has_post_attention_norm=True),
    "qwen3_5_moe_text": _Family("qwen35moe", norms_from_zero=True, has_post_attention_norm=True),
}


def stored_buffers(module: Any) -> list[tuple[str, Tensor]]:
    """Those that a file holds. The others follow from the configuration."""
    buffers = module.named_buffers(recurse=False)
    return [(own, buffer) for own, buffer in buffers if own in ("layer_scalar", "e_score_correction_bias")]


def _long_sides(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]


class Reader:
    """Gives a file's tensors as the model has them, and refuses a file that is another model's."""

    def __init__(self, config: Any, path: str | os.PathLike[str]) -> None:
        if config.model_type not in _FAMILIES and config.get_text_config().model_type in _FAMILIES:
            raise NotImplementedError(
                f"load_gguf takes only the text model of {config.model_type}; "
                "make the model from config.get_text_config()"
            )
        if config.model_type not in _FAMILIES:
            raise NotImplementedError(f"load_gguf takes {', '.join(_FAMILIES)}, not {config.model_type}")
        self.family, self.config = _FAMILIES[config.model_type], config
        self.is_gpt_oss = config.model_type == "gpt_oss"
        self.file, self.path = read_gguf(path), os.fsdecode(path)
        architecture = self.file.metadata.get("general.architecture")
        if architecture != self.family.architecture:
            raise self.mismatch(f"its architecture is {architecture}, and the model is {config.model_type}")
        # Shapes cannot tell, and the rows are permuted head by head.
        heads = self.file.metadata.get(f"{architecture}.attention.head_count")
        if heads != config.num_attention_heads:
            raise self.mismatch(f"it has {heads} heads, and the model {config.num_attention_heads}")
        self.unread = {name for name in self.file if not self._is_spare(name)}

    def _is_spare(self, name: str) -> bool:
        """RoPE's factors, which the config has, draft blocks, and keys and values that no layer uses."""
        if not name.startswith("blk."):
            return name.startswith("rope_")
        blocks, drafts, sharing = (
            self.file.metadata.get(f"{self.family.architecture}.{key}", 0)
            for key in ("block_count", "nextn_predict_layers", "attention.shared_kv_layers")
        )
        spare = drafts + (sharing if re.search(r"\.attn_(k|v|k_norm)\.", name) else 0)
        return any(name.startswith(f"blk.{layer}.") for layer in range(blocks - min(spare, 1024), blocks))

    def mismatch(self, cause: str) -> ValueError:
        return ValueError(f"{self.path} does not fit the model: {cause}")

    def name_of(self, module: str, tensor: str) -> str:
        layer, own = re.findall(r"^(?:model\.)?(?:layers\.(\d+)\b\.?)?(.*)", module)[0]
        prefix = f"blk.{layer}." if layer else ""
        if name := _TENSOR_NAMES.get(f"{own}.{tensor}".lstrip(".")):
            return prefix + name
        if own == "post_attention_layernorm" and self.family.has_post_attention_norm:
            own = "post_self_attn_layernorm"
        if own == "lm_head" and "output.weight" not in self.file:
            own = "embed_tokens"
        if not (name := _NAMES.get(own.replace("shared_experts", "shared_expert"))):
            raise self.mismatch(f"it has nothing for {module}")
        return f"{prefix}{name}.{tensor}"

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

    def find(self, name: str, shape: tuple[int, ...]) -> GGUFTensor:
        """As the file has it, with nothing copied."""
        tensor = self.file[name] if name in self.file else self._part_of_qkv(name)
        self.unread.discard(name)
        if _long_sides(tensor.shape) != _long_sides(shape):
            raise self.mismatch(f"its {name} has the shape {tensor.shape}, and the model's {shape}")
        return tensor

    def find_parts(self, name: str, shape: tuple[int, ...]) -> list[GGUFTensor]:
        """One tensor, or the two into which a file splits latent attention's last projection."""
        if "attn_kv_b." not in name:
            return [self.find(name, shape)]
        heads, latent = self.config.num_attention_heads, shape[1]
        return [
            self.find(name.replace("kv_b", "k_b"), (heads, latent, self.config.qk_nope_head_dim)),
            self.find(name.replace("kv_b", "v_b"), (heads, self.config.v_head_dim, latent)),
        ]

    def find_experts(self, module: str, experts: int, width: int, hidden: int) -> list[GGUFTensor]:
        """The stacks of gate, up and down matrices. The first two may be halves of one."""
        name = "blk.{}.ffn_{{}}_exps.weight".format(re.findall(r"\d+", module)[0])
        down = self.find(name.format("down"), (experts, width, hidden))
        if name.format("gate_up") not in self.file:
            return [
                *(self.find(name.format(part), (experts, hidden, width)) for part in ("gate", "up")),
                down,
            ]
        data, type = self.find(name.format("gate_up"), (experts, 2 * hidden, width))
        return [
            *(GGUFTensor(half, type) for half in data.reshape(experts, 2, hidden, -1).swapaxes(0, 1)),
            down,
        ]

    def find_expert_biases(self, module: str, experts: int, width: int, hidden: int) -> list[GGUFTensor]:
        name = "blk.{}.ffn_{{}}_exps.bias".format(re.findall(r"\d+", module)[0])
        parts = {"gate": hidden, "up": hidden, "down": width}
        return [self.find(name.format(part), (experts, rows)) for part, rows in parts.items()]

    def _gather_heads(self, rows: Any, start: int = 0) -> Any:
        """A file deals DeltaNet's value heads out to the key heads in turn, and transformers groups them."""
        key_heads = self.config.linear_num_key_heads
        order = np.arange(len(rows))
        dealt = order[start:].reshape(self.config.linear_num_value_heads // key_heads, key_heads, -1)
        return rows[np.concatenate([order[:start], dealt.swapaxes(0, 1).ravel()])]

    def in_order(self, name: str, rows: Any) -> Any:
        """Blocks lie within rows, so quantized rows move as they are."""
        own = re.sub(r"^blk\.\d+\.|\.(weight|bias)$", "", name)
        if self.family.is_permuted and own in ("attn_q", "attn_k"):
            heads = self.config.num_attention_heads if own == "attn_q" else self.config.num_key_value_heads
            return rows.reshape(heads, len(rows) // heads // 2, 2, -1).swapaxes(1, 2).reshape(rows.shape)
        if not self.family.architecture.startswith("qwen35"):
            return rows
        if own in ("attn_qkv", "ssm_conv1d"):
            return self._gather_heads(
                rows, 2 * self.config.linear_num_key_heads * self.config.linear_key_head_dim
            )
        return (
            self._gather_heads(rows)
            if own in ("attn_gate", "ssm_beta", "ssm_alpha", "ssm_a", "ssm_dt")
            else rows
        )

    def floats(self, name: str, tensors: list[GGUFTensor], shape: tuple[int, ...]) -> Tensor:
        """Of what find_parts gave."""
        values, *others = (_weights.dequantize(*tensor).reshape(tensor.shape) for tensor in tensors)
        if others:
            values = np.concatenate([values.swapaxes(1, 2), *others], 1)
        values = self.in_order(name, values.reshape(shape))
        if name.endswith("ssm_out.weight"):
            values = self._gather_heads(values.T).T.copy()
        if name.endswith("ssm_a"):
            values = np.log(-values)
        if self.family.norms_from_zero and name.endswith("norm.weight") and "ssm_norm" not in name:
            values -= 1
        return torch.from_numpy(values)
