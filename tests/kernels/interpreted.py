"""The suite under Triton's interpreter. test_triton.py runs this in a process of its own."""

import pytest

from inr_cli.kernels.backend import backend
from inr_cli.kernels.gpu import ops
from tests.kernels.conformance import *  # noqa: F403
from tests.kernels.conformance import check, draw


@pytest.fixture
def target():
    return backend("triton"), "cpu"


def test_the_layer_keeps_no_pre_activations_and_recomputes_in_slices(target, monkeypatch):
    monkeypatch.setattr(ops, "_RECOMPUTED_VALUES", 1)
    inputs = [draw(1, 2, 600), draw(1, 3, 12), draw(1, 3, 4, 1)]
    check(target, "product_layer", inputs, "spder")
    out = target[0].product_layer(*(t.requires_grad_() for t in inputs), "spder")
    saved = [t for t in out.grad_fn.saved_tensors if t is not None]
    assert sum(t.numel() for t in saved) == sum(t.numel() for t in inputs)
