"""What a model decides. Each file in `models/` overrides the parts in which it is not a SIREN."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from inr_cli.fields.activation import Activation
from inr_cli.fields.draws import Draws
from inr_cli.fields.settings import COMMON, Architecture, ModelSettings

Weights = dict[str, Tensor]
Sinusoids = tuple[Tensor, Tensor, Tensor]  # frequency, phase, amplitude: each [networks, k]

MAX_WIDTH = 8192


def ridge_biases(frequencies: Tensor, draws: Draws) -> Tensor:
    """For an activation that does not repeat: each unit's ridge passes through the domain."""
    return (frequencies * draws.uniform(*frequencies.shape[1:])).sum(1, keepdim=True)


class Model:
    reads: ClassVar[tuple[str, ...]] = ()  # the settings that are not common to all models
    defaults: ClassVar[Mapping[str, Any]] = {}  # where they differ from those of `ModelSettings`
    periodic: ClassVar[bool] = True  # a first-layer unit is a sinusoid
    elementwise: ClassVar[bool] = True  # so a plug-in can take its activation's place
    whole: ClassVar[bool] = False  # it is a user's own network; see `fields/whole.py`

    def __init__(self, settings: ModelSettings) -> None:
        unset = {k: v for k, v in self.defaults.items() if k not in settings.model_fields_set}
        self.settings = settings.model_copy(update=unset)

    def unread(self) -> dict[str, str]:
        """The settings that have no effect, each with the choice that ignores it."""
        others = {*Architecture.model_fields, "amplitude", "readout_speed"} - {*COMMON, *self.reads}
        unread = dict.fromkeys(others, f"the model {self.settings.name}")
        if self.settings.start == "published":
            tuned = ("bandwidth", "skew", "hidden_scale", "hidden_bias", "readout_scale")
            unread |= dict.fromkeys(tuned, "the published initialisation")
        else:
            published = ("first_gain", "hidden_gain", "readout_gain")
            unread |= dict.fromkeys(published, "the tuned initialisation")
        return unread

    # The architecture

    def activation(self, layer: int) -> Activation:
        raise NotImplementedError

    def encoding(self, inputs: int) -> Activation | None:
        """What happens to the coordinates before the first layer."""
        return None

    def smallest(self) -> dict[str, int]:
        """The settings of the smallest useful network."""
        return {"width": 1}

    def growth(self, budget: int) -> list[tuple[str, int, int]]:
        """How a budget is filled, in turn: a setting, its limit, and the parameters to reach."""
        return [("width", MAX_WIDTH, budget)]

    @property
    def can_widen(self) -> bool:
        """Whether neurons can be added without changing what the others compute."""
        return True

    def why_not_smooth(self) -> str:
        """For a network whose activations are not `smooth`: the cause and the remedy."""
        return f"{self.settings.name} has kinks, so its derivatives jump. Use lrnn or siren"

    # Initialisation; see `fields.init`

    def first_biases(self, frequencies: Tensor, draws: Draws) -> Tensor:
        """[networks, 1, units], for the first layer's weights [networks, inputs, units]."""
        return math.pi * draws.uniform(1, frequencies.shape[2])

    def published_bound(self, role: str, fan_in: int, omega: float) -> float:
        """The published weights are uniform in ± this."""
        return 1 / fan_in if role == "first" else math.sqrt(6 / fan_in) / omega

    def published_gain(self, omega: float) -> float:
        """The factor between a hidden layer's linear map and its activation."""
        return omega

    def adjust_init(self, weights: Weights) -> None:
        """Change the weights of the tuned initialisation in place."""

    def weight_for(self, frequency: Tensor) -> Tensor:
        """The first-layer weight whose unit makes as many turns as a sinusoid, from 0 to 1."""
        return frequency

    def place_sinusoids(self, weights: Weights, sinusoids: Sinusoids, draws: Draws) -> None:
        """Give each first-layer unit one of a signal's sinusoids, which come strongest first."""
        frequency, phase, _ = sinusoids
        weights["layer0"][:, 0], weights["layer0"][:, 1] = frequency, phase


class PlainModel(Model):
    """A model that was published with `nn.Linear`'s initialisation and no ω between its layers."""

    def published_bound(self, role: str, fan_in: int, omega: float) -> float:
        return fan_in**-0.5

    def published_gain(self, omega: float) -> float:
        return 1.0
