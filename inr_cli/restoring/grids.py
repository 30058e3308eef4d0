"""Restore a picture or a volume [*shape, channels], in its own units."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.scaling import Extent
from inr_cli.fields.units import Units
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Limits, Trainer
from inr_cli.restoring.bounds import bounds
from inr_cli.restoring.noise import PatchGroups, unclipped
from inr_cli.restoring.noise_level import noise_levels
from inr_cli.restoring.variation import Variation
from inr_cli.terms.priors import to_opponent

_OUTLIERS = 0.001  # at each end, which should not decide what counts as an edge
_SAMPLED = 1 << 20  # values, at most, for the quantiles
_FAINTEST_NOISE = 1e-4  # of the range
_UNLIKE = 0.01  # of the range of all channels


def _bulk(values: np.ndarray) -> tuple[float, float]:
    """The low end and the span of all but the outliers."""
    sample = values[:: 1 + len(values) // _SAMPLED].astype(np.float64)
    low, high = np.quantile(sample, [_OUTLIERS, 1 - _OUTLIERS])
    return low, (high - low) or float(np.ptp(values))


@dataclass
class Degraded:
    values: np.ndarray  # a missing one is never read
    missing: np.ndarray  # of the same shape; each channel has a known value
    colour: bool = False

    def __post_init__(self) -> None:
        pairs = zip(*(np.moveaxis(x, -1, 0) for x in (self.values, ~self.missing)), strict=True)
        channels = [values[known] for values, known in pairs]
        known = np.concatenate(channels)
        self.low, self.span = np.repeat([_bulk(known)], len(channels), 0).T  # [channels]
        lows, spans = np.array([_bulk(channel) for channel in channels]).T
        if (spans[spans > 0] < _UNLIKE * self.span[0]).any():  # in other units, so no colours
            self.low, self.span, self.colour = lows, spans, False
        self.span = np.where(self.span > 0, self.span, 1.0)
        self.units = Units(offset=self.low.tolist(), scale=self.span.tolist())
        self.bounds = bounds(channels)
        self.values = np.where(self.missing, self.low.astype(self.values.dtype), self.values)
        # Noise that was clipped to 0..1 leaves many values at the ends, and none beyond.
        ends = np.mean((known == 0) | (known == 1))
        self.clipped = bool(known.min() >= 0 and known.max() <= 1 and ends > _OUTLIERS)

    def _planes(self, units: Units) -> Tensor:
        return torch.from_numpy(units.to_outputs(self.values)).movedim(-1, 0)

    def _units_for_filling(self) -> Units:
        """On a linear scale that reaches the sun, the scene is below the solver's tolerance."""
        extent = Extent(self.values, self.missing)
        curved = extent.units((extent.high - extent.low) or 1.0, None, exact=True)
        return curved if any(curved.bend) else self.units

    def noise(self) -> np.ndarray:
        """Of a picture: the standard deviation in each channel, or each opponent colour."""
        planes = self._planes(self.units)
        planes = to_opponent(planes) if self.colour else planes
        missing = self.missing.max(-1)
        ends = (self.values == self.values.min((0, 1))) | (self.values == self.values.max((0, 1)))
        clipped = ends[..., :3].any(-1)
        return self.span * noise_levels(planes.numpy(), missing, clipped, self.colour)

    def restored(
        self, trainer: Trainer, compute: Compute, noise: np.ndarray | None = None, upscale: int = 1
    ) -> np.ndarray:
        """Fill, then denoise, then enlarge. Only filling applies to more than two axes."""
        only_filled = noise is None and upscale == 1
        units = self._units_for_filling() if only_filled else self.units

        def work() -> dict[str, Tensor]:
            variation = Variation(trainer, compute, self.colour)
            missing = compute.upload(torch.from_numpy(self.missing).movedim(-1, 0))
            planes = variation.fill(compute.upload(self._planes(units)).contiguous(), missing)
            if noise is not None and (noise > _FAINTEST_NOISE * self.span).any():
                planes = self._denoised(planes, missing.any(0), noise, variation)
            return {"planes": variation.enlarge(planes, upscale) if upscale > 1 else planes}

        planes = trainer.keep("restored", work)["planes"].movedim(0, -1).numpy()
        values = units.to_values(planes.astype(self.values.dtype))
        if only_filled:  # float32 must not round the known values
            return np.where(self.missing, values.clip(*self.bounds, out=values), self.values)
        return values

    def _denoised(
        self, planes: Tensor, missing: Tensor, noise: np.ndarray, variation: Variation
    ) -> Tensor:
        deviation = variation.compute.upload(torch.from_numpy(noise / self.span).float())
        planes = to_opponent(planes) if self.colour else planes
        pilot = variation.denoise(planes, missing, deviation)
        groups = PatchGroups(torch.where(missing, pilot, planes), pilot, deviation)
        variation.trainer.aside(groups, Limits(len(groups.rows)), "denoise")
        planes = to_opponent(groups.result(), back=True) if self.colour else groups.result()
        if not self.clipped:
            return planes
        values = self.units.to_values(planes.movedim(0, -1).cpu().numpy())
        own = slice(3) if self.colour else slice(1 if len(planes) == 2 else None)  # not alpha
        values[..., own] = unclipped(values[..., own], float(np.mean(noise[own] ** 2) ** 0.5))
        planes = torch.from_numpy(self.units.to_outputs(values)).movedim(-1, 0)
        return variation.compute.upload(planes)
