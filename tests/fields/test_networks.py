"""A user's whole network as a plug-in."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import inr_cli
from inr_cli.fields import budget
from inr_cli.fields.derivatives import linearization
from inr_cli.fields.draws import Draws
from inr_cli.fields.init import initialize
from inr_cli.fields.models import allowing_plugin
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import REFERENCE

SAMPLE = Path(__file__).parents[2] / "samples/networks.py"
QUIET = ("--json", "--no-figure")
# Much of what research code does: NumPy's random numbers, a tensor that is no buffer, tied and
# complex weights, a frozen layer, dropout, changes in place, and only even widths.
UNUSUAL = """
import numpy as np, torch
from torch import nn

class Mine(nn.Module):
    def __init__(self, n_in=2, n_out=1, hidden=8):
        super().__init__()
        assert hidden % 2 == 0
        self.B = torch.tensor(5 * np.random.randn(hidden // 2, n_in))
        self.a, self.b = nn.Linear(hidden, hidden), nn.Linear(hidden, hidden, bias=False)
        self.b.weight = self.a.weight
        self.frozen = nn.Linear(hidden, hidden).requires_grad_(False)
        self.order = torch.randperm(hidden)
        self.out = nn.Linear(hidden, n_out, dtype=torch.cfloat)
        self.dropout = nn.Dropout()

    def forward(self, x):
        z = x.mul_(2) @ self.B.T
        h = self.dropout(self.a(torch.cat([z.sin(), z.cos()], -1))).tanh()
        h = (self.b(h) + self.frozen(h))[:, self.order]
        return self.out(torch.complex(h, h * h)).real
"""


def network_with(expression, more="pass"):
    return (
        "import torch\nclass Mine(torch.nn.Module):\n"
        "    def __init__(self, inputs, outputs, width):\n        super().__init__()\n"
        "        self.a = torch.nn.Linear(inputs, width)\n"
        f"        self.b = torch.nn.Linear(width, outputs)\n        {more}\n"
        f"    def forward(self, x):\n        return {expression}\n"
    )


def built(name, size, inputs=2, outputs=1, **own):
    with allowing_plugin(Path(name.rpartition(":")[0])):
        return budget.largest(ModelSettings(name=name, **own), inputs, outputs, size)


def start(network):
    return initialize(network, Draws(0, torch.tensor([0])), torch.tensor([[3.0]]))


@pytest.fixture
def picture(inrfit):
    shutil.copy(SAMPLE, "networks.py")
    y, x = np.mgrid[:24, :24] / 24
    np.save("a.npy", 0.5 + 0.4 * np.sin(9 * x * y + 5 * x) * np.cos(23 * y * y))


@pytest.mark.parametrize(
    ("task", "name", "options"),
    [
        ("image", "cameraman.png", {"max_side": 32, "steps": 150}),
        ("volume", "vortex.npy", {}),
    ],
)
def test_the_textbook_siren_keeps_up_with_the_built_in_one(samples, task, name, options):
    """The latter is given the textbook's hidden weights. So short a fit leaves a gap of about a
    decibel, and benchmarks/research.py compares whole ones."""
    options = {"single": True, "params": 900, "steps": 60, "save": False} | options
    ours, theirs = (
        inr_cli.fit(task, samples / name, model=model, settings=own, **options)
        for model, own in (("siren", {"model.hidden_scale": 1}), (f"{SAMPLE}:Siren", {}))
    )
    assert 800 < theirs.report["model"]["parameters"] <= 900
    assert theirs.report["metrics"]["psnr"] > ours.report["metrics"]["psnr"] - 2


def test_it_solves_a_pde_unless_it_has_kinks(inrfit, samples):
    Path("u.yaml").write_text((samples / "heat.yaml").read_text(encoding="utf-8"), "utf-8")
    flags = ("--params", 150, "--steps", 10, *QUIET)
    done = inrfit("pde", "u.yaml", "--model", f"{SAMPLE}:Siren", *flags)
    assert done.report["metrics"]["relative_l2"] < 0.05
    done = inrfit("pde", "u.yaml", "--model", f"{SAMPLE}:FourierFeatures", *flags)
    assert done.code == 2 and "slope" in done.err


def test_its_derivatives_and_their_jacobian_agree_with_autograd():
    network = built(f"{SAMPLE}:Siren", 70, outputs=2)
    generator = torch.Generator().manual_seed(0)
    theta, x = start(network).double(), torch.rand(1, 2, 3, generator=generator).double()
    seeds = torch.zeros(4, 2, 3).double()
    seeds[3, 1] = 1  # ∂²/∂x∂y of the second output

    def mixed(weights):
        points = x.clone().requires_grad_()
        value = network(weights, points, REFERENCE)[0, 1]
        (slope,) = torch.autograd.grad(value.sum(), points, create_graph=True)
        return torch.autograd.grad(slope[0, 0].sum(), points, create_graph=True)[0][0, 1]

    linear, rows = linearization(network, theta, x, [(0, 1)]), theta.new_empty(3, network.size)
    linear.rows(seeds, rows)
    torch.testing.assert_close(linear.output.streams[0, 1][0, 1], mixed(theta).detach())
    torch.testing.assert_close(rows, torch.autograd.functional.jacobian(mixed, theta)[:, 0])


@settings(max_examples=8)
@given(st.integers(40, 5000), st.integers(1, 4), st.integers(1, 3))
def test_its_width_is_the_largest_within_the_budget(size, inputs, outputs):
    def count(width):  # with a scale and an offset for each output
        return (inputs + 1) * width + (width + 1) * (2 * width + outputs) + 2 * outputs

    network = built(f"{SAMPLE}:Siren", size, inputs, outputs)
    assert network.size == count(network.width) <= size < count(network.width + 1)


def test_the_published_start_is_the_modules_own(picture):
    Path("mine.py").write_text(network_with("self.b((30 * self.a(x)).sin())", "self.fill()"))
    with Path("mine.py").open("a") as file:
        file.write("    def fill(self):\n        for p in self.parameters(): p.data.fill_(0.1)\n")
    x = torch.linspace(-1, 1, 10).view(1, 2, 5)
    own = 0.4 * torch.sin(3 * x.sum(1, keepdim=True) + 3) + 0.1
    for kind, same in (("published", True), ("tuned", False)):
        network = built("mine.py:Mine", 0, width=4, start=kind)
        assert torch.allclose(network(start(network), x, REFERENCE), own, atol=1e-5) == same
        assert (network.remark is None) == same and network.settings.gains[0] == pytest.approx(
            30, rel=0.1
        )


def test_it_saves_renders_and_exports_but_only_with_its_file(inrfit, picture):
    model, plugin = ("--model", "networks.py:FourierFeatures"), ("--plugin", "networks.py")
    done = inrfit("image", "a.npy", *model, "--steps", 30, "--seed", 3, "--out", "run", *QUIET)
    assert "model.start=published" in done.report["warnings"][0]
    for command in (("render", "--out", "b.npy"), ("export", "--out", "b.onnx")):
        refused = inrfit(command[0], "run", *command[1:])
        assert refused.code == 2 and "--plugin" in refused.err
        assert inrfit(command[0], "run", *command[1:], *plugin).code == 0
    error = np.mean((np.load("b.npy") - np.load("a.npy")) ** 2)
    assert error == pytest.approx(done.report["metrics"]["mse"], rel=0.01) and error < 0.01
    assert inrfit("image", "a.npy", "--preset", "run/config.yaml").code == 2
    warm = inrfit("image", "a.npy", *model, "--steps", 2, "--init", "run", *QUIET)
    assert warm.report["metrics"]["mse"] <= 1.01 * error
    Path("networks.py").write_text(SAMPLE.read_text("utf-8").replace("ReLU()", "GELU()"), "utf-8")
    assert "another function" in inrfit("render", "run", "--out", "c.npy", *plugin).err


def test_an_unusual_network_trains_and_keeps_what_is_fixed(inrfit, picture):
    Path("mine.py").write_text(UNUSUAL)
    flags = ("image", "a.npy", "--model", "mine.py:Mine", "--params", 1500, "--seed", 1, *QUIET)
    short, long = (inrfit(*flags, "--steps", n, "--out", n).report for n in (2, 80))
    assert long["metrics"]["psnr"] > short["metrics"]["psnr"] + 5
    before, after = (inr_cli.load(n, "cpu", plugin="mine.py") for n in ("2", "80"))
    assert np.mean((after.render() - np.load("a.npy")) ** 2) == pytest.approx(
        long["metrics"]["mse"], rel=0.01
    )
    old, new = before.stored().tensors, after.stored().tensors
    kept = {key.removeprefix("bank0.") for key in old if torch.equal(old[key], new[key])}
    assert kept == {"module.B", "module.frozen.weight", "module.frozen.bias", "out"}


@pytest.mark.parametrize(
    ("end", "more"), [(".sigmoid()", "pass"), ("", "self.b.weight.data.zero_()")]
)
def test_a_read_out_may_be_bounded_or_start_at_zero(picture, end, more):
    Path("mine.py").write_text(network_with(f"self.b(self.a(x).sin()){end}", more))
    np.save("a.npy", 0.5 + 0.4 * np.sin(np.indices((16, 16)).sum(0) / 3))
    run = inr_cli.fit("image", "a.npy", model="mine.py:Mine", params=600, steps=100, save=False)
    assert run.report["metrics"]["psnr"] > run.report["baselines"]["flat_colour"]["psnr"] + 10


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (network_with("self.b(self.a(x))[:, 0]"), "shape"),
        (network_with("self.a(x)"), "shape"),
        (network_with("self.b(self.a(x)), x"), "shape"),
        (network_with("self.b(self.a(x.log()))"), "NaN"),
        (network_with("self.b(self.a(x.sin() / x))"), "NaN"),
        (network_with("self.b((0 * self.a(x)).sqrt())"), "gradient of NaN"),
        (network_with("self.b(self.a(x)).detach()"), "no gradient"),
        (network_with("self.b(self.a(x)).round()"), "no gradient"),
        (network_with("self.b(self.a(x / x.std()).cumsum(0))"), "mixes its points"),
        (network_with("self.b(self.a(x)).exp()"), "one sign"),
        (network_with("self.b(x)"), "failed when it was called"),
        (network_with("x", "raise ValueError('no')"), "cannot be made with 2 input"),
    ],
)
def test_a_broken_network_is_told_why(inrfit, picture, source, cause):
    Path("mine.py").write_text(source)
    done = inrfit("image", "a.npy", "--model", "mine.py:Mine", "--params", 200)
    assert done.code == 2 and "mine.py:Mine" in done.err and cause in " ".join(done.err.split())
    assert not Path("runs").exists()


def test_a_task_of_tiles_alone_refuses_it(inrfit, samples):
    done = inrfit("points", samples / "heights.csv", "--model", f"{SAMPLE}:Siren")
    assert done.code == 2 and "Use siren" in " ".join(done.err.split())
