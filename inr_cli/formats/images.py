"""Reading and writing pictures. The reader is chosen by a file's content, never by its name."""

import io
import logging
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, UnidentifiedImageError

from inr_cli.errors import InputError
from inr_cli.formats import arrays, limits, tiff
from inr_cli.formats.files import decoding, first_bytes, write_bytes
from inr_cli.formats.picture import Picture, from_floats, to_floats, upright

_PILLOW_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "AVIF", "PPM", "JPEG2000", "TGA", "HEIF")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_ORIENTATION = 274
_PNG_MAGIC = b"\x89PNG"

# libpng warns of harmless things, such as every interlaced file.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """The file with only its header read."""
    start = first_bytes(path)
    if start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS:
        _enable_heif(path)
    Image.init()
    guard, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None  # ours is checked below
    try:
        image = Image.open(path, formats=[name for name in _PILLOW_FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        if start.startswith((_PNG_MAGIC, b"\xff\xd8\xff")):
            raise ValueError("its header is not valid") from None
        raise InputError(
            f"{path} is not a picture in a supported format. Convert it to PNG or TIFF, "
            "for example with 'magick INPUT out.png'; for sound, use 'inrfit audio'."
        ) from None
    finally:
        Image.MAX_IMAGE_PIXELS = guard
    with image, warnings.catch_warnings(action="ignore"):
        limits.check(path, image.width * image.height, limits.PIXELS, "pixels", "Crop it.")
        yield image


def _enable_heif(path: Path) -> None:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        raise InputError(
            f"{path} is HEIC, which needs the 'media' extra: pip install pillow-heif. "
            "Or export it as JPEG or PNG."
        ) from None
    register_heif_opener()


def image_shape(path: Path, page: int = 0) -> tuple[int, ...]:
    """(H, W, C) as stored, from the header alone."""
    start = first_bytes(path)
    with decoding(path, "a picture"):
        if start.startswith(tiff.MAGICS):
            return tiff.shape(path, page)
        if start.startswith(arrays.NPY_MAGIC):
            return (*arrays.npy_shape(path), 1, 1, 1)[:3]
        with _opened(path) as image:
            return image.height, image.width, Image.getmodebands(_plain_mode(image))


def read_image(path: Path, page: int = 0) -> Picture:
    start = first_bytes(path)
    with decoding(path, "a picture"):
        if start.startswith(tiff.MAGICS):
            picture = tiff.read(path, page)
        elif start.startswith(arrays.NPY_MAGIC):
            picture = _read_array(path)
        else:
            picture = _read_with_pillow(path, page)
    pixels = picture.pixels
    if pixels.dtype.kind == "c" or pixels.size == 0:
        raise InputError(f"{path} holds no real-valued pixels. Save integers or floats.")
    arrays.require_finite(pixels, path)
    pixels = pixels.astype(np.uint8) * np.uint8(255) if pixels.dtype == bool else pixels
    picture.pixels = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))
    return picture


def _read_array(path: Path) -> Picture:
    array = arrays.read_npy(path)
    if array.ndim not in (2, 3) or np.atleast_3d(array).shape[2] > max(4, array.shape[0]):
        raise InputError(f"{path} has shape {array.shape}. Save a picture as (H, W) or (H, W, C).")
    return Picture(np.atleast_3d(array))


def _plain_mode(image: Image.Image) -> str:
    if image.mode.startswith(("I", "F")):
        return image.mode
    grey = image.mode in ("1", "L", "LA")
    return ("L" if grey else "RGB") + ("A" if image.has_transparency_data else "")


def _read_with_pillow(path: Path, page: int) -> Picture:
    with _opened(path) as image:
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        if page >= frames:
            raise InputError(f"{path} has {frames} frame(s), from 0. Lower --page.")
        image.seek(page)
        picture = Picture(np.atleast_3d(_decode(image, path)), icc=image.info.get("icc_profile"))
        picture.pixels = upright(picture.pixels, _orientation(image))
        if frames > 1:
            picture.notes.append(f"Read frame {page} of {frames}; --page picks another.")
        if image.mode == "CMYK":
            picture.notes.append("CMYK was converted to RGB, without a profile.")
            picture.icc = None
        if image.info.get("bit_depth", 8) > 8 * picture.pixels.itemsize:
            picture.notes.append(f"Its {image.info['bit_depth']} bits were read as 8.")
        return picture


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(_ORIENTATION, 1))
    except (SyntaxError, TypeError, ValueError):  # broken metadata does not spoil the pixels
        return 1


def _decode(image: Any, path: Path) -> np.ndarray:
    # Pillow would cut 16-bit colour to 8 bits, and misreads some PNG transparency.
    if image.format == "PNG" and image.tell() == 0:
        return imagecodecs.png_decode(path.read_bytes())
    if image.format == "JPEG2000":
        return imagecodecs.jpeg2k_decode(path.read_bytes())
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0][0] != "raw":
        maximum = image.tile[0][3][-1]
        if int(maximum) > 255:
            raise InputError(f"{path} is a 16-bit colour PPM. Convert it to PNG or TIFF.")
    pixels = np.asarray(image.convert(_plain_mode(image)))
    return pixels.astype(np.uint16) if image.format == "PPM" and image.mode == "I" else pixels


def fits_png(pixels: np.ndarray) -> bool:
    return pixels.dtype in (np.uint8, np.uint16) and pixels.shape[2] <= 4


def write_image(path: Path, pixels: np.ndarray, icc: bytes | None = None) -> None:
    """Write (H, W) or (H, W, C) pixels in their own type. The suffix picks the format."""
    pixels, suffix = np.ascontiguousarray(np.atleast_3d(pixels)), path.suffix.lower()
    squeezed = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    if suffix in (".tif", ".tiff"):
        write_bytes(path, _encode_tiff(squeezed, pixels.shape[2], icc))
    elif suffix == ".png" and fits_png(pixels):
        write_bytes(path, _with_profile(bytes(imagecodecs.png_encode(squeezed, level=3)), icc))
    elif suffix in (".jpg", ".jpeg") and fits_png(pixels) and pixels.shape[2] in (1, 3):
        import imageio.v3 as imageio

        bytes8 = from_floats(to_floats(squeezed), np.dtype(np.uint8))
        write_bytes(
            path, imageio.imwrite("<bytes>", bytes8, extension=".jpg", quality=95, icc_profile=icc)
        )
    else:
        raise InputError(
            f"Cannot write {pixels.shape[2]} channel(s) of {pixels.dtype} as '{suffix}'. "
            f"Name the file {'.png, ' if fits_png(pixels) else ''}.tif or .npy."
        )


def _encode_tiff(pixels: np.ndarray, channels: int, icc: bytes | None) -> memoryview:
    buffer = io.BytesIO()
    tifffile.imwrite(
        buffer,
        pixels,
        photometric="rgb" if channels in (3, 4) else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=["unassalpha"] if channels in (2, 4) else None,
        iccprofile=icc,
    )
    return buffer.getbuffer()


def _with_profile(png: bytes, icc: bytes | None) -> bytes:
    """Insert an iCCP chunk after the 33 bytes of signature and header."""
    if not icc:
        return png
    chunk = b"iCCP" + b"ICC profile\0\0" + zlib.compress(icc)
    return (
        png[:33] + (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + png[33:]
    )
