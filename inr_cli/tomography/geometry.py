"""A scan's geometry, in units of one detector bin as seen at the rotation axis.

x points right and y up, from the axis. At angle θ the detector index grows along (cos θ, sin θ),
as in scikit-image, and a fan's source is at source·(sin θ, -cos θ). Rows and slices
share one index: at the axis, slice k is level with row k of the sinogram.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

_GAP_STEPS, _LEAST_GAP = 3, 0.2  # a gap is wider than so many usual steps, and so many radians
_WHOLE_TURN, _ALL_AROUND = 1.97 * math.pi, 0.85 * math.pi
_FADE_ANGLE = 0.3  # radians at each end of a short scan, over which its views fade in
_CENTRED = 0.8  # the detector's shorter arm over its longer one, above which both count the same


class Band(NamedTuple):
    """Some slices, and the sinogram's rows that measure them. Slices may lie beyond the rows."""

    slices: range
    rows: range


def within(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


@dataclass(frozen=True)
class ScanGeometry:
    angles: np.ndarray  # radians
    bins: int
    center: float  # the detector index onto which the axis projects
    size: int  # the picture is size × size
    axis: float  # the row, and the column, of the axis in the picture
    pixel: float = 1.0  # the side of a pixel
    source: float = math.inf  # from the source to the axis; infinite for a parallel beam
    cone: bool = False  # one source lights every row; otherwise each row is a fan of its own
    middle: float = 0.0  # the row that this source faces
    row_height: float = 1.0
    extent: tuple[float, float] = (-math.inf, math.inf)  # the object's first and last slice
    # [views, 2], or one pair for all: how far a view is moved along its rows, and across them.
    shifts: np.ndarray = field(default_factory=lambda: np.zeros((1, 2)))
    pivot: float = 0.0  # the row whose centre is `center`
    lean: float = 0.0  # how far the centre moves for each row
    slant: float = 0.0  # how many rows a slice climbs for each bin; -lean, if the camera is turned

    @property
    def coupled(self) -> bool:
        """Whether a row sees other slices than its own."""
        return self.cone or bool(self.slant or self.shifts[:, 1].any())

    @property
    def view_shifts(self) -> np.ndarray:
        return np.broadcast_to(self.shifts, (len(self.angles), 2))

    @property
    def parallel(self) -> bool:
        return math.isinf(self.source)

    @property
    def arc(self) -> float:
        """The angle that the rays' directions cover, up to π."""
        return float(angle_shares(self.angles, math.pi).sum())

    @property
    def all_around(self) -> bool:
        """Whether rays run in nearly every direction."""
        return self.arc > _ALL_AROUND

    def views(self, which: np.ndarray | slice) -> "ScanGeometry":
        return replace(self, angles=self.angles[which], shifts=self.view_shifts[which])

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """x of each column [1, size], and y of each row [size, 1]."""
        along = (np.arange(self.size) - self.axis) * self.pixel
        return along[None], -along[:, None]

    @property
    def radius(self) -> float:
        """Of the circle that the detector sweeps."""
        reach = max(self.center, self.bins - 1 - self.center, self.bins / 2) + 0.05
        return reach / math.hypot(1, reach / self.source)

    def support(self) -> np.ndarray:
        """The pixels within that circle. The rest are held at zero."""
        return np.hypot(*self.coordinates()) <= self.radius

    def _reach(self) -> tuple[np.ndarray, float]:
        """The least and greatest height of a ray above the middle, over its height at the axis; and
        the most that a slice is moved across the rows."""
        spread = 1 + np.array([-1, 1]) * self.cone * self.radius / self.source
        return spread, np.abs(self.shifts[:, 1]).max() + abs(self.slant) * self.bins

    def rows_through(self, slices: range, height: int) -> range:
        """Those among so many rows whose rays touch the slices."""
        spread, slack = self._reach()
        ends = np.array([[slices.start - 1], [slices.stop]])
        rows = self.middle + (ends - self.middle) / spread
        first, end = math.floor(rows.min() - slack + 1e-6) + 1, math.ceil(rows.max() + slack - 1e-6)
        return range(max(0, first), min(height, end))

    def band(self, rows: range) -> Band:
        """The rows, with all slices that their rays touch."""
        spread, slack = self._reach()
        ends = np.array([[rows.start - slack], [rows.stop - 1 + slack]])
        z = self.middle + (ends - self.middle) * spread
        z = z.clip(*self.extent)
        first, last = math.floor(z.min() + 1e-6), math.ceil(z.max() - 1e-6)
        return Band(range(min(first, rows.start), max(last + 1, rows.stop)), rows)

    def _positions(self, per_bin: int) -> np.ndarray:
        """[views, bins·per_bin]: of each ray, from the axis."""
        along = (np.arange(self.bins * per_bin) + 0.5) / per_bin - 0.5
        return along - self.center - self.view_shifts[:, :1]

    def obliquity(self, rows: range) -> np.ndarray:
        """[rows, bins]: a ray's length, over its length as seen from above."""
        height = (np.array(rows)[:, None] - self.middle) * self.row_height * self.cone
        return np.hypot(1, height / np.hypot(self.source, np.arange(self.bins) - self.center))

    def sheets(self, per_bin: int, first_row: int) -> tuple[np.ndarray, np.ndarray]:
        """As `rays`, for `kernels.project_cone`."""
        table, step = self.rays(per_bin)
        start, slope, flat = table.transpose(2, 0, 1)
        # Towards the detector, for each pixel down and to the right.
        down, right = (-f(self.angles)[:, None] * self.pixel for f in (np.cos, np.sin))
        along, across = np.where(flat, right, down), np.where(flat, down, right)
        depth = (start - 1 - self.axis) * across - self.axis * along, along + slope * across
        spread, growth = (part * self.cone / self.source for part in depth)
        moved = self.view_shifts[:, 1:] + self.slant * self._positions(per_bin)
        return np.dstack([table, 1 + spread, growth, first_row - self.middle - moved]), step

    def rays(self, per_bin: int) -> tuple[np.ndarray, np.ndarray]:
        """The table for `kernels.project` [views, bins·per_bin, 3], and each ray's step length."""
        s = self._positions(per_bin)
        cos, sin = np.cos(self.angles)[:, None], np.sin(self.angles)[:, None]
        # A point on the ray and its direction, both as (row, column).
        row, column = self.axis - s * sin / self.pixel, self.axis + s * cos / self.pixel
        down, right = -cos - s * sin / self.source, -sin + s * cos / self.source
        flat = np.abs(right) > np.abs(down)  # these walk through the transposed picture
        slope = np.where(flat, down, right) / np.where(flat, right, down)
        start = np.where(flat, row - slope * column, column - slope * row) + 1
        return np.stack([start, slope, flat], 2), self.pixel * np.hypot(1, slope)

    def view_weights(self) -> np.ndarray:
        """The angle that each view stands for. Opposite parallel views share theirs, and a gap in
        the coverage counts as missing, so a limited-angle scan does not come out too bright."""
        return angle_shares(self.angles, math.pi if self.parallel else 2 * math.pi)

    def redundancy(self) -> np.ndarray:
        """[views, bins]: 1 for a fan's ray that is measured once, and ½ if it is measured twice,
        with smooth transitions (Silver's generalisation of Parker's weights)."""
        if is_whole_turn(self.angles):
            shares = self._overlap_shares() * np.ones((len(self.angles), 1))
            return 2 * shares if self.parallel else shares  # `view_weights` has halved those
        if self.parallel:
            return np.ones((len(self.angles), 1))
        span = self.view_weights().sum()
        first = self.angles.min() - span / len(self.angles) / 2

        def window(angle: np.ndarray) -> np.ndarray:
            inside = (angle - first) % (2 * math.pi)
            return _fade_in(np.minimum(inside, span - inside) / _FADE_ANGLE)

        fan = np.arctan((np.arange(self.bins) - self.center) / self.source)
        own = window(self.angles[:, None]) + 1e-9
        return own / (own + window(self.angles[:, None] + math.pi - 2 * fan))

    def _overlap_shares(self) -> np.ndarray:
        """[bins]: over a whole turn, a bin shares its rays with its mirror image about the axis,
        if the detector reaches that far."""
        near, far = sorted([self.center + 0.5, self.bins - 0.5 - self.center])
        if near > _CENTRED * far:
            return np.full(self.bins, 0.5)
        outward = (np.arange(self.bins) - self.center) * np.sign(self.bins - 1 - 2 * self.center)
        own, mirrored = (_fade_in((near + s) / near) for s in (outward, -outward))
        return own / (own + mirrored)


def _fade_in(t: np.ndarray) -> np.ndarray:
    return np.sin(t.clip(0, 1) * math.pi / 2) ** 2


def widest_step(angles: np.ndarray) -> float:
    """Neighbouring views that are further apart than this have a gap between them."""
    return max(_GAP_STEPS * _usual_step(angles), _LEAST_GAP)


def _usual_step(angles: np.ndarray) -> float:
    steps = np.diff(np.unique(angles))
    return float(np.median(steps)) if len(steps) else math.pi


def angle_shares(angles: np.ndarray, period: float) -> np.ndarray:
    order = np.argsort(angles % period)
    folded = (angles % period)[order]
    gaps = np.diff(folded, append=folded[0] + period)
    gaps = np.where(gaps > widest_step(angles), _usual_step(angles), gaps)
    shares = np.empty(len(order))
    shares[order] = (gaps + np.roll(gaps, 1)) / 2
    return shares


def is_whole_turn(angles: np.ndarray) -> bool:
    return bool(angle_shares(angles, 2 * math.pi).sum() > _WHOLE_TURN)
