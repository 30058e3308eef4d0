"""The kernels that a run uses: fused where they apply and pass their self-check, else the twins."""

import importlib
import importlib.util
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from inr_cli.errors import out_of_memory
from inr_cli.kernels import reference
from inr_cli.kernels.reference import WAVES, Factors, Wave
from inr_cli.kernels.selfcheck import disagreement, forward_disagreement

_MODULES = {"numba": "inr_cli.kernels.cpu.ops", "triton": "inr_cli.kernels.gpu.ops"}
Check = Callable[[Any, str, Wave | None, torch.device], str | None]  # see `disagreement`


class _Fused(torch.autograd.Function):
    """Binds `NAME_forward` and `NAME_backward` of a back end to autograd. If it has
    `NAME_keeping`, training calls that: it also returns a tensor for the backward part."""

    @staticmethod
    def forward(
        ctx: Any, owner: "Backend", name: str, kind: Wave | None, training: bool, *tensors: Tensor
    ) -> Tensor:
        ctx.owner, ctx.kernel, ctx.kind = owner, name, kind
        if training and owner.has(f"{name}_keeping"):
            out, kept = owner.launch(name, "keeping", kind, tensors)
        else:
            out, kept = owner.launch(name, "forward", kind, tensors), None
        ctx.save_for_backward(*tensors, kept)
        return _twin(name, kind, *tensors) if out is None else out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (*tensors, kept), graph = ctx.saved_tensors, torch.is_grad_enabled()
        # With create_graph=True the twin is differentiated: a fused gradient has no graph, so its
        # own derivative would be silently wrong.
        arguments = (*tensors, *(() if kept is None else (kept,)), grad.contiguous())
        grads = None if graph else ctx.owner.launch(ctx.kernel, "backward", ctx.kind, arguments)
        if grads is None:
            inputs = [
                t if graph and t.requires_grad else t.detach().requires_grad_() for t in tensors
            ]
            with torch.enable_grad():
                out = _twin(ctx.kernel, ctx.kind, *inputs)
            grads = torch.autograd.grad(out, inputs, grad, create_graph=graph)
        return None, None, None, None, *grads


