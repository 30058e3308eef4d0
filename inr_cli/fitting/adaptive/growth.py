"""A network starts small and is widened when it stops improving."""

from dataclasses import dataclass

import torch

from inr_cli.fields import budget
from inr_cli.fields.draws import Draws
from inr_cli.fields.field import Bank
from inr_cli.fields.init import initialize
from inr_cli.fields.network import Network
from inr_cli.fields.network import widened as widened_weights

GROWTH = 1.6  # in parameters


def ladder(smallest: int, largest: Network) -> list[Network]:
    """Ever wider networks, from about `smallest` parameters up to `largest`."""
    model, networks = largest.settings.model_copy(update={"width": None}), [largest]
    while networks[0].size / GROWTH >= smallest * GROWTH**-0.5:
        size = round(largest.size / GROWTH ** len(networks))
        narrower = budget.largest(model, largest.inputs, largest.outputs, size)
        if narrower.width >= networks[0].width:
            break
        networks.insert(0, narrower)
    return networks


@dataclass(frozen=True)
class Growth:
    networks: list[Network]  # ever wider
    omega: list[float]  # the first layer's top frequency along each axis
    device: torch.device

    def wider(self, network: Network) -> Network | None:
        return next((other for other in self.networks if other.width > network.width), None)

    def initialized(self, network: Network, seed: int) -> Bank:
        draws = Draws(seed, torch.tensor([network.width]))
        theta = initialize(network, draws, torch.tensor([self.omega]))
        return Bank(network, theta.to(self.device, torch.float64))


def widened(bank: Bank, wider: Bank) -> Bank:
    """The same function in a wider network, whose new neurons keep their weights from `wider`."""
    return Bank(
        wider.network, widened_weights(bank.network, bank.theta, wider.network, wider.theta)
    )
