"""Small random models of each family, as transformers makes and saves them."""

import copy
import json
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
safetensors = pytest.importorskip("safetensors.torch")

TEXT = (
    "The tamis is a drum-shaped sieve that cooks use to strain sauces. In 1903, Escoffier described it "
    "in Le Guide culinaire.\n\ndef sieve(n):\n    return [p for p in range(2, n) if all(p % d for d in "
    "range(2, p))]\n\nQ: What is 12 + 30?\nA: 42."
)

COMMON = {
    "hidden_size": 128,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "vocab_size": 300,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}

# These wavelengths leave some pairs alone, slow some down, and blend the others.
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2}
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}
GLM_EXPERTS = {
    "n_routed_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 96,
    "routed_scaling_factor": 1.8,
}
QWEN35 = {
    "num_hidden_layers": 4,
    "head_dim": 64,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
GEMMA4 = {
    "head_dim": 32,
    "global_head_dim": 64,
    "sliding_window": 9,
    "final_logit_softcapping": 5.0,
    "hidden_size_per_layer_input": 0,
    "layer_types": ["sliding_attention", "full_attention"],
}
LATENT = GLM_EXPERTS | {
    "num_key_value_heads": 4,
    "kv_lora_rank": 64,
    "q_lora_rank": 96,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 64,
}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1 + pair / 20 for pair in range(12)],
    "long_factor": [2.0 + pair for pair in range(12)],
}

