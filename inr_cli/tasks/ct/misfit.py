"""The measurement loss ½‖Ax - b‖²_W, which the network and the pixel baseline share."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from inr_cli.tasks.ct.projector import Projector, filtered, ramp
from inr_cli.terms.linear import Linear


class Misfit(Linear):
    """W is a ramp filter, which makes AᵀWA nearly the identity and so makes descent converge.

    The ramp levels off at the frequency beyond which neighbouring views no longer overlap. There,
    each measurement stands alone, and equal weights are the right ones for white noise.
    """

    def __init__(self, projector: Projector, sinogram: Tensor, use_ramp: bool = True) -> None:
        geometry = projector.geometry
        step = float(np.mean(geometry.view_weights()[:, None] * geometry.redundancy()))
        response = ramp(geometry.bins).clamp(max=1 / (step * geometry.bins))
        response = response if use_ramp else torch.full_like(response, 1 / geometry.bins)
        response = response * (step / geometry.pixel**2)
        # The standard deviation of AᵀW·noise, for white noise of standard deviation 1.
        self.noise_gain = (
            math.sqrt(len(sinogram) * float(response.square().mean())) * geometry.pixel**1.5
        )
        weigh = partial(filtered, response=response.to(sinogram.device))
        super().__init__(projector, sinogram, weigh)
