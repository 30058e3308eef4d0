"""Local terms as functions of the tiles' read-outs [tiles, channels, features].

All tiles share their hidden layers, so a derivative of the field is linear in the read-outs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.boxes import Boxes
from inr_cli.fields.derivatives import feature_jet
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.jets import MultiIndex
from inr_cli.fields.network import Network
from inr_cli.fields.units import Units
from inr_cli.terms.local import Derivative, LocalTerm, Slopes, difference, values_of

# Their jets stay in the cache. BLAS rounds a partial panel differently, and this has none. So a
# point's features do not depend on which others come with it, and a resume is exact.
_POINTS_AT_ONCE = 288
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
        count, x = x.shape[1], torch.nn.functional.pad(x, (0, -x.shape[1] % _POINTS_AT_ONCE))
        result = x.new_empty(x.shape[1], len(indices), self.size)
        result[:, :, -1] = x.new_tensor([not index for index in indices])
        for part, out in zip(
            x.split(_POINTS_AT_ONCE, 1), result.split(_POINTS_AT_ONCE), strict=True
        ):
            jet = feature_jet(self.network, self._weights, part[None], list(indices))
            for k, index in enumerate(indices):
                out[:, k, :-1] = jet.streams[index][0].T
        return result[:count]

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

    def local(self, x: Tensor, tile: Tensor) -> Tensor:
        """Positions [axes, points] in their tiles' own coordinates."""
        return 2 * (x[: len(self.lengths)] - self.boxes[tile, 0].T) / self.widths[tile].T - 1

    def stretch(self, derivatives: list[Derivative]) -> Tensor:
        """[derivatives, tiles]: from those coordinates to the signal's."""
        rates = 2 / (self.widths * self.widths.new_tensor(self.lengths))
        return torch.stack([rates[:, [*index]].prod(1) for _, index in derivatives])


@dataclass(frozen=True)
class TiledField:
    space: Space
    readouts: Tensor  # in the signal's units

    @staticmethod
    def joined(parts: "list[TiledField]") -> "TiledField":
        layout = Boxes.of(np.concatenate([part.space.layout.boxes for part in parts]))
        readouts = torch.cat([part.readouts for part in parts])
        return TiledField(replace(parts[0].space, layout=layout), readouts)

    def as_field(self, shape: tuple[int, ...], probes: Tensor) -> Field:
        """With so many samples along each axis. Its outputs at the probes [axes, points] are about
        1 in size, so that float32 loses no digits to an offset."""
        values, basis, boxes = (
            self.at(probes).nan_to_num(0, 0, 0),
            self.space.basis,
            self.space.layout.boxes,
        )
        offset = values.mean(1)
        scale = (values - offset[:, None]).abs().amax(1)
        scale = scale.where(scale > 0, 1)
        theta = self.readouts.clone()
        theta[..., -1] -= offset
        theta = (theta / scale[:, None]).mT.flatten(1)
        bank = Bank(basis.network, theta, hidden=basis.theta[:, : -theta.shape[1]])
        sided = boxes.shape[2] > len(shape)
        units = Units(offset=tuple(offset.tolist()), scale=tuple(scale.tolist()))
        return Field(Boxes.of(boxes, shape + (1,) * sided, sided), [bank], units=units)

    def at(self, x: Tensor, derivatives: list[Derivative] | None = None) -> Tensor:
        """[derivatives, points] at positions [axes, points]; by default, each channel's value."""
        derivatives = derivatives or values_of(self.readouts.shape[1])
        indices = sorted({index for _, index in derivatives})
        channel, slot = torch.tensor([(k, indices.index(index)) for k, index in derivatives]).T
        tile = self.space.layout.tile_of(x.T)
        local = self.space.local(x, tile)
        jets = [
            self.space.basis.features(part, indices) @ self.readouts[own].mT
            for part, own in zip(local.split(4096, 1), tile.split(4096), strict=True)
        ]
        return torch.cat(jets)[:, slot, channel].T * self.space.stretch(derivatives)[:, tile]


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
        self.features = space.basis.of_patches(space.local(x, tile), patches, self.indices)
        self.stretch = space.stretch(derivatives)[:, tile]

    def __call__(self, readouts: Tensor) -> Tensor:
        """[derivatives, points]."""
        pairs = zip(self.features, readouts.mT[self.tiles], strict=True)
        jets = torch.cat([features @ readout for features, readout in pairs])
        return jets[:, self.slot, self.channel].T * self.stretch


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
