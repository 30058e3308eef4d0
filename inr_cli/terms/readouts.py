"""Local terms as functions of the tiles' read-outs [tiles, channels, features].

All tiles share their hidden layers, so a derivative of the field is linear in the read-outs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.boxes import Boxes
from inr_cli.fields.derivatives import feature_jet
from inr_cli.fields.jets import MultiIndex
from inr_cli.fields.network import Network
from inr_cli.terms.local import Derivative, LocalTerm, Slopes, difference, values_of

_POINTS_AT_ONCE = 256  # their jets stay in the cache
_SAME_POINT = 11  # decimals of a tile's own coordinates
_FLAT = 1e-14  # of an axis: a patch no wider than this lies on a face
_Key = tuple[bytes, tuple[MultiIndex, ...]]


class Basis:
    """The shared hidden layers. Most patches lie alike in their tiles, so features are cached."""

    def __init__(self, network: Network, theta: Tensor) -> None:
        self.network, self.theta = network, theta
        self.size = network.blocks[-1].shape[0]  # the last feature is 1, for the bias
        self._weights = network.unpack(theta)
        self._cached: dict[_Key, Tensor] = {}
        self._older: dict[_Key, Tensor] = {}

    def features(self, x: Tensor, indices: Sequence[MultiIndex] = ((),)) -> Tensor:
        """[points, indices, features], at x [axes, points] in a tile's own coordinates."""
        result = x.new_empty(x.shape[1], len(indices), self.size)
        result[:, :, -1] = x.new_tensor([not index for index in indices])
        for part, out in zip(
            x.split(_POINTS_AT_ONCE, 1), result.split(_POINTS_AT_ONCE), strict=True
        ):
            jet = feature_jet(self.network, self._weights, part[None], list(indices))
            for k, index in enumerate(indices):
                out[:, k, :-1] = jet.streams[index][0].T
        return result

    def of_patches(
        self, x: Tensor, patches: list[slice], indices: tuple[MultiIndex, ...]
    ) -> list[Tensor]:
        rounded = x.T.numpy().round(_SAME_POINT) + 0.0  # which has no -0
        keys = [(rounded[patch].tobytes(), indices) for patch in patches]
        self._cached |= {key: self._older[key] for key in keys if key in self._older}
        pairs = zip(keys, patches, strict=True)
        if new := {key: rounded[patch] for key, patch in pairs if key not in self._cached}:
            features = self.features(torch.from_numpy(np.concatenate([*new.values()]).T), indices)
            parts = features.split([len(points) for points in new.values()])
            self._cached |= {key: part.clone() for key, part in zip(new, parts, strict=True)}
        return [self._cached[key] for key in keys]

    def age(self) -> None:
        """Forget the features that nothing has asked for since the last call."""
        self._older, self._cached = self._cached, {}


@dataclass(frozen=True)
class Space:
    """The fields that some tiles can hold."""

    basis: Basis
    layout: Boxes
    lengths: tuple[float, ...]  # of the axes, in the signal's units

    @cached_property
    def boxes(self) -> Tensor:
        """Without an axis that only tells tiles of one cell apart."""
        return torch.tensor(self.layout.boxes[:, :, : len(self.lengths)])

    @cached_property
    def widths(self) -> Tensor:
        """[tiles, axes], in shares of each axis."""
        return self.boxes[:, 1] - self.boxes[:, 0]


@dataclass(frozen=True)
class TiledField:
    space: Space
    readouts: Tensor  # in the signal's units

    def at(self, x: Tensor, derivatives: list[Derivative] | None = None) -> Tensor:
        """[derivatives, points] at positions [axes, points]; by default, each channel's value."""
        tile, order = self.space.layout.tile_of(x.T).sort(stable=True)
        derivatives = derivatives or values_of(self.readouts.shape[1])
        sampler = Sampler(self.space, x[:, order], tile, runs([tile]), derivatives)
        return sampler(self.readouts)[:, order.argsort()]


