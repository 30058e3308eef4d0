"""The volume that the settings ask for, its range, and which of its values are missing."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats import markers, masks
from inr_cli.formats.arrays import require_finite, require_magnitude
from inr_cli.formats.grid import Geometry, Volume, slabs
from inr_cli.formats.volumes import ARRAYS, read_volume
from inr_cli.tasks.signals import check_truth
from inr_cli.tasks.volume.task import VolumeSettings

_MAGNITUDES = (1e-140, 1e140)  # their squares must fit float64
_SAME_PLACE = 0.01  # between two grids, in samples


@dataclass
class Source:
    volume: Volume
    missing: np.ndarray | None  # [*shape, channels]

    def extremes(self, hidden: np.ndarray | None = None) -> tuple[float, float]:
        """Of the values that are neither missing nor hidden."""
        return markers.extremes(self.volume.values, self.missing, hidden)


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
    if len(formats) == 1 and not _same_place(volume.geometry, other.geometry):
        raise InputError(
            f"{path} has another affine or other coordinates than the input. Resample it onto "
            "the input."
        )
    return other.array


def _same_place(own: Geometry, other: Geometry) -> bool:
    """As far as both files say."""
    finest = min((own.spacing[k] for k in own.spatial), default=1)
    near = partial(np.allclose, rtol=1e-7, atol=_SAME_PLACE * finest)
    if own.affine and other.affine:
        return near(own.affine, other.affine)
    ends = np.arange(2)
    shared = set(own.axes) & set(other.axes) & own.origin.keys() & other.origin.keys() - {"t"}
    return own.format != "netcdf" or all(
        near(own.places(x, ends), other.places(x, ends)) for x in shared
    )


def _read_mask(path: Path, volume: Volume) -> np.ndarray:
    return masks.spread(_beside(path, volume) != 0, volume.values.shape, path).copy()


def read_truth(settings: VolumeSettings, volume: Volume) -> np.ndarray | None:
    """[*shape, channels]."""
    if not settings.truth:
        return None
    truth = _beside(settings.truth, volume)
    check_truth(truth.shape, volume.array.shape)
    require_finite(truth, settings.truth)
    return truth.reshape(volume.values.shape)


def _without_marker(source: Source) -> Source:
    """An untagged marker for 'no data' is missing too, if it would swamp the other values."""
    if not (found := markers.find_by_channel(source.volume.values, source.missing)):
        return source
    marked, notice = found
    source.volume.notes.append(notice)
    return Source(source.volume, marked if source.missing is None else marked | source.missing)


def _check_range(path: Path, source: Source) -> None:
    if source.missing is not None:
        masks.require_known(source.missing, path)
    if np.isinf(extremes := np.array(source.extremes())).any():
        raise InputError(f"{path} has infinite values. Replace them with NaN, which marks a gap.")
    require_magnitude(extremes, path, *_MAGNITUDES)


def read_values(path: Path, settings: VolumeSettings) -> np.ndarray:
    return read_volume(path, settings.channels, settings.key).values
