"""sort, argsort and topk against NumPy and PyTorch, and how arrays reach them."""

import ctypes
import multiprocessing
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from array_support import QUICK_PLACES, assert_same, examples, normal, open_place, places, tamis
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool"]


def stable_argsort(keys, dim=-1, descending=False):
    if not descending:
        return np.argsort(keys, dim, kind="stable")
    return keys.shape[dim] - 1 - np.flip(np.argsort(np.flip(keys, dim), dim, kind="stable"), dim)


def check_all(place, array, keys, dim=-1, descending=False, k=2):
    def check(result, indices):
        assert_same(place.get(result.indices), indices.astype(place.index_type))
        assert_same(place.get(result.values), np.take_along_axis(keys, indices, dim))

    order = stable_argsort(keys, dim, descending)
    check(tamis.sort(array, dim, descending), order)
    assert_same(place.get(tamis.argsort(array, dim, descending)), order.astype(place.index_type))
    values = tamis.sort(array, dim, descending, return_indices=False)
    assert_same(place.get(values), np.take_along_axis(keys, order, dim))
    best = order.take(np.arange(k), dim)
    check(tamis.topk(array, k, dim, largest=descending), best)
    check(tamis.topk(array, k, dim, largest=descending, sorted=False), np.sort(best, dim))


@places(QUICK_PLACES)
def test_any_type_layout_and_dimension(label):
    place = open_place(label)

    @examples
    @given(st.data())
    def run(data):
        shapes = arrays.array_shapes(max_dims=4, min_side=0, max_side=6)
        keys = data.draw(arrays.arrays(st.sampled_from(TYPES), shapes))
        steps = st.sampled_from([1, 1, 2] if place.name == "torch" else [1, 1, 2, -1])
        cut = tuple(slice(data.draw(st.sampled_from([None, 1])), None, data.draw(steps)) for _ in keys.shape)
        dims = st.integers(-keys.ndim, keys.ndim - 1)
        swap, dim = (data.draw(dims), data.draw(dims)), data.draw(dims)
        array, keys = place.put(keys)[cut].swapaxes(*swap), keys[cut].swapaxes(*swap)
        check_all(
            place, array, keys, dim, data.draw(st.booleans()), data.draw(st.integers(0, keys.shape[dim]))
        )

    run()


@places()
@pytest.mark.parametrize(
    ("shape", "dim", "k"), [((2, 3, 40000), -1, 50), ((5, 3), 0, 2), ((0, 4), 1, 2), ((3, 1), 1, 1)]
)
def test_results_are_of_the_callers_kind(label, shape, dim, k):
    place = open_place(label)
    keys = normal(*shape).round(2)
    array = place.put(keys)
    check_all(place, array, keys, dim, True, k)
    assert_same(place.get(array), keys)


@places()
def test_a_scalar_is_a_row_of_one(label):
    place = open_place(label)
    scalar = np.array(2.5, np.float32)
    for values, indices in (tamis.sort(place.put(scalar), 0), tamis.topk(place.put(scalar), 1)):
        assert_same(place.get(values), scalar)
        assert_same(place.get(indices), np.array(0, place.index_type))


@places(["numpy-cpu", "cupy-cuda"])
def test_reversed_broadcast_and_overlapping_rows(label):
    place = open_place(label)
    keys = normal(3, 4, 50)
    check_all(place, place.put(keys)[::-1, ::-2], keys[::-1, ::-2])
    wide = place.module.broadcast_to(place.put(keys)[:, :1], (3, 7, 50))
    check_all(place, wide, np.broadcast_to(keys[:, :1], (3, 7, 50)))
    windows = place.module.lib.stride_tricks.as_strided(place.put(keys), (9, 50), (12, 4))
    check_all(place, windows, np.lib.stride_tricks.as_strided(keys, (9, 50), (12, 4)))


@places(["torch-cpu", "torch-cuda"])
@pytest.mark.parametrize("type_name", ["bfloat16", "float16", "float32"])
def test_agrees_with_pytorch(label, type_name):
    place = open_place(label)
    torch = place.module
    keys = place.put(normal(4, 1, 3000)).to(getattr(torch, type_name)).expand(4, 2, 3000)
    torch.testing.assert_close(
        tuple(tamis.sort(keys, descending=True)),
        tuple(keys.sort(descending=True, stable=True)),
        rtol=0,
        atol=0,
    )
    assert torch.equal(tamis.topk(keys, 9).values, keys.topk(9).values)


@places(["jax-cpu", "jax-cuda"])
def test_jax_results_are_fresh_and_tracers_are_refused(label):
    place = open_place(label)
    first, second = (tamis.argsort(place.put(normal(9, seed=seed))) for seed in (1, 2))
    assert_same(place.get(first + 0), np.argsort(normal(9, seed=1)).astype(np.int32))
    assert_same(place.get(second + 0), np.argsort(normal(9, seed=2)).astype(np.int32))
    tokens = [tamis.sample(place.put(np.eye(9, dtype="f4")[token]), temperature=0) for token in (3, 5)]
    assert [int(token + 0) for token in tokens] == [3, 5]
    assert place.module.numpy.zeros((), "int32", device=first.device) == 0
    halves = place.put(np.float32([3, 1, 2])).astype("bfloat16")
    assert tamis.sort(halves).values.tolist() == [1, 2, 3]
    with pytest.raises(TypeError, match=r"jax\.jit"):
        place.module.jit(tamis.argsort)(first)


