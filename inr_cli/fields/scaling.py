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
# A scene with highlights lies on a plateau, far below the brightest values. The tails of a smooth
# peak have no plateau, and stay linear.
_SCENE = 0.8  # the quantile at which the scene ends, unless the values jump before it
_PLATEAU, _HIGHLIGHTS = 30, 200  # at most that over the median; at least the top over that
_BEND = 4.0  # the scene then spans 0.2, and a highlight 100,000 times as bright is at 3
_OVERSHOOT = 1.25  # of the brightest value, which a peak between the samples may reach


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
        ends = (np.stack([self.lows, self.highs]) - linear.offset).T  # [channels, 2]
        curves = [_curve(*channel) for channel in zip(sizes.T, ends, linear.scale, strict=True)]
        scale, bend, reach = zip(*curves, strict=True)
        return Units(offset=linear.offset, scale=scale, bend=bend, reach=reach)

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


def _curve(sizes: np.ndarray, ends: np.ndarray, scale: float) -> tuple[float, float, list[float]]:
    """A channel's scale, bend and reach, from a sample of its absolute values and its range."""
    sizes, top = sizes[sizes > 0], np.abs(ends).max()
    knee = _end_of_scene(sizes, top) if len(sizes) else None
    # A logarithm would turn each zero between highlights of both signs into a step.
    if knee is None or np.abs(ends).min() > _HIGHLIGHTS * knee:
        return scale, 0.0, [0.0, 0.0]
    # An error grows by the slope, which is bend·value. On average it must not, for the PSNR's sake.
    bend = min(_BEND, np.square(sizes / top).mean() ** -0.5)
    reach = np.arcsinh(_OVERSHOOT * np.array([min(ends[0], 0), max(ends[1], 0)]) / knee) / bend
    return bend * knee, bend, reach.tolist()


def _end_of_scene(sizes: np.ndarray, top: float) -> float | None:
    median, knee = np.quantile(sizes, [0.5, _SCENE])
    if knee < _PLATEAU * median and top > _HIGHLIGHTS * knee:
        return float(knee)
    # Under a large sky, the scene ends where the values jump far more than they rose before.
    levels = np.log(np.quantile(sizes, np.arange(0.05, 1, 0.05)))
    for before, here, after in zip(levels, levels[2:], levels[4:], strict=False):
        if after - here > max(math.log(_HIGHLIGHTS), 3 * (here - before)):
            return math.exp(here)
    return None
