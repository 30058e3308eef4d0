"""Reading and writing pictures. The reader is chosen by a file's content, never by its name."""

import io
import logging
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, UnidentifiedImageError

from inr_cli.errors import InputError, needs_extra
from inr_cli.formats import arrays, exif, limits, markers, tiff
from inr_cli.formats.files import DEFLATE_RATIO, decoding, write_bytes
from inr_cli.formats.grid import Geometry, Volume
from inr_cli.formats.kinds import PICTURES, identify, wrong_kind
from inr_cli.formats.picture import Picture, dots_per_inch, from_floats, to_floats, upright
from inr_cli.formats.tiff.geo import sidecars, unapplied_mask

_PILLOW_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "AVIF", "PPM", "JPEG2000", "TGA", "HEIF")
_ORIENTATION, _X_RESOLUTION = 274, 282  # tags
_JPEG_SIDE = 65_500  # the most that libjpeg writes
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_POINT_COLUMNS = 6  # x, y, z and a colour
# The least and most for a picture's peak. Its range must fit float32, or its square float64.
_MAGNITUDES = {32: (1e-37, 1e38), 64: (1e-140, 1e140)}
# The most pixels that a byte can stand for, and what ends the file.
_DENSEST = {"PNG": 8 * DEFLATE_RATIO, "JPEG": 512, "BMP": 128, "PPM": 8, "TGA": 128}
_ENDS = {"PNG": b"IEND", "JPEG": b"\xff\xd9"}
_LARGE = 1 << 25  # pixels; a cut-off picture with fewer fails soon enough as it is decoded

# libpng warns of harmless things, such as every interlaced file.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """The file with only its header read."""
    kind = identify(path)
    if kind == "heif":
        needs_extra("pillow_heif", "media", f"{path} is HEIC").register_heif_opener()
    Image.init()
    deep = _deep_jpeg_as_8_bits(path) if kind == "jpeg" else None
    guard = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = None  # ours is checked below
    try:
        formats = [name for name in _PILLOW_FORMATS if name in Image.OPEN]
        image = Image.open(deep or path, formats=formats)
        image.info["deep_jpeg"] = deep is not None
    except UnidentifiedImageError:
        if kind in PICTURES:
            raise ValueError("its header is not valid") from None
        remedy = "Convert it to PNG or TIFF, for example with 'magick INPUT out.png'."
        raise wrong_kind(path, "a picture", remedy) from None
    finally:
        Image.MAX_IMAGE_PIXELS = guard
    with image, warnings.catch_warnings(action="ignore"):
        limits.check(path, image.width * image.height, limits.PIXELS, "pixels", "Crop it.")
        if image.width * image.height > _LARGE:
            _require_whole(image, path)
        yield image


def _require_whole(image: Any, path: Path) -> None:
    """A decoder allocates all the pixels before it finds that the file ends."""
    densest = _DENSEST.get(image.format, np.inf)
    if image.tile and image.tile[0][0] == "raw":
        densest = 8 if image.mode in ("1", "P") else 1 / len(image.getbands())
    is_short = image.width * image.height > densest * path.stat().st_size
    if image.format in _ENDS and not is_short:
        is_short = path.read_bytes().find(_ENDS[image.format], image.fp.tell()) < 0
    if is_short:
        raise ValueError(f"it ends before its {image.width}×{image.height} pixels do")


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


def image_shape(path: Path, page: int = 0) -> tuple[int, ...]:
    """(H, W, C) as stored, from the header alone."""
    kind = identify(path)
    with decoding(path, "a picture"):
        if kind == "tiff":
            return tiff.shape(path, page)
        if kind == "npy":
            return _array_shape(path)
        with _opened(path) as image:
            return image.height, image.width, Image.getmodebands(_plain_mode(image))


def read_image(path: Path, page: int = 0, gaps: bool = False, levels: bool = False) -> Picture:
    """With `gaps`, NaN and no-data cells are `missing`. They then hold one of the other values.
    With `levels`, a TIFF's grey values are neither stretched nor inverted for display."""
    kind = identify(path)
    with decoding(path, "a picture"):
        if kind == "tiff":
            picture = tiff.read(path, page, levels)
        elif kind == "npy":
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
    """NaN, what the file marks, and an untagged marker that would swamp the other values."""
    pixels = picture.pixels
    missing = np.isnan(pixels) if pixels.dtype.kind == "f" else np.zeros(pixels.shape, bool)
    if picture.missing is not None:
        missing |= picture.missing
    if pixels.dtype.kind in "if" and (found := markers.find_by_channel(pixels, missing)):
        missing |= found[0]
        picture.notes.append(found[1])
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
            "list of points, use 'inrfit points'."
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
        picture.geometry, picture.notes = _geometry(image), sidecars(path) + unapplied_mask(path)
        with suppress(Exception):  # broken metadata does not spoil the pixels
            picture.exif = exif.lasting(image.getexif())
        if frames > 1:
            picture.notes.append(f"Read frame {page} of {frames}; --page picks another.")
        if image.mode == "CMYK":
            picture.notes.append("CMYK was converted to RGB, without a profile.")
            picture.icc = None
        if image.info.get("bit_depth", 8) > 8 * picture.pixels.itemsize:
            picture.notes.append(f"Its {image.info['bit_depth']} bits were read as 8.")
        return picture


