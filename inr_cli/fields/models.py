"""The table of models: each name gives the activation of every hidden layer."""

from collections.abc import Callable

from inr_cli.errors import unknown
from inr_cli.fields.activations.base import Activation
from inr_cli.fields.activations.baselines import ComplexGabor, Gabor, Relu
from inr_cli.fields.activations.fourier import Fourier
from inr_cli.fields.activations.hermite import Hermite
from inr_cli.fields.activations.periodic import Finer, Periodic
from inr_cli.fields.activations.product import Product
from inr_cli.fields.activations.tropical import Tropical
from inr_cli.fields.settings import ModelSettings

Recipe = Callable[[ModelSettings, int], Activation]  # (settings, layer index)


def _after_sines(make: Callable[[ModelSettings], Activation]) -> Recipe:
    """These activations were not designed for signals, so a sine layer goes first."""
    return lambda model, layer: Periodic("sine") if layer == 0 < model.depth - 1 else make(model)


MODELS: dict[str, Recipe] = {
    "lrnn": lambda model, _: Product(model),
    "siren": lambda *_: Periodic("sine"),
    "spder": lambda model, _: Periodic(model.wave),
    "hermite": _after_sines(lambda model: Hermite(model.degree)),
    "fourier": _after_sines(lambda model: Fourier(model.degree)),
    "tropical": _after_sines(lambda model: Tropical(model.degree, model.rational)),
    "wire": lambda model, layer: (
        ComplexGabor(model.spread, layer == 0) if model.complex else Gabor(model.spread, 1.0)
    ),
    "finer": lambda *_: Finer(),
    "gauss": lambda model, _: Gabor(model.spread, 0.0),
    "relu": lambda *_: Relu(),
    "hashgrid": lambda *_: Relu(),
}


def recipe(name: str) -> Recipe:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]
