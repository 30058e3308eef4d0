"""Restore a picture or a volume [*shape, channels], in its own units."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from inr_cli.kernels.compute import Compute
from inr_cli.restoring.noise import PatchGroups, noise_level, unclipped
from inr_cli.restoring.variation import Variation, to_opponent
from inr_cli.solvers.loop import Limits, Trainer

_OUTLIERS = 0.001  # at each end, which should not decide what counts as an edge
_SAMPLED = 1 << 20  # values, at most, for the quantiles
_FAINTEST_NOISE = 1e-4  # of the range


@dataclass
class Degraded:
    values: np.ndarray  # a missing one is never read
    missing: np.ndarray  # of the same shape; each channel has a known value
    colour: bool = False

    def __post_init__(self) -> None:
        known = self.values[~self.missing]
        low, high = np.quantile(known[:: 1 + len(known) // _SAMPLED], [_OUTLIERS, 1 - _OUTLIERS])
        self.low, self.span = float(low), float(high - low) or float(np.ptp(known)) or 1.0
        self.values = np.where(self.missing, self.low, self.values).astype(self.values.dtype)
        # Noise that was clipped to 0..1 leaves many values at the ends, and none beyond.
        ends = np.mean((known == 0) | (known == 1))
        self.clipped = bool(known.min() >= 0 and known.max() <= 1 and ends > _OUTLIERS)

    def _planes(self) -> Tensor:
        return torch.from_numpy((self.values - self.low) / self.span).float().movedim(-1, 0)

    def noise(self) -> np.ndarray:
        """Of a picture: the standard deviation in each channel, or each opponent colour."""
        planes = to_opponent(self._planes()) if self.colour else self._planes()
        missing = self.missing.max(-1)
        ends = (self.values == self.values.min((0, 1))) | (self.values == self.values.max((0, 1)))
        clipped = ends[..., :3].any(-1)
        return self.span * np.array([noise_level(p.numpy(), missing, clipped) for p in planes])

    def restored(
        self, trainer: Trainer, compute: Compute, noise: np.ndarray | None = None, upscale: int = 1
    ) -> np.ndarray:
        """Fill, then denoise, then enlarge. Only filling applies to more than two axes."""

        def work() -> dict[str, Tensor]:
            variation = Variation(trainer, compute, self.colour)
            missing = compute.upload(torch.from_numpy(self.missing).movedim(-1, 0))
            planes = variation.fill(compute.upload(self._planes()).contiguous(), missing)
            if noise is not None and noise.max() > _FAINTEST_NOISE * self.span:
                planes = self._denoised(planes, missing.any(0), noise, variation)
            return {"planes": variation.enlarge(planes, upscale) if upscale > 1 else planes}

        planes = trainer.keep("restored", work)["planes"].movedim(0, -1).numpy()
        values = self.low + self.span * planes.astype(self.values.dtype)
        if noise is None and upscale == 1:  # float32 must not round the known values
            return np.where(self.missing, values, self.values)
        return values

    def _denoised(
        self, planes: Tensor, missing: Tensor, noise: np.ndarray, variation: Variation
    ) -> Tensor:
        level = variation.compute.upload(torch.from_numpy(noise / self.span).float())
        planes = to_opponent(planes) if self.colour else planes
        pilot = variation.denoise(planes, missing, level)
        groups = PatchGroups(torch.where(missing, pilot, planes), pilot, level)
        variation.trainer.aside(groups, Limits(len(groups.rows)), "denoise")
        planes = to_opponent(groups.result(), back=True) if self.colour else groups.result()
        if not self.clipped:
            return planes
        values = self.low + self.span * planes.cpu().numpy()
        channels = slice(3) if self.colour else slice(1 if len(values) == 2 else None)  # not alpha
        values[channels] = unclipped(values[channels], float(np.mean(noise[channels] ** 2) ** 0.5))
        return variation.compute.upload(torch.from_numpy((values - self.low) / self.span))
