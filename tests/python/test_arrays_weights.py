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
        (lambda: tamis.matmul(normal(4), normal(4)), ValueError, "two dimensions"),
        (lambda: tamis.matmul(normal(4), [[1.0] * 4]), TypeError, "weight must be a NumPy array"),
        (lambda: tamis.matmul(normal(4), normal(2, 5)), ValueError, "4.*5|5.*4"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