def _geometry(image: Image.Image) -> Geometry:
    """Pillow says 72 dots an inch of a JPEG whose EXIF is silent."""
    across, down = map(float, image.info.get("dpi", (0, 0)))
    stated = (
        image.format != "JPEG" or image.info.get("jfif_unit") or _X_RESOLUTION in image.getexif()
    )
    if not (stated and 0 < across < np.inf and 0 < down < np.inf):
        return Geometry.plain("picture", 2)
    spacing = (1 / across, 1 / down) if _orientation(image) > 4 else (1 / down, 1 / across)
    return Geometry.plain("picture", 2, spacing=spacing, units=("inch", "inch"))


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


def needs_tiff(geometry: Geometry) -> bool:
    """Whether it has a place on a map, or a calibration, which PNG cannot hold."""
    return bool(geometry.header or geometry.value_unit)


def write_image(path: Path, pixels: np.ndarray, icc: bytes | None = None) -> None:
    """Write (H, W) or (H, W, C) pixels in their own type. The suffix picks the format."""
    write_picture(path, Picture(np.atleast_3d(pixels), icc=icc))


def write_picture(path: Path, picture: Picture) -> list[str]:
    """Returns a warning for what the format cannot hold."""
    pixels, suffix = np.ascontiguousarray(picture.pixels), path.suffix.lower()
    geometry, density = picture.geometry, dots_per_inch(picture.geometry)
    squeezed = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    if suffix in (".tif", ".tiff"):
        return _write_tiff(path, picture)
    if suffix == ".png" and fits_png(pixels):
        png = bytes(imagecodecs.png_encode(squeezed, level=3))
        write_bytes(path, png[:33] + _png_chunks(picture) + png[33:])  # after the header
    elif suffix in (".jpg", ".jpeg") and fits_png(pixels) and pixels.shape[2] in (1, 3):
        remedy = "JPEG holds no more; name the file .png or .tif."
        limits.check(path, max(pixels.shape[:2]), _JPEG_SIDE, "pixels a side", remedy)
        density = density if density and 1 <= min(density) <= max(density) < 2**16 else None
        tags = {"icc_profile": picture.icc, "exif": picture.exif or b"", "dpi": density or (0, 0)}
        image, buffer = (
            Image.fromarray(from_floats(to_floats(squeezed), np.dtype("u1"))),
            io.BytesIO(),
        )
        image.save(buffer, "JPEG", quality=95, **tags)
        write_bytes(path, buffer.getbuffer())
    else:
        raise InputError(
            f"Cannot write {pixels.shape[2]} channel(s) of {pixels.dtype} as '{suffix}'. "
            f"Name the file {'.png, ' if fits_png(pixels) else ''}.tif or .npy."
        )
    return geometry.unkept(path.name, "inverted", *["spacing", "origin"] * bool(density))


def _write_tiff(path: Path, picture: Picture) -> list[str]:
    pixels, geometry = picture.pixels, picture.geometry
    if "geotiff" not in geometry.header:
        geometry = geometry.model_copy(update={"colour": pixels.shape[2] in (3, 4)})
    tags, whole = exif.as_tiff_tags(picture.exif) if picture.exif else ([], True)
    volume = Volume(pixels if pixels.shape[2] > 1 else pixels[..., 0], geometry)
    notes = tiff.write(path, volume, picture.icc, tags)
    return notes if whole else [*notes, f"{path.name} does not record the camera's EXIF tags."]


def _png_chunks(picture: Picture) -> bytes:
    chunks = []
    if picture.icc:
        chunks.append(b"iCCPICC profile\0\0" + zlib.compress(picture.icc))
    if density := dots_per_inch(picture.geometry):
        chunks.append(b"pHYs" + struct.pack(">IIB", *(round(x / 0.0254) for x in density), 1))
    if picture.exif:
        chunks.append(b"eXIf" + picture.exif.removeprefix(b"Exif\0\0"))
    return b"".join((len(x) - 4).to_bytes(4) + x + zlib.crc32(x).to_bytes(4) for x in chunks)
