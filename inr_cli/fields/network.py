"""A bank of networks of one architecture. The weights are one matrix θ [networks, parameters]."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from inr_cli.fields.activation import Activation, Parameters
from inr_cli.fields.model import Weights
from inr_cli.fields.models import find_model
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import REFERENCE, Backend
from inr_cli.kernels.chain import Chain
from inr_cli.kernels.reference import Wave
from inr_cli.kernels.selfcheck import mismatch

CHAIN_KERNELS = ("evaluate_chain", "chain_gradient")
_WIDEST_CHAIN = 256  # values of a layer; wider ones are quicker as matrix products


@dataclass(frozen=True)
class Block:
    """A named run of θ's columns."""

    name: str
    shape: tuple[int, ...]
    role: str  # first, second, hidden, readout, activation, inner, norm or encoding
    axes: tuple[int, ...] = ()  # a linear map's shape as a tensor, for SOAP; () for anything else

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Layer:
    """A linear map stored as [inputs + 1, outputs], its bias last, and then an activation."""

    name: str
    activation: Activation | None
    slots: tuple[str, ...] = ()

    def parameters(self, weights: Weights) -> Parameters:
        named = ((slot, f"{self.name}.{slot}") for slot in self.slots)
        return {slot: weights[name] for slot, name in named if name in weights}


