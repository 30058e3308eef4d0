"""From what a file holds to line integrals (views, slices, bins)."""

from dataclasses import dataclass

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats.scans import Scan, read_frames
from inr_cli.tasks.ct.measurements import Findings, origin
from inr_cli.tasks.ct.settings import CtSettings
from inr_cli.tomography import air, cleaning, guess

_DOUBTFUL_AIR = 0.1  # of the scan's range: so high an offset could also be a very wide object
_LISTED_BINS = 12
_MOST_MISSING = 0.5  # of the readings


@dataclass
class Readings:
    sinogram: np.ndarray
    cut: np.ndarray  # (2,): whether the object goes on beyond the first bin, and beyond the last
    air_subtracted: bool  # air did not read zero


def _filled(data: np.ndarray, name: object) -> np.ndarray:
    missing = data.size - np.isfinite(data).sum()
    if missing > _MOST_MISSING * data.size:
        raise InputError(
            f"{missing / data.size:.0%} of {name} is NaN or infinite. Check how it was "
            "normalised, or give the raw counts with --flat and --dark."
        )
    return cleaning.fill_missing(data) if missing else data


def oriented(
    scan: Scan, settings: CtSettings, listed: np.ndarray | None, found: Findings
) -> tuple[np.ndarray, np.ndarray | None]:
    """The readings (views, rows, bins), and which of them were missing and are only filled in."""
    data = _filled(scan.data, "the scan")
    missing = None if data is scan.data else ~np.isfinite(scan.data)
    shape, first = data.shape[::2], guess.views_come_first(data[:, 0])
    if settings.layout != "auto" or scan.stacked:
        first = settings.layout != "bins-views"
    elif first is None and listed is not None and shape.count(len(listed)) == 1:
        first = shape[0] == len(listed)
    elif first is None:
        raise InputError(
            f"The data do not show which axis of {shape} holds the views. "
            "Add --layout views-bins, or --layout bins-views as scikit-image writes it."
        )
    data = data if first else data.T
    if listed is not None and len(listed) != len(data):
        raise InputError(
            f"There are {len(listed)} angles for {len(data)} views (of {data.shape[2]} bins). "
            "Give one angle a view, or check --layout."
        )
    layout = "rows-views-bins" if scan.rows_first else "views-bins" if first else "bins-views"
    text = f"{layout}, {len(data)} views of {data.shape[2]} bins"
    found.add("layout", layout, text, origin(settings.layout, "--layout", "from the data"))
    if missing is None:
        return data, None
    count = int(missing.sum())
    found.add("missing", count, f"{count:,} NaN or infinite reading(s)", "left out")
    return data, missing if first else missing.T


def line_integrals(data: np.ndarray, scan: Scan, settings: CtSettings, found: Findings) -> Readings:
    flat = read_frames(settings.flat, scan) if settings.flat else scan.flat
    dark = read_frames(settings.dark, scan) if settings.dark else scan.dark
    flat, dark = (
        None if frame is None else _filled(frame[None], f"the {name} field")[0]
        for name, frame in (("flat", flat), ("dark", dark))
    )
    counts = _are_counts(data, flat, dark, settings, found)
    # A volume is held in single precision, to halve its memory.
    sinogram = np.empty(data.shape, np.float64 if data.shape[1] == 1 else np.float32)
    dead, clamped = np.zeros(data.shape[1:], bool), 0
    for row in range(data.shape[1]):
        values = data[:, row].astype(np.float64)
        if counts:
            frames = (None if frame is None else frame[row] for frame in (flat, dark))
            values, invalid = cleaning.line_integrals(values, *frames)
            clamped += invalid
        dead[row] = cleaning.dead_bins(values, counts)
        sinogram[:, row] = cleaning.fill_columns(values, dead[row])
    if clamped:
        found.warnings.append(f"{clamped:,} reading(s) at or below the dark level were clamped.")
    if bins := np.flatnonzero(dead.any(0)).tolist():
        text = ", ".join(map(str, bins[:_LISTED_BINS]))
        found.add("dead_bins", bins, text, "filled from their neighbours")
    return _subtract_air(sinogram, counts and flat is None, settings, found)


def _are_counts(
    data: np.ndarray,
    flat: np.ndarray | None,
    dark: np.ndarray | None,
    settings: CtSettings,
    found: Findings,
) -> bool:
    counts: bool | None = settings.values == "counts"
    if settings.values == "auto":
        counts = flat is not None or dark is not None or guess.are_counts(data.mean(1, dtype=float))
    if counts is None:
        raise InputError(
            "The data do not show whether they are counts or line integrals. "
            "Add --values counts or --values integrals."
        )
    beam = "the detector's edge" if flat is None else "the flat field"
    kind, text = (
        ("counts", f"counts, against {beam}") if counts else ("integrals", "line integrals")
    )
    found.add("values", kind, text, origin(settings.values, "--values", "from the data"))
    return counts


def _subtract_air(
    sinogram: np.ndarray, no_flat: bool, settings: CtSettings, found: Findings
) -> Readings:
    """Subtract what air reads, in place. An object that may be negative hides that offset."""
    scale, seen, offsets = float(np.ptp(sinogram)), [], []
    for row in sinogram.swapaxes(0, 1):
        seen.append(air.ends(row, scale, settings.air))
        if settings.air and settings.prior.non_negative:
            offset = air.air_offset(row, seen[-1], scale)
            row -= offset
            offsets.append(offset.mean(1) * np.ones(len(row)))
    subtracted = bool(np.any(offsets))
    if subtracted:
        by_view = np.mean(offsets, 0)
        low, high = float(by_view.min()), float(by_view.max())
        text = f"{low:.3g} to {high:.3g} over the views, subtracted"
        found.add("air", [low, high], text, "from the data; --set air=false overrides")
        if high > _DOUBTFUL_AIR * scale:
            found.warnings.append(
                f"The detector's ends read {by_view.mean():.3g}, not 0. They are level, so that "
                "was taken for air. For an object wider than the detector, add --set air=false."
            )
    if no_flat and not any("air" in pair for pair in seen):
        found.warnings.append(
            "Neither end of the detector shows a level open beam, so the object may be wider than "
            "the detector, and its values too low. Give --flat."
        )
    return Readings(sinogram, (np.array(seen) == "cut").any(0), subtracted)
