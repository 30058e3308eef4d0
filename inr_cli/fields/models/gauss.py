"""The Gaussian activation (Ramasinghe and Lucey, 2022), which is WIRE at frequency 0."""

from inr_cli.fields.activation import Activation
from inr_cli.fields.models.wire import Gabor, Wire


class Gauss(Wire):
    reads = ("spread",)

    def activation(self, layer: int) -> Activation:
        return Gabor(self.settings.spread, frequency=0.0)


MODEL = Gauss
