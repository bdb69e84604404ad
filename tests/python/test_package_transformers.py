"""tamis.torch.load_gguf: a model of transformers, given a file, has the logits of its source."""

import copy

import pytest
from cli_support import output_of
from family_support import VARIANTS, random_model, save_as_published, save_variant, torch, transformers
from llama_cpp_support import llama_cpp_converter

pytest.importorskip("tamis._native", reason="the Python package is not built")
package = pytest.importorskip("tamis")
ops = pytest.importorskip("tamis.torch")
gguf = pytest.importorskip("gguf")

TOKENS = torch.arange(3, 300, 11)[None]
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 4}  # all are chosen, so rounding flips no choice
# Families whose files are written here: the settings, GGUF's architecture, and whether it permutes rows.
WRITTEN = {
    "mixtral": (EXPERTS, "llama", True),
    "granite": (
        {"embedding_multiplier": 3.0, "logits_scaling": 2.0, "attention_multiplier": 0.2},
        "granite",
        True,
    ),
    "granitemoe": (EXPERTS | {"attention_multiplier": 0.2}, "granitemoe", True),
    "smollm3": ({"tie_word_embeddings": True}, "smollm3", True),
    "qwen3_moe": (
        {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 64},
        "qwen3moe",
        False,
    ),
    "phi3": ({}, "phi3", False),
    "gemma2": ({"head_dim": 32}, "gemma2", False),
    "gemma3_text": ({"head_dim": 32}, "gemma3", False),
}


def write_gguf(model, path, architecture, is_permuted):
    """In Q8_0, with the names that the gguf package gives."""
    config = model.config
    [number] = [key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]
    names = gguf.get_tensor_name_map(number, config.num_hidden_layers)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_head_count(config.num_attention_heads)
    weights = {}
    for name, values in model.named_parameters():
        name = name.replace("block_sparse_moe.experts", "mlp.experts").replace(
            "block_sparse_moe.router", "mlp.gate"
        )
        if name.endswith("experts.gate_up_proj"):
            halves = zip(("gate", "up"), values.chunk(2, 1), strict=True)
            weights |= {f"{name.replace('gate_up', part)}.weight": half for part, half in halves}
        else:
            weights[f"{name}.weight" if name.endswith("experts.down_proj") else name] = values
    for name, values in weights.items():
        heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
        if is_permuted and (count := heads.get(name.split(".")[-2])):
            values = values.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            values = values + 1
        kind = gguf.GGMLQuantizationType["F32" if values.ndim == 1 or "mlp.gate." in name else "Q8_0"]
        data = gguf.quantize(values.contiguous().numpy(), kind)
        theirs = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if architecture.startswith("gemma") and "post_attention_layernorm" in name:
            theirs = f"blk.{name.split('.')[2]}.post_attention_norm.weight"
        writer.add_tensor(theirs, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="module")
def converted(tamis, tmp_path_factory):
    """A family's model, and its file."""
    made = {}

    def convert(name, kind="Q8_0"):
        if (name, kind) not in made:
            folder = tmp_path_factory.mktemp("transformers")
            if name in WRITTEN:
                model = random_model(name, WRITTEN[name][0])
                write_gguf(model, folder / "model.gguf", *WRITTEN[name][1:])
            else:
                model = save_variant(name, folder / "model")
                output_of(tamis("quantize", folder / "model", folder / "model.gguf", kind))
            made[name, kind] = model, folder / "model.gguf"
        return made[name, kind]

    return convert


@pytest.fixture
def place(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return device


def blank(original, dtype=torch.float32, device="meta", **changes):
    config = copy.deepcopy(original.config)
    config.update(changes)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def error_of(model, original):
    with torch.no_grad():
        logits, expected = model(TOKENS.to(model.device)).logits.float().cpu(), original(TOKENS).logits
    return float((logits - expected).norm() / expected.norm())


@pytest.mark.parametrize(
    "name", ["llama-biases", "llama3.2", "mistral", "qwen2", "qwen3", "glm", "chatglm", "glm4", *WRITTEN]
)
def test_a_quantized_file_gives_the_models_logits(converted, place, name):
    original, path = converted(name)
    model = ops.load_gguf(blank(original), path, device=place)
    assert not any(isinstance(module, (torch.nn.Linear, torch.nn.Embedding)) for module in model.modules())
    assert {tensor.device.type for tensor in (*model.parameters(), *model.buffers())} == {place}
    assert error_of(model, original) < 0.04


@pytest.mark.parametrize("name", ["llama-biases", "llama-tied", "llama-wide-heads", "chatglm"])
def test_a_file_of_floats_gives_the_models_own_weights(converted, name):
    original, path = converted(name, "F16")
    model = ops.load_gguf(blank(original, device="cpu"), path)
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == (name == "llama-tied")


@pytest.mark.parametrize(
    "name", ["mistral3", "qwen35moe", "gemma4-unified", "gemma4-experts", "gemma4-e", "glm4moe", "deepseek2"]
)
def test_recent_families(converted, name):
    """In F16, since quantizing changes which experts some tokens take."""
    original, path = converted(name, "F16")
    assert error_of(ops.load_gguf(blank(original), path), original) < 1e-4


def test_gpt_oss_has_biases_and_clamps_in_its_experts(converted, place):
    original, path = converted("gpt-oss", "F16")
    model = ops.load_gguf(blank(original), path, device=place)
    assert error_of(model, original) < (1e-4 if place == "cpu" else 0.02)
    experts = model.model.layers[0].mlp.experts
    x, ids = torch.randn(3, 128, device=place), torch.tensor([[0, 5], [2, 1], [5, 4]], device=place)
    compiled = torch.compile(experts, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x, ids, x[:, :2]), experts(x, ids, x[:, :2]), rtol=1e-3, atol=1e-3)


