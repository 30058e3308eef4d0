"""A TIFF file's first series, as a volume. Channels go last."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from inr_cli.errors import InputError
from inr_cli.formats import limits
from inr_cli.formats.grid import Decode, Geometry, Volume, with_gaps
from inr_cli.formats.picture import without_screen_size
from inr_cli.formats.tiff import geo, ome, pages


def linked_files(path: Path) -> list[Path]:
    with tifffile.TiffFile(path) as file:
        others = ome.companions(file.ome_metadata, path) if file.ome_metadata else []
    return [other for other in (*others, geo.mask_file(path)) if other.is_file()]


@contextmanager
def opened(path: Path) -> Iterator[Decode]:
    with tifffile.TiffFile(path) as file:
        first = pages.checked_page(file, path, 0)
        others = ome.companions(file.ome_metadata, path) if file.ome_metadata else []
        if absent := [other for other in others if not other.is_file()]:
            raise InputError(f"{path} has planes in {absent[0]}, which is missing. Restore it.")
        promised = _promised(file)
        limits.check(path, promised, limits.VALUES, "values", "Save a part of it.")
        series = file.series[0]
        by_page = (
            len(file.series) > 1
            and not file.is_ome
            and all(x.shape == first.shape and not x.keyframe.is_mask for x in file.series)
        )
        size = first.size * len(file.series) if by_page else series.size
        limits.check(path, size, limits.VALUES, "values", "Save a part of it.")
        lacking = sum(page is None for page in series.pages) if file.is_ome else 0
        if lacking:  # tifffile would give zeros
            raise InputError(
                f"{path} lacks {lacking} of its {len(series.pages)} planes, as when an acquisition "
                "was stopped. Export it again, with the planes that it has."
            )
        if size < promised:  # tifffile reads a cut-off stack as far as it goes
            raise ValueError("some of its planes are missing")
        pages.require_whole(file.series[-1 if by_page else 0].pages[-1])
        if series.dataoffset and series.dataoffset + series.nbytes > file.filehandle.size:
            raise ValueError("some of its planes are missing")
        yield partial(_decode, file, path, by_page)


def _promised(file: tifffile.TiffFile) -> int:
    if file.shaped_metadata:
        return math.prod(file.shaped_metadata[0]["shape"])
    return int((file.imagej_metadata or {}).get("images", 0) * file.pages.first.size)


def _decode(file: Any, path: Path, by_page: bool) -> Volume:
    first, notes = file.pages.first, geo.sidecars(path)
    full = [each for each in file.series if not (each.keyframe.is_mask or each.keyframe.is_reduced)]
    if by_page:
        array, letters = file.asarray(key=[x.pages[0].index for x in file.series]), f"Z{first.axes}"
    else:
        array, letters = file.series[0].asarray(), file.series[0].axes
        notes += [f"Read the first of its {len(full)} series."] * (len(full) > 1)
    known = pages.describe(file, first, notes) | pages.display(file, first, levels=True)
    colour = known["colour"]
    if colour and letters == "SYX" and file.is_shaped and "affine" not in known:
        letters, colour = "ZYX", False  # tifffile saves any 3 or 4 slices as one picture's planes
    bands = [k for k, letter in enumerate(letters) if letter in "CS"]
    array = np.moveaxis(array, bands, range(-len(bands), 0))
    stored = array.reshape(*array.shape[: array.ndim - len(bands)], -1)
    values, missing = pages.real_values(file, first, stored, path, levels=True, notes=notes)
    array = with_gaps(values, missing)
    names = _axis_names(letters.replace("C", "").replace("S", ""))
    if names[-2:] == ["y", "x"]:
        array = pages.oriented(array, first, known)
    geometry = pages.geometry("tiff", names, known | {"colour": colour and array.shape[-1] > 2})
    geometry = without_screen_size(geometry)
    return Volume(array if bands or array.shape[-1] > 1 else array[..., 0], geometry, notes)


def _axis_names(letters: str) -> list[str]:
    """An axis of no known meaning gets a name that is left, by its position."""
    names = [letter.lower() if letter in "TZYX" else "" for letter in letters]
    spare = [name for name in Geometry.plain("tiff", 9).axes if name not in names]
    return [name or spare.pop() for name in reversed(names)][::-1]
