"""Layers that drop into any torch model."""

from inr_cli.fields.modules import (
    FourierActivation,
    HermiteActivation,
    LRNNLayer,
    TropicalActivation,
)

__all__ = ["FourierActivation", "HermiteActivation", "LRNNLayer", "TropicalActivation"]
