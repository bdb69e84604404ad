"""matmul_experts against NumPy, and its PyTorch op against PyTorch's own operations."""

import importlib

import numpy as np
import pytest
from array_support import QUICK_PLACES, assert_same, normal, open_place, places, tamis

both_devices = places(["torch-cpu", "torch-cuda"])


def choices(*shape, experts=6):
    return np.random.default_rng(2).integers(-1, experts + 1, shape).astype(np.int32)


def reference(input, floats, ids):
    known = (ids >= 0) & (ids < len(floats))
    rows = input[..., None, :] if input.ndim == ids.ndim else input
    return (floats[ids * known] * rows[..., None, :]).sum(-1, dtype=float) * known[..., None]


def assert_near(actual, expected, error):
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= error * np.linalg.norm(expected)


@places()
@pytest.mark.parametrize("shape", [(5, 256), (5, 2, 256)])
def test_a_product(label, shape):
    place, input, ids = open_place(label), normal(*shape, seed=1), choices(5, 2)
    weight = tamis.quantize(normal(6, 24, 256), "Q4_K")
    product = place.get(tamis.matmul_experts(place.put(input), place.put(weight), place.put(ids), "Q4_K"))
    assert product.dtype == np.float32
    assert_near(product, reference(input, tamis.dequantize(weight, "Q4_K"), ids), 0.01)


@places(QUICK_PLACES)
@pytest.mark.parametrize("shape", [(3,), (2, 3, 2), (4, 1), (1, 1), (0, 2), (2, 0), (2, 2)])
def test_any_batch(label, shape):
    place, weight, ids = open_place(label), normal(6, 5, 32), choices(*shape)
    for input in (normal(*shape[:-1], 32), normal(*shape, 32)):
        product = tamis.matmul_experts(place.put(input), place.put(weight), place.put(ids))
        assert_near(place.get(product), reference(input, weight, ids), 0.002)


@places(QUICK_PLACES)
def test_half_inputs_and_long_ids(label):
    place, weight, input = open_place(label), normal(6, 5, 32), normal(3, 32).astype("f2")
    ids = np.array([[1, 2**32 + 1], [-(2**32), 5], [0, 0]])
    product = place.get(tamis.matmul_experts(place.put(input), place.put(weight), place.put(ids)))
    assert product.dtype == np.float16
    assert_near(product, reference(input, weight, ids), 0.002)


def test_the_cpu_gives_the_bits_of_matmul():
    weight, input, ids = tamis.quantize(normal(6, 40, 64), "Q5_0"), normal(9, 64), choices(9, 3) % 6
    expected = [[tamis.matmul(input[t], weight[id], "Q5_0") for id in ids[t]] for t in range(9)]
    assert_same(tamis.matmul_experts(input, weight, ids, "Q5_0"), np.array(expected))


def test_arguments_may_have_any_strides():
    stack, input, ids = normal(6, 8, 8), normal(5, 8, seed=1), choices(5, 4)
    same = np.broadcast_to(stack[0], stack.shape)
    for weight in (stack[:, 4:], stack[::2], stack[:, ::3], stack[::-1], stack[:, ::-1], stack[:, :1],
                   stack[:1], stack[:, :0], stack.swapaxes(0, 1), stack.swapaxes(1, 2), same):  # fmt: skip
        for rows, chosen in ((input, ids[:, :2]), (input[::-1], ids[::-1, ::2])):
            assert_near(tamis.matmul_experts(rows, weight, chosen), reference(rows, weight, chosen), 1e-5)


@pytest.mark.parametrize(
    ("input", "weight", "ids", "error", "message"),
    [
        (normal(2, 4), normal(3, 4), choices(2, 1), ValueError, "three dimensions"),
        (normal(3, 4), normal(6, 3, 4), choices(2, 1), ValueError, r"\(2, 1\) and \(3, 4\)"),
        (normal(2, 5), normal(6, 3, 4), choices(2, 1), ValueError, "2 x 4, not 2 x 5"),
        (np.zeros((2, 4)), normal(6, 3, 4), choices(2, 1), TypeError, "not float64"),
        (normal(2, 4), normal(6, 3, 4), normal(2, 1), TypeError, "ids must be int32"),
        (normal(2, 4), normal(6, 3, 4), [[0], [1]], TypeError, "ids must be a NumPy array"),
        (normal(2, 4), normal(0, 3, 4), choices(2, 1), ValueError, "1 to 1024 experts"),
        (normal(2, 4), normal(6, 3, 4), choices(2, 33), NotImplementedError, "at most 32"),
    ],
)
def test_bad_arguments_are_named(input, weight, ids, error, message):
    with pytest.raises(error, match=message):
        tamis.matmul_experts(input, weight, ids)


def torch_products(place):
    """Ours and PyTorch's, each of an input, a weight and ids."""

    def theirs(input, weight, ids):
        known = (ids >= 0) & (ids < len(weight))
        rows = input[..., None, :] if input.ndim == ids.ndim else input
        return (weight[ids.long() * known] * rows[..., None, :]).sum(-1) * known[..., None]

    return place.module, importlib.import_module("tamis.torch").matmul_experts, theirs


@both_devices
@pytest.mark.parametrize("shape", [(4, 8), (4, 2, 8)])
def test_derivatives_and_transforms(label, shape):
    place = open_place(label)
    torch, *products = torch_products(place)
    input, weight, ids = (place.put(array) for array in (normal(*shape), normal(6, 3, 8), choices(4, 2)))

    def results(product):
        def loss(input, weight):
            return product(input, weight, ids).square().sum()

        gradients = torch.func.grad(loss, (0, 1))
        compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
        leaves = input.clone().requires_grad_(), weight.clone().requires_grad_()
        return (
            *gradients(input, weight),
            *torch.func.jvp(gradients, (input, weight), (input.cos(), weight.cos()))[1],
            *torch.autograd.grad(compiled(*leaves), leaves),
            torch.vmap(product, (0, None, 0))(input, weight, ids),
            torch.vmap(product, (None, None, 0))(input[0], weight, ids),
            torch.vmap(product, (None, 0, None))(input, torch.stack([weight, weight.cos()]), ids),
        )

    for ours, theirs in zip(*map(results, products), strict=True):
        assert_near(place.get(ours), place.get(theirs), 0.005)


@both_devices
def test_a_gradient_passes_block_weights(label):
    place = open_place(label)
    torch, _, theirs = torch_products(place)
    weight, ids = place.put(tamis.quantize(normal(6, 3, 32), "Q8_0")), place.put(choices(4, 2))
    input = place.put(normal(4, 32)).bfloat16().requires_grad_()
    ours = tamis.matmul_experts(input, weight, ids, "Q8_0")
    assert ours.dtype == torch.bfloat16
    expected = theirs(input, tamis.dequantize(weight, "Q8_0"), ids)
    gradients = [place.get(torch.autograd.grad(each.sum(), input)[0].float()) for each in (ours, expected)]
    assert_near(*gradients, 0.01)
