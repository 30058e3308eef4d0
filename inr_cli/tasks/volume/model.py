"""A fitted volume or video."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError, unknown
from inr_cli.fields.field import Coordinate
from inr_cli.formats import video
from inr_cli.formats.grid import Geometry, Volume, as_type, slabs
from inr_cli.formats.images import write_picture
from inr_cli.formats.picture import Picture
from inr_cli.formats.volumes import write_volume
from inr_cli.settings import Positive, Settings
from inr_cli.tasks.image.model import PixelType
from inr_cli.tasks.model import FieldModel

_FLOAT32_SPANS = (1e-30, 1e30)


class VolumeSignal(Settings):
    dtype: PixelType
    low: float  # the fitted values run from low to low + span
    span: Positive
    channel_axis: bool  # the array had one, even if of length 1
    geometry: Geometry


class VolumeModel(FieldModel):
    """Coordinates are the array's indices, in its own order, and values are in its own units."""

    task = "volume"
    Signal = VolumeSignal
    options = ("scale", "size", "crop", "rate", "slice")

    def _coordinates(self, shape: tuple[int, ...]) -> tuple[Coordinate, ...]:
        return tuple(Coordinate(x, k, -0.5, 1.0) for k, x in enumerate(self.signal.geometry.axes))

    def _limits(self) -> tuple[float, float] | None:
        dtype = np.dtype(self.signal.dtype)
        return (0.0, float(np.iinfo(dtype).max)) if dtype.kind == "u" else None

    def _geometry(self) -> Geometry:
        return self.signal.geometry

    def domain(self) -> str:
        lengths = zip(self.coordinates, self.field.layout.shape, strict=True)
        return "whose indices are " + ", ".join(f"{name} 0 to {n - 1}" for name, n in lengths)

    def _finish(self, values: np.ndarray) -> np.ndarray:
        dtype, (least, most) = np.dtype(self.signal.dtype), _FLOAT32_SPANS
        narrow = np.can_cast(dtype, np.float32) and least < self.signal.span < most
        return super()._finish(values if narrow else values.astype(np.float64))

    def on_indices(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        """[*lengths, channels], given each axis's ascending indices."""
        return self._on_grid([np.asarray(axis, float) + 0.5 for axis in indices])

    def in_slabs(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The fitted grid, a part of the first axis at a time."""
        first, *others = map(np.arange, shape := self.field.layout.shape)
        for part in slabs((*shape, self.field.channels)):
            yield part, self.on_indices([first[part], *others])

    def render(
        self,
        scale: float | None = None,
        size: Sequence[int] | None = None,
        crop: Sequence[float] | None = None,
        rate: float | None = None,
        slice: Mapping[str, float] | float | None = None,
    ) -> np.ndarray:
        """Floats, with the input's axes. `slice`, such as {"z": 20.5}, takes axes out. `size` has a
        length for each axis that is left, and `crop` a start for each and then a length for each.
        `scale` leaves time as it is, and `rate` gives it other frames a second."""
        first, step, counts, cut = self._grid(scale, size, crop, rate, slice)
        indices = [a + b * np.arange(n) for a, b, n in zip(first, step, counts, strict=True)]
        if rate is not None:  # frames after the last one repeat it
            time = self.coordinates.index("t")
            indices[time] = indices[time].clip(max=self.field.layout.shape[time] - 1)
        values = self._filtered([axis + 0.5 for axis in indices], step.tolist())
        return self._array(values.squeeze(cut))

    def _array(self, values: np.ndarray) -> np.ndarray:
        """From [*lengths, channels]."""
        return values if self.signal.channel_axis else values[..., 0]

    def _grid(
        self,
        scale: float | None = None,
        size: Sequence[int] | None = None,
        crop: Sequence[float] | None = None,
        rate: float | None = None,
        slice: Mapping[str, float] | float | None = None,
    ) -> tuple[np.ndarray, np.ndarray, list[int], tuple[int, ...]]:
        """For each axis the first index, the step and the count; and the axes that are cut."""
        cuts, axes = self._cuts(slice), self.coordinates
        left = [k for k in range(len(axes)) if k not in cuts]
        names = ", ".join(axes[k] for k in left)
        start, extent = np.zeros(len(axes)), np.array(self.field.layout.shape, float)
        if crop is not None:
            if len(crop) != 2 * len(left) or not all(side > 0 for side in crop[len(left) :]):
                raise InputError(f"The crop is a start for each of {names}, then their lengths.")
            start[left], extent[left] = crop[: len(left)], crop[len(left) :]
        self._check_inside(start.tolist(), (start + extent).tolist(), "The crop")
        timed = np.array(axes) == "t"
        wanted = extent * np.where(timed, self._speed(rate, left), 1 if scale is None else scale)
        if size is not None:
            if self.signal.geometry.format == "video" and len(size) == 2 and left[-2:] == [1, 2]:
                wanted[[2, 1]] = size
            elif len(size) == len(left):
                wanted[left] = size
            else:
                raise InputError(f"The size is a length for each of {names}, joined by x.")
        wanted[list(cuts)] = 1
        self._check_size(wanted.tolist())
        counts = np.maximum(1, wanted.round())
        step = extent / counts
        first = start + step / 2 - 0.5
        if rate is not None:  # frames keep their times
            first[timed], step[timed] = start[timed], 1 / self._speed(rate, left)
        first[list(cuts)], step[list(cuts)] = list(cuts.values()), 1
        return first, step, counts.astype(int).tolist(), tuple(cuts)

    def _cuts(self, given: Mapping[str, float] | float | None) -> dict[int, float]:
        geometry, shape = self.signal.geometry, self.field.layout.shape
        if given is not None and not isinstance(given, Mapping):
            slices = "k" if "k" in geometry.axes else geometry.axes[0]
            given = {"z" if "z" in geometry.axes else slices: given}
        cuts = {}
        for name, index in (given or {}).items():
            numbered = str(name).isdigit() and int(name) < len(shape)
            if not numbered and name not in geometry.axes:
                raise unknown("axis", str(name), geometry.axes)
            axis = int(name) if numbered else geometry.axes.index(name)
            if not -0.5 <= index <= shape[axis] - 0.5:
                raise InputError(f"The slice lies outside the fitted domain, {self.domain()}.")
            cuts[axis] = float(index)
        if len(cuts) == len(shape):
            raise InputError("The slice leaves no axis. For single points, use --at.")
        return cuts

    def _speed(self, rate: float | None, left: list[int]) -> float:
        own = self.signal.geometry.rate
        if rate is not None and not (own and self.coordinates.index("t") in left):
            raise InputError("--rate needs an axis of time, with a known rate. Use --size.")
        return 1.0 if rate is None else rate / own

    def _write(self, path: Path, values: np.ndarray, options: dict[str, Any]) -> None:
        first, step, counts, cut = self._grid(**options)
        geometry = self.signal.geometry.resampled(first, step, counts)
        for axis in sorted(cut, reverse=True):
            geometry = geometry.without(axis)
        self.write(path, values, geometry)

    def write(self, path: Path, values: np.ndarray, geometry: Geometry) -> None:
        """In the input's own type, except where the file is only for looking at."""
        suffix, axes = path.suffix.lower(), len(geometry.axes)
        if suffix in video.SUFFIXES:
            if axes != 3 or values.shape[3:] not in ((), (1,), (3,)):
                raise InputError(f"{path.name} needs three axes, in grey or RGB. Use --slice.")
            if video.depth(geometry):
                codes = as_type(values, np.dtype(self.signal.dtype))
            else:
                codes = self._visible(values, np.dtype(np.uint8))
            notes = video.write(path, Volume(codes, geometry))
        elif suffix in (".png", ".jpg", ".jpeg"):
            if axes != 2:
                raise InputError(f"{path.name} holds two axes, and this has {axes}. Use --slice.")
            depth = np.dtype(np.uint8 if self.signal.dtype == "uint8" else np.uint16)
            pixels = np.atleast_3d(self._visible(values, depth))
            notes = write_picture(path, Picture(pixels, geometry=geometry))
        else:
            notes = write_volume(
                path, Volume(as_type(values, np.dtype(self.signal.dtype)), geometry)
            )
        for note in notes:
            self.compute.notice(note)

    def _visible(self, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """8-bit values stay as they are. Others run from black to white over the fitted range."""
        white = np.iinfo(dtype).max
        if self.signal.dtype != "uint8":
            values = (values - self.signal.low) * (white / self.signal.span)
        return as_type(white - values if self.signal.geometry.inverted else values, dtype)
