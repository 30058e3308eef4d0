"""GeoTIFF's place on the earth, and GDAL's tags for scaled and missing values."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from inr_cli.errors import InputError
from inr_cli.formats.grid import Geometry, ignored, number, scaled

_SCALE, _TIEPOINTS, _MATRIX, _GDAL, _NO_DATA, _RPC = 33550, 33922, 34264, 42112, 42113, 50844
_KEY_TAGS = {34735: "H", 34736: "d", 34737: "s"}  # the coordinate system, and their types
_MODEL_TYPE, _RASTER_TYPE, _LINEAR_UNITS = 1024, 1025, 3076  # keys
_GEOGRAPHIC, _PIXEL_IS_AREA, _PIXEL_IS_POINT, _METRE = 2, 1, 2, 9001  # their values
_WORLD_FILES = (".tfw", ".tifw", ".pgw", ".jgw", ".wld")
_TERMS = ("scale", "offset")  # roles of GDAL's items


def is_map(page: Any) -> bool:
    """Whether it is georeferenced in any way. Its samples are then measurements."""
    return any(code in page.tags for code in (_SCALE, _TIEPOINTS, _MATRIX, _RPC, *_KEY_TAGS))


def _keys(tags: dict[str, Any]) -> dict[int, int]:
    directory = np.reshape(tags.get("34735", ()), (-1, 4))[1:]
    return {key: value for key, location, _, value in directory.tolist() if location == 0}


def _from_indices(tags: dict[str, Any]) -> np.ndarray:
    """To raster coordinates, whose origin is the first pixel's corner or its centre."""
    matrix = np.eye(4)
    matrix[:2, 3] = 0 if _keys(tags).get(_RASTER_TYPE) == _PIXEL_IS_POINT else 0.5
    return matrix


def describe(page: Any, notes: list[str]) -> dict[str, Any]:
    """Of a Geometry: nothing, or the place of a page's pixels and the unit of its values."""
    items = _items(page, notes)
    units = {item.text for item in items if item.get("role") == "unittype"}
    known: dict[str, Any] = {"value_unit": units.pop() or ""} if len(units) == 1 else {}
    if (transform := _transform(page, notes)) is None:
        return known
    found = {str(code): page.tags.valueof(code) for code in _KEY_TAGS if code in page.tags}
    tags = {k: x if isinstance(x, str) else np.ravel(x).tolist() for k, x in found.items()}
    if len(tags.get("34735", ())) % 4:
        notes.append(ignored("GeoKeyDirectoryTag", tags["34735"]))
        tags = {}
    keys = _keys(tags)
    metres = "m" if keys.get(_LINEAR_UNITS) == _METRE else ""
    unit = "degree" if keys.get(_MODEL_TYPE) == _GEOGRAPHIC else metres
    across, down = np.linalg.norm(transform[:2, :2], axis=0)
    header = {"tags": tags, "metadata": _lasting(items), "extra": list(map(int, page.extrasamples))}
    if page.colormap is not None and not any(x.get("role") in _TERMS for x in items):
        used = page.colormap.any(0).nonzero()[0].max(initial=0) + 1
        header["colormap"] = page.colormap[:, :used].tolist()
    return known | {
        "steps": {"y": (down, unit), "x": (across, unit)},
        "affine": (transform @ _from_indices(tags)).tolist(),
        "space": 0,
        "header": {"geotiff": header},
    }


def north_up(first: tuple[float, float], steps: tuple[float, float], bands: int) -> Geometry:
    """A map's, from the centre of its north-west pixel and its steps, each east and then north. Its
    coordinate system is not known."""
    affine = np.diag([steps[0], -steps[1], 1, 1])
    affine[:2, 3] = first
    keys = [1, 1, 0, 1, _RASTER_TYPE, 0, 1, _PIXEL_IS_AREA]
    header = {"geotiff": {"tags": {"34735": keys}, "metadata": "", "extra": [0] * (bands - 1)}}
    return Geometry.plain(
        "tiff", 2, spacing=steps[::-1], affine=affine.tolist(), space=0, header=header
    )


