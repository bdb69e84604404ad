"""quantize, dequantize and matmul against NumPy and the gguf package."""

import numpy as np
import pytest
from array_support import QUICK_PLACES, assert_same, examples, normal, open_place, places, tamis
from hypothesis import given
from hypothesis import strategies as st

# The relative error that rounding normal data to each type stays within.
ERRORS = {"F32": 0, "F16": 1e-3, "BF16": 0.01, "Q8_0": 0.01, "Q4_0": 0.12, "Q4_1": 0.12, "Q5_0": 0.06,
          "Q5_1": 0.06, "Q4_K": 0.1, "Q5_K": 0.05, "Q6_K": 0.03, "MXFP4": 0.14}  # fmt: skip


def assert_near(actual, expected, error):
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    assert np.linalg.norm(actual - expected) <= error * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ERRORS)
def test_bytes_are_in_ggufs_layout(name):
    gguf = pytest.importorskip("gguf")
    weight = tamis.quantize(normal(2, 3, 512), name.lower())
    assert_same(tamis.dequantize(weight, name), gguf.dequantize(weight, gguf.GGMLQuantizationType[name]))


@places()
def test_a_round_trip_and_a_product(label):
    place = open_place(label)
    floats, input = normal(24, 512), normal(2, 3, 512, seed=1)
    weight = place.put(tamis.quantize(floats, "Q4_K"))
    assert_same(place.get(tamis.quantize(place.put(floats), "Q4_K")), place.get(weight))
    restored = place.get(tamis.dequantize(weight, "Q4_K"))
    assert_near(restored, floats, ERRORS["Q4_K"])
    assert_near(place.get(tamis.matmul(place.put(input), weight, "Q4_K")), input @ restored.T, 0.01)
    assert_near(
        place.get(tamis.matmul(place.put(input), place.put(floats.astype("f2")))), input @ floats.T, 0.002
    )


@places(QUICK_PLACES)
def test_any_type_and_batch(label):
    place = open_place(label)

    @examples
    @given(
        st.sampled_from(list(ERRORS)), st.sampled_from([0, 16, 33]), st.lists(st.integers(0, 4), max_size=3)
    )
    def run(name, rows, batch):
        floats, input = normal(2 * rows, 256), normal(*(size + 1 for size in batch), 320, seed=1)
        cut = (*(slice(size) for size in batch), slice(256))
        weight = place.put(tamis.quantize(floats, name))[::2]
        restored = place.get(tamis.dequantize(weight, name))
        assert_near(restored, floats[::2], ERRORS[name])
        product = place.get(tamis.matmul(place.put(input)[cut], weight, name))
        assert_near(product, input[cut].astype(float) @ restored.T, 0.02)

    run()


@places(QUICK_PLACES)
@pytest.mark.parametrize("rows", [1, 40])
def test_a_product_rounds_no_more_than_the_docs_say(label, rows):
    """Multiplying by the identity shows the rounded input."""
    place, input, identity = open_place(label), normal(rows, 64), np.eye(64, dtype=np.float32)

    def error(name):
        weight = place.put(tamis.quantize(identity * 127, name))
        return np.abs(place.get(tamis.matmul(place.put(input), weight, name)) / 127 - input).reshape(-1, 32)

    largest = np.abs(input).reshape(-1, 32).max(1, keepdims=True)
    assert (error("Q8_0") <= largest * (1 / 254 + 1e-6)).all()
    assert (error("Q8_0") > largest * 1e-5).any()
    for name, bits in (("F32", 24), ("F16", 11), ("BF16", 8)):
        rounding = 2.0**-bits if place.device == "cuda" and rows > 1 else 0
        assert (error(name) <= largest * (rounding + 1e-6)).all()


def test_weights_may_be_transposed_reversed_overlapping_or_without_columns():
    input, square = normal(2, 8), normal(8, 8, seed=1)
    windows = np.lib.stride_tricks.sliding_window_view(normal(12), 8)
    for weight in (square.T, square[::-1], windows, np.broadcast_to(square[0], (3, 8))):
        assert_near(tamis.matmul(input, weight), input @ weight.T, 1e-5)
    assert_same(tamis.matmul(normal(2, 0), normal(3, 0)), np.zeros((2, 3), np.float32))


@places()
def test_chosen_rows(label):
    place, weight = open_place(label), tamis.quantize(normal(9, 64), "Q8_0")
    table = np.vstack([tamis.dequantize(weight, "Q8_0"), np.zeros((1, 64), np.float32)])
    for rows in ([[3, 3, 0], [8, 9, -1]], 4, []):
        chosen = tamis.dequantize(place.put(weight), "Q8_0", rows=place.put(np.array(rows, np.int32)))
        assert_same(place.get(chosen), table[np.array(rows, int)])


@places()
def test_weights_dequantize_to_16_bits(label):
    place, weight = open_place(label), tamis.quantize(normal(9, 64), "Q8_0")
    floats, rows = tamis.dequantize(weight, "Q8_0"), np.int32([4, 1])
    half = getattr(place.module, "numpy", place.module).float16
    assert_same(place.get(tamis.dequantize(place.put(weight), "Q8_0", dtype=half)), floats.astype("f2"))
    chosen = tamis.dequantize(place.put(weight), "Q8_0", rows=place.put(rows), dtype=half)
    assert_same(place.get(chosen), floats[rows].astype("f2"))


