"""A decoded picture, and the rules that map its pixels to floats."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Picture:
    pixels: np.ndarray  # (H, W, C), upright, in the file's own type; alpha is the last of 2 or 4
    notes: list[str] = field(default_factory=list)  # what the reader left out or converted
    icc: bytes | None = None
    no_data: float | None = None  # the value that a GeoTIFF gives to cells without one
    missing: np.ndarray | None = None  # (H, W, C); None: no value is

    def floats(self) -> np.ndarray:
        return to_floats(self.pixels)


def full_scale(dtype: np.dtype) -> float:
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0


def to_floats(pixels: np.ndarray) -> np.ndarray:
    """Integers are divided by their type's maximum. Floats keep their values."""
    precise = np.float64 if pixels.dtype.itemsize > 2 and pixels.dtype != np.float32 else np.float32
    return np.divide(pixels, full_scale(pixels.dtype), dtype=precise)


def from_floats(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Clip and round; a bare cast would truncate and wrap around."""
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    limits = np.iinfo(dtype)
    scaled = np.multiply(
        values, float(limits.max), dtype=np.float64 if dtype.itemsize > 2 else None
    )
    highest = min(float(limits.max), np.nextafter(float(limits.max + 1), 0))
    return np.rint(scaled, out=scaled).clip(limits.min, highest, out=scaled).astype(dtype)


def value_range(values: np.ndarray, dtype: np.dtype) -> tuple[float, float]:
    """The black level and the range for PSNR: 0 and 1, unless that would say nothing about
    the picture, because its values lie outside 0..1 or are deep and use a sliver of it."""
    low, high = float(values.min()), float(values.max())
    ordinary = low >= 0 and high <= 1 and (dtype.itemsize == 1 or high - low >= 1 / 16)
    if ordinary or (high == low and 0 <= low <= 1):
        return 0.0, 1.0
    return low, (high - low) or abs(low)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF or TIFF orientation, 1 to 8."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
