"""The measurement loss ½‖Ax + offsets - b‖²_W, which the network and the pixel baseline share."""

import math
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from inr_cli.tasks.ct.projector import Projector, filtered, ramp
from inr_cli.tasks.ct.stripes import Offsets
from inr_cli.terms.linear import Linear

# The ramp is level below this many periods across the detector. With no weight on a view's mean,
# noise that non-negativity rectifies would build up as a haze in the air.
_FLOOR = 2.0


class Misfit(Linear):
    """W is a ramp filter, which makes AᵀWA nearly the identity and so makes descent converge.

    The ramp levels off at the frequency beyond which neighbouring views no longer overlap. There,
    each measurement stands alone, and equal weights are the right ones for white noise.
    """

    def __init__(
        self,
        projector: Projector,
        sinogram: Tensor,
        use_ramp: bool = True,
        offsets: Offsets | None = None,
    ) -> None:
        geometry = projector.geometry
        step = float(np.mean(geometry.view_weights()[:, None] * geometry.redundancy()))
        response = (
            ramp(geometry.bins)
            .clamp(min=_FLOOR / geometry.bins)
            .clamp(max=1 / (step * geometry.bins))
        )
        response = response if use_ramp else torch.full_like(response, 1 / geometry.bins)
        response = response * (step / geometry.pixel**2)
        # The standard deviation of AᵀW·noise, for white noise of standard deviation 1.
        self.noise_gain = (
            math.sqrt(len(sinogram) * float(response.square().mean())) * geometry.pixel**1.5
        )
        self.support = torch.from_numpy(geometry.support()).float().to(sinogram.device)
        weigh = partial(filtered, response=response.to(sinogram.device))
        super().__init__(projector, sinogram, weigh, nuisance=offsets)

    @cached_property
    def lipschitz(self) -> float:
        """Of the gradient. It is the same for every slice."""
        return float(self.curvature(self.support))

    def offsets(self, image: Tensor) -> Tensor:
        """What each bin [..., bins] adds to the picture's line integrals."""
        if self.nuisance is None:
            return torch.zeros_like(self.data[0])
        return self.nuisance(self.data - self.operator.forward(image))
