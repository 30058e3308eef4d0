"""SPDER (Shah and Sitawarin, 2024): sin(u)·√|u|, or sin(u)·arctan(u)."""

from types import MappingProxyType

from inr_cli.fields.activation import Activation
from inr_cli.fields.model import Model, Weights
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


MODEL = Spder
