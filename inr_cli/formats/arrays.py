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
from inr_cli.formats.files import atomic, decoding, first_bytes

NPY_MAGIC, ZIP_MAGIC = b"\x93NUMPY", b"PK\x03\x04"
_WORTH_MAPPING = 1 << 22  # values


def _header(file: IO[bytes], name: object) -> tuple[tuple[int, ...], np.dtype]:
    old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which are never loaded. "
            "Save plain arrays with np.save or np.savez."
        )
    limits.check(name, math.prod(shape), limits.VALUES, "values", "Save a part of it.")
    file.seek(0)
    return shape, dtype


def npy_shape(path: Path) -> tuple[int, ...]:
    with decoding(path, "a NumPy array"), path.open("rb") as file:
        return _header(file, path)[0]


def read_npy(path: Path, mapped: bool = False) -> np.ndarray:
    """An array of real numbers, in the machine's byte order. If `mapped`, a large one stays on the
    disk, and cannot be changed."""
    if not first_bytes(path).startswith(NPY_MAGIC):
        raise InputError(f"{path} is not a .npy file. Save the array with np.save.")
    with decoding(path, "a NumPy array"), path.open("rb") as file:
        shape, dtype = _header(file, path)
        if dtype.kind not in "biuf":
            raise InputError(f"{path} does not hold real numbers. Save integers or floats.")
        if mapped and math.prod(shape) > _WORTH_MAPPING and isinstance(file, io.BufferedReader):
            return _native(np.asarray(np.load(path, mmap_mode="r")))
        return _native(npy.read_array(file, allow_pickle=False))


def read_npz(path: Path, complex_too: bool = False) -> dict[str, np.ndarray]:
    """The archive's arrays of real numbers, by name."""
    kinds = "biufc" if complex_too else "biuf"
    if not first_bytes(path).startswith(ZIP_MAGIC):
        raise InputError(f"{path} is not a .npz file. Save the arrays with np.savez.")
    arrays = {}
    with decoding(path, "a .npz archive"), zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as file:
                if _header(file, f"'{name[:-4]}' in {path}")[1].kind in kinds:
                    arrays[name[:-4]] = _native(npy.read_array(file, allow_pickle=False))
    if not arrays:
        raise InputError(f"{path} holds no array of numbers. Save the arrays with np.savez.")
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
