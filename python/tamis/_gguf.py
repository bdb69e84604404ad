"""The tensors of a GGUF file, as NumPy views of its mapping, and its metadata."""

import io
import os
import struct
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._weights import weight_type

# Any other type stays as bytes.
_DTYPES = {"F16": "f2", "F32": "f4"}

# The struct module's letters for GGUF's kinds of value, by number.
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


class _Pair(NamedTuple):
    data: NDArray[Any]
    type: str


class GGUFTensor(_Pair):
    """The arguments of `dequantize(*tensor)` and `matmul(input, *tensor)`."""

    data: NDArray[Any]
    """Read-only, with two dimensions. It is uint8 for any type but F32 and F16."""
    type: str
    """Such as "Q4_K"."""

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """In elements, with the columns last. read_gguf gives it all the dimensions that the file states."""
        _, length, size = weight_type(self.type)
        return (*self.data.shape[:-1], self.data.shape[-1] * self.data.itemsize // size * length)


def existing_path(path: str | os.PathLike[str]) -> bytes:
    """The library's status does not say why a file is missing, so Python raises its own kind of OSError."""
    encoded = os.fsencode(path)
    os.stat(path)  # noqa: PTH116, since Path would take "" for the current folder
    return encoded


def _unpack(source: io.BytesIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, source.read(struct.calcsize(layout)))


def _read_value(source: io.BytesIO, kind: int) -> Any:
    if kind == _STRING:
        return source.read(*_unpack(source, "<Q")).decode(errors="surrogateescape")
    if kind != _ARRAY:
        return _unpack(source, f"<{_NUMBERS[kind]}")[0]
    kind, count = _unpack(source, "<IQ")
    if kind in _NUMBERS:
        return list(_unpack(source, f"<{count}{_NUMBERS[kind]}"))
    return [_read_value(source, kind) for _ in range(count)]


class GGUFFile(Mapping[str, GGUFTensor]):
    """What read_gguf returns."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file, tensors = _native.gguf_open(existing_path(path))
        self._shapes = {name: sizes[:count][::-1] for name, count, sizes in tensors}

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """Numbers, booleans, strings and lists by key, in the file's order."""
        entries = _native.gguf_metadata(self._file)
        return {key: _read_value(io.BytesIO(value), kind) for key, kind, value in entries}

    def __len__(self) -> int:
        return len(self._shapes)

    def __iter__(self) -> Iterator[str]:
        return iter(self._shapes)

    def __contains__(self, name: object) -> bool:
        return name in self._shapes

    def __getitem__(self, name: str) -> GGUFTensor:
        if name not in self._shapes:
            raise KeyError(name)
        address, type, rows, row_bytes = _native.gguf_tensor(
            self._file, name.encode(errors="surrogateescape")
        )
        dtype = np.dtype(_DTYPES.get(type, "u1"))
        interface = {
            "version": 3,
            "data": (address, True),
            "typestr": dtype.str,
            "shape": (rows, row_bytes // dtype.itemsize),
        }
        # The array keeps this object, and so the mapping.
        tensor = GGUFTensor(np.asarray(SimpleNamespace(__array_interface__=interface, file=self._file)), type)
        tensor.shape = self._shapes[name]
        return tensor


def read_gguf(path: str | os.PathLike[str]) -> GGUFFile:
    """The tensors of a GGUF file by name, in the file's order, without copying them, and its `metadata`.

    The file stays mapped, and must not change, until the result and every array from it are gone.
    """
    return GGUFFile(path)


def convert(source: str | os.PathLike[str], destination: str | os.PathLike[str], type: str) -> None:
    """Writes a Hugging Face folder or a GGUF file as a GGUF file of a type such as "Q4_K_M".

    The destination appears whole, or is left as it was.
    """
    if count := _native.convert(existing_path(source), os.fsencode(destination), type):
        warnings.warn(f"{count} tensors were quantized already, and lose quality twice", RuntimeWarning, 2)
