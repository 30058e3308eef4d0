"""Noise in a picture, removed by groups of similar patches."""

import numpy as np
import torch
from scipy.stats import norm
from torch import Tensor

from inr_cli.loop import Progress

# Tuned on photographs: a patch's side, the step between groups, the side of the search window,
# and a group's size.
_PATCH, _STRIDE, _WINDOW, _GROUP = 7, 5, 25, 72
_NOISE_SHARE = 0.7  # of its variance; below 1, as the pilot has lost some of the signal's too
_PILOT_SHARE = 0.6  # of a group's mean, whose patches overlap and so keep some noise
_GROUPS_AT_ONCE = 64


def unclipped(means: np.ndarray, noise: float) -> np.ndarray:
    """The values in 0..1 that have these means once noise is added and clipped to 0..1."""
    values = np.linspace(0, 1, 1024)
    above = [z * norm.cdf(z) + norm.pdf(z) for z in (values / noise, (values - 1) / noise)]
    return np.interp(means, noise * (above[0] - above[1]), values).astype(means.dtype)


class PatchGroups:
    """Implements `Stepper`: the second step of non-local Bayes (Lebrun, Buades and Morel), for one
    row of groups at a step.

    Patches that look alike in a pilot estimate are taken as Gaussian, with the pilot's covariance
    C. A noisy one, y, then becomes μ + (y - μ)·(C + σ²)⁻¹C, and overlapping patches are averaged.
    """

    def __init__(self, noisy: Tensor, pilot: Tensor, noise: Tensor) -> None:
        self.noisy, self.pilot, self.noise = noisy, pilot, noise
        self.side = min(_PATCH, *noisy.shape[1:])
        (self.rows, self.down), (self.columns, self.across) = map(self._corners, noisy.shape[1:])
        # The pilot has a slight share, so a run that is cut short still gives a picture.
        self.total, self.count, self.steps = 1e-3 * pilot, torch.full_like(pilot[0], 1e-3), 0

    def _corners(self, length: int) -> tuple[Tensor, Tensor]:
        """Along one axis: each group's own patch [groups], and its candidates [groups, window]."""
        places, device = length - self.side + 1, self.noisy.device
        stride, window = min(_STRIDE, self.side), min(_WINDOW, places)
        own = torch.arange(0, places + stride - 1, stride, device=device).clamp(max=places - 1)
        first = (own - window // 2).clamp(0, places - window)
        return own, first[:, None] + torch.arange(window, device=device)

    def advance(self, spent: float) -> Progress:
        width, side = self.noisy.shape[2], torch.arange(self.side, device=self.noisy.device)
        inside = (side[:, None] * width + side).flatten()  # a patch's pixels, from its corner
        own = self.rows[self.steps] * width + self.columns
        candidates = (self.down[self.steps, :, None] * width + self.across[:, None]).flatten(1)
        brightness = self.pilot[0].flatten()
        for corner, others in zip(
            *(t.split(_GROUPS_AT_ONCE) for t in (own, candidates)), strict=True
        ):
            apart = (
                brightness[others[..., None] + inside] - brightness[corner[:, None, None] + inside]
            )
            distance = apart.square_().sum(2) - (others == corner[:, None]).float()  # itself first
            nearest = distance.topk(min(_GROUP, others.shape[1]), largest=False).indices
            self._add(others.gather(1, nearest)[..., None] + inside)
        self.steps += 1
        return Progress(self.steps, float(self.noise.square().mean()))

    def _add(self, pixels: Tensor) -> None:
        """`pixels` [groups, patches, side²] are flat indices."""
        y, x = (planes.flatten(1)[:, pixels] for planes in (self.noisy, self.pilot))
        mean = torch.lerp(y.mean(2, keepdim=True), x.mean(2, keepdim=True), _PILOT_SHARE)
        x = x - x.mean(2, keepdim=True)
        covariance = x.mT @ x / x.shape[2]
        floor = (_NOISE_SHARE * self.noise.square()).clamp(min=1e-7).view(-1, 1, 1, 1)
        damped = covariance + floor * torch.eye(x.shape[3], device=x.device)
        estimate = mean + (y - mean) @ torch.linalg.solve(damped, covariance)
        self.total.flatten(1).index_add_(1, pixels.flatten(), estimate.flatten(1))
        self.count.flatten().index_add_(0, pixels.flatten(), torch.ones_like(x[0]).flatten())

    def result(self) -> Tensor:
        return self.total / self.count
