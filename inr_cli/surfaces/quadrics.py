"""Moving least squares: around each of some points, the surface is a quadric over its plane."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from inr_cli.fitting.regression import solve_each
from inr_cli.fitting.search import line_search
from inr_cli.surfaces.triangles import unit

_HELD_OUT, _TRIAL_NEIGHBOURS = 10_000, 400_000  # points; and at most, for all of them
_FEWEST, _MOST, _GROWTH = 8, 400, 1.3  # neighbours
_NORMAL_WEIGHTS = (0.0, 0.02, 0.1, 0.5, 2.5)
_RIDGE = np.array([0, 1e-7, 1e-7, 1e-4, 1e-4, 1e-4])  # for neighbours that lie in a row
_OUTLYING = 5.0  # median residuals, at which a point counts half
_AT_ONCE = 1 << 17  # neighbours


class Smoothing(NamedTuple):
    neighbours: int
    normal_weight: float = 0.0  # of the file's normals, beside its points


class Quadrics(NamedTuple):
    """In its frame, one is the height c·(1, u, v, u², uv, v²) over its centre's plane."""

    centres: np.ndarray  # [..., 3]
    frames: np.ndarray  # [..., 3, 3], with the rows u, v and height
    coefficients: np.ndarray  # [..., 6]

    def take(self, index: np.ndarray) -> "Quadrics":
        return Quadrics(*(column[index] for column in self))

    @property
    def points(self) -> np.ndarray:
        """The centres, moved onto the surface."""
        return self.centres + self.coefficients[..., :1] * self.frames[..., 2, :]

    @property
    def normals(self) -> np.ndarray:
        tilt = np.einsum("...k,...kx->...x", self.coefficients[..., 1:3], self.frames[..., :2, :])
        return unit(self.frames[..., 2, :] - tilt)

    def seen(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's distance above its quadric, to first order; and its u² + v²."""
        u, v, height = np.einsum("...kx,...x->k...", self.frames, points - self.centres)
        c = np.moveaxis(self.coefficients, -1, 0)
        by_u, by_v = c[1] + 2 * c[3] * u + c[4] * v, c[2] + c[4] * u + 2 * c[5] * v
        height = height - c[0] - (c[1] + by_u) * u / 2 - (c[2] + by_v) * v / 2
        return height / np.sqrt(1 + by_u**2 + by_v**2), u**2 + v**2


def principal_axes(offsets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of groups [n, k, 3]: the variances [n, 3], descending, and their axes as rows [n, 3, 3]."""
    weights = (weights / weights.sum(1, keepdims=True))[..., None]
    centred = offsets - (weights * offsets).sum(1, keepdims=True)
    variances, axes = np.linalg.eigh(centred.mT @ (weights * centred))
    return variances[:, ::-1], axes.mT[:, ::-1]


def frames_around(normals: np.ndarray) -> np.ndarray:
    first = unit(np.cross(normals, np.eye(3)[np.abs(normals).argmin(1)]))
    return np.stack([first, np.cross(normals, first), normals], 1)


class Neighbourhoods:
    """Of points in random order. With `normals`, the far side of a thin part is left out."""

    def __init__(self, points: np.ndarray) -> None:
        self.points, self.tree = points, KDTree(points)
        self.normals: np.ndarray | None = None

    def fitted(self, count: int, smoothing: Smoothing, held_out: bool = False) -> Quadrics:
        """Around the first points. If `held_out`, each is fitted without its own centre."""
        every = np.arange(min(count, len(self.points)))
        parts = np.array_split(every, 1 + len(every) * smoothing.neighbours // _AT_ONCE)
        found = [self._fitted(part, smoothing, held_out) for part in parts]
        return Quadrics(*map(np.concatenate, zip(*found, strict=True)))

    def _fitted(self, own: np.ndarray, smoothing: Smoothing, held_out: bool) -> Quadrics:
        centres, count = self.points[own], min(smoothing.neighbours + 2, len(self.points))
        distances, near = (x[:, int(held_out) :] for x in self.tree.query(centres, count))
        reach = distances[:, -1:]
        offsets = (self.points[near] - centres[:, None]) / reach[..., None]
        weights = (1 - (distances / reach) ** 2) ** 3 + 1e-9
        if self.normals is None:
            frames = principal_axes(offsets, weights)[1]
        else:
            normals = self.normals[near]
            weights *= (2 * np.einsum("nkx,nx->nk", normals, self.normals[own]) + 0.5).clip(1e-6, 1)
            frames = frames_around(unit(np.einsum("nk,nkx->nx", weights, normals)))
        u, v, heights = np.moveaxis(offsets @ frames.mT, -1, 0)
        zero, one = np.zeros_like(u), np.ones_like(u)
        basis = np.stack([one, u, v, u * u, u * v, v * v], -1)
        if smoothing.normal_weight:  # n_u + n_height·∂height/∂u = 0, and likewise for v
            tilt = normals @ frames.mT
            slopes = [zero, one, zero, 2 * u, v, zero], [zero, zero, one, zero, u, 2 * v]
            basis = np.hstack([basis, *(np.stack(s, -1) * tilt[..., 2:] for s in slopes)])
            heights = np.hstack([heights, -tilt[..., 0], -tilt[..., 1]])
            weights = np.hstack([weights, *[smoothing.normal_weight * weights] * 2])
        first = solve_each(basis, heights, weights, _RIDGE)
        misses = np.abs(heights - (basis @ first[..., None])[..., 0])[:, : u.shape[1]]
        typical = _OUTLYING * np.median(misses, 1, keepdims=True) + 1e-9
        weights[:, : u.shape[1]] /= 1 + (misses / typical) ** 4
        coefficients = solve_each(basis, heights, weights, _RIDGE)
        return Quadrics(centres, frames, coefficients * reach ** np.array([1, 0, 0, -1, -1, -1]))

    def best_smoothing(
        self, start: Smoothing, least: int, measured: bool
    ) -> tuple[Smoothing, float]:
        """That which predicts held-out points best, and its RMS error there. Only `measured`
        normals may count: others were made from these very points."""

        count = min(_HELD_OUT, _TRIAL_NEIGHBOURS // max(start.neighbours, least))

        @cache
        def error(smoothing: Smoothing) -> float:
            if not max(least, _FEWEST) <= smoothing.neighbours <= max(least, _MOST):
                return np.inf
            quadrics = self.fitted(count, smoothing, held_out=True)
            misses = np.abs(quadrics.seen(quadrics.centres)[0])
            return float(np.square(misses.clip(max=np.quantile(misses, 0.97))).mean() ** 0.5)

        def wider(old: Smoothing, sign: int) -> Smoothing:
            return old._replace(neighbours=round(old.neighbours * _GROWTH**sign))

        best = start._replace(neighbours=max(start.neighbours, least))
        for _ in range(1 + measured):
            best = line_search(error, best, wider, 14)
            weights = _NORMAL_WEIGHTS if measured else (0.0,)
            best = min((best._replace(normal_weight=weight) for weight in weights), key=error)
        return best, error(best)
