"""Reading and writing grids of 1 to 4 axes. The reader is chosen by content, never by name."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats import arrays, dicom, named, nifti, slices, tiff, video
from inr_cli.formats.files import decoding
from inr_cli.formats.grid import Decode, Geometry, Volume
from inr_cli.formats.kinds import identify, wrong_kind
from inr_cli.formats.tiff import stacks, writing

MOST_AXES = 4
ARRAYS = ("npy", "npz", "hdf5")  # the formats that do not say what their axes are
_NAMED = ("npz", "hdf5", "netcdf", "netcdf3")  # the kinds of file that hold arrays by name


def check_volume(path: Path, key: str | None = None) -> None:
    """Refuse what the headers show to be too large or cut off."""
    with decoding(path, "a volume"), _opened(path, key):
        pass


def read_volume(path: Path, channels: bool = False, key: str | None = None) -> Volume:
    """With `channels`, the last axis is no coordinate."""
    with decoding(path, "a volume"), _opened(path, key) as decode:
        volume = decode()
    array, geometry = volume.array, volume.geometry
    if array.dtype.kind not in "biuf" or array.size == 0:
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}. Save a grid of integers or floats."
        )
    volume.array = array.view(np.uint8) if array.dtype == bool else array
    if channels and not volume.has_channels:
        volume.geometry = _with_channels(geometry)
    if not 1 <= (axes := len(volume.geometry.axes)) <= MOST_AXES:
        hint = " If the last one holds channels, add --channels." if axes == 5 else ""
        raise InputError(
            f"{path} has shape {array.shape}, which gives {axes} axes. A volume has 1 to 4.{hint}"
        )
    return volume


def _with_channels(geometry: Geometry) -> Geometry:
    """The last axis has no place any more. In a bare array, the one before it becomes x."""
    kept = geometry.axes[:-1]
    names = dict(zip(kept, geometry.axes[1:] if geometry.format in ARRAYS else kept, strict=True))
    origin = {names[x]: place for x, place in geometry.origin.items() if x in names}
    update = {"axes": tuple(names.values()), "origin": origin}
    return geometry.without(len(kept)).model_copy(update=update)


def _opened(path: Path, key: str | None) -> AbstractContextManager[Decode]:
    kind, key = "folder" if path.is_dir() else identify(path), key and key.strip("/")
    if key and kind not in _NAMED:
        raise InputError(
            f"--key names an array of a .npz, HDF5 or NetCDF file, and {path} is none."
        )
    match kind:
        case "folder":
            return slices.opened(path)
        case "npy":
            geometry = Geometry.plain("npy", len(arrays.npy_shape(path)))
            return nullcontext(lambda: Volume(arrays.read_npy(path, mapped=True), geometry))
        case "npz":
            return named.opened_npz(path, key)
        case "hdf5":
            return named.opened_hdf5(path, key)
        case "netcdf" | "netcdf3":
            from inr_cli.formats import netcdf  # slow to import

            return netcdf.opened(path, key)
        case "tiff":
            return stacks.opened(path)
        case "nifti":
            return nifti.opened(path)
        case "dicom":
            return dicom.opened(path, [path])
        case "video" | "gif":
            return video.opened(path)
    remedy = "Give .npy, .npz, HDF5, NetCDF, TIFF, NIfTI, DICOM, video, or a folder of slices."
    raise wrong_kind(path, "a volume", remedy)


def write_volume(path: Path, volume: Volume) -> list[str]:
    """In its own type. The suffix picks the format. Returns a warning for what that cannot hold."""
    name = path.name.lower()
    if name.endswith((".nii", ".nii.gz")):
        return nifti.write(path, volume)
    if name.endswith((".tif", ".tiff")):
        return tiff.write(path, volume)
    if name.endswith(".npz"):
        return named.write_npz(path, volume)
    if name.endswith((".h5", ".hdf5")):
        return named.write_hdf5(path, volume)
    if name.endswith(".nc"):
        from inr_cli.formats import netcdf

        return netcdf.write(path, volume)
    raise InputError(
        f"Cannot write a volume as {path.name}. Name it .npy, .npz, .h5, .nc, .tif, .nii.gz, "
        ".mp4 or .mkv."
    )


def read_back(path: Path, geometry: Geometry, shape: tuple[int, ...]) -> np.ndarray:
    """What was written with this geometry, in its order of axes: `shape` ends in the channels."""
    order = list(range(len(geometry.axes)))
    if (kind := identify(path)) in ("nifti", "tiff"):
        order = (nifti if kind == "nifti" else writing).file_order(geometry)
    key = geometry.key if kind in _NAMED else None
    with decoding(path, "a volume"), _opened(path, key) as decode:
        stored = decode().array.reshape(*(shape[k] for k in order), -1)
    return stored.transpose(*np.argsort(order), -1)[..., : shape[-1]]  # grey video gains RGB
