"""TIFF pages as pictures."""

import logging
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC

from inr_cli.errors import InputError
from inr_cli.formats import exif, limits
from inr_cli.formats.files import DEFLATE_RATIO, require_stored
from inr_cli.formats.grid import Format, Geometry
from inr_cli.formats.picture import Picture, from_floats, to_floats, upright
from inr_cli.formats.tiff import geo, imagej, ome

COLOURED = (PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR)
_JPEG_COMPRESSIONS = (6, 7)  # these are decoded to RGB
_ORIENTATION, _PROFILE = 274, 34675  # tags
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "µm"}
_RATIOS = {  # the most bytes that one stored byte can stand for
    COMPRESSION.NONE: 1,
    COMPRESSION.PACKBITS: 64,
    COMPRESSION.ADOBE_DEFLATE: DEFLATE_RATIO,
    COMPRESSION.DEFLATE: DEFLATE_RATIO,
    COMPRESSION.LZW: 4096,
}

logging.getLogger("tifffile").addHandler(logging.NullHandler())


def _full_pages(file: tifffile.TiffFile) -> list[int]:
    """Overviews and masks belong to the page before them."""
    if len(file.pages) == 1 or (
        not (second := file.pages[1].aspage()).is_reduced and not second.is_mask
    ):
        return list(range(len(file.pages)))
    every = (page.aspage() for page in file.pages)
    return [k for k, page in enumerate(every) if k == 0 or not (page.is_reduced or page.is_mask)]


