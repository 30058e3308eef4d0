"""The first weights of a bank. ω is folded in: a stored weight is the paper's weight times ω."""

import math

import torch
from torch import Tensor

from inr_cli.fields.draws import Draws
from inr_cli.fields.network import Block, Network

Sinusoids = tuple[
    Tensor, Tensor, Tensor
]  # frequency, phase, amplitude: [networks, k], strongest first


def start(network: Network, draws: Draws, omega: Tensor) -> Tensor:
    """θ, given the top first-layer frequency omega [networks or 1, inputs or 1]."""
    weights: dict[str, Tensor] = {}
    for layer in (network.encoding, *network.layers):
        if layer and layer.activation:
            slots = layer.activation.start(network.width, draws)
            weights |= {f"{layer.name}.{slot}": value for slot, value in slots.items()}
    for block in network.blocks:
        if block.axes and network.model.start == "published":
            weights[block.name] = _published(network, block, draws)
        elif block.role == "first" and network.encoding is None:
            weights[block.name] = _frequencies(network, block, draws, omega)
        elif block.axes:
            weights[block.name] = _tuned(network, block, draws)
    if network.model.name == "spder" and network.model.wave == "spder":
        _even_out_first_layer(network, weights)
    return network.pack(weights)


def _even_out_first_layer(network: Network, weights: dict[str, Tensor]) -> None:
    """sin(u)·√|u| grows with a unit's frequency; its outgoing weights shrink to match."""
    if network.model.start == "tuned":
        mean_size = 1.5 + weights["layer0"][:, :-1].norm(dim=1) / 2  # of |u| over the domain
        weights[network.layers[1].name][:, :-1] *= mean_size.rsqrt()[..., None]


def start_from_sinusoids(network: Network, draws: Draws, sinusoids: Sinusoids) -> Tensor:
    """θ for one axis, with a first-layer unit for each sinusoid of the signal.

    A shallow SIREN then starts at their sum. So does a shallow LRNN, nearly: a neuron with read-out
    c is c + Σ_j A_j·sin(u_j) plus cross terms of order A·A/c, so strong and weak ones are paired.
    """
    model, (frequency, phase, amplitude) = network.model, sinusoids
    weights = network.unpack(start(network, draws, frequency.amax(1, keepdim=True)))
    if model.name == "lrnn":
        order = torch.arange(frequency.shape[1], device=frequency.device).view(model.factors, -1)
        order[1::2] = order[1::2].flip(1)
        frequency, phase, amplitude = (t[:, order.T.flatten()] for t in sinusoids)
    weights["layer0"] = torch.stack([frequency, phase], 1)
    if model.depth == 1 and model.name == "lrnn" and model.units == 1 and not model.shared:
        # Signs alternate, so that the constant terms cancel.
        sign = 1 - 2 * (torch.arange(network.width, device=frequency.device) % 2)
        readout = sign * (model.readout_scale or 1.0)
        v = (
            amplitude.unflatten(1, (network.width, -1))
            * math.sqrt(model.factors)
            / readout[:, None]
        )
        weights["layer0.v"] = v
        weights["out"] = draws.constant(torch.cat([readout, -readout.sum()[None]]))
    elif model.depth == 1 and model.name in ("siren", "finer"):
        weights["out"] = torch.nn.functional.pad(amplitude, (0, 1))
    return network.pack(weights)


def _frequencies(network: Network, block: Block, draws: Draws, omega: Tensor) -> Tensor:
    """Plane waves. Magnitudes are spread evenly up to ω, which favours low frequencies in 2-D."""
    axes, count = block.shape[0] - 1, block.shape[1]
    rank = torch.arange(count, device=omega.device)
    magnitude = ((rank + 0.5 + 0.5 * draws.uniform(1, count)) / count) ** network.model.skew
    if axes == 2:  # a golden-angle spiral covers the directions more evenly than chance does
        angle = math.pi * (rank * (math.sqrt(5) - 1) / 2 + draws.uniform(1, 1))
        direction = torch.cat([angle.cos(), angle.sin()], 1)
    else:
        direction = torch.nn.functional.normalize(draws.normal(axes, count), dim=1)
    waves = direction * magnitude * omega[:, :, None]
    if network.model.name in ("wire", "gauss"):  # each ridge passes through the domain
        phase = (waves * draws.uniform(axes, count)).sum(1, keepdim=True)
    else:
        phase = math.pi * draws.uniform(1, count)
    return torch.cat([waves, phase], 1)


def _tuned(network: Network, block: Block, draws: Draws) -> Tensor:
    model, (rows, columns) = network.model, block.shape
    if block.role == "readout":
        weight = draws.sign(rows - 1, columns) * (model.readout_scale / math.sqrt(rows - 1))
        return torch.nn.functional.pad(weight, (0, 0, 0, 1))
    weight = draws.uniform(rows - 1, columns) * (model.hidden_scale * math.sqrt(6 / (rows - 1)))
    return torch.cat([weight, model.hidden_bias * draws.uniform(1, columns)], 1)


def _published(network: Network, block: Block, draws: Draws) -> Tensor:
    """SIREN's scheme for the sine family, and `nn.Linear`'s for the rest."""
    model, (rows, columns) = network.model, block.shape
    omega, weight, bias = model.omega or 30.0, (rows - 1) ** -0.5, (rows - 1) ** -0.5
    if model.name not in ("lrnn", "wire", "gauss", "relu", "hashgrid"):
        weight = 1 / (rows - 1) if block.role == "first" else math.sqrt(6 / (rows - 1)) / omega
    # LRNN's ω is inside its components, and ReLU has none.
    gain = 1 if block.role == "readout" or model.name in ("lrnn", "relu", "hashgrid") else omega
    weight *= model.input_scale if block.role == "first" and network.encoding is None else 1
    parts = [weight * draws.uniform(rows - 1, columns), bias * draws.uniform(1, columns)]
    return gain * torch.cat(parts, 1)
