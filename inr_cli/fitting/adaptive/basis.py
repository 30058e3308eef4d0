"""The hidden layers that all tiles share. They keep their initial weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.draws import Draws
from inr_cli.fields.init import initialize
from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.solvers.ridge import damped_solve
from inr_cli.terms.readouts import Basis
from inr_cli.terms.tile_system import RATE

RIDGE = 1e-9  # the least, on read-outs in units of the field
_OMEGAS = [0.5 * 1.3**k for k in range(12)]
_WAVES = 16


class Resolution(NamedTuple):
    neurons: int
    frequency: float  # of the waves that a tile should hold, in its own coordinates
    inside: int  # Gauss points along each side: of a tile,
    edge: int  # of a condition's face,
    joint: int  # and of a face between two tiles


# By the number of axes. The finer ones serve to estimate the error.
RESOLUTION = {
    1: Resolution(24, 6.0, 32, 1, 1),
    2: Resolution(120, 3.0, 15, 16, 13),
    3: Resolution(300, 1.5, 10, 10, 8),
}
FINER = {
    1: Resolution(32, 8.0, 42, 1, 1),
    2: Resolution(160, 3.5, 18, 19, 15),
    3: Resolution(400, 1.8, 11, 11, 9),
}


def choose_basis(
    model: ModelSettings, shape: tuple[int, int], resolution: Resolution, order: int, seed: int
) -> Basis:
    """For (axes, channels): the depth and frequency that best fit plane waves and their derivatives
    of this order. A measurement suits any smooth activation, a plug-in's too."""
    # With this skew the frequencies fill a ball evenly. LRNN's products need large components.
    own = {"width": resolution.neurons, "skew": 1 / shape[0], "amplitude": 1.4}
    x, waves = _plane_waves(shape[0], resolution, order)

    def drawn(depth: int, omega: float) -> Basis:
        network = Network(model.model_copy(update=own | {"depth": depth}), *shape)
        theta = initialize(network, Draws(seed, torch.tensor([0])), torch.tensor([[omega]]))
        return Basis(network, theta.double())

    def error(basis: Basis) -> float:
        design = basis.features(x, [(), (0,) * order]) * x.new_tensor([[1], [RATE**-order]])
        half = x.shape[1] // 2  # is fitted
        fitted = damped_solve(
            design[:half].flatten(0, 1), waves[:half].flatten(0, 1), RIDGE * half**0.5
        )
        return float((design @ fitted - waves).norm().nan_to_num(torch.inf))

    def best_of(depth: int) -> tuple[float, Basis]:
        """The error falls with ω, and then rises."""
        found: list[tuple[float, Basis]] = []
        for omega in [model.omega] if model.omega else _OMEGAS:
            basis = drawn(depth, omega)
            found.append((error(basis), basis))
            if found[-1][0] > 3 * min(own for own, _ in found):
                break
        return min(found, key=lambda pair: pair[0])

    return min(map(best_of, (1, 2)), key=lambda pair: pair[0])[1]


def _plane_waves(axes: int, resolution: Resolution, order: int) -> tuple[Tensor, Tensor]:
    """Points [axes, points] that crowd towards the tile's faces, and waves [points, 2, waves] with
    their derivative along the first axis. Half of them are as a split tile sees them, and weigh so
    much more that the error must fall fast with a tile's size."""
    random = torch.Generator().manual_seed(0)
    x = (torch.pi * torch.rand(axes, 3 * resolution.neurons + 64, generator=random).double()).cos()
    halved = torch.arange(_WAVES) % 2
    directions = torch.randn(axes, _WAVES, generator=random).double()
    k = resolution.frequency * 0.5**halved * directions / directions.norm(dim=0)
    phase = x.T @ k + torch.arange(_WAVES)
    derivative = (phase + order * torch.pi / 2).sin() * (k[0] / RATE) ** order
    return x, torch.stack([phase.sin(), derivative], 1) * 8.0 ** (halved * order)
