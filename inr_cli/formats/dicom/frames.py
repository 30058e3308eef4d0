"""The frames of one DICOM series, from its files' headers."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels.utils import get_expected_length

from inr_cli.errors import InputError
from inr_cli.formats import limits
from inr_cli.formats.files import DEFLATE_RATIO, decoding, require_stored

_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_RATIOS = {uid.RLELossless: 64, uid.DeflatedExplicitVRLittleEndian: DEFLATE_RATIO}
_LEAST_FRAME = 16  # bytes of a compressed one
# Where an enhanced file, which holds many frames, keeps what others have at the top level.
_GROUPS = (
    "PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
)  # fmt: skip


class Frame(NamedTuple):
    path: Path
    header: Any
    number: int  # in its file, from 0

    def get(self, name: str) -> Any:
        """This frame's own value, or else its file's. An empty one is None."""
        own = self.header.get("PerFrameFunctionalGroupsSequence", [])[self.number : self.number + 1]
        groups = [*own, *self.header.get("SharedFunctionalGroupsSequence", [])]
        places = [item for group in groups for key in _GROUPS for item in group.get(key, [])]
        found = (place.get(name) for place in (*places, *groups, self.header))
        return next((x for x in found if x is not None and x != "" and x != []), None)

    def numbers(self, name: str, default: Any = None) -> Any:
        return default if (found := self.get(name)) is None else np.array(found, float)


def frame_count(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def read_file(path: Path, lazily: bool = False) -> Any:
    """Old files lack the preamble, and may not name their encoding."""
    dataset = pydicom.dcmread(path, defer_size="64 KB" if lazily else None, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset


def read_series(source: Path, files: list[Path]) -> list[Frame]:
    """Reports, plans and directories are passed over."""
    frames = []
    for path in files:
        with decoding(path, "DICOM"):
            header = read_file(path, lazily=True)
            if any(name in header for name in _PIXELS):
                _check_size(path, header)
                frames += [Frame(path, header, k) for k in range(frame_count(header))]
            elif _should_have_pixels(header):
                raise InputError(
                    f"{path} has no pixels: it is cut off, or they were taken out. "
                    "Copy or export it again."
                )
    if not frames:
        raise InputError(f"{source} holds no DICOM picture. Give the folder of one series.")
    _require_one_series(source, frames)
    first = frames[0].header
    count = len(frames) * first.Rows * first.Columns * (first.get("SamplesPerPixel") or 1)
    limits.check(source, count, limits.VALUES, "values", "Take fewer slices.")
    return frames


def _should_have_pixels(header: Any) -> bool:
    """A file that ends in its first elements does not even say what it is."""
    kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
    return not (kind and len(header)) or "Image" in kind.name


def _check_size(path: Path, header: Any) -> None:
    for name in (
        "Rows",
        "Columns",
        "BitsAllocated",
        "SamplesPerPixel",
        "PhotometricInterpretation",
    ):
        if not header.get(name):
            raise ValueError(f"it has pixels, but no {name}")
    if not str(header.get("NumberOfFrames") or 1).isdigit():
        raise ValueError(f"its NumberOfFrames is {header.NumberOfFrames!r}")
    syntax, size = header.file_meta.TransferSyntaxUID, path.stat().st_size
    if syntax in _RATIOS or not syntax.is_compressed:
        require_stored(get_expected_length(header), size, _RATIOS.get(syntax, 1))
    else:
        require_stored(_LEAST_FRAME * frame_count(header), size)
    limits.check(path, frame_count(header), limits.BATCH_RUNS, "frames", "Export a part of it.")
    if "MOSAIC" in (header.get("ImageType") or ()):
        raise InputError(
            f"{path} is a Siemens mosaic, with many slices side by side in one picture. "
            "Convert the series to NIfTI, as with dcm2niix."
        )


def _require_one_series(source: Path, frames: list[Frame]) -> None:
    series = Counter(each.header.get("SeriesInstanceUID") for each in frames)
    if len(series) > 1:
        first = {each.header.get("SeriesInstanceUID"): each.path.name for each in frames[::-1]}
        listed = ", ".join(f"{n} slice(s) from {first[uid]}" for uid, n in series.most_common(4))
        raise InputError(
            f"{source} holds {len(series)} DICOM series: {listed}. Give each its own folder."
        )

    def plane(each: Frame) -> np.ndarray:
        size = [each.header.Rows, each.header.Columns, each.header.SamplesPerPixel]
        directions = each.numbers("ImageOrientationPatient", np.zeros(6))
        return np.array([*size, *directions, *each.numbers("PixelSpacing", (1, 1))])

    usual = plane(frames[0])
    for each in frames:
        if not np.allclose(plane(each), usual, rtol=0, atol=1e-3):
            raise InputError(
                f"{each.path} differs from {frames[0].path.name} in size or orientation, as a "
                "scout view does. Move whichever is no slice of the volume out of the folder."
            )
