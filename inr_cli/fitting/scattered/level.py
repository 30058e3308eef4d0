"""One level of a scattered fit: shallow networks whose read-outs have a smoothness prior.

A neuron of frequency ω gets a read-out of prior variance (corner² + ω²)^-(order + axes/2), over the
density of neurons at ω. With sines, that is a Gaussian process with a Matérn covariance. Order 1
and a low corner give the thin-plate spline. The first layer keeps its initial weights.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from inr_cli.fields.budget import smallest
from inr_cli.fields.draws import Draws
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.init import initialize
from inr_cli.fields.layout import Layout
from inr_cli.fields.network import Network
from inr_cli.kernels.backend import REFERENCE
from inr_cli.kernels.compute import Compute
from inr_cli.solvers.ridge import PENALTIES, Ridge

# The top frequency, in radians per unit of ±1, is this times the neurons' number to the 1/axes.
_REACH = {1: 1.0, 2: 1.8, 3: 1.8}
_REACH_OTHERWISE = 2.5
_CROWDED = 50  # frequencies, for each axis
_FEWEST_ROWS = 4  # a tile with fewer adds nothing
_SEARCHED_TILES = 12
_SEARCHED_ROWS = 12_000  # of those. A penalty is noise over signal, so it suits any number of rows.

Found = TypeVar("Found")


class Smoothness(NamedTuple):
    order: float  # Matérn's ν: about the number of derivatives that the signal has
    corner: float  # the frequency at which the spectrum starts to fall
    stretch: tuple[float, ...]  # of the frequencies along each axis; their product is 1


class Piece(NamedTuple):
    tile: int
    x: Tensor  # [axes, rows], in the tile's own coordinates
    y: Tensor  # [rows, channels]

    def thinned(self, most: int) -> "Piece":
        if len(self.y) <= most:
            return self
        kept = torch.arange(most) * len(self.y) // most
        return Piece(self.tile, self.x[:, kept], self.y[kept])


def pieces(layout: Layout, positions: Tensor, values: Tensor) -> list[Piece]:
    """The rows in each tile and its margins, on the host."""
    corners = list(layout.corners(positions))
    rows = torch.cat([new.nonzero()[:, 0] for _, new in corners])
    tile, order = torch.cat([tile[new] for tile, new in corners]).sort(stable=True)
    x, _ = layout.seen_from(tile, positions[rows[order]])
    tiles, counts = (each.tolist() for each in tile.unique_consecutive(return_counts=True))
    found = map(Piece, tiles, x.T.split(counts, 1), values[rows[order]].split(counts))
    return [piece for piece in found if len(piece.y) >= _FEWEST_ROWS]


def blank_network(network: Network) -> Network:
    """For a tile with no rows."""
    settings = network.settings.model_copy(update={"width": None})
    return smallest(settings, network.inputs, network.outputs)


class Level:
    def __init__(self, layout: Layout, network: Network, seed: int, compute: Compute) -> None:
        self.layout, self.network, self.seed, self.compute = layout, network, seed, compute

    def _basis(self, smoothness: Smoothness) -> tuple[Tensor, Tensor]:
        """θ [1, parameters], and the prior's standard deviation for each row of the read-out."""
        network, axes, device = self.network, self.network.inputs, self.compute.device
        settings, width, pairs = network.settings, network.width, -(-network.width // 2)
        reach = _REACH.get(axes, _REACH_OTHERWISE) * width ** (1 / axes)
        top = settings.omega or settings.bandwidth * reach
        skew = settings.skew * (2 if axes == 1 else 1)
        rank = (torch.arange(pairs, dtype=torch.float64, device=device) + 0.5) / pairs
        # The lowest frequencies crowd together, since a smooth signal has no others.
        crowding = (rank / (rank + _CROWDED * axes / pairs)).sqrt()
        crowding = crowding / crowding[-1]
        theta = self._paired(top * torch.tensor([smoothness.stretch]), skew, crowding)
        frequency = top * rank**skew * crowding
        spectrum = (1 + (frequency / smoothness.corner) ** 2) ** -(smoothness.order + axes / 2)
        shells = frequency**axes  # the volume of frequencies within each
        variance = (spectrum * shells.diff(prepend=shells.new_zeros(1))).repeat(2)[:width]
        variance = torch.cat([variance / variance.sum(), variance.new_ones(1)])  # and the bias
        return theta, variance.sqrt()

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

    def _each(
        self, work: Callable[[Ridge], Found], parts: list[Piece], theta: Tensor, prior: Tensor
    ) -> list[Found]:
        weights = self.network.prepare(theta)

        def one(piece: Piece) -> Found:
            x = self.compute.upload(piece.x)

            def design(rows: slice) -> Tensor:
                features = self.network.features(weights, x[None, :, rows], REFERENCE)[0]
                return torch.cat([features, torch.ones_like(features[:1])]).T.mul_(prior)

            return work(Ridge(design, self.compute.upload(piece.y), len(prior)))

        return self.compute.each(one, parts) if len(parts) > 1 else [one(parts[0])]

    def error(self, parts: list[Piece], smoothness: Smoothness) -> tuple[float, list[float]]:
        """The log of the leave-one-out error, as a mean over channels, and their best penalties."""
        sample = parts[:: math.ceil(len(parts) / _SEARCHED_TILES)]
        sample = [piece.thinned(_SEARCHED_ROWS // len(sample)) for piece in sample]
        errors = torch.stack(self._each(Ridge.left_out, sample, *self._basis(smoothness))).sum(0)
        least, best = errors.cpu().nan_to_num(math.inf).min(0)
        return float(least.clamp(min=1e-300).log().mean()), PENALTIES[best].tolist()

    def fit(self, parts: list[Piece], smoothness: Smoothness, penalties: list[float]) -> Field:
        theta, prior = self._basis(smoothness)
        solutions = self._each(lambda ridge: ridge.solve(penalties), parts, theta, prior)
        theta = theta.repeat(len(parts), 1)
        self.network.unpack(theta)["out"][:] = torch.stack(solutions) * prior[:, None]
        if len(parts) == self.layout.networks:
            return Field(self.layout, [Bank(self.network, theta)])
        used = torch.zeros(self.layout.networks, dtype=torch.bool)
        used[[piece.tile for piece in parts]] = True
        tiles, others = (self.compute.upload(mask.nonzero()[:, 0]) for mask in (used, ~used))
        blank = blank_network(self.network)
        zeros = Bank(blank, theta.new_zeros(len(others), blank.size), others)
        return Field(self.layout, [Bank(self.network, theta, tiles), zeros])
