import copy

import pytest
import torch
from torch import nn

from inr_cli.nn import (
    FourierActivation,
    HermiteActivation,
    TropicalActivation,
    parameter_groups,
    replace_activations,
)

FAMILIES = {
    "hermite": HermiteActivation,
    "fourier": FourierActivation,
    "tropical": TropicalActivation,
}


class QuickGelu(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Sigmoid()

    def forward(self, x):
        return x * self.gate(1.702 * x)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("activation", "tolerance"),
    [
        (nn.GELU(), 0.015),
        (nn.SiLU(inplace=True), 0.03),
        (nn.Tanh(), 0.03),
        (nn.ReLU(), 0.12),
        (nn.PReLU(), 0.1),
        (QuickGelu(), 0.03),
    ],
)
def test_a_replacement_follows_the_original_near_and_far(family, activation, tolerance):
    model = nn.Sequential(activation)
    assert replace_activations(model, family, QuickGelu) == 1
    assert isinstance(model[0], FAMILIES[family])
    z = torch.cat([torch.linspace(-8, 8, 401), torch.tensor([-500.0, -40, 40, 500])])
    assert (model(z) - activation(z.clone())).abs().max() < tolerance


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_dtype_and_mode_are_kept_and_coefficients_get_gradients(family, dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 32), nn.SiLU(), nn.Linear(32, 2)).to(dtype).eval()
    x = 3 * torch.randn(50, 4).to(dtype)
    before = model(x)
    replace_activations(model, family)
    torch.testing.assert_close(model(x), before, atol=0.08, rtol=0)
    model(x).square().mean().backward()
    assert not model[1].training
    assert all(p.dtype == dtype and p.grad.isfinite().all() for p in model.parameters())
    assert model[1].a.grad.any()


def test_each_activation_goes_where_its_neighbouring_weights_are():
    model = nn.Sequential(nn.Linear(2, 2), nn.GELU(), nn.Linear(2, 2, device="meta"), nn.GELU())
    assert replace_activations(model) == 2
    assert [model[1].a.device.type, model[3].a.device.type] == ["cpu", "meta"]
    assert model[3](torch.empty(5, device="meta")).is_meta


def test_a_model_with_nothing_to_replace_is_unchanged():
    model = nn.Sequential(nn.Linear(2, 2), nn.Softmax(1), HermiteActivation())
    modules, state = list(model.modules()), copy.deepcopy(model.state_dict())
    assert replace_activations(model) == 0
    assert list(model.modules()) == modules
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_a_shared_activation_stays_shared():
    shared = nn.GELU()
    model = nn.Sequential(shared, nn.ModuleDict({"inner": shared}), shared)
    assert replace_activations(model) == 1
    assert model[0] is model[1]["inner"] is model[2] is not shared


@pytest.mark.parametrize("activation", ["gelu", nn.GELU()])
def test_torchs_encoder_uses_the_learnt_activation_in_inference(activation):
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0, activation, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2), torch.randn(2, 5, 8)
    assert replace_activations(model) == 2
    with torch.no_grad():
        model.layers[0].activation.a += 1
        torch.testing.assert_close(model.train()(x), model.eval()(x), atol=1e-4, rtol=0)


def test_a_copy_of_torchs_decoder_keeps_the_learnt_activation():
    layer = nn.TransformerDecoderLayer(8, 2, 16)
    replace_activations(layer)
    copied = copy.deepcopy(layer)
    assert copied.activation.a is dict(copied.named_parameters())["activation.a"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classes": nn.Softmax}, "1 is not a function of each number"),
        ({"family": "hermit"}, "hermite, fourier, tropical"),
        ({"degree": 32, "reach": 40}, "Lower the degree"),
        ({"reach": 0}, "above 0"),
    ],
)
def test_a_refusal_changes_nothing(arguments, message):
    model = nn.Sequential(nn.GELU(), nn.Softmax(-1))
    with pytest.raises(ValueError, match=message):
        replace_activations(model, **arguments)
    assert isinstance(model[0], nn.GELU)


def test_a_poor_match_and_a_skipped_module_are_named():
    with pytest.warns(UserWarning, match="0 is matched only within"):
        replace_activations(nn.Sequential(nn.Threshold(0, -2)))
    with pytest.warns(UserWarning, match="a slope for each channel"):
        assert replace_activations(nn.Sequential(nn.PReLU(3))) == 0


@pytest.mark.parametrize(("degree", "reach"), [(8, 3), (16, 10), (32, 3), (32, 40), (48, 10)])
def test_a_match_is_a_fit_or_an_error(degree, reach):
    module, z = HermiteActivation(degree), torch.linspace(-reach, reach, 777)
    try:
        module.match(nn.GELU(), reach)
    except ValueError:
        assert degree > 16
        assert torch.equal(module.a, HermiteActivation(degree).a)
    else:
        assert (module(z) - nn.GELU()(z)).abs().max() < 0.01 * reach


def test_weight_decay_spares_the_coefficients():
    model = nn.Sequential(nn.Linear(2, 2), nn.GELU())
    replace_activations(model, "fourier")
    before = copy.deepcopy(model)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    torch.optim.AdamW(parameter_groups(model, 0.5), lr=0.1).step()
    torch.testing.assert_close(model[0].weight, 0.95 * before[0].weight)
    torch.testing.assert_close(model[1].state_dict(), before[1].state_dict(), rtol=0, atol=0)