class Network:
    def __init__(self, settings: ModelSettings, inputs: int, outputs: int) -> None:
        assert settings.width is not None, "see `fields.budget`"
        self.model = find_model(settings)
        self.settings, self.width = self.model.settings, settings.width
        self.inputs, self.outputs = inputs, outputs
        self.blocks: list[Block] = []
        self.layers: list[Layer] = []
        self.encoding: Layer | None = None
        features = inputs
        if encoding := self.model.encoding(inputs):
            self.encoding = Layer("encoding", encoding, self._add_slots("encoding", encoding))
            features = encoding.features(inputs)
        self.values_per_sample = features  # a measure of the memory that a pass needs
        for index in range(settings.depth):
            features = self._add_layer(index, features, self.model.activation(index))
        self.blocks.append(
            Block("out", (features + 1, outputs), "readout", (features + 1, outputs))
        )
        self.layers.append(Layer("out", None))
        self.size = sum(block.size for block in self.blocks)

    def _add_slots(self, layer: str, activation: Activation) -> tuple[str, ...]:
        slots = activation.slots(self.width)
        self.blocks += [Block(f"{layer}.{name}", *slot) for name, slot in slots.items()]
        return tuple(slots)

    def _add_layer(self, index: int, features: int, activation: Activation) -> int:
        name, wide = f"layer{index}", self.width * activation.fan_in
        rows = (features // 2 if activation.complex_input else features) + 1
        axes = (rows, self.width, activation.fan_in) if activation.fan_in > 1 else (rows, wide)
        role = ("first", "second", "hidden")[min(index, 2)]
        self.blocks.append(Block(name, (rows, wide), role, axes))
        self.layers.append(Layer(name, activation, self._add_slots(name, activation)))
        self.values_per_sample += wide + activation.features(self.width)
        return activation.features(self.width)

    @property
    def smooth(self) -> bool:
        return all(layer.activation.smooth for layer in self.layers if layer.activation)

    @property
    def factorable(self) -> bool:
        """Whether `linearize` applies."""
        layers = filter(None, (self.encoding, *self.layers))
        return all(layer.activation.factorable for layer in layers if layer.activation)

    @cached_property
    def chain(self) -> Chain | None:
        """What it is to the kernels that take a whole network, if they know all its layers."""
        layers = [layer.activation.chain for layer in self.layers if layer.activation]
        if self.encoding or self.outputs > 1 or None in layers:
            return None
        return Chain(self.inputs, self.width, tuple(filter(None, layers)))

    def unpack(self, theta: Tensor) -> Weights:
        """Views of θ by block. An activation's parameters get a last axis for the samples."""
        parts = zip(self.blocks, theta.split([block.size for block in self.blocks], 1), strict=True)
        # Not `unflatten`, which ONNX's tracer would tie to this number of networks.
        return {b.name: part.view(-1, *b.shape if b.axes else (*b.shape, 1)) for b, part in parts}

    def pack(self, weights: Weights) -> Tensor:
        return torch.cat([weights[block.name].flatten(1) for block in self.blocks], 1)

    def rescaled(self, theta: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
        """The θ of scale·output + offset, for scale and offset [networks, outputs]."""
        result = theta.clone()
        readout = result[:, -self.blocks[-1].size :].unflatten(1, self.blocks[-1].shape)
        readout *= scale[:, None]
        readout[:, -1] += offset
        return result

    def prepare(self, theta: Tensor) -> Weights:
        """The weights for `forward`, after the work that need not be repeated for each chunk."""
        stored = self.unpack(theta)
        ready: Weights = {}
        for layer in self.layers:
            weight, p = stored[layer.name], layer.parameters(stored)
            if layer.activation:
                if layer.activation.complex_input:
                    weight = _as_real_map(weight)
                weight, p = layer.activation.fold(weight, p)
            ready |= {layer.name: weight} | {f"{layer.name}.{slot}": p[slot] for slot in p}
        return ready | {
            name: value for name, value in stored.items() if name.startswith("encoding")
        }

    def _encode(self, weights: Weights, x: Tensor, kernels: Backend) -> Tensor:
        x = x.expand(weights["out"].shape[0], -1, -1)  # `len` would be a constant in ONNX
        if self.encoding is None or self.encoding.activation is None:
            return x
        return self.encoding.activation(x, self.encoding.parameters(weights), kernels)

    def features(self, weights: Weights, x: Tensor, kernels: Backend) -> Tensor:
        """What the read-out sees: [networks, features, samples]."""
        h = self._encode(weights, x, kernels)
        for layer in self.layers:
            if layer.activation:
                p = layer.parameters(weights)
                h = layer.activation.layer(weights[layer.name], h, p, kernels)
        return h

    def forward(self, weights: Weights, x: Tensor, kernels: Backend) -> Tensor:
        """x [networks or 1, inputs, samples] in ±1 gives [networks, outputs, samples]."""
        return kernels.affine(weights["out"], self.features(weights, x, kernels))

    def __call__(self, theta: Tensor, x: Tensor, kernels: Backend) -> Tensor:
        return self.forward(self.prepare(theta), x, kernels)

    def evaluate(self, theta: Tensor, x: Tensor, kernels: Backend) -> Tensor:
        """As a call, but with no gradients. Narrow networks then take one kernel."""
        out = self._in_one_kernel("evaluate_chain", kernels, theta, x)
        return self(theta, x, kernels) if out is None else out

    def gradient(self, theta: Tensor, x: Tensor, seed: Tensor, kernels: Backend) -> Tensor:
        """Of Σ seed·output, by θ."""
        if (fused := self._in_one_kernel("chain_gradient", kernels, theta, x, seed)) is not None:
            return fused
        theta = theta.detach().requires_grad_()
        return torch.autograd.grad((self(theta, x, kernels) * seed).sum(), theta)[0]

    def _in_one_kernel(self, name: str, kernels: Backend, *tensors: Tensor) -> Tensor | None:
        if self.chain and self.chain.rows <= _WIDEST_CHAIN and serves(name, tensors[0], kernels):
            return kernels.attempt(name, self.chain, self.chain, *tensors)
        return None

    def per_sample(self, theta: Tensor, samples: int) -> Weights:
        """Weights whose activation parameters get a separate gradient for each sample."""
        weights = self.unpack(theta.detach())
        for block in self.blocks:
            if not block.axes:
                weights[block.name] = weights[block.name].expand(-1, *block.shape, samples)
                weights[block.name].requires_grad_()
        return weights

    def linearize(
        self, theta: Tensor, x: Tensor, seed: Tensor, kernels: Backend
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The output, and the Jacobian of seed·output as one pair (H, D) a block.

        A sample's gradient for a linear map is its input H times the gradient D at its output.
        Samples do not interact, so one backward pass gives D for all of them.
        """
        weights = self.per_sample(theta, x.shape[-1])
        h = self._encode(weights, x, kernels)
        ones = h.new_ones(len(h), 1, h.shape[-1])
        inputs, probes = {}, dict(weights)
        with torch.enable_grad():
            for layer in self.layers:
                inputs[layer.name] = torch.cat([h.detach(), ones], 1)
                h = probes[layer.name] = kernels.affine(weights[layer.name], h).requires_grad_()
                if layer.activation:
                    h = layer.activation(h, layer.parameters(weights), kernels)
            total = (h * seed).sum()
        deltas = torch.autograd.grad(total, [probes[b.name] for b in self.blocks])
        pairs = zip(self.blocks, deltas, strict=True)
        return h.detach(), [(inputs.get(b.name, ones), delta.flatten(1, -2)) for b, delta in pairs]


def serves(name: str, like: Tensor, kernels: Backend) -> bool:
    """Whether one of `CHAIN_KERNELS` does."""
    return kernels.usable(name, None, like, _disagreement)


def self_check_networks() -> list[Network]:
    """With every kind of `ChainLayer`."""
    models = (ModelSettings(width=3, factors=(2, 1)), ModelSettings(name="hermite", width=5))
    return [Network(model, 2, 1) for model in models]


def _disagreement(ops: Any, name: str, kind: Wave | None, device: torch.device) -> str | None:
    generator, pairs = torch.Generator().manual_seed(0), []
    for network in self_check_networks():
        shapes = ((2, network.size), (2, 2, 29), (2, 1, 29))
        theta, x, seed = (torch.randn(shape, generator=generator).to(device) for shape in shapes)
        if name == "evaluate_chain":
            pairs.append(
                (ops.evaluate_chain(network.chain, theta, x), network(theta, x, REFERENCE))
            )
        else:
            wanted = network.gradient(theta, x, seed, REFERENCE)
            pairs.append((ops.chain_gradient(network.chain, theta, x, seed), wanted))
    return mismatch(pairs)


def _as_real_map(weight: Tensor) -> Tensor:
    """A complex map, stored as [real | imaginary] columns, as a real map of twice the size."""
    real, imaginary = weight[:, :-1].chunk(2, 2)
    return torch.cat([weight[:, :-1], torch.cat([-imaginary, real], 2), weight[:, -1:]], 1)


def linear_network(inputs: int, outputs: int = 1) -> Network:
    """No hidden layer: a plane, for a tile with next to no detail."""
    settings = ModelSettings(name="siren", width=1).model_copy(update={"depth": 0})
    return Network(settings, inputs, outputs)


def widened(network: Network, theta: Tensor, wider: Network, filler: Tensor) -> Tensor:
    """The same function in a wider network, unless a LayerNorm mixes the neurons. New ones
    keep their weights from `filler`, and reach the old ones and the read-out with weight 0."""
    old, result = network.unpack(theta), filler.clone()
    for block, new in zip(wider.blocks, wider.unpack(result).values(), strict=True):
        kept = old[block.name]
        if block.axes:  # [networks, inputs + 1, outputs], with the bias last
            columns = new[..., : kept.shape[2]].zero_()
            columns[:, : kept.shape[1] - 1], columns[:, -1] = kept[:, :-1], kept[:, -1]
        else:
            new[:, : kept.shape[1]] = kept
    return result
