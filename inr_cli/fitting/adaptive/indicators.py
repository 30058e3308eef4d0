"""What a fit on tiles leaves: how large its residuals are, and which tiles to split how."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inr_cli.fitting.adaptive.readouts import OFFSET_ROUNDING, ReadoutFit
from inr_cli.terms.local import SOFT
from inr_cli.terms.readouts import TiledTerm
from inr_cli.terms.sizes import Found, term_sizes
from inr_cli.terms.tile_system import TileSystem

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
    reach = ((fit.space.widths / _extent(fit)).amin(1) / _NARROW).sqrt().clamp(max=1)
    exact = [term for term in fit.terms if term.term.kind not in SOFT]
    sizes = _sizes(fit, exact)
    by_name, by_tile = dict.fromkeys(sizes, 0.0), boxes.new_zeros(len(boxes))
    totals = {term.term.names[0]: 0.0 for term in exact if term.term.kind == "total"}
    for term, own in _relative(fit, exact, sizes):
        if term.term.kind == "total":
            totals[term.term.names[0]] += float(own[0] @ term.term.share)
        else:
            _add(by_name, term, term.means(own)[:, term.patch].abs() @ term.term.share)
    fresh = [term for term in fit.bound_terms(fresh=True) if set(term.term.names) <= sizes.keys()]
    for term, own in _relative(fit, fresh, sizes):
        rest = (own - term.means(own)[:, term.patch]).abs()
        rest *= reach[term.samplers[0].tile] * term.term.share
        _add(by_name, term, rest.sum(1))
        for sampler in term.samplers:
            by_tile.index_add_(0, sampler.tile, rest.sum(0) / len(term.samplers))
    by_name |= {name: abs(total) for name, total in totals.items()}
    return Residuals(by_name, sizes, by_tile.numpy())


def _extent(fit: ReadoutFit) -> Tensor:
    """Of all its tiles, which for a slab is less than the domain's."""
    return fit.space.boxes[:, 1].amax(0) - fit.space.boxes[:, 0].amin(0)


def _add(by_name: dict[str, float], term: TiledTerm, amounts: Tensor) -> None:
    for name, amount in zip(term.term.names, amounts.tolist(), strict=True):
        by_name[name] += amount


def _faces(terms: list[TiledTerm]) -> dict[str, int]:
    """An equation on several faces gets their mean, and a total their sum."""
    counts = Counter(name for term in terms for name in term.term.names)
    return dict(counts) | {term.term.names[0]: 1 for term in terms if term.term.kind == "total"}


def _sizes(fit: ReadoutFit, terms: list[TiledTerm]) -> dict[str, float]:
    found = []
    for term in terms:
        at, residual = term.samplers[0], term.term.sides[0].residual
        values = at(fit.readouts)
        own, slopes, _ = residual.linearize(values, fit.estimates.constants)
        is_joint = len(term.samplers) == 2  # whose sides are no residuals
        found.append(Found(at.derivatives, values, slopes, term.term.share, own * (not is_joint)))
    faces, lengths = _faces(terms), (_extent(fit) * fit.x.new_tensor(fit.space.lengths)).tolist()
    sizes, (mean, _) = dict.fromkeys(faces, 0.0), fit.moments()
    each = term_sizes(
        found, mean, fit.estimates.scale.maximum(OFFSET_ROUNDING * mean.abs()), lengths
    )
    for term, size in zip(terms, each, strict=True):
        capped = size.minimum(_UNEXPECTED * size.new_tensor(term.term.sizes))
        _add(sizes, term, capped / faces[term.term.names[0]])
    return sizes


def _relative(
    fit: ReadoutFit, terms: list[TiledTerm], sizes: dict[str, float]
) -> Iterator[tuple[TiledTerm, Tensor]]:
    faces = _faces(terms)
    for term in terms:
        own = term.residuals(fit.readouts, fit.estimates.constants)
        yield term, own / own.new_tensor([[sizes[name] * faces[name]] for name in term.term.names])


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
