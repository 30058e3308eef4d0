"""GeoTIFF's place on the earth, and GDAL's tags for scaled and missing values."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from inr_cli.formats.grid import Geometry, scaled

_SCALE, _TIEPOINTS, _MATRIX, _GDAL, _NO_DATA, _RPC = 33550, 33922, 34264, 42112, 42113, 50844
_KEY_TAGS = {34735: "H", 34736: "d", 34737: "s"}  # the coordinate system, and their types
_MODEL_TYPE, _RASTER_TYPE, _LINEAR_UNITS = 1024, 1025, 3076  # keys
_GEOGRAPHIC, _PIXEL_IS_POINT, _METRE = 2, 2, 9001  # their values
_WORLD_FILES = (".tfw", ".tifw", ".pgw", ".jgw", ".wld")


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
    scale, ties, matrix = (page.tags.valueof(code) for code in (_SCALE, _TIEPOINTS, _MATRIX))
    items = _items(page)
    units = {item.text for item in items if item.get("role") == "unittype"}
    known: dict[str, Any] = {"value_unit": units.pop() or ""} if len(units) == 1 else {}
    if _RPC in page.tags or (ties is not None and scale is None and matrix is None):
        notes.append("Its georeferencing by control points or RPCs is not kept.")
    transform = np.eye(4)
    if scale is not None and ties is not None:
        transform[[0, 1], [0, 1]] = scale[0], -scale[1]
        transform[:2, 3] = ties[3:5] - transform[:2, :2] @ ties[:2]
    elif matrix is not None:
        transform[:2] = np.reshape(matrix, (4, 4))[:2] * [1, 1, 0, 1]
    else:
        return known
    found = {str(code): page.tags.valueof(code) for code in _KEY_TAGS if code in page.tags}
    tags = {k: x if isinstance(x, str) else np.ravel(x).tolist() for k, x in found.items()}
    keys = _keys(tags)
    metres = "m" if keys.get(_LINEAR_UNITS) == _METRE else ""
    unit = "degree" if keys.get(_MODEL_TYPE) == _GEOGRAPHIC else metres
    across, down = np.linalg.norm(transform[:2, :2], axis=0)
    header = {"tags": tags, "metadata": _lasting(items), "extra": list(map(int, page.extrasamples))}
    return known | {
        "steps": {"y": (down, unit), "x": (across, unit)},
        "affine": (transform @ _from_indices(tags)).tolist(),
        "space": 0,
        "header": {"geotiff": header},
    }


def sidecars(path: Path) -> list[str]:
    names = [*map(path.with_suffix, _WORLD_FILES), path.with_name(f"{path.name}.aux.xml")]
    return [f"The georeferencing or tags in {x.name} were not read." for x in names if x.exists()]


def _items(page: Any) -> list[ElementTree.Element]:
    return list(ElementTree.fromstring(page.tags.valueof(_GDAL) or "<none/>"))


def _lasting(items: list[ElementTree.Element]) -> str:
    """GDAL's metadata, less what describes the stored numbers."""
    root = ElementTree.Element("GDALMetadata")
    for item in items:
        stale = item.get("role") in ("scale", "offset") or "STATISTICS" in item.get("name", "")
        root.extend([] if stale or item.get("domain") == "IMAGE_STRUCTURE" else [item])
    return ElementTree.tostring(root).decode("ascii") if len(root) else ""


def in_real_units(samples: np.ndarray, page: Any) -> np.ndarray:
    """For [..., bands]."""
    terms = {"scale": np.ones(samples.shape[-1]), "offset": np.zeros(samples.shape[-1])}
    for item in _items(page):
        if (role := item.get("role")) in terms and item.text:
            terms[str(role)][int(item.get("sample", 0))] = float(item.text)
    return scaled(samples, terms["scale"], terms["offset"])


def missing(samples: np.ndarray, page: Any, file: Any) -> np.ndarray:
    """Among the stored [..., H, W, bands]: the no-data value, and what a mask page hides."""
    gaps = np.zeros((), bool)
    with suppress(ValueError), np.errstate(over="ignore"):  # it is written as text
        gaps = samples == float(str(page.tags.valueof(_NO_DATA)).replace(",", "."))
        if samples.dtype == np.uint8:  # in colour, it is also an ordinary level of one channel
            gaps = gaps.all(-1, keepdims=True)
    following = file.pages[page.index + 1].aspage() if page.index + 1 < len(file.pages) else page
    if following.is_mask and following.shape[:2] == (page.imagelength, page.imagewidth):
        gaps = gaps | (following.asarray() == 0)[..., None]
    return np.broadcast_to(gaps, samples.shape) if gaps.any() else np.zeros((), bool)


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
