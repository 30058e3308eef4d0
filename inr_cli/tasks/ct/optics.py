"""The source's place, from the distances that were given or read, and whether they can be right."""

import math
from dataclasses import dataclass, replace

import numpy as np

from inr_cli.errors import InputError
from inr_cli.tasks.ct.measurements import Findings, origin
from inr_cli.tasks.ct.settings import CtSettings
from inr_cli.tomography import opposites
from inr_cli.tomography.geometry import ScanGeometry

_ONE_UNIT = "Give --source-distance, --detector-distance and --pixel-size in one unit."
_SPARE_ROWS = 4  # read beyond what a slice needs, for the views' shifts
# Few scanners magnify more, or have so many bins between the source and the detector.
_MOST_ZOOM, _FARTHEST = 300, 2e5


@dataclass(frozen=True)
class Optics:
    bin_length: float  # of a bin as seen at the axis, in the user's unit
    source: float = math.inf  # from the axis, in such bins
    middle: float | None = None  # of a cone: the detector row that the source faces

    def on_rows(self, geometry: ScanGeometry, rows: range) -> ScanGeometry:
        """For a sinogram that holds these rows of the detector."""
        pivot, cone = (len(rows) - 1) / 2, self.middle is not None
        middle = pivot if self.middle is None else self.middle - rows.start
        return replace(geometry, cone=cone, middle=middle, pivot=pivot)

    def rows_through(self, slices: range, bins: int, height: int) -> range:
        """The detector rows that the slices can need, wherever the axis is."""
        widest = ScanGeometry(np.zeros(1), bins, 0, bins, 0, source=self.source)
        spared = range(slices.start - _SPARE_ROWS, slices.stop + _SPARE_ROWS)
        return self.on_rows(widest, range(height)).rows_through(spared, height)

    def require_outside(self, reach: float) -> None:
        if self.source <= reach:
            raise InputError(
                f"The source lies inside the object's picture: {self.source * self.bin_length:.4g} "
                f"from the axis, while the picture reaches {reach * self.bin_length:.4g}. "
                f"Distances count from the axis. {_ONE_UNIT}"
            )

    def require_agreement(self, sinogram: np.ndarray, angles: np.ndarray, center: float) -> None:
        if other := opposites.other_source(sinogram, angles, self.source, center):
            raise InputError(
                f"The distances put the source {self.source:,.0f} bins from the detector, but "
                f"opposite rays agree only at roughly {other:,.0f}. {_ONE_UNIT} "
                "To keep them as they are, add --set align=false."
            )


def beam(settings: CtSettings, scalars: dict[str, float], height: int, found: Findings) -> Optics:
    """For a detector of so many rows."""
    pitch = settings.pixel_size or scalars.get("pixel_size") or 1.0
    source = settings.source_distance or scalars.get("source")
    detector = settings.detector_distance
    cone = source is not None and height > 1 and settings.cone
    if settings.middle_row is not None and not cone:
        raise InputError("--middle-row is for a cone beam: a stack, with --source-distance.")
    if source is None and detector is None:  # a parallel beamline, too, records its detector's
        found.values["beam"] = "parallel"
        return Optics(pitch)
    detector = scalars.get("detector") if detector is None else detector
    if detector is None and source and "source_to_detector" in scalars:
        detector = scalars["source_to_detector"] - source
    if source is None or detector is None or detector < 0:
        raise InputError(
            "A fan or a cone needs both --source-distance and --detector-distance, "
            "each measured from the rotation axis in the unit of --pixel-size."
        )
    zoom, kind = (source + detector) / source, "cone" if cone else "fan"
    text = f"{kind}, source {source:g} and detector {detector:g} from the axis, bins of {pitch:g}"
    whence = origin(settings.source_distance, "--source-distance", "from the file")
    found.add("beam", kind, f"{text}, magnification {zoom:.4g}", whence)
    optics = Optics(pitch / zoom, source * zoom / pitch)
    if zoom > _MOST_ZOOM or optics.source > _FARTHEST:
        found.warnings.append(
            f"A magnification of {zoom:.4g}, with the source {optics.source:,.0f} bins from the "
            f"detector, is unusual. {_ONE_UNIT}"
        )
    if not cone:
        return optics
    middle = (height - 1) / 2 if settings.middle_row is None else settings.middle_row
    whence = origin(settings.middle_row, "--middle-row", "the detector's middle")
    found.add("middle_row", middle, f"{middle:.2f}", whence)
    return replace(optics, middle=middle)
