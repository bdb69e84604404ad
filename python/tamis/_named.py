"""Calls that pass their arrays to the extension by name, which those with many options do."""

from typing import Any, NamedTuple

from . import _native
from ._frameworks import Framework, Shape

LIKE, INDEX, FLOAT32, INT32 = range(4)  # the kinds of element that a framework allocates


class Output(NamedTuple):
    like: Any
    element: int
    shape: Shape


def expect_shape(
    framework: Framework, name: str, array: Any, shape: Shape, *, and_columns: bool = False
) -> None:
    """With `and_columns`, the array has one more dimension, of any size. None passes."""
    if array is None:
        return
    framework.check(array, name)
    if array.ndim != len(shape) + and_columns or tuple(array.shape[: len(shape)]) != shape:
        wanted = f"({', '.join([*map(str, shape), 'n'])})" if and_columns else shape
        raise ValueError(f"{name} must have the shape {wanted}, not {tuple(array.shape)}")


def run(
    framework: Framework,
    operation: str,
    inputs: dict[str, Any],
    outputs: dict[str, Output],
    flags: int = 0,
    max_length: int = 0,
    page_size: int = 0,
) -> dict[str, Any]:
    """The first input decides the device. Those that are None are left out."""
    first = next(iter(inputs.values()))
    if framework.has_no_data(first):
        return {
            name: like.new_empty(shape, dtype=framework.types[element])
            for name, (like, element, shape) in outputs.items()
        }
    given = {name: array for name, array in inputs.items() if array is not None}
    return _native.run(framework, operation, first, given, outputs, flags, max_length, page_size)
