"""Start a fit from an earlier field."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from inr_cli.errors import InputError
from inr_cli.fields.field import Bank, Field, opponent_matrix
from inr_cli.fields.network import Network, widened
from inr_cli.fields.settings import Architecture
from inr_cli.fields.units import Units
from inr_cli.fitting.plan import Plan
from inr_cli.fitting.settings import TiledSettings
from inr_cli.solvers.tiles import TileInit
from inr_cli.terms.base import Standardized

S = TypeVar("S", bound=TiledSettings)


def _sides(lengths: tuple[int, ...] | list[int]) -> str:
    return "×".join(map(str, reversed(lengths)))


def check_architecture(earlier: Network, wanted: Network) -> None:
    """The widths may differ."""
    own = [key for key in Architecture.model_fields if key in wanted.model.reads]
    differ = {}
    for key in ("name", "depth", *own):
        pair = [_as_setting(getattr(each.settings, key)) for each in (earlier, wanted)]
        if pair[0] != pair[1] and "name" not in differ:
            differ[key] = pair
    if differ:
        key, (before, now) = next(iter(differ.items()))
        flags = (f"--set model.{key}={value}" for key, (value, _) in differ.items())
        remedy = f"--model {before}" if key == "name" else " ".join(flags)
        raise InputError(f"--init has model.{key} {before}, and this fit has {now}. Add {remedy}.")


def _as_setting(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def with_its_tiles(earlier: Field | None, settings: S) -> S:
    """A picture's own tiles follow the budget and the target, which a later fit may change."""
    if not earlier or earlier.layout.networks == 1 or len(earlier.layout.axes) != 2:
        return settings
    tile = max(axis.tile for axis in earlier.layout.axes)
    return settings.model_copy(update={"tile": settings.tile or tile})


def check_match(earlier: Field, plan: Plan) -> None:
    channels = sum(network.outputs for network in plan.networks)
    shapes = [(earlier.layout.shape, earlier.channels), (plan.layout.shape, channels)]
    if shapes[0] != shapes[1]:
        before, now = (f"{_sides(shape)} samples in {count} channel(s)" for shape, count in shapes)
        raise InputError(
            f"--init was fitted to {before}, and this input has {now}. They must agree."
        )
    tiles = [[axis.tile for axis in each.layout.axes] for each in (earlier, plan)]
    if tiles[0] != tiles[1] or earlier.opponent != plan.opponent:
        remedy = "--single" if earlier.layout.networks == 1 else f"--tile {max(tiles[0])}"
        raise InputError(
            f"--init has networks that span {_sides(tiles[0])} samples, and this fit's span "
            f"{_sides(tiles[1])}. Fit both in the same way, as with {remedy}."
        )
    for bank in earlier.banks:
        if bank.network.settings.depth:
            check_architecture(bank.network, plan.networks[0])
    if not plan.ladder:  # descent, on equal tiles
        widths = [max(bank.network.width for bank in group) for group in earlier.groups]
        if any(old > new.width for old, new in zip(widths, plan.networks, strict=True)):
            raise InputError(
                f"--init has networks {max(widths)} wide, which is more than this fit's. "
                f"Raise --params, or add --set model.width={max(widths)}."
            )


def in_units(earlier: Field, units: Units) -> Field:
    """The same function, with outputs in other units. Where either is not linear, or mixed colours
    change by unlike factors, it is only near enough for a start."""
    outputs = np.repeat([[0.0], [1.0]], earlier.channels, 1)
    zero, one = torch.from_numpy(units.to_outputs(earlier.units.to_values(outputs)))
    gain, shift = one - zero, zero.clone()
    if earlier.opponent:
        gain[:3], shift[:3] = gain[:3].mean(), opponent_matrix() @ shift[:3]
    return _rescaled(earlier, gain, shift)


def _rescaled(field: Field, gain: Tensor, shift: Tensor) -> Field:
    """gain·output + shift, where both are [channels]."""
    banks, counts = [], [group[0].network.outputs for group in field.groups]
    for group, *parts in zip(field.groups, gain.split(counts), shift.split(counts), strict=True):
        for bank in group:
            theta = bank.network.rescaled(bank.theta, *(x[None].to(bank.theta) for x in parts))
            banks.append(replace(bank, theta=theta))
    coarse = field.coarse and _rescaled(field.coarse, gain, torch.zeros_like(shift))
    return Field(field.layout, banks, field.opponent, coarse=coarse)


class WarmTiles:
    """The earlier weights, for tiles whose signal is mean + spread·output [tiles, outputs]."""

    def __init__(self, earlier: Field, mean: Tensor, spread: Tensor) -> None:
        self.count, self.mean, self.spread = earlier.layout.networks, mean, spread
        self.banks = [  # with their tiles numbered through all the channels
            Bank(bank.network, bank.theta, channel * self.count + self._tiles(bank))
            for channel, group in enumerate(earlier.groups)
            for bank in group
            if bank.network.settings.depth
        ]

    def _tiles(self, bank: Bank) -> Tensor:
        every = torch.arange(self.count, device=bank.theta.device)
        return every if bank.tiles is None else bank.tiles

    def sizes(self) -> np.ndarray:
        """Each tile's parameters, or 0 for a plane."""
        sizes = np.zeros(len(self.mean), np.int64)
        for bank in self.banks:
            sizes[self._tiles(bank).cpu().numpy()] = bank.network.size
        return sizes

    def adopt(self, network: Network, tiles: Tensor, theta: Tensor) -> Tensor:
        """θ for standardised tiles, with the earlier weights in place of the given ones."""
        for bank in (bank for bank in self.banks if bank.network.width <= network.width):
            which, rows = bank.find(tiles, len(self.mean))
            if len(which):
                scale = 1 / self.spread[tiles[which]].clamp(min=1e-12)
                old = bank.network.rescaled(
                    bank.theta[rows], scale, -self.mean[tiles[which]] * scale
                )
                theta[which] = widened(bank.network, old, network, theta[which])
        return theta

    def init(self, cold: TileInit, network: Network, tiles: Tensor, attempt: Tensor) -> Tensor:
        """A tile that has to start again does so afresh."""
        theta = cold(network, tiles, attempt)
        return torch.where(attempt[:, None] > 0, theta, self.adopt(network, tiles, theta.clone()))


def for_descent(earlier: Field, init: Standardized) -> Standardized:
    """`init`, with the earlier weights."""
    banks, parts = [], zip(init.by_bank(init.offset), init.by_bank(init.scale), strict=True)
    for group, bank, units in zip(earlier.groups, init.field.banks, parts, strict=True):
        warm = WarmTiles(Field(earlier.layout, group), *units)
        tiles = torch.arange(len(bank.theta), device=bank.theta.device)
        banks.append(Bank(bank.network, warm.adopt(bank.network, tiles, bank.theta)))
    return replace(init, field=replace(init.field, banks=banks))
