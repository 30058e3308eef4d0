"""A table's units: the background that is taken off each row, and each column's scale."""

import re
from collections.abc import Sequence

import numpy as np

TARGET_LENGTH = 0.3  # of the inputs' length, so that the inputs decide an atom's norm
UNLIKE_SPREAD = 5.0  # the widest column over the lower quartile; pictures and spectra stay below
UNLIKE_ROUGHNESS = 0.5  # the mean jump in spread between neighbours, over the mean spread
_NUMBER_AND_UNIT = re.compile(r"([^\d+-]*)([+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?)(.*)")


def measure(rows: np.ndarray, inputs: int, standardize: bool, background: bool) -> np.ndarray:
    """Each column's offset and scale, (2, width). They bring a typical row to length 1.

    With neither option nothing is subtracted and the inputs share a scale, so a sum of parts
    stays one.
    """
    values = np.ma.masked_invalid(rows.astype(np.float64))
    offset = values.mean(0).filled(0) if standardize or background else np.zeros(rows.shape[1])
    power = np.square(values - offset).mean(0).filled(0)
    power[power < np.square(1e-12 * offset)] = 0  # a constant column, but for the mean's rounding
    if not standardize:
        power[:inputs] = power[:inputs].mean()
    power[:inputs] *= inputs
    power[inputs:] *= (len(power) - inputs) / TARGET_LENGTH**2
    return np.stack([offset, np.sqrt(np.where(power > 0, power, 1))])


def background_share(rows: np.ndarray) -> float:
    """The share of the rows' power that is in their mean."""
    values = np.ma.masked_invalid(rows)
    power = np.square(values).mean(0).filled(0).sum()
    return float(np.square(values.mean(0).filled(0)).sum() / power) if power else 0.0


def have_unlike_units(rows: np.ndarray) -> bool:
    """Whether the columns' spreads differ widely, and jump from one column to the next.

    Quartiles must agree with deviations, or a column with a rare peak would count as wide.
    """
    rows = rows[:, ~np.isnan(rows).all(axis=0)]
    deviations = np.nanstd(rows, axis=0)
    ranges = np.subtract(*np.nanpercentile(rows, [75, 25], axis=0))
    if not ranges.any():
        return False
    for spreads in (deviations[deviations > 0], ranges[ranges > 0]):
        if spreads.max() < UNLIKE_SPREAD * np.percentile(spreads, 25):
            return False
    return bool(np.abs(np.diff(deviations)).mean() > UNLIKE_ROUGHNESS * deviations.mean())


def header_axis(columns: Sequence[str] | None) -> tuple[np.ndarray, str] | None:
    """The positions and the unit, if the header is an axis such as "400 nm", "405 nm", ..."""
    matches = [_NUMBER_AND_UNIT.fullmatch(name.strip()) for name in columns or ()]
    parts = [match.groups() for match in matches if match]
    if len(parts) < max(2, len(matches)) or len({(a, b) for a, _, b in parts}) > 1:
        return None
    positions = np.array([float(number.replace(",", ".")) for _, number, _ in parts])
    steps = np.diff(positions)
    if not ((steps > 0).all() or (steps < 0).all()):
        return None
    return positions, f"{parts[0][0]} {parts[0][2]}".strip(" _")
