"""SPDER (Shah and Sitawarin, 2024): sin(u)·√|u|, or sin(u)·arctan(u)."""

import math
from types import MappingProxyType

from inr_cli.fields.activation import Activation
from inr_cli.fields.draws import Draws
from inr_cli.fields.model import Model, Sinusoids, Weights
from inr_cli.fields.models.siren import Periodic

NOT_SMOOTH = "sin(u)·√|u| has no bounded second derivative. Use --set model.wave=arctan"


class Spder(Model):
    reads = ("wave",)
    defaults = MappingProxyType({"wave": "spder"})

    def activation(self, layer: int) -> Activation:
        return Periodic(self.settings.wave)

    def why_not_smooth(self) -> str:
        return NOT_SMOOTH

    def adjust_init(self, weights: Weights) -> None:
        """sin(u)·√|u| grows with a unit's frequency; its outgoing weights shrink to match."""
        if self.settings.wave == "spder":
            mean_size = 1.5 + weights["layer0"][:, :-1].norm(dim=1) / 2  # of |u| over the domain
            following = "layer1" if self.settings.depth > 1 else "out"
            weights[following][:, :-1] *= mean_size.rsqrt()[..., None]

    def place_sinusoids(self, weights: Weights, sinusoids: Sinusoids, draws: Draws) -> None:
        """sin(u)·arctan(u) flips its sign at u = 0, and beyond that nears (π/2)·sin(u). Whole turns
        of phase put the flip outside the window, so a shallow network starts near their sum."""
        frequency, phase, amplitude = sinusoids
        if self.settings.depth == 1 and self.settings.wave == "arctan":
            phase = phase + math.tau * (frequency / math.tau + 1).ceil()
            weights["out"][:, :-1, 0] = amplitude / (math.pi / 2)
            weights["out"][:, -1] = 0
        super().place_sinusoids(weights, (frequency, phase, amplitude), draws)


MODEL = Spder
