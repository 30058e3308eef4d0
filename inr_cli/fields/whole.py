"""A user's `torch.nn.Module` as a network, with all of its numbers in θ.

As in the built-in models, the gain behind a linear map (SIREN's ω) is folded into θ, so that the
solvers' rates mean the same for any network. Buffers and frozen parameters are in θ too, with no
gradient, so a model file holds everything but the code. The last block is a scale and an offset.
"""

import copy
import math
import threading
from bisect import bisect_right
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import NamedTuple, Self, cast

import torch
from torch import Tensor, nn

from inr_cli.errors import InputError
from inr_cli.fields import probing
from inr_cli.fields.draws import Draws
from inr_cli.fields.jets import Jet, MultiIndex, closure
from inr_cli.fields.model import MAX_WIDTH, Weights
from inr_cli.fields.models import find_model
from inr_cli.fields.models._whole import WholeModel
from inr_cli.fields.network import Block, Layer, Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import REFERENCE, Backend

_WIDTH_GAP = 32  # at most, between two widths that a constructor takes
# A tensor outside `nn.Linear` takes steps in proportion to its first size, between these two.
# A smaller one, such as a hash table, only starts at about zero.
_SIZES = (1e-3, 0.1)
_BOUNDED = 20  # of a read-out's ±100, an output that follows less than this has a bound
_WIDEST_TARGET = 5  # deviations
_FROM_ZERO = 8  # a read-out that starts at zero has further to go, and is so much quicker


class _Part(NamedTuple):
    """The module's tensors that make one block: a linear map's weight and bias, or any other."""

    name: str
    tensors: dict[str, Tensor]
    linear: bool
    shape: tuple[int, ...]  # of the first. A trace for ONNX would record asking the tensor.

    @property
    def trained(self) -> bool:
        return all(tensor.requires_grad for tensor in self.tensors.values())

    def joined(self) -> Tensor:
        """A linear map is [inputs + 1, outputs], with its bias last."""
        first, *bias = (tensor.detach() for tensor in self.tensors.values())
        if self.linear:
            return torch.cat([first.T, *(row[None] for row in bias)])
        return (torch.view_as_real(first) if first.is_complex() else first).flatten()

    def split(self, block: Tensor) -> dict[str, Tensor]:
        (name, first), *bias = self.tensors.items()
        if self.linear:
            return {name: block[: self.shape[1]].T} | {key: block[-1] for key, _ in bias}
        if first.is_complex():
            return {name: torch.complex(*block.view(*self.shape, 2).unbind(-1))}
        return {name: block.view(self.shape)}


def _parts(module: nn.Module) -> list[_Part]:
    every = (*module.named_parameters(), *module.named_buffers())
    left = {name: t for name, t in every if t.is_floating_point() or t.is_complex()}
    parts = []
    for name, layer in module.named_modules():
        if isinstance(layer, nn.Linear) and not layer.weight.is_complex():
            own = ("weight",) if layer.bias is None else ("weight", "bias")
            keys = [f"{name}.{key}".lstrip(".") for key in own]
            if all(key in left and left[key].requires_grad for key in keys):
                tensors = {key: left.pop(key) for key in keys}
                parts.append(_Part(name, tensors, True, tuple(layer.weight.shape)))
    return parts + [_Part(name, {name: t}, False, tuple(t.shape)) for name, t in left.items()]