def _transform(page: Any, notes: list[str]) -> np.ndarray | None:
    """From raster coordinates to the map's."""
    scale, ties, matrix = (page.tags.valueof(code) for code in (_SCALE, _TIEPOINTS, _MATRIX))
    if _RPC in page.tags or (ties is not None and scale is None and matrix is None):
        notes.append("Its georeferencing by control points or RPCs is not kept.")
    by_scale, transform = scale is not None and ties is not None, np.eye(4)
    if not by_scale and matrix is None:
        return None
    with suppress(IndexError, TypeError, ValueError):
        if by_scale:
            transform[[0, 1], [0, 1]] = scale[0], -scale[1]
            transform[:2, 3] = ties[3:5] - transform[:2, :2] @ ties[:2]
        else:
            transform[:2] = np.reshape(matrix, (4, 4))[:2] * [1, 1, 0, 1]
        if np.isfinite(transform).all() and np.linalg.det(transform):
            return transform
    tag = "ModelPixelScaleTag or ModelTiepointTag" if by_scale else "ModelTransformationTag"
    notes.append(ignored(tag, (scale, ties) if by_scale else matrix))
    return None


def sidecars(path: Path) -> list[str]:
    names = [*map(path.with_suffix, _WORLD_FILES), path.with_name(f"{path.name}.aux.xml")]
    return [f"The georeferencing or tags in {x.name} were not read." for x in names if x.exists()]


def mask_file(path: Path) -> Path:
    """Where GDAL puts a mask that is not in the file itself."""
    return path.with_name(f"{path.name}.msk")


def unapplied_mask(path: Path) -> list[str]:
    return [f"The mask {mask_file(path).name} was not applied."] * mask_file(path).is_file()


def _items(page: Any, notes: list[str]) -> list[ElementTree.Element]:
    """If the XML is malformed, those that can be read singly."""
    text = str(page.tags.valueof(_GDAL) or "<none/>")
    with suppress(ElementTree.ParseError):
        return list(ElementTree.fromstring(text))
    notes.append("Its GDAL_METADATA is not valid XML. Only the items that could be read are kept.")
    items, escaped = [], re.sub(r"&(?!(amp|lt|gt|quot|apos|#\w+);)", "&amp;", text)
    for item in re.findall(r"<Item\b[^<]*</Item>", escaped):
        with suppress(ElementTree.ParseError):
            items.append(ElementTree.fromstring(item))
    if sum(x.get("role") in _TERMS for x in items) < len(re.findall('role="(scale|offset)', text)):
        raise ValueError("the scale or offset in its GDAL_METADATA cannot be read")
    return items


def shared(headers: list[dict[str, Any]], notes: list[str]) -> dict[str, Any]:
    """The first slice's header, less the metadata and the colour table that another lacks."""
    roots = [ElementTree.fromstring(each.get("metadata") or "<none/>") for each in headers]
    keyed = [{(x.text, *sorted(x.items())): x for x in root} for root in roots]
    common = set(keyed[0]).intersection(*keyed)
    header = headers[0] | {"metadata": _lasting([x for k, x in keyed[0].items() if k in common])}
    lost = {x.get("name", "") for items in keyed for k, x in items.items() if k not in common}
    if any(each.get("colormap") != header.get("colormap") for each in headers):
        header.pop("colormap", None)
        lost.add("the colour table")
    if lost:
        notes.append(f"What differs between the slices is not kept: {', '.join(sorted(lost))}.")
    return header


def _lasting(items: list[ElementTree.Element]) -> str:
    """GDAL's metadata, less what describes the stored numbers."""
    root = ElementTree.Element("GDALMetadata")
    for item in items:
        stale = item.get("role") in _TERMS or "STATISTICS" in item.get("name", "")
        root.extend([] if stale or item.get("domain") == "IMAGE_STRUCTURE" else [item])
    return ElementTree.tostring(root).decode("ascii") if len(root) else ""


def in_real_units(samples: np.ndarray, page: Any, notes: list[str]) -> np.ndarray:
    """For [..., bands]."""
    terms = {"scale": np.ones(samples.shape[-1]), "offset": np.zeros(samples.shape[-1])}
    bands = list(map(str, range(samples.shape[-1])))
    for item in _items(page, []):
        if (role := str(item.get("role"))) not in terms or not item.text:
            continue
        if (band := item.get("sample", "0")) not in bands:
            notes.append(ignored(f"band for a {role}", band))
        elif (term := number({role: item.text}, role, notes)) is not None:
            terms[role][int(band)] = term
    return scaled(samples, terms["scale"], terms["offset"])


