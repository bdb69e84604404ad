"""Weights in GGUF layout: uint8 whose last dimension is a row's bytes, and a type's name or number."""

import math
from numbers import Integral
from typing import Any, TypeVar, cast

from . import _native
from ._frameworks import FLOAT32, Framework, framework_of

Array = TypeVar("Array")

_FLOAT_NAMES = ("float32", "float16", "bfloat16")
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


def _dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def check_floats(array: Any, name: str) -> None:
    if _dtype_name(array) not in _FLOAT_NAMES:
        raise TypeError(
            f"{name} must be float32, float16 or bfloat16, not {_dtype_name(array)}; convert it first"
        )


def check_bias(bias: Any, weight: Any) -> None:
    check_floats(bias, "bias")
    if tuple(bias.shape) != tuple(weight.shape[:-1]):
        raise ValueError(f"bias must have the shape {tuple(weight.shape[:-1])}, not {tuple(bias.shape)}")


def check_rows(rows: Any, weight: Any) -> None:
    if weight.ndim != 2:
        raise ValueError("with rows, weight must be a matrix")
    if _dtype_name(rows) not in ("int32", "int64", "uint32"):
        raise TypeError(f"rows must be int32, int64 or uint32, not {_dtype_name(rows)}")


def dequantize(weight: Array, type: str | int | None = None, *, rows: Any = None, dtype: Any = None) -> Array:
    """Weights as float32, or as a 16-bit `dtype`. An array of floats needs no `type`.

    With `rows`, which is indices of any shape, only those rows of a matrix are converted, as for embeddings.
    An index that names no row, such as -1, gives zeros.
    """
    framework = framework_of(weight)
    if rows is not None:
        framework.check(rows, "rows")
    element = FLOAT32 if dtype is None else framework.float_element(dtype)
    floats: Any
    if framework.is_differentiated(weight):
        from ._torch_weights import dequantize as differentiable

        floats = differentiable(weight, type, rows=rows, dtype=dtype)
    elif rows is None:
        floats = _native.dequantize(framework, weight, type_number(type), element)
    else:
        check_rows(rows, weight)
        listed = rows.reshape(1, math.prod(rows.shape))
        floats = _native.dequantize_rows(framework, weight, type_number(type), element, listed)
        floats = floats.reshape(*rows.shape, floats.shape[1])
    return cast(Array, floats)


def _is_differentiated(framework: Framework, input: Any, weight: Any, bias: Any) -> bool:
    if bias is not None:
        framework.check(bias, "bias")
        if framework.is_differentiated(bias):
            return True
    return framework.is_differentiated(input) or framework.is_differentiated(weight)


def matmul(input: Array, weight: Any, type: str | int | None = None, *, bias: Any = None) -> Array:
    """`input @ dequantize(weight, type).T + bias` in the input's type, as in a linear layer."""
    framework = framework_of(input)
    output: Array
    if _is_differentiated(framework, input, weight, bias):
        from ._torch_weights import matmul as differentiable

        output = differentiable(input, weight, type, bias=bias)
    else:
        if bias is not None:
            framework.check(weight, "weight")
            check_bias(bias, weight)
            bias = bias[None]
        output = _native.matmul(framework, input, weight, type_number(type), bias)
    return output


def experts_shape(input: Any, weight: Any, ids: Any) -> tuple[int, ...]:
    """Checks the arguments of matmul_experts, and gives its result's shape."""
    check_floats(input, "input")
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


def multiply_experts(input: Any, weight: Any, ids: Any, type: str | int | None, bias: Any = None) -> Any:
    """matmul_experts without its derivatives."""
    framework = framework_of(input)
    framework.check(weight, "weight")
    framework.check(ids, "ids")
    shape = experts_shape(input, weight, ids)
    if bias is not None:
        check_bias(bias, weight)
    if _dtype_name(ids) == "int64":  # an id that is out of range must stay so
        ids = framework.cast(ids.clip(-1, weight.shape[0]), framework.module.int32)
    output = _native.matmul_experts(
        framework,
        input.reshape(math.prod(input.shape[:-1]), input.shape[-1]),
        weight,
        ids.reshape(math.prod(shape[:-2]), shape[-2]),
        type_number(type),
        bias,
    )
    return output.reshape(shape)


def matmul_experts(
    input: Array, weight: Any, ids: Any, type: str | int | None = None, *, bias: Any = None
) -> Array:
    """Each token's products with the matrices of its k experts, as `(..., k, rows)` in the input's type.

    weight is `(experts, rows, bytes)`, bias is `(experts, rows)` and ids is `(..., k)`. input is
    `(..., columns)`, or `(..., k, columns)` with a row for each choice. An id that names no expert
    gives zeros.
    """
    framework = framework_of(input)
    output: Array
    if _is_differentiated(framework, input, weight, bias):
        from ._torch_weights import matmul_experts as differentiable

        output = differentiable(input, weight, ids, type, bias=bias)
    else:
        output = multiply_experts(input, weight, ids, type, bias)
    return output
