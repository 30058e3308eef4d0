"""Layers that drop into any torch model."""

from inr_cli.nn.modules import (
    FourierActivation,
    HermiteActivation,
    LRNNLayer,
    TropicalActivation,
)

__all__ = ["FourierActivation", "HermiteActivation", "LRNNLayer", "TropicalActivation"]
