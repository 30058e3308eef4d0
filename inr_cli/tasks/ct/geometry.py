"""A scan's geometry, in units of one detector bin as seen at the rotation axis.

x points right and y up, from the axis. At angle θ the detector index grows along (cos θ, sin θ),
as in scikit-image, and a fan's source is at source·(sin θ, -cos θ).
"""

import math
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Geometry:
    angles: np.ndarray  # radians
    bins: int
    center: float  # the detector index onto which the axis projects
    size: int  # the picture is size × size
    axis: float  # the row, and the column, of the axis in the picture
    pixel: float = 1.0  # the side of a pixel
    source: float = math.inf  # from the source to the axis; infinite for a parallel beam

    @property
    def parallel(self) -> bool:
        return math.isinf(self.source)

    def views(self, which: np.ndarray | slice) -> "Geometry":
        return replace(self, angles=self.angles[which])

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

    def rays(self, per_bin: int) -> tuple[np.ndarray, np.ndarray]:
        """The table for `kernels.ray_sums` [views, bins·per_bin, 3], and each ray's step length."""
        s = (np.arange(self.bins * per_bin) + 0.5) / per_bin - 0.5 - self.center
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
        period = math.pi if math.isinf(self.source) else 2 * math.pi
        order = np.argsort(self.angles % period)
        folded = (self.angles % period)[order]
        steps = np.diff(np.unique(self.angles))
        usual = float(np.median(steps)) if len(steps) else period
        gaps = np.diff(folded, append=folded[0] + period)
        gaps = np.where(gaps > max(3 * usual, 0.2), usual, gaps)
        weights = np.empty(len(order))
        weights[order] = (gaps + np.roll(gaps, 1)) / 2
        return weights

    def redundancy(self) -> np.ndarray:
        """[views, bins]: 1 for a fan's ray that is measured once, and ½ if it is measured twice,
        with smooth transitions (Silver's generalisation of Parker's weights)."""
        if math.isinf(self.source):
            return np.ones((len(self.angles), 1))
        span = self.view_weights().sum()
        if span > 1.97 * math.pi:
            return np.full((len(self.angles), 1), 0.5)
        first = self.angles.min() - span / len(self.angles) / 2

        def window(angle: np.ndarray) -> np.ndarray:
            inside = (angle - first) % (2 * math.pi)
            return np.sin(np.clip(np.minimum(inside, span - inside) / 0.3, 0, 1) * math.pi / 2) ** 2

        fan = np.arctan((np.arange(self.bins) - self.center) / self.source)
        own = window(self.angles[:, None]) + 1e-9
        return own / (own + window(self.angles[:, None] + math.pi - 2 * fan))
