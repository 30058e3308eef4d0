"""The rows of a Gauss-Newton step on the read-outs, scaled so that each is in units of the field.

A residual is divided by its sensitivity to a change of the field that is as large as the field and
about as wide as the tile. So neither the signal's units nor a tile's size changes the problem.

In those units a smooth residual over many tiles costs little and does much harm: least squares
would rather spread the misfit of a corner or a layer than keep it in place. So the low moments of
each patch's residual weigh far more than the rest, which makes the method nearly conservative.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inr_cli.solvers.coupled import TileRows
from inr_cli.terms.local import difference
from inr_cli.terms.readouts import TiledTerm

RATE = 2.0  # the frequency of that change, in a tile's own coordinates
_MOMENT_WEIGHTS = (100.0, 30.0, 10.0)  # by degree
_NEGLIGIBLE = 1e-8  # of the size at which a channel would matter to the others


class Weights(NamedTuple):
    scale: Tensor  # [channels]: the field's size
    constants: Tensor  # [constants]: theirs
    ridge: Tensor  # [tiles]: of the read-outs, less their bias
    data: Tensor  # [channels]: of a measured value's misfit


class Loss(NamedTuple):
    exact: float  # of the equations, the conditions and the ridge
    data: float


class _Patch(NamedTuple):
    features: Tensor  # [points, indices, features]
    seeds: Tensor  # [points, equations·channels, indices]
    shared: Tensor  # [points, equations, constants + 1]
    moments: Tensor  # [moments, points]
    quadrature: Tensor  # [points]
    conserved: Tensor  # [equations]
    joints: np.ndarray  # the numbers of its common values, if it has any

    def fill(self, rows: Tensor) -> None:
        """rows [points, equations, columns]."""
        own = rows.shape[2] - self.shared.shape[2]
        rows[..., :own] = torch.bmm(self.seeds, self.features).view(*rows.shape[:2], own)
        rows[..., own:] = self.shared
        flat = rows.flatten(1)
        moments = ((self.moments * self.quadrature) @ flat).unflatten(1, rows.shape[1:])
        flat.addmm_(self.moments.T, (moments * self.conserved[:, None]).flatten(1))


def balanced(gain: Tensor, scale: Tensor) -> Tensor:
    """[channels, ...]: how much each channel must change to matter in some equation, for gains
    [equations, channels, ...]. That exceeds its own `scale` for a velocity that happens to be 0,
    or for a pressure on a small tile."""
    scale = scale.view(-1, *[1] * (gain.ndim - 2))
    terms = gain * scale

    def to_match(sizes: Tensor) -> Tensor:
        return (sizes / gain).where((gain > 0) & (sizes > 0), math.inf).amin(0).nan_to_num(0, 0)

    own, others = (
        to_match(terms.amax(1, keepdim=True)),
        to_match(terms.sum(1, keepdim=True) - terms),
    )
    return own.maximum(scale).maximum(_NEGLIGIBLE * others)


class LinearTerm:
    """A term, linearised."""

    def __init__(self, term: TiledTerm, readouts: Tensor, constants: Tensor) -> None:
        self.term, self.sides = term, term.linearize(readouts, constants)
        self.is_data = term.term.kind == "data"
        # For each side, [equations, derivatives, patches]: the residual's sensitivity.
        self.gains = [
            term.means(side.by_derivative.abs() * at.stretch) * RATE ** at.order[:, None]
            for at, side in zip(term.samplers, self.sides, strict=True)
        ]
        polynomials, degrees = term.legendre
        self.moments = polynomials * polynomials.new_tensor(_MOMENT_WEIGHTS)[degrees, None].sqrt()
        # A wrong value on an edge does no more harm than its own size, unlike a wrong flux.
        has_flux = self.gains[0][:, term.samplers[0].order > 0].flatten(1).any(1)
        self.conserved = has_flux | (term.term.kind == "equation") | (len(self.sides) == 2)

    def factor(self, units: Tensor, data: Tensor) -> Tensor:
        """[equations, points]. Each patch counts by its mean square, and data by their sum."""
        term = self.term
        if self.is_data:
            return data[term.samplers[0].channel, None].expand(-1, len(term.patch))
        sides = zip(self.gains, term.samplers, strict=True)
        sizes = torch.stack([(gain * units[at.tiles].T[at.channel]).sum(1) for gain, at in sides])
        return (1 / (sizes.amax(0) * term.counts.sqrt())).nan_to_num(0, 0)[:, term.patch]

    def loss(self, residuals: Tensor) -> float:
        """Of scaled residuals. Each side of a joint is half its residual away from their mean."""
        moments = self.term.means(residuals[:, None] * self.moments)[..., self.term.patch]
        rows = residuals + self.conserved[:, None] * (moments * self.moments).sum(1)
        return float(rows.square().sum()) / len(self.sides)


class TileSystem:
    """The first term is the equations, with a patch for each tile."""

    def __init__(
        self, terms: list[TiledTerm], readouts: Tensor, constants: Tensor, weights: Weights
    ) -> None:
        self.readouts, self.weights = readouts, weights
        self.terms = [LinearTerm(term, readouts, constants) for term in terms]
        gain = terms[0].samplers[0].by_channel(self.terms[0].gains[0], len(weights.scale))
        self.units = balanced(gain, weights.scale).T  # [tiles, channels]
        self.factors = [term.factor(self.units, weights.data) for term in self.terms]

    def loss(self, readouts: Tensor, constants: Tensor) -> Loss:
        return self._loss([own.term.residuals(readouts, constants) for own in self.terms], readouts)

    def first_loss(self) -> Loss:
        residuals = [difference([side.residuals for side in own.sides]) for own in self.terms]
        return self._loss(residuals, self.readouts)

    def _loss(self, residuals: list[Tensor], readouts: Tensor) -> Loss:
        penalty = readouts[..., :-1] / self.units[..., None] * self.weights.ridge[:, None, None]
        sums = [float(penalty.square().sum()), 0.0]
        for term, factor, own in zip(self.terms, self.factors, residuals, strict=True):
            sums[term.is_data] += term.loss(factor * own)
        return Loss(*sums)

    def patches(self, with_misfit: bool = True) -> dict[int, list[_Patch]]:
        """Of each tile, with its joints last. Without misfit, the data are as if met already."""
        patches, count = defaultdict(list), 0
        for linear, factor in sorted(
            zip(self.terms, self.factors, strict=True), key=lambda pair: len(pair[0].sides)
        ):
            term, is_joint = linear.term, len(linear.sides) == 2
            joints = count + np.arange(is_joint * factor.numel()).reshape(factor.shape[1], -1)
            count += joints.size
            centred = is_joint or (linear.is_data and not with_misfit)
            centre = centred * torch.stack([side.residuals for side in linear.sides]).mean(0)
            for at, side in zip(term.samplers, linear.sides, strict=True):
                slopes = side.by_derivative * (at.stretch * self.units[at.tile].T[at.channel])
                seeds = factor.new_zeros(*factor.T.shape, self.units.shape[1], len(at.indices))
                seeds[:, :, at.channel, at.slot] = (slopes * factor[:, None]).permute(2, 0, 1)
                columns = [
                    side.by_constant * self.weights.constants[:, None],
                    (side.residuals - centre)[:, None],
                ]
                shared = (torch.cat(columns, 1) * factor[:, None]).permute(2, 0, 1)
                for tile, features, part in zip(
                    at.tiles.tolist(), at.features, at.patches, strict=True
                ):
                    rows = features, seeds[part].flatten(1, 2), shared[part]
                    weights = linear.moments[:, part], term.quadrature[part], linear.conserved
                    patches[tile].append(_Patch(*rows, *weights, joints[part].ravel()))
        return patches

    def rows(self, tile: int, patches: list[_Patch], damping: float) -> TileRows:
        """The ridge ρ pulls the read-outs a to 0, and the damping λ pulls their change δ to 0:
        ρ²(a + δ)² + λ²δ² is one row for each."""
        readout = self.readouts[tile] / self.units[tile, :, None]
        own, columns = readout.numel(), readout.numel() + patches[0].shared.shape[2]
        counts = [math.prod(patch.shared.shape[:2]) for patch in patches]
        matrix = readout.new_zeros(columns + sum(counts), columns)
        ridge = torch.full_like(readout, float(self.weights.ridge[tile]))
        diagonal = (ridge.square() + damping**2).sqrt()
        ridge[:, -1] = 0
        matrix.diagonal()[:own] = diagonal.flatten()
        matrix[:own, -1] = (ridge.square() * readout / diagonal).flatten()
        for patch, rows in zip(patches, matrix[columns:].split(counts), strict=True):
            patch.fill(rows.view(*patch.shared.shape[:2], columns))
        return TileRows(matrix, np.concatenate([patch.joints for patch in patches]))