def test_delta_nets_quantized_heads_are_put_in_order(converted, place):
    """Layer by layer, since a random DeltaNet magnifies any rounding."""
    original, path = converted("qwen35")
    model = ops.load_gguf(blank(original), path, device=place)
    for name in ("in_proj_qkv", "in_proj_z", "out_proj"):
        ours, theirs = (
            each.get_submodule(f"model.layers.0.linear_attn.{name}") for each in (model, original)
        )
        x = torch.randn(3, theirs.in_features)
        assert isinstance(ours, ops.QuantizedLinear)
        assert (ours(x.to(place)).cpu() - theirs(x)).norm() < 0.02 * theirs(x).norm()


@pytest.mark.parametrize("name", ["qwen35moe", "gemma4-experts", "gemma4-e", "deepseek2"])
def test_llama_cpps_files_with_draft_blocks_and_fused_experts(llama_cpp, tmp_path, name):
    original = save_as_published(name, tmp_path / "folder")
    llama_cpp_converter(llama_cpp("convert_hf_to_gguf.py"))(
        tmp_path / "folder", tmp_path / "model.gguf", "F32"
    )
    assert error_of(ops.load_gguf(blank(original), tmp_path / "model.gguf"), original) < 1e-4


def test_the_file_says_whether_the_head_is_tied(converted):
    for name, is_tied in (("llama", False), ("llama-tied", True)):
        original, path = converted(name)
        model = ops.load_gguf(blank(original, tie_word_embeddings=not is_tied), path)
        model.tie_weights()
        assert (model.lm_head.weight is model.model.embed_tokens.weight) == is_tied
        assert error_of(model, original) < 0.04


def test_a_base_model_needs_no_head(converted):
    original, path = converted("llama")
    model = ops.load_gguf(transformers.AutoModel.from_config(copy.deepcopy(original.config)), path)
    expected = original.model(TOKENS).last_hidden_state
    assert (model(TOKENS).last_hidden_state - expected).norm() < 0.04 * expected.norm()


def test_in_bfloat16_and_compiled(converted, place):
    original, path = converted("mixtral")  # which has every kind of quantized module
    model = ops.load_gguf(blank(original, torch.bfloat16), path, device=place)
    model.set_attn_implementation("eager")  # compiled, transformers gives SDPA a mask, and so another kernel
    assert error_of(model, original) < 0.06
    with torch.no_grad():
        logits = model(TOKENS.to(place)).logits
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")(TOKENS.to(place)).logits
    assert logits.dtype == torch.bfloat16
    assert torch.equal(compiled, logits)
    assert error_of(model.float(), original) < 0.06


@pytest.mark.parametrize("name", ["llama3.2", "mixtral"])
def test_in_a_cuda_graph(converted, place, name):
    if place == "cpu":
        pytest.skip("CUDA graphs need a GPU")
    original, path = converted(name)
    model = ops.load_gguf(blank(original, torch.bfloat16), path, device=place)
    tokens, length = torch.zeros_like(TOKENS, device=place), TOKENS.shape[1]
    # Given a whole mask, transformers does not look at the tokens from the host.
    options = {"attention_mask": torch.ones(1, 1, length, length, dtype=torch.bool, device=place).tril()}
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        expected = model(TOKENS.to(place), use_cache=False, **options).logits
        with torch.cuda.graph(graph):
            logits = model(tokens, use_cache=False, **options).logits
    tokens.copy_(TOKENS)
    graph.replay()
    assert torch.equal(logits, expected)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"num_hidden_layers": 3}, "lacks blk.2"),
        ({"num_hidden_layers": 1}, "no place for blk.1"),
        ({"intermediate_size": 128}, r"ffn_gate.weight has the shape \(160, 128\)"),
        ({"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 16}, "4 heads"),
        ({"mlp_bias": True}, "lacks blk.0.ffn_gate.bias"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(converted, changes, words):
    original, path = converted("llama")
    model = blank(original, device="cpu", **changes)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match=words):
        ops.load_gguf(model, path)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_other_models_are_refused(converted):
    original, path = converted("llama")
    with pytest.raises(ValueError, match="architecture is llama, and the model is qwen2"):
        ops.load_gguf(random_model(*VARIANTS["qwen2"]), path)
    with pytest.raises(NotImplementedError, match="not olmo"):
        ops.load_gguf(random_model("olmo", {}), path)
    with torch.device("meta"):
        multimodal = transformers.AutoModelForCausalLM.from_config(transformers.Gemma3Config())
    with pytest.raises(NotImplementedError, match="get_text_config"):
        ops.load_gguf(multimodal, path)
    with pytest.raises(ValueError, match="already"):
        ops.load_gguf(ops.load_gguf(blank(original), path), path)


def test_smollm2_generates(tamis, smollm2, tmp_path):
    output_of(tamis("quantize", smollm2, tmp_path / "smollm2.gguf", "Q8_0"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(smollm2)
        )
    ops.load_gguf(model, tmp_path / "smollm2.gguf").eval()
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    assert "Paris" in tokenizer.decode(model.generate(**prompt, max_new_tokens=3, do_sample=False)[0])
