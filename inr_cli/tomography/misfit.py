"""The measurement loss ‖Ax + offsets - b‖²_W, which the network and the pixel baseline share."""

import math
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from inr_cli.operators.base import OneChannel
from inr_cli.operators.projection import Projector
from inr_cli.terms.linear import Linear
from inr_cli.tomography.fbp import filtered, ramp
from inr_cli.tomography.geometry import ScanGeometry
from inr_cli.tomography.stripes import Offsets

# The ramp is level below this many periods across the detector. With no weight on a view's mean,
# noise that non-negativity rectifies would build up as a haze in the air.
_FLOOR = 2.0
# AᵀWA is about this. The prior's weight is then the usual one, that against ½‖x - truth‖².
DATA_WEIGHT = 0.5


class Misfit(Linear):
    """W is a ramp filter, which makes AᵀWA nearly a multiple of the identity, so descent is quick.

    The ramp levels off at the frequency beyond which neighbouring views no longer overlap. There,
    each measurement stands alone, and equal weights are the right ones for white noise.
    """

    def __init__(
        self,
        geometry: ScanGeometry,
        projector: Projector,
        sinogram: Tensor,
        use_ramp: bool = True,
        offsets: Offsets | None = None,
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
        self.size = geometry.size
        weigh = partial(filtered, response=DATA_WEIGHT * response.to(sinogram.device))
        super().__init__(OneChannel(projector), sinogram, weigh, nuisance=offsets)

    def lipschitz(self, like: Tensor) -> float:
        return self._lipschitz

    @cached_property
    def _lipschitz(self) -> float:
        """It is the same for every slice."""
        return super().lipschitz(self.data.new_empty(1, self.size, self.size))

    def offsets(self, image: Tensor) -> Tensor:
        """What each bin [..., bins] adds to the picture's line integrals."""
        if self.nuisance is None:
            return torch.zeros_like(self.data[0])
        return self.nuisance(self.data - self.operator.forward(image[None]))
