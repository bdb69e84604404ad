"""A Hugging Face folder, converted and run through the C API, gives what transformers and llama.cpp give."""

import contextlib
import ctypes
import json
import os
from ctypes import byref, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from pathlib import Path

import pytest
from cli_support import assert_error, output_of
from family_support import (
    DEEPSEEK_V2_LITE,
    FAMILIES,
    MULTIMODAL,
    TEXT,
    VARIANTS,
    decisive_tokens,
    has_experts,
    random_model,
    save_as_published,
    save_variant,
    tokenizers,
    torch,
    transformers,
)
from llama_cpp_support import llama_cpp_converter, llama_cpp_predictions

BACKENDS = {"cpu": 1, "cuda": 2}

# On the mean KL divergence. The CPU gives up to 5.5e-7, from the f16 cache, and 5.2e-3, which includes the
# rounding of the weights.
BOUNDS = {"F16": 2e-6, "Q8_0": 1e-2}

# A GPU takes a prompt's queries, probabilities and activations in 16 bits.
TENSOR_CORE_BOUND = 2.5e-5


class ContextOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("backend", c_int32),
        ("device", c_int32),
        ("threads", c_int32),
        ("memory_limit", c_uint64),
    )


class AppendOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("reserved", c_uint32),
        ("first_output", c_int64),
        ("logits", c_void_p),
        ("logprobs", c_void_p),
    )


class Context:
    """Calls functions by their names without `tamis_`, and raises their errors."""

    def __init__(self, library, device):
        self.library = library
        self.handle = c_void_p()
        library.tamis_context_error.restype = ctypes.c_char_p
        options = ContextOptions(ctypes.sizeof(ContextOptions), BACKENDS[device])
        self.call("context_create", byref(options), byref(self.handle))

    def close(self):
        self.library.tamis_context_destroy(self.handle)

    def call(self, name, *arguments):
        if getattr(self.library, f"tamis_{name}")(*arguments) != 0:
            raise RuntimeError(self.library.tamis_context_error(self.handle).decode())

    def convert(self, folder, path, kind):
        self.call("convert", self.handle, os.fsencode(folder), os.fsencode(path), kind.encode(), None)

    def logits(self, path, tokens, size, together):
        """A row after each token. They are appended so many together."""
        model, sequence = c_void_p(), c_void_p()
        rows = torch.full((len(tokens), size), torch.nan, dtype=torch.float32)
        try:
            self.call("model_load", self.handle, os.fsencode(path), None, byref(model))
            self.call("sequence_create", self.handle, model, None, byref(sequence))
            for first in range(0, len(tokens), together):
                part = tokens[first : first + together]
                options = AppendOptions(ctypes.sizeof(AppendOptions), logits=rows[first].data_ptr())
                ids = (c_int32 * len(part))(*part)
                self.call("sequence_append", sequence, ids, c_int64(len(part)), byref(options))
        finally:
            self.library.tamis_sequence_destroy(sequence)
            self.library.tamis_model_destroy(model)
        return rows


def divergence(expected, actual):
    wanted, got = expected.double().log_softmax(1), actual.double().log_softmax(1)
    return (wanted.exp() * (wanted - got)).sum(1).mean().item()


@pytest.fixture
def check_logits(library, device, tmp_path):
    """Converts a folder to a type, and runs the tokens one by one and as a prompt."""
    path = tmp_path / "model.gguf"

    def check(folder, kind, tokens, expected, convert=None):
        with contextlib.closing(Context(library, device)) as context:
            (convert or context.convert)(folder, path, kind)
            by_token, as_prompt = (
                divergence(expected, context.logits(path, tokens, expected.shape[1], together))
                for together in (1, len(tokens))
            )
        print(f"mean KL {by_token:.2e} by token and {as_prompt:.2e} as a prompt")
        assert by_token <= BOUNDS[kind]
        assert as_prompt <= max(BOUNDS[kind], TENSOR_CORE_BOUND if device == "cuda" else 0)

    yield check
    path.unlink(missing_ok=True)


