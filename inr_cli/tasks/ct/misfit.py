"""The measurement loss ½‖Ax - b‖²_W, which the network and the pixel baseline share."""

import math

import numpy as np
import torch
from torch import Tensor

from inr_cli.tasks.ct.projector import Projector, filtered, ramp


class Misfit:
    """W is a ramp filter, which makes AᵀWA nearly the identity and so makes descent converge.

    The ramp levels off at the frequency beyond which neighbouring views no longer overlap. There,
    each measurement stands alone, and equal weights are the right ones for white noise.
    """

    def __init__(self, projector: Projector, sinogram: Tensor, use_ramp: bool = True) -> None:
        self.projector, self.sinogram, geometry = projector, sinogram, projector.geometry
        step = float(np.mean(geometry.view_weights()[:, None] * geometry.redundancy()))
        response = ramp(geometry.bins).clamp(max=1 / (step * geometry.bins))
        response = response if use_ramp else torch.full_like(response, 1 / geometry.bins)
        response = response * (step / geometry.pixel**2)
        # The standard deviation of AᵀW·noise, for white noise of standard deviation 1.
        self.noise_gain = (
            math.sqrt(len(sinogram) * float(response.square().mean())) * geometry.pixel**1.5
        )
        self.response = response.to(sinogram.device)

    def __call__(self, image: Tensor, views: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """The loss and its gradient. A subset of the views is scaled to stand for them all."""
        residual = self.projector.forward(image, views) - self.sinogram[views]
        weighted = filtered(residual, self.response) * (len(self.sinogram) / len(residual))
        return (residual * weighted).sum() / 2, self.projector.adjoint(weighted, views)

    def curvature(self, like: Tensor) -> Tensor:
        """The largest eigenvalue of AᵀWA, by power iteration, with room for its error."""
        x = torch.randn(like.shape, generator=torch.Generator().manual_seed(0)).to(like.device)
        for _ in range(10):
            x = self.projector.adjoint(
                filtered(self.projector.forward(x / x.norm()), self.response)
            )
        return 1.2 * x.norm()
