"""A field as named tensors and JSON, and back."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch
from pydantic import Field as Bounded
from torch import Tensor

from inr_cli.fields.boxes import Boxes
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.layout import Axis, Layout
from inr_cli.fields.network import Block, Network, linear_network
from inr_cli.fields.settings import COMMON, Architecture, ModelSettings
from inr_cli.fields.sparse import MOST_CELLS, SparseLayout
from inr_cli.fields.units import PLAIN, Units
from inr_cli.fields.whole import network_for
from inr_cli.settings import NonNegative, Settings

EXPONENT_STEPS = 16
_COARSE = "coarse."  # starts the names of the next level's tensors


class _Axis(Settings):
    length: int = Bounded(ge=1, le=2**31)
    tile: int = Bounded(ge=1, le=2**31)
    margin: NonNegative


class _Bank(Settings):
    model: ModelSettings | None  # None: a plane. Format 1 also has the initialisation here.
    outputs: int = Bounded(ge=1, le=2**16)
    shared: bool = False  # its hidden layers are stored once, for all its networks


class _Description(Settings):
    axes: list[_Axis] = Bounded(min_length=1, max_length=8)
    banks: list[_Bank] = Bounded(min_length=1, max_length=2**16)
    opponent: bool
    # The tiles are the tensor "boxes". True: the last axis only picks one of them.
    sided: bool | None = None
    sparse: bool = False  # only the tiles in the tensor "tiles" have a network
    units: Units = PLAIN
    # For each channel, a letter for each tile, which counts that channel's banks from 'A'.
    assignment: list[str] | None = None
    coarse: dict[str, Any] | None = None


class Rounded(NamedTuple):
    """A bank's θ as integers. Each group of a network's weights has a range of its own."""

    levels: Tensor  # [networks, parameters], int8 or int16
    exponents: Tensor  # [networks, groups], int16; a range is ±2^(exponent/EXPONENT_STEPS)


def column_groups(network: Network) -> Tensor:
    """The group of each of θ's columns: one for each block, and the read-out's bias apart."""
    sizes = [block.size for block in network.blocks]
    sizes[-1:] = [sizes[-1] - network.outputs, network.outputs]
    return torch.repeat_interleave(torch.tensor(sizes))


def step_sizes(network: Network, exponents: Tensor, bits: int) -> Tensor:
    ranges = (exponents.double() / EXPONENT_STEPS).exp2()
    return (ranges / (2 ** (bits - 1) - 1)).float().clamp(min=1e-37)[:, column_groups(network)]


def describe(
    field: Field, rounding: Callable[[Bank, Layout], Rounded] | None = None
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    banks: list[dict[str, Any]] = []
    tensors: dict[str, Tensor] = {}
    for k, bank in enumerate(field.banks):
        network = bank.network
        stored = {*COMMON, *network.model.reads} & Architecture.model_fields.keys()
        architecture = network.settings.model_dump(mode="json", include=stored)
        banks.append(
            {"model": architecture if network.settings.depth else None, "outputs": network.outputs}
        )
        own = Bank(bank.own, bank.theta)
        named = rounding(own, field.layout)._asdict() if rounding else _by_block(own)
        if bank.hidden is not None:
            banks[-1]["shared"] = True
            named = _by_block(Bank(network, bank.first()), slice(-1)) | named
        tensors |= {f"bank{k}.{name}": tensor for name, tensor in named.items()}
    axes = [asdict(axis) for axis in field.layout.axes]
    description = {"axes": axes, "banks": banks, "opponent": field.opponent}
    if isinstance(field.layout, Boxes):
        description["sided"], tensors["boxes"] = (
            field.layout.sided,
            torch.tensor(field.layout.boxes),
        )
    if isinstance(field.layout, SparseLayout):
        description["sparse"], tensors["tiles"] = True, torch.tensor(field.layout.tiles).int()
    if field.units != PLAIN:
        description["units"] = field.units.model_dump(mode="json")
    if any(bank.tiles is not None for bank in field.banks):
        description["assignment"] = [_letters(group, field.layout) for group in field.groups]
    if field.coarse:
        description["coarse"], below = describe(field.coarse, rounding)
        tensors |= {f"{_COARSE}{name}": tensor for name, tensor in below.items()}
    return description, tensors


def _by_block(bank: Bank, which: slice = slice(None)) -> dict[str, Tensor]:
    parts = bank.network.unpack(bank.theta)
    return {b.name: parts[b.name].reshape(-1, *b.shape).clone() for b in bank.network.blocks[which]}


def _letters(group: list[Bank], layout: Layout) -> str:
    codes = torch.zeros(layout.networks, dtype=torch.uint8)
    for k, bank in enumerate(group):
        if bank.tiles is not None:
            codes[bank.tiles.cpu()] = k
    return (codes + ord("A")).numpy().tobytes().decode()


def _tiles(assignment: list[str], layout: Layout) -> Iterator[Tensor | None]:
    """Each bank's."""
    for letters in assignment:
        codes = torch.frombuffer(bytearray(letters.encode()), dtype=torch.uint8)
        if len(codes) != layout.networks:
            raise ValueError(f"{len(codes)} tiles are assigned, not {layout.networks}")
        used = codes.unique()
        yield from ((codes == code).nonzero()[:, 0] if len(used) > 1 else None for code in used)


