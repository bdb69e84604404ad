"""Weights in GGUF layout: an array of uint8 whose last dimension is a row's bytes, and a type's name or number."""

import math
from numbers import Integral
from typing import Any, TypeVar

from . import _native
from ._frameworks import framework_of

Array = TypeVar("Array")

_NUMBERS: dict[object, int] = {None: -1} | {name: entry[0] for name, entry in _native.weight_types.items()}
_NAMES = {entry[0]: name for name, entry in _native.weight_types.items()}


def type_name(type: object) -> str:
    """For a name in any letter case, or GGUF's number."""
    if isinstance(type, str) and type.upper() in _native.weight_types:
        return type.upper()
    if isinstance(type, Integral) and not isinstance(type, bool) and int(type) in _NAMES:
        return _NAMES[int(type)]
    raise ValueError(
        f"type must be one of {', '.join(_native.weight_types)}, or its GGUF number, not {type!r}"
    )


def op_type(type: str | int | None) -> str | None:
    """As PyTorch's custom ops take it."""
    return None if type is None else type_name(type)


def weight_type(type: object) -> tuple[int, int, int]:
    """Its number, and the elements and the bytes in one of its blocks."""
    return _native.weight_types[type_name(type)]


def type_number(type: str | int | None) -> int:
    return _NUMBERS[type] if type in _NUMBERS else weight_type(type)[0]


def quantize(input: Array, type: str | int) -> Array:
    """Float32 rows as bytes of a type such as "Q4_K". It runs on the CPU, so a GPU's rows are copied."""
    number = weight_type(type)[0]
    weight: Array = framework_of(input).on_host(
        input, lambda rows: _native.quantize(framework_of(rows), rows, number)
    )
    return weight


def chosen_rows(weight: Any, rows: Any) -> Any:
    """Their bytes are few beside their floats, so the framework gathers them."""
    if weight.ndim != 2:
        raise ValueError("with rows, weight must be a matrix")
    if _dtype_name(rows) not in ("int32", "int64"):
        raise TypeError(f"rows must be int32 or int64, not {_dtype_name(rows)}")
    return weight[rows]


def dequantize(weight: Array, type: str | int | None = None, *, rows: Any = None) -> Array:
    """Weights as float32. An array of float32, float16 or bfloat16 needs no `type`.

    With `rows`, which is indices of any shape, only those rows of a matrix are converted, as for embeddings.
    """
    framework = framework_of(weight)
    if rows is not None:
        framework.check(rows, "rows")
        weight = chosen_rows(weight, rows)
    floats: Array
    if framework.is_differentiated(weight):
        from ._torch_ops import dequantize as differentiable

        floats = differentiable(weight, op_type(type))
    else:
        floats = _native.dequantize(framework, weight, type_number(type))
    return floats


def matmul(input: Array, weight: Any, type: str | int | None = None) -> Array:
    """`input @ dequantize(weight, type).T` for a float32 input, as in a linear layer."""
    framework = framework_of(input)
    output: Array
    if framework.is_differentiated(input) or framework.is_differentiated(weight):
        from ._torch_ops import matmul as differentiable

        output = differentiable(input, weight, op_type(type))
    else:
        output = _native.matmul(framework, input, weight, type_number(type))
    return output


def _dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def experts_shape(input: Any, weight: Any, ids: Any) -> tuple[int, ...]:
    """Checks the arguments of matmul_experts, and gives its result's shape."""
    if _dtype_name(input) not in ("float32", "float16", "bfloat16"):
        raise TypeError(
            f"input must be float32, float16 or bfloat16, not {_dtype_name(input)}; convert it first"
        )
    if _dtype_name(ids) not in ("int32", "int64", "uint32"):
        raise TypeError(f"ids must be int32, int64 or uint32, not {_dtype_name(ids)}")
    if weight.ndim != 3:
        raise ValueError("weight must have three dimensions: a matrix for each expert")
    choices = tuple(ids.shape)
    if not choices or not input.ndim or tuple(input.shape[:-1]) not in (choices[:-1], choices):
        raise ValueError(
            "for ids of shape (..., k), input must be (..., columns) or (..., k, columns); "
            f"they are {choices} and {tuple(input.shape)}"
        )
    return (*choices, weight.shape[1])


def multiply_experts(input: Any, weight: Any, ids: Any, type: str | int | None) -> Any:
    """matmul_experts without its derivatives."""
    framework = framework_of(input)
    framework.check(weight, "weight")
    framework.check(ids, "ids")
    shape = experts_shape(input, weight, ids)
    if _dtype_name(ids) == "int64":  # an id that is out of range must stay so
        ids = framework.cast(ids.clip(-1, weight.shape[0]), framework.module.int32)
    rows = input.reshape(math.prod(input.shape[:-1]), input.shape[-1])
    output = _native.matmul_experts(
        framework,
        framework.cast(rows, framework.module.float32),
        weight,
        ids.reshape(math.prod(shape[:-2]), shape[-2]),
        type_number(type),
    )
    return framework.cast(output.reshape(shape), input.dtype)


def matmul_experts(input: Array, weight: Any, ids: Any, type: str | int | None = None) -> Array:
    """Each token's products with the matrices of its k experts, as `(..., k, rows)` in the input's type.

    weight is `(experts, rows, bytes)` and ids is `(..., k)`. input is `(..., columns)`, or
    `(..., k, columns)` with a row for each choice. An id that names no expert gives zeros.
    """
    framework = framework_of(input)
    output: Array
    if framework.is_differentiated(input) or framework.is_differentiated(weight):
        from ._torch_ops import matmul_experts as differentiable

        output = differentiable(input, weight, ids, op_type(type))
    else:
        output = multiply_experts(input, weight, ids, type)
    return output
