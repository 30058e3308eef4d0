"""A sampled signal: its values in real units, and where they lie."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from inr_cli.settings import Positive, Settings

_SLAB = 1 << 22  # values

Format = Literal[
    "npy", "npz", "hdf5", "netcdf", "tiff", "slices", "nifti", "dicom", "video", "picture"
]
Affine = tuple[tuple[float, float, float, float], ...]

SECONDS = {"h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
MILLIMETRES = {
    "km": 1e6, "m": 1e3, "inch": 25.4, "cm": 10.0, "mm": 1.0, "µm": 1e-3, "nm": 1e-6, "Å": 1e-7,
}  # fmt: skip
_SYMBOLS = {
    "meter": "m", "centimeter": "cm", "millimeter": "mm", "micrometer": "µm", "nanometer": "nm",
    "kilometer": "km", "micron": "µm", "um": "µm", "μm": "µm", "in": "inch", "inche": "inch",
    "angstrom": "Å", "å": "Å", "pixel": "", "unknown": "", "hour": "h", "minute": "min",
    "second": "s", "sec": "s", "msec": "ms", "millisecond": "ms", "usec": "µs", "us": "µs",
}  # fmt: skip


def unit_symbol(name: str) -> str:
    """'microns' and 'um' are 'µm'. Any unit that is not known stays as it is."""
    word = name.strip().casefold().replace("metre", "meter")
    return _SYMBOLS.get(word, _SYMBOLS.get(word.removesuffix("s"), name.strip()))


class Geometry(Settings):
    """What a file says beside its values. Every reader fills one, and every writer reads one.

    Each tuple has an entry for each axis. What is empty, None or left out is not known.
    """

    format: Format
    axes: tuple[str, ...]  # their names; only time is called t
    spacing: tuple[Positive, ...]
    units: tuple[str, ...]  # of the spacing
    # The first sample's place; also along an axis that was cut away
    origin: dict[str, float] = Field(default_factory=dict)
    # Every sample's place, where the steps do not give it
    ticks: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    # From the three spatial indices, in the order of a NIfTI file, to its RAS+ coordinates or to
    # those of a GeoTIFF's map.
    affine: Affine | None = None
    space: int = 1  # NIfTI's code for what those coordinates are relative to; 0: to no patient
    qform: Affine | None = None  # a NIfTI file's second transform, with its own code
    qform_space: int = 0
    value_unit: str = ""
    key: str = "data"  # the array's name in a .npz, HDF5 or NetCDF file
    colour: bool = False  # the first three channels are RGB
    inverted: bool = False  # the lowest value is shown white
    # The rest that a writer can keep, under that format's name
    header: dict[str, Any] = Field(default_factory=dict)
    # The part of it that holds only on the file's own grid
    acquisition: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def plain(cls, format: Format, axes: int, /, **known: object) -> Self:
        bare = {
            "format": format,
            "axes": _names(axes),
            "spacing": (1.0,) * axes,
            "units": ("",) * axes,
        }
        return cls.model_validate(bare | known)

    def summary(self) -> dict[str, Any]:
        """For a report: without the parts that can be long."""
        return self.model_dump(mode="json", exclude={"ticks", "header", "acquisition"})

    @property
    def spatial(self) -> list[int]:
        """The axes other than time, from the one that varies fastest in a NIfTI file."""
        axes = [k for k, name in enumerate(self.axes) if name != "t"]
        return sorted(axes, key=lambda k: "ijkxyzw0123456789".find(self.axes[k]))

    def step(self, name: str) -> tuple[float, str]:
        """An axis's spacing, and its unit."""
        return self.spacing[self.axes.index(name)], self.units[self.axes.index(name)]

    @property
    def rate(self) -> float | None:
        """Frames a second."""
        step, unit = self.step("t") if "t" in self.axes else (1, "")
        return 1 / (step * SECONDS[unit]) if unit in SECONDS else None

    def places(self, name: str, indices: np.ndarray) -> np.ndarray:
        """Along an axis that has an origin. Ticks go on beyond their ends with their last step."""
        ticks = np.array(self.ticks.get(name, ()))
        if len(ticks) < 2:
            return self.origin[name] + self.step(name)[0] * indices
        before = np.floor(indices).astype(int).clip(0, len(ticks) - 2)
        share = indices - before
        return (1 - share) * ticks[before] + share * ticks[before + 1]

    def resampled(
        self, first: Sequence[float], step: Sequence[float], counts: Sequence[int]
    ) -> Self:
        """That of a grid whose index i lies at the index first + step·i of this one."""
        origin, ticks = dict(self.origin), dict[str, tuple[float, ...]]()
        for name, start, stride, count in zip(self.axes, first, step, counts, strict=True):
            if name in origin:
                places = self.places(name, start + stride * np.arange(count)).tolist()
                origin[name] = places[0]
                ticks |= {name: tuple(places)} if name in self.ticks else {}
        change = np.eye(4)
        for row, axis in enumerate(self.spatial[:3]):
            change[row, row], change[row, 3] = step[axis], first[axis]
        spacing = tuple(np.multiply(self.spacing, step).tolist())
        return self._transformed(change, spacing=spacing, origin=origin, ticks=ticks)

    def resized(self, shape: Sequence[int], counts: Sequence[int]) -> Self:
        """That of another number of samples over the same extent."""
        step = np.divide(shape, counts)
        return self.resampled((step / 2 - 0.5).tolist(), step.tolist(), counts)

    def without(self, axis: int) -> Self:
        """One axis fewer. An affine's column for it goes last, as a slice's thickness."""
        kept = {
            name: tuple(x for k, x in enumerate(getattr(self, name)) if k != axis)
            for name in ("axes", "spacing", "units")
        }
        columns = list(range(4))
        if axis in self.spatial[:3]:
            columns.insert(2, columns.pop(self.spatial.index(axis)))
        return self._transformed(np.eye(4)[:, columns], **kept)

    def _transformed(self, change: np.ndarray, **others: Any) -> Self:
        """`change` takes the new spatial indices to the old ones."""
        for name in ("affine", "qform"):
            if matrix := getattr(self, name):
                others[name] = tuple(map(tuple, (np.array(matrix) @ change).tolist()))
        return self.model_copy(update=others | {"acquisition": {}})

    def unkept(self, name: str, *kept: str) -> list[str]:
        """A warning, if more is known than the file `name` holds. It holds the parts `kept`."""
        mapped = "geotiff" in self.header
        uneven = len({self.spacing[k] for k in self.spatial}) > 1
        parts = {
            "spacing": ("the spacing with its units", any(self.units) or uneven),
            "origin": ("the origin", any(self.origin.get(axis) for axis in self.axes)),
            "ticks": ("the axes' coordinates", self.ticks),
            "affine": ("the place in the patient", self.affine and self.space),
            "map": ("the georeferencing", mapped),
            "colormap": ("the colour table", "colormap" in self.header.get("geotiff", {})),
            "value_unit": (f"the values' unit, {self.value_unit}", self.value_unit),
            "inverted": ("that low values are white (MONOCHROME1, MINISWHITE)", self.inverted),
        }
        lost = [text for part, (text, known) in parts.items() if known and part not in kept]
        return [f"{name} does not record {'; '.join(lost)}."] if lost else []


