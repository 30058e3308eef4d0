"""Line integrals with their geometry, and how each part of that was arrived at."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError
from inr_cli.tomography.geometry import ScanGeometry

_FAR = 0.08  # of the detector's width


@dataclass
class Findings:
    """What was given, read or worked out. It is printed, and kept in the report."""

    values: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, key: str, value: Any, text: str, origin: str) -> None:
        self.values[key] = value
        self.lines.append(f"{key.replace('_', ' ')}: {text} ({origin})")


def origin(given: object, flag: str, otherwise: str = "the default") -> str:
    return "given" if given not in (None, "auto") else f"{otherwise}; {flag} overrides"


@dataclass
class CalibratedScan:
    sinogram: np.ndarray  # (views, rows, bins) line integrals
    geometry: ScanGeometry
    bin_length: float  # of a bin at the axis, in the user's unit
    shape: tuple[int, ...]  # of the input
    findings: Findings
    slices: range  # those that are wanted. A cone needs more rows than these.
    first_row: int  # the sinogram's, on the detector
    truth: np.ndarray | None = None  # (slices, size, size)
    missing: np.ndarray | None = None  # true at readings that are only filled in
    truncated: bool = False  # the object reaches beyond the circle that the detector sweeps

    @property
    def first_slice(self) -> int:
        """On the detector."""
        return self.first_row + self.slices.start

    @property
    def far_moved(self) -> bool:
        """Whether the views' fitted shifts are more than a stage's jitter."""
        return bool(self.geometry.shifts[:, 0].std() > _FAR * self.geometry.bins)

    def set_truth(self, truth: np.ndarray, path: Path) -> None:
        """The truth has the chosen slices, or one for each row of the detector."""
        first, count = self.first_slice, len(self.slices)
        self.truth = truth if len(truth) == count else truth[first : first + count]
        if len(self.truth) != count:
            raise InputError(
                f"{path} has {len(truth)} slice(s), and {count} are reconstructed from row "
                f"{first} on. Give a truth with those slices, or with all."
            )
