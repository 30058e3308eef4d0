"""Pictures and volumes as TIFF: for GDAL if they lie on a map, and else stacks for ImageJ."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from inr_cli.errors import InputError
from inr_cli.formats.files import atomic
from inr_cli.formats.grid import Geometry, Volume
from inr_cli.formats.picture import dots_per_inch
from inr_cli.formats.tiff import geo, imagej

_FINEST = 1e-9  # of a spacing, and 1 over the coarsest: a resolution is a ratio of 32-bit integers


def file_order(geometry: Geometry) -> list[int]:
    """ImageJ has time first."""
    return sorted(range(len(geometry.axes)), key=lambda k: geometry.axes[k] != "t")


def write(
    path: Path, volume: Volume, icc: bytes | None = None, tags: Sequence[tuple[Any, ...]] = ()
) -> list[str]:
    geometry = volume.geometry
    if len(geometry.axes) < 2:
        raise InputError(f"{path.name} cannot hold a single axis. Name the file .npy.")
    placed = geo.tags_for(geometry)
    if placed or (geometry.format == "picture" and "imagej" not in geometry.header):
        array, options = _as_samples(volume)
        kept = ["spacing", *["map", "value_unit"] * bool(placed)]
        kept += ["inverted"] * (options["photometric"] == "miniswhite")
        kept += ["colormap"] * ("colormap" in options)
    else:
        array, options = _for_imagej(volume)
        kept = ["value_unit", *["inverted"] * (options["photometric"] != "rgb")]
        kept += ["spacing"] * ("resolution" in options) + ["origin"] * (
            not geometry.origin.get("t")
        )
    with atomic(path) as temporary:
        tifffile.imwrite(temporary, array, iccprofile=icc, extratags=[*tags, *placed], **options)
    return geometry.unkept(path.name, *kept)


def _as_samples(volume: Volume) -> tuple[np.ndarray, dict[str, Any]]:
    """Each pixel has its channels. In a map, the file said which of them is alpha."""
    geometry, channels = volume.geometry, volume.values.shape[-1]
    rgb = geometry.colour and channels > 2
    extra = geometry.header.get("geotiff", {}).get("extra", ["unassalpha"] * (channels in (2, 4)))
    grey = "miniswhite" if geometry.inverted and "geotiff" in geometry.header else "minisblack"
    options: dict[str, Any] = {
        "photometric": "rgb" if rgb else grey,
        "planarconfig": "contig" if channels > 1 else None,
        "extrasamples": [2 if kind else 0 for kind in extra]
        if extra and len(extra) == channels - (3 if rgb else 1)
        else None,
    }
    if "geotiff" not in geometry.header and (density := dots_per_inch(geometry)):
        options |= {"resolution": density, "resolutionunit": "inch"}
    if channels > 1:
        return volume.values, options
    array, table = geo.with_colour_table(volume.values[..., 0], geometry)
    return array, options | ({} if table is None else {"photometric": "palette", "colormap": table})


def _for_imagej(volume: Volume) -> tuple[np.ndarray, dict[str, Any]]:
    """A type that ImageJ lacks gets the same keys in tifffile's own description."""
    geometry, order = volume.geometry, file_order(volume.geometry)
    values = volume.values.transpose(*order, len(order))
    stacked = {2: "YX", 3: "TYX" if "t" in geometry.axes else "ZYX", 4: "TZYX"}[len(order)]
    letters = "".join(stacked[order.index(k)] for k in range(len(order)))
    said, known_type = imagej.metadata(geometry, letters), values.dtype.name in imagej.TYPES
    rgb = geometry.colour and values.shape[-1] == 3 and values.dtype == np.uint8
    if rgb:
        array, axes = values, f"{stacked}S"
    elif volume.has_channels:
        array, axes = np.moveaxis(values, -1, -3), f"{stacked[:-2]}CYX"
    else:
        array, axes = values[..., 0], stacked
    if known_type and "LUTs" in said:
        said["LUTs"] = list(np.array(said["LUTs"], np.uint8).reshape(-1, 3, 256))
    grey = "miniswhite" if geometry.inverted else "minisblack"
    options = {"imagej": known_type, "photometric": "rgb" if rgb else grey}
    steps = [geometry.spacing[letters.index(letter)] for letter in "XY"]
    if all(_FINEST < step < 1 / _FINEST for step in steps):
        options |= {"resolution": [1 / step for step in steps], "resolutionunit": "none"}
    return array, options | {"metadata": said | {"axes": axes}}


def write_stack(path: Path, pages: np.ndarray) -> None:
    """Grey pages (pages, H, W), in their own type."""
    with atomic(path) as temporary:
        tifffile.imwrite(temporary, pages, photometric="minisblack")
