"""NIfTI-1 and NIfTI-2, plain or gzipped."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from inr_cli.errors import InputError, needs_extra
from inr_cli.formats import limits
from inr_cli.formats.files import atomic, require_gzipped, require_stored
from inr_cli.formats.grid import (
    MILLIMETRES,
    SECONDS,
    Decode,
    Geometry,
    Volume,
    ignored,
    scaled,
    unit_symbol,
)
from inr_cli.formats.kinds import is_gzipped

_UNITS = {"m": "meter", "mm": "mm", "µm": "micron", "hz": "hz", "ppm": "ppm", "rads": "rads"}
_LONGEST_SIDE = 32767  # of NIfTI-1
_CIFTI = range(3000, 3100)  # intent codes
_SHEAR = 1e-4  # the cosine between two axes, above which no rotation describes them
_KEPT = (
    "intent_code", "intent_name", "intent_p1", "intent_p2", "intent_p3", "cal_min", "cal_max",
    "descrip", "aux_file",
)  # fmt: skip
_SLICE_TIMING = ("dim_info", "slice_code", "slice_start", "slice_end", "slice_duration")


@contextmanager
def opened(path: Path) -> Iterator[Decode]:
    nibabel, zipped = needs_extra("nibabel", "medical", f"{path} is NIfTI"), is_gzipped(path)
    with gzip.open(path) if zipped else path.open("rb") as file:
        kind = nibabel.Nifti2Image if file.read(8)[4:] == b"n+2\0" else nibabel.Nifti1Image
        file.seek(0)
        header = kind.header_class.from_fileobj(file)  # an image would need a valid transform
        data = nibabel.arrayproxy.ArrayProxy(file, header)
        if header["intent_code"] in _CIFTI:
            raise InputError(
                f"{path} is CIFTI, whose values lie on surfaces and not on a grid. "
                "Take its volume out with 'wb_command -cifti-separate'."
            )
        if len(data.shape) > 5:
            raise InputError(f"{path} has shape {data.shape}. Save at most 4 axes, and channels.")
        count = math.prod(data.shape)
        limits.check(path, count, limits.VALUES, "values", "Save a part of it.")
        declared = data.offset + count * data.dtype.itemsize
        if zipped:
            require_gzipped(declared, path)
        else:
            require_stored(declared, path.stat().st_size)
        yield lambda: _decode(header, data)


def _decode(header: Any, data: Any) -> Volume:
    array, bands = np.array(data.get_unscaled()), data.dtype.names
    if bands:
        array = np.stack([array[name] for name in bands], -1)
    elif array.dtype.kind != "c":
        array = scaled(array, float(data.slope), float(data.inter))
    notes = ["Its header's extensions are not kept."] if header.extensions else []
    geometry = _geometry(header, min(len(data.shape), 4), bool(bands), notes)
    return Volume(array.astype(array.dtype.newbyteorder("="), copy=False), geometry, notes)


def _transform(header: Any, name: str, notes: list[str]) -> tuple[Any, int]:
    """The sform or the qform, and its code. That is 0 if it says nothing."""
    with suppress(ValueError):  # a quaternion that is no rotation
        matrix, code = getattr(header, f"get_{name}")(coded=True)
        if not code or (np.isfinite(matrix).all() and matrix[:3, :3].any()):
            return matrix, code
    notes.append(f"Its {name} is not valid and was ignored.")
    return None, 0


def _units(header: Any, notes: list[str]) -> list[str]:
    """Of length and of time."""
    try:
        return list(map(unit_symbol, header.get_xyzt_units()))
    except KeyError:
        notes.append(ignored("xyzt_units", header["xyzt_units"]))
        return ["", ""]


def _geometry(header: Any, axes: int, colour: bool, notes: list[str]) -> Geometry:
    """Times become seconds."""
    length, time = _units(header, notes)
    seconds, time = (SECONDS[time], "s") if time in SECONDS else (1, time)
    steps = [abs(float(step)) or 1.0 for step in np.nan_to_num(header.get_zooms()[:axes])]
    (sform, space), (qform, qform_space) = (
        _transform(header, x, notes) for x in ("sform", "qform")
    )
    fields = {name: _as_json(header[name]) for name in (*_KEPT, *_SLICE_TIMING)}
    fields["slice_duration"] *= seconds
    codes = {"sform_code": space, "version": 2 if header["sizeof_hdr"] == 540 else 1}
    return Geometry(
        format="nifti",
        axes=tuple("ijkt"[:axes]),
        spacing=(*steps[:3], *(step * seconds for step in steps[3:])),
        units=(length, length, length, time)[:axes],
        origin={"t": _as_json(header["toffset"]) * seconds} if axes == 4 else {},
        affine=sform.tolist() if space else qform.tolist() if qform_space else None,
        space=space or qform_space,
        qform=qform.tolist() if qform_space else None,
        qform_space=qform_space,
        colour=colour,
        header={"nifti": codes | {name: fields[name] for name in _KEPT}},
        acquisition={name: fields[name] for name in _SLICE_TIMING},
    )


def _as_json(field: np.ndarray) -> Any:
    return (
        field.item().decode("latin-1") if field.dtype.kind == "S" else np.nan_to_num(field).item()
    )


def file_order(geometry: Geometry) -> list[int]:
    """The file's axes are x, y, z and time, so those of most other formats are reversed."""
    return geometry.spatial + [k for k, name in enumerate(geometry.axes) if name == "t"]