def test_rows_are_not_copied_even_if_read_only_or_in_an_uneven_batch():
    whole = normal(4, 4, 1 << 17)
    whole.flags.writeable = False
    keys = whole[::-1, 1:3, :-5]
    tracemalloc.start()
    indices = tamis.topk(keys, 3).indices
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < peak < keys.nbytes / 2
    assert_same(indices, stable_argsort(keys, descending=True)[..., :3])


def traced_sort(count):
    """The bytes that a sort holds beside its result: at the most, and once it has returned."""
    keys = normal(count)
    tracemalloc.start()
    values = tamis.sort(keys, return_indices=False)
    after, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_same(values, np.sort(keys))
    return peak - values.nbytes, after - values.nbytes


def test_a_small_cpu_workspace_is_used_again_and_a_large_one_is_freed():
    traced_sort(1 << 17)
    assert traced_sort(1 << 17)[0] < 1 << 16
    peak, after = traced_sort(1 << 22)
    assert peak > 8 << 20
    assert after < 1 << 16


def exported_with(keys, change):
    """The array, from a producer that fills in DLManagedTensorVersioned otherwise than NumPy does."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_in = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))

    class Exported(np.ndarray):
        def __dlpack__(self, **_):
            capsule = np.asarray(self).__dlpack__(max_version=(1, 0))
            change((ctypes.c_uint64 * 10).from_address(pointer_in(capsule, b"dltensor_versioned")))
            return capsule

    return keys.view(Exported)


def test_what_else_dlpack_allows_a_producer():
    version, data, strides, byte_offset = 0, 4, 8, 9

    def offset_and_packed(words):
        words[data] -= 4
        words[byte_offset] += 4
        words[strides] = 0

    def from_the_future(words):
        words[version] = 2

    keys = normal(4, 9)[1:]
    assert_same(tamis.argsort(exported_with(keys, offset_and_packed)), stable_argsort(keys))
    with pytest.raises(BufferError, match="DLPack 1, not 2"):
        tamis.argsort(exported_with(keys, from_the_future))


def test_calls_keep_no_references():
    keys = normal(4, 6)
    before = sys.getrefcount(keys)
    values, indices = tamis.topk(keys, 2)
    with pytest.raises(ValueError, match="k must"):
        tamis.topk(keys, 7)
    fresh = np.empty(1)
    assert sys.getrefcount(keys) == before
    assert sys.getrefcount(values) == sys.getrefcount(indices) == sys.getrefcount(fresh)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tamis.sort([2, 1]), TypeError, "not list"),
        (lambda: tamis.sort(np.zeros(2, np.complex64)), TypeError, "real floats"),
        (lambda: tamis.sort(np.ma.array([1, 2], mask=[0, 1])), TypeError, "mask"),
        (lambda: tamis.sort(np.zeros(2, ">f4")), BufferError, "byte order"),
        (lambda: tamis.sort(np.zeros(9, np.uint8)[1:].view(np.float32)), ValueError, "align|multiple"),
        (lambda: tamis.sort(normal(2, 2), 2), IndexError, "from -2 to 1, not 2"),
        (lambda: tamis.topk(normal(3), 4), ValueError, "size, 3, not 4"),
        (lambda: tamis.topk(normal(3), -1), ValueError, "not -1"),
        (lambda: tamis.topk(normal(3), 1.5), TypeError, "integer"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@places(QUICK_PLACES)
def test_threads_do_not_disturb_each_other(label):
    place = open_place(label)

    def work(seed):
        keys = normal(3, 2000, seed=seed)
        for _ in range(5):
            check_all(place, place.put(keys), keys)
            with pytest.raises(ValueError, match=f" {100 + seed}"):
                tamis.matmul(place.put(normal(1, 100 + seed)), place.put(normal(1, 8)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_other_threads_run_during_a_call():
    """With switching all but off, the helper gets a turn only if a call releases the GIL."""
    keys, go, ran = normal(1 << 16), threading.Event(), []
    helper = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        helper.start()
        go.set()
        assert any(tamis.argsort(keys) is not None and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        helper.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_sort():
    keys = normal(1 << 19)
    expected = tamis.argsort(keys)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(tamis.argsort, (keys,)).get(60), expected)


@places(["cupy-cuda"])
def test_work_follows_cupys_current_stream(label):
    place = open_place(label)
    keys = normal(4, 5000)
    array = place.put(np.zeros_like(keys))
    source = place.put(keys)
    tamis.argsort(array)
    place.module.cuda.Device().synchronize()
    with place.module.cuda.Stream(non_blocking=True) as stream:
        busy = place.module.empty(1 << 28, np.uint8)
        for _ in range(100):
            busy.data.memset_async(0, busy.nbytes, stream)
        array.data.copy_from_device_async(source.data, array.nbytes, stream)
        indices = tamis.argsort(array)
        stream.synchronize()
    assert_same(place.get(indices), stable_argsort(keys))
