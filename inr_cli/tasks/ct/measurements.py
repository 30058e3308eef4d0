"""Line integrals with their geometry, and how each part of that was arrived at."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError
from inr_cli.tomography.geometry import ScanGeometry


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
    sinogram: np.ndarray  # (views, slices, bins) line integrals
    geometry: ScanGeometry
    bin_length: float  # of a bin at the axis, in the user's unit
    shape: tuple[int, ...]  # of the input
    findings: Findings
    truth: np.ndarray | None = None  # (slices, size, size)
    first_row: int = 0  # on the detector
    truncated: bool = False  # the object reaches beyond the circle that the detector sweeps

    def set_truth(self, truth: np.ndarray, path: Path) -> None:
        """The truth has the chosen slices, or one for each row of the detector."""
        first, count = self.first_row, self.sinogram.shape[1]
        self.truth = truth if len(truth) == count else truth[first : first + count]
        if len(self.truth) != count:
            raise InputError(
                f"{path} has {len(truth)} slice(s), and {count} are reconstructed from row "
                f"{first} on. Give a truth with those slices, or with all."
            )