# Each is a model_type, and its settings beyond the common ones.
FAMILIES = {
    "llama": ("llama", {}),
    "llama3.2": ("llama", {"rope_scaling": LLAMA3_SCALING, "tie_word_embeddings": True}),
    "mistral": ("mistral", {"sliding_window": None, "head_dim": 64, "rope_theta": 1e6}),
    "qwen2": ("qwen2", {"rope_theta": 1e6, "tie_word_embeddings": True}),
    "qwen3": ("qwen3", {"rope_theta": 1e6, "head_dim": 128, "rms_norm_eps": 0.25}),
    "glm": ("glm", {"head_dim": 32}),
    "chatglm": ("glm", {"head_dim": 32, "rope_theta": 5e6}),  # saved in the original layout
    "glm4": ("glm4", {"head_dim": 32, "rms_norm_eps": 0.25}),
    "qwen3moe": (
        "qwen3_moe",
        EXPERTS | {"moe_intermediate_size": 96, "norm_topk_prob": True, "head_dim": 64},
    ),
    "mixtral": ("mixtral", EXPERTS),
    # Without scaling, since llama.cpp rounds the ends of this family's YaRN ramp.
    "gpt-oss": ("gpt_oss", EXPERTS | {"sliding_window": 9, "rope_parameters": {"rope_type": "default"}}),
    "glm4moe": ("glm4_moe", GLM_EXPERTS | {"head_dim": 64, "attention_bias": True, "use_qk_norm": True}),
    "granite": ("granite", GRANITE),
    "granitemoe": ("granitemoe", GRANITE | EXPERTS | {"tie_word_embeddings": True}),
    "granitemoeshared": ("granitemoeshared", GRANITE | EXPERTS | {"shared_intermediate_size": 64}),
    "gemma3": (
        "gemma3_text",
        {
            "num_hidden_layers": 6,
            "head_dim": 64,
            "query_pre_attn_scalar": 64,
            "sliding_window": 9,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    "mistral3": (
        "ministral3",
        {
            "head_dim": 32,
            "rope_parameters": YARN
            | {"original_max_position_embeddings": 16, "factor": 16.0, "rope_theta": 100.0}
            | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3},
        },
    ),
    "phi3": (
        "phi3",
        {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 32, "rope_scaling": LONGROPE},
    ),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
    "qwen35": ("qwen3_5_text", QWEN35),
    "qwen35moe": (
        "qwen3_5_moe_text",
        QWEN35
        | {"num_experts": 6, "num_experts_per_tok": 2}
        | {"moe_intermediate_size": 96, "shared_expert_intermediate_size": 64},
    ),
    "gemma4": ("gemma4_text", GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}),
    "gemma4-experts": (
        "gemma4_text",
        GEMMA4
        | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 96},
    ),
    "gemma4-e": (
        "gemma4_text",
        GEMMA4
        | {"num_hidden_layers": 5, "layer_types": ["sliding_attention", *GEMMA4["layer_types"] * 2]}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
        | {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": COMMON["vocab_size"]},
    ),
    "deepseek2": ("glm4_moe_lite", LATENT),
    "deepseek2-yarn": (
        "glm4_moe_lite",
        LATENT | {"rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}},
    ),
    "qwen35-yarn": ("qwen3_5_text", QWEN35 | {"rope_scaling": YARN}),
    "qwen3-yarn": ("qwen3", {"head_dim": 32, "rope_scaling": YARN}),
}
VARIANTS = FAMILIES | {
    "gpt-oss-yarn": ("gpt_oss", EXPERTS | {"sliding_window": 9}),
    "glm4moe-plain": ("glm4_moe", GLM_EXPERTS | {"norm_topk_prob": False, "n_shared_experts": 2}),
    "gemma3-other-layers": (
        "gemma3_text",
        {"head_dim": 32, "sliding_window": 9, "layer_types": ["full_attention", "sliding_attention"]},
    ),
    "gemma3-yarn-and-cap": (
        "gemma3_text",
        {"head_dim": 32, "sliding_window": 9, "layer_types": GEMMA4["layer_types"]}
        | {"rope_scaling": YARN, "final_logit_softcapping": 5.0},
    ),
    "deepseek2-plain-yarn": ("glm4_moe_lite", LATENT | {"rope_scaling": YARN}),
    "deepseek2-uneven-yarn": (
        "glm4_moe_lite",
        LATENT | {"rope_scaling": YARN | {"mscale": 1.5, "mscale_all_dim": 0.7}},
    ),
    "gemma4-unified": ("gemma4_unified_text", GEMMA4),
    "deepseek2-plain-queries": ("glm4_moe_lite", LATENT | {"q_lora_rank": None, "attention_bias": True}),
    "phi3-window": ("phi3", {"sliding_window": 9}),
    "mistral-window": ("mistral", {"sliding_window": 9}),
    "qwen2-window": ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    "llama-yarn": (
        "llama",
        {"rope_scaling": YARN | {"beta_fast": 4, "beta_slow": 2, "attention_factor": 0.8}},
    ),
    "llama-tied": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 4}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-wide-heads": ("llama", {"head_dim": 48}),
    "llama-constants": ("llama", {"rope_theta": 50.0, "rms_norm_eps": 0.25}),
    "llama-linear-scaling": ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    "qwen2-unused-window": ("qwen2", {"use_sliding_window": True, "sliding_window": 8}),
    "qwen3-biases": ("qwen3", {"head_dim": 32, "attention_bias": True}),
    "glm4-no-biases": ("glm4", {"head_dim": 64, "attention_bias": False, "partial_rotary_factor": 0.25}),
}


# tamis runs such GGUF files, and does not convert their folders.
DEEPSEEK_V2_LITE = LATENT | {
    "q_lora_rank": None,
    "first_k_dense_replace": 1,
    "n_shared_experts": 2,
    "rope_scaling": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707},
}

VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = {"hidden_size": 32, "intermediate_size": 32, "depth": 1, "num_heads": 2, "out_hidden_size": 128}
AUDIO = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "output_proj_dims": 32}

