"""The rows of a Gauss-Newton step on the read-outs, scaled so that each is in units of the field.

A residual is divided by its sensitivity to a change of the field that is as large as the field and
about as wide as the tile. So neither the signal's units nor a tile's size changes the problem.

In those units a smooth residual over many tiles costs little and does much harm: least squares
would rather spread the misfit of a corner or a layer than keep it in place. So the low moments of
each patch's residual weigh far more than the rest, which makes the method nearly conservative.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inr_cli.solvers.coupled import TileRows
from inr_cli.terms.local import difference
from inr_cli.terms.outliers import outliers
from inr_cli.terms.readouts import TiledTerm
from inr_cli.terms.sizes import balanced, by_channel, to_match

RATE = 2.0  # the frequency of that change, in a tile's own coordinates
_MOMENT_WEIGHTS = (100.0, 30.0, 10.0)  # by degree


class Weights(NamedTuple):
    scale: Tensor  # [channels]: the field's spread, which may be 0
    expected: Tensor  # [channels]: a guess of it
    ridge: Tensor  # [tiles]: of the read-outs, less their bias
    data: Tensor  # [channels]: of a misfit as large as that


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


class LinearTerm:
    """A term, linearised."""

    def __init__(self, term: TiledTerm, readouts: Tensor, constants: Tensor) -> None:
        self.term, self.sides = term, term.linearize(readouts, constants)
        self.kind, self.name = term.term.kind, term.term.names[0]
        # For each side, [equations, derivatives, patches]: the residual's sensitivity.
        self.gains = [
            term.means(side.by_derivative.abs() * at.stretch) * RATE ** at.order[:, None]
            for at, side in zip(term.samplers, self.sides, strict=True)
        ]
        polynomials, degrees = term.legendre
        self.moments = polynomials * polynomials.new_tensor(_MOMENT_WEIGHTS)[degrees, None].sqrt()
        # A wrong value on an edge does no more harm than its own size, unlike a wrong flux.
        has_flux = self.gains[0][:, term.samplers[0].order > 0].flatten(1).any(1)
        self.conserved = has_flux | (self.kind == "equation") | (len(self.sides) == 2)
        self.conserved &= self.kind != "total"

    @property
    def residuals(self) -> Tensor:
        return difference([side.residuals for side in self.sides])

    def sizes(self, units: Tensor) -> Tensor:
        """[equations, points]: the sensitivity to a change of these units [tiles, channels]."""
        sides = zip(self.gains, self.term.samplers, strict=True)
        sizes = torch.stack([(gain * units[at.tiles].T[at.channel]).sum(1) for gain, at in sides])
        return sizes.amax(0)[:, self.term.patch]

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
        gain = by_channel(
            self.terms[0].gains[0], terms[0].samplers[0].derivatives, len(weights.scale)
        )
        # A channel that is still constant takes its unit from the others, or from the residual.
        driven = to_match(gain, terms[0].means(self.terms[0].residuals.abs())[:, None]).T
        self.units = balanced(gain, weights.scale).T  # [tiles, channels]
        self.units = self.units.where(self.units > 0, driven.where(driven > 0, weights.expected))
        self.scale = weights.scale.where(weights.scale > 0, weights.expected)
        self.totals = list(dict.fromkeys(own.name for own in self.terms if own.kind == "total"))
        self.factors = {term: self._factor(term) for term in self.terms}
        squares = (
            (side.by_constant * factor[:, None]).square().sum((0, 2))
            for term, factor in self.factors.items()
            for side in term.sides
        )
        # A constant's unit is the change that moves the rows by 1.
        self.constant_units = torch.stack(list(squares)).sum(0).rsqrt().nan_to_num(0, 0)

    def _factor(self, own: LinearTerm) -> Tensor:
        """[equations, points]. Each patch counts by its mean square, and data by their sum."""
        term = own.term
        if own.kind == "data":
            channel = term.samplers[0].channel
            wild = outliers(term.term.sides[0].x, own.residuals[0], float(self.scale[channel]))
            return (self.weights.data / self.scale)[channel, None] * ~wild
        if own.kind == "total":
            parts = (part for part in self.terms if part.name == own.name)
            size = sum(part.sizes(self.units) @ part.term.term.share for part in parts)
            return (term.term.share / size).nan_to_num(0, 0)[None]
        return (1 / (own.sizes(self.units) * term.counts.sqrt()[term.patch])).nan_to_num(0, 0)

    def loss(self, readouts: Tensor, constants: Tensor) -> Loss:
        return self._loss([own.term.residuals(readouts, constants) for own in self.terms], readouts)

    def first_loss(self) -> Loss:
        return self._loss([own.residuals for own in self.terms], self.readouts)

    def _loss(self, residuals: list[Tensor], readouts: Tensor) -> Loss:
        penalty = readouts[..., :-1] / self.units[..., None] * self.weights.ridge[:, None, None]
        losses, sums = [float(penalty.square().sum()), 0.0], dict.fromkeys(self.totals, 0.0)
        for (term, factor), own in zip(self.factors.items(), residuals, strict=True):
            if term.kind == "total":
                sums[term.name] += float((factor * own).sum())
            else:
                losses[term.kind == "data"] += term.loss(factor * own)
        return Loss(losses[0] + sum(total * total for total in sums.values()), losses[1])

    def _patches(
        self, own: LinearTerm, centre: Tensor, joints: np.ndarray
    ) -> Iterator[tuple[int, _Patch]]:
        """With their tiles. `centre` is subtracted from the residuals."""
        term, factor = own.term, self.factors[own][:, None]
        for at, side in zip(term.samplers, own.sides, strict=True):
            slopes = side.by_derivative * (at.stretch * self.units[at.tile].T[at.channel])
            seeds = factor.new_zeros(
                len(term.patch), len(factor), self.units.shape[1], len(at.indices)
            )
            seeds[:, :, at.channel, at.slot] = (slopes * factor).permute(2, 0, 1)
            by_constant = side.by_constant * self.constant_units[:, None]
            shared = torch.cat([by_constant, (side.residuals - centre)[:, None]], 1) * factor
            for tile, features, part in zip(
                at.tiles.tolist(), at.features, at.patches, strict=True
            ):
                rows = features, seeds[part].flatten(1, 2), shared[..., part].permute(2, 0, 1)
                weights = own.moments[:, part], term.quadrature[part], own.conserved
                yield tile, _Patch(*rows, *weights, joints[part].ravel())

    def assemble(self, with_misfit: bool = True) -> tuple[dict[int, list[_Patch]], Tensor]:
        """Each tile's patches, with its joints last; and its parts [tiles, totals, columns] of the
        totals. Without misfit, the data are as if met already."""
        columns = self.readouts[0].numel() + len(self.constant_units) + 1
        totals = self.readouts.new_zeros(len(self.readouts), len(self.totals), columns)
        patches, count = defaultdict(list), 0
        for own in sorted(self.terms, key=lambda own: len(own.sides)):
            is_joint, (equations, points) = len(own.sides) == 2, self.factors[own].shape
            joints = count + np.arange(is_joint * equations * points).reshape(points, -1)
            count += joints.size
            is_centred = is_joint or (own.kind == "data" and not with_misfit)
            centre = is_centred * torch.stack([side.residuals for side in own.sides]).mean(0)
            for tile, patch in self._patches(own, centre, joints):
                if own.kind == "total":
                    patch.fill(rows := totals.new_empty(len(patch.seeds), 1, columns))
                    totals[tile, self.totals.index(own.name)] += rows.sum((0, 1))
                else:
                    patches[tile].append(patch)
        return patches, totals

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
