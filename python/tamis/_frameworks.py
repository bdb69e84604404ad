"""What the extension needs from each array library. None is imported until one of its arrays is met."""

import random
import sys
from collections.abc import Callable
from typing import Any

Shape = tuple[int, ...]
LIKE_INPUT = 0  # the first kind of element that the extension asks for; the rest index Framework.types
FLOAT32, FLOAT16, BFLOAT16 = 2, 5, 6


class Framework:
    name: str
    array_type: type
    module: Any
    types: tuple[Any, ...]  # None, then those of indices, float32, int32, uint8, float16 and any bfloat16
    exchange: object = None  # DLPack's table of C functions, which stands in for export and stream
    # Tells of an array whose memory does not hold its values, which DLPack cannot say. It is packed first.
    is_lazy: Callable[[Any], bool] | None = None
    waits = False  # whether work on a GPU must be done before a call returns

    def __init__(self, module: Any) -> None:
        self.module = module
        self.types = (None, module.int64, module.float32, module.int32, module.uint8, module.float16)
        self.types += (module.bfloat16,) if hasattr(module, "bfloat16") else ()

    def check(self, array: object, name: str) -> None:
        if not isinstance(array, self.array_type):
            raise TypeError(
                f"{name} must be a {self.name} array like the first argument, not {type(array).__name__}"
            )
        _refuse_masked(array)

    def float_element(self, dtype: Any) -> int:
        """The kind of element for one of this framework's float types."""
        for element in (FLOAT32, FLOAT16, BFLOAT16):
            if element < len(self.types) and dtype == self.types[element]:
                return element
        raise TypeError(f"dtype must be {self.name}'s float32, float16 or bfloat16, not {dtype!r}")

    def export(self, array: Any) -> object:
        """A DLPack capsule of an array that is ready for work on `stream`."""
        raise NotImplementedError

    def stream(self, like: Any) -> int:
        return 0

    def wait(self, like: Any) -> None:
        """Until the work on `stream` is done, unless the default stream follows that anyway."""

    def empty(self, like: Any, shape: Shape, strides: Shape, element: int, device: int) -> Any:
        """A packed array on the device of `like`, whose CUDA ordinal is `device`, or -1."""
        return self.module.empty(shape, like.dtype if element == LIKE_INPUT else self.types[element])

    def packed(self, array: Any) -> Any:
        return array.copy(order="C")

    def cast(self, array: Any, dtype: Any) -> Any:
        return array if array.dtype == dtype else array.astype(dtype)

    def on_host(self, array: Any, function: Callable[[Any], Any]) -> Any:
        """The result, on the array's device, of a function that needs the array on the CPU."""
        return function(array)

    def is_differentiated(self, array: Any) -> bool:
        """Whether results must carry the array's derivatives, in reverse or forward mode."""
        return False

    def has_no_data(self, array: Any) -> bool:
        """Whether it stands only for a shape and a type, as while PyTorch traces."""
        return False

    def from_list(self, like: Any, numbers: list[Any], dtype: Any) -> Any:
        """An array on the device of `like`."""
        return self.module.asarray(numbers, dtype)

    def fresh_seed(self, like: Any) -> Any:
        return random.getrandbits(63)


class NumPy(Framework):
    name = "NumPy"

    def __init__(self, numpy: Any) -> None:
        super().__init__(numpy)
        self.array_type = numpy.ndarray
        # Only DLPack 1 can describe a read-only array.
        self.options = {"max_version": (1, 0)} if numpy.lib.NumpyVersion(numpy.__version__) >= "2.1.0" else {}

    def export(self, array: Any) -> object:
        return array.__dlpack__(**self.options)


class CuPy(Framework):
    name = "CuPy"

    def __init__(self, cupy: Any) -> None:
        super().__init__(cupy)
        self.array_type = cupy.ndarray

    def export(self, array: Any) -> object:
        return array.__dlpack__(stream=-1)  # the work goes on CuPy's own stream, so nothing need wait

    def stream(self, like: Any) -> int:
        return int(self.module.cuda.get_current_stream(like.device.id).ptr)

    def wait(self, like: Any) -> None:
        self.module.cuda.get_current_stream(like.device.id).synchronize()

    def empty(self, like: Any, shape: Shape, strides: Shape, element: int, device: int) -> Any:
        if device == self.module.cuda.runtime.getDevice():
            return super().empty(like, shape, strides, element, device)
        with like.device:
            return super().empty(like, shape, strides, element, device)

    def packed(self, array: Any) -> Any:
        with array.device:
            return array.copy(order="C")

    def on_host(self, array: Any, function: Callable[[Any], Any]) -> Any:
        with array.device:
            return self.module.asarray(function(array.get()))

    def from_list(self, like: Any, numbers: list[Any], dtype: Any) -> Any:
        with like.device:
            return super().from_list(like, numbers, dtype)