def _names(axes: int) -> tuple[str, ...]:
    return tuple(reversed([*"xyzw", *map(str, range(axes))][:axes]))


@dataclass
class Volume:
    # In the file's own order of axes, and in its type unless it was packed or has missing values,
    # which are NaN. It may be mapped from the disk.
    array: np.ndarray
    geometry: Geometry
    notes: list[str] = field(default_factory=list)

    @property
    def has_channels(self) -> bool:
        return self.array.ndim > len(self.geometry.axes)

    @property
    def values(self) -> np.ndarray:
        """[*shape, channels]."""
        return self.array if self.has_channels else self.array[..., None]


Decode = Callable[[], Volume]  # what a reader gives once the file's header has passed its checks


def ignored(tag: str, value: object) -> str:
    """The warning for an optional tag that makes no sense."""
    return f"Its {tag}, {str(value)[:60]}, is not valid and was ignored."


def number(said: Mapping[str, Any], key: str, notes: list[str]) -> float | None:
    """An optional tag's finite number."""
    if key not in said:
        return None
    with suppress(TypeError, ValueError):
        if math.isfinite(found := float(said[key])):
            return found
    notes.append(ignored(key, said[key]))
    return None


def with_gaps(array: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """NaN where values are missing. If any is, integers become floats that hold them."""
    if not missing.any():
        return array
    return np.where(missing, np.nan, array.astype(np.promote_types(array.dtype, np.float32)))


def scaled(array: np.ndarray, scale: Any, offset: Any) -> np.ndarray:
    """scale·array + offset: in float32 if that keeps the stored levels apart, else in float64."""
    if np.all(scale == 1) and np.all(offset == 0):
        return array
    coarse = np.all(np.abs(offset) <= 2**18 * np.abs(scale))
    result = np.empty(array.shape, np.promote_types(array.dtype, "f4" if coarse else "f8"))
    for part in slabs(array.shape):
        result[part] = array[part] * np.float64(scale) + offset
    return result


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
