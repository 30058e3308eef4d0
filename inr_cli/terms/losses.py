"""Costs in place of the squared error. Each gives one for each value, which is 0 at its target."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from inr_cli.plugins import plugin_file
from inr_cli.plugins.loading import Code, described

Loss = Callable[[Tensor, Tensor], Tensor]  # of the output and the target, both of about 0..1

_HUBER = 0.02  # the error at which it turns from l2 into l1


def l2(output: Tensor, target: Tensor) -> Tensor:
    error = output - target
    return torch.view_as_real(error).square().sum(-1) if error.is_complex() else error.square()


def l1(output: Tensor, target: Tensor) -> Tensor:
    return (output - target).abs()


def huber(output: Tensor, target: Tensor) -> Tensor:
    error = (output - target).abs()
    inner = error.clamp(max=_HUBER)
    return inner * (2 * error - inner)


@dataclass
class _Plugged:
    """Less its value at the target, as the solvers take a loss of 0 for a perfect fit."""

    code: Code
    function: Loss

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        with self.code.blamed():
            least = self.function(target.clone(), target).detach().nan_to_num(0, 0, 0)
            return self.function(output, target) - least


def _check(code: Code, function: Loss, dtype: torch.dtype) -> None:
    """An untrained network's output may be anything."""
    target = torch.linspace(0, 1, 24).view(8, 3).to(dtype)
    output = torch.linspace(1.6, -0.7, 24).view(8, 3).to(dtype).requires_grad_()
    with code.running(), code.blamed(), torch.enable_grad():
        cost = function(output.clone(), target)
        if not isinstance(cost, Tensor) or cost.shape != target.shape or cost.is_complex():
            raise code.refuse(
                f"returned {described(cost)} for an output of {described(output)}. Return a real "
                "loss for each value, with no sum or mean."
            )
        if not cost.requires_grad:
            raise code.refuse("has no gradient. Write it in differentiable torch operations.")
        (slope,) = torch.autograd.grad(cost.sum(), output, materialize_grads=True)
    if (bad := ~(cost.isfinite() & slope.isfinite())).any():
        raise code.refuse(
            f"or its slope is NaN or infinite for the output {output[bad][0].item():.2g} and the "
            f"target {target[bad][0].item():.2g}. Make it finite for any output."
        )


def find_loss(name: str, dtype: torch.dtype = torch.float32) -> Loss:
    """`dtype` is that of the values. A plug-in is a function, or a class that makes one."""
    if not plugin_file(name):
        return {"l2": l2, "l1": l1, "huber": huber}[name]
    code = Code.read(name)
    function = code.value()
    if isinstance(function, type):
        with code.running(), code.blamed("cannot be made without arguments"):
            function = function()
    if not callable(function):
        raise code.refuse("is no function in that file. Define it as NAME(output, target).")
    _check(code, function, dtype)
    return _Plugged(code, function)