def _count(file: tifffile.TiffFile) -> int:
    """The number of pages, or of the planes that a lone page stands for.

    ImageJ describes only the first plane of a large stack; the others follow its pixels.
    """
    if not file.pages:
        raise ValueError("it has no pages")
    page: Any = file.pages[0]
    if len(file.pages) > 1:
        return len(_full_pages(file))
    if page.imagedepth > 1 or not page.is_final:
        return int(page.imagedepth)
    room = (file.filehandle.size - page.dataoffsets[0]) // max(1, page.nbytes)
    if room < (file.imagej_metadata or {}).get("images", 1):
        raise ValueError(f"it has only {room} of its planes")
    return int(file.series[0].size // page.size) if room > 1 else 1


def planes(path: Path) -> int:
    with tifffile.TiffFile(path) as file:
        return _count(file)


def checked_page(file: tifffile.TiffFile, path: Path, number: int) -> Any:
    if number >= _count(file):
        raise InputError(f"{path} has {_count(file)} page(s), from 0. Lower --page.")
    page: Any = file.pages[_full_pages(file)[number if len(file.pages) > 1 else 0]].aspage()
    limits.check(path, page.imagewidth * page.imagelength, limits.PIXELS, "pixels", "Crop it.")
    limits.check(path, page.size, limits.VALUES, "values", "Crop it.")
    require_whole(page)
    return page


def require_whole(page: Any) -> None:
    """tifffile gives zeros for strips that are absent. Only GDAL leaves tiles out on purpose."""
    key, offsets, counts = page.keyframe, page.dataoffsets, page.databytecounts
    ends = map(sum, zip(offsets, counts, strict=False))
    if max(ends, default=0) > page.parent.filehandle.size or (
        len(offsets) < math.prod(key.chunked) and not key.is_contiguous
    ):
        raise ValueError("its pixels end early")
    if key.compression in _RATIOS and all(counts) and not key.is_subsampled:
        bits = key.size * np.mean(key.bitspersample)
        require_stored(bits // 8, page.parent.filehandle.size, _RATIOS[key.compression])


def shape(path: Path, number: int) -> tuple[int, int, int]:
    with tifffile.TiffFile(path) as file:
        page = checked_page(file, path, number)
        expanded = page.photometric == PHOTOMETRIC.PALETTE and not geo.is_map(page)
        coloured = expanded or page.photometric == PHOTOMETRIC.SEPARATED
        return page.imagelength, page.imagewidth, 3 if coloured else page.samplesperpixel


def _stored(file: tifffile.TiffFile, page: Any, plane: int) -> np.ndarray:
    """[separate samples, H, W, interleaved samples]; one of the first and last has length 1."""
    if plane == 0 or page.imagedepth > 1:
        return page.asarray(squeeze=False)[:, plane]
    file.filehandle.seek(page.dataoffsets[0] + plane * page.nbytes)
    samples = file.filehandle.read_array(file.byteorder + page.dtype.char, page.size)
    return samples.reshape(page.shaped)[:, 0]


def read(path: Path, number: int, levels: bool = False) -> Picture:
    """With `levels`, and in a map, grey samples keep their values however they are shown."""
    with tifffile.TiffFile(path) as file:
        page = checked_page(file, path, number)
        stored = _stored(file, page, number if len(file.pages) == 1 else 0)
        samples = np.moveaxis(stored, 0, -1).reshape(*stored.shape[1:3], -1)
        notes, icc = geo.sidecars(path), page.tags.valueof(_PROFILE)
        known = describe(file, page, notes) | display(file, page, levels)
        pixels, missing = real_values(file, page, samples, path, levels, notes)
        if page.colormap is not None and geo.is_map(page) and not levels:
            notes.append(
                "The classes of its colour table were read as numbers. 'inrfit volume' takes "
                "them for labels."
            )
        if missing.any():
            missing = upright(missing, _orientation(page, known))
        pixels = oriented(pixels, page, known)
        if page.photometric == PHOTOMETRIC.SEPARATED:
            notes.append("CMYK was converted to RGB, without a profile.")
            icc = None
        if _count(file) > 1:
            notes.append(f"Read page {number} of {_count(file)}; --page picks another.")
        found = geometry("picture", ["y", "x"], known)
        tags = None if found.header else _exif(path)
        return Picture(pixels, notes, icc, missing if missing.any() else None, found, tags)


def _exif(path: Path) -> bytes | None:
    with suppress(Exception), path.open("rb") as file:  # broken metadata does not spoil the pixels
        tags = Image.Exif()
        tags.load_from_fp(file)
        if str(tags.get(270, "")).startswith(("{", "ImageJ", "<?xml")):  # it describes the layout
            del tags[270]
        return exif.lasting(tags)
    return None


def is_measured(file: tifffile.TiffFile) -> bool:
    """Whether its samples are measurements, whatever colours they are shown in."""
    return bool(file.is_imagej or file.is_ome or "axes" in (file.shaped_metadata or [{}])[0])


def holds_array(path: Path) -> bool:
    """Whether it was saved as numbers, not painted. tifffile tags True as black."""
    with tifffile.TiffFile(path) as file:
        return is_measured(file) or file.is_shaped or "tifffile" in file.pages.first.software


def display(file: tifffile.TiffFile, page: Any, levels: bool) -> dict[str, bool]:
    """Of a Geometry: how to show what `real_values` gives."""
    mapped, kind = geo.is_map(page), page.photometric
    lookup = kind == PHOTOMETRIC.PALETTE and (mapped or (levels and is_measured(file)))
    return {
        "colour": kind in COLOURED and not lookup,
        "inverted": kind == PHOTOMETRIC.MINISWHITE and (levels or mapped),
    }


def describe(file: tifffile.TiffFile, page: Any, notes: list[str]) -> dict[str, Any]:
    """The fields of a Geometry that are known, with the spacing and its unit by axis as `steps`."""
    placed = geo.describe(page, notes)
    said = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
    unit = _RESOLUTION_UNITS.get(page.resolutionunit) if "XResolution" in page.tags else None
    if "affine" in placed:
        return placed
    if file.ome_metadata:
        return ome.describe(file.ome_metadata, notes)
    if said and ("unit" in said or not unit):
        return imagej.describe(said, page, notes) | placed
    if unit and min(page.resolution) > 0:
        across, down = page.resolution
        placed["steps"] = {"y": (1 / down, unit), "x": (1 / across, unit)}
    return placed


def geometry(format: Format, axes: list[str], known: dict[str, Any]) -> Geometry:
    known = dict(known)
    steps, origin = known.pop("steps", {}), known.pop("origin", {})
    spacing, units = zip(*(steps.get(name, (1.0, "")) for name in axes), strict=True)
    origin = {name: place for name, place in origin.items() if name in axes}
    return Geometry(
        format=format, axes=tuple(axes), spacing=spacing, units=units, origin=origin, **known
    )


def _orientation(page: Any, known: dict[str, Any]) -> int:
    """A map's transform applies to the pixels as they are stored."""
    return 1 if "affine" in known else int(page.tags.valueof(_ORIENTATION, 1))


def oriented(values: np.ndarray, page: Any, known: dict[str, Any]) -> np.ndarray:
    """[..., H, W, C] upright. The steps in `known` turn with it."""
    orientation, steps = _orientation(page, known), known.get("steps", {})
    if orientation > 4 and {"x", "y"} <= steps.keys():
        steps["x"], steps["y"] = steps["y"], steps["x"]
    return upright(values, orientation)


def real_values(
    file: Any, page: Any, samples: np.ndarray, path: Path, levels: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Of stored [..., H, W, samples], and which are missing. `levels` is as for `read`."""
    samples = samples.view(np.uint8) if samples.dtype == bool else samples
    missing = geo.missing(samples, page, file, path, notes)
    values = imagej.in_real_units(samples, file.imagej_metadata or {}, path)
    values = geo.in_real_units(values, page, notes)
    if values is samples and not (levels and is_measured(file)):
        values = _interpret(samples, page, path, levels or geo.is_map(page))
    if missing.any() and missing.shape != values.shape:
        missing = np.broadcast_to(missing.any(-1, keepdims=True), values.shape)
    return values, missing


def _interpret(samples: np.ndarray, page: Any, path: Path, levels: bool) -> np.ndarray:
    kind = page.photometric
    if kind == PHOTOMETRIC.PALETTE and geo.is_map(page):
        return samples
    if kind == PHOTOMETRIC.PALETTE:
        colours = page.colormap.T
        # The map has 16 bits, but nearly every writer fills it from 8: as v, 256·v or 257·v.
        if colours.max() < 256:
            colours = colours.astype(np.uint8)
        elif not (colours % 256).any() or not (colours % 257).any():
            colours = (colours >> 8).astype(np.uint8)
        return colours[samples[..., 0].astype(np.intp)]
    if page.bitspersample in (1, 2, 4) and not levels:
        samples = samples.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    if kind == PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u" and not levels:
        return min(np.iinfo(samples.dtype).max, 2 ** max(8, page.bitspersample) - 1) - samples
    if kind == PHOTOMETRIC.SEPARATED and samples.shape[-1] >= 4:
        light = 1 - to_floats(samples[..., :4])
        rgb = from_floats(light[..., :3] * light[..., 3:], samples.dtype)
        return np.concatenate([rgb, samples[..., 4:5]], -1)
    plain = kind in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
    if not plain and not (kind == PHOTOMETRIC.YCBCR and page.compression in _JPEG_COMPRESSIONS):
        name = getattr(kind, "name", kind)
        raise InputError(f"{path} is in the colour space {name}. Convert it to RGB or grey.")
    if tuple(page.extrasamples) == (tifffile.EXTRASAMPLE.ASSOCALPHA,):  # premultiplied
        values = to_floats(samples)
        values[..., :-1] /= np.where(values[..., -1:] > 0, values[..., -1:], 1)
        return from_floats(values, samples.dtype)
    return samples


def read_stack(path: Path) -> np.ndarray:
    """The readings of one page, or of all pages as (pages, H, W)."""
    with tifffile.TiffFile(path) as file:
        page = checked_page(file, path, 0)
        values = _count(file) * page.imagelength * page.imagewidth
        limits.check(path, values, limits.VALUES, "values", "Save one slice.")
        if page.samplesperpixel > 1:
            raise InputError(f"{path} is in colour. Save the measurements as one grey channel.")
        if _count(file) == 1:
            stack = page.asarray()
        else:
            require_whole(file.pages[-1])
            paged = len(file.pages) > 1
            stack = file.asarray(key=_full_pages(file)) if paged else file.series[0].asarray()
            stack = stack.reshape(-1, page.imagelength, page.imagewidth)
        if stack.size < (file.imagej_metadata or {}).get("images", 0) * page.size:
            raise ValueError("some of its planes are missing")
        return imagej.in_real_units(stack, file.imagej_metadata or {}, path)
