"""The order of a DICOM series' frames, and where they lie in the patient."""

from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats.dicom.frames import Frame, frame_count
from inr_cli.formats.grid import Geometry

_UNEVEN = 0.02  # of the gap between slices
_ROUNDING = 0.011  # mm; positions are stored with few decimals
_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
_CENTIMETRES = 3  # an ultrasound region's code for them


def arranged(source: Path, frames: list[Frame]) -> tuple[list[Frame], Geometry, list[str]]:
    """In order along their normal, whatever the files are called."""
    first, notes = frames[0], list[str]()
    down, across, unit = _pixel_spacing(first, notes)
    plane = first.numbers("ImageOrientationPatient", _of_detector(first, "ImageOrientationPatient"))
    normal = None if plane is None else np.cross(plane[:3], plane[3:])
    corners = [] if normal is None or not normal.any() else [_corner(x, normal) for x in frames]
    if normal is None or not corners or any(corner is None for corner in corners):
        frames = sorted(frames, key=lambda each: int(each.header.get("InstanceNumber") or 0))
        name, step, step_unit = _unplaced_axis(frames, notes)
        known = {"axes": (name, "y", "x"), "units": (step_unit, unit, unit)}
        return frames, Geometry.plain("dicom", 3, spacing=(step, down, across), **known), notes
    order = np.argsort(np.array(corners) @ normal, kind="stable")
    frames, positions = [frames[k] for k in order], np.array(corners)[order]
    gap, gap_unit = _slice_gap(first) if len(frames) == 1 else (1.0, "mm")
    stride = _even_step(source, frames, positions) if len(frames) > 1 else gap * normal
    affine = np.eye(4)  # a tilted gantry makes it a shear
    affine[:3] = np.stack([plane[:3] * across, plane[3:] * down, stride, positions[0]], 1)
    found = {"spacing": (np.linalg.norm(stride), down, across), "units": (gap_unit, unit, unit)}
    if first.get("AnatomicalOrientationType") == "QUADRUPED":
        notes.append("Its axes are a quadruped's, which NIfTI lacks, so its place is not kept.")
    elif unit:
        found["affine"] = (_LPS_TO_RAS @ affine).tolist()
    return frames, Geometry.plain("dicom", 3, **found), notes


def _pixel_spacing(frame: Frame, notes: list[str]) -> tuple[float, float, str]:
    """Between rows and between columns, and their unit."""
    for name in ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing"):
        if (steps := frame.numbers(name, np.zeros(2))).shape == (2,) and steps.min() > 0:
            if name != "PixelSpacing":
                notes.append(f"The spacing is the {name}: on the detector, not in the patient.")
            return steps[0], steps[1], "mm"
    regions = {
        (10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX))
        for region in frame.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection")
        == region.get("PhysicalUnitsYDirection")
        == _CENTIMETRES
    }
    if len(regions) == 1 and min(*regions):
        return *regions.pop(), "mm"
    tall, wide = frame.numbers("PixelAspectRatio", (1, 1))
    return (tall / wide if tall and wide else 1.0), 1.0, ""


def _of_detector(frame: Frame, name: str) -> Any:
    """Nuclear medicine keeps the place of a reconstructed volume with its detector."""
    detectors = frame.header.get("DetectorInformationSequence") or []
    found = detectors[0].get(name) if len(detectors) == 1 else None
    return np.array(found, float) if found else None


def _corner(frame: Frame, normal: np.ndarray) -> np.ndarray | None:
    """The centre of the frame's first pixel."""
    corner = frame.numbers("ImagePositionPatient", _of_detector(frame, "ImagePositionPatient"))
    header = frame.header
    if corner is None or frame_count(header) == 1 or "PerFrameFunctionalGroupsSequence" in header:
        return corner
    if (offsets := frame.numbers("GridFrameOffsetVector")) is not None:  # a dose grid
        return corner + (offsets[frame.number] - offsets[0]) * normal
    kinds = set(header.get("ImageType") or ())
    projected = kinds & {"TOMO", "GATED TOMO", "DYNAMIC", "GATED", "STATIC", "WHOLE BODY"}
    if header.get("Modality") == "NM" and header.get("SpacingBetweenSlices") and not projected:
        slices = frame.numbers("SliceVector", np.arange(frame_count(header)) + 1)
        return corner + (slices[frame.number] - 1) * float(header.SpacingBetweenSlices) * normal
    return None


def _slice_gap(frame: Frame) -> tuple[float, str]:
    gap = abs(frame.numbers("SpacingBetweenSlices", 0)) or abs(frame.numbers("SliceThickness", 0))
    return (float(gap), "mm") if gap else (1.0, "")


def _unplaced_axis(frames: list[Frame], notes: list[str]) -> tuple[str, float, str]:
    """The name, the step and the unit of frames that have no positions. A cine's is time."""
    steps = np.atleast_1d(frames[0].numbers("FrameTimeVector", 0))[1:]  # the first is 0
    steps = steps if steps.size else np.atleast_1d(frames[0].numbers("FrameTime", 0))
    if frame_count(frames[0].header) > 1 and steps.mean() > 0:
        if np.ptp(steps) > 0.25 * steps.mean():
            notes.append("Its frame rate varies. The frames were spaced at the mean.")
        return "t", steps.mean() / 1000, "s"
    if len(frames) > 1:
        notes.append("The slices have no positions, so they follow their numbers.")
        _require_no_gap(frames)
    return "z", *_slice_gap(frames[0])


def _require_no_gap(frames: list[Frame]) -> None:
    steps = np.diff([int(each.header.get("InstanceNumber") or 0) for each in frames])
    if steps.min() > 0 and steps.max() > 1.5 * steps.min():
        a, b = (frames[steps.argmax() + k].path for k in (0, 1))
        raise InputError(
            f"By their InstanceNumber, a slice is missing between {a} and {b.name}. Restore it."
        )


def _even_step(source: Path, frames: list[Frame], positions: np.ndarray) -> np.ndarray:
    steps = np.diff(positions, axis=0)
    gaps = np.linalg.norm(steps, axis=1)
    if gaps.min() < 1e-4:
        a, b = (frames[gaps.argmin() + k].path.name for k in (0, 1))
        pair, copies = (
            (f"two frames of {a}", "If") if a == b else (f"{a} and {b}", "Remove the copies; or if")
        )
        raise InputError(
            f"In {source}, {pair} lie at the same position. {copies} they are times, echoes or "
            "segments, convert the series to NIfTI, as with dcm2niix."
        )
    usual = np.argsort(gaps)[(len(gaps) - 1) // 2]
    errors = np.linalg.norm(steps - steps[usual], axis=1)
    if (odd := np.flatnonzero(errors > max(_UNEVEN * gaps[usual], 2 * _ROUNDING))).size:
        a, b = (frames[odd[0] + k].path.name for k in (0, 1))
        raise InputError(
            f"The slices of {source} have uneven gaps: {gaps[odd[0]]:.4g} mm between {a} and {b}, "
            f"and {gaps[usual]:.4g} mm elsewhere. Restore the missing ones, or keep an even run "
            "of them."
        )
    return (positions[-1] - positions[0]) / len(gaps)
