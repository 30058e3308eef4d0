"""NIfTI-1 and NIfTI-2, plain or gzipped."""

import gzip
import math
from pathlib import Path
from typing import IO, Any

import numpy as np

from inr_cli.errors import InputError, needs_extra
from inr_cli.formats import limits
from inr_cli.formats.files import atomic
from inr_cli.formats.grid import Geometry, Volume

GZIP_MAGIC = b"\x1f\x8b"
_LENGTHS = {"meter": "m", "mm": "mm", "micron": "µm"}
_SECONDS = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_LONGEST_SIDE = 32767  # of NIfTI-1


def version(start: bytes) -> int | None:
    return 1 if start[344:348] == b"n+1\0" else 2 if start[4:8] == b"n+2\0" else None


def _open(path: Path, zipped: bool) -> Any:
    return gzip.open(path) if zipped else path.open("rb")


def read(path: Path, zipped: bool) -> Volume:
    with _open(path, zipped) as file:
        number = version(file.read(348))
        if number is None:
            raise InputError(f"{path} is gzipped, but is not NIfTI. Unpack it first.")
        nibabel = needs_extra("nibabel", "medical", f"{path} is NIfTI")
        file.seek(0)
        image = (nibabel.Nifti1Image if number == 1 else nibabel.Nifti2Image).from_stream(file)
        limits.check(path, math.prod(image.shape), limits.VALUES, "values", "Save a part of it.")
        scaled = (image.dataobj.slope, image.dataobj.inter) != (1, 0)
        array = np.asarray(image.dataobj, np.float32 if scaled else None).copy()
    axes, colour = min(array.ndim, 4), array.dtype.names is not None
    if colour:
        array = np.stack([array[name] for name in array.dtype.names or ()], -1)
    if array.ndim > 5:
        raise InputError(f"{path} has shape {array.shape}. Save at most 4 axes, and channels.")
    header = image.header
    length, time = header.get_xyzt_units()
    steps = [abs(float(step)) or 1.0 for step in header.get_zooms()[:axes]]
    geometry = Geometry(
        format="nifti",
        axes=tuple("ijkt"[:axes]),
        spacing=(*steps[:3], *(step * _SECONDS.get(time, 1) for step in steps[3:])),
        units=(*[_LENGTHS.get(length, "")] * 3, "s" if time in _SECONDS else "")[:axes],
        affine=image.affine.tolist(),
        space=int(header["sform_code"]) or int(header["qform_code"]) or 2,
        colour=colour,
    )
    return Volume(array, geometry)


def write(path: Path, volume: Volume) -> None:
    """The file's axes are x, y, z, time and channels, so those of other formats are reversed."""
    nibabel = needs_extra("nibabel", "medical", f"{path} is NIfTI")
    geometry = volume.geometry
    order = geometry.spatial + [k for k, name in enumerate(geometry.axes) if name == "t"]
    array = volume.values.transpose(*order, len(order))
    spacing, spatial = [geometry.spacing[k] for k in order], len(geometry.spatial)
    for axis in range(spatial, 3 if spatial < len(order) else 0):  # time is the fourth
        array, spacing = np.expand_dims(array, axis), [*spacing[:axis], 1.0, *spacing[axis:]]
    array = np.expand_dims(array, tuple(range(len(spacing), 4))) if volume.has_channels else array
    array = array if volume.has_channels else array[..., 0]
    array = array.astype(np.float32) if array.dtype == np.float16 else array
    affine = np.array(geometry.affine or np.diag([*[*spacing, 1, 1][:3], 1]))
    kind = nibabel.Nifti1Image if max(array.shape) <= _LONGEST_SIDE else nibabel.Nifti2Image
    image = kind(array, affine, dtype=array.dtype)
    image.set_sform(affine, geometry.space)
    image.set_qform(affine, geometry.space)
    image.header.set_zooms([*spacing, 1, 1, 1, 1][: array.ndim])
    names = {unit: name for name, unit in _LENGTHS.items()}
    image.header.set_xyzt_units(names.get(geometry.units[order[0]]), geometry.rate and "sec")
    with atomic(path) as temporary, temporary.open("wb") as file:
        _save(image, file, path.suffix.lower() == ".gz")


def _save(image: Any, file: IO[bytes], zipped: bool) -> None:
    if not zipped:
        image.to_stream(file)
        return
    with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
        image.to_stream(packed)
