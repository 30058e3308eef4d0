"""From a file and the settings to line integrals and their geometry."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats.scans import Scan, read_frames, read_scan
from inr_cli.tasks.ct import angles as angle_lists
from inr_cli.tasks.ct import cleaning, guess
from inr_cli.tasks.ct.geometry import Geometry
from inr_cli.tasks.ct.settings import CtSettings


@dataclass
class Findings:
    """What was given, read or worked out. It is printed, and kept in the report."""

    values: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, key: str, value: Any, text: str, source: str) -> None:
        self.values[key] = value
        self.lines.append(f"{key.replace('_', ' ')}: {text} ({source})")


@dataclass
class Measurements:
    sinogram: np.ndarray  # (views, bins) line integrals
    geometry: Geometry
    bin_length: float  # of a bin at the axis, in the user's unit
    shape: tuple[int, ...]  # of the input
    findings: Findings
    truth: np.ndarray | None = None


def measure(path: Path, settings: CtSettings, size: int | None) -> Measurements:
    scan, found = read_scan(path, settings.slice, settings.key), Findings()
    if np.ptp(scan.data) == 0:
        raise InputError(
            f"Every value in {path} is {scan.data.flat[0]:g}. Check --slice and --key."
        )
    if scan.rows > 1:
        found.add(
            "slice", scan.row, f"{scan.row} of {scan.rows}", _source(settings.slice, "--slice")
        )
    listed = angle_lists.listed(settings.angles) if settings.angles else scan.angles
    data = _oriented(scan, settings, listed, found)
    sinogram = _cleaned(data, scan, settings, found)
    source, bin_length = beam(settings, scan.scalars, found)
    angles = _angles(sinogram, scan, settings, listed, math.isinf(source), found)
    center = _center(sinogram, angles, settings, scan, math.isinf(source), found)
    geometry = place_picture(sinogram, angles, center, source, size)
    side = geometry.pixel * bin_length
    found.add(
        "picture",
        {"size": geometry.size, "pixel": side},
        f"{geometry.size}×{geometry.size}, pixels of {side:.6g}",
        _source(size, "--size"),
    )
    return Measurements(sinogram, geometry, bin_length, scan.data.shape, found)


def _source(given: object, flag: str, otherwise: str = "the default") -> str:
    return "given" if given not in (None, "auto") else f"{otherwise}; {flag} overrides"


def _oriented(
    scan: Scan, settings: CtSettings, listed: np.ndarray | None, found: Findings
) -> np.ndarray:
    shape, first = scan.data.shape, guess.views_come_first(scan.data)
    if settings.layout != "auto" or scan.stacked:
        first = settings.layout != "bins-views"
    elif first is None and listed is not None and shape.count(len(listed)) == 1:
        first = shape[0] == len(listed)
    elif first is None:
        raise InputError(
            f"The data do not show which axis of {shape} holds the views. "
            "Add --layout views-bins, or --layout bins-views as scikit-image writes it."
        )
    data = scan.data if first else scan.data.T
    if listed is not None and len(listed) != len(data):
        raise InputError(
            f"There are {len(listed)} angles for {len(data)} views (of {data.shape[1]} bins). "
            "Give one angle a view, or check --layout."
        )
    layout = "views-bins" if first else "bins-views"
    text = f"{layout}, {len(data)} views of {data.shape[1]} bins"
    found.add("layout", layout, text, _source(settings.layout, "--layout", "from the data"))
    return np.ascontiguousarray(data)


def _cleaned(data: np.ndarray, scan: Scan, settings: CtSettings, found: Findings) -> np.ndarray:
    flat = read_frames(settings.flat, scan.row, scan.rows) if settings.flat else scan.flat
    dark = read_frames(settings.dark, scan.row, scan.rows) if settings.dark else scan.dark
    counts: bool | None = settings.values == "counts"
    if settings.values == "auto":
        counts = flat is not None or dark is not None or guess.are_counts(data)
    if counts is None:
        raise InputError(
            "The data do not show whether they are counts or line integrals. "
            "Add --values counts or --values integrals."
        )
    text = "line integrals"
    if counts:
        data = cleaning.line_integrals(data, flat, dark, found.warnings)
        text = "counts, against " + ("the detector's edge" if flat is None else "the flat field")
    kind = "counts" if counts else "integrals"
    found.add("values", kind, text, _source(settings.values, "--values", "from the data"))
    dead = cleaning.dead_bins(data, bool(counts))
    if dead.any():
        bins = np.flatnonzero(dead).tolist()
        found.add("dead_bins", bins, ", ".join(map(str, bins[:12])), "filled from their neighbours")
        data = cleaning.fill_columns(data, dead)
    stripes = counts if settings.stripes is None else settings.stripes
    return cleaning.suppress_stripes(data) if stripes else data


def beam(settings: CtSettings, scalars: dict[str, float], found: Findings) -> tuple[float, float]:
    """The source's distance in bins, and the length of a bin as seen at the axis."""
    pitch = settings.pixel_size or scalars.get("pixel_size")
    source = settings.source_distance or scalars.get("source")
    detector = (
        scalars.get("detector")
        if settings.detector_distance is None
        else settings.detector_distance
    )
    if detector is None and source and "source_to_detector" in scalars:
        detector = scalars["source_to_detector"] - source
    if source is None and detector is None:
        found.values["beam"] = "parallel"
        return math.inf, pitch or 1.0
    if source is None or detector is None or detector < 0:
        raise InputError(
            "A fan beam needs both --source-distance and --detector-distance, "
            "each measured from the rotation axis in the unit of --pixel-size."
        )
    zoom = (source + detector) / source
    text = f"fan, source {source:g} and detector {detector:g} from the axis, bins of {pitch or 1:g}"
    origin = _source(settings.source_distance, "--source-distance", "from the file")
    found.add("beam", "fan", f"{text}, magnification {zoom:.4g}", origin)
    return source * zoom / (pitch or 1), (pitch or 1) / zoom


