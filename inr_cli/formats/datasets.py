"""Sets of pictures: a folder of image files, a NumPy array, or MNIST's IDX files."""

import gzip
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from inr_cli.errors import InputError
from inr_cli.formats import arrays, limits
from inr_cli.formats.files import decoding, require_gzipped, require_stored
from inr_cli.formats.folders import files_in
from inr_cli.formats.images import image_shape, read_image
from inr_cli.formats.kinds import ARRAYS, identify, is_gzipped, wrong_kind
from inr_cli.formats.picture import to_floats

Size = tuple[int, int]  # height, width

DATA_NAMES = ("images", "x", "x_train", "train", "data", "rows")
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_IDX_IMAGES = ("idx3-ubyte", "idx3-ubyte.gz")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_NAMED_SKIPS = 20


@dataclass
class PictureSet:
    pixels: np.ndarray  # (N, H, W, 1 or 3), float32, black at 0 and white at 1
    names: list[str]  # a file's path within its folder, or a position in an array
    notes: list[str] = field(default_factory=list)  # what was skipped or converted
    # The number in the file that became 1. None for 8 and 16 bits, whose type says where white is.
    white: float | None = None


def holds_array(path: Path) -> bool:
    """Whether `read_array` is the reader for this file."""
    return identify(path) in ARRAYS


@contextmanager
def _opened_idx(path: Path) -> Iterator[tuple[Any, list[int], np.dtype]]:
    """At its values, with their shape and type."""
    if identify(path) != "idx":
        raise wrong_kind(path, "an array", "Save it as .npy.")
    zipped = is_gzipped(path)
    with decoding(path, "an IDX file"), gzip.open(path) if zipped else path.open("rb") as file:
        start = file.read(4)
        shape = np.frombuffer(file.read(4 * start[3]), ">u4").tolist()
        limits.check(path, math.prod(shape), limits.VALUES, "values", "Save a part of it.")
        dtype = np.dtype(_IDX_TYPES[start[2]])
        declared = file.tell() + math.prod(shape) * dtype.itemsize
        if zipped:
            require_gzipped(declared, path)
        else:
            require_stored(declared, path.stat().st_size)
        yield file, shape, dtype


def read_idx(path: Path) -> np.ndarray:
    """An IDX file, plain or gzipped."""
    with _opened_idx(path) as (file, shape, dtype):
        values = np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype)
        return values.reshape(shape).astype(dtype.newbyteorder("="))


def array_shape(path: Path, names: Sequence[str] = DATA_NAMES) -> tuple[int, ...]:
    """Of what `read_array` gives, from the header."""
    if (kind := identify(path)) == "npz":
        name = _array_name(path, names)
        return arrays.npz_shapes(path)[name]
    if kind == "npy":
        return arrays.npy_shape(path)
    with _opened_idx(path) as (_, shape, _):
        return tuple(shape)


def read_array(path: Path, names: Sequence[str] = DATA_NAMES) -> np.ndarray:
    """A .npy or IDX file; or from a .npz, the only array, or else the first of `names`."""
    if (kind := identify(path)) == "npz":
        name = _array_name(path, names)
        return arrays.read_npz(path)[name]
    return arrays.read_npy(path) if kind == "npy" else read_idx(path)


def _array_name(path: Path, names: Sequence[str]) -> str:
    if path.suffix.lower() in (".xlsx", ".ods", ".zip"):
        raise InputError(f"{path} cannot be read as it is. Save a sheet as CSV, or unpack a zip.")
    found = {name.lower(): name for name in arrays.npz_shapes(path)}
    for name in list(found) if len(found) == 1 else names:
        if name in found:
            return found[name]
    raise InputError(
        f"{path} holds the arrays {', '.join(found)}. Name the one to use '{names[0]}', "
        "or save it alone."
    )


