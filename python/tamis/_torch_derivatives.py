"""Derivatives of torch.ops.tamis.*, in reverse and forward mode and to any order.

torch.library's register_autograd drops tangents and fails under torch.func. So these are autograd kernels of
the dispatcher, like those of PyTorch's own ops. torch.func runs such a kernel once for each nested transform,
and compiled and exported graphs get it too.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

_library = torch.library.Library("tamis", "FRAGMENT")


def _unpack(tensor: Tensor) -> Any:
    """Forward mode has one level. A compiled graph enters it without telling forward_ad."""
    return forward_ad.unpack_dual(tensor, level=0)


def _is_differentiated(argument: object) -> bool:
    if not isinstance(argument, Tensor) or not argument.is_floating_point():
        return False
    return (argument.requires_grad and torch.is_grad_enabled()) or _unpack(argument).tangent is not None


class _Derivative(torch.autograd.function._SingleLevelFunction):  # type: ignore[misc]
    """Its inputs are the op's, then a function that runs the op. Subclasses give `backward` and `tangent`."""

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return inputs[-1]()

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Any:
        # PyTorch turns forward mode off here, which would hide the formula from an enclosing jvp.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [_unpack(saved).primal for saved in ctx.saved_tensors]
            return cls.tangent(ctx, primals, *tangents)


class Selection(_Derivative):
    """sort and topk, whose values are the input's at their indices."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.shape, ctx.others = inputs[0].shape, len(inputs) - 1
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(output[1])
        ctx.save_for_forward(output[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return gradient.new_zeros(ctx.shape).scatter(-1, ctx.saved_tensors[0], gradient), *[None] * ctx.others

    @staticmethod
    def tangent(ctx: Any, saved: list[Tensor], of_input: Tensor, *_: None) -> tuple[Tensor, None]:
        return of_input.gather(-1, saved[0]), None


class Dequantize(_Derivative):
    """Only a float weight has derivatives, and for that the op is a cast."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.dtype = inputs[0].dtype

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient.to(ctx.dtype), None, None

    @staticmethod
    def tangent(ctx: Any, saved: list[Tensor], of_weight: Tensor, *_: None) -> Tensor:
        return of_weight.to(torch.float32, copy=True)


def _floats(weight: Tensor, type: str | None) -> Tensor:
    return weight.float() if weight.is_floating_point() else torch.ops.tamis.dequantize(weight, type)


class Matmul(_Derivative):
    """The derivatives of the exact product, which ignore how the op rounds its input."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        input, weight, ctx.type, _ = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(input if weight.requires_grad else None, weight)
        ctx.save_for_forward(input, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        of_input = of_weight = None
        if gradient is not None and ctx.needs_input_grad[0]:
            of_input = gradient @ _floats(weight, ctx.type)
        if gradient is not None and ctx.needs_input_grad[1]:
            of_weight = torch.einsum("...r,...c->rc", gradient, input).to(weight.dtype)
        return of_input, of_weight, None, None

    @staticmethod
    def tangent(
        ctx: Any, saved: list[Tensor], of_input: Tensor | None, of_weight: Tensor | None, *_: None
    ) -> Tensor:
        input, weight = saved
        terms = [
            (left.float() @ _floats(right, ctx.type).T).float()  # autocast may have narrowed it
            for left, right in ((of_input, weight), (input, of_weight))
            if left is not None and right is not None
        ]
        return sum(terms[1:], terms[0])


class MatmulExperts(_Derivative):
    """As Matmul. No shape depends on the ids, so that these can be compiled."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        input, weight, ids, ctx.type, _ = inputs
        ctx.shares_input = input.ndim == ids.ndim
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(input if weight.requires_grad else None, weight, ids)
        ctx.save_for_forward(input, weight, ids)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        input, weight, ids = ctx.saved_tensors
        of_input = of_weight = None
        if gradient is not None and ctx.needs_input_grad[0]:
            of_input = torch.ops.tamis.matmul_experts(gradient, _floats(weight, ctx.type).mT, ids, None)
            of_input = of_input.sum(-2) if ctx.shares_input else of_input
        if gradient is not None and ctx.needs_input_grad[1]:
            parts = ((gradient * (ids == expert)[..., None]).float() for expert in range(weight.shape[0]))
            sums = (part.sum(-2) if ctx.shares_input else part for part in parts)
            of_experts = [torch.einsum("...r,...c->rc", part, input.float()) for part in sums]
            of_weight = torch.stack(of_experts).to(weight.dtype)
        return of_input, of_weight, None, None, None

    @staticmethod
    def tangent(
        ctx: Any, saved: list[Tensor], of_input: Tensor | None, of_weight: Tensor | None, *_: None
    ) -> Tensor:
        input, weight, ids = saved
        terms = [
            torch.ops.tamis.matmul_experts(left, _floats(right, ctx.type), ids, None)
            for left, right in ((of_input, weight), (input, of_weight))
            if left is not None and right is not None
        ]
        return sum(terms[1:], terms[0])


def _autograd_kernel(op: Any, derivative: type[_Derivative], keys: Any, *arguments: Any) -> Any:
    def run() -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return op.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

    if not any(map(_is_differentiated, arguments)):
        return run()
    reverse, forward = torch.is_grad_enabled(), forward_ad._is_fwd_grad_enabled()

    def run_in_the_callers_modes() -> Any:
        """A Function's forward runs with both modes off, but enclosing transforms need them."""
        with torch.set_grad_enabled(reverse), forward_ad._set_fwd_grad_enabled(forward):
            return run()

    with enable_single_level_autograd_function():
        return derivative.apply(*arguments, run_in_the_callers_modes)


def register() -> None:
    """After the ops are defined. These keys take precedence over the kernel that custom_op registers."""
    derivatives = {
        "sort": Selection,
        "topk": Selection,
        "dequantize": Dequantize,
        "matmul": Matmul,
        "matmul_experts": MatmulExperts,
    }
    for name, derivative in derivatives.items():
        kernel = partial(_autograd_kernel, getattr(torch.ops.tamis, name).default, derivative)
        for key in ("AutogradCPU", "AutogradCUDA", "AutogradMeta"):
            _library.impl(name, kernel, key, with_keyset=True)
