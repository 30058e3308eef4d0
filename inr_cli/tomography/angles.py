"""View angles from a range or a file, checked against their unit."""

import math
import re
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats.angles import read_angles
from inr_cli.formats.arrays import require_finite

_NUMBER = r"\s*([-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?)\s*"
_RANGE = re.compile(rf"(?:{_NUMBER}(:|\.\.))?{_NUMBER}(?::{_NUMBER})?")


def file_of(given: str | Path) -> Path | None:
    """None for a range."""
    return given if isinstance(given, Path) else None if _RANGE.fullmatch(given) else Path(given)


def listed(text: str | Path) -> np.ndarray | None:
    """The angles, if `text` fixes their number: a file, or a range with a step."""
    if path := file_of(text):
        return read_angles(path)
    found = _RANGE.fullmatch(str(text))
    assert found is not None
    if found[4] is None:
        return None
    first, last, step = float(found[1] or 0), float(found[3]), float(found[4])
    if not step or not 1 <= (last - first) / step <= 1e6:
        raise InputError(f"--angles {text} holds no sensible number of angles. Use FIRST:END:STEP.")
    count = (last - first) / step
    return first + step * np.arange(
        int(count + 1e-6) + 1 if found[2] == ".." else math.ceil(count - 1e-6)
    )


def spread(text: str | Path, views: int) -> np.ndarray:
    """`A:B` leaves B out, as in Python; `A..B` includes it; `B` is `0:B`."""
    found = _RANGE.fullmatch(str(text))
    assert found is not None
    return np.linspace(float(found[1] or 0), float(found[3]), views, endpoint=found[2] == "..")


def to_radians(angles: np.ndarray, radians: bool) -> np.ndarray:
    """A wrong unit gives a plausible but useless picture, so an unlikely span is an error."""
    require_finite(angles, "The list of angles")
    span = float(np.ptp(angles))
    if span == 0:
        raise InputError("All the angles are equal. Give each view's own angle with --angles.")
    if radians and span > 4 * math.pi + 0.1:
        raise InputError(
            f"The angles span {span:.6g} radians, or {span / (2 * math.pi):.1f} turns. "
            "If they are degrees, drop --radians."
        )
    if not radians and span <= 2 * math.pi + 0.1:
        raise InputError(f"The angles span only {span:.4g}°. If they are radians, add --radians.")
    return angles if radians else np.radians(angles)
