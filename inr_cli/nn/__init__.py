"""Layers that drop into any torch model."""

from inr_cli.nn.modules import (
    FourierActivation,
    HermiteActivation,
    LRNNLayer,
    TropicalActivation,
)
from inr_cli.nn.replace import parameter_groups, replace_activations

__all__ = [
    "FourierActivation",
    "HermiteActivation",
    "LRNNLayer",
    "TropicalActivation",
    "parameter_groups",
    "replace_activations",
]
