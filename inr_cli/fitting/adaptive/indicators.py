"""What a fit on tiles leaves: how large its residuals are, and which tiles to split how."""

import math
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inr_cli.fitting.adaptive.readouts import ReadoutFit
from inr_cli.terms.local import SOFT, difference
from inr_cli.terms.readouts import TiledTerm
from inr_cli.terms.tile_system import TileSystem, balanced

_MARKED = 0.1  # of the largest residual of a tile
_SMOOTH = 1e-4  # of the whole residual
_TAIL = 0.1  # of the power in the longest Legendre tail: an axis with as much is split too
_PECLET = 10.0
_NARROW = 1 / 16  # of an axis
# Terms that exceed their expected size by more cancel each other, as in a resonance.
_UNEXPECTED = 10.0


class Residuals(NamedTuple):
    by_name: dict[str, float]  # each equation's mean absolute residual, over the size of its terms
    sizes: dict[str, float]  # of those terms, in the field that was found
    by_tile: np.ndarray  # each tile's part of their sum, less the patches' means

    @property
    def total(self) -> float:
        return math.hypot(*self.by_name.values())


def residuals(fit: ReadoutFit) -> Residuals:
    """A patch's mean residual acts on the whole field, and its quadrature gives that. The rest is
    measured on fresh points. It acts only nearby, so in a narrow tile it counts as the error that
    it causes does, with the root of the tile's width."""
    boxes = fit.space.boxes
    relative_widths = fit.space.widths / (boxes[:, 1].amax(0) - boxes[:, 0].amin(0))
    reach = (relative_widths.amin(1) / _NARROW).sqrt().clamp(max=1)
    fresh, means = (
        _measured(fit, fit.bound_terms(fresh=True), reach),
        _measured(fit, fit.terms, None),
    )
    by_name = {name: mean + fresh.by_name.get(name, 0) for name, mean in means.by_name.items()}
    return Residuals(by_name, means.sizes, fresh.by_tile)


def _measured(fit: ReadoutFit, terms: list[TiledTerm], reach: Tensor | None) -> Residuals:
    """One equation on several faces gets their mean."""
    terms = [term for term in terms if term.term.kind not in SOFT]
    faces = Counter(name for term in terms for name in term.term.names)
    found = Residuals(
        dict.fromkeys(faces, 0.0), dict.fromkeys(faces, 0.0), np.zeros(len(fit.ridge))
    )
    mean, units = fit.moments()[0], None
    for term in terms:
        at, share = term.samplers[0], term.term.share
        sides = term.linearize(fit.readouts, fit.estimates.constants)
        slopes = sides[0].by_derivative.abs() * share
        # At the least, a derivative is as large as that of a field which varies across the domain.
        rates = [
            math.prod(2 / fit.space.lengths[axis] for axis in index) for _, index in at.derivatives
        ]
        gain = at.by_channel(slopes.sum(2) * slopes.new_tensor(rates), len(mean))
        units = balanced(gain, fit.estimates.scale) if units is None else units
        variation = at(fit.readouts) - (mean[at.channel] * (at.order == 0))[:, None]
        size = (slopes * variation.abs()).sum((1, 2)) + gain @ units
        size = size.where(size > 0, 1).minimum(_UNEXPECTED * size.new_tensor(term.term.sizes))
        own = difference([side.residuals for side in sides])
        own = own / size[:, None] / faces[term.term.names[0]]
        means = term.means(own)[:, term.patch]
        parts = (means if reach is None else (own - means) * reach[at.tile]).abs() * share
        for name, part, own_size in zip(term.term.names, parts.sum(1), size, strict=True):
            found.by_name[name] += float(part)
            found.sizes[name] += float(own_size) / faces[name]
        for sampler in term.samplers:
            found.by_tile[:] += sampler.tile.bincount(
                parts.sum(0) / len(sides), len(fit.ridge)
            ).numpy()
    return found


def marked(found: Residuals, tolerance: float) -> np.ndarray:
    """None, if the residuals are smooth: finer tiles cannot reconcile conditions that disagree."""
    largest = found.by_tile.max()
    least = min(max(_MARKED * largest, tolerance / len(found.by_tile)), largest)
    return (found.by_tile >= least) & (found.by_tile.sum() > _SMOOTH * found.total)


@cache
def _legendre(count: int) -> tuple[Tensor, Tensor]:
    """Gauss points, and the map from values there to the upper half of the coefficients."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    orthonormal = np.polynomial.legendre.legvander(nodes, count - 1) * np.sqrt(
        np.arange(count) + 0.5
    )
    return torch.from_numpy(nodes), torch.from_numpy(orthonormal.T * weights)[count // 2 + 1 :]


def directions(fit: ReadoutFit, system: TileSystem) -> np.ndarray:
    """[tiles, axes]: those along which the Legendre coefficients fall slowly. Beyond the domain's
    edge a tile's values mean nothing, so one that the edge cuts gets them all."""
    axes, (nodes, transform) = len(fit.space.lengths), _legendre(fit.setup.resolution.inside)
    grid = torch.stack(torch.meshgrid(*[nodes] * axes, indexing="ij")).flatten(1)
    values = (fit.readouts / system.units[..., None]) @ fit.space.basis.features(grid)[:, 0].T
    values = values.unflatten(2, [len(nodes)] * axes)
    tails = [values.movedim(2 + axis, -1) @ transform.T for axis in range(axes)]
    power = torch.stack([tail.flatten(1).square().sum(1) for tail in tails], 1).numpy()
    return (power >= _TAIL * power.max(1, keepdims=True)) | ~fit.tiles.whole[:, None]


def convected(system: TileSystem) -> np.ndarray:
    """[tiles, axes]: where the cell Péclet number is so high that a layer could hide."""
    equations = system.terms[0]
    at = equations.term.samplers[0]
    gain = equations.gains[0] * system.units.T[at.channel]

    def of(index: tuple[int, ...]) -> Tensor:
        return gain[:, [own == index for _, own in at.derivatives]].sum(1)

    pairs = [(of((axis,)), of((axis, axis))) for axis in range(equations.term.axes)]
    return torch.stack([((a > _PECLET * b) & (b > 0)).any(0) for a, b in pairs], 1).numpy()
