"""`inrfit inverse`."""

import json
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.restoration import wiener

import inr_cli

OPERATORS = Path(__file__).parents[2] / "samples/operators.py"
Y, X = np.mgrid[:20, :24] / 20
TRUTH = 0.2 + 0.5 * (np.hypot(X - 0.6, Y - 0.5) < 0.3) + 0.2 * X
NOISE = np.random.default_rng(0).normal(0, 0.01, (2, *TRUTH.shape))
QUICK = {"steps": 80, "pixel_steps": 40, "figure": False}


def operator(expression, *lines, arguments="data"):
    body = "".join(f"        {line}\n" for line in ("self.shape = 20, 24", *lines))
    Path("mine.py").write_text(
        "import numpy as np, torch\nclass Mine(torch.nn.Module):\n"
        f"    def __init__(self, {arguments}):\n        super().__init__()\n{body}"
        f"    def forward(self, x):\n        return {expression}\n"
    )
    return "mine.py:Mine"


def solve(data, name, **options):
    return inr_cli.fit("inverse", data, operator=name, **QUICK | options)


def psnr(a, b):
    return -10 * np.log10(np.mean(np.abs(a - b) ** 2))


pytestmark = pytest.mark.usefixtures("inrfit")


def test_a_blur_is_undone_better_than_by_the_best_wiener_filter():
    blurred, impulse = gaussian_filter(TRUTH, 2) + NOISE[0], np.pad([[1.0]], 8)
    run = solve(blurred, f"{OPERATORS}:Blur", truth=TRUTH, figure=True)
    padded, kernel = np.pad(blurred, 16, "symmetric"), gaussian_filter(impulse, 2)
    filtered = (wiener(padded, kernel, b)[16:-16, 16:-16] for b in np.geomspace(1e-4, 1, 13))
    best = max(psnr(each, TRUTH) for each in filtered)
    for file, scores in (("reconstruction", "metrics"), ("pixels", "baselines")):
        reported = run.report[scores].get("pixels", run.report[scores])["psnr"]
        assert psnr(np.load(run.folder / f"{file}.npy"), TRUTH) == pytest.approx(reported)
        assert reported > best + 0.5
    np.testing.assert_allclose(run.load().render(), np.load(run.folder / "reconstruction.npy"))


def test_mri_is_complex_and_beats_zero_filling(inrfit, samples):
    path = samples / "kspace.npz"
    run = solve(path, f"{OPERATORS}:Mri", truth=path, holdout=0.05)
    with np.load(path) as arrays:
        coils = np.fft.fftshift(np.fft.ifft2(arrays["kspace"], norm="ortho"), (1, 2))
        truth, filled = arrays["truth"], np.linalg.norm(coils, axis=0)
    filled *= np.vdot(filled, truth) / np.vdot(filled, filled)
    scores = run.report["metrics"]
    assert scores["psnr"] > psnr(filled, truth) + 5 and scores["held_out_error"] < 0.3
    assert inrfit("render", run.folder, "--out", "b.npy").code == 0
    assert np.load("b.npy").dtype == np.complex64
    np.testing.assert_array_equal(np.load("b.npy"), np.load(run.folder / "reconstruction.npy"))
    assert inrfit("render", run.folder, "--scale", 2, "--out", "b.png").code == 0


@pytest.mark.parametrize(
    ("gain", "size", "offset"),
    [(1e12, 1, 0), (1e-9, 1e-8, 0), (1, 1, 300)],
)
def test_units_do_not_matter(gain, size, offset):
    name = operator(f"{gain} * (x[:, 1:] + x[:, :-1])")
    truth = size * TRUTH + offset
    data = gain * (truth[:, 1:] + truth[:, :-1] + size * NOISE[0, :, 1:])
    assert psnr((solve(data, name).load().render() - offset) / size, TRUTH) > 36


@pytest.mark.parametrize(
    ("formula", "function"),
    [("(-x).exp()", lambda x: np.exp(-x)), ("x.log()", np.log), ("x * x", np.square)],
)
def test_an_operator_need_not_be_linear(formula, function):
    run = solve(function(TRUTH) + NOISE[0] / 3, operator(formula))
    assert psnr(run.load().render(), TRUTH) > 35


def test_a_complex_grid_is_scored_against_a_complex_truth():
    truth = TRUTH * np.exp(2j * X)
    name = operator("torch.fft.fft2(x)", "self.complex = True")
    run = solve(np.fft.fft2(truth + NOISE[0]), name, truth=truth)
    found = psnr(run.load().render() / np.abs(truth).max(), truth / np.abs(truth).max())
    assert found == pytest.approx(run.report["metrics"]["psnr"]) and found > 30


@pytest.mark.parametrize("gain", [0.4, 6])
def test_a_gain_is_found_where_the_data_fix_it(gain):
    parameter = "self.gain = torch.nn.Parameter(torch.tensor(1.0))"
    name = operator("torch.stack([x, self.gain * x])", parameter)
    run = solve(np.stack([TRUTH, gain * TRUTH]) + NOISE, name)
    assert run.report["operator"]["parameters"]["gain"] == pytest.approx(gain, rel=0.02)
    assert np.load(run.folder / "operator.npz")["gain"] == pytest.approx(gain, rel=0.02)