class _Affine(torch.autograd.Function):
    """`reference.affine` on a back end's `matmul`."""

    @staticmethod
    def forward(ctx: Any, matmul: Callable[..., Tensor], weight: Tensor, h: Tensor) -> Tensor:
        ctx.matmul = matmul
        ctx.save_for_backward(weight, h)
        return matmul(weight[:, :-1].mT, h, weight[:, -1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (weight, h), dweight, dh = ctx.saved_tensors, None, None
        matmul = reference.matmul if torch.is_grad_enabled() else ctx.matmul
        if ctx.needs_input_grad[1]:  # the larger operand goes first, as it need not be repacked
            dweight = matmul(grad, torch.nn.functional.pad(h, (0, 0, 0, 1), value=1).mT).mT
        if ctx.needs_input_grad[2]:
            dh = matmul(weight[:, :-1], grad)
        return None, dweight, dh


def _twin(name: str, kind: Wave | None, *arguments: Any) -> Tensor:
    return getattr(reference, name)(*arguments, *(() if kind is None else (kind,)))


def _training(tensors: tuple[Tensor, ...]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:200]}"


class Backend:
    """Has the functions of `reference`, with the same arguments and results."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.failures: dict[str, str] = {}  # kernel -> why its twin is used in its place
        self.compile_seconds = 0.0
        self._usable: dict[tuple[str, Wave | None, torch.device, Check], bool] = {}
        self.say: Callable[[str], None] = lambda _: None
        self._announced = False
        self._lock = threading.Lock()
        self.ops: Any = None
        self._launched: set[tuple[Any, ...]] = set()

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return self._function("matmul", b)(a, b)

    def affine(self, weight: Tensor, h: Tensor) -> Tensor:
        if len(weight) == len(h) and weight.dtype == h.dtype and self.usable("matmul", None, h):
            return _Affine.apply(self.ops.matmul, weight, h)
        return reference.affine(weight, h)

    def wave(self, u: Tensor, kind: Wave) -> Tensor:
        return self._call("wave", kind, u.contiguous())

    def product(self, u: Tensor, v: Tensor, kind: Wave) -> Tensor:
        return self._call("product", kind, u.contiguous(), v.expand(*u.shape[:3], -1))

    def product_layer(self, h: Tensor, weight: Tensor, v: Tensor, kind: Wave) -> Tensor:
        if len(weight) == len(h) and self._serves("product_layer", kind, (h, weight, v)):
            return self._call("product_layer", kind, h.contiguous(), weight.contiguous(), v)
        z = self.affine(weight, h)
        return self.product(z.view(z.shape[0], *v.shape[1:3], z.shape[2]), v, kind)

    def hermite(self, z: Tensor, a: Tensor) -> Tensor:
        return self._call("hermite", None, z.contiguous(), a)

    def normalize(self, h: Tensor) -> Tensor:
        return self._call("normalize", None, h.contiguous())

    def damped_step(self, factors: Factors, damping: Tensor) -> Callable[[Tensor], Tensor]:
        kernels = self.ops if self.usable("damped_step", None, damping) else reference
        return kernels.damped_step(factors, damping)

    def project(self, planes: Tensor, rays: Tensor) -> Tensor:
        return self._function("project", planes)(planes, rays)

    def project_adjoint(self, values: Tensor, rays: Tensor, size: int) -> Tensor:
        return self._function("project_adjoint", values)(values, rays, size)

    def project_parallel(self, planes: Tensor, views: Tensor) -> Tensor:
        return self._function("project_parallel", planes)(planes, views)

    def project_parallel_adjoint(self, values: Tensor, views: Tensor, size: int) -> Tensor:
        return self._function("project_parallel_adjoint", values)(values, views, size)

    def backproject(self, data: Tensor, views: Tensor, size: int, origin: float) -> Tensor:
        return self._function("backproject", data)(data, views, size, origin)

    def project_cone(self, volume: Tensor, sheets: Tensor, level: float, rows: int) -> Tensor:
        return self._function("project_cone", volume)(volume, sheets, level, rows)

    def project_cone_adjoint(
        self, values: Tensor, sheets: Tensor, level: float, slices: int, size: int
    ) -> Tensor:
        return self._function("project_cone_adjoint", values)(values, sheets, level, slices, size)

    def variation_prox(
        self, y: Tensor, dual: Tensor, support: Tensor, floor: float, radius: float, steps: int
    ) -> Tensor:
        return self._function("variation_prox", y)(y, dual, support, floor, radius, steps)

    def variation(self, grid: Tensor, stretch: float, edge: float, curvature: float) -> Tensor:
        function = self._function("variation", grid) if grid.ndim in (2, 3) else reference.variation
        return function(grid, stretch, edge, curvature)

    def _function(self, name: str, like: Tensor) -> Callable[..., Tensor]:
        """A kernel that has no gradient."""
        return getattr(self.ops if self.usable(name, None, like) else reference, name)

    def _serves(self, name: str, kind: Wave | None, tensors: tuple[Tensor, ...]) -> bool:
        # Rendering needs no backward kernel, so it does not wait for one to compile.
        check = disagreement if _training(tensors) else forward_disagreement
        return self.usable(name, kind, tensors[0], check)

    def _call(self, name: str, kind: Wave | None, *tensors: Tensor) -> Tensor:
        if self._serves(name, kind, tensors):
            return _Fused.apply(self, name, kind, _training(tensors), *tensors)
        return _twin(name, kind, *tensors)

    def launch(self, name: str, part: str, kind: Wave | None, tensors: tuple[Tensor, ...]) -> Any:
        """Run a kernel's forward or backward part; see `attempt`."""
        arguments = tensors if kind is None else (*tensors, WAVES.index(kind))
        variant = (kind, *(tensor.shape for tensor in tensors))
        return self.attempt(name, variant, *arguments, part=f"_{part}")

    def attempt(self, name: str, variant: Hashable, *arguments: Any, part: str = "") -> Any:
        """Run a usable kernel. Triton compiles again for a new `variant`, which is timed as
        compiling and may fail: the result is then None, and the twin takes over."""
        kernel = getattr(self.ops, name + part)
        if self.name != "triton":
            return kernel(*arguments)
        start = time.perf_counter()
        try:
            return kernel(*arguments)
        except Exception as error:  # a compiler can raise anything
            if out_of_memory(error):
                raise
            self.failures[name] = _brief(error)
            return None
        finally:
            if (signature := (name, part, variant)) not in self._launched:
                self._launched.add(signature)
                self.compile_seconds += time.perf_counter() - start

    def usable(
        self, name: str, kind: Wave | None, like: Tensor, check: Check = disagreement
    ) -> bool:
        """Whether a fused kernel serves this tensor. The first use compiles and checks it."""
        if (
            self.name == "reference"
            or name in self.failures
            or like.dtype != torch.float32
            or like.numel() == 0
        ):
            return False
        if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
            return False  # tracing and `torch.func` cannot see into a kernel
        key = (name, kind, like.device, check)
        if key not in self._usable:
            with self._lock:
                if key not in self._usable:
                    start = time.perf_counter()
                    self._usable[key] = self._check(*key)
                    self.compile_seconds += time.perf_counter() - start
        return self._usable[key]

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            self.say("Compiling kernels for this machine. They are cached, so this happens once.")

    def has(self, name: str) -> bool:
        """A back end leaves some operations to torch by design."""
        return hasattr(self.ops, name) or hasattr(self.ops, f"{name}_forward")

    def _check(self, name: str, kind: Wave | None, device: torch.device, check: Check) -> bool:
        try:
            self.ops = importlib.import_module(_MODULES[self.name])
            if not self.has(name):
                return False
            with self.ops.on_compile(self._announce) if self.has("on_compile") else nullcontext():
                problem = check(self.ops, name, kind, device)
        except Exception as error:  # a compiler can raise anything
            problem = _brief(error)
        if problem:
            self.failures[name] = problem
        return not problem


@cache
def backend(name: str) -> Backend:
    """`numba`, `triton` or `reference`. One of each serves the process, so checks run once."""
    return Backend(name)


def backend_for(device: torch.device) -> Backend:
    if device.type == "cuda" and importlib.util.find_spec("triton"):
        return backend("triton")
    return backend("numba" if device.type == "cpu" else "reference")


REFERENCE = backend("reference")