def write(path: Path, volume: Volume) -> list[str]:
    nibabel, geometry = needs_extra("nibabel", "medical", f"{path} is NIfTI"), volume.geometry
    array, own = _laid_out(volume), geometry.header.get("nifti", {})
    large = max(array.shape) > _LONGEST_SIDE or own.get("version") == 2
    image = (nibabel.Nifti2Image if large else nibabel.Nifti1Image)(array, None, dtype=array.dtype)
    image.header["descrip"] = f"Values in {geometry.value_unit}".encode() * bool(
        geometry.value_unit
    )
    for name, value in (own | geometry.acquisition).items():
        if name in (*_KEPT, *_SLICE_TIMING):
            image.header[name] = value.encode("latin-1") if isinstance(value, str) else value
    _set_transforms(image.header, geometry)
    spaced = _set_spacing(image.header, geometry)
    with atomic(path) as temporary, temporary.open("wb") as file:
        _save(image, file, path.suffix.lower() == ".gz")
    kept = ["affine", *["spacing"] * spaced, *["origin"] * (geometry.origin.keys() <= {"t"})]
    return geometry.unkept(path.name, *kept, "value_unit")


def _laid_out(volume: Volume) -> np.ndarray:
    """Time is the fourth axis, and the channels are the fifth or a colour type."""
    geometry = volume.geometry
    order, spatial = file_order(geometry), len(geometry.spatial)
    array = volume.values.transpose(*order, len(order))
    array = array.astype(np.float32) if array.dtype == np.float16 else array
    if spatial < len(order):
        array = np.expand_dims(array, tuple(range(spatial, 3)))
    if geometry.colour and geometry.format == "nifti":
        bands = [(name, "u1") for name in "RGBA"[: array.shape[-1]]]
        return np.ascontiguousarray(array).view(bands)[..., 0]
    return (
        np.expand_dims(array, tuple(range(array.ndim - 1, 4)))
        if volume.has_channels
        else array[..., 0]
    )


def _set_transforms(header: Any, geometry: Geometry) -> None:
    """Both codes stay 0 for an unknown place. A qform is a rotation, so it cannot hold a shear."""
    if not (geometry.affine and geometry.space):
        return
    affine, own = np.array(geometry.affine), geometry.header.get("nifti")
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0).clip(1e-300)
    if own is None or own["sform_code"]:
        header.set_sform(affine, geometry.space)
    if geometry.qform:
        header.set_qform(np.array(geometry.qform), geometry.qform_space)
    elif own is None and np.abs(directions.T @ directions - np.eye(3)).max() < _SHEAR:
        header.set_qform(affine, geometry.space)


def _set_spacing(header: Any, geometry: Geometry) -> bool:
    """Whether the units could be kept. The file has one for all lengths, and none for most."""
    steps = [geometry.spacing[k] for k in geometry.spatial]
    units, length, time = [geometry.units[k] for k in geometry.spatial], None, None
    if units and set(units) <= MILLIMETRES.keys():
        common = units[0] if units[0] in _UNITS else "µm" if MILLIMETRES[units[0]] < 1 else "mm"
        steps = [
            x * MILLIMETRES[unit] / MILLIMETRES[common]
            for x, unit in zip(steps, units, strict=True)
        ]
        length = _UNITS[common]
    elif set(units) - {""} == {"mm"}:  # a slice of unknown thickness
        length = "mm"
    header["pixdim"][1 : 1 + len(steps)] = steps
    step, unit = geometry.step("t") if "t" in geometry.axes else (None, "")
    if step:
        time = "sec" if unit in SECONDS else _UNITS.get(unit)
        header["pixdim"][4] = step * SECONDS.get(unit, 1)
        header["toffset"] = geometry.origin.get("t", 0) * SECONDS.get(unit, 1)
    header.set_xyzt_units(length, time)
    return bool(length or not any(units)) and bool(time or not unit)


def _save(image: Any, file: IO[bytes], zipped: bool) -> None:
    if not zipped:
        image.to_stream(file)
        return
    with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
        image.to_stream(packed)
