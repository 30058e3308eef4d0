"""What a user's network is like, measured from outside: points [N, inputs] to [N, outputs].

Nothing in it says which layer is multiplied by 30, or which tensor holds its frequencies. A solver
needs the first to size its steps, and the initialisation needs the second.
"""

import copy
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from inr_cli.plugins.loading import Code, described

_POINTS = 256
_NUDGE = 1e-7
_SAME = 1.25  # two measurements within this factor of each other


class Map(NamedTuple):
    """An `nn.Linear`."""

    role: str  # first, hidden or readout
    gain: float  # between it and the next: 30 for sin(30z), and 1 for sin z or a ReLU


def _rms(values: Tensor) -> float:
    return float(values.detach().abs().square().mean().sqrt())


def _random(*shape: int) -> Tensor:
    """Uniform in ±1."""
    generator = torch.Generator().manual_seed(0)
    return 2 * torch.rand(shape, generator=generator, dtype=torch.float64) - 1


def check(code: Code, module: nn.Module, inputs: int, outputs: int) -> None:
    """Refuses what could not be trained, or would be wrong once it is evaluated in chunks."""
    corners = torch.tensor(list(itertools.product((-1.0, 0.0, 1.0), repeat=inputs)))
    points = torch.cat([corners, _random(_POINTS, inputs).float()])
    with code.blamed(), torch.enable_grad():
        values, wanted = module(points.clone()), (len(points), outputs)
        if not isinstance(values, Tensor) or values.shape != wanted:
            raise code.refuse(
                f"returned {described(values)} for points of shape {tuple(points.shape)}. "
                f"It must return the shape [N, outputs], here {wanted}."
            )
        if values.dtype != points.dtype:
            raise code.refuse(f"returned {values.dtype} for {points.dtype}. Keep the points' type.")
        if not (finite := values.isfinite().all(1)).all():
            where = [round(x, 3) for x in points[~finite][0].tolist()]
            raise code.refuse(f"returns NaN or infinity, as at {where}. Make it finite within ±1.")
        _check_gradient(code, module, values)
        part = module(points[5:40].clone())
    if not torch.allclose(part, values[5:40], rtol=1e-2, atol=1e-2 * _rms(values)):
        raise code.refuse("mixes its points, or is random. Make each row depend on its own point.")


def _check_gradient(code: Code, module: nn.Module, values: Tensor) -> None:
    trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
    grads: tuple[Tensor, ...] = ()
    if trained and values.requires_grad:
        total = (values * _random(*values.shape).float()).sum()
        grads = torch.autograd.grad(total, list(trained.values()), materialize_grads=True)
    if not any(grad.any() for grad in grads):
        raise code.refuse(
            "has no gradient. Give it parameters, and write it in differentiable torch operations."
        )
    for name, grad in zip(trained, grads, strict=True):
        if not grad.isfinite().all():
            raise code.refuse(f"has a gradient of NaN or infinity by {name}. Make it finite.")


class Probe:
    """A copy of the module in double precision, which records what its linear maps are given."""

    def __init__(self, module: nn.Module, inputs: int) -> None:
        wider = {torch.float32: torch.float64, torch.complex64: torch.complex128}
        self.module = copy.deepcopy(module).requires_grad_(False)
        self.module._apply(lambda tensor: tensor.to(wider.get(tensor.dtype, tensor.dtype)))
        self.points = _random(_POINTS, inputs)
        self._seen: dict[str, Tensor] = {}
        self._nudges: dict[str, float] = {}
        for name, part in self.module.named_modules():
            if isinstance(part, nn.Linear):
                part.register_forward_hook(lambda _, x, z, name=name: self._record(name, x[0], z))

    def _record(self, name: str, given: Tensor, result: Tensor) -> Tensor:
        self._seen.setdefault(name, given.detach().clone())
        return result + self._nudges.get(name, 0) * _random(*result.shape)

    def _run(
        self, points: Tensor, nudges: dict[str, float] | None = None
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Each map's input, in the order of their calls; and the output."""
        self._seen, self._nudges = {}, nudges or {}
        output = self.module(points.clone())
        return self._seen, output

    def maps(self) -> dict[str, Map]:
        given, output = self._run(self.points)
        found = {}
        for name, own in given.items():
            after, moved = self._run(self.points, {name: math.sqrt(3) * _NUDGE})  # in RMS, _NUDGE
            changes = (_rms(after[other] - given[other]) / _NUDGE for other in given)
            if slope := next(filter(None, changes), 0):  # a sine's and a ReLU's are 1/√2
                role = "first" if torch.equal(own, self.points) else "hidden"
                found[name] = Map(role, math.sqrt(2) * slope)
            else:
                found[name] = Map("readout", _rms(moved - output) / _NUDGE or 1.0)
        return found

    def mean(self) -> Tensor:
        """Of each output."""
        return self._run(self.points)[1].mean(0).float()

    def reach(self, readout: str) -> tuple[float, float]:
        """The least and the largest output, if this map's results are up to ±100."""
        low, high = self._run(self.points, {readout: 100})[1].aminmax()
        return float(low), float(high)

    def waves(self) -> tuple[str, float] | None:
        """If it starts with plane waves: the matrix that multiplies the points, and the gain from
        its entries to radians. Waves are as large and as quick at any distance."""
        try:
            (size, frequency), (far_size, far) = (self._features(reach) for reach in (1e2, 1e3))
            steady = 1 / _SAME < far / frequency < _SAME and far_size > size / _SAME
            matrix = next(self._scaling_matrices(), None)
        except Exception:  # such as a table that points beyond ±1 would leave
            return None
        if not (matrix and steady):
            return None
        name, tensor = matrix
        return name, frequency / _rms(tensor)

    def _features(self, reach: float) -> tuple[float, float]:
        """The size of what the first layer gives within ±reach, and its RMS frequency."""

        def at(points: Tensor) -> Tensor:
            return next(x for x in self._run(points)[0].values() if not torch.equal(x, points))

        here, steps = at(reach * self.points), _NUDGE * torch.eye(self.points.shape[1])
        slopes = [_rms(at(reach * self.points + step) - here) / _NUDGE for step in steps]
        return _rms(here), _rms(torch.tensor(slopes)) / _rms(here)

    def _scaling_matrices(self) -> Iterator[tuple[str, Tensor]]:
        """Those for which halving them is the same as halving the points."""
        wanted = self._run(self.points / 2)[1]
        for name, tensor in (*self.module.named_parameters(), *self.module.named_buffers()):
            if tensor.ndim == 2 and self.points.shape[1] in tensor.shape:
                halved = torch.func.functional_call(self.module, {name: tensor / 2}, self.points)
                if torch.allclose(halved, wanted):
                    yield name, tensor

    def is_smooth(self) -> bool:
        """Whether its slope along a line changes as its curvature says, without a jump."""
        t = torch.linspace(-0.3, 0.3, 20_001, dtype=torch.float64).requires_grad_()
        with torch.enable_grad():
            values = self.module(t[:, None] + self.points[0] / 2)
            (slope,) = torch.autograd.grad(values.sum(), t, create_graph=True)
            if not slope.requires_grad:
                return False
            (curvature,) = torch.autograd.grad(slope.sum(), t, materialize_grads=True)
        changes = slope.detach().diff()
        jumps = changes - t.detach().diff() * (curvature[1:] + curvature[:-1]) / 2
        return _rms(jumps) < 0.01 * _rms(changes)