class _Shell(NamedTuple):
    """A module without its floats, which each call gives it. This is `functional_call`, which
    cannot be traced for ONNX."""

    module: nn.Module
    places: list[tuple[dict, str, str]]  # a submodule's table, a key in it, and the tensor's name

    @classmethod
    def of(cls, original: nn.Module) -> Self:
        module = copy.deepcopy(original)
        names = {id(t): name for part in _parts(module) for name, t in part.tensors.items()}
        tables = [table for part in module.modules() for table in (part._parameters, part._buffers)]
        every = ((table, key, names.get(id(t))) for table in tables for key, t in table.items())
        shell = cls(module, [(table, key, name) for table, key, name in every if name])
        shell._fill({})
        return shell

    def copy(self, device: torch.device) -> Self:
        shell = copy.deepcopy(self)
        shell.module.to(device)
        return shell

    def _fill(self, tensors: dict[str, Tensor]) -> None:
        for table, key, name in self.places:
            table[key] = tensors.get(name)

    def __call__(self, tensors: dict[str, Tensor], points: Tensor) -> Tensor:
        self._fill(tensors)
        try:
            return self.module(points.clone(memory_format=torch.contiguous_format))
        finally:
            self._fill({})


class WholeNetwork(Network):
    model: WholeModel

    def __init__(self, model: WholeModel, inputs: int, outputs: int, width: int) -> None:
        self.model, self.inputs, self.outputs, self.width = model, inputs, outputs, width
        self.layers, self.encoding = [], Layer("module", None)  # all of it is opaque
        self._module = model.build(inputs, outputs, width)
        self._parts, self._copies = _parts(self._module), dict[tuple[int, str], _Shell]()
        with model.code.running():
            probing.check(model.code, self._module, inputs, outputs)
            with model.code.blamed("failed in float64"):
                probe = probing.Probe(self._module, inputs)
                maps = probe.maps()
                self._units = self._output_units(probe, maps)
        self._shell = _Shell.of(self._module)
        self.blocks = [_block(part, maps) for part in self._parts]
        self.blocks.append(Block("out", (2, outputs), "readout"))
        self.size = sum(block.size for block in self.blocks)
        columns = sum(block.shape[1] for block in self.blocks if block.axes)
        self.values_per_sample = max(3 * columns, 8 * width)
        self._gains = model.settings.gains or tuple(_gain(part, maps) for part in self._parts)
        hidden = sum(each.role != "readout" for each in maps.values())
        own = {"width": width, "depth": min(max(hidden, 1), 64), "gains": self._gains}
        self.settings = model.settings.model_copy(update=own | {"fingerprint": self._verified()})
        self.remark: str | None = None  # on what `initial` did to the module's own weights

    def _output_units(
        self, probe: probing.Probe, maps: dict[str, probing.Map]
    ) -> tuple[float, float]:
        """A scale and an offset, for targets of mean 0 and deviation 1. They make its read-out as
        large as a built-in model's, or stretch a last sigmoid over the targets. That read-out's
        gain in `maps` follows them."""
        readouts = [name for name, each in maps.items() if each.role == "readout"]
        if len(readouts) != 1:
            return 1.0, 0.0
        (name,), settings = readouts, self.model.settings
        gain, (low, high), tuned = maps[name].gain, probe.reach(name), settings.start == "tuned"
        weight = cast(nn.Linear, self._module.get_submodule(name)).weight
        size = gain * float(weight.detach().norm()) / math.sqrt(len(weight))
        scale, offset = 1.0, 0.0
        if high - low < _BOUNDED * gain:
            scale = 2 * (_WIDEST_TARGET if tuned else 1) / (high - low)
            offset = -scale * (low + high) / 2
        elif min(high, -low) < _BOUNDED * gain:
            raise self.model.code.refuse("gives values of one sign only. End it with a linear map.")
        elif tuned and size and settings.readout_scale:
            scale = settings.readout_scale / size
        speed = settings.readout_speed * (1 if size else _FROM_ZERO)
        maps[name] = probing.Map("readout", gain * scale / speed)
        return scale, offset

    def _verified(self) -> tuple[float, ...]:
        """Its fingerprint: some values for fixed weights, which must be the saved ones."""
        saved = torch.tensor(self.model.settings.fingerprint, dtype=torch.float64)
        same = len(self._gains) == len(self._parts)
        found = self._fingerprint() if same else saved
        if same and len(saved):
            tolerance = 1e-3 * saved.abs().max()  # random buffers differ in their last bits by CPU
            same = saved.shape == found.shape and bool((found - saved).abs().max() <= tolerance)
        if not same:
            raise self.model.code.refuse(
                "computes another function than this model was fitted with. Give that version of "
                "the file, or fit the model again."
            )
        return tuple(found.tolist())

    def _fingerprint(self) -> Tensor:
        draws, blocks = Draws(0, torch.zeros(1, dtype=torch.long)), []
        for part in self._parts:
            own = part.joined()
            drawn = draws.uniform(*own.shape)[0] * (len(own) ** -0.5 if part.linear else 0.5)
            blocks.append(drawn if part.trained else own)
        x = draws.uniform(self.inputs, 6).double()
        with self.model.code.running():
            return self(self._theta(blocks, 1, 0).double(), x, REFERENCE)[0, 0].nan_to_num()

    def _theta(self, blocks: list[Tensor], scale: float, offset: float | Tensor) -> Tensor:
        units = [torch.zeros(self.outputs) + each for each in (scale, offset)]
        return torch.cat([*(block.flatten() for block in blocks), *units])[None]

    def initial(self, draws: Draws, frequencies: Callable[[int], Tensor]) -> Tensor:
        """θ on the host, from the module's own weights. But unless the start is `published`, plane
        waves in its first layer get the `frequencies` [1, inputs, count] of a built-in model."""
        seed = int(2**22 * (1 + float(draws.uniform(1))))
        module = self.model.build(self.inputs, self.outputs, self.width, seed)
        with self.model.code.running():
            tuned = self.settings.start == "tuned"
            waves = probing.Probe(module, self.inputs).waves() if tuned else None
        if waves:
            name, gain = waves
            matrix = dict((*module.named_parameters(), *module.named_buffers()))[name].detach()
            matrix = matrix.T if matrix.shape[1] == self.inputs else matrix
            matrix.copy_(frequencies(matrix.shape[1])[0] / gain)
            self.remark = (
                f"The plug-in's first frequencies ('{name}') were drawn to suit the signal, as a "
                "built-in model's are. --set model.start=published keeps its own."
            )
        scale, offset = self._units[0], torch.tensor(self._units[1])
        if tuned and not offset:  # the targets' mean is 0
            with self.model.code.running():
                offset = -scale * probing.Probe(module, self.inputs).mean()
        folded = zip(_parts(module), self._gains, strict=True)
        return self._theta([gain * part.joined() for part, gain in folded], scale, offset)

    @cached_property
    def smooth(self) -> bool:
        with self.model.code.blamed("has no second derivative"):
            return probing.Probe(self._module, self.inputs).is_smooth()

    @property
    def factorable(self) -> bool:
        return False

    def prepare(self, theta: Tensor) -> Weights:
        return {"theta": theta}

    def forward(self, weights: Weights, x: Tensor, kernels: Backend) -> Tensor:
        theta = weights["theta"]
        if len(theta) == 1:
            return self._at(theta[0], x[0].T).T[None]
        return torch.vmap(self._at)(theta, x.expand(len(theta), -1, -1).mT).mT

    def _at(self, theta: Tensor, points: Tensor) -> Tensor:
        """[N, outputs], for one network's θ."""
        *blocks, units = theta.split([block.size for block in self.blocks])
        tensors: dict[str, Tensor] = {}
        for part, block, values, gain in zip(
            self._parts, self.blocks, blocks, self._gains, strict=False
        ):
            values = values / gain if part.trained else values.detach()
            tensors |= part.split(values.view(block.shape))
        scale, offset = units.detach().view(2, -1)
        key = threading.get_ident(), str(theta.device)
        if key not in self._copies:  # one for each thread, since a call puts its tensors into it
            self._copies[key] = self._shell.copy(theta.device)
        with self.model.code.blamed():
            return self._copies[key](tensors, points) * scale + offset

    def _derivative(self, theta: Tensor, index: MultiIndex, channel: int, points: Tensor) -> Tensor:
        """[N]. Points do not interact, so the gradient of a sum has each one's own."""
        if not index:
            return self._at(theta, points)[:, channel]
        lower = partial(self._derivative, theta, index[:-1], channel)
        return torch.func.grad(lambda x: lower(x).sum())(points)[:, index[-1]]

    def _streams(self, theta: Tensor, points: Tensor, streams: list[MultiIndex]) -> Tensor:
        """[streams, outputs, N]."""
        each = (
            [self._derivative(theta, index, k, points) for k in range(self.outputs)]
            for index in streams
        )
        return torch.stack(list(map(torch.stack, each)))

    def jet(self, theta: Tensor, x: Tensor, streams: list[MultiIndex]) -> Jet:
        """As `derivatives.taylor_forward`, by autograd."""
        streams, points = closure(streams), x.expand(len(theta), -1, -1).mT
        each = [self._streams(*pair, streams) for pair in zip(theta, points, strict=True)]
        return Jet(dict(zip(streams, torch.stack(each, 1), strict=True)))

    def rows(self, theta: Tensor, x: Tensor, streams: list[MultiIndex], seeds: Tensor) -> Tensor:
        """[samples, parameters]: as `derivatives.Linearization.rows`."""

        def seeded(weights: Tensor, point: Tensor, seed: Tensor) -> Tensor:
            return (self._streams(weights, point[None], closure(streams))[..., 0] * seed).sum()

        return torch.vmap(torch.func.grad(seeded), (None, 1, 2))(theta[0], x[0], seeds)


