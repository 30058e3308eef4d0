"""Folders of slices: DICOM files, pictures or 2-D arrays."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats import arrays, dicom, limits, numbering, tiff
from inr_cli.formats.files import decoding
from inr_cli.formats.folders import files_in
from inr_cli.formats.grid import Decode, Geometry, Volume, with_gaps
from inr_cli.formats.images import image_shape, read_image
from inr_cli.formats.kinds import identify
from inr_cli.formats.picture import without_screen_size
from inr_cli.formats.tiff import geo

_PICTURES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", ".webp", ".pgm", ".ppm", ".jp2")


def _kind(path: Path) -> str | None:
    """What sort of slice a file is, if it is one."""
    if path.suffix.lower() in (".msk", ".ovr"):  # GDAL's masks and overviews, which are TIFF
        return None
    with suppress(InputError), decoding(path, "a slice"):
        kind = identify(path)
        if kind == "dicom":
            return "dicom"
        if kind == "npy":
            return "array" if len(arrays.npy_shape(path)) == 2 else None
        if kind == "tiff":
            return "picture" if tiff.planes(path) == 1 else None
    # If it is named like a slice, reading it will say what is wrong.
    named = {".dcm": "dicom"} | dict.fromkeys(_PICTURES, "picture")
    return named.get(path.suffix.lower())


def _slices(files: list[Path]) -> tuple[str, list[Path]]:
    """The kind and the files of a folder's slices. DICOM goes before previews beside it."""
    kinds = {path: _kind(path) for path in files}
    by_kind = {k: [p for p in files if kinds[p] == k] for k in ("dicom", "picture", "array")}
    kind = "dicom" if by_kind["dicom"] else max(by_kind, key=lambda name: len(by_kind[name]))
    found = by_kind[kind]
    if kind != "picture":  # one that was cut off in its first bytes still has a slice's name
        names = set(map(_name, found))
        found = [path for path in files if _name(path) in names]
    return kind, found if kind == "dicom" or len(by_kind[kind]) > 1 else []


def _name(path: Path) -> tuple[str, str]:
    return numbering.pattern_of(path), path.suffix.strip("0123456789")


def inputs_among(files: list[Path], suffixes: tuple[str, ...]) -> list[Path]:
    """The volumes in a folder's tree: each folder of slices, and every other file with a suffix."""
    found = []
    for folder, group in groupby(sorted(files, key=lambda path: path.parent), lambda p: p.parent):
        own = list(group)
        slices = set(_slices(own)[1])
        found += [folder] if slices else []
        found += [
            path for path in own if path not in slices and path.name.lower().endswith(suffixes)
        ]
    return found


@contextmanager
def opened(folder: Path) -> Iterator[Decode]:
    notes: list[str] = []
    kind, files = _slices([path for path in files_in(folder, notes) if path.parent == folder])
    if not files:
        raise InputError(
            f"{folder} holds no DICOM series, and fewer than two slices as pictures or 2-D .npy "
            "files. Give the folder that has them."
        )
    if kind == "dicom":
        with dicom.opened(folder, files) as decode:
            yield decode
        return
    shape = arrays.npy_shape(files[0]) if kind == "array" else image_shape(files[0])
    count = np.prod([len(files), *shape], dtype=float)
    limits.check(folder, count, limits.VALUES, "values", "Take fewer slices.")
    yield partial(_decode, files, notes)


def _decode(files: list[Path], notes: list[str]) -> Volume:
    first = _read_slice(files[0])
    files = _in_order(files, first, notes)
    array = np.empty((len(files), *first.array.shape), first.array.dtype)
    maps, told = [], dict[str, str]()
    for index, path in enumerate(files):
        found = _read_alike(path, first)
        array = array.astype(np.promote_types(array.dtype, found.array.dtype), copy=False)
        array[index] = found.array
        for note in found.notes:  # one of each kind, whatever its numbers
            told.setdefault(re.sub(r"[\d,]", "", note), f"{path.name}: {note}" if index else note)
        maps.append(found.geometry.header.get("geotiff", {}))
    notes += told.values()
    plane = first.geometry
    if "geotiff" in plane.header:
        plane = plane.model_copy(update={"header": {"geotiff": geo.shared(maps, notes)}})
    stacked = {
        "axes": ("z", "y", "x"),
        "spacing": (1.0, *plane.spacing),
        "units": ("", *plane.units),
    }
    colour = array.shape[3:] in ((3,), (4,)) and ("geotiff" not in plane.header or plane.colour)
    return Volume(
        array, plane.model_copy(update=stacked | {"format": "slices", "colour": colour}), notes
    )


def _in_order(files: list[Path], first: Volume, notes: list[str]) -> list[Path]:
    patterns = Counter(map(numbering.pattern_of, files))
    usual, count = patterns.most_common(1)[0]
    if count == 1:
        notes.append("The slices are not numbered, so they follow the alphabet.")
        return files
    if odd := [path for path in files if numbering.pattern_of(path) != usual]:
        raise InputError(
            f"{odd[0]} is not named like the slices, {usual}. Rename it, or move it away."
        )
    stack = numbering.stack(files, "slice", lambda path: _read_alike(path, first).array)
    for k, _ in stack.gaps():
        raise InputError(
            f"A slice seems to be missing between {stack.files[k]} and {stack.files[k + 1].name}. "
            "Restore it; or if the slices are evenly spaced, number them so."
        )
    return stack.files


def _read_slice(path: Path) -> Volume:
    if identify(path) == "npy":
        return Volume(arrays.read_npy(path), Geometry.plain("npy", 2))
    picture = read_image(path, gaps=True, levels=True)
    pixels = (
        picture.pixels if picture.missing is None else with_gaps(picture.pixels, picture.missing)
    )
    geometry = without_screen_size(picture.geometry)
    return Volume(pixels[..., 0] if pixels.shape[2] == 1 else pixels, geometry, picture.notes)


def _read_alike(path: Path, first: Volume) -> Volume:
    """No-data cells turn a slice of integers into floats, so those may differ in type."""
    found = _read_slice(path)
    own, usual = found.array, first.array
    alike = own.dtype == usual.dtype or np.isnan(own).any() or np.isnan(usual).any()
    if own.shape != usual.shape or not alike:
        raise InputError(
            f"{path} is {own.dtype} of shape {own.shape}, and the first slice is "
            f"{usual.dtype} of shape {usual.shape}. Move the odd one out of the folder."
        )
    if found.geometry.inverted != first.geometry.inverted:
        raise InputError(
            f"Only one of {path} and the first slice shows zero as white. Save them alike."
        )
    if len(units := {found.geometry.value_unit, first.geometry.value_unit} - {""}) > 1:
        raise InputError(
            f"{path} and the first slice have unlike units, {' and '.join(sorted(units))}. "
            "Convert them to one."
        )
    a, b = found.geometry.affine, first.geometry.affine
    if a and b and not np.allclose(a, b, rtol=0, atol=0.01 * min(first.geometry.spacing)):
        raise InputError(
            f"{path} lies elsewhere on the map than the first slice. Warp them onto one grid; "
            "for the tiles of a mosaic, use 'inrfit image'."
        )
    return found
