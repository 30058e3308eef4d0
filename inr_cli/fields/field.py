"""A function from points to values: banks of networks on a layout, in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.layout import Layout
from inr_cli.fields.network import Network, linear_network
from inr_cli.fields.units import PLAIN, Units
from inr_cli.kernels.backend import REFERENCE, Backend


@dataclass
class Bank:
    network: Network
    theta: Tensor  # [networks, parameters]
    tiles: Tensor | None = None  # ascending, if it covers only some of the layout's
    # The weights [1, parameters] of hidden layers that all share. θ is then only the read-outs.
    hidden: Tensor | None = None

    @property
    def parameters(self) -> int:
        return self.theta.numel() + (0 if self.hidden is None else self.hidden.numel())

    @property
    def own(self) -> Network:
        """The network that θ describes."""
        network = self.network
        if self.hidden is None:
            return network
        return linear_network(network.blocks[-1].shape[0] - 1, network.outputs)

    def first(self) -> Tensor:
        """The whole θ [1, parameters] of its first network."""
        return (
            self.theta[:1] if self.hidden is None else torch.cat([self.hidden, self.theta[:1]], 1)
        )

    def with_shared_layers(self, rows: Tensor, x: Tensor, kernels: Backend) -> Tensor:
        """[pieces, outputs, samples], for x [pieces, axes, samples] in the networks `rows`."""
        joined = x.transpose(0, 1).flatten(1)[None]
        features = self.network.features(self.network.prepare(self.first()), joined, kernels)
        features = features.view(features.shape[1], -1, x.shape[2]).transpose(0, 1)
        return self.own(self.theta[rows], features, REFERENCE)

    def at_points(self, rows: Tensor, x: Tensor) -> Tensor:
        """[points, outputs], for each point x [points, axes] by its own network."""
        x = x.to(self.theta.dtype)
        if self.hidden is not None:
            return self.with_shared_layers(rows, x[..., None], REFERENCE)[..., 0]
        if len(self.theta) == 1:
            return self.network(self.theta, x.T[None], REFERENCE)[0].T
        return self.network(self.theta[rows], x[..., None], REFERENCE)[..., 0]

    def find(self, tile: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Which entries of `tile`, each below `count`, are this bank's; and their rows in θ."""
        assert self.tiles is not None
        rows = torch.arange(len(self.theta), device=tile.device)
        row = tile.new_full((count,), -1).scatter(0, self.tiles, rows)[tile]
        which = (row >= 0).nonzero()[:, 0]
        return which, row[which]

    def to(self, device: torch.device) -> "Bank":
        tiles, hidden = (
            None if own is None else own.to(device) for own in (self.tiles, self.hidden)
        )
        return Bank(self.network, self.theta.to(device), tiles, hidden)


class Coordinate(NamedTuple):
    """A column of the user's points. It is origin + spacing·position along one of the axes."""

    name: str
    axis: int
    origin: float
    spacing: float


def opponent_matrix() -> Tensor:
    """RGB to brightness and two colour differences. Orthonormal, so errors keep their size."""
    rows = torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]], dtype=torch.float64)
    return (rows / rows.norm(dim=1, keepdim=True)).float()


@dataclass
class Field:
    """The outputs of the banks' `groups`, side by side, are the channels."""

    layout: Layout
    banks: list[Bank]
    opponent: bool = False  # the first three outputs are opponent colours, not RGB
    coordinates: tuple[Coordinate, ...] = ()  # with none, points are positions in the layout
    units: Units = PLAIN
    coarse: "Field | None" = None  # a level of the same shape and channels, added to the outputs

    @property
    def parameters(self) -> int:
        own = sum(bank.parameters for bank in self.banks)
        return own + (self.coarse.parameters if self.coarse else 0)

    @property
    def levels(self) -> list["Field"]:
        """The coarsest first. Each still holds those before it."""
        return [*self.coarse.levels, self] if self.coarse else [self]

    @property
    def groups(self) -> list[list[Bank]]:
        """Consecutive banks that together cover the layout once."""
        groups: list[list[Bank]] = []
        covered = 0
        for bank in self.banks:
            if covered % self.layout.networks == 0:
                groups.append([])
            groups[-1].append(bank)
            covered += len(bank.theta)
        return groups

    @property
    def channels(self) -> int:
        return sum(group[0].network.outputs for group in self.groups)

    def to(self, device: torch.device) -> "Field":
        banks = [bank.to(device) for bank in self.banks]
        return replace(self, banks=banks, coarse=self.coarse and self.coarse.to(device))

    def positions(self, points: Tensor) -> Tensor:
        """The user's points [points, coordinates] as positions [points, axes] in the layout."""
        if not self.coordinates:
            return points
        by_axis = sorted(enumerate(self.coordinates), key=lambda pair: pair[1].axis)
        return torch.stack([(points[:, k] - c.origin) / c.spacing for k, c in by_axis], 1)

    def __call__(self, points: Tensor) -> Tensor:
        """The values [points, channels], in plain torch: differentiable by points and weights."""
        positions = self.positions(points)
        point, tile, x, weight = self.layout.blend(positions)
        parts = [by_bank(group, tile, x, type(group[0]).at_points) for group in self.groups]
        outputs = torch.cat(parts, 1)
        weighted = outputs * weight.to(outputs.dtype)[:, None]
        values = outputs.new_zeros(points.shape[0], self.channels)
        values = values.scatter_add(0, point[:, None].expand_as(weighted), weighted)
        if self.opponent:
            colour = values[:, :3] @ opponent_matrix().to(values)
            values = torch.cat([colour, values[:, 3:]], 1)
        if self.coarse:
            values = values + self.coarse(positions)
        return self.units(values.to(positions.dtype) if self.units.need_float64 else values)


def by_bank(
    group: list[Bank], tile: Tensor, x: Tensor, evaluate: Callable[[Bank, Tensor, Tensor], Tensor]
) -> Tensor:
    """`evaluate(bank, rows, x)`, with each entry of x going to the bank that has its tile."""
    if group[0].tiles is None:
        return evaluate(group[0], tile, x)
    count = sum(len(bank.theta) for bank in group)
    order, values = [], []
    for bank in group:
        which, rows = bank.find(tile, count)
        # One more entry, which is dropped again: no network has to cope with none.
        spare = which.new_zeros(1)
        values.append(evaluate(bank, torch.cat([rows, spare]), x[torch.cat([which, spare])])[:-1])
        order.append(which)
    joined = torch.cat(values)
    return torch.zeros_like(joined).index_put((torch.cat(order),), joined)