def missing(samples: np.ndarray, page: Any, file: Any, path: Path, notes: list[str]) -> np.ndarray:
    """Among the stored [..., H, W, bands]: the no-data value, and what a mask hides."""
    gaps = _no_data(samples, page, notes)
    following = file.pages[page.index + 1].aspage() if page.index + 1 < len(file.pages) else page
    if following.is_mask and following.shape[:2] == (page.imagelength, page.imagewidth):
        gaps = gaps | (following.asarray() == 0)[..., None]
    elif mask_file(path).is_file() and page.index == 0 and samples.ndim == 3:
        gaps = gaps | _hidden(mask_file(path), samples.shape)
    else:
        notes += unapplied_mask(path)
    return np.broadcast_to(gaps, samples.shape) if gaps.any() else np.zeros((), bool)


def _no_data(samples: np.ndarray, page: Any, notes: list[str]) -> np.ndarray:
    if (text := page.tags.valueof(_NO_DATA)) is None:
        return np.zeros((), bool)
    try:
        marker = float(str(text).replace(",", "."))
    except ValueError:
        notes.append(ignored("GDAL_NODATA", text))
        return np.zeros((), bool)
    with np.errstate(over="ignore"):
        gaps = samples == marker
    # In 8-bit colour, it is also an ordinary level of one channel.
    colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.SEPARATED)
    return gaps.all(-1, keepdims=True) if colour and samples.dtype == np.uint8 else gaps


def _hidden(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """By a mask file, which has one band for all or one for each."""
    with suppress(ValueError, IndexError, RuntimeError), tifffile.TiffFile(path) as file:
        page = file.pages.first
        if (page.imagelength, page.imagewidth) == shape[:2] and page.samplesperpixel in (
            1,
            shape[2],
        ):
            return np.moveaxis(page.asarray(squeeze=False), 0, -1).reshape(*shape[:2], -1) == 0
    raise InputError(f"The mask {path} is damaged, or has another size. Restore or remove it.")


def with_colour_table(values: np.ndarray, geometry: Geometry) -> tuple[np.ndarray, Any]:
    """A map's classes as integers, and their table. It is None if the values are no classes."""
    table = np.array(geometry.header.get("geotiff", {}).get("colormap", ()), np.uint16)
    if not table.size or values.min() < 0 or values.max() >= 2**16:
        return values, None
    deep = values.dtype == np.uint16 or max(values.max(), table.shape[1] - 1) > 255
    classes = values.astype(np.uint16 if deep else np.uint8)
    if not np.array_equal(classes, values):
        return values, None
    return classes, np.pad(table, ((0, 0), (0, 256**classes.itemsize - table.shape[1])))


def tags_for(geometry: Geometry) -> list[tuple[Any, ...]]:
    """tifffile's `extratags`, or none unless the last two axes are a map's."""
    header = geometry.header.get("geotiff")
    if not header or geometry.axes[-2:] != ("y", "x"):
        return []
    transform = np.array(geometry.affine) @ np.linalg.inv(_from_indices(header["tags"]))
    (across, skew_x, _, east), (skew_y, down, _, north) = transform[:2]
    placed: dict[int, Any] = {_SCALE: (across, -down, 0), _TIEPOINTS: (0, 0, 0, east, north, 0)}
    if skew_x or skew_y or down > 0:
        placed = {_MATRIX: (across, skew_x, 0, east, skew_y, down, 0, north, *[0] * 7, 1)}
    tags: list[tuple[Any, ...]] = [(code, "d", len(x), x) for code, x in placed.items()]
    for code, value in header["tags"].items():
        stored = value.encode() if isinstance(value, str) else value
        tags.append((int(code), _KEY_TAGS[int(code)], len(stored), stored))
    return tags + [(_GDAL, "s", 0, header["metadata"])] * bool(header["metadata"])