def _angles(
    sinogram: np.ndarray,
    scan: Scan,
    settings: CtSettings,
    listed: np.ndarray | None,
    parallel: bool,
    found: Findings,
) -> np.ndarray:
    angles: np.ndarray | None
    if settings.angles:
        given = angle_lists.spread(settings.angles, len(sinogram)) if listed is None else listed
        angles = angle_lists.to_radians(given, settings.radians)
    elif listed is not None:
        small = not scan.angle_unit and np.ptp(listed) <= 2 * math.pi + 0.1
        angles = angle_lists.to_radians(
            listed, settings.radians or scan.angle_unit == "rad" or small
        )
    elif (angles := guess.angles(sinogram, parallel)) is None:
        raise InputError(
            "The views do not look like even steps over 180° or 360°. "
            "Give --angles, as a file or a range such as 0:120."
        )
    ends = np.degrees(angles[[0, -1]]).round(6).tolist()
    origin = _source(
        settings.angles, "--angles", "from the " + ("data" if listed is None else "file")
    )
    value = {"first": ends[0], "last": ends[1], "count": len(angles)}
    found.add("angles", value, f"{ends[0]:.6g}° to {ends[1]:.6g}°", origin)
    return angles


def _center(
    sinogram: np.ndarray,
    angles: np.ndarray,
    settings: CtSettings,
    scan: Scan,
    parallel: bool,
    found: Findings,
) -> float:
    bins, origin = sinogram.shape[1], "from the file"
    center = scan.scalars.get("center") if settings.center is None else settings.center
    if center is None:
        center, origin = guess.center(sinogram, angles, parallel), "from the data"
    if center is None:
        center, origin = (bins - 1) / 2, "the detector's middle"
        found.warnings.append(
            "These views cannot show the rotation centre, so the detector's middle was taken. "
            "If it lies elsewhere, give --center."
        )
    if not 0 <= center <= bins - 1:
        raise InputError(f"The centre {center:g} is off the detector. Give 0 to {bins - 1}.")
    found.add("center", center, f"{center:.2f}", _source(settings.center, "--center", origin))
    return center


def place_picture(
    sinogram: np.ndarray, angles: np.ndarray, center: float, source: float, size: int | None
) -> Geometry:
    """A pixel is one bin wide if the object then fits; if not, the picture spans the detector."""
    bins = sinogram.shape[1]
    size = size or bins
    reach = size / 2 * (np.abs(np.cos(angles)) + np.abs(np.sin(angles)))[:, None] + 1
    beyond = (sinogram * (np.abs(np.arange(bins) - center) > reach)).sum()
    pixel = (
        1.0 if size == bins or (size < bins and beyond <= 0.01 * sinogram.sum()) else bins / size
    )
    # scikit-image turns about index N//2, and ASTRA and TomoPy about (N - 1)/2. An axis near the
    # middle keeps its offset in the picture, which suits both.
    offset = center - (bins - 1) / 2
    axis = (size - 1) / 2 + (offset / pixel if abs(offset) <= 1 else 0)
    if pixel == 1 and abs(center - bins // 2) < 0.25 and bins == math.ceil(math.sqrt(2) * size):
        axis = size // 2 + center - bins // 2  # `radon` with circle=False
    if source <= size * pixel / math.sqrt(2):
        raise InputError(
            "The source lies inside the picture. Give the distances and --pixel-size in one unit."
        )
    return Geometry(angles, bins, center, size, axis, pixel, source)
