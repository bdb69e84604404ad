"""Quantized files against llama-quantize's, read back by the gguf package."""

import subprocess

import pytest
from cli_support import output_of

np = pytest.importorskip("numpy")
gguf = pytest.importorskip("gguf")

K_MIXES = ["Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M"]
TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", *K_MIXES, "Q6_K"]


def write_model(path, layers, tensors, architecture="llama", experts=0):
    """Only as much of a model as llama-quantize asks for."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(layers)
    writer.add_context_length(64)
    writer.add_embedding_length(256)
    writer.add_feed_forward_length(256)
    writer.add_head_count(8)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-5)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
    for name, data in tensors.items():
        writer.add_tensor(f"{name}.weight", data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def quantize_both(tamis, llama_cpp, tmp_path):
    program = llama_cpp("llama-quantize")

    def run(source, type_name):
        ours, theirs = tmp_path / f"tamis-{type_name}.gguf", tmp_path / f"llama-{type_name}.gguf"
        output_of(tamis("quantize", source, ours, type_name))
        subprocess.run(
            [program, source, theirs, type_name, "1"], capture_output=True, timeout=300, check=True
        )
        return gguf.GGUFReader(ours), gguf.GGUFReader(theirs)

    return run


SHAPES = {
    "plain": ({"layers": 22}, [*TYPES, "Q4_K", "Q5_K", "Q8_0"]),
    "tied": ({"layers": 3, "tied": True}, TYPES),
    "fused": ({"layers": 20, "fused": True, "hidden": 288}, K_MIXES),
    "narrow": ({"layers": 9, "tied": True, "width": 288, "hidden": 48}, [*K_MIXES, "Q6_K"]),
    "70b": ({"layers": 80}, ["Q4_0", *K_MIXES]),
    "mixtral": ({"layers": 10, "experts": 8}, [*TYPES, "MXFP4_MOE"]),
    "many-experts": ({"layers": 10, "experts": 12, "hidden": 96}, ["Q4_0", *K_MIXES, "MXFP4_MOE"]),
}


def write_shape(path, layers, tied=False, fused=False, width=256, hidden=512, experts=0):
    shapes = dict.fromkeys(["token_embd"] if tied else ["token_embd", "output"], (2, width))
    roles = ["attn_qkv"] if fused else ["attn_q", "attn_k", "attn_v"]
    for layer in range(layers):
        shapes |= {f"blk.{layer}.{role}": (2, width) for role in [*roles, "attn_output", "ffn_up"]}
        shapes |= {f"blk.{layer}.ffn_down": (2, hidden), f"blk.{layer}.attn_norm": (width,)}
        if experts:
            for name in (f"blk.{layer}.ffn_up", f"blk.{layer}.ffn_down"):
                shapes[f"{name}_exps"] = (experts, *shapes.pop(name))
            shapes[f"blk.{layer}.ffn_gate_inp"] = (experts, width)
    tensors = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    return write_model(path, layers, tensors, "chatglm" if fused else "llama", experts)


@pytest.mark.parametrize("name", SHAPES)
def test_each_tensor_gets_llama_quantizes_type(quantize_both, tmp_path, name):
    def types(file):
        by_tensor = {tensor.name: tensor.tensor_type.name for tensor in file.tensors}
        return {**by_tensor, "file": file.fields["general.file_type"].contents()}

    shape, type_names = SHAPES[name]
    source = write_shape(tmp_path / "in.gguf", **shape)
    for type_name in type_names:
        ours, theirs = quantize_both(source, type_name)
        assert types(ours) == types(theirs), type_name


HALF_OF_22 = [0, 1, 4, 7, 10, 13, 16, 19, 20, 21]


@pytest.mark.parametrize(
    ("type_name", "layers", "finer", "values", "downs"),
    [
        ("Q4_K_M", 22, "Q6_K", HALF_OF_22, HALF_OF_22),
        ("Q5_K_M", 22, "Q6_K", HALF_OF_22, HALF_OF_22),
        ("Q4_K_S", 22, "Q5_K", range(4), range(2)),
        ("Q4_K_S", 80, "Q5_K", range(80), range(10)),
        ("Q5_K_S", 22, None, [], []),
    ],
)
def test_the_documented_tensors_get_more_bits(tamis, tmp_path, type_name, layers, finer, values, downs):
    """Holds the mixes where llama-quantize is absent."""
    output_of(tamis("quantize", write_shape(tmp_path / "in.gguf", layers), tmp_path / "out.gguf", type_name))
    types = {
        tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(tmp_path / "out.gguf").tensors
    }
    expected = {name: "F32" if "norm" in name else type_name[:4] for name in types} | {
        "output.weight": "Q6_K"
    }
    expected |= {f"blk.{layer}.attn_v.weight": finer for layer in values}
    expected |= {f"blk.{layer}.ffn_down.weight": finer for layer in downs}
    assert types == expected


READ_ONLY = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0", "TQ2_0", "NVFP4"]


def test_every_type_is_a_source_and_those_without_an_encoder_are_refused(tamis, tmp_path):
    source, output = tmp_path / "in.gguf", tmp_path / "out.gguf"
    writer, expected = gguf.GGUFWriter(source, "llama"), {}
    for name in [*READ_ONLY, "MXFP4"]:
        kind = gguf.GGMLQuantizationType[name]
        shape = gguf.quant_shape_to_byte_shape((5, 768), kind)
        blocks = np.random.default_rng(0).integers(0, 256, shape, np.uint8) & 0xBF  # so scales are finite
        writer.add_tensor(f"{name}.weight", blocks, raw_dtype=kind)
        expected[f"{name}.weight"] = gguf.dequantize(blocks, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for name in READ_ONLY:
        result = tamis("quantize", source, output, name)
        assert result.returncode != 0
        assert name.encode() in result.stderr
        assert not output.exists()
    assert tamis("quantize", source, output, "F32").returncode == 0
    written = {tensor.name: tensor.data for tensor in gguf.GGUFReader(output).tensors}
    np.testing.assert_equal(written, expected)


def test_mxfp4_loses_no_more_than_in_the_gguf_package(tamis, tmp_path):
    exact = np.random.default_rng(0).standard_t(5, (64, 288)).astype(np.float32) / 50
    source = write_model(tmp_path / "in.gguf", 1, {"blk.0.ffn_up": exact})
    output_of(tamis("quantize", source, tmp_path / "out.gguf", "mxfp4"))
    (tensor,) = gguf.GGUFReader(tmp_path / "out.gguf").tensors
    kind = gguf.GGMLQuantizationType.MXFP4
    assert tensor.tensor_type == kind
    ours, theirs = (
        np.square(gguf.dequantize(blocks, kind) - exact, dtype=np.float64).reshape(-1, 32).sum(axis=1)
        for blocks in (tensor.data, gguf.quantize(exact, kind))
    )
    assert (ours <= theirs * 1.000001).all()
    assert ours.sum() < theirs.sum()


@pytest.fixture(scope="module")
def real_weights(smollm2, tmp_path_factory):
    """One layer of SmolLM2 in rows of 256, so that no type falls back."""
    pytest.importorskip("torch")
    names = {"attn_q": "self_attn.q_proj", "attn_k": "self_attn.k_proj", "ffn_up": "mlp.up_proj"}
    with pytest.importorskip("safetensors").safe_open(smollm2 / "model.safetensors", "pt") as file:
        tensors = {
            f"blk.0.{role}": file.get_tensor(f"model.layers.11.{name}.weight")
            .float()
            .numpy()
            .reshape(-1, 256)
            for role, name in names.items()
        }
    return write_model(tmp_path_factory.mktemp("real") / "in.gguf", 1, tensors)


@pytest.mark.parametrize("type_name", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K_S", "Q5_K_S", "Q6_K"])
def test_real_weights_lose_no_more_than_in_llama_quantize(quantize_both, real_weights, type_name):
    exact = {tensor.name: tensor.data for tensor in gguf.GGUFReader(real_weights).tensors}

    def errors(file):
        assert {tensor.tensor_type.name for tensor in file.tensors} == {type_name[:4]}
        weights = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in file.tensors}
        return np.array([np.square(weights[name] - exact[name], dtype=np.float64).sum() for name in exact])

    ours, theirs = map(errors, quantize_both(real_weights, type_name))
    assert (ours <= theirs).all(), ours / theirs


@pytest.mark.parametrize("type_name", ["Q4_1", "Q5_0", "Q4_K_M"])
def test_threads_do_not_change_the_file(tamis, tmp_path, type_name):
    weights = np.random.default_rng(1).standard_normal((67, 768), np.float32)
    tensors = {"output": weights, "blk.0.attn_q": weights, "blk.0.attn_k": weights[:, :96].copy()}
    source = write_model(tmp_path / "in.gguf", 1, tensors)
    for threads in (1, 3):
        output_of(tamis("quantize", source, tmp_path / f"{threads}.gguf", type_name, "-t", threads))
    assert (tmp_path / "1.gguf").read_bytes() == (tmp_path / "3.gguf").read_bytes()
