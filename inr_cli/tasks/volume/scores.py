"""A volume's scores and its baseline, in bounded memory."""

import numpy as np
from scipy.fft import dctn

from inr_cli.formats.grid import slabs
from inr_cli.metrics import decibels
from inr_cli.tasks.volume.reading import Source, standardized

_AT_ONCE = 1 << 24  # samples; a larger volume is transformed in slabs


class Errors:
    """Against the input's known values, or only those that are `chosen`, a slab at a time."""

    def __init__(self, source: Source, chosen: np.ndarray | None = None) -> None:
        self.source, self.chosen = source, chosen
        self.total, self.largest, self.count = 0.0, 0.0, 0

    def add(self, part: slice, estimate: np.ndarray) -> None:
        error = np.subtract(self.source.volume.values[part], estimate, dtype=np.float64)
        if self.chosen is not None:
            error = error[self.chosen[part]]
        elif self.source.missing is not None:
            error = error[~self.source.missing[part]]
        self.largest = max(self.largest, float(np.abs(error).max(initial=0)))
        self.total, self.count = self.total + float(np.vdot(error, error)), self.count + error.size

    def scores(self, peak: float) -> dict[str, float]:
        mse = self.total / self.count
        return {"psnr": decibels(peak**2, mse), "mse": mse, "largest_error": self.largest}


def variance(source: Source) -> float:
    """The error that each channel's mean leaves."""
    values, missing, errors = source.volume.values, source.missing, Errors(source)
    known = np.True_ if missing is None else ~missing[..., None]
    mean = values.mean(tuple(range(values.ndim - 1)), np.float64, where=known)
    for part in slabs(values.shape):
        errors.add(part, mean)
    return errors.total / errors.count


def cosine_error(values: np.ndarray, coefficients: int, low: float, span: float) -> float:
    """The mean squared error over span² that is left in values [*shape, channels] by so many DCT-II
    coefficients, of the lowest frequencies in cycles a sample."""
    error = 0.0
    for part in slabs(values.shape[:-1], _AT_ONCE):
        slab = values[part]
        axes = np.ix_(*(np.arange(n, dtype=np.float32) / n for n in slab.shape[:-1]))
        frequency = sum(np.square(axis) for axis in axes).ravel()  # type: ignore[union-attr]
        kept = round(coefficients * frequency.size / values.size)
        if kept >= frequency.size:
            continue
        dropped = np.argpartition(frequency, kept)[kept:]
        for channel in np.moveaxis(slab, -1, 0):
            spectrum = dctn(standardized(channel, low, span), norm="ortho", overwrite_x=True)
            error += float(np.square(spectrum.ravel()[dropped]).sum(dtype=np.float64))
    return error / values.size