def test_a_gain_that_only_scales_the_grid_is_kept():
    name = operator("self.gain * x", "self.gain = torch.nn.Parameter(torch.tensor(1.0))")
    report = solve(3 * TRUTH + NOISE[0], name, steps=10, pixel_steps=10).report
    assert report["operator"]["parameters"]["gain"] == 1 and "cannot tell" in report["warnings"][0]


def test_the_weight_follows_the_noise_and_never_the_truth():
    name = operator("x")
    weights = [
        solve(TRUTH + level * NOISE[0], name, truth=truth, steps=1).report["operator"][
            "prior_weight"
        ]
        for level, truth in ((1, TRUTH), (15, TRUTH), (15, TRUTH + 15 * NOISE[0]))
    ]
    assert 3 * weights[0] < weights[1] == weights[2]


@pytest.mark.parametrize("shape", [(40,), (12, 10, 3), (8, 7, 6)], ids=str)
def test_any_grid_with_gaps_in_its_data(shape):
    truth = np.sin(np.indices(shape).sum(0) / 6)
    data = np.where(np.random.default_rng(0).random(shape) < 0.2, np.nan, truth)
    run = solve(data, operator("x", "self.shape = data.shape"), truth=truth, figure=len(shape) == 1)
    assert run.report["metrics"]["psnr"] > 30 and "NaN" in run.report["warnings"][0]
    assert np.load(run.folder / "reconstruction.npy").shape == shape


def test_direct_is_one_network_with_no_prior():
    options = {"direct": True, "model": "siren", "truth": TRUTH, "params": 900}
    first, second = (
        solve(TRUTH + NOISE[0], operator("x"), settings={"prior.weight": w}, **options).report
        for w in (0.01, 10)
    )
    assert first["metrics"] == second["metrics"] and first["metrics"]["psnr"] > 22
    assert first["model"]["networks"] == 1


@pytest.mark.parametrize("stage", ["pixels", "fit"])
def test_it_resumes_exactly(stage):
    name = operator("torch.stack([x, self.g * x])", "self.g = torch.nn.Parameter(torch.ones(()))")
    data, options = np.stack([TRUTH, 2 * TRUTH]) + NOISE, {"pixel_steps": 12, "steps": 60}

    class Interrupting(inr_cli.Listener):
        def progress(self, now):
            if now.name.startswith(stage) and now.outcome.steps == 5:
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        solve(data, name, out="a", listener=Interrupting(), **options)
    resumed, whole = (solve(data, name, out=out, **options) for out in "ab")
    np.testing.assert_array_equal(resumed.load().render(), whole.load().render())
    assert resumed.report["operator"] == whole.report["operator"]


def test_a_batch_takes_each_files_own_arrays_and_truth(inrfit):
    name = operator("self.factor * x", "self.factor = factor", arguments="data, factor")
    for folder in ("in", "true"):
        Path(folder).mkdir()
    np.savez("in/a.npz", y=2 * TRUTH, factor=2)
    with h5py.File("in/b.h5", "w") as file:
        file["y"], file["factor"] = -3 * TRUTH[::-1, ::-1], -3
    np.save("true/a.npy", TRUTH)
    np.save("true/b.npy", TRUTH[::-1, ::-1])
    flags = ("--truth", "true", "--steps", 60, "--set", "pixel_steps=20", "--no-figure", "--json")
    done = inrfit("inverse", "in", "--operator", name, *flags)
    assert [json.loads(line)["metrics"]["psnr"] > 30 for line in done.out.splitlines()] == [
        True
    ] * 2


def test_the_operator_and_the_arrays_that_it_loads_identify_a_run():
    name, options = operator("self.k * x", "self.k = torch.tensor(np.load('k.npy'))"), {"steps": 1}
    runs = []
    for factor in (1.0, 1.0, 2.0):
        np.save("k.npy", factor)
        runs.append(solve(TRUTH, name, pixel_steps=2, **options))
    assert [run.reused for run in runs] == [False, True, False]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (("x.T",), "shape (24, 20) for data of shape (20, 24)"),
        (("x * torch.nan",), "NaN"),
        (("x.detach()",), "no gradient"),
        (("x.round()",), "no gradient"),
        (("x", "del self.shape"), "self.shape"),
        (("x @ x",), "failed when it was called"),
        (("x", "data.foo"), "cannot be made from the data"),
    ],
)
def test_a_broken_operator_is_told_why(inrfit, source, cause):
    np.save("a.npy", TRUTH)
    done = inrfit("inverse", "a.npy", "--operator", operator(*source))
    assert done.code == 2 and cause in " ".join(done.err.split()) and not Path("runs").exists()


def test_only_the_flag_runs_an_operator(inrfit):
    np.save("a.npy", TRUTH)
    Path("mine.py").write_text("open('ran', 'w')")
    for flags in ([], ["--set", "operator=mine.py:Mine"]):
        done = inrfit("inverse", "a.npy", *flags)
        assert done.code == 2 and "--operator" in done.err and not Path("ran").exists()
