"""Reading and writing grids of 1 to 4 axes. The reader is chosen by content, never by name."""

import math
import re
from itertools import groupby
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tifffile

from inr_cli.errors import InputError, unknown
from inr_cli.formats import arrays, dicom, limits, nifti, scans, tiff, video
from inr_cli.formats.files import atomic, decoding, first_bytes
from inr_cli.formats.folders import files_in
from inr_cli.formats.grid import Format, Geometry, Volume
from inr_cli.formats.images import read_image

MOST_AXES = 4
ARRAYS = ("npy", "npz", "hdf5")  # the formats that do not say what their axes are
_HEAD = 512  # bytes that tell the formats apart
_PICTURES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", ".webp", ".pgm", ".ppm", ".jp2")
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_MICRONS = ("um", "micron", "microns", "\\u00B5m")
_PACKING = (("scale_factor", 1), ("add_offset", 0))
_SPACINGS = ("spacing", "element_size_um")  # HDF5 attributes; the second is Fiji's and ilastik's


def read_volume(path: Path, channels: bool = False, key: str | None = None) -> Volume:
    """With `channels`, the last axis is no coordinate."""
    with decoding(path, "a volume"):
        volume = _read_folder(path) if path.is_dir() else _read_file(path, key)
    array, geometry = volume.array, volume.geometry
    if key and geometry.format not in ("npz", "hdf5"):
        raise InputError(f"--key names an array of a .npz or HDF5 file, and {path} is neither.")
    if array.dtype.kind not in "biuf" or array.size == 0:
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}. Save a grid of integers or floats."
        )
    volume.array = array.view(np.uint8) if array.dtype == bool else array
    if channels and not volume.has_channels:
        volume.geometry = geometry.without(array.ndim - 1)
        if geometry.format in ARRAYS:  # the last of the others is now x
            volume.geometry = volume.geometry.model_copy(update={"axes": geometry.axes[1:]})
    if not 1 <= (axes := len(volume.geometry.axes)) <= MOST_AXES:
        hint = " If the last one holds channels, add --channels." if axes == 5 else ""
        raise InputError(
            f"{path} has shape {array.shape}, which gives {axes} axes. A volume has 1 to 4.{hint}"
        )
    return volume


def _read_file(path: Path, key: str | None) -> Volume:
    start = first_bytes(path, _HEAD)
    if start.startswith(arrays.NPY_MAGIC):
        array = arrays.read_npy(path, mapped=True)
        return Volume(array, Geometry.plain("npy", array.ndim))
    if start.startswith(arrays.ZIP_MAGIC):
        return _from_named(path, "npz", arrays.read_npz(path), key)
    if dicom.is_dicom(start):  # before TIFF, since its preamble may hold a TIFF header
        return dicom.read(path, [path])
    if start.startswith(tiff.MAGICS):
        return _read_tiff(path)
    if start.startswith(nifti.GZIP_MAGIC) or nifti.version(start):
        return nifti.read(path, start.startswith(nifti.GZIP_MAGIC))
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            return _from_named(path, "hdf5", scans.hdf5_arrays(file, start[:6] == b"MATLAB"), key)
    if video.is_video(start):
        return video.read(path)
    raise InputError(
        f"{path} is not a volume in a supported format: .npy, .npz, HDF5, TIFF, NIfTI, DICOM or "
        "video. For slices, give their folder. One picture is for 'inrfit image', and a table "
        "for 'inrfit points'."
    )


