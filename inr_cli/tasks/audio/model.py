"""A fitted recording."""

import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from inr_cli.errors import InputError
from inr_cli.fields.field import Coordinate
from inr_cli.fields.filters import KAISER_BETA
from inr_cli.formats.audio import write_audio
from inr_cli.settings import Settings
from inr_cli.tasks.model import FieldModel

# The filter before a lower rate is flat up to 0.9 of its Nyquist frequency, and 90 dB down from 1.
_LOBES, _CUTOFF = 64, 0.95


class AudioSignal(Settings):
    rate: int = Field(ge=1, lt=2**31)
    bits: Literal[8, 16, 24] | None = None  # None: floats


class AudioModel(FieldModel):
    """The coordinate is the time in seconds. The first fitted frame is at 0."""

    task = "audio"
    Signal = AudioSignal
    options = ("rate", "crop")

    def _coordinates(self, shape: tuple[int, ...]) -> tuple[Coordinate, ...]:
        return (Coordinate("seconds", 0, -0.5 / self.signal.rate, 1 / self.signal.rate),)

    @property
    def seconds(self) -> float:
        return self.field.layout.shape[0] / self.signal.rate

    def _finish(self, values: np.ndarray) -> np.ndarray:
        return super()._finish(
            values.astype(np.float64) if self.field.units.need_float64 else values
        )

    def domain(self) -> str:
        return f"which runs from 0 to {self.seconds:.6g} s"

    def _check_inside(self, low: Sequence[float], high: Sequence[float], what: str) -> None:
        super()._check_inside(low, [high[0] - 0.5], what)  # the last frame lasts to its end

    def render(self, rate: float | None = None, crop: Sequence[float] | None = None) -> np.ndarray:
        """Floats (frames, channels). `crop` is (start, duration) in seconds."""
        if crop is not None and (len(crop) != 2 or not crop[1] > 0):
            raise InputError("A recording's crop is START,DURATION, in seconds.")
        rate = self.signal.rate if rate is None else rate
        if rate % 1:
            raise InputError(f"A recording's rate is a whole number, not {rate:g}.")
        start, duration = crop or (0, self.seconds)
        first, last = self._positions(np.array([[start], [start + duration]]))[:, 0]
        self._check_inside([first], [last], "The crop")
        self._check_size([duration * rate])
        count = max(1, round(duration * rate))
        if rate < self.signal.rate:
            return self._slower(first, count, Fraction(int(rate), self.signal.rate))
        return self._on_grid([first + np.arange(count) * (self.signal.rate / rate)])

    def _slower(self, first: float, count: int, ratio: Fraction) -> np.ndarray:
        """Frames from the position `first`, with nothing left above their Nyquist frequency."""
        from scipy.signal import firwin, resample_poly

        up, down = ratio.numerator, ratio.denominator
        low_pass = firwin(2 * _LOBES * down + 1, _CUTOFF / down, window=("kaiser", KAISER_BETA))
        lead = up * math.ceil(_LOBES / up)  # frames, which span a whole number of the input's
        positions = first + np.arange(-lead // ratio, math.ceil((count + _LOBES) / ratio))
        early = positions < 0
        late = positions > max(first, self.field.layout.shape[0] - 0.5) + 1e-6
        values = self._on_grid([positions[~early & ~late]])
        wide = np.pad(values.astype(np.float64), [(early.sum(), late.sum()), (0, 0)], "reflect")
        return resample_poly(wide, up, down, window=low_pass)[lead:][:count].astype(values.dtype)

    def _write(self, path: Path, values: np.ndarray, options: dict[str, Any]) -> None:
        rate = int(options.get("rate", self.signal.rate))
        clipped = write_audio(path, values, rate, self.signal.bits)
        if clipped:
            self.compute.notice(f"{clipped:,} sample(s) were clipped to full scale.")
