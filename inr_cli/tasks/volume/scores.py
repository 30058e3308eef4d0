"""A volume's scores and its baseline, in bounded memory."""

from typing import Any

import numpy as np
from scipy.fft import dctn

from inr_cli.fields.units import Units
from inr_cli.formats.grid import slabs
from inr_cli.metrics import error_scores
from inr_cli.tasks.volume.reading import Source

_AT_ONCE = 1 << 24  # samples; a larger volume is transformed in slabs


class SlabErrors:
    """Against all the values [*shape, channels], or those that are `chosen`, a slab at a time."""

    def __init__(self, values: np.ndarray, chosen: np.ndarray | None = None) -> None:
        self.values, self.chosen = values, chosen
        self.totals, self.counts = np.zeros((2, values.shape[-1]))  # for each channel
        self.largest = 0.0

    def add(self, part: slice, estimate: np.ndarray) -> None:
        error = np.subtract(self.values[part], estimate, dtype=np.float64)
        error = error.reshape(-1, len(self.totals))
        if self.chosen is None:
            self.counts += len(error)
        else:
            chosen = self.chosen[part].reshape(error.shape)
            error[~chosen] = 0
            self.counts += chosen.sum(0)
        self.largest = max(self.largest, float(np.abs(error).max(initial=0)))
        self.totals += np.einsum("nc,nc->c", error, error)

    @property
    def mse(self) -> float:
        return float(self.totals.sum() / self.counts.sum())

    @property
    def by_channel(self) -> np.ndarray:
        return self.totals / self.counts

    def scores(self, peak: float) -> dict[str, Any]:
        return error_scores(self.mse, peak) | {"largest_error": self.largest}


def variance(source: Source) -> float:
    """The error that each channel's mean leaves."""
    values, known = source.volume.values, None if source.missing is None else ~source.missing
    axes, errors = tuple(range(values.ndim - 1)), SlabErrors(values, known)
    mean = values.mean(axes, np.float64, where=True if known is None else known)
    for part in slabs(values.shape):
        errors.add(part, mean)
    return errors.mse


def cosine_error(values: np.ndarray, coefficients: int, low: float, span: float) -> float:
    """The mean squared error over span² that is left in values [*shape, channels] by so many DCT-II
    coefficients, of the lowest frequencies in cycles a sample."""
    error, units = 0.0, Units(offset=(low,), scale=(span,))
    for part in slabs(values.shape[:-1], _AT_ONCE):
        slab = values[part]
        axes = np.ix_(*(np.arange(n, dtype=np.float32) / n for n in slab.shape[:-1]))
        frequency = sum(np.square(axis) for axis in axes).ravel()  # type: ignore[union-attr]
        kept = round(coefficients * frequency.size / values.size)
        if kept >= frequency.size:
            continue
        dropped = np.argpartition(frequency, kept)[kept:]
        for channel in np.moveaxis(slab, -1, 0):
            spectrum = dctn(units.to_outputs(channel), norm="ortho", overwrite_x=True)
            error += float(np.square(spectrum.ravel()[dropped]).sum(dtype=np.float64))
    return error / values.size
