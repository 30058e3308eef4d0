"""A field's numbers as texels of four floats, in the order in which its shader reads them.

A level has a table for each group of banks, with a number for each tile of the grid: the texel at
which its record starts, or 0. A record is a header (its kind of network, where shared hidden layers
start, and its width), its read-out, and any hidden layers of its own. Layers are padded to whole
groups of four neurons, and a group's numbers lie together.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inr_cli.errors import InputError
from inr_cli.fields.activation import Glsl
from inr_cli.fields.boxes import Boxes
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.layout import Layout
from inr_cli.fields.sparse import SparseLayout
from inr_cli.plugins import plugin_file

_MOST_TEXELS = 1 << 24  # a float counts exactly up to here


class LayerKind(NamedTuple):
    fan_in: int
    expression: str
    by_neuron: tuple[bool, ...]  # for each parameter; the others have one number for the layer
    normalized: bool


class Kind(NamedTuple):
    """What one function of the shader computes, at any width."""

    inputs: int
    layers: tuple[LayerKind, ...]
    outputs: int


class Group(NamedTuple):
    table: int  # its first texel
    kinds: list[int]


class Level(NamedTuple):
    layout: Layout
    groups: list[Group]
    opponent: bool
    tree: int = 0  # for boxes: the first texel of the k-d tree's nodes,
    boxes: int = 0  # and of their corners


def fours(count: int) -> int:
    return -(-count // 4)


def _padded(numbers: Tensor, axis: int) -> Tensor:
    missing = list(numbers.shape)
    missing[axis] = -missing[axis] % 4
    return torch.cat([numbers, numbers.new_zeros(missing)], axis)


def _layer(weight: Tensor, fan_in: int, code: Glsl) -> tuple[Tensor, LayerKind]:
    """[networks, numbers]: the layer's own parameters; then for each group of neurons, each
    factor's bias and weights, and the neurons' parameters."""
    weight = weight.unflatten(2, (-1, fan_in))
    width, rows = weight.shape[2], torch.cat([weight[:, -1:], _padded(weight[:, :-1], 1)], 1)
    by_neuron = tuple(p.shape[1] == width for p in code.parameters)
    own = [p[:, None] for p, each in zip(code.parameters, by_neuron, strict=True) if each]
    rows = _padded(torch.cat([rows.permute(0, 3, 1, 2).flatten(1, 2), *own], 1), 2)
    common = [_padded(p, 1) for p, each in zip(code.parameters, by_neuron, strict=True) if not each]
    numbers = torch.cat([*common, rows.unflatten(2, (-1, 4)).transpose(1, 2).flatten(1)], 1)
    return numbers, LayerKind(fan_in, code.expression, by_neuron, code.normalized)


def _after(affine: tuple[Tensor, Tensor] | None, weight: Tensor) -> Tensor:
    """A linear map, with the gain and the bias before it taken in."""
    if affine is None:
        return weight
    matrix, (gain, bias) = weight[:, :-1], affine
    return torch.cat([gain[..., None] * matrix, weight[:, -1:] + bias[:, None] @ matrix], 1)


def _readout(weight: Tensor) -> Tensor:
    """The biases; then for each group of neurons, each output's weights."""
    matrix = _padded(weight[:, :-1], 1).unflatten(1, (-1, 4)).mT
    return torch.cat([_padded(weight[:, -1], 1), matrix.flatten(1)], 1)


class Texels:
    def __init__(self, field: Field) -> None:
        self._parts, self.count = [np.zeros(4, np.float32)], 1
        self.kinds: dict[Kind, int] = {}
        self.widths: defaultdict[Kind, set[int]] = defaultdict(set)
        self.functions: dict[str, None] = {}  # the activations' definitions, in order
        self.levels = [self._level(level) for level in field.to(torch.device("cpu")).levels]

    def numbers(self) -> np.ndarray:
        return np.concatenate(self._parts)

    def _add(self, numbers: Tensor | np.ndarray) -> int:
        flat, first = _padded(torch.as_tensor(numbers).flatten(), 0), self.count
        self._parts.append(flat.detach().float().numpy())
        self.count += len(flat) // 4
        if self.count > _MOST_TEXELS:
            raise InputError("This model is too large for a texture. Fit it with fewer --params.")
        return first

    def _level(self, field: Field) -> Level:
        layout = field.layout
        level = Level(
            layout, [self._group(group, layout) for group in field.groups], field.opponent
        )
        if not isinstance(layout, Boxes):
            return level
        tree = np.c_[layout.tree.axis, layout.tree.cut, layout.tree.children]
        corners = _padded(torch.tensor(layout.boxes), 2)
        return level._replace(tree=self._add(tree), boxes=self._add(corners))

    def _group(self, banks: list[Bank], layout: Layout) -> Group:
        starts, kinds = np.zeros(layout.networks), []
        for bank in banks:
            kind, own = self._bank(bank)
            starts[slice(None) if bank.tiles is None else bank.tiles.numpy()] = own
            kinds.append(kind)
        if isinstance(layout, SparseLayout):
            table = np.bincount(layout.tiles, starts, math.prod(layout.counts))
            return Group(self._add(table), kinds)
        return Group(self._add(starts), kinds)

    def _bank(self, bank: Bank) -> tuple[int, np.ndarray]:
        """Its kind, and where each network's record starts."""
        network, is_shared = bank.network, bank.hidden is not None
        name = network.settings.name
        refusal = InputError(
            f"The model {name} has no shader. Use lrnn, siren, spder or hermite; or export to ONNX."
        )
        if plugin_file(name) or network.encoding:
            raise refusal
        weights = network.prepare((bank.first() if is_shared else bank.theta).double())
        hidden, layers, affine = [weights["out"][:, 0, :0]], [], None
        for layer in network.layers[:-1]:
            assert layer.activation is not None
            if (code := layer.activation.glsl(layer.parameters(weights))) is None:
                raise refusal
            weight, affine = _after(affine, weights[layer.name]), code.affine
            numbers, kind = _layer(weight, layer.activation.fan_in, code)
            hidden.append(numbers)
            layers.append(kind)
            self.functions |= dict.fromkeys(code.functions)
        whole = Kind(network.inputs, tuple(layers), network.outputs)
        index = self.kinds.setdefault(whole, len(self.kinds))
        self.widths[whole].add(network.width)
        readout = _readout(_after(affine, bank.own.unpack(bank.theta.double())["out"]))
        header = readout.new_zeros(len(readout), 4)
        header[:, 0], header[:, 2] = index, network.width
        header[:, 1] = self._add(torch.cat(hidden, 1)) if is_shared else 0
        records = torch.cat([header, readout, *([] if is_shared else hidden)], 1)
        return index, self._add(records) + np.arange(len(records)) * (records.shape[1] // 4)
