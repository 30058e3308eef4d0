"""A shallow network as a Gaussian process: fixed neurons, and a prior on their read-out.

A neuron of frequency ω gets a read-out of prior variance (corner² + ω²)^-(order + axes/2), over the
density of neurons at ω. With sines, that is a Matérn covariance, less its tail beyond the top
frequency. Order 1 and a low corner give the thin-plate spline.

Rows that lie closer than the network resolves share that tail. Taken as independent, they would
make it swing far off between them. So it is fitted to the means of cells, of values and of features
alike. That also bounds the size of the solve.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.draws import Draws
from inr_cli.fields.init import initialize
from inr_cli.fields.network import Network
from inr_cli.fitting.scattered.rows import cells
from inr_cli.fitting.work import Work
from inr_cli.kernels.backend import REFERENCE
from inr_cli.kernels.compute import Compute

# The top frequency, in radians per unit of ±1, is this times the neurons' number to the 1/axes.
_REACH = {1: 1.0, 2: 1.8, 3: 1.8}
_REACH_OTHERWISE = 2.5
_CROWDED = 50  # frequencies, for each axis
_BEYOND = torch.logspace(0, 6, 200, dtype=torch.float64)[1:]  # the tail's frequencies, over the top
_FEATURES_AT_ONCE = 1 << 19


class Smoothness(NamedTuple):
    order: float  # Matérn's ν: about the number of derivatives that the signal has
    corner: float  # the frequency at which the spectrum starts to fall
    stretch: tuple[float, ...]  # of the frequencies along each axis; their product is 1


def top_frequency(network: Network) -> float:
    reach = _REACH.get(network.inputs, _REACH_OTHERWISE) * network.width ** (1 / network.inputs)
    return network.settings.omega or network.settings.bandwidth * reach


class Basis:
    """Its features are the neurons, and then 1 for the bias."""

    def __init__(
        self, network: Network, stretch: tuple[float, ...], seed: int, compute: Compute
    ) -> None:
        self.network, self.seed, self.compute = network, seed, compute
        axes, pairs, top = network.inputs, -(-network.width // 2), top_frequency(network)
        skew = network.settings.skew * (2 if axes == 1 else 1)
        rank = (torch.arange(pairs, dtype=torch.float64) + 0.5) / pairs
        # The lowest frequencies crowd together, since a smooth signal has no others.
        crowding = (rank / (rank + _CROWDED * axes / pairs)).sqrt()
        crowding = crowding / crowding[-1]
        self.frequencies = top * rank**skew * crowding
        self.theta = self._paired(top * torch.tensor([stretch]), skew, compute.upload(crowding))
        self._weights = network.prepare(self.theta)
        self._side = math.pi / 2 / top / torch.tensor(stretch)  # a quarter of the shortest wave
        self._at_once = max(1, _FEATURES_AT_ONCE // network.width)

    def _paired(self, omega: Tensor, skew: float, crowding: Tensor) -> Tensor:
        """θ whose second half of neurons repeats the first, a quarter period on. With a sine and a
        cosine at each frequency, the prior is the same everywhere."""
        network, omega = self.network, self.compute.upload(omega)
        draws = Draws(self.seed, torch.zeros(1, dtype=torch.long, device=omega.device))
        settings = network.settings.model_copy(update={"width": len(crowding), "skew": skew})
        half = Network(settings, network.inputs, 1)
        sines = half.unpack(initialize(half, draws, omega))["layer0"].double()
        sines[:, :-1] *= crowding.repeat_interleave(sines.shape[2] // len(crowding))
        cosines = torch.cat([sines[:, :-1], sines[:, -1:] + math.pi / 2], 1)
        theta = initialize(network, draws, omega).double()
        first = network.unpack(theta)["layer0"]
        first[:] = torch.cat([sines, cosines], 2)[..., : first.shape[2]]
        return theta

    def prior(self, smoothness: Smoothness) -> tuple[Tensor, float]:
        """Each read-out's standard deviation, and the tail's share of the variance."""
        axes, pairs = self.network.inputs, len(self.frequencies)
        frequency = torch.cat([self.frequencies, self.frequencies[-1] * _BEYOND])
        spectrum = (1 + (frequency / smoothness.corner) ** 2) ** -(smoothness.order + axes / 2)
        shells = frequency**axes  # the volume of frequencies within each
        variance = spectrum * shells.diff(prepend=shells.new_zeros(1))
        variance = (variance / variance.sum()).clamp(min=1e-60)  # subnormal products are slow
        own = torch.cat([variance[:pairs].repeat(2)[: self.network.width], torch.ones(1)])
        return self.compute.upload(own.sqrt()), float(variance[pairs:].sum())

    def cells(self, x: Tensor, counts: Tensor, most: int | None) -> tuple[Tensor, Tensor]:
        """Each row's cell, and the share of the tail's variance that stays in each cell's mean."""
        cell = cells(x, self._side, most)
        part = cells(x, self._side) * len(x) + cell  # within which the tail is about the same
        part = part.unique(return_inverse=True)[1]
        together = counts * part.bincount(counts)[part]
        return cell, cell.bincount(together) / cell.bincount(counts) ** 2

    def _neurons(self, x: Tensor) -> Tensor:
        """[points, neurons], for x [points, axes] on the host."""
        x = self.compute.upload(x.T[None].contiguous())
        return self.network.features(self._weights, x, REFERENCE)[0].T

    def features(self, x: Tensor) -> Tensor:
        return torch.nn.functional.pad(self._neurons(x), (0, 1), value=1.0)

    def sums(self, x: Tensor, group: Tensor, counts: Tensor) -> Work[Tensor]:
        """[groups, features], summed over the readings. Every group from 0 on has a row."""
        totals = self.compute.upload(group.bincount(counts))
        sums = totals.new_zeros(len(totals), self.network.width + 1)
        sums[:, -1] = totals
        for rows in group.argsort(stable=True).split(self._at_once):
            first, last = int(group[rows[0]]), int(group[rows[-1]]) + 1
            members = (torch.arange(first, last)[:, None] == group[rows]) * counts[rows]
            sums[first:last, :-1] += self.compute.upload(members) @ self._neurons(x[rows])
            yield
        return sums

    def outputs(self, x: Tensor, readouts: Tensor) -> Work[Tensor]:
        """[points, columns] on the host, for read-outs [features, columns]."""
        found = x.new_empty(len(x), readouts.shape[1])
        for part, out in zip(x.split(self._at_once), found.split(self._at_once), strict=True):
            out[:] = torch.addmm(readouts[-1], self._neurons(part), readouts[:-1]).cpu()
            yield
        return found
