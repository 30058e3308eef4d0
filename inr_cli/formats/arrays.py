"""NumPy files. Nothing is ever unpickled."""

import io
import math
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from inr_cli.errors import InputError
from inr_cli.formats import limits
from inr_cli.formats.files import DEFLATE_RATIO, atomic, decoding, require_stored
from inr_cli.formats.kinds import identify

_WORTH_MAPPING = 1 << 22  # values


def _header(file: IO[bytes], name: object, room: int) -> tuple[tuple[int, ...], np.dtype]:
    """`room` is the most bytes that the file can hold."""
    old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which are never loaded. "
            "Save plain arrays with np.save or np.savez."
        )
    limits.check(name, math.prod(shape), limits.VALUES, "values", "Save a part of it.")
    require_stored(file.tell() + math.prod(shape) * dtype.itemsize, room)
    file.seek(0)
    return shape, dtype


def npy_shape(path: Path) -> tuple[int, ...]:
    with decoding(path, "a NumPy array"), path.open("rb") as file:
        return _header(file, path, path.stat().st_size)[0]


def read_npy(path: Path, mapped: bool = False, complex_too: bool = False) -> np.ndarray:
    """An array of real numbers, in the machine's byte order. If `mapped`, a large one stays on the
    disk, and cannot be changed."""
    if identify(path) != "npy":
        raise InputError(f"{path} is not a .npy file. Save the array with np.save.")
    with decoding(path, "a NumPy array"), path.open("rb") as file:
        shape, dtype = _header(file, path, path.stat().st_size)
        if dtype.kind not in ("biufc" if complex_too else "biuf"):
            raise InputError(f"{path} does not hold real numbers. Save integers or floats.")
        if mapped and math.prod(shape) > _WORTH_MAPPING and isinstance(file, io.BufferedReader):
            return _native(np.asarray(np.load(path, mmap_mode="r")))
        return _native(npy.read_array(file, allow_pickle=False))


def npz_shapes(path: Path, complex_too: bool = False) -> dict[str, tuple[int, ...]]:
    """Of the archive's arrays of real numbers, by name."""
    if identify(path) != "npz":
        raise InputError(f"{path} is not a .npz file. Save the arrays with np.savez.")
    shapes = {}
    with decoding(path, "a .npz archive"), zipfile.ZipFile(path) as archive:
        for member in (each for each in archive.infolist() if each.filename.endswith(".npy")):
            name, room = member.filename[:-4], DEFLATE_RATIO * path.stat().st_size
            with archive.open(member) as file:
                shape, dtype = _header(file, f"'{name}' in {path}", min(member.file_size, room))
            if dtype.kind in ("biufc" if complex_too else "biuf"):
                shapes[name] = shape
    if not shapes:
        raise InputError(f"{path} holds no array of numbers. Save the arrays with np.savez.")
    return shapes


def read_npz(path: Path, complex_too: bool = False) -> dict[str, np.ndarray]:
    """The archive's arrays of real numbers, by name."""
    names, arrays = npz_shapes(path, complex_too), {}
    with decoding(path, "a .npz archive"), zipfile.ZipFile(path) as archive:
        for name in names:
            with archive.open(f"{name}.npy") as file:
                arrays[name] = _native(npy.read_array(file, allow_pickle=False))
    return arrays


def _native(array: np.ndarray) -> np.ndarray:
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def require_finite(array: np.ndarray, name: object) -> None:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        bad = ~np.isfinite(array)
        first = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
        raise InputError(
            f"{name} has {bad.sum():,} NaN or infinite value(s), the first at index {first}. "
            "Replace them, for example with np.nan_to_num."
        )


def require_magnitude(array: np.ndarray, name: object, least: float, most: float) -> None:
    """The largest magnitude must be 0, or between `least` and `most`."""
    peak = max(float(array.max()), -float(array.min()))
    if peak and not least <= peak <= most:
        fault = "large" if peak > most else "faint"
        raise InputError(
            f"{name} has values from {array.min():.3g} to {array.max():.3g}, too {fault} to fit "
            f"or score: the peak must lie between {least:g} and {most:g}. Rescale them to about 1."
        )


def write_npy(path: Path, array: np.ndarray) -> None:
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.save(file, array)


def write_npy_in_parts(path: Path, shape: Sequence[int], parts: Iterable[np.ndarray]) -> None:
    """The parts follow each other along the first axis."""
    with atomic(path) as temporary, temporary.open("wb") as file:
        for index, part in enumerate(parts):
            if index == 0:
                header = {"descr": part.dtype.str, "fortran_order": False, "shape": tuple(shape)}
                npy.write_array_header_1_0(file, header)
            file.write(np.ascontiguousarray(part).data)


def write_npz(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Unlike `np.savez`, this takes any names, such as 'file'."""
    with atomic(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array(file, array, allow_pickle=False)