def _block(part: _Part, maps: dict[str, probing.Map]) -> Block:
    name, shape = f"module.{part.name}", tuple(part.joined().shape)
    if part.linear and part.name in maps:
        return Block(name, shape, maps[part.name].role, shape)
    return Block(name, shape, "encoding")


def _gain(part: _Part, maps: dict[str, probing.Map]) -> float:
    if part.linear and part.name in maps:
        return float(f"{maps[part.name].gain:.2g}")
    size, (least, most) = float(part.joined().square().mean().sqrt()), _SIZES
    return float(f"{most / size:.2g}") if part.trained and least < size < most else 1.0


def network_for(settings: ModelSettings, inputs: int, outputs: int) -> Network:
    """Of any model, with the width that the settings give."""
    model = find_model(settings)
    if isinstance(model, WholeModel):
        assert settings.width is not None
        return WholeNetwork(model, inputs, outputs, settings.width)
    return Network(settings, inputs, outputs)


def widest(model: WholeModel, inputs: int, outputs: int, budget: int) -> WholeNetwork:
    """Within the budget, or else the narrowest. Widths that it refuses, such as odd ones, are
    passed over; but if it refuses all that are near, the error is the user's to see."""

    @cache
    def size(width: int) -> int | None:
        try:
            module = model.build(inputs, outputs, width)
            with model.code.running(), model.code.blamed(), torch.no_grad():
                module(torch.zeros(2, inputs))
        except InputError:
            return None
        parts = [part.joined().numel() for part in _parts(module)]
        return sum(parts) + 2 * outputs if all(parts) else None

    def taken(width: int) -> int | None:
        return next(filter(size, range(width, max(0, width - _WIDTH_GAP), -1)), None)

    def cost(width: int) -> int:
        return size(taken(width) or width) or 0

    narrowest = next(filter(size, range(2, _WIDTH_GAP + 1)), None)
    if model.settings.width or not narrowest:
        return WholeNetwork(model, inputs, outputs, model.settings.width or _WIDTH_GAP)
    top = narrowest
    while top < MAX_WIDTH and 0 < cost(top) <= budget:
        top = min(2 * top, MAX_WIDTH)
    if not cost(top):
        return WholeNetwork(model, inputs, outputs, top)
    widths = range(max(narrowest, top // 2), top + 1)
    best = widths[max(0, bisect_right(widths, budget, key=lambda w: cost(w) or budget + 1) - 1)]
    return WholeNetwork(model, inputs, outputs, taken(best) or narrowest)