class Torch(Framework):
    name = "PyTorch"

    def __init__(self, torch: Any) -> None:
        super().__init__(torch)
        self.array_type = torch.Tensor
        self.exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        is_transformed = torch._C._functorch.is_functorch_wrapped_tensor

        def is_lazy(array: Any) -> Any:
            if is_transformed(array):  # it has no memory of its own, though DLPack may give an address
                raise TypeError("under the transforms of torch.func, call the functions of tamis.torch")
            return array.is_neg()

        self.is_lazy = is_lazy
        self.forward_ad = torch.autograd.forward_ad
        # What compiled graphs allocate with. It makes ordinary tensors in half the time of torch.empty.
        guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
        self.empty_on_cpu = getattr(guards, "_empty_strided_cpu", None)
        self.empty_on_gpu = getattr(guards, "_empty_strided_cuda", None)
        self.current_device: Any = getattr(torch._C, "_cuda_getDevice", None)

    def export(self, array: Any) -> object:
        return self.module.utils.dlpack.to_dlpack(array)

    def stream(self, like: Any) -> int:
        return int(self.module._C._cuda_getCurrentRawStream(like.get_device()))

    def wait(self, like: Any) -> None:
        if like.is_cuda:
            self.module.cuda.current_stream(like.device).synchronize()

    def empty(self, like: Any, shape: Shape, strides: Shape, element: int, device: int) -> Any:
        dtype = self.types[element] or like.dtype
        quick = self.empty_on_cpu if device < 0 else device == self.current_device() and self.empty_on_gpu
        if quick:
            return quick(shape, strides, dtype)
        return self.module.empty(shape, dtype=dtype, device=like.device)

    def packed(self, array: Any) -> Any:
        return array.detach().resolve_neg().contiguous()

    def cast(self, array: Any, dtype: Any) -> Any:
        return array.to(dtype)

    def on_host(self, array: Any, function: Callable[[Any], Any]) -> Any:
        return function(array.detach().cpu()).to(array.device) if array.is_cuda else function(array)

    def is_differentiated(self, array: Any) -> bool:
        if getattr(array, "requires_grad", False) and self.module.is_grad_enabled():
            return True
        return (
            self.forward_ad._current_level >= 0  # much quicker than asking the tensor
            and isinstance(array, self.array_type)
            and self.forward_ad.unpack_dual(array).tangent is not None
        )

    def has_no_data(self, array: Any) -> bool:
        return bool(array.is_meta) or isinstance(array, self.module._subclasses.FakeTensor)

    def from_list(self, like: Any, numbers: list[Any], dtype: Any) -> Any:
        return self.module.tensor(numbers, dtype=dtype, device=like.device)

    def fresh_seed(self, like: Any) -> Any:
        """From the device's generator, so that torch.manual_seed governs it."""
        if not like.is_cuda:
            return int(self.module.randint(1 << 62, (), device="cpu"))
        if self.module.cuda.is_current_stream_capturing():  # a number would be the same at every replay
            return self.module.randint(1 << 62, (), device=like.device)
        generator = self.module.cuda.default_generators[like.get_device()]
        offset = generator.get_offset()
        generator.set_offset(offset + 4)  # its unit; drawing a number would cost a launch and a wait
        return hash((generator.initial_seed(), offset)) % (1 << 62)


class Jax(Framework):
    """JAX keeps its stream to itself, so the work goes on the default one, and the call waits for it.

    Its arrays are immutable: a result is written before anything else can see it.
    """

    name = "JAX"
    waits = True

    def __init__(self, jax: Any) -> None:
        super().__init__(jax.numpy)
        self.jax = jax
        self.array_type = jax.Array

    def device_of(self, array: Any) -> Any:
        if isinstance(array, self.jax.core.Tracer):
            raise TypeError("tamis cannot run under jax.jit, vmap or grad: call it on concrete arrays")
        device, *others = array.devices()
        if others:
            raise ValueError("the array is on several devices: gather it on one with jax.device_put")
        return device

    def export(self, array: Any) -> object:
        if self.device_of(array).platform == "cpu":
            return array.block_until_ready().__dlpack__()
        return array.__dlpack__(stream=1)  # DLPack's number for the default stream, which JAX makes wait

    def empty(self, like: Any, shape: Shape, strides: Shape, element: int, device: int) -> Any:
        # Indices have 32 bits unless jax_enable_x64 is set.
        dtype = self.jax.dtypes.canonicalize_dtype(
            like.dtype if element == LIKE_INPUT else self.types[element]
        )
        with self.jax.ensure_compile_time_eval():
            return self.module.zeros(shape, dtype, device=self.device_of(like))

    def packed(self, array: Any) -> Any:
        if array.shape[-1] == 1:
            return array
        return self.module.ravel(array).reshape(array.shape)

    def on_host(self, array: Any, function: Callable[[Any], Any]) -> Any:
        device = self.device_of(array)
        if device.platform == "cpu":
            return function(array)
        return self.jax.device_put(function(self.jax.device_get(array).copy()), device)

    def from_list(self, like: Any, numbers: list[Any], dtype: Any) -> Any:
        return self.jax.device_put(super().from_list(like, numbers, dtype), self.device_of(like))


_ADAPTERS = {"torch": Torch, "numpy": NumPy, "cupy": CuPy, "jax": Jax}
_loaded: dict[str, Framework] = {}
_by_type: dict[type, Framework] = {}


def framework_named(name: str) -> Framework:
    """Its module has been imported."""
    if name not in _loaded:
        _loaded[name] = _ADAPTERS[name](sys.modules[name])
    return _loaded[name]


def framework_of(array: object) -> Framework:
    return _by_type.get(type(array)) or _discover(array)


def _refuse_masked(array: object) -> None:
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(array, masked.MaskedArray):
        raise TypeError("tamis would ignore a masked array's mask: pass array.filled(value)")


def _discover(array: object) -> Framework:
    _refuse_masked(array)
    for name in _ADAPTERS:
        if sys.modules.get(name) and isinstance(array, (framework := framework_named(name)).array_type):
            _by_type[type(array)] = framework
            return framework
    raise TypeError(f"tamis takes NumPy, PyTorch, CuPy and JAX arrays, not {type(array).__name__}")
