"""CT scans: .npy, .npz, TIFF, MATLAB, MRC, Data Exchange, NXtomo, or a folder of radiographs.
Some detector rows are read, with whatever the file records about the geometry. Readings may be NaN.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats import arrays, hdf5, limits, mrc, radiographs, scan_names, tiff
from inr_cli.formats.angles import read_angles
from inr_cli.formats.files import decoding
from inr_cli.formats.grid import MILLIMETRES, unit_symbol
from inr_cli.formats.kinds import PICTURES, identify, wrong_kind
from inr_cli.formats.tiff import stacks

_LENGTHS = ("source", "source_to_detector", "detector", "pixel_size")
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
    tilts: bool = True  # read the file of angles that lies beside an MRC file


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
    names: dict[str, str] = field(default_factory=dict)  # each item's array in the file
    notes: list[str] = field(default_factory=list)


@dataclass
class _Items:
    """A scan's arrays, by what they are. Those of HDF5 are read only when they are indexed."""

    arrays: dict[str, Any]
    names: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    views_first: bool = False  # the format says so


@contextmanager
def _items(path: Path, key: str | None, tilts: bool = False) -> Iterator[_Items]:
    kind, key = identify(path), key and key.strip("/")
    with decoding(path, "a CT scan"):
        if kind in ("hdf5", "netcdf"):
            with hdf5.opened(path) as contents:
                yield _from_hdf5(path, contents, key)
            return
        if kind == "mrc":
            yield _from_mrc(path, tilts)
            return
        found = _arrays(path, kind)
        names = scan_names.locate(path, found, key)
        yield _Items({item: found[name] for item, name in names.items()}, names)


def _arrays(path: Path, kind: str) -> dict[str, np.ndarray]:
    if kind == "npy":
        return {"data": arrays.read_npy(path, mapped=True)}
    if kind == "npz":
        return arrays.read_npz(path)
    if kind == "tiff":
        return {"data": tiff.read_stack(path)}
    if kind == "matlab":
        from scipy.io import loadmat

        return dict(_walk(loadmat(path, simplify_cells=True)))
    remedy = (
        "Give .npy, .npz, TIFF, .mat, MRC or HDF5. To simulate a scan of a picture, add --simulate."
    )
    if kind in (*PICTURES, "table", "dicom"):
        raise InputError(f"{path} is not a sinogram in a supported format. {remedy}")
    raise wrong_kind(path, "a sinogram", remedy)


def _from_mrc(path: Path, tilts: bool) -> _Items:
    data, pixel = mrc.read(path)
    items = _Items({"data": data}, views_first=True)
    if pixel:
        items.arrays["pixel_size"], items.names["pixel_size"] = np.array(pixel), "cella, in mm"
    if tilts and (beside := mrc.angles_beside(path)):
        items.arrays["angles"] = read_angles(beside)
        items.names["angles"] = f"{beside.name}, in deg"
    return items


def _from_hdf5(path: Path, contents: hdf5.Contents, key: str | None) -> _Items:
    found: dict[str, Any] = contents.arrays
    if key:
        contents.require(key)
    if hdf5.is_matlab(path):
        limits.check(path, sum(x.size for x in found.values()), limits.VALUES, "values", "Cut it.")
        found = {k: contents.checked(k)[()].T.squeeze() for k in found if k[0] != "#"}
    names = scan_names.locate(path, found, key, contents.broken)
    for name in names.values():
        contents.checked(name)
    if lens := scan_names.magnification(names, contents.datasets):
        names["lens"], found = lens[0], found | {lens[0]: np.array(lens[1])}
    notes = contents.notes + scan_names.unapplied(names, contents.datasets)
    return _Items({item: found[name] for item, name in names.items()}, names, notes)


