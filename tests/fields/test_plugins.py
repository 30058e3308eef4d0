"""A user's own activation: it works like a built-in one, and runs only when the user names it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import inr_cli
from inr_cli.fields.models import allowing_plugin
from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import REFERENCE
from inr_cli.runs.resolve import resolve

SOURCE = """
from pathlib import Path
import torch
from torch import nn

Path("imported").touch()
print("a line that is no JSON")

class Sine(nn.Module):
    def forward(self, z):
        return z.sin_()

class Learnt(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.mix = nn.Parameter(torch.tensor([0.9, 0.1]))
        self.unused = nn.Parameter(torch.ones(3))

    def forward(self, z):
        return self.mix[0] * torch.sin(self.gain * z) + self.mix[1] * z.tanh()
"""
QUIET = ("--json", "--no-figure")


def module_with(expression):
    return (
        "import torch\nclass Mine(torch.nn.Module):\n"
        f"    def forward(self, z):\n        return {expression}\n"
    )


@pytest.fixture(autouse=True)
def files(inrfit, request):
    Path("mine.py").write_text(f"{SOURCE}# {request.node.name}")  # so that it is imported anew
    y, x = np.mgrid[:24, :24] / 24
    np.save("a.npy", 0.5 + 0.4 * np.sin(9 * x * y + 5 * x) * np.cos(23 * y * y))


@pytest.mark.parametrize("layout", [["--steps", 4], ["--single", "--steps", 40]])
def test_a_sine_plugin_is_siren(inrfit, layout):
    theirs, ours = (
        inrfit("image", "a.npy", "--model", model, "--params", 400, *layout, *QUIET).report
        for model in ("siren", "mine.py:Sine")
    )
    assert ours["model"]["parameters"] == theirs["model"]["parameters"]
    assert ours["metrics"]["psnr"] == pytest.approx(theirs["metrics"]["psnr"], abs=0.2)


@pytest.mark.parametrize("layout", [["--steps", 4], ["--single", "--steps", 40]])
def test_parameters_are_trained_saved_and_rendered(inrfit, layout):
    done = inrfit("image", "a.npy", "--model", "mine.py:Learnt", *layout, "--out", "run", *QUIET)
    saved = load_file("run/model.safetensors")
    gains = torch.cat([value.flatten() for key, value in saved.items() if key.endswith(".gain")])
    assert (gains != 1).all() and not any("unused" in key for key in saved)
    assert inrfit("render", "run", "--plugin", "mine.py", "--out", "b.npy").code == 0
    error = np.mean((np.load("b.npy") - np.load("a.npy")) ** 2)
    assert error == pytest.approx(done.report["metrics"]["mse"], rel=0.01)


def test_each_network_and_sample_has_its_own_gradient():
    with allowing_plugin(Path("mine.py")):
        network = Network(ModelSettings(name="mine.py:Learnt", width=3), 2, 1)
    torch.manual_seed(0)
    theta, x = torch.randn(2, network.size).double(), torch.randn(1, 2, 5).double()
    _, pairs = network.linearize(theta, x, torch.ones(1, 1, 1).double(), REFERENCE)
    rows = torch.cat([(h[1, :, None] * d[1]).flatten(0, 1) for h, d in pairs]).T
    wanted = torch.autograd.functional.jacobian(lambda t: network(t, x, REFERENCE)[1, 0], theta)
    torch.testing.assert_close(rows, wanted[:, 1])


@pytest.mark.parametrize(
    ("task", "name", "flags", "key", "bound"),
    [
        ("audio", "bach.wav", ["--duration", 0.02, "--steps", 5], "mse", 1e-6),
        ("ct", "sinogram.npy", ["--steps", 40], "sinogram_error", 0.1),
        ("pde", "heat.yaml", ["--params", 200, "--steps", 12], "relative_l2", 0.1),
    ],
)
def test_every_task_takes_a_plugin(inrfit, samples, task, name, flags, key, bound):
    done = inrfit(task, samples / name, "--model", "mine.py:Learnt", *flags, *QUIET)
    assert done.report["metrics"][key] < bound


def test_a_kink_cannot_solve_a_pde(inrfit, samples):
    Path("kink.py").write_text(module_with("z.relu()"))
    done = inrfit("pde", samples / "heat.yaml", "--model", "kink.py:Mine")
    assert done.code == 2 and "kink.py:Mine jumps" in done.err


def test_only_a_flag_runs_the_file(inrfit):
    inrfit("image", "a.npy", "--model", "mine.py:Learnt", "--steps", 1, "--out", "run", *QUIET)
    Path("imported").unlink()
    Path("mine.py").write_text(f"{SOURCE}# edited")
    Path("preset.yaml").write_text("model: mine.py:Sine")
    Path("many.yaml").write_text("{task: image, inputs: a.npy, models: ['mine.py:Sine']}")
    for command in (
        "render run --out b.npy",
        "info run",
        "image a.npy --preset run/config.yaml",
        "image a.npy --preset preset.yaml",
        "image a.npy --set model.name=mine.py:Sine",
        "batch many.yaml",
    ):
        done = inrfit(*command.split())
        assert done.code == 2 and "mine.py" in done.err, command
    with pytest.raises(inr_cli.InputError, match="--plugin"):
        inr_cli.load("run")
    assert not Path("imported").exists()
    assert inrfit("info", "run", "--plugin", "mine.py").code == 0 and Path("imported").exists()


def test_a_saved_model_takes_the_named_file_if_it_computes_the_same():
    run = inr_cli.fit("image", "a.npy", model="mine.py:Learnt", steps=1, figure=False)
    wanted = inr_cli.load(run.folder, plugin="mine.py").render()
    Path("moved.py").write_text(SOURCE.replace("0.9, 0.1", "0.5, 0.5"))
    Path("mine.py").write_text(SOURCE.replace("tanh", "cos"))
    np.testing.assert_array_equal(run.load(plugin="moved.py").render(), wanted)
    with pytest.raises(inr_cli.InputError, match="another function"):
        run.load(plugin="mine.py")


def test_the_file_is_part_of_a_runs_identity_and_is_never_overwritten(inrfit):
    command = ("image", "a.npy", "--model", "mine.py:Sine", "--steps", 1, *QUIET)
    assert not inrfit(*command).report["reused"] and inrfit(*command).report["reused"]
    Path("mine.py").write_text(SOURCE.replace("sin_", "cos"))
    assert not inrfit(*command).report["reused"]
    Path("run").mkdir()
    Path("run/history.csv").hardlink_to("mine.py")
    assert "is an input" in inrfit(*command, "--out", "run", "--force").err


def test_jobs_import_it_in_their_own_processes(inrfit):
    shutil.copy("a.npy", "b.npy")
    flags = ("--model", "mine.py:Learnt", "--steps", 2, "--jobs", 2)
    done = inrfit("image", "a.npy", "b.npy", *flags, *QUIET)
    first, second = (json.loads(line)["metrics"] for line in done.out.splitlines())
    assert done.code == 0 and first == second


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import missing_library", "failed to import"),
        ("def Mine(:", "SyntaxError"),
        ("raise SystemExit(0)", "failed to import"),
        ("Mine = 3", "no subclass"),
        ("from torch.nn import Linear as Mine", "without arguments"),
        (module_with("z.sum(-1)"), "shape"),
        (module_with("z.softmax(-1)"), "not elementwise"),
        (module_with("z.sqrt()"), "NaN"),
        (module_with("torch.where(z > 0, z.sqrt(), z)"), "slope of NaN"),
        (module_with("z.detach().sin()"), "no gradient"),
        (module_with("z.sine()"), "AttributeError"),
    ],
)
def test_a_broken_plugin_is_named(inrfit, source, cause):
    Path("bad.py").write_text(source)
    done = inrfit("image", "a.npy", "--model", "bad.py:Mine")
    assert done.code == 2 and "bad.py" in done.err and cause in " ".join(done.err.split())
    assert not Path("runs").exists()


@pytest.mark.parametrize("layout", [[], ["--single"]])
def test_nan_within_a_fit_is_blamed_on_the_plugin(inrfit, layout):
    Path("bad.py").write_text(module_with("z.sin() * (31 - z.abs()).sqrt()"))
    flags = ("--model", "bad.py:Mine", "--set", "model.omega=200", "--steps", 5, *layout)
    done = inrfit("image", "a.npy", *flags, *QUIET)
    assert done.code == 1 and "bad.py:Mine" in done.report["failure"]


def test_like_gives_the_tuning_and_the_first_layer(inrfit):
    ours = resolve("image", None, {"model": "mine.py:Learnt", "model.like": "hermite", "single": 1})
    assert ours.solver == resolve("image", None, {"model": "hermite", "single": 1}).solver
    with allowing_plugin(Path("mine.py")):
        network = Network(ours.model.model_copy(update={"width": 4}), 2, 1)
    assert [layer.slots for layer in network.layers] == [(), ("gain", "mix"), ()]
    assert inrfit("image", "a.npy", "--model", "mine.py:Sine", "--set", "model.like=lrnn").code == 2


def test_the_modules_beside_a_plugin_are_found_and_belong_to_its_run(inrfit, samples):
    Path("own/shapes").mkdir(parents=True)
    Path("own/shapes/__init__.py").write_text("from constants import GAIN")
    Path("own/act.py").write_text(
        "import torch, shapes\n"
        "class Wave(torch.nn.Module):\n"
        "    def forward(self, z): return shapes.GAIN * z.sin()"
    )
    flags = ("--model", "own/act.py:Wave", "--max-side", 16, "--steps", 1, "--no-figure", "--json")
    models = []
    for gain in (1, 2):
        Path("own/constants.py").write_text(f"GAIN = {gain}")
        report = inrfit("image", samples / "cameraman.png", *flags).report
        assert not report["reused"]
        models.append(inr_cli.load(report["folder"], plugin="own/act.py").field.banks[0].network)
    first, second = (np.array(network.settings.fingerprint) for network in models)
    assert second == pytest.approx(2 * first) and not list(Path("own").rglob("*.pyc"))
