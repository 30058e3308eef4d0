"""The solution of an inverse problem."""

from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.formats.grid import Geometry
from inr_cli.tasks.volume.model import VolumeModel, VolumeSignal


class InverseSignal(VolumeSignal):
    complex: bool = False  # the field's channels are the real parts, and then the imaginary ones


class InverseModel(VolumeModel):
    """A volume whose `render` may be complex. `at` and `module` give the field's real channels."""

    task = "inverse"
    Signal = InverseSignal

    def _array(self, values: np.ndarray) -> np.ndarray:
        if self.signal.complex:
            real, imaginary = np.split(values, 2, -1)
            values = real + 1j * imaginary
        return super()._array(values)

    def write(self, path: Path, values: np.ndarray, geometry: Geometry) -> None:
        super().write(path, self.real(values), geometry)

    def real(self, values: Any) -> np.ndarray:
        return np.abs(values) if self.signal.complex else values
