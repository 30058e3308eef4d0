"""TIFF pages as pictures. tifffile decodes the samples; what they mean is applied here."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from inr_cli.errors import InputError
from inr_cli.formats import limits
from inr_cli.formats.picture import Picture, from_floats, to_floats, upright

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_COMPRESSIONS = (6, 7)  # these are decoded to RGB

logging.getLogger("tifffile").addHandler(logging.NullHandler())


def _page(file: tifffile.TiffFile, path: Path, number: int) -> Any:
    if number >= len(file.pages):
        if not file.pages:
            raise ValueError("it has no pages")
        raise InputError(f"{path} has {len(file.pages)} page(s), from 0. Lower --page.")
    page: Any = file.pages[number]
    limits.check(path, page.imagewidth * page.imagelength, limits.PIXELS, "pixels", "Crop it.")
    limits.check(path, page.size, limits.VALUES, "values", "Crop it.")
    return page


def shape(path: Path, number: int) -> tuple[int, int, int]:
    with tifffile.TiffFile(path) as file:
        page = _page(file, path, number)
        coloured = page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
        return page.imagelength, page.imagewidth, 3 if coloured else page.samplesperpixel


def read(path: Path, number: int) -> Picture:
    with tifffile.TiffFile(path) as file:
        page = _page(file, path, number)
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends, default=0) > file.filehandle.size:
            raise ValueError("its pixels end early")
        # [planes, depth, H, W, interleaved samples]; one of the first and last has length 1.
        stored = page.asarray(squeeze=False)[:, 0]
        samples = np.moveaxis(stored, 0, -1).reshape(*stored.shape[1:3], -1)
        picture = Picture(_interpret(samples, page, path), icc=page.tags.valueof(34675))
        picture.pixels = upright(picture.pixels, int(page.tags.valueof(274, 1)))
        if page.photometric == PHOTOMETRIC.SEPARATED:
            picture.notes, picture.icc = ["CMYK was converted to RGB, without a profile."], None
        if len(file.pages) > 1:
            picture.notes.append(f"Read page {number} of {len(file.pages)}; --page picks another.")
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
        limits.check(path, page.size * len(file.pages), limits.VALUES, "values", "Save one slice.")
        if page.samplesperpixel > 1:
            raise InputError(f"{path} is in colour. Save the measurements as one grey channel.")
        return file.asarray(key=slice(None)) if len(file.pages) > 1 else page.asarray()
