"""tamis_dequantize, bit for bit against the gguf package, for every type that both have."""

import ctypes
import os

import pytest

np = pytest.importorskip("numpy")
gguf = pytest.importorskip("gguf")

BACKENDS = {"cpu": 1, "cuda": 2}
TYPES = ["F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL"]
TYPES += ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "MXFP4", "NVFP4", "TQ1_0", "TQ2_0"]
TYPES += ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
KEY_TYPES = ["F64", "I8", "I16", "I32", "I64"]  # which are never weights
ROWS, COLUMNS = 257, 1024


class Options(ctypes.Structure):
    _fields_ = (("struct_size", ctypes.c_uint32), ("backend", ctypes.c_int32))


class Array(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("type", ctypes.c_int32),
        ("data", ctypes.c_void_p),
        ("rows", ctypes.c_int64),
        ("columns", ctypes.c_int64),
        ("row_stride", ctypes.c_int64),
    )


class Context:
    def __init__(self, library, backend):
        self.library = library
        self.handle = ctypes.c_void_p()
        options = Options(ctypes.sizeof(Options), backend)
        self.status = library.tamis_context_create(ctypes.byref(options), ctypes.byref(self.handle))

    def error(self):
        self.library.tamis_context_error.restype = ctypes.c_char_p
        return self.library.tamis_context_error(self.handle).decode()

    def call(self, name, *arguments):
        assert getattr(self.library, name)(self.handle, *arguments) == 0, self.error()

    def dequantize(self, blocks, kind):
        output = np.zeros((ROWS, COLUMNS), np.float32)
        source, target = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("tamis_allocate", ctypes.c_size_t(blocks.nbytes), ctypes.byref(source))
        self.call("tamis_allocate", ctypes.c_size_t(output.nbytes), ctypes.byref(target))
        self.call("tamis_copy", source, ctypes.c_void_p(blocks.ctypes.data), ctypes.c_size_t(blocks.nbytes))
        weights = Array(ctypes.sizeof(Array), kind, source, ROWS, COLUMNS, 0)
        floats = Array(ctypes.sizeof(Array), gguf.GGMLQuantizationType.F32, target, ROWS, COLUMNS, 0)
        self.call("tamis_dequantize", None, ctypes.byref(weights), ctypes.byref(floats), None)
        self.call("tamis_copy", ctypes.c_void_p(output.ctypes.data), target, ctypes.c_size_t(output.nbytes))
        for memory in (source, target):
            self.library.tamis_free(self.handle, memory)
        return output


@pytest.fixture(scope="module", params=BACKENDS)
def context(request, library):
    made = Context(library, BACKENDS[request.param])
    try:
        if made.status != 0:
            required = request.param == "cpu" or os.environ.get("TAMIS_REQUIRE_GPU", "") not in ("", "0")
            (pytest.fail if required else pytest.skip)(made.error())
        yield made
    finally:
        library.tamis_context_destroy(made.handle)


def test_every_type_that_both_have_is_listed(library):
    library.tamis_type_name.restype = ctypes.c_char_p
    names = [library.tamis_type_name(int(kind)) for kind in gguf.GGMLQuantizationType]
    assert sorted(name.decode() for name in names if name) == sorted(TYPES + KEY_TYPES)


@pytest.mark.parametrize("name", TYPES)
def test_random_bytes_give_the_same_bits(context, name):
    kind = gguf.GGMLQuantizationType[name]
    shape = gguf.quant_shape_to_byte_shape((ROWS, COLUMNS), kind)
    blocks = np.random.default_rng(int(kind)).integers(0, 256, shape, np.uint8)
    with np.errstate(all="ignore"):  # some scales are infinite or NaN
        expected = gguf.dequantize(blocks, kind)
    output = context.dequantize(blocks, kind)
    numbers = ~np.isnan(expected)
    assert numbers.mean() > 0.8
    np.testing.assert_array_equal(np.isnan(output), ~numbers)
    np.testing.assert_array_equal(output.view(np.uint32)[numbers], expected.view(np.uint32)[numbers])
