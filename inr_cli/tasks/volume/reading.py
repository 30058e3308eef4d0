"""The volume that the settings ask for, its range, and which of its values are missing."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats.arrays import require_magnitude
from inr_cli.formats.grid import Volume, slabs
from inr_cli.formats.volumes import read_volume
from inr_cli.tasks.volume.task import VolumeSettings

_MAGNITUDES = (1e-140, 1e140)  # their squares must fit float64
_HUGE_MARKER, _SWAMPED = 1e19, 1e-6  # 'no data' is written as 1e20, 9.97e36 and the like


@dataclass
class Source:
    volume: Volume
    missing: np.ndarray | None  # [*shape]; all the channels of a sample go together

    def extremes(self, hidden: np.ndarray | None = None) -> tuple[float, float]:
        """Of the values that are neither missing nor hidden."""
        low, high, values = math.inf, -math.inf, self.volume.values
        for part in slabs(values.shape):
            masks = [mask[part] for mask in (self.missing, hidden) if mask is not None]
            if (known := values[part][~np.any(masks, 0)] if masks else values[part]).size:
                low, high = min(low, float(known.min())), max(high, float(known.max()))
        return low, high


def read_source(path: Path, settings: VolumeSettings) -> Source:
    volume = read_volume(path, settings.channels, settings.key)
    values = volume.values
    missing = _read_mask(settings.mask, volume) if settings.mask else None
    for part in slabs(values.shape) if values.dtype.kind == "f" else ():
        if (gaps := np.isnan(values[part]).any(-1)).any():
            missing = np.zeros(values.shape[:-1], bool) if missing is None else missing
            missing[part] |= gaps
    if missing is not None and missing.all():
        cause = (
            f"{settings.mask} hides every value of {path}"
            if settings.mask
            else f"{path} is all NaN"
        )
        raise InputError(f"{cause}. NaN, and anything but 0 in a mask, mark what is missing.")
    source = Source(volume, missing if missing is not None and missing.any() else None)
    _check_range(path, source)
    if not volume.has_channels and values.ndim == 5 and values.shape[3] == 3:
        volume.notes.append("The last axis is a coordinate. If it holds channels, add --channels.")
    return source


def _read_mask(path: Path, volume: Volume) -> np.ndarray:
    mask, shape = read_volume(path), volume.values.shape[:-1]
    marks = mask.array != 0
    if (volume.geometry.format == "dicom") and mask.geometry.format == "nifti":
        raise InputError(
            f"{path} is NIfTI, whose axes need not be those of a DICOM series. Save the mask as "
            f".npy of shape {shape}, or convert the series to NIfTI too."
        )
    if marks.shape[:-1] == shape:
        marks = marks.any(-1)
    if marks.shape != shape:
        raise InputError(
            f"The mask {path} has shape {marks.shape}, and the volume has {shape}. They must agree."
        )
    return marks


def _check_range(path: Path, source: Source) -> None:
    extremes, values = np.array(source.extremes()), source.volume.values
    if np.isinf(extremes).any():
        raise InputError(f"{path} has infinite values. Replace them with NaN, which marks a gap.")
    require_magnitude(extremes, path, *_MAGNITUDES)
    if abs(marker := max(extremes, key=abs)) >= _HUGE_MARKER:
        others = np.abs(source.extremes((values == marker).any(-1))).max()
        if 0 < others < _SWAMPED * abs(marker):
            raise InputError(
                f"{path} has cells of {marker:.3g}, which look like no-data cells and would swamp "
                f"the others (at most {others:.3g}). Replace them with NaN, or give a --mask."
            )


def read_values(path: Path, settings: VolumeSettings) -> np.ndarray:
    return read_volume(path, settings.channels, settings.key).values


def standardized(values: np.ndarray, low: float, span: float) -> np.ndarray:
    """float32 in 0..1. The difference is taken first, so a large offset costs no digits."""
    result = np.empty(values.shape, np.float32)
    for part in slabs(values.shape):
        result[part] = np.subtract(values[part], low, dtype=np.float64) / span
    return result
