"""The measurement loss ‖Ax + offsets - b‖²_W, which the network and the pixel baseline share."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from inr_cli.kernels.compute import Compute
from inr_cli.operators.base import ALL, OneChannel, Operator
from inr_cli.operators.projection import ConeProjector, MovedRows, Projector
from inr_cli.terms.linear import Linear
from inr_cli.tomography.fbp import filtered, ramp
from inr_cli.tomography.geometry import Band, ScanGeometry

# The ramp is level below this many periods across the detector. With no weight on a view's mean,
# noise that non-negativity rectifies would build up as a haze in the air.
_FLOOR = 2.0
# AᵀWA is about this. The prior's weight is then the usual one, that against ½‖x - truth‖².
DATA_WEIGHT = 0.5


def weight_for(noise: float) -> float:
    """A first weight of total variation, from the noise in the loss's gradient, for values 0..1.

    The discrepancy principle would make it proportional to the noise, and a Laplace prior to its
    square. The power and the factor are fitted to phantoms, photographs and a clinical slice.
    """
    return max(2e-4, 0.006 * (noise / 0.015) ** 1.25)


def projector(geometry: ScanGeometry, compute: Compute, band: Band) -> Operator:
    """From the band's slices to its rows."""
    if geometry.lean:
        moves = geometry.lean * (np.array(band.rows) - geometry.pivot)
        margin = MovedRows.margin(moves)
        bins, center = geometry.bins + 2 * margin, geometry.center + margin
        upright = projector(replace(geometry, bins=bins, center=center, lean=0.0), compute, band)
        return MovedRows(upright, moves, geometry.bins, compute)
    if geometry.coupled or band.slices != band.rows:
        return ConeProjector(geometry, compute, *band)
    return Projector(geometry, compute)


class Misfit(Linear):
    """W is a ramp filter, which makes AᵀWA nearly a multiple of the identity, so descent is quick.

    The ramp levels off at the frequency beyond which neighbouring views no longer overlap. There,
    each measurement stands alone, and equal weights are the right ones for white noise. Where the
    noise is unequal, `trust` makes it so first: it is each ray's inverse deviation, around 1.
    """

    def __init__(
        self,
        geometry: ScanGeometry,
        projector: Operator,
        sinogram: Tensor,
        use_ramp: bool = True,
        nuisance: Callable[[Tensor], Tensor] | None = None,
        trust: Tensor | None = None,
    ) -> None:
        step = float(np.mean(geometry.view_weights()[:, None] * geometry.redundancy()))
        response = (
            ramp(geometry.bins)
            .clamp(min=_FLOOR / geometry.bins)
            .clamp(max=1 / (step * geometry.bins))
        )
        response = response if use_ramp else torch.full_like(response, 1 / geometry.bins)
        response = response * (step / geometry.pixel**2)
        # The standard deviation of the gradient 2AᵀW·noise, for white noise of variance 1.
        self.noise_gain = (
            math.sqrt(len(sinogram) * float(response.square().mean())) * geometry.pixel**1.5
        )
        self.projector, self.trust = projector, trust
        self.response = DATA_WEIGHT * response.to(sinogram.device)
        self._slices_alike = isinstance(projector, Projector) and trust is None
        self.bound = 0.0  # what `lipschitz` gives, once that is known
        super().__init__(OneChannel(projector), sinogram, self._weighed, nuisance=nuisance)

    def _weighed(self, residual: Tensor, views: slice = ALL) -> Tensor:
        if self.trust is None:
            return filtered(residual, self.response)
        return filtered(residual * (trust := self.trust[views]), self.response) * trust

    def _explained(self, residual: Tensor, views: slice = ALL) -> Tensor:
        """By the nuisance. A ray that was left out tells it nothing."""
        assert self.nuisance is not None
        return self.nuisance(
            residual if self.trust is None else residual * self.trust[views].sign()
        )

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        views = ALL if step is None else self._rows(step)
        image = grid.clamp(min=0) if self.clipped else grid
        residual = self.operator.forward(image, views) - self.data[views]
        if self.nuisance:
            residual -= self._explained(residual, views)
        by_residual = self._weighed(residual, views) * (2 * len(self.data) / len(residual))
        return (residual * by_residual).sum() / 2, self.operator.adjoint(by_residual, views)

    def lipschitz(self, like: Tensor) -> float:
        if not self.bound:
            one = like.new_empty(1, *like.shape[-2:])
            self.bound = super().lipschitz(one if self._slices_alike else like)
        return self.bound

    def offsets(self, image: Tensor) -> Tensor:
        """What each bin [..., bins] adds to the picture's line integrals."""
        if self.nuisance is None:
            return torch.zeros_like(self.data[0])
        return self._explained(self.data - self.projector.forward(image))
