"""A field over a box of real variables, as a PDE's solution and a table's fit are."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError
from inr_cli.fields.field import Coordinate
from inr_cli.formats.arrays import write_npz
from inr_cli.formats.images import write_image
from inr_cli.formats.picture import from_floats
from inr_cli.tasks.model import FieldModel

# Of the default grid along each axis, by their number.
CELLS = {1: 1000, 2: 256, 3: 48, 4: 16, 5: 8, 6: 6, 7: 4, 8: 3}


def _interval(name: str, low: float, high: float) -> str:
    """With the digits that tell the ends apart, however far from zero they lie."""
    digits = min(17, 8 + int(np.log10(max(1, abs(low) / (high - low)))))
    return f"{low:.{digits}g} ≤ {name} ≤ {high:.{digits}g}"


class BoxModel(FieldModel):
    """Its signal has `variables`, and their `ranges`."""

    def _coordinates(self, shape: tuple[int, ...]) -> tuple[Coordinate, ...]:
        named = enumerate(zip(self.signal.variables, self.signal.ranges, shape, strict=True))
        return tuple(Coordinate(name, k, a, (b - a) / n) for k, (name, (a, b), n) in named)

    def domain(self) -> str:
        named = zip(self.coordinates, self.signal.ranges, strict=True)
        return "where " + " and ".join(_interval(name, *ends) for name, ends in named)

    def _ends(self) -> np.ndarray:
        """[2, variables]: where the default grid starts and ends."""
        return np.array(self.signal.ranges).T

    def _cropped(self, crop: Sequence[float]) -> np.ndarray:
        return np.reshape(crop, (2, -1)).cumsum(0, float)

    def _box_positions(self, ends: np.ndarray) -> np.ndarray:
        """Those of a grid's first and last point."""
        return self._positions(ends)

    def grid(
        self,
        scale: float | None = None,
        size: Sequence[int] | None = None,
        crop: Sequence[float] | None = None,
    ) -> list[np.ndarray]:
        """Each variable's values, ends included. `size` is their numbers, and `crop` is every
        variable's start and then every variable's length."""
        names, axes = self.coordinates, len(self.coordinates)
        if size is not None and len(size) != axes:
            raise InputError(f"The size needs a number of points for each of {', '.join(names)}.")
        if crop is not None and (len(crop) != 2 * axes or not min(crop[axes:]) > 0):
            raise InputError(f"The crop is the starts of {', '.join(names)}, then their lengths.")
        ends = self._ends() if crop is None else self._cropped(crop)
        first, last = self._box_positions(ends)
        self._check_inside(first, last, "The crop")
        cells = (last - first)[:axes] * (1 if scale is None else scale)
        self._check_size(size or list(cells))
        lengths = size or [max(1, round(count)) + 1 for count in cells]
        return [np.linspace(a, b, n) for a, b, n in zip(*ends, lengths, strict=True)]

    def on_grid(self, grid: list[np.ndarray]) -> np.ndarray:
        """The values (*lengths, outputs), given each variable's ascending values."""
        sides = zip(grid, self.field.coordinates, strict=True)
        return self._on_grid([(x - along.origin) / along.spacing for x, along in sides])

    def render(self, **options: Any) -> np.ndarray:
        """Floats with an axis for each variable, and one more if there are several outputs."""
        values = self.on_grid(self.grid(**options))
        return values[..., 0] if values.shape[-1] == 1 else values

    def _named(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """[outputs, *lengths], by name."""
        raise NotImplementedError

    def write_arrays(self, path: Path, grid: list[np.ndarray], values: np.ndarray) -> None:
        each = np.moveaxis(values.reshape(*map(len, grid), -1), -1, 0)
        write_npz(path, dict(zip(self.coordinates, grid, strict=True)) | self._named(each))

    def _write(self, path: Path, values: np.ndarray, options: dict[str, Any]) -> None:
        if path.suffix.lower() == ".npz":
            return self.write_arrays(path, self.grid(**options), values)
        if len(self.coordinates) != 2 or values.ndim != 2:
            raise InputError("Only one output of two variables makes a picture. Use .npz or .npy.")
        picture = values.T[::-1]  # the first variable runs to the right, and the second upwards
        if path.suffix.lower() not in (".tif", ".tiff"):  # for looking at: from black to white
            low, high = np.nanmin(picture), np.nanmax(picture)
            shades = np.nan_to_num((picture - low) / (high - low or 1))
            picture = from_floats(shades, np.dtype(np.uint16))
        write_image(path, np.ascontiguousarray(picture), None)
