"""A set of pictures of one size, read a few at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats import arrays, datasets
from inr_cli.formats.folders import files_in
from inr_cli.formats.grid import slabs
from inr_cli.formats.images import read_image
from inr_cli.formats.kinds import identify
from inr_cli.formats.picture import to_floats, value_range
from inr_cli.tasks.image.model import ImageSignal
from inr_cli.tasks.image.task import TASK as IMAGE

_FLOAT32_RANGE = 1e-15, 1e15  # of a peak, whose square must be a float32 too
_MOST_OFFSET = 1e4  # spans; beyond that, float32 weights would lose the picture


@dataclass
class Pictures:
    shape: tuple[int, ...]  # (N, H, W, C)
    signal: ImageSignal
    read: Callable[[Sequence[int]], np.ndarray]  # float32 (n, H, W, C), in the model's units
    names: list[str] | None = None  # within the folder
    notes: list[str] = field(default_factory=list)


def open_set(path: Path) -> Pictures:
    """Every picture is checked, so that no long fit fails late."""
    if path.is_dir():
        return _folder(path)
    if not datasets.holds_array(path):
        raise InputError(
            f"{path} is no set of pictures. Give a folder, an IDX file, or an array (N, H, W) or "
            "(N, H, W, C). 'inrfit image' fits one picture."
        )
    mapped = identify(path) == "npy"
    array = arrays.read_npy(path, mapped=True) if mapped else datasets.read_array(path)
    stack = datasets.as_stack(array, path, None)
    ends = np.array([[stack[part].min(), stack[part].max()] for part in slabs(stack.shape)])
    arrays.require_finite(ends if np.isfinite(ends).all() else array, path)
    # Only these two types say where white is, unless they hold masks of 0 and 1.
    levels = stack.dtype in (np.uint8, np.uint16) and ends.max() > 1

    def floats(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(to_floats(pixels) if levels else pixels, np.float32)

    signal = _signal(to_floats(ends) if levels else ends, stack.dtype if levels else None, path)
    return Pictures(stack.shape, signal, lambda items: floats(stack[np.asarray(items)]))


def _signal(ends: np.ndarray, dtype: np.dtype | None, path: Path) -> ImageSignal:
    ends, dtype = ends.astype(np.float64), dtype or np.dtype(np.float32)
    arrays.require_magnitude(ends, path, *_FLOAT32_RANGE)
    low, span = value_range(ends, dtype)
    if abs(low) > _MOST_OFFSET * span:
        raise InputError(f"{path} varies by only {span:.3g} about {low:.6g}. Subtract that first.")
    return ImageSignal(dtype=dtype.name, low=low, span=span)


def _folder(folder: Path) -> Pictures:
    notes: list[str] = []
    files = [file for file in files_in(folder, notes) if file.suffix.lower() in IMAGE.suffixes]
    if not files:
        raise InputError(f"{folder} holds no pictures. For an array or an IDX file, name the file.")
    shapes, dtypes, ends = [], set(), []
    for picture in map(read_image, files):
        values = picture.floats()
        shapes.append(values.shape)
        dtypes.add(picture.pixels.dtype)
        ends += [values.min(), values.max()]
    shape = _common_shape(shapes, files)
    unsigned = dtypes <= {np.dtype(np.uint8), np.dtype(np.uint16)}
    signal = _signal(np.array(ends), np.result_type(*dtypes) if unsigned else None, folder)

    def read(items: Sequence[int]) -> np.ndarray:
        pictures = (np.broadcast_to(read_image(files[item]).floats(), shape) for item in items)
        return np.stack(list(pictures), dtype=np.float32)

    names = [file.relative_to(folder).as_posix() for file in files]
    return Pictures((len(files), *shape), signal, read, names, notes)


def _common_shape(shapes: list[tuple[int, ...]], files: list[Path]) -> tuple[int, ...]:
    """Among pictures in colour, a grey one counts as colour."""
    if any(shape[2] == 3 for shape in shapes):
        shapes = [(*shape[:2], 3) if shape[2] == 1 else shape for shape in shapes]
    ((usual, count),) = Counter(shapes).most_common(1)
    for shape, file in zip(shapes, files, strict=True):
        if shape != usual:
            own, others = (f"{w}×{h} in {c} channel(s)" for h, w, c in (shape, usual))
            raise InputError(
                f"{file} is {own}, and {count:,} of the {len(files):,} pictures are {others}. "
                "A set's networks share one architecture, so make the pictures alike."
            )
    return usual
