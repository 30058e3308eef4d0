"""A field whose banks are evaluated as one, so that its graph does not grow with their number.

Networks that differ only in width are padded to the widest. The graph holds the weights without
that padding, and adds it in a few operations on constants, which a runtime does once.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from inr_cli.fields.field import Bank, Field
from inr_cli.fields.module import FieldModule
from inr_cli.fields.network import Network, linear_network, widened
from inr_cli.kernels import reference
from inr_cli.kernels.reference import NORM_EPSILON

_ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "truediv")
_NARROW = 4  # inputs, up to which a matrix product for each point is the slower way
_PLAIN: Any = reference  # a back end would ask for the number of points


class _Padded:
    """Kernels for h [1, neurons, points], of which each point has only its first `width`."""

    def __init__(self, width: Tensor) -> None:
        self.width = width

    def __getattr__(self, name: str) -> Any:
        return getattr(reference, name)

    def normalize(self, h: Tensor) -> Tensor:
        is_real = torch.arange(h.shape[1])[:, None] < self.width
        centred = (h - (h * is_real).sum(1, keepdim=True) / self.width) * is_real
        variance = (centred * centred).sum(1, keepdim=True) / self.width
        return centred / (variance + NORM_EPSILON).sqrt()


def _by_point(table: Tensor, entry: Tensor) -> Tensor:
    """Rows of [entries, *shape] as [*shape, points]. A runtime is quick along a long last axis."""
    return table.flatten(1).index_select(0, entry).T.unflatten(0, table.shape[1:])


def _affine(maps: Tensor, entry: Tensor, h: Tensor) -> Tensor:
    """[outputs, points], for h [inputs, points] and maps [entries, inputs + 1, outputs]."""
    matrices, biases = maps[:, :-1], _by_point(maps[:, -1], entry)
    if matrices.shape[1] <= _NARROW:
        return sum((_by_point(matrices[:, k], entry) * row for k, row in enumerate(h)), biases)
    if matrices.shape[2] == 1:
        return biases + (matrices[..., 0].index_select(0, entry) * h.T).sum(1)
    return biases + (h.T[:, None] @ matrices.index_select(0, entry)).squeeze(1).T


class _Family:
    """Banks of one architecture. Entry e = group·tiles + tile has a row, which is 0 for others."""

    def __init__(self, members: list[tuple[Bank, Tensor]], entries: int) -> None:
        banks = [bank for bank, _ in members]
        self.widest = max(banks, key=lambda bank: bank.network.width)
        self.network = network = self.widest.own
        self.width = torch.zeros(entries, dtype=torch.int16)
        self.least = torch.full((network.size,), network.width, dtype=torch.int16)  # of a column
        rows: list[Tensor] = [banks[0].theta[0, :0]] * entries
        for bank, own in members:
            self.width[own] = bank.own.width
            for entry, row in zip(own.tolist(), bank.theta, strict=True):
                rows[entry] = row
            if bank.own.width < network.width:
                ones, zeros = torch.ones(1, bank.own.size), torch.zeros(1, network.size)
                is_used = widened(bank.own, ones, network, zeros)[0] > 0
                self.least[is_used] = self.least[is_used].clamp(max=bank.own.width)
        self.is_even = bool((self.width == network.width).all())
        self.values = (
            torch.stack(rows) if self.is_even else torch.cat([rows[0].new_zeros(1), *rows])
        )

    def _theta(self) -> Tensor:
        if self.is_even:
            return self.values
        is_used = (self.least.int() <= self.width.int()[:, None]).long()
        return self.values[is_used.flatten().cumsum(0).view_as(is_used) * is_used]

    def __call__(self, entry: Tensor, x: Tensor) -> Tensor:
        """[points, outputs], for x [points, inputs]."""
        network, bank, x = self.network, self.widest, x.to(self.values.dtype)
        if bank.hidden is not None:
            shared = bank.network.prepare(torch.cat([bank.hidden, self.values[:1]], 1))
            x = bank.network.features(shared, x.T[None], _PLAIN)[0].T
        if len(self.width) == 1:
            return network(self.values, x.T[None], _PLAIN)[0].T
        if type(network) is not Network:  # a user's own, whose layers are not known
            return network(self.values[entry], x[..., None], _PLAIN)[..., 0]
        weights = network.prepare(self._theta())
        kernels: Any = _Padded(self.width.to(x.dtype).clamp(min=1).index_select(0, entry))
        h = x.T
        for layer in filter(None, (network.encoding, *network.layers)):
            h = _affine(weights[layer.name], entry, h) if layer.name in weights else h
            if layer.activation:
                slots = layer.parameters(weights).items()
                own = {name: _by_point(slot[..., 0], entry)[None] for name, slot in slots}
                h = layer.activation(h[None], own, kernels)[0]
        return h.T


def _family(bank: Bank) -> object:
    """A complex layer has its imaginary parts after all the real ones, so it cannot be padded."""
    settings = bank.network.settings
    if bank.hidden is not None or settings.complex or type(bank.network) is not Network:
        return id(bank)
    return settings.model_copy(update={"width": None}).model_dump_json()


@dataclass
class _Merged(Bank):
    """It stands for groups with equal outputs. Its network and θ only have the right shapes."""

    families: tuple[_Family, ...] = ()
    groups: int = 1

    def at_points(self, rows: Tensor, x: Tensor) -> Tensor:
        if self.groups > 1:
            rows = (rows[:, None] + len(self.theta) * torch.arange(self.groups)).flatten()
            x = x[:, None].expand(-1, self.groups, -1).flatten(0, 1)
        first, *others = (family(rows, x) for family in self.families)
        return sum(others, first).reshape(-1, self.network.outputs)


def _merged(groups: list[list[Bank]], tiles: int) -> Bank:
    members = defaultdict(list)
    for k, group in enumerate(groups):
        for bank in group:
            own = torch.arange(tiles) if bank.tiles is None else bank.tiles
            members[_family(bank)].append((bank, k * tiles + own))
    families = tuple(_Family(each, len(groups) * tiles) for each in members.values())
    shape = linear_network(1, len(groups) * groups[0][0].network.outputs)
    return _Merged(shape, torch.empty(tiles, 0), families=families, groups=len(groups))


def _as_merged(field: Field, dtype: torch.dtype) -> Field:
    def converted(bank: Bank) -> Bank:
        hidden = None if bank.hidden is None else bank.hidden.to(dtype)
        return replace(bank, theta=bank.theta.to(dtype), hidden=hidden)

    groups = [list(map(converted, group)) for group in field.groups]
    alike = {group[0].network.outputs for group in groups} == {1} and all(
        isinstance(_family(bank), str) for group in groups for bank in group
    )
    together = [groups] if alike else [[group] for group in groups]
    banks = list(map(partial(_merged, tiles=field.layout.networks), together))
    return replace(field, banks=banks, coarse=field.coarse and _as_merged(field.coarse, dtype))


class _ExactScalars(TorchFunctionMode):
    """The exporter rounds a Python number to float32, even beside a float64 tensor."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").strip("_") in _ARITHMETIC and len(args) == 2:
            tensor, other = args
            if isinstance(other, float) and tensor.dtype == torch.float64:
                args = tensor, torch.tensor(other, dtype=torch.float64)
        return func(*args, **kwargs or {})


class MergedModule(FieldModule):
    """As that module, on the CPU, with constants for weights."""

    def __init__(self, field: Field, module: FieldModule, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        self.field, self.limits = _as_merged(field.to(torch.device("cpu")), dtype), module.limits
        self.function: Callable[[Field, Tensor], Tensor] = module.function

    def forward(self, points: Tensor) -> Tensor:
        with _ExactScalars():
            return super().forward(points)

    def _with_weights(self, field: Field, first: int = 0) -> Field:
        return field