def _from_named(path: Path, format: Format, contents: dict[str, Any], key: str | None) -> Volume:
    """Without a key, the only array that has the most axes."""
    key = key and key.lstrip("/")
    if key and key not in contents:
        raise unknown("array", key, contents)
    most = max((array.ndim for array in contents.values()), default=0)
    names = [key] if key else [name for name in contents if contents[name].ndim == most]
    if len(names) != 1:
        listing = ", ".join(f"{name} {contents[name].shape}" for name in names[:12])
        raise InputError(f"{path} holds {listing or 'no array'}. Name the volume with --key.")
    found = contents[names[0]]
    known: dict[str, Any] = {"key": names[0]}
    limits.check(path, math.prod(found.shape), limits.VALUES, "values", "Save a part of it.")
    said = getattr(found, "attrs", {})
    for name in _SPACINGS:
        steps = said.get(name, contents.get(name, ()))
        rest = found.ndim - np.size(steps)  # channels have none
        if rest in (0, 1) and np.ndim(steps) == 1 and _positive(np.asarray(steps)):
            unit = "µm" if name.endswith("um") else scans.as_text(said.get("spacing_unit", ""))
            known["spacing"] = [*steps, *[1] * rest]
            known["units"] = [*[unit] * len(steps), *[""] * rest]
    known["value_unit"] = scans.as_text(said.get("units", ""))
    array = _unpacked(np.asarray(found[()]), said)
    return Volume(array, Geometry.plain(format, found.ndim, **known))


def _unpacked(array: np.ndarray, said: Any) -> np.ndarray:
    """NetCDF's attributes: a value that stands for 'no data', and a scale and an offset."""
    gaps = np.zeros((), bool)
    for name in ("_FillValue", "missing_value"):
        gaps = gaps | np.isin(array, said[name]) if name in said else gaps
    scale, offset = (np.ravel(said.get(*pair))[0] for pair in _PACKING)
    if not gaps.any() and (scale, offset) == (1, 0):
        return array
    floats = array.astype(np.promote_types(array.dtype, np.float32))
    return np.where(gaps, np.nan, floats) * float(scale) + float(offset)


