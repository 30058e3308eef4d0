"""The volume that the settings ask for, its range, and which of its values are missing."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats import masks
from inr_cli.formats.arrays import require_finite, require_magnitude
from inr_cli.formats.grid import Volume, slabs
from inr_cli.formats.volumes import ARRAYS, read_volume
from inr_cli.tasks.volume.task import VolumeSettings

_MAGNITUDES = (1e-140, 1e140)  # their squares must fit float64
_SAME_PLACE = 0.01  # between two affines, in their unit
_HUGE_MARKER, _SWAMPED = 1e19, 1e-6  # 'no data' is written as 1e20, 9.97e36 and the like


@dataclass
class Source:
    volume: Volume
    missing: np.ndarray | None  # [*shape, channels]

    def extremes(self, hidden: np.ndarray | None = None) -> tuple[float, float]:
        """Of the values that are neither missing nor hidden."""
        low, high, values = math.inf, -math.inf, self.volume.values
        for part in slabs(values.shape):
            gaps = [mask[part] for mask in (self.missing, hidden) if mask is not None]
            if (known := values[part][~np.any(gaps, 0)] if gaps else values[part]).size:
                low, high = min(low, float(known.min())), max(high, float(known.max()))
        return low, high


def read_source(path: Path, settings: VolumeSettings) -> Source:
    volume = read_volume(path, settings.channels, settings.key)
    values = volume.values
    missing = _read_mask(settings.mask, volume) if settings.mask else None
    for part in slabs(values.shape) if values.dtype.kind == "f" else ():
        if (gaps := np.isnan(values[part])).any():
            missing = np.zeros(values.shape, bool) if missing is None else missing
            missing[part] |= gaps
    source = Source(volume, missing if missing is not None and missing.any() else None)
    source = _without_marker(source)
    _check_range(path, source)
    if volume.geometry.format in ARRAYS and values.ndim > 3 and values.shape[-2:] == (3, 1):
        volume.notes.append("The last axis is a coordinate. If it holds channels, add --channels.")
    return source


def _beside(path: Path, volume: Volume) -> np.ndarray:
    """A mask or a truth, whose axes must be the volume's."""
    other = read_volume(path)
    formats = {volume.geometry.format, other.geometry.format}
    if "nifti" in formats and not formats <= {"nifti", *ARRAYS}:
        raise InputError(
            f"Only one of {path} and the input is NIfTI, so their axes need not agree. Save it as "
            f".npy of shape {volume.array.shape}, or convert both to NIfTI."
        )
    own, its = np.array(volume.geometry.affine), np.array(other.geometry.affine)
    if formats == {"nifti"} and not np.allclose(own, its, atol=_SAME_PLACE):
        raise InputError(f"{path} has another affine than the input. Resample it onto the input.")
    return other.array


def _read_mask(path: Path, volume: Volume) -> np.ndarray:
    return masks.spread(_beside(path, volume) != 0, volume.values.shape, path).copy()


def read_truth(settings: VolumeSettings, volume: Volume) -> np.ndarray | None:
    """[*shape, channels]."""
    if not settings.truth:
        return None
    truth = _beside(settings.truth, volume)
    if truth.shape != volume.array.shape:
        raise InputError(
            f"--truth has shape {truth.shape}, and the input {volume.array.shape}. They must agree."
        )
    require_finite(truth, settings.truth)
    return truth.reshape(volume.values.shape)


def _without_marker(source: Source) -> Source:
    """An untagged marker for 'no data' is missing too, if it would swamp the other values."""
    if not _HUGE_MARKER <= abs(marker := max(source.extremes(), key=abs)) < math.inf:
        return source
    marked = source.volume.values == marker
    if not 0 < np.abs(source.extremes(marked)).max() < _SWAMPED * abs(marker):
        return source
    return Source(source.volume, marked if source.missing is None else marked | source.missing)


def _check_range(path: Path, source: Source) -> None:
    if source.missing is not None:
        masks.require_known(source.missing, path)
    if np.isinf(extremes := np.array(source.extremes())).any():
        raise InputError(f"{path} has infinite values. Replace them with NaN, which marks a gap.")
    require_magnitude(extremes, path, *_MAGNITUDES)


def read_values(path: Path, settings: VolumeSettings) -> np.ndarray:
    return read_volume(path, settings.channels, settings.key).values
