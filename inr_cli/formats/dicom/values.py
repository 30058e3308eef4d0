"""What a DICOM frame's stored values mean."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import pixels, uid

from inr_cli.errors import InputError
from inr_cli.formats.dicom.frames import Frame, frame_count, read_file
from inr_cli.formats.files import decoding
from inr_cli.formats.grid import scaled

_PADDINGS = ("Pixel", "FloatPixel", "DoubleFloatPixel")


def read(frames: list[Frame], notes: list[str]) -> np.ndarray:
    """Grey values are int16 if that holds them all, as it does Hounsfield units; else floats."""
    path, stored, array, paddings = None, np.empty(0), np.empty(0), []
    for index, frame in enumerate(frames):
        if frame.path != path:
            path, stored = frame.path, _decode(frame.path)
        paddings.append(_padding(stored[frame.number], frame))
        values = _real(stored[frame.number], frame)
        if index == 0:
            array = np.empty(
                (len(frames), *values.shape), values.dtype if values.ndim == 3 else "i2"
            )
        with np.errstate(invalid="ignore"):
            if array.dtype.kind != "f" and not np.array_equal(values.astype(array.dtype), values):
                array = array.astype(np.promote_types(values.dtype, np.float32))
        array[index] = values
    if any(padding.any() for padding in paddings):
        _blank(array, np.stack([np.broadcast_to(x, array.shape[1:]) for x in paddings]), notes)
    if frames[0].get("RealWorldValueMappingSequence") and not _mapping(frames[0]):
        notes.append("Its RealWorldValueMapping was not applied.")
    return array


def _blank(array: np.ndarray, padding: np.ndarray, notes: list[str]) -> None:
    """Padding lies outside the field of view. It is background, and no gap to fill with tissue."""
    lowest = array.min(where=~padding, initial=array.max())
    array[padding] = lowest
    notes.append(
        f"{padding.sum():,} pixel(s) are padding, and were set to the lowest value, {lowest:g}."
    )


def describe(frame: Frame) -> dict[str, Any]:
    """The values' unit, and which end of them is white."""
    header, kind = frame.header, str(frame.get("RescaleType") or "")
    if mapping := _mapping(frame):
        codes = mapping.get("MeasurementUnitsCodeSequence") or [{}]
        unit = str(codes[0].get("CodeValue", ""))
    elif "DoseGridScaling" in header:
        unit = str(header.get("DoseUnits", "")).replace("GY", "Gy")
    elif header.get("Modality") == "CT" and header.SamplesPerPixel == 1:
        unit = kind or "HU"
    else:
        unit = str(header.get("Units") or kind)
    inverted = header.PhotometricInterpretation == "MONOCHROME1"
    return {"value_unit": "" if unit == "US" else unit, "inverted": inverted}  # US: unspecified


def _decode(path: Path) -> np.ndarray:
    """(frames, rows, columns), or with RGB as a last axis."""
    with decoding(path, "DICOM"):
        dataset = read_file(path)
        _require_decoder(path, dataset)
        try:
            stored = dataset.pixel_array
        except RuntimeError as error:  # every decoder has failed
            raise InputError(
                f"{path} is compressed as {dataset.file_meta.TransferSyntaxUID.name}, and no "
                "decoder here can read it. Try pip install 'pylibjpeg[all]', or export it again."
            ) from error
        shape = (dataset.Rows, dataset.Columns, 3)[: 2 + (dataset.SamplesPerPixel == 3)]
        stored = stored.reshape(-1, *shape)
        if len(stored) < frame_count(dataset):
            raise ValueError(f"it has {len(stored)} of its {frame_count(dataset)} frames")
        return stored.astype(stored.dtype.newbyteorder("="), copy=False)


def _require_decoder(path: Path, dataset: Any) -> None:
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        return
    try:
        plugins = set(pixels.get_decoder(syntax).available_plugins)
    except NotImplementedError:
        raise InputError(
            f"{path} is compressed as {syntax.name}, which cannot be decoded. "
            "Export it uncompressed."
        ) from None
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8:  # the others have only 8 bits
        plugins &= {"pylibjpeg"}
    if not plugins:
        raise InputError(
            f"{path} is compressed as {syntax.name}, which needs a decoder: "
            "pip install 'pylibjpeg[all]'."
        )


def _mapping(frame: Frame) -> Any:
    """The one straight line to real units, where no rescaling competes with it."""
    found = frame.get("RealWorldValueMappingSequence") or []
    rescaled = (frame.numbers("RescaleSlope", 1), frame.numbers("RescaleIntercept", 0)) != (1, 0)
    return (
        found[0] if len(found) == 1 and "RealWorldValueSlope" in found[0] and not rescaled else None
    )


def _real(stored: np.ndarray, frame: Frame) -> np.ndarray:
    header = frame.header
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return pixels.apply_color_lut(stored, header)
    if stored.ndim == 3:
        return stored
    if header.get("ModalityLUTSequence"):
        return pixels.apply_modality_lut(stored, header)
    if mapping := _mapping(frame):
        return scaled(stored, mapping.RealWorldValueSlope, mapping.RealWorldValueIntercept)
    slope = frame.numbers("DoseGridScaling", frame.numbers("RescaleSlope", 1.0))
    return scaled(stored, slope, frame.numbers("RescaleIntercept", 0.0))


def _padding(stored: np.ndarray, frame: Frame) -> np.ndarray:
    """A stored value, or a range of them. Writers mix up its sign, so it wraps as the pixels do."""
    for prefix in _PADDINGS if frame.header.PhotometricInterpretation.startswith("MONO") else ():
        if (value := frame.header.get(f"{prefix}PaddingValue")) is not None:
            limit = frame.header.get(f"{prefix}PaddingRangeLimit")
            ends = [value, value if limit is None else limit]
            ends = [int.from_bytes(x, "little") if isinstance(x, bytes) else x for x in ends]
            low, high = np.sort(np.array(ends).astype(stored.dtype))
            return (stored >= low) & (stored <= high)
    return np.zeros((), bool)
