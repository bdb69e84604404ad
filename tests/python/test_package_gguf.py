"""tamis.read_gguf, and the QuantizedLinear that is made from its tensors."""

import copy
import gc
import io
import struct
from pathlib import Path

import pytest

np = pytest.importorskip("numpy")
pytest.importorskip("tamis._native", reason="the Python package is not built")
package = pytest.importorskip("tamis")

ROWS, COLUMNS = 24, 256
RANDOM = np.random.default_rng(1)
SMALL = RANDOM.integers(-127, 128, (ROWS, COLUMNS), dtype=np.int8)
VALUES = SMALL / np.float32(128)  # exact in every type below
BIAS = RANDOM.standard_normal(ROWS, dtype=np.float32)
SCALES = np.full((ROWS * COLUMNS // 32, 1), 1 / 128, np.float16).view(np.int8)
# name: GGUF's number for the type, its dimensions, and the bytes
CONTENTS = {
    "Q8_0": (8, (COLUMNS, ROWS), np.hstack([SCALES, SMALL.reshape(-1, 32)]).tobytes()),
    "F32": (0, (COLUMNS, ROWS // 2, 2), VALUES.tobytes()),
    "F16": (1, (COLUMNS, ROWS), VALUES.astype(np.float16).tobytes()),
    "BF16": (30, (COLUMNS, ROWS), (VALUES.view(np.uint32) >> 16).astype(np.uint16).tobytes()),
    "bias": (0, (ROWS,), BIAS.tobytes()),
    "\udcffids": (0, (8,), np.arange(8, dtype=np.float32).tobytes()),
    "Q1_0": (41, (256, 16), bytes(36 * 16)),
}
TYPES = list(CONTENTS)[:4]


def write_gguf(path):
    header, data = b"GGUF" + struct.pack("<IQQ", 3, len(CONTENTS), 0), b""
    for name, (number, dimensions, content) in CONTENTS.items():
        text = name.encode(errors="surrogateescape")
        header += struct.pack("<Q", len(text)) + text
        header += struct.pack(f"<I{len(dimensions)}QIQ", len(dimensions), *dimensions, number, len(data))
        data += content
    path.write_bytes(header + bytes(-len(header) % 32) + data)
    return path


@pytest.fixture(scope="module")
def tensors(tmp_path_factory):
    return package.read_gguf(write_gguf(tmp_path_factory.mktemp("gguf") / "tensors.gguf"))


@pytest.fixture
def torch(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    torch.manual_seed(1)
    return torch


@pytest.fixture
def linear(torch):
    return pytest.importorskip("tamis.torch").QuantizedLinear


def assert_near(actual, expected):
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= 0.01 * np.linalg.norm(expected)


def doubles(tensor):
    return tensor.detach().cpu().double().numpy()


@pytest.mark.parametrize("name", TYPES)
def test_a_tensor_is_what_the_operations_take(tensors, name):
    tensor = tensors[name]
    assert tensor.type == name
    assert tensor.data.dtype == {"F32": np.float32, "F16": np.float16}.get(name, np.uint8)
    assert np.array_equal(package.dequantize(*tensor), VALUES)
    assert_near(package.matmul(VALUES[:3], *tensor), VALUES[:3] @ VALUES.T)


def test_it_is_a_mapping(tensors):
    assert list(tensors) == list(CONTENTS)
    assert len(tensors) == len(CONTENTS)
    assert tensors["\udcffids"].data.tolist() == [list(range(8))]
    assert tensors.get("absent") is None
    assert "Q1_0" in tensors
    with pytest.raises(NotImplementedError, match="unsupported type Q1_0"):
        tensors["Q1_0"]


def test_a_tensor_has_the_shape_that_the_file_states(tensors):
    for name in [*TYPES, "bias"]:
        assert tensors[name].shape == CONTENTS[name][1][::-1]
        assert copy.deepcopy(tensors[name]).shape == tensors[name].shape
    assert package.GGUFTensor(*tensors["Q8_0"]).shape == (ROWS, COLUMNS)


def test_metadata_of_every_kind(tmp_path):
    gguf = pytest.importorskip("gguf")
    writer = gguf.GGUFWriter(tmp_path / "metadata.gguf", "llama")
    numbers = {"uint8": 255, "int8": -128, "uint16": 65535, "int16": -2, "uint32": 2**32 - 1, "int32": -3}
    numbers |= {"uint64": 2**64 - 1, "int64": -(2**63), "float32": 0.5, "float64": 0.1, "bool": True}
    expected = {"general.architecture": "llama"} | numbers | {"string": "é\0b"}
    lists = {"texts": ["a", "", "é"], "integers": [1, -2], "flags": [True, False], "nested": [[1], [2, 3]]}
    for name, value in list(expected.items())[1:]:
        getattr(writer, f"add_{name}")(name, value)
    for name, value in lists.items():
        writer.add_array(name, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert repr(package.read_gguf(tmp_path / "metadata.gguf").metadata) == repr(expected | lists)


@pytest.mark.parametrize("name", TYPES)
def test_a_type_may_be_its_gguf_number(tensors, name):
    gguf = pytest.importorskip("gguf")
    data = tensors[name].data
    for number in (CONTENTS[name][0], np.int32(CONTENTS[name][0]), gguf.GGMLQuantizationType[name]):
        assert np.array_equal(package.dequantize(data, number), VALUES)
        assert np.array_equal(package.matmul(VALUES, data, number), package.matmul(VALUES, data, name))
        assert np.array_equal(package.quantize(VALUES, number), package.quantize(VALUES, name))
    for wrong in (-1, 5, 26, True, 8.0):
        with pytest.raises(ValueError, match="GGUF number"):
            package.dequantize(data, wrong)


def test_numbers_and_chosen_rows_compile_and_have_gradients(torch, linear, tensors, device):
    ops = pytest.importorskip("tamis.torch")
    weight, rows = torch.tensor(tensors["Q8_0"].data, device=device), torch.tensor([5, 0], device=device)

    def embed_and_multiply(rows):
        return ops.matmul(ops.dequantize(weight, 8, rows=rows), weight, 8)

    result = torch.compile(embed_and_multiply, fullgraph=True, backend="aot_eager")(rows)
    assert torch.equal(result, embed_and_multiply(rows))
    assert_near(doubles(result), VALUES[[5, 0]] @ VALUES.T)
    x = torch.ones(COLUMNS, device=device, requires_grad=True)
    package.matmul(x, weight, 8).sum().backward()
    assert_near(doubles(x.grad), VALUES.sum(0))
    assert linear((weight, 8)).weight_type == "Q8_0"


def test_an_array_is_a_view_that_keeps_the_file_mapped(tmp_path):
    path = write_gguf(tmp_path / "own.gguf")
    row = package.read_gguf(str(path))["F32"].data[3]
    gc.collect()
    (line,) = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(path) in line]
    start, end = (int(address, 16) for address in line.split()[0].split("-"))
    assert start <= row.ctypes.data < end
    assert np.array_equal(row, VALUES[3])
    with pytest.raises(ValueError, match="WRITEABLE"):
        row.flags.writeable = True
    del row
    gc.collect()
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        package.read_gguf(tmp_path / "absent")
    path = write_gguf(tmp_path / "cut.gguf")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="truncated"):
        package.read_gguf(path)


@pytest.mark.parametrize("name", TYPES)
def test_a_layer_agrees_with_floats(torch, linear, tensors, device, name):
    layer = linear(tensors[name], tensors["bias"]).to(device)
    assert repr(layer) == f"QuantizedLinear(in_features=256, out_features=24, type={name}, bias=True)"
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for batch in [(), (1,), (2, 17), (0, 3)]:
            x = torch.randn(*batch, COLUMNS).to(device, dtype)
            y = layer.to(dtype)(x)
            assert (y.dtype, y.device) == (dtype, x.device)
            assert_near(doubles(y), doubles(x) @ VALUES.T + BIAS)


def test_a_layer_follows_autocast(torch, linear, tensors, device):
    layer, dense = linear(tensors["Q8_0"], BIAS, device=device), torch.nn.Linear(COLUMNS, ROWS, device=device)
    x = torch.randn(2, COLUMNS, device=device, requires_grad=True)
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast(device, dtype):
            y = layer(x)
            assert y.dtype == dense(x).dtype == dtype
        assert_near(doubles(y), doubles(x) @ VALUES.T + BIAS)
        assert_near(doubles(*torch.autograd.grad(y.sum(), x)), np.tile(VALUES.sum(0), (2, 1)))


def test_gradients_reach_the_input(torch, linear, device):
    layer = linear((package.quantize(torch.from_numpy(VALUES), "Q8_0"), "q8_0"), device=device)
    x = torch.randn(2, COLUMNS, device=device, dtype=torch.float16, requires_grad=True)
    layer(x).sum().backward()
    assert_near(doubles(x.grad), np.tile(VALUES.sum(0), (2, 1)))


def test_a_layer_is_saved_and_loaded(torch, linear, tensors, device):
    layer = linear(tensors["Q8_0"], BIAS, device=device)
    other = linear(tensors["Q8_0"], tensors["bias"], device=device)
    other.weight.zero_()
    other.bias.zero_()
    file = io.BytesIO()
    torch.save(layer.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    x = torch.randn(COLUMNS, device=device)
    assert torch.equal(other(x), layer(x))
    assert torch.equal(copy.deepcopy(layer)(x), layer(x))

    half = linear(tensors["F16"])
    with pytest.raises(RuntimeError, match="weight is F16, but the checkpoint's has another type"):
        half.load_state_dict(linear(tensors["BF16"]).state_dict())
    assert half.weight.numpy().tobytes() == CONTENTS["F16"][2]


def test_no_cast_or_move_spoils_a_layer(torch, linear, tensors, device):
    for dtype, convert in [
        (torch.half, lambda model: model.type(torch.half)),
        (torch.float, lambda model: model.type("torch.FloatTensor").to(device)),
        (torch.bfloat16, lambda model: model.type(torch.bfloat16).cpu().to(device)),
        (torch.half, lambda model: model.half()),
        (torch.double, lambda model: model.double()),
        (torch.half, lambda model: model.to(torch.empty(0, dtype=torch.half, device=device))),
        (torch.float, lambda model: model.share_memory()),
    ]:
        model = convert(torch.nn.Sequential(linear(tensors["Q8_0"], BIAS, device=device)))
        x = torch.randn(2, COLUMNS, device=device, dtype=dtype)
        assert model(x).dtype == model[0].bias.dtype == dtype
        assert_near(doubles(model(x)), doubles(x) @ VALUES.T + BIAS)
        state = model[0].state_dict()
        assert state["weight"].cpu().numpy().tobytes() == CONTENTS["Q8_0"][2]
        assert (state["type_number"].dtype, int(state["type_number"])) == (torch.int64, 8)
    assert model[0].weight.is_shared()
    moved = linear(tensors["Q8_0"]).type("torch.cuda.HalfTensor" if device == "cuda" else "torch.HalfTensor")
    assert (moved.weight.device.type, moved.weight.dtype) == (device, torch.int8)


def test_a_checkpoint_holds_unsigned_bytes_and_loads_in_every_way(torch, linear, tensors, device):
    layer, x = linear(tensors["Q8_0"], device=device), torch.randn(COLUMNS, device=device)
    state = {"weight": torch.tensor(tensors["Q8_0"].data), "type_number": torch.tensor(8)}  # as 0.1 saved it
    state = {name: value.to(device) for name, value in state.items()}
    torch.testing.assert_close(dict(layer.state_dict()), state)
    halves = {name: value.bfloat16() for name, value in state.items()}
    for checkpoint, assign in [(state, False), (state, True), (halves, False), (halves, True)]:
        other = linear(tensors["Q8_0"]).to("meta")
        if not assign:
            assert int(other.to_empty(device=device).type_number) == 8
        other.load_state_dict(checkpoint, assign=assign)
        assert other.weight.dtype == torch.int8
        assert torch.equal(other(x), layer(x))
    assert torch.equal(torch.func.functional_call(other, state, x), layer(x))
    assert torch.equal(package.matmul(x, layer.weight, "Q8_0"), layer(x))
    assert torch.equal(linear((layer.weight, "Q8_0"))(x), layer(x))


@pytest.mark.parametrize("activation", ["relu", "gated-gelu"])
def test_t5_runs_with_quantized_layers(torch, linear, device, activation):
    transformers = pytest.importorskip("transformers")
    config = transformers.T5Config(
        vocab_size=50, d_model=64, d_kv=32, d_ff=64, num_layers=1, num_heads=2, feed_forward_proj=activation
    )
    model = transformers.T5ForConditionalGeneration(config).eval().requires_grad_(False).to(device)
    tokens = torch.arange(10, device=device)[None]
    expected = model(tokens, decoder_input_ids=tokens).logits
    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.Linear) and name != "lm_head":
            model.set_submodule(name, linear((package.quantize(module.weight, "Q8_0"), "Q8_0")))
    assert isinstance(model.encoder.block[0].layer[1].DenseReluDense.wo, linear)
    assert (model(tokens, decoder_input_ids=tokens).logits - expected).norm() < 0.03 * expected.norm()


def test_a_layer_compiles_whole(torch, linear, tensors, device):
    layer = linear(tensors["Q8_0"], BIAS, device=device)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for batch in [(2, 3), (4, 5)]:
        x = torch.randn(*batch, COLUMNS, device=device, dtype=torch.bfloat16)
        assert torch.equal(compiled(x), layer(x))


@pytest.mark.parametrize(("name", "tokens"), [("Q8_0", 1), ("Q8_0", 300), ("F16", 300)])
def test_a_layer_is_captured_in_a_cuda_graph(torch, linear, tensors, device, name, tokens):
    if device == "cpu":
        pytest.skip("CUDA graphs need a GPU")
    layer = linear(tensors[name], BIAS, device=device)
    x = torch.zeros(tokens, COLUMNS, device=device, dtype=torch.float16)
    layer(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_near(doubles(y), doubles(x) @ VALUES.T + BIAS)


def test_what_a_layer_refuses(torch, linear, tensors, device):
    blocks = tensors["Q8_0"]
    layer = linear(blocks, device=device)
    for call, error, words in [
        (lambda: linear(blocks.data), TypeError, "a pair"),
        (lambda: linear((blocks.data, "Q9")), ValueError, "Q4_K.*not 'Q9'"),
        (lambda: linear((blocks.data, "Q4_K")), ValueError, "whole Q4_K blocks"),
        (lambda: linear((blocks.data[0], "Q8_0")), ValueError, "matrix"),
        (lambda: linear((VALUES, "F16")), TypeError, "does not hold F16"),
        (lambda: linear(blocks, BIAS[:1]), ValueError, r"shape \(24,\)"),
        (lambda: linear(blocks, True), TypeError, "bias must hold floats"),
        (lambda: layer(torch.ones(COLUMNS, dtype=torch.int32, device=device)), TypeError, "int32"),
        (lambda: layer(torch.ones(32, device=device)), ValueError, "256"),
    ]:
        with pytest.raises(error, match=words):
            call()
