"""Units for a signal [*shape, channels], so that float32 holds every part of it."""

import math
from typing import Any

import numpy as np

from inr_cli.fields.units import Units
from inr_cli.formats.grid import slabs
from inr_cli.metrics import decibels

_SMALL = 1 / 4  # of the range of all channels: one that spans less has a scale of its own
_LEVELS = 1 << 16  # so many integers come back exactly on a linear scale
_SAMPLED = 1 << 18  # values of a channel, for its quantiles
# A scene with highlights has most of its values on a plateau, far below its brightest. The tails
# of a smooth peak have no plateau, and stay linear.
_SCENE = 0.8  # the quantile at which the scene ends
_PLATEAU, _HIGHLIGHTS = 30, 200  # at most that over the median; at least the top over that
_BEND = 4.0  # the scene then spans 0.2, and a highlight 100,000 times as bright is at 3


class Extent:
    """Of the values that a fit may see, which are all but the `unseen` ones."""

    def __init__(self, values: np.ndarray, unseen: np.ndarray | None) -> None:
        self.values, self.unseen = values, unseen
        ends = np.array([self._ends(part) for part in slabs(values.shape)])
        self.lows, self.highs = ends[:, 0].min(0), ends[:, 1].max(0)  # [channels]
        self.low, self.high = float(self.lows.min()), float(self.highs.max())

    def _ends(self, part: slice) -> list[np.ndarray]:
        channels = self.values.shape[-1]
        rows = np.array(self.values[part].reshape(-1, channels).T, np.float64, order="C")
        seen = True if self.unseen is None else ~self.unseen[part].reshape(-1, channels).T
        return [rows.min(1, where=seen, initial=np.inf), rows.max(1, where=seen, initial=-np.inf)]

    def units(self, peak: float, quantum: float | None, exact: bool) -> Units:
        """`peak` is that of the PSNR, and the scale of all channels but the small ones. `quantum`
        is the step between integers."""
        linear, few_levels = self.linear_units(peak), quantum and peak <= _LEVELS * quantum
        return self._with_highlights(linear) if exact and not few_levels else linear

    def linear_units(self, peak: float) -> Units:
        spans, whole = self.highs - self.lows, self.high - self.low
        scale = np.where(spans < _SMALL * whole, spans * (peak / (whole or 1)), peak)
        sizes = np.where(scale > 0, scale, np.abs(self.lows))
        scale[scale == 0] = sizes[sizes > 0].min(initial=peak)  # constant, so the finest will do
        # Floats are finest near 0, so no value may be moved away from there.
        nearest = np.clip(0, self.lows, self.highs)
        offset = np.where(np.abs(nearest) > scale, nearest, 0)
        return Units(offset=offset.tolist(), scale=scale.tolist())

    def _with_highlights(self, linear: Units) -> Units:
        """Logarithmic above the scene, in channels that have highlights. Beside the sun, a linear
        tile's rounding errors are as large as the scene."""
        sizes = np.abs(self._sample() - linear.offset)
        ends = np.abs(np.stack([self.lows, self.highs]) - linear.offset)
        knees = np.array([_knee(*channel) for channel in zip(sizes.T, ends.T, strict=True)])
        scale, bend = np.where(knees > 0, _BEND * knees, linear.scale), _BEND * (knees > 0)
        return Units(offset=linear.offset, scale=scale.tolist(), bend=bend.tolist())

    def _sample(self) -> np.ndarray:
        """[samples, channels], with NaN for the unseen."""
        count = math.prod(shape := self.values.shape[:-1])
        chosen = np.random.default_rng(0).choice(count, min(count, _SAMPLED), replace=False)
        places = np.unravel_index(chosen, shape)
        sample = self.values[places].astype(np.float64)
        return sample if self.unseen is None else np.where(self.unseen[places], np.nan, sample)

    def channel_scores(self, errors: np.ndarray, units: Units) -> dict[str, Any]:
        """Each channel's PSNR over its own range, from their mean squared errors."""
        peaks = np.where(self.highs > self.lows, self.highs - self.lows, units.scale)
        each = [decibels(peak**2, error) for peak, error in zip(peaks, errors, strict=True)]
        return {"worst_channel_psnr": min(each), "channel_psnr": each}


def _knee(sizes: np.ndarray, ends: np.ndarray) -> float:
    """Where the scene ends, or 0 for a channel that stays linear."""
    top, sizes = ends.max(), sizes[sizes > 0]
    if not len(sizes):
        return 0.0
    median, knee = np.quantile(sizes, [0.5, _SCENE])
    has_highlights = knee < _PLATEAU * median and top > _HIGHLIGHTS * knee
    # A logarithm would turn each zero between highlights of both signs into a step.
    one_signed = ends.min() < _HIGHLIGHTS * knee
    # An error grows by the slope, which is bend·value. On average it must not, for the PSNR's sake.
    few = np.square(_BEND * sizes / top).mean() <= 1
    return float(knee) if has_highlights and one_signed and few else 0.0
