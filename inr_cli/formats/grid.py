"""A decoded volume, and where its samples lie."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from inr_cli.settings import Positive, Settings

_SLAB = 1 << 22  # values

Format = Literal["npy", "npz", "hdf5", "tiff", "slices", "nifti", "dicom", "video"]


class Geometry(Settings):
    """What a file says beside its values. Each tuple has an entry for each axis."""

    format: Format
    axes: tuple[str, ...]  # their names; only time is called t
    spacing: tuple[Positive, ...]
    units: tuple[str, ...]  # of the spacing; empty where the file has none
    # From the three spatial indices, in the order of a NIfTI file, to its RAS+ coordinates.
    affine: tuple[tuple[float, float, float, float], ...] | None = None
    space: int = 1  # NIfTI's code for what those coordinates are relative to
    value_unit: str = ""
    key: str = "data"  # the array's name in a .npz or HDF5 file
    colour: bool = False  # the first three channels are RGB

    @classmethod
    def plain(cls, format: Format, axes: int, /, **known: object) -> Self:
        bare = {
            "format": format,
            "axes": _names(axes),
            "spacing": (1.0,) * axes,
            "units": ("",) * axes,
        }
        return cls.model_validate(bare | known)

    def without(self, axis: int) -> Self:
        """One axis fewer."""
        kept: dict[str, Any] = {
            name: tuple(x for k, x in enumerate(getattr(self, name)) if k != axis)
            for name in ("axes", "spacing", "units")
        }
        if self.affine and axis in self.spatial:  # its column goes last, as a slice's thickness
            columns = [k for k in range(3) if k != self.spatial.index(axis)]
            moved = np.array(self.affine)[:, [*columns, self.spatial.index(axis), 3]]
            kept["affine"] = tuple(map(tuple, moved.tolist()))
        return self.model_copy(update=kept)

    @property
    def spatial(self) -> list[int]:
        """The axes other than time, from the one that varies fastest in a NIfTI file."""
        axes = [k for k, name in enumerate(self.axes) if name != "t"]
        return axes if self.format == "nifti" else axes[::-1]

    @property
    def rate(self) -> float | None:
        """Frames a second."""
        timed = "t" in self.axes and self.units[self.axes.index("t")] == "s"
        return 1 / self.spacing[self.axes.index("t")] if timed else None

    def resampled(self, first: Sequence[float], step: Sequence[float]) -> Self:
        """That of a grid whose index i lies at the index first + step·i of this one."""
        spacing, affine = tuple(np.multiply(self.spacing, step).tolist()), None
        if self.affine:
            change = np.eye(4)
            for row, axis in enumerate(self.spatial):
                change[row, row], change[row, 3] = step[axis], first[axis]
            affine = tuple(map(tuple, (np.array(self.affine) @ change).tolist()))
        return self.model_copy(update={"spacing": spacing, "affine": affine})


def _names(axes: int) -> tuple[str, ...]:
    return tuple(reversed([*"xyzw", *map(str, range(axes))][:axes]))


@dataclass
class Volume:
    array: np.ndarray  # in the file's own type and order of axes. It may be mapped from the disk.
    geometry: Geometry
    notes: list[str] = field(default_factory=list)

    @property
    def has_channels(self) -> bool:
        return self.array.ndim > len(self.geometry.axes)

    @property
    def values(self) -> np.ndarray:
        """[*shape, channels]."""
        return self.array if self.has_channels else self.array[..., None]


def slabs(shape: Sequence[int], values: int = _SLAB) -> Iterator[slice]:
    """Equal runs of the first axis, each of at most so many values, or else of one slice."""
    count = math.ceil(shape[0] / max(1, values // math.prod(shape[1:])))
    return (slice(k * shape[0] // count, (k + 1) * shape[0] // count) for k in range(count))


def as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rounded and clipped, for integers."""
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    result, limits = np.empty(values.shape, dtype), np.iinfo(dtype)
    highest = min(float(limits.max), np.nextafter(float(limits.max + 1), 0))
    for part in slabs(values.shape):
        result[part] = np.rint(values[part], dtype=np.float64).clip(limits.min, highest)
    return result
