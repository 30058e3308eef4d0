"""The CF conventions' rules for packed and missing values, in NetCDF and in plain HDF5.

netCDF4 can apply them too, but it passes over any attribute whose type is not the data's, such as
a float64 `missing_value` on float32 data.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from inr_cli.formats.grid import ignored, scaled, with_gaps
from inr_cli.formats.hdf5 import as_text

# They describe stored values, so they are not true of unpacked ones.
ATTRIBUTES = (
    "_FillValue", "missing_value", "valid_min", "valid_max", "valid_range", "scale_factor",
    "add_offset", "_Unsigned",
)  # fmt: skip
_COUNTS = {"valid_range": 2, "valid_min": 1, "valid_max": 1, "scale_factor": 1, "add_offset": 1}


def unpacked(
    stored: np.ndarray, said: Mapping[str, Any], notes: list[str], default_fill: Any = None
) -> np.ndarray:
    """In real units, with NaN for what is missing. `default_fill` is for lack of a _FillValue."""
    declared, found = stored.dtype, _numbers(said, notes)
    if as_text(said.get("_Unsigned", "")).lower() == "true" and declared.kind == "i":
        stored = stored.view(declared.str.replace("i", "u"))

    def codes(numbers: Any) -> np.ndarray:
        """Rounded and wrapped as the data's were."""
        numbers = np.ravel([] if numbers is None else numbers)
        if declared.kind == "f" or (numbers.dtype.kind == "i" and declared != stored.dtype):
            with np.errstate(over="ignore"):
                return numbers.astype(stored.dtype)
        return numbers

    scale, offset = _packing(found, notes)
    values = scaled(stored, scale, offset)
    missing = np.zeros((), bool)
    for marker in (
        *codes(found.get("_FillValue", default_fill)),
        *codes(found.get("missing_value")),
    ):
        missing = missing | (stored == marker)
    lower, upper = codes(found.get("valid_min")), codes(found.get("valid_max"))
    if "valid_range" in found:
        lower, upper = np.split(codes(found["valid_range"]), 2)
    if lower.size and upper.size and lower > upper:
        tag = "valid_range" if "valid_range" in found else "valid_min and valid_max"
        notes.append(ignored(tag, f"{lower[0]} to {upper[0]}"))
        return with_gaps(values, missing)
    beyond = _beyond(stored, lower, upper)
    floats = all(end.dtype.kind == "f" for end in (lower, upper) if end.size)
    if floats and values is not stored and declared.kind != "f" and beyond.any():
        real = _beyond(values, lower - abs(scale) / 2, upper + abs(scale) / 2)
        if _is_in_real_units(np.r_[lower, upper], missing, beyond, real):
            notes.append("Its valid range was taken in real units, not as stored levels.")
            beyond = real
    return with_gaps(values, missing | beyond)


def _numbers(said: Mapping[str, Any], notes: list[str]) -> dict[str, np.ndarray]:
    """Of each attribute that has them, also as text."""
    found = {}
    for name in (name for name in ATTRIBUTES if name in said and name != "_Unsigned"):
        numbers = np.ravel(said[name])
        if numbers.dtype.kind not in "iuf":
            words, numbers = " ".join(map(as_text, numbers)).replace(",", " ").split(), np.zeros(0)
            with suppress(ValueError):
                numbers = np.array(words, float)
        if numbers.size and numbers.size == _COUNTS.get(name, numbers.size):
            found[name] = numbers
        else:
            notes.append(ignored(name, said[name]))
    return found


def _packing(found: Mapping[str, np.ndarray], notes: list[str]) -> tuple[float, float]:
    """The scale and the offset."""
    scale, offset = float(found.get("scale_factor", [1])[0]), float(found.get("add_offset", [0])[0])
    if scale and np.isfinite([scale, offset]).all():
        return scale, offset
    notes.append(ignored("scale_factor and add_offset", f"{scale} and {offset}"))
    return 1, 0


def _is_in_real_units(
    bounds: np.ndarray, missing: np.ndarray, beyond: np.ndarray, beyond_if_real: np.ndarray
) -> bool:
    """CF's bounds are stored levels. Floats may be real units instead, as NCEP writes them."""
    kept, kept_if_real = (np.count_nonzero(~(missing | x)) for x in (beyond, beyond_if_real))
    known = np.count_nonzero(~np.broadcast_to(missing, beyond.shape))
    return bool(kept < kept_if_real and (kept < known / 2 or (bounds != bounds.round()).any()))


def _beyond(values: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Each bound has one number, or none."""
    below = values < lower[0] if lower.size else np.zeros((), bool)
    return below | (values > upper[0]) if upper.size else below