def runs(tiles: Sequence[Tensor]) -> list[slice]:
    """Of points that stay in the same tiles."""
    table = np.stack([tile.numpy() for tile in tiles])
    starts = np.flatnonzero(np.diff(table, prepend=-1).any(0)).tolist()
    return [slice(*ends) for ends in pairwise([*starts, table.shape[1]])]


class Sampler:
    """Derivatives of the field at fixed points."""

    def __init__(
        self,
        space: Space,
        x: Tensor,
        tile: Tensor,
        patches: list[slice],
        derivatives: list[Derivative],
    ) -> None:
        self.tile, self.patches, self.derivatives = tile, patches, derivatives
        self.tiles = tile[[patch.start for patch in patches]]  # of each patch
        self.indices = tuple(sorted({index for _, index in derivatives}))
        self.channel, self.slot, self.order = torch.tensor(
            [(channel, self.indices.index(index), len(index)) for channel, index in derivatives]
        ).T
        local = 2 * (x[: len(space.lengths)] - space.boxes[tile, 0].T) / space.widths[tile].T - 1
        self.features = space.basis.of_patches(local, patches, self.indices)
        rates = 2 / (space.widths * x.new_tensor(space.lengths))
        # [derivatives, points]: from a tile's own coordinates to the signal's
        self.stretch = torch.stack([rates[:, [*index]].prod(1) for _, index in derivatives])[
            :, tile
        ]

    def __call__(self, readouts: Tensor) -> Tensor:
        """[derivatives, points]."""
        pairs = zip(self.features, readouts.mT[self.tiles], strict=True)
        jets = torch.cat([features @ readout for features, readout in pairs])
        return jets[:, self.slot, self.channel].T * self.stretch

    def by_channel(self, sizes: Tensor, channels: int) -> Tensor:
        """From [equations, derivatives, ...] to their sums [equations, channels, ...]."""
        sums = sizes.new_zeros(len(sizes), channels, *sizes.shape[2:])
        return sums.index_add_(1, self.channel, sizes)


class TiledTerm:
    def __init__(self, term: LocalTerm, space: Space) -> None:
        self.term, self.axes = term, len(space.lengths)
        self.patches = runs([side.tile for side in term.sides])
        self.samplers = [
            Sampler(space, x, tile, self.patches, residual.derivatives)
            for x, tile, residual in term.sides
        ]
        self.counts = torch.tensor([patch.stop - patch.start for patch in self.patches])
        self.patch = torch.repeat_interleave(self.counts)  # of each point
        # Weights that sum to 1 in each patch.
        self.quadrature = term.share / self._sums(term.share)[self.patch]

    def _sums(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(*values.shape[:-1], len(self.patches))
        return sums.index_add_(-1, self.patch, values)

    def means(self, values: Tensor) -> Tensor:
        """From [..., points] to [..., patches]."""
        return self._sums(values * self.quadrature)

    @cached_property
    def legendre(self) -> tuple[Tensor, Tensor]:
        """Each patch's polynomials [count, points] up to degree 2, and their degrees. They are
        orthonormal on Gauss points, and 0 where they would vary across a face."""
        x = self.term.sides[0].x[: self.axes]
        x = x - self.means(x)[:, self.patch]
        reach = (3 * self.means(x.square())).sqrt()[:, self.patch]
        z = (x / reach).clamp(-1, 1)
        varying = torch.stack([3**0.5 * z, 5**0.5 * (1.5 * z * z - 0.5)]).where(reach > _FLAT, 0)
        powers = torch.tensor([p for p in product(range(3), repeat=self.axes) if sum(p) <= 2])
        table = torch.cat([torch.ones_like(z[None]), varying])
        return table[powers, torch.arange(self.axes)].prod(1), powers.sum(1)

    def residuals(self, readouts: Tensor, constants: Tensor) -> Tensor:
        pairs = zip(self.term.sides, self.samplers, strict=True)
        return difference([side.residual(at(readouts), constants) for side, at in pairs])

    def linearize(self, readouts: Tensor, constants: Tensor) -> list[Slopes]:
        """For each side."""
        pairs = zip(self.term.sides, self.samplers, strict=True)
        return [side.residual.linearize(at(readouts), constants) for side, at in pairs]