def _positive(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind in "iuf" and bool(((numbers > 0) & np.isfinite(numbers)).all())


def _read_tiff(path: Path) -> Volume:
    """Channels go last. ImageJ and OME record the spacing."""
    with tifffile.TiffFile(path) as file:
        series, first = file.series[0], file.pages.first
        if len(file.series) > 1 and all(each.shape == first.shape for each in file.series):
            limits.check(path, first.size * len(file.pages), limits.VALUES, "values", "Crop it.")
            array, letters = file.asarray(key=slice(None)), f"Z{first.axes}"  # saved page by page
        else:
            limits.check(path, series.size, limits.VALUES, "values", "Save a part of it.")
            array, letters = series.asarray(), series.axes
        if array.size < math.prod(series.shape) or _lacks_planes(file, array):
            raise ValueError("some of its planes are missing")
        steps, colour = _tiff_steps(file), first.photometric == tifffile.PHOTOMETRIC.RGB
        no_data, notes = first.tags.valueof("GDAL_NODATA"), []
        if len(file.series) > 1 and array.shape == series.shape:
            notes.append(f"Read the first of its {len(file.series)} series.")
    if colour and letters == "SYX":  # tifffile saves any 3 or 4 slices as the planes of one picture
        letters, colour = "ZYX", False
    bands = [k for k, letter in enumerate(letters) if letter in "CS"]
    if bands:
        array = np.moveaxis(array, bands, range(-len(bands), 0))
        array = array.reshape(*array.shape[: -len(bands)], -1)
    letters = re.sub("[CS]", "", letters)
    array = array if no_data is None else _unpacked(array, {"_FillValue": float(no_data)})
    names = [
        letter.lower() if letter in "TZYX" else name
        for letter, name in zip(letters, Geometry.plain("tiff", len(letters)).axes, strict=True)
    ]
    spacing, units = zip(*(steps.get(name, (1.0, "")) for name in names), strict=True)
    known = {"axes": names, "spacing": spacing, "units": units, "colour": colour and bool(bands)}
    return Volume(array, Geometry.plain("tiff", len(names), **known), notes)


def _lacks_planes(file: tifffile.TiffFile, array: np.ndarray) -> bool:
    """tifffile reads a cut-off stack as far as it goes."""
    promised = (file.imagej_metadata or {}).get("images", 0) * file.pages.first.size
    if file.shaped_metadata:
        promised = math.prod(file.shaped_metadata[0]["shape"])
    return array.size < promised


def _tiff_steps(file: tifffile.TiffFile) -> dict[str, tuple[float, str]]:
    """The spacing and its unit, by axis."""
    steps: dict[str, tuple[float, str]] = {}
    if file.is_ome:
        sizes = dict(
            re.findall(r'\b(PhysicalSize\w+|TimeIncrement\w*)="(.*?)"', file.ome_metadata or "")[
                ::-1
            ]
        )
        keys = {name: (f"PhysicalSize{name.upper()}", "µm") for name in "zyx"}
        for name, (key, unit) in (keys | {"t": ("TimeIncrement", "s")}).items():
            if key in sizes:
                steps[name] = float(sizes[key]), sizes.get(f"{key}Unit", unit)
    elif said := file.imagej_metadata or (file.shaped_metadata or [{}])[0]:
        unit = "µm" if said.get("unit") in _MICRONS else str(said.get("unit", ""))
        across, down = (1 / (density or 1) for density in file.pages.first.resolution)
        steps = {"z": (said.get("spacing", 1), unit), "y": (down, unit), "x": (across, unit)}
        steps |= {"t": (said["finterval"], "s")} if "finterval" in said else {}
    return {
        name: (abs(step), unit)
        for name, (step, unit) in steps.items()
        if isinstance(step, int | float) and step
    }


def _kind(path: Path) -> str | None:
    """What sort of slice a file is, if it is one."""
    try:
        start = first_bytes(path, _HEAD)
        if dicom.is_dicom(start):
            return "dicom"
        with decoding(path, "a slice"):
            if start.startswith(arrays.NPY_MAGIC):
                return "array" if len(arrays.npy_shape(path)) == 2 else None
            if start.startswith(tiff.MAGICS):
                return "picture" if tiff.planes(path) == 1 else None
    except InputError:  # if it is named like a slice, reading it will say what is wrong
        pass
    suffix = path.suffix.lower()
    return "dicom" if suffix == ".dcm" else "picture" if suffix in _PICTURES else None


def _slices(files: list[Path]) -> tuple[str, list[Path]]:
    """The kind and the files of a folder's slices. DICOM goes before previews beside it."""
    kinds = {path: _kind(path) for path in files}
    by_kind = {k: [p for p in files if kinds[p] == k] for k in ("dicom", "picture", "array")}
    kind = "dicom" if by_kind["dicom"] else max(by_kind, key=lambda name: len(by_kind[name]))
    return kind, by_kind[kind] if kind == "dicom" or len(by_kind[kind]) > 1 else []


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


def _read_folder(folder: Path) -> Volume:
    notes: list[str] = []
    kind, files = _slices([path for path in files_in(folder, notes) if path.parent == folder])
    if not files:
        raise InputError(
            f"{folder} holds no DICOM series, and fewer than two slices as pictures or 2-D .npy "
            "files. Give the folder that has them."
        )
    if kind == "dicom":
        return dicom.read(folder, files)
    first = _read_slice(files[0], kind)
    limits.check(folder, first.size * len(files), limits.VALUES, "values", "Take fewer slices.")
    array = np.empty((len(files), *first.shape), first.dtype)
    had_gaps = _has_gaps(first)
    for index, path in enumerate(files):
        found = _read_slice(path, kind)
        alike = found.dtype == first.dtype or had_gaps or _has_gaps(found)
        if found.shape != first.shape or not alike:
            raise InputError(
                f"{path} is {found.dtype} of shape {found.shape}, and {files[0].name} is "
                f"{first.dtype} of shape {first.shape}. Move the odd one out of the folder."
            )
        array = array.astype(np.promote_types(array.dtype, found.dtype), copy=False)
        array[index] = found
    _require_no_gap(files)
    colour = first.ndim == 3 and first.shape[2] in (3, 4)
    return Volume(array, Geometry.plain("slices", 3, colour=colour), notes)


def _has_gaps(pixels: np.ndarray) -> bool:
    """No-data cells turn a slice of integers into floats."""
    return pixels.dtype.kind == "f" and bool(np.isnan(pixels).any())


def _read_slice(path: Path, kind: str) -> np.ndarray:
    if kind == "array":
        return arrays.read_npy(path)
    picture = read_image(path, gaps=True)
    pixels = picture.pixels
    if picture.missing is not None:
        floats = pixels.astype(np.promote_types(pixels.dtype, np.float32))
        pixels = np.where(picture.missing, np.nan, floats)
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def _require_no_gap(files: list[Path]) -> None:
    """Where the names differ only in their last number."""
    parts = [re.fullmatch(r"(.*?)(\d+)(\D*)", path.stem) for path in files]
    if not all(parts) or len({(part[1], part[3]) for part in parts if part}) > 1:
        return
    gaps = np.diff([int(part[2]) for part in parts if part])
    if (odd := np.flatnonzero(gaps > 1.5 * gaps.min())).size and gaps.min():
        raise InputError(
            f"A slice seems to be missing between {files[odd[0]]} and {files[odd[0] + 1].name}. "
            "Restore it; or if the slices are evenly spaced, number them so."
        )


def write_volume(path: Path, volume: Volume) -> None:
    """In its own type. The suffix picks the format."""
    name, geometry = path.name.lower(), volume.geometry
    if name.endswith((".nii", ".nii.gz")):
        nifti.write(path, volume)
    elif name.endswith((".tif", ".tiff")):
        _write_tiff(path, volume)
    elif name.endswith(".npz"):
        spaced = set(geometry.spacing) != {1} and geometry.key != "spacing"
        beside = {"spacing": np.array(geometry.spacing)} if spaced else {}
        arrays.write_npz(path, {geometry.key: volume.array, **beside})
    elif name.endswith((".h5", ".hdf5")):
        with atomic(path) as temporary, h5py.File(temporary, "w") as file:
            said = file.create_dataset(geometry.key, data=volume.array).attrs
            said.update(spacing=geometry.spacing, spacing_unit=geometry.units[-1])
            said.update({"units": geometry.value_unit} if geometry.value_unit else {})
    else:
        raise InputError(
            f"Cannot write a volume as {path.name}. Name it .npy, .npz, .h5, .tif, .nii.gz or .mp4."
        )


def _write_tiff(path: Path, volume: Volume) -> None:
    """For ImageJ, where it knows the type."""
    geometry, values = volume.geometry, volume.values
    if len(geometry.axes) < 2:
        raise InputError(f"{path.name} cannot hold a single axis. Name the file .npy.")
    *_, down, across = geometry.spacing
    said: dict[str, Any] = (
        {"unit": geometry.units[-1].replace("µ", "u")} if geometry.units[-1] else {}
    )
    letters = {2: "", 3: "T" if geometry.axes[0] == "t" else "Z", 4: "TZ"}[len(geometry.axes)]
    for letter, step in zip(letters, geometry.spacing, strict=False):
        said["spacing" if letter == "Z" else "finterval"] = step
    rgb = geometry.colour and values.shape[-1] == 3 and values.dtype == np.uint8
    if rgb or not volume.has_channels:
        array, letters = volume.array, f"{letters}YX{'S' * rgb}"
    else:
        array, letters = np.moveaxis(values, -1, -3), f"{letters}CYX"
    with atomic(path) as temporary:
        tifffile.imwrite(
            temporary,
            array,
            imagej=array.dtype.name in _IMAGEJ_TYPES,
            photometric="rgb" if rgb else "minisblack",
            resolution=(1 / across, 1 / down),
            resolutionunit="none",
            metadata=said | {"axes": letters},
        )