# The families that are published with a vision tower: the checkpoint's model_type, and its other settings.
MULTIMODAL = {
    "qwen35": ("qwen3_5", {"vision_config": QWEN_VISION}),
    "qwen35moe": ("qwen3_5_moe", {"vision_config": QWEN_VISION}),
    "gemma3": ("gemma3", {"vision_config": VISION}),
    "gemma4-experts": ("gemma4", {"vision_config": VISION | {"num_key_value_heads": 2}}),
    "gemma4-e": ("gemma4", {"vision_config": VISION | {"num_key_value_heads": 2}, "audio_config": AUDIO}),
    "mistral3": ("mistral3", {"vision_config": VISION}),
}


def random_model(model_type, settings):
    """Nothing keeps its default of 0 or 1, and every weight is exact in f16."""
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(COMMON | settings))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    offset = model_type.startswith(("gemma3", "qwen3_5"))  # these add 1 to the weights of norms
    buffers = [pair for pair in model.named_buffers() if pair[0].endswith(("_bias", "_scalar"))]
    for name, weights in [*model.named_parameters(), *buffers]:
        if name.endswith("bias"):
            weights.normal_(0, 4 if "gate_up" in name else 0.3)  # gpt-oss clamps at 7
        elif weights.ndim > 1:
            weights.normal_(0, (1 if "layers" in name else 3) / weights.shape[-1] ** 0.5)
        elif model_type.startswith("gemma4") and name.endswith("k_norm.weight"):
            weights.normal_(0.2, 0.06)  # nothing else scales its scores
        elif name.endswith("router.scale"):
            weights.normal_(10, 3)
        elif name.endswith("A_log"):
            weights.normal_(-2, 1)  # so that the state remembers
        elif name.endswith("model.norm.weight") and model_type.startswith(("gemma", "granite")):
            weights.normal_(-offset, 1)  # or each token's large embedding would only predict itself
        else:
            weights.normal_(1 - offset * ("norm" in name and "linear_attn" not in name), 0.3)
        weights.copy_(weights.half())
    return model


def has_experts(model):
    return any("experts" in name for name, _ in model.named_parameters())


def decisive_tokens(model, count):
    """Random tokens, none of which has two experts so near a tie that rounding could swap them."""
    tokens, topk = torch.randint(model.config.vocab_size, (count,)), torch.topk
    close = torch.zeros(count, dtype=torch.bool)

    def watched(scores, k, *arguments, **options):
        if scores.shape[0] == count and scores.ndim == 2 and k < scores.shape[1]:
            last, next_best = topk(scores, k + 1).values.T[-2:]
            close.logical_or_(last - next_best < 0.01 * scores.std(1))
        return topk(scores, k, *arguments, **options)

    with mock.patch.object(torch, "topk", watched), mock.patch.object(torch.Tensor, "topk", watched):
        while True:
            model(tokens[None])
            if not close.any():
                return tokens
            tokens[close] = torch.randint(model.config.vocab_size, (int(close.sum()),))
            close.zero_()


def save_tokenizer(folder, size):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        [TEXT], vocab_size=size, min_frequency=1, special_tokens=["<s>", "</s>"], show_progress=False
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(tokenizer.to_str()), bos_token="<s>", eos_token="</s>"
    ).save_pretrained(folder)


CHATGLM_NAMES = {
    "model.embed_tokens": "transformer.embedding.word_embeddings",
    "model.norm": "transformer.encoder.final_layernorm",
    "model.layers": "transformer.encoder.layers",
    "lm_head": "transformer.output_layer",
    "self_attn.q_proj": "self_attention.query_key_value",
    "self_attn.o_proj": "self_attention.dense",
    "gate_up_proj": "dense_h_to_4h",
    "down_proj": "dense_4h_to_h",
}