def real_reference(folder):
    tokens = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return tokens, model(torch.tensor([tokens])).logits[0]


@pytest.fixture(scope="module")
def smollm2_reference(smollm2):
    return real_reference(smollm2)


@pytest.mark.parametrize("kind", BOUNDS)
def test_smollm2(check_logits, smollm2, smollm2_reference, kind):
    check_logits(smollm2, kind, *smollm2_reference)


def test_a_real_model_of_your_choice(check_logits):
    if not (folder := os.environ.get("TAMIS_TEST_FOLDER")):
        pytest.skip("set TAMIS_TEST_FOLDER to a model's Hugging Face folder")
    check_logits(Path(folder), "F16", *real_reference(Path(folder)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_random_model(check_logits, tmp_path, variant):
    """Quantizing changes which experts some tokens take, and random DeltaNet layers magnify any rounding.

    So the C tests check such weights instead.
    """
    model = save_variant(variant, tmp_path / "folder")
    tokens = decisive_tokens(model, 100)
    for kind in ["F16"] if has_experts(model) or variant.startswith("qwen35") else BOUNDS:
        check_logits(tmp_path / "folder", kind, tokens.tolist(), model(tokens[None]).logits[0])


@pytest.mark.parametrize("family", [*MULTIMODAL, "gemma4", "deepseek2"])
def test_a_published_checkpoint_runs_as_its_text_model(check_logits, tmp_path, family):
    model = save_as_published(family, tmp_path / "folder")
    tokens = decisive_tokens(model, 40)
    check_logits(tmp_path / "folder", "F16", tokens.tolist(), model(tokens[None]).logits[0])


@pytest.fixture(scope="module")
def their_converter(llama_cpp):
    return llama_cpp_converter(llama_cpp("convert_hf_to_gguf.py"))


@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpps_conversion(check_logits, their_converter, tmp_path, family):
    """That is the file which most users hold."""
    model = save_as_published(family, tmp_path / "folder")
    tokens = decisive_tokens(model, 100)
    check_logits(tmp_path / "folder", "F16", tokens.tolist(), model(tokens[None]).logits[0], their_converter)


@pytest.mark.parametrize("family", ["qwen35", "qwen35moe", "deepseek2"])
def test_a_draft_block_converts_as_in_llama_cpp(tamis, their_converter, tmp_path, family):
    gguf = pytest.importorskip("gguf")
    layers = len(save_as_published(family, tmp_path / "folder").model.layers)
    their_converter(tmp_path / "folder", tmp_path / "theirs.gguf", "F32")
    output_of(tamis("quantize", tmp_path / "folder", tmp_path / "ours.gguf", "F32"))

    def block_of(name):
        file = gguf.GGUFReader(tmp_path / name)
        assert [
            file.fields[f"{family}.{key}"].contents() for key in ("block_count", "nextn_predict_layers")
        ] == [layers + 1, 1]
        return {t.name: t.data.ravel().tolist() for t in file.tensors if t.name.startswith(f"blk.{layers}.")}

    assert block_of("ours.gguf") == block_of("theirs.gguf")


def test_llama_cpps_conversion_of_deepseek_v2_lite(check_logits, their_converter, tmp_path):
    model = random_model("deepseek_v2", DEEPSEEK_V2_LITE)
    model.save_pretrained(tmp_path / "folder")
    tokens = decisive_tokens(model, 100)
    check_logits(tmp_path / "folder", "F16", tokens.tolist(), model(tokens[None]).logits[0], their_converter)


@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_gives_the_same_perplexity(tamis, llama_cpp, tmp_path, family):
    program, context = llama_cpp("llama-perplexity"), 64
    model = save_variant(family, tmp_path / "folder")
    path, text = tmp_path / "model.gguf", tmp_path / "text.txt"
    text.write_text(TEXT * 2)
    output_of(tamis("quantize", tmp_path / "folder", path, "F32"))
    tokens, predictions = llama_cpp_predictions(program, path, TEXT * 2, context, model.config.vocab_size)
    chunks, theirs = torch.tensor(tokens).long().reshape(2, context), torch.tensor(predictions).double()

    expected = model(chunks).logits[:, context // 2 : -1].flatten(0, 1).double().log_softmax(1)
    saved = expected.maximum(expected.amax(1, keepdim=True) - 16)
    assert divergence(saved, theirs) < 1e-5

    # A token below what llama.cpp saves takes transformers' figure.
    scored = chunks[:, context // 2 + 1 :].reshape(-1, 1)
    logprobs = torch.where(saved == expected, theirs, expected).gather(1, scored)
    options = ["-f", text, "-c", context, "--chunks", 2, "--device", "cpu", "--json"]
    ours = json.loads(output_of(tamis("perplexity", "-m", path, *options)))
    print(f"perplexity {ours['perplexity']:.2f}, and {(-logprobs.mean()).exp():.2f} in llama.cpp")
    assert ours["perplexity"] == pytest.approx((-logprobs.mean()).exp().item(), rel=1e-3)


def edit_config(folder, edit):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))


TRANSFORMERS_4 = ["llama", "llama3.2", "mistral", "qwen2", "qwen3", "glm", "glm4", "qwen3moe", "mixtral"]
TRANSFORMERS_4 += ["gpt-oss-yarn", "glm4moe", "granitemoe", "gemma3", "phi3", "smollm3"]


def to_transformers_4(config):
    """It has RoPE's settings at the top, and a size for a window that is not in use."""
    scaling = config.pop("rope_parameters")
    if "full_attention" in scaling:
        config["rope_local_base_freq"] = scaling["sliding_attention"]["rope_theta"]
        scaling = scaling["full_attention"]
    config |= {name: scaling.pop(name) for name in ("rope_theta", "partial_rotary_factor") if name in scaling}
    config["rope_scaling"] = None if scaling["rope_type"] == "default" else scaling
    if set(config.pop("layer_types", [])) == {"full_attention"}:
        config |= {"use_sliding_window": False, "sliding_window": 8, "max_window_layers": 0}


@pytest.mark.parametrize("family", TRANSFORMERS_4)
def test_a_config_of_transformers_4_gives_the_same_file(tamis, tmp_path, family):
    folder, files = tmp_path / "folder", [tmp_path / "5.gguf", tmp_path / "4.gguf"]
    save_variant(family, folder)
    output_of(tamis("quantize", folder, files[0], "F16"))
    edit_config(folder, to_transformers_4)
    output_of(tamis("quantize", folder, files[1], "F16"))
    assert files[0].read_bytes() == files[1].read_bytes()


@pytest.mark.parametrize(
    ("model_type", "settings", "culprit"),
    [
        ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, "dynamic"),
        ("qwen3_moe", {"num_experts": 8, "moe_intermediate_size": 32}, "norm_topk_prob"),
        ("gemma", {}, "GemmaForCausalLM"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(tamis, tmp_path, model_type, settings, culprit):
    random_model(model_type, settings).save_pretrained(tmp_path / "folder")
    assert_error(
        tamis("quantize", tmp_path / "folder", tmp_path / "out.gguf", "F16"), culprit, "not supported"
    )


@pytest.mark.parametrize(
    "flag",
    ["multi_query_attention", "rmsnorm", "post_layer_norm", "apply_residual_connection_post_layernorm"],
)
def test_other_forms_of_chatglm_are_refused_by_name(tamis, tmp_path, flag):
    save_variant("chatglm", tmp_path / "folder")
    edit_config(tmp_path / "folder", lambda config: config.update({flag: not config[flag]}))
    assert_error(tamis("quantize", tmp_path / "folder", tmp_path / "out.gguf", "F16"), flag, "not supported")
