import pytest
import torch

from inr_cli.apps.linearizer.fitted import Description
from inr_cli.apps.linearizer.settings import NetworkSettings

TINY = NetworkSettings(rank=5, width=2, couplings=2, flow_couplings=2, flow_width=4)


@pytest.fixture(scope="session")
def build():
    """A tiny model in float64, whose weights are shaken so that no coupling is the identity."""

    def make(recipe, shape=(1, 8, 10), seed=0):
        styles = ("a", "b") if recipe == "style" else ()
        description = Description(recipe=recipe, shape=shape, network=TINY, styles=styles)
        model = description.build(seed).double().requires_grad_(False)
        torch.manual_seed(seed)
        for name, parameter in model.named_parameters():
            parameter += (
                0.03 if name in ("matrix.left", "matrix.right") else 0.15
            ) * torch.randn_like(parameter)
        for name, buffer in model.named_buffers():
            if name.endswith(("rotation", "carriers")):
                buffer.copy_(torch.linalg.qr(torch.randn_like(buffer)).Q)
        return model

    return make
