"""CT files: .npy, .npz, TIFF, MATLAB and Data Exchange HDF5. One slice is read, with whatever
the file records about the geometry."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError, unknown
from inr_cli.formats import arrays, limits, tiff
from inr_cli.formats.files import decoding, first_bytes

# The names that each item goes by, in lower case and without underscores, the best first.
_NAMES = {
    "data": ("data", "sinogram", "sino", "projections", "proj"),
    "flat": ("datawhite", "flat", "flats", "white"),
    "dark": ("datadark", "dark", "darks"),
    "angles": ("theta", "angles", "anglesdeg", "thetadeg", "anglesrad", "thetarad"),
    "center": ("center", "centre", "rotationaxis"),
    "source": ("distancesourceorigin", "sourceoriginmm", "sourceorigin", "sourcedistance"),
    "source_to_detector": ("distancesourcedetector", "sourcedetectormm", "sourcedetector"),
    "detector": ("detectordistance",),
    "pixel_size": ("pixelsizepost", "detectorpixelmm", "pixelsize"),
}
_SCALARS = ("center", "source", "source_to_detector", "detector", "pixel_size")


@dataclass
class Scan:
    data: np.ndarray  # 2-D, float64, in the file's layout
    stacked: bool = False  # cut from (views, rows, bins), so its layout is known
    row: int = 0
    rows: int = 1
    flat: np.ndarray | None = None  # (frames, bins)
    dark: np.ndarray | None = None
    angles: np.ndarray | None = None
    angle_unit: str = ""  # "deg", "rad", or empty if the file does not say
    scalars: dict[str, float] = field(default_factory=dict)


@contextmanager
def _contents(path: Path) -> Iterator[dict[str, Any]]:
    """Every numeric array of the file by name. HDF5 arrays are read only when they are indexed."""
    import h5py

    start = first_bytes(path)
    with decoding(path, "a CT scan"):
        if start.startswith(arrays.NPY_MAGIC):
            yield {"data": arrays.read_npy(path)}
        elif start.startswith(arrays.ZIP_MAGIC):
            yield arrays.read_npz(path)
        elif start.startswith(tiff.MAGICS):
            yield {"data": tiff.read_stack(path)}
        elif h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                yield _hdf5_arrays(file, start.startswith(b"MATLAB"))
        elif start.startswith(b"MATLAB"):
            from scipy.io import loadmat

            yield dict(_walk(loadmat(path, simplify_cells=True)))
        else:
            raise InputError(
                f"{path} is not a sinogram in a supported format: .npy, .npz, TIFF, .mat or HDF5. "
                "To simulate a scan of a picture, add --simulate."
            )


def _hdf5_arrays(file: Any, column_major: bool) -> dict[str, Any]:
    found = {}

    def visit(name: str, item: Any) -> None:
        if getattr(item, "shape", None) is not None and item.dtype.kind in "iuf":
            limits.check(name, item.size if column_major else 0, limits.VALUES, "values", "Cut it.")
            found[name] = item[()].T.squeeze() if column_major else item

    file.visititems(visit)  # follows no links, so no other file is opened
    return found


def _walk(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _walk(value, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray | float | int) and np.asarray(value).dtype.kind in "iuf":
            yield prefix + name, np.asarray(value)


def _find(contents: dict[str, Any], item: str) -> str | None:
    plain = {name.rpartition("/")[2].lower().replace("_", ""): name for name in reversed(contents)}
    return next((plain[name] for name in _NAMES[item] if name in plain), None)


def _data_name(path: Path, contents: dict[str, Any], key: str | None) -> str:
    if key is not None and key not in contents:
        raise unknown("array", key, contents)
    others = {_find(contents, "flat"), _find(contents, "dark")}
    candidates = [name for name, array in contents.items() if array.ndim > 1 and name not in others]
    name = key or _find(contents, "data") or (candidates[0] if len(candidates) == 1 else None)
    if name is None:
        listing = ", ".join(f"{name} {array.shape}" for name, array in list(contents.items())[:12])
        raise InputError(f"{path} holds {listing or 'no array'}. Name the sinogram with --key.")
    return name


def read_scan(path: Path, row: int | None = None, key: str | None = None) -> Scan:
    """A 3-D array is (views, rows, bins), and `row` picks one; the default is the middle."""
    with _contents(path) as contents:
        data = contents[_data_name(path, contents, key)]
        if (
            data.ndim not in (2, 3)
            or min(data.shape) == 0
            or min(data.shape[0], data.shape[-1]) < 2
        ):
            raise InputError(
                f"{path} has shape {data.shape}. "
                "A sinogram is (views, bins), and a stack of projections (views, rows, bins)."
            )
        limits.check(path, data.shape[0] * data.shape[-1], limits.RAYS, "rays", "Bin the detector.")
        rows = data.shape[1] if data.ndim == 3 else 1
        chosen = rows // 2 if row is None else row
        if chosen >= rows:
            raise InputError(f"{path} has {rows} slice(s), from 0. Lower --slice.")
        scan = Scan(
            np.asarray(data[:, chosen] if data.ndim == 3 else data, float),
            data.ndim == 3,
            chosen,
            rows,
        )
        for item in ("flat", "dark"):
            if name := _find(contents, item):
                setattr(scan, item, frames(contents[name], chosen, rows, f"'{name}' in {path}"))
        _add_geometry(scan, contents)
    arrays.require_finite(scan.data, path)
    return scan


def frames(array: Any, row: int, rows: int, name: object) -> np.ndarray:
    """Flat or dark frames as (frames, bins), from one frame or a stack of them."""
    if array.ndim == 3 and array.shape[1] == rows:
        array = array[:, row]
    elif array.ndim == 2 and array.shape[0] == rows:
        array = array[row]
    if array.ndim > 2 or array.size == 0:
        raise InputError(
            f"{name} has shape {array.shape}. Give frames of the scan's {rows} row(s)."
        )
    result = np.atleast_2d(np.asarray(array, float))
    arrays.require_finite(result, name)
    return result


def read_frames(path: Path, row: int, rows: int) -> np.ndarray:
    with _contents(path) as contents:
        return frames(contents[_data_name(path, contents, None)], row, rows, path)


def _add_geometry(scan: Scan, contents: dict[str, Any]) -> None:
    if name := _find(contents, "angles"):
        scan.angles = np.asarray(contents[name], float).ravel()
        unit = f"{name[-3:]} {getattr(contents[name], 'attrs', {}).get('units', '')}".lower()
        scan.angle_unit = next((word for word in ("deg", "rad") if word in unit), "")
    for item in _SCALARS:
        if (name := _find(contents, item)) and contents[name].size == 1:
            value = float(np.asarray(contents[name]).item())
            if 0 < value < math.inf:
                scan.scalars[item] = value
