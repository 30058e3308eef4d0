"""A decoded picture, and the rules that map its pixels to floats."""

from dataclasses import dataclass, field

import numpy as np

from inr_cli.formats.grid import MILLIMETRES, Geometry

_DENSEST = 1e8  # dots an inch; PNG counts them by the metre, in 32 bits


@dataclass
class Picture:
    pixels: np.ndarray  # (H, W, C), upright, in the file's own type; alpha is the last of 2 or 4
    notes: list[str] = field(default_factory=list)  # what the reader left out or converted
    icc: bytes | None = None
    missing: np.ndarray | None = None  # (H, W, C); None: no value is
    geometry: Geometry = field(default_factory=lambda: Geometry.plain("picture", 2))
    exif: bytes | None = None

    def floats(self) -> np.ndarray:
        return to_floats(self.pixels)


def dots_per_inch(geometry: Geometry) -> tuple[float, float] | None:
    """Across and down, if the pixels have a known size."""
    if not set(geometry.units) <= MILLIMETRES.keys() or "geotiff" in geometry.header:
        return None
    sizes = zip(geometry.spacing, geometry.units, strict=True)
    down, across = (MILLIMETRES["inch"] / (step * MILLIMETRES[unit]) for step, unit in sizes)
    return (across, down) if max(across, down) < _DENSEST else None


def without_screen_size(geometry: Geometry) -> Geometry:
    """Programs write 72 or 96 dots an inch by default, which says nothing of the object's size."""
    step, unit = geometry.step("x") if "x" in geometry.axes else (1, "")
    if unit != "inch" or round(1 / step) not in (72, 96) or "imagej" in geometry.header:
        return geometry
    axes = len(geometry.axes)
    return geometry.model_copy(update={"spacing": (1.0,) * axes, "units": ("",) * axes})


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
    """Apply an EXIF or TIFF orientation, 1 to 8, to [..., H, W, C]."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(-3, -2)
    if orientation in (2, 3, 6, 7):
        pixels = np.flip(pixels, -2)
    return np.flip(pixels, -3) if orientation in (3, 4, 7, 8) else pixels
