"""Volumes whose values name regions. A value between two labels means nothing."""

import numpy as np

from inr_cli.formats.grid import slabs
from inr_cli.tasks.volume.reading import Source

EXACT = {"params_per_value": 3.0, "target_psnr": 120.0}  # the settings of the preset `exact`
_FEW_LABELS, _MOST_LABELS = 16, 1 << 16
# With more than a few, at most this share of the neighbours differ, the background aside. So may
# smooth intensities, but those step by one level: at least this share of the steps must be larger.
_CHANGES, _JUMPS = 0.4, 0.2


def are_labels(source: Source) -> bool:
    """Whole numbers: a few, or many that are each constant over a region."""
    values, geometry = source.volume.values, source.volume.geometry
    if geometry.format == "video" or geometry.colour:
        return False
    found, counts = np.zeros(0), np.zeros(3)
    background = next(iter(values.flat))  # as a corner is
    for part in slabs(values.shape):
        slab = values[part]
        slab = slab if source.missing is None else np.where(source.missing[part], 0, slab)
        found = np.union1d(found, np.unique(slab))
        if len(found) > _MOST_LABELS or (found % 1).any():
            return False
        left, right = slab[..., :-1, :], slab[..., 1:, :]
        steps = np.abs(np.subtract(left, right, dtype=np.float32))[left != background]
        counts += np.array([len(steps), np.count_nonzero(steps), np.count_nonzero(steps > 1)])
    pairs, changes, jumps = counts
    regions = 0 < changes <= _CHANGES * pairs and jumps >= _JUMPS * changes
    return bool(1 < len(found) <= _FEW_LABELS or regions)


def verdict(largest_error: float, meant_exactly: bool) -> tuple[list[str], str | None]:
    """Warnings and the failure."""
    otherwise = "If they are intensities, add --set labels=false."
    if largest_error < 0.5:
        return [f"The values look like labels, and were kept exactly. {otherwise}"], None
    text = "The values look like labels, and some came back as other numbers."
    if meant_exactly:
        return [], f"{text} Number them from 0 up, and set no limit on the fit. {otherwise}"
    return [f"{text} --preset exact with no limit keeps them."], None