def read_pictures(
    path: Path, size: Size | None = None, channels: int | None = None, largest: int | None = None
) -> PictureSet:
    """Pictures of one size: `size`, or else their commonest, shrunk to a side of `largest`.

    Others are cropped about their centre to its proportions, then resized.
    """
    unreadable: list[str] = []
    files = files_in(path, unreadable) if path.is_dir() else [path]
    stacks = [file for file in files if file.name.endswith(_IDX_IMAGES)]
    if not path.is_dir() and holds_array(path):
        stacks = files
    if stacks:
        pictures = _from_arrays(stacks, size, largest)
    elif path.is_dir():
        pictures = _from_folder(path, files, size, largest)
    else:
        picture, white = _read_one(path)
        pixels = _resized(picture, size or _shrunk(picture.shape[:2], largest))
        pictures = PictureSet(pixels[None], [path.name], white=white)
    pictures.notes += unreadable
    pictures.pixels = with_channels(pictures.pixels, channels or pictures.pixels.shape[3])
    return pictures


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Grey as colour, or colour as grey."""
    if pixels.shape[-1] == channels:
        return pixels
    return pixels.repeat(3, axis=-1) if channels == 3 else pixels @ _LUMA[:, None]


def _from_folder(
    folder: Path, files: list[Path], size: Size | None, largest: int | None
) -> PictureSet:
    if not files:
        raise InputError(
            f"{folder} is empty. Give a folder of pictures, such as PNG or JPEG files."
        )
    sizes = _header_sizes(files)
    size = size or _shrunk(sizes.most_common(1)[0][0] if sizes else (1, 1), largest)
    limits.check(folder, 3 * len(files) * math.prod(size), limits.VALUES, "values", "Lower --size.")
    pictures, skipped, white = {}, [], None
    for file in files:
        try:
            picture, white = _read_one(file)
            pictures[file.relative_to(folder).as_posix()] = _resized(picture, size)
        except InputError as error:
            skipped.append((file, error))
    if not pictures:
        raise InputError(f"{folder} holds no picture that can be read. For one, {skipped[0][1]}")
    notes = [f"Skipped: {error}" for _, error in skipped[:_NAMED_SKIPS]]
    if rest := [file.name for file, _ in skipped[_NAMED_SKIPS:]]:
        notes.append(f"Skipped {len(rest):,} more: {', '.join(rest)}.")
    if resized := sizes.total() - sizes[size]:
        notes.append(f"{resized:,} picture(s) were cropped and resized to {size[1]}x{size[0]}.")
    channels = max(picture.shape[2] for picture in pictures.values())
    pixels = np.stack([with_channels(picture, channels) for picture in pictures.values()])
    return PictureSet(pixels, list(pictures), notes, white)


def _header_sizes(files: list[Path]) -> Counter[Size]:
    sizes: Counter[Size] = Counter()
    for file in files:
        with suppress(InputError):  # it is named when it is read
            height, width = image_shape(file)[:2]
            sizes[height, width] += 1
    return sizes


def _read_one(path: Path) -> tuple[np.ndarray, float | None]:
    picture = read_image(path)
    white = 1.0 if picture.pixels.dtype.kind == "f" else None
    return _opaque(picture.floats().astype(np.float32), path), white


def _from_arrays(files: list[Path], size: Size | None, largest: int | None) -> PictureSet:
    notes: list[str] = []
    parts = []
    for file in files:
        array = as_stack(read_array(file), file, size)
        arrays.require_finite(array, file)
        levels, white = _levels(array, notes)
        pixels = _opaque(levels, file)
        size = size or _shrunk(pixels.shape[1:3], largest)
        if pixels.shape[1:3] != size:
            values = 3 * len(pixels) * math.prod(size)
            limits.check(file, values, limits.VALUES, "values", "Lower --size.")
            notes.append(f"The pictures were cropped and resized to {size[1]}x{size[0]}.")
            pixels = np.stack([_resized(picture, size) for picture in pixels])
        parts.append(pixels)
    pixels = np.concatenate(parts)
    return PictureSet(pixels, [str(index) for index in range(len(pixels))], notes, white)


def as_stack(array: np.ndarray, path: Path, size: Size | None) -> np.ndarray:
    """(N, H, W, C), from any of the usual layouts."""
    shape = array.shape
    if array.ndim == 2:
        side = math.isqrt(shape[1])
        flattened = side > 4 and side**2 == shape[1] and shape != size
        array = array.reshape(-1, side, side) if flattened else array[None]
    if array.ndim == 3:
        array = array[None] if array.shape[2] <= 4 else array[..., None]
    if array.ndim == 4 and array.shape[3] > 4:
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] > 4 or array.size == 0:
        raise InputError(f"{path} has shape {shape}. Save pictures as (N, H, W) or (N, H, W, C).")
    return array


def _levels(array: np.ndarray, notes: list[str]) -> tuple[np.ndarray, float | None]:
    """An array's type seldom says where white is, unless it is uint8 or uint16."""
    if array.dtype not in (np.uint8, np.uint16) and array.min() >= 0 and 8 < array.max() <= 255:
        notes.append("The values were taken to run from 0 to 255.")
        return array.astype(np.float32) / 255, 255.0
    deep = array.dtype in (np.uint8, np.uint16) and array.max() > 1
    return (to_floats(array) if deep else array).astype(np.float32), None if deep else 1.0


def _opaque(pixels: np.ndarray, path: Path) -> np.ndarray:
    """Transparent parts become white."""
    if pixels.shape[-1] > 4:
        raise InputError(f"{path} has {pixels.shape[-1]} channels. Save it as grey or RGB.")
    return 1 + pixels[..., -1:] * (pixels[..., :-1] - 1) if pixels.shape[-1] % 2 == 0 else pixels


def _shrunk(size: Sequence[int], largest: int | None) -> Size:
    factor = min(1, largest / max(size)) if largest else 1
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def _resized(picture: np.ndarray, size: Size) -> np.ndarray:
    if picture.shape[:2] == size:
        return picture
    planes = [Image.fromarray(plane) for plane in np.moveaxis(picture, 2, 0)]
    fitted = [ImageOps.fit(plane, size[::-1], Image.Resampling.BICUBIC) for plane in planes]
    return np.dstack([np.asarray(plane) for plane in fitted]).clip(picture.min(), picture.max())
