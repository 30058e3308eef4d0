"""A network's derivatives by the coordinates, and the Jacobian of those by its weights."""

from functools import partial

import torch
from torch import Tensor

from inr_cli.fields.jets import Jet, MultiIndex
from inr_cli.fields.network import Network, Weights
from inr_cli.fields.whole import WholeNetwork

Tape = dict[str, tuple[Jet, Jet]]  # each linear map's input and output


def taylor_forward(
    network: Network,
    weights: Weights,
    x: Tensor,
    streams: list[MultiIndex],
    tape: Tape | None = None,
) -> Jet:
    """The output [networks, outputs, samples] at x [networks, inputs, samples], as a jet."""
    if isinstance(network, WholeNetwork):
        return network.jet(network.pack(weights), x, streams)
    return _affine(feature_jet(network, weights, x, streams, tape), "out", weights, tape)


def feature_jet(
    network: Network,
    weights: Weights,
    x: Tensor,
    streams: list[MultiIndex],
    tape: Tape | None = None,
) -> Jet:
    """What the read-out sees: [networks, features, samples]."""
    h = Jet.of_coordinates(x, streams)
    if network.encoding and network.encoding.activation:
        h = network.encoding.activation.on_jet(h, network.encoding.parameters(weights))
    for layer in network.layers:
        if layer.activation:
            z = _affine(h, layer.name, weights, tape)
            h = layer.activation.on_jet(z, layer.parameters(weights))
    return h


def _affine(h: Jet, name: str, weights: Weights, tape: Tape | None) -> Jet:
    weight = weights[name]
    z = h.linear(weight[:, :-1].mT.bmm, weight[:, -1, :, None])
    if tape is not None:
        tape[name] = h, z
        for tensor in z.streams.values():
            tensor.requires_grad_()
    return z


class Linearization:
    """One network at x [1, inputs, samples], ready to give a Jacobian row for each sample."""

    def __init__(
        self, network: Network, theta: Tensor, x: Tensor, streams: list[MultiIndex]
    ) -> None:
        self._blocks, weights = network.blocks, network.per_sample(theta, x.shape[-1])
        tape: Tape = {}
        with torch.enable_grad():
            self._output = taylor_forward(network, weights, x, streams, tape)
        self.output = Jet({s: tensor.detach() for s, tensor in self._output.streams.items()})
        self._inputs = {name: _with_bias(before) for name, (before, _) in tape.items()}
        self._probes = [
            list(tape[block.name][1].streams.values()) if block.axes else [weights[block.name]]
            for block in network.blocks
        ]

    def rows(self, seeds: Tensor, out: Tensor) -> None:
        """Fill `out` [samples, parameters] with each sample's gradient of Σ seeds·output, for
        seeds [streams, outputs, samples].

        Every stream passes through the same linear map, so a row is the sum over streams of the
        map's input ⊗ the gradient at its output. Samples do not interact, so one backward pass
        gives that gradient for all of them.
        """
        with torch.enable_grad():
            total = (torch.cat(list(self._output.streams.values())) * seeds).sum()
        every = [probe for probes in self._probes for probe in probes]
        deltas = iter(torch.autograd.grad(total, every, retain_graph=True, materialize_grads=True))
        columns = out.split([block.size for block in self._blocks], 1)
        for block, probes, part in zip(self._blocks, self._probes, columns, strict=True):
            delta = torch.cat([next(deltas) for _ in probes])
            if block.axes:
                delta = delta.flatten(0, 1).T.contiguous().unflatten(1, delta.shape[:2])
                part.copy_(torch.bmm(self._inputs[block.name].mT, delta).flatten(1))
            else:
                part.copy_(delta.flatten(0, -2).T)


class WholeLinearization:
    """The same for a user's own network, whose layers are unknown."""

    def __init__(
        self, network: WholeNetwork, theta: Tensor, x: Tensor, streams: list[MultiIndex]
    ) -> None:
        self.output = network.jet(theta, x, streams)
        self._rows = partial(network.rows, theta, x, streams)

    def rows(self, seeds: Tensor, out: Tensor) -> None:
        out.copy_(self._rows(seeds))


def linearization(
    network: Network, theta: Tensor, x: Tensor, streams: list[MultiIndex]
) -> Linearization | WholeLinearization:
    if isinstance(network, WholeNetwork):
        return WholeLinearization(network, theta, x, streams)
    return Linearization(network, theta, x, streams)


def _with_bias(jet: Jet) -> Tensor:
    """[samples, streams, features + 1]. The bias's input is 1, whose derivatives are 0."""
    stacked = torch.nn.functional.pad(torch.cat(list(jet.streams.values())).detach(), (0, 0, 0, 1))
    stacked[0, -1] = 1
    return stacked.flatten(0, 1).T.contiguous().unflatten(1, stacked.shape[:2])
