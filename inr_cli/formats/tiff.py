"""TIFF pages as pictures. tifffile decodes the samples; what they mean is applied here."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from inr_cli.errors import InputError
from inr_cli.formats import limits
from inr_cli.formats.files import atomic
from inr_cli.formats.picture import Picture, from_floats, to_floats, upright

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_COMPRESSIONS = (6, 7)  # these are decoded to RGB
_ORIENTATION, _PROFILE, _NO_DATA = 274, 34675, 42113  # tags

logging.getLogger("tifffile").addHandler(logging.NullHandler())


def _count(file: tifffile.TiffFile) -> int:
    """The number of pages, or of the planes that a lone page stands for.

    ImageJ describes only the first plane of a large stack; the others follow its pixels.
    """
    if not file.pages:
        raise ValueError("it has no pages")
    page: Any = file.pages[0]
    if len(file.pages) > 1:
        return len(file.pages)
    if page.imagedepth > 1 or not page.is_final:
        return int(page.imagedepth)
    room = (file.filehandle.size - page.dataoffsets[0]) // max(1, page.nbytes)
    if 1 < room < (file.imagej_metadata or {}).get("images", 1):
        raise ValueError(f"it has only {room} of its planes")
    return int(file.series[0].size // page.size) if room > 1 else 1


def planes(path: Path) -> int:
    with tifffile.TiffFile(path) as file:
        return _count(file)


def _page(file: tifffile.TiffFile, path: Path, number: int) -> Any:
    if number >= _count(file):
        raise InputError(f"{path} has {_count(file)} page(s), from 0. Lower --page.")
    page: Any = file.pages[min(number, len(file.pages) - 1)]
    limits.check(path, page.imagewidth * page.imagelength, limits.PIXELS, "pixels", "Crop it.")
    limits.check(path, page.size, limits.VALUES, "values", "Crop it.")
    return page


def shape(path: Path, number: int) -> tuple[int, int, int]:
    with tifffile.TiffFile(path) as file:
        page = _page(file, path, number)
        coloured = page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
        return page.imagelength, page.imagewidth, 3 if coloured else page.samplesperpixel


def _stored(file: tifffile.TiffFile, page: Any, plane: int) -> np.ndarray:
    """[separate samples, H, W, interleaved samples]; one of the first and last has length 1."""
    if plane == 0 or page.imagedepth > 1:
        return page.asarray(squeeze=False)[:, plane]
    file.filehandle.seek(page.dataoffsets[0] + plane * page.nbytes)
    samples = file.filehandle.read_array(file.byteorder + page.dtype.char, page.size)
    return samples.reshape(page.shaped)[:, 0]


def read(path: Path, number: int) -> Picture:
    with tifffile.TiffFile(path) as file:
        page = _page(file, path, number)
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends, default=0) > file.filehandle.size:
            raise ValueError("its pixels end early")
        stored = _stored(file, page, number if len(file.pages) == 1 else 0)
        samples = np.moveaxis(stored, 0, -1).reshape(*stored.shape[1:3], -1)
        picture = Picture(_interpret(samples, page, path), icc=page.tags.valueof(_PROFILE))
        picture.pixels = upright(picture.pixels, int(page.tags.valueof(_ORIENTATION, 1)))
        if page.photometric == PHOTOMETRIC.SEPARATED:
            picture.notes.append("CMYK was converted to RGB, without a profile.")
            picture.icc = None
        if _count(file) > 1:
            picture.notes.append(f"Read page {number} of {_count(file)}; --page picks another.")
        with suppress(ValueError):  # GDAL writes it as text
            picture.no_data = float(str(page.tags.valueof(_NO_DATA)).replace(",", "."))
        return picture


def _interpret(samples: np.ndarray, page: Any, path: Path) -> np.ndarray:
    kind = page.photometric
    if kind == PHOTOMETRIC.PALETTE:
        colours = page.colormap.T
        # The map has 16 bits, but nearly every writer fills it from 8: as v, 256·v or 257·v.
        if colours.max() < 256:
            colours = colours.astype(np.uint8)
        elif not (colours % 256).any() or not (colours % 257).any():
            colours = (colours >> 8).astype(np.uint8)
        return colours[samples[..., 0].astype(np.intp)]
    if page.bitspersample in (1, 2, 4):
        samples = samples.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    if kind == PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u":
        return min(np.iinfo(samples.dtype).max, 2 ** max(8, page.bitspersample) - 1) - samples
    if kind == PHOTOMETRIC.SEPARATED and samples.shape[2] >= 4:
        light = 1 - to_floats(samples[..., :4])
        rgb = from_floats(light[..., :3] * light[..., 3:], samples.dtype)
        return np.concatenate([rgb, samples[..., 4:5]], 2)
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
    """The raw samples of one page, or of all pages as (pages, H, W)."""
    with tifffile.TiffFile(path) as file:
        page = _page(file, path, 0)
        values = _count(file) * page.imagelength * page.imagewidth
        limits.check(path, values, limits.VALUES, "values", "Save one slice.")
        if page.samplesperpixel > 1:
            raise InputError(f"{path} is in colour. Save the measurements as one grey channel.")
        if _count(file) == 1:
            return page.asarray()
        stack = file.asarray(key=slice(None)) if len(file.pages) > 1 else file.series[0].asarray()
        return stack.reshape(-1, page.imagelength, page.imagewidth)


def write_stack(path: Path, pages: np.ndarray) -> None:
    """Grey pages (pages, H, W), in their own type."""
    with atomic(path) as temporary:
        tifffile.imwrite(temporary, pages, photometric="minisblack")
