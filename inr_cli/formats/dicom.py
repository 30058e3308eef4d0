"""A DICOM series, as (slices, rows, columns) in the units of its modality."""

import warnings
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from inr_cli.errors import InputError, needs_extra
from inr_cli.formats import limits
from inr_cli.formats.files import decoding
from inr_cli.formats.grid import Geometry, Volume

_UNEVEN = 0.02  # of the gap between slices; positions are stored with few decimals
_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
# Where an enhanced file, which holds many frames, keeps what others have at the top level.
_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
}


def is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM"


class _Slice(NamedTuple):
    path: Path
    header: Any
    frame: int

    def get(self, name: str, default: Any = None) -> Any:
        own = self.header.get("PerFrameFunctionalGroupsSequence", [])[self.frame : self.frame + 1]
        groups = [*own, *self.header.get("SharedFunctionalGroupsSequence", [])]
        places = [item for group in groups for item in group.get(_GROUPS[name], [])]
        found = (place.get(name) for place in (*places, self.header))
        return next((np.array(x, float) for x in found if x is not None and x != ""), default)


def read(source: Path, files: list[Path]) -> Volume:
    pydicom = needs_extra("pydicom", "medical", f"{source} is DICOM")
    slices = []
    with warnings.catch_warnings(action="ignore"):  # scanners bend the standard in harmless ways
        for path in files:
            with decoding(path, "DICOM"):
                header = pydicom.dcmread(path, stop_before_pixels=True)
                frames = int(header.get("NumberOfFrames") or 1) * ("Rows" in header)
            limits.check(path, frames, limits.BATCH_RUNS, "frames", "Export a part of it.")
            slices += [_Slice(path, header, frame) for frame in range(frames)]
        _require_one_series(source, slices)
        slices, geometry, notes = _place(source, slices)
        return Volume(_values(source, slices, pydicom), geometry, notes)


def _require_one_series(source: Path, slices: list[_Slice]) -> None:
    if not slices:
        raise InputError(f"{source} holds no DICOM picture. Give the folder of one series.")
    series = Counter(each.header.get("SeriesInstanceUID") for each in slices)
    if len(series) > 1:
        first = {each.header.get("SeriesInstanceUID"): each.path.name for each in slices[::-1]}
        listed = ", ".join(f"{n} slice(s) from {first[uid]}" for uid, n in series.most_common(4))
        raise InputError(
            f"{source} holds {len(series)} DICOM series: {listed}. Give each its own folder."
        )

    def frame(each: _Slice) -> np.ndarray:
        plane = (
            *each.get("ImageOrientationPatient", np.zeros(6)),
            *each.get("PixelSpacing", (1, 1)),
        )
        return np.array([each.header.Rows, each.header.Columns, *plane])

    for each in slices:
        if not np.allclose(frame(each), frame(slices[0]), rtol=0, atol=1e-3):
            raise InputError(
                f"{each.path} differs from {slices[0].path.name} in size or orientation, as a "
                "scout view does. Move whichever is no slice of the volume out of the folder."
            )


def _place(source: Path, slices: list[_Slice]) -> tuple[list[_Slice], Geometry, list[str]]:
    """In order along their normal, whatever the files are called."""
    first, header = slices[0], slices[0].header
    down, across = first.get("PixelSpacing", (1.0, 1.0))
    thickness = abs(float(first.get("SliceThickness", 1))) or 1.0
    known = {
        "units": ("" if first.get("PixelSpacing") is None else "mm",) * 3,
        "value_unit": "HU" if header.get("Modality") == "CT" else str(header.get("Units", "")),
        "colour": header.get("SamplesPerPixel") == 3,
    }
    plane, corners = (
        first.get("ImageOrientationPatient"),
        [s.get("ImagePositionPatient") for s in slices],
    )
    if plane is None or any(corner is None for corner in corners):
        ordered = sorted(slices, key=lambda each: int(each.header.get("InstanceNumber") or 0))
        geometry = Geometry.plain("dicom", 3, spacing=(thickness, down, across), **known)
        return ordered, geometry, ["The slices have no positions, so they follow their numbers."]
    normal = np.cross(plane[:3], plane[3:])
    order = np.argsort(np.array(corners) @ normal, kind="stable")
    slices, positions = [slices[k] for k in order], np.array(corners)[order]
    step = _even_step(source, slices, positions) if len(slices) > 1 else thickness * normal
    affine = np.eye(4)  # a tilted gantry makes it a shear
    affine[:3] = np.stack([plane[:3] * across, plane[3:] * down, step, positions[0]], 1)
    spacing = (np.linalg.norm(step), down, across)
    known |= {"spacing": spacing, "affine": (_LPS_TO_RAS @ affine).tolist()}
    return slices, Geometry.plain("dicom", 3, **known), []


def _even_step(source: Path, slices: list[_Slice], positions: np.ndarray) -> np.ndarray:
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps.min() < 1e-4:
        a, b = (slices[gaps.argmin() + k].path.name for k in (0, 1))
        raise InputError(
            f"In {source}, {a} and {b} lie at the same position. Remove the copies; or if they "
            "are times or echoes, convert the series to NIfTI, as with dcm2niix."
        )
    usual = np.quantile(gaps, 0.5, method="lower")
    if (odd := np.flatnonzero(abs(gaps - usual) > max(_UNEVEN * usual, 0.011))).size:
        a, b = (slices[odd[0] + k].path.name for k in (0, 1))
        raise InputError(
            f"The slices of {source} have uneven gaps: {gaps[odd[0]]:.4g} mm between {a} and {b}, "
            f"and {usual:.4g} mm elsewhere. Restore the missing ones, or keep an even run of them."
        )
    return (positions[-1] - positions[0]) / len(gaps)


def _values(source: Path, slices: list[_Slice], pydicom: Any) -> np.ndarray:
    """int16 if that holds them all, as it does Hounsfield units; otherwise float32."""
    header = slices[0].header
    shape = (len(slices), header.Rows, header.Columns, header.get("SamplesPerPixel") or 1)
    limits.check(source, np.prod(shape, dtype=float), limits.VALUES, "values", "Take fewer slices.")
    array: np.ndarray = np.empty(shape, np.uint8 if shape[3] == 3 else np.int16)
    path, frames = None, array[:0]
    for index, each in enumerate(slices):
        if each.path != path:
            path, frames = each.path, _pixels(each.path, pydicom).reshape(-1, *shape[1:])
        values = frames[each.frame] * each.get("RescaleSlope", 1.0) + each.get(
            "RescaleIntercept", 0
        )
        if array.dtype.kind != "f" and not np.array_equal(values.astype(array.dtype), values):
            array = array.astype(np.float32)
        array[index] = values
    return array if shape[3] > 1 else array[..., 0]


def _pixels(path: Path, pydicom: Any) -> np.ndarray:
    with decoding(path, "DICOM"):
        dataset = pydicom.dcmread(path)
        syntax = dataset.file_meta.TransferSyntaxUID
        if syntax.is_compressed and not pydicom.pixels.get_decoder(syntax).is_available:
            raise InputError(
                f"{path} is compressed as {syntax.name}, which needs a decoder: "
                "pip install python-gdcm."
            )
        return dataset.pixel_array