def save_as_chatglm(model, folder):
    """transformers has no class for GLM-4's original layout, so this renames a GlmForCausalLM's parts."""
    weights, config = model.state_dict(), model.config
    for name in [name for name in weights if "q_proj" in name]:
        weights[name] = torch.cat([weights.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"])
    for new, old in CHATGLM_NAMES.items():
        weights = {name.replace(new, old): tensor for name, tensor in weights.items()}
    weights["transformer.rotary_pos_emb.inv_freq"] = model.model.rotary_emb.inv_freq
    folder.mkdir()
    safetensors.save_file(weights, folder / "model.safetensors")
    settings = {
        "architectures": ["ChatGLMModel"],
        "model_type": "chatglm",
        "add_bias_linear": False,
        "add_qkv_bias": True,
        "apply_residual_connection_post_layernorm": False,
        "ffn_hidden_size": config.intermediate_size,
        "hidden_size": config.hidden_size,
        "kv_channels": config.head_dim,
        "layernorm_epsilon": config.rms_norm_eps,
        "multi_query_attention": True,
        "multi_query_group_num": config.num_key_value_heads,
        "num_attention_heads": config.num_attention_heads,
        "num_layers": config.num_hidden_layers,
        "padded_vocab_size": config.vocab_size,
        "post_layer_norm": True,
        "rmsnorm": True,
        "rope_ratio": config.rope_parameters["rope_theta"] / 10000,
        "seq_length": config.max_position_embeddings,
    }
    (folder / "config.json").write_text(json.dumps(settings))


def save_variant(name, folder):
    """Returns the model."""
    model = random_model(*VARIANTS[name])
    if name == "chatglm":
        save_as_chatglm(model, folder)
    else:
        model.save_pretrained(folder)
    save_tokenizer(folder, model.config.vocab_size)
    return model


def save_multimodal(name, folder):
    """Returns the text model."""
    text, (model_type, settings) = random_model(*VARIANTS[name]), MULTIMODAL[name]
    settings = copy.deepcopy(settings) | {"tie_word_embeddings": text.config.tie_word_embeddings}
    config = transformers.AutoConfig.for_model(model_type, text_config=text.config, **settings)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.lm_head.load_state_dict(text.lm_head.state_dict())
    model.save_pretrained(folder)
    save_tokenizer(folder, text.config.vocab_size)
    return text


def add_draft_block(folder, last, prefix, extras):
    """A copy of the last layer, with tensors of the given shapes that join it to the model."""
    weights = safetensors.load_file(folder / "model.safetensors")
    for name, tensor in list(weights.items()):
        if f".layers.{last}." in name:
            weights[prefix + name.split(f".layers.{last}.")[1]] = tensor.clone()
    weights |= {f"{name}.weight": torch.randn(shape) for name, shape in extras.items()}
    safetensors.save_file(weights, folder / "model.safetensors")


def save_as_published(name, folder):
    """With what a family's makers ship and today's transformers would not save. Returns the text model."""
    model = (save_multimodal if name in MULTIMODAL else save_variant)(name, folder)
    config = json.loads((folder / "config.json").read_text())
    text, width, last = (
        config.get("text_config", config),
        model.config.hidden_size,
        len(model.model.layers) - 1,
    )
    if name.startswith("gemma4"):
        full = text.pop("per_layer_config")[str(last)]
        text["global_head_dim"] = full["head_dim"]
        text["num_global_key_value_heads"] = full.get("num_key_value_heads")
    elif name.startswith("qwen35"):
        text["mtp_num_hidden_layers"] = 1
        text["rope_parameters"] |= {"mrope_interleaved": True, "mrope_section": [3, 3, 2]}
        norms = {f"mtp.{norm}": width for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
        add_draft_block(folder, last, "mtp.layers.0.", norms | {"mtp.fc": (width, 2 * width)})
    elif name.startswith("deepseek2"):
        text |= {"first_k_dense_replace": text.pop("mlp_layer_types").count("dense")}
        text |= {"num_nextn_predict_layers": 1}
        block = f"model.layers.{last + 1}."
        norms = {block + norm: width for norm in ("enorm", "hnorm", "shared_head.norm")}
        add_draft_block(folder, last, block, norms | {block + "eh_proj": (width, 2 * width)})
    (folder / "config.json").write_text(json.dumps(config))
    return model