def _theta(network: Network, count: int, tensors: dict[str, Tensor], prefix: str) -> Tensor:
    if (levels := tensors.get(f"{prefix}levels")) is not None:
        if levels.shape != (count, network.size) or levels.dtype not in (torch.int8, torch.int16):
            raise ValueError(f"{prefix}levels has shape {tuple(levels.shape)}")
        return levels * step_sizes(network, tensors[f"{prefix}exponents"], 8 * levels.itemsize)
    return _packed(network.blocks, count, tensors, prefix)


def _packed(blocks: list[Block], count: int, tensors: dict[str, Tensor], prefix: str) -> Tensor:
    for block in blocks:
        part, wanted = tensors[prefix + block.name], (count, *block.shape)
        if part.shape != wanted or part.dtype not in (torch.float32, torch.float64):
            raise ValueError(f"{block.name} has shape {tuple(part.shape)}, not {wanted}")
    return torch.cat([tensors[prefix + block.name].flatten(1) for block in blocks], 1)


def _sparse(axes: tuple[Axis, ...], tiles: Tensor) -> SparseLayout:
    cells, used = math.prod(axis.count for axis in axes), tiles.long().unique()
    if (
        used.shape != tiles.shape
        or not len(used)
        or not 0 <= used[0] <= used[-1] < cells <= MOST_CELLS
    ):
        raise ValueError("its tiles are not those of its grid")
    return SparseLayout(axes, tiles.long().numpy())


def _layout(described: _Description, tensors: dict[str, Tensor]) -> Layout:
    axes = tuple(Axis(**axis.model_dump()) for axis in described.axes)
    if described.sparse:
        return _sparse(axes, tensors["tiles"])
    if described.sided is None:
        return Layout(axes)
    boxes = tensors["boxes"].double().numpy()
    if boxes.shape[1:] != (2, len(axes)) or not len(boxes) or not (boxes[:, 0] < boxes[:, 1]).all():
        raise ValueError("its tiles are no boxes")
    layout = Boxes(axes, boxes, described.sided)
    _ = layout.tree  # which refuses tiles that overlap
    return layout


def _bank(
    described: _Bank, inputs: int, count: int, tensors: dict[str, Tensor], prefix: str
) -> Bank:
    model = described.model
    network = network_for(model, inputs, described.outputs) if model else linear_network(inputs)
    if not described.shared:
        return Bank(network, _theta(network, count, tensors, prefix))
    hidden = _packed(network.blocks[:-1], 1, tensors, prefix)
    theta = _theta(Bank(network, hidden, hidden=hidden).own, count, tensors, prefix)
    return Bank(network, theta, hidden=hidden.to(theta.dtype))


def rebuild(description: dict[str, Any], tensors: dict[str, Tensor]) -> Field:
    """Raises ValueError unless the description matches the tensors; it allocates nothing itself."""
    checked = _Description.model_validate(description)
    layout = _layout(checked, tensors)
    banks = []
    every = (
        _tiles(checked.assignment, layout) if checked.assignment else [None] * len(checked.banks)
    )
    for k, (bank, tiles) in enumerate(zip(checked.banks, every, strict=True)):
        inputs = len(layout.axes) - bool(checked.sided)
        count = layout.networks if tiles is None else len(tiles)
        banks.append(replace(_bank(bank, inputs, count, tensors, f"bank{k}."), tiles=tiles))
    field = Field(layout, banks, checked.opponent, units=checked.units)
    if checked.coarse:
        below = {k.removeprefix(_COARSE): v for k, v in tensors.items() if k.startswith(_COARSE)}
        field.coarse = rebuild(checked.coarse, below)
        if (field.coarse.layout.shape, field.coarse.channels) != (layout.shape, field.channels):
            raise ValueError("its levels differ in shape")
    if any(axis.margin > axis.tile / 2 for axis in layout.axes):
        raise ValueError("a margin is wider than half its tile")
    if any(len(numbers) not in (1, field.channels) for _, numbers in field.units):
        raise ValueError("its units are for other channels")
    if field.opponent and field.channels < 3:
        raise ValueError("opponent colours need three channels")
    return field
