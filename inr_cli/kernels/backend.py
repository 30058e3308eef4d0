"""The kernels that a run uses: fused where they apply and pass their self-check, else the twins."""

import importlib
import threading
import time
from functools import cache
from typing import Any

import torch
from torch import Tensor

from inr_cli.kernels import reference
from inr_cli.kernels.reference import WAVES, Factors, Wave
from inr_cli.kernels.selfcheck import disagreement

_MODULES = {"numba": "inr_cli.kernels.cpu.ops", "triton": "inr_cli.kernels.gpu.ops"}


class _Fused(torch.autograd.Function):
    """Binds `NAME_forward` and `NAME_backward` of a back end to autograd."""

    @staticmethod
    def forward(ctx: Any, ops: Any, name: str, kind: Wave | None, *tensors: Tensor) -> Tensor:
        ctx.ops, ctx.kernel, ctx.kind = ops, name, kind
        ctx.options = () if kind is None else (WAVES.index(kind),)
        ctx.save_for_backward(*tensors)
        return getattr(ops, f"{name}_forward")(*tensors, *ctx.options)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        if not torch.is_grad_enabled():
            fused = getattr(ctx.ops, f"{ctx.kernel}_backward")
            return None, None, None, *fused(*tensors, grad.contiguous(), *ctx.options)
        # create_graph=True: a fused gradient has no graph, so its derivative would be silently
        # wrong. Differentiate the twin instead.
        inputs = [t if t.requires_grad else t.detach().requires_grad_() for t in tensors]
        out = _twin(ctx.kernel, ctx.kind, *inputs)
        return None, None, None, *torch.autograd.grad(out, inputs, grad, create_graph=True)


def _twin(name: str, kind: Wave | None, *arguments: Any) -> Tensor:
    return getattr(reference, name)(*arguments, *(() if kind is None else (kind,)))


class Backend:
    """Has the functions of `reference`, with the same arguments and results."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.failures: dict[str, str] = {}  # kernel -> why its twin is used in its place
        self.compile_seconds = 0.0
        self._usable: dict[tuple[str, Wave | None, torch.device], bool] = {}
        self._lock = threading.Lock()
        self._ops: Any = None

    def wave(self, u: Tensor, kind: Wave) -> Tensor:
        return self._call("wave", kind, u.contiguous())

    def product(self, u: Tensor, v: Tensor, kind: Wave) -> Tensor:
        return self._call("product", kind, u.contiguous(), v.expand(*u.shape[:3], -1))

    def hermite(self, z: Tensor, a: Tensor) -> Tensor:
        return self._call("hermite", None, z.contiguous(), a)

    def normalize(self, h: Tensor) -> Tensor:
        return self._call("normalize", None, h.contiguous())

    def damped_step(self, factors: Factors, residual: Tensor, damping: Tensor) -> Tensor:
        fused = self.usable("damped_step", None, residual)
        return (self._ops if fused else reference).damped_step(factors, residual, damping)

    def _call(self, name: str, kind: Wave | None, *tensors: Tensor) -> Tensor:
        if self.usable(name, kind, tensors[0]):
            return _Fused.apply(self._ops, name, kind, *tensors)
        return _twin(name, kind, *tensors)

    def usable(self, name: str, kind: Wave | None, like: Tensor) -> bool:
        """Whether a fused kernel serves this tensor. The first use compiles and checks it."""
        if self.name == "reference" or like.dtype != torch.float32 or like.numel() == 0:
            return False
        key = (name, kind, like.device)
        if key not in self._usable:
            with self._lock:
                if key not in self._usable:
                    start = time.perf_counter()
                    self._usable[key] = self._check(*key)
                    self.compile_seconds += time.perf_counter() - start
        return self._usable[key]

    def _check(self, name: str, kind: Wave | None, device: torch.device) -> bool:
        try:
            self._ops = importlib.import_module(_MODULES[self.name])
            if not hasattr(self._ops, name) and not hasattr(self._ops, f"{name}_forward"):
                return False  # this back end leaves the operation to torch by design
            problem = disagreement(self._ops, name, kind, device)
        except Exception as error:  # a compiler can raise anything
            problem = f"{type(error).__name__}: {str(error).strip()[:200]}"
        if problem:
            self.failures[name] = problem
        return not problem


@cache
def backend(name: str) -> Backend:
    """`numba`, `triton` or `reference`. One of each serves the process, so checks run once."""
    return Backend(name)


def backend_for(device: torch.device) -> Backend:
    return backend({"cpu": "numba", "cuda": "triton"}.get(device.type, "reference"))


REFERENCE = backend("reference")
