"""What a network looks like, and how it is initialised.

The settings of all models share one flat group, since a saved `config.yaml` lists them all. A
model's `reads` says which are its own.
"""

from typing import Any, Literal

from pydantic import Field, field_validator

from inr_cli.settings import NonNegative, Positive, Settings

COMMON = ("name", "depth", "width")
_MOST_FACTORS = 256


class Architecture(Settings):
    """With the weights, this is all that a model file needs."""

    name: str = "lrnn"  # the model, or FILE.py:CLASS for a plug-in
    depth: int = Field(2, ge=1, le=64)  # hidden layers
    width: int | None = Field(None, ge=1, le=8192)  # neurons a layer; None: fill the budget

    wave: Literal["sine", "spder", "arctan"] = "sine"  # LRNN's components, and SPDER's activation
    aperiodic: Literal["tanh", "relu"] | None = None  # LRNN: replaces the wave, as an ablation
    factors: int | tuple[int, ...] = 2  # LRNN: d, the factors of a neuron; or a list, by layer
    units: int = Field(1, ge=1, le=64)  # LRNN: hidden units of a component
    shared: bool = False  # LRNN: the neurons of a layer share their components
    layer_norm: bool = True  # LRNN: after each layer of a deep network
    affine: bool = False  # LRNN: keep the parameters that only repeat a neighbouring linear map
    degree: int = Field(3, ge=1, le=16)  # Hermite, Fourier and tropical; KAN's splines
    grid: int = Field(5, ge=1, le=4096)  # KAN: the intervals of its splines
    rational: bool = False  # tropical: a difference of two polynomials
    spread: Positive = 0.3  # WIRE and Gauss: the envelope is exp(-(spread·u)²)
    complex: bool = False  # WIRE: complex weights
    beta: Positive = 1.5  # HOSC: the sharpness
    octaves: int = Field(10, ge=0, le=24)  # ReLU: positional encoding; hash grid: levels
    table: int = Field(4096, ge=1, le=1 << 24)  # hash grid: most entries a level
    resolution: int = Field(256, ge=1, le=1 << 30)  # hash grid: cells along the finest level
    like: str = "siren"  # a plug-in: the model whose initialisation and tuning it takes
    fingerprint: tuple[float, ...] = ()  # a plug-in: some of its values, kept in its model files
    gains: tuple[Positive, ...] = ()  # a plug-in network: what is folded into each of its tensors

    @field_validator("factors", mode="before")
    @classmethod
    def _whole_factors(cls, given: Any) -> int | tuple[int, ...]:
        """In its shortest form, so that equal architectures compare equal."""
        words = given if isinstance(given, list | tuple) else str(given).split(",")
        counts = [int(text) if (text := str(word).strip()).isdecimal() else 0 for word in words]
        if not counts or not 1 <= min(counts) <= max(counts) <= _MOST_FACTORS:
            raise ValueError(f"should be from 1 to {_MOST_FACTORS}, or a list of such, as in 2,1")
        while counts[-2:-1] == counts[-1:]:
            counts.pop()
        return counts[0] if len(counts) == 1 else tuple(counts)

    def factors_of(self, layer: int) -> int:
        """A list's last number serves all further layers."""
        return self.factors if isinstance(self.factors, int) else self.factors[: layer + 1][-1]


class ModelSettings(Architecture):
    start: Literal["tuned", "published"] = "tuned"  # the initialisation
    omega: Positive | None = None  # top first-layer frequency in ±1; None: from the signal
    input_scale: Positive = 1.0  # published: the coordinates run over ± this
    first_gain: Positive = 1.0  # published: multiplies the first layer's weights, not their rate
    hidden_gain: Positive = 1.0  # published: the same for the later layers
    readout_gain: Positive = 1.0  # published: the same for the read-out
    bandwidth: Positive = 1.0  # multiplies the frequency that comes from the signal
    skew: Positive = 1.0  # above 1, the first layer has more of its frequencies low
    hidden_scale: Positive = 0.5  # hidden weights start in ±hidden_scale·√(6/inputs)
    hidden_bias: NonNegative = 1.0  # hidden biases start in ± this
    readout_scale: NonNegative = 0.1  # the size of the first output
    readout_speed: Positive = 2.0  # a plug-in network: multiplies its read-out's steps
    amplitude: Positive = 0.5  # LRNN: the size of a component's output weights