def _walk(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _walk(value, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray | float | int) and np.asarray(value).dtype.kind in "iuf":
            yield prefix + name, np.asarray(value)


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


def _folder_items(folder: Path, selection: Selection) -> _Items:
    groups, views = radiographs.sort_out(folder, selection.others), selection.views
    contents: dict[str, Any] = {}
    if "angles" in groups:
        contents["angles"] = arrays.read_npy(groups.pop("angles")[0])
        views = views or contents["angles"].size
    others = [*groups.get("flat", ()), *groups.get("dark", ())]
    groups["data"] = radiographs.in_order(groups["data"], others, views)
    frames = {kind: radiographs.Frames(files) for kind, files in groups.items()}
    return _Items(contents | frames, views_first=True)


def check_scan(path: Path, key: str | None) -> None:
    """Refuse what the headers show to be too large or cut off."""
    kind, shape = identify(path), tuple[int, ...]()
    if kind == "npy":
        shape = arrays.npy_shape(path)
    elif kind == "npz":
        arrays.npz_shapes(path)
    elif kind == "tiff":
        with decoding(path, "a CT scan"), stacks.opened(path):
            shape = (tiff.planes(path), *tiff.shape(path, 0)[:2])
            shape = shape[shape[0] == 1 :]
    elif kind == "mrc" or (kind == "hdf5" and not hdf5.is_matlab(path)):
        with _items(path, key) as items:
            shape = items.arrays["data"].shape
    if len(shape) in (2, 3):  # of a stack, either of the first two axes may be the views
        limits.check(path, min(shape[:-1]) * shape[-1], limits.RAYS, "rays", "Bin the detector.")


def read_scan(path: Path, selection: Selection) -> Scan:
    if path.is_dir():
        return _cut(path, _folder_items(path, selection), selection)
    with _items(path, selection.key, selection.tilts) as items:
        return _cut(path, items, selection)


def _cut(path: Path, items: _Items, selection: Selection) -> Scan:
    contents, data = items.arrays, items.arrays["data"]
    malformed = InputError(
        f"{path} has shape {data.shape}. "
        "A sinogram is (views, bins), and a stack of projections (views, rows, bins)."
    )
    if data.ndim not in (2, 3) or min(data.shape) == 0 or data.shape[-1] < 2:
        raise malformed
    stacked = data.ndim == 3
    rows_first = stacked and not items.views_first and _rows_come_first(data, contents, selection)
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
        values = np.array(data[:, band] if stacked else data[()][:, None], order="C")
    scan = Scan(values, stacked, rows_first, rows, height, names=items.names, notes=items.notes)
    for item in {"flat", "dark"} & contents.keys():
        name = f"'{items.names.get(item, item)}' in {path}"
        setattr(scan, item, _mean_frame(contents[item], scan, name))
    _add_geometry(scan, contents)
    if "kinds" in contents:
        _sort_frames(scan, np.ravel(contents["kinds"]), path)
    return scan


def _rows_come_first(data: Any, contents: dict[str, Any], selection: Selection) -> bool:
    if isinstance(selection.rows_first, bool):
        return selection.rows_first
    if "kinds" in contents:
        return False
    axes = _attribute(data, "axes").split(":")  # Data Exchange names them
    if "theta" in axes[:2] and "y" in axes[:2]:
        return axes[0] == "y"
    views = selection.views or (contents["angles"].size if "angles" in contents else None)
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
    return frames.mean(0, dtype=float)


def read_frames(path: Path, scan: Scan) -> np.ndarray:
    """The mean (rows, bins) of the flats or the darks in a file or a folder."""
    if path.is_dir():
        return _mean_frame(radiographs.Frames(radiographs.pictures_in(path)), scan, path)
    if identify(path) == "png":
        return _mean_frame(radiographs.read_frame(path), scan, path)
    with _items(path, None) as items:
        return _mean_frame(items.arrays["data"], scan, path)


def _attribute(array: Any, name: str) -> str:
    return hdf5.as_text(getattr(array, "attrs", {}).get(name, ""))


def _scalar(array: Any) -> float | None:
    """A positive number, which may be repeated for every frame."""
    if np.ndim(array) > 1 and array.size != 1:
        return None
    values = np.unique(np.asarray(array, float))
    return float(values[0]) if len(values) == 1 and 0 < values[0] < math.inf else None


def _add_geometry(scan: Scan, contents: dict[str, Any]) -> None:
    if "angles" in contents:
        scan.angles = np.asarray(contents["angles"], float).ravel()
        unit = f"{scan.names.get('angles', '')[-3:]} {_attribute(contents['angles'], 'units')}"
        scan.angle_unit = next((word for word in ("deg", "rad") if word in unit.lower()), "")
    for item in ("center", *_LENGTHS):
        if item in contents and (value := _scalar(contents[item])):
            # A unit may be written as um/pixel.
            said = unit_symbol(_attribute(contents[item], "units").lower().partition("/p")[0])
            unit = "mm" if scan.names[item].lower().endswith("mm") else said
            factor = MILLIMETRES.get(unit) if item in _LENGTHS else None
            scan.scalars[item] = value * (factor or 1)
            if factor and item == "pixel_size":
                scan.length_unit = "mm"
    if "pixel_size" in scan.scalars:  # a camera's, as it sees the sample
        binning, lens = (_scalar(contents.get(item, np.ones(1))) for item in ("binning", "lens"))
        scan.scalars["pixel_size"] *= (binning or 1) / (lens or 1)
