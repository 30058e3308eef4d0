"""CT scans: .npy, .npz, TIFF, MATLAB, Data Exchange, NXtomo, or a folder of radiographs. Some
detector rows are read, with whatever the file records about the geometry."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError, unknown
from inr_cli.formats import arrays, limits, radiographs, tiff
from inr_cli.formats.files import decoding, first_bytes

# The names that each item goes by, in lower case and without underscores, the best first.
_NAMES = {
    "data": ("data", "sinogram", "sino", "projections", "proj"),
    "flat": ("datawhite", "flat", "flats", "white"),
    "dark": ("datadark", "dark", "darks"),
    "kinds": ("imagekeycontrol", "imagekey"),
    "angles": (
        "theta", "angles", "anglesdeg", "thetadeg", "anglesrad", "thetarad", "rotationangle",
    ),
    "center": ("center", "centre", "rotationaxis"),
    "source": ("distancesourceorigin", "sourceoriginmm", "sourceorigin", "sourcedistance"),
    "source_to_detector": ("distancesourcedetector", "sourcedetectormm", "sourcedetector"),
    "detector": ("detectordistance",),
    "pixel_size": ("pixelsizepost", "detectorpixelmm", "pixelsize", "xpixelsize"),
}  # fmt: skip
_LENGTHS = ("source", "source_to_detector", "detector", "pixel_size")
_MILLIMETRES = {
    "m": 1e3, "meter": 1e3, "metre": 1e3, "cm": 10, "centimeter": 10, "centimetre": 10,
    "mm": 1, "millimeter": 1, "millimetre": 1, "nm": 1e-6, "nanometer": 1e-6, "nanometre": 1e-6,
    "um": 1e-3, "μm": 1e-3, "micron": 1e-3, "micrometer": 1e-3, "micrometre": 1e-3,
}  # fmt: skip
_VIEW, _FLAT, _DARK = 0, 1, 2  # NXtomo's image_key
_SAMPLED_LINES = 32  # along each of a stack's first two axes, to tell which is which


@dataclass(frozen=True)
class Selection:
    """What to read of a scan."""

    rows: int | str | None = None  # a row, "all" or "A:B"; None: the middle one
    key: str | None = None
    # Whether a stack is (rows, views, bins); or what tells that from a sample of it.
    rows_first: bool | Callable[[np.ndarray], bool | None] = False
    views: int | None = None  # their number, if the angles are listed elsewhere
    others: tuple[Path, ...] = ()  # files and folders that hold no views


@dataclass
class Scan:
    data: np.ndarray  # (views, rows, bins), as stored; a 2-D array gets a middle axis of one row
    stacked: bool  # cut from a stack, so its layout is known
    rows_first: bool  # in the file
    rows: range
    height: int  # the detector's number of rows
    flat: np.ndarray | None = None  # (rows, bins), the mean of the frames
    dark: np.ndarray | None = None
    angles: np.ndarray | None = None
    angle_unit: str = ""  # "deg", "rad", or empty if the file does not say
    scalars: dict[str, float] = field(default_factory=dict)
    length_unit: str = ""  # of the scalars: "mm", or empty if the file does not say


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
                yield hdf5_arrays(file, start.startswith(b"MATLAB"))
        elif start.startswith(b"MATLAB"):
            from scipy.io import loadmat

            yield dict(_walk(loadmat(path, simplify_cells=True)))
        else:
            raise InputError(
                f"{path} is not a sinogram in a supported format: .npy, .npz, TIFF, .mat or HDF5. "
                "To simulate a scan of a picture, add --simulate."
            )


def hdf5_arrays(file: Any, column_major: bool) -> dict[str, Any]:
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
    candidates = {k: array for k, array in contents.items() if array.ndim > 1 and k not in others}
    only = next(iter(candidates)) if len(candidates) == 1 else None
    name = key or _find(candidates, "data") or _find(contents, "data") or only
    if name is None:
        listing = ", ".join(f"{name} {array.shape}" for name, array in list(contents.items())[:12])
        raise InputError(f"{path} holds {listing or 'no array'}. Name the sinogram with --key.")
    return name


def choose_rows(rows: int | str | None, height: int, path: Path) -> range:
    if isinstance(rows, str):
        first, _, end = rows.removeprefix("all").partition(":")
        chosen = range(int(first or 0), int(end or height))
    else:
        row = height // 2 if rows is None else rows
        chosen = range(row, row + 1)
    if not chosen or chosen.stop > height:
        raise InputError(f"{path} has {height} slice(s), from 0. Give --slice within 0:{height}.")
    return chosen


def _folder_contents(folder: Path, selection: Selection) -> dict[str, Any]:
    groups, views = radiographs.sort_out(folder, selection.others), selection.views
    contents: dict[str, Any] = {}
    if "angles" in groups:
        contents["angles"] = arrays.read_npy(groups.pop("angles")[0])
        views = views or contents["angles"].size
    others = [*groups.get("flat", ()), *groups.get("dark", ())]
    groups["data"] = radiographs.in_order(groups["data"], others, views)
    return contents | {kind: radiographs.Frames(files) for kind, files in groups.items()}


def read_scan(path: Path, selection: Selection) -> Scan:
    if path.is_dir():
        return _cut(path, _folder_contents(path, selection), selection)
    with _contents(path) as contents:
        return _cut(path, contents, selection)


def _cut(path: Path, contents: dict[str, Any], selection: Selection) -> Scan:
    data = contents[_data_name(path, contents, selection.key)]
    malformed = InputError(
        f"{path} has shape {data.shape}. "
        "A sinogram is (views, bins), and a stack of projections (views, rows, bins)."
    )
    if data.ndim not in (2, 3) or min(data.shape) == 0 or data.shape[-1] < 2:
        raise malformed
    stacked = data.ndim == 3
    rows_first = stacked and not path.is_dir() and _rows_come_first(data, contents, selection)
    views, height = data.shape[1::-1] if rows_first else (data.shape[0], data.shape[1])
    if views < 2:
        raise malformed
    height = height if stacked else 1
    rows, rays = choose_rows(selection.rows, height, path), views * data.shape[-1]
    limits.check(path, rays, limits.RAYS, "rays", "Bin the detector.")
    limits.check(path, rays * len(rows), limits.VALUES, "readings", "Take a part: --slice A:B.")
    band = slice(rows.start, rows.stop)
    if rows_first:
        values = np.array(data[band]).swapaxes(0, 1)
    else:
        values = np.ascontiguousarray(data[:, band] if stacked else data[()][:, None])
    scan = Scan(values, stacked, rows_first, rows, height)
    for item in ("flat", "dark"):
        if name := _find(contents, item):
            setattr(scan, item, _mean_frame(contents[name], scan, f"'{name}' in {path}"))
    _add_geometry(scan, contents)
    if name := _find(contents, "kinds"):
        _sort_frames(scan, np.ravel(contents[name]), path)
    arrays.require_finite(scan.data if stacked else scan.data[:, 0], path)
    return scan


def _rows_come_first(data: Any, contents: dict[str, Any], selection: Selection) -> bool:
    if isinstance(selection.rows_first, bool):
        return selection.rows_first
    if _find(contents, "kinds"):
        return False
    angles = _find(contents, "angles")
    views = selection.views or (contents[angles].size if angles else None)
    if data.shape[:2].count(views) == 1:
        return data.shape[1] == views
    if min(data.shape[:2]) == 1:
        return data.shape[0] == 1
    down, across = (math.ceil(length / _SAMPLED_LINES) for length in data.shape[:2])
    return bool(selection.rows_first(np.asarray(data[::down, ::across], float)))


def _sort_frames(scan: Scan, kinds: np.ndarray, path: Path) -> None:
    """NXtomo keeps flats, darks and discarded frames among the views."""
    views = kinds == _VIEW
    if len(kinds) != len(scan.data) or views.sum() < 2:
        raise InputError(
            f"{path} has {len(scan.data)} frames, and its image_key marks {views.sum()} of "
            f"{len(kinds)} as views. Export it again, or name the frames with --key."
        )
    for item, kind in (("flat", _FLAT), ("dark", _DARK)):
        if (kinds == kind).any():
            setattr(scan, item, scan.data[kinds == kind].mean(0, dtype=float))
            arrays.require_finite(getattr(scan, item), f"The {item} field in {path}")
    scan.data = scan.data[views]
    if scan.angles is not None and len(scan.angles) == len(kinds):
        scan.angles = scan.angles[views]


def _mean_frame(array: Any, scan: Scan, name: object) -> np.ndarray:
    """(rows, bins), from one flat or dark frame or from a stack of them."""
    band = slice(scan.rows.start, scan.rows.stop)
    if array.ndim == 3 and array.shape[1] == scan.height:
        frames = array[:, band]
    elif array.ndim == 3 and scan.rows_first and array.shape[0] == scan.height:
        frames = array[band].swapaxes(0, 1)
    elif array.ndim == 2 and array.shape[0] == scan.height:
        frames = array[band][None]
    elif array.ndim <= 2 and array.size:  # frames of one row
        frames = np.atleast_2d(array[()])[:, None].repeat(len(scan.rows), 1)
    else:
        raise InputError(
            f"{name} has shape {array.shape}. Give frames of the scan's {scan.height} row(s)."
        )
    arrays.require_finite(frames, name)
    return frames.mean(0, dtype=float)


def read_frames(path: Path, scan: Scan) -> np.ndarray:
    """The mean (rows, bins) of the flats or the darks in a file or a folder."""
    if path.is_dir():
        return _mean_frame(radiographs.Frames(radiographs.pictures_in(path)), scan, path)
    if path.suffix.lower() == ".png":
        return _mean_frame(radiographs.read_frame(path), scan, path)
    with _contents(path) as contents:
        return _mean_frame(contents[_data_name(path, contents, None)], scan, path)


def _unit(array: Any) -> str:
    """An HDF5 dataset's `units`, in lower case and in the singular."""
    return as_text(getattr(array, "attrs", {}).get("units", "")).casefold().removesuffix("s")


def as_text(attribute: Any) -> str:
    """HDF5 has text as strings or bytes, alone or in an array."""
    items = np.ravel(attribute)
    text = items[0] if len(items) else ""
    return (text.decode(errors="replace") if isinstance(text, bytes) else str(text)).strip()


def _add_geometry(scan: Scan, contents: dict[str, Any]) -> None:
    if name := _find(contents, "angles"):
        scan.angles = np.asarray(contents[name], float).ravel()
        unit = f"{name[-3:].lower()} {_unit(contents[name])}"
        scan.angle_unit = next((word for word in ("deg", "rad") if word in unit), "")
    for item in ("center", *_LENGTHS):
        if (name := _find(contents, item)) and contents[name].size == 1:
            value = float(np.asarray(contents[name]).item())
            unit = "mm" if name.lower().endswith("mm") else _unit(contents[name])
            factor = _MILLIMETRES.get(unit) if item in _LENGTHS else None
            if 0 < value < math.inf:
                scan.scalars[item] = value * (factor or 1)
                if factor and item == "pixel_size":
                    scan.length_unit = "mm"
