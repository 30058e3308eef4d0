"""The initial weights of a bank. ω is folded in: a stored weight is the paper's weight times ω."""

import math
from functools import partial

import torch
from torch import Tensor

from inr_cli.fields.draws import Draws
from inr_cli.fields.model import Sinusoids, Weights
from inr_cli.fields.network import Block, Network
from inr_cli.fields.whole import WholeNetwork

_PUBLISHED_OMEGA = 30.0
_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


def initialize(network: Network, draws: Draws, omega: Tensor) -> Tensor:
    """θ, given the top first-layer frequency omega [networks or 1, inputs or 1]."""
    if isinstance(network, WholeNetwork):
        return network.initial(draws, partial(_plane_waves, network, draws, omega)).to(omega.device)
    weights: Weights = {}
    for layer in (network.encoding, *network.layers):
        if layer and layer.activation:
            slots = layer.activation.init(network.width, draws)
            weights |= {f"{layer.name}.{slot}": value for slot, value in slots.items()}
    published = network.settings.start == "published"
    for block in network.blocks:
        if block.axes and published:
            weights[block.name] = _published(network, block, draws)
        elif block.role == "first" and network.encoding is None:
            weights[block.name] = _frequencies(network, block, draws, omega)
        elif block.axes:
            weights[block.name] = _tuned(network, block, draws)
    if not published:
        network.model.adjust_init(weights)
    return network.pack(weights)


def initialize_from_sinusoids(network: Network, draws: Draws, sinusoids: Sinusoids) -> Tensor:
    """θ for one axis, with a first-layer unit for each sinusoid of the signal."""
    weights = network.unpack(initialize(network, draws, sinusoids[0].amax(1, keepdim=True)))
    network.model.place_sinusoids(weights, sinusoids, draws)
    return network.pack(weights)


def _frequencies(network: Network, block: Block, draws: Draws, omega: Tensor) -> Tensor:
    frequencies = _plane_waves(network, draws, omega, block.shape[1])
    return torch.cat([frequencies, network.model.first_biases(frequencies, draws)], 1)


def _plane_waves(network: Network, draws: Draws, omega: Tensor, count: int) -> Tensor:
    """[networks, inputs, count]. Magnitudes are spread evenly up to ω, which favours low
    frequencies in 2-D."""
    axes, rank = network.inputs, torch.arange(count, device=omega.device)
    magnitude = ((rank + 0.5 + 0.5 * draws.uniform(1, count)) / count) ** network.settings.skew
    if axes == 2:  # a golden-angle spiral covers the directions more evenly than chance does
        angle = math.pi * (rank * _GOLDEN_SECTION + draws.uniform(1, 1))
        direction = torch.cat([angle.cos(), angle.sin()], 1)
    else:
        direction = torch.nn.functional.normalize(draws.normal(axes, count), dim=1)
    return direction * magnitude * omega[:, :, None]


def _tuned(network: Network, block: Block, draws: Draws) -> Tensor:
    settings, fan_in, columns = network.settings, block.shape[0] - 1, block.shape[1]
    if block.role == "readout":
        weight = draws.sign(fan_in, columns) * (settings.readout_scale / math.sqrt(fan_in))
        return torch.nn.functional.pad(weight, (0, 0, 0, 1))
    weight = draws.uniform(fan_in, columns) * (settings.hidden_scale * math.sqrt(6 / fan_in))
    return torch.cat([weight, settings.hidden_bias * draws.uniform(1, columns)], 1)


def _published(network: Network, block: Block, draws: Draws) -> Tensor:
    """Biases are `nn.Linear`'s in every paper."""
    model, fan_in, columns = network.model, block.shape[0] - 1, block.shape[1]
    settings = network.settings
    omega = settings.omega or _PUBLISHED_OMEGA
    gains = {"first": settings.first_gain, "readout": settings.readout_gain}
    bound = model.published_bound(block.role, fan_in, omega)
    bound *= gains.get(block.role, settings.hidden_gain)
    if block.role == "first" and network.encoding is None:
        bound *= settings.input_scale
    gain = 1 if block.role == "readout" else model.published_gain(omega)
    parts = [bound * draws.uniform(fan_in, columns), fan_in**-0.5 * draws.uniform(1, columns)]
    return gain * torch.cat(parts, 1)
