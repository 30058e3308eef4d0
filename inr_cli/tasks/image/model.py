"""A fitted picture."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from inr_cli.errors import InputError
from inr_cli.fields.field import Coordinate
from inr_cli.formats.grid import Geometry
from inr_cli.formats.images import write_picture
from inr_cli.formats.picture import Picture, from_floats
from inr_cli.settings import Positive, Settings
from inr_cli.tasks.model import FieldModel

PixelType = Literal[
    "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64",
    "float16", "float32", "float64",
]  # fmt: skip


class ImageSignal(Settings):
    dtype: PixelType
    low: float = 0.0  # black is low, and white is low + span
    span: Positive = 1.0
    icc: str | None = None  # the colour profile, in base64
    geometry: Geometry = Geometry.plain("picture", 2)  # of the fitted grid


class ImageModel(FieldModel):
    """Coordinates are pixels: x to the right and y down, from the centre of the top-left one."""

    task = "image"
    Signal: ClassVar[type[ImageSignal]] = ImageSignal

    def _coordinates(self, shape: tuple[int, ...]) -> tuple[Coordinate, ...]:
        return Coordinate("x", 1, -0.5, 1.0), Coordinate("y", 0, -0.5, 1.0)

    def _limits(self) -> tuple[float, float] | None:
        return (0, 1) if self.signal.dtype.startswith("u") else None

    def _geometry(self) -> Geometry:
        return self.signal.geometry

    def domain(self) -> str:
        height, width = self.field.layout.shape[-2:]
        return f"which is {width} pixels wide and {height} high"

    def _finish(self, values: np.ndarray) -> np.ndarray:
        narrow = np.can_cast(self.signal.dtype, np.float32)
        return super()._finish(values if narrow else values.astype(np.float64))

    def render(
        self,
        scale: float | None = None,
        size: Sequence[int] | None = None,
        crop: Sequence[float] | None = None,
    ) -> np.ndarray:
        """Floats (H, W) or (H, W, C). `size` is (width, height) of the result; `crop` is
        (left, top, width, height) in the input's pixels."""
        spans = self._spans(scale, size, crop)
        positions = [first + (np.arange(n) + 0.5) * step for first, step, n in spans]
        values = self._filtered(positions, [step for _, step, _ in spans])
        return values[..., 0] if values.shape[-1] == 1 else values

    def _spans(
        self,
        scale: float | None = None,
        size: Sequence[int] | None = None,
        crop: Sequence[float] | None = None,
    ) -> list[tuple[float, float, int]]:
        """Of the rows and the columns: the first one's edge, their step and their number."""
        if crop is not None and (len(crop) != 4 or not min(crop[2:]) > 0):
            raise InputError("A picture's crop is LEFT,TOP,WIDTH,HEIGHT, in its own pixels.")
        if size is not None and len(size) != 2:
            raise InputError("A picture's size is WIDTHxHEIGHT, such as 1024x768.")
        left, top, width, height = crop or (0, 0, *reversed(self.field.layout.shape[-2:]))
        self._check_inside((top, left), (top + height, left + width), "The crop")
        factor = 1 if scale is None else scale
        wanted = size or (width * factor, height * factor)
        self._check_size(wanted)
        columns, rows = (max(1, round(length)) for length in wanted)
        return [(top, height / rows, rows), (left, width / columns, columns)]

    def _write(self, path: Path, values: np.ndarray, options: dict[str, Any]) -> None:
        dtype = np.dtype(self.signal.dtype)
        if path.suffix.lower() not in (".tif", ".tiff") and dtype not in (np.uint8, np.uint16):
            # For looking at: the fitted range runs from black to white.
            values, dtype = (values - self.signal.low) / self.signal.span, np.dtype(np.uint16)
        icc = base64.b64decode(self.signal.icc) if self.signal.icc else None
        edges, steps, counts = zip(*self._spans(**options), strict=True)
        geometry = self.signal.geometry.resampled(
            np.add(edges, np.divide(steps, 2) - 0.5), steps, counts
        )
        picture = Picture(np.atleast_3d(from_floats(values, dtype)), icc=icc, geometry=geometry)
        for note in write_picture(path, picture):
            self.compute.notice(note)
