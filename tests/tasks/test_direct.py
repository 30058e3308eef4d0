"""`--direct` and `--loss`: the network itself does the work."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import inr_cli
from inr_cli.fields.layout import Layout
from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.fitting.init import from_moments
from inr_cli.fitting.plan import Plan
from inr_cli.kernels.backend import REFERENCE
from inr_cli.terms.losses import huber, l1, l2
from inr_cli.terms.samples import BlockMeans

RANDOM = np.random.default_rng(0)
Y, X = np.mgrid[:32, :32] / 32
TRUTH = 0.5 + 0.3 * np.tanh(4 * np.sin(7 * X * Y + 4 * X)) * np.cos(5 * Y)
MISSING = RANDOM.random(TRUTH.shape) < 0.6
NOISY = TRUTH + RANDOM.normal(0, 0.1, TRUTH.shape)
CASES = {
    "noise": (NOISY, {"denoise": True}, 25),
    "mask": (TRUTH * ~MISSING, {"mask": MISSING}, 30),
    "upscale": (TRUTH.reshape(16, 2, 16, 2).mean((1, 3)), {"upscale": 2}, 32),
}


def fit(values, task="image", **options):
    return inr_cli.fit(task, values, save=False, **{"params": 1200, "steps": 100, **options})


def psnr(a, b):
    return -10 * np.log10(np.mean((a - b) ** 2))


@pytest.mark.parametrize("case", CASES)
def test_the_network_restores_and_never_sees_the_restored_picture(case, monkeypatch):
    values, options, least = CASES[case]
    runs = [fit(values, direct=True, truth=TRUTH, model=m, **options) for m in ("siren", "lrnn")]
    siren, lrnn = (run.load().render() for run in runs)
    assert psnr(siren, TRUTH) > least and psnr(siren, lrnn) < 50
    assert runs[0].report["restoration"]["method"] == "siren, trained directly"
    assert runs[0].report["baselines"].keys() & {"total_variation", "non_local_bayes"}
    # Neither the classical route nor the truth has any part in it.
    monkeypatch.setattr(
        "inr_cli.restoring.grids.Degraded.restored", lambda *_: 1 - TRUTH[..., None]
    )
    other = fit(values, direct=True, truth=TRUTH.T, model="siren", **options)
    np.testing.assert_array_equal(other.load().render(), siren)


def test_with_noise_it_stops_before_it_has_learnt_the_noise():
    options = {"model": "siren", "params": 4000, "steps": 600, "truth": TRUTH}
    report = fit(NOISY, direct=True, denoise=True, **options).report
    assert report["stop_reason"] == "converged" and report["best_step"] < report["steps"] < 600
    assert report["metrics"]["psnr"] > report["baselines"]["input"]["psnr"] + 5


def test_known_pixels_are_written_back_and_hidden_ones_are_not_read(inrfit):
    Image.fromarray(MISSING).save("mask.png")
    pixels, results = np.uint8(255 * TRUTH), []
    for hidden in (0, 255):
        Image.fromarray(np.where(MISSING, np.uint8(hidden), pixels)).save("a.png")
        flags = ("--mask", "mask.png", "--direct", "--steps", 40, "--params", 600)
        assert inrfit("image", "a.png", *flags, "--out", hidden).code == 0
        results.append(np.array(Image.open(f"{hidden}/reconstruction.png")))
    assert (results[0] == results[1]).all() and (results[0] == pixels)[~MISSING].all()


def test_a_sound_and_a_volume_are_filled_by_the_network():
    tone, gaps = np.sin(np.arange(400) / 4) / 2, RANDOM.random(400) < 0.3
    sound = fit(tone * ~gaps, "audio", rate=8000, mask=gaps, truth=tone, direct=True).report
    assert sound["metrics"]["snr"] > 15  # with silence in the gaps it would be 5
    block = np.sin(np.indices((8, 9, 10)).sum(0) / 3)
    holed = np.where(RANDOM.random(block.shape) < 0.5, np.nan, block)
    volume = fit(holed, "volume", truth=block, direct=True).report
    assert volume["metrics"]["psnr"] > volume["baselines"]["interpolation"]["psnr"]
    assert sound["restoration"]["direct"] and volume["restoration"]["direct"]


def test_ct_has_no_prior_and_held_out_rays_choose_its_weights(samples):
    options = {"simulate": True, "size": 24, "views": 16, "noise": 0.2, "steps": 500}
    report = fit(samples / "sinogram_truth.npy", "ct", direct=True, model="siren", **options).report
    assert report["scan"]["tv_weight"] == 0 and report["model"]["networks"] == 1
    assert report["stop_reason"] == "converged"
    assert report["metrics"]["psnr"] > report["baselines"]["fbp"]["psnr"]


@pytest.mark.parametrize("loss", [l2, l1, huber])
def test_block_means_have_the_gradient_of_their_formula(cpu, loss):
    network = Network(ModelSettings(name="siren", width=5), 2, 2)
    values = torch.from_numpy(RANDOM.random((2, 6))).float()
    init = from_moments(Plan(Layout.cut((6, 9), None), [network]), values, torch.ones(2), 0)
    term = BlockMeans(3 * torch.from_numpy(np.indices((2, 3))).flatten(1) + 1.5, values, None, 3)
    term.loss = loss
    value, (grad,) = term.objective(init, None, 0, cpu).gradients(init.field.banks, 0)
    theta = init.field.banks[0].theta.requires_grad_()
    axes = [(2 * torch.arange(n) + 1) / n - 1 for n in (6, 9)]
    x = torch.stack(torch.meshgrid(axes, indexing="ij")).flatten(1)[None]
    grid = (init.offset.T + init.scale.T * network(theta, x, REFERENCE)[0]).view(2, 6, 9)
    wanted = loss(torch.nn.functional.avg_pool2d(grid, 3).flatten(1), values).sum()
    torch.testing.assert_close((value, grad), (wanted, *torch.autograd.grad(wanted, theta)))


@pytest.mark.parametrize("layout", [{}, {"single": True}])
def test_a_robust_loss_ignores_outliers(layout):
    spotted = np.where(np.random.default_rng(1).random(TRUTH.shape) < 0.1, 1, TRUTH)
    options = {"params": 300, "steps": 150, "model": "siren", "settings": {"model.omega": 12}}
    options |= layout
    plain, robust = (
        psnr(fit(spotted, loss=loss, **options).load().render(), TRUTH)
        for loss in ("l2", "huber" if layout else "l1")
    )
    assert robust > plain + 3


@pytest.mark.parametrize("layout", [{}, {"single": True}])
def test_a_plugin_loss_sees_the_signals_own_channels(inrfit, layout):
    Path("mine.py").write_text("def bgr(output, target): return (output - target.flip(1)) ** 2 - 5")
    picture = np.dstack([TRUTH, TRUTH[::-1], TRUTH.T]).astype(np.float32)
    result = fit(picture, loss="mine.py:bgr", **layout).load().render()
    assert psnr(result, picture[..., ::-1]) > psnr(result, picture) + 4


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--loss", "mine.py:mean"], "for each value"),
        (["--loss", "mine.py:log"], "NaN"),
        (["--loss", "mine.py:cut"], "no gradient"),
        (["--loss", "mine.py:absent"], "no function"),
        (["--set", "loss=mine.py:mean"], "--loss mine.py:mean"),
        (["--loss", "hubber"], "huber"),
        (["--loss", "l1", "--set", "solver=lm"], "soap"),
        (["--direct", "--tile", "8"], "--tile"),
    ],
)
def test_what_cannot_work_is_refused(inrfit, flags, cause):
    np.save("a.npy", TRUTH)
    Path("mine.py").write_text(
        "mean = lambda a, b: (a - b).abs().mean()\nlog = lambda a, b: a - b * a.log()\n"
        "cut = lambda a, b: (a - b).detach()"
    )
    done = inrfit("image", "a.npy", *flags)
    assert done.code == 2 and cause in " ".join(done.err.split()) and not Path("runs").exists()
