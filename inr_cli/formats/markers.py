"""Numbers that stand for 'no data' in files that do not say so."""

import math

import numpy as np

from inr_cli.formats.grid import slabs

HUGE, _SWAMPED = 1e19, 1e-6  # as 1e20, 9.97e36 and -3.4e38 are; and the rest, as a share of it
# Each with how far it must lie below the other values, in units of their range. A measurement can
# be -999, or saturate at -32768, so those need more room.
_CUSTOMARY = {
    **dict.fromkeys([-9999, -9999.9, -9999.99, -99999, -999999], 0.1),
    **dict.fromkeys([-999, -999.25, -999.9, -999.99, -32767, -32768], 10),
}
LEAST = 999  # in magnitude, of any marker


def extremes(values: np.ndarray, *left_out: np.ndarray | None) -> tuple[float, float]:
    """Of the values that are not NaN, and that no mask marks. With none, they are ∞ and -∞."""
    low, high = math.inf, -math.inf
    for part in slabs(values.shape):
        gaps = [mask[part] for mask in left_out if mask is not None]
        if (known := values[part][~np.any(gaps, 0)] if gaps else values[part]).size:
            low = min(low, float(np.fmin.reduce(known, None)))
            high = max(high, float(np.fmax.reduce(known, None)))
    return low, high


def find(values: np.ndarray, missing: np.ndarray | None = None) -> tuple[np.ndarray, str] | None:
    """The cells that hold a marker, and a notice. It must stand well apart from the rest."""
    low, high = extremes(values, missing)
    marker = max(low, high, key=abs)
    huge = HUGE <= abs(marker) < math.inf
    room = next((x for usual, x in _CUSTOMARY.items() if math.isclose(low, usual, rel_tol=1e-7)), 0)
    if not (huge or room):
        return None
    marker = marker if huge else low
    marked = values == marker
    low, high = extremes(values, missing, marked)
    if huge:
        apart = 0 < max(abs(low), abs(high)) < _SWAMPED * abs(marker)
    else:  # beside a single other value, the ends of a type are just two levels
        apart = low - marker > room * (high - low) and (room < 1 or high > low)
    notice = f"{marked.sum():,} cell(s) of {marker:.7g} were taken to mean 'no data'."
    if not apart:
        return None
    more = find(values, marked if missing is None else marked | missing)  # as -999 beside -9999
    return (marked | more[0], f"{notice} {more[1]}") if more else (marked, notice)


def find_by_channel(
    values: np.ndarray, missing: np.ndarray | None
) -> tuple[np.ndarray, str] | None:
    """In [*shape, channels]. Beside a channel in larger units, a marker stands apart only from its
    own channel's values."""
    found = find(values, missing)
    if found or values.shape[-1] == 1 or max(map(abs, extremes(values, missing))) < LEAST:
        return found
    marked, notices = np.zeros(values.shape, bool), []
    for k in range(values.shape[-1]):
        if found := find(values[..., k], None if missing is None else missing[..., k]):
            marked[..., k] = found[0]
            notices.append(f"In channel {k}, {found[1]}")
    more = [f"So were some in {len(notices) - 1:,} more."] * (len(notices) > 1)
    return (marked, " ".join(notices[:1] + more)) if notices else None
