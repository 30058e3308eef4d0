"""From a file and the settings to line integrals and their geometry."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats.scans import Scan, Selection, read_scan
from inr_cli.tasks.ct import readings
from inr_cli.tasks.ct.measurements import CalibratedScan, Findings, origin
from inr_cli.tasks.ct.optics import Optics, beam
from inr_cli.tasks.ct.readings import Readings
from inr_cli.tasks.ct.settings import CtSettings
from inr_cli.tomography import angles as angle_lists
from inr_cli.tomography import guess, opposites, stripes
from inr_cli.tomography.geometry import ScanGeometry, is_whole_turn
from inr_cli.tomography.placement import place_picture

_SHOWN = 0.2  # of the most that any row varies


def measure(path: Path, settings: CtSettings, size: int | None) -> CalibratedScan:
    found = Findings()
    listed = angle_lists.listed(settings.angles) if settings.angles else None
    scan = _read(path, settings, listed, settings.slice)
    wanted, optics = scan.rows, beam(settings, scan.scalars, scan.height, found)
    if optics.middle is not None:
        bins = scan.data.shape[0 if settings.layout == "bins-views" else 2]
        if (rows := optics.rows_through(wanted, bins, scan.height)) != wanted:
            scan = _read(path, settings, listed, f"{rows.start}:{rows.stop}")
    _describe(path, scan, wanted, settings, found)
    listed = listed if settings.angles else scan.angles
    data, missing = readings.oriented(scan, settings, listed, found)
    optics.require_outside(data.shape[2] / math.sqrt(2))
    clean = readings.line_integrals(data, scan, settings, found)
    geometry = _geometry(clean, scan, settings, listed, optics, size, found)
    bin_length = optics.bin_length
    side, unit = geometry.pixel * bin_length, "" if settings.pixel_size else scan.length_unit
    if "pixel_size" in scan.scalars and not settings.pixel_size:
        name, pitch = scan.names["pixel_size"], scan.scalars["pixel_size"]
        name += f", over {scan.names['lens']}" if "lens" in scan.names else ""
        whence = origin(None, "--pixel-size", f"from {name}")
        found.add(
            "pixel_size", {"size": pitch, "dataset": name}, f"{pitch:.6g} {unit}".strip(), whence
        )
    found.add(
        "picture",
        {"size": geometry.size, "pixel": side} | ({"unit": unit} if unit else {}),
        f"{geometry.size}×{geometry.size}, pixels of {side:.6g} {unit}".strip(),
        origin(size, "--size"),
    )
    views, _, bins = scan.data.shape
    shape = (views, len(wanted), bins) if settings.volume else (views, bins)
    first, truncated = scan.rows.start, _is_truncated(clean.cut, geometry, found)
    slices = range(wanted.start - first, wanted.stop - first)
    return CalibratedScan(
        clean.sinogram, geometry, bin_length, shape, found, slices, first, None, missing, truncated
    )


def _geometry(
    clean: Readings,
    scan: Scan,
    settings: CtSettings,
    listed: np.ndarray | None,
    optics: Optics,
    size: int | None,
    found: Findings,
) -> ScanGeometry:
    source, fan = optics.source, clean
    if optics.middle is not None:
        fan = replace(clean, sinogram=_most_level(clean.sinogram, optics.middle - scan.rows.start))
    angles = _angles(fan, scan, settings, listed, source, found)
    center = _center(fan, angles, settings, scan, source, found)
    if math.isfinite(source) and settings.align:
        optics.require_agreement(clean.sinogram.mean(1, dtype=float), angles, center)
    geometry = place_picture(clean.sinogram, angles, center, source, size)
    optics.require_outside(geometry.size * geometry.pixel / math.sqrt(2))
    return optics.on_rows(geometry, scan.rows)


def _most_level(sinogram: np.ndarray, middle: float) -> np.ndarray:
    """The rows of a cone that are most like a fan, among those that show the object turn."""
    change = np.array([row.var(0).mean() for row in sinogram.swapaxes(0, 1)])
    rows = np.flatnonzero(change >= _SHOWN * change.max())
    return sinogram[:, sorted(rows, key=lambda row: abs(row - middle))[: 1 + len(rows) // 4]]


def _read(
    path: Path, settings: CtSettings, listed: np.ndarray | None, rows: int | str | None
) -> Scan:
    selection = Selection(
        rows,
        settings.key,
        guess.rows_come_first if settings.layout == "auto" else settings.layout.startswith("rows"),
        None if listed is None else len(listed),
        tuple(settings.other_inputs()),
        tilts=not settings.angles,
    )
    return read_scan(path, selection)


def _describe(path: Path, scan: Scan, wanted: range, settings: CtSettings, found: Findings) -> None:
    found.warnings += scan.notes
    if (least := np.fmin.reduce(scan.data, None)) == np.fmax.reduce(scan.data, None):
        raise InputError(f"Every value in {path} is {least:g}. Check --slice and --key.")
    first, end = wanted.start, wanted.stop
    if settings.volume:
        found.add("slices", [first, end], f"{first}:{end} of {scan.height}", "given")
    elif scan.height > 1:
        found.add("slice", first, f"{first} of {scan.height}", origin(settings.slice, "--slice"))


def _angles(
    clean: Readings,
    scan: Scan,
    settings: CtSettings,
    listed: np.ndarray | None,
    source: float,
    found: Findings,
) -> np.ndarray:
    sinogram = clean.sinogram.mean(1, dtype=float)  # that of the mean slice
    if settings.angles:
        given = angle_lists.spread(settings.angles, len(sinogram)) if listed is None else listed
        angles = angle_lists.to_radians(given, settings.radians)
    elif listed is not None:
        small = not scan.angle_unit and np.ptp(listed) <= 2 * math.pi + 0.1
        angles = angle_lists.to_radians(
            listed, settings.radians or scan.angle_unit == "rad" or small
        )
    else:
        angles = _guess_angles(sinogram, bool(clean.cut.any()), source, found)
    if math.isfinite(source):
        known = settings.angles is not None or listed is not None
        center = scan.scalars.get("center") if settings.center is None else settings.center
        backwards = opposites.turns_backwards(sinogram, angles, source, center)
        _report_direction(backwards, known, found)
        angles = 0.0 - angles if backwards else angles
    first, last = np.degrees(angles[[0, -1]]).round(6).tolist()
    whence = origin(
        settings.angles, "--angles", "from the " + ("data" if listed is None else "file")
    )
    value = {"first": first, "last": last, "count": len(angles)}
    found.add("angles", value, f"{first:.6g}° to {last:.6g}°", whence)
    return angles


def _guess_angles(sinogram: np.ndarray, cut: bool, source: float, found: Findings) -> np.ndarray:
    angles = opposites.whole_turn(sinogram, source) if cut else None
    if angles is not None:
        return angles
    angles = guess.angles(sinogram, math.isinf(source))
    if angles is None:
        raise InputError(
            "The views do not look like even steps over 180° or 360°. "
            "Give --angles, as a file or a range such as 0:120."
        )
    if cut:
        found.warnings.append("The object is cut off, so its angles are a guess. Give --angles.")
    return angles


def _report_direction(backwards: bool | None, known: bool, found: Findings) -> None:
    if backwards is None:
        found.warnings.append(
            "These views cannot show the fan's direction of turn. If edges come out smeared, "
            "give --angles with the other sign."
        )
    elif backwards:
        found.add("direction", "reversed", "the angles take the other sign", "from the data")
        if known:
            found.warnings.append(
                "Opposite rays agree only if the scan turns in the other direction, so the sign "
                "of the angles was changed."
            )


def _center(
    clean: Readings,
    angles: np.ndarray,
    settings: CtSettings,
    scan: Scan,
    source: float,
    found: Findings,
) -> float:
    bins, whence = clean.sinogram.shape[2], "from the file"
    center = scan.scalars.get("center") if settings.center is None else settings.center
    if center is None:
        moving = settings.aligns(len(angles))
        center, whence = _find_center(clean, angles, source, moving, found), "from the data"
    if center is None:
        center, whence = (bins - 1) / 2, "the detector's middle"
        found.warnings.append(
            "These views cannot show the rotation centre, so the detector's middle was taken. "
            "If it lies elsewhere, give --center."
        )
    if not 0 <= center <= bins - 1:
        raise InputError(f"The centre {center:g} is off the detector. Give 0 to {bins - 1}.")
    found.add("center", center, f"{center:.2f}", origin(settings.center, "--center", whence))
    return center


def _find_center(
    clean: Readings, angles: np.ndarray, source: float, moving: bool, found: Findings
) -> float | None:
    """By mass, which uses every view, unless lost mass, the air's offset or stripes pull that."""
    sinogram = clean.sinogram.mean(1, dtype=float)
    by_mass = guess.center_by_mass(sinogram, angles, math.isinf(source), moving)
    pulled = clean.cut.any() or clean.air_subtracted or stripes.scatter(sinogram)
    if by_mass is not None and not pulled:
        return by_mass
    mirrored = opposites.Opposites(sinogram, angles, source).center()
    if mirrored is None and by_mass is not None and clean.cut.any():
        found.warnings.append(
            "The object is cut off and no views are opposite, so the centre is rough. "
            "Check it with --preview, and give --center."
        )
    return by_mass if mirrored is None else mirrored


def _is_truncated(cut: np.ndarray, geometry: ScanGeometry, found: Findings) -> bool:
    """Over a whole turn, the detector's longer arm also sees what the shorter one misses."""
    longer = int(geometry.center < (geometry.bins - 1) / 2)
    truncated = bool(cut[longer] if is_whole_turn(geometry.angles) else cut.any())
    if truncated:
        found.add("truncated", True, "the object is wider than the detector", "from the data")
        found.warnings.append(
            "The object is wider than the detector, so the part outside was estimated. Edges are "
            "reliable, but the values can be off by a smooth amount."
        )
    return truncated