@places()
def test_a_bias_is_added_before_the_result_is_rounded_to_the_inputs_type(label):
    place, ids = open_place(label), np.int32([[2, -1], [0, 2], [1, 3]])
    input, bias = normal(3, 64).astype("f2"), normal(3, 40, seed=1)
    stack = place.put(tamis.quantize(normal(3, 40, 64, seed=2), "Q8_0"))
    halves, floats = place.put(input), place.put(input.astype("f4"))

    sums = place.get(tamis.matmul(floats, stack[0], "Q8_0"))
    assert_same(place.get(tamis.matmul(halves, stack[0], "Q8_0")), sums.astype("f2"))
    for kind in ("f4", "f2"):
        row = bias[0].astype(kind)
        assert_same(place.get(tamis.matmul(floats, stack[0], "Q8_0", bias=place.put(row))), sums + row)
        assert_same(
            place.get(tamis.matmul(halves, stack[0], "Q8_0", bias=place.put(row))), (sums + row).astype("f2")
        )

    sums = place.get(tamis.matmul_experts(floats, stack, place.put(ids), "Q8_0"))
    expected = sums + np.vstack([bias, np.zeros((1, 40), np.float32)])[ids]
    result = tamis.matmul_experts(halves, stack, place.put(ids), "Q8_0", bias=place.put(bias))
    assert_same(place.get(result), expected.astype("f2"))


@places(["torch-cpu", "torch-cuda"])
def test_bfloat16_biases_and_chosen_rows_are_the_same_compiled_and_differentiated(label):
    place, ops = open_place(label), pytest.importorskip("tamis.torch")
    torch, ids = place.module, place.put(np.array([[2, -1], [0, 2], [1, 3]]))
    stack = place.put(tamis.quantize(normal(3, 40, 64), "Q8_0"))
    input, bias = (place.put(array).bfloat16() for array in (normal(3, 64, seed=1), normal(3, 40, seed=2)))

    def results(input, bias):
        return (
            ops.matmul(input, stack[0], "Q8_0", bias=bias[0]),
            ops.matmul_experts(input, stack, ids, "Q8_0", bias=bias),
            ops.dequantize(bias, rows=ids),
            ops.dequantize(stack[0, :3], "Q8_0", rows=ids),
            ops.dequantize(stack[0], "Q8_0", dtype=torch.bfloat16),
        )

    expected = results(input, bias)
    assert [result.dtype for result in expected] == [torch.bfloat16] * 2 + [torch.float32] * 2 + [
        torch.bfloat16
    ]
    compiled = torch.compile(results, fullgraph=True, backend="aot_eager")(input, bias)
    differentiated = results(input.requires_grad_(), bias.requires_grad_())
    for others in (compiled, differentiated):
        torch.testing.assert_close(others, expected, rtol=0, atol=0)
    for result, uses in zip(differentiated, ([3, 0, 0], [1, 1, 2], [1, 1, 2]), strict=False):
        [gradient] = torch.autograd.grad(result.sum(), bias, retain_graph=True)
        assert gradient.tolist() == [[count] * 40 for count in uses]
    [gradient] = torch.autograd.grad(differentiated[0].sum(), input)
    torch.testing.assert_close(gradient, ops.dequantize(stack[0], "Q8_0").sum(0).expand(3, -1).bfloat16())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tamis.quantize(normal(32), "Q9"), ValueError, "Q4_K.*not 'Q9'"),
        (lambda: tamis.quantize(normal(32), "Q4_K"), ValueError, "multiple of 256 elements, not 32"),
        (lambda: tamis.quantize(normal(256), "Q2_K"), NotImplementedError, "Q2_K"),
        (lambda: tamis.quantize(np.zeros(32), "Q8_0"), TypeError, "float32, not F64"),
        (lambda: tamis.quantize(normal(32) * np.inf, "Q8_0"), ValueError, "finite"),
        (lambda: tamis.dequantize(np.zeros(35, "u1"), "Q8_0"), ValueError, "35 bytes"),
        (lambda: tamis.dequantize(np.zeros(34, "u1")), TypeError, "U8 with none"),
        (lambda: tamis.dequantize(normal(34), "Q8_0"), TypeError, "F32 with Q8_0"),
        (lambda: tamis.dequantize(normal(2, 4), rows=np.ones(2, bool)), TypeError, "int32, int64"),
        (
            lambda: tamis.dequantize(normal(2, 4), dtype=np.float64),
            TypeError,
            "dtype must be NumPy's float32",
        ),
        (lambda: tamis.dequantize(normal(2, 4), rows=[1]), TypeError, "rows must be a NumPy array"),
        (lambda: tamis.dequantize(normal(4), rows=np.arange(2)), ValueError, "matrix"),
        (lambda: tamis.matmul(np.zeros(4), normal(2, 4)), TypeError, "bfloat16, not F64"),
        (lambda: tamis.matmul(normal(4), normal(2, 4), bias=normal(4)), ValueError, r"\(2,\), not \(4,\)"),
        (lambda: tamis.matmul(normal(4), normal(2, 4), bias=np.zeros(2)), TypeError, "bias.*not float64"),
        (lambda: tamis.matmul(normal(4), normal(2, 4), bias=[1.0, 2.0]), TypeError, "bias must be a NumPy"),
        (lambda: tamis.matmul(normal(4), normal(4)), ValueError, "two dimensions"),
        (lambda: tamis.matmul(normal(4), [[1.0] * 4]), TypeError, "weight must be a NumPy array"),
        (lambda: tamis.matmul(normal(4), normal(2, 5)), ValueError, "4.*5|5.*4"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
