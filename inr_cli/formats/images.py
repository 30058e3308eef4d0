"""Reading and writing pictures. The reader is chosen by a file's content, never by its name."""

import io
import logging
import re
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
_PNG_MAGIC, _JPEG_MAGIC = b"\x89PNG", b"\xff\xd8\xff"
_JPEG_SIDE = 65_500  # the most that libjpeg writes
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_ROW_OF_NUMBERS = re.compile(rb"\A[^\0]*\n *([-+.\deE]*\d[,;\t ]+)+[-+.\deE]*\d\r?\n")
_POINT_COLUMNS = 6  # x, y, z and a colour
# The least and most for a picture's peak. Its range must fit float32, or its square float64.
_MAGNITUDES = {32: (1e-37, 1e38), 64: (1e-140, 1e140)}
_HUGE_MARKER = 1e19  # 'no data' is written as 1e20, 9.97e36, -3.4e38 and the like
_RESOLUTION = 1e-6  # of a picture's range, at 120 dB

# libpng warns of harmless things, such as every interlaced file.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """The file with only its header read."""
    start = first_bytes(path)
    if start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS:
        _enable_heif(path)
    Image.init()
    deep = _deep_jpeg_as_8_bits(path) if start.startswith(_JPEG_MAGIC) else None
    guard = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = None  # ours is checked below
    try:
        formats = [name for name in _PILLOW_FORMATS if name in Image.OPEN]
        image = Image.open(deep or path, formats=formats)
        image.info["deep_jpeg"] = deep is not None
    except UnidentifiedImageError:
        if start.startswith((_PNG_MAGIC, _JPEG_MAGIC)):
            raise ValueError("its header is not valid") from None
        raise _not_a_picture(path) from None
    finally:
        Image.MAX_IMAGE_PIXELS = guard
    with image, warnings.catch_warnings(action="ignore"):
        limits.check(path, image.width * image.height, limits.PIXELS, "pixels", "Crop it.")
        yield image


def _deep_jpeg_as_8_bits(path: Path) -> io.BytesIO | None:
    """Pillow rejects a JPEG of 12 or 16 bits. It can still give the size and the metadata."""
    with path.open("rb") as file:
        file.seek(2)
        while len(segment := file.read(5)) == 5 and segment[0] == 0xFF:
            if segment[1] in _JPEG_FRAME_MARKERS:
                if not 8 < segment[4] <= 16:
                    return None
                data = bytearray(path.read_bytes())
                data[file.tell() - 1] = 8
                return io.BytesIO(data)
            file.seek(max(2, int.from_bytes(segment[2:4])) - 3, io.SEEK_CUR)
    return None


def _not_a_picture(path: Path) -> InputError:
    if path.suffix.lower() in (".csv", ".tsv") or _ROW_OF_NUMBERS.search(first_bytes(path, 4096)):
        return InputError(
            f"{path} looks like a table, not a picture. If it is a grid of values, save it as .npy "
            "or TIFF; scattered points must be put on a grid first. If each row is a signal, "
            "use 'inrfit vn fit'."
        )
    return InputError(
        f"{path} is not a picture in a supported format. Convert it to PNG or TIFF, "
        "for example with 'magick INPUT out.png'; for sound, use 'inrfit audio'."
    )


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
            return _array_shape(path)
        with _opened(path) as image:
            return image.height, image.width, Image.getmodebands(_plain_mode(image))


def read_image(path: Path, page: int = 0, gaps: bool = False) -> Picture:
    """With `gaps`, NaN and no-data cells are `missing`. They then hold one of the other values."""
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
    missing = _missing(picture)
    if missing.any() and not gaps:
        raise InputError(
            f"{path} has {missing.sum():,} NaN or no-data value(s). 'inrfit image' fills them."
        )
    if missing.any():
        pixels = np.where(missing, np.nan_to_num(pixels.flat[missing.argmin()]), pixels)
        picture.missing = missing
    arrays.require_finite(pixels, path)
    if pixels.dtype.kind == "f":
        arrays.require_magnitude(pixels, path, *_MAGNITUDES[64 if pixels.itemsize > 4 else 32])
    pixels = pixels.astype(np.uint8) * np.uint8(255) if pixels.dtype == bool else pixels
    picture.pixels = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))
    return picture


def _missing(picture: Picture) -> np.ndarray:
    """NaN, the file's no-data value, and an untagged marker that would swamp the other values."""
    pixels = picture.pixels
    missing = np.isnan(pixels) if pixels.dtype.kind == "f" else np.zeros(pixels.shape, bool)
    if picture.no_data is not None:
        with np.errstate(over="ignore"):
            tagged = pixels == picture.no_data
        # In a colour picture, the marker is also an ordinary level of one channel.
        missing |= tagged.all(2, keepdims=True) if pixels.dtype == np.uint8 else tagged
    if pixels.dtype.kind == "f":
        sizes = np.where(missing, 0, np.abs(pixels))
        extreme = float(sizes.max())
        marked = sizes == extreme
        if _HUGE_MARKER <= extreme < np.inf and (
            0 < float(sizes[~marked].max(initial=0)) < _RESOLUTION * extreme
        ):
            missing |= marked
    return missing


def _array_shape(path: Path) -> tuple[int, int, int]:
    shape = arrays.npy_shape(path)
    height, width, channels = (*shape, 1, 1, 1)[:3]
    if len(shape) not in (2, 3) or channels > max(4, height):
        volume = " This looks like a volume or a stack: use 'inrfit volume'."
        raise InputError(
            f"{path} has shape {shape}. Save a picture as (H, W) or (H, W, C)."
            + (volume if len(shape) > 2 else "")
        )
    limits.check(path, height * width, limits.PIXELS, "pixels", "Crop it.")
    return height, width, channels


def _read_array(path: Path) -> Picture:
    height, width, channels = _array_shape(path)
    picture = Picture(np.atleast_3d(arrays.read_npy(path)))
    if channels > 4:
        picture.notes.append(
            f"The array was read as {width}×{height} pixels of {channels} channels. If it is a "
            "volume, use 'inrfit volume'."
        )
    elif channels == 1 and width <= _POINT_COLUMNS and height >= 10 * width:
        picture.notes.append(
            f"The array was read as a picture {width} pixel(s) wide and {height} high. If it is a "
            "list of points, that is of no use: put them on a grid first."
        )
    return picture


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
    if image.info.get("deep_jpeg"):
        data = path.read_bytes()
        if data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):  # no end after the last scan
            raise ValueError("its pixels end early")
        return imagecodecs.jpeg8_decode(data)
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

        remedy = "JPEG holds no more; name the file .png or .tif."
        limits.check(path, max(pixels.shape[:2]), _JPEG_SIDE, "pixels a side", remedy)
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
